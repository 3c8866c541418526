"""`emwem.regress`."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from emwem.analyses.answering import Coefficients, design_of
from emwem.analyses.regression import measure_regression, obstacle
from emwem.curator.spending import LedgerLike, after_spending, checked_ledger, spending
from emwem.errors import RefusedError
from emwem.privacy import Budget, checked_delta, checked_epsilon
from emwem.releases import Release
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
    measured = with_regression(release, data, formula, epsilon=epsilon, delta=delta, **options)
    with after_spending(epsilon, delta, lambda: True):
        return measured.regress(formula, family=family)


def with_regression(
    release: Release,
    data: Any,
    formula: str,
    *,
    epsilon: float,
    delta: float,
    family: str | None = None,
    ledger: LedgerLike = None,
    encoding: str | None = None,
    force: bool = False,
) -> Release:
    """The release with one more measured formula, which comes before any like it, and a receipt for both."""
    exact_epsilon, exact_delta = checked_epsilon(epsilon), checked_delta(delta)
    if not isinstance(release, Release):
        raise RefusedError("A live regression starts from a Release. Open a folder with emwem.load.")
    if exact_delta == 0:
        raise RefusedError("A live regression uses Gaussian noise, which needs a delta above 0. The default is 1e-9.")
    contents, earlier = release._contents, release._contents.analyses.regressions
    design = design_of(formula, family, contents.codebook, earlier)
    rows = design.of_table(release._answerer.rows.table)
    if reason := obstacle(design, rows):
        raise RefusedError(reason)
    ledger = checked_ledger(ledger, exact_epsilon, exact_delta)
    private = opened_for(contents, data, encoding, force)
    load_kernels(model=False, regressions=True)
    # Seeded from what is public, so that all that is published is a function of the mechanisms' outputs.
    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(rows.y.tobytes()).digest()))
    budget = Budget.within(exact_epsilon, exact_delta, thresholds=False)
    with spending(budget, exact_epsilon, exact_delta, ledger, "live regression", private.unit.column) as accountant:
        curator = private.curator(accountant)
        found = measure_regression(curator, design, rows, contents.model.total, curator.rho_left, rng)
        receipt = contents.receipt.with_session(exact_epsilon, exact_delta, accountant.budget, accountant.steps)
        analyses = contents.analyses.model_copy(update={"regressions": (found, *earlier)})
        return Release(replace(contents, receipt=receipt, analyses=analyses), release._as_frame)
