"""Discovery's thresholds and tuned constants. They affect accuracy, never privacy.

Whether a noisy count shows any rows is a test, and its threshold follows from one of three false-alarm rates and from
the number of cells that are tested. Only `ColumnDiscovery.threshold` and the type vote adjust it for Laplace noise;
elsewhere that noise's false alarms are commoner.

The other values were fitted on test tables, not derived. Each comment says what a value decides, or what it trades
off. A name that ends in `_SIGMAS` is a multiple of the noise's standard deviation.
"""

import math
from fractions import Fraction
from statistics import NormalDist

# ---- False-alarm rates: how often noise alone passes a question's test, in any of its cells

INVENTION = 1 / 200  # A false alarm publishes a value that nobody has.
MARK = 1 / 50  # It adds only a plainly pooled label, a note, or a cell beside others that surely hold rows.
HINT = 1 / 7  # It only steers a later count, or gives up less than a miss would.
RUIN = INVENTION / 10  # It costs a whole column its type.
FAR_RUIN = RUIN / 20  # It adds an unlikely value far from the rest, which may be a billion times too large.


def sigmas(rate: float, tests: int = 1) -> float:
    """The standard deviations that Gaussian noise passes, in some one of `tests` empty cells, at most at `rate`."""
    return NormalDist().inv_cdf(1 - rate / max(1, tests))


# ---- Discovery's share of a run's rho, if all columns were of one sort. What it takes is lost to the model.

LISTED_SHARE = 0.07  # Declared labels, or a code for each value: only counts are needed.
SHORT_RANGE_SHARE = 0.2  # A column that needs no search, but whose bins or spelling are open.
SEARCHED_SHARE = 0.55  # A column that is searched for labels or spikes, whose threshold is many sigmas high.
# A column with `prefixes`, `within` or `by` must show many small groups. It takes this part of rho, up to this share.
LINKED_PART, MAX_LINKED_SHARE, MAX_DISCOVERY_SHARE = 0.3, 1.5, 0.6
MAX_SHARE_BESIDE_ANALYSES = Fraction(2, 3)  # Of what they leave. They need labels too, but the rounds need something.
ROW_COUNT_SHARE = Fraction(1, 100)  # Of discovery's rho. The count only steers later choices, so it may be rough.

# A searched column spends less than its allowance on a table of more than AMPLE_ROWS_SIGMAS rows, but never less than
# MIN_BUDGET_FRACTION of it. The rest goes to the model, at the price of rare labels.
AMPLE_ROWS_SIGMAS = 400
MIN_BUDGET_FRACTION = 0.2
MAX_TAIL_NOISE = 0.01  # A column spends it all if the noise on its farthest count is worth this much of its total.

# The reserve is this share of discovery's rho, and is spent only on columns that are in doubt.
RESERVE_SHARE = Fraction(1, 6)
JOINT_SEARCH_SHARE = Fraction(3, 5)  # Of the reserve.
ZOOM_RESERVE_SHARE, CONSTANT_RESERVE_SHARE = 0.2, 0.7  # Of its rest: for each later zoom, and for a flag's other value.

# ---- Each step's share of what its column has left. The final counts take the rest, so each share adds to their noise.

TYPE_VOTE_SHARE = Fraction(1, 7)  # A wrong type ruins the column, and a minority form must show.
SPELLING_VOTE_SHARE = Fraction(1, 20)  # The type is declared, so the vote has less to settle.
TRUTH_VOTE_SHARE = 0.3  # How a boolean is spelled.
LABEL_SEARCH_SHARE = 0.8  # A category's labels. The search counts them too, so little is lost.
FLAG_COUNTS_SHARE = 0.12  # A flag whose coarse histogram has found all its values. The rest is not spent.
KEPT_COUNT_SHARE = 0.35  # The counts of a column from an earlier release. The rest is for a search, if it has changed.
MIXED_SEARCH_SHARE = 0.5  # The labels of a column of values and text, which may yet need a range and bins.
OPEN_RANGE_SHARE = 0.3  # The coarse histogram, where it must find a bound.
WIDE_RANGE_SHARE = 0.2  # The coarse histogram, between declared bounds that are far apart.
SHORT_RANGE_HISTOGRAM_SHARE = 0.12  # The coarse histogram, between declared bounds that are close.
GAP_RANGE_SHARE = 0.25  # The coarse histogram of the gap from each possible anchor.
DECIMALS_SHARE = 0.12  # The vote on the number of decimals.
SPIKE_SEARCH_SHARE = 0.3  # The search for spikes and for the spellings of blanks.
ZOOM_SHARE = 0.2  # A second histogram, where rows crowd into one coarse cell or end in a full one.
GRAIN_SHARE = 0.08  # Each vote on the grain. All the rows take part, so it needs little.
# What a column pays towards the joint count. A category has little left by then, and a constant nothing else to buy.
ORDERED_STRAYS_SHARE, LABEL_STRAYS_SHARE, CONSTANT_STRAYS_SHARE = 0.1, 0.5, 0.4
HOURS_SHARE = 0.25  # A datetime's hour of the day, in 24 cells.
ORDERED_STRAYS_FORECAST = 0.03  # For forecasts: about what the first of those comes to, of the whole.
FINE_HISTOGRAM_SHARE = Fraction(1, 2)  # For forecasts: about what the steps above leave for the final counts.

# ---- Whether a count shows any rows

MIN_PEOPLE = 2  # A count must be more than this many people can supply, however small the noise.
TYPICAL_COLUMNS = 10  # Blanks are tested as so many cells, so that the rate is that of a whole table.
UNSURE_BLANKS_SIGMAS = sigmas(MARK), sigmas(FAR_RUIN, TYPICAL_COLUMNS)  # Blanks between these get a note.
UPPER_LIMIT_SIGMAS = sigmas(0.025)  # For the rows that a count may hide, as in 95% limits.
NEGLIGIBLE_SHARE = 0.0005  # Of the rows. A column in which no more can hide does not pay for the joint count.
MIN_HIDDEN_SHARE, MIN_VAGUE_SHARE = 0.01, 0.03  # Of the rows: more hidden cells, or more in a vague end, get a note.
FAR_GUESS, MIN_FAR_GUESSES = 0.1, 0.002  # An end is also vague if, so much of the range out, this share are guesses.
MAX_HIDDEN_PAST_END = 0.5  # Or if, of the rows off a column's usual value, this share more may be hidden past it.

# ---- Outliers, codes and grain

MIN_BODY_SHARE, SHOULDER_CELLS = 0.15, 2  # A body is a run of coarse cells with this share, and so many on each side.
UNBROKEN_GAP = 0.25  # Rows may go on from the body if they are within this part of its span,
UNBROKEN_DENSITY = 3  # and as dense as its end within this factor.
ENCLOSED_GAP = 0.05  # With the body on both sides of a gap of this part, rows in it are the body's, however dense.
MAX_GUESS_SHARE = 0.01  # A usual sentinel is not tried where each value holds more of the rows anyway.
MAX_MASKED_SHARE = 0.3  # Of an island's rows. Known values may lack so many in a joint count, and still explain it.
SURE_TO_PASS = 1.3  # A value with this many times the rows of a search's threshold seldom fails it.
PLACEABLE_SIGMAS = 12  # A lone island with fewer rows would get a fine cell or two, as wide as its coarse one.
PLACED_CELLS = 8  # In fewer fine cells than this, the values of a lone island are guesses.
MIN_GAP_WIDTH = 0.2  # Of the spread. No bin spans a wider empty stretch.
MIN_GAP_SIDES, GAP_SIDE_SHARE = 2, 0.1  # Nor one so many times as wide as this share of the rows on either side of it.
FLANK_CELLS, MAX_FLANK_SHARE = 3, 0.25  # Its ends are counted apart, for so many cells' width, if that is little of it.
# Whole numbers are codes if so many spikes are not round, spikes hold this share, and they are this many values apart.
MIN_ODD_SPIKES, MIN_CODES_SHARE, CODE_SPARSITY = 2, 0.3, 10
CODES_OF_ONE_LENGTH, MIN_CODE_DIGITS = 0.7, 3  # And if this share of rows has one length, of so many digits or more.
SURVEY_YEARS, MIN_EVEN_GAPS = (1900, 2050), 5  # Unless all lie here, or so many gaps between them are alike.
# A column that stays a quantity gets a note, with the first share on such spikes and the second between them.
MIN_GATHERED_SHARE, MIN_BETWEEN_SHARE = 0.15, 0.01
GRAIN_SIGMAS = 4  # With fewer values in all, a vote on the grain is mostly noise.
MIN_STEPS_IN_RANGE, MAX_PATTERNS = 4, 6  # The coarsest step that is tried, and the most steps or patterns of days.
MAX_SAMPLE_SPIKE_SHARE = 0.08  # A larger spike's rows are taken out of the vote.
MIN_STEPS_IN_SPREAD = 2
HEAPED_SHARE = 0.8  # Of values, on a step that the vote takes for all of them, but that some spike is off.
OFF_GRAIN_SIGMAS = sigmas(INVENTION / 2)  # For the sum of the fine cells that the grain says are empty.
GRAIN_ROUGHNESS = 0.05  # The share by which a count may stray from its pattern.

# ---- Types and spellings

FORM_SIGMAS = sigmas(INVENTION, 5)  # The forms of numbers.
NON_NUMERIC_FORM_SIGMAS = sigmas(RUIN, 3)  # Text, truth words and codes.
SURE_FORM_SIGMAS = 5.5  # If a fainter form would make numbers or dates a category, or mixed, the vote is taken again.
TWO_VOTES_NOISE = 0.85  # Of one vote's. Their mean has less, but the first was repeated because it was high.
WORDS_SIGMAS = 8.5  # Under 1 in 10^16, as a false alarm could show that one person kept a frame's column as text.
DATE_FORM_SIGMAS = sigmas(RUIN, 320)  # The forms of dates, times and codes.
DECIMAL_MARK_SIGMAS = sigmas(RUIN, 100)  # In any column. A false alarm makes another's 1,234 a thousand times off.
MIN_DECIMALS_SHARE = 0.002  # Of values. Rarer ones with more decimals are rounded, rather than lengthen all the others.
MIN_DEFAULT_DECIMALS, DEFAULT_DIGITS = 2, 4  # Kept if the vote on decimals shows nothing.
MAX_CODES_PER_NUMBER = 0.002  # More cells with leading zeros make a column a category, which keeps the zeros.
MEASURES_SHARE = 0.8  # Of the cells. With more fractions, leading zeros need as much proof as letters do.
NAMED_CODE_WHOLE_SHARE = 0.5  # A column named like an ID is a category if more than this share of its numbers is whole.
MAX_WHOLE_PER_FRACTION = 0.02  # With three decimals hardly any value is whole, so more mean a mark for thousands.
DATE_ORDER_MAJORITY = 10  # Day first must outnumber month first, or the reverse, by this factor. Else it is left out.

# A column of both values and text is a category if any of the next three tests holds, and otherwise its text is blank.
# The search found at most this many values, and they hold this share of all: they are labels that look like values.
MAX_VALUE_LABELS, VALUE_LABELS_SHARE = 20, 0.8
# The values are a trace: fewer than the text and near the search's noise, or outnumbered by this factor.
TRACE_SIGMAS, TRACE_FACTOR = 12, 10
# The text that the search missed exceeds this share of the values, plus noise: too varied to be words for blank.
MAX_STRAY_TEXT_SHARE, STRAY_TEXT_SIGMAS = 0.05, 2

# ---- Categories

AGREEMENT_SIGMAS = sigmas(INVENTION, 4)  # Two counts of the same rows are averaged if they are this close.
BESIDE_FLAG_SIGMAS = sigmas(HINT, 2)  # With more rows in a coarse cell beside its values, a column may be no flag.
SURE_VALUE_SIGMAS = 5  # With so many rows, a flag's rare value will pass its last test without the reserve.
FLAG_BLANKS_SIGMAS = 7  # A flag's blanks stand so far clear of the noise on its last count.

# ---- The coarse histogram

SPARSE_GRID_SIGMAS = 40  # A table of fewer rows gets a grid of fewer cells, so that each can stand out.
EVEN_CELLS, SPARSE_EVEN_CELLS = 12, 6  # Between declared bounds. More cells show more, but hold fewer rows each.
GRID_SPARE_DECIMALS = 3  # Even edges may have this many more decimals than the bounds, to fit between close ones.
FINER_GRID_WIDTH = 0.5  # Of an even cell. Narrower default cells stay too, in case the bounds are far too wide.
MAX_GRID_ZOOM = 1e6  # Edges this many times smaller than an even cell are dropped, as each cell risks a false alarm.
OCCUPIED_SIGMAS = sigmas(INVENTION, 160)  # The cells of the grid. One false alarm stretches the range.
OCCUPIED_RUN_SIGMAS = sigmas(INVENTION, 2 * 160)  # Those, and the sums of three that adjoin.
LIKELY_SIGMAS = sigmas(MARK)  # Enough for a cell in such a run, or between occupied cells.
ADJOINING_SIGMAS = sigmas(HINT)  # Enough beside an occupied cell, as the fine histogram tests it again.
NEAR_ZERO_SPREAD = 0.25  # A range that starts within this share of its spread from zero is extended to zero.
WIDE_BOUNDS_SHARE = 0.25  # If the clear cells span less of a declared range, its tails are tested as if it were open.
MAX_GAP_SPREAD = 0.5  # A gap is modelled in place of a date if its spread is under this share of the date's.

# ---- Spikes, and the zoom on crowded cells

SPIKE_SEARCH_SIGMAS = 10  # With fewer values in all, a spike could hardly pass the search's threshold.
NEGLIGIBLE_NOISE_SIGMAS = 2000  # With more values, a search is cheap enough for a range of middling width.
MAX_HUDDLED_CELLS, HUDDLE_ONE_IN = 2, 50  # Rows huddle, as a constant's do, if so few cells each hold 1 row in 50.
SPIKE_ONE_IN = 2000  # A spike must hold 1 row in this many. Slighter ones would only fragment the cells.
SPIKE_RESIDUE_SIGMAS = sigmas(INVENTION)  # A cell with no more rows beside its spikes is otherwise empty.
CROWDED_SHARE, CROWDED_SIGMAS = 0.4, 12  # A wide cell is zoomed in on if it holds this share, and enough rows to split.
# A cluster is a run of two cells, or one that holds this share of its run, with at least so many rows and so wide.
HUDDLED_SHARE, CLUSTER_SIGMAS, MIN_CLUSTER_SHARE, MIN_CLUSTER_WIDTH = 0.9, 6, 0.05, 0.005  # The last is of the spread.
HUDDLED_CELL_SIGMAS, HUDDLED_PARTS = 1.5, (10, 100)  # It is split into parts of so many rows, within these numbers.
EDGE_WINDOW, EDGE_PARTS = (0.6, 1.6), 5  # About where an end cell's rows would stop at its neighbour's density.
MAX_MORE_ZOOMS = 3  # Each costs a pass over the rows.
# If the parts that stand out hold this share of its rows, and at most this share of the parts, the rest are empty.
HUDDLE_FOUND_SHARE, MAX_HUDDLE_FILL = 0.85, 0.4
SOLID_SIGMAS = sigmas(MARK, 15)  # Among the cells near a histogram's rows. The outermost above it are its ends.
HEAVY_END_SIGMAS, MIN_END_WIDTH = 8, 0.05  # An end cell is split if it has so many rows, and this share of the spread,
END_PART_SIGMAS, MAX_END_PARTS = 3, 10  # into parts of so many rows. More parts place a hard edge better, or add noise.
MIN_END_DROP = 5  # It must also have this many times the rows of the cell outside it.

# ---- The fine histogram

CELL_PER_VALUE = 32  # Where the rows lie among at most this many values, each gets a cell, and none is invented.
MAX_FINE_CELLS = 400  # About the most cells, which bounds the size of the codebook.
CELL_ROWS_FACTOR = 1.4  # Scales the rows in a cell. Fewer show more detail, and add more noise to a bin.
MIN_CELL_COUNTS = 4  # A cell is meant to hold this many times the least count, so that it points at nobody.
SPLIT_FACTOR = 1.5  # A cell is split if it holds this many times the rows that it should, so is nearer two than one.
CLEAR_SIGMAS = sigmas(INVENTION, 50)  # Among the fine cells. Such a count stands even where none was expected.
EMPTY_SIGMAS, EMPTY_SHARE = 1.5, 0.25  # A cell is emptied if its count is under both this and this share of its prior.
# A short scale is plain to see if its sure cells hold this share. Its other cells are then emptied more readily, as
# their values are more likely impossible than rare.
PLAIN_SCALE_SHARE = 0.8
PLAIN_SCALE_EMPTY_SIGMAS, PLAIN_SCALE_EMPTY_SHARE = sigmas(INVENTION, 8), 0.5

# An emptied cell between others is expected to be as dense as the thinner of them, give or take this share.
HOLE_SPREAD = 0.5
HOLE_ODDS = 20, 1, 0.2  # The likelihood ratio that fills it: on a short scale, for single values, and for a range.

# ---- Tails. One that is invented publishes values that nobody has, and one that is cut off lowers the mean.

# From each end, cells are dropped until their running sum, less a drift for each cell, passes a threshold.
TAIL_DRIFT_SIGMAS = 0.5  # Keeps noise in many cells from adding up to a tail.
TAIL_SIGMAS = sigmas(HINT, 4)  # Low, as the last test of a tail also needs the support below.
# A value beyond a short scale is probably impossible. This inverts Siegmund's run length of a CUSUM test, for 12 cells.
PLAIN_SCALE_TAIL_SIGMAS = math.log(2 * TAIL_DRIFT_SIGMAS**2 * 12 / INVENTION) / (2 * TAIL_DRIFT_SIGMAS) - 1.166
SUPPORT_SIGMAS = sigmas(INVENTION, 20)  # For the coarse and the fine count of each stretch together.
LONG_TAIL_SUPPORT_SIGMAS = sigmas(MARK, 6)  # A long tail is likely to go on, and holds much of the total if it does.
LONE_SUPPORT_SIGMAS = sigmas(FAR_RUIN, 160)  # For a stretch that lies apart from the rest.
OUTPOST_GAP = 2  # So does one past an empty stretch this many times the spread, and the way there from the median.
LONG_TAIL_OUTPOST_GAP = 10  # A long tail often ends in a top code some way out, which holds much of the total.
NEAR_OUTPOST_SHARE = 0.125  # Of either gap. Rows past so much need the support that any stretch does.
LONG_TAIL_VARIATION = 0.9  # The least ratio of standard deviation to mean in a long tail. An exponential law has 1.
MIN_CLEAR_COUNT = 2.5  # In judging a tail's length, cells of two rows or fewer are passed over.
RUN_ON_CELLS = 1, 3, 9  # Rows past a scale's end are sought as if they fell by a factor of e over so many cells.
RUN_ON_SIGMAS = sigmas(INVENTION, len(RUN_ON_CELLS))
MAX_OVERLOOKED_CELLS = 10  # Past an end, so many are tested by the counts of all passes, singly and together.
OVERLOOKED_DECAY = 0.7  # From each of them to the next.
OVERLOOKED_CELL_SIGMAS = 0.3  # What each must add to the test, to be among those that get rows.
SCATTER_SIGMAS = sigmas(INVENTION, 4)  # For the stretch from a scale's end to one of the faint cells beyond it.
MIN_NOTED_SHARE = 0.05  # Of the rows, or of the column's total: a smaller doubt about a tail gets no note.

# ---- The fit of a tail

# The fit takes the outermost rows, up to the lesser of these. More rows steady it, and suit one curve less well.
TAIL_ROWS_SIGMAS, MAX_TAIL_SHARE = 40, 0.2
MIN_TAIL_SIGMAS = 8  # A column with fewer rows, beside its spikes, gets no fit.
MAX_SCALE_VALUES = 11  # A scale of so few values, such as 0 to 10, gets no fit even if it dwindles like a count.
MAX_HEAP_SHARE = 0.15  # Of the rows. A larger spike is set aside in judging a column's skew.
TOWER_FACTOR = 2  # A spike with fewer rows than so many values beside it is part of the curve.
MAX_TAIL_REACH = 100  # No tail runs on for more than this many times the length that the counts show.
# For the Pareto, lognormal and Weibull families: the prior chance, and the likeliest shape as a + b * skew.
TAIL_FAMILIES = ((0.15, 0.0, 0.25), (0.45, 0.15, 0.7), (0.4, 0.5, 0.75))
TAIL_SHAPE_SPREAD = 0.25  # About the likeliest shape. Less trusts the column's middle more, and its tail's counts less.
CUT_CHANCE, LONG_TAIL_CUT_CHANCE, DATE_CUT_CHANCE = 0.3, 0.1, 0.6  # The prior chance of a hard edge.
LONG_TAIL_SKEW = 0.3  # The least skew of a long tail. A lognormal law's is the standard deviation of its logs.
PILE_CHANCE = 0.2  # That an edge is a top code.
TAIL_ROUGHNESS = (0.05, 0.4)  # The share by which a count strays from the curve, in a smooth and in a lumpy column.
TAIL_DEGREES_OF_FREEDOM = 30  # Of Student's law for those errors, so that one cluster does not bend the whole curve.
TAIL_EDGE_SIGMAS = (1.5, 4, 9, 18)  # The fine histogram gets edges with about so many rows beyond them,
TAIL_EDGE_GAP = 1.6  # unless it has one within this factor.
CLAMPED_SIGMAS = 0.15  # A tail ends where so many rows would remain. Fewer lose less of the total, and guess farther.
MAX_UNSEEN_REACH = 3  # Nor is it more than this many times as long as the part that has a sigma of rows beyond it.
WIDE_END, END_DECAY = 1, 0.5  # In an end cell so many spreads wide, rows that no fit shapes thin out on this scale.
VAST_END = 5  # One so many spreads wide is counted again in parts, which grow from its inner edge.
FARTHER_ODDS = 0.7, 0.2  # That its rows lie twice as far out: past a few values, and past a body that sets a scale.
NEAR_BOUND_FACTOR = 4  # A declared bound is near if it lies within this many lengths of the fitted stretch.
TAIL_CELL_SPREAD = 0.15  # The least share by which a cell may stray from the fit. More follows the counts' noise.
TAIL_SPREAD_GROWTH = 0.1  # Added to that each time the rows beyond fall by a factor of e.
TAIL_SURPRISE_SIGMAS = sigmas(MARK, 6)  # A cell of a tail whose counts are this far from the fit follows them.
MIN_FORESEEN_SHARE = 0.5  # Of a cell's rows. If the fit foresaw fewer, it does not shape the cell.
LEDGE_SIGMAS = sigmas(MARK, 2)  # For the next few cells beyond the fit's end together.
MAX_LEDGE_CELLS, MAX_LEDGE_LENGTH = 6, 3  # The length is a multiple of the fitted stretch's.
FITTED_BIN_VARIANCE = 0.7  # Of one fine count's. The model takes a fitted bin's rows to be this sure.
EMPTY_CELL_NOISE = 0.9  # The share of an empty cell's count that is put down to noise. The rest may be a few rows.

# ---- The shared count of tails. A tail's doubt is how far so many sigmas of rows would move its outer percentile.

SHARED_TAILS_SHARE = Fraction(3, 100)  # Of the run's rho, out of the reserve. What it takes is lost to the model.
DOUBT_SIGMAS = 1.5
MIN_PAYING_DOUBT, MIN_SHARED_DOUBT = 0.15, 0.05  # Of the range: for it to be taken, and for a tail then to join it.
HINTED_SIGMAS = sigmas(HINT, 4)  # A tail also joins it if the counts hint so strongly at rows past its end.
MAX_SHARED_NOISE = 1.2  # A column joins only if it is at most so many times as noisy as the column's own last count.
SHARED_TAIL_SIGMAS, SHARED_TAIL_SHARES = 12, (0.025, 0.15)  # The most rows in a tail. With more, more lie in several.
SHARED_BAND_SIGMAS, MAX_FAINT_BANDS = 1.5, 3  # A band's rows, and the bands past the last that is expected to show.
UNRELATED_TAIL_CHANCE, MIN_SHARED_WEIGHT = 0.5, 0.3  # The prior on a row's mean weight in a tail.
SHARED_PRIOR_TAILS = 1.5  # It counts as so many of the table's own tails.

# ---- The amounts in a column that is mostly zero

AMPLE_AMOUNTS_SIGMAS = 20  # If the first count places more rows, they are better served by their own cells.
AMOUNTS_RESERVE_SHARE = Fraction(1, 2)  # Of what is left of it, for their second count,
MAX_AMOUNTS_NOISE = 1.5  # unless that would be so many times as noisy as the first, whose place it takes.
AMOUNTS_SPREAD_DOUBT = 0.5  # The prior's deviation for the logarithm of their logarithms' spread, about 1.
AMOUNTS_UNCOUNTED = 0.01  # The share of them that may lie past each end of its cells.
AMOUNTS_CUT_CHANCE = 0.4  # The prior chance of a hard edge.
MAX_NEGATIVE_CODE = 10  # Negative numbers this small are usually codes for blanks, and no amounts.

# ---- Bins

CODE_PER_VALUE = 20  # A column with at most this many values gets a code for each, so that they come back exactly.
MIN_BINS, MAX_BINS, BINS_FACTOR = 6, 32, 1.1  # More bins blur relationships less, but have noisier cells.
SLIGHT_BIN_SHARE = 0.25  # Of an average bin. A lighter one is merged even when there are few enough bins.
MIN_SLOPED_WIDTH = 8  # In possible values. A narrower cell is drawn from evenly.
MIN_SLOPE, MAX_SLOPE = 0.7, 4  # Of log density across a cell: a gentler one is ignored, and a steeper one capped.
SLOPED_PIECES = 4  # More pieces follow a slope more closely, and enlarge the codebook.
UNEVEN_HOURS_SIGMAS = 2  # The hours are kept if their counts' standard deviation is this many times the noise.
HOUR_SIGMAS = sigmas(HINT, 2)  # It costs as much to lose a quiet hour as to add one.

# ---- Serial numbers. A false alarm leaves a real column out, so the evidence must be ample.

MIN_SERIAL_CELLS, MIN_SERIAL_ROWS, MIN_SERIAL_SIGMAS = 5, 100, 20
# The squared errors may exceed the noise's by so many of their own sigmas, and by this share of chance's variance.
SERIAL_EVENNESS_SIGMAS, SERIAL_EVENNESS_SLACK = 4, 0.1
# The rows may differ from the count of whole numbers by so many sigmas, and by this share.
SERIAL_TOTAL_SIGMAS, SERIAL_TOTAL_SLACK = 3, 0.002
