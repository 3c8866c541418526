"""Tuned constants of measured regressions. None affects privacy. `benchmarks/regressions.py` shows their effect.

A sigma is the noise on a count of people: for the measurement in hand or, where it says so, for the whole budget.
"""

import numpy as np

TINY = 1e-90
"""Stands for 0 where that would divide. Its square does not underflow."""

# The pilot.
MIN_PILOT_ROWS, MAX_PILOT_ROWS = 10, 50_000
PILOT_ROWS = 6_000
"""Those that are kept of them. The error of such a sample is less than that of the model."""
RIDGE = 1e-10
"""Far above rounding, and far below the thin direction of a year and its square."""
PULL = 0.5
"""In rows, towards no effect. A term that separates the pilot's outcomes then starts a few log odds out."""
PILOT_STEPS, PILOT_MOVE = 25, 0.05
MAX_MOVE = 3.0
"""Of a row's log odds or log rate, in one step. Newton's method overshoots past this."""
SHAPE_STEPS, SHAPE_POWER = 4, 1.7
"""A row weighs its squared length to this power. Less clips rare labels, and more follows single outliers."""

# Pieces of time.
KNOTS = 64
IDLE_HAZARD = 0.02
"""The share of the usual hazard that is allowed where the pilot has no events."""
PIECES_PER_ROOT, PIECES = 0.7, (3, 16)
"""Each piece costs as a term does, so they grow as the cube root of the events over the whole budget's sigma."""
PIECES_BIAS = 0.007
"""Pieces miss Cox's estimate by about this share of it, where effects are strong or times are heavily tied."""

# The steps. Shares are in the order of `Parts`.
CHEAP_STEP = (0.025, 0.04, 0, 0.012, 0.008)
MAX_FOR_CHEAP_STEPS = 0.35
DEAR_STEPS = ((0.1, 0.14, 0, 0.12, 0), (0.45, 0.05, 0.03, 0, 0))
"""The meat needs little: where its noise is large, so is the score's, which then swamps the sampling error."""
EASY, MIN_PRICE = 150, 0.3
"""Ease is people over the whole budget's sigma and terms ** 1.5. Past this, cheap steps get cheaper, so more fit."""
HARD, HESSIAN_FACTORS = 50, (0.5, 2.0)
"""Below this ease the Hessian gets more, as it decides whether there are any limits. Above, it gets less."""
STEIN = 0.5
"""Half of James and Stein's shrinkage, which errs towards arriving."""
SETTLED = 0.2
"""A step that moves the fit by this share of the residuals barely changes the radii."""
NOISE_SIGMAS = 2.5
"""Noise alone passes its usual length by this much about once in 2,000 steps."""
MIN_STRETCH, SETTLED_STRETCH = 1.4, 2.0
"""The pilot is bent if its Hessian is out by the first factor, and gets another cheap step if by the second."""

# The radii.
FIRST_CLIPPED = 12
"""In the whole budget's sigmas: about the fewest people that a dear histogram sees."""
MAX_CLIPPED = 0.1
MAX_FALL = 3
CLIPPED_PER_SIGMA = 4
"""People whose part of the Hessian is cut. The pilot makes up for most of that."""
PILOT_SAY = 1.5
"""The factor by which the pilot and a coarse histogram may differ without either being wrong."""
FREE_NOISE, FREE_MEAT_NOISE, FREE_HESSIAN_NOISE = 0.25, 0.01, 0.01
"""Noise that costs nothing: beside the sampling error, the meat and the Hessian."""
MAX_FREE = 50
"""In usual lengths. Past this, fixed point grows coarse for the usual row."""
BIAS_DREAD = 1.2
"""Bias is guessed where noise is known, so it weighs more in the choice of a radius."""

# Tails.
MIN_SIGMA = 0.25
"""Less noise than this tells no more about whole people."""
SEEN_SIGMAS, NEXT_SIGMAS = 3.8, 2.8
"""A cell is seen above the first, or beside a seen one above the second. A false far cell would waste the budget."""
TAIL_SIZES, TAIL_INDICES, TAIL_GROWTHS = 10, np.geomspace(1, 8, 10), np.array([0.3, 0.8])
"""The laws. A lognormal's index grows by 0.3 at each doubling if its sigma is 1.5, and by 0.8 if it is 0.9."""
TAIL_MAX_FALL, TAIL_SLACK, TAIL_STOP = 2.0, 0.7, 1.0
"""In Pareto indices: the most that a steep last cell promises of the tail, and how loosely the two rules hold."""
FAR_PEOPLE, MIN_FAR_ROWS = 7, 20
"""In the whole budget's sigmas, and in rows: how far out a pilot's tail can be believed."""
PILOT_TAIL, PILOT_GROWTH = 1.5, 0.4
"""Real tails hold more people than the pilot's."""
TIED_LEAN = 0.7
"""Rows that break a tie between two terms are long along it, and most often break it the same way."""
CLIFF = 0.7
"""An index below this is no tail, but the gap between rare events and the rest."""
MIN_LEAN, LEAN_GROWTH = 0.2, 1.0
"""Tails of both signs still leave a fifth uncancelled, and a lopsided one gets more so further out."""

# The Hessian. Sizes are in sigmas of its diagonal.
DRIFT = 0.25
"""How wrong the pilot may be about a change from one step to the next."""
MAX_WIDENING = 3
"""A measurement that was clipped much harder than the latest is dropped: it has less noise, but misses far rows."""
SPIKE_MARGIN = 1.0
"""The largest eigenvalue of noise alone seldom passes its edge by more."""
MIN_TRUST = 0.3
"""The measurement's least weight against the pilot, whose error may lie in one direction and so go unseen."""
MIN_CURVATURE = 2.0
WEAK = 0.7
"""Limits grow as a direction nears the Hessian's floor. Below this part of the floor, there are none."""

# The limits.
STEP_DOUBT = 0.1
"""Clipping leaves the Hessian about this far out, and so the last step too."""
AGREEING_SIGMAS = 2.5
MAX_BLUR, MIN_SHOWN = 0.5, 0.2
"""Along a term, as shares of the blended Hessian: the most noise, and the least that must be measured."""
SHOWN_SIGMAS = 1.65
"""It must also stand out from its noise, as a flat one does once in 20 times."""
MAX_WEAK_SHARE = 0.3
"""Of a term's variance, from directions too flat to measure. Noise alone mixes in about a tenth for each."""
BENDS = (-0.5, 1.0)
"""The log of the change in a term's curvature over the last step. Under separation it is about -1 at every step."""
MIN_PEOPLE, MIN_PEOPLE_PER_TERM = 20, 4
"""In the whole budget's sigmas. With fewer, under 1 term in 20 gets limits, so a live regression is refused."""
MAX_LOG_RATE = 30
MIN_FREEDOM = 3
