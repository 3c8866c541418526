"""What gets no protection, and so is read without the curator: a public table, totals, rows to classify, numbers."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from emwem.curator import PrivateTable
from emwem.curator.preflight import Preflight
from emwem.errors import RefusedError
from emwem.marginals import Codes
from emwem.readers import open_table
from emwem.readers.forecasts import ForecastFile, read_forecasts
from emwem.readers.matrices import read_numbers
from emwem.schema import Codebook, Schema

__all__ = ["ForecastFile", "PublicTable", "read_forecasts", "read_numbers", "read_totals", "rows_to_classify"]

_MAX_PUBLIC_ROWS = 500_000
"""Of a longer table, evenly spaced rows are used."""
_MIN_PUBLIC_ROWS = 100
_MAX_TOTALS = 200_000


@dataclass(frozen=True, eq=False)
class PublicTable:
    """`--public`: a table that is published already."""

    rows: pa.Table

    @classmethod
    def open(cls, public: object, private: PrivateTable, force: bool) -> "PublicTable":
        """Reads it whole, so that it is refused before anything is spent."""
        if private.is_same_as(public):
            raise RefusedError("The public table is the private one, which would then be published unprotected.")
        schema = private.schema
        names = [name for name, spec in schema.columns.items() if spec.kind != "id"]
        try:
            table = open_table(public, encoding=schema.encoding, expected_columns=names)
        except RefusedError as error:
            raise RefusedError(f"In the public table: {error}") from None
        if lacking := [name for name in names if name not in table.names]:
            raise RefusedError(f"The public table has no column {lacking[0]!r}. It needs all that are published.")
        modelled = Schema(columns={name: schema.columns[name] for name in names})
        if not force and (stops := Preflight.of(table, modelled).stops()):
            raise RefusedError(f"The public table does not fit the schema. {stops[0]} To go on, give --force.")
        if (length := table.irregularities().rows) < _MIN_PUBLIC_ROWS:
            raise RefusedError(f"The public table needs at least {_MIN_PUBLIC_ROWS} rows to be of use. Leave it out.")
        step = 1 + length // _MAX_PUBLIC_ROWS
        batches = (batch.select(names).take(np.arange(0, len(batch), step)) for batch in table.batches())
        return cls(pa.Table.from_batches(batches))

    def codes(self, codebook: Codebook) -> Codes:
        return np.hstack([codebook.encode(batch) for batch in self.rows.to_batches()])


def read_totals(totals: Any) -> list[tuple[str, pa.Table]]:
    """`--totals`: a name for each file or frame, and its text."""
    sources, found = list(totals) if isinstance(totals, list | tuple) else [totals], []
    for number, source in enumerate(sources, 1):
        name = (
            f"the totals {os.fspath(source)}" if isinstance(source, str | os.PathLike) else f"table {number} of totals"
        )
        try:
            table, batches = open_table(source, expected_columns=["count"]), []
            for batch in table.batches():
                batches.append(batch)
                if sum(map(len, batches)) > _MAX_TOTALS:
                    raise RefusedError(f"the limit is {_MAX_TOTALS:,} lines. Is it the table itself?")
        except RefusedError as error:
            raise RefusedError(f"In {name}: {error}") from None
        if table.irregularities().long_rows:
            raise RefusedError(f"In {name}: a line has more cells than the header. Quote any cell that holds a comma.")
        found.append((name, pa.Table.from_batches(batches, pa.schema([(each, pa.string()) for each in table.names]))))
    return found


def rows_to_classify(data: Any, columns: list[str], encoding: str | None) -> Iterator[pa.RecordBatch]:
    """Rows to predict or to score, which must have these columns."""
    table = open_table(data, encoding=encoding, expected_columns=columns or None)
    if absent := [name for name in columns if name not in table.names]:
        raise RefusedError(f"The rows to classify lack {', '.join(map(repr, absent))}. Use the training header.")
    return table.batches()
