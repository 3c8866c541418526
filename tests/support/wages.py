"""A table with a long-tailed amount, and releases of it with no schema."""

import functools

import numpy as np
import pyarrow as pa
from support.noise import seeded_noise

import emwem

NASTY = "=1+1 <b>"
COUNTS = "SELECT region, sex, count(*) FROM t GROUP BY region, sex"
MEANS = "SELECT region, avg(wage) FROM t GROUP BY region"
LOSSES = "SELECT sex, avg(-wage) FROM t WHERE age > 41 GROUP BY sex"
MEDIANS = "SELECT sex, median(wage) FROM t GROUP BY sex"
QUERIES = (COUNTS, MEANS, LOSSES, MEDIANS)
FORMULA, CURVES = "log(wage) ~ age + sex + region", "Surv(months, quit) ~ sex"


@functools.cache
def wages(rows=15_000):
    rng = np.random.default_rng(0)
    region, age = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1]), rng.integers(18, 70, rows)
    return pa.table(
        {
            "name": [f"Person {k}" for k in range(rows)],
            "region": np.array(["north", "south", "west", NASTY])[region],
            "sex": rng.choice(["f", "m"], rows),
            "age": age,
            "wage": np.exp(5 + age / 50 + region / 10 + rng.normal(0, 0.6, rows)).round(2),
            "months": rng.geometric(0.03, rows).clip(max=60),
            "quit": 1 * (rng.random(rows) < 0.6),
        }
    )


@functools.cache
def released(*analyses):
    with seeded_noise(3):
        return emwem.release(wages(), epsilon=2, analyses=analyses, analysis_share=0.8 if analyses else None)


def named():
    return released(*QUERIES, FORMULA, CURVES)
