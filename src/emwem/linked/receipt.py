"""The receipt of linked tables: one account, and each table's facts."""

from emwem.certificate import Certificate
from emwem.coding.scale import Frozen
from emwem.releases.receipt import Receipt


class TableFacts(Frozen):
    parent: str | None
    order: str | None
    rows: int
    columns: tuple[str, ...]
    rules: tuple[str, ...]
    scaled_away: float
    """About how much of its counts was lost to the bound on each person, and made up from the synthetic people."""
    accuracy: Certificate
    """Of a child's rows, beside their parents and their previous rows."""


class LinkedReceipt(Receipt):
    """`rows` are those of all the private tables' files. In a tree, `columns` are named TABLE.COLUMN.

    `accuracy` is that of the table with the largest certified error.
    """

    people: int
    tables: dict[str, TableFacts]
    public_tables: tuple[str, ...]
