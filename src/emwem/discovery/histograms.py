"""Histograms over an ordered column's values: their edges, and their refinement by noisy counts.

A cell is named by its upper edge, which it includes. Edges are round numbers or ends of months.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emwem.coding import dates
from emwem.coding.limits import MAX_UNITS
from emwem.coding.scale import Scale
from emwem.coding.text import Flags, Floats, Integers
from emwem.discovery import thresholds
from emwem.discovery.grain import Grain

ROUND_STEPS = [digit * 10**power for power in range(16) for digit in (1, 2, 5)]
_SECONDS = [1, 10, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 12 * 3600]
_DAYS = [1, 2, 4, 7, 14]
_MONTHS = [1, 2, 3, 6, *(12 * years for years in ROUND_STEPS[:12])]
_YEARS = [1000, 1500, 1700, 1800, 1850, *range(1900, 2000, 10), *range(2000, 2040, 5), 2040, 2050, 2100, 2500, 9000]


def split(low: int, high: int, parts: float, scale: Scale | None) -> Integers:
    """Round edges that cut low..high into about `parts` cells, without `high`. A calendar `scale` makes them dates."""
    width = (high - low + 1) / parts

    def nearest(steps: Iterable[float]) -> int:
        return int(np.argmin([abs(math.log(step / width)) for step in steps]))

    if scale is not None and scale.own_steps and width < 2 * scale.own_steps[-1]:
        step = scale.own_steps[nearest(scale.own_steps)]
        return np.arange((low // step + 1) * step, high + 1, step) - 1
    if scale is None or not scale.is_calendar:
        step = ROUND_STEPS[nearest(ROUND_STEPS)]
        return np.arange(-(-low // step) * step, high, step)
    day = scale.units_per_day
    steps = [seconds * day // dates.DAY for seconds in _SECONDS if seconds * day >= dates.DAY]
    steps += [days * day for days in _DAYS]
    at = nearest([*steps, *(months * 30.4 * day for months in _MONTHS)])
    if at < len(steps):
        return np.arange((low // steps[at] + 1) * steps[at], high + 1, steps[at]) - 1
    step, (first, last) = _MONTHS[at - len(steps)], dates.months_of(np.array([low, high]) // day) + 1970 * 12
    return dates.first_days(np.arange((first // step + 1) * step, last + 1, step) - 1970 * 12) * day - 1


def magnitudes(least_power: int, sparse: bool) -> Floats:
    """Edges at both signs of 1, 2, 5, 10, 20... (1, 3, 10... if sparse), with a cell for zero alone."""
    digits = (1, 3) if sparse else (1, 2, 5)
    sizes = np.array([*(float(f"{d}e{power}") for power in range(least_power, 15) for d in digits), MAX_UNITS])
    return np.concatenate([-sizes[::-1], [np.nextafter(0, -1), 0], sizes])


def years(scale: Scale) -> Floats:
    """Edges at the ends of round years. The last day has a cell of its own, as it often stands for "never"."""
    starts = np.append(dates.first_days((np.array(_YEARS) - 1970) * 12), dates.LAST_DAY)
    if scale.months:
        return np.append(scale.values(scale.rounded(starts)) - 1, dates.LAST_DAY)
    return scale.values(np.append(starts * scale.units_per_day - 1, scale.limits[1]))


class Presence(NamedTuple):
    """For each fine cell, whether the coarse and the fine counts together show rows."""

    nearby: Flags
    """Rows lie in it, or elsewhere in the same coarse cell."""
    within: Flags
    """Rows lie in the cell itself."""


@dataclass(frozen=True, eq=False)
class Histogram:
    """An estimate of how many rows lie in each of some adjoining cells. A cell of 0 is taken to be empty."""

    low: int
    highs: Integers
    rows: Floats

    @property
    def lows(self) -> Integers:
        return np.append(self.low, self.highs[:-1] + 1)

    @property
    def widths(self) -> Integers:
        return self.highs - self.lows + 1

    @property
    def span(self) -> int:
        return int(self.highs[-1]) - self.low + 1

    def quantiles(self, shares: Sequence[float]) -> Floats:
        below = np.append(0, np.cumsum(self.rows)) / self.rows.sum()
        return np.asarray(np.interp(shares, below, np.append(self.low - 1, self.highs)))

    def spread(self) -> float:
        """The distance between the 10th and 90th percentiles."""
        return float(np.ptp(self.quantiles([0.1, 0.9])))

    def varied_rows(self) -> float:
        """All the rows, less those of a single value that most of them have."""
        usual, total = self.rows[self.widths == 1].max(initial=0), self.rows.sum()
        return float(total - usual if 2 * usual > total else total)

    def rows_within(self, low: int, high: int) -> float:
        return float(self.rows_between(np.array([low - 1, high]))[0])

    def rows_between(self, edges: Integers) -> Floats:
        """The rows above each edge, up to and including the next."""
        below: Floats = np.interp(edges, np.append(self.low - 1, self.highs), np.append(0, np.cumsum(self.rows)))
        return np.diff(below)

    def has_rows_around(self, edge: int) -> bool:
        return bool(self.rows[self.highs <= edge].any() and self.rows[self.highs > edge].any())

    def gaps(self, min_rows: float) -> list[int]:
        """The last unit before each wide empty stretch that has `min_rows` on either side. No bin should span one."""
        live = np.flatnonzero(self.rows)
        below, empty = np.cumsum(self.rows[live])[:-1], self.lows[live[1:]] - self.highs[live[:-1]] - 1
        # Between tight clusters, a stretch is wide by their measure, though it be little of the whole range.
        reach = thresholds.GAP_SIDE_SHARE * self.rows.sum()
        ends = np.searchsorted(below, [below - reach, below + reach])
        sides = self.highs[live[:-1]] - self.lows[live[ends[0]]], self.highs[live[ends[1]]] - self.lows[live[1:]]
        has_sides = (below > reach) & (below + reach < self.rows.sum())
        by_sides = np.where(has_sides, thresholds.MIN_GAP_SIDES * (np.maximum(*sides) + 1), np.inf)
        is_wide = empty > np.maximum(1.0, np.minimum(thresholds.MIN_GAP_WIDTH * self.spread(), by_sides))
        return list(self.highs[live[:-1]][is_wide & (np.minimum(below, self.rows.sum() - below) > min_rows)].tolist())

    def overlaid(self, low: int, high: int, rows: float) -> "Histogram":
        """A copy with one cell of these `rows` from `low` to `high`."""
        start, edges = min(self.low, low), np.union1d(np.append(self.low - 1, self.highs), [low - 1, high])
        highs = edges[(edges >= start) & ((edges < low) | (edges >= high))]
        below = np.interp(highs, np.append(self.low - 1, self.highs), np.append(0, np.cumsum(self.rows)))
        return Histogram(start, highs, np.where(highs == high, rows, np.maximum(np.diff(below, prepend=0), 0)))

    def without(self, spikes: dict[int, float], noise: float) -> "Histogram":
        """The rows that `spikes` leave. Where they explain all but `noise` of a cell's, the rest of it is empty."""
        points, heights = np.array(list(spikes), np.int64), np.array(list(spikes.values()), float)
        inside = (points >= self.low) & (points <= self.highs[-1])
        explained = np.bincount(np.searchsorted(self.highs, points[inside]), heights[inside], len(self.rows))
        rest = self.rows - explained
        return Histogram(self.low, self.highs, np.where((explained > 0) & (rest < noise), 0, rest))

    def splits(self, cell_rows: float, scale: Scale | None) -> Integers:
        """Edges that cut the fuller cells into parts of about `cell_rows`."""
        full = np.flatnonzero(self.rows > thresholds.SPLIT_FACTOR * cell_rows)
        parts = (split(int(self.lows[at]), int(self.highs[at]), self.rows[at] / cell_rows, scale) for at in full)
        return np.concatenate([np.empty(0, np.int64), *parts])

    def mirrored(self) -> "Histogram":
        """The histogram of the values' negatives."""
        return Histogram(-int(self.highs[-1]), -self.lows[::-1], self.rows[::-1])

    def widened(self, other: "Histogram") -> "Histogram":
        """A copy that goes on, at either end, with the cells of `other` that lie beyond it."""
        below, above = other.lows < self.low, other.highs > self.highs[-1]
        highs = np.concatenate([np.minimum(other.highs[below], self.low - 1), self.highs, other.highs[above]])
        outside = (other.highs < self.low) | (other.lows > self.highs[-1])
        rows = np.where(outside, other.rows, 0)
        return Histogram(min(self.low, other.low), highs, np.concatenate([rows[below], self.rows, rows[above]]))

    def trimmed(self, keep_low: bool, keep_high: bool) -> "Histogram":
        """A copy without the empty cells at its ends, except at an end that is to be kept."""
        live = np.flatnonzero(self.rows)
        first, end = 0 if keep_low else live[0], len(self.rows) if keep_high else live[-1] + 1
        return Histogram(int(self.lows[first]), self.highs[first:end], self.rows[first:end])

    def refined(
        self,
        cell_rows: float,
        spikes: dict[int, float],
        cuts: Iterable[int],
        noise: float,
        scale: Scale | None,
        tails: Integers,
        grain: Grain,
    ) -> "Histogram":
        """A finer histogram of expected rows: cells of about `cell_rows`, and one for each spike and empty stretch.

        `tails` are more edges, which may widen it. `noise` is as in `without`.
        """
        points = np.array(sorted(spikes), np.int64)
        low, high = min([self.low, *points[:1], *(tails + 1)]), max([self.highs[-1], *points[-1:], *tails])
        smooth = self.without(spikes, noise).rows
        cells = np.searchsorted(self.highs, points[(points >= self.low) & (points <= self.highs[-1])])

        live, solid = np.flatnonzero(smooth), smooth > noise
        edges = [tails, points, points - 1, np.array([*cuts, high], np.int64), self.lows[live] - 1, self.highs[live]]
        # A cell that several spikes seem to explain may hold more rows. They must not spread over a gap beside it.
        explained = (self.rows > 0) & (smooth == 0) & (np.bincount(cells, minlength=len(smooth)) > 1)
        edges += [self.lows[explained] - 1, self.highs[explained]]
        if grain.counts(self.lows[solid], self.highs[solid]).sum() <= thresholds.CELL_PER_VALUE:
            # Otherwise a scale from 1 to 3 would gain a 4 and a 5.
            edges += map(grain.values, self.lows[solid], self.highs[solid])
        else:
            edges += [Histogram(self.low, self.highs, smooth).splits(cell_rows, scale), self._flanks(live)]
        highs = np.unique(np.concatenate(edges))
        finer = Histogram(int(low), highs[(highs >= low) & (highs <= high)], np.empty(0))
        parent = np.minimum(np.searchsorted(self.highs, finer.highs), len(smooth) - 1)
        within = (finer.highs >= self.low) & (finer.highs <= self.highs[-1])
        values = np.where(within, grain.counts(finer.lows, finer.highs) + 1e-9 * finer.widths, 0)
        shares = values / np.maximum(np.bincount(parent, values)[parent], 1e-300)
        expected = smooth[parent] * shares
        expected[np.searchsorted(finer.highs, points)] += [spikes[point] for point in points]
        return Histogram(finer.low, finer.highs, expected)

    def _flanks(self, live: Integers) -> Integers:
        """Edges just inside each long empty stretch, or the thin side of a cluster would be smeared over all of it."""
        before, after = live[:-1], live[1:]
        empty = self.lows[after] - self.highs[before] - 1
        steps = thresholds.FLANK_CELLS * self.widths[np.array([before, after])]
        edges = np.array([self.highs[before] + steps[0], self.lows[after] - 1 - steps[1]])
        return np.asarray(edges[(steps > thresholds.FLANK_CELLS) & (steps < thresholds.MAX_FLANK_SHARE * empty)])

    def updated(
        self, counts: Floats, sigma: float, floor: float, public_range: bool, support: Presence | None
    ) -> "Histogram":
        """These expected rows, corrected by noisy counts of the same cells. `floor` is the least count that matters.

        A cell that was expected to be empty must stand well clear of the noise. So must the tails, taken from the
        outside in: noise there would move a mean a long way, and a lone row there would give away an extreme value.
        In a `public_range`, any row that the noise leaves visible counts.
        """
        clear = counts > _detection_threshold(sigma, floor, public_range)
        trust = self.rows**2 / (self.rows**2 + sigma**2 + 1e-300)
        rows = np.where(clear, counts, np.maximum(0, self.rows + trust * (counts - self.rows)))
        nearby, within = support or (np.ones_like(clear), clear)
        rows[~clear & ~within & self._falls_short(counts, thresholds.EMPTY_SIGMAS * sigma, thresholds.EMPTY_SHARE)] = 0
        if not public_range:
            rows[rows < floor] = 0
        sure, tail_sigmas, tested = clear | (within & (rows > 0)), thresholds.TAIL_SIGMAS, rows > 0
        short_scale = support is not None and self.widths[nearby].sum() <= thresholds.CELL_PER_VALUE
        if short_scale and rows[sure].sum() > thresholds.PLAIN_SCALE_SHARE * counts[nearby].sum():
            noise = thresholds.PLAIN_SCALE_EMPTY_SIGMAS * sigma
            faint = self._falls_short(counts, noise, thresholds.PLAIN_SCALE_EMPTY_SHARE)
            rows[~sure & (~nearby | faint)] = 0
            # The faint cells count against a tail, or the noise in the others would add up to one.
            tail_sigmas, tested = thresholds.PLAIN_SCALE_TAIL_SIGMAS, nearby | sure
        evidence = np.where(tested, counts - thresholds.TAIL_DRIFT_SIGMAS * sigma, 0)
        for from_end in (range(len(rows)), reversed(range(len(rows)))):
            running = 0.0
            for at in from_end:
                running = max(0.0, running + evidence[at])
                if sure[at] or (nearby[at] and running > max(tail_sigmas * sigma, floor)):
                    break
                rows[at] = 0
        return Histogram(self.low, self.highs, rows)

    def _falls_short(self, counts: Floats, noise: float, share: float) -> Flags:
        """Which counts are below both `noise` and this share of the rows expected."""
        return counts < np.minimum(noise, share * self.rows)


def _detection_threshold(sigma: float, floor: float, public_range: bool) -> float:
    """The count above which a fine cell surely holds rows. Counts are whole, so half a row tells none from one."""
    noise = thresholds.CLEAR_SIGMAS * sigma
    return max(noise, 0.5) if public_range else max(noise + 0.5, floor)


def is_serial(histogram: Histogram, counts: Floats, sigma: float) -> bool:
    """Whether there is one row to each whole number, more evenly than chance would have it."""
    live = np.flatnonzero(histogram.rows)
    inside = slice(live[0] + 1, live[-1])  # The end cells are only partly filled.
    widths, cells = histogram.widths[inside], max(0, live[-1] - live[0] - 1)
    excess, noise = counts[inside] - widths.astype(float), sigma * cells**0.5
    if cells < thresholds.MIN_SERIAL_CELLS or widths.sum() < max(
        thresholds.MIN_SERIAL_ROWS, thresholds.MIN_SERIAL_SIGMAS * noise
    ):
        return False
    from_noise = noise**2 * (1 + thresholds.SERIAL_EVENNESS_SIGMAS * (2 / cells) ** 0.5)  # A chi-squared bound.
    even = (excess**2).sum() <= from_noise + thresholds.SERIAL_EVENNESS_SLACK * widths.sum()
    tolerance = thresholds.SERIAL_TOTAL_SIGMAS * noise + thresholds.SERIAL_TOTAL_SLACK * widths.sum()
    return bool(even and abs(excess.sum()) <= tolerance)


def rows_per_cell(rows: float, sigma: float) -> float:
    """How full a cell of the fine histogram should be. Finer cells show more histogram, and add more noise to a bin."""
    return max(
        thresholds.CELL_ROWS_FACTOR * float(max(rows, 1.0) ** (1 / 3) * sigma ** (2 / 3)),
        rows / thresholds.MAX_FINE_CELLS,
    )
