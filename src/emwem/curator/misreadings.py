"""Signs that a table which reads without fault does not mean what a release would take it to mean.

They rest on true cells, so they go to the steward's terminal, and change nothing in a release. They quote no cell.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from emwem.coding.numbers import are_alike
from emwem.coding.text import matches
from emwem.curator.preflight import Preflight
from emwem.curator.profile import Profile, profiles
from emwem.curator.recurrence import Recurrence, recurrences
from emwem.notes import by_cause
from emwem.readers import Table
from emwem.schema.storage import names_a_code, names_a_code_list, names_a_quantity

SERIAL_DATES = (
    "numbers that look like a spreadsheet's count of days, and would be published as numbers. If they are dates, "
    "format them as dates and export again."
)
CODES = (
    "numbers that look like codes. Read as quantities, they would be averaged, and codes that do not exist made up. "
    'Declare type = "category".'
)

_FIRST_ROWS = 20_000
_MIN_VALUES, _MIN_LETTERED = 10, 5
_MIN_HOLES, _MIN_ROWS_BESIDE_HOLE = 4, 10

# A spreadsheet's days count from the end of 1899.
_DAY_IN_1905, _DAY_IN_1930, _DAY_IN_1990, _DAY_IN_2040 = 1_828, 10_959, 32_874, 51_136
_DATE_WORDS = re.compile(
    r"date|datum|fecha|(\b|_)(dob|dod|dt|day|time|when)(\b|_)|timestamp|born|birth|admi[ts]|discharge|joined|hired"
    r"|created|updated|start|(\b|_)end(ed)?$|_(at|on)$",
    re.IGNORECASE,
)
_LETTERED_CODE = r"[A-Za-z]{1,2}\d[\d.]*|\d{4}[A-Z]"


@dataclass(frozen=True)
class Misreadings:
    people: list[Recurrence]
    unit_rows: list[int]
    """The rows under the header, counted from 1, that seem to belong to it."""
    serial_dates: list[str]
    codes: list[str]

    @classmethod
    def of(cls, table: Table, before: Preflight) -> Self:
        """The first rows and the pass that `before` made are enough for a long table."""
        first = profiles(table.first_rows(_FIRST_ROWS))
        people = recurrences(table, before.sampled, first) if before.sampled else []
        ids = {each.column for each in people}
        untyped = [first[name] for name, spec in before.schema.columns.items() if spec.kind is None and name in first]
        dates = [column.name for column in untyped if _holds_serial_dates(column, column.name in ids)]
        codes = [column.name for column in untyped if column.name not in (*ids, *dates) and _holds_codes(column)]
        return cls([each for each in people if each.column not in dates], _unit_rows(first), dates, codes)

    def of_rows(self) -> list[str]:
        return [
            f"Row {number} under the header looks like a row of units or labels, and is read as a person. Delete it."
            for number in self.unit_rows
        ]

    def messages(self) -> list[str]:
        """The worst first."""
        columns = [f"Column {name!r} holds {SERIAL_DATES}" for name in self.serial_dates]
        columns += [f"Column {name!r} holds {CODES}" for name in self.codes]
        return by_cause(each.message() for each in self.people) + self.of_rows() + by_cause(columns)


def _unit_rows(first: Mapping[str, Profile]) -> list[int]:
    """Leading rows whose cells are found nowhere else, and are words above numbers, or new among few labels."""
    numbers: list[int] = []
    rows = min((len(column.rows) for column in first.values()), default=0)
    for row in range(2 if rows > _MIN_VALUES else 0):
        words = labels = usual = 0
        for column in first.values():
            cell = column.rows[row]
            if not column.filled[cell]:
                continue
            is_new, holds_values = column.counts[cell] <= row + 1, column.share(column.is_value) > 0.8
            words += int(holds_values and is_new and not column.is_value[cell])
            labels += int(not holds_values and is_new and 5 * column.distinct < rows)
            usual += int(column.is_value[cell] if holds_values else not is_new)
        if 2 * words + labels < 2 + 4 * usual:
            break
        numbers.append(row + 1)
    return numbers


def _holds_serial_dates(column: Profile, recurs: bool) -> bool:
    days = column.numbers
    if column.distinct < _MIN_VALUES or column.share(days % 10 == 0) > 0.5 or names_a_code(column.name):
        return False
    if _DATE_WORDS.search(column.name):
        return (
            column.is_mostly((days > _DAY_IN_1905) & (days < _DAY_IN_2040)) and column.share(days > _DAY_IN_1930) > 0.5
        )
    is_recent = (days >= _DAY_IN_1990) & (days < _DAY_IN_2040)
    return not recurs and column.is_mostly(is_recent) and column.share(~is_recent & (days > 0)) < 0.002


def _holds_codes(column: Profile) -> bool:
    """Numbers of like length, of which some come often while their neighbours never do, or some have a letter.

    This sees exact counts, so it warns of codes that noise hides from `Support.holds_codes`.
    """
    numbers, counts = column.numbers, column.counts
    is_named = names_a_code(column.name) or names_a_code_list(column.name)  # Discovery takes these for labels.
    if column.distinct < _MIN_VALUES or column.share(numbers >= 0) < 0.5 or is_named:
        return False
    if np.count_nonzero(matches(column.cells, _LETTERED_CODE) & np.isnan(numbers)) >= _MIN_LETTERED:
        return True
    if column.is_mostly(short := (numbers % 1 == 0) & (numbers >= 0) & (numbers < 100)):
        return not names_a_quantity(column.name) and _has_holes(np.bincount(numbers[short].astype(int), counts[short]))
    whole = (numbers % 1 == 0) & (numbers >= 100)
    if not column.is_mostly(whole) or counts.sum() < 10 * column.distinct:
        return False
    values, counts = numbers[whole].astype(np.int64), counts[whole]
    lengths = np.bincount(np.log10(values).astype(np.int64), counts)
    if lengths.max() < 0.9 * counts.sum() or column.share(numbers % 10 == 0) > 0.8:
        return False
    gaps = np.diff(np.unique(values))
    is_scattered = len(gaps) > 1 and not are_alike(gaps)
    is_alone = ~np.isin(values + 1, values) & ~np.isin(values - 1, values)
    return bool(is_scattered and counts[is_alone & (values % 50 > 0)].sum() > 0.25 * counts.sum())


def _has_holes(rows: NDArray[Any]) -> bool:
    """Whether common values, with so many `rows` each, often border on some that never occur, as 11 to 16 and 21 do.

    Round answers and even steps leave holes too.
    """
    values = np.flatnonzero(rows)
    gaps, beside = np.diff(values), np.minimum(rows[values[:-1]], rows[values[1:]])
    holes = np.count_nonzero((gaps > 2) & (beside >= _MIN_ROWS_BESIDE_HOLE))
    return bool(holes >= _MIN_HOLES and not are_alike(gaps) and rows[::5].sum() < rows.sum() / 2)
