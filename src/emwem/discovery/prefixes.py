"""Codes in a hierarchy. A common code keeps its label, and a rare one takes that of its longest common prefix."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding import columns
from emwem.coding.columns import ROLLED_UP, LabelColumn, find_labels
from emwem.coding.limits import MAX_LABELS
from emwem.coding.requests import CodeOf, LabelRequest, PrefixLabel, TextLabel
from emwem.coding.text import fold, strings
from emwem.curator import LabelSearch
from emwem.discovery import thresholds
from emwem.discovery.column import (
    ColumnDiscovery,
    ColumnResult,
    DiscoveredColumn,
    Estimate,
    LeftOut,
    RequestGenerator,
    sum_by_code,
)
from emwem.rules.cells import labels_in
from emwem.schema import ColumnSpec
from emwem.schema.outline import pooled_label

# Shares of what the column has left. The final counts take the rest.
_SEARCH_SHARE = 0.65
"""For codes and prefixes that are not declared, whose threshold is many sigmas high."""
_DECLARED_SHARE = 0.4
_PREFIXES_SHARE = 0.6

_MIN_CODE_SIGMAS = 9
"""A code needs this many times the noise that the column's whole allowance would buy. With fewer rows, the measurements
of pairs cannot show how it behaves, and it would go to anyone, as a pregnancy to a man."""
_MAX_SHORT_LIST = 256


class _Codes(NamedTuple):
    common: list[str]
    known: Sequence[str]
    """The codes and rolled-up labels that are public, from which prefixes may be taken."""
    min_rows: float


def is_code_list(labels: tuple[str, ...]) -> bool:
    """Whether a list is so long that most of it must be rare. A domain file's 0, 1, 2 and so on are mere positions."""
    return len(labels) > _MAX_SHORT_LIST and labels != tuple(map(str, range(len(labels))))


def listed_without_blanks(discovery: ColumnDiscovery) -> RequestGenerator[ColumnResult]:
    """Counts a long declared list. Cells that it lacks are pooled, as they would swell whichever code took them."""
    draft = _draft(discovery, discovery.spec.values or ())
    fallback = {"declared": discovery.spec.declared, "missing": False, "fallback": draft.pooled_code}
    draft = draft.model_copy(update=fallback)
    (answer,) = yield [discovery.histogram("counts", CodeOf(discovery.name, draft))]
    counts = answer.counts.astype(float)
    if counts[-1] > discovery.threshold(answer.sigma):
        note = f"about {counts[-1]:,.0f} cells are not among its `values`, and are pooled as {draft.pooled!r}"
        return DiscoveredColumn(draft, counts, np.full(draft.size, answer.sigma**2), (note,))
    column = draft.model_copy(update={"pooled": None, "fallback": int(counts[:-1].argmax())})
    codes = np.append(np.arange(column.size), column.fallback)
    return DiscoveredColumn(column, *sum_by_code(codes, counts, answer.sigma**2, column.size))


def search_shares(spec: ColumnSpec) -> list[float]:
    """The share of each search: for whole codes, and then for each length of prefix. Short prefixes are common."""
    weights = [min(length, 3) ** 2 for length in (3, *spec.prefixes)]
    return [_SEARCH_SHARE * weight / sum(weights) for weight in weights]


def final_share(spec: ColumnSpec) -> float:
    return (1 - (_DECLARED_SHARE if spec.values else _SEARCH_SHARE)) * (1 - _PREFIXES_SHARE)


def rolled_up(discovery: ColumnDiscovery) -> RequestGenerator[ColumnResult]:
    """Finds the common codes, then the prefixes that hold enough of the rest, longest first, and counts them afresh."""
    spec, name = discovery.spec, discovery.name
    min_rows = _MIN_CODE_SIGMAS * discovery.sigma()
    common, known, min_rows = yield from (_declared if spec.values else _searched)(discovery, min_rows)
    # A label that a rule names is in the schema, so it is public already.
    ruled = labels_in(discovery.rules, name)
    if spec.values is not None:
        ruled = [spec.values[at] for at in find_labels(strings(ruled), spec.values) if at >= 0]
    labels = [*common, *_new(ruled, common)]
    rare = known if spec.values is None else sorted(set(known) - set(labels))

    weights = {length: min(length, 3) for length in spec.prefixes}
    to_spend = _PREFIXES_SHARE * float(discovery.left)
    for length in reversed(spec.prefixes):
        offered = [*labels, *_new(_prefixes_of(rare, length), labels)[:MAX_LABELS]]
        if len(offered) == len(labels):
            continue
        share = to_spend * weights[length] / sum(weights.values()) / float(discovery.left)
        cells = CodeOf(name, _draft(discovery, offered))
        (answer,) = yield [discovery.histogram(f"prefixes of {length}", cells, share)]
        threshold = discovery.threshold(answer.sigma, thresholds.MARK, len(offered) - len(labels))
        labels += [offered[at] for at in range(len(labels), len(offered)) if answer.counts[at] > threshold]
    if not labels:
        return LeftOut(f"no code or prefix is shared by enough rows (about {min_rows:,.0f}); add a shorter prefix")

    draft = _draft(discovery, sorted(labels))
    (answer,) = yield [discovery.histogram("counts", CodeOf(name, draft))]
    counts, missing = answer.counts.astype(float), discovery.has_blanks(Estimate(answer.counts[-1], answer.sigma**2))
    column = draft.model_copy(update={"missing": missing, "fallback": draft.pooled_code})
    codes = np.append(np.arange(column.value_codes), column.unfit_code)
    marked = [at for at, label in enumerate(column.all_labels) if label.endswith(ROLLED_UP) or label == column.pooled]
    share = max(0.0, counts[marked].sum()) / max(1.0, counts.sum(), counts[marked].sum())
    note = (
        f"codes with fewer than about {min_rows:,.0f} rows roll up to a prefix, as in "
        f"{column.all_labels[marked[0]]!r} (about {share:.1%} of rows)"
    )
    return DiscoveredColumn(column, *sum_by_code(codes, counts, answer.sigma**2, column.size), (note,))


def _declared(discovery: ColumnDiscovery, min_rows: float) -> RequestGenerator[_Codes]:
    values = discovery.spec.values or ()
    cells = CodeOf(discovery.name, _draft(discovery, values).model_copy(update={"prefixes": ()}))
    (answer,) = yield [discovery.histogram("codes", cells, _DECLARED_SHARE)]
    min_rows = max(min_rows, discovery.threshold(answer.sigma, thresholds.MARK, len(values)))
    return _Codes(
        [code for code, count in zip(values, answer.counts, strict=False) if count > min_rows], values, min_rows
    )


def _searched(discovery: ColumnDiscovery, min_rows: float) -> RequestGenerator[_Codes]:
    """Searches for codes and for prefixes in one pass. A code no longer than a prefix may be found by either."""
    name, blanks, lengths = discovery.name, discovery.spec.missing_values or (), discovery.spec.prefixes
    asked: dict[str, LabelRequest] = {"labels": TextLabel(name, blanks, verbatim=True)}
    asked |= {f"labels of {length} characters": PrefixLabel(name, blanks, length) for length in lengths}
    rhos = [discovery.left * Fraction(share).limit_denominator(1000) for share in search_shares(discovery.spec)]
    delta, discovery.delta, discovery.left = discovery.delta / len(asked), Fraction(0), discovery.left - sum(rhos)
    searches = yield [
        LabelSearch(f"{name}: {what}", labels, rho, delta)
        for (what, labels), rho in zip(asked.items(), rhos, strict=True)
    ]
    found = sorted((-count, label) for each in searches for label, count in zip(each.labels, each.counts, strict=True))
    common = [label for count, label in found if -count > min_rows and not label.endswith(ROLLED_UP)]
    return _Codes(_new(common, [])[:MAX_LABELS], [label for _, label in found], max(min_rows, searches[0].threshold))


def _prefixes_of(known: Iterable[str], length: int) -> list[str]:
    """The labels that longer codes, and prefixes that are no shorter, roll up to."""
    stems = [label.removesuffix(ROLLED_UP) for label in known if len(label) > length]
    return list(columns.rolled_up(strings([stem for stem in stems if len(stem) >= length]), length).to_pylist())


def _new(offered: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The first spelling of each offered label that is not among `labels`."""
    firsts: dict[str, str] = {}
    for key, label in zip(fold(strings(offered)).to_pylist(), offered, strict=True):
        firsts.setdefault(key, label)
    taken = set(fold(strings(labels)).to_pylist())
    return [label for key, label in firsts.items() if key not in taken]


def _draft(discovery: ColumnDiscovery, labels: Sequence[str]) -> LabelColumn:
    spec = discovery.spec
    return LabelColumn(
        name=discovery.name,
        declared=tuple(fact for fact in spec.declared if fact != "values"),
        kind="category",
        labels=tuple(labels),
        pooled=pooled_label(labels),
        missing=True,
        missing_values=spec.missing_values or (),
        prefixes=spec.prefixes,
    )
