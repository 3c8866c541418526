"""Small tables on disk, and the releases made of them."""

import contextlib
import csv
import json
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from support.command import emwem

from emwem.curator.spending import make_accountant

LARGE_EPSILON = 1000


def lines(header, *rows, times=1):
    return "\n".join([header, *rows * times]) + "\n"


@contextlib.contextmanager
def nothing_spent():
    def fail(budget):
        raise AssertionError("The run got as far as spending.")

    token = make_accountant.set(fail)
    try:
        yield
    finally:
        make_accountant.reset(token)


@dataclass
class Published:
    folder: Path
    stderr: str

    @property
    def rows(self):
        with (self.folder / "synthetic.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    @property
    def receipt(self):
        return json.loads((self.folder / "receipt.json").read_text(encoding="utf-8"))

    def column(self, name):
        return [row[name] for row in self.rows]

    def shares(self, *names):
        cells = [row[names[0]] if len(names) == 1 else tuple(row[name] for name in names) for row in self.rows]
        return {cell: count / len(cells) for cell, count in Counter(cells).items()}

    def all_bytes(self):
        """Of every file, and of what the model holds once it is unzipped."""
        with zipfile.ZipFile(self.folder / "model.emwem") as model:
            inside = [model.read(name) for name in model.namelist()]
        return b"\n".join([*(path.read_bytes() for path in self.folder.iterdir()), *inside])


class Desk:
    """Runs commands on a table and a schema that are given as text."""

    def __init__(self, folder):
        self.folder, self.runs = folder, 0

    def file(self, name, content):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, command, table, *options, schema=None):
        path = table if isinstance(table, Path) else self.file("table.csv", table)
        declared = [] if schema is None else ["--schema", self.file("schema.toml", schema)]
        return emwem(command, path, *declared, *options)

    def _release(self, table, options, schema, epsilon):
        self.runs += 1
        out = self.folder / f"out-{self.runs}"
        return out, self.run("release", table, "--epsilon", epsilon, "-o", out, *options, schema=schema)

    def release(self, table, *options, schema=None, epsilon=LARGE_EPSILON):
        out, result = self._release(table, options, schema, epsilon)
        assert result.exit_code == 0, result.stderr
        return Published(out, result.stderr)

    def refusal(self, table, *options, schema=None, epsilon=LARGE_EPSILON):
        """The message of a release that must be turned down, with no output and no accountant."""
        with nothing_spent():
            out, result = self._release(table, options, schema, epsilon)
        assert (result.exit_code, result.stdout, out.exists()) == (2, "", False), result.stderr
        return result.stderr

    def check(self, table, *options, schema=None):
        result = self.run("check", table, "--json", *options, schema=schema)
        report = json.loads(result.stdout)
        assert result.exit_code == (0 if report["ok"] else 2)
        return report


def with_manifest(release, folder, change):
    """A copy of the release's model in `folder`, with a `change` made to its manifest."""
    with zipfile.ZipFile(release / "model.emwem") as whole, zipfile.ZipFile(folder / "model.emwem", "w") as copy:
        change(manifest := json.loads(whole.read("manifest.json")))
        for name in whole.namelist():
            copy.writestr(name, json.dumps(manifest) if name == "manifest.json" else whole.read(name))
    return folder
