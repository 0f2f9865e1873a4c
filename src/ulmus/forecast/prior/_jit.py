"""The prior's inputs, candidate forecasts and corrections for each step after an origin.

The shipped network was trained on exactly these values, so they are part of the model-file format.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile, jit_helper
from ulmus.forecast.prior._origin_jit import (
    BIAS,
    FEW,
    LAST,
    MAE,
    MAX_ANALOGUES,
    MEDIAN_LEVEL,
    N_LEVELS,
    N_SLOPES,
    PERIOD,
    RATIO,
    SCORED_FRACTION,
    SPAN,
    WINDOW_POINTS,
    Origin,
    count_analogues,
    count_month_steps,
    encode_origin,
)
from ulmus.forecast.prior._profiles_jit import (
    N_PROFILES,
    PROFILE_STARTS,
    compute_mean,
    compute_profiles,
    compute_smoothing,
    get_sample_index,
)

# The first candidate of each kind. A profile has eight: itself, plus its bias in each of the four
# windows, and times its ratio in three.
_LEVELS = 8 * N_PROFILES
_ANALOGUES = _LEVELS + N_LEVELS
_YEARLY = _ANALOGUES + 6
# The first input of each kind. The profiles and four levels precede them.
_ANALOGUE_INPUTS, _VARIABILITY_INPUTS, _CORRECTION_INPUTS = 15, 24, 33
_MEAN_OF_4, _MEAN_OF_14 = 1, 4  # profiles of the short period


@jit_compile
def encode_origins(
    values: Array,
    cumulative_sums: Array,
    starts: Array,
    origins: Array,
    zeros: Array,
    naive_maes: Array,
    periods: Array,
    steps: Array,
    outputs: tuple[Array, Array, Array, Array, Array, Array],
) -> None:
    """Fill in `outputs`, the fields of `PriorInputs`, for `steps` (n, k) counted from 1."""
    by_origin, by_step, candidates, corrections, centres, scales = outputs
    spans = np.empty(4, np.int64)
    scores = np.empty((5, 4, N_PROFILES))
    levels, slopes = np.empty(N_LEVELS), np.empty(N_SLOPES + 1)
    weights, offsets = np.empty((3, MAX_ANALOGUES)), np.empty((3, MAX_ANALOGUES))
    scratch = np.empty((2, WINDOW_POINTS[SPAN]))
    for row in range(len(origins)):
        history = slice(starts[row], starts[row] + origins[row])
        origin = Origin(
            values[history], cumulative_sums[history], zeros[row], periods, spans, scores,
            levels, slopes, weights, offsets, scratch,
        )  # fmt: skip
        scale = scales[row] = encode_origin(origin, naive_maes[row], by_origin[row])
        for column in range(steps.shape[1]):
            step = steps[row, column]
            inputs, options = by_step[row, column], candidates[row, column]
            centre = centres[row, column] = _encode_profiles(origin, step, scale, inputs, options)
            terms = corrections[row, column]
            _encode_corrections(origin, step, scale, terms)
            _encode_analogues(
                origin, step, centre, scale, inputs[_ANALOGUE_INPUTS:], options[_ANALOGUES:]
            )
            _encode_variability(origin, step, scale, inputs[_VARIABILITY_INPUTS:])
            _encode_years(origin, step, centre, scale, terms[14:16], options[_YEARLY:])
            for j in range(len(terms)):
                inputs[_CORRECTION_INPUTS + j] = terms[j]
            inputs[-2], inputs[-1] = options[_YEARLY], options[_YEARLY + 1]


@jit_helper
def _get_latest_lag(origin: Origin, step: int, period: int) -> int:
    """Return the index of the last observed value in the phase of `step`, or a negative number."""
    return int(len(origin.x) - period + (step - 1) % period) if period else -1


@jit_helper
def _encode_profiles(
    origin: Origin, step: int, scale: float, inputs: Array, candidates: Array
) -> float:
    """Write the profiles and levels, and return the centre: their mean, weighted by accuracy."""
    x, _, zero, periods, _, scores, levels, slopes, _, _, scratch = origin
    profiles = scratch[0]
    weight = 0.1
    total = weight * levels[0]
    n_usable = 0
    for tier in range(3):
        latest = _get_latest_lag(origin, step, periods[tier])
        if latest >= 0:
            compute_profiles(x, latest, periods[tier], tier, profiles)
            n_usable += 1
        for p in range(PROFILE_STARTS[tier], PROFILE_STARTS[tier + 1]):
            if latest < 0:
                profiles[p] = np.nan
                continue
            if tier == 2:  # beyond a year, the profile repeats, but a steady trend goes on
                profiles[p] += (step - 1) // periods[2] * slopes[N_SLOPES]
            trust = scores[SCORED_FRACTION, SPAN, p] / (scores[MAE, SPAN, p] / scale + 0.1) ** 2
            total += trust * (profiles[p] + 0.5 * scores[BIAS, PERIOD, p])
            weight += trust
    centre = total / weight
    unit = 1 / scale
    is_bounded = not np.isnan(zero)
    for p in range(N_PROFILES):
        is_usable = not np.isnan(profiles[p])
        deviation = (profiles[p] - centre) * unit if is_usable else 0.0
        height = max(profiles[p] - zero, 0.0) * unit if is_usable and is_bounded else 0.0
        inputs[p] = candidates[8 * p] = deviation
        for window in range(4):
            candidates[8 * p + 1 + window] = deviation + scores[BIAS, window, p] * unit * is_usable
        for window in range(FEW, SPAN + 1):
            candidates[8 * p + 4 + window] = deviation + scores[RATIO, window, p] * height
    for j in range(N_LEVELS):
        candidates[_LEVELS + j] = (levels[j] - centre) * unit
    inputs[11] = candidates[_LEVELS + LAST]
    inputs[12] = candidates[_LEVELS + PERIOD]
    inputs[13] = candidates[_LEVELS + MEDIAN_LEVEL]
    inputs[14] = candidates[_LEVELS + N_LEVELS - 1] * is_bounded  # zero
    inputs[_CORRECTION_INPUTS - 1] = n_usable
    return float(centre)


@jit_helper
def _encode_analogues(
    origin: Origin, step: int, centre: float, scale: float, inputs: Array, candidates: Array
) -> None:
    """Write what followed similar origins: its mean, that mean at today's level, and its spread."""
    x = origin.x
    period = origin.periods[0]
    n_analogues = count_analogues(origin)
    for j in range(3):
        weight = 1e-30
        total = offset = squares = 0.0
        for k in range((step - 1) // period, n_analogues):
            value = x[len(x) + step - 1 - (k + 1) * period] - centre
            analogue_weight = origin.analogue_weights[j, k]
            weight += analogue_weight
            total += analogue_weight * value
            offset += analogue_weight * origin.analogue_offsets[j, k]
            squares += analogue_weight * value * value
        inputs[j] = candidates[j] = total / weight / scale
        inputs[3 + j] = candidates[3 + j] = (total + offset) / weight / scale
        inputs[6 + j] = np.sqrt(max(squares / weight - (total / weight) ** 2, 0.0)) / scale


@jit_helper
def _encode_variability(origin: Origin, step: int, scale: float, inputs: Array) -> None:
    """Write how much the step's phase has varied, naive errors this far ahead, and the step."""
    x = origin.x
    n = len(x)
    short = origin.periods[0]
    for j in range(2):
        period = max(short, origin.periods[j])
        latest = _get_latest_lag(origin, step, period)
        count = min(max(latest, 0) // period, 7)
        total = 0.0
        for k in range(count):
            total += abs(x[latest - k * period] - x[latest - (k + 1) * period])
        inputs[j] = total / max(count, 1) / scale
        lag = ((step - 1) // short + 1) * short if j else step
        count = min(n - lag, 8)
        span = min(n - lag, max(origin.spans[SPAN], 4 * lag))
        total = 0.0
        for k in range(count):
            i = get_sample_index(n, span, count, k)
            total += abs(x[i] - x[i - lag])
        inputs[2 + j] = total / max(count, 1) / scale
    inputs[4] = step - 1
    inputs[5] = step / short
    inputs[6] = step / n
    inputs[7] = (step - 1) % short / short


@jit_helper
def _encode_corrections(origin: Origin, step: int, scale: float, terms: Array) -> None:
    """Write trends, momenta, smoothings over adjacent phases, and the season without its level."""
    x, sums, _, periods, _, scores, _, slopes, _, _, scratch = origin
    short, long = periods[0], periods[1]
    terms.fill(0.0)
    for j in range(N_SLOPES):
        terms[j] = slopes[j] * step / scale
    whole_periods = (step - 1) // short * short  # over which a profile has no trend of its own
    terms[6] = slopes[1] * whole_periods / scale
    terms[7] = slopes[4] * whole_periods / scale
    terms[8] = (scores[BIAS, LAST, _MEAN_OF_4] - scores[BIAS, FEW, _MEAN_OF_4]) / scale
    terms[9] = (scores[BIAS, FEW, _MEAN_OF_4] - scores[BIAS, PERIOD, _MEAN_OF_4]) / scale
    latest = _get_latest_lag(origin, step, short)
    if latest >= 0:
        for j in range(3):
            radius = max(short // 16, 2) if j == 2 else 1
            terms[10 + j] = compute_smoothing(x, sums, latest, short, 1 + 3 * j, radius) / scale
        level = compute_mean(sums, len(x) - min(latest // short + 1, 14) * short, len(x))
        terms[16] = (scratch[0, _MEAN_OF_14] - level) / scale  # as `_encode_profiles` left it
    latest = _get_latest_lag(origin, step, long)
    if long > short and latest >= 0:
        max_lags = int(np.int64(4))  # with a literal, numba would compile the callee twice
        terms[13] = compute_smoothing(x, sums, latest, long, max_lags, max(short // 24, 1)) / scale


@jit_helper
def _encode_years(
    origin: Origin, step: int, centre: float, scale: float, terms: Array, candidates: Array
) -> None:
    """Write the monthly means around the step's date in up to four earlier years.

    `terms` receives their change since the origin's date, in the last year and on average.
    `candidates` receives their average, without and with the yearly trend.
    """
    n = len(origin.x)
    year = origin.periods[2]
    cycle = max(origin.periods[0], origin.periods[1])
    count = min((n - cycle - 1) // year, 4) if year else 0
    month = count_month_steps(origin.periods)
    change = level = 0.0
    for j in range(count):
        then = n - (j + 1) * year
        i = then + (step - 1) % year
        mean = compute_mean(origin.sums, i - month // 2, min(i + (month + 1) // 2, n))
        change += mean - compute_mean(origin.sums, then - month, then)
        level += (mean - centre) / count
        if not j:
            terms[0] = change / scale
    terms[1] = change / max(count, 1) / scale
    elapsed = ((count + 1) / 2 + (step - 1) // year) * year if count > 0 else 0.0
    candidates[0] = level / scale
    candidates[1] = (level + origin.slopes[N_SLOPES - 1] * elapsed) / scale
