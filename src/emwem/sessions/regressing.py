"""`emwem.regress` and `emwem.survival`."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emwem._checks import user_path
from emwem._places import selected
from emwem.analyses.answering import Coefficients, design_of
from emwem.analyses.curves import NO_TIMES, Groups, Points
from emwem.analyses.formula import Formula
from emwem.analyses.life_tables import measure_life_table
from emwem.analyses.regression import is_hopeless, measure_regression, obstacle
from emwem.curator import Curator
from emwem.curator.spending import LedgerLike, after_spending, checked_ledger, spending
from emwem.errors import RefusedError
from emwem.notes import log
from emwem.privacy import Budget, checked_delta, checked_epsilon
from emwem.releases import Contents, Release
from emwem.saving import load_kernels
from emwem.sessions.session import opened_for


def regress(
    release: Release,
    data: Any,
    formula: str,
    *,
    epsilon: float,
    delta: float = 1e-9,
    family: str | None = None,
    table: str | None = None,
    query: str | None = None,
    ledger: LedgerLike = None,
    encoding: str | None = None,
    force: bool = False,
) -> Coefficients:
    """Measure a formula on the real table, after its release. The result is as that of `Release.regress`.

    It spends all of (epsilon, delta), and may be published. The other arguments are those of `emwem.live`.

    Raises:
        RefusedError: Nothing was spent.
        StoppedError: The run failed after spending.
    """
    options: dict[str, Any] = {"family": family, "ledger": ledger, "encoding": encoding, "force": force}
    measured = with_regression(release, selected(data, table, query), formula, epsilon=epsilon, delta=delta, **options)
    with after_spending(epsilon, delta, lambda: True):
        return measured.regress(formula, family=family)


def survival(
    release: Release,
    data: Any,
    formula: str,
    *,
    epsilon: float,
    delta: float = 1e-9,
    plot: str | os.PathLike[str] | None = None,
    table: str | None = None,
    query: str | None = None,
    ledger: LedgerLike = None,
    encoding: str | None = None,
    force: bool = False,
) -> Points:
    """As `emwem.regress`, for the curves of `Release.survival`."""
    options: dict[str, Any] = {"plot": plot, "ledger": ledger, "encoding": encoding, "force": force}
    measured = with_curves(release, selected(data, table, query), formula, epsilon=epsilon, delta=delta, **options)
    with after_spending(epsilon, delta, lambda: True):
        return curves_of(measured, formula, plot)


def curves_of(measured: Release, formula: str, plot: str | os.PathLike[str] | None) -> Points:
    """They are paid for, so a plot that cannot be written must not lose them."""
    try:
        return measured.survival(formula, plot=plot)
    except RefusedError as error:
        log.warning("%s", error)
        return measured.survival(formula)


def with_regression(release: Release, data: Any, formula: str, *, family: str | None = None, **options: Any) -> Release:
    """The release with one more measured formula, which comes before any like it, and a receipt for both."""
    contents = _contents_of(release)
    design = design_of(formula, family, contents.codebook, earlier := contents.analyses.regressions)
    rows = design.of_table(release._answerer.rows.table)
    if reason := obstacle(design, rows):
        raise RefusedError(reason)
    epsilon, delta = checked_epsilon(options["epsilon"]), checked_delta(options["delta"])
    rho = float(Budget.within(epsilon, delta, thresholds=False).rho)
    if delta and not options.get("force") and is_hopeless(design, rows, contents.model.total, rho):
        raise RefusedError(
            "At this epsilon, noise would leave the formula with no limits. Nothing was spent. Give more, use fewer "
            "terms, or go on with --force."
        )
    load_kernels(model=False, regressions=True)
    # Seeded from what is public, so that all that is published is a function of the mechanisms' outputs.
    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(rows.y.tobytes()).digest()))

    def measure(curator: Curator) -> dict[str, Any]:
        found = measure_regression(curator, design, rows, contents.model.total, curator.rho_left, rng)
        return {"regressions": (found, *earlier)}

    return _with_more(release, data, "live regression", measure, **options)


def with_curves(
    release: Release, data: Any, formula: str, *, plot: str | os.PathLike[str] | None = None, **options: Any
) -> Release:
    """The release with one more life table. The path of any `plot` is only checked."""
    from emwem.online.plots import check_plot_path

    contents = _contents_of(release)
    groups = Groups.of(Formula.parse(formula), contents.codebook)
    if not groups.cuts(rows := groups.design.untyped(release._answerer.rows.table), 1):
        raise RefusedError(NO_TIMES)
    check_plot_path(None if plot is None else user_path(plot))
    load_kernels(model=False)

    def measure(curator: Curator) -> dict[str, Any]:
        found = measure_life_table(curator, groups, rows, contents.model.total, curator.rho_left)
        return {"life_tables": (found, *contents.analyses.life_tables)}

    return _with_more(release, data, "live survival curves", measure, **options)


def _contents_of(release: Release) -> Contents:
    if not isinstance(release, Release):
        raise RefusedError("A live analysis starts from a Release. Open a folder with emwem.load.")
    return release._contents


def _with_more(
    release: Release,
    data: Any,
    what: str,
    measure: Callable[[Curator], dict[str, Any]],
    *,
    epsilon: float,
    delta: float,
    ledger: LedgerLike = None,
    encoding: str | None = None,
    force: bool = False,
) -> Release:
    """`measure` spends the whole budget, and gives the fields of `Results` that change."""
    contents, exact_epsilon, exact_delta = release._contents, checked_epsilon(epsilon), checked_delta(delta)
    if exact_delta == 0:
        raise RefusedError("A live analysis uses Gaussian noise, which needs a delta above 0. The default is 1e-9.")
    ledger = checked_ledger(ledger, exact_epsilon, exact_delta)
    private = opened_for(contents, data, encoding, force)
    budget = Budget.within(exact_epsilon, exact_delta, thresholds=False)
    with spending(budget, exact_epsilon, exact_delta, ledger, what, private.unit.column) as accountant:
        analyses = contents.analyses.model_copy(update=measure(private.curator(accountant)))
        receipt = contents.receipt.with_session(exact_epsilon, exact_delta, accountant.budget, accountant.steps)
        return Release(replace(contents, receipt=receipt, analyses=analyses), release._as_frame)
