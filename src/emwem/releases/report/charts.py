"""Charts of distributions, pairs of columns, rounds and single shares. `chart.jinja` writes them as SVG.

SVG does not wrap text, and the reader's font is unknown, so the widths of labels are estimates.
"""

import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emwem.coding.text import Floats
from emwem.releases.report.page import percent

MAX_MAPPED = 40
_PAGE_WIDTH = 700
_MAX_POINTS = 150


_CONTEXT = 4
"""The characters of a common start that a shortened label keeps."""


MAX_DRAWN = 120
"""The most columns whose distributions one page shows."""

_DISTRIBUTION_WIDTH = 260
_MAX_LABELS = 12
_MAX_BINS = 40
_MIN_VERTICAL_BARS = 7


@dataclass
class Chart:
    width: int
    height: int
    description: str
    """The text for screen readers."""
    shapes: list[tuple[str, str, str]] = field(default_factory=list)
    """Each shape's SVG path, CSS class and tooltip."""
    texts: list[tuple[str, str, str]] = field(default_factory=list)
    """Each text's SVG transform, CSS class and words."""

    def box(self, x: float, y: float, width: float, height: float, style: str, tooltip: str = "") -> None:
        self.shapes.append((f"M{x:.1f} {y:.1f}h{width:.1f}v{height:.1f}h{-width:.1f}z", style, tooltip))

    def line(self, points: Iterable[tuple[float, float]], style: str) -> None:
        self.shapes.append(("M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in points), style, ""))

    def dot(self, x: float, y: float, style: str, tooltip: str = "") -> None:
        self.shapes.append((f"M{x:.1f} {y - 3.5:.1f}a3.5 3.5 0 0 1 0 7a3.5 3.5 0 0 1 0-7z", style, tooltip))

    def dots(self, points: Floats, style: str) -> None:
        """Many dots in few bytes: strokes of no length, which the style gives round ends, each placed from the last."""
        moves = np.diff(np.unique(np.rint(points).astype(int), axis=0), axis=0, prepend=0)
        self.shapes.append(("".join(f"m{x} {y}h0" for x, y in moves.tolist()), style, ""))

    def text(self, x: float, y: float, words: str, style: str = "", turn: int = 0) -> None:
        """Adds a line of text, centred vertically on `y` and turned by `turn` degrees."""
        self.texts.append((f"translate({x:.1f} {y:.1f})" + (f"rotate({turn})" if turn else ""), style, words))


@dataclass(frozen=True)
class Axis:
    """Places shares from 0 to a round number between two coordinates."""

    start: float
    end: float
    ticks: tuple[float, ...]

    @classmethod
    def up_to(cls, largest: float, start: float, end: float, steps: int = 4) -> "Axis":
        rough = min(max(largest, 1e-3), 1) / steps
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= rough * (1 - 1e-9))
        return cls(start, end, tuple(k * step for k in range(math.ceil(rough * steps / step - 1e-9) + 1)))

    def __call__(self, share: float) -> float:
        return self.start + (self.end - self.start) * min(max(share / self.ticks[-1], 0), 1)

    def draw_across(self, chart: Chart, top: float, bottom: float) -> None:
        for tick in self.ticks:
            chart.line([(self(tick), top), (self(tick), bottom)], "grid")
            chart.text(self(tick), bottom + 9, f"{100 * tick:g}%", "tick middle")

    def draw_upright(self, chart: Chart, left: float, right: float) -> None:
        for tick in self.ticks:
            chart.line([(left, self(tick)), (right, self(tick))], "grid")
            chart.text(left - 4, self(tick), f"{100 * tick:g}%", "tick end")


def width_of(text: str) -> float:
    """An estimate of the text's width, in a chart's units."""
    return sum(
        11 if c in "MW…" or unicodedata.east_asian_width(c) in "WF" else 7.6 if c.isupper() else 5.8 for c in text
    )


def shortened(text: str, room: float) -> str:
    if width_of(text) <= room:
        return text
    kept, used = 0, width_of("…")
    while (used := used + width_of(text[kept])) <= room:
        kept += 1
    return text[:kept] + "…"


def told_apart(texts: Sequence[str], room: float) -> list[str]:
    """The texts shortened to fit `room`. Those that would come out the same lose their common start instead."""
    labels = [shortened(text, room) for text in texts]
    alike = defaultdict(list)
    for at, label in enumerate(labels):
        alike[label].append(at)
    for group in (group for group in alike.values() if len(group) > 1):
        start = len(os.path.commonprefix([texts[at] for at in group])) - _CONTEXT  # noqa: RUF071
        for at in group if start > 0 else ():
            labels[at] = shortened("…" + texts[at][start:], room)
    return labels


class Cell(NamedTuple):
    """One square of a map of pairs."""

    shade: int
    """From 0 to 4."""
    text: str
    weight: float
    """A map with too many columns keeps those whose cells weigh most."""


def pair_map(description: str, names: Sequence[str], cells: Mapping[tuple[int, int], Cell]) -> Chart:
    """A triangle with a square for each pair of columns, keyed by their positions, ascending."""
    weights = dict.fromkeys(range(len(names)), 0.0)
    for pair, cell in cells.items():
        for column in pair:
            weights[column] += cell.weight
    shown = sorted(sorted(weights, key=lambda column: -weights[column])[:MAX_MAPPED])
    labels = told_apart([names[column] for column in shown], 140)
    margin = 12 + max(map(width_of, labels))
    side = min(26, (_PAGE_WIDTH - margin) / len(shown))
    extent = side * (len(shown) - 1)
    chart = Chart(round(margin + extent + 8), round(extent + 0.8 * margin + 6), description)
    for row, second in enumerate(shown[1:]):
        chart.text(margin - 6, (row + 0.5) * side, labels[row + 1], "end")
        chart.text(margin + (row + 0.6) * side, extent + 7, labels[row], "end", turn=-50)
        for at, first in enumerate(shown[: row + 1]):
            cell = cells.get((first, second), Cell(0, "", 0))
            tooltip = f"{names[first]} and {names[second]}: {cell.text}" if cell.text else ""
            chart.box(margin + at * side, row * side, side - 1.5, side - 1.5, f"shade{cell.shade}", tooltip)
            if cell.text and side >= 22:
                style = "cell middle light" if cell.shade > 2 else "cell middle"
                chart.text(margin + (at + 0.5) * side - 0.7, (row + 0.5) * side - 0.7, cell.text.rstrip("%"), style)
    return chart


def rounds_chart(errors: Sequence[float], subjects: Sequence[str]) -> Chart:
    """A line of each round's error. A long run is drawn as the means of short stretches."""
    left, right, bottom = 44, _PAGE_WIDTH - 14, 150
    stretch = math.ceil(len(errors) / _MAX_POINTS)
    starts = range(0, len(errors), stretch)
    means = [sum(part := errors[start : start + stretch]) / len(part) for start in starts]
    chart = Chart(_PAGE_WIDTH, bottom + 34, "The error that each round set out to correct")
    axis = Axis.up_to(max(means), bottom, 8)
    axis.draw_upright(chart, left, right)

    def place(at: int) -> float:
        return left + (right - left) * (at + 0.5) / len(errors)

    chart.line([(place(start), axis(mean)) for start, mean in zip(starts, means, strict=True)], "trace")
    for start, mean in zip(starts, means, strict=True):
        tooltip = f"Round {start + 1}, {subjects[start]}: {percent(mean)}" if stretch == 1 else ""
        chart.dot(place(start), axis(mean), "point", tooltip)
    every = next(step for power in range(9) for factor in (1, 2, 5) if (step := factor * 10**power) * 10 > len(errors))
    for count in sorted({1, *range(every, len(errors) + 1, every)}):
        chart.text(place(count - 1), bottom + 11, f"{count:,}", "tick middle")
    chart.text((left + right) / 2, bottom + 27, "Round", "tick middle")
    return chart


def survival_chart(name: str, numbers: Floats) -> Chart:
    """One curve inside its limits. `numbers` has a row of times, and rows of estimates and limits with NaN for none."""
    left, right, bottom = 36, _DISTRIBUTION_WIDTH - 8, 108
    chart, axis = Chart(_DISTRIBUTION_WIDTH, bottom + 18, f"The survival of {name}"), Axis.up_to(1, bottom, 6)
    axis.draw_upright(chart, left, right)
    last = float(numbers[0, -1])

    def places(row: int) -> list[tuple[float, float]]:
        known = numbers[[0, row]][:, ~np.isnan(numbers[row])].T.tolist()
        return [(left + (right - left) * time / (last or 1), axis(share)) for time, share in known]

    chart.line([*places(2), *reversed(places(3))], "shade1")
    chart.line(places(1), "trace")
    for (x, y), (time, share) in zip(places(1)[1:], numbers[:2, 1:].T.tolist(), strict=False):
        chart.dot(x, y, "point", f"{percent(share)} at {time:g}")
    chart.text(left, bottom + 10, "0", "tick")
    chart.text(right, bottom + 10, f"{last:g}", "tick end")
    return chart


def meter(description: str, value: float, maximum: float, limits: tuple[float, float] | None = None) -> Chart:
    """A bar from 0 to `maximum`, small enough for a table's cell."""
    chart = Chart(150, 13, description)
    axis = Axis(0, chart.width, (0, maximum or 1))
    chart.box(0, 0, chart.width, 13, "shade0")
    chart.box(0, 0, axis(value), 13, "bar")
    if limits is not None:
        chart.box(axis(limits[0]), 4, max(1.8, axis(limits[1]) - axis(limits[0])), 5, "band")
    return chart


@dataclass(frozen=True)
class _Bar:
    label: str
    share: float
    reference: float
    radius: float

    @property
    def top(self) -> float:
        return max(self.share, self.reference + self.radius)

    def tooltip(self, reference: str | None) -> str:
        beside = f", {reference} {percent(self.reference)}" if reference else ""
        margin = f" ± {percent(self.radius)}" if self.radius > 0 else ""
        return f"{self.label}: synthetic {percent(self.share)}{beside}{margin}"


def distribution(
    name: str, labels: Sequence[str], ordered: int, shares: Floats, reference: Floats | None, variance: Floats | None
) -> Chart:
    """One column's synthetic shares as bars, against a `reference`. The first `ordered` labels are in value order.

    A reference with a `variance` is a noisy measurement, and is drawn as a band. One without is the real shares.
    """
    known = np.zeros(len(labels)) if reference is None else reference
    reference_name = None if reference is None else "real" if variance is None else "measured"

    def bar(label: str, codes: Sequence[int]) -> _Bar:
        radius = 0.0 if variance is None else 2 * math.sqrt(variance[codes].sum())
        return _Bar(label, float(shares[codes].sum()), float(known[codes].sum()), radius)

    if ordered >= _MIN_VERTICAL_BARS:
        runs = [run.tolist() for run in np.array_split(np.arange(ordered), min(ordered, _MAX_BINS))]
        spans = [
            labels[r[0]] if len(r) == 1 else f"{_ends(labels[r[0]])[0]} to {_ends(labels[r[-1]])[1]}" for r in runs
        ]
        others = [bar(labels[code], [code]) for code in range(ordered, len(labels))]
        return _vertical_bars(name, list(map(bar, spans, runs)), others, reference_name)
    codes = list(range(len(labels))) if ordered else np.argsort(-np.maximum(shares, known), kind="stable").tolist()
    shown = codes if len(codes) <= _MAX_LABELS else codes[: _MAX_LABELS - 1]
    rest = codes[len(shown) :]
    bars = [bar(labels[code], [code]) for code in shown] + ([bar(f"({len(rest):,} more)", rest)] if rest else [])
    return _horizontal_bars(name, bars, reference_name)


def _ends(label: str) -> tuple[str, str]:
    low, _, high = label.partition(" days after ")[0].partition(" to ")
    return low, high or low


def _horizontal_bars(name: str, bars: list[_Bar], reference_name: str | None) -> Chart:
    step, labels = 17 if len(bars) > 6 else 21, told_apart([bar.label for bar in bars], 120)
    left = 8 + max([24, *map(width_of, labels)])
    chart = Chart(_DISTRIBUTION_WIDTH, step * len(bars) + 20, f"The distribution of {name}")
    axis = Axis.up_to(max((bar.top for bar in bars), default=0), left, _DISTRIBUTION_WIDTH - 16, 4 if left < 80 else 3)
    axis.draw_across(chart, 0, step * len(bars))
    for at, (label, bar) in enumerate(zip(labels, bars, strict=True)):
        middle, tooltip = (at + 0.5) * step, bar.tooltip(reference_name)
        chart.text(left - 5, middle, label, "end")
        chart.box(left, middle - 6.5, axis(bar.share) - left, 13, "bar", tooltip)
        if reference_name:
            low, high = _band(axis, bar)
            chart.box(
                low,
                *((middle - 7.5, high - low, 15) if reference_name == "real" else (middle - 2.5, high - low, 5)),
                "band",
            )
    return chart


def _vertical_bars(name: str, bins: list[_Bar], others: list[_Bar], reference_name: str | None) -> Chart:
    left, bottom, aside = 36, 108, 44
    right = _DISTRIBUTION_WIDTH - aside * len(others)
    chart = Chart(_DISTRIBUTION_WIDTH, bottom + 18, f"The distribution of {name}")
    axis = Axis.up_to(max(bar.top for bar in bins + others), bottom, 6)
    axis.draw_upright(chart, left, _DISTRIBUTION_WIDTH)
    step = (right - left) / len(bins)
    middles = [left + (at + 0.5) * step for at in range(len(bins))]
    middles += [right + (at + 0.55) * aside for at in range(len(others))]
    for middle, bar in zip(middles, bins + others, strict=True):
        chart.box(
            middle - 0.43 * step,
            axis(bar.share),
            0.86 * step,
            bottom - axis(bar.share),
            "bar",
            bar.tooltip(reference_name),
        )
        if reference_name:
            low, high = _band(axis, bar)
            width = step if reference_name == "real" else min(5, 0.45 * step)
            chart.box(middle - width / 2, low, width, high - low, "band")
    first, centre, last = _ends(bins[0].label)[0], _ends(bins[len(bins) // 2].label)[0], _ends(bins[-1].label)[1]
    room = right - left
    chart.text(left, bottom + 10, shortened(first, room / 2 - 6), "tick")
    chart.text(right, bottom + 10, shortened(last, room / 2 - 6), "tick end")
    if width_of(centre) + 2 * max(width_of(first), width_of(last)) + 24 <= room:
        chart.text(middles[len(bins) // 2], bottom + 10, centre, "tick middle")
    for middle, bar in zip(middles[len(bins) :], others, strict=True):
        chart.text(middle, bottom + 10, shortened(bar.label, aside), "tick middle")
    return chart


def _band(axis: Axis, bar: _Bar) -> tuple[float, float]:
    """The coordinates of the ends of a bar's reference band, which is never too thin to see."""
    low, high = sorted((axis(bar.reference - bar.radius), axis(bar.reference + bar.radius)))
    return min(low, (low + high) / 2 - 0.9), max(high, (low + high) / 2 + 0.9)
