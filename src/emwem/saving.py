"""The one path of `release`, `classify` and `ask --live` to their output: nothing that was paid for is thrown away.

Before the debit, the output and kernels are tried. From the debit on, a signal waits until there is a result. If the
result cannot be saved as asked, for whatever reason, it is rescued to one small file elsewhere.
"""

import contextlib
import functools
import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Literal, Self

from emwem._checks import user_path
from emwem.analyses import exchange
from emwem.coding import equations, search
from emwem.curator import coded
from emwem.curator.spending import Watch, after_spending, cause_of, watch
from emwem.errors import Interrupted, RefusedError, StoppedError
from emwem.model import pool
from emwem.notes import log
from emwem.releases import Release
from emwem.releases.folder import MODEL, Writer, claimed, write_file
from emwem.transport import rows

_HANG_UP = getattr(signal, "SIGHUP", None)


@functools.cache
def load_kernels(*, model: bool = True, regressions: bool = False, tables: bool = False) -> None:
    """Compile or load the kernels before the debit, while a failure or Ctrl-C still costs nothing."""
    try:
        coded.load_kernels()
        search.load_kernels()
        if model:
            pool.load_kernels()
            rows.load_kernels()
        if regressions:
            equations.load_kernels()
        if tables:
            exchange.load_kernels()
    except Exception as error:
        raise RefusedError(f"The kernels do not run on this machine. Install Numba again. It said: {error}") from error


@dataclass(frozen=True)
class Rescue:
    """A result as one file. It may be published, so any folder is a safe place for it."""

    suffix: str
    write: Writer
    advice: str
    """How to use the file, with {path} for where it is."""

    @classmethod
    def of(cls, release: Release) -> Self:
        advice = "To get the release without spending again, run in Python: emwem.load({path!r}).save(FOLDER)."
        return cls(".emwem", release._write_model, advice)  # noqa: SLF001 - A method would be public.


class PaidRun:
    """Made by `paid_run`."""

    def __init__(self, output: Path | None, is_folder: bool, epsilon: float, delta: float) -> None:
        self.output, self.price, self._is_folder = output, (epsilon, delta), is_folder
        self._signals: Literal["stop", "wait", "ignore"] = "stop"
        self._stop_asked = False

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """A stretch that a signal may cut short without loss. One that has waited acts now."""
        try:
            self._signals = "stop"
            if self._stop_asked:
                self._stop_asked = False
                raise KeyboardInterrupt
            yield
        finally:
            self._signals = "wait"

    @contextlib.contextmanager
    def saving(self, rescue: Rescue) -> Iterator[None]:
        """The block delivers the result. If it fails before the output is whole, the result is rescued."""
        try:
            with after_spending(*self.price, lambda: not self._is_saved()), self.interruptible():
                yield
        except (StoppedError, Interrupted) as error:
            self._signals = "ignore"
            raise type(error)(f"{error} {self._rescued(rescue)}") from error.__cause__
        except (Exception, KeyboardInterrupt) as error:
            log.warning("%s %s was written all the same.", cause_of(error), self.output)
        finally:
            self._signals = "ignore"

    def on_debit(self) -> None:
        self._signals = "wait"

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signals == "stop":
            self._signals = "ignore"  # Or a second signal could cut short the cleaning up.
            raise KeyboardInterrupt
        # After a hang-up nobody could read where a rescued file went, so the run goes on to its output.
        if self._signals == "ignore" or number == _HANG_UP:
            return
        if self._stop_asked:
            raise KeyboardInterrupt
        self._stop_asked = True
        log.warning("The budget is spent, so the run stops once it has a result to keep. Interrupt again to lose it.")

    def _is_saved(self) -> bool:
        """No other run can have written the output, as it is claimed."""
        return self.output is not None and os.path.lexists(self.output / MODEL if self._is_folder else self.output)

    def _rescued(self, rescue: Rescue) -> str:
        places: list[Callable[[], object]] = [tempfile.gettempdir, Path.cwd, Path.home]
        if (output := self.output) is not None:
            places.insert(1, lambda: output.absolute().parent)
        for place in places:
            # Any of them may be missing, or on the disk that has just filled up.
            with contextlib.suppress(OSError, RuntimeError, RefusedError):
                path = Path(str(place()), f"rescued-{secrets.token_hex(4)}{rescue.suffix}")
                write_file(path, rescue.write)
                return rescue.advice.format(path=str(path))
        return "No other folder could take a copy either."


@contextlib.contextmanager
def paid_run(output: Path | None, *, is_folder: bool, epsilon: float, delta: float) -> Iterator[PaidRun]:
    """Spend inside the block, and deliver the result inside `PaidRun.saving`."""
    run = PaidRun(output and user_path(output), is_folder, epsilon, delta)
    with contextlib.ExitStack() as stack:
        # Python lets only the main thread handle signals. Those that the caller ignores, as nohup does, stay ignored.
        for number in (signal.SIGINT, signal.SIGTERM, _HANG_UP):
            if (
                number
                and threading.current_thread() is threading.main_thread()
                and signal.getsignal(number) != signal.SIG_IGN
            ):
                stack.callback(signal.signal, number, signal.signal(number, run.on_signal))
        free_bytes = None if run.output is None else stack.enter_context(claimed(run.output, is_folder=is_folder))
        stack.callback(watch.reset, watch.set(Watch(run.on_debit, free_bytes if is_folder else None)))
        yield run
