"""Bugs that leave every scale, sensitivity and charge looking right. Each is planted alone, for a named check."""

import math

import numpy as np
import pyarrow.compute as pc
import pytest
from support.audit import caught

from emwem.coding import scale
from emwem.coding.comparisons import Comparisons
from emwem.coding.derivations import Matches
from emwem.coding.moments import Whitening
from emwem.coding.requests import EveryStray
from emwem.coding.residuals import Losses, Pulls, Spreads
from emwem.coding.scatter import Scatter
from emwem.learning.boosting import arrays
from emwem.privacy import Accountant, accountant, stumps
from emwem.privacy.sparse_vector import SparseVector
from emwem.releases.receipt import Receipt


def altered(monkeypatch, sampler, change):
    real = getattr(accountant, sampler)
    monkeypatch.setattr(accountant, sampler, lambda scale, size, bits: change(real(scale, size, bits), scale))


def test_gaussian_noise_that_is_always_even(monkeypatch):
    real = accountant.discrete_gaussian
    monkeypatch.setattr(accountant, "discrete_gaussian", lambda variance, *rest: 2 * real(variance / 4, *rest))
    assert "its noise was 0 modulo 2" in caught("gaussian", "law")
    assert "gaussian mechanism does not follow its law" in caught("release, schema", "recount")


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
def test_noise_that_is_never_negative(monkeypatch, mechanism):
    altered(monkeypatch, f"discrete_{mechanism}", lambda noise, _: np.abs(noise))
    assert "does not follow its law" in caught(mechanism, "law", first=True)


def test_adjacent_cells_that_share_a_draw(monkeypatch):
    altered(monkeypatch, "discrete_gaussian", lambda noise, _: np.repeat(noise, 2)[: len(noise)])
    assert "draws are not independent, 1 apart" in caught("gaussian", "independence")
    assert "draws are not independent, 1 apart" in caught("label search", "law", first=True)


def test_a_sparse_vector_bar_with_no_noise(monkeypatch):
    def is_above(self, score, real=SparseVector.is_above):
        self._bar = 0
        return real(self, score)

    monkeypatch.setattr(SparseVector, "is_above", is_above)
    assert "rounds do not follow their law" in caught("sparse vector", "law", first=True)


def test_labels_in_order_of_first_appearance(monkeypatch):
    monkeypatch.setattr(accountant, "sorted", list, raising=False)
    assert "when the labels came in another order" in caught("label search", "independence")
    assert "are not sorted" in caught("release, no schema", "replay", "a new label")


def test_one_decimal_comma_that_changes_how_its_whole_batch_is_read(monkeypatch):
    def swayed(cells, marks, real=scale.read_numbers):
        return real(cells, "," if pc.any(pc.match_substring_regex(cells, r"^\d+,\d\d?$")).as_py() else marks)

    monkeypatch.setattr(scale, "read_numbers", swayed)
    assert "of the other rows changed in their codes" in caught("reading", "neighbours")


def test_a_live_receipt_that_omits_the_sessions_epsilon(monkeypatch):
    def with_session(self, *given, real=Receipt.with_session):
        return real(self, *given).model_copy(update={"epsilon": self.epsilon})

    monkeypatch.setattr(Receipt, "with_session", with_session)
    assert "the receipt gives epsilon as 3," in caught("live session", "recount")


def test_boosting_weights_scaled_to_the_true_row_count(monkeypatch):
    def weighed(margins, mass, real=stumps._weighed):
        levels, weights, denominator = real(margins, mass)
        total = max(1, int(weights[levels].sum()))
        return levels, weights.astype(object) * len(margins), total if mass is None else denominator

    monkeypatch.setattr(stumps, "_weighed", weighed)
    assert "a row's weight depends on other rows" in caught("classify", "weights")


def test_dense_boosting_weights_that_sum_to_a_share_of_the_true_row_count(monkeypatch):
    def boost(learner, splits, rounds, rho, mass, real=arrays.boost):
        return real(learner, splits, rounds, rho, math.ceil(0.4 * len(learner._labels)))

    monkeypatch.setattr(arrays, "boost", boost)
    assert "depends on the true number of rows" in caught("estimator, density", "weights")


def test_a_tail_that_is_cut_off_where_no_sample_reaches(monkeypatch):
    altered(monkeypatch, "discrete_laplace", lambda noise, scale: np.clip(noise, -int(30 * scale), int(30 * scale)))
    assert "Laplace noise could not be driven past" in caught("samplers", "tails", first=True)


def test_noise_from_a_generator_that_is_not_the_systems(monkeypatch):
    monkeypatch.setattr(Accountant.__init__, "__defaults__", (np.random.default_rng(0).bytes,))
    assert "does not come from the operating system" in caught("samplers", "source")


def test_a_last_cell_without_noise(monkeypatch):
    altered(monkeypatch, "discrete_laplace", lambda noise, _: np.append(noise[:-1], 0) if len(noise) > 60 else noise)
    assert "gave no noise, or an earlier draw's" in caught("laplace", "independence")


def test_a_draw_that_spares_one_kind_of_count(monkeypatch):
    real = accountant._added
    monkeypatch.setattr(accountant, "_added", lambda counts, noise: np.where(counts == 1, 1, real(counts, noise)))
    assert "different noise to different counts" in caught("gaussian", "independence")
    assert "depends on more than its random bits" in caught("release, no schema", "replay", "the only blank")


def test_permute_and_flip_in_place_of_the_exponential_mechanism(monkeypatch):
    def flipped(scores, scale, size, bits, rng=np.random.default_rng(0)):  # noqa: B008
        return np.argmax(scores / float(scale) + rng.exponential(size=(size, len(scores))), axis=1)

    monkeypatch.setattr(accountant, "exponential_choices", flipped)
    assert "does not follow its law" in caught("exponential", "independence", first=True)


@pytest.mark.parametrize("kept", [True, False], ids=["kept after an alarm", "drawn for each comparison"])
def test_a_bar_that_is_drawn_at_the_wrong_times(monkeypatch, kept):
    def is_above(self, score, real=SparseVector.is_above):
        self._bar = self.__dict__.setdefault("first_bar", self._geometric()) if kept else None
        return real(self, score)

    monkeypatch.setattr(SparseVector, "is_above", is_above)
    assert "rounds do not follow their law" in caught("sparse vector", "law", first=True)


def test_a_choice_that_rests_on_the_true_row_count_only_coarsely(monkeypatch):
    def boost(learner, splits, rounds, rho, mass, real=arrays.boost):
        return real(learner, splits, 5 if len(learner._labels) < 1_000 else rounds, rho, mass)

    monkeypatch.setattr(arrays, "boost", boost)
    assert caught("estimator", "replay") == ""
    assert "with other people, call" in caught("estimator", "neighbours")


def test_noise_that_is_drawn_before_the_debit(monkeypatch):
    def charge(self, step, real=Accountant._charge):
        self._bits(1)
        real(self, step)

    monkeypatch.setattr(Accountant, "_charge", charge)
    assert "noise was drawn before the ledger was debited" in caught("mwem", "recount")


def test_a_row_that_counts_many_times_in_a_relation_or_an_interaction(monkeypatch):
    """Each step reads one kind of request, so one run shows that each plant is caught."""
    steps = {
        Comparisons: ["often equal", "what tells where", "compare "],
        Matches: ["select a formula", "check the formula"],
        Losses: ["follows from others"],
        Spreads: ["count the residuals"],
        Pulls: ["measure the slopes"],
        Scatter: ["measure the scatter"],
    }
    for kind in steps:
        monkeypatch.setattr(kind, "sums", lambda *given, real=kind.sums, **named: 50 * real(*given, **named))

    def sums(self, codes, real=Whitening.sums):
        found = real(self, codes)
        found[self.size - len(self.interactions) * len(self.factor) :] *= 50
        return found

    monkeypatch.setattr(Whitening, "sums", sums)
    steps[Whitening] = ["sums of numbers"]
    faults = caught("followers and ties", "replay", "more rows than the cap")
    assert all(step in faults for own in steps.values() for step in own), faults


def test_a_row_that_counts_in_full_in_each_of_its_tails(monkeypatch):
    def sums(self, batch, respell=False, real=EveryStray.sums):
        return np.concatenate([real(EveryStray((part,)), batch, respell) for part in self.parts])

    assert caught("shared tails", "replay", "an extreme number") == ""
    monkeypatch.setattr(EveryStray, "sums", sums)
    assert "all columns: tails" in caught("shared tails", "replay", "an extreme number")


@pytest.mark.parametrize(("radius", "step"), [("radius", "products of numbers"), ("cross_radius", "sums of numbers")])
def test_moments_that_are_clipped_too_little(monkeypatch, radius, step):
    def sums(self, codes, real=Whitening.sums):
        return real(self._replace(**{radius: 2 * getattr(self, radius)}), codes)

    monkeypatch.setattr(Whitening, "sums", sums)
    assert step in caught("release, schema", "replay", "an extreme number")


def test_products_that_lack_the_offsets_which_their_bound_counts_on(monkeypatch):
    def sums(self, codes, real=Whitening.sums):
        return real(self, codes) + codes.shape[1] * self.offsets

    monkeypatch.setattr(Whitening, "sums", sums)
    assert "products of numbers" in caught("release, schema", "replay", "an extreme number")


def test_sums_by_blank_that_are_too_large(monkeypatch):
    def sums(self, codes, real=Whitening.sums):
        return real(self, codes) * (100 if self.flagged else 1)

    monkeypatch.setattr(Whitening, "sums", sums)
    assert "of numbers" in caught("release, blanks", "replay", "more rows than the cap")


def test_moments_of_a_weighted_table_that_are_too_large(monkeypatch):
    monkeypatch.setattr(Whitening, "sums", lambda *given, real=Whitening.sums: 100 * real(*given))
    assert "of numbers" in caught("weights", "replay", "the greatest weight")
