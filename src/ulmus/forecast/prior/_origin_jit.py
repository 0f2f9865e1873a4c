"""The prior's inputs for one origin: how well each simple forecast has done lately.

Four windows end at the origin: its last point, its last few, a short period, and a long span. A
bounded number of points is read from each, so the cost does not depend on the history's length.
"""

from typing import NamedTuple

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_helper
from ulmus.forecast.prior._profiles_jit import (
    N_PROFILES,
    PROFILE_STARTS,
    compute_mean,
    compute_profiles,
    compute_slope,
    get_sample_index,
    sort_values,
)

LAST, FEW, PERIOD, SPAN = range(4)  # the windows
WINDOW_POINTS = (1, 4, 24, 48)  # the most that are read from each
# The statistics of a profile's errors in a window. A ratio is relative to the height above zero.
BIAS, MAE, MEAN_CHANGE, RATIO, SCORED_FRACTION = range(5)
N_LEVELS = 10
MEDIAN_LEVEL = 7
N_SLOPES = 6
MAX_ANALOGUES = 56
_N_BLOCKS = 12
_MIN_SCORED_FRACTION = 0.24  # of the long window, for a profile's error to set the scale
_DECILES = (0, 1, 3, 7, 9, 10)


class Origin(NamedTuple):
    """One origin's history, and arrays that `encode_origin` fills for its steps."""

    x: Array
    sums: Array
    zero: float  # the value of an original 0, or NaN if that is no lower bound
    periods: Array  # short, long or 0, yearly or 0
    spans: Array  # (windows,)
    scores: Array  # (statistics, windows, profiles)
    levels: Array  # (N_LEVELS,): constant forecasts
    slopes: Array  # (N_SLOPES + 1,): changes per step, then the steady change per year
    analogue_weights: Array  # (windows but the first, MAX_ANALOGUES)
    analogue_offsets: Array  # likewise: each window's mean less that of the earlier origin
    scratch: Array  # (2, WINDOW_POINTS[SPAN])


@jit_helper
def encode_origin(origin: Origin, naive_mae: float, out: Array) -> float:
    """Write the inputs into `out`, and return their unit: the best simple forecast's error."""
    x, _, zero, periods, spans, scores, _, slopes, _, _, _ = origin
    n = len(x)
    short, long, year = periods[0], periods[1], periods[2]
    cycle = max(short, long)
    spans[LAST] = 1
    spans[FEW] = min(max(short // 8, 3), n)
    spans[PERIOD] = min(short if short >= 4 else 6, n)
    spans[SPAN] = min(max(cycle, 4 * short if short <= 60 else 0, 28), n)
    _score_profiles(origin)
    _describe_windows(origin, out[:11])
    scale = out[6]  # the naive forecast's error
    for p in range(N_PROFILES):
        if scores[SCORED_FRACTION, SPAN, p] > _MIN_SCORED_FRACTION:
            scale = min(scale, scores[MAE, SPAN, p])
    scale += 0.02 * naive_mae + 1e-9
    for j in range(9):
        out[j] /= scale
    out[11] = not np.isnan(zero)
    out[12] = naive_mae / scale
    out[13] = short - 1
    out[14] = long > 0
    out[15] = min(n / short, 100.0)
    out[16] = min(n / cycle, 100.0)
    out[17] = min(n / year, 5.0) if year else 0.0
    column = 18 + _write_levels_and_scores(origin, scale, out[18:])

    month = count_month_steps(periods)
    for j in range(5):
        width = (spans[FEW], spans[PERIOD], spans[SPAN], month, month)[j]
        lag = (short, 0, 0, 0, year if year else n)[j]
        _compare_blocks(origin.sums, width, lag, scale, out[column : column + 4])
        column += 4
    # The last blocks were yearly changes. A trend is steady if they vary little for their size.
    variation, fraction = out[column - 4] * scale, out[column - 1]
    yearly_change = compute_slope(origin.sums, n, year) * year
    steadiness = max(1 - 3 * variation / (abs(yearly_change) + 1e-300), 0.0)
    slopes[N_SLOPES] = yearly_change * steadiness * min(4 * fraction, 1.0)
    for window in range(FEW, SPAN + 1):
        out[column] = _weigh_analogues(origin, window) / scale
        column += 1
    base = max(cycle, 2)
    half = min(n // 2, 24 * spans[SPAN]) // cycle * cycle
    for j in range(N_SLOPES):
        lag = (short, cycle if cycle > short else 2 * short, 2 * base, 4 * base, half, year)[j]
        slopes[j] = compute_slope(origin.sums, n, lag)
        out[column + j] = slopes[j] * spans[PERIOD] / scale
    return float(scale)


@jit_helper
def count_month_steps(periods: Array) -> int:
    """Return a twelfth of the year in whole cycles of the longer season, and at least one."""
    cycle = max(periods[0], periods[1])
    return int(max(periods[2] // 12 // cycle, 1) * cycle)


@jit_helper
def count_analogues(origin: Origin) -> int:
    """Return the number of earlier origins of the same phase that are compared."""
    return int(min((len(origin.x) - origin.spans[FEW]) // origin.periods[0], MAX_ANALOGUES))


@jit_helper
def _score_profiles(origin: Origin) -> None:
    """Fill in `origin.scores`. A profile without a complete period of history keeps zeros."""
    x, _, zero, periods, spans, scores, _, _, _, _, scratch = origin
    profiles, previous = scratch[0], scratch[1]
    scores.fill(0.0)
    for window in range(4):
        n_points = min(spans[window], WINDOW_POINTS[window])
        for tier in range(3):
            period = periods[tier]
            count = 0
            height = 0.0
            while period and count < n_points:
                i = get_sample_index(len(x), spans[window], n_points, count)
                if i < period:
                    break
                compute_profiles(x, i - period, period, tier, profiles)
                for p in range(PROFILE_STARTS[tier], PROFILE_STARTS[tier + 1]):
                    error = x[i] - profiles[p]
                    scores[BIAS, window, p] += error
                    scores[MAE, window, p] += abs(error)
                    scores[MEAN_CHANGE, window, p] += abs(error - previous[p]) if count else 0.0
                    previous[p] = error
                height += x[i] - zero
                count += 1
            for p in range(PROFILE_STARTS[tier], PROFILE_STARTS[tier + 1] if count else 0):
                predicted_height = height - scores[BIAS, window, p]
                if predicted_height > 1e-9:  # false for a NaN `zero`
                    ratio = scores[BIAS, window, p] / predicted_height
                    scores[RATIO, window, p] = min(max(ratio, -1.0), 4.0)
                scores[BIAS, window, p] /= count
                scores[MAE, window, p] /= count
                scores[MEAN_CHANGE, window, p] /= max(count - 1, 1)
                scores[SCORED_FRACTION, window, p] = count / n_points


@jit_helper
def _describe_windows(origin: Origin, out: Array) -> None:
    """Fill in `origin.levels`, and write 11 unscaled inputs.

    They are the long window's `_DECILES` less its median; its mean absolute first and second
    difference; that first difference in the period; and its fractions of repeats and of zeros.
    """
    x, sums, zero, _, spans, _, levels, _, _, _, scratch = origin
    n = len(x)
    sample = scratch[0]
    for window in (PERIOD, SPAN):
        count = min(spans[window], WINDOW_POINTS[window])
        first = second = n_repeats = n_zeros = 0.0
        for j in range(count):
            i = get_sample_index(n, spans[window], count, j)
            sample[j] = x[i]
            change = x[i] - x[max(i - 1, 0)]
            first += abs(change)
            second += abs(change - x[max(i - 1, 0)] + x[max(i - 2, 0)])
            n_repeats += abs(change) < 1e-9
            n_zeros += x[i] < zero + 1e-9
        sort_values(sample, count)
        median = (sample[count // 2] + sample[(count - 1) // 2]) / 2
        if window == PERIOD:
            levels[MEDIAN_LEVEL + 1] = median
            out[8] = first / count
            continue
        levels[MEDIAN_LEVEL] = median
        for j in range(len(_DECILES)):
            out[j] = sample[(count - 1) * _DECILES[j] // 10] - median
        out[6] = first / count
        out[7] = second / count
        out[9] = n_repeats / count
        out[10] = n_zeros / count
    levels[0] = x[n - 1]
    span = spans[SPAN]
    for j in range(6):
        width = (spans[FEW], spans[PERIOD], span, 2 * spans[PERIOD], 4 * span, 24 * span)[j]
        levels[j + 1] = compute_mean(sums, n - width, n)
    levels[N_LEVELS - 1] = levels[MEDIAN_LEVEL] if np.isnan(zero) else zero


@jit_helper
def _write_levels_and_scores(origin: Origin, scale: float, out: Array) -> int:
    """Write the levels, the last changes and the profiles' scores, and return their number."""
    x, _, _, _, _, scores, levels, _, _, _, _ = origin
    n = len(x)
    column = 0
    for j in range(1, N_LEVELS):
        out[column] = (levels[j] - levels[0]) / scale
        column += 1
    for j in range(1, 5):
        out[column] = (x[max(n - j, 0)] - x[max(n - j - 1, 0)]) / scale
        column += 1
    for p in range(N_PROFILES):
        for statistic, first_window in ((BIAS, LAST), (MAE, FEW), (MEAN_CHANGE, PERIOD)):
            for window in range(first_window, SPAN + 1):
                out[column] = scores[statistic, window, p] / scale
                column += 1
    for tier in range(3):
        out[column] = scores[SCORED_FRACTION, SPAN, PROFILE_STARTS[tier]]
        out[column + 1] = scores[RATIO, PERIOD, PROFILE_STARTS[tier] + 1]
        column += 2
    return column


@jit_helper
def _compare_blocks(sums: Array, width: int, lag: int, scale: float, out: Array) -> None:
    """Summarise the means of the latest blocks of `width` steps, less those `lag` steps earlier.

    `out` receives their mean absolute first and second difference and mean first difference, over
    `scale`, and the number of differences over its maximum.
    """
    count = min((len(sums) - lag) // width, _N_BLOCKS + 1) - 1
    previous = previous_change = first = second = drift = 0.0
    for j in range(count + 1 if count > 0 else 0):
        stop = len(sums) - j * width
        mean = compute_mean(sums, stop - width, stop)
        if lag:
            mean -= compute_mean(sums, stop - lag - width, stop - lag)
        change = previous - mean
        first += abs(change) / count if j else 0.0
        second += abs(change - previous_change) / (count - 1) if j > 1 else 0.0
        drift += change / count if j else 0.0
        previous, previous_change = mean, change
    out[0], out[1], out[2] = first / scale, second / scale, drift / scale
    out[3] = max(count, 0) / _N_BLOCKS


@jit_helper
def _weigh_analogues(origin: Origin, window: int) -> float:
    """Weight earlier origins of the same phase by likeness in `window`. Return the least distance.

    This is the retrieval of KUP-BI, restricted to one phase so that it needs no index.
    """
    x = origin.x
    period = origin.periods[0]
    span = origin.spans[window]
    n_points = min(span, WINDOW_POINTS[min(window, PERIOD)])
    n_analogues = count_analogues(origin)
    distances = origin.analogue_weights[window - 1]
    offsets = origin.analogue_offsets[window - 1]
    distances.fill(0.0)
    offsets.fill(0.0)
    for is_centred in (False, True):
        for j in range(n_points):
            i = get_sample_index(len(x), span, n_points, j)
            for k in range(n_analogues):
                lagged = i - (k + 1) * period
                difference = x[i] - x[lagged if lagged >= 0 else i % period]
                if is_centred:  # a common offset counts less than a difference in shape
                    distances[k] += abs(difference - 0.7 * offsets[k] / n_points)
                else:
                    offsets[k] += difference
    least = np.inf if n_analogues else 0.0
    mean = 1e-12
    for k in range(n_analogues):
        offsets[k] /= n_points
        distances[k] /= n_points
        least = min(least, distances[k])
        mean += distances[k] / n_analogues
    for k in range(n_analogues):  # the distances become the weights
        distances[k] = ((least + 0.1 * mean) / (distances[k] + 0.1 * mean)) ** 8 / (1 + k / 14)
    return float(least)
