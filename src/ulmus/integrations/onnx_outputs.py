"""The outputs of an ONNX graph: labels and probabilities, or predictions and interval bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ulmus.integrations.onnx_encoding import TracedTable
from ulmus.integrations.onnx_features import trace_product
from ulmus.integrations.onnx_hashing import trace_key_indices
from ulmus.integrations.onnx_tracing import unwrap_traced
from ulmus.tabular.conformal import ConformalCalibrator, floor_scales
from ulmus.tabular.extrapolation import compute_extra_margin
from ulmus.tabular.labels import LabelCalibrator
from ulmus.tabular.regression import apply_floor
from ulmus.tabular.targets import ClassTargets, RegressionTargets


def add_class_outputs(table: TracedTable) -> None:
    """Add `prediction` and `probabilities`, as `TableClassifier` computes them."""
    graph, model = table.graph, table.model
    assert isinstance(model.targets, ClassTargets)
    calibration = model.class_calibration
    logits = calibration.compute_logits(_trace_ensemble(table), model.observed_class_mask)
    probabilities = graph.add_node("Softmax", logits, axis=1)
    probabilities = _MatchCorrection.from_table(table).correct_outputs(probabilities)
    if calibration.class_weights:
        factors = calibration.class_weights[1]
        probabilities = probabilities * factors / (probabilities @ factors[:, None])
    labels = model.targets.labels
    if labels.dtype.kind not in "biuf":
        labels = np.array([str(label) for label in labels], dtype=object)
    class_index = graph.add_node("ArgMax", probabilities, axis=1, keepdims=0)
    graph.add_output("prediction", graph.take_rows(labels, class_index), labels.dtype, [])
    graph.add_output("probabilities", probabilities, float, [len(labels)])


def add_label_outputs(table: TracedTable) -> None:
    """Add the (n, labels) `prediction` and `probabilities` of a multi-label classifier."""
    calibration = table.model.calibration
    assert isinstance(calibration, LabelCalibrator)
    probabilities = calibration.compute_probabilities(_trace_ensemble(table))
    row_shape = [table.model.targets.width]
    labels = (probabilities > 0.5).astype(np.int64)
    table.graph.add_output("prediction", labels, np.int64, row_shape)
    table.graph.add_output("probabilities", probabilities, float, row_shape)


def add_regression_outputs(table: TracedTable, levels: Sequence[float]) -> None:
    """Add `prediction`, and the bounds for each of `levels`, as `TableRegressor` computes them."""
    model, targets = table.model, table.model.targets
    assert isinstance(targets, RegressionTargets)

    def add_output(name: str, scores: Any) -> None:
        values = apply_floor(model, targets.undo_scaling(scores), shift=name == "prediction")
        row_shape = [] if targets.is_1d else [len(targets.names)]
        table.graph.add_output(name, targets.restore_shape(values), float, row_shape)

    correction = _MatchCorrection.from_table(table)
    outputs = correction.correct_outputs(_trace_ensemble(table))
    add_output("prediction", _trace_mean(table, outputs, correction.error_scale))
    centres = targets.get_transformed_columns(outputs)
    for level, distance in zip(levels, _trace_half_widths(table, levels), strict=True):
        add_output(f"lo_{level:g}", _invert_outputs(targets, centres - distance))
        add_output(f"hi_{level:g}", _invert_outputs(targets, centres + distance))


@dataclass(frozen=True, eq=False)
class _MatchCorrection:
    """The effect of the model's `ExactMatchTable` on each row, which is affine."""

    error_scale: Any = 1.0  # (n, 1)
    offsets: Any = 0.0  # (n, k)

    @classmethod
    def from_table(cls, table: TracedTable) -> _MatchCorrection:
        if not (matches := table.model.exact_matches):
            return cls()
        indices = trace_key_indices(matches.keys, table.compute_hashes())
        totals = matches.weight[:, None] + matches.alpha
        scales = np.vstack([matches.alpha / totals, [1.0]])  # the last row is for no match
        offsets = np.vstack([matches.sums / totals, np.zeros(matches.sums.shape[1])])
        return cls(table.graph.take_rows(scales, indices), table.graph.take_rows(offsets, indices))

    def correct_outputs(self, outputs: Any) -> Any:
        return outputs * self.error_scale + self.offsets


def _trace_ensemble(table: TracedTable) -> Any:
    """Return the (n, k) result of `TableModel.compute_outputs`."""
    inputs = table.encode_inputs(table.model.input_dtype)
    outputs = 0.0
    for member in table.model.members:
        readout = member.fitted_readout
        rounded = inputs.astype(member.dtype).astype(float)
        coef = member.ensemble_weight * readout.coef
        product = trace_product(member.features, coef, rounded, member.dtype)
        outputs = outputs + product + member.ensemble_weight * readout.intercept
    return outputs


def _trace_mean(table: TracedTable, outputs: Any, error_scale: Any) -> Any:
    """Return the mean of the standardised targets, as `PowerTransform.combine_outputs` does."""
    targets = table.model.targets
    assert isinstance(targets, RegressionTargets)
    if not (transform := targets.power_transform):
        return _invert_outputs(targets, outputs)
    weight = transform.compute_weight(targets.get_transformed_columns(table.model.training_mse))
    smeared = targets.get_transformed_columns(outputs) + error_scale * transform.errors[:, None]
    error_axis = np.zeros(1, np.int64)
    inverses = transform.inverse_transform(smeared)  # (errors, n, k)
    inverse = table.graph.add_node("ReduceMean", inverses, error_axis, keepdims=0)
    return weight * inverse + (1 - weight) * outputs[:, np.arange(-len(weight), 0)]


def _invert_outputs(targets: RegressionTargets, outputs: Any) -> Any:
    if targets.power_transform:
        return unwrap_traced(targets.power_transform.inverse_transform(outputs))
    return targets.link.invert(outputs) if targets.link else outputs


def _trace_half_widths(table: TracedTable, levels: Sequence[float]) -> list[Any]:
    """Return for each level the (n, k) distance from an output to its bounds."""
    if not levels:
        return []
    model, targets, calibration = table.model, table.model.targets, table.model.calibration
    assert isinstance(targets, RegressionTargets)
    assert isinstance(calibration, ConformalCalibrator)
    scales = 1.0
    if scale_model := calibration.scale_model:
        inputs = table.encode_inputs(model.input_dtype)
        product = trace_product(scale_model.features, scale_model.coef, inputs, model.input_dtype)
        scales = floor_scales(product + scale_model.intercept)

    def predict(numbers: Any) -> Any:
        return targets.get_transformed_columns(_trace_ensemble(replace(table, numbers=numbers)))

    extra_margin = 0.0
    if calibration.input_range is not None and table.numbers is not None:
        extra_margin = compute_extra_margin(table.numbers, calibration.input_range, predict)
    return [calibration.get_quantile(level) * scales + extra_margin for level in levels]
