import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from emwem.coding.search import places_in

NUMBERS = st.floats(allow_nan=False) | st.integers(-3, 3)


@given(st.lists(NUMBERS, max_size=40), st.lists(NUMBERS | st.just(np.nan)), st.integers(1, 30))
def test_places_are_numpys_with_ties_infinities_and_blanks(listed, values, copies):
    ascending, values = np.sort(np.array(listed, float)), np.tile(np.array(values + listed, float), copies)[::-1]
    assert np.array_equal(places_in(ascending, values), np.searchsorted(ascending, values))
