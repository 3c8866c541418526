"""Opens the steward's linked tables, and checks them before anything is spent. Their rows stay inside the curator."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from emwem._checks import is_from, nearest_hint
from emwem.coding.canonical import NESTED, FrameTypes
from emwem.coding.text import Integers
from emwem.curator.linked import PEOPLE, ROWS, TreeCurator
from emwem.curator.misreadings import Misreadings
from emwem.curator.preflight import MAX_UNFIT, Preflight, refusal, refuse_unbounded, share, show_header
from emwem.curator.tipping import Tipping
from emwem.curator.unit import MAX_CAP, PrivacyUnit
from emwem.errors import RefusedError
from emwem.notes import by_cause, log
from emwem.privacy import Accountant
from emwem.readers import Table, open_table
from emwem.readers.collections import open_local, source_of, sources_in
from emwem.readers.frames import category_orders, frame_types
from emwem.readers.links import Families, Findings, Link, LocalFamilies, MemberTable
from emwem.readers.local import LocalTable
from emwem.readers.spark import SparkTable
from emwem.readers.spark_links import SparkFamilies
from emwem.schema import Schema
from emwem.schema.tables import TableSpec, private_tables

_MAX_PUBLIC_ROWS = 1_000_000
_MAX_DROPPED = 0.5


@dataclass(frozen=True, eq=False)
class PrivateTree:
    """Its members are public, but for storage types. What its checks find goes to the steward's terminal alone."""

    _sources: dict[str, object]
    _tables: dict[str, Table]
    specs: Mapping[str, TableSpec]
    is_flat: bool = False
    """One file stands for two tables: PEOPLE, with one row of each person, and ROWS."""
    max_rows: int | None = None

    @classmethod
    def open(cls, data: object, schema: Schema, spark: str | None = None) -> Self:
        available = sources_in(data)
        sources = {name: source_of(name, available) for name in schema.tables}
        tables = {}
        for name, spec in schema.tables.items():
            if spec.public and any(sources[name] is sources[other] for other in private_tables(schema.tables)):
                raise RefusedError(f"The public table {name!r} is also a private one, which it would publish.")
            try:
                tables[name] = _opened(sources[name], spec, schema.encoding, None if spec.public else spark)
            except RefusedError as error:
                raise RefusedError(f"In table {name!r}: {error}") from None
        return cls(sources, tables, schema.tables)

    @classmethod
    def open_flat(
        cls,
        data: object,
        schema: Schema,
        person: str,
        order: str | None,
        max_rows: int | None = None,
        spark: str | None = None,
    ) -> Self:
        rows = TableSpec(parent=PEOPLE, link=(person,), order=order, columns=schema.columns)
        table, specs = _opened(data, rows, schema.encoding, spark), {PEOPLE: TableSpec(key=(person,)), ROWS: rows}
        unit = PrivacyUnit.of(schema, person, max_rows)
        cap = None if unit.lacks_cap else unit.sensitivity()
        return cls(dict.fromkeys(specs, data), dict.fromkeys(specs, table), specs, True, cap)

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        return {name: table.names for name, table in self._tables.items()}

    @property
    def person(self) -> str:
        """What tells people apart, as a ledger records it."""
        return ", ".join(self.specs[private_tables(self.specs)[0]].key)

    def public(self, name: str) -> pa.Table:
        """A table that the schema declares public, as text."""
        if not self.specs[name].public:
            raise ValueError("Only a public table leaves the curator.")
        if (table := self._tables[name]).irregularities().rows > _MAX_PUBLIC_ROWS:
            raise RefusedError(f"The public table {name!r} passes the limit of {_MAX_PUBLIC_ROWS:,} rows.")
        return pa.Table.from_batches(table.batches(), pa.schema([(each, pa.string()) for each in table.names]))

    def storage(self, name: str) -> dict[str, pa.DataType]:
        """Confidential, like `frame_types` and `category_orders`: they may shape only frames in memory."""
        return self._tables[name].storage

    def frame_types(self, name: str) -> FrameTypes:
        return frame_types(self._sources[name])

    def category_orders(self, name: str) -> dict[str, list[str]]:
        return category_orders(self._sources[name])

    def preflight(self, schemas: Mapping[str, Schema], force: bool) -> None:
        """Read every table, so that faults are found while nothing is spent. `schemas` list what each publishes."""
        for name in self._checked:
            show_header(self._tables[name])
        report = self.report(schemas)
        if report.stops and not force:
            raise RefusedError(refusal(report.stops))
        report.tipping.enforce(force)
        for message in report.stops + report.warnings:
            log.warning("Confidential: %s", message)

    def report(self, schemas: Mapping[str, Schema]) -> "TreeReport":
        """Confidential."""
        report = TreeReport([], [], [], [], Tipping(), {})
        for name in self._checked:
            table, links = self._families.tables[name], self._families.findings[name]
            spec, schema = self.specs[name], schemas.get(name, Schema())
            found = Preflight.of(table, schema)
            refuse_unbounded(found.found)
            tipping = Tipping.by_schema(self._tables[name], schema, (spec.link or spec.key)[0])
            link_stops, link_warnings = self._of_links(name, links)
            prefix = "" if self.is_flat else f"In table {name!r}: "
            for mine, more in [
                (report.stops, link_stops or by_cause(found.stops())),
                (report.warnings, link_warnings + Misreadings.of(table, found).messages() + by_cause(found.warnings())),
                (report.link_stops, link_stops),
                (report.link_warnings, link_warnings),
                (report.tipping.stops, tipping.stops),
                (report.tipping.warnings, tipping.warnings),
            ]:
                mine += [prefix + message for message in more]
            report.links[name] = links
        return report

    def curator(self, accountant: Accountant) -> TreeCurator:
        return TreeCurator(self._families, self.specs, accountant, self.max_rows)

    @property
    def _checked(self) -> list[str]:
        return [ROWS] if self.is_flat else private_tables(self.specs)

    @functools.cached_property
    def _families(self) -> Families:
        specs = {name: self.specs[name] for name in private_tables(self.specs)}
        links = {name: Link(spec.key, spec.parent, spec.link) for name, spec in specs.items()}
        local = {name: table for name in links if isinstance(table := self._tables[name], LocalTable)}
        in_spark = {name: table for name in links if isinstance(table := self._tables[name], SparkTable)}
        if local and in_spark:
            raise RefusedError(f"Table {min(in_spark)!r} is in Spark, and {min(local)!r} is not. Give all, or none.")
        return SparkFamilies(in_spark, links, MAX_CAP) if in_spark else LocalFamilies(local, links, MAX_CAP)

    def _of_links(self, name: str, found: Findings) -> tuple[list[str], list[str]]:
        """The reasons to stop, and the warnings."""
        spec = self.specs[name]
        has_children = any(other.parent == name for other in self.specs.values())
        orphaned = "name no person" if self.is_flat else f"link to no row of {spec.parent!r}"
        repeated = "one of each stays" if spec.parent is None or has_children else "all stay, with keys of their own"
        shared = "share their key with another person's, so both get its children, and are protected only as a group"
        kinds = [
            (found.blank_keys, _MAX_DROPPED, "have a blank key, and are dropped; check `key`"),
            (found.orphans, _MAX_DROPPED, f"{orphaned}, and are dropped" + "; check `link`" * (not self.is_flat)),
            (found.repeated_keys, _MAX_DROPPED if "one of" in repeated else 1, f"repeat a key; {repeated}"),
            (found.shared_keys, MAX_UNFIT, f"{shared}; give `key` and `link` more columns"),
            (found.too_many, 1, f"are past the {MAX_CAP:,} that a person keeps (one has {found.largest_family:,})"),
        ]
        stops, warnings = list[str](), list[str]()
        for count, most, text in kinds:
            if count:
                line = f"{share(count, found.rows, 'rows')} {text}."
                (stops if count > most * found.rows else warnings).append(line)
        return stops, warnings


@dataclass(frozen=True)
class TreeReport:
    """Confidential."""

    stops: list[str]
    warnings: list[str]
    link_stops: list[str]
    link_warnings: list[str]
    """Those of the above that are about keys and links."""
    tipping: Tipping
    links: dict[str, Findings]


def members_of(private: PrivateTree, name: str) -> Table:
    """A table's rows that belong to somebody. Confidential: for the steward's own tools, and never for a release."""
    return private._families.tables[name]  # noqa: SLF001


def parents_of(private: PrivateTree, name: str) -> Integers:
    """The position of each one's parent, among that table's members."""
    if not isinstance(table := members_of(private, name), MemberTable):
        raise RefusedError("This needs the rows themselves, which stay in Spark. Give it files or local frames.")
    return table.members.parents


def _opened(source: object, spec: TableSpec, encoding: str | None, spark: str | None) -> Table:
    listed = [name for name, column in spec.columns.items() if column.computed is None]
    needed = [*spec.key, *spec.link, *filter(None, [spec.order]), *spec.lookups]
    expected = list(dict.fromkeys([*listed, *needed])) if listed else None
    if spark is None and not is_from(source, "pyspark.sql", "DataFrame"):
        table: Table = open_local(source, encoding, expected)
    else:
        table = open_table(source, encoding=encoding, expected_columns=expected, spark_master=spark)
    for name in needed:
        if name not in table.names:
            raise RefusedError(f"The table has no column {name!r}.{nearest_hint(name, table.names)}")
    read = {*needed, *(listed or table.names)} - {name for name in listed if spec.columns[name].kind == "id"}
    if nested := [repr(name) for name in table.names if name in read and table.storage.get(name) == NESTED]:
        raise RefusedError(f"Columns of structs, lists or maps cannot be read: {', '.join(nested)}. Flatten them.")
    return table
