"""Writes synthetic rows as CSV or Parquet, or for Stata or SPSS."""

import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem._checks import require_extra
from emwem.coding.text import defused, scalar, strings
from emwem.errors import RefusedError
from emwem.releases.folder import ANSWERS, Writer
from emwem.releases.statistical import DIALECTS, write_statistical
from emwem.schema import Codebook

FORMATS = ("csv", "parquet", *DIALECTS)


def checked_format(name: str) -> str:
    if name not in FORMATS:
        raise RefusedError(f"The format must be csv, parquet, dta (Stata) or sav (SPSS), not {name!r}.")
    if name in DIALECTS:
        require_extra("stats", "Writing for Stata or SPSS", "pyreadstat", "pandas")
    return name


def write_rows(file: BinaryIO, chunks: Iterable[pa.Table], codebook: Codebook, file_format: str) -> None:
    """`chunks` holds at least one table, though it may have no rows."""
    if file_format == "parquet":
        import pyarrow.parquet as pq

        first = next(rest := iter(chunks))
        with pq.ParquetWriter(file, first.schema) as writer:
            for chunk in itertools.chain([first], rest):
                writer.write_table(chunk)
    elif file_format in DIALECTS:
        write_statistical(file, chunks, codebook, file_format)
    elif codebook.names:
        formatted = ([column.combine_chunks() for column in codebook.format(chunk).columns] for chunk in chunks)
        write_text_rows(file, codebook.names, formatted)


def write_text_rows(file: BinaryIO, names: Iterable[str], chunks: Iterable[list[pa.Array]]) -> None:
    """A CSV file. Each chunk holds columns of text that is already formatted."""
    _write_lines(file, [defused(strings([name])) for name in names])
    for columns in chunks:
        _write_lines(file, columns)


def table_files(queries: Sequence[str], tables: Iterable[tuple[list[str], list[list[Any]]]]) -> dict[str, Writer]:
    """The answers to named queries, numbered in their order, and an index of them."""
    names = table_names(len(queries))
    index = (
        ["file", "query"],
        [[name.removeprefix(f"{ANSWERS}/"), sql] for name, sql in zip(names, queries, strict=True)],
    )
    named = zip([f"{ANSWERS}/index.csv", *names], [index, *tables], strict=True)
    return {name: functools.partial(_write_table, *table) for name, table in named}


def table_names(count: int) -> list[str]:
    return [f"{ANSWERS}/{number:0{len(str(count))}}.csv" for number in range(1, count + 1)]


def _write_table(header: list[str], rows: list[list[Any]], file: BinaryIO) -> None:
    def text(value: Any) -> str:
        return "" if value is None else value if isinstance(value, str) else json.dumps(value)

    write_text_rows(file, header, [[defused(strings([text(row[at]) for row in rows])) for at in range(len(header))]])


def _write_lines(file: BinaryIO, columns: list[pa.Array]) -> None:
    """Arrow's own writer quotes every string, which makes some programs read numbers as text."""
    cells = [_quoted(column, alone=len(columns) == 1) for column in columns]
    comma, newline, nothing = (scalar(text).cast(pa.large_string()) for text in (",", "\n", ""))
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, comma), nothing, newline)
    if len(lines):
        _, offsets, text = lines.buffers()
        file.write(text[: int(np.frombuffer(offsets, np.int64)[len(lines)])])


def _quoted(cells: pa.Array, alone: bool) -> pa.Array:
    cells = cells.cast(pa.large_string())
    text = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if not alone and not any(special in text for special in (b",", b'"', b"\r", b"\n")):
        return cells
    # A blank that is alone in its row is quoted, as readers skip an empty line.
    needs_quotes = pc.match_substring_regex(cells, '[",\r\n]' + ("|^$" if alone else ""))
    quote, nothing = (scalar(text).cast(pa.large_string()) for text in ('"', ""))
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(cells, '"', '""'), quote, nothing)
    return pc.if_else(needs_quotes, quoted, cells)
