"""The curator of linked tables. The unit of privacy is a row of the root table, with all its descendants.

Every bound is on all of a person's rows in the table that is counted, however deep it lies, so caps never multiply.
`readers.links` says whose each row is, and `coding.context` builds each person's context rows from that person alone.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from emwem.coding.context import NO_TIME, Context, Rows, positions_among_siblings
from emwem.coding.ordered import OrderedColumn
from emwem.coding.requests import Encoding, require
from emwem.coding.respelling import Respelling
from emwem.coding.text import Integers, to_numpy
from emwem.curator.bounds import cheapest
from emwem.curator.coded import CodedCurator, measuring
from emwem.curator.counts import HeldCodes
from emwem.curator.curator import Curator
from emwem.curator.unit import MAX_CAP, Mechanisms, PrivacyUnit
from emwem.marginals import Codes, Domain, Layout, Marginal, Measurement
from emwem.marginals.people import first_rows, squared_norms
from emwem.privacy import Accountant, Purpose
from emwem.readers.cap import keys_of, ranks_of
from emwem.readers.links import MemberTable
from emwem.schema import Person
from emwem.schema.tables import TableSpec

PEOPLE, ROWS = "people", "rows"
"""The two tables of a flat file."""

_NORMS = np.geomspace(1, MAX_CAP, 81)
_THRIFT = 4.0
"""In buying a table's cap. It serves discovery, which needs the values more than their exact shares."""
_CLEAR_SIGMAS = 3.0
_CONSTANT_BELOW = (0.01, 0.4)
"""Shares of the people with several rows. If fewer vary in a column it is constant, and if more it is not."""


class TreeCurator:
    """Made by `PrivateTree.curator`. What it returns is public, or has been through a mechanism."""

    def __init__(
        self, tables: dict[str, MemberTable], specs: Mapping[str, TableSpec], accountant: Accountant, cap: int | None
    ) -> None:
        """`tables` lists each after its parent. With a `cap`, a parent keeps its first so many children."""
        self._tables, self._specs, self._cap = tables, specs, cap
        self._mechanisms, self.budget = Mechanisms(accountant, PrivacyUnit()), accountant.budget

    @property
    def rho_left(self) -> Fraction:
        return self._mechanisms.accountant.rho_left

    def table(self, name: str, rho: Fraction) -> Curator:
        """The curator of one table's own columns. Unless it is the root or a cap was given, `rho` buys its cap."""
        spec = self._specs[name]
        person = Person(column=(spec.link or spec.key)[0], max_rows=self._cap if spec.parent else 1)
        return Curator(self._tables[name], self._mechanisms.accountant, PrivacyUnit(person), _THRIFT, rho)

    def constant_columns(self, candidates: Sequence[str], rho: Fraction) -> list[str]:
        """The columns of a flat file in which hardly anybody's rows differ.

        A person adds at most 1 to the count of those with several rows, and to each column's count of those who vary
        in it. The columns that clearly vary are left out of a second look, which is the sharper for it.
        """
        if not (names := [str(name) for name in candidates]):
            return []
        table, (least, most) = self._tables[ROWS], _CONSTANT_BELOW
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
        """Each row as codes, under its parent and in order. Ties keep a file's order; a database has none."""
        tree, hashes, places = {}, {}, dict[str, Integers]()
        for name, table in self._tables.items():
            spec, encoding = self._specs[name], encodings[name]
            require(encoding, Encoding)
            if {*(spec.link or spec.key)} & {*encoding.domain.names}:
                raise ValueError("The columns that tell people apart are never modelled.")
            is_frame = table.inference is not None
            encode = encoding.encode_respelled if is_frame else encoding.encode
            codes = table.encode(encoding.domain.names, encode, encoding.domain).codes()
            times = _times(table, encoding, codes, spec.order)
            parents = table.members.parents if spec.parent is None else places[spec.parent][table.members.parents]
            ties = [table.members.hashes] if table.source.unordered else []
            order = np.lexsort((*ties, parents) if times is None else (*ties, times, parents))
            places[name] = np.argsort(order)
            if self._cap is not None:  # Only a flat file has one, so no row that is cut has children.
                order = order[positions_among_siblings(parents[order]) < self._cap]
            for column in codes:
                column[: len(order)] = column[order]
            codes = np.ascontiguousarray(codes[:, : len(order)])
            tree[name] = Rows(codes, parents[order], None if times is None else times[order])
            hashes[name] = table.members.hashes[order]
        links = {name: parent for name in tree if (parent := self._specs[name].parent) is not None}
        return CodedTree(tree, hashes, links, self._mechanisms)


class CodedTree:
    """Made by `TreeCurator.encoded`."""

    def __init__(
        self, tree: dict[str, Rows], hashes: dict[str, NDArray[np.uint64]], links: dict[str, str], noise: Mechanisms
    ) -> None:
        self._tree, self._hashes, self._links, self._mechanisms = tree, hashes, links, noise

    def context(self, request: Context) -> "ContextCurator":
        require(request, Context)
        # Along any other link, a position would be taken for one in the wrong table, and so be another person's.
        followed = {(each.child, each.table) for each in request.features if each.child}
        if set(request.parents) != self._links.items() or not followed <= self._links.items():
            raise ValueError("Context rows follow the tables' own links.")
        codes, people = request.rows(self._tree), request.people(self._tree)
        if (codes.max(axis=1, initial=0) >= request.domain.sizes).any():  # The kernels check no bounds.
            raise ValueError("The context rows do not lie in their domain.")
        return ContextCurator(codes, people, self._hashes[request.table], request.domain, self._mechanisms)


class ContextCurator:
    """Made by `CodedTree.context`. The caller says how far to cut each person, and pays in noise for what is kept."""

    def __init__(
        self, codes: Codes, people: Integers, hashes: NDArray[np.uint64], domain: Domain, mechanisms: Mechanisms
    ) -> None:
        self._codes, self._people, self._hashes, self._mechanisms = codes, people, hashes, mechanisms
        self.domain = domain
        self._last: tuple[int, CodedCurator] | None = None

    @property
    def rho_left(self) -> Fraction:
        return self._mechanisms.accountant.rho_left

    def sigma(self, rho: Fraction) -> float:
        """The noise on each count that `rho` would buy at a norm of 1."""
        return self._mechanisms.unit.sigma(self._mechanisms.budget, rho)

    def measure(self, marginal: Marginal, rho: Fraction, norm: float) -> Measurement:
        table = HeldCodes(self._codes, self.domain, self._people)
        return self._mechanisms.by_norm(measuring(self.domain, marginal), table, self.domain, marginal, rho, norm)

    def where(self, column: int, code: int) -> "ContextCurator":
        """The context rows that have this code. Each is kept or not by itself, so a person has no more than before."""
        kept = self._codes[int(column)] == int(code)
        codes = self._codes.compress(kept, axis=1)
        return ContextCurator(codes, self._people[kept], self._hashes[kept], self.domain, self._mechanisms)

    def norm(self, marginal: Marginal, rho: Fraction, people: float) -> float:
        """A norm that about so many `people` pass in this marginal."""
        squares = np.sort(squared_norms(self._codes, self._people, self.domain, marginal))
        above = len(squares) - np.searchsorted(squares, np.floor(_NORMS**2).astype(np.int64), side="right")
        excess = np.maximum(above - max(0, round(people)), 0)
        return float(_NORMS[cheapest("choose a norm", _NORMS, excess, 0, self._mechanisms, rho)])

    def select(
        self,
        candidates: Layout,
        pool_counts: NDArray[np.int32],
        rows_per_count: float,
        weights: Sequence[int],
        allowance: float,
        rho: Fraction,
        rows: int,
        given: int | None = None,
    ) -> Marginal:
        """As `CodedCurator.select`, on at most so many `rows` of each person."""
        return self.capped(rows).select(candidates, pool_counts, rows_per_count, weights, allowance, rho, given)

    def capped(self, max_rows: int) -> CodedCurator:
        """At most `max_rows` context rows of each person, chosen by hash once their context is formed."""
        if self._last is None or self._last[0] != max_rows:
            unit = PrivacyUnit(Person(column="", max_rows=int(max_rows)))
            kept = ranks_of(self._people, self._hashes, unit.sensitivity()) < unit.sensitivity()
            codes, people = self._codes if kept.all() else self._codes.compress(kept, axis=1), self._people[kept]

            def recode(derive: Callable[[Codes], Codes], domain: Domain) -> HeldCodes:
                return HeldCodes(derive(codes), domain, people)

            mechanisms = Mechanisms(self._mechanisms.accountant, unit)
            self._last = max_rows, CodedCurator(HeldCodes(codes, self.domain, people), self.domain, mechanisms, recode)
        return self._last[1]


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


def _times(table: MemberTable, encoding: Encoding, codes: Codes, order: str | None) -> Integers | None:
    """Each row's place in time: the order column's units, or its codes if it holds labels."""
    if order not in encoding.domain.names:
        return None
    position = encoding.domain.names.index(str(order))
    if not isinstance(column := encoding.modelled[position], OrderedColumn):
        return np.array(codes[position], np.int64)

    def read(batch: pa.RecordBatch) -> Integers:
        cells = batch.column(0) if table.inference is None else Respelling.of(column)(batch.column(0))
        units = np.clip(column.scale.rounded(column.scale.read(cells.dictionary)[0]), column.low, column.high)
        times = np.where(np.isnan(units), NO_TIME, np.nan_to_num(units).astype(np.int64))
        return np.asarray(times[to_numpy(cells.indices)])

    return np.concatenate([np.zeros(0, np.int64), *table.coded_batches([column.name], read)])
