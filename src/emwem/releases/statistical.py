"""Writes synthetic rows for Stata or SPSS. Codes and value labels come from the codebook, never from the input."""

import itertools
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_lowercase
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.columns import LabelColumn
from emwem.coding.dates import DAY
from emwem.coding.ordered import OrderedColumn
from emwem.coding.text import Floats, positions, strings, to_numpy
from emwem.schema import Codebook, Column
from emwem.sql.tree import UNITS_PER_SECOND


@dataclass(frozen=True)
class _Dialect:
    name_bytes: int
    reserved: str
    title_bytes: int
    label_bytes: int
    origin: int
    """Its days before 1970."""
    per_day: int
    per_second: int
    formats: dict[str, str]


_STATA = _Dialect(
    name_bytes=32,
    reserved=r"byte|double|float|if|in|int|long|str\d+|strL|using|with",
    title_bytes=80,
    label_bytes=32_000,
    origin=3_653,
    per_day=1,
    per_second=1000,
    formats={"date": "%tdCCYY-NN-DD", "datetime": "%tcCCYY-NN-DD_HH:MM:SS", "time": "%tcHH:MM:SS", "number": "%16.0g"},
)
_SPSS = _Dialect(
    name_bytes=64,
    reserved="(?i:all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with)",
    title_bytes=255,
    label_bytes=120,
    origin=141_428,
    per_day=DAY,
    per_second=1,
    formats={"date": "SDATE10", "datetime": "DATETIME20", "time": "TIME8", "duration": "TIME12", "number": "F16.{}"},
)
DIALECTS = {"dta": _STATA, "sav": _SPSS}
_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+")
_PLAIN_CODE = re.compile(r"0|-?[1-9][0-9]{0,8}")


@dataclass(frozen=True)
class _Variable:
    values: Any
    format: str | None = None
    labels: dict[Any, str] = field(default_factory=dict)
    missing: list[Any] = field(default_factory=list)


def write_statistical(file: BinaryIO, chunks: Iterable[pa.Table], codebook: Codebook, file_format: str) -> None:
    """The library takes the whole table at once, and writes only to a path."""
    import pandas as pd
    import pyreadstat

    dialect, parts = DIALECTS[file_format], dict[str, list[Any]]()
    for chunk in chunks:
        for name in chunk.column_names:
            parts.setdefault(name, []).append(chunk[name])
    if not parts:
        return
    names = _legal_names(list(parts), dialect)
    variables = {}
    for name, legal in names.items():
        values = pa.chunked_array([piece for part in parts[name] for piece in part.chunks], parts.pop(name)[0].type)
        variables[legal] = _variable(
            values.combine_chunks(), codebook[name] if name in codebook.names else None, dialect
        )
    frame = pd.DataFrame({name: pd.Series(each.values, dtype=each.values.dtype) for name, each in variables.items()})
    options: dict[str, Any] = {
        "file_label": "Synthetic rows made by emwem",
        "column_labels": {legal: _cut(name, dialect.title_bytes) for name, legal in names.items() if name != legal},
        "variable_value_labels": {name: each.labels for name, each in variables.items() if each.labels},
        "variable_format": {name: each.format for name, each in variables.items() if each.format},
    }
    missing = {name: each.missing for name, each in variables.items() if each.missing}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows")
        try:
            if dialect is _STATA:
                pyreadstat.write_dta(frame, path, version=14, missing_user_values=missing, **options)
            else:
                pyreadstat.write_sav(frame, path, row_compress=True, missing_ranges=missing, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise OSError(f"{str(error).rstrip('.')}, in the folder for temporary files") from None
        with path.open("rb") as written:
            shutil.copyfileobj(written, file)


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _legal_names(names: Sequence[str], dialect: _Dialect) -> dict[str, str]:
    def legal(name: str) -> str:
        name = re.sub(r"[^\w]+", "_", unicodedata.normalize("NFKC", name)).strip("_")
        is_free = name[:1].isalpha() and not re.fullmatch(dialect.reserved, name)
        return _cut(name if is_free else f"v_{name}", dialect.name_bytes).rstrip("_")

    found, taken = {}, set()
    for name in sorted(names, key=lambda name: legal(name) != name):  # A name that is legal already stays.
        ends = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        tries = (_cut(legal(name), dialect.name_bytes - len(end)) + end for end in ends)
        found[name] = next(each for each in tries if each.casefold() not in taken)
        taken.add(found[name].casefold())
    return {name: found[name] for name in names}


def _variable(values: pa.Array, column: Column | None, dialect: _Dialect) -> _Variable:
    if isinstance(column, LabelColumn) and _can_be_coded(column.all_labels, dialect):
        return _coded(values, column, dialect)
    if (
        isinstance(column, OrderedColumn)
        and 0 < len(column.words) <= len(ascii_lowercase)
        and _fit(column.words, dialect)
    ):
        return _with_words(values, column, dialect)
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        return _Variable(np.array(values.fill_null("").to_pylist(), object))
    return _Variable(*_numbers(values, column, dialect))


def _fit(labels: Sequence[str], dialect: _Dialect) -> bool:
    return all(len(label.encode()) <= dialect.label_bytes for label in labels)


def _can_be_coded(labels: Sequence[str], dialect: _Dialect) -> bool:
    """Behind 01067 or 250.00, any other number would pass for a real code."""
    return _fit(labels, dialect) and all(_PLAIN_CODE.fullmatch(each) or not _NUMBER.fullmatch(each) for each in labels)


def _coded(values: pa.Array, column: LabelColumn, dialect: _Dialect) -> _Variable:
    """A label that is a whole number is its own code. Others are then negative, and otherwise count from 1."""
    labels = column.all_labels
    if column.kind == "boolean":
        codes, at = [0, 1], to_numpy(values.cast(pa.int64()).fill_null(-1))
    else:
        own = {label: int(label) for label in labels if _PLAIN_CODE.fullmatch(label)}
        later = itertools.count(min([0, *own.values()]) - 1, -1) if own else itertools.count(1)
        codes = [own[label] if label in own else next(later) for label in labels]
        at = positions(values.cast(pa.string()), strings(labels))
    named = {code: label for code, label in zip(codes, labels, strict=False) if label != str(code)}
    return _Variable(np.array([*codes, np.nan], np.float64)[at], dialect.formats["number"].format(0), named)


def _with_words(values: pa.Array, column: OrderedColumn, dialect: _Dialect) -> _Variable:
    """Words such as "Refused" become labelled missing values, so that the column stays numeric."""
    numbers, form = _numbers(column.without_words(values), column, dialect)
    word, count = positions(values.cast(pa.string()), strings(column.words)), len(column.words)
    if dialect is _STATA:
        tags = list(ascii_lowercase[:count])
        cells = np.where(word < 0, numbers.astype(object), np.array(tags, object)[word])
        return _Variable(cells, form, dict(zip(tags, column.words, strict=True)), tags)
    lowest, _ = _numbers(column.scale.typed(np.array([column.low])), column, dialect)
    unit = 10.0 ** len(f"{-least:.0f}") if (least := np.nanmin([*lowest, *numbers[numbers < 0]])) < 0 else 1.0
    codes = [-unit * number for number in range(1, count + 1)]  # Below every value.
    cells = np.where(word < 0, numbers, np.array(codes)[word])
    return _Variable(cells, form, dict(zip(codes, column.words, strict=True)), [{"lo": codes[-1], "hi": codes[0]}])


def _numbers(values: pa.Array, column: Column | None, dialect: _Dialect) -> tuple[Floats, str]:
    kind, forms = values.type, dialect.formats
    stored = values.cast(pa.int32() if kind.bit_width == 32 else pa.int64()) if pa.types.is_temporal(kind) else values
    numbers = to_numpy(pc.cast(stored, pa.float64(), safe=False).fill_null(np.nan))
    if pa.types.is_date(kind):
        return (numbers + dialect.origin) * dialect.per_day, forms["date"]
    if not pa.types.is_temporal(kind):
        scale = getattr(column, "scale", None)
        places = 0 if not pa.types.is_floating(kind) else 6 if scale is None or scale.is_floating else scale.decimals
        return numbers, forms["number"].format(min(places, 14))
    seconds = numbers / UNITS_PER_SECOND[kind.unit]
    if pa.types.is_duration(kind):  # Stata has no format for one, and gets seconds.
        return seconds, forms.get("duration", forms["number"])
    if pa.types.is_time(kind):
        return seconds * dialect.per_second, forms["time"]
    return (seconds + dialect.origin * DAY) * dialect.per_second, forms["datetime"]
