"""Feature maps derived from gradient-boosted trees: their splits, and a monotone input scaling."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import as_jit_input
from ulmus.features.screening import select_top_features
from ulmus.ridge import TrainingBlock

_MAX_SPLIT_INPUTS = 160  # with more, only those most correlated with the target are searched
_MIN_LEARNING_RATE = 0.15
_GAIN_NOISE_SIGMA = 0.2  # of the log-normal factors on the gains
_N_TARGET_PROJECTIONS = 4  # random projections rank splits nearly as well as many targets do
_STEP_SCALE_POWER = 0.25  # features are scaled by |step|^power, so ridge shrinks large steps less

_N_QUANTILE_KNOTS = 96
_MAX_MAPPED_INPUTS = 64
_CURVE_WEIGHTS = np.array([0.6, 0.28, 0.12])  # of the step function, the rank and the identity


@dataclass(frozen=True, eq=False)
class ThresholdNodes:
    """One feature per tree split: a constant on each side, and 0 for rows that do not reach it.

    Each feature has mean 0, so those of one tree are orthogonal, and ridge regression shrinks each
    child towards its parent's value. Boosting only selects the splits: the readout refits them all.
    """

    roots: Array  # (n_trees,)
    columns: Array  # (n_nodes,)
    thresholds: Array  # (n_nodes,)
    children: Array  # (n_nodes, 2): the node for x <= threshold and for x > threshold, or -1
    values: Array  # (n_nodes, 2): the feature's value on each side
    gains: Array  # (n_nodes,): the reduction in squared error when the split was selected

    @classmethod
    def fit(cls, block: TrainingBlock, n_nodes: int, rng: np.random.Generator) -> Self:
        """Select at most `n_nodes` splits, for rows of mean weight 1. A tree costs O(n d)."""
        from ulmus.features._jit import BIN, COLUMN, PARENT, SIDE

        columns = select_top_features(block, _MAX_SPLIT_INPUTS)
        max_bins = int(np.clip(len(block.weight) // 8, 24, 255))
        bins, offsets, edges = _bin_inputs(block.features[:, columns], max_bins)
        splits, step_stats = _boost_trees(bins, offsets, block, n_nodes, rng)

        children = np.full((len(splits), 2), -1)
        non_roots = np.flatnonzero(splits[:, PARENT] >= 0)
        children[splits[non_roots, PARENT], splits[non_roots, SIDE]] = non_roots
        right_fractions, step_norms, gains = step_stats.T
        scale = step_norms**_STEP_SCALE_POWER
        scale /= np.sqrt(scale @ scale / max(len(scale), 1)) or 1.0
        return cls(
            roots=np.flatnonzero(splits[:, PARENT] < 0),
            columns=columns[splits[:, COLUMN]],
            thresholds=edges[splits[:, BIN]],
            children=children,
            values=np.column_stack([right_fractions, right_fractions - 1]) * scale[:, None],
            gains=gains.copy(),
        )

    @property
    def width(self) -> int:
        return len(self.columns)

    def __call__(self, inputs: Array) -> Array:
        from ulmus.features._jit import traverse_trees

        features = np.zeros((len(inputs), self.width), inputs.dtype)
        traverse_trees(features, as_jit_input(inputs, inputs.dtype), *self._jit_arrays)
        return features

    @cached_property
    def _jit_arrays(self) -> list[Array]:
        arrays = self.roots, self.columns, self.thresholds, self.children, self.values
        return [as_jit_input(array, array.dtype) for array in arrays]


@dataclass(frozen=True, eq=False)
class PiecewiseLinearMap:
    """An increasing function of each selected input, steepest where trees split that input."""

    columns: Array  # (width,)
    offsets: Array  # (width + 1,): output j has the knots offsets[j]:offsets[j + 1]
    knots: Array
    knot_values: Array

    @classmethod
    def from_thresholds(cls, nodes: ThresholdNodes, inputs: Array) -> Self:
        """Select the inputs with the largest total gain in `nodes`, which must not be empty.

        Each output is scaled by the square root of its input's fraction of the total gain.
        """
        gains = np.bincount(nodes.columns, nodes.gains)
        columns = np.sort(np.argsort(-gains)[: min(_MAX_MAPPED_INPUTS, np.count_nonzero(gains))])
        knots = []
        knot_values = []
        for j, sorted_values in zip(columns, np.sort(inputs.T[columns]), strict=True):
            mask = nodes.columns == j
            x, y = _fit_curve(sorted_values, nodes.thresholds[mask], np.sqrt(nodes.gains[mask]))
            knots.append(x)
            knot_values.append(y * np.sqrt(gains[j] / gains.sum()))
        offsets = np.cumsum([0, *map(len, knots)])
        return cls(columns, offsets, np.concatenate(knots), np.concatenate(knot_values))

    @property
    def width(self) -> int:
        return len(self.columns)

    def __call__(self, inputs: Array) -> Array:
        from ulmus.features._jit import interpolate_rows

        outputs = np.ascontiguousarray(inputs.T[self.columns])
        interpolate_rows(outputs, *self._jit_arrays)
        return outputs.T

    @cached_property
    def _jit_arrays(self) -> list[Array]:
        return [as_jit_input(x, x.dtype) for x in (self.offsets, self.knots, self.knot_values)]


def _bin_inputs(inputs: Array, max_bins: int) -> tuple[Array, Array, Array]:
    """Return the bin of each value (n, d), the offsets (d + 1,) and the upper edge of each bin.

    Input j has the bins offsets[j]:offsets[j + 1], so that a histogram is one flat array.
    """
    columns = np.ascontiguousarray(inputs.T)
    edges = [_compute_bin_edges(sorted_values, max_bins) for sorted_values in np.sort(columns)]
    offsets = np.cumsum([0, *map(len, edges)])
    bins = np.empty(inputs.shape, np.uint16)
    for j, column in enumerate(columns):
        bins[:, j] = offsets[j] + np.searchsorted(edges[j], column)
    return bins, offsets, np.concatenate(edges)


def _compute_bin_edges(sorted_values: Array, max_bins: int) -> Array:
    """Return upper bin edges: 3/4 at quantiles, and 1/4 evenly spaced to subdivide a long tail."""
    distinct = sorted_values[np.append(True, sorted_values[1:] != sorted_values[:-1])].astype(float)
    edges = (distinct[1:] + distinct[:-1]) / 2
    if len(distinct) > max_bins:
        n_uniform = max_bins // 4
        n_quantiles = max_bins - n_uniform
        quantiles = sorted_values[np.arange(1, n_quantiles) * len(sorted_values) // n_quantiles]
        uniform = distinct[0] + (distinct[-1] - distinct[0]) * np.arange(n_uniform) / n_uniform
        indices = np.searchsorted(distinct, np.append(quantiles, uniform))
        edges = edges[np.unique(np.minimum(indices, len(edges) - 1))]
    return np.append(edges, np.inf)


def _boost_trees(
    bins: Array, offsets: Array, block: TrainingBlock, max_splits: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the splits of successive trees, and their statistics from `subtract_steps`."""
    from ulmus.features._jit import N_FIELDS, PARENT, grow_tree, subtract_steps

    weight = block.weight.copy()
    residual = (block.targets - np.average(block.targets, axis=0, weights=weight)).copy(order="C")
    n, k = residual.shape
    splits_per_tree = int(np.clip(np.sqrt(n) / 3.5, 6, 32)) - 1
    splits = np.empty((max_splits, N_FIELDS), np.int64)
    step_stats = np.empty((max_splits, 3))
    row_stats = np.empty((n, min(k, _N_TARGET_PROJECTIONS) + 1))
    row_stats[:, -1] = weight
    n_splits = 0
    while n_splits < max_splits:
        projected = residual
        if k > _N_TARGET_PROJECTIONS:
            projected = residual @ rng.normal(size=(k, _N_TARGET_PROJECTIONS))
        np.multiply(projected, weight[:, None], out=row_stats[:, :-1])
        gain_noise = rng.lognormal(0, _GAIN_NOISE_SIGMA, (splits_per_tree + 1, bins.shape[1]))
        order = np.arange(n)
        tree = splits[n_splits : n_splits + splits_per_tree]
        tree = tree[: grow_tree(bins, offsets, row_stats, gain_noise, order, tree)]
        if not len(tree):
            break
        previous = residual.copy()
        subtract_steps(tree, order, weight, residual, step_stats[n_splits:])
        # The learning rate approaches 1 as the tree explains all of the remaining squared error.
        gain = step_stats[n_splits : n_splits + len(tree), 2].sum()
        explained = gain / (weight @ np.square(previous)).sum()
        residual += (1 - _MIN_LEARNING_RATE) * (1 - explained**2) * (previous - residual)
        tree[1:, PARENT] += n_splits
        n_splits += len(tree)
    return splits[:n_splits], step_stats[:n_splits]


def _fit_curve(sorted_values: Array, thresholds: Array, jumps: Array) -> tuple[Array, Array]:
    """Return knots, at quantiles and thresholds, and the `_CURVE_WEIGHTS` mixture at each knot."""
    n = len(sorted_values)
    above = np.clip(np.searchsorted(sorted_values, thresholds), 1, n - 1)
    quantiles = np.arange(_N_QUANTILE_KNOTS) * (n - 1) // (_N_QUANTILE_KNOTS - 1)
    knots = np.unique(sorted_values[np.concatenate([quantiles, above - 1, above])]).astype(float)
    max_ranks = np.searchsorted(sorted_values, knots, "right")
    steps = np.bincount(np.searchsorted(knots, thresholds), jumps, len(knots) + 1)[:-1].cumsum()
    curves = np.array([steps, np.searchsorted(sorted_values, knots) + max_ranks, knots])
    row_fractions = np.diff(max_ranks, prepend=0) / n
    curves -= (curves @ row_fractions)[:, None]
    return knots, _CURVE_WEIGHTS / (np.sqrt(np.square(curves) @ row_fractions) + 1e-12) @ curves
