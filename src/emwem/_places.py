"""Where a table is, if a path alone does not say; and how to speak of an address without its password."""

import os
import re
from dataclasses import dataclass
from typing import Any

from emwem.errors import RefusedError

_ADDRESS = re.compile(r"[A-Za-z][\w+:]+://")
# A password may hold anything, unescaped or not, and a `Path` folds the two slashes into one.
_SECRET = re.compile(r"(?<=\w\w:/)(/?[^\s:/@]*:).*(?=@)|(\b(?:\w*password|pwd) ?= ?)(?:'.*'|\S+)", re.IGNORECASE)


def masked(text: str) -> str:
    return _SECRET.sub(lambda found: f"{found[1] or found[2]}***", text)


def is_address(place: object) -> bool:
    return isinstance(place, str) and _ADDRESS.match(place) is not None


@dataclass(frozen=True, repr=False)
class Selection:
    """One of a place's tables, by its name or by a query."""

    place: Any
    table: str | None = None
    query: str | None = None


def selected(data: Any, table: str | None, query: str | None) -> Any:
    if table is None and query is None:
        return data
    if table is not None and query is not None:
        raise RefusedError("Give --table or --query, not both.")
    if not isinstance(query if table is None else table, str):
        raise RefusedError("A table's name, or a query, must be text.")
    if not isinstance(data, str | os.PathLike):
        raise RefusedError("--table and --query go with a path or a database's address, not with a frame.")
    return Selection(data, table, query)


def place_of(data: Any) -> Any:
    return data.place if isinstance(data, Selection) else data
