"""The audit's scenarios of linked tables catch a person who is not bounded."""

import pytest

from emwem.auditing.scenarios import SCENARIOS
from emwem.auditing.trial import Trial
from emwem.curator import pieces, unit
from emwem.marginals.people import clipped_units

BUGS = {
    "histories": (unit, "clipped_units", lambda *given: clipped_units(*given[:4], 2**30)),
    "linked tables": (pieces, "ranks_of", lambda people, *_: 0 * people),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_missing_bound_is_caught(name, tmp_path, monkeypatch):
    monkeypatch.setattr(*BUGS[name])
    [scenario] = [each for each in SCENARIOS if each.name == name]
    assert any("moved by more than its sensitivity" in fault for fault in Trial(scenario, tmp_path).replay()[0])
