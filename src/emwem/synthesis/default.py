"""The default method: select a marginal that the model gets wrong, measure it with noise, and update the model.

The loop grew from MWEM, but the method is closer to AIM (McKenna, Mullins, Sheldon and Miklau 2022). It selects by the
exponential mechanism, measures with Gaussian noise, and fits a log-linear model to all the measurements together. No
regret bound applies to it. The textbook algorithm is in mwem.py.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, combinations
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from emwem.curator import CodedCurator
from emwem.marginals import MAX_TRIPLES, Codes, Layout, Marginal, Measurement, Workload
from emwem.model import Model, Pool, round_to_targets
from emwem.notes import Note, NoteKind
from emwem.synthesis import public, tuning
from emwem.synthesis.candidates import MAX_CANDIDATE_CELLS, Candidates
from emwem.synthesis.chapters import chapters_of
from emwem.synthesis.restoring import Rest
from emwem.synthesis.schedule import Schedule, max_useful_rounds
from emwem.synthesis.task import Outcome, Task, error_before

_MAX_MEASURE_ALL_CELLS = 3_000_000
_MAX_POOL_ROWS_SAVED = 100_000

# Rounding takes as many marginals as fit these limits on memory and time.
_MAX_ROUNDED_CELLS_EACH = 1_000_000
_MAX_ROUNDED_CELLS = 8_000_000
_MAX_ROUNDING_LOOKUPS = 1_200_000_000


class Oracle(Protocol):
    """What the rounds ask for selections and measurements: the curator, or a public table in its place."""

    def sigma(self, rho: Fraction) -> float: ...

    def measure(self, marginal: Marginal, rho: Fraction) -> Measurement: ...

    def select(
        self,
        candidates: Layout,
        pool_counts: NDArray[np.int32],
        rows_per_count: float,
        weights: Sequence[int],
        allowance: float,
        rho: Fraction,
    ) -> Marginal: ...


def synthesize(curator: CodedCurator, task: Task) -> Outcome:
    """Spend the task's budget on measurements, and return the fitted model and its synthetic rows."""
    found, domain = task.discovery, curator.domain
    kept, chapters = _measurable(task.workload), chapters_of(found.codebook)
    # A lone kept marginal gets half the share for them. One with a list of codes needs both halves, for its rare codes.
    parts = 2 if len(kept) == 1 and not chapters.keys().isdisjoint(kept[0]) else 1
    variances = [float(measurement.variance.mean()) for measurement in found.measurements]
    left = curator.rho_left
    rest = Rest.measured(curator, found.estimates, task.rho * tuning.REST_SHARE) if curator.is_thinned else None
    rho = task.rho - (left - curator.rho_left)
    schedule = Schedule.of(
        domain.sizes, variances, found.rows, rho, curator.sigma(rho), parts * len(kept), task.weighting is None
    )

    one_way, history = list(found.estimates), []
    for column, rho in schedule.top_ups.items():
        again = curator.measure((column,), rho)
        # Until there is a pool, the model of a column is discovery's counts.
        history.append((again, error_before(again, np.maximum(one_way[column].counts, 0), max(1.0, found.rows))))
        one_way[column] = one_way[column].merged(again)
    book = found.codebook
    pool = Pool(domain, one_way, schedule.pool_size, task.rng, book.ordered, book.forbidden, chapters)

    notes = []
    if task.public is not None:
        codes, what = task.public.codes, "earlier release" if task.public.is_synthetic else "public table"
        task.progress(f"Learning the {what}", 0.08)
        pairs = public.probes(codes, domain, schedule.rounds)
        probes = [curator.measure(pair, schedule.measuring) for pair in pairs]
        schedule = replace(schedule, rounds=schedule.rounds - len(probes))
        if public.helps(codes, domain, probes, pool, task.public.is_synthetic):
            pool = _warm_start(codes, task, one_way, schedule)
        else:
            unused = "its model" if task.public.is_synthetic else "it"
            text = f"The {what}'s relationships did not match the noisy counts, so {unused} was not used."
            notes.append(Note(NoteKind.EARLIER if task.public.is_synthetic else NoteKind.PUBLIC_TABLE, text))
        history += [update(pool, probe) for probe in probes]
    if task.weighting is None:
        history += _fit_given(pool, task)
    if kept:
        history += [update(pool, curator.measure(marginal, parts * schedule.keeping)) for marginal in kept]
        pool.fit(tuning.FIT_STEPS)

    for done, step in enumerate(run_rounds(curator, pool, task.workload, schedule, task.rng)):
        task.progress("Measuring", 0.1 + 0.6 * done / schedule.rounds)
        history.append(step)
    corrections = _measure_all(curator, task, schedule.measure_all) if schedule.measure_all else []
    history += [(each, error_before(each, pool.estimate(each.columns), pool.total)) for each in corrections]
    weighted = sample = None
    if task.weighting is not None:
        _refit(pool)
        sample = pool.model(pool.size)
        weighted = task.weighting(pool) + task.given
        _refit(pool)
        history += _fit_given(pool, task)
    measurements, errors = zip(*history, strict=True)
    discovered = None
    if rest is not None:
        _refit(pool)
        estimate = rest.estimated(pool)
        whole = estimate.added_to([*found.measurements, *measurements])
        discovered, measurements = tuple(whole[: len(domain)]), tuple(whole[len(domain) :])
        corrections = [replace(each, counts=each.counts + estimate.counts(each.columns)) for each in corrections]
        pool.add_rows(estimate.rows, estimate.counts)
        _refit(pool)
    passes = tuning.rounding_passes(
        task.rows_to_keep(pool.total), len(domain), curator.sigma(task.rho), bool(corrections)
    )
    model, rows = finish(pool, task, corrections, passes)
    return Outcome(
        model, rows, measurements, errors, tuple(notes), discovered=discovered, weighted=weighted, sample=sample
    )


def _fit_given(pool: Pool, task: Task) -> list[tuple[Measurement, float]]:
    history = []
    for measurement in sorted((*task.given, *task.published), key=lambda each: each.counts.size):
        step = update(pool, measurement)
        history += [step] if measurement in task.given else []
        if pool.effective_share_since_fit < tuning.REFIT_BELOW_SHARE:
            _refit(pool)
    if task.given or task.published:
        _refit(pool, relink=True)
    return history


def run_rounds(
    oracle: Oracle, pool: Pool, workload: Workload, schedule: Schedule, rng: np.random.Generator
) -> Iterator[tuple[Measurement, float]]:
    """The main loop. Yields each round's measurement, and the model's error on it just before."""
    candidates = Candidates(workload, schedule.rounds, pool.rows, rng)
    sigma = oracle.sigma(schedule.measuring)
    fits = 0
    for done in range(1, schedule.rounds + 1):
        marginal = _select(oracle, candidates, pool, schedule.allowance_sigmas * sigma, schedule.selecting)
        # A repeat adds nothing if its noise is far below the pool's own chance in a typical cell.
        if sigma**2 * workload.domain.cells(marginal) < tuning.NEEDLESS_REPEAT_SHARE * pool.total**2 / pool.size:
            marginal = candidates.in_place_of_repeat(marginal)
        measurement = oracle.measure(marginal, schedule.measuring)
        yield update(pool, measurement)

        candidates.record(marginal)
        if schedule.refit_due(done, fits, pool.effective_share_since_fit):
            fits += 1
            _refit(pool, relink=schedule.relink_due(fits))
            candidates.renew(pool.rows)
        else:
            candidates.recount_near(marginal, pool.rows)


def _select(oracle: Oracle, candidates: Candidates, pool: Pool, allowance: float, rho: Fraction) -> Marginal:
    """A candidate that the model gets badly wrong, ignoring errors of up to `allowance` rows in a cell."""
    rows_per_count = pool.total / pool.size
    return oracle.select(candidates.layout, candidates.counts, rows_per_count, candidates.weights, allowance, rho)


def update(pool: Pool, measurement: Measurement) -> tuple[Measurement, float]:
    """Update the model with a measurement. Returns the measurement, and the model's error on it beforehand."""
    error = error_before(measurement, pool.estimate(measurement.columns), pool.total)
    pool.update(measurement)
    return measurement, error


def _refit(pool: Pool, relink: bool = False) -> None:
    if relink:
        pool.relink()
    pool.fit(tuning.FIT_STEPS)
    pool.refresh()


def _measurable(workload: Workload) -> list[Marginal]:
    """The kept marginals. One with too many cells gives way to its largest parts that fit."""
    marginals: list[Marginal] = []
    for group in workload.keep:
        for width in range(len(group), 0, -1):
            parts = [part for part in combinations(group, width) if workload.domain.cells(part) <= MAX_CANDIDATE_CELLS]
            if parts:
                marginals += parts
                break
    return list(dict.fromkeys(marginals))


def _warm_start(codes: Codes, task: Task, one_way: Sequence[Measurement], schedule: Schedule) -> Pool:
    """A pool whose prior is centred on a public table, which it learns by the same rounds without noise."""
    codebook = task.discovery.codebook
    domain = codebook.domain
    oracle = public.PublicOracle(codes, domain, tuning.public_sigma(codes.shape[1]))
    columns = [oracle.measure((column,), Fraction(0)) for column in range(len(domain))]
    pool = Pool(domain, columns, schedule.pool_size, task.rng, codebook.ordered, codebook.forbidden)
    rounds = min(tuning.PUBLIC_ROUNDS_PER_COLUMN * len(domain), max_useful_rounds(len(domain)))
    schedule = replace(schedule, rounds=rounds, rounds_per_fit=1 + rounds // tuning.PUBLIC_FITS)
    for _ in run_rounds(oracle, pool, task.workload, schedule, task.rng):
        pass  # The public table's measurements are no part of the release.
    for _ in range(tuning.PUBLIC_FINAL_FITS):
        _refit(pool)
    pool.take_as_prior(one_way)
    _refit(pool)
    return pool


def _measure_all(curator: CodedCurator, task: Task, rho: Fraction) -> list[Measurement]:
    """Measure the workload's marginals with equal shares of `rho`, smallest first, as far as memory allows."""
    domain = task.workload.domain
    marginals = sorted(task.workload.marginals(MAX_TRIPLES, task.rng), key=domain.cells)
    totals = accumulate(map(domain.cells, marginals))
    chosen = [marginal for marginal, total in zip(marginals, totals, strict=True) if total <= _MAX_MEASURE_ALL_CELLS]
    return [curator.measure(marginal, rho / len(chosen)) for marginal in chosen]


def finish(pool: Pool, task: Task, corrections: Sequence[Measurement], passes: int = 1) -> tuple[Model, Codes]:
    """Fit the model on a larger pool, and round it to the synthetic rows in so many passes. Returns both.

    `corrections` are measurements that the model was not fitted to. They adjust the rounding's targets instead.
    """
    size = pool.size
    pool.relink()
    for done, (steps, growth) in enumerate(tuning.FINAL_FITS):
        task.progress("Fitting", 0.7 + 0.1 * done / len(tuning.FINAL_FITS))
        pool.fit(steps, growth * size)
        pool.refresh()

    wanted = task.rows_to_keep(pool.total)
    layout, weights = _rounded_marginals(task, wanted)
    targets, counts = np.zeros(layout.cells, np.float32), np.zeros_like(pool.counts)
    for done in range(tuning.AVERAGED_POOLS):
        task.progress("Fitting", 0.8 + 0.1 * done / tuning.AVERAGED_POOLS)
        if done:
            pool.refresh()
        pool.fit(tuning.STEPS_BETWEEN_POOLS, is_last=done == tuning.AVERAGED_POOLS - 1)
        targets += pool.fitted_counts(layout)
        counts += pool.counts / np.float32(tuning.AVERAGED_POOLS)
    targets /= tuning.AVERAGED_POOLS
    tables = dict(zip(layout.marginals, layout.split(targets), strict=True))
    for measurement in corrections:
        if measurement.columns in tables:
            _correct(tables[measurement.columns], measurement)
    targets *= np.float32(wanted / pool.total)

    task.progress("Drawing rows", 0.9)
    # One short fit may overshoot a rare code by a tenth, so fresh rows also follow the mean of several.
    model = pool.model(min(pool.size, _MAX_POOL_ROWS_SAVED), counts)
    rows = pool.subsample(wanted) if wanted <= pool.size else model.draw(wanted, task.rng)
    for _ in range(passes):
        round_to_targets(rows, model.domain, layout, targets, weights, model.forbidden)
    return model, rows


def _correct(counts: NDArray[np.float32], measurement: Measurement) -> None:
    """Move each count towards its measurement, taking the model's error to have a variance in proportion to it."""
    misses, sizes = measurement.counts - counts, counts + tuning.CORRECTION_FLOOR * counts.mean()
    variances = sizes * max(0.0, float((misses**2 - measurement.variance).sum() / sizes.sum()))
    counts[...] = np.maximum(counts + misses * variances / (variances + measurement.variance), 0)


def _rounded_marginals(task: Task, rows: int) -> tuple[Layout, list[float]]:
    """The marginals that rounding matches, and their weights: columns, kept marginals, pairs and then triples."""
    workload, domain = task.workload, task.workload.domain
    columns, limit = len(domain), _MAX_ROUNDING_LOOKUPS // (3 * max(rows, 50_000))
    pairs = list(combinations(range(columns), 2))
    kept = [*workload.keep, *(each.columns for each in (*task.given, *task.published))]
    wider = [*kept, *(pairs[k] for k in task.rng.permutation(len(pairs))[:limit])]
    if columns > 2 and limit > len(pairs):
        wider += sorted(workload.marginals(limit - len(pairs), task.rng), key=domain.cells)
    marginals: dict[Marginal, None] = dict.fromkeys((column,) for column in range(columns))
    room = _MAX_ROUNDED_CELLS
    for marginal in wider:
        if (cells := domain.cells(marginal)) <= min(room, _MAX_ROUNDED_CELLS_EACH):
            marginals[marginal] = None
            room -= cells
    weights = [
        tuning.rounding_weight(len(marginal), columns) + (tuning.KEPT_ROUNDING_WEIGHT if marginal in kept else 0)
        for marginal in marginals
    ]
    return Layout.of(domain, list(marginals)), weights
