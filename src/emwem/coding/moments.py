"""One row's share of the second moments: clipped products of whitened residuals, in exact fixed point.

A row has a *score* in each of d ordered columns, and one *indicator* in each of g groups: an intercept, a label of
each category, and for some ordered columns whether the cell is blank. Its residual is its scores less the public
effects of its indicators. Forward substitution through a public lower-triangular factor whitens that to w, with 0 where
a cell is blank. The row then adds

- to `products`, 5 u[j]^2 - c and 7 u[j] u[k] for j < k, where u is w cut to a length of at most `radius`; and
- to `crosses`, z[i] v for each of its *features* z[i], where v is w cut so that |z| |v| is at most `cross_radius`.

Indicator i gives the feature weight[i] - centre[i] if the row has it, and -centre[i] if not. Centring shortens z, and
so lessens the noise. The public constant c does the same for the products, as squares are never negative: it cuts the
noise's variance by one part in d. An ordered column may give more features, its *curves*, looked up like its score.
The last features are *interactions*: centred products of two of the row's own scores or indicators.

Sensitivity in L2. Let s = 5 |u|^2. As 7^2 < 2 * 5^2, the squared length of the first is at most s^2 - 2 c s + d c^2.
That is convex in s, and c is at most half of 5 radius^2, so it is greatest where |u| is the radius. The length of the
second is |z| |v|, and the kernel's sum for |z|^2 is right because a row's indicators are distinct, and it adds the
square of every other feature as that is used. Each cut divides by a length that is rounded up, and rounds towards zero,
so both bounds are exact. They hold whatever the public parameters are. All of it is in integers, since a matrix product
in floats may round one row differently according to the rows around it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emwem._kernels import blocks, in_parallel, kernel
from emwem.coding.text import Floats, Integers
from emwem.marginals import Codes

_SCORE_BITS = 12
SCORE_UNIT = 1 << _SCORE_BITS
"""Of scores, effects and the factor."""
RESIDUAL_UNIT = 2**8
"""Of w, and so of the radii."""
NO_SCORE = -(2**30)
"""The score of a blank."""
DIAGONAL, OFF_DIAGONAL = 5, 7
MAX_SCORED, MAX_RADIUS, MAX_WEIGHT = 64, 2**13, 2**8
MAX_VALUE = 2**20
"""With these limits no step of a row overflows, and nor do the sums of 20 billion rows."""
MAX_MULTIPLIED = 3
"""In deviations. A score is cut to this in an interaction, or a few far rows would be most of that."""
INTERACTION_WIDTH = 6
_MAX_GROUPS, _MAX_CURVES, _MAX_INTERACTIONS = 1_001, 2 * MAX_SCORED, 64
_ROWS_AT_ONCE = 2**15


def pairs_of(d: int) -> tuple[Integers, Integers, Integers]:
    """For each product of d scores, in the order of the sums: its two scores, and its factor."""
    first, second = np.triu_indices(d)
    return first, second, np.where(first == second, DIAGONAL, OFF_DIAGONAL)


class Whitening(NamedTuple):
    """The public parameters. A coded row has the d ordered columns first, and then the categories."""

    table: Integers
    """For each column's codes in turn: the score, or the indicator's number. Indicator 0 is the intercept."""
    starts: Integers
    """Where each column's codes start in `table`, and where the last end."""
    effects: Integers
    """A row for each indicator, and a column for each score."""
    factor: Integers
    weights: Integers
    centres: Integers
    """One of each for each indicator."""
    curved: Integers
    """For each curve, its ordered column. It is empty if no curves are measured."""
    curves: Integers
    """For each curve in turn, its height at each of that column's codes."""
    interactions: Integers
    """A line for each: two places among the scores and then the indicators, a centre for each, a mean and a factor."""
    radius: int
    cross_radius: int
    flagged: tuple[int, ...] = ()
    """Ordered columns whose blanks have indicators. Each counts as one more category, with code 1 for a blank."""

    @property
    def products(self) -> int:
        """How many of the sums are products. The crosses follow."""
        return len(self.factor) * (len(self.factor) + 1) // 2

    @property
    def features(self) -> int:
        """The indicators, and then any curves and interactions."""
        return len(self.weights) + len(self.curved) + len(self.interactions)

    @property
    def groups(self) -> list[Integers]:
        """The indicators of each category. A row has one of each."""
        return [np.unique(each) for each in np.split(self.table, self.starts[len(self.factor) :])[1:-1]]

    @property
    def shares(self) -> Floats:
        """What centring takes from each indicator, as a part of its weight."""
        return self.centres / self.weights

    @property
    def size(self) -> int:
        return self.products + self.features * len(self.factor)

    @property
    def parts(self) -> dict[str, int]:
        """The size of each part of the sums that is cut by itself."""
        return {"products of numbers": self.products, "sums of numbers by label": self.size - self.products}

    @property
    def offsets(self) -> Integers:
        """What each row takes from each sum: c from the squares. This c gives the least bound."""
        first, second, _ = pairs_of(d := len(self.factor))
        return np.pad((first == second) * (DIAGONAL * self.radius**2 // max(d, 2)), (0, self.size - self.products))

    @property
    def products_bound(self) -> int:
        """On the length of what a row adds to the products."""
        s, c = DIAGONAL * self.radius**2, int(self.offsets[0])
        return 1 + math.isqrt(s * s - 2 * c * s + len(self.factor) * c * c - 1)

    def check(self, sizes: Sequence[int]) -> None:
        """Raise unless the argument above holds for codes of these sizes. The kernel checks nothing."""
        d, count = len(self.factor), len(self.weights)
        scores, groups = self.table[: self.starts[d]], self.groups
        indicators = np.concatenate([[0], *groups])
        if not (
            all(each.dtype == np.int64 for each in self[:9])
            and np.array_equal(self.starts, np.cumsum([0, *sizes, *[2] * len(self.flagged)]))
            and d <= len(sizes)
            and all(0 <= at < d for at in self.flagged)
            and (len(self.table), self.effects.shape, self.factor.shape) == (self.starts[-1], (count, d), (d, d))
            and d <= MAX_SCORED
            and len(groups) < _MAX_GROUPS
            and all(
                (abs(each.astype(float)) <= MAX_VALUE).all()
                for each in (scores[scores != NO_SCORE], self.effects, self.factor)
            )
            and (np.diag(self.factor) > 0).all()
            and 0 <= indicators.min() <= indicators.max() < count
            and len(np.unique(indicators)) == len(indicators)
            and 0 < self.weights.min() <= self.weights.max() <= MAX_WEIGHT
            and self.centres.shape == (count,)
            and self.centres[0] == 0
            and ((self.centres >= 0) & (self.centres <= self.weights)).all()
            and self.curved.ndim == 1
            and len(self.curved) <= _MAX_CURVES
            and ((self.curved >= 0) & (self.curved < d)).all()
            and self.curves.shape == (np.diff(self.starts)[self.curved].sum(),)
            and (abs(self.curves.astype(float)) <= MAX_WEIGHT).all()
            and self.interactions.shape[1:] == (INTERACTION_WIDTH,)
            and len(self.interactions) <= _MAX_INTERACTIONS
            and ((self.interactions[:, :2] >= 0) & (self.interactions[:, :2] < d + count)).all()
            and (abs(self.interactions.astype(float)) <= MAX_VALUE).all()
            and 0 < self.radius <= MAX_RADIUS
            and 0 < self.cross_radius <= MAX_RADIUS * MAX_WEIGHT
        ):
            raise ValueError("The whitening does not suit these columns, or passes a limit.")

    def sums(self, codes: Codes) -> Integers:
        """The upper triangle of the products by rows, and then the crosses, summed over these rows."""

        def of_block(block: tuple[int, int]) -> Integers:
            return np.asarray(self.sums_of_runs(codes[:, slice(*block)], np.array([0, block[1] - block[0]]))[0])

        return sum(in_parallel(of_block, blocks(codes.shape[1], _ROWS_AT_ONCE)), -codes.shape[1] * self.offsets)

    def sums_of_runs(self, codes: Codes, edges: Integers) -> Integers:
        """A line for the rows between each two of the ascending `edges`, with no offsets taken."""
        sums = np.zeros((len(edges) - 1, self.size), np.int64)
        blanks = [self.table[self.starts[at] :].take(codes[at]) == NO_SCORE for at in self.flagged]
        _add_rows(np.require(np.vstack([codes, *blanks]), np.uint16, "C"), edges, *self[:-1], sums)
        return sums


@kernel
def root_above(square: int) -> int:
    """The least whole number whose square is at least `square`. The float is only a first guess."""
    root = int(math.sqrt(square))
    while root * root < square:
        root += 1
    while root > 0 and (root - 1) * (root - 1) >= square:
        root -= 1
    return root


@kernel
def _cut(vector: Integers, length: int, limit: int, out: Integers) -> None:
    """Scale `vector` by limit / length, towards zero, if that shortens it."""
    for j in range(len(vector)):
        out[j] = vector[j] if length <= limit else np.sign(vector[j]) * (abs(vector[j]) * limit // length)


@kernel
def _add_rows(
    codes: Codes,
    edges: Integers,
    table: Integers,
    starts: Integers,
    effects: Integers,
    factor: Integers,
    weights: Integers,
    centres: Integers,
    curved: Integers,
    curves: Integers,
    interactions: Integers,
    radius: int,
    cross_radius: int,
    lines: Integers,
) -> None:
    d, u = len(factor), np.uint64  # Unsigned indices spare Numba's check for negative ones.
    fine, w, cut = np.zeros(d, np.int64), np.zeros(d, np.int64), np.zeros(d, np.int64)
    indicators = np.zeros(len(codes) - d + 1, np.int64)
    bent, total = np.zeros(len(curved) + len(interactions), np.int32), np.zeros(d, np.int64)
    # Narrow factors, and sums that lie side by side, let several be multiplied at once.
    values, by_bent = np.zeros(d + len(weights), np.int64), np.zeros((d, len(bent)), np.int64)
    base_square = weights[0] ** 2
    for centre in centres:  # An array method would make Numba import its compiler to load this kernel.
        base_square += centre * centre
    for run in range(len(lines)):
        sums, crosses = lines[run], lines[run, d * (d + 1) // 2 :]
        for row in range(edges[run], edges[run + 1]):
            feature_square = base_square
            for group in range(1, len(indicators)):
                indicators[group] = own = table[starts[d + group - 1] + codes[d + group - 1, row]]
                feature_square += (weights[own] - centres[own]) ** 2 - centres[own] ** 2
            start = 0
            for k in range(len(curved)):
                column = u(curved[k])
                bent[k] = curves[u(start + codes[column, row])]
                start += starts[column + u(1)] - starts[column]
            if len(interactions):
                for j in range(d):
                    score, far = table[starts[j] + codes[j, row]], MAX_MULTIPLIED * SCORE_UNIT
                    values[j] = score if score == NO_SCORE else min(max(score, -far), far)
                for group in range(len(indicators)):
                    values[u(d + indicators[group])] = SCORE_UNIT
                for k in range(len(interactions)):
                    first, second = values[u(interactions[k, 0])], values[u(interactions[k, 1])]
                    size = 0 if min(first, second) == NO_SCORE else interactions[k, 5]
                    product = ((first - interactions[k, 2]) * (second - interactions[k, 3])) >> _SCORE_BITS
                    rounded = ((product - interactions[k, 4]) * size + SCORE_UNIT**2 // 2) >> (2 * _SCORE_BITS)
                    bent[u(len(curved) + k)] = min(max(rounded, -MAX_WEIGHT), MAX_WEIGHT)
                for group in range(len(indicators)):  # Or the next row would have this one's labels too.
                    values[u(d + indicators[group])] = 0
            for k in range(len(bent)):
                feature_square += np.int64(bent[k]) * bent[k]
            square = 0
            for j in range(d):
                residual = table[starts[j] + codes[j, row]]
                if residual == NO_SCORE:
                    fine[j] = w[j] = 0
                    continue
                for group in range(len(indicators)):
                    residual -= effects[u(indicators[group]), j]
                residual *= SCORE_UNIT
                for k in range(j):
                    residual -= factor[j, k] * fine[k]
                fine[j] = min(max(residual // factor[j, j], -MAX_VALUE), MAX_VALUE)
                w[j] = (fine[j] + SCORE_UNIT // RESIDUAL_UNIT // 2) // (SCORE_UNIT // RESIDUAL_UNIT)
                square += w[j] ** 2
            length, at = root_above(square), 0
            _cut(w, length, radius, cut)
            for j in range(d):
                for k in range(j, d):
                    sums[u(at)] += (DIAGONAL if j == k else OFF_DIAGONAL) * cut[j] * cut[u(k)]
                    at += 1
            _cut(w, length * root_above(feature_square), cross_radius, cut)
            for j in range(d):
                total[j] += cut[j]
                value = cut[j]
                for group in range(len(indicators)):
                    crosses[u(indicators[group] * d + j)] += weights[u(indicators[group])] * value
                for k in range(len(bent)):
                    by_bent[j, k] += np.int64(bent[k]) * np.int32(value)
        for j in range(d):
            for i in range(len(weights)):
                crosses[i * d + j] -= centres[i] * total[j]
            for k in range(len(bent)):
                crosses[(len(weights) + k) * d + j] += by_bent[j, k]
                by_bent[j, k] = 0
            total[j] = 0
