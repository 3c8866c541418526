"""`emwem.live`."""

import contextlib
import copy
import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, Self

import numpy as np

from emwem._checks import is_from, whole_number
from emwem._places import selected
from emwem.analyses.tallying import Wanted
from emwem.certificate import certify_with_pairs
from emwem.coding.text import Floats
from emwem.curator import Curator, PrivacyUnit, PrivateTable
from emwem.curator.live import LiveCurator
from emwem.curator.spending import LedgerLike, after_spending, checked_ledger, spending
from emwem.errors import RefusedError
from emwem.notes import log
from emwem.privacy import Accountant, Budget, checked_delta, checked_epsilon
from emwem.queries import Answer
from emwem.queries.aggregates import questions_in, questions_of
from emwem.queries.answering import unlimited
from emwem.queries.estimates import Groups
from emwem.queries.limits import Limits
from emwem.queries.question import Question, read_statement
from emwem.queries.tallies import Tally
from emwem.releases import Contents, Release
from emwem.saving import PaidRun, Rescue, load_kernels
from emwem.schema import Schema
from emwem.sessions.checks import Passed, can_check, checked
from emwem.sessions.constraints import Constraint
from emwem.sessions.learner import WeightedRows, constrained
from emwem.sessions.measuring import measured
from emwem.sessions.schedule import Schedule
from emwem.sql import Query, Statement

_CERTIFYING = Fraction(1, 16)
_CHECKING = Fraction(4, 5)
"""Of the budget for checks. The rest measures the questions that fail."""
_USEFUL_MARGIN = 0.2
"""An answer is called checked only if the check puts the truth within this share of its estimate."""
_TOO_FINE = "A query with so many possible groups cannot be measured. Group by fewer columns, or by bands."


def live(
    release: Release,
    data: Any,
    *,
    epsilon: float,
    delta: float = 1e-9,
    table: str | None = None,
    query: str | None = None,
    ledger: LedgerLike = None,
    encoding: str | None = None,
    force: bool = False,
    questions: int | None = None,
) -> "Session":
    """Open a session that answers questions from the real table. All of (epsilon, delta) is spent now.

    Args:
        release: It fixes the columns, their bins and the unit of privacy.
        data: The private table: a path, or a pandas, Polars, Arrow or DuckDB frame.
        table, query: As for `emwem.release`.
        ledger: The data set's `Ledger`, or its path.
        encoding: Of a text file, if the release's schema had to declare one.
        force: Go on even if many cells do not fit the release's columns.
        questions: How many will be asked, if known. Up to 200 then share the whole budget, and are all measured.

    Raises:
        RefusedError: Nothing was spent.
    """
    exact_epsilon, exact_delta = checked_epsilon(epsilon), checked_delta(delta)
    if not isinstance(release, Release):
        raise RefusedError("A live session starts from a Release. Open a folder with emwem.load.")
    if exact_delta == 0:
        raise RefusedError("A live session uses Gaussian noise, which needs a delta above 0. The default is 1e-9.")
    questions = None if questions is None else whole_number("The number of questions", questions, 1, 10**18)
    ledger = checked_ledger(ledger, exact_epsilon, exact_delta)
    private = opened_for(release._contents, selected(data, table, query), encoding, force)
    load_kernels()
    budget = Budget.within(exact_epsilon, exact_delta, thresholds=False)
    with spending(budget, exact_epsilon, exact_delta, ledger, "live session", private.unit.column) as accountant:
        return Session(release, private.curator(accountant), accountant, (exact_epsilon, exact_delta), questions)


def count_questions(release: Release, queries: Iterable[str]) -> int:
    """How many of these a session would measure. If it would be none, the reason is raised."""
    known: set[Query] = set()
    count, refusal = 0, RefusedError("There is no query to ask. Give one, or pipe in one on each line.")
    for sql in dict.fromkeys(queries):
        try:
            keys = {_key(each) for each in questions_of(sql, release._contents.codebook) if each.rowwise is not None}
            if not keys:
                raise RefusedError(_TOO_FINE)
        except RefusedError as error:
            refusal = error
        else:
            count, known = count + (not keys <= known), known | keys
    if not count:
        raise refusal
    return count


def _key(question: Question) -> Query:
    """One measurement serves both a sum and a mean."""
    return question.query if question.query.aggregate == "count" else replace(question.query, aggregate="sum")


def opened_for(contents: Contents, data: object, encoding: str | None, force: bool) -> PrivateTable:
    codebook = contents.codebook
    if not codebook.modelled:
        raise RefusedError("This release has no modelled column, so a live session has nothing to check.")
    if codebook.weight:
        raise RefusedError("--live does not work on a release with --weight. Name the analysis in a new release.")
    if is_from(data, "pyspark.sql", "DataFrame"):
        raise RefusedError("A live session holds the table's codes in this process. Give it the table's files.")
    schema = Schema.from_dict({"columns": {name: {} for name in codebook.sources}, "encoding": encoding})
    private = PrivateTable.open(data, schema, PrivacyUnit(contents.receipt.person))
    private.preflight_against(codebook.encoding, force)
    return private


class Session:
    """Made by `emwem.live`. It holds the private rows, so keep it with the steward. Its answers may be published."""

    def __init__(
        self,
        release: Release,
        curator: Curator,
        accountant: Accountant,
        price: tuple[Fraction, Fraction],
        questions: int | None,
    ) -> None:
        self._release, self._curator, self._accountant, self._price = release, curator, accountant, price
        contents, self._answerer = release._contents, copy.copy(release._answerer)
        self._codebook, self._coded = contents.codebook, curator.encoded(contents.codebook.encoding)
        # Seeded from what is public, so that all that is published is a function of the mechanisms' outputs.
        self._rng = np.random.default_rng(int.from_bytes(hashlib.sha256(self._answerer.codes.tobytes()).digest()))
        self._certifying, total = accountant.budget.rho * _CERTIFYING, round(contents.model.total)
        rho = accountant.rho_left - self._certifying
        self._schedule = Schedule.of(rho, questions, total, curator.sigma(rho))
        self._shares = list(reversed(self._schedule.measured))
        self._checker: LiveCurator | None = None
        self._model = WeightedRows(self._answerer.codes, self._answerer.rows, total, contents.mover, self._rng)
        self._measured: dict[Query, Wanted] = {}
        self._tallies: list[Tally] = []
        self._passed: dict[Query, Passed] = {}
        self._is_open = True
        # The sparse vector's proof needs each check to see the outcome of the one before it.
        self._turn = threading.Lock()
        self._final: Release | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._turn:
            self._close()

    @property
    def updates_left(self) -> int:
        """How many more answers can be measured. At 0, new answers are neither measured nor checked."""
        return len(self._shares) + (self._schedule.updates if self._checker is None else self._checker.alarms_left)

    def ask(self, sql: str) -> Answer:
        """As `Release.ask`, and `basis` may also be "checked". A refused query costs nothing and ends nothing."""
        with self._turn:
            if not self._is_open:
                raise RefusedError("This session is over. Ask the release that `session.release()` gives.")
            statement = read_statement(sql, self._codebook)
            questions = questions_in(statement, self._codebook)
            self._examine(sql, questions)
            return self._answer(statement, questions)

    def release(self) -> Release:
        """End the session, and give the release with all that it measured and a receipt for both."""
        with self._turn, after_spending(*self._price, lambda: True):
            if self._final is None:
                self._close()
                self._final = Release(self._contents(), self._release._as_frame)
            return self._final

    @property
    def _learned(self) -> int:
        """How many queries were measured more sharply than the release knew them, or found wrong."""
        constraints = (each for each in self._model.constraints if each.moves or each.informs)
        return len({self._measured[_key(each.question)].sql for each in constraints})

    def _close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        self._measure_again()
        if not self._learned:
            reason = "Its noise was above the release's own" if self._measured else "It measured no answer"
            log.warning("The session learned nothing. %s, so the release is no better for it.", reason)

    def _examine(self, sql: str, questions: Sequence[Question]) -> None:
        """Measure or check the questions that are new, as far as the budget goes."""
        new = {_key(each): Wanted(sql, at, each, Fraction(0)) for at, each in enumerate(questions)}
        wanted = [each for key, each in new.items() if key not in self._measured and each.question.rowwise is not None]
        if any(each.rowwise is None for each in questions):
            log.warning("%s The answer is the release's own.", _TOO_FINE)
        had_updates = self.updates_left
        if wanted and self._shares:
            self._measure([each._replace(rho=self._shares[-1] / len(wanted)) for each in wanted], scout=True)
            self._shares.pop()
        else:
            for each in wanted:
                self._check(each)
        if had_updates and not self.updates_left and self._schedule.updates:
            log.warning("The session's budget is used up. New questions are answered from the model, unchecked.")
        elif wanted and not had_updates and not self._schedule.updates:
            log.warning("The session's questions are used up. This one is answered from the model, unmeasured.")

    def _check(self, wanted: Wanted) -> None:
        question, schedule = wanted.question, self._schedule
        if not self.updates_left or question.query in self._passed:
            return
        if not can_check(question):
            log.warning("Quantiles, bands and values of several columns are measured only among the first questions.")
            return
        if self._checker is None:
            self._checker = self._coded.live(schedule.checking * _CHECKING, schedule.updates)
        if passed := checked(self._checker, question, self._model):
            self._passed[question.query] = passed
        else:
            self._measure([wanted._replace(rho=schedule.checking * (1 - _CHECKING) / schedule.updates)], scout=True)

    def _measure(self, wanted: Sequence[Wanted], scout: bool = False) -> None:
        model, answerer = self._model, self._answerer
        for each, tallies in measured(self._curator, wanted, model.rows, model.weights, scout):
            self._measured[_key(each.question)] = each
            for tally in tallies:
                self._tallies.append(tally)
                model.update(Constraint.of(each.question, tally, model.rows, model.weights, answerer))
                answerer.rows, answerer.weights = model.rows, model.weights
                answerer.tallies = answerer.tallies.including([tally])

    def _measure_again(self) -> None:
        """What the schedule kept for questions that never came goes on those that did."""
        spare = self._accountant.rho_left - self._certifying
        if self._measured and spare > self._certifying:
            # The table may be gone by now, and that must not cost what was paid for.
            with contextlib.suppress(RefusedError, OSError):
                self._measure([each._replace(rho=spare / len(self._measured)) for each in self._measured.values()])

    def _answer(self, statement: Statement, questions: Sequence[Question]) -> Answer:
        def by_check(question: Question, groups: Groups, _: Floats, parts: int) -> Limits:
            passed = self._passed.get(question.query)
            return unlimited(len(groups)) if passed is None else passed.limits(groups, parts)

        def narrowest(question: Question, groups: Groups, estimates: Floats, parts: int) -> Limits:
            known = self._answerer.limits(question, groups, estimates, parts)
            if question.query not in self._passed:
                return known
            return by_check(question, groups, estimates, parts).or_far_narrower(known)

        entries = self._answerer.answer(statement, narrowest)
        if not any(each.query in self._passed for each in questions):
            return entries
        alone = self._answerer.answer(replace(statement, unpublished=()), by_check)
        return [e | {"basis": "checked"} if _is_tight(own) else e for e, own in zip(entries, alone, strict=True)]

    def _contents(self) -> Contents:
        contents, budget, constraints = self._release._contents, self._accountant.budget, self._model.constraints
        analyses = contents.analyses.model_copy(update={"tallies": (*contents.analyses.tallies, *self._tallies)})
        contents = replace(contents, analyses=analyses)
        if any(each.moves for each in constraints):
            model = constrained(contents.model, self._codebook, constraints, self._rng)
            chosen = self._model.drawn(contents.rows.shape[1])
            rows, ordered = np.take(self._model.codes, chosen, axis=1), self._codebook.ordered_columns
            units = np.array([self._model.rows.drawn(name, chosen).units for name in ordered], np.int64)
            # The old certificate speaks of other rows. The new one gets all that is left.
            share, columns = Budget(self._accountant.rho_left), self._codebook.encoding.modelled
            accuracy = certify_with_pairs(self._coded, rows, model.total, share, self._rng, columns)
            receipt = contents.receipt.model_copy(update={"accuracy": accuracy})
            units = units.reshape(len(ordered), len(chosen))
            contents = replace(contents, model=model, rows=rows, units=units, receipt=receipt)
        return replace(contents, receipt=contents.receipt.with_session(*self._price, budget, self._accountant.steps))


def _is_tight(entry: dict[str, Any]) -> bool:
    estimate, low, high = values = [entry[key] for key in ("estimate", "low", "high")]
    are_numbers = all(type(each) in (int, float) for each in values)
    return are_numbers and max(estimate - low, high - estimate) <= _USEFUL_MARGIN * abs(estimate)


@contextlib.contextmanager
def live_into(run: PaidRun, release: Release, data: Any, **options: Any) -> Iterator[Session]:
    """A session whose release is saved however the block ends."""
    failure = None
    with live(release, data, **options) as session:
        try:
            yield session
        except (BrokenPipeError, KeyboardInterrupt):
            pass  # The reader has seen enough, or the steward has.
        except Exception as error:
            failure = error
    if run.output is not None or failure is not None:
        final = session.release()
        with run.saving(Rescue.of(final)):
            if run.output is not None:
                final.save(run.output)
            if failure is not None:
                raise failure
