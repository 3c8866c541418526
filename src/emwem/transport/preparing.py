"""What is done to a row's scores before the linear map, and the jitter that is added after it.

Rows that share a value must be able to pass one by one to the next, so each gets a random *jitter*. It goes to the
column's own new score alone. In the others' it would be noise, and for a flag it is larger than the signal.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from emwem.coding.search import places_in
from emwem.coding.text import Flags, Floats, Integers
from emwem.transport.close_columns import Placing, chances_of
from emwem.transport.rows import Indicators, Quantities
from emwem.transport.scores import Finite, Score

_SLACK = 0.1
"""Beyond a winsorizer's limit, distances grow as a logarithm on this scale, so that rows keep their order."""
_MAX_PLACE = 4
"""In deviations. A fresh row may lie far from the few on which its bin was fitted."""
_MAX_LOG_ODDS, _LEAST_CHANCE = 20, 1e-12


class Alignment(Finite):
    """Mixes a row's standardised places inside its bins, which the model draws independently.

    End bins are wide. Without this, a row at the far end of one would be ordinary in every column that follows it.
    """

    means: tuple[tuple[float, ...], ...]
    deviations: tuple[tuple[Annotated[float, Field(gt=0)], ...], ...]
    """Both are of the scores in each bin of each column."""
    mixing: tuple[tuple[float, ...], ...]
    placings: tuple[Placing, ...] = ()
    """These follow, in turn. Mixing alone would put the rows of each cell of close columns on one line."""

    def of(self, scores: Floats, bins: Sequence[Integers], old: Quantities) -> Floats:
        means, deviations = (
            np.column_stack([np.array(each)[at] for each, at in zip(table, bins, strict=True)])
            for table in (self.means, self.deviations)
        )
        places = np.where(old.blank, 0, np.clip((scores - means) / deviations, -_MAX_PLACE, _MAX_PLACE))
        scores = np.where(old.blank, 0, scores + deviations * (places @ np.array(self.mixing) - places))
        for each in self.placings:
            drawn = each.drawn(scores, bins[each.place], old.blank, chances_of(old.units, each.place))
            scores[:, each.place] = each.mapped(drawn, bins[each.place], old.blank)
        return scores


def filled(scores: Floats, blank: Flags, indicators: Indicators, fill: Floats) -> Floats:
    if not blank.any():
        return scores
    return np.where(blank, scores @ fill[: scores.shape[1]] + indicators.times(fill[scores.shape[1] :]), scores)


class Winsorizer(Finite):
    """Draws in a row that lies far out along some principal axes of the scores' residuals.

    Wide end bins and noisy cells make such rows. Clipped moments barely see them, and least squares sees little else.
    Real tables have them too, so it has only those axes along which they are probably false.
    """

    effects: tuple[tuple[float, ...], ...]
    """The centre, as a sum over the row's indicators."""
    axes: tuple[tuple[float, ...], ...]
    """Orthonormal columns."""
    limits: tuple[Annotated[float, Field(gt=0)], ...]

    def of(self, scores: Floats, indicators: Indicators) -> Floats:
        if not self.limits:
            return scores
        axes, limits = np.array(self.axes), np.array(self.limits)
        places = (scores - indicators.times(np.array(self.effects))) @ axes
        excess = np.maximum(np.abs(places) / limits - 1, 0)
        kept = _SLACK * np.log1p(excess / _SLACK)
        return np.asarray(scores - (np.sign(places) * limits * (excess - kept)) @ axes.T)


class Levels(NamedTuple):
    """A column's distinct scores, ascending, and the gaps on either side of each."""

    scores: Floats
    gaps: Floats

    @classmethod
    def of(cls, score: Score, values: Integers) -> "Levels":
        scores = np.unique(score.of(values))
        return cls(scores, np.pad(np.diff(scores), 1, mode="edge") if len(scores) > 1 else np.zeros(2))

    def jitter(self, scores: Floats, chances: Floats) -> Floats:
        """It is uniform, and reaches half way to the neighbours."""
        nearest = np.minimum(places_in(self.scores, scores), len(self.gaps) - 2)
        below, above = self.gaps[nearest], self.gaps[nearest + 1]
        return np.asarray((below + above) / 2 * chances - below / 2)


def jitter_of(levels: Sequence[Levels], scores: Floats, blank: Flags, chances: Floats) -> Floats:
    """`chances` are uniform, with one for each score."""
    return np.where(blank, 0, np.column_stack(list(map(Levels.jitter, levels, scores.T, chances.T))))


class Odds(Finite):
    """A logistic regression of a column of two values on the rest of the row, which gives that column its jitter.

    The row gets its log odds plus a logistic draw, so drawn that the sum is positive just where it has the higher
    value. A linear move then changes the regression's coefficients, and the rows that flip are those that might well
    have had the other value. With uniform jitter a rare flag would hardly respond, and any row might flip.
    """

    place: int
    """Of the column among the scores."""
    cut: float
    """A score between its two."""
    slopes: tuple[float, ...]
    effects: tuple[float, ...]
    """On the scores, and of the indicators."""
    scale: float
    """The change in the mean score that a unit of log odds makes."""

    def jitter(self, scores: Floats, indicators: Indicators, chances: Floats) -> Floats:
        logs = scores @ np.array(self.slopes) + indicators.times(np.array(self.effects)[:, None])[:, 0]
        logs, own = np.clip(logs, -_MAX_LOG_ODDS, _MAX_LOG_ODDS), scores[:, self.place]
        share = 1 / (1 + np.exp(-logs))
        drawn = np.where(own > self.cut, chances * share, share + chances * (1 - share))
        drawn = np.clip(drawn, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return np.asarray(self.scale * (logs - np.log(drawn / (1 - drawn))) - own)
