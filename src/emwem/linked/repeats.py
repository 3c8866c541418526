"""Labels that seldom recur in a history, such as an exam that is sat once, and numbers that seldom change.

No pair of rows shows the first, so the repeats are counted, and a drawn row that repeats a label may be drawn again.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from emwem.coding.context import Context, Rows
from emwem.coding.text import Integers
from emwem.curator.linked import CodedTree
from emwem.linked import tuning
from emwem.linked.histories import Children
from emwem.linked.view import View, repeat_of
from emwem.marginals import Codes
from emwem.marginals.people import clipped_counts


@dataclass(eq=False)
class Repeats:
    """Of one feature of labels."""

    request: Context
    norm: float
    share: float
    """Of the rows after the first, those that repeat a label. It is noisy."""
    sigma: float
    chance: float = 1.0
    """That a drawn row which repeats a label may stay."""

    def follow(self, codes: Codes, children: Children, people: Integers) -> None:
        """Move the chance, so that rows like these, whose modelled columns are `codes`, repeat as the real ones do."""
        rows = self.request.rows({self.request.table: Rows(codes, children.parents)})
        new, repeated, _ = clipped_counts(rows, people, self.request.domain, (0,), self.norm)
        ours = (repeated + 1) / (new + repeated + 2)
        if self.chance < 1 or ours > self.share + tuning.REPEAT_SIGMAS * self.sigma:
            wanted = self.share if self.share > tuning.REPEAT_SIGMAS * self.sigma else 0.0
            # Terms that favour the previous label pull the other way, so the chance must not fall without end.
            self.chance = min(1.0, max(wanted, self.chance * wanted * (1 - ours) / (ours * (1 - wanted))))


def may_repeat(view: View) -> list[int]:
    """The features that have enough labels for a history to avoid repeats."""
    columns = (at for at, feature in enumerate(view.features[: view.swept]) if feature.value == "code")
    return [at for at in columns if len(repeat_of(view, at).marks) >= tuning.MIN_LABELS_UNREPEATED]


def rare_repeats(coded: CodedTree, view: View, rho: Fraction, norm: float) -> dict[int, Repeats]:
    """Spend `rho` on the features that `may_repeat`, and return those in which repeats are the exception."""
    found, features = {}, may_repeat(view)
    for at in features:
        feature = repeat_of(view, at)
        noisy = coded.context(Context(view.table.name, view.parents, (feature,))).measure(
            (0,), rho / len(features), norm
        )
        rows = max(1.0, float(noisy.counts[:2].sum()))
        share, sigma = float(noisy.counts[1]) / rows, float(noisy.variance) ** 0.5 / rows
        if share + tuning.REPEAT_SIGMAS * sigma < tuning.MAX_REPEATS:
            found[at] = Repeats(Context(view.table.name, (), (feature,)), norm, share, sigma)
    return found


def carried(view: View, rows: Codes) -> dict[int, float]:
    """`ChildModel.carried`, from synthetic context rows. A number that hardly leaves its bin hardly moves inside it."""
    columns, chances = view.table.codebook.ordered_columns, {}
    gaps = {name for each in columns.values() if each.anchor is not None for name in each.sources}
    for (at, _), change in ((each.sources, to) for to, each in view.derived.items() if len(each.sources) == 2):
        name = next(name for name, feature in view.columns.items() if feature == at)
        if name not in columns.keys() - gaps or view.features[change].row != (
            "alike" if at in view.labels else "previous"
        ):
            continue
        column, (now, before) = columns[name], rows[list(view.derived[change].sources)]
        filled = np.maximum(now, before) < column.ordered
        if filled.any() and np.less(*column.bins.ranges()).any():
            by_chance = ((np.bincount(now[filled]) / filled.sum()) ** 2).sum()
            staying = ((now == before)[filled].mean() - by_chance) / max(1 - by_chance, tuning.LEAST_MOVING)
            chances[at] = float(np.interp(staying, tuning.CARRIED_BETWEEN, (0, 1)))
    return {at: chance for at, chance in chances.items() if chance}
