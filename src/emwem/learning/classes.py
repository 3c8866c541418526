"""Finite hypothesis classes. Points are the integers from 0, and a set of members is the bits of one integer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emwem._checks import whole_number
from emwem.errors import RefusedError
from emwem.learning.checks import read_points

Labels = NDArray[np.bool_]

_MAX_CELLS = 2**27


def to_bitsets(rows: Labels) -> list[int]:
    """Each row as an integer whose bit j is column j."""
    return [int.from_bytes(row.tobytes(), "little") for row in np.packbits(rows, axis=1, bitorder="little")]


def set_bits(bitset: int) -> list[int]:
    packed = np.frombuffer(bitset.to_bytes((bitset.bit_length() + 7) // 8, "little"), np.uint8)
    positions: list[int] = np.unpackbits(packed, bitorder="little").nonzero()[0].tolist()
    return positions


def lowest_bit(bitset: int) -> int:
    return (bitset & -bitset).bit_length() - 1


@dataclass(frozen=True, order=True)
class TruthTable:
    """A function on a finite domain, given by its label at each point. Call it on points to predict."""

    labels: tuple[int, ...]

    def __call__(self, points: Iterable[Any]) -> Labels:
        return np.array(self.labels, dtype=np.bool_)[read_points(points, len(self.labels))]


class HypothesisClass:
    """The distinct rows of a 0/1 table that has a row per hypothesis and a column per point.

    Members are numbered in order of first appearance, and `source_rows[member]` is the row that each came from.
    """

    def __init__(self, table: ArrayLike) -> None:
        cells = _read_table(table)
        first_rows: dict[int, int] = {}
        for row, support in enumerate(to_bitsets(cells)):
            first_rows.setdefault(support, row)
        self.source_rows = tuple(first_rows.values())
        self.table = cells[list(self.source_rows)]
        self.table.flags.writeable = False
        self.domain_size: int = cells.shape[1]
        self.everyone = (1 << len(first_rows)) - 1

    def __len__(self) -> int:
        return len(self.source_rows)

    def __getitem__(self, member: int) -> TruthTable:
        return TruthTable(tuple(self.table[member].astype(int).tolist()))

    def __iter__(self) -> Iterator[TruthTable]:
        return (self[member] for member in range(len(self)))

    def __repr__(self) -> str:
        return f"<HypothesisClass of {len(self)} members on {self.domain_size} points>"

    @cached_property
    def ones(self) -> list[int]:
        """For each point, the members that label it 1."""
        return to_bitsets(self.table.T)

    def restrict(self, members: int, point: int, label: int) -> int:
        """Those of `members` that give `point` this label."""
        return members & self.ones[point] if label else members & ~self.ones[point]

    def errors(self, points: list[int], labels: list[int]) -> NDArray[np.int64]:
        """How many of the examples each member gets wrong."""
        cost_of_one = np.zeros(self.domain_size, dtype=np.int64)
        np.add.at(cost_of_one, points, 1 - 2 * np.array(labels, dtype=np.int64))
        # Unlike `@`, einsum does not copy the whole table into integers.
        errors: NDArray[np.int64] = np.einsum("hx,x->h", self.table, cost_of_one) + sum(labels)
        return errors


def check_class(hypotheses: HypothesisClass) -> None:
    if not isinstance(hypotheses, HypothesisClass):
        raise RefusedError("The hypotheses must be a HypothesisClass. Make one with HypothesisClass(table).")


def contains_class(larger: HypothesisClass, smaller: HypothesisClass) -> bool:
    """Whether each member of `smaller` agrees, on all of its points, with some member of `larger`."""
    return set(to_bitsets(smaller.table)) <= set(to_bitsets(larger.table[:, : smaller.domain_size]))


def _read_table(table: ArrayLike) -> Labels:
    shape_needed = "A class needs a table with a row per hypothesis and a column per point, and at least one of each."
    try:
        cells = np.asarray(table)
    except ValueError:
        raise RefusedError(f"{shape_needed} Give every row the same length.") from None
    if cells.ndim != 2 or cells.size == 0:
        raise RefusedError(shape_needed)
    _check_size(*cells.shape)
    ones: Labels = cells == 1
    invalid = ~ones & (cells != 0)
    if invalid.any():
        row, column = divmod(int(invalid.argmax()), cells.shape[1])
        raise RefusedError(f"Row {row + 1}, column {column + 1} of the class is neither 0 nor 1. Write 0 or 1 there.")
    return ones


def _check_size(members: int, size: int) -> None:
    if members * size > _MAX_CELLS:
        raise RefusedError(f"A class's table may have at most {_MAX_CELLS:,} cells. Use fewer hypotheses or points.")


def thresholds(size: int) -> HypothesisClass:
    """The functions x >= z on `size` points. Member z runs from 0 (all ones) to `size` (all zeros).

    The Littlestone dimension is floor(log2(size + 1)), the VC dimension 1, and the threshold dimension `size`.
    """
    size = whole_number("size", size)
    _check_size(size + 1, size)
    return HypothesisClass(np.arange(size) >= np.arange(size + 1)[:, None])


def point_functions(size: int) -> HypothesisClass:
    """The functions x == z on `size` points.

    From two points on, all three dimensions are 1.
    """
    size = whole_number("size", size)
    _check_size(size, size)
    return HypothesisClass(np.eye(size, dtype=np.bool_))


def intervals(size: int) -> HypothesisClass:
    """The empty interval, then every function a <= x <= b on `size` points.

    On 4, 8, 16 and 32 points the Littlestone dimension is 3, 4, 6 and 8. The VC dimension is 2, and the threshold
    dimension `size`.
    """
    size = whole_number("size", size)
    _check_size(size * (size + 1) // 2 + 1, size)
    first, last = np.triu_indices(size)
    inside = (first[:, None] <= np.arange(size)) & (np.arange(size) <= last[:, None])
    return HypothesisClass(np.vstack([np.zeros(size, dtype=np.bool_), inside]))


def conjunctions(bits: int, *, negations: bool = False) -> HypothesisClass:
    """The ANDs of a point's bits. With `negations`, ANDs of bits and their opposites, which include constant false.

    On b bits, all three dimensions are b, as for `parities` and `all_functions`. On 2 to 5 bits, negations add 1 to the
    Littlestone and threshold dimensions.
    """
    bits = whole_number("bits", bits, most=64)
    _check_size(3**bits + 1 if negations else 2**bits, 2**bits)
    table = np.ones((1, 2**bits), dtype=np.bool_)
    for bit in range(bits):
        literal = np.arange(2**bits) >> bit & 1 == 1
        table = np.vstack([table, table & literal, table & ~literal] if negations else [table, table & literal])
    return HypothesisClass(np.vstack([table, ~table[0]]) if negations else table)


def parities(bits: int) -> HypothesisClass:
    """Member m is the XOR of the bits that a point shares with m."""
    bits = whole_number("bits", bits, most=64)
    _check_size(2**bits, 2**bits)
    points = np.arange(2**bits, dtype=np.uint16)
    return HypothesisClass(np.bitwise_count(points[:, None] & points) & 1)


def all_functions(size: int) -> HypothesisClass:
    """Every labelling of `size` points."""
    size = whole_number("size", size, most=64)
    _check_size(2**size, size)
    return HypothesisClass(np.column_stack([np.arange(2**size) >> point & 1 == 1 for point in range(size)]))
