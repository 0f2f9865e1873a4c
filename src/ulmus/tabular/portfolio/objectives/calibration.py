"""Calibrate a regressor that has a `loss` other than "squared": its total, and its intervals."""

from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.features.base import FeatureMap
from ulmus.tabular.conformal import ConformalCalibrator, fit_local_conformal
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.link import MIN_LOG
from ulmus.tabular.targets import RegressionTargets


def compute_balancing_shift(targets: RegressionTargets, outputs: Array, weight: Array) -> Array:
    """Return the (k,) shift of the (m, k) training `outputs` that gives them the targets' total.

    Under a log link, only a single Poisson readout has that total by itself. Without one, the
    outputs estimate medians, and the shift is 0.
    """
    if not targets.link:
        return np.zeros(targets.width)
    return np.asarray(-np.log(np.average(targets.link.invert(outputs), axis=0, weights=weight)))


def fit_calibration(
    data: Dataset, predictions: OutOfSamplePredictions, metric: FeatureMap
) -> ConformalCalibrator:
    """Like `fit_local_conformal`, on the link scale. Its scale model cannot be fitted to log(0)."""
    assert isinstance(data.targets, RegressionTargets)
    if data.targets.link:
        is_positive = predictions.targets > 0
        logarithms = np.log(np.where(is_positive, predictions.targets, 1))
        predictions = replace(predictions, targets=np.where(is_positive, logarithms, MIN_LOG))
        if not is_positive.all():
            return ConformalCalibrator.fit(predictions)
    inputs = predictions.rows.repeat_by_unit(data.encode_inputs(predictions.rows))
    return fit_local_conformal(predictions, inputs, metric)
