"""Validate a readout on groups that it was not fitted to."""

import numpy as np

from ulmus import ridge
from ulmus.blocks import Array, ceil_div
from ulmus.features import FeatureMap
from ulmus.ridge import CrossValidation, Moments, TrainingBlock
from ulmus.tabular.dataset import Dataset, UniqueRows

# In validation, a group's weight is at most the larger of these two.
_MAX_GROUP_FRACTION = 0.1  # of the weight of the smaller groups
_MAX_GROUP_RATIO = 2.0  # times the weight of the median group


def cross_validate_groups(
    data: Dataset, features: FeatureMap, indices: Array, dtype: str
) -> tuple[CrossValidation, list[Moments]]:
    """Prepare to predict the units at `indices`, each with a readout that lacks its whole group.

    Returns:
        The cross-validation, and moments whose sum is that of all rows of `data`.
    """
    all_rows = data.unique_rows
    assert all_rows.groups is not None
    n_groups = len(np.unique(all_rows.groups))
    groups = all_rows.groups if n_groups > 1 else all_rows.keys  # a sample may have one group
    validated = np.unique(groups[indices])
    n_folds = ceil_div(ridge.count_folds(n_groups) * len(validated), n_groups)
    n_folds = min(n_folds, len(validated))
    folds = np.full(len(groups), n_folds)  # the last part is never held out
    is_held_out = np.isin(groups, validated)
    folds[is_held_out] = np.searchsorted(validated, groups[is_held_out]) % n_folds
    parts = [
        data.select_units(np.flatnonzero(folds == fold)).compute_moments(features, dtype)
        for fold in range(folds.max() + 1)
    ]
    rows = all_rows.take_units(indices)
    values = data.compute_features(features, rows, dtype)
    block = TrainingBlock(values, data.aggregate_targets(rows)[0], rows.unit_weight)
    return CrossValidation.from_parts(block, folds[indices], parts), parts


def estimate_group_correlation(residuals: Array, weight: Array, groups: Array) -> float:
    """Return the correlation of the (m, k) `residuals` of two rows of one group, from 0 to 1."""
    inverse = np.unique(groups, return_inverse=True)[1]
    weighted = residuals * weight[:, None]
    sums = np.array([np.bincount(inverse, column) for column in weighted.T])
    pair_products = np.vdot(sums, sums) - np.vdot(weighted, weighted)
    pair_weight = np.square(np.bincount(inverse, weight)).sum() - weight @ weight
    mean_square = np.vdot(weighted, residuals) / weight.sum()
    if not pair_weight * mean_square > 0:
        return 0.0
    return float(np.clip(pair_products / (pair_weight * mean_square), 0, 1))


def count_effective_groups(weight: Array, groups: Array) -> float:
    """Return the number of equal groups with the same sampling variance (Kish), at least 2."""
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], weight)
    return max(float(totals.sum() ** 2 / (totals @ totals)), 2.0)


def clip_group_weights(rows: UniqueRows, weight: Array) -> Array:
    """Scale down the (units,) validation `weight` of each very large group, if there are groups.

    The rows of a group have correlated errors, so a group that dominated the weight would reduce
    the validation sample to one observation.
    """
    if rows.groups is None:
        return weight
    inverse = np.unique(rows.groups, return_inverse=True)[1]
    totals = np.bincount(inverse, weight)
    ascending = np.sort(totals)
    smaller = np.cumsum(ascending)[np.searchsorted(ascending, totals)] - totals
    limits = np.maximum(_MAX_GROUP_FRACTION * smaller, _MAX_GROUP_RATIO * np.median(totals))
    return np.asarray(weight * np.minimum(limits / totals, 1)[inverse])
