"""The command as a newcomer meets it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support.command import emwem

from emwem.cli import app

MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "commands.md"


def commands(group, *path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, *path, name)
        else:
            yield " ".join([*path, name]), command


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usage")
    (folder / "wards.csv").write_text("ward,night\n" + "east,yes\nwest,no\n" * 500)
    (folder / "wards.toml").write_text('[columns.ward]\nvalues = ["east", "west"]\n[columns.night]\n')
    (folder / "bad.toml").write_text('[columns.ward]\ntype = "txt"\n')
    made = emwem("release", folder / "wards.csv", "--epsilon", 3, "-n", 900, "-o", folder / "out", "--json")
    assert json.loads(made.stdout) == json.loads((folder / "out" / "receipt.json").read_text())
    return folder


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_lists_exactly_the_options_of_the_help(name):
    [usage] = re.findall(rf"^emwem {name} (.*(?:\n +.*)*)", MANUAL.read_text(), re.M)
    shown = emwem(*name.split(), "-h").stdout
    offered = re.findall(r"(?:^  (?:-\w, )?| / )(--[\w-]+)", shown, re.M)
    assert sorted(re.findall(r"--[\w-]+", usage)) == sorted(set(offered) - {"--help"})


def test_the_list_of_commands_cuts_no_summary_short():
    assert not emwem("--help").stdout.partition("Commands:")[2].count("...")


def test_version():
    assert re.fullmatch(r"emwem \d+\.\d+\S*\n", emwem("--version").stdout)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("release absent.csv --epsilon 1 -o new", "absent.csv cannot be read"),
        ("release wards.csv -o new", "Missing option '--epsilon'"),
        ("release wards.csv --epsilon 1 -o new --schema bad.toml", "columns.ward.type"),
        ("release wards.csv --epsilon 1 -o new --max-rows 2", "--person"),
        ("release wards.csv --epsilon 1 -o out", "already holds a release"),
        ("release wards.csv --epsilon 1 -o new --spark local", "pip install '.[spark]'"),
        ("sample absent", "no release at absent"),
        ("sample out -o new.xlsx", ".csv, .parquet, .dta or .sav"),
        ("ask out", "Give a query"),
    ],
)
def test_everyday_mistakes(folder, monkeypatch, line, message):
    monkeypatch.chdir(folder)
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    result = emwem(*line.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(folder.glob("new*"))


@pytest.mark.parametrize(
    "words",
    [
        ["check", "wards.csv"],
        ["plan", "--schema", "wards.toml", "--epsilon", 1, "-n", 1000],
        ["budget", "init", "wards.ledger", "--epsilon", 1],
        ["compare", "wards.csv", "out", "-o", "compare.html"],
        ["ask", "out", "SELECT ward, count(*) FROM t GROUP BY ward"],
    ],
    ids=lambda words: words[0],
)
def test_json_is_all_that_is_printed(folder, monkeypatch, words):
    monkeypatch.chdir(folder)
    assert json.loads(emwem(*words, "--json").stdout)


@pytest.mark.parametrize("line", ["sample out", "budget init piped.ledger --epsilon 1"], ids=["long", "short"])
def test_a_closed_pipe_ends_quietly(folder, line):
    reading, writing = os.pipe()
    os.close(reading)
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    command = [sys.executable, "-m", "emwem", *line.split()]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, cwd=folder, env=buffered)
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")
