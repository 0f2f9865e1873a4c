"""Which series and steps the effects of events and the multipliers are estimated from."""

import numpy as np

from ulmus.blocks import Array
from ulmus.timeseries import TimeAxis
from ulmus.timeseries.panel import Panel

_POINTS_PER_BLOCK = 2**18
_MIN_LAG_REPEATS = 3
_MAX_YEARLY_LAG = 13  # steps; in finer data, adjacent steps are more alike than adjacent years
_MAX_NEGATIVE_FRACTION = 0.02  # allows for returns in sales


def select_lag(axis: TimeAxis, panel: Panel, season: int) -> int:
    """Return the distance between comparable steps: a week, a year for monthly data, or else 1."""
    year = axis.steps_per_year or np.inf
    length = panel.lengths.max()
    lags = [lag for lag in axis.seasons or (season,) if lag <= _MAX_YEARLY_LAG or lag < year / 2]
    return max((lag for lag in lags if _MIN_LAG_REPEATS * lag <= length), default=1)


def sample_series(panel: Panel, max_points: int, max_length: int = 2**62) -> Array:
    """Return the ascending indices of series with about `max_points` in all, in hash order."""
    order = np.argsort(panel.id_hashes)
    lengths = panel.lengths[order].clip(max=max_length)
    return np.sort(order[: np.searchsorted(lengths.cumsum(), max_points) + 1])


def split_series(panel: Panel, series: Array) -> list[Array]:
    """Split `series` into blocks whose temporary arrays are small."""
    blocks = panel.lengths[series].cumsum() // _POINTS_PER_BLOCK
    return np.split(series, np.flatnonzero(np.diff(blocks)) + 1) if len(series) else []


def is_non_negative(values: Array) -> bool:
    """Return whether `values` are amounts, which an effect can multiply."""
    return bool(np.sum(values < 0) < _MAX_NEGATIVE_FRACTION * np.sum(values > 0))


def compute_series_means(panel: Panel, values: Array) -> Array:
    """Return each series' mean of `values` (N,) without NaN, or 0 if it has none."""
    is_observed = ~np.isnan(values)
    totals = panel.sum_by_series(np.where(is_observed, values, 0))
    return np.asarray(totals / np.maximum(panel.sum_by_series(is_observed), 1))
