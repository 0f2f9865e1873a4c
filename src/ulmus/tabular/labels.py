"""Multi-label targets: the readouts regress the 0/1 matrix, and each label has a calibrator."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.messages import InputError, format_names
from ulmus.store import RecordSpec, register_records
from ulmus.tabular.calibration import SoftmaxCalibrator
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.targets import ClassTargets, LabelTargets

_MAX_LOG_ODDS = 30.0  # keeps a float64 probability strictly between 0 and 1
_MIN_FRACTION = 1e-6  # replaces the fraction of a label that is constant


@dataclass(frozen=True, eq=False)
class LabelCalibrator:
    """Calibrates each of k labels as a binary classifier would."""

    offset: Array  # (k,): outputs * scale + offset are the uncalibrated probabilities
    scale: Array  # (k,)
    by_label: tuple[SoftmaxCalibrator, ...]

    @classmethod
    def fit(
        cls, predictions: OutOfSamplePredictions, targets: LabelTargets, means: Array
    ) -> LabelCalibrator:
        """Fit to `predictions`. `means` (k,) are the readout's mean targets, on the same scale."""
        outputs = targets.undo_scaling(predictions.outputs)
        labels = np.rint(targets.undo_scaling(predictions.targets))
        fractions = targets.undo_scaling(means).clip(_MIN_FRACTION, 1 - _MIN_FRACTION)[None]

        def fit_label(j: int) -> SoftmaxCalibrator:
            binary = replace(predictions, outputs=_to_binary(outputs, j), is_classification=True)
            binary = replace(binary, targets=_to_binary(labels, j))
            classes = ClassTargets(targets.names[j : j + 1], np.arange(2))
            return SoftmaxCalibrator.fit(binary, classes, _to_binary(fractions, j)[0], offsets=True)

        return cls(targets.offset, targets.scale, tuple(map(fit_label, range(targets.width))))

    def compute_logits(self, outputs: Any) -> Any:
        """Return the (n, k) log-odds of the labels. ONNX export traces this code."""
        values = outputs * self.scale + self.offset
        logits = (c.compute_logits(_to_binary(values, j)) for j, c in enumerate(self.by_label))
        log_odds = np.hstack([each[:, [1]] - each[:, [0]] for each in logits])
        return np.minimum(np.maximum(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS)

    def compute_probabilities(self, outputs: Any) -> Any:
        return 1 / (1 + np.exp(-self.compute_logits(outputs)))

    def compute_accuracy(self, predictions: OutOfSamplePredictions) -> float:
        """Return the accuracy of `predictions`, averaged over the labels."""
        is_positive = predictions.targets * self.scale + self.offset > 0.5
        is_correct = (self.compute_logits(predictions.outputs) > 0) == is_positive
        return float(np.average(is_correct.mean(axis=1), weights=predictions.weight))


def reject_multilabel_parameter(data: Dataset, parameter: str) -> None:
    """Raise if `data` is multi-label, because `parameter` has been set and needs one target."""
    if isinstance(data.targets, LabelTargets):
        raise InputError(
            "multilabel_parameter",
            "{parameter} does not apply to a y with the {n_labels} label columns {columns}. Leave "
            "it at its default, or fit one model for each column.",
            parameter=parameter,
            n_labels=len(data.targets.names),
            columns=format_names(list(data.targets.names), limit=10),
        )


def _to_binary(values: Any, index: int) -> Any:
    """Return the (n, 2) columns of the classes 0 and 1 for the label at `index` of `values`."""
    return np.hstack([1 - values[:, [index]], values[:, [index]]])


RECORDS = register_records(
    RecordSpec(LabelCalibrator, "LabelCalibrator", "offset scale by_label"),
    RecordSpec(
        LabelTargets,
        "Labels",
        "names is_1d offset scale power_transform floor_shift outlier_bounds link",
    ),
)
