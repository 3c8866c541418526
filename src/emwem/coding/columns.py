"""Published columns, which turn cells into codes and codes into values, and the matching of cells to labels.

Every column draws *units*, plain integers that `typed` turns into values. A label's unit is its code.
"""

import functools
from collections import Counter
from enum import IntEnum
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, model_validator

from emwem.coding.limits import MAX_LABEL_LENGTH
from emwem.coding.scale import Frozen
from emwem.coding.text import (
    Flags,
    Integers,
    defused,
    fold,
    is_blank,
    looks_blank,
    loose,
    positions,
    scalar,
    strings,
    take,
    tidy,
    to_arrow,
    to_numpy,
    undefused,
)
from emwem.marginals import MAX_CODES
from emwem.sql import TRUTH_WORDS, Box

BLANK_LABEL = "(blank)"
ROLLED_UP = " (other)"

TRUTH_SPELLINGS = tuple(
    dict.fromkeys((case(no), case(yes)) for no, yes in TRUTH_WORDS for case in (str.lower, str.title, str.upper))
)
"""The pairs of false and true in lower, title and upper case. The list is public."""


class Verdict(IntEnum):
    """What became of a cell."""

    FITS = 0
    BLANK = 1
    """A blank cell. In a column without a blank code it gets the fallback code."""
    CLAMPED = 2
    UNFIT = 3
    """An undeclared label, text that is no value of the type, or a fraction in an integer column."""


class Reading(NamedTuple):
    codes: Integers
    verdicts: Integers


class Drawn(NamedTuple):
    """Decoded rows of one column. Blank rows have units too, which mean nothing."""

    units: Integers
    blank: Flags


class Published(Frozen):
    name: str
    declared: tuple[str, ...] = ()
    """The facts that the schema gave. The others were discovered."""

    def _marked(self, facts: dict[str, Any]) -> dict[str, Any]:
        return {
            name: {"value": value, "source": "declared" if name in self.declared else "discovered"}
            for name, value in facts.items()
        }


class IdColumn(Published):
    """A column of fresh serial numbers. It is never read from the table, and never modelled."""

    role: Literal["id"] = "id"

    @property
    def kind(self) -> str:
        return "id"

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.string()

    def serials(self, first: int, count: int) -> pa.Array:
        numbers = to_arrow(np.arange(first, first + count)).cast(pa.string())
        # The prefix keeps a synthetic row from being joined to a real person with the same number.
        return pc.binary_join_element_wise(scalar("syn-"), numbers, scalar(""))

    def format(self, values: pa.Array) -> pa.Array:
        return values.cast(pa.string())

    def facts(self) -> dict[str, Any]:
        return self._marked({"type": "id"})


class Coded(Published):
    """A modelled column. Its codes are those of its values, and then the blank one."""

    missing: bool
    fallback: Annotated[int, Field(ge=0)] = 0
    """The code of a cell that fits no other, where there is no blank code."""
    hidden: Annotated[float, Field(ge=0, le=1e18)] = 0.0
    """An upper limit on the rows with blanks or rare labels that noise hid, and that so have the unfit code."""

    @property
    def value_codes(self) -> int:
        raise NotImplementedError

    @property
    def sources(self) -> tuple[str, ...]:
        """The input columns that `read` takes, in order."""
        return (self.name,)

    def read(self, *cells: pa.Array) -> Reading:
        """Each cell's code and verdict, from its own row alone. No text makes it raise."""
        raise NotImplementedError

    def codes_of_batch(self, batch: pa.RecordBatch) -> NDArray[np.uint16]:
        """The codes of `read_batch` alone, which is quicker."""
        cells = batch.column(self.sources[0])
        if len(self.sources) > 1 or not pa.types.is_dictionary(cells.type):
            return self.read_batch(batch).codes.astype(np.uint16)
        return self.read(cells.dictionary.cast(pa.string())).codes.astype(np.uint16).take(to_numpy(cells.indices))

    def read_batch(self, batch: pa.RecordBatch) -> Reading:
        """The result of `read` for a batch of canonical text. A dictionary's entries are read once each."""
        cells = [batch.column(source) for source in self.sources]
        if len(cells) == 1 and pa.types.is_dictionary(cells[0].type):
            codes, verdicts = self.read(cells[0].dictionary.cast(pa.string()))
            at = to_numpy(cells[0].indices)
            return Reading(codes[at], verdicts[at])
        return self.read(*(each.cast(pa.string()) for each in cells))

    @property
    def size(self) -> int:
        return self.value_codes + self.missing

    @property
    def blank_code(self) -> int | None:
        return self.value_codes if self.missing else None

    @property
    def pooled_code(self) -> int | None:
        return None

    def is_null(self, codes: Integers) -> Flags:
        """Which codes stand for no value."""
        return codes >= self.value_codes

    @property
    def unfit_code(self) -> int:
        return self.value_codes if self.missing else self.fallback

    @model_validator(mode="after")
    def _has_codes(self) -> Self:
        if not self.fallback < self.size <= MAX_CODES:
            raise ValueError("the number of codes is out of range")
        return self


class LabelColumn(Coded):
    """A category, or a boolean, whose labels are its spellings of false and true."""

    role: Literal["labels"] = "labels"
    kind: Literal["category", "boolean"]
    labels: tuple[str, ...]
    pooled: str | None = None
    """The label, after the others, that stands for all those too rare to publish."""
    missing_values: tuple[str, ...] = ()
    prefixes: tuple[Annotated[int, Field(ge=1, le=MAX_LABEL_LENGTH)], ...] = ()
    """Ascending lengths. A cell that is no label is read as the label of its longest prefix that has one."""
    within: str | None = None
    parents: tuple[int, ...] = ()
    """For each of `labels`, the code in `within` that it belongs to, or -1 if it goes only with a blank."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.all_labels)) < self.value_codes or (self.kind == "boolean" and self.value_codes != 2):
            raise ValueError("the labels are repeated, or do not suit the type")
        return self

    @property
    def all_labels(self) -> tuple[str, ...]:
        return self.labels if self.pooled is None else (*self.labels, self.pooled)

    @property
    def value_codes(self) -> int:
        return len(self.all_labels)

    @property
    def pooled_code(self) -> int | None:
        return None if self.pooled is None else len(self.labels)

    @property
    def ordered(self) -> int:
        return 0

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.bool_() if self.kind == "boolean" else pa.string()

    @property
    def code_labels(self) -> tuple[str, ...]:
        return (*self.all_labels, BLANK_LABEL) if self.missing else self.all_labels

    def read(self, *cells: pa.Array) -> Reading:
        (text,) = cells
        codes = find_labels(text, self.all_labels)
        for length in reversed(self.prefixes):
            rest = np.flatnonzero(codes < 0)
            codes[rest] = find_labels(rolled_up(take(text, rest), length), self.all_labels)
        blank = is_blank(text, self.missing_values)
        if self.missing_values:  # A label keeps its own spelling even where a blank token differs only in case.
            blank &= ~to_numpy(pc.is_in(text, value_set=strings(self.labels)))
        if self.kind == "boolean":
            codes = np.where(codes < 0, truth_of(text), codes)
            blank |= (codes < 0) & looks_blank(text)
        verdicts = np.select([blank, codes < 0], [Verdict.BLANK, Verdict.UNFIT], Verdict.FITS)
        stray = self.unfit_code if self.pooled is None else len(self.labels)
        return Reading(np.select([blank, codes < 0], [self.unfit_code, stray], codes), verdicts)

    def draw(self, codes: Integers, rng: np.random.Generator) -> Drawn:
        return Drawn(codes.copy(), codes == self.value_codes)

    def codes_of(self, drawn: Drawn) -> Integers:
        return np.where(drawn.blank, self.value_codes, drawn.units)

    def unit_ranges(self) -> tuple[Integers, Integers]:
        return np.arange(self.size), np.arange(self.size)

    def box(self, low: Integers, high: Integers, blank: Flags) -> Box:
        if self.kind == "boolean":
            return Box(low, high, blank)
        labels = np.array([*self.all_labels, ""], dtype=object)[low]
        return Box(labels, labels, blank)

    def typed(self, drawn: Drawn) -> pa.Array:
        if self.kind == "boolean":
            return to_arrow(drawn.units == 1, drawn.blank)
        return strings(self.all_labels).take(to_arrow(drawn.units, drawn.blank))

    def format(self, values: pa.Array) -> pa.Array:
        if self.kind == "boolean":
            text = defused(strings(self.labels)).take(values.cast(pa.int8()))
        else:
            distinct = values.cast(pa.string()).dictionary_encode()
            text = defused(distinct.dictionary).take(distinct.indices)
        return text.fill_null(format_blank(self.missing_values))

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"type": self.kind, "values": list(self.labels), "missing": self.missing}
        if self.missing_values:
            facts["missing_values"] = list(self.missing_values)
        if self.prefixes:
            facts["prefixes"] = list(self.prefixes)
        return self._marked(facts if self.pooled is None else facts | {"pooled_as": self.pooled})


def format_blank(missing_values: tuple[str, ...]) -> pa.Scalar:
    """The text that is written for a blank."""
    return defused(strings(missing_values[:1] or [""]))[0]


def rolled_up(cells: pa.Array, length: int) -> pa.Array:
    """The label for each cell's first `length` characters, such as "250 (other)"."""
    prefixes = pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(tidy(cells), 0, length))
    return pc.binary_join_element_wise(prefixes, scalar(ROLLED_UP), scalar(""))


def truth_of(cells: pa.Array) -> Integers:
    """0 for any usual spelling of false, 1 for true, else -1."""
    at = positions(loose(cells), strings([word for pair in TRUTH_WORDS for word in pair]))
    return np.where(at < 0, -1, at % 2)


@functools.lru_cache(maxsize=256)
def _keys(labels: tuple[str, ...]) -> tuple[pa.Array, pa.Array, pa.Array, pa.Array]:
    """Keys to match labels by: as given, as written out, folded, and as numbers. A shared loose key is null."""

    def unshared(keys: pa.Array) -> pa.Array:
        counts = Counter(keys.to_pylist())
        shared = np.array([counts[key] > 1 for key in keys.to_pylist()], np.bool_)
        return keys.take(to_arrow(np.arange(len(keys)), shared))

    exact = strings(labels)
    # Labels that were learned from emwem's own output have the apostrophe already.
    written = defused(exact).to_pylist()
    other = strings([undefused(text) if text == label else text for label, text in zip(labels, written, strict=True)])
    return exact, other, unshared(fold(exact)), unshared(loose(exact))


def find_labels(cells: pa.Array, labels: tuple[str, ...]) -> Integers:
    """Each cell's position in `labels`, or -1. An exact match comes before one that ignores case and spacing."""
    exact, written, folded, numeric = _keys(labels)
    found = positions(cells, exact)
    if (rest := np.flatnonzero(found < 0)).size:
        others = take(cells, rest)
        near = positions(others, written)
        near = np.where(near < 0, positions(fold(others), folded), near)
        found[rest] = np.where(near < 0, positions(loose(others), numeric), near)
    return found
