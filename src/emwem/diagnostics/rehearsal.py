"""Discovery as a dry run, to show what it would keep. Its results go to the steward alone, so it spends nothing."""

import functools
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from emwem.coding.fine_forms import FINE_FORMS, fine_forms_of
from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.text import Integers
from emwem.curator import Curator, PrivacyUnit
from emwem.discovery import Discovery, discover_all, type_inference
from emwem.discovery.column import LeftOut
from emwem.privacy import Accountant, Budget
from emwem.readers import CellCount, Table
from emwem.rules.cells import permits
from emwem.schema import Codebook, ColumnSpec, Schema
from emwem.sql import Box, Condition, parse_condition

_STRAY_ONE_IN = 500
"""A form is ignored unless more than 1 non-blank cell in this many has it."""


def rehearse(table: Table, schema: Schema, unit: PrivacyUnit, budget: Budget) -> Discovery:
    """Runs discovery with seeded noise, so that a check repeats. The result protects nobody: never publish it."""
    curator = Curator(table, Accountant(budget, np.random.default_rng(0).bytes), unit)
    return discover_all(curator, schema)


def rehearsed_unit(table: Table, unit: PrivacyUnit, budget: Budget) -> PrivacyUnit:
    """The unit with a cap such as a release would buy, if it lacks one."""
    return Curator(table, Accountant(budget, np.random.default_rng(0).bytes), unit).unit


def exact_types(table: Table, specs: Mapping[str, ColumnSpec]) -> dict[str, type_inference.InferredType | LeftOut]:
    """Types and spellings by discovery's vote, without noise, for the columns that leave them open."""
    voting = {name: spec for name, spec in specs.items() if spec.needs_vote}
    counts, _ = table.tally(
        [
            CellCount((name,), functools.partial(fine_forms_of, missing_values=spec.missing_values or ()), FINE_FORMS)
            for name, spec in voting.items()
        ]
    )
    votes = {name: _without_strays(each.astype(float)) for name, each in zip(voting, counts, strict=True)}
    mark = type_inference.usual_mark(votes)
    return {
        name: type_inference.infer_type(name, spec, votes[name], table.separator, mark) for name, spec in voting.items()
    }


def _without_strays(votes: np.ndarray) -> np.ndarray:
    """The votes without the rarest forms. Noise would drown a few odd cells, so here too they decide no type."""
    return np.where(votes > votes[1:].sum() / _STRAY_ONE_IN, votes, 0.0)


def breaches(codebook: Codebook) -> dict[str, CellCount]:
    """For each rule that speaks of published columns only, a count of the rows that break it."""
    kinds = dict.fromkeys(codebook.left_out, "unknown") | codebook.kinds
    tallies = {}
    for text in codebook.rules:
        rule = parse_condition(text, kinds)
        if rule.columns and set(rule.columns) <= set(codebook.modelled):
            columns = [codebook.modelled[name] for name in rule.columns]
            breaks = functools.partial(_breaks, rule.with_labels(codebook.labels), columns)
            tallies[text] = CellCount(rule.columns, breaks, 1)
    return tallies


def _breaks(rule: Condition, columns: Iterable[Modelled], *cells: pa.Array) -> Integers:
    """Cell 0 for a row that breaks the rule, and -1, which is not counted, for the others."""
    boxes = {column.name: _points(column, text) for column, text in zip(columns, cells, strict=True)}
    return np.where(permits(rule, boxes), -1, 0)


def _points(column: Modelled, cells: pa.Array) -> Box:
    """Each cell's exact value, as a box. A cell that cannot be read counts as blank."""
    if isinstance(column, OrderedColumn):
        values = column.scale.read(cells)[0]
        return Box(np.nan_to_num(values), np.nan_to_num(values), np.isnan(values))
    codes, verdicts = column.read(cells)
    return column.box(codes, codes, (verdicts != 0) & (codes != len(column.labels) if column.pooled else True))
