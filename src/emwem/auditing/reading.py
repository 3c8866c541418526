"""Whether one person's rows change how anyone else's are read. It needs no release, so it can try hundreds of tables.

Every sensitivity assumes that a neighbour, once read, has the same rows and at most the cap more. That is tested on the
rows' text, on their codes, and on the counts of each request that a real discovery makes of such a table.
"""

import functools
import gzip
import importlib.util
import itertools
import random
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emwem.auditing import neighbours
from emwem.auditing.neighbours import HABITS, Habit
from emwem.auditing.subjects import COLUMNS, MAX_ROWS, PERSON, Row, typed, written
from emwem.auditing.tape import Tape, TapedAccountant, seeded_bits
from emwem.coding.requests import Encoding
from emwem.coding.respelling import as_typed
from emwem.curator import Curator, HistogramRequest, LabelSearch, PrivacyUnit, PrivateTable
from emwem.discovery import discover_all
from emwem.errors import RefusedError
from emwem.privacy import MIN_LABEL_COUNT, Accountant, Budget
from emwem.schema import as_schema

_SIZES = (2, 30, 350)
"""In a tiny table, one person can win any vote. The largest outruns the lines in which the header is sought."""
_NEWCOMERS = 7
_LARGE_ROWS, _FILLERS = 140_000, 12
"""With this many more columns, the rows fill more than one batch."""
_BUDGET = Budget(Fraction(20), Fraction(1, 10**6))
_LISTED: dict[str, Any] = {"columns": {name: {} for name in COLUMNS if name != PERSON}}
_RULED = {**_LISTED, "rules": ["discharged >= admitted"]}

Form = Callable[[Sequence[Row], Path, Habit], object]


def _text(rows: Sequence[Row], folder: Path, habit: Habit) -> Path:
    return written(folder / "reading.csv", rows, COLUMNS, habit.separator)


def _zipped(rows: Sequence[Row], folder: Path, habit: Habit) -> Path:
    (path := folder / "reading.csv.gz").write_bytes(gzip.compress(_text(rows, folder, habit).read_bytes()))
    return path


def _parquet(rows: Sequence[Row], folder: Path, _: Habit) -> Path:
    pq.write_table(typed(rows), path := folder / "reading.parquet", row_group_size=25)
    return path


def _arrow_text(rows: Sequence[Row], *_: object) -> pa.Table:
    """In pieces, and as bytes, which need not be valid text."""
    columns = {name: [str(row.get(name, "")).encode(errors="surrogateescape") for row in rows] for name in COLUMNS}
    table = pa.table(columns, pa.schema(dict.fromkeys(COLUMNS, pa.binary())))
    return pa.Table.from_batches(table.to_batches(25), table.schema)


def _pandas(rows: Sequence[Row], *_: object) -> object:
    import pandas as pd

    return pd.DataFrame([[row.get(name) for name in COLUMNS] for row in rows], columns=COLUMNS, dtype=object)


def _sqlite(rows: Sequence[Row], folder: Path, _: Habit) -> Path:
    """Each cell keeps a type of its own."""
    (path := folder / "reading.sqlite").unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as link, link:
        link.execute(f"CREATE TABLE t ({', '.join(f'[{name}] NUMERIC' for name in COLUMNS)})")
        cells = ([_plain(row.get(name, "")) for name in COLUMNS] for row in rows)
        link.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(COLUMNS))})", cells)
    return path


def _stata(rows: Sequence[Row], folder: Path, _: Habit) -> Path:
    """As `encode` makes it: a newcomer's word renumbers everybody's codes."""
    import pandas as pd
    import pyreadstat

    codes, labels = {}, dict[str, Any]()
    for name in COLUMNS:
        words, codes[name] = np.unique([_plain(row.get(name, "")) for row in rows], return_inverse=True)
        labels[name] = dict(enumerate(words.tolist()))
    pyreadstat.write_dta(pd.DataFrame(codes), path := folder / "reading.dta", variable_value_labels=labels)
    return path


def _plain(cell: object) -> str:
    return str(cell)[:200].encode(errors="replace").decode()


_STORES: dict[str, Form] = {
    "a SQLite table": _sqlite,
    **({"a Stata file": _stata} if all(map(importlib.util.find_spec, ("pandas", "pyreadstat"))) else {}),
}
_FORMS: dict[str, Form] = {
    "a gzip file": _zipped,
    "a Parquet file": _parquet,
    "an Arrow frame of text": _arrow_text,
    "a typed Arrow frame": lambda rows, *_: typed(rows),
    **({"a pandas frame": _pandas} if importlib.util.find_spec("pandas") else {}),
}


@dataclass(frozen=True)
class _Questions:
    """What a real discovery asked, and the codes that it settled on."""

    requests: Sequence[HistogramRequest | LabelSearch]
    encoding: Encoding

    @staticmethod
    def of(table: object, schema: Any, rng: random.Random) -> "_Questions":
        private, requests = _opened(table, schema, by_person=True), list[HistogramRequest | LabelSearch]()
        curator = private.curator(Accountant(_BUDGET, seeded_bits(rng.randrange(2**32))))

        def ask(asked: Sequence[HistogramRequest | LabelSearch]) -> Any:
            requests.extend(asked)
            return Curator.ask(curator, asked)

        curator.ask = ask  # type: ignore[method-assign, assignment]
        return _Questions(requests, discover_all(curator, private.schema).codebook.encoding)


@dataclass(frozen=True)
class _Reading:
    public: object
    counts: dict[str, Counter[Any]]
    """For each way of sorting the rows, how many there are of each sort."""
    searches: frozenset[str]


def _opened(table: object, schema: Any, by_person: bool) -> PrivateTable:
    declared = as_schema(schema, "`audit`")
    return PrivateTable.open(
        table, declared, PrivacyUnit.of(declared, PERSON, MAX_ROWS) if by_person else PrivacyUnit()
    )


def _read(private: PrivateTable, questions: _Questions, ask: bool, text: bool = True) -> _Reading:
    tape = Tape()
    curator = private.curator(TapedAccountant(Accountant(_BUDGET, seeded_bits(0)), tape))
    counts: dict[str, Counter[Any]] = {}
    if text:
        # To a frame's cap, 7 and 7.0 are one spelling, so their order may decide which of two such rows stays.
        is_capped_frame = curator._is_frame and curator.unit.column is not None
        spelled = as_typed if is_capped_frame else lambda cells: cells
        batches = (
            [spelled(column.cast(pa.string())).to_pylist() for column in batch.columns]
            for batch in curator._table.batches()
        )
        counts["text"] = Counter(row for columns in batches for row in zip(*columns, strict=True))
    codes = curator.encoded(questions.encoding)._table.codes()
    counts["codes"] = Counter(zip(*codes.tolist(), strict=True))
    if ask:
        curator.ask(questions.requests)
    searches = set()
    for number, call in enumerate(tape.calls):
        name, given = f"request {number + 1}, {call.step.what!r}", call.private_input
        counts[name] = Counter(given if isinstance(given, dict) else dict(enumerate(given.tolist())))
        if isinstance(given, dict):
            searches.add(name)
    return _Reading((private.names, private.schema, curator.separator), counts, frozenset(searches))


def _changes(smaller: _Reading, larger: _Reading, added: int) -> Iterator[str]:
    """`larger` may have up to `added` more rows, and must have the same others."""
    if smaller.public != larger.public:
        yield "the header, the separator or the fitted schema depends on the rows"
    for name in [name for name in smaller.counts if name in larger.counts]:
        before, after = smaller.counts[name], larger.counts[name]
        gained = (after - before).total()
        if name in smaller.searches and added:  # A label comes into view with the rows that it had already.
            gained -= len(after.keys() - before.keys()) * (MIN_LABEL_COUNT - 1)
        if lost := (before - after).total():
            yield f"{lost} of the other rows changed in their {name}"
            return
        if gained > added:
            yield f"{gained} rows were added in their {name}, not at most {added}"
            return


class Readings:
    """`faults` runs the comparisons, and counts them in `compared`."""

    def __init__(self, folder: Path, rng: random.Random) -> None:
        self._folder, self._rng = folder, rng
        self.compared = 0

    def faults(self) -> Iterator[str]:
        yield from (f"in a large table, {fault}" for fault in self._large())
        others = itertools.cycle(self._rng.sample([*_FORMS.items()], len(_FORMS)))
        for habit in HABITS:
            # A rule makes every request about dates read two columns, which is slow.
            schema = _RULED if habit is HABITS[0] else _LISTED
            questions = _Questions.of(_text(habit.table(1_000, self._rng), self._folder, habit), schema, self._rng)
            forms: list[tuple[str, Form, int]] = [("a text file", _text, size) for size in _SIZES]
            forms += [(*next(others), self._rng.choice(_SIZES)) for _ in range(2)]
            for name, form, size in forms:
                made = functools.partial(self._made, form, habit)
                # The requests take far longer than the codes, so they are put to two tables of each habit.
                ask = form is _text and size == _SIZES[1]
                for fault in self._around(habit.table(size, self._rng), made, questions, ask):
                    yield f"in {name} of {size} rows, {fault}"
        for name, form in _STORES.items():
            made = functools.partial(self._made, form, habit)
            for fault in self._around(habit.table(_SIZES[1], self._rng), made, questions, ask=False):
                yield f"in {name}, {fault}"

    def _made(self, form: Form, habit: Habit, rows: Sequence[Row]) -> object:
        return form(rows, self._folder, habit)

    def _around(
        self, table: list[Row], made: Callable[[Sequence[Row]], object], questions: _Questions, ask: bool
    ) -> Iterator[str]:
        rng = self._rng
        schema, by_person = rng.choice([_LISTED, None]), rng.random() < 0.75
        cap = MAX_ROWS if by_person else 1

        def read(rows: Sequence[Row], ask: bool = False) -> _Reading | None:
            try:
                private = _opened(made(rows), schema, by_person)
            except RefusedError:
                if schema:
                    raise
                return None  # A header that no schema pins may be refused, before anything is spent.
            return _read(private, questions, ask)

        def changes(what: str, smaller: _Reading | None, larger: _Reading | None, added: int) -> Iterator[str]:
            if smaller and larger:
                self.compared += 1
                yield from (f"with {what}, {change}" for change in _changes(smaller, larger, added))

        base, crowd = read(table, ask), neighbours.crowd()
        yield from changes("its rows in another order", base, read(neighbours.shuffled(table, rng)), 0)
        yield from changes("one person fewer", read(neighbours.without_one(table, by_person, rng)), base, cap)
        yield from changes("awkward people added", base, read(neighbours.joined(table, crowd, rng), ask), len(crowd))
        for _ in range(_NEWCOMERS):
            rows = neighbours.newcomer(table, rng)[: None if by_person else 1]
            larger = neighbours.joined(table, rows, rng)
            reading = read(larger)
            yield from changes(f"the row {[*rows[0].values()]!a:.200} added", base, reading, cap)
        # Which of the last newcomer's rows the cap keeps must not depend on their order.
        yield from changes("its rows in another order", reading, read(larger[::-1]), 0)

    def _large(self) -> Iterator[str]:
        """A newcomer in every batch, who also pushes others' rows across the batches' borders."""
        rng = np.random.default_rng(self._rng.randrange(2**32))
        small = typed(HABITS[-1].table(500, self._rng))
        for number in range(_FILLERS):
            small = small.append_column(f"filler {number}", pa.array(np.zeros(len(small), np.int8)))
        ids = pa.array(rng.integers(_LARGE_ROWS // 2, size=_LARGE_ROWS)).cast(pa.string())
        table = small.take(rng.integers(len(small), size=_LARGE_ROWS)).set_column(0, PERSON, ids)
        new = small[:3].set_column(0, PERSON, pa.array(["new"] * 3))
        larger = pa.concat_tables([new, table[: _LARGE_ROWS // 2], new, table[_LARGE_ROWS // 2 :], new])
        questions = _Questions.of(small, _LISTED, self._rng)
        self.compared += 1
        opened = (_opened(each.combine_chunks(), _LISTED, by_person=True) for each in (table, larger))
        before, after = (_read(private, questions, ask=True, text=False) for private in opened)
        yield from _changes(before, after, MAX_ROWS)
