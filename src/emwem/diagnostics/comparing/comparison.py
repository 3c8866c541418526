"""`emwem.compare`, and its result: the numbers and the page."""

import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from emwem._checks import nearest_hint, user_path
from emwem._places import place_of, selected
from emwem.coding.text import Floats
from emwem.coding.weights import Weight
from emwem.diagnostics.comparing.distances import Distances, distances, pair_summary
from emwem.diagnostics.comparing.findings import findings
from emwem.diagnostics.comparing.linked import compared_tables
from emwem.diagnostics.comparing.numbers import correlations, moments, tails
from emwem.diagnostics.comparing.page import comparison_html
from emwem.diagnostics.comparing.paired import (
    MAX_COMPARED_CELLS,
    Both,
    Paired,
    PairedColumn,
    by_codebook,
    by_real_values,
    read_columns,
)
from emwem.diagnostics.comparing.prediction import prediction, require_scikit_learn
from emwem.diagnostics.comparing.regression import regression
from emwem.diagnostics.comparing.weighted import of_population
from emwem.errors import RefusedError
from emwem.linked.loading import load
from emwem.linked.release import LinkedRelease
from emwem.readers import open_table
from emwem.releases import Contents, Release, folder
from emwem.releases.contents import Sample
from emwem.releases.folder import MODEL

VERSION = 1
_WORST_PAIRS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Made by `emwem.compare`. It shows exact facts about the real rows: never publish it."""

    _summary: dict[str, Any]
    _html: str

    @property
    def summary(self) -> dict[str, Any]:
        """A copy of what `emwem compare --json` prints. What is undefined is None."""
        return copy.deepcopy(self._summary)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page. A place inside a release's folder is refused."""
        check_outside_releases(target := user_path(path))
        folder.write_file(target, lambda file: file.write(self._html.encode()))

    def __repr__(self) -> str:
        kind = "tables" if "tables" in self._summary else "columns"
        return f"<emwem comparison of {len(self._summary[kind])} {kind}, confidential>"


def check_outside_releases(path: Path) -> None:
    # A link inside a release would be followed by whoever copies the folder, wherever it leads.
    for place in (*Path(os.path.realpath(path)).parents, *Path(os.path.abspath(path)).parents):  # noqa: PTH100
        if os.path.lexists(place / folder.MODEL):
            raise RefusedError(
                f"{path} is inside the release in {place}, which is meant to be published, and a comparison shows "
                "real data. Choose a place outside that folder."
            )


def compared(
    paired: Paired, target: PairedColumn | None, explained: PairedColumn | None, for_models: Paired | None = None
) -> Comparison:
    """Measures the paired tables. Sampling is seeded, so the same tables always give the same result.

    `target` and `explained` are columns of `for_models`, if that is given.
    """
    for_models = for_models or paired
    ordered = [column for column in paired.columns if column.values is not None]
    predicted = None if target is None else prediction(for_models, target, np.random.default_rng(0))
    by_width = distances(paired, np.random.default_rng(0))
    singles = by_width[0].synthetic.tolist()
    columns = {column.name: _column(column, tv) for column, tv in zip(paired.columns, singles, strict=True)}
    summary = {
        "version": VERSION,
        "confidential": True,
        "rows": (paired.unweighted or paired.rows)._asdict(),
        "bins": paired.bins,
        "mean_tv": float(by_width[-1].synthetic.mean()),
        "marginals": [each.summary() for each in by_width],
        "columns": columns,
        "findings": findings(paired, columns),
        "worst_pairs": _worst_pairs(paired, by_width[1]) if len(by_width) > 1 else [],
        "tails": {column.name: tails(column) for column in ordered},
        "correlations": correlations(ordered, np.random.default_rng(0)),
        "regression": regression(for_models, explained, np.random.default_rng(0)),
        "prediction": predicted,
        "left_out": paired.left_out,
        "notes": list(paired.notes),
    }
    return Comparison(summary, comparison_html(paired, by_width, summary))


def _worst_pairs(paired: Paired, pairs: Distances) -> list[dict[str, Any]]:
    worst = np.argsort(-pairs.synthetic, kind="stable")[:_WORST_PAIRS]
    return [pair_summary(paired, pairs.marginals[k], float(pairs.synthetic[k])) for k in worst]


def _column(column: PairedColumn, distance: float) -> dict[str, Any]:
    blank = Both(*(float(np.mean(codes == column.blank_code)) for codes in column.codes))
    summary = {"type": column.kind, "tv": distance, "blank": blank._asdict()}
    numbers = column.values if column.kind in ("integer", "number", "duration") else None
    found = Both(*map(moments, numbers or (np.empty(0), np.empty(0))))
    for at, name in enumerate(("mean", "deviation")):
        summary[name] = {"real": found.real[at], "synthetic": found.synthetic[at]}
    constant = np.ptp(column.codes.real) == 0 and not found.real[1]
    return summary | {"undefined": "all blank" if blank.real == 1 else "constant" if constant else None}


def compare(
    real: Any,
    synthetic: Any,
    *,
    target: str | None = None,
    weight: str | None = None,
    table: str | None = None,
    query: str | None = None,
) -> Comparison:
    """Measure synthetic rows against the real ones. It spends no budget, and its result is confidential.

    Args:
        real: A path, or a pandas, Polars, Arrow or DuckDB frame. For linked tables, what `release` took.
        synthetic: A `Release` or its folder, which is compared in its own bins; or any tool's rows, as a path or a
            frame, which are compared in bins made from the real table.
        target: A column to predict, with a model trained on each table, which needs scikit-learn. It is also the one
            that the regression explains, in place of the release's own target or a column of numbers.
        weight: The real table's survey weights, to compare with the population. A release knows its own.
        table, query: For `real`, as for `emwem.release`.
    """
    real = selected(real, table, query)
    if target is not None:
        require_scikit_learn()
    if isinstance(synthetic, str | os.PathLike) and _is_release(user_path(synthetic)):
        synthetic = load(synthetic)
    if isinstance(synthetic, LinkedRelease):
        if target is not None:
            raise RefusedError("--target does not yet work on linked tables or histories. Compare one table's file.")
        summary, html = compared_tables(real, synthetic._published)
        return Comparison({"version": VERSION} | summary, html)
    if isinstance(synthetic, Release):
        own = synthetic._contents.codebook.weight
        source = own.source if own and weight in (None, own.name) else None if weight is None else Weight(weight)
        paired, weights = _with_release(real, synthetic._contents, source)
    else:
        paired, weights = _with_rows(real, synthetic, source := None if weight is None else Weight(weight))
    paired, thinned = of_population(paired, weights, source.column) if source and weights else (paired, paired)
    if target is not None:
        return compared(paired, column := _target(thinned, target), column, thinned)
    steered = synthetic._contents.receipt.target if isinstance(synthetic, Release) else None
    return compared(paired, None, next((each for each in thinned.columns if each.name == steered), None), thinned)


def compare_into(
    page: Path | None, real: Any, synthetic: str, target: str | None, weight: str | None = None
) -> Comparison:
    """Compares, and saves the page if there is a path for it. The path is checked before anything is read."""
    if page is not None:
        check_outside_releases(page := user_path(page))
        for source in (user_path(place_of(real)), user_path(synthetic)):
            if page.exists() and source.exists() and page.samefile(source):
                raise RefusedError(f"{page} is one of the tables to compare. Choose another name for the page.")
    comparison = compare(real, synthetic, target=target, weight=weight)
    if page is not None:
        comparison.save(page)
    return comparison


def _is_release(path: Path) -> bool:
    return path.suffix == Path(MODEL).suffix or os.path.lexists(path / MODEL)


def _with_rows(real: Any, synthetic: Any, weight: Weight | None) -> tuple[Paired, Both[Floats] | None]:
    first = open_table(real)
    second = open_table(synthetic, expected_columns=first.names)
    real_text = read_columns(first.batches(), first.names, "real")
    text = Both(real_text, read_columns(second.batches(), second.names, "synthetic"))
    weights = _weights(weight, text) if weight else None
    others = ({name: cells for name, cells in side.items() if not weight or name != weight.column} for side in text)
    return by_real_values(*others), weights


def _weights(weight: Weight, text: Both[dict[str, pa.DictionaryArray]]) -> Both[Floats]:
    """Synthetic rows without the column weigh alike."""
    if (name := weight.column) not in text.real:
        raise RefusedError(f"The real table has no column {name!r} of weights.{nearest_hint(name, text.real)}")
    real, rows = weight.read(text.real[name]), len(next(iter(text.synthetic.values())))
    if name not in text.synthetic:
        return Both(real, np.full(rows, np.nansum(real) / rows))
    return Both(real, Weight(name).read(text.synthetic[name]))


def _with_release(real: Any, contents: Contents, weight: Weight | None) -> tuple[Paired, Both[Floats] | None]:
    codebook, person = contents.codebook, contents.receipt.person
    if not codebook.sources:
        raise RefusedError("The release models no column, so there is nothing to compare.")
    read = [name for name, kind in codebook.kinds.items() if kind != "computed"]
    table = open_table(real, expected_columns=[*read, *codebook.left_out])
    if missing := [name for name in codebook.sources if name not in table.names]:
        raise RefusedError(
            f"The real table has no column {missing[0]!r}, which the release has. Give the table that it was made from."
        )
    rows = min(contents.rows.shape[1], MAX_COMPARED_CELLS // len(codebook.sources))

    def published() -> Iterator[pa.RecordBatch]:
        """The text of `synthetic.csv`, so that what is compared is what was written."""
        for chunk in Sample.published(replace(contents, row_count=rows)):
            yield from codebook.format(chunk).to_batches()

    def wanted(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name in codebook.sources or (weight and name == weight.column)]

    real_text = read_columns(table.batches(), wanted(table.names), "real")
    text = Both(real_text, read_columns(published(), wanted(codebook.names), "synthetic"))
    paired = by_codebook(codebook, *text, [name for name in table.names if not weight or name != weight.column])
    notes = [f"Only the first {rows:,} synthetic rows were compared."] if rows < contents.row_count else []
    if person is not None:
        notes.append(
            f"The release kept at most {person.max_rows} rows of each person. All real rows are compared here, "
            "so these errors include the effect of that cap, which the certificate's do not."
        )
    return replace(paired, notes=(*paired.notes, *notes)), _weights(weight, text) if weight else None


def _target(paired: Paired, name: str) -> PairedColumn:
    columns = {column.name: column for column in paired.columns}
    if name not in columns:
        hint = nearest_hint(name, columns)
        raise RefusedError(f"--target names {name!r}, which is not a compared column.{hint}")
    return columns[name]
