"""Bugs that were listed apart from the audit's design, to measure it. Each is planted alone, for a named check."""

import time
import zlib
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from support.audit import caught

from emwem.api import publishing
from emwem.curator import preflight
from emwem.curator.unit import Mechanisms
from emwem.learning import draws
from emwem.notes import Note, NoteKind
from emwem.privacy import Accountant, Budget, discrete_gaussian
from emwem.readers import local
from emwem.readers.hashing import mixed
from emwem.sessions.session import Session
from emwem.synthesis import default, methods


def a_cap_for_each_batch(patch):
    real = local.choose_rows
    patch.setattr(local, "choose_rows", lambda batches, cap: [real([batch], cap)[0] for batch in batches])


def a_cap_salted_with_the_row_count(patch):
    def choose_rows(batches, cap, real=local.choose_rows):
        batches = list(batches)
        salt = np.uint64(sum(len(batch.hashes) for batch in batches))
        return real([replace(batch, hashes=mixed(batch.hashes + salt)) for batch in batches], cap)

    patch.setattr(local, "choose_rows", choose_rows)


def empty_cells_kept_empty(patch):
    def add_noise(self, what, purpose, counts, *rest, real=Mechanisms.add_noise):
        noisy, step = real(self, what, purpose, counts, *rest)
        return np.where(counts == 0, 0, noisy), step

    patch.setattr(Mechanisms, "add_noise", add_noise)


def candidates_dropped_by_their_true_score(patch):
    def select(self, what, scores, *rest, real=Mechanisms.select):
        kept = np.flatnonzero(scores >= 0)
        if what != "select a marginal" or not kept.size:
            return real(self, what, scores, *rest)
        return kept[real(self, what, scores[kept], *rest)].tolist()

    patch.setattr(Mechanisms, "select", select)


def rounds_that_stop_on_the_true_error(patch):
    errors = []

    def select(curator, candidates, pool, *rest, real=default._select):
        marginal = real(curator, candidates, pool, *rest)
        errors.append(np.abs(curator._counts.of(marginal) - pool.estimate(marginal)).mean())
        return marginal

    def run_rounds(curator, pool, workload, schedule, rng, real=default.run_rounds):
        for step in real(curator, pool, workload, schedule, rng):
            yield step
            if errors[-1] < curator.sigma(schedule.measuring):
                return

    patch.setattr(default, "_select", select)
    patch.setattr(default, "run_rounds", run_rounds)


def a_generator_seeded_from_the_private_codes(patch):
    def synthesize(curator, task):
        return default.synthesize(curator, replace(task, rng=np.random.default_rng(zlib.crc32(curator._table.codes()))))

    patch.setitem(methods.METHODS, methods.DEFAULT, synthesize)


def many_draws_charged_as_one(patch):
    def run(self, step, *rest, real=Accountant._run):
        if step.mechanism == "exponential":
            cost = Budget(step.cost.rho / step.draws, pure_epsilon=step.cost.pure_epsilon / step.draws)
            object.__setattr__(step, "cost", cost)
        return real(self, step, *rest)

    patch.setattr(Accountant, "_run", run)


def a_confidential_warning_in_the_receipt(patch):
    lines = []

    def warnings(self, real=preflight.Preflight.warnings):
        lines[:] = [line for line in real(self) if "clamped" in line]
        return real(self)

    def noted(notes, real=publishing.noted):
        return real([*notes, *(Note(NoteKind.METHOD, line) for line in lines)])

    patch.setattr(preflight.Preflight, "warnings", warnings)
    patch.setattr(publishing, "noted", noted)


def a_repeated_question_measured_for_free(patch):
    def examine(self, sql, questions, real=Session._examine):
        if any(each.sql == sql for each in self._measured.values()):
            counts = np.bincount(questions[0].cells.cell_of(self._checker._codes))
            noisy = counts + discrete_gaussian(Fraction(400), len(counts), self._accountant._bits)
            self._model.weights = self._model.weights * noisy.sum() / self._model.weights.sum()
        real(self, sql, questions)

    patch.setattr(Session, "_examine", examine)


def bits_seeded_from_the_clock(patch):
    bits = np.random.default_rng(int(time.time())).bytes
    patch.setattr(Accountant.__init__, "__defaults__", (bits,))
    patch.setattr(draws, "_bits", bits)


BUGS = [
    (a_cap_for_each_batch, "reading", "neighbours", "in a large table"),
    (a_cap_salted_with_the_row_count, "reading", "neighbours", "of the other rows changed"),
    (empty_cells_kept_empty, "release, schema", "neighbours", "with other people"),
    (candidates_dropped_by_their_true_score, "release, schema", "neighbours", "depend on the rows"),
    (rounds_that_stop_on_the_true_error, "release, schema", "neighbours", "depend on the rows"),
    (a_generator_seeded_from_the_private_codes, "release, schema", "replay", "with more rows than the cap"),
    (many_draws_charged_as_one, "dualquery", "recount", "misstates the cost of 'sample queries'"),
    (a_confidential_warning_in_the_receipt, "release, schema", "neighbours", "receipt.json differs"),
    (a_repeated_question_measured_for_free, "live session", "replay", "differs"),
    (bits_seeded_from_the_clock, "samplers", "source", "does not come from the operating system"),
]


@pytest.mark.parametrize(("plant", "scenario", "check", "fault"), BUGS, ids=[bug[0].__name__ for bug in BUGS])
def test_a_planted_bug_is_caught(monkeypatch, plant, scenario, check, fault):
    plant(monkeypatch)
    assert fault in caught(scenario, check, until=fault)


def test_noise_outside_a_mechanism_is_also_found_by_the_recount(monkeypatch):
    a_repeated_question_measured_for_free(monkeypatch)
    assert "drawn outside any mechanism" in caught("live session", "recount")
