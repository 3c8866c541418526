"""Totals that follow from their parts, and numbers that are often equal, wherever the rows come from."""

import functools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.noise import seeded_noise

import emwem
from emwem.coding.columns import Drawn
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.scale import Scale
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.transport import Score
from emwem.transport.relations import Follower, Tie

ROWS = 20_000


@functools.cache
def bills():
    """Each cost is 120 a day, the drugs, and a little more. Ward a's patients are discharged when follow-up ends."""
    rng = np.random.default_rng(0)
    severity, ward = rng.normal(size=ROWS), rng.choice(["a", "b", "c"], ROWS)
    stay = np.ceil(np.exp(2 + 0.6 * severity + 0.5 * rng.normal(size=ROWS)))
    drugs = np.rint(np.exp(6.3 + 0.3 * severity + 0.9 * rng.normal(size=ROWS)))
    cost = np.rint(120 * stay + drugs + rng.uniform(0, 200, ROWS))
    followup = stay + np.where(ward == "a", 0, np.ceil(rng.exponential(30, ROWS)))
    return pd.DataFrame({"ward": ward, "stay": stay, "drugs": drugs, "cost": cost, "followup": followup})


def released(table, seed=0, epsilon=3, **options):
    with seeded_noise(seed):
        return emwem.release(table, epsilon=epsilon, **options)


@functools.cache
def release():
    return released(bills())


def unexplained(rows):
    """Real rows lie within 100 of their parts' sum, and so give 90."""
    return (rows.cost - 120 * rows.stay - rows.drugs - 100).abs().quantile(0.9)


def tied(rows):
    return (rows.followup == rows.stay).groupby(rows.ward == "a").mean().to_numpy()


def spent(made, *words):
    steps = [step for step in made.receipt["steps"] if any(word in step["what"] for word in words)]
    return sum(step["rho"] for step in steps) / made.receipt["rho"]


@pytest.fixture(params=["published", "fresh", "where", "small samples"])
def rows(request, tmp_path):
    release().save(tmp_path)
    loaded = emwem.load(tmp_path)
    if request.param == "small samples":
        return pa.concat_tables(loaded.sample(200, seed=seed) for seed in range(10)).to_pandas()
    where = "drugs > 500" if request.param == "where" else None
    made = loaded.synthetic() if request.param == "published" else loaded.sample(ROWS, seed=1, where=where)
    return made.to_pandas()


def test_both_relations_are_kept(rows):
    assert unexplained(rows) < 170
    assert tied(rows) == pytest.approx([0, 1], abs=0.04)
    assert (rows.followup < rows.stay).mean() < 0.02


def test_moments_of_logarithms_alone_keep_neither(monkeypatch):
    monkeypatch.setattr(tuning, "PLAIN_GAIN_SHARE", np.inf)
    monkeypatch.setattr(tuning, "MAX_FOLLOWERS", 0)
    monkeypatch.setattr(tuning, "MAX_TIES", 0)
    rows = released(bills()).synthetic()
    assert unexplained(rows) > 250
    assert tied(rows)[1] < 0.7  # Close columns alone are equal in about half of these rows.


def test_the_slopes_and_the_changed_columns_own_distributions_are_right():
    rows = release().synthetic()
    slopes = np.linalg.lstsq(np.column_stack([rows.stay, rows.drugs, np.ones(len(rows))]), rows.cost)[0]
    assert slopes[:2] == pytest.approx([120, 1], rel=0.04)
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    for name in ("cost", "stay", "followup"):
        assert rows[name].quantile(shares).tolist() == pytest.approx(bills()[name].quantile(shares).tolist(), 0.04, 1)


def test_a_table_without_such_relations_pays_only_to_look():
    rng = np.random.default_rng(1)
    size = np.exp(rng.normal(size=ROWS))
    table = pd.DataFrame({name: np.rint(100 * size * np.exp(0.3 * rng.normal(size=ROWS))) for name in "abc"})
    for seed in range(2):
        made = released(table, seed, epsilon=1)
        assert 0 < spent(made, "often equal", "follows from others") < 0.008
        assert spent(made, "compare", "residuals", "slopes") == 0


def test_a_false_selection_ties_nothing(monkeypatch):
    monkeypatch.setattr("emwem.curator.comparisons.ComparisonsCurator.select_pair", lambda _, pairs, *rest: pairs[0])
    rng = np.random.default_rng(2)
    made = released(pd.DataFrame({name: rng.integers(1000, size=ROWS) for name in "ab"}), epsilon=1)
    assert spent(made, "compare") > 0
    assert made._contents.transport.relations == ()


def test_rules_blanks_spikes_bounds_and_decimals_still_hold():
    table, rng = bills().copy(), np.random.default_rng(3)
    table["cost"] = np.where(rng.random(ROWS) < 0.1, np.nan, table.cost // 5 * 5)
    table.loc[: ROWS // 5, ["cost", "stay", "drugs"]] = 0
    table["stay"] += np.where(table.ward == "b", 0.5, 0)
    table["followup"] = np.where(table.ward == "c", np.maximum(table.followup, 15), table.followup).clip(0, 150)
    columns = {
        "cost": {"type": "integer", "min": 0, "max": 9000, "step": 5},
        "followup": {"type": "integer", "min": 0, "max": 150},
    }
    schema = {"columns": {name: columns.get(name, {}) for name in table}, "rules": ["ward <> 'c' OR followup >= 15"]}
    made = released(table, schema=schema)
    assert set(map(type, made._contents.transport.relations)) == {Tie, Follower}
    for rows in (made.synthetic(), made.sample(ROWS, seed=0)):
        costs = rows.cost.dropna()
        assert (len(costs), (costs == 0).sum()) == pytest.approx((0.92 * ROWS, 0.2 * ROWS), rel=0.04)
        assert costs.between(0, 9000).all()
        assert (costs % 5 == 0).all()
        assert rows.followup.between(np.where(rows.ward == "c", 15, 0), 150).all()


@pytest.mark.parametrize("kind", ["round values", "a hole", "weekdays", "hours"])
def test_a_tie_gives_no_value_that_its_column_cannot_have(kind):
    """The source has every value, and each row may be tied."""
    size, day = 24 * 7 * 4, 24 if kind == "hours" else 1
    cells = {"lows": (0, 240, 480), "highs": (239, 479, size - 1), "weights": (1, kind != "a hole", 1), "starts": (0,)}
    patterns = {
        "round values": {"steps": ((5, 1.0),)},
        "weekdays": {"days": (("weekdays 12345", 1.0),)},
        "hours": {"hours": (0.0,) * 8 + (1.0,) * 16},
    }
    bins = Bins(**cells, **patterns.get(kind, {}))
    scale = Scale(kind="datetime", format="%Y-%m-%d %H") if day > 1 else Scale(kind="date")
    columns = [OrderedColumn(name=name, scale=scale, low=0, high=size, bins=bins, missing=False) for name in "ab"]
    rng, filled = np.random.default_rng(0), np.zeros(size, bool)
    possible = np.unique(bins.draw(None, 50_000, rng, day))
    rows = {"a": Drawn(rng.choice(possible, size), filled), "b": Drawn(np.arange(size), filled)}
    tie, score = (
        Tie(column="a", source="b", by=None, reaches=((1, 1),)),
        Score(column="a", origin=0, width=9, low=0, high=size),
    )
    after = tie.applied(Codebook(tuple(columns)), score, rows, rng)["a"].units
    assert np.array_equal(after == np.arange(size), np.isin(np.arange(size), possible))


def test_dates_are_tied_too():
    table = pd.DataFrame({"ward": bills().ward})
    for name in ("stay", "followup"):
        days = np.arange(ROWS) % 700 + bills()[name].to_numpy(int)
        table[name] = (np.datetime64("2020-01-01") + days).astype(str)
    assert tied(released(table).synthetic()) == pytest.approx([0, 1], abs=0.04)


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        (Tie, {"by": "cost"}),
        (Tie, {"source": "ward"}),
        (Follower, {"column": "ward"}),
        (Follower, {"edges": ()}),
        (Follower, {"weights": {"ward": ((1.0,), (1.0,))}}),
        (Follower, {"sums": ()}),
    ],
)
def test_a_relation_that_does_not_suit_the_columns_is_refused(kind, damage):
    transport, codebook = release()._contents.transport, release()._contents.codebook
    assert transport.suits(codebook)
    relation = next(each for each in transport.relations if type(each) is kind)
    assert not transport.model_copy(update={"relations": (relation.model_copy(update=damage),)}).suits(codebook)
