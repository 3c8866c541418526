"""Which counts the published totals fix. The synthetic rows match those, so their answers have no error."""

import numpy as np

from emwem.coding.scale import Frozen
from emwem.queries.question import Question
from emwem.schema import Codebook


class PublishedTotal(Frozen):
    columns: tuple[str, ...]
    levels: tuple[tuple[int, ...], ...]
    """For each column, each code's level. The table has a count for each combination of levels."""

    def suits(self, codebook: Codebook) -> bool:
        sizes = [codebook.modelled[name].size if name in codebook.modelled else -1 for name in self.columns]
        return sizes == list(map(len, self.levels))

    def fixes(self, question: Question) -> bool:
        """Whether each group is a whole number of the table's cells. The question's groups are plain columns."""
        if question.query.aggregate != "count" or not set(question.names) <= set(self.columns):
            return False
        if (grid := question.marginal()) is None or not np.array_equal(*(counts := grid.counts())):
            return False
        for axis, name in enumerate(question.names):
            _, firsts, levels = np.unique(self.levels[self.columns.index(name)], True, True)
            is_cut = len(firsts) < len(levels) and axis < grid.groups
            if is_cut or not np.array_equal(counts.low, counts.low.take(firsts[levels], axis)):
                return False
        return True
