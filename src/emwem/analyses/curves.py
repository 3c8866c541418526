"""Survival curves by group, from counts of events and censorings in pieces of time.

A curve is the product of each piece's chance of survival. Counts do not say whether a piece's censorings came before
its events or after, so the limits allow for both. The estimate takes their order from the synthetic rows.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from emwem.analyses.design import Design
from emwem.analyses.formula import Formula
from emwem.analyses.results import LifeTable
from emwem.coding.columns import Drawn
from emwem.coding.design import evaluate
from emwem.coding.requests import FateOf
from emwem.coding.text import Floats, Integers
from emwem.errors import RefusedError
from emwem.queries.limits import GAUSSIAN_95
from emwem.schema import Codebook

Points = list[dict[str, Any]]

MAX_GROUPS, MAX_PIECES = 40, 40
_MIN_PIECES = 3
_MIN_ROWS = 20
_MIN_SIGMAS = 3
"""A curve is followed while its rows at risk stand so far above their noise. A ratio of fewer is far from normal."""
_LAST_AT_RISK = 0.08
"""The share of rows whose times pass the last cut."""
_SPIKE = 0.02
"""A time that so many rows share, such as the end of a trial, is never rounded off."""
_PRIOR_ROWS = 1.0
"""Added to the events and the survivors in a variance, as a group with no events is not thereby certain."""
_KEYS = ("time", "estimate", "low", "high", "basis", "reason")
NO_TIMES = "Almost no synthetic row has both a time and an event, so there is no curve."
_UNNAMED = "These curves were not measured in the release. The steward can measure them with --live."
_FAINT = "The group has too few rows to stand out from the noise."


@dataclass(frozen=True, eq=False)
class Groups:
    """`Surv(time, event) ~ a + b`, read as a curve for each combination of values."""

    design: Design

    @classmethod
    def of(cls, formula: Formula, codebook: Codebook) -> Self:
        if formula.time is None:
            raise RefusedError("Curves need a time and an event, as in Surv(days, died) ~ arm.")
        factors = dict.fromkeys(replace(each, categorical=True, reference=None) for each in formula.factors)
        groups = cls(Design.of(replace(formula, terms=tuple((each,) for each in factors)), codebook))
        if groups.count > MAX_GROUPS:
            raise RefusedError(f"The formula has {groups.count:,} groups, and the limit for curves is {MAX_GROUPS}.")
        return groups

    @property
    def count(self) -> int:
        return math.prod(map(len, self.design.levels))

    @property
    def names(self) -> list[str]:
        """The keys of the groups in an answer."""
        plain = (factor.name for factor in self.design.formula.factors)
        return [f"C({name})" if name in _KEYS else name for name in plain]

    def fates(self, cuts: Iterable[float]) -> FateOf:
        return FateOf(self.design.matrix, tuple(cuts))

    def times(self, rows: Mapping[str, Drawn]) -> tuple[Floats, Floats]:
        """Each row's time and event, both NaN if either is unknown."""
        matrix = self.design.matrix
        times, events = (evaluate(each, matrix.values_of_drawn(rows)) for each in (matrix.time, matrix.outcome))
        return times + 0 * events, events + 0 * times

    def cuts(self, rows: Mapping[str, Drawn], pieces: int) -> tuple[float, ...]:
        """Round times, between which lie equal shares of the rows, with events counted twice. None, of too few rows."""
        times, events = self.times(rows)
        if len(known := np.sort(times[~np.isnan(times)])) < _MIN_ROWS:
            return ()
        last = np.quantile(known, 1 - _LAST_AT_RISK, method="lower")
        both = np.append(known, times[events == 1])
        found = np.unique([*np.quantile(both[both <= last], np.arange(1, pieces) / pieces, method="lower"), last])
        cuts = []
        for time, gap in zip(found.tolist(), np.diff(found, prepend=0).tolist(), strict=True):
            if gap > 1e-200 and np.mean(known == time) < _SPIKE:
                places = -math.floor(math.log10(gap / 2))
                time = round(math.floor(time * 10.0**places + 1e-9) / 10.0**places, places)
            cuts.append(time)
        return tuple(sorted(set(cuts)))

    def exposures(self, rows: Mapping[str, Drawn], cuts: tuple[float, ...]) -> tuple[float, ...]:
        """For each piece, the share of its events that a row which is censored in it lives through, on average."""
        times, events = self.times(rows)
        ended, censored = np.sort(times[events == 1]), times[events == 0]
        before = np.searchsorted(ended, [-1, *cuts], side="right")
        pieces = np.searchsorted(cuts, censored, side="right")
        passed = np.bincount(pieces, np.searchsorted(ended, censored, side="right") - before[pieces], len(cuts) + 1)
        pairs = np.bincount(pieces, minlength=len(cuts) + 1)[:-1] * np.diff(before)
        return tuple(((passed[:-1] + 0.5) / (pairs + 1)).tolist())


def pieces_for(groups: Groups, total: float, sigma: float) -> int:
    """Noise on a curve grows as the root of the number of pieces, and doubt about the order in them falls."""
    return int(np.clip(math.sqrt(total / groups.count / sigma), _MIN_PIECES, MAX_PIECES))


def cells_of(fates: FateOf, rows: Mapping[str, Drawn]) -> Integers:
    return fates.cell_of_values(fates.matrix.values_of_drawn(rows))


def fates_of(table: LifeTable, codebook: Codebook) -> FateOf:
    fates = Groups.of(Formula.parse(table.formula), codebook).fates(table.cuts)
    if len(table.counts) != fates.size:
        raise ValueError("The counts do not suit their formula.")
    return fates


def points(text: str, codebook: Codebook, measured: Iterable[LifeTable], synthetic: pa.Table) -> Points:
    """A dict for each group and time: from the measurement that has least noise, or else from the synthetic rows."""
    groups = Groups.of(Formula.parse(text), codebook)
    rows = groups.design.untyped(synthetic)
    usable = [found for table in measured if (found := _summed(table, groups, codebook))]
    best = min(usable, key=lambda each: each[2], default=None)
    cuts = best[0].cuts if best else groups.cuts(rows, MAX_PIECES // 2)
    if not cuts:
        raise RefusedError(NO_TIMES)
    guesses = _kaplan_meier(groups, rows, cuts)
    estimates, lows, highs = curves(best[1], best[2], best[0]) if best else np.full((3, *guesses.shape), np.nan)
    answer = []
    for at, labels in enumerate(itertools.product(*groups.design.levels)):
        # Where the measurement gives out, the synthetic curve goes on. All that is known there is that it cannot rise.
        shown = np.minimum.accumulate(np.where(np.isnan(estimates[at]), guesses[at], estimates[at]))
        if followed := np.count_nonzero(~np.isnan(lows[at])):
            lows[at, followed:], highs[at, followed:] = 0, highs[at, followed - 1]
            shown = np.fmin.accumulate(shown)
        for time, *numbers in zip(cuts, shown, lows[at], highs[at], strict=True):
            estimate, low, high = (None if np.isnan(each) else float(each) for each in numbers)
            basis = ("measured", None) if low is not None else ("model", _FAINT if best else _UNNAMED)
            entry = dict(zip(_KEYS, (time, estimate, low, high, *basis), strict=True))
            answer.append(dict(zip(groups.names, labels, strict=True)) | entry)
    return answer


def _summed(table: LifeTable, groups: Groups, codebook: Codebook) -> tuple[LifeTable, Floats, float] | None:
    """The table, its counts by these groups, and the noise on one of those. None if it cannot tell them apart."""
    fates, wanted = fates_of(table, codebook), groups.design.matrix
    own = [each.value for each in fates.matrix.variables]
    if (fates.matrix.time, fates.matrix.outcome) != (wanted.time, wanted.outcome) or any(
        each.value not in own for each in wanted.variables
    ):
        return None
    axes = [own.index(each.value) for each in wanted.variables]
    counts = np.moveaxis(np.array(table.counts, float).reshape(fates.shape), axes, range(len(axes)))
    counts = counts[(slice(-1),) * len(axes)].reshape(groups.count, -1, *fates.shape[-2:])
    return table, counts.sum(axis=1), table.sigma * math.sqrt(counts.shape[1])


def curves(counts: Floats, sigma: float, table: LifeTable) -> Floats:
    """Estimates, and lower and upper 95% limits, for each group and cut. They are NaN where too few are at risk.

    `counts` has the axes group, piece, and censored or not. A person's rows are taken to be copies, which is the worst.
    """
    at_risk = np.cumsum(counts.sum(axis=2)[:, ::-1], axis=1)[:, :0:-1]
    noise = sigma * np.sqrt(2 * np.arange(counts.shape[1], 1, -1))
    clear = np.logical_and.accumulate(at_risk > _MIN_SIGMAS * noise + 0.5, axis=1)
    ends = []
    with np.errstate(all="ignore"):
        for exposure in (0, 1):
            exposed = at_risk - (1 - exposure) * counts[:, :-1, 0]
            curve, errors = _product(counts, exposed, exposure, sigma, table.max_rows)
            # If nearly all may have left before the events, the rest may all have had one.
            known = np.logical_and.accumulate(exposed > _MIN_SIGMAS * noise + 0.5, axis=1)
            ends += [np.where(known, curve + sign * GAUSSIAN_95 * errors, 0) for sign in (-1, 1)]
        exposed = np.maximum(at_risk - (1 - np.array(table.exposures)) * counts[:, :-1, 0], np.maximum(noise, 0.5))
        raw = np.where(clear, np.clip(np.cumprod(np.maximum(1 - counts[:, :-1, 1] / exposed, 0), axis=1), 0, 1), np.nan)
    falling = (np.minimum.accumulate(raw, axis=1) + np.fmax.accumulate(raw[:, ::-1], axis=1)[:, ::-1]) / 2
    limits = np.minimum(np.min(ends, axis=0), falling), np.maximum(np.max(ends, axis=0), falling)
    return np.array([falling, *limits]).clip(0, 1)


def _product(counts: Floats, exposed: Floats, exposure: int, sigma: float, max_rows: int) -> tuple[Floats, Floats]:
    """The curve, and its standard error by the delta method. Without noise, that is nearly Greenwood's."""
    groups, pieces, _ = counts.shape
    curve, slopes = np.ones(groups), np.zeros(counts.shape)
    variances = sigma**2 + max_rows * np.maximum(counts, 0)
    found, doubt = np.empty((2, groups, pieces - 1)), np.zeros(groups)
    for piece in range(pieces - 1):
        hazard, pull = counts[:, piece, 1] / exposed[:, piece], curve / exposed[:, piece]
        slopes *= (1 - hazard)[:, None, None]
        slopes[:, piece + 1 :] += (pull * hazard)[:, None, None]
        slopes[:, piece, 0] += pull * hazard * exposure
        slopes[:, piece, 1] += pull * (hazard - 1)
        curve, doubt = curve * (1 - hazard), np.maximum(doubt * (1 - hazard) ** 2, _PRIOR_ROWS * (max_rows * pull) ** 2)
        found[:, :, piece] = curve, np.sqrt((slopes**2 * variances).sum(axis=(1, 2)) + 2 * doubt)
    return found[0], found[1]


def _kaplan_meier(groups: Groups, rows: Mapping[str, Drawn], cuts: tuple[float, ...]) -> Floats:
    """For each group and cut. NaN for a group with no rows."""
    (times, events), fates = groups.times(rows), groups.fates(cuts)
    cells, found = cells_of(fates, rows), []
    places = np.arange(math.prod(fates.shape[:-2])).reshape(fates.shape[:-2])
    for place in np.ravel(places[(slice(-1),) * places.ndim]):
        own = cells // math.prod(fates.shape[-2:]) == place
        distinct, ended = np.unique(times[own & (events == 1)], return_counts=True)
        steps = np.cumprod(1 - ended / (own.sum() - np.searchsorted(np.sort(times[own]), distinct)))
        found.append(np.append(1, steps)[np.searchsorted(distinct, cuts, side="right")] * (1 if own.any() else np.nan))
    return np.array(found)


def by_group(answer: Points) -> Iterator[tuple[str, Floats]]:
    """Each curve's name, and its times, estimates and limits, from time 0. NaN stands for None."""
    for labels, own in itertools.groupby(answer, lambda point: [point[key] for key in point if key not in _KEYS]):
        numbers = [[0, 1, 1, 1], *([point[key] for key in _KEYS[:4]] for point in own)]
        yield ", ".join(labels) or "All rows", np.array(numbers, float).T


def plot(path: Path, formula: str, answer: Points) -> None:
    from emwem.online.plots import check_plot_path, drawing

    check_plot_path(path)
    has_limits = any(point["low"] is not None for point in answer)
    title = "Survival, with 95% limits" if has_limits else "Survival in the synthetic rows, which has no limits"
    with drawing(path, title, "Share without the event") as axes:
        for name, (times, estimates, lows, highs) in by_group(answer):
            # A dollar sign would start mathematics, and a legend hides a name that starts with an underscore.
            label = " " + name[:40].replace("$", r"\$")
            [line] = axes.plot(times, estimates, ":" if np.isnan(lows[-1]) else ".-", label=label)
            axes.fill_between(times, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set(xlim=0, ylim=(0, 1.02))
        axes.figure.set(figheight=4 + len(axes.lines) / 12)  # The legend needs room.
        axes.set_xlabel(Formula.parse(formula).time.name[:60], parse_math=False)  # type: ignore[union-attr]
