"""The commands that spend budget or use what it bought: release, sample, ask, classify, predict and budget."""

import contextlib
import itertools
import json
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import emwem
from emwem._places import selected
from emwem.cli import options
from emwem.cli.lines import MAX_AHEAD, Lines
from emwem.cli.terminal import deliver, printable, progress_bar, say, say_unit, tabulated
from emwem.errors import RefusedError

if TYPE_CHECKING:
    pass

budget = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Keep count of all that a data set has spent.")

File = Annotated[Path, typer.Argument(metavar="LEDGER", help="One file for each data set.")]


def release(
    data: options.Data,
    epsilon: options.Epsilon,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FOLDER", help="Where to write the release.")],
    table: options.TableName = None,
    query: options.Query = None,
    schema: options.SchemaFile = None,
    delta: options.Delta = 1e-9,
    ledger: options.LedgerFile = None,
    rows: Annotated[
        int | None, typer.Option("--rows", "-n", help="How many synthetic rows. By default, the noisy count.")
    ] = None,
    person: options.PersonColumn = None,
    max_rows: options.MaxRows = None,
    order: options.OrderColumn = None,
    weight: options.WeightColumn = None,
    max_weight: options.MaxWeight = None,
    keep: options.Keep = None,
    target: options.Target = None,
    analysis: options.Analysis = None,
    analyses: options.AnalysesFile = None,
    analysis_share: options.AnalysisShare = None,
    family: options.Family = None,
    public: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table to start from. It gets no protection.")
    ] = None,
    totals: options.Totals = None,
    like: options.Like = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="pool, mwem, mwem-averaged or dualquery.")] = "pool",
    file_format: Annotated[str, typer.Option("--format", metavar="NAME", help="csv, parquet, dta or sav.")] = "csv",
    spark: options.SparkMaster = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Publish a table: synthetic rows, a model, a receipt and a report."""
    from emwem.analyses.named import lines_of
    from emwem.api.publishing import release_into
    from emwem.saving import paid_run

    with paid_run(out, is_folder=True, epsilon=epsilon, delta=delta) as run:
        with progress_bar() as progress:
            receipt = release_into(
                run,
                file_format,
                selected(data, table, query),
                epsilon=epsilon,
                delta=delta,
                schema=schema,
                ledger=ledger,
                rows=rows,
                person=person,
                max_rows=max_rows,
                order=order,
                weight=weight,
                max_weight=max_weight,
                keep=keep or (),
                target=target,
                analyses=[*(analysis or ()), *(() if analyses is None else lines_of(analyses))],
                analysis_share=analysis_share,
                family=family,
                public=public,
                like=like,
                totals=totals or (),
                method=method,
                spark=spark,
                force=force,
                progress=progress,
            ).receipt
        say_unit(receipt["unit"])
        try:
            deliver(json.dumps(receipt) if as_json else _summary(receipt, out))
        except OSError as error:
            say(f"Wrote the release to {out}, but could not print its summary: {error.strerror}.")


def _summary(receipt: dict[str, Any], out: Path) -> str:
    published = sum("left_out" not in facts for facts in receipt["columns"].values())
    people = f", for {receipt['people']:,} people," if "people" in receipt else ""
    return (
        f"Wrote {receipt['rows']:,} synthetic rows of {published} columns{people} to {out}\n"
        f"Spent epsilon {receipt['epsilon']:g} and delta {receipt['delta']:g} for each {receipt['unit']}."
        f"{_headline(receipt['accuracy'])}"
    )


def _headline(accuracy: dict[str, Any]) -> str:
    from emwem.certificate import Certificate, Interval

    error = Certificate.model_validate(accuracy).headline
    if not isinstance(error, Interval):
        return ""
    misplaced = f"of rows misplaced in the average {accuracy['width']}-column table"
    if error.is_vague():
        return f"\nCertified error: up to {error.high:.1%} {misplaced} (95% limit; the noise allows no close estimate)."
    return f"\nCertified error: {error.estimate:.1%} {misplaced} (95% limits {error.low:.1%} to {error.high:.1%})."


def sample(
    folder: options.ReleaseFolder,
    rows: Annotated[int | None, typer.Option("--rows", "-n", help="By default, as many as the release has.")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same rows.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A condition that every row meets.")] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A .csv, .parquet, .dta or .sav file. By default, stdout.")
    ] = None,
) -> None:
    """Draw more synthetic rows from a release. It costs no privacy."""
    emwem.load(folder).write_sample(out or sys.stdout.buffer, rows, seed=seed, where=where)


def ask(
    folder: options.ReleaseFolder,
    sql: Annotated[
        str | None, typer.Argument(metavar="SQL", help="A query. With --live, by default, each line of stdin.")
    ] = None,
    live: Annotated[str | None, typer.Option(metavar="FILE", help="Measure answers on this private table.")] = None,
    table: options.TableName = None,
    query: options.Query = None,
    epsilon: Annotated[float | None, typer.Option(help="The privacy loss that --live spends.")] = None,
    delta: options.Delta = 1e-9,
    ledger: options.LedgerFile = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FOLDER", help="Save the release with what --live measured.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of the --live file, if its schema declares one.")] = None,
    questions: Annotated[
        int | None, typer.Option(metavar="N", help="How many will be typed for --live, so that they share its budget.")
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Answer a SQL query, with 95% limits. It costs no privacy, unless it is --live."""
    if live is None:
        if any(option is not None for option in (epsilon, ledger, out, encoding, questions, table, query)):
            raise RefusedError(
                "--epsilon, --ledger, --out, --encoding, --questions, --table and --query need --live FILE. Add it."
            )
        if sql is None:
            raise RefusedError('Give a query, as in: emwem ask out/ "SELECT count(*) FROM t"')
        _show_answer(emwem.load(folder).ask(sql), as_json)
        return
    if epsilon is None:
        raise RefusedError("A live session spends privacy. Say how much, with --epsilon.")

    from emwem.saving import paid_run
    from emwem.sessions.session import count_questions, live_into

    release = emwem.load(folder)
    typed = Lines(sys.stdin.buffer if sql is None else None)
    ahead = [sql] if sql is not None else typed.ahead
    if typed.are_all_ahead:
        found = count_questions(release, ahead)  # A session for mistyped queries alone would be wasted.
        questions = found if questions is None else questions
    elif questions is None and len(ahead) > MAX_AHEAD:
        questions = len(ahead)
    settings = {"epsilon": epsilon, "delta": delta, "ledger": ledger, "encoding": encoding, "force": force}
    with (
        paid_run(out, is_folder=True, epsilon=epsilon, delta=delta) as run,
        live_into(run, release, selected(live, table, query), questions=questions, **settings) as session,
    ):
        say(f"Spent epsilon {epsilon:g} and delta {delta:g}. Up to {session.updates_left} answers can be measured.")
        for asked in itertools.chain(ahead, typed.rest(run.interruptible)):
            try:
                _show_answer(session.ask(asked), as_json)
            except RefusedError as error:
                say(f"emwem: {error}")
                if as_json:
                    deliver("[]")  # Keeps answers in step with questions.
    if out is not None:
        say(f"Wrote the release, with the session's measurements and receipt, to {out}")


def _show_answer(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json or not rows:
        deliver(json.dumps(rows) if as_json else "No synthetic row matches, so there are no groups.")
        return
    names = [name for name in rows[0] if name != "pooled"]
    first = names.index("estimate")
    cells = ([_formatted(row[name], at < first) for at, name in enumerate(names)] for row in rows)
    lines = tabulated(names, cells, range(first, len(names) - 1))
    marks = ["", *("  (pooled)" * ("pooled" in row) for row in rows)]
    deliver("\n".join(line + mark for line, mark in zip(lines, marks, strict=True)))


def _formatted(value: Any, is_group: bool) -> str:
    if value is None:
        return "(blank)" if is_group else "-"
    if is_group or isinstance(value, str):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def classify(
    data: options.Data,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")],
    epsilon: options.Epsilon,
    test: Annotated[str | None, typer.Option(metavar="FILE", help="Rows to measure the accuracy on.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="Save it here, as JSON.")] = None,
    table: options.TableName = None,
    query: options.Query = None,
    schema: options.SchemaFile = None,
    delta: options.Delta = 1e-9,
    person: options.PersonColumn = None,
    max_rows: options.MaxRows = None,
    rounds: Annotated[int | None, typer.Option(help="How many rules vote. By default, set by the budget.")] = None,
    ledger: options.LedgerFile = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Learn readable rules that predict one column."""
    from emwem.classifiers.training import classify_into
    from emwem.saving import paid_run

    def show(classifier: "emwem.Classifier", accuracy: float | None) -> None:
        bar.close()
        receipt = classifier.receipt
        say_unit(receipt["unit"])
        if accuracy is not None:
            say(f"Confidential: the accuracy on {test} is {accuracy:.4f}. It is exact, and outside the guarantee.")
        spent = f"Spent epsilon {receipt['epsilon']:g} and delta {receipt['delta']:g} for each {receipt['unit']}."
        if as_json:
            result = {"accuracy": accuracy, "confidential": [] if accuracy is None else ["accuracy"]}
            deliver(json.dumps(result | {"classes": classifier.classes, "rules": classifier.describe()} | receipt))
        else:
            deliver(f"{printable(classifier.describe())}\n{spent}")

    with paid_run(out, is_folder=False, epsilon=epsilon, delta=delta) as run, contextlib.ExitStack() as bar:
        classify_into(
            run,
            selected(data, table, query),
            test,
            show,
            target=target,
            epsilon=epsilon,
            delta=delta,
            schema=schema,
            person=person,
            max_rows=max_rows,
            rounds=rounds,
            ledger=ledger,
            force=force,
            progress=bar.enter_context(progress_bar()),
        )


def predict(
    classifier: Annotated[Path, typer.Argument(metavar="CLASSIFIER", help="What `emwem classify -o` saved.")],
    data: Annotated[str | None, typer.Argument(metavar="FILE", help="Without one, the rules are printed.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="By default, stdout.")] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add the chance of each class.")] = False,
) -> None:
    """Predict a class for each row of a file, as CSV. This spends nothing."""
    from emwem import Classifier

    loaded = Classifier.load(classifier)
    if data is None and probabilities:
        raise emwem.RefusedError("--probabilities needs a FILE of rows to predict.")
    if data is None:
        print(printable(loaded.describe()))
    else:
        loaded.write_predictions(data, sys.stdout.buffer if out is None else out, probabilities=probabilities)


@budget.command("init")
def create_ledger(
    file: File,
    epsilon: Annotated[float, typer.Option(help="The privacy loss of all runs together. It cannot be changed.")],
    delta: options.Delta = 1e-6,
    as_json: options.AsJson = False,
) -> None:
    """Make a ledger."""
    statement = emwem.Ledger.create(file, epsilon=epsilon, delta=delta).statement()
    made = f"Made {file}, with epsilon {epsilon:g} and delta {delta:g} in all. Give it to each run as --ledger."
    print(json.dumps(statement) if as_json else made)


@budget.command("show")
def show_ledger(file: File, as_json: options.AsJson = False) -> None:
    """Show what was spent, and what still fits."""
    statement = emwem.Ledger(file).statement()
    print(json.dumps(statement) if as_json else _described(statement))


def _described(statement: dict[str, Any]) -> str:
    entries = statement["entries"]
    lines = [
        "Used {share_used:.1%} of the budget: rho {rho_spent:.4g} of {rho_total:.4g}".format(**statement),
        "Spent epsilon {epsilon_spent:.4g} of {epsilon_total:g}, at delta {delta_total:g}".format(**statement),
    ]
    if entries:
        header = ["Time", "What", "Epsilon", "Delta", "Rho", "Unit"]
        forms = ["{time}", "{what}", "{epsilon:g}", "{delta:g}", "{rho:.4g}", "{unit}"]
        rows = [[form.format(**entry) for form in forms] for entry in entries]
        lines += ["", *tabulated(header, rows, range(2, 5))]
        lines += ["", f"Runs like the last that still fit: {statement['repeats_left']}"]
    lines.append(f"Largest epsilon of one more run: {statement['largest_epsilon']:g}")
    if not statement["delta_total"]:  # Epsilons do add, and rho plays no part.
        lines[0] = lines[0].partition(":")[0]
    elif entries and statement["largest_epsilon"] > statement["epsilon_total"] - statement["epsilon_spent"]:
        lines += ["", *_why_more_fits(statement, entries[-1]["delta"])]
    return "\n".join(lines)


def _why_more_fits(statement: dict[str, Any], delta: float) -> list[str]:
    text = (
        "That is more than {epsilon_total:g} less {epsilon_spent:.4g}, because epsilons do not add. Rho does, and "
        "{left:.1%} of it is left; epsilon grows only as its square root."
    ).format(**statement, left=1 - statement["share_used"])
    if 0 < delta < statement["delta_total"]:
        text += f" A run also states its epsilon at its own delta of {delta:g}, where the same rho reads as more."
    text += " With that run, all together would still be within epsilon {epsilon_total:g}.".format(**statement)
    return textwrap.wrap(text, 100)
