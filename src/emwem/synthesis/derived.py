"""Finds columns that are worked out from others, so that the synthetic rows work them out too.

A table often holds age beside its square, or a wage beside its logarithm. Bins and moments leave such a pair close but
not exact, and a regression on both then fits that scatter in place of the curve. So the model's rows suggest formulas,
one that most real rows obey is selected, and a count of the rows that break it confirms it. A true formula holds in
all rows and a false one in few, so little budget tells them apart. A table with none mostly pays for one selection.
"""

import graphlib
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from emwem.coding.derivations import FORMS, LONE_BLANKS, MATCHES, MISSES, Derivation, Matches, term
from emwem.coding.ordered import OrderedColumn
from emwem.coding.text import Floats
from emwem.curator import MomentsCurator
from emwem.notes import Note, NoteKind
from emwem.rules.decoding import DrawnRows, taken
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.synthesis.ties import changeable, worth
from emwem.transport.relations import derived_units, values_of, worked_out

_ROWS_LOOKED_AT, _MIN_ROWS, _MAX_PAIRED = 2_000, 100, 24
_MAX_SIZE = 1e50
_SHARES = np.linspace(0.1, 0.9, 9)
_CONVERSIONS = np.array([2.54, 30.48, 2.20462, 1.609344, 365, 365.25, 0.45359237, 0.3048, 1 / 2.54, 1 / 12, 1 / 60])
_POUNDS_AND_INCHES = 703
"""The factor of the body mass index in those units."""


def derived(
    curator: MomentsCurator,
    codebook: Codebook,
    names: Sequence[str],
    rows: DrawnRows,
    total: float,
    rho: Fraction,
    given: Collection[str] = (),
) -> dict[Derivation, float]:
    """Spends at most `rho` on the named columns. Each derivation comes after those of its sources.

    With each goes the greatest share of rows that may break it, at 2 sigmas.
    `rows` are the model's, for a table of `total` rows. Columns that are `given` can only be sources.
    """
    columns, rows = codebook.ordered_columns, taken(rows, slice(_ROWS_LOOKED_AT))
    names = [name for name in changeable(codebook, names) if columns[name].kind in ("integer", "number")]
    values = {name: values_of(columns[name], rows) for name in names}
    values = {name: each for name, each in values.items() if _is_usable(_quantiles(each))}
    selecting, counting = (worth(curator, each, tuning.AMPLE_DERIVED_NOISE * total) for each in tuning.DERIVED_SHARES)
    if len(values) < 2 or rho < selecting + counting:
        return {}
    sigma, floor = curator.sigma(selecting), curator.rho_left - rho
    suggested = _suggested(values, total / curator.sigma(curator.budget.rho))
    offered, expected = _screened([each for each in suggested if each.column not in given], values, total, sigma)
    if not offered:
        return {}
    read = {name: columns[name] for each in offered for name in (each.column, *each.sources)}
    tolerances = tuple(_tolerance(columns[each.column], values[each.column]) for each in offered)
    request = Matches(tuple(read.values()), tuple(offered), tolerances)
    matches, left, found = curator.matches(request), [*range(len(offered))], dict[str, Derivation]()
    refused, breaking = 0, dict[str, float]()
    while left and refused < tuning.MAX_DERIVED_REFUSED and curator.rho_left - selecting - counting >= floor:
        if (at := matches.select(left, expected[left], selecting)) is None:
            break
        counts, noise = matches.count(at, counting)
        if counts[MISSES] < tuning.DERIVED_MISS_SIGMAS * noise < counts[MATCHES] / tuning.DERIVED_ODDS:
            name, shares_blanks = offered[at].column, bool(counts[LONE_BLANKS] < tuning.DERIVED_MISS_SIGMAS * noise)
            # A column with no code for a blank keeps its drawn value where the formula gives none.
            may_lack = any(columns[each].missing for each in offered[at].sources)
            shares_blanks &= columns[name].missing or not (may_lack or np.isnan(offered[at].of(values)).any())
            found[name] = offered[at].model_copy(update={"shares_blanks": shares_blanks})
            breaking[name] = (max(0, counts[MISSES]) + 2 * noise) / (counts[MATCHES] + counts[MISSES])
        else:  # Its near likes would fail too.
            left, refused = [other for other in left if not _is_like(offered[other], offered[at])], refused + 1
        left = [other for other in left if _can_join(offered[other], found)]
    order = graphlib.TopologicalSorter({name: each.sources for name, each in found.items()}).static_order()
    return {found[name]: breaking[name] for name in order if name in found}


def with_room(codebook: Codebook, derivations: Sequence[Derivation], rows: DrawnRows) -> tuple[Codebook, DrawnRows]:
    """The rows worked out, and the codebook with each derived column's discovered bounds widened to hold them.

    Its tails were estimated apart from its sources', and the rows that they would clamp have the most leverage.
    """
    for each in derivations:
        column = codebook.ordered_columns[each.column]
        units = derived_units(each, codebook, rows)
        # Where each value has a code, the ends are sure, and answers rely on that.
        if column.ordered <= column.high - column.low:
            units = np.clip(units, *column.scale.limits)
            low = column.low if "min" in column.declared else int(np.nanmin(units, initial=column.low))
            high = column.high if "max" in column.declared else int(np.nanmax(units, initial=column.high))
            wider = column.model_copy(update={"low": low, "high": high})
            codebook = replace(codebook, columns=tuple(wider if own is column else own for own in codebook.columns))
        rows = worked_out([each], codebook, rows)
    return codebook, rows


def squared_columns(derivations: Sequence[Derivation]) -> set[str]:
    """Those whose squares the table holds, or the squares of their logarithms and the like."""
    found = {each.sources[0] for each in derivations if each.form == "square"}
    for each in reversed(derivations):
        if each.column in found and len(each.sources) == 1:
            found.add(each.sources[0])
    return found


def note_on(derivation: Derivation, breaking: float) -> Note:
    text = f"Column {derivation.column!r} is worked out as `{derivation.sql}`, to its decimals and within its bounds "
    text += f"and rules; probably under {math.ceil(100 * breaking)}% of real rows differ."
    if not derivation.shares_blanks:
        text += " Its blanks do not follow from the formula."
    return Note(NoteKind.COLUMN, text, derivation.column)


def _screened(
    suggested: Sequence[Derivation], values: Mapping[str, Floats], total: float, sigma: float
) -> tuple[list[Derivation], Floats]:
    """Those whose matches could stand out of a selection's noise, and how many matches each must have."""
    offered = suggested[: tuning.derivations_offered(total)]
    least = (math.log(len(offered) or 1) + tuning.TIE_LOG_ODDS) * sigma
    counted = {each: total * np.mean(np.abs(values[each.column] + 0 * each.of(values)) > 0) for each in offered}
    # The column will get no moments, so its formula must give most of its values.
    needed = {name: tuning.LEAST_DERIVED_SHARE * total * np.mean(np.abs(own) > 0) for name, own in values.items()}
    offered = [each for each in offered if counted[each] > max(least + sigma, needed[each.column])]
    return offered, np.maximum([tuning.LEAST_DERIVED_SHARE * counted[each] for each in offered], least)


def _tolerance(column: OrderedColumn, values: Floats) -> float:
    rounding = 0.0 if column.scale.is_floating else float(column.scale.values(1)) / 2
    return rounding + tuning.DERIVED_TOLERANCE * _spread(_quantiles(values))


def _is_like(first: Derivation, second: Derivation) -> bool:
    return {first.column, *first.sources} == {second.column, *second.sources}


def _can_join(derivation: Derivation, found: Mapping[str, Derivation]) -> bool:
    """Unless its column has a formula already, or would be worked out from itself."""

    def needs(name: str) -> bool:
        return name == derivation.column or (name in found and any(map(needs, found[name].sources)))

    return derivation.column not in found and not any(map(needs, derivation.sources))


def _suggested(values: Mapping[str, Floats], signal: float) -> list[Derivation]:
    """Those that give about their column's quantiles and its order of rows, with the closest first."""
    names, known, found = list(values), 1.0 - np.isnan([*values.values()]), []
    ranks, quantiles = np.array([*map(_ranks, values.values())]), [*map(_quantiles, values.values())]
    for form, sources in _terms(values):
        own = term(form, *(values[name] for name in sources))
        # Over the rows that have both.
        is_known, least = ~np.isnan(own), tuning.least_derived_correlation(signal, len(sources))
        correlations = ranks @ _ranks(own) * np.sqrt(known.sum(axis=1) * is_known.sum()) / (known @ is_known + 1)
        places = [at for at in np.flatnonzero(np.abs(correlations) > least) if names[at] not in sources]
        if not places or not _is_usable(have := _quantiles(own)):
            continue
        for at in places:
            want, sign = quantiles[at], int(np.sign(correlations[at]))
            for factor, shift in _constants(form, have, want, sign):
                misfit = np.abs(factor * have[::sign] + shift - want).mean() / _spread(want)
                if misfit < tuning.MAX_DERIVED_MISFIT:
                    each = Derivation(column=names[at], form=form, sources=sources, factor=factor, shift=shift)
                    found.append((misfit - tuning.MAX_DERIVED_MISFIT * abs(correlations[at]), each))
    return [each for _, each in sorted(found, key=lambda pair: pair[0])]


def _terms(values: Mapping[str, Floats]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, form in FORMS.items():
        # Far from zero, the two logarithms cannot be told apart.
        names = [each for each in values if name != "ln1p" or np.nanmin(values[each]) <= 1]
        choose = itertools.permutations if name == "over square" else itertools.combinations
        for sources in choose(names if form.sources == 1 else names[:_MAX_PAIRED], form.sources):
            yield name, sources


def _constants(form: str, have: Floats, want: Floats, sign: int) -> list[tuple[float, float]]:
    """The round factors and shifts that might take a term's quantiles to those wanted. A plain copy is left to ties."""
    ratio, found = np.abs(want).mean() / np.abs(have).mean(), []
    power = 10.0 ** math.floor(math.log10(ratio))
    if form == "plain":
        middle = round(want.mean() - sign * have.mean())
        found = [(float(sign), float(middle + step)) for step in (-1, 0, 1)]
        factors = np.append(np.arange(10, 101) * power / 10, _CONVERSIONS)
        factors = factors[np.abs(factors / ratio - 1) < tuning.DERIVED_FACTOR_RANGE]
    elif form in ("square", "cube", "over square"):
        factors = np.array([power, 10 * power, *[_POUNDS_AND_INCHES] * (form == "over square")])
    else:
        factors = np.ones(1)
    found += [(float(f"{factor:.12g}"), 0.0) for factor in factors if sign > 0]
    return [each for each in dict.fromkeys(found) if form != "plain" or each != (1, 0)]


def _quantiles(values: Floats) -> Floats:
    """Of the values other than zero, which says nothing of a formula. They are all zero if those are too few."""
    ascending = np.sort(values[np.abs(values) > 0])
    return ascending[(_SHARES * len(ascending)).astype(int)] if len(ascending) >= _MIN_ROWS else 0 * _SHARES


def _is_usable(quantiles: Floats) -> bool:
    """Whether they vary, at a size where no ratio of two columns' can overflow."""
    return bool(quantiles[0] < quantiles[-1] and 1 / _MAX_SIZE < np.abs(quantiles).max() < _MAX_SIZE)


def _spread(quantiles: Floats) -> float:
    return float(quantiles[-1] - quantiles[0])


def _ranks(values: Floats) -> Floats:
    """Centred and of length 1, so that the product of two is about Spearman's correlation. A blank has 0."""
    ranks, known = np.zeros(len(values)), ~np.isnan(values)
    _, places, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    ranks[known] = (np.cumsum(counts) - counts / 2 - counts.sum() / 2)[places]
    return np.asarray(ranks / (np.linalg.norm(ranks) or 1))
