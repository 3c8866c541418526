"""Regressions and correlations on synthetic rows, wherever those come from."""

import collections
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.noise import seeded_noise
from support.survey import released

import emwem
from emwem.discovery import thresholds
from emwem.marginals import Measurement, count
from emwem.synthesis import tuning
from emwem.synthesis.blur import Marginals
from emwem.synthesis.moment_fit import MomentFit
from emwem.transport import Quantities

ROWS = 20_000
NUMBER = {"type": "number", "min": -8, "max": 8, "decimals": 3, "missing": False}
LABEL = {"values": ["a", "b"], "missing": False}
SCHEMA = {"columns": {"x": NUMBER, "y": NUMBER, "z": NUMBER, "g": LABEL}}


@functools.cache
def confounded():
    """Both z and g go with x. Given x, z has no effect on y, and g has one of 0.2."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROWS)
    g = x + rng.normal(size=ROWS) > 0
    y, z = x + 0.2 * g + 0.3 * rng.normal(size=ROWS), x + 0.3 * rng.normal(size=ROWS)
    return pa.table({"x": x.round(3), "y": y.round(3), "z": z.round(3), "g": np.where(g, "b", "a")})


@functools.cache
def release_of(seed=0, epsilon=1):
    with seeded_noise(seed):
        return emwem.release(confounded(), epsilon=epsilon, schema=SCHEMA)


def regression(table):
    """The coefficients of x, z and g, and their standard errors."""
    x, y, z = (table[name].to_numpy() for name in "xyz")
    design = np.column_stack([x, z, pc.equal(table["g"], "b").to_numpy(), np.ones(len(x))])
    values, [squares], *_ = np.linalg.lstsq(design, y)
    return values[:3], np.sqrt(squares / len(x) * np.diag(np.linalg.inv(design.T @ design)))[:3]


def errors(table, real=None):
    """In the real table's standard errors."""
    values, deviations = regression(confounded() if real is None else real)
    return (regression(table)[0] - values) / deviations


def test_a_column_with_no_effect_gets_none():
    found = np.array([errors(release_of(seed).synthetic()) for seed in range(10)])
    assert abs(found[:, 1].mean()) < 1.5
    assert (np.abs(found.mean(axis=0)) < 2.5).all()


def test_bins_alone_would_give_it_one(monkeypatch):
    monkeypatch.setattr(tuning, "moments_share", lambda _: 0)
    assert errors(emwem.release(confounded(), epsilon=1, schema=SCHEMA).synthetic())[1] > 5


def test_more_budget_helps():
    def mean_error(releases):
        return np.mean([np.abs(errors(each.synthetic())) for each in releases])

    assert mean_error([release_of(0, 10)]) < mean_error(map(release_of, range(10))) / 2


@pytest.mark.parametrize("where", [None, "x > 0.5", "g = 'b' OR z < 0"])
def test_fresh_rows_of_a_reloaded_model_keep_the_slopes(tmp_path, where):
    release_of(0, 10).save(tmp_path)
    loaded, real = emwem.load(tmp_path), confounded()
    rows = loaded.sample(50_000, seed=1, where=where)
    assert rows.equals(release_of(0, 10).sample(50_000, seed=1, where=where))
    if where is not None:
        chosen = pc.field("x") > 0.5 if where.startswith("x") else (pc.field("g") == "b") | (pc.field("z") < 0)
        real = real.filter(chosen)
        assert rows.filter(chosen).num_rows == 50_000
    assert (np.abs(errors(rows, real)) < 3).all()


def test_many_small_samples_keep_them_too():
    rows = pa.concat_tables(release_of(0, 10).sample(400, seed=seed) for seed in range(100))
    assert (np.abs(errors(rows)) < 3).all()


def test_a_live_session_keeps_them():
    grown = pa.concat_tables([confounded(), confounded().slice(0, ROWS // 10)])
    with emwem.live(release_of(0, 10), grown, epsilon=10, force=True) as session:
        session.ask("SELECT count(*) FROM t WHERE x > 0 AND g = 'a'")
    assert any(each.moves for each in session._model.constraints)
    assert (np.abs(errors(session.release().synthetic())) < 3).all()


def test_rows_that_a_session_adds_keep_their_bins_and_are_placed_inside_them():
    def blur(rows):
        return np.std(rows["z"].to_numpy() - rows["x"].to_numpy())

    def blurs(release):
        codebook, codes = release._contents.codebook, release._contents.rows[:, :3000]
        added = codebook.typed(release._contents.mover.draw_inside_bins(codes, np.random.default_rng(0)), 3000)
        assert np.array_equal(codebook.encode(codebook.format(added).combine_chunks().to_batches()[0]), codes)
        return blur(added), blur(codebook.decode(codes, np.random.default_rng(0)))

    placed, plain = np.mean([blurs(release_of(seed, 10)) for seed in range(3)], axis=0)
    assert placed == pytest.approx(0.3, rel=0.08)
    assert plain != pytest.approx(0.3, rel=0.08)


@pytest.mark.parametrize("with_curves", [True, False])
def test_a_slight_curve_is_kept_in_published_and_in_fresh_rows(monkeypatch, with_curves):
    if not with_curves:
        monkeypatch.setattr(tuning, "CURVE_RIDGE", 1e9)
    x, z = np.random.default_rng(1).normal(size=(2, ROWS))
    # Bins alone keep half of the curve. With more scatter, chance would often supply the rest.
    y = x + z + 0.05 * z**2 + 0.1 * np.random.default_rng(2).normal(size=ROWS)
    table = pa.table({"x": x.round(3), "y": y.round(3), "z": z.round(3), "g": confounded()["g"]})
    release = emwem.release(table, epsilon=2, schema=SCHEMA)
    for rows in (release.synthetic(), release.sample(ROWS, seed=0)):
        x, y, z = (rows[name].to_numpy() for name in "xyz")
        curve = np.linalg.lstsq(np.column_stack([z**2, z, x, np.ones(len(x))]), y)[0][0]
        assert (curve == pytest.approx(0.05, abs=0.015)) == with_curves, curve


@pytest.mark.parametrize("with_waves", [True, False])
def test_a_rise_and_fall_is_kept_in_published_and_in_reloaded_rows(monkeypatch, tmp_path, with_waves):
    if not with_waves:
        monkeypatch.setattr(tuning, "MAX_WAVES", 0)
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=ROWS), rng.uniform(-3, 3, ROWS)
    y = x + 0.6 * np.cos(np.pi * z) + 0.3 * rng.normal(size=ROWS)
    with seeded_noise(0):
        table = pa.table({"x": x.round(3), "y": y.round(3), "z": z.round(3), "g": confounded()["g"]})
        emwem.release(table, epsilon=1, schema=SCHEMA).save(tmp_path)
    loaded = emwem.load(tmp_path)
    for rows in (loaded.synthetic(), loaded.sample(ROWS, seed=0)):
        x, y, z = (rows[name].to_numpy() for name in "xyz")
        height = np.linalg.lstsq(np.column_stack([np.cos(np.pi * z), x, np.ones(len(x))]), y)[0][0]
        assert 0.45 < height < 0.65 if with_waves else height < 0.2


def test_straight_relationships_get_no_waves():
    assert {len(release_of(seed)._contents.analyses.moments.curves) for seed in range(10)} == {3}


@pytest.mark.parametrize(("gain", "rounds"), [(0, 1), (4, 2)])
def test_a_huge_table_gets_a_second_round_only_for_a_direction_that_bins_hide(monkeypatch, gain, rounds):
    monkeypatch.setattr(tuning, "HUGE_TABLE_ROWS", ROWS / 2)
    x, y, z = (confounded()[name].to_numpy() for name in "xyz")
    table = confounded().set_column(1, "y", [(gain * (z - x) + 0.2 * (y - x)).round(3)])
    release = emwem.release(table, epsilon=100, schema=SCHEMA)
    assert sum(step["what"] == "measure products of numbers" for step in release.receipt["steps"]) == rounds
    # Where y nearly follows from the others, a standard error is under a thousandth of a slope.
    slopes, deviations = regression(table)
    assert (np.abs(regression(release.synthetic())[0] - slopes) < 2 * deviations + 0.01 * gain).all()


def test_a_date_counts_as_a_number():
    days = np.datetime64("2020-01-01") + np.rint(100 * confounded()["x"].to_numpy()).astype(int)
    dated = {"type": "date", "format": "%Y-%m-%d", "min": days.min().item(), "max": days.max().item()}
    schema = {"columns": SCHEMA["columns"] | {"x": dated | {"missing": False}}}
    rows = emwem.release(confounded().set_column(0, "x", pa.array(days)), epsilon=3, schema=schema).synthetic()
    assert (np.abs(errors(rows.set_column(0, "x", [rows["x"].cast(pa.int32()).to_numpy() / 100]))) < 3).all()


@pytest.mark.parametrize("fresh", [False, True])
def test_moved_rows_keep_rules_blanks_bounds_and_decimals(fresh):
    release = released()
    assert {score.column for score in release._contents.transport.scores} == {"age", "fee", "joined", "left"}
    rows = (release.sample(20_000, seed=0) if fresh else release.synthetic()).to_pandas()
    assert not (rows["left"] < rows.joined).any()
    assert (rows.tier[rows.age < 18] == "basic").all()
    assert rows.fee.isna().mean() == pytest.approx(0.2, abs=0.01)
    assert rows.fee[rows.active.eq(False)].isna().mean() > 0.95
    fees = rows.fee.dropna()
    assert fees.between(-50, 500).all()
    assert (fees == fees.round(2)).all()
    assert (rows.fee - 2 * rows.age).std() == pytest.approx(10, rel=0.1)


def test_a_spike_keeps_its_share():
    x = confounded()["x"].to_numpy()
    gains = np.where(x > 0.5, np.exp(confounded()["y"].to_numpy()).round(2), 0)
    release = emwem.release(pa.table({"x": x, "gain": gains}), epsilon=3)
    assert release._contents.transport is not None
    for rows in (release.synthetic(), release.sample(ROWS, seed=0)):
        spiked = rows["gain"].to_numpy() == 0
        assert spiked.mean() == pytest.approx((gains == 0).mean(), abs=0.015)
        assert (spiked == (rows["x"].to_numpy() <= 0.5)).mean() > 0.93


@pytest.mark.parametrize("tempered", [True, False])
def test_a_move_that_would_blur_a_sharp_relationship_is_dropped(monkeypatch, tempered):
    def blur(self, *_):
        self._mixing = np.array([[1, 0.5], [0.5, 1]])
        self._latent = self._start @ self._mixing

    monkeypatch.setattr(MomentFit, "_match", blur)
    if not tempered:
        monkeypatch.setattr(MomentFit, "temper", lambda *_: None)
    year, score = np.random.default_rng(0).integers(12, size=(2, ROWS))
    table = pa.table({"year": year, "score": score, "school": np.where(year < 6, "primary", "secondary")})
    rows = emwem.release(table, epsilon=1).synthetic().to_pandas()
    assert (((rows.year < 6) == (rows.school == "primary")).mean() > 0.98) == tempered


@pytest.mark.parametrize("fitted_again", [True, False])
def test_the_other_columns_make_up_for_one_that_stays(monkeypatch, fitted_again):
    def judge(self, names, versions):
        return lambda choices: 1e12 * choices[names.index("x")]

    def match(self, *arguments, match=MomentFit._match):
        if fitted_again or not self._fixed.any():
            match(self, *arguments)

    monkeypatch.setattr(thresholds, "MAX_BINS", 6)
    monkeypatch.setattr(Marginals, "judge", judge)
    monkeypatch.setattr(MomentFit, "_match", match)
    with seeded_noise(0):
        release = emwem.release(confounded(), epsilon=3, schema=SCHEMA)
    transport = release._contents.transport
    at = [score.column for score in transport.scores].index("x")
    assert np.array_equal(np.array(transport.mixing)[:, at] != 0, np.arange(3) == at)
    assert (np.abs(errors(release.synthetic())).max() < 2) == fitted_again


def test_among_more_columns_than_are_tried_singly_the_one_that_blurs_is_found(monkeypatch):
    monkeypatch.setattr("emwem.synthesis.moment_fit._MAX_TEMPERED_SINGLY", 1)
    monkeypatch.setattr(Marginals, "judge", lambda _, names, __: lambda choices: 1e12 * choices[names.index("z")])
    transport = release_of.__wrapped__(0, 3)._contents.transport
    moved = np.count_nonzero(transport.mixing, axis=0) > 1
    assert {transport.scores[at].column for at in np.flatnonzero(moved)} == {"x", "y"}


def shares(table, **options):
    """Of the budget, by purpose. Choosing what moments to measure counts as moments."""
    receipt, found = emwem.release(table, **options).receipt, collections.Counter()
    for step in receipt["steps"]:
        is_for_moments = step["purpose"] == "selection" and step["what"] != "select a marginal"
        found["moments" if is_for_moments else step["purpose"]] += step["rho"] / receipt["rho"]
    return found


def test_moments_are_bought_only_where_they_can_help():
    labels = pa.table({"g": confounded()["g"], "h": confounded()["g"]})
    assert shares(labels, epsilon=1)["moments"] == 0
    assert shares(confounded().slice(0, 300), epsilon=1, schema=SCHEMA, force=True)["moments"] == 0
    assert shares(confounded(), epsilon=1, schema=SCHEMA)["moments"] == pytest.approx(0.25, rel=0.001)


def test_where_noise_rules_the_slopes_moments_get_half_as_much_again_but_leave_a_quarter_of_what_is_at_hand():
    found = shares(confounded(), epsilon=0.15, schema=SCHEMA)
    at_hand = 1 - found["discovery"] - found["certificate"]
    assert found["moments"] == pytest.approx(min(0.375, 0.75 * at_hand), rel=0.001)


@pytest.mark.parametrize("taken_for_noise", [False, True])
def test_real_rows_far_from_a_close_relationship_stay(monkeypatch, taken_for_noise):
    if taken_for_noise:
        monkeypatch.setattr(tuning, "stray_share", lambda _: 1)
    rng, x = np.random.default_rng(1), confounded()["x"].to_numpy()
    y = np.where(rng.random(ROWS) < 0.1, rng.permutation(x), x + 0.2 * rng.normal(size=ROWS))
    with seeded_noise(0):
        release = emwem.release(confounded().set_column(1, "y", [y.round(3)]).drop(["z"]), epsilon=3)
    for rows in (release.synthetic(), release.sample(ROWS, seed=0)):
        far = np.mean(np.abs(rows["y"].to_numpy() - rows["x"].to_numpy()) > 1.5)
        assert (far == pytest.approx(np.mean(np.abs(y - x) > 1.5), rel=0.3)) != taken_for_noise, far


@pytest.mark.parametrize("most_are_drawn_in", [False, True])
def test_the_scatter_about_a_close_relationship_keeps_its_long_tails(monkeypatch, most_are_drawn_in):
    if most_are_drawn_in:
        monkeypatch.setattr(tuning, "winsorized_share", lambda _: 1)

    def tails(table):
        near, far = np.quantile(np.abs(table["y"].to_numpy() - table["x"].to_numpy()), [0.5, 0.995])
        return far / near

    x = confounded()["x"].to_numpy()
    y, z = (x + 0.25 * np.random.default_rng(1).laplace(size=(2, ROWS))).round(3)
    real = pa.table({"x": x, "y": y, "z": z})
    with seeded_noise(0):
        found = np.mean([tails(emwem.release(real, epsilon=3).synthetic()) for _ in range(4)])
    assert (found == pytest.approx(tails(real), rel=0.16)) != most_are_drawn_in, found


def test_rows_that_trade_cells_by_chance_count_as_no_blur_but_a_bias_does():
    rng, codebook = np.random.default_rng(0), release_of()._contents.codebook
    rows = codebook.draw(codes := release_of()._contents.rows, rng)
    exact = Measurement((0, 3), count(codes, codebook.domain, [(0, 3)])[0].astype(float), np.ones(()))
    unmoved = Quantities.of(codebook, ["x"], rows)

    def blur(groups):
        """The mean for each cell, where each row takes the x of a random row of its group."""
        order = np.argsort(groups, kind="stable")
        starts, sizes = np.searchsorted(groups[order], groups), np.bincount(groups)[groups]
        moved = [unmoved._replace(units=unmoved.units[order[starts + rng.integers(sizes)]]) for _ in range(20)]
        chi_square = Marginals(codebook, ["x"], rows, [exact], len(groups)).judge(["x"], [unmoved, *moved])
        return np.mean([chi_square([1 + at]) for at in range(20)]) / exact.counts.size

    # Sampling error alone would give 1.
    assert blur(codes[3]) < 0.2
    assert blur(0 * codes[3]) > 100


@pytest.mark.parametrize("has_moments", [True, False])
def test_the_strong_correlations_of_a_small_wide_table_survive(monkeypatch, has_moments):
    if not has_moments:
        monkeypatch.setattr(tuning, "MAX_NOISE_FOR_MANY", 0)
    rng = np.random.default_rng(0)
    real = (rng.normal(size=(12, 3)) @ rng.normal(size=(3, 2500)) + rng.normal(size=(12, 2500))).round(1)
    with seeded_noise(0):
        rows = emwem.release(pa.table({f"x{at}": each for at, each in enumerate(real)}), epsilon=1).synthetic()
    gaps = np.abs(rows.to_pandas().corr().to_numpy() - np.corrcoef(real))[np.triu(np.abs(np.corrcoef(real)), 1) > 0.3]
    assert (gaps.mean() < 0.1) == has_moments, gaps.mean()
