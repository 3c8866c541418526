"""A certificate for each table: its rows' error beside their parents and their previous rows.

The curator counts at most so many rows of each person, chosen at random, and the same is done to the synthetic people.
Context rows are then like the rows of one table, and `curator.certificate` argues their sensitivity.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np

from emwem import certificate
from emwem.certificate import Certificate
from emwem.coding.context import Context, Feature, Rows
from emwem.coding.text import Integers
from emwem.curator.linked import CodedTree
from emwem.linked import tuning
from emwem.linked.histories import random_ranks
from emwem.linked.published import Published
from emwem.linked.view import View
from emwem.privacy import Budget

_MAX_ROWS = 1_000_000
_MAX_LABELS = 20


def certified(
    coded: CodedTree, published: Published, rho: Fraction, rng: np.random.Generator
) -> dict[str, Certificate]:
    population, found = published.population, {}
    assert population.root is not None
    tree, share = published.tree(_people_certified(published)), Budget(rho / len(population.tables))
    scale = population.root.total / max(1, len(tree[population.root_name].parents))
    for name, view in population.views.items():
        if view.table.shape.parent is None:
            curator = coded.context(Context(name, view.parents, tuple(view.features[at] for at in view.coded)))
            rows, columns = tree[name].codes, view.table.codebook.encoding.modelled
            total = population.root.total
            found[name] = certificate.certify_with_pairs(curator.capped(1), rows, total, share, rng, columns)
            continue
        context = Context(name, view.parents, tuple(_features(view, population.views, tree)))
        people = context.people(tree)
        lengths = np.unique(people, return_counts=True)[1]
        cap = round(np.quantile(lengths, tuning.CERTIFIED_QUANTILE)) if len(lengths) else 1
        rows = np.compress(random_ranks(people, rng) < cap, context.rows(tree), axis=1)
        total = max(1.0, scale * rows.shape[1])
        found[name] = certificate.certify(coded.context(context).capped(cap), rows, total, share, rng)
    return found


def _people_certified(published: Published) -> int:
    """The first people, up to the limit on rows in any table."""
    owners, most = dict[str | None, Integers]({None: np.arange(published.people)}), published.people
    for name, table in published.population.tables.items():
        owners[name] = owners[table.shape.parent][published.parents[name]]
        most = int(owners[name][_MAX_ROWS:][:1].min(initial=most))
    return most


def _features(view: View, views: Mapping[str, View], tree: Mapping[str, Rows]) -> Iterator[Feature]:
    """In bands: the row's columns, its gap, its parent's columns, their numbers of children, and the previous row's."""
    name, parent = view.table.name, views[str(view.table.shape.parent)]
    own = list(_banded(view, tree[name]))
    yield from own
    yield from (each for each in view.features[: view.own] if each.value == "gap")
    yield from _banded(parent, tree[parent.table.name])
    yield from (each for each in parent.features[: parent.own] if each.child == name and each.value == "children")
    for each in own if view.table.shape.order is not None else ():
        yield replace(each, name=f"previous {each.name}", size=each.size + 1, row="previous")


def _banded(view: View, rows: Rows) -> Iterator[Feature]:
    columns = view.table.codebook.encoding.modelled
    bands = certificate.bands_of(columns, rows.codes) or tuple(np.arange(c.size, dtype=np.uint16) for c in columns)
    for at, codes, own in zip(view.coded, rows.codes, bands, strict=True):
        by_count = np.argsort(-np.bincount(own[codes], minlength=own.max() + 1), kind="stable")
        groups = np.minimum(np.argsort(by_count), _MAX_LABELS)[own]
        yield replace(view.features[at], size=int(groups.max()) + 1, groups=tuple(groups.tolist()))
