"""A release of linked tables, from the first noise to the synthetic rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from emwem import certificate
from emwem.certificate import Certificate
from emwem.curator.linked import PEOPLE, ROWS, TreeCurator
from emwem.linked import tuning
from emwem.linked.certifying import certified
from emwem.linked.contents import LinkedContents
from emwem.linked.describing import Described, describe
from emwem.linked.files import MAX_ROWS, File, full_name, tables_of
from emwem.linked.fitting import Fitted, fit, shares_of
from emwem.linked.outline import Outline, flat_outlines, tree_outlines
from emwem.linked.population import Losses
from emwem.linked.published import Published
from emwem.linked.receipt import LinkedReceipt, TableFacts
from emwem.linked.table import MAX_CHILDREN
from emwem.notes import Note, NoteKind, announce
from emwem.releases.receipt import Account, noted
from emwem.schema import Schema
from emwem.schema.computed import ComputedColumn, settled
from emwem.schema.declared import computed_in
from emwem.schema.tables import TableSpec
from emwem.synthesis.task import Progress


@dataclass(frozen=True, eq=False)
class Request:
    """What is to be published. Making one refuses whatever the schema and the headers show to be wrong."""

    outlines: dict[str, Outline]
    """A flat file has only that of its rows, until its constant columns are found."""
    headers: Mapping[str, Sequence[str]]
    public: dict[str, pa.Table]
    flat_rules: tuple[str, ...] | None = None
    max_rows: int | None = None

    @classmethod
    def of_tree(cls, schema: Schema, headers: Mapping[str, Sequence[str]], public: dict[str, pa.Table]) -> Self:
        return cls(tree_outlines(schema, headers, public), headers, public)

    @classmethod
    def of_flat(cls, schema: Schema, header: Sequence[str], person: str, order: str, max_rows: int | None) -> Self:
        whole = Outline.of(
            ROWS, TableSpec(parent=PEOPLE, link=(person,), order=order), schema.columns, header, {person}
        )
        request = cls({ROWS: whole}, {ROWS: header}, {}, schema.rules, max_rows)
        for constant in ((), request.candidates):  # Whichever columns are constant, the rules must make sense.
            flat_outlines(whole, schema.rules, PEOPLE, constant)
        return request

    @property
    def schemas(self) -> dict[str, Schema]:
        return {name: outline.schema for name, outline in self.outlines.items()}

    @property
    def needs_thresholds(self) -> bool:
        return any(outline.needs_search for outline in self.outlines.values())

    @property
    def candidates(self) -> list[str]:
        """The columns of a flat file that may be the person's own."""
        whole = self.outlines[ROWS]
        return [name for name, spec in whole.schema.columns.items() if spec.kind != "id" and name != whole.spec.order]


@dataclass(frozen=True, eq=False)
class Outcome:
    """All of it is publishable."""

    request: Request
    fitted: Fitted
    published: Published
    certificates: dict[str, Certificate]
    left_out: dict[str, str]
    notes: list[Note]

    def contents(self, account: Account) -> LinkedContents:
        published, population, is_flat = self.published, self.published.population, self.published.is_flat
        columns: dict[str, dict[str, Any]] = {}
        for name, codebook in published.codebooks.items():
            columns |= {full_name(name, column, is_flat): facts for column, facts in codebook.facts().items()}
        tables = {
            name: TableFacts(
                parent=table.shape.parent,
                order=table.shape.order,
                rows=len(published.parents[name]),
                columns=table.codebook.names,
                rules=tuple(dict.fromkeys(table.codebook.rules + table.shape.rules)),
                accuracy=self.certificates[name],
                scaled_away=round(self.fitted.learned[name].scaled_away, 3),
            )
            for name, table in population.tables.items()
        }
        receipt = LinkedReceipt(
            **dict(account),
            method="linked",
            rows=sum(map(len, published.tables.values())),
            people=published.people,
            accuracy=max(self.certificates.values(), key=lambda each: each.headline.estimate or 0),
            columns=columns | {name: {"left_out": reason} for name, reason in self.left_out.items()},
            rounds=tuple(each for learned in self.fitted.learned.values() for each in learned.rounds),
            tables=tables,
            public_table=bool(self.request.public),
            public_tables=tuple(self.request.public),
            **noted(self.notes),
        )
        measurements = self.fitted.learned[population.root_name].measurements
        return LinkedContents(published, self.request.public, measurements, receipt)


def synthesize(curator: TreeCurator, request: Request, people: int | None, progress: Progress) -> Outcome:
    """Spend the curator's budget. `people` are wanted, if not the noisy count."""
    described = discovered(curator, request)
    files, left_out = _files(request, described)
    announce(described.notes)
    fitted = fit(curator, described, people, progress)
    progress("Drawing rows", 0.9)
    wanted, later = _people_to_make(fitted, people)
    tables, losses = tables_of(files, fitted.population, wanted, fitted.begun, fitted.rng)
    is_flat = request.flat_rules is not None
    of_moments = [each if is_flat else _of_table(name, each) for name, own in fitted.notes.items() for each in own]
    announce(later := [*of_moments, *later, *_notes_on(losses, tables)])
    published = Published(fitted.population, files, tables)
    certificates = certified(described.coded, published, certificate.reserved(curator.budget).rho, fitted.rng)
    return Outcome(request, fitted, published, certificates, left_out, described.notes + later)


def discovered(curator: TreeCurator, request: Request) -> Described:
    """The first stage of a release, with all its notes."""
    outlines, notes, is_flat = request.outlines, list[Note](), request.flat_rules is not None
    if request.flat_rules is not None:
        constant = curator.constant_columns(request.candidates, curator.budget.rho * tuning.CONSTANTS_SHARE)
        outlines = flat_outlines(request.outlines[ROWS], request.flat_rules, PEOPLE, constant)
        notes += _split_pairs(request.outlines[ROWS], constant)
    shares = shares_of(outlines, curator.rho_left - certificate.reserved(curator.budget).rho)
    limits = range(is_flat, 1 + min(request.max_rows or MAX_CHILDREN, MAX_CHILDREN))
    described = describe(curator, outlines, shares, limits)
    for name, found in described.found.items():
        notes += [note if is_flat else _of_table(name, note) for note in found.notes]
    return replace(described, notes=notes + described.notes)


def _of_table(table: str, note: Note) -> Note:
    if note.column is None:
        return replace(note, text=f"In {table}: {note.text}")
    name = full_name(table, note.column, False)
    return Note(note.kind, note.text.replace(repr(note.column), repr(name), 1), name)


def _split_pairs(whole: Outline, constant: Sequence[str]) -> Iterator[Note]:
    for name, spec in whole.schema.columns.items():
        if spec.parent is not None and (name in constant) != (spec.parent in constant):
            why = f"only one of it and {spec.parent!r} is constant within a person, so `within` and `by` do not hold"
            yield Note(NoteKind.COLUMN, f"In column {name!r}, {why}.", name)


def _files(request: Request, described: Described) -> tuple[tuple[File, ...], dict[str, str]]:
    """The files, and why each column that is in none is left out."""
    files, left_out, is_flat = [], dict[str, str](), request.flat_rules is not None
    for name, outline in request.outlines.items():
        books = [table.codebook for table in described.tables.values() if is_flat or table.name == name]
        made: dict[str, ComputedColumn | str] = {}
        if is_flat:
            found = {column: each for book in books for column, each in book.modelled.items()}
            made = settled(computed_in(outline.schema), found, outline.schema.columns)
        computed = tuple(each for each in made.values() if isinstance(each, ComputedColumn))
        spec, header = outline.spec, tuple(request.headers[name])
        files.append(File(table=name, header=header, key=spec.key, link=spec.link, is_flat=is_flat, computed=computed))
        reasons = dict.fromkeys(header, "the schema does not list it")
        reasons |= {column: why for book in books for column, why in book.left_out.items()}
        reasons |= {column: why for column, why in made.items() if isinstance(why, str)}
        published = {
            *spec.key,
            *spec.link,
            *(each.name for each in computed),
            *(c for book in books for c in book.names),
        }
        left_out |= {
            full_name(name, column, is_flat): why for column, why in reasons.items() if column not in published
        }
    return tuple(files), left_out


def _people_to_make(fitted: Fitted, asked: int | None) -> tuple[int, list[Note]]:
    assert fitted.population.root is not None
    wanted = round(fitted.population.root.total) if asked is None else asked
    most = math.floor(MAX_ROWS / fitted.population.rows_a_person)
    why = f"The limit is about {MAX_ROWS:,} rows"
    if asked is None and fitted.is_lost_in_noise:
        most, why = (
            math.ceil(tuning.MAX_ROWS_UNDER_NOISE / fitted.population.rows_a_person),
            "The count of people is lost in noise",
        )
    return min(wanted, most), [Note(NoteKind.ROWS, f"{why}, so only {most:,} people were made.")] * (wanted > most)


def _notes_on(losses: Losses, tables: Mapping[str, pa.Table]) -> Iterator[Note]:
    if losses.people:
        yield Note(NoteKind.ROWS, f"{losses.people:,} synthetic people could not obey the rules, and were dropped.")
    for name, lost in losses.rows.items():
        if lost > tuning.NOTED_LOSS * len(tables[name]):
            why = "no further row could obey the rules and the bounds"
            yield Note(NoteKind.ROWS, f"In {name!r}, histories ended {lost:,} rows early in all, as {why}.")
