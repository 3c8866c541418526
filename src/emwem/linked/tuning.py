"""The tuned constants of linked tables. They affect accuracy and speed, never privacy."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

# The budget. The first share is of the whole, and the others are of one table's.
CONSTANTS_SHARE = Fraction(1, 40)
CAP_SHARE, SIZES_SHARE, GAPS_SHARE = Fraction(1, 40), Fraction(1, 12), Fraction(1, 30)
MOST_FOR_DISCOVERY = Fraction(2, 5)
"""In a child table, which also pays for those three, and has its ancestors and siblings to relate."""
ONE_WAY_SHARE = Fraction(1, 10)
SELECTION_SHARE = Fraction(1, 10)
ROOT_WEIGHT, FULL_ROOT = 0.5, 8
"""A root of fewer features is soon learned."""
THINNING = 2.0
"""How many more people pass discovery's cap than in a table of unlinked rows."""
FINER_BINS = 3
"""A child's bins are as fine as so many times its budget would make them, since norms save noise."""


def table_weight(features: int, is_root: bool) -> float:
    return float(ROOT_WEIGHT * min(1, features / FULL_ROOT) * features**0.5 if is_root else (features + 2) ** 0.5)


# Bins for the sizes of families and the gaps in time.
SIZE_RATIO, GAP_RATIO = 1.25, 1.5
"""By how much the cells that are counted grow."""
SIZE_BINS, GAP_BINS = 10, 12
HISTOGRAM_NORM_POWER = 0.7
"""A person's norm in one column's counts is about this power of their rows."""
FAINT_SIGMAS, CLEAR_SIGMAS, SURE_SIGMAS, CLIFF_SIGMAS = 2.5, 4, 5.5, 20
LEAST_BINNED, SINGLE_VALUE_SHARE = 0.5, 0.6
TAIL_CELLS, TAIL_POWER, TAIL_RATES, LEAST_IN_TAIL = 14, 0.5, (4, 60), 0.02
STARTS_SHARE, MAX_UNSEEN_STARTS, ROOM_WEIGHT = Fraction(1, 200), 0.05, 1e-4
DRIFTING_LENGTH = 12
"""In longer histories, gaps that were drawn one by one would drift, so the parent holds the end."""
COUNTER_SHARE = 0.9
"""If so many gaps are the same, the order column only counts the rows."""

# What a row sees of others.
GROUPS_FACTOR, GROUPS_RANGE, LOOKUP_GROUPS = 0.45, (4, 14), 10
MAX_LOOKED_UP, MAX_LOOKUP_DETAIL = 20, 0.6
MAX_EVENING = 4
"""The most by which a bin of times is made more or less common than in the whole column, to even out a history."""
FAR_CHANGES = (7, 11, 16, 24, 36)
"""A finely binned number mostly changes by many bins, and those changes decide its correlation with the last."""
MAX_DERIVED_CELLS = 300_000


def groups(signal: float) -> int:
    """In how many groups a column is seen. `signal` is the people over the noise that the whole budget would buy."""
    return min(max(round(GROUPS_FACTOR * float(signal ** (1 / 3))), GROUPS_RANGE[0]), GROUPS_RANGE[1])


# The rounds of a child table.
ROUNDS_FACTOR = 0.2
FIRST_SHARE, LAST_SHARE, SHORT_LENGTH = 0.1, 0.2, 1.5
"""Of the rounds, for the first rows and the last of long histories. Those of this length need none."""
EDGE_ONE_WAY_SHARE, LONG_LENGTH = Fraction(1, 40), 4
"""For the columns of the first rows, and as much for the last, where histories are longer than this."""
CHANGES_SHARE, MIN_LENGTH_CHANGING = Fraction(1, 8), 1.2
TRIPLES = 1_500
"""How many are drawn to be offered, at each fit."""
MAX_HIDDEN_MISMATCHES, SHARPENING = 0.05, 20
WIDTH_WEIGHTS = (4, 5, 5)
LAG_WEIGHT, PLAIN_WEIGHT = 3, 2
ALLOWANCE_SIGMAS = 0.15
COUNTED_QUANTILE = 0.6
"""The share of people who have all their rows counted in a selection."""
NORM_QUANTILES = (0.3, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 1)
CLIPPING_COST = 0.02
"""The error that remains, for each share of the counts that is scaled away and made up from the synthetic people."""


def rounds(signal: float, own: int) -> int:
    """`signal` is the rows over the noise that the table's whole budget would put on one count."""
    return max(2, round(ROUNDS_FACTOR * float(signal ** (1 / 3)) * (own + 3)))


# Fitting a child table.
POOL_ROWS = 30_000
MIN_PEOPLE_FITTED, MAX_ROWS_FITTED = 2_000, 1_000_000
BATCHES_FITTED = 3
"""The people who stand in for the real ones are held whole, so they fill no more batches than this."""
FIRST_FITS, FITS = 2, 14
FINAL_FITS = ((8, 1), (8, 1), (8, 1), (8, 2), (8, 3), (6, 4))
"""The steps of each, and the growth of its pool."""
ROUGH_SHARE, TOTAL_DOUBT, KEPT_DOUBT, CONTEXT_DOUBT = 0.25, 0.03, 0.3, 0.2
"""Relative errors: of capped counts, of the rows, of the share that scaling takes, and of the rows in a context."""
FEW_ROWS = 20
RAKING_PASSES, SLACK_ROWS = 3, 10


def pool_size(rows: float, length: float) -> int:
    return round(min(max(rows, 5_000), POOL_ROWS * float(max(1, length / 3) ** 0.3)))


# Labels that seldom recur.
MIN_ROWS_REPEATING = 3
"""Up to so many, a row sees all its earlier siblings."""
REPEATS_SHARE = Fraction(1, 60)
MIN_LABELS_UNREPEATED, MAX_REPEATS, REPEAT_SIGMAS, REPEAT_ATTEMPTS = 5, 0.25, 2, 6

CARRIED_BETWEEN, LEAST_MOVING = (0.5, 0.85), 0.5
"""How far from chance to always a number stays in its bin, when it never and when it always keeps its value."""

# Moments.
MOST_FOR_MOMENTS = Fraction(2, 3)
"""Of what discovery leaves a child table, whose rounds must still find how histories go."""
MAX_GIVEN = 12
"""The most numbers that stay as they are and only move the others. Each adds to the noise on all moments."""
CAP_OVER_MEAN = 2.5
"""The cap on a person's rows, as a multiple of the mean number that they keep."""
LEAST_STEADY = 0.5
"""If a number repeats its previous sibling's so far from chance to always, a move keeps its repeats."""
MIN_ROWS_MOVED = 5_000
"""Values are handed out by rank, so a short sample is drawn among more people."""

# Moments within a person.
PERSISTENCE_PART = Fraction(1, 3)
"""Their rho, as a part of that of the rows' moments. Each person has many deviations, so little is needed."""
STEADINESS_PART, DRIFT_SIGMAS = Fraction(1, 8), 2
"""What it costs beside that to ask whether steady numbers really repeat, and how clear a no must be."""
LEAST_FREE_SHARE = 0.2
"""Of the rows, once each person's first is left out. With fewer, most people have nothing to compare."""
FEW_VALUES = 8
"""The model counts the changes of a column with no more values well, and a linear map would suit it badly."""
MAX_VARYING_LABELS, LEAST_WITHIN_VARIANCE = 6, 0.03
"""What hardly changes within a person would only add noise."""
FALSE_EFFECTS_BETWEEN = (0.25, 0.5)
"""The share of a column's variance within people that is left, when none and when all of the labels' effects stay."""
PERSISTENCE_ROUNDS, PERSISTENCE_STEPS, PERSISTENCE_ROWS = 2, 3, 100_000
UNCLIPPED_PEOPLE = 0.8
LEAST_THINNING, LEAST_STEP = 0.02, 0.15
"""The share of its variance that a direction keeps in one round, and in one step."""
BETWEEN_RIDGE = 0.005
"""More would leave part of each change within people in the slopes over all rows."""


def thrift(rows: NDArray[np.int64], cap: int, own: int, given: int) -> float:
    """A forecast of the noise on moments that are clipped by person, against that of `cap` rows clipped one by one."""
    return float(0.8 * np.mean(rows**1.5) ** 0.5 / cap * (own * (own + 2 * given)) ** 0.5 / (own + given))


# Drawing people.
ROW_ATTEMPTS, FAMILY_ATTEMPTS = 40, 60
MIN_REPLACEMENTS, MAX_DRAWS_A_PERSON = 50, 4
CELLS_AT_ONCE = 30_000_000
MAX_ROWS_UNDER_NOISE = 20_000
NOTED_LOSS = 0.002

# Certifying and answering.
CERTIFIED_QUANTILE = 0.8
"""The share of people who have all their rows certified. More brings more noise."""
MIN_ROWS_ASKED, SHORT_SHARE = 200_000, 0.9
"""Queries go to a sample of up to so many rows, if the release has less than this share of it."""
