"""Empirical Bayes estimates of prior variances, for effects that few observations determine."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ulmus.blocks import Array

_N_ITERATIONS = 12
_MIN_OWN_SQUARED_Z = 12.0  # from here, a coefficient is shrunk less than the rest of its group
_MIN_SIGNAL_RATIO = 1e-4  # of a prior variance to the sampling variance; less counts as 0
_MIN_FINAL_SIGNAL_RATIO = 0.05  # the iterations approach 0 only slowly
_MIN_INFORMATION = 1e-12
_MAX_SIGNAL_RATIO = 1e9  # keeps collinear columns well conditioned
_MAX_SQUARE_RATIO = 25.0  # to the mean square; a larger square is an outlier
_FEW_SERIES = 3
_TINY = 1e-300


def solve_with_prior(gram: Array, rhs: Array, variances: Array) -> tuple[Array, Array]:
    """Return the posterior mean under the prior N(0, diag(variances)), and the shrinkage factors.

    `gram` (q, q) and `rhs` (q,) are X'X and X'y over the noise variance. A factor is 1 less the
    ratio of the posterior variance to the prior one: 0 for no information, and 1 for no shrinkage.
    """
    coef, factors = np.zeros((2, len(rhs)))
    signal_ratios = variances * gram.diagonal()
    if len(kept := np.flatnonzero(signal_ratios > _MIN_SIGNAL_RATIO)):
        limits = np.minimum(_MAX_SIGNAL_RATIO / signal_ratios[kept], 1)
        roots = np.sqrt(variances[kept] * limits)
        identity = np.eye(len(kept))
        system = gram[np.ix_(kept, kept)] * np.outer(roots, roots) + identity
        inverse = cho_solve(cho_factor(system), identity)
        coef[kept] = roots * (inverse @ (roots * rhs[kept]))
        factors[kept] = 1 - inverse.diagonal()
    return coef, factors


def fit_prior_variances(gram: Array, rhs: Array, groups: Array, variances: Array) -> Array:
    """Return the prior variances (q,) that the data supports, starting from `variances`.

    The columns of a group share a variance, which follows MacKay's fixed point for the marginal
    likelihood. A group of n columns tends to 0 unless its mean squared z-score exceeds chance by
    two standard deviations. A column that is significant on its own gets its own, larger variance.
    """
    sizes = np.bincount(groups)
    thresholds = 1 + 2 * np.sqrt(2 / np.maximum(sizes, 1))
    group_variances = np.full(len(sizes), np.inf)
    np.minimum.at(group_variances, groups, variances)
    # The floor lets a column return after a collinear one has gone.
    diagonal = gram.diagonal()
    floor = 2 * _MIN_SIGNAL_RATIO / np.where(diagonal > _MIN_INFORMATION, diagonal, np.inf)
    for _ in range(_N_ITERATIONS):
        coef, factors = solve_with_prior(gram, rhs, variances)
        factors = factors.clip(1e-12, 1 - 1e-12)
        squares = np.square(coef) / (variances + _TINY)
        ratios = np.bincount(groups, squares) / (thresholds * np.bincount(groups, factors) + _TINY)
        group_variances *= ratios
        # The estimate without this column's prior, and its sampling variance.
        unshrunk = np.square(coef / factors)
        noise = variances * (1 - factors) / factors
        excess = np.square(unshrunk / (_MIN_OWN_SQUARED_Z * noise + 1e-100)) - 1
        own = np.minimum(noise * np.maximum(excess, 0), unshrunk)
        targets = np.maximum(np.maximum(group_variances[groups], own), floor)
        # Averaging the logarithms stops collinear columns from oscillating.
        variances = np.where(own > 0, np.sqrt(targets * np.maximum(variances, own / 10)), targets)
    return np.asarray(np.where(variances * diagonal > _MIN_FINAL_SIGNAL_RATIO, variances, 0))


def estimate_deviation_variances(squared_z: Array, precisions: Array) -> Array:
    """Return the variance (q,) of the true values behind estimates (S, q) with these `precisions`.

    It is the method of moments less two standard errors, so noise alone gives 0.
    """
    excess = np.where(precisions > 0, squared_z - 1, 0)
    counts = np.count_nonzero(precisions, axis=0)
    errors = np.sqrt(np.maximum(np.square(excess).sum(axis=0), 2 * counts))
    is_significant = excess.sum(axis=0) > 2 * errors
    return np.asarray(is_significant * excess.sum(axis=0) / (precisions.sum(axis=0) + _TINY))


def compute_variance_floors(shared_coef: Array, precisions: Array) -> Array:
    """Return the least variance (q,) of the series' deviations from `shared_coef`.

    A few series cannot show that they are alike, so any of them may lack a shared effect.
    """
    n_series = np.count_nonzero(precisions, axis=0)
    return np.asarray(np.square(shared_coef) * (n_series > 1) / (1 + (n_series / _FEW_SERIES) ** 2))


def estimate_mean_squares(squares: Array, series: Array, n_series: int) -> Array:
    """Return the mean (S,) of each series' `squares` (n,), with outliers clipped; 0 for none."""
    counts = np.maximum(np.bincount(series, minlength=n_series), 1)
    means = 2 * (np.bincount(series, np.sqrt(np.sqrt(squares)), n_series) / counts) ** 4
    for _ in range(3):
        clipped = np.minimum(squares, _MAX_SQUARE_RATIO * means[series])
        means = np.bincount(series, clipped, n_series) / counts
    return np.asarray(means)
