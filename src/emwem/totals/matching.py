"""Makes synthetic rows match the totals. It uses nothing private.

The model is fitted to the totals first, so little is left to do. Without weights, a few rows move to other cells. With
them, each total gets at least one row, and the weights are raked.
"""

from dataclasses import dataclass

import numpy as np

from emwem.coding.columns import Drawn
from emwem.coding.ordered import OrderedColumn
from emwem.coding.text import Flags, Floats, Integers
from emwem.marginals import Codes, Measurement
from emwem.queries.totals import PublishedTotal
from emwem.rules.decoding import DrawnRows, joined, size_of, taken
from emwem.schema import Codebook
from emwem.totals.joint import raked, solved
from emwem.totals.tables import Joint, Totals

_MAX_FITTED_CELLS, _MAX_FITTED_WIDTH = 100_000, 6
_SPLIT_DOUBT = 0.3
"""The relative error of a code's share of its band, which is taken from the column's own counts."""
_UNSEEN_SHARE = 0.002
"""Of the rows, spread over all the cells, so that one which has no row can still get some."""
_TRIES, _TRIES_AS_THEY_ARE = 100, 4
_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Matcher:
    totals: Totals
    codebook: Codebook

    def measurements(self, one_way: tuple[Measurement, ...], rows: float) -> tuple[Measurement, ...]:
        """The totals as marginals of a table of so many rows, for the model to fit."""
        found, domain = [], self.codebook.domain
        for table, stored in zip(self.totals.tables, self.stored(), strict=True):
            columns = tuple(map(domain.names.index, stored.columns))
            if domain.cells(columns) > _MAX_FITTED_CELLS or len(columns) > _MAX_FITTED_WIDTH:
                continue
            shares = np.ones(())
            for column, levels in zip(columns, stored.levels, strict=True):
                own = np.maximum(one_way[column].counts, 0) + np.sqrt(one_way[column].variance) / 4
                shares = np.multiply.outer(shares, own / np.bincount(levels, own)[list(levels)])
            counts = table.counts[np.ix_(*stored.levels)] * shares * (max(rows, 1.0) / self.totals.total)
            found.append(Measurement(columns, counts, 1 + (_SPLIT_DOUBT * counts) ** 2 * (1 - shares)))
        return tuple(found)

    def stored(self) -> tuple[PublishedTotal, ...]:
        return tuple(
            PublishedTotal(
                columns=tuple(table.levels),
                levels=tuple(tuple(each[self._atoms_of_codes(name)].tolist()) for name, each in table.levels.items()),
            )
            for table in self.totals.tables
        )

    def moved(self, rows: DrawnRows, pool: Codes, rng: np.random.Generator) -> tuple[DrawnRows, bool]:
        """The rows, which are as many as the totals have, with some moved; and whether they all match."""
        rows = taken(rows, np.arange(size_of(rows)))
        for joint in self.totals.joints:
            held = np.bincount(joint.cell_of(self._atoms(rows)), minlength=len(joint.cells) + 1)
            wanted = np.append(_nearest(joint, held[:-1], rng), 0)
            for attempt in range(_TRIES):
                cells = joint.cell_of(self._atoms(rows))
                if not (surplus := np.bincount(cells, minlength=len(wanted)) - wanted).any():
                    break
                # In the order of their cells, so that most rows change only the last column.
                spare = np.flatnonzero(surplus[cells] > 0)
                spare = spare[np.lexsort((rng.random(len(spare)), cells[spare]))]
                leaving = spare[
                    np.arange(len(spare)) - np.searchsorted(cells[spare], cells[spare]) < surplus[cells[spare]]
                ]
                goals = np.repeat(np.arange(len(wanted)), np.maximum(-surplus, 0))
                goals = rng.permutation(goals) if attempt else goals
                made, arrived = self._placed(taken(rows, leaving), joint, goals, pool, attempt, rng)
                for name, (units, blank) in taken(made, arrived).items():
                    rows[name].units[leaving[arrived]], rows[name].blank[leaving[arrived]] = units, blank
        atoms, ones = self._atoms(rows), np.ones(size_of(rows))
        return rows, not any(table.margin(atoms).misses(ones).any() for table in self.totals.tables)

    def weighted(self, rows: DrawnRows, pool: Codes, rng: np.random.Generator) -> tuple[DrawnRows, Floats, bool]:
        """The rows that the totals allow, and any more that they need; their weights; and whether they all match."""
        each = self.totals.total / size_of(rows)
        templates, start = rows, np.full(size_of(rows), each)
        for every_cell in (False, True):
            for joint in self.totals.joints:
                goals, amounts = self._lacking(joint, self._atoms(rows), every_cell, rng)
                for attempt in range(_TRIES):
                    if not len(goals):
                        break
                    usable = np.flatnonzero(self._allowed(rows, joint))
                    picked = taken(rows, rng.choice(usable, len(goals))) if len(usable) else taken(templates, 0 * goals)
                    made, arrived = self._placed(picked, joint, goals, pool, attempt, rng)
                    rows, start = joined([rows, taken(made, arrived)]), np.append(start, amounts[arrived])
                    goals, amounts = goals[~arrived], amounts[~arrived]
            atoms = self._atoms(rows)
            weights, worst = raked(start, [table.margin(atoms) for table in self.totals.tables], _TOLERANCE)
            if worst < 0.01:
                break
        kept = rng.permutation(np.flatnonzero(weights > 0) if weights.any() else len(weights))
        return taken(rows, kept), weights[kept], worst < 0.01

    def _allowed(self, rows: DrawnRows, but: Joint) -> Flags:
        atoms, allowed = self._atoms(rows), np.ones(size_of(rows), bool)
        for joint in self.totals.joints:
            allowed &= joint is but or joint.cell_of(atoms) < len(joint.cells)
        return allowed

    def _lacking(
        self, joint: Joint, atoms: dict[str, Integers], every_cell: bool, rng: np.random.Generator
    ) -> tuple[Integers, Floats]:
        """Cells that need a row, and their weights: one for each total that has none, or all those of a solution."""
        usable = np.all([each.cell_of(atoms) < len(each.cells) for each in self.totals.joints], axis=0)
        held = np.bincount(joint.cell_of(atoms)[usable], minlength=len(joint.cells))
        if every_cell:
            whole = _nearest(joint, held, rng)
            return (goals := np.flatnonzero((whole > 0) & (held == 0))), whole[goals].astype(np.float64)
        wanted, before = raked(_start(joint, held), joint.margins, 0.01)[0], held.copy()
        for places, counts in joint.margins:
            empty = np.flatnonzero((np.bincount(places, held, len(counts)) == 0)[places])
            empty = empty[np.argsort(-wanted[empty], kind="stable")]
            held[empty[np.unique(places[empty], return_index=True)[1]]] = 1
        return (goals := np.flatnonzero(held > before)), np.maximum(wanted[goals], 1.0)

    def _placed(
        self, rows: DrawnRows, joint: Joint, goals: Integers, pool: Codes, attempt: int, rng: np.random.Generator
    ) -> tuple[DrawnRows, Flags]:
        """The rows in these cells of the joint, and which of them stayed there when the rules were enforced.

        Where a row's other columns keep pulling it back, it takes those of a row of the pool.
        """
        names, own, atoms = self.codebook.domain.names, self.codebook.codes_of(rows), self._atoms(rows)
        codes = own.copy() if attempt < _TRIES_AS_THEY_ARE else pool[:, rng.integers(pool.shape[1], size=len(goals))]
        wanted = atoms | {name: each[goals] for name, each in joint.atoms.items()}
        for name, each in wanted.items():
            at, of_codes = names.index(name), self._atoms_of_codes(name)
            # Of the codes that an atom has, the commoner are drawn more often.
            order = np.argsort(of_codes, kind="stable")
            below = np.append(0, np.cumsum(np.bincount(pool[at], minlength=len(order))[order] + 0.1))
            low, high = (below[np.searchsorted(of_codes[order], each, side)] for side in ("left", "right"))
            drawn = np.searchsorted(below, low + (high - low) * rng.random(len(each)), "right") - 1
            codes[at] = np.where(each == atoms[name], own[at], order[np.minimum(drawn, len(order) - 1)])
        made = self.codebook.draw(codes, rng)
        found = self._atoms(made)
        return made, np.all([found[name] == each for name, each in wanted.items()], axis=0)

    def _atoms(self, rows: DrawnRows) -> dict[str, Integers]:
        return {name: self._atoms_of(name, rows[name]) for name in self.totals.columns}

    def _atoms_of(self, name: str, drawn: Drawn) -> Integers:
        column, atoms = self.codebook.modelled[name], self.totals.columns[name]
        if isinstance(column, OrderedColumn):
            drawn = Drawn(
                np.rint(column.scale.values(np.where(drawn.blank, 0, drawn.units))).astype(np.int64), drawn.blank
            )
        return np.minimum(atoms.codes_of(drawn), atoms.size - 1)

    def _atoms_of_codes(self, name: str) -> Integers:
        column = self.codebook.modelled[name]
        return self._atoms_of(name, Drawn(column.unit_ranges()[0], column.is_null(np.arange(column.size))))


def _start(joint: Joint, held: Integers) -> Floats:
    return np.asarray(held + _UNSEEN_SHARE * max(1, held.sum()) / len(joint.cells))


def _nearest(joint: Joint, held: Integers, rng: np.random.Generator) -> Integers:
    """A joint table with all the totals: near to what the rows hold, or else the one that was found before spending."""
    found = solved(_start(joint, held), joint.margins, rng)
    assert joint.witness is not None
    return joint.witness if found is None else found
