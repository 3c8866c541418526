"""Total variation distances between marginals, and the size of a plain sample of real rows that is as close."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emwem.coding.text import Floats, Integers
from emwem.diagnostics.comparing.paired import Both, Paired
from emwem.marginals import Domain, Marginal, Workload

_FRACTIONS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.5, 0.9)
_MAX_SAMPLES = 8
_MAX_MARGINALS = 5000
_MIN_MARGINALS = 200
_MAX_CELLS_READ = 300_000_000
"""The work allowed for each width, in rows times marginals."""


@dataclass(frozen=True)
class OfWidth(Workload):
    columns: int = 1

    @property
    def width(self) -> int:
        return self.columns


@dataclass(frozen=True, eq=False)
class Distances:
    """The distances of the marginals of one width."""

    width: int
    in_all: int
    marginals: list[Marginal]
    synthetic: Floats
    """The synthetic rows' distance in each marginal."""
    samples: dict[float, float]
    """The mean distance of a sample, by the fraction of real rows that it holds."""

    def summary(self) -> dict[str, Any]:
        fraction, relation = _equivalent_sample(float(self.synthetic.mean()), self.samples)
        return {
            "width": self.width,
            "marginals": len(self.marginals),
            "marginals_in_all": self.in_all,
            "mean_tv": float(self.synthetic.mean()),
            "worst_tv": float(self.synthetic.max()),
            "sample_fraction": fraction,
            "sample_relation": relation,
            "samples": [{"fraction": fraction, "mean_tv": error} for fraction, error in self.samples.items()],
        }


def distances(paired: Paired, rng: np.random.Generator) -> list[Distances]:
    """The distances of marginals of one, two and three columns, as far as there are that many."""
    rows = paired.rows
    domain = Domain(*zip(*((column.name, len(column.labels)) for column in paired.columns), strict=True))
    # The real rows come first and shuffled, so that any run of them is a sample without replacement.
    order = rng.permutation(rows.real)
    codes = [np.concatenate([column.codes.real[order], column.codes.synthetic]) for column in paired.columns]
    sizes = sorted({round(fraction * rows.real) for fraction in _FRACTIONS} - {0, rows.real})
    sizes = [] if paired.unweighted else sizes  # Samples of copies would look better than any real one.
    limit = min(_MAX_MARGINALS, max(_MIN_MARGINALS, _MAX_CELLS_READ // sum(rows)))
    by_width = []
    for width in range(1, min(3, len(domain)) + 1):
        workload = OfWidth(domain, columns=width)
        marginals = workload.marginals(limit if width > 1 else len(domain), rng)
        each = np.array([_errors(_cells_of(codes, domain, marginal), rows.real, sizes) for marginal in marginals])
        samples = {size / rows.real: float(error) for size, error in zip(sizes, each[:, 1:].mean(axis=0), strict=True)}
        by_width.append(Distances(width, len(workload), marginals, each[:, 0], samples))
    return by_width


def _cells_of(codes: list[NDArray[np.int32]], domain: Domain, marginal: Marginal) -> Integers:
    """Each row's cell, numbered so that there are no more numbers than rows."""
    cells, size = np.zeros(len(codes[0]), np.int64), 1
    for column in marginal:
        cells, size = cells * domain.sizes[column] + codes[column], size * domain.sizes[column]
        if size > len(cells):
            distinct, cells = np.unique(cells, return_inverse=True)
            size = len(distinct)
    return cells


def _errors(cells: Integers, real_rows: int, sizes: list[int]) -> list[float]:
    """The synthetic rows' distance, and then the mean over a few disjoint samples of each size."""
    real = np.bincount(cells[:real_rows], minlength=int(cells.max()) + 1) / real_rows

    def distance(part: Integers) -> float:
        # Both sum to 1, so half the sum of all differences is the sum of the positive ones.
        return float(np.maximum(np.bincount(part, minlength=len(real)) / len(part) - real, 0).sum())

    def sampled(size: int) -> float:
        count = min(real_rows // size, _MAX_SAMPLES, 1 + 20_000 // len(real))
        return sum(distance(cells[k * size : (k + 1) * size]) for k in range(count)) / count

    return [distance(cells[real_rows:]), *map(sampled, sizes)]


def _equivalent_sample(error: float, samples: dict[float, float]) -> tuple[float | None, str | None]:
    """A fraction of the real rows, and whether a sample as close is "about", "under" or "over" that size.

    A sample's error goes as a power of its odds f / (1 - f), so it is interpolated between their logarithms.
    Where no sample has any error, as with constant columns, there is no answer.
    """
    fractions = np.array([fraction for fraction, each in samples.items() if each > 0])
    if not fractions.size:
        return None, None
    errors = np.minimum.accumulate([samples[fraction] for fraction in fractions])
    if error > errors[0]:
        return float(fractions[0]), "under"
    if error < errors[-1]:
        return float(fractions[-1]), "over"
    odds = math.exp(np.interp(-math.log(error), -np.log(errors), np.log(fractions / (1 - fractions))))
    return odds / (1 + odds), "about"


def pair_summary(paired: Paired, pair: Marginal, distance: float) -> dict[str, Any]:
    """The cell that differs most, and how strongly the two columns are related in each table."""
    first, second = (paired.columns[at] for at in pair)
    sides = list(zip(first.codes, second.codes, strict=True))
    keys = np.concatenate([a.astype(np.int64) * len(second.labels) + b for a, b in sides])
    distinct, cells = np.unique(keys, return_inverse=True)
    shares = Both(*(np.bincount(s, minlength=len(distinct)) / len(s) for s in np.split(cells, [paired.rows.real])))
    a, b = np.divmod(distinct, len(second.labels))
    worst = int(np.argmax(np.abs(shares.real - shares.synthetic)))
    return {
        "columns": [first.name, second.name],
        "tv": distance,
        "association": Both(*(_cramers_v(a, b, side) for side in shares))._asdict(),
        "worst_cell": {"values": [first.labels[a[worst]], second.labels[b[worst]]]}
        | Both(*(float(side[worst]) for side in shares))._asdict(),
    }


def _cramers_v(a: Integers, b: Integers, shares: Floats) -> float | None:
    """Cramér's V, from 0 for independent columns to 1. None if either is constant."""
    a, b, shares = a[shares > 0], b[shares > 0], shares[shares > 0]
    of_a, of_b = np.bincount(a, shares), np.bincount(b, shares)
    freedom = min(np.count_nonzero(of_a), np.count_nonzero(of_b)) - 1
    return math.sqrt(max(0, (shares**2 / (of_a[a] * of_b[b])).sum() - 1) / freedom) if freedom else None
