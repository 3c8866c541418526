"""Finds skewed columns that nearly follow from others on the plain scale, as a total does from its parts.

Moments clip such a column's tail, or take its logarithm, on which a sum is neither linear nor evenly spread. Its
largest rows then stray far from their parts, and those rows decide least squares. So a column is selected whose real
residuals, from the synthetic rows' own regression, are clearly smaller than theirs. The residuals are counted in bands
of the prediction, and their products with the predictors are summed. The synthetic column is then made to match both.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from emwem.coding.columns import LabelColumn
from emwem.coding.ordered import Modelled
from emwem.coding.residuals import UNITS, Cells, Losses, Predicted, Predictor, Pulls, Spreads
from emwem.coding.text import Floats, Integers
from emwem.curator import MomentsCurator
from emwem.curator.moments import NoisySums
from emwem.rules.decoding import DrawnRows, taken
from emwem.schema import Codebook
from emwem.synthesis import tuning
from emwem.synthesis.scales import skewness
from emwem.synthesis.scores import band_edges, matrix_power, shrunk
from emwem.synthesis.ties import changeable, worth
from emwem.transport import Mover
from emwem.transport.mover import HELD_SHARE
from emwem.transport.relations import Follower, cells_of, through, values_of

_ROWS_LOOKED_AT, _MIN_ROWS, _MAX_OFFERED = 10_000, 1_000, 6
_ROBUST_STEPS, _CAUCHY_WIDTH = 6, 3.5
"""The width is in median absolute residuals, and loses a twentieth of the precision under a normal law."""
_KNOTS = np.concatenate([[0, 0.002, 0.005, 0.01], np.linspace(0.02, 0.98, 25), [0.99, 0.995, 0.998, 1]])
_SURE_SHARES = np.linspace(0.02, 0.98, 241)


class Followed(NamedTuple):
    spreads: Spreads
    counts: NoisySums
    pulls: Pulls
    sums: NoisySums


def followed(
    curator: MomentsCurator, mover: Mover, rows: DrawnRows, total: float, rho: Fraction, rng: np.random.Generator
) -> list[Followed]:
    """Spends at most `rho`. `rows` are the model's, for a table of `total` rows, and `mover` is yet to move them."""
    codebook, floor = mover.codebook, curator.rho_left - rho
    shares = [worth(curator, each, tuning.AMPLE_FOLLOWER_NOISE * total) for each in tuning.FOLLOWER_SHARES]
    if rho < sum(shares):
        return []
    columns = (codebook.ordered_columns[name] for name in changeable(codebook, mover.names) if name not in mover.given)
    outcomes = [each.name for each in columns if each.scale.has_zero and _has_long_tail(values_of(each, rows))]
    if not outcomes:
        return []
    size = _ROWS_LOOKED_AT * (1 + (total > 10 * _ROWS_LOOKED_AT))
    rows = mover.shuffle(taken(rows, slice(size)), rng)
    inputs = [codebook.modelled[name] for name in (*mover.names, *mover.transport.indicators)]
    cells = cells_of(inputs, rows)
    features = {each.name: _features(each, mover.transport.indicators.get(each.name, ())) for each in inputs}
    offered = _predictors(codebook, outcomes, features, cells)
    margin = (math.log(len(offered) or 1) + tuning.TIE_LOG_ODDS) * curator.sigma(shares[0])
    found: dict[int, Followed] = {}
    while len(found) < min(len(offered), tuning.MAX_FOLLOWERS) and curator.rho_left - sum(shares) >= floor:
        left = [at for at in range(len(offered)) if at not in found]
        plain = tuple(_prediction(offered[at]) for at in left)
        losses = Losses(plain, tuple(tuning.LOSS_REACH * _rms(each.of(cells).residuals) for each in plain))
        counted, lost = losses.of_cells(cells).T
        chosen = curator.select_closer(losses, tuning.CLOSER_LOSS * lost / (UNITS * counted), margin, shares[0])
        if chosen is None:
            break
        found[left[chosen]] = _measured(curator, offered[left[chosen]], cells, total, *shares[1:])
    return [found[at] for at in sorted(found)]


def _has_long_tail(values: Floats) -> bool:
    """A column of few values is left to its marginals."""
    values = values[~np.isnan(values)]
    return len(np.unique(values)) > tuning.MAX_PLAIN_VALUES and abs(skewness(values)) > tuning.MIN_FOLLOWER_SKEW


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2))) or 1.0


def _features(column: Modelled, indicators: Sequence[int]) -> Floats:
    """As a `Predictor`'s weights, with an output for a number, and for each indicator of a category but its first."""
    if not isinstance(column, LabelColumn):
        return np.ones((1, 1))
    return np.asarray(np.unique(indicators)[1:, None] == indicators, np.float64)


def _design(features: dict[str, Floats], codebook: Codebook, cells: Cells) -> Floats:
    return np.vstack(
        [
            each * cells[name] if name in codebook.ordered_columns else each[:, cells[name].astype(np.int64)]
            for name, each in features.items()
        ]
    )


def _predictors(
    codebook: Codebook, outcomes: Sequence[str], features: dict[str, Floats], cells: Cells
) -> list[Predictor]:
    """For the outcomes that others explain best. One that mostly follows from an earlier one is left to that."""
    features = {
        name: each
        for name, each in features.items()
        if np.isnan(cells[name]).mean() <= tuning.MAX_FOLLOWED_BLANKS
        and (name not in codebook.ordered_columns or not codebook.ordered_columns[name].scale.is_floating)
    }
    if not (outcomes := [name for name in outcomes if name in features]):
        return []
    design, owners = _design(features, codebook, cells), np.repeat([*features], [*map(len, features.values())])
    design = np.nan_to_num(design - np.nanmean(design, axis=1, keepdims=True))
    design /= np.linalg.norm(design, axis=1, keepdims=True) + 1e-300
    precision = np.linalg.inv(design @ design.T + 1e-6 * np.eye(len(design)))
    places = {name: int(np.flatnonzero(owners == name)[0]) for name in outcomes}
    found: list[Predictor] = []
    for name, at in sorted(places.items(), key=lambda each: -precision[each[1], each[1]]):
        if 1 - 1 / precision[at, at] < tuning.MIN_EXPLAINED or len(found) == _MAX_OFFERED:
            break
        gains = precision[at] ** 2 / np.diag(precision)
        others = sorted((each for each in features if each != name), key=lambda each: -gains[owners == each].sum())
        room = np.cumsum([len(features[each]) for each in others]) <= tuning.MAX_FOLLOWED_FEATURES
        chosen = {each: features[each] for each, fits in zip(others, room, strict=True) if fits}
        is_new = chosen and all(each.outcome.name != others[0] for each in found)
        if is_new and (predictor := _regressed(codebook, name, chosen, cells)):
            found.append(predictor)
    return found


def _regressed(codebook: Codebook, name: str, features: dict[str, Floats], cells: Cells) -> Predictor | None:
    """A robust regression. Its further outputs are the features, whitened, and mostly no longer than 1."""
    design, own = _design(features, codebook, cells), cells[name]
    values, counts = np.unique(own[~np.isnan(own)], return_counts=True)
    held = values[counts > HELD_SHARE * counts.sum()]
    counted = ~np.isnan(design).any(axis=0) & ~np.isnan(own) & ~np.isin(own, held)
    if counted.sum() < _MIN_ROWS:
        return None
    design, own = design[:, counted], own[counted]
    centre, deviations = design.mean(axis=1), design.std(axis=1)
    scaling = np.divide(1, deviations, np.zeros(len(centre)), where=deviations > 0)
    design = (design - centre[:, None]) * scaling[:, None]
    whitening = matrix_power(design @ design.T / len(own) + 1e-6 * np.eye(len(centre)), -0.5)
    whitening /= np.quantile(np.linalg.norm(whitening @ design, axis=0), tuning.UNCUT_FEATURES) or 1.0
    design, weights = np.vstack([np.ones(len(own)), whitening @ design]), np.ones(len(own))
    for _ in range(_ROBUST_STEPS):
        slopes = np.linalg.lstsq((design * weights) @ design.T, (design * weights) @ own, 1e-9)[0]
        residuals = own - slopes @ design
        weights = 1 / (1 + (residuals / (_CAUCHY_WIDTH * np.median(np.abs(residuals)) or 1.0)) ** 2)
    outputs = np.vstack([slopes[1:] @ whitening, whitening]) * scaling
    parts = np.split(outputs, np.cumsum([*map(len, features.values())])[:-1], axis=1)
    return Predictor(
        codebook.ordered_columns[name],
        tuple(held.tolist()),
        tuple(codebook.modelled[each] for each in features),
        np.append(slopes[0], np.zeros(len(centre))) - outputs @ centre,
        tuple(part @ each for part, each in zip(parts, features.values(), strict=True)),
    )


def _outputs(predictor: Predictor, mixing: Floats) -> Predictor:
    """With these mixtures of its outputs."""
    weights = tuple(mixing @ each for each in predictor.weights)
    return replace(predictor, intercepts=mixing @ predictor.intercepts, weights=weights)


def _prediction(predictor: Predictor) -> Predictor:
    """Without its further outputs."""
    return _outputs(predictor, np.eye(len(predictor.intercepts))[:1])


def _measured(
    curator: MomentsCurator, predictor: Predictor, cells: Cells, total: float, for_counts: Fraction, for_sums: Fraction
) -> Followed:
    rows, looked_at = predictor.of(cells), len(cells[predictor.outcome.name])
    least = max(tuning.MIN_BAND_SIGMAS * curator.sigma(for_counts) * looked_at / total, tuning.MIN_LABEL_ROWS)
    edges = band_edges(rows.outputs[0], tuning.BAND_TAILS, least)
    bands = np.searchsorted(edges, rows.outputs[0])
    lines = _quantiles(rows.residuals, bands, np.tile(tuning.RESIDUAL_EDGES, (len(edges) + 1, 1)))
    spreads = Spreads(_prediction(predictor), edges, lines)
    counts = curator.residuals(spreads, for_counts)
    low, middle, high = _at_shares(_wanted(spreads, counts, rows), (0.16, 0.5, 0.84))
    unit = float(predictor.outcome.scale.values(1))
    pulls = Pulls(predictor, edges, np.column_stack([middle, np.maximum((high - low) / 2, unit)]))
    return Followed(spreads, counts, pulls, curator.residuals(pulls, for_sums))


def _quantiles(values: Floats, bands: Integers, shares: Floats) -> Floats:
    """For each band, at its row of `shares`. An empty band takes all the values."""
    groups = (values[bands == band] for band in range(len(shares)))
    return np.array([np.quantile(each if each.size else values, own) for each, own in zip(groups, shares, strict=True)])


def _wanted(spreads: Spreads, counts: NoisySums, rows: Predicted) -> Floats:
    """Each band's real quantiles at the knots. Inside a cell, and where noise hides any gap, they follow the rows'."""
    shares = []
    for have, seen in zip(spreads.of_rows(rows) + 1e-6, counts.values, strict=True):
        expected = have / have.sum() * max(1, seen.sum())
        gaps = seen - expected
        variances = max(0.0, (gaps**2 - counts.sigma**2).sum() / (expected**2).sum()) * (expected + 1) ** 2
        likely = expected + gaps * variances / (variances + counts.sigma**2)
        # Noise in the cells past an empty one would leave a few rows far out.
        is_empty = likely < np.minimum(tuning.EMPTY_CELL_SIGMAS[0] * counts.sigma, expected / 2)
        runs = np.cumsum(is_empty)
        is_clear = (runs == runs[likely.argmax()]) | (likely > tuning.EMPTY_CELL_SIGMAS[1] * counts.sigma)
        likely = np.where(is_clear & ~is_empty, likely, 0) + 1e-9
        kept = np.flatnonzero(likely > likely.max() / 1e6)
        below = [np.append(0, np.cumsum(each)) / each.sum() for each in (likely, have)]
        shares.append(np.clip(np.interp(_KNOTS, *below), below[1][kept[0]], min(1, below[1][kept[-1] + 1])))
    wanted = _quantiles(rows.residuals, spreads.bands(rows), np.array(shares))
    # No count shows how far the outermost cells go, and the rows' own are known to go too far.
    low, middle, high = _at_shares(wanted, (0.05, 0.5, 0.95))[:, :, None]
    return np.asarray(np.clip(wanted, *(middle + tuning.FARTHEST_RESIDUAL * (end - middle) for end in (low, high))))


def _at_shares(quantiles: Floats, shares: Sequence[float]) -> Floats:
    return np.array([np.interp(shares, _KNOTS, each) for each in quantiles]).T


def fitted_follower(measured: Followed, codebook: Codebook, drawn: DrawnRows, total: float) -> Follower | None:
    """It brings these rows to the noisy counts and sums, by Newton's steps on the shift."""
    predictor = measured.pulls.predictor
    rows, scale = predictor.of(cells_of(predictor.modelled, drawn)), total / len(drawn[predictor.outcome.name].units)
    if not rows.at.size:
        return None
    pulls, features, bands = measured.pulls, rows.outputs[1:], measured.spreads.bands(rows)
    knots, after = np.tile(_KNOTS, (len(pulls.lines), 1)), _wanted(measured.spreads, measured.counts, rows)
    before = _quantiles(rows.residuals, bands, knots)
    start = through(before, after, bands, rows.residuals)

    def at(shift: Floats) -> tuple[Floats, Floats, Floats]:
        """The quantiles of the shifted residuals, the sums that they give, and how those change with the shift."""
        shifted = start + shift @ features
        between = _quantiles(shifted, bands, knots)
        cut, directions = pulls.parts(rows._replace(residuals=through(between, after, bands, shifted)))
        return between, directions @ cut, (directions * ((np.abs(cut) < 1) / pulls.lines[bands, 1])) @ features.T

    between, sums, response = at(shift := np.zeros(len(features)))
    seen, sigma = measured.sums.values / (UNITS * scale), measured.sums.sigma / (UNITS * scale)
    target, rate = sums + shrunk(seen - sums, np.array(sigma)), 1.0
    for _ in range(tuning.SLOPE_STEPS):
        tried = at(further := shift + rate * np.linalg.lstsq(response, target - sums, 1e-6)[0])
        if np.linalg.norm(target - tried[1]) < np.linalg.norm(target - sums):
            shift, (between, sums, response) = further, tried
        else:
            rate /= 2
    totals = rows.outputs[0] + through(between, after, bands, start + shift @ features)
    made, own = (np.quantile(each, _SURE_SHARES) for each in (totals, rows.outputs[0] + rows.residuals))
    both = _outputs(pulls.predictor, np.array([np.append(1, 0 * shift), np.append(0, shift)]))
    return Follower(
        column=both.outcome.name,
        held=both.held,
        intercepts=both.intercepts.tolist(),
        weights={each.name: own.tolist() for each, own in zip(both.inputs, both.weights, strict=True)},
        edges=pulls.edges.tolist(),
        before=before.tolist(),
        between=between.tolist(),
        after=after.tolist(),
        sums=made.tolist(),
        corrections=(own - made).tolist(),
    )
