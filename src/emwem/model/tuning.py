"""The model's tuned constants. They affect accuracy and speed, never privacy.

They are empirical: chosen on the benchmark tables, not derived, and with no record of a check on held-out tables. Each
comment says what its value trades off, not that the value is the best one. Constants that a kernel reads stay beside
that kernel: Numba freezes them into its cache, and would not notice a change to this file.
"""

# Denoising each column's counts (denoise.py)

BANDWIDTHS = (1.0, 2.0, 4.0, 8.0, 16.0)
"""The widths, in codes, of the Gaussian windows that are tried. The counts choose among them."""
MIXTURE = ((0.02, 1), (0.2, 1), (1, 0.15), (1, 0.4), (1, 1), (1, 3), (1, 10), (1, 40))
"""Each component's mean as a multiple of the neighbours' mean, and its spread as a multiple of its own mean. They
span nearly empty codes, codes like their neighbours, and spikes."""
MIXTURE_PSEUDOCOUNT = 0.3
"""Added to each component, so that a column of few codes rules none of them out."""
EM_STEPS = 30
"""Steps that fit the mixture's weights. More cost time."""
MIN_GAIN_FOR_ORDER = 2.0
"""The log likelihood that a window must gain over the whole column's mean, as one of several may win by chance."""
NEIGHBOUR_CAP_SIGMAS = 6
"""Counts far above the noise need no help, and are capped here so that they do not drag small neighbours up."""
NEIGHBOUR_FLOOR = 0.3
"""The part of its variance by which the neighbours' mean is kept positive. More inflates empty stretches."""
TOTAL_MATCHING_STEPS = 8
"""Steps that bring a column's sum to the total. A plain rescaling removes what they leave."""

# The prior (prior.py)

PRIOR_WIDTHS = (1.0, 0.6, 0.33, 0.2)
"""The width of a cell of theta, for terms of one, two, three and more columns. Narrower removes more noise, and more
of the real interactions too."""
PRIOR_SHAPE = 0.3
"""Where a cell's penalty turns from quadratic to linear, in squared widths. Lower shrinks large interactions less."""
LINK_WIDTH = 1.2
"""The width of the difference between two linked codes' cells, as a multiple of a cell's. Narrower smooths more."""
LINK_SHAPE = 1.0
"""As PRIOR_SHAPE, for such a difference. Lower keeps sharper steps."""
PUBLIC_PRIOR_STRENGTH = 30.0
"""Multiplies the prior's precision when its centre comes from a public table. More trusts that table further."""
SCALE_PSEUDOCELLS = 3.0
"""How many cells' worth of belief there is that a term has its usual width. It steadies small terms' estimates."""
SCALE_DAMPING = 0.3
"""The power to which each fit's correction of a term's precision is raised. More adapts sooner, but less steadily."""
SCALE_RANGE = (0.05, 20)
"""Bounds the factor on a term's precision, so that no term is frozen or left without a prior."""

# Trends (trends.py)

COPULA_WIDTH, SLOPE_WIDTH, CURVE_WIDTH, BUMP_WIDTH = 3.0, 1.0, 0.3, 1.0
"""The prior deviations of the coefficients: of two normal scores' products, of a label's slope, of curves, and of
bumps. Wider follows steeper trends, and more noise."""
BUMPS = 4
"""Along each ordered column. More see finer shapes, which the usual prior finds with less noise."""
MIN_CODES_FOR_TREND, MAX_SLOPES = 3, 6
"""A category with more labels gets no slopes, as each has too few rows, and does better by its links."""
MAX_TREND_SCORE = 2.5
"""Keeps a nearly empty end bin from setting a slope."""
TREND_DAMPING, MAX_TREND_STEP = 0.7, 1.5
"""The part of a step that is taken, and the most that it may change the cells, as a root mean square. Theta follows in
the next fit, which a larger step would outrun."""

# Finding codes that behave alike (prior.py). Distances are relative to the mean distance between two codes.

LINKS_PER_CODE = 2
"""Each code is linked to this many nearest ones. More smooth more, and slow the fit."""
LINK_DECAY = 2
"""A link's strength is exp(-LINK_DECAY * distance), so that a code unlike all others is left nearly free."""
MIN_LINK_STRENGTH = 0.05
"""Weaker links are dropped to save time."""
MAX_ORDERED_DISTANCE = 0.6
"""Codes are taken to be in order when adjacent ones lie this close on average. Higher finds more false orders."""
MIN_CODES_FOR_LINKS, MIN_CODES_FOR_ORDER = 4, 6
"""With fewer codes, links would join nearly all of them, and adjacent codes may lie close by chance."""
LINK_SMOOTHING_ROWS = 30
"""Average rows added to each code's profile, so that a rare code does not look unlike the rest by chance."""

# The first step towards a new measurement (`absorb` in fit.py)

ABSORB_PASSES = 5
"""Passes over the measured term and those inside it. The next fit finishes what they leave."""
MAX_ABSORB_STEP = 4.0
"""Bounds the change of a cell of theta, so that a few rows cannot take all the weight."""
SMOOTHING_SHARE, SMOOTHING_PSEUDOCOUNT = 0.01, 0.3
"""This share of the pool is spread as if the columns were independent, each code counting a little more than it does.
Without it no measurement could raise a cell that the pool missed. More blurs sparse marginals."""
SIGNIFICANT_SIGMAS = 3
"""A shortfall beyond this many standard errors is taken as real, however small the model's own count."""
SHORTFALL_SHARE = 0.5
"""The part of such a shortfall that is added to the count when the step is sized. More raises rare cells sooner."""
ABSORB_DAMPING_ROWS = 3
"""Pool rows added to each cell when the step is sized, to shorten steps that rest on few rows."""

# The fit (fit.py)

POOL_VARIANCE_SHARE = 0.25
"""The part of the pool's sampling variance that is added to a measurement's. Less lets the fit chase that error, and
more wastes precise measurements."""
LBFGS_MEMORY = 5
"""Past steps that are remembered. Each holds two arrays as long as theta."""
FIRST_STEP_SCALE = 0.1
"""Multiplies a step when no curvature is known yet. Too long a step is paid for in backtracking."""
MAX_FIT_STEP = 1
"""Bounds the change of a cell of theta in one step. Longer steps make the weights uneven sooner."""
BACKTRACK_TRIES, BACKTRACK_FACTOR = 4, 0.25
"""How many lengths of a step are tried, and the ratio between them. Each try is a pass over the rows."""
MIN_PROGRESS, MAX_OVERRUN = 0.02, 5
"""While two steps lower the loss by this share, a fit may run to this multiple of the steps asked for."""
MIN_EFFECTIVE_SHARE = 0.5
"""The effective share of the rows below which a fit stops and raking is weakened. Lower allows longer moves, judged
on fewer rows."""


def fit_steps(steps: int, columns: int) -> int:
    """`steps`, raised for tables of over 20 columns, and doubled from 40.

    More columns of a wide table say the same thing, which slows the optimiser.
    """
    return round(steps * min(2.0, max(1.0, columns / 20)))


# The preconditioner (preconditioner.py)

OVERLAP_DAMPING = 3.0
"""Shortens steps, since terms on correlated columns overlap in ways that their nesting does not show."""
PRIOR_DAMPING = 2
"""The same, for the prior's part of the curvature."""
SUM_STIFFNESS = 6.0
"""A term's sum along an axis is held still where a step would move it by more than sigma / SUM_STIFFNESS."""
TRADE_SHARE = 0.2
"""The part of a trade between two nested terms that is made, since each term trades with several others at once."""

# Keeping the pool (pool.py, gibbs.py)

MIN_DISTINCT_SHARE = 0.7
"""The pool is swept when updates have cut its effective share of distinct rows to this. Higher costs more sweeps."""
POOL_SLACK_ROWS = 120
"""Cells with far fewer of the pool's rows are not raked after a sweep, which would write chance into theta."""
EMPTIED_DEPTH, MAX_UNSEEN_RISE = 2.0, 3.0
"""A cell without rows, whose log weight lies this far below its term's mean, may rise this much in one fit. A larger
rise recovers sooner from a cell that was wrongly emptied, and floods more of those that are truly empty."""
RULE_REFRESHES = 6
"""Refreshes that restore each column's shares after rules have distorted them. More cost time."""
MIN_VALID_SHARE = 0.05
"""Invalid rows are dropped once this share is valid. Lower leaves fewer distinct rows; higher needs more sweeps."""

# Drawing rows from a fitted model (model.py)

MIN_DRAW_ROWS = 20_000
"""Even a small draw works on this many rows, as raking needs well-filled cells."""
DRAW_RAKING_PASSES = (1, 3)
"""For each sweep of a draw, the passes of raking after it. Only the last need be accurate."""
DRAW_SLACK_ROWS = 20
"""As POOL_SLACK_ROWS. It can be lower, because a draw's changes to theta are not kept."""
CONDITIONED_ROWS = 20_000
"""The least size of a conditioned model's pool. More rows lower its sampling error, and cost time."""
MIN_ROWS_IN_REGION = 2_000
"""The effective number of rows in a region at which annealing stops. More need more sweeps, which drift."""
ANNEALING_PENALTIES = (*range(2, 26, 2), 30, 36, 44, 60)
"""The log weight that a row loses by lying outside the region, at each stage. Smaller rises lose fewer rows."""
REGION_SWEEPS = 4
"""Sweeps that spread the rows out when annealing found too few. More give more variety, and more drift."""

# Rounding (rounding.py)

MODEL_RELATIVE_VARIANCE = 0.03
"""The assumed variance of the model's count in a cell, over its square. More favours small cells over large ones."""
