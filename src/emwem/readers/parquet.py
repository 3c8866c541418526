"""Parquet files, and folders of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from emwem.coding.canonical import NESTED, UNKNOWN, is_text
from emwem.coding.text import strings
from emwem.errors import RefusedError
from emwem.readers import folders
from emwem.readers.calendars import unpacked
from emwem.readers.files import File
from emwem.readers.source import CELLS_PER_BATCH, Batch, Source, named_columns, storage_type, typed_batches
from emwem.readers.table import Inference

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Part:
    """One row group."""

    file: File
    group: int
    constants: dict[str, str]
    """The cells that folders named `column=value` give to all its rows."""


@dataclass(frozen=True)
class ParquetColumns:
    stored_names: dict[str, str]
    storage: dict[str, pa.DataType]
    inference: Inference

    def source(self, parts: Sequence[Part]) -> Source:
        files = list(dict.fromkeys(part.file for part in parts))
        return Source(
            tuple(self.storage),
            lambda: self.read(parts),
            self.storage,
            inference=self.inference,
            stamps=lambda: [file.stamp_now() for file in files],
        )

    def read(self, parts: Sequence[Part]) -> Iterator[Batch]:
        by_file = groupby(parts, key=lambda part: part.file)
        return typed_batches(tuple(self.storage), (piece for _, run in by_file for piece in self._pieces(list(run))))

    def _pieces(self, parts: list[Part]) -> Iterator[list[pa.Array]]:
        file, cells = parts[0].file, parts[0].constants
        size = CELLS_PER_BATCH // len(self.storage)
        with file.reading(), _opened(file) as reader:
            intervals = {each.path for each in reader.schema if each.converted_type == "INTERVAL"}
            for rows in reader.iter_batches(size, [part.group for part in parts], use_threads=False):
                constants = {name: pa.repeat(strings([cell])[0], len(rows)) for name, cell in cells.items()}
                pairs = zip(rows.schema, rows.columns, strict=True)
                columns = constants | {
                    each.name: unpacked(each, values, each.name in intervals) for each, values in pairs
                }
                yield [columns[stored] for stored in self.stored_names.values()]


def _opened(file: File) -> pq.ParquetFile:
    # Spark, Hive and Impala write INT96 timestamps. In nanoseconds, the default, a year past 2262 wraps around.
    return pq.ParquetFile(file.whole(), pre_buffer=False, buffer_size=2**16, coerce_int96_timestamp_unit="us")


def open_parquet(place: Path | File, expected: Sequence[str] | None) -> tuple[ParquetColumns, list[Part]]:
    root = place.path if isinstance(place, File) else place
    parts: list[Part] = []
    first: list[pa.Field] | None = None
    kinds: defaultdict[str, set[pa.DataType]] = defaultdict(set)
    by_duckdb = False
    partitions: dict[tuple[tuple[str, str], ...], list[File]] = defaultdict(list)
    for file, constants in _files(place):
        with file.reading(), _opened(file) as reader:
            fields = [field for field in reader.schema_arrow if not field.name.startswith("__index_level_")]
            parts += [Part(file, group, constants) for group in range(reader.num_row_groups)]
            by_duckdb |= (reader.metadata.created_by or "").startswith("DuckDB")
            if reader.metadata.num_rows > 1:  # Two people may well have the same single row.
                partitions[tuple(constants.items())].append(file)
        stored = {field.name for field in fields}
        # As text, because a type inferred from the folders' names would depend on the rows.
        fields += [pa.field(name, pa.string()) for name in constants if name not in stored]
        first = fields if first is None else first
        if odd := {field.name for field in fields} ^ {field.name for field in first}:
            raise RefusedError(
                f"The files in {root} differ in their columns ({', '.join(sorted(odd))}). Keep one table in the folder."
            )
        # One person's file may come first, and must not set the order in which columns are published.
        if [field.name for field in fields] != [field.name for field in first]:
            raise RefusedError(
                f"The files in {root} differ in the order of their columns. Write them alike, or pass a data frame "
                "with the columns in an order of your choice."
            )
        for field in fields:
            kinds[field.name].add(storage_type(field.type))
    if first is None:
        raise RefusedError(f"The folder {root} holds no Parquet files. For any other format, give the file itself.")
    for files in partitions.values():
        folders.check_copies(root, files)
    named = {name: first[at] for name, at in named_columns([field.name for field in first], expected).items()}
    stored_names = {name: field.name for name, field in named.items()}
    storage = {name: _shared_type(kinds[stored]) for name, stored in stored_names.items()}
    mixed = frozenset(name for name, stored in stored_names.items() if _is_mixed(kinds[stored]))
    return ParquetColumns(stored_names, storage, Inference(by_duckdb, mixed)), parts


def _shared_type(kinds: set[pa.DataType]) -> pa.DataType:
    """Of a column's types in the files of a folder, the one that the checks before spending most need to know of."""
    return max(
        kinds, key=lambda kind: (kind == NESTED, is_text(kind), kind == pa.float64(), kind != UNKNOWN, str(kind))
    )


def _is_mixed(kinds: set[pa.DataType]) -> bool:
    return len({is_text(kind) for kind in kinds if kind != UNKNOWN}) > 1


def _files(root: Path | File) -> list[tuple[File, dict[str, str]]]:
    if isinstance(root, File):
        folders.check_file(root.path)
        return [(root, {})]
    found = []
    for path in folders.files_in(root):
        pairs = [step.split("=", 1) for step in path.relative_to(root).parts[:-1] if "=" in step]
        constants = {unquote(name): "" if cell == _NULL_PARTITION else unquote(cell) for name, cell in pairs}
        # The names of the folders are cells, so messages leave them out.
        file = File.at(path, shown=f"A file in {root}" if constants else None)
        if file.is_parquet() or path.suffix == ".parquet":
            found.append((file, constants))
    folders.check_folder(root, [file.path for file, _ in found])
    return found
