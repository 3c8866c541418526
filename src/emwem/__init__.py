"""Publish a sensitive table under differential privacy.

The public interface is the names here, `emwem.online` and `emwem.learning`. Every other module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from emwem.errors import EmwemError, RefusedError, StoppedError

if TYPE_CHECKING:
    from emwem.api.publishing import release
    from emwem.classifiers.classifier import Classifier
    from emwem.classifiers.training import classify
    from emwem.diagnostics.checkup import check
    from emwem.diagnostics.comparing.comparison import compare
    from emwem.diagnostics.planning import plan
    from emwem.linked.loading import load
    from emwem.privacy.ledger import Ledger
    from emwem.releases import Release
    from emwem.schema import Schema
    from emwem.sessions.regressing import regress, survival
    from emwem.sessions.session import live

__all__ = [
    "Classifier",
    "EmwemError",
    "Ledger",
    "RefusedError",
    "Release",
    "Schema",
    "StoppedError",
    "check",
    "classify",
    "compare",
    "live",
    "load",
    "plan",
    "regress",
    "release",
    "survival",
]

# Imported on first use, so that `emwem --help` does not wait for NumPy, Arrow and Numba.
_HOMES = {
    "Classifier": "emwem.classifiers.classifier",
    "Ledger": "emwem.privacy.ledger",
    "Release": "emwem.releases",
    "Schema": "emwem.schema",
    "check": "emwem.diagnostics.checkup",
    "classify": "emwem.classifiers.training",
    "compare": "emwem.diagnostics.comparing.comparison",
    "live": "emwem.sessions.session",
    "load": "emwem.linked.loading",
    "plan": "emwem.diagnostics.planning",
    "regress": "emwem.sessions.regressing",
    "release": "emwem.api.publishing",
    "survival": "emwem.sessions.regressing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'emwem' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
