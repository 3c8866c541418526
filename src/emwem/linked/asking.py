"""Answers queries on linked tables. Only those of the root alone have limits.

What was measured of the other tables had each person scaled down, by an amount that no noisy count bounds.
"""

import functools

import numpy as np

from emwem.errors import RefusedError
from emwem.linked import tuning
from emwem.linked.contents import LinkedContents
from emwem.linked.files import tables_of
from emwem.linked.joining import Joined, joined
from emwem.linked.published import Published
from emwem.queries import Answer, Answerer
from emwem.queries.answering import answer, unlimited
from emwem.queries.estimates import SyntheticRows
from emwem.queries.limits import Measured
from emwem.queries.question import pooled_labels
from emwem.sql import Statement, parse_statement
from emwem.sql.statement import Naming


class LinkedAnswerer:
    def __init__(self, contents: LinkedContents) -> None:
        population, self._contents, self._rows = contents.published.population, contents, contents.published
        assert population.root is not None
        self._total = round(population.root.total)
        # A table that was asked to be short is a poor sample of the model.
        wanted = min(self._total, round(tuning.MIN_ROWS_ASKED / population.rows_a_person) + 1)
        if self._rows.people < wanted * tuning.SHORT_SHARE:
            tables, _ = tables_of(self._rows.files, population, wanted, None, np.random.default_rng(0))
            self._rows = Published(population, self._rows.files, tables)

    def ask(self, sql: str) -> Answer:
        from emwem.sql.joins import split_joins
        from emwem.sql.syntax import check_length

        check_length(sql)
        text, sources = split_joins(sql)
        published = self._rows
        if not sources or (published.is_flat and len(sources) == 1):
            [file, *_], alias = published.files, sources[0].alias if sources else ""
            rows = SyntheticRows(published.codebooks[file.table], published.tables[file.table])
            synonyms = {f"{alias}.{name}": name for name in rows.codebook.names}
            found = Joined(rows, synonyms, dict.fromkeys(file.link, True))
        elif published.is_flat:
            raise RefusedError("The release is one table of histories, so there is nothing to join it to.")
        else:
            found = joined(published, self._contents.public, sources)
        statement = _statement(text, found)
        is_of_root = not published.is_flat and [each.table.casefold() for each in sources] == [self._root.casefold()]
        if is_of_root and self._of_root is not None:
            return self._of_root.answer(statement)
        weights = np.full(len(found.rows.table), self._total / max(1, published.people))
        return answer(statement, found.rows, weights, lambda _, groups, *__: unlimited(len(groups)))

    @property
    def _root(self) -> str:
        return self._rows.population.root_name

    @functools.cached_property
    def _of_root(self) -> Answerer | None:
        """The root is a table of independent rows, with measurements and a certificate like any other."""
        contents, published, root = self._contents, self._rows, self._root
        codebook, accuracy = published.population.tables[root].codebook, contents.receipt.tables[root].accuracy
        if not codebook.modelled or not published.people:
            return None
        rows, codes = SyntheticRows(codebook, published.own(root)), published.codes(root, published.people)[0]
        certified = contents.published.codes(root, accuracy.rows)[0]
        return Answerer(rows, codes, self._total, Measured(codebook, contents.measurements, False), accuracy, certified)


def _statement(text: str, found: Joined) -> Statement:
    codebook = found.rows.codebook
    pooled = {name: pooled_labels(column) for name, column in codebook.modelled.items()}
    kinds = codebook.kinds | dict.fromkeys(found.computed, "computed")
    return parse_statement(text, kinds, codebook.labels, pooled, Naming(found.synonyms, found.keys))
