"""Progress and warnings on standard error, and results on standard output."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

from emwem._places import masked

_LIST_WIDTH, _NAMES_SHOWN = 116, 30


class _Forgiving(io.TextIOWrapper):
    """A message that nobody can read must not end a run that is paid for."""

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            super().flush()


def set_up_streams() -> None:
    """UTF-8 whatever the code page. A closed stream gets the null device, or the next file would take its place."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr = _Forgiving(sys.stderr.buffer, "utf-8", "backslashreplace", line_buffering=True)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115


def deliver(text: str) -> None:
    """Print a result at once. If that fails, it raises here, and not again when the process ends."""
    try:
        print(text, flush=True)
    except OSError:
        discard_output()
        raise


def discard_output() -> None:
    with open(os.devnull, "w") as null:  # noqa: PTH123
        os.dup2(null.fileno(), sys.stdout.fileno())


def printable(text: str) -> str:
    """Control characters in a column's name or a label must not reach the terminal as commands."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    print(printable(masked(message)), file=sys.stderr)


def say_unit(unit: str) -> None:
    if unit == "row":
        say("The unit of privacy is one row. If a person can have several, use --person.")


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def show_messages() -> None:
    log = logging.getLogger("emwem")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal; elsewhere, a line for each stage."""
    if not sys.stderr.isatty():
        stages: list[str] = []

        def announce(stage: str, done: float) -> None:
            if stage not in stages:
                stages.append(stage)
                say(f"{stage}...")

        yield announce
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description:<14}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)


def tabulated(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: Container[int]) -> list[str]:
    """The lines of a table, never wrapped. The columns at the positions in `numbers` are set to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=False)
    for at in range(len(header)):
        table.add_column(justify="right" if at in numbers else "left", no_wrap=True)
    # Text, since Rich would read a plain string as markup. A cell for each column is many times faster than a row each.
    columns = zip(header, *rows, strict=True)
    table.add_row(*(Text("\n".join(printable(cell).replace("\n", r"\n") for cell in column)) for column in columns))
    lines = Console(width=10**7).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def listed(items: Iterable[str], start: str) -> list[str]:
    """The items with commas, in lines that break only between them."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _LIST_WIDTH:
            lines[-1] += f" {item},"
        else:
            lines.append(f"{'    ' if lines else start}{item},")
    return [*lines[:-1], *(line.removesuffix(",") for line in lines[-1:])]


def causes_lines(causes: Iterable[dict[str, Any]]) -> list[str]:
    """Each cause's text, and under it the columns that it is about."""
    lines = []
    for cause in causes:
        items = [f"{name!r} ({text})" if text else repr(name) for name, text in cause["columns"].items()]
        more = [f"and {len(items) - _NAMES_SHOWN:,} more, which --json gives"] if len(items) > _NAMES_SHOWN else []
        lines += [f"- {cause['text']}", *listed(items[:_NAMES_SHOWN] + more, "    ")]
    return lines


def show(lines: Iterable[str]) -> None:
    print(printable("\n".join(line.rstrip() for line in lines)))
