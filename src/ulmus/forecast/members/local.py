"""Local members: classical models that are fitted to each window's own series."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ulmus.blocks import Array, map_blocks
from ulmus.forecast import defaults
from ulmus.forecast.members.base import ForecastMember
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.timeseries.panel import Windows

type SmoothingMethod = Literal["smoothing", "theta", "damped"]
SMOOTHING_METHODS: tuple[SmoothingMethod, ...] = ("smoothing", "theta", "damped")


@dataclass(frozen=True)
class SeasonalNaive(ForecastMember):
    """The mean or median of the same phase in the last `n_seasons`. A season of 1 is naive."""

    season: int
    n_seasons: int = 1
    use_median: bool = False

    def __str__(self) -> str:
        if self.n_seasons == 1:
            return f"seasonal naive ({self.season})" if self.season > 1 else "naive"
        return f"{'median' if self.use_median else 'mean'} of {self.n_seasons} x {self.season}"

    def get_prior_weight(self, n_horizons: float) -> float:
        return defaults.NAIVE_PRIOR_WEIGHT

    def forecast(self, data: PreprocessedPanel, windows: Windows, horizon: int) -> Array:
        origins = windows.origins[:, None, None]
        lags = self.season * np.arange(1, self.n_seasons + 1)[:, None]
        # A short history reuses the complete seasons that it has, or else its last value.
        span = np.maximum(origins // self.season, 1) * self.season
        indices = origins - (lags - 1) % span - 1 + np.arange(min(horizon, self.season))
        indices = np.where(origins < self.season, origins - 1, indices)
        values = data.values[data.panel.offsets[windows.series, None, None] + indices]
        pattern = np.median(values, axis=1) if self.use_median else values.mean(axis=1)
        return np.asarray(pattern.take(np.arange(horizon) % self.season, axis=1))


@dataclass(frozen=True)
class ExponentialSmoothing(ForecastMember):
    """Exponential smoothing of the seasonally adjusted history, with rates selected on a grid."""

    method: SmoothingMethod
    season: int

    def __str__(self) -> str:
        return self.method

    def get_prior_weight(self, n_horizons: float) -> float:
        return defaults.SMOOTHING_PRIOR_WEIGHT

    def forecast(self, data: PreprocessedPanel, windows: Windows, horizon: int) -> Array:
        from ulmus.forecast.members._jit import forecast_smoothing

        method = SMOOTHING_METHODS.index(self.method)
        return _forecast_in_blocks(forecast_smoothing, self.season, method, data, windows, horizon)


@dataclass(frozen=True)
class Arima(ForecastMember):
    """A seasonal ARIMA model, averaged over a grid of coefficients."""

    season: int
    is_reverting: bool  # whether a shock decays instead of shifting the level permanently

    def __str__(self) -> str:
        return f"arima ({self.season}{', reverting' if self.is_reverting else ''})"

    @property
    def min_history(self) -> int:
        return self.season + max(self.season, 5)

    def get_prior_weight(self, n_horizons: float) -> float:
        return defaults.ARIMA_PRIOR_WEIGHT

    def forecast(self, data: PreprocessedPanel, windows: Windows, horizon: int) -> Array:
        from ulmus.forecast.members._jit import forecast_arima

        ar_coefs = np.array(defaults.REVERTING_AR_COEFS if self.is_reverting else [1.0])
        return _forecast_in_blocks(forecast_arima, self.season, ar_coefs, data, windows, horizon)


def _forecast_in_blocks(
    function: Callable[..., None],
    season: int,
    option: int | Array,
    data: PreprocessedPanel,
    windows: Windows,
    horizon: int,
) -> Array:
    """Run a compiled forecast `function`, with its own `option`, on blocks of windows."""
    max_length = max(defaults.MIN_LOCAL_HISTORY, defaults.LOCAL_HISTORY_SEASONS * season)
    stops = windows.get_value_indices(data.panel)
    starts = stops - np.minimum(windows.origins, max_length)
    zero = data.get_zero_level(windows) + 1e-9
    values = data.values
    forecasts = np.empty((len(windows), horizon))

    def forecast_block(rows: slice) -> None:
        function(values, starts[rows], stops[rows], zero[rows], season, option, forecasts[rows])

    list(map_blocks(forecast_block, len(windows), 1024))
    return forecasts
