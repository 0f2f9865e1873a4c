"""The interface of every copula family, and the random streams from which it samples."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ulmus.blocks import Array, checks, limit_blas_threads
from ulmus.copulas.correlation import Seed
from ulmus.copulas.holdout import HoldoutSplit
from ulmus.copulas.ranks import Ranks
from ulmus.messages import InputError


class Copula(ABC):
    """A distribution on the unit cube with uniform marginals.

    Attributes:
        family: The name of the family, one of `FAMILIES`.
        dim_: The number of columns, set by `fit` or by the constructor's parameters.
    """

    family: ClassVar[str]
    dim_: int

    def fit(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate every parameter from the ranks of (n, d) data, replacing any given values.

        Row order has no effect. A weight of 2 equals a repeated row, and 0 an omitted row.
        """
        with limit_blas_threads():  # the matrices are too small to gain from threads
            return self.fit_ranks(Ranks.from_data(X, sample_weight))

    def logpdf(self, U: ArrayLike) -> Array:
        """Return the (n,) log density at (n, d) points strictly between 0 and 1."""
        self._require_parameters()
        U = checks.check_matrix("U", U).astype(np.float64, copy=False)
        if U.shape[1] != self.dim_:
            raise InputError(
                "invalid_shape",
                "U has shape {shape}. Pass {dim} columns, one for each dimension.",
                shape=U.shape,
                dim=self.dim_,
            )
        checks.require_elements("U", U, (U > 0) & (U < 1), "a value strictly between 0 and 1")
        return self._compute_log_density(U)

    def sample(self, n: int, random_state: Seed = 0) -> Array:
        """Draw (n, d) points strictly between 0 and 1. For one seed, a larger n appends rows."""
        self._require_parameters()
        n = checks.count("n", n, 0)
        return _clip_to_open_interval(self._draw_samples(n, RandomStreams(random_state)))

    def fit_ranks(self, ranks: Ranks) -> Self:
        """Like `fit`, but on precomputed ranks, which several families can reuse."""
        return self.estimate(ranks)

    @abstractmethod
    def estimate(self, ranks: Ranks) -> Self:
        """Set every parameter except those that `try_out` tunes."""

    @abstractmethod
    def try_out(self, split: HoldoutSplit) -> float:
        """Return the mean log density of the validation rows, and set any parameter tuned there."""

    @abstractmethod
    def _compute_log_density(self, U: Array) -> Array: ...

    @abstractmethod
    def _draw_samples(self, n: int, streams: RandomStreams) -> Array: ...

    def _require_parameters(self) -> None:
        if not hasattr(self, "dim_"):
            raise InputError(
                "not_fitted",
                "This {name} is not fitted. Call fit(X), or construct it with its parameters.",
                name=type(self).__name__,
            )


class RandomStreams:
    """Spawns a generator for each draw, so that the size of one draw does not affect the next."""

    def __init__(self, random_state: Seed) -> None:
        if random_state is not None and not isinstance(random_state, np.random.Generator):
            checks.count("random_state", random_state, 0)
        # Generator.spawn ignores the generator's state, which a caller may have set or advanced.
        entropy = np.random.default_rng(random_state).integers(2**63, size=2)
        self._seeds = np.random.SeedSequence(entropy.tolist())

    def draw_normal(self, *shape: int) -> Array:
        return self._spawn_generator().standard_normal(shape)

    def draw_uniform(self, *shape: int) -> Array:
        """Exclude 0 and 1, so that logarithms are finite."""
        return _clip_to_open_interval(self._spawn_generator().random(shape))

    def draw_exponential(self, *shape: int) -> Array:
        return np.asarray(-np.log(self.draw_uniform(*shape)))

    def draw_gamma(self, shape_parameter: float, *shape: int) -> Array:
        return self._spawn_generator().standard_gamma(shape_parameter, shape)

    def _spawn_generator(self) -> np.random.Generator:
        return np.random.default_rng(self._seeds.spawn(1)[0])


def _clip_to_open_interval(U: Array) -> Array:
    return np.asarray(np.clip(U, 2.0**-53, 1 - 2.0**-53))
