"""The curator of a live session's checks: it says whether the model is wrong on a question."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from emwem.coding.requests import Partition, require
from emwem.curator.unit import Mechanisms
from emwem.marginals import Codes

CHECK_UNITS_PER_ROW = 2**20
_MAX_UNITS = 2**61


class LiveCurator:
    """Made by `CodedCurator.live`. It spends `rho` at once, and answers nothing after `alarms` failed checks."""

    def __init__(self, codes: Codes, mechanisms: Mechanisms, rho: Fraction, alarms: int) -> None:
        self._codes = codes
        self._checks = mechanisms.sparse_vector("check questions", rho, alarms, CHECK_UNITS_PER_ROW)

    @property
    def alarms_left(self) -> int:
        return self._checks.alarms_left

    @property
    def tolerance(self) -> float:
        """In rows: a larger error passes its check with probability at most 5%."""
        return self._checks.quiet_limit / CHECK_UNITS_PER_ROW

    @property
    def scale(self) -> float:
        """Of the checks' noise, in rows."""
        return float(self._checks.scale) / CHECK_UNITS_PER_ROW

    def is_wrong(self, cells: Partition, model: NDArray[np.float64], weights: NDArray[np.float64]) -> bool:
        """Whether the model's counts of the cells fail a noisy check.

        `weights`, from -1 to 1, has the axes (statistic, group, cell of the group), and leaves out the last cell. The
        score is the largest error in any statistic of any group. Weights and the model's sums are public and rounded
        to whole units, so a row moves each error, and so the largest, by CHECK_UNITS_PER_ROW at most.
        """
        require(cells, Partition)
        units = np.rint(np.clip(np.nan_to_num(weights), -1, 1) * CHECK_UNITS_PER_ROW).astype(np.int64)
        expected = np.nan_to_num((units * model[:-1].reshape(units.shape[1:])).sum(axis=2))
        expected = np.rint(np.clip(expected, -_MAX_UNITS, _MAX_UNITS)).astype(np.int64)
        counts = np.bincount(cells.cell_of(self._codes), minlength=len(model))
        errors = (units * counts[:-1].reshape(units.shape[1:])).sum(axis=2) - expected
        return self._checks.is_above(int(np.abs(errors).max()))
