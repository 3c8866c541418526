"""Opens the steward's table, and checks it before anything is spent. Its rows stay inside the curator."""

import filecmp
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import pyarrow as pa

from emwem._checks import user_path
from emwem._places import is_address, place_of
from emwem.coding.canonical import FrameTypes
from emwem.coding.requests import Encoding, require
from emwem.coding.text import Integers
from emwem.curator.curator import Curator
from emwem.curator.misreadings import Misreadings
from emwem.curator.needs import Need, unmet
from emwem.curator.preflight import (
    MAX_UNFIT,
    Preflight,
    check_fits,
    fitted_to,
    open_fitted,
    quote_stops,
    refusal,
    refuse_unbounded,
    share,
    show_header,
    too_few_rows,
    too_little_room,
    unlisted,
)
from emwem.curator.spending import watch
from emwem.curator.tipping import Tipping
from emwem.curator.unit import PrivacyUnit
from emwem.curator.weight_checks import WeightCheck
from emwem.errors import RefusedError
from emwem.marginals import Marginal
from emwem.notes import by_cause, log
from emwem.privacy import Accountant
from emwem.readers import Table
from emwem.readers.frames import category_orders, frame_types
from emwem.schema import Schema

_MAX_GAP_TO_TOTALS = 0.1


class SizeAdvice(NamedTuple):
    """What to tell the steward if the table has fewer rows than this. It changes nothing in the run."""

    min_rows: int
    text: str


@dataclass(frozen=True, eq=False)
class PrivateTable:
    """Its members are public, but for storage types. What its checks find goes to the steward's terminal alone."""

    _source: object
    _table: Table
    schema: Schema
    """Lists the columns to publish."""
    unit: PrivacyUnit

    @classmethod
    def open(
        cls, data: object, schema: Schema, unit: PrivacyUnit, spark: str | None = None, likely: Sequence[str] = ()
    ) -> Self:
        """If the schema lists no columns, the header is looked for by these `likely` names."""
        return cls(data, *open_fitted(data, schema, unit, spark, likely), unit)

    @property
    def names(self) -> tuple[str, ...]:
        return self._table.names

    @property
    def storage(self) -> dict[str, pa.DataType]:
        """Confidential, like `frame_types` and `category_orders`: they may shape only frames in memory."""
        return self._table.storage

    def frame_types(self) -> FrameTypes:
        return frame_types(self._source)

    def category_orders(self) -> dict[str, list[str]]:
        return category_orders(self._source)

    def is_same_as(self, other: object) -> bool:
        """Whether `other` is this very frame, or a copy of this file."""
        source = place_of(self._source)
        if not (isinstance(other, str | os.PathLike) and isinstance(source, str | os.PathLike)):
            return other is source
        if is_address(other) and is_address(source):
            return other == source
        first, second = user_path(other), user_path(source)
        if not (first.exists() and second.exists()):
            return False
        return first.samefile(second) or filecmp.cmp(first, second, shallow=False)

    def preflight(
        self,
        force: bool,
        needed: Mapping[str, int] | None = None,
        rows_out: int | None = None,
        advice: SizeAdvice | None = None,
        needs: Sequence[Need] = (),
        rows_for_a_cap: int = 0,
    ) -> None:
        """Read the whole table once, so that its faults are found while nothing is spent.

        `needed` maps columns to their label thresholds, and the run is of no use unless one of them is found.
        """
        show_header(self._table)
        if left_out := unlisted(self._table, self.schema, self.unit):
            log.warning("The schema leaves out these columns: %s.", ", ".join(map(repr, left_out)))
        table = self.unit.bounded(self._table)
        found = Preflight.of(table, self.schema, find_people=self.unit.person is None)
        refuse_unbounded(found.found)
        stops = found.stops() + too_few_rows(table, self.schema, needed or {}) + unmet(table, needs)
        stops += too_little_room(
            found.found.rows if rows_out is None else rows_out, self.schema, watch.get().free_bytes
        )
        weights = self.unit.weight and WeightCheck.of(table, self.unit.weight)
        stops += weights.stops(rows_for_a_cap) if weights else []
        if stops and not force:
            raise RefusedError(refusal(stops))
        Tipping.by_schema(self._table, self.schema, self.unit.column).enforce(force)
        warnings = found.warnings() + (weights.warnings() if weights else [])
        for message in Misreadings.of(table, found).messages() + by_cause(stops) + by_cause(warnings):
            log.warning("Confidential: %s", message)
        if advice is not None and found.found.rows < advice.min_rows:
            log.warning(
                "Confidential: the table is too small for the method, at %s rows. %s",
                f"{found.found.rows:,}",
                advice.text,
            )

    def with_schema(self, schema: Schema) -> Self:
        """With other columns to publish."""
        return replace(self, schema=fitted_to(self._table, schema, self.unit))

    def check_like(self, encoding: Encoding, force: bool) -> None:
        """Stop if many cells cannot be read as the columns of an earlier release read them."""
        require(encoding, Encoding)
        # A category's other labels are new ones.
        stops = check_fits(
            self.unit.bounded(self._table), [each for each in encoding.modelled if each.kind != "category"]
        )
        stops = [f"For --like, {stop}. Declare its type in a schema." for stop in stops]
        if stops and not force:
            raise RefusedError(refusal(stops))
        for message in stops:
            log.warning("Confidential: %s", message)

    def check_totals(
        self, encoding: Encoding, empty: Sequence[tuple[Marginal, Integers]], total: int, force: bool
    ) -> None:
        """Stop if totals seem not to be of this table. `empty` marks, in some marginals, the cells that have none."""
        require(encoding, Encoding)
        table, domain, stops, warnings = self._table, encoding.domain, list[str](), list[str]()
        size = rows = table.irregularities().rows
        if self.unit.weight is not None:
            weights = WeightCheck.of(table, self.unit.weight)
            size = round(weights.kept + weights.trimmed)
        if abs(size - total) > _MAX_GAP_TO_TOTALS * total:
            what = "rows" if self.unit.weight is None else "people by its weights"
            stops.append(
                f"The totals add up to {total:,}, and the table has {size:,} {what}. Each must cover everyone."
            )
        encode = encoding.encode if table.inference is None else encoding.encode_respelled
        counted = table.encode(domain.names, encode, domain).count([marginal for marginal, _ in empty])
        for (marginal, is_empty), counts in zip(empty, counted, strict=True):
            if lost := int((counts * is_empty).sum()):
                names = ", ".join(repr(domain.names[at]) for at in marginal)
                (stops if lost > MAX_UNFIT * rows else warnings).append(
                    f"By {names}, {share(lost, rows, 'rows')} lie where the totals have none."
                )
        if stops and not force:
            raise RefusedError(refusal(stops))
        for message in stops + warnings:
            log.warning("Confidential: %s", message)

    def preflight_against(self, encoding: Encoding, force: bool) -> None:
        """As `preflight`, for a table that is to be read with the columns of an earlier release."""
        require(encoding, Encoding)
        table = self.unit.bounded(self._table)
        show_header(self._table)
        stops = check_fits(table, encoding.modelled)
        Tipping.by_columns(self._table, encoding.modelled, self.unit.column).enforce(force)
        refuse_unbounded(table.irregularities())
        if (quotes := quote_stops(table.irregularities())) and not force:
            raise RefusedError(refusal(quotes))
        for message in table.irregularities().messages():
            log.warning("Confidential: %s", message)
        if stops and not force:
            raise RefusedError(
                f"Confidential: {stops[0]}. Nothing was spent. Give the table that it was made from, or go on with "
                "--force."
            )

    def curator(self, accountant: Accountant, thrift: float | None = None) -> Curator:
        return Curator(self._table, accountant, self.unit, thrift)
