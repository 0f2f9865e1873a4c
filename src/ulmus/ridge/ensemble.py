"""Ensemble weights by least squares on the simplex: non-negative, and summing to 1."""

import numpy as np
from scipy.optimize import nnls

from ulmus.blocks import Array


def fit_ensemble_weights(
    residual_gram: Array, *, prior: Array, prior_strength: float, min_weight: float = 0.0
) -> Array:
    """Return the (m,) weights w on the simplex that minimise w'Gw + prior_strength |w - prior|^2.

    Args:
        residual_gram: G, the inner products of the members' residuals, shape (m, m).
        prior: Non-negative prior weights, shape (m,). They are normalised to sum to 1.
        prior_strength: Regularisation strength, in the units of `residual_gram`.
        min_weight: Smaller weights are set to 0, except for the largest weight.
    """
    # On the simplex w - prior = (I - prior 1')w, so the objective is one quadratic form.
    offset = np.eye(len(prior)) - prior[:, None] / prior.sum()
    weights = solve_simplex_least_squares(residual_gram + prior_strength * offset.T @ offset)
    weights[weights < min(min_weight, weights.max())] = 0
    return np.asarray(weights / weights.sum())


def solve_simplex_least_squares(gram: Array) -> Array:
    """Minimise w'Gw on the simplex, for a positive semi-definite G of shape (m, m).

    The solution is the normalised minimiser of w'Gw + (1'w - 1)^2 subject to w >= 0.
    """
    scales = np.sqrt(np.diag(gram)) + 1e-6  # errors may differ by many orders of magnitude
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(scales, scales))
    factor = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T
    target = np.eye(len(scales) + 1)[-1]
    weights = nnls(np.vstack([factor, 1 / scales]), target, maxiter=1000)[0] / scales
    return np.asarray(weights / weights.sum())
