"""How kernels are compiled, and how they are spread over cores.

Kernels release the interpreter lock and run on a plain thread pool. Numba's own threading layers abort the process
when it forks (OpenMP) or when two threads call in at once (workqueue), and they take longer to compile.
"""

import contextlib
import functools
import itertools
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])
Task = TypeVar("Task")
Result = TypeVar("Result")

# All of LLVM's fast-math flags, except those that assume no NaN or infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}

_MAX_READING_THREADS = 8
"""Each thread holds a batch in memory, and the one thread that reads the file cannot keep more of them busy."""


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once why the first run is slow. Numba signals a compilation only when its cache has no answer."""

    announced = False

    def on_start(self, compilation: Any) -> None:
        if not self.announced and compilation.data["dispatcher"].py_func.__module__.startswith("emwem."):
            self.announced = True
            logging.getLogger("emwem").info("Compiling kernels for this machine. It takes up to half a minute, once.")

    def on_end(self, compilation: Any) -> None:
        """Numba requires this method."""


event.register("numba:compile", _Announcer())


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so one that is damaged or cannot be written must not end a run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba's own method first imports its whole compiler, and SciPy if that is installed, which takes a third
            # of a second. Machine code needs only the memory manager.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()  # Starts a new index, so that the next run is quick again.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk if any cache folder is writable."""
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError, OSError):
        compiled._cache = _OptionalCache(function)  # noqa: SLF001 - Numba has no other way to choose the class.
    return cast(Function, compiled)


def thread_count() -> int:
    """The cores this process may use, or NUMBA_NUM_THREADS."""
    return int(numba.config.NUMBA_NUM_THREADS)


@functools.cache
def _workers(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, since threads do not survive a fork.
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="emwem")


def in_parallel(work: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """`work` applied to each task, on all cores."""
    tasks = list(tasks)
    if len(tasks) == 1 or thread_count() == 1:
        return [work(task) for task in tasks]
    # Unlike with `Executor.map`, the caller takes tasks too. It is awake already, which matters when a task lasts under
    # a millisecond, and a task that calls `in_parallel` cannot wait for ever on a full pool.
    results: dict[int, Result] = {}
    waiting = list(enumerate(tasks))[::-1]

    def take_tasks() -> None:
        try:
            while True:
                try:
                    position, task = waiting.pop()
                except IndexError:
                    return
                results[position] = work(task)
        finally:
            waiting.clear()

    helpers = [_workers(os.getpid()).submit(take_tasks) for _ in range(min(len(tasks), thread_count()) - 1)]
    take_tasks()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[position] for position in range(len(tasks))]


def blocks(length: int, size: int) -> list[tuple[int, int]]:
    """Starts and stops that cut `length` items into runs of `size`, the same on any number of cores."""
    return [(start, min(start + size, length)) for start in range(0, length, size)]


def overlapped(
    work: Callable[[Task], Result], tasks: Iterable[Task], most: int = _MAX_READING_THREADS
) -> Iterator[Result]:
    """Like `map`, but a few tasks ahead and on threads of its own, so `work` may use `in_parallel`."""
    tasks = iter(tasks)
    first = list(itertools.islice(tasks, 2))
    if len(first) < 2:  # Not worth a thread.
        yield from map(work, first)
        return
    threads = min(thread_count(), most)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="emwem-table") as pool:
        while first:  # Emptied, so that no task is held for the whole pass.
            pending.append(pool.submit(work, first.pop(0)))
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
