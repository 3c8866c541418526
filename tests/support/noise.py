"""Seeded privacy noise, which only tests may have."""

import contextlib
import random
from unittest import mock

import numpy as np

from emwem.curator.spending import make_accountant
from emwem.privacy import Accountant


@contextlib.contextmanager
def seeded_noise(seed):
    """Successive runs inside the block draw from one stream, so they differ from each other."""
    bits = np.random.default_rng(seed).bytes
    token = make_accountant.set(lambda budget: Accountant(budget, bits))
    try:
        yield
    finally:
        make_accountant.reset(token)


@contextlib.contextmanager
def seeded_run():
    """Seeds the noise, and also the generators that NumPy would seed from the system, as for `sample()`."""
    with seeded_noise(0), mock.patch("numpy.random.bit_generator.randbits", random.Random(0).getrandbits):
        yield
