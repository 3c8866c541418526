"""Finds `by` where no schema gives it: a number column whose values lie far apart for different labels.

The look takes a little of the column's budget, and more passes, as it waits for the labels. So it is made only in a
table of few columns, as long tables are, or where a column is named as theirs usually are.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from emwem.coding.columns import LabelColumn
from emwem.coding.requests import BLANK, BinOf, ByLabel, Quantity
from emwem.coding.scale import Scale
from emwem.coding.text import Floats
from emwem.discovery import thresholds
from emwem.discovery.by_label import has_enough_rows
from emwem.discovery.column import ColumnDiscovery, DiscoveredColumn, RequestGenerator
from emwem.discovery.type_inference import InferredType
from emwem.schema import ColumnSpec

_VALUE_NAME = re.compile(
    r"(?i)(.*[\W_]|obs|lab|test)?(value|val|result|reading|measurement)([\W_]?(as_)?num(ber|eric)?)?"
)
_LABEL_NAME = re.compile(
    r"(?i)(lab[\W_]?)?(test|analyte|assay|indicator|variable|measure|metric|parameter|loinc)([\W_]?(name|code|id|type))?"
)
_SIZES = np.array([float(f"{digit}e{power}") for power in range(-3, 8) for digit in (1, 2, 5)])
_EDGES = np.concatenate([-_SIZES[::-1], [np.nextafter(0, -1), 0], _SIZES])
_ZERO = len(_SIZES) + 1

_MAX_NARROW_COLUMNS, _MAX_PAIRS = 4, 8
_SHARE = 0.08
"""Of the column's budget, for all its pairs. It adds 4% to the noise of a column that turns out to need no `by`."""
_MIN_LABEL_SIGMAS = 5
"""A label with fewer rows could not be placed, so it is not counted."""
_CORE_SHARE = 0.8
"""Of a label's values. Two labels lie apart if the cells that hold this share of each do."""
_MAX_BLANKED_SHARE = 0.05
"""Without a telling name, `by` is not assumed if it would leave more of the rows without a range."""


def suspects(discovery: ColumnDiscovery, types: Mapping[str, InferredType]) -> list[str]:
    """The categories that this column may be `by`. Declaring both its bounds says that one range serves."""
    name, spec = discovery.name, discovery.spec
    # A false alarm in its vote types a column of words as numbers among text, until its search says otherwise.
    categories = [other for other, each in types.items() if each.kind == "category" or each.text > each.values]
    numbers = [other for other, each in types.items() if each.kind in ("integer", "number") and other not in categories]
    named = [other for other in categories if _LABEL_NAME.fullmatch(other)]
    # Numbers among text may be codes. Only a telling name says that they are results.
    may_be_codes = types[name].text > 0 and not (named or _VALUE_NAME.fullmatch(name))
    if name not in numbers or may_be_codes or spec.is_spelled_out:
        return []
    if _VALUE_NAME.fullmatch(name) or len(types) <= _MAX_NARROW_COLUMNS:
        return list(dict.fromkeys([*named, *categories]))[:_MAX_PAIRS]
    return named if len(numbers) * len(named) <= _MAX_PAIRS else []


def named_by(specs: Mapping[str, ColumnSpec]) -> dict[str, str]:
    """For numbers with declared bounds and a telling name, the one category whose name tells that they are `by` it."""
    labels = [name for name, spec in specs.items() if spec.kind == "category" and _LABEL_NAME.fullmatch(name)]
    numbers = (name for name, spec in specs.items() if spec.kind in ("integer", "number") and spec.is_spelled_out)
    return {name: labels[0] for name in numbers if len(labels) == 1 and _VALUE_NAME.fullmatch(name)}


def find_parent(
    discovery: ColumnDiscovery, scale: Scale, categories: Sequence[DiscoveredColumn]
) -> RequestGenerator[DiscoveredColumn | None]:
    """The category, if any, that tells most of where the column's values lie."""
    name, is_named = discovery.name, bool(_VALUE_NAME.fullmatch(discovery.name))
    share, cells = _SHARE / max(1, len(categories)), BinOf(name, Quantity(scale), _EDGES)
    min_rows, asked = _MIN_LABEL_SIGMAS * discovery.sigma(share), {}
    for found in categories:
        assert isinstance(found.column, LabelColumn)
        counted = (found.counts > min_rows) & (np.arange(found.column.size) < len(found.column.labels))
        blanked = found.counts[~has_enough_rows(discovery, found.counts)].sum()
        if counted.sum() > 1 and (is_named or blanked <= _MAX_BLANKED_SHARE * found.counts.sum()):
            request = ByLabel(name, found.column, tuple(cells if each else None for each in counted))
            asked[found] = counted, discovery.histogram(f"ranges by {found.column.name}", request, share)
    answers = (yield [request for _, request in asked.values()]) if asked else []

    best, max_score = None, 0.0
    for (found, (counted, _)), answer in zip(asked.items(), answers, strict=True):
        threshold = discovery.threshold(answer.sigma, thresholds.MARK, len(answer.counts))
        counts = np.where(answer.counts > threshold, answer.counts, 0.0).reshape(-1, cells.size)
        score = _rows_apart(counts[:, :BLANK], found.counts[counted] - counts[:, BLANK], is_named)
        if score > max_score:
            best, max_score = found, score
    return best


def _rows_apart(counts: Floats, totals: Floats, is_named: bool) -> float:
    """About how many pairs of rows have labels whose cores lie apart. `counts` has a row for each label.

    Without a telling name, an empty cell must part the cores, and a label that has only zeros is no sign: both are
    common in an amount that merely depends on a label.
    """
    cores = []
    for own, total in zip(counts, totals, strict=True):
        order = np.argsort(-own, kind="stable")
        needed = int(np.searchsorted(np.cumsum(own[order]), _CORE_SHARE * total)) + 1
        core = order[:needed]
        if own.any() and needed <= len(own) and (is_named or core.tolist() != [_ZERO]):
            cores.append((core.min(), core.max(), max(total, 0.0)))
    first, last, rows = np.array(cores).reshape(-1, 3).T
    return float(np.outer(rows, rows)[first[:, None] - last >= (1 if is_named else 2)].sum())
