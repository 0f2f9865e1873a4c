"""`UlmusClassifier` and `UlmusRegressor`, the estimators that select their own hyperparameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ulmus.blocks import Array, checks
from ulmus.messages import InputError
from ulmus.tabular.calibration import SoftmaxCalibrator
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.defaults import EFFORT_CONFIGS
from ulmus.tabular.diagnostics import PortfolioDiagnostics, compute_column_importances
from ulmus.tabular.estimator import TableEstimator, TableRegressor
from ulmus.tabular.exact_matches import is_keyed_by_category
from ulmus.tabular.labels import reject_multilabel_parameter
from ulmus.tabular.model import TableModel
from ulmus.tabular.portfolio.dispatch import dispatch_fit
from ulmus.tabular.portfolio.multilabel import MultiLabelClassifier
from ulmus.tabular.portfolio.objectives.functions import LOSS_NAMES
from ulmus.tabular.targets import ClassTargets


@dataclass(repr=False, eq=False, kw_only=True)
class Portfolio(TableEstimator):
    """An ensemble of ridge readouts on the inputs, two Matern kernels and tree splits.

    Args:
        effort: From 1 to 5. Higher values are slower and more accurate.
        dtype: "auto" uses float32 features above 2,000 distinct rows; "float64" never does.
        random_state: Seeds the selection of split thresholds and kernel landmarks.
        categorical: The names or indices of columns to read as categories, whatever their type.
        monotonic: A dict from column names or indices to 1 (the prediction never decreases as the
            column increases), -1 (it never increases) or 0. The model has no update methods.
    """

    _target_encoding = "all"
    _is_multitask = True

    effort: int = 3
    dtype: str = "auto"
    random_state: Any = 0
    categorical: Any = None
    monotonic: Any = None

    @property
    def feature_importances_(self) -> Array:
        """The importance of each column at the first fit. The values sum to 1."""
        return compute_column_importances(self._model)

    @property
    def diagnostics_(self) -> PortfolioDiagnostics:
        """The ensemble's members, its validation score and its numerical accuracy."""
        return PortfolioDiagnostics.from_model(self._model)

    def _fit_dataset(self, data: Dataset) -> TableModel:
        effort = EFFORT_CONFIGS[checks.count("effort", self.effort, maximum=len(EFFORT_CONFIGS))]
        dtype = checks.check_choice("dtype", self.dtype, ("auto", "float64"))
        seed = checks.resolve_seed(self.random_state)
        loss = checks.check_choice("loss", getattr(self, "loss", "squared"), LOSS_NAMES)
        return dispatch_fit(data, loss, self.monotonic, effort, dtype, seed)


@dataclass(repr=False, eq=False, kw_only=True)
class UlmusClassifier(MultiLabelClassifier, Portfolio):
    """The self-tuning classifier. See `Portfolio` for the other parameters.

    Args:
        class_weight: None, "balanced", or a weight for each label. It multiplies the class odds.
            This shifts predictions as row weights would, but adds no variance to the fit.
    """

    class_weight: Any = None

    def _fit_dataset(self, data: Dataset) -> TableModel:
        if self.class_weight is None:
            return super()._fit_dataset(data)
        reject_multilabel_parameter(data, "class_weight")
        class_weights = np.maximum(_resolve_class_weights(self.class_weight, data), 1e-300)
        model = super()._fit_dataset(data)
        assert isinstance(model.calibration, SoftmaxCalibrator)
        assert isinstance(data.targets, ClassTargets)
        if model.exact_matches and is_keyed_by_category(data):  # the table holds the effects
            calibration = replace(model.calibration, class_weights=(data.targets, class_weights))
            return replace(model, calibration=calibration)
        offsets = model.calibration.offsets + np.log(class_weights)
        calibration = replace(model.calibration, offsets=offsets)
        # The exact-match table would return unweighted probabilities.
        return replace(model, calibration=calibration, exact_matches=None)


@dataclass(repr=False, eq=False, kw_only=True)
class UlmusRegressor(TableRegressor, Portfolio):
    """The self-tuning regressor. See `Portfolio` for the other parameters.

    Args:
        loss: "squared", "absolute" (which estimates the median), or a deviance with a log link:
            "poisson", "tweedie" (power 1.5) or "gamma". Only "squared" has the update methods.
    """

    loss: str = "squared"


def _resolve_class_weights(class_weight: Any, data: Dataset) -> Array:
    """Return the factor for the odds of each class, shape (classes,)."""
    classes = data.targets
    assert isinstance(classes, ClassTargets)
    if not isinstance(class_weight, Mapping):
        alternatives = ", None, or a dict of label: weight"
        checks.check_choice("class_weight", class_weight, ["balanced"], alternatives)
        rows = data.unique_rows
        totals = np.bincount(data.encoded_targets[rows.rows, 0], rows.weight, classes.width)
        return np.asarray(totals.mean() / totals)
    labels = np.fromiter(class_weight, object)
    indices = classes.find_indices(labels)
    is_known = indices >= 0
    # A cross-validation fold may lack a class, so accept unknown labels if every class is listed.
    if not is_known.all() and is_known.sum() < classes.width:
        raise InputError(
            "unknown_class",
            "{@class_weight} has the unknown label {label!r}. Use those of y, such as {example!r}.",
            label=labels[~is_known][0],
            example=classes.labels.tolist()[0],
        )
    factors = np.ones(classes.width)
    for index, label in zip(indices[is_known], labels[is_known], strict=True):
        name = f"class_weight[{label!r}]"
        factors[index] = checks.check_number(name, class_weight[label], minimum=0)
    return factors
