"""Numbers of any size, as whole units: the rank of each among the numbers that have `DIGITS` significant digits.

Zero is unit 0, and every power of ten spans `DECADE` units. So even cuts of the units are a logarithmic scale, and a
unit that is a multiple of 100 is a number with two digits fewer.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from emwem.coding.text import Floats, Integers, scalar, to_arrow, to_numpy

DIGITS = 6
MIN_POWER, MAX_POWER = -307, 308
_FIRST = 10 ** (DIGITS - 1)
DECADE = 9 * _FIRST
MAX_RANK = (MAX_POWER - MIN_POWER) * DECADE + _FIRST
"""That of 1e308."""


def ranks(values: ArrayLike) -> Floats:
    """NaN stays NaN. Larger numbers than 1e308 rank just beyond it, and smaller ones than 1e-307 rank with that."""
    values = np.asarray(values, float)
    size = np.clip(np.abs(values), 10.0**MIN_POWER, 1.5 * 10.0**MAX_POWER)
    power = np.floor(np.log10(size))
    return np.asarray(np.sign(values) * ((power - MIN_POWER) * DECADE + np.rint(size / 10.0**power * _FIRST)))


def ranked(units: ArrayLike) -> Floats:
    """The inverse of `ranks`. It goes through text, as only that gives the very double which 1.5e-30 is read as."""
    units = np.asarray(units)
    size = np.minimum(np.abs(units), MAX_RANK + _FIRST // 2).astype(np.int64).ravel()
    decade = np.maximum(size - _FIRST, 0) // DECADE
    parts = (size - decade * DECADE, decade + MIN_POWER - DIGITS + 1)
    text = pc.binary_join_element_wise(*(to_arrow(part).cast(pa.string()) for part in parts), scalar("e"))
    return np.asarray(np.sign(units) * to_numpy(text.cast(pa.float64())).reshape(units.shape))


def format_ranks(units: Integers) -> pa.Array:
    """The shortest digits, with an exponent where that is shorter."""
    return to_arrow(ranked(units)).cast(pa.string())
