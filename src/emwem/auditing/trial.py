"""One scenario's checks. They share a recorded run on a random table, and the seed fixes the table and the noise."""

import contextlib
import functools
import json
import logging
import random
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

from emwem.auditing import laws, membership, neighbours, noise, recount, replay, subjects
from emwem.auditing.recount import Run
from emwem.auditing.scenarios import Published, Scenario, Subject
from emwem.auditing.subjects import PERSON, Row
from emwem.auditing.tape import Call, DivergedError, Tape, running, seeded_bits
from emwem.curator.scores import UNITS_PER_ROW
from emwem.notes import log
from emwem.privacy import Bits
from emwem.privacy.ledger import Ledger

Result = tuple[Iterable[str], str, float | None]
"""The faults, a summary, and an epsilon."""

_ROWS = 1_500
_PRIVATE_OR_IDLE = ("Confidential:", "Compiling")


@dataclass(frozen=True)
class _Recording:
    tape: Tape
    published: Published
    statement: dict[str, object]
    debited_first: bool
    bytes_drawn: int


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    folder: Path
    seed: int = 0

    def replay(self) -> Result:
        """The chosen newcomers go on top, where the order of first appearance would show them."""
        faults = []
        for brings in self.scenario.newcomers:
            rows = [*self._one_unit(subjects.NEWCOMERS[brings]), *self._table]
            faults += [f"with {brings}, {fault}" for fault in self._compared(rows, must_move=True)]
        calls, files = self._recording.tape.calls, self._recording.published.files
        return faults, f"{len(calls)} calls and {len(files)} outputs on {len(self.scenario.newcomers)} neighbours", None

    def neighbours(self) -> Result:
        """Random ones. A table of other people, too, shows any use of the rows that one person seldom tips."""
        rng, table = self._rng("neighbours"), self._table
        near: dict[str, list[Row]] = {}
        for number in range(self.scenario.random_newcomers):
            rows = self._one_unit(neighbours.newcomer(table, rng))
            near[f"with random person {number + 1}"] = neighbours.joined(neighbours.shuffled(table, rng), rows, rng)
        others = [row for row in self.scenario.table(_ROWS // 8, rng) if row["ward"] != "north"]
        far = {"with other people": neighbours.joined(others, neighbours.crowd(), rng)}
        if not self.scenario.is_variant:
            near["with one person fewer"] = neighbours.without_one(table, self.scenario.by_person, rng)
            far["with no rows"] = []
            # In a wide marginal, even an empty table's errors can be within the noise.
            far["with far more people"] = self.scenario.table(5 * _ROWS, rng)
        faults = (
            f"{name}, {fault}" for name, rows in (near | far).items() for fault in self._compared(rows, name in near)
        )
        return faults, f"{len(near) + len(far)} random tables, near and far", None

    def weights(self) -> Result:
        """The sensitivity of boosting rests on how its rows are weighed, which few neighbours put under strain."""
        table = self._table
        if self.scenario.weights == "dense":
            # Until the first rule, all rows weigh the same. Copies must share that weight, and bring none.
            if not np.array_equal(self._gains(table)[0], self._gains(table * 3)[0]):
                return ["the weights' sum depends on the true number of rows"], "", None
            return [], "their sum is public", None
        people = {row[PERSON] for row in table if row["smoker"] == "yes" and row["ward"] != "west"}
        first, second = ([row for row in table if (row[PERSON] in people) == side] for side in (True, False))
        rounds = zip(self._gains(table), self._gains(first), self._gains(second), strict=True)
        if any(not np.array_equal(whole, one + other) for whole, one, other in rounds):
            return ["a row's weight depends on other rows, or on how many there are"], "", None
        return [], "each depends on its own row alone", None

    def recount(self) -> Result:
        scenario, recording = self.scenario, self._recording
        calls, receipt = recording.tape.calls, recording.published.receipt
        if len(recording.tape.budgets) != 1:
            return [f"the run had {len(recording.tape.budgets)} accountants, not one"], "", None
        run = self._run_of(recording.tape)
        faults = [*recount.overreach(run), *recount.unpaid_comparisons(calls), *noise.shortfalls(calls)]
        faults += laws.departures(calls, np.random.default_rng(self._rng("quantiles").randrange(2**63)))
        faults += [f"{call.step.what!r} used no random bits" for call in calls if _needs_bits(call) and not call.bits]
        if recording.bytes_drawn != sum(len(call.bits) for call in calls):
            faults.append("random bits were drawn outside any mechanism, so nothing paid for them")
        if receipt is not None:
            faults += recount.misreporting(receipt, [*self._prepared[1], run])
            faults += recount.underdebiting(recording.statement, [run])
            if not recording.debited_first:
                faults.append("noise was drawn before the ledger was debited")
            # A bought cap is the sensitivity of the certificate's count of rows.
            counted = [call.step for call in calls if call.step.what == "certify the row count"]
            max_rows = scenario.max_rows or counted[0].sensitivity // UNITS_PER_ROW
            person = scenario.person or ({"column": PERSON, "max_rows": max_rows} if scenario.by_person else None)
            if (receipt["unit"], receipt["person"]) != ("person" if person else "row", person):
                faults.append("the receipt misstates the unit of privacy")
        epsilon = recount.recounted(run.steps, scenario.delta).epsilon
        return faults, f"epsilon {epsilon:.4f} of {scenario.epsilon:g}", epsilon

    def membership(self) -> Result:
        assert self.scenario.attack is not None
        (members, rows), table, claimed = subjects.canaries(), self.folder / "canaries.csv", self.scenario.epsilon
        with running(Tape(), self._bits("membership")):
            rankings = self.scenario.attack(table if table.exists() else subjects.written(table, rows))
        bound = membership.epsilon_lower_bound(members, rankings, self.scenario.delta)
        faults = [f"an attack shows that epsilon is above {bound:g}, not {claimed:g}"] if bound > claimed else []
        return faults, f"epsilon at least {bound:.2f}, of {claimed:g} claimed", bound

    def _rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed}, {self.scenario.name}, {purpose}")

    def _bits(self, purpose: str) -> Bits:
        return seeded_bits(self._rng(purpose).randrange(2**63))

    def _one_unit(self, rows: Sequence[Row]) -> Sequence[Row]:
        return rows if self.scenario.by_person else rows[:1]

    def _run_of(self, tape: Tape, at: int = 0) -> Run:
        return Run(tape.steps(at), tape.budgets[at], self.scenario.epsilon, self.scenario.delta)

    @functools.cached_property
    def _table(self) -> list[Row]:
        return self.scenario.table(_ROWS, self._rng("table"))

    @functools.cached_property
    def _prepared(self) -> tuple[object, list[Run]]:
        with running(Tape(), self._bits("preparing")) as tape:
            return self.scenario.prepare(), [self._run_of(tape, at) for at in range(len(tape.budgets))]

    @functools.cached_property
    def _recording(self) -> _Recording:
        ledger, source = self._ledger(), self._bits("noise")
        debited, drawn = list[bool](), list[int]()

        def bits(count: int) -> bytes:
            if not debited:
                debited.append(bool(ledger.statement()["entries"]))
            drawn.append(count)
            return source(count)

        published = self._publish(self._table, ledger, tape := Tape(), bits)
        return _Recording(tape, published, ledger.statement(), all(debited), sum(drawn))

    def _ledger(self) -> Ledger:
        (path := self.folder / "visits.ledger").unlink(missing_ok=True)
        return Ledger.create(path, epsilon=10 * self.scenario.epsilon, delta=1e-6)

    def _publish(self, rows: Sequence[Row], ledger: Ledger, tape: Tape, bits: Bits) -> Published:
        prepared, _ = self._prepared  # Its noise must stay off the tape.
        with running(tape, bits), quietly() as messages:
            published = self.scenario.publish(Subject(rows, self.folder, ledger), prepared)
        entries = [entry | {"time": None} for entry in ledger.statement()["entries"]]
        beside = {"the ledger": entries, "what is logged without 'Confidential:'": messages}
        return replace(
            published, files=published.files | {key: json.dumps(each).encode() for key, each in beside.items()}
        )

    def _replayed(self, rows: Sequence[Row]) -> tuple[Tape, Published]:
        tape = Tape(self._recording.tape.calls, redrawn=[])
        try:
            return tape, self._publish(rows, self._ledger(), tape, self._bits("replay"))
        except Exception as error:
            if isinstance(error.__cause__, DivergedError):
                raise error.__cause__ from None
            raise

    def _compared(self, rows: Sequence[Row], near: bool = True, must_move: bool = False) -> Iterator[str]:
        recorded = self._recording.tape.calls
        try:
            tape, published = self._replayed(rows)
        except DivergedError as error:
            yield str(error)
            return
        yield from replay.differences(self._recording.published.files, published.files)
        yield from replay.inconsistencies(recorded, tape.redrawn or ())
        if near:
            yield from replay.excesses(recorded, tape.calls)
        elif len(recorded) != len(tape.calls):
            yield "the number of calls depends on the rows"
        if must_move and not replay.moved(recorded, tape.calls):
            yield "no input moved, so the comparison shows nothing"

    def _gains(self, rows: Sequence[Row]) -> list[np.ndarray]:
        tape = self._recording.tape if rows is self._table else self._replayed(rows)[0]
        if not (gains := [call.private_input for call in tape.calls if call.step.what == "choose a rule"]):
            raise LookupError("no rule was chosen")
        return gains


def _needs_bits(call: Call) -> bool:
    """A comparison may use noise that was drawn ahead, and a lone candidate needs none."""
    least = {"gaussian": 1, "laplace": 1, "threshold": 1, "exponential": 2}.get(call.step.mechanism)
    given = call.private_input
    return least is not None and (len(given) if isinstance(given, dict) else np.size(given)) >= least


@contextlib.contextmanager
def quietly() -> Iterator[list[str]]:
    """Keeps the block's messages from the terminal, where they would only alarm. Gives those that may be published."""
    handler, messages = BufferingHandler(10**6), list[str]()
    kept = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.DEBUG)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield messages
    finally:
        log.handlers, log.propagate = kept[:2]
        log.setLevel(kept[2])
    texts = (record.getMessage() for record in handler.buffer)
    messages += [text for text in texts if not text.startswith(_PRIVATE_OR_IDLE)]
