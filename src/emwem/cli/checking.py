"""The commands that spend nothing: init, check, plan, compare and audit."""

import dataclasses
import itertools
import json
import math
import secrets
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import emwem
from emwem._places import selected
from emwem.cli import options
from emwem.cli.terminal import listed, progress_bar, say, show, tabulated
from emwem.notes import by_cause

_LEVELS = {
    "stop": "What would stop a release",
    "meaning": "What changes the meaning of a release",
    "loss": "What would be lost",
    "hint": "What else a schema could keep",
}
_ABOUT_SCHEMA_LINES = (
    "# Lines to paste into a schema. They come from the real rows, and what a schema says becomes public, with",
    "# no protection. Keep only what a codebook or common knowledge confirms.",
    "# A schema publishes only the columns that it lists: -o FILE writes one with all of them.",
)

_PURPOSES = {
    "discovering": "each column alone: its counts, and what the schema leaves open",
    "selecting": "which groups of columns to measure",
    "measuring": "the counts of those groups",
    "matching": "how numbers vary together, and with labels",
    "weighting": "counts by survey weight, which turn the sample into the population",
    "analysing": "the named queries and formulas",
    "certifying": "the release's own accuracy",
}

_SIDES = ("real", "synthetic")
_PAIRS_SHOWN = 3
_LINES_SHOWN = 10
_NAMES_SHOWN = 30

_MAX_FAULTS_SHOWN = 5


def init(
    data: options.Data,
    table: options.TableName = None,
    query: options.Query = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="SCHEMA", help="A .toml file. By default, stdout.")
    ] = None,
    public: Annotated[
        bool, typer.Option("--public", help="The table is public: copy its types, labels and bounds.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Draft a schema from a header, or from a public table."""
    from emwem.diagnostics.drafts import draft_schema

    text = draft_schema(selected(data, table, query), public=public, out=out, overwrite=force)
    if public:
        say("This schema quotes the table's labels and extremes. Use it only if that table really is public.")
    if out is None:
        print(text, end="")
    else:
        say(f"Wrote {out}. Edit it, then run `emwem check` with --schema {out}.")


def check(
    data: options.Data,
    table: options.TableName = None,
    query: options.Query = None,
    schema: options.SchemaFile = None,
    person: options.PersonColumn = None,
    max_rows: options.MaxRows = None,
    order: options.OrderColumn = None,
    epsilon: Annotated[float, typer.Option(help="The budget to rehearse discovery with. None is spent.")] = 1.0,
    delta: options.Delta = 1e-9,
    spark: options.SparkMaster = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="SCHEMA", help="Write the schema with the suggested lines.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what a release would misread. Free and confidential."""
    from emwem.diagnostics.drafts import check_new, write_suggested

    if out is not None:
        check_new(out)
    report = emwem.check(
        selected(data, table, query),
        schema=schema,
        person=person,
        max_rows=max_rows,
        order=order,
        epsilon=epsilon,
        delta=delta,
        spark=spark,
    )
    if as_json:
        print(json.dumps(report))
    else:
        show(_check_lines(report))
    if out is not None:
        write_suggested(out, report["schema"])
        say(f"Wrote {out}. It holds facts from the real rows: delete those that are not public before you use it.")
    if not report["ok"]:
        stops = by_cause(report["stops"])
        raise emwem.RefusedError("\n".join(["Confidential: a release would stop before spending.", *stops]))


def _check_lines(report: dict[str, Any]) -> list[str]:
    lines = ["Confidential: this describes the real rows. Do not publish it.", ""]
    lines += [*report["header"], f"{report['rows']:,} rows would be read."]
    by_type = defaultdict(list)
    for name, facts in report["columns"].items():
        by_type["left out" if facts["left_out"] else facts["type"]].append(repr(name))
    for kind, names in by_type.items():
        lines += listed(names, f"  {kind}: ")
    lines += listed(map(repr, report["unlisted"]), "  not in the schema, so left out: ")
    for level, causes in itertools.groupby(report["advice"], key=lambda cause: cause["level"]):
        lines += ["", _LEVELS[level], *_causes_lines(causes)]
    if report["schema_lines"]:
        lines += ["", *_ABOUT_SCHEMA_LINES, *report["schema_lines"].splitlines()]
    verdict = "A release would go ahead." if report["ok"] else "A release would stop."
    return [*lines, "", f"{verdict} What is not declared comes from one rehearsal at epsilon {report['epsilon']:g}."]


def _causes_lines(causes: Iterable[dict[str, Any]]) -> list[str]:
    lines = []
    for cause in causes:
        items = [f"{name!r} ({text})" if text else repr(name) for name, text in cause["columns"].items()]
        more = [f"and {len(items) - _NAMES_SHOWN:,} more, which --json gives"] if len(items) > _NAMES_SHOWN else []
        lines += [f"- {cause['text']}", *listed(items[:_NAMES_SHOWN] + more, "    ")]
    return lines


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


def compare(
    real: Annotated[str, typer.Argument(metavar="REAL", help="The private table.")],
    synthetic: Annotated[str, typer.Argument(metavar="RELEASE_OR_FILE", help="A release, or any tool's rows.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="PAGE", help="Write an HTML page here.")] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict and to regress.")] = None,
    weight: options.WeightColumn = None,
    table: options.TableName = None,
    query: options.Query = None,
    as_json: options.AsJson = False,
) -> None:
    """Confidential: measure synthetic rows against the real ones."""
    from emwem.diagnostics.comparing.comparison import compare_into

    summary = compare_into(out, selected(real, table, query), synthetic, target, weight).summary
    say("Confidential: this shows real data, without noise. Do not publish it.")
    if as_json:
        print(json.dumps(summary, allow_nan=False))
    else:
        show((_linked_lines if "tables" in summary else _comparison_lines)(summary) + ([f"Wrote {out}"] if out else []))


def _linked_lines(summary: dict[str, Any]) -> list[str]:
    from emwem.diagnostics.comparing.linked import KINDS

    tables = summary["tables"]
    rows = [[f"{side.capitalize()} rows", *(f"{each['rows'][side]:,}" for each in tables.values())] for side in _SIDES]
    for kind, title in KINDS.items():
        rows.append([title, *(f"{e['errors'][kind]:.2%}" if kind in e["errors"] else "-" for e in tables.values())])
    lines = tabulated(["Mean error", *tables], rows, range(1, len(tables) + 1))
    for name, each in tables.items():
        if pairs := [f"{' and '.join(pair['columns'])} {pair['tv']:.1%}" for pair in each["worst_pairs"]]:
            lines.append(f"Worst pairs in {name}: {'; '.join(pairs[:_PAIRS_SHOWN])}")
    for name, each in ((name, each) for name, each in tables.items() if "correlations" in each):
        own = _correlation_lines(each["correlations"]) + _regression_lines(each["regression"])
        lines += ["", f"In {name}:", *own[1:]] if own else []
    return lines


def _comparison_lines(summary: dict[str, Any]) -> list[str]:
    from emwem.diagnostics.comparing.page import like_a_sample

    table = []
    for each in summary["marginals"]:
        errors = f"{each['mean_tv']:.2%}", f"{each['worst_tv']:.2%}"
        table.append([str(each["width"]), f"{each['marginals']:,}", *errors, like_a_sample(each)])
    lines = tabulated(["Columns", "Tables", "Mean error", "Worst", "As good as a sample of"], table, range(5))
    if pairs := summary["worst_pairs"][:_PAIRS_SHOWN]:
        lines.append("Worst pairs: " + "; ".join(f"{' and '.join(p['columns'])} {p['tv']:.1%}" for p in pairs))
    if predicted := summary["prediction"]:
        lines.append(f"Predicting {predicted['target']}: {_scores(predicted)}.")
    if summary["findings"]:
        lines += ["", "What differs in single columns, the worst first", *_causes_lines(summary["findings"])]
    lines += _tail_lines(summary["tails"], summary["columns"]) + _correlation_lines(summary["correlations"])
    lines += _regression_lines(summary["regression"])
    notes = by_cause(summary["notes"])
    return [*lines, "", *notes] if notes else lines


def _tail_lines(tails: dict[str, Any], columns: dict[str, Any]) -> list[str]:
    from emwem.diagnostics.comparing.page import TAILS, figure

    if not tails:
        return []
    worst = sorted(tails, key=lambda name: -columns[name]["tv"])[:_LINES_SHOWN]
    table = [
        [label, side, *("-" if tails[name][key][side] is None else figure(tails[name][key][side]) for key in TAILS)]
        for name in tails
        if name in worst
        for label, side in ((name, "real"), ("", "synthetic"))
    ]
    return ["", *tabulated(["Column", "", *TAILS.values()], table, range(2, 9)), *_more(len(tails), "columns")]


def _correlation_lines(correlations: dict[str, Any]) -> list[str]:
    errors, measures = correlations["mean_error"], ("pearson", "spearman")
    if errors["pearson"] is None:
        return []
    table = []
    for pair in correlations["pairs"][:_PAIRS_SHOWN]:
        values = [value for measure in measures for value in pair[measure].values()]
        table.append([" and ".join(pair["columns"]), *("-" if each is None else f"{each:.3f}" for each in values)])
    return [
        "",
        f"Correlations are off on average by {errors['pearson']:.3f}, and by {errors['spearman']:.3f} for ranks.",
        *tabulated(["Worst pairs", "Pearson", "synthetic", "Spearman", "synthetic"], table, range(1, 5)),
    ]


def _regression_lines(regression: dict[str, Any] | None) -> list[str]:
    from emwem.diagnostics.comparing.page import FLAGS, figure, model_name, term_name

    if regression is None:
        return []
    if regression["undefined"]:
        return ["", f"{model_name(regression)}: undefined, because {regression['undefined']}."]
    terms, table = regression["coefficients"], []
    for term in sorted(terms, key=lambda term: (not term["flag"], -abs(term["error"] or 0)))[:_LINES_SHOWN]:
        error = None if term["error"] is None else round(term["error"], 1)
        figures = map(figure, (term["real"], term["standard_error"]["real"], term["synthetic"], error))
        table.append([term_name(term), *figures, FLAGS.get(term["flag"], "")])
    return [
        "",
        f"{model_name(regression)}: coefficients are off by {figure(regression['mean_error'])} real standard errors on "
        f"average, and {sum(bool(term['flag']) for term in terms)} of {len(terms)} lead to another conclusion.",
        *tabulated(["Term", "Real", "Standard error", "Synthetic", "Error", ""], table, range(1, 5)),
        *_more(len(terms), "terms"),
    ]


def _more(count: int, things: str) -> list[str]:
    return [f"These are the worst of {count:,} {things}. --out and --json give all."] if count > _LINES_SHOWN else []


def _scores(predicted: dict[str, Any]) -> str:
    if predicted["undefined"]:
        return f"undefined, because {predicted['undefined']}"
    return (
        f"{predicted['metric'].replace('_', ' ')} {predicted['synthetic']:.4g} from synthetic rows, "
        f"{predicted['real']:.4g} from real ones, {predicted['baseline']:.4g} from a constant guess"
    )


def audit(
    as_json: options.AsJson = False,
    seed: Annotated[int | None, typer.Option(min=0, help="Repeat an earlier audit's made-up tables.")] = None,
) -> None:
    """Test this installation's privacy claims on made-up tables."""
    from emwem.auditing import run as auditing

    seed = secrets.randbelow(10**9) if seed is None else seed
    with progress_bar() as progress:
        checks = auditing.audit(progress, seed)
    failed = sum(bool(check.faults) for check in checks)
    if as_json:
        listed = [dataclasses.asdict(check) | {"passed": not check.faults} for check in checks]
        listed = [check | {"epsilon": None} if check["epsilon"] == math.inf else check for check in listed]
        print(json.dumps({"passed": not failed, "checks": listed, "seed": seed}))
    else:
        for check in checks:
            print(f"{'FAIL' if check.faults else 'pass'}  {check.scenario:<20}{check.check:<14}{check.summary}")
            print("".join(f"      {fault}\n" for fault in check.faults[:_MAX_FAULTS_SHOWN]), end="")
        bad = f"{failed} of {len(checks)} checks failed. Do not publish with this installation."
        bad += f" To repeat this audit: emwem audit --seed {seed}"
        print(bad if failed else f"All {len(checks)} checks passed.")
    raise typer.Exit(1 if failed else 0)
