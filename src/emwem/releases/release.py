"""The published object."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from emwem._checks import user_path
from emwem.analyses import curves
from emwem.analyses.answering import Coefficients, coefficients, design_of
from emwem.analyses.exchange import Table, exchanged
from emwem.analyses.tables import tables_of
from emwem.errors import RefusedError
from emwem.queries import Answer, Answerer
from emwem.queries.estimates import SyntheticRows
from emwem.queries.limits import Measured
from emwem.releases import folder as folders
from emwem.releases.conditions import sample_where
from emwem.releases.contents import Contents, Sample
from emwem.releases.model_file import read_model, write_model
from emwem.releases.writers import FORMATS, checked_format, table_files, write_rows

StrPath = str | os.PathLike[str]
_OTHER_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods", ".tsv", ".json", ".gz", ".zip", ".sas7bdat", ".xpt", ".zsav")
"""Under these names, other programs would misread a CSV file."""


@dataclass(frozen=True, eq=False, repr=False)
class Release:
    """Made by `emwem.release` or `emwem.load`. It holds no private row, and using it costs no privacy."""

    _contents: Contents
    _as_frame: Callable[[Sample], Any] = Sample.table

    @property
    def receipt(self) -> dict[str, Any]:
        """A copy of what `receipt.json` holds."""
        return self._contents.receipt.to_json()

    @property
    def columns(self) -> tuple[str, ...]:
        """The published columns, in the input's order."""
        return self._contents.codebook.names

    def synthetic(self) -> Any:
        """The rows of `synthetic.csv`, which the certificate speaks of. They are more accurate than a `sample`."""
        return self._as_frame(Sample.published(self._contents))

    def ask(self, sql: str) -> Answer:
        """A dict for each group: its columns, `estimate`, 95% limits `low` and `high` (or None), and their `basis`."""
        return self._answerer.ask(sql)

    def regress(self, formula: str, *, family: str | None = None) -> Coefficients:
        """A dict for each `term`: its `estimate`, 95% limits `low` and `high`, their `basis`, or a `reason` for none.

        Logistic coefficients are logs of odds ratios, and those of `Surv(time, event)` are logs of hazard ratios.
        """
        measured = self._contents.analyses.regressions
        design = design_of(formula, family, self._contents.codebook, measured)
        return coefficients(design, measured, self._answerer.rows.table, self._contents.support)

    def survival(self, formula: str, *, plot: StrPath | None = None) -> curves.Points:
        """The curves of `Surv(time, event) ~ group`: a dict for each group and `time`, with the keys of `regress`.

        The `estimate` is the share with no event up to that time. `plot` names a .png, .svg or .pdf file to draw.
        """
        contents = self._contents
        points = curves.points(formula, contents.codebook, contents.analyses.life_tables, self._answerer.rows.table)
        if plot is not None:
            curves.plot(user_path(plot), formula, points)
        return points

    @functools.cached_property
    def _answerer(self) -> Answerer:
        contents, codebook = self._contents, self._contents.codebook
        total, pool, stored = round(contents.model.total), contents.model.pool, contents.rows
        # A table that was asked to be short is a poor sample of the model.
        has_totals = bool(contents.receipt.totals)
        enough = min(total // 2 if codebook.weight else total, pool.shape[1])
        codes = stored if has_totals or stored.shape[1] >= max(1, enough) else pool
        units = contents.units if codes is stored else None
        if codes is pool and (contents.mover is not None or contents.analyses.unfitted):
            moved = codebook.draw(pool, rng := np.random.default_rng(0))
            moved = moved if contents.mover is None else contents.mover.shuffle(moved, rng)
            if tables := [Table.of(each, codebook) for each in contents.analyses.unfitted]:
                moved, _ = exchanged(codebook, tables, moved, total, contents.draw, rng)
            codes, units = codebook.codes_of(moved), codebook.units_of(moved)
        table = replace(Sample.published(contents), size=codes.shape[1], first_rows=codes, first_units=units).table()
        laplace = any(step.mechanism == "laplace" for step in contents.receipt.steps)
        measured = Measured(codebook, contents.measurements, laplace)
        rows, accuracy, results = SyntheticRows(codebook, table), contents.receipt.accuracy, contents.analyses
        certified = stored[:, : accuracy.rows]
        answerer = Answerer(
            rows, codes, total, measured, accuracy, certified, results.sums, results.tallies, results.totals
        )
        if contents.weights is not None and codebook.weight is not None:
            answerer.weights = contents.weights / codebook.weight.mean
        return answerer

    def sample(self, n: int | None = None, *, seed: int | None = None, where: str | None = None) -> Any:
        """`n` new rows, by default as many as `synthetic` has, in the kind of frame that came in.

        With `where`, a SQL condition, all `n` rows satisfy it.
        """
        return self._as_frame(sample_where(self._contents, n, seed, where))

    def write_sample(
        self, to: StrPath | BinaryIO, n: int | None = None, *, seed: int | None = None, where: str | None = None
    ) -> None:
        """Write a `sample` to a path or a binary file: as CSV, unless the path ends in `.parquet`, `.dta` or `.sav`."""
        sample = sample_where(self._contents, n, seed, where)
        if not isinstance(to, str | os.PathLike):
            write_rows(to, sample, sample.codebook, "csv")
            return
        target = user_path(to)
        file_format = format_of(target)
        folders.write_file(target, lambda file: write_rows(file, sample, sample.codebook, file_format))

    def save(self, folder: StrPath, *, format: str = "csv") -> None:
        """Write all the release's files into `folder`, or none. A folder that holds a release is refused."""
        from emwem.releases.report import report_html
        from emwem.releases.report.findings import Findings

        contents, rows = self._contents, Sample.published(self._contents)
        queries = contents.analyses.queries
        tables = list(tables_of(queries, self._answerer)) if queries else []
        findings = Findings.of(contents, self._answerer.rows.table, tables) if contents.receipt.analyses else None
        files: dict[str, folders.Writer] = {
            folders.MODEL: lambda file: write_model(file, contents),
            folders.RECEIPT: lambda file: file.write(contents.receipt.to_bytes()),
            folders.REPORT: lambda file: file.write(report_html(contents, findings).encode()),
            f"synthetic.{checked_format(format)}": lambda file: write_rows(file, rows, contents.codebook, format),
        }
        if queries:
            files |= table_files(queries, tables)
        folders.write_folder(user_path(folder), files)

    def _write_model(self, file: BinaryIO) -> None:
        write_model(file, self._contents)

    def __repr__(self) -> str:
        receipt = self._contents.receipt
        shape = f"{self._contents.row_count:,} rows, {len(self.columns)} columns"
        return f"<emwem.Release: {shape}, epsilon {receipt.epsilon}, delta {receipt.delta}>"


def format_of(path: Path) -> str:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise RefusedError(f"Rows cannot be written as {path.suffix}. End the name in .csv, .parquet, .dta or .sav.")
    return checked_format(ending) if (ending := path.suffix.lower()[1:]) in FORMATS else "csv"


def load(path: StrPath) -> Release:
    """Open a release from its folder or its `model.emwem`. Its samples are Arrow tables."""
    found = user_path(path)
    return Release(read_model(found / folders.MODEL if found.is_dir() else found))
