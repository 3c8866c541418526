"""Runs one of the audit's checks by its name."""

import tempfile
from dataclasses import replace
from pathlib import Path

from emwem.auditing import run
from emwem.auditing.scenarios import SCENARIOS
from emwem.auditing.trial import quietly


def caught(name, check, newcomer="more rows than the cap", seed=0, first=False, until=None):
    """The faults that it finds, or only the `first`, or those `until` one has this text. A crash fails the test."""
    scenarios = [replace(each, newcomers=(newcomer,)) for each in SCENARIOS]
    with tempfile.TemporaryDirectory() as folder, quietly():
        faults = run.planned(Path(folder), seed, scenarios)[name, check]()[0]
        found = []
        for fault in faults:
            found.append(fault)
            if first or (until is not None and until in fault):
                break
        return " | ".join(found)
