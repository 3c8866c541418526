"""Real linked tables beside a release's: each row with its parent, its number of siblings and its previous row."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.context import positions_among_siblings
from emwem.coding.ordered import OrderedColumn
from emwem.coding.text import Floats, Integers, to_arrow
from emwem.curator.private_tree import PrivateTree, members_of, parents_of
from emwem.diagnostics.comparing.linked_numbers import Places, at_rows, numbers_of
from emwem.diagnostics.comparing.page import distribution_of, for_numbers
from emwem.diagnostics.comparing.paired import Both, Paired, PairedColumn, Text, by_real_values, read_columns
from emwem.diagnostics.comparing.scatter import scatter_plots
from emwem.errors import RefusedError
from emwem.linked.files import full_name
from emwem.linked.published import Published
from emwem.linked.table import Table
from emwem.releases.report.charts import MAX_DRAWN
from emwem.releases.report.page import render
from emwem.schema import ColumnSpec, Schema
from emwem.schema.tables import TableSpec

KINDS = {
    "sizes": "Number of rows",
    "columns": "One column",
    "within": "Two of a row",
    "parent": "With the parent",
    "previous": "With the previous row",
    "ends": "First with last",
}
_WORST_PAIRS, _MAX_PAIRS = 10, 500
_GAP = "(gap)"

Pair = tuple[PairedColumn, Places, PairedColumn, Places]
"""Two columns, each with the rows at which it is read."""


class _Rows(NamedTuple):
    """One side's table."""

    text: Text
    parents: Integers
    order: Integers
    """The rows by parent, and then in time."""


def compared_tables(real: Any, published: Published) -> tuple[dict[str, Any], str]:
    """The summary, but for its version, and the page."""
    private, tables = _opened(real, published), published.population.tables
    sides, columns, summaries = dict[str, Both[_Rows]](), dict[str, dict[str, PairedColumn]](), {}
    for name, table in tables.items():
        names, own = table.codebook.sources, published.own(name)
        texts = members_of(private, name).batches(), table.codebook.format(own.select(names)).to_batches()
        parents = parents_of(private, name), published.parents[name]
        sides[name] = Both(*map(_rows, (table, table), texts, parents, Both._fields))
    people, plots = dict[str, Places](), {}
    for name, table in tables.items():
        children = {child: sides[child] for child in tables if tables[child].shape.parent == name}
        both = [{**rows.text, **_sizes(children, side, len(rows.parents))} for side, rows in enumerate(sides[name])]
        columns[name] = {column.name: column for column in by_real_values(*both).columns} if both[0] else {}
        histories = _in_histories(table, sides[name])
        summaries[name] = _summary(table, sides[name], histories, columns, published.is_flat)
        parent, links = table.shape.parent, Both(*(rows.parents for rows in sides[name]))
        people[name] = links if parent is None else Both(*map(np.take, people[parent], links))
        if own := [each for each in columns[name].values() if each.name != _GAP]:
            theirs = [each for each in columns.get(parent or "", {}).values() if each.name != _GAP]
            beside = [at_rows(each, f"{parent}.{each.name}", links) for each in theirs]
            wide = Paired((*own, *beside), "real table", {}, people=people[name])
            outcomes = {*table.codebook.sources} - {table.shape.order}
            summaries[name] |= numbers_of(wide, len(own), outcomes, histories[:2])
            plots[name] = scatter_plots(wide, summaries[name]["correlations"]["pairs"], {})
    errors = [error for each in summaries.values() for error in each["errors"].values()]
    if not errors:
        raise RefusedError("The release models no column, so there is nothing to compare.")
    summary = {"confidential": True, "mean_tv": float(np.mean(errors)), "tables": summaries}
    charts = {
        name: [distribution_of(each, summaries[name]["columns"][each.name]) for each in list(own.values())[:MAX_DRAWN]]
        for name, own in columns.items()
    }
    shown = {"summary": summary, "kinds": KINDS, "charts": charts, "scatter_plots": plots}
    return summary, render(Path(__file__).with_name("linked.jinja"), **shown, **for_numbers())


def _opened(real: Any, published: Published) -> PrivateTree:
    tables, files = published.population.tables, published.files
    if published.is_flat:
        [file] = files
        listed = Schema(columns={name: ColumnSpec() for table in tables.values() for name in table.codebook.sources})
        return PrivateTree.open_flat(real, listed, file.link[0], tables[file.table].shape.order)
    specs = {}
    for file, table in zip(files, tables.values(), strict=True):
        listed_columns = dict.fromkeys(table.codebook.sources, ColumnSpec())
        specs[file.table] = TableSpec(key=file.key, parent=table.shape.parent, link=file.link, columns=listed_columns)
    return PrivateTree.open(real, Schema(tables=specs))


def _rows(table: Table, batches: Iterable[pa.RecordBatch], parents: Integers, called: str) -> _Rows:
    names, column = table.codebook.sources, table.order
    if not len(parents):
        raise RefusedError(f"The {called} table {table.name!r} has no rows, so there is nothing to compare.")
    text = read_columns(batches, names, called) if names else {}
    if column is None:
        return _Rows(text, parents, np.argsort(parents, kind="stable"))
    if not isinstance(column, OrderedColumn):
        return _Rows(text, parents, np.lexsort((column.read_batch(pa.record_batch(text)).codes, parents)))
    cells = text[column.name]
    times = column.scale.read(cells.dictionary)[0][cells.indices.to_numpy()]
    order, gaps = np.lexsort((times, parents)), np.empty(len(times))
    gaps[order] = np.where(positions_among_siblings(parents[order]) > 0, np.diff(times[order], prepend=0), np.nan)
    return _Rows({**text, _GAP: _as_text(gaps.round(6))}, parents, order)


def _as_text(numbers: Floats | Integers) -> pa.DictionaryArray:
    return pc.dictionary_encode(to_arrow(numbers, np.isnan(numbers)).cast(pa.string()).fill_null(""))


def _size_name(child: str) -> str:
    return f"(number of {child})"


def _sizes(children: Mapping[str, Both[_Rows]], side: int, parents: int) -> dict[str, pa.DictionaryArray]:
    counts = {name: np.bincount(rows[side].parents, minlength=parents) for name, rows in children.items()}
    return {_size_name(name): _as_text(each) for name, each in counts.items()}


def _summary(
    table: Table,
    sides: Both[_Rows],
    histories: Sequence[Places],
    columns: Mapping[str, Mapping[str, PairedColumn]],
    is_flat: bool,
) -> dict[str, Any]:
    own, every = list(columns[table.name].values()), Both(*(np.arange(len(rows.parents)) for rows in sides))
    singles = {each.name: _distance((each, every, each, every)) for each in own}
    errors = {"columns": list(singles.values())}
    pairs: dict[str, list[Pair]] = {"within": [(a, every, b, every) for a, b in combinations(own, 2)]}
    if (parent := table.shape.parent) is not None:
        above, parents = columns[parent], Both(*(rows.parents for rows in sides))
        errors["sizes"] = [float(np.abs(np.subtract(*above[_size_name(table.name)].shares())).sum() / 2)]
        pairs["parent"] = [(a, every, b, parents) for a, b in product(own, above.values())]
    if histories:
        before, after, first, last = histories
        pairs["previous"] = [(each, after, each, before) for each in own]
        pairs["ends"] = [(each, last, each, first) for each in own]
    worst: list[dict[str, Any]] = []
    for kind, listed in pairs.items():
        for pair in (each for each in _some(listed) if len(each[1].real)):
            errors.setdefault(kind, []).append(error := _distance(pair))
            other = {"parent": full_name(str(parent), pair[2].name, is_flat), "within": pair[2].name}
            other |= {"previous": f"previous {pair[2].name}", "ends": f"first {pair[2].name}"}
            worst.append({"columns": [pair[0].name, other[kind]], "tv": error})
    return {
        "rows": Both(*(len(rows.parents) for rows in sides))._asdict(),
        "errors": {kind: float(np.mean(errors[kind])) for kind in KINDS if errors.get(kind)},
        "columns": singles,
        "worst_pairs": sorted(worst, key=lambda each: -each["tv"])[:_WORST_PAIRS],
    }


def _in_histories(table: Table, sides: Both[_Rows]) -> list[Places]:
    """The `_neighbours` on both sides, if the rows have an order."""
    return [] if table.shape.order is None else [Both(*each) for each in zip(*map(_neighbours, sides), strict=True)]


def _some(pairs: Sequence[Pair]) -> list[Pair]:
    return [pairs[at] for at in np.sort(np.random.default_rng(0).permutation(len(pairs))[:_MAX_PAIRS])]


def _neighbours(rows: _Rows) -> tuple[Integers, ...]:
    """Each row that has a next one, and that; and the first and the last row of each history of three or more."""
    positions = positions_among_siblings(rows.parents[rows.order])
    later = np.flatnonzero(positions)
    last = np.flatnonzero((np.append(positions[1:], 0) == 0) & (positions >= 2))
    return tuple(rows.order[at] for at in (later - 1, later, last - positions[last], last))


def _distance(pair: Pair) -> float:
    first, these, second, those = pair
    if not len(these.synthetic):
        return 1.0
    cells = [first.codes[s][these[s]].astype(np.int64) * len(second.labels) + second.codes[s][those[s]] for s in (0, 1)]
    seen, at = np.unique(np.concatenate(cells), return_inverse=True)
    real, synthetic = (np.bincount(each, minlength=len(seen)) / len(each) for each in np.split(at, [len(cells[0])]))
    return float(np.abs(real - synthetic).sum() / 2)
