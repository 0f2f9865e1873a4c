"""Exact leave-one-out residuals for many values of alpha, without refitting."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ulmus.blocks import Array

type Filter = Callable[[Array], Array]  # alphas (a,) -> a factor per eigenvalue and alpha (r, a)

_MAX_BATCH_CELLS = 2**20
_MIN_ONE_MINUS_LEVERAGE = 1e-12  # a smaller value is dominated by rounding error


@dataclass(frozen=True, eq=False)
class LooBlock:
    """A block of training rows, in the eigenbasis of a factorisation.

    A row's leave-one-out residual is its training residual divided by 1 - leverage. Both are affine
    in a spectral filter f(alpha), so each alpha and target costs O(n r):

        residual     = residual_offset + Z diag(f) C
        1 - leverage = denominator_offset + denominator_scale * (Z^2 f)

    At alpha = 0, a row with leverage 1 gives 0 / 0. Its limit is the same ratio without the
    offsets, and with f replaced by its slope (f(alpha) - f(0)) / alpha.
    """

    coordinates: Array  # Z, (n, r)
    projected_targets: Array  # C, (r, k)
    compute_filter: Filter
    residual_offset: Array  # (n, k)
    denominator_offset: Array  # (n,)
    denominator_scale: Array  # (n,)
    compute_slope: Filter | None = None
    cutoff: float = 0.0  # the largest alpha that is numerically zero

    @classmethod
    def from_residuals(cls, residuals: Array, one_minus_leverage: Array) -> LooBlock:
        """Wrap the training residuals (n, k) of a single alpha, as a block with r = 0."""
        n, k = residuals.shape
        return cls(
            coordinates=np.empty((n, 0)),
            projected_targets=np.empty((0, k)),
            compute_filter=lambda alphas: np.empty((0, len(alphas))),
            residual_offset=residuals,
            denominator_offset=one_minus_leverage,
            denominator_scale=np.zeros(n),
        )

    def compute_residuals(self, alpha: float) -> Array:
        """Return each row's targets minus the prediction of a fit without it, shape (n, k)."""
        alphas = np.array([alpha])
        f = self.compute_filter(alphas)
        one_minus_leverage = self._compute_one_minus_leverage(f)
        residuals = self._compute_training_residuals(f)[:, 0] / one_minus_leverage
        for _, rows, limits in self._iter_limits(alphas, one_minus_leverage):
            residuals[rows] = limits
        return np.asarray(residuals)

    def compute_squared_errors(self, alphas: Array) -> Array:
        """Return the squared leave-one-out residuals, summed over the targets, shape (n, a)."""
        f = self.compute_filter(alphas)
        one_minus_leverage = self._compute_one_minus_leverage(f)
        errors = one_minus_leverage**-2
        # The alphas are batched, so that memory does not grow with alphas times targets.
        cells_per_alpha = max(self.coordinates.shape) * self.projected_targets.shape[1]
        step = max(1, _MAX_BATCH_CELLS // cells_per_alpha)
        for start in range(0, len(alphas), step):
            residuals = self._compute_training_residuals(f[:, start : start + step])
            errors[:, start : start + step] *= np.einsum("nak,nak->na", residuals, residuals)
        for j, rows, limits in self._iter_limits(alphas, one_minus_leverage):
            errors[rows, j] = np.square(limits).sum(axis=1)
        return errors

    def _iter_limits(self, alphas: Array, denominator: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield (alpha index, row indices, residuals) where 1 - leverage is numerically zero."""
        if self.compute_slope is None:
            return
        has_zero = (denominator <= _MIN_ONE_MINUS_LEVERAGE).any(axis=0)
        for j in np.flatnonzero((alphas <= self.cutoff) | has_zero):
            f_slope = self.compute_slope(alphas[j : j + 1])
            slope = self.denominator_scale * (np.square(self.coordinates) @ f_slope[:, 0])
            is_zero = denominator[:, j] <= _MIN_ONE_MINUS_LEVERAGE + self.cutoff * slope
            rows = np.flatnonzero(is_zero & (slope > 0))
            residual_slope = self.coordinates[rows] @ (f_slope * self.projected_targets)
            yield int(j), rows, residual_slope / slope[rows, None]

    def _compute_training_residuals(self, f: Array) -> Array:
        products = f[:, :, None] * self.projected_targets[:, None, :]
        r, a, k = products.shape
        n = len(self.coordinates)
        residuals = (self.coordinates @ products.reshape(r, a * k)).reshape(n, a, k)
        residuals += self.residual_offset[:, None, :]
        return np.asarray(residuals)

    def _compute_one_minus_leverage(self, f: Array) -> Array:
        scaled = self.denominator_scale[:, None] * (np.square(self.coordinates) @ f)
        # The lower bound avoids division by zero. `_iter_limits` replaces those results.
        return np.asarray(np.maximum(self.denominator_offset[:, None] + scaled, 1e-30))
