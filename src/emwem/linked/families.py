"""Bins for the sizes of families and for the gaps in histories, from noisy counts in fixed cells."""

import numpy as np

from emwem.coding.context import NO_TIME
from emwem.coding.ordered import Bins
from emwem.coding.text import Flags, Floats, Integers
from emwem.linked import tuning
from emwem.linked.table import Groups
from emwem.marginals import Measurement
from emwem.model.denoise import denoised

_SINGLE_VALUES = 13


def cells_up_to(most: int, ratio: float) -> Integers:
    """The last value of each cell, from 0. Small values have a cell each, and then the cells grow by `ratio`."""
    highs = list(range(min(_SINGLE_VALUES, most + 1)))
    while highs[-1] < most:
        highs.append(min(most, max(highs[-1] + 1, round(highs[-1] * ratio)), NO_TIME - 2))
    return np.array(highs, np.int64)


def binned(highs: Integers, noisy: Measurement, least: int, wanted: int, by_rows: bool) -> Bins | None:
    """About `wanted` bins over the cells from `least` on that stand out from the noise, if any do.

    For sizes, `by_rows` gives more bins to the large families, which hold most rows.
    """
    lows, highs, counts = np.append(0, highs[:-1] + 1)[least:], highs[least:], noisy.counts[least:]
    sigma = float(noisy.variance.mean()) ** 0.5
    if counts.max(initial=0) < tuning.CLEAR_SIGMAS * sigma:
        return None
    # A far cell that passed by chance would invent huge families, so fainter ones count only beside a sure one.
    sure = np.flatnonzero(counts >= min(tuning.SURE_SIGMAS * sigma, counts.max()))
    first, last = int(sure[0]), int(sure[-1])
    while last + 1 < len(counts) and counts[last + 1] > tuning.CLEAR_SIGMAS * sigma:
        last += 1
    if counts[:first].sum() > tuning.FAINT_SIGMAS * sigma * first**0.5 or counts[first] < tuning.CLIFF_SIGMAS * sigma:
        first = int(first > 0 and highs[0] == 0 and counts[0] < tuning.FAINT_SIGMAS * sigma)
    weights = counts[first : last + 1]
    weights = denoised(weights, np.asarray(sigma**2), max(1.0, weights.sum())) if len(weights) > 1 else weights
    weights = np.append(weights, _tail(lows[last:], highs[last:], counts[last:], sigma))
    lows, highs = lows[first : first + len(weights)], highs[first : first + len(weights)]
    mass = weights / weights.sum()
    if by_rows and highs[-1]:
        mass = (mass + (rows := mass * (lows + highs)) / rows.sum()) / 2
    # Childless parents and tied times differ in kind from the rest, and take none of its bins.
    is_zero = highs == 0
    each = max(mass[~is_zero].sum(), tuning.LEAST_BINNED) / wanted
    alone = is_zero | ((lows == highs) & (mass > each * tuning.SINGLE_VALUE_SHARE))
    starts = np.flatnonzero(np.diff(merged(mass, each, alone), prepend=-1))
    return Bins(lows=lows.tolist(), highs=highs.tolist(), weights=weights.tolist(), starts=starts.tolist())


def merged(mass: Floats, each: float, alone: Flags | None = None) -> Groups:
    """Runs of cells with about so much mass `each`. A cell that is `alone`, or holds that much, is a run by itself."""
    alone = (mass >= each) | (False if alone is None else alone)
    groups, held = [0], mass[0]
    for at in range(1, len(mass)):
        is_new = alone[at] or alone[at - 1] or (held + mass[at] / 2 > each and mass[at:].sum() > each / 3)
        groups.append(groups[-1] + int(is_new))
        held = mass[at] + (0 if is_new else held)
    return tuple(groups)


def _tail(lows: Integers, highs: Integers, counts: Floats, sigma: float) -> Floats:
    """The weights of the cells after the first, which is the last to stand out.

    Their own counts would invent a few huge families, so a falling curve is fitted to them.
    """
    lows, highs, counts = lows[: tuning.TAIL_CELLS], highs[: tuning.TAIL_CELLS], counts[: tuning.TAIL_CELLS]
    if counts[0] > tuning.CLIFF_SIGMAS * sigma and counts[1:3].sum() < tuning.FAINT_SIGMAS * sigma * 2**0.5:
        return np.zeros(0)  # Beside a full cell, values stop short rather than fade away.
    reach = ((lows + highs + 1) / (lows[0] + highs[0] + 1)) ** tuning.TAIL_POWER - 1
    curves = (highs - lows + 1) * np.exp(-np.outer(np.geomspace(*tuning.TAIL_RATES, 40), reach))
    heights = curves @ counts / (curves**2).sum(axis=1)
    misfits = ((heights[:, None] * curves - counts) ** 2).sum(axis=1) / (2 * sigma**2)
    tail = np.average(heights[:, None] * curves, axis=0, weights=np.exp(misfits.min() - misfits))[1:]
    return np.asarray(tail[np.logical_and.accumulate(tail >= tuning.LEAST_IN_TAIL * sigma)])
