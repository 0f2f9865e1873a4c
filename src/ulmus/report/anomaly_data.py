"""Find the anomalies that plots and reports show, in a bounded part of a forecaster's history."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.cross_fitting import slice_steps
from ulmus.forecast.fitted_values import FittedValues, is_outside
from ulmus.forecast.fitting import FittedForecaster
from ulmus.report.forecast_data import format_times, rank_by_magnitude
from ulmus.timeseries import History

MAX_POINTS = 20_000


@dataclass(frozen=True, eq=False)
class AnomalyPlotData:
    """The n checked steps of one series."""

    name: str
    times: Array
    actual: Array
    bounds: Array  # (2, n)
    is_anomaly: Array
    level: float

    def crop_steps(self, centre: int, n_steps: int) -> AnomalyPlotData:
        """Return the `n_steps` that are nearest to the index `centre`."""
        first = max(min(centre - n_steps // 2, len(self.times) - n_steps), 0)
        steps = slice(first, first + n_steps)
        return replace(
            self,
            times=self.times[steps],
            actual=self.actual[steps],
            bounds=self.bounds[:, steps],
            is_anomaly=self.is_anomaly[steps],
        )


@dataclass(frozen=True, eq=False)
class AnomalySample:
    """The fitted values of some series. With all series in full, those of `detect_anomalies`."""

    history: History
    series: Array  # ascending indices in `history` of the series of `values`
    values: FittedValues  # of the last steps of each
    level: float

    @classmethod
    def from_fitted(cls, fitted: FittedForecaster, required: Array, level: float) -> AnomalySample:
        """Check the series `required`, and the largest others within `MAX_POINTS` in total."""
        history = fitted.require_full_history().history
        lengths = history.panel.lengths
        required = np.unique(required)
        if lengths[required].sum() > MAX_POINTS:
            lengths = np.minimum(lengths, MAX_POINTS // len(required))
        ranking = rank_by_magnitude(history)
        order = np.append(required, ranking[~np.isin(ranking, required)])
        series = np.sort(order[np.cumsum(lengths[order]) <= MAX_POINTS])
        panel = history.panel.take_series(series)
        panel = slice_steps(panel, panel.lengths - lengths[series], panel.lengths)
        return cls(history, series, FittedValues.from_model(fitted.model, panel), level)

    @property
    def is_complete(self) -> bool:
        return len(self.values.panel.values) == len(self.history.panel.values)

    @property
    def is_truncated(self) -> bool:
        return bool((self.values.panel.lengths < self.history.panel.lengths[self.series]).any())

    @property
    def n_checked(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.values.one_step.forecasts)))

    @cached_property
    def ranked_rows(self) -> Array:
        """The indices in `values.panel` of the anomalies, by descending error over its scale."""
        values = self.values
        rows = np.flatnonzero(is_outside(values.panel.values, *self._bounds))
        errors = np.abs(values.panel.values[rows] - values.one_step.forecasts[rows])
        return np.asarray(rows[np.argsort(values.residuals.scales[rows] / errors, kind="stable")])

    def get_series(self, rows: Array) -> Array:
        """Return the index in `history` of the series of each of `rows`."""
        return np.asarray(
            self.series[np.searchsorted(self.values.panel.offsets, rows, "right") - 1]
        )

    def list_records(self, rows: Array) -> list[dict[str, Any]]:
        """Return the series name, the time and [actual, forecast, low, high] of each of `rows`."""
        values = self.values
        numbers = np.array([values.panel.values, values.one_step.forecasts, *self._bounds])
        names = self.history.names[self.get_series(rows)]
        times = format_times(self._get_times(rows), self.history)
        return [
            {"name": name, "time": time, "numbers": each.tolist()}
            for name, time, each in zip(names, times, numbers.T[rows], strict=True)
        ]

    def extract_series(self, series: int) -> AnomalyPlotData:
        """Return the data of the series with this index in `history`."""
        panel = self.values.panel
        position = int(np.searchsorted(self.series, series))
        rows = np.arange(*panel.offsets[position : position + 2])
        return AnomalyPlotData(
            name=self.history.names[series],
            times=self._get_times(rows),
            actual=panel.values[rows],
            bounds=self._bounds[:, rows],
            is_anomaly=np.isin(rows, self.ranked_rows),
            level=self.level,
        )

    @cached_property
    def _bounds(self) -> Array:
        return self.values.compute_bounds(self.level)

    def _get_times(self, rows: Array) -> Array:
        n_dropped = self.history.panel.lengths[self.series] - self.values.panel.lengths
        steps = self.values.steps + np.repeat(n_dropped, self.values.panel.lengths)
        return self.history.get_local_times(self.get_series(rows), steps[rows])
