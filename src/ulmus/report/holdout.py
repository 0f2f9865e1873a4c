"""Evaluate a fitted table model on held-out rows. This module does not import matplotlib."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from ulmus.blocks import Array, checks
from ulmus.messages import InputError, Note
from ulmus.tabular.estimator import TableClassifier, TableEstimator
from ulmus.tabular.evaluation import (
    compute_baseline_scores,
    compute_probability_scores,
    compute_scores,
)
from ulmus.tabular.inputs import InputTable, read_class_labels, read_regression_targets
from ulmus.tabular.targets import ClassTargets

SCORE_COLUMNS = ["target", "metric", "model", "baseline"]
MAX_PERMUTED_COLUMNS = 200
_MAX_PERMUTED_ROWS = 500
_INTERVAL_LEVELS = (50, 80, 90, 95)
_MIN_ROWS_PER_BIN = 20
_MAX_BINS = 10


@dataclass(frozen=True, eq=False)
class HoldoutResult:
    """The predictions of a table model on rows that it was not fitted on.

    Attributes:
        model: The fitted model.
        inputs: The n held-out rows.
        actual: Their targets, of shape (n, targets). NaN marks a missing one of several.
        predicted: The model's predictions, of the same shape.
        scores: A row per `target` and `metric`, with the scores of the `model` and of a `baseline`
            that predicts the mean, or the majority class and the class fractions.
        notes: How the rows were selected.
        weight: The weight of each row in the scores, or None if all are equal.
    """

    model: Any
    inputs: pd.DataFrame
    actual: Array
    predicted: Array
    scores: pd.DataFrame
    notes: tuple[Note, ...] = ()
    weight: Array | None = None

    @classmethod
    def from_model(
        cls,
        model: Any,
        X: Any,
        y: Any,
        y_train: Any = None,
        *,
        weight: Array | None = None,
        train_weight: Array | None = None,
    ) -> Self:
        """Predict `X` and score against `y`. The baseline is fitted on `y_train`, or else `y`.

        `weight` and `train_weight` are the positive weights of the rows of `y` and `y_train`.
        """
        require_table_model(model)
        table = InputTable.from_data(X)
        if not table.n_rows:
            raise InputError("no_rows", "X has no rows. Pass held-out rows.")
        names: Any = table.names or range(table.n_columns)
        columns = {name: table.get_column(j).reset_index(drop=True) for j, name in enumerate(names)}
        inputs = pd.DataFrame(columns)
        actual = _read_targets(model, y, table.n_rows)
        training = actual if y_train is None else _read_targets(model, y_train, len(y_train))
        train_weight = weight if y_train is None else train_weight
        predicted = np.asarray(model.predict(inputs)).reshape(actual.shape)
        is_classifier = isinstance(model, TableClassifier)
        probabilities = model.predict_proba(inputs) if is_classifier else np.empty((len(actual), 0))
        rows = []
        for j, target in enumerate(model.target_names_):
            has_value, has_training_value = ~pd.isna(actual[:, j]), ~pd.isna(training[:, j])
            if not (has_value.any() and has_training_value.any()):
                continue
            values = actual[has_value, j]
            test_weight = None if weight is None else weight[has_value]
            outputs = predicted[has_value, j], probabilities[has_value]
            scores = score_target(model, target, values, *outputs, test_weight)
            baseline = compute_baseline_scores(
                values,
                training[has_training_value, j],
                test_weight,
                None if train_weight is None else train_weight[has_training_value],
                is_classification=is_classifier,
                loss=model.model_.fit_metadata.loss,
            )
            rows += [(target, metric, scores[metric], baseline[metric]) for metric in scores]
        table_of_scores = pd.DataFrame(rows, columns=SCORE_COLUMNS)
        return cls(model, inputs, actual, predicted, table_of_scores, weight=weight)

    @property
    def is_classification(self) -> bool:
        return isinstance(self.model, TableClassifier)

    @property
    def roc_auc(self) -> float | None:
        """The area under the ROC curve. None unless the model has two classes and both occur."""
        if is_multi_label(self.model):
            return None
        is_positive = self.actual[:, 0] == self.model.classes_[-1]
        if len(self.model.classes_) != 2 or is_positive.all() or not is_positive.any():
            return None
        return float(self.scores.set_index("metric")["model"]["roc_auc"])

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """Counts, with a row per actual class and a column per predicted class."""
        (actual, predicted), labels = self._encode_labels()
        # The unused last code prevents scikit-learn's warning about a single class.
        counts = confusion_matrix(actual, predicted, labels=np.arange(len(labels) + 1))
        return pd.DataFrame(counts[:-1, :-1], labels, labels)

    def compute_class_scores(self) -> pd.DataFrame:
        """Return a row per class, by ascending recall, with its most frequent misprediction."""
        codes, labels = self._encode_labels()
        precision, recall, *_ = precision_recall_fscore_support(
            *codes, average=None, sample_weight=self.weight, zero_division=np.nan
        )
        support = np.bincount(codes[0], minlength=len(labels))
        errors = self.confusion - np.diag(np.diag(self.confusion))
        table = pd.DataFrame({"support": support, "recall": recall, "precision": precision}, labels)
        table["confused_with"] = errors.idxmax(axis=1).map(str).where(errors.any(axis=1), "")
        return table.sort_values("recall", kind="stable")

    def compute_reliability(self) -> tuple[Array, Array, Array]:
        """Return the mean probability, event count and row count of each quantile bin.

        The event is the second of two classes, or else the most probable class.
        """
        self._reject_multi_label()
        classes = self.model.classes_
        n_rows = len(self.actual)
        events = np.ones(n_rows, int) if len(classes) == 2 else self._probabilities.argmax(axis=1)
        probabilities = self._probabilities[np.arange(n_rows), events]
        occurred = self.actual[:, 0].astype(object) == classes[events].astype(object)
        n_bins = np.clip(n_rows // _MIN_ROWS_PER_BIN, 1, _MAX_BINS)
        # Binning by value keeps ties together, so the result does not depend on row order.
        edges = np.quantile(probabilities, np.arange(1, n_bins) / n_bins)
        bins = np.unique(np.searchsorted(edges, probabilities), return_inverse=True)[1]
        sizes = np.bincount(bins)
        return np.bincount(bins, probabilities) / sizes, np.bincount(bins, occurred), sizes

    def compute_coverage(self, target_index: int) -> pd.DataFrame:
        """Return the empirical `coverage` and the median `width` of each interval `level`."""
        has_value = ~np.isnan(self.actual[:, target_index])
        actual = self.actual[has_value, target_index]
        weight = None if self.weight is None else self.weight[has_value]
        rows = []
        for level, bounds in self._intervals.items():
            low, high = bounds[has_value, target_index].T
            coverage = np.average((low <= actual) & (actual <= high), weights=weight)
            rows.append((level, coverage, np.median(high - low)))
        return pd.DataFrame(rows, columns=["level", "coverage", "width"])

    @cached_property
    def _probabilities(self) -> Array:
        return np.asarray(self.model.predict_proba(self.inputs))

    @cached_property
    def _intervals(self) -> dict[int, Array]:
        """Bounds (n, targets, 2) by level, up to the highest level that the model can calibrate."""
        intervals = {}
        with suppress(ValueError):
            for level in _INTERVAL_LEVELS:
                bounds = self.model.predict_interval(self.inputs, level)
                intervals[level] = bounds.reshape(*self.actual.shape, 2)
        return intervals

    def _reject_multi_label(self) -> None:
        if is_multi_label(self.model):
            template = "This needs a classifier with one target, and the model has {count}."
            raise InputError("multi_label_unsupported", template, count=self.actual.shape[1])

    def _encode_labels(self) -> tuple[Array, Array]:
        """Return integer codes (2, n) of the actual and predicted classes, and their labels."""
        self._reject_multi_label()
        values = np.concatenate([self.actual.astype(object), self.predicted.astype(object)])
        codes, labels = pd.factorize(values[:, 0], sort=True)
        return codes.reshape(2, -1), labels


def is_multi_label(model: Any) -> bool:
    return isinstance(model, TableClassifier) and len(model.target_names_) > 1


def score_target(
    model: Any,
    target: str,
    actual: Array,
    predicted: Array,
    probabilities: Array,
    weight: Array | None,
) -> dict[str, float]:
    """Score one `target` of `model`. Only a classifier's `probabilities` are read."""
    is_classifier = isinstance(model, TableClassifier)
    loss = model.model_.fit_metadata.loss
    scores = compute_scores(actual, predicted, weight, is_classification=is_classifier, loss=loss)
    if is_multi_label(model):
        positive = probabilities[:, model.target_names_.index(target)]
        both = np.column_stack([1 - positive, positive])
        scores |= compute_probability_scores(actual, both, np.arange(2), weight)
    elif is_classifier:
        scores |= compute_probability_scores(actual, probabilities, model.classes_, weight)
    return scores


def compute_importances(model: Any, holdout: HoldoutResult | None) -> pd.Series | None:
    """Return importances by column name, which sum to 1 or 0, or None if none can be measured."""
    require_table_model(model)
    names = [column.name for column in model.columns_]
    if hasattr(model, "feature_importances_"):
        return pd.Series(model.feature_importances_, names)
    if holdout is None or len(holdout.model.model_.schema.used_indices) > MAX_PERMUTED_COLUMNS:
        return None
    changes = _compute_permutation_changes(holdout)
    return pd.Series(changes / (changes.sum() or 1.0), names)


def require_table_model(model: Any) -> None:
    if not isinstance(model, TableEstimator):
        raise checks.make_parameter_error("model", type(model), "an Ulmus classifier or regressor")


def _compute_permutation_changes(holdout: HoldoutResult) -> Array:
    """Return, for each column, the mean squared change of the outputs when it is permuted."""
    model = holdout.model
    n_rows = min(len(holdout.inputs), _MAX_PERMUTED_ROWS)
    rows = holdout.inputs.sample(n_rows, random_state=np.random.default_rng(0))
    predict = model.predict_proba if holdout.is_classification else model.predict
    outputs = predict(rows)
    scale = 1.0 if holdout.is_classification else np.maximum(outputs.std(axis=0), 1e-300)
    changes = np.zeros(len(model.columns_))
    for j in model.model_.schema.used_indices:
        name = model.columns_[j].name if model.columns_[j].name in rows else rows.columns[j]
        permuted = rows.copy(deep=False)
        # `rows` is in random order, so a cyclic shift is a random permutation.
        permuted[name] = rows[name].array.take(np.arange(-1, n_rows - 1))
        changes[j] = np.mean(np.square((predict(permuted) - outputs) / scale))
    return changes


def _read_targets(model: Any, y: Any, n_rows: int) -> Array:
    """Return `y` as (n_rows, targets), validated against the model's targets."""
    target_names = model.target_names_
    if isinstance(model, TableClassifier) and not is_multi_label(model):
        labels = read_class_labels(y, n_rows).values
        ClassTargets.from_labels(target_names, model.classes_, labels)  # validates their type
        return labels[:, None]
    values = read_regression_targets(y, n_rows, is_multitask=True).values.reshape(n_rows, -1)
    if values.shape[1] != len(target_names):
        template = "y has {count} columns. Expected {limit}, one per target of the model."
        raise InputError("target_count", template, count=values.shape[1], limit=len(target_names))
    return values
