import os
import zlib
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support.tables import all_counts, rows_of

from emwem import RefusedError
from emwem.marginals import Domain
from emwem.readers import LabelCount, delimited, files, hashing, local, open_table, parquet


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return [("aA"[random.integers(2)] + str(random.geometric(0.02)), "x" * random.integers(7)) for _ in range(400)]


@pytest.fixture
def path(tmp_path, rows):
    (tmp_path / "t.csv").write_text("p,q\n" + "".join(f"{p},{q}\n" for p, q in rows))
    return tmp_path / "t.csv"


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(delimited, "CELLS_PER_BATCH", 70)
    monkeypatch.setattr(local, "CACHE_BYTES", 1000)
    monkeypatch.setattr(local, "_CODES_BYTES", 100)
    monkeypatch.setattr(local, "_MERGE_ABOVE", 50)
    monkeypatch.setattr(hashing, "_VALUES_PER_SHARE", 20)


@pytest.mark.parametrize("large", [False, True])
def test_counts_match_a_plain_loop(request, path, rows, large):
    if large:
        request.getfixturevalue("as_if_large")
    lengths, gaps = Counter(len(p) for p, _ in rows), Counter(len(p) - len(q) for p, q in rows)
    pairs = np.zeros((5, 5), int)
    for p, q in rows:
        pairs[len(p) % 5, len(q) % 5] += 1
    assert all_counts(open_table(path), "p", "q") == (
        [[lengths[n] for n in range(4)], [gaps[n] for n in range(9)]],
        {label: count for label, count in Counter(p.upper() for p, _ in rows).items() if count > 1},
        [len(rows), pairs.sum(0).tolist(), pairs.tolist()],
    )


@pytest.mark.usefixtures("as_if_large")
def test_the_code_matrix(path, rows):
    def encoder(batch):
        return pc.utf8_length(batch["q"].cast(pa.string())).to_numpy().astype(np.uint16)[None]

    assert open_table(path).encode(["q"], encoder, Domain(("q",), (7,))).codes().tolist() == [[len(q) for _, q in rows]]


def test_null_labels_are_not_counted():
    tally = LabelCount("a", lambda cells: pc.if_else(pc.equal(cells, "x"), None, cells))
    _, (found,) = open_table(pa.table({"a": ["x", "y", "x", "y", "y"]})).tally([], [tally])
    assert (found.labels.to_pylist(), found.counts.tolist()) == (["y"], [3])


def test_no_rows():
    table = open_table(pa.table({"p": pa.array([], pa.string()), "q": pa.array([], pa.int8())}))
    for each in (table, table.capped("p", 1)):
        assert all_counts(each, "p", "q") == ([[0] * 4, [0] * 9], {}, [0, [0] * 5, [[0] * 5] * 5])


def test_a_small_table_is_read_once(path):
    table = open_table(path)
    before = all_counts(table, "p", "q")
    path.unlink()
    assert all_counts(table, "p", "q") == before


@pytest.mark.usefixtures("as_if_large")
def test_a_large_file_that_changes_is_refused_even_with_its_old_size_and_time(path):
    table, status = open_table(path), path.stat()
    table.tally([])
    path.write_text(path.read_text().replace("x", "y", 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(RefusedError, match="changed"):
        table.tally([])


def test_a_file_that_changes_after_its_header_was_read_is_refused(path):
    table = open_table(path)
    path.write_text("q,p\n1,2\n")
    with pytest.raises(RefusedError, match="changed"):
        table.tally([])


@pytest.fixture(params=["csv", "parquet"])
def long_file(request, tmp_path, monkeypatch):
    """Read in many batches, and long enough that a cell in the middle is in neither of its ends."""
    monkeypatch.setattr(files, "_ends", lambda path: zlib.crc32(path.read_bytes()[:20]))
    for module in (delimited, parquet):
        monkeypatch.setattr(module, "CELLS_PER_BATCH", 2000)
    rows, path = pa.table({"p": [f"person {n}" for n in range(20_000)], "q": ["x"] * 20_000}), tmp_path / "long"
    pyarrow.csv.write_csv(rows, path) if request.param == "csv" else pq.write_table(rows, path, compression="none")
    return path


def during_the_next_pass(monkeypatch, act):
    checksum, pending = local._checksum, [act]
    monkeypatch.setattr(local, "_checksum", lambda batch: (pending and pending.pop()(), checksum(batch))[1])


@pytest.mark.usefixtures("as_if_large")
def test_a_file_that_is_only_touched_is_read_on(long_file, monkeypatch):
    table = open_table(long_file)
    os.utime(long_file, (1, 1))
    for time in (2, 3):
        during_the_next_pass(monkeypatch, lambda time=time: os.utime(long_file, (time, time)))
        assert len(rows_of(table)) == 20_000
        assert long_file.stat().st_mtime == time


def test_a_change_behind_the_first_pass_is_refused(long_file, monkeypatch):
    def change():
        with long_file.open("r+b") as stream:
            stream.write(long_file.read_bytes().replace(b"person 500", b"nobody 500", 1))
        os.utime(long_file, (1, 1))

    table = open_table(long_file)
    during_the_next_pass(monkeypatch, change)
    with pytest.raises(RefusedError, match="changed between"):
        table.tally([])


def test_a_header_that_changes_to_one_of_the_same_length_is_refused(path):
    table = open_table(path)
    path.write_text(path.read_text().replace("p", "z", 1))
    os.utime(path, (1, 1))
    with pytest.raises(RefusedError, match="changed while"):
        table.tally([])
