from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.coded import domain_of, plain_count, problems, random_codes

from emwem.marginals import Layout, Workload, count, counting


@given(problems(), st.sampled_from([0, 1, 9000]))
def test_counts_match_numpy(problem, rows):
    domain, marginals, rng = problem
    codes = random_codes(domain, rows, rng)
    total, *tables = count(codes, domain, [(), *marginals])
    assert total == rows
    for marginal, counts in zip(marginals, tables, strict=True):
        np.testing.assert_array_equal(counts, plain_count(codes, domain, marginal))


@pytest.mark.parametrize("rows", [12_000, 50_000])
def test_counting_by_pivots_is_exact(rows):
    domain, rng = domain_of(2, 9, 1, 3, 20, 4, 2, 11, 5), np.random.default_rng(rows)
    codes = random_codes(domain, rows, rng)
    for column, share in enumerate([0.97, 0.5, 0, 0.8, 0.9, 0, 0.3, 0.6, 0.7]):
        codes[column, rng.random(rows) < share] = rng.integers(domain.sizes[column])
    marginals = [each for width in (3, 1, 2, 4) for each in combinations(range(len(domain)), width)]
    assert len(counting._Pivots.of(codes, Layout.of(domain, marginals)).marginals) > 100
    for marginal, counts in zip(marginals, count(codes, domain, marginals), strict=True):
        cells = np.ravel_multi_index(codes[list(marginal)], counts.shape)
        np.testing.assert_array_equal(counts.ravel(), np.bincount(cells, minlength=counts.size))


def test_a_code_outside_the_domain_never_reaches_the_kernel():
    with pytest.raises(ValueError, match="domain"):
        count(np.array([[0, 3]], np.uint16), domain_of(3), [(0,)])


@pytest.mark.parametrize(("columns", "most", "expected"), [(2, 10, 1), (6, 100, 20), (6, 10, 10), (100, 500, 500)])
def test_a_workload_gives_distinct_marginals_of_its_width(columns, most, expected):
    marginals = Workload(domain_of(*[2] * columns)).marginals(most, np.random.default_rng(0))
    assert len(set(marginals)) == len(marginals) == expected
    assert all(list(marginal) == sorted(set(marginal)) and len(marginal) == min(3, columns) for marginal in marginals)
