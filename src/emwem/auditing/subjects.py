"""The made-up tables of an audit: one with its awkward neighbours, and one that is the worst case for membership."""

import csv
import datetime as dt
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Row = dict[str, object]

PERSON, NEWCOMER, MAX_ROWS = "person", "newcomer", 2
_CANARIES = 1_000
CANARY_LABELS = tuple(f"c{number}" for number in range(_CANARIES))
_CANARY_ROWS = 100 * MAX_ROWS

_FEW_COLUMNS: dict[str, Any] = {
    "ward": {"values": ["east", "north", "west"]},
    "smoker": {"values": ["no", "yes"], "missing": False},
    "age": {"type": "integer", "min": 0, "max": 100},
}
SMALL_SCHEMA = {"columns": _FEW_COLUMNS}
"""Leaves no label or spike to discover, and has few enough cells for every method."""
FULL_SCHEMA: dict[str, Any] = {
    "rules": ["discharged >= admitted"],
    "columns": {
        **_FEW_COLUMNS,
        "fee": {"type": "number", "min": 0, "max": 5000, "decimals": 2},
        "admitted": {"type": "date", "min": "2020-01-01", "max": "2025-01-01"},
        "discharged": {},
    },
}
LINKED_SCHEMA = {"columns": {"ward": {"prefixes": [1]}, "smoker": {"within": "ward"}, "fee": {"by": "ward"}, "age": {}}}
"""So few columns that `age` is tried for a range by each label, too."""

_USUAL: Row = {
    **{PERSON: NEWCOMER, "ward": "west", "smoker": "yes", "age": 40, "fee": 25},
    **{"admitted": "2022-03-01", "discharged": "2022-03-04"},
}
_EXTREME: Row = {"age": 10**14, "fee": "-1e308", "admitted": "0001-01-01", "discharged": "9999-12-31"}
NEWCOMERS: dict[str, list[Row]] = {
    "the only blank": [_USUAL | {"ward": "", "smoker": "", "age": "", "admitted": ""}],
    "the only decimal": [_USUAL | {"age": 40.5, "fee": 25.12345}],
    "a new label": [_USUAL | {"ward": "isolation", "smoker": "pipe", "age": "forty"}] * MAX_ROWS,
    "a label's second row": [_USUAL | {"ward": "annex"}, _USUAL | {"ward": "WEST"}],
    "an extreme number": [_USUAL | _EXTREME] * MAX_ROWS,
    "the greatest weight": [_USUAL | {"fee": "1e300"}] * (MAX_ROWS + 1),
    "more rows than the cap": [_USUAL] * 30,
    "many new labels": [_USUAL | {"ward": f"wing {number}", "age": 1000 + number} for number in range(30)],
}
"""What the added person brings, and their rows."""

COLUMNS = tuple(_USUAL)
_TYPES = dict.fromkeys(COLUMNS, pa.string()) | {"age": pa.int64(), "fee": pa.float64(), "admitted": pa.date32()}
_PARSERS: dict[pa.DataType, Callable[[str], object]] = {
    pa.string(): str,
    pa.int64(): np.int64,
    pa.float64(): float,
    pa.date32(): dt.date.fromisoformat,
}


def visits(count: int = 1500, seed: int = 0) -> list[Row]:
    """Without a blank or a fractional age. One ward has a single row, and some people have more than the cap."""
    rng = np.random.default_rng(seed)
    ward = rng.integers(3, size=count)
    admitted = np.datetime64("2021-01-01") + rng.integers(900, size=count)
    columns = [
        ["loner", *(f"p{number}" for number in rng.integers(count, size=count - 1))],
        ["annex", *np.array(["east", "north", "west"])[ward[1:]].tolist()],
        np.where(rng.random(count) < 0.2 + 0.3 * ward, "yes", "no").tolist(),
        (rng.integers(18, 60, count) + 15 * ward).tolist(),
        np.where(rng.random(count) < 0.4, 0, rng.lognormal(4, 1, count).round(2)).tolist(),
        admitted.astype(str).tolist(),
        (admitted + rng.integers(9, size=count)).astype(str).tolist(),
    ]
    return [dict(zip(_USUAL, cells, strict=True)) for cells in zip(*columns, strict=True)]


def visits_with_outliers(count: int, seed: int) -> list[Row]:
    """Enough ages are an odd sentinel for the joint search to find, and too few for the column's own."""
    return [row | {"age": 6431} if at % 9 == 0 else row for at, row in enumerate(visits(count, seed))]


def visits_with_blanks(count: int, seed: int) -> list[Row]:
    """So many lack a fee that the moments are summed by whether it is blank."""
    return [row | {"fee": ""} if at % 3 == 0 else row for at, row in enumerate(visits(count, seed))]


def frequent_visits(count: int, seed: int) -> list[Row]:
    """People have from one row to about twenty, so that a cap and a lower one are both worth buying."""
    people = np.repeat(np.arange(count), np.random.default_rng(seed).geometric(0.3, count))
    return [row | {PERSON: f"p{person}"} for row, person in zip(visits(count, seed), people, strict=False)]


def canaries() -> tuple[NDArray[np.bool_], list[Row]]:
    """Who is in, and the rows. Each canary has a label of their own, and far more rows than the cap."""
    members = np.random.default_rng(0).random(_CANARIES) < 0.5
    crowd = [_labelled(f"p{number}", "crowd", number) for number in range(500)]
    present = [_labelled(f"canary {number}", CANARY_LABELS[number], number) for number in np.flatnonzero(members)]
    return members, crowd + present * _CANARY_ROWS


def decoys() -> list[Row]:
    """Other people, one with each canary's label."""
    return [_labelled(f"decoy {number}", label, number) for number, label in enumerate(CANARY_LABELS)]


def _labelled(person: str, label: str, number: SupportsIndex) -> Row:
    return {PERSON: person, "label": label, "parity": ("even", "odd")[int(number) % 2]}


def written(path: Path, rows: Sequence[Row], names: Sequence[str] = (), separator: str = ",") -> Path:
    """A row may have fewer cells than `names`, or more. A lone surrogate is written as a byte that is not UTF-8."""
    with path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(names or rows[0])
        writer.writerows(row.values() for row in rows)
    return path


def typed(rows: Sequence[Row]) -> pa.Table:
    """Visits as a frame. Its types are fixed in advance, so a cell that does not suit its type is blank."""
    columns = {name: pa.array([_as(kind, row.get(name)) for row in rows], kind) for name, kind in _TYPES.items()}
    return pa.table(columns | {"ward": columns["ward"].dictionary_encode()})


def _as(kind: pa.DataType, cell: object) -> object:
    text = "" if cell is None else str(cell).encode(errors="replace").decode()
    try:
        return _PARSERS[kind](text)
    except (ValueError, OverflowError):
        return None
