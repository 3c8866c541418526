"""Survey weights: from a model of the sample to one of the population.

A weighted count has the noise of the largest weight, which is several times the mean. So relationships are learned from
the sample. A few more rounds then select the marginals whose weighted counts the model gets most wrong, measure those,
and rake the model to them, as a survey's own weights are raked. Each weight is measured in two parts. That up to a
*knee* has little noise, and the rest, which few rows have, is mostly guessed from it.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np

from emwem.certificate import Bands
from emwem.coding.text import Floats
from emwem.coding.weights import WeightColumn
from emwem.curator import Curator, PrivacyUnit
from emwem.curator.weighted import WeightedCoded, WeightedCurator, rows_for_a_cap
from emwem.discovery import Discovery
from emwem.marginals import Codes, Domain, Marginal, Measurement
from emwem.marginals.counting import cells_of, count_weighted
from emwem.model import Pool
from emwem.notes import Note, NoteKind
from emwem.privacy import Budget
from emwem.schema import Codebook
from emwem.synthesis import tuning

_RELATIVE_ERRORS = np.geomspace(0.003, 30, 25)
_RAKING_PASSES, _MAX_STEP = 30, 3.0
_TINY = 1e-9


def weights_share(named: Fraction) -> Fraction:
    """Of the whole budget, beside the named analyses' share."""
    return tuning.WEIGHTS_SHARE * (1 - named)


def rho_for_weights(budget: Budget, named: Fraction, at_hand: Fraction, for_moments: Fraction) -> Fraction:
    """`at_hand` is what the moments leave. The weights and the rounds pay for those in proportion."""
    return at_hand * min(weights_share(named) * budget.rho / (at_hand + for_moments), tuning.MOST_FOR_WEIGHTS)


def least_rows(unit: PrivacyUnit, budget: Budget, named: Fraction) -> int:
    """That a cap on weights can be bought from."""
    return rows_for_a_cap(unit, budget, budget.rho * (1 - named) * tuning.WEIGHT_BOUNDS_SHARE) if unit.weight else 0


def with_weights(curator: Curator, found: Discovery, named: Fraction) -> tuple[WeightedCurator | None, Discovery]:
    """Buys what is needed of the weights, if there are any, and gives the codebook their column."""
    if (declared := curator.unit.weight) is None or not found.codebook.modelled:
        return None, found
    rho = curator.budget.rho * (1 - named)
    past_knee = min(
        tuning.PAST_KNEE_SIGMAS * curator.sigma(rho * tuning.WEIGHTS_SHARE), tuning.MOST_PAST_KNEE * max(found.rows, 0)
    )
    weighted = WeightedCurator.of(curator, found.rows, rho * tuning.WEIGHT_BOUNDS_SHARE, past_knee)
    weight, portion = weighted.unit.weight, weighted.unit.portion
    assert weight is not None
    assert portion is not None
    column = WeightColumn.model_validate(
        {
            "name": weight.column,
            "declared": ("type",) if declared.cap is None else ("type", "max_weight"),
            "cap": weight.cap,
            "mean": portion.per_row * portion.quantum,
            "decimal_mark": weight.decimal_mark,
            "missing_values": weight.missing_values,
        }
    )
    book, heaviest = found.codebook, portion.last / portion.per_row
    columns = {each.name: each for each in book.columns} | {column.name: column}
    # The rows that noise hid may be among the heaviest.
    columns |= {
        name: each.model_copy(update={"hidden": each.hidden * heaviest}) for name, each in book.modelled.items()
    }
    in_order = tuple(columns[name] for name in dict.fromkeys([*curator.names, *columns]) if name in columns)
    left_out = {name: why for name, why in book.left_out.items() if name != column.name}
    text = (
        f"The release estimates the population, by the weights in {column.name!r}, cut to at most {column.cap:g}"
        f"{' (a noisy choice)' if declared.cap is None else ''}. Limits are for the totals that the real rows give "
        "with those weights."
    )
    notes = (*found.notes, Note(NoteKind.WEIGHTS, text, column.name))
    return weighted, replace(found, codebook=Codebook(in_order, book.rules, left_out), notes=notes)


class _Target(NamedTuple):
    """What a marginal of bands is thought to hold."""

    counts: Floats
    variance: Floats


@dataclass
class _Seen:
    """The model's counts before a marginal was first measured, and its measurements up to the knee and past it."""

    estimates: Floats
    lows: list[Measurement] = field(default_factory=list)
    rests: list[Measurement] = field(default_factory=list)
    rho: Fraction = Fraction(0)


def weigh(
    weighted: WeightedCurator,
    curator: WeightedCoded,
    codebook: Codebook,
    rho: Fraction,
    rng: np.random.Generator,
    pool: Pool,
) -> tuple[Measurement, ...]:
    """Tilts the pool to the population. Gives the measurements that limits may rest on, each column's first.

    A round only takes a first look, since it cannot know what later ones will need. The rest is divided at the end.
    """
    floor, fit = curator.rho_left - rho, _Fit(weighted, curator, codebook, rho, pool)
    rounds, banded = tuning.weighting_rounds(fit.signal), fit.domain
    selecting = rho * tuning.WEIGHT_SELECTION_SHARE / rounds
    pot = curator.rho_left - floor - rounds * selecting
    usual = float(np.median([tuning.weighting_need([size]) for size in banded.sizes]))
    singles, wider = [(column,) for column in range(len(banded))], _wider(banded, rng)
    for done in range(rounds):
        offered = singles + (wider if done >= min(tuning.FIRST_WIDE_ROUND, len(banded) - 1) else [])
        needs = np.array([tuning.weighting_need(banded.shape(each)) for each in offered])
        shares = needs / (needs + (rounds - 1) * usual)
        at = fit.select(offered, curator.sigma(pot) / np.sqrt(shares), selecting)
        left = curator.rho_left - floor - (rounds - done - 1) * selecting
        look = pot * tuning.FIRST_LOOK_SHARE * Fraction(math.ceil(1000 * shares[at]), 1000)
        fit.measure(offered[at], min(look, left / (rounds - done + 1)))
        fit.rake()

    claims = {each: tuning.weighting_need(banded.shape(each)) for each in fit.seen}
    lacking = {each: pot * claim / sum(claims.values()) - fit.seen[each].rho for each, claim in claims.items()}
    lacking = {each: owed for each, owed in lacking.items() if owed > 0}
    left = curator.rho_left - floor
    for marginal, owed in lacking.items():
        fit.measure(marginal, left * owed / sum(lacking.values()))
    logs = fit.rake()
    pool.tilt({each: table[np.ix_(*(fit.bands[at] for at in each))] for each, table in logs.items()}, fit.total)
    return tuple(fit.evidence)


class _Fit:
    """The pool's rows in bands, with the weights that rake them to what has been measured so far."""

    def __init__(
        self, weighted: WeightedCurator, curator: WeightedCoded, codebook: Codebook, rho: Fraction, pool: Pool
    ) -> None:
        portion, names = weighted.unit.portion, curator.domain.names
        assert portion is not None
        self._curator, self._knee, self._last = curator, weighted.knee, portion.last
        self.signal = pool.total / (curator.sigma(rho) * portion.per_row / portion.last)
        self.bands = _bands(codebook, pool.rows, tuning.weighting_bands(self.signal))
        self.domain = Domain(names, tuple(int(band.max()) + 1 for band in self.bands))
        self._rows = np.array([band[codes] for band, codes in zip(self.bands, pool.rows, strict=True)])
        self._weights = self._sample = np.full(pool.size, pool.total / pool.size)

        each_column = rho * tuning.EACH_COLUMN_SHARE / len(names)
        self.evidence = [curator.measure((column,), each_column) for column in range(len(names))]
        self._excess = 0.0
        if self._knee < self._last:
            past = curator.measure_part((), self.bands, self._knee, self._last, rho * tuning.EXCESS_SHARE)
            self._excess = max(0.0, float(past.counts))
        if self._excess > tuning.MAX_SHARE_PAST_KNEE * pool.total:
            self._knee, self._excess = self._last, 0.0
        self.seen: dict[Marginal, _Seen] = {}
        self._targets: dict[Marginal, _Target] = {}
        # The mean weight was bought so that the total is about the sample's.
        self.total, self._totals = pool.total, [(pool.total, curator.sigma(rho * tuning.WEIGHT_BOUNDS_SHARE / 2) ** 2)]

    def select(self, offered: Sequence[Marginal], sigmas: Floats, rho: Fraction) -> int:
        """`sigmas` are the noise that each would get in the end, if whole weights were measured."""
        cells = np.array([self.domain.cells(each) for each in offered])
        allowances = cells * tuning.WEIGHT_ALLOWANCE_SIGMAS * sigmas * self._knee / self._last
        estimates = list(map(self._estimate, offered))
        return self._curator.select_weighted(offered, self.bands, self._knee, estimates, allowances.tolist(), rho)

    def measure(self, marginal: Marginal, rho: Fraction) -> None:
        for_rest = rho * tuning.PAST_KNEE_PART * (self._knee < self._last)
        low = whole = self._curator.measure_part(marginal, self.bands, 0, self._knee, rho - for_rest)
        seen = self.seen.setdefault(marginal, _Seen(self._estimate(marginal)))
        seen.rho += rho
        seen.lows.append(low)
        target = _posterior(seen.estimates, functools.reduce(Measurement.merged, seen.lows))
        if for_rest:
            rest = self._curator.measure_part(marginal, self.bands, self._knee, self._last, for_rest)
            whole = Measurement(marginal, low.counts + rest.counts, low.variance + rest.variance)
            seen.rests.append(rest)
            sample = count_weighted(self._rows, self.domain, marginal, self._sample)
            target = _with_rest(target, sample, self._excess, functools.reduce(Measurement.merged, seen.rests))
        if self.domain.shape(marginal) == self._curator.domain.shape(marginal):
            self.evidence.append(whole)
        self._targets[marginal] = target
        self._totals.append((float(low.counts.sum()) + self._excess, float(low.variance) * low.counts.size))

    def rake(self) -> dict[Marginal, Floats]:
        totals, variances = np.array(self._totals).T
        self.total = max(1.0, float(np.average(totals, weights=1 / variances)))
        by_budget = {each: self._targets[each] for each in sorted(self.seen, key=lambda each: self.seen[each].rho)}
        logs, self._weights = _raked(self._rows, self.domain, by_budget, self.total)
        return logs

    def _estimate(self, marginal: Marginal) -> Floats:
        """Of the weight up to the knee."""
        share = max(0.5, 1 - self._excess / self.total)
        return count_weighted(self._rows, self.domain, marginal, self._weights) * share


def _bands(codebook: Codebook, rows: Codes, most: int) -> Bands:
    """Up to `most` bands of about equal share for an ordered column. Other codes stay apart.

    So does a spike at zero, which often means that the question does not apply. Such people have weights of their own.
    """
    bands = []
    for column, codes in zip(codebook.modelled.values(), rows, strict=True):
        groups = np.arange(column.size)
        if column.ordered > most:
            counts = np.bincount(codes, minlength=column.size)[: column.ordered]
            groups[: column.ordered] = most * (np.cumsum(counts) - counts / 2) / (counts.sum() + 1)
            lows, highs = codebook.ordered_columns[column.name].bins.ranges()
            is_spike = (lows == 0) & (highs == 0) & np.append(highs[1:] > lows[1:], False)
            groups[np.flatnonzero(is_spike & (counts > tuning.MIN_SPIKE_BAND * counts.sum()))] = -1
        bands.append(np.unique(groups, return_inverse=True)[1].astype(np.uint16))
    return tuple(bands)


def _wider(domain: Domain, rng: np.random.Generator) -> list[Marginal]:
    """The pairs, or a sample of them, and the triples if all of those fit too."""
    found: list[Marginal] = list(combinations(range(len(domain)), 2))
    if len(found) + math.comb(len(domain), 3) <= tuning.MAX_WEIGHT_CANDIDATES:
        found += combinations(range(len(domain)), 3)
    found = [each for each in found if domain.cells(each) <= tuning.MAX_WEIGHTED_CELLS]
    return [found[at] for at in np.sort(rng.permutation(len(found))[: tuning.MAX_WEIGHT_CANDIDATES])]


def _posterior(estimates: Floats, measured: Measurement) -> _Target:
    """Between the model and the measurement. The model's error, relative to a cell's size, is learned from both."""
    misses, noise = (measured.counts - estimates).ravel(), float(measured.variance)
    sizes = estimates.ravel() + tuning.CORRECTION_FLOOR * estimates.mean() + 1
    priors = np.outer(_RELATIVE_ERRORS**2, sizes**2) + sizes
    fits = -(misses**2 / (priors + noise) + np.log(priors + noise)).sum(axis=1) / 2
    chances = np.exp(fits - fits.max())
    gains = (chances @ (priors / (priors + noise)) / chances.sum()).reshape(estimates.shape)
    counts = estimates + gains * misses.reshape(estimates.shape)
    return _Target(np.maximum(counts, np.minimum(estimates, math.sqrt(noise)) / 4), gains * noise)


def _with_rest(low: _Target, sample: Floats, excess: float, rest: Measurement) -> _Target:
    """Adds what lies past the knee. That is mostly in the cells whose mean weight is high."""
    means = (low.counts + np.sqrt(low.variance)) / (sample + np.sqrt(low.variance) + _TINY)
    leaning = low.counts * means**3 + _TINY
    guess = excess * leaning / leaning.sum()
    doubt = (guess / 2) ** 2 + guess
    gains = doubt / (doubt + rest.variance)
    counts = low.counts + np.maximum(guess + gains * (rest.counts - guess), 0)
    return _Target(counts, low.variance + gains * rest.variance)


def _raked(
    rows: Codes, domain: Domain, targets: dict[Marginal, _Target], total: float
) -> tuple[dict[Marginal, Floats], Floats]:
    """Logarithms of factors that bring the rows to all the targets, and the rows' weights with them.

    Noisy targets conflict, so each logarithm has a standard normal prior. Such conflicts settle slowly, and until then
    the last target has its way. So the surest should be given last, and single columns are taken after wider marginals.
    """
    cells = {marginal: cells_of(rows, domain, marginal) for marginal in targets}
    logs = {marginal: np.zeros(domain.cells(marginal)) for marginal in targets}
    weights = np.full(rows.shape[1], total / rows.shape[1])
    for _ in range(_RAKING_PASSES):
        for marginal, target in sorted(targets.items(), key=lambda each: -len(each[0])):
            wanted = target.counts.ravel() * total / max(target.counts.sum(), _TINY) + _TINY
            held = np.bincount(cells[marginal], weights, len(wanted))
            doubt = target.variance.ravel() / np.maximum(wanted, held) ** 2
            step = (np.log(wanted / (held + _TINY)) - doubt * logs[marginal]) / (1 + doubt)
            step = np.where(held > 0, np.clip(step, -_MAX_STEP, _MAX_STEP), 0)
            logs[marginal] += step
            weights = weights * np.exp(step)[cells[marginal]]
            weights *= total / weights.sum()
    return {marginal: table.reshape(domain.shape(marginal)) for marginal, table in logs.items()}, weights
