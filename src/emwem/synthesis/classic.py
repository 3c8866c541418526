"""What MWEM and DualQuery share: their linear queries, the steward's own among them, and their outcome."""

import itertools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emwem.coding.columns import Drawn
from emwem.coding.ordered import OrderedColumn
from emwem.errors import RefusedError
from emwem.marginals import Codes, Marginal, Measurement
from emwem.marginals.queries import WHOLE, LinearQuery, Queries
from emwem.model import Model
from emwem.schema import Codebook, Schema, outline
from emwem.synthesis.task import Outcome, Task

MAX_QUERY_CELLS = 100_000
"""The most cells in the marginal that one query depends on."""

_MAX_COUNTED_CELLS = 50_000
_MAX_MARGINALS_PER_WIDTH = 1_000
QueryLike = tuple[Sequence[str] | str, Callable[..., float]]

_MAX_QUERIES = 10_000


def counted_marginals(task: Task) -> list[Marginal]:
    """The marginals whose cells serve as queries.

    They are the kept ones and, unless the steward gave queries, as many of up to three columns as there is room for.
    """
    workload, domain = task.workload, task.workload.domain
    chosen = [marginal for marginal in workload.keep if domain.cells(marginal) <= MAX_QUERY_CELLS]
    if task.queries:
        return chosen
    columns = len(domain)
    pairs = np.transpose(np.triu_indices(columns, 1))
    wider = [tuple(pair) for pair in task.rng.permutation(pairs)[:_MAX_MARGINALS_PER_WIDTH].tolist()]
    triples = workload.marginals(_MAX_MARGINALS_PER_WIDTH, task.rng) if columns > 2 else []
    chosen += [(column,) for column in range(columns)]
    room = _MAX_COUNTED_CELLS
    for group in (wider, triples):
        for marginal in sorted(group, key=lambda marginal: (workload.target not in marginal, domain.cells(marginal))):
            if domain.cells(marginal) <= room:
                chosen.append(marginal)
                room -= domain.cells(marginal)
    return list(dict.fromkeys(chosen))


def queries_of(task: Task) -> Queries:
    return Queries(task.workload.domain, counted_marginals(task), task.queries)


def total_of(task: Task) -> float:
    """The noisy count that stands in for the number of rows."""
    return max(1.0, task.discovery.rows)


def outcome_of(
    task: Task, pool: Codes, rows: Codes, measurements: tuple[Measurement, ...] = (), errors: tuple[float, ...] = ()
) -> Outcome:
    """The outcome whose model is the uniform distribution on `pool`."""
    model = Model.of_rows(task.workload.domain, pool, total_of(task), task.discovery.codebook.forbidden)
    return Outcome(model, rows, measurements, errors)


@dataclass(frozen=True)
class QueryFunction:
    """One of the steward's own queries. Its function is called on public cells, and never meets a private row."""

    number: int
    columns: tuple[str, ...]
    function: Callable[..., float]

    def tabulated(self, codebook: Codebook) -> LinearQuery:
        """The function's value on every combination of its columns' codes."""
        if gone := [name for name in self.columns if name not in codebook.modelled]:
            raise RefusedError(f"Query {self.number} needs {gone[0]!r}, which is left out.")
        positions = [codebook.domain.names.index(name) for name in self.columns]
        shape = codebook.domain.shape(tuple(positions))
        if codebook.domain.cells(tuple(positions)) > MAX_QUERY_CELLS:
            raise RefusedError(f"Query {self.number} spans over {MAX_QUERY_CELLS:,} cells. Give it fewer columns.")
        cells = itertools.product(*(_typical_values(codebook, name) for name in self.columns))
        units = np.array([self._units(cell) for cell in cells], np.int64).reshape(shape)
        return LinearQuery(tuple(sorted(positions)), np.ascontiguousarray(units.transpose(np.argsort(positions))))

    def _units(self, cell: tuple[Any, ...]) -> int:
        where = f"Query {self.number}, given {cell!r},"
        try:
            value = self.function(*cell)
        except Exception as error:
            raise RefusedError(f"{where} raised {type(error).__name__}. A blank is passed as None.") from error
        if not isinstance(value, numbers.Real | np.bool_) or not 0 <= float(value) <= 1:
            raise RefusedError(f"{where} did not return a number from 0 to 1. Rescale it.")
        return round(float(value) * WHOLE)


def checked_queries(queries: Sequence[QueryLike], schema: Schema) -> tuple[QueryFunction, ...]:
    """The steward's queries, each tried on its declared columns so that most faults are found before spending."""
    if len(queries) > _MAX_QUERIES:
        raise RefusedError(f"The limit is {_MAX_QUERIES:,} queries. Give those that matter most.")
    drafts = {
        name: outline(name, spec.model_copy(update={"missing": bool(spec.has_blanks)}))
        for name, spec in schema.columns.items()
        if spec.kind != "id"
    }
    checked = []
    for number, pair in enumerate(queries, 1):
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1]) and pair[0]):
            raise RefusedError(f'Query {number} must be columns and a function, as in (["age"], lambda age: age > 60).')
        columns = (pair[0],) if isinstance(pair[0], str) else tuple(pair[0])
        if len(set(columns) & set(drafts)) < len(columns):
            raise RefusedError(f"Query {number} must name distinct columns from among {', '.join(drafts)}.")
        checked.append(QueryFunction(number, columns, pair[1]))
        if all(schema.columns[name].is_spelled_out for name in columns):
            checked[-1].tabulated(Codebook(tuple(draft for name in columns if (draft := drafts[name]))))
    return tuple(checked)


def tabulate(queries: Sequence[QueryFunction], codebook: Codebook) -> tuple[tuple[LinearQuery, ...], list[str]]:
    """Each query's table of values, and a note on each query that fails.

    Discovery is paid for by this point, so the run goes on without those.
    """
    tables, notes = [], []
    for query in queries:
        try:
            tables.append(query.tabulated(codebook))
        except RefusedError as error:
            notes.append(f"{error} The query was passed over.")
    if queries and not tables:
        notes.append("No query could be used, so the marginals took their place.")
    return tuple(tables), notes


def _typical_values(codebook: Codebook, name: str) -> list[Any]:
    """For each code its label, the middle of its bin, or None for blanks."""
    column = codebook.modelled[name]
    if isinstance(column, OrderedColumn) and column.anchor is not None:
        raise RefusedError(f"A query cannot use {name!r}, which is modelled as a gap from {column.anchor.name!r}.")
    low, high = column.unit_ranges()
    typed = column.typed(Drawn((low + high) // 2, column.is_null(np.arange(column.size))))
    return list((column.without_words(typed) if isinstance(column, OrderedColumn) else typed).to_pylist())
