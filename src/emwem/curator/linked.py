"""The curator of linked tables. The unit of privacy is a row of the root table, with all its descendants.

Every bound is on all of a person's rows in the table that is counted, however deep it lies, so caps never multiply.
`readers.links` says whose each row is, and `coding.context` builds each person's context rows from that person alone.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.context import Context, Wide
from emwem.coding.requests import Encoding, require
from emwem.coding.text import Integers, to_numpy
from emwem.curator.bounds import bought_cap
from emwem.curator.coded import CodedCurator, measuring
from emwem.curator.curator import Curator
from emwem.curator.moments import MomentsCurator
from emwem.curator.pieces import Choice, ContextRows, Piece, check_modelled, pieces_of
from emwem.curator.unit import MAX_CAP, Mechanisms, PrivacyUnit
from emwem.curator.wide import WideRows
from emwem.marginals import Codes, Domain, Marginal, Measurement
from emwem.marginals.people import first_rows
from emwem.privacy import Accountant, Budget, Purpose
from emwem.readers.cap import keys_of
from emwem.readers.links import Families, Total
from emwem.schema import Person
from emwem.schema.tables import TableSpec

PEOPLE, ROWS = "people", "rows"
"""The two tables of a flat file."""

_CLEAR_SIGMAS = 3.0
_CONSTANT_BELOW = (0.01, 0.4)
"""Shares of the people with several rows. If fewer vary in a column it is constant, and if more it is not."""


class TreeCurator:
    """Made by `PrivateTree.curator`. What it returns is public, or has been through a mechanism."""

    def __init__(
        self, families: Families, specs: Mapping[str, TableSpec], accountant: Accountant, cap: int | None
    ) -> None:
        """With a `cap`, a parent keeps its first so many children."""
        self._families, self._specs, self._cap = families, specs, cap
        self._mechanisms, self.budget = Mechanisms(accountant, PrivacyUnit()), accountant.budget

    @property
    def rho_left(self) -> Fraction:
        return self._mechanisms.accountant.rho_left

    def table(self, name: str, rho: Fraction, thinning: float = 1.0) -> Curator:
        """The curator of one table's own columns, for discovery, which needs the values more than their exact shares.

        Unless it is the root, `rho` buys it a low cap: see `bounds.bought_cap`.
        """
        spec, table = self._specs[name], self._families.tables[name]
        unit = PrivacyUnit(Person(column=(spec.link or spec.key)[0], max_rows=None if spec.parent else 1))
        if unit.lacks_cap:
            unit = unit.with_cap(*bought_cap(unit.bounded(table), self._mechanisms, rho, None, thinning)).thinned()
            unit = unit.with_cap(min(unit.sensitivity(), self._cap or MAX_CAP), unit.clipping)
        return Curator(table, self._mechanisms.accountant, unit)

    def constant_columns(self, candidates: Sequence[str], rho: Fraction) -> list[str]:
        """The columns of a flat file in which hardly anybody's rows differ.

        A person adds at most 1 to the count of those with several rows, and to each column's count of those who vary
        in it. The columns that clearly vary are left out of a second look, which is the sharper for it.
        """
        if not (names := [str(name) for name in candidates]):
            return []
        table, (least, most) = self._families.tables[ROWS], _CONSTANT_BELOW
        varying = functools.partial(_people_who_vary, table.inference is not None)
        counts = table.total_of_people(names, varying, 1 + len(names))
        sums, weights, open_to_doubt = np.zeros(len(counts)), np.zeros(len(counts)), np.ones(len(counts), np.bool_)
        for part in (Fraction(1, 3), Fraction(2, 3)):
            bound = math.isqrt(int(open_to_doubt.sum()) - 1) + 1
            what = "find the columns that vary within a person"
            noisy, step = self._mechanisms.gaussian(what, Purpose.DISCOVERY, counts[open_to_doubt], rho * part, bound)
            sums[open_to_doubt] += noisy / step.sigma**2
            weights[open_to_doubt] += 1 / step.sigma**2
            estimates, margins = sums / weights, _CLEAR_SIGMAS / np.sqrt(weights)
            open_to_doubt[1:] &= (estimates <= np.maximum(margins, least * estimates[0]))[1:]
        is_constant = open_to_doubt & (estimates < most * max(estimates[0], 1))
        return [name for name, constant in zip(names, is_constant[1:], strict=True) if constant]

    def encoded(self, encodings: Mapping[str, Encoding]) -> "CodedTree":
        specs = {name: self._specs[name] for name in self._families.tables}
        for name, spec in specs.items():
            require(encodings[name], Encoding)
            check_modelled(spec, encodings[name].domain.names)
        total = self._families.prepared(functools.partial(pieces_of, specs, dict(encodings), self._cap))
        links = {name: spec.parent for name, spec in specs.items() if spec.parent is not None}
        return CodedTree(total, links, self._mechanisms)

    def wide(self, request: Wide, budget: Budget) -> MomentsCurator:
        """For the moments of one table, whose steps are sized by `budget`. `curator.wide` bounds each person."""
        require(request, Wide)
        rows = WideRows(self._families, {name: self._specs[name] for name in self._families.tables}, request, self._cap)
        unit = PrivacyUnit(Person(column="", max_rows=request.max_rows))
        is_frame = any(table.inference is not None for table in self._families.tables.values())
        return MomentsCurator(rows, is_frame, Mechanisms(self._mechanisms.accountant, unit), budget)


class CodedTree:
    """Made by `TreeCurator.encoded`."""

    def __init__(self, total: Total[Piece], links: dict[str, str], mechanisms: Mechanisms) -> None:
        self._total, self._links, self._mechanisms = total, links, mechanisms

    def context(self, request: Context) -> "ContextCurator":
        require(request, Context)
        # Along any other link, a position would be taken for one in the wrong table, and so be another person's.
        followed = {(each.child, each.table) for each in request.features if each.child}
        if set(request.parents) != self._links.items() or not followed <= self._links.items():
            raise ValueError("Context rows follow the tables' own links.")
        return ContextCurator(self._total, Choice(request), self._mechanisms)


class ContextCurator:
    """Made by `CodedTree.context`. The caller says how far to cut each person, and pays in noise for what is kept."""

    def __init__(self, total: Total[Piece], choice: Choice, mechanisms: Mechanisms) -> None:
        self._total, self._choice, self._mechanisms = total, choice, mechanisms
        self.domain = choice.context.domain

    def sigma(self, rho: Fraction) -> float:
        """The noise on each count that `rho` would buy at a norm of 1."""
        return self._mechanisms.unit.sigma(self._mechanisms.budget, rho)

    def measure(self, marginal: Marginal, rho: Fraction, norm: float) -> Measurement:
        own = self._choice.of(marginal)
        domain, every = own.context.domain, tuple(range(len(marginal)))
        table = ContextRows(self._total, own, domain)
        noisy = self._mechanisms.by_norm(measuring(domain, every), table, domain, every, rho, norm)
        return replace(noisy, columns=marginal)

    def where(self, column: int, code: int) -> "ContextCurator":
        """The context rows that have this code. Each is kept or not by itself, so a person has no more than before."""
        where = self._choice.context.features[int(column)], int(code)
        return ContextCurator(self._total, self._choice._replace(where=where), self._mechanisms)

    def capped(self, max_rows: int) -> CodedCurator:
        """At most `max_rows` context rows of each person, chosen by hash once their context is formed."""
        unit = PrivacyUnit(Person(column="", max_rows=int(max_rows)))
        table = ContextRows(self._total, self._choice._replace(cap=unit.sensitivity()), self.domain)

        def recode(derive: Callable[[Codes], Codes], domain: Domain) -> ContextRows:
            return replace(table, derive=derive, domain=domain)

        return CodedCurator(table, self.domain, Mechanisms(self._mechanisms.accountant, unit), recode)


def _people_who_vary(typed: bool, rows: pa.RecordBatch, people: Integers | None) -> Integers:
    """The people with several rows, and for each column those whose rows differ in more than spelling."""
    assert people is not None
    firsts = first_rows(people)
    counts = [np.count_nonzero(np.diff(firsts, append=len(people)) > 1)]
    for name in rows.schema.names:
        cells = keys_of(rows, name, typed)
        values = to_numpy(pc.dictionary_encode(cells.dictionary).indices)[to_numpy(cells.indices)]
        counts.append(np.count_nonzero(np.minimum.reduceat(values, firsts) < np.maximum.reduceat(values, firsts)))
    return np.array(counts, np.int64)
