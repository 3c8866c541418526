"""The curator's side of a regression: each person's sums stand alone, and keep to their bounds."""

import dataclasses
import functools
import warnings

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.audit import caught
from support.survey import released

from emwem.analyses.design import Design
from emwem.analyses.formula import Formula
from emwem.analyses.pilot import Pilot, power
from emwem.coding import equations
from emwem.coding.design import Rows
from emwem.coding.equations import BOUNDS, SCORE_UNITS, Probe, symmetric
from emwem.coding.requests import Equations, require

FORMULAS = ["log(fee) ~ age * town", "active ~ fee", "poisson: age ~ I(fee ** 9)", "Surv(age, active) ~ fee + town"]
NUMBERS = st.sampled_from(["", "x", "0", "-7", "1e308", "1e-320", "nan"]) | st.floats(0, 400).map(str)
ROW = st.fixed_dictionaries(
    {
        "fee": NUMBERS,
        "age": NUMBERS,
        "town": st.sampled_from(["Aa", "Bb", "?"]),
        "active": st.sampled_from(["no", "yes"]),
    }
)


@functools.cache
def request_for(text):
    design = Design.of(Formula.parse(text), released()._contents.codebook)
    pilot = Pilot.of(design.family, design.of_table(released().synthetic()[:500]), 500, 1, np.random.default_rng(0))
    start = pilot.start()
    return Equations(design.matrix, pilot.probe(start, power(pilot.shape(start), -0.5), 3, 3, with_meat=True))


def parts_of(probe, sums):
    return np.split(sums, np.cumsum(probe.sizes)[:-1])


@settings(max_examples=120)
@given(
    st.sampled_from(FORMULAS),
    st.lists(st.tuples(st.integers(0, 3), ROW), min_size=2, max_size=12),
    st.sampled_from([1e-90, 1.0, 1e200]),
    st.booleans(),
    st.booleans(),
)
def test_a_person_adds_what_they_give_alone_and_no_more_than_the_bounds(text, rows, scale, by_person, respell):
    request = request_for(text)
    probe = dataclasses.replace(request.probe, whitening=request.probe.whitening * scale)
    require(request := Equations(request.matrix, probe), Equations)
    people = np.array([person for person, _ in rows]) if by_person else np.arange(len(rows))
    batch = pa.RecordBatch.from_pylist([row for _, row in rows])

    def sums(chosen):
        return request.sums(batch.filter(chosen), people[chosen] if by_person else None, respell)

    with warnings.catch_warnings(action="error"):
        own = sums(people == people[0])
        assert np.array_equal(sums(people >= 0), own + sums(people != people[0]))
    for part, bound in zip(parts_of(probe, own), BOUNDS, strict=True):
        assert sum(int(each) ** 2 for each in part) <= bound**2


def test_the_sums_are_those_of_the_sandwich_with_people_as_clusters():
    rng = np.random.default_rng(0)
    x, y, people = rng.normal(size=(9000, 3)), rng.poisson(2, 9000).astype(float), rng.integers(2000, size=9000)
    coefficients, whitening = np.array([0.1, 0.2, -0.1]), rng.normal(size=(3, 3))
    probe = Probe("poisson", None, np.zeros(3), coefficients, whitening, 200.0, 60.0, True)
    score, hessian, meat, lengths, _ = parts_of(probe, probe.sums(Rows(x, y, None, y >= 0), people))

    z, means = x @ whitening, np.exp(x @ coefficients)
    scores = np.array([np.bincount(people, column * (y - means)) for column in z.T])
    assert score * 200 / SCORE_UNITS == pytest.approx(scores.sum(axis=1), rel=1e-4)
    for products, radius, exact in ((hessian, 60, z.T * means @ z), (meat, 200, scores @ scores.T)):
        assert symmetric(products, 3) * radius**2 == pytest.approx(exact, abs=0.01 * exact.max())
    assert lengths.sum() == len(np.unique(people))


def test_the_audit_catches_rows_that_are_clipped_in_place_of_people(monkeypatch):
    assert caught("live regression", "replay") == ""
    monkeypatch.setattr(
        equations, "_whole_people", lambda rows, _, copies, real=equations._whole_people: real(rows, None, copies)
    )
    assert "moved by more than its sensitivity" in caught("live regression", "replay")
