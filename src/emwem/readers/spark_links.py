"""Linked tables whose rows stay in Spark.

Each row is sent to the *bucket* of every person to whom its link may lead, going by hashes of the keys. An executor
then runs `links.linked` on a bucket, which compares the keys in full. So a collision of hashes only sends a row where
it is an orphan, and each person has just the rows that one machine would find.
"""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.text import Integers, is_blank, to_arrow, to_numpy
from emwem.readers.cap import keys_of
from emwem.readers.hashing import mixed, text_hashes
from emwem.readers.links import Findings, Link, MemberTable, Part, Total, linked
from emwem.readers.local import LocalTable, Tallies
from emwem.readers.source import held, typed_batches
from emwem.readers.spark import Partitions, SparkTable, collect, counts_of
from emwem.readers.table import Inference

_ROWS_A_BUCKET, _MIN_BUCKETS = 500_000, 4

Bucket = dict[str, tuple[MemberTable, Findings]]


@dataclass(frozen=True)
class _Unpacking:
    """What an executor needs to make buckets of a partition."""

    tables: Mapping[str, tuple[tuple[str, ...], Inference | None, bool]]
    """Each one's names, its inference, and whether it is unordered."""
    links: Mapping[str, Link]
    max_rows: int

    def buckets(self, partition: Iterator[pa.RecordBatch]) -> Iterator[Bucket]:
        if not (batches := list(partition)):
            return
        rows = pa.Table.from_batches(batches).sort_by("position")
        for bucket in pc.unique(rows["bucket"]):
            own, tables = rows.filter(pc.equal(rows["bucket"], bucket)), {}
            for number, (name, (names, inference, unordered)) in enumerate(self.tables.items()):
                cells = own["cells"].filter(pc.equal(own["table"], number)).combine_chunks()
                columns = [[pc.list_element(cells, at) for at in range(len(names))]] if len(cells) else []
                source = held(names, typed_batches(names, columns))
                tables[name] = LocalTable(replace(source, inference=inference, unordered=unordered))
            yield linked(tables, self.links, self.max_rows)


class SparkFamilies:
    """A `links.Families`."""

    def __init__(self, tables: Mapping[str, SparkTable], links: Mapping[str, Link], max_rows: int) -> None:
        headers = {name: (table.names, table.inference, table.unordered) for name, table in tables.items()}
        self._unpacking, self._wholes = _Unpacking(headers, links, max_rows), tables
        self._frame, self._shared = _in_buckets(tables, links)
        weakref.finalize(self, _forget, self._frame).atexit = False
        self.tables = {name: _Members(self._frame, self._unpacking, name, table) for name, table in tables.items()}

    @functools.cached_property
    def findings(self) -> dict[str, Findings]:
        unpacking, names = self._unpacking, [each.name for each in fields(Findings)]

        def of_partition(rows: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for bucket in unpacking.buckets(rows):
                yield pa.record_batch({"found": [[n for _, found in bucket.values() for n in astuple(found)]]})

        each = collect(self._frame.mapInArrow(of_partition, "found array<long>"))["found"].to_pylist()
        counts, findings = np.array(each, np.int64).reshape(-1, len(self.tables), len(names)), {}
        for at, name in enumerate(self.tables):
            found = Findings(*counts[:, at].sum(axis=0).tolist())
            shared = collect(self._shared[name]).num_rows if name in self._shared else 0
            findings[name] = replace(
                found,
                rows=self._wholes[name].irregularities().rows,
                shared_keys=found.shared_keys + shared,
                largest_family=int(counts[:, at, names.index("largest_family")].max(initial=0)),
            )
        return findings

    def prepared(self, prepare: Callable[[Mapping[str, MemberTable]], Sequence[Part]]) -> Total[Part]:
        """Nothing is kept between two totals but the buckets' text."""
        unpacking, root = self._unpacking, next(iter(self.tables.values()))

        def total(work: Callable[[Part], Integers], size: int) -> Integers:
            def of_partition(rows: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
                for bucket in unpacking.buckets(rows):
                    parts = prepare({name: table for name, (table, _) in bucket.items()})
                    sums = sum(map(work, parts), np.zeros(size, np.int64))
                    yield from _counts_of(next(iter(bucket.values()))[0], ([sums], []))

            return root.added(of_partition, [size], [])[0][0]

        return total


class _Members(SparkTable):
    """As `links.MemberTable`."""

    def __init__(self, frame: Any, unpacking: _Unpacking, name: str, whole: SparkTable, cap: int | None = None) -> None:
        unread = Partitions(frame, lambda _: iter(()))
        super().__init__(unread, whole.names, whole.storage, whole.separator, whole.inference, whole)
        self._unpacking, self._name, self._whole, self._cap = unpacking, name, whole, cap

    def capped(self, person: str, max_rows: int) -> "_Members":
        if max_rows >= (self._cap or self._unpacking.max_rows):
            return self
        assert self._cap is None
        return _Members(self._partitions.frame, self._unpacking, self._name, self._whole, max_rows)

    def _on_held(self, work: Callable[[LocalTable], Tallies]) -> Callable[[LocalTable], Tallies]:
        return work

    def add_up(self, work: Callable[[LocalTable], Tallies], sizes: Sequence[int], floors: Sequence[int]) -> Tallies:
        unpacking, name, cap = self._unpacking, self._name, self._cap

        def of_partition(rows: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for bucket in unpacking.buckets(rows):
                table = bucket[name][0] if cap is None else bucket[name][0].capped("", cap)
                yield from _counts_of(table, work(table))

        return self.added(of_partition, sizes, floors)


def _counts_of(table: MemberTable, tallies: Tallies) -> Iterator[pa.RecordBatch]:
    return counts_of(tallies, int(table.members.hashes.sum()), table.irregularities())


def _in_buckets(tables: Mapping[str, SparkTable], links: Mapping[str, Link]) -> tuple[Any, dict[str, Any]]:
    """All the tables' rows by bucket; and for each parent table, a row for each of its keys in each of several."""
    from pyspark.sql import Window, functions

    count = max(_MIN_BUCKETS, sum(table.irregularities().rows for table in tables.values()) // _ROWS_A_BUCKET)
    typed = any(table.inference is not None for table in tables.values())
    parts, holders, shared = [], dict[str, Any](), {}
    for number, (name, link) in enumerate(links.items()):
        packing = functools.partial(_packed, link, typed)
        rows = tables[name].mapped(packing, "cells array<string>, key long, link long")
        rows = rows.withColumns({"table": functions.lit(number), "position": functions.monotonically_increasing_id()})
        if link.parent is None:
            rows = rows.withColumn("bucket", functions.pmod("key", functions.lit(count)))
        else:
            rows = rows.join(holders[link.parent], "link", "left")
        holders[name] = rows.select(functions.col("key").alias("link"), "bucket").dropna().distinct()
        if link.parent is not None and any(other.parent == name for other in links.values()):
            buckets = functions.count("*").over(Window.partitionBy("link"))
            shared[name] = holders[name].select((buckets > 1).alias("shared")).where("shared")
        # Orphans are scattered, only to be counted.
        anywhere = functions.coalesce("bucket", functions.pmod("position", functions.lit(count)))
        parts.append(rows.select("cells", "table", "position", anywhere.alias("bucket")))
    return functools.reduce(lambda a, b: a.union(b), parts).repartition(count, "bucket").persist(), shared


def _packed(link: Link, typed: bool, rows: pa.RecordBatch) -> pa.RecordBatch:
    width, size = rows.num_columns, rows.num_rows
    by_column = pa.concat_arrays([column.dictionary_decode() for column in rows.columns])
    by_row = by_column.take(to_arrow(np.arange(width * size).reshape(width, size).T.ravel()))
    cells = pa.ListArray.from_arrays(to_arrow(np.arange(size + 1, dtype=np.int32) * width), by_row)
    return pa.record_batch({"cells": cells, "key": _hash(rows, link.key, typed), "link": _hash(rows, link.link, typed)})


def _hash(rows: pa.RecordBatch, columns: Sequence[str], typed: bool) -> pa.Array:
    """Of a key as `links` compares it. Null if a part is blank, or there is none."""
    hashes, blank = np.zeros(rows.num_rows, np.uint64), np.full(rows.num_rows, not columns)
    for keys in (keys_of(rows, column, typed) for column in columns):
        entries = to_numpy(keys.indices)
        hashes = mixed(hashes + text_hashes(keys.dictionary)[entries])
        blank |= is_blank(keys.dictionary)[entries]
    return to_arrow(hashes.view(np.int64), blank)


def _forget(frame: Any) -> None:
    if frame.sparkSession.getActiveSession() is not None:
        frame.unpersist()
