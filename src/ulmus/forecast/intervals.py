"""Conformal prediction intervals, calibrated on the ensemble's validation errors."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.special import ndtri, stdtrit

from ulmus.blocks import Array
from ulmus.forecast import defaults
from ulmus.forecast.members.local import ExponentialSmoothing
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.validation import ValidationSet
from ulmus.forecast.volatility import compute_error_scales, compute_format_1_scales
from ulmus.messages import InputError
from ulmus.timeseries.panel import Windows

_N_QUANTILES = 1001  # part of the model-file format
_MAX_EMPIRICAL_LEVEL = 99.8  # percent; the resolution of those quantiles


@dataclass(frozen=True, eq=False)
class Intervals:
    """Quantiles of the scaled error at some horizon steps. Other steps are interpolated."""

    steps: Array  # (knots,)
    quantiles: Array  # (knots, 1001): at the probabilities 0, 0.001, ..., 1
    n_points: int  # the number of distinct observations behind the errors
    growth: float = 0.0  # the exponent by which the error grows with the step
    has_regimes: bool = False  # whether the scales follow changes of volatility; not in format 1

    @classmethod
    def fit(cls, errors: Array, n_points: int, growth: float, *, symmetric: bool) -> Intervals:
        """Fit to `errors` (n, H), NaN where missing, with a prior size of step ** `growth`."""
        horizon = errors.shape[1]
        counts = (~np.isnan(errors)).sum(axis=0)
        if not counts.any():
            return cls(np.empty(0), np.empty((0, _N_QUANTILES)), 0, has_regimes=True)
        step_mae, growth = _estimate_step_mae(errors, counts, growth)
        knots = np.geomspace(1, horizon, defaults.MAX_INTERVAL_KNOTS)
        steps = np.unique(knots.round().astype(int)) - 1
        quantiles = []
        for step in steps:
            nearest = np.argsort(np.abs(np.arange(horizon) - step), kind="stable")
            n_steps = np.searchsorted(np.cumsum(counts[nearest]), defaults.MIN_ERRORS_PER_KNOT) + 1
            pool = errors[:, nearest[:n_steps]] * (step_mae[step] / step_mae[nearest[:n_steps]])
            pool = pool[~np.isnan(pool)]
            pool = np.sort(np.append(pool, -pool) if symmetric else pool)
            ranks = np.linspace(0, len(pool) - 1, _N_QUANTILES)
            quantiles.append(np.interp(ranks, np.arange(len(pool)), pool))
        return cls(steps, np.array(quantiles), n_points, growth, has_regimes=True)

    @property
    def highest_level(self) -> float:
        """The highest coverage, in percent, to which the errors may be extrapolated."""
        n = defaults.MAX_TAIL_EXTRAPOLATION * (self.n_points + 1)
        return 1000 * (n - 1) // n / 10 if self.n_points else 0.0

    def compute_scales(self, data: PreprocessedPanel, windows: Windows, forecasts: Array) -> Array:
        """Return the scales (n, 1) or (n, H) of the errors of `forecasts`, which are single steps.

        After m missing values, step h is h + m steps ahead of the last observation.
        """
        if not self.has_regimes:
            return compute_format_1_scales(data, windows)
        scales = compute_error_scales(data, windows, forecasts)
        if (n_missing := data.count_trailing_missing(windows, data.panel.values)).any():
            steps = np.arange(1, forecasts.shape[1] + 1)
            scales = scales * (1 + n_missing[:, None] / steps) ** self.growth
        return scales

    def get_offsets(self, level: float, horizon: int) -> Array:
        """Return the scaled offsets (2, H) of the lower and upper bound from the forecast.

        The largest of n errors bounds the next with probability n / (n + 1). Beyond that level,
        the bounds grow as the quantiles of Student's t distribution.
        """
        if level > self.highest_level:
            n_required = ceil(100 / (100 - level) / defaults.MAX_TAIL_EXTRAPOLATION - 1 - 1e-9)
            raise InputError(
                "level_too_high",
                "A {level:g} % interval needs more validation points: {n_required:,} or more. This "
                "model has {n_points:,}, for at most {max_level:g} %. Reduce {@level}, or "
                "fit on more history or with a larger {@validation}.",
                level=level,
                n_required=max(n_required, 1),
                n_points=self.n_points,
                max_level=self.highest_level,
            )
        max_level = min(1000 * self.n_points // (self.n_points + 1) / 10, _MAX_EMPIRICAL_LEVEL)
        if level > max_level:
            degrees = min(self.n_points, defaults.MAX_TAIL_DEGREES_OF_FREEDOM)
            inner, outer = stdtrit(degrees, 0.5 + np.array([max_level, level]) / 200)
            return np.asarray(self.get_offsets(max_level, horizon) * (outer / inner))
        coverage = level / 100 * (self.n_points + 1) / self.n_points
        tails = [(1 - coverage) / 2, (1 + coverage) / 2]
        probabilities = np.linspace(0, 1, _N_QUANTILES)
        low, high = np.transpose([np.interp(tails, probabilities, row) for row in self.quantiles])
        bounds = (np.minimum(low, 0), np.maximum(high, 0))
        return np.array([np.interp(np.arange(horizon), self.steps, bound) for bound in bounds])


def calibrate_intervals(validation: ValidationSet, forecasts: Array) -> tuple[Intervals, Intervals]:
    """Return the intervals of single steps and of running totals, from validation forecasts."""
    errors = _compute_scaled_errors(validation, forecasts)
    points = validation.find_scored_points(errors)
    n_independent = count_independent_errors(errors, len(points))
    symmetric = len(points) < defaults.MIN_ASYMMETRIC_POINTS
    data = validation.data
    is_launch = not len(points) and bool((data.panel.lengths > data.train_lengths).any())
    if len(points) and n_independent < defaults.MIN_INDEPENDENT_ERRORS:
        earlier = validation.sample_earlier_set()
        # The errors after a constant history, as before a launch, say nothing about later ones.
        is_varying = data.get_std(earlier.windows)[:, 0] > defaults.MIN_VARYING_STD
        is_launch = not is_varying.all()
        earlier = earlier.take_rows(is_varying)
        earlier_errors = _estimate_earlier_errors(earlier, validation, errors)
        errors = np.vstack([errors, earlier_errors])
        points = np.union1d(points, earlier.find_scored_points(earlier_errors))
    n_points = len(points)
    if is_launch:  # there are few errors, or none if every training part is constant
        errors = np.vstack([errors, _make_prior_errors(validation.horizon)])
        n_points += defaults.PRIOR_ERROR_COUNT
    errors *= 1 + defaults.INTERVAL_INFLATION / n_independent
    by_step = Intervals.fit(errors, n_points, defaults.STEP_ERROR_GROWTH, symmetric=symmetric)
    totals = Intervals.fit(errors.cumsum(axis=1), n_points, 1.0, symmetric=symmetric)
    return by_step, totals


def _make_prior_errors(horizon: int) -> Array:
    """Return scaled errors (n, H) for a naive forecast: normal quantiles with a mean size of 1."""
    n = defaults.PRIOR_ERROR_COUNT
    sizes = ndtri(0.5 + np.arange(1, n + 1) / (n + 1) / 2) * np.sqrt(np.pi / 2)
    return np.outer(sizes, np.arange(1, horizon + 1) ** defaults.STEP_ERROR_GROWTH)


def _compute_scaled_errors(validation: ValidationSet, forecasts: Array) -> Array:
    data = validation.data
    actual = validation.windows.get_targets(data.panel, data.panel.values, validation.horizon)
    forecasts = data.inverse_transform(validation.windows, forecasts)
    scales = compute_error_scales(data, validation.windows, forecasts)
    return np.asarray((actual - forecasts) / np.where(scales > 0, scales, np.nan))


def _estimate_earlier_errors(
    earlier: ValidationSet, validation: ValidationSet, errors: Array
) -> Array:
    """Estimate the ensemble's errors on `earlier`, as a short validation period may be atypical.

    The Theta method is out of sample there. Its errors are multiplied by the ratio of the
    ensemble's validation `errors` to its own, shrunk towards 1. One change of trend can reverse
    that ratio, so its sample size is the number of non-overlapping horizons.
    """
    theta = ExponentialSmoothing("theta", validation.data.season)
    earlier_errors, theta_errors = (
        _compute_scaled_errors(each, theta.forecast(each.data, each.windows, each.horizon))
        for each in (earlier, validation)
    )
    ratio = np.nansum(np.abs(errors)) / (np.nansum(np.abs(theta_errors)) + 1e-300)
    n_horizons = validation.n_independent
    confidence = n_horizons / (n_horizons + defaults.THETA_RATIO_PRIOR_COUNT)
    return np.asarray(earlier_errors * ratio**confidence)


def count_independent_errors(errors: Array, n_points: int) -> float:
    """Return the effective sample size of AR(1) errors, and at least one for each horizon."""
    errors = np.nan_to_num(errors)
    # This is (1 - r) / (1 + r), for the correlation r of adjacent steps.
    ratio = np.square(np.diff(errors)).sum()
    ratio /= np.square(errors[:, 1:] + errors[:, :-1]).sum() + 1e-300
    return float(max(n_points * np.clip(ratio, 1 / errors.shape[1], 1), 1))


def _estimate_step_mae(errors: Array, counts: Array, growth: float) -> tuple[Array, float]:
    """Return each step's MAE, shrunk to a power law, and its exponent, whose prior is `growth`."""
    log_steps = np.log(np.arange(1, len(counts) + 1))
    mae = np.nansum(np.abs(errors), axis=0) / np.maximum(counts, 1)
    log_mae = np.log(np.maximum(mae, 0.01 * mae.max() + 1e-300))
    mean_log_step, mean_log_mae = np.average([log_steps, log_mae], axis=1, weights=counts)
    centred = log_steps - mean_log_step
    strength = defaults.GROWTH_PRIOR_STRENGTH
    slope = (counts @ (centred * log_mae) + strength * growth) / (counts @ centred**2 + strength)
    slope = max(float(slope), 0.0)
    fitted = mean_log_mae + slope * centred
    weight = counts / (counts + defaults.STEP_ERROR_PRIOR_COUNT)
    return np.exp(weight * log_mae + (1 - weight) * fitted), slope
