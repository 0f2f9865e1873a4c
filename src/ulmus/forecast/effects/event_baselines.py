"""What each value would have been without an event, interpolated from comparable steps."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.effects.sampling import compute_series_means
from ulmus.forecast.effects.shrinkage import estimate_mean_squares
from ulmus.timeseries.panel import Panel, Windows

_NEIGHBOUR_RANKS = np.array([-2, -1, 0, 1])  # two on each side
_MAX_NEIGHBOUR_SQUARED_Z = 36.0  # a value with a larger residual is no one's neighbour
_MIN_NOISE_POINTS = 4
_MIN_RELATIVE_NOISE = 1e-4  # to the mean absolute value
_FALLBACK_RELATIVE_NOISE = 0.3  # for a series with too few ordinary steps


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For each of T ticks, the nearest ordinary ticks that are a multiple of a lag away."""

    distances: Array  # (4, T): in steps; 0 where there is no such tick
    is_ordinary: Array  # (T,)
    trend_steps: int  # the span of a moving average that is removed first, or 0

    @classmethod
    def from_ticks(cls, ticks: Array, is_ordinary: Array, lag: int, trend_steps: int) -> Self:
        distances = np.zeros((len(_NEIGHBOUR_RANKS), len(ticks)), int)
        if is_ordinary.any():
            span = np.ptp(ticks) + 1
            keys = ticks % lag * span + (ticks - ticks[0])
            candidates = np.sort(keys[is_ordinary])
            ranks = np.searchsorted(candidates, keys) + _NEIGHBOUR_RANKS[:, None]
            ranks[_NEIGHBOUR_RANKS >= 0] += is_ordinary  # a tick is not its own neighbour
            found = candidates.take(ranks, mode="clip")
            is_valid = (ranks >= 0) & (ranks < len(candidates)) & (found // span == keys // span)
            distances = (found - keys) * is_valid
        return cls(distances, is_ordinary, trend_steps)

    def interpolate_values(
        self, panel: Panel, values: Array, points: Windows, rows: Array
    ) -> Array:
        """Return the mean (n,) of each point's neighbours, weighted by inverse distance, or NaN."""
        indices = points.get_value_indices(panel)
        lengths = panel.lengths[points.series]
        totals, weights = np.zeros((2, len(points)))
        for tick_distances in self.distances:
            distances = tick_distances[rows]
            neighbours = values.take(indices + distances, mode="clip")
            origins = points.origins + distances
            is_valid = (distances != 0) & (origins >= 0) & (origins < lengths)
            is_valid &= ~np.isnan(neighbours)
            weight = is_valid / np.maximum(np.abs(distances), 1)
            totals += weight * np.where(is_valid, neighbours, 0)
            weights += weight
        return np.asarray(totals / np.where(weights > 0, weights, np.nan))


@dataclass(frozen=True, eq=False)
class BaselinePoints:
    """n observations of S series, with their baselines. Values are in units of `levels`."""

    series: Array  # (n,)
    rows: Array  # (n,): of the design
    actual: Array  # (n,)
    baselines: Array  # (n,)
    levels: Array  # (S,): the mean absolute value, in the original units
    variances: Array  # (S,): of actual minus baseline on ordinary steps

    @classmethod
    def from_panel(
        cls, panel: Panel, first_rows: Array, neighbours: Neighbours, explained: Array
    ) -> Self:
        """Compute baselines that include `explained` (N,), the additive effects of covariates."""
        levels = compute_series_means(panel, np.abs(panel.values))
        divisors = np.repeat(np.where(levels > 0, levels, np.nan), panel.lengths)
        points = Windows.from_ranges(np.zeros_like(panel.lengths), panel.lengths)
        rows = first_rows[points.series] + points.origins
        actual = panel.values / divisors
        values = actual - explained / divisors
        if neighbours.trend_steps:
            values -= _compute_trend(panel, values, points, neighbours.trend_steps)
        residuals = values - neighbours.interpolate_values(panel, values, points, rows)
        is_ordinary = neighbours.is_ordinary[rows]
        is_noise = is_ordinary & ~np.isnan(residuals)
        squares = np.square(residuals)
        variances = estimate_mean_squares(squares[is_noise], points.series[is_noise], len(panel))
        variances = np.maximum(variances, _MIN_RELATIVE_NOISE**2)
        variances[panel.sum_by_series(is_noise) < _MIN_NOISE_POINTS] = _FALLBACK_RELATIVE_NOISE**2
        is_outlier = is_ordinary & (squares > _MAX_NEIGHBOUR_SQUARED_Z * variances[points.series])
        if is_outlier.any():
            usable = np.where(is_outlier, np.nan, values)
            residuals = values - neighbours.interpolate_values(panel, usable, points, rows)
        result = cls(points.series, rows, actual, actual - residuals, levels, variances)
        return result.filter_points(~np.isnan(residuals))

    def filter_points(self, is_kept: Array) -> Self:
        return replace(
            self,
            series=self.series[is_kept],
            rows=self.rows[is_kept],
            actual=self.actual[is_kept],
            baselines=self.baselines[is_kept],
        )


def _compute_trend(panel: Panel, values: Array, points: Windows, n_steps: int) -> Array:
    """Return the mean (N,) of the `n_steps` nearest steps of the same series."""
    lengths = panel.lengths[points.series]
    first = np.clip(points.origins - n_steps // 2, 0, np.maximum(lengths - n_steps, 0))
    stop = np.minimum(first + n_steps, lengths) + panel.offsets[points.series]
    first += panel.offsets[points.series]
    totals = np.append(0, np.nancumsum(values))
    counts = np.append(0, np.cumsum(~np.isnan(values)))
    return np.asarray((totals[stop] - totals[first]) / np.maximum(counts[stop] - counts[first], 1))
