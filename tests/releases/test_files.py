"""Saving and opening releases."""

import errno
import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.command import emwem as command
from support.files import nothing_spent
from support.noise import seeded_noise

import emwem
from emwem.releases import folder

FIXTURES = Path(__file__).parent / "fixtures"
FILES = ["model.emwem", "receipt.json", "report.html", "synthetic.csv"]
SCHEMA = """
rules = ["age >= 18 OR ward = 'children'"]
[columns.ward]
values = ["children", "a, \\"b\\"", "général"]
missing = false
[columns.age]
type = "integer"
min = 0
max = 99
[columns.fee]
type = "number"
min = 0
max = 500
decimals = 2
spikes = [0]
"""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    rng, home = np.random.default_rng(0), tmp_path_factory.mktemp("inputs")
    age = rng.integers(100, size=3000)
    ward = np.where(age < 18, "children", rng.choice(['a, "b"', "général"], 3000))
    fee = pa.array((age > 40) * rng.uniform(0, 500, 3000).round(2), mask=rng.random(3000) < 0.1)
    pq.write_table(pa.table({"ward": ward, "age": age, "fee": fee}), home / "t.parquet")
    (home / "s.toml").write_text(SCHEMA, encoding="utf-8")
    return home / "t.parquet", "--schema", home / "s.toml", "--epsilon", 3


@pytest.fixture(scope="module")
def saved(inputs, tmp_path_factory):
    out = tmp_path_factory.mktemp("saved") / "deep" / "out"
    with seeded_noise(0):
        assert command("release", *inputs, "-o", out).exit_code == 0
    return out


def contents(path):
    return {file.name: file.read_bytes() for file in sorted(path.iterdir())}


def test_a_loaded_release_saves_the_same_bytes(saved, tmp_path):
    assert list(contents(saved)) == FILES
    emwem.load(saved).save(tmp_path)
    assert contents(tmp_path) == contents(saved)


def test_the_receipt_accounts_for_the_whole_budget(saved):
    receipt = json.loads((saved / "receipt.json").read_text(encoding="utf-8"))
    assert (receipt["epsilon"], receipt["delta"], receipt["unit"]) == (3, 1e-9, "row")
    assert sum(step["rho"] for step in receipt["steps"]) == pytest.approx(receipt["rho"])
    assert 0.9999 * receipt["rho_cap"] < receipt["rho"] <= receipt["rho_cap"]
    assert receipt["columns"]["age"]["max"] == {"value": 99, "source": "declared"}
    assert receipt == emwem.load(saved).receipt


def test_a_release_cannot_be_changed_through_its_receipt(saved):
    release = emwem.load(saved / "model.emwem")
    release.receipt["steps"].clear()
    assert release.receipt["steps"]


def test_a_release_is_never_written_over(saved, inputs):
    before = contents(saved)
    with nothing_spent():
        again = command("release", *inputs, "-o", saved, "--force")
    assert (again.exit_code, "already holds a release" in again.stderr) == (2, True)
    with pytest.raises(emwem.RefusedError, match="already holds"):
        emwem.load(saved).save(saved, format="parquet")
    assert command("sample", saved, "-o", saved / "synthetic.csv").exit_code == 2
    assert contents(saved) == before


def test_a_place_that_cannot_take_a_release_is_refused_before_spending(inputs, tmp_path):
    (tmp_path / "file").touch()
    with nothing_spent():
        assert "is not a folder" in command("release", *inputs, "-o", tmp_path / "file" / "out").stderr
        assert "must be csv, parquet" in command("release", *inputs, "-o", tmp_path, "--format", "xlsx").stderr


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_leaves_no_part_and_loses_no_release(inputs, tmp_path, monkeypatch, exists):
    out, spare = tmp_path / "disk" / "out", tmp_path / "spare"
    (out if exists else out.parent).mkdir(parents=True)
    spare.mkdir()
    write = folder._write_durably

    def fill_up(path, writer):
        write(path, writer)
        if path.name == "synthetic.csv":
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(folder, "_write_durably", fill_up)
    monkeypatch.setattr("tempfile.tempdir", str(spare))
    result = command("release", *inputs, "-o", out)
    assert result.exit_code == 3
    assert "No space left" in result.stderr
    assert "epsilon 3" in result.stderr
    assert list((tmp_path / "disk").rglob("*")) == [out] * exists
    [rescued] = spare.iterdir()
    assert str(rescued) in result.stderr
    assert emwem.load(rescued).receipt["epsilon"] == 3


def test_a_failure_after_spending_says_how_much_and_quotes_no_cell(inputs, tmp_path, monkeypatch):
    def fail(*_):
        raise KeyError("a private cell")

    monkeypatch.setattr("emwem.synthesis.default.finish", fail)
    result = command("release", *inputs, "-o", tmp_path / "out")
    assert (result.exit_code, "epsilon 3" in result.stderr, "private cell" in result.stderr) == (3, True, False)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_says_what_was_spent(inputs, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    for stage, status, words in (
        ("emwem.releases.release.write_rows", 3, "Count epsilon 3"),
        ("emwem.synthesis.default.finish", 3, "Count epsilon 3"),
        ("emwem.curator.preflight.open_table", 130, "Nothing was spent"),
    ):
        monkeypatch.setattr(stage, interrupt)
        result = command("release", *inputs, "-o", tmp_path / "out")
        assert (result.exit_code, words in result.stderr) == (status, True)
        assert not list(tmp_path.iterdir())


def test_samples_go_to_files_and_to_the_screen_alike(saved, tmp_path):
    shown = command("sample", saved, "-n", 40, "--seed", 7).stdout_bytes
    for name in ("more.csv", "more.parquet"):
        assert command("sample", saved, "-n", 40, "--seed", 7, "-o", tmp_path / name).exit_code == 0
    assert (tmp_path / "more.csv").read_bytes() == shown
    assert b'"a, ""b"""' in shown
    assert pq.read_table(tmp_path / "more.parquet").equals(emwem.load(saved).sample(40, seed=7))


def rewritten(model, **members):
    copy = io.BytesIO()
    with zipfile.ZipFile(model) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            target.writestr(name, members.get(name.partition(".")[0], bytes)(source.read(name)))
    return copy.getvalue()


def manifest_with(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda model: b"", "damaged"),
        (lambda model: model.read_bytes()[:-100], "damaged"),
        (lambda model: rewritten(model, manifest=manifest_with(version=99)), "newer"),
        (lambda model: rewritten(model, manifest=manifest_with(terms=[[0], [1], [9]])), "damaged"),
        (lambda model: rewritten(model, manifest=manifest_with(pool_size=10**15)), "damaged"),
        (lambda model: rewritten(model, manifest=lambda _: "[]"), "damaged"),
        (lambda model: rewritten(model, pool=lambda data: b"\xff\xff" + data[2:]), "damaged"),
        (lambda model: rewritten(model, theta=lambda data: b"\xff" * len(data)), "damaged"),
        (lambda model: rewritten(model, codebook=lambda _: "{}"), "damaged"),
        (lambda model: rewritten(model, transport=manifest_with(mixing=[[1.0]])), "damaged"),
        (lambda model: rewritten(model, transport=manifest_with(indicators={"ward": [1, 2, 99]})), "damaged"),
        (lambda model: rewritten(model, transport=lambda text: text.replace(b'"age"', b'"ward"')), "damaged"),
        (lambda model: rewritten(model, units=lambda data: b"\x7f" * len(data)), "damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(saved, tmp_path, damage, words):
    (tmp_path / "model.emwem").write_bytes(damage(saved / "model.emwem"))
    result = command("sample", tmp_path, "-n", 1)
    assert (result.exit_code, words in result.stderr, result.stdout) == (2, True, "")


def test_a_flipped_byte_is_refused_or_changes_nothing(saved, tmp_path):
    original, model = (saved / "model.emwem").read_bytes(), tmp_path / "model.emwem"
    expected, refused = emwem.load(saved).synthetic(), 0
    for position in [*range(0, len(original), len(original) // 40), *range(len(original) - 200, len(original), 3)]:
        damaged = bytearray(original)
        damaged[position] ^= 0x55
        model.write_bytes(damaged)
        try:
            assert emwem.load(model).synthetic().equals(expected)
        except emwem.RefusedError:
            refused += 1
    assert refused >= 40


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6, 7, 8, 10])
def test_each_version_opens_whole(tmp_path, version):
    stored = shutil.copytree(FIXTURES / f"version-{version}", tmp_path / "stored")
    release = emwem.load(stored)
    assert release.receipt == json.loads((stored / "receipt.json").read_text(encoding="utf-8"))
    release.save(tmp_path / "again")
    assert (tmp_path / "again" / "synthetic.csv").read_bytes() == (stored / "synthetic.csv").read_bytes()
    assert all(row["ward"] == "children" for row in release.sample(50, seed=1, where="age < 18").to_pylist())
    [answer] = release.ask("SELECT count(*) FROM t WHERE ward = 'children'")
    assert answer["low"] < 0.18 * 3000 < answer["high"]


def test_version_3_keeps_its_analyses():
    release = emwem.load(FIXTURES / "version-3")
    slope, [_, mean, _] = release.regress("fee ~ age")[1], release.ask("SELECT ward, avg(fee) FROM t GROUP BY ward")
    point = release.survival("Surv(age, died) ~ ward")[0]
    assert {each["basis"] for each in (slope, mean, point)} == {"measured"}
    assert (slope["low"], mean["low"], point["low"]) == pytest.approx((2.6436, 181.007, 0.98722), rel=1e-4)


def assert_refused(tmp_path, version, **damage):
    (tmp_path / "model.emwem").write_bytes(rewritten(FIXTURES / f"version-{version}" / "model.emwem", **damage))
    with pytest.raises(emwem.RefusedError, match="damaged"):
        emwem.load(tmp_path / "model.emwem")


def test_version_4_keeps_its_total_and_its_ties():
    rows = emwem.load(FIXTURES / "version-4").sample(2000, seed=0).to_pandas()
    assert (rows.cost - 120 * rows.stay - rows.fee).abs().quantile(0.9) < 100
    assert (rows.stay == rows.followup).groupby(rows.died).mean().tolist() == pytest.approx([0, 1], abs=0.05)


def test_version_5_keeps_its_waves():
    rows = emwem.load(FIXTURES / "version-5").sample(4000, seed=0).to_pandas()
    assert np.polyfit(np.cos(rows.day * np.pi / 60), rows.fee - 3 * rows.age, 1)[0] == pytest.approx(30, abs=4)


@pytest.mark.parametrize("change", [{"place": 9}, {"heights": [0.0]}, {"knots": list(range(65, 0, -1))}])
@pytest.mark.parametrize("member", ["transport", "analyses"])
def test_a_damaged_wave_is_refused(tmp_path, member, change):
    def damaged(text):
        stored = json.loads(text)
        stored.get("moments", stored)["curves"][-1] |= change
        return json.dumps(stored)

    assert_refused(tmp_path, 5, **{member: damaged})


def test_version_6_keeps_its_odds():
    rows = emwem.load(FIXTURES / "version-6").sample(8000, seed=0).to_pandas()
    assert rows.groupby("died").age.mean().diff()[1] == pytest.approx(32, abs=2)


@pytest.mark.parametrize("change", [{"place": 9}, {"slopes": [0.0]}, {"effects": []}])
def test_damaged_odds_are_refused(tmp_path, change):
    def damaged(text):
        stored = json.loads(text)
        stored["odds"][0] |= change
        return json.dumps(stored)

    assert_refused(tmp_path, 6, transport=damaged)


def test_version_7_keeps_the_effect_of_a_blank():
    rows = emwem.load(FIXTURES / "version-7").sample(8000, seed=0).to_pandas()
    assert (rows.fee - 3 * rows.age).groupby(rows.income.isna()).mean().diff()[True] == pytest.approx(10, abs=1)


@pytest.mark.parametrize("flagged", [[], [9], [-1], [0, 1]])
def test_damaged_indicators_of_blanks_are_refused(tmp_path, flagged):
    def damaged(text):
        return json.dumps(json.loads(text) | {"flagged": flagged})

    assert_refused(tmp_path, 7, transport=damaged)


def test_version_8_keeps_its_square():
    rows = emwem.load(FIXTURES / "version-8").sample(2000, seed=0).to_pandas()
    assert (rows.age_squared == rows.age**2).all()


def test_version_9_keeps_its_shared_blanks_its_interaction_and_its_close_columns():
    rows = emwem.load(FIXTURES / "version-9").sample(20_000, seed=0).to_pandas()
    assert rows.age.isna().any() and rows.age_squared.fillna(-1).eq((rows.age**2).fillna(-1)).all()
    east, west = (
        np.polyfit(*rows[rows.ward == ward][["age", "fee"]].dropna().values.T, 1)[0] for ward in ("east", "west")
    )
    assert east - west == pytest.approx(0.3, abs=0.06)
    assert (rows.cost - rows.fee).std() == pytest.approx(8, rel=0.1)


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("interactions", {"places": [0, 99]}),
        ("interactions", {"places": [-1, 0]}),
        ("placings", {"place": 9}),
        ("placings", {"slopes": [0.0]}),
        ("placings", {"lows": [0.0]}),
        ("placings", {"scale": 0}),
        ("placings", {"before": [], "after": []}),
        ("tail_shifts", {"place": 9}),
        ("tail_shifts", {"after": [0.0]}),
        ("tail_shifts", {"before": [0, 1], "after": [1, 0]}),
    ],
)
def test_a_damaged_interaction_placing_or_tail_shift_is_refused(tmp_path, part, change):
    def damaged(text):
        stored = json.loads(text)
        (stored | stored["alignment"])[part][0].update(change)
        return json.dumps(stored)

    assert_refused(tmp_path, 9, transport=damaged)


def test_version_10_keeps_the_narrow_scatter_of_its_largest_rows():
    """It is 46 in the real rows, and 114 without the fan."""
    rows = emwem.load(FIXTURES / "version-10").sample(20_000, seed=0).to_pandas()
    top = rows.loc[(rows.cost + rows.fee).nlargest(1000).index]
    assert (top.cost - top.fee).abs().median() == pytest.approx(58, abs=8)


@pytest.mark.parametrize(
    "change",
    [
        {"places": [1, 9]},
        {"direction": [1.0]},
        {"bends": [[0.0, 0.0]] * 2},
        {"factors": [1.0]},
        {"knots": [1.0, 0.0], "factors": [1.0, 1.0]},
        {"knots": [0.0], "factors": [0.0]},
    ],
)
def test_a_damaged_fan_is_refused(tmp_path, change):
    def damaged(text):
        stored = json.loads(text)
        stored["fans"][0] |= change
        return json.dumps(stored)

    assert_refused(tmp_path, 10, transport=damaged)


@pytest.mark.parametrize(
    "change", [{"form": "exp"}, {"sources": []}, {"sources": ["ward"]}, {"column": "age"}, {"column": "nothing"}]
)
def test_a_damaged_derivation_is_refused(tmp_path, change):
    def damaged(text):
        transport = json.loads(text)
        return json.dumps(transport | {"derivations": [transport["derivations"][0] | change]})

    assert_refused(tmp_path, 8, transport=damaged)


def test_version_3_keeps_its_weights_and_totals(tmp_path):
    release = emwem.load(stored := FIXTURES / "version-3-weights")
    assert release.receipt == json.loads((stored / "receipt.json").read_text(encoding="utf-8"))
    release.save(tmp_path)
    assert (tmp_path / "synthetic.csv").read_bytes() == (stored / "synthetic.csv").read_bytes()
    [east] = release.ask("SELECT count(*) FROM t WHERE ward = 'east'")
    assert (east["low"], east["high"], east["basis"]) == (12_206, 12_206, "published")
