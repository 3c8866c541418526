"""Effects that depend on another column, wherever the rows come from."""

import functools

import numpy as np
import pandas as pd
import pytest
from support.noise import seeded_noise

import emwem
from emwem.rules.decoding import Drawn
from emwem.synthesis import tuning
from emwem.synthesis.interactions import interactions_for
from emwem.transport import Indicators, bent

ROWS = 30_000
NUMBER = {"type": "number", "min": -5, "max": 5, "decimals": 3, "missing": False}
LABEL = {"values": ["a", "b"], "missing": False}
SCHEMA = {"columns": {"x": NUMBER, "z": NUMBER, "y": NUMBER, "g": LABEL, "h": LABEL}}


@functools.cache
def table():
    rng = np.random.default_rng(0)
    (x, z, noise), (g, h) = rng.normal(size=(3, ROWS)), rng.random((2, ROWS)) < 0.5
    y = 0.5 * (x + z) + 0.3 * (g * 1 + h) + 0.1 * x * z + 0.15 * x * g - 0.25 * (g & h) + 0.7 * noise
    columns = {"x": x, "z": z, "y": y, "g": np.where(g, "b", "a"), "h": np.where(h, "b", "a")}
    return pd.DataFrame(columns).round(3)


def released():
    with seeded_noise(0):
        return emwem.release(table(), epsilon=4, schema=SCHEMA)


release = functools.cache(released)


def errors(rows, real):
    """Of x z, x g, g h and z h, in standard errors. The last has no effect, and the others have a t of 15 to 25."""

    def fitted(rows):
        x, z, g, h = rows.x, rows.z, rows.g == "b", rows.h == "b"
        design = np.column_stack([x * z, x * g, g & h, z * h, x, z, g, h, np.ones(len(x))])
        values, [squares], *_ = np.linalg.lstsq(design, rows.y)
        return values[:4], np.sqrt(squares / len(x) * np.diag(np.linalg.inv(design.T @ design)))[:4]

    values, deviations = fitted(real)
    return (fitted(rows)[0] - values) / deviations


@pytest.mark.parametrize("source", ["published", "fresh", "where"])
def test_interactions_of_numbers_and_of_labels_are_kept(tmp_path, source):
    release().save(tmp_path)
    loaded, where = emwem.load(tmp_path), "x > 0" if source == "where" else None
    rows = (loaded.synthetic() if source == "published" else loaded.sample(100_000, seed=1, where=where)).to_pandas()
    assert np.abs(errors(rows, table().query(where) if where else table())).mean() < 2.5


def test_marginals_alone_would_lose_much_of_them(monkeypatch):
    monkeypatch.setattr(tuning, "interactions_measured", lambda *_: 0)
    assert np.abs(errors(released().synthetic(), table())).mean() > 4


def test_a_formula_with_one_gets_limits_that_hold():
    entries = {each["term"]: each for each in release().regress("y ~ x * z + x * g + g * h")}
    for term, real in {"x:z": 0.1, "x:g[T.b]": 0.15, "g[T.b]:h[T.b]": -0.25}.items():
        assert entries[term]["low"] < real < entries[term]["high"] < entries[term]["low"] + 3 * abs(real)


def test_a_spread_that_differs_by_label_stays_so():
    def ratio(rows):
        return rows.y[rows.g == "b"].std() / rows.y[rows.g == "a"].std()

    assert ratio(release().synthetic()) == pytest.approx(ratio(table()), abs=0.015)


def chosen(scores, labels, count):
    rows = {name: Drawn(own.astype(np.int64), np.zeros(len(own), bool)) for name, own in labels.items()}
    indicators = Indicators({name: (1 + 2 * at, 2 + 2 * at) for at, name in enumerate(labels)}, rows)
    scores, blank = np.nan_to_num(scores.T), np.isnan(scores.T)
    found = interactions_for(scores, blank, indicators, count)
    return [each.places for each in found], bent(scores, blank, indicators, (), found)


def test_one_that_the_rows_show_is_chosen_and_standardised():
    scores = np.random.default_rng(0).normal(size=(8, 5_000))
    scores[2] = 0.8 * scores[2] + 0.6 * scores[5]
    scores[7] = 0.8 * scores[7] + 0.5 * (scores[2] * scores[5] - 0.6)
    places, features = chosen(scores, {"g": np.arange(5_000) % 2}, 3)
    assert sorted(places) == [(2, 5), (2, 7), (5, 7)]  # Each of these shows it.
    assert [features[:, 0].mean(), features[:, 0].std()] == pytest.approx([0, 1], abs=0.01)
    assert scores[[*places[0]]].clip(-3, 3) @ features[:, 0] / 5_000 == pytest.approx([0, 0], abs=0.01)


@pytest.mark.filterwarnings("error")
def test_none_is_made_of_rare_labels_of_copies_or_of_numbers_that_are_never_both_known():
    rng = np.random.default_rng(0)
    scores, common = rng.normal(size=(3, 5_000)), rng.random(5_000) < 0.5
    scores[0, ::2] = scores[1, 1::2] = scores[2] = np.nan
    places, features = chosen(scores, {"rare": rng.random(5_000) < 0.01, "common": common, "copy": common}, 24)
    assert sorted(places) == [(0, 7), (0, 9), (1, 7), (1, 9)]
    assert np.array_equal(features == 0, np.isnan(scores[[first for first, _ in places]]).T)
