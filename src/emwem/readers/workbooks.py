"""Excel workbooks. A sheet is held in memory whole, so its size is checked first."""

import os
import re
import sys
import warnings
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from emwem.coding.canonical import SPACES, text_of_value
from emwem.coding.text import strings
from emwem.errors import RefusedError
from emwem.readers import cell_repair
from emwem.readers.files import File
from emwem.readers.header import (
    SAMPLE_LINES,
    find_header,
    first_below_titles,
    matching_header,
    share_of_names,
    skipped_lines,
)
from emwem.readers.lines import LATER_LINES, Lines
from emwem.readers.source import CELLS_PER_BATCH, Batch, ColumnLayout, Source, held
from emwem.readers.table import Irregularities

MAX_WORKBOOK_BYTES = 2**30
"""A workbook's size once unzipped."""
MAX_SHEET_CELLS = 30_000_000
"""The cells in the rectangle around a sheet's content, which the workbook library allocates whole."""

_LATER_ROW = 10_000

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

# The address of a cell that has content; a cell with nothing but a style closes its own tag.
_ADDRESS = re.compile(rb"""r\s*=\s*["']([A-Za-z]{1,9})(\d{1,12})["'][^<>/]{0,200}>""")


Result = TypeVar("Result")


@dataclass(frozen=True)
class Sheet:
    cells: "CalamineSheet"
    can_be_repaired: bool

    @property
    def first_column(self) -> int:
        """The library starts each row at the leftmost filled column, which any person's stray cell can move."""
        return self.cells.start[1] if self.cells.start else 0

    def rows(self) -> Iterator[list[Any] | None]:
        """From row 1 and `first_column`. None stands for a row on one of whose cells the library fails."""
        rows = self.cells.iter_rows()
        while True:
            try:
                row = next(rows)
            except StopIteration:
                return
            except BaseException as error:
                if self.can_be_repaired or not _is_cell_failure(error):
                    raise
                yield None
            else:
                yield row

    def top(self) -> Lines:
        return Lines.of_sheet(
            self._texts(islice(self.rows(), SAMPLE_LINES)),
            lambda: self._texts(deque(islice(self.rows(), _LATER_ROW), LATER_LINES)),
        )

    def _texts(self, rows: Iterable[list[Any] | None]) -> list[list[str]]:
        """From column A to each row's last filled cell."""
        margin = [""] * self.first_column
        return [margin + [_text(value) for value in _trimmed(row or [])] or [""] for row in rows]


def open_workbook(file: File, expected: Sequence[str] | None, name: str | None = None) -> Source:
    """The sheet with this `name`, which is one of `sheet_names`, or else the one that its header picks out."""

    def read(sheets: Iterator[Sheet], count: int) -> Source:
        if name is not None:
            sheets, count = islice((sheet for sheet in sheets if sheet.cells.name == name), 1), 1
        sheet, lines = _choose(sheets, expected)
        layout = ColumnLayout.of(lines, find_header(lines, expected), expected, sheet.cells.name)
        batches = _batches(sheet, layout, Irregularities(other_sheets=count - 1))
        return replace(held(tuple(layout.positions), batches), header_place=layout.place)

    return _read(file, read)


def sheet_names(file: File) -> list[str]:
    return _read(file, lambda sheets, _: [sheet.cells.name for sheet in sheets])


def workbook_lines(file: File) -> Lines:
    """All of a public workbook's first sheet that has several columns, or else of its first sheet."""

    def read(sheets: Iterator[Sheet], _: int) -> Lines:
        sheet = first = next(sheets)
        if first.cells.width == 1:
            sheet = next((other for other in sheets if other.cells.width > 1), first)
        return Lines.of_sheet([[_text(value) for value in row or [""]] for row in sheet.rows()])

    return _read(file, read)


def _choose(sheets: Iterator[Sheet], expected: Sequence[str] | None) -> tuple[Sheet, Lines]:
    """Only headers decide. The size of a sheet would let one person's row or stray cell choose which is read."""
    tops = ((sheet, sheet.top()) for sheet in sheets)
    return _with_names(tops, expected) if expected else _with_several_names(tops)


def _with_names(tops: Iterator[tuple[Sheet, Lines]], expected: Sequence[str]) -> tuple[Sheet, Lines]:
    """The first sheet with the names in its header; failing that, one whose lack of them can be reported."""
    doubtful, others = [], []
    for sheet, lines in tops:
        header = matching_header(lines, expected)
        share = share_of_names(header, expected) if header else 0
        if header is None or share < 1:
            others.append((share, max(lines.own(at).named for at in range(lines.count)) > 1, (sheet, lines)))
        elif all(line.named < header.named for line in skipped_lines(lines, header)):
            return sheet, lines
        else:  # Under a line as full as itself, it may be a row of another table.
            doubtful.append((sheet, lines))
    if len(doubtful) > 1:
        raise RefusedError("Several sheets hold the schema's names below other lines. Keep one, or delete the titles.")
    return doubtful[0] if doubtful else max(others, key=lambda other: other[:2])[2]


def _with_several_names(tops: Iterator[tuple[Sheet, Lines]]) -> tuple[Sheet, Lines]:
    """The first sheet that is more than a page of notes; failing that, the first."""
    first, unnamed = None, None
    for sheet, lines in tops:
        first = first or (sheet, lines)
        if not any(lines.own(at).named for at in range(lines.count)):
            continue
        header = first_below_titles(lines)
        if header.named > 1 and unnamed:
            raise RefusedError(
                f"The sheet {unnamed!r} has several columns but one name. Name them, delete the sheet, or give a "
                "schema that lists the columns to read."
            )
        if header.named > 1:
            return sheet, lines
        if sum(lines.own(at).named > 1 and lines.own(at).width <= header.width for at in range(lines.count)) > 1:
            unnamed = sheet.cells.name
    assert first is not None
    return first


def _read(file: File, read: Callable[[Iterator[Sheet], int], Result]) -> Result:
    """Runs `read` on the visible sheets that have cells, of which there is at least one, and the count of all."""
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

    def attempt(content: Any, can_be_repaired: bool) -> Result:
        workbook = CalamineWorkbook.from_filelike(content)
        visible = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        names = [sheet.name for sheet in workbook.sheets_metadata if (sheet.typ, sheet.visible) == visible]
        return read(filled(Sheet(workbook.get_sheet_by_name(name), can_be_repaired) for name in names), len(names))

    def filled(sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        empty = True
        for sheet in sheets:
            if sheet.cells.height:
                empty = False
                yield sheet
        if empty:
            raise RefusedError(f"{file.shown} has no visible sheet with cells in it.")

    try:
        whole = file.whole()
        with (
            file.reading(),
            whole.open("rb") if isinstance(whole, Path) else whole as stream,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "ignored leap-second")
            is_zipped = stream.read(2) == b"PK"
            stream.seek(0)
            if not is_zipped:
                with _without_panic_text():
                    return attempt(stream, can_be_repaired=False)
            if not _scan(file):
                with suppress(CalamineError, OverflowError):
                    return attempt(stream, can_be_repaired=True)
            return attempt(cell_repair.repaired(file.whole()), can_be_repaired=False)
    except PasswordError:
        raise RefusedError(f"{file.shown} is locked with a password. Save a copy without one.") from None
    except BaseException as error:
        if not (isinstance(error, CalamineError | zipfile.BadZipFile | NotImplementedError) or _is_cell_failure(error)):
            raise
        raise RefusedError(f"{file.shown} is damaged or locked, or is no workbook. Save it again as .xlsx.") from None


def _is_cell_failure(error: BaseException) -> bool:
    # The class of a Rust panic cannot be imported.
    return isinstance(error, OverflowError) or type(error).__name__ == "PanicException"


@contextmanager
def _without_panic_text() -> Iterator[None]:
    """An .xls file cannot be repaired beforehand, and Rust reports a panic straight to descriptor 2."""
    with ExitStack() as stack:
        with suppress(OSError):  # It may be closed.
            stack.callback(os.close, kept := os.dup(2))
            stack.callback(os.dup2, kept, 2)
            os.dup2(stack.enter_context(Path(os.devnull).open("wb")).fileno(), 2)
        yield


def _scan(file: File) -> bool:
    """Refuses a workbook beyond the limits, and says whether a cell might make the library panic."""
    too_large = RefusedError(
        f"{file.shown} is beyond the limits for a workbook: {MAX_WORKBOOK_BYTES >> 20:,} MB unzipped, and "
        f"{MAX_SHEET_CELLS:,} cells up to a sheet's last row and column. Delete stray far-off cells, or save it as CSV."
    )
    with zipfile.ZipFile(file.whole()) as archive:
        members = archive.infolist()
        if "xl/workbook.xml" not in archive.namelist() or any(member.flag_bits & 1 for member in members):
            raise RefusedError(f"{file.shown} is not an .xlsx workbook. Save it as .xlsx or CSV.")
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            raise too_large
        unzipped, may_panic = 0, False
        for member in members:
            member.file_size = sys.maxsize  # The stated size may be a lie, and would cut the count short.
            rows, columns, tail = 0, 0, b""
            with archive.open(member) as stream:
                while block := stream.read(2**20):
                    unzipped += len(block)
                    if addresses := _ADDRESS.findall(tail + block):
                        letters, numbers = zip(*addresses, strict=True)
                        rows = max(rows, *map(int, set(numbers)))
                        columns = max(columns, *map(_column_number, set(letters)))
                    if unzipped > MAX_WORKBOOK_BYTES or rows * columns > MAX_SHEET_CELLS:
                        raise too_large
                    may_panic = may_panic or bool(cell_repair.FAR_BELOW_ZERO.search(tail + block))
                    tail = block[-300:]
    return may_panic


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _text(value: object) -> str:
    if type(value) is str:
        return value.strip(SPACES)
    # Excel keeps and shows 15 digits; any beyond them are left over from binary arithmetic.
    return text_of_value(float(f"{value:.15g}") if isinstance(value, float) else value)


def _trimmed(row: list[Any]) -> list[Any]:
    """Without the blanks that reach out to the sheet's farthest column."""
    filled, end = len(row) - row.count(""), 0
    while filled:
        filled -= row[end] != ""
        end += 1
    return row[:end]


def _batches(sheet: Sheet, layout: ColumnLayout, found: Irregularities) -> Iterator[Batch]:
    first, width = sheet.first_column, layout.width - sheet.first_column
    rows = islice(sheet.rows(), layout.header.number + 1, None)
    # A table of one column keeps its blank rows, up to its last row that holds anything.
    keeps_blanks = len(layout.positions) == 1
    blanks = last_blanks = 0
    while block := list(islice(rows, CELLS_PER_BATCH // sheet.cells.width + 1)):
        kept: list[list[str]] = []
        for values in block:
            row = [_text(value) for value in values or ()]
            if not any(row):
                blanks += 1
                continue
            if blanks and keeps_blanks:
                kept += [[""] * width] * blanks
            elif blanks:
                found += Irregularities(empty_rows=blanks)
            kept.append(row)
            blanks, last_blanks = 0, blanks
        found += Irregularities(unreadable_rows=block.count(None), long_rows=sum(any(row[width:]) for row in kept))
        margin = [strings([""] * len(kept))] * first if first else []
        yield layout.batch([*margin, *(strings([row[position] for row in kept]) for position in range(width))], found)
        found = Irregularities()
    found += Irregularities(empty_rows=blanks, last_blanks=last_blanks if keeps_blanks else 0)
    yield layout.batch([strings([])] * layout.width, found)
