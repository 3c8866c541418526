"""Fits the tables' models from the root down. Each child table is learned beside synthetic parents."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.curator.linked import TreeCurator
from emwem.linked import tuning
from emwem.linked.cohort import Cohort
from emwem.linked.describing import Described
from emwem.linked.files import Begun
from emwem.linked.histories import ChildModel
from emwem.linked.learning import learn
from emwem.linked.moments import TableMoments
from emwem.linked.outline import Outline
from emwem.linked.pool import HistoryPool, Parents
from emwem.linked.population import Losses, Population
from emwem.linked.repeats import carried, may_repeat, rare_repeats
from emwem.linked.view import View
from emwem.marginals import Codes, Measurement, Workload
from emwem.model import Model, Pool
from emwem.model.chapters import Levels
from emwem.model.denoise import denoised
from emwem.notes import Note
from emwem.privacy import Budget
from emwem.releases.receipt import Round, rounds_of
from emwem.synthesis import default
from emwem.synthesis import tuning as default_tuning
from emwem.synthesis.chapters import chapters_of
from emwem.synthesis.schedule import Schedule
from emwem.synthesis.task import Progress, Task


class Learned(NamedTuple):
    rounds: tuple[Round, ...] = ()
    scaled_away: float = 0.0
    """About how much of the table's counts was lost to the bound on each person, in the average measurement."""
    measurements: tuple[Measurement, ...] = ()
    """Of the table's columns, as positions in its codebook. In the root's, the noise has an exact law."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """All of it is publishable."""

    population: Population
    begun: Begun
    """Its rows of the root are rounded to the model."""
    learned: dict[str, Learned]
    is_lost_in_noise: bool
    """Whether the count of people may be all noise."""
    rng: np.random.Generator
    notes: dict[str, list[Note]]
    """On each table's moments."""


def shares_of(outlines: Mapping[str, Outline], rho: Fraction) -> dict[str, Fraction]:
    """Each table's part of the budget."""
    weights = {
        name: Fraction(tuning.table_weight(features_of(name, outlines), outline.spec.parent is None)).limit_denominator(
            100
        )
        for name, outline in outlines.items()
    }
    return {name: rho * weight / sum(weights.values()) for name, weight in weights.items()}


def features_of(name: str, outlines: Mapping[str, Outline]) -> int:
    """About how many a table has of its own: its columns, and what it holds of its children."""
    children = [each for each in outlines.values() if each.spec.parent == name]
    return max(1, len(outlines[name].schema.columns) + sum(1 if each.spec.order is None else 2 for each in children))


def fit(curator: TreeCurator, described: Described, people: int | None, progress: Progress) -> Fitted:
    """Spend what `described` has left of each table's share. `people` are wanted, if not the noisy count."""
    population = Population(dict(described.tables))
    noisy = [*(each for found in described.found.values() for each in found.measurements), *described.counts.values()]
    # Seeded from noisy counts, so that all that is published is a function of the mechanisms' outputs.
    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(b"".join(m.counts.tobytes() for m in noisy)).digest()))
    left = described.left

    def stage(name: str, done: float) -> None:
        progress("Measuring", 0.1 + 0.8 * (list(left).index(name) + done) / len(left))

    root = population.root_name
    total, sigma = _total(_known_counts(described, population.views[root]).values())
    is_lost = total < default_tuning.ROW_COUNT_SIGMAS * sigma
    people = default_tuning.MAX_ROWS_UNDER_NOISE if people is None and is_lost and total > 1e4 else people
    moments = {name: TableMoments(curator, population, name, Budget(rho)) for name, rho in described.shares.items()}
    allowance = moments[root].allowance(np.ones(1, np.int64), max(1.0, total), left[root])
    task = Task(
        described.found[root],
        Workload(population.views[root].domain),
        left[root] - allowance.rho,
        people,
        rng,
        lambda _, at: stage(root, at),
    )
    population.root, roots, of_root = _fit_root(described, population.views[root], task)
    roots = roots.take(rng.permutation(roots.shape[1]), axis=1)  # Rounding changes the first rows most.
    learned, model = {root: of_root}, population.root
    wanted = max(min(model.total, tuning.BATCHES_FITTED * population.people_at_once), tuning.MIN_PEOPLE_FITTED)
    wanted = math.ceil(min(wanted, tuning.MAX_ROWS_FITTED / population.rows_a_person))
    # Moves are fitted to the very people who are published, if those are enough. That spares their sampling error.
    are_enough = roots.shape[1] >= min(wanted, round(model.total))
    cohort = Cohort(population, roots[:, :wanted].copy() if are_enough else model.draw(wanted, rng), rng, Losses())
    scale, notes = model.total / len(cohort), {}
    for name, view in population.views.items():
        if view.table.shape.parent is not None:
            parent = cohort.made[view.table.shape.parent]
            parents = Parents(parent.rows, parent.people, parent.sizes[name], scale)
            lengths = np.bincount(parent.people, parents.sizes).astype(np.int64)
            allowance = moments[name].allowance(lengths, scale, left[name])
            population.models[name], learned[name] = _fit_child(
                described, view, parents, left[name] - allowance.rho, rng, functools.partial(stage, name)
            )
            cohort.draw(name)
        notes[name] = moments[name].fit(allowance, cohort, scale, learned[name].measurements, rng)
        cohort.move(name)
    return Fitted(population, Begun(roots, cohort if are_enough else None), learned, is_lost, rng, notes)


def _known_counts(described: Described, view: View) -> dict[int, Measurement]:
    """What discovery has counted of the table's own features."""
    name, known = view.table.name, {}
    for at, feature in enumerate(view.features[: view.own]):
        if feature.value == "code":
            known[at] = replace(described.found[name].estimates[feature.column], columns=(at,))
        elif (counts := described.counts.get((name, feature.value, feature.child))) is not None:
            known[at] = replace(counts, columns=(at,))
    return known


def _total(counts: Collection[Measurement]) -> tuple[float, float]:
    """The noisy number of rows, and its sigma."""
    precisions = [1 / np.broadcast_to(each.variance, each.counts.shape).sum() for each in counts]
    if not precisions:
        return 0.0, 1.0
    return float(np.average([each.counts.sum() for each in counts], weights=precisions)), sum(precisions) ** -0.5


def _chapters(view: View) -> dict[int, Levels]:
    names = list(view.table.codebook.modelled)
    return {view.columns[names[at]]: levels for at, levels in chapters_of(view.table.codebook).items()}


def _fit_root(described: Described, view: View, task: Task) -> tuple[Model, Codes, Learned]:
    """The default method, on the root's columns and what it holds of its children."""
    domain, known = view.domain, _known_counts(described, view)
    if not known:
        model = Model.of_rows(domain, np.zeros((0, 1), np.uint16), max(1.0, task.discovery.rows))
        return model, np.zeros((0, task.rows_to_keep(model.total)), np.uint16), Learned()
    curator = described.coded.context(view.context).capped(1)
    total, _ = _total(known.values())
    rough = [float(known[at].variance.mean()) if at in known else np.inf for at in range(len(domain))]
    # The longest histories are few, so selection would pass them over, but they hold most of the children.
    spans = [(at - 2, at - 1, at) for at, feature in enumerate(view.features) if feature.value == "end"]
    kept = [pair for span in spans for pair in itertools.combinations(span, 2)]
    schedule = Schedule.of(domain.sizes, rough, float(total), task.rho, curator.sigma(task.rho))
    top_ups = [curator.measure((at,), rho) for at, rho in schedule.top_ups.items()]
    for at, again in zip(schedule.top_ups, top_ups, strict=True):
        known[at] = known[at].merged(again) if at in known else again
    one_way = [known[at] for at in range(len(domain))]
    pool = Pool(domain, one_way, schedule.pool_size, task.rng, view.ordered, view.forbidden, _chapters(view))
    each = (schedule.rounds * schedule.measuring + schedule.measure_all) / (schedule.rounds + len(kept))
    schedule = replace(schedule, measure_all=Fraction(0), measuring=each)
    history = [default.update(pool, curator.measure(pair, each)) for pair in kept]
    for step in default.run_rounds(curator, pool, task.workload, schedule, task.rng):
        task.progress("Measuring", 0.7 * len(history) / (schedule.rounds + len(kept)))
        history.append(step)
    measurements, errors = zip(*history, strict=True)
    exact = (*task.discovery.measurements, *_of_columns(view, [*top_ups, *measurements]))
    return *default.finish(pool, task, []), Learned(rounds_of(domain, measurements, errors), 0.0, exact)


def _of_columns(view: View, measurements: Iterable[Measurement]) -> Iterator[Measurement]:
    """The measurements, summed over the features that are no columns."""
    for each in measurements:
        columns = {view.coded.index(at): axis for axis, at in enumerate(each.columns) if at in view.coded}
        if axes := [columns[column] for column in sorted(columns)]:
            both = each.counts, np.broadcast_to(each.variance, each.counts.shape)
            others = tuple(range(len(axes), each.counts.ndim))
            counts, variances = (np.moveaxis(cells, axes, range(len(axes))).sum(others) for cells in both)
            yield Measurement(tuple(sorted(columns)), counts, variances)


def _fit_child(
    described: Described,
    view: View,
    parents: Parents,
    rho: Fraction,
    rng: np.random.Generator,
    progress: Callable[[float], None],
) -> tuple[ChildModel, Learned]:
    curator, known = described.coded.context(view.context), _known_counts(described, view)
    cap, total = described.caps[view.table.name], max(1.0, parents.scale * float(parents.sizes.sum()))
    one_way = [_rough(known.get(at), at, view.domain.sizes[at], total) for at in range(view.own)]
    if not view.own or not parents.sizes.any():
        return ChildModel.independent(
            view, [denoised(each.counts, each.variance, total) for each in one_way]
        ), Learned()
    repeats = {}
    if may_repeat(view) and parents.sizes.max() > tuning.MIN_ROWS_REPEATING:
        repeats = rare_repeats(described.coded, view, rho * tuning.REPEATS_SHARE, cap)
        rho *= 1 - tuning.REPEATS_SHARE
    pool = HistoryPool(view, parents, one_way, _chapters(view), repeats, rng)
    measurements, errors = zip(*learn(curator, pool, view, rho, rng, progress), strict=True)
    model = replace(pool.child_model(), carried=carried(view, pool.rows))
    of_all = tuple(_of_columns(view, (each for each in measurements if set(view.edges).isdisjoint(each.columns))))
    return model, Learned(rounds_of(view.domain, measurements, errors), pool.scaled_away, of_all)


def _rough(measurement: Measurement | None, at: int, size: int, total: float) -> Measurement:
    """Counts of capped people, as counts of all the rows. The rows that were cut may differ from the rest."""
    if measurement is None:
        return Measurement((at,), np.full(size, total / size), np.asarray((total / size) ** 2))
    variance = np.broadcast_to(measurement.variance, measurement.counts.shape)
    scale = total / max(float(measurement.counts.sum()), float(variance.sum()) ** 0.5, 1.0)
    counts = scale * measurement.counts
    return Measurement(measurement.columns, counts, scale**2 * variance + (tuning.ROUGH_SHARE * counts) ** 2)
