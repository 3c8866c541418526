"""What a schema may say about linked tables, and the check that they form one tree."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool, field_validator

from emwem._checks import nearest_hint
from emwem.coding.limits import MAX_COLUMNS, MAX_RULES
from emwem.coding.scale import Frozen
from emwem.errors import RefusedError
from emwem.schema.computed import check_formulas
from emwem.schema.parents import check_parents
from emwem.schema.spec import ColumnSpec

MAX_TABLES = 30
PREVIOUS = "previous"
"""In a rule, the row before this one among its parent's children."""
_FILE_NAME = re.compile(r"\w[\w \-]{0,99}(?<! )")


def _listed(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class TableSpec(Frozen):
    """One of several linked tables. The private one without a parent is the root, whose row is the unit of privacy."""

    key: Names = ()
    parent: str | None = None
    link: Names = ()
    """The columns that hold the parent's key."""
    order: str | None = None
    lookups: dict[str, str] = Field(default_factory=dict)
    """Columns that hold the key of a public table, each with that table's name."""
    public: StrictBool | None = None
    rules: Annotated[tuple[str, ...], Field(max_length=MAX_RULES)] = ()
    columns: dict[str, ColumnSpec] = Field(default_factory=dict, max_length=MAX_COLUMNS)

    @field_validator("columns")
    @classmethod
    def _parents_hold_labels(cls, columns: dict[str, ColumnSpec]) -> dict[str, ColumnSpec]:
        check_formulas(columns)
        check_parents(columns)
        return columns


def is_file_name(name: str) -> bool:
    return _FILE_NAME.fullmatch(name) is not None


def ancestors_of(tables: Mapping[str, TableSpec], name: str) -> list[str]:
    """The table's parent, its grandparent and so on."""
    found: list[str] = []
    while (parent := tables[found[-1] if found else name].parent) is not None:
        if parent == name or parent in found:
            raise RefusedError(f"The parents of table {parent!r} form a cycle. Linked tables must form a tree.")
        found.append(parent)
    return found


def private_tables(tables: Mapping[str, TableSpec]) -> list[str]:
    """The root first, and each table after its parent."""
    return sorted((name for name in tables if not tables[name].public), key=lambda n: len(ancestors_of(tables, n)))


def check_tree(tables: Mapping[str, TableSpec]) -> None:
    """Refuses tables that are not one tree of private tables, with public ones to look up."""
    for name in tables:
        for fault in _faults(name, tables):
            raise RefusedError(f"In the schema, tables.{name}: {fault}")
    roots = [name for name in private_tables(tables) if tables[name].parent is None]
    if not roots:
        raise RefusedError("Every table in the schema is public, so there is nothing to protect.")
    if len(roots) > 1:
        raise RefusedError(
            f"Tables {roots[0]!r} and {roots[1]!r} are both private and have no parent, but only one kind of entity "
            "can be protected. Give one a `parent`, or declare it `public`."
        )


def _faults(name: str, tables: Mapping[str, TableSpec]) -> Iterator[str]:
    spec = tables[name]
    if not is_file_name(name) or name.casefold() == PREVIOUS:
        yield f"a table's name names its file. Use letters, digits, spaces, - and _, and not {PREVIOUS!r}."
    if sum(other.casefold() == name.casefold() for other in tables) > 1:
        yield "another table has this name but for its letter case, and their files would clash."
    if len(set(spec.key)) < len(spec.key) or len(set(spec.link)) < len(spec.link):
        yield "a column is named twice in `key` or `link`."
    for other in filter(None, (spec.parent, *spec.lookups.values())):
        if other not in tables:
            yield f"there is no table {other!r}.{nearest_hint(other, tables)}"
    if spec.public:
        if len(spec.key) != 1 or spec != TableSpec(key=spec.key, public=True):
            yield "a public table is published as it is. Give it a `key` of one column, and nothing else."
        return
    if spec.parent is None:
        if not spec.key:
            yield "give the `key` that tells its rows apart, or its `parent` and `link`."
        if spec.link or spec.order is not None:
            yield "`link` and `order` need a `parent`."
    elif (parent := tables[spec.parent]).public:
        yield f"its parent {spec.parent!r} is public. Name a public table under `lookups`."
    elif not parent.key:
        yield f"its parent {spec.parent!r} needs a `key`."
    elif len(spec.link) != len(parent.key):
        yield f"`link` must name the {len(parent.key)} column(s) that hold the key of {spec.parent!r}."
    for column, other in spec.lookups.items():
        if not tables[other].public:
            yield (
                f"column {column!r} links it to the private table {other!r}. A link between two private kinds of "
                "entity cannot be protected. Declare that table `public`, or leave the link out."
            )
        if column in (*spec.link, *spec.columns):
            yield f"column {column!r} takes its labels from {other!r}, so it cannot be in `link` or `columns`."
    if spec.order in spec.link:
        yield "`order` cannot be a column of `link`."
    for column in spec.link if spec.parent else spec.key:
        if column in spec.columns and spec.columns[column].kind != "id":
            yield f"column {column!r} gets fresh IDs, so remove it from `columns`."
