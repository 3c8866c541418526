"""Opens files, tells their formats apart, and turns their failures into messages that quote nothing."""

import bz2
import codecs
import functools
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast

import pyarrow as pa

from emwem._places import masked
from emwem.errors import RefusedError

MAX_HEADER_BYTES = 2**20
"""The size of a text file's header, with any titles above it."""

MAX_UNPACKED_BYTES = 2**30
"""The size of a packed file that is not text, and so must be held whole."""

_PARQUET_END_BYTES = 2**16
_START_BYTES = 32

_ZIP = b"PK\x03\x04"
_PACKINGS: dict[bytes, Callable[[BinaryIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_FORMATS = {
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "parquet": rb"PAR1.{0,3}[\0-\x1f]",
    "dta": rb"<stata_dta>|[h-s][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
    "sqlite": rb"SQLite format 3\0",
    "duckdb": rb".{8}DUCK..\0\0",
}
STATISTICAL = ("dta", "sav", "sas7bdat", "xport")
_TABLE_ENDING = re.compile(
    r"\.(?:(?:csv|tsv|txt|dta|z?sav|sas7bdat|xpt)(?:\.(?:gz|bz2|xz|zip))?|zip|parquet|xlsx?|xls[mb]|ods)", re.IGNORECASE
)
_WORKBOOK_MARKS = ("[Content_Types].xml", "xl/workbook.xml", "mimetype")


def table_name(file_name: str) -> str | None:
    """A file's name without its ending, if that is the ending of a table."""
    starts = (dot.start() for dot in re.finditer(r"\.", file_name))
    name = next((file_name[:at] for at in starts if _TABLE_ENDING.fullmatch(file_name, at)), None)
    return None if file_name.startswith((".", "~$")) else name


@dataclass(frozen=True)
class File:
    path: Path
    stamp: tuple[int, int]
    """Its size and time of change when it was first opened."""
    ends: int
    """A checksum of its two ends then, which hold its header or index. Each pass compares the rows between them."""
    shown: str
    """What messages call it."""
    member: str | None = None
    """The file within it, if it is a zip archive of several."""

    @classmethod
    def at(cls, path: Path, shown: str | None = None) -> "File":
        shown = shown or masked(str(path))
        try:
            stamp = _stamp(path)
            if path.is_file():
                return cls(path.absolute(), stamp, _ends(path), shown)
        except OSError as error:
            raise RefusedError(f"{shown} cannot be read: {error.strerror}. Check the path.") from None
        raise RefusedError(f"{shown} is not an ordinary file. Save the table as one, and give its path.")

    def stamp_now(self) -> tuple[int, int]:
        with self.reading():
            return _stamp(self.path)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Refuses a file that fails or changes meanwhile. Libraries' messages are dropped, as they may quote cells."""
        try:
            yield
            stamp = _stamp(self.path)
            if stamp != self.stamp and (stamp[0] != self.stamp[0] or _ends(self.path) != self.ends):
                raise RefusedError(
                    f"{self.shown} changed while it was being read. Run again on a copy that stays still."
                )
        except (
            OSError,
            EOFError,
            zlib.error,
            lzma.LZMAError,
            zipfile.BadZipFile,
            UnicodeError,
            pa.ArrowException,
        ) as error:
            if isinstance(error, OSError) and error.errno:
                raise RefusedError(f"{self.shown} cannot be read: {os.strerror(error.errno)}.") from None
            raise self.damaged() from None

    def damaged(self) -> RefusedError:
        return RefusedError(f"{self.shown} is damaged or incomplete. Export or copy it again.")

    def format(self) -> str:
        """A key of `_FORMATS`, "archive" for several tables, or "text". By its bytes, as names are often wrong."""
        if len(self._members) > 1:
            return "archive"
        with self.unpacked() as stream:
            start = stream.read(_START_BYTES)
        return next((name for name, sign in _FORMATS.items() if re.match(sign, start, re.DOTALL)), "text")

    def is_parquet(self) -> bool:
        """As it stands. A packed copy in a folder is a backup, whose people would count twice."""
        return re.match(_FORMATS["parquet"], self._start, re.DOTALL) is not None

    def is_compressed(self) -> bool:
        return bool(self._packing or self._members)

    def members(self) -> dict[str, "File"]:
        """The tables of a zip archive, by their paths in it."""
        return {name: replace(self, member=name, shown=f"{name} in {self.shown}") for name in self._members}

    @functools.cached_property
    def _start(self) -> bytes:
        with self.reading(), self.path.open("rb") as stream:
            return stream.read(_START_BYTES)

    @property
    def _packing(self) -> Callable[[BinaryIO], Any] | None:
        return next((unpack for sign, unpack in _PACKINGS.items() if re.match(sign, self._start)), None)

    @functools.cached_property
    def _members(self) -> list[str]:
        """Names alone decide which files are tables. A workbook is a zip archive too, but has none."""
        if self.member is not None or not self._start.startswith(_ZIP):
            return [self.member] if self.member else []
        with self.reading(), zipfile.ZipFile(self.path) as archive:
            names = [each.filename for each in archive.infolist() if not each.is_dir()]
        if any(mark in names for mark in _WORKBOOK_MARKS):
            return []
        names = [name for name in names if not re.search(r"(?:^|/)(?:\.[^/]|__MACOSX/)", name)]
        tables = [name for name in names if table_name(PurePosixPath(name).name)]
        if not names:
            raise RefusedError(f"{self.shown} holds no files.")
        return [name for name in tables if not re.search(r"(?i)(?:read.?me|licen[cs]e)[^/]*$", name)] or names

    @contextmanager
    def unpacked(self) -> Iterator[BinaryIO]:
        with self.reading(), self.path.open("rb") as stream:
            if not self._members:
                yield cast(BinaryIO, self._packing(stream)) if self._packing else stream
                return
            try:
                inner = zipfile.ZipFile(stream).open(self._members[0])  # noqa: SIM115 - It ends with `stream`.
            except (RuntimeError, NotImplementedError):
                raise RefusedError(f"{self.shown} has a password, or an unusual compression. Unzip it.") from None
            yield cast(BinaryIO, inner)

    def whole(self) -> Path | io.BytesIO:
        """For a format that is not read from start to end. No private row is written to disk."""
        return io.BytesIO(self._content) if self.is_compressed() else self.path

    @functools.cached_property
    def _content(self) -> bytes:
        content = io.BytesIO()
        with self.unpacked() as stream:
            while block := stream.read(2**24):
                if content.tell() + len(block) > MAX_UNPACKED_BYTES:
                    raise RefusedError(
                        f"{self.shown} unpacks to over {MAX_UNPACKED_BYTES >> 20:,} MB, the limit. Unpack it first."
                    )
                content.write(block)
        return content.getvalue()

    def encoding(self, declared: str | None) -> str | None:
        """The encoding that the first bytes show, or else the declared one.

        None stands for UTF-8, with Windows-1252 for any cell that is not valid UTF-8.
        """
        with self.unpacked() as stream:
            detected = json.detect_encoding(stream.read(4))
        if detected != "utf-8":
            return None if detected == "utf-8-sig" else detected
        if declared is None:
            return None
        try:
            "".encode(declared)
        except (LookupError, ValueError):
            raise RefusedError(f"Unknown encoding {declared!r}. Use a name such as 'utf-8' or 'cp1250'.") from None
        return None if codecs.lookup(declared).name.startswith("utf-8") else declared

    @contextmanager
    def text(self, encoding: str | None, start: int = 0) -> Iterator[Callable[[int], bytes]]:
        """Yields `read(size)`, which gives at least `size` bytes unless the text ends, transcoded to UTF-8."""
        with self.unpacked() as stream:
            if encoding is None:
                stream.seek(start)
                yield stream.read
            else:
                decoded = io.TextIOWrapper(stream, encoding, errors="replace", newline="")
                while start > 0 and (skipped := decoded.read(max(start // 4, 1))):
                    start -= len(skipped.encode(errors="replace"))
                yield lambda size: decoded.read(size).encode(errors="replace")


def _ends(path: Path) -> int:
    with path.open("rb") as stream:
        # A folder may hold thousands of Parquet files.
        size = _PARQUET_END_BYTES if stream.peek(4).startswith(b"PAR1") else MAX_HEADER_BYTES
        start = stream.read(size)
        stream.seek(max(len(start), stream.seek(0, os.SEEK_END) - size))
        return zlib.crc32(stream.read(size), zlib.crc32(start))


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
