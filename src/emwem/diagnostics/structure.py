"""What a sample of the real rows shows that a schema could declare: hierarchies, steps, sentinels and ranges."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from emwem.coding.scale import room_for_decimals
from emwem.coding.text import Floats, Integers, matches, to_arrow
from emwem.curator.profile import Profile, profiles
from emwem.readers import Table

_MAX_ROWS, _MAX_CELLS = 100_000, 5_000_000
_MIN_ROWS = 30
_MIN_VALUES = 10
_MAX_PARENTS = 100
_MAX_GROUPS = 200
_MIN_CODES = 50

_SENTINEL = re.compile(r"-[1-9]|-?(?:9+[5-9]|88+|77+|66+)(?:\.9+)?|-?9")


def sample_of(table: Table, names: list[str]) -> dict[str, Profile]:
    """Evenly spaced rows, since a file is often sorted. There are none for a table in Spark."""
    if not names or table.first_rows(1) is None:
        return {}
    every = math.ceil(table.irregularities().rows / min(_MAX_ROWS, _MAX_CELLS // len(names)))
    # A fixed stride could fall in step with a person's or a day's rows.
    rng = np.random.default_rng(0)
    batches = (rows.select(names).filter(to_arrow(rng.random(len(rows)) * every < 1)) for rows in table.batches())
    return profiles(pa.concat_batches(list(batches)))


def decimals_of(numbers: Floats) -> int:
    known = numbers[~np.isnan(numbers)]
    room = room_for_decimals(np.abs(known).max(initial=1))
    return next((places for places in range(room) if (np.round(known, places) == known).all()), room)


def sentinels(column: Profile) -> list[int | float]:
    """Values such as 999 and -9 that several rows share, apart from all the others at either end."""
    known = ~np.isnan(column.numbers)
    values, at = np.unique(column.numbers[known], return_inverse=True)
    counts = np.bincount(at, column.counts[known])
    is_code = np.array([bool(_SENTINEL.fullmatch(f"{value:.15g}")) for value in values], np.bool_)
    if np.isin([-4, -3, -2, -1], values).all():
        is_code &= np.abs(values) > 9
    for before in np.flatnonzero(is_code[1:] & (np.diff(values) <= 1) & (values[1:] > 0)):
        is_code[before + 1] = is_code[before]  # 95 after 94 is an ordinary value, and so then is 96.
    body = values[~is_code]
    if len(body) < 2:
        return []
    low, high = body[0], body[-1]
    # A code just past the other values must follow a hard edge, or stand out from their tail.
    last = counts[~is_code][-1]
    stands_apart = (last > counts[~is_code].mean() / 4) | (counts > 5 * last)
    above = (values > 2 * abs(high) + 1) | ((values > high + 1) & stands_apart)
    below = (values < low - max(1, (high - low) / 4)) | ((values < 0) & (low >= 0) & (len(body) > _MIN_VALUES))
    return [plain(value) for value in values[is_code & (above | below) & (counts >= 3)]]


def step(column: Profile, spikes: list[int | float]) -> int | float | None:
    """What all values are multiples of, if that is more than the last decimal."""
    values = np.setdiff1d(column.numbers[~np.isnan(column.numbers)], spikes)
    places = decimals_of(values)
    units = int(np.gcd.reduce(np.rint(values * 10**places).astype(np.int64)))
    return plain(units / 10**places) if units > 1 and len(values) >= _MIN_VALUES else None


def round_bounds(column: Profile) -> dict[str, int | float]:
    """Bounds that hold the sample, rounded outwards so as not to single out anybody's own value."""
    values = column.numbers[~np.isnan(column.numbers)]
    if not len(values) or np.ptp(values) < 1e-9:
        return {}
    unit = 10.0 ** math.floor(math.log10(np.ptp(values))) / 2
    return {"min": plain(math.floor(values.min() / unit) * unit), "max": plain(math.ceil(values.max() / unit) * unit)}


def plain(value: float) -> int | float:
    return int(value) if value == int(value) else float(f"{value:.12g}")


def prefixes(column: Profile) -> list[int]:
    """For many short codes, the lengths at which they branch out."""
    is_code = column.filled & matches(column.cells, r"[A-Za-z]{0,3}\d[\w.-]{0,10}")
    codes = column.cells.filter(to_arrow(is_code)).to_pylist()
    if len(codes) < max(_MIN_CODES, 0.9 * column.distinct) or column.counts.sum() < 3 * len(codes):
        return []
    lengths, groups = [], 1
    for length in range(1, max(map(len, codes))):
        if 3 * groups <= (count := len({code[:length] for code in codes})) <= len(codes) / 2:
            lengths.append(length)
            groups = count
    return lengths[:3]


def parents(labels: Mapping[str, Profile]) -> dict[str, str]:
    """For each column whose every label goes with one label of another, the finest such other."""
    # Of two columns that say the same, the later lies within the earlier.
    ranked = sorted(labels.values(), key=lambda column: len(column.cells))[:_MAX_PARENTS]
    found = {}
    for at, child in enumerate(ranked):
        coarser = reversed(ranked[:at]) if child.counts.sum() >= 5 * child.distinct else []
        if parent := next((each for each in coarser if _is_within(child, each)), None):
            found[child.name] = parent.name
    return found


def _is_within(child: Profile, parent: Profile) -> bool:
    # Among labels, N and None are labels too.
    rows = ~(matches(child.cells, "")[child.rows] | matches(parent.cells, "")[parent.rows])
    own, other = child.rows[rows], parent.rows[rows]
    last = np.zeros(len(child.cells), np.int64)
    last[own] = other
    if (last[own] != other).any():
        return False
    # Only rows outside the commonest parent, whose label came before, could have shown otherwise.
    outside = own[other != np.bincount(other, minlength=1).argmax()]
    return len(outside) - len(np.unique(outside)) >= _MIN_ROWS


def grouping(column: Profile, labels: Mapping[str, Profile], spikes: list[int | float]) -> str | None:
    """The column whose labels give this one ranges of quite different sizes, as a test's name does for its result."""
    values = column.numbers[column.rows]
    rows = ~np.isnan(values) & ~np.isin(values, spikes)
    if column.distinct < 4 * _MIN_VALUES or rows.sum() < 2 * _MIN_ROWS:
        return None
    order = np.flatnonzero(rows)[np.argsort(values[rows], kind="stable")]
    _, at, ties = np.unique(values[order], return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - ties / 2)[at] - len(order) / 2
    best, most = None, 0.0
    for parent in [each for each in labels.values() if 1 < len(each.cells) <= _MAX_GROUPS][:_MAX_PARENTS]:
        groups = parent.rows[order]
        sizes = np.bincount(groups)
        explained = np.sum(np.bincount(groups, ranks) ** 2 / np.maximum(sizes, 1)) / max(np.sum(ranks**2), 1)
        if explained > most and _differ_in_scale(values[order], groups, sizes, bool(explained > 0.5)):
            best, most = parent.name, explained
    return best


def _differ_in_scale(values: Floats, groups: Integers, sizes: Integers, lie_apart: bool) -> bool:
    """Whether some label's values would fit in a corner of the range. `values` are sorted."""
    by_group = np.split(values[np.argsort(groups, kind="stable")], np.cumsum(sizes)[:-1])
    ends = [(each[len(each) // 50], each[-1 - len(each) // 50]) for each in by_group if len(each) >= _MIN_ROWS]
    ends = [(low, high) for low, high in ends if high > low]
    if len(ends) < 2:
        return False
    spreads = [high - low for low, high in ends]
    # Two labels may hold most rows and be alike, while a third is on another scale altogether.
    is_dwarfed = 10 * min(high for _, high in ends) < max(low for low, _ in ends)
    return bool((lie_apart or is_dwarfed) and np.ptp(ends) > 10 * min(spreads) and max(spreads) > 3 * min(spreads))
