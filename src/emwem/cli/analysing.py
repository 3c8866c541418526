"""The commands that fit models to a release."""

import json
from typing import Annotated, Any

import typer

import emwem
from emwem.cli import options
from emwem.cli.terminal import deliver, say, tabulated
from emwem.errors import RefusedError


def regress(
    folder: options.ReleaseFolder,
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "log(wage) ~ education + region".')],
    family: Annotated[
        str | None, typer.Option(metavar="NAME", help="least_squares, logistic or poisson. By default, by the outcome.")
    ] = None,
    live: Annotated[str | None, typer.Option(metavar="FILE", help="Measure it on this private table.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="The privacy loss that --live spends.")] = None,
    delta: options.Delta = 1e-9,
    ledger: options.LedgerFile = None,
    encoding: Annotated[str | None, typer.Option(help="Of the --live file, if its schema declares one.")] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Fit a regression, with 95% limits. It costs no privacy, unless it is --live."""
    if live is None:
        if any(option is not None for option in (epsilon, ledger, encoding)):
            raise RefusedError("--epsilon, --ledger and --encoding are for measuring a formula. Add --live FILE.")
        _show_coefficients(emwem.load(folder).regress(formula, family=family), as_json)
        return
    if epsilon is None:
        raise RefusedError("A live regression spends privacy. Say how much, with --epsilon.")

    from emwem.saving import Rescue, paid_run
    from emwem.sessions.regressing import with_regression

    settings: dict[str, Any] = {"family": family, "ledger": ledger, "encoding": encoding, "force": force}
    with paid_run(None, is_folder=True, epsilon=epsilon, delta=delta) as run:
        measured = with_regression(emwem.load(folder), live, formula, epsilon=epsilon, delta=delta, **settings)
        with run.saving(Rescue.of(measured)):
            _show_coefficients(measured.regress(formula, family=family), as_json)
    say(f"Spent epsilon {epsilon:g} and delta {delta:g}. Keep this result: the release does not hold it.")


def _show_coefficients(rows: list[dict[str, Any]], as_json: bool) -> None:
    reasons: dict[str, list[str]] = {}
    for row in rows:
        if row["reason"]:
            reasons.setdefault(row["reason"], []).append(row["term"])
    names = ["term", "estimate", "low", "high", "basis"]
    cells = ([_formatted(row[name]) for name in names] for row in rows)
    deliver(json.dumps(rows) if as_json else "\n".join(tabulated(names, cells, range(1, 4))))
    for reason, terms in reasons.items():
        say(f"No limits{'' if len(terms) == len(rows) else ' for ' + ', '.join(terms)}. {reason}")


def _formatted(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
