"""One made-up table in every format, and the text that readers make of it."""

import csv
import datetime as dt
import io
import json
import random

from support.noise import seeded_noise

import emwem
from emwem.readers import open_table

NAMES = ("person", "sex", "town", "age", "fee", "seen")
SEXES = {1: "Female", 2: "Male"}
DECLARED = {
    "columns": {
        "sex": {"values": list(SEXES.values())},
        "town": {},
        "age": {"type": "integer", "min": 0, "max": 99},
        "fee": {"type": "number", "decimals": 1},
        "seen": {"type": "date"},
    }
}


def people(count=300):
    rng = random.Random(0)
    return [
        (
            rng.randrange(count),
            rng.choice(list(SEXES.values())),
            rng.choice(["Zürich", "Łódź", "St. John's"]),
            None if rng.random() < 0.2 else rng.randrange(18, 90),
            rng.randrange(1, 400) / 10,
            dt.date(2023, 1, 1) + dt.timedelta(rng.randrange(365)),
        )
        for _ in range(count)
    ]


def as_csv(rows, names=NAMES):
    text = io.StringIO()
    written = ([f"{cell:g}" if isinstance(cell, float) else cell for cell in row] for row in rows)
    csv.writer(text).writerows([names, *written])
    return text.getvalue().encode()


def cells(source, **options):
    table = open_table(source, **options)
    return [tuple(row.values()) for batch in table.batches() for row in batch.to_pylist()]


def published(source, schema=DECLARED, **options):
    made = emwem.release(source, epsilon=30, schema=schema, rows=200, **options)
    return json.dumps(made.receipt), made.synthetic().to_pylist()


def with_same_noise(source, **options):
    with seeded_noise(1):
        return published(source, **options)
