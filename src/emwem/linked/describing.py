"""Discovery on a tree: each table's columns as for one table, and then the sizes of families and the gaps in time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from emwem.coding.columns import IdColumn
from emwem.coding.context import Context, Feature
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.text import Floats
from emwem.curator import PrivacyUnit
from emwem.curator.linked import CodedTree, TreeCurator
from emwem.discovery import Discovery
from emwem.discovery.budget import discovery_share
from emwem.discovery.run import discover
from emwem.errors import RefusedError
from emwem.linked import tuning
from emwem.linked.families import binned, cells_up_to, merged
from emwem.linked.lookups import lookups_of
from emwem.linked.outline import Outline
from emwem.linked.rules import names_in, parse_rule
from emwem.linked.table import Groups, Shape, Table, clock_of
from emwem.marginals import Measurement
from emwem.model.denoise import denoised
from emwem.notes import Note, NoteKind
from emwem.schema import Codebook
from emwem.schema.declared import computed_in


@dataclass(frozen=True, eq=False)
class Described:
    """All of it is publishable, but for `coded`, which answers only with noise."""

    tables: dict[str, Table]
    coded: CodedTree
    found: dict[str, Discovery]
    counts: dict[tuple[str, str, str], Measurement]
    """Rough counts of the features that are no columns, by their table, their value and their child."""
    caps: dict[str, int]
    """About the median number of rows that a person has."""
    left: dict[str, Fraction]
    """Of each table's rho."""
    shares: Mapping[str, Fraction]
    """Each table's rho in all."""
    notes: list[Note]


def describe(
    curator: TreeCurator, outlines: Mapping[str, Outline], shares: Mapping[str, Fraction], limits: range
) -> Described:
    """`shares` are each table's rho, of which this spends a part. A parent's number of children lies in `limits`."""
    found, caps, spent, notes = {}, {}, {}, list[Note]()
    people, searching = 1, [name for name, outline in outlines.items() if outline.needs_search]
    for name, outline in outlines.items():
        before = curator.rho_left
        own = curator.table(name, shares[name] * tuning.CAP_SHARE, tuning.THINNING)
        caps[name] = own.unit.sensitivity()
        people = max(people, 0 if own.unit.clipping is None else own.unit.clipping.people)
        rho = shares[name] * discovery_share_of(outline)
        delta = curator.budget.delta / len(searching) if name in searching else Fraction(0)
        if outline.is_modelled:
            found[name] = discover(
                own,
                outline.schema,
                rho,
                delta,
                rho_in_all=shares[name] * (tuning.FINER_BINS if outline.spec.parent else 1),
            )
            book, listed = found[name].codebook, outline.schema.columns | computed_in(outline.schema)
            left_out = {column: why for column, why in book.left_out.items() if column in listed}
            found[name] = replace(found[name], codebook=replace(book, left_out=left_out))
        else:
            ids = tuple(IdColumn(name=column, declared=("type",)) for column in outline.schema.columns)
            found[name] = Discovery(Codebook(ids), (), (), 0.0, 0.0, ())
        spent[name] = before - curator.rho_left
    coded = curator.encoded({name: each.codebook.encoding for name, each in found.items()})
    parents = tuple((name, each.spec.parent) for name, each in outlines.items() if each.spec.parent is not None)
    tables, counts, wanted = {}, {}, tuning.groups(people / PrivacyUnit().sigma(curator.budget, curator.budget.rho))

    def histogram(payer: str, share: Fraction, feature: Feature) -> Measurement:
        spent[payer] += (rho := shares[payer] * share)
        own = coded.context(Context(feature.table, parents, (feature,)))
        return own.measure((0,), rho, caps[feature.table] ** tuning.HISTOGRAM_NORM_POWER)

    for name, outline in outlines.items():
        codebook, spec = found[name].codebook, outline.spec
        shape = Shape(name=name, coarse=_coarse(found[name], wanted), lookups=tuple(lookups_of(outline, codebook)))
        if spec.parent is not None:
            highs = cells_up_to(1 if set(spec.key) == set(spec.link) else limits.stop - 1, tuning.SIZE_RATIO)
            cells = Feature(f"number of {name}", len(highs), spec.parent, "children", 0, name, tuple(highs.tolist()))
            noisy = histogram(name, tuning.SIZES_SHARE, cells)
            sizes = binned(highs, noisy, limits.start, tuning.SIZE_BINS, by_rows=True)
            if sizes is None:
                sizes = Bins(lows=(1,), highs=(1,), weights=(1.0,), starts=(0,))
                notes.append(Note(NoteKind.ROWS, f"Noise hid how many rows of {name!r} go together, so each is alone."))
            counts[spec.parent, "children", name] = _in_bins(noisy, highs, sizes)
            shape = shape.model_copy(
                update={
                    "parent": spec.parent,
                    "sizes": sizes,
                    "distinct": _distinct(outline, codebook),
                    "far_changes": tuning.FAR_CHANGES,
                }
            )
        if len(clock := clock_of(codebook.modelled.get(spec.order or ""))):
            highs = cells_up_to(max(1, clock.highs[-1] - clock.lows[0]), tuning.GAP_RATIO)
            cells = Feature(f"gap in {name}", len(highs) + 1, name, "gap", cuts=tuple(highs.tolist()))
            noisy = histogram(name, tuning.GAPS_SHARE, cells)
            gaps = binned(highs, replace(noisy, counts=noisy.counts[:-1]), 0, tuning.GAP_BINS, by_rows=False)
            if gaps is None:
                gaps = Bins(lows=(1,), highs=(int(highs[-1]),), weights=(1.0,), starts=(0,))
                notes.append(Note(NoteKind.ROWS, f"Noise hid the gaps between rows of {name!r}, so they are random."))
            counts[name, "gap", ""] = _in_bins(noisy, highs, gaps)
            shape = shape.model_copy(
                update={"order": spec.order, "gaps": gaps, "has_end": not _is_counter(gaps) and _is_long(sizes)}
            )
            if _is_counter(gaps):
                assert spec.order is not None
                codebook, shape = _with_room(codebook, shape), _with_first_alone(shape, spec.order)
                groups, column = Table(shape, codebook).groups(spec.order), list(codebook.modelled).index(spec.order)
                cells = Feature(
                    f"start of {name}", max(groups) + 2, str(spec.parent), "start", column, name, groups=groups
                )
                counts[cells.table, "start", name] = noisy = histogram(name, tuning.STARTS_SHARE, cells)
                shape = shape.model_copy(update={"starts": _seen(noisy)})
        tables[name] = Table(shape, codebook)
    left = {name: shares[name] - spent[name] for name in shares}
    return Described(_with_rules(tables, outlines, notes), coded, found, counts, caps, left, shares, notes)


def discovery_share_of(outline: Outline) -> Fraction:
    """Of its table's budget."""
    usual = discovery_share(outline.schema)
    return usual if outline.spec.parent is None else min(usual, tuning.MOST_FOR_DISCOVERY)


def _in_bins(noisy: Measurement, highs: np.ndarray, bins: Bins) -> Measurement:
    """The cells' counts, added up in each bin. A cell after the last, for absent values, stays as it is."""
    first = int(np.searchsorted(highs, bins.highs[0]))
    cells = noisy.counts[first : first + len(bins.highs)]
    counts: Floats = np.append(np.add.reduceat(cells, bins.starts), noisy.counts[len(highs) :])
    widths = np.append(np.diff([*bins.starts, len(cells)]), np.ones(len(noisy.counts) - len(highs)))
    return Measurement((0,), counts, widths * noisy.variance)


def _is_counter(gaps: Bins) -> bool:
    """Whether nearly all gaps are the same, so that a history's start and length say where it ends."""
    usual = int(np.argmax(gaps.weights))
    return gaps.lows[usual] == gaps.highs[usual] and gaps.weights[usual] >= tuning.COUNTER_SHARE * sum(gaps.weights)


def _is_long(sizes: Bins | None) -> bool:
    """Whether the usual row lies in a history that is long enough for its gaps to drift."""
    assert sizes is not None
    lengths = np.add(sizes.lows, sizes.highs) / 2
    return bool(lengths**2 @ sizes.weights > tuning.DRIFTING_LENGTH * lengths @ sizes.weights)


def _with_room(codebook: Codebook, shape: Shape) -> Codebook:
    """A counter's highest values are too rare to discover, but the longest histories need them."""
    column, gaps, sizes = codebook.modelled[str(shape.order)], shape.gaps, shape.sizes
    if not isinstance(column, OrderedColumn) or gaps is None or sizes is None:
        return codebook
    bins, step = column.bins, gaps.highs[int(np.argmax(gaps.weights))]
    most = column.high if "max" in column.declared else column.scale.limits[1]
    if (needed := min(bins.lows[0] + step * (sizes.highs[-1] - 1), most)) <= bins.highs[-1]:
        return codebook
    more = {"lows": bins.highs[-1] + 1, "highs": needed, "weights": sum(bins.weights) * tuning.ROOM_WEIGHT}
    bins = bins.model_copy(update={key: (*getattr(bins, key), value) for key, value in more.items()})
    wider = column.model_copy(update={"bins": bins, "high": max(column.high, needed)})
    return replace(codebook, columns=tuple(wider if each is column else each for each in codebook.columns))


def _with_first_alone(shape: Shape, order: str) -> Shape:
    """Most counters start at their lowest value."""
    if (groups := shape.coarse.get(order)) is None or groups[1]:
        return shape
    return shape.model_copy(update={"coarse": shape.coarse | {order: (0, *(each + 1 for each in groups[1:]))}})


def _seen(starts: Measurement) -> Groups:
    """The groups in which histories clearly start. Nothing, if the noise could hide many in others."""
    counts, sigma = starts.counts[:-1], float(starts.variance) ** 0.5
    is_seen = counts > tuning.CLEAR_SIGMAS * sigma
    unseen = counts[~is_seen].sum() + sigma * np.count_nonzero(~is_seen) ** 0.5
    return tuple(np.flatnonzero(is_seen).tolist()) if unseen < tuning.MAX_UNSEEN_STARTS * counts.sum() else ()


def _coarse(found: Discovery, wanted: int) -> dict[str, Groups]:
    coarse = {}
    for (name, column), estimate in zip(found.codebook.modelled.items(), found.estimates, strict=True):
        if column.ordered > wanted + 2:
            counts = denoised(estimate.counts, estimate.variance, max(1.0, found.rows))
            groups = merged(counts[: column.ordered], counts[: column.ordered].sum() / wanted)
            coarse[name] = (*groups, *range(groups[-1] + 1, groups[-1] + 1 + column.size - column.ordered))
    return coarse


def _distinct(outline: Outline, codebook: Codebook) -> tuple[str, ...] | None:
    """The columns that must tell siblings apart, if the table's key has no column of fresh IDs to do it."""
    own = tuple(column for column in outline.spec.key if column not in outline.spec.link)
    is_nested = set(outline.spec.link) <= set(outline.spec.key)
    return own if own and is_nested and set(own) <= set(codebook.modelled) else None


def _with_rules(tables: dict[str, Table], outlines: Mapping[str, Outline], notes: list[Note]) -> dict[str, Table]:
    """The budget is spent by now, so a rule that does not suit what was discovered is noted and set aside."""
    names, ruled = {name: names_in(table) for name, table in tables.items()}, {}
    for name, table in tables.items():
        rules = []
        for text in outlines[name].rules:
            try:
                references = parse_rule(text, name, names, strict=False).all_references
                if lost := [to.column for to in references if to.column not in tables[to.table].codebook.modelled]:
                    raise RefusedError(f"Column {lost[0]!r} is left out.")
                rules.append(text)
            except RefusedError as error:
                notes.append(Note(NoteKind.METHOD, f"The rule `{text}` could not be kept. {error}"))
        ruled[name] = replace(table, shape=table.shape.model_copy(update={"rules": tuple(rules)}))
    return ruled
