"""The privacy that one data set has lost in all.

A ledger's caps on rho and on threshold delta are fixed when it is made. Runs may then be chosen in the light of earlier
results: stopping before either sum passes its cap is a valid filter (Whitehouse, Ramdas, Rogers and Wu 2023).
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import ROUND_FLOOR, Context
from fractions import Fraction
from typing import Any

from emwem._checks import user_path
from emwem.errors import RefusedError
from emwem.notes import log
from emwem.privacy import ledger_file
from emwem.privacy.budget import Budget, checked_delta, checked_epsilon, epsilon_for, rho_for
from emwem.privacy.ledger_file import Amount, Entry

_USUAL_DELTA = Fraction(1, 10**9)


class Ledger:
    """One data set's budget, kept in a file. Give it, or its path, as `ledger=` to whatever spends."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Open a ledger that `create` made."""
        self.path = user_path(path).absolute()
        ledger_file.read(self.path)

    @classmethod
    def create(cls, path: str | os.PathLike[str], *, epsilon: float, delta: float = 1e-6) -> "Ledger":
        """A new ledger. All the runs charged to it are together (epsilon, delta)-differentially private."""
        cap = Amount(checked_epsilon(epsilon), checked_delta(delta), Budget.within(epsilon, delta, thresholds=True))
        ledger_file.create(user_path(path), cap)
        return cls(path)

    def statement(self) -> dict[str, Any]:
        """The totals and the history, as `emwem budget show --json` prints them."""
        account = _Account(*ledger_file.read(self.path))
        return {
            "epsilon_spent": float(account.epsilon_spent()),
            "epsilon_total": float(account.cap.epsilon),
            "delta_total": float(account.cap.delta),
            "rho_spent": float(account.cap.budget.rho - account.left().rho),
            "rho_total": float(account.cap.budget.rho),
            "share_used": float(account.share_used()),
            "largest_epsilon": account.largest_epsilon(account.entries[-1].amount if account.entries else None),
            "repeats_left": account.repeats(account.entries[-1].amount.budget) if account.entries else None,
            "entries": [
                {
                    "time": entry.time,
                    "what": entry.what,
                    "epsilon": float(entry.amount.epsilon),
                    "delta": float(entry.amount.delta),
                    "rho": float(entry.amount.budget.rho),
                    "threshold_delta": float(entry.amount.budget.delta),
                    "unit": "row" if entry.person is None else "person",
                    "person": entry.person,
                }
                for entry in account.entries
            ],
        }

    def __repr__(self) -> str:
        return f"emwem.Ledger({str(self.path)!r})"


def allotment(ledger: Ledger, asked: Amount, columns: int = 0) -> Amount:
    """What a run may spend: never more than it asked for. Refused if that does not fit. Nothing is written."""
    account = _Account(*ledger_file.read(ledger.path))
    allotted = Amount(asked.epsilon, asked.delta, account.trimmed(asked, columns))
    account.check(ledger, allotted)
    return allotted


def debit(ledger: Ledger, allotted: Amount, what: str, person: str | None) -> None:
    """Record a whole run, durably, unless another has taken its share meanwhile. There are no refunds."""
    entry = Entry(allotted, what, person, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
    with ledger_file.appending(ledger.path, entry) as (cap, earlier):
        _Account(cap, earlier).check(ledger, allotted)
    account = _Account(cap, [*earlier, entry])
    spent, repeats = float(account.epsilon_spent()), account.repeats(allotted.budget)
    used = f"{float(account.share_used()):.0%} of its budget is used (epsilon {spent:.4g} of {float(cap.epsilon):g})"
    log.info("Ledger: %s. Runs like this that still fit: %d.", used, repeats)
    if any(other.person != person for other in earlier):
        log.warning("This ledger's runs have different units of privacy. Its total holds only for people with one row.")


@dataclass(frozen=True)
class _Account:
    cap: Amount
    entries: Sequence[Entry]

    def left(self) -> Budget:
        cap, runs = self.cap.budget, [entry.amount.budget for entry in self.entries]
        pure = None if cap.pure_epsilon is None else cap.pure_epsilon - sum(run.pure_epsilon or 0 for run in runs)
        return Budget(cap.rho - sum(run.rho for run in runs), cap.delta - sum(run.delta for run in runs), pure)

    def epsilon_spent(self) -> Fraction:
        cap, left = self.cap, self.left()
        if left.pure_epsilon is not None:
            return cap.epsilon - left.pure_epsilon
        return min(cap.epsilon, epsilon_for(cap.budget.rho - left.rho, cap.delta - cap.budget.delta))

    def share_used(self) -> Fraction:
        """Of what adds up from run to run: rho, or epsilon if delta is 0."""
        left = self.left()
        return 1 - (
            left.rho / self.cap.budget.rho if left.pure_epsilon is None else left.pure_epsilon / self.cap.epsilon
        )

    def repeats(self, run: Budget) -> int:
        """How many such runs fit in what is left."""
        left = self.left()
        if left.pure_epsilon is not None:
            return 0 if run.pure_epsilon is None else left.pure_epsilon // run.pure_epsilon
        return min(left.rho // run.rho, left.delta // run.delta) if run.delta else left.rho // run.rho

    def trimmed(self, asked: Amount, columns: int) -> Budget:
        """The budget to allot. One below what was asked only adds noise, so the run's (epsilon, delta) holds.

        Its threshold delta is at most proportional to its rho, so rho runs out first. If only the halved delta, or a
        delta above the ledger's, keeps a run from fitting, it gets the rho that is left.
        """
        cap, run, left = self.cap, asked.budget, self.left()
        if cap.budget.pure_epsilon is not None:
            return run
        if run.pure_epsilon is not None:
            # One step at epsilon costs epsilon^2 / 2, but n equal steps cost 1 / n of that, and a run takes at least
            # two for each column. `shares` gives a larger step more noise, so that it keeps to this cap too.
            return replace(run, rho=run.rho / max(1, 2 * columns))
        # The ledger keeps half of its delta for thresholds, so the same epsilon may buy less rho from it.
        converted = run.rho > left.rho >= rho_for(asked.epsilon, min(asked.delta, cap.delta) / 2)
        rho = left.rho if converted else run.rho
        # Threshold delta goes in proportion to rho, so that it is never the first to run out.
        return Budget(rho, min(run.delta, cap.budget.delta * rho / cap.budget.rho))

    def largest_epsilon(self, like: Amount | None) -> float:
        """The largest epsilon of one more run `like` this one but for its epsilon, rounded down to three digits."""
        left, delta = self.left(), _USUAL_DELTA if like is None else like.delta
        if left.pure_epsilon is not None:
            largest = float(left.pure_epsilon)
        elif like is not None and delta == 0:
            largest = float(like.epsilon**2 * left.rho / like.budget.rho) ** 0.5
        else:
            largest = float(epsilon_for(left.rho, min(delta, self.cap.delta) / 2))
        largest = min(largest, float(self.cap.epsilon))
        return float(Context(prec=3, rounding=ROUND_FLOOR).create_decimal(f"{largest:.12g}"))

    def check(self, ledger: Ledger, run: Amount) -> None:
        # At a small delta, a larger epsilon than the ledger's may fit. Its receipt would seem to contradict the ledger.
        if self.repeats(run.budget) >= 1 and run.epsilon <= self.cap.epsilon:
            return
        largest = self.largest_epsilon(run)
        if self.cap.delta == 0 and run.delta > 0:
            remedy = "Its delta is 0, so it takes only runs with delta 0."
        elif largest == 0:
            remedy = "Nothing is left. Releases that are already made can be sampled and asked for free."
        elif run.delta == 0 and self.cap.delta > 0:
            remedy = f"A run with delta 0 is charged more: give it a delta above 0, or an epsilon up to {largest:g}."
        else:
            remedy = f"The largest epsilon that still fits is {largest:g}."
        raise RefusedError(
            f"A run at epsilon {float(run.epsilon):g} would overspend the budget of the ledger {ledger.path}, which "
            f"has spent {float(self.epsilon_spent()):.4g} of {float(self.cap.epsilon):g}. {remedy}"
        )
