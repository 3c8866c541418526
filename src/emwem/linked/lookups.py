"""The columns of public tables, as the model sees them."""

from collections.abc import Iterator

import numpy as np

from emwem.coding.columns import LabelColumn
from emwem.linked import tuning
from emwem.linked.families import merged
from emwem.linked.outline import Outline
from emwem.linked.table import Groups, Lookup
from emwem.schema import Codebook
from emwem.sql.tree import number_in


def lookups_of(outline: Outline, codebook: Codebook) -> Iterator[Lookup]:
    for key, table in outline.public.items():
        if not isinstance(column := codebook.modelled.get(key), LabelColumn):
            continue
        rows = {label.strip(): at for at, label in enumerate(table.column(0).to_pylist())}
        places = [rows.get(label.strip()) for label in column.all_labels] + [None] * column.missing
        for position, name in enumerate(table.column_names):
            values = table[name].to_pylist()
            cells = tuple("" if at is None else values[at] or "" for at in places)
            groups, ordered = _grouped(cells) if 0 < position <= tuning.MAX_LOOKED_UP else ((), 0)
            public = outline.spec.lookups[key]
            yield Lookup(table=public, column=name, key=key, cells=cells, groups=groups, ordered=ordered)


def _grouped(cells: tuple[str, ...]) -> tuple[Groups, int]:
    """Numbers in a few bands, and labels as they are. None if they tell nothing, or only what the key does."""
    numbers, filled = np.array([number_in(cell) for cell in cells]), np.array(cells) != ""
    if filled.any() and np.isfinite(numbers[filled]).all():
        _, at, counts = np.unique(numbers[filled], return_inverse=True, return_counts=True)
        is_few = len(counts) <= tuning.LOOKUP_GROUPS
        bands = (
            np.arange(len(counts))
            if is_few
            else np.array(merged(counts.astype(float), counts.sum() / tuning.LOOKUP_GROUPS))
        )
        codes = np.full(len(cells), ordered := int(bands[-1]) + 1)
        codes[filled] = bands[at]
    else:
        codes, ordered = np.unique(cells, return_inverse=True)[1], 0
    return (tuple(codes.tolist()), ordered) if 0 < codes.max() < len(cells) * tuning.MAX_LOOKUP_DETAIL else ((), 0)
