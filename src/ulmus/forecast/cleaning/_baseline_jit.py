"""Median-based estimates of a series' drift, season and noise, which disturbances do not bias.

Saved models depend on them, so the constants are part of the model-file format.
"""

import math

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_helper

_MAX_SAMPLED_DIFFERENCES = 256
_MAX_PROFILE_CYCLES = 11
_DRIFT_LAG_DIVISOR = 8  # of the length: the lag of the differences that estimate the drift
_MAX_DRIFT_SPREAD = 3  # interquartile range of those differences, relative to their noise
_PERSISTENCE_LAG = 8
_MIN_LEVEL_RATE = 0.1
_NOISE_PRIOR_COUNT = 8  # differences; an estimate from few is inflated, like a t quantile
_MIN_NOISE_TO_AMPLITUDE = 0.15  # to the mean absolute profile; smooth patterns also change
_MAD_TO_STD = 1.4826
_MIN_RELATIVE_NOISE = 1e-10  # to the values; the rounding error of a noiseless series is less


@jit_helper
def select_rank(values: Array, rank: int) -> float:
    """Return the order statistic `rank` by quickselect. NumPy's takes seconds to compile."""
    low = 0
    high = len(values) - 1
    while low < high:
        pivot = values[rank]
        i = low
        j = high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i += 1
                j -= 1
        low = i if j < rank else low
        high = j if rank < i else high
    return float(values[rank])


@jit_helper
def compute_median(values: Array) -> float:
    """Return the median, or 0 without values. Of two middle values, take the one nearer 0."""
    if not len(values):
        return 0.0
    upper = select_rank(values, len(values) // 2)
    if len(values) % 2 or upper <= 0:
        return upper
    return max(select_rank(values, len(values) // 2 - 1), 0.0)


@jit_helper
def estimate_baseline(
    values: Array, is_zero: Array, profile: Array, buffer: Array
) -> tuple[float, float, float]:
    """Fill in the seasonal `profile`, and return the drift, the level's smoothing rate and noise.

    The noise is the standard deviation of the one-step error of a local level model, whose
    differences at lag k have the variance 2 r + k q. `buffer` is at least as long as `values`.
    """
    season = len(profile)
    seasonal_noise = _compute_seasonal_noise(values, is_zero, season, buffer)
    drift = _estimate_drift(values, is_zero, season, seasonal_noise, buffer)
    _estimate_profile(values, is_zero, drift, profile, buffer)
    adjusted = np.empty(len(values))
    for t in range(len(values)):
        adjusted[t] = values[t] - drift * t - profile[t % season]
    short = _compute_median_change(adjusted, is_zero, 1, season, buffer)
    short = max(short, seasonal_noise / math.sqrt(2))  # the profile overfits a few cycles
    long = _compute_median_change(adjusted, is_zero, _PERSISTENCE_LAG, season, buffer)
    rate = 1.0
    if long < math.sqrt(_PERSISTENCE_LAG) * short:
        ratio = (long / short) ** 2
        q = max(2 * (ratio - 1) / (_PERSISTENCE_LAG - ratio), 0.0)  # relative to r
        rate = min(max((math.sqrt(q * q + 4 * q) - q) / 2, _MIN_LEVEL_RATE), 1.0)
    noise = _MAD_TO_STD * short / math.sqrt(1 + (1 - rate) ** 2)
    noise *= 1 + _NOISE_PRIOR_COUNT / (len(values) - season)
    amplitude = 0.0
    for phase in range(season):
        amplitude += abs(profile[phase]) / season
    noise = max(noise, _MIN_NOISE_TO_AMPLITUDE * amplitude)
    return drift, rate, max(noise, _MIN_RELATIVE_NOISE * (abs(values[0]) + abs(drift)))


@jit_helper
def _sample_differences(values: Array, is_zero: Array, lag: int, season: int, out: Array) -> Array:
    """Return differences from all phases, without NaN and without those between two zeros."""
    stride = len(values) // _MAX_SAMPLED_DIFFERENCES + 1
    while math.gcd(stride, season) > 1:
        stride += 1
    count = 0
    for t in range(lag, len(values), stride):
        out[count] = values[t] - values[t - lag]
        count += not (np.isnan(out[count]) or (is_zero[t] and is_zero[t - lag]))
    return out[:count]


@jit_helper
def _compute_median_change(
    values: Array, is_zero: Array, lag: int, season: int, buffer: Array
) -> float:
    changes = _sample_differences(values, is_zero, lag, season, buffer)
    for i in range(len(changes)):
        changes[i] = abs(changes[i])
    return compute_median(changes)


@jit_helper
def _compute_seasonal_noise(values: Array, is_zero: Array, season: int, buffer: Array) -> float:
    """Return the median absolute change of the seasonal differences."""
    differences = np.empty(len(values) - season)
    for t in range(len(differences)):
        differences[t] = values[t + season] - values[t]
    noise = _compute_median_change(differences, is_zero[season:], 1, season, buffer)
    return noise if season > 1 else noise * math.sqrt(2 / 3)


@jit_helper
def _estimate_drift(
    values: Array, is_zero: Array, season: int, noise: float, buffer: Array
) -> float:
    """Return the median slope, or the quartile nearer 0 if a level shift may have biased it."""
    lag = season * max(len(values) // (_DRIFT_LAG_DIVISOR * season), 1)
    differences = _sample_differences(values, is_zero, lag, season, buffer)
    count = len(differences)
    if not count:
        return 0.0
    low = select_rank(differences, count // 4)
    high = select_rank(differences, count - 1 - count // 4)
    if high - low > _MAX_DRIFT_SPREAD * noise:
        return min(max(low, 0.0), high) / lag
    return compute_median(differences) / lag


@jit_helper
def _estimate_profile(
    values: Array, is_zero: Array, drift: float, profile: Array, buffer: Array
) -> None:
    """Fill in `profile` by a median polish of the first complete cycles that are not all zero."""
    season = len(profile)
    profile[:] = 0
    starts = np.empty(_MAX_PROFILE_CYCLES, np.int64)
    centres = np.empty(_MAX_PROFILE_CYCLES)
    n_cycles = 0
    n_sweeps = 1 if season > 1 else 0
    for start in range(0, len(values) - season + 1, season):
        n_usable = 0
        for t in range(start, start + season):
            n_usable += not (is_zero[t] or np.isnan(values[t]))
            if np.isnan(values[t]) and season > 1:  # the first centre of this cycle is biased
                n_sweeps = 4
        starts[n_cycles] = start
        n_cycles += n_usable > 0
        if n_cycles == _MAX_PROFILE_CYCLES:
            break
    for _ in range(n_sweeps):
        for cycle in range(n_cycles):
            count = 0
            for phase in range(season):
                t = starts[cycle] + phase
                buffer[count] = values[t] - drift * t - profile[phase]
                count += not np.isnan(values[t])
            centres[cycle] = select_rank(buffer[:count], count // 2)
        for phase in range(season):
            count = 0
            for cycle in range(n_cycles):
                t = starts[cycle] + phase
                buffer[count] = values[t] - drift * t - centres[cycle]
                count += not np.isnan(values[t])
            profile[phase] = compute_median(buffer[:count])
