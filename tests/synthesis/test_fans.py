"""Scatter among close, skewed columns that widens or narrows along their range."""

import numpy as np
import pandas as pd
import pytest
from support.noise import seeded_noise

import emwem
from emwem.coding.scatter import RUNGS, Line, Scatter
from emwem.schema import ColumnSpec
from emwem.schema.outline import outline
from emwem.synthesis import tuning

ROWS = 20_000


def counts(rows=ROWS, sign=1):
    """y and z scatter about x as counts do: by its root, which is neither even nor in proportion."""
    rng = np.random.default_rng(1)
    x = 100 * np.exp(rng.normal(size=rows))
    y, z = rng.gamma(x / 10 + 1, 10, (2, rows))
    return sign * pd.DataFrame({"x": x, "y": y, "z": z}).round(2)


def scatter_at_top(rows):
    rows = rows.abs()
    top = rows[rows.sum(axis=1) > rows.sum(axis=1).quantile(0.95)]
    return np.median(np.abs(top.y - top.z))


def scatter_steps(release):
    return [each for each in release.receipt["steps"] if each["what"].startswith("measure the scatter")]


@pytest.mark.parametrize(("sign", "is_mended"), [(1, True), (-1, True), (1, False)])
def test_the_largest_rows_keep_their_scatter_wherever_rows_come_from(monkeypatch, tmp_path, sign, is_mended):
    if not is_mended:
        monkeypatch.setattr(tuning, "MAX_FANS", 0)
    real, ratios = counts(sign=sign), []
    for seed in range(3):
        with seeded_noise(seed):
            (release := emwem.release(real, epsilon=1)).save(tmp_path / str(seed))
        fresh = emwem.load(tmp_path / str(seed)).sample(ROWS, seed=seed).to_pandas()
        ratios.append([scatter_at_top(each) / scatter_at_top(real) for each in (release.synthetic(), fresh)])
    assert ((np.abs(np.log(ratios)).mean(axis=0) < 0.35) == is_mended).all(), ratios


@pytest.mark.parametrize(
    ("real", "is_noted", "is_measured"),
    [
        (counts(), True, True),
        (counts(2_500), True, False),
        (np.log(counts()).round(3), False, False),
        (counts().assign(y=lambda rows: rows.y.values[::-1], z=lambda rows: np.roll(rows.z, 1)), False, False),
    ],
    ids=["close and skewed", "too few rows", "not skewed", "not close"],
)
def test_only_close_skewed_columns_are_noted_and_paid_for(real, is_noted, is_measured):
    release = emwem.release(real, epsilon=1)
    assert ("'x', 'y', 'z' go closely together" in " ".join(release.receipt["notes"])) == is_noted
    assert len(scatter_steps(release)) == is_measured


def test_blanks_and_a_spike_at_zero_keep_their_shares():
    real, rng = counts(), np.random.default_rng(2)
    real[rng.random(ROWS) < 0.4] = 0
    real = real.mask(rng.random(real.shape) < 0.1)
    rows = (release := emwem.release(real, epsilon=1)).synthetic()
    assert scatter_steps(release)
    assert np.abs(rows.isna().mean() - real.isna().mean()).max() < 0.01
    assert np.abs(rows.eq(0).mean() - real.eq(0).mean()).max() < 0.01


@pytest.mark.parametrize(
    "change",
    [
        {"scores": (np.zeros(1),) * 2},
        {"axes": np.eye(3)},
        {"bends": np.zeros((2, 1))},
        {"edges": np.array([1.0, 0.0])},
        {"ladders": np.zeros((3, 2 * RUNGS + 1))},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_request_that_some_row_could_break_is_refused(change):
    def request(**given):
        columns = tuple(outline(name, ColumnSpec(min=0, max=40, decimals=0)) for name in "ab")
        line = {"scores": (np.zeros(columns[0].size),) * 2, "axes": np.eye(2), "bends": np.zeros((3, 1))}
        rest = {"edges": np.array([0.0, 1.0]), "ladders": np.zeros((3, 2 * RUNGS))}
        line, rest = ({key: given.get(key, value) for key, value in each.items()} for each in (line, rest))
        return Scatter(Line(columns, **line), **rest)

    assert request().shape == (3,)
    with pytest.raises(ValueError, match=r"suit|ladder"):
        request(**change)
