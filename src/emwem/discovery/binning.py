"""From a column's fine histogram to the bins that are modelled, and the pieces that shape the values inside them."""

from collections.abc import Collection, Sequence

import numpy as np

from emwem.coding.ordered import Bins
from emwem.coding.text import Flags, Floats
from emwem.discovery import thresholds
from emwem.discovery.grain import Grain
from emwem.discovery.histograms import Histogram, split


def bin_count(rows: float, sigma_in_all: float) -> int:
    """How many bins an ordered column gets. `sigma_in_all` is the noise that the whole run's rho would buy.

    Coarse bins blur relationships, with an error that falls as 1/bins. Fine bins spread each pair of columns over
    more noisy cells, with an error that grows as bins^2 * sigma / rows. The two balance at a cube root.
    """
    balanced = round(thresholds.BINS_FACTOR * (max(rows, 1.0) / sigma_in_all) ** (1 / 3))
    return min(thresholds.MAX_BINS, max(thresholds.MIN_BINS, balanced))


def binned(
    histogram: Histogram,
    count: int,
    cuts: Sequence[int],
    spikes: Collection[int],
    exact: Collection[int],
    grain: Grain,
    details: Sequence[Histogram],
) -> Bins:
    """Makes about `count` bins of like weight. None crosses a cut, and spikes and other common values stand alone.

    Values in `exact` may lie off the grain. `details` give the shape within the cells that they cover.
    """
    rows, highs, values = histogram.rows, histogram.highs, grain.counts(histogram.lows, histogram.highs)
    single = (histogram.widths == 1) | ((values == 1) & (grain.counts(highs, highs) == 1))
    lows, possible = np.where(single, highs, histogram.lows), (values > 0) | np.isin(highs, list(exact))
    if rows[possible].any():
        rows = np.where(possible, rows, 0)  # Where every value is round, a cell without a round one holds only noise.
    few = bool(single[rows > 0].all()) and np.count_nonzero(rows) <= max(count, thresholds.CODE_PER_VALUE)
    declared = np.isin(highs, list(spikes))
    alone = single & (declared | ((rows > 0) if few else (rows >= rows.sum() / count)))
    cut = np.isin(highs, cuts)
    starts = _merged(rows, (cut | alone)[:-1] | alone[1:], count)

    # An empty bin is dropped, unless it is declared or is all that there is on its side of a rule's constant.
    segment = np.append(0, np.cumsum(cut)[:-1])
    needed = declared | (np.bincount(segment, rows)[segment] == 0)
    owner = np.searchsorted(starts, np.arange(len(rows)), side="right") - 1
    nominal = np.where(needed, 1e-6 * histogram.widths / histogram.span, 0)
    weights = np.where(np.bincount(owner, rows)[owner] > 0, rows, nominal)
    kept = np.bincount(owner, weights)[owner] > 0
    slopes = np.where(histogram.widths >= thresholds.MIN_SLOPED_WIDTH * grain.step, _slopes(histogram), 0)
    pieces = [
        (owner[at], *piece)
        for at in np.flatnonzero(kept)
        for piece in _pieces(int(lows[at]), int(highs[at]), weights[at], slopes[at], details, grain)
    ]
    # A bin starts at its first piece with rows. It must end where its cell does, which is where its count ends.
    filled = [at for at, piece in enumerate(pieces) if piece[-1] > 0]
    firsts = {pieces[at][0]: at for at in reversed(filled)}
    pieces = [piece for at, piece in enumerate(pieces) if firsts[piece[0]] <= at <= filled[-1]]
    owners, piece_lows, piece_highs, piece_weights = zip(*pieces, strict=True)
    return Bins(
        lows=piece_lows,
        highs=piece_highs,
        weights=tuple(float(f"{weight:.4g}") for weight in piece_weights),
        starts=np.unique(owners, return_index=True)[1].tolist(),
        steps=grain.steps,
        days=grain.days,
    )


def _slopes(histogram: Histogram) -> Floats:
    """The change in log density across each wide cell: the gentler of those on its sides, or 0 at a peak or dip."""
    slopes, wide = np.zeros(len(histogram.rows)), np.flatnonzero(histogram.widths >= thresholds.MIN_SLOPED_WIDTH)
    if wide.size > 1:
        widths = histogram.widths[wide].astype(float)
        density = np.log(np.concatenate([[0], histogram.rows[wide] / widths, [0]]) + 1e-300)
        distances = np.concatenate([widths[:1], np.diff(histogram.highs[wide] - widths / 2), widths[-1:]])
        change = np.diff(density) / distances
        before, after = change[:-1] * widths, change[1:] * widths
        gentler = np.sign(before) * np.minimum(np.abs(before), np.abs(after))
        capped = np.clip(gentler, -thresholds.MAX_SLOPE, thresholds.MAX_SLOPE)
        slopes[wide] = np.where((before * after > 0) & (histogram.rows[wide] > 0), capped, 0)
    return slopes


def _pieces(
    low: int, high: int, weight: float, slope: float, details: Sequence[Histogram], grain: Grain
) -> list[tuple[int, int, float]]:
    """A cell as (low, high, weight) pieces. One with no usual day gives its weight to the nearest that has both."""
    if low == high:
        return [(low, high, weight)]
    pieces = _detailed(low, high, weight, details, grain.step) or _tapered(low, high, weight, slope, grain.step)
    if not grain.days:
        return pieces
    lows, highs, weights = map(np.array, zip(*pieces, strict=True))
    if not (takers := np.flatnonzero((grain.counts(lows, highs) > 0) & (weights > 0))).size:
        return _on_nearest_day(low, high, weight, int(highs[weights.argmax()]), grain)
    nearest = takers[np.maximum(lows[takers] - highs[:, None], lows[:, None] - highs[takers]).argmin(axis=1)]
    return list(zip(lows.tolist(), highs.tolist(), np.bincount(nearest, weights, len(lows)), strict=True))


def _on_nearest_day(low: int, high: int, weight: float, near: int, grain: Grain) -> list[tuple[int, int, float]]:
    """A cell whose rows lie between two usual days, with all its weight on the nearest one that it has."""
    if (start := grain.nearest_day(near, low, high)) is None:
        return [(low, high, weight)]
    first, last = max(low, start), min(high, start + grain.day - 1)
    pieces = (low, first - 1, 0.0), (first, last, weight), (last + 1, high, 0.0)
    return [each for each in pieces if each[0] <= each[1]]


def _detailed(
    low: int, high: int, weight: float, details: Sequence[Histogram], grain: int
) -> list[tuple[int, int, float]]:
    """Splits a cell into (low, high, weight) pieces by the detail that has rows there. Empty if none has."""
    for detail in details:
        # Where the rows stop, the edge goes up to a round value, or the last of them would fill the rest of the cell.
        ends = detail.highs[(detail.rows > 0) & (np.append(detail.rows[1:], 0) == 0)]
        inner = np.unique(np.concatenate([[detail.low - 1], detail.highs, ends + grain - 1]) // grain * grain)
        edges = np.concatenate([[low - 1], inner[(inner >= low) & (inner + grain <= high)], [high]])
        below = np.interp(edges, np.append(detail.low - 1, detail.highs), np.append(0, np.cumsum(detail.rows)))
        if below[-1] > below[0]:
            weights = weight * np.diff(below) / (below[-1] - below[0])
            return list(zip((edges[:-1] + 1).tolist(), edges[1:].tolist(), weights, strict=True))
    return []


def _tapered(low: int, high: int, weight: float, slope: float, grain: int) -> list[tuple[int, int, float]]:
    """Splits a steep cell into (low, high, weight) pieces, as even draws in a long tail would inflate the mean."""
    if abs(slope) < thresholds.MIN_SLOPE:
        return [(low, high, weight)]
    inner = split(low, high, thresholds.SLOPED_PIECES, None)
    edges = np.concatenate([[low - 1], inner[inner + grain <= high], [high]])  # Each piece holds a round value.
    shares = np.diff(np.exp(slope * (edges - low + 1) / (high - low + 1)))
    return list(zip((edges[:-1] + 1).tolist(), edges[1:].tolist(), weight * shares / shares.sum(), strict=True))


def _merged(rows: Floats, locked: Flags, count: int) -> list[int]:
    """The first cell of each bin. `locked` marks the edges between cells that must stay.

    It keeps joining the two neighbours whose union adds least to the sum of squared weights.
    """
    starts, slight = np.arange(len(rows)), thresholds.SLIGHT_BIN_SHARE * rows.sum() / count
    while True:
        weights = np.add.reduceat(rows, starts)
        left, right = weights[:-1], weights[1:]
        free = ~locked[starts[1:] - 1]
        if np.count_nonzero(weights) <= count:
            free &= np.minimum(left, right) <= slight
        if not free.any():
            return [int(start) for start in starts]
        starts = np.delete(starts, 1 + np.argmin(np.where(free, left * right, np.inf)))
