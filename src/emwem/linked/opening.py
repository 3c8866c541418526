"""Has the curator open linked tables, or a file of histories, and settles what is to be published."""

from typing import Any

from emwem.curator.linked import ROWS
from emwem.curator.private_tree import PrivateTree
from emwem.errors import RefusedError
from emwem.linked.synthesis import Request
from emwem.schema import Person, Schema
from emwem.schema.declared import for_header


def opened(
    data: Any, declared: Schema, person: str | None, order: str | None, max_rows: int | None, spark: str | None
) -> tuple[PrivateTree, Request, Person]:
    if (flat := flat_columns(declared, person, order, max_rows)) is None:
        private = PrivateTree.open(data, declared, spark)
        public = {name: private.public(name) for name, table in declared.tables.items() if table.public}
        return private, Request.of_tree(declared, private.names, public), Person(column=private.person)
    private = PrivateTree.open_flat(data, declared, *flat, max_rows, spark)
    declared = for_header(declared, private.names[ROWS])
    request = Request.of_flat(declared, private.names[ROWS], *flat, private.max_rows)
    return private, request, Person(column=flat[0], order=flat[1], max_rows=private.max_rows)


def flat_columns(
    declared: Schema, person: str | None, order: str | None, max_rows: int | None
) -> tuple[str, str] | None:
    """The person and the order of a file of histories. None for a tree. Arguments win over the schema."""
    if declared.tables:
        if (person, order, max_rows) != (None, None, None):
            raise RefusedError(
                "The schema's [tables] say who is protected. Leave out --person, --order and --max-rows."
            )
        return None
    if declared.person is not None:
        person = declared.person.column if person is None else person
        order = declared.person.order if order is None else order
    if person is None or order is None or person == order:
        raise RefusedError("--order puts each person's rows in order. Give --person too, as another column.")
    return person, order
