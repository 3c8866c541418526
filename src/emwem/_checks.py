"""Checks on arguments, and hints for refusals, that several packages share."""

import difflib
import importlib.util
import numbers
import os
import sys
from collections.abc import Collection
from pathlib import Path

from emwem.errors import RefusedError

_COMPARED_CHARACTERS = 80


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. A name such as `~draft.csv`, on which Path.expanduser raises, stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def require_extra(extra: str, what: str, *modules: str) -> None:
    if any(importlib.util.find_spec(module) is None for module in modules):
        raise RefusedError(f"{what} needs the `{extra}` extra. In emwem's clone, run: pip install '.[{extra}]'")


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """For a setting, never for a private value: the refusal quotes it."""
    whole = int(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else None
    if whole is None or whole < least or (most is not None and whole > most):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise RefusedError(f"{name} must be a whole number {allowed}, not {value!r}.")
    return whole


def nearest(typed: str, choices: Collection[str], cutoff: float = 0.0) -> str | None:
    """The choice that was most likely meant, if any is at least `cutoff` (from 0 to 1) alike."""
    folded = {choice.casefold()[:_COMPARED_CHARACTERS]: choice for choice in choices}
    typed = typed.casefold()[:_COMPARED_CHARACTERS]
    # In SQL, `capital-gain` without quotes arrives as `capital`, and 'F' may stand for 'Female'.
    longer = [choice for choice in folded if choice.startswith(typed)]
    close = difflib.get_close_matches(typed, longer or folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def nearest_hint(typed: object, choices: Collection[str], cutoff: float = 0.0) -> str:
    """A sentence to end a refusal with, or nothing."""
    found = nearest(str(typed), choices, cutoff)
    return "" if found is None else f" The nearest is {found!r}."


def is_from(frame: object, module: str, *classes: str) -> bool:
    """Without importing the library: if nobody has, the frame is not one of its."""
    library = sys.modules.get(module)
    return library is not None and isinstance(frame, tuple(getattr(library, name) for name in classes))
