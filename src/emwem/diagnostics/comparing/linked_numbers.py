"""One linked table's tails, correlations and regression, with its parent's columns beside its own."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emwem.coding.text import Integers
from emwem.diagnostics.comparing.numbers import correlation_error, correlations, tails
from emwem.diagnostics.comparing.paired import Both, Paired, PairedColumn
from emwem.diagnostics.comparing.regression import regression

Places = Both[Integers]


def at_rows(column: PairedColumn, name: str, places: Places) -> PairedColumn:
    values = column.values and Both(*map(np.take, column.values, places))
    return replace(column, name=name, codes=Both(*map(np.take, column.codes, places)), values=values)


def numbers_of(wide: Paired, own: int, outcomes: Collection[str], neighbours: Sequence[Places]) -> dict[str, Any]:
    """The first so many columns are the table's `own`. The regression explains one of the `outcomes`.

    Any `neighbours` are some rows, and the next of each.
    """
    numbers, theirs = ([each for each in part if each.values] for part in (wide.columns[:own], wide.columns[own:]))
    rng, lags = np.random.default_rng(0), []
    for each in numbers if neighbours and len(neighbours[0].real) else ():
        pair = map(at_rows, (each, each), (f"previous {each.name}", each.name), neighbours)
        lags += correlations(list(pair), rng)["pairs"]
    return {
        "types": {each.name: each.kind for each in wide.columns},
        "tails": {each.name: tails(each) for each in numbers},
        "correlations": correlations(numbers + theirs, rng, len(theirs)),
        "lags": sorted(lags, key=correlation_error, reverse=True),
        "regression": regression(wide, None, rng, outcomes),
    }
