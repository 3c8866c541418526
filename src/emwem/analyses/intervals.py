"""Coefficients and their 95% limits, from the last two of Newton's steps.

The error has four sources: noise, in the score and the Hessian; sampling; what clipping cut off; and the way that the
last step still had to go. A term whose error cannot be told gets no limits, and a reason.
"""

from typing import NamedTuple

import numpy as np

from emwem.analyses import tuning
from emwem.analyses.newton import Newton
from emwem.coding.text import Floats

SMALL = "The table is too small for this budget: noise hides its residuals."
FAR = "Some rows lie very far from the rest, and would decide the fit. Declare bounds, or take logs."
FLAT = "Noise hides how this term varies apart from the others: it is too rare, or too like another."
UNSETTLED = "The estimate did not settle. The term may separate the outcomes, or have too few events or rows."
FEW = "Too few people bear on this term."


class Intervals(NamedTuple):
    """For each of the formula's terms, or each pair."""

    estimates: Floats
    margins: Floats
    reasons: list[str]
    """Why the margin cannot be trusted, or else empty."""
    noise: Floats
    sampling: Floats


def intervals(newton: Newton) -> Intervals:
    pilot, curvature, terms = newton.pilot, newton.curvature, newton.pilot.to_terms
    scores, inverse = newton.scores[-2:], curvature.inverse()
    plain, cautious = terms @ inverse, terms @ curvature.cautious_inverse()
    starts = np.array([each.at for each in scores])
    ends = starts + np.array([inverse @ each.value for each in scores])
    slopes = pilot.at(starts[-1])[1]
    # What a straight step misses of the curve, by the pilot's rows.
    changes = [pilot.at(ends[-1])[0] - pilot.at(start)[0] - slopes * (pilot.x @ (ends[-1] - start)) for start in starts]
    bends = (np.array(changes) * pilot.weights) @ pilot.x @ cautious.T
    units, lengths = np.sqrt(_along(cautious, newton.shape)), newton.lengths
    biases = np.outer(newton.excess(np.array([each.radius for each in scores])), units * newton.tail.leans)

    def errors(weights: Floats, end: Floats) -> tuple[Floats, Floats]:
        """Of a weighted mean of the two ends: the noise in its score, and what else may be wrong with each term."""
        step = end - weights @ starts
        noise = newton.shape * (weights**2 @ [each.sigma**2 for each in scores])
        doubts = (weights @ biases) ** 2 + (weights @ bends) ** 2 + (tuning.STEP_DOUBT * terms @ step) ** 2
        return noise + curvature.error_of(step), doubts

    first, last = (_along(cautious, noise) + doubts for noise, doubts in (errors(w, ends[-1]) for w in np.eye(2)))
    weight = float(np.median(last / (first + last)))
    weights = np.array([weight, 1 - weight])
    estimate = weights @ ends
    noise, doubts = errors(weights, estimate)
    # If the two ends disagree by more than all this explains, something else is wrong.
    doubts += np.maximum((terms @ (ends[1] - ends[0])) ** 2 - tuning.AGREEING_SIGMAS**2 * (first + last), 0)
    # Where the Hessian may be flatter than it was taken to be, the last step may have stopped short.
    doubts += ((cautious - plain) @ scores[-1].value) ** 2
    if pilot.clock is not None:
        doubts += (tuning.PIECES_BIAS * terms @ estimate) ** 2 + newton.gap_to_cox**2

    # How much each row bears on each term, and so how many people its sandwich rests on.
    leverages = (pilot.x @ plain.T) ** 2
    leverages /= leverages.max(axis=0) + tuning.TINY
    before, after = (pilot.by_row(leverages * each[:, None]) + tuning.TINY for each in (slopes, pilot.at(estimate)[1]))
    people = (pilot.row_weights @ before) ** 2 / (pilot.row_weights @ before**2) * newton.people / pilot.count
    sampling = np.maximum(_along(cautious, newton.meat), 0) + _along(cautious, newton.meat_spread) / 2
    sampling *= 1 + 2 / np.maximum(people, 1)
    variances = _along(cautious, noise) + doubts + sampling
    freedom = np.maximum(people, 1) * (variances / sampling) ** 2  # Satterthwaite's.

    # The blend leans on the pilot. Along each term, the measurements must bear it out.
    blended = np.einsum("ij,ij->i", plain, terms)
    shown, blur = _along(plain, curvature.measured) / blended, _along(plain, curvature.spread) / blended
    loads = (terms @ curvature.root / np.maximum(curvature.values, curvature.floor)) ** 2
    is_flat = loads @ curvature.is_weak > tuning.MAX_WEAK_SHARE * loads.sum(axis=1)
    is_flat |= (shown < tuning.SHOWN_SIGMAS * blur) | (shown < tuning.MIN_SHOWN) | (blur > tuning.MAX_BLUR)
    bend = np.log((pilot.row_weights @ after) / (pilot.row_weights @ before))
    is_unsettled = (bend < tuning.BENDS[0]) | (bend > tuning.BENDS[1])
    has_run_off = pilot.family != "least_squares" and np.mean(np.abs(pilot.x @ estimate) > tuning.MAX_LOG_RATE) > 0.5
    margins = _student(freedom) * np.sqrt(variances) / np.clip(shown + blur / 2, tuning.MIN_SHOWN, 1)
    faults = {
        SMALL: lengths is None,
        FAR: lengths is not None and lengths.is_open,
        FLAT: is_flat,
        UNSETTLED: is_unsettled | has_run_off,
        FEW: freedom < tuning.MIN_FREEDOM,
    }
    reasons = np.select(np.broadcast_arrays(*faults.values()), list(faults), "")
    return Intervals(
        terms @ estimate + newton.gap_to_cox,
        margins,
        reasons.tolist(),
        plain @ noise @ plain.T,
        plain @ newton.meat @ plain.T,
    )


def _along(rows: Floats, matrix: Floats) -> Floats:
    return np.asarray(((rows @ matrix) * rows).sum(axis=1))


def _student(freedom: Floats) -> Floats:
    """The 97.5th percentile of t, within 1% from 3 degrees of freedom."""
    return 1.96 + (2.372 + (2.823 + 2.556 / freedom) / freedom) / freedom
