"""The data structures of the search: its index, its candidate chains and its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ulmus.blocks import Array, checks

# Chains rank by their score, round(correlation * SCORE_SCALE), so that floating-point errors do
# not break ties. The later chain wins a tie, and a chain needs a score of at least 1.
SCORE_SCALE = 2**26
TILE_SIZE = 128  # candidates that one vectorised test can discard together
MAX_RECURRENCE_STEPS = 2048  # after these, the covariances are computed directly again

# Saved models were trained on these candidates, so the values are part of the file format.
_RECENT_CHAINS = 6144
_OLD_RANGES = 4
_OLD_RANGE_LENGTH = 1024
_OLD_RANGE_PERIOD = 2048  # steps between moves of the old ranges; a move restarts the recurrence
MAX_CANDIDATES = _RECENT_CHAINS + _OLD_RANGES * _OLD_RANGE_LENGTH


class HistoryIndex(NamedTuple):
    """Entry j describes the history values[j : j + lookback]. Numba accepts a named tuple."""

    values: Array
    df: Array  # df and dg are the terms of the recurrence in `_jit`, for the step from j - 1 to j
    dg: Array
    inverse_norms: Array  # of the centred histories; 0 for a constant one
    max_norms: Array  # per tile: the largest norm that can have entered a running covariance


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The `top_k` most similar chains for each of n windows, best first."""

    starts: Array  # (n, top_k): where each chain starts in the library; -1 if there is none
    correlations: Array  # (n, top_k): of each chain's history with the window; 0 if there is none

    @classmethod
    def make_empty(cls, n_windows: int, top_k: int) -> Neighbours:
        return cls(np.full((n_windows, top_k), -1, np.int64), np.zeros((n_windows, top_k)))

    @classmethod
    def merge_results(cls, results: Sequence[Neighbours], top_k: int) -> Neighbours:
        """Return the `top_k` best distinct chains of several results for the same windows."""
        checks.count("top_k", top_k)
        if len(set(lengths := [len(result) for result in results])) != 1:
            raise checks.make_parameter_error("results", lengths, "one or more of equal length")
        results = [*results, cls.make_empty(lengths[0], top_k)]
        starts = np.hstack([result.starts for result in results])
        merged = cls(starts, np.hstack([result.correlations for result in results]))
        scores = np.floor(merged.correlations * SCORE_SCALE + 0.5)
        merged = merged._take_columns(np.lexsort((-starts, -scores), axis=1))
        is_duplicate = np.diff(merged.starts, axis=1, prepend=-1) == 0
        merged.starts[is_duplicate] = -1
        merged.correlations[is_duplicate] = 0.0
        return merged._take_columns(np.argsort(is_duplicate, axis=1, kind="stable")[:, :top_k])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> Neighbours:
        return Neighbours(self.starts[rows], self.correlations[rows])

    def __setitem__(self, rows: slice | Array, neighbours: Neighbours) -> None:
        self.starts[rows] = neighbours.starts
        self.correlations[rows] = neighbours.correlations

    def take_top(self, k: int) -> Neighbours:
        """Return at most the first `k` chains of each window, as `top_k=k` would retrieve."""
        checks.count("k", k)
        return Neighbours(self.starts[:, :k], self.correlations[:, :k])

    def _take_columns(self, columns: Array) -> Neighbours:
        arrays = (self.starts, self.correlations)
        return Neighbours(*(np.take_along_axis(array, columns, axis=1) for array in arrays))


def select_candidate_ranges(first: Array, stop: Array, chain_length: int) -> Array:
    """Return the starts of the chains in [first, stop) as (n, n_ranges, 2) ranges, latest first.

    A window with over `MAX_CANDIDATES` chains gets the recent ones and evenly spaced ranges of the
    older ones, which keeps the total cost linear. Ranges are half-open, and empty if unused.
    """
    n_chains = np.maximum(stop - first - chain_length + 1, 0)
    is_capped = n_chains > MAX_CANDIDATES
    n_old = np.where(is_capped, n_chains - _RECENT_CHAINS, 0)
    ranges = np.empty((len(n_chains), 1 + _OLD_RANGES if is_capped.any() else 1, 2), np.int64)
    ranges[:, 0, 0] = first + n_old
    ranges[:, 0, 1] = first + n_chains
    spacing = (n_old - n_old % _OLD_RANGE_PERIOD) // _OLD_RANGES
    for r in range(1, ranges.shape[1]):
        ranges[:, r, 0] = first + (_OLD_RANGES - r) * spacing
        ranges[:, r, 1] = ranges[:, r, 0] + _OLD_RANGE_LENGTH * is_capped
    return ranges
