"""The command that sets synthetic rows beside the real ones."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from emwem._places import selected
from emwem.cli import options
from emwem.cli.terminal import causes_lines, say, show, tabulated
from emwem.notes import by_cause

_SIDES = ("real", "synthetic")
_PAIRS_SHOWN = 3
_LINES_SHOWN = 10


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
        lines += ["", "What differs in single columns, the worst first", *causes_lines(summary["findings"])]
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
