"""Limits on the sum or mean of a column, by any one other column. They rest on values, not on bins.

One noisy number bounds the worst error of the synthetic rows' clipped sums, for every code of every column, and for
the bins above and below every edge. In a table with few categories, a column's sums by label are also measured.
"""

import functools
import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from emwem.coding.regions import Region, reach
from emwem.coding.scale import Frozen
from emwem.coding.sums import LEVELS, Claims, SumsByCode
from emwem.coding.text import Flags, Floats, Integers
from emwem.queries.limits import Limits, Measured, quantile_of_noise
from emwem.queries.question import Question
from emwem.queries.ratios import Excess, mean_limits
from emwem.queries.typical import FLOOR_ROWS, POWER
from emwem.queries.windows import Amount, Window
from emwem.schema import Codebook

Whole = Annotated[int, Field(ge=-(2**62), le=2**62)]

_FAR = 1e6
"""In windows: how far a mean is searched for."""


class Allowance(Frozen):
    """The error that a claim about n rows is allowed: a factor times (n + FLOOR_ROWS) ** POWER."""

    of_sums: Amount
    """In deviations."""
    of_counts: Amount


class ByLabel(Frozen):
    """Noisy sums in levels, as `curator.sums` has them."""

    summed: str
    by: str
    sums: tuple[Whole, ...]
    sigma: Amount


class CertifiedSums(Frozen):
    """It keeps the synthetic sums that it speaks of, so it stays true when a live session changes the rows."""

    windows: dict[str, Window]
    by: tuple[str, ...]
    synthetic: tuple[Annotated[Whole, Field(ge=0)], ...]
    """The table of `SumsByCode`."""
    weight: Amount
    """The real rows for each synthetic one."""
    for_labels: Allowance
    for_bins: Allowance
    knee: Annotated[Amount, Field(gt=0)]
    """In rows. A claim whose allowance is larger has its error divided in proportion."""
    worst: float = Field(0.0, allow_inf_nan=False)
    sigma: Amount = 0.0
    by_label: tuple[ByLabel, ...] = ()

    def request(self, codebook: Codebook) -> SumsByCode:
        return request_for(codebook, self.by, self.windows)

    def suits(self, codebook: Codebook) -> bool:
        return (
            {*self.by, *self.windows} <= set(codebook.modelled)
            and len(self.synthetic) == math.prod(self.request(codebook).shape)
            and all(
                each.summed in self.windows and each.by in self.by and len(each.sums) == codebook.modelled[each.by].size
                for each in self.by_label
            )
        )

    def claims(self, request: SumsByCode, table: Integers, by: int | None) -> Claims:
        """For the whole table, or for a column: each line, and then its bins up to each one, and from each one on."""
        start, stop = request.starts[0 if by is None else by + 1 :][:2].tolist()
        bins = 0 if by is None else request.by[by].ordered
        lines, places = np.arange(start, stop), start + np.arange(bins)
        firsts = np.concatenate([lines, np.full(bins, start), places])
        lasts = np.concatenate([lines + 1, places + 1, np.full(bins, start + bins)])
        below = np.cumsum(np.pad(table[start:stop], ((1, 0), (0, 0))), axis=0)
        runs = below[lasts - start] - below[firsts - start]
        counts, usual = runs[:, 1::2], table[0, 2::2] // np.maximum(table[0, 1::2], 1)
        centres = np.where(counts > 0, runs[:, 2::2] // np.maximum(counts, 1), usual)
        allowed, growth = self.for_bins if bins else self.for_labels, (self.weight * counts + FLOOR_ROWS) ** POWER
        of_sums = allowed.of_sums * growth * [window.deviation / window.step for window in self.windows.values()]
        of_counts = allowed.of_counts * growth * LEVELS
        divisors = np.maximum(of_sums / self.knee, np.maximum(centres, LEVELS - centres))
        parts = of_sums, divisors, self.weight * counts * LEVELS, of_counts, np.maximum(of_counts / self.knee, LEVELS)
        return Claims(firsts, lasts, centres, *(np.minimum(each, 2.0**50).astype(np.int64) for each in parts))


def request_for(codebook: Codebook, by: tuple[str, ...], windows: dict[str, Window]) -> SumsByCode:
    columns = (tuple(codebook.modelled[name] for name in names) for names in (by, windows))
    lows, highs = np.array([(window.low, window.high) for window in windows.values()]).reshape(-1, 2).T
    return SumsByCode(next(columns), next(columns), lows, highs)


class _Runs(NamedTuple):
    """What is known of each claim, in values: its rows, and the sum of each value less `centres`, which is near 0."""

    centres: Floats
    margins: Floats
    rows: Floats
    rows_margins: Floats

    def bound(self, ways: list[Floats]) -> Callable[[Floats | None], tuple[Floats, Floats]]:
        """Each group's sum of values less a centre, or its count, and a margin. `ways` make up the groups from runs."""
        costs = [np.abs(way) @ self.margins for way in ways]
        best = np.array(ways)[np.argmin(costs, axis=0), np.arange(len(ways[0]))]

        def bound(centres: Floats | None) -> tuple[Floats, Floats]:
            if centres is None:
                return best @ self.rows, np.abs(best) @ self.rows_margins
            gaps = self.centres - centres[:, None]
            return (best * gaps) @ self.rows, np.min(costs, axis=0) + np.abs(best * gaps) @ self.rows_margins

        return bound


class SumLimits:
    def __init__(self, stored: CertifiedSums, codebook: Codebook, measured: Measured) -> None:
        self._stored, self._codebook, self._measured = stored, codebook, measured
        self._request = stored.request(codebook)

    @functools.cached_property
    def _table(self) -> Integers:
        return np.array(self._stored.synthetic, np.int64).reshape(self._request.shape)

    def window(self, question: Question) -> Window | None:
        """That of the summed column, if it was certified."""
        value = question.query.value
        return (
            None if value is None or question.query.aggregate == "count" else self._stored.windows.get(value.name or "")
        )

    def limits(
        self, question: Question, places: Integers, means: Floats, hidden: dict[int, Floats], parts: int
    ) -> Limits | None:
        """For the groups at these `places` of a question whose groups are plain. `hidden` is that of its window."""
        region, window = Region(question.query.where, self._codebook.modelled), self.window(question)
        names = list(dict.fromkeys([*question.groups, *region.names]))
        if window is None or len(names) > 1 or len(question.groups) > 1 or not set(names) <= set(self._stored.by):
            return None
        assert question.query.value is not None
        summed, by = question.query.value.name or "", self._stored.by.index(names[0]) if names else None
        sure, doubtful, strays = self._lines(question, region, by, places)
        whole, runs = self._runs(summed, None, parts), self._runs(summed, by, parts)
        runs = _Runs(*map(np.append, runs, whole))
        bins = 0 if by is None else self._request.by[by].ordered
        certain, in_doubt = (runs.bound(_ways(each, bins)) for each in (sure, doubtful))
        doubtful_rows = np.maximum(np.add(*in_doubt(None)), 0)
        rounding = window.step / 2 * (np.maximum(np.add(*certain(None)), 0) + doubtful_rows)
        # How far the doubtful rows lie above the low end, and below the high end.
        spans = {side: in_doubt(np.full(len(sure), end)) for side, end in ((1, window.low), (-1, window.high))}

        def limits_by(bound: Callable[[Floats], tuple[Floats, Floats]], strays: float, measured: bool) -> Limits:
            def excess(centres: Floats, side: int) -> Floats:
                centre, margin = bound(centres)
                room = np.maximum(side * ((window.high if side > 0 else window.low) - centres), 0)
                width, span = window.high - window.low, np.maximum(side * spans[side][0] + spans[side][1], 0)
                # At worst, the doubtful rows lie at the two ends, and only those at one of them belong.
                doubt = np.minimum(room / width, 1) * span + np.maximum(room - width, 0) * doubtful_rows
                return np.asarray(side * centre + margin + doubt + strays * room + rounding + hidden[side])

            low, high = limits_of(excess, question, (window.low, window.high), means)
            return Limits(low, high, 2 * bound(means)[1], np.full(len(low), measured))

        best = limits_by(certain, strays, False)
        # In a group that may be empty, a measured sum stands clear of zero mostly when noise has made it so.
        is_usable = (np.subtract(*certain(None)) > 0) | (question.query.aggregate != "avg")
        for each in self._stored.by_label:
            if each.summed == summed and (by is None or each.by == names[0]):
                labels = sure[:, :-1] if by is not None else sure.repeat(len(each.sums), axis=1)
                lost = strays if by is not None else self._codebook.modelled[each.by].hidden
                own = limits_by(self._by_label(each, labels, parts), lost, True)
                best = best.or_narrower(own._replace(margin=np.where(is_usable, own.margin, np.inf)))
        return best

    def _lines(
        self, question: Question, region: Region, by: int | None, places: Integers
    ) -> tuple[Flags, Flags, float]:
        """For each group, the lines that are surely in it, and those that are in doubt. Then the strays that may be."""
        if by is None:
            sure, maybe = (np.full((len(places), 1), each) for each in region.verdicts({}))
            return sure, maybe & ~sure, 0.0
        column = self._request.by[by]
        codes = np.arange(column.size)
        sure, maybe = (
            np.broadcast_to(each, (len(places), column.size)) for each in region.verdicts({column.name: codes})
        )
        if question.groups:
            own, alone = codes == places[:, None], np.equal(*reach(column)) | column.is_null(codes)
            sure, maybe = sure & own & alone, maybe & own
        strays = 0.0 if question.groups or not question.admits(column)[1] else column.hidden
        return np.pad(sure, ((0, 0), (0, 1))), np.pad(maybe & ~sure, ((0, 0), (0, 1))), strays

    def _runs(self, summed: str, by: int | None, parts: int) -> _Runs:
        stored, window = self._stored, self._stored.windows[summed]
        at = list(stored.windows).index(summed)
        centres, allowed, divisors, rows, rows_allowed, rows_divisors = (
            each[:, at] for each in stored.claims(self._request, self._table, by)[2:]
        )
        # Only too low a figure can make a limit fail. The last term covers the rounding to units.
        sigmas = (
            math.log(10 * parts) / math.sqrt(2) if self._measured.laplace else NormalDist().inv_cdf(1 - 0.05 / parts)
        )
        worst = max(stored.worst + sigmas * stored.sigma, 0) + 0.01
        return _Runs(
            window.low + window.step * centres,
            window.step * (allowed + worst * divisors),
            rows / LEVELS,
            (rows_allowed + worst * rows_divisors) / LEVELS,
        )

    def _by_label(self, noisy: ByLabel, labels: Flags, parts: int) -> Callable[[Floats], tuple[Floats, Floats]]:
        """The bound from measured sums. They are taken about the middle of the window, where a row moves them least."""
        window, size = self._stored.windows[noisy.summed], len(noisy.sums)
        runs = _Runs(*(each[:size] for each in self._runs(noisy.summed, self._stored.by.index(noisy.by), parts)))
        counts, variance = self._measured.one_way(self._codebook.domain.names.index(noisy.by))
        offsets = runs.centres - (window.low + window.high) / 2
        sums = window.step * np.array(noisy.sums) - offsets * counts
        noise = np.sqrt(labels @ ((window.step * noisy.sigma) ** 2 + offsets**2 * variance))

        def bound(centres: Floats) -> tuple[Floats, Floats]:
            gaps = labels * (runs.centres - centres[:, None])
            margin = quantile_of_noise(parts, self._measured.laplace) * noise + np.abs(gaps) @ runs.rows_margins
            return labels @ sums + gaps @ runs.rows, margin

        return bound


def limits_of(excess: Excess, question: Question, ends: tuple[float, float], means: Floats) -> tuple[Floats, Floats]:
    """Limits on the question's sum or mean, whose values were clipped to these `ends`."""
    if question.query.aggregate == "sum":
        return -excess(np.zeros(len(means)), -1), excess(np.zeros(len(means)), 1)
    # Where nothing bounds the values, a group that may be empty has no limits.
    (least, greatest), far = question.value_range, _FAR * (ends[1] - ends[0])
    least, greatest = min(max(least, ends[0] - far), ends[0]), max(min(greatest, ends[1] + far), ends[1])
    low, high = mean_limits(excess, means, least, greatest)
    is_open = ((low <= ends[0] - far) | (high >= ends[1] + far)) & (far > 0)
    return np.where(is_open, np.nan, low), np.where(is_open, np.nan, high)


def _ways(lines: Flags, bins: int) -> list[Floats]:
    """Ways to make up each group's lines from the claims about a column, and last that about the whole table."""
    own, nothing = lines.astype(np.float64), np.zeros((len(lines), bins))
    others, none = own * (np.arange(own.shape[1]) >= bins), np.zeros((len(lines), 1))
    return [
        np.hstack([own, nothing, nothing, none]),
        np.hstack([own - 1, nothing, nothing, none + 1]),
        np.hstack([others, -np.diff(own[:, :bins], append=0), nothing, none]),
        np.hstack([others, nothing, np.diff(own[:, :bins], prepend=0), none]),
    ]
