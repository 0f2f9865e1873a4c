"""The distribution of each series' one-step errors, estimated so that anomalies do not widen it.

An error is a scale times a score. The scale is the series' mean absolute error, with large errors
clipped, times factors for the forecast's level, its effects, the phase of the season and the recent
volatility. A series gets a factor only if it raises the Laplace likelihood by more than a penalty.
The quantiles of the scores are the series' own, less outliers, shrunk towards normal ones.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ulmus.blocks import Array
from ulmus.forecast.cross_fitting import OneStepForecasts
from ulmus.timeseries.panel import Panel, concat_ranges

_MAE_TO_STD = (np.pi / 2) ** 0.5
_MAX_ERROR_SIZE = 4.0  # scales; a larger error counts as this
_N_CLIPPING_PASSES = 6
_N_SCALE_PASSES = 2  # the second clips relative to the scales of the first
_MIN_SCALE_TO_LEVEL = 1e-9  # less is rounding error
_MIN_SCALE_TO_CHANGE = 0.003  # less is the model's approximation error on a series without noise
_EARLY_SCALE_RATIO = 1.4  # to the mean absolute deviation in the first season
_FACTOR_PENALTY = 2.0  # of the log-likelihood
_LEVEL_POWERS = (0.5, 1.0)  # as for counts, and for proportional noise
_MIN_RELATIVE_LEVEL = 0.05  # to the series' mean forecast
_EFFECT_ERRORS = (0.05, 0.15, 0.5)  # relative to the effect
_PHASE_PRIOR_COUNT = 4
_VOLATILITY_WINDOWS = (16, 64, 256)  # steps
_VOLATILITY_PRIOR_COUNT = 3
_OUTLIER_RATIO = 1.6  # to a quantile; a larger score is left out of its estimate
_MIN_OUTLIER_SCORE = 4.0  # standard deviations
_N_QUANTILE_PASSES = 4
_TAIL_PRIOR_COUNT = 1.0  # scores beyond a quantile, at which its estimate has half the weight
_MIN_QUANTILE_RATIO = 0.65  # to the normal quantile; the scores are too small at a minimum scale


@dataclass(frozen=True, eq=False)
class ResidualDistribution:
    """The errors of one-step forecasts."""

    errors: Panel  # actual minus forecast; NaN where there is none
    scales: Array  # (N,): the expected absolute error
    is_zero: Array  # (N,): whether the actual value is 0

    @classmethod
    def fit(
        cls, panel: Panel, one_step: OneStepForecasts, season: int, growth: float
    ) -> ResidualDistribution:
        """Fit the scales. After m skipped values, they grow by (1 + m) ** `growth`."""
        errors = panel.values - one_step.forecasts
        is_continued = one_step.is_masked & (one_step.n_skipped > 0)  # a departure counts once
        # A seasonal pattern that is estimated from k seasons adds 1 / k to the variance.
        ages = concat_ranges(np.ones(len(panel), int), panel.lengths)
        inflation = np.sqrt(1 + max(season, 2) / ages) * (1 + one_step.n_skipped) ** growth
        sizes = np.where(is_continued, np.nan, np.abs(errors) / inflation)
        scales = _fit_scales(replace(panel, values=sizes), one_step, season) * inflation
        scales = np.maximum(scales, _compute_min_scales(panel, ages, season) * inflation)
        errors = np.where(is_continued, np.nan, errors)
        return cls(replace(panel, values=errors), scales, panel.values == 0)

    def compute_offsets(self, level: float) -> Array:
        """Return the offsets (2, N) of the bounds of `level` percent from the forecasts."""
        tail = (1 - level / 100) / 2
        quantiles = [sign * self._estimate_quantiles(tail, sign) for sign in (-1, 1)]
        return np.asarray(np.repeat(quantiles, self.errors.lengths, axis=1) * self.scales)

    @cached_property
    def _scores(self) -> Array:
        return _divide_or_zero(self.errors.values, self.scales)

    @cached_property
    def _sorted_scores(self) -> Array:
        return _sort_by_series(self.errors, self._scores)

    @cached_property
    def _nonzero_statistics(self) -> tuple[Array, Array]:
        """The fraction (S,) of each series' values that are not 0, and their median score."""
        panel = self.errors
        scores = np.where(self.is_zero, np.nan, self._scores)
        counts = panel.sum_by_series(~np.isnan(scores))
        medians = _compute_series_medians(panel, scores)
        fractions = counts / np.maximum(panel.sum_by_series(~np.isnan(self._scores)), 1)
        return fractions, np.where(counts > 1, medians, 0)

    def _estimate_quantiles(self, tail: float, sign: int) -> Array:
        """Return the sizes (S,) of the scores that have the probability `tail` beyond them."""
        panel = self.errors
        scores = sign * self._scores
        n_scores = panel.sum_by_series(~np.isnan(scores))
        prior = normal = np.full(len(panel), -ndtri(tail) * _MAE_TO_STD)
        outlier_limits = np.full(len(panel), _MIN_OUTLIER_SCORE * _MAE_TO_STD)
        if sign > 0:  # the demand of an intermittent series is no outlier: its prior is exponential
            fractions, medians = self._nonzero_statistics
            prior = np.maximum(prior, medians * np.log2(np.maximum(fractions / tail, 1)))
        quantiles = prior
        for _ in range(_N_QUANTILE_PASSES):
            outlier_limits = np.maximum(outlier_limits, _OUTLIER_RATIO * quantiles)
            counts = panel.sum_by_series(scores <= np.repeat(outlier_limits, panel.lengths))
            ranks = np.maximum(np.minimum((counts + 1) * (1 - tail), counts) - 1, 0)
            ranks = ranks if sign > 0 else n_scores - 1 - ranks
            empirical = sign * _interpolate_ranks(panel, self._sorted_scores, ranks)
            weights = counts * tail / (counts * tail + _TAIL_PRIOR_COUNT)
            quantiles = weights * empirical + (1 - weights) * prior
        return np.asarray(np.maximum(quantiles, _MIN_QUANTILE_RATIO * normal))


def _compute_min_scales(panel: Panel, ages: Array, season: int) -> Array:
    """Return (N,). Until a season has repeated, a forecast may be no better than its mean."""
    changes = np.abs(np.diff(panel.values, prepend=np.nan))
    changes[(ages == 1) | (changes == 0)] = np.nan
    scales = np.repeat(
        _MIN_SCALE_TO_CHANGE * _compute_series_medians(panel, changes), panel.lengths
    )
    scales += _MIN_SCALE_TO_LEVEL * _compute_series_means(panel, np.abs(panel.values))
    first_season = np.where(ages <= season, panel.values, np.nan)
    deviations = np.abs(first_season - _compute_series_means(panel, first_season))
    early_scales = _EARLY_SCALE_RATIO * _compute_series_means(panel, deviations)
    return np.asarray(np.maximum(scales, early_scales * (ages <= 2 * season + 1)))


def _fit_scales(sizes: Panel, one_step: OneStepForecasts, season: int) -> Array:
    """Return the expected value (N,) of each absolute error in `sizes`."""
    scales = _compute_series_means(sizes, sizes.values)
    for _ in range(_N_CLIPPING_PASSES):
        scales = _compute_series_means(sizes, np.minimum(sizes.values, _MAX_ERROR_SIZE * scales))
    for _ in range(_N_SCALE_PASSES):
        clipped = replace(sizes, values=np.minimum(sizes.values, _MAX_ERROR_SIZE * scales))
        scales = _compute_series_means(sizes, clipped.values)
        scales = _apply_best_factor(clipped, scales, _iter_level_factors(sizes, one_step))
        effects = np.nan_to_num(one_step.effects)
        effects = _divide_or_zero(effects - _compute_series_means(sizes, effects), scales)
        factors = (np.hypot(1, error * effects) for error in _EFFECT_ERRORS if effects.any())
        scales = _apply_best_factor(clipped, scales, factors)
        for iter_factors in (_iter_phase_factors, _iter_volatility_factors):
            ratios = replace(sizes, values=_divide_or_zero(clipped.values, scales))
            scales = _apply_best_factor(clipped, scales, iter_factors(ratios, season))
    return scales


def _apply_best_factor(sizes: Panel, scales: Array, candidates: Iterable[Array]) -> Array:
    """Multiply each series' `scales` by the most likely of `candidates` (N,), or by none."""
    ratios = _divide_or_zero(sizes.values, scales)
    is_scored = ~np.isnan(ratios)
    best_factors = np.ones(len(scales))
    best_costs = -_FACTOR_PENALTY * best_factors
    best_costs += _sum_costs(sizes, _compute_series_means(sizes, ratios), is_scored)
    for candidate in candidates:
        factors = candidate * _compute_series_means(sizes, ratios / candidate)
        costs = _sum_costs(sizes, factors, is_scored)
        best_factors = np.where(costs < best_costs, factors, best_factors)
        best_costs = np.minimum(costs, best_costs)
    return np.asarray(scales * best_factors)


def _sum_costs(panel: Panel, factors: Array, is_scored: Array) -> Array:
    """Return (N,): each series' negative log-likelihood, for `factors` that fit on average."""
    logs = np.log(factors, out=np.zeros(len(factors)), where=is_scored & (factors > 0))
    return np.repeat(panel.sum_by_series(logs), panel.lengths)


def _iter_level_factors(panel: Panel, one_step: OneStepForecasts) -> Iterator[Array]:
    levels = np.abs(one_step.forecasts)
    relative = np.nan_to_num(_divide_or_zero(levels, _compute_series_means(panel, levels)))
    for power in _LEVEL_POWERS:
        yield (relative + _MIN_RELATIVE_LEVEL) ** power


def _iter_phase_factors(ratios: Panel, season: int) -> Iterator[Array]:
    """Yield the mean of the other `ratios` at each step's phase, shrunk towards 1."""
    if season > 1:
        phases = concat_ranges(np.zeros(len(ratios), int), ratios.lengths) % season
        groups = np.repeat(ratios.starts, ratios.lengths) + phases
        terms = (np.nan_to_num(ratios.values), ~np.isnan(ratios.values))
        sums, counts = (np.bincount(groups, term)[groups] - term for term in terms)
        yield (sums + _PHASE_PRIOR_COUNT) / (counts + _PHASE_PRIOR_COUNT)


def _iter_volatility_factors(ratios: Panel, _season: int) -> Iterator[Array]:
    """Yield the mean of the `ratios` in each window before a step, shrunk towards 1."""
    terms = (np.nan_to_num(ratios.values), ~np.isnan(ratios.values))
    totals = [np.append(0, np.cumsum(term)) for term in terms]
    starts = np.repeat(ratios.starts, ratios.lengths)
    for n_steps in _VOLATILITY_WINDOWS:
        first = np.maximum(np.arange(len(starts)) - n_steps, starts)
        sums, counts = (total[:-1] - total[first] for total in totals)
        yield (sums + _VOLATILITY_PRIOR_COUNT) / (counts + _VOLATILITY_PRIOR_COUNT)


def _compute_series_means(panel: Panel, values: Array) -> Array:
    """Return (N,): the mean of each series' `values` that are not NaN, or 0."""
    is_valid = ~np.isnan(values)
    sums = panel.sum_by_series(np.where(is_valid, values, 0))
    return np.repeat(sums / np.maximum(panel.sum_by_series(is_valid), 1), panel.lengths)


def _compute_series_medians(panel: Panel, values: Array) -> Array:
    """Return (S,): the median of each series' `values` that are not NaN, or 0."""
    counts = panel.sum_by_series(~np.isnan(values))
    return _interpolate_ranks(panel, _sort_by_series(panel, values), (counts - 1) / 2)


def _divide_or_zero(values: Array, divisors: Array) -> Array:
    """Divide, with 0 where a divisor is 0. NaN in `values` stays NaN."""
    return np.asarray(np.divide(values, divisors, out=values * 0, where=divisors > 0))


def _sort_by_series(panel: Panel, values: Array) -> Array:
    """Sort `values` within each series, with NaN last."""
    return np.asarray(values[np.lexsort((values, np.repeat(panel.starts, panel.lengths)))])


def _interpolate_ranks(panel: Panel, sorted_values: Array, ranks: Array) -> Array:
    """Return each series' value at the fractional `ranks` (S,), or 0 if it has no values."""
    positions = panel.starts + np.maximum(ranks, 0)
    below, above = (
        sorted_values.take(f(positions).astype(int), mode="clip") for f in (np.floor, np.ceil)
    )
    return np.asarray(np.nan_to_num(below + (above - below) * (positions % 1)))
