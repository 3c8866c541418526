"""The methods' tuned constants. They affect accuracy and speed, never privacy.

They are empirical: chosen on the benchmark tables, not derived. `benchmarks/other_tables.py` checks the slopes on
others. Each comment says what its value trades off, not that the value is the best one. The schedule's curves were
fitted on several tables and budgets together. Some are functions of the *signal*: the number of rows, over the noise
that the whole budget would put on one count.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

# The default method's budget and rounds (schedule.py)

KEEP_SHARE = Fraction(1, 4)
"""The part of the budget for all kept marginals together, at the other marginals' expense. A single one gets half."""
MEASURE_ALL_SHARE = Fraction(1, 3)
"""The part of the budget that measures every triple, when that is done. The rounds lose it."""
MEASURE_ALL_SIGNAL = 1_800
"""The rows for each unit of those measurements' noise, above which they do better than more budget for the rounds."""
MAX_ROUNDS_PER_COLUMN, MAX_ROUNDS = 8, 600
"""Bound the time of a run, which grows with the rounds and the terms that they add."""


def selection_share(signal: float) -> Fraction:
    """The part of a round's budget that selects. More chooses better marginals, and measures them with more noise.

    On a small table the errors are few rows, so a cheap choice among them is nearly blind.
    """
    return Fraction(round(min(14, max(6, 4200 / signal))), 100)


def rounds_per_column(signal: float) -> float:
    """How many rounds to run for each column.

    Each round mends one marginal but adds noise to all. The cube root is by analogy with a histogram's bins; the
    factor and the floor are fitted.
    """
    rounds: float = 0.155 * signal ** (1 / 3)
    return min(MAX_ROUNDS_PER_COLUMN, max(0.8, rounds))


def one_way_share(signal: float) -> float:
    """The part of the budget that single columns' counts should have had.

    It is a fitted curve. It falls with the signal, since the columns' shares are most of what a small table can show.
    """
    share: float = 3.5 * signal**-0.43
    return min(0.45, share)


def pool_size(codes: int, rows: float) -> int:
    """The number of rows in the pool during the rounds, for a table with `codes` codes in all its columns.

    Both curves are fitted. A larger pool has less sampling error and takes proportionally longer, so it grows slowly
    with the table, and a small domain gets a small one.
    """
    for_rows = min(rows, 28_000 * max(1.0, rows / 50_000) ** 0.3, 56_000)
    return round(max(5_000, min(for_rows, 5_000 + 40 * codes**1.5)))


# When to fit (schedule.py, default.py)

FIT_STEPS = 6
"""The optimiser's steps in a fit between rounds. It only guides selection, so it need not converge."""
SCHEDULED_FITS = 20
"""The most fits that the rounds plan for. More give selection a better model, and cost time."""
REFIT_BELOW_SHARE, MAX_FITS_FACTOR = 0.4, 2
"""A fit comes early when updates cut the pool's effective share this far, until the fits made reach this multiple of
those planned."""
FIRST_RELINK, FITS_PER_RELINK = 2, 6
"""Similar codes are sought before this fit, and again after every so many. Each search counts all measured pairs."""

# Selection (candidates.py, default.py)

NEEDLESS_REPEAT_SHARE = 0.05
"""Of the pool's sampling variance in a cell. A marginal with less noise gives way to a wider one when chosen again."""
CELL_BUDGET, CELL_BUDGET_PER_ROUND = 800_000, 5_000
"""The cells of all the marginals that a run should measure. The fit's time and memory grow with them."""
MIN_CELLS_PER_ROUND = 500
"""A round's share of those cells never falls below this, so that small marginals always stay on offer."""
SHARES_FOR_A_CANDIDATE = {2: 20, 3: 2}
"""How many rounds' shares of cells a pair and a triple may take. Most rounds choose something far smaller."""


def allowance_sigmas(signal: float) -> float:
    """The error in a cell that selection ignores. More favours small marginals.

    It is well below one sigma, as the fit sees past noise by pooling cells. A small table has little else to go on.
    """
    return min(0.3, max(0.15, signal / 2000))


def repeat_weight(times_measured: int) -> int:
    """The factor on a candidate's score: 6 at first, and half that after four measurements.

    An error that outlives several measurements is one that another will not mend either.
    """
    return 24 // (4 + times_measured)


# After the last round (default.py)

FINAL_FITS = ((8, 2), (8, 2), (8, 2), (8, 5))
"""Each final fit's steps, and the size that the pool then takes, as a multiple of its size in the rounds. It grows
most at the end, since a step's time is in proportion to it."""
AVERAGED_POOLS, STEPS_BETWEEN_POOLS = 3, 3
"""Rounding aims at the mean of this many successive pools, which has less sampling error than one. Each costs a
refresh and a fit of this many steps."""
CORRECTION_FLOOR = 0.01
"""The part of the mean count that is added to each cell's, so that such a measurement can raise an empty cell."""
KEPT_ROUNDING_WEIGHT = 3
"""Added to a kept marginal's weight in rounding, where a triple has 1. The other marginals pay for it."""


def rounding_passes(rows: float, columns: int, sigma: float, has_measured_all: bool) -> int:
    """Further passes cut the error by up to 3% where noise is slight, and take little time on a short table.

    With few columns they blur slopes a little. They are needed when measurements of every triple have moved the targets
    away from the pool.
    """
    return 3 if has_measured_all or (columns > 5 and rows * max(0.5, sigma**2) < 100_000) else 1


def rounding_weight(width: int, columns: int) -> float:
    """The weight in rounding of a marginal of `width` columns.

    Triples alone would drain rare codes, whose every cell rounds to zero. So a column or pair weighs in proportion to
    the number of triples that contain it. The two factors are fitted.
    """
    others = max(1, columns - 2)
    return {1: 0.15 * others * (others + 1), 2: 0.1 * others}.get(width, 1.0)


# Starting from a public table (public.py, default.py)

MAX_PROBES, ROUNDS_PER_PROBE = 4, 3
"""The most pairs that test a public table, in all and for the rounds. Each takes the budget of a round."""
PROBE_SIGMAS = 2
"""The standard errors by which the table must beat independence on a probe. Fewer trust more unrelated tables."""
MIN_PROBES_EXPLAINED = Fraction(2, 3)
"""The share of probes that it must pass. A misleading table costs accuracy, as the prior that it gives is strong."""
PUBLIC_ROUNDS_PER_COLUMN, PUBLIC_FITS, PUBLIC_FINAL_FITS = 4, 14, 3
"""The rounds that learn a public table, the fits among them, and the fits after them. They cost only time."""


def public_sigma(rows: int) -> float:
    """The noise that a public table's exact counts are treated as having, since it only resembles the private one.

    It is a fitted curve. Less would copy more of the table's own sampling error.
    """
    sigma: float = rows**0.5 / 25
    return max(4.0, sigma)


# Classic MWEM (mwem.py). Work is counted in weights updated, and its limits keep the largest domains to minutes.

MWEM_SELECTION_SHARE = Fraction(1, 5)
"""As `selection_share`, when whole marginals are measured."""
MWEM_ALLOWANCE_SIGMAS = 0.5
"""As `allowance_sigmas`."""
MWEM_NOISE_SHARE = 0.03
"""Rounds are added while the noise in a typical marginal stays below this share of the rows."""
MWEM_MAX_ROUNDS_PER_COLUMN = 4
"""Bounds those rounds, for the sake of time."""
MWEM_CELLS_PER_QUERY = 10
"""For that rule a single query counts as this many cells. More give fewer, more precise measurements."""
MWEM_MIN_QUERY_ROUNDS, MWEM_MAX_ROUNDS_PER_QUERY, MWEM_MAX_QUERY_ROUNDS = 10, 2, 200
"""Bound the rounds on single queries: enough to learn something from a small table, and few enough to be quick."""
MWEM_WORK_PER_ROUND, MWEM_FINAL_WORK = 20_000_000, 200_000_000
"""Limit the passes over old measurements in each round, and before and after the rounds."""
MWEM_MIN_UPDATES, MWEM_FINAL_PASSES = 4, 10
"""How often a new measurement is applied, and how often all are at the end. More fit them better, and cost time."""
MWEM_PRIOR_SHARE = Fraction(1, 5)
"""The part of the averaged form's budget that counts single columns again, for its prior. The rounds lose it."""
MWEM_DIVERGENCE = 1.0
"""The relative entropy from the table to that prior that the number of rounds is chosen for. The true one is private.
More gives more rounds, each with more noise."""
MWEM_USEFUL_ROUNDS, MWEM_USEFUL_NOISE, MWEM_USEFUL_PRIOR_NOISE = 50, 1 / 300, 0.05
"""The averaged form warns unless this many rounds would keep a query's noise to this share of the rows, and the noise
in all of a column's counts to this share. Below that, the rounds seldom win back what they cost the prior."""
MWEM_MAX_AVERAGED_ROUNDS = 1_000
"""Bounds the time of the averaged form, whose error from regret falls only as the root of the rounds."""


def mwem_affordable_rounds(cells: int) -> int:
    """The most rounds of the averaged form on a domain of `cells` possible rows. Large domains get fewer, for time."""
    return min(MWEM_MAX_AVERAGED_ROUNDS, max(100, 10 * MWEM_FINAL_WORK // cells))


# DualQuery (dualquery.py)

DUALQUERY_DRAWS = 30
"""Queries drawn in a round. More show the weights better, and each costs budget."""
DUALQUERY_ROUNDS = range(10, 501, 5)
"""The numbers of rounds to choose from. The largest bounds the time."""
DUALQUERY_MIN_RESOLUTION = 7
"""The least ratio of the records' own error to the smallest error that the last draws detect. Less allows more rounds,
with blinder draws."""
DUALQUERY_MAX_PAIR_CELLS, DUALQUERY_USEFUL_RESOLUTION = 45, 40
"""DualQuery warns if the mean pair has more cells than its records can fill, or if its last draws would miss an error
of 1 / (resolution * sqrt(cells)). Both are fitted to a pair error of 0.06, which independent columns seldom reach."""
DUALQUERY_STARTS, DUALQUERY_MAX_SWEEPS = 16, 5
"""Starting rows, and passes over the columns, in the search for a record. More find better ones, and cost time."""


ROW_COUNT_SIGMAS = 5.0
"""A noisy count of rows below this many sigmas may be all noise, which passes it once in three million runs."""
MAX_ROWS_UNDER_NOISE = 10_000
"""The most rows made then, where noise alone could ask for billions. It is enough to try code on."""


# Moments


def moments_share(ordered_share: float) -> float:
    """Their share of the budget, given the share of columns that are ordered. The rest buys marginals."""
    return min(0.25, 0.36 * ordered_share)


def moments_factor(noise: float, rows: float) -> float:
    """On that share, which would leave this noise on a correlation. More helps if that is past sampling error."""
    return min(1.5, max(1.0, noise * math.sqrt(max(rows, 0)) / 1.5))


MOST_FOR_MOMENTS = Fraction(3, 4)
"""Of what discovery leaves. That factor takes them no farther, as the rounds must still find which bins go together."""
CLUSTERED_PART = Fraction(1, 4)
"""What a column in clusters counts for in that share. Less lets the rounds keep clusters apart, and blurs slopes."""
TYPICAL_SQUARED_RADIUS = 1.7
"""For each scored column: about what the clipping radius comes to. It forecasts the noise before anything is fitted."""
MAX_MOMENT_NOISE = 0.07
"""If even their whole share would leave more noise than this on a correlation, marginals make better use of it."""
MANY_SCORED, MAX_NOISE_FOR_MANY, MOST_FOR_MANY = 5, 0.2, Fraction(1, 2)
"""But the few rounds of a small table would leave most pairs of so many columns unrelated. Up to this noise, moments
still find the strong correlations, with at most this part of what discovery leaves."""
MAX_NOISE_FOR_DETAIL = 0.03
"""Through more noise, neither thin directions nor curves can be seen, and looking for them wastes budget."""
HUGE_TABLE_ROWS, HUGE_TABLE_NOISE, HUGE_TABLE_THINNING = 1_000_000, 0.0005, 0.25
"""Each round is a pass over the rows. On so many, with so little noise, a second follows only if the first has cut some
direction's variance to this share."""
MOMENT_ROUNDS = Fraction(1, 8), Fraction(7, 8)
"""Each round's share otherwise. The first only finds the thin directions, so that the last can see along them."""


def crosses_share(scored: int, contrasts: int, curves: float) -> Fraction:
    """Of a round, for the sums by feature. It follows their number against the products'; a curve counts little.

    `contrasts` are the indicators, less one of each group. `curves` is the sum of their squared weights.
    """
    features = 1 + contrasts + 0.15 * curves
    return Fraction(round(100 * min(0.5, max(0.1, features / (features + scored)))), 100)


def unclipped_share(noise: float) -> float:
    """The share of synthetic rows within the clipping radii. More adds noise, and less hides the far rows."""
    return 1 - min(0.5, 18 * noise)


MIN_LABEL_SHARE, MIN_LABEL_ROWS = 0.002, 50
"""Rarer labels of a column share an indicator. Noise would drown their own sums, and a shift fitted to so few rows
would mislead in fresh ones."""
MIN_FLAGGED_SHARE, MAX_FLAGS_CORRELATION, MAX_FLAGGED = 0.1, 0.7, 4
"""A column's blanks get indicators if they and its values each have this share, and no others are this like them. Each
pair adds to the noise on all features."""
LEAST_KNOWN_SHARE = 0.2
"""A step is lengthened for the rows with blanks, but by no more than if this share had values."""


def indicator_weights(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """A power of -1/2 would even out the noise in standard errors, but rare labels would then set the radius."""
    return np.maximum(shares, 0.005) ** -0.25


GAP_SCALES = (0, 0.5, 1, 2, 4, 8, 16, 32, 100, 400, 1e4)
"""The deviations, in sigmas of the noise, from which the prior on the gaps between moments is mixed."""
NOISE_LEFT = 0.7
"""The part of its noise that a shrunk gap is taken to keep. More draws weak effects nearer zero, real ones too."""
EFFECT_WIDTH, MODEL_EFFECT_WIDTH, LEAST_EFFECT = 1.6, 0.9, 0.3
"""The parts of a partial correlation's prior deviation: multiples of itself, of the model's, and of the noise."""
MODEL_EFFECT_KEPT, PRECISION_WIDTH = 0.35, 0.05
"""That prior's centre, as a part of the model's value; and the relative deviation of a column's own precision."""
RIDGE_STEPS, MIN_TANGENT_VARIANCE = 2, 0.1
"""More steps leave fewer effects. They take no direction to have thinned further, where a tangent would mislead."""
MIN_ROWS_FITTED = 2_000
MIN_DEVIATION = 0.01
"""Of any direction, in standard scores. Thinner ones would show only the steps in which scores are looked up."""
MIN_VARIANCE_RATIO, MAX_VARIANCE_FLOOR = 0.02, 0.7
"""The most that one round may thin a direction's variance; and how far it may, however great the noise."""
MATCHING_STEPS, MATCHING_RIDGE = 3, 0.01
"""Steps towards each round's moments; and what is added to both covariances, so that a flat direction stays finite."""
FEW_ROUNDS_STEPS = 6
"""The steps if there are fewer rounds, each with farther to go."""
CURVE_WEIGHT, CURVE_RIDGE = 0.5, 1.0
"""A curve's weight among the features, where the intercept has 1; and what keeps like curves from large, opposed
bends."""
WAVE_TURNS, MAX_WAVES = range(3, 9), 8
"""The half periods that a wave may have along a column, and the most waves. Each adds to the noise on all features."""
MIN_WAVE_CORRELATION, MIN_WAVE_SIGMAS = 0.08, 6
"""A wave is measured if it has this partial correlation with some column in the synthetic rows, and so many sigmas."""
MIN_NEW_IN_WAVE = 0.25
"""The deviation that a cosine must have beside slower curves. With less, a few heaped values would make all of it."""
SCORE_TRIM = 0.0005
"""The share of values at each end that score alike, so that a stray one does not set the scale."""
MAX_PLAIN_VALUES = 20
"""A column with no more distinct values is a rating or a count, and is scored as it is."""
LOGARITHM_HANDICAP, BEND_HANDICAP = 0.1, 0.25
"""By how much a logarithm, or any other bent scale, must lower the skewness to be chosen."""
BENDS = (0.01, 0.1)
"""The shares of a column's range over which a bent scale stays linear."""
LEAST_BEND_STEPS = 2
"""And the least width, in steps between its values. A narrower one would make a count little more than zero or not."""
SAME_SCALE_CORRELATION, PLAIN_GAIN_SHARE = 0.5, 0.98
"""Columns so related all stay plain, if they then explain each other this nearly as well. It is under 1 since the wide
bins of a tail fan out any scatter, which favours a bent scale."""
LOGARITHM_GAIN_SHARE = 0.9
"""Close columns that do not stay plain all take logarithms, if they then explain each other this nearly as well as on
their least skewed scales. The wide bin next to zero counts against a logarithm."""
TILT_RIDGE = 2
"""Keeps tilts small. A gap in the moments is often one of dependence, and a tilt for it would bend a sound tail."""
LEAST_INTERACTING_DEVIATION = 0.2
"""Of a factor. It leaves out labels of under 4% of the rows, whose own slopes noise would drown."""
MIN_NEW_IN_INTERACTION = 0.4
"""The deviation that a product must have beside its factors, as a part of what independent ones would give it."""
HEREDITY, LEAST_MAIN_EFFECT = 0.03, 0.03
"""An interaction's squared size is expected to be this part of the product of its two main effects, each raised by the
second figure. More trusts what the model shows less."""


def interactions_measured(noise: float, rows: float, scored: int) -> int:
    """Each adds to the noise on plain slopes, which matter more. So that must be well below their sampling error."""
    errors = noise * math.sqrt(rows)
    most = 10 if rows > HUGE_TABLE_ROWS else 24  # Each takes time for every row.
    return 0 if errors > 1 / 3 else int(min(most, 5 / max(errors, 0.1), 300 / scored))


def last_steps(noise: float, rows: float, has_squares: bool) -> int:
    """Of the last round. The gap that a few leave matters for a curve, or if noise is well below sampling error."""
    return 8 if has_squares or noise * math.sqrt(rows) < 0.4 else MATCHING_STEPS


THIN_VARIANCE = 0.25
"""Along a wider axis, the model's far rows do slopes little harm, and most are real."""
MAX_WINSORIZED_RATIO = 0.75
"""Of the real variance along a thin axis to the synthetic. Above it the far rows may well be real."""
FAR_MEDIANS = 6
"""A row is far at this multiple of the median distance, which is four deviations of a normal law."""


def stray_share(noise: float) -> float:
    """The far rows that wide end bins and noise in many empty cells may make, given the whole budget's on one count."""
    return 0.003 + 30 * noise


def winsorized_share(noise: float) -> float:
    """The most rows that are drawn in along an axis. More would cut off real tails, and so steepen the slopes."""
    return min(0.5, 3 * stray_share(noise))


def winsor_limits(variances: NDArray[np.float64]) -> NDArray[np.float64]:
    """About two deviations along a thin axis, and fewer along the thinnest, whose far rows are mostly noise."""
    return 3 * variances**0.75


def marginals_weight(noise: float, rows: float, ordered_share: float) -> float:
    """Of their chi-square against the moments', whose correlations have this noise.

    Moments that are surer than sampling error show real bias in slopes, which misleads more than blurred counts do.
    A table that is mostly labels is mostly read through counts.
    """
    return min(0.75, max(0.5, noise * math.sqrt(rows))) * max(0.6, 2 * (1 - ordered_share))


def slope_error(noise: float, rows: float) -> float:
    """With that noise on a correlation. The model's own part was fitted on public tables, as a few standard errors."""
    return math.sqrt(noise**2 + 3 / rows)


def label_slope_error(sigma: float, rows: float) -> float:
    """The same for a table of labels alone, whose rounds put this noise on a count. Both parts were fitted likewise."""
    return math.sqrt(8 * (sigma / rows) ** 2 + 0.5 / rows)


# Close columns (close_columns.py)

MIN_PLACED_PRECISION = 3
"""A column is placed in its bins by the others if they leave less than one part in so many of its variance."""
PLACING_SCALE = 0.7
"""Of the deviation that they leave. Less thins the tails of the scatter, and more leaves blur in wide bins."""
PLACING_STEPS, PLACING_RIDGE = 2, 1e-3
"""The steps of EM, and what is added to each variance. Less would let a copy of a column pin it."""
CLOSE_VARIANCE, MIN_CLOSE_LOADING = 0.05, 0.1
"""Tails are kept together along axes of less variance, by the columns that have this share of those. Along wider axes,
real tails often part."""
TAIL_DOUBT_SIGMAS, MAX_TAIL_DOUBT = 15, 0.03
"""The rows that noise may have put too far out or too near, in sigmas of the whole budget; and their greatest share."""
TAIL_REACH, TAIL_SHIFT_STEPS = 4, 2
"""A tail has so many times those rows. More steps draw all tails in to the shortest, as none can outrun its end."""
TAIL_SLACK = 0.5
"""In deviations of the scatter, as it is near the tail if that is less. Mending smaller gaps biases the quantiles of
tails that really part."""
MAX_SHIFTED_PILE = 0.25
"""Of those rows. A value with more keeps its rows, and so do all nearer the middle."""
LEAST_NOTED_SHIFT = 0.002
"""Of all rows. A smaller shift hardly moves a 99th percentile, and gets no note."""


# Fans (fans.py)

CLOSE_CORRELATION, MIN_FANNED_SKEW = 0.75, 0.8
"""Columns so related are measured together, if one is so skewed. Otherwise no few rows decide their regressions."""
MAX_FANS, FAN_SHARE, MOST_FOR_FANS = 2, Fraction(15, 1000), Fraction(1, 5)
"""How many groups may be measured; each one's part of the whole budget; and the most for all, of the last round."""
AMPLE_FAN_NOISE = 0.0005
"""Of the rows. A large table spends only enough to bring the noise down to this."""
FAN_TAILS = (0.001, 0.004, 0.015, 0.05, 0.15, 0.33)
"""The shares that bands cut off at either end. Those are measured that hold `MIN_BAND_SIGMAS`, if two do."""
FAN_REACH = 1.5
"""How far a row's log distance counts from its band's synthetic mean. Farther sees wider gaps, with more noise."""
FAN_MISFIT, FAN_SLOPE, FAN_TURN = 0.03, 0.7, 0.15
"""Deviations of a band's mean log distance beside its noise, of its slope along the line, and of that slope's turns."""
FAN_FACTORS, FAN_STEPS = (0.15, 2.5), 3
"""The least and the greatest factor, and the steps of the fit."""
FAR_SHARE, FAR_MARGIN = 0.1, 0.25
"""This share of the rows, at the long tail, is widened only to within this log distance of the real scatter."""


# Derived columns (derived.py)

MOST_FOR_DERIVED, DERIVED_SHARES = Fraction(1, 4), (Fraction(4, 1000), Fraction(4, 1000))
"""The most that they may take of the moments' budget; and of the whole budget, for each selection and each count."""
AMPLE_DERIVED_NOISE = 0.004
"""Of the rows. A large table spends only enough to bring the noise down to this. Less sees rarer exceptions."""
MAX_DERIVED_MISFIT, DERIVED_FACTOR_RANGE = 0.2, 0.04
"""A formula is offered if it gives its column's deciles to within this part of their range, on average. A multiple is
tried with each factor of two digits that is this near the likeliest."""
DERIVED_TOLERANCE = 1e-5
"""Of that range: how far a row may be from the formula, beyond rounding. More would let a near formula pass."""
LEAST_DERIVED_SHARE = 0.7
"""Of the rows. A formula that fewer obey is unlikely to be selected. More would miss true ones on small tables."""
DERIVED_MISS_SIGMAS, DERIVED_ODDS = 2.5, 4
"""It is kept if its misses are within this noise, and its matches are so many times more."""
SQUARED_CURVE_WEIGHT = 2.0
"""A table that holds a column's square is meant for fitting its curve, which so gets this multiple of its weight."""
MAX_DERIVED_REFUSED = 2
"""The search ends once so many were selected and not kept."""


def least_derived_correlation(signal: float, sources: int) -> float:
    """Of a formula with its column in the model's rows. More spares a pass over the table, and misses true formulas.

    The rounds of a small table may have seen little of one, and those of any table see less of three columns than two.
    """
    most, blur = (0.96, 1_000) if sources == 1 else (0.8, 3_000)
    return min(most, max(0.3, 1 - blur / max(signal, 1)))


def derivations_offered(rows: float) -> int:
    """Each is worked out for every row, which takes time."""
    return round(min(200, max(20, 2e6 / max(rows, 1))))


# Ties (ties.py)

MAX_TIES, MOST_FOR_TIES = 3, Fraction(1, 3)
"""How many pairs may be measured, and the most that they may take of the moments' budget."""
TIE_SELECTION_SHARE, TIE_MEASURING_SHARE = Fraction(4, 1000), Fraction(15, 1000)
"""Of the whole budget, for each selection and each measurement. More finds rarer ties."""
MIN_TIED_SHARE, AMPLE_TIE_NOISE = 0.03, 0.002
"""Of the rows. A large table spends only enough to find so many ties, and to count them with so much noise."""
TIE_LOG_ODDS = 4
"""Against selecting any pair, where none has more ties than the model. Less wastes more measurements."""
TIE_COUNT_SIGMAS, TIE_CONFIRMING_SIGMAS = 1.5, 3
"""A smaller count of an outcome is taken as none, and a smaller lack of ties in all is left alone."""

# Followers (followers.py)

MAX_FOLLOWERS, MOST_FOR_FOLLOWERS = 2, Fraction(1, 2)
"""How many columns may be measured, and the most that they may take of the last round of moments."""
FOLLOWER_SHARES = Fraction(3, 1000), Fraction(2, 100), Fraction(15, 1000)
"""Of the whole budget: for each selection, for a column's residuals, and for its slopes."""
AMPLE_FOLLOWER_NOISE = 0.0002
"""Of the rows. A large table spends only enough to bring the noise down to this."""
MIN_EXPLAINED, CLOSER_LOSS = 0.55, 0.8
"""A column is offered if others explain this share of its variance in the synthetic rows, and is chosen if its real
loss is under this share of theirs. Laxer tests would buy measurements that change little."""
MIN_FOLLOWER_SKEW = 1
"""With less, a column's score is close enough to its plain scale for moments to serve."""
LOSS_REACH = 2
"""In the synthetic residuals' deviations. Farther sees more of what least squares does, with more noise."""
MAX_FOLLOWED_FEATURES, MAX_FOLLOWED_BLANKS = 20, 0.3
"""A row with a blank input keeps its value, so a column with a larger share of blanks is no input."""
BAND_TAILS, MIN_BAND_SIGMAS = (0.001, 0.005, 0.02, 0.06, 0.15, 0.3, 0.5), 20
"""The shares of predictions that bands cut off at either end, as far as each holds so many sigmas of rows."""
RESIDUAL_EDGES = (0.02, 0.1, 0.2, 0.3, 0.38, 0.46, 0.54, 0.62, 0.7, 0.8, 0.9, 0.98)
"""As quantiles of the synthetic residuals. The real ones are expected to crowd in the middle."""
EMPTY_CELL_SIGMAS = 1.5, 3
"""A cell far below its synthetic count is empty under the first, and a cell beyond it under the second."""
FARTHEST_RESIDUAL = 4
"""From their median, as a multiple of the way to their 5th or 95th percentile."""
UNCUT_FEATURES, SLOPE_STEPS = 0.8, 8
"""The share of rows whose features are not cut, and the steps that match the slopes."""

# Rows past a low cap (restoring.py)

REST_SHARE = Fraction(18, 100)
"""The most that goes on the rows past the low cap. It holds a rate to within a few tenths of a point."""
REST_PARTS = (Fraction(2, 20), Fraction(8, 20), Fraction(10, 20))
"""Of that, for their number, for every column, and again for the columns in which they differ."""
MIN_REST_SIGMAS = 2.0
"""Fewer rows than this many sigmas of their count's noise are not worth counting by column."""
UNLIKE_SIGMAS = 1.5
"""Low, since a needless second look costs less than a missed one."""
REST_DOUBT = 0.3
"""The relative error that limits allow for, where the rest's counts in several columns are estimated."""

# Named queries (tables.py)


def table_weight(cells: int, is_count: bool) -> Fraction:
    """A named question's part of the budget, beside the others'.

    Equal parts would give every cell the same noise, and a power of 2/3 the least error in all, at the expense of the
    small tables, which are read most. A sum has two entries for each cell.
    """
    return Fraction(round(100 * min(cells, 2_000) ** (1 / 3)) * (1 if is_count else 2))


# Limits on sums that nobody named (sums.py)

SUMS_SHARE, SUMS_SHARE_BY_LABEL, WORST_SUM_SHARE = Fraction(2, 100), Fraction(5, 100), Fraction(1, 4)
"""Their part of the budget; their part if some are measured by label; and how much of that the worst error gets."""
MIN_SUMS_SIGNAL, AMPLE_SUMS_SIGNAL = 30, 2_000
"""In rows for each sigma of their noise. Below the first their limits say little, and above the second less will do."""
MAX_SUMS_BY_LABEL = 6
"""Pairs of a number and a category. With more, each is measured less well than the worst error bounds it."""
MIN_BY_LABEL_SIGNAL = 250
"""The same for each sum by label. It is about where a mean gets limits a fifth of its size."""
MAX_LABELS_WEIGHED = 6
"""A category's part of their budget follows its labels up to this many. Beyond, its groups are too small to help."""
BY_LABEL_CLIPPING = 0.4
"""Their noise is this much of a worst error's, as it is taken about the window's middle. So fewer rows are clipped."""
MIN_INSIDE_BINS = 0.2
"""A column whose bins are narrower, in deviations, has sums that counts of bins give well enough."""
SUM_ALLOWANCES = (3.0, 1.5), (5.0, 3.5)
"""For labels and for bins: the error allowed in a sum, and in a count, as multiples of the typical mean error. More
widens every limit, and less lets one bad group widen them all."""
SUM_KNEE_SIGMAS = 3.0
"""Errors are divided down where their allowance is larger, so that large groups do not widen the limits of small."""


# Survey weights (weighting.py)

WEIGHTS_SHARE, MOST_FOR_WEIGHTS = Fraction(55, 100), Fraction(5, 6)
"""Their part of the budget, and the most of what discovery leaves. A weighted count has several times the noise."""
WEIGHTED_MOMENTS_PART = Fraction(1, 4)
"""Of the moments' usual share, in a table with weights. More gains little in slopes, and blurs weighted counts."""
WEIGHT_BOUNDS_SHARE = Fraction(3, 100)
"""For the cap, the mean and the knee. A declared cap saves over half of it."""
PAST_KNEE_SIGMAS, MOST_PAST_KNEE = 55, 0.025
"""The rows that should pass the knee, in sigmas of the noise and as a share. Few, so that their part can be guessed."""
MAX_SHARE_PAST_KNEE = 0.08
"""Of the weight. If more lies there, it cannot be guessed, and whole weights are measured."""
EACH_COLUMN_SHARE, WEIGHT_SELECTION_SHARE, EXCESS_SHARE = Fraction(5, 100), Fraction(5, 100), Fraction(1, 100)
"""Of the weights' part: for limits on every column, for selection, and for all that lies past the knee."""
WEIGHT_ALLOWANCE_SIGMAS = 0.3
"""As `allowance_sigmas`."""
PAST_KNEE_PART = Fraction(1, 20)
"""Of a round. It buys little accuracy, but limits need it."""
MAX_WEIGHT_CANDIDATES, MAX_WEIGHTED_CELLS, FIRST_WIDE_ROUND = 300, 5_000, 4
"""Pairs and triples are on offer once this many rounds are done, or one for each column."""
FIRST_LOOK_SHARE = Fraction(1, 5)
"""Of what a marginal is likely to get in all. More guides later rounds better, and leaves less to divide by need."""
MIN_SPIKE_BAND = 0.01
"""Of the rows. Fewer at zero share a band, as noise would hide their weight."""


def weighting_rounds(signal: float) -> int:
    return round(min(60.0, max(3.0, math.sqrt(signal) / 14)))


def weighting_need(shape: Sequence[int]) -> int:
    """A marginal's claim on the budget. The square gives cells of any column the same relative error.

    Wider marginals claim little, or they would take from the columns' own totals, which are read most.
    """
    return min(max(math.prod(shape), 5), 30 if len(shape) == 1 else 10) ** 2


def weighting_bands(signal: float) -> int:
    """Weights change smoothly along numbers and dates, so a few bands of each show most of it."""
    return round(max(3.0, math.sqrt(signal) / 12))
