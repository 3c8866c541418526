"""Finds the header among the first lines of a text file or a sheet.

Names are published, and the header fixes the separator and the width. So a row must never pass for the header, and one
row more or less may bring on a refusal, but must not move the header.

1. With a schema, the header is the first line that holds its names.
2. Otherwise it is the first line with anything in it, unless that is a title. A line is a title only if the lines
   below are wider, by a lead that one row cannot make or undo. Between the two cases lies a refusal.
3. All else can only refuse: a header that looks like data, one under skipped lines that does not stand out as names,
   and one for which another line could as well be taken.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from emwem.coding.canonical import name_key
from emwem.errors import RefusedError
from emwem.readers.likeness import Likeness, is_value
from emwem.readers.lines import Line, Lines

MAX_TITLE_ROWS = 100
SAMPLE_LINES = 300

_DECIMAL_COMMA = re.compile(r"[-+]?[\d. ]+,\d+ ?[%€]?")

_SURVEYMONKEY_WORDS = ("Response", "Open-Ended Response")
_QUALTRICS_LABELS = {
    "startdate": "(?i:start.date)",
    "enddate": "(?i:end.date)",
    "recordeddate": "(?i:recorded.date)",
    "responseid": "(?i:response.id)",
    "v1": "ResponseID",
}
_QUALTRICS_IMPORT_ID = r"""\{["']ImportId["'].*"""


def find_header(lines: Lines, expected: Sequence[str] | None) -> Line:
    if expected and (header := matching_header(lines, expected)):
        _check_match(lines, header, expected)
        return header
    _check_one_header_row(lines)
    header = first_below_titles(lines)
    _check_not_all_titles(lines, header)
    titles = skipped_lines(lines, header)
    _check_titles(lines, header, titles)
    if _likeness(lines, header).like_data:
        raise _like_data(header)
    if _has_rival(lines, header) or _hides_columns(lines, header):
        raise _unclear(header)
    return header


def skipped_lines(lines: Lines, header: Line) -> list[Line]:
    """The lines above the header that hold anything, cut at its separator."""
    return [line for line in _records(lines, 0, header.number, header.separator) if line.named]


def matching_header(lines: Lines, expected: Sequence[str]) -> Line | None:
    """The first line with all the expected names, or else with most of them."""
    partial = None
    for number in range(min(lines.count, MAX_TITLE_ROWS + 1)):
        readings = [lines.own(number), *(lines.cut(number, separator) for separator in lines.separators)]
        line = max(readings, key=lambda reading: share_of_names(reading, expected))
        share = share_of_names(line, expected)
        if share == 1:
            return line
        if share > 0.5:
            partial = partial or line
    return partial


def share_of_names(line: Line, expected: Sequence[str]) -> float:
    keys = set(map(name_key, expected))
    return len(keys.intersection(map(name_key, filter(None, line.cells)))) / len(keys)


def _check_match(lines: Lines, header: Line, expected: Sequence[str]) -> None:
    """Refuses a row in the midst of a table that happens to hold the schema's names."""
    above = skipped_lines(lines, header)
    if not above:
        return
    full = [line for line in above if line.named >= header.named and not _is_set_apart(lines, line, header)]
    rows = [row for row in _rows(lines, header) if row != header.cells]
    keys = set(map(name_key, expected))
    names = {at: cell for at, cell in enumerate(header.cells) if name_key(cell) in keys}
    if (
        all(any(row[at : at + 1] == [name] for row in rows) for at, name in names.items())
        or any(share_of_names(line, expected) > 0.5 for line in full)
        or (len(full) > 1 and any(Likeness.of(line.cells, rows).like_data for line in full))
    ):
        raise RefusedError(
            f"Line {header.number + 1} holds the schema's names, but seems to be a row of a table that starts above "
            "it. Make the schema's names those of the header, or delete the lines above the header."
        )


def first_below_titles(lines: Lines) -> Line:
    """Rule 2. One row moves the lead by one, or by two if it pushes another out of the sample."""
    line = next((lines.own(number) for number in range(lines.count) if lines.own(number).named), None)
    if line is None:
        raise RefusedError("The file is empty. It needs a header line with the names of the columns.")
    while line.number <= MAX_TITLE_ROWS:
        wider, fitting = _wider_lines(lines, line)
        lead = len(wider) - fitting
        if lead <= 1:
            return line
        if lead < (3 if lines.count < SAMPLE_LINES else 4):
            raise _unclear(line, wider[0])
        line = wider[0]
    raise _too_many_titles()


def _check_not_all_titles(lines: Lines, header: Line) -> None:
    """Refuses a header that is the first of more titles than `lines` holds, if later lines show a wider table."""
    if lines.count < SAMPLE_LINES or (_is_sheet(lines) and header.width > 1):
        return
    later = lines.later()
    wider, _ = _wider_lines(later, replace(header, number=-1, height=1))
    # Under several names, rows that are merely too long have a stop of their own.
    others = [line for line in wider if header.width == 1 or line.separator != header.separator]
    shapes = Counter((line.separator, len(line.cells)) for line in others)
    if 2 * max(shapes.values(), default=0) > later.count and len(_wider_lines(lines, header)[0]) <= 3:
        raise _too_many_titles()


def _too_many_titles() -> RefusedError:
    return RefusedError(f"The header is not within the limit of {MAX_TITLE_ROWS} lines of titles. Delete the titles.")


def further_header_rows(header: Line) -> list[dict[int, str]]:
    """The two rows that Qualtrics writes under the names, as patterns for the cells at some positions.

    They follow from the header alone, and each row is matched by itself, so no row decides whether another is read.
    """
    keys = {at: name.lower().replace(" ", "") for at, name in enumerate(header.cells) if name}
    labels = {at: _QUALTRICS_LABELS[key] for at, key in keys.items() if key in _QUALTRICS_LABELS}
    return [patterns for patterns in (labels, dict.fromkeys(labels or keys, _QUALTRICS_IMPORT_ID)) if patterns]


def _check_one_header_row(lines: Lines) -> None:
    """Refuses questions with their options in the row below. That row could be a person's, so it must name nothing."""
    first = next((lines.own(number) for number in range(lines.count) if lines.own(number).named > 1), None)
    if first is None or first.number > MAX_TITLE_ROWS or first.end >= lines.count:
        return
    second = lines.cut(first.end, first.separator)
    named = {at for at, name in enumerate(first.cells) if name}
    if not any(cell for at, cell in enumerate(second.cells) if at > min(named) and at not in named):
        return
    rows = _rows(lines, second)
    words = Counter(
        cell
        for at, cell in enumerate(second.cells)
        if at in named and cell and not is_value(cell) and not any(row[at : at + 1] == [cell] for row in rows)
    )
    # In other languages the word for a response is known by its repeating, beside the blank under the respondent's ID.
    repeats = max(words.values(), default=0) > 1 and not second.cells[0]
    if repeats or any(word in words for word in _SURVEYMONKEY_WORDS):
        raise RefusedError(
            f"Line {second.number + 1} looks like a second header row, as in a survey export, and line "
            f"{first.number + 1} leaves columns without a name. Names are published, so they come from one line only: "
            f"give every column a name of its own in line {first.number + 1}, and delete line {second.number + 1}."
        )


def _wider_lines(lines: Lines, header: Line) -> tuple[list[Line], int]:
    """The lines below that `header` is too narrow for, and how many lines after the first of them it does fit."""
    # Under a plain name, 1,5 is one number. Under a title it is two.
    one_number = header.separator is None and not _stands_alone(lines, header)
    wider, fitting, number = [], 0, header.end
    while number < lines.count:
        line = lines.cut(number, header.separator)
        if len(line.cells) == 1 and line.named and not (one_number and _DECIMAL_COMMA.fullmatch(line.cells[0])):
            line = lines.own(number)
        if line.width > header.width or (line.separator != header.separator and line.named > 1):
            wider.append(lines.own(number))
        elif wider and line.named:
            fitting += 1
        number = line.end
    return wider, fitting


def _check_titles(lines: Lines, header: Line, titles: list[Line]) -> None:
    """Refuses unless the skipped lines are titles, and the header stands out from its rows as names do."""
    if unlike := [line for line in titles if not _may_be_title(lines, line, header)]:
        raise _unclear(unlike[0], header)
    doubles = _possible_headers(lines, header, titles)
    if not (titles or doubles):
        return
    likeness = _likeness(lines, header)
    if likeness.like_data and (not titles or _stands_alone(lines, titles[-1])):
        raise _like_data(header)
    # Under a line that could be the header itself, one person's odd cell must not be proof enough.
    if not all(map(_is_phrase, doubles)):
        min_votes, min_columns = 3, 2
    else:
        min_votes, min_columns = (2 if doubles else 1), 1
    if not any(len(row) >= header.width for row in _rows(lines, header)) and not _is_sheet(lines):
        raise _unclear((doubles or titles)[0])
    votes = likeness.for_names - 2 * likeness.for_data
    if likeness.like_data or votes < min_votes or likeness.standing_out < min_columns:
        raise _unclear((doubles or titles)[0], header)


def _may_be_title(lines: Lines, line: Line, header: Line) -> bool:
    if line.width >= header.width:
        return False
    return 2 * line.named <= max(header.named, 2) or (line.named < header.named and _is_set_apart(lines, line, header))


def _possible_headers(lines: Lines, header: Line, titles: list[Line]) -> list[Line]:
    """The lines just above that could be a header with names left out: blank, partly blank, or one cell short."""
    if titles:
        # Where every line has a gap under it, a gap sets nothing apart.
        spaced = _has_gap_below(lines, header)
        near = [line for line in titles if not (_is_comment(line) if spaced else _is_set_apart(lines, line, header))]
        width = min([header.width, *map(len, _rows(lines, header)[:2])])
        return [line for line in near if len(line.cells) >= width - 1 or _is_sheet(lines)]
    if header.number == 0 or not header.cells[0]:
        return []
    blank = lines.cut(header.number - 1, header.separator)
    return [blank] if header.width > 1 and (len(blank.cells) > 1 or _is_sheet(lines)) else []


def _has_rival(lines: Lines, header: Line) -> bool:
    """Whether the header could as well be a title, and a lower line the header."""
    wider, _ = _wider_lines(lines, header)
    if wider and len(_rows(lines, header)) == 1:
        return True
    if wider and _may_be_title(lines, lines.cut(header.number, wider[0].separator), wider[0]):
        rows = [row for row in _rows(lines, wider[0]) if any(row[header.width :])]
        if rows and Likeness.of(wider[0].cells, rows).plainly_names:
            return True
    below = _body(lines, header)
    words = list(takewhile(lambda line: not any(map(is_value, line.cells)), below))
    if not 0 < len(words) < len(below):
        return False
    suspect = _is_set_apart(lines, header, words[-1]) or 2 * header.named <= words[-1].named <= header.width
    return suspect and _likeness(lines, words[-1]).plainly_names


def _hides_columns(lines: Lines, header: Line) -> bool:
    """Whether what was read as one column is several, cut by an unusual separator or quoted line by line."""
    if header.named > 1:
        return False
    name, cells = "".join(header.cells), ["".join(row) for row in _rows(lines, header)]
    return len(cells) > 2 and any(
        name.count(mark) > (mark == " ")
        and sum(cell.count(mark) == name.count(mark) for cell in cells) > 0.9 * len(cells)
        for mark in " :~^,;\t"
    )


def _like_data(line: Line) -> RefusedError:
    return RefusedError(
        f"Line {line.number + 1} looks like a row of data, not a header, and column names are published. "
        "Add a header line above it. If it is the header, give a schema that lists its columns."
    )


def _unclear(line: Line, wider: Line | None = None) -> RefusedError:
    if wider and len(line.cells) >= wider.width > line.named:
        remedy = (
            "If it is the header, give every column a name in that one line, and delete any second header row. If it "
            "is a title, delete it. Or"
        )
    elif wider and line.named == wider.width - 1:
        remedy = (
            "If it lacks a name for the first column, as R writes it, add one. If it is a title, delete it. Or quote "
            "the cells that hold a separator, or"
        )
    else:
        remedy = (
            "Delete any titles above the header, quote the cells that hold a separator, name the separator in a first "
            "line such as 'sep=;', or"
        )
    return RefusedError(
        f"Line {line.number + 1} does not fit the rows below as their header. {remedy} give a schema that lists the "
        "columns."
    )


def _records(lines: Lines, number: int, stop: int, separator: str | None) -> Iterator[Line]:
    while number < stop:
        line = lines.cut(number, separator)
        yield line
        number = line.end


def _rows(lines: Lines, header: Line) -> list[list[str]]:
    return [line.cells for line in _body(lines, header)]


def _body(lines: Lines, header: Line) -> list[Line]:
    further = further_header_rows(header)
    below = _records(lines, header.end, lines.count, header.separator)
    return [line for line in below if line.named and not any(_matches(line.cells, each) for each in further)]


def _likeness(lines: Lines, header: Line) -> Likeness:
    rows = _rows(lines, header)
    others = [row for row in rows if row != header.cells]
    # Joined files repeat their header now and then. A line that comes back often is a common row.
    rare = len(others) > 1 and len(rows) - len(others) <= max(1, len(rows) // 50)
    return Likeness.of(header.cells, others if rare and header.named > 2 else rows)


def _matches(row: list[str], patterns: dict[int, str]) -> bool:
    return all(at < len(row) and re.fullmatch(pattern, row[at]) for at, pattern in patterns.items())


def _is_sheet(lines: Lines) -> bool:
    return lines.separators == (None,)


def _is_phrase(line: Line) -> bool:
    """Whether it reads more like a title than like the name of a column."""
    text = "".join(line.cells)
    return line.named == 1 and (len(text.split()) > 2 or ":" in text)


def _is_comment(line: Line) -> bool:
    return line.cells[0].startswith("#")


def _has_gap_below(lines: Lines, line: Line) -> bool:
    return line.end < lines.count and not lines.own(line.end).named


def _stands_alone(lines: Lines, line: Line) -> bool:
    return _is_comment(line) or _has_gap_below(lines, line)


def _is_set_apart(lines: Lines, above: Line, below: Line) -> bool:
    between = _records(lines, above.end, below.number, below.separator)
    return _is_comment(above) or not all(line.named for line in between)
