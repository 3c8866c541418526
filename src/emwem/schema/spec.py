"""What a schema may say about one column."""

import datetime as dt
import math
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    StrictBool,
    StrictInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from emwem.coding import clocks, dates
from emwem.coding.columns import truth_of
from emwem.coding.limits import (
    MAX_DECIMALS,
    MAX_FORMULA_LENGTH,
    MAX_LABEL_LENGTH,
    MAX_LABELS,
    MAX_PREFIXES,
    MAX_SPIKES,
    MAX_UNITS,
    MIN_FIXED,
)
from emwem.coding.scale import Frozen, Scale, Value, as_float, decimals_for
from emwem.coding.text import strings
from emwem.sql.names import clock_seconds

Kind = Literal["category", "boolean", "integer", "number", "date", "datetime", "time", "duration", "id"]
ORDERED_KINDS = ("integer", "number", "date", "datetime", "time", "duration")

FEW_VALUES = 128
"""An ordered column with more possible values than this is searched for spikes."""

_USUAL_FORMATS = {"datetime": dates.ISO_DATETIME, "time": clocks.ISO_TIME, "duration": clocks.USUAL_DURATION}
_POINTS_OF: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("integer", "number"), (int | float, "numbers")),
    **dict.fromkeys(("date", "datetime"), (dt.date, "dates, as in 2024-12-31")),
    "time": (dt.time | dt.timedelta, 'times, as in "13:45"'),
    "duration": (dt.time | dt.timedelta | int | float, 'durations, as in "1:30:00", or seconds'),
}
_RANGE = {"by", "min", "max", "spikes", "edges"}
_FIELDS_OF = {
    "category": {"values", "prefixes", "within"},
    "boolean": {"values"},
    "integer": _RANGE | {"decimal_mark", "step"},
    "number": _RANGE | {"decimal_mark", "decimals", "step"},
    "date": _RANGE | {"format"},
    "datetime": _RANGE | {"format"},
    "time": _RANGE | {"format"},
    "duration": _RANGE | {"format", "decimals"},
    "id": set(),
}


def _label(value: Any) -> Any:
    """`values = [1, 2]` means the labels that a file shows for them."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | dt.date | dt.time):
        return str(value).removesuffix(".0")
    return value.strip() if isinstance(value, str) else value


def _value(value: Any, info: ValidationInfo) -> Value:
    form = (info.data or {}).get("format") or ""
    if hasattr(value, "dtype"):
        value = value.item()
    if isinstance(value, str) and (seconds := clock_seconds(value)) is not None:
        if re.fullmatch(r"-?\d+:\d\d", value.strip()) and dates.letters(form)[:1] == ["M"]:
            seconds /= 60
        span = dt.timedelta(seconds=float(seconds))
        return span if span.days else (dt.datetime.min + span).time()
    if isinstance(value, str) and value[4:5] == "-":
        value = dt.date.fromisoformat(value) if len(value) == 10 else dt.datetime.fromisoformat(value)
    if isinstance(value, dt.datetime) and "z" not in dates.letters(form):
        return value.replace(tzinfo=None)  # The cells keep their local clock too.
    if isinstance(value, dt.date | dt.time | dt.timedelta) or (type(value) in (int, float) and abs(value) < math.inf):
        return value  # type: ignore[no-any-return]
    raise ValueError('give a finite number without quotes, a date as in 2024-12-31, or a time as in "13:45"')


def _kind_with(declared: Kind | None, form: str) -> Kind:
    """The type that goes with a format. A datetime whose format has no date is a time."""
    if declared in (None, "datetime") and clocks.is_clock(form):
        return "duration" if declared is None and clocks.is_duration(form) else "time"
    return declared or ("datetime" if dates.has_time(form) else "date")


def _list(value: Any) -> Any:
    if isinstance(value, str | int | float):
        raise ValueError("give a list in square brackets")
    return value


Labels = Annotated[
    tuple[Annotated[str, Field(max_length=MAX_LABEL_LENGTH), BeforeValidator(_label)], ...],
    Field(max_length=MAX_LABELS),
    BeforeValidator(_list),
]
Declared = Annotated[Value, PlainValidator(_value)]


class ColumnSpec(Frozen):
    """A column's declared facts. Whatever is None is discovered."""

    type: Kind | None = None
    values: Labels | None = None
    """A category's labels, or a boolean's spellings of false and true."""
    format: Annotated[str, Field(max_length=100)] | None = None
    """It comes before the values, as it says how they are read."""
    min: Declared | None = None
    max: Declared | None = None
    decimals: Annotated[StrictInt, Field(ge=0, le=MAX_DECIMALS)] | None = None
    decimal_mark: Literal[".", ","] | None = None
    spikes: Annotated[tuple[Declared, ...], Field(max_length=MAX_SPIKES), BeforeValidator(_list)] = ()
    edges: Annotated[tuple[Declared, ...], Field(max_length=MAX_SPIKES), BeforeValidator(_list)] = ()
    step: Declared | None = None
    computed: Annotated[str, Field(max_length=MAX_FORMULA_LENGTH)] | None = None
    """A formula by which the column is worked out from the synthetic row."""
    missing: StrictBool | None = None
    missing_values: Labels | None = None
    prefixes: Annotated[tuple[StrictInt, ...], Field(max_length=MAX_PREFIXES), BeforeValidator(_list)] = ()
    """The lengths of the prefixes that a rare code may roll up to."""
    within: str | None = None
    """The column to one of whose labels each of this one's belongs."""
    by: str | None = None
    """The column for each of whose labels this one has its own range."""

    @field_validator("prefixes")
    @classmethod
    def _lengths(cls, lengths: tuple[int, ...]) -> tuple[int, ...]:
        if not all(1 <= length <= MAX_LABEL_LENGTH for length in lengths):
            raise ValueError(f"give numbers of characters from 1 to {MAX_LABEL_LENGTH}, as in [1, 3]")
        return tuple(sorted(set(lengths)))

    @field_validator("format")
    @classmethod
    def _usable(cls, form: str | None, info: ValidationInfo) -> str | None:
        if form is not None and (kind := _kind_with(info.data.get("type"), form)) in ("time", "duration"):
            clocks.check_format(form, kind)
        elif form is not None:
            dates.check_format(form)
        return form

    @property
    def kind(self) -> Kind | None:
        """The declared type, or the one that the other facts imply."""
        has_labels = self.values is not None or self.prefixes or self.within is not None
        declared = self.type or ("category" if has_labels else None)
        if self.format is not None:
            return _kind_with(declared, self.format)
        if declared is not None:
            return declared
        if any(isinstance(value, dt.time | dt.timedelta) for value in self.points):
            return "duration" if any(isinstance(value, dt.timedelta) for value in self.points) else "time"
        if any(isinstance(value, dt.date) for value in self.points):
            return "datetime" if any(isinstance(value, dt.datetime) for value in self.points) else "date"
        return "number" if self.points or self.places is not None or self.decimal_mark or self.by else None

    @property
    def points(self) -> tuple[Value, ...]:
        return tuple(value for value in (self.min, self.max, *self.spikes, *self.edges) if value is not None)

    @property
    def places(self) -> int | None:
        """The decimals that are declared, or that the step implies."""
        return decimals_for([self.step]) if self.decimals is None and self.step is not None else self.decimals

    @property
    def parent(self) -> str | None:
        """The column that `within` or `by` names."""
        return self.by if self.within is None else self.within

    @property
    def has_blanks(self) -> bool | None:
        return True if self.missing is None and self.missing_values else self.missing

    @property
    def declared(self) -> tuple[str, ...]:
        """The names of the facts that are given or implied."""
        implied = {"type": self.kind, "missing": self.has_blanks}
        return tuple(name for name, value in (dict(self) | implied).items() if value not in (None, ()))

    @property
    def span(self) -> int | None:
        """How many values lie within the bounds, if that is declared."""
        if self.min is None or self.max is None or (self.kind == "number" and self.places is None):
            return None
        low, high = self.bounds(self.scale())
        return high - low + 1

    @property
    def needs_search(self) -> bool:
        """Whether labels, spikes or blank tokens will be looked for, which costs delta."""
        if self.computed is not None:
            return False
        if self.kind in ORDERED_KINDS:
            return self.span is None or self.span > FEW_VALUES
        return self.kind not in ("boolean", "id") and self.values is None

    @property
    def is_below_thousand(self) -> bool:
        """Whether the declared bounds rule out a mark for thousands."""
        return all(isinstance(bound, int | float) and abs(bound) < 1000 for bound in (self.min, self.max))

    @property
    def needs_vote(self) -> bool:
        """Whether the type, the format of dates or the decimal mark is left to a vote on the forms of the cells."""
        if self.kind in ("integer", "number"):
            return self.decimal_mark is None and not self.is_below_thousand
        return self.format is None if self.kind in ORDERED_KINDS else self.kind is None

    @property
    def is_spelled_out(self) -> bool:
        """Whether the type is declared, with its labels or bounds. Only the search for spikes may be left."""
        return None not in (self.min, self.max) if self.kind in ORDERED_KINDS else not self.needs_search

    def scale(self, **discovered: Any) -> Scale:
        """The scale of an ordered column: declared facts first, then `discovered` ones, then the usual ones."""
        facts: dict[str, Any] = {"kind": self.kind, "decimals": self.places, "decimal_marks": self.decimal_mark}
        if isinstance(self.step, int | float):
            facts["step"] = round(self.step * 10 ** (self.places or 0))
        facts |= {"format": self.format, "last_year": getattr(self.max, "year", None)}
        chosen = discovered | {name: value for name, value in facts.items() if value is not None}
        kind = chosen["kind"]
        form = chosen.setdefault("format", _USUAL_FORMATS.get(kind, dates.ISO_DATE))
        is_tiny = any(isinstance(point, float) and 0 < abs(point) < MIN_FIXED for point in self.points)
        if kind == "number" and self.places is None and is_tiny:
            chosen |= {"is_floating": True, "decimals": 0}
        if kind == "date":
            chosen["months"] = dates.months_in_step(form)
        if kind == "duration":
            if chosen.setdefault("decimals", clocks.MAX_DURATION_DECIMALS if "%f" in form else 0) and "%f" not in form:
                chosen["format"] = form.replace("%S", "%S.%f")
            if self.kind is not None:  # A frame's durations arrive as seconds.
                chosen["other_formats"] = ("%S",)
        if kind in ("date", "datetime"):
            chosen["local_clock"] = "z" not in dates.letters(form)
        return Scale(**(chosen | {"missing_values": self.missing_values or ()}))

    def bounds(self, scale: Scale) -> tuple[int, int]:
        """The least and greatest unit allowed. A bound that falls between two units moves inwards."""
        low, high = scale.limits
        if self.min is not None:
            low = scale.units_of(self.min)
            low += int(scale.values(low) < as_float(self.min, scale.kind))
        if self.max is not None:
            high = scale.units_of(self.max)
            high -= int(scale.values(high) > as_float(self.max, scale.kind))
            if type(self.max) is dt.date:
                high += scale.units_per_day - 1
        return max(low, scale.limits[0]), min(high, scale.limits[1])

    def cuts(self, scale: Scale) -> list[int]:
        """The units after which `edges` cut bins. Each starts a bin, and is one itself if many rows may equal it."""
        starts = [self.model_copy(update={"min": edge}).bounds(scale)[0] for edge in self.edges]
        is_discrete = scale.kind in ("integer", "date") or self.step is not None
        exact = [self.model_copy(update={"max": edge}).bounds(scale)[1] for edge in self.edges if is_discrete]
        return [start - 1 for start in starts] + exact

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.computed is not None:
            if stray := [name for name in self.declared if name not in ("computed", "type", "decimals", "format")]:
                raise ValueError(f"`{stray[0]}` does not apply to a computed column. Remove it")
            return self
        if self.kind is None:
            return self
        allowed = _FIELDS_OF[self.kind] | {"type", "missing", "missing_values"}
        if stray := [name for name in self.declared if name not in allowed]:
            raise ValueError(f'`{stray[0]}` does not apply to type "{self.kind}". Remove it, or change the type')
        if self.values is not None:
            self._check_labels(self.values)
        if self.step is not None:
            self._check_step(self.step)
        if self.kind in ORDERED_KINDS:
            self._check_points(self.kind)
        return self

    def _check_step(self, step: Value) -> None:
        if not isinstance(step, int | float) or not 0 < step * 10 ** (self.places or 0) <= MAX_UNITS:
            raise ValueError("`step` must be a number above 0, of at most 15 digits")
        if round(step, 0 if self.kind == "integer" else self.places) != step:
            raise ValueError("`step` has more decimals than the column. Raise `decimals`, or change the type")

    def _check_labels(self, values: tuple[str, ...]) -> None:
        if not values:
            raise ValueError("`values` is empty. List the labels, or remove it to have them discovered")
        if "" in values:
            raise ValueError('`values` holds "". Remove it, and set missing = true')
        if twice := [
            label for label, count in Counter((*values, *set(self.missing_values or ()))).items() if count > 1
        ]:
            raise ValueError(f'"{twice[0]}" is listed twice among `values` and `missing_values`. Keep one')
        if self.kind == "boolean" and (len(values) != 2 or truth_of(strings(values)).tolist() == [1, 0]):
            raise ValueError('`values` of a boolean are its spellings of false and then true, as in ["no", "yes"]')

    def _check_points(self, kind: str) -> None:
        types, wanted = _POINTS_OF[kind]
        if not all(isinstance(value, types) for value in self.points):
            raise ValueError(f'`min`, `max`, `spikes` and `edges` of type "{kind}" must be {wanted}')
        if any(isinstance(v, int | float) and abs(v) * 10 ** (self.places or 0) > MAX_UNITS for v in self.points):
            raise ValueError(
                "`min`, `max`, `spikes` and `edges` may have 15 digits, decimals included. Narrow or rescale them"
            )
        low = -math.inf if self.min is None else as_float(self.min, kind)
        high = math.inf if self.max is None else as_float(self.max, kind)
        if kind == "time" and not all(0 <= as_float(point, kind) <= dates.DAY for point in self.points):
            raise ValueError('a time lies between "00:00" and "24:00". For a length of time, set type = "duration"')
        if kind == "duration" and (self.decimals or 0) > (6 if "S" in dates.letters(self.format or "%S") else 0):
            raise ValueError("a duration has at most 6 `decimals`, and needs seconds (%S) in its format for any")
        finest = self.scale(decimals=decimals_for(self.points)) if kind == "number" else self.scale()
        first, last = self.bounds(finest)
        if first > last and low > high:
            raise ValueError("`min` is above `max`")
        if first > last:
            raise ValueError("no value lies between `min` and `max`. Widen them, or allow more decimals")
        for key, points in (("spikes", self.spikes), ("edges", self.edges)):
            if any(not low <= as_float(point, kind) <= high for point in points):
                raise ValueError(f"`{key}` must lie between `min` and `max`")
        if self.step is not None and any(finest.values(finest.units_of(spike)) != spike for spike in self.spikes):
            raise ValueError("`spikes` must be multiples of `step`")


class Person(Frozen):
    column: str
    max_rows: Annotated[StrictInt, Field(ge=1)] | None = None
    order: str | None = None
    """The column that puts a person's rows in order. With it, whole histories are published."""


def _date_as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, dt.date) else str(value) if type(value) is int else value


class About(Frozen):
    """What the report tells a review board of the occasion. It is published as it is."""

    title: Annotated[str, Field(max_length=200)] | None = None
    steward: Annotated[str, Field(max_length=500)] | None = None
    purpose: Annotated[str, Field(max_length=5_000)] | None = None
    date: Annotated[str, Field(max_length=100), BeforeValidator(_date_as_text)] | None = None


class Clipping(Frozen):
    """What a cap that was bought cuts, in noisy counts."""

    people: int
    people_over: int
    people_sigma: float
    rows_dropped: int
    rows_sigma: float
    counted_to: int
    """The most that one person adds to `rows_dropped`."""
    low_cap: int | None = None
    """Relationships were measured on this many rows of each person, and the rest only by column."""

    def sentence(self, cap: int) -> str:
        rest = f" Past row {self.low_cap or 0:,} of a person, values were counted, and their relationships inferred."
        return (
            f"The cap on rows per person was chosen with noise, as {cap:,}. About {max(self.people_over, 0):,} "
            f"(± {2 * self.people_sigma:,.0f}) of {max(self.people, 0):,} people have more, and lose about "
            f"{max(self.rows_dropped, 0):,} (± {2 * self.rows_sigma:,.0f}) rows, "
            f"counting at most {self.counted_to:,} each."
        ) + (rest if self.low_cap else "")
