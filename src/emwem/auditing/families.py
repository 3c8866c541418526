"""A table of visits as linked tables. Each row of every table follows from one visit alone."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from emwem.auditing.subjects import COLUMNS, FULL_SCHEMA, NEWCOMER, PERSON, SMALL_SCHEMA, Row, frequent_visits, written
from emwem.curator.unit import MAX_CAP

_FEE = FULL_SCHEMA["columns"]["fee"]
HISTORY_SCHEMA: dict[str, Any] = {"columns": {"ward": {}, "smoker": {}, "admitted": {}, "fee": _FEE}}
TREE_SCHEMA = {
    "tables": {
        "people": {"key": PERSON, "columns": {"age": SMALL_SCHEMA["columns"]["age"]}},
        "visits": {
            "key": "visit",
            "parent": "people",
            "link": PERSON,
            "order": "admitted",
            "lookups": {"ward": "wards"},
            "columns": {
                "admitted": {"type": "date", "min": "2020-01-01", "max": "2025-01-01"},
                "fee": _FEE,
                "paid": _FEE,
            },
            "rules": ["admitted > previous.admitted"],
        },
        "tests": {"parent": "visits", "link": "visit", "columns": {"test": {"values": [*"abcdef"]}}},
        "wards": {"key": "ward", "public": True},
    }
}
_WARDS: list[Row] = [{"ward": ward, "floor": at // 2} for at, ward in enumerate(["annex", "east", "north", "west"])]


def slow_visits(count: int, seed: int) -> list[Row]:
    """A person's fees stay in one bin and never repeat, so the real ones must be asked whether they do."""
    rows = frequent_visits(count, seed)
    return [row | {"fee": zlib.crc32(ascii(row[PERSON]).encode()) % 400 + at % 97 / 100} for at, row in enumerate(rows)]


def in_own_order(rows: Sequence[Row]) -> list[Row]:
    """People stay mixed as they are, but each has their rows in an order of their own: it is part of their data."""
    own = defaultdict[object, list[Row]](list)
    for row in sorted(rows, key=ascii):
        own[row[PERSON]].append(row)
    return [own[row[PERSON]].pop() for row in rows]


def written_as_tree(folder: Path, rows: Sequence[Row]) -> Path:
    """Each visit repeats its person's key, and its own if it has a twin. Each has an orphan in both child tables.

    The newcomer's thirty visits have more tests than any cap.
    """
    people, visits, tests = list[Row](), list[Row](), list[Row]()
    for row in in_own_order(rows):
        cells, digest = dict.fromkeys(COLUMNS, "") | row, zlib.crc32(ascii(row).encode())
        key, count = f"{row[PERSON]} {digest}", MAX_CAP // 20 if row[PERSON] == NEWCOMER else digest % 4
        people.append({PERSON: row[PERSON], "age": cells["age"]})
        visit = {"visit": key, PERSON: row[PERSON], "admitted": cells["admitted"], "ward": cells["ward"]}
        visit |= {"fee": cells["fee"], "paid": cells["fee"] if digest % 3 else digest % 300}
        visits += [visit, visit | {"visit": f"lost {key}", PERSON: "nobody"}]
        tests += [{"visit": key, "test": "abcdef"[(digest + at) % 6]} for at in range(count)]
        tests.append({"visit": f"lost {key}", "test": "a"})
    (folder := folder / "tree").mkdir(exist_ok=True)
    for name, table in {"people": people, "visits": visits, "tests": tests, "wards": _WARDS}.items():
        written(folder / f"{name}.csv", table)
    return folder
