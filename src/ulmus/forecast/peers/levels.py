"""What the peers of a new series say about its level and its noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaincinv

from ulmus.blocks import Array
from ulmus.forecast.prior.network import PROBABILITIES

# These are part of the model-file format.
_OUTLIER_VARIANCE_FACTOR = 0.25  # a level's squared distance from its peers' widens their prior
_NOISE_EXPONENT_BOUNDS = (1.0, 2.0)  # of the variance in the mean: from counts to a fixed ratio
_MIN_RELATIVE_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class LevelPrior:
    """A log-normal distribution of the levels in each of P groups, and a power law of the noise."""

    log_means: Array  # (P,)
    log_variances: Array  # (P,)
    log_noise: Array  # (P,): the logarithm of the noise variance at the level exp(log_means)
    noise_exponent: float
    is_count: bool  # whether the values are integers

    @classmethod
    def fit(cls, parents: Array, levels: Array, noise: Array, *, is_count: bool) -> Self:
        """Fit to the `levels` and the `noise` variances (n,) of peers in `parents` (L, n)."""
        x = np.log(levels)
        y = np.log(np.fmax(noise, _MIN_RELATIVE_VARIANCE * np.square(levels)))
        counts, total, squares, noise_total = (
            np.bincount(parents.ravel(), np.tile(each, len(parents)))
            for each in (np.ones_like(x), x, np.square(x), y)
        )
        counts = counts.clip(1)
        means = total / counts
        # One further peer at a distance of 1 keeps the prior of a small group wide.
        variances = (squares + 1) / counts - np.square(means)
        centred = x - x.mean()
        exponent = np.clip(centred @ y / (centred @ centred + 1e-300), *_NOISE_EXPONENT_BOUNDS)
        return cls(means, variances, noise_total / counts, float(exponent), is_count)

    def estimate_levels(self, groups: Array, totals: Array, exposures: Array) -> Array:
        """Return `totals / exposures`, with counts shrunk by a gamma prior. 0 / 0 is NaN."""
        exposures = np.where(exposures > 0, exposures, np.nan)
        if not self.is_count:
            return np.asarray(totals / exposures)
        distances = np.log((totals.clip(0) + 0.5) / exposures) - self.log_means[groups]
        variances = self.log_variances[groups]
        shapes = 1 / (variances + _OUTLIER_VARIANCE_FACTOR * np.square(distances))
        prior_means = np.exp(self.log_means[groups] + variances / 2)
        return np.asarray((totals + shapes) / (exposures + shapes / prior_means))

    def compute_offsets(self, groups: Array, forecasts: Array, level_variances: Array) -> Array:
        """Return gamma quantiles (n, H, knots) minus `forecasts`, which are their means.

        `level_variances` (n,) is that of each level's estimate, relative to its square.
        """
        relative_variances = (
            self.compute_relative_noise(groups, forecasts) + level_variances[:, None]
        )
        shapes = 1 / relative_variances[..., None]
        return np.asarray(forecasts[..., None] * (gammaincinv(shapes, PROBABILITIES) / shapes - 1))

    def compute_relative_noise(self, groups: Array, means: Array) -> Array:
        """Return the noise variance over the square of `means` (n, H)."""
        log_means = np.log(np.maximum(means, 1e-300))
        distances = log_means - self.log_means[groups, None]
        log_noise = self.log_noise[groups, None] + self.noise_exponent * distances
        return np.asarray(np.exp((log_noise - 2 * log_means).clip(max=5)))
