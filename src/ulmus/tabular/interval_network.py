"""Prediction intervals whose two bounds are networks, after Khosravi et al. (2011).

The objective is the interval score: the width, plus 2 / (1 - level) times the distance from the
interval to the target. It is convex, and separates into one quantile loss for each bound. The
bounds are fitted to the model's out-of-sample residuals. A third of those are held out to
calibrate a margin, so the coverage holds however well the networks fit.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ulmus.blocks import Array, checks
from ulmus.features.initialisers import BASIC_INITIALISERS
from ulmus.features.layers import LayerConfig
from ulmus.features.links import Joined
from ulmus.messages import InputError
from ulmus.ridge import (
    Moments,
    Readout,
    TrainingBlock,
    assign_folds,
    factorise_moments,
    fit_ridge_loo,
)
from ulmus.tabular.conformal import BoundsModel, ConformalCalibrator
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.losses import Huber, minimise_loss

_MIN_ROWS = 30
_HOLDOUT_PERIOD = 3  # every third row calibrates the margin
_ADVERSARIAL_SHIFT = 0.1  # of an uncovered target, in interval widths


@dataclass(repr=False, eq=False)
class IntervalNetwork(BaseEstimator):  # type: ignore[misc]
    """Asymmetric bounds that depend on the inputs, to pass as the `intervals` of a regressor.

    Args:
        level: The coverage in percent that the bounds are fitted for. Predicting at another level
            changes only the margin.
        n_hidden: The number of nodes of each network.
        n_networks: The number of independently drawn networks that are averaged.
        adversarial: Whether the next network also trains on the rows outside the previous
            network's bounds, with their targets shifted further out.
    """

    level: float = 90
    n_hidden: int = 64
    n_networks: int = 3
    adversarial: bool = False

    def check(self) -> IntervalNetwork:
        checks.check_level(self.level)
        checks.count("n_hidden", self.n_hidden, maximum=4096)
        adversarial = checks.check_flag("adversarial", self.adversarial)
        checks.count("n_networks", self.n_networks, minimum=2 if adversarial else 1, maximum=100)
        return self

    def calibrate(
        self, judged: OutOfSamplePredictions, inputs: Array, seed: int
    ) -> ConformalCalibrator:
        """Fit the bounds and margin to the predictions `judged` for the encoded `inputs`."""
        if len(inputs) < _MIN_ROWS:
            raise InputError(
                "too_few_interval_rows",
                "An interval network needs {required} unique validation rows, and there are "
                "{n_rows}. Use {@intervals=}, or fit on more rows.",
                required=_MIN_ROWS,
                n_rows=len(inputs),
                intervals="constant",
            )
        held_out = assign_folds(len(inputs), _HOLDOUT_PERIOD, judged.groups) == 0
        residuals = judged.residuals
        weight = judged.weight
        training = TrainingBlock(inputs[~held_out], residuals[~held_out], weight[~held_out])
        bounds_model = self._fit_bounds(training, seed)
        lower, upper = bounds_model.predict_bounds(inputs[held_out])
        errors = np.maximum(lower - residuals[held_out], residuals[held_out] - upper)
        sample_size = weight[held_out].sum()
        calibrator = ConformalCalibrator.from_errors(errors, weight[held_out], sample_size)
        return replace(calibrator, bounds_model=bounds_model)

    def _fit_bounds(self, block: TrainingBlock, seed: int) -> BoundsModel:
        tail = (1 - self.level / 100) / 2
        networks: list[BoundsModel] = []
        training = block
        for i in range(self.n_networks):
            config = LayerConfig(self.n_hidden, "relu", None, False, seed + ((i + 1) << 192))
            layer = config.sample_layer(block.features, BASIC_INITIALISERS["uniform"])
            hidden = layer(training.features)
            readouts = [
                _fit_quantile(TrainingBlock(hidden, column[:, None], training.weight), quantile)
                for quantile in (tail, 1 - tail)
                for column in training.targets.T
            ]
            coef = np.hstack([readout.coef for readout in readouts])
            intercept = np.concatenate([readout.intercept for readout in readouts])
            networks.append(BoundsModel(layer, coef, intercept))
            if self.adversarial:
                training = _add_adversarial_rows(block, networks[-1])
        return BoundsModel(
            Joined(tuple(network.features for network in networks)),
            np.vstack([network.coef for network in networks]) / len(networks),
            np.mean([network.intercept for network in networks], axis=0),
        )


def check_intervals(intervals: Any, *, is_classification: bool) -> IntervalNetwork | None:
    """Validate the `intervals` parameter. Return None for "constant"."""
    if not isinstance(intervals, IntervalNetwork):
        names = ("constant", "network")
        checks.check_choice("intervals", intervals, names, " or an IntervalNetwork")
        if intervals == "constant":
            return None
    if is_classification:
        raise checks.make_parameter_error("intervals", intervals, "'constant' for a classifier")
    return intervals.check() if isinstance(intervals, IntervalNetwork) else IntervalNetwork()


def _add_adversarial_rows(block: TrainingBlock, bounds_model: BoundsModel) -> TrainingBlock:
    lower, upper = bounds_model.predict_bounds(block.features)
    sign = (block.targets > upper).astype(float) - (block.targets < lower)
    shifted = block.targets + _ADVERSARIAL_SHIFT * sign * np.abs(upper - lower)
    is_uncovered = sign.any(axis=1)
    return TrainingBlock(
        np.vstack([block.features, block.features[is_uncovered]]),
        np.vstack([block.targets, shifted[is_uncovered]]),
        np.append(block.weight, block.weight[is_uncovered]),
    )


def _fit_quantile(block: TrainingBlock, quantile: float) -> Readout:
    """Fit a quantile regression, with the `alpha` that best predicts the absolute targets."""
    magnitudes = np.abs(block.targets)
    alpha = fit_ridge_loo(replace(block, targets=magnitudes))[0].alpha
    # Few rows lie near an extreme quantile, so the loss has less curvature and needs less `alpha`.
    alpha *= min(quantile, 1 - quantile) ** 0.5

    def solve_weighted(weight: Array) -> Readout:
        moments = Moments.from_block(TrainingBlock(block.features.copy(), block.targets, weight))
        return Readout.from_factorisation(factorise_moments(moments, alpha), alpha)

    def compute_residuals(readout: Readout) -> Array:
        return np.asarray(block.targets - readout(block.features))

    scale = max(float(np.average(magnitudes[:, 0], weights=block.weight)), 1e-12)
    loss = Huber.from_absolute(scale, quantile)
    initial = solve_weighted(block.weight * loss.compute_weight(block.targets))
    return minimise_loss(loss, initial, solve_weighted, compute_residuals, block.weight)
