"""`emwem.release`, for linked tables and for histories in one file."""

import os
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from emwem.curator.spending import LedgerLike, checked_ledger, spending
from emwem.errors import RefusedError
from emwem.linked.kernels import load_kernels
from emwem.linked.opening import opened
from emwem.linked.release import Frames, LinkedRelease
from emwem.linked.synthesis import Request, synthesize
from emwem.privacy import Budget
from emwem.releases.frames import frame_maker
from emwem.releases.receipt import Account
from emwem.schema import Codebook, Schema
from emwem.synthesis.task import Progress


def refuse_options(given: Mapping[str, object]) -> None:
    for name, value in given.items():
        if value:
            raise RefusedError(f"{name} does not yet work on linked tables or histories. Nothing was spent.")


def release_linked(
    data: Any,
    declared: Schema,
    epsilon: Fraction,
    delta: Fraction,
    people: int | None,
    asked: tuple[str | None, str | None, int | None, str | None],
    ledger: LedgerLike,
    force: bool,
    progress: Progress,
) -> LinkedRelease:
    """`asked` is `--person`, `--order`, `--max-rows` and `--spark`."""
    columns = len(declared.columns) + sum(len(table.columns) for table in declared.tables.values())
    ledger = checked_ledger(ledger, epsilon, delta, columns)
    progress("Reading", 0.0)
    private, request, person = opened(data, declared, *asked)
    types = {name: (private.frame_types(name), private.category_orders(name)) for name in request.outlines}
    private.preflight(request.schemas, force)
    load_kernels()
    budget = Budget.within(epsilon, delta, thresholds=request.needs_thresholds)
    with spending(budget, epsilon, delta, ledger, "release", private.person, columns) as accountant:
        progress("Discovering", 0.05)
        outcome = synthesize(private.curator(accountant), request, people, progress)
        account = Account.of(epsilon, delta, accountant.budget, accountant.steps, person)
        contents = outcome.contents(account.for_board(declared.about, ledger))

        def maker(name: str, codebook: Codebook) -> Any:
            return frame_maker(types[name][0], private.storage(name), types[name][1], codebook, is_drawn=True)

        frames = {name: maker(name, codebook) for name, codebook in contents.published.codebooks.items()}
        return LinkedRelease(contents, {**frames, **_public_frames(data, request)})


def _public_frames(data: Any, request: Request) -> Frames:
    """A public table that came as a frame goes back as it came."""
    frames = {name: data[name] for name in request.public if isinstance(data, Mapping) and name in data}
    return {
        name: lambda _, frame=frame: frame for name, frame in frames.items() if not isinstance(frame, str | os.PathLike)
    }
