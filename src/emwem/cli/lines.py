"""Queries from standard input. Those that are there at the start are read first, so that they can be counted."""

import contextlib
import os
import select
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

MAX_AHEAD = 1000
_QUIET_SECONDS = 1.0
"""A pipe that is silent for so long is taken to wait for answers."""
_BLOCK_BYTES, _MAX_BYTES_AHEAD = 2**16, 2**24


class Lines:
    def __init__(self, stream: BinaryIO | None) -> None:
        self._stream, self.are_all_ahead, read = stream, stream is None, b""
        while stream and read.count(b"\n") <= 10 * MAX_AHEAD and len(read) < _MAX_BYTES_AHEAD:
            if (block := _ready(stream)) is None or not block:
                self.are_all_ahead = block is not None
                break
            read += block
        *whole, self._started = (read + b"\n" * self.are_all_ahead).split(b"\n")
        self.ahead = list(filter(None, map(_decoded, whole)))

    def rest(self, interruptible: Callable[[], contextlib.AbstractContextManager[Any]]) -> Iterator[str]:
        """Only the wait for a line can be interrupted, so the model is never half updated."""
        while self._stream and not self.are_all_ahead:
            with interruptible():
                line, self._started = self._started + self._stream.readline(), b""
            if not line:
                return
            if query := _decoded(line):
                yield query


def _ready(stream: BinaryIO) -> bytes | None:
    """The next bytes, or None if somebody has yet to write them."""
    if stream.isatty():
        return None
    if stream.seekable():
        return stream.read(_BLOCK_BYTES)
    with contextlib.suppress(OSError):  # Windows cannot wait on a pipe.
        if select.select([stream], [], [], _QUIET_SECONDS)[0]:
            return os.read(stream.fileno(), _BLOCK_BYTES)
    return None


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", "replace").strip()
