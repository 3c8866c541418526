import math
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.noise import seeded_noise
from support.pages import Page

import emwem
from emwem import certificate
from emwem.coding.columns import LabelColumn
from emwem.marginals import Measurement
from emwem.model import Model
from emwem.privacy import Budget
from emwem.releases.receipt import Receipt
from emwem.releases.report import report_html, sections
from emwem.releases.report.charts import Axis, distribution, told_apart, width_of
from emwem.schema import Codebook

NASTY = '"><script>alert(1)</script>{{ 7*7 }}'
SMALL = {
    "columns": {
        "pet": {"values": ["cat", "dog"], "missing": False},
        "size": {"values": ["small", "large"], "missing": False},
    }
}


def pets():
    return pa.table({"pet": ["cat", "cat", "cat", "dog"] * 500, "size": ["small", "small", "large", "large"] * 500})


@pytest.fixture(scope="module")
def messy():
    rng, rows = np.random.default_rng(0), 3000
    table = {
        "who": np.arange(rows) // 2,
        "<b>x</b>": rng.choice([NASTY, "plain"], rows).tolist(),
        "größe €": rng.integers(100, size=rows),
        "illness": ["one patient's rarity", *[f"rare {k}" for k in range(299)], *["flu"] * (rows - 300)],
        "name": [f"Person {k}" for k in range(rows)],
    }
    with seeded_noise(0):
        return emwem.release(pa.table(table), epsilon=8, person="who", max_rows=2)


def test_it_is_saved_and_depends_on_the_published_model_alone(messy, tmp_path):
    messy.save(tmp_path / "first")
    emwem.load(tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first/report.html").read_bytes() == (tmp_path / "second/report.html").read_bytes()


def test_names_and_labels_stay_text_and_private_values_stay_out(messy):
    page = Page(report_html(messy._contents))
    assert all(text in page.text for text in (NASTY, "<b>x</b>", "größe €"))
    assert "rarity" not in page.text
    assert "Person 1" not in page.text


def test_it_states_the_receipt(messy):
    text, receipt = Page(report_html(messy._contents)).text, messy.receipt
    expected = ["ε = 8 ", "each person", "at most 2 of their rows", "name is left out", "who is left out", "pooled as"]
    expected += [f"{receipt['rows']:,} artificial rows", f"{receipt['accuracy']['worst_tv']['high']:.1%}"]
    expected += ["Which relationships were measured", "round by round", "should not be used for"]
    assert [words for words in expected if words not in text] == []
    shares = {part["title"]: part["share"] for part in sections.spending(messy._contents.receipt)}
    chosen = sum(step["rho"] for step in receipt["steps"] if step["mechanism"] == "exponential")
    assert shares["Choosing what to measure"] == pytest.approx(chosen / receipt["rho"])
    assert shares["Certifying accuracy"] == pytest.approx(float(certificate.SHARE), rel=0.02)
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(("method", "delta"), [("mwem", 0), ("mwem-averaged", 1e-9), ("dualquery", 1e-9)])
def test_every_method_has_a_report_and_a_certificate(method, delta):
    release = emwem.release(pets(), epsilon=2, delta=delta, schema=SMALL, method=method)
    text = Page(report_html(release._contents)).text
    assert ("The guarantee is pure" in text) == (delta == 0)
    assert ("round by round" in text) == bool(release.receipt["rounds"])
    shares = {part["title"]: part["share"] for part in sections.spending(release._contents.receipt)}
    assert shares["Certifying accuracy"] == pytest.approx(float(certificate.SHARE), rel=0.1)


def test_a_live_session_is_accounted_for():
    with emwem.live(emwem.release(pets(), epsilon=1, schema=SMALL), pets(), epsilon=1) as session:
        session.ask("SELECT pet, count(*) FROM t GROUP BY pet")
        improved = session.release()
    shares = {part["title"]: part["share"] for part in sections.spending(improved._contents.receipt)}
    assert shares["Answering later questions"] == pytest.approx(0.5, abs=0.01)
    text = Page(report_html(improved._contents)).text
    assert 0 <= float(re.search(r"ε = ([\d.]+)", text)[1]) - improved.receipt["epsilon"] < 0.001
    assert "later questions that were put to the real table" in text
    assert "That total holds only if" in text
    assert "Otherwise the guarantee is the cap of the ledger" in improved.receipt["notes"][-1]


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (pets(), {"epsilon": 1, "schema": SMALL, "rows": 0}, "no error could be certified"),
        (pets()[:0], {"force": True, "epsilon": 1e-4, "schema": SMALL, "rows": 5}, "at most 51 times in 100"),
        (pets()[:40], {"epsilon": 1, "schema": SMALL, "rows": 40}, "Certified error up to 100.0%"),
        (pets()[:1], {"force": True, "epsilon": 1}, "pet is left out"),
        (pets().select(["pet"]), {"epsilon": 1e6}, "This guarantee is weak"),
        (pets(), {"epsilon": 1, "delta": 0.01, "schema": SMALL}, "δ is large"),
    ],
)
def test_extreme_releases_say_what_is_so(table, options, words):
    assert words in Page(report_html(emwem.release(table, **options)._contents)).text


def with_accuracy(release, **figures):
    accuracy = {key: dict(zip(("low", "estimate", "high"), each, strict=True)) for key, each in figures.items()}
    receipt = Receipt.from_json(release.receipt | {"accuracy": release.receipt["accuracy"] | accuracy})
    return report_html(replace(release._contents, receipt=receipt))


def test_the_error_in_bands_is_the_headline_and_only_sharp_estimates_are_bold(messy):
    sharp = {"mean_tv": (0.3, 0.31, 0.32), "worst_tv": (0.5, 0.51, 0.52), "worst_cell": (700, 777, 800)}
    html = with_accuracy(messy, banded_tv=(0.1, 0.11, 0.12), **sharp)
    assert "Certified error 11.0% of rows misplaced" in Page(html).text
    assert all(f"<b>{each}</b>" in html for each in ("11.0% of rows", "31.0% of rows", "51.0% of rows", "777 rows"))
    vague = {"mean_tv": (0.2, 0.31, 0.4), "worst_tv": (0.4, 0.51, 0.6), "worst_cell": (100, 777, 1500)}
    html = with_accuracy(messy, banded_tv=(0, 0.011, 0.04), **vague)
    assert "Certified error up to 4.0%" in Page(html).text
    assert all(each in html and f"<b>{each}" not in html for each in ("1.1%", "31.0%", "51.0%", "777"))


def test_version_1_has_a_report_without_bands_and_gets_them_from_a_session():
    release = emwem.load(Path(__file__).parent / "fixtures" / "version-1")
    text = Page(report_html(release._contents)).text
    assert ("do not rank releases" in text, "in bands" in text) == (True, False)
    rows = release.sample(6000, seed=0)
    with seeded_noise(0), emwem.live(release, rows, epsilon=5, force=True) as session:
        session.ask("SELECT ward, count(*) FROM t GROUP BY ward")
    assert session.release().receipt["accuracy"]["banded_tv"]["high"] > 0
    assert "The average table, in bands" in Page(report_html(session.release()._contents)).text


def test_a_page_stays_small_for_many_columns_labels_and_rounds(messy):
    rng, sizes = np.random.default_rng(0), [4000] * 3 + [2] * 297
    codebook = Codebook(
        tuple(
            LabelColumn(name=f"c{at}", kind="category", labels=tuple(f"label {k}" for k in range(n)), missing=False)
            for at, n in enumerate(sizes)
        )
    )
    rows = rng.integers(np.array(sizes)[:, None], size=(len(sizes), 50)).astype(np.uint16)
    measured = tuple(Measurement((at, at + 1), np.ones((2, 2)), np.ones(())) for at in range(3, 299))
    receipt = Receipt.from_json(
        messy.receipt | {"rounds": [{"columns": ["c1"], "error": 1 / k} for k in range(1, 5000)]}
    )
    model = Model.of_rows(codebook.domain, rows, 50.0)
    html = report_html(
        replace(messy._contents, codebook=codebook, model=model, rows=rows, measurements=measured, receipt=receipt)
    )
    assert len(html) < 400_000
    assert all(words in Page(html).text for words in ("(3,989 more)", "first 120 of 300", "The 40 columns"))


@pytest.mark.parametrize("epsilon", [0.1, 1, 3, 10])
def test_the_bound_on_guessing_holds_for_real_mechanisms(epsilon):
    def bound(delta):
        cap = float(Budget.within(epsilon, delta, thresholds=False).rho)
        receipt = Receipt.model_construct(epsilon=epsilon, delta=delta, threshold_delta=0.0, rho_cap=cap)
        return sections.guarantee(receipt, 100)["guesses"] / 100

    randomised_response = math.exp(epsilon) / (1 + math.exp(epsilon))
    assert randomised_response <= bound(0) <= randomised_response + 0.01
    rho = float(Budget.within(epsilon, 1e-9, thresholds=False).rho)
    gaussian = (1 + math.erf(math.sqrt(rho) / 2)) / 2
    assert gaussian <= bound(1e-9) <= bound(0)


def test_bars_and_bands_are_drawn_to_scale():
    chart = distribution("c", ["a", "b"], 0, np.array([0.2, 0.8]), np.array([0.25, 0.7]), np.array([1e-4, 25e-4]))
    boxes = [re.match(r"M([\d.]+) \S+?h([\d.]+)", outline) for outline, style, _ in chart.shapes if style != "grid"]
    (zero, long), (band_start, band), (_, short), _ = [(float(box[1]), float(box[2])) for box in boxes]
    assert np.array([short, band_start - zero, band]) * 0.8 / long == pytest.approx([0.2, 0.6, 0.2], abs=0.002)


def test_long_labels_fit_and_stay_distinct():
    labels = told_apart([f"question_number_of_the_survey_{k}_in_the_second_wave" for k in range(12)] + ["東" * 40], 120)
    assert len(set(labels)) == 13
    assert max(map(width_of, labels)) <= 120


@given(st.floats(0, 1))
def test_an_axis_reaches_its_largest_value_in_a_few_steps(largest):
    ticks = Axis.up_to(largest, 0, 100).ticks
    assert largest <= ticks[-1] * (1 + 1e-6)
    assert 2 <= len(ticks) <= 5


def chain(rows=6000, columns=8):
    """Each number follows from the last alone, so only neighbours have an effect on each other."""
    values = np.cumsum(np.random.default_rng(0).normal(size=(columns, rows)), axis=0)
    return pa.table({f"x{at}": each.round(2) for at, each in enumerate(values)})


def least_t(release):
    found = re.search(r"t or z is under ([\d.]+)", report_html(release._contents))
    return found and float(found[1])


def chain_of_labels(rows=4000, columns=12):
    """The same, where each label is the last one but for a flip."""
    flips = np.random.default_rng(0).random((columns, rows)) < [[0.5], *[[0.25]] * (columns - 1)]
    return pa.table({f"x{at}": np.where(each % 2, "up", "down") for at, each in enumerate(flips.cumsum(axis=0))})


@pytest.mark.parametrize(("table", "seldom", "often"), [(chain, 0.1, 0.25), (chain_of_labels, 0.03, 0.08)])
def test_effects_that_do_not_exist_seldom_pass_the_least_t_and_often_pass_two(table, seldom, often):
    passed = []
    for seed in range(3):
        with seeded_noise(seed):
            release = emwem.release(table(), epsilon=1)
        rows = release.synthetic().to_pandas().dropna()
        precision = np.linalg.inv((rows if table is chain else rows == "up").corr())
        partial = precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
        t = np.abs(partial) * np.sqrt(len(rows) / np.maximum(1 - partial**2, 1e-9))
        assert np.diag(t, 1).min() > least_t(release)
        passed.append(t[np.triu_indices(len(t), 2)][:, None] > [least_t(release), 2])
    beyond_least, beyond_two = np.concatenate(passed).mean(axis=0)
    assert beyond_least < seldom < often < beyond_two


def test_the_least_t_is_stored_and_grows_with_the_rows_that_are_drawn(tmp_path):
    with seeded_noise(0):
        release = emwem.release(chain(3000, 3), epsilon=1, rows=300)
    release.save(tmp_path)
    loaded = emwem.load(tmp_path)
    more = SimpleNamespace(_contents=replace(loaded._contents, row_count=30_000))
    assert 2 < least_t(loaded) == least_t(release) < 3 < 10 < least_t(more)


def test_there_is_no_least_t_for_numbers_without_moments_or_for_people_with_several_rows():
    who = pa.array(np.arange(3000) // 2)
    with seeded_noise(0):
        small = emwem.release(chain(1000, 3), epsilon=0.5, force=True)
        numbers, labels = (
            emwem.release(each(3000, 2).append_column("who", who), epsilon=5, person="who", max_rows=2)
            for each in (chain, chain_of_labels)
        )
    assert small._contents.codebook.ordered_columns and not small._contents.transport and numbers._contents.transport
    for each in (small, numbers, labels):
        assert least_t(each) is None
        assert "no size of t or z is known to be evidence" in report_html(each._contents)
