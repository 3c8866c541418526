"""Blends each measured regression with the model's own guess, and makes the synthetic rows give the blend."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emwem.analyses.agreement import exchanged, fresh_rows, parts_of
from emwem.analyses.curves import cells_of, fates_of
from emwem.analyses.design import Design
from emwem.analyses.fitting import fit
from emwem.analyses.results import LifeTable, Regression, Target
from emwem.coding.design import Rows
from emwem.coding.text import Floats
from emwem.notes import Note, NoteKind
from emwem.queries.limits import GAUSSIAN_95
from emwem.rules.decoding import DrawnRows, size_of, taken
from emwem.schema import Codebook
from emwem.sql.names import shortened
from emwem.synthesis.task import Outcome
from emwem.transport import Mover

_MODEL_ERRORS = np.geomspace(1, 256, 17)
"""How far the model's slopes may be off, in sampling errors. In advance, the smaller are a little likelier."""
_MEAN_ERRORS = np.geomspace(0.5, 128, 5)
"""The same for the mean outcome, which the model measures directly."""
_MAX_PULL = 1.3
"""In deviations of the noise. The model's error may lie in a few terms alone, which the blend would hardly mend."""
_MAX_MATCHED = 500
"""Coefficients in all. The work grows with their square."""
_MIN_ROWS_PER_TERM = 10
_MAX_EXCHANGES, _MAX_MISS = 3, 0.5
"""Rows are exchanged again while a coefficient is off by so many standard errors."""
_MIN_ROWS_JUDGED, _MAX_ROWS_JUDGED = 2_000, 200_000


def evidence_of(found: Regression) -> tuple[Floats, Floats]:
    """The estimates, and the covariance of their error from the real rows' own: noise, and whatever widened limits."""
    margins = np.array([0 if each is None else (each[1] - each[0]) / 2 for each in found.limits])
    noise = np.array(found.noise)
    doubts = (margins / GAUSSIAN_95) ** 2 - np.diag(found.sampling) - np.diag(noise)
    stretch = np.sqrt(1 + np.maximum(doubts, 0) / np.maximum(np.diag(noise), 1e-300))
    return np.array(found.estimates, float), noise * stretch * stretch[:, None]


def agreeing(
    codebook: Codebook, outcome: Outcome, measured: Sequence[tuple[Design, Floats, Floats]], rng: np.random.Generator
) -> Outcome:
    """`measured` has each design with its estimate, in which NaN is unknown, and the covariance of its noise."""
    if not measured and not outcome.analyses.life_tables:
        return outcome
    try:
        with np.errstate(all="raise", under="ignore"):
            return _agreeing(codebook, outcome, measured, rng)
    except (ArithmeticError, np.linalg.LinAlgError):  # The measurements are paid for, and stand without this.
        return _noting(outcome, [design for design, _, _ in measured])


def _noting(outcome: Outcome, missed: Sequence[Design]) -> Outcome:
    text = "The synthetic rows could not be made to agree with {!r}. Take its coefficients from `emwem regress`."
    notes = (Note(NoteKind.ANALYSIS, text.format(shortened(design.formula.text))) for design in missed)
    return replace(outcome, notes=(*outcome.notes, *notes))


def _agreeing(
    codebook: Codebook, outcome: Outcome, measured: Sequence[tuple[Design, Floats, Floats]], rng: np.random.Generator
) -> Outcome:
    model, size = outcome.model, outcome.rows.shape[1]
    mover = Mover(outcome.transport, codebook, model.pool) if outcome.transport else None
    draw = functools.partial(fresh_rows, codebook, model.pool, mover)
    rows = codebook.draw(outcome.rows, rng) if outcome.units is None else codebook.rows_of(outcome.rows, outcome.units)
    # A table that was asked to be short is a poor sample of the model.
    enough = min(max(round(model.total), _MIN_ROWS_JUDGED), _MAX_ROWS_JUDGED)
    judged = taken(rows, slice(_MAX_ROWS_JUDGED)) if 2 * size >= enough else draw(enough, rng)
    matched: list[tuple[Design, Floats, Floats]] = []
    missed, room = [], _MAX_MATCHED
    for design, estimate, noise in measured:
        if not np.isfinite(estimate).any():
            continue
        if (
            len(estimate) > room
            or (target := blend(design, design.of_drawn(judged), model.total, estimate, noise)) is None
        ):
            missed.append(design)
        else:
            matched.append((design, target, np.sqrt(np.diag(noise))))
            room -= len(estimate)
    targets = tuple(Target(formula=str(design.formula), values=tuple(target)) for design, target, _ in matched)
    for table in outcome.analyses.life_tables:
        if (shares := _blended_shares(table, codebook, judged, model.total)).any() and np.count_nonzero(shares) <= room:
            targets += (Target(formula=table.formula, values=tuple(shares), cuts=table.cuts),)
            room -= int(np.count_nonzero(shares))
    can_agree = targets and size >= _MIN_ROWS_PER_TERM * max([1, *(len(target) for _, target, _ in matched)])
    part = parts_of(targets, rows)[0]
    for _ in range(_MAX_EXCHANGES if can_agree else 0):
        rows = exchanged(codebook, targets, rows, draw, rng)
        outcome = replace(outcome, rows=codebook.codes_of(rows), units=codebook.units_of(rows))
        if not any(_misses(design, taken(rows, part), target, 0) for design, target, _ in matched):
            break
    else:
        missed += [design for design, target, sigmas in matched if _misses(design, taken(rows, part), target, sigmas)]
    return _noting(outcome.with_results(targets=targets), missed)


def _misses(design: Design, rows: DrawnRows, target: Floats, allowed: Floats | float) -> bool:
    reached = fit(design.family, design.of_drawn(rows))
    return bool((np.abs(reached.coefficients - target) > allowed + _MAX_MISS * reached.standard_errors).any())


def _blended_shares(table: LifeTable, codebook: Codebook, rows: DrawnRows, total: float) -> Floats:
    """As `blend`, for each cell's share of the rows."""
    fates = fates_of(table, codebook)
    guesses = np.bincount(cells_of(fates, rows) + 1, minlength=fates.size + 1)[1:] * total / size_of(rows)
    gaps, priors = table.counts - guesses, _MODEL_ERRORS[:, None] ** 2 * guesses
    both = priors + table.sigma**2 + 1
    evidence = -((gaps**2 / both + np.log(both)).sum(axis=1) + np.log(_MODEL_ERRORS)) / 2
    trust = np.average(priors / both, axis=0, weights=np.exp(evidence - evidence.max()))
    return np.asarray(np.maximum(guesses + trust * gaps, guesses / 10) / total)


def blend(design: Design, rows: Rows, total: float, estimate: Floats, noise: Floats) -> Floats | None:
    """The posterior mean, if the model's error is like sampling error of unknown size. None if there is none."""
    own, seen = fit(design.family, rows), np.isfinite(estimate) & np.isfinite(np.diag(noise))
    if not seen.any() or not np.isfinite(own.covariance).all():
        return None
    sampling, of_mean = own.covariance * len(rows.kept) / total, np.zeros(own.covariance.shape)
    if design.terms[0] == "Intercept" and own.bounded.all():
        deviations = np.sqrt(np.diag(sampling)[own.used])
        correlations = sampling[own.used][:, own.used] / np.outer(deviations, deviations)
        of_mean[0, 0] = sampling[0, 0] / np.linalg.pinv(correlations, hermitian=True)[0, 0]
    # Where the rows give no estimate, the model has no say.
    gaps, noise = (estimate - own.solution)[seen], noise[seen][:, seen]
    scales = np.sqrt(np.diag(noise) + np.diag(sampling)[seen])
    vague = np.zeros(len(seen))
    vague[seen] = np.isnan(own.coefficients[seen]) * 1e3 * (gaps**2 + scales**2)
    moves, evidence = [], []
    for slopes in _MODEL_ERRORS:
        for mean in _MEAN_ERRORS:
            prior = slopes**2 * (sampling - of_mean) + mean**2 * of_mean + np.diag(vague)
            both = (prior[seen][:, seen] + noise) / np.outer(scales, scales) + 1e-12 * np.eye(len(gaps))
            pulls = np.linalg.solve(both, gaps / scales) / scales
            moves.append(prior[:, seen] @ pulls)
            evidence.append(-(gaps @ pulls + np.linalg.slogdet(both)[1]) / 2 - np.log(slopes * mean) / 2)
    move = np.average(moves, axis=0, weights=np.exp(np.array(evidence) - max(evidence)))
    pull, limits = move[seen] - gaps, _MAX_PULL * np.sqrt(np.diag(noise))
    move[seen] = gaps + pull * np.min(limits / np.maximum(np.abs(pull), limits + 1e-300))
    return own.solution + move
