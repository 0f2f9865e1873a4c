"""Causal filters along each series of a panel: no output depends on a later value.

Saved models depend on their output, so the constants are part of the model-file format.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile

_CHANGE_DECAY = 0.8  # per imputed step
_MIN_WARM_UP_POINTS = 24  # observations before a jump can count as a level shift
_MIN_JUMP_RATIO = 6  # of a level shift to the largest earlier innovation


@jit_compile
def impute_missing(values: Array, offsets: Array, season: int) -> Array:
    """Replace each NaN by the value one season earlier plus the decayed seasonal difference.

    Within the first season, use the previous value, or 0 if there is none.
    """
    imputed = values.copy()
    for s in range(len(offsets) - 1):
        start = offsets[s]
        for t in range(start, offsets[s + 1]):
            if not np.isnan(imputed[t]):
                continue
            if season > 1 and t - season >= start:
                change = imputed[t - 1] - imputed[t - 1 - season] if t - season > start else 0.0
                imputed[t] = imputed[t - season] + _CHANGE_DECAY * change
            else:
                imputed[t] = imputed[t - 1] if t > start else 0.0
    return imputed


@jit_compile
def compute_cumulative_sums(values: Array, offsets: Array) -> Array:
    sums = np.empty(len(values))
    for s in range(len(offsets) - 1):
        total = 0.0
        for t in range(offsets[s], offsets[s + 1]):
            total += values[t]
            sums[t] = total
    return sums


@jit_compile
def compute_running_cycle(values: Array, offsets: Array, period: int, memory: float) -> Array:
    """Return a running seasonal component: each phase's mean deviation from the trailing mean.

    The average covers all periods so far, and is exponentially weighted after `memory` periods. A
    linear trend adds the same amount to every phase, so it does not change the cycle's shape.
    """
    cycle = np.empty(len(values))
    for s in range(len(offsets) - 1):
        start = offsets[s]
        stop = offsets[s + 1]
        total = 0.0
        for t in range(start, min(start + period, stop)):
            total += values[t]
        for t in range(start, min(start + period, stop)):
            # Not causal: only windows whose origin follows the first period may read these.
            cycle[t] = values[t] - total / period
        for t in range(start + period, stop):
            total += values[t] - values[t - period]
            rate = 1 / min((t - start) // period + 1.0, memory)
            cycle[t] = cycle[t - period] + rate * (values[t] - total / period - cycle[t - period])
    return cycle


@jit_compile
def remove_level_shifts(values: Array, offsets: Array, season: int) -> Array:
    """Subtract level shifts from `values` in place, and return their total at each point.

    Only models of file format 1 use this; later ones use `clean_panel`.

    A level shift is a jump far larger than all earlier innovations, so no training window has one.
    It enters the total after two points, which excludes a single outlier. Later jumps of that size
    are kept. So are all jumps of an intermittent series, in which a third of the values repeat.
    """
    levels = np.zeros(len(values))
    for s in range(len(offsets) - 1):
        shift = level = seasonal_change = max_innovation = last_jump = 0.0
        low = np.inf
        high = -np.inf
        n_observed = n_repeats = 0
        previous = np.nan
        for t in range(offsets[s], offsets[s + 1]):
            if not np.isnan(values[t]):
                old_shift = shift
                if t - season >= offsets[s] and not np.isnan(values[t - season]):
                    innovation = values[t] - shift - values[t - season] - seasonal_change
                    is_warmed_up = n_observed >= max(2 * season, _MIN_WARM_UP_POINTS)
                    threshold = max(_MIN_JUMP_RATIO * max_innovation, (high - low) / 2)
                    if is_warmed_up and n_repeats < n_observed / 3 and abs(innovation) > threshold:
                        is_reversal = abs(shift + innovation - level) < abs(innovation) / 4
                        shift = level if is_reversal else shift + innovation
                    else:
                        max_innovation = max(max_innovation, abs(innovation))
                    seasonal_change = values[t] - shift - values[t - season]
                max_innovation = max(max_innovation, last_jump)
                last_jump = abs(shift - old_shift)
                level = shift if shift == old_shift else level
                values[t] -= shift
                low = min(low, values[t])
                high = max(high, values[t])
                n_observed += 1
                n_repeats += values[t] == previous
                previous = values[t]
            levels[t] = level
    return levels
