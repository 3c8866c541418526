"""Budget is never spent for nothing: real processes, real signals, and a really full disk where one can be mounted."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pyarrow as pa
import pytest
from support.command import emwem as command
from support.files import lines, nothing_spent
from support.noise import seeded_noise

import emwem
from emwem.privacy import ledger_file
from emwem.saving import paid_run

posix = pytest.mark.skipif(sys.platform != "linux", reason="Uses signals, /dev/full and mounts.")

QUERY = "SELECT town, count(*) FROM t GROUP BY town"
COMMANDS = {
    "release": ["release", "t.csv"],
    "classify": ["classify", "t.csv", "--target", "ill"],
    "live": ["ask", "first", QUERY, "--live", "t.csv"],
}
each_command = pytest.mark.parametrize("name", COMMANDS)
# `at(owner, name, action)` acts just before each call of something, which puts a fault at an exact stage.
LAUNCHER = """
import os, signal, sys
from emwem.cli import main
from emwem.curator import spending
from emwem.privacy import Accountant
from emwem.releases import folder

def at(owner, name, action, times=1):
    real, left = getattr(owner, name), iter(range(times))
    setattr(owner, name, lambda *given: (next(left, None) is None or action(), real(*given))[1])

def send(number):
    return lambda: signal.raise_signal(number)

# A suite started by nohup, or in the background, inherits these as ignored.
if os.name == "posix":
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)

{fault}
main()
"""


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    home = tmp_path_factory.mktemp("start")
    (home / "t.csv").write_text(lines("town,ill", "Łódź,yes", "Oslo,no", "Oslo,yes", times=700), encoding="utf-8")
    (home / "temp").mkdir()
    with seeded_noise(0):
        emwem.release(home / "t.csv", epsilon=1).save(home / "first")
    emwem.Ledger.create(home / "ledger", epsilon=5)
    return home


@pytest.fixture
def home(start, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(start, tmp_path / "home"))
    return tmp_path / "home"


def words(name, out="out"):
    return [*COMMANDS[name], "--epsilon", "1", "--ledger", "ledger", *(["-o", str(out)] if out else [])]


def run(arguments, fault="", env=(), **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL} | streams
    environment = os.environ | {"TMPDIR": str(Path("temp").absolute()), "PYTHONUNBUFFERED": ""} | dict(env)
    launch = [sys.executable, "-c", LAUNCHER.format(fault=f"signal.signal(2, signal.default_int_handler)\n{fault}")]
    return subprocess.run([*launch, *arguments], env=environment, encoding="utf-8", timeout=300, **streams)


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def debits():
    return len(emwem.Ledger("ledger").statement()["entries"])


def assert_whole(name, path):
    """The result opens, and is that of the run: a session's holds its own cost too."""
    receipt = (emwem.Classifier.load if name == "classify" else emwem.load)(path).receipt
    assert (receipt["epsilon"] > 1) == (name == "live")
    assert debits() == 1


def assert_rescued(name, done):
    assert done.returncode == 3, done.stderr
    assert "Count epsilon 1" in done.stderr
    assert_whole(name, re.search(r"/[^\s']*rescued-\w+\.\w+", done.stderr)[0])
    assert not [path for path in Path().iterdir() if path.name.startswith((".", "out"))]


@posix
@each_command
def test_nobody_reads_the_messages_and_the_output_is_full(home, name):
    reading, writing = os.pipe()
    os.close(reading)
    with Path("/dev/full").open("w") as full:
        assert run(words(name), stdout=full, stderr=writing).returncode == 0
    os.close(writing)
    assert_whole(name, "out")


@posix
def test_streams_that_were_closed_from_the_start(home):
    done = run([*words("release"), "--json"], preexec_fn=lambda: [os.close(0), os.close(2)])
    assert (done.returncode, json.loads(done.stdout)["epsilon"]) == (0, 1)


@posix
@pytest.mark.parametrize("name", ["classify", "live"])
def test_a_result_that_was_only_to_be_printed_is_rescued(home, name):
    with Path("/dev/full").open("w") as full:
        assert_rescued(name, run(words(name, out=None), stdout=full))


@posix
@pytest.mark.parametrize(("name", "number"), [("release", "SIGINT"), ("classify", "SIGTERM"), ("live", "SIGHUP")])
def test_a_signal_while_writing(home, name, number):
    """It comes again during the rescue."""
    assert_rescued(name, run(words(name), f"at(folder, '_write_durably', send(signal.{number}), times=2)"))


@posix
@pytest.mark.parametrize(
    ("number", "times", "status", "rescued"),
    [("SIGTERM", 1, 3, True), ("SIGINT", 2, 3, False), ("SIGHUP", 2, 0, False)],
)
def test_a_signal_after_the_debit_waits_for_the_result(home, number, times, status, rescued):
    fault = f"at(spending, 'debit', lambda: at(Accountant, '_charge', send(signal.{number}), {times}))"
    done = run(words("release"), fault)
    assert (done.returncode, "rescued-" in done.stderr, Path("out").exists()) == (status, rescued, status == 0)
    if rescued:
        assert_rescued("release", done)


@posix
def test_a_signal_before_the_debit_costs_nothing(home):
    done = run(words("release", "new/out"), "at(spending, 'allotment', send(signal.SIGHUP))")
    assert (done.returncode, debits(), Path("new").exists()) == (130, 0, False)


@posix
def test_a_signal_that_the_caller_ignores_stays_ignored(home):
    fault = "signal.signal(signal.SIGHUP, signal.SIG_IGN); at(spending, 'allotment', send(signal.SIGHUP))"
    assert (run(words("release"), fault).returncode, debits()) == (0, 1)
    assert_whole("release", "out")


@posix
def test_ctrl_c_at_a_sessions_prompt_saves_it(home):
    arguments = [sys.executable, "-m", "emwem", *(word for word in words("live") if word != QUERY)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(arguments, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL), **pipes) as child:
        os.write(child.stdin.fileno(), f"{QUERY}\n".encode())
        assert b"estimate" in child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.wait(120) == 0
    assert_whole("live", "out")


@pytest.fixture
def disk(tmp_path):
    """A file system of 2 MB."""
    (place := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", place], capture_output=True).returncode:
        pytest.skip("This user may not mount a file system.")
    yield place
    subprocess.run(["umount", "--lazy", place], check=True)


@posix
@each_command
def test_a_disk_that_is_full_already(home, disk, name):
    (disk / "filler").write_bytes(bytes(2**21))
    result = command(*words(name, disk / "out"))
    assert (result.exit_code, debits(), names_in(disk)) == (2, 0, ["filler"])
    assert "No space left" in result.stderr


@posix
def test_a_disk_too_small_for_the_rows(home, disk):
    result = command(*words("release", disk / "out"), "--rows", 10**6)
    assert (result.exit_code, debits(), "needs about 8.0 MB" in result.stderr) == (2, 0, True)


@posix
@each_command
def test_a_disk_that_fills_after_the_debit_and_holds_the_temporary_folder_too(home, disk, name):
    fault = f"at(spending, 'debit', lambda: os.system('cat /dev/zero > {disk}/filler'))"
    assert_rescued(name, run(words(name, disk / "out"), fault, env={"TMPDIR": str(disk)}))
    assert names_in(disk) == ["filler"]


@each_command
@pytest.mark.parametrize("out", ["x" * 300, "new/" + "x" * 300 + "/out", "t.csv/out"], ids=["name", "parent", "file"])
def test_an_output_that_cannot_be_made(home, name, out):
    before = sorted(home.iterdir())
    assert (command(*words(name, out)).exit_code, debits(), sorted(home.iterdir())) == (2, 0, before)


@pytest.mark.parametrize(("name", "exists"), [("release", True), ("classify", False), ("live", False)])
def test_two_runs_cannot_share_an_output(home, name, exists):
    if exists:
        Path("out").mkdir()
    with paid_run(home / "out", is_folder=name != "classify", epsilon=1, delta=0):
        done = run(words(name))
    assert (done.returncode, debits(), "Another run" in done.stderr) == (2, 0, True)
    assert command(*words(name)).exit_code == 0


def test_every_kernel_is_loaded_before_the_debit(home):
    fault = """
import atexit, gc, numba
def loaded():
    kernels = (each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher)
    return {(each.__name__, len(each.overloads)) for each in kernels if each.overloads}
at(spending, 'debit', lambda: atexit.register(lambda before=loaded(): print('late:', sorted(loaded() - before))))
atexit.register = (lambda register: lambda work: work is gc.freeze or register(work))(atexit.register)
"""
    Path("schema.toml").write_text("rules = [\"town = 'Oslo' OR ill = 'yes'\"]")
    for arguments in (
        [*words("release"), "--schema", "schema.toml", "--rows", "60000"],
        words("live", "b"),
        words("classify", "c"),
    ):
        assert "late: []" in run(arguments, fault).stdout


def test_output_is_utf_8_under_any_code_page(home):
    windows = {"PYTHONIOENCODING": "cp1252"}
    assert "Łódź" in run(words("live"), env=windows).stdout
    Path("schema.toml").write_text(run(["init", "t.csv", "--public"], env=windows).stdout, encoding="utf-8")
    assert "Łódź" in emwem.Schema.read("schema.toml").columns["town"].values


def test_names_that_start_with_a_tilde(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    Path("t.csv").rename("~t.csv")
    assert command("budget", "init", "~ledger", "--epsilon", 3).exit_code == 0
    for out in ("~out", "~/mine"):
        assert command("release", "~t.csv", "--epsilon", 1, "--ledger", "~ledger", "-o", out).exit_code == 0
    assert command("sample", "~out", "-n", 1, "-o", "~rows.csv").exit_code == 0
    assert {"~out", "mine", "~rows.csv"} <= set(names_in(home))


def test_a_ledger_on_a_network_share_gets_a_uri_without_a_host():
    assert ledger_file._uri(PureWindowsPath(r"\\server\share\a b.ledger")) == "file:////server/share/a%20b.ledger"
    assert ledger_file._uri(PureWindowsPath(r"C:\a#1.ledger")) == "file:///C:/a%231.ledger"


@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [
        ("a,b\n", [], "no rows"),
        (
            lines("who,a,b", *(f"p{k},x,{k % 7}" for k in range(3000))),
            ["--person", "who", "--max-rows", 500],
            "No column",
        ),
        (lines("name,patient_id", *(f"N{k}x,{k}" for k in range(3000))), [], "No column"),
    ],
    ids=["no rows", "a huge cap", "only names"],
)
def test_a_table_that_could_give_nothing_stops_before_spending(desk, table, options, reason):
    assert reason in desk.refusal(table, *options, epsilon=1)
    assert desk.release(table, *options, "--force", epsilon=1).rows == []


def test_a_target_or_a_session_that_could_give_nothing_stops_before_spending(home):
    names = pa.table({"name": [f"N{k}x" for k in range(2000)], "a": ["x", "y"] * 1000})
    Path("empty.csv").write_text("town,ill\n")
    with nothing_spent():
        with pytest.raises(emwem.RefusedError, match="'name' is unlikely"):
            emwem.classify(names, target="name", epsilon=1)
        with pytest.raises(emwem.RefusedError, match="no rows"):
            emwem.live(emwem.load("first"), "empty.csv", epsilon=1)


def test_a_count_that_is_all_noise_does_not_set_the_number_of_rows():
    table, schema = pa.table({"who": np.arange(500), "a": ["x"] * 500}), {"columns": {"a": {"values": ["x", "y"]}}}
    receipts = [
        emwem.release(table, epsilon=1e-6, schema=schema, person="who", max_rows=1000).receipt for _ in range(6)
    ]
    assert {(each["rows"], each["note_details"][-1]["kind"]) for each in receipts} == {(1, "rows"), (10_000, "rows")}


def test_progress_that_cannot_be_shown_does_not_end_a_run(home):
    def progress(stage, done):
        raise BrokenPipeError

    assert emwem.release("t.csv", epsilon=1, progress=progress).columns == ("town", "ill")
