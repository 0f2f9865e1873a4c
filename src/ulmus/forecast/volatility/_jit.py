"""A causal filter that tracks each series' volatility, and detects changes of it.

Saved models depend on its output, so the constants are part of the model-file format.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile

_MIN_CONSTANT_CHANGES = 6  # changes before one is capped, or before a constant run can end
_MIN_REFERENCE_CHANGES = 20  # changes before a varying series is tested
_MAX_CHANGE_RATIO = 4.0  # to the mean change, unless the noise term is as large
_MAX_NOISE_RATIO = 2.0  # of such a change to its noise term
_RISE_DRIFT = 1.6  # a change above this multiple of the mean is evidence of a rise
_MAX_EVIDENCE = 4.5  # the same unit; so an alarm needs three changes, and one outlier raises none
_FALL_SLOPE = 1.6  # a change below the mean divided by this is evidence of a fall
_ALARM_THRESHOLD = 7.0
_MIN_REGIME_CHANGES = 3  # that replace the jump with which a regime starts

_COUNT, _CHANGE, _NOISE = range(3)


@jit_compile
def track_volatility(
    values: Array, starts: Array, stops: Array, max_length: int, season: int, n_recent: int
) -> Array:
    """Return five statistics (5, n) of the absolute seasonal changes in `values[start:stop]`.

    They are the count and the mean in the last `n_recent` steps of the current regime, the same in
    the whole regime, and the mean before it, which is NaN in the first regime.

    Two CUSUM tests (Page, 1954) start a regime: when the changes rise, and when they fall back. A
    change's noise term is its difference from the previous change. That is small during a trend or
    after a level shift, which therefore do not count as volatility.
    """
    statistics = np.empty((5, len(starts)))
    sums = np.zeros((max_length + 1, 3))  # cumulative, for one series at a time
    n_steps = regime = rise_start = fall_start = 0
    rise = fall = previous = previous_change = 0.0
    has_jump = False
    for i in range(len(starts)):
        first = starts[i] + season  # the first position that has a change
        stop = max(stops[i] - first, 0)
        if i == 0 or starts[i] != starts[i - 1] or stop < n_steps:
            n_steps = regime = 0
            rise = fall = previous = previous_change = 0.0
            has_jump = False
        for t in range(n_steps, stop):
            difference = values[first + t] - values[first + t - season]
            for column in range(3):
                sums[t + 1, column] = sums[t, column]
            if np.isnan(difference):
                continue
            change = abs(difference)
            noise = abs(difference - previous)
            previous = difference
            count = sums[t, _COUNT]
            mean = _compute_mean(sums, 0, t, _CHANGE)
            if count >= _MIN_CONSTANT_CHANGES:
                # A jump must not raise the cap of the changes that span it.
                mean_stop = regime if has_jump else (rise_start if rise > 0 else t)
                max_change = _MAX_CHANGE_RATIO * _compute_mean(sums, 0, mean_stop, _CHANGE)
                change = min(change, max(max_change, _MAX_NOISE_RATIO * noise))
            noise = min(noise, change + previous_change)  # as for uncapped changes
            previous_change = change
            sums[t + 1, _COUNT] += 1
            sums[t + 1, _CHANGE] += change
            sums[t + 1, _NOISE] += noise
            if count < (_MIN_REFERENCE_CHANGES if mean > 0 else _MIN_CONSTANT_CHANGES):
                continue

            rise_start = rise_start if rise > 0 else t
            fall_start = fall_start if fall > 0 else t
            if change == 0:  # as in an intermittent series, so no evidence of a fall
                rise = max(rise - _RISE_DRIFT, 0.0)
            elif mean == 0:
                rise = np.inf
            else:
                regime_mean = _compute_mean(sums, regime, t, _CHANGE)
                mean_noise = _compute_mean(sums, 0, t, _NOISE)
                mean_noise = max(mean_noise, _compute_mean(sums, regime, t, _NOISE))
                evidence = min(change / max(mean, regime_mean), noise / mean_noise, _MAX_EVIDENCE)
                rise = max(rise + evidence - _RISE_DRIFT, 0.0)
                is_raised = regime_mean > mean
                fall = max(fall + 1 - _FALL_SLOPE * change / regime_mean, 0.0) if is_raised else 0.0
            if max(rise, fall) > _ALARM_THRESHOLD:
                has_jump = rise > _ALARM_THRESHOLD
                regime = rise_start if has_jump else fall_start
                rise = fall = 0.0
            if has_jump and sums[t + 1, _COUNT] - sums[regime, _COUNT] > _MIN_REGIME_CHANGES:
                has_jump = False
                _remove_jump(sums, regime, t + 1)
        n_steps = stop
        recent = max(regime, stop - n_recent)
        statistics[0, i] = sums[stop, _COUNT] - sums[recent, _COUNT]
        statistics[1, i] = _compute_mean(sums, recent, stop, _CHANGE)
        statistics[2, i] = sums[stop, _COUNT] - sums[regime, _COUNT]
        statistics[3, i] = _compute_mean(sums, regime, stop, _CHANGE)
        statistics[4, i] = _compute_mean(sums, 0, regime, _CHANGE) if regime else np.nan
    return statistics


@jit_compile
def _compute_mean(sums: Array, start: int, stop: int, column: int) -> float:
    count: float = sums[stop, _COUNT] - sums[start, _COUNT]
    total: float = sums[stop, column] - sums[start, column]
    return total / max(count, 1.0)


@jit_compile
def _remove_jump(sums: Array, index: int, stop: int) -> None:
    """Remove the change at `index` from `sums`, unless all later ones up to `stop` are 0."""
    if sums[stop, _CHANGE] > sums[index + 1, _CHANGE]:
        for column in range(3):
            jump = sums[index + 1, column] - sums[index, column]
            for t in range(index + 1, stop + 1):
                sums[t, column] -= jump
