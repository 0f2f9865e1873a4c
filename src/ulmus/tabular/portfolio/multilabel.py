"""The methods of a classifier whose `y` may be a 0/1 matrix of labels."""

from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.partitions import compute_lazy_values
from ulmus.tabular import streaming
from ulmus.tabular.estimator import TableClassifier
from ulmus.tabular.labels import LabelCalibrator


class MultiLabelClassifier(TableClassifier):
    """A classifier that behaves as `TableClassifier` unless it was fitted on a label matrix."""

    @property
    def classes_(self) -> Array:
        """The sorted classes or, for a label matrix, the indices of its columns."""
        return np.arange(len(self.target_names_)) if self._label_calibrator else super().classes_

    @streaming.accept_dask
    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row, or the (n, labels) 0/1 matrix."""
        if not self._label_calibrator:
            return super().predict(X)
        return (self.predict_proba(X) > 0.5).astype(int)

    @streaming.accept_dask
    def predict_proba(self, X: Any) -> Array:
        """Return the (n, classes) or (n, labels) calibrated probabilities, as in `classes_`."""
        if not (calibrator := self._label_calibrator):
            return super().predict_proba(X)
        outputs = self._model.compute_outputs(self._parse_table(X), self._device)
        return np.asarray(calibrator.compute_probabilities(outputs))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. A row of a label matrix is correct if all its known labels are."""
        if not self._label_calibrator:
            return super().score(X, y, sample_weight)
        predicted, y, sample_weight = compute_lazy_values(self.predict(X), y, sample_weight)
        targets, weight = self._read_targets_and_weight(y, sample_weight, len(predicted))
        actual = self._model.targets.encode_values(targets)
        is_correct = ((actual == predicted) | np.isnan(actual)).all(axis=1)
        return float(np.average(is_correct, weights=weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _label_calibrator(self) -> LabelCalibrator | None:
        calibration = self._model.calibration
        return calibration if isinstance(calibration, LabelCalibrator) else None
