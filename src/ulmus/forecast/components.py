"""The table of `Forecaster.explain(components=True)`: trend, seasonal part, remainder and effects.

The model has no trend or seasonal term of its own. So the forecast less its effects is appended to
the cleaned history, and that path gets a classical decomposition: the trend is its centred moving
average over the longest season, and the seasonal part is the mean excess at each phase.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from ulmus.blocks import Array
from ulmus.forecast.cross_fitting import get_long_season
from ulmus.forecast.effects.features import EffectSource
from ulmus.forecast.prediction import PredictionContext
from ulmus.timeseries.history import make_unique_name

_HISTORY_SEASONS = 3
_HISTORY_WEIGHT = 0.01  # in a phase's mean, relative to a forecast step, which has no noise


def compute_components(context: PredictionContext) -> dict[str, Array]:
    """Return columns (S, H) in the original units. The last is the forecast: the others' sum."""
    forecast = context.compute_forecasts([], [], cumulative=False)["forecast"]
    history = context.history
    names = history.known_sources + history.past_sources
    effects = {EffectSource("covariate", str(name)): np.zeros_like(forecast) for name in names}
    effects |= context.compute_effects()
    baseline = forecast - sum(effects.values(), np.zeros_like(forecast))
    season = get_long_season(context.model.preprocessor)
    trend, seasonal = _decompose_path(_get_recent_baseline(context, season), baseline, season)
    columns = {"trend": trend, "seasonal": seasonal, "remainder": baseline - trend - seasonal}
    used_names = [*columns, "forecast"]
    used_names += history.name_key_columns(used_names)
    for source, effect in effects.items():
        if source.kind == "calendar":
            columns["seasonal"] = columns["seasonal"] + effect
        else:
            columns[make_unique_name(source.name, "_effect", [*used_names, *columns])] = effect
    return columns | {"forecast": forecast}


def _get_recent_baseline(context: PredictionContext, season: int) -> Array:
    """Return the last seasons (S, L) without effects and disturbances, at the current level."""
    data = context.data
    windows = context.windows
    lags = windows.get_lags(data.panel, data.values, _HISTORY_SEASONS * season, season)
    return data.drop_effects().inverse_transform(windows, lags)


def _decompose_path(history: Array, forecast: Array, season: int) -> tuple[Array, Array]:
    """Return the trend and the seasonal part (S, H) of `forecast`, which continues `history`.

    The length of `history` is a multiple of `season`, and at least two seasons.
    """
    n_past = history.shape[1]
    path = np.hstack([history, forecast])
    trend = _compute_trend(path, season)
    steps = np.arange(path.shape[1])
    weights = np.where(steps < n_past, _HISTORY_WEIGHT, 1.0) * (steps >= season // 2)
    excess = np.pad((path - trend) * weights, ((0, 0), (0, -len(steps) % season)))
    profile = excess.reshape(len(path), -1, season).sum(axis=1)
    profile /= np.bincount(steps % season, weights)
    profile -= profile.mean(axis=1, keepdims=True)
    return trend[:, n_past:], profile[:, steps[n_past:] % season]


def _compute_trend(path: Array, season: int) -> Array:
    """Return the centred moving average, continued linearly over the last half season."""
    trend: Array = uniform_filter1d(path, season, axis=1)
    if season % 2 == 0:  # the mean of two adjacent windows is centred
        trend = (trend + np.roll(trend, -1, axis=1)) / 2
    last = path.shape[1] - 1 - season // 2
    slopes = (trend[:, last] - trend[:, last - season]) / season
    trend[:, last:] = trend[:, last, None] + slopes[:, None] * np.arange(season // 2 + 1)
    return trend
