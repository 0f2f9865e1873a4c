"""Slow, direct reference implementations. They import nothing from the package."""

from itertools import product

import numpy as np


def get_lags(values, origin, n_steps, season):
    past = list(values[:origin])
    first = past[: season if origin >= season else 1]
    while len(past) < n_steps:
        past = first + past
    return past[-n_steps:]


def get_targets(values, origin, n_steps):
    return [*values[origin:], *[np.nan] * n_steps][:n_steps]


def impute_missing(values, season):
    imputed = []
    for t, value in enumerate(values):
        if np.isnan(value) and t >= season > 1:
            change = imputed[-1] - imputed[-1 - season] if t > season else 0
            value = imputed[-season] + 0.8 * change
        elif np.isnan(value):
            value = imputed[-1] if imputed else 0
        imputed.append(value)
    return imputed


def compute_running_cycle(values, period, memory):
    """Return the cycle from the end of the first period on."""
    excess = [v - values[: max(t + 1, period)][-period:].mean() for t, v in enumerate(values)]
    cycle = []
    for t in range(period - 1, len(values)):
        same_phase = excess[t % period : t + 1 : period]
        average = np.mean(same_phase[:memory])
        for later in same_phase[memory:]:
            average += (later - average) / memory
        cycle.append(average)
    return cycle


def forecast_smoothing(x, horizon, method, level_rates, trend_rates, dampings):
    """Return the forecast of the grid point with the least one-step error."""
    drift = (
        np.polyfit(np.arange(len(x)), x, 1)[0] / 2 if method != "smoothing" and len(x) > 3 else 0
    )
    trends = list(product(trend_rates, dampings)) if method == "damped" else [(0, 1)]
    trials = []
    for rate, (trend_rate, damping) in product(level_rates, trends):
        first = x[: int(1 / rate)]
        level, trend, errors = first.mean() - drift * (len(first) + 1) / 2, drift, 0
        for value in x:
            expected = level + damping * trend
            errors += (value - expected) ** 2
            new_level = rate * value + (1 - rate) * expected
            level, trend = (
                new_level,
                trend_rate * (new_level - level) + (1 - trend_rate) * damping * trend,
            )
        trials.append((errors, level + trend * np.cumsum(damping ** np.arange(1, horizon + 1))))
    return min(trials, key=lambda trial: trial[0])[1]


def compute_metrics(table, training, season):
    """Score a table of forecasts. `training` has the values of each series before the backtest."""
    changes = {name: np.abs(y[season:] - y[:-season]) for name, y in training.items()}
    scales = {name: (np.nanmean(c), np.nanmean(c**2)) for name, c in changes.items()}
    scored = table.dropna(subset="actual").assign(error=lambda t: t["forecast"] - t["actual"])
    error, actual = scored["error"], scored["actual"]
    scaled = [(e, *scales[n]) for n, e in error.groupby(scored["unique_id"]) if scales[n][0] > 0]
    is_defined = (actual != 0) & scored["unique_id"].map(lambda name: scales[name][0] > 0)
    is_covered = actual.between(scored["lo_80"], scored["hi_80"]) if "lo_80" in table else [np.nan]
    return {
        "mse": (error**2).mean(),
        "mae": error.abs().mean(),
        "mase": np.mean([e.abs().mean() / scale for e, scale, _ in scaled] or [np.nan]),
        "rmsse": np.mean([np.sqrt((e**2).mean() / scale) for e, _, scale in scaled] or [np.nan]),
        "mape": (error / actual)[actual != 0].abs().mean(),
        "wape": error.abs().sum() / actual.abs().sum(),
        "bias": error.mean(),
        "coverage": np.mean(is_covered),
        "n_undefined": len(table) - is_defined.sum(),
    }


def forecast_arima(x, horizon, season, carries, thetas, seasonal_thetas):
    """Return the likelihood-weighted forecast, by whitening with explicit covariances."""

    def compute_cholesky(n, lag, theta):
        off_diagonals = np.eye(n, k=lag) + np.eye(n, k=-lag)
        return np.linalg.cholesky((1 + theta**2) * np.eye(n) - theta * off_diagonals)

    def fit_arima(y, carry, seasonal_theta, theta):
        changes = list(y[1:] - carry * y[:-1])
        terms = np.subtract(changes[season:], changes[:-season])
        n = len(terms)
        outer, inner = (
            compute_cholesky(n + horizon, season, seasonal_theta),
            compute_cholesky(n + 1, 1, theta),
        )
        seasonal_innovations = np.linalg.solve(outer[:n, :n], terms)
        noise = np.linalg.solve(inner[:n, :n], seasonal_innovations)
        deviance = (
            n * np.log(noise @ noise)
            + 2 * np.log(outer.diagonal()[:n] * inner.diagonal()[:n]).sum()
        )
        future_terms = outer[n:, :n] @ seasonal_innovations
        path = [y[-1]]
        for term in future_terms:
            changes.append(changes[-season] + term)
        changes[-horizon] += outer[n - 1, n - 1] * inner[n, :n] @ noise
        for change in changes[-horizon:]:
            path.append(carry * path[-1] + change)
        return deviance, np.array(path[1:])

    scales = [(x, 0, lambda path: path)]
    if x.min() > 0:
        jacobian, maximum = 2 * np.log(x[season + 1 :]).sum(), x.max() ** 2 / x.min()
        scales.append((np.log(x), jacobian, lambda path: np.minimum(np.exp(path), maximum)))
    deviances, paths = [], []
    for (y, jacobian, inverse), carry, seasonal_theta in product(scales, carries, seasonal_thetas):
        deviance, path = min(
            (fit_arima(y, carry, seasonal_theta, theta) for theta in thetas), key=lambda f: f[0]
        )
        deviances.append(deviance + jacobian)
        paths.append(inverse(path))
    return np.average(paths, axis=0, weights=np.exp((min(deviances) - np.array(deviances)) / 4))
