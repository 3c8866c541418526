"""The private step of boosting: its weights, its scores and their sensitivity."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emwem.learning.boosting import Scorecard, boost
from emwem.learning.boosting.thresholds import _median
from emwem.privacy import Accountant, Budget
from emwem.privacy.stumps import BASE, UNITS, CodeRange, Stump, WeakLearner, dense_weights

SPLITS = [CodeRange(0, 0, 0), CodeRange(0, 1, 1), CodeRange(0, 0, 1)]


class Scripted(Accountant):
    """Makes given choices, and keeps the scores."""

    def __init__(self, choices):
        super().__init__(Budget(Fraction(1)))
        self.choices, self.scores = iter(choices), []

    def _run(self, step, private_input, draw):
        self.scores.append(private_input)
        self.sensitivity = step.sensitivity
        return [next(self.choices)]


def scored(rows, classes, mass, choices, max_rows=1):
    """Each row is a code and a label."""
    codes, labels = np.array(rows, np.int64).reshape(-1, 2).T
    learner = WeakLearner(
        codes[None], labels, classes, accountant := Scripted(choices), lambda per_row: per_row * max_rows
    )
    stumps = [learner.choose(SPLITS, mass, Fraction(1)) for _ in choices]
    return np.array(accountant.scores), accountant.sensitivity, stumps


def test_dense_weights_have_the_known_values():
    assert dense_weights([0, 3], [1, 3], Fraction(1, 2), 2) == [1, Fraction(1, 3)]
    assert dense_weights([0, 3], [1, 3], Fraction(1, 2), 5) == [1, 1]


@given(st.dictionaries(st.integers(-30, 30), st.integers(1, 9), min_size=1), st.integers(1, 60))
def test_dense_weights_are_the_capped_multiple_with_that_mass(counts, mass):
    levels = sorted(counts)
    weights = dense_weights(levels, [counts[level] for level in levels], BASE, mass)
    assert sum(counts[level] * w for level, w in zip(levels, weights, strict=True)) == min(mass, sum(counts.values()))
    multiple = weights[-1] / BASE ** levels[-1]
    assert weights == [min(1, multiple * BASE**level) for level in levels]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), max_size=12), st.sampled_from([None, 2, 5]), st.data())
def test_with_two_classes_a_gain_is_the_weight_right_less_the_weight_wrong(rows, mass, data):
    choices = data.draw(st.lists(st.integers(0, 7), min_size=1, max_size=6))
    scores, _, stumps = scored(rows, 2, mass, choices)

    def right(stump):
        holds = [stump.split is None or stump.split.low <= code <= stump.split.high for code, _ in rows]
        return np.where(np.where(holds, stump.inside, stump.outside) == [label for _, label in rows], 1, -1)

    margins = sum(map(right, stumps[:-1]), np.zeros(len(rows), int)).tolist()
    levels = sorted(set(margins))
    dense = dense_weights(levels, [margins.count(level) for level in levels], BASE, mass or 1)
    weights = [float(dense[levels.index(m)] if mass else min(1, BASE**m)) for m in margins]
    assert scores[-1, choices[-1]] / UNITS == pytest.approx(right(stumps[-1]) @ weights, abs=13 / UNITS)


@pytest.mark.parametrize("mass", [None, 2])
@pytest.mark.parametrize(("classes", "max_rows", "most"), [(2, 1, 3), (3, 1, 2), (2, 2, 1)])
def test_every_person_moves_every_score_by_at_most_the_sensitivity(classes, max_rows, most, mass):
    kinds = list(itertools.product(range(3), range(classes)))
    choices = [classes, 0, 0, classes + 3, 0, 1]

    def tables(size):
        return itertools.combinations_with_replacement(kinds, size)

    scores = {
        rows: scored(rows, classes, mass, choices, max_rows) for n in range(most + max_rows + 1) for rows in tables(n)
    }
    moves = [
        np.abs(scores[tuple(sorted(rows + person))][0] - scores[rows][0]).max() / scores[rows][1]
        for size in range(most + 1)
        for rows in tables(size)
        for person in tables(max_rows)
    ]
    assert 0.5 < max(moves) <= 1  # So half the sensitivity would not do.


def test_a_row_moves_a_medians_scores_by_one():
    def scores(values):
        _median(accountant := Scripted([0]), "", np.array(values), np.arange(4.0), Fraction(1))
        return accountant.scores[0]

    values = [-1, 0, 0.5, 1, 3, np.inf]
    tables = [rows for size in range(4) for rows in itertools.combinations_with_replacement(values, size)]
    assert max(np.abs(scores([*rows, new]) - scores(rows)).max() for rows in tables for new in values) == 1
    assert scores([0, 0.5, 1, 1, 3]).tolist() == [-3, 0, -3, -3]


@pytest.mark.parametrize("mass", [5000, None])
def test_a_noisy_majority_of_five_is_learned(mass):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(20, 60_000))
    labels = (bits[:5].sum(axis=0) >= 3) ^ (rng.random(60_000) < 0.1)
    # The largest rho with rho + 2 sqrt(rho ln(1 / delta)) = 1, for a delta of 1e-6.
    rho = Fraction((math.sqrt(math.log(1e6) + 1) - math.sqrt(math.log(1e6))) ** 2)
    accountant = Accountant(Budget(rho), rng.bytes)
    learner = WeakLearner(bits[:, :20_000], labels[:20_000].astype(int), 2, accountant)
    scorecard = boost(learner, [CodeRange(k, 0, 0) for k in range(20)], 51, rho, mass)
    step = accountant.steps[0]
    assert (float(rho), float(2 * step.sensitivity / step.scale)) == pytest.approx((0.017469, 0.05235), rel=1e-4)
    assert (bits[0] == labels).mean() == pytest.approx(0.65, abs=0.01)
    assert (scorecard.points(bits[:, 20_000:]).argmax(axis=1) == labels[20_000:]).mean() >= 0.89


@pytest.mark.parametrize("rounds", [40, 41, 42])
def test_the_commonest_of_three_classes_wins_without_a_majority(rounds):
    rng, chances = np.random.default_rng(0), np.array([[0.46, 0.3, 0.24], [0.24, 0.3, 0.46]])
    codes = rng.integers(2, size=(1, 20_000))
    labels = (rng.random((20_000, 1)) > chances.cumsum(axis=1)[codes[0]]).sum(axis=1)
    learner = WeakLearner(codes, labels, 3, Accountant(Budget(Fraction(1)), rng.bytes))
    points = boost(learner, SPLITS, rounds, Fraction(1)).points(np.array([[0, 1]]))
    assert (points[[0, 1], [0, 2]] > np.sort(points)[:, 1]).all()


def test_a_scorecard_merges_rules_and_keeps_their_vote():
    low, high = SPLITS[:2]
    card = Scorecard.of(
        [Stump(low, 1, 0), Stump(high, 0, 1), Stump(low, 1, 0), Stump(high, 1, 0), Stump(None, 1, 1)], 2
    )
    assert np.diff(card.points(np.array([[0, 1, 2]]))).ravel().tolist() == [3, -1, -1]
    assert card.describe("ny", lambda split: "low").splitlines() == [
        "Add up the points. Above 0, predict 'y'; otherwise 'n'.",
        "  start   -1",
        "  if low  +4",
    ]
