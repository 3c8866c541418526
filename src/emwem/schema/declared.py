"""A schema, which is what the user declares about a table, and its files: TOML, Private-PGM's domains, REDCap's."""

import codecs
import datetime as dt
import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import pyarrow as pa
import tomli_w
from pydantic import Field, PrivateAttr, StrictInt, ValidationError, field_validator, model_validator

from emwem._checks import nearest_hint, user_path
from emwem.coding.canonical import decode
from emwem.coding.limits import MAX_COLUMNS, MAX_LABELS, MAX_RULES, MAX_SCHEMA_BYTES
from emwem.coding.scale import Frozen, as_json
from emwem.errors import RefusedError
from emwem.schema import redcap
from emwem.schema.computed import check_formulas
from emwem.schema.outline import check_rules
from emwem.schema.parents import check_parents, with_label_parents
from emwem.schema.spec import About, ColumnSpec, Person
from emwem.schema.storage import frame_facts, names_a_code, names_a_code_list, stored_facts
from emwem.schema.tables import MAX_TABLES, TableSpec, check_tree
from emwem.sql import Condition, parse_condition

VERSION = 1


class Schema(Frozen):
    """Public facts about a table. Whatever it leaves out is discovered with budget; `Schema()` leaves out all."""

    version: StrictInt = VERSION
    encoding: str | None = None
    rules: Annotated[tuple[str, ...], Field(max_length=MAX_RULES)] = ()
    about: About | None = None
    person: Person | None = None
    columns: dict[str, ColumnSpec] = Field(default_factory=dict, max_length=MAX_COLUMNS)
    tables: dict[str, TableSpec] = Field(default_factory=dict, max_length=MAX_TABLES)
    _computed: dict[str, ColumnSpec] = PrivateAttr(default_factory=dict)
    """The computed columns, once `for_table` has taken them out of `columns`."""

    _is_partial: bool = PrivateAttr(default=False)
    """Whether a table may lack some of the columns, as an export of some of a REDCap project's forms does."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise RefusedError(_explained(error)) from None

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a schema from a TOML file, a Private-PGM domain file or a REDCap data dictionary."""
        if not redcap.is_dictionary(text := read_text(path := user_path(path))):
            return cls.from_dict(parsed(text, path))
        schema = cls.from_dict(redcap.dictionary_as_schema(text))
        schema._is_partial = True  # noqa: SLF001 - A field would be a key of schema files.
        return schema

    @classmethod
    def from_dict(cls, mapping: Mapping[str, Any]) -> Self:
        """Make a schema from a mapping with the keys of a schema file."""
        if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
            raise RefusedError('A schema is a mapping with text keys, as in {"columns": {"age": {"type": "integer"}}}.')
        return cls(**(domain_as_schema(mapping) if is_domain(mapping) else mapping))

    @classmethod
    def from_dtypes(cls, frame: Any) -> Self:
        """Declare a frame's dtypes public, category lists included. Only for lists that were not made from the data."""
        return cls(columns=frame_facts(frame))

    def to_toml(self) -> str:
        document: dict[str, Any] = {"version": self.version} | _given(self)
        for name, section in [("about", self.about), ("person", self.person)]:
            if section is not None:
                document[name] = _given(section)
        if self.columns:
            document["columns"] = {name: _given(spec) for name, spec in (self.columns | self._computed).items()}
        for name, table in self.tables.items():
            columns = {"columns": {column: _given(spec) for column, spec in table.columns.items()}}
            document["tables"] = {**document["tables"], name: _given(table) | (columns if table.columns else {})}
        return tomli_w.dumps(document)

    @property
    def is_complete(self) -> bool:
        """Whether discovery needs no delta: there are no labels to find, and no wide range to search for spikes."""
        return bool(self.columns) and not any(spec.needs_search for spec in self.columns.values())

    def check_spelled_out(self) -> None:
        """Refuse columns that need delta to be discovered. Undeclared spikes pass, since they are optional."""
        if vague := [repr(name) for name, spec in self.columns.items() if not spec.is_spelled_out]:
            listed = ", ".join(vague[:5]) + (f" and {len(vague) - 5} more" if len(vague) > 5 else "")
            raise RefusedError(
                "With a delta of 0, a schema must declare each column's type and its `values`, or its `min` and "
                f"`max`. Declare them for {listed}, or give a delta above 0, such as 1e-9."
            )

    def conditions(self) -> list[Condition]:
        """The rules, parsed as far as the declared types allow."""
        kinds = {name: "computed" if spec.computed else spec.kind or "unknown" for name, spec in self.columns.items()}
        return [parse_condition(rule, kinds) for rule in self.rules]

    def for_table(
        self, names: Sequence[str], storage: Mapping[str, pa.DataType] | None = None, person_column: str | None = None
    ) -> "Schema":
        """This schema checked against a table's public header, listing the columns to read in the table's order.

        Types given as `storage` are declared, and so published. A release passes none.
        """
        if person_column is None and self.person is not None:
            person_column = self.person.column
        if self._is_partial:
            return for_header(self, names).for_table(names, storage, person_column)
        computed = computed_in(self)
        if person_column in computed:
            raise RefusedError(f"The person column {person_column!r} must be read, so it cannot be computed.")
        names = [name for name in names if name not in computed]
        for name in (*(name for name in self.columns if name not in computed), *filter(None, [person_column])):
            if name not in names:
                raise RefusedError(f"The table has no column {name!r}.{nearest_hint(name, names)}")
        specs = {name: self.columns.get(name, ColumnSpec()) for name in names if name in (self.columns or names)}
        if person_column in specs and specs[person_column].kind != "id":
            del specs[person_column]
        if all(spec.kind == "id" for spec in specs.values()):
            raise RefusedError("There is nothing to publish but IDs or the person column. List another column.")
        if len(specs) > MAX_COLUMNS:
            raise RefusedError(f"The limit is {MAX_COLUMNS:,} columns. List those to publish in a schema.")
        specs = with_label_parents(specs)
        for name, stored in (storage or {}).items():
            if name in specs and specs[name].type is None:
                specs[name] = self._with_storage(name, specs[name], stored)
        check_formulas(specs | computed)  # Again, as the person column is gone.
        fitted = Schema(**(dict(self) | {"columns": specs}))
        fitted._computed = computed
        return fitted

    def _with_storage(self, name: str, spec: ColumnSpec, stored: pa.DataType) -> ColumnSpec:
        facts = stored_facts(stored)
        free = spec.kind is None and not any(name in rule for rule in self.rules)
        if free and facts.get("type") in ("integer", "number") and (names_a_code(name) or names_a_code_list(name)):
            facts = {"type": "category"} if facts["type"] == "integer" else {}
        try:
            return ColumnSpec(**(facts | _given(spec)))
        except ValidationError:
            return spec  # What the user declared wins, such as labels for a column stored as integers.

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this emwem reads version {VERSION}. Upgrade emwem, or correct the number")
        return version

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(codecs.lookup(encoding or "utf-8").name)
        except (LookupError, UnicodeError):
            raise ValueError('it is not a known text encoding. Try "utf-8", "cp1252" or "latin-1"') from None
        return encoding

    @field_validator("columns")
    @classmethod
    def _parents_hold_labels(cls, columns: dict[str, ColumnSpec]) -> dict[str, ColumnSpec]:
        check_formulas(columns)
        check_parents(columns)
        return columns

    @model_validator(mode="after")
    def _rules_can_hold(self) -> Self:
        if self.tables:
            if self.rules or self.columns or self.person:
                raise RefusedError(
                    "With [tables], `columns` and `rules` go under each table, and there is no [person]."
                )
            check_tree(self.tables)
        elif self.rules and self.columns and not is_linked(self):
            check_rules(self.conditions(), self.columns)
        return self


SchemaLike = Schema | Mapping[str, Any] | str | os.PathLike[str] | None


def is_linked(schema: Schema) -> bool:
    """Whether the schema declares related tables, or histories in one file."""
    return bool(schema.tables) or (schema.person is not None and schema.person.order is not None)


def for_header(schema: Schema, names: Sequence[str]) -> Schema:
    """A REDCap dictionary's schema without the fields that an export lacks. Any other stays as it is."""
    if not schema._is_partial:  # noqa: SLF001 - A method would be public.
        return schema
    if not (present := {name: spec for name, spec in schema.columns.items() if name in names}):
        raise RefusedError("The table has none of the REDCap dictionary's fields. Export raw data, not labels.")
    return Schema(**(dict(schema) | {"columns": present}))


def computed_in(schema: Schema) -> dict[str, ColumnSpec]:
    """The columns that are worked out from the synthetic rows."""
    listed = {name: spec for name, spec in schema.columns.items() if spec.computed is not None}
    return listed | schema._computed  # noqa: SLF001 - A method would be public.


def _given(model: Frozen) -> dict[str, Any]:
    return {name: _writable(value) for name, value in model if value not in (None, (), {})}


def _writable(value: Any) -> Any:
    """TOML has no durations."""
    if isinstance(value, tuple):
        return tuple(map(_writable, value))
    return as_json(value) if isinstance(value, dt.timedelta) else value


def _explained(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    message = first["msg"].removeprefix("Value error, ").removesuffix(".") + "."
    if first["type"] == "extra_forbidden":
        owners: dict[tuple[Any, int], type[Frozen]] = {
            ("about", 2): About,
            ("person", 2): Person,
            ("tables", 3): TableSpec,
        }
        owner = Schema if len(first["loc"]) == 1 else owners.get((first["loc"][0], len(first["loc"])), ColumnSpec)
        key = str(first["loc"][-1])
        hint = nearest_hint(key, owner.model_fields, 0.6) or f" The keys here are {', '.join(owner.model_fields)}."
        if owner is not Schema and key in Schema.model_fields:
            hint = " Move it to the top of the file, above the first [section]."
        message = f"there is no such key.{hint}"
    elif first["type"] == "too_long":
        message = f"the limit is {first['ctx']['max_length']:,} entries. List fewer."
    elif first["type"] == "tuple_type":
        message = "give a list in square brackets."
    elif first["type"] in ("model_type", "dict_type"):
        is_section = len(first["loc"]) > 1 or place in ("about", "person")
        message = f"give a section, as in [{place if is_section else 'columns.age'}]."
    return f"In the schema, {place or 'rules'}: {message}"


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_SCHEMA_BYTES + 1)
    except OSError as error:
        raise RefusedError(f"Cannot read the schema {path}: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_SCHEMA_BYTES:
        raise RefusedError(f"The schema {path} is over {MAX_SCHEMA_BYTES >> 20} MB. Is it the table itself?")
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        if redcap.is_dictionary(text := decode(raw)):  # Excel saves it so, and only its labels are beyond ASCII.
            return text
        raise RefusedError(f"The schema {path} is not UTF-8 text. Save it as UTF-8.") from None


def parsed(text: str, path: Path) -> dict[str, Any]:
    is_json = text.lstrip().startswith("{")
    try:
        return dict(json.loads(text) if is_json else tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise RefusedError(f"The schema {path} is not valid {'JSON' if is_json else 'TOML'}: {error}.") from None


def is_domain(document: Mapping[str, Any]) -> bool:
    return set(document) - {"version"} != set() and all(type(size) is int for size in document.values())


def domain_as_schema(sizes: Mapping[str, int]) -> dict[str, Any]:
    if len(sizes) > MAX_COLUMNS:
        raise RefusedError(f"The domain has {len(sizes):,} columns, and the limit is {MAX_COLUMNS:,}. List fewer.")
    for name, size in sizes.items():
        if not 1 <= size <= MAX_LABELS:
            raise RefusedError(f"The domain gives column {name!r} the size {size}. Use 1 to {MAX_LABELS:,}.")
    return {
        "columns": {
            name: {"type": "category", "values": list(map(str, range(size))), "missing": False}
            for name, size in sizes.items()
        }
    }


def as_schema(schema: SchemaLike, what: str = "This") -> Schema:
    """The schema of one table with independent rows. `what` names the caller, which can use no other."""
    if is_linked(declared := any_schema(schema)):
        raise RefusedError(
            f"{what} does not yet work on linked tables or histories, which the schema declares with "
            f"{'[tables]' if declared.tables else '`order`'}. Give it one table, with a schema of its own."
        )
    return declared


def any_schema(schema: SchemaLike) -> Schema:
    if schema is None or isinstance(schema, Schema):
        return schema or Schema()
    return Schema.read(schema) if isinstance(schema, str | os.PathLike) else Schema.from_dict(schema)
