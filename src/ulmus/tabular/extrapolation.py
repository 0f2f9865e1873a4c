"""The extra margin of a prediction interval outside the range of the training inputs.

Validation errors describe only inputs like the training inputs. Outside their range the target may
continue its trend, or steepen, while a model flattens. For a row x, let b be the nearest point in
the range, and t the distance from b to x, in units of each column's range. The extra margin is

    |f(x) - f(b)| + c s t (1 + t),

where s is the steepest slope of the model f between b and points further inside the range, on the
line through x and b. So a column that the model does not depend on widens nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.tabular.dataset import Dataset

_SLOPE_DISTANCES = (0.15, 0.4, 1.0)  # from b to the inner points, in the units of t
_SLOPE_FACTOR = 1.5  # c; above 1, because regularisation reduces the model's slopes
_MAX_DISTANCE = 1e9  # bounds each column's term of t, to prevent overflow
_MIN_DISTANCE = 1e-12  # replaces t = 0 as a divisor


def compute_input_range(data: Dataset) -> Array:
    """Return the (2, m) minimum and maximum of each numeric column, without isolated outliers."""
    table = data.table
    encoder = data.encoder
    active = data.unique_rows.rows
    rows = np.sort(active) if len(active) < table.n_rows else slice(None)
    blocks = [block[rows] for block in table.numeric_blocks]
    lower = np.hstack([np.empty(0), *map(np.fmin.reduce, blocks)])
    upper = np.hstack([np.empty(0), *map(np.fmax.reduce, blocks)])
    columns = [column for block in blocks for column in block.T]
    for j in np.flatnonzero((lower < encoder.clip_lower) | (upper > encoder.clip_upper)):
        bounds = encoder.clip_lower[j], encoder.clip_upper[j]
        lower[j], upper[j] = _find_range_without_outliers(columns[j].astype(float), *bounds)
    return np.where(np.isnan(lower), encoder.centre, [lower, upper])


def is_outside_range(numbers: Array, input_range: Array) -> Array:
    """Return whether each row of the (n, m) numeric columns has a value outside `input_range`."""
    lower, upper = input_range
    return np.asarray(((numbers < lower) | (numbers > upper)).any(axis=1))


def compute_extra_margin(numbers: Any, input_range: Array, predict: Callable[[Any], Any]) -> Any:
    """Return the (n, k) extra margin, which is 0 inside the range. ONNX export traces this code.

    Args:
        numbers: The (n, m) numeric columns, with NaN where a value is missing.
        input_range: The result of `compute_input_range`.
        predict: Maps other numeric columns for the same rows to the model's (n, k) outputs.
    """
    lower, upper = input_range
    span = np.where(upper > lower, upper - lower, 1.0)
    is_missing = np.isnan(numbers)
    nearest = np.where(is_missing, numbers, np.minimum(np.maximum(numbers, lower), upper))
    limit = _MAX_DISTANCE * span
    excess = np.where(is_missing, 0.0, np.minimum(np.maximum(numbers - nearest, -limit), limit))
    distance = np.abs(excess) @ (1 / span[:, None])
    direction = excess / np.maximum(distance, _MIN_DISTANCE)
    nearest_outputs = predict(nearest)
    slope = 0.0
    for step in _SLOPE_DISTANCES:
        change = predict(nearest - step * direction) - nearest_outputs
        slope = np.maximum(slope, np.abs(change) / step)
    drift = np.abs(predict(numbers) - nearest_outputs)
    return drift + _SLOPE_FACTOR * slope * distance * (1 + distance)


def _find_range_without_outliers(values: Array, lower: float, upper: float) -> tuple[float, float]:
    """Return the range of `values`, up to the first wide gap beyond the clipping bounds."""
    inliers = values[(values >= lower) & (values <= upper)]
    minimum = inliers.min(initial=upper)
    maximum = inliers.max(initial=lower)
    return (
        -_extend_maximum(-maximum, -minimum, -values[values < lower]),
        _extend_maximum(minimum, maximum, values[values > upper]),
    )


def _extend_maximum(minimum: float, maximum: float, larger: Array) -> float:
    """Include the `larger` values in ascending order, until one would double the range."""
    values = np.append(maximum, np.sort(larger))
    is_before_gap = np.diff(values, append=np.inf) > values - minimum
    return float(values[is_before_gap.argmax()])
