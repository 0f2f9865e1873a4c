"""Validate and scale the targets for a loss, and derive those to which the features are fitted."""

from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.messages import InputError
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset
from ulmus.tabular.link import LogLink
from ulmus.tabular.losses import compute_median_norm
from ulmus.tabular.portfolio.target_outliers import replace_target_outliers
from ulmus.tabular.portfolio.target_transform import make_log_transform
from ulmus.tabular.targets import RegressionTargets

_MAX_PREDICTION_RATIO = 10  # times the largest training target
_LOG_OFFSET_QUANTILE = 0.25  # of the positive targets: c in log(y + c), if there are zeros
_LINEAR_RANGE = 3.0  # in median absolute deviations; the tails beyond are logarithmic


def scale_targets(data: Dataset, loss: str) -> Dataset:
    """Return `data` with targets of about unit size: y / mean under a log link."""
    rows = data.unique_rows
    if loss == "absolute":
        targets = _get_targets(data)
        deviations = data.compute_row_targets(rows).T
        medians = [compute_median_norm(column[:, None], rows.weight) for column in deviations]
        return replace(data, targets=replace(targets, scale=targets.scale * medians))
    _check_targets(data, loss)
    data = replace_target_outliers(data)
    targets = _get_targets(data)
    values = data.encoded_targets[rows.rows]
    values = targets.outlier_bounds(values) if targets.outlier_bounds else values
    mean = np.average(values, axis=0, weights=rows.weight)
    link = LogLink(np.log(_MAX_PREDICTION_RATIO * values.max(axis=0) / mean))
    return replace(data, targets=replace(targets, offset=0 * mean, scale=mean, link=link))


def make_feature_dataset(data: Dataset) -> Dataset:
    """Return `data` with targets that resemble the outputs, and their target encoder.

    The features are fitted by squared error. A logarithm gives them the structure of the link
    scale, or under the absolute loss keeps outliers from dominating them.
    """
    targets = _get_targets(data)
    values = data.compute_row_targets(data.unique_rows.sample_units(MAX_SAMPLE_UNITS)[0])
    unit = np.array([_select_offset(y) if targets.link else _LINEAR_RANGE for y in values.T])
    targets = replace(targets, power_transform=make_log_transform(values, unit))
    return replace(data, targets=targets).add_target_encoder("all")


def _select_offset(values: Array) -> float:
    positive = values[values > 0]
    quantile = _LOG_OFFSET_QUANTILE if len(positive) < len(values) else 0
    return float(np.quantile(positive, quantile)) if len(positive) else 1.0


def _check_targets(data: Dataset, loss: str) -> None:
    rows = np.sort(data.unique_rows.rows)
    for name, values in zip(data.targets.names, data.encoded_targets[rows].T, strict=True):
        if (is_invalid := values <= 0 if loss == "gamma" else values < 0).any():
            index = is_invalid.argmax()
            raise InputError(
                "invalid_target_for_loss",
                "{@loss=} needs {expected} targets, and {column!r} is {value:g} at row index "
                "{row:,}. Correct such rows, or use the loss {alternative!r}.",
                loss=loss,
                expected="positive" if loss == "gamma" else "non-negative",
                column=name,
                value=values[index],
                row=rows[index],
                alternative="squared" if values.min() < 0 else "tweedie",
            )
        if not values.any():
            raise InputError(
                "all_zero_target",
                "{@loss=} needs a positive target, and {column!r} is 0 in every row. Add rows, or "
                "use the loss 'squared'.",
                loss=loss,
                column=name,
            )


def _get_targets(data: Dataset) -> RegressionTargets:
    assert isinstance(data.targets, RegressionTargets)
    return data.targets
