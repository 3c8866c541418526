"""Finds pairs of numbers that are often exactly equal, and makes them so in the synthetic rows.

Follow-up ends with the stay for those who die in hospital, and most bills are paid in full. Neither bins nor moments
can hold that. So a pair with more ties than the model's rows is selected, then a column that tells which rows are tied,
and then the two numbers are compared by that column's codes. A table with no such pair pays for the first step alone.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.comparisons import GREATER, LESS, TIED, Comparisons
from emwem.coding.ordered import OrderedColumn, anchor_of
from emwem.coding.text import Floats
from emwem.curator import MomentsCurator
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.transport import Mover
from emwem.transport.relations import Tie, values_of

Pair = tuple[OrderedColumn, OrderedColumn]
_MAX_PAIRS, _ROWS_LOOKED_AT, _BANDS = 100, 4_000, 12


class Compared(NamedTuple):
    pair: Pair
    by: str | None
    counts: Floats
    """The noisy counts of the outcomes, for each code of `by` or for all rows."""
    sigma: float


def worth(curator: MomentsCurator, share: Fraction, sigma: float) -> Fraction:
    """This share of the budget, or as much of it as brings the noise on a count down to `sigma`."""
    needed = (curator.sigma(curator.budget.rho * share) / sigma) ** 2
    return curator.budget.rho * share * Fraction(math.ceil(1000 * min(1.0, needed)), 1000)


def compared(
    curator: MomentsCurator,
    codebook: Codebook,
    names: Sequence[str],
    rows: DrawnRows,
    total: float,
    rho: Fraction,
    given: Collection[str] = (),
) -> list[Compared]:
    """Spends at most `rho` on pairs among the named columns. `rows` are the model's, for a table of `total` rows."""
    values = {name: values_of(codebook.ordered_columns[name], rows) for name in changeable(codebook, names)}
    room = _room_for_ties(codebook, values, given)
    if not room:
        return []
    odds = math.log(len(room)) + tuning.TIE_LOG_ODDS
    selecting = worth(curator, tuning.TIE_SELECTION_SHARE, tuning.MIN_TIED_SHARE * total / odds)
    measuring = worth(curator, tuning.TIE_MEASURING_SHARE, tuning.AMPLE_TIE_NOISE * total)
    # A selection's scale is the sigma that its budget would put on a count.
    least, floor = odds * curator.sigma(selecting), curator.rho_left - rho
    pairs = tuple(pair for pair, share in room if share * total > least)
    if not pairs or rho < 2 * selecting + measuring:
        return []
    request, scale = Comparisons(pairs), total / len(next(iter(values.values())))
    expected, counted = scale * request.of_values(values, [])[:, 0, TIED] + least, curator.comparisons(request)
    found: list[Compared] = []
    codes = dict(zip(codebook.modelled, codebook.codes_of(rows).astype(np.int64), strict=True))
    while len(found) < tuning.MAX_TIES and curator.rho_left - 2 * selecting - measuring >= floor:
        # One of a pair is changed, which must not undo an earlier tie.
        used = {*given, *(column.name for each in found for column in each.pair)}
        offered = [at for at, pair in enumerate(pairs) if any(column.name not in used for column in pair)]
        if not offered or (at := counted.select_pair(offered, expected[offered], selecting)) is None:
            break
        by = tuple(each for each in codebook.modelled.values() if each not in pairs[at] and anchor_of(each) is None)
        closer = curator.comparisons(request := Comparisons((pairs[at],), by))
        filled = request.of_values(values, [codes[each.name] for each in by])[0].sum(axis=1)
        chosen = closer.select_by(0, filled, curator.sigma(measuring), selecting)
        counts, sigma = closer.measure(0, chosen, measuring)
        found.append(Compared(pairs[at], None if chosen is None else by[chosen].name, counts.astype(float), sigma))
    return found


def changeable(codebook: Codebook, names: Sequence[str]) -> list[str]:
    """A gap between dates is modelled as it is, and would not survive a change to either."""
    anchors = set(map(anchor_of, codebook.modelled.values()))
    columns = (codebook.ordered_columns[name] for name in names if name not in anchors)
    return [each.name for each in columns if each.anchor is None and each.bins.highs[-1] - each.bins.lows[0] > 1]


def _room_for_ties(codebook: Codebook, values: dict[str, Floats], given: Collection[str]) -> list[tuple[Pair, float]]:
    """The likeliest pairs, each with the share of rows that could be tied beyond those that are."""
    found = []
    for names in (each for each in itertools.combinations(values, 2) if not set(each) <= set(given)):
        first, second = pair = codebook.ordered_columns[names[0]], codebook.ordered_columns[names[1]]
        kinds = {"number" if each.kind == "integer" else each.kind for each in pair}
        # Where each value has a code, a marginal shows the ties.
        if len(kinds) > 1 or all(np.array_equal(*each.bins.ranges()) for each in (first, second)):
            continue
        both = np.array([values[name][:_ROWS_LOOKED_AT] for name in names])
        if not (filled := both[:, ~np.isnan(both).any(axis=0)]).size:
            continue
        bands = np.searchsorted(np.quantile(filled, np.arange(1, _BANDS) / _BANDS, method="lower"), filled)
        overlap = np.minimum(*(np.bincount(each, minlength=_BANDS) for each in bands)).sum()
        if (room := (overlap - np.equal(*filled).sum()) / both.shape[1]) > tuning.MIN_TIED_SHARE:
            found.append((-np.equal(*bands).sum(), pair, room))
    return [(pair, room) for _, pair, room in sorted(found, key=lambda each: each[0])[:_MAX_PAIRS]]


def fitted_tie(
    measured: Compared, mover: Mover, kept: Collection[str], rows: DrawnRows, total: float, rng: np.random.Generator
) -> Tie | None:
    """It brings these rows to the noisy counts. Of the two columns, one that is not `kept` and suffers less changes."""
    options = []
    for (column, source), counts in ((measured.pair, measured.counts), (measured.pair[::-1], measured.counts[:, ::-1])):
        if column.name not in kept:
            tie = Tie(column=column.name, source=source.name, by=measured.by, reaches=())
            options.append(_fitted(tie, counts, measured.sigma, mover, rows, total, rng))
    best = min(options, key=lambda option: option[0])[1] if options else None
    return best if best is not None and np.any(best.reaches) else None


def _fitted(
    tie: Tie, counts: Floats, sigma: float, mover: Mover, rows: DrawnRows, total: float, rng: np.random.Generator
) -> tuple[float, Tie]:
    """The harm, from changes to the column's own distribution and from ties that it cannot take; and the tie."""
    codebook, score = mover.codebook, mover.score_of(tie.column)
    own, source = (values_of(codebook.ordered_columns[name], rows) for name in (tie.column, tie.source))
    codes, (_, distances) = tie.codes(codebook, rows), tie.offers(codebook, score, rows, rng)
    sides = own < source, own == source, own > source
    have = np.column_stack([np.bincount(codes[flags], minlength=len(counts)) for flags in sides])
    filled, scale = have.sum(axis=1, keepdims=True), total / len(own)
    want = filled * _shares(counts, sigma, scale * filled)
    lacking = np.maximum(want - have, 0)[:, TIED]
    # A selection that was all noise ends here.
    lacking *= scale * lacking.sum() > tuning.TIE_CONFIRMING_SIGMAS * sigma * math.sqrt(len(counts))
    spare = np.maximum(have - want, 0)[:, [LESS, GREATER]]
    taken = np.rint(spare * (lacking / np.maximum(spare.sum(axis=1), 1e-9))[:, None]).astype(int)
    reaches = np.zeros(taken.shape)
    for code, side in np.argwhere(taken):
        ascending = np.append(np.sort(distances[(codes == code) & sides[2 * side]]), 1)
        reaches[code, side] = ascending[taken[code, side]]
    tie = tie.model_copy(update={"reaches": tuple(map(tuple, reaches.tolist()))})
    tied = tie.applied(codebook, score, rows, rng)
    before, after = (each[tie.column].units[~rows[tie.column].blank] for each in (rows, tied))
    unmet = max(0, taken.sum() - np.count_nonzero(before != after))
    return float(((score.of(np.sort(before)) - score.of(np.sort(after))) ** 2).sum() + unmet), tie


def _shares(counts: Floats, sigma: float, rows: Floats) -> Floats:
    """Each line's shares of the outcomes. Its rows that no clear count explains are shared as all rows are."""
    clear = np.where(counts > tuning.TIE_COUNT_SIGMAS * sigma, counts, 0)
    totals = counts.sum(axis=0)
    totals = np.where(totals > tuning.TIE_COUNT_SIGMAS * sigma * math.sqrt(len(counts)), totals, 0)
    usual = (totals + 1e-9 * (np.arange(3) != TIED)) / (totals.sum() + 2e-9)
    unexplained = rows - clear.sum(axis=1, keepdims=True) - tuning.TIE_COUNT_SIGMAS * sigma
    likely = clear + usual * np.maximum(unexplained, 1e-6)
    return np.asarray(likely / likely.sum(axis=1, keepdims=True))
