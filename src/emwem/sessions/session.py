"""`emwem.live`."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
import pyarrow as pa

from emwem._checks import is_from
from emwem.certificate import certify_with_pairs
from emwem.coding.text import Floats
from emwem.curator import CodedCurator, PrivacyUnit, PrivateTable
from emwem.curator.spending import LedgerLike, after_spending, checked_ledger, spending
from emwem.errors import RefusedError
from emwem.notes import log
from emwem.privacy import Accountant, Budget, checked_delta, checked_epsilon
from emwem.queries import Answer, answer
from emwem.queries.aggregates import questions_in
from emwem.queries.answering import means_of, widened, widening
from emwem.queries.estimates import Groups, SyntheticRows
from emwem.queries.limits import GAUSSIAN_95, Limits, brackets, limits_from
from emwem.queries.question import Question, read_statement
from emwem.releases import Contents, Release
from emwem.saving import PaidRun, Rescue, load_kernels
from emwem.schema import Schema
from emwem.sessions.learner import Finding, LiveLearner, WeightedRows, constrained, update_limit
from emwem.sql.names import shortened

_CERTIFYING = Fraction(1, 16)


def live(
    release: Release,
    data: Any,
    *,
    epsilon: float,
    delta: float = 1e-9,
    ledger: LedgerLike = None,
    encoding: str | None = None,
    force: bool = False,
) -> "Session":
    """Open a session that checks a release's answers against the real table. All of (epsilon, delta) is spent now.

    Args:
        release: It fixes the columns, their bins and the unit of privacy.
        data: The private table: a path, or a pandas, Polars, Arrow or DuckDB frame.
        ledger: The data set's `Ledger`, or its path.
        encoding: Of a text file, if the release's schema had to declare one.
        force: Go on even if many cells do not fit the release's columns.

    Raises:
        RefusedError: Nothing was spent.
    """
    exact_epsilon, exact_delta = checked_epsilon(epsilon), checked_delta(delta)
    if not isinstance(release, Release):
        raise RefusedError("A live session starts from a Release. Open a folder with emwem.load.")
    if exact_delta == 0:
        raise RefusedError("A live session uses Gaussian noise, which needs a delta above 0. The default is 1e-9.")
    ledger = checked_ledger(ledger, exact_epsilon, exact_delta)
    private = opened_for(release._contents, data, encoding, force)
    load_kernels()
    budget = Budget.within(exact_epsilon, exact_delta, thresholds=False)
    with spending(budget, exact_epsilon, exact_delta, ledger, "live session", private.unit.column) as accountant:
        curator = private.curator(accountant).encoded(release._contents.codebook.encoding)
        return Session(release, curator, accountant, exact_epsilon, exact_delta)


def opened_for(contents: Contents, data: object, encoding: str | None, force: bool) -> PrivateTable:
    codebook = contents.codebook
    if not codebook.modelled:
        raise RefusedError("This release has no modelled column, so a live session has nothing to check.")
    if is_from(data, "pyspark.sql", "DataFrame"):
        raise RefusedError("A live session holds the table's codes in this process. Give it the table's files.")
    schema = Schema.from_dict({"columns": {name: {} for name in codebook.sources}, "encoding": encoding})
    private = PrivateTable.open(data, schema, PrivacyUnit(contents.receipt.person))
    private.preflight_against(codebook.encoding, force)
    return private


class Session:
    """Made by `emwem.live`. It holds the private rows, so keep it with the steward. Its answers may be published."""

    def __init__(
        self, release: Release, curator: CodedCurator, accountant: Accountant, epsilon: Fraction, delta: Fraction
    ) -> None:
        self._release, self._curator, self._accountant, self._price = release, curator, accountant, (epsilon, delta)
        self._answerer, self._rows = release._answerer, release._answerer.rows
        # Seeded from what is public, so that all that is published is a function of the mechanisms' outputs.
        self._rng = np.random.default_rng(int.from_bytes(hashlib.sha256(self._answerer.codes.tobytes()).digest()))
        rho, total = accountant.budget.rho * (1 - _CERTIFYING), round(release._contents.model.total)
        checker = curator.live(rho, update_limit(total, curator.sigma(rho)))
        self._learner = LiveLearner(checker, WeightedRows(self._answerer.codes, total, self._rng))
        self._is_open = True
        # The sparse vector's proof needs each check to see the outcome of the one before it.
        self._turn = threading.Lock()
        self._improved: Release | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False

    @property
    def updates_left(self) -> int:
        """How many more wrong answers can be measured. At 0, answers are no longer checked."""
        return self._learner.curator.updates_left

    def ask(self, sql: str) -> Answer:
        """As `Release.ask`, and `basis` may also be "checked". A refused query costs nothing and ends nothing."""
        with self._turn:
            return self._answer(sql)

    def _answer(self, sql: str) -> Answer:
        if not self._is_open:
            raise RefusedError("This session is over. Ask the release that `session.release()` gives.")
        statement = read_statement(sql, self._rows.codebook)
        findings = {each.query: self._examined(sql, each) for each in questions_in(statement, self._rows.codebook)}

        def limits_for(question: Question, groups: Groups, estimates: Floats, parts: int) -> Limits:
            limits = self._answerer.limits(question, groups, estimates, parts)
            if (finding := findings.get(question.query)) is None:
                return limits
            places = groups.places(question)
            own = self._limits(question, means_of(question, places, estimates), finding, parts)
            own = Limits._make(each[places] for each in own)
            # The release's limits may be narrower. They are no use if the table has changed since.
            agree = (limits.low <= own.high) & (own.low <= limits.high)
            return own.or_narrower(limits._replace(margin=np.where(agree, limits.margin, np.inf)))

        rows = answer(statement, self._synthetic_rows(), self._learner.rows.weights, limits_for)
        if None in findings.values():
            return rows
        checked = any(each is not None and each.sigma is None for each in findings.values())
        return [row | {"basis": "checked" if checked else "measured"} for row in rows]

    def release(self) -> Release:
        """End the session, and give the release with all that it learned and a receipt for both."""
        with self._turn, after_spending(*self._price, lambda: True):
            self._is_open = False
            if self._improved is None:
                self._improved = Release(self._contents(), self._release._as_frame)
            return self._improved

    def _synthetic_rows(self) -> SyntheticRows:
        """The release's rows, and after them those that the updates have added."""
        learned, codebook = self._learner.rows, self._rows.codebook
        if (new := learned.codes[:, self._rows.table.num_rows :]).size:
            # The updates have put these rows in their bins, so the transport may only place them inside those.
            mover = self._release._contents.mover
            rows = codebook.draw(new, self._rng) if mover is None else mover.draw_inside_bins(new, self._rng)
            added = codebook.typed(rows, new.shape[1])
            self._rows = SyntheticRows(codebook, pa.concat_tables([self._rows.table, added]))
        return self._rows

    def _examined(self, sql: str, question: Question) -> Finding | None:
        if question.partition is None or question.sums_a_guess:
            log.warning("This answer is not checked, as its groups are too fine. Group by fewer columns, or others.")
            return None
        had_updates = self.updates_left
        groups = self._synthetic_rows().grouped(question.query.where, question.query.groups)
        means = means_of(question, groups.places(question), groups.estimate(question, self._learner.rows.weights))
        wanted = brackets(question, question.partition, means)
        finding = self._learner.examine(f"measure {shortened(' '.join(sql.split()))}", question, wanted)
        if had_updates and not self.updates_left:
            log.warning("The session's budget is used up. New questions are answered from the model, unchecked.")
        return finding

    def _limits(self, question: Question, means: Floats, finding: Finding, parts: int) -> Limits:
        grid = question.partition
        assert grid is not None

        def bound(weights: Floats) -> tuple[Floats, Floats]:
            centre, rows = grid.by_group(weights * finding.counts).sum(axis=1), grid.by_group(weights)
            if finding.sigma is None:
                return centre, self._learner.tolerance * np.abs(rows).max(axis=1)
            return centre, GAUSSIAN_95 * finding.sigma * np.sqrt((rows**2).sum(axis=1))

        return limits_from(widened(bound, widening(parts)), question, grid, means, measured=True)

    def _contents(self) -> Contents:
        contents, budget, constraints = self._release._contents, self._accountant.budget, self._learner.constraints
        if constraints:
            model = constrained(contents.model, constraints, self._rng)
            chosen = self._learner.rows.drawn(contents.rows.shape[1])
            rows, table = np.take(self._learner.rows.codes, chosen, axis=1), self._synthetic_rows().table
            if contents.units is not None:
                ordered = contents.codebook.ordered_columns.values()
                units = np.array([each.untyped(table[each.name].combine_chunks()).units[chosen] for each in ordered])
                contents = replace(contents, units=units.astype(np.int64).reshape(len(ordered), len(chosen)))
            # The old certificate speaks of other rows. The new one gets all that the updates have left.
            share = Budget(self._accountant.rho_left)
            columns = contents.codebook.encoding.modelled
            accuracy = certify_with_pairs(self._curator, rows, model.total, share, self._rng, columns)
            contents = replace(
                contents, model=model, rows=rows, receipt=contents.receipt.model_copy(update={"accuracy": accuracy})
            )
        return replace(contents, receipt=contents.receipt.with_session(*self._price, budget, self._accountant.steps))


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
        improved = session.release()
        with run.saving(Rescue.of(improved)):
            if run.output is not None:
                improved.save(run.output)
            if failure is not None:
                raise failure
