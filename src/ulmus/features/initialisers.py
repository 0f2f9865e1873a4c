"""Initialisers that sample hidden weights (d, n_nodes), and the scaling of those weights."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.features.cawi import CAWI

SCALE_SAMPLE_NODES = 64  # the number of nodes on which the weight scale is measured
_STABILISATION_DRAWS = 16


@dataclass(frozen=True)
class WeightInitialiser:
    """A named distribution of hidden weights."""

    name: str
    sample_weights: Callable[[int, int, np.random.Generator], Array]  # (d, n, rng) -> (d, n)
    is_nested: bool = True  # for a fixed seed, a larger n only appends columns

    @classmethod
    def from_copula(cls, cawi: CAWI) -> Self:
        return cls(f"cawi ({cawi.family_})", lambda _, n, rng: cawi.sample_weights(n, rng))

    @classmethod
    def from_rows(cls, inputs: Array) -> Self:
        """Use rows of `inputs` as radial centres. No row repeats until all have been used."""
        return cls("rows", lambda _, n, rng: inputs[np.resize(rng.permutation(len(inputs)), n)].T)

    @classmethod
    def from_array(cls, weights: Array) -> Self:
        return cls("given", lambda *_: weights)


def compute_unit_scale(weights: Array, inputs: Array) -> float:
    """Return the factor that gives `inputs @ weights` a root mean square of 1.

    For independent weights it is about 1 / sqrt(d). Weights correlated like the inputs (CAWI) give
    larger sums, which would saturate the activation, so the factor is measured on the first nodes.
    """
    rms = float(np.sqrt(np.mean(np.square(inputs @ weights[:, :SCALE_SAMPLE_NODES]))))
    return 1 / rms if rms > 1e-12 else 1.0


def rewire_weights(weights: Array, rng: np.random.Generator) -> Array:
    """Permute the entries so that the row and column sums (the node strengths) vary less.

    This is Scabini, De Baets and Bruno's preferential attachment. For each row, the columns are
    sampled without replacement in proportion to s + |min s| + 1, where s holds their sums so far,
    and receive the row's values in ascending order. A column with a large sum thus tends to get a
    low value. The transpose is then processed in the same way. The cost is O(size log size).
    """
    return np.ascontiguousarray(_balance_columns(_balance_columns(weights, rng).T, rng).T)


def select_most_balanced(candidates: Iterable[Array]) -> Array:
    """Return the matrix whose row and column sums vary least (strength stabilisation)."""
    return min(candidates, key=lambda matrix: matrix.sum(axis=0).var() + matrix.sum(axis=1).var())


def _balance_columns(weights: Array, rng: np.random.Generator) -> Array:
    permuted = np.array(weights, order="C")
    column_sums = np.zeros(permuted.shape[1])
    for previous_row, row in pairwise(permuted):
        column_sums += previous_row
        rates = column_sums + abs(column_sums.min()) + 1
        # The order of exponential variates with these rates is a sample without replacement.
        row[np.argsort(rng.exponential(size=len(row)) / rates)] = np.sort(row)
    return permuted


def _sample_uniform(d: int, n: int, rng: np.random.Generator) -> Array:
    return rng.uniform(-1, 1, (n, d)).T


def _sample_orthogonal(d: int, n: int, rng: np.random.Generator) -> Array:
    """Sample uniformly distributed orthonormal columns, in independent blocks of d."""
    normal = rng.standard_normal((n, d)).T
    blocks = []
    for start in range(0, n, d or n):
        q, r = np.linalg.qr(normal[:, start : start + d])
        blocks.append(q * np.sign(np.diag(r)))  # without this correction, q is not uniform
    return np.hstack(blocks) if d else normal


def _sample_rewired(d: int, n: int, rng: np.random.Generator) -> Array:
    weights = _sample_uniform(d, n, rng)
    return rewire_weights(weights, rng) if d else weights


def _sample_stabilised(d: int, n: int, rng: np.random.Generator) -> Array:
    candidates = (_sample_uniform(d, n, rng) for _ in range(_STABILISATION_DRAWS))
    return select_most_balanced(candidates) if d else next(candidates)


BASIC_INITIALISERS = {
    "uniform": WeightInitialiser("uniform", _sample_uniform),
    "normal": WeightInitialiser("normal", lambda d, n, rng: rng.standard_normal((n, d)).T),
    "orthogonal": WeightInitialiser("orthogonal", _sample_orthogonal),
}
BALANCED_INITIALISERS = {
    "rewired": WeightInitialiser("rewired", _sample_rewired, is_nested=False),
    "stabilised": WeightInitialiser("stabilised", _sample_stabilised, is_nested=False),
}
