"""An ordered column's support: which values within its range can occur, and what else stands in its cells."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from emwem.coding.limits import MAX_SPIKES
from emwem.coding.numbers import are_alike
from emwem.coding.requests import TOKEN, DayOf, RoundnessOf, ValueLabel
from emwem.coding.scale import Scale
from emwem.coding.text import fold, looks_blank, strings
from emwem.curator import NoisyLabels
from emwem.discovery import thresholds
from emwem.discovery.column import ColumnDiscovery, Estimate, RequestGenerator
from emwem.discovery.grain import Grain, day_shares, possible_steps, round_shares
from emwem.discovery.histograms import Histogram
from emwem.discovery.outliers import Island, Outliers, Outskirts
from emwem.discovery.pooling import Request
from emwem.discovery.ranges import RangeEstimate
from emwem.discovery.tail_fit import Counts
from emwem.discovery.zoom import Zoom
from emwem.schema.spec import FEW_VALUES, ColumnSpec


@dataclass(frozen=True, eq=False)
class Support:
    histogram: Histogram
    """The rows expected in each cell, after any zooms."""
    counts: list[Counts]
    """The raw counts so far."""
    sigma: float
    """The noise on the last of them."""
    spikes: dict[int, float]
    """Values that are known exactly, with their rows."""
    search: NoisyLabels | None
    """The column's own search, if it had one."""
    grain: Grain
    texts: dict[str, Estimate]
    """The text that many cells hold in place of a value, commonest first."""
    outliers: Outliers
    apart: dict[int, float]
    """The spikes that lie apart from the body."""
    unplaced: list[Island]
    is_mostly_zero: bool

    @property
    def spike_noise(self) -> float:
        """That on what is left of a cell's rows when a spike's are taken off."""
        return float(np.hypot(self.sigma, self.search.sigma if self.search else 0))

    @property
    def blank_spellings(self) -> tuple[str, ...]:
        usual = looks_blank(strings(list(self.texts)))
        return tuple(text for text, is_usual in zip(self.texts, usual, strict=True) if is_usual or not text)

    @property
    def words(self) -> dict[str, Estimate]:
        """The texts that mean something of their own, each under its commonest spelling."""
        texts = [text for text in self.texts if text not in self.blank_spellings]
        words: dict[str, Estimate] = {}
        spellings: dict[str, str] = {}
        for text, key in zip(texts, fold(strings(texts)).to_pylist(), strict=True):
            word = spellings.setdefault(key, text)
            words[word] = Estimate(*np.add(words.get(word, (0, 0)), self.texts[text]))
        return words

    def odd_spikes(self) -> float:
        """The share of rows on spikes, if they lie far apart and several are not round, as heaps and prices are."""
        odd = [value for value in self.spikes if value % 10 not in (0, 5, 9) and abs(value) > thresholds.CELL_PER_VALUE]
        if len(odd) < thresholds.MIN_ODD_SPIKES or self.grain.step > 1:
            return 0.0
        # A quantity's common values lie side by side.
        gaps = np.diff(sorted(self.spikes))
        if np.median(gaps) <= 2 or self.histogram.spread() < thresholds.CODE_SPARSITY * len(gaps):
            return 0.0
        return sum(rows for value, rows in self.spikes.items() if value) / float(self.histogram.rows.sum())

    def holds_codes(self) -> bool:
        """Whether such spikes hold much of the rows, and look like no quantity's.

        Weeks of work, squares, distances and survey years gather on scattered values too, and as labels they would lose
        their rare values and their slopes. But the codes of a list are of one length, and lie at uneven distances.
        """
        if self.odd_spikes() < thresholds.MIN_CODES_SHARE:
            return False
        values = np.array(sorted(value for value in self.spikes if value not in self.apart and value > 0))
        by_length = self.histogram.rows_between(10 ** np.arange(16) - 1)
        gaps, (first, last) = np.diff(values), thresholds.SURVEY_YEARS
        return bool(
            by_length[thresholds.MIN_CODE_DIGITS - 1 :].max() > thresholds.CODES_OF_ONE_LENGTH * by_length.sum()
            and ((values < first) | (values > last)).any()
            and (np.sqrt(values) % 1).any()
            and (len(gaps) < thresholds.MIN_EVEN_GAPS or not are_alike(gaps))
        )

    def without(self, islands: Collection[Island]) -> "Support":
        outliers = replace(self.outliers, islands=tuple(each for each in self.outliers.islands if each not in islands))
        return replace(self, outliers=outliers, unplaced=[each for each in self.unplaced if each not in islands])


def declared_spikes(spec: ColumnSpec, scale: Scale) -> list[int]:
    return [int(each) for each in np.clip([scale.units_of(spike) for spike in spec.spikes], *spec.bounds(scale))]


def find_support(
    discovery: ColumnDiscovery,
    estimate: RangeEstimate,
    histogram: Histogram,
    tokens: bool,
    searched: NoisyLabels | None,
) -> RequestGenerator[Support]:
    """Searches for spikes and words, votes on the grain, looks outside the body, and zooms while that is in doubt."""
    quantity, total = estimate.quantity, histogram.rows.sum()
    values_of, outskirts = ValueLabel(discovery.name, quantity.scale), Outskirts.of(discovery, estimate)
    requests: dict[str, Request] = {}
    wide = quantity.anchor is None and _may_hide_spikes(histogram, estimate.sigma)
    may_have_spikes = wide and total > thresholds.SPIKE_SEARCH_SIGMAS * discovery.sigma(thresholds.SPIKE_SEARCH_SHARE)
    if discovery.delta and (may_have_spikes or (tokens and discovery.spec.missing_values is None)):
        requests["search"] = discovery.search("spikes and blanks", values_of, thresholds.SPIKE_SEARCH_SHARE)
    if zoom := Zoom.first(discovery, estimate, histogram):
        requests["zoom"] = zoom.request(discovery)
    roundness, days = _grain_votes(discovery, estimate, histogram)
    if roundness:
        requests["steps"] = discovery.histogram("round values", roundness, thresholds.GRAIN_SHARE)
    if days:
        requests["days"] = discovery.histogram("usual days", days, thresholds.GRAIN_SHARE)
    requests["strays"] = outskirts.count_offer()
    answers = dict(zip(requests, (yield [*requests.values()]), strict=True))

    outliers = outskirts.counted(answers["strays"])
    counts = [Counts.of(outliers.coarse.cells, outliers.coarse.variances)] if outliers.coarse else []
    sigma = estimate.sigma
    if zoom:
        histogram, sigma = zoom.result(discovery, answers["zoom"]), answers["zoom"].sigma
        counts.append(zoom.cells.raw_counts(answers["zoom"]))
    if searched is not None:
        searched = replace(searched, labels=tuple(values_of.label_of(strings(searched.labels)).to_pylist()))
    search = answers.get("search", searched)
    spikes, texts = _shared(discovery, estimate, search, total / thresholds.SPIKE_ONE_IN)
    spikes = spikes if wide else {}

    threshold = search.threshold if search else np.inf
    (joint,) = yield [outskirts.search_offer(outliers, spikes, threshold)]
    values, more_texts = _shared(discovery, estimate, joint, 0.0)
    outliers, texts = (
        replace(outliers, named=values),
        texts | {text: rows for text, rows in more_texts.items() if text not in texts},
    )
    threshold = min(threshold, joint.threshold if joint else np.inf)
    histogram, unplaced = outliers.settled(
        histogram, spikes, threshold, thresholds.PLACEABLE_SIGMAS * discovery.sigma()
    )
    # An island that holds a declared spike is most likely that spike, which will be counted by itself.
    declared = declared_spikes(discovery.spec, quantity.scale)
    unplaced = [each for each in unplaced if not any(map(each.holds, declared))]
    # A value that the column's own search found needs no more proof.
    outliers = replace(
        outliers, named=outliers.named | {value: spikes[value] for value in outliers.likely if value in spikes}
    )
    apart, spikes = outliers.apart(spikes), outliers.values | spikes
    # Many small spikes are a fair sample of the grain. A large one, or one apart, says nothing of the other values.
    peculiar = {
        value: rows
        for value, rows in spikes.items()
        if value in apart or rows > thresholds.MAX_SAMPLE_SPIKE_SHARE * total
    }
    smooth = histogram.without(peculiar, sigma)
    spread = smooth.spread() if smooth.rows.any() else 0.0
    grain = Grain(
        round_shares(roundness, answers["steps"], peculiar, spread, spikes.keys() - apart) if roundness else (),
        day_shares(days, answers["days"], peculiar) if days else (),
        quantity.scale.units_per_day,
    )

    for _ in range(thresholds.MAX_MORE_ZOOMS if zoom else 0):
        residue = thresholds.SPIKE_RESIDUE_SIGMAS * float(np.hypot(sigma, search.sigma if search else 0))
        if (
            zoom := Zoom.again(discovery, estimate, histogram.without(spikes, residue), histogram, sigma, grain)
        ) is None:
            break
        (answer,) = yield [zoom.request(discovery)]
        histogram, sigma = zoom.result(discovery, answer), answer.sigma
        counts.append(zoom.cells.raw_counts(answer))
    return Support(
        histogram, counts, sigma, spikes, search, grain, texts, outliers, apart, unplaced, outskirts.is_mostly_zero
    )


def _may_hide_spikes(histogram: Histogram, sigma: float) -> bool:
    """Whether to search for spikes. A value seen in a search is exact, which no grid over a wide range can be.

    A middling range is searched if its rows huddle in two cells, as a constant's do, or if the noise is negligible.
    """
    total = histogram.rows.sum()
    width = histogram.widths[histogram.rows > thresholds.LIKELY_SIGMAS * sigma].sum()
    heavy = histogram.rows > max(thresholds.OCCUPIED_SIGMAS * sigma, total / thresholds.HUDDLE_ONE_IN)
    huddled = np.count_nonzero(heavy) <= thresholds.MAX_HUDDLED_CELLS
    noiseless = total > thresholds.NEGLIGIBLE_NOISE_SIGMAS * sigma
    return bool(width > (thresholds.CELL_PER_VALUE if huddled or noiseless else FEW_VALUES))


def _grain_votes(
    discovery: ColumnDiscovery, estimate: RangeEstimate, histogram: Histogram
) -> tuple[RoundnessOf | None, DayOf | None]:
    """None where each value will get a cell of its own anyway, or where noise would drown the vote."""
    quantity, scale = estimate.quantity, estimate.quantity.scale
    span = int(histogram.widths[histogram.rows > thresholds.SOLID_SIGMAS * estimate.sigma].sum())
    is_audible = histogram.rows.sum() > thresholds.GRAIN_SIGMAS * discovery.sigma(thresholds.GRAIN_SHARE)
    if estimate.coarse is None or span <= thresholds.CELL_PER_VALUE or not is_audible:
        return None, None
    steps = possible_steps(quantity, span)
    has_days = scale.is_calendar and quantity.anchor is None
    return RoundnessOf(discovery.name, quantity, steps) if steps else None, DayOf(
        discovery.name, scale
    ) if has_days else None


def _shared(
    discovery: ColumnDiscovery, estimate: RangeEstimate, search: NoisyLabels | None, min_rows: float
) -> tuple[dict[int, float], dict[str, Estimate]]:
    """The values with more than `min_rows` and the texts that a search of `ValueLabel`s found, commonest first."""
    if search is None:
        return {}, {}
    counted: Counter[str] = Counter()
    for label, count in zip(search.labels, search.counts.tolist(), strict=True):
        if label is not None:
            counted[label] += count
    ranked = counted.most_common()
    texts = [(label.removeprefix(TOKEN), rows) for label, rows in ranked if label.startswith(TOKEN)]
    least, greatest = discovery.spec.bounds(estimate.quantity.scale)
    values = [(int(label), float(rows)) for label, rows in ranked if not label.startswith(TOKEN) and rows > min_rows]
    values = [(value, rows) for value, rows in values if least <= value <= greatest]
    return (
        dict(values[: thresholds.MAX_FINE_CELLS]),
        {text: Estimate(rows, search.sigma**2) for text, rows in texts[:MAX_SPIKES]},
    )
