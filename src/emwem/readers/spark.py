"""A table whose rows stay in Spark.

Each partition is a `LocalTable` inside an executor, and yields counts that Spark adds up. Spark keeps the output of
one attempt of each task, and tasks draw no noise, so a retry neither counts twice nor leaks.

A task is a frame's partition, a Parquet row group or 256 MB of text.
"""

import os
import re
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields, replace
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem.coding.canonical import NESTED, arrow_type
from emwem.coding.text import is_blank, to_arrow, to_numpy
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Marginal
from emwem.readers import folders
from emwem.readers.cap import people_of
from emwem.readers.delimited import DelimitedFile
from emwem.readers.hashing import row_hashes, text_hashes
from emwem.readers.local import CHANGED, LocalTable, Tallies, check_cap, count_batches
from emwem.readers.source import Batch, Source, held, named_columns, storage_type, typed_batches
from emwem.readers.table import (
    ROWS_AT_ONCE,
    CellCount,
    CountedLabels,
    HeaderPlace,
    Inference,
    Irregularities,
    LabelCount,
    OfCodedPeople,
    OfFamilies,
    OfPeople,
    Vectors,
)

# A count belongs to one part of the answer, and there to either a cell or a label.
_COUNTS = "part long, cell long, label string, total long"
_CHECKSUM_RANGE = 2**32

if TYPE_CHECKING:
    from emwem.readers.parquet import ParquetColumns, Part

_PIECE_BYTES = 256 * 2**20
_MAX_PARQUET_TASKS = 1000

Batches = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class Partitions:
    frame: Any
    """A Spark frame that holds the rows, or the numbers of the pieces of a file."""
    read: Callable[[Iterator[pa.RecordBatch]], Iterator[Batch]]
    """Runs in executors, on one partition of `frame`."""


class SparkTable:
    def __init__(
        self,
        partitions: Partitions,
        names: tuple[str, ...],
        storage: dict[str, pa.DataType],
        separator: str | None = None,
        inference: Inference | None = None,
        uncapped: "SparkTable | None" = None,
        person: str | None = None,
    ) -> None:
        """With a `person` column, each person's rows are in one partition."""
        self._partitions, self._uncapped, self._person = partitions, uncapped, person
        self.names, self.storage, self.separator, self.inference = names, storage, separator, inference
        self.header_place: HeaderPlace | None = uncapped.header_place if uncapped else None
        self.unordered = False
        """As in a `Source`."""
        self._checksum: int | None = None
        self._irregularities: Irregularities | None = None

    def capped(self, person: str, max_rows: int) -> "SparkTable":
        check_cap(self.names, person, max_rows)
        names, inference = self.names, self.inference

        def read(shuffled: Iterator[pa.RecordBatch]) -> Iterator[Batch]:
            rows = held(names, typed_batches(names, (batch.columns[:-1] for batch in shuffled)))
            return LocalTable(replace(rows, inference=inference)).capped(person, max_rows).source.read()

        by_person = self._text(lambda batch: _destinations(batch, person, inference is not None)).repartition(
            "destination"
        )
        return SparkTable(Partitions(by_person, read), names, self.storage, self.separator, inference, self, person)

    def tally(self, cells: Sequence[CellCount], labels: Sequence[LabelCount] = ()) -> Tallies:
        # A label that is rare in every partition may be common in the table.
        unfiltered = [replace(tally, at_least=1) for tally in labels]
        sizes, floors = [tally.size for tally in cells], [tally.at_least for tally in labels]
        return self.add_up(lambda table: table.tally(cells, unfiltered), sizes, floors)

    def tally_people(self, labels: Sequence[LabelCount], units: int) -> list[CountedLabels]:
        unfiltered, floors = [replace(tally, at_least=1) for tally in labels], [tally.at_least for tally in labels]
        return self.add_up(self._on_held(lambda table: ([], table.tally_people(unfiltered, units))), [], floors)[1]

    def encode(
        self, columns: Sequence[str], encoder: Callable[[pa.RecordBatch], Codes], domain: Domain
    ) -> "SparkCodes":
        return SparkCodes(self, columns, encoder, domain)

    def total(
        self, columns: Sequence[str], sums: Callable[[pa.RecordBatch], NDArray[np.int64]], size: int
    ) -> NDArray[np.int64]:
        return self.add_up(lambda table: ([table.total(columns, sums, size)], []), [size], [])[0][0]

    def total_by_person(
        self, columns: Sequence[str], vectors: Vectors, width: int, of_people: OfPeople, size: int
    ) -> NDArray[np.int64]:
        return self.add_up_people(lambda table: table.total_by_person(columns, vectors, width, of_people, size), size)

    def total_of_people(
        self, columns: Sequence[str], sums: OfFamilies, size: int, at_once: int = ROWS_AT_ONCE
    ) -> NDArray[np.int64]:
        return self.add_up_people(lambda table: table.total_of_people(columns, sums, size, at_once), size)

    def add_up_people(self, work: Callable[[LocalTable], NDArray[np.int64]], size: int) -> NDArray[np.int64]:
        return self.add_up(self._on_held(lambda table: ([work(table)], [])), [size], [])[0][0]

    def _on_held(self, work: Callable[[LocalTable], Tallies]) -> Callable[[LocalTable], Tallies]:
        """`work` on a partition that is held in memory, as a table that knows its people."""
        person, inference = self._person, self.inference

        def on_held(table: LocalTable) -> Tallies:
            source = held(table.names, (Batch(rows, Irregularities(rows.num_rows)) for rows in table.rows()))
            return work(LocalTable(replace(source, inference=inference), person))

        return on_held

    def batches(self) -> Iterator[pa.RecordBatch]:
        raise RefusedError("This needs the rows themselves, which stay in Spark. Give it a file or a local data frame.")

    def first_rows(self, count: int) -> None:
        return None

    def irregularities(self) -> Irregularities:
        if self._irregularities is None:
            self.tally([])
        assert self._irregularities is not None
        before = self._uncapped.irregularities() if self._uncapped else Irregularities()
        return replace(before, rows=0) + self._irregularities

    def add_up(self, work: Callable[[LocalTable], Tallies], sizes: Sequence[int], floors: Sequence[int]) -> Tallies:
        """The sums of `work` over the partitions. Labels below their floors never reach the driver."""
        read, names = self._partitions.read, self.names
        return self.added(lambda rows: _count_partition(names, read(rows), work), sizes, floors)

    def added(self, of_partition: Batches, sizes: Sequence[int], floors: Sequence[int]) -> Tallies:
        """The same, where `of_partition` takes the frame's own rows and yields `counts_of` them."""
        from pyspark.sql import functions

        sizes = [1, len(fields(Irregularities)), *sizes]
        counts = self._partitions.frame.mapInArrow(of_partition, _COUNTS)
        sums = counts.groupBy("part", "cell", "label").agg(functions.sum("total").alias("total"))
        floor_of_part = functions.lit([*[0] * len(sizes), *floors])[sums.part.cast("int")]
        result = (
            collect(sums.where((sums.part < len(sizes)) | (sums.total >= floor_of_part)))
            .sort_by("part")
            .combine_chunks()
        )

        bounds = np.searchsorted(result["part"].to_numpy(), np.arange(len(sizes) + len(floors) + 1))
        parts = [result[start:stop] for start, stop in pairwise(bounds)]
        totals = [np.zeros(size, np.int64) for size in sizes]
        for total, part in zip(totals, parts, strict=False):
            total[part["cell"].to_numpy()] = part["total"].to_numpy()
        checksum = int(totals[0][0]) % _CHECKSUM_RANGE
        if self._checksum not in (None, checksum):
            raise RefusedError(CHANGED)
        self._checksum, self._irregularities = checksum, Irregularities(*totals[1].tolist())
        return totals[2:], [
            CountedLabels(part["label"].combine_chunks().cast(pa.string()), part["total"].to_numpy())
            for part in parts[len(sizes) :]
        ]

    def mapped(self, convert: Callable[[pa.RecordBatch], pa.RecordBatch], schema: str) -> Any:
        """A Spark frame of what `convert` makes of each batch of canonical rows."""
        read = self._partitions.read
        return self._partitions.frame.mapInArrow(lambda rows: (convert(each.columns) for each in read(rows)), schema)

    def _text(self, destinations: Callable[[Batch], NDArray[np.int64]]) -> Any:
        """The canonical rows, with a last column that says where to shuffle each."""
        read, columns = self._partitions.read, [f"c{position}" for position in range(len(self.names))]

        def convert(partition: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in read(partition):
                text = [column.dictionary_decode() for column in batch.columns.columns]
                yield pa.record_batch([*text, to_arrow(destinations(batch))], names=[*columns, "destination"])

        schema = ", ".join([*(f"{column} string" for column in columns), "destination long"])
        return self._partitions.frame.mapInArrow(convert, schema)


@dataclass(frozen=True)
class SparkCodes:
    table: SparkTable
    columns: Sequence[str]
    encoder: Callable[[pa.RecordBatch], Codes]
    domain: Domain

    def count(self, marginals: Sequence[Marginal]) -> list[NDArray[np.int64]]:
        # What goes to executors must not refer to the table.
        columns, encoder, domain = self.columns, self.encoder, self.domain
        sizes = [domain.cells(marginal) for marginal in marginals]
        totals, _ = self.table.add_up(
            lambda table: (count_batches(table.coded_batches(columns, encoder), domain, marginals), []), sizes, []
        )
        return [total.reshape(domain.shape(marginal)) for total, marginal in zip(totals, marginals, strict=True)]

    def total_by_person(self, of_people: OfCodedPeople, size: int) -> NDArray[np.int64]:
        columns, encoder, domain = self.columns, self.encoder, self.domain
        return self.table.add_up_people(
            lambda table: table.encode(columns, encoder, domain).total_by_person(of_people, size), size
        )

    def codes(self) -> Codes:
        raise RefusedError("This needs all the coded rows in one process. Give it a file or a local data frame.")


def collect(frame: Any) -> pa.Table:
    try:
        return frame.toArrow()
    except Exception as error:
        # Of all that an executor may report, only our own refusals are known to quote no cell.
        _, ours, message = str(error).partition(f"{RefusedError.__module__}.{RefusedError.__name__}: ")
        if ours:
            raise RefusedError(message.splitlines()[0]) from None
        raise RefusedError(
            f"A Spark job failed with {type(error).__name__}; its message may quote rows, so see Spark's logs. "
            "Every executor needs this version of emwem, and must see any input file at the same path."
        ) from None


def _destinations(batch: Batch, person: str, typed: bool) -> NDArray[np.int64]:
    """Each row's shuffle key, by person. Rows without one are scattered, or they would swamp one executor."""
    people = people_of(batch, person, typed)
    entries, keys = to_numpy(people.keys.indices), people.keys.dictionary
    return np.where(is_blank(keys)[entries], people.hashes, text_hashes(keys)[entries]).view(np.int64)


def _count_partition(
    names: tuple[str, ...], batches: Iterable[Batch], work: Callable[[LocalTable], Tallies]
) -> Iterator[pa.RecordBatch]:
    checksum = 0

    def read() -> Iterator[Batch]:
        nonlocal checksum
        for batch in batches:
            checksum += int(row_hashes(batch.columns).sum())
            yield batch

    table = LocalTable(Source(names, read))
    tallies = work(table)
    yield from counts_of(tallies, checksum, table.irregularities())


def counts_of(tallies: Tallies, checksum: int, found: Irregularities) -> Iterator[pa.RecordBatch]:
    cells, labels = [np.array([checksum % _CHECKSUM_RANGE]), np.array(astuple(found)), *tallies[0]], tallies[1]
    for part, counts in enumerate(cells):
        filled = np.flatnonzero(counts)
        yield _counts(part, filled, pa.nulls(len(filled), pa.string()), counts.ravel()[filled])
    for part, each in enumerate(labels, len(cells)):
        yield _counts(part, np.zeros_like(each.counts), each.labels, each.counts)


def _counts(part: int, cells: NDArray[np.int64], labels: pa.Array, totals: NDArray[np.int64]) -> pa.RecordBatch:
    columns = [to_arrow(np.full(len(cells), part)), to_arrow(cells), labels, to_arrow(totals)]
    return pa.record_batch(columns, names=["part", "cell", "label", "total"])


def spark_session(master: str) -> Any:
    """The running session, or a new one on `master`."""
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise RefusedError("PySpark is missing. In emwem's clone, run: pip install '.[spark]'") from None
    if running := SparkSession.getActiveSession():
        return running
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise RefusedError("Spark needs Java 17 or later. Install it, or set JAVA_HOME.")
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # Only Arrow is used.
    settings = {
        "spark.executorEnv.NUMBA_NUM_THREADS": "1",  # Spark already runs a task on every core.
        "spark.io.encryption.enabled": "true",  # Shuffles put private rows on disk.
        "spark.sql.sources.partitionColumnTypeInference.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        settings |= {"spark.ui.enabled": "false"}
    try:
        return SparkSession.builder.master(master).appName("emwem").config(map=settings).getOrCreate()
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if "Exception: " in line), str(error))
        raise RefusedError(
            f"Spark did not start on {master!r}. Check the master's address. {cause.lstrip(': ')}"
        ) from None


def frame_table(frame: Any, expected: Sequence[str] | None) -> SparkTable:
    from pyspark.sql import functions, types

    positions = named_columns(frame.columns, expected)
    names = tuple(positions)
    columns, storage = [], {}
    for name, position in positions.items():
        kind = frame.schema[position].dataType
        storage[name] = storage_type(arrow_type(kind))
        column = functions.col(f"c{position}")
        if storage[name] == NESTED:
            column = functions.lit("")
        elif isinstance(kind, types.TimestampType):
            column = column.cast("timestamp_ntz")  # The session's clock, which is what `show` prints.
        columns.append(column.cast("string") if storage[name] == pa.string() else column)
    # Numbered, because Spark reads dots and backticks in a name as syntax.
    numbered = frame.toDF(*(f"c{position}" for position in range(len(frame.columns)))).select(columns)
    partitions = Partitions(numbered, lambda rows: typed_batches(names, (row.columns for row in rows)))
    table = SparkTable(partitions, names, storage, inference=Inference())
    table.unordered = True
    return table


def remote_table(session: Any, address: str, expected: Sequence[str] | None) -> SparkTable:
    try:
        # First, because Spark may fail on a table's folder, for a reason that says nothing of the way to read it.
        _check_remote(session, address, [])
        frame = session.read.parquet(address)
        _check_remote(session, address, frame.inputFiles())
    except RefusedError:
        raise
    except Exception as error:
        raise RefusedError(
            f"Spark cannot read {address} as Parquet ({type(error).__name__}). "
            "For other formats, read it with Spark and pass the data frame."
        ) from None
    return frame_table(frame, expected)


def _check_remote(session: Any, address: str, files: list[str]) -> None:
    """Refuses files that may hold a row twice, as far as their file system lets that be seen."""
    scheme, host, root, *_ = urlsplit(address)
    paths = [urlsplit(file).path for file in files]
    if scheme == "file":
        from urllib.request import url2pathname

        folders.check_folder(Path(root), [Path(url2pathname(path)) for path in paths])
        return

    def has(folder: PurePosixPath, pattern: str) -> bool:
        literal = re.sub(r"[][{}*?\\]", r"\\\g<0>", str(folder)).rstrip("/")
        try:
            java, state = session._jvm, session._jsparkSession.sessionState()  # noqa: SLF001
            path = java.org.apache.hadoop.fs.Path(scheme, host or None, f"{literal}/{pattern}")
            return bool(path.getFileSystem(state.newHadoopConf()).globStatus(path))
        except Exception:  # A folder above may be closed to this user, and Spark Connect shows no file system.
            return False

    folders.check_logs(address, [PurePosixPath(unquote(path)) for path in paths], [PurePosixPath(root)], has)


def parquet_table(session: Any, columns: "ParquetColumns", parts: "list[Part]") -> SparkTable:
    pieces = session.range(len(parts), numPartitions=min(len(parts) or 1, _MAX_PARQUET_TASKS))
    partitions = Partitions(pieces, lambda numbers: columns.read([parts[number] for number in _numbers(numbers)]))
    return SparkTable(partitions, tuple(columns.storage), columns.storage, inference=columns.inference)


def delimited_table(session: Any, text: DelimitedFile) -> SparkTable:
    starts = [*_row_starts(session, text), sys.maxsize]

    def read(numbers: Iterator[pa.RecordBatch]) -> Iterator[Batch]:
        for piece in _numbers(numbers):
            yield from text.read(starts[piece], starts[piece + 1])

    source = text.source()
    pieces = session.range(len(starts) - 1, numPartitions=len(starts) - 1)
    table = SparkTable(Partitions(pieces, read), source.names, {}, source.separator)
    table.header_place = source.header_place
    return table


def _numbers(batches: Iterator[pa.RecordBatch]) -> Iterator[int]:
    return (number for batch in batches for number in batch.column(0).to_pylist())


def _row_starts(session: Any, text: DelimitedFile) -> list[int]:
    """Offsets that cut a file into pieces just where a reader from the top would begin a row.

    A line may start inside a quoted cell. So each piece is scanned from a guess, and again if the piece before it
    turns out to end somewhere else.
    """
    seekable = text.encoding is None and not text.file.is_compressed()
    cuts = list(range(text.body, text.file.stamp[0], _PIECE_BYTES)) if seekable else []
    if len(cuts) < 2:
        return [text.body]

    def scan(known: dict[int, int | None]) -> dict[int, tuple[int, int]]:
        def run(numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for piece in (list(known)[number] for number in _numbers(numbers)):
                start = known[piece] or text.row_start(cuts[piece] - 1, cuts[piece])
                end = text.row_start(start, cuts[piece + 1])
                yield pa.record_batch({"piece": [piece], "start": [start], "end": [end]})

        pieces = session.range(len(known), numPartitions=len(known))
        found = collect(pieces.mapInArrow(run, "piece long, start long, end long"))
        return {row["piece"]: (row["start"], row["end"]) for row in found.to_pylist()}

    pieces = range(len(cuts) - 1)
    spans = scan({piece: None if piece else text.body for piece in pieces})
    while wrong := [piece for piece in pieces[1:] if spans[piece][0] != spans[piece - 1][1]]:
        spans |= scan({piece: spans[piece - 1][1] for piece in wrong})
    return [text.body, *(spans[piece][1] for piece in pieces)]
