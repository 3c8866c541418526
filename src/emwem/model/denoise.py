"""Empirical Bayes denoising of one column's counts.

A count's prior is a mixture: near zero, or near the mean of its neighbours with one of several spreads. The width of
the neighbourhood and the mixture's weights are those that best predict each count from the others. Codes in no real
order end up with the whole column as their neighbourhood.
"""

import math

import numpy as np
from numpy.typing import NDArray

from emwem._kernels import kernel
from emwem.model import tuning

Floats = NDArray[np.float64]

_LEVELS, _SPREADS = np.array(tuning.MIXTURE).T


@kernel
def _upper_tail(z: Floats) -> Floats:
    tails = np.empty(z.shape)
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            tails[i, j] = 0.5 * math.erfc(z[i, j] / math.sqrt(2))
    return tails


def denoised(counts: Floats, variance: Floats, total: float) -> Floats:
    """The posterior means of noisy counts. They are positive, and add up to `total`."""
    variance = np.broadcast_to(variance, counts.shape) + 1e-3
    sigma = np.sqrt(variance)
    capped = np.minimum(counts, tuning.NEIGHBOUR_CAP_SIGMAS * sigma)
    options = [_posterior(counts, variance, _neighbours(capped, variance, None))]
    for bandwidth in tuning.BANDWIDTHS:
        if 3 * bandwidth < len(counts):
            fit, mean, spread = _posterior(counts, variance, _neighbours(capped, variance, bandwidth))
            options.append((fit - tuning.MIN_GAIN_FOR_ORDER, mean, spread))
    _, mean, spread = max(options, key=lambda option: option[0])
    # The total is known better than this column's sum. The least certain counts take up the difference.
    for _ in range(tuning.TOTAL_MATCHING_STEPS):
        rates = spread / mean
        mean = mean * np.exp(np.clip(rates * (total - mean.sum()) / spread.sum(), -1, 1))
        spread = rates * mean
    return np.asarray(mean * (total / mean.sum()))


def _neighbours(counts: Floats, variance: Floats, bandwidth: float | None) -> Floats:
    """For each count, the weighted mean of the others, kept positive by a part of its standard error.

    Without a `bandwidth`, the others are the whole column.
    """
    weights = 1 / variance
    if bandwidth is None:
        sums, mass = (values.sum() - values for values in (counts * weights, weights))
    else:
        half = min(int(3 * bandwidth), (len(counts) - 1) // 2)
        window = np.exp(-0.5 * (np.arange(-half, half + 1) / bandwidth) ** 2)
        window[half] = 0
        sums, mass = (np.convolve(values, window, "same") for values in (counts * weights, weights))
    mass = mass + 1e-6 * weights
    mean = sums / mass
    return np.asarray(0.5 * (mean + np.sqrt(mean**2 + tuning.NEIGHBOUR_FLOOR / mass)))


def _posterior(counts: Floats, variance: Floats, centres: Floats) -> tuple[float, Floats, Floats]:
    """The log likelihood, means and variances under a mixture of normal priors that are cut off below zero."""
    centres = _LEVELS[:, None] * centres
    prior = (_SPREADS[:, None] * centres) ** 2 + centres
    both = prior + variance
    sd = np.sqrt(prior * variance / both)
    z = np.maximum((centres * variance + counts * prior) / both / sd, -30)
    positive = _upper_tail(-z)
    log_fit = -0.5 * ((counts - centres) ** 2 / both + np.log(both))
    log_fit += np.log(positive / _upper_tail(-centres / np.sqrt(prior)))
    peak = log_fit.max(axis=0)
    likelihood = np.exp(log_fit - peak)
    mixture = np.full((len(_SPREADS), 1), 1 / len(_SPREADS))
    pseudocount = tuning.MIXTURE_PSEUDOCOUNT
    for _ in range(tuning.EM_STEPS):
        shares = mixture * likelihood
        shares /= shares.sum(axis=0)
        mixture = (shares.sum(axis=1, keepdims=True) + pseudocount) / (len(counts) + pseudocount * len(_SPREADS))
    hazard = np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) / positive
    means = sd * (z + hazard)
    mean = (shares * means).sum(axis=0)
    spread = (shares * (sd**2 * np.maximum(1 - hazard * (z + hazard), 1e-6) + (means - mean) ** 2)).sum(axis=0)
    return float((peak + np.log((mixture * likelihood).sum(axis=0))).sum()), np.maximum(mean, 1e-9), spread
