"""Record and replay where the audit does not go: single rows, frames, Parquet, and the removal of a person."""

import pickle

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emwem
from emwem.auditing import replay
from emwem.auditing.scenarios import files_of
from emwem.auditing.subjects import FULL_SCHEMA, LINKED_SCHEMA, NEWCOMERS, visits, written
from emwem.auditing.tape import Call, taped
from emwem.privacy import Step

ROWS = visits(600)


def assert_replays(publish, table, neighbour):
    with taped() as recorded:
        first = publish(table)
    with taped(recorded) as replayed:
        second = publish(neighbour)
    assert [*replay.differences(first, second), *replay.excesses(recorded, replayed)] == []
    assert replay.moved(recorded, replayed)


@pytest.mark.parametrize("schema", [None, FULL_SCHEMA], ids=["no schema", "schema"])
@pytest.mark.parametrize("brings", ["the only blank", "the only decimal", "a label's second row", "an extreme number"])
def test_removing_one_row(tmp_path, schema, brings):
    def publish(table):
        return files_of(emwem.release(table, epsilon=4, schema=schema))

    larger = written(tmp_path / "larger.csv", [*ROWS, NEWCOMERS[brings][0]])
    assert_replays(publish, larger, written(tmp_path / "smaller.csv", ROWS))


def test_prefixes_within_and_by(tmp_path):
    def publish(table):
        made = emwem.release(table, epsilon=20, schema=LINKED_SCHEMA)
        steps = {step["what"] for step in made.receipt["steps"]}
        assert {"smoker: parents in ward", "fee: range by ward", "age: ranges by ward"} <= steps
        assert "ward: labels of 1 characters" in steps
        return files_of(made)

    larger = written(tmp_path / "larger.csv", [*ROWS, NEWCOMERS["an extreme number"][0]])
    assert_replays(publish, larger, written(tmp_path / "smaller.csv", ROWS))


def test_a_public_table_and_a_target(tmp_path):
    def publish(table):
        return files_of(emwem.release(table, epsilon=4, schema=FULL_SCHEMA, public=public, target="smoker"))

    public = written(tmp_path / "public.csv", visits(400))
    neighbour = written(tmp_path / "larger.csv", [NEWCOMERS["the only blank"][0], *ROWS])
    assert_replays(publish, written(tmp_path / "smaller.csv", ROWS), neighbour)


def test_an_empty_table_and_one_row(tmp_path):
    def publish(table):
        return files_of(emwem.release(table, epsilon=1, schema=FULL_SCHEMA, force=True))

    (tmp_path / "empty.csv").write_text(",".join(ROWS[0]) + "\n")
    assert_replays(publish, tmp_path / "empty.csv", written(tmp_path / "one.csv", ROWS[:1]))


def arrow(rows):
    """The storage types are fixed in advance. The category lists are not."""
    columns = {name: [row[name] for row in rows] for name in ("ward", "smoker", "age", "fee")}
    table = pa.table(columns, pa.schema({"ward": "string", "smoker": "string", "age": "int64", "fee": "float64"}))
    return table.set_column(0, "ward", table["ward"].dictionary_encode())


def pandas_frame(rows):
    frame = arrow(rows).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    return frame.assign(fee=pd.Series([row["fee"] for row in rows], dtype=object))


def polars_frame(rows):
    own = pl.Categorical(pl.Categories.random())
    wards = pl.Enum(list(dict.fromkeys(row["ward"] for row in rows)))
    return pl.from_arrow(arrow(rows)).cast({"ward": pl.String}).cast({"ward": wards, "smoker": own})


def duckdb_frame(rows):
    wards = tuple(dict.fromkeys(row["ward"] for row in rows))
    return duckdb.from_arrow(arrow(rows)).project(f"ward::ENUM{wards} AS ward, smoker, age, fee")


def described(frame):
    """The values, dtypes and category lists."""
    if isinstance(frame, pd.DataFrame):
        return frame.to_csv(), list(map(repr, frame.dtypes)), list(frame["ward"].cat.categories), frame.attrs
    if isinstance(frame, pl.DataFrame):
        smoker = frame["smoker"]
        lists = frame["ward"].dtype, smoker.dtype.categories.to_series().to_list(), smoker.to_physical().to_list()
        return frame.rows(), [dtype.base_type() for dtype in frame.dtypes], lists
    table = pa.table(frame)
    return table.to_pylist(), table.schema.serialize().to_pybytes(), table["ward"].chunk(0).dictionary.to_pylist()


@pytest.mark.parametrize("as_frame", [arrow, pandas_frame, polars_frame, duckdb_frame])
def test_frames(tmp_path_factory, as_frame):
    def publish(rows):
        made, folder = emwem.release(as_frame(rows), epsilon=4, force=True), tmp_path_factory.mktemp("release")
        made.save(folder, format="parquet")
        assert b"isolation" not in pickle.dumps(made._as_frame)
        frames = repr([described(made.synthetic()), described(made.sample(50, seed=1))])
        assert "isolation" not in frames and "pipe" not in frames
        return {path.name: path.read_bytes() for path in folder.iterdir()} | {"frames": frames.encode()}

    newcomer = {"ward": "isolation", "smoker": "pipe", "age": None, "fee": 1e300}
    assert_replays(publish, ROWS, [newcomer, *ROWS])


@pytest.mark.parametrize(
    ("mechanism", "before", "within", "beyond"),
    [
        ("gaussian", [0, 0], [3, -4], [4, 4]),
        ("laplace", [0, 0], [3, -2], [3, -3]),
        ("exponential", [0, 0], [5, -5], [0, -6]),
        ("gaussian", [0, 0], [0, 0], [0, 0, 0]),
        ("threshold", {"a": 9}, {"a": 14}, {"a": 15}),
        ("threshold", {"a": 9}, {"a": 9, "b": 6}, {"a": 9, "b": 7}),
        ("threshold", {}, dict.fromkeys("abcde", 2), dict.fromkeys("abcdef", 2)),
    ],
)
def test_each_mechanism_is_held_to_its_own_norm(mechanism, before, within, beyond):
    def excesses(*inputs):
        return list(replay.excesses(*([Call(Step("step", mechanism, 5, 1, None), each, None)] for each in inputs)))

    assert excesses(before, within) == excesses(within, before) == []
    assert len(excesses(before, beyond)) == len(excesses(beyond, before)) == 1
