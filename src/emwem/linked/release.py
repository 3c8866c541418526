"""The published object of linked tables."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, NoReturn, cast

import numpy as np
import pyarrow as pa

from emwem._checks import user_path, whole_number
from emwem.coding.text import defused
from emwem.errors import RefusedError
from emwem.linked.asking import LinkedAnswerer
from emwem.linked.contents import LinkedContents, write_model
from emwem.linked.files import MAX_ROWS, full_name, tables_of
from emwem.queries import Answer
from emwem.releases import Release
from emwem.releases import folder as folders
from emwem.releases.contents import Sample
from emwem.releases.release import StrPath, format_of
from emwem.releases.writers import checked_format, write_rows, write_text_rows
from emwem.schema import Codebook

_ROWS_AT_ONCE = 250_000

Frames = Mapping[str, Callable[[Sample], Any]]
"""For each table, what makes the kind of frame that came in."""


@dataclass(frozen=True)
class _Drawn:
    """Stands for a `Sample` whose rows are all drawn."""

    codebook: Codebook
    rows: pa.Table

    def table(self) -> pa.Table:
        return self.rows


class LinkedRelease(Release):
    """A tree of tables, or one file of histories. Its samples are counted in people."""

    def __init__(self, linked: LinkedContents, frames: Frames | None = None) -> None:
        self._linked, self._published, self._frames = linked, linked.published, frames or {}

    @property
    def _contents(self) -> NoReturn:
        raise _not_yet("`regress`, `survival` and live sessions do")

    @property
    def receipt(self) -> dict[str, Any]:
        return self._linked.receipt.to_json()

    @property
    def columns(self) -> tuple[str, ...]:
        """In a tree, each is named TABLE.COLUMN."""
        tables, is_flat = self._published.tables, self._published.is_flat
        return tuple(full_name(name, each, is_flat) for name, rows in tables.items() for each in rows.column_names)

    def synthetic(self) -> Any:
        """A frame for each table, by name; or one frame of histories."""
        return self._as_frames(self._published.tables)

    def ask(self, sql: str) -> Answer:
        """FROM names a table, and may join others along their links. Only answers on the root alone have limits."""
        return self._answering.ask(sql)

    @functools.cached_property
    def _answering(self) -> LinkedAnswerer:
        return LinkedAnswerer(self._linked)

    def sample(self, n: int | None = None, *, seed: int | None = None, where: str | None = None) -> Any:
        """`n` new people, with all their rows."""
        return self._as_frames(self._sampled(n, seed, where))

    def write_sample(
        self, to: StrPath | BinaryIO, n: int | None = None, *, seed: int | None = None, where: str | None = None
    ) -> None:
        """Histories go to one file, and a tree to a new folder of CSV files."""
        path = user_path(to) if isinstance(to, str | os.PathLike) else None
        if self._published.is_flat:
            [write] = self._writers(self._sampled(n, seed, where), "csv" if path is None else format_of(path)).values()
            write(cast(BinaryIO, to)) if path is None else folders.write_file(path, write)
        elif path is None or path.suffix.lower() in (".csv", ".parquet"):
            raise RefusedError("A sample of linked tables is a file for each. Name a folder for them, with -o.")
        elif os.path.lexists(path) and not (path.is_dir() and not any(path.iterdir())):
            raise RefusedError(f"{path} exists, and is no empty folder. Choose another place for the sample.")
        else:
            folders.write_folder(path, self._writers(self._sampled(n, seed, where), "csv"))

    def save(self, folder: StrPath, *, format: str = "csv") -> None:
        from emwem.linked.report import report_html

        files: dict[str, folders.Writer] = {
            folders.MODEL: self._write_model,
            folders.RECEIPT: lambda file: file.write(self._linked.receipt.to_bytes()),
            folders.REPORT: lambda file: file.write(report_html(self._linked).encode()),
        }
        for name, write in self._writers(self._published.tables, checked_format(format)).items():
            files[f"synthetic.{format}" if self._published.is_flat else f"{folders.TABLES}/{name}"] = write
        folders.write_folder(user_path(folder), files)

    def _write_model(self, file: BinaryIO) -> None:
        write_model(file, self._linked)

    def _sampled(self, n: int | None, seed: int | None, where: str | None) -> dict[str, pa.Table]:
        linked = self._linked
        if where is not None:
            raise _not_yet("`sample --where` does")
        most = MAX_ROWS * max(1, linked.receipt.people) // max(1, linked.receipt.rows)
        people = linked.receipt.people if n is None else whole_number("The number of people", n, 0, most)
        rng = np.random.default_rng(None if seed is None else whole_number("The seed", seed, 0, 2**128))
        return tables_of(self._published.files, self._published.population, people, None, rng)[0]

    def _as_frames(self, tables: Mapping[str, pa.Table]) -> Any:
        books = self._published.codebooks
        frames = {
            name: self._frames.get(name, _Drawn.table)(cast(Any, _Drawn(books.get(name, Codebook(())), rows)))
            for name, rows in {**tables, **self._linked.public}.items()
        }
        return next(iter(frames.values())) if self._published.is_flat else frames

    def _writers(self, tables: Mapping[str, pa.Table], file_format: str) -> dict[str, folders.Writer]:
        def writer(name: str, rows: pa.Table) -> folders.Writer:
            chunks = [rows.slice(start, _ROWS_AT_ONCE) for start in range(0, max(1, len(rows)), _ROWS_AT_ONCE)]
            if name in self._linked.public and file_format == "csv":
                text = [[defused(column.combine_chunks().fill_null("")) for column in rows.columns]]
                return lambda file: write_text_rows(file, rows.column_names, text)
            return lambda file: write_rows(file, chunks, self._published.codebooks.get(name, Codebook(())), file_format)

        return {f"{name}.{file_format}": writer(name, rows) for name, rows in {**tables, **self._linked.public}.items()}

    def __repr__(self) -> str:
        receipt = self._linked.receipt
        shape = f"{receipt.people:,} people with {receipt.rows:,} rows"
        return f"<emwem.Release: {shape}, epsilon {receipt.epsilon}, delta {receipt.delta}>"


def _not_yet(what: str) -> RefusedError:
    return RefusedError(f"{what} not yet work on linked tables or histories. Use the synthetic rows.")
