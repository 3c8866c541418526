"""Every way to spend budget, as the audit runs it. A new method joins by a line in `SCENARIOS`."""

import functools
import io
import json
import pickle
import random
import tempfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emwem.api.publishing import release
from emwem.auditing.families import HISTORY_SCHEMA, TREE_SCHEMA, in_own_order, slow_visits, written_as_tree
from emwem.auditing.neighbours import HABITS
from emwem.auditing.subjects import (
    CANARY_LABELS,
    COLUMNS,
    FULL_SCHEMA,
    LINKED_SCHEMA,
    MAX_ROWS,
    NEWCOMERS,
    PERSON,
    SMALL_SCHEMA,
    Row,
    decoys,
    frequent_visits,
    typed,
    visits,
    visits_with_blanks,
    visits_with_outliers,
    written,
)
from emwem.classifiers.training import classify
from emwem.curator.spending import make_accountant
from emwem.errors import RefusedError
from emwem.learning.boosting.arrays import fit_arrays
from emwem.learning.boosting.cells import read_labels
from emwem.privacy import Accountant, Budget
from emwem.privacy.ledger import Ledger
from emwem.releases import Release
from emwem.sessions.regressing import with_regression
from emwem.sessions.session import live

EPSILON = 3.0
DELTA = 1e-9
_HIGH_EPSILON = 20.0
_LINKED_EPSILON = 8.0
_HUGE_EPSILON = 10_000.0

Ranking = NDArray[np.float64]
_CANARY_SCHEMA = {"columns": {"label": {"values": [*CANARY_LABELS, "crowd"], "missing": False}}}
_UNIT: dict[str, Any] = {"person": PERSON, "max_rows": MAX_ROWS}
_QUESTIONS = (
    "SELECT count(*) FROM t",
    "SELECT count(*) FROM t WHERE age > 95",
    "SELECT ward, smoker, count(*) FROM t GROUP BY ward, smoker",
    "SELECT smoker, avg(age) FROM t WHERE ward = 'west' GROUP BY smoker",
    "SELECT sum(age) FROM t",
    "SELECT count(*) FROM t WHERE age > 60",
    "SELECT ward, count(*) FROM t WHERE age < 35 GROUP BY ward",
    "SELECT count(*) FROM t WHERE no_such_column = 1",
)
_MEASURED_QUESTIONS = (
    "SELECT age // 40 AS band, avg(smoker), count(*) FROM t WHERE ward LIKE '%st' GROUP BY band ORDER BY 3",
    "SELECT median(age), stddev(age) FROM t",
)
_MANY = 10_000
_AMOUNT = {"type": "number", "min": 0, "max": 5000, "decimals": 2}
_BILLS_EPSILON, _COSTS_EPSILON = 300.0, 5.0


@dataclass(frozen=True)
class Subject:
    """A table of visits, and the ledger that a run on it is to debit."""

    rows: Sequence[Row]
    folder: Path
    ledger: Ledger

    def file(self) -> Path:
        return written(self.folder / "visits.csv", self.rows, COLUMNS)

    def options(self) -> dict[str, Any]:
        """With `force`, since the stop before spending is outside the guarantee."""
        return {"ledger": self.ledger, "force": True}


@dataclass(frozen=True)
class Published:
    files: dict[str, bytes]
    receipt: Mapping[str, Any] | None = None
    """None for a learner on arrays, which takes no ledger either."""


def _visits(count: int, rng: random.Random) -> list[Row]:
    return visits(count, rng.randrange(2**32))


@dataclass(frozen=True)
class Scenario:
    name: str
    publish: Callable[[Subject, Any], Published]
    """All that a run lets out."""
    attack: Callable[[Path], list[Ranking]] | None = None
    """Runs on the table of canaries, and ranks them by what that lets out."""
    prepare: Callable[[], Any] = lambda: None
    """Makes the second argument of `publish`, which is public and the same for every neighbour. The receipt must cover
    what this spends too, at the same epsilon and delta."""
    epsilon: float = EPSILON
    delta: float = DELTA
    newcomers: tuple[str, ...] = ("a new label", "more rows than the cap")
    """The others differ only in how they are read and discovered, which every scenario does alike."""
    random_newcomers: int = 1
    table: Callable[[int, random.Random], list[Row]] = _visits
    by_person: bool = True
    """Otherwise the unit of privacy is a row."""
    max_rows: int | None = MAX_ROWS
    """None if the run buys its cap."""
    person: Mapping[str, object] | None = None
    """What the receipt says of the unit, if it is no plain cap."""
    weights: Literal["capped", "dense"] | None = None
    """Of the rows, in boosting."""
    is_variant: bool = False
    """It shares most of its code with another scenario, and so is tried on fewer tables."""


def _released(table: Path | pa.Table, schema: Any, delta: float, **options: Any) -> Release:
    return release(table, **{"epsilon": EPSILON, "delta": delta, "schema": schema, **_UNIT, **options})


def _held(made: object) -> bytes:
    """All that an object holds, as it would be sent to another process. It is never loaded."""
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True  # Equal values give equal bytes, whether or not they are one object.
    pickler.dump(made)
    return file.getvalue()


def _published(made: Release) -> Published:
    files = {"the object": _held(made), **files_of(made)}
    return Published(files, json.loads(files["receipt.json"]))


def files_of(made: Release) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        made.save(folder)
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.*")}


def _rankings(made: Release) -> list[Ranking]:
    """By the noisy counts in the model file, and by the synthetic rows. A label that is not published ranks last."""
    contents = made._contents
    code_of = {label: code for code, label in enumerate(contents.codebook.labels["label"])}
    codes = [code_of.get(label, -1) for label in CANARY_LABELS]
    measured = sum(measurement.counts / measurement.variance for measurement in contents.measurements)
    drawn = np.bincount(contents.rows[0], minlength=len(code_of))
    return [np.append(counts, -np.inf)[codes] for counts in (measured, drawn)]


def _release(name: str, schema: Any, delta: float = DELTA, **options: Any) -> Scenario:
    def publish(table: Subject, _: None) -> Published:
        return _published(_released(table.file(), schema, delta, **table.options(), **options))

    def attack(table: Path) -> list[Ranking]:
        return _rankings(_released(table, _CANARY_SCHEMA if schema else {"columns": {"label": {}}}, delta, **options))

    return Scenario(name, publish, attack, delta=delta)


def _variant(scenario: Scenario, **changes: Any) -> Scenario:
    return replace(scenario, is_variant=True, attack=None, newcomers=("more rows than the cap",), **changes)


def _uncapped(name: str, schema: Any, delta: float = DELTA, **options: Any) -> Scenario:
    """Its epsilon is high enough for so small a table to buy a sensible cap."""
    return replace(
        _variant(_release(name, schema, delta, epsilon=_HIGH_EPSILON, max_rows=None, **options)),
        epsilon=_HIGH_EPSILON,
        max_rows=None,
        newcomers=("more rows than the cap", "many new labels"),
        table=lambda count, rng: frequent_visits(count, rng.randrange(2**32)),
    )


def _linked(
    name: str,
    source: Callable[[Subject], Path],
    person: Mapping[str, object],
    rows: Callable[[int, int], list[Row]] = frequent_visits,
    **options: Any,
) -> Scenario:
    def publish(table: Subject, _: None) -> Published:
        return _published(release(source(table), epsilon=_LINKED_EPSILON, delta=DELTA, **table.options(), **options))

    return replace(
        _variant(Scenario(name, publish, epsilon=_LINKED_EPSILON, person=person)),
        newcomers=("many new labels",),
        table=lambda count, rng: rows(count, rng.randrange(2**32)),
    )


def _of_frame(table: Subject, _: None) -> Published:
    made = release(typed(table.rows).drop_columns(PERSON), epsilon=EPSILON, delta=DELTA, **table.options())
    published, frames = _published(made), [made.synthetic(), made.sample(50, seed=1)]
    described = [(frame.schema, frame.to_pydict()) for frame in frames]
    return replace(published, files=published.files | {"the frames": repr(described).encode()})


def _digests(rows: Sequence[Row]) -> list[int]:
    """A number for each row, from that row alone, out of which more columns can be made."""
    return [zlib.crc32(ascii([*row.values()][1:]).encode()) for row in rows]


def _of_whole_workload(table: Subject, _: None) -> Published:
    """Nine columns are the fewest whose triples are all measured. Each row's answers follow from that row alone."""
    names = [f"question {number}" for number in range(9)]
    digests = _digests(table.rows)
    answers = {name: pa.array([digest >> at & 1 for digest in digests], pa.int64()) for at, name in enumerate(names)}
    frame = pa.table({PERSON: typed(table.rows)[PERSON], **answers})
    schema = {"columns": {name: {"values": [0, 1], "missing": False} for name in names}}
    return _published(_released(frame, schema, DELTA, epsilon=_HUGE_EPSILON, **table.options()))


def _of_costs(table: Subject, _: None) -> Published:
    """Long tails without bounds. All grow with the fee, so an extreme one lies in every tail."""
    frame, digests = typed(table.rows), np.array(_digests(table.rows), np.int64)
    factors = {f"cost {at}": (1 + (digests >> 3 * at) % 256) ** -0.5 for at in range(8)}
    amounts = {name: np.rint(100 * (1 + frame["fee"].to_numpy()) * each) for name, each in factors.items()}
    schema = {"columns": {name: {"type": "integer"} for name in amounts}}
    costs = pa.table({PERSON: frame[PERSON], **amounts})
    return _published(_released(costs, schema, DELTA, epsilon=_COSTS_EPSILON, **table.options()))


def _of_bills(table: Subject, _: None) -> Published:
    """A total that follows from its parts, a later age that is often the same, and a square. All come from the row."""
    frame = typed(table.rows)
    digests = np.array(_digests(table.rows), np.int64)
    fee, drugs = frame["fee"].to_numpy(), np.rint(np.exp(digests % 1000 / 160))
    total = fee + drugs + digests // 1000 % 5
    age = frame["age"].to_numpy().astype(np.float64)  # Or its type would show whether a cell is blank.
    later = age + np.where(frame["smoker"].to_numpy() == "yes", 0, 1 + digests // 5000 % 20)
    amounts = {"fee": fee, "drugs": drugs, "total": total, "age": age, "later age": later, "square": age * age / 100}
    bills = pa.table({PERSON: frame[PERSON], "smoker": frame["smoker"], **amounts})
    schema = {"columns": {"smoker": {"values": ["no", "yes"]}} | dict.fromkeys(amounts, _AMOUNT)}
    return _published(_released(bills, schema, DELTA, epsilon=_BILLS_EPSILON, **table.options()))


def _earlier_release() -> Release:
    """Of other people, so no run on the audited table pays for it. It lacks a ward, and the higher ages."""
    rows = [row for row in visits(1500, seed=1) if row["ward"] != "west"]
    token = make_accountant.set(lambda budget: Accountant(budget, random.Random(0).randbytes))
    try:
        return _released(
            pa.Table.from_pylist(rows),
            {"columns": {name: {} for name in ("ward", "smoker", "age")}},
            DELTA,
            epsilon=_HIGH_EPSILON,
        )
    finally:
        make_accountant.reset(token)


def _like(table: Subject, earlier: Release) -> Published:
    return _published(_released(table.file(), None, DELTA, like=earlier, **table.options()))


def _outdated_release() -> Release:
    """Of fewer rows than the session sees, so that it has something to learn."""
    return _released(pa.Table.from_pylist(visits(500)), SMALL_SCHEMA, DELTA)


def _improved_release() -> Release:
    """It has searched for labels, and been through one session. It is so wrong that the next runs out of updates."""
    rows = [row | {"smoker": "no", "age": 97 if at % 4 else 20} for at, row in enumerate(visits(800))]
    table = pa.Table.from_pylist(rows)
    start = _released(table[:500], {"columns": {**SMALL_SCHEMA["columns"], "ward": {}}}, DELTA)
    session = live(start, table, epsilon=EPSILON, delta=DELTA)
    session.ask(_QUESTIONS[0])
    return session.release()


def _live(table: Subject, start: Release, questions: int | None = _MANY, sqls: Sequence[str] = _QUESTIONS) -> Published:
    """Told of many questions, a session checks them all. Otherwise it measures the first, and again when it ends."""
    session = live(start, table.file(), epsilon=EPSILON, delta=DELTA, questions=questions, **table.options())

    def answer(sql: str) -> bytes:
        try:
            return json.dumps([session.ask(sql), session.updates_left]).encode()
        except RefusedError as error:
            return str(error).encode()

    # As analysts ask: the same again at once, in other words, after other questions, and after the end.
    asked = [*(each for sql in sqls for each in (sql, sql, sql.lower())), *sqls]
    answers = {f"answer {number + 1}, to {sql!r},": answer(sql) for number, sql in enumerate(asked)}
    session.release()
    answers["the answer after the end"] = answer(_QUESTIONS[0])
    published = _published(session.release())
    return replace(published, files=answers | published.files)


def _live_regression(table: Subject, start: Release) -> Published:
    formula = "smoker ~ age + ward"
    made = with_regression(start, table.file(), formula, epsilon=EPSILON, delta=DELTA, **table.options())
    published = _published(made)
    return replace(published, files=published.files | {"the answer": json.dumps(made.regress(formula)).encode()})


def _attack_live(table: Path) -> list[Ranking]:
    # An answer lists only the groups that the release has rows for.
    public = pa.Table.from_pylist(decoys())
    start = release(public, epsilon=1000, schema=_CANARY_SCHEMA, **_UNIT)
    session = live(start, table, epsilon=EPSILON, delta=DELTA, questions=1)
    rows = session.ask("SELECT label, count(*) FROM t GROUP BY label")
    highs = {row["label"]: row["high"] for row in rows}
    return [np.array([highs.get(label) or 0 for label in CANARY_LABELS], np.float64)]


def _classify(table: Subject, _: None) -> Published:
    made = classify(table.file(), target="smoker", epsilon=EPSILON, delta=DELTA, **_UNIT, **table.options())
    with tempfile.TemporaryDirectory() as folder:
        made.save(path := Path(folder) / "classifier.json")
        files = {path.name: path.read_bytes(), "the scorecard": made.describe().encode(), "the object": _held(made)}
    return Published(files, made.receipt)


def _estimator(name: str, target: str, delta: float = DELTA, **options: Any) -> Scenario:
    """The core of `PrivateBoostingClassifier.fit`, which needs no scikit-learn."""

    def publish(table: Subject, _: None) -> Published:
        frame = typed(table.rows)
        numbers = [frame[name].cast(pa.float64(), safe=False).to_numpy() for name in ("age", "fee")]
        labels: NDArray[Any] = np.array(frame[target].to_pylist(), np.str_)
        if not delta:  # Text labels would need a search.
            labels = np.char.str_len(labels)
        budget = Budget.within(EPSILON, delta, thresholds="classes" not in options)
        fitted = fit_arrays(make_accountant.get()(budget), np.column_stack(numbers), read_labels(labels), **options)
        return Published({"the classifier": _held(fitted)})

    weights: Literal["capped", "dense"] = "dense" if "density" in options else "capped"
    return Scenario(name, publish, delta=delta, random_newcomers=8, by_person=False, weights=weights)


def _attack_classifier(table: Path) -> list[Ranking]:
    """Only a rule about a canary's own label can predict their parity."""
    schema = {"columns": {**_CANARY_SCHEMA["columns"], "parity": {"values": ["even", "odd"]}}}
    made = classify(table, target="parity", epsilon=EPSILON, delta=DELTA, schema=schema, rounds=501, **_UNIT)
    codes = np.arange(len(CANARY_LABELS), dtype=np.uint16)
    points = made._saved.scorecard.points(codes[None])
    leads = points[:, 1] - points[:, 0]
    return [(leads - np.median(leads)) * np.where(codes % 2, 1.0, -1.0)]


_QUERIES = [("age", lambda age: (age or 0) / 100), (("ward", "smoker"), lambda *cells: cells == ("west", "yes"))]
_FORMULAS = ["age ~ ward", "Surv(age, smoker) ~ ward"]
_NAMED_QUERIES = [
    "SELECT smoker, count(*) FROM t GROUP BY smoker",
    "SELECT ward, smoker, count(*) FROM t GROUP BY ward, smoker",
    "SELECT age // 25, avg(fee), count(*) FROM t WHERE age > 33 GROUP BY 1",
]
_WEIGHTED_QUERIES = [_NAMED_QUERIES[0], "SELECT ward, avg(age) FROM t WHERE age > 33 GROUP BY 1"]
_TOTALS = pa.table({"smoker": ["no", "yes"], "count": [700, 650]})
_SUMS_SCHEMA = {"columns": {**SMALL_SCHEMA["columns"], "ward": {}, "fee": {"type": "number"}}}
_SUMS_EPSILON = 60.0
"""Enough for sums by label to be measured on so few rows."""

SCENARIOS = (
    replace(_release("release, no schema", None), newcomers=tuple(NEWCOMERS)),
    replace(_release("release, schema", FULL_SCHEMA), newcomers=tuple(NEWCOMERS)),
    _variant(_release("release, untidy", None), table=lambda count, rng: rng.choice(HABITS).table(count, rng)),
    _variant(
        _release("release, outliers", None), table=lambda count, rng: visits_with_outliers(count, rng.randrange(2**32))
    ),
    _variant(
        _release("release, blanks", {"columns": {"age": _AMOUNT, "fee": _AMOUNT}}),
        table=lambda count, rng: visits_with_blanks(count, rng.randrange(2**32)),
    ),
    _variant(Scenario("release, frame", _of_frame), by_person=False),
    _uncapped("release, by norm", {"columns": {"ward": {}, "smoker": {}, "age": {}}}),
    _linked(
        "histories",
        lambda table: replace(table, rows=in_own_order(table.rows)).file(),
        {"column": PERSON, "max_rows": None, "order": "admitted"},
        slow_visits,
        schema=HISTORY_SCHEMA | {"person": {"column": PERSON, "order": "admitted"}},
    ),
    _linked(
        "linked tables", lambda table: written_as_tree(table.folder, table.rows), {"column": PERSON}, schema=TREE_SCHEMA
    ),
    _variant(_release("keep and target", SMALL_SCHEMA, keep=[("ward", "age")], target="smoker")),
    _variant(_release("formulas", SMALL_SCHEMA, analyses=_FORMULAS)),
    _variant(
        _release("queries and sums", _SUMS_SCHEMA, analyses=_NAMED_QUERIES, epsilon=_SUMS_EPSILON),
        epsilon=_SUMS_EPSILON,
    ),
    replace(
        _variant(_release("weights", SMALL_SCHEMA, weight="fee", analyses=[_FORMULAS[1], *_WEIGHTED_QUERIES])),
        newcomers=("more rows than the cap", "the greatest weight"),
    ),
    replace(
        _variant(Scenario("followers and ties", _of_bills), epsilon=_BILLS_EPSILON),
        newcomers=("more rows than the cap", "an extreme number"),
    ),
    replace(
        _variant(Scenario("shared tails", _of_costs), epsilon=_COSTS_EPSILON),
        newcomers=("more rows than the cap", "an extreme number"),
    ),
    _variant(Scenario("live regression", _live_regression, prepare=_outdated_release)),
    _variant(_release("prefixes, within, by", LINKED_SCHEMA)),
    _variant(_release("public table", SMALL_SCHEMA, public=pa.Table.from_pylist(visits(400)), totals=_TOTALS)),
    _variant(Scenario("like", _like, prepare=_earlier_release)),
    _variant(Scenario("whole workload", _of_whole_workload), epsilon=_HUGE_EPSILON, random_newcomers=0),
    _release("mwem", SMALL_SCHEMA, method="mwem"),
    replace(_release("mwem-averaged", SMALL_SCHEMA, method="mwem-averaged"), is_variant=True),
    _release("dualquery", SMALL_SCHEMA, method="dualquery"),
    replace(_release("mwem, delta 0", SMALL_SCHEMA, 0, method="mwem"), is_variant=True),
    _variant(_release("mwem, queries", SMALL_SCHEMA, method="mwem", queries=_QUERIES)),
    Scenario("live session", _live, _attack_live, _outdated_release, random_newcomers=3),
    _variant(
        Scenario(
            "measuring session",
            functools.partial(_live, questions=None, sqls=_MEASURED_QUESTIONS),
            prepare=_outdated_release,
        )
    ),
    _variant(Scenario("second session", _live, prepare=_improved_release)),
    Scenario("classify", _classify, _attack_classifier, weights="capped"),
    _estimator("estimator", "ward"),
    _estimator("estimator, density", "smoker", density=0.4, classes=np.array(["no", "yes"]), rounds=25),
    _estimator("estimator, delta 0", "smoker", 0, bounds=np.array([[0.0, 0.0], [100.0, 500.0]])),
)
