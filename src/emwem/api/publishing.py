"""`emwem.release`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from emwem._checks import whole_number
from emwem._places import selected
from emwem.analyses.named import Analyses, Named
from emwem.analyses.needs import needs_of
from emwem.coding.requests import Encoding
from emwem.curator import PrivacyUnit
from emwem.curator.bounds import BOUNDS_SHARE
from emwem.curator.private_table import PrivateTable
from emwem.curator.spending import LedgerLike, checked_ledger, forgiving, spending
from emwem.discovery import discover_all, label_thresholds
from emwem.discovery.budget import discovery_share
from emwem.notes import announce
from emwem.privacy import Budget, checked_delta, checked_epsilon
from emwem.releases import Contents, Release
from emwem.releases.contents import MAX_SYNTHETIC_ROWS
from emwem.releases.folder import check_room_for_answers
from emwem.releases.frames import frame_maker
from emwem.releases.receipt import Account, Receipt, noted, rounds_of
from emwem.releases.writers import checked_format
from emwem.saving import PaidRun, Rescue, load_kernels
from emwem.schema import SchemaLike
from emwem.schema.declared import any_schema, is_linked
from emwem.synthesis.classic import QueryLike
from emwem.synthesis.like import Earlier
from emwem.synthesis.methods import Method, rows_to_make, synthesize
from emwem.synthesis.task import Progress, Start, Steering
from emwem.synthesis.weighting import least_rows, weights_share, with_weights
from emwem.totals.tables import Totals
from emwem.unprotected import PublicTable, read_totals


def release(
    data: Any,
    *,
    epsilon: float,
    delta: float = 1e-9,
    table: str | None = None,
    query: str | None = None,
    schema: SchemaLike = None,
    rows: int | None = None,
    person: str | None = None,
    max_rows: int | None = None,
    weight: str | None = None,
    max_weight: float | None = None,
    order: str | None = None,
    keep: Sequence[Sequence[str] | str] = (),
    target: str | None = None,
    analyses: Analyses = (),
    analysis_share: float | None = None,
    family: str | None = None,
    public: Any = None,
    totals: Any = (),
    like: Any = None,
    method: str = "pool",
    queries: Sequence[QueryLike] = (),
    ledger: LedgerLike = None,
    spark: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Release:
    """Publish a file or a data frame under (epsilon, delta)-differential privacy. Each call spends that much.

    Args:
        data: A path, a PostgreSQL address, or a pandas, Polars, Arrow, DuckDB or Spark frame. For a schema with
            `tables`: a folder, a workbook, a database, or a mapping of frames.
        table, query: A database's table, or a SELECT to run there. `table` also names a sheet or a zipped file.
        schema: Public facts about the columns: a `Schema`, a path or a mapping. The rest is discovered with budget.
        rows: How many synthetic rows to make, or people if the rows are linked. By default, the noisy count.
        person, max_rows: Protect whole people, not rows. Each keeps `max_rows` at most: by default, a noisy choice.
        order: With `person`, the column that puts each one's rows in order. Whole histories are then published.
        weight, max_weight: A column of survey weights, and their cap: by default, a noisy choice.
        keep: Groups of columns whose joint distribution matters most.
        target: A column that models will be trained to predict.
        analyses: Queries and formulas to measure directly, or the `Path` of a file with one on each line.
        analysis_share: Their share of the budget, 0.3 by default.
        family: Of the formulas, if it does not follow from their outcomes: "poisson", say.
        public: A file or frame with the same columns that is already public, to start from.
        totals: A file or frame, or a list of them, with some of the columns and `count`. The synthetic rows match
            these counts exactly, and they get no protection.
        like: An earlier `Release`, or its folder, whose columns, labels, bins and model are the starting point.
        method: "pool", or a classic one: "mwem", "mwem-averaged" or "dualquery". Those also take a `delta` of 0.
        queries: For a classic method, what to get right in place of marginals. Each is a list of columns and a
            function from their values to a number from 0 to 1. It is called on public cells, never on private rows.
        ledger: The data set's `Ledger`, or its path. It is debited before any noise is drawn.
        spark: A Spark master whose executors read the path.
        force: Go on even if many cells do not fit the schema.
        progress: Called with the stage and the share of the run that is done.

    Raises:
        RefusedError: Nothing was spent.
        StoppedError: The run failed after spending.
    """
    exact_epsilon, exact_delta = checked_epsilon(epsilon), checked_delta(delta)
    data, queries = selected(data, table, query), list(queries)
    named = Named.read(analyses, analysis_share, family)
    texts = [] if totals is None else read_totals(totals)
    only_default = {
        "takes named analyses": named or None,
        "starts from a public table": public,
        "takes --weight": weight,
        "takes --like": like,
        "takes --totals": texts or None,
    }
    Method.check_name(method, exact_delta, queries, only_default)
    rows = None if rows is None else whole_number("The number of rows", rows, 0, MAX_SYNTHETIC_ROWS)
    progress = forgiving(progress)
    declared = any_schema(schema)
    if order is not None or is_linked(declared):
        from emwem.api.linked import refuse_options, release_linked

        unsupported = {"--keep": keep, "--target": target, "--analysis": named, "--public": public is not None}
        unsupported |= {
            "--weight": weight is not None or max_weight is not None,
            "--totals": texts,
            "--like": like is not None,
        }
        refuse_options(unsupported | {"--method": method != "pool"})
        whose = (person, order, max_rows, spark)
        return release_linked(data, declared, exact_epsilon, exact_delta, rows, whose, ledger, force, progress)
    ledger = checked_ledger(ledger, exact_epsilon, exact_delta, len(declared.columns))

    progress("Reading", 0.0)
    unit = PrivacyUnit.of(declared, person, max_rows).with_weight(declared, weight, max_weight)
    earlier = None if like is None else Earlier.open(like, unit)
    private = PrivateTable.open(data, declared, unit, spark, earlier.names if earlier else ())
    if earlier:
        private = private.with_schema(earlier.schema(declared, private.names, unit))
    if known := Totals.checked(texts, private.schema) if texts else None:
        private, rows = replace(private, schema=known.schema), known.rows(rows, weight is not None)
    steering = Steering.checked(private.schema, keep, target)
    named.check(private.schema, weight)
    asked = Method.checked(method, private.schema, exact_delta, queries)
    head_start = None if public is None else PublicTable.open(public, private, force)
    frame_types, orders = private.frame_types(), private.category_orders()
    budget = Budget.within(exact_epsilon, exact_delta, thresholds=not private.schema.is_complete)
    advice = asked.advise(private.schema, budget, private.unit)
    set_aside = named.share + (0 if weight is None else weights_share(named.share))
    if named and private.unit.lacks_cap:  # The analyses have their share of what the bounds on a person leave.
        named = replace(named, share=named.share * (1 - BOUNDS_SHARE))
        set_aside = named.share + BOUNDS_SHARE
    needed = label_thresholds(private.schema, budget, private.unit, discovery_share(private.schema, set_aside))
    if kept := earlier.kept(private.schema) if earlier else {}:
        private.check_like(Encoding(tuple(each.column for each in kept.values())), force)
    needs = needs_of(named.formulas, private.schema)
    private.preflight(force, {} if kept else needed, rows, advice, needs, least_rows(unit, budget, named.share))
    if known:
        private.check_totals(known.encoding, known.empty_cells(), known.total, force)
    load_kernels(regressions=bool(named.formulas), tables=bool(named.queries))

    with spending(
        budget, exact_epsilon, exact_delta, ledger, "release", private.unit.column, len(declared.columns)
    ) as accountant:
        progress("Discovering", 0.05)
        curator = private.curator(accountant, asked.thrift)
        found = discover_all(curator, private.schema, set_aside, kept)
        weighted, found = with_weights(curator, found, named.share)
        settled = asked.settled(found.codebook)
        rows, on_rows = rows_to_make(curator, found, rows)
        series = earlier.series(exact_epsilon, exact_delta, accountant.budget) if earlier else None
        on_series = earlier.notes(private.schema, unit, series) if earlier and series else ()
        announce(notes := curator.unit.notes() + found.notes + settled.notes + on_rows + on_series)
        start = Start(head_start.codes(found.codebook)) if head_start and found.codebook.modelled else None
        start = start or (earlier.start(found) if earlier else None)
        found, outcome, accuracy = synthesize(
            curator, found, steering, named, settled, rows, start, progress, weighted, known
        )
        announce(outcome.notes)
        rows = outcome.rows.shape[1] if known else rows
        receipt = Receipt(
            **dict(
                Account.of(
                    exact_epsilon,
                    exact_delta,
                    accountant.budget,
                    accountant.steps,
                    curator.unit.person,
                    curator.unit.clipping,
                ).for_board(declared.about, ledger)
            ),
            method=settled.name,
            rows=round(outcome.model.total) if rows is None else rows,
            accuracy=accuracy,
            columns=found.codebook.facts(),
            **noted(notes + outcome.notes),
            public_table=public is not None,
            **({"totals": [tuple(table.levels) for table in known.tables]} if known else {}),
            **({"series": series} if series else {}),
            keep=steering.keep,
            target=steering.target,
            **({"analyses": named.texts} if named else {}),
            rounds=rounds_of(found.codebook.domain, outcome.measurements, outcome.errors),
        )
        return Release(
            Contents(
                found.codebook,
                outcome.model,
                outcome.rows,
                receipt.rows,
                outcome.evidence(found),
                receipt,
                outcome.transport,
                outcome.units,
                outcome.analyses,
                outcome.weights,
            ),
            frame_maker(frame_types, private.storage, orders, found.codebook),
        )


def release_into(run: PaidRun, file_format: str, data: Any, **options: Any) -> Release:
    assert run.output is not None
    checked_format(file_format)
    if options.get("analyses"):
        check_room_for_answers(run.output)
    made = release(data, **options)
    with run.saving(Rescue.of(made)):
        forgiving(options["progress"])("Writing", 0.97)
        made.save(run.output, format=file_format)
    return made
