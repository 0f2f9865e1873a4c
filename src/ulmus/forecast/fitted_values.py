"""The tables of `Forecaster.fitted_values` and `Forecaster.detect_anomalies`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.cross_fitting import OneStepForecasts, get_long_season
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.model import ForecastModel
from ulmus.forecast.residuals import ResidualDistribution
from ulmus.timeseries.history import TIME_COLUMN
from ulmus.timeseries.panel import Panel, concat_ranges

_ECHO_LEVEL = 99.8  # percent; a value outside this interval may distort later forecasts
_ZERO_TOLERANCE = 0.5  # mean absolute errors; a lower bound this close to 0 is 0


@dataclass(frozen=True, eq=False)
class FittedValues:
    """The cross-fitted one-step forecasts of a panel, with their intervals."""

    panel: Panel
    one_step: OneStepForecasts
    residuals: ResidualDistribution
    seasons: tuple[int, int]  # the model's shortest and longest

    @classmethod
    def from_model(cls, model: ForecastModel, panel: Panel) -> FittedValues:
        one_step = OneStepForecasts.from_model(model, panel)
        season = get_long_season(model.preprocessor)
        residuals = ResidualDistribution.fit(panel, one_step, season, model.intervals.growth)
        return cls(panel, one_step, residuals, (model.preprocessor.season, season))

    @cached_property
    def steps(self) -> Array:
        """The index (N,) of each value within its series."""
        return concat_ranges(np.zeros(len(self.panel), int), self.panel.lengths)

    def compute_bounds(self, level: float) -> Array:
        """Return the bounds (2, N) of `level` percent, which are NaN where the forecast is."""
        low, high = self._forecast_range + self.residuals.compute_offsets(level)
        is_near_zero = low < _ZERO_TOLERANCE * self.residuals.scales
        is_zero_usual = (is_near_zero | self._has_seasonal_zeros) & ~np.isnan(low)
        return np.array([np.where(is_zero_usual & self.one_step.is_non_negative, 0, low), high])

    @cached_property
    def _has_seasonal_zeros(self) -> Array:
        """Whether the last two seasons had 0 at each step's phase, as on a shop's closing day."""
        season = self.seasons[1]
        was_zero = [np.roll(self.panel.values == 0, n * season) for n in (1, 2)]
        return np.asarray(was_zero[0] & was_zero[1] & (self.steps >= 2 * season) & (season > 1))

    @cached_property
    def _forecast_range(self) -> Array:
        """The least and the greatest plausible forecast (2, N) of each step.

        After an outlier that was too small to be masked, a series may stay or return. The range
        covers both, at the next two steps and a season later. So it does after a level shift.
        """
        one_step = self.one_step
        errors = self.panel.values - one_step.forecasts
        low, high = self.residuals.compute_offsets(_ECHO_LEVEL)
        outliers = np.flatnonzero(((errors < low) | (errors > high)) & ~one_step.is_masked)
        ends = self.panel.offsets[np.searchsorted(self.panel.offsets, outliers, "right")]
        least = np.minimum(one_step.forecasts, one_step.alternatives)
        greatest = np.maximum(one_step.forecasts, one_step.alternatives)
        for lag in {1, 2, *self.seasons}:
            sources = outliers[outliers + lag < ends]
            indices = sources + lag
            returned = one_step.forecasts[indices] - errors[sources]
            least[indices] = np.minimum(least[indices], returned)
            greatest[indices] = np.maximum(greatest[indices], returned)
        return np.array([least, greatest])


def compute_fitted_values(
    fitted: FittedForecaster, levels: list[float]
) -> tuple[Array, dict[Any, Array]]:
    """Return the series index of each row, and the columns for `History.build_series_frame`.

    A missing value has no row, nor has the warm-up of a series, which is its first season.
    """
    history = fitted.require_full_history().history
    panel = history.panel
    values = FittedValues.from_model(fitted.model, panel)
    columns: dict[Any, Array] = {"actual": panel.values, "forecast": values.one_step.forecasts}
    for level in levels:
        columns[f"lo_{level:g}"], columns[f"hi_{level:g}"] = values.compute_bounds(level)
    has_row = ~np.isnan(values.one_step.forecasts)
    series = np.repeat(np.arange(len(panel)), panel.lengths)[has_row]
    times = history.get_timestamps(series, values.steps[has_row])
    return series, {TIME_COLUMN: times} | {name: each[has_row] for name, each in columns.items()}


def find_anomalies(fitted: FittedForecaster, level: float) -> tuple[Array, dict[Any, Array]]:
    """Return the rows of `compute_fitted_values` that are outside their interval."""
    series, columns = compute_fitted_values(fitted, [level])
    is_anomaly = is_outside(columns["actual"], columns[f"lo_{level:g}"], columns[f"hi_{level:g}"])
    return series[is_anomaly], {name: each[is_anomaly] for name, each in columns.items()}


def is_outside(actual: Array, low: Array, high: Array) -> Array:
    """Return whether each value is an anomaly. One that equals a bound, or has none, is not."""
    return np.asarray((actual < low) | (actual > high))
