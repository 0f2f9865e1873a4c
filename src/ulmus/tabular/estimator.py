"""The scikit-learn interface of the table models. A subclass implements `_fit_dataset`.

All fitted state is the immutable `model_`. It is replaced as the last step of a call, so a call
that fails leaves the estimator unchanged.
"""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from ulmus.blocks import Array, checks, devices
from ulmus.blocks.parallel import serialise_calls
from ulmus.blocks.partitions import compute_lazy_values
from ulmus.messages import InputError
from ulmus.store import write_estimator
from ulmus.tabular import column_checks, inputs, regression, streaming, updating
from ulmus.tabular.compact import make_compact_model, reject_compact_model
from ulmus.tabular.dataset import Dataset, TargetEncoding
from ulmus.tabular.explanation.explainer import ExplainMixin
from ulmus.tabular.group_updates import attach_groups, record_groups
from ulmus.tabular.groups import read_training_groups
from ulmus.tabular.inputs import InputTable, RawTargets
from ulmus.tabular.missing_targets import compute_r2_score, fill_missing_targets, restore_targets
from ulmus.tabular.model import TableModel
from ulmus.tabular.monotonic.constraints import find_update_blocker
from ulmus.tabular.quantiles import predict_bounds, predict_quantiles
from ulmus.tabular.row_counts import RowCounts
from ulmus.tabular.schema import Column, ParsedTable
from ulmus.tabular.single_row import parse_single_row
from ulmus.tabular.targets import ClassTargets
from ulmus.tabular.text_columns import mark_categorical
from ulmus.tabular.token_fitting import add_token_encodings


def if_updatable[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method that exists only if the moments determine the model's readout."""

    def check_updatable(estimator: Any) -> bool:
        model = getattr(estimator, "model_", None)
        loss = model.fit_metadata.loss if model else getattr(estimator, "loss", "squared")
        if loss != "squared":
            raise AttributeError(f"A model with loss={loss!r} cannot be updated. Fit it again.")
        if blocker := find_update_blocker(estimator):
            raise AttributeError(f"A model with {blocker} cannot be updated. Fit it again.")
        if method.__name__ == "forget" and getattr(estimator, "forgetting", 1) != 1:
            raise AttributeError("forget needs forgetting=1: decayed row weights are unknown.")
        return True

    @wraps(method)
    def call_unless_compact(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        reject_compact_model(getattr(estimator, "model_", None), method.__name__)
        return method(estimator, *args, **kwargs)

    return available_if(check_updatable)(serialise_calls(call_unless_compact))  # type: ignore[no-any-return]


class TableEstimator(BaseEstimator):  # type: ignore[misc]
    device: str = devices.CPU
    model_: TableModel

    _target_encoding: ClassVar[TargetEncoding] = "above_one_hot_limit"
    _is_multitask: ClassVar = False  # whether `y` may be a label matrix, or have missing targets
    # With metadata routing, the groups of a grouped splitter also reach `fit` by default.
    __metadata_request__fit: ClassVar = {"groups": True}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the encoder, the features and the readout.

        Args:
            X: An array, or a pandas, polars or Arrow table, which needs no preprocessing. A Dask
                collection or a `Stream` is processed one partition at a time.
            y: The (n,) labels, or the (n,) or (n, k) regression targets. None for a `Stream`.
            sample_weight: (n,) non-negative weights. A weight of 2 equals a duplicated row.
            groups: The (n,) label of each row's group, such as a patient, or a column name of `X`.
                Validation then holds out whole groups, so scores, probabilities and intervals
                describe new groups.

        Raises:
            InputError: If the data or a parameter is invalid.
        """
        self.model_ = self._fit_model(X, y, sample_weight, groups)
        return self

    @if_updatable
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Add rows. The result equals a ridge refit on all rows with the first fit's features.

        On an unfitted model this equals `fit`, and the arguments are the same. `classes` may list
        labels that have no rows yet; new labels are also accepted without it.

        Raises:
            InputError: If a column that was constant or empty at the first fit now varies.
        """
        if hasattr(self, "model_"):
            model = updating.apply_forgetting(self.model_, self._forgetting_factor)
            if partitions := streaming.get_partitions(X, y, sample_weight, groups):
                model = streaming.add_partitions(model, partitions, self._device)
            else:
                table, targets, weight = self._parse_rows(X, y, sample_weight, groups)
                column_checks.reject_varying_columns(model.schema, X, weight)
                model = updating.add_rows(model, table, targets, weight, self._device)
        else:
            model = self._fit_model(X, y, sample_weight, groups)
            updating.require_updatable(model)
        if classes is not None:
            if not isinstance(model.targets, ClassTargets):
                template = "A regressor has no classes. Pass sample_weight by name."
                raise InputError("regressor_classes", template)
            model = updating.add_classes(model, inputs.read_classes(classes))
        self.model_ = model
        return self

    @if_updatable
    def forget(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Remove training rows, with their landmarks and any category that has no rows left."""
        rows = self._parse_rows(X, y, sample_weight, groups)
        self.model_ = updating.forget_rows(self._model, *rows)
        return self

    @if_updatable
    def merge(self, other: TableEstimator) -> Self:
        """Add the rows of `other`, which must have the same features, as from `empty_copy`."""
        if not isinstance(other, TableEstimator):
            template = "Cannot merge a {type}. Pass an Ulmus table model."
            raise InputError("merge_invalid_type", template, type=type(other).__name__)
        reject_compact_model(other._model, "merge")
        merged = updating.merge_models(self._model, other._model)
        self.model_ = regression.merge_running_shifts(merged, other._model)
        return self

    @if_updatable
    def empty_copy(self) -> Self:
        """Return a model with the same encoder and features, and no rows."""
        empty = copy.copy(self)
        empty.set_params(**copy.deepcopy(self.get_params(deep=False)))
        empty.model_ = updating.clear_readouts(self._model)
        return empty

    def save(self, path: str | os.PathLike[str], *, compact: bool = False) -> None:
        """Write the model to a file, for `ulmus.load`. Its `device` is saved as "cpu".

        Args:
            path: The file to write.
            compact: Whether to write a small file for prediction only, which cannot be updated.
                A model that was loaded from such a file is always saved as one.
        """
        compact = checks.check_flag("compact", compact)
        model = make_compact_model(self._model) if compact else self._model
        portable = copy.copy(self)
        portable.device = devices.CPU
        write_estimator(path, portable, model, pack=model.is_compact)

    @property
    def columns_(self) -> tuple[Column, ...]:
        """How each column is read, or why it is ignored."""
        return self._model.schema.columns

    @property
    def target_names_(self) -> tuple[str, ...]:
        return self._model.targets.names

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> Array:
        if not self._model.schema.has_names:
            raise AttributeError("feature_names_in_ exists only after a fit on named columns.")
        return np.array([column.name for column in self.columns_], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.sparse = True
        return tags

    @property
    def _model(self) -> TableModel:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    @property
    def _device(self) -> str:
        return devices.check_device(self.device)

    @property
    def _forgetting_factor(self) -> float:
        return 1.0

    def _fit_dataset(self, data: Dataset) -> TableModel:
        raise NotImplementedError

    def _fit_model(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> TableModel:
        if partitions := streaming.get_partitions(X, y, sample_weight, groups):
            return streaming.fit_partitions(self, partitions)
        data = self._build_dataset(X, y, sample_weight, groups)
        model = regression.calibrate_range(self._fit_dataset(data), data)
        return replace(record_groups(model, data), row_counts=RowCounts.from_first_fit(data))

    def _build_dataset(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Dataset:
        """Validate the training data, and fit its schema and encoders."""
        source = mark_categorical(InputTable.from_data(X), getattr(self, "categorical", None))
        device = self._device
        targets, weight = self._read_targets_and_weight(y, sample_weight, source.n_rows)
        classes = None
        if is_classifier(self) and len(targets.names) == 1:
            classes = ClassTargets.from_labels(targets.names, targets.values[weight > 0])
        groups = read_training_groups(groups, source, weight)
        filled = fill_missing_targets(targets, weight)
        data = Dataset.from_training_data(
            source, filled, weight, classes, target_encoding=self._target_encoding, groups=groups
        )
        if self._target_encoding == "all":
            data = add_token_encodings(data)
        data = restore_targets(data, targets, is_classification=is_classifier(self))
        return replace(data, device=device)

    def _parse_table(self, X: Any) -> ParsedTable:
        model = self._model
        table = parse_single_row(model.schema, X) or model.schema.parse_table(
            X, type(self).__name__
        )
        column_checks.warn_of_recoding(model.schema, model.encoder, table, X)
        return table

    def _parse_rows(
        self, X: Any, y: Any, weight: Any, groups: Any = None
    ) -> tuple[ParsedTable, RawTargets, Array]:
        table = attach_groups(self._model, self._parse_table(X), X, groups)
        return table, *self._read_targets_and_weight(y, weight, table.n_rows)

    def _read_targets_and_weight(self, y: Any, weight: Any, n: int) -> tuple[RawTargets, Array]:
        if not n:
            raise InputError("no_rows", "X has 0 sample(s) while a minimum of 1 is required.")
        targets = inputs.read_targets(
            y, n, is_classification=is_classifier(self), is_multitask=self._is_multitask
        )
        if not (weight := inputs.read_sample_weight(weight, n)).any():
            raise InputError("zero_weights", "Every sample weight is zero. One must be positive.")
        return targets, targets.mask_weight(weight)


class TableClassifier(ClassifierMixin, ExplainMixin, TableEstimator):  # type: ignore[misc]
    @property
    def classes_(self) -> Array:
        assert isinstance(self._model.targets, ClassTargets)
        return self._model.targets.labels

    @streaming.accept_dask
    def predict(self, X: Any) -> Array:
        """Return the most probable label of each row."""
        indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])

    @streaming.accept_dask
    def predict_proba(self, X: Any) -> Array:
        """Return the (n, classes) calibrated probabilities, in the order of `classes_`."""
        model = self._model
        table = self._parse_table(X)
        outputs = model.compute_outputs(table, self._device)
        class_mask = model.observed_class_mask
        probabilities = model.class_calibration.compute_probabilities(outputs, class_mask)
        probabilities = model.apply_exact_matches(table, probabilities)
        return model.class_calibration.apply_class_weights(probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, also for labels that scikit-learn rejects, such as intervals."""
        predicted, y, sample_weight = compute_lazy_values(self.predict(X), y, sample_weight)
        actual, weight = self._read_targets_and_weight(y, sample_weight, len(predicted))
        # Taking the union raises if one side has text labels and the other has numbers.
        ClassTargets.from_labels(self.target_names_, self.classes_, actual.values)
        encode = self._model.targets.encode_values
        is_correct = encode(actual) == encode(replace(actual, values=predicted))
        return float(np.average(is_correct[:, 0], weights=weight))


class TableRegressor(RegressorMixin, ExplainMixin, TableEstimator):  # type: ignore[misc]
    @streaming.accept_dask
    def predict(self, X: Any) -> Array:
        """Return the (n,) predictions, or (n, targets) if `y` had two dimensions."""
        return regression.predict_mean(self._model, self._parse_table(X), self._device)

    @streaming.accept_dask
    def predict_interval(self, X: Any, level: float = 90) -> Array:
        """Return (n[, targets], 2) bounds that contain the target `level` percent of the time."""
        return predict_bounds(self._model, self._parse_table(X), level, self._device)

    @streaming.accept_dask
    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Return (n[, targets], len(quantiles)) quantiles of the target. They never cross.

        Args:
            X: The rows, as in `predict`.
            quantiles: Probabilities between 0 and 1, in any order, such as `[0.1, 0.9]`.
        """
        return predict_quantiles(self._model, self._parse_table(X), quantiles, self._device)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R^2, averaged over the targets. Named columns of `y` are matched by name."""
        predicted, y, sample_weight = compute_lazy_values(self.predict(X), y, sample_weight)
        targets, weight = self._read_targets_and_weight(y, sample_weight, len(predicted))
        actual = self._model.targets.encode_values(targets)
        return compute_r2_score(actual, predicted, weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
