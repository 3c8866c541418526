"""What `check` found, grouped by cause with the worst first, and the schema lines that would mend it."""

import dataclasses
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from emwem.coding.limits import MAX_LABEL_LENGTH
from emwem.coding.scale import Scale
from emwem.coding.text import fold, strings, tidy
from emwem.curator.misreadings import CODES, SERIAL_DATES, Misreadings
from emwem.curator.profile import Profile
from emwem.curator.recurrence import REMEDY
from emwem.diagnostics import structure
from emwem.diagnostics.formulas import formulas
from emwem.errors import RefusedError
from emwem.readers import LabelCount, Table
from emwem.schema import ColumnSpec, Person, Schema

Level = Literal["stop", "meaning", "loss", "hint"]
"""A release would stop; its output would mislead; it would lose some cells; it could be better."""

MIN_SHARE = 0.005
"""Of a column's cells. A smaller loss is listed, but is not worth making a fact public."""

_MAX_LABELS_COPIED, _MIN_ROWS_COPIED = 60, 3
_LINE_LENGTH = 100

_HINTS = {
    "computed": "These follow from other columns. With `computed`, each synthetic row adds up.",
    "by": "These have another range for each label of a column. With `by`, each label keeps its own.",
    "spikes": "These hold what look like codes for no answer. `spikes` keeps them exactly, and `missing_values` would "
    "make them blank.",
    "within": "Each label of these belongs to one label of another column. With `within`, no row mixes them up.",
    "prefixes": "These codes share their first characters. With `prefixes`, a rare code rolls up to its group.",
    "step": "These hold only multiples of a `step`, which a declaration keeps.",
}


@dataclass
class Cause:
    level: Level
    text: str
    columns: dict[str, str] = field(default_factory=dict)
    """What is particular to each, the worst first."""


class Advice:
    def __init__(self, schema: Schema) -> None:
        """`schema` is fitted to the table, so it lists every column."""
        self._schema = schema
        self._specs = dict(schema.columns)
        self._found: list[tuple[Level, float, str, str | None, str]] = []
        self._person: dict[str, Any] = {}
        self._facts: dict[str, dict[str, Any]] = {}

    def add(self, level: Level, text: str, column: str | None = None, detail: str = "", share: float = 1.0) -> None:
        self._found.append((level, share, text, column, detail))

    def declare(self, column: str, **facts: Any) -> bool:
        """Suggests facts that the schema lacks, unless they contradict it or an earlier suggestion."""
        given = {key: value for key, value in self._specs[column] if value not in (None, ())}
        facts = {key: value for key, value in facts.items() if given.get(key) != value}
        if not facts or not given.keys().isdisjoint(facts):
            return False
        try:
            rules = [rule for rule in self._schema.rules if column in rule]
            self._specs = Schema(columns=self._specs | {column: given | facts}, rules=rules).columns
        except RefusedError:
            return False
        self._facts.setdefault(column, {}).update(facts)
        return True

    def declare_person(self, column: str, max_rows: int) -> None:
        self._person = {"column": column, "max_rows": max_rows}

    def causes(self) -> list[dict[str, Any]]:
        causes: dict[tuple[Level, str], Cause] = {}
        for level, _, text, column, detail in sorted(
            self._found, key=lambda each: (get_args(Level).index(each[0]), -each[1])
        ):
            cause = causes.setdefault((level, text), Cause(level, text))
            if column is not None:
                cause.columns[column] = detail
        return [dataclasses.asdict(cause) for cause in causes.values()]

    def lines(self) -> str:
        """The suggestions alone, as TOML."""
        sections = {"person": self._person} if self._person else {}
        sections |= {
            f"columns.{toml_key(name)}": self._facts[name] for name in self._schema.columns if name in self._facts
        }
        return "".join(
            f"[{title}]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in facts.items())
            for title, facts in sections.items()
        )

    def whole_schema(self) -> str:
        person = Person(**self._person) if self._person else self._schema.person
        return self._schema.model_copy(update={"columns": self._specs, "person": person}).to_toml()


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: Any) -> str:
    """Unlike a TOML library's, this escapes all that a terminal would not show, and keeps short lists on one line."""
    if isinstance(value, list):
        lines = [""]
        for item in map(_toml, value):
            if lines[-1] and len(lines[-1]) + len(item) > _LINE_LENGTH:
                lines.append("")
            lines[-1] += f"{item}, "
        return "[" + "\n    ".join(line.rstrip() for line in lines).removesuffix(",") + "]"
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in json.dumps(value, ensure_ascii=False))


def add_misreadings(advice: Advice, found: Misreadings, kinds: Mapping[str, str | None]) -> set[str]:
    """Gives the columns that it speaks of. `kinds` are those that the rehearsal found."""
    for each in found.people:
        advice.add(
            "meaning", f"Each of these looks like an ID that recurs. If one {REMEDY}", each.column, each.figures()
        )
    if found.people:
        advice.declare_person(found.people[0].column, max(2, found.people[0].usual_rows))
    for message in found.of_rows():
        advice.add("meaning", message)
    for name in found.serial_dates:
        advice.add("meaning", f"These hold {SERIAL_DATES}", name)
    codes = [name for name in found.codes if kinds.get(name) != "category"]
    for name in codes:
        advice.add("meaning", f"These hold {CODES}", name)
        advice.declare(name, type="category")
    return {*(each.column for each in found.people[:1]), *found.serial_dates, *codes}


def add_structure(
    advice: Advice, sample: Mapping[str, Profile], kinds: Mapping[str, str | None], dates: Mapping[str, Scale]
) -> None:
    """`dates` says how to read the columns of dates."""
    labels = {name: column for name, column in sample.items() if kinds[name] in ("category", "boolean")}
    numeric = {name: column for name, column in sample.items() if kinds[name] in ("integer", "number")}

    def hint(name: str, key: str, value: Any, **more: Any) -> bool:
        if accepted := bool(value) and advice.declare(name, **more, **{key: value}):
            advice.add("hint", _HINTS[key], name, share=-list(_HINTS).index(key))
        return accepted

    values = {
        name: (dates[name].read(column.cells)[0] if name in dates else column.numbers)[column.rows]
        for name, column in sample.items()
        if name in numeric or name in dates
    }
    decimals = {name: structure.decimals_of(column.numbers) for name, column in numeric.items()}
    for name, sql in formulas(values, decimals).items():
        places = {"decimals": decimals[name]} if kinds[name] == "number" else {}
        if hint(name, "computed", sql, type=kinds[name], **places) or hint(name, "computed", sql):
            del numeric[name]
    # A few whole numbers, such as those of states, may be the labels that others lie within.
    codes = {
        name: each for name, each in numeric.items() if kinds[name] == "integer" and each.distinct <= _MAX_LABELS_COPIED
    }
    for name, parent in structure.parents(labels | codes).items():
        if kinds[name] == "category":
            hint(name, "within", parent)
    for name, column in numeric.items():
        spikes = structure.sentinels(column)
        # These keys alone would make it a column of fractions.
        whole = {"type": "integer"} if kinds[name] == "integer" else {}
        for key, value in {
            "by": structure.grouping(column, labels, spikes),
            "spikes": spikes,
            "step": structure.step(column, spikes),
        }.items():
            hint(name, key, value, **whole)
    for name, column in labels.items():
        hint(name, "prefixes", structure.prefixes(column))


def declare_labels(advice: Advice, table: Table, specs: Mapping[str, ColumnSpec]) -> None:
    """Suggests short lists of labels. One with a label that only a row or two hold would point at those people."""
    for name, found in zip(
        specs, table.tally([], [LabelCount(name, tidy) for name in specs])[1] if specs else (), strict=True
    ):
        if len(found.counts) > _MAX_LABELS_COPIED:
            continue
        blanks = {"", *fold(strings(specs[name].missing_values or ())).to_pylist()}
        spellings: dict[str, str] = {}
        rows = dict.fromkeys(keys := fold(found.labels).to_pylist(), 0)
        for count, label, key in sorted(zip(found.counts.tolist(), found.labels.to_pylist(), keys, strict=True)):
            rows[key] += count
            if key not in blanks:
                spellings[key] = label
        if all(rows[key] >= _MIN_ROWS_COPIED and len(label) <= MAX_LABEL_LENGTH for key, label in spellings.items()):
            advice.declare(name, values=sorted(spellings.values()))
