"""Same-phase summaries of a series, which the prior's inputs are built from.

`x` is one standardised series without NaN, and `sums[i]` is the sum of `x[:i + 1]`. A profile
predicts `x[i]` from `x[i - period]`, `x[i - 2 period]` and so on.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_helper

# For each tier (the short, long and yearly period): its first profile, and the lags read.
PROFILE_STARTS = (0, 5, 9, 11)
N_PROFILES = PROFILE_STARTS[-1]
_MAX_LAGS = (14, 7, 4)


@jit_helper
def get_sample_index(length: int, span: int, count: int, j: int) -> int:
    """Return the index of the `j`-th latest of `count` points spread over the last `span`."""
    return length - 1 - j * span // count


@jit_helper
def compute_mean(sums: Array, start: int, stop: int) -> float:
    """Return the mean of `x[start:stop]`. A negative `start` counts as 0."""
    start = max(start, 0)
    return float((sums[stop - 1] - (sums[start - 1] if start else 0.0)) / (stop - start))


@jit_helper
def compute_slope(sums: Array, stop: int, lag: int) -> float:
    """Return the mean change per step over `lag` steps, of up to `lag` values before `stop`."""
    width = min(lag, stop - lag)
    if lag < 1 or width < 1:
        return 0.0
    later = compute_mean(sums, stop - width, stop)
    return (later - compute_mean(sums, stop - lag - width, stop - lag)) / lag


@jit_helper
def _compute_median_of_3(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@jit_helper
def _compute_median_of_7(x: Array, latest: int, period: int, count: int) -> float:
    """Return the median of up to 7 lags. With an even `count`, the latest one counts twice."""
    a = x[latest]
    b = x[latest - period] if count > 1 else a
    c = x[latest - 2 * period] if count > 2 else a
    # A missing pair becomes the two infinities, which leave the median unchanged.
    d = x[latest - 3 * period] if count > 3 else -np.inf
    e = x[latest - 4 * period] if count > 4 else (a if count == 4 else np.inf)
    f = x[latest - 5 * period] if count > 5 else -np.inf
    g = x[latest - 6 * period] if count > 6 else (a if count == 6 else np.inf)
    # The least and the greatest of five values cannot be the median of seven.
    a, b = min(a, b), max(a, b)
    c, d = min(c, d), max(c, d)
    a, c = min(a, c), max(a, c)
    b, d = min(b, d), max(b, d)
    a = max(a, min(d, e))
    a, b = min(a, b), max(a, b)
    c, f = min(c, f), max(c, f)
    return _compute_median_of_3(max(a, c), min(b, f), g)


@jit_helper
def compute_profiles(x: Array, latest: int, period: int, tier: int, out: Array) -> None:
    """Write the profiles of one period into `out`, from `x[latest]` and earlier lags.

    They are the latest lag, the mean of 4, the medians of 3 and of 7, and the mean of 14, of which
    `tier` 1 has the first four and `tier` 2 the first two. A short history uses what it has.
    """
    first = PROFILE_STARTS[tier]
    count = 1
    total = out[first] = x[latest]
    while count < 4 and latest >= count * period:
        total += x[latest - count * period]
        count += 1
    out[first + 1] = total / count
    if tier == 2:
        return
    out[first + 2] = out[first + 1]
    if count > 2:
        out[first + 2] = _compute_median_of_3(x[latest], x[latest - period], x[latest - 2 * period])
    while count < _MAX_LAGS[tier] and latest >= count * period:
        total += x[latest - count * period]
        count += 1
    out[first + 3] = _compute_median_of_7(x, latest, period, count) if count > 2 else out[first + 1]
    if tier == 0:
        out[first + 4] = total / count


@jit_helper
def compute_smoothing(
    x: Array, sums: Array, latest: int, period: int, max_lags: int, radius: int
) -> float:
    """Return the change in the mean of some lags if each is averaged with `radius` neighbours."""
    total = 0.0
    count = min(latest // period + 1, max_lags)
    for j in range(count):
        i = latest - j * period
        total += compute_mean(sums, i - radius, min(i + radius + 1, len(x))) - x[i]
    return total / max(count, 1)


@jit_helper
def sort_values(values: Array, count: int) -> None:
    """Sort `values[:count]` by insertion, which compiles much faster than `np.sort`."""
    for i in range(1, count):
        value = values[i]
        while i and values[i - 1] > value:
            values[i] = values[i - 1]
            i -= 1
        values[i] = value
