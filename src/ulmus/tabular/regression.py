"""Turn a regressor's outputs into predictions, in the units of the targets.

A target with no negative training value has a floor at 0. Clipping alone would raise the mean
prediction, so a constant shift is subtracted first. This is the Euclidean projection of the
training predictions onto the non-negative values with the same sum.

The moments do not determine the shift. `RegressionTargets.floor_shift` is that of the first fit,
and updates maintain an estimate, `ConformalCalibrator.running_shift`. The estimate depends on the
order of the updates, so it is used only where the first would give a material bias.
"""

from dataclasses import replace
from math import isclose
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ulmus.blocks import Array, get_block_rows
from ulmus.blocks.devices import CPU
from ulmus.ridge import Moments
from ulmus.tabular import extrapolation
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset
from ulmus.tabular.input_sample import InputSample
from ulmus.tabular.model import TableModel
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.targets import RegressionTargets

_WEIGHT_TOLERANCE = 1e-12  # a smaller fraction of the total weight is rounding error
_MAX_CLIPPING_BIAS = 0.005  # the fraction that clipping may add to the sum without a shift
_MAX_SHIFT_ERROR = 0.02  # in mean targets; beyond it the running shift replaces the first
_EARLIER_ROWS_DISCOUNT = 0.5  # of their weight, because their shift was for an earlier readout
_PROBE_UNITS = 256  # a first, quick sample of the predictions
_MAX_PROBE_BIAS = _MAX_CLIPPING_BIAS / 5  # if clipping adds less to those, no shift is needed
# Cached, because they cost a tenth of a one-row prediction.
_FLOORS: WeakKeyDictionary[TableModel, tuple[Array, Array] | None] = WeakKeyDictionary()


def predict_mean(model: TableModel, table: ParsedTable, device: str) -> Array:
    """Return the predictions, in the original shape of `y`."""
    values = apply_floor(model, _predict_unclipped(model, table, device), shift=True)
    return np.asarray(_get_targets(model).restore_shape(values))


def apply_floor(model: TableModel, values: Any, *, shift: bool = False) -> Any:
    """Clip the (n, k) `values` of non-negative targets at 0. ONNX export traces this code.

    `shift` preserves the mean, so it applies to predictions and not to bounds.
    """
    if model not in _FLOORS:
        _FLOORS[model] = _compute_floors(model)
    if not (floors := _FLOORS[model]):
        return values
    minima, shifts = floors
    return np.maximum(values - shifts if shift else values, minima)


def calibrate_range(model: TableModel, data: Dataset) -> TableModel:
    """Fit a regressor's input range, floor shift and integer flags to its training `data`."""
    targets = model.targets
    if not isinstance(targets, RegressionTargets) or targets.floor_shift is None:
        return model  # a classifier, or a model from a format-1 file
    assert isinstance(model.calibration, ConformalCalibrator)
    sample = InputSample.from_rows(data.table, data.unique_rows)
    shift = _fit_floor_shift(model, sample, np.zeros_like(targets.scale))
    input_range = extrapolation.compute_input_range(data)
    calibration = replace(model.calibration, input_range=input_range, running_shift=shift)
    calibration = calibration.mark_integer_targets(data.encoded_targets[data.unique_rows.rows])
    floor_shift = np.where(find_nonnegative_targets(model), shift, np.nan)
    return replace(
        model, targets=replace(targets, floor_shift=floor_shift), calibration=calibration
    )


def sample_inputs(data: Dataset) -> InputSample | None:
    """Return the sample of new rows that `update_running_shift` needs, if a target has a floor."""
    shift = data.targets.floor_shift if isinstance(data.targets, RegressionTargets) else None
    if shift is None or np.isnan(shift).all():
        return None
    return InputSample.from_rows(data.table, data.unique_rows)


def update_running_shift(model: TableModel, sample: InputSample | None) -> TableModel:
    """Estimate the shift again, given a `sample` of the rows just added to `model`."""
    if sample is None or (shift := _get_running_shift(model)) is None:
        return model
    return _replace_running_shift(model, _fit_floor_shift(model, sample, shift))


def merge_running_shifts(merged: TableModel, other: TableModel) -> TableModel:
    """Average the shift of `merged` with that of `other`, whose rows it has just received."""
    shift = _get_running_shift(merged)
    other_shift = _get_running_shift(other)
    if shift is None or other_shift is None or other.members[0].readout is None:
        return merged
    fraction = _get_moments(other).weight / _get_moments(merged).weight
    return _replace_running_shift(merged, shift + fraction * (other_shift - shift))


def compute_floor_shift(values: Array, weight: Array, total: float) -> float:
    """Return the least s >= 0 such that sum(weight * max(values - s, 0)) <= `total`."""
    order = np.argsort(-values)
    # The largest j values, less s, must sum to at most `total`, for every j.
    shifts = (np.cumsum((weight * values)[order]) - total) / np.cumsum(weight[order])
    return max(float(shifts.max()), 0.0)


def is_updated(model: TableModel) -> bool:
    """Return False after the first fit, and after updates that `forget` has undone."""
    if model.fit_metadata.loss != "squared":  # its moments hold the weights of a reweighted solve
        return False
    return not isclose(_get_moments(model).weight, model.fit_metadata.weight)


def _get_targets(model: TableModel) -> RegressionTargets:
    assert isinstance(model.targets, RegressionTargets)
    return model.targets


def _get_moments(model: TableModel) -> Moments:
    return model.members[0].fitted_readout.moments


def _compute_target_mean(model: TableModel) -> Array:
    targets = _get_targets(model)
    return np.asarray(targets.undo_scaling(_get_moments(model).y_mean[-len(targets.names) :]))


def _get_running_shift(model: TableModel) -> Array | None:
    calibration = model.calibration
    return calibration.running_shift if isinstance(calibration, ConformalCalibrator) else None


def _replace_running_shift(model: TableModel, shift: Array) -> TableModel:
    assert isinstance(model.calibration, ConformalCalibrator)
    return replace(model, calibration=replace(model.calibration, running_shift=shift))


def _compute_floors(model: TableModel) -> tuple[Array, Array] | None:
    """Return the (k,) minima and shifts of the predictions, or None if no target has a floor."""
    if not (has_floor := find_nonnegative_targets(model)).any():
        return None
    return np.where(has_floor, 0.0, -np.inf), np.where(has_floor, _select_shift(model), 0.0)


def _select_shift(model: TableModel) -> Array:
    first = _get_targets(model).floor_shift
    running = _get_running_shift(model)
    assert first is not None
    if running is None or not is_updated(model):
        return first
    is_stale = np.abs(running - first) > _MAX_SHIFT_ERROR * _compute_target_mean(model)
    return np.where(is_stale, running, first)


def find_nonnegative_targets(model: TableModel) -> Array:
    """Return for each target whether it is negative in neither the first nor the current rows."""
    targets = _get_targets(model)
    if targets.floor_shift is None:
        return np.zeros(len(targets.names), bool)
    moments = _get_moments(model)
    is_nonnegative = moments.negative_weight <= _WEIGHT_TOLERANCE * moments.weight
    return np.asarray(is_nonnegative & ~np.isnan(targets.floor_shift))


def _predict_unclipped(model: TableModel, table: ParsedTable, device: str = CPU) -> Array:
    targets = _get_targets(model)
    outputs = model.apply_exact_matches(table, model.compute_outputs(table, device))
    if transform := targets.power_transform:
        matches = model.exact_matches
        error_scale = matches.compute_error_scale(table.compute_hashes()) if matches else 1.0
        weight = transform.compute_weight(targets.get_transformed_columns(model.training_mse))
        outputs = transform.combine_outputs(outputs, weight, error_scale)
    elif targets.link:
        outputs = targets.link.invert(outputs)
    return np.asarray(targets.undo_scaling(outputs))


def _fit_floor_shift(model: TableModel, sample: InputSample, previous_shift: Array) -> Array:
    """Return each target's shift. It is 0 under the losses that do not estimate the mean.

    `sample` is of the latest rows. Any earlier ones count as a single row, which is unbiased
    under `previous_shift`.
    """

    def predict_sample(n_units: int) -> tuple[Array, Array]:
        table, weight = sample.draw_rows(n_units)
        return _predict_unclipped(model, table), weight

    shifts = np.zeros(len(model.targets.names))
    has_floor = find_nonnegative_targets(model)
    if model.fit_metadata.loss != "squared" or not has_floor.any():
        return shifts
    values, weight = predict_sample(_PROBE_UNITS)
    clipping_bias = weight @ np.maximum(-values, 0) / sample.total_weight
    is_material = clipping_bias > _MAX_PROBE_BIAS * _compute_target_mean(model)
    if not (has_floor & (is_material | (previous_shift > 0))).any():
        return shifts
    if sample.table.n_rows > _PROBE_UNITS:
        values, weight = predict_sample(MAX_SAMPLE_UNITS)
    allowed_ratio = 1 + _MAX_CLIPPING_BIAS
    totals = allowed_ratio * (weight @ values)
    earlier_weight = _get_moments(model).weight - sample.total_weight
    if earlier_weight > _WEIGHT_TOLERANCE * weight.sum():
        earlier_weight *= _EARLIER_ROWS_DISCOUNT
        earlier_mean = allowed_ratio * _compute_target_mean(model)
        totals += earlier_weight * earlier_mean
        values = np.vstack([values, earlier_mean + previous_shift])
        weight = np.append(weight, earlier_weight)
    for j in np.flatnonzero(has_floor & (totals > 0)):
        shifts[j] = compute_floor_shift(values[:, j], weight, totals[j])
    return shifts


def compute_extra_margin(
    model: TableModel, table: ParsedTable, input_range: Array, device: str
) -> Array:
    """Return the (n, k) margin for extrapolation. Only rows outside `input_range` are evaluated."""

    def compute_margin(outside: ParsedTable) -> Any:
        def predict(numbers: Array) -> Array:
            outputs = model.compute_outputs(replace(outside, numeric_blocks=[numbers]), device)
            return _get_targets(model).get_transformed_columns(outputs)

        return extrapolation.compute_extra_margin(outside.numeric_blocks[0], input_range, predict)

    margin = np.zeros((table.n_rows, len(model.targets.names)))
    block_rows = get_block_rows(table.n_numeric)
    for start in range(0, table.n_rows, block_rows):
        numbers = table.get_numeric_rows(slice(start, start + block_rows))
        rows = start + np.flatnonzero(extrapolation.is_outside_range(numbers, input_range))
        if len(rows):
            margin[rows] = compute_margin(table.take_rows(rows))
    return margin
