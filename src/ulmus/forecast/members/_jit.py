"""Exponential smoothing and seasonal ARIMA, compiled for batches of windows.

Validation and backtests fit a model at each of thousands of origins. Libraries run an optimiser for
each fit, which is too slow for that, so these search small grids instead.

Both entry points forecast each `values[start:stop]` into a row of `out`. `zero` is each window's
standardised 0, or NaN if its series has been negative; a comparison with NaN is False.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile

_LEVEL_RATES = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0])
_TREND_RATES = np.array([0.01, 0.1])
_DAMPING_FACTORS = np.array([0.9, 0.98])
_SMOOTHED_POINTS = 120  # or two seasons, if that is more
_SEASON_DECAY = 0.85  # of the weight of each older season in the seasonal indices
_MIN_SIGNAL_TO_NOISE = 1.5  # below it, there is no seasonal adjustment
_MA_COEFS = np.array([0.0, 0.4, 0.7, 0.9])
_SEASONAL_MA_COEFS = np.array([0.5, 0.75, 0.95])
_MAX_RANGE_RATIO = 50  # above this maximum / minimum, logarithms are too noisy to fit
_SIMPLE = 0  # indices into `local.SMOOTHING_METHODS`
_DAMPED = 2


@jit_compile
def forecast_smoothing(
    values: Array, starts: Array, stops: Array, zero: Array, season: int, method: int, out: Array
) -> None:
    """Adjust for the season, multiplicatively if the series is positive, and smooth.

    `method` 0 is simple exponential smoothing. 1 adds half of the linear trend: the Theta method
    (Hyndman and Billah). 2 is Holt's method with a damped trend (Gardner and McKenzie).
    """
    for i in range(len(starts)):
        x = values[starts[i] : stops[i]].copy()
        n = len(x)
        is_multiplicative = x.min() > zero[i]
        offset = zero[i] if is_multiplicative else 0.0
        x -= offset
        indices = _compute_seasonal_indices(x, season, is_multiplicative)
        first = max(n - max(_SMOOTHED_POINTS, 2 * season), 0)
        phase = first % season
        for t in range(first, n):
            x[t] = x[t] / indices[phase] if is_multiplicative else x[t] - indices[phase]
            phase = phase + 1 if phase + 1 < season else 0
        level, trend, damping = _fit_smoothing(x[first:], method)
        for h in range(out.shape[1]):
            trend *= damping
            level += trend
            index = indices[(n + h) % season]
            out[i, h] = offset + (level * index if is_multiplicative else level + index)


@jit_compile
def _compute_seasonal_indices(x: Array, season: int, is_multiplicative: bool) -> Array:  # noqa: FBT001
    """Return the indices of a recency-weighted classical decomposition, shrunk by their noise."""
    indices = np.full(season, 1.0 if is_multiplicative else 0.0)
    if season == 1 or len(x) < 2 * season + 1:
        return indices
    sums = np.zeros(season)
    weights = np.zeros(season)
    squared_weights = np.zeros(season)
    phase = half = season // 2
    moving_sum = x[: 2 * half + 1].sum()
    sum_of_squares = 0.0
    weight = 1.0
    growth = (1 / _SEASON_DECAY) ** (1 / season)
    for t in range(half, len(x) - half):
        if t > half:
            moving_sum += x[t + half] - x[t - half - 1]
        end_correction = 0.0 if season % 2 else (x[t - half] + x[t + half]) / 2
        trend = (moving_sum - end_correction) / season
        detrended = x[t] / trend - 1 if is_multiplicative else x[t] - trend
        weight *= growth
        sums[phase] += weight * detrended
        weights[phase] += weight
        squared_weights[phase] += weight * weight
        sum_of_squares += weight * detrended * detrended
        phase = phase + 1 if phase + 1 < season else 0
    means = sums / weights
    degrees_of_freedom = (weights - squared_weights / weights).sum()
    if degrees_of_freedom <= 1e-9:
        return indices
    variance = max(sum_of_squares - (sums * means).sum(), 0.0) / degrees_of_freedom
    means -= means.mean()
    noise = variance * (squared_weights / weights**2).sum()
    signal = (means * means).sum()
    if signal > _MIN_SIGNAL_TO_NOISE * noise:
        indices += (1 - noise / signal) * means
    return np.maximum(indices, 1e-3) if is_multiplicative else indices


@jit_compile
def _fit_smoothing(x: Array, method: int) -> tuple[float, float, float]:
    """Return the final level, trend and damping of the grid point with least one-step error."""
    n = len(x)
    slope = 0.0
    if method != _SIMPLE and n > 3:
        for t in range(n):
            slope += (t - (n - 1) / 2) * x[t]
        slope *= 12 / (n * (n * n - 1.0))
    n_trends = len(_TREND_RATES) * len(_DAMPING_FACTORS) if method == _DAMPED else 1
    size = len(_LEVEL_RATES) * n_trends
    level_rate = np.empty(size)
    trend_rate = np.zeros(size)
    damping = np.ones(size)
    level = np.empty(size)
    trend = np.full(size, slope / 2)
    for k in range(size):
        trend_index, level_index = divmod(k, len(_LEVEL_RATES))
        level_rate[k] = _LEVEL_RATES[level_index]
        n_initial = min(n, int(1 / level_rate[k]))
        level[k] = x[:n_initial].mean() - trend[k] * (n_initial + 1) / 2
        if method == _DAMPED:
            trend_rate[k] = level_rate[k] * _TREND_RATES[trend_index % len(_TREND_RATES)]
            damping[k] = _DAMPING_FACTORS[trend_index // len(_TREND_RATES)]
    squared_errors = np.zeros(size)
    for t in range(n):
        for k in range(size):
            trend[k] *= damping[k]
            error = x[t] - level[k] - trend[k]
            level[k] += trend[k] + level_rate[k] * error
            trend[k] += trend_rate[k] * error
            squared_errors[k] += error * error
    best = squared_errors.argmin()
    return level[best], trend[best], damping[best]


@jit_compile
def forecast_arima(
    values: Array, starts: Array, stops: Array, zero: Array, season: int, phis: Array, out: Array
) -> None:
    """Average the fits of (1 - phi B)(1 - B^season) x = (1 - theta B)(1 - Theta B^season) noise.

    B is the backshift operator, and phi = 1 gives Box and Jenkins' airline model. Each grid point
    is fitted to the values and to their logarithms, and weighted by its likelihood's square root.
    """
    horizon = out.shape[1]
    ma_filter = _compute_innovations_filter(_MA_COEFS, (stops - starts).max())
    seasonal_filter = _compute_innovations_filter(_SEASONAL_MA_COEFS, (stops - starts).max())
    n = len(phis) * len(_SEASONAL_MA_COEFS)
    deviances = np.empty(2 * n)
    paths = np.empty((2 * n, horizon))
    for i in range(len(starts)):
        x = values[starts[i] : stops[i]].copy()
        _fit_arima_grid(x, season, phis, ma_filter, seasonal_filter, deviances[:n], paths[:n])
        low = x.min() - zero[i]
        high = x.max() - zero[i]
        use_logs = _MAX_RANGE_RATIO * low > high
        if use_logs:
            for t in range(len(x)):
                x[t] = np.log(x[t] - zero[i])
            _fit_arima_grid(x, season, phis, ma_filter, seasonal_filter, deviances[n:], paths[n:])
            jacobian = 2 * x[season + 1 :].sum()
            for k in range(n, 2 * n):
                deviances[k] += jacobian
                for h in range(horizon):  # growth is limited to the ratio within the window
                    paths[k, h] = zero[i] + min(np.exp(paths[k, h]), high * (high / low))
        _average_paths(deviances[: 2 * n if use_logs else n], paths, out[i])


@jit_compile
def _average_paths(deviances: Array, paths: Array, out: Array) -> None:
    min_deviance = deviances.min()
    total = 0.0
    out[:] = 0
    for k in range(len(deviances)):
        weight = np.exp((min_deviance - deviances[k]) / 4)
        total += weight
        for h in range(len(out)):
            out[h] += weight * paths[k, h]
    for h in range(len(out)):
        out[h] /= total


@jit_compile
def _compute_innovations_filter(thetas: Array, n: int) -> Array:
    """Return each MA(1)'s exact gain, precision and cumulative log variance: (3, n, thetas)."""
    table = np.empty((3, n, len(thetas)))
    for k, theta in enumerate(thetas):
        variance = 1 + theta**2
        log_determinant = 0.0
        for t in range(n):
            log_determinant += np.log(variance)
            table[0, t, k] = theta / variance
            table[1, t, k] = 1 / variance
            table[2, t, k] = log_determinant
            variance = 1 + theta**2 - theta**2 / variance
    return table


@jit_compile
def _fit_arima_grid(
    x: Array,
    season: int,
    phis: Array,
    ma_filter: Array,
    seasonal_filter: Array,
    deviances: Array,
    paths: Array,
) -> None:
    """Fill in the deviance and the forecast path of each phi and Theta, with its best theta."""
    n_terms = len(x) - 1 - season
    expected = np.empty(season)
    innovations = np.empty(n_terms)
    for row in range(len(paths)):
        phi = phis[row % len(phis)]
        k = row // len(phis)
        for t in range(season):
            expected[t] = x[t + 1] - phi * x[t]
        log_determinant = inverse_std = 0.0
        for cycle, first in enumerate(range(0, n_terms, season)):
            n_phases = min(season, n_terms - first)
            inverse_std = np.sqrt(seasonal_filter[1, cycle, k])
            log_determinant -= 2 * n_phases * np.log(inverse_std)
            for phase in range(n_phases):
                t = season + first + phase
                error = x[t + 1] - phi * x[t] - expected[phase]
                expected[phase] += (1 - seasonal_filter[0, cycle, k]) * error
                innovations[first + phase] = inverse_std * error
        deviance, next_innovation = _fit_moving_average(innovations, ma_filter)
        deviances[row] = deviance + log_determinant
        value = x[-1]
        for h in range(paths.shape[1]):
            correction = next_innovation / inverse_std if h == 0 else 0.0
            value = phi * value + expected[(n_terms + h) % season] + correction
            paths[row, h] = value


@jit_compile
def _fit_moving_average(terms: Array, ma_filter: Array) -> tuple[float, float]:
    """Return the least deviance of any theta, and that theta's prediction of the next term."""
    predictions = np.zeros(len(_MA_COEFS))
    squares = np.full(len(_MA_COEFS), 1e-300)
    for t in range(len(terms)):
        for k in range(len(_MA_COEFS)):
            error = terms[t] - predictions[k]
            squares[k] += error * error * ma_filter[1, t, k]
            predictions[k] = -ma_filter[0, t, k] * error
    min_deviance = np.inf
    prediction = 0.0
    for k in range(len(_MA_COEFS)):
        deviance = len(terms) * np.log(squares[k]) + ma_filter[2, len(terms) - 1, k]
        if deviance < min_deviance:
            min_deviance = deviance
            prediction = predictions[k]
    return min_deviance, prediction
