"""The audit's scenarios of linked tables catch a person who is not bounded."""

import pytest

from emwem.auditing.scenarios import SCENARIOS
from emwem.auditing.trial import Trial
from emwem.coding import person_moments
from emwem.curator import pieces, unit, wide
from emwem.marginals.people import clipped_units


def uncut(*given, add=person_moments._add_people):
    add(*given[:6], 64 * given[6], *given[7:])


BUGS = [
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
