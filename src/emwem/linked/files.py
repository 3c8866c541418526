"""Synthetic people as tables: with fresh keys, and in the files that they came in."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from emwem.coding.columns import Drawn, IdColumn
from emwem.coding.ordered import OrderedColumn
from emwem.coding.scale import Frozen
from emwem.coding.text import to_arrow
from emwem.linked import tuning
from emwem.linked.cohort import Cohort, cohort_of, only
from emwem.linked.population import Losses, Made, Population
from emwem.marginals import Codes
from emwem.schema import Codebook, Column
from emwem.schema.computed import ComputedColumn

MAX_ROWS = 50_000_000
"""Of all the tables together, which are held in memory."""


class File(Frozen):
    """A published table."""

    table: str
    header: tuple[str, ...]
    key: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    is_flat: bool = False
    """Whether each row also has its parent's columns."""
    computed: Annotated[tuple[ComputedColumn, ...], Field(max_length=1_000)] = ()
    """Those of a flat file, which may be worked out from both tables."""


class Begun(NamedTuple):
    """Rows of the root to start with, and perhaps the people who have been made of the first of them."""

    roots: Codes
    cohort: Cohort | None


def full_name(table: str, column: str, is_flat: bool) -> str:
    return column if is_flat else f"{table}.{column}"


def codebooks_of(files: Sequence[File], population: Population) -> dict[str, Codebook]:
    """The columns of each file, as they are typed and written."""
    books: dict[str, Codebook] = {}
    keys = {file.table: file.key for file in files}
    for file in files:
        table = population.tables[file.table]
        parent = table.shape.parent or file.table
        columns: dict[str, Column] = {name: IdColumn(name=name) for name in (*file.key, *file.link)}
        above = population.tables[parent].codebook.columns if file.is_flat else ()
        columns |= {column.name: column for column in (*above, *table.codebook.columns, *file.computed)}
        if not file.is_flat and file.link:
            columns |= {
                name: renamed(books[parent][key], name) for name, key in zip(file.link, keys[parent], strict=True)
            }
        books[file.table] = Codebook(
            tuple(columns[name] for name in dict.fromkeys((*file.header, *columns)) if name in columns)
        )
    return books


def renamed(column: Column, name: str) -> Column:
    """The column under this name, and without its ties to others."""
    alone = {"anchor": None, "by": None, "ranges": ()} if isinstance(column, OrderedColumn) else {}
    return column.model_copy(update={"name": name} | alone | ({"within": None} if column.role == "labels" else {}))


def tables_of(
    files: Sequence[File], population: Population, people: int, begun: Begun | None, rng: np.random.Generator
) -> tuple[dict[str, pa.Table], Losses]:
    """So many people, unless rules or the limit on rows forbid."""
    books = codebooks_of(files, population)
    losses = Losses() if begun is None or begun.cohort is None else begun.cohort.losses
    parts: dict[str, list[pa.Table]] = {file.table: [] for file in files}
    written = dict.fromkeys(population.tables, 0)
    for made in _batches(population, people, begun, rng, losses):
        for file in files:
            own = made[file.table]
            above = None if own.parent is None or file.is_flat else parts[own.parent.table.name][-1]
            keys = next((each.key for each in files if each.table == own.table.shape.parent), ())
            parts[file.table].append(
                _typed(file, books[file.table], own, written, None if above is None else above.select(keys))
            )
        written = {name: count + len(made[name]) for name, count in written.items()}
        if sum(written.values()) >= MAX_ROWS:
            break
    return {name: pa.concat_tables(tables) for name, tables in parts.items()}, losses


def _batches(
    population: Population, people: int, begun: Begun | None, rng: np.random.Generator, losses: Losses
) -> Iterator[dict[str, Made]]:
    """At least one, so that even no rows have a header."""
    assert population.root is not None
    at_once, tried, done = population.people_at_once, 0, 0
    rarest = min((population.mean_rows[name] for name in population.moves), default=np.inf)
    least = min(at_once, round(population.root.total), round(tuning.MIN_ROWS_MOVED / max(rarest, 1e-9)))
    first, cohort = begun or (population.root.pool[:, :0], None)
    while True:
        if cohort is None:
            # Some people are dropped, so as many more are drawn. Those then take the place of the dropped.
            wanted = people - done if tried < people else max(tuning.MIN_REPLACEMENTS, 2 * (people - done))
            rows = first[:, tried : tried + (wanted := min(at_once, wanted))]
            if wanted and (lacking := max(least, rows.shape[1] or wanted) - rows.shape[1]):
                rows = np.hstack([rows, population.root.draw(lacking, rng)])
            cohort = cohort_of(population, np.ascontiguousarray(rows), rng, losses)
        made = cohort.finished()
        made = only(made, np.arange(len(made[population.root_name])) < people - done)
        tried, done, cohort = tried + len(cohort), done + len(made[population.root_name]), None
        yield made
        if done >= people or tried > tuning.MAX_DRAWS_A_PERSON * (people + tuning.MIN_REPLACEMENTS):
            return


def _typed(file: File, codebook: Codebook, made: Made, written: Mapping[str, int], keys: pa.Table | None) -> pa.Table:
    values, links = dict(made.values), {}
    if made.parent is not None and file.is_flat:
        values |= {
            name: Drawn(units[made.parents], blank[made.parents]) for name, (units, blank) in made.parent.values.items()
        }
        keys = pa.table([IdColumn(name="").serials(written[made.parent.table.name] + 1, len(made.parent))], file.link)
    if keys is not None:
        links = dict(zip(file.link, keys.take(to_arrow(made.parents)).columns, strict=True))
    own = Codebook(tuple(column for column in codebook.columns if column.name not in links))
    typed = own.typed(values, len(made), written[file.table] + 1)
    return pa.table([links[name] if name in links else typed[name] for name in codebook.names], list(codebook.names))
