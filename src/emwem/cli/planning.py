"""The command that forecasts a release, with no data."""

import json
from typing import Annotated, Any

import typer

import emwem
from emwem.cli import options
from emwem.cli.terminal import show, tabulated

_PURPOSES = {
    "discovering": "each column alone: its counts, and what the schema leaves open",
    "selecting": "which groups of columns to measure",
    "measuring": "the counts of those groups",
    "matching": "how numbers vary together, and with labels",
    "weighting": "counts by survey weight, which turn the sample into the population",
    "analysing": "the named queries and formulas",
    "certifying": "the release's own accuracy",
}


def plan(
    rows: Annotated[
        int, typer.Option("--rows", "-n", help="About how many rows the table has, or people if they are linked.")
    ],
    schema: options.SchemaFile = None,
    epsilon: Annotated[float | None, typer.Option(help="The privacy loss to forecast.")] = None,
    within: Annotated[
        float | None, typer.Option(metavar="ROWS", help="Find the epsilon for 95% limits of so many rows each way.")
    ] = None,
    delta: options.Delta = 1e-9,
    person: options.PersonColumn = None,
    max_rows: options.MaxRows = None,
    order: options.OrderColumn = None,
    weight: options.WeightColumn = None,
    max_weight: options.MaxWeight = None,
    mean_weight: Annotated[float | None, typer.Option(metavar="W", help="About the mean of the weights.")] = None,
    keep: options.Keep = None,
    target: options.Target = None,
    analysis: options.Analysis = None,
    analyses: options.AnalysesFile = None,
    analysis_share: options.AnalysisShare = None,
    family: options.Family = None,
    totals: options.Totals = None,
    like: options.Like = None,
    as_json: options.AsJson = False,
) -> None:
    """Forecast the noise, or the epsilon that you need."""
    from emwem.analyses.named import lines_of

    forecast = emwem.plan(
        schema,
        rows=rows,
        epsilon=epsilon,
        within=within,
        delta=delta,
        person=person,
        max_rows=max_rows,
        order=order,
        weight=weight,
        max_weight=max_weight,
        mean_weight=mean_weight,
        keep=keep or (),
        target=target,
        analyses=[*(analysis or ()), *(() if analyses is None else lines_of(analyses))],
        analysis_share=analysis_share,
        family=family,
        totals=totals or (),
        like=like,
    )
    if as_json:
        print(json.dumps(forecast))
    else:
        show(_plan_lines(forecast))


def _plan_lines(plan: dict[str, Any]) -> list[str]:
    unit = plan["unit"] + (
        f" of at most {plan['max_rows']:,} rows" if plan["unit"] == "person" and "max_rows" in plan else ""
    )
    steps = [[step["what"], _PURPOSES[step["what"]], f"{step['share']:.1%}"] for step in plan["steps"]]
    columns = [
        [
            name,
            facts["type"] or "open",
            f"{facts['rho'] / plan['rho']:.1%}",
            *("-" if facts[key] is None else f"{facts[key]:,.0f}" for key in ("codes", "noise", "label_threshold")),
        ]
        for name, facts in plan["columns"].items()
    ]
    smallest, ratio = plan["smallest_group"], plan.get("weight_ratio")
    limits = [
        [each["what"], f"{each['within']:,.0f}" if each["within"] >= 10 else f"{each['within']:.2g}"]
        for each in plan["limits"]
    ]
    weights = (
        f"The cap on weights is taken to be {ratio or 1:.3g} times their mean. Limits are in rows of the mean weight."
    )
    return [
        *(
            [f"Limits of {plan['within']:g} rows each way need epsilon {plan['epsilon']:g}."]
            if "within" in plan
            else []
        ),
        f"Epsilon {plan['epsilon']:g} and delta {plan['delta']:g} for each {unit} give rho {plan['rho']:.4g}.",
        *["That cap is assumed: a release chooses its own, and noise grows with it."] * ("max_rows_assumed" in plan),
        *[weights] * bool(ratio),
        "",
        *tabulated(["95% limits on a count in", "rows each way"], limits, [1]),
        "",
        *tabulated(["step", "buys", "budget"], steps, [2]),
        *_planned_tables(plan),
        "",
        *tabulated(["column", "type", "discovery", "codes", "noise", "rows a label needs"], columns, range(2, 6)),
        "",
        f"About {plan['rounds']:,} groups of columns are measured, with noise of {plan['noise_per_cell']:,.1f} rows in "
        "each cell (one standard deviation).",
        f"A group of fewer than about {smallest:,} rows ({min(1, smallest / plan['rows']):.2%} of the table) vanishes "
        "in that noise: what sets it apart will not show.",
    ]


def _planned_tables(plan: dict[str, Any]) -> list[str]:
    if "tables" not in plan:
        return []
    rows = [
        [name, f"{each['rows']:,}", f"{each['share']:.1%}", str(each["rounds"]), f"{each['noise_per_cell']:,.1f}"]
        for name, each in plan["tables"].items()
    ]
    assumed = f"This assumes {plan['people']:,} people, and {plan['children_assumed']} rows under each parent."
    return ["", *tabulated(["table", "rows", "budget", "rounds", "noise"], rows, range(1, 5)), assumed]
