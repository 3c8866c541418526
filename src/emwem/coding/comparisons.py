"""Which of a row's two numbers is the greater, or whether they are tied. Bins cannot show that."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from emwem.coding.ordered import Modelled, OrderedColumn
from emwem.coding.rowwise import read_codes, read_values
from emwem.coding.text import Floats, Integers

LESS, TIED, GREATER = range(3)


@dataclass(frozen=True, eq=False)
class Comparisons:
    """For each pair, a table with a line for all rows, and then a line for each code of each column in `by`.

    A row with a value in both columns of the pair adds 1 to its outcome, in the first line and in one line of each of
    those columns.
    """

    pairs: tuple[tuple[OrderedColumn, OrderedColumn], ...]
    by: tuple[Modelled, ...] = ()

    @functools.cached_property
    def _compared(self) -> dict[str, OrderedColumn]:
        return {column.name: column for pair in self.pairs for column in pair}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._compared, *(column.name for column in self.by)]))

    def __post_init__(self) -> None:
        # Checked here, as a gap from another column would otherwise raise only if the table had a row.
        if any(len(column.sources) > 1 for column in self.by):
            raise ValueError("Comparisons are counted by columns that are read alone.")

    @property
    def starts(self) -> Integers:
        """Where the first line and those of each column start, and where the last end."""
        return np.cumsum([0, 1, *(column.size for column in self.by)])

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.pairs), int(self.starts[-1]), 3

    def sums(self, batch: pa.RecordBatch, respell: bool = False) -> Integers:
        values = {name: read_values(column, batch, respell) for name, column in self._compared.items()}
        return self.of_values(values, [read_codes(column, batch, respell) for column in self.by]).ravel()

    def of_values(self, values: dict[str, Floats], codes: list[Integers]) -> Integers:
        """The tables, from each compared column's values and the codes of those in `by`. NaN is a blank."""
        tables = np.zeros(self.shape, np.int64)
        for table, pair in zip(tables, self.pairs, strict=True):
            first, second = (values[column.name] for column in pair)
            found = first < second, first == second, first > second
            table[0] = list(map(np.count_nonzero, found))
            for column, own, start in zip(self.by, codes, self.starts[1:], strict=False):
                for outcome, flags in enumerate(found):
                    table[start : start + column.size, outcome] = np.bincount(own[flags], minlength=column.size)
        return tables
