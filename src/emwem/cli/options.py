"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    str,
    typer.Argument(metavar="FILE", help="CSV, Excel, Parquet, Stata, SPSS, SAS, zip, SQLite, DuckDB or postgresql://"),
]
TableName = Annotated[
    str | None, typer.Option("--table", metavar="NAME", help="A database's table, a sheet, or a zipped file.")
]
Query = Annotated[str | None, typer.Option("--query", metavar="SQL", help="A SELECT whose rows are the private table.")]
ReleaseFolder = Annotated[Path, typer.Argument(metavar="RELEASE", help="The folder that `emwem release` wrote.")]
Epsilon = Annotated[float, typer.Option(help="The privacy loss to spend. A usual choice is 1.")]
Delta = Annotated[float, typer.Option(help="The chance that the bound on privacy loss fails.")]
SchemaFile = Annotated[Path | None, typer.Option("--schema", help="Public facts about the columns: TOML or JSON.")]
PersonColumn = Annotated[str | None, typer.Option("--person", metavar="COLUMN", help="Protect people, not rows.")]
MaxRows = Annotated[
    int | None, typer.Option(metavar="K", help="The most rows of one person. By default, a noisy choice.")
]
WeightColumn = Annotated[
    str | None, typer.Option("--weight", metavar="COLUMN", help="Survey weights, to estimate the population.")
]
MaxWeight = Annotated[float | None, typer.Option(metavar="W", help="The cap on a weight. By default, a noisy choice.")]
Keep = Annotated[list[str] | None, typer.Option(metavar="A,B", help="A relationship that matters most. Repeatable.")]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="A column that models will predict.")]
Analysis = Annotated[
    list[str] | None, typer.Option(metavar="TEXT", help="A query or a formula to get right. Repeatable.")
]
AnalysesFile = Annotated[Path | None, typer.Option(metavar="FILE", help="More of them, one on each line.")]
AnalysisShare = Annotated[float | None, typer.Option(help="Their share of the budget, 0.3 by default.")]
Family = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of the formulas, such as poisson. By default, by outcome.")
]
Totals = Annotated[
    list[str] | None, typer.Option(metavar="FILE", help="Public counts that the rows must match. Repeatable.")
]
Like = Annotated[
    Path | None,
    typer.Option(metavar="RELEASE", help="An earlier release, whose labels, bins and model to start from."),
]
LedgerFile = Annotated[Path | None, typer.Option("--ledger", help="Charge the run to this ledger.")]
SparkMaster = Annotated[str | None, typer.Option("--spark", metavar="MASTER", help="Count in Spark's executors.")]
Force = Annotated[bool, typer.Option("--force", help="Go on even if many cells do not fit the schema.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
OrderColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="With --person: whole histories, in this order.")
]
