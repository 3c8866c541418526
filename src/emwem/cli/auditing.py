"""The command that tests the privacy claims on made-up tables."""

import dataclasses
import json
import math
import secrets
from typing import Annotated

import typer

from emwem.cli import options
from emwem.cli.terminal import progress_bar

_MAX_FAULTS_SHOWN = 5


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
