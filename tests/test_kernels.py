"""Compiling kernels, and sharing work between threads."""

import os
import subprocess
import sys

import pytest

from emwem import _kernels, saving

COUNT = """
import logging
import numpy as np
logging.basicConfig(level=logging.INFO, format="%(message)s")
{before}
from emwem.model.fit import dot
print(dot(np.float32([1, 2]), np.float32([3, 4])))
"""
# Tests may run as root, whom no permission stops, so every folder is made to fail Numba's own check.
READ_ONLY = """
import tempfile
def refuse(*arguments, **options):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""


def run(cache, before=""):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    done = subprocess.run([sys.executable, "-c", COUNT.format(before=before)], env=environment, capture_output=True)
    assert done.stdout.strip() == b"11.0", done.stderr.decode()
    return done.stderr.count(b"Compiling kernels")


def test_kernels_compile_once_and_say_so(tmp_path):
    assert [run(tmp_path), run(tmp_path)] == [1, 0]


def test_cached_kernels_load_without_the_compiler():
    loading = "import sys, emwem.saving; emwem.saving.load_kernels(); print('numba.np.arraymath' in sys.modules)"
    saving.load_kernels()
    assert subprocess.run([sys.executable, "-c", loading], capture_output=True).stdout.strip() == b"False"


def test_a_read_only_install_still_works(tmp_path):
    assert run(tmp_path, READ_ONLY) == 1
    assert not list(tmp_path.rglob("*.nbi"))


def test_parallel_work_keeps_its_order_and_passes_on_failures(monkeypatch):
    monkeypatch.setattr(_kernels, "thread_count", lambda: 2)
    assert _kernels.in_parallel(lambda k: _kernels.in_parallel(abs, [-k, k]), range(50)) == [[k, k] for k in range(50)]
    with pytest.raises(ZeroDivisionError):
        _kernels.in_parallel(lambda k: 1 / (k - 30), range(50))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_an_empty_cache_file_is_replaced(tmp_path, suffix):
    run(tmp_path)
    [damaged] = tmp_path.rglob(f"*.{suffix}")
    damaged.write_bytes(b"")
    assert [run(tmp_path), run(tmp_path)] == [1, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="Limits the size of files.")
def test_a_cache_that_cannot_be_written_still_works(tmp_path):
    assert run(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") == 1
