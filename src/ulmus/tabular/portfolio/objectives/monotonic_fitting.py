"""The first fit of a monotonic model: one function for each validation fold, and its calibration.

Every step after the members' outputs is increasing: their average, the inverse of a target
transform or link, the floor at 0, and the logistic function. There is no exact-match table.
"""

from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array, map_parallel
from ulmus.features.metric_learning import LearnedMetric
from ulmus.ridge import Moments, Readout, TrainingBlock
from ulmus.tabular import defaults
from ulmus.tabular.calibration import SoftmaxCalibrator
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.fitting import is_float32_allowed
from ulmus.tabular.model import FitMetadata, Member, TableModel
from ulmus.tabular.monotonic.constraints import UPDATE_BLOCKER, InputConstraints
from ulmus.tabular.monotonic.objectives import (
    MIN_CURVATURE,
    LogisticObjective,
    Objective,
    SquaredObjective,
)
from ulmus.tabular.monotonic.ramps import RampProducts
from ulmus.tabular.monotonic.stagewise import MonotonicFunction, StagewiseFit, TrainingRows
from ulmus.tabular.portfolio import target_transform
from ulmus.tabular.portfolio.objectives.calibration import compute_balancing_shift, fit_calibration
from ulmus.tabular.portfolio.objectives.functions import AbsoluteError, Deviance, make_objective
from ulmus.tabular.portfolio.objectives.targets import scale_targets
from ulmus.tabular.portfolio.split import PortfolioSplit
from ulmus.tabular.portfolio.target_outliers import replace_target_outliers
from ulmus.tabular.targets import ClassTargets, RegressionTargets

_ABSOLUTE_ERROR_SCALE = 0.01  # in target scales; sets the smoothing of the loss that is compared
_IMPORTANCE_ROWS = 500
_LOG_ODDS_TO_LOGITS = np.array([[-0.5, 0.5]])


def fit_monotonic(
    data: Dataset,
    loss: str,
    constraints: InputConstraints,
    effort: defaults.EffortConfig,
    dtype: str,
    seed: int,
) -> TableModel:
    """Fit a regressor or a binary classifier under `constraints`."""
    data.require_room(effort.threshold_nodes)
    objective: Objective = LogisticObjective() if data.is_classification else SquaredObjective()
    if loss == "squared":
        data = target_transform.add_target_transform(replace_target_outliers(data))
    else:
        data, objective = scale_targets(data, loss), RegressionObjective.from_name(loss)
    split = target_transform.add_untransformed_targets(PortfolioSplit.from_dataset(data, effort))
    data = split.data
    dtype = "float32" if is_float32_allowed(data, dtype) and not split.is_small else "float64"
    weight_scale = split.sample.effective_sample_size / split.weight.sum()

    def build_block(rows: UniqueRows, weight: Array) -> TrainingBlock:
        inputs = data.encode_inputs(rows, "float32") * ~constraints.is_withheld
        targets = data.compute_row_targets(rows)[:, -1 if data.is_classification else 0 :]
        weight = rows.weight * rows.repeat_by_unit(weight_scale * weight / rows.unit_weight)
        return TrainingBlock(rows.repeat_by_unit(inputs), targets, weight)

    def build_rows(mask: Array, weight: Array) -> TrainingRows:
        block = build_block(split.sample.take_units(np.flatnonzero(mask)), weight[mask])
        return TrainingRows.from_block(block, objective, dtype)

    def read_block(indices: slice) -> TrainingBlock:
        rows = data.unique_rows.take_units(indices)
        return build_block(rows, rows.unit_weight)

    def fit_fold(fold: int) -> tuple[Member, Array]:
        train = build_rows(split.get_training_mask(fold), split.weight)
        validation = build_rows(split.fold_indices == fold, split.fold_weight)
        fit = StagewiseFit(train, validation, constraints.signs)
        function = fit.fit_function(effort.threshold_nodes, np.random.default_rng([seed, fold]))
        validation_units = data.unique_rows.take_units(split.get_validation_indices(fold))
        outputs = function(data.encode_inputs(validation_units))
        moments = data.compute_moments(function.basis.features, dtype)
        if objective.is_quadratic:
            scaled = moments.scale_weights(weight_scale)
            function = MonotonicFunction.from_moments(scaled, function.basis, function.coef)
        else:
            all_rows = TrainingRows(read_block, len(data.unique_rows), objective, dtype)
            function = all_rows.minimise_loss(function)
        return _build_member(function, moments, data, 1 / len(split.folds)), outputs

    members, by_fold = zip(*map_parallel(fit_fold, split.folds, "Fitting"), strict=True)
    predictions = split.collect_predictions(_expand_outputs(np.concatenate(by_fold), data))
    importances = _compute_importances(members, data)
    calibration: SoftmaxCalibrator | ConformalCalibrator
    means = predictions.outputs
    if isinstance(data.targets, ClassTargets):
        calibration = SoftmaxCalibrator(1.0, 0.0, np.zeros(data.targets.width))
    else:
        select = data.targets.get_transformed_columns
        transformed = replace(
            predictions, outputs=select(means), targets=select(predictions.targets)
        )
        calibration = fit_calibration(data, transformed, LearnedMetric(np.sqrt(importances)))
        means = data.targets.link.invert(means) if data.targets.link else means
    metadata = FitMetadata(
        members[0].fitted_readout.moments.weight,
        float(data.unique_rows.effective_sample_size),
        replace(predictions, outputs=means).score,
        importances,
        loss,
        update_blocker=UPDATE_BLOCKER,
    )
    model = TableModel(data.schema, data.encoder, data.targets, members, calibration, metadata)
    if loss != "squared":
        return _balance_total(model, data)
    mse = np.average(predictions.residuals**2, axis=0, weights=predictions.weight)
    return target_transform.fit_inverse_transform(model, data, predictions, mse)


@dataclass(frozen=True)
class RegressionObjective:
    """A loss of `UlmusRegressor` other than "squared", for one target."""

    loss: Deviance | AbsoluteError
    is_quadratic = False

    @classmethod
    def from_name(cls, name: str) -> RegressionObjective:
        loss = make_objective(name)
        return cls(
            AbsoluteError(_ABSOLUTE_ERROR_SCALE) if isinstance(loss, AbsoluteError) else loss
        )

    def compute_initial_outputs(self, targets: Array, weight: Array) -> Array:
        return np.zeros(1)  # the scaled targets have a median of 0, or a mean of exp(0)

    def compute_losses(self, outputs: Array, targets: Array) -> Array:
        return self.loss.compute_loss(targets[:, 0], outputs[:, 0])

    def compute_newton_terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        residuals = (targets - outputs)[:, 0]
        loss = self.loss.adapt_to_residuals(residuals, np.ones(len(residuals)))
        curvature = loss.compute_curvature(outputs[:, 0])
        if isinstance(loss, AbsoluteError):  # a large residual then shrinks in few steps
            curvature = 1 / np.maximum(1 / curvature, np.abs(residuals))
        curvature = np.maximum(curvature, MIN_CURVATURE * curvature.mean())
        return (loss.compute_score(targets[:, 0], outputs[:, 0]) / curvature)[:, None], curvature


def _expand_outputs(outputs: Array, data: Dataset) -> Array:
    """Convert a classifier's log-odds to a logit for each class."""
    if not data.is_classification:
        return outputs
    return np.asarray(outputs * _LOG_ODDS_TO_LOGITS[:, : data.targets.width])


def _build_member(
    function: MonotonicFunction, moments: Moments, data: Dataset, weight: float
) -> Member:
    alpha = float(np.median(function.basis.penalties))
    coef = _expand_outputs(function.coef, data)
    intercept = _expand_outputs(function.intercept[None], data)[0]
    readout = Readout(moments, alpha, coef, intercept)
    return Member(function.basis.features, readout, alpha, True, "float64", weight)


def _compute_importances(members: tuple[Member, ...], data: Dataset) -> Array:
    """Return the normalised variance that permuting each input adds to the outputs of a sample."""
    inputs = data.encode_inputs(data.unique_rows.sample_units(_IMPORTANCE_ROWS)[0])
    totals = np.zeros(inputs.shape[1])
    for member in members:
        features = member.features
        assert isinstance(features, RampProducts)
        sources = np.where(features.factors, features.columns[features.factors], -1)
        for j in np.unique(sources[sources >= 0]):
            used = np.flatnonzero((sources == j).any(axis=1))
            predict = features.take_nodes(used).make_predictor(member.fitted_readout.coef[used])
            permuted = inputs.copy()
            permuted[:, j] = np.roll(inputs[:, j], 1)  # the units are in random order
            totals[j] += np.square(predict(permuted) - predict(inputs)).sum()
    return np.asarray(totals / (totals.sum() or 1.0))


def _balance_total(model: TableModel, data: Dataset) -> TableModel:
    """Shift the outputs so that the training predictions have the total of the targets."""
    assert isinstance(model.targets, RegressionTargets)
    rows = data.unique_rows
    outputs = model.compute_outputs(data.table)[rows.rows]
    shift = compute_balancing_shift(model.targets, outputs, rows.weight)
    readouts = (
        replace(m.fitted_readout, intercept=m.fitted_readout.intercept + shift)
        for m in model.members
    )
    pairs = zip(model.members, readouts, strict=True)
    return replace(model, members=tuple(replace(m, readout=readout) for m, readout in pairs))
