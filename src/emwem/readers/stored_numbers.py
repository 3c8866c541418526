"""Numbers that stand for something else: decimals in four bytes, and dates and times as counts from an origin.

Each cell's text depends on its own value and its column's display format, never on how the column is stored.
"""

import functools
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding import dates
from emwem.coding.canonical import BLANK, canonical_text, text_of_interval
from emwem.coding.text import Floats, strings, to_arrow

Spelling = Callable[[Floats], pa.Array]
"""Gives each number's text. NaN is blank."""

_DAYS_SINCE_1960, _DAYS_SINCE_1582 = 3_653, 141_428
_LONGEST_SECONDS = 1e12
# The months, since January 1970, that began after a leap second.
_AFTER_LEAPS = (
    *(30, 36, 48, 60, 72, 84, 96, 108, 120, 138, 150, 162, 186, 216),
    *(240, 252, 270, 282, 294, 312, 330, 348, 432, 468, 510, 546, 564),
)


def decimals(values: Floats) -> pa.Array:
    """0.1 is 0.1 whether it was kept in four bytes, in eight, or in four and then widened for one person's sake.

    Whole numbers and quarters stay exact: 123456792 is an ID, though 123456790 has the same four bytes.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype(np.float32)
        is_narrow = (narrow == values) & (values % 0.25 != 0)
    return pc.if_else(to_arrow(is_narrow), canonical_text(to_arrow(narrow)), canonical_text(to_arrow(values)))


def clock(seconds: Floats) -> pa.Array:
    """A time of day, or a duration, as hh:mm:ss."""

    def text(value: float) -> str:
        if not abs(value) < _LONGEST_SECONDS:
            return ""
        return re.sub(r"^(-?)(?=\d:)", r"\g<1>0", text_of_interval(0, 0, round(value * 10**6) * 1000))

    return strings([text(value) for value in seconds.tolist()])


def _days(days: Floats, form: str = dates.ISO_DATE) -> pa.Array:
    valid = (days >= dates.FIRST_DAY) & (days < dates.LAST_DAY + 1)
    seconds = np.floor(np.where(valid, days, 0)).astype(np.int64) * dates.DAY
    return pc.if_else(to_arrow(valid), dates.format_seconds(seconds, form), BLANK)


def _moments(seconds: Floats) -> pa.Array:
    valid = (seconds >= dates.FIRST_DAY * dates.DAY) & (seconds < (dates.LAST_DAY + 1) * dates.DAY)
    milliseconds = np.round(np.where(valid, seconds, 0) * 1000).astype(np.int64)
    return canonical_text(to_arrow(milliseconds, ~valid).cast(pa.timestamp("ms"))).fill_null(BLANK)


def _months(months: Floats) -> Floats:
    """The first day of each month, which is counted from January 1960."""
    whole = np.floor(np.clip(np.nan_to_num(months), -(10**6), 10**6)).astype(np.int64)
    return np.where(np.isnan(months), np.nan, dates.first_days(whole - 120))


def _periods(length: int, form: str, periods: Floats) -> pa.Array:
    return _days(_months(np.floor(periods) * length), form)


def _without_leaps(seconds: Floats) -> Floats:
    leaps = dates.first_days(np.array(_AFTER_LEAPS)).astype(np.int64) * dates.DAY + np.arange(len(_AFTER_LEAPS))
    return np.asarray(seconds - np.searchsorted(leaps, seconds, "right"))


def _from_1960(seconds: Floats) -> Floats:
    return seconds - _DAYS_SINCE_1960 * dates.DAY


def _spss_days(form: str, seconds: Floats) -> pa.Array:
    return _days(seconds / dates.DAY - _DAYS_SINCE_1582, form)


_MONTH, _QUARTER = "%Y-%m", "%YQ%q"
_STATA: dict[str, Spelling] = {
    r"%-?t[cC](?:[Hh]{1,2}|[Mm]M|mm|[Ss]S|ss|\.s+|[AaPp]\.?[Mm]\.?|[:._ ])+": lambda ms: clock(ms / 1000),
    r"%-?tc.*": lambda ms: _moments(_from_1960(ms / 1000)),
    r"%-?tC.*": lambda ms: _moments(_without_leaps(_from_1960(ms / 1000))),
    r"%-?t?d.*": lambda days: _days(days - _DAYS_SINCE_1960),
    r"%-?tw.*": lambda weeks: _days(_months(weeks // 52 * 12) + weeks % 52 * 7),
    r"%-?tm.*": functools.partial(_periods, 1, _MONTH),
    r"%-?tq.*": functools.partial(_periods, 3, _QUARTER),
    r"%-?th.*": functools.partial(_periods, 6, _MONTH),
}
_WIDTH = r"\d*\.?\d*"
_SPSS: dict[str, Spelling] = {
    f"(?:[AEJS]?DATE|WKYR){_WIDTH}": functools.partial(_spss_days, dates.ISO_DATE),
    f"MOYR{_WIDTH}": functools.partial(_spss_days, _MONTH),
    f"QYR{_WIDTH}": functools.partial(_spss_days, _QUARTER),
    f"(?:DATETIME|YMDHMS){_WIDTH}": lambda seconds: _moments(seconds - _DAYS_SINCE_1582 * dates.DAY),
    f"[DM]?TIME{_WIDTH}": clock,
}
_SAS_DAYS = (
    "DATE|(?:DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|WEEKDAT[EX]|WORDDAT[EX]"
    "|(?:IS|[EB])8601DA|NLDATEW?|EURDF(?:DD|DE|MY|WDX|WKX)"
)
_SAS_MOMENTS = "DATETIME|DATEAMPM|MDYAMPM|DT(?:DATE|MONYY|WKDATX)|(?:IS|[EB])8601D[TNZX]|NLDATM(?:AP|W)?|EURDFDT"
_SAS: dict[str, Spelling] = {
    f"(?i:{_SAS_DAYS}){_WIDTH}": lambda days: _days(days - _DAYS_SINCE_1960),
    f"(?i:{_SAS_MOMENTS}){_WIDTH}": lambda seconds: _moments(_from_1960(seconds)),
    f"(?i:TIME|TIMEAMPM|TOD|HHMM|MMSS|NLTIME|(?:IS|[EB])8601T[MZ]){_WIDTH}": clock,
}
_CALENDARS = {"dta": _STATA, "sav": _SPSS, "sas7bdat": _SAS, "xport": _SAS}


def calendar_of(kind: str, display_format: str | None) -> Spelling | None:
    """None unless the format shows a date or a time."""
    return next((spell for form, spell in _CALENDARS[kind].items() if re.fullmatch(form, display_format or "")), None)
