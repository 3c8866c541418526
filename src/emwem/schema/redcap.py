"""A REDCap data dictionary as a schema for the project's raw export. It describes forms, not records."""

import csv
import datetime as dt
import io
import re
from collections.abc import Iterator
from typing import Any

from emwem.coding.limits import MAX_COLUMNS
from emwem.errors import RefusedError
from emwem.notes import log

_HEADER = re.compile(
    r"""^(?:"?"?([,;\t]))?[ ]*"?[ ]*(?:variable ?/ ?field name|field_name)[ ]*"?[ ]*([,;\t|])""", re.IGNORECASE | re.M
)
HEADER_WITHIN = 4096
# The heading of each column, as the download and the API spell it.
_HEADINGS = {
    "name": "variable.*field name|field_name",
    "form": "form.name",
    "type": "field.type",
    "choices": "choices.*|select_choices.*",
    "validation": "text.validation.type.*",
    "min": "text.validation.min",
    "max": "text.validation.max",
    "identifier": r"identifier\??",
}
_NOT_PUBLISHED = ("descriptive", "file", "notes")
_TYPES = (*_NOT_PUBLISHED, "text", "radio", "dropdown", "checkbox", "yesno", "truefalse", "calc", "slider", "sql")
_PERSONAL = re.compile("email|phone|ssn|mrn|vmrn")
_FORMATS = {
    "date_...": ("date", "%Y-%m-%d"),
    "datetime_seconds_...": ("datetime", "%Y-%m-%d %H:%M:%S"),
    "datetime_...": ("datetime", "%Y-%m-%d %H:%M"),
    "time": ("time", "%H:%M"),
    "time_hh_mm_ss": ("time", "%H:%M:%S"),
    "time_mm_ss": ("duration", "%M:%S"),
}
_FLAG = {"type": "category", "values": ["0", "1"]}
ADDED_BY_EXPORT = ("redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance")
"""Some projects' exports have these, which no dictionary lists."""

Field = dict[str, str]


def is_dictionary(text: str) -> bool:
    return _HEADER.search(text[:HEADER_WITHIN].replace("\r", "\n")) is not None


def dictionary_as_schema(text: str) -> dict[str, Any]:
    """The first field identifies a record, and so is the person. Identifiers, notes and files are left out."""
    if not (fields := list(_fields(text))):
        raise RefusedError("The REDCap dictionary lists no fields.")
    columns: dict[str, Any] = {name: {} for name in ADDED_BY_EXPORT}
    for field in fields[1:]:
        columns |= _columns(field)
        if len(columns) > MAX_COLUMNS:
            raise RefusedError(f"The REDCap dictionary passes the limit of {MAX_COLUMNS:,} columns. Delete some forms.")
    forms = dict.fromkeys(field["form"] for field in fields if field["form"])
    columns |= {f"{form}_complete": {"type": "category", "values": ["0", "1", "2"]} for form in forms}
    return {"person": {"column": fields[0]["name"]}, "columns": columns}


def _fields(text: str) -> Iterator[Field]:
    text = re.sub(r"\r+\n?", "\n", text)
    header = _HEADER.search(text)
    assert header is not None
    reader = csv.reader(io.StringIO(text[header.start() :]), delimiter=header[2], skipinitialspace=True)
    try:
        headings, *rows = [[cell.strip() for cell in row] for row in reader]
    except csv.Error:
        raise RefusedError(f"Line {reader.line_num} of the REDCap dictionary is damaged. Download it again.") from None
    places = {}
    for key, pattern in _HEADINGS.items():
        if not (found := [at for at, each in enumerate(headings) if re.fullmatch(pattern, each, re.IGNORECASE)]):
            raise RefusedError(f"The REDCap dictionary lacks its column for a field's {key}. Download it again.")
        places[key] = found[0]
    seen = set()
    for row in rows:
        field = {key: "".join(row[at : at + 1]) for key, at in places.items()}
        if not any(row) or row == headings:
            continue
        field |= {key: field[key].lower() for key in ("name", "form", "type", "validation", "identifier")}
        is_named = re.fullmatch(r"\w+ \w*", f"{field['name']} {field['form']}", re.ASCII)
        if field["type"] not in _TYPES or not is_named or field["name"] in seen:
            raise RefusedError(
                f"In the REDCap dictionary, {field['name']!r:.60} is repeated, or has an unusable name, form or type. "
                "Mend that row, or download the dictionary again."
            )
        seen.add(field["name"])
        yield field


def _columns(field: Field) -> dict[str, dict[str, Any]]:
    name, kind = field["name"], field["type"]
    if kind in _NOT_PUBLISHED or field["identifier"] not in ("", "n", "no") or _PERSONAL.match(field["validation"]):
        return {}
    if kind == "checkbox":
        return {f"{name}___{re.sub('[^a-z0-9_]', '_', code.lower())}": _FLAG for code in _codes(field)}
    if kind in ("radio", "dropdown"):
        return {name: {"type": "category", "values": _codes(field)}}
    if kind in ("yesno", "truefalse"):
        return {name: _FLAG}
    if kind == "slider":
        return {name: {"type": "integer", "min": 0, "max": 100} | _bounds(field, "integer")}
    return {name: _validated(field) if kind == "text" else {}}


def _codes(field: Field) -> list[str]:
    choices = [choice for choice in re.split(r"\||\\n|\n", field["choices"]) if choice.strip()]
    if not choices or not all(re.match(r"\s*[-\w.]+\s*,", choice) for choice in choices):
        raise RefusedError(f"In the REDCap dictionary, the choices of {field['name']!r} must read `1, Yes | 2, No`.")
    return list(dict.fromkeys(choice.partition(",")[0].strip() for choice in choices))


def _validated(field: Field) -> dict[str, Any]:
    validation = field["validation"]
    if validation == "integer":
        return {"type": "integer"} | _bounds(field, "integer")
    if number := re.fullmatch(r"number(?:_(\d)dp)?(_comma_decimal)?", validation):
        places = {"decimals": int(number[1])} if number[1] else {}
        return {"type": "number", "decimal_mark": "," if number[2] else "."} | places | _bounds(field, "number")
    for pattern, (kind, form) in _FORMATS.items():  # An export writes the year first, however the form shows it.
        if re.fullmatch(pattern, validation):
            return {"type": kind, "format": form} | (_bounds(field, kind) if kind.startswith("date") else {})
    return {"type": "category"} if re.match("zipcode|postalcode", validation) else {}


def _bounds(field: Field, kind: str) -> dict[str, Any]:
    """A bound such as `today`, or a date that a spreadsheet rewrote as 1/2/2023, is left to discovery."""
    bounds: dict[str, Any] = {}
    for key in ("min", "max"):
        if not (text := field[key]) or re.fullmatch(r"(?i:today|now)|\[.*\]", text):
            continue
        try:
            if kind == "date":
                bounds[key] = dt.datetime.fromisoformat(text).date()
            elif kind == "datetime":
                bounds[key] = dt.date.fromisoformat(text) if len(text) == 10 else dt.datetime.fromisoformat(text)
            elif re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):  # Thousands, or a decimal comma.
                raise ValueError
            else:
                number = float(text.replace(",", "."))
                bounds[key] = int(number) if number.is_integer() else number
        except ValueError:
            log.warning(
                "In the REDCap dictionary, the %s of %r is %.40r, which is unclear, so it is left to discovery. "
                "Write it as in 1234.5 or 2024-12-31.",
                key,
                field["name"],
                text,
            )
    return bounds
