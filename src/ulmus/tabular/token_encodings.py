"""Lookup tables that turn a row's sparse tokens into a few dense inputs.

A token is an n-gram of a text column, a numeric code, or a pair of categories. Each table is
fitted to the targets and cross-fitted, as `TargetEncoder` is: a training row reads the values that
were fitted without its fold.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ulmus.blocks import Array
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.text_values import N_KEYS, hash_ngrams

ERASED_KEY = -1  # replaces the key of a token whose rows were all forgotten
NO_KEY = -2  # of a row with a missing or unknown value


@dataclass(frozen=True, eq=False)
class TokenEncoding:
    """The keys of the known tokens, and their values. An unknown token adds nothing."""

    columns: tuple[int, ...]  # of the `ParsedTable`: numeric first, then text
    keys: Array  # (tokens,)
    values: Array  # (folds + 1, tokens, inputs), float16. Fold -1 serves new rows

    def __call__(self, table: ParsedTable, rows: slice | Array, folds: Array | None) -> Array:
        """Return the (n, width) inputs. `folds` has a fold for each training row, or is None."""
        raise NotImplementedError

    def count_tokens(self, table: ParsedTable, rows: Array, weight: Array) -> Array:
        """Return for each token the total `weight` of the `rows` that have it."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        return int(self.values.shape[2])

    def drop_folds(self) -> Self:
        """Return an encoding for new rows only."""
        return replace(self, values=self.values[-1:])

    def erase_tokens(self, mask: Array) -> Self:
        """Remove the key and the values of these tokens. The others keep their indices."""
        if not mask.any():
            return self
        values = self.values.copy()
        values[:, mask] = 0
        return replace(self, keys=np.where(mask, ERASED_KEY, self.keys), values=values)

    def restore_tokens(self, other: Self) -> Self:
        """Copy the erased tokens from `other`, which has the same first fit."""
        is_erased = self.keys == ERASED_KEY
        values = np.where(is_erased[:, None], other.values, self.values)
        return replace(self, keys=np.where(is_erased, other.keys, self.keys), values=values)


@dataclass(frozen=True, eq=False)
class NgramEncoding(TokenEncoding):
    """Linear functions of a string's n-gram vector: see `weight_ngrams`.

    There is no intercept: a string without known n-grams gets 0, which is about the mean.
    """

    weights: Array  # (tokens,) float16: the inverse document frequency, times a factor by kind

    def __call__(self, table: ParsedTable, rows: slice | Array, folds: Array | None) -> Array:
        vectors, codes = self._vectorise_rows(table, rows)
        if folds is None:
            return np.asarray(vectors @ self._coef)[codes]
        inputs = np.empty((len(codes), self.width), np.float32)
        for fold, coef in enumerate(self.values[:-1]):
            indices = np.flatnonzero(folds % (len(self.values) - 1) == fold)
            strings, inverse = np.unique(codes[indices], return_inverse=True)
            inputs[indices] = (vectors[strings] @ coef.astype(np.float32))[inverse]
        return inputs

    def count_tokens(self, table: ParsedTable, rows: Array, weight: Array) -> Array:
        vectors, codes = self._vectorise_rows(table, rows)
        return np.asarray(np.bincount(codes, weight) @ vectors.astype(bool))

    def erase_tokens(self, mask: Array) -> Self:
        return replace(super().erase_tokens(mask), weights=np.where(mask, 0, self.weights))

    def restore_tokens(self, other: Self) -> Self:
        weights = np.maximum(self.weights, other.weights)
        return replace(super().restore_tokens(other), weights=weights)

    def _vectorise_rows(
        self, table: ParsedTable, rows: slice | Array
    ) -> tuple[sparse.csr_array, Array]:
        """Return the vector of each distinct string, and each row's index among them."""
        text = table.texts[self.columns[0] - table.n_numeric].take_rows(rows)
        counts = count_ngrams(*hash_ngrams(text.strings), self._token_indices, len(self.keys))
        return weight_ngrams(counts, self.weights), text.codes

    @cached_property
    def _token_indices(self) -> Array:
        return index_ngrams(self.keys)

    @cached_property
    def _coef(self) -> Array:
        return np.asarray(self.values[-1], np.float32)


@dataclass(frozen=True, eq=False)
class CellEncoding(TokenEncoding):
    """The mean residual and the log count of a cell: a value of one column, or of each of two.

    Column i has the coordinate floor(x / steps[i]) - starts[i], from 0 to below sizes[i], where x
    is a number or a category's code. A key is the row-major index of the coordinates.

    Only the first column may be numeric. The inputs are attributed to that column, so a monotonic
    model that withholds them does not depend on it in any other way.
    """

    steps: Array  # (columns,) each
    starts: Array
    sizes: Array

    def __call__(self, table: ParsedTable, rows: slice | Array, folds: Array | None) -> Array:
        indices = self._find_cells(table, rows)
        return np.asarray(
            self.values[-1 if folds is None else folds, indices] * (indices >= 0)[:, None]
        )

    def count_tokens(self, table: ParsedTable, rows: Array, weight: Array) -> Array:
        return np.bincount(self._find_cells(table, rows) + 1, weight, len(self.keys) + 1)[1:]

    def compute_keys(self, table: ParsedTable, rows: slice | Array) -> Array:
        """Return each row's key, or `NO_KEY` if a value is missing or outside the grid."""
        values = np.column_stack([table.get_column(j, rows) for j in self.columns])
        coordinates = np.floor(values / self.steps) - self.starts
        is_inside = ((coordinates >= 0) & (coordinates < self.sizes)).all(axis=1)
        keys = np.full(len(values), NO_KEY)
        keys[is_inside] = np.ravel_multi_index(coordinates[is_inside].astype(int).T, self.sizes)
        return keys

    def _find_cells(self, table: ParsedTable, rows: slice | Array) -> Array:
        """Return each row's index in `keys`, or -1."""
        keys = self.compute_keys(table, rows)
        sorted_keys, order = self._sorted_keys
        indices = np.minimum(np.searchsorted(sorted_keys, keys), len(order) - 1)
        return np.where(sorted_keys[indices] == keys, order[indices], -1)

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        order = np.argsort(self.keys, kind="stable")
        return self.keys[order].astype(np.int64), order


def merge_encodings(first: TokenEncoding, second: TokenEncoding, weight: Array) -> TokenEncoding:
    """Keep a token that only one of two copies has erased if it has a `weight` of rows."""
    is_erased = (first.keys == ERASED_KEY) | (second.keys == ERASED_KEY)
    return first.restore_tokens(second).erase_tokens(is_erased & (weight == 0))


def index_ngrams(keys: Array) -> Array:
    """Return a table from each possible n-gram key to 1 + its index in `keys`, or else to 0."""
    table = np.zeros(N_KEYS, np.uint16)
    indices = np.flatnonzero(keys != ERASED_KEY)
    table[keys[indices]] = indices + 1
    return table


def count_ngrams(keys: Array, offsets: Array, table: Array, n_tokens: int) -> sparse.csr_array:
    """Return (strings, n_tokens) counts, from the results of `hash_ngrams` and `index_ngrams`."""
    indices = table[keys]
    known = np.flatnonzero(indices)
    entries = np.ones(len(known), np.float32), indices[known].astype(np.int32) - 1
    counts = sparse.csr_array(
        (*entries, np.searchsorted(known, offsets).astype(np.int32)), (len(offsets) - 1, n_tokens)
    )
    counts.sum_duplicates()
    return counts


def weight_ngrams(counts: sparse.csr_array, weights: Array) -> sparse.csr_array:
    """Return TF-IDF vectors: (1 + log count) * weight, with each row scaled to unit length."""
    data = (1 + np.log(counts.data)) * weights.astype(np.float32)[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    data /= np.sqrt(np.bincount(rows, np.square(data))).astype(np.float32)[rows]
    return sparse.csr_array((data, counts.indices, counts.indptr), counts.shape)
