"""Fit a network's readouts under each `loss` other than "squared".

These have no closed-form leave-one-out, so their validation outputs come from cross-validation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.base import BaseEstimator

from ulmus.blocks import Array, ceil_div, checks, get_block_rows, map_blocks
from ulmus.features.base import FeatureMap, make_predictor
from ulmus.features.kernels import compute_squared_distances
from ulmus.ridge import Readout, factorise_moments
from ulmus.tabular import fitting
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.fitting import MemberFit, ValidationSample, fit_member
from ulmus.tabular.model import Member
from ulmus.tabular.schema import CACHE_BLOCK_CELLS
from ulmus.tabular.targets import RegressionTargets

type Loss = Huber | Quartic  # about r^2 at r = `scale`, so that `alpha` keeps its meaning

_N_FOLDS = 4  # a cross-validation fold is at most about 1 / _N_FOLDS of the data
_MAX_ITERATIONS = 40
_TOLERANCE = 1e-5  # stop at a smaller decrease, relative to the loss of residuals of size `scale`
_MAX_STEP = 4.0  # of the line search; 1 reaches the reweighted solution
_ABSOLUTE_SMOOTHING = 0.02  # in median residuals: the absolute loss is quadratic below this
_HUBER_THRESHOLD = 2.0  # in median residuals: 1.35 normal deviations, which is 95 % efficient
_N_PILOT_FITS = 3  # squared-loss fits that estimate `alpha` and the median residual
_OUTLIER_THRESHOLD = 8.0  # in median residuals: a pilot fit gives such a row a quarter weight


@dataclass(repr=False, eq=False)
class FuzzyTargets(BaseEstimator):  # type: ignore[misc]
    """Soft class targets, after Komori et al. (1993), to pass as the `loss` of a classifier.

    A row's target is 1 for its own class, and exp(-a d^2) for each other class, where d is the
    distance to the nearest representative of that class. So a row near a class boundary does not
    train the model to rule out the other side.

    Args:
        sharpness: Sets a = sharpness / (the median d^2 from a row to the nearest other class).
        n_representatives: The maximum number of rows that represent one class.
    """

    sharpness: float = 3.0
    n_representatives: int = 256

    def soften(self, data: Dataset) -> Dataset:
        """Return `data` with the soft targets, as unscaled regression targets."""
        sharpness = checks.check_number("sharpness", self.sharpness, above=0)
        limit = checks.count("n_representatives", self.n_representatives)
        rows = data.unique_rows.rows
        k = data.targets.width
        labels = data.encoded_targets[rows, 0]
        squares = data.unique_rows.repeat_by_unit(_compute_class_distances(data, labels, limit))
        squares[np.arange(len(labels)), labels] = np.inf
        nearest = squares.min(axis=1)
        nearest = nearest[np.isfinite(nearest) & (nearest > 1e-12)]
        soft_targets = np.zeros((len(data.encoded_targets), k))
        median = np.median(nearest) if len(nearest) else 1
        soft_targets[rows] = np.exp(-sharpness / median * squares)
        soft_targets[rows, labels] = 1
        unscaled = RegressionTargets(data.targets.names, False, np.zeros(k), np.ones(k))
        return replace(data, targets=unscaled, encoded_targets=soft_targets)


@dataclass(frozen=True)
class Huber:
    """Quadratic in |r| up to `threshold`, and then linear with a slope of 2 * `scale`."""

    scale: float
    threshold: float
    quantile: float = 0.5  # for one target only: other values give a quantile loss

    @classmethod
    def from_absolute(cls, scale: float, quantile: float = 0.5) -> Huber:
        """Return a smoothed absolute loss."""
        return cls(scale, _ABSOLUTE_SMOOTHING * scale, quantile)

    def compute_loss(self, residuals: Array) -> Array:
        norms = np.linalg.norm(residuals, axis=1)
        clipped = np.minimum(norms, self.threshold)
        slope = self._compute_slope(residuals)
        return np.asarray(slope * clipped * (2 * norms - clipped) / self.threshold)

    def compute_weight(self, residuals: Array) -> Array:
        norms = np.linalg.norm(residuals, axis=1)
        return np.asarray(self._compute_slope(residuals) / np.maximum(norms, self.threshold))

    def _compute_slope(self, residuals: Array) -> Array:
        return 2 * self.scale * np.where(residuals[:, 0] > 0, self.quantile, 1 - self.quantile)


@dataclass(frozen=True)
class Quartic:
    """r^4 / (2 scale^2) (Han 2011)."""

    scale: float

    def compute_loss(self, residuals: Array) -> Array:
        return np.asarray(np.square(np.square(residuals).sum(axis=1) / self.scale) / 2)

    def compute_weight(self, residuals: Array) -> Array:
        return np.asarray(np.square(residuals / self.scale).sum(axis=1) + 1e-6)


def check_loss(loss: Any, *, is_classification: bool) -> str:
    """Validate the `loss` parameter, and return its name."""
    if not is_classification:
        names = ("squared", "absolute", "huber", "quartic")
        return checks.check_choice("loss", loss, names, " for a regressor")
    if isinstance(loss, FuzzyTargets):
        return "fuzzy"
    return checks.check_choice("loss", loss, ("squared", "fuzzy"), " for a classifier")


def fit_member_with_loss(
    loss: str | FuzzyTargets,
    data: Dataset,
    features: FeatureMap,
    alpha: float | None,
    dtype: str,
    validation: ValidationSample,
) -> MemberFit:
    """Like `fit_member`, under any `loss` that `check_loss` accepts."""

    def fit_squared(training: Dataset, sample: ValidationSample) -> MemberFit:
        return fit_member(training, features, alpha, dtype, sample)

    if loss == "squared":
        return fit_squared(data, validation)
    if loss == "quartic":
        pilot = fit_squared(data, validation)
        rmse = np.sqrt(validation.collect_predictions(data, pilot.outputs).mean_squared_error)
        return _refit_with_loss(Quartic(max(float(rmse), 1e-12)), pilot.member, data, validation)
    if loss in ("absolute", "huber"):
        member, scale = _fit_robust_pilot(data, validation, fit_squared)
        threshold = _HUBER_THRESHOLD * scale
        huber = Huber(threshold, threshold) if loss == "huber" else Huber.from_absolute(scale)
        return _refit_with_loss(huber, member, data, validation)
    soften = (loss if isinstance(loss, FuzzyTargets) else FuzzyTargets()).soften
    member = fit_squared(soften(data), validation).member
    return _cross_validate(
        member, data, validation, lambda train: _solve_ridge(member, soften(train))
    )


def minimise_loss(
    loss: Loss,
    readout: Readout,
    solve_weighted: Callable[[Array], Readout],
    compute_residuals: Callable[[Readout], Array],
    weight: Array,
) -> Readout:
    """Minimise sum_i weight_i loss(r_i) + alpha |B|^2 from an initial `readout`.

    This is iteratively reweighted least squares. `solve_weighted` returns the ridge readout for
    row weights of weight * loss'(r) / 2r, which gives a descent direction. A line search finds the
    step: about 1/3 for the quartic loss, as in Newton's method, and above 1 for the absolute loss.
    """
    residuals = compute_residuals(readout)
    for _ in range(_MAX_ITERATIONS):
        proposal = solve_weighted(weight * loss.compute_weight(residuals))
        change = compute_residuals(proposal) - residuals
        direction = proposal.coef - readout.coef
        step, decrease = search_line(
            loss.compute_loss,
            (residuals, change),
            weight,
            (readout.coef, direction),
            proposal.alpha,
        )
        coef = readout.coef + step * direction
        intercept = readout.intercept + step * (proposal.intercept - readout.intercept)
        readout = replace(proposal, coef=coef, intercept=intercept)
        residuals = residuals + step * change
        if decrease <= _TOLERANCE * loss.scale**2 * weight.sum():
            break
    return readout


def search_line(
    compute_loss: Callable[[Array], Array],
    values: tuple[Array, Array],
    weight: Array,
    coef: tuple[Array, Array],
    alpha: float,
) -> tuple[float, float]:
    """Minimise weight @ compute_loss(values) + alpha |coef|^2 along a line.

    `values` and `coef` are each a starting point and its change for a step of 1.

    Returns:
        The best step, and the decrease of the objective.
    """
    (start, change), (start_coef, direction) = values, coef
    initial_loss = compute_loss(start)
    slope = 2 * np.vdot(start_coef, direction)
    curvature = np.vdot(direction, direction)

    def compute_increase(step: float) -> float:
        # Subtracted row by row, as an outlier's loss in the sums would cause cancellation.
        increase = weight @ (compute_loss(start + step * change) - initial_loss)
        return float(increase + alpha * step * (slope + step * curvature))

    result = minimize_scalar(compute_increase, bounds=(0, _MAX_STEP), method="bounded")
    return float(result.x), -float(result.fun)


def _fit_robust_pilot(
    data: Dataset,
    validation: ValidationSample,
    fit_squared: Callable[[Dataset, ValidationSample], MemberFit],
) -> tuple[Member, float]:
    """Return a squared-loss member that downweights outliers, and its median residual."""
    weight = data.unique_rows.weight
    residuals = data.compute_row_targets(data.unique_rows)  # already centred on the median
    scale = compute_median_norm(residuals, weight)
    for _ in range(_N_PILOT_FITS):
        ratio = np.linalg.norm(residuals, axis=1) / (_OUTLIER_THRESHOLD * scale)
        reweighted = _replace_weight(data, weight / (1 + np.minimum(ratio, 1e15) ** 2) ** 2)
        sample = ValidationSample.from_dataset(reweighted, validation.excluded)
        pilot = fit_squared(reweighted, sample)
        predictions = sample.collect_predictions(reweighted, pilot.outputs)
        scale = compute_median_norm(predictions.residuals, predictions.weight)
        residuals = _compute_residuals(pilot.member, data, pilot.member.fitted_readout)
    return pilot.member, scale


def _refit_with_loss(
    loss: Loss, pilot: Member, data: Dataset, validation: ValidationSample
) -> MemberFit:
    def fit_readout(training: Dataset) -> Readout:
        def solve_weighted(weight: Array) -> Readout:
            return _solve_ridge(pilot, _replace_weight(training, weight))

        compute_residuals = partial(_compute_residuals, pilot, training)
        weight = training.unique_rows.weight
        # Start from a solve on `training` alone, because `pilot` was also fitted on held-out rows.
        loss_weight = loss.compute_weight(compute_residuals(pilot.fitted_readout))
        initial = solve_weighted(weight * np.minimum(loss_weight, 1))
        return minimise_loss(loss, initial, solve_weighted, compute_residuals, weight)

    return _cross_validate(replace(pilot, readout=fit_readout(data)), data, validation, fit_readout)


def _cross_validate(
    member: Member, data: Dataset, validation: ValidationSample, fit: Callable[[Dataset], Readout]
) -> MemberFit:
    """Predict each fold of the `validation` units with a readout fitted on all other units."""
    if (n := len(data.unique_rows)) < 2:
        return MemberFit(member, _compute_outputs(member, data, member.fitted_readout))
    indices = validation.find_indices(data.unique_rows)
    n_folds = min(ceil_div(_N_FOLDS * len(indices), n), len(indices))
    outputs = np.empty((len(indices), data.targets.width))
    folds = validation.rows.assign_folds(n_folds)
    for fold in np.unique(folds):
        held_out = indices[folds == fold]
        readout = fit(data.exclude_units(held_out))
        outputs[folds == fold] = _compute_outputs(member, data.select_units(held_out), readout)
    return MemberFit(member, outputs)


def _solve_ridge(member: Member, data: Dataset) -> Readout:
    for precision in fitting.get_candidate_dtypes(data, member.features, member.dtype):
        moments = data.compute_moments(member.features, precision)
        solver = factorise_moments(moments, member.alpha, data.device)
        if fitting.is_well_conditioned(solver, member.alpha):
            break
    return Readout.from_factorisation(solver, member.alpha)


def _compute_outputs(member: Member, data: Dataset, readout: Readout) -> Array:
    """Return the (units, k) outputs of `readout` on the features of `member`."""
    predict = make_predictor(member.features, readout.coef)

    def predict_block(indices: slice) -> Array:
        return predict(data.encode_inputs(data.unique_rows.take_units(indices), member.dtype))

    block_rows = get_block_rows(member.features.width, CACHE_BLOCK_CELLS)
    outputs = np.vstack(list(map_blocks(predict_block, len(data.unique_rows), block_rows)))
    return np.asarray(outputs + readout.intercept)


def _compute_residuals(member: Member, data: Dataset, readout: Readout) -> Array:
    outputs = data.unique_rows.repeat_by_unit(_compute_outputs(member, data, readout))
    return np.asarray(data.compute_row_targets(data.unique_rows) - outputs)


def _replace_weight(data: Dataset, weight: Array) -> Dataset:
    return replace(data, unique_rows=replace(data.unique_rows, weight=weight))


def compute_median_norm(residuals: Array, weight: Array) -> float:
    """Return the weighted median norm of the non-zero `residuals`, or 1 if there are none."""
    norms = np.linalg.norm(residuals, axis=1)
    weight = weight * (norms > 0)
    if not weight.any():
        return 1.0
    return float(np.quantile(norms, 0.5, weights=weight, method="inverted_cdf"))


def _compute_class_distances(data: Dataset, labels: Array, limit: int) -> Array:
    """Return the (units, k) squared distances to the nearest of `limit` rows of each class."""
    rows = data.unique_rows
    unit_indices = rows.repeat_by_unit(np.arange(len(rows)))
    # The units are sorted by hash, so the first of each class are a random sample.
    representatives = {
        label: data.select_units(unit_indices[labels == label][:limit]).inputs
        for label in np.unique(labels)
    }

    def measure_block(indices: slice) -> Array:
        inputs = data.encode_inputs(rows.take_units(indices))
        squares = np.full((len(inputs), data.targets.width), np.inf)
        for label, points in representatives.items():
            squares[:, label] = compute_squared_distances(inputs, points).min(axis=1)
        return squares

    return np.vstack(list(map_blocks(measure_block, len(rows), get_block_rows(limit))))
