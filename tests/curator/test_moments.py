"""The fixed-point kernel for moments: what it sums, and the bounds that its sensitivities rest on."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from emwem.coding import moments
from emwem.coding.deviations import MAX_FEATURES, Deviations
from emwem.coding.moments import DIAGONAL, MAX_VALUE, NO_SCORE, RESIDUAL_UNIT, SCORE_UNIT, Whitening
from emwem.coding.person_moments import BOUND_BITS, PersonCut

CODES = 4


def whitening_of(rng, d, groups, limit, radius, cross_radius, curved=True):
    """Each column has four codes. A score's last code is a blank."""

    def values(*shape):
        return rng.integers(-limit, limit + 1, shape)

    scores, count = values(d, CODES), 1 + groups * CODES
    scores[:, -1] = NO_SCORE
    factor = np.tril(values(d, d), -1) + np.diag(rng.integers(1, limit + 1, d))
    table, starts = np.append(scores, np.arange(1, count)), CODES * np.arange(d + groups + 1)
    weights = rng.integers(1, moments.MAX_WEIGHT + 1, count)
    [other] = rng.spawn(1)
    centres = np.append(0, other.integers(weights[1:] + 1))
    owners = other.integers(d, size=2 * d * curved)
    curves = other.integers(-moments.MAX_WEIGHT, moments.MAX_WEIGHT + 1, CODES * len(owners))
    places = other.integers(d + count, size=(len(owners) // 2, 2))
    interactions = np.hstack([places, other.integers(-limit, limit + 1, (len(places), 4))])
    interactions[:, -1] = np.clip(40 * interactions[:, -1], -MAX_VALUE, MAX_VALUE)
    features = weights, centres, owners, curves, interactions
    return Whitening(table, starts, values(count, d), factor, *features, radius, cross_radius)


def with_flags(whitening, flagged, rng):
    """With two more indicators for each of these scores, which are like some that it has."""
    count, more = len(whitening.weights), 2 * len(flagged)
    like = np.append(np.arange(count), rng.integers(count, size=more))
    return whitening._replace(
        table=np.append(whitening.table, count + np.arange(more)),
        starts=np.append(whitening.starts, whitening.starts[-1] + np.arange(2, more + 1, 2)),
        **{name: getattr(whitening, name)[like] for name in ("effects", "weights", "centres")},
        flagged=tuple(flagged),
    )


@st.composite
def problems(draw):
    rng, d, groups = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, 64)), draw(st.integers(0, 9))
    radii = draw(st.integers(1, moments.MAX_RADIUS)), draw(st.integers(1, moments.MAX_RADIUS * moments.MAX_WEIGHT))
    whitening = whitening_of(
        rng, d, groups, draw(st.sampled_from([1, SCORE_UNIT, MAX_VALUE])), *radii, draw(st.booleans())
    )
    whitening = with_flags(whitening, draw(st.lists(st.integers(0, d - 1), max_size=3)), rng)
    return whitening, rng.integers(CODES, size=(d + groups, 5)).astype(np.uint16)


def each_row(whitening, codes):
    return [whitening.sums(codes[:, [at]]) for at in range(codes.shape[1])]


def within_bounds(problem):
    whitening, _ = problem
    for sums in each_row(*problem):
        products, crosses = (sum(int(each) ** 2 for each in part) for part in np.split(sums, [whitening.products]))
        if products > whitening.products_bound**2 or crosses > whitening.cross_radius**2:
            return False
    return True


@settings(max_examples=300)
@given(problems())
def test_each_row_adds_its_own_share_within_the_bounds(problem):
    whitening, codes = problem
    whitening.check([CODES] * len(codes))
    assert np.array_equal(whitening.sums(codes), sum(each_row(whitening, codes)))
    assert within_bounds(problem)


def test_the_property_finds_a_length_that_is_rounded_down(monkeypatch):
    monkeypatch.setattr(moments, "_add_rows", moments._add_rows.py_func)
    monkeypatch.setattr(moments, "root_above", lambda square: int(square**0.5))
    assert find(problems(), lambda problem: not within_bounds(problem), settings=settings(phases=["generate"]))


@pytest.mark.parametrize(("d", "share"), [(1, 1 / 4), (2, 1 / 2), (3, 2 / 3), (64, 63 / 64)])
def test_offsets_cut_the_bound_on_products_and_a_far_row_reaches_it(d, share):
    whitening = whitening_of(np.random.default_rng(0), d, 0, 1, radius=999, cross_radius=1, curved=False)
    whitening.table[0], whitening.factor[0, 0] = MAX_VALUE, 1
    far, blank = each_row(whitening, np.array([[0, CODES - 1]] + [[CODES - 1] * 2] * (d - 1), np.uint16))
    assert whitening.products_bound**2 == pytest.approx(share * (DIAGONAL * 999**2) ** 2, rel=1e-5)
    assert 0 <= whitening.products_bound - np.linalg.norm(far[: whitening.products]) < 1
    assert np.array_equal(blank, -whitening.offsets) and np.linalg.norm(blank) <= whitening.products_bound


def test_a_flagged_blank_counts_as_a_label():
    rng = np.random.default_rng(0)
    whitening = with_flags(whitening_of(rng, 3, 1, SCORE_UNIT, 300, 120_000), [2, 0], rng)
    codes = rng.integers(CODES, size=(4, 200))
    labelled = np.vstack([codes, codes[[2, 0]] == CODES - 1])
    assert np.array_equal(whitening.sums(codes), whitening._replace(flagged=()).sums(labelled))
    for flagged in ((2, 3), (2, -1), (2,)):
        with pytest.raises(ValueError, match="does not suit"):
            whitening._replace(flagged=flagged).check([CODES] * 4)


def test_the_sums_are_those_of_floats():
    rng, d = np.random.default_rng(0), 3
    whitening = whitening_of(rng, d, 2, SCORE_UNIT, radius=300, cross_radius=120_000)
    whitening.factor[np.diag_indices(d)] = SCORE_UNIT
    whitening.interactions[:, :2] = (0, 1), (2, d + 1), (d + 2, d + 5)
    codes = rng.integers(CODES, size=(d + 2, 200))
    products, crosses, clipped = np.zeros((d, d)), np.zeros((whitening.features, d)), []
    for row in codes.T:
        scores, labels = np.split(whitening.table[whitening.starts[:-1] + row], [d])
        own, known, w = [0, *labels], scores != NO_SCORE, np.zeros(d)
        residuals = scores - whitening.effects[own].sum(axis=0)
        w[known] = RESIDUAL_UNIT * np.linalg.solve(whitening.factor[np.ix_(known, known)], residuals[known])
        length = max(np.linalg.norm(w), 1)
        heights = [
            curve[row[at]] for curve, at in zip(whitening.curves.reshape(-1, CODES), whitening.curved, strict=True)
        ]
        factors = np.append(np.where(known, scores / SCORE_UNIT, np.nan), np.isin(range(len(whitening.weights)), own))
        for line in whitening.interactions:
            *centres, mean, size = line[2:] / SCORE_UNIT
            heights.append(np.rint(np.nan_to_num(size * ((factors[line[:2]] - centres).prod() - mean))))
        features = np.append(-whitening.centres, heights)
        features[own] += whitening.weights[own]
        products += np.outer(w, w) * min(1, whitening.radius / length) ** 2
        crosses += np.outer(features, w) * min(1, whitening.cross_radius / length / np.linalg.norm(features))
        clipped.append(length > whitening.radius)
    assert 0.2 < np.mean(clipped) < 0.8
    expected = (products * np.where(np.eye(d), DIAGONAL, moments.OFF_DIAGONAL))[np.triu_indices(d)], crosses.ravel()
    sums = whitening.sums(codes) + 200 * whitening.offsets
    for found, floats in zip(np.split(sums, [whitening.products]), expected, strict=True):
        assert found == pytest.approx(floats, abs=0.01 * np.abs(floats).max())


@pytest.mark.parametrize(
    "change",
    [
        lambda w: {"table": np.append(w.table[:-1], 1)},  # Two categories share an indicator.
        lambda w: {"table": np.append(w.table[:-1], 0)},
        lambda w: {"table": np.append(w.table[:-1], 99)},
        lambda w: {"table": np.append(2 * MAX_VALUE, w.table[1:])},
        lambda w: {"starts": w.starts + 1},
        lambda w: {"effects": w.effects[1:]},
        lambda w: {"factor": np.tril(w.factor, -1)},
        lambda w: {"factor": w.factor.astype(float)},
        lambda w: {"weights": -w.weights},
        lambda w: {"centres": w.weights},  # The intercept is never centred.
        lambda w: {"centres": w.centres[1:]},
        lambda w: {"centres": -w.centres},
        lambda w: {"curved": w.curved + 2},  # That is a category.
        lambda w: {"curved": w.curved - 2},
        lambda w: {"curved": w.curved[1:]},
        lambda w: {"curved": np.tile(w.curved, 33), "curves": np.tile(w.curves, 33)},
        lambda w: {"curves": w.curves[1:]},
        lambda w: {"curves": w.curves + 3 * moments.MAX_WEIGHT},
        lambda w: {"interactions": w.interactions[:, 1:]},
        lambda w: {"interactions": np.array([[0, 11, 0, 0, 0, 1]])},  # There are two scores and nine indicators.
        lambda w: {"interactions": np.array([[-1, 1, 0, 0, 0, 1]])},
        lambda w: {"interactions": np.array([[0, 1, 0, 0, 0, 2 * MAX_VALUE]])},
        lambda w: {"interactions": w.interactions.astype(float)},
        lambda w: {"interactions": np.tile(w.interactions, (33, 1))},
        lambda w: {"radius": 2 * moments.MAX_RADIUS},
        lambda w: {"cross_radius": 0},
    ],
)
def test_parameters_outside_the_argument_are_refused(change):
    whitening = whitening_of(np.random.default_rng(0), 2, 2, SCORE_UNIT, 100, 100)
    with pytest.raises(ValueError, match="does not suit"):
        whitening._replace(**change(whitening)).check([CODES] * 4)


@st.composite
def deviations(draw):
    rng, count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, MAX_FEATURES))
    limit, bands = draw(st.sampled_from([1, SCORE_UNIT, MAX_VALUE])), draw(st.integers(1, 2))
    tables = tuple(np.append(each, NO_SCORE) for each in rng.integers(-limit, limit + 1, (count, CODES - 1)))
    whiteners = rng.integers(-limit, limit + 1, (bands, count, count))
    made = Deviations(tuple(rng.integers(3, size=count).tolist()), tables, int(rng.integers(count)), whiteners)
    made.check([CODES] * 3)
    return made, rng.integers(CODES, size=(3, 5)).astype(np.uint16)


@st.composite
def families(draw):
    whitening, codes = draw(problems() | deviations())
    rng, most = np.random.default_rng(draw(st.integers(0, 999))), draw(st.sampled_from([0, 2**10, 2**30]))
    cut = PersonCut(
        (rng.random(whitening.size) < 0.8).astype(np.int64),
        rng.integers(-most, most + 1, whitening.size),
        draw(st.tuples(*[st.integers(0, 20)] * len(whitening.parts))),
        draw(st.tuples(*[st.integers(1, 2**BOUND_BITS)] * len(whitening.parts))),
    )
    cut.check(whitening)
    return cut, whitening, np.repeat(codes, rng.integers(1, 9, 5), axis=1)


@settings(max_examples=100)
@given(families())
def test_each_person_adds_their_own_share_within_the_bounds(family):
    cut, whitening, codes = family
    people = np.sort(np.random.default_rng(codes.shape[1]).integers(4, size=codes.shape[1]))
    alone = [cut.sums(whitening, codes[:, people == each], people[people == each])[0] for each in np.unique(people)]
    assert np.array_equal(sum(alone), cut.sums(whitening, codes, people)[0])
    assert not np.any(np.array(alone) * (1 - cut.kept))
    ends = np.cumsum([*whitening.parts.values()])[:-1]
    parts = (zip(np.split(sums, ends), cut.bounds, strict=True) for sums in alone)
    assert all(int(part @ part) <= bound**2 for both in parts for part, bound in both)


def test_a_person_who_is_not_cut_adds_their_centred_sums():
    whitening = whitening_of(rng := np.random.default_rng(0), 3, 2, SCORE_UNIT, 10, 300)
    codes, centres = rng.integers(CODES, size=(5, 4)).astype(np.uint16), rng.integers(-9, 9, whitening.size)
    cut = PersonCut(np.ones(whitening.size, np.int64), centres, (0, 0), (2**BOUND_BITS,) * 2)
    wanted = whitening.sums(codes) + 4 * (whitening.offsets - centres)
    assert np.array_equal(cut.sums(whitening, codes, np.array([0, 0, 0, 5]))[0], wanted)
    for change in ({"bounds": (1, 2**BOUND_BITS + 1)}, {"kept": 2 * cut.kept}, {"centres": centres[1:]}):
        with pytest.raises(ValueError, match="passes a limit"):
            replace(cut, **change).check(whitening)


def test_deviations_are_from_each_persons_own_mean_and_split_by_their_neighbours():
    table, whiteners = np.array([0, 4, 8, NO_SCORE]), np.full((2, 1, 1), SCORE_UNIT)
    made, codes = Deviations((0,), (table,), 0, whiteners), np.array([[2, 0, 1, 2, 1, 3, 1]], np.uint16)
    # One row; then the deviations -4, 0 and 4, of which -1, 0 and 1 are fast; then a blank between equals.
    edges = np.array([0, 1, 4, 7])
    assert (made.sums_of_runs(codes, edges) / DIAGONAL).tolist() == [[0, 0], [18, 2], [0, 0]]
    assert (replace(made, whiteners=whiteners[:1]).sums_of_runs(codes, edges) / DIAGONAL).tolist() == [[0], [32], [0]]
    for change in ({"columns": (1,)}, {"given": 1}, {"tables": (table[1:],)}, {"whiteners": MAX_VALUE * whiteners}):
        with pytest.raises(ValueError, match="do not suit"):
            replace(made, **change).check([CODES])
