"""The hierarchical regression of the departures from the baseline on the event features.

    actual - baseline = unit * x[tick] (shared_coef + series_coef) + error

The unit is the baseline for a multiplicative effect, and the series' level for an additive one. A
baseline is noisy, so the level is its instrument: least squares would bias the effect towards -1.
The series of a panel share their shocks, so `shared_coef` is fitted to the mean of each tick.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.effects.event_baselines import BaselinePoints
from ulmus.forecast.effects.shrinkage import (
    compute_variance_floors,
    estimate_deviation_variances,
    estimate_mean_squares,
    fit_prior_variances,
    solve_with_prior,
)

_DEGREES_OF_FREEDOM = 4  # of the t distribution of the errors
_N_REWEIGHTINGS = 3
_N_SWEEPS = 3
_MAX_POOLED_Z = 5.0  # a series that is further from a tick's mean is down-weighted
_MAX_POINT_Z = 3.0  # that one observation adds to the evidence for a series' own effect
_MIN_OWN_SQUARED_Z = 12.0  # of that evidence, from which the effect is hardly shrunk
_MAX_GROUP_SQUARED_Z = 25.0  # that one coefficient adds to the variance of its group
_BASELINE_VARIANCE = 0.22  # the fraction of a departure's variance that is due to the baseline
_INITIAL_VARIANCE = 0.1  # of a coefficient, relative to the largest squared departure
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class EventRegression:
    """The regression for S series and q features."""

    points: BaselinePoints
    matrix: Any  # (T, q), CSR
    groups: Array  # (q,): ascending from the shared groups to the specific ones
    is_multiplicative: bool
    inflation: float  # the factor on each variance that allows for serial correlation

    def select_event_points(self) -> EventRegression:
        has_features = np.diff(self.matrix.indptr)[self.points.rows] > 0
        return replace(self, points=self.points.filter_points(has_features))

    def fit_shared_coef(self, is_ordinary: Array) -> Array:
        """Return the coefficients (q,). The ticks of `is_ordinary` (T,) give the common noise."""
        departures, units, precisions = compute_tick_means(self.points, self._units, is_ordinary)
        rows = np.flatnonzero((precisions > 0) & (np.diff(self.matrix.indptr) > 0))
        matrix, departures, units = self.matrix[rows], departures[rows], units[rows]
        weights = precisions = precisions[rows] / self.inflation
        initial = _INITIAL_VARIANCE * np.square(departures).max(initial=0)
        variances = np.full(len(self.groups), initial)
        coef = np.zeros(len(self.groups))
        for _ in range(_N_REWEIGHTINGS):
            gram = (matrix.T @ matrix.multiply((weights * units)[:, None])).toarray()
            rhs = matrix.T @ (weights * departures)
            fitted = fit_prior_variances(gram, rhs, self.groups, variances)
            coef = solve_with_prior(gram, rhs, fitted)[0]
            effects = matrix @ coef
            squares = np.square(departures - units * effects) * precisions
            squares /= np.maximum(self._compute_noise_ratios(effects), 1)
            weights = precisions * _DEGREES_OF_FREEDOM / np.maximum(squares, _DEGREES_OF_FREEDOM)
        return coef

    def fit_series_coef(
        self, shared_coef: Array, variances: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the deviations (S, q) and their prior `variances` (q,), which None estimates.

        Backfitting updates one group at a time, for all series at once.
        """
        points = self.points
        n_series = len(points.levels)
        coef = np.zeros((n_series, len(shared_coef)))
        fitted_variances = np.zeros(len(shared_coef)) if variances is None else variances
        effects = (self.matrix @ shared_coef)[points.rows]
        residuals = self._departures - self._units * effects
        noise = points.variances[points.series] * np.maximum(self._compute_noise_ratios(effects), 1)
        blocks = [_GroupEntries(self, group, noise) for group in np.unique(self.groups)]
        for block in blocks * _N_SWEEPS:
            own = block.get_effects(coef)
            partial = residuals[block.points] + own
            scores = block.sum_by_cell(partial / block.noise) / self.inflation
            squared_z = np.square(scores) / (block.precisions + _TINY)
            if variances is None:
                fitted_variances[block.columns] = _estimate_variances(
                    squared_z, block.precisions, shared_coef[block.columns]
                )
            ratios = fitted_variances[block.columns] * block.precisions
            shrinkage = np.maximum(ratios / (1 + ratios), block.compute_own_shrinkage(partial))
            coef[:, block.columns] = shrinkage * scores / (block.precisions + _TINY)
            residuals -= np.bincount(block.points, block.get_effects(coef) - own, len(residuals))
        return coef, fitted_variances

    def compute_loss(self, coef: Array) -> float:
        """Return twice the negative log-likelihood of `coef` (S, q), up to a constant."""
        effects = self._predict_effects(coef)
        noise = self.points.variances[self.points.series] * self._compute_noise_ratios(effects)
        squares = np.square(self._departures - self._units * effects) / noise
        losses = (_DEGREES_OF_FREEDOM + 1) * np.log1p(squares / _DEGREES_OF_FREEDOM)
        return float(losses.sum() / self.inflation)

    def estimate_spread(self, coef: Array) -> float:
        """Return the standard deviation of an effect between occurrences, relative to its size."""
        effects = self._predict_effects(coef)
        variances = self.points.variances[self.points.series]
        squares = np.square(self._departures - self._units * effects) / variances
        signals = np.square(effects) / variances
        excess = np.minimum(squares - np.maximum(self._compute_noise_ratios(effects), 1), signals)
        return float(np.sqrt(max(excess[signals > 1].sum(), 0) / (signals.sum() + _TINY)))

    @cached_property
    def _departures(self) -> Array:
        return np.asarray(self.points.actual - self.points.baselines)

    @cached_property
    def _units(self) -> Array:
        baselines = self.points.baselines
        return np.maximum(baselines, 0) if self.is_multiplicative else np.ones(len(baselines))

    def _predict_effects(self, coef: Array) -> Array:
        return predict_effects(self.matrix, self.points.series, self.points.rows, coef)

    def _compute_noise_ratios(self, effects: Array) -> Array:
        """Return the factor on a departure's variance, as an effect multiplies the baseline's."""
        factors = 1 + effects * self.is_multiplicative
        return np.asarray(1 + _BASELINE_VARIANCE * (np.square(factors) - 1))


class _GroupEntries:
    """The non-zero features of one group at the points. A *cell* is a series and a column."""

    def __init__(self, regression: EventRegression, group: int, noise: Array) -> None:
        points = regression.points
        self.columns = np.flatnonzero(regression.groups == group)
        self.shape = (len(points.levels), len(self.columns))
        entries = regression.matrix[:, self.columns][points.rows].tocoo()
        self.points = entries.row
        self.cells = points.series[self.points] * len(self.columns) + entries.col
        self.values = entries.data
        self.units = regression._units[self.points]
        self.noise = noise[self.points]
        self.inflation = regression.inflation
        # Where columns share a point, each takes a part of its residual.
        overlaps = np.bincount(self.points, self.values)[self.points]
        self.precisions = self.sum_by_cell(self.units * overlaps / self.noise) / self.inflation
        self.counts = self.sum_by_cell(self.values)

    def sum_by_cell(self, values: Array) -> Array:
        totals = np.bincount(self.cells, self.values * values, self.shape[0] * self.shape[1])
        return totals.reshape(self.shape)

    def get_effects(self, coef: Array) -> Array:
        return np.asarray(coef[:, self.columns].ravel()[self.cells] * self.values * self.units)

    def compute_own_shrinkage(self, residuals: Array) -> Array:
        """Return factors near 1 for the cells whose effect is repeated, or else very large."""
        z = residuals / np.sqrt(self.noise)
        evidence = np.where(
            self.counts > 1,
            self.sum_by_cell(z.clip(-_MAX_POINT_Z, _MAX_POINT_Z)),
            self.sum_by_cell(z) / _MAX_POINT_Z,
        )
        is_significant = np.square(evidence) > _MIN_OWN_SQUARED_Z * self.counts
        squared_z = np.square(self.sum_by_cell(z)) / (self.inflation * self.counts + _TINY)
        factors = 1 - np.square(_MIN_OWN_SQUARED_Z / np.maximum(squared_z, _MIN_OWN_SQUARED_Z))
        return np.asarray(is_significant * factors * (self.precisions > 0))


def predict_effects(matrix: Any, series: Array, rows: Array, coef: Array) -> Array:
    """Return matrix[rows[i]] @ coef[series[i]] for each point i."""
    entries = matrix[rows].tocoo()
    products = entries.data * coef[series[entries.row], entries.col]
    return np.bincount(entries.row, products, len(rows)).astype(float, copy=False)


def compute_tick_means(
    points: BaselinePoints, units: Array, is_ordinary: Array
) -> tuple[Array, Array, Array]:
    """Return the robust mean departure and unit (T,) over the series, and their precision."""
    departures = points.actual - points.baselines
    weights = prior = 1 / points.variances[points.series]
    for _ in range(_N_REWEIGHTINGS + 1):
        totals = np.bincount(points.rows, weights, len(is_ordinary))
        means, mean_units = (
            np.bincount(points.rows, weights * each, len(is_ordinary)) / (totals + _TINY)
            for each in (departures, units)
        )
        effects = (means / np.maximum(mean_units, 0.1))[points.rows]
        errors = np.abs(departures - units * effects) * np.sqrt(prior) / np.maximum(1 + effects, 1)
        weights = prior / np.maximum(errors / _MAX_POOLED_Z, 1)
    totals = np.bincount(points.rows, prior, len(is_ordinary))
    is_noise = is_ordinary & (totals > 0)
    squares = np.square(means[is_noise]) * totals[is_noise]
    ratio = estimate_mean_squares(squares, np.zeros(len(squares), int), 1)[0]
    common_variance = max(ratio - 1, 0) * len(squares) / (totals[is_noise].sum() + _TINY)
    return means, mean_units, totals / (1 + common_variance * totals)


def _estimate_variances(squared_z: Array, precisions: Array, shared_coef: Array) -> Array:
    """Return for each column the largest of its own variance, its group's and the floor."""
    clipped = np.minimum(squared_z, _MAX_GROUP_SQUARED_Z).reshape(-1, 1)
    group_variance = estimate_deviation_variances(clipped, precisions.reshape(-1, 1))
    floors = compute_variance_floors(shared_coef, precisions)
    variances = np.maximum(estimate_deviation_variances(squared_z, precisions), group_variance)
    return np.asarray(np.maximum(variances, floors))
