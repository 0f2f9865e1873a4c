"""Factorise the moments once, for all targets and for leave-one-out residuals.

`factorise_moments` selects one of three forms. D = diag(l) holds r eigenvalues.

    Primal      H'H = V D V'                     any alpha    O(p^3)
    Dual        HH' = U D U'                     any alpha    O(n^2 p), for n <= p
    Cholesky    H'H or HH' + alpha I = LL'       one alpha    about ten times cheaper
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from ulmus.blocks import Array, limit_blas_threads
from ulmus.blocks.devices import CPU, get_namespace, to_device, to_host
from ulmus.blocks.linalg import compute_cholesky, invert_triangular, multiply_transposed_triangular
from ulmus.ridge.leave_one_out import LooBlock
from ulmus.ridge.moments import Moments, TrainingBlock
from ulmus.ridge.scatter import EPS, GramFactor, compute_restored_squared_norms, restore_rows


@dataclass(frozen=True, eq=False)
class SpectralFactorisation:
    """The base of the primal and dual eigendecompositions."""

    moments: Moments
    eigenvalues: Array  # (r,), ascending and non-negative
    eigenvectors: Array  # (r, r): V or U, as columns
    projected_targets: Array  # (r, k): V'H'Y or U'Y

    @property
    def cutoff(self) -> float:
        """The largest eigenvalue that is numerically zero."""
        largest = float(self.eigenvalues.max(initial=0.0))
        return max(4 * self.moments.rounding_error, 16 * EPS * largest, 1e-100)

    def invert_eigenvalues(self, alphas: Array) -> Array:
        """Return 1 / (l + alpha), shape (r, a), or 0 below the cutoff, as in a pseudo-inverse."""
        shifted = self.eigenvalues[:, None] + alphas
        return np.asarray((shifted > self.cutoff) / np.maximum(shifted, self.cutoff))

    def get_min_eigenvalue(self, alpha: float) -> float:
        """Return the smallest eigenvalue of the regularised system, or `alpha` if r = 0."""
        return float(self.eigenvalues[:1].sum()) + alpha

    def select_targets(self, columns: Array) -> Self:
        """Return a copy whose `solve_coef` covers only these target columns."""
        return replace(self, projected_targets=self.projected_targets[:, columns])

    def replace_targets(self, moments: Moments) -> Self:
        """Reuse the factorisation for `moments` of the same features and other targets."""
        scatter = moments.scatter
        targets = scatter.y if isinstance(scatter, GramFactor) else scatter.xy
        return replace(self, moments=moments, projected_targets=self.eigenvectors.T @ targets)

    def _solve_system(self, alpha: float) -> Array:
        inverse = self.invert_eigenvalues(np.array([alpha]))
        return np.asarray(self.eigenvectors @ (inverse * self.projected_targets))


class PrimalFactorisation(SpectralFactorisation):
    """H'H = V D V'. Its leave-one-out filter is f = 1 / (l + alpha)."""

    def solve_coef(self, alpha: float) -> Array:
        """Return B = V diag(1 / (l + alpha)) V'H'Y, shape (p, k)."""
        return self._solve_system(alpha)

    def compute_explained_squares(self, alphas: Array) -> Array:
        """Return the reduction of the training sum of squares at each alpha, shape (a,)."""
        inverse = self.invert_eigenvalues(alphas)
        target_squares = np.square(self.projected_targets).sum(axis=1)
        return np.asarray(target_squares @ (inverse * (1 + alphas * inverse)))

    def prepare_loo(self, block: TrainingBlock, loo_weight: Array) -> LooBlock:
        """Prepare to remove `loo_weight` (n,) from each row of any training block, in O(n p^2).

        With Z = (features - mean) V, leverage_i = loo_weight_i (1 / sum(w) + sum_j Z_ij^2 f_j).
        """
        centred = _centre_features(self.moments, block)
        coordinates = centred @ self.eigenvectors.astype(centred.dtype, copy=False)
        return LooBlock(
            coordinates=coordinates.astype(float, copy=False),
            projected_targets=-self.projected_targets,
            compute_filter=self.invert_eigenvalues,
            residual_offset=block.targets - self.moments.y_mean,
            denominator_offset=1 - loo_weight / self.moments.weight,
            denominator_scale=-loo_weight,
            compute_slope=self._compute_filter_slope,
            cutoff=self.cutoff,
        )

    def _compute_filter_slope(self, alphas: Array) -> Array:
        return np.asarray(-self.invert_eigenvalues(np.zeros(1)) * self.invert_eigenvalues(alphas))


class DualFactorisation(SpectralFactorisation):
    """HH' = U D U'. Its leave-one-out filter is f = alpha / (l + alpha)."""

    def solve_coef(self, alpha: float) -> Array:
        """Return B = H'U diag(1 / (l + alpha)) U'Y, shape (p, k)."""
        assert isinstance(self.moments.scatter, GramFactor)
        return np.asarray(self.moments.scatter.x.T @ self._solve_system(alpha))

    def compute_explained_squares(self, alphas: Array) -> Array:
        """Return the reduction of the training sum of squares at each alpha, shape (a,)."""
        target_squares = np.square(self.projected_targets).sum(axis=1)
        return np.asarray(target_squares @ (1 - self._compute_filter(alphas) ** 2))

    def prepare_loo(self, block: TrainingBlock, loo_weight: Array) -> LooBlock:
        """Like the primal method, but `block` must be the one given to `Moments.from_block_dual`.

        `block.features` is not read. 1 - leverage = U^2 f sums terms >= 0, so has no cancellation.
        """
        return LooBlock(
            coordinates=restore_rows(self.eigenvectors, block.weight)
            / np.sqrt(block.weight)[:, None],
            projected_targets=self.projected_targets,
            compute_filter=self._compute_filter,
            residual_offset=np.zeros_like(block.targets),
            denominator_offset=1 - loo_weight / block.weight,
            denominator_scale=loo_weight,
            compute_slope=self._compute_filter_slope,
            cutoff=self.cutoff,
        )

    def _compute_filter(self, alphas: Array) -> Array:
        inverse = self.invert_eigenvalues(alphas)
        return np.where(inverse > 0, alphas * inverse, 1.0)

    def _compute_filter_slope(self, alphas: Array) -> Array:
        is_nonzero = self.eigenvalues[:, None] > self.cutoff
        return np.asarray(is_nonzero * self.invert_eigenvalues(alphas))


@dataclass(frozen=True, eq=False)
class CholeskyFactorisation:
    """LL' = H'H + alpha I, or HH' + alpha I in the dual form. It is valid for one alpha only."""

    moments: Moments
    alpha: float
    factor: Array  # L, lower triangular: (p, p), or (r, r) in the dual form

    def solve_coef(self, alpha: float) -> Array:
        """Return B, shape (p, k)."""
        assert alpha == self.alpha
        scatter = self.moments.scatter
        if isinstance(scatter, GramFactor):
            return np.asarray(scatter.x.T @ self._solve_system(scatter.y))
        return self._solve_system(scatter.xy)

    def replace_targets(self, moments: Moments) -> Self:
        """Reuse the factorisation for `moments` of the same features and other targets."""
        return replace(self, moments=moments)

    def get_min_eigenvalue(self, alpha: float) -> float:
        """Return the smallest eigenvalue of the regularised system, to within a small factor."""
        assert alpha == self.alpha
        return self._min_eigenvalue

    def prepare_loo(self, block: TrainingBlock, loo_weight: Array) -> LooBlock:
        """Like the primal or dual method, according to the form of the moments."""
        moments = self.moments
        whitening = invert_triangular(self.factor)
        if isinstance(moments.scatter, GramFactor):
            # With M = alpha (HH' + alpha I)^-1, the residuals are MY and 1 - leverage is diag(M).
            residuals = restore_rows(self._solve_system(moments.scatter.y), block.weight)
            residuals *= self.alpha / np.sqrt(block.weight)[:, None]
            diagonal = self.alpha * compute_restored_squared_norms(whitening.T, block.weight)
            fraction = loo_weight / block.weight
            return LooBlock.from_residuals(residuals, 1 - fraction + fraction * diagonal)
        centred = _centre_features(moments, block)
        whitened = multiply_transposed_triangular(centred, whitening).astype(float, copy=False)
        residuals = block.targets - moments.y_mean - whitened @ (whitening @ moments.scatter.xy)
        leverage = loo_weight * (1 / moments.weight + np.einsum("ij,ij->i", whitened, whitened))
        return LooBlock.from_residuals(residuals, 1 - leverage)

    def _solve_system(self, right_side: Array) -> Array:
        with limit_blas_threads():
            return np.ascontiguousarray(lapack.dpotrs(self.factor.T, right_side)[0])

    @cached_property
    def _min_eigenvalue(self) -> float:
        vector = np.cos(np.arange(len(self.factor)) ** 2.0)[:, None]  # a pseudo-random start
        for _ in range(3):  # inverse iteration
            vector = self._solve_system(vector / np.linalg.norm(vector))
        return 1 / float(np.linalg.norm(vector))


Factorisation = PrimalFactorisation | DualFactorisation | CholeskyFactorisation


def factorise_moments(
    moments: Moments, alpha: float | None = None, device: str = CPU
) -> Factorisation:
    """Factorise for every alpha, or, on the CPU, more cheaply for the given `alpha` only."""
    if alpha is None or device != CPU:
        return eigendecompose_moments(moments, device)
    return make_factoriser(moments)(alpha)


def make_factoriser(moments: Moments) -> Callable[[float], Factorisation]:
    """Return `alpha -> factorise_moments(moments, alpha)`, with HH' computed only once."""
    scatter = moments.scatter
    system = scatter.x @ scatter.x.T if isinstance(scatter, GramFactor) else scatter.xx
    # Duplicate rows make HH' singular, and only alpha damps the rounding error in its null space.
    margin = 1e6 if isinstance(scatter, GramFactor) else 1e3
    min_alpha = margin * EPS * scatter.compute_eigenvalue_bound()

    def factorise_at(alpha: float) -> Factorisation:
        factor = compute_cholesky(system, alpha) if alpha > min_alpha and len(system) else None
        if factor is None:
            return eigendecompose_moments(moments)
        return CholeskyFactorisation(moments, alpha, factor)

    return factorise_at


def eigendecompose_moments(
    moments: Moments, device: str = CPU
) -> PrimalFactorisation | DualFactorisation:
    """Eigendecompose H'H, or HH' for dual moments, on `device`. The result is in host memory."""
    scatter = moments.scatter
    if isinstance(scatter, GramFactor):
        x = to_device(scatter.x, device)
        eigenvalues, vectors = _eigendecompose_matrix(x @ x.T)
        return DualFactorisation(moments, eigenvalues, vectors, vectors.T @ scatter.y)
    eigenvalues, vectors = _eigendecompose_matrix(to_device(scatter.xx, device))
    return PrimalFactorisation(moments, eigenvalues, vectors, vectors.T @ scatter.xy)


def _eigendecompose_matrix(matrix: Array) -> tuple[Array, Array]:
    eigenvalues, vectors = get_namespace(matrix).linalg.eigh(matrix)
    return np.maximum(to_host(eigenvalues), 0), to_host(vectors)


def _centre_features(moments: Moments, block: TrainingBlock) -> Array:
    return np.asarray(block.features - moments.x_mean.astype(block.features.dtype))
