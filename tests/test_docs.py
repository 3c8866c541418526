"""The manual's examples hold, its links lead somewhere, and its reference is complete."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import surface
from support.command import emwem

from emwem.learning import draws
from emwem.online import query_release

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "examples" / "README.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for theory in (draws, query_release):  # These take no noise from a run's accountant.
        monkeypatch.setattr(theory, "_bits", np.random.default_rng(0).bytes)


def run_examples(page):
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    return names


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, scratch):
    nodes = ast.walk(ast.parse("".join(blocks(page, "python"))))
    assert any(isinstance(node, ast.Assert) for node in nodes), "The page's examples assert nothing."
    run_examples(page)


def test_the_readmes_example_saves_a_release_that_protects_patients(scratch):
    receipt = run_examples(ROOT / "README.md")["release"].receipt
    assert (receipt["epsilon"], receipt["person"]) == (1, {"column": "patient", "max_rows": 3})
    saved = {path.name for path in Path("published").iterdir()}
    assert saved == {"synthetic.csv", "receipt.json", "model.emwem", "report.html"}


@pytest.mark.parametrize("page", ["README.md", "docs/guide/tutorial.md"])
def test_command_examples(page, scratch):
    lines = "".join(blocks(ROOT / page, "console")).replace("\\\n", "").splitlines()
    words = [shlex.split(line.removeprefix("uv run --no-dev "), comments=True) for line in lines]
    commands = [command[1:] for command in words if command[:1] == ["emwem"]]
    assert commands
    for command in commands:
        result = emwem(*command)
        assert result.exit_code == 0, (command, result.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
        return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]

    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\((docs/[^)#]*)\)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert set((ROOT / "docs").rglob("*.md")) <= {ROOT / path for path in linked}


def test_the_reference_has_every_command_option_and_choice():
    page = ROOT / "docs" / "reference" / "commands.md"
    usages = re.findall(r"^emwem .*(?:\n +.*)*", "".join(blocks(page, "text")), re.M)
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    missing = []
    for path, options in surface.commands().items():
        command, _, choice = path.partition(" --")
        usage = "".join(each for each in usages if each.startswith(f"{command} "))
        # The prose gives the program's own options, and the short forms that all commands share.
        long = re.findall(r"[\w-]+", prose if command == "emwem" else usage)
        short = re.findall(r"`(-\w)`", prose)
        wanted = choice.split()[1:] + [flag for flag in options if flag.startswith("-")]
        missing += [f"{command} {word}" for word in wanted if word not in long + short]
        if not usage:
            missing.append(command)
    assert not missing


def test_the_reference_has_every_public_name():
    """Members of the theory's classes are left to their docstrings."""
    text = (ROOT / "docs" / "reference" / "python.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"^## `(.*?)`\n(.*?)(?=^## |\Z)", text, re.M | re.S))
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", text, re.M))
    rows |= {"live()": rows["Session"], "compare()": rows["Comparison"]}
    missing = []
    for path in surface.library():
        module, name, member = re.fullmatch(r"(emwem(?:\.online|\.learning)?)\.([^.]+)\.?(.*)", path).groups()
        found = re.search(rf"`{re.escape(name)}`|^{name.removesuffix('()')}\(", sections[module], re.M)
        if found and module == "emwem" and member and not member.startswith("_"):
            found = re.search(rf"`{member}\b", rows[name])
        if not found:
            missing.append(path)
    assert not missing


def test_the_trusted_files_exist_and_hold_all_that_they_import():
    """Beyond them, trusted code may use only declarations, messages, and the limits of the certificate."""
    table = (ROOT / "docs" / "privacy.md").read_text(encoding="utf-8").partition("### The trusted files")[2]
    patterns = re.findall(r"`([\w/*]+\.py)`", table.partition("Import contracts")[0])
    source = ROOT / "src" / "emwem"
    assert all(list(source.glob(pattern)) for pattern in patterns)
    packages = {pattern.partition("/")[0].removesuffix(".py") for pattern in patterns}
    whole = [path for pattern in patterns if "*" in pattern for path in source.glob(pattern)]
    imported = {name for path in whole for name in re.findall(r"from emwem\.(\w+)", path.read_text(encoding="utf-8"))}
    assert imported - packages == {"_checks", "certificate", "errors", "notes", "schema"}
