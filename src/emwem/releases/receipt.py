"""`receipt.json`: what was spent, on what, and where each published fact came from."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, Final, Literal, Self, cast

from pydantic import model_validator

from emwem.certificate import Certificate
from emwem.coding.scale import Frozen
from emwem.errors import RefusedError
from emwem.marginals import Domain, Measurement
from emwem.notes import Note, NoteKind
from emwem.privacy import Budget, Purpose, Step, epsilon_for, rounded_up
from emwem.privacy.ledger import Ledger
from emwem.schema import Person
from emwem.schema.spec import About, Clipping

VERSION: Final = 2


_ADAPTIVE_TOTAL = Note(
    NoteKind.TOTAL,
    "The epsilon and delta here add up a release and its live sessions. That total holds only if each session, and its "
    "budget, was decided on before any result was seen. Otherwise the guarantee is the cap of the ledger that paid for "
    "them all.",
)


class Entry(Frozen):
    """One step, with enough to recount its cost from its noise. What does not apply to it is not written."""

    what: str
    purpose: Purpose
    rho: float
    mechanism: str
    sensitivity: int | None = None
    variance: float | None = None
    scale: float | None = None
    draws: int = 1
    threshold: int | None = None
    delta: float | None = None

    @classmethod
    def of(cls, step: Step) -> Self:
        noise: dict[str, Any] = {
            "variance" if step.mechanism in ("gaussian", "threshold") else "scale": float(step.scale)
        }
        if step.draws != 1:
            noise["draws"] = step.draws
        if step.threshold is not None:
            noise |= {"threshold": step.threshold, "delta": float(step.cost.delta)}
        return cls(
            what=step.what,
            purpose=step.purpose,
            rho=float(step.cost.rho),
            mechanism=step.mechanism,
            sensitivity=step.sensitivity,
            **noise,
        )


class NoteDetail(Frozen):
    kind: NoteKind
    column: str | None


class Round(Frozen):
    columns: tuple[str, ...]
    error: float


class SessionCost(Frozen):
    epsilon: float
    delta: float
    rho: float
    checks: int


class LedgerTotal(Frozen):
    """A ledger just after it paid for a release. It holds only what stewards asked for, and nothing from the rows."""

    epsilon_total: float
    delta_total: float
    epsilon_spent: float
    share_used: float
    runs: int
    mixed_units: bool

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        entries = (statement := ledger.statement())["entries"]
        totals = {name: statement[name] for name in cls.model_fields if name in statement}
        return cls(**totals, runs=len(entries), mixed_units=len({entry["person"] for entry in entries}) > 1)


class Series(Frozen):
    """A release and all the earlier ones that it starts from, composed."""

    releases: int
    epsilon: float
    delta: float
    rho_cap: float
    threshold_delta: float


class Account(Frozen):
    """The part of a receipt that accounts for privacy. The guarantee is the cap's, as spending adapts to the noise."""

    version: Literal[1, 2]
    epsilon: float
    delta: float
    rho: float
    rho_cap: float
    threshold_delta: float
    unit: Literal["row", "person"]
    person: Person | None
    clipping: Clipping | None = None
    """If the cap was bought."""
    about: About | None = None
    ledger: LedgerTotal | None = None
    steps: tuple[Entry, ...]

    @staticmethod
    def of(
        epsilon: Fraction,
        delta: Fraction,
        budget: Budget,
        steps: Sequence[Step],
        person: Person | None,
        clipping: Clipping | None = None,
    ) -> "Account":
        return Account(
            version=VERSION,
            epsilon=float(epsilon),
            delta=float(delta),
            rho=rounded_up(sum((step.cost.rho for step in steps), Fraction(0))),
            rho_cap=rounded_up(budget.rho),
            threshold_delta=rounded_up(budget.delta),
            unit="row" if person is None else "person",
            person=person,
            clipping=clipping,
            steps=tuple(map(Entry.of, steps)),
        )

    def for_board(self, about: About | None, ledger: Ledger | None) -> Self:
        total = None
        with contextlib.suppress(RefusedError):  # A ledger that was moved since the debit must not lose the release.
            total = None if ledger is None else LedgerTotal.of(ledger)
        return self.model_copy(update={"about": about, "ledger": total})

    def to_bytes(self) -> bytes:
        """The text of `receipt.json`."""
        return (json.dumps(self.to_json(), indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def to_json(self) -> dict[str, Any]:
        """In its own version, so that a receipt that was loaded is saved as it was."""
        added = {"note_details": True, "steps": {"__all__": {"purpose"}}}
        absent = {name: True for name in ("clipping", "about", "ledger") if getattr(self, name) is None}
        left_out = (added if self.version == 1 else {}) | absent
        return self.model_dump(mode="json", exclude_unset=True, exclude=cast(Any, left_out))


class Receipt(Account):
    method: str
    rows: int
    accuracy: Certificate
    columns: dict[str, dict[str, Any]]
    notes: tuple[str, ...]
    note_details: tuple[NoteDetail, ...]
    """One for each of `notes`."""
    public_table: bool = False
    totals: tuple[tuple[str, ...], ...] = ()
    """The columns of each table of totals that was given as public."""
    series: Series | None = None
    keep: tuple[tuple[str, ...], ...] = ()
    target: str | None = None
    analyses: tuple[str, ...] = ()
    rounds: tuple[Round, ...]
    sessions: tuple[SessionCost, ...] = ()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Raises ValueError, KeyError or TypeError if it is damaged."""
        if stored["version"] > VERSION:
            raise RefusedError(
                f"The receipt has version {stored['version']}, newer than this emwem's {VERSION}. Upgrade emwem."
            )
        return cls.model_validate(_typed_version_1(stored) if stored["version"] == 1 else stored)

    @property
    def typed_notes(self) -> list[Note]:
        return [Note(each.kind, text, each.column) for text, each in zip(self.notes, self.note_details, strict=True)]

    def with_session(self, epsilon: Fraction, delta: Fraction, budget: Budget, steps: Sequence[Step]) -> Self:
        """Both caps are composed in zCDP. A session counts in full, as how much of it is used depends on the data."""
        first_epsilon, first_delta = Fraction(str(self.epsilon)), Fraction(str(self.delta))
        cap = Fraction(self.rho_cap) + budget.rho
        in_all = epsilon_for(cap, first_delta + delta - Fraction(self.threshold_delta))
        paid = [step for step in steps if step.cost.rho]
        entries = [Entry.of(replace(step, what=f"live: {step.what}", purpose=Purpose.LIVE)) for step in paid]
        if unused := budget.rho - sum(step.cost.rho for step in paid):
            entries.append(
                Entry(what="live: set aside and not used", purpose=Purpose.LIVE, rho=float(unused), mechanism="none")
            )
        checks = sum(step.mechanism == "comparison" for step in steps)
        session = SessionCost(epsilon=float(epsilon), delta=float(delta), rho=rounded_up(budget.rho), checks=checks)
        return self.model_copy(
            update={
                "version": VERSION,
                "epsilon": rounded_up(min(in_all, first_epsilon + epsilon)),
                "delta": float(first_delta + delta),
                "rho": rounded_up(Fraction(self.rho) + budget.rho),
                "rho_cap": rounded_up(cap),
                "steps": (*self.steps, *entries),
                "sessions": (*self.sessions, session),
                **noted(list(dict.fromkeys([*self.typed_notes, _ADAPTIVE_TOTAL]))),
            }
        )

    @model_validator(mode="after")
    def _a_detail_for_each_note(self) -> Self:
        if len(self.notes) != len(self.note_details):
            raise ValueError("the notes and their details differ in number")
        return self


def noted(notes: Sequence[Note]) -> dict[str, Any]:
    """A receipt's `notes` and `note_details`."""
    details = tuple(NoteDetail(kind=note.kind, column=note.column) for note in notes)
    return {"notes": tuple(note.text for note in notes), "note_details": details}


def rounds_of(domain: Domain, measurements: Sequence[Measurement], errors: Sequence[float]) -> tuple[Round, ...]:
    return tuple(
        Round(columns=tuple(domain.names[column] for column in measurement.columns), error=round(error, 6))
        for measurement, error in zip(measurements, errors, strict=True)
    )


def _typed_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 tells a step's purpose and a note's kind by their words alone."""
    columns = stored["columns"]
    prefixes = tuple(f"{name}: " for name in columns)
    steps, discovering = [], True
    for step in stored["steps"]:
        what = str(step["what"])
        # Discovery comes first, so that a column called "live" is told from a session.
        if what.startswith("live: ") and not (discovering and "live" in columns):
            purpose = Purpose.LIVE
        elif what == "rows" or what.startswith(prefixes):
            purpose = Purpose.DISCOVERY
        elif what.startswith("certify"):
            purpose = Purpose.CERTIFICATE
        else:
            purpose = Purpose.SELECTION if step["mechanism"] == "exponential" else Purpose.MEASUREMENT
        discovering &= purpose is Purpose.DISCOVERY
        steps.append(step | {"purpose": purpose})

    def note(text: str) -> Note:
        for name in columns:
            if text.startswith(f"Column {name!r} is left out: "):
                return Note(NoteKind.LEFT_OUT, text, name)
            if text.startswith(f"In column {name!r}, "):
                return Note(NoteKind.COLUMN, text, name)
        return Note(NoteKind.PUBLIC_TABLE if text.startswith("The public table") else NoteKind.METHOD, text)

    return stored | {"steps": steps} | noted([note(str(text)) for text in stored["notes"]])
