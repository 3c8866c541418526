"""What a release would make of each cell, and the likely cause where it does not fit. No cause quotes a cell.

Only counts of statuses are kept, so they stream, and add up across Spark.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.columns import LabelColumn, Verdict
from emwem.coding.fine_forms import DIGIT_DATES, PERIODS
from emwem.coding.forms import DATE_SHAPES, FORMS, TIME_SHAPES, Form, forms_of
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.text import Integers, is_blank, looks_blank, matches, positions, strings, take, to_numpy
from emwem.readers import CellCount
from emwem.schema import ColumnSpec, outline


class CellStatus(IntEnum):
    FITS = Verdict.FITS.value
    BLANK = Verdict.BLANK.value
    CLAMPED = Verdict.CLAMPED.value
    POOLED = 3
    OTHER_MARK = 4
    """A number whose decimal mark is not the declared one."""
    LOST_ZEROS = 5
    ADDED_ZEROS = 6
    GARBLED = 7
    MISFIT = 8
    """The first of one status for each form that a cell may have instead of the right one."""


_STATUSES = CellStatus.MISFIT + FORMS

_HUGE = r"(?i:[+-]?(?:inf(?:inity)?|\d(?:\.\d+)?e\+?(?:1[6-9]|[2-9]\d|[1-3]\d\d)))"
_TOTAL = r"(?i:(?:grand |sub-? ?)?totals?|sum|summe|gesamt|insgesamt|totale|totaal):?"
_GARBLED = r"[ÃÂÄÅ][^\x00-\x7f]|â€|\x{FFFD}"


_OF_STATUS = {
    CellStatus.LOST_ZEROS: "leading zeros were lost, as in a spreadsheet; export the column as text, or drop the "
    "zeros from `values`",
    CellStatus.ADDED_ZEROS: "the cells have leading zeros that `values` lacks; write the labels in quotes, with "
    "their zeros",
    CellStatus.GARBLED: "accents were garbled by a wrong text encoding; export the file as UTF-8, or declare "
    "`encoding`",
}
_BLANKS = "there are blanks although missing = false; set missing = true"
_TOKEN = "a word such as NA stands for a blank; list it in `missing_values`"


def as_declared(name: str, spec: ColumnSpec) -> CellCount:
    """Where the schema leaves the spelling open, a cell fits if any spelling that discovery knows would read it."""
    if spec.kind is None or (spec.kind == "category" and spec.values is None):
        return CellCount((name,), functools.partial(_of_open_cells, spec), _STATUSES)
    readings = [column for spelling in _spellings(spec) if (column := outline(name, spec, **spelling))]
    return CellCount((name,), functools.partial(_of_cells, readings, spec.decimal_mark), _STATUSES)


def as_discovered(column: Modelled, spec: ColumnSpec) -> CellCount:
    alone = column.model_copy(update={"anchor": None}) if isinstance(column, OrderedColumn) else column
    status_of = functools.partial(_of_cells, [alone], spec.decimal_mark)
    if column.kind == "category" and spec.values is None:
        status_of = functools.partial(_of_searched_labels, column)
    return CellCount((column.name,), status_of, _STATUSES)


def rows_of_totals(first_column: str) -> CellCount:
    return CellCount((first_column,), _of_totals, 1)


def _of_totals(cells: pa.Array) -> Integers:
    return np.where(matches(cells, _TOTAL), 0, -1)


def _spellings(spec: ColumnSpec) -> list[dict[str, Any]]:
    if spec.kind in ("integer", "number") and spec.decimal_mark is None:
        return [{"decimal_marks": marks} for marks in (".", ",")]
    if spec.kind in ("date", "datetime") and spec.format is None:
        day_first = (*dict.fromkeys(shape[0] for shape in DATE_SHAPES), *DIGIT_DATES, *PERIODS)
        month_first = tuple(shape[1] for shape in DATE_SHAPES if len(shape) == 2)
        return [{"other_formats": day_first}, {"other_formats": month_first}]
    return [{}]


def _of_open_cells(spec: ColumnSpec, cells: pa.Array) -> Integers:
    huge = matches(cells, _HUGE) & (spec.kind is None)
    return np.select(
        [is_blank(cells, spec.missing_values or ()), huge], [CellStatus.BLANK, CellStatus.CLAMPED], CellStatus.FITS
    )


def _of_searched_labels(column: Modelled, cells: pa.Array) -> Integers:
    verdicts = column.read(cells).verdicts
    return np.where(verdicts == Verdict.UNFIT, CellStatus.POOLED, verdicts)


def _of_cells(readings: Sequence[Modelled], mark: str | None, cells: pa.Array) -> Integers:
    first = readings[0]
    verdicts = np.full(len(cells), Verdict.UNFIT, np.int64)
    if isinstance(first, OrderedColumn):  # Spares blanks a trial of every date format.
        verdicts[is_blank(cells, ()) | looks_blank(cells)] = Verdict.BLANK
    for column in readings:
        if (rest := np.flatnonzero(verdicts >= Verdict.CLAMPED)).size:
            verdicts[rest] = np.minimum(verdicts[rest], column.read(take(cells, rest)).verdicts)
    if (unfit := np.flatnonzero(verdicts == Verdict.UNFIT)).size:
        verdicts[unfit] = _of_misfits(first, take(cells, unfit))
    if mark is not None:
        other, form = (",", Form.COMMA) if mark == "." else (".", Form.POINT)
        suspects = np.flatnonzero((verdicts == CellStatus.FITS) & to_numpy(pc.match_substring(cells, other)))
        verdicts[suspects[forms_of(take(cells, suspects)) == form]] = CellStatus.OTHER_MARK
    return verdicts


def _of_misfits(column: Modelled, cells: pa.Array) -> Integers:
    statuses = CellStatus.MISFIT + forms_of(cells)
    if isinstance(column, LabelColumn):
        labels = strings(column.labels)
        twin = positions(_without_zeros(cells), _without_zeros(labels))
        shorter = to_numpy(pc.utf8_length(cells)) < to_numpy(pc.utf8_length(labels))[twin]
        # 1002.0 is longer than 01002, and has lost its zero all the same.
        shorter |= ~matches(cells, "(?s:0.*)")
        statuses[twin >= 0] = np.where(shorter, CellStatus.LOST_ZEROS, CellStatus.ADDED_ZEROS)[twin >= 0]
        statuses[to_numpy(pc.match_substring_regex(cells, _GARBLED))] = CellStatus.GARBLED
    return statuses


def _without_zeros(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(cells, r"^0*(\d+?)(?:[.,]0+)?$", r"\1")


@dataclass(frozen=True)
class ColumnReport:
    """How one column's cells fit what is known of it."""

    blank: int
    clamped: int
    pooled: int
    causes: dict[str, int]
    """The cells that do not fit, by likely cause and remedy, the commonest first."""

    @property
    def unfit(self) -> int:
        return sum(self.causes.values())

    @classmethod
    def of(cls, statuses: Integers, spec: ColumnSpec, kind: str | None) -> "ColumnReport":
        causes: Counter[str] = Counter()
        if spec.has_blanks is False and statuses[CellStatus.BLANK]:
            causes[_BLANKS] = int(statuses[CellStatus.BLANK])
        for status in np.flatnonzero(statuses).tolist():
            if status >= CellStatus.OTHER_MARK:
                causes[_cause(status, spec, kind)] += int(statuses[status])
        return cls(
            int(statuses[CellStatus.BLANK]),
            int(statuses[CellStatus.CLAMPED]),
            int(statuses[CellStatus.POOLED]),
            dict(causes.most_common()),
        )


def clamping_remedy(spec: ColumnSpec) -> str:
    if spec.min is None and spec.max is None:
        return "declare `min` and `max` to say where"
    return "widen `min` and `max`, or list any code for blanks, such as -999, in `missing_values`"


def _cause(status: int, spec: ColumnSpec, kind: str | None) -> str:
    if status == CellStatus.OTHER_MARK:
        mark, called = (",", "commas") if spec.decimal_mark == "." else (".", "points")
        return f'the numbers have decimal {called}; declare decimal_mark = "{mark}"'
    if status < CellStatus.MISFIT:
        return _OF_STATUS[CellStatus(status)]
    form = status - CellStatus.MISFIT
    if kind == "category":
        return _TOKEN if form == Form.TOKEN else "they are undeclared labels; add them to `values`"
    if kind == "boolean":
        return 'they are neither false nor true; declare those two spellings in `values`, or type = "category"'
    if kind in ("time", "duration"):
        return f"they are not written as a {kind} is; declare `format`, or list words for blanks in `missing_values`"
    return _of_date(form, kind) if kind in ("date", "datetime") else _of_number(form)


def _of_date(form: int, kind: str | None) -> str:
    if form >= len(Form):
        shape, time = divmod(form - len(Form), len(TIME_SHAPES))
        clock = TIME_SHAPES[time] if kind == "datetime" else ""
        formats = " or ".join(f'"{each}{clock}"' for each in DATE_SHAPES[shape])
        return f"the dates are in another format; declare format = {formats}"
    if form > Form.TRUTH:
        return "they are numbers, such as a spreadsheet's count of days; export them as dates, or declare `format`"
    return "they are no valid dates; correct `format`, or list words for blanks in `missing_values`"


def _of_number(form: int) -> str:
    if form >= len(Form):
        return 'they are dates, which a spreadsheet may have made of numbers; export again, or declare type = "date"'
    if form in (Form.COMMA, Form.UNSURE_COMMA):
        return 'they are fractions with decimal commas, and are rounded; declare type = "number"'
    if form in (Form.POINT, Form.UNSURE_POINT):
        return 'they are fractions, and are rounded; declare type = "number"'
    return 'they are text; remove units, list words for blanks in `missing_values`, or declare type = "category"'
