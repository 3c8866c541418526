"""All that a release holds, and its rows as typed values, a chunk at a time so that any number fits in memory."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from emwem._checks import whole_number
from emwem._kernels import overlapped
from emwem.analyses.agreement import Draw, Sieve, fresh_rows
from emwem.analyses.exchange import Tilt
from emwem.analyses.results import Results
from emwem.analyses.unnamed import Support
from emwem.coding.text import Floats, Integers
from emwem.marginals import Codes, Measurement
from emwem.model import Model
from emwem.releases.receipt import Receipt
from emwem.rules.decoding import DrawnRows, joined, size_of, taken
from emwem.schema import Codebook
from emwem.transport import Mover, Transport

MAX_SYNTHETIC_ROWS = 10**10
_MAX_ROWS_AT_ONCE = 250_000
_MAX_CELLS_AT_ONCE = 5_000_000
_CHUNKS_AT_ONCE = 2
"""Each takes about 150 MB while it is made."""
_SYNTHETIC_TABLE = 1
"""Keeps the published table's random stream apart from that of every `seed`."""


@dataclass(frozen=True, eq=False)
class Contents:
    codebook: Codebook
    model: Model
    rows: Codes
    """The first rows of the synthetic table: usually all of them."""
    row_count: int
    """The length of the synthetic table. Rows past `rows` are drawn from the model."""
    measurements: tuple[Measurement, ...]
    """One for each modelled column, and then those of the rounds."""
    receipt: Receipt
    transport: Transport | None = None
    """Moves the numbers of every row that is drawn from the model."""
    units: Integers | None = None
    """The numbers and dates of `rows`, if those have been moved or chosen by their values."""
    analyses: Results = field(default_factory=Results)
    weights: Floats | None = None
    """Those of `rows`, if they were raked to totals. Other rows weigh alike."""

    @functools.cached_property
    def mover(self) -> Mover | None:
        return None if self.transport is None else Mover(self.transport, self.codebook, self.model.pool)

    @property
    def support(self) -> Support | None:
        """None where the model's error and the sampling error may be more than `Support` allows for."""
        if self.receipt.method != "pool" or self.receipt.unit != "row" or self.codebook.weight:
            return None
        return Support(self.codebook, self.transport, self.analyses.moments, self.measurements, self.model.total)

    @functools.cached_property
    def sieve(self) -> Sieve | Tilt | None:
        targets, tallies = self.analyses.targets, self.analyses.unfitted
        sieve = Sieve(self.codebook, targets, self.draw) if targets else None
        return Tilt(self.codebook, tallies, self.model.total, self.draw, sieve) if tallies else sieve

    @property
    def draw(self) -> Draw:
        return functools.partial(fresh_rows, self.codebook, self.model.pool, self.mover)


@dataclass(frozen=True, eq=False)
class Sample:
    """Each chunk depends on its number and the seed alone, so chunks can be made anywhere and in any order."""

    codebook: Codebook
    model: Model
    size: int
    entropy: tuple[int, int]
    mover: Mover | None
    sieve: Sieve | Tilt | None
    first_rows: Codes | None = None
    first_units: Integers | None = None
    weights: Floats | None = None
    share: float = 1.0
    """Of the population, that the rows' weights add up to."""

    @classmethod
    def published(cls, contents: Contents) -> "Sample":
        """The release's own synthetic table."""
        return cls(
            contents.codebook,
            contents.model,
            contents.row_count,
            (_SYNTHETIC_TABLE, 0),
            contents.mover,
            contents.sieve,
            contents.rows,
            contents.units,
            contents.weights,
        )

    @classmethod
    def fresh(cls, contents: Contents, size: int | None, seed: int | None) -> "Sample":
        size = contents.row_count if size is None else whole_number("The number of rows", size, 0, MAX_SYNTHETIC_ROWS)
        if seed is None:
            seed = int(np.random.default_rng().integers(2**63))
        entropy = 0, whole_number("The seed", seed, 0, 2**128)
        return cls(contents.codebook, contents.model, size, entropy, contents.mover, contents.sieve)

    @property
    def _rows_at_once(self) -> int:
        return min(_MAX_ROWS_AT_ONCE, _MAX_CELLS_AT_ONCE // max(1, len(self.codebook.names)))

    @property
    def chunks(self) -> int:
        """At least one, so that even no rows have a header."""
        return max(1, -(-self.size // self._rows_at_once))

    def chunk(self, number: int) -> pa.Table:
        rng = np.random.default_rng([number, *self.entropy])
        start = number * self._rows_at_once
        stop = min(self.size, start + self._rows_at_once)
        codes = (self.model.pool[:, :0] if self.first_rows is None else self.first_rows)[:, start:stop]
        stored = None if self.first_units is None else self.codebook.rows_of(codes, self.first_units[:, start:stop])
        missing = stop - start - codes.shape[1]
        codes = codes if stored is None else codes[:, :0]
        if missing and self.sieve is None:
            codes, missing = np.hstack([codes, self.model.draw(missing, rng)]), 0
        parts = [*filter(None, [stored]), self._drawn(self.codebook, codes, rng)]
        while missing > 0 and self.sieve is not None:
            tries = min(self._rows_at_once, math.ceil(1.02 * missing / self.sieve.pass_rate) + 100)
            parts.append(self.sieve.passing(self._drawn(self.codebook, self.model.draw(tries, rng), rng), rng))
            missing -= size_of(parts[-1])
        table = self.codebook.typed(taken(joined(parts), slice(stop - start)), stop - start, first_id=start + 1)
        return self._weighted(table, start)

    def _weighted(self, table: pa.Table, start: int) -> pa.Table:
        """These rows, from `start` on, with their weights if the release has any."""
        if (column := self.codebook.weight) is None:
            return table
        each = self.share * self.model.total * column.mean / max(1, self.size)
        weights = np.full(table.num_rows, float(f"{each:.6g}"))
        weights = weights if self.weights is None else self.weights[start : start + table.num_rows]
        return table.set_column(self.codebook.names.index(column.name), column.name, column.typed(weights))

    def _drawn(self, decoder: Codebook, codes: Codes, rng: np.random.Generator) -> DrawnRows:
        rows = decoder.draw(codes, rng)
        return self.mover.move(rows, rng) if self.mover and codes.size else rows

    def __iter__(self) -> Iterator[pa.Table]:
        return overlapped(self.chunk, range(self.chunks), _CHUNKS_AT_ONCE)

    def table(self) -> pa.Table:
        return pa.concat_tables(self)
