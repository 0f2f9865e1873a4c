"""The input of every copula fit: the ranks of a bounded sample of distinct, weighted rows."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ulmus.blocks import Array, checks, hash_rows, splitmix64
from ulmus.copulas.correlation import Correlation, DenseCorrelation, FactorCorrelation, cov_to_corr

_MAX_SAMPLE_CELLS = 2**20
_SAMPLE_ROW_BOUNDS = (512, 4096)
_MAX_DENSE_COLUMNS = 256  # a (d, d) matrix of this size is cheap for any number of rows
_COLUMNS_PER_RUN = 4
_PAIRS_PER_BLOCK = 2**11


@dataclass(frozen=True, eq=False)
class Ranks:
    """Ranked rows, with lazily computed statistics that all families reuse."""

    values: Array  # (n, d) int16, from `compute_dense_ranks`
    weights: Array  # (n,), positive

    @classmethod
    def from_data(cls, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Validate, sample and rank X. The resulting rows are distinct and in hash order."""
        X = checks.check_matrix("X", X)
        weights = checks.check_sample_weight(sample_weight, len(X))
        max_rows = int(np.clip(_MAX_SAMPLE_CELLS // X.shape[1], *_SAMPLE_ROW_BOUNDS))
        rows = np.flatnonzero(weights)
        weights = weights[rows]
        if len(rows) > max_rows:
            selected, weights = _sample_distinct_rows(hash_rows(X)[rows], weights, max_rows)
            rows = rows[selected]
        # Hashes of the ranks are invariant under increasing transformations of a column.
        ranks = compute_dense_ranks(X[rows])
        selected, weights = _sample_distinct_rows(hash_rows(ranks), weights, max_rows)
        return cls(ranks[selected], _rescale_to_counts(weights))

    @property
    def dim(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_wide(self) -> bool:
        """Whether a (d, d) matrix would be both large and larger than the data."""
        return self.dim > max(len(self.values), _MAX_DENSE_COLUMNS)

    @cached_property
    def n_distinct(self) -> Array:
        """The (d,) number of distinct values in each column."""
        return np.asarray(self.values.max(axis=0) + 1, dtype=np.intp)

    def select_varying_columns(self, limit: int) -> Array:
        """Return at most `limit` non-constant columns, in evenly spaced runs of adjacent ones.

        In spectra, images and one-hot codes, adjacent columns have the strongest dependence.
        """
        columns = np.flatnonzero(self.n_distinct > 1)
        if len(columns) <= limit:
            return columns
        starts = np.linspace(0, len(columns) - _COLUMNS_PER_RUN, limit // _COLUMNS_PER_RUN)
        return columns[np.add.outer(starts.astype(np.intp), np.arange(_COLUMNS_PER_RUN)).ravel()]

    def compute_pseudo_observations(self) -> Array:
        """Return (n, d) average ranks / (total weight + 1). A row of weight w counts as w rows."""
        n, d = self.values.shape
        flat_indices = self.values + n * np.arange(d)
        mass = np.bincount(flat_indices.ravel(), np.repeat(self.weights, d), n * d).reshape(d, n)
        # Twice the average rank is 2 cumsum - mass + 1. In-place steps save allocations.
        table: Array = np.cumsum(mass, axis=1)
        table *= 2
        table -= mass
        table += 1
        table /= 2 * (self.weights.sum() + 1)
        return np.asarray(table.take(flat_indices))

    @cached_property
    def score_correlation(self) -> Correlation:
        """The weighted correlation of the normal scores."""
        scores = ndtri(self.compute_pseudo_observations())
        scores -= self.weights @ scores / self.weights.sum()
        scores[:, self.n_distinct == 1] = 0  # removes the rounding error of constant columns
        scores *= np.sqrt(self.weights)[:, None]
        return (FactorCorrelation if self.is_wide else DenseCorrelation).from_scores(scores)

    @cached_property
    def tau(self) -> Array:
        """The (d, d) matrix of Kendall's tau-b."""
        return _compute_kendall_tau(self.values, self.weights)

    @cached_property
    def median_tau(self) -> float:
        """The median tau-b over pairs of non-constant columns, or 0 if there is no such pair."""
        if self.is_wide:
            columns = self.select_varying_columns(_MAX_DENSE_COLUMNS)
            tau = _compute_kendall_tau(self.values.take(columns, axis=1), self.weights)
        else:
            columns = self.select_varying_columns(self.dim)
            tau = self.tau[np.ix_(columns, columns)]
        return float(np.median(tau[np.tri(len(tau), k=-1, dtype=bool)])) if len(tau) > 1 else 0.0


def compute_dense_ranks(X: Array) -> Array:
    """Count the distinct smaller values in each value's column, as an (n, d) int16 array."""
    columns = np.ascontiguousarray(X.T)
    order = np.argsort(columns, axis=1)
    order += len(X) * np.arange(len(columns))[:, None]  # flat indices gather and scatter faster
    sorted_values = columns.take(order)
    increments = np.zeros(columns.shape, np.int16)
    increments[:, 1:] = sorted_values[:, 1:] != sorted_values[:, :-1]
    ranks = np.empty(columns.size, np.int16)
    ranks[order] = np.cumsum(increments, axis=1, dtype=np.int16)
    return np.ascontiguousarray(ranks.reshape(columns.shape).T)


def resample_systematic(weights: Array, count: int) -> Array:
    """Return `count` sorted row indices, each repeated in proportion to its weight (rounded)."""
    # The irrational offset keeps integer weights away from the discontinuities of `floor`.
    ends = np.floor(np.cumsum(weights) * (count / weights.sum()) + np.sqrt(0.2)).astype(np.intp)
    return np.repeat(np.arange(len(weights)), np.diff(ends, prepend=0))


def _sample_distinct_rows(hashes: Array, weights: Array, limit: int) -> tuple[Array, Array]:
    """Return the indices of at most `limit` distinct rows in hash order, and their total weights.

    Above the limit this is priority sampling: keep the rows with the largest weight / u, where u is
    the hash scaled to (0, 1], and raise their weights to at least the largest rejected priority.
    Rows with large weights are always kept, and weighted sums are unbiased.
    """
    order = np.argsort(hashes)
    hashes = hashes[order]
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    rows = order[starts]
    weights = np.add.reduceat(weights[order], starts)
    if len(rows) <= limit:
        return rows, weights
    priority = weights / ((hashes[starts] + 1.0) / 2.0**64)
    by_priority = np.argpartition(-priority, limit)
    selected = np.sort(by_priority[:limit])
    return rows[selected], np.maximum(weights[selected], priority[by_priority[limit]])


def _rescale_to_counts(weights: Array) -> Array:
    """Rescale to a total in [n, 2^32]. Outside it, ranks / (total + 1) tend to 1/2 or reach 1."""
    total = weights.sum()
    count = np.clip(total, len(weights), 2.0**32)
    return weights if count == total else np.asarray(weights / total * count)


def _compute_kendall_tau(ranks: Array, weights: Array) -> Array:
    """Return the (d, d) tau-b of (n, d) ranks, in O(pairs d^2). It is 0 for a constant column.

    With s the signs of the difference of two rows, tau-b is the weighted sum of s s' over pairs,
    scaled to a unit diagonal. Sampling pairs adds at most 1 / sqrt(pairs) to the standard error.
    """
    d = ranks.shape[1]
    first, second, sqrt_weights = _sample_pairs(weights, limit=2**16 if d <= 8 else 2**14)
    concordance = np.zeros((d, d))
    for start in range(0, len(first), _PAIRS_PER_BLOCK):
        block = slice(start, start + _PAIRS_PER_BLOCK)
        differences = ranks.take(first[block], axis=0) - ranks.take(second[block], axis=0)
        signs = np.sign(differences).astype(np.float32)  # sums of small integers are exact
        if sqrt_weights is not None:
            signs = signs * sqrt_weights[block, None]
        concordance += signs.T @ signs
    return cov_to_corr(concordance)


def _sample_pairs(weights: Array, limit: int) -> tuple[Array, Array, Array | None]:
    """Return all pairs and the square roots of their weights, or `limit` pairs drawn by weight."""
    n = len(weights)
    if n * (n - 1) // 2 <= limit:
        first, second = np.triu_indices(n, 1)
        return first, second, np.sqrt(weights[first] * weights[second])
    # Using each row equally often on both sides removes most of the sampling error.
    rows = resample_systematic(weights, limit)
    return rows, rows[_make_permutation(limit)], None


@cache
def _make_permutation(length: int) -> Array:
    return np.argsort(splitmix64(np.arange(length, dtype=np.uint64)))
