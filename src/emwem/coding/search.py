"""The search of a sorted array, which drawing and moving rows spend much of their time on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.coding.text import Floats, Integers

_VALUES_AT_ONCE = 64


def are_edges(values: Floats) -> bool:
    """Whether they rise strictly. Otherwise a search would start from where that of the row before had ended."""
    return values.ndim == 1 and bool((np.diff([-np.inf, *values]) > 0).all())


def places_in(ascending: NDArray[Any], values: NDArray[Any]) -> Integers:
    """As `np.searchsorted` of floats, in one dimension. It is several times as quick on values in no order."""
    places = np.zeros(len(values), np.int64)
    if len(ascending):
        _bisect(np.require(ascending, np.float64, ["C", "W"]), np.require(values, np.float64, ["C", "W"]), places)
    return places


@kernel
def _bisect(ascending: Floats, values: Floats, places: Integers) -> None:
    """Many values take each step together and with no branch, so none waits for memory or a wrong guess."""
    for start in range(0, len(values), _VALUES_AT_ONCE):
        some, found, left = values[start : start + _VALUES_AT_ONCE], places[start:], len(ascending)
        while left:
            half = (left + 1) // 2
            for at in range(len(some)):
                found[at] += half * (1 - (some[at] <= ascending[np.uint64(found[at] + half - 1)]))  # NaN goes last.
            left -= half


def load_kernels() -> None:
    places_in(np.zeros(1), np.zeros(1))
