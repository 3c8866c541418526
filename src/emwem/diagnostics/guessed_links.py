"""Guesses how some tables are linked, from their names and headers alone."""

import re
from collections.abc import Mapping, Sequence

from emwem.schema.tables import TableSpec

_SURE_OF_A_KEY = {"id", "key", "pk", "uuid"}
_OF_A_KEY = _SURE_OF_A_KEY | {"no", "nr", "nbr", "num", "number", "ref", "fk"}
_PROTECTED = ("household", "family", "patient", "person", "people", "student", "subject", "participant", "customer")
"""Tables that are likely to be the root, likeliest first."""

Headers = Mapping[str, Sequence[str]]


def guessed_tree(headers: Headers) -> tuple[dict[str, TableSpec], dict[str, str]]:
    """The tables that seem to form a tree, root first; and the keys of the others that those seem to look up."""
    keys = {name: key for name in headers if (key := _key_of(name, headers))}
    links = {
        (child, parent): column
        for parent, key in keys.items()
        for child in headers
        if child != parent and (column := _link_to(parent, key, headers[child], keys.get(child)))
    }
    if not links:
        return {}, {}
    tops = [name for _, name in links if not any(child == name for child, _ in links)] or [name for _, name in links]
    tops += [name for name in keys if _rank(name) < len(_PROTECTED)]  # Patients, though each has a clinic.
    root = min(tops, key=lambda name: (_rank(name), -sum(parent == name for _, parent in links)))
    parents: dict[str, str | None] = {root: None}
    for _ in headers:
        for child in headers:
            # A table that names its grandparent too waits for its parent.
            known = [parent for parent in parents if (child, parent) in links]
            waits = any(
                (child, other) in links and (other, each) in links
                for other in headers.keys() - parents.keys()
                for each in known
            )
            if known and not waits and child not in parents:
                parents[child] = known[-1]
    tree = {
        name: TableSpec(
            key=(keys[name],) if name in keys else (), parent=parent, link=(links[name, parent],) if parent else ()
        )
        for name, parent in parents.items()
    }
    return tree, {parent: keys[parent] for child, parent in links if child in tree and parent not in tree}


def link_in(header: Sequence[str], table: str, key: str) -> str | None:
    """The column that seems to hold another table's key."""
    return _link_to(table, key, header, None)


def _key_of(table: str, headers: Headers) -> str | None:
    """A column that is named after the table, or else a bare `id`, unless that seems to be another table's."""
    is_pointed_at = any(_names(each, table) for name in headers if name != table for each in headers[name])
    # Unless another table has it too, a column `event` in a table `events` is likelier to be a label.
    if named := [column for column in headers[table] if _names(column, table) and (is_pointed_at or _is_id(column))]:
        return named[0]
    for column in headers[table]:
        others = [name for name in headers if column in headers[name] and name != table]
        has_own_link = any(_names(each, name) for each in headers[table] for name in headers if name != table)
        leads = all(_rank(table) < _rank(name) for name in others) and _rank(table) < len(_PROTECTED)
        if (_is_bare(column) and (is_pointed_at or has_own_link)) or (leads and others and _is_id(column)):
            return column
    return None


def _link_to(parent: str, key: str, header: Sequence[str], own_key: str | None) -> str | None:
    others = [column for column in header if column != own_key]
    return next((column for column in others if _names(column, parent)), key if key in others else None)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def _stem(name: str) -> str:
    return re.sub(r"(ies|y|es|e|s)$", "", "".join(word for word in _words(name) if word not in _OF_A_KEY))


def _names(column: str, table: str) -> bool:
    return bool(stem := _stem(table)) and stem in (_stem(column), _stem(re.sub(r"(?i)id$", "", column)))


def _is_bare(column: str) -> bool:
    return column.lower() in _SURE_OF_A_KEY


def _is_id(column: str) -> bool:
    return not _SURE_OF_A_KEY.isdisjoint(_words(column)) or column.lower().endswith("id")


def _rank(table: str) -> int:
    return next((at for at, word in enumerate(_PROTECTED) if _stem(word) == _stem(table)), len(_PROTECTED))
