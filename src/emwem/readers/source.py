"""A file or a frame as batches of canonical text, under tidied and checked column names."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emwem._kernels import overlapped
from emwem.coding.canonical import BLANK, NESTED, SPACES, UNKNOWN, canonical_text, is_nested, name_key
from emwem.coding.text import Flags, dictionary, is_blank, matches, occurrences, scalar, strings, to_arrow, to_numpy
from emwem.errors import RefusedError
from emwem.readers.header import further_header_rows, share_of_names, skipped_lines
from emwem.readers.lines import Line, Lines
from emwem.readers.table import MAX_CELL_CHARACTERS, HeaderPlace, Inference, Irregularities

MAX_COLUMNS = 2_000
MAX_NAME_CHARACTERS = 1_000

CELLS_PER_BATCH = 2_000_000


@dataclass(frozen=True)
class Batch:
    """Some rows, as one dictionary of canonical text for each column. Entries may repeat or go unused."""

    columns: pa.RecordBatch
    irregularities: Irregularities

    def only(self, kept: NDArray[np.bool_]) -> "Batch":
        return Batch(self.columns.filter(to_arrow(kept)), replace(self.irregularities, rows=int(kept.sum())))


def text_batch(names: Sequence[str], columns: Sequence[pa.Array], found: Irregularities) -> Batch:
    """`columns`, of any storage type, as canonical text."""
    converted, long_cells = [], 0
    for column in columns:
        values, indices = _distinct(column)
        text = pc.utf8_trim(canonical_text(values).fill_null(BLANK), SPACES)
        too_long = to_numpy(pc.utf8_length(text)) > MAX_CELL_CHARACTERS
        if too_long.any():
            text = pc.if_else(to_arrow(too_long), BLANK, text)
            long_cells += int(occurrences(dictionary(indices, text))[too_long].sum())
        converted.append(dictionary(indices, text))
    rows = pa.RecordBatch.from_arrays(converted, names=list(names))
    return Batch(rows, replace(found, rows=rows.num_rows, long_cells=long_cells))


def _distinct(column: pa.Array) -> tuple[pa.Array, NDArray[np.integer]]:
    """Values that occur, and each row's position among them."""
    if is_nested(column.type):
        return strings([""]), np.zeros(len(column), np.uint8)
    if isinstance(column, pa.ExtensionArray) or pa.types.is_run_end_encoded(column.type):
        return column, np.arange(len(column))
    if pa.types.is_dictionary(column.type):
        used, indices = _distinct(column.indices)
        return _without_views(column.dictionary).take(used), indices
    try:
        encoded = pc.dictionary_encode(_without_views(column), null_encoding="encode")
    except pa.ArrowNotImplementedError:
        return column, np.arange(len(column))
    return encoded.dictionary, to_numpy(encoded.indices)


def _without_views(values: pa.Array) -> pa.Array:
    if pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
        return values.cast(pa.large_binary())
    return values


@dataclass(frozen=True)
class Source:
    names: tuple[str, ...]
    read: Callable[[], Iterator[Batch]]
    """One pass over the rows, which gives the same batches each time."""
    storage: dict[str, pa.DataType] = field(default_factory=dict)
    separator: str | None = None
    inference: Inference | None = None
    header_place: HeaderPlace | None = None
    stamps: Callable[[], object] = tuple
    """Gives something that changes whenever the files are written to or touched."""
    unordered: bool = False
    """Whether the order of one person's rows may depend on other people's, so that it must decide nothing."""


def held(names: tuple[str, ...], batches: Iterable[Batch]) -> Source:
    """A source that keeps its batches in memory, for rows that can be read only once."""
    kept = list(batches)
    return Source(names, lambda: iter(kept))


def storage_type(kind: pa.DataType) -> pa.DataType:
    """The type without its private parts: field names, an extension's metadata, the width of a dictionary's indices."""
    if is_nested(kind):
        return NESTED
    if isinstance(kind, pa.BaseExtensionType):
        return UNKNOWN
    return (
        pa.dictionary(pa.int32(), storage_type(kind.value_type), kind.ordered) if pa.types.is_dictionary(kind) else kind
    )


def typed_batches(names: tuple[str, ...], pieces: Iterable[list[pa.Array]]) -> Iterator[Batch]:
    """Typed columns as text. Small pieces are joined, since every later step has a cost for each batch."""
    small: list[Batch] = []
    cells = 0
    for batch in overlapped(lambda columns: text_batch(names, columns, Irregularities()), pieces):
        size = batch.columns.num_rows * len(names)
        if size > CELLS_PER_BATCH // 4:
            yield batch
            continue
        small.append(batch)
        cells += size
        if cells > CELLS_PER_BATCH:
            yield _joined(names, small)
            small, cells = [], 0
    if small:
        yield _joined(names, small)


def _joined(names: tuple[str, ...], batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    columns = [pa.concat_arrays([batch.columns[name].dictionary_decode() for batch in batches]) for name in names]
    found = sum((batch.irregularities for batch in batches), Irregularities())
    return Batch(text_batch(names, columns, found).columns, found)


def named_columns(header: Sequence[str], expected: Sequence[str] | None) -> dict[str, int]:
    """Each name's position, in the schema's spelling if it has one. Columns without a name are left out."""
    expected = expected or ()
    exact = set(expected)
    names = [cell if cell in exact else " ".join(cell.strip(SPACES).splitlines()) for cell in header]
    present = set(names)
    spellings = {name_key(name): name for name in expected if name not in present}
    names = [name if name in exact else spellings.get(name_key(name), name) for name in names]

    counts = Counter(name for name in names if name)
    if not counts:
        raise RefusedError("The table has no named columns.")
    if (width := max(position for position, name in enumerate(names, 1) if name)) > MAX_COLUMNS:
        raise RefusedError(f"The table has {width:,} columns; the limit is {MAX_COLUMNS:,}. Keep those to publish.")
    if max(map(len, counts)) > MAX_NAME_CHARACTERS:
        raise RefusedError(f"A column name is longer than the limit of {MAX_NAME_CHARACTERS:,} characters. Shorten it.")
    if repeated := [repr(name) for name, count in counts.items() if count > 1]:
        raise RefusedError(f"Duplicate column name: {', '.join(repeated)}. Give each column a name of its own.")
    return {name: position for position, name in enumerate(names) if name}


@dataclass(frozen=True)
class ColumnLayout:
    """Where the named columns are in the rows of a text file or a sheet."""

    header: Line
    positions: dict[str, int]
    place: HeaderPlace

    @classmethod
    def of(cls, lines: Lines, header: Line, expected: Sequence[str] | None, sheet: str | None = None) -> "ColumnLayout":
        between = header.separator or ", "
        skipped = {line.number + 1: between.join(filter(None, line.cells)) for line in skipped_lines(lines, header)}
        declared = bool(expected and share_of_names(header, expected) == 1)
        return cls(
            header, named_columns(header.cells, expected), HeaderPlace(header.number + 1, sheet, skipped, declared)
        )

    @property
    def width(self) -> int:
        return max(self.positions.values()) + 1

    def batch(self, columns: Sequence[pa.Array], found: Irregularities) -> Batch:
        """A batch of the named columns. `columns` are the first `width` of the file, named or not."""
        # The first column of a file from pandas or R holds row numbers and has no name, which needs no remark.
        unnamed = (column for column, name in zip(columns[1:], self.header.cells[1:], strict=False) if not name)
        found = replace(found, unnamed_cells=sum(int((~is_blank(column)).sum()) for column in unnamed))
        named = [columns[position] for position in self.positions.values()]
        return self._without_headers(text_batch(list(self.positions), named, found))

    def _without_headers(self, batch: Batch) -> Batch:
        """Drops a survey's further header rows, and the repeated headers of joined files."""
        columns = dict(zip(self.positions.values(), batch.columns.columns, strict=True))
        headers = further_header_rows(self.header)
        names = {position: self.header.cells[position] for position in columns}
        # A header that is narrow or numeric could as well be a real row.
        repeats = len(names) >= 3 and not all(name.isdecimal() for name in names.values())
        dropped = _rows_with(columns, names, _equal) if repeats else np.zeros(batch.columns.num_rows, np.bool_)
        for patterns in headers:
            dropped |= _rows_with(columns, patterns, matches)
        if not dropped.any():
            return batch
        return Batch(batch.columns, replace(batch.irregularities, repeated_headers=int(dropped.sum()))).only(~dropped)


def _equal(cells: pa.Array, text: str) -> Flags:
    return to_numpy(pc.equal(cells, scalar(text)))


def _rows_with(
    columns: dict[int, pa.DictionaryArray], texts: dict[int, str], test: Callable[[pa.Array, str], Flags]
) -> Flags:
    """The rows in which each cell passes the test against the text for its position. The cheapest column goes first."""
    rows = np.ones(len(next(iter(columns.values()))), np.bool_)
    for position in sorted(texts, key=lambda position: len(columns[position].dictionary)):
        passed = test(columns[position].dictionary, texts[position])
        if not passed.any():
            return np.zeros_like(rows)
        rows &= passed[to_numpy(columns[position].indices)]
    return rows
