"""The last step of a release with published totals."""

from dataclasses import replace

import numpy as np

from emwem.notes import Note, NoteKind
from emwem.rules.decoding import joined, size_of
from emwem.synthesis.tables import drawn_rows, mover_of
from emwem.synthesis.task import Outcome
from emwem.totals.matching import Matcher

_MISSED = "The synthetic rows could not be made to match every published total, so `ask` treats none as exact."


def with_totals(matcher: Matcher, outcome: Outcome, count: int | None, rng: np.random.Generator) -> Outcome:
    """`count` is the number of rows that are wanted, if not the model's."""
    codebook, totals, pool = matcher.codebook, matcher.totals, outcome.model.pool
    rows, weights = drawn_rows(codebook, outcome, rng), None
    if lacking := max(0, (count or round(outcome.model.total)) - size_of(rows)):
        more = codebook.draw(outcome.model.draw(lacking, rng), rng)
        rows = joined([rows, more if (mover := mover_of(codebook, outcome)) is None else mover.move(more, rng)])
    if codebook.weight is None:
        rows, matches = matcher.moved(rows, pool, rng)
    else:
        rows, weights, matches = matcher.weighted(rows, pool, rng)
    tables = "; ".join(", ".join(map(repr, table.levels)) for table in totals.tables)
    text = (
        f"The steward gave totals as already public, by {tables}. They have no noise and no protection, and nor do "
        f"their labels or their sum, {totals.total:,}."
    )
    notes = [Note(NoteKind.PUBLISHED_TOTALS, each) for each in ([text] if matches else [text, _MISSED])]
    return replace(
        outcome.with_results(totals=matcher.stored() if matches else ()),
        model=replace(outcome.model, total=max(1.0, totals.total / (codebook.weight.mean if codebook.weight else 1))),
        rows=codebook.codes_of(rows),
        units=codebook.units_of(rows),
        weights=weights,
        notes=(*outcome.notes, *notes),
    )
