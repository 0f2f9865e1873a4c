"""Detect the few regression targets that no tail explains, such as 1e9 among prices.

One such value would dominate a squared-error fit. A heavy tail has large values too, and the mean
depends on them, so the test adapts to the tail. In a Pareto tail with index g, the logarithm of the
ratio between successive largest values is at most exponential with mean g. Hill's estimator gives g
from the values below the ratio that is tested.
"""

from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.tabular import defaults
from ulmus.tabular.column_checks import check_target_outliers
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset
from ulmus.tabular.inputs import RawTargets
from ulmus.tabular.targets import OutlierBounds, RegressionTargets


def replace_target_outliers(data: Dataset) -> Dataset:
    """Return `data` with `OutlierBounds`, and its scales fitted again, if it has outliers."""
    targets = data.targets
    if not isinstance(targets, RegressionTargets):
        return data
    bounds = _fit_bounds(data)
    if not bounds.find_outliers(data.encoded_targets[data.unique_rows.rows]).any():
        return data
    cleaned = RawTargets(
        bounds(data.encoded_targets), targets.names, targets.is_1d, has_names=False
    )
    sample, _ = data.unique_rows.sample_units(MAX_SAMPLE_UNITS)
    targets = replace(RegressionTargets.fit(cleaned, sample.rows), outlier_bounds=bounds)
    data = replace(data, targets=targets)
    check_target_outliers(data)
    return data.add_target_encoder("all")


def add_update_bounds(data: Dataset) -> Dataset:
    """Give transformed targets wide bounds, so that an update cannot add an extreme outlier."""
    targets = data.targets
    if isinstance(targets, RegressionTargets) and targets.power_transform:
        bounds = targets.outlier_bounds or _fit_bounds(data)
        return replace(data, targets=replace(targets, outlier_bounds=bounds))
    return data


def _fit_bounds(data: Dataset) -> OutlierBounds:
    """Return thresholds that exclude the outliers, and leave room for the targets of updates."""
    rows = data.unique_rows
    parameters = []
    for values in data.encoded_targets[rows.rows].T:
        median = np.median(values)
        distances = np.abs(values - median)
        order = np.argsort(-distances)[: np.count_nonzero(distances)]
        distances = distances[order]
        n = _count_outliers(data, order, distances)
        ratio = max(_compute_max_ratio(distances[n:]), defaults.MIN_UPDATE_OUTLIER_RATIO)
        limit = min(
            ratio * float(distances[n]) if len(distances) else np.inf,
            distances[n - 1] / 2 if n else np.inf,
        )
        mean = np.average(np.delete(values, order[:n]), weights=np.delete(rows.weight, order[:n]))
        parameters.append((median - limit, median + limit, mean))
    return OutlierBounds(*np.array(parameters).T)


def _count_outliers(data: Dataset, order: Array, distances: Array) -> int:
    """Return how many of the descending `distances`, of the unique rows `order`, are outliers."""
    rows = data.unique_rows
    max_count = max(len(rows.rows) // defaults.ROWS_PER_OUTLIER, defaults.MIN_OUTLIER_ALLOWANCE)
    weight = rows.weight[order]
    max_weight = 2 * max_count * (1 if rows.has_repeats else np.median(rows.weight))
    log_ratios = -np.diff(np.log(distances[: max_count + 1]))
    min_ratio, max_ratio = defaults.OUTLIER_RATIO_RANGE
    for n in np.flatnonzero(log_ratios > np.log(min_ratio))[::-1] + 1:
        ratio = _compute_max_ratio(distances[n:])
        if len(distances) - n >= defaults.MIN_TAIL_VALUES:
            ratio = min(ratio, max_ratio)
        squares = weight * np.square(distances / distances[0])
        if (
            log_ratios[n - 1] > np.log(ratio)
            and weight[:n].sum() <= max_weight
            and squares[:n].sum() > squares[n:].sum()
            and not _is_explained(data, rows.rows[order[:n]])
        ):
            return int(n)
    return 0


def _compute_max_ratio(distances: Array) -> float:
    """Return a factor by which a new value is unlikely to exceed the descending `distances`."""
    if len(distances) < defaults.MIN_TAIL_VALUES:
        return defaults.MAX_TAIL_RATIO
    tail = np.log(distances[: min(len(distances) // 2, defaults.MAX_TAIL_VALUES)])
    # The ratio of an exponential variable to a sum of k others has a Lomax distribution.
    quantile = defaults.OUTLIER_SIGNIFICANCE ** (-1 / (len(tail) - 1)) - 1
    return float(np.exp(min(quantile * (tail - tail[-1]).sum(), np.log(defaults.MAX_TAIL_RATIO))))


def _is_explained(data: Dataset, outlier_rows: Array) -> bool:
    """Return whether one input is far more extreme in all `outlier_rows` than in the other rows."""
    sample, _ = data.unique_rows.sample_units(MAX_SAMPLE_UNITS)
    inputs = slice(data.encoder.output_slices.target_means.start)
    others, outliers = (
        np.abs(data.encoder(data.table, rows)[:, inputs])
        for rows in (np.setdiff1d(sample.rows, outlier_rows), outlier_rows)
    )
    return bool((outliers.min(axis=0) > 2 * others.max(axis=0)).any())
