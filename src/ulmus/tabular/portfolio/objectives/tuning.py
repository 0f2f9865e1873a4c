"""Select each kind of member's alpha, and the ensemble weights, by the validation loss."""

from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.ridge import Moments, fit_ensemble_weights
from ulmus.tabular import defaults
from ulmus.tabular.evaluation import OutOfSamplePredictions, clip_errors
from ulmus.tabular.portfolio.objectives.functions import Objective, compute_pearson_sum
from ulmus.tabular.portfolio.objectives.holdout import Holdout
from ulmus.tabular.portfolio.objectives.solver import Solution, Solver

_INITIAL_NOISE_RATIO = 1.0  # noise / signal assumed for the first alpha
_MAX_ALPHA_STEPS = 10
_ALPHA_TOLERANCE = 2e-3  # of the noise: the decrease of the loss below which the search stops
_MIN_DISPERSION = 1e-9  # for a constant target
_ENSEMBLE_ROUNDS = 3  # of Newton's method


@dataclass(frozen=True, eq=False)
class TunedReadouts:
    """One kind of member's fits to one target: a solution for each fold, with a common alpha."""

    objective: Objective
    alpha: float
    validation_outputs: Array  # see `Holdout.select_validation`
    solutions: list[Solution]
    moments: list[Moments | None]  # of the solvers' preconditioners

    def refit(self, solvers: list[Solver], weight: Array) -> TunedReadouts:
        """Solve again on all rows of `solvers`. The validation outputs stay as they are."""
        solutions = []
        for solver, previous in zip(solvers, self.solutions, strict=True):
            start = solver.evaluate_readout(previous.coef, previous.intercept)
            solutions.append(solver.minimise(self.objective, weight, self.alpha, start))
        return replace(self, solutions=solutions, moments=[each.moments for each in solvers])


def tune_readouts(
    objective: Objective, solvers: list[Solver], holdout: Holdout, base_alpha: float
) -> TunedReadouts:
    """Follow a geometric path of alphas while the loss falls. Each fit starts from the last."""
    targets = holdout.select_validation(solvers[0].targets)
    weight = holdout.select_validation(holdout.validation_weight)

    def fit_alpha(previous: TunedReadouts, alpha: float) -> TunedReadouts:
        adapted = objective.adapt_to_residuals(targets - previous.validation_outputs, weight)
        folds = zip(solvers, holdout.training_weight, previous.solutions, strict=True)
        solutions = [solver.minimise(adapted, w, alpha, start) for solver, w, start in folds]
        outputs = holdout.select_validation(np.array([each.outputs for each in solutions]))
        return TunedReadouts(adapted, alpha, outputs, solutions, [])

    def compute_gain(old: TunedReadouts, new: TunedReadouts) -> float:
        both = old.validation_outputs, new.validation_outputs
        old_loss, new_loss = (_sum_losses(new.objective, targets, each, weight) for each in both)
        noise = min(old_loss, compute_pearson_sum(new.objective, targets, both[0], weight))
        return (old_loss - new_loss) / max(noise, _MIN_DISPERSION)

    constant = [each.evaluate_readout(np.zeros(each.blocks.features.width), 0) for each in solvers]
    noise = compute_pearson_sum(objective, solvers[0].targets, constant[0].outputs, holdout.weight)
    dispersion = max(noise / holdout.weight.sum(), _MIN_DISPERSION)
    initial = TunedReadouts(objective, np.inf, np.zeros_like(targets), constant, [])
    best = first = fit_alpha(initial, _INITIAL_NOISE_RATIO * base_alpha * dispersion)
    for factor in (1 / defaults.ALPHA_STEP_FACTOR, defaults.ALPHA_STEP_FACTOR):
        for _ in range(_MAX_ALPHA_STEPS):
            proposal = fit_alpha(best, best.alpha * factor)
            # Averaging also regularises, so a larger alpha must be materially better.
            if (gain := compute_gain(best, proposal)) > (_ALPHA_TOLERANCE if factor > 1 else 0):
                best = proposal
            if gain < _ALPHA_TOLERANCE:
                break
        if best is not first:
            break
    return best


def fit_kind_weights(
    objective: Objective, outputs: Array, predictions: OutOfSamplePredictions
) -> Array:
    """Return the weights on the simplex that minimise the loss of the (kinds, n, k) `outputs`.

    Only the targets and the weights of `predictions` are read.
    """
    targets, weight = predictions.targets, predictions.weight
    k = targets.shape[1]
    objectives = [
        objective.adapt_to_residuals(targets[:, j] - outputs[:, :, j].mean(axis=0), weight)
        for j in range(k)
    ]
    weights = np.full(len(outputs), 1 / len(outputs))
    for _ in range(_ENSEMBLE_ROUNDS):
        terms = [
            _approximate_loss(objectives[j], outputs[:, :, j], targets[:, j], weight, weights)
            for j in range(k)
        ]
        gram = np.mean(terms, axis=0)
        errors = np.diag(gram) + _MIN_DISPERSION
        weights = fit_ensemble_weights(
            gram,
            prior=(errors.min() / errors) ** defaults.ENSEMBLE_PRIOR_EXPONENT,
            prior_strength=defaults.ENSEMBLE_PRIOR_STRENGTH / predictions.effective_sample_size,
            min_weight=defaults.MIN_ENSEMBLE_WEIGHT,
        )
    return weights


def _approximate_loss(
    objective: Objective, outputs: Array, targets: Array, weight: Array, kind_weights: Array
) -> Array:
    """Return G such that w'Gw is the relative loss of the weights w, near `kind_weights`."""
    combined = kind_weights @ outputs
    curvature = objective.compute_curvature(combined)
    working_targets = combined + objective.compute_score(targets, combined) / curvature
    residuals = (working_targets - outputs) * np.sqrt(weight * curvature)
    noise = compute_pearson_sum(objective, targets, combined, weight)
    return np.asarray(residuals @ residuals.T / max(noise, _MIN_DISPERSION))


def _sum_losses(objective: Objective, targets: Array, outputs: Array, weight: Array) -> float:
    return float(weight @ clip_errors(objective.compute_loss(targets, outputs)))
