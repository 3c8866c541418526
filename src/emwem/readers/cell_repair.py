"""Blanks the cells of an .xlsx workbook on which the workbook library would fail, or panic and print a backtrace.

Only such cells are touched, and each is judged alone. So every other cell reads the same with or without the repair.
"""

import datetime
import io
import re
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

FAR_BELOW_ZERO = re.compile(rb"v>\s*-(?:\d{9}|[\d.]+[eE]\+?\d|[iI])")
"""Finds every number that could make the library panic. Its other failures can be caught."""

_MIN_DAYS = -1e11
"""Near the least count of days that the library can hold as milliseconds."""

_CELL = re.compile(rb"<((?:\w+:)?c)\b([^<>]*)(?<!/)>(.*?)</\1>", re.DOTALL)
_SHARED_TEXT = re.compile(rb"<((?:\w+:)?si)>(.*?)</\1>", re.DOTALL)
_SHEET = re.compile(rb"<(?:\w+:)?sheetData\b")
_VALUE = re.compile(rb"<(?:\w+:)?v\b[^<>]*>([^<]+)<")
_TYPE = re.compile(rb"""\bt\s*=\s*["'](\w*)""")
_STYLE = re.compile(rb"""\bs\s*=\s*["'](\d{1,9})["']""")
_ADDRESS = re.compile(rb"""\br\s*=\s*["']\w+["']""")
_REFERENCE = re.compile(rb"&(?:(?:amp|lt|gt|quot|apos);|#(\d{1,9});|#x([0-9a-fA-F]{1,9});)|(&)")
_LITERAL = re.compile(rb"<!\[CDATA\[.*?\]\]>", re.DOTALL)


def repaired(path: Path | io.BytesIO) -> io.BytesIO:
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheets = [name for name, content in members.items() if name.endswith(".xml") and _SHEET.search(content)]
    texts = 0
    for name in members:
        if name.lower().endswith("sharedstrings.xml"):
            members[name] = _SHARED_TEXT.sub(_mended_text, members[name])
            texts = len(re.findall(rb"<(?:\w+:)?si\b", members[name]))
    styles = {int(style) for name in sheets for style in _STYLE.findall(members[name])}
    kinds = _kinds_of_styles(members, sheets, sorted(styles))
    return _zipped(members | {name: _CELL.sub(_cell_mender(kinds, texts), members[name]) for name in sheets})


def _kinds_of_styles(members: dict[str, bytes], sheets: list[str], styles: list[int]) -> dict[int, type]:
    """What the library makes of a number in each style, found by giving it a harmless one."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    rows = "".join(f'<row><c s="{style}"><v>1000.5</v></c></row>' for style in styles)
    sheet = f"<worksheet><sheetData>{rows}</sheetData></worksheet>".encode()
    workbook = CalamineWorkbook.from_filelike(_zipped(members | dict.fromkeys(sheets, sheet)))
    names = [each.name for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    values: Iterable[list[object]] = workbook.get_sheet_by_name(names[0]).to_python() if names else []  # type: ignore[assignment]
    return {style: type(row[0]) for style, row in zip(styles, values, strict=False)}


def _cell_mender(kinds: dict[int, type], texts: int) -> Callable[[re.Match[bytes]], bytes]:
    def mend(cell: re.Match[bytes]) -> bytes:
        tag, attributes, content = cell.groups()
        if _is_text(content) and _is_readable(attributes, content, kinds, texts):
            return cell[0]
        address = _ADDRESS.search(attributes)
        # As an error, which reads as blank, yet keeps its place in the sheet.
        return b'<%s %s t="e"><v>#VALUE!</v></%s>' % (tag, address[0] if address else b"", tag)

    return mend


def _is_readable(attributes: bytes, content: bytes, kinds: dict[int, type], texts: int) -> bool:
    stated, found, style = _TYPE.search(attributes), _VALUE.search(content), _STYLE.search(attributes)
    kind, value = stated[1] if stated else None, found[1].strip() if found else b""
    if not value or kind in (b"e", b"d", b"str", b"is", b"inlineStr"):
        return True
    if kind == b"s":
        return value.isdigit() and len(value) < 12 and int(value) < texts
    if kind == b"b":
        return value in (b"0", b"1", b"true", b"false")
    if kind not in (None, b"n"):
        return False
    try:
        days = float(value.replace(b"_", b"?"))
    except ValueError:
        return kind is None  # Without a stated type, it reads as text.
    read_as = kinds.get(int(style[1]), float) if style else float
    if read_as is datetime.timedelta:
        return not (days < datetime.timedelta.min.days or days >= datetime.timedelta.max.days + 1)
    return read_as in (float, int) or not days < _MIN_DAYS


def _mended_text(text: re.Match[bytes]) -> bytes:
    return text[0] if _is_text(text[2]) else b"<%s><t></t></%s>" % (text[1], text[1])


def _is_text(content: bytes) -> bool:
    """Whether it is UTF-8, and each & starts the name or the number of a character."""
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    for decimal, hexadecimal, bare in _REFERENCE.findall(_LITERAL.sub(b"", content)) if b"&" in content else ():
        code = int(decimal) if decimal else int(hexadecimal or b"20", 16)
        if bare or not 0 < code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
            return False
    return True


def _zipped(members: dict[str, bytes]) -> io.BytesIO:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    stream.seek(0)
    return stream
