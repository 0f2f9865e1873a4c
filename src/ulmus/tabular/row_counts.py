"""Additive counts of the training rows, for the facts that the ridge moments do not determine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, log

import numpy as np

from ulmus.blocks import Array, hash_rows
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset

_N_BUCKETS = 2048  # counts up to about 15,000 distinct inputs; part of the model-file format
_CANCELLATION_TOLERANCE = 1e-9  # a smaller fraction of a weight is rounding error


@dataclass(frozen=True, eq=False)
class RowCounts:
    """The total weight of the current training rows, in four groupings.

    Attributes:
        categories: For each text column, by category code. NaN if it is unknown.
        buckets: By the hash of the inputs, modulo their number. None if it is unknown.
        keys: The sorted hashes of the inputs that many rows share: see `UniqueRows.has_repeats`.
        key_weight: By key.
        tokens: For each token encoding, by token.
    """

    categories: tuple[Array, ...]
    buckets: Array | None
    keys: Array
    key_weight: Array
    tokens: tuple[Array, ...] = ()

    @classmethod
    def from_first_fit(cls, data: Dataset) -> RowCounts:
        rows = data.unique_rows
        keys = np.empty(0, np.uint64)
        if rows.has_repeats:
            sample, _ = rows.sample_units(MAX_SAMPLE_UNITS)
            keys = np.unique(hash_rows(data.table.get_rows(sample.rows)))
        categories = tuple(np.zeros(len(column.levels)) for column in data.schema.text_columns)
        return cls(categories, np.zeros(_N_BUCKETS), keys, np.zeros(len(keys))).count_rows(data)

    def count_rows(self, data: Dataset) -> RowCounts:
        """Return the counts of only the rows of `data`, in the same groupings."""
        rows = data.unique_rows
        if rows.has_repeats or data.table.groups is not None:  # `rows.keys` hash more than inputs
            hashes = hash_rows(data.table.get_rows(rows.rows))
        else:
            hashes = rows.repeat_by_unit(rows.keys)
        categories = tuple(
            np.bincount(codes[rows.rows] + 1, rows.weight, len(weight) + 1)[1:]
            for codes, weight in zip(data.table.codes, self.categories, strict=True)
        )
        buckets = np.bincount((hashes % _N_BUCKETS).astype(np.intp), rows.weight, _N_BUCKETS)
        is_key = np.isin(hashes, self.keys)
        key_weight = np.zeros(len(self.keys))
        np.add.at(key_weight, np.searchsorted(self.keys, hashes[is_key]), rows.weight[is_key])
        encodings = data.encoder.token_encodings
        tokens = tuple(each.count_tokens(data.table, rows.rows, rows.weight) for each in encodings)
        return RowCounts(categories, buckets, self.keys, key_weight, tokens)

    def estimate_distinct_inputs(self) -> float:
        """Return the linear-counting estimate (Whang et al.), or infinity if there is none."""
        if self.buckets is None or self.buckets.all():
            return inf
        return -len(self.buckets) * log(np.mean(self.buckets == 0))

    def scale_weights(self, factor: float) -> RowCounts:
        return self._combine_weights(self, lambda weight, _: factor * weight)

    def clear_rows(self) -> RowCounts:
        return self._combine_weights(self, lambda weight, _: np.zeros_like(weight))

    def __add__(self, other: RowCounts) -> RowCounts:
        return self._combine_weights(other, np.add)

    def __sub__(self, part: RowCounts) -> RowCounts:
        """Remove the rows of `part`, and the keys that they leave without rows."""
        rest = self._combine_weights(part, _subtract_weights)
        is_kept = (rest.key_weight > 0) | (part.key_weight == 0)
        return replace(rest, keys=rest.keys[is_kept], key_weight=rest.key_weight[is_kept])

    def _combine_weights(
        self, other: RowCounts, operation: Callable[[Array, Array], Array]
    ) -> RowCounts:
        """Apply `operation` to each grouping that both have."""
        keys, left, right = np.intersect1d(self.keys, other.keys, return_indices=True)
        buckets = None
        if self.buckets is not None and other.buckets is not None:
            buckets = operation(self.buckets, other.buckets)
        categories = tuple(map(operation, self.categories, other.categories, strict=True))
        key_weight = operation(self.key_weight[left], other.key_weight[right])
        tokens = tuple(map(operation, self.tokens, other.tokens, strict=True))
        return RowCounts(categories, buckets, keys, key_weight, tokens)


def _subtract_weights(total: Array, part: Array) -> Array:
    rest = total - part
    return np.where(rest <= _CANCELLATION_TOLERANCE * total, 0.0, rest)
