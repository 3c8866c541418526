"""The synthetic rows that a query's FROM names: one table, joined to its ancestors and to public tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.columns import Drawn, LabelColumn
from emwem.coding.limits import MAX_UNITS
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.scale import Scale
from emwem.coding.text import Integers, strings, to_arrow, to_numpy
from emwem.errors import RefusedError
from emwem.linked.files import renamed
from emwem.linked.published import Published
from emwem.queries.estimates import SyntheticRows
from emwem.schema import Codebook, Column
from emwem.sql.joins import Name, Source
from emwem.sql.names import find_column

_DECIMALS = 6

Place = tuple[str, str]
"""A table and one of its columns."""


class Joined(NamedTuple):
    rows: SyntheticRows
    synonyms: dict[str, str]
    """For each ALIAS.COLUMN, its name in `rows`."""
    keys: dict[str, bool]
    """For each column of IDs, whether they repeat."""
    computed: tuple[str, ...] = ()


def joined(published: Published, public: Mapping[str, pa.Table], sources: Sequence[Source]) -> Joined:
    shapes = {name: table.shape for name, table in published.population.tables.items()}
    aliases = {table_named(each.table, [*shapes, *public]): each.alias for each in sources}
    if len({alias.casefold() for alias in aliases.values()}) < len(sources):
        raise RefusedError("A query names each table once, and each by a name of its own.")
    headers = {name: (published.tables | dict(public))[name].column_names for name in aliases}
    links = (_along_a_link(published, aliases, headers, at, each) for at, each in enumerate(sources) if at)
    equal, above = [pair for link in links for pair in link], {shapes[n].parent for n in aliases if n in shapes}
    lowest = [name for name in aliases if name in shapes and name not in above]
    if len(lowest) != 1:
        raise RefusedError(
            f"Joining {lowest[0]!r} and {lowest[1]!r} would pair each row of one with each of the other. Ask of each."
            if lowest
            else "Join a public table to the private one that looks it up."
        )

    at: dict[str, Integers] = {(name := lowest[0]): np.arange(len(published.tables[name]))}
    while (parent := shapes[name].parent) in aliases:
        at[parent], name = published.parents[name][at[name]], parent
    kept = np.ones(len(at[name]), np.bool_)
    for (table, column), (other, key) in (pair for pair in equal if pair[1][0] in public):
        cells = published.tables[table][column].combine_chunks().cast(pa.string()).take(to_arrow(at[table]))
        at[other] = to_numpy(pc.index_in(cells, public[other][key].combine_chunks()).fill_null(-1)).astype(np.int64)
        kept &= at[other] >= 0

    same = {theirs: ours for ours, theirs in equal if ours[1] == theirs[1]}
    places = [(table, column) for table in aliases for column in headers[table]]
    times = Counter(column.casefold() for table, column in places if (table, column) not in same)
    names = {(t, c): c if times[c.casefold()] == 1 else f"{aliases[t]}.{c}" for t, c in places if (t, c) not in same}
    columns, arrays, computed = list[Column](), [], []
    for (table, column), name in names.items():
        if table in public:
            own, values = _of_text(name, public[table][column].combine_chunks())
        else:
            own, values = published.codebooks[table][column], published.tables[table][column].combine_chunks()
        if own.kind == "computed":
            computed.append(name)
            continue
        columns.append(renamed(own, name))
        arrays.append(values.take(to_arrow(at[table][kept])))
    while waiting := [place for place in same if place not in names]:
        names |= {place: names[same[place]] for place in waiting if same[place] in names}
    rows = pa.table(arrays, names=[column.name for column in columns])
    # Any other column of IDs is fresh in every row, whatever it was in the real table.
    places = [(file.table, column) for file in published.files for column in (*file.key, *file.link)]
    is_root = shapes[lowest[0]].parent is None
    keys = {names[t, c]: not is_root for t, c in places if t in aliases and published.codebooks[t][c].kind == "id"}
    synonyms = {f"{aliases[table]}.{column}": name for (table, column), name in names.items()}
    return Joined(SyntheticRows(Codebook(tuple(columns)), rows), synonyms, keys, tuple(computed))


def table_named(typed: str, names: Sequence[str]) -> str:
    if found := [name for name in names if name.casefold() == typed.casefold()]:
        return found[0]
    raise RefusedError(f"The release has no table {typed!r}. Name one of {', '.join(names)}.")


def _links(published: Published) -> Iterator[list[tuple[Place, Place]]]:
    """The pairs of columns of each declared link: the one that refers, and the key."""
    files = {file.table: file for file in published.files}
    for name, table in published.population.tables.items():
        if (parent := table.shape.parent) is not None:
            yield [((name, a), (parent, b)) for a, b in zip(files[name].link, files[parent].key, strict=True)]
        keys = {each.key: each for each in reversed(table.shape.lookups)}  # A public table's key is its first column.
        yield from ([((name, key), (each.table, each.column))] for key, each in keys.items())


def _along_a_link(
    published: Published, aliases: Mapping[str, str], headers: Mapping[str, Sequence[str]], at: int, source: Source
) -> list[tuple[Place, Place]]:
    """The link that a join follows, to one of the `at` tables before it."""
    *earlier, own = list(aliases)[: at + 1]

    def places(name: Name) -> set[Place]:
        tables = [each for each in (*earlier, own) if len(name) == 1 or aliases[each].casefold() == name[0].casefold()]
        if not tables:
            raise RefusedError(f"The query names no table {name[0]!r} before that ON.")
        column = find_column(name[-1], {column for table in tables for column in headers[table]})
        return {(table, column) for table in tables if column in headers[table]}

    stated = [(places(left), places(right)) for left, right in source.on]
    links = [link for link in _links(published) if {table for table, _ in link[0]} - {*earlier} == {own}]
    for link in links:
        is_stated = (any((a in x and b in y) or (b in x and a in y) for x, y in stated) for a, b in link)
        if len(stated) == len(link) and all(is_stated):
            return link
    ways = [" AND ".join(f"{aliases[a]}.{x} = {aliases[b]}.{y}" for (a, x), (b, y) in link) for link in links]
    hint = f"Write ON {ways[0]}." if ways else "Join the tables that lie between them first."
    raise RefusedError(f"Table {own!r} can be joined only along a declared link. {hint}")


def _of_text(name: str, cells: pa.Array) -> tuple[Column, pa.Array]:
    """A public table's column: of numbers if all its filled cells are, and otherwise of labels."""
    cells = cells.fill_null("")
    blank = to_numpy(pc.equal(cells, ""))
    for scale in (Scale(kind="integer"), Scale(kind="number", decimals=_DECIMALS)):
        exact = scale.read(cells)[0][~blank]
        is_whole = scale.kind == "number" or (exact % 1 == 0).all()
        if exact.size and is_whole and (np.abs(exact) < MAX_UNITS).all():
            units = np.zeros(len(cells), np.int64)
            units[~blank] = scale.rounded(exact)
            low, high = int(units.min()), int(units.max())
            bins = Bins(lows=(low,), highs=(high,), weights=(1.0,), starts=(0,))
            column = OrderedColumn(name=name, missing=True, scale=scale, low=low, high=high, bins=bins)
            return column, column.typed(Drawn(units, blank))
    labels = tuple(sorted(set(cells.to_pylist()) - {""}))
    values = strings(labels).take(pc.index_in(cells, strings(labels)))
    return LabelColumn(name=name, missing=True, kind="category", labels=labels), values
