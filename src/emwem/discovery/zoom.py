"""Closer histograms, where the last is too blunt: rows crowd into a cell or two, or a column stops inside one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from emwem.coding.scale import Scale
from emwem.coding.text import Integers
from emwem.curator import HistogramRequest, NoisyHistogram
from emwem.discovery import thresholds
from emwem.discovery.column import ColumnDiscovery
from emwem.discovery.grain import Grain
from emwem.discovery.histograms import Histogram, split
from emwem.discovery.ranges import Cells, RangeEstimate, occupied
from emwem.schema.spec import FEW_VALUES

_FAINT = 1e-3
"""The rows expected in a cell that is probably empty, but is to be counted by itself."""


@dataclass(frozen=True, eq=False)
class Zoom:
    before: Histogram
    cells: Cells
    clusters: list[tuple[int, int]]
    """The ends of each group of rows that fills only a wide cell or two, and so may lie in a small part of them."""

    @classmethod
    def first(cls, discovery: ColumnDiscovery, estimate: RangeEstimate, coarse: Histogram) -> Self | None:
        """None if the `coarse` histogram needs no zoom."""
        sigma = discovery.sigma(thresholds.ZOOM_SHARE)
        clusters = _clusters(discovery, coarse, estimate.sigma, Grain())
        ends = heavy_end_edges(coarse, estimate.sigma, sigma, estimate.quantity.ruler)
        crowd = max(thresholds.CROWDED_SHARE * coarse.rows.sum(), thresholds.CROWDED_SIGMAS * sigma)
        if clusters or ends.size or ((coarse.rows > crowd) & (coarse.widths > FEW_VALUES)).any():
            return cls._of(discovery, estimate, coarse, clusters, ends)
        return None

    @classmethod
    def again(
        cls,
        discovery: ColumnDiscovery,
        estimate: RangeEstimate,
        smooth: Histogram,
        histogram: Histogram,
        noise: float,
        grain: Grain,
    ) -> Self | None:
        """None unless clusters remain in the `smooth` part of the histogram, which has this `noise`."""
        if not (clusters := _clusters(discovery, smooth, noise, grain)):
            return None
        discovery.use_reserve(thresholds.ZOOM_RESERVE_SHARE)
        return cls._of(discovery, estimate, histogram, clusters, np.empty(0, np.int64))

    @classmethod
    def _of(
        cls,
        discovery: ColumnDiscovery,
        estimate: RangeEstimate,
        histogram: Histogram,
        clusters: list[tuple[int, int]],
        ends: Integers,
    ) -> Self:
        noise = max(discovery.sigma(thresholds.ZOOM_SHARE), thresholds.MIN_CELL_COUNTS * discovery.min_count)
        edges, ruler = [ends], estimate.quantity.ruler
        for low, high in clusters:
            # Most of the parts will probably be empty, and the rest full, so each need be expected to hold few rows.
            parts = histogram.rows_within(low, high) / (thresholds.HUDDLED_CELL_SIGMAS * noise)
            edges.append(split(low, high, float(np.clip(parts, *thresholds.HUDDLED_PARTS)), ruler))
        plain = histogram.rows.copy()
        for low, high in clusters:
            plain[(histogram.highs >= low) & (histogram.highs <= high)] = 0
        cell_rows = discovery.cell_rows(histogram.rows.sum(), thresholds.ZOOM_SHARE)
        edges.append(replace(histogram, rows=plain).splits(cell_rows, ruler))
        cells = histogram.refined(np.inf, {}, (), 0.0, ruler, np.concatenate(edges), Grain())
        return cls(histogram, Cells(estimate, cells), clusters)

    def request(self, discovery: ColumnDiscovery) -> HistogramRequest:
        return self.cells.request(discovery, "closer range", thresholds.ZOOM_SHARE)

    def result(self, discovery: ColumnDiscovery, answer: NoisyHistogram) -> Histogram:
        """The rows in the closer cells. A cluster that fills a small part of its cells has none in the rest."""
        expected, counts, sigma = self.cells.histogram, self.cells.within(answer), answer.sigma
        rows = (self.cells.updated(discovery, answer, None) or expected).rows.copy()
        vacated = np.zeros(len(rows), bool)
        for low, high in self.clusters:
            inside = (expected.highs >= low) & (expected.highs <= high)
            found = occupied(counts[inside], sigma, discovery.min_count, np.ones(inside.sum(), bool))
            solid = found > thresholds.LIKELY_SIGMAS * sigma
            enough = thresholds.HUDDLE_FOUND_SHARE * expected.rows[inside].sum() - thresholds.LIKELY_SIGMAS * sigma
            if found[solid].sum() > max(enough, 0) and solid.mean() < thresholds.MAX_HUDDLE_FILL:
                rows[inside], vacated[inside] = found, found == 0
        closer = replace(expected, rows=rows).trimmed(*self.cells.estimate.fixed)
        # A few values may be only the middle of a column, unless they account for all its rows.
        sure = rows[rows > thresholds.SOLID_SIGMAS * sigma]
        is_whole = self.before.rows.sum() - sure.sum() < thresholds.LIKELY_SIGMAS * sigma * np.sqrt(1 + len(sure))
        if closer.span <= thresholds.CELL_PER_VALUE and is_whole:
            return closer
        # A cluster's thin tails may yet show in the rest of its cells, so each such stretch stays as one faint cell.
        ends = ~(vacated & np.append(vacated[1:], False))
        closer = Histogram(expected.low, expected.highs[ends], np.where(vacated, _FAINT, rows)[ends])
        # So do the earlier cells beyond it. Else the rows that it missed would be spread as far as a declared bound.
        return closer.trimmed(keep_low=False, keep_high=False).widened(self.before)


def _clusters(discovery: ColumnDiscovery, histogram: Histogram, noise: float, grain: Grain) -> list[tuple[int, int]]:
    solid = histogram.rows > max(thresholds.SOLID_SIGMAS * noise, discovery.min_count)
    values = grain.counts(histogram.lows, histogram.highs)
    if values[solid].sum() <= thresholds.CELL_PER_VALUE:
        return []
    found, runs = [], np.cumsum(~solid)
    enough = thresholds.CLUSTER_SIGMAS * max(discovery.sigma(thresholds.ZOOM_SHARE), discovery.min_count)
    for run in np.unique(runs[solid]):
        cells = np.flatnonzero(solid & (runs == run))
        rows = histogram.rows[cells]
        if len(cells) > thresholds.MAX_HUDDLED_CELLS:
            cells = cells[rows > thresholds.HUDDLED_SHARE * rows.sum()]
        is_wide = histogram.widths[cells].sum() > thresholds.MIN_CLUSTER_WIDTH * histogram.spread()
        is_heavy = histogram.rows[cells].sum() > max(enough, thresholds.MIN_CLUSTER_SHARE * histogram.rows.sum())
        if is_wide and is_heavy and values[cells].sum() > thresholds.MAX_END_PARTS:
            found.append((int(histogram.lows[cells[0]]), int(histogram.highs[cells[-1]])))
    return found


def heavy_end_edges(histogram: Histogram, noise: float, sigma: float, ruler: Scale | None, few: int = 0) -> Integers:
    """Edges that split an end cell of many rows, as the column may stop anywhere inside it.

    `noise` is that of the histogram, and `sigma` that of the count to come. A narrow cell is left whole, unless it
    has at most `few` values.
    """
    solid = np.flatnonzero(histogram.rows > thresholds.SOLID_SIGMAS * noise)
    edges = [np.empty(0, np.int64)]
    if histogram.widths[solid].sum() <= (0 if few else thresholds.CELL_PER_VALUE):
        return edges[0]
    padded = np.pad(histogram.rows, 1)
    for at, outwards in ((solid[0], -1), (solid[-1], 1)):
        low, high, rows = int(histogram.lows[at]), int(histogram.highs[at]), histogram.rows[at]
        outside = padded[at + 1 + outwards] - thresholds.ADJOINING_SIGMAS * noise
        is_heavy = rows > max(thresholds.HEAVY_END_SIGMAS * sigma, thresholds.MIN_END_DROP * outside)
        is_worth_it = high - low >= thresholds.MIN_END_WIDTH * histogram.spread() or 0 < high - low < few
        if not is_heavy or not is_worth_it:
            continue
        if (inner := at - outwards) in solid:
            # A flat column with a hard edge stops where this cell's rows run out at its neighbour's density.
            near, far = np.rint(
                np.array(thresholds.EDGE_WINDOW) * rows * histogram.widths[inner] / histogram.rows[inner]
            )
            if far < high - low:
                first, last = (low + near - 1, low + far) if outwards > 0 else (high - far - 1, high - near + 1)
                edges.append(_parts(int(first), int(last), thresholds.EDGE_PARTS, ruler))
                continue
        edges.append(
            _parts(low, high, min(thresholds.MAX_END_PARTS, rows / (thresholds.END_PART_SIGMAS * sigma)), ruler)
        )
    return np.concatenate(edges)


def _parts(low: int, high: int, parts: float, ruler: Scale | None) -> Integers:
    return np.arange(low, high) if high - low < thresholds.MAX_END_PARTS else split(low, high, parts, ruler)
