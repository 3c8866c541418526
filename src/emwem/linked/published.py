"""The published rows of linked tables, read back as a tree."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.context import NO_TIME, Rows
from emwem.coding.ordered import OrderedColumn
from emwem.coding.text import Integers, to_arrow, to_numpy
from emwem.linked.files import File, codebooks_of
from emwem.linked.population import Population
from emwem.marginals import Codes
from emwem.marginals.people import first_rows
from emwem.queries.estimates import SyntheticRows
from emwem.schema import Codebook


@dataclass(frozen=True, eq=False)
class Published:
    population: Population
    files: tuple[File, ...]
    tables: dict[str, pa.Table]
    """The typed rows of each file, grouped by parent and in order."""

    @property
    def is_flat(self) -> bool:
        return self.files[0].is_flat

    @property
    def people(self) -> int:
        return len(self.parents[self.population.root_name])

    @functools.cached_property
    def codebooks(self) -> dict[str, Codebook]:
        return codebooks_of(self.files, self.population)

    @functools.cached_property
    def parents(self) -> dict[str, Integers]:
        """Each row's position in its parent's table. The root's rows have their own."""
        root, files = self.population.root_name, {file.table: file for file in self.files}
        if self.is_flat:
            [file] = self.files
            people = to_numpy(pc.dictionary_encode(_keys(self.tables[file.table], file.link)).indices).astype(np.int64)
            return {root: np.arange(people.max(initial=-1) + 1), file.table: people}
        found = {root: np.arange(len(self.tables[root]))}
        for name, table in self.population.tables.items():
            if (parent := table.shape.parent) is not None:
                links, keys = _keys(self.tables[name], files[name].link), _keys(self.tables[parent], files[parent].key)
                found[name] = to_numpy(pc.index_in(links, keys)).astype(np.int64)
        return found

    def own(self, name: str) -> pa.Table:
        """A table's rows. The people of a flat file are the first row of each."""
        if name in self.tables:
            return self.tables[name]
        [(flat, rows)] = self.tables.items()
        return rows.take(to_arrow(first_rows(self.parents[flat])))

    def codes(self, name: str, count: int) -> tuple[Codes, Integers | None]:
        """The codes and the times of a table's first rows."""
        table, own = self.population.tables[name], self.own(name)[:count]
        rows, order = SyntheticRows(table.codebook, own), table.order
        drawn = {column: rows.drawn(column, slice(None)) for column in table.codebook.modelled}
        codes = table.codebook.codes_of(drawn).reshape(len(drawn), len(own))
        if not isinstance(order, OrderedColumn):
            return codes, None if order is None else codes[list(drawn).index(order.name)].astype(np.int64)
        return codes, np.where(drawn[order.name].blank, NO_TIME, drawn[order.name].units)

    def tree(self, people: int) -> dict[str, Rows]:
        """The first so many people."""
        counts, tree = dict[str | None, int]({None: people}), {}
        for name, table in self.population.tables.items():
            counts[name] = int(np.searchsorted(self.parents[name], counts[table.shape.parent]))
            codes, times = self.codes(name, counts[name])
            tree[name] = Rows(codes, self.parents[name][: counts[name]], times)
        return tree


def _keys(rows: pa.Table, columns: tuple[str, ...]) -> pa.Array:
    parts = [rows[name].combine_chunks().cast(pa.string()) for name in columns]
    return pc.binary_join_element_wise(*parts, "\0", null_handling="replace")
