"""Drawn rows as the map sees them: indicators for their labels, and a quantity for each ordered column."""

import itertools
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emwem._kernels import kernel
from emwem.coding.columns import Drawn
from emwem.coding.ordered import with_anchors
from emwem.coding.text import Flags, Floats, Integers
from emwem.rules.decoding import DrawnRows, size_of
from emwem.schema import Codebook
from emwem.transport.scores import Score


def count_of(numbers: Mapping[str, Sequence[int]]) -> int:
    """The indicators of the intercept and the labels."""
    return 1 + max((max(each) for each in numbers.values()), default=0)


class Indicators:
    """A matrix of 0s and 1s, with a row for each row of a table, held as the places of its 1s."""

    def __init__(self, numbers: Mapping[str, Sequence[int]], rows: DrawnRows, blanks: Sequence[Flags] = ()) -> None:
        """The labels have these `numbers`. Each of `blanks` gets two more, of which a blank has the last."""
        first = count_of(numbers)
        self.rows, self.count = size_of(rows), first + 2 * len(blanks)
        self.places = [
            np.zeros(self.rows, np.int64),
            *(np.array(each, np.int64)[rows[name].units] for name, each in numbers.items()),
            *(each + np.int64(first + 2 * at) for at, each in enumerate(blanks)),
        ]
        groups = [(0,), *numbers.values(), *((at, at + 1) for at in range(first, self.count, 2))]
        self.groups = {number: group for group, own in enumerate(groups) for number in own}
        """For each indicator, which of `places` can hold it."""

    def times(self, effects: Floats) -> Floats:
        return sum((effects.take(places, axis=0) for places in self.places), np.zeros((self.rows, effects.shape[1])))

    def means(self, values: Floats) -> Floats:
        """For each indicator and each column of `values`, the mean of their product."""
        sums, values = np.zeros((self.count, values.shape[1])), np.require(values, np.float64, ["C", "W"])
        for places in self.places:
            _add_by_place(places, values, sums)
        return sums / self.rows

    def column(self, number: int, rows: slice | Integers) -> Floats:
        return np.asarray(self.places[self.groups.get(number, 0)][rows] == number, np.float64)

    def gram(self) -> Floats:
        """For each pair of indicators, the share of rows that have both."""
        pairs = np.zeros(self.count**2)
        for first, second in itertools.product(self.places, repeat=2):
            pairs += np.bincount(first * self.count + second, minlength=self.count**2)
        return pairs.reshape(self.count, self.count) / self.rows


@kernel
def _add_by_place(places: Integers, values: Floats, sums: Floats) -> None:
    for row in range(len(places)):
        for column in range(values.shape[1]):
            sums[places[row], column] += values[row, column]


def load_kernels() -> None:
    _add_by_place(np.zeros(1, np.int64), np.zeros((1, 1)), np.zeros((1, 1)))


class Quantities(NamedTuple):
    """What is moved, for each row and each of some ordered columns: its units, or its gap from its anchor."""

    units: Integers
    blank: Flags

    @classmethod
    def of(cls, codebook: Codebook, names: Sequence[str], rows: DrawnRows) -> "Quantities":
        columns = []
        for name in names:
            (units, blank), anchor = rows[name], codebook.ordered_columns[name].anchor
            if anchor is not None:
                units, blank = units - rows[anchor.name].units, blank | rows[anchor.name].blank
            columns.append((units, blank))
        return cls(*map(np.column_stack, zip(*columns, strict=True)))

    def sorted(self) -> list[Integers]:
        return [np.sort(units[~blank]) for units, blank in zip(self.units.T, self.blank.T, strict=True)]

    def bins(self, codebook: Codebook, names: Sequence[str]) -> list[Integers]:
        columns = (codebook.ordered_columns[name] for name in names)
        return [each.bins.find(units.astype(np.float64)) for each, units in zip(columns, self.units.T, strict=True)]

    def scores(self, scores: Sequence[Score]) -> Floats:
        """With 0 for a blank."""
        return np.where(self.blank, 0, np.column_stack(list(map(Score.of, scores, self.units.T))))


def rebuilt(
    codebook: Codebook, names: Sequence[str], new: Quantities, before: DrawnRows, given: Container[str] = ()
) -> DrawnRows:
    """The rows with `new` quantities in the named columns that are not `given`, as far as the rules allow."""
    rows, columns = dict(before), codebook.ordered_columns
    for name in with_anchors(columns, codebook.modelled):
        column = columns[name]
        if name in names and name not in given:
            source, at = new, names.index(name)
        else:
            source, at = Quantities.of(codebook, [name], before), 0
        units, stays = source.units[:, at], source.blank[:, at]
        if column.anchor is not None:
            units = column.from_gap(rows[column.anchor.name].units, units)
        rows[name] = Drawn(np.where(stays, before[name].units, units), before[name].blank)
    codebook.undo_breaches(rows, before)
    return rows
