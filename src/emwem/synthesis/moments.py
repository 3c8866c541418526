"""The budget and the rounds of moments, which measure how numbers vary together and with labels.

The last round adds each column's curve. That mends bent relationships, and also those among raw values where the scores
are logarithms, or the reverse. It also adds waves, where the rows show a column rising and falling along another; and
interactions, where noise is slight.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import starmap
from typing import NamedTuple

import numpy as np

from emwem.analyses.results import MomentSums
from emwem.coding import moments as fixed_point
from emwem.coding.text import Integers
from emwem.curator import MomentsCurator, PrivacyUnit
from emwem.marginals import Measurement
from emwem.model import Model
from emwem.notes import Note, NoteKind
from emwem.privacy import Budget
from emwem.rules.decoding import DrawnRows, size_of, taken
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.synthesis.blur import Marginals
from emwem.synthesis.derived import derived, note_on, squared_columns, with_room
from emwem.synthesis.followers import Followed, fitted_follower, followed
from emwem.synthesis.moment_fit import MomentFit
from emwem.synthesis.scores import scored_columns
from emwem.synthesis.task import Outcome
from emwem.synthesis.ties import Compared, compared, fitted_tie, worth
from emwem.transport import Mover, Transport
from emwem.transport.relations import Follower, Tie

_MAX_ROWS_FITTED = 200_000
_MAX_CELLS_FITTED = 4_000_000


class Sample(NamedTuple):
    """Synthetic rows in random order, which stand for `total` real ones, and the noisy marginals of those."""

    codebook: Codebook
    rows: DrawnRows
    total: float
    measurements: Sequence[Measurement]
    people: Integers | None = None
    """With each row's person, ascending, moments are clipped by person."""
    thrift: float = 1.0
    """The factor by which that is expected to lower their noise."""


class Matched(NamedTuple):
    transport: Transport
    notes: list[Note]
    sums: MomentSums | None
    noise: float
    """On a correlation."""


def rho_for_moments(
    budget: Budget, unit: PrivacyUnit, ordered: int, columns: int, rows: float, part: Fraction, at_hand: Fraction
) -> Fraction:
    """What to keep for moments of the rho `at_hand`, if so many of the columns are ordered.

    It is this `part` of their usual share, or more where noise rules the slopes, or zero where it would drown them.
    Many ordered columns can bear more noise, as the rounds could relate few of their pairs.
    """
    scored = min(ordered, fixed_point.MAX_SCORED)
    if not scored or columns < 2 or budget.pure_epsilon is not None:
        return Fraction(0)
    usual = budget.rho * Fraction(part * tuning.moments_share(scored / columns)).limit_denominator(100)
    return affordable(usual, scored, rows, unit.sigma(budget, usual), at_hand) if usual else Fraction(0)


def affordable(usual: Fraction, scored: int, rows: float, sigma: float, at_hand: Fraction) -> Fraction:
    """What becomes of the `usual` rho, which would put `sigma` on a count."""
    if (noise := correlation_noise(scored, rows, sigma)) > tuning.MAX_MOMENT_NOISE:
        is_worth = scored >= tuning.MANY_SCORED and noise <= tuning.MAX_NOISE_FOR_MANY
        return min(usual, at_hand * tuning.MOST_FOR_MANY) if is_worth else Fraction(0)
    wanted = usual * Fraction(tuning.moments_factor(noise, rows)).limit_denominator(20)
    return max(usual, min(wanted, at_hand * tuning.MOST_FOR_MOMENTS))


def correlation_noise(scored: int, rows: float, sigma: float) -> float:
    """A forecast, from a budget that would put `sigma` on a count."""
    return tuning.TYPICAL_SQUARED_RADIUS * scored * sigma / max(1.0, rows)


def smooth_part(codebook: Codebook) -> Fraction:
    """The part of their usual share that the moments earn. Of a column in clusters, bins hold most that matters."""
    columns = [codebook.ordered_columns[name] for name in scored_columns(codebook)]
    parts = [tuning.CLUSTERED_PART if column.bins.has_gaps() else Fraction(1) for column in columns]
    return sum(parts, Fraction(0)) / max(1, len(parts))


def with_moments(
    curator: MomentsCurator, codebook: Codebook, outcome: Outcome, rho: Fraction, rng: np.random.Generator
) -> tuple[Codebook, Outcome]:
    """Spend `rho` on moments. The outcome gets a transport, which moves its rows. The codebook may get wider bounds.

    With weights, the map is fitted to the sample, whose moments have far less noise, and then moves the population.
    """
    model, size = outcome.sample or outcome.model, outcome.rows.shape[1]
    rows = codebook.draw(outcome.rows, rng)
    fitted = _rows_to_fit(codebook, model, None if outcome.sample else rows, rng)
    judges = [each for each in outcome.measurements if each not in (outcome.weighted or ())]
    found = matched(curator, Sample(codebook, fitted, model.total, judges), scored_columns(codebook), (), rho, rng)
    transport, derivations = found.transport, found.transport.derivations
    mover = Mover(transport.underived(), codebook)
    moved = mover.shuffle(rows, rng)
    if derivations:
        if size < size_of(fitted):  # So few rows would leave too little room for fresh ones.
            codebook = with_room(codebook, derivations, mover.shuffle(fitted, rng))[0]
        codebook, moved = with_room(codebook, derivations, moved)
    if outcome.sample is None:
        # Ordinary standard errors do not suit people with several rows, so there is nothing to set this beside.
        error = tuning.slope_error(found.noise, model.total) if curator.unit.column is None else None
        outcome = outcome.with_results(moments=found.sums, slope_error=error)
    outcome = replace(outcome, rows=codebook.codes_of(moved), units=codebook.units_of(moved), transport=transport)
    return codebook, replace(outcome, notes=(*outcome.notes, *found.notes))


def matched(
    curator: MomentsCurator,
    sample: Sample,
    scored: Sequence[str],
    given: Sequence[str],
    rho: Fraction,
    rng: np.random.Generator,
) -> Matched:
    """Spend `rho` on the `scored` columns, and fit a transport that moves all of them but those that are `given`."""
    left, (codebook, fitted, total, measurements, people, thrift) = curator.rho_left, sample
    breaking = derived(curator, codebook, scored, fitted, total, rho * tuning.MOST_FOR_DERIVED, given)
    derivations = tuple(breaking)
    following = {codebook.domain.names.index(each.column) for each in derivations}
    scored = [name for name in scored if all(name != each.column for each in derivations)]
    pairs = compared(curator, codebook, scored, fitted, total, rho * tuning.MOST_FOR_TIES, given)
    rho -= left - curator.rho_left
    noise = correlation_noise(len(scored), total, thrift * curator.sigma(rho))
    squared, has_detail = squared_columns(derivations), noise <= tuning.MAX_NOISE_FOR_DETAIL
    curves = {name: tuning.SQUARED_CURVE_WEIGHT if name in squared else float(has_detail) for name in scored}
    fit = MomentFit(codebook, curves, fitted, tuning.unclipped_share(noise), rng, given, people)
    measure = functools.partial(fit.measure_and_match, curator, total)
    followers: list[Followed] = []
    interactions = tuning.interactions_measured(noise, total, len(scored))

    def follow(at_hand: Fraction) -> Fraction:
        """Measure the columns that follow others more closely than the rows yet do. Returns what is left."""
        before, mover = curator.rho_left, Mover(fit.transport(), codebook, given=given)
        followers.extend(followed(curator, mover, fitted, total, at_hand * tuning.MOST_FOR_FOLLOWERS, rng))
        return at_hand - (before - curator.rho_left)

    if not has_detail:
        measure(rho, tuning.FEW_ROUNDS_STEPS, with_curves=any(curves.values()))
    elif total > tuning.HUGE_TABLE_ROWS and noise < tuning.HUGE_TABLE_NOISE:
        fit.add_interactions(interactions)
        thinning, rho = measure(rho / 2, tuning.FEW_ROUNDS_STEPS, with_curves=True), follow(rho / 2)
        if thinning < tuning.HUGE_TABLE_THINNING:
            measure(rho, tuning.FEW_ROUNDS_STEPS, with_curves=True)
    else:
        for share in tuning.MOMENT_ROUNDS[:-1]:
            measure(rho * share, tuning.MATCHING_STEPS, with_curves=False)
        last, before = rho * tuning.MOMENT_ROUNDS[-1], curator.rho_left
        for_fan = worth(curator, tuning.FAN_SHARE, tuning.AMPLE_FAN_NOISE * total)
        fit.measure_and_fan(curator, total, for_fan, last * tuning.MOST_FOR_FANS)
        fit.shift_tails(tuning.TAIL_DOUBT_SIGMAS * curator.sigma(curator.budget.rho) / total)
        fit.add_waves(noise)
        fit.add_interactions(interactions)
        steps = tuning.last_steps(noise, total, bool(squared))
        measure(follow(last - (before - curator.rho_left)), steps, with_curves=True)
    # A derived column will move with its sources, so its marginals cannot judge their moves.
    judges = [each for each in measurements if following.isdisjoint(each.columns)]
    marginals = Marginals(codebook, scored, fitted, judges, total)
    fit.temper(marginals, tuning.marginals_weight(noise, total, len(scored) / len(codebook.domain)))
    transport = fit.transport()
    notes = _notes_on_tails(transport) + [_note_on_close(transport, each) for each in fit.close_groups(with_given=True)]
    mover = Mover(transport, codebook, given=given)
    relations = _relations(mover, pairs, followers, fitted, total, rng) if pairs or followers else ()
    transport = transport.model_copy(update={"relations": relations, "derivations": derivations})
    return Matched(transport, [*notes, *starmap(note_on, breaking.items())], fit.last_sums(), noise)


def _notes_on_tails(transport: Transport) -> list[Note]:
    """Where two tails really part, they are drawn together all the same, so the steward must know."""
    notes = []
    for each in transport.tail_shifts:
        if (share := np.abs(np.subtract(each.after, each.before)).max()) > tuning.LEAST_NOTED_SHIFT:
            name = transport.scores[each.place].column
            text = f"The far values of {name!r} were drawn towards what its close columns imply, "
            notes.append(Note(NoteKind.COLUMN, text + f"past up to {share:.1%} of its rows.", name))
    return notes


def _note_on_close(transport: Transport, places: Sequence[int]) -> Note:
    names = ", ".join(sorted(repr(transport.scores[at].column) for at in places))
    return Note(
        NoteKind.COLUMN,
        f"The columns {names} go closely together and have a long tail. A few extreme rows, which noise hides, may "
        "decide a regression on two of them, whose coefficients can then be off by ten standard errors or more.",
    )


def rows_fitted(codebook: Codebook) -> int:
    """At most."""
    return min(_MAX_ROWS_FITTED, _MAX_CELLS_FITTED // len(codebook.domain))


def _rows_to_fit(codebook: Codebook, model: Model, published: DrawnRows | None, rng: np.random.Generator) -> DrawnRows:
    """Fitting the very rows that are published removes their sampling error too, but a short table would mislead."""
    limit = rows_fitted(codebook)
    if published is not None and size_of(published) >= max(min(model.total / 2, limit), tuning.MIN_ROWS_FITTED):
        return taken(published, slice(limit))
    return codebook.draw(model.draw(min(limit, max(tuning.MIN_ROWS_FITTED, round(model.total))), rng), rng)


def _relations(
    mover: Mover,
    pairs: Sequence[Compared],
    followers: Sequence[Followed],
    rows: DrawnRows,
    total: float,
    rng: np.random.Generator,
) -> tuple[Follower | Tie, ...]:
    """Each is fitted to the rows as the last left them. A total comes after its parts' ties, and before its own."""
    outcomes, rows = [each.pulls.predictor.outcome for each in followers], mover.shuffle(rows, rng)
    late = [each.pair for each in pairs if any(column in outcomes for column in each.pair)]
    found: list[Follower | Tie] = []
    steps: list[Compared | Followed] = [*(each for each in pairs if each.pair not in late), *followers]
    for each in steps + [each for each in pairs if each.pair in late]:
        if isinstance(each, Followed):
            made: Follower | Tie | None = fitted_follower(each, mover.codebook, rows, total)
        else:
            kept = {name for tie in found if isinstance(tie, Tie) for name in (tie.column, tie.source)}
            kept.update(mover.given)
            made = fitted_tie(each, mover, kept, rows, total, rng)
        if made is not None:
            found.append(made)
            rows = mover.related([made], rows, rng)
    return tuple(found)
