"""The `emwem` command: arguments, progress and messages. Commands import the library only when they run."""

import atexit
import errno
import gc
import os
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from emwem._places import masked
from emwem.cli.analysing import regress, survival
from emwem.cli.auditing import audit
from emwem.cli.checking import check, init
from emwem.cli.comparing import compare
from emwem.cli.planning import plan
from emwem.cli.publishing import ask, budget, classify, predict, release, sample
from emwem.cli.terminal import discard_output, say, set_up_streams, show_messages
from emwem.cli.theory import combine, dimension, experts, game
from emwem.errors import Interrupted, RefusedError, StoppedError

FAILED = 1
REFUSED = 2
STOPPED_AFTER_SPENDING = 3
INTERRUPTED = 130


class _Commands(TyperGroup):
    """Turns the library's errors into one message and an exit status."""

    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # Typer ends quietly on a closed pipe; Python, flushing at exit, would complain.
        except RefusedError as error:
            message, status = str(error), REFUSED
        except (StoppedError, Interrupted) as error:
            message, status = str(error), STOPPED_AFTER_SPENDING
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            discard_output()
            message, status = f"Cannot write the output: {error.strerror}.", FAILED
        except KeyboardInterrupt:
            message, status = "Interrupted. Nothing was spent.", INTERRUPTED
        except Exception as error:
            if hasattr(error, "message"):  # A usage error may quote an address that was given in the wrong place.
                error.message = masked(str(error.message))
            raise
        say(f"emwem: {message}")
        raise typer.Exit(status)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"emwem {version('emwem')}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Publish a sensitive table under differential privacy."""
    show_messages()


app.command()(release)
app.command()(init)
app.command()(check)
app.command()(plan)
app.command()(sample)
app.command()(ask)
app.command()(regress)
app.command()(survival)
app.add_typer(budget, name="budget")
app.command()(compare)
app.command()(audit)
app.command()(classify)
app.command()(predict)
app.command()(combine)
app.command()(experts)
app.command()(game)
app.command()(dimension)


def main() -> None:
    _start_sooner()
    set_up_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="emwem")


def _start_sooner() -> None:
    """Settings of the command's own process. The library never touches them."""
    # The kernels use every core themselves; idle BLAS threads would only get in their way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing Numba makes many lasting objects, and searching them for cycles, then and at exit, is slow.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
