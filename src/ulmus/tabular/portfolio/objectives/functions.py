"""The losses of `UlmusRegressor`, as functions of the targets and the outputs of a readout.

Each is scaled like a squared error. Its score is minus half of its derivative in the output, and
its curvature is half of its expected second derivative. A Newton step is therefore a ridge fit of
the working targets, output + score / curvature, with the curvature as the row weights.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy

from ulmus.blocks import Array
from ulmus.tabular.link import MIN_LOG
from ulmus.tabular.losses import Huber

type Objective = Deviance | AbsoluteError

DEVIANCE_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
LOSS_NAMES = ("squared", "absolute", *DEVIANCE_POWERS)

_SMOOTHING = 0.1  # in residual scales: the absolute error is quadratic below this
_SCALE_CLIP_QUANTILE = 0.9  # of the absolute residuals, so that outliers do not raise their scale
_MIN_SCALE = 1e-4  # in target scales


@dataclass(frozen=True)
class Deviance:
    """The deviance of the mean exp(output), if the variance is proportional to mean**`power`."""

    power: float  # one of `DEVIANCE_POWERS`

    def compute_loss(self, targets: Array, outputs: Array) -> Array:
        means = _compute_means(outputs)
        ratios = targets / means
        if self.power == DEVIANCE_POWERS["poisson"]:
            return np.asarray(2 * (xlogy(targets, ratios) - targets + means))
        if self.power == DEVIANCE_POWERS["gamma"]:
            return np.asarray(2 * (ratios - 1 - np.log(ratios)))
        return np.asarray(4 * np.sqrt(means) * np.square(np.sqrt(ratios) - 1))

    def compute_score(self, targets: Array, outputs: Array) -> Array:
        means = _compute_means(outputs)
        return np.asarray((targets / means - 1) * means ** (2 - self.power))

    def compute_curvature(self, outputs: Array) -> Array:
        return np.asarray(_compute_means(outputs) ** (2 - self.power))

    def adapt_to_residuals(self, residuals: Array, weight: Array) -> Self:
        """Return this objective, which has no scale."""
        return self


@dataclass(frozen=True)
class AbsoluteError:
    """Twice the absolute error, smoothed near 0. It estimates the median."""

    scale: float = 1.0  # a typical absolute residual

    def compute_loss(self, targets: Array, outputs: Array) -> Array:
        return Huber(1.0, _SMOOTHING * self.scale).compute_loss((targets - outputs)[:, None])

    def compute_score(self, targets: Array, outputs: Array) -> Array:
        return np.asarray(np.clip((targets - outputs) / (_SMOOTHING * self.scale), -1, 1))

    def compute_curvature(self, outputs: Array) -> Array:
        return np.full_like(outputs, 1 / self.scale)

    def adapt_to_residuals(self, residuals: Array, weight: Array) -> AbsoluteError:
        """Return the objective with the scale of these out-of-sample `residuals`."""
        errors = np.abs(residuals)
        limit = np.quantile(errors, _SCALE_CLIP_QUANTILE, weights=weight, method="inverted_cdf")
        scale = float(np.average(np.minimum(errors, limit), weights=weight))
        return AbsoluteError(max(scale, _MIN_SCALE))


def make_objective(loss: str) -> Objective:
    """Return the objective of a name in `LOSS_NAMES` other than "squared"."""
    return AbsoluteError() if loss == "absolute" else Deviance(DEVIANCE_POWERS[loss])


def compute_pearson_sum(
    objective: Objective, targets: Array, outputs: Array, weight: Array
) -> float:
    """Return the weighted sum of squared working residuals: the size of the noise in the loss."""
    scores = objective.compute_score(targets, outputs)
    return float(weight @ (np.square(scores) / objective.compute_curvature(outputs)))


def _compute_means(outputs: Array) -> Array:
    return np.asarray(np.exp(outputs.clip(MIN_LOG, -MIN_LOG)))
