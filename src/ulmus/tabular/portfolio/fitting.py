"""The first fit of a portfolio: tune each kind of member, weight them, and calibrate the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ulmus.blocks import Array, map_parallel
from ulmus.features import FeatureMap
from ulmus.features.kernels import LaplaceNodes
from ulmus.ridge import (
    GramFactor,
    Moments,
    Readout,
    TrainingBlock,
    factorise_moments,
    fit_ensemble_weights,
    make_factoriser,
)
from ulmus.ridge.trailing_rows import compute_trailing_residuals
from ulmus.tabular import defaults
from ulmus.tabular.calibration import SoftmaxCalibrator
from ulmus.tabular.conformal import ConformalCalibrator, fit_local_conformal
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.evaluation import OutOfSamplePredictions, clip_errors
from ulmus.tabular.exact_matches import fit_exact_matches, is_keyed_by_category
from ulmus.tabular.fitting import is_float32_allowed
from ulmus.tabular.group_validation import cross_validate_groups
from ulmus.tabular.labels import LabelCalibrator
from ulmus.tabular.model import FitMetadata, Member, TableModel
from ulmus.tabular.portfolio.candidates import Candidate
from ulmus.tabular.portfolio.importances import compute_ensemble_importances, discount_importances
from ulmus.tabular.portfolio.shared_features import SharedFeatures, prepare_candidates
from ulmus.tabular.portfolio.split import PortfolioSplit
from ulmus.tabular.portfolio.target_outliers import add_update_bounds, replace_target_outliers
from ulmus.tabular.portfolio.target_transform import (
    add_target_transform,
    add_untransformed_targets,
    fit_inverse_transform,
)
from ulmus.tabular.targets import ClassTargets, LabelTargets, RegressionTargets

type Calibrator = SoftmaxCalibrator | ConformalCalibrator | LabelCalibrator


def fit_portfolio(
    data: Dataset,
    effort: defaults.EffortConfig,
    dtype: str,
    seed: int,
    shared: SharedFeatures | None = None,
) -> TableModel:
    """Fit the model of `UlmusClassifier` or `UlmusRegressor`. `dtype` is "auto" or "float64"."""
    data.require_room(effort.aligned_landmarks)
    is_multilabel = isinstance(data.targets, LabelTargets)
    data = data if is_multilabel else replace_target_outliers(data)
    if not (is_multilabel or is_keyed_by_category(data)):  # a table holds untransformed means
        data = add_update_bounds(add_target_transform(data))
    split, candidates = prepare_candidates(data, effort, seed, shared)
    split = add_untransformed_targets(split)
    data = split.data
    tuned = _tune_candidates(candidates, split, dtype)
    ensemble, predictions = _select_ensemble(tuned, split)
    members = _fit_members(ensemble)

    exact_matches, corrected = None, predictions
    if not (shared or is_multilabel):
        exact_matches, corrected = fit_exact_matches(data, predictions, split.sample)
    calibration: Calibrator
    if isinstance(data.targets, ClassTargets):  # the table corrects the calibrated probabilities
        fractions = members[0].fitted_readout.moments.y_mean
        calibration = SoftmaxCalibrator.fit(predictions, data.targets, fractions, offsets=True)
    elif isinstance(data.targets, LabelTargets):
        means = members[0].fitted_readout.moments.y_mean
        calibration = LabelCalibrator.fit(predictions, data.targets, means)
    else:
        calibration = _fit_intervals(corrected, split, candidates)
    selected = [candidate for kind in ensemble for candidate in kind.candidates]
    importances = compute_ensemble_importances(selected, members, data.encoder.width)
    metadata = FitMetadata(
        members[0].fitted_readout.moments.weight,
        float(data.unique_rows.effective_sample_size),
        _compute_validation_score(corrected, calibration),
        discount_importances(importances, split, corrected),
    )
    model = TableModel(
        data.schema, data.encoder, data.targets, members, calibration, metadata, exact_matches
    )
    return fit_inverse_transform(model, data, predictions, _compute_member_mse(ensemble, split))


@dataclass(frozen=True, eq=False)
class CandidateEvaluator:
    """A candidate's validation outputs and final readout, each as a function of alpha."""

    moments: Moments  # of all rows
    predict_validation: Callable[[float], Array]  # (validation units, targets); cached
    predict_loo: Callable[[float], Array]  # the same, by leave-one-out on all rows
    fit_readout: Callable[[float], Readout]  # on all rows

    @classmethod
    def from_leave_one_out(
        cls, data: Dataset, features: FeatureMap, validation_indices: Array, dtype: str
    ) -> CandidateEvaluator:
        """Predict each validation observation with a readout fitted to all other observations."""
        n = len(validation_indices)
        if data.is_wide(features):  # the residuals of the last rows are the cheapest
            others = np.delete(np.arange(len(data.unique_rows)), validation_indices)
            data = data.select_units(np.append(others, validation_indices))
            validation_indices = len(others) + np.arange(n)
        moments = data.compute_moments(features, dtype)
        factorise = cache(make_factoriser(moments))
        # The dual form needs the weights of all rows, but not their features.
        is_dual = isinstance(moments.scatter, GramFactor)
        rows = data.unique_rows if is_dual else data.unique_rows.take_units(validation_indices)
        H = np.empty((len(rows), 0)) if is_dual else data.compute_features(features, rows, dtype)
        block = TrainingBlock(H, data.aggregate_targets(rows)[0], rows.unit_weight)

        @cache
        def predict_loo(alpha: float) -> Array:
            solver = factorise(alpha)
            residuals = compute_trailing_residuals(solver, alpha, block, rows.loo_weight, n)
            return np.asarray(block.targets[len(rows) - n :] - residuals)

        return cls(
            moments,
            predict_loo,
            predict_loo,
            lambda alpha: Readout.from_factorisation(factorise(alpha), alpha),
        )

    @classmethod
    def from_groups(
        cls, data: Dataset, features: FeatureMap, validation_indices: Array, dtype: str
    ) -> CandidateEvaluator:
        """Predict each validation unit with a readout fitted without any row of its group."""
        validation, parts = cross_validate_groups(data, features, validation_indices, dtype)
        moments = Moments.from_parts(parts)
        predict = cache(validation.predict)

        def fit_readout(alpha: float) -> Readout:
            return Readout.from_factorisation(factorise_moments(moments, alpha), alpha)

        return cls(moments, predict, predict, fit_readout)

    @classmethod
    def from_holdout(
        cls, data: Dataset, features: FeatureMap, validation_indices: Array, dtype: str
    ) -> CandidateEvaluator:
        """Predict the validation units from one fit to the others: faster than leave-one-out."""
        train = data.select_units(np.delete(np.arange(len(data.unique_rows)), validation_indices))
        train_moments = train.compute_moments(features, dtype)
        rows = data.unique_rows.take_units(validation_indices)
        H = data.compute_features(features, rows, dtype)
        moments = train_moments + data.compute_block_moments(H.copy(), rows)
        factorise = make_factoriser(train_moments)
        factorise_all = cache(partial(factorise_moments, moments))

        def predict_loo(alpha: float) -> Array:
            block = TrainingBlock(H, data.aggregate_targets(rows)[0], rows.unit_weight)
            loo = factorise_all(alpha).prepare_loo(block, rows.loo_weight)
            return np.asarray(block.targets - loo.compute_residuals(alpha))

        return cls(
            moments,
            cache(lambda alpha: Readout.from_factorisation(factorise(alpha), alpha)(H)),
            predict_loo,
            lambda alpha: Readout.from_factorisation(factorise_all(alpha), alpha),
        )


@dataclass(frozen=True, eq=False)
class TunedCandidate:
    """One kind of member: a candidate and its evaluator for each fold, with a common alpha."""

    candidates: list[Candidate]
    evaluators: list[CandidateEvaluator]
    alpha: float
    dtype: str
    ensemble_weight: float = 1.0  # divided equally among the folds

    def predict_validation(self, *, loo: bool = False) -> Array:
        predictors = (e.predict_loo if loo else e.predict_validation for e in self.evaluators)
        return np.concatenate([predict(self.alpha) for predict in predictors])

    def fit_members(self) -> list[Member]:
        weight = self.ensemble_weight / len(self.candidates)
        make_member = partial(Member, is_alpha_auto=True, dtype=self.dtype, ensemble_weight=weight)
        return [
            make_member(candidate.features, evaluator.fit_readout(self.alpha), self.alpha)
            for candidate, evaluator in zip(self.candidates, self.evaluators, strict=True)
        ]


def _tune_candidates(
    candidates: list[list[Candidate]], split: PortfolioSplit, dtype: str
) -> list[TunedCandidate]:
    """Select an alpha for each kind of member."""
    data = split.data
    dtype = "float32" if is_float32_allowed(data, dtype) and not split.is_small else "float64"
    n_observations = data.unique_rows.effective_sample_size
    observation_weight = float(split.weight.sum() / n_observations)
    if data.groups is not None:
        make_evaluator = CandidateEvaluator.from_groups
    # A holdout loses too much data if units are few, or if each has many observations.
    elif split.is_small or n_observations != len(data.unique_rows):
        make_evaluator = CandidateEvaluator.from_leave_one_out
    else:
        make_evaluator = CandidateEvaluator.from_holdout

    def tune_kind(by_fold: list[Candidate]) -> TunedCandidate:
        def evaluate_fold(fold: int) -> CandidateEvaluator:
            indices = split.get_validation_indices(fold)
            return make_evaluator(data, by_fold[fold].features, indices, dtype)

        evaluators = map_parallel(evaluate_fold, split.folds)
        base_alpha = defaults.BASE_ALPHAS[by_fold[0].kind] * observation_weight
        alpha = _search_alpha(evaluators, split, base_alpha)
        return TunedCandidate(by_fold, evaluators, alpha, dtype)

    # With several folds or many row blocks, a single kind already uses all threads.
    if len(split.folds) > 1 or len(data.unique_rows) > defaults.MAX_PARALLEL_KIND_ROWS:
        return [tune_kind(by_fold) for by_fold in candidates]
    return map_parallel(tune_kind, candidates, "Fitting")


def _search_alpha(
    evaluators: list[CandidateEvaluator], split: PortfolioSplit, base_alpha: float
) -> float:
    """Find an alpha with a low validation error over all folds, usually in two or three solves.

    The best alpha is about `base_alpha` times the noise-to-signal ratio. The first solve estimates
    that ratio, the second tries the estimate, and geometric steps follow while the error falls.
    """
    targets = split.data.aggregate_targets(split.validation_rows)[0]
    weight = split.validation_weight
    n_observations = split.validation_rows.effective_sample_size
    tolerance = min(defaults.ALPHA_TOLERANCE, defaults.ALPHA_TOLERANCE_ROWS / n_observations)
    if split.sample.has_repeats and split.is_small:  # noise hides the gains, and solves are cheap
        tolerance = 0.0
    rounding_error = max(each.moments.rounding_error for each in evaluators)
    min_alpha = defaults.MIN_ALPHA_ROUNDING_RATIO * rounding_error

    def sum_errors(outputs: Array) -> float:
        return float(weight @ clip_errors(np.square(outputs - targets).sum(axis=1)))

    @cache
    def compute_error(alpha: float) -> float:
        outputs = map_parallel(lambda each: each.predict_validation(alpha), evaluators)
        return sum_errors(np.concatenate(outputs))

    first = max(defaults.INITIAL_NOISE_RATIO * base_alpha, min_alpha)
    baseline_error = sum_errors(evaluators[0].moments.y_mean) or 1.0
    noise_fraction = min(compute_error(first) / baseline_error, defaults.MAX_NOISE_FRACTION)
    estimate = base_alpha * max(noise_fraction, defaults.MIN_NOISE_FRACTION) / (1 - noise_fraction)
    # The second alpha is at least one step away from the first.
    step = defaults.ALPHA_STEP_FACTOR if estimate > first else 1 / defaults.ALPHA_STEP_FACTOR
    previous = first
    current = max(estimate, first * step) if step > 1 else min(estimate, first * step)
    current = max(current, min_alpha)
    if compute_error(current) > compute_error(previous):
        previous, current = current, previous
        step = 1 / step
    for _ in range(defaults.MAX_ALPHA_STEPS):
        has_converged = compute_error(current) >= (1 - tolerance) * compute_error(previous)
        if has_converged or current * step < min_alpha:
            break
        previous = current
        current *= step
    return min(current, previous, key=compute_error)


def _select_ensemble(
    tuned: list[TunedCandidate], split: PortfolioSplit
) -> tuple[list[TunedCandidate], OutOfSamplePredictions]:
    """Return the kinds with a positive ensemble weight, and the ensemble's validation outputs."""
    # A holdout fit lacks much of an oversampled class, so its outputs have the wrong scale.
    outputs = np.array([kind.predict_validation(loo=split.is_oversampled) for kind in tuned])
    by_kind = [split.collect_predictions(each) for each in outputs]
    weights = _fit_kind_weights(by_kind)
    combined = split.collect_predictions(np.tensordot(weights, outputs, 1))
    for kind, predictions in zip(tuned, by_kind, strict=True):
        if kind.candidates[0].kind == "linear" and _is_linear_sufficient(predictions, combined):
            return [kind], predictions
    pairs = zip(tuned, weights.tolist(), strict=True)
    return [replace(kind, ensemble_weight=weight) for kind, weight in pairs if weight], combined


def _is_linear_sufficient(linear: OutOfSamplePredictions, ensemble: OutOfSamplePredictions) -> bool:
    """Return whether a regression target is evidently linear in the inputs.

    The other members flatten outside the training range, so any weight on them bends the trend.
    """
    return (
        not linear.is_classification
        and linear.effective_sample_size >= defaults.MIN_LINEAR_ONLY_ROWS
        and linear.mean_squared_error <= ensemble.mean_squared_error
        and (linear.score or 0) >= defaults.MIN_LINEAR_ONLY_R2
    )


def _fit_kind_weights(predictions: list[OutOfSamplePredictions]) -> Array:
    """Minimise the clipped validation error, with a prior that favours the accurate kinds."""
    n_observations = predictions[0].effective_sample_size
    residuals = np.array([each.residuals for each in predictions])  # (kinds, rows, targets)
    errors = np.square(residuals).sum(axis=2).T
    weight = predictions[0].weight[:, None] * clip_errors(errors) / np.maximum(errors, 1e-300)
    scaled = (residuals * np.sqrt(weight.T[:, :, None])).reshape(len(predictions), -1)
    residual_gram = scaled @ scaled.T
    total_errors = np.diag(residual_gram) + 1e-12 * n_observations
    reliability = min(n_observations / defaults.MIN_ROWS_FOR_RANKING, 1) ** 2
    prior_exponent = defaults.ENSEMBLE_PRIOR_EXPONENT * reliability
    return fit_ensemble_weights(
        residual_gram / total_errors.min(),
        prior=(total_errors.min() / total_errors) ** prior_exponent,
        prior_strength=defaults.ENSEMBLE_PRIOR_STRENGTH / n_observations,
        min_weight=defaults.MIN_ENSEMBLE_WEIGHT,
    )


def _fit_members(ensemble: list[TunedCandidate]) -> tuple[Member, ...]:
    by_kind = map_parallel(TunedCandidate.fit_members, ensemble)
    return tuple(member for by_fold in by_kind for member in by_fold)


def _fit_intervals(
    predictions: OutOfSamplePredictions, split: PortfolioSplit, candidates: list[list[Candidate]]
) -> ConformalCalibrator:
    """Calibrate intervals whose width varies in the aligned kernel's metric."""
    kernel = next(first.features for first, *_ in candidates if first.kind == "aligned kernel")
    assert isinstance(kernel, LaplaceNodes)
    rows = split.validation_rows
    inputs = rows.repeat_by_unit(split.data.encode_inputs(rows))
    assert isinstance(split.data.targets, RegressionTargets)
    select = split.data.targets.get_transformed_columns
    outputs, targets = select(predictions.outputs), select(predictions.targets)
    return fit_local_conformal(
        replace(predictions, outputs=outputs, targets=targets), inputs, kernel.metric
    )


def _compute_validation_score(
    predictions: OutOfSamplePredictions, calibration: Calibrator
) -> float | None:
    """Return the accuracy after calibration, or R^2."""
    if isinstance(calibration, SoftmaxCalibrator):
        return replace(predictions, outputs=calibration.compute_logits(predictions.outputs)).score
    if isinstance(calibration, LabelCalibrator):
        return calibration.compute_accuracy(predictions)
    return predictions.score


def _compute_member_mse(ensemble: list[TunedCandidate], split: PortfolioSplit) -> Array:
    """Return each output's mean squared validation error, averaged over the members."""
    by_kind = [split.collect_predictions(kind.predict_validation()) for kind in ensemble]
    errors = [np.average(each.residuals**2, axis=0, weights=each.weight) for each in by_kind]
    return np.asarray(np.dot([kind.ensemble_weight for kind in ensemble], errors))
