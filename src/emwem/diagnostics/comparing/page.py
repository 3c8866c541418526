"""The comparison's page, drawn with the report's charts."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from emwem.diagnostics.comparing.distances import Distances
from emwem.diagnostics.comparing.paired import Paired, PairedColumn
from emwem.diagnostics.comparing.scatter import MAX_POINTS, scatter_plots
from emwem.notes import by_cause
from emwem.releases.report.charts import MAX_DRAWN, MAX_MAPPED, Axis, Cell, Chart, distribution, meter, pair_map
from emwem.releases.report.page import number, percent, render

_SHADES_FROM = (0.02, 0.05, 0.1, 0.2)
_WIDTHS = ("One column", "Two columns", "Three columns")
_CORRELATIONS_SHOWN = 10
FLAGS = {
    "flipped": "sign flipped",
    "only_real": "significant in real rows only",
    "only_synthetic": "significant in synthetic rows only",
}
TAILS = {"min": "Lowest", "p1": "1%", "p50": "Median", "p99": "99%", "max": "Highest", "mean": "Mean", "total": "Total"}


def comparison_html(paired: Paired, by_width: list[Distances], summary: dict[str, Any]) -> str:
    errors = by_width[0].synthetic
    drawn = np.sort(np.argsort(-errors, kind="stable")[:MAX_DRAWN])
    widths = list(zip(_WIDTHS, summary["marginals"], strict=False))
    pairs = zip(by_width[1].marginals, by_width[1].synthetic.tolist(), strict=True) if len(by_width) > 1 else ()
    by_names = {tuple(paired.columns[at].name for at in pair): error for pair, error in pairs}
    return render(
        Path(__file__).with_name("compare.jinja"),
        summary=summary,
        notes=by_cause(summary["notes"]),
        widths=[(title, each, like_a_sample(each)) for title, each in widths],
        curves=[(title, "", _curve(title, each)) for title, each in widths if each["sample_relation"]],
        meters=[meter("Error", error, errors.max()) for error in errors],
        distributions=[distribution_of(paired.columns[at], errors[at]) for at in drawn],
        pair_map=_pair_map(paired, by_width[1]) if len(by_width) > 1 else None,
        shades=[f"{share:.0%}" for share in _SHADES_FROM],
        max_mapped=MAX_MAPPED,
        types={name: each["type"] for name, each in summary["columns"].items()},
        scatter_plots=scatter_plots(paired, summary["correlations"]["pairs"], by_names),
        **for_numbers(),
    )


def for_numbers() -> dict[str, Any]:
    """What the macros of `numbers.jinja` use."""
    constants = {"correlations_shown": _CORRELATIONS_SHOWN, "max_points": MAX_POINTS, "tails": TAILS, "flags": FLAGS}
    return constants | {"figure": figure, "term_name": term_name, "model_name": model_name}


def figure(value: float | str | None) -> str:
    """A number, or a date that is text already."""
    return value if isinstance(value, str) else number(value)


def term_name(term: dict[str, Any]) -> str:
    return str(term["column"]) if term["label"] is None else f"{term['column']} = {term['label']}"


def model_name(regression: dict[str, Any]) -> str:
    if regression["event"] is None:
        return f"Least squares of {regression['target']}"
    return f"Logistic regression of {regression['target']} = {regression['event']}"


def like_a_sample(marginals: dict[str, Any]) -> str:
    if marginals["sample_relation"] is None:
        return "undefined"
    return f"{marginals['sample_relation']} {float(format(100 * marginals['sample_fraction'], '.2g')):g}%"


def distribution_of(column: PairedColumn, error: float) -> tuple[str, str, Chart]:
    real, synthetic = column.shares()
    remark = ", ".join(filter(None, [column.remark, f"error {percent(error)}"]))
    return column.name, remark, distribution(column.name, column.labels, column.ordered, synthetic, real, None)


def _pair_map(paired: Paired, pairs: Distances) -> Chart:
    cells = {
        (first, second): Cell(int(np.searchsorted(_SHADES_FROM, error, side="right")), f"{error:.0%}", error)
        for (first, second), error in zip(pairs.marginals, pairs.synthetic.tolist(), strict=True)
    }
    return pair_map("The error of each pair of columns", [column.name for column in paired.columns], cells)


def _curve(title: str, marginals: dict[str, Any]) -> Chart:
    """Samples' errors by their size, on a logarithmic axis, and a level line for the synthetic rows."""
    left, right, bottom, error = 36, 246, 120, marginals["mean_tv"]
    chart = Chart(260, bottom + 32, f"{title}: the error of samples of real rows, by their size")
    axis = Axis.up_to(max(error, *(sample["mean_tv"] for sample in marginals["samples"])), bottom, 6)
    axis.draw_upright(chart, left, right)

    def place(fraction: float) -> float:
        return right + (right - left) * max(-1.02, math.log10(fraction) / 3)

    points = [(place(sample["fraction"]), axis(sample["mean_tv"])) for sample in marginals["samples"]]
    chart.line(points, "trace")
    for point, sample in zip(points, marginals["samples"], strict=True):
        chart.dot(*point, "point", f"A sample of {percent(sample['fraction'])}: {percent(sample['mean_tv'])}")
    chart.box(left, axis(error) - 0.9, right - left, 1.8, "band")
    for fraction in (0.001, 0.01, 0.1, 1):
        chart.text(place(fraction), bottom + 11, f"{100 * fraction:g}%", "tick middle")
    chart.text((left + right) / 2, bottom + 25, "Size of the sample", "tick middle")
    return chart
