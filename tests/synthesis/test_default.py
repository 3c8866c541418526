"""The default method, from end to end, on a table whose relationships are known."""

import functools
import itertools

import numpy as np
import pyarrow as pa
import pytest
from support.coded import mean_tv, plain_count, related_codes
from support.files import nothing_spent
from support.noise import seeded_noise

import emwem
from emwem.marginals import Domain, Measurement
from emwem.model import Pool
from emwem.releases.report import report_html
from emwem.synthesis import default, public
from emwem.synthesis.task import Task, error_before

REAL, DOMAIN = related_codes(20_000, np.random.default_rng(0))


def as_table(codes):
    return pa.table({f"c{k}": column.astype(np.int64) for k, column in enumerate(codes)})


def as_codes(table):
    return np.array([column.cast(pa.int64()).to_numpy() for column in table.columns])


def released(epsilon, codes=REAL, sizes=DOMAIN.sizes, seed=0, **options):
    with seeded_noise(seed):
        schema = {f"c{k}": size for k, size in enumerate(sizes)}
        return emwem.release(as_table(codes), epsilon=epsilon, schema=schema, **options)


def error(release, marginals=None):
    return mean_tv(REAL, as_codes(release.synthetic()), DOMAIN, marginals)


plain = functools.cache(released)


def shuffled(codes):
    return np.random.default_rng(1).permuted(codes, axis=1)


def test_more_budget_gives_a_better_table_and_a_huge_one_the_truth():
    errors = [error(plain(epsilon)) for epsilon in (0.1, 1, 10, 1000)]
    assert errors[0] < mean_tv(REAL, shuffled(REAL), DOMAIN) / 2
    assert all(better < worse / 2 for worse, better in itertools.pairwise(errors[:3]))
    assert errors[3] < min(errors[2], 0.005)


@pytest.mark.parametrize("seed", range(6))
def test_cells_measured_as_empty_stay_empty(seed):
    counter = np.arange(900)
    real, domain = np.array([counter % 2, counter % 3, counter % 2]), Domain(tuple("abc"), (2, 3, 2))
    assert mean_tv(real, as_codes(released(1000, real, domain.sizes, seed).synthetic()), domain) < 0.005


def test_fresh_samples_keep_the_relationships_without_copying_the_table():
    sample = as_codes(plain(10).sample(60_000, seed=1))
    assert mean_tv(REAL, sample, DOMAIN) < 0.02
    assert (sample[1] == sample[0] * 5 % 12).mean() > 0.995


def test_the_published_rows_beat_a_random_sample_of_the_model():
    release = plain(10)
    assert error(release) < 0.9 * mean_tv(REAL, as_codes(release.sample(200_000, seed=1))[:, : REAL.shape[1]], DOMAIN)


@pytest.mark.parametrize("rows", [0, 1, 333])
def test_exactly_the_rows_asked_for(rows):
    assert released(1, REAL[2:4, :500], DOMAIN.sizes[2:4], rows=rows).synthetic().num_rows == rows


def test_rows_past_those_kept_are_drawn_from_the_model(monkeypatch):
    monkeypatch.setattr("emwem.synthesis.task.MAX_ROWS_KEPT", 1000)
    release = released(10, REAL[:2], DOMAIN.sizes[:2], rows=5000)
    rows = as_codes(release.synthetic())
    assert (rows.shape, release.receipt["accuracy"]["rows"]) == ((2, 5000), 1000)
    assert (rows[1] == rows[0] * 5 % 12).mean() > 0.99


def test_with_noise_to_spare_the_whole_workload_is_measured_and_matched(monkeypatch):
    # More triples than rounds, and a table so lumpy that each has an interaction of its own.
    rng, domain = np.random.default_rng(0), Domain(tuple("abcdefghijkl"), (3,) * 12)
    real = np.repeat(rng.integers(3, size=(12, 150)), 40, axis=1)
    all_measured = released(300, real, domain.sizes)
    monkeypatch.setattr("emwem.synthesis.tuning.MEASURE_ALL_SIGNAL", 1e12)
    errors = [
        mean_tv(real, as_codes(each.synthetic()), domain) for each in (all_measured, released(300, real, domain.sizes))
    ]
    assert errors[0] < 0.7 * errors[1]


def test_a_kept_marginal_gets_better():
    # Four columns that add up to an even number: every marginal of three looks independent.
    bits = np.random.default_rng(0).integers(2, size=(6, 5000))
    bits[3] = bits[:3].sum(axis=0) % 2
    domain, kept = Domain(tuple("abcdef"), (2,) * 6), [(0, 1, 2, 3)]
    errors = [
        mean_tv(bits, as_codes(released(1, bits, domain.sizes, keep=keep).synthetic()), domain, kept)
        for keep in ((), ["c0, c1,c2,c3"])
    ]
    assert errors[0] > 0.4 > 0.04 > errors[1]


def test_a_target_draws_the_measurements_to_its_column():
    rng = np.random.default_rng(0)
    alike = np.where(rng.random((12, 3000)) < 0.6, rng.integers(4, size=3000), rng.integers(4, size=(12, 3000)))

    def share(**options):
        rounds = released(1, alike, (4,) * 12, **options).receipt["rounds"]
        return np.mean(["c5" in each["columns"] for each in rounds if len(each["columns"]) > 1])

    assert share(target="c5") > 2 * share()


@pytest.mark.parametrize("options", [{"keep": ["c0,c11"]}, {"keep": [["c0", "c11"]]}, {"target": "c11"}])
def test_an_unknown_column_is_refused_with_the_nearest(options):
    with nothing_spent(), pytest.raises(emwem.RefusedError, match=r"'c11'.*nearest is 'c1'"):
        emwem.release(as_table(REAL), epsilon=1, **options)


def test_a_public_table_helps_and_a_misleading_one_is_set_aside():
    similar, _ = related_codes(20_000, np.random.default_rng(1))
    assert error(released(0.1, public=as_table(similar))) < 0.75 * error(plain(0.1))
    relabelled = (similar + np.array([[3], [1], [1], [4], [1], [1]])) % np.array(DOMAIN.sizes)[:, None]
    misled = released(0.1, public=as_table(relabelled))
    assert any("not used" in note for note in misled.receipt["notes"])
    assert "without protection" in report_html(misled._contents)
    assert "without protection" not in report_html(plain(0.1)._contents)
    assert error(misled) < 1.25 * error(plain(0.1))


def test_a_public_table_without_relationships_is_never_trusted():
    def trusted(codes, rng):
        def noisy(marginal):
            counts = plain_count(REAL, DOMAIN, marginal)
            return Measurement(marginal, counts + 60 * rng.normal(size=counts.shape), np.asarray(3600.0))

        pool = Pool(DOMAIN, [noisy((column,)) for column in range(6)], 20_000, rng, (0,) * 6)
        return public.helps(codes, DOMAIN, [noisy(pair) for pair in public.probes(codes, DOMAIN, 12)], pool)

    rng = np.random.default_rng(0)
    assert not any(trusted(rng.permuted(REAL, axis=1), rng) for _ in range(25))
    assert all(trusted(related_codes(20_000, rng)[0], rng) for _ in range(5))


def test_an_unusable_public_table_is_refused_before_spending(tmp_path):
    table = as_table(REAL)
    for name in ("private.csv", "copy.csv"):
        (tmp_path / name).write_text("a,b\n" + "1,2\n" * 200)
    for private, known, words in (
        (table, table, "is the private one"),
        (tmp_path / "private.csv", tmp_path / "copy.csv", "is the private one"),
        (table, table.drop_columns("c2"), "no column 'c2'"),
        (table, table.slice(0, 5), "at least 100 rows"),
        (table, tmp_path / "absent.csv", "In the public table"),
    ):
        with nothing_spent(), pytest.raises(emwem.RefusedError, match=words):
            emwem.release(private, epsilon=1, public=known)


def test_a_wide_table_finds_a_three_way_interaction_among_sampled_candidates(monkeypatch):
    monkeypatch.setattr("emwem.synthesis.candidates.MAX_TRIPLES", 60)
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(14, 5000))
    bits[13] = bits[0] & bits[7]
    rows = as_codes(released(3, bits, (2,) * 14).synthetic())
    assert (rows[13] == rows[0] & rows[7]).mean() > 0.97


def test_a_top_up_is_compared_with_counts_that_do_not_include_it(monkeypatch):
    """Discovery's rough counts are off by several times a top-up's noise. Merged with it, they would hardly be."""
    rng, found = np.random.default_rng(0), []
    monkeypatch.setattr("emwem.synthesis.methods.Task", lambda *given: found.append(given[0]) or Task(*given))
    with seeded_noise(0):
        contents = emwem.release(
            pa.table({name: rng.normal(size=6000).round(2) for name in "abcd"}), epsilon=10
        )._contents
    discovered, top_ups = found[0].estimates, contents.measurements[4:8]
    assert [each.columns for each in top_ups] == [(0,), (1,), (2,), (3,)]
    for first, again, step in zip(discovered, top_ups, contents.receipt.rounds, strict=False):
        assert step.error == pytest.approx(error_before(again, np.maximum(first.counts, 0), 6000), rel=0.01, abs=1e-6)
    assert max(step.error for step in contents.receipt.rounds[:4]) > 0


@pytest.mark.parametrize(("epsilon", "widths"), [(100, [1, 2, 1, 1]), (0.1, [1, 1])])
def test_a_marginal_that_is_chosen_again_gives_way_to_a_wider_one_if_its_noise_is_negligible(
    monkeypatch, epsilon, widths
):
    def first_column(*arguments, real=default._select):
        real(*arguments)
        return (0,)

    monkeypatch.setattr(default, "_select", first_column)
    rng = np.random.default_rng(0)
    table = pa.table({"a": rng.choice(["x", "y"], 4_000), "b": rng.choice(["p", "q"], 4_000)})
    schema = {"columns": {"a": {"values": ["x", "y"]}, "b": {"values": ["p", "q"]}}}
    steps = emwem.release(table, epsilon=epsilon, schema=schema).receipt["steps"]
    measured = [then["what"] for step, then in itertools.pairwise(steps) if step["what"] == "select a marginal"]
    assert [1 + what.endswith(" b") for what in measured] == widths
