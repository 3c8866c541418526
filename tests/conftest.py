import contextlib
import gc
import logging
import os

# Before NumPy loads: idle BLAS threads would spin on the core of another test.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tests start many processes, and each would compile the sources again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import pytest
from hypothesis import HealthCheck, settings
from support.files import Desk
from support.noise import seeded_run

# A first example may have to wait for kernels to compile.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_requests.py", "test_slopes.py"))


def pytest_collection_finish():
    """The libraries and the tests are a million lasting objects, which the collector need not search again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    """A shared fixture is made before `seeded` starts, so it needs a stream of its own."""
    with contextlib.nullcontext() if fixturedef.scope == "function" else seeded_run():
        return (yield)


@pytest.fixture(autouse=True)
def seeded():
    with seeded_run():
        yield


@pytest.fixture(autouse=True)
def plain_logging():
    """The command takes over the library's logger, which would hide messages from later tests."""
    yield
    log = logging.getLogger("emwem")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
