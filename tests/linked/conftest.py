"""One release of a tree, shared by the tests."""

import pytest
from support.hospital import SCHEMA, hospital
from support.noise import seeded_noise

import emwem


@pytest.fixture(scope="session")
def real():
    return hospital()


@pytest.fixture(scope="session")
def release(real):
    with seeded_noise(2):
        return emwem.release(real, schema=SCHEMA, epsilon=8)


@pytest.fixture(scope="session")
def folder(release, tmp_path_factory):
    release.save(out := tmp_path_factory.mktemp("tree"))
    return out
