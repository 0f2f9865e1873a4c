"""The kernel ELM: kernel ridge regression with an unregularised intercept."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from ulmus.blocks import checks
from ulmus.features.kernels import (
    EXACT_JITTER,
    KERNEL_DISTANCE_POWERS,
    LANDMARK_JITTER,
    KernelNodes,
    compute_mean_squared_distance,
)
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.estimator import TableClassifier, TableRegressor
from ulmus.tabular.network import Network
from ulmus.tabular.weight_selection import SCALE_SAMPLE_UNITS, compute_loo_errors

# Candidates for gamma * r (gamma * r^2 for "rbf"), where r is the RMS distance. Earlier wins a tie.
_GAMMA_FACTORS = {"laplace": (0.5, 2.0), "matern": (2.0, 1.0, 5.0), "rbf": (1.0, 0.3, 3.0, 8.0)}
_GAMMA_TOLERANCE = 1e-3  # errors within this fraction of the minimum are ties
_GAMMA_SAMPLE_UNITS = 1024  # distinct rows on which the candidates are compared
_GAMMA_LANDMARKS = 256


@dataclass(repr=False, eq=False)
class KernelELM(Network):
    """Predicts k(x, X)(K + alpha I)^-1 Y. See `Network` for the other parameters.

    Args:
        n_landmarks: The model is exact up to this many distinct rows. Above that, this many rows
            are sampled as landmarks (the Nystrom method). "all" is always exact.
        kernel: For the distance r between encoded rows, "laplace" is exp(-gamma r), "matern" is
            (1 + gamma r) exp(-gamma r), and "rbf" is exp(-gamma r^2).
        gamma: "auto" selects among a few values by leave-one-out on a sample.
    """

    n_landmarks: int | str = 1024
    _: KW_ONLY
    kernel: str = "laplace"
    gamma: float | str = "auto"

    def _features(self, data: Dataset, seed: int) -> KernelNodes:
        kernel = checks.check_choice("kernel", self.kernel, KERNEL_DISTANCE_POWERS)
        gamma = checks.check_number_or_auto("gamma", self.gamma, above=0)
        n_landmarks = len(data.unique_rows)
        if self.n_landmarks != "all":
            n_landmarks = min(checks.count("n_landmarks", self.n_landmarks), n_landmarks)
        data.require_room(n_landmarks)
        gamma = gamma or _select_gamma(data, kernel, seed)
        return _sample_nodes(data, n_landmarks, kernel, gamma, seed)


class KernelELMClassifier(TableClassifier, KernelELM):
    """A kernel extreme learning machine. See `KernelELM`."""


class KernelELMRegressor(TableRegressor, KernelELM):
    """A kernel extreme learning machine. See `KernelELM`."""


def _sample_nodes(data: Dataset, size: int, kernel: str, gamma: float, seed: int) -> KernelNodes:
    """Sample up to `size` landmarks without replacement, in proportion to the row weights."""
    weight = data.unique_rows.unit_weight
    sort_keys = np.random.default_rng(seed).exponential(size=len(weight)) / weight
    landmarks = np.sort(np.argsort(sort_keys)[:size])
    jitter = EXACT_JITTER if len(landmarks) == len(weight) else LANDMARK_JITTER
    return KernelNodes(data.select_units(landmarks).inputs, kernel, gamma, jitter)


def _select_gamma(data: Dataset, kernel: str, seed: int) -> float:
    mean_square = compute_mean_squared_distance(data.sample_subset(SCALE_SAMPLE_UNITS).inputs)
    gammas = [
        factor / mean_square ** (KERNEL_DISTANCE_POWERS[kernel] / 2)
        for factor in _GAMMA_FACTORS[kernel]
    ]
    sample = data.sample_subset(_GAMMA_SAMPLE_UNITS)
    weight = sample.unique_rows.unit_weight
    candidates = (_sample_nodes(sample, _GAMMA_LANDMARKS, kernel, gamma, seed) for gamma in gammas)
    errors = np.array([weight @ compute_loo_errors(sample, nodes) for nodes in candidates])
    return float(gammas[np.argmax(errors <= errors.min() * (1 + _GAMMA_TOLERANCE))])
