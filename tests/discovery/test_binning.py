"""Inside a wide cell, values follow the fitted shape, however round they are."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from emwem.discovery.binning import binned
from emwem.discovery.grain import Grain
from emwem.discovery.histograms import Histogram

MONDAYS = Grain(days=(("weekdays 1", 7.0),))


def drawn(detail, grain):
    """From one cell of 10,000 units, whose rows have this shape."""
    bins = binned(Histogram(1, np.array([10_000]), np.array([500.0])), 6, [], [], [], grain, [detail])
    assert abs(sum(bins.weights) - 500) < 1
    return bins.draw(None, 2000, np.random.default_rng(0))


@given(st.sampled_from([1, 5, 10, 100]), st.integers(1, 9000), st.lists(st.integers(1, 150), min_size=1, max_size=5))
def test_round_values_stay_within_a_step_of_the_shape(step, low, widths):
    detail = Histogram(low, low - 1 + np.cumsum(widths), np.ones(len(widths)))
    values = drawn(detail, Grain(steps=((step, 1.0),)))
    assert (values % step == 0).all()
    assert low - step < values.min() <= values.max() < detail.highs[-1] + step


@given(st.integers(1, 9000), st.lists(st.integers(1, 20), min_size=7, max_size=12))
def test_mondays_stay_within_the_shape_though_some_of_its_pieces_have_none(low, widths):
    detail = Histogram(low, low - 1 + np.cumsum(widths), np.ones(len(widths)))
    values = drawn(detail, MONDAYS)
    assert np.is_busday(values.astype("M8[D]"), weekmask="Mon").all()
    assert low <= values.min() <= values.max() <= detail.highs[-1]


@given(st.integers(10, 9000), st.integers(1, 6))
def test_a_shape_between_two_mondays_gives_the_nearest(low, width):
    values = drawn(Histogram(low, np.array([low + width - 1]), np.ones(1)), MONDAYS)
    assert np.is_busday(values.astype("M8[D]"), weekmask="Mon").all()
    assert low - 4 < values.min() <= values.max() < low + width + 3
