"""Radial kernels as feature maps (the Nystrom method), and the distances that they use.

For m landmarks C, the features are H = K(X, C) L^-T with LL' = K(C, C). Whitening by L makes the
ridge penalty equal to the kernel's norm, so with every row as a landmark the readout is exact
kernel ridge regression. A row costs O(m^2) to fit and O(m d) to predict.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from ulmus.blocks import Array, ceil_div, limit_blas_threads
from ulmus.blocks.jit import as_jit_input
from ulmus.blocks.linalg import compute_cholesky, invert_triangular, multiply_transposed_triangular
from ulmus.features.base import FeatureMap

# For each kernel, the power of the distance that gamma multiplies.
KERNEL_DISTANCE_POWERS = {"laplace": 1, "matern": 1, "rbf": 2}

# Jitter is added to the diagonal of K(C, C), to limit how much whitening amplifies rounding errors.
EXACT_JITTER = 1e-8  # an exact kernel model is computed in float64
LANDMARK_JITTER = 1e-5

# Saved `LaplaceNodes` depend on these two values, so they are part of the model file's format.
_LAPLACE_JITTER = 1e-3  # also allows duplicate landmarks
MIN_EUCLIDEAN_DISTANCE = 2e-3  # added in quadrature, to avoid the infinite slope of sqrt at 0

_LAPLACE_BANDWIDTH_FACTOR = 2.0  # times the mean distance between landmarks
_MATERN_BANDWIDTH_FACTOR = 0.45  # the same for the Matern kernel, which is flat near 0
_MIN_MATERN_LANDMARKS = 40  # fewer do not cover the inputs at that bandwidth, so it increases
_BANDWIDTH_SAMPLE_ROWS = 128


@dataclass(frozen=True, eq=False)
class KernelNodes:
    """Nystrom features of a named kernel of the Euclidean distance r.

    "rbf" is exp(-gamma r^2), "laplace" exp(-gamma r), and "matern" (1 + gamma r) exp(-gamma r).
    """

    landmarks: Array  # C, (m, d)
    activation: str  # a key of `KERNEL_DISTANCE_POWERS`
    gamma: float
    jitter: float
    whitening: Array = field(init=False, repr=False)  # L^-1, recomputed on loading

    initialiser_name: ClassVar[str] = "rows"

    def __post_init__(self) -> None:
        gram = self.compute_kernel(self.landmarks)
        jitter = self.jitter
        # A large gamma amplifies rounding errors in the distances between close landmarks.
        while (factor := compute_cholesky(gram, jitter)) is None:
            jitter *= 100
        object.__setattr__(self, "whitening", invert_triangular(factor))

    @property
    def width(self) -> int:
        return len(self.landmarks)

    n_nodes = width

    def __call__(self, inputs: Array) -> Array:
        return multiply_transposed_triangular(self.compute_kernel(inputs), self.whitening)

    def make_predictor(self, coef: Array) -> Callable[[Array], Array]:
        """Return a function for `self(inputs) @ coef` that whitens `coef` instead of each row."""
        with limit_blas_threads():
            dual_coef = self.whitening.T @ coef
        return lambda inputs: self.compute_kernel(inputs) @ dual_coef.astype(inputs.dtype)

    def compute_kernel(self, inputs: Array) -> Array:
        values = compute_squared_distances(inputs, self.landmarks)
        if KERNEL_DISTANCE_POWERS[self.activation] == 1:
            np.sqrt(values, out=values)
        values *= -self.gamma
        if self.activation == "matern":
            return np.asarray((1 - values) * np.exp(values))
        return np.asarray(np.exp(values, out=values))


@dataclass(frozen=True, eq=False)
class LaplaceNodes:
    """Nystrom features of a kernel of r = |p - c|, at the points p = metric(x) / bandwidth.

    The Laplace kernel is exp(-r). The Matern kernel (1 + r) exp(-r) has no cusp at r = 0, so it
    approximates a smooth target with fewer landmarks.
    """

    metric: FeatureMap
    landmarks: Array  # C, (m, d), in the coordinates of the points p
    bandwidth: float
    city_block: bool  # whether the distance is L1 rather than Euclidean; only in format-1 models
    matern: bool = False  # positive definite only with the Euclidean distance
    whitening: Array = field(init=False, repr=False)  # L^-1, recomputed on loading

    def __post_init__(self) -> None:
        with limit_blas_threads():
            gram = self._compute_kernel(self.landmarks.astype(float))
            factor = compute_cholesky(gram, _LAPLACE_JITTER)
        assert factor is not None
        object.__setattr__(self, "whitening", invert_triangular(factor))

    @classmethod
    def from_landmarks(cls, metric: FeatureMap, inputs: Array, *, matern: bool = False) -> Self:
        """Use every row of `inputs` as a landmark, and set the bandwidth from their distances."""
        points = metric(inputs).astype(np.float32)
        sample = points[:: ceil_div(len(points), _BANDWIDTH_SAMPLE_ROWS)]
        scale = float(np.linalg.norm(sample - sample[0]) / np.sqrt(len(sample))) or 1.0
        centres = _prepare_centres(sample / scale, sample.dtype, city_block=False)
        distances = _compute_distances(sample / scale, centres, city_block=False)
        factor = _LAPLACE_BANDWIDTH_FACTOR
        if matern:
            factor = _MATERN_BANDWIDTH_FACTOR * max(_MIN_MATERN_LANDMARKS / len(points), 1) ** 0.5
        bandwidth = float((factor * scale * distances).mean()) or 1.0
        return cls(metric, points / bandwidth, bandwidth, city_block=False, matern=matern)

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def __call__(self, inputs: Array) -> Array:
        kernel = self._compute_kernel(self.to_points(inputs))
        return multiply_transposed_triangular(kernel, self.whitening)

    def make_predictor(self, coef: Array) -> Callable[[Array], Array]:
        """Return a function for `self(inputs) @ coef` that whitens `coef` instead of each row."""
        dual_coef = self.to_dual_coef(coef)

        def predict(inputs: Array) -> Array:
            dtype = self.select_prediction_dtype(inputs.dtype)
            kernel = self._compute_kernel(self.to_points(inputs.astype(dtype, copy=False)))
            return np.asarray(kernel @ dual_coef.astype(dtype, copy=False))

        return predict

    def select_prediction_dtype(self, input_dtype: DTypeLike) -> np.dtype[Any]:
        """Return float64 for a Matern kernel, whose large dual coefficients nearly cancel.

        In float32, a row's outputs would vary by 1e-4 with the size of its batch.
        """
        return np.dtype(float if self.matern else input_dtype)

    def to_dual_coef(self, coef: Array) -> Array:
        """Convert coefficients of the whitened features to coefficients of K(X, C)."""
        with limit_blas_threads():
            return np.asarray(self.whitening.T @ coef)

    def to_points(self, inputs: Array) -> Array:
        return np.asarray(self.metric(inputs) / self.bandwidth)

    def compute_landmark_distances(self, points: Array) -> Array:
        dtype, factors = points.dtype, self._landmark_factors
        if dtype not in factors:
            factors[dtype] = _prepare_centres(self.landmarks, dtype, city_block=self.city_block)
        return _compute_distances(points, factors[dtype], city_block=self.city_block)

    @cached_property
    def _landmark_factors(self) -> dict[np.dtype[Any], Array]:
        """The results of `_prepare_centres`, which cost more than the distances of one row."""
        return {}

    def evaluate_kernel(self, distances: Any) -> Any:
        """Return the kernel at these `distances`. The ONNX export traces this method."""
        return np.exp(-distances) * (1 + distances) if self.matern else np.exp(-distances)

    def _compute_kernel(self, points: Array) -> Array:
        return np.asarray(self.evaluate_kernel(self.compute_landmark_distances(points)))


def compute_squared_distances(points: Array, centres: Array) -> Array:
    """Return |x - c|^2, (n, m), in the dtype of `points`, as [x, |x|^2, 1] . [-2c, 1, |c|^2].

    Each is reduced by a bound on its rounding error, so that a point on a centre gets exactly 0.
    The square root of that error would be large, and would differ between blocks of rows.
    """
    return _multiply_augmented(points, _prepare_centres(centres, points.dtype, city_block=False))


@cache
def compute_norm_shrinkage(n_dimensions: int, dtype: np.dtype[Any]) -> float:
    """Return the factor on the squared norms in `compute_squared_distances`."""
    return float(1 - (8 + 2 * n_dimensions**0.5) * float(np.finfo(dtype).eps))


def compute_mean_squared_distance(points: Array) -> float:
    """Return the expected squared distance between two random rows, or 1 if all are equal."""
    mean = 2 * float(points.var(axis=0).sum())
    return mean if mean > 1e-24 else 1.0


def _prepare_centres(centres: Array, dtype: np.dtype[Any], *, city_block: bool) -> Array:
    """Return the transposed (m, d) `centres`, augmented to [-2c, 1, |c|^2] unless `city_block`."""
    centres = centres.astype(dtype, copy=False)
    if city_block:
        return as_jit_input(centres.T, dtype)
    norms = _compute_shrunk_norms(centres)
    return np.column_stack([-2 * centres, np.ones_like(norms), norms]).T


def _compute_shrunk_norms(points: Array) -> Array:
    shrinkage = compute_norm_shrinkage(points.shape[1], points.dtype)
    return np.asarray(shrinkage * np.einsum("ij,ij->i", points, points))


def _multiply_augmented(points: Array, factor: Array) -> Array:
    left = np.empty((len(points), len(factor)), points.dtype)
    left[:, :-2], left[:, -2], left[:, -1] = points, _compute_shrunk_norms(points), 1
    squares = left @ factor
    return np.asarray(np.maximum(squares, np.zeros(factor.shape[1], points.dtype), out=squares))


def _compute_distances(points: Array, factor: Array, *, city_block: bool) -> Array:
    """Return the (n, m) distances of `points` from the centres that `_prepare_centres` got."""
    if city_block:
        from ulmus.features._jit import add_city_block_distances

        distances = np.zeros((len(points), factor.shape[1]), points.dtype)
        add_city_block_distances(distances, as_jit_input(points, points.dtype), factor)
        return distances
    squares = _multiply_augmented(points, factor)
    squares += MIN_EUCLIDEAN_DISTANCE**2
    return np.asarray(np.sqrt(squares, out=squares))
