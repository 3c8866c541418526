"""Compiles or loads every kernel that linked tables need, while a failure still costs nothing."""

import functools

import numpy as np

from emwem import saving
from emwem.coding import person_moments
from emwem.coding.ordered import Bins, OrderedColumn
from emwem.coding.scale import Scale
from emwem.curator.scores import excess_errors
from emwem.linked.histories import ChildModel, Histories
from emwem.linked.table import Shape, Table
from emwem.linked.view import views_of
from emwem.marginals import Layout
from emwem.marginals.people import clipped_counts
from emwem.schema import Codebook


@functools.cache
def load_kernels() -> None:
    saving.load_kernels()
    person_moments.load_kernels()
    bins = Bins(lows=(1,), highs=(9,), weights=(1.0,), starts=(0,))
    time = OrderedColumn(name="t", missing=False, scale=Scale(kind="integer"), low=1, high=9, bins=bins)
    child = Table(Shape(name="b", parent="a", order="t", sizes=bins, gaps=bins), Codebook((time,)))
    views = views_of({"a": Table(Shape(name="a"), Codebook(())), "b": child})
    model = ChildModel.independent(views["b"], [np.ones(1), np.ones(2)])
    parents = np.zeros((len(views["a"].features), 1), np.uint16)
    children = Histories(views["b"], model).draw(parents, np.array([2]), np.random.default_rng(0))
    layout, zero = Layout.of(views["b"].domain, [(0,)]), np.zeros(1, np.int64)
    excess_errors(zero.astype(np.uint32), zero, zero.astype(np.int32), layout, 1.0, 0.0, given=1)
    clipped_counts(children.rows, children.parents, views["b"].domain, (0,), 1)
