"""A slow reference implementation of weighted ridge regression, independent of the package."""

import numpy as np
from scipy.optimize import minimize


def centre_rows(H, w):
    """Subtract the weighted mean from the rows, and multiply them by sqrt(w)."""
    H = H - H[0]  # makes a constant column exactly 0
    return np.sqrt(w)[:, None] * (H - np.average(H, axis=0, weights=w))


def fit_ridge(H, Y, w, alpha):
    """Return the coefficients and intercept, by least squares with sqrt(alpha) I as extra rows."""
    p, k = H.shape[1], Y.shape[1]
    design = np.vstack([centre_rows(H, w), np.sqrt(alpha) * np.eye(p)])
    targets = np.vstack([centre_rows(Y, w), np.zeros((p, k))])
    coef = np.linalg.lstsq(design, targets, rcond=1e-10)[0]
    return coef, np.average(Y - H @ coef, axis=0, weights=w)


def compute_loo_residuals(H, Y, w, alpha, loo_weight):
    """For each row i, refit with its weight reduced by loo_weight[i], and predict it."""
    residuals = np.empty_like(Y)
    for i in range(len(H)):
        reduced_weights = w.copy()
        reduced_weights[i] -= loo_weight[i]
        coef, intercept = fit_ridge(H, Y, reduced_weights, alpha)
        residuals[i] = Y[i] - H[i] @ coef - intercept
    return residuals


def compute_degrees_of_freedom(H, w, alpha):
    """Return the trace of the hat matrix, whose columns are the fits to the unit vectors."""
    coef, intercept = fit_ridge(H, np.eye(len(H)), w, alpha)
    return np.trace(H @ coef + intercept)


def compute_gcv_error(H, Y, w, alpha):
    coef, intercept = fit_ridge(H, Y, w, alpha)
    error = np.average(np.square(Y - H @ coef - intercept).sum(axis=1), weights=w)
    return error / (1 - compute_degrees_of_freedom(H, w, alpha) / len(H)) ** 2


def minimise_on_simplex(objective, n):
    constraint = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    start, bounds = np.full(n, 1 / n), [(0, 1)] * n
    return minimize(objective, start, bounds=bounds, constraints=constraint, tol=1e-14).x


def compute_condition_number(H, w, alpha):
    Z = centre_rows(H, w)
    return np.linalg.cond(Z.T @ Z + alpha * np.eye(H.shape[1]))
