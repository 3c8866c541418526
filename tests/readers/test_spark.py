import datetime
import functools
import os
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support.linked_counts import true_counts, write_untidy
from support.neighbours import taped
from support.tables import all_counts, converter_for

import emwem
from emwem import RefusedError, Schema
from emwem.auditing.replay import moved
from emwem.auditing.tape import Tape
from emwem.curator.preflight import Preflight
from emwem.marginals import Domain
from emwem.marginals.people import clipped_units
from emwem.readers import LabelCount, open_table
from emwem.readers import spark as spark_reader
from emwem.readers.spark import spark_session
from emwem.releases.frames import generate_in_executors

pytestmark = pytest.mark.spark

MASTER = "local-cluster[2,1,1024]"


@pytest.fixture(scope="module")
def spark():
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        pytest.skip("Spark needs Java, which is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        # So short a run never repays the optimising compiler, a parallel collector or a web page.
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dspark.ui.enabled=false")
        session = spark_session(MASTER)
        # Small tables would otherwise be shuffled into a single partition.
        session.conf.set("spark.sql.adaptive.enabled", "false")
        session.conf.set("spark.sql.shuffle.partitions", "2")
        yield session
        session.stop()


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    return pa.table(
        {
            "person": [
                [str(n), f"{n}.0", None][n * kind % 3] for n, kind in random.integers(150, size=(900, 2)).tolist()
            ],
            "a.b": random.geometric(0.01, 900) / 2,
            "note": random.choice(["x", "one,\n2,3,4\ntwo", "Köln"], 900).tolist(),
        }
    )


def test_counts_equal_those_of_one_machine_when_a_task_fails_once(spark, rows, tmp_path):
    marker = tmp_path / "failed"

    def fail_once(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == 1 and not marker.exists():
            marker.touch()
            raise OSError("planned failure")

    frame = spark.createDataFrame(rows).toDF("p", "a", "n").repartition(2)
    frame = frame.mapInArrow(fail_once, frame.schema).toDF(*rows.column_names)
    assert all_counts(open_table(frame), "a.b", "note") == all_counts(open_table(rows), "a.b", "note")
    assert marker.exists()


def test_sums_of_either_sign_equal_those_of_one_machine(spark, rows):
    def sums(batch):
        values = (2 * batch.column("a.b").cast(pa.string()).cast(pa.float64()).to_numpy()).astype(np.int64)
        return np.array([values.sum(), 0, -(values**2).sum() * 2**30])

    totals = [open_table(each).total(("a.b",), sums, 3) for each in (spark.createDataFrame(rows), rows)]
    assert totals[0].tolist() == totals[1].tolist() == sums(rows.to_batches()[0]).tolist()


def test_counts_by_person_equal_those_of_one_machine(spark, rows):
    def counts(source):
        def encoder(batch):
            return np.array([pc.utf8_length(batch.column(0).cast(pa.string())).to_numpy() % 5], np.uint16)

        table, domain = open_table(source).capped("person", 5), Domain(("a.b",), (5,))
        clipped = table.encode(["a.b"], encoder, domain).total_by_person(
            lambda codes, people: clipped_units(codes, people, domain, (0,), 1500), 5
        )
        squares = table.total_by_person(["a.b"], lambda b: encoder(b).T.astype(int), 1, lambda s: (s**2).sum(0), 1)
        [found] = table.tally_people([LabelCount("a.b", pc.utf8_upper, at_least=40)], 32)
        return clipped.tolist(), squares.tolist(), dict(zip(found.labels.to_pylist(), found.counts, strict=True))

    here = counts(rows)
    assert counts(spark.createDataFrame(rows).repartition(2)) == here
    assert all(here)


def test_a_capped_csv_in_pieces_that_start_inside_quoted_cells(spark, rows, tmp_path, monkeypatch):
    path = tmp_path / "t.csv"
    pyarrow.csv.write_csv(rows, path)
    content = path.read_bytes()
    monkeypatch.setattr(spark_reader, "_PIECE_BYTES", content.index(b"one,", len(content) // 3) - content.index(b"\n"))
    here, there = (open_table(path, spark_master=master).capped("person", 2) for master in (None, MASTER))
    assert all_counts(there, "a.b", "note") == all_counts(here, "a.b", "note")
    assert there.irregularities() == here.irregularities()
    assert here.irregularities().capped_rows > 0 < here.irregularities().blank_person_rows


def test_a_parquet_folder_that_then_changes(spark, rows, tmp_path):
    pq.write_table(rows, tmp_path / "part.parquet", row_group_size=450)
    table = open_table(tmp_path, spark_master=MASTER)
    assert table.irregularities().rows == len(rows)
    os.utime(tmp_path / "part.parquet", ns=(0, 0))
    table.tally([])
    pq.write_table(rows[1:], tmp_path / "part.parquet", row_group_size=450)
    with pytest.raises(RefusedError, match="changed while"):
        table.tally([])


@pytest.mark.parametrize("scheme", ["file://", "viewfs://lake"])
def test_an_address_inside_or_above_a_table_with_a_log(spark, rows, tmp_path, scheme):
    # Hadoop's mount table shows a local folder as a file system that Python cannot look into.
    mount = f"/{tmp_path.name}"
    spark.conf.set(f"fs.viewfs.mounttable.lake.link.{mount}", tmp_path.as_uri())
    address = scheme + (str(tmp_path) if scheme == "file://" else mount)
    (data := tmp_path / "day=1" / "ward=a b").mkdir(parents=True)
    pq.write_table(rows, data / "part.parquet")
    assert open_table(address, spark_master=MASTER).names[:3] == tuple(rows.column_names)
    (tmp_path / "day=1" / "metadata").mkdir()
    (tmp_path / "day=1" / "metadata" / "v1.metadata.json").touch()
    with pytest.raises(RefusedError, match="Iceberg"):
        open_table(f"{address}/day=1/ward=a b", spark_master=MASTER)
    shutil.rmtree(tmp_path / "day=1" / "metadata")
    (tmp_path / "day=1" / "_delta_log").mkdir()
    with pytest.raises(RefusedError, match="Delta"):
        open_table(address, spark_master=MASTER)


def test_a_frame_that_changes_between_passes_is_refused(spark):
    table = open_table(spark.sql("SELECT cast(current_timestamp() AS string) AS now"))
    table.tally([])
    with pytest.raises(RefusedError, match="changed between"):
        table.tally([])


def test_types_in_and_out(spark):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    source = spark.sql("SELECT 1S AS `a.b`, timestamp'2024-02-29 08:30:00' AS moment, 7 AS code")
    _, (found,) = open_table(source).tally([], [LabelCount("moment", lambda cells: cells)])
    assert found.labels.to_pylist() == ["2024-02-29 08:30:00"]

    def chunk(number):
        return pa.table({"a.b": [number], "moment": [datetime.datetime(2024, 1, 1, 9)], "code": ["(other)"]})

    converted = converter_for(source)(chunk(0))
    generated = generate_in_executors(spark, chunk, 2, converted.schema)
    assert converted.dtypes == generated.dtypes == [("a.b", "smallint"), ("moment", "timestamp"), ("code", "string")]
    assert dict(generate_in_executors(spark, chunk, 2, chunk(0).schema).dtypes)["moment"] == "timestamp_ntz"
    shown = converted.union(generated).selectExpr("`a.b`", "string(moment)", "code").collect()
    assert sorted(map(tuple, shown)) == [(number, "2024-01-01 09:00:00", "(other)") for number in (0, 0, 1)]


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    with pytest.raises(RefusedError, match=r"pip install '\.\[spark"):
        spark_session(MASTER)


def test_the_check_before_spending_runs_in_executors(spark, rows):
    schema = Schema(columns={"a.b": {"type": "integer"}, "note": {"values": ["x"]}})
    remote, local = (Preflight.of(open_table(source), schema) for source in (spark.createDataFrame(rows), rows))
    assert remote.fits == local.fits
    assert len(remote.stops()) == 2


def test_a_release_is_that_of_one_machine_and_large_samples_are_made_in_executors(spark, rows, tmp_path):
    pq.write_table(rows, path := tmp_path / "rows.parquet")
    options = {"epsilon": 30, "person": "person", "max_rows": 4}
    # Replayed, since a seed alone deals its noise to the labels in whatever order they were counted.
    release, recorded = functools.partial(emwem.release, **options), Tape()
    local = taped(release, path, recorded)
    spread = taped(release, spark.read.parquet(str(path)), replayed := Tape(recorded.calls))
    assert not moved(recorded.calls, replayed.calls)
    assert spread.receipt == local.receipt
    assert spread.columns == ("a.b", "note")
    large = spread.sample(260_000, seed=3)
    assert "MapInArrow" in large._jdf.queryExecution().toString()
    assert large.toArrow().to_pydict() == local.sample(260_000, seed=3).to_pydict()


def test_linked_tables_give_one_machines_counts(spark, tmp_path):
    assert true_counts(write_untidy(tmp_path), MASTER) == true_counts(tmp_path)
