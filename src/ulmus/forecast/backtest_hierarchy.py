"""The backtest of a hierarchy, in which the forecasts from each origin are reconciled."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.backtest_origins import BacktestOrigins
from ulmus.forecast.backtest_runner import BacktestBatch, BacktestRunner, iter_forecast_functions
from ulmus.forecast.config import ForecasterConfig
from ulmus.forecast.distribution import ForecastDistribution
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.hierarchy import BaseForecasts, Groupings, Hierarchy, reconcile_forecasts
from ulmus.forecast.hierarchy.partitions import concat_histories
from ulmus.forecast.hierarchy.turnover import Turnover, add_turnover
from ulmus.timeseries import History
from ulmus.timeseries.panel import Windows


def build_runner(
    history: History,
    config: ForecasterConfig,
    groupings: Groupings,
    *,
    retrain: str,
    level: float,
    frame: Any = None,
    **selection: Any,
) -> BacktestRunner:
    """Return the runner for `groupings`, if any. `selection` is as for `BacktestOrigins`."""
    if not groupings:
        origins = BacktestOrigins.from_history(history, config.horizon, **selection)
        return BacktestRunner(origins, config, retrain, level, frame)
    hierarchy = Hierarchy.from_history(history, groupings)
    joined = concat_histories([history, hierarchy.aggregate_history(history)])
    origins = BacktestOrigins.from_history(joined, config.horizon, **selection)
    return HierarchyBacktestRunner(
        origins, config, retrain, level, frame, groupings, bottom=history, hierarchy=hierarchy
    )


@dataclass(frozen=True, eq=False)
class HierarchyBacktestRunner(BacktestRunner):
    """A runner whose `history` has the bottom series, followed by their aggregates."""

    bottom: History = field(kw_only=True)
    hierarchy: Hierarchy = field(kw_only=True)

    @property
    def bottom_history(self) -> History:
        return self.bottom

    def _forecast_windows(
        self, fitted: FittedForecaster, history: History, windows: Windows, fold: int
    ) -> Iterator[BacktestBatch]:
        assert fitted.hierarchy
        assert fitted.aggregates
        n_bottom = len(history.panel)
        is_bottom = windows.series < n_bottom
        known_lengths = self.origins.get_known_lengths(fold)
        # The fitted hierarchy weights the covariates by the training rows alone.
        sums = fitted.hierarchy.aggregate_history(history)
        sum_windows = _shift_series(windows[~is_bottom], -n_bottom)
        iter_sums = partial(_iter_origins, fitted.aggregates, known_lengths[n_bottom:])
        turnover = Turnover(history, history.panel)
        origins = zip(
            _iter_origins(fitted, known_lengths[:n_bottom], history, windows[is_bottom]),
            iter_sums(sums, sum_windows),
            strict=True,
        )
        for bottom, aggregates in origins:
            bottom_windows, base = _join_distributions(bottom)
            rows, base_sums = _join_distributions(aggregates)
            summing_matrix = self.hierarchy.summing_matrix[rows.series][:, bottom_windows.series]
            if (mask := turnover.find_series(bottom_windows)).any():
                panel = turnover.subtract_series(fitted.hierarchy, sums.panel, mask)
                others = _join_distributions(next(iter_sums(replace(sums, panel=panel), rows)))[1]
                mask = mask[bottom_windows.series]
                base_sums = add_turnover(
                    base_sums, others.values, summing_matrix, base.values, mask
                )
            forecasts = np.zeros((n_bottom, self.config.horizon))
            forecasts[bottom_windows.series] = reconcile_forecasts(summing_matrix, base, base_sums)
            yield from self._score_origin(bottom, aggregates, forecasts)

    def _score_origin(
        self,
        bottom: list[ForecastDistribution],
        aggregates: list[ForecastDistribution],
        forecasts: Array,
    ) -> Iterator[BacktestBatch]:
        """Move each distribution to the reconciled `forecasts` (S, H), or to their sums."""
        n_bottom = len(forecasts)
        forecasts = np.vstack([forecasts, self.hierarchy.summing_matrix @ forecasts])
        for parts, offset in ((bottom, 0), (aggregates, n_bottom)):
            for each in parts:
                windows = _shift_series(each.windows, offset)
                yield self._score_batch(replace(each, forecasts=forecasts[windows.series]), windows)


def _iter_origins(
    fitted: FittedForecaster, known_lengths: Array, history: History, windows: Windows
) -> Iterator[list[ForecastDistribution]]:
    """Yield the distributions of the windows that start at the same time, in order of time."""
    functions = list(iter_forecast_functions(fitted, history, windows, known_lengths))
    ticks = [part.get_ticks(history.panel) for _, part in functions]
    for tick in np.unique(np.concatenate(ticks)):
        pairs = zip(functions, (each == tick for each in ticks), strict=True)
        yield [forecast(part[mask]) for (forecast, part), mask in pairs if mask.any()]


def _join_distributions(parts: list[ForecastDistribution]) -> tuple[Windows, BaseForecasts]:
    """Return the windows of one origin, and their base forecasts, in the order of the series."""
    series, origins = np.hstack([[each.windows.series, each.windows.origins] for each in parts])
    order = np.argsort(series)
    base = BaseForecasts.from_parts([each.to_base_forecasts() for each in parts])
    arrays = (base.values, base.deviations, base.lower_bounds)
    return Windows(series, origins)[order], BaseForecasts(*(each[order] for each in arrays))


def _shift_series(windows: Windows, offset: int) -> Windows:
    return Windows(windows.series + offset, windows.origins)
