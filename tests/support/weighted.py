"""A survey that oversamples the north, and outside it the people whose income rises with age."""

import numpy as np
import pandas as pd

SCHEMA = {
    "columns": {
        "region": {"values": ["east", "north", "south"], "missing": False},
        "owner": {"values": ["no", "yes"], "missing": False},
        "age": {"type": "integer", "min": 20, "max": 59, "missing": False},
        "income": {"type": "integer", "min": 0, "max": 120, "missing": False},
    }
}


def survey(rows=6_000, seed=0):
    rng = np.random.default_rng(seed)
    region, age = rng.choice(["east", "north", "south"], rows, p=[0.2, 0.6, 0.2]), rng.integers(20, 60, rows)
    slope = np.where(region == "north", 1.0, 0.0)
    return pd.DataFrame(
        {
            "region": region,
            "w": np.where(region == "north", 10, 80) * rng.uniform(0.7, 1.3, rows).round(3),
            "owner": np.where(rng.random(rows) < np.where(region == "north", 0.8, 0.3), "yes", "no"),
            "age": age,
            "income": np.clip(np.rint(40 + slope * (age - 20) + rng.normal(0, 8, rows)), 0, 120).astype(int),
        }
    )
