"""What was measured for the analyses. All of it is publishable, and the model file stores it."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, FiniteFloat, PositiveInt, model_validator

from emwem.analyses.formula import Family, Formula
from emwem.coding.scale import Frozen
from emwem.queries.sums import CertifiedSums
from emwem.queries.tallies import Tally
from emwem.queries.totals import PublishedTotal
from emwem.transport import Curves, Interactions, Transport, suit_places, suit_scores

Matrix = tuple[tuple[FiniteFloat, ...], ...]


class Regression(Frozen):
    """A measured formula. One that could not be measured has no terms, and a `reason`."""

    formula: str
    family: Family | None
    event: str | None = None
    """The value whose odds or hazard is explained."""
    terms: tuple[str, ...] = ()
    estimates: tuple[FiniteFloat | None, ...] = ()
    limits: tuple[tuple[FiniteFloat, FiniteFloat] | None, ...] = ()
    """95% limits for the population's coefficients."""
    reasons: tuple[str | None, ...] = ()
    """Why a term has neither."""
    noise: Matrix = ()
    sampling: Matrix = ()
    """The two covariances of the estimates. The limits also allow for clipping, so they are wider than these imply."""
    reason: str | None = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        lists = (self.estimates, self.limits, self.reasons, self.noise, self.sampling, *self.noise, *self.sampling)
        if any(len(each) != len(self.terms) for each in lists) or any(
            low > high for low, high in filter(None, self.limits)
        ):
            raise ValueError("the lists do not suit the terms")
        _ = self.parsed
        return self

    @property
    def parsed(self) -> Formula:
        return Formula.parse(self.formula, self.family)

    def rows(self) -> Iterator[tuple[str, float | None, float | None, float | None]]:
        """Each term, its estimate and its limits."""
        for term, estimate, limits in zip(self.terms, self.estimates, self.limits, strict=True):
            low, high = limits or (None, None)
            yield term, estimate, low, high


class LifeTable(Frozen):
    """Noisy counts of the cells of `coding.requests.FateOf`. `analyses.curves` makes curves of them."""

    formula: str
    cuts: Annotated[tuple[FiniteFloat, ...], Field(min_length=1)]
    exposures: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    """For each piece that ends in a cut, a guess at how much of it a row that is censored in it lives through."""
    counts: tuple[FiniteFloat, ...]
    sigma: Annotated[FiniteFloat, Field(ge=0)]
    max_rows: Annotated[int, Field(ge=1, le=10**9)]

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if len(self.exposures) != len(self.cuts):
            raise ValueError("the lists do not suit the cuts")
        return self


class MomentSums(Frozen):
    """The last round of moments: the `Whitening` of `coding.moments`, less what the transport holds, and its sums."""

    effects: Matrix
    factor: Matrix
    weights: tuple[FiniteFloat, ...]
    centres: tuple[FiniteFloat, ...]
    curves: Curves
    interactions: Interactions = ()
    curve_weight: FiniteFloat
    radius: PositiveInt
    cross_radius: PositiveInt
    values: tuple[FiniteFloat, ...]
    """With the offsets added back, for the noisy count of rows."""
    sigmas: tuple[FiniteFloat, FiniteFloat]
    """Of the products, and of the crosses."""

    def suits(self, transport: Transport | None) -> bool:
        if transport is None:
            return False
        d, count = len(transport.scores), len(transport.shifts)
        return (
            list(map(len, (*self.effects, *self.factor))) == [d] * (count + d)
            and len(self.effects) == len(self.weights) == len(self.centres) == count
            and all(row[at] > 0 for at, row in enumerate(self.factor))
            and suit_scores(self.curves, d)
            and suit_places(self.interactions, d + count)
            and len(self.values) == d * (d + 1) // 2 + (count + len(self.curves) + len(self.interactions)) * d
        )


class Target(Frozen):
    """What synthetic rows are made to give: a formula's coefficients or, with `cuts`, the shares of its life table."""

    formula: str
    values: tuple[FiniteFloat, ...]
    cuts: tuple[FiniteFloat, ...] = ()


class Results(Frozen):
    moments: MomentSums | None = None
    slope_error: Annotated[FiniteFloat, Field(ge=0, le=1e3)] | None = None
    """The deviation that is typical of the error in a partial correlation, from noise and the model. It is no limit."""
    life_tables: tuple[LifeTable, ...] = ()
    targets: tuple[Target, ...] = ()
    regressions: tuple[Regression, ...] = ()
    sums: CertifiedSums | None = None
    totals: tuple[PublishedTotal, ...] = ()
    """The tables of public totals that the stored rows match."""
    queries: tuple[str, ...] = ()
    """The named queries that were measured."""
    tallies: tuple[Tally, ...] = ()
    """Those of their questions that were measured on values, and any of live sessions."""

    @property
    def unfitted(self) -> tuple[Tally, ...]:
        """The tallies that rows from the model do not follow by themselves."""
        return tuple(each for each in self.tallies if not each.is_fitted)
