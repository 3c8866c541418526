"""The optimiser's preconditioner, which turns a gradient into a step of about the right size in every direction.

Terms overlap: raising all the cells of a triple that lie under one cell of a pair does what raising that pair cell
does. Scaling each cell's gradient by its curvature would then take the same step many times over. So each term's
step is made to leave the sums of the terms inside it alone. Moving a value between a term and one inside it changes
only the prior's penalty. That is called a trade here, and gets a step of its own.
"""

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import in_parallel, kernel, thread_count
from emwem.model import tuning
from emwem.model.terms import MANY_CELLS, Flat, Terms, dot, spread_along, sum_along


class Preconditioner:
    """A symmetric, positive definite stand-in for the inverse Hessian."""

    def __init__(self, terms: Terms, counts: Flat, precision: Flat, information: Flat, prior_curvature: Flat) -> None:
        self._nested = nested = terms.nested
        diagonal = np.float32(tuning.OVERLAP_DAMPING) * information + np.float32(tuning.PRIOR_DAMPING) * prior_curvature
        self._roots: Flat = np.reciprocal(np.sqrt(diagonal))
        measured = precision[precision > 0]
        typical = np.median(measured[:: 1 + len(measured) // 1000])
        self._sums: Flat = counts * self._roots * np.float32(tuning.SUM_STIFFNESS * np.sqrt(typical))
        # A fibre is the cells of a term that differ along one axis only.
        self._fibres = np.concatenate([[0], np.cumsum(nested[:, 2] * nested[:, 4])])
        self._norms = -np.reciprocal(_fibre_sums(np.square(self._sums), np.ones_like(counts), nested, self._fibres))
        self._trades = np.float32(tuning.TRADE_SHARE) / _fibre_sums(
            prior_curvature, prior_curvature, nested, self._fibres
        )
        # The rows of `nested` at which each term begins, in parts of about equal work.
        firsts = np.append(np.flatnonzero(np.diff(nested[:, 0], prepend=-1)), len(nested))
        work = np.concatenate([[0], np.cumsum(nested[:, 2:5].prod(axis=1))])[firsts]
        parts = 1 if len(counts) < MANY_CELLS else 2 * thread_count()
        edges = np.searchsorted(work, np.linspace(0, work[-1], parts + 1)).tolist()
        self._parts = [firsts[first : last + 1] for first, last in pairwise(edges)]

    def __call__(self, gradient: Flat) -> Flat:
        step, trade, _ = self._apply(gradient, True)
        step *= self._roots
        step += trade
        return step

    def squared_length(self, gradient: Flat) -> float:
        """dot(gradient, self(gradient)), which by symmetry takes half the work."""
        step, _, traded = self._apply(gradient, False)
        return dot(step, step) + traded

    def _apply(self, gradient: Flat, whole: bool) -> tuple[Flat, Flat, float]:
        step, trade = gradient * self._roots, np.zeros(len(gradient) if whole else 0, np.float32)
        places = self._nested, self._fibres
        tasks: list[Callable[[], Any]] = [functools.partial(_trade, gradient, self._trades, *places, trade)]
        tasks += [
            functools.partial(_keep_sums, step, self._sums, self._norms, *places, part, whole) for part in self._parts
        ]
        traded, *_ = in_parallel(lambda task: task(), tasks) if len(self._parts) > 1 else [task() for task in tasks]
        return step, trade, traded


@kernel
def _fibre_sums(values: Flat, above: Flat, nested: NDArray[np.int64], fibres: NDArray[np.int64]) -> Flat:
    """Each fibre's sum of `values`, plus `above` at the matching cell of the term without the fibre's axis."""
    sums = np.empty(fibres[-1], np.float32)
    for k in range(len(nested)):
        for fibre in range(fibres[k + 1] - fibres[k]):
            sums[fibres[k] + fibre] = above[nested[k, 1] + fibre]
        sum_along(values[nested[k, 0] :], sums[fibres[k] :], nested[k, 2], nested[k, 3], nested[k, 4])
    return sums


@kernel
def _keep_sums(
    step: Flat,
    sums: Flat,
    norms: Flat,
    nested: NDArray[np.int64],
    fibres: NDArray[np.int64],
    firsts: NDArray[np.int64],
    and_back: bool,
) -> None:
    """In each fibre of some terms, remove nearly all of the part of `step` that lies along `sums`.

    A term's axes are taken forwards and then backwards, which keeps the preconditioner symmetric.
    """
    scratch = np.empty(len(step), np.float32)
    for term in range(len(firsts) - 1):
        axes = firsts[term + 1] - firsts[term]
        for turn in range(2 * axes if and_back else axes):
            k = firsts[term] + min(turn, 2 * axes - 1 - turn)
            start, before, size, after = nested[k, 0], nested[k, 2], nested[k, 3], nested[k, 4]
            cells = before * size * after
            own, direction, rates = step[start : start + cells], sums[start : start + cells], norms[fibres[k] :]
            along = np.zeros(before * after, np.float32)
            for cell in range(cells):
                scratch[cell] = own[cell] * direction[cell]
            sum_along(scratch, along, before, size, after)
            for fibre in range(len(along)):
                along[fibre] *= rates[fibre]
            for cell in range(cells):
                scratch[cell] = 0
            spread_along(scratch, along, before, size, after)
            for cell in range(cells):
                own[cell] += scratch[cell] * direction[cell]


@kernel
def _trade(gradient: Flat, rates: Flat, nested: NDArray[np.int64], fibres: NDArray[np.int64], step: Flat) -> float:
    """Moves value between each fibre and its cell in the inner term, leaving their total the same.

    The moves are added to `step`, unless it is empty. Returns their dot product with `gradient`.
    """
    product = 0.0
    for k in range(len(nested)):
        outer, inner, before, size, after = nested[k, 0], nested[k, 1], nested[k, 2], nested[k, 3], nested[k, 4]
        moves = np.zeros(before * after, np.float32)
        sum_along(gradient[outer:], moves, before, size, after)
        pulls, own_rates, part = gradient[inner:], rates[fibres[k] :], np.float32(0)
        for fibre in range(len(moves)):
            gap = moves[fibre] - pulls[fibre]
            moves[fibre] = gap * own_rates[fibre]
            part += gap * moves[fibre]
        product += float(part)
        if len(step):
            above = step[inner:]
            for fibre in range(len(moves)):
                above[fibre] -= moves[fibre]
            spread_along(step[outer:], moves, before, size, after)
    return product
