"""The number that is explained, as a function of the members' summed outputs."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.messages import InputError, format_names
from ulmus.tabular import regression
from ulmus.tabular.labels import LabelCalibrator
from ulmus.tabular.model import TableModel
from ulmus.tabular.targets import ClassTargets, RegressionTargets

_MAX_VARIED_OUTPUTS = 12  # per row; keeps the cost linear in the number of classes
_MIN_OUTPUT_CHANGE = 1e-6  # a shorter secant would amplify rounding errors
_GROWTH_RATE_STEP = 0.5  # in transformed targets, whose standard deviation is about 1
_MIN_GROWTH_RATE = 0.1  # below this, a linearisation is as accurate
_MIN_PROBABILITY = 1e-300


@dataclass(frozen=True, eq=False)
class Quantity:
    """One target's prediction, or one class's log-odds."""

    model: TableModel
    index: int  # of the target or class

    def convert_predictions(self, predictions: Array) -> Array:
        """Map the result of `predict`, or of a classifier's `predict_proba`, to (n,) values."""
        predictions = predictions[:, None] if predictions.ndim == 1 else predictions
        values = predictions[:, self.index]
        if isinstance(self.model.calibration, LabelCalibrator):
            return np.asarray(np.log(values) - np.log1p(-values))
        if not isinstance(self.model.targets, ClassTargets):
            return values
        # 1 - p would lose the precision of the other classes' small probabilities.
        others = np.delete(predictions, self.index, axis=1).sum(axis=1)
        return np.asarray(np.log(values + _MIN_PROBABILITY) - np.log(others + _MIN_PROBABILITY))

    def convert_outputs(self, outputs: Array) -> Array:
        """Map (n, k) outputs to (n,) values, as for rows that have no exact match."""
        model = self.model
        targets = model.targets
        if isinstance(model.calibration, LabelCalibrator):
            return np.asarray(model.calibration.compute_logits(outputs)[:, self.index])
        if isinstance(targets, ClassTargets):
            calibration = model.class_calibration
            probabilities = calibration.compute_probabilities(outputs, model.observed_class_mask)
            return self.convert_predictions(calibration.apply_class_weights(probabilities))
        if transform := targets.power_transform:
            weight = transform.compute_weight(targets.get_transformed_columns(model.training_mse))
            values = targets.undo_scaling(transform.combine_outputs(outputs, weight))
        else:
            values = targets.inverse_transform(outputs)
        return self.convert_predictions(regression.apply_floor(model, values, shift=True))

    def invert_link(self, values: Array) -> Array:
        """Map (n,) values of the target's transformed output alone to the units of the target."""
        targets = self.model.targets
        assert isinstance(targets, RegressionTargets)
        outputs = np.tile(values[:, None], len(targets.names))
        if transform := targets.power_transform:
            return self.convert_predictions(targets.undo_scaling(transform.estimate_mean(outputs)))
        return self.convert_predictions(targets.inverse_transform(outputs))

    def estimate_growth_rate(self, origin: Array) -> float:
        """Return r such that `invert_link` is about a + b exp(r z) near `origin`, or else 0."""
        targets = self.model.targets
        if not isinstance(targets, RegressionTargets) or not (
            targets.power_transform or targets.link
        ):
            return 0.0
        points = origin[self.index] + _GROWTH_RATE_STEP * np.arange(-1, 2)
        below, above = np.diff(self.invert_link(points))
        rate = float(np.log(above / below)) / _GROWTH_RATE_STEP if min(below, above) > 0 else 0.0
        return rate if abs(rate) >= _MIN_GROWTH_RATE else 0.0

    def compute_slopes(self, outputs: Array, origin: Array) -> Array:
        """Return (n, k) slopes s, with s . (outputs - origin) the change in the quantity.

        Each is the mean of two secants, as the outputs change one at a time in opposite orders.
        Of many outputs, only the quantity's own and those that change most are varied.
        """
        changes = outputs - origin
        changes[np.abs(changes) < _MIN_OUTPUT_CHANGE] = _MIN_OUTPUT_CHANGE
        priority = np.abs(changes)
        priority[:, self.index :: len(list_labels(self.model))] = np.inf
        n_varied = _MAX_VARIED_OUTPUTS
        if not isinstance(self.model.targets, ClassTargets):  # other targets have no effect
            n_varied = outputs.shape[1] // len(self.model.targets.names)
        varied = np.sort(np.argsort(-priority, axis=1, kind="stable")[:, :n_varied], axis=1).T
        rows = np.arange(len(outputs))
        slopes = np.zeros(outputs.shape)
        first = self.convert_outputs(origin[None])
        for order in (varied, varied[::-1]):
            mixed = np.tile(origin, (len(outputs), 1))
            previous = first
            for columns in order:
                mixed[rows, columns] += changes[rows, columns]
                current = self.convert_outputs(mixed)
                slopes[rows, columns] += (current - previous) / (2 * changes[rows, columns])
                previous = current
        return slopes


def list_labels(model: TableModel) -> list[Any]:
    """Return the values that `label` may take: the classes, or the names of the targets."""
    targets = model.targets
    return list(targets.labels.tolist() if isinstance(targets, ClassTargets) else targets.names)


def find_label(model: TableModel, label: Any) -> int:
    """Return the index of the class or target `label`. None selects the last."""
    targets = model.targets
    labels = list_labels(model)
    if label is None:
        index = len(labels) - 1
    elif isinstance(targets, ClassTargets):
        index = (
            int(targets.find_indices(np.fromiter([label], object))[0])
            if isinstance(label, Hashable)
            else -1
        )
    else:
        index = labels.index(str(label)) if str(label) in labels else -1
    if index < 0:
        raise InputError(
            "unknown_label",
            "{@label=} is not among the model's {noun}. Use one of {labels}.",
            label=label,
            noun="classes" if isinstance(targets, ClassTargets) else "targets",
            labels=format_names(labels, limit=10),
        )
    if isinstance(targets, ClassTargets):
        is_observed = model.observed_class_mask
        if not is_observed[index] or is_observed.sum() < 2:
            raise InputError(
                "infinite_log_odds",
                "The log-odds of {name!r} are infinite, because it has {fraction} of the training "
                "rows. Pass another {@label}, or add rows with partial_fit.",
                name=labels[index],
                fraction="all" if is_observed[index] else "none",
            )
    return index
