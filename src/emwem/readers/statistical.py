"""The files of Stata, SPSS and SAS.

Their lists of value labels, and their storage types and widths, may have been made from the rows: `encode` and
AUTORECODE give everybody another code when one person brings a new word, and `compress` picks the narrowest type. So
a cell is read as its own label, or else by its value, and nothing else of the list or the type leaves this module,
except to the checks before spending.
"""

import codecs
import functools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from emwem._checks import require_extra
from emwem.coding.canonical import SPACES, UNKNOWN, decode
from emwem.coding.text import dictionary, is_blank, occurrences, strings
from emwem.errors import RefusedError
from emwem.notes import log
from emwem.readers.files import File
from emwem.readers.source import CELLS_PER_BATCH, Batch, Source, named_columns, text_batch
from emwem.readers.stored_numbers import Spelling, calendar_of, decimals
from emwem.readers.table import Inference, Irregularities

MAX_CELLS = 500_000_000
"""The library finds a row only from the start of most of these files, so the time grows with the square."""

_CELLS_AT_ONCE = 2 * CELLS_PER_BATCH
_BYTES = "ISO-8859-1"
"""Hands over each byte as it is. Under any other encoding, one cell's stray byte would fail the whole file."""
_STORAGE = {"float": pa.float32(), "double": pa.float64(), "string": pa.string()}
_CARD = 80
"""A transport file is made of records of this size."""

Decoder = Callable[[str], str]


@dataclass(frozen=True)
class _Variable:
    stored_name: str
    decoded: Decoder | None
    """None for numbers."""
    spell: Spelling
    labels: dict[Any, str]

    def cells(self, values: list[Any]) -> tuple[pa.DictionaryArray, int]:
        """Their text, and how many have an empty label. The library gives None for every kind of missing value."""
        if self.decoded is None:
            numbers, indices = np.unique(np.array(values, np.float64), return_inverse=True)
            with np.errstate(all="ignore"):
                text = self.spell(numbers)
            distinct: list[Any] = numbers.tolist() if self.labels else []
        else:
            numbered: dict[str | None, int] = {}
            indices = np.array([numbered.setdefault(value, len(numbered)) for value in values], np.int64)
            distinct = list(numbered)
            text = strings([self.decoded(value or "") for value in distinct])
        if not self.labels:
            return dictionary(indices, text), 0
        text = strings([self.labels.get(value, own) for value, own in zip(distinct, text.to_pylist(), strict=True)])
        # The code behind an empty label may be a place in a sorted list of everybody's words.
        unnamed = np.array([self.labels.get(value) == "" for value in distinct], np.bool_)
        return (cells := dictionary(indices, text)), int(occurrences(cells)[unnamed].sum())


def open_statistical(file: File, kind: str, encoding: str | None, expected: Sequence[str] | None) -> Source:
    require_extra("stats", "Reading a file of Stata, SPSS or SAS", "pyreadstat")
    _, about = _read(file, kind, metadataonly=True, encoding=_BYTES)
    decoded = _decoder(encoding or _stated_encoding(file, kind))
    positions = named_columns([decoded(name or "") for name in about.column_names], expected)
    rows = about.number_rows
    if (_bytes_of_transport(file) // 8 if kind == "xport" else (rows or 0) * about.number_columns) > MAX_CELLS:
        raise RefusedError(
            f"{file.shown} passes the limit of {MAX_CELLS:,} cells. Drop columns, or export it as CSV or Parquet."
        )

    is_sas = kind in ("sas7bdat", "xport")
    label_sets = _catalog(file) if is_sas else about.value_labels
    label_sets = {_set_name(kind, name): labels for name, labels in label_sets.items() if name}
    variables, storage = [], {}
    for name, position in positions.items():
        stored_name = about.column_names[position]
        stored, shown_as = about.readstat_variable_types[stored_name], about.original_variable_types[stored_name]
        listed = label_sets.get(_set_name(kind, shown_as if is_sas else about.variable_to_label.get(stored_name)), {})
        labels = {code: decoded(label).strip(SPACES) for code, label in listed.items()}
        calendar = None if stored == "string" else calendar_of(kind, shown_as)
        # The library decodes Stata's long strings itself.
        is_long = kind == "dta" and not about.variable_storage_width[stored_name]
        of_text = _as_long(decoded) if is_long else decoded
        variables.append(_Variable(stored_name, of_text if stored == "string" else None, calendar or decimals, labels))
        storage[name] = UNKNOWN if calendar else _STORAGE.get(stored, pa.int64())
        if labels and stored != "float":  # They may be the cells of a column that was text for one person's sake.
            storage[name] = pa.string()

    def read() -> Iterator[Batch]:
        size, start = max(1, _CELLS_AT_ONCE // about.number_columns), 0
        while rows is None or start < rows:
            values, _ = _read(file, kind, encoding=_BYTES, row_offset=start, row_limit=size)
            cells, empty = zip(*(each.cells(values.pop(each.stored_name)) for each in variables), strict=True)
            batch = text_batch(list(positions), cells, Irregularities(empty_labels=sum(empty)))
            start += (count := batch.columns.num_rows)
            yield _without_blank_rows(batch) if kind == "xport" else batch
            if count < size:
                break
        if rows is not None and start != rows:
            raise file.damaged()

    return Source(tuple(positions), read, storage, inference=Inference(by_stata=kind == "dta"), stamps=file.stamp_now)


def _read(file: File, kind: str, **options: Any) -> tuple[Any, Any]:
    import pyreadstat

    if kind != "sas7bcat":  # The library's own dates raise on a far-off one.
        options["disable_datetime_conversion"] = True
    with file.reading(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return getattr(pyreadstat, f"read_{kind}")(file.whole(), output_format="dict", **options)  # type: ignore[no-any-return]
        except UnicodeDecodeError:
            raise RefusedError(
                f"{file.shown} has a long string (strL) that is not UTF-8. Drop it, or run `unicode translate`."
            ) from None
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError):
            raise file.damaged() from None


def _stated_encoding(file: File, kind: str) -> str | None:
    if kind not in ("sav", "sas7bdat"):
        return None
    try:
        stated = _read(file, kind, metadataonly=True, usecols=[])[1].file_encoding
        return codecs.lookup(stated or "utf-8").name
    except (RefusedError, LookupError):
        raise RefusedError(
            f"The labels of {file.shown} are not in the encoding that it states. Give `encoding` in a schema."
        ) from None


def _decoder(encoding: str | None) -> Decoder:
    if encoding is None or codecs.lookup(encoding).name.startswith(("utf", "ascii")):
        return lambda text: decode(text.encode(_BYTES))
    return lambda text: text.encode(_BYTES).decode(encoding, errors="replace")


def _as_long(decoded: Decoder) -> Decoder:
    return lambda text: decoded(text.encode().decode(_BYTES))


def _set_name(kind: str, name: str | None) -> str:
    """SAS names a format in any case, and with its width."""
    return (name or "") if kind in ("dta", "sav") else re.sub(r"\d*\.?\d*$", "", name or "").upper()


def _catalog(file: File) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels in a file of their own, beside the table."""
    for name in (file.path.name.partition(".")[0], "formats"):
        if (path := file.path.with_name(f"{name}.sas7bcat")).is_file():
            log.info("Value labels come from %s.", path.name)
            return dict(_read(File.at(path), "sas7bcat", encoding=_BYTES)[1].value_labels)
    return {}


def _bytes_of_transport(file: File) -> int:
    """Refuses a second table, whose rows the library would cut up as more of the first."""
    size = tables = 0
    with file.unpacked() as stream:
        for block in iter(functools.partial(stream.read, _CARD * 2**14), b""):
            size += len(block)
            tables += sum(each.start() % _CARD == 0 for each in re.finditer(rb"HEADER RECORD\*{7}MEMB", block))
            if size > 8 * MAX_CELLS:
                return size + 8
    if tables > 1:
        raise RefusedError(f"{file.shown} holds {tables} tables. Export each to a file of its own.")
    if size % _CARD:
        raise file.damaged()
    return size


def _without_blank_rows(batch: Batch) -> Batch:
    """At the end of a transport file they look like its padding, so one later row would decide whether they count."""
    columns = batch.columns.columns
    blank = np.logical_and.reduce([is_blank(each.dictionary.take(each.indices)) for each in columns])
    if not blank.any():
        return batch
    return Batch(batch.columns, replace(batch.irregularities, empty_rows=int(blank.sum()))).only(~blank)
