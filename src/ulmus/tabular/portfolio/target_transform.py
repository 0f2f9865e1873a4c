"""Selection of a square-root or log transform for long-tailed regression targets.

The features and the intervals are fitted to the transformed target. The readouts predict both the
transformed and the untransformed target, and `PowerTransform.weight` averages the two predictions.
"""

from dataclasses import MISSING, fields, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.metric_learning import LearnedMetric
from ulmus.ridge import TrainingBlock, prepare_validation
from ulmus.tabular import defaults
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.model import TableModel
from ulmus.tabular.portfolio.split import PortfolioSplit, clip_sample_weights
from ulmus.tabular.targets import PowerTransform, RegressionTargets

_LOG_POWER = 1e-6  # the power transform tends to the logarithm as its power tends to 0
_TINY = 1e-100  # replaces 0 as a divisor


def add_target_transform(data: Dataset) -> Dataset:
    """Give each regression target the transform under which a pilot model predicts it best."""
    if not isinstance(data.targets, RegressionTargets):
        return data
    sample = data.sample_subset(defaults.TRANSFORM_PILOT_ROWS)
    rows = sample.unique_rows
    targets = sample.aggregate_targets(rows)[0]
    weight = rows.unit_weight if rows.has_repeats else clip_sample_weights(rows.unit_weight)
    by_target = [_propose_transforms(column[:, None]) for column in targets.T]
    if len(targets) < defaults.MIN_TRANSFORM_ROWS or max(map(len, by_target)) == 1:
        return data
    pairs = [(each, targets[:, [j]]) for j, proposed in enumerate(by_target) for each in proposed]
    transformed = np.hstack([transform(target) for transform, target in pairs])
    outputs = _predict_pilot_loo(sample.inputs, transformed, weight / weight.mean(), rows.groups)
    errors = {
        transform: _compute_transform_error(transform, outputs[:, [i]], target, weight)
        for i, (transform, target) in enumerate(pairs)
    }
    best = [min(proposed, key=errors.__getitem__) for proposed in by_target]
    if all(transform.power == 1 for transform in best):
        return data
    return replace(data, targets=replace(data.targets, power_transform=_join_transforms(best)))


def add_untransformed_targets(split: PortfolioSplit) -> PortfolioSplit:
    """Append the untransformed targets to the ridge targets, if those are transformed."""
    targets = split.data.targets
    if not isinstance(targets, RegressionTargets) or not (transform := targets.power_transform):
        return split
    transform = replace(transform, weight=np.zeros_like(transform.power))
    data = replace(split.data, targets=replace(targets, power_transform=transform))
    return replace(split, data=data)


def fit_inverse_transform(
    model: TableModel, data: Dataset, predictions: OutOfSamplePredictions, validation_mse: Array
) -> TableModel:
    """Fit the smearing and the weight of the transform, if there is one, and score the result.

    Args:
        model: The fitted ensemble.
        data: Its training data.
        predictions: Its validation outputs for all ridge targets.
        validation_mse: The validation counterpart of `model.training_mse`.
    """
    targets = model.targets
    if not isinstance(targets, RegressionTargets) or not (transform := targets.power_transform):
        return model
    transform = _fit_smearing(transform, targets.get_transformed_columns(predictions.residuals))
    transformed, untransformed = np.hsplit(predictions.outputs, 2)
    actual = np.hsplit(predictions.targets, 2)[1]
    difference = transform.estimate_mean(transformed) - untransformed
    covariance = predictions.weight @ (difference * (actual - untransformed))
    least_squares = covariance / np.maximum(predictions.weight @ difference**2, _TINY)
    weight = np.clip(least_squares, *defaults.TRANSFORM_WEIGHT_RANGE)
    weight = np.minimum(weight, _compute_max_weight(transform, model, data))
    weight[weight < defaults.MIN_TRANSFORM_WEIGHT] = 0
    mse = targets.get_transformed_columns(np.maximum(validation_mse, model.training_mse))
    transform = replace(transform, weight=weight, reference_mse=np.maximum(mse, _TINY))
    outputs = transform.combine_outputs(predictions.outputs, weight)
    score = replace(predictions, outputs=outputs, targets=actual).score
    return replace(
        model,
        targets=replace(targets, power_transform=transform),
        fit_metadata=replace(model.fit_metadata, loo_score=score),
    )


def make_log_transform(targets: Array, units: Array) -> PowerTransform:
    """Return sign(y) log(1 + |y| / unit), with unit variance on the (n, k) `targets`."""
    pairs = zip(targets.T, units, strict=True)
    return _join_transforms([_make_transform(y[:, None], 0, u, _LOG_POWER) for y, u in pairs])


def _join_transforms(transforms: list[PowerTransform]) -> PowerTransform:
    required = [field.name for field in fields(PowerTransform) if field.default is MISSING]
    return PowerTransform(*(np.hstack([getattr(t, name) for t in transforms]) for name in required))


def _compute_max_weight(transform: PowerTransform, model: TableModel, data: Dataset) -> Array:
    """Return the (k,) largest weights that keep each bias within its limit on the training rows.

    Biases are relative to the distance of the target from the transform's pivot or, over all
    rows, from 0 if that is less.
    """
    rows, weight = data.unique_rows.sample_units(MAX_SAMPLE_UNITS)
    outputs = model.compute_outputs(data.table.take_rows(rows.unit_rows), data.device)
    transformed, untransformed = np.hsplit(outputs, 2)
    actual = np.hsplit(data.aggregate_targets(rows)[0], 2)[1]
    inverse = transform.estimate_mean(transformed)
    smearing = np.abs(inverse - transform.inverse_transform(transformed))
    magnitude = np.abs(actual - transform.pivot) + transform.unit
    targets = data.targets
    assert isinstance(targets, RegressionTargets)
    absolute_sum = weight @ np.abs(actual + targets.offset / targets.scale)
    total = np.minimum(weight @ magnitude, absolute_sum + _TINY)
    # The untransformed readout has the exact sum on all rows, so it removes the sampling noise.
    overall_bias = np.abs(weight @ (inverse - untransformed)) / total
    # The smearing is the same for all rows. The larger it is, the more it can be wrong for some.
    smearing_size = (weight @ smearing) / total
    terms = weight[:, None] * np.array([inverse - actual, inverse - untransformed, magnitude])
    segment_bias = _compute_max_segment_bias(data.encode_inputs(rows), terms)
    excess = (
        overall_bias / defaults.MAX_OVERALL_BIAS,
        smearing_size / defaults.MAX_SMEARING_SIZE,
        segment_bias / defaults.MAX_SEGMENT_BIAS,
    )
    return np.asarray(1 / np.max(excess, axis=0, initial=1))


def _compute_max_segment_bias(inputs: Array, terms: Array) -> Array:
    """Return the (k,) largest relative bias among the rows on one side of an input's quantile.

    `terms` (3, n, k) holds each row's error, its difference from the untransformed readout, and
    its magnitude. The first alone includes noise and shrinkage that both readouts have, and the
    second includes the other readout's error, so the bias is the part on which they agree.
    """
    largest = np.zeros(terms.shape[2])
    for thresholds in np.quantile(inputs, defaults.SEGMENT_QUANTILES, axis=0):
        for is_member in (inputs < thresholds, inputs > thresholds):
            is_large = is_member.sum(axis=0) >= defaults.MIN_SEGMENT_ROWS
            error, difference, magnitude = is_member[:, is_large].T.astype(float) @ terms
            bias = np.minimum(np.abs(error), np.abs(difference)) * (error * difference > 0)
            largest = np.maximum(largest, (bias / magnitude).max(axis=0, initial=0))
    return largest


def _fit_smearing(transform: PowerTransform, residuals: Array) -> PowerTransform:
    """Summarise the residuals by the centred means of equal-frequency bins."""
    n_bins = min(defaults.SMEARING_RESIDUALS, len(residuals))
    bins = np.array_split(np.sort(residuals, axis=0), n_bins)
    means = np.array([values.mean(axis=0) for values in bins])
    return replace(transform, errors=means - means.mean(axis=0))


def _propose_transforms(target: Array) -> list[PowerTransform]:
    """Return the identity, and then the transforms that suit the tails of `target` (n, 1)."""
    low, q25, median, q75, high = np.quantile(target, [0, 0.25, 0.5, 0.75, 1])
    transforms = [_make_transform(target, median, 1.0, 1.0)]
    if median in (low, high):  # no transform spreads out a point mass, such as many zeros
        return transforms
    for pivot, opposite_end in ((low, high), (high, low)):  # one long tail: pivot on the other end
        short_tail = abs(pivot - median)
        if abs(opposite_end - median) > defaults.MIN_SKEW_RATIO * short_tail:
            unit = defaults.SKEW_UNIT_FRACTION * short_tail
            transforms += [_make_transform(target, pivot, unit, p) for p in (0.5, _LOG_POWER)]
    if high - low > defaults.MIN_RANGE_RATIO * (q75 - q25) > 0:  # two long tails
        transforms.append(_make_transform(target, median, q75 - q25, _LOG_POWER))
    return transforms


def _make_transform(target: Array, pivot: float, unit: float, power: float) -> PowerTransform:
    """Return the transform with these parameters that gives `target` unit variance."""
    max_distance = np.abs(target - pivot).max() / unit
    one = np.ones(1)  # each field has one value per target
    unscaled = PowerTransform(
        pivot * one, unit * one, power * one, max_distance * one, one, np.zeros((1, 1))
    )
    return replace(unscaled, scale=np.array([unscaled(target).std() or 1.0]))


def _predict_pilot_loo(inputs: Array, targets: Array, weight: Array, groups: Array | None) -> Array:
    """Return the leave-one-out outputs (n, k) of a small kernel model, with an alpha per target."""
    euclidean = LearnedMetric(np.ones(inputs.shape[1]))
    landmarks = inputs[: defaults.TRANSFORM_PILOT_NODES]
    features = LaplaceNodes.from_landmarks(euclidean, landmarks)(inputs)
    if inputs.shape[1] <= defaults.MAX_TRANSFORM_PILOT_LINKS:
        features = np.hstack([features, defaults.TRANSFORM_PILOT_LINK_GAIN * inputs])
    loo = prepare_validation(TrainingBlock(features, targets, weight), groups)
    residuals = np.array([loo.compute_residuals(a) for a in defaults.TRANSFORM_PILOT_ALPHAS])
    best = np.einsum("ank,n->ak", np.square(residuals), weight).argmin(axis=0)
    return np.asarray(targets - np.take_along_axis(residuals, best[None, None], axis=0)[0])


def _compute_transform_error(
    transform: PowerTransform, outputs: Array, target: Array, weight: Array
) -> float:
    """Return the geometric mean of the L2 and L1 errors, after inverting `transform`.

    A few rows dominate the L2 error. The L1 error is more stable but favours the median, so a
    transform with a significantly biased mean gets an infinite error.
    """
    predicted = _fit_smearing(transform, transform(target) - outputs).estimate_mean(outputs)
    errors = (predicted - target)[:, 0]
    error = float((np.sqrt(weight @ errors**2) * (weight @ np.abs(errors))) ** 0.5)
    if transform.power == 1:  # favour the identity, so that a transform must win by a margin
        return defaults.MAX_TRANSFORM_ERROR_RATIO * error
    max_bias = defaults.MAX_TRANSFORM_BIAS * np.linalg.norm(weight * errors)
    return np.inf if abs(weight @ errors) > max_bias else error
