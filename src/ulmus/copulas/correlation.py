"""Correlation matrices R, stored dense or as low rank plus diagonal, with one interface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ulmus.blocks import Array, checks
from ulmus.messages import InputError

type Correlation = DenseCorrelation | FactorCorrelation
type Seed = int | np.random.Generator | None

# Makes a singular matrix positive definite, with no measurable effect on samples.
MIN_SHRINKAGE = 1e-6


@dataclass(frozen=True, eq=False)
class DenseCorrelation:
    """R as a (d, d) matrix. Densities and samples need it positive definite: shrink it first."""

    matrix: Array

    @classmethod
    def from_matrix(cls, correlation: ArrayLike) -> Self:
        """Validate and copy a user's matrix."""
        R = checks.check_matrix("correlation", correlation).astype(np.float64)
        if R.shape[0] != R.shape[1]:
            raise _make_correlation_error(f"correlation has shape {R.shape}")
        errors = np.abs(R - np.where(np.eye(len(R)), 1, R.T))
        if errors.max() > 1e-6:
            i, j = np.unravel_index(errors.argmax(), R.shape)
            transposed = "" if i == j else f" and correlation[{j}, {i}] is {R[j, i]:g}"
            raise _make_correlation_error(f"correlation[{i}, {j}] is {R[i, j]:g}{transposed}")
        R = (R + R.T) / 2
        np.fill_diagonal(R, 1)
        if (smallest := np.linalg.eigvalsh(R)[0]) < 1e-14 * len(R):
            raise _make_correlation_error(f"correlation has the eigenvalue {smallest:.3g}")
        return cls(R)

    @classmethod
    def from_scores(cls, scores: Array) -> Self:
        """Return the correlation of centred (n, d) scores."""
        return cls(cov_to_corr(scores.T @ scores))

    @classmethod
    def from_tau(cls, tau: Array) -> Self:
        """Return sin(pi tau / 2), with any negative eigenvalues set to 0."""
        eigenvalues, eigenvectors = np.linalg.eigh(np.sin(np.pi / 2 * tau))
        return cls.from_scores((eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T)

    @property
    def dim(self) -> int:
        return len(self.matrix)

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(np.diag(self._cholesky_factor)).sum())

    def apply_shrinkage(self, shrinkage: float) -> Self:
        """Return (1 - shrinkage) R + shrinkage I."""
        matrix = (1 - max(shrinkage, MIN_SHRINKAGE)) * self.matrix
        np.fill_diagonal(matrix, 1)
        return type(self)(matrix)

    def compute_squared_distances(self, Z: Array) -> Array:
        """Return the squared Mahalanobis distance z' R^-1 z of each row of Z."""
        return compute_squared_norms(Z @ self._whitening.T)

    def sample(self, n: int, draw_normal: Callable[[int, int], Array]) -> Array:
        """Return (n, d) correlated normal samples, given a source of independent ones."""
        return np.asarray(draw_normal(n, self.dim) @ self._cholesky_factor.T)

    @cached_property
    def _cholesky_factor(self) -> Array:
        # This factor is unique. Eigenvectors are not, so rounding would change the samples.
        return np.linalg.cholesky(self.matrix)

    @cached_property
    def _whitening(self) -> Array:
        return np.linalg.inv(self._cholesky_factor)


@dataclass(frozen=True, eq=False)
class FactorCorrelation:
    """R = F'F + diag(noise variance) for k < d factors. Only `matrix` needs O(d^2) memory."""

    factors: Array  # F, (k, d)

    @classmethod
    def from_scores(cls, scores: Array) -> Self:
        """Return the exact correlation of centred (n, d) scores, with their rows as the factors."""
        return cls(scores * _compute_inverse_sqrt(compute_squared_norms(scores.T)))

    @property
    def dim(self) -> int:
        return int(self.factors.shape[1])

    @property
    def matrix(self) -> Array:
        return np.asarray(self.factors.T @ self.factors + np.diag(self._noise_variance))

    @property
    def log_determinant(self) -> float:
        log_noise = np.log(self._noise_variance).sum()
        return float(log_noise + np.linalg.slogdet(self._capacitance).logabsdet)

    def apply_shrinkage(self, shrinkage: float) -> Self:
        """Return (1 - shrinkage) R + shrinkage I."""
        return type(self)(np.sqrt(1 - max(shrinkage, MIN_SHRINKAGE)) * self.factors)

    def compute_squared_distances(self, Z: Array) -> Array:
        """Return z' R^-1 z for each row of Z, as the minimum of |f|^2 + |z - F'f|^2 / variance.

        This sum avoids the cancellation in the Woodbury identity.
        """
        latent = np.linalg.solve(self._capacitance, self.factors @ (Z / self._noise_variance).T).T
        residuals = (Z - latent @ self.factors) / np.sqrt(self._noise_variance)
        return np.asarray(compute_squared_norms(latent) + compute_squared_norms(residuals))

    def sample(self, n: int, draw_normal: Callable[[int, int], Array]) -> Array:
        """Return (n, d) correlated normal samples, given a source of independent ones."""
        noise = draw_normal(n, self.dim) * np.sqrt(self._noise_variance)
        return np.asarray(noise + draw_normal(n, len(self.factors)) @ self.factors)

    @cached_property
    def _noise_variance(self) -> Array:
        return np.asarray(1 - compute_squared_norms(self.factors.T))

    @cached_property
    def _capacitance(self) -> Array:
        """The (k, k) matrix I + F diag(1 / noise variance) F' of the Woodbury identity."""
        scaled = self.factors / np.sqrt(self._noise_variance)
        return np.asarray(np.eye(len(scaled)) + scaled @ scaled.T)


def cov_to_corr(covariance: Array) -> Array:
    """Scale a covariance matrix to a unit diagonal. A column of zeros becomes uncorrelated."""
    scales = _compute_inverse_sqrt(np.diag(covariance))
    matrix: Array = np.clip(covariance * scales * scales[:, None], -1, 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def compute_squared_norms(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _compute_inverse_sqrt(values: Array) -> Array:
    """Return 1 / sqrt(values), or 0 where a value is 0."""
    return np.asarray(1 / np.sqrt(np.where(values > 1e-200, values, np.inf)))


def _make_correlation_error(reason: str) -> InputError:
    return InputError(
        "invalid_correlation",
        "{reason}. Pass a symmetric, positive definite matrix with ones on its diagonal.",
        reason=reason,
    )
