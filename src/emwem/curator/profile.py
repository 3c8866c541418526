"""One column's distinct cells and their counts, as the steward's warnings look at them. Confidential."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.forms import Form, forms_of
from emwem.coding.numbers import read_numbers
from emwem.coding.text import Flags, Floats, Integers, looks_blank, matches, take, to_numpy

_MOSTLY = 0.9
_DATE_OR_TIME = r"\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}(?:[T ].*)?|\d\d?:\d\d.*"


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    cells: pa.Array
    """The distinct ones."""
    rows: Integers
    """Each row's position in `cells`."""

    @classmethod
    def of(cls, name: str, column: pa.Array) -> Self:
        # A dictionary is not spelled out, since one long cell may fill all its rows.
        encoded = pc.dictionary_encode(column)
        used, rows = np.unique(to_numpy(encoded.indices), return_inverse=True)
        distinct = pc.dictionary_encode(take(encoded.dictionary, used))
        return cls(name, distinct.dictionary, to_numpy(distinct.indices).astype(np.int64)[rows])

    @functools.cached_property
    def filled(self) -> Flags:
        return ~(matches(self.cells, "") | looks_blank(self.cells))

    @functools.cached_property
    def counts(self) -> Integers:
        """The rows that hold each cell, with none for blanks."""
        return np.where(self.filled, np.bincount(self.rows, minlength=len(self.cells)), 0)

    @property
    def distinct(self) -> int:
        return int(self.filled.sum())

    @functools.cached_property
    def numbers(self) -> Floats:
        """Each cell's number, or NaN."""
        with_commas = self.cells.filter(pc.match_substring(self.cells, ","))
        numbers = read_numbers(self.cells, "," if len(with_commas) and Form.COMMA in forms_of(with_commas) else ".")
        return np.where(np.abs(numbers) < 1e15, numbers, np.nan)

    @functools.cached_property
    def is_value(self) -> Flags:
        """Whether each cell is a number, a date or a time."""
        return ~np.isnan(self.numbers) | matches(self.cells, _DATE_OR_TIME)

    def share(self, chosen: Flags) -> float:
        """Of the filled rows, those that hold the chosen cells."""
        return float(self.counts[chosen].sum() / max(self.counts.sum(), 1))

    def is_mostly(self, chosen: Flags) -> bool:
        return self.share(chosen) >= _MOSTLY


def profiles(rows: pa.RecordBatch | None) -> dict[str, Profile]:
    return {} if rows is None else {name: Profile.of(name, rows.column(name)) for name in rows.schema.names}
