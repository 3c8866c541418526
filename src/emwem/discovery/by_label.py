"""A `by` column: the usual discovery of an ordered column, run for each label of another, and bins for them all."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from emwem.coding.columns import LabelColumn
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.requests import BLANK, UNANCHORED, BinOf, ByLabel, Quantity
from emwem.coding.scale import Scale, room_for_decimals
from emwem.coding.text import Flags, Floats, Integers
from emwem.curator import HistogramRequest
from emwem.discovery import thresholds
from emwem.discovery.column import (
    ColumnDiscovery,
    ColumnResult,
    DiscoveredColumn,
    Doubt,
    Estimate,
    LeftOut,
    RequestGenerator,
    Reserve,
    sum_by_code,
    without_offers,
)
from emwem.discovery.ordered import ordered
from emwem.rules.cells import cuts_for

COUNTS_SHARE = Fraction(1, 10)
"""Of the column's budget, for the counts of the shared bins. The model measures them again, by label."""
_MAX_ROUND_SHARE = Fraction(3, 4)
"""Of what is left: the most that a round may take while some label has yet to ask for its last counts."""
_FIRST_ROUND_FACTOR = Fraction(3, 2)
"""The first round gets more than it asks for, as a range that it misses is lost. The model mends the later counts."""
_MIN_ROWS_SIGMAS = 12
"""In the noise that the column's whole budget would buy. With fewer rows, a label's decimals would be a guess."""
_MAX_RANGES = 300
"""The most labels that get a range. Each takes as long to discover as a column."""
_MAX_BINS, _BINS_FACTOR = 96, 2
"""The shared bins number this many times the most that one label has. More blur less, and have noisier cells."""
_MIN_WEIGHT = 1e-3
"""In rows. A lighter cell is there only because a schema names it, which it does for all labels at once."""
_FAINT_SHARE, _FAR_FACTOR = 0.25, 10
"""Cells are faint if this share of the budget cannot tell them from noise, and far if they widen a range so much."""
_MAX_NAMED = 3


def has_enough_rows(discovery: ColumnDiscovery, counts: Floats) -> Flags:
    """Which labels, by their noisy counts, can be given a range."""
    min_rows = max(_MIN_ROWS_SIGMAS * discovery.curator.sigma(discovery.left + discovery.spare), discovery.min_count)
    return np.asarray((counts > min_rows) & (np.argsort(np.argsort(-counts, kind="stable")) < _MAX_RANGES))


def with_own_ranges(
    discovery: ColumnDiscovery, scale: Scale, found: DiscoveredColumn
) -> RequestGenerator[ColumnResult]:
    """Discovers a column whose range differs for each label of the `found` one."""
    spec, name, parent = discovery.spec, discovery.name, found.column
    assert isinstance(parent, LabelColumn)
    codes = np.flatnonzero(has_enough_rows(discovery, found.counts)).tolist()
    set_aside = discovery.left * COUNTS_SHARE
    discovery.left -= set_aside
    faint = discovery.threshold(discovery.sigma(_FAINT_SHARE), thresholds.RUIN, 10 * len(codes))
    results = yield from _side_by_side(discovery, scale, parent, {code: float(found.counts[code]) for code in codes})
    discovery.left += set_aside
    results = {code: _without_far_cells(each, faint) for code, each in results.items()}
    own = {code: each.column for code, each in results.items() if isinstance(each.column, OrderedColumn)}
    shared = _shared_scale(discovery, scale, [each for each in own.values() if each.ordered])
    own = {code: fitted for code, each in own.items() if (fitted := _fitted(discovery, each, shared)) is not None}
    if not own:
        return LeftOut(f"no label of {parent.name!r} has enough rows to find its own range privately; remove `by`")

    cuts = [*cuts_for(discovery.rules, name, shared), *spec.cuts(shared)]
    cuts += [shared.units_of(spike) + side for spike in spec.spikes for side in (-1, 0)]
    edges = _shared_edges(list(own.values()), shared, cuts)
    own = {code: _cut_at(each, shared.values(edges)) for code, each in own.items()}
    bins = _shared_bins(list(own.values()), shared, edges)
    highs = bins.ranges()[1]
    (answer,) = yield [discovery.histogram("counts", BinOf(name, Quantity(shared), highs[:-1]))]

    unknown = [code for code in range(parent.size) if code not in own]
    missing = bool(unknown) or any(each.missing for each in own.values())
    if not missing and discovery.has_blanks(Estimate(answer.counts[BLANK], answer.sigma**2)):
        missing, own = True, {code: each.model_copy(update={"missing": True}) for code, each in own.items()}
    least, greatest = spec.bounds(shared)
    column = OrderedColumn(
        name=name,
        declared=tuple(fact for fact in spec.declared if fact != "missing" or missing == spec.has_blanks),
        scale=shared,
        low=bins.lows[0] if spec.min is None else least,
        high=bins.highs[-1] if spec.max is None else greatest,
        bins=bins,
        missing=missing,
        fallback=int(answer.counts[:BLANK].argmax()),
        by=parent.name,
        ranges=tuple(own.get(code) for code in range(parent.size)),
    )
    cells = np.append(np.arange(column.ordered), column.unfit_code)
    counts, variance = sum_by_code(cells, answer.counts[:UNANCHORED].astype(float), answer.sigma**2, column.size)
    doubts = frozenset(doubt for code in own for doubt in results[code].doubts if doubt is Doubt.ENDS)
    return DiscoveredColumn(column, counts, variance, _notes(discovery, found, results, unknown), doubts=doubts)


def _side_by_side(
    discovery: ColumnDiscovery, scale: Scale, parent: LabelColumn, rows: Mapping[int, float]
) -> RequestGenerator[dict[int, DiscoveredColumn]]:
    """Discovers the column among the rows of each of these codes, each with the whole of the budget that is left.

    A row has one label, so the labels' requests for one step are put as one, and paid for once. A label that is ready
    for its last counts waits for the others, so that all share them.
    """
    # Declared bounds and decimals hold for all labels together, and say little of one. They are applied afterwards.
    open_facts: dict[str, Any] = {"type": scale.kind, "min": None, "max": None, "edges": (), "by": None}
    is_open = scale.kind == "number" and discovery.spec.step is None
    spec = discovery.spec.model_copy(update=open_facts | ({"decimals": None} if is_open else {}))
    parts = {
        code: replace(
            discovery,
            spec=spec,
            allowance=discovery.left,
            spare=Fraction(0),
            delta=Fraction(0),
            rules=(),
            reserve=Reserve(),
        )
        for code in rows
    }
    steps = {code: without_offers(part, ordered(part, scale, rows[code], {}, {})) for code, part in parts.items()}
    answers: dict[int, Any] = dict.fromkeys(steps)
    waiting: dict[int, list[Any]] = {}
    results, factor = {}, _FIRST_ROUND_FACTOR
    while True:
        for code, answer in answers.items():
            try:
                waiting[code] = steps[code].send(answer)
            except StopIteration as end:
                if isinstance(end.value, DiscoveredColumn):
                    results[code] = end.value
        if not waiting:
            return results
        early = [code for code in waiting if parts[code].left]
        asked = {code: waiting.pop(code) for code in early or list(waiting)}
        answers = yield from _together(discovery, parent, asked, factor if early else None)
        factor = Fraction(1)
        for code in early:
            parts[code].left = discovery.left


def _together(
    discovery: ColumnDiscovery,
    parent: LabelColumn,
    asked: Mapping[int, Sequence[HistogramRequest]],
    factor: Fraction | None,
) -> RequestGenerator[dict[int, list[Any]]]:
    """Puts the codes' requests of each name as one, and shares out the answers.

    Each gets `factor` times the most rho that any code asks for. Without a factor, they share all that is left.
    """
    steps: dict[tuple[str, int], dict[int, int]] = {}
    for code, requests in asked.items():
        seen: Counter[str] = Counter()
        for at, request in enumerate(requests):
            steps.setdefault((request.what, seen[request.what]), {})[code] = at
            seen[request.what] += 1
    wanted = [max(asked[code][at].rho for code, at in places.items()) for places in steps.values()]
    to_spend = discovery.left if factor is None else min(factor * sum(wanted), discovery.left * _MAX_ROUND_SHARE)
    discovery.left -= to_spend
    joint = []
    for places in steps.values():
        parts = tuple(asked[code][places[code]].cells if code in places else None for code in range(parent.size))
        joint.append(ByLabel(discovery.name, parent, parts))
    replies = yield [
        HistogramRequest(f"{what} by {parent.name}", cells, to_spend * rho / sum(wanted))
        for (what, _), cells, rho in zip(steps, joint, wanted, strict=True)
    ]
    answers: dict[int, list[Any]] = {code: [None] * len(requests) for code, requests in asked.items()}
    for places, cells, reply in zip(steps.values(), joint, replies, strict=True):
        counts = np.split(reply.counts, cells.starts[1:-1])
        for code, at in places.items():
            answers[code][at] = replace(reply, counts=counts[code])
    return answers


def _without_far_cells(found: DiscoveredColumn, faint: float) -> DiscoveredColumn:
    """A label's column without end cells that lie far from the rest and hold at most `faint` rows.

    Each label runs a column's risk of a false alarm, so among many labels one is likely, and it would ruin a mean.
    """
    column = found.column
    if not isinstance(column, OrderedColumn) or len(column.bins.lows) < 2:
        return found
    lows, highs, weights = map(np.array, (column.bins.lows, column.bins.highs, column.bins.weights))
    below, limit = np.cumsum(weights)[:-1], min(faint, weights.sum() / 2)
    low_ends = np.flatnonzero((below < limit) & (np.diff(lows) > _FAR_FACTOR * (highs[-1] - lows[1:] + 1)))
    high_ends = np.flatnonzero(
        (weights.sum() - below < limit) & (np.diff(highs) > _FAR_FACTOR * (highs[:-1] - lows[0] + 1))
    )
    kept = slice(low_ends.max(initial=-1) + 1, high_ends.min(initial=len(lows)) + 1)
    if len(lows[kept]) in (0, len(lows)):
        return found
    # `_fitted` drops cells as light as these.
    light = np.full(len(weights), _MIN_WEIGHT / 2)
    light[kept] = weights[kept]
    bins = column.bins.model_copy(update={"weights": tuple(light.tolist())})
    column = column.model_copy(update={"bins": bins, "low": int(lows[kept][0]), "high": int(highs[kept][-1])})
    return replace(found, column=column, notes=("a few values that may lie far from the rest are left out",))


def _shared_scale(discovery: ColumnDiscovery, scale: Scale, own: Sequence[OrderedColumn]) -> Scale:
    """The scale with the most decimals that any label has, unless they are declared, as far as there is room."""
    if scale.kind != "number" or discovery.spec.places is not None or not own:
        return scale
    if all(each.scale.is_floating for each in own):
        return own[0].scale
    own = [each for each in own if not each.scale.is_floating]
    ends = [abs(float(each.scale.values(end))) for each in own for end in (each.low, each.high)]
    ends += [abs(point) for point in discovery.spec.points if isinstance(point, int | float)]
    decimals = min(max(each.scale.decimals for each in own), room_for_decimals(max(ends)))
    return scale.model_copy(update={"decimals": decimals, "is_floating": False})


def _fitted(discovery: ColumnDiscovery, own: OrderedColumn, shared: Scale) -> OrderedColumn | None:
    """A label's column with only the cells that hold rows, within the declared bounds and the shared decimals."""
    scale = shared if own.scale.decimals > shared.decimals else own.scale
    least, greatest = discovery.spec.bounds(scale)
    owners = own.bins.find(np.array(own.bins.highs, float))
    live = (np.array(own.bins.weights) > _MIN_WEIGHT) & ~np.isin(owners, own.unplaced)
    # Numbers too small or too large for any decimals cannot share a column with ordinary ones.
    if not live.any() or least > greatest or own.scale.is_floating != shared.is_floating:
        return None
    lows, highs = (
        np.clip(scale.rounded(own.scale.values(np.array(ends)[live])), least, greatest).astype(np.int64)
        for ends in (own.bins.lows, own.bins.highs)
    )
    # Cells that now end together become one.
    highs, firsts, cells = np.unique(highs, return_index=True, return_inverse=True)
    lows = np.maximum(lows[firsts], np.append(lows[0], highs[:-1] + 1))
    weights = np.bincount(cells, np.array(own.bins.weights)[live]).astype(float)
    bins = _with_cells(own.bins, lows, highs, weights, owners[live][firsts])
    if scale is not own.scale:
        bins = bins.model_copy(update={"steps": ()})
    return OrderedColumn(
        name=own.name, scale=scale, low=bins.lows[0], high=bins.highs[-1], bins=bins, missing=own.missing
    )


def _with_cells(bins: Bins, lows: Integers, highs: Integers, weights: Floats, owners: Integers) -> Bins:
    cells = {"lows": lows, "highs": highs, "weights": weights, "starts": np.unique(owners, return_index=True)[1]}
    return Bins(**dict(bins) | {name: tuple(each.tolist()) for name, each in cells.items()})


def _shared_edges(own: Sequence[OrderedColumn], shared: Scale, cuts: Sequence[int]) -> Integers:
    """The upper edges of all but the last shared bin: the `cuts`, and those of the labels' own that part them best.

    Each edge in turn is the one that most lowers the chance that two rows of a label share a bin. What lies above a
    label's range counts as one more bin of its own, so that ranges tend to end at an edge, which narrows the limits.
    """
    ends = [shared.rounded(each.scale.values(each.bins.ranges()[1])) for each in own]
    offered = np.unique(np.concatenate([*ends, cuts])).astype(np.int64)
    # A label's bins are of like weight, and their number grows with its rows. So each counts as one.
    below = np.array([np.searchsorted(each, offered, side="right") for each in ends], float)
    totals = below[:, -1:] + 1
    chosen = np.isin(offered, cuts)
    for _ in range(min(_MAX_BINS, max(_BINS_FACTOR * max(map(len, ends)), _BINS_FACTOR * len(own)))):
        before = np.maximum.accumulate(np.where(chosen, below, 0), axis=1)
        after = np.minimum.accumulate(np.where(chosen, below, totals)[:, ::-1], axis=1)[:, ::-1]
        gains = ((below - before) * (after - below) / totals).sum(axis=0)
        if not gains.any():
            break
        chosen[gains.argmax()] = True
    return np.asarray(offered[chosen])


def _cut_at(own: OrderedColumn, edges: Floats) -> OrderedColumn:
    """A label's column with a bin for each shared one that it reaches. `edges` are values."""
    scale, old_lows, old_highs = own.scale, np.array(own.bins.lows), np.array(own.bins.highs)
    cuts = scale.rounded(edges)
    cuts = (cuts - (scale.values(cuts) > edges)).astype(np.int64)
    highs = np.union1d(old_highs, cuts[cuts < old_highs[-1]])
    cells = np.searchsorted(old_highs, highs)
    lows = np.maximum(old_lows[cells], np.append(old_lows[0], highs[:-1] + 1))
    # A cell's weight is shared by the values that it can take, which may be round ones alone.
    grain = max((step for step, share in own.bins.steps if share >= 1), default=1)
    grains = np.where(old_highs // grain * grain >= old_lows, grain, 1)[cells]
    values = np.where(lows <= highs, highs // grains - (lows - 1) // grains, 0)
    weights = np.array(own.bins.weights)[cells] * values / np.bincount(cells, values)[cells]
    live = values > 0
    bins = _with_cells(own.bins, lows[live], highs[live], weights[live], np.searchsorted(cuts, highs[live]))
    return own.model_copy(update={"bins": bins})


def _shared_bins(own: Sequence[OrderedColumn], shared: Scale, edges: Integers) -> Bins:
    """A bin of one cell between each two edges where some label has values."""
    lows, highs = (
        np.concatenate([shared.rounded(each.scale.values(each.bins.ranges()[side])) for each in own]).astype(np.int64)
        for side in (0, 1)
    )
    places = np.searchsorted(edges, highs)
    spans = [(int(lows[places == at].min()), int(highs[places == at].max())) for at in np.unique(places)]
    first, last = zip(*spans, strict=True)
    return Bins(lows=first, highs=last, weights=(1.0,) * len(spans), starts=tuple(range(len(spans))))


def _notes(
    discovery: ColumnDiscovery, found: DiscoveredColumn, results: Mapping[int, DiscoveredColumn], unknown: Sequence[int]
) -> tuple[str, ...]:
    parent, notes = found.column, []

    def named(codes: Sequence[int]) -> str:
        listed = ", ".join(repr(parent.code_labels[code]) for code in codes[:_MAX_NAMED])
        return listed + (f" and {len(codes) - _MAX_NAMED:,} more" if len(codes) > _MAX_NAMED else "")

    if discovery.spec.by is None:
        notes.append(
            f"values lie far apart for different labels of {parent.name!r}, so each has its own range; "
            f'declare by = "{parent.name}" to spend more on them, or `min` and `max` to have one range'
        )
    if unknown:
        share = max(0.0, found.counts[list(unknown)].sum()) / max(1.0, found.counts.sum())
        notes.append(
            f"values are blank where {parent.name!r} is {named(unknown)} (about {share:.1%} of rows), "
            "as too few of those rows hold one to find a range privately"
        )
    noted = [code for code, each in results.items() if each.notes and code not in unknown]
    for code in noted[:_MAX_NAMED]:
        # Their advice on bounds is for a whole column.
        notes.append(f"where {parent.name!r} is {named([code])}, {results[code].notes[0].partition('; ')[0]}")
    if rest := noted[_MAX_NAMED:]:
        notes.append(f"noise also hides some values where {parent.name!r} is {named(rest)}")
    return tuple(notes)
