"""The audit passes on the real code, and fails on each planted bug."""

import importlib
import inspect
import json
import pkgutil
import re
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats
from support.audit import caught
from support.command import emwem
from support.noise import seeded_noise

from emwem import curator as emwem_curator
from emwem import privacy
from emwem.api import publishing
from emwem.auditing import evidence, membership, recount, subjects
from emwem.auditing import run as auditing
from emwem.auditing.scenarios import SCENARIOS
from emwem.auditing.tape import taped
from emwem.auditing.trial import Trial
from emwem.curator import CodedCurator, Curator, PrivacyUnit, coded
from emwem.curator.live import LiveCurator
from emwem.curator.queries import QueryCurator
from emwem.curator.spending import make_accountant
from emwem.privacy import Accountant, Budget, Step, accountant, budget, epsilon_for, sparse_vector
from emwem.privacy.stumps import WeakLearner
from emwem.readers.local import LocalTable
from emwem.releases.receipt import Receipt
from emwem.synthesis import methods

NO_SCHEMA, SCHEMA = "release, no schema", "release, schema"


def public_methods():
    """Those of the classes that hold private rows or draw noise. A class that is added to these packages joins."""
    for package in (emwem_curator, privacy):
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for kind in vars(importlib.import_module(found.name)).values():
                if inspect.isclass(kind) and kind.__module__ == found.name and is_door(kind):
                    members = vars(kind).items()
                    yield from ((kind, name) for name, each in members if inspect.isfunction(each) and name[0] != "_")


def is_door(kind):
    source = inspect.getsource(kind)
    return kind is Accountant or bool(re.search(r"\b(Accountant|Mechanisms)\b", source))


@pytest.fixture(scope="module")
def whole():
    """One whole audit: its result, the methods that no scenario reached, and its number of statistical tests."""
    unreached, in_scenario, tests = set(public_methods()), [], []

    def watched(kind, name, real):
        def method(*given, **named):
            if in_scenario:
                unreached.discard((kind, name))
            return real(*given, **named)

        return method

    def publish(*given, real=Trial._publish):
        in_scenario.append(True)
        try:
            return real(*given)
        finally:
            in_scenario.pop()

    def surprise(*given, real=evidence.surprise, **named):
        tests.append(1)
        return real(*given, **named)

    with pytest.MonkeyPatch.context() as patch, seeded_noise(0):
        for kind, name in public_methods():
            patch.setattr(kind, name, watched(kind, name, getattr(kind, name)))
        patch.setattr(Trial, "_publish", publish)
        patch.setattr(evidence, "surprise", surprise)
        patch.setattr(auditing, "thread_count", lambda: 1)  # So that all of it happens under these watchers.
        return emwem("audit", "--json", "--seed", 0), unreached, len(tests)


@pytest.mark.whole_audit
def test_the_audit_passes_and_covers_every_method(whole, tmp_path):
    result = whole[0]
    report = json.loads(result.stdout)
    assert [check for check in report["checks"] if not check["passed"]] == []
    assert (result.exit_code, report["passed"], report["seed"]) == (0, True, 0)
    ran = {(check["scenario"], check["check"]) for check in report["checks"]}
    assert {(each.name, check) for each in SCENARIOS for check in ("replay", "neighbours", "recount")} < ran
    assert ran == set(auditing.planned(tmp_path, 0))
    assert {*report["checks"][0]} == {"scenario", "check", "passed", "faults", "summary", "epsilon"}
    assert set(methods.METHODS) - {methods.DEFAULT} <= {check["scenario"] for check in report["checks"]}
    # The attack is strong enough to see the privacy that is really lost.
    assert max(check["epsilon"] for check in report["checks"] if check["check"] == "membership") > 1


@pytest.mark.whole_audit
def test_some_scenario_reaches_each_mechanism_and_each_of_the_curators_methods(whole):
    known = {(Accountant, "labels"), (CodedCurator, "pair_error"), (WeakLearner, "choose"), (QueryCurator, "sample")}
    assert known < set(public_methods())
    assert sorted(f"{kind.__name__}.{name}" for kind, name in whole[1]) == []


@pytest.mark.whole_audit
def test_the_chance_of_a_false_alarm_is_as_stated(whole):
    attacks = sum(each.attack is not None for each in SCENARIOS)
    # Twice over, for the tests of repeats and of scale, which are far fewer.
    assert 0 < 2 * whole[2] / evidence.ODDS + attacks * membership.FALSE_ALARM < 1 / 2_000


def asked(receipt, *steps):
    return {step["what"] for step in receipt["steps"]} >= set(steps)


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("whole workload", lambda receipt: sum(len(each["columns"]) == 3 for each in receipt["rounds"]) >= 84),
        ("public table", lambda receipt: receipt["public_table"] and "public table" not in str(receipt["notes"])),
        (
            "release, outliers",
            lambda receipt: asked(receipt, "all columns: blanks and strays", "all columns: stray values"),
        ),
        ("shared tails", lambda receipt: asked(receipt, "all columns: tails")),
        ("keep and target", lambda receipt: receipt["keep"] and receipt["target"]),
        ("second session", lambda receipt: len(receipt["sessions"]) == 2 and receipt["threshold_delta"]),
    ],
)
def test_a_scenario_takes_the_path_that_it_is_there_for(tmp_path, name, sign):
    [scenario] = [each for each in SCENARIOS if each.name == name]
    assert sign(Trial(scenario, tmp_path)._recording.published.receipt)


def test_a_session_is_asked_again_and_past_its_last_update(tmp_path):
    [scenario] = [each for each in SCENARIOS if each.name == "second session"]
    files = Trial(scenario, tmp_path)._recording.published.files
    left = [json.loads(each)[1] for name, each in files.items() if name.startswith("answer") and each[:1] == b"["]
    assert left[0] > 0 and left[-10:] == [0] * 10


def test_a_failure_or_a_crash_is_shown_and_gives_status_1(monkeypatch):
    broken = replace(SCENARIOS[0], publish=lambda table, _: 1 / 0, attack=lambda table: [subjects.canaries()[0] * 1.0])
    only(
        monkeypatch,
        [broken],
        lambda scenario, check: check in ("replay", "membership", "source") or scenario == NO_SCHEMA,
    )
    result = emwem("audit")
    assert result.exit_code == 1
    assert all(text in result.stdout for text in ("4 of 5 checks failed", "ZeroDivisionError", "epsilon is above"))


def test_a_failure_prints_the_seed_that_repeats_it(monkeypatch):
    def publish(table, _):
        noisy, _ = make_accountant.get()(Budget(Fraction(1))).gaussian("a", np.zeros(9, np.int64), 1, Fraction(1, 999))
        raise ValueError([*table.rows[:3], noisy])

    only(monkeypatch, [replace(SCENARIOS[0], publish=publish)], lambda scenario, check: check == "replay")
    first, second = emwem("audit").stdout, emwem("audit").stdout
    seed = re.search(r"emwem audit --seed (\d+)", first)[1]
    assert emwem("audit", "--seed", seed).stdout == first
    assert first.splitlines()[1] != second.splitlines()[1]


def only(monkeypatch, scenarios, wanted):
    def planned(folder, seed, _, real=auditing.planned):
        return {name: test for name, test in real(folder, seed, scenarios).items() if wanted(*name)}

    monkeypatch.setattr(auditing, "planned", planned)


def caught_in_samplers():
    return caught("samplers", "recount")


def shrink(monkeypatch, sampler, share):
    real, at = getattr(accountant, sampler), int(sampler == "exponential_choices")
    factor = share**2 if sampler == "discrete_gaussian" else share
    monkeypatch.setattr(accountant, sampler, lambda *given: real(*given[:at], given[at] * factor, *given[at + 1 :]))


def test_half_the_noise(monkeypatch):
    shrink(monkeypatch, "discrete_gaussian", Fraction(1, 2))
    assert "gaussian mechanism drew about 50%" in caught(SCHEMA, "recount")
    assert "threshold mechanism drew about 50%" in caught_in_samplers()


def test_half_the_noise_in_the_sparse_vector(monkeypatch):
    real = sparse_vector.discrete_laplace
    monkeypatch.setattr(sparse_vector, "discrete_laplace", lambda scale, *others: real(scale / 2, *others))
    assert "sparse vector mechanism drew about 50%" in caught_in_samplers()


@pytest.mark.parametrize("sampler", ["discrete_gaussian", "discrete_laplace", "exponential_choices"])
def test_a_tenth_too_little_noise(monkeypatch, sampler):
    shrink(monkeypatch, sampler, Fraction(9, 10))
    assert "of the noise that it states" in caught_in_samplers()


def test_noise_that_repeats(monkeypatch):
    real = accountant.discrete_laplace
    monkeypatch.setattr(accountant, "discrete_laplace", lambda s, n, bits: real(s, n, np.random.default_rng(1).bytes))
    assert caught_in_samplers() == "two runs drew the same laplace noise"


def test_labels_read_from_the_data(monkeypatch):
    real = Curator._search

    def search(self, request, found):
        noisy = real(self, request, found)
        if not request.what.endswith(": labels"):
            return noisy
        labels = tuple(sorted(found.labels.to_pylist()))
        return replace(noisy, labels=labels, counts=np.full(len(labels), noisy.threshold))

    monkeypatch.setattr(Curator, "_search", search)
    assert "depend on the rows" in caught(NO_SCHEMA, "replay", "a new label")
    assert "epsilon is above" in caught(NO_SCHEMA, "membership")


def test_the_true_row_count(monkeypatch):
    real, to_json, counts = Curator.encoded, Receipt.to_json, []

    def encoded(self, codebook):
        counts.append(self._table.irregularities().rows)
        return real(self, codebook)

    monkeypatch.setattr(Curator, "encoded", encoded)
    monkeypatch.setattr(Receipt, "to_json", lambda self: to_json(self) | {"input_rows": counts[-1]})
    assert "receipt.json differs" in caught(SCHEMA, "replay")


def test_the_true_row_count_as_the_number_of_synthetic_rows(monkeypatch):
    real = publishing.discover_all

    def discover(curator, *given, **named):
        found = real(curator, *given, **named)
        return replace(found, rows=float(curator._table.irregularities().rows))

    monkeypatch.setattr(publishing, "discover_all", discover)
    assert caught("dualquery", "replay")


def test_no_cap_per_person(monkeypatch):
    monkeypatch.setattr(LocalTable, "capped", lambda self, person, max_rows: self)
    assert "moved by more than its sensitivity, 2" in caught(SCHEMA, "replay")
    for name in (NO_SCHEMA, "mwem", "live session"):
        assert "epsilon is above" in caught(name, "membership"), name
    shrink(monkeypatch, "exponential_choices", Fraction(1, 20))
    assert "epsilon is above" in caught("classify", "membership")


def test_a_sensitivity_without_the_cap(monkeypatch):
    real = CodedCurator.__init__

    def init(self, *given):
        real(self, *given)
        self._mechanisms = replace(self._mechanisms, unit=PrivacyUnit())

    monkeypatch.setattr(CodedCurator, "__init__", init)
    faults = caught(SCHEMA, "replay")
    assert all(f"the input of '{step}" in faults for step in ("measure", "select", "certify"))


def test_a_score_sensitivity_that_is_slightly_low(monkeypatch):
    monkeypatch.setattr(coded, "UNITS_PER_ROW", 1000)
    assert "the input of 'select a marginal' moved by more" in caught(SCHEMA, "replay")


def test_a_sensitivity_without_the_cap_in_the_later_curators(monkeypatch):
    for curator, at, without_cap in (
        (QueryCurator, 3, lambda mechanisms: replace(mechanisms, unit=PrivacyUnit())),
        (LiveCurator, 2, lambda mechanisms: replace(mechanisms, unit=PrivacyUnit())),
        (WeakLearner, 5, lambda sensitivity: PrivacyUnit().sensitivity),
    ):

        def init(*given, real=curator.__init__, at=at, without_cap=without_cap):
            real(*given[:at], without_cap(given[at]), *given[at + 1 :])

        monkeypatch.setattr(curator, "__init__", init)
    assert "the input of 'sample queries' moved" in caught("dualquery", "replay")
    assert "the input of 'check questions' moved" in caught("live session", "replay")
    assert "the input of 'choose a rule' moved" in caught("classify", "replay")


def test_a_sparse_vector_that_never_stops(monkeypatch):
    real = sparse_vector.SparseVector.is_above

    def is_above(self, score):
        while self.alarms_left:
            real(self, 2**60)
        self.alarms_left = 2
        return real(self, score)

    monkeypatch.setattr(sparse_vector.SparseVector, "is_above", is_above)
    with taped() as calls:
        sparse_vector.SparseVector(make_accountant.get()(Budget(Fraction(1))), "a", 1, Fraction(1), 3).is_above(0)
    assert list(recount.unpaid_comparisons(calls[:-1])) == []
    assert list(recount.unpaid_comparisons(calls)) == ["a comparison of 'a' was not paid for"]


def test_a_wrong_conversion(monkeypatch):
    real = budget.rho_for
    monkeypatch.setattr(budget, "rho_for", lambda epsilon, delta: real(epsilon, 2 * delta))
    assert "the noise gives epsilon 3.0" in caught("mwem", "recount")


def test_a_threshold_that_is_too_low(monkeypatch):
    real = accountant.label_threshold
    monkeypatch.setattr(accountant, "label_threshold", lambda rows, variance, delta: real(rows, variance, 50 * delta))
    assert "the noise gives epsilon inf" in caught(NO_SCHEMA, "recount")


@pytest.mark.parametrize("max_rows", [1, 3, 50])
@pytest.mark.parametrize("rho", [Fraction(1, 10**4), Fraction(1, 10), Fraction(1), Fraction(500)])
@pytest.mark.parametrize("delta", [Fraction(1, 10**30), Fraction(1, 10**9), Fraction(1, 10)])
def test_thresholds_hold_by_the_exact_tail(max_rows, rho, delta):
    _, step = Accountant(Budget(rho, delta)).labels("a", [], np.zeros(0, np.int64), max_rows, rho, delta)
    assert recount._threshold_delta(step) <= delta


def test_the_recount_agrees_with_the_accountant():
    books = Accountant(Budget(Fraction(9), Fraction(1, 10**7)))
    books.gaussian("a", np.zeros(1, np.int64), 3, Fraction(1, 50))
    books.laplace("b", np.zeros(1, np.int64), 3, Fraction(1, 5))
    books.select("c", np.zeros(2, np.int64), 7, Fraction(1, 10), 8)
    cost = recount.recounted(books.steps, 1e-6)
    assert cost.rho == pytest.approx(0.05, rel=1e-5)
    assert cost.epsilon == pytest.approx(float(epsilon_for(books.spent.rho, Fraction(1, 10**6))), rel=1e-7)
    assert recount.recounted(books.steps[1:], 0).epsilon == pytest.approx(1, rel=1e-5)
    with pytest.raises(KeyError):
        recount.recounted([Step("d", "a mechanism without a price", 1, Fraction(1), books.spent)], 1e-6)


def test_the_membership_bound_is_valid_and_nearly_tight_for_randomised_response():
    rng, bounds = np.random.default_rng(0), []
    for _ in range(20):
        members = rng.random(2000) < 0.5
        told = members ^ (rng.random(2000) < stats.logistic.sf(1.5))
        bounds.append(membership.epsilon_lower_bound(members, [told * 1.0], 0))
    assert 1.0 < min(bounds) <= max(bounds) <= 1.5
