"""The first fit of `UlmusRegressor` under a `loss` other than "squared".

It has the members of the squared-loss portfolio. Their outputs are summed on the link scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.features.kernels import LaplaceNodes
from ulmus.ridge import Readout
from ulmus.ridge.scatter import Gram
from ulmus.tabular import defaults
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.exact_matches import is_keyed_by_category
from ulmus.tabular.model import FitMetadata, Member, TableModel
from ulmus.tabular.portfolio.candidates import Candidate
from ulmus.tabular.portfolio.importances import compute_ensemble_importances, discount_importances
from ulmus.tabular.portfolio.objectives import tuning
from ulmus.tabular.portfolio.objectives.calibration import compute_balancing_shift, fit_calibration
from ulmus.tabular.portfolio.objectives.functions import (
    Objective,
    compute_pearson_sum,
    make_objective,
)
from ulmus.tabular.portfolio.objectives.holdout import Holdout
from ulmus.tabular.portfolio.objectives.key_effects import build_lookup_table, fit_key_effects
from ulmus.tabular.portfolio.objectives.solver import FeatureBlocks, Solver
from ulmus.tabular.portfolio.objectives.targets import make_feature_dataset, scale_targets
from ulmus.tabular.portfolio.shared_features import SharedFeatures, prepare_candidates
from ulmus.tabular.targets import RegressionTargets


def fit_portfolio_with_loss(
    data: Dataset,
    loss: str,
    effort: defaults.EffortConfig,
    dtype: str,
    seed: int,
    shared: SharedFeatures | None = None,
) -> TableModel:
    """Like `fit_portfolio`, for a name in `LOSS_NAMES` other than "squared"."""
    data.require_room(effort.aligned_landmarks)
    data = scale_targets(data, loss)
    targets = data.targets
    assert isinstance(targets, RegressionTargets)
    split, candidates = prepare_candidates(make_feature_dataset(data), effort, seed, shared)
    data = replace(split.data, targets=targets)

    dtype = "float64" if dtype == "float64" or split.is_small else "float32"
    holdout = Holdout.from_split(split, seed)
    objective = make_objective(loss)
    fitter = _KindFitter(data, objective, holdout, dtype)
    kinds = [fitter.tune_kind(by_fold) for by_fold in candidates]
    outputs = np.array([kind.validation_outputs for kind in kinds])
    predictions = holdout.collect_predictions(data, outputs[0])
    weights = tuning.fit_kind_weights(objective, outputs, predictions)
    ensemble = [(fitter.refit_kind(kinds[i]), float(weights[i])) for i in np.flatnonzero(weights)]

    training_outputs = np.asarray(sum(w * kind.training_outputs for kind, w in ensemble))
    effects, validation_effects = np.zeros((2, 1))
    if data.unique_rows.has_repeats and is_keyed_by_category(data):
        effects, validation_effects = fit_key_effects(data, objective, holdout, training_outputs)
    shift = compute_balancing_shift(targets, training_outputs + effects, data.unique_rows.weight)
    table = build_lookup_table(data, training_outputs + effects + shift) if effects.any() else None
    members = tuple(m for kind, w in ensemble for m in fitter.build_members(kind, w, shift))

    outputs = np.tensordot(weights, outputs, 1) + validation_effects + shift
    predictions = replace(predictions, outputs=outputs)
    means = targets.link.invert(predictions.outputs) if targets.link else predictions.outputs
    selected = [candidate for kind, _ in ensemble for candidate in kind.candidates]
    importances = compute_ensemble_importances(selected, members, data.encoder.width)
    metadata = FitMetadata(
        float(data.unique_rows.weight.sum()),
        float(data.unique_rows.effective_sample_size),
        replace(predictions, outputs=means).score,
        discount_importances(importances, split, replace(predictions, outputs=means)),
        loss,
    )
    kernel = next(first.features for first, *_ in candidates if first.kind == "aligned kernel")
    assert isinstance(kernel, LaplaceNodes)
    calibration = fit_calibration(data, predictions, kernel.metric)
    return TableModel(data.schema, data.encoder, targets, members, calibration, metadata, table)


@dataclass(frozen=True, eq=False)
class _Kind:
    """One kind of member: a candidate for each fold, and their readouts for each target."""

    candidates: list[Candidate]
    by_target: list[tuning.TunedReadouts]

    @property
    def validation_outputs(self) -> Array:
        return np.column_stack([each.validation_outputs for each in self.by_target])

    @property
    def training_outputs(self) -> Array:
        """The (m, k) outputs for the unique rows of the latest fit, averaged over the folds."""
        outputs = [[solution.outputs for solution in each.solutions] for each in self.by_target]
        return np.asarray(np.mean(outputs, axis=1).T)


@dataclass(frozen=True, eq=False)
class _KindFitter:
    """Fits one kind at a time, so that only its features are in memory."""

    data: Dataset
    objective: Objective
    holdout: Holdout
    dtype: str

    @property
    def _weight(self) -> Array:
        return np.asarray(self.data.unique_rows.weight / self.holdout.weight_unit)

    @property
    def _is_sampled(self) -> bool:
        return len(self.holdout.rows) < len(self.data.unique_rows)

    def tune_kind(self, candidates: list[Candidate]) -> _Kind:
        """Select an alpha for each target, and then fit to the whole sample."""
        base_alpha = defaults.BASE_ALPHAS[candidates[0].kind]
        weight = self.holdout.weight if self._is_sampled else self._weight
        by_target = []
        for solvers in self._make_solvers(candidates, is_sampled=True):
            tuned = tuning.tune_readouts(self.objective, solvers, self.holdout, base_alpha)
            by_target.append(tuned.refit(solvers, weight))
        return _Kind(candidates, by_target)

    def refit_kind(self, kind: _Kind) -> _Kind:
        """Fit to all rows, if the sample does not have them all."""
        if not self._is_sampled:
            return kind
        solvers = self._make_solvers(kind.candidates, is_sampled=False)
        pairs = zip(kind.by_target, solvers, strict=True)
        return replace(kind, by_target=[tuned.refit(each, self._weight) for tuned, each in pairs])

    def build_members(self, kind: _Kind, weight: float, shift: Array) -> list[Member]:
        """Return a member for each fold, with the (k,) `shift` added to its intercept."""
        readouts = [self._build_readout(kind, fold, shift) for fold in range(len(kind.candidates))]
        return [
            Member(each.features, readout, readout.alpha, True, self.dtype, weight / len(readouts))
            for each, readout in zip(kind.candidates, readouts, strict=True)
        ]

    def _make_solvers(
        self, candidates: list[Candidate], *, is_sampled: bool
    ) -> Iterator[list[Solver]]:
        """Yield each target's solvers, one for each fold. The targets share the features."""
        rows = self.holdout.rows if is_sampled else self.data.unique_rows
        blocks = [FeatureBlocks(self.data, each.features, rows, self.dtype) for each in candidates]
        for targets in self.data.compute_row_targets(rows).T:
            yield [Solver(each, targets) for each in blocks]

    def _build_readout(self, kind: _Kind, fold: int, shift: Array) -> Readout:
        """Return a readout with the moments of working targets whose ridge solution it is."""
        rows = self.data.unique_rows
        solutions = [each.solutions[fold] for each in kind.by_target]
        coef = np.column_stack([each.coef for each in solutions])
        intercept = np.array([each.intercept for each in solutions]) + shift
        noise, curvature = np.empty((2, len(solutions)))
        for j, targets in enumerate(self.data.compute_row_targets(rows).T):
            objective, outputs = kind.by_target[j].objective, solutions[j].outputs
            curvature[j] = self._weight @ objective.compute_curvature(outputs)
            noise[j] = compute_pearson_sum(objective, targets, outputs, self._weight)
        moments = kind.by_target[0].moments[fold]
        assert moments is not None
        assert isinstance(moments.scatter, Gram)
        alpha = float(kind.by_target[0].alpha * moments.weight / curvature[0])
        xy = moments.scatter.xx @ coef + alpha * coef
        moments = replace(
            moments,
            y_mean=intercept + moments.x_mean @ coef,
            scatter=Gram(moments.scatter.xx, xy),
            yy=(coef * (xy + alpha * coef)).sum(axis=0) + moments.weight * noise / curvature,
            yy_floor=np.zeros_like(noise),
            negative_weight=moments.weight
            * (self.data.encoded_targets[rows.rows] < 0).mean(axis=0),
        )
        return Readout(moments, alpha, coef, intercept)
