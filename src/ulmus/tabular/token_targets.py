"""The targets to which token encodings are fitted: what the numeric columns leave unexplained."""

import numpy as np

from ulmus.blocks import Array
from ulmus.tabular.encoder import compute_principal_components

_TRIMMED_FRACTION = 0.01  # of the rows, at each end: these do not set the clipping bounds
_MAX_REGRESSORS = 32
_ROWS_PER_REGRESSOR = 20  # so that a row's residual barely depends on another row's target


def compute_token_targets(
    targets: Array, numbers: Array, counts: Array, max_components: int
) -> Array:
    """Return the principal components of (n, k) `targets`, less a linear fit on (n, m) `numbers`.

    Outliers are clipped, and NaN counts as the mean. The result has a mean variance of 1, or is 0.
    """
    components = compute_principal_components(_standardise_columns(targets), counts, max_components)
    n_regressors = min(_MAX_REGRESSORS, len(counts) // _ROWS_PER_REGRESSOR)
    numbers = _standardise_columns(numbers)
    scores = np.square(numbers.T @ components).sum(axis=1)
    numbers = numbers[:, np.argsort(-scores, kind="stable")[:n_regressors]]
    numbers -= np.average(numbers, axis=0, weights=counts) if numbers.size else 0
    gram = numbers.T * counts @ numbers + np.eye(numbers.shape[1])
    residuals = components - numbers @ np.linalg.solve(gram, numbers.T * counts @ components)
    return np.asarray(residuals / (residuals.std() or 1))


def _standardise_columns(values: Array) -> Array:
    """Clip each column to one inter-quantile range beyond its quantiles, and standardise it."""
    ordered = np.sort(values, axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    n_trimmed = np.minimum(np.ceil(_TRIMMED_FRACTION * last).astype(int), last // 2)
    columns = np.arange(values.shape[1])
    lower, upper = ordered[n_trimmed, columns], ordered[last - n_trimmed, columns]
    is_constant = lower == upper  # or nearly, as a rare class is
    lower = np.where(is_constant, ordered[0], lower)
    upper = np.where(is_constant, ordered[last, columns], upper)
    scaled = np.clip((values - lower) / np.where(upper > lower, upper - lower, 1), -1, 2)
    scaled = np.nan_to_num(scaled - np.nansum(scaled, axis=0) / (last + 1))
    return np.asarray(scaled / np.maximum(scaled.std(axis=0), 1e-6))
