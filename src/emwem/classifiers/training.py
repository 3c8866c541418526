"""`emwem.classify`."""

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from emwem._checks import is_from
from emwem._places import selected
from emwem.classifiers.classifier import Classifier, FrameLabelType, Saved, classifier_of, write_classifier
from emwem.coding.columns import LabelColumn
from emwem.coding.ordered import Modelled
from emwem.coding.text import is_blank
from emwem.curator import Curator, PrivacyUnit
from emwem.curator.bounds import LOW_CAP_THRIFT
from emwem.curator.private_table import PrivateTable
from emwem.curator.spending import LedgerLike, checked_ledger, forgiving, spending
from emwem.discovery import Discovery, discover, discovery_share, label_thresholds
from emwem.errors import EmwemError, RefusedError
from emwem.learning.boosting import (
    CALIBRATION_SHARE,
    MAX_CLASSES,
    boost,
    calibrate,
    checked_rounds,
    default_rounds,
    ordered_splits,
)
from emwem.notes import Note, NoteKind, announce
from emwem.privacy import Budget, checked_delta, checked_epsilon
from emwem.privacy.stumps import CodeRange
from emwem.releases.receipt import Account, NoteDetail, noted
from emwem.saving import PaidRun, Rescue, load_kernels
from emwem.schema import Codebook, ColumnSpec, Schema, SchemaLike, as_schema
from emwem.synthesis.task import Progress
from emwem.unprotected import rows_to_classify

# Shares of rho. A search leaves much of its share unspent on a large table.
_FOR_LISTED_CLASSES, _FOR_FINDING_CLASSES = Fraction(2, 100), Fraction(14, 100)
_MAX_FOR_FEATURES = Fraction(12, 25)


class _Receipt(Account):
    target: str
    rounds: int
    columns: dict[str, dict[str, Any]]
    notes: tuple[str, ...]
    note_details: tuple[NoteDetail, ...]


def classify(
    data: Any,
    *,
    target: str,
    epsilon: float,
    delta: float = 1e-9,
    table: str | None = None,
    query: str | None = None,
    schema: SchemaLike = None,
    person: str | None = None,
    max_rows: int | None = None,
    rounds: int | None = None,
    ledger: LedgerLike = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Classifier:
    """Learn to predict the column `target` under (epsilon, delta)-differential privacy. Each call spends that much.

    `rounds` is how many rules vote: by default, as many as the budget makes useful. The other arguments, and the
    errors, are those of `emwem.release`.
    """
    exact_epsilon, exact_delta, rounds = checked_epsilon(epsilon), checked_delta(delta), checked_rounds(rounds)
    progress = forgiving(progress)
    declared = as_schema(schema, "`classify`")
    ledger = checked_ledger(ledger, exact_epsilon, exact_delta, len(declared.columns))

    progress("Reading", 0.0)
    private = _opened(selected(data, table, query), target, declared, person, max_rows)
    if exact_delta == 0:
        private.schema.check_spelled_out()
    budget = Budget.within(exact_epsilon, exact_delta, thresholds=not private.schema.is_complete)
    (of_classes, share), _ = _parts(private.schema, target)
    private.preflight(force, label_thresholds(of_classes, budget, private.unit, share))
    load_kernels(model=False)

    with spending(
        budget, exact_epsilon, exact_delta, ledger, "classify", private.unit.column, len(declared.columns)
    ) as accountant:
        budget = accountant.budget
        progress("Discovering", 0.1)
        curator = private.curator(accountant, LOW_CAP_THRIFT)
        of_target, of_features = _discovered(curator, private.schema, target, budget)
        column, classes = _classes(of_target, target)
        features = of_features.codebook.modelled
        codebook = Codebook((*features.values(), column))
        # The target always gets a blank code, so the note on what noise may hide in it does not apply.
        notes = [*curator.unit.notes(), *(note for note in of_target.notes if note.column), *of_features.notes]
        if len(classes) == 1:
            text = f"Only one class of {target!r} was found, so it is always predicted. Declare the `values`."
            notes.append(Note(NoteKind.COLUMN, text, target))
        announce(notes)

        rho, people = curator.rho_left * (1 - CALIBRATION_SHARE), of_features.rows / curator.unit.sensitivity()
        rounds = rounds or default_rounds(budget, rho, people, len(classes))
        splits = [split for k, feature in enumerate(features.values()) for split in _splits(k, feature)]
        learner = curator.encoded(codebook.encoding).weak_learner(classes)
        scorecard = boost(learner, splits, rounds, rho, progress=lambda done: progress("Boosting", 0.3 + 0.7 * done))
        calibration = calibrate(learner, curator.rho_left)
        receipt = _Receipt(
            **dict(
                Account.of(
                    exact_epsilon, exact_delta, budget, accountant.steps, curator.unit.person, curator.unit.clipping
                )
            ),
            target=target,
            rounds=rounds,
            columns=of_features.codebook.facts() | {target: of_target.codebook[target].facts()},
            **noted(notes),
        )
        declared_whole = declared.columns.get(target, ColumnSpec()).kind == "integer"
        saved = Saved(
            format="emwem-classifier",
            version=2,
            codebook=json.loads(codebook.to_json()),
            classes=classes,
            label_type="int64" if declared_whole and private.storage else "text",
            encoding=private.schema.encoding,
            scorecard=scorecard,
            calibration=calibration,
            receipt=receipt.to_json(),
        )
        return classifier_of(saved, _label_type(private.storage.get(target), column))


def classify_into(
    run: PaidRun, data: Any, test: str | None, show: Callable[[Classifier, float | None], None], **options: Any
) -> None:
    """Learn, save, and `show` the classifier with its accuracy on `test`, which is checked before anything is spent."""
    if test is not None:
        target = options["target"]
        schema = _opened(data, target, as_schema(options["schema"]), options["person"], options["max_rows"]).schema
        tokens = schema.columns[target].missing_values or ()
        batches = rows_to_classify(test, list(schema.columns), schema.encoding)
        if not sum(int((~is_blank(batch.column(target), tokens)).sum()) for batch in batches):
            raise RefusedError(f"No row of {test} has a value for {target!r}. To predict it, use `emwem predict`.")
    classifier = classify(data, **options)
    advice = "The classifier is saved as {path}, for `emwem predict`."
    with run.saving(Rescue(".json", functools.partial(write_classifier, classifier), advice)):
        if run.output is not None:
            classifier.save(run.output)
        show(classifier, None if test is None else classifier.accuracy(test))


def _opened(data: Any, target: str, declared: Schema, person: str | None, max_rows: int | None) -> PrivateTable:
    """The table, with a schema of the features and the target as a category. Rules and IDs are dropped."""
    if is_from(data, "pyspark.sql", "DataFrame"):
        raise RefusedError("Boosting keeps a weight for each row, in this process. Pass `frame.toArrow()` instead.")
    unit = PrivacyUnit.of(declared, person, max_rows)
    if unit.column == target:
        raise RefusedError("The target is the person column. Choose another one to predict.")
    spec = declared.columns.get(target, ColumnSpec())
    if spec.computed is not None:
        raise RefusedError(f"The target {target!r} is computed, and a classifier reads its target. Remove `computed`.")
    listed = declared.columns and declared.columns | {target: spec}
    private = PrivateTable.open(data, declared.model_copy(update={"columns": listed, "rules": ()}), unit)
    if target not in private.schema.columns:
        Schema(columns={target: spec}).for_table(private.names)  # Refuses it, and names the nearest.
    # A classifier makes no rows, so no column has to agree with another.
    unlinked = {"within": None, "by": None}
    columns = {
        name: each.model_copy(update={"type": each.kind, **unlinked}) if each.parent else each
        for name, each in private.schema.columns.items()
        if each.kind != "id"
    }
    fitted = private.schema.columns[target]
    columns[target] = fitted if fitted.kind == "boolean" else _as_category(target, spec)
    if len(columns) == 1:
        raise RefusedError(f"There is no column to predict {target!r} from. List the features in the schema too.")
    return replace(private, schema=private.schema.model_copy(update={"columns": columns}))


def _as_category(name: str, spec: ColumnSpec) -> ColumnSpec:
    values = spec.values
    if spec.kind == "integer" and spec.span is not None and spec.span <= MAX_CLASSES:
        low, high = spec.bounds(spec.scale())
        values = tuple(map(str, range(low, high + 1)))
    elif spec.kind not in (None, "category", "integer") or spec.span or len(values or ()) > MAX_CLASSES:
        raise RefusedError(
            f"The target must be a category, a boolean or a whole number, with at most {MAX_CLASSES} values. "
            f"As declared, {name!r} is not. Group its values into a new column."
        )
    return ColumnSpec(type="category", values=values, missing=spec.missing, missing_values=spec.missing_values)


def _parts(schema: Schema, target: str) -> list[tuple[Schema, Fraction]]:
    """The target and the features, each with its share of the budget for discovery."""
    of_target = Schema(columns={target: schema.columns[target]})
    of_features = Schema(columns={name: spec for name, spec in schema.columns.items() if name != target})
    return [
        (of_target, _FOR_LISTED_CLASSES if of_target.is_complete else _FOR_FINDING_CLASSES),
        (of_features, min(_MAX_FOR_FEATURES, discovery_share(of_features))),
    ]


def _discovered(curator: Curator, schema: Schema, target: str, budget: Budget) -> tuple[Discovery, Discovery]:
    """Discovery of the target and of the features. The target has its own share, as all rests on its labels."""
    (of_target, for_target), (of_features, for_features) = _parts(schema, target)
    delta = budget.delta * (0 if of_target.is_complete else 1 if of_features.is_complete else Fraction(1, 2))
    first = discover(curator, of_target, budget.rho * for_target, delta, rho_in_all=budget.rho)
    if not getattr(first.codebook.modelled.get(target), "labels", ()):
        raise EmwemError(f"No class of {target!r} has enough rows to be found privately. Declare its `values`.")
    return first, discover(curator, of_features, budget.rho * for_features, budget.delta - delta, rho_in_all=budget.rho)


def _classes(found: Discovery, target: str) -> tuple[LabelColumn, tuple[int, ...]]:
    """The target's column and the codes to predict. It gets a blank code, so that no stray cell counts as a class."""
    column = found.codebook[target]
    assert isinstance(column, LabelColumn)
    # The pooled label stands for no one class, but it is the only alternative to a lone label.
    count = len(column.labels) if len(column.labels) > 1 else column.value_codes
    commonest = np.argsort(-found.measurements[0].counts[:count], kind="stable")[:MAX_CLASSES]
    return column.model_copy(update={"missing": True}), tuple(sorted(commonest.tolist()))


def _splits(feature: int, column: Modelled) -> list[CodeRange]:
    if not isinstance(column, LabelColumn):
        words = [CodeRange(feature, code, code) for code in range(column.value_codes + 1, column.size)]
        return ordered_splits(feature, column.ordered, column.missing) + words
    # Of two codes, one is the other's negation.
    return [CodeRange(feature, code, code) for code in range(column.size <= 2, column.size)]


def _label_type(stored: pa.DataType | None, column: LabelColumn) -> FrameLabelType:
    """A frame's numbers are predicted as numbers."""
    if stored is None or column.kind == "boolean":
        return "text"
    if pa.types.is_boolean(stored):
        return "bool"
    return "int64" if pa.types.is_integer(stored) else "float64" if pa.types.is_floating(stored) else "text"
