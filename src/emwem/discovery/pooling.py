"""Questions that all columns ask together.

Few rows hold a blank, a rare label or an outlying value, and fewer hold two. So one question, "where is your first
stray?", serves every column at the price of one. A stray behind another goes uncounted, so these counts are lower
limits. They decide what a column holds, and are never its measurements.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from emwem.coding.requests import EveryStray, FirstStray, FirstStrayLabel, Strays
from emwem.coding.text import Floats, Integers
from emwem.curator import Curator, HistogramRequest, LabelSearch, NoisyHistogram, NoisyLabels
from emwem.discovery import thresholds


@dataclass(frozen=True, eq=False)
class Offer:
    """A column's part in a joint question. The question is asked only if some column pays for it."""

    strays: Strays | None
    rho: Fraction = Fraction(0)
    expected: float = 0.0
    """About how many rows are strays. Columns with more go later, so that they mask fewer of the others'.

    It is negative for a column that seems to have none, and will spend less if the count confirms that.
    """
    delta: Fraction = Fraction(0)


class CountOffer(Offer):
    """Answered with `StrayCounts`, or None."""


class SearchOffer(Offer):
    """Answered with `NoisyLabels`, or None."""


class Expected(NamedTuple):
    """The rows in a tail's bands, by its column's own counts."""

    rows: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class TailOffer(Offer):
    """Answered with `TailCounts`, or None. A row counts in all its tails, but for less: see `shared_tails`."""

    tails: tuple[Expected, ...] = ()


class TailCounts(NamedTuple):
    """Of every column's tails."""

    expected: list[Expected]
    counts: list[Floats]
    sigma: float
    own: Integers
    """Which are this column's."""


class Pause(Offer):
    """Answered with whether any column has asked for something else. It lets all make their next offer at once."""


class StrayCounts(NamedTuple):
    counts: Floats
    sigma: float
    masking: float
    """The strays that were seen in earlier columns. Each may hide one of this column's."""


Request = HistogramRequest | LabelSearch | Offer


def ask(curator: Curator, requests: Sequence[Request]) -> list[Any]:
    """Answers `requests` in one pass, or in none if there is nothing to ask."""
    plain = {at: each for at, each in enumerate(requests) if not isinstance(each, Offer)}
    asked, joint = list(plain.values()), []
    for kind in (CountOffer, SearchOffer):
        offers = {at: each for at, each in enumerate(requests) if isinstance(each, kind)}
        if rho := sum((each.rho for each in offers.values()), Fraction(0)):
            order = sorted(offers, key=lambda at: offers[at].expected)
            joint.append({at: strays for at in order if (strays := offers[at].strays) is not None})
            parts, delta = tuple(joint[-1].values()), sum((each.delta for each in offers.values()), Fraction(0))
            if kind is SearchOffer:
                asked.append(LabelSearch("all columns: stray values", FirstStrayLabel(parts), rho, delta))
            else:
                asked.append(HistogramRequest("all columns: blanks and strays", FirstStray(parts), rho))
    replies = curator.ask(asked) if asked else []
    answers: dict[int, Any] = dict(zip(plain, replies, strict=False))
    for places, reply in zip(joint, replies[len(plain) :], strict=True):
        shares = _labels(reply, len(places)) if isinstance(reply, NoisyLabels) else _counts(reply, [*places.values()])
        answers |= zip(places, shares, strict=True)
    answers |= _tails(curator, {at: each for at, each in enumerate(requests) if isinstance(each, TailOffer)})
    is_busy = not all(isinstance(each, Pause) for each in requests)
    answers |= {at: is_busy for at, each in enumerate(requests) if isinstance(each, Pause)}
    return [answers.get(at) for at in range(len(requests))]


def _tails(curator: Curator, offers: Mapping[int, TailOffer]) -> dict[int, TailCounts]:
    if not (rho := sum((each.rho for each in offers.values()), Fraction(0))):
        return {}
    parts = tuple(each.strays for each in offers.values() if each.strays is not None)
    joint, sigma = curator.strays("all columns: tails", EveryStray(parts), rho)
    tails = [tail for each in offers.values() for tail in each.tails]
    counts = np.split(joint, np.cumsum([len(tail.rows) for tail in tails])[:-1])
    owners = np.repeat(list(offers), [len(each.tails) for each in offers.values()])
    return {at: TailCounts(tails, counts, sigma, np.flatnonzero(owners == at)) for at in offers}


def _counts(joint: NoisyHistogram, parts: Sequence[Strays]) -> list[StrayCounts]:
    shares, masking = [], 0.0
    for counts in np.split(joint.counts.astype(float), np.cumsum([part.size for part in parts])[:-1]):
        shares.append(StrayCounts(counts, joint.sigma, masking))
        masking += counts[counts > thresholds.sigmas(thresholds.MARK, len(counts)) * joint.sigma].sum()
    return shares


def _labels(joint: NoisyLabels, parts: int) -> list[NoisyLabels]:
    split = [label.partition(":") for label in joint.labels]
    owners = np.array([int(part) for part, _, _ in split], np.int64)
    return [
        NoisyLabels(
            tuple(split[at][2] for at in np.flatnonzero(owners == part)),
            joint.counts[owners == part],
            joint.sigma,
            joint.threshold,
        )
        for part in range(parts)
    ]
