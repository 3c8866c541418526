"""The form of a cell: what it looks like, before its column's type is known."""

from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding import dates, numbers
from emwem.coding.text import Integers, is_blank, looks_blank, matches, take, to_numpy


class Form(IntEnum):
    BLANK = 0
    TOKEN = 1
    """NA, null, ? and the like."""
    TEXT = 2
    TRUTH = 3
    CODE = 4
    """Digits with a leading zero, or too many for a number."""
    WHOLE = 5
    POINT = 6
    """A fraction whose decimal mark can only be a point."""
    COMMA = 7
    UNSURE_POINT = 8
    """Such as 1.234, where the point may mark decimals or thousands."""
    UNSURE_COMMA = 9
    """Such as 1,234."""


_SWAPPABLE = tuple((f"%d{s}%m{s}{year}", f"%m{s}%d{s}{year}") for year in ("%Y", "%y") for s in "/-")
_NAMED = ("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d/%b/%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y")
DATE_SHAPES: tuple[tuple[str, ...], ...] = (
    *((form,) for form in (dates.ISO_DATE, "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y")),
    *(shape for pair in _SWAPPABLE for shape in (pair, pair[:1], pair[1:])),
    *((form.replace("%b", month),) for form in _NAMED for month in ("%B", "%b")),
)
"""Each shape lists the formats that read a date of it. It has two if day and month could be either way round."""

_TIMES = {
    "": r"(?:(?:T|,? +)00:00(?::00(?:\.0+)?)?Z?)?",
    " %I:%M:%S %p": r",? +\d+:\d\d:\d\d ?[AaPp][Mm]",
    " %I:%M %p": r",? +\d+:\d\d ?[AaPp][Mm]",
    " %H:%M:%S": r",? +\d+:\d\d:\d\d.*",
    " %H:%M": r",? +\d+:\d\d.*",
    "T%H:%M:%S": r"T\d+:\d\d:\d\d.*",
    "T%H:%M": r"T\d+:\d\d.*",
}
TIME_SHAPES = tuple(_TIMES)
FORMS = len(Form) + len(DATE_SHAPES) * len(TIME_SHAPES)
"""The number of forms: those of `Form`, and then one for each date shape with each time shape."""

_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[-/ ]?[A-Za-z]{3,9}[-/ ]?\d{2,4}|[A-Za-z]{3,9} +\d\d?,? +\d{4}"
_TIME = r"(?:(?:T|,? +)\d\d?:\d\d.{0,22})?"
_START = rf"^(?:[^A-Za-z]|{numbers.UNIT}|[A-Za-z]{{3,9}} |[A-Za-z]+[^[:ascii:]])"
"""Every number and date starts so. It spares words, and IDs such as P0042, the other patterns."""


def forms_of(cells: pa.Array, missing_values: tuple[str, ...] = ()) -> Integers:
    forms = np.full(len(cells), Form.TEXT, np.int64)
    forms[matches(cells, "(?i:true|false)")] = Form.TRUTH
    begun = np.flatnonzero(to_numpy(pc.match_substring_regex(cells, _START)))
    digits = begun[to_numpy(pc.match_substring_regex(take(cells, begun), r"[\d\x{FF10}-\x{FF19}]"))]
    forms[digits] = _number_forms(numbers.undecorated(take(cells, digits)))
    rest = digits[forms[digits] == Form.TEXT]
    dated = rest[matches(take(cells, rest), f"(?:{_DATE}){_TIME}")]
    if dated.size:
        forms[dated] = _date_forms(take(cells, dated))
    forms[looks_blank(cells)] = Form.TOKEN
    forms[is_blank(cells, missing_values)] = Form.BLANK
    return forms


def _number_forms(text: pa.Array) -> Integers:
    patterns = {
        Form.TEXT: r"(?s:.*[^\d.,eE+-].*)",  # Spares an ID column the other patterns.
        Form.WHOLE: r"[+-]?(?:0|[1-9]\d{0,14})(?:[.,](?:00?|0{4,}))?|[+-]?0[.,]0+",
        Form.CODE: r"0\d+(?:\.\d+)?|[+-]?\d+",
        Form.UNSURE_POINT: numbers.ambiguous("."),
        Form.UNSURE_COMMA: numbers.ambiguous(","),
        Form.POINT: numbers.WITH_POINT,
        Form.COMMA: numbers.WITH_COMMA,
    }
    return first_match(text, {int(form): pattern for form, pattern in patterns.items()}, Form.TEXT)


def first_match(text: pa.Array, patterns: dict[int, str], default: int) -> Integers:
    found, rest = np.full(len(text), default, np.int64), np.arange(len(text))
    for outcome, pattern in patterns.items():
        if not rest.size:
            break
        hit = matches(text, pattern)
        found[rest[hit]] = outcome
        rest, text = rest[~hit], take(text, ~hit)
    return found


def _date_forms(cells: pa.Array) -> Integers:
    parts = pc.extract_regex(cells, f"^(?P<date>{_DATE})(?P<time>{_TIME})$")
    days = parts.field("date").dictionary_encode()
    shapes = np.full(len(days.dictionary), -1)
    for at, shape in enumerate(DATE_SHAPES):
        rest = np.flatnonzero(shapes < 0)
        if rest.size:
            text = take(days.dictionary, rest)
            fits = np.logical_and.reduce([~np.isnan(dates.read_seconds(text, form)) for form in shape])
            if "%B" in shape[0]:
                fits &= matches(text, ".*[A-Za-z]{4}.*")
            shapes[rest[fits]] = at
    shapes = shapes[to_numpy(days.indices)]
    times = first_match(parts.field("time"), dict(enumerate(_TIMES.values())), 0)
    return np.where(shapes < 0, Form.TEXT, len(Form) + shapes * len(TIME_SHAPES) + times)
