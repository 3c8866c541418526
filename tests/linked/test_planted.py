"""The audit's scenarios of linked tables catch a person who is not bounded."""

import numpy as np
import pytest

from emwem.auditing.scenarios import SCENARIOS
from emwem.auditing.trial import Trial
from emwem.coding import deviations, person_moments
from emwem.coding.requests import Steadiness
from emwem.curator import pieces, unit, wide
from emwem.marginals.people import clipped_units


def uncut(*given, add=person_moments._add_people):
    add(*given[:6], 64 * given[6], *given[7:])


def by_row(request, batch, people, respell, sums=Steadiness.sums):
    """A vote for each pair of rows, in place of one for the person."""
    pairs = (np.arange(len(people)) - np.searchsorted(people, people)) // 2
    return sums(request, batch, np.unique(people * len(people) + pairs, return_inverse=True)[1], respell)


def across_people(values, edges, bands, split_up=deviations.split_up):
    return split_up(values, edges[[0, -1]], bands)


BUGS = [
    ("histories", (Steadiness, "sums", by_row)),
    ("linked tables", (deviations, "split_up", across_people)),
    ("histories", (unit, "clipped_units", lambda *given: clipped_units(*given[:4], 2**30))),
    ("histories", (person_moments, "_add_people", uncut)),
    ("linked tables", (pieces, "ranks_of", lambda people, *_: 0 * people)),
    ("linked tables", (wide, "ranks_of", lambda people, *_: 0 * people)),
]


@pytest.mark.parametrize(("name", "bug"), BUGS)
def test_a_missing_bound_is_caught(name, bug, tmp_path, monkeypatch):
    monkeypatch.setattr(*bug)
    [scenario] = [each for each in SCENARIOS if each.name == name]
    assert any("moved by more than its sensitivity" in fault for fault in Trial(scenario, tmp_path).replay()[0])
