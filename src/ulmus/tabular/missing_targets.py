"""Fit several targets with missing values: a readout for each pattern of rows, on shared features.

A readout is fitted, tuned and calibrated on only the rows that have its targets, as a separate
model would be. It is therefore unbiased even if the inputs determine which targets are missing.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.metrics import r2_score

from ulmus.blocks import Array
from ulmus.messages import InputError
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset, UniqueRows
from ulmus.tabular.inputs import RawTargets
from ulmus.tabular.joining import join_models
from ulmus.tabular.model import TableModel
from ulmus.tabular.targets import LabelTargets, RegressionTargets

MIN_TARGET_ROWS = 5
_MAX_SEPARATE_TARGETS = 8  # up to this, targets with the same rows are fitted separately too


def restore_targets(data: Dataset, targets: RawTargets, *, is_classification: bool) -> Dataset:
    """Return `data`, which was built from `fill_missing_targets`, with its original `targets`."""
    if len(targets.names) == 1:
        return data
    assert isinstance(data.targets, RegressionTargets)
    labels = LabelTargets.from_regression_targets(data.targets) if is_classification else None
    return replace(data, targets=labels or data.targets, encoded_targets=targets.values)


def fill_missing_targets(targets: RawTargets, weight: Array) -> RawTargets:
    """Replace NaN by each target's mean, for the encoders, which need complete targets.

    Raises:
        InputError: If a target with missing values has fewer than `MIN_TARGET_ROWS` rows.
    """
    if not targets.has_missing_values:
        return targets
    is_missing = np.isnan(targets.values)
    counts = np.count_nonzero(~is_missing[weight > 0], axis=0)
    if counts.min() < min(MIN_TARGET_ROWS, np.count_nonzero(weight)):
        raise InputError(
            "too_few_target_rows",
            "The target {column!r} has a value in only {n_rows} of the rows with a positive "
            "weight, and needs {required}. Drop that column from y, or add rows that have it.",
            column=targets.names[counts.argmin()],
            n_rows=int(counts.min()),
            required=MIN_TARGET_ROWS,
        )
    observed_weight = weight[:, None] * ~is_missing
    means = (np.nan_to_num(targets.values) * (observed_weight / observed_weight.sum(0))).sum(0)
    return replace(targets, values=np.where(is_missing, means, targets.values))


def has_missing_targets(data: Dataset) -> bool:
    """Return whether a target is NaN in a row that has a positive weight."""
    if data.is_classification or len(data.targets.names) == 1:
        return False
    return bool(np.isnan(data.encoded_targets).any(axis=1)[data.unique_rows.rows].any())


def compute_r2_score(actual: Array, predicted: Array, weight: Array) -> float:
    """Return the mean R^2 of the (n, k) targets, each on the rows that have it, if it has two."""
    is_observed = ~np.isnan(actual)
    if is_observed.all():
        return float(r2_score(actual, predicted, sample_weight=weight))
    scores = [
        r2_score(actual[rows, j], predicted[rows, j], sample_weight=weight[rows])
        for j, rows in enumerate(is_observed.T & (weight > 0))
        if rows.sum() > 1
    ]
    return float(np.mean(scores)) if scores else np.nan


def fit_by_pattern(
    data: Dataset,
    make_fit: Callable[[list[Dataset]], Callable[[Dataset], TableModel]],
    *,
    is_separate: bool = False,
) -> TableModel:
    """Fit the targets that have the same rows together, and join the models.

    `make_fit` receives the dataset of each pattern, and returns the function that fits one. With
    `is_separate`, each target is fitted alone.
    """
    is_observed = ~np.isnan(data.encoded_targets[data.unique_rows.rows])
    is_separate = is_separate or is_observed.shape[1] <= _MAX_SEPARATE_TARGETS
    by_pattern: dict[bytes | int, list[int]] = {}
    for j, mask in enumerate(is_observed.T):
        by_pattern.setdefault(j if is_separate else np.packbits(mask).tobytes(), []).append(j)
    indices = [np.array(columns) for columns in by_pattern.values()]
    parts = [_select_targets(data, columns, is_observed[:, columns[0]]) for columns in indices]
    return join_models(list(map(make_fit(parts), parts)), indices)


def _select_targets(data: Dataset, columns: Array, is_observed: Array) -> Dataset:
    """Return the dataset of the targets `columns`, on the unique rows in the mask `is_observed`."""
    assert isinstance(data.targets, RegressionTargets)
    weight = np.zeros(data.table.n_rows)
    weight[data.unique_rows.rows] = data.unique_rows.weight * is_observed
    values = data.encoded_targets[:, columns]
    rows = UniqueRows.from_table(data.table, values, weight)
    raw = RawTargets(values, tuple(data.targets.names[j] for j in columns), False, True)
    targets = type(data.targets).fit(raw, rows.sample_units(MAX_SAMPLE_UNITS)[0].rows)
    return replace(data, targets=targets, encoded_targets=values, unique_rows=rows)
