"""Survey weights: how a cell is read as one, and the column that carries them in synthetic rows."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from emwem.coding.columns import Published
from emwem.coding.numbers import read_numbers
from emwem.coding.respelling import Respelling
from emwem.coding.text import Floats, is_blank, to_arrow, to_numpy

MIN_CAP, MAX_CAP = 1e-9, 1e12


@dataclass(frozen=True)
class Weight:
    """The steward's `--weight` and `--max-weight`."""

    column: str
    cap: float | None = None
    """Without one, the curator buys it."""
    decimal_mark: str = "."
    missing_values: tuple[str, ...] = ()

    def read(self, cells: pa.Array, respell: bool = False) -> Floats:
        """Each cell's weight before the cap, from that cell alone. NaN unless it is a finite number, 0 or more."""
        cells = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
        text = cells.dictionary.cast(pa.string())
        text = Respelling(self.missing_values)(text) if respell else text
        values = read_numbers(text, self.decimal_mark)
        is_usable = np.isfinite(values) & (values >= 0) & ~is_blank(text, self.missing_values)
        return np.asarray(np.where(is_usable, values, np.nan)[to_numpy(cells.indices)])


class WeightColumn(Published):
    """How many of the population a synthetic row stands for. The model is of the population, so they are all alike."""

    role: Literal["weight"] = "weight"
    cap: Annotated[float, Field(ge=MIN_CAP, le=MAX_CAP)]
    mean: Annotated[float, Field(gt=0, le=MAX_CAP)]
    """The weight of one of the model's rows, in which all the release's noisy counts are held."""
    decimal_mark: Literal[".", ","] = "."
    missing_values: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return "weight"

    @property
    def source(self) -> Weight:
        return Weight(self.name, self.cap, self.decimal_mark, self.missing_values)

    def typed(self, weights: Floats) -> pa.Array:
        return to_arrow(weights)

    def format(self, values: pa.Array) -> pa.Array:
        return values.cast(pa.string())

    def facts(self) -> dict[str, Any]:
        return self._marked({"type": "weight", "max_weight": self.cap})
