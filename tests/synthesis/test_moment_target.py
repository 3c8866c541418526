"""Taking the noise out of moments."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.noise import seeded_noise

import emwem
from emwem.coding.moments import RESIDUAL_UNIT, SCORE_UNIT, Whitening
from emwem.synthesis import moment_target, tuning
from emwem.synthesis.moment_target import Effects, Means, denoised

ROWS = 3000


class Table:
    """Three scores, a flag and a label of three, whitened by their own regression. Nothing is clipped."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.places = np.array([np.zeros(ROWS, int), 1 + (rng.random(ROWS) < 0.1), 3 + rng.integers(3, size=ROWS)])
        self.x = np.eye(6)[self.places].sum(axis=0)
        self.y = rng.normal(size=(ROWS, 3)) @ (np.eye(3) + 0.5 * np.triu(rng.normal(size=(3, 3)), 1))
        self.y += 0.3 * self.x @ rng.normal(size=(6, 3))
        self.gram = self.x.T @ self.x / ROWS
        self.effects = np.linalg.lstsq(self.x, self.y)[0]
        self.factor = np.linalg.cholesky(np.cov((self.y - self.x @ self.effects).T, ddof=0))
        weights = np.rint(16 * tuning.indicator_weights(shares := np.diag(self.gram))).astype(np.int64)
        centres, none = np.append(0, np.rint(weights * shares)[1:]).astype(np.int64), np.zeros(0, np.int64)
        table, starts = np.array([0, 0, 0, 1, 2, 3, 4, 5]), np.array([0, 1, 2, 3, 5, 8])
        fixed = (np.rint(SCORE_UNIT * each).astype(np.int64) for each in (self.effects, self.factor))
        features = weights, centres, none, none, none.reshape(0, 6)
        self.whitening = Whitening(table, starts, *fixed, *features, RESIDUAL_UNIT, RESIDUAL_UNIT)
        self.implied = Effects(self.whitening, self.factor, self.gram, np.linalg.pinv(self.gram))

    def means(self, y):
        whitened = np.linalg.solve(self.factor, (y - self.x @ self.effects).T).T
        features = self.x - self.whitening.centres / self.whitening.weights
        return Means(whitened.T @ whitened / ROWS, features.T @ whitened / ROWS)

    def gaps(self, y):
        return np.vstack(self.means(y)) - np.vstack(self.means(self.y))

    def other(self, rng, by):
        return self.y + by * (self.y @ rng.normal(size=(3, 3)) + self.x @ rng.normal(size=(6, 3)))


@given(st.integers(0, 99))
def test_the_effects_that_moments_imply_are_those_of_a_regression_on_the_rows(seed):
    table = Table(seed)
    y = table.y @ np.diag([1, 1.2, 0.9]) + 0.1 * table.x[:, [2]]
    effects = table.implied.near(table.gaps(y)).effects
    slopes, [squares], *_ = np.linalg.lstsq(np.column_stack([table.x[:, 2:], y[:, 1:]]), y[:, 0])
    precision = np.linalg.inv(np.cov((y - table.x @ np.linalg.lstsq(table.x, y)[0]).T))
    assert effects[:3] == pytest.approx(precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision))), abs=1e-6)
    no, yes = effects[4:6, 0] / np.sqrt(np.diag(table.gram)[1:3])
    assert yes - no == pytest.approx(slopes[0] / np.sqrt(squares / ROWS), rel=0.01, abs=0.01)


@given(st.integers(0, 99))
def test_the_tangent_has_its_transpose_and_foretells_a_small_change(seed):
    table, rng = Table(seed), np.random.default_rng(seed)
    tangent, change = table.implied.near(table.gaps(table.y)), table.gaps(table.other(rng, 1e-7))
    misses, moved = rng.normal(size=change.shape), tangent.times(change)
    assert np.vdot(misses, moved) == pytest.approx(np.vdot(tangent.transposed_times(misses), change), rel=1e-6)
    # The tangent holds the columns' scales, which its diagonal says how to put back.
    scales = np.append(1 + np.diag(moved), np.ones(6)) ** 0.5
    foretold = (tangent.effects + moved) / np.outer(scales, scales[:3])
    assert np.abs(table.implied.near(change).effects - foretold).max() < 0.01 * np.abs(moved).max()


@pytest.mark.parametrize("pooled", [True, False])
def test_the_sums_of_those_without_a_flag_sharpen_the_sums_of_those_with_it(monkeypatch, pooled):
    if not pooled:
        monkeypatch.setattr(moment_target, "_pooling", lambda _, variances: np.eye(len(variances)))
    table, rng = Table(0), np.random.default_rng(0)
    now, real = table.means(table.y), table.means(table.other(rng, 0.3))
    sigmas = Means(np.full((3, 3), 1e-4), np.full((6, 3), 1e-4))
    errors = []
    for _ in range(100):
        seen = real._replace(crosses=real.crosses + sigmas.crosses * rng.normal(size=(6, 3)))
        errors.append(denoised(seen, now, sigmas, table.whitening, table.factor).crosses[2] - real.crosses[2])
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(1e-4 * (0.5**0.5 if pooled else 1), rel=0.12)


def test_a_chain_of_columns_gains_weaker_false_effects_and_keeps_its_true_ones(monkeypatch):
    real = np.cumsum(np.random.default_rng(0).normal(size=(8, 5000)), axis=0) / np.sqrt(np.arange(1, 9))[:, None]
    table = pa.table({f"x{at}": each.round(2) for at, each in enumerate(real)})
    bounds = {"type": "number", "min": -5, "max": 5, "decimals": 2, "missing": False}

    def partial(rows):
        precision = np.linalg.inv(np.corrcoef([each.to_numpy() for each in rows.columns]))
        return -precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))

    def false_and_true():
        with seeded_noise(0):
            schema = {"columns": dict.fromkeys(table.column_names, bounds)}
            found = [partial(emwem.release(table, epsilon=0.7, schema=schema).synthetic()) for _ in range(2)]
        return np.abs(found)[:, *np.triu_indices(8, 2)].mean(), np.diagonal(found, 1, 1, 2).mean()

    false, true = false_and_true()
    monkeypatch.setattr(Effects, "sparser", lambda _, target, *__: target)
    assert false < 0.85 * false_and_true()[0]
    assert true == pytest.approx(np.diagonal(partial(table), 1).mean(), rel=0.08)
