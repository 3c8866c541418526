"""Finds the columns of a frame in which one person may have changed how everybody's cells are read.

`coding.respelling` makes most cells read alike, converted or not. The others, such as 007, can be seen in only one of
two neighbouring frames: the one whose column was kept as text, or made floats, for one person's sake. A run on that
frame stops, so that no two neighbours which both go ahead differ in more than that person's rows.

Like every check before spending, this looks at true counts and is for the steward's eyes alone.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import pyarrow as pa

from emwem.coding import respelling
from emwem.coding.canonical import is_text
from emwem.coding.columns import LabelColumn
from emwem.coding.ordered import Modelled
from emwem.coding.respelling import Respelling, as_typed, respelled
from emwem.coding.text import Flags, Integers, is_blank, matches, take, tidy, to_numpy
from emwem.errors import RefusedError
from emwem.notes import log
from emwem.readers import CellCount, Table
from emwem.readers.cap import person_keys
from emwem.readers.hashing import text_hashes
from emwem.schema import ColumnSpec, Schema, outline

Reading = Callable[[pa.Array], np.ndarray]
"""Gives each cell a key. Cells with equal keys are the same to every request."""


class _Sort(IntEnum):
    BLANK = 0
    NULL_WORD = 1
    WORD = 2
    NUMBER = 3
    TRUTH = 4
    MOMENT = 5
    TIME = 6


class _Risk(IntEnum):
    """Whether a cell would be read differently had its column been converted."""

    NONE = 0
    AS_LABEL = 1
    """Only where labels are kept verbatim."""
    SNIFFED = 2
    """Only by a reader that guesses as widely as DuckDB's, or that is told to."""
    CERTAIN = 3


_INFINITE_OR_HEX = r"(?i:[+-]?inf(?:inity)?|0x[0-9a-f]+|0b[01]+)"
_OFFSET = rf"{respelling.MOMENT} ?[+-]\d\d(?::?\d\d)?"
_LOCAL_DATE = rf"\d{{1,4}}[-/. ]\d\d?[-/. ]\d{{1,4}}(?:[T ]{respelling.TIME}(?: ?[AaPp][Mm])?)?"
_SORTS = {
    _Sort.BLANK: "",
    _Sort.NULL_WORD: respelling.NULL_WORD,
    _Sort.NUMBER: f"{respelling.NUMBER}|{_INFINITE_OR_HEX}",
    _Sort.TRUTH: f"{respelling.TRUTH}|{respelling.YES_OR_NO}",
    _Sort.MOMENT: f"{respelling.MOMENT}|{_OFFSET}|{_LOCAL_DATE}",
    _Sort.TIME: r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?|24:00(?::00)?",
}
_TYPED_SORTS = (_Sort.NUMBER, _Sort.TRUTH, _Sort.MOMENT, _Sort.TIME)
_ODD_TIME = rf"(?:\d|24):.*|\d\d:.*\..*|.*:\d\d{respelling.UTC}"
_DISPUTED = rf"[+].*|-?\d{{19,}}|{_INFINITE_OR_HEX}|{respelling.YES_OR_NO}|{_OFFSET}|{_ODD_TIME}"
"""Cells of a typed sort that some readers do not convert."""
_SHAPE = (len(_Sort), 2, len(_Risk))
_STATUSES = int(np.prod(_SHAPE))
_BUCKETS = 1024
"""People are counted by hash. Two who share a bucket count as one, which errs towards stopping."""
_EXACT_NARROW_FLOATS, _EXACT_FLOATS, _WIDEST_INTEGERS = 2.0**24, 2.0**53, 2.0**127

_WAY_OUT = "Pass the file itself, or mend that cell and read it again. If the types were fixed in advance, use --force"


@dataclass(frozen=True)
class Tipping:
    stops: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def by_schema(cls, table: Table, schema: Schema, person: str | None) -> "Tipping":
        """`table` is not capped, since the rows beyond the cap had their say in the types."""
        specs = {name: spec for name, spec in schema.columns.items() if spec.kind != "id"}
        dated = {name for name, spec in specs.items() if spec.format}
        return cls._of(table, {name: _as_declared(name, spec) for name, spec in specs.items()}, dated, person)

    @classmethod
    def by_columns(cls, table: Table, columns: tuple[Modelled, ...], person: str | None) -> "Tipping":
        dated = {column.name for column in columns if column.kind in ("date", "datetime")}
        return cls._of(table, {column.name: functools.partial(_as_column, column) for column in columns}, dated, person)

    def enforce(self, force: bool) -> None:
        if self.stops and not force:
            heading = "Confidential: the guarantee may not hold for this frame, so nothing was spent."
            raise RefusedError("\n".join([heading, *self.stops]))
        for message in self.warnings + self.stops:
            log.warning("Confidential: %s", message)

    @classmethod
    def _of(cls, table: Table, readings: Mapping[str, Reading], dated: set[str], person: str | None) -> "Tipping":
        found = cls()
        if table.inference is None:
            return found
        # The cap picks rows by a hash of every column, published or not.
        watched = {name: readings.get(name, _as_hashed) for name in (table.names if person else readings)}
        status_of: dict[str, Callable[[pa.Array], Integers]] = {}
        for name, reading in watched.items():
            if table.storage[name] == pa.float64():
                status_of[name] = _of_floats
            elif table.storage[name] == pa.float32() and table.inference.by_stata:
                status_of[name] = _of_narrow_floats
            elif is_text(table.storage[name]) or name in table.inference.mixed:
                status_of[name] = functools.partial(_of_text, reading, name in dated and not person)
        for name, people in _people_by_status(table, status_of, person).items():
            mixed = name in table.inference.mixed
            if status_of[name] is _of_floats:
                if _has_lost_digits(people):
                    found.stops.append(
                        f"Column {name!r} holds floats of 16 digits or more, which one person's blank or fraction may "
                        f"have made of whole numbers, changing their last digits. {_WAY_OUT}."
                    )
            elif status_of[name] is _of_narrow_floats:
                if _has_lost_digits(people):
                    found.stops.append(
                        f"Column {name!r} holds whole numbers over 16 million as `float`, which one person's fraction "
                        "may have chosen, changing their last digits. Import it again as `double`, or use --force."
                    )
            elif (risk := _risk_of_text(people, mixed, table.inference.by_duckdb)) >= _Risk.SNIFFED:
                cause = "is text in some rows and converted in others" if mixed else "may be text for one person's sake"
                message = (
                    f"Column {name!r} {cause}. The program that read it may convert cells such as 007, 1.500, long "
                    f"numbers, yes or 31/12/2024, so one person can change how all are read. {_WAY_OUT}."
                )
                is_sure = risk == _Risk.CERTAIN or table.inference.by_duckdb
                (found.stops if is_sure else found.warnings).append(message)
        found.warnings.extend(
            f"Column {name!r}: cells that hold a list, a dict or the like are read as blank."
            for name in readings
            if name in table.inference.with_containers
        )
        if table.inference.pivoted:
            found.stops.append(
                "The frame's columns have an axis name, as after a pivot, so their labels may be people's values, and "
                "labels are published. Select columns by a list fixed in advance, then `rename_axis(columns=None)`."
            )
        return found


def _as_declared(name: str, spec: ColumnSpec) -> Reading:
    if spec.values is not None or (spec.kind not in (None, "category", "boolean") and not spec.needs_vote):
        column = outline(name, spec, decimal_marks=".,")
        assert column is not None
        return functools.partial(_as_column, column)
    return functools.partial(_as_text, Respelling(spec.missing_values or (), verbatim=spec.kind == "category"))


def _as_column(column: Modelled, cells: pa.Array) -> np.ndarray:
    cells = Respelling.of(column)(cells)
    if isinstance(column, LabelColumn):
        return column.read(cells).codes
    return np.nan_to_num(column.scale.read(cells)[0], nan=np.inf)


def _as_text(respell: Respelling, cells: pa.Array) -> np.ndarray:
    text = respell(cells)
    keys = text_hashes(tidy(text) if respell.verbatim else text)
    return np.where(is_blank(text, respell.missing_values), 0, keys)


def _as_hashed(cells: pa.Array) -> np.ndarray:
    return text_hashes(as_typed(cells))


def _status(sorts: Integers, disputed: Flags, risks: Integers) -> Integers:
    return np.ravel_multi_index((sorts, disputed.astype(np.int64), risks), _SHAPE).astype(np.int64)


def _of_text(reading: Reading, has_date_format: bool, cells: pa.Array) -> Integers:
    statuses = np.full(len(cells), np.ravel_multi_index((_Sort.WORD, 0, _Risk.NONE), _SHAPE), np.int64)
    convertible = matches(cells, "|".join(_SORTS.values()))  # Spares a column of words the rest.
    cells = take(cells, convertible)
    sorts = np.select([matches(cells, pattern) for pattern in _SORTS.values()], list(_SORTS))
    typed, plain = as_typed(cells), respelled(cells)
    changes = reading(cells) != reading(typed)
    # Readers round long numbers each in their own way, and put times in a zone of their own choice.
    unforeseeable = matches(cells, respelling.LONG_NUMBER) | matches(plain, respelling.LONG_NUMBER)
    unforeseeable |= matches(plain, f"{_INFINITE_OR_HEX}|{_OFFSET}") & ~matches(plain, respelling.MOMENT)
    sniffed = matches(cells, f".*:\\d\\d(?:\\.\\d+)?{respelling.UTC}") | (
        changes & matches(cells, respelling.YES_OR_NO)
    )
    if not has_date_format:
        sniffed |= matches(plain, _LOCAL_DATE) & ~matches(plain, respelling.MOMENT)
    as_label = text_hashes(tidy(cells)) != text_hashes(tidy(plain))
    risks = np.select(
        [unforeseeable, sniffed, changes, as_label], [_Risk.CERTAIN, _Risk.SNIFFED, _Risk.CERTAIN, _Risk.AS_LABEL]
    )
    statuses[convertible] = _status(sorts, matches(cells, _DISPUTED), risks)
    return statuses


def _of_floats(cells: pa.Array, exact: float = _EXACT_FLOATS) -> Integers:
    """A whole number counts as a NUMBER, and whatever an integer type cannot hold as a WORD."""
    whole = matches(cells, r"-?\d+")
    sizes = np.full(len(cells), np.inf)
    sizes[whole] = np.abs(to_numpy(take(cells, whole).cast(pa.float64())))
    sorts = np.where(sizes < _WIDEST_INTEGERS, _Sort.NUMBER, _Sort.WORD)
    rounded = (sizes >= exact) & (sorts == _Sort.NUMBER)
    return _status(sorts, np.zeros(len(cells), np.bool_), np.where(rounded, _Risk.CERTAIN, _Risk.NONE))


def _of_narrow_floats(cells: pa.Array) -> Integers:
    """Stata's integers hold blanks too, so only a fraction makes floats of them."""
    return np.where(is_blank(cells), 0, _of_floats(cells, _EXACT_NARROW_FLOATS))


@dataclass(frozen=True)
class _People:
    """Who has cells of each status."""

    rows: Integers
    """By sort, dispute, risk and bucket of people. Without a person column there is one bucket."""

    def count(self, statuses: Flags) -> int:
        rows = self.rows[statuses].sum(axis=0)
        return int(rows[0]) if len(rows) == 1 else int(np.count_nonzero(rows))

    def worst(self, statuses: Flags) -> int:
        return int(_RISK[statuses & self.rows.any(axis=-1)].max(initial=_Risk.NONE))


_SORT, _IS_DISPUTED, _RISK = np.indices(_SHAPE)


def _people_by_status(
    table: Table, status_of: Mapping[str, Callable[[pa.Array], Integers]], person: str | None
) -> dict[str, _People]:
    """For the columns that have a cell at risk."""
    if not status_of:
        return {}
    counts, _ = table.tally([CellCount((name,), each, _STATUSES) for name, each in status_of.items()])
    at_risk = {name: rows for name, rows in zip(status_of, counts, strict=True) if rows[_RISK.ravel() > 0].any()}
    if person is not None and at_risk:
        cells = [
            CellCount((name, person), functools.partial(_with_bucket, status_of[name]), _STATUSES * _BUCKETS)
            for name in at_risk
        ]
        at_risk = dict(zip(at_risk, table.tally(cells)[0], strict=True))
    return {name: _People(rows.reshape(*_SHAPE, -1)) for name, rows in at_risk.items()}


def _with_bucket(status_of: Callable[[pa.Array], Integers], cells: pa.Array, ids: pa.Array) -> Integers:
    distinct, keys = cells.dictionary_encode(), person_keys(as_typed(ids).dictionary_encode())
    buckets = (text_hashes(keys.dictionary) % np.uint64(_BUCKETS)).astype(np.int64)[to_numpy(keys.indices)]
    return np.asarray(status_of(distinct.dictionary)[to_numpy(distinct.indices)] * _BUCKETS + buckets)


def _has_lost_digits(people: _People) -> bool:
    """With no blank or fraction left to see, one person may still have written 3.0."""
    odd, rounded = people.count(_SORT == _Sort.WORD), people.count(_RISK == _Risk.CERTAIN)
    return odd <= 1 and odd + rounded > 1


def _risk_of_text(people: _People, mixed: bool, by_duckdb: bool) -> int:
    """The worst risk among the cells that would have been converted, had one person been absent."""
    risk, nulls = 0, _SORT == _Sort.NULL_WORD
    for sort in _TYPED_SORTS:
        own = sort == _SORT
        others = ~own & ~nulls & (_SORT != _Sort.BLANK)
        if not people.count(own):
            continue
        for odd in (others, others | nulls, others | (own & (_IS_DISPUTED == 1))):
            if people.count(odd) == 1:
                risk = max(risk, people.worst((own | nulls) & ~odd))
        if by_duckdb and sort == _Sort.MOMENT and not people.count(others):
            # DuckDB takes one date format for a whole file, so a cell of another column can decide for this one.
            risk = max(risk, people.worst(own))
        if mixed and people.count(others) != 1:
            # Each piece of the table got a type of its own, so words elsewhere vouch for no piece's labels.
            worst = people.worst(own | nulls)
            risk = max(risk, _Risk.CERTAIN if worst == _Risk.AS_LABEL and people.count(others) else worst)
    return risk
