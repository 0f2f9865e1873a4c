"""Split ranks into training and validation rows, on which likelihoods are comparable.

Ties are broken at random, which gives uniform marginals and adds no dependence. Average ranks
would bias the comparison: most of a one-hot column would lie near 1/2, where the density of a
heavy-tailed t copula peaks, so that family would be selected even for independent columns.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from ulmus.blocks import Array
from ulmus.copulas.ranks import Ranks, compute_dense_ranks, resample_systematic

_MAX_COLUMNS = 64  # any subset of a copula's columns has the same family
_MIN_ROWS = 12
_MIN_COMMON_ROW_COUNT = 8  # a row with this many copies is expected to recur in new data


@dataclass(frozen=True, eq=False)
class HoldoutSplit:
    """Training and validation rows, ranked separately and without ties."""

    training: Ranks
    validation: Array  # (m, d): each column is a permutation of range(m)

    @classmethod
    def from_ranks(cls, ranks: Ranks) -> Self | None:
        """Hold out a third of a bounded sample. Return None for too few rows or columns."""
        columns = ranks.select_varying_columns(_MAX_COLUMNS)
        sample_size = _compute_sample_size(ranks, columns)
        if len(columns) < 2 or sample_size < _MIN_ROWS:
            return None
        rows = resample_systematic(ranks.weights, sample_size)
        values = ranks.values.take(columns, axis=1).take(rows, axis=0)
        # A fixed seed is sufficient, because the rows are in hash order.
        jittered = values + np.random.default_rng(0).random(values.shape)
        is_validation = _assign_groups(rows) % 3 == 2
        if is_validation.sum() < _MIN_ROWS // 3:
            return None
        training = compute_dense_ranks(jittered[~is_validation])
        validation = compute_dense_ranks(jittered[is_validation])
        return cls(Ranks(training, np.ones(len(training))), validation)

    @cached_property
    def grid(self) -> Array:
        """The (m,) value in (0, 1) of each validation rank. Quantiles are needed only at these."""
        return (np.arange(len(self.validation)) + 0.5) / len(self.validation)

    @cached_property
    def uniforms(self) -> Array:
        return self.grid.take(self.validation)

    @cached_property
    def normal_scores(self) -> Array:
        return np.asarray(ndtri(self.grid).take(self.validation))


def _compute_sample_size(ranks: Ranks, columns: Array) -> int:
    """Return the capped count of distinct rows, or of all rows if few values force duplicates."""
    total_weight = ranks.weights.sum()
    has_forced_duplicates = np.log(ranks.n_distinct).sum() < np.log(total_weight)
    n_rows = round(total_weight) if has_forced_duplicates else len(ranks.weights)
    return int(min(n_rows, 3072 if len(columns) <= 8 else 1536))


def _assign_groups(rows: Array) -> Array:
    """Return a group id for each sorted row index. Copies have one id, unless the row is common."""
    is_first_copy = np.diff(rows, prepend=-1) > 0
    is_common = np.bincount(rows)[rows] >= _MIN_COMMON_ROW_COUNT
    return np.cumsum(is_first_copy | is_common)
