"""A table with every kind of column, and releases of it that several test files share."""

import datetime as dt
import functools

import duckdb
import numpy as np
import pyarrow as pa
from support.noise import seeded_noise

import emwem

SCHEMA = {
    "rules": ["left >= joined", "age >= 18 OR tier = 'basic'"],
    "columns": {
        "member": {"type": "id"},
        "tier": {"values": ["basic", "plus", "gold", "royal"], "missing": False},
        "town": {"values": ["Aa", "Bb", "Cc"], "missing": True},
        "active": {"type": "boolean", "values": ["no", "yes"], "missing": True},
        "age": {"type": "integer", "min": 0, "max": 99, "missing": False},
        "fee": {"type": "number", "min": -50, "max": 500, "decimals": 2, "missing": True},
        "joined": {"type": "date", "format": "%Y-%m-%d", "min": dt.date(2020, 1, 1), "max": dt.date(2021, 12, 31)},
        "left": {"type": "date", "format": "%Y-%m-%d", "min": dt.date(2020, 1, 1), "max": dt.date(2022, 12, 31)},
    },
}


@functools.cache
def survey(rows=20_000):
    """One row in 1,000 is gold, and those are old and live in Cc. Nobody is royal. Only active members have a fee."""
    rng = np.random.default_rng(0)
    gold = np.arange(rows) % 1000 == 0
    age = np.where(gold, rng.integers(70, 90, rows), rng.integers(5, 90, rows))
    active = rng.random(rows) < 0.8
    joined = np.datetime64("2020-01-01") + rng.integers(0, 700, rows)
    return pa.table(
        {
            "member": np.arange(rows).astype(str),
            "tier": np.where(gold, "gold", np.where((age >= 18) & (rng.random(rows) < age / 100), "plus", "basic")),
            "town": pa.array(
                np.where(gold, "Cc", rng.choice(["Aa", "Bb", "Cc"], rows)), mask=np.arange(rows) % 10 == 1
            ),
            "active": pa.array(active, mask=rng.random(rows) < 0.05),
            "age": age,
            "fee": pa.array(np.round(2 * age + rng.normal(0, 10, rows), 2), mask=~active),
            "joined": joined,
            "left": joined + rng.geometric(0.1, rows),
        }
    )


@functools.cache
def released(epsilon=100, seed=1, **options):
    with seeded_noise(seed):
        return emwem.release(survey(), epsilon=epsilon, schema=SCHEMA, **options)


@functools.cache
def connection():
    """Opening one takes far longer than a query."""
    return duckdb.connect(config={"threads": 1})


def by_duckdb(table, sql):
    """Each group's values, spelled as in JSON, and its result."""
    rows = connection().register("t", table).execute(sql).fetchall()
    return {tuple(v.isoformat() if isinstance(v, dt.date) else v for v in row[:-1]): row[-1] for row in rows}


def by_group(answer):
    return {tuple(row.values())[:-5]: row for row in answer}
