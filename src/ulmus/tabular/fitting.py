"""The first fit: select the precision and `alpha`, solve, weight the members, and calibrate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ulmus import ridge
from ulmus.blocks import Array
from ulmus.features import FeatureMap
from ulmus.ridge import Factorisation, Moments, Readout
from ulmus.tabular.calibration import SoftmaxCalibrator
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset, UniqueRows
from ulmus.tabular.evaluation import LooEvaluator, OutOfSamplePredictions, clip_errors
from ulmus.tabular.exact_matches import fit_exact_matches
from ulmus.tabular.group_validation import clip_group_weights
from ulmus.tabular.model import FitMetadata, Member, TableModel
from ulmus.tabular.rare_classes import sample_stratified_units
from ulmus.tabular.targets import ClassTargets

ROUNDING_MARGIN = 100  # the least ratio of the smallest eigenvalue to the rounding error
_ENSEMBLE_PRIOR_STRENGTH = 0.5  # divided by the sample size; shrinks towards equal weights
_MIN_FLOAT32_ROWS = 10_000  # float32 saves no noticeable time on fewer rows,
_MIN_FLOAT32_PRODUCTS = 1e9  # or on a Gram matrix with fewer multiplications
_FLOAT32_WEIGHT_RANGE = (1e-9, 1e9)  # of the largest weight; outside it sums of squares overflow


@dataclass(frozen=True, eq=False)
class ValidationSample:
    """The units (see `UniqueRows`) that select `alpha`, weight the members and calibrate."""

    rows: UniqueRows
    represented_weight: Array  # (units,): the weight of the data that each unit represents
    excluded: UniqueRows | None  # their targets selected the features, so their errors are biased

    @classmethod
    def from_dataset(cls, data: Dataset, excluded: UniqueRows | None = None) -> ValidationSample:
        """Sample `data` without the `excluded` units, unless no other unit is drawn."""
        indices, weight = sample_stratified_units(data, MAX_SAMPLE_UNITS)
        rows = data.unique_rows.take_units(indices)
        if excluded and len(kept := rows.find_independent_units(excluded)):
            rows, weight = rows.take_units(kept), weight[kept]
        return cls(rows, clip_group_weights(rows, weight), excluded)

    def find_indices(self, superset: UniqueRows) -> Array:
        """Return the indices of the validation units in `superset`."""
        if len(superset) == len(self.rows):
            return np.arange(len(superset))
        return np.flatnonzero(np.isin(superset.keys, self.rows.keys))

    def encode_inputs(self, data: Dataset) -> Array:
        """Return the encoded inputs, with one row for each row of `collect_predictions`."""
        return self.rows.repeat_by_unit(data.encode_inputs(self.rows))

    def collect_predictions(self, data: Dataset, outputs: Array) -> OutOfSamplePredictions:
        weight = self.represented_weight
        return OutOfSamplePredictions.from_outputs(data, self.rows, weight, outputs)


@dataclass(frozen=True, eq=False)
class MemberFit:
    """A fitted member, and its out-of-sample outputs for a `ValidationSample`."""

    member: Member
    outputs: Array  # (units, k)
    is_well_conditioned: bool = True


def fit_model(data: Dataset, features: FeatureMap, alpha: float | None, dtype: str) -> TableModel:
    """Fit a model with one member. The arguments are as in `fit_member`."""
    validation = ValidationSample.from_dataset(data)
    fit = fit_member(data, features, alpha, dtype, validation)
    return assemble_model(data, [fit.member], validation.collect_predictions(data, fit.outputs))


def fit_member(
    data: Dataset,
    features: FeatureMap,
    alpha: float | None,
    dtype: str,
    validation: ValidationSample,
) -> MemberFit:
    """Fit a ridge readout. `dtype` is "auto" or "float64"; `alpha` is tuned if None."""
    for precision in get_candidate_dtypes(data, features, dtype):
        moments = data.compute_moments(features, precision)
        fit = solve_member(data, features, moments, alpha, precision, validation)
        if fit.is_well_conditioned:
            break
    return fit


def solve_member(
    data: Dataset,
    features: FeatureMap,
    moments: Moments,
    alpha: float | None,
    precision: str,
    validation: ValidationSample,
) -> MemberFit:
    """Like `fit_member`, given the `moments` of `data` in this `precision`."""
    is_alpha_auto = alpha is None
    if alpha is None:
        spectrum = ridge.eigendecompose_moments(moments, data.device)
        solver: Factorisation = spectrum
        loo = LooEvaluator.from_factorisation(data, features, spectrum, precision)
        alphas = ridge.make_alpha_grid(spectrum)
        errors = loo.compute_errors(alphas)[validation.find_indices(loo.sample)]
        alpha = ridge.select_alpha(alphas, validation.represented_weight @ clip_errors(errors))
    else:
        solver = ridge.factorise_moments(moments, alpha, data.device)
        loo = LooEvaluator.from_factorisation(data, features, solver, precision)
    readout = Readout.from_factorisation(solver, alpha)
    member = Member(features, readout, alpha, is_alpha_auto, precision)
    outputs = loo.compute_outputs(alpha)[validation.find_indices(loo.sample)]
    return MemberFit(member, outputs, is_well_conditioned(solver, alpha))


def combine_members(
    data: Dataset, fits: Sequence[MemberFit], validation: ValidationSample, *, fit_weights: bool
) -> tuple[list[Member], OutOfSamplePredictions]:
    """Weight the members equally or, with `fit_weights`, to minimise the validation error."""
    outputs = np.array([fit.outputs for fit in fits])
    weights = np.full(len(fits), 1 / len(fits))
    if fit_weights:
        targets, _ = data.aggregate_targets(validation.rows)
        residuals = (outputs - targets) * np.sqrt(validation.represented_weight)[:, None]
        gram = np.tensordot(residuals, residuals, ((1, 2), (1, 2)))
        gram /= float(np.diag(gram).min()) or 1.0  # relative to the best member's error
        strength = _ENSEMBLE_PRIOR_STRENGTH / validation.rows.effective_sample_size
        weights = ridge.fit_ensemble_weights(gram, prior=weights, prior_strength=strength)
    pairs = zip(fits, weights.tolist(), strict=True)
    members = [replace(fit.member, ensemble_weight=weight) for fit, weight in pairs if weight]
    return members, validation.collect_predictions(data, np.tensordot(weights, outputs, 1))


def assemble_model(
    data: Dataset,
    members: Sequence[Member],
    predictions: OutOfSamplePredictions,
    *,
    match_rows: bool = True,
) -> TableModel:
    """Return the model of `members`, calibrated and scored on their `predictions`.

    `match_rows` allows an `ExactMatchTable`, which holds mean targets with undecayed weights.
    """
    matches, corrected = fit_exact_matches(data, predictions) if match_rows else (None, predictions)
    calibration: SoftmaxCalibrator | ConformalCalibrator
    if isinstance(data.targets, ClassTargets):
        fractions = members[0].fitted_readout.moments.y_mean
        calibration = SoftmaxCalibrator.fit(predictions, data.targets, fractions)
        corrected = replace(corrected, outputs=calibration.compute_logits(corrected.outputs))
    else:
        calibration = ConformalCalibrator.fit(corrected)
    size = float(data.unique_rows.effective_sample_size)
    meta = FitMetadata(float(data.unique_rows.weight.sum()), size, corrected.score)
    return TableModel(
        data.schema, data.encoder, data.targets, tuple(members), calibration, meta, matches
    )


def get_candidate_dtypes(data: Dataset, features: FeatureMap, dtype: str) -> tuple[str, ...]:
    """Return the precisions to try in order: float32 first only if the data is large."""
    n = len(data.unique_rows)
    p = features.width
    is_large = n >= _MIN_FLOAT32_ROWS and n > 2 * p and n * p**2 >= _MIN_FLOAT32_PRODUCTS
    return ("float32", "float64") if is_large and is_float32_allowed(data, dtype) else ("float64",)


def is_float32_allowed(data: Dataset, dtype: str) -> bool:
    lower, upper = _FLOAT32_WEIGHT_RANGE
    return dtype != "float64" and bool(lower < data.unique_rows.weight.max() < upper)


def is_well_conditioned(solver: Factorisation, alpha: float) -> bool:
    """Return whether the moments' rounding error is small relative to the smallest eigenvalue."""
    return solver.get_min_eigenvalue(alpha) >= ROUNDING_MARGIN * solver.moments.rounding_error
