"""Times of day and durations, read and written by a strptime-style format, in seconds.

A duration's first field has no limit, and may have a minus sign.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding import dates
from emwem.coding.numbers import padded
from emwem.coding.text import Floats, Integers, is_blank, matches, scalar, take, to_arrow, to_numpy

ISO_TIME, USUAL_DURATION, WITH_DAYS = "%H:%M:%S", "%-H:%M:%S", "%-d days %H:%M:%S"
ISO_DURATION = "PT%-HH%MM%SS"
MAX_DURATION = 9 * 10**9
"""About 285 years, which is the most that pandas can hold."""
MAX_DURATION_DECIMALS = 6

_SECONDS = {"d": dates.DAY, "H": 3600, "I": 3600, "M": 60, "S": 1}
_FRACTION = r"(?:[.,](?P<f>\d{1,18}))?"
_HALF = r" ?(?P<p>[AP])\.?M\.?"
_ZONE = r" ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)"
_MINUS = r"(?P<minus>[-\x{2212}])?"
_ANY_TIME = (rf"(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d){_FRACTION})?(?:{_HALF})?(?:{_ZONE})?",)
_ANY_DURATION = (
    rf"{_MINUS}(?:(?P<d>\d{{1,9}}) days?,? \+?)?(?P<H>\d{{1,9}}):(?P<M>\d\d)(?::(?P<S>\d\d){_FRACTION})?",
    rf"{_MINUS}(?P<M>\d{{1,9}}):(?P<S>\d\d)[.,](?P<f>\d{{1,18}})",
    rf"{_MINUS}(?P<d>\d{{1,9}}) days?",
    rf"{_MINUS}(?P<iso>P)(?:(?P<d>\d{{1,9}})D)?(?:T(?:(?P<H>\d{{1,9}})H)?(?:(?P<M>\d{{1,9}})M)?"
    rf"(?:(?P<S>\d{{1,9}}){_FRACTION}S)?)?",
)


def is_clock(form: str) -> bool:
    """Whether the format has fields, and no year or month among them."""
    letters = set(dates.letters(form))
    return not letters.isdisjoint(_SECONDS) and letters <= {*_SECONDS, *"fpPz"}


def is_duration(form: str) -> bool:
    """Whether the format of a clock counts days or lacks hours, so that it is no time of day."""
    return "d" in dates.letters(form) or not dates.has_time(form)


def check_format(form: str, kind: str) -> None:
    letters = "".join(dates.letters(form))
    if kind == "time" and not re.fullmatch(r"H(M(Sf?)?)?z?|I(M(Sf?)?)?[pP]z?|[pP]I(M(Sf?)?)?", letters):
        raise ValueError('a time has hours, and then minutes and seconds, as in "%H:%M" or "%I:%M:%S %p"')
    if kind == "duration" and not (letters.strip("f") and letters in "dHMSf"):
        raise ValueError('a duration has adjoining parts of %d %H %M %S %f, as in "%H:%M:%S" or "%M:%S.%f"')


def _pattern(form: str, kind: str) -> str:
    first = next(letter for letter in dates.letters(form) if letter in _SECONDS)
    fields = {letter: rf"(?P<{letter.replace('I', 'H')}>\d\d)" for letter in _SECONDS}
    fields[first] = fields[first].replace(r"\d\d", r"\d\d?" if kind == "time" else r"\d{1,12}")
    fields |= {"p": _HALF, "P": _HALF, "z": _ZONE, "%": "%", "f": r"(?P<f>\d{1,18})"}
    if first == "d":
        fields["H"] = r"\+?" + fields["H"]
    if "f" not in dates.letters(form):
        fields["S"] += _FRACTION
    pieces = dates.pieces(form)
    body = "".join(fields[piece[-1]] if at % 2 else re.escape(piece) for at, piece in enumerate(pieces))
    return _MINUS + body if kind == "duration" else body


def read_clock(cells: pa.Array, kind: str, forms: tuple[str, ...]) -> Floats:
    """Each cell's seconds, or NaN. The usual spellings are read under any format, since typed cells arrive so."""
    if kind == "time" and dates.is_digits(forms[0]):  # Stored as a number, 0005 is 5.
        digits = pc.replace_substring_regex(cells, r"^(\d+)\.0+$", r"\1")
        width = 2 * len(dates.letters(forms[0]))
        cells = pc.if_else(to_arrow(matches(digits, r"\d+")), pc.utf8_lpad(digits, width, "0"), cells)
    seconds, unread = np.full(len(cells), np.nan), np.arange(len(cells))
    usual = _ANY_TIME if kind == "time" else _ANY_DURATION
    for pattern in (*(_pattern(form, kind) for form in forms), *usual):
        found = pc.extract_regex(take(cells, unread), f"(?i)^{pattern}$")
        seconds[unread[to_numpy(found.is_valid())]] = _seconds(found.drop_null(), kind)
        if not (unread := np.flatnonzero(np.isnan(seconds))).size:
            break
    return seconds


def _seconds(found: pa.StructArray, kind: str) -> Floats:
    parts = {field.name: found.field(field.name) for field in found.type}
    absent = pa.repeat(scalar(""), len(found))

    def number(name: str, prefix: str = "0") -> Floats:
        return to_numpy(pc.binary_join_element_wise(scalar(prefix), parts.get(name, absent), scalar("")).cast("f8"))

    days, hours, minutes, seconds = map(number, "dHMS")
    valid = ((minutes < 60) | ("H" not in parts)) & ((seconds < 60) | ("M" not in parts))
    if "iso" in parts:  # Any field may overflow, as in PT90M, but there must be one.
        valid = ~np.logical_and.reduce([is_blank(parts[name]) for name in "dHMS"])
    if kind == "time":
        half = pc.ascii_upper(parts.get("p", absent))
        valid &= np.where(is_blank(half), hours * 3600 + minutes * 60 + seconds <= dates.DAY, hours <= 12)
        hours = np.where(is_blank(half), hours % 24, hours % 12 + 12 * matches(half, "P"))
    clock = hours * 3600 + minutes * 60 + seconds + number("f", "0.")
    sign = np.where(is_blank(parts.get("minus", absent)), 1, -1)
    # As Python and pandas write it, "-1 day, 23:00:00" is an hour short of zero.
    sign_of_clock = np.where((days > 0) & ("iso" not in parts), 1, sign)
    return np.where(valid, sign * days * dates.DAY + sign_of_clock * clock, np.nan)


def format_duration(ticks: Integers, decimals: int, form: str) -> pa.Array:
    """`ticks` are seconds times 10^decimals."""
    letters = [letter for letter in dates.letters(form) if letter in _SECONDS]
    counts_days = letters[0] == "d"
    rest, fraction = np.divmod(ticks if counts_days else np.abs(ticks), 10**decimals)
    numbers = {}
    for letter in letters:
        numbers[letter], rest = np.divmod(rest, _SECONDS[letter])

    def field(piece: str) -> pa.Array | pa.Scalar:
        if piece[-1] == "H" and counts_days:  # Only the days are negative, and pandas marks that with a plus.
            plus = pc.if_else(to_arrow(ticks < 0), scalar("+"), scalar(""))
            return pc.binary_join_element_wise(plus, padded(numbers["H"], 2), scalar(""))
        if piece[-1] in numbers:
            return padded(numbers[piece[-1]], 1 if piece[0] in "-d" else 2)
        return padded(fraction, max(decimals, 1)) if piece[-1] == "f" else scalar("%")

    sign = pc.if_else(to_arrow((ticks < 0) & (not counts_days)), scalar("-"), scalar(""))
    pieces = [field(piece) if at % 2 else scalar(piece) for at, piece in enumerate(dates.pieces(form))]
    return pc.binary_join_element_wise(sign, *pieces, scalar(""))
