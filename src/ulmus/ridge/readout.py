"""The fitted linear readout, and its refinement for absolute error and missing targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ulmus.blocks import Array, map_blocks
from ulmus.ridge.factorisation import Factorisation, factorise_moments
from ulmus.ridge.moments import Moments, TrainingBlock
from ulmus.ridge.scatter import Gram, GramFactor

_SCALE_SAMPLE_ROWS = 2000  # rows from which the mean absolute residual is estimated


@dataclass(frozen=True, eq=False)
class Readout:
    """A ridge solution, with the moments needed to update it."""

    moments: Moments
    alpha: float
    coef: Array  # (p, k)
    intercept: Array  # (k,)

    @classmethod
    def from_factorisation(cls, solver: Factorisation, alpha: float) -> Readout:
        coef = solver.solve_coef(alpha)
        moments = solver.moments
        return cls(moments, alpha, coef, moments.y_mean - moments.x_mean @ coef)

    def __call__(self, features: Array) -> Array:
        """Return float64 predictions (n, k). The product uses the dtype of `features` (n, p)."""
        return np.asarray(features @ self.coef.astype(features.dtype, copy=False) + self.intercept)

    def expand_targets(self, indices: Array, n_targets: int) -> Readout:
        """Move the targets to `indices` among `n_targets`. The new targets are predicted as 0."""
        moments = self.moments.expand_targets(indices, n_targets)
        embedding = np.eye(n_targets)[indices]
        return Readout(moments, self.alpha, self.coef @ embedding, self.intercept @ embedding)

    @property
    def condition_number(self) -> float:
        """The condition number of H'H + alpha I."""
        smallest = self.alpha + self._eigenvalues[0]
        return float((self._eigenvalues[-1] + self.alpha) / smallest) if smallest else np.inf

    @property
    def degrees_of_freedom(self) -> float:
        """The trace of the hat matrix, including 1 for the intercept."""
        positive = self._eigenvalues[self._eigenvalues > 0]
        return 1 + float(np.sum(positive / (positive + self.alpha)))

    @property
    def solver_residual(self) -> float:
        """The relative residual of the normal equations, |(H'H + alpha I) B - H'Y| / |H'Y|."""
        scatter = self.moments.scatter
        residual = scatter.compute_negative_gradient(self.coef) - self.alpha * self.coef
        xy_norm = np.linalg.norm(scatter.compute_negative_gradient(np.zeros_like(self.coef)))
        return float(np.linalg.norm(residual) / (xy_norm or 1))

    @cached_property
    def _eigenvalues(self) -> Array:
        """The ascending eigenvalues of H'H. They are lazy, as they can cost more than the solve."""
        scatter = self.moments.scatter
        if isinstance(scatter, GramFactor):
            eigenvalues = np.append(0.0, np.linalg.eigvalsh(scatter.x @ scatter.x.T))
        else:
            eigenvalues = np.linalg.eigvalsh(scatter.xx)
        return np.where(eigenvalues > 4 * self.moments.rounding_error, eigenvalues, 0.0)


def refine_readout(
    readout: Readout, blocks: Sequence[TrainingBlock], *, absolute: bool, n_iterations: int = 5
) -> tuple[Readout, Array | None]:
    """Refit a primal `readout` on its training `blocks`, whose targets may be NaN.

    Each iteration reuses one factorisation to fit working targets, in O(n p k): the prediction plus
    the residual, or plus 0 for a missing target. This converges to the fit on the observed targets.
    With `absolute`, the residuals are accumulated and clipped, which is the alternating direction
    method of multipliers (ADMM) for least absolute deviations.

    Returns:
        The readout with the moments of its working targets, and the clipping bounds (k,) or None.
    """
    moments = readout.moments
    solver = factorise_moments(moments, readout.alpha)
    bounds = _estimate_mean_absolute_residual(readout, blocks) if absolute else None
    duals = [np.zeros(()) for _ in blocks]  # the scaled dual variables of ADMM

    def sum_working_targets(indices: slice) -> tuple[Array, Array]:
        block = blocks[indices.start]
        previous_dual = duals[indices.start]
        targets = readout(block.features)
        correction = clip_residuals(block.targets - targets + previous_dual, bounds)
        if absolute:
            duals[indices.start] = correction
            correction = 2 * correction - previous_dual
        targets += correction - moments.y_mean
        targets *= block.weight[:, None]
        return targets.sum(axis=0), block.features.T @ targets.astype(block.features.dtype)

    for _ in range(n_iterations):
        y_sum = xy = np.zeros(())
        for block_y_sum, block_xy in map_blocks(sum_working_targets, len(blocks), 1):
            y_sum = y_sum + block_y_sum
            xy = xy + block_xy.astype(float)
        solver = solver.replace_targets(_replace_target_moments(moments, y_sum, xy))
        readout = Readout.from_factorisation(solver, readout.alpha)
    return readout, bounds


def clip_residuals(residuals: Array, bounds: Array | None) -> Array:
    """Replace NaN by 0, and clip to [-bounds, bounds] if `bounds` (k,) is given, in place."""
    residuals[np.isnan(residuals)] = 0
    if bounds is not None:
        np.maximum(np.minimum(residuals, bounds, out=residuals), -bounds, out=residuals)
    return residuals


def _replace_target_moments(moments: Moments, y_sum: Array, xy: Array) -> Moments:
    """Return `moments` for new targets, given sum(w y) and sum(w x y) for y = targets - y_mean."""
    scatter = Gram(moments.scatter.to_gram().xx, xy - np.outer(moments.x_mean, y_sum))
    return replace(moments, y_mean=moments.y_mean + y_sum / moments.weight, scatter=scatter)


def _estimate_mean_absolute_residual(readout: Readout, blocks: Sequence[TrainingBlock]) -> Array:
    step = max(sum(len(block.targets) for block in blocks) // _SCALE_SAMPLE_ROWS, 1)
    residuals = [block.targets[::step] - readout(block.features[::step]) for block in blocks]
    errors = np.abs(np.vstack(residuals))
    return np.asarray(np.nansum(errors, axis=0) / np.maximum((~np.isnan(errors)).sum(axis=0), 1))
