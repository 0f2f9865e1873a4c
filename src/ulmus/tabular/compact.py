"""Reduce a table model to what prediction needs, for `save(path, compact=True)`.

The result is a `TableModel` too, so it shares all prediction code. Its kernels are in dual form,
and its largest arrays are rounded to multiples of a power of two, which `store.packing` stores as
small integers. Rounding to a step s adds independent errors of variance s^2 / 12, so each step
follows from the variance that may be added to the outputs: a fraction of their squared error.
"""

from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.features import FeatureMap
from ulmus.features.dual import DUAL_CLASSES, DualLaplaceNodes, convert_to_dual, split_coef
from ulmus.features.links import Joined
from ulmus.features.metric_learning import LearnedMetric
from ulmus.messages import InputError
from ulmus.ridge import Gram, Readout
from ulmus.store import RecordSpec, compute_packed_size, register_records
from ulmus.store.schema import get_class_spec
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.encoder import Encoder
from ulmus.tabular.explanation.background import add_background_weight
from ulmus.tabular.model import Member, TableModel

# The variance that rounding may add, as fractions of the mean squared training error.
# The first that gives a file of at most `_MAX_FILE_BYTES` is used, or else the last.
_ROUNDING_TOLERANCES = (2e-7, 8e-6, 1e-4, 1e-3, 8e-3)
_MAX_FILE_BYTES = 950_000
_MIN_ENSEMBLE_WEIGHT = 0.1  # a member with less is rounded as if it had this weight
_UNIFORM_VARIANCE = 1 / 12  # of a rounding error, for a step of 1
_MAX_MATERN_SLOPE = np.exp(-1.0)  # of (1 + r) exp(-r); that of the Laplace kernel is 1
_METRIC_STEP_FACTOR = 0.25  # an error in the metric moves a row relative to all landmarks at once


@dataclass(frozen=True, eq=False)
class CompactReadout(Readout):
    """A readout whose `moments` describe only the targets, with the statistics that needed more."""

    training_mse: Array = None  # type: ignore[assignment]
    condition_number: float = np.nan
    degrees_of_freedom: float = np.nan
    solver_residual: float = np.nan


def make_compact_model(model: TableModel) -> TableModel:
    """Return a model with nearly the same predictions, and none of the state for updates."""
    if model.is_compact:
        return model
    exact = replace(
        model,
        encoder=_drop_folds(model.encoder),
        members=tuple(map(_drop_moments, model.members)),
        row_counts=None,
        is_compact=True,
    )
    for tolerance in _ROUNDING_TOLERANCES:
        variance = tolerance * np.maximum(model.training_mse, 0)
        pairs = zip(exact.members, model.members, strict=True)
        members = tuple(_round_member(member, original, variance) for member, original in pairs)
        compact = _round_intervals(replace(exact, members=members), tolerance)
        if tolerance > _ROUNDING_TOLERANCES[0]:  # a rounded input may cross a split threshold
            compact = replace(compact, encoder=_round_tokens(exact.encoder, tolerance))
        if compute_packed_size(compact) <= _MAX_FILE_BYTES:
            break
    return add_background_weight(compact, model)


def reject_compact_model(model: TableModel | None, method_name: str) -> None:
    """Raise if `model`, which `method_name` is about to update or merge, is compact."""
    if model and model.is_compact:
        raise InputError(
            "compact_model",
            "Cannot call {method} with a model from a compact file, which is for prediction only "
            "and holds no moments. Load the file that was saved without {@compact}, or fit again.",
            method=method_name,
        )


def _drop_folds(encoder: Encoder) -> Encoder:
    """Keep only the category means of all rows. The out-of-fold means are for training rows."""
    encodings = tuple(encoding.drop_folds() for encoding in encoder.token_encodings)
    encoder = replace(encoder, token_encodings=encodings)
    if not (target_encoder := encoder.target_encoder):
        return encoder
    values = tuple(folds[-1:] for folds in target_encoder.values)
    return replace(encoder, target_encoder=replace(target_encoder, values=values))


def _round_tokens(encoder: Encoder, tolerance: float) -> Encoder:
    """Round the values of n-grams and cells, which give inputs of about unit variance."""
    encodings = tuple(
        replace(each, values=_round_to_grid(each.values.astype(np.float32), tolerance**0.5))
        for each in encoder.token_encodings
    )
    return replace(encoder, token_encodings=encodings)


def _drop_moments(member: Member) -> Member:
    readout = member.fitted_readout
    features, coef = convert_to_dual(member.features, readout.coef)
    empty_scatter = Gram(np.empty((0, 0)), coef[:0])
    compact = CompactReadout(
        replace(readout.moments, x_mean=np.empty(0), scatter=empty_scatter),
        readout.alpha,
        coef,
        readout.intercept,
        member.training_mse,
        readout.condition_number,
        readout.degrees_of_freedom,
        readout.solver_residual,
    )
    return replace(member, features=features, readout=compact)


def _round_member(member: Member, original: Member, variance: Array) -> Member:
    """Round `member`, the dual form of `original`. The ensemble may gain the (k,) `variance`."""
    # The members' errors are independent, so their variances add up with the squared weights.
    variance = variance / max(member.ensemble_weight, _MIN_ENSEMBLE_WEIGHT)
    moments = original.fitted_readout.moments
    squared_norm = moments.scatter.get_diagonal().sum() / moments.weight
    squared_norm += moments.x_mean @ moments.x_mean
    readout = member.fitted_readout
    features, coef = _round_features(member.features, readout.coef, variance, squared_norm)
    return replace(member, features=features, readout=replace(readout, coef=coef))


def _round_intervals(model: TableModel, tolerance: float) -> TableModel:
    """Round the model of the intervals' widths, whose outputs and errors are about 1."""
    calibration = model.calibration
    if not isinstance(calibration, ConformalCalibrator) or not calibration.scale_model:
        return model
    features, coef = convert_to_dual(calibration.scale_model.features, calibration.scale_model.coef)
    features, coef = _round_features(features, coef, np.full(coef.shape[1], tolerance), len(coef))
    scale_model = replace(calibration.scale_model, features=features, coef=coef)
    return replace(model, calibration=replace(calibration, scale_model=scale_model))


def _round_features(
    features: FeatureMap, coef: Array, variance: Array, squared_norm: float
) -> tuple[FeatureMap, Array]:
    """Round `coef` and any landmarks. `squared_norm` is the mean |h|^2 of the features h."""
    if type(features) is Joined:
        variance = variance / len(features.parts)
        pairs = [_round_features(*p, variance, squared_norm) for p in split_coef(features, coef)]
        return Joined(tuple(part for part, _ in pairs)), np.vstack([block for _, block in pairs])
    is_used = coef.any(axis=0)  # a class without rows has no error to compare with
    if not is_used.any():
        return features, coef
    if type(features) in DUAL_CLASSES.values():
        squared_norm = features.width  # a kernel value is at most 1
    if isinstance(features, DualLaplaceNodes):
        variance = variance / 2
        features = _round_landmarks(features, coef[:, is_used], variance[is_used])
    step = np.sqrt(variance[is_used].min() / _UNIFORM_VARIANCE / max(squared_norm, 1))
    return features, _round_to_grid(coef, step)


def _round_landmarks(nodes: DualLaplaceNodes, coef: Array, variance: Array) -> DualLaplaceNodes:
    """Round the landmarks and a linear metric, adding at most the (k,) `variance`."""
    n_dimensions = nodes.landmarks.shape[1]
    slope = _MAX_MATERN_SLOPE if nodes.matern else 1.0
    sensitivity = np.square(slope * coef).sum(axis=0) * (n_dimensions if nodes.city_block else 1)
    random_limit = (variance / sensitivity).min()
    # The errors also lengthen all distances, which biases outputs of about unit size.
    bias_limit = variance.min() if nodes.city_block else np.sqrt(variance.min())
    bias_limit /= n_dimensions**2 if nodes.city_block else n_dimensions
    step = np.sqrt(min(random_limit, bias_limit) / _UNIFORM_VARIANCE)
    metric = nodes.metric
    if isinstance(metric, LearnedMetric) and metric.matrix.ndim == 2:
        metric_step = _METRIC_STEP_FACTOR * step * nodes.bandwidth / np.sqrt(len(metric.matrix))
        metric = replace(metric, matrix=_round_to_grid(metric.matrix, metric_step))
    return replace(nodes, metric=metric, landmarks=_round_to_grid(nodes.landmarks, step))


def _round_to_grid(values: Array, max_step: float) -> Array:
    """Round to multiples of the largest power of two up to `max_step`, if the dtype is finer."""
    if not max_step > np.finfo(values.dtype).eps * np.abs(values).max():
        return values
    step = float(2 ** np.floor(np.log2(max_step)))
    return np.asarray(np.rint(values / step) * step)


RECORDS = register_records(
    RecordSpec(
        CompactReadout,
        "CompactReadout",
        "moments alpha coef intercept training_mse condition_number degrees_of_freedom "
        "solver_residual",
    ),
    *(
        RecordSpec(dual_class, dual_class.__name__, get_class_spec(cls).keys)
        for cls, dual_class in DUAL_CLASSES.items()
    ),
)
