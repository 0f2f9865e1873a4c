"""Reconciliation by weighted least squares, with lower bounds on the bottom series.

For each step, let f and g be the forecasts of the bottom series and of the aggregates, V and W
their diagonal error variances, and A the sparse matrix that sums the bottom series. The result b
minimises (b - f)' V^-1 (b - f) + (Ab - g)' W^-1 (Ab - g), subject to b >= lower bound. It is
b = max(f + V A' m, lower bound), where the multipliers m = W^-1 (g - Ab) have one entry for each
aggregate. Conjugate gradients find them from products with A, so no matrix is factorised.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg

from ulmus.blocks import Array

_MAX_ACTIVE_SET_ITERATIONS = 30
_RELATIVE_TOLERANCE = 1e-10
# V omits the positive correlation of the bottom errors, and so the variance of their sum. Hence
# an aggregate's variance is capped at the sum of its series' variances, and then halved.
_AGGREGATE_VARIANCE_FACTOR = 0.5
_MIN_VARIANCE_RATIO = 1e-3  # to that sum; bounds the condition number


@dataclass(frozen=True, eq=False)
class BaseForecasts:
    """The forecasts of n series before reconciliation."""

    values: Array  # (n, H)
    deviations: Array  # (n, H): proportional to the standard deviations of the errors
    lower_bounds: Array  # (n, 1): 0 or -inf

    @classmethod
    def from_parts(cls, parts: list[Self]) -> Self:
        arrays = ((part.values, part.deviations, part.lower_bounds) for part in parts)
        return cls(*map(np.concatenate, zip(*arrays, strict=True)))

    def clear_rows(self, mask: Array) -> Self:
        """Fix the forecasts of the series under `mask` (n,) at 0."""
        is_kept = ~mask[:, None]
        return replace(self, values=self.values * is_kept, deviations=self.deviations * is_kept)


def reconcile_forecasts(
    summing_matrix: csr_array, bottom: BaseForecasts, aggregates: BaseForecasts
) -> Array:
    """Return the reconciled forecasts (S, H) of the bottom series. `summing_matrix` is (A, S)."""
    unit = bottom.deviations.max() or 1.0  # so that no square overflows
    variances = np.square(bottom.deviations / unit)
    sums = summing_matrix @ variances
    aggregate_variances = np.square(aggregates.deviations / unit)
    aggregate_variances = aggregate_variances.clip(_MIN_VARIANCE_RATIO * sums, sums)
    aggregate_variances *= _AGGREGATE_VARIANCE_FACTOR
    is_free = np.ones(variances.shape, bool)
    for _ in range(_MAX_ACTIVE_SET_ITERATIONS):
        start = np.where(is_free, bottom.values, bottom.lower_bounds)
        residuals = (aggregates.values - summing_matrix @ start) / unit
        multipliers = _solve_multipliers(
            summing_matrix, variances * is_free, aggregate_variances, residuals
        )
        unbounded = bottom.values + unit * variances * (summing_matrix.T @ multipliers)
        was_free, is_free = is_free, unbounded >= bottom.lower_bounds
        if np.array_equal(is_free, was_free):
            break
    return np.asarray(np.maximum(unbounded, bottom.lower_bounds))


def _solve_multipliers(
    summing_matrix: csr_array, variances: Array, aggregate_variances: Array, residuals: Array
) -> Array:
    """Solve (A V A' + W) m = `residuals` for all steps at once, scaled to a unit diagonal."""
    diagonal = summing_matrix @ variances + aggregate_variances
    scales = np.divide(1, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0)

    def multiply_vector(vector: Array) -> Array:
        multipliers = scales * vector.reshape(residuals.shape)
        product = summing_matrix @ (variances * (summing_matrix.T @ multipliers))
        return np.asarray(scales * (product + aggregate_variances * multipliers)).ravel()

    operator = LinearOperator((residuals.size, residuals.size), multiply_vector, dtype=float)
    solution, _ = cg(operator, (scales * residuals).ravel(), rtol=_RELATIVE_TOLERANCE)
    return np.asarray(scales * solution.reshape(residuals.shape))
