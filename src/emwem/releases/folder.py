"""Puts a release's files in place: all of them or none, and never over another release."""

import contextlib
import errno
import hashlib
import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from emwem.errors import RefusedError

MODEL = "model.emwem"
RECEIPT = "receipt.json"
REPORT = "report.html"
TABLES = "synthetic"
"""The folder of linked tables."""
ANSWERS = "tables"
"""The folder of the named queries' answers."""
_NAMES = (MODEL, RECEIPT, REPORT, TABLES, *(f"synthetic.{end}" for end in ("csv", "parquet", "dta", "sav")))

_TRIAL_BYTES = 2**16
"""About the smallest release. The stop before spending allows for the rows."""

Writer = Callable[[BinaryIO], object]


@contextlib.contextmanager
def claimed(path: Path, *, is_folder: bool) -> Iterator[int]:
    """Refuse now what saving would refuse later, and keep other runs off `path`. Gives its disk's free bytes."""
    with contextlib.ExitStack() as stack:
        with _explained(path):
            _check_vacant(path, is_folder)
            target = Path(os.path.realpath(path))
            home = target if os.path.isdir(target) else target.parent  # noqa: PTH112 - Path.is_dir may raise.
            for missing in reversed([each for each in (home, *home.parents) if not os.path.lexists(each)]):
                missing.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, missing)
            name = hashlib.sha256(os.fsencode(os.path.normcase(target))).hexdigest()[:12]
            stack.enter_context(_locked(home / f".emwem-lock-{name}", path))
            _check_vacant(path, is_folder)  # Another run may have ended since.
            with _scratch_in(home) as scratch:
                trial = scratch / target.name / max(_NAMES, key=len) if is_folder else scratch / target.name
                trial.parent.mkdir(exist_ok=True)
                trial.write_bytes(secrets.token_bytes(_TRIAL_BYTES))  # Random, as some disks compress.
            free = shutil.disk_usage(home).free
        yield free


def _check_vacant(path: Path, is_folder: bool) -> None:
    if is_folder:
        _nearest_folder(path)
    elif os.path.lexists(path):
        raise RefusedError(f"{path} exists already. It may have cost budget, so choose another name.")
    elif path.name.lower() in _NAMES and os.path.lexists(path.parent / MODEL):
        raise RefusedError(f"{path} belongs to a release, which is never written over. Choose another name.")


def check_room_for_answers(folder: Path) -> None:
    if os.path.lexists(folder / ANSWERS):
        raise RefusedError(f"{folder / ANSWERS} exists already, and named tables go there. Choose another folder.")


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def _locked(lock: Path, shown: Path) -> Iterator[None]:
    """SQLite's lock works on every system, and ends with its process, so a killed run blocks no later one."""
    with contextlib.ExitStack() as stack:
        try:
            database = stack.enter_context(contextlib.closing(sqlite3.connect(lock, timeout=0)))
            database.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            # On a disk without locks, saving still refuses to write over a release.
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise RefusedError(f"Another run is about to write to {shown}. Choose another place.") from None
        try:
            yield
        finally:
            stack.close()
            with contextlib.suppress(OSError):
                lock.unlink()


def write_folder(folder: Path, files: Mapping[str, Writer]) -> None:
    with _explained(folder), _scratch_in(_nearest_folder(folder)) as staging:
        for name, write in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            _write_durably(staging / name, write)
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            staging.rename(folder)  # Fails if another release got there first.
            return
        taken = []
        try:
            for name in sorted(files, key=lambda name: name != MODEL):
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).touch(exist_ok=False)
                taken.append(name)
            for name in taken:
                (staging / name).replace(folder / name)
        except BaseException:
            for name in taken:
                (folder / name).unlink(missing_ok=True)
            for inner in (TABLES, ANSWERS):
                _remove_if_empty(folder / inner)
            raise


def write_file(path: Path, write: Writer) -> None:
    """One file, whole or not at all. It may replace an earlier one, unless that belongs to a release."""
    with _explained(path):
        if path.exists() and not path.is_file() and not path.is_dir():  # A pipe or a device.
            with path.open("wb") as file:
                write(file)
            return
        target = path.resolve()
        is_answer = (
            target.parent.name.lower() == ANSWERS and target.exists() and (target.parent.parent / MODEL).exists()
        )
        owned = target.parent if target.parent.name.lower() == TABLES else target
        if is_answer or any(each.name.lower() in _NAMES and (each.parent / MODEL).exists() for each in (target, owned)):
            raise RefusedError(f"{path} belongs to a release, which is never written over. Choose another name.")
        if target.is_dir():
            raise RefusedError(f"{path} is a folder. Give the name of a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(_scratch_name())
        try:
            _write_durably(draft, write)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _scratch_name() -> str:
    return f".emwem-{secrets.token_hex(6)}"


def _write_durably(path: Path, write: Writer) -> None:
    with path.open("xb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def _nearest_folder(folder: Path) -> Path:
    """The nearest folder that exists, from `folder` upwards. Refused if `folder` cannot take a release."""
    if taken := [name for name in _NAMES if os.path.lexists(folder / name)]:
        raise RefusedError(
            f"{folder} already holds a release ({taken[0]}). Its budget is spent and cannot be had back, "
            "so it is never written over. Choose another folder."
        )
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise RefusedError(f"{nearest} is not a folder. Choose another place for the release.")
    return nearest


@contextlib.contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    scratch = folder / _scratch_name()
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Check that its disk has room, or choose another place." if full else "Choose another place."
        raise RefusedError(f"Cannot write to {path}: {error.strerror or error}. {remedy}") from None
