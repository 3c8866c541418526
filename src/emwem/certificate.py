"""A release's own account of its accuracy: errors against the real table, measured with noise, with 95% limits.

Each interval is a union bound over the noises, and the sample of marginals, that enter it. An error that noise has
made negative counts as zero in its upper limit, which could otherwise claim that the rows are exact.

A larger budget buys finer bins and rarer labels, and so a larger error in the release's own codes, though its rows are
better. So the headline is the error in *bands*: groups of codes whose number and shares do not follow the budget.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from emwem.marginals import MAX_TRIPLES, Codes, Domain, Marginal, Workload
from emwem.privacy import Budget

SHARE = Fraction(2, 100)

_MISS = 0.05
_MISS_ON_ROWS = 0.005
_MISS_ON_SAMPLING = 0.02

_MAX_PAIRED_COLUMNS = 100
_MISS_ON_PAIRS = 0.025

_BANDS = 5
_MIN_LABEL_SHARE = 0.05
"""For a band of its own. A budget too small to publish such a label is about too small to certify anything."""
_MAX_SHARP_WIDTH = 0.1

Bands = tuple[NDArray[np.uint16], ...]
"""For each column, the band of each of its codes."""


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Interval(_Stored):
    estimate: float
    low: float
    high: float

    def is_vague(self, *, of_share: bool = True) -> bool:
        """Whether the limits lie further apart than the estimate is large or, for a share, than ten points."""
        width = self.high - self.low
        return width > self.estimate or (of_share and width > _MAX_SHARP_WIDTH)


class Undefined(_Stored):
    """In place of an interval, where there are no shares to compare."""

    estimate: None = None
    low: None = None
    high: None = None


class PairCells(_Stored):
    """No cell of a pair of columns is off by more than `high` plus the cell's `allowances` at this `knee`."""

    estimate: int | float
    high: float
    knee: int


class Certificate(_Stored):
    """The receipt's `accuracy`."""

    mean_tv: Interval | Undefined
    worst_tv: Interval | Undefined
    worst_cell: Interval | Undefined
    width: int
    marginals: int
    marginals_in_all: int
    all_covered: bool
    rows: int
    """How many synthetic rows it speaks of."""
    scaled_to: int
    """The noisy total to which their counts were scaled."""
    pair_cells: PairCells | None = None
    banded_tv: Interval | Undefined | None = None
    """`mean_tv` in bands. None if the rows were certified under version 1 of the receipt."""

    @property
    def headline(self) -> Interval | Undefined:
        return self.banded_tv or self.mean_tv


class Errors(NamedTuple):
    """One number for each of the four things that a certificate measures."""

    mean_shortfall: float
    worst_shortfall: float
    worst_cell: float
    rows: float


class NoisyErrors(NamedTuple):
    """In rows. Publishable."""

    values: Errors
    sigmas: Errors
    laplace: bool
    """The noise is Laplace, not Gaussian."""
    unit: float
    """The step to which the values were rounded down."""
    banded: "NoisyErrors | None" = None
    """The same in bands, if any were given. What was not measured again is repeated."""


class Column(Protocol):
    """What `bands_of` needs to know of a modelled column."""

    @property
    def kind(self) -> str: ...

    @property
    def declared(self) -> tuple[str, ...]: ...

    @property
    def size(self) -> int: ...

    @property
    def ordered(self) -> int: ...

    @property
    def pooled_code(self) -> int | None: ...


class Certifier(Protocol):
    """The part of the curator that a certificate needs. `curator.certificate` argues its privacy."""

    domain: Domain

    def errors(
        self, synthetic: Codes, total: float, marginals: Sequence[Marginal], share: Budget, bands: Bands | None = None
    ) -> NoisyErrors: ...

    def pair_error(
        self, synthetic: Codes, total: int, pairs: Sequence[Marginal], share: Budget
    ) -> tuple[float, float, int]: ...


def reserved(budget: Budget) -> Budget:
    """What a method must leave of the whole run's `budget`."""
    if budget.pure_epsilon is None:
        return Budget(SHARE * budget.rho)
    epsilon = SHARE * budget.pure_epsilon
    return Budget(epsilon**2 / 2, pure_epsilon=epsilon)


def bands_of(columns: Sequence[Column], rows: Codes) -> Bands | None:
    """The bands that the synthetic `rows`, which are public, give each column. None if each code is its own band."""
    bands = []
    for column, codes in zip(columns, rows, strict=True):
        counts, groups = np.bincount(codes, minlength=column.size), np.arange(column.size)
        if column.ordered:
            # Blanks keep their own band. Bins are cut at the edges nearest to the quantiles.
            below = np.cumsum(counts[: column.ordered])
            cuts = [np.abs(_BANDS * below - quantile * below[-1]).argmin() for quantile in range(1, _BANDS)]
            groups[: column.ordered] = np.searchsorted(np.unique(cuts), groups[: column.ordered])
            groups[column.ordered :] += _BANDS
        elif column.kind == "category" and "values" not in column.declared:
            # The rare labels share a band with the pooled one, so it does not matter which of them were published.
            groups[(counts < _MIN_LABEL_SHARE * len(codes)) | (groups == column.pooled_code)] = column.size
        bands.append(np.unique(groups, return_inverse=True)[1].astype(np.uint16))
    return tuple(bands) if any(band.max() + 1 < len(band) for band in bands) else None


def certify(
    curator: Certifier, rows: Codes, total: float, share: Budget, rng: np.random.Generator, bands: Bands | None = None
) -> Certificate:
    """For synthetic `rows` whose counts are scaled to `total` where they count people."""
    if not rows.size:
        return blank(total)
    workload = Workload(curator.domain)
    marginals = workload.marginals(MAX_TRIPLES, rng)
    all_covered = len(marginals) == len(workload)
    noisy = curator.errors(rows, total, marginals, share, bands)

    def mean_tv(errors: NoisyErrors) -> Interval:
        limits = _distance(errors, "mean_shortfall", _MISS) if all_covered else _sampled(errors, len(marginals))
        return _interval(errors.values.mean_shortfall / total, *limits, most=1, decimals=6)

    mean, banded = mean_tv(noisy), mean_tv(noisy.banded or noisy)
    # Joining cells cannot raise an error, so a lower figure is noise. A higher upper limit holds no less often.
    mean = Interval(estimate=max(mean.estimate, banded.estimate), low=mean.low, high=max(mean.high, banded.high))
    worst = _distance(noisy, "worst_shortfall", _MISS)
    cell, radius = noisy.values.worst_cell, _radius(noisy, "worst_cell", _MISS)
    return Certificate(
        mean_tv=mean,
        worst_tv=_interval(noisy.values.worst_shortfall / total, *worst, most=1, decimals=6),
        worst_cell=_interval(cell, cell - radius, max(cell, 0) + radius, most=math.inf, decimals=1),
        width=workload.width,
        marginals=len(marginals),
        marginals_in_all=len(workload),
        all_covered=all_covered,
        rows=rows.shape[1],
        scaled_to=round(total),
        pair_cells=None,
        banded_tv=banded,
    )


def blank(total: float) -> Certificate:
    """For a table without rows or without modelled columns, which has no shares to compare."""
    nothing = Undefined(estimate=None, low=None, high=None)
    return Certificate(
        mean_tv=nothing,
        worst_tv=nothing,
        worst_cell=nothing,
        width=0,
        marginals=0,
        marginals_in_all=0,
        all_covered=False,
        rows=0,
        scaled_to=round(total),
        pair_cells=None,
        banded_tv=nothing,
    )


def _radius(noisy: NoisyErrors, name: str, miss: float) -> float:
    """A distance that the noise and the rounding in one value exceed with probability at most `miss`.

    Discrete noise has the tails of its continuous form, moved by at most one unit (Canonne, Kamath and Steinke 2020).
    Rounding down adds another.
    """
    sigma: float = getattr(noisy.sigmas, name)
    sigmas = math.log(1 / miss) / math.sqrt(2) if noisy.laplace else -NormalDist().inv_cdf(miss / 2)
    return sigma * sigmas + 2 * noisy.unit


def _distance(noisy: NoisyErrors, name: str, miss: float) -> tuple[float, float]:
    """Limits on a shortfall divided by the true number of rows."""
    shortfall, radius = getattr(noisy.values, name), _radius(noisy, name, miss - _MISS_ON_ROWS)
    rows, rows_radius = noisy.values.rows, _radius(noisy, "rows", _MISS_ON_ROWS)
    low = (shortfall - radius) / max(1, rows + rows_radius)
    return low, (max(shortfall, 0) + radius) / (rows - rows_radius) if rows > rows_radius else 1


def _sampled(noisy: NoisyErrors, marginals: int) -> tuple[float, float]:
    """Limits on the mean distance over all marginals, from a uniform sample of them.

    Let q be the distance that only a share `rare` of all marginals exceed. Each of these fails with probability at
    most `miss`: the sample holds a distance of q or more; `worst` bounds the sample's, and so q; at most 3 `rare` of
    the sample exceed q (Chernoff); and, on each side, the mean of distances capped at q is within `spread` of its
    expectation (Hoeffding, which holds without replacement). The cap hides at most `rare` of the mean over all
    marginals, and 3 `rare` `worst` of the sample's.
    """
    miss = _MISS_ON_SAMPLING / 5
    low, high = _distance(noisy, "mean_shortfall", _MISS - _MISS_ON_SAMPLING)
    # Only its upper side is used, and the limits on the rows are those that were just paid for.
    worst = min(1, max(0, _distance(noisy, "worst_shortfall", 2 * miss + _MISS_ON_ROWS)[1]))
    rare = math.log(1 / miss) / marginals
    spread = worst * math.sqrt(rare / 2)
    return low - spread - 3 * rare * worst, high + spread + rare


def _interval(estimate: float, low: float, high: float, *, most: float, decimals: int) -> Interval:
    """Clipped to what is possible, and rounded outwards."""
    scale = 10**decimals
    low = math.floor(min(max(low, 0), most) * scale) / scale
    high = math.ceil(min(max(high, low), most) * scale) / scale
    return Interval(estimate=min(max(round(estimate, decimals), low), high), low=low, high=high)


def certify_with_pairs(
    curator: Certifier,
    rows: Codes,
    total: float,
    share: Budget,
    rng: np.random.Generator,
    columns: Sequence[Column] = (),
) -> Certificate:
    """`certify` with the bands of `columns`, and one limit for every cell of every pair, which `ask` leans on most."""
    bands = bands_of(columns, rows) if columns and rows.size else None
    if not rows.size or not 2 <= len(rows) <= _MAX_PAIRED_COLUMNS:
        return certify(curator, rows, total, share, rng, bands)
    pure = share.pure_epsilon
    half = Budget(share.rho / 2) if pure is None else Budget(share.rho / 4, pure_epsilon=pure / 2)
    accuracy = certify(curator, rows, total, half, rng, bands)
    worst, sigma, knee = curator.pair_error(rows, round(total), list(combinations(range(len(rows)), 2)), half)
    sigmas = (
        NormalDist().inv_cdf(1 - _MISS_ON_PAIRS) if pure is None else math.log(1 / (2 * _MISS_ON_PAIRS)) / math.sqrt(2)
    )
    # The last term covers the rounding to units, and the noise's being discrete.
    high = max(worst, 0) + sigmas * sigma + 0.01
    pair_cells = PairCells(estimate=round(max(worst, 0), 1), high=math.ceil(10 * high) / 10, knee=knee)
    return accuracy.model_copy(update={"pair_cells": pair_cells})


def allowances(counts: NDArray[np.float64], knee: float) -> NDArray[np.float64]:
    """The error allowed in each cell grows with its count: one limit for all would say little about small cells."""
    return np.asarray(knee * np.log1p(2 * counts / knee))
