"""`--like`: an earlier release as the starting point of the next. It is published, so using it costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
import pyarrow as pa

from emwem.coding.columns import IdColumn, LabelColumn
from emwem.coding.ordered import Modelled, anchor_of
from emwem.coding.text import strings
from emwem.curator import PrivacyUnit
from emwem.discovery import Discovery
from emwem.discovery.kept import Kept
from emwem.errors import RefusedError
from emwem.notes import Note, NoteKind
from emwem.privacy import Budget, epsilon_for, rounded_up
from emwem.releases import Contents, Release, load
from emwem.releases.contents import Sample
from emwem.releases.receipt import Series
from emwem.schema import ColumnSpec, Schema
from emwem.schema.computed import ComputedColumn
from emwem.schema.declared import computed_in
from emwem.synthesis.task import Start

_LINKS = ["prefixes", "within", "by"]
_MIN_ROWS, _MAX_ROWS = 2_000, 200_000
"""Of the earlier release, from which the model starts."""


@dataclass(frozen=True, eq=False)
class Earlier:
    contents: Contents

    @classmethod
    def open(cls, like: Any, unit: PrivacyUnit) -> Self:
        try:
            contents = (like if isinstance(like, Release) else load(like))._contents
        except TypeError:
            raise RefusedError(f"--like takes a release or its folder, not {type(like).__name__}.") from None
        except RefusedError as error:
            raise RefusedError(f"For --like: {error}") from None
        if not isinstance(contents, Contents) or not contents.codebook.modelled:
            raise RefusedError("--like takes the release of one table, with at least one modelled column.")
        # Forgetting either would change what the release protects, or what it estimates.
        if (person := contents.receipt.person) and unit.person is None:
            raise RefusedError(f"The earlier release protects people. Give --person, as it did: {person.column!r}.")
        if (weight := contents.codebook.weight) and unit.weight is None:
            raise RefusedError(f"The earlier release has survey weights. Give --weight, as it did: {weight.name!r}.")
        return cls(contents)

    @property
    def names(self) -> list[str]:
        """Of the earlier table's columns."""
        book = self.contents.codebook
        return [*(name for name, kind in book.kinds.items() if kind != "computed"), *book.left_out]

    def schema(self, declared: Schema, header: Sequence[str], unit: PrivacyUnit) -> Schema:
        """Unless the steward lists the columns: those that are not left out earlier, with their links and rules."""
        book, apart = self.contents.codebook, (unit.column, unit.weight.column if unit.weight else None)
        names = [name for name in header if name not in apart and name not in book.left_out]
        if not set(declared.columns or names) & set(book.modelled):
            raise RefusedError("The table has none of the earlier release's columns. Check that they belong together.")
        if declared.columns:
            return declared
        specs = {name: ColumnSpec() for name in names}
        for column in book.columns:
            if isinstance(column, IdColumn) and column.name in header:
                specs[column.name] = ColumnSpec(type="id")
            elif column.name in specs and column.name in book.modelled:
                facts = {key: getattr(column, key) for key in column.declared if key in _LINKS}
                links = {key: each for key, each in facts.items() if key == "prefixes" or each in specs}
                specs[column.name] = ColumnSpec.model_validate(links)
        schema = Schema(**(dict(declared) | {"columns": specs}))
        # A rule or a formula lapses if a column that it names has gone.
        for column in (each for each in book.columns if isinstance(each, ComputedColumn)):
            facts = {key: each["value"] for key, each in column.facts().items() if key in column.declared}
            schema = _with(schema, columns=schema.columns | {column.name: ColumnSpec.model_validate(facts)})
        for rule in () if declared.rules else book.rules:
            schema = _with(schema, rules=(*schema.rules, rule))
        return schema

    def kept(self, schema: Schema) -> dict[str, Kept]:
        """The earlier columns that are still published, and that agree with what is declared now."""
        book, pool, found = self.contents.codebook, self.contents.model.pool, {}
        for at, (name, column) in enumerate(book.modelled.items()):
            parent = column.within if isinstance(column, LabelColumn) else column.by or anchor_of(column)
            if (
                (spec := schema.columns.get(name))
                and _suits(spec, column)
                and (parent is None or parent in schema.columns)
            ):
                declared = tuple(dict.fromkeys([*column.declared, *spec.declared]))
                found[name] = Kept(
                    column.model_copy(update={"declared": declared}), float(np.mean(pool[at] == column.pooled_code))
                )
        return found

    def start(self, found: Discovery) -> Start | None:
        """The earlier model's rows in the new codes. A new column is drawn from its own counts."""
        if not found.codebook.modelled:
            return None
        contents, book, rng = self.contents, self.contents.codebook, np.random.default_rng(0)
        size = int(np.clip(contents.model.total, _MIN_ROWS, _MAX_ROWS))
        # Its own rows fit the model best, if there are enough of them.
        is_long = contents.rows.shape[1] >= 0.9 * size
        sample = (
            replace(Sample.published(contents), size=min(size, contents.rows.shape[1]))
            if is_long
            else Sample.fresh(contents, size, 0)
        )
        text, names = book.format(sample.table()), found.codebook.sources
        blank = strings([""] * text.num_rows)
        cells = [text[name].combine_chunks() if name in book.modelled else blank for name in names]
        codes = found.codebook.encode(pa.record_batch([each.dictionary_encode() for each in cells], names=list(names)))
        for at, name in enumerate(names):
            if name not in book.modelled or _has_moved(book.modelled[name], found.codebook.modelled[name]):
                counts = np.maximum(found.estimates[at].counts, 0) + 1e-9
                codes[at] = rng.choice(len(counts), text.num_rows, p=counts / counts.sum())
        return Start(codes, is_synthetic=True)

    def series(self, epsilon: Fraction, delta: Fraction, budget: Budget) -> Series:
        """What this release and all those that it follows cost together, for a person who is in all their tables."""
        receipt = self.contents.receipt
        before = receipt.series or Series(
            releases=1, **{key: getattr(receipt, key) for key in ("epsilon", "delta", "rho_cap", "threshold_delta")}
        )
        # Live sessions on the earlier release came after its own series was added up.
        later = receipt.sessions if receipt.series else ()
        epsilon, delta = (
            epsilon + sum(Fraction(str(each.epsilon)) for each in later),
            delta + sum(Fraction(str(each.delta)) for each in later),
        )
        rho, in_all = (
            Fraction(before.rho_cap) + budget.rho + sum(Fraction(each.rho) for each in later),
            Fraction(str(before.delta)) + delta,
        )
        thresholds = Fraction(before.threshold_delta) + budget.delta
        added = Fraction(str(before.epsilon)) + epsilon
        return Series(
            releases=before.releases + 1,
            epsilon=rounded_up(min(added, epsilon_for(rho, in_all - thresholds)) if in_all > thresholds else added),
            delta=float(in_all),
            rho_cap=rounded_up(rho),
            threshold_delta=rounded_up(thresholds),
        )

    def notes(self, schema: Schema, unit: PrivacyUnit, series: Series) -> tuple[Note, ...]:
        """From the header, the schema and the earlier receipt alone."""
        book, receipt, kept = self.contents.codebook, self.contents.receipt, self.kept(schema)
        now = [name for name, spec in schema.columns.items() if spec.kind != "id"]
        used = (*schema.columns, *computed_in(schema), unit.column, unit.weight and unit.weight.column)
        lists = {
            "Columns of the earlier release that this one lacks": [
                name for name in book.modelled if name not in (*now, *computed_in(schema))
            ],
            "Columns that stay left out, unless a schema lists them": [
                name for name in book.left_out if name not in used
            ],
            "Columns that are new": [name for name in now if name not in book.modelled],
            "Columns that are found afresh, as the schema or a linked column has changed": [
                name for name in now if name in book.modelled and name not in kept
            ],
        }
        texts = [f"{what}: {', '.join(map(repr, names))}." for what, names in lists.items() if names]
        if receipt.public_table or receipt.totals:
            texts.append(
                "The earlier release used a public table or totals without protection, and this one may show them too."
            )
        who = "someone" if (receipt.person and receipt.person.column) == unit.column else "someone with one row"
        texts.append(
            f"This release starts from an earlier one. For {who} in each of the {series.releases} tables of the "
            f"series, the releases together cost epsilon {np.ceil(1000 * series.epsilon) / 1000:g} and delta "
            f"{series.delta:g}, if their budgets were fixed in advance. Otherwise the guarantee is a ledger's cap."
        )
        return tuple(Note(NoteKind.EARLIER, text) for text in texts)


def _with(schema: Schema, **changes: Any) -> Schema:
    try:
        return Schema(**(dict(schema) | changes))
    except RefusedError:
        return schema


def _has_moved(before: Modelled, now: Modelled) -> bool:
    """Whether most of a column's range is new, as the dates of the next quarter are."""
    if isinstance(before, LabelColumn) or isinstance(now, LabelColumn):
        return type(before) is not type(now)
    if anchor_of(now) is not None or not (before.ordered and now.ordered):
        return False
    highs = now.scale.values(now.bins.ranges()[1])
    return bool(np.mean((before.scale.values(before.low) <= highs) & (highs <= before.scale.values(before.high))) < 0.5)


def _suits(spec: ColumnSpec, column: Modelled) -> bool:
    if spec.kind not in (None, column.kind) and (spec.type, spec.kind, column.kind) != (None, "number", "integer"):
        return False
    if spec.has_blanks not in (None, column.missing) or not set(spec.missing_values or ()) <= set(
        column.missing_values
    ):
        return False
    if isinstance(column, LabelColumn):
        is_listed = spec.values is None or (spec.values == column.labels and column.pooled is None)
        return is_listed and (spec.prefixes, spec.within) == (column.prefixes, column.within)
    scale, (lows, highs) = column.scale, column.bins.ranges()
    asked = spec.scale(
        kind=column.kind,
        decimals=scale.decimals,
        format=scale.format,
        decimal_marks=scale.decimal_marks,
        step=scale.step,
    )
    if any(getattr(asked, key) != getattr(scale, key) for key in ("decimals", "format", "decimal_marks", "step")):
        return False
    low, high = spec.bounds(scale)
    cuts = {cut for cut in spec.cuts(scale) if column.low <= cut < column.high}
    return (
        (spec.min is None or low == column.low)
        and (spec.max is None or high == column.high)
        and spec.by in (None, column.by)
        and cuts <= set(highs.tolist())
        and {scale.units_of(spike) for spike in spec.spikes} <= set(lows[lows == highs].tolist())
    )
