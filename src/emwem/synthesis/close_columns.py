"""Keeps columns that nearly fix each other together, inside their bins and out in their tails.

Any scatter that is added to one of them is to a regression an error of measurement, which gives the others false
effects. Two things add it. A wide bin lets a value lie far from what its row implies. And each column's tail was
counted with its own noise, so one runs on where another stops. Both are mended from the synthetic rows alone.
"""

import itertools
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from emwem.coding.text import Flags, Floats, Integers
from emwem.synthesis import tuning
from emwem.transport import Placing, Quantities, TailShift, chances_of

_ROWS_LOOKED_AT, _MIN_ROWS = 10_000, 200
_SHARES = np.array([NormalDist().cdf(score) for score in np.linspace(-3.8, 3.8, 129)])
_TAIL_KNOTS = 8


def placings_for(
    plain: Floats, aligned: Floats, bins: Sequence[Integers], sizes: Sequence[int], old: Quantities, given: Flags
) -> tuple[tuple[Placing, ...], Floats]:
    """Also the `aligned` scores as these leave them. It is stochastic EM, as their covariance is blurred until then."""
    is_close = np.diag(_precision(aligned)) * aligned.var(axis=0) > tuning.MIN_PLACED_PRECISION
    is_close &= ~given
    ends = {at: _ends(plain[:, at], bins[at], ~old.blank[:, at], sizes[at]) for at in np.flatnonzero(is_close).tolist()}
    ends = {at: each for at, each in ends.items() if each.any()}
    quantiles = {at: _quantiles(plain[~old.blank[:, at], at]) for at in ends}

    def swept(start: Floats, law: Floats, salt: int) -> tuple[tuple[Placing, ...], Floats]:
        found, scores, rows, precision, means = [], start.copy(), slice(len(start)), _precision(law), law.mean(axis=0)
        for at, (lows, highs) in ends.items():
            slopes = np.eye(len(means))[at] - precision[at] / precision[at, at]
            intercept, scale = means[at] - means @ slopes, tuning.PLACING_SCALE * precision[at, at] ** -0.5
            each = Placing(place=at, slopes=slopes.tolist(), intercept=intercept, scale=scale, lows=lows, highs=highs)
            own, blank = bins[at][rows], old.blank[rows]
            drawn = each.drawn(scores, own, blank, chances_of(old.units[rows] + salt, at))
            before = _quantiles(drawn[~blank[:, at]]) if not blank[:, at].all() else quantiles[at]
            found.append(Placing(**dict(each) | {"before": before, "after": quantiles[at]}))
            scores[:, at] = found[-1].mapped(drawn, own, blank)
        return tuple(found), scores

    placed = aligned[:_ROWS_LOOKED_AT]
    for step in range(tuning.PLACING_STEPS):
        placed = swept(placed, placed, 1 + step)[1]
    return swept(aligned, placed, 0)


def _quantiles(scores: Floats) -> Floats:
    """Sorting is quicker than selecting so many."""
    return np.asarray(np.sort(scores)[(_SHARES * len(scores)).astype(int)])


def _ends(scores: Floats, bins: Integers, known: Flags, size: int) -> Floats:
    """The least and the greatest score in each bin, or zeros if it has fewer than two."""
    lows, highs = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(lows, bins[known], scores[known])
    np.maximum.at(highs, bins[known], scores[known])
    return np.where(highs > lows, [lows, highs], 0)


def tail_shifts(scores: Floats, residuals: Floats, blank: Flags, doubt: float, given: Flags) -> tuple[TailShift, ...]:
    """Each moves its column's far values towards what the others imply, but past no more than `doubt` of its values."""
    doubt, head = min(doubt, tuning.MAX_TAIL_DOUBT), scores[:_ROWS_LOOKED_AT]
    lows, highs = np.quantile(head, [doubt, 1 - doubt], axis=0)
    if len(inner := np.flatnonzero(((head >= lows) & (head <= highs)).all(axis=1))) < _MIN_ROWS:
        return ()
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(residuals[inner].T)))
    onto = np.asarray(axes * (variances < tuning.CLOSE_VARIANCE) @ axes.T)
    orders = {
        at: np.flatnonzero(~blank[:, at])[np.argsort(scores[~blank[:, at], at])]
        for at in np.flatnonzero((np.diag(onto) > tuning.MIN_CLOSE_LOADING) & ~given).tolist()
        if len(np.unique(head[inner, at][~blank[inner, at]])) > tuning.MAX_PLAIN_VALUES
    }
    lowered, found = np.zeros(scores.shape[::-1]), dict[int, TailShift]()
    for _ in range(tuning.TAIL_SHIFT_STEPS if orders else 0):
        misses = onto @ (residuals.T - lowered)
        for at, order in orders.items():
            # A row that is far out in a column is also a little off in it, as any regression to the mean has it.
            own, slope = scores[:, at].take(order), np.polyfit(head[inner, at], misses[at, inner], 1)[0]
            already = lowered[at].take(order)
            off = misses[at].take(order) - slope * (own - already)
            slack = tuning.TAIL_SLACK * float(misses[at, inner].std())
            lower = _lower_tail(own, off, already, doubt, slack)
            upper = 1 - _lower_tail(-own[::-1], -off[::-1], -already[::-1], doubt, slack)[:, ::-1]
            before, after = np.hstack([lower, upper])
            found[at] = TailShift(place=at, before=before.tolist(), after=np.sort(after).tolist())
            lowered[at, order] = own - own[found[at].of(len(own))]
    return tuple(each for each in found.values() if each.before != each.after)


def _lower_tail(ascending: Floats, off: Floats, lowered: Floats, doubt: float, slack: float) -> Floats:
    """Knots, as shares of the values: where each is, and where the value that it should have is.

    Each value is `off` what its row implies, though an earlier step has `lowered` it already. Real tails part a
    little too, so the first `slack` of a gap is left.
    """
    size, reach = len(ascending), tuning.TAIL_REACH * doubt
    values, counts = np.unique(ascending[: 1 + int(2 * reach * size)], return_counts=True)
    # A pile is a limit, a top code or a heaped value. Its count is known, so only the values outside it may shift.
    # The last few values always score alike.
    is_pile = counts > (tuning.MAX_SHIFTED_PILE * doubt + tuning.SCORE_TRIM) * size
    outside = min(reach + doubt, counts[np.cumsum(is_pile) == 0].sum() / size)
    if doubt * size < _TAIL_KNOTS or not outside:
        return np.zeros((2, 1))
    # The rows just inside the tail are counted well. So far as they are off too, the relationship really bends.
    inside = off[int(reach * size / 2) : int(reach * size * 2)]
    excess, slack = off - np.median(inside) + lowered, min(slack, tuning.TAIL_SLACK * float(inside.std()))
    shares, knots = (np.cumsum(counts) - counts / 2) / size, []
    edges = np.unique(np.append(0, np.geomspace(doubt / _TAIL_KNOTS, reach, _TAIL_KNOTS) * size).astype(int))
    for start, stop in itertools.pairwise(edges):
        own, gap = ascending[(start + stop) // 2], np.median(excess[start:stop])
        have, want = np.interp([own, own - gap + np.clip(gap, -slack, slack)], values, shares)
        knots.append(((start + stop) / 2 / size, np.clip(want - have, -doubt, doubt)))
    before, shifts = np.array([*(each for each in knots if each[0] < outside), (outside, 0)]).T
    # No tail outruns its end, so one that is drawn out too far would pile up there.
    after = np.clip(before + shifts, before / 2, outside)
    return np.array([[0, *before], [max(0, after[0] - before[0]), *after]])


def _precision(scores: Floats) -> Floats:
    covariance = np.atleast_2d(np.cov(scores[:_ROWS_LOOKED_AT].T))
    return np.asarray(np.linalg.inv(covariance + tuning.PLACING_RIDGE * np.eye(len(covariance))), np.float64)
