"""The commands that fit models to a release."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

import emwem
from emwem._places import selected
from emwem.cli import options
from emwem.cli.terminal import deliver, say, tabulated
from emwem.errors import RefusedError

_DIGITS = 4

_Live = Annotated[str | None, typer.Option(metavar="FILE", help="Measure it on this private table.")]
_Epsilon = Annotated[float | None, typer.Option(help="The privacy loss that --live spends.")]
_Encoding = Annotated[str | None, typer.Option(help="Of the --live file, if its schema declares one.")]
_SPENT = "Spent epsilon {:g} and delta {:g}. Keep this result: the release does not hold it."


def regress(
    folder: options.ReleaseFolder,
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "log(wage) ~ education + region".')],
    family: Annotated[
        str | None, typer.Option(metavar="NAME", help="least_squares, logistic or poisson. By default, by the outcome.")
    ] = None,
    live: _Live = None,
    table: options.TableName = None,
    query: options.Query = None,
    epsilon: _Epsilon = None,
    delta: options.Delta = 1e-9,
    ledger: options.LedgerFile = None,
    encoding: _Encoding = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Fit a regression, with 95% limits. It costs no privacy, unless it is --live."""
    _check_live(live, epsilon, ledger, encoding, table, query)
    if epsilon is None:
        _show_coefficients(emwem.load(folder).regress(formula, family=family), as_json)
        return

    from emwem.saving import Rescue, paid_run
    from emwem.sessions.regressing import with_regression

    settings: dict[str, Any] = {"family": family, "ledger": ledger, "encoding": encoding, "force": force}
    with paid_run(None, is_folder=True, epsilon=epsilon, delta=delta) as run:
        measured = with_regression(
            emwem.load(folder), selected(live, table, query), formula, epsilon=epsilon, delta=delta, **settings
        )
        with run.saving(Rescue.of(measured)):
            _show_coefficients(measured.regress(formula, family=family), as_json)
    say(_SPENT.format(epsilon, delta))


def survival(
    folder: options.ReleaseFolder,
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "Surv(days, died) ~ arm".')],
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the curves: .png, .svg or .pdf.")] = None,
    live: _Live = None,
    table: options.TableName = None,
    query: options.Query = None,
    epsilon: _Epsilon = None,
    delta: options.Delta = 1e-9,
    ledger: options.LedgerFile = None,
    encoding: _Encoding = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Give survival curves by group, with 95% limits. It costs no privacy, unless it is --live."""
    _check_live(live, epsilon, ledger, encoding, table, query)
    if epsilon is None:
        _show_curves(emwem.load(folder).survival(formula, plot=plot), as_json)
        return

    from emwem.saving import Rescue, paid_run
    from emwem.sessions.regressing import curves_of, with_curves

    settings: dict[str, Any] = {"plot": plot, "ledger": ledger, "encoding": encoding, "force": force}
    with paid_run(None, is_folder=True, epsilon=epsilon, delta=delta) as run:
        measured = with_curves(
            emwem.load(folder), selected(live, table, query), formula, epsilon=epsilon, delta=delta, **settings
        )
        with run.saving(Rescue.of(measured)):
            _show_curves(curves_of(measured, formula, plot), as_json)
    say(_SPENT.format(epsilon, delta))


def _check_live(live: str | None, epsilon: float | None, *others: object) -> None:
    if live is None and any(option is not None for option in (epsilon, *others)):
        raise RefusedError("--epsilon, --ledger, --encoding, --table and --query are for measuring. Add --live FILE.")
    if live is not None and epsilon is None:
        raise RefusedError("A live analysis spends privacy. Say how much, with --epsilon.")


def _show_curves(points: list[dict[str, Any]], as_json: bool) -> None:
    names = [name for name in points[0] if name != "reason"]
    cells = ([f"{each[name]:.10g}" if name == "time" else _formatted(each[name]) for name in names] for each in points)
    numbers = range(names.index("time"), len(names) - 1)
    deliver(json.dumps(points) if as_json else "\n".join(tabulated(names, cells, numbers)))
    if reasons := [point["reason"] for point in points if point["reason"]]:
        say(f"No limits{'' if len(reasons) == len(points) else ' for some groups'}. {reasons[0]}")


def _show_coefficients(rows: list[dict[str, Any]], as_json: bool) -> None:
    reasons: dict[str, list[str]] = {}
    for row in rows:
        if row["reason"]:
            reasons.setdefault(row["reason"], []).append(row["term"])
    names = ["term", "estimate", "low", "high", "basis"]
    cells = ([_formatted(row[name], _digits(row)) for name in names] for row in rows)
    deliver(json.dumps(rows) if as_json else "\n".join(tabulated(names, cells, range(1, 4))))
    for reason, terms in reasons.items():
        say(f"No limits{'' if len(terms) == len(rows) else ' for ' + ', '.join(terms)}. {reason}")


def _digits(row: dict[str, Any]) -> int:
    """Enough to tell the limits apart."""
    if not (row["estimate"] and row["low"] is not None and row["high"] > row["low"]):
        return _DIGITS
    return min(max(_DIGITS, 3 + int(math.log10(abs(row["estimate"]) / (row["high"] - row["low"])))), 15)


def _formatted(value: str | float | None, digits: int = _DIGITS) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:,.{digits}g}"
