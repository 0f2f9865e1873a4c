"""Ridge regression in which some coefficients have a prescribed sign."""

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.optimize import nnls

from ulmus.blocks import Array
from ulmus.blocks.linalg import compute_cholesky
from ulmus.ridge import Moments

_MAX_PIVOT_STEPS = 40  # pivoting usually takes 3 to 10 steps, but it can cycle
_GRADIENT_TOLERANCE = 1e-9  # relative to the largest gradient at 0


def solve_sign_constrained(moments: Moments, penalties: Array, signs: Array, start: Array) -> Array:
    """Minimise |Y - HB|^2 + sum_j penalties[j] |B[j]|^2, subject to signs[j] B[j] >= 0.

    The unconstrained coefficients are eliminated first, which leaves a smaller non-negative least
    squares problem for each target. The constraints hold exactly in the result.

    Args:
        moments: Of p features and k targets.
        penalties: (p,), positive and above the rounding error of `moments`.
        signs: (p,), each -1, 0 or 1.
        start: (p, k) coefficients, whose non-zero entries are the first guess of the solution's.
    """
    gram = moments.scatter.to_gram()
    free, bound = np.flatnonzero(signs == 0), np.flatnonzero(signs)
    sign = signs[bound, None]
    order = np.append(free, bound)
    penalised = gram.xx.take(order, 0).take(order, 1)
    penalised.flat[:: len(order) + 1] += penalties[order]
    lower = _factorise(penalised)
    n_free = len(free)
    cross, remainder = lower[n_free:, :n_free], lower[n_free:, n_free:] * sign
    scores = solve_triangular(lower, gram.xy[order], lower=True, check_finite=False)
    matrix = remainder @ remainder.T  # the Schur complement
    coef = np.empty(gram.xy.shape)
    for j, vector in enumerate((remainder @ scores[n_free:]).T):
        coef[bound, j] = sign[:, 0] * _solve_nonnegative(matrix, vector, start[bound, j] != 0)
    free_scores = scores[:n_free] - cross.T @ coef[bound]
    coef[free] = solve_triangular(lower[:n_free, :n_free].T, free_scores, check_finite=False)
    return coef


def _solve_nonnegative(matrix: Array, vector: Array, is_positive: Array) -> Array:
    """Minimise x'Ax / 2 - b'x over x >= 0, by block principal pivoting (Júdice and Pires)."""
    tolerance = _GRADIENT_TOLERANCE * np.abs(vector).max(initial=0)
    for _ in range(_MAX_PIVOT_STEPS):
        x = np.zeros(len(vector))
        lower = _factorise(matrix.compress(is_positive, 0).compress(is_positive, 1))
        x[is_positive] = cho_solve((lower.T, False), vector[is_positive], check_finite=False)
        is_violated = np.where(is_positive, x < 0, vector - matrix @ x > tolerance)
        if not is_violated.any():
            return x
        is_positive = is_positive ^ is_violated
    lower = _factorise(matrix)  # Lawson and Hanson's method is slower, and always terminates
    target = solve_triangular(lower, vector, lower=True)
    return np.asarray(nnls(lower.T, target, maxiter=100 * len(vector))[0])


def _factorise(matrix: Array) -> Array:
    lower = compute_cholesky(matrix)
    assert lower is not None, "the penalties exceed the rounding error"
    return lower
