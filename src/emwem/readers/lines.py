"""The first lines of a text file or a sheet, before it is known which is the header or what separates the cells."""

import codecs
import csv
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from emwem.coding.canonical import SPACES, decode
from emwem.errors import RefusedError

LATER_LINES = 40

_SEPARATORS = ("\t", ";", "|", ",")
_DECLARATION = re.compile(r'"?sep=([\t -~])"?[,;\t ]*', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x19]")
_OTHER_FORMAT = re.compile(
    rb'\s*(\{\s*"|\[\s*[\[{]|<\?xml|<!doctype|<html|<table|%PDF-|\{\\rtf|HEADER RECORD\*{7}|\*\*COMPRESSED|RD[ABX]\d\n'
    rb"|(?s:ORC.{0,60}[\x00-\x08]))",
    re.IGNORECASE,
)
_BINARY_LINES = 100
_END_BYTES = 2**17
_MAX_RECORD_LINES = 200
"""A spreadsheet writes a name that wraps in its cell as several lines."""


@dataclass(frozen=True)
class Line:
    """One record, which a quoted cell may carry over several lines."""

    number: int
    separator: str | None
    cells: list[str]
    """Trimmed."""
    height: int = 1

    @property
    def named(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def width(self) -> int:
        """The cells up to the last filled one: padding does not count, and leading blanks do."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)

    @property
    def end(self) -> int:
        return self.number + self.height


@dataclass(frozen=True)
class Lines:
    count: int
    separators: tuple[str | None, ...]
    """The separators to try, starting with the least likely to occur inside a name."""
    cut: Callable[[int, str | None], Line]
    own: Callable[[int], Line]
    """A line cut at its likeliest separator, judging by that line alone."""
    later: Callable[[], "Lines"]
    """A few lines from further down. They can only bring on a refusal."""

    def cells(self, number: int, separator: str | None) -> list[str]:
        return self.cut(number, separator).cells

    @classmethod
    def of_sheet(cls, rows: list[list[str]], later: Callable[[], list[list[str]]] = list) -> "Lines":
        lines = [Line(number, None, row) for number, row in enumerate(rows)]
        return cls(
            len(lines), (None,), lambda number, _: lines[number], lines.__getitem__, lambda: cls.of_sheet(later())
        )


class TextLines:
    """The lines at the top of a text file, cut into cells at any separator."""

    def __init__(self, shown: str, text: bytes, max_lines: int | None = None) -> None:
        self._mark = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
        self._raw = [line[0] for line in islice(_LINE.finditer(text, self._mark), max_lines)]
        if self._raw and (_is_binary(self._raw) or _OTHER_FORMAT.match(text, self._mark)):
            raise RefusedError(f"{shown} is not a table that can be read. Save it as CSV, Excel (.xlsx) or Parquet.")
        self._text = [decode(line) for line in self._raw]
        declared = _DECLARATION.fullmatch(self._text[0].rstrip("\r\n")) if self._text else None
        self.declared = declared[1] if declared else None
        if declared:
            self._text[0] = "\n"
        self._cut = functools.cache(self._parse)
        self._shown, self._end = shown, text[-_END_BYTES:]

    def lines(self) -> Lines:
        separators = (self.declared,) if self.declared else (*_SEPARATORS, None)
        return Lines(len(self._text), separators, self._cut, self._own, self._last_lines)

    def _last_lines(self) -> Lines:
        # The first line comes along, as it may declare the separator.
        last = _LINE.findall(self._end)[1:][-LATER_LINES:]
        return TextLines(self._shown, b"".join([self._raw[0], *last])).lines()

    def offset_after(self, line: Line) -> int:
        return self._mark + sum(map(len, self._raw[: line.end]))

    def text_of(self, line: Line) -> list[str]:
        return self._text[line.number : line.end]

    def _own(self, number: int) -> Line:
        text = self._text[number]

        def score(separator: str) -> float:
            line = self._cut(number, separator)
            if len(line.cells) == 1:
                return 0
            # Punctuation has a space after it, and separators mostly don't. Padding counts for least.
            spaced = text.count(separator + " ") / max(text.count(separator), 1)
            return max(line.named - 1, 0) * (1 - 0.6 * spaced) + 0.01

        best = max(_SEPARATORS, key=score)
        return self._cut(number, self.declared or (best if score(best) else None))

    def _parse(self, number: int, separator: str | None) -> Line:
        text, height = self._text[number], 1
        if '"' not in text:
            cells = text.split(separator) if separator else [text]
        else:
            delimiter = separator or "\x1f"
            # Cut at a wrong separator, a line whose quotes all pair could seem to run on into the rows.
            following = self._text[number : number + (_MAX_RECORD_LINES if text.count('"') % 2 else 1)]
            reader = csv.reader(following, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                cells, height = next(reader), reader.line_num
            except csv.Error:
                cells = _leniently(text, delimiter)
        return Line(number, separator, [cell.strip(SPACES) for cell in cells], height)


def _is_binary(lines: list[bytes]) -> bool:
    """Whether the first line holds a control byte, or half of the lines hold a variety. Text may be padded with one."""
    found = [set(_BINARY.findall(line)) for line in lines[:_BINARY_LINES]]
    return bool(found[0]) or (2 * sum(map(bool, found)) >= len(found) and len(set().union(*found)) > 3)


def _leniently(line: str, delimiter: str) -> list[str]:
    if line.count('"') % 2 or len(line) > csv.field_size_limit():
        return line.split(delimiter)
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
