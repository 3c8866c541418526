"""Finds the columns that recur as a person's ID does. If one is overlooked, a release protects rows and not people.

Many texts that each come a few times are enough. Whole numbers could as well be quantities, so they must also recur in
a way that chance does not explain. Like every check before spending, this is for the steward's eyes alone.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emwem.coding.text import PERSON_BLANKS, Flags, Integers, matches, strings, take, to_arrow, to_numpy
from emwem.curator.profile import Profile
from emwem.readers import CountedLabels, LabelCount, Table
from emwem.readers.hashing import text_hashes
from emwem.schema.storage import names_a_code

REMEDY = "tells people apart, use --person, or only single rows are protected."

_ONE_IN = 32
"""Of a long table's values, so few are counted, in the pass that is made anyway."""
_MAX_ROWS_COUNTED = 500_000

_MIN_NAMED, _MIN_PEOPLE, _MIN_LUMPY_PEOPLE, _MANY_PEOPLE = 21, 100, 1_000, 2_000
_MAX_MEAN_ROWS, _MAX_MEAN_ROWS_OF_WORDS = 100, 10
"""With more rows each, values are labels, unless there are very many."""
_MIN_REPEATS = 0.01
_MIN_EVENNESS = 0.1
"""The number of equally common values that would coincide as often, over the number that there are."""
_MIN_PAIRS = 20
_MAX_COLUMNS_COMPARED = 50

_WHOLE = r"[1-9]\d{0,14}(?:\.0+)?"
_NO_ID = r"-[\d.,]+|[-+$€£]? ?\d[\d ]*[.,][\d.,]*[1-9][\d.,]*(?:[eE][-+]?\d+)? ?[%€]?|\d+:\d\d.*|" + (
    r"(?:\d{4}[-/.]\d\d?(?:[-/.]\d\d?)?|\d\d?[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4})(?:[T ].*)?"
)
"""Negative numbers, fractions, times and dates."""
_DATE_IN_DIGITS = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])?"
_PLACE = re.compile("zip|postc|postal|plz|fips", re.IGNORECASE)
_NOT_PEOPLE = re.compile(f"{_PLACE.pattern}|code", re.IGNORECASE)
"""Such a name is no evidence by itself."""


@dataclass(frozen=True)
class Recurrence:
    column: str
    people: int
    rows: int
    usual_rows: int
    """95% of the people have no more."""
    is_estimate: bool

    def figures(self) -> str:
        about = "about " if self.is_estimate else ""
        return f"{about}{self.people:,} values in {self.rows:,} rows, 95% of them in at most {self.usual_rows:,}"

    def message(self) -> str:
        return f"Column {self.column!r} looks like an ID that recurs: {self.figures()}. If it {REMEDY}"


def sampled_ids(table: Table) -> list[LabelCount]:
    return [LabelCount(name, _sampled) for name in table.names]


def recurrences(table: Table, sampled: Sequence[CountedLabels], first: Mapping[str, Profile]) -> list[Recurrence]:
    """`sampled` answers `sampled_ids`, and `first` holds the first rows. The column with most values comes first."""
    rows = table.irregularities().rows
    is_sample = rows > _MAX_ROWS_COUNTED
    counted = (
        sampled if is_sample else table.tally([], [LabelCount(name, lambda cells: cells) for name in table.names])[1]
    )
    scale = _ONE_IN if is_sample else 1
    found = []
    for name, cells in zip(table.names, counted, strict=True):
        if len(cells.counts) < _MIN_NAMED or cells.counts.max() == 1:
            continue
        nobody = to_numpy(pc.is_in(pc.ascii_lower(cells.labels), strings(["", *PERSON_BLANKS])))
        kept = ~(nobody | matches(cells.labels, _NO_ID))
        ids = CountedLabels(take(cells.labels, kept), cells.counts[kept])
        if 2 * ids.counts.sum() > cells.counts[~nobody].sum() and _recurs(name, ids, scale, first):
            usual = int(np.quantile(ids.counts, 0.95, method="higher"))
            filled = rows if is_sample else int(ids.counts.sum())
            found.append(Recurrence(name, min(scale * len(ids.counts), rows), filled, usual, is_sample))
    return sorted(found, key=lambda each: -each.people)


def _sampled(cells: pa.Array) -> pa.Array:
    return cells.take(to_arrow(np.arange(len(cells)), ~_is_sampled(cells)))


def _is_sampled(cells: pa.Array) -> Flags:
    """The last character has no say, so that most numbers are sampled with their neighbours."""
    stems = pc.binary_slice(cells.cast(pa.binary()), 0, -1)
    return np.asarray(text_hashes(stems) % np.uint64(_ONE_IN) == 0)


def _recurs(name: str, ids: CountedLabels, scale: int, first: Mapping[str, Profile]) -> bool:
    # The commonest value may stand for "unknown".
    counts = np.sort(ids.counts)[:-1].astype(float)
    people, rows = scale * len(ids.counts), scale * counts.sum()
    if len(ids.counts) < _MIN_NAMED or ids.counts.max() == 1 or people < min(rows / _MAX_MEAN_ROWS, _MANY_PEOPLE):
        return False
    if names_a_code(name) and not _NOT_PEOPLE.search(name):
        return True
    if counts.mean() < 1 + _MIN_REPEATS or counts.mean() ** 2 < _MIN_EVENNESS * np.mean(counts**2):
        return False
    if matches(ids.labels, _DATE_IN_DIGITS).mean() > 0.98:
        return False
    is_place = bool(_PLACE.search(name))
    if counts.mean() > _MAX_MEAN_ROWS_OF_WORDS and (is_place or matches(ids.labels, r"[^\d@]*").mean() > 0.5):
        return False
    if _fixes_others(name, first):
        return True
    whole = matches(ids.labels, _WHOLE)
    if whole.mean() < 0.9:
        return people >= _MIN_PEOPLE or bool(matches(ids.labels, r"\D{1,12}\d{2,}").all())
    cells = take(ids.labels, whole)
    values = to_numpy(cells.cast(pa.float64())).astype(np.int64)
    in_runs = _comes_in_runs(first.get(name))
    if people < _MIN_PEOPLE or (_has_tail(values) and not in_runs):
        return False
    # Rounding and top codes make lumps in short numbers too.
    may_be_lumpy = people < _MIN_LUMPY_PEOPLE and values.min() < 1000 and not in_runs
    dispersion = _dispersion(cells, values, ids.counts[whole], scale > 1)
    return (dispersion < 1 or (dispersion > 1 and not may_be_lumpy)) and not _follows_a_measure(name, first)


def _dispersion(cells: pa.Array, numbers: Integers, counts: Integers, is_sample: bool) -> float:
    """How unevenly whole numbers come, compared with a quantity's values. It is 1 unless that is beyond doubt.

    Two adjacent values of a quantity are equally likely, so their counts a and b give (a - b)² / (a + b) a mean of 1.
    """
    values, at = np.unique(numbers, return_inverse=True)
    counts = np.bincount(at, counts).astype(np.int64)
    step = max(int(np.gcd.reduce(np.diff(values))), 1)
    steps = values // step
    if not is_sample and len(steps) > 0.99 * (np.ptp(steps) + 1) and np.mean(counts == 1) > 0.1:
        return 0  # Chance would leave gaps where so many values come once.
    # People round quantities to 0 and 5, and prices to 9, so only the last digits 1 to 3 and 6 to 8 are compared.
    lower = np.union1d(steps - 1, steps)
    lower = lower[np.isin(lower % 5, (1, 2))]
    if is_sample:
        suffix = ".0" if matches(cells, r".*\.0").all() else ""
        for side in (0, 1):
            lower = lower[
                _is_sampled(
                    strings([f"{value}{suffix}" for value in ((lower + side) * step + values[0] % step).tolist()])
                )
            ]
    a, b = (_counts_at(lower + side, steps, counts) for side in (0, 1))
    a, b = a[a + b > 1], b[a + b > 1]
    if len(a) < _MIN_PAIRS:
        return 1
    dispersion = np.mean(np.minimum((a - b) ** 2 / (a + b), 10))
    return float(dispersion) if abs(dispersion - 1) > max(0.5, 4.5 / np.sqrt(len(a))) else 1


def _counts_at(wanted: Integers, values: Integers, counts: Integers) -> Integers:
    at = np.minimum(np.searchsorted(values, wanted), len(values) - 1)
    return np.where(values[at] == wanted, counts[at], 0)


def _has_tail(values: Integers) -> bool:
    """Whether the greatest values thin out gradually. IDs end where the register does."""
    high, higher, highest = np.quantile(values, [0.9, 0.99, 0.999])
    return bool(0.5 * (higher - high) < highest - higher < 10 * (higher - high))


def _follows_a_measure(name: str, first: Mapping[str, Profile]) -> bool:
    """Whether it rises or falls with a column of fractions, as a price does with a weight."""
    for other in list(first.values())[:_MAX_COLUMNS_COMPARED] if name in first else ():
        if other.share(other.numbers % 1 > 0) > 0.5:
            pair = np.array([each.numbers[each.rows] for each in (first[name], other)])
            ranks = pair[:, ~np.isnan(pair).any(axis=0)].argsort(axis=1).argsort(axis=1)
            if other.distinct > _MIN_PAIRS < ranks.shape[1] and np.abs(np.corrcoef(ranks)).min() > 0.8:
                return True
    return False


def _comes_in_runs(column: Profile | None) -> bool:
    """Whether the rows of one value lie together."""
    return column is not None and bool(np.count_nonzero(np.diff(column.rows)) < 1.1 * len(column.cells))


def _fixes_others(name: str, first: Mapping[str, Profile]) -> bool:
    """Whether rows with one value agree in another column, as one person's do in sex, and adjacent values' do not."""
    if name not in first:
        return False
    column = first[name]
    rows = np.flatnonzero(column.filled[column.rows])
    rows = rows[np.lexsort((column.rows[rows], column.numbers[column.rows[rows]]))]
    same = np.diff(column.rows[rows]) == 0
    if min(same.sum(), (~same).sum()) < _MIN_PAIRS:
        return False
    for other in list(first.values())[:_MAX_COLUMNS_COMPARED]:
        differs = np.diff(other.rows[rows]) != 0
        # A column with as many values is the same thing under another name.
        is_coarser = 2 * len(other.cells) < len(column.cells)
        if is_coarser and differs[~same].mean() > max(0.3, 20 * differs[same].mean()):
            return True
    return False
