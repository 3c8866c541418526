"""Matching what was typed to a column or a label, and suggesting the nearest when nothing matches."""

import math
import re
from collections.abc import Collection
from fractions import Fraction

from emwem._checks import nearest
from emwem.errors import RefusedError
from emwem.sql.tree import number_in

TRUTH_WORDS = (
    *(("false", "true"), ("no", "yes"), ("0", "1"), ("f", "t"), ("n", "y")),
    *(("nein", "ja"), ("falsch", "wahr"), ("non", "oui"), ("faux", "vrai")),
)
"""Pairs of words for false and true, in cells and in SQL alike."""

_QUOTED_CHARACTERS = 80
_CLOCK = re.compile(r"(-)?(\d{1,9}):([0-5]\d)(?::([0-5]\d))?(\.\d{1,9})?(?: ?([apAP])[mM])?", re.ASCII)


def clock_seconds(text: str) -> Fraction | None:
    """The seconds in a time or a duration that somebody typed: h:mm, h:mm:ss, m:ss.f, or a time with AM or PM."""
    if not (found := _CLOCK.fullmatch(text.strip())):
        return None
    minus, first, second, third, fraction, half = found.groups()
    fields = [0, int(first), int(second)] if fraction and not third else [int(first), int(second), int(third or 0)]
    if half:
        if minus or not 1 <= fields[0] <= 12:
            return None
        fields[0] = fields[0] % 12 + (12 if half in "pP" else 0)
    seconds = fields[0] * 3600 + fields[1] * 60 + fields[2] + Fraction("0" + (fraction or ""))
    return -seconds if minus else seconds


def shortened(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARACTERS else text[: _QUOTED_CHARACTERS - 3] + "..."


def sql_name(name: str) -> str:
    """A column's name as SQL needs it."""
    return shortened(name if re.fullmatch(r"[^\W\d]\w*", name) else '"' + name.replace('"', '""') + '"')


def sql_label(label: str) -> str:
    return "'" + shortened(label).replace("'", "''") + "'"


def find_column(typed: str, columns: Collection[str]) -> str:
    if typed in columns:
        return typed
    alike = [name for name in columns if name.casefold() == typed.casefold()]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise RefusedError(f"{sql_name(typed)} could be {' or '.join(map(sql_name, alike))}. Match the letter case.")
    hint = f" The nearest is {sql_name(meant)}." if (meant := nearest(typed, columns)) else ""
    raise RefusedError(f"There is no column {sql_name(typed)}.{hint} Labels and dates go in 'single quotes'.")


def find_label(typed: str, labels: Collection[str], column: str) -> str:
    if typed in labels:
        return typed
    folded, number = typed.strip().casefold(), number_in(typed)
    alike = [label for label in labels if label.casefold() == folded]
    if not alike and not math.isnan(number):
        alike = [label for label in labels if number_in(label) == number]
    if len(alike) == 1:
        return alike[0]
    if not folded:
        raise RefusedError(f"A blank is not a label. Write {sql_name(column)} IS NULL.")
    hint = f" The nearest is {sql_label(meant)}." if (meant := nearest(typed, alike or labels)) else ""
    raise RefusedError(f"Column {sql_name(column)} has no label {sql_label(typed)}.{hint}")
