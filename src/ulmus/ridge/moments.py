"""The sufficient statistics of ridge regression, which can be added and subtracted."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import hypot

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.devices import compute_gram, convert_like, get_float_dtype, get_namespace, to_host
from ulmus.messages import InputError
from ulmus.ridge.scatter import EPS, Gram, GramFactor, Scatter, reflect_rows

# The fraction of a target's sum of squares that must remain after a subtraction, by the dtype of
# the products. In float32 the limit is the accuracy of H'Y, and in float64 that of the sum itself.
_MIN_REMAINING_FRACTION = {np.dtype(np.float32): 1e-8, np.dtype(np.float64): 1e-13}


@dataclass(frozen=True, eq=False)
class TrainingBlock:
    """One block of training rows."""

    features: Array  # (n, p), float32 or float64: the products are computed in this dtype
    targets: Array  # (n, k)
    weight: Array  # (n,), positive


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted means, and sums of products about those means. They do not depend on alpha."""

    weight: float  # the sum of the row weights
    x_mean: Array  # (p,)
    y_mean: Array  # (k,)
    scatter: Scatter  # H'H and H'Y
    yy: Array  # (k,): the diagonal of Y'Y
    rounding_error: float  # an estimate of the rounding error in the eigenvalues of H'H
    yy_floor: Array  # (k,): below this, yy is dominated by cancellation error
    # The weight of the rows in which each original target is negative, if the caller counts it.
    negative_weight: Array | float = 0.0

    @classmethod
    def from_block(cls, block: TrainingBlock) -> Moments:
        """Compute the moments as a `Gram`, in O(n p^2). Overwrites `block.features`.

        If the features are on a device, the scatter stays there until `from_parts` has summed it.
        """
        x_mean, y_mean, x, y = _centre_block(block)
        scatter = Gram(compute_gram(x), x.T @ convert_like(y, x))
        return cls._from_scatter(block, x_mean, y_mean, y, scatter)

    @classmethod
    def from_block_dual(cls, block: TrainingBlock) -> Moments:
        """Store n <= p float64 rows as a `GramFactor`, in O(n p). Overwrites `block.features`."""
        x_mean, y_mean, x, y = _centre_block(block)
        scatter = GramFactor(reflect_rows(x, block.weight)[1:], reflect_rows(y, block.weight)[1:])
        return cls._from_scatter(block, x_mean, y_mean, y, scatter)

    @classmethod
    def _from_scatter(
        cls, block: TrainingBlock, x_mean: Array, y_mean: Array, y: Array, scatter: Scatter
    ) -> Moments:
        dtype = get_float_dtype(block.features)
        eps = float(np.finfo(dtype).eps)
        weight = float(block.weight.sum())
        yy = np.einsum("ij,ij->j", y, y)
        # The rounding error of the mean remains after centring. It dominates if all rows are equal.
        mean_error = 16 * len(y) * eps**2 * weight * float(x_mean @ x_mean)
        error = eps * scatter.compute_eigenvalue_bound() + mean_error
        return cls(weight, x_mean, y_mean, scatter, yy, error, _MIN_REMAINING_FRACTION[dtype] * yy)

    @classmethod
    def from_parts(cls, parts: Iterable[Moments]) -> Moments:
        """Merge the moments of several blocks in one pass, accumulating in float64.

        The total scatter is the sum of the scatter within the parts and the scatter between their
        means (Chan, Golub and LeVeque).
        """
        accumulator = _ScatterAccumulator()
        means = []
        yy = yy_floor = np.zeros(())
        negative_weight: Array | float = 0.0
        error = 0.0
        for part in parts:
            accumulator.add_scatter(part.scatter)
            means.append((part.x_mean, part.y_mean, part.weight))
            yy = yy + part.yy
            yy_floor = yy_floor + part.yy_floor
            negative_weight = negative_weight + part.negative_weight
            error = hypot(error, part.rounding_error)
        between = cls.from_block_dual(TrainingBlock(*map(np.array, zip(*means, strict=True))))
        accumulator.add_scatter(between.scatter)
        total = accumulator.compute_total()
        return replace(
            between,
            scatter=total,
            yy=yy + between.yy,
            rounding_error=hypot(
                error, between.rounding_error, EPS * total.compute_eigenvalue_bound()
            ),
            yy_floor=yy_floor + between.yy_floor,
            negative_weight=negative_weight,
        )

    def __add__(self, other: Moments) -> Moments:
        return Moments.from_parts([self, other])

    def __sub__(self, part: Moments) -> Moments:
        """Remove the rows of `part`. Raise InputError if they cannot be among these rows."""
        weight = self.weight - part.weight
        if weight <= 1e-9 * self.weight:
            raise InputError(
                "no_rows_remaining",
                "Forgetting a weight of {removed:g} out of {total:g} leaves no rows, or too few to "
                "distinguish from rounding error. Fit again on the remaining rows.",
                removed=part.weight,
                total=self.weight,
            )
        # The scatter between the means of the removed and the remaining rows has rank 1.
        x_delta = self.x_mean - part.x_mean
        y_delta = self.y_mean - part.y_mean
        scale = np.sqrt(self.weight * part.weight / weight)
        removed = _ScatterAccumulator()
        removed.add_scatter(part.scatter)
        removed.add_scatter(GramFactor(scale * x_delta[None], scale * y_delta[None]))
        # The rounding error of the means dominates when one row with a large weight is removed.
        mean_error = EPS * scale**2 * np.linalg.norm(x_delta) * np.linalg.norm(self.x_mean)
        subtraction_error = EPS * self.scatter.compute_eigenvalue_bound()
        error = hypot(self.rounding_error, part.rounding_error, mean_error, subtraction_error)
        yy = self.yy - part.yy - (scale * y_delta) ** 2
        yy_floor = self.yy_floor + part.yy_floor + EPS * scale**2 * np.abs(y_delta * self.y_mean)
        yy_tolerance = np.sqrt(yy_floor * self.yy) + 1e3 * yy_floor
        return Moments(
            weight,
            self.x_mean + x_delta * (part.weight / weight),
            self.y_mean + y_delta * (part.weight / weight),
            self.scatter.subtract_scatter(removed.compute_total(), error, yy + yy_tolerance),
            np.maximum(yy, 0.0),
            error,
            yy_floor,
            self.negative_weight - part.negative_weight,
        )

    def expand_targets(self, indices: Array, n_targets: int) -> Moments:
        """Move the targets to `indices` among `n_targets`. The new targets are 0 in every row."""
        embedding = np.eye(n_targets)[indices]
        return replace(
            self,
            y_mean=self.y_mean @ embedding,
            scatter=self.scatter.transform_targets(embedding),
            yy=self.yy @ embedding,
            yy_floor=self.yy_floor @ embedding,
        )

    def scale_weights(self, factor: float) -> Moments:
        """Multiply the weight of every row by `factor`."""
        return replace(
            self,
            weight=self.weight * factor,
            scatter=self.scatter.scale_weights(factor),
            yy=self.yy * factor,
            rounding_error=self.rounding_error * factor,
            yy_floor=self.yy_floor * factor,
            negative_weight=self.negative_weight * factor,
        )

    def scale_features(self, factors: Array) -> Moments:
        """Multiply each feature by its factor, which divides its alpha by the factor squared."""
        scatter = self.scatter.scale_features(factors)
        error = self.rounding_error * float(np.square(factors).max(initial=0.0))
        return replace(self, x_mean=self.x_mean * factors, scatter=scatter, rounding_error=error)

    def select_features(self, features: Array | slice) -> Moments:
        """Return the moments of a subset of the features."""
        scatter = self.scatter
        if isinstance(scatter, Gram):
            scatter = Gram(scatter.xx[features][:, features], scatter.xy[features])
        else:
            scatter = GramFactor(scatter.x[:, features], scatter.y)
        return replace(self, x_mean=self.x_mean[features], scatter=scatter)

    def project_features(self, basis: Array) -> Moments:
        """Return the moments of the features `H @ basis`, for orthonormal columns (p, q)."""
        scatter = self.scatter
        if isinstance(scatter, Gram):
            xx = basis.T @ scatter.xx @ basis
            scatter = Gram((xx + xx.T) / 2, basis.T @ scatter.xy)
        else:
            scatter = GramFactor(scatter.x @ basis, scatter.y)
            scatter = scatter if len(scatter.x) < basis.shape[1] else scatter.to_gram()
        return replace(self, x_mean=self.x_mean @ basis, scatter=scatter)

    def compute_squared_error(self, coef: Array, intercept: Array) -> float:
        """Return the weighted squared error of any linear model, summed over rows and targets."""
        bias = self.y_mean - self.x_mean @ coef - intercept
        xy = self.scatter.compute_negative_gradient(np.zeros_like(coef))
        explained = np.vdot(coef, xy + self.scatter.compute_negative_gradient(coef))
        return float(self.yy.sum() - explained + self.weight * bias @ bias)


def _centre_block(block: TrainingBlock) -> tuple[Array, Array, Array, Array]:
    """Return (x_mean, y_mean, H, Y). H overwrites `block.features`."""
    x = block.features
    normalised_weight = block.weight / block.weight.sum()
    x_mean = convert_like(normalised_weight, x) @ x
    x -= x_mean
    # Subtracting the first row makes the scatter of a constant target exactly 0.
    y = block.targets - block.targets[0]
    y_shift = normalised_weight @ y
    y -= y_shift
    if (block.weight != 1).any():
        sqrt_weight = np.sqrt(block.weight)[:, None]
        x *= convert_like(sqrt_weight, x)
        y *= sqrt_weight
    return to_host(x_mean).astype(np.float64), block.targets[0] + y_shift, x, y


class _ScatterAccumulator:
    """A float64 sum of scatters. It stays a `GramFactor` while that has fewer rows than columns."""

    def __init__(self) -> None:
        self._factors: list[GramFactor] = []
        self._gram: Gram | None = None

    def add_scatter(self, part: Scatter) -> None:
        if isinstance(part, GramFactor):
            self._factors.append(part)
            return
        xp = get_namespace(part.xx)
        if self._gram is None:
            self._gram = Gram(xp.astype(part.xx, xp.float64), xp.astype(part.xy, xp.float64))
        else:
            xp.add(self._gram.xx, part.xx, out=self._gram.xx)
            xp.add(self._gram.xy, part.xy, out=self._gram.xy)

    def compute_total(self) -> Scatter:
        """Return the sum in host memory. Call it once, after adding at least one `GramFactor`."""
        x = np.vstack([factor.x for factor in self._factors])
        stacked = GramFactor(x, np.vstack([factor.y for factor in self._factors]))
        if self._gram is not None:
            self._gram = Gram(to_host(self._gram.xx), to_host(self._gram.xy))
        elif len(x) < x.shape[1]:
            return stacked
        if len(x):
            self.add_scatter(stacked.to_gram())
        assert self._gram is not None
        return self._gram
