"""What `report.jinja` shows, worked out from published values."""

import math
from collections import Counter
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emwem.certificate import Certificate, Interval
from emwem.notes import NoteKind
from emwem.privacy import Purpose
from emwem.releases.contents import Contents
from emwem.releases.receipt import Entry, Receipt, Round
from emwem.releases.report.charts import (
    MAX_DRAWN,
    MAX_MAPPED,
    Cell,
    Chart,
    distribution,
    meter,
    pair_map,
    rounds_chart,
    told_apart,
)
from emwem.releases.report.findings import Findings
from emwem.releases.report.page import number, percent, render

_MAX_LABELS_NAMED = 6
_FACTS = {
    "type": "type",
    "values": "labels",
    "min": "lowest",
    "max": "highest",
    "missing": "blanks",
    "missing_values": "blanks' spelling",
    "pooled_as": "pooling",
    "gap_from": "gap",
    "within": "parent column",
    "by": "column of its ranges",
    "computed": "formula",
    "max_weight": "cap",
    "decimal_mark": "decimal mark",
}


_PURPOSES = {
    Purpose.DISCOVERY: ("Describing each column", "Its type, labels or range, and how common each value is"),
    Purpose.SELECTION: ("Choosing what to measure", "Finding what the model still gets most wrong"),
    Purpose.MEASUREMENT: ("Measuring relationships", "Noisy counts of combinations of values"),
    Purpose.MOMENTS: ("Measuring slopes", "Noisy sums and products of numbers, for correlations and regressions"),
    Purpose.ANALYSIS: ("Measuring named analyses", "The queries and formulas that the steward chose"),
    Purpose.CERTIFICATE: ("Certifying accuracy", "The errors in this report, and the limits on answers to queries"),
    Purpose.SUMS: ("Certifying sums", "The limits on sums and means that nobody named"),
    Purpose.LIVE: ("Answering later questions", "A live session, after the first release"),
}


def report_html(contents: Contents, findings: Findings | None = None) -> str:
    receipt, codebook = contents.receipt, contents.codebook
    measured = [each.columns for each in contents.measurements]
    if codebook.weight:  # Only the receipt lists what was measured on the sample.
        measured = [tuple(map(codebook.domain.names.index, each.columns)) for each in receipt.rounds]
    pairs = Counter(pair for columns in measured for pair in combinations(columns, 2))
    return render(
        Path(__file__).with_name("report.jinja"),
        receipt=receipt,
        rows=contents.row_count,
        weight=codebook.weight,
        guarantee=guarantee(receipt, contents.model.total),
        spending=spending(receipt),
        accuracy=receipt.accuracy,
        certificate=_certificate(receipt.accuracy),
        findings=findings or Findings(),
        least_t=_least_t(contents),
        facts=[facts_row(column.name, column.facts()) for column in codebook.columns],
        left_out=codebook.left_out,
        notes=[note.text for note in receipt.typed_notes if note.kind not in (NoteKind.LEFT_OUT, NoteKind.TOTAL)],
        rules=codebook.rules,
        modelled=len(codebook.domain),
        distributions=_distributions(contents),
        pairs=len(pairs),
        pair_map=_pair_map(codebook.domain.names, pairs),
        max_mapped=MAX_MAPPED,
        rounds=_rounds(receipt.rounds),
    )


def _least_t(contents: Contents) -> float | None:
    """Twice a slope's typical error, in the standard errors that software gives on these rows."""
    error = contents.analyses.slope_error
    return None if error is None else 2 * (1 + contents.row_count * error**2) ** 0.5


class _Figure(NamedTuple):
    """A line of the certificate's table."""

    title: str
    estimate: str
    limits: str
    vague: bool
    bar: Chart | None


def _certificate(accuracy: Certificate) -> list[_Figure]:
    """The headline comes first."""
    banded, mean, worst, cell = accuracy.headline, accuracy.mean_tv, accuracy.worst_tv, accuracy.worst_cell
    if not (
        isinstance(banded, Interval)
        and isinstance(mean, Interval)
        and isinstance(worst, Interval)
        and isinstance(cell, Interval)
    ):
        return []
    own = "" if banded == mean else ", in bins"
    shares = {"The average table, in bands": banded} if own else {}
    shares |= {f"The average table{own}": mean, f"The worst table{own}": worst}
    widest, figures = max(error.high for error in shares.values()), []
    for title, error in shares.items():
        limits = f"{percent(error.low)} to {percent(error.high)}"
        bar = meter(title, error.estimate, widest, (error.low, error.high))
        figures.append(_Figure(title, f"{percent(error.estimate)} of rows", limits, error.is_vague(), bar))
    estimate, limits = f"{round(cell.estimate):,} rows", f"{int(cell.low):,} to {math.ceil(cell.high):,}"
    return [*figures, _Figure(f"The worst single count{own}", estimate, limits, cell.is_vague(of_share=False), None)]


def facts_row(name: str, facts: dict[str, Any]) -> dict[str, str]:
    known = {fact: each["value"] for fact, each in facts.items()}
    if known.get("values"):
        labels = told_apart(known["values"][:_MAX_LABELS_NAMED], 220)
        more = len(known["values"]) - len(labels)
        holds = ", ".join(labels) + (f" and {more:,} more" if more else "")
    elif "max_weight" in known:
        holds = f"how many of the population a row stands for; real weights were cut to {known['max_weight']:g}"
    elif "computed" in known:
        holds = f"worked out as {known['computed']}"
    elif "bins" in known:
        low, high = (f"{end:.15g}" if isinstance(end, float) else end for end in (known["min"], known["max"]))
        holds = f"{low} to {high}, in {number(len(known['bins']))} " + ("bin" if len(known["bins"]) == 1 else "bins")
    else:
        holds = "fresh serial numbers" if known["type"] == "id" else "no values"
    if "by" in known:
        holds += f"; its own range for each {known['by']}"
    if "within" in known:
        holds += f"; each within one {known['within']}"
    if "pooled_as" in known:
        holds += f"; rarer labels pooled as {known['pooled_as']}"
    if known.get("missing"):
        holds += "; may be blank"
    sources = {
        source: ", ".join(_FACTS.get(fact, fact) for fact, each in facts.items() if each["source"] == source) or "—"
        for source in ("declared", "discovered")
    }
    return {"name": name, "type": known["type"], "holds": holds} | sources


def _distributions(contents: Contents) -> list[tuple[str, str, Chart]]:
    """Each column's name, a remark and its chart. A method need not measure single columns."""
    measured = {each.columns: each for each in reversed(contents.measurements)}
    total, drawn = contents.model.total, []
    for at, (name, column) in enumerate(list(contents.codebook.modelled.items())[:MAX_DRAWN]):
        shares = np.bincount(contents.rows[at], minlength=column.size) / max(1, contents.rows.shape[1])
        reference = variance = None
        if (measurement := measured.get((at,))) is not None:
            reference, variance = (
                measurement.counts / total,
                np.broadcast_to(measurement.variance, column.size) / total**2,
            )
        remark = f"days after {column.sources[1]}" if len(column.sources) > 1 else ""
        drawn.append(
            (name, remark, distribution(name, column.code_labels, column.ordered, shares, reference, variance))
        )
    return drawn


def _pair_map(names: tuple[str, ...], pairs: Counter[tuple[int, int]]) -> Chart | None:
    cells = {pair: Cell(min(4, times + 1), str(times), times) for pair, times in pairs.items()}
    return pair_map("How often each pair of columns was measured together", names, cells) if pairs else None


def _rounds(rounds: Sequence[Round]) -> Chart | None:
    subjects = [", ".join(each.columns) for each in rounds]
    return rounds_chart([each.error for each in rounds], subjects) if rounds else None


def guarantee(receipt: Receipt, rows: float) -> dict[str, Any]:
    """The receipt's guarantee, in terms that a review board can weigh."""
    epsilon, delta = receipt.epsilon, receipt.delta
    # Rounded up, but not by the floats' own error.
    guesses = min(100, math.ceil(100 * _best_guess(receipt) - 1e-9))
    return {
        "epsilon": f"{float(Context(4, ROUND_CEILING).create_decimal(str(epsilon))):g}",
        "delta": f"{delta:.12g}",
        "sessions": len(receipt.sessions),
        "guesses": max(51, guesses),
        "factor": f"{math.ceil(100 * math.exp(epsilon)) / 100:,.2f}" if epsilon < math.log(1e6) else None,
        "odds": f"{math.floor(1 / Fraction(str(delta))):,}" if 1e-15 <= delta < 0.5 else None,
        "weak": guesses > 90,
        "large_delta": delta * rows >= 0.1,
    }


def _best_guess(receipt: Receipt) -> float:
    """How often anyone can tell two neighbouring tables apart, from even odds: (1 + total variation) / 2.

    (epsilon, delta)-DP bounds the variation by delta + (1 - delta) tanh(epsilon / 2). Outside an event of probability
    `threshold_delta`, rho-zCDP bounds the KL divergence by rho, and so the variation by sqrt(rho / 2) (Pinsker).
    Spending adapts to noise, so the rho that counts is the most that the run could have spent.
    """
    epsilon, delta, for_thresholds = receipt.epsilon, receipt.delta, receipt.threshold_delta
    variation = delta + (1 - delta) * math.tanh(epsilon / 2)
    variation = min(variation, math.sqrt(receipt.rho_cap / 2) + for_thresholds)
    return float((1 + variation) / 2)


def spending(receipt: Receipt) -> list[dict[str, Any]]:
    """Each purpose's share of the budget: of rho or, under a pure guarantee, of epsilon, which is what adds there."""
    costs, steps = dict.fromkeys(_PURPOSES, 0.0), Counter[Purpose]()
    for step in receipt.steps:
        costs[step.purpose] += _epsilon(step) if receipt.delta == 0 else step.rho
        steps[step.purpose] += 1
    shares = {purpose: cost / sum(costs.values()) for purpose, cost in costs.items() if cost}
    return [
        {
            "title": title,
            "detail": detail,
            "steps": steps[key],
            "share": shares[key],
            "bar": meter(title, shares[key], 1),
        }
        for key, (title, detail) in _PURPOSES.items()
        if key in shares
    ]


def _epsilon(step: Entry) -> float:
    if step.mechanism == "exponential":
        return math.sqrt(8 * step.rho * step.draws)
    return math.sqrt(2 * step.rho)
