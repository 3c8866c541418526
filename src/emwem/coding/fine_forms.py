"""The finer forms that the vote on a column's type counts: those of `forms`, with some of them told apart further.

They show codes among numbers, dates written as digits, months, times and durations.
"""

import itertools
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding import clocks, dates
from emwem.coding.forms import FORMS, Form, first_match, forms_of
from emwem.coding.text import Floats, Integers, matches, take, to_numpy


class Detail(IntEnum):
    LETTERED = FORMS
    """A code of letters and digits, such as V57 or 0001F."""
    LIST = FORMS + 1
    """Such as 1;3 or 1,3,5."""
    PAIR = FORMS + 2
    """Two rising digits, such as 1,3: a list, or a decimal comma."""
    ONE_PLACE = FORMS + 3
    PADDED = FORMS + 4
    """A fraction that ends in a needless zero, such as 1.10."""
    PADDED_WHOLE = FORMS + 5
    """Such as 250.00."""
    NEAR_DATE = FORMS + 6
    """Digits that start and count like a date's, and are none."""
    SEASON = FORMS + 7
    """Such as 2010-11: a month, or two years."""
    LONG = FORMS + 8
    """Too many digits for a number that is held exactly."""
    HUGE = FORMS + 9
    """As LONG, but with so many zeros at its end that it is no ID."""
    EITHER_ORDER = FORMS + 10
    """Digits that both formats of `YEAR_LAST` read."""


YEAR_LAST = ("%d%m%Y", "%m%d%Y")
DIGIT_DATES = (*YEAR_LAST, "%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_YEAR, _MONTH = r"(?:18|19|20)\d\d", "(?:0[1-9]|1[0-2])"
_SHORT_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)"
_LONG_MONTH = "(?:January|February|March|April|June|July|August|September|October|November|December)"
_PERIODS = {
    **{f"%Y{mark}%m": f"{_YEAR}{mark}{_MONTH}" for mark in "-/M"},
    **{f"%m{mark}%Y": f"{_MONTH}{mark}{_YEAR}" for mark in "-/"},
    **{f"%b{mark}%Y": f"{_SHORT_MONTH}{mark}{_YEAR}" for mark in " -"},
    "%B %Y": f"{_LONG_MONTH} {_YEAR}",
    **{f"%Y{mark}Q%q": f"{_YEAR}{mark}Q[1-4]" for mark in ("", "-", " ")},
    "Q%q %Y": f"Q[1-4] {_YEAR}",
}
PERIODS = tuple(_PERIODS)


class Clock(NamedTuple):
    """One shape of a time or a duration."""

    format: str
    """With its first field padded, which only some shapes can show."""
    start: str
    """What its first field holds: a key of `_STARTS`."""
    decimals: int = 0


_STARTS = {
    "0": "0",
    "00": "00",
    "1-9": "[1-9]",
    "01-09": "0[1-9]",
    "10-23": r"(?:1\d|2[0-3])",
    "long": r"[-\x{2212}]?(?:\d+ days?, )?\d{1,9}",
    "10-12": "1[0-2]",
}
_PLACES = {0: "", 1: r"[.,]\d", 2: r"[.,]\d\d", 3: r"[.,]\d{3}", 6: r"[.,]\d{4,9}"}
_PLACES_OF_ISO = {0: "", 6: r"[.,]\d+"}
_SIXTY = r":[0-5]\d"
_ZONE = r"(?:Z|[+-]\d\d(?::?\d\d)?)?"
_ENDS = {" %p": " [AP]M", "%p": "[AP]M", "%P": r"[ap]m", " %P": r" (?i:[ap]\.?m\.?)"}


def _clock_patterns() -> dict[Clock, str]:
    patterns = {Clock("%H:%M", "24:00"): "24:00(?::00)?"}
    for start in list(_STARTS)[:-1]:
        patterns[Clock("%H:%M", start)] = _STARTS[start] + _SIXTY
        for places, fraction in _PLACES.items():
            patterns[Clock("%H:%M:%S", start, places)] = _STARTS[start] + 2 * _SIXTY + fraction + _ZONE
    for start, fields, end in itertools.product(("1-9", "01-09", "10-12"), (1, 2), _ENDS):
        patterns[Clock("%I:%M" + ":%S" * (fields - 1) + end, start)] = _STARTS[start] + fields * _SIXTY + _ENDS[end]
    for places in (1, 2, 3, 6):
        patterns[Clock("%M:%S", "long", places)] = rf"-?\d{{1,9}}{_SIXTY}{_PLACES[places]}"
    for places in (0, 6):
        patterns[Clock(clocks.WITH_DAYS, "long", places)] = rf"-?\d{{1,6}} days \+?\d\d{2 * _SIXTY}{_PLACES[places]}"
        iso = rf"-?P(?:\d+D)?T(?:\d+H)?(?:\d+M)?(?:\d+{_PLACES_OF_ISO[places]}S)?"
        patterns[Clock(clocks.ISO_DURATION, "long", places)] = iso
    return patterns


_CLOCKS = _clock_patterns()
CLOCKS = tuple(_CLOCKS)

OF_DIGIT_DATES = slice(FORMS + len(Detail), FORMS + len(Detail) + len(DIGIT_DATES))
OF_PERIODS = slice(OF_DIGIT_DATES.stop, OF_DIGIT_DATES.stop + len(PERIODS))
OF_CLOCKS = slice(OF_PERIODS.stop, OF_PERIODS.stop + len(CLOCKS))
FINE_FORMS = OF_CLOCKS.stop

_RISING = "|".join(f"{low},[{low + 1}-9]" for low in range(1, 9))
_SEASONS = "|".join(f"20{year:02}[-/]{year + 1:02}" for year in range(12))
_DETAILS: dict[Form, dict[int, str]] = {
    Form.TEXT: {
        Detail.SEASON: _SEASONS,
        **dict(enumerate(_PERIODS.values(), OF_PERIODS.start)),
        **dict(enumerate(_CLOCKS.values(), OF_CLOCKS.start)),
        Detail.LETTERED: r"[A-Z]{1,2}\d{2,6}(?:\.\d{1,4})?[A-Z]?|\d{3,6}[A-Z]",
        Detail.LIST: r"\d{1,2}(?:(?:, ?|; ?|\|)\d{1,2})+|\d+(?:(?:; ?|\|)\d+)+",
    },
    Form.WHOLE: {Detail.PADDED_WHOLE: r"\d+\.00", Detail.NEAR_DATE: rf"{_YEAR}(?:\d\d){{1,5}}(?:\.0+)?|99991231"},
    Form.POINT: {Detail.ONE_PLACE: r"\d+\.\d", Detail.PADDED: r"\d+\.\d0"},
    Form.COMMA: {Detail.PAIR: _RISING},
    Form.CODE: {Detail.HUGE: r"[+-]?[1-9]\d{16,}000", Detail.LONG: r"[+-]?[1-9]\d+"},
}


def _parents() -> Integers:
    parents = np.arange(FINE_FORMS)
    for form, details in _DETAILS.items():
        parents[list(details)] = form
    parents[OF_DIGIT_DATES] = parents[Detail.EITHER_ORDER] = Form.WHOLE
    return parents


_PARENTS = _parents()


def coarse(votes: Floats) -> Floats:
    """The counts of the forms of `forms`, from those of the finer ones."""
    return np.bincount(_PARENTS, votes, FORMS).astype(np.float64)


def fine_forms_of(cells: pa.Array, missing_values: tuple[str, ...] = ()) -> Integers:
    forms = forms_of(cells, missing_values)
    has_digits = to_numpy(pc.match_substring_regex(cells, r"^.{0,10}\d"))  # Spares a column of words the patterns.
    rows = np.flatnonzero((forms == Form.WHOLE) | (forms == Form.CODE))
    if (rows := rows[matches(take(cells, rows), rf"\d{{3,4}}{_YEAR}(?:\.0+)?")]).size:
        day_first, month_first = (~np.isnan(dates.read_seconds(take(cells, rows), each)) for each in YEAR_LAST)
        found = [Detail.EITHER_ORDER, OF_DIGIT_DATES.start, OF_DIGIT_DATES.start + 1]
        forms[rows] = np.select([day_first & month_first, day_first, month_first], found, forms[rows])
    for form, patterns in _DETAILS.items():
        if (rows := np.flatnonzero((forms == form) & has_digits)).size:
            rows = rows[matches(take(cells, rows), "|".join(patterns.values()))]
            forms[rows] = first_match(take(cells, rows), patterns, form)
    for at, date_format in enumerate(DIGIT_DATES, OF_DIGIT_DATES.start):
        if date_format not in YEAR_LAST and (rows := np.flatnonzero(forms == Detail.NEAR_DATE)).size:
            forms[rows[~np.isnan(dates.read_seconds(take(cells, rows), date_format))]] = at
    return forms
