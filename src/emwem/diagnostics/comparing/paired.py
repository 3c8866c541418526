"""The real and the synthetic table in the same codes: a release's own, or codes made from the real values."""

import datetime as dt
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from emwem.coding import dates
from emwem.coding.clocks import MAX_DURATION
from emwem.coding.columns import BLANK_LABEL, LabelColumn, Verdict, find_labels, truth_of
from emwem.coding.fine_forms import FINE_FORMS, fine_forms_of
from emwem.coding.forms import DATE_SHAPES, FORMS, TIME_SHAPES, Form
from emwem.coding.numbers import read_numbers
from emwem.coding.ordered import OrderedColumn
from emwem.coding.scale import Scale, as_json
from emwem.coding.text import Floats, looks_blank, strings, tidy, to_numpy
from emwem.discovery.type_inference import (
    clock_spelling,
    count_values,
    infer_decimal_mark,
    infer_kind,
    short_date_formats,
)
from emwem.errors import RefusedError
from emwem.schema import Codebook, ColumnSpec
from emwem.schema.spec import ORDERED_KINDS

MAX_COMPARED_CELLS = 100_000_000

T = TypeVar("T")

Text = Mapping[str, pa.DictionaryArray]

QUANTILES = 20
_MIN_VALUE_SHARE = 0.95
"""Of filled cells. With no more numbers or dates than this among its text, a column is compared as labels."""
_MIN_IDENTIFIERS = 100
_NOVEL, _UNREAD, _UNPUBLISHED = "(not in the real table)", "(other text)", "(not in the release)"


class Both(NamedTuple, Generic[T]):
    real: T
    synthetic: T


@dataclass(frozen=True, eq=False)
class PairedColumn:
    name: str
    kind: str
    labels: tuple[str, ...]
    """The label of each code."""
    ordered: int
    """How many leading codes lie in value order."""
    blank_code: int | None
    codes: Both[NDArray[np.int32]]
    values: Both[Floats] | None = None
    """Each row's number, days since 1970 or seconds on a clock, before binning or clamping. NaN where it has none."""
    remark: str = ""
    verdicts: NDArray[np.int8] | None = None
    """For a release's labels, what became of each real cell that was moved to another label. FITS for the rest."""
    pooled_code: int | None = None

    @property
    def is_calendar(self) -> bool:
        return self.kind in ("date", "datetime")

    def unmoved(self) -> "PairedColumn":
        """The column with the real cells that a release moved to another label under labels of their own."""
        if self.verdicts is None or not self.verdicts.any():
            return self
        blank = len(self.labels) + 1 if self.blank_code is None else self.blank_code
        cases = [self.verdicts == Verdict.UNFIT, self.verdicts == Verdict.BLANK]
        real = np.select(cases, [len(self.labels), blank], self.codes.real).astype(np.int32)
        labels = (*self.labels, _UNPUBLISHED, BLANK_LABEL)
        return replace(self, labels=labels, blank_code=blank, codes=Both(real, self.codes.synthetic), verdicts=None)

    def shares(self) -> Both[Floats]:
        return Both(*(np.bincount(codes, minlength=len(self.labels)) / len(codes) for codes in self.codes))


@dataclass(frozen=True, eq=False)
class Paired:
    columns: tuple[PairedColumn, ...]
    bins: str
    """Where the bins came from: "release" or "real table"."""
    left_out: dict[str, str]
    notes: tuple[str, ...] = ()
    unweighted: Both[int] | None = None
    """The tables' own numbers of rows, if these rows are copies made by weight."""
    people: Both[NDArray[np.int64]] | None = None
    """Each row's person, if a person may have several."""

    def __post_init__(self) -> None:
        if not self.columns:
            why = "".join(f" {name!r}: {reason}." for name, reason in list(self.left_out.items())[:3])
            raise RefusedError(f"The two tables have no column to compare. Check that they belong together.{why}")

    @property
    def rows(self) -> Both[int]:
        return Both(*map(len, self.columns[0].codes))


def read_columns(batches: Iterable[pa.RecordBatch], names: Sequence[str], called: str) -> dict[str, pa.DictionaryArray]:
    """Reads whole columns of text, holding each distinct cell once. `called` names the table in errors."""
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    rows = 0
    for batch in batches:
        rows += batch.num_rows
        if rows * len(names) > MAX_COMPARED_CELLS:
            raise RefusedError(
                f"The {called} table has more than {MAX_COMPARED_CELLS:,} cells, the limit for a comparison. "
                "Give a random sample of its rows."
            )
        for name, parts in chunks.items():
            parts.append(pc.dictionary_encode(batch.column(name)))
    if not rows:
        raise RefusedError(f"The {called} table has no rows, so there is nothing to compare.")
    return {name: pa.chunked_array(parts).unify_dictionaries().combine_chunks() for name, parts in chunks.items()}


def by_codebook(codebook: Codebook, real: Text, synthetic: Text, real_names: Sequence[str]) -> Paired:
    """Pairs the tables in the release's codes, as its certificate does. Notes say how much these codes blur."""
    batches = Both(*(pa.record_batch(dict(text)) for text in (real, synthetic)))
    columns, notes = [], []
    for name, column in codebook.modelled.items():
        readings = Both(*(codebook.modelled[name].read_batch(batch) for batch in batches))
        values, verdicts = None, readings.real.verdicts
        if isinstance(column, OrderedColumn):
            values = Both(*(_values(column.scale, text[name]) for text in (real, synthetic)))
        blurred = (verdicts == Verdict.CLAMPED) | (verdicts == Verdict.UNFIT)
        blurred |= (verdicts == Verdict.BLANK) & (not column.missing)
        pooled, moved = isinstance(column, LabelColumn) and column.pooled is not None, None
        if blurred.any():
            if values is None:  # A pooled label stands for its cells truly.
                moved = np.where(pooled & (verdicts == Verdict.UNFIT), Verdict.FITS, verdicts).astype(np.int8)
            notes.append(
                f"In {name!r}, {blurred.sum():,} real cells ({blurred.mean():.1%}) are not among the release's "
                f"{'values' if values is None else 'values or bounds'}. They were {'pooled' if pooled else 'moved'} "
                "as the release did, which hides that error from the tables of counts."
            )
        codes = Both(*(reading.codes.astype(np.int32) for reading in readings))
        remark = f"days after {column.sources[1]}" if len(column.sources) > 1 else ""
        columns.append(
            PairedColumn(
                name,
                column.kind,
                column.code_labels,
                column.ordered,
                column.blank_code,
                codes,
                values,
                remark,
                moved,
                column.pooled_code,
            )
        )
    left_out = {name: "the release does not model it" for name in real_names if name not in codebook.modelled}
    left_out |= {column.name: "it is computed" for column in codebook.columns if column.kind == "computed"}
    return Paired(tuple(columns), "release", left_out, tuple(notes))


def _values(scale: Scale, cells: pa.DictionaryArray) -> Floats:
    values = scale.read(cells.dictionary)[0] / (dates.DAY if scale.kind == "datetime" else 1)
    return _by_row(np.where(np.isfinite(values), values, np.nan), cells)


def by_real_values(real: Text, synthetic: Text) -> Paired:
    """Pairs the tables in the real one's labels, with numbers and dates cut at its quantiles."""
    left_out = {name: "the synthetic table lacks it" for name in real if name not in synthetic}
    left_out |= {name: "the real table lacks it" for name in synthetic if name not in real}
    columns = []
    for name in (name for name in real if name in synthetic):
        cells = Both(real[name], synthetic[name])
        column = _ordered(name, cells)
        if column is None and len(cells.real.dictionary) > max(_MIN_IDENTIFIERS, len(cells.real) / 2):
            left_out[name] = "most of its real cells are unique, as in names and IDs"
        else:
            columns.append(column or _labelled(name, cells))
    return Paired(tuple(columns), "real table", left_out)


def _by_row(of_distinct: NDArray[Any], cells: pa.DictionaryArray) -> NDArray[Any]:
    return np.take(of_distinct, to_numpy(cells.indices))


def _labelled(name: str, cells: Both[pa.DictionaryArray]) -> PairedColumn:
    labels = tuple(sorted(set(tidy(cells.real.dictionary).to_pylist()) - {""}))
    truths = truth_of(strings(labels))

    def code(text: pa.DictionaryArray) -> NDArray[np.int32]:
        codes = find_labels(tidy(text.dictionary), labels)
        if sorted(truths) == [0, 1]:  # Other tools respell yes and no.
            truth = truth_of(text.dictionary)
            codes = np.where((codes < 0) & (truth >= 0), np.argsort(truths)[truth], codes)
        blank = to_numpy(pc.equal(text.dictionary, ""))
        return _by_row(np.select([blank, codes < 0], [len(labels), len(labels) + 1], codes).astype(np.int32), text)

    return _with_used_codes(name, "category", [*labels, BLANK_LABEL, _NOVEL], 0, Both(*map(code, cells)), None)


def _ordered(name: str, cells: Both[pa.DictionaryArray]) -> PairedColumn | None:
    """The column in bins, or None if its real cells are not numbers or dates."""
    forms = Both(*map(_forms, cells))
    # The name is withheld: whole numbers that are named as IDs can still be compared as numbers.
    inferred, filled = infer_kind(forms.real), forms.real[Form.TEXT :].sum()
    if inferred not in ORDERED_KINDS or count_values(inferred, forms.real) <= _MIN_VALUE_SHARE * filled:
        return None
    kind = "date" if inferred == "datetime" else inferred
    reader = {"number": _number_reader, "date": _date_reader}.get(kind) or functools.partial(_clock_reader, kind)
    # Each table may have its own spelling. Where the synthetic one leaves it open, it is the real one's.
    reads = Both(reader(forms.real), reader(forms.synthetic, forms.real))
    values = Both(*(_by_row(read(text.dictionary), text) for read, text in zip(reads, cells, strict=True)))
    values = Both(*(np.where(np.isfinite(side), side, np.nan) for side in values))
    known = values.real[~np.isnan(values.real)]
    if not known.size:
        return None
    distinct = np.unique(known)
    exact = len(distinct) <= QUANTILES
    highs = (
        distinct if exact else np.unique(np.quantile(known, np.arange(1, QUANTILES + 1) / QUANTILES, method="higher"))
    )
    lows = distinct[np.concatenate([[0], np.searchsorted(distinct, highs[:-1], side="right")])]

    def code(side: Floats, text: pa.DictionaryArray) -> NDArray[np.int32]:
        bins = np.searchsorted(highs[:-1], side)
        blank = _by_row(to_numpy(pc.equal(text.dictionary, "")) | looks_blank(text.dictionary), text)
        cases = [blank, np.isnan(side), exact & (highs[bins] != side)]
        return np.select(cases, [len(highs), len(highs) + 1, len(highs) + 2], bins).astype(np.int32)

    ends = [_formatted(each, kind) for each in (lows, highs)]
    labels = [low if low == high else f"{low} to {high}" for low, high in zip(*ends, strict=True)]
    codes = Both(*map(code, values, cells))
    if kind == "date":
        values = Both(*(side / dates.DAY for side in values))
    return _with_used_codes(name, kind, [*labels, BLANK_LABEL, _UNREAD, _NOVEL], len(labels), codes, values)


def _forms(text: pa.DictionaryArray) -> Floats:
    """How many cells have each form."""
    return np.bincount(_by_row(fine_forms_of(text.dictionary), text), minlength=FINE_FORMS).astype(np.float64)


def _number_reader(*evidence: Floats) -> Callable[[pa.Array], Floats]:
    """A reader with the decimal mark of the first counts of forms that show one, or else with a point."""
    mark = "."
    for forms in reversed(evidence):
        mark = infer_decimal_mark(forms, None, mark) or mark
    return lambda cells: read_numbers(cells, mark)


def _date_reader(*evidence: Floats) -> Callable[[pa.Array], Floats]:
    """A reader that tries the formats that cells surely have, commonest first, and then those that they may have.

    Discovery leaves a column out if its order of day and month is open or mixed, but a comparison must read it.
    """
    sure: list[str] = []
    possible: list[str] = []
    for forms in evidence:
        dated = forms[len(Form) : FORMS]
        for form in np.argsort(-dated, kind="stable")[: np.count_nonzero(dated)]:
            shape = DATE_SHAPES[form // len(TIME_SHAPES)]
            (sure if len(shape) == 1 else possible).append(shape[0])
    first, *others = *sure, *possible, *short_date_formats(sum(evidence[1:], evidence[0])), dates.ISO_DATE
    return lambda cells: dates.read_seconds(cells, first, others=tuple(others), local=True)


def _clock_reader(kind: str, *evidence: Floats) -> Callable[[pa.Array], Floats]:
    scale = ColumnSpec.model_validate({"type": kind}).scale(**clock_spelling(kind, evidence[0]))
    return lambda cells: scale.read(cells)[0]


def _formatted(values: Floats, kind: str) -> list[str]:
    if kind == "number":
        return [f"{value:.10g}" for value in values]
    if kind != "date":
        spans = np.clip(values, -MAX_DURATION, MAX_DURATION).tolist()
        return [as_json(dt.timedelta(seconds=span)) for span in spans]
    return format_days(values / dates.DAY, with_time=bool((values % dates.DAY).any()))


def format_days(days: ArrayLike, with_time: bool = False) -> list[str]:
    """Days since 1970 in ISO form, to the nearest day or second."""
    within = np.clip(days, dates.FIRST_DAY, dates.LAST_DAY + (1 - 1 / dates.DAY if with_time else 0))
    seconds = np.rint(within * dates.DAY) if with_time else np.rint(within) * dates.DAY
    form = dates.ISO_DATETIME if with_time else dates.ISO_DATE
    return list(dates.format_seconds(seconds.astype(np.int64), form).to_pylist())


def _with_used_codes(
    name: str, kind: str, labels: list[str], ordered: int, codes: Both[NDArray[np.int32]], values: Both[Floats] | None
) -> PairedColumn:
    """Builds the column, without the codes that neither table has."""
    used = np.bincount(np.concatenate(codes), minlength=len(labels)) > 0
    renumbered = (np.cumsum(used) - 1).astype(np.int32)
    blank = len(labels) - 1 - labels[::-1].index(BLANK_LABEL)
    kept = tuple(label for label, is_used in zip(labels, used, strict=True) if is_used)
    codes = Both(*(renumbered[side] for side in codes))
    return PairedColumn(name, kind, kept, ordered, int(renumbered[blank]) if used[blank] else None, codes, values)
