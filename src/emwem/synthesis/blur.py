"""How much a move of the numbers would blur the measured marginals."""

from collections.abc import Callable, Sequence

import numpy as np

from emwem.coding.text import Floats
from emwem.marginals import Codes, Marginal, Measurement, count
from emwem.rules.decoding import DrawnRows
from emwem.schema import Codebook
from emwem.transport import Quantities

_MAX_MARGINALS_JUDGED, _ROWS_FOR_CHANCE = 200, 8_000


class Marginals:
    """The noisy marginals, as a judge of rows whose numbers have been moved."""

    def __init__(
        self, codebook: Codebook, scored: Sequence[str], rows: DrawnRows, measured: Sequence[Measurement], total: float
    ) -> None:
        self._codebook, self._domain, self._codes = codebook, codebook.domain, codebook.codes_of(rows)
        moved = {self._domain.names.index(name) for name in scored}
        measured = [each for each in measured if len(each.columns) > 1 and not moved.isdisjoint(each.columns)]
        self._stride = 1 + len(measured) // _MAX_MARGINALS_JUDGED
        self._measured, self._scale = measured[:: self._stride], total / self._codes.shape[1]

    def judge(self, names: Sequence[str], versions: Sequence[Quantities]) -> Callable[[Sequence[int]], float]:
        """The chi-square, as a function of which of the `versions` each of the named columns takes.

        The first version is the unmoved one.
        """
        places = [self._domain.names.index(name) for name in names]
        bins = [version.bins(self._codebook, names) for version in versions]
        by_version = [
            [
                np.where(blank, self._codes[at], each)
                for at, each, blank in zip(places, own, version.blank.T, strict=True)
            ]
            for own, version in zip(bins, versions, strict=True)
        ]
        unmoved = self._codes[:, :_ROWS_FOR_CHANCE].copy()
        unmoved[places] = [each[:_ROWS_FOR_CHANCE] for each in by_version[0]]
        # A marginal is counted once for each choice among its own columns.
        known: dict[tuple[int, ...], float] = {}

        def chi_square(choices: Sequence[int]) -> float:
            chosen, codes = dict(zip(places, choices, strict=True)), self._codes.copy()
            codes[places] = [by_version[choice][at] for at, choice in enumerate(choices)]
            keys = [(at, *(chosen.get(k, 0) for k in each.columns)) for at, each in enumerate(self._measured)]
            new = {key: self._measured[key[0]] for key in keys if key not in known}
            counted = count(codes, self._domain, [each.columns for each in new.values()]) if new else []
            for (key, each), counts in zip(new.items(), counted, strict=True):
                # Changes within sampling error mislead nobody. Rows in a cell that should be empty do.
                variance = each.variance + max(1.0, self._scale) * np.maximum(each.counts, self._scale)
                misfit = float(((self._scale * counts - each.counts) ** 2 / variance).sum())
                known[key] = misfit - self._by_chance(each.columns, unmoved, codes, variance)
            return self._stride * sum(known[key] for key in keys)

        return chi_square

    def _by_chance(self, columns: Marginal, unmoved: Codes, moved: Codes, variance: Floats) -> float:
        """What the rows that change cells would add to the chi-square if, on average, as many came as went.

        It grows with the number of cells and is no bias, yet it would outweigh the real gain in a slope.
        """
        size, at = unmoved.shape[1], list(columns)
        old, new = (np.ravel_multi_index(tuple(each[at, :size]), variance.shape) for each in (unmoved, moved))
        cells = np.append(old[old != new], new[old != new])
        return float(self._scale**2 * moved.shape[1] / size * (1 / variance.ravel()[cells]).sum())
