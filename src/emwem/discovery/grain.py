"""The grain of a column: the steps that its numbers are multiples of, and the days that its dates keep to.

Each is found by one vote. The votes are explained as a mixture of a few patterns, each of which spreads its rows over
the vote's cells in a known way.
"""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from emwem.coding import calendar, dates
from emwem.coding.requests import DayOf, Quantity, RoundnessOf, divisors_of
from emwem.coding.text import Floats, Integers
from emwem.curator import NoisyHistogram
from emwem.discovery import thresholds

if TYPE_CHECKING:
    from emwem.discovery.tail_fit import Counts

_DIGITS = (1, 2, 3, 4, 5, 6, 7, 12, 15, 25, 125)
_SECONDS = (60, 300, 600, 900, 1800, 3600, dates.DAY, 7 * dates.DAY)
_CALENDAR_CYCLE = 28 * 365 + 7
"""In days. Weekdays and months then fall together as before."""
_MAX_DAYS_LISTED = 800
"""Every pattern has a day in a longer stretch."""


@dataclass(frozen=True)
class Grain:
    steps: tuple[tuple[int, float], ...] = ()
    days: tuple[tuple[str, float], ...] = ()
    """Both are as in `Bins`."""
    day: int = 1
    """The units in a day."""

    @property
    def step(self) -> int:
        """What all values are multiples of."""
        return math.gcd(*(step for step, _ in self.steps)) or 1

    def values(self, low: int, high: int) -> Integers:
        """The possible values of a short stretch."""
        units = np.arange(-(-low // self.step) * self.step, high + 1, self.step)
        return units[calendar.day_weights(units // self.day, self.days) > 0] if self.days else units

    def counts(self, lows: Integers, highs: Integers) -> Integers:
        """How many values are possible in each stretch. It is too high for a long stretch of dates."""
        counts = highs // self.step - (lows - 1) // self.step
        for at in np.flatnonzero(highs - lows < _MAX_DAYS_LISTED * self.day) if self.days else ():
            if counts[at] <= _MAX_DAYS_LISTED:
                counts[at] = len(self.values(lows[at], highs[at]))
            elif not calendar.day_weights(np.arange(lows[at] // self.day, highs[at] // self.day + 1), self.days).any():
                counts[at] = 0
        return counts

    def nearest_day(self, value: int, low: int, high: int) -> int | None:
        """The start of the usual day that is nearest to a value, if this stretch has any."""
        day, reach = value // self.day, _MAX_DAYS_LISTED
        days = np.arange(max(low // self.day, day - reach), min(high // self.day, day + reach) + 1)
        usual = days[calendar.day_weights(days, self.days) > 0]
        return int(usual[np.abs(usual - day).argmin()]) * self.day if usual.size else None

    def allowing(self, counts: "Counts") -> "Grain":
        """With a finer step, if these noisy counts show rows in stretches that hold no multiple of the present one.

        The vote has many cells, so it sees heaps on round values far more easily than the values between them.
        """
        for step in divisors_of(self.step)[::-1].tolist():
            off = (counts.rows / np.sqrt(counts.variances))[counts.ends // step == counts.starts // step]
            together = off.sum() > thresholds.OFF_GRAIN_SIGMAS * math.sqrt(len(off))
            if not together and off.max(initial=0) < thresholds.OCCUPIED_SIGMAS:
                break
        return self if step == self.step else replace(self, steps=_heaped(step, self.steps))


def _heaped(step: int, heaps: tuple[tuple[int, float], ...]) -> tuple[tuple[int, float], ...]:
    """Steps for values that are all multiples of `step`, where the vote saw only the `heaps`."""
    return (step, 1.0), *((size, thresholds.HEAPED_SHARE * share) for size, share in heaps)


def possible_steps(quantity: Quantity, span: int) -> tuple[int, ...]:
    """The steps that are worth a vote, for values that lie within `span` units."""
    scale = quantity.scale
    if scale.step > 1:
        return ()
    if scale.is_calendar:
        seconds = _SECONDS[: None if quantity.anchor else -1]
        steps = {each * scale.units_per_day // dates.DAY for each in seconds}
    elif scale.own_steps:
        steps = {*scale.own_steps, *(2 * step for step in scale.own_steps)}
    else:
        steps = {digits * 10**power for digits in _DIGITS for power in range(13)}
    return tuple(sorted(step for step in steps if 1 < step <= span // thresholds.MIN_STEPS_IN_RANGE))


def round_shares(
    request: RoundnessOf, vote: NoisyHistogram, spikes: Mapping[int, float], spread: float, known: Collection[int]
) -> tuple[tuple[int, float], ...]:
    """For each step in use, the share of values that are drawn on it or on a larger one.

    The values that are not `spikes` have this `spread`. A pattern needs several multiples within it. The steps must
    allow the values that are `known` to occur.
    """
    steps = (1, *(step for step in request.steps if step * thresholds.MIN_STEPS_IN_SPREAD <= spread))
    divisors = request.divisors
    # Of evenly spread multiples of s, this share have the greatest common divisor d with m: phi(m / d) / (m / s).
    totients = np.prod([np.where(divisors[::-1] % p, 1, 1 - 1 / p) for p in (2, 3, 5, 7)], axis=0)
    patterns = np.array([np.where(divisors % step, 0, totients * step / divisors) for step in steps])
    cells = request.cell_of_units(np.array(list(spikes), np.int64))
    shares = _mixture(patterns, vote, cells, np.array(list(spikes.values())))
    later = np.cumsum(shares[::-1])[::-1]
    found = tuple((steps[at], round(float(later[at]), 3)) for at in np.flatnonzero(shares))
    grain = math.gcd(*(step for step, _ in found))
    if len(known) > 1 and (allowed := math.gcd(grain, *known)) < grain:
        return _heaped(allowed, found)
    return found if shares[0] < 1 else ()


def day_shares(request: DayOf, vote: NoisyHistogram, spikes: Mapping[int, float]) -> tuple[tuple[str, float], ...]:
    """The patterns of days in use, each with the weight of one of its days."""
    days = np.array(list(spikes), np.int64) // request.scale.units_per_day
    sizes = _days_by_class().sum(axis=1)
    shares = _mixture(_days_by_class() / sizes[:, None], vote, calendar.day_classes(days), np.array([*spikes.values()]))
    weights = zip(calendar.PATTERNS, (shares * sizes[0] / sizes).tolist(), strict=True)
    return tuple((name, round(weight, 3)) for name, weight in weights if weight) if shares[0] < 1 else ()


@functools.cache
def _days_by_class() -> Floats:
    return calendar.class_counts(np.arange(_CALENDAR_CYCLE))


def _mixture(patterns: Floats, vote: NoisyHistogram, spike_cells: Integers, spike_rows: Floats) -> Floats:
    """The share of rows in each pattern, by forward selection. The first pattern, which has no grain, is the default.

    The rows of the given spikes are taken out of the vote.
    """
    counted, size = spike_cells >= 0, len(vote.counts)
    known = np.bincount(spike_cells[counted], spike_rows[counted], size)
    # No real column is spread quite evenly, so a count may miss by a share of itself.
    variances = vote.sigma**2 + np.abs(vote.counts) + 1 + (thresholds.GRAIN_ROUGHNESS * vote.counts) ** 2
    variances += np.minimum(known, vote.sigma) ** 2
    counts, patterns = (vote.counts - known) / np.sqrt(variances), patterns / np.sqrt(variances)
    gram, overlaps = patterns @ patterns.T, patterns @ counts

    def fitted(chosen: list[int]) -> tuple[float, list[int], Floats]:
        """The fall in chi-square, less the price of each pattern; the patterns; and their rows."""
        rows = np.linalg.solve(gram[np.ix_(chosen, chosen)] + 1e-12 * np.diag(gram[chosen, chosen]), overlaps[chosen])
        price = sum(thresholds.sigmas(thresholds.INVENTION, len(patterns) if at else 1) ** 2 for at in chosen)
        return float(rows @ overlaps[chosen]) - price if (rows > 0).all() else -math.inf, chosen, rows

    best: tuple[float, list[int], Floats] = (0.0, [], np.empty(0))
    while len(best[1]) < thresholds.MAX_PATTERNS:
        tries = [[*best[1], at] for at in range(len(patterns)) if at not in best[1]]
        tries += [[at for at in best[1] if at != dropped] for dropped in best[1] if len(best[1]) > 1]
        better = max(map(fitted, tries), key=lambda each: each[0], default=best)
        if better[0] <= best[0]:
            break
        best = better
    shares = np.zeros(len(patterns))
    is_clear = best[0] > max(0.0, fitted([0])[0]) + thresholds.sigmas(thresholds.MARK) ** 2
    shares[best[1] if is_clear else 0] = best[2] / best[2].sum() if is_clear else 1
    return shares
