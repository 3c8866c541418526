"""All that is known of one private table of a tree, once its columns and its families are discovered."""

import functools
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from emwem.coding.ordered import Bins, Modelled, OrderedColumn
from emwem.coding.scale import Frozen
from emwem.schema import Codebook

MAX_CHILDREN = 10_000
"""Of one parent. The curator looks at no more rows of one person."""

Groups = tuple[Annotated[int, Field(ge=0, lt=2**15)], ...]
"""For each code of a column, the coarser code that stands for it."""


class Lookup(Frozen):
    """A column of a public table, which acts as a column of the rows that hold its key."""

    table: str
    column: str
    key: str
    cells: tuple[str, ...]
    """For each code of the key column. It is empty where the key is blank."""
    groups: Groups = ()
    """What the model sees of it, if anything."""
    ordered: Annotated[int, Field(ge=0)] = 0
    """How many of the leading groups lie in value order."""


class Shape(Frozen):
    """How a table hangs in the tree. Its facts are declared or noisy."""

    name: str
    parent: str | None = None
    order: str | None = None
    sizes: Bins | None = None
    """The number of rows that a parent has."""
    gaps: Bins | None = None
    """The time from one row to the next, in the order column's units."""
    has_end: bool = False
    """Whether a parent holds the time of its last row, as well as that of its first."""
    starts: Groups = ()
    """The groups of the order column in which a history may start, if not all."""
    coarse: dict[str, Groups] = Field(default_factory=dict)
    """How other rows see the columns that have many bins."""
    far_changes: tuple[Annotated[int, Field(gt=4, lt=2**15)], ...] = ()
    """Besides the small ones, the steps in bins at which a number's change from a sibling's is cut."""
    lookups: tuple[Lookup, ...] = ()
    rules: tuple[str, ...] = ()
    """Those that the codebook cannot keep by itself."""
    distinct: tuple[str, ...] | None = None
    """No two rows of one parent agree in all of these columns."""


@dataclass(frozen=True, eq=False)
class Table:
    shape: Shape
    codebook: Codebook

    @property
    def name(self) -> str:
        return self.shape.name

    @property
    def order(self) -> Modelled | None:
        return None if self.shape.order is None else self.codebook.modelled[self.shape.order]

    @functools.cached_property
    def clock(self) -> Bins:
        """The bins of the order column. Labels follow each other as they are listed."""
        return clock_of(self.order)

    @property
    def is_sound(self) -> bool:
        """Whether the shape suits the codebook, as one from a file may not."""
        shape, modelled = self.shape, self.codebook.modelled
        if (shape.parent is None) != (shape.sizes is None) or (shape.order is None) != (shape.gaps is None):
            return False
        if shape.sizes is not None and not (
            len(shape.sizes) and 0 <= shape.sizes.lows[0] <= shape.sizes.highs[-1] <= MAX_CHILDREN
        ):
            return False
        if shape.gaps is not None and not (
            shape.parent and len(shape.gaps) and shape.gaps.lows[0] >= 0 and len(self.clock)
        ):
            return False
        steps = [np.diff(groups, prepend=0) for groups in shape.coarse.values()]
        return (
            (shape.order is not None or not shape.has_end)
            and set(shape.distinct or ()) <= set(modelled)
            and all(len(groups) == modelled[name].size for name, groups in shape.coarse.items())
            and all(each[0] == 0 and set(each) <= {0, 1} for each in steps)
            and all(
                {len(each.cells), len(each.groups or each.cells)} == {modelled[each.key].size} for each in shape.lookups
            )
        )

    def groups(self, name: str) -> Groups:
        return self.shape.coarse.get(name) or tuple(range(self.codebook.modelled[name].size))


def clock_of(column: Modelled | None) -> Bins:
    if isinstance(column, OrderedColumn):
        return column.bins
    codes = tuple(np.arange(0 if column is None else column.size).tolist())
    return Bins(lows=codes, highs=codes, weights=(1.0,) * len(codes), starts=codes)
