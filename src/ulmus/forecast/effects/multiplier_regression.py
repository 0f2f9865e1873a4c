"""Regressions on covariates within strata, which removes the level and the seasonal pattern.

A *stratum* is a few consecutive observations of one series and phase, such as six Mondays. With
the log link, its total is divided among them in proportion to exp(x coef): a conditional Poisson
model, which is consistent for counts with any number of zeros. With the identity link, x coef
predicts the deviations from its mean. Arrays have the shape (observations, strata).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.effects.shrinkage import (
    compute_variance_floors,
    estimate_deviation_variances,
    estimate_mean_squares,
    fit_prior_variances,
    solve_with_prior,
)
from ulmus.timeseries.panel import Panel, Windows

STRATUM_SIZE = 6

_N_NEWTON_STEPS = 6
_N_SWEEPS = 3
_MAX_STEP = 1.5  # of the linear predictor in one Newton step
_MAX_STRATUM_LOSS = 10.0  # relative to its series' mean; a stratum with more is down-weighted
_MIN_DISPERSION = 1e-9
_MIN_OWN_SQUARED_Z = 12.0  # from here, a series' deviation is shrunk less than the prior implies
_FLOOR_WEIGHT = 0.2  # on the least variance of the deviations, as these are logarithms
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Strata:
    """The positions of G strata in a panel."""

    indices: Array  # (STRATUM_SIZE, G): in `panel.values`
    is_real: Array  # (STRATUM_SIZE, G): False for padding
    series: Array  # (G,)
    folds: Array  # (G,): 0 or 1, by time, so that correlated series are held out together

    @classmethod
    def from_panel(cls, panel: Panel, lag: int, max_length: int) -> Self:
        """Stratify the last `max_length` steps of each series."""
        span = STRATUM_SIZE * lag
        stops = panel.first_ticks + panel.lengths
        starts = np.maximum(panel.first_ticks, stops - max_length)
        blocks = Windows.from_ranges(starts // span, (stops - 1) // span + 1)
        series = np.repeat(blocks.series, lag)
        first_ticks = (blocks.origins[:, None] * span + np.arange(lag)).ravel()
        ticks = first_ticks + lag * np.arange(STRATUM_SIZE)[:, None]
        is_real = (ticks >= starts[series]) & (ticks < stops[series])
        indices = (ticks + (panel.starts - panel.first_ticks)[series]) * is_real
        is_real &= ~np.isnan(panel.values[indices])
        has_amount = (is_real & (panel.values[indices] > 0)).any(axis=0)
        kept = np.flatnonzero(has_amount & (is_real.sum(axis=0) > 1))
        folds = (first_ticks // span + first_ticks % lag * 2 // lag) % 2
        return cls(indices[:, kept], is_real[:, kept], series[kept], folds[kept])


@dataclass(frozen=True, eq=False)
class StratifiedRegression:
    """The regression for S series on q features."""

    features: Array  # (q, STRATUM_SIZE, G)
    targets: Array  # (STRATUM_SIZE, G): relative to the series' mean; 0 for padding
    is_real: Array  # (STRATUM_SIZE, G)
    series: Array  # (G,)
    n_series: int
    has_log_link: bool = True

    def take_strata(self, is_kept: Array) -> Self:
        return replace(
            self,
            features=self.features[..., is_kept],
            targets=self.targets[:, is_kept],
            is_real=self.is_real[:, is_kept],
            series=self.series[is_kept],
        )

    def fit_shared_coef(self, groups: Array, variances: Array) -> Array:
        """Return the pooled coefficients (q,), from the initial prior `variances` of `groups`."""
        coef = np.zeros(len(groups))
        for step in range(_N_NEWTON_STEPS):
            predictors = np.tensordot(coef, self.features, 1)
            residuals, curvatures = self._linearise(predictors)
            centred = _centre_features(self.features, curvatures).reshape(len(coef), -1)
            gram = (centred * curvatures.ravel()) @ centred.T
            rhs = centred @ residuals.ravel() + gram @ coef
            if step == _N_NEWTON_STEPS - 2:  # by now the weights have settled
                variances = fit_prior_variances(gram, rhs, groups, variances)
            change = solve_with_prior(gram, rhs, variances)[0] - coef
            size = np.abs(change @ centred).max(initial=0) * self.has_log_link
            coef = coef + change / max(size / _MAX_STEP, 1)
        return coef

    def fit_series_coef(
        self, shared_coef: Array, n_columns: int, variances: Array | None = None
    ) -> tuple[Array, Array]:
        """Return deviations (S, n_columns) of the leading coefficients, and their `variances`.

        Each step is a Newton step in one coefficient of all series. None estimates the variances.
        """
        coef = np.zeros((self.n_series, n_columns))
        fitted_variances = np.zeros(n_columns) if variances is None else variances
        predictors = np.tensordot(shared_coef, self.features, 1)
        residuals, curvatures = self._linearise(predictors)
        for j in [*range(n_columns)] * _N_SWEEPS:
            centred = _centre_features(self.features[j], curvatures)
            precisions = self._sum_by_series(np.square(centred) * curvatures)
            scores = self._sum_by_series(centred * residuals) + precisions * coef[:, j]
            squared_z = np.square(scores) / (precisions + _TINY)
            if variances is None:
                estimate = estimate_deviation_variances(squared_z[:, None], precisions[:, None])
                floor = _FLOOR_WEIGHT * compute_variance_floors(shared_coef[j], precisions)
                fitted_variances[j] = max(estimate[0], floor)
            ratios = fitted_variances[j] * precisions
            own = 1 - np.square(_MIN_OWN_SQUARED_Z / np.maximum(squared_z, _MIN_OWN_SQUARED_Z))
            change = np.maximum(ratios / (1 + ratios), own) * scores / (precisions + _TINY)
            change -= coef[:, j]
            if not change.any():
                continue
            sizes = np.zeros(self.n_series)
            np.maximum.at(sizes, self.series, np.abs(centred).max(axis=0) * self.has_log_link)
            change /= np.maximum(np.abs(change) * sizes / _MAX_STEP, 1)
            coef[:, j] += change
            predictors += self.features[j] * change[self.series]
            residuals, curvatures = self._linearise(predictors)
        return coef, fitted_variances

    def compute_losses(self, shared_coef: Array, series_coef: Array) -> Array:
        """Return each stratum's squared error over its mean (G,), which suits either link."""
        predictors = np.tensordot(shared_coef, self.features, 1)
        for column, feature in zip(series_coef.T, self.features, strict=False):
            predictors += feature * column[self.series]
        errors = self.targets - self._predict_targets(predictors)
        return np.asarray(np.square(errors).sum(axis=0) / self._means)

    @cached_property
    def _counts(self) -> Array:
        return np.asarray(self.is_real.sum(axis=0))

    @cached_property
    def _means(self) -> Array:
        return np.asarray(self.targets.sum(axis=0) / self._counts)

    def _predict_targets(self, predictors: Array) -> Array:
        if not self.has_log_link:
            return np.asarray(
                (self._means + _centre_features(predictors, self.is_real)) * self.is_real
            )
        predictors = np.where(self.is_real, predictors, -np.inf)
        fractions = np.exp(predictors - predictors.max(axis=0))
        return np.asarray(fractions * (self._means * self._counts / fractions.sum(axis=0)))

    def _linearise(self, predictors: Array) -> tuple[Array, Array]:
        """Return the gradient and the curvature of the quasi-likelihood in the predictors."""
        expected = self._predict_targets(predictors)
        residuals = self.targets - expected
        curvatures = expected if self.has_log_link else self.is_real.astype(float)
        # The floor bounds the loss of a small value where 0 is expected.
        floor = 0.01 * self._means if self.has_log_link else 1
        losses = (np.square(residuals) / np.maximum(curvatures, floor)).sum(axis=0)
        losses /= self._counts - 1
        dispersions = estimate_mean_squares(losses, self.series, self.n_series)
        # The dispersion of a series with few strata is uncertain, so it is raised.
        n_degrees = np.bincount(self.series, self._counts - 1, self.n_series)
        dispersions += _MIN_DISPERSION
        dispersions *= 1 + (2 * STRATUM_SIZE / np.maximum(n_degrees, 1)) ** 2
        dispersions = dispersions[self.series]
        weights = np.maximum(losses / (_MAX_STRATUM_LOSS * dispersions), 1) ** -2 / dispersions
        return residuals * weights, curvatures * weights

    def _sum_by_series(self, values: Array) -> Array:
        return np.bincount(self.series, values.sum(axis=0), self.n_series).astype(float)


def _centre_features(features: Array, weights: Array) -> Array:
    means = (features * weights).sum(axis=-2, keepdims=True) / (weights.sum(axis=0) + _TINY)
    return np.asarray(features - means)
