"""People who leave a number blank differ from the others, and slopes among the complete rows depend on that."""

import functools

import numpy as np
import pyarrow as pa
from support.noise import seeded_noise

import emwem
from emwem.synthesis import tuning
from emwem.synthesis.scores import flagged_places

ROWS, CAUSES = 20_000, "abc"
NUMBER = {"type": "number", "min": -8, "max": 8, "decimals": 3}
SCHEMA = {"columns": {name: NUMBER | {"missing": name == "z"} for name in CAUSES + "yz"}}


@functools.cache
def skipped():
    """Those with high causes leave z blank more often. Given the causes, they have a y that is higher by 0.2."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(ROWS, len(CAUSES))).round(3)
    x = causes.sum(axis=1) / len(CAUSES) ** 0.5
    blank = x + rng.normal(size=ROWS) > 0
    y, z = x + 0.2 * blank + 0.3 * rng.normal(size=ROWS), x + rng.normal(size=ROWS)
    return pa.table(dict(zip(CAUSES, causes.T, strict=True)) | {"y": y.round(3), "z": pa.array(z.round(3), mask=blank)})


def releases():
    for seed in range(3):
        with seeded_noise(seed):
            yield emwem.release(skipped(), epsilon=1, schema=SCHEMA)


def effect_of_a_blank(table):
    *causes, y, z = (table[name].to_numpy() for name in CAUSES + "yz")
    return np.linalg.lstsq(np.column_stack([np.isnan(z), *causes, np.ones(len(y))]), y)[0][0]


def mean_error(tables):
    return np.mean([abs(effect_of_a_blank(each) - effect_of_a_blank(skipped())) for each in tables])


def test_a_blank_keeps_its_effect_in_published_and_in_fresh_rows():
    made = list(releases())
    assert mean_error(each.synthetic() for each in made) < 0.025
    assert mean_error(each.sample(ROWS, seed=0) for each in made) < 0.025


def test_it_is_lost_without_indicators_for_blanks(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_FLAGGED", 0)
    assert mean_error(each.synthetic() for each in releases()) > 0.025


def test_only_common_blanks_get_indicators_and_those_that_go_together_share_them():
    chances = np.random.default_rng(0).random((1000, 2))
    first, second = chances.T
    blank = np.column_stack([first < 0, first < 0.03, first < 0.4, first < 0.45, first > 0.45, second < 0.2, first < 2])
    assert flagged_places(blank) in ((3, 5), (4, 5))
