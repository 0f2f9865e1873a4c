"""The compiled filter of `clean_panel`.

A regime (shift, factor) maps a cleaned value x to the raw value shift + factor * x. Thresholds are
in standard deviations of the one-step error. Saved models depend on the output, so the constants
are part of the model-file format.
"""

import math
from typing import NamedTuple

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile, jit_helper
from ulmus.forecast.cleaning._baseline_jit import estimate_baseline, select_rank

_MIN_EXTRA_STEPS = 4  # training steps beyond one season; a shorter series is left as it is
_MIN_DETECTION_POINTS = 10  # non-zero training values; with fewer, values are only imputed
_SEASONAL_RATE = 0.2
_NOISE_RATE = 0.04
_MAE_TO_STD = 1.25
_MAX_PEAK_NOISE_RATIO = 3.0  # of the noise at a seasonal peak to the noise at the level
_CUSUM_SLACK = 1.5
_ZERO_CUSUM_SLACK = 0.75  # so that a run of zeros is detected in low counts too
_PERSISTENCE_SLACK = 8.0  # times the squared level rate: runs of errors are usual if it is high
_CUSUM_THRESHOLD = 4.0
_NOISE_INFLATION = 1.5  # per pass of the filter
_MAX_PASSES = 12
_PRECEDENT_RATIO = 1.5  # to the largest ordinary error so far
_RETURN_TOLERANCE = 3.0
_MAX_GRADUAL_RETURN_POINTS = 30  # a longer departure ends only with a jump
_MIN_SHIFT_POINTS = 3  # observations from which forecasts follow a departure
_PERSISTENT_LEVEL_RATE = 0.3  # above it, one observation fewer suffices
_MIN_REGIME_POINTS = 8  # a regime is fitted to one season of observations, within these bounds
_MAX_REGIME_POINTS = 48
_MAX_OUTAGE_FACTOR = 0.05  # a regime with a smaller factor says nothing about the series
_MIN_INTERPOLATED_STEPS = 3  # shorter runs are extrapolated, so that no target leaks into a lag
_SHORT_SEASON = 12  # steps; in a shorter one, a value must recur twice to count as seasonal


class _Series(NamedTuple):
    """One series from its first non-zero value on, with its parameters and output arrays."""

    raw: Array
    is_zero: Array
    n_train: int
    profile: Array  # (season,): the initial seasonal component
    drift: float
    level_rate: float
    seasonal: Array  # the seasonal component at each step, and for one more season
    cleaned: Array
    expected: Array  # the filter's prediction of `cleaned`
    shifts: Array
    factors: Array


@jit_compile
def clean_series_block(
    values: Array, is_zero: Array, offsets: Array, n_train: Array, season: int, outputs: Array
) -> None:
    """Fill in the fields of `CleanedValues`, as the rows of `outputs`, for these series."""
    for s in range(len(n_train)):
        first = offsets[s]
        stop = offsets[s + 1]
        train_stop = first + n_train[s]
        n_nonzero = 0
        for t in range(first, stop):
            outputs[0, t] = outputs[1, t] = values[t]
            outputs[2, t] = 0
            outputs[3, t] = 1
            n_nonzero += t < train_stop and not (is_zero[t] or np.isnan(values[t]))
        while first < train_stop and (is_zero[first] or np.isnan(values[first])):
            first += 1
        length = train_stop - first
        if length < season + _MIN_EXTRA_STEPS:
            continue
        profile = np.empty(season)
        drift, rate, noise = estimate_baseline(
            values[first:train_stop], is_zero[first:train_stop], profile, np.empty(length)
        )
        rows = slice(first, stop)
        series = _Series(
            values[rows], is_zero[rows], length, profile, drift, rate,
            np.empty(stop - first + season),
            outputs[0][rows], outputs[1][rows], outputs[2][rows], outputs[3][rows],
        )  # fmt: skip
        _clean_series(series, noise if n_nonzero >= _MIN_DETECTION_POINTS and noise else np.inf)


@jit_helper
def _clean_series(series: _Series, noise: float) -> None:
    """Filter, impute, and map the result to the regime at the end of the training part."""
    max_departures = 3 + math.sqrt(series.n_train) / 4
    n_departures, shift, factor = _filter_series(series, noise)
    # Departures that are frequent, or that thin out as the threshold rises, are the heavy tail of
    # the series' own errors.
    for _ in range(_MAX_PASSES if n_departures > 1 else 0):
        n_previous = n_departures
        noise *= _NOISE_INFLATION
        n_departures, shift, factor = _filter_series(series, noise)
        if not n_departures or n_previous <= n_departures <= max_departures:
            break
    _interpolate_gaps(series)
    for t in range(len(series.raw)):
        value = series.expected[t] if np.isnan(series.cleaned[t]) else series.cleaned[t]
        series.expected[t] = shift + factor * value
        series.cleaned[t] = shift + factor * series.cleaned[t]
        series.factors[t] /= factor
        series.shifts[t] -= series.factors[t] * shift


@jit_helper
def _filter_series(series: _Series, min_noise: float) -> tuple[int, float, float]:
    """Return the number of departures in the training part, and its final regime."""
    raw, _, n_train, profile, drift, rate, seasonal, cleaned, expected, shifts, factors = series
    season = len(profile)
    for phase in range(season):
        seasonal[phase] = profile[phase]
    level = base_level = _estimate_initial_level(series)
    noise = min_noise
    shift = train_shift = cusum = max_error = 0.0
    is_persistent = rate > _PERSISTENT_LEVEL_RATE
    factor = train_factor = 1.0
    # With a literal 0, numba would compile each callee twice.
    t = start = last_observed = base_step = n_departures = int(np.int64(0))
    while t < len(raw):
        cleaned[t] = (raw[t] - shift) / factor
        expected[t] = level + drift * t + seasonal[t]
        shifts[t] = shift
        factors[t] = factor
        seasonal[t + season] = seasonal[t]
        if np.isnan(raw[t]):
            t += 1
            continue
        if not cusum:
            start = t
            base_level = level
            base_step = last_observed
        # The CUSUM compares with the level before it rose, whose error grows with each step.
        trend = base_level + drift * t
        deviation = cleaned[t] - trend - seasonal[t]
        std = max(noise, min_noise)
        if trend > std and seasonal[t] > 0:
            std *= min(1 + seasonal[t] / trend, _MAX_PEAK_NOISE_RATIO)
        if t > base_step + 1:
            std *= math.sqrt(1 + (t - base_step - 1) * rate * rate)
        slack = _ZERO_CUSUM_SLACK if series.is_zero[t] else _CUSUM_SLACK
        slack += _PERSISTENCE_SLACK * rate * rate
        sign = math.copysign(1.0, cusum or deviation)
        previous_cusum = cusum
        cusum = sign * max(abs(cusum) + sign * deviation / std - slack, 0.0)
        if previous_cusum and sign * deviation < -slack * std:  # a departure to the other side
            cusum = 0.0
            continue
        error = cleaned[t] - expected[t]
        if is_persistent and abs(error) < _PRECEDENT_RATIO * max_error and not series.is_zero[t]:
            cusum = 0.0  # a wandering series has moved this fast before
        if abs(cusum) > _CUSUM_THRESHOLD:
            cusum = 0.0
            if not _is_recurring(series, t, deviation * factor):
                n_departures += t < n_train
                is_training = t < n_train
                level = base_level
                t, shift, factor = _follow_departure(
                    series, start, t, level, max(noise, min_noise), shift, factor
                )
                if is_training and t <= n_train:
                    train_shift, train_factor = shift, factor
                last_observed = t - 1 if factors[t - 1] == factor else base_step
                continue
            seasonal[t + season] += error
        else:
            level += rate * error
            max_error = max(max_error, abs(error))
            seasonal[t + season] += _SEASONAL_RATE * (1 - rate / 2) * error * (season > 1)
            if np.isfinite(noise):
                noise += _NOISE_RATE * (_MAE_TO_STD * abs(error) - noise)
        last_observed = t
        t += 1
    return n_departures, train_shift, train_factor


@jit_helper
def _follow_departure(
    series: _Series,
    start: int,
    detected: int,
    level: float,
    noise: float,
    shift: float,
    factor: float,
) -> tuple[int, float, float]:
    """Mask the departure from the regime (`shift`, `factor`) that begins at `start`.

    Return the step at which filtering resumes, and the regime from there on.
    """
    raw, _, n_train, profile, drift, rate, seasonal, cleaned, _, shifts, factors = series
    season = len(profile)
    window = min(max(season, _MIN_REGIME_POINTS), _MAX_REGIME_POINTS)
    actual = np.empty(len(raw) - start)  # the observations since `start`
    counterfactual = np.empty(len(raw) - start)  # their cleaned values without the departure
    first_writable = start if detected < n_train else detected
    new_shift, new_factor = shift, factor
    evidence = residual = size = max_size = 0.0
    count = 0
    first_returned = start
    is_outage = False
    min_count = _MIN_SHIFT_POINTS - (rate > _PERSISTENT_LEVEL_RATE)
    for t in range(start, len(raw) + 1):
        is_shift = count >= min_count and not is_outage
        has_faded = count > _MAX_GRADUAL_RETURN_POINTS and size < max_size / 2
        if is_shift and detected < t <= n_train and (t == n_train or has_faded):
            n_points = _count_level_points(rate)
            early = slice(0, min(count, max(window, n_points)))
            regime = _fit_regime(actual[early], counterfactual[early], noise, factor, n_points)
            if regime[1] < _MAX_OUTAGE_FACTOR * factor:
                return start + 1, shift, factor
            return start + 1, regime[0], regime[1]
        is_stable = count >= window and new_factor >= _MAX_OUTAGE_FACTOR * factor
        if is_shift and is_stable and t > max(n_train, detected):
            return t, new_shift, new_factor
        if t == len(raw):
            break
        seasonal[t + season] = seasonal[t]
        baseline = level + drift * t + seasonal[t]
        if not np.isnan(raw[t]):
            deviation = abs(raw[t] - shift - factor * baseline) / (factor * noise)
            if t > detected:
                # A CUSUM of the log-likelihood ratio of the old regime to the new one.
                first_returned = first_returned if evidence else t
                predicted = new_shift + new_factor * baseline + rate * residual
                new_deviation = abs(raw[t] - predicted) / (factor * noise)
                is_near = deviation < _RETURN_TOLERANCE * math.sqrt(1 + count * rate * rate)
                is_near &= new_deviation > _RETURN_TOLERANCE * rate
                is_possible = (is_near or is_outage) and not (is_outage and series.is_zero[t])
                evidence = max(evidence + new_deviation - deviation, 0.0) if is_possible else 0.0
                if evidence > 1 + math.log(count):
                    return (first_returned if t < n_train else t), shift, factor
            actual[count] = raw[t]
            counterfactual[count] = baseline
            count += 1
            size += (deviation - size) / min(count, window)
            max_size = max(max_size, size) if count >= window else 0.0
            if count <= window or t >= n_train - 1 or count % (window // 4) == 0:
                recent = slice(max(count - window, 0), count)
                new_shift, new_factor = _fit_regime(
                    actual[recent], counterfactual[recent], noise, factor, window
                )
                is_low = new_factor < _MAX_OUTAGE_FACTOR * factor
                if is_outage and not is_low and t > detected:
                    return t, shift, factor
                is_outage = is_low and (is_outage or t <= detected or count <= window)
            residual = raw[t] - new_shift - new_factor * baseline
        if t >= first_writable:
            is_followed = count >= min_count
            cleaned[t] = np.nan
            series.expected[t] = baseline
            shifts[t] = new_shift if is_followed else shift
            factors[t] = new_factor if is_followed else factor
    return len(raw), shift, factor


@jit_helper
def _fit_regime(
    actual: Array, counterfactual: Array, noise: float, factor: float, n_points: int
) -> tuple[float, float]:
    """Return the additive or the proportional regime, whichever has the higher Laplace likelihood.

    The additive regime keeps the current `factor`. The proportional one also scales the `noise`.
    All points select the kind, and the first `n_points` set its size.
    """
    count = len(actual)
    actual_sum = counterfactual_sum = initial_shift = initial_ratio = 0.0
    for i in range(count):
        actual_sum += actual[i]
        counterfactual_sum += counterfactual[i]
        if i < n_points:
            initial_shift = (actual_sum - factor * counterfactual_sum) / (i + 1)
            initial_ratio = actual_sum / counterfactual_sum if counterfactual_sum > 0 else -1.0
    if initial_ratio < 0 or counterfactual_sum <= 0 or actual_sum < 0:
        return initial_shift, factor
    shift = (actual_sum - factor * counterfactual_sum) / count
    ratio = actual_sum / counterfactual_sum
    additive_error = proportional_error = 0.0
    for i in range(count):
        additive_error += abs(actual[i] - shift - factor * counterfactual[i])
        proportional_error += abs(actual[i] - ratio * counterfactual[i])
    noise_factor = max(ratio, _MAX_OUTAGE_FACTOR * factor)
    gain = _MAE_TO_STD * (additive_error / factor - proportional_error / noise_factor) / noise
    if gain > (count - 1) * math.log(noise_factor / factor):
        return 0.0, initial_ratio
    return initial_shift, factor


@jit_helper
def _is_recurring(series: _Series, t: int, deviation: float) -> bool:
    """Return whether the latest seasons had about the value at `t`, and not just before it."""
    season = len(series.profile)
    n_seasons = 2 if season < _SHORT_SEASON else 1
    if season == 1 or t < n_seasons * season:
        return False
    for lag in range(season, (n_seasons + 1) * season, season):
        if not abs(series.raw[t] - series.raw[t - lag]) < abs(deviation) / 2:
            return False
    n_masked = 0
    for step in range(t - season, t):
        n_masked += np.isnan(series.cleaned[step])
    return n_masked <= season // 2


@jit_helper
def _count_level_points(level_rate: float) -> int:
    """Return the number of adjacent observations that share about one level."""
    return max(int(1.3 / level_rate), _MIN_SHIFT_POINTS)


@jit_helper
def _estimate_initial_level(series: _Series) -> float:
    levels = np.empty(_count_level_points(series.level_rate))
    count = 0
    for t in range(series.n_train):
        levels[count] = series.raw[t] - series.drift * t - series.profile[t % len(series.profile)]
        count += not np.isnan(levels[count])
        if count == len(levels):
            break
    return select_rank(levels[:count], count // 2)


@jit_helper
def _interpolate_gaps(series: _Series) -> None:
    """Tilt the predictions over each long run of NaN in the training part to meet its end."""
    n_points = _count_level_points(series.level_rate)
    length = 0
    for t in range(series.n_train):
        if np.isnan(series.cleaned[t]):
            length += 1
            continue
        if length >= _MIN_INTERPOLATED_STEPS:
            # The filter's level moves by `level_rate` of each error.
            change = 0.0
            for step in range(t, min(t + n_points, series.n_train)):
                if not np.isnan(series.cleaned[step]):
                    change += series.level_rate * (series.cleaned[step] - series.expected[step])
            for k in range(length):
                series.expected[t - length + k] += change * (k + 1) / (length + 1)
        length = 0
