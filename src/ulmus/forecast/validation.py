"""The validation windows at the end of each series, and the ensemble weights fitted on them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ulmus.blocks import Array, ceil_div
from ulmus.forecast import defaults
from ulmus.forecast.defaults import MIN_POOLED_POINTS
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.ridge import fit_ensemble_weights
from ulmus.timeseries.panel import Panel, Windows, compute_sample_fraction

_MAX_CELLS = 2**21  # windows times horizon steps


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """Windows whose forecasts start after the training part of their series."""

    data: PreprocessedPanel  # all the data, scaled by the statistics of the training part
    windows: Windows
    targets: Array  # (n, H), NaN where missing or past the end of the series
    absolute_loss: bool

    @classmethod
    def from_data(cls, data: PreprocessedPanel, horizon: int, *, absolute_loss: bool) -> Self:
        lengths = data.panel.lengths
        # Windows that extend past the end are used only where complete ones are few.
        min_stop = data.train_lengths + defaults.MIN_VALIDATION_ORIGINS
        stop = np.minimum(np.maximum(lengths - horizon + 1, min_stop), lengths)
        sample = _sample_windows(data, stop, defaults.MAX_VALIDATION_WINDOWS, horizon)
        return cls(data, *sample, absolute_loss)

    @property
    def horizon(self) -> int:
        return int(self.targets.shape[1])

    @property
    def n_independent(self) -> float:
        """The effective sample size: the number of non-overlapping horizons."""
        n_held_out = self.data.panel.lengths - self.data.train_lengths
        n_steps = n_held_out[np.unique(self.windows.series)].sum()
        return float(min(n_steps / self.horizon, len(self.windows)))

    @property
    def is_small_sample(self) -> bool:
        """Whether sampling noise may decide which candidate has the lowest error."""
        return self.n_independent < defaults.SMALL_SAMPLE_HORIZONS

    def sample_earlier_set(self) -> ValidationSet:
        """Return windows from the training part, which are out of sample for local models."""
        stop = self.data.train_lengths
        first = stop - defaults.EARLIER_PERIODS * (self.data.panel.lengths - stop)
        first = np.maximum(first, max(2 * self.data.season + 1, MIN_POOLED_POINTS))
        data = replace(self.data, train_lengths=first)
        sample = _sample_windows(data, stop, defaults.MAX_EARLIER_WINDOWS, self.horizon)
        return ValidationSet(data, *sample, self.absolute_loss)

    def take_rows(self, rows: slice | Array) -> ValidationSet:
        return replace(self, windows=self.windows[rows], targets=self.targets[rows])

    def limit_cells(self, n_cells: int, min_windows: int) -> ValidationSet:
        """Keep evenly spaced windows: about `n_cells` steps in all, or else `min_windows`."""
        n_windows = min(max(n_cells // self.horizon, min_windows), len(self.windows))
        return self.take_rows(np.arange(n_windows) * len(self.windows) // max(n_windows, 1))

    def find_scored_points(self, errors: Array) -> Array:
        """Return the positions of the distinct observations that have an error in `errors`."""
        first = self.windows.get_value_indices(self.data.panel)
        is_scored = np.zeros(len(self.data.targets), bool)
        is_scored[(first[:, None] + np.arange(self.horizon))[~np.isnan(errors)]] = True
        return np.flatnonzero(is_scored)

    def compute_residuals(self, forecasts: Array, steps: slice | Array = slice(None)) -> Array:
        """Return target minus forecast, or 0 if missing; scaled as in MASE under absolute loss."""
        residuals: Array = np.nan_to_num(self.targets[:, steps] - forecasts, copy=False)
        if self.absolute_loss:
            residuals /= self.data.scaling.naive_mae[self.windows.series, None]
        return residuals

    def compute_error(self, forecasts: Array, steps: slice | Array = slice(None)) -> float:
        residuals = self.compute_residuals(forecasts, steps)
        return float(np.mean(np.abs(residuals) if self.absolute_loss else np.square(residuals)))


def count_validation_steps(
    panel: Panel, requested: int | None, horizon: int, min_train_length: int
) -> Array:
    """Return how many final steps of each series to hold out: (S,).

    By default it is a fifth of the informative points, and at least two horizons. It is capped at
    a third of them (a half, if one horizon needs it), and lower in a panel with many series.
    """
    if requested is not None:
        return np.asarray(np.minimum(requested, _count_surplus(panel.lengths, min_train_length)))
    positions = _find_informative_points(panel)
    ends = np.searchsorted(positions, panel.offsets)
    counts = np.diff(ends)
    surplus = _count_surplus(counts, min_train_length)
    n_origins = max(defaults.TARGET_VALIDATION_ORIGINS // max(int((surplus > 0).sum()), 1), 4)
    minimum = max(2 * horizon, defaults.MIN_VALIDATION_STEPS)
    preferred = np.maximum(counts // defaults.VALIDATION_DIVISOR, minimum)
    maximum = np.maximum(counts // 3, np.minimum(horizon + 2, counts // 2))
    n_points = np.minimum(np.min([preferred, maximum, surplus], axis=0), horizon + n_origins)
    first_held_out = np.append(positions, 0)[ends[1:] - n_points]
    return np.where(n_points > 0, panel.offsets[1:] - first_held_out, 0)


def fit_member_weights(
    forecasts: list[Array], validation: ValidationSet, prior: Array, *, best_only: bool
) -> Array:
    """Fit weights w on the simplex. With `best_only`, give the best member all the weight.

    They minimise error(w) / error(best member) + strength |w - prior|^2, where the prior is first
    reweighted as by `reweight_prior`, and the strength falls as the validation set grows.
    """
    prior = prior / prior.sum()
    if not len(validation.windows):
        return np.asarray(np.eye(len(prior))[0] if best_only else prior)
    residuals, errors = _score_forecasts(forecasts, validation)
    if best_only:
        return np.asarray(np.eye(len(prior))[errors.argmin()])
    weights = prior = _compute_posterior(prior, errors, validation)
    strength = defaults.ENSEMBLE_PRIOR_STRENGTH / validation.n_independent
    strength += defaults.BASE_PRIOR_STRENGTH
    # Absolute loss uses iteratively reweighted least squares. Only the last iteration prunes.
    n_unpruned = 4 if validation.absolute_loss else 0
    for min_weight in [0.0] * n_unpruned + [defaults.MIN_ENSEMBLE_WEIGHT]:
        point_weights = 1.0
        if validation.absolute_loss:
            point_weights = 1 / (2 * np.abs(weights @ residuals) + 0.05 * errors.min())
        gram = (residuals * point_weights) @ residuals.T / residuals.shape[1] / errors.min()
        weights = fit_ensemble_weights(
            gram, prior=prior, prior_strength=strength, min_weight=min_weight
        )
    return weights


def reweight_prior(prior: Array, forecasts: list[Array], validation: ValidationSet) -> Array:
    """Return `prior` reweighted towards the forecasts with low error. Its sum is unchanged."""
    if not len(validation.windows):
        return prior
    _, errors = _score_forecasts(forecasts, validation)
    return np.asarray(prior.sum() * _compute_posterior(prior, errors, validation))


def _score_forecasts(forecasts: list[Array], validation: ValidationSet) -> tuple[Array, Array]:
    """Return the residuals (members, points) and the errors (members,)."""
    steps = slice(None, None, ceil_div(validation.horizon, defaults.MAX_SCORED_STEPS))
    rows = [validation.compute_residuals(each[:, steps], steps).ravel() for each in forecasts]
    residuals = np.array(rows)
    power = 1 if validation.absolute_loss else 2
    return residuals, np.mean(np.abs(residuals) ** power, axis=1) + 1e-20


def _compute_posterior(prior: Array, errors: Array, validation: ValidationSet) -> Array:
    """Multiply `prior` by a power of the relative accuracy that grows with the sample size."""
    n = validation.n_independent
    exponent = defaults.REWEIGHTING_EXPONENT * (2 if validation.absolute_loss else 1)
    confidence = n / (n + defaults.REWEIGHTING_PRIOR_COUNT)
    weights = prior * (errors.min() / errors) ** (confidence * exponent)
    return np.asarray(weights / weights.sum())


def _sample_windows(
    data: PreprocessedPanel, stop: Array, max_windows: int, horizon: int
) -> tuple[Windows, Array]:
    """Sample pooled series' origins from `data.train_lengths` to `stop`, with their targets."""
    first = data.train_lengths
    stop = np.where(data.scaling.is_pooled, stop, 0)
    fraction = compute_sample_fraction(min(max_windows, _MAX_CELLS // horizon), first, stop)
    windows = Windows.sample_ranges(data.panel, first, stop, fraction)
    targets = data.get_targets(windows, horizon)
    actual = windows.get_targets(data.panel, data.panel.values, horizon)  # with disturbances
    has_target = np.flatnonzero(~np.isnan(actual).all(axis=1))
    return windows[has_target], targets[has_target]


def _count_surplus(lengths: Array, min_train_length: int) -> Array:
    """Return how many points each series has beyond those that training needs."""
    required = np.where(lengths >= min_train_length, min_train_length, MIN_POOLED_POINTS)
    return np.asarray(np.maximum(lengths - required, 0))


def _find_informative_points(panel: Panel) -> Array:
    """Return the observations' positions. A constant prefix keeps only its last few points."""
    first_values = np.repeat(np.append(panel.values, 0)[panel.starts], panel.lengths)
    is_observed = ~np.isnan(panel.values)
    positions = np.arange(len(panel.values))
    changes = np.append(positions[is_observed & (panel.values != first_values)], len(positions))
    starts = changes[np.searchsorted(changes, panel.starts)] - MIN_POOLED_POINTS
    return np.flatnonzero(is_observed & (positions >= np.repeat(starts, panel.lengths)))
