"""Quantile functions from the phase model, and their conformal calibration.

A forecast's quantile function is piecewise linear in the normal score z of the probability, and
linear beyond its outermost quantiles. If it were exact, the scores of the actual values would be
standard normal. Calibration replaces that distribution by the one found on the validation windows.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from ulmus.blocks import Array
from ulmus.forecast import defaults
from ulmus.forecast.intervals import Intervals, count_independent_errors
from ulmus.forecast.prior.network import PROBABILITIES
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.validation import ValidationSet
from ulmus.forecast.volatility import (
    compute_effect_factors,
    compute_recent_levels,
    find_irregular_windows,
)
from ulmus.timeseries.panel import Windows

_KNOTS = ndtri(PROBABILITIES)
_MAX_SCORE = 30.0
_USUAL_EFFECT_SEASONS = 4  # part of the model-file format
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def evaluate_quantiles(offsets: Array, scores: Array) -> Array:
    """Return the quantile functions through `offsets` (n, H, knots) at `scores` (H,)."""
    left = (np.searchsorted(_KNOTS, scores) - 1).clip(0, len(_KNOTS) - 2)
    fraction = (scores - _KNOTS[left]) / np.diff(_KNOTS)[left]
    steps = np.arange(len(scores))
    below = offsets[:, steps, left]
    return np.asarray(below + fraction * (offsets[:, steps, left + 1] - below))


def compute_scores(offsets: Array, errors: Array) -> Array:
    """Return the scores (n, H) at which the quantile functions reach `errors`, or NaN for NaN."""
    left = (offsets[..., 1:-1] < errors[..., None]).sum(axis=2)
    below, above = (np.take_along_axis(offsets, left[..., None] + i, 2)[..., 0] for i in (0, 1))
    gaps = np.maximum(above - below, np.abs(errors - below) / _MAX_SCORE) + 1e-300
    return np.asarray(_KNOTS[left] + (errors - below) / gaps * np.diff(_KNOTS)[left])


@dataclass(frozen=True, eq=False)
class QuantileCalibration:
    """Corrections of the members' quantiles, fitted on the ensemble's validation errors.

    Covariates change the ensemble's errors in ways that the prior cannot see. So a spread s first
    becomes hypot(spread_factor s, effect_spread e), where e is the step's unusual effect.
    """

    scores: Intervals  # the distribution of the normal scores after that
    spread_factor: float = 1.0
    effect_spread: float = 0.0

    @classmethod
    def fit(cls, validation: ValidationSet, forecasts: Array, offsets: Array) -> Self:
        """Calibrate standardised `forecasts` (n, H) and `offsets` (n, H, knots)."""
        data = validation.data
        windows = validation.windows
        actual = windows.get_targets(data.panel, data.panel.values, validation.horizon)
        forecasts = data.inverse_transform(windows, forecasts)
        factors = (1.0, 0.0)
        if data.panel.covariates.shape[1]:
            factors = _select_factors(validation, actual - forecasts, offsets)
        scaled = _scale_offsets(data, windows, offsets, *factors)
        return cls(_fit_scores(validation, actual, forecasts, scaled), *factors)

    def scale_offsets(self, data: PreprocessedPanel, windows: Windows, offsets: Array) -> Array:
        """Convert `offsets` to the original units, or to NaN after an irregular history."""
        return _scale_offsets(data, windows, offsets, self.spread_factor, self.effect_spread)


def _scale_offsets(
    data: PreprocessedPanel,
    windows: Windows,
    offsets: Array,
    spread_factor: float,
    effect_spread: float,
) -> Array:
    scales = data.get_output_scale(windows)[:, None]
    noise = spread_factor * scales * np.ptp(offsets, axis=2) / np.ptp(_KNOTS)
    factors = compute_effect_factors(data, windows, noise, offsets.shape[1])
    if data.multipliers is not None:
        offsets = _reduce_skew(data, windows, offsets, factors)
    factors = spread_factor * factors
    if effect_spread:
        effects = _compute_relative_effects(data, windows, offsets)
        factors = np.hypot(factors, effect_spread * effects)
    scales = np.where(find_irregular_windows(data, windows)[:, None], np.nan, scales)
    return np.asarray(offsets * (scales * factors)[..., None])


def _reduce_skew(
    data: PreprocessedPanel, windows: Windows, offsets: Array, factors: Array
) -> Array:
    """Mix `offsets` with their mirror image, as a count with a larger mean is more symmetric.

    By the Cornish-Fisher expansion, the skewness scales by the noise's factor over the mean's.
    """
    assert data.multipliers is not None
    multipliers = np.nan_to_num(windows.get_targets(data.panel, data.multipliers, offsets.shape[1]))
    weights = ((1 - factors / np.maximum(multipliers, 1e-9)) / 2).clip(0, 0.5)[..., None]
    return np.asarray((1 - weights) * offsets - weights * offsets[..., ::-1])


def _compute_relative_effects(data: PreprocessedPanel, windows: Windows, offsets: Array) -> Array:
    """Return each step's effect (n, H) less the recent median one, over its spread."""

    def get_unusual_part(values: Array) -> Array:
        recent = data.get_lags(windows, _USUAL_EFFECT_SEASONS * max(data.season, 7), values)
        future = windows.get_targets(data.panel, values, offsets.shape[1])
        return np.asarray(future - np.median(recent, axis=1, keepdims=True))

    effects = np.zeros(offsets.shape[:2])
    if data.effects is not None:
        effects += get_unusual_part(data.effects)
    if data.multipliers is not None:
        levels = compute_recent_levels(data, windows) / data.get_output_scale(windows)[:, None]
        is_open = windows.get_targets(data.panel, data.multipliers, offsets.shape[1]) > 0
        effects += levels * get_unusual_part(data.multipliers) * is_open
    return np.asarray(effects * np.ptp(_KNOTS) / (np.ptp(offsets, axis=2) + 1e-300))


def _select_factors(
    validation: ValidationSet, errors: Array, offsets: Array
) -> tuple[float, float]:
    """Select `spread_factor` and `effect_spread` by the pinball loss of the outer deciles."""
    data = validation.data
    scaled = _scale_offsets(data, validation.windows, offsets, 1.0, 0.0)
    standardised = scaled / data.get_output_scale(validation.windows)[:, None, None]
    effects = _compute_relative_effects(data, validation.windows, standardised)
    ranges = np.ptp(scaled, axis=2)
    is_scored = (ranges > 0) & ~np.isnan(errors)
    if not is_scored.any():
        return 1.0, 0.0
    outer = [1, -2]
    quantiles = scaled[is_scored][:, outer] / ranges[is_scored, None]
    relative_errors = (errors[is_scored] / ranges[is_scored]).clip(-_MAX_SCORE, _MAX_SCORE)[:, None]
    effects = effects[is_scored, None]
    n_points = len(validation.find_scored_points(np.where(is_scored, 0, np.nan)))

    def compute_cost(factors: tuple[float, float]) -> float:
        residuals = relative_errors - quantiles * np.hypot(factors[0], factors[1] * effects)
        loss = np.mean(residuals * (PROBABILITIES[outer] - (residuals < 0)))
        penalty = defaults.SPREAD_FACTOR_PRIOR_COUNT * abs(np.log(factors[0])) / n_points
        return float(np.log(loss + 1e-300) + penalty)

    grid = product(defaults.SPREAD_FACTORS, map(float, defaults.EFFECT_SPREADS))
    return min(grid, key=compute_cost)


def _fit_scores(
    validation: ValidationSet, actual: Array, forecasts: Array, offsets: Array
) -> Intervals:
    """Return the distribution of the scores, shrunk towards a default as far as errors are few."""
    data = validation.data
    windows = validation.windows
    thresholds = compute_zero_thresholds(data, windows, offsets)
    scores = compute_scores(offsets, np.maximum(actual, thresholds) - forecasts)
    # A 0 stands for any probability up to that of zeros, so these are spread evenly.
    is_zero = actual <= thresholds
    fractions = np.arange(1, is_zero.sum() + 1) * _GOLDEN_RATIO % 1
    panel = data.panel
    frequencies = panel.sum_by_series(panel.values == 0) / np.maximum(panel.lengths, 1)
    limits = np.maximum(ndtr(scores), frequencies[windows.series, None])
    scores[is_zero] = ndtri(np.maximum(limits[is_zero] * fractions, 1e-9))
    n_points = len(validation.find_scored_points(scores))
    fitted = Intervals.fit(scores, n_points, 0.0, symmetric=True)
    default = _compute_default_quantiles(fitted.quantiles.shape[1])
    if not n_points:
        return Intervals(np.zeros(1, int), default[None], defaults.DEFAULT_SCORE_COUNT)
    count = count_independent_errors(scores.clip(-3, 3), n_points)
    weight = count / (count + defaults.SCORE_PRIOR_COUNT)
    quantiles = weight * fitted.quantiles + (1 - weight) * default
    return replace(fitted, quantiles=quantiles, n_points=n_points + defaults.DEFAULT_SCORE_COUNT)


def compute_zero_thresholds(data: PreprocessedPanel, windows: Windows, offsets: Array) -> Array:
    """Return (n, H): below this, a lower bound of a series that has zeros is 0; else -inf."""
    resolution = data.resolutions[windows.series, None]
    tolerance = np.maximum(0.3 * resolution, 0.02 * (offsets[..., -1] - offsets[..., 0]))
    has_zeros = (resolution > 0) & (data.get_lower_bound(windows) == 0)
    return np.asarray(np.where(has_zeros, tolerance, -np.inf))


def _compute_default_quantiles(count: int) -> Array:
    """Return normal quantiles within the outermost knots, and those of a t distribution beyond."""
    probabilities = np.linspace(0, 1, count).clip(0.5 / count, 1 - 0.5 / count)
    degrees = defaults.MAX_TAIL_DEGREES_OF_FREEDOM
    tails = stdtrit(degrees, probabilities) * _KNOTS[-1] / stdtrit(degrees, PROBABILITIES[-1])
    normal = ndtri(probabilities)
    return np.asarray(np.where(np.abs(normal) > _KNOTS[-1], tails, normal))
