"""However far noise lowers a measured error, the certificate does not call the rows exact."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from emwem.certificate import Errors, NoisyErrors, certify
from emwem.marginals import Domain
from emwem.privacy import Budget


@pytest.mark.parametrize("error", [0.0, -50.0, -5000.0])
def test_an_error_that_noise_makes_negative_keeps_an_upper_limit_as_wide_as_the_noise(error):
    noisy = NoisyErrors(Errors(error, error, error, 10_000.0), Errors(100.0, 100.0, 100.0, 0.0), False, 0.0)
    curator = SimpleNamespace(domain=Domain(("a", "b"), (2, 2)), errors=lambda *_: noisy)
    found = certify(curator, np.zeros((2, 10), np.uint16), 10_000, Budget(Fraction(1)), np.random.default_rng(0))
    assert found.worst_cell.high == pytest.approx(196, abs=0.1)
    assert found.worst_tv.high == found.mean_tv.high == pytest.approx(0.02, abs=0.0001)
