"""Helpers for Arrow arrays of text. Each result depends on its own cell alone.

Arrow imports pandas, if it is installed, whenever it converts a Python value or a NumPy array, and that takes longer
than reading most files. `to_arrow`, `to_numpy`, `strings` and `scalar` convert through buffers instead.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# Words for "no value", in lower case. Each use adds to the common ones what is safe there.
_COMMON_BLANKS = ("na", "n/a", "#n/a", "nan", "null", "none", "\\n", "?", "-", ".")
PERSON_BLANKS = (*_COMMON_BLANKS, "<na>")
"""IDs that name nobody. Their rows are dropped, so this omits words that could be an ID or a name, such as Nat."""
HEADER_BLANKS = (*_COMMON_BLANKS, "missing", "unknown", "*")
"""Cells that are no evidence for or against a header. This omits words that often name a column, such as n."""
_VALUE_BLANKS = (*PERSON_BLANKS, "missing", "unknown", "n.a.", "n", "nat", "nil", "..", "--", "\u2013", "\u2014")
"""Where a number, date or boolean should be. No such value looks like these, so the list can be long."""


def to_arrow(values: NDArray[Any], null: Flags | None = None) -> pa.Array:
    """Numbers or booleans as an Arrow array, with nulls where `null` is set."""
    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else np.ascontiguousarray(values)
    valid = None if null is None else pa.py_buffer(np.packbits(~null, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, pa.py_buffer(data)])


def to_numpy(values: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """An Arrow array as a NumPy one. Only nulls, or a type other than numbers and booleans, make it import pandas."""
    if isinstance(values, pa.ChunkedArray) and values.num_chunks:
        values = values.combine_chunks()
    if isinstance(values, pa.Array) and not values.null_count:
        if pa.types.is_boolean(values.type):
            return to_numpy(values.cast(pa.uint8())).astype(np.bool_)
        if pa.types.is_integer(values.type) or values.type == pa.float64():
            dtype = np.dtype(np.float64 if values.type == pa.float64() else str(values.type))
            return np.frombuffer(values.buffers()[1] or b"", dtype, len(values), values.offset * dtype.itemsize)
    return np.asarray(values.to_numpy(zero_copy_only=False))


def strings(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode(errors="replace") for value in values]
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers).cast(pa.string())


@functools.lru_cache(maxsize=1024, typed=True)
def scalar(value: str | int) -> pa.Scalar:
    return (strings([value]) if isinstance(value, str) else to_arrow(np.array([value], np.int64)))[0]


def take(cells: pa.Array, rows: NDArray[Any]) -> pa.Array:
    """`cells[rows]`, as NumPy has it: `rows` are positions or a mask."""
    return cells.filter(to_arrow(rows)) if rows.dtype == np.bool_ else cells.take(to_arrow(rows))


def dictionary(indices: NDArray[np.integer], values: pa.Array) -> pa.DictionaryArray:
    """A dictionary array with the narrowest index type that fits, since cached tables are mostly indices."""
    narrow = indices.astype(np.min_scalar_type(max(len(values) - 1, 0)), copy=False)
    return pa.DictionaryArray.from_arrays(to_arrow(narrow), values, safe=False)


def occurrences(column: pa.DictionaryArray) -> NDArray[np.int64]:
    """The number of rows that hold each entry of the dictionary."""
    return np.bincount(to_numpy(column.indices), minlength=len(column.dictionary))


def matches(cells: pa.Array, pattern: str) -> Flags:
    return to_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def positions(cells: pa.Array, among: pa.Array) -> Integers:
    """Each cell's first position in `among`, or -1."""
    return to_numpy(pc.index_in(cells, value_set=among).cast(pa.int64()).fill_null(scalar(-1))).copy()


def tidy(cells: pa.Array) -> pa.Array:
    """Remove the differences that nobody can see: Unicode composition and runs of spaces."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():  # Only a short cut: these steps leave ASCII as it is.
        cells = pc.utf8_normalize(cells, "NFC")
        cells = pc.replace_substring_regex(cells, r"[\x{200B}\x{FEFF}\x{AD}]", "")
        cells = pc.replace_substring_regex(cells, r"\p{Zs}", " ")
    return pc.ascii_trim(pc.replace_substring_regex(cells, "  +", " ") if _may_hold(cells, b"  ") else cells, " ")


def _may_hold(cells: pa.Array, *texts: bytes) -> bool:
    """False only if no cell holds any of `texts`. For short cuts: it is far quicker than a regular expression."""
    if not isinstance(cells, pa.StringArray):
        return True
    data = bytes(cells.buffers()[2] or b"")
    return any(text in data for text in texts)


def narrowed(cells: pa.Array) -> pa.Array:
    """The cells with full-width digits and letters, as East Asian keyboards type them, made ordinary."""
    if pc.all(pc.string_is_ascii(cells)).as_py() is not False:  # Only a short cut.
        return cells
    return pc.if_else(pc.match_substring_regex(cells, r"[\x{FF01}-\x{FF5E}]"), pc.utf8_normalize(cells, "NFKC"), cells)


def fold(cells: pa.Array) -> pa.Array:
    """A key that all spellings of a label share."""
    lower = pc.utf8_lower(pc.utf8_upper(tidy(narrowed(cells))))
    return pc.replace_substring(pc.replace_substring(lower, "ß", "ss"), "\u2019", "'")


def loose(cells: pa.Array) -> pa.Array:
    """As `fold`, with decimals in one form: 3.0 is 3, and 16,30 is 16.3. Leading zeros stay, as part of a code."""
    if not _may_hold(keys := fold(cells), b".", b","):
        return keys
    keys = pc.replace_substring_regex(keys, r"^(-?\d+)\.0+$", r"\1")
    return pc.replace_substring_regex(keys, r"^(-?\d+)[.,](\d*[1-9])0*$", r"\1.\2")


def is_blank(cells: pa.Array, missing_values: Sequence[str] = ()) -> Flags:
    """Whether each cell is empty, or is one of `missing_values` in any spelling."""
    blank = ~to_numpy(pc.binary_length(cells)).astype(np.bool_)
    if tokens := [token for token in missing_values if token]:
        tokens += [f"'{token}" for token in tokens if undefused(f"'{token}") == token]
        blank = blank | (positions(loose(cells), loose(strings(tokens))) >= 0)
    return blank


def looks_blank(cells: pa.Array) -> Flags:
    """Whether each cell is a usual word for "no value". Only for where a number, date or boolean should be."""
    return to_numpy(pc.is_in(pc.ascii_lower(cells), value_set=strings(_VALUE_BLANKS)))


def defused(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Numbers and lone signs stay."""
    formula = pc.match_substring_regex(cells, r"^(?s:[=+\-@\t\r].)")
    harmless = pc.match_substring_regex(cells, r"^(?:[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|-+)$")
    return pc.if_else(pc.and_not(formula, harmless), pc.binary_join_element_wise(scalar("'"), cells, scalar("")), cells)


def undefused(text: str) -> str:
    """The text without the apostrophe that `defused` gave it, for reading emwem's own output back."""
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text
