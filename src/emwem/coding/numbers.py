"""Numbers as people write them: reading them, and formatting them.

A cell such as `1.234,5` or `1,5` says by itself which mark is its decimal one, and is read that way in any column.
Only `1,234` and `1.234` do not. They are read by the column's `decimal_marks`, which is declared or voted on.
"""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.text import Floats, Integers, matches, narrowed, scalar, take, to_arrow, to_numpy

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_PLAIN = rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"
_INFINITE = r"(?i:[+-]?inf(?:inity)?)"
UNIT = r"(?:(?:US|[ACR])?\p{Sc}|%|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč|Fr\.)"
_GAP = r"[\p{Zs}'\x{2019}]"


def _thousands(separator: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"


def _grouped(thousands: str, decimal: str) -> str:
    # The second form of groups is India's: 12,34,567.
    groups = rf"{_thousands(thousands)}|[1-9]\d?(?:{thousands}\d\d)+{thousands}\d{{3}}"
    return rf"[+-]?(?:{groups})(?:{decimal}\d+)?"


def ambiguous(mark: str) -> str:
    """The pattern of numbers in which `mark` could set off either decimals or thousands."""
    return rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


WITH_POINT = rf"{_PLAIN}|{_grouped(',', '[.]')}"
WITH_COMMA = rf"[+-]?\d*,\d+{_EXPONENT}|{_grouped('[.]', ',')}"
NUMBER_LIKE = rf"[-+\u2212(]?[$€£]?[ ]?[.,]?\d[\d.,' \u00a0\u202f]*{_EXPONENT}[ ]?[%$€£)]?"
"""For `re`. It also takes digits that are no number, such as a phone number, which must not pass for a column name."""
_STRICT = {
    mark: re.compile(rf"[+-]?(?:{_thousands(separator)}|\d*)(?:[{mark}]\d*)?{_EXPONENT}")
    for mark, separator in ((".", "[, '\u2019\u00a0\u202f]"), (",", "[. '\u2019\u00a0\u202f]"))
}


def undecorated(cells: pa.Array) -> pa.Array:
    """The cells without currency and percent signs, accountants' brackets, or gaps between thousands."""
    cells = narrowed(cells)
    fancy = pc.match_substring_regex(cells, r"\d")
    fancy = pc.and_(fancy, pc.match_substring_regex(cells, r"[^\d.,+-]"))
    fancy = pc.and_not(fancy, pc.match_substring_regex(cells, r"[a-zA-Z]{4}|\d[-/:]\d"))
    if not pc.any(fancy).as_py():
        return cells
    text = pc.replace_substring_regex(cells.filter(fancy), r"[\x{2212}\x{2013}]", "-")
    text = pc.replace_substring_regex(text, r"^\((.+)\)$", r"-\1")
    text = pc.replace_substring_regex(text, rf"^([+-]?){UNIT}\p{{Zs}}?|\p{{Zs}}?{UNIT}$", r"\1")
    spaced = matches(text, _grouped(_GAP, "[.,]"))
    text = pc.if_else(to_arrow(spaced), pc.replace_substring_regex(text, _GAP, ""), text)
    return pc.replace_with_mask(cells, fancy, text)


def read_numbers(cells: pa.Array, decimal_marks: str) -> Floats:
    """Each cell's number, or NaN."""
    if pc.all(pc.ascii_is_decimal(cells), skip_nulls=False).as_py():  # Only a short cut, for bare digits.
        return _floats(cells).copy()
    values = np.full(len(cells), np.nan)
    text = undecorated(cells)
    point = matches(text, f"{WITH_POINT}|{_INFINITE}")
    comma = matches(text, WITH_COMMA)
    if (both := point & comma).any():
        unsure = take(text, both)
        has_comma = to_numpy(pc.match_substring(unsure, ","))
        point[both] = np.where(has_comma, "," not in decimal_marks, "." in decimal_marks)
    comma &= ~point
    values[point] = _floats(pc.replace_substring(take(text, point), ",", ""))
    values[comma] = _floats(pc.replace_substring(pc.replace_substring(take(text, comma), ".", ""), ",", "."))
    return values


def _floats(text: pa.Array) -> Floats:
    return to_numpy(pc.ascii_ltrim(text, "+").cast(pa.float64()))


def read_strict_number(text: str, mark: str) -> float:
    """The number that `text` is with this decimal mark, or NaN.

    For public files of numbers. Unlike `read_numbers` it takes no other mark, currency sign or brackets, since such a
    file's mark is found by trying both, and a doubtful cell there can be refused.
    """
    text = text.replace("\u2212", "-")
    if not _STRICT[mark].fullmatch(text):
        return math.nan
    try:
        return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))
    except ValueError:
        return math.nan


def padded(values: Integers, width: int) -> pa.Array:
    return pc.ascii_lpad(to_arrow(values).cast(pa.string()), width, "0")


def format_numbers(units: Integers, decimals: int) -> pa.Array:
    """`units` / 10^decimals, with all its decimals. Working in integers rules out exponents and -0.0."""
    if decimals == 0:
        return to_arrow(units).cast(pa.string())
    whole, part = np.divmod(np.abs(units), 10**decimals)
    sign = pc.if_else(to_arrow(units < 0), scalar("-"), scalar(""))
    return pc.binary_join_element_wise(sign, padded(whole, 1), scalar("."), padded(part, decimals), scalar(""))


def are_alike(gaps: Integers) -> bool:
    """Of the gaps between a column's values. Those of codes differ; those of whole pounds given in grams do not."""
    return bool(np.quantile(gaps, 0.9) <= 3 * np.quantile(gaps, 0.1))
