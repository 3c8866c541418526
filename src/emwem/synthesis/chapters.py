"""Which columns the model treats as lists of codes, and their chapters."""

import numpy as np

from emwem.coding.columns import ROLLED_UP, LabelColumn
from emwem.discovery.prefixes import is_code_list
from emwem.model.chapters import Levels
from emwem.schema import Codebook

_USUAL_PREFIXES = (1, 2, 3)


def chapters_of(codebook: Codebook) -> dict[int, Levels]:
    """For the position of each such column, its codes' chapters by their first characters."""
    return {
        at: _levels(column)
        for at, column in enumerate(codebook.modelled.values())
        if isinstance(column, LabelColumn) and (column.prefixes or is_code_list(column.labels))
    }


def _levels(column: LabelColumn) -> Levels:
    stems = [label.removesuffix(ROLLED_UP).casefold() for label in column.labels]
    levels, counts = [], {1, column.size}
    for length in sorted({*column.prefixes, *_USUAL_PREFIXES}):
        names, chapters = np.unique([stem[:length] for stem in stems], return_inverse=True)
        # The pooled and the blank code each stand alone. A level that splits nothing further adds nothing.
        chapters = np.append(chapters, len(names) + np.arange(column.size - len(stems))).astype(np.int64)
        if len(names) > 1 and chapters.max() + 1 not in counts:
            levels.append(chapters)
            counts.add(chapters.max() + 1)
    return levels
