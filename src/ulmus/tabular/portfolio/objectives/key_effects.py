"""The effect of each distinct input under a loss, where a category nearly determines the inputs.

No readout can fit that effect; see `tabular.exact_matches`. Each key gets the shift d of its
output that minimises the loss of its rows plus alpha d^2.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.tabular import defaults
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.model import ExactMatchTable
from ulmus.tabular.portfolio.objectives.functions import Objective, compute_pearson_sum
from ulmus.tabular.portfolio.objectives.holdout import Holdout

_BISECTIONS = 32
_MAX_LOG_EFFECT = 20.0


def fit_key_effects(
    data: Dataset, objective: Objective, holdout: Holdout, outputs: Array
) -> tuple[Array, Array]:
    """Fit an effect for each key, or return zeros for a target whose loss they do not lower.

    Args:
        data: The training data, with `has_repeats`, so that each unique row is a unit.
        objective: The loss.
        holdout: Its sample.
        outputs: The ensemble's (m, k) outputs for the unique rows of `data`.

    Returns:
        The (m, k) effects, and out-of-sample ones in the order of `holdout.select_validation`.
    """
    rows = data.unique_rows
    keys = np.unique(data.table.compute_hashes()[rows.rows], return_inverse=True)[1]
    sample = np.flatnonzero(np.isin(rows.keys, holdout.rows.keys))
    effects = np.zeros_like(outputs)
    validation_effects = []
    for j, targets in enumerate(data.compute_row_targets(rows).T):
        problem = keys[sample], targets[sample], outputs[sample, j]
        alpha, held_out = _select_alpha(objective, holdout, *problem)
        validation_effects.append(held_out)
        if alpha:
            weight = rows.weight / holdout.weight_unit
            effects[:, j] = _solve_effects(objective, weight, alpha, keys, targets, outputs[:, j])
    return effects, np.column_stack(validation_effects)


def build_lookup_table(data: Dataset, outputs: Array) -> ExactMatchTable:
    """Return a table that replaces the outputs for the unique rows of `data` by these (m, k)."""
    keys, first = np.unique(data.table.compute_hashes()[data.unique_rows.rows], return_index=True)
    return ExactMatchTable(keys, np.ones(len(keys)), outputs[first], 0.0)


def _select_alpha(
    objective: Objective, holdout: Holdout, keys: Array, targets: Array, outputs: Array
) -> tuple[float | None, Array]:
    """Return the best alpha, or None if there is no material gain, and its validation effects."""
    select = holdout.select_validation
    weight = select(holdout.validation_weight)
    dispersion = compute_pearson_sum(objective, targets, outputs, holdout.weight)
    dispersion /= holdout.weight.sum()

    def compute_loss(effects: Array) -> float:
        return float(weight @ objective.compute_loss(select(targets), select(outputs) + effects))

    def fit_folds(alpha: float) -> Array:
        folds = holdout.training_weight
        effects = [_solve_effects(objective, w, alpha, keys, targets, outputs) for w in folds]
        return select(np.array(effects))

    alphas = (dispersion * 10.0**exponent for exponent in defaults.EXACT_MATCH_LOG10_ALPHAS)
    alpha, effects = min(((a, fit_folds(a)) for a in alphas), key=lambda p: compute_loss(p[1]))
    zeros = np.zeros_like(effects)
    if compute_loss(effects) < defaults.MAX_CATEGORY_MATCH_ERROR_RATIO * compute_loss(zeros):
        return alpha, effects
    return None, zeros


def _solve_effects(
    objective: Objective, weight: Array, alpha: float, keys: Array, targets: Array, outputs: Array
) -> Array:
    """Return each row's effect d, the root of sum(weight * score) - alpha d over its key."""
    effects = np.zeros(keys.max() + 1)
    step = max(_MAX_LOG_EFFECT, float(np.abs(targets - outputs).max()))
    for _ in range(_BISECTIONS):
        scores = weight * objective.compute_score(targets, outputs + effects[keys])
        step /= 2
        effects += step * np.sign(np.bincount(keys, scores) - alpha * effects)
    return np.asarray(effects[keys])
