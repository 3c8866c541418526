"""Columns of numbers, dates and datetimes."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from emwem.coding import calendar
from emwem.coding.columns import BLANK_LABEL, Coded, Drawn, LabelColumn, Reading, Verdict, find_labels, format_blank
from emwem.coding.floating import DIGITS
from emwem.coding.limits import MAX_UNITS
from emwem.coding.scale import Frozen, Scale
from emwem.coding.search import places_in
from emwem.coding.text import Flags, Floats, Integers, defused, positions, scalar, strings, to_arrow, to_numpy
from emwem.sql import Box

Units = Annotated[int, Field(ge=-MAX_UNITS, le=MAX_UNITS)]
Weight = Annotated[float, Field(ge=0, le=1e18)]

_FIRST_WORD = 4 * MAX_UNITS
"""The units of a column's first word. They are far beyond those of any value."""


class Bins(Frozen):
    """The modelled bins, each a run of finer cells in value order. A value is drawn from a cell picked by weight."""

    lows: tuple[Units, ...]
    highs: tuple[Units, ...]
    """Each cell's last value. A value between two cells counts in the upper one."""
    weights: tuple[Weight, ...]
    starts: tuple[int, ...]
    """The first cell of each bin."""
    steps: tuple[tuple[Annotated[Units, Field(ge=1)], Weight], ...] = ()
    """Round numbers: for each step, ascending, the share of values that are drawn as multiples of it or a later one."""
    hours: tuple[Weight, ...] = ()
    """For datetimes, the weight of each hour of the day, which cells of several days do not show."""
    days: tuple[tuple[str, Weight], ...] = ()
    """For dates and datetimes: some of `calendar.PATTERNS`, each with the weight that it gives its days."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not len(self.lows) == len(self.highs) == len(self.weights):
            raise ValueError("the cells' lists differ in length")
        lows, highs = np.array(self.lows), np.array(self.highs)
        edges = (*self.starts, len(lows))
        if (lows > highs).any() or (highs[:-1] >= lows[1:]).any():
            raise ValueError("the cells are out of order")
        if edges[0] != 0 or any(a >= b or sum(self.weights[a:b]) <= 0 for a, b in itertools.pairwise(edges)):
            raise ValueError("a bin is empty")
        if self.hours and (len(self.hours) != 24 or not any(self.hours)):
            raise ValueError("the hours need 24 weights")
        if any(name not in calendar.PATTERNS for name, _ in self.days):
            raise ValueError("a pattern of days is unknown")
        return self

    def __len__(self) -> int:
        return len(self.starts)

    def ranges(self) -> tuple[Integers, Integers]:
        edges = np.array((*self.starts, len(self.lows)))
        return np.array(self.lows, np.int64)[edges[:-1]], np.array(self.highs, np.int64)[edges[1:] - 1]

    def has_gaps(self) -> bool:
        """Whether two bins lie further apart than either is wide. Single values do not count, as they always do."""
        cells, starts = np.flatnonzero(self.weights), np.array(self.starts, np.int64)
        lows = np.array(self.lows)[cells[np.searchsorted(cells, starts)]]
        highs = np.array(self.highs)[cells[np.searchsorted(cells, [*starts[1:], len(self.lows)]) - 1]]
        widths = np.array([(highs - lows)[:-1], (highs - lows)[1:]])
        return bool(((lows[1:] - highs[:-1] > widths.max(axis=0) + 1) & widths.all(axis=0)).any())

    def find(self, units: Floats) -> Integers:
        """The bin of each value. Those beyond the ends count in the end bins."""
        return places_in(self.ranges()[1][:-1], units)

    def allows(self, units: Integers, day: int) -> Flags:
        """Which of these values could be drawn: in a cell with rows, round enough, and on a usual day and hour."""
        cells = np.minimum(np.searchsorted(self.highs, units), len(self.highs) - 1)
        low, high, weights = (np.array(each)[cells] for each in (self.lows, self.highs, self.weights))
        allowed = (low <= units) & (units <= high) & (weights > 0)
        for size, share in self.steps:
            allowed &= (share < 1) | (units % size == 0) | (high // size * size < low)
        if self.days:
            allowed &= calendar.day_weights(units // day, self.days) > 0
        if self.hours and (hour := day // 24):
            allowed &= np.array(self.hours)[units // hour % 24] > 0
        return np.asarray(allowed)

    def draw(self, bins: Integers | None, count: int, rng: np.random.Generator, day: int = 1) -> Integers:
        """A value from each of `bins`, or from all the cells. `day` is the number of units in a day."""
        if not self.lows:
            return np.zeros(count, np.int64)
        weights, edges = np.array(self.weights), np.array((*self.starts, len(self.lows)))
        if bins is None:
            cells = rng.choice(len(weights), count, p=weights / weights.sum())
        else:
            # Bin b takes the stretch from b to b + 1, so that one search serves all bins.
            live = np.flatnonzero(weights)
            owner = np.searchsorted(edges, live, side="right") - 1
            shares = weights[live] / np.bincount(owner, weights[live])[owner]
            at = places_in(np.cumsum(shares), bins + rng.random(count))
            firsts = np.searchsorted(owner, np.arange(len(edges) + 1))
            cells = live[np.clip(at, firsts.take(bins, mode="clip"), firsts[1:].take(bins, mode="clip") - 1)]
        return self.between(np.array(self.lows)[cells], np.array(self.highs)[cells], rng, day)

    def between(self, low: Integers, high: Integers, rng: np.random.Generator, day: int) -> Integers:
        """A value from each of these parts of cells, as round and at such times as is usual."""
        step, roundness = np.ones(len(low), np.int64), rng.random(len(low))
        for size, share in self.steps:
            step[(roundness < share) & (high // size * size >= low)] = size
        units = np.asarray(rng.integers(-(-low // step), high // step, endpoint=True) * step)
        return self.at_usual_times(units, low, high, rng, day)

    def at_usual_times(
        self, units: Integers, low: Integers, high: Integers, rng: np.random.Generator, day: int
    ) -> Integers:
        """The dates, each moved to a day drawn by `days` and an hour drawn by `hours`, if one is within its ends."""
        if self.days and units.size:
            clock = units % day
            first, last = -(-(low - clock) // day), (high - clock) // day
            origin, below = calendar.weights_below(first, last, self.days)
            start, end = below[first - origin], below[last - origin + 1]
            chosen = origin - 1 + np.searchsorted(below, start + (end - start) * rng.random(len(units)), side="right")
            units = np.where(end > start, np.minimum(chosen, last) * day + clock, units)
        if self.hours and (hour := day // 24):
            chosen = rng.choice(24, len(units), p=np.array(self.hours) / sum(self.hours))
            moved = units + (chosen - units // hour % 24) * hour
            units = np.where((low <= moved) & (moved <= high), moved, units)
        return units


class Anchor(Frozen):
    """The earlier column from which a later one is modelled as a gap."""

    name: str
    scale: Scale
    missing: bool


class OrderedColumn(Coded):
    """A column of numbers or times in bins.

    With an `anchor`, the bins hold the gap from that column, and one more code is for a value whose anchor is blank.
    The codes of any `words` come after the blank one.
    """

    role: Literal["ordered"] = "ordered"
    scale: Scale
    low: Units
    high: Units
    bins: Bins
    anchor: Anchor | None = None
    by: str | None = None
    ranges: tuple["OrderedColumn | None", ...] = ()
    """For each code of `by`, the column as it is among those rows, or None where it is unknown: see `rules.groups`."""
    words: tuple[str, ...] = ()
    """Text that stands among the values, such as "<18". It is written as it is, and is null to rules and queries."""
    unplaced: tuple[int, ...] = ()
    """Bins whose rows were seen, but too faintly to tell where in the bin they lie. They are drawn as blanks."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        least, greatest = self.scale.limits
        inner = (*self.bins.lows[:1], *self.bins.highs[-1:]) if self.anchor is None else ()
        if not least <= self.low <= self.high <= greatest or any(not self.low <= end <= self.high for end in inner):
            raise ValueError("the bounds are out of range")
        if (self.words or self.unplaced) and not self.missing:
            raise ValueError("words and unplaced bins need a blank code")
        return self

    @property
    def kind(self) -> str:
        return self.scale.kind

    @property
    def missing_values(self) -> tuple[str, ...]:
        return self.scale.missing_values

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.string() if self.words else self.scale.arrow_type

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.name,) if self.anchor is None else (self.name, self.anchor.name)

    @property
    def ordered(self) -> int:
        return len(self.bins)

    @property
    def unanchored_code(self) -> int | None:
        return self.ordered if self.anchor is not None and self.anchor.missing else None

    @property
    def value_codes(self) -> int:
        return self.ordered + (self.unanchored_code is not None)

    @property
    def size(self) -> int:
        return self.value_codes + self.missing + len(self.words)

    @property
    def code_labels(self) -> tuple[str, ...]:
        if self.anchor is None:
            ends, unit = [self.scale.format_units(end).to_pylist() for end in self.bins.ranges()], ""
        else:
            ends = [[f"{gap / self.scale.units_per_day:.5g}" for gap in end] for end in self.bins.ranges()]
            unit = f" days after {self.anchor.name}"
        labels = [(low if low == high else f"{low} to {high}") + unit for low, high in zip(*ends, strict=True)]
        if self.anchor is not None and self.anchor.missing:
            labels.append(f"without {self.anchor.name}")
        if self.missing:
            labels.append(BLANK_LABEL)
        return (*labels, *self.words)

    def read(self, *cells: pa.Array) -> Reading:
        values, blank = self.scale.read(cells[0])
        units, unread = self.scale.rounded(values), np.isnan(values)
        fraction = self.kind == "integer" and (self.scale.values(units) != values) & (np.abs(values) < MAX_UNITS)
        cases = [blank, unread | fraction, (units < self.low) | (units > self.high)]
        verdicts = np.select(cases, [Verdict.BLANK, Verdict.UNFIT, Verdict.CLAMPED], Verdict.FITS)
        if self.anchor is None:
            codes = self.bins.find(units)
        else:
            gaps = self.scale.rounded(values - self.anchor.scale.read(cells[1])[0])
            codes = np.where(np.isnan(gaps), self.unanchored_code or self.fallback, self.bins.find(gaps))
        codes = np.where(unread, self.unfit_code, codes)
        if self.words:
            word = np.where(unread, find_labels(cells[0], self.words), -1)
            codes, verdicts = codes + (word + 1), np.where(word < 0, verdicts, Verdict.FITS)
        return Reading(codes, verdicts)

    def draw(self, codes: Integers, rng: np.random.Generator) -> Drawn:
        """Units for the codes; gaps, if there is an anchor. Rows with no bin get one too, for later gaps to add to."""
        units, binned = np.empty(len(codes), np.int64), codes < self.ordered
        day = self.scale.units_per_day
        units[binned] = self.bins.draw(codes[binned], int(binned.sum()), rng, day)
        units[~binned] = self.bins.draw(None, int((~binned).sum()), rng, day)
        return self.drawn(codes, units)

    def drawn(self, codes: Integers, units: Integers) -> Drawn:
        """The rows that have these codes, and these units where they have a value."""
        word = codes - self.value_codes - 1
        return Drawn(np.where(word < 0, units, _FIRST_WORD + word), self.is_null(codes) | np.isin(codes, self.unplaced))

    def with_words(self, units: Integers, unread: Flags, cells: pa.Array) -> Integers:
        """The units, with those of a word where an `unread` cell is one."""
        word = np.where(unread, find_labels(cells, self.words), -1) if self.words else -1
        return np.where(word < 0, units, _FIRST_WORD + word)

    def codes_of(self, drawn: Drawn) -> Integers:
        """The inverse of `draw`."""
        nulls = self.value_codes + 1 + self._words_of(drawn)
        return np.where(drawn.blank, nulls, self.bins.find(drawn.units.astype(np.float64)))

    def _words_of(self, drawn: Drawn) -> Integers:
        """Each row's position in `words`, or -1."""
        word = drawn.units - _FIRST_WORD
        return np.where(drawn.blank & (word >= 0) & (word < len(self.words)), word, -1)

    def unit_ranges(self) -> tuple[Integers, Integers]:
        """The lowest and highest units that `draw` gives for each code."""
        low, high = self.bins.ranges()
        least, greatest = (low[0], high[-1]) if low.size else (0, 0)
        rest = self.size - self.ordered
        return np.append(low, np.full(rest, least)), np.append(high, np.full(rest, greatest))

    def from_gap(self, start: Integers, gap: Integers) -> Integers:
        return np.asarray(np.clip(start + gap, self.low, self.high))

    def box(self, low: Integers, high: Integers, blank: Flags) -> Box:
        return Box(self.scale.values(low), self.scale.values(high), blank)

    def typed(self, drawn: Drawn) -> pa.Array:
        """A column with words is text throughout."""
        if not self.words:
            return self.scale.typed(drawn.units, drawn.blank)
        text, word = self.scale.format_units(np.where(drawn.blank, self.low, drawn.units)), self._words_of(drawn)
        return pc.if_else(to_arrow(drawn.blank), strings(self.words).take(to_arrow(word, word < 0)), text)

    def untyped(self, values: pa.Array) -> Drawn:
        """The inverse of `typed`, with 0 for a blank's units."""
        if not self.words:
            return Drawn(self.scale.untyped(values), to_numpy(values.is_null()))
        text = values.cast(pa.string()).fill_null(scalar(""))
        units, word = self.scale.rounded(self.scale.read(text)[0]), positions(text, strings(self.words))
        return Drawn(np.where(word < 0, np.nan_to_num(units).astype(np.int64), _FIRST_WORD + word), np.isnan(units))

    def without_words(self, values: pa.Array) -> pa.Array:
        """Typed values as rules and queries see them."""
        if not self.words:
            return values
        units, blank = self.untyped(values)
        return self.scale.typed(np.where(blank, self.low, units), blank)

    def format(self, values: pa.Array) -> pa.Array:
        text = defused(values) if self.words else self.scale.format_units(self.scale.untyped(values))
        return pc.if_else(values.is_null(), format_blank(self.missing_values), text)

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"type": self.kind, "missing": self.missing}
        if self.ordered:
            facts |= {"min": self.scale.as_json(self.low), "max": self.scale.as_json(self.high)}
            facts["bins"] = list(self.code_labels[: self.ordered])
        if self.scale.has_format:
            facts["format"] = self.scale.format
        if self.scale.is_floating:
            facts["digits"] = DIGITS
        elif self.kind == "number":
            facts["decimals"] = self.scale.decimals
        if self.scale.decimal_marks == ",":
            facts["decimal_mark"] = ","
        if self.missing_values:
            facts["missing_values"] = list(self.missing_values)
        if self.words:
            facts["words"] = list(self.words)
        if self.scale.step > 1 or "step" in self.declared:
            facts["step"] = self.scale.as_json(1)
        if self.anchor is not None:
            facts["gap_from"] = self.anchor.name
        return self._marked(facts)


Modelled = LabelColumn | OrderedColumn
Columns = Mapping[str, Modelled]


def anchor_of(column: Modelled) -> str | None:
    return column.anchor.name if isinstance(column, OrderedColumn) and column.anchor is not None else None


def with_anchors(names: Iterable[str], columns: Columns) -> list[str]:
    """`names` and the columns that they are gaps from, each after its anchor."""
    found: dict[str, None] = {}
    for name in names:
        chain = [name]
        while (anchor := anchor_of(columns[chain[-1]])) is not None:
            chain.append(anchor)
        found |= dict.fromkeys(reversed(chain))
    return list(found)
