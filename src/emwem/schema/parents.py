"""The columns that `within` and `by` name."""

import graphlib
from collections.abc import Mapping

from emwem._checks import nearest_hint
from emwem.schema.spec import ColumnSpec


def check_parents(specs: Mapping[str, ColumnSpec]) -> None:
    """Refuse a parent that is not published or holds no labels, and a column that is its own ancestor."""
    parents = {name: spec.parent for name, spec in specs.items() if spec.parent is not None}
    for name, parent in parents.items():
        names = f"`{'by' if specs[name].within is None else 'within'}` of {name!r} names {parent!r}"
        if parent == name:
            raise ValueError(f"{names} itself. Name another column")
        if parent not in specs:
            hint = nearest_hint(parent, [other for other in specs if other != name], 0.6)
            raise ValueError(f"{names}, which is not among the published columns.{hint or ' List it too'}")
        if specs[parent].kind not in (None, "category", "boolean"):
            raise ValueError(
                f'{names}, whose type "{specs[parent].kind}" has no labels. Make it a category, or name another column'
            )
    try:
        graphlib.TopologicalSorter({name: [parent] for name, parent in parents.items()}).prepare()
    except graphlib.CycleError as error:
        circle = " within ".join(map(repr, reversed(error.args[1])))
        raise ValueError(f"`within` runs in a circle: {circle}. Remove one") from None


def with_label_parents(specs: Mapping[str, ColumnSpec]) -> dict[str, ColumnSpec]:
    """The specs, with each parent of no declared type made a category, even if its labels look like numbers."""
    parents = {spec.parent for spec in specs.values()}
    return {
        name: spec.model_copy(update={"type": "category"}) if name in parents and spec.kind is None else spec
        for name, spec in specs.items()
    }
