"""A regression's Hessian, from noisy measurements and the pilot's guess."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from emwem.analyses import tuning
from emwem.analyses.pilot import Pilot, power
from emwem.coding.text import Floats


class NoisyHessian(NamedTuple):
    at: Floats
    width: float
    value: Floats
    spread: Floats
    """The noise in a' value b has the variance ((a' spread a) (b' spread b) + (a' spread b) ** 2) / 2."""
    lost: Floats
    """What the same clipping takes from the pilot's."""


@dataclass(frozen=True, eq=False)
class Curvature:
    measured: Floats
    spread: Floats
    root: Floats
    """In its coordinates the Hessian is diagonal, and the noise has unit spread."""
    values: Floats
    """That diagonal, after blending."""
    floor: float
    """A smaller value could be noise alone."""
    guess: Floats
    spikes: Floats
    """The pilot's Hessian, and its gaps from the measured one that noise cannot explain."""

    @classmethod
    def of(cls, hessians: Sequence[NoisyHessian], pilot: Pilot) -> Self:
        """At the last one's coefficients."""
        guess, size, metric = pilot.hessian(hessians[-1].at), pilot.size, np.linalg.inv(hessians[-1].spread)
        is_fixed = pilot.family == "least_squares"
        changes = [
            0 * guess if is_fixed or each is hessians[-1] else guess - pilot.hessian(each.at) for each in hessians
        ]
        # The pilot says how the Hessian has changed since each measurement, but may be wrong about it.
        spreads = [
            each.spread + tuning.DRIFT * _absolute(change, each.spread)
            for each, change in zip(hessians, changes, strict=True)
        ]
        sizes = np.array([np.linalg.norm(np.linalg.eigvals(metric @ each)) for each in spreads])
        weights = (sizes.min() / sizes) ** 2 / ((sizes.min() / sizes) ** 2).sum()
        measured = np.tensordot(weights, np.array([each.value for each in hessians]) + changes, 1)
        lost = sum(w * each.lost for w, each in zip(weights, hessians, strict=True))
        spread = np.tensordot(weights**2 * sizes, spreads, 1) / np.linalg.norm(weights * sizes)

        # Noise alone gives eigenvalues up to `edge`. Gaps beyond it are real, and the rest are shrunk together.
        root, edge = power(spread, -0.5), math.sqrt(2 * size)
        gaps, directions = np.linalg.eigh(root @ (measured + lost - guess) @ root)
        small = np.abs(gaps) < edge + tuning.SPIKE_MARGIN
        ratio = np.mean(gaps[small] ** 2) / ((small.sum() + 1) / 2) if small.any() else math.inf
        kept = max(1 - 1 / max(ratio, 1), tuning.MIN_TRUST)
        blend = root @ guess @ root + directions * np.where(small, kept * gaps, gaps) @ directions.T
        values, vectors = np.linalg.eigh(blend)
        floor, spiked = tuning.MIN_CURVATURE + kept * edge / 4, spread @ root @ directions[:, ~small]
        return cls(measured, spread, root @ vectors, values, floor, guess, spiked * gaps[~small] @ spiked.T)

    @property
    def is_weak(self) -> np.ndarray:
        return self.values < self.floor * tuning.WEAK

    def inverse(self, damping: float = 0) -> Floats:
        return np.asarray(self.root / (np.maximum(self.values, self.floor) + damping) @ self.root.T)

    def cautious_inverse(self) -> Floats:
        """With each value as low as its noise allows, as in Fieller's limits for a ratio."""
        squares = np.maximum(self.values, 0) ** 2 - tuning.MIN_CURVATURE**2
        return np.asarray(self.root / np.sqrt(np.maximum(squares, 1)) @ self.root.T)

    def carry(self) -> tuple[Floats, float]:
        """A map of the pilot's terms that closes the spikes, as far as they can be seen; and its greatest stretch."""
        root, back = power(self.guess, -0.5), power(self.guess, 0.5)
        gaps, directions = np.linalg.eigh(root @ self.spikes @ root)
        blurs = np.einsum("ji,jk,ki->i", directions, root @ self.spread @ root, directions)
        ratios = np.maximum(1 + gaps, np.minimum(1, tuning.MIN_CURVATURE * blurs))
        return back @ (directions * np.sqrt(ratios)) @ directions.T @ root, float(max(ratios.max(), 1 / ratios.min()))

    def error_of(self, step: Floats) -> Floats:
        """The covariance that the noise here gives to the Hessian times `step`."""
        along = self.spread @ step
        return np.asarray((step @ along * self.spread + np.outer(along, along)) / 2)


def _absolute(matrix: Floats, unit: Floats) -> Floats:
    """The matrix with its eigenvalues, relative to `unit`, made positive."""
    values, vectors = np.linalg.eigh((root := power(unit, -0.5)) @ matrix @ root)
    back = unit @ root @ vectors
    return np.asarray(back * np.abs(values) @ back.T)
