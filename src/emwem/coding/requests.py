"""The closed set of things that the curator will work out from a private row.

Every sensitivity rests on one claim: a row's cell, label or codes depend on that row alone, and no row raises an error.
So the curator runs no caller's function. It takes the frozen types here, which hold public facts only, and `require`
refuses anything else, subclasses too. A property test holds each type in `Request` to the claim.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from emwem.coding.calendar import DAY_CLASSES, day_classes
from emwem.coding.columns import TRUTH_SPELLINGS, LabelColumn, Verdict, rolled_up
from emwem.coding.comparisons import Comparisons
from emwem.coding.context import Feature, WideColumn
from emwem.coding.dates import FIRST_DAY, LAST_DAY
from emwem.coding.derivations import Derivation, Matches
from emwem.coding.design import DesignMatrix, Values, Variable, evaluate
from emwem.coding.deviations import Deviations
from emwem.coding.equations import Clock, Probe
from emwem.coding.fine_forms import FINE_FORMS, fine_forms_of
from emwem.coding.limits import MAX_DECIMALS, MAX_LABEL_LENGTH, MAX_UNITS, MIN_FIXED
from emwem.coding.moments import Whitening, root_above
from emwem.coding.ordered import Anchor, Bins, Columns, Modelled, OrderedColumn
from emwem.coding.person_moments import PersonCut, Summed
from emwem.coding.regions import Region
from emwem.coding.residuals import UNITS, Losses, Predictor, Pulls, Spreads
from emwem.coding.respelling import Respelling
from emwem.coding.rowwise import Grouping, RowQuery, distinct_texts
from emwem.coding.scale import Scale
from emwem.coding.scatter import Line, Scatter
from emwem.coding.sums import SumsByCode, Tallies, TallyOf
from emwem.coding.text import Floats, Integers, is_blank, positions, scalar, strings, take, tidy, to_arrow, to_numpy
from emwem.marginals import Codes, Domain
from emwem.sql import Condition, Formula, tree

BLANK, UNANCHORED = -2, -1
"""Where `BinOf` puts the rows that have no value, after its other cells."""
TOKEN = "?"
"""Starts a `ValueLabel` that is text rather than a value."""
_MAX_TOKEN_LENGTH = 30


@dataclass(frozen=True, eq=False)
class Quantity:
    """A column's value, or its gap from an earlier column."""

    scale: Scale
    anchor: str | None = None
    anchor_scale: Scale | None = None

    @property
    def also(self) -> tuple[str, ...]:
        return () if self.anchor is None else (self.anchor,)

    @property
    def ruler(self) -> Scale | None:
        """The scale by whose round values cells are cut. A gap is a plain count of units."""
        return self.scale if self.anchor is None else None

    def read(self, cells: tuple[pa.Array, ...]) -> tuple[Floats, Floats]:
        """The column's own values, and the quantity's. NaN where there is none."""
        own = self.scale.read(cells[0])[0]
        return own, own if self.anchor_scale is None else own - self.anchor_scale.read(cells[1])[0]


@dataclass(frozen=True, eq=False)
class _OfColumn:
    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of text that `cell_of` or `label_of` takes, in order."""
        return (self.column,)


@dataclass(frozen=True, eq=False)
class _OfQuantity(_OfColumn):
    quantity: Quantity

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column, *self.quantity.also)


@dataclass(frozen=True, eq=False)
class AnyRow(_OfColumn):
    """Puts every row in the one cell."""

    size = 1

    def cell_of(self, cells: pa.Array) -> Integers:
        return np.zeros(len(cells), np.int64)


@dataclass(frozen=True, eq=False)
class FormOf(_OfColumn):
    """What the cell looks like: a whole number, a date in some format, text, and so on."""

    missing_values: tuple[str, ...]
    size = FINE_FORMS

    def cell_of(self, cells: pa.Array) -> Integers:
        return fine_forms_of(cells, self.missing_values)


@dataclass(frozen=True, eq=False)
class TruthSpellingOf(_OfColumn):
    """Which pair of `TRUTH_SPELLINGS` the cell belongs to."""

    size = len(TRUTH_SPELLINGS)

    def cell_of(self, cells: pa.Array) -> Integers:
        return positions(cells, strings([word for pair in TRUTH_SPELLINGS for word in pair])) // 2


@dataclass(frozen=True, eq=False)
class CodeOf(_OfColumn):
    """The cell's code among public labels, or among the bins and words of a column that has no anchor."""

    labels: Modelled

    @property
    def size(self) -> int:
        return self.labels.size

    def cell_of(self, cells: pa.Array) -> Integers:
        return self.labels.read(cells).codes


@dataclass(frozen=True, eq=False)
class FitOf:
    """The row's code in an ordered column, or one of three more cells: below, above, and with no code of its own."""

    column: OrderedColumn

    @property
    def columns(self) -> tuple[str, ...]:
        return self.column.sources

    @property
    def size(self) -> int:
        return self.column.size + 3

    def cell_of(self, *cells: pa.Array) -> Integers:
        column, (codes, verdicts) = self.column, self.column.read(*cells)
        values = column.scale.read(cells[0])[0]
        is_clamped = verdicts == Verdict.CLAMPED
        cases = [
            is_clamped & (values < column.scale.values(column.low)),
            is_clamped,
            np.isnan(values) & (not column.missing),
        ]
        return np.select(cases, [column.size + at for at in range(3)], codes)


@dataclass(frozen=True, eq=False)
class BinOf(_OfQuantity):
    """The first cell whose upper edge is not below the quantity. Then come the cells BLANK and UNANCHORED."""

    edges: Floats | Integers
    """Integer edges are in units, and float edges in values."""

    @property
    def size(self) -> int:
        return len(self.edges) + 3

    def cell_of(self, *cells: pa.Array) -> Integers:
        own, values = self.quantity.read(cells)
        found = np.searchsorted(
            self.edges, self.quantity.scale.rounded(values) if self.edges.dtype.kind == "i" else values
        )
        return np.select([np.isnan(own), np.isnan(values)], [self.size + BLANK, self.size + UNANCHORED], found)


def divisors_of(multiple: int) -> Integers:
    """Those that are products of the primes up to 7, ascending."""
    found = [1]
    for prime in (2, 3, 5, 7):
        found = [each * prime**power for each in found for power in range(64) if multiple % prime**power == 0]
    return np.array(sorted(found), np.int64)


@dataclass(frozen=True, eq=False)
class RoundnessOf(_OfQuantity):
    """The greatest of `divisors` that divides the quantity. Zero is not counted."""

    steps: tuple[int, ...]
    """Each is a product of the primes up to 7."""

    @functools.cached_property
    def divisors(self) -> Integers:
        """Those of the steps' least common multiple, ascending."""
        return divisors_of(math.lcm(*self.steps))

    @property
    def size(self) -> int:
        return len(self.divisors)

    def cell_of(self, *cells: pa.Array) -> Integers:
        units = self.quantity.scale.rounded(self.quantity.read(cells)[1])
        return self.cell_of_units(np.where(np.abs(units) <= MAX_UNITS, units, 0).astype(np.int64))

    def cell_of_units(self, units: Integers) -> Integers:
        return np.where(units == 0, -1, np.searchsorted(self.divisors, np.gcd(units, self.divisors[-1])))


@dataclass(frozen=True, eq=False)
class DayOf(_OfColumn):
    """The class of a date's day: its weekday, or its place in the month."""

    scale: Scale
    size = DAY_CLASSES

    def cell_of(self, cells: pa.Array) -> Integers:
        days = self.scale.rounded(self.scale.read(cells)[0]) // self.scale.units_per_day
        known = (days >= FIRST_DAY) & (days <= LAST_DAY)
        return np.where(known, day_classes(np.where(known, days, 0).astype(np.int64)), -1)


@dataclass(frozen=True, eq=False)
class HourOf(_OfColumn):
    scale: Scale
    size = 24

    def cell_of(self, cells: pa.Array) -> Integers:
        seconds = np.clip(self.scale.read(cells)[0], -MAX_UNITS, MAX_UNITS)
        return np.nan_to_num(seconds // 3600 % 24, nan=-1).astype(np.int64)


@dataclass(frozen=True, eq=False)
class DecimalsOf(_OfColumn):
    """The fewest decimals that give the value to 13 digits, so that 0.30000000000000004 has one.

    One more cell, the last, is for finite values that no number of decimals suits, as they are too small or too large.
    """

    scale: Scale
    size = MAX_DECIMALS + 2

    def cell_of(self, cells: pa.Array) -> Integers:
        values = self.scale.read(cells)[0]
        found, rest = np.full(len(values), -1), np.flatnonzero(np.abs(values) <= MAX_UNITS)
        for decimals in range(MAX_DECIMALS + 1):
            units = values[rest] * 10.0**decimals
            exact = (np.abs(units - np.rint(units)) <= 1e-14 * np.abs(units)) | (decimals == MAX_DECIMALS)
            found[rest[exact]], rest = decimals, rest[~exact]
        sizes = np.abs(values)
        is_tiny = (found == MAX_DECIMALS) & (sizes < MIN_FIXED)
        return np.where(is_tiny | ((sizes > MAX_UNITS) & np.isfinite(sizes)), self.size - 1, found)


@dataclass(frozen=True, eq=False)
class ByLabel(_OfColumn):
    """The row's label in another column picks one of `parts`, and that part picks the cell.

    Each label has cells of its own, after those of the labels before it. A row has one label and one cell in that
    label's part, so it adds 1 to at most one count, and all the parts together cost what one would.
    """

    labels: LabelColumn
    parts: tuple["CellRequest | None", ...]
    """One for each code of `labels`. The rows of a code without one are not counted."""

    def __post_init__(self) -> None:
        # Checked here, as a faulty part would otherwise raise only if some row had its label.
        if len(self.parts) != self.labels.size or any(part.columns != (self.column,) for part in self.distinct):
            raise ValueError("Each code needs one part, which reads this column alone.")

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column, self.labels.name)

    @property
    def distinct(self) -> list["CellRequest"]:
        return list(dict.fromkeys(filter(None, self.parts)))

    @property
    def starts(self) -> Integers:
        """Where each code's cells start, and where the last end."""
        return np.cumsum([0, *(0 if part is None else part.size for part in self.parts)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def cell_of(self, cells: pa.Array, labels: pa.Array) -> Integers:
        codes, starts = _each_once(CodeOf(self.labels.name, self.labels), labels), self.starts
        number_of = {part: number for number, part in enumerate(self.distinct)}
        numbers = np.array([-1 if part is None else number_of[part] for part in self.parts])[codes]
        found = np.full(len(cells), -1)
        for part, number in number_of.items():
            if (rows := np.flatnonzero(numbers == number)).size:
                own = _each_once(part, take(cells, rows))
                found[rows] = np.where((own >= 0) & (own < part.size), starts[codes[rows]] + own, -1)
        return found


def _each_once(request: "CellRequest", cells: pa.Array) -> Integers:
    """The request's cells, reading each distinct text once."""
    distinct = cells.dictionary_encode()
    cell_of: Callable[..., Integers] = request.cell_of
    return np.asarray(cell_of(distinct.dictionary)[to_numpy(distinct.indices)])


@dataclass(frozen=True, eq=False)
class FateOf:
    """A survival time's cell: by the level of each variable, or a last one for none; by piece of time; and by event.

    An event at a cut counts in the piece before it. A row that is censored there has survived that piece.
    """

    matrix: DesignMatrix
    cuts: tuple[float, ...]

    def __post_init__(self) -> None:
        # Unsorted, a search would start from where the row before had ended.
        in_order = all(low < high for low, high in itertools.pairwise((-1, *self.cuts)))
        if self.matrix.time is None or not in_order or not all(each.levels for each in self.matrix.variables):
            raise ValueError("Curves need a time, cuts in order, and variables with levels.")

    @property
    def columns(self) -> tuple[str, ...]:
        return self.matrix.columns

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(each.levels) + 1 for each in self.matrix.variables), len(self.cuts) + 1, 2)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cell_of(self, *cells: pa.Array) -> Integers:
        return self.cell_of_values(self.matrix.values_of_batch(pa.record_batch(list(cells), names=self.columns)))

    def cell_of_values(self, values: Values) -> Integers:
        times, ended = evaluate(self.matrix.time, values), (events := evaluate(self.matrix.outcome, values)) == 1
        pieces = np.where(ended, np.searchsorted(self.cuts, times), np.searchsorted(self.cuts, times, side="right"))
        levels = (np.nan_to_num(each.of(values), nan=len(each.levels)) for each in self.matrix.variables)
        cells = np.ravel_multi_index([each.astype(np.int64) for each in (*levels, pieces, ended)], self.shape)
        return np.where(np.isnan(times) | np.isnan(events), -1, cells)


@dataclass(frozen=True, eq=False)
class TextLabel(_OfColumn):
    """The tidied text. Letter case is kept, so that each published spelling has passed the threshold itself."""

    missing_values: tuple[str, ...]
    verbatim: bool = False
    """Whether a frame's codes, such as 1.10, keep their spelling. A text file's always do."""

    def label_of(self, cells: pa.Array) -> pa.Array:
        text = tidy(cells)
        unfit = is_blank(text, self.missing_values) | (to_numpy(pc.utf8_length(text)) > MAX_LABEL_LENGTH)
        return text.take(to_arrow(np.arange(len(text)), unfit))


@dataclass(frozen=True, eq=False)
class PrefixLabel(_OfColumn):
    """As `TextLabel`, with text of more than `length` characters rolled up. It is still one label, from one cell."""

    missing_values: tuple[str, ...]
    length: int

    def label_of(self, cells: pa.Array) -> pa.Array:
        text = TextLabel(self.column, self.missing_values, verbatim=True).label_of(cells)
        return pc.if_else(pc.greater(pc.utf8_length(text), scalar(self.length)), rolled_up(text, self.length), text)


@dataclass(frozen=True, eq=False)
class ValueLabel(_OfColumn):
    """The value in units, or TOKEN and the text of a short cell that has none."""

    scale: Scale

    def label_of(self, cells: pa.Array) -> pa.Array:
        units = self.scale.rounded(self.scale.read(cells)[0])
        usable = np.abs(units) <= MAX_UNITS
        labels = to_arrow(np.where(usable, units, 0).astype(np.int64), ~usable).cast(pa.string())
        short = to_arrow(np.isnan(units) & (to_numpy(pc.utf8_length(cells)) <= _MAX_TOKEN_LENGTH))
        return pc.replace_with_mask(
            labels, short, pc.binary_join_element_wise(scalar(TOKEN), tidy(cells.filter(short)), scalar(""))
        )


@dataclass(frozen=True, eq=False)
class Strays:
    """The cells of one column that lie outside what is known of it."""

    cells: CodeOf | BinOf
    places: Integers
    """For each of the cells, its place among the strays, or -1."""
    labels: TextLabel | ValueLabel | None = None

    def __post_init__(self) -> None:
        # Checked here, as a missing place would otherwise raise only if some row had its cell.
        if self.places.shape != (self.cells.size,) or len(self.cells.columns) != 1:
            raise ValueError("Each cell of one column needs a place.")

    @property
    def size(self) -> int:
        return int(self.places.max()) + 1

    def place_of(self, text: pa.Array) -> Integers:
        return np.asarray(self.places[self.cells.cell_of(text)])


@dataclass(frozen=True, eq=False)
class _OfStrays:
    """A question about a row's strays. It reads many columns, but costs what one would."""

    parts: tuple[Strays, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(part.cells.column for part in self.parts)


@dataclass(frozen=True, eq=False)
class FirstStray(_OfStrays):
    """The places of each part in turn. A row is in one cell: that of its first stray."""

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def cell_of(self, *columns: pa.Array) -> Integers:
        found, start = np.full(len(columns[0]), -1), 0
        for part, cells in zip(self.parts, columns, strict=True):
            entries = cells.dictionary_encode()
            places = part.place_of(entries.dictionary)[to_numpy(entries.indices)]
            found, start = np.where((found < 0) & (places >= 0), start + places, found), start + part.size
        return found


@dataclass(frozen=True, eq=False)
class EveryStray(_OfStrays):
    """The places of each part in turn. A row that is a stray in k parts adds to one place in each.

    It adds the greatest whole w for which k w^2 is at most UNITS^2, and so moves the sums by at most UNITS in L2.
    """

    @property
    def shape(self) -> tuple[int]:
        return (sum(part.size for part in self.parts),)

    def sums(self, batch: pa.RecordBatch, respell: bool = False) -> Integers:
        found = []
        for part in self.parts:
            text, of_rows = distinct_texts(batch.column(part.cells.column))
            found.append(part.place_of(_respelling_of_strays(part)(text) if respell else text)[of_rows])
        by_count = np.array([math.isqrt(UNITS**2 // max(1, count)) for count in range(len(found) + 1)])
        weights = by_count[sum(places >= 0 for places in found)]
        sums = [np.zeros(part.size, np.int64) for part in self.parts]
        for own, places in zip(sums, found, strict=True):
            np.add.at(own, places[places >= 0], weights[places >= 0])
        return np.concatenate(sums)


@dataclass(frozen=True, eq=False)
class FirstStrayLabel(_OfStrays):
    """Of the row's first stray: the part's number, a colon, and its label."""

    def label_of(self, *columns: pa.Array) -> pa.Array:
        found = pa.nulls(len(columns[0]), pa.string())
        for at, (part, cells) in enumerate(zip(self.parts, columns, strict=True)):
            assert part.labels is not None
            entries = cells.dictionary_encode()
            labels = part.labels.label_of(entries.dictionary)
            labels = pc.binary_join_element_wise(scalar(str(at)), labels, scalar(":"))
            rows = to_numpy(entries.indices)
            found = pc.coalesce(found, labels.take(to_arrow(rows, part.place_of(entries.dictionary)[rows] < 0)))
        return found


@dataclass(frozen=True, eq=False)
class Encoding:
    """A row's code in each modelled column."""

    modelled: tuple[Modelled, ...]

    @functools.cached_property
    def domain(self) -> Domain:
        return Domain(tuple(each.name for each in self.modelled), tuple(each.size for each in self.modelled))

    def encode(self, batch: pa.RecordBatch) -> Codes:
        codes = np.empty((len(self.modelled), batch.num_rows), np.uint16)
        for at, column in enumerate(self.modelled):
            codes[at] = column.codes_of_batch(batch)
        return codes

    def encode_respelled(self, batch: pa.RecordBatch) -> Codes:
        """As `encode`, for a frame's rows."""
        columns = [Respelling.of(column)(batch.column(column.name)) for column in self.modelled]
        return self.encode(pa.RecordBatch.from_arrays(columns, names=list(self.domain.names)) if columns else batch)


@dataclass(frozen=True, eq=False)
class Partition:
    """A coded row's cell for one query: by group, by whether its bins leave the condition in doubt, and by value."""

    modelled: tuple[Modelled, ...]
    condition: Condition | None
    groups: tuple[str, ...]
    summed: str | None

    @functools.cached_property
    def region(self) -> Region:
        return Region(self.condition, self._by_name)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        values = 1 if self.summed is None else self._by_name[self.summed].size
        return (*(self._by_name[name].size for name in self.groups), 1 + self.region.cuts_bins, values)

    def cell_of(self, rows: Codes) -> Integers:
        """One more cell, the last, takes the rows that cannot meet the condition."""
        codes = dict(zip(self._by_name, rows, strict=True))
        sure, maybe = self.region.verdicts(codes)
        places = [*(codes[name] for name in self.groups), ~sure, codes[self.summed] if self.summed else 0]
        cells = np.zeros(rows.shape[1], np.int64)
        for place, size in zip(places, self.shape, strict=True):
            if size > 1:
                cells = cells * size + place
        return np.where(maybe, cells, math.prod(self.shape))

    @property
    def _by_name(self) -> Columns:
        return {column.name: column for column in self.modelled}


@dataclass(frozen=True, eq=False)
class Moments:
    """A row's clipped products. `coding.moments` says which, and bounds them."""

    encoding: Encoding
    whitening: Whitening

    def __post_init__(self) -> None:
        self.whitening.check(self.encoding.domain.sizes)

    def sums(self, batch: pa.RecordBatch) -> Integers:
        return self.whitening.sums(self.encoding.encode(batch))

    def sums_respelled(self, batch: pa.RecordBatch) -> Integers:
        return self.whitening.sums(self.encoding.encode_respelled(batch))


@dataclass(frozen=True, eq=False)
class MomentsByPerson:
    """A person's clipped products. `coding.person_moments` bounds them."""

    encoding: Encoding
    whitening: Summed
    cut: PersonCut

    def __post_init__(self) -> None:
        self.whitening.check(self.encoding.domain.sizes)
        self.cut.check(self.whitening)

    def sums(self, batch: pa.RecordBatch, people: Integers | None, respell: bool) -> Integers:
        codes = self.encoding.encode_respelled(batch) if respell else self.encoding.encode(batch)
        return self.cut.sums(self.whitening, codes, np.arange(batch.num_rows) if people is None else people)[0]


@dataclass(frozen=True, eq=False)
class Steadiness:
    """A person's vote on each column: 1 if its code repeats the previous row's over one time in four, and -1 if less.

    Blanks do not count. A vote follows from that person's rows and their order, so the votes' length is within `bound`.
    """

    encoding: Encoding

    @property
    def bound(self) -> int:
        return root_above(len(self.encoding.modelled))

    def sums(self, batch: pa.RecordBatch, people: Integers | None, respell: bool) -> Integers:
        codes = self.encoding.encode_respelled(batch) if respell else self.encoding.encode(batch)
        people, votes = np.arange(batch.num_rows) if people is None else people, []
        for own, column in zip(codes, self.encoding.modelled, strict=True):
            counts = (people[1:] == people[:-1]) & (np.maximum(own[1:], own[:-1]) < column.ordered)
            votes.append(np.sign(np.bincount(people[1:], counts * (4 * (own[1:] == own[:-1]) - 1))).sum())
        return np.array(votes, np.int64)


@dataclass(frozen=True, eq=False)
class Equations:
    """A person's clipped share of a regression's equations. `coding.equations` says which, and bounds them."""

    matrix: DesignMatrix
    probe: Probe

    def __post_init__(self) -> None:
        has_time, has_clock = self.matrix.time is not None, self.probe.clock is not None
        if len(self.matrix.products) != len(self.probe.centres) or has_time != has_clock:
            raise ValueError("The probe does not suit the terms.")

    def sums(
        self, batch: pa.RecordBatch, people: Integers | None, respell: bool = False, copies: Floats | None = None
    ) -> Integers:
        rows = self.matrix.of_batch(batch, respell)
        return self.probe.sums(
            rows, None if people is None else people[rows.kept], None if copies is None else copies[rows.kept]
        )


CellRequest = (
    AnyRow
    | FormOf
    | TruthSpellingOf
    | CodeOf
    | FitOf
    | BinOf
    | RoundnessOf
    | DayOf
    | HourOf
    | DecimalsOf
    | ByLabel
    | FirstStray
    | FateOf
)
"""Puts a row in one of `size` public cells. A row whose cell is outside range(size) is not counted."""
LabelRequest = TextLabel | PrefixLabel | ValueLabel | FirstStrayLabel
"""Gives a row one label, or null for none."""
Totalled = SumsByCode | Comparisons | Matches | Losses | Spreads | Pulls | Scatter | EveryStray
"""Adds a row's share to a table of integers."""
OfPeople = MomentsByPerson | Steadiness | Equations
"""Adds each person's share to a vector of integers."""
Request = CellRequest | LabelRequest | Totalled | OfPeople | Encoding | Partition | Moments | Tallies


def respellings(request: CellRequest | LabelRequest) -> tuple[Respelling, ...]:
    """How each of the request's columns is read, if it is a frame's."""
    match request:
        case CodeOf():
            return (Respelling.of(request.labels),)
        case FitOf():
            anchor = request.column.anchor
            return (Respelling.of(request.column), *([Respelling(anchor.scale.missing_values)] if anchor else []))
        case TextLabel():
            return (Respelling(request.missing_values, verbatim=request.verbatim),)
        case PrefixLabel():
            return (Respelling(request.missing_values, verbatim=True),)
        case ByLabel():
            return (*respellings(request.distinct[0]), Respelling.of(request.labels))
        case FateOf():
            return tuple(map(Respelling.of, request.matrix.modelled))
        case FormOf():
            return (Respelling(request.missing_values),)
        case FirstStray() | FirstStrayLabel():
            return tuple(map(_respelling_of_strays, request.parts))
        case DayOf() | HourOf() | DecimalsOf() | ValueLabel():
            return (Respelling(request.scale.missing_values),)
        case BinOf() | RoundnessOf():
            scales = (request.quantity.scale, request.quantity.anchor_scale)
            return tuple(Respelling(scale.missing_values) for scale in scales if scale is not None)
        case AnyRow() | TruthSpellingOf():
            return (Respelling(),)


def _respelling_of_strays(part: Strays) -> Respelling:
    verbatim = isinstance(part.labels, TextLabel) and part.labels.verbatim
    return dataclasses.replace(respellings(part.cells)[0], verbatim=verbatim)


_SCALARS = {str, int, float, bool, type(None)}
_PARTS = {
    Encoding,
    Quantity,
    Strays,
    TextLabel,
    ValueLabel,
    Scale,
    LabelColumn,
    OrderedColumn,
    Bins,
    Anchor,
    Feature,
    WideColumn,
    PersonCut,
    Deviations,
    Derivation,
    Condition,
    Clock,
    Probe,
    Predictor,
    Line,
    DesignMatrix,
    Variable,
    Formula,
    Grouping,
    RowQuery,
    TallyOf,
    *get_args(CellRequest),
    *get_args(tree.Item),
}


def require(request: object, kind: Any) -> None:
    """Refuse a request that is not exactly of this `kind`, or that holds anything which could run other code."""
    if type(request) not in (get_args(kind) or (kind,)):
        raise TypeError(f"The curator takes no {type(request).__name__} here.")
    _require_data(_fields(request))


def _require_data(values: tuple[Any, ...]) -> None:
    for value in values:
        if type(value) in _SCALARS or (type(value) is np.ndarray and value.dtype.kind in "if"):
            continue
        if type(value) not in (tuple, Whitening) and type(value) not in _PARTS:
            raise TypeError(f"A request may not hold a {type(value).__name__}.")
        _require_data(value if isinstance(value, tuple) else _fields(value))


def _fields(value: Any) -> tuple[Any, ...]:
    if isinstance(value, BaseModel):
        return tuple(vars(value).values())
    return tuple(getattr(value, field.name) for field in dataclasses.fields(value))
