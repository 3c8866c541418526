"""`init`: a schema to start from."""

import contextlib
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from emwem._checks import user_path
from emwem._places import Selection, place_of
from emwem.coding.canonical import SPACES, decode
from emwem.coding.columns import TRUTH_SPELLINGS
from emwem.coding.limits import MAX_DECIMALS, MAX_LABEL_LENGTH, MAX_LABELS, MAX_SPIKES, MAX_UNITS
from emwem.coding.requests import DecimalsOf
from emwem.coding.scale import Scale, Value, room_for_decimals
from emwem.coding.text import Integers, fold, looks_blank, strings, tidy, to_numpy
from emwem.diagnostics.guessed_links import guessed_tree, link_in
from emwem.diagnostics.rehearsal import exact_types
from emwem.discovery import type_inference
from emwem.discovery.column import LeftOut
from emwem.errors import RefusedError
from emwem.readers import LabelCount, Table, open_table
from emwem.readers.collections import open_local, source_of
from emwem.readers.files import File
from emwem.readers.places import tables_in
from emwem.releases.folder import write_file
from emwem.schema import ColumnSpec, Schema, redcap
from emwem.schema.spec import FEW_VALUES, ORDERED_KINDS
from emwem.schema.tables import MAX_TABLES, TableSpec

_FROM_HEADER = """\
# A draft from the header alone. It works as it is: what you do not declare is discovered with part of the budget.
# Declare only what you know without looking at the private rows. Delete the columns that are not to be published.
#
# Under a column, as they apply:
#   type = "category"         or boolean, integer, number, date, datetime, time, duration, id
#   values = ["yes", "no"]    a category's labels
#   min = 0                   with max; dates as 2024-12-31
#   decimals = 2
#   spikes = [0]              values to keep exactly
#   format = "%d.%m.%Y"
#   missing = false           there are no blanks
#   missing_values = ["NA"]   text that means blank
"""
_FROM_PUBLIC = """\
# Made from a table that was declared public: its labels and bounds are copied here, and a release publishes them.
# Widen the bounds and add labels where the private table may differ.
"""
_FROM_CHECK = """\
# Confidential until you have read it: `emwem check` took some of these facts from the private rows.
# A release publishes them with no protection. Keep only what a codebook or common knowledge confirms.
"""
_EXTRAS = """
# rules = ["discharged >= admitted"]

# If one person can have several rows:
# [person]
# column = "patient"
# order = "admitted"    to publish whole histories
"""
_OF_TABLES = """\
#
# The keys and links are guessed from names: check them. A row of the first table, with all that hangs from it, is what
# the release protects. Under a table with a parent, `order = "admitted"` keeps each parent's rows in sequence.
"""
_FROM_REDCAP = """\
# From a REDCap data dictionary, without its identifiers, notes and files. Delete the columns that your export lacks.
# With events or repeating forms, add [columns.redcap_event_name] or [columns.redcap_repeat_instrument].
"""
_SPIKE_SHARE = 0.05
_FLOATING_SHARE = 0.01


def from_header(table: Table) -> str:
    """No cell shapes it, so it is as public as the header."""
    return _text(_FROM_HEADER, Schema(columns={name: ColumnSpec() for name in table.names}), [])


def from_public(table: Table) -> str:
    columns, remarks = _public_columns(table)
    return _text(_FROM_PUBLIC, Schema(columns=columns), remarks)


def from_tables(tables: Mapping[str, Table], public: bool) -> str:
    """The links are guessed from names. No table is drafted as public, which would publish it without protection."""
    tree, looked_up = guessed_tree({name: table.names for name, table in tables.items()})
    remarks, specs = list[str](), {}
    if not tree:  # Still a schema that works, and shows the form.
        name = next(iter(tables))
        tree = {name: TableSpec(key=tables[name].names[:1])}
    for name, spec in tree.items():
        columns, more = (
            _public_columns(tables[name]) if public else (dict.fromkeys(tables[name].names, ColumnSpec()), [])
        )
        keys = (*spec.key, *spec.link)
        specs[name] = spec.model_copy(update={"columns": {each: columns[each] for each in columns if each not in keys}})
        remarks += [f"In {name!r}: {remark}" for remark in more if not any(repr(key) in remark for key in keys)]
    for name in (name for name in tables if name not in tree):
        if name not in looked_up:
            remarks.append(f"Table {name!r} is left out, as no link was seen. Give it a `parent` and a `link`.")
            continue
        remarks.append(
            f"Table {name!r} is left out. If it is public, give it `key = {looked_up[name]!r}` and `public = true`,"
        )
        remarks += [
            f"  and in {other!r} put `lookups = {{ {column!r} = {name!r} }}` in place of that column."
            for other in tree
            if (column := link_in(tables[other].names, name, looked_up[name]))
        ]
    preface = (_FROM_PUBLIC if public else _FROM_HEADER) + _OF_TABLES + "".join(f"# {remark}\n" for remark in remarks)
    return f"{preface}\n{Schema(tables=specs).to_toml()}"


def _public_columns(table: Table) -> tuple[dict[str, ColumnSpec], list[str]]:
    stored = Schema().for_table(table.names, table.storage).columns
    types = exact_types(table, stored)
    _, found = table.tally([], [LabelCount(name, tidy) for name in stored])
    columns, remarks = {}, []
    for (name, spec), cells in zip(stored.items(), found, strict=True):
        inferred = types.get(name) or type_inference.without_vote(spec)
        facts = inferred if isinstance(inferred, LeftOut) else _facts(spec, inferred, cells.labels, cells.counts)
        if isinstance(facts, LeftOut):
            remarks.append(f"Column {name!r} is not declared: {facts.reason}.")
        if not isinstance(facts, LeftOut) or isinstance(inferred, LeftOut):
            columns[name] = ColumnSpec(**({} if isinstance(facts, LeftOut) else facts))
    # A schema without columns would publish them all.
    return columns or dict.fromkeys(stored, ColumnSpec()), remarks


def _text(preface: str, schema: Schema, remarks: list[str]) -> str:
    top, columns = schema.to_toml().split("\n", 1)
    return preface + "".join(f"# {remark}\n" for remark in remarks) + f"\n{top}\n{_EXTRAS}{columns}"


def _facts(
    spec: ColumnSpec, inferred: type_inference.InferredType, cells: pa.Array, counts: Integers
) -> dict[str, Any] | LeftOut:
    """`cells` are a column's distinct texts."""
    empty = to_numpy(cells.cast(pa.binary())) == b""
    if empty.all():
        return {"missing": True}
    if inferred.kind in ORDERED_KINDS:
        scale = spec.scale(kind=inferred.kind, **inferred.spelling)
        values, blank = scale.read(cells)
        words = np.isnan(values) & ~blank
        # A few stray words stand for blanks. More make it a column of labels, some of which are numbers.
        if counts[words].sum() <= 0.05 * counts[~blank].sum() and np.isfinite(values).any():
            tokens = np.isnan(values) & ~empty
            return _ordered(scale, cells, values, counts) | _blanks(cells, counts, empty, tokens)
    elif inferred.kind == "boolean":
        present = set(cells.to_pylist())
        spelling = max(TRUTH_SPELLINGS, key=lambda pair: len(present.intersection(pair)))
        return {"type": "boolean", "values": spelling} | _blanks(cells, counts, empty, looks_blank(cells))
    labels = _labels(cells.filter(~empty), counts[~empty])
    if isinstance(labels, LeftOut):
        return labels
    return {"type": "category", "values": labels, "missing": bool(empty.any())}


def _blanks(cells: pa.Array, counts: Integers, empty: np.ndarray, tokens: np.ndarray) -> dict[str, Any]:
    if not tokens.any():
        return {"missing": bool(empty.any())}
    at = np.flatnonzero(empty | tokens)
    ranked = sorted(zip((-counts[at]).tolist(), cells.take(at).to_pylist(), strict=True))
    return {"missing_values": [text for _, text in ranked[:MAX_SPIKES] if len(text) <= MAX_LABEL_LENGTH]}


def _labels(cells: pa.Array, counts: Integers) -> list[str] | LeftOut:
    """Of the spellings of one label, the commonest."""
    if len(cells) > MAX_LABELS or (len(cells) > 20 and len(cells) > counts.sum() / 2):
        return LeftOut("nearly every row has a value of its own, as with names and IDs, so it is left out")
    ranked = sorted(zip((-counts).tolist(), cells.to_pylist(), strict=True))
    texts = [text for _, text in ranked if len(text) <= MAX_LABEL_LENGTH]
    labels = dict(zip(fold(strings(texts[::-1])).to_pylist(), texts[::-1], strict=True))
    return sorted(labels.values()) or LeftOut("it holds long texts, so it is left out")


def _ordered(scale: Scale, cells: pa.Array, values: np.ndarray, counts: Integers) -> dict[str, Any]:
    usable = np.abs(values) <= MAX_UNITS
    facts: dict[str, Any] = {"type": scale.kind}
    places = DecimalsOf("", scale).cell_of(cells)
    if scale.has_format:
        facts |= {"format": scale.format} | ({"decimals": scale.decimals} if scale.decimals else {})
    elif not usable.any() or counts[places > MAX_DECIMALS].sum() > _FLOATING_SHARE * counts.sum():
        return {"type": "number"}  # With decimals or bounds, these values would be lost.
    else:
        needed = int(places[usable].max())
        decimals = min(needed, room_for_decimals(math.ceil(np.abs(values[usable]).max())))
        scale = scale.model_copy(update={"decimals": decimals, "kind": "number" if decimals else scale.kind})
        facts = {"type": scale.kind} | ({"decimals": decimals} if scale.kind == "number" else {})
    units, position = np.unique(scale.rounded(values[usable]).astype(np.int64), return_inverse=True)
    rows = np.bincount(position, counts[usable])

    def declared(chosen: Integers) -> list[Value]:
        return list(scale.typed(chosen).to_pylist())

    facts["min"], facts["max"] = declared(units[[0, -1]])
    if len(units) > 20 and units[-1] - units[0] > FEW_VALUES:
        facts["spikes"] = declared(units[rows > max(2, _SPIKE_SHARE * rows.sum())])
    return facts


def check_new(out: Path) -> None:
    if os.path.lexists(user_path(out)):
        raise RefusedError(f"{out} exists already. Choose another name.")


def write_suggested(out: Path, schema: str) -> None:
    write_file(user_path(out), lambda file: file.write((_FROM_CHECK + schema).encode()))


def draft_schema(data: Any, *, public: bool, out: Path | None, overwrite: bool) -> str:
    """The text of a schema, which is also written to `out`."""
    if out is not None and os.path.lexists(out := user_path(out)) and out.is_file():
        if (path := user_path(place_of(data))).exists() and out.samefile(path):
            raise RefusedError(f"{out} is the table itself. Give the schema another name, such as schema.toml.")
        if not overwrite:
            raise RefusedError(f"{out} exists already. Choose another name, or replace it with --force.")
    if (dictionary := _dictionary(data)) is not None:
        text = f"{_FROM_REDCAP}\n{dictionary.to_toml()}"
    elif tables := _linked_tables(data):
        text = from_tables(tables, public)
    else:
        text = (from_public if public else from_header)(open_table(data))
    if out is not None:
        write_file(out, lambda file: file.write(text.encode()))
    return text


def _dictionary(data: Any) -> Schema | None:
    if not isinstance(data, str) or not os.path.isfile(user_path(data)):  # noqa: PTH113 - Path.is_file may raise.
        return None
    file = File.at(user_path(data))
    if file.is_compressed() or file.format() != "text":
        return None
    with file.text(file.encoding(None)) as read:
        if not redcap.is_dictionary(decode(read(redcap.HEADER_WITHIN)).lstrip(SPACES)):
            return None
    schema = Schema.read(data)
    return schema.model_copy(
        update={"columns": {name: spec for name, spec in schema.columns.items() if name not in redcap.ADDED_BY_EXPORT}}
    )


def _linked_tables(data: Any) -> dict[str, Table]:
    """Empty for one table, which a folder's files or a workbook's sheets may also be the parts or the notes of."""
    if isinstance(data, Selection) or (found := tables_in(data)) is None:
        return {}
    is_folder, tables = os.path.isdir(user_path(data)), dict[str, Table]()  # noqa: PTH112
    # A database's table has a short name and a long one.
    names = {id(found[name][0]): name for name in reversed(found)}.values()
    sources = {name: found[name] for name in found if name in names}
    for name in sources if 1 < len(sources) <= MAX_TABLES else ():
        with contextlib.suppress(RefusedError):  # Such as a page of notes.
            tables[name] = open_local(source_of(name, sources), None, None)
    headers = {name: table.names for name, table in tables.items()}
    return tables if len({*map(frozenset, headers.values())}) > 1 and (is_folder or guessed_tree(headers)[0]) else {}
