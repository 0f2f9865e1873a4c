"""Leave-one-out errors and predictions, and the scores of predictions.

A unit is a leave-one-out group of rows; see `UniqueRows`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit
from sklearn import metrics

from ulmus.blocks import Array
from ulmus.features import FeatureMap
from ulmus.ridge import CrossValidation, Factorisation, LooBlock, TrainingBlock
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset, UniqueRows
from ulmus.tabular.group_validation import (
    clip_group_weights,
    count_effective_groups,
    cross_validate_groups,
    estimate_group_correlation,
)
from ulmus.tabular.rare_classes import sample_stratified_units
from ulmus.tabular.targets import ClassTargets

_MAX_UNCLIPPED_ERROR = 25  # in mean squared errors: five standard deviations are never clipped
_MIN_PROBABILITY = 1e-15  # keeps the log loss finite for a label that the model has never seen
_INFLATED_QUANTILE = 0.95  # `interval_inflation` is exact for intervals at the level of 90
_MIN_CORRELATION = 1e-3  # keeps the degrees of freedom finite
_DEVIANCE_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


@dataclass(frozen=True, eq=False)
class OutOfSamplePredictions:
    """Outputs for unique rows from fits that excluded those rows, with their ridge targets."""

    outputs: Array  # (m, k)
    targets: Array  # (m, k)
    weight: Array  # (m,): sums to `effective_sample_size`
    effective_sample_size: float
    is_classification: bool
    rows: UniqueRows  # the m rows
    input_codes: Array | None = None  # (m,): equal for equal inputs, if `rows.has_repeats`

    @classmethod
    def from_outputs(
        cls, data: Dataset, sample: UniqueRows, represented_weight: Array, outputs: Array
    ) -> OutOfSamplePredictions:
        """Expand the `outputs` and `represented_weight` of the units of `sample` to its rows."""
        size = sample.effective_sample_size
        weight = sample.weight * sample.repeat_by_unit(represented_weight / sample.unit_weight)
        weight = weight * (size / weight.sum())
        targets = data.compute_row_targets(sample)
        outputs = sample.repeat_by_unit(outputs)
        codes = None
        if sample.has_repeats and not data.is_classification:
            hashes = data.table.take_rows(sample.rows).compute_hashes()
            codes = np.unique(hashes, return_inverse=True)[1]
        predictions = cls(outputs, targets, weight, size, data.is_classification, sample, codes)
        return predictions._discount_groups() if data.is_classification else predictions

    @property
    def groups(self) -> Array | None:
        """The (m,) hash of each row's group, if the fit has `groups`."""
        return None if self.rows.groups is None else self.rows.repeat_by_unit(self.rows.groups)

    @property
    def interval_inflation(self) -> float:
        """The factor for the errors that allows for estimating them from few groups; else 1.

        It is the ratio of Student's t to the normal quantile. The degrees of freedom are those of
        the variance of the errors, of which the groups estimate only a part (Satterthwaite).
        """
        if (groups := self.groups) is None:
            return 1.0
        correlation = estimate_group_correlation(self.residuals, self.weight, groups)
        n_groups = count_effective_groups(self.weight, groups)
        degrees_of_freedom = (n_groups - 1) / max(correlation, _MIN_CORRELATION) ** 2
        return float(stdtrit(degrees_of_freedom, _INFLATED_QUANTILE) / ndtri(_INFLATED_QUANTILE))

    @property
    def residuals(self) -> Array:
        return np.asarray(self.targets - self.outputs)

    @property
    def mean_squared_error(self) -> float:
        return float(np.average(np.square(self.residuals).sum(axis=1), weights=self.weight))

    @property
    def score(self) -> float | None:
        """Accuracy, or R^2 averaged over the non-constant targets; None if it is undefined."""
        # Not `sklearn.metrics`, which would slow small fits and include constant targets.
        if self.effective_sample_size < 2:
            return None
        if self.is_classification:
            is_correct = self.outputs.argmax(axis=1) == self.targets.argmax(axis=1)
            return float(np.average(is_correct, weights=self.weight))
        mean = np.average(self.targets, axis=0, weights=self.weight)
        total = self.weight @ np.square(self.targets - mean)
        residual = self.weight @ np.square(self.residuals)
        varies = total > 0
        return float(np.mean(1 - residual[varies] / total[varies])) if varies.any() else None

    def _discount_groups(self) -> OutOfSamplePredictions:
        """Divide the sample size by Kish's design effect, so that priors count for more."""
        if (groups := self.groups) is None:
            return self
        correlation = estimate_group_correlation(self.residuals, self.weight, groups)
        mean_size = self.effective_sample_size / count_effective_groups(self.weight, groups)
        design_effect = 1 + max(mean_size - 1, 0) * correlation
        size = max(self.effective_sample_size / design_effect, min(self.effective_sample_size, 2))
        weight = self.weight * (size / self.effective_sample_size)
        return replace(self, weight=weight, effective_sample_size=size)


@dataclass(frozen=True, eq=False)
class LooEvaluator:
    """Exact leave-one-out results for a sample of units, at any `alpha`.

    With groups, they are the results of cross-validation over the groups.
    """

    data: Dataset
    sample: UniqueRows
    represented_weight: Array  # (units,): the weight of the data that each unit represents
    blocks: Sequence[LooBlock | CrossValidation]

    @classmethod
    def from_factorisation(
        cls, data: Dataset, features: FeatureMap, solver: Factorisation, dtype: str = "float64"
    ) -> LooEvaluator:
        """Evaluate all units if `data` is wide, and otherwise at most `MAX_SAMPLE_UNITS`."""
        is_wide = data.is_wide(features)
        size = len(data.unique_rows) if is_wide else MAX_SAMPLE_UNITS
        indices, represented_weight = sample_stratified_units(data, size)
        sample = data.unique_rows.take_units(indices)
        if sample.groups is not None and len(sample) > 1:
            validation, _ = cross_validate_groups(data, features, indices, dtype)
            return cls(data, sample, clip_group_weights(sample, represented_weight), [validation])

        def prepare_block(rows: UniqueRows) -> LooBlock:
            if is_wide:  # a dual factorisation already contains the features
                x = np.empty((len(rows), 0))
            else:
                x = data.compute_features(features, rows, dtype)
            block = TrainingBlock(x, data.aggregate_targets(rows)[0], rows.unit_weight)
            return solver.prepare_loo(block, rows.loo_weight)

        step = size if is_wide else size // 2
        starts = range(0, len(sample), step)
        blocks = [prepare_block(sample.take_units(slice(i, i + step))) for i in starts]
        return cls(data, sample, represented_weight, blocks)

    def compute_errors(self, alphas: Array) -> Array:
        """Return the (units, alphas) squared errors against each unit's mean target."""
        return np.concatenate([block.compute_squared_errors(alphas) for block in self.blocks])

    def compute_mean_errors(self, alphas: Array) -> Array:
        """Return the mean squared error for each alpha, including the variance within units."""
        weight = self.represented_weight
        means, _ = self.data.aggregate_targets(self.sample)
        within = OutOfSamplePredictions.from_outputs(self.data, self.sample, weight, means)
        between = weight @ self.compute_errors(alphas) / weight.sum()
        return np.asarray(between + within.mean_squared_error)

    def compute_outputs(self, alpha: float) -> Array:
        """Return the (units, k) leave-one-out outputs."""
        residuals = np.concatenate([block.compute_residuals(alpha) for block in self.blocks])
        return np.asarray(self.data.aggregate_targets(self.sample)[0] - residuals)


def clip_errors(errors: Array) -> Array:
    """Clip each of the (units, *) squared errors to about a tenth of the sum of the others.

    No alpha predicts an outlier well, and its error would otherwise dominate model selection.
    """
    if (n := len(errors)) < 2:
        return errors
    mean_of_others = (errors.sum(axis=0) - errors) / (n - 1)
    return np.asarray(np.minimum(errors, max(n / 10, _MAX_UNCLIPPED_ERROR) * mean_of_others))


def compute_scores(
    actual: Array,
    predicted: Array,
    weight: Array | None = None,
    *,
    is_classification: bool,
    loss: str = "squared",
) -> dict[str, float]:
    """Return the scores by name. A `loss` that is a deviance adds its mean, as the first."""
    if is_classification:
        # scikit-learn rejects labels such as dates and intervals, so it gets their indices.
        codes, labels = pd.factorize(actual)
        is_correct = codes == ClassTargets(("y",), labels).find_indices(np.asarray(predicted))
        weight = np.ones(len(codes)) if weight is None else weight
        recalls = np.bincount(codes, weight * is_correct) / np.bincount(codes, weight)
        accuracy = np.average(is_correct, weights=weight)
        return {"accuracy": float(accuracy), "balanced_accuracy": float(recalls.mean())}
    actual = actual.astype(float)
    scores = {}
    if power := _DEVIANCE_POWERS.get(loss):
        scores[f"{loss}_deviance"] = np.nan
        with suppress(ValueError):  # a value is outside the support of the distribution
            scores[f"{loss}_deviance"] = metrics.mean_tweedie_deviance(
                actual, predicted, sample_weight=weight, power=power
            )
    return scores | {
        "r2": metrics.r2_score(actual, predicted, sample_weight=weight)
        if np.ptp(actual)
        else np.nan,
        "rmse": metrics.root_mean_squared_error(actual, predicted, sample_weight=weight),
        "mae": metrics.mean_absolute_error(actual, predicted, sample_weight=weight),
    }


def compute_probability_scores(
    actual: Array, probabilities: Array, classes: Array, weight: Array | None = None
) -> dict[str, float]:
    """Return `roc_auc`, `average_precision` and `log_loss` for (n, classes) `probabilities`.

    The first two rank the rarer of two classes against the other. With more classes, they are
    means over the classes in `actual`, each against the rest. They are NaN if only one occurs.
    """
    codes, labels = pd.factorize(actual)
    indices = ClassTargets(("y",), classes).find_indices(np.asarray(labels))
    columns = np.where(indices >= 0, probabilities[:, indices], 0)  # in the order of `labels`
    likelihoods = np.maximum(columns[np.arange(len(codes)), codes], _MIN_PROBABILITY)
    ranked = np.arange(len(labels))
    if len(labels) == len(classes) == 2:
        ranked = np.lexsort((-indices, np.bincount(codes, weight)))[
            :1
        ]  # in a tie, the second class

    def average_metric(metric: Callable[..., float]) -> float:
        if len(labels) < 2:
            return np.nan
        scores = [metric(codes == j, columns[:, j], sample_weight=weight) for j in ranked]
        return float(np.mean(scores))

    return {
        "roc_auc": average_metric(metrics.roc_auc_score),
        "average_precision": average_metric(metrics.average_precision_score),
        "log_loss": float(np.average(np.log(1 / likelihoods), weights=weight)),
    }


def compute_baseline_scores(
    actual: Array,
    training: Array,
    weight: Array | None = None,
    training_weight: Array | None = None,
    *,
    is_classification: bool,
    loss: str = "squared",
) -> dict[str, float]:
    """Return the scores of the best constant for `training`.

    That is its mean, its median for the absolute `loss`, or its mode and class fractions.
    """
    if not is_classification:
        constant = np.average(training, weights=training_weight)
        if loss == "absolute":
            constant = np.quantile(training, 0.5, weights=training_weight, method="inverted_cdf")
        predicted = np.full(len(actual), constant)
        return compute_scores(actual, predicted, weight, is_classification=False, loss=loss)
    codes, classes = pd.factorize(training, sort=True)
    totals = np.bincount(codes, training_weight)
    predicted = np.repeat(np.asarray(classes)[[totals.argmax()]], len(actual))
    fractions = np.broadcast_to(totals / totals.sum(), (len(actual), len(classes)))
    scores = compute_scores(actual, predicted, weight, is_classification=True)
    return scores | compute_probability_scores(actual, fractions, np.asarray(classes), weight)
