"""Supervised metric learning, after the recursive feature machines of Radhakrishnan et al.

A small kernel model (the pilot) is fitted, and M is the mean of J'J over rows, for its Jacobian J.
Mapping the inputs by M^0.4 shrinks irrelevant directions, which improves the next fit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.features.base import FeatureMap
from ulmus.features.kernels import LaplaceNodes
from ulmus.ridge import Moments, Readout, TrainingBlock, factorise_moments

_METRIC_POWER = 0.4  # 0.5 would match the gradients exactly, including their noise
_MAX_FULL_METRIC_INPUTS = 320  # with more inputs, the metric is diagonal
_MIN_EIGENVALUE = 1e-12

# Each pair is for a Laplace and a Matern pilot. The latter's gradients are less noisy.
_PILOT_ALPHAS = (0.01, 0.1)
_DIAGONAL_SHRINKAGES = (0.2, 0.08)  # the weight of M's diagonal, when it is averaged with M

_PILOT_ROWS_PER_NODE = 6
_MAX_GRADIENT_ROWS = 600
_MAX_JACOBIAN_SIZE = 5_000  # for a larger one, a few random projections of the outputs suffice
_N_OUTPUT_PROJECTIONS = 4


@dataclass(frozen=True, eq=False)
class LearnedMetric:
    """The linear feature map x -> xT, which scales up the directions in which the targets vary."""

    matrix: Array  # T, (d, d), or its diagonal, (d,)

    @classmethod
    def fit(
        cls, block: TrainingBlock, n_rounds: int, n_pilot_nodes: int, *, matern: bool = False
    ) -> Self:
        """Alternate `n_rounds` times between fitting a pilot model and updating the metric."""
        metric = cls(np.ones(block.features.shape[1]))
        for _ in range(n_rounds):
            pilot = PilotModel.fit(metric, block, n_pilot_nodes, matern=matern)
            gradients = metric.transposed(pilot.compute_gradients())  # the chain rule
            if (max_gradient := float(np.abs(gradients).max())) > 0:
                shrinkage = _DIAGONAL_SHRINKAGES[matern]
                metric = cls(_compute_metric_matrix(gradients / max_gradient, shrinkage))
        return metric

    @property
    def width(self) -> int:
        return len(self.matrix)

    @property
    def transposed(self) -> LearnedMetric:
        return LearnedMetric(self.matrix.T)

    @property
    def relevance(self) -> Array:
        """The diagonal of M, (d,), which ranks the inputs by importance."""
        if self.matrix.ndim == 1:
            return np.asarray(self.matrix ** (1 / _METRIC_POWER))
        column_norms = np.linalg.norm(self.matrix, axis=0)
        return np.asarray(np.square(self.matrix) @ column_norms ** (1 / _METRIC_POWER - 2))

    def __call__(self, inputs: Array) -> Array:
        matrix = self.matrix.astype(inputs.dtype, copy=False)
        return np.asarray(inputs @ matrix if matrix.ndim == 2 else inputs * matrix)


@dataclass(frozen=True, eq=False)
class PilotModel:
    """A small kernel model that estimates where and in which directions targets vary."""

    nodes: LaplaceNodes
    readout: Readout
    training_inputs: Array

    @classmethod
    def fit(
        cls, metric: FeatureMap, block: TrainingBlock, n_nodes: int, *, matern: bool = False
    ) -> Self:
        """Fit to the first rows of `block`, which must be shuffled, with a mean weight near 1."""
        rows = slice(_PILOT_ROWS_PER_NODE * n_nodes)
        inputs = block.features[rows]
        nodes = LaplaceNodes.from_landmarks(metric, inputs[:n_nodes], matern=matern)
        kernel_block = TrainingBlock(nodes(inputs), block.targets[rows], block.weight[rows])
        moments = Moments.from_block(kernel_block)
        alpha = _PILOT_ALPHAS[matern] + 10 * moments.rounding_error
        readout = Readout.from_factorisation(factorise_moments(moments, alpha), alpha)
        return cls(nodes, readout, inputs)

    def compute_squared_errors(self, block: TrainingBlock) -> Array:
        outputs = self.nodes.make_predictor(self.readout.coef)(block.features)
        return np.asarray(np.square(outputs + self.readout.intercept - block.targets).sum(axis=1))

    def compute_gradients(self) -> Array:
        """Return the gradients of the k outputs at the last training rows, (n_rows * k, d).

        At a point p, the gradient is the sum over landmarks c of a_c exp(-r) (c - p), for dual
        coefficients a and r = |c - p|. For the Laplace kernel each term is divided by r, and the
        one at c = p, where that kernel has no gradient, is omitted.
        """
        points = self.nodes.to_points(self.training_inputs[-_MAX_GRADIENT_ROWS:])
        distances = self.nodes.compute_landmark_distances(points)
        slopes = np.exp(-distances)
        if not self.nodes.matern:
            slopes = slopes / distances * (distances > 0.01)
        coef = self.nodes.to_dual_coef(self.readout.coef).astype(points.dtype)
        if coef.shape[1] * points.shape[1] > _MAX_JACOBIAN_SIZE:
            shape = (coef.shape[1], _N_OUTPUT_PROJECTIONS)
            coef = coef @ np.random.default_rng(0).normal(size=shape).astype(coef.dtype)
        return np.vstack(
            [(slopes * a) @ self.nodes.landmarks - (slopes @ a)[:, None] * points for a in coef.T]
        )


def sample_landmarks(
    metric: FeatureMap,
    block: TrainingBlock,
    n_nodes: int,
    pilot_nodes: int,
    rng: np.random.Generator,
) -> Array:
    """Sample `n_nodes` distinct rows, favouring those where a pilot model has a large error."""
    pilot = PilotModel.fit(metric, block, pilot_nodes, matern=True)
    errors = pilot.compute_squared_errors(block)
    rates = block.weight * (errors + 0.1 * errors.mean() + 1e-30)
    indices = np.argsort(rng.exponential(size=len(rates)) / rates)[:n_nodes]
    return np.asarray(block.features[indices])


def _compute_metric_matrix(gradients: Array, shrinkage: float) -> Array:
    """Return T from M = G'G for `gradients` G. M is shrunk towards its diagonal, with trace 1."""
    diagonal = np.einsum("ij,ij->j", gradients, gradients).astype(float)
    if len(diagonal) > _MAX_FULL_METRIC_INPUTS:
        return np.asarray((diagonal / diagonal.sum() + _MIN_EIGENVALUE) ** _METRIC_POWER)
    gram = gradients.T @ gradients
    shrunk = (1 - shrinkage) * gram + shrinkage * np.diag(diagonal)
    values, vectors = np.linalg.eigh(shrunk / diagonal.sum())
    return np.asarray(vectors * (np.maximum(values, 0) + _MIN_EIGENVALUE) ** _METRIC_POWER)
