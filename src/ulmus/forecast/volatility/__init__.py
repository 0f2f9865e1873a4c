"""The expected size of each forecast's error, by which the intervals are scaled."""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import as_jit_input
from ulmus.forecast import defaults
from ulmus.forecast.scaling import MIN_MULTIPLIER, PreprocessedPanel, divide_by_multipliers
from ulmus.timeseries.panel import Windows

# These are part of the model-file format.
_MIN_RECENT_STEPS = 12
_MIN_REGIME_MAE = 1e-6  # in standard deviations of the series; less is rounding error
_MIN_NEW_REGIME_RATIO = 5  # of a regime's mean change to the earlier one
_MIN_COMPARED_STEPS = 4
_MAX_IMPUTED_FRACTION = 0.6
_NAIVE_MAE_TO_STD = 0.89  # for independent normal noise
_MAX_EVENT_FACTOR = 100.0
_DEVIATION_WEIGHT = 1.3  # an accurate forecast deviates from the naive one by 0.7 of its MAE


def compute_error_scales(data: PreprocessedPanel, windows: Windows, forecasts: Array) -> Array:
    """Return scales (n, 1) or (n, H): each window's recent naive MAE, shrunk to its long-run MAE.

    Only observed values count. After a rise in volatility, such as a launch, both means cover only
    the steps since. If the rise is large, the models were fitted on unlike data, so the scale also
    covers the deviation of `forecasts` (n, H) from the latest values.
    """
    panel = data.panel
    scales = data.scaling.scale[windows.series]
    values = data.divided_values
    horizon = forecasts.shape[1]
    if data.multipliers is not None:
        multipliers = windows.get_targets(panel, data.multipliers, horizon)
        forecasts = divide_by_multipliers(forecasts.ravel(), multipliers.ravel())
        forecasts = forecasts.reshape(multipliers.shape)
    if data.effects is not None:
        values = values - data.effects * np.repeat(data.scaling.scale, panel.lengths)
        forecasts = forecasts - windows.get_targets(panel, data.effects, horizon) * scales[:, None]
    n_recent, recent_mae, n_regime, regime_mae, earlier_mae = _track_volatility(
        data, windows, values
    )
    is_raised = (regime_mae > earlier_mae) & (regime_mae > _MIN_REGIME_MAE * scales)
    series_mae = _get_series_mae(data, windows) * scales * data.get_level_factor(windows)
    mae = _shrink_mean(recent_mae, n_recent, np.where(is_raised, regime_mae, series_mae))
    mae[is_raised] *= 1 + 1 / n_regime[is_raised]  # for the sampling error of a short regime
    if (is_new := is_raised & (regime_mae > _MIN_NEW_REGIME_RATIO * earlier_mae)).any():
        lags = data.get_lags(windows[is_new], data.season, values)
        deviations = _compute_deviations(forecasts[is_new], lags, n_regime[is_new])
        mae[is_new] = np.maximum(mae[is_new], _DEVIATION_WEIGHT * deviations)
    noise = _NAIVE_MAE_TO_STD * mae[:, None]
    return np.asarray(mae[:, None] * compute_effect_factors(data, windows, noise, horizon))


def compute_effect_factors(
    data: PreprocessedPanel, windows: Windows, noise: Array, horizon: int
) -> Array:
    """Return the factors (n, H) or (1, 1) by which multipliers and events widen an error.

    `noise` is its standard deviation without them, in the original units. A multiplier m scales
    the Poisson part of a count's variance by m, and any other variance by m squared.
    """
    factors = np.ones((1, 1))
    if data.multipliers is not None:
        multipliers = np.nan_to_num(windows.get_targets(data.panel, data.multipliers, horizon))
        levels = compute_recent_levels(data, windows).clip(0) * data.is_count[windows.series, None]
        variances = np.square(noise).mean(axis=1, keepdims=True)
        # Division by a recent multiplier m has already scaled that part by 1 / m.
        recent = data.get_lags(windows, 2 * count_recent_steps(data), data.multipliers)
        deflations = np.mean(
            1 / np.where(recent < MIN_MULTIPLIER, 1, recent), axis=1, keepdims=True
        )
        poisson = np.minimum(levels * deflations / (variances + 1e-300), 1)
        factors = np.sqrt(multipliers * (poisson / deflations + (1 - poisson) * multipliers))
    if data.event_spreads is not None:
        spreads = np.nan_to_num(windows.get_targets(data.panel, data.event_spreads, horizon))
        factors = np.hypot(factors, np.minimum(spreads / (noise + 1e-30), _MAX_EVENT_FACTOR))
    return factors


def compute_recent_levels(data: PreprocessedPanel, windows: Windows) -> Array:
    """Return the mean (n, 1) of the last seasons without effects, in the original units."""
    lags = data.get_lags(windows, count_recent_steps(data))
    return data.drop_effects().inverse_transform(windows, lags.mean(axis=1, keepdims=True))


def find_irregular_windows(data: PreprocessedPanel, windows: Windows) -> Array:
    """Return whether the phase model would misjudge each window's spread: (n,).

    It reads cleaned values, in which an imputed stretch is too smooth, and a very recent rise in
    volatility may have been removed as a disturbance.
    """
    n_recent = count_recent_steps(data)
    _, _, n_regime, regime_mae, earlier_mae = _track_volatility(data, windows, data.divided_values)
    is_irregular = (n_regime < 2 * n_recent) & (regime_mae > _MIN_NEW_REGIME_RATIO * earlier_mae)
    if data.has_missing:
        origins = np.maximum(windows.origins - data.count_trailing_missing(windows), 1)
        recent = data.get_lags(Windows(windows.series, origins), n_recent, data.targets)
        is_irregular |= np.isnan(recent).mean(axis=1) > _MAX_IMPUTED_FRACTION
    return np.asarray(is_irregular)


def compute_format_1_scales(data: PreprocessedPanel, windows: Windows) -> Array:
    """Return the scales (n, 1) that format-1 models were calibrated with, which have no regimes."""
    season = data.season
    lags = data.get_lags(windows, season + count_recent_steps(data))
    changes = np.abs(lags[:, season:] - lags[:, :-season])
    n_changes = np.clip(windows.origins - season, 1, changes.shape[1])
    mae = _shrink_mean(changes.sum(axis=1) / n_changes, n_changes, _get_series_mae(data, windows))
    return np.asarray((mae * data.scaling.scale[windows.series])[:, None])


def _track_volatility(data: PreprocessedPanel, windows: Windows, values: Array) -> Array:
    from ulmus.forecast.volatility._jit import track_volatility

    return track_volatility(
        as_jit_input(values),
        as_jit_input(data.panel.offsets[windows.series], np.int64),
        as_jit_input(windows.get_value_indices(data.panel), np.int64),
        int(windows.origins.max(initial=0)),
        int(data.season),
        count_recent_steps(data),
    )


def count_recent_steps(data: PreprocessedPanel) -> int:
    return max(2 * int(data.season), _MIN_RECENT_STEPS)


def _shrink_mean(recent_mae: Array, n_recent: Array, long_run_mae: Array) -> Array:
    weight = n_recent / (n_recent + defaults.RECENT_ERROR_PRIOR_COUNT)
    weight = np.minimum(weight, defaults.MAX_RECENT_ERROR_WEIGHT)
    return np.asarray(weight * recent_mae + (1 - weight) * long_run_mae)


def _get_series_mae(data: PreprocessedPanel, windows: Windows) -> Array:
    """Return the standardised naive MAE (n,) of the training part of each window's series."""
    scaling = data.scaling
    series_mae = scaling.naive_mae[windows.series]
    if not series_mae.all() and scaling.is_pooled.any():
        # An all-zero series may vary later, so it gets a low quantile of the panel's MAE. A series
        # that is too short to have varied gets the panel's median MAE relative to its magnitude.
        pooled_mae = (scaling.naive_mae * scaling.scale)[scaling.is_pooled]
        pooled_rms = np.hypot(scaling.centre, scaling.scale)[scaling.is_pooled]
        magnitude = np.abs(scaling.centre[windows.series])
        is_short = windows.origins < defaults.MIN_POOLED_POINTS
        imputed = np.where(is_short, magnitude * np.median(pooled_mae / pooled_rms), 0)
        imputed = np.where(magnitude > 0, imputed, np.quantile(pooled_mae, 0.1))
        series_mae = np.where(series_mae > 0, series_mae, imputed)
    return np.asarray(series_mae)


def _compute_deviations(forecasts: Array, lags: Array, n_regime: Array) -> Array:
    """Return the mean distance (n,) of the first forecasts from the last season's `lags`.

    A lag that is missing or precedes the last `n_regime` steps takes the mean of the others.
    """
    season = lags.shape[1]
    is_usable = (np.arange(season, 0, -1) <= n_regime[:, None]) & ~np.isnan(lags)
    n_usable = is_usable.sum(axis=1, keepdims=True)
    means = np.sum(lags, axis=1, where=is_usable, keepdims=True) / np.maximum(n_usable, 1)
    steps = np.arange(min(max(season, _MIN_COMPARED_STEPS), forecasts.shape[1]))
    distances = np.abs(forecasts[:, steps] - np.where(is_usable, lags, means)[:, steps % season])
    return np.asarray(np.nan_to_num(distances * (n_usable > 0)).mean(axis=1))
