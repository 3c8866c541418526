"""What a run tells the steward. A note is a function of noisy outputs, so it is published in the receipt too."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

log = logging.getLogger("emwem")

_QUOTED = r"""(?<!\w)'(?:[^'\\]|\\.)*'"""
_NAME = re.compile(rf"""{_QUOTED}|"(?:[^"\\]|\\.)*'(?:[^"\\]|\\.)*\"""")
"""What `repr` makes of a name."""
_DETAIL = re.compile(rf"({_QUOTED}|(?:under )?-?\d(?:[\d,.:/-]*\d)?%?)")


class NoteKind(StrEnum):
    LEFT_OUT = "left_out"
    """A column is not published."""
    COLUMN = "column"
    """A published column lost something, such as rare labels or a tail."""
    METHOD = "method"
    """The method, or one of its queries, could not be used as asked."""
    PUBLIC_TABLE = "public_table"
    ANALYSIS = "analysis"
    """A named analysis could not be measured, or only in part."""
    ROWS = "rows"
    """The number of synthetic rows is not the noisy count."""
    PEOPLE = "people"
    """How far the rows of each person were cut."""
    PUBLISHED_TOTALS = "published_totals"
    """Which counts were given as public, and so have no protection."""
    EARLIER = "earlier"
    """How the release differs from the one that it starts from, and what they cost together."""
    WEIGHTS = "weights"
    """What the survey weights mean, and how far they were cut."""
    TOTAL = "total"
    """A condition on which the stated total of several runs rests."""


@dataclass(frozen=True)
class Note:
    kind: NoteKind
    text: str
    column: str | None = None


def announce(notes: Iterable[Note]) -> None:
    notes = list(notes)
    for kind in NoteKind:
        for text in by_cause(
            (note.text for note in notes if note.kind == kind), " is left out" if kind == NoteKind.LEFT_OUT else ""
        ):
            log.warning("%s", text)


def by_cause(messages: Iterable[str], verb: str = "") -> list[str]:
    """One line for all the messages that differ only in their column and their figures, the largest share first.

    It is the worst of them in full, and then each other column with `verb` and the figures that are its own.
    """
    groups: dict[tuple[str, ...], list[_Message]] = defaultdict(list)
    for message in sorted(map(_Message.of, messages), key=lambda message: message.size, reverse=True):
        groups[message.wording].append(message)
    lines = []
    for worst, *others in groups.values():
        varying = [at for at, detail in enumerate(worst.details) if any(each.details[at] != detail for each in others)]
        figures = [f" ({', '.join(each.details[at] for at in varying)})" if varying else "" for each in others]
        listed = [f"{each.name}{verb}{own}" for each, own in zip(others, figures, strict=True)]
        lines.append(f"{worst.text} Likewise {', '.join(listed)}." if others else worst.text)
    return lines


@dataclass(frozen=True)
class _Message:
    text: str
    name: str
    wording: tuple[str, ...]
    details: list[str]

    @classmethod
    def of(cls, text: str) -> "_Message":
        if (name := _NAME.search(text)) is None:
            return cls(text, "", (text,), [])
        parts = _DETAIL.split(text[name.end() :])
        return cls(text, name[0], (text[: name.start()], *parts[::2]), parts[1::2])

    @property
    def size(self) -> tuple[bool, float, int]:
        """What speaks of no one column comes first. Then the first percentage decides, and then the first count."""
        shares = (float(each[:-1]) for each in self.details if re.fullmatch(r"\d+(\.\d+)?%", each))
        counts = (int(each.replace(",", "")) for each in self.details if re.fullmatch(r"[\d,]{1,20}", each))
        return not self.name, next(shares, 0.0), next(counts, 0)
