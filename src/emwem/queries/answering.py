"""Puts an estimate and its limits together."""

import functools
import math
from typing import Any

import numpy as np

from emwem.certificate import Certificate
from emwem.coding.text import Floats
from emwem.marginals import Codes
from emwem.queries.estimates import Estimates, SyntheticRows
from emwem.queries.limits import Limits, Measured, certified, limits_from
from emwem.queries.question import Question

Answer = list[dict[str, Any]]

_FIELDS = ("estimate", "low", "high", "basis")


class Answerer:
    def __init__(
        self,
        rows: SyntheticRows,
        codes: Codes,
        total: int,
        measured: Measured,
        certificate: Certificate,
        certified_codes: Codes,
    ) -> None:
        """Estimates come from `rows`, whose `codes` these are, scaled to `total`. The rest gives the limits."""
        self.rows, self.codes, self.weights = rows, codes, np.full(codes.shape[1], total / codes.shape[1])
        self._measured, self._certificate, self._certified_codes = measured, certificate, certified_codes

    def ask(self, sql: str) -> Answer:
        question = Question.read(sql, self.rows.codebook)
        estimates = self.rows.estimate(question, self.weights)
        return answer(question, estimates, self.limits(question, estimates))

    def limits(self, question: Question, estimates: Estimates) -> Limits | None:
        """The narrowest limits, or None if neither the measurements nor the certificate cover the question."""
        grid, columns = question.marginal(), question.columns
        if grid is None or not self._measured.covers(()) or question.sums_a_guess:
            return None
        means = means_of(question, estimates)
        candidates = [
            limits_from(bound, question, grid, means, measured=True) for bound in self._measured.bounds(columns, grid)
        ]
        if bound := certified(self._certificate, self._certified_codes, columns, grid, self._measured.total()):
            narrowed = self._measured.narrowed(bound, columns, grid)
            candidates.append(limits_from(narrowed, question, grid, means, measured=False))
        if not candidates:
            return None
        best = functools.reduce(Limits.or_narrower, candidates)
        if question.query.aggregate != "count":
            return best
        return best._replace(
            high=np.minimum(best.high, self._measured.ceiling(columns, grid) + question.hidden(None)[1])
        )


def means_of(question: Question, estimates: Estimates) -> Floats:
    """For each combination of the group columns' codes, a value near its mean."""
    middle = sum(question.value_range) / 2
    means = np.full(math.prod(question.group_shape), middle)
    if question.query.aggregate == "avg":
        means[_places(question, estimates)] = np.where(np.isnan(estimates.values), middle, estimates.values)
    return means


def answer(question: Question, estimates: Estimates, limits: Limits | None, *, checked: bool = False) -> Answer:
    """A row for each group: its values, estimate, limits and basis. `checked` marks a live session's answer."""
    values, whole = estimates.values, question.query.aggregate == "count"
    values = np.rint(values) if whole else values
    low = high = np.full(len(values), np.nan)
    measured = np.zeros(len(values), bool)
    if limits is not None:
        places = _places(question, estimates)
        # The estimate and the limits have different sources. Widening to include it can only add to the coverage.
        low, high = np.fmin(limits.low[places], values), np.fmax(limits.high[places], values)
        low, high = (np.floor(low), np.ceil(high)) if whole else (low, high)
        measured = limits.measured[places]
    bases = ["checked" if checked else "measured" if each else "model" for each in measured.tolist()]
    columns = {_key(name, question): group for name, group in estimates.groups.items()}
    columns |= zip(_FIELDS, (*(_plain(each, whole) for each in (values, low, high)), bases), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _places(question: Question, estimates: Estimates) -> Any:
    """The position of each estimated group among all combinations of the group columns' codes."""
    return np.ravel_multi_index(estimates.codes, question.group_shape) if estimates.codes else np.zeros(1, np.int64)


def _plain(numbers: Floats, whole: bool) -> list[int | float | None]:
    """JSON numbers. Twelve digits hide the rounding of weighted sums, so that a constant's mean is that constant."""
    return [None if math.isnan(n) else int(n) if whole else float(f"{n + 0.0:.12g}") for n in numbers.tolist()]


def _key(name: str, question: Question) -> str:
    """A group column's key in the answer. One that is called `low` gets a prefix, so the limit cannot overwrite it."""
    key = name
    while key in _FIELDS or (key != name and key in question.query.groups):
        key = "t." + key
    return key
