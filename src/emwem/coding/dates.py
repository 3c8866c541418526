"""Dates and times, read and written by a strptime-style format, in seconds since 1970.

Formats become regular expressions, and the calendar is NumPy's. Arrow's `strptime` cannot do this job: under %Y it
reads 1.2.23 as the year 23, its century for %y is fixed, and it takes neither %f, "Sept", nor a time after a date.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.numbers import padded
from emwem.coding.text import Floats, Integers, is_blank, positions, scalar, strings, take, to_arrow, to_numpy

DAY = 86_400
FIRST_DAY, LAST_DAY = -719_162, 2_932_896
"""1 January 1 and 31 December 9999."""
ISO_DATE, ISO_DATETIME = "%Y-%m-%d", "%Y-%m-%d %H:%M:%S"
LAST_SHORT_YEAR = 2068
"""The latest year that two digits can mean, as in POSIX."""

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")  # From 1 January 1970.
_MONTH_NAME = rf"(?P<b>{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)}|Sept)"
_ZONE = r"(?:Z|UTC|(?P<zone_sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)"
_FIELDS = {
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "m": r"(?P<m>\d\d?)",
    "q": "(?P<q>[1-4])",
    "d": r"(?P<d>\d\d?)",
    "b": _MONTH_NAME,
    "B": _MONTH_NAME,
    "a": "[a-z]{3}",
    "A": "[a-z]{6,9}",
    "H": r"(?P<H>\d\d?)",
    "I": r"(?P<H>\d\d?)",
    "M": r"(?P<M>\d\d?)",
    "S": r"(?P<S>\d\d?)",
    "f": r"\d+",
    "p": "(?P<p>[AP]M)",
    "P": "(?P<p>[AP]M)",
    "z": _ZONE,
    "%": "%",
}
_ANY_TIME = rf"(?:(?:T|,? +)(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,]\d+)?)? ?(?P<p>[AP]M)? ?{_ZONE}?)?"


def pieces(form: str) -> list[str]:
    """Literal text at even positions, and at odd ones a directive's letter, after a "-" if it is not padded."""
    return re.split(r"%(-?.?)", form.replace("%F", ISO_DATE).replace("%T", "%H:%M:%S"), flags=re.DOTALL)


def letters(form: str) -> list[str]:
    return [piece[-1:] for piece in pieces(form)[1::2] if piece != "%"]


def is_digits(form: str) -> bool:
    """Whether the format writes nothing but digits, as %Y%m%d does."""
    return not any(pieces(form)[::2]) and set(pieces(form)[1::2]) <= set("YyqmdHMS")


def months_in_step(form: str) -> int:
    """The smallest step that a format without days shows, in months. 0 if it shows days."""
    shown = set(letters(form))
    return 0 if shown & set("dHI") else 1 if shown & set("mbB") else 3 if "q" in shown else 12


def has_time(form: str) -> bool:
    return not {"H", "I"}.isdisjoint(letters(form))


def resolution(form: str) -> int:
    """The smallest step of time that `form` shows, in seconds."""
    return 1 if "S" in letters(form) else 60 if "M" in letters(form) else 3600 if has_time(form) else DAY


def check_format(form: str) -> None:
    used = letters(form)
    if not set(used) <= set(_FIELDS):
        raise ValueError(f"it may use only {' '.join('%' + letter for letter in _FIELDS)}")
    meanings = [{"y": "Y", "b": "m", "B": "m", "q": "m", "I": "H", "P": "p"}.get(each, each) for each in used]
    if "Y" not in meanings or len(set(meanings)) < len(meanings):
        raise ValueError('it needs a year, and each part at most once, as in "%d.%m.%Y" (%m is month, %M minute)')
    if ("d" in used and set(used).isdisjoint("mbB")) or ("H" not in meanings and not set("MSpz").isdisjoint(meanings)):
        raise ValueError("a day needs a month (%m), and minutes (%M) need an hour (%H)")
    if ("I" in used) != ("p" in meanings):
        raise ValueError("%I and %p go together; the 24-hour clock is %H")


def _pattern(form: str) -> str:
    """The format as a regular expression. A date may carry any time, since spreadsheets add midnight."""
    literal = [" +".join(map(re.escape, piece.split(" "))) for piece in pieces(form)]
    body = "".join(_FIELDS[piece[-1]] if at % 2 else literal[at] for at, piece in enumerate(pieces(form)))
    if is_digits(form):  # Only their widths part the fields. Stored as a number, it loses a first 0 or gains ".0".
        first, _, rest = body.partition(")")
        body = f"{first})" + rest.replace(r"\d\d?", r"\d\d") + r"(?:\.0+)?"
    return f"(?i)^{body}{'' if has_time(form) else _ANY_TIME}$"


def read_seconds(
    cells: pa.Array, form: str, last_year: int = LAST_SHORT_YEAR, others: tuple[str, ...] = (), local: bool = False
) -> Floats:
    """Each cell's seconds since 1970, or NaN: in UTC, or by its `local` clock whatever its offset.

    ISO dates are read under any format, since typed cells arrive so.
    """
    seconds = np.full(len(cells), np.nan)
    date_part = re.split(r"(?:T|,? +)%-?[HIT]", form)[0]
    for each in dict.fromkeys((form, date_part if re.search("%[YyF]", date_part) else form, ISO_DATE, *others)):
        if not (unread := np.flatnonzero(np.isnan(seconds))).size:
            break
        found = pc.extract_regex(take(cells, unread), _pattern(each))
        if found.null_count < len(found):
            seconds[unread[to_numpy(found.is_valid())]] = _seconds(found.drop_null(), last_year, local)
    return seconds


def _seconds(found: pa.StructArray, last_year: int, local: bool) -> Floats:
    parts = {field.name: found.field(field.name) for field in found.type}
    absent = pa.repeat(scalar(""), len(found))

    def number(name: str, default: int = 0) -> Integers:
        if name not in parts:
            return np.full(len(found), default, np.int64)
        text = parts[name]
        return to_numpy(pc.if_else(to_arrow(is_blank(text)), scalar(str(default)), text).cast(pa.int64()))

    year = number("Y") if "Y" in parts else last_year - (last_year - number("y")) % 100
    month, day, hour, minute, second = number("m", 1), number("d", 1), number("H"), number("M"), number("S")
    if "q" in parts:
        month = 3 * number("q") - 2
    if "b" in parts:
        short = pc.utf8_capitalize(pc.utf8_slice_codeunits(parts["b"], 0, 3))
        month = positions(short, strings([name[:3] for name in _MONTHS])) + 1
    half = positions(pc.ascii_upper(parts.get("p", absent)), strings(["AM", "PM"]))
    valid = (year >= 1) & (month >= 1) & (month <= 12) & (hour <= np.where(half < 0, 23, 12))
    hour = np.where(half < 0, hour, hour % 12 + 12 * half)
    months = (year - 1970) * 12 + month - 1
    start = first_days(months)
    valid &= (day >= 1) & (day <= first_days(months + 1) - start) & (minute < 60) & (second <= 60)
    east = np.where(to_numpy(pc.equal(parts.get("zone_sign", absent), scalar("-"))), -1, 1)
    offset = 0 if local else east * (number("zone_hours") * 3600 + number("zone_minutes") * 60)
    return np.where(valid, (start + day - 1) * DAY + hour * 3600 + minute * 60 + second - offset, np.nan)


def first_days(months: Integers) -> Integers:
    """The first day of each month. Both count from January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def months_of(days: Integers) -> Integers:
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def format_seconds(seconds: Integers, form: str) -> pa.Array:
    days, clock = np.divmod(seconds, DAY)
    months = months_of(days)
    year, month, hour = months // 12 + 1970, months % 12, clock // 3600
    numbers = {"Y": year, "y": year % 100, "q": month // 3 + 1, "m": month + 1, "d": days - first_days(months) + 1}
    numbers |= {"H": hour, "I": (hour + 11) % 12 + 1, "M": clock // 60 % 60, "S": clock % 60}
    names = {"b": (_MONTHS, month), "a": (_WEEKDAYS, days % 7), "p": (("AM", "PM"), hour // 12)}

    def field(piece: str) -> pa.Array | pa.Scalar:
        letter = piece[-1]
        if letter in numbers:
            return padded(numbers[letter], 4 if letter == "Y" else 1 if piece[0] in "-q" else 2)
        if letter == "P":
            return take(strings(["am", "pm"]), hour // 12)
        if letter.lower() in names:
            words, index = names[letter.lower()]
            return take(strings([word[:3] if letter.islower() else word for word in words]), index)
        return scalar({"f": "000000", "z": "+0000", "%": "%"}[letter])

    texts = [field(piece) if at % 2 else scalar(piece) for at, piece in enumerate(pieces(form))]
    return pc.binary_join_element_wise(*texts, scalar(""))
