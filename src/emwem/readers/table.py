"""What the curator needs from a private table, wherever its rows live."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem.marginals import Codes, Domain, Marginal

MAX_CELL_CHARACTERS = 100_000
ROWS_AT_ONCE = 2**16

_MAX_LINES_SHOWN = 10
_MAX_CHARACTERS_SHOWN = 100

_MEANINGS = {
    "short_rows": "Rows with fewer cells than the header, filled up with blanks",
    "long_rows": "Rows with more cells than the header, whose last cells were ignored (is a separator unquoted?)",
    "stray_quotes": "Cells with a quote that does not close properly, read as plain text",
    "joined_rows": "Quoted cells that span lines which look like whole rows (are there two stray quotes?)",
    "wrapped_rows": "Quoted cells that span lines in a table of one column, each read as one row",
    "last_blanks": "Blank rows just above the last row of a sheet of one column",
    "unreadable_rows": "Rows with a date or a duration far out of range, read as empty",
    "empty_rows": "Rows of separators alone, skipped (write NA in one cell to keep such a row)",
    "repeated_headers": "Rows that repeat or continue the header, skipped",
    "unnamed_cells": "Cells in columns that have no name, ignored",
    "other_sheets": "Other sheets of the workbook, not read",
    "long_cells": f"Cells of more than {MAX_CELL_CHARACTERS:,} characters, read as blank",
    "empty_labels": "Cells whose value label is empty, read as blank (remove such labels to keep the codes)",
    "blank_person_rows": "Rows that name no person, dropped",
    "capped_rows": "Rows beyond the cap per person, dropped",
    "capped_people": "People with more rows than the cap",
}


Vectors = Callable[[pa.RecordBatch], NDArray[np.int64]]
"""Gives an array with one row for each row of a batch, from that row alone."""
OfPeople = Callable[[NDArray[np.int64]], NDArray[np.int64]]
"""Takes an array with one row for each of some people, and totals a function of each."""
OfFamilies = Callable[[pa.RecordBatch, NDArray[np.int64] | None], NDArray[np.int64]]
"""The same from all the rows of some people, and each row's person, ascending from 0. None if each row is one."""
OfCodedPeople = Callable[[Codes, NDArray[np.int64]], NDArray[np.int64]]
"""The same from the codes of all the rows of some people, and each row's person, ascending."""


@dataclass(frozen=True)
class Irregularities:
    rows: int = 0
    """The rows that remain."""
    short_rows: int = 0
    long_rows: int = 0
    stray_quotes: int = 0
    joined_rows: int = 0
    wrapped_rows: int = 0
    last_blanks: int = 0
    unreadable_rows: int = 0
    empty_rows: int = 0
    repeated_headers: int = 0
    unnamed_cells: int = 0
    other_sheets: int = 0
    long_cells: int = 0
    empty_labels: int = 0
    blank_person_rows: int = 0
    capped_rows: int = 0
    capped_people: int = 0

    def __add__(self, other: "Irregularities") -> "Irregularities":
        return Irregularities(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def messages(self) -> list[str]:
        """One line for each kind that occurred."""
        counts = {field.name: getattr(self, field.name) for field in fields(self)}
        return [f"{meaning}: {counts[kind]:,}" for kind, meaning in _MEANINGS.items() if counts[kind]]


@dataclass(frozen=True)
class Inference:
    """What shows of how another program chose the types of a frame or of Parquet. Confidential."""

    by_duckdb: bool = False
    """DuckDB's reader also converts yes and no, and dates in local formats."""
    mixed: frozenset[str] = frozenset()
    """Columns that are text in some rows and typed in others, as when a table was read in pieces."""
    with_containers: frozenset[str] = frozenset()
    """Columns of Python objects among which are lists, dicts or the like."""
    pivoted: bool = False
    by_stata: bool = False
    """Stata keeps a column with any fraction in four bytes, unless told otherwise."""


@dataclass(frozen=True)
class HeaderPlace:
    """Where a text file's or a workbook's names came from, for the steward to check before spending."""

    line: int
    sheet: str | None
    skipped: dict[int, str]
    """The lines above it that hold anything, by number. They may be private."""
    declared: bool
    """Whether a schema's names picked it out."""

    def messages(self, names: Sequence[str]) -> list[str]:
        if self.declared and not self.skipped:
            return []
        place = f"line {self.line}" if self.sheet is None else f"row {self.line} of the sheet {self.sheet!r}"
        lines = [f"Column names, from {place}: {', '.join(map(repr, names))}."]
        for number, text in list(self.skipped.items())[:_MAX_LINES_SHOWN]:
            lines.append(f"Confidential: line {number} is skipped as a title: {text[:_MAX_CHARACTERS_SHOWN]!r}")
        if len(self.skipped) > _MAX_LINES_SHOWN:
            lines.append(f"Confidential: {len(self.skipped) - _MAX_LINES_SHOWN} more lines are skipped as titles.")
        return lines


@dataclass(frozen=True)
class CellCount:
    """A count of rows in `size` cells that were fixed in advance."""

    columns: tuple[str, ...]
    cell_of: Callable[..., NDArray[np.integer]]
    """Takes one Arrow string array for each column, and gives each position's cell from that position alone.
    A row whose cell is outside range(size) is not counted."""
    size: int
    as_dictionaries: bool = False
    """Whether `cell_of` takes dictionaries of strings, which spares reading each row's text in many columns."""


@dataclass(frozen=True)
class LabelCount:
    """A count of rows by a label that is not known in advance."""

    column: str
    label_of: Callable[..., pa.Array]
    """Gives each cell's label from that cell alone. A null label is not counted."""
    at_least: int = 1
    """Labels with fewer rows are left out of the result."""
    also: tuple[str, ...] = ()
    """More columns that `label_of` takes."""
    as_dictionaries: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column, *self.also)


@dataclass(frozen=True)
class CountedLabels:
    labels: pa.Array
    """Distinct strings, in any order."""
    counts: NDArray[np.int64]


class CodedTable(Protocol):
    def count(self, marginals: Sequence[Marginal]) -> list[NDArray[np.int64]]:
        """True counts, each with one axis for each of its columns. The empty marginal counts the rows."""

    def codes(self) -> Codes:
        """The whole code matrix, in this process's memory. Refused for a table that lives in Spark."""

    def total_by_person(self, of_people: OfCodedPeople, size: int) -> NDArray[np.int64]:
        """The total of `of_people`, which gives `size` integers. Unless the table is capped, a row is a person."""


class Table(Protocol):
    """Private rows as canonical text: trimmed, never null, and "" where blank."""

    @property
    def names(self) -> tuple[str, ...]:
        """The header. Public."""

    @property
    def storage(self) -> dict[str, pa.DataType]:
        """Each column's storage type, for frames and Parquet; empty for text files and workbooks. Confidential."""

    @property
    def inference(self) -> Inference | None:
        """None for text files and workbooks. Whether it is None is public."""

    @property
    def separator(self) -> str | None:
        """The separator that a text file's header uses. Public."""

    @property
    def header_place(self) -> HeaderPlace | None:
        """None where the format itself holds the names. Confidential: for the steward's terminal."""

    def capped(self, person: str, max_rows: int) -> "Table":
        """At most `max_rows` rows for each person, chosen by row hash; rows with a blank person are dropped."""

    def tally(
        self, cells: Sequence[CellCount], labels: Sequence[LabelCount] = ()
    ) -> tuple[list[NDArray[np.int64]], list[CountedLabels]]:
        """All the true counts asked for, from one pass over the rows."""

    def tally_people(self, labels: Sequence[LabelCount], units: int) -> list[CountedLabels]:
        """As `tally` on a capped table, but a person with m labels adds `units` / sqrt(m), rounded down, to each."""

    def encode(self, columns: Sequence[str], encoder: Callable[[pa.RecordBatch], Codes], domain: Domain) -> CodedTable:
        """The rows as codes. `encoder` gets batches of `columns`, as strings or dictionaries of strings."""

    def total(
        self, columns: Sequence[str], sums: Callable[[pa.RecordBatch], NDArray[np.int64]], size: int
    ) -> NDArray[np.int64]:
        """The total of `sums` over batches like those of `encode`. Each gives `size` integers."""

    def total_by_person(
        self, columns: Sequence[str], vectors: Vectors, width: int, of_people: OfPeople, size: int
    ) -> NDArray[np.int64]:
        """Sums `vectors` of this `width` within each person, and totals `of_people`, which gives `size` integers.

        People are those of `capped`. Unless the table is capped, a row is a person.
        """

    def total_of_people(
        self, columns: Sequence[str], sums: OfFamilies, size: int, at_once: int = ROWS_AT_ONCE
    ) -> NDArray[np.int64]:
        """As `total`, over batches of about `at_once` rows that hold whole people."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows themselves, as string columns. Confidential: for the steward's own tools."""

    def first_rows(self, count: int) -> pa.RecordBatch | None:
        """Up to `count` of them, as dictionaries. None if there are none, or they live in Spark. Confidential."""

    def irregularities(self) -> Irregularities:
        """How often the reader had to apply a fixed rule. Confidential: for the steward's terminal."""
