"""Measures the named queries, and makes the synthetic rows agree with them.

A question that is a whole marginal is measured before the rounds, so that the model itself learns it. Any other is
measured on the rows' own values once there are synthetic rows, which say where to clip its sums.
"""

import functools
import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from emwem.analyses.agreement import Draw, fresh_rows
from emwem.analyses.exchange import Table, exchanged
from emwem.analyses.tables import check_left_out
from emwem.analyses.tallying import Wanted, measure_questions
from emwem.curator import CodedCurator, Curator
from emwem.errors import RefusedError
from emwem.marginals import Marginal, Measurement
from emwem.notes import Note, NoteKind
from emwem.queries.aggregates import questions_of
from emwem.queries.estimates import SyntheticRows
from emwem.queries.question import MAX_QUESTION_CELLS, Question
from emwem.queries.tallies import Tally
from emwem.rules.decoding import DrawnRows, size_of
from emwem.schema import Codebook
from emwem.sql.names import shortened
from emwem.synthesis import tuning
from emwem.synthesis.task import Outcome
from emwem.transport import Mover

_MAX_CELLS = 1_000_000
"""Of all the named queries. It bounds the time, and the model file."""
_MAX_FITTED_CELLS, _MAX_FITTED_WIDTH = 20_000, 6
_UNLISTED_SIGMAS = 3.5
_MIN_ROWS_JUDGED, _MAX_ROWS_JUDGED = 5_000, 200_000


class Fitted(NamedTuple):
    """What is measured before the rounds. Some of the measurements are read from the tallies."""

    measurements: tuple[Measurement, ...]
    tallies: tuple[Tally, ...]


@dataclass(frozen=True)
class Tables:
    """The named queries that can be measured, now that the columns are known."""

    texts: tuple[str, ...]
    marginals: dict[Marginal, Wanted]
    others: tuple[Wanted, ...]
    """The `rho` of each of these is only its weight."""
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, texts: tuple[str, ...], codebook: Codebook, fits_marginals: bool) -> Self:
        """Discovery is paid for by now, so a query that does not suit it gets a note, and the release goes on."""
        marginals: dict[Marginal, Wanted] = {}
        others: dict[Hashable, Wanted] = {}
        kept, notes, room = [], [], _MAX_CELLS
        for text in texts:
            try:
                questions = _questions(text, codebook, room)
            except RefusedError as error:
                notes.append(Note(NoteKind.ANALYSIS, f"The query {shortened(text)!r} was not measured. {error}"))
                continue
            kept.append(text)
            for position, (question, cells) in enumerate(questions):
                query, is_count, room = question.query, question.query.aggregate == "count", room - cells
                wanted = Wanted(text, position, question, tuning.table_weight(cells, is_count))
                if fits_marginals and _is_marginal(question):
                    marginals.setdefault(tuple(sorted(question.columns)), wanted)
                else:
                    # A sum and a mean are one measurement.
                    others.setdefault((is_count, query.value, frozenset(query.groups), query.where), wanted)
        return cls(tuple(kept), marginals, tuple(others.values()), tuple(notes))

    def _part(self, wanted: Wanted, rho: Fraction) -> Fraction:
        return rho * wanted.rho / sum(each.rho for each in (*self.marginals.values(), *self.others))

    def measure_marginals(self, curator: Curator, coded: CodedCurator, codebook: Codebook, rho: Fraction) -> Fitted:
        """`rho` is that of all the queries.

        Codes count a hidden blank or rare label as the commonest value, and limits would have to allow for that. So a
        marginal that may have any is measured on values.
        """
        names, rhos = (
            codebook.domain.names,
            {columns: self._part(each, rho) for columns, each in self.marginals.items()},
        )
        wanted = {}
        for columns, own in rhos.items():
            if any(codebook.modelled[names[at]].hidden for at in columns):
                groups = ", ".join('"' + names[at].replace('"', '""') + '"' for at in columns)
                sql = f"SELECT {groups}, count(*) FROM t GROUP BY {groups}"
                wanted[columns] = Wanted(sql, 0, questions_of(sql, codebook)[0], own)
        measurements = [*coded.measure_named({columns: own for columns, own in rhos.items() if columns not in wanted})]
        tallies, no_rows = [], SyntheticRows(codebook, pa.table({}))
        found = measure_questions(curator, [*wanted.values()], no_rows, 0) if wanted else ()
        for (columns, each), tally in zip(wanted.items(), found, strict=True):
            assert each.question.rowwise is not None
            counts = tally.rows()[:-1].reshape(each.question.rowwise.shape)
            # The model has values beyond the range in its end bins, and the table lacks them.
            if is_fitted := bool(tally.sums[-1] < _UNLISTED_SIGMAS * tally.sigma):
                counts = counts[tuple(map(slice, codebook.domain.shape(columns)))]
                measurements.append(Measurement(columns, counts, np.asarray(tally.sigma**2)))
            tallies.append(tally.model_copy(update={"is_fitted": is_fitted}))
        return Fitted(tuple(measurements), tuple(tallies))

    def measure_others(
        self,
        curator: Curator,
        codebook: Codebook,
        outcome: Outcome,
        fitted: Fitted,
        rho: Fraction,
        rng: np.random.Generator,
    ) -> Outcome:
        tallies = fitted.tallies
        if self.others:
            enough = min(max(round(outcome.model.total), _MIN_ROWS_JUDGED), _MAX_ROWS_JUDGED)
            # A table that was asked to be short is a poor sample of the model.
            rows = (
                drawn_rows(codebook, outcome, rng)
                if 2 * outcome.rows.shape[1] >= enough
                else _draw(codebook, outcome)(enough, rng)
            )
            wanted = [each._replace(rho=self._part(each, rho)) for each in self.others]
            typed = SyntheticRows(codebook, codebook.typed(rows, size_of(rows)))
            tallies += measure_questions(curator, wanted, typed, outcome.model.total)
        return replace(outcome.with_results(queries=self.texts, tallies=tallies), notes=(*outcome.notes, *self.notes))

    def agreeing(self, codebook: Codebook, outcome: Outcome, fitted: Fitted, rng: np.random.Generator) -> Outcome:
        """It comes last, as moments and formulas move the rows."""
        if not (self.texts and outcome.rows.size):
            return outcome
        tallies = outcome.analyses.unfitted
        measured: list[Measurement | Tally] = [*fitted.measurements, *tallies]
        tables = [Table.of(each, codebook) for each in measured]
        total, draw = outcome.model.total, _draw(codebook, outcome)
        rows, misses = exchanged(codebook, tables, drawn_rows(codebook, outcome, rng), total, draw, rng)
        texts = [*(self.marginals[each.columns].sql for each in fitted.measurements), *(each.sql for each in tallies)]
        missed = itertools.compress(texts, misses)
        text = "The synthetic rows could not be made to agree with {!r} in every group. Go by its limits."
        notes = (Note(NoteKind.ANALYSIS, text.format(shortened(sql))) for sql in dict.fromkeys(missed))
        return replace(
            outcome, rows=codebook.codes_of(rows), units=codebook.units_of(rows), notes=(*outcome.notes, *notes)
        )


def _questions(text: str, codebook: Codebook, room: int) -> list[tuple[Question, int]]:
    """Each with its number of cells."""
    try:
        questions = questions_of(text, codebook)
    except RefusedError:
        check_left_out(text, codebook)
        raise
    found = [(each, each.rowwise.size) for each in questions if each.rowwise is not None]
    if len(found) < len(questions) or not codebook.modelled:
        raise RefusedError(f"It can have over {MAX_QUESTION_CELLS:,} groups. Group by fewer columns, or by bands.")
    if not found:
        raise RefusedError("It has no count, sum or other aggregate.")
    if sum(cells for _, cells in found) > room:
        raise RefusedError(f"With it, the queries would have over {_MAX_CELLS:,} groups in all.")
    return found


def _is_marginal(question: Question) -> bool:
    """Whether each group is one cell of a marginal, or two for a share. More would add up their noise."""
    if question.derived or not 0 < len(question.columns) <= _MAX_FITTED_WIDTH:
        return False
    cells = math.prod(size + 1 for size in question.codebook.domain.shape(question.columns))
    if cells > _MAX_FITTED_CELLS or (grid := question.marginal()) is None:
        return False
    ordered = (each for name, each in question.codebook.ordered_columns.items() if name in question.names)
    if any(each.anchor or each.ordered != each.high - each.low + 1 for each in ordered):
        return False
    sure, maybe = grid.counts()
    is_count, is_exact = (
        question.query.aggregate == "count",
        np.array_equal(*grid.sums(np.zeros(math.prod(question.group_shape)))),
    )
    return np.array_equal(sure, maybe) and is_exact and grid.by_group(sure).sum(axis=1).max() <= 2 - is_count


def drawn_rows(codebook: Codebook, outcome: Outcome, rng: np.random.Generator) -> DrawnRows:
    return codebook.draw(outcome.rows, rng) if outcome.units is None else codebook.rows_of(outcome.rows, outcome.units)


def mover_of(codebook: Codebook, outcome: Outcome) -> Mover | None:
    return None if outcome.transport is None else Mover(outcome.transport, codebook, outcome.model.pool)


def _draw(codebook: Codebook, outcome: Outcome) -> Draw:
    return functools.partial(fresh_rows, codebook, outcome.model.pool, mover_of(codebook, outcome))
