"""Huber-weighted ridge regressions on seasonal differences, solved for many groups at once.

A group is the set of points of one regression: a series, a fold or the pooled sample. For G groups
of up to m points and q features, a *design* (G, q + 2, m) holds the features, a constant 1 and the
target. Its *Gram matrices* (G, q + 2, q + 2) hold their weighted products. These are not centred,
so they can be summed; differences have small means, so centring them later loses little precision.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from ulmus.blocks import Array, map_parallel
from ulmus.forecast import defaults
from ulmus.forecast.effects.features import Term, TimePoints
from ulmus.forecast.scaling import Scaling
from ulmus.timeseries.panel import Panel, Windows, compute_sample_fraction

# A saved model is refitted with these, so they are part of the model-file format.
_OUTLIER_DIFFERENCE = 20.0  # naive MAEs; the weight of a larger difference falls with its square
_N_REWEIGHTINGS = 2
_MIN_SUM_OF_SQUARES = 1e-9  # a term with less is constant

_POINTS_PER_BATCH = 2**13
_TINY = 1e-300  # added to a divisor that may be 0

CONSTANT = -2  # the indices in a design and in its Gram matrix
TARGET = -1
FEATURES = slice(None, CONSTANT)


@dataclass(frozen=True, eq=False)
class PointGroups:
    """G consecutive groups of time points. A group may be empty."""

    points: Windows
    sizes: Array  # (G,)

    @cached_property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    def filter_points(self, is_kept: Array) -> PointGroups:
        if is_kept.all():
            return self
        ends = np.searchsorted(np.flatnonzero(is_kept), np.cumsum(self.sizes))
        return PointGroups(self.points[is_kept], np.diff(ends, prepend=0))

    def pad_groups(self, indices: Array) -> tuple[Windows, Array]:
        """Return these non-empty groups padded to m points, and the mask (G, m) of real points."""
        sizes = self.sizes[indices, None]
        steps = np.arange(sizes.max())
        rows = self.starts[indices, None] + np.minimum(steps, sizes - 1)
        return self.points[rows.ravel()], steps < sizes

    def split_batches(self, n_features: int) -> list[Array]:
        """Return the indices of the non-empty groups, in batches of groups of similar size."""
        order = np.argsort(-self.sizes, kind="stable")[: np.count_nonzero(self.sizes)]
        batches = []
        while len(order):
            count = max(_POINTS_PER_BATCH // max(self.sizes[order[0]], n_features), 1)
            batches.append(order[:count])
            order = order[count:]
        return batches


@dataclass(frozen=True, eq=False)
class DifferenceRegression:
    """The ridge regression of the target's differences on the differences of `terms`."""

    panel: Panel
    terms: list[Term]
    lag: int
    differences: Array  # (N,): of the standardised target; undefined in a series' first `lag` steps
    is_pooled: Array  # (S,)
    outlier_limits: Array  # (S,): a larger difference is down-weighted

    @classmethod
    def from_panel(
        cls, panel: Panel, scaling: Scaling, terms: list[Term], lag: int, *, limit_outliers: bool
    ) -> DifferenceRegression:
        differences = scaling.standardise_values(panel)
        differences[lag:] -= differences[:-lag]
        limits = (_OUTLIER_DIFFERENCE if limit_outliers else np.inf) * (scaling.naive_mae + 1e-12)
        return cls(panel, terms, lag, differences, scaling.is_pooled, limits)

    @cached_property
    def widths(self) -> Array:
        return np.array([term.width for term in self.terms], int)

    def select_terms(self, is_selected: Array) -> DifferenceRegression:
        return replace(self, terms=list(compress(self.terms, is_selected)))

    def sample_pooled_points(self) -> PointGroups:
        """Return one group, which is sampled from all pooled series."""
        first = np.full(len(self.panel), self.lag)
        stop = np.where(self.is_pooled, self.panel.lengths, 0)
        fraction = compute_sample_fraction(defaults.MAX_EFFECT_POINTS, first, stop)
        points = Windows.sample_ranges(self.panel, first, stop, fraction)
        return self._drop_missing(PointGroups(points, np.array([len(points)])))

    def get_series_points(self, series: Array) -> PointGroups:
        """Return a group with the latest points of each of `series`."""
        stop = self.panel.lengths[series]
        first = np.maximum(stop - defaults.MAX_EFFECT_POINTS, self.lag)
        ranges = Windows.from_ranges(first, stop)
        points = Windows(series[ranges.series], ranges.origins)
        return self._drop_missing(PointGroups(points, np.maximum(stop - first, 0)))

    def fit_coef(self, groups: PointGroups, alphas: Array, base_coef: Array | None = None) -> Array:
        """Return each group's coefficients (G, q) for the residuals of `base_coef` (q,)."""
        coef = np.zeros((len(groups.sizes), self.widths.sum()))
        self._reduce_groups(groups, base_coef, coef, lambda grams: self.solve_coef(grams, alphas))
        return coef

    def compute_grams(self, groups: PointGroups, base_coef: Array | None = None) -> Array:
        """Return each group's Huber-weighted Gram matrix, for the residuals of `base_coef`."""
        size = self.widths.sum() + 2
        grams = np.zeros((len(groups.sizes), size, size))
        self._reduce_groups(groups, base_coef, grams, lambda batch_grams: batch_grams)
        return grams

    def build_design(self, points: Windows, n_groups: int, base_coef: Array | None = None) -> Array:
        """Return the design of `n_groups` groups of equal size."""
        current = TimePoints.from_windows(self.panel, points)
        lagged = current.shift_back(self.lag)
        design = np.empty((self.widths.sum() + 2, len(points)))
        for term, stop in zip(self.terms, np.cumsum(self.widths), strict=True):
            rows = design[stop - term.width : stop]
            np.subtract(term.compute_features(current), term.compute_features(lagged), out=rows)
        design[CONSTANT] = 1
        design[TARGET] = self.differences[current.indices]
        if base_coef is not None:
            design[TARGET] -= base_coef @ design[FEATURES]
        return design.reshape(len(design), n_groups, -1).swapaxes(0, 1)

    def fit_weights(self, design: Array, points: Windows, is_real: Array) -> Array:
        """Return Huber weights (G, m), so that a few outliers cannot dominate the coefficients."""
        limits = self.outlier_limits[points.series].reshape(is_real.shape)
        prior = is_real * np.square(1 / np.maximum(np.abs(design[:, TARGET]) / limits, 1))
        prior_total = prior.sum(axis=1) + _TINY
        weights = prior
        for _ in range(_N_REWEIGHTINGS):
            errors = np.abs(self.compute_pilot_residuals(design, weights))
            errors /= (np.vecdot(errors, prior) / prior_total + _TINY)[:, None]
            weights = prior / np.maximum(errors, 1, out=errors)
        return np.asarray(weights)

    def compute_pilot_residuals(self, design: Array, weights: Array) -> Array:
        """Return the residuals (G, m) of a fit with one alpha, and without its intercept."""
        alphas = np.full(len(self.terms), defaults.HUBER_PILOT_ALPHA)
        coef = self.solve_coef(compute_weighted_grams(design, weights), alphas)
        return np.asarray(design[:, TARGET] - (coef[:, None] @ design[:, FEATURES])[:, 0])

    def solve_coef(self, grams: Array, alphas: Array) -> Array:
        """Return the coefficients (G, q). A term with an infinite alpha gets zeros."""
        xx, xy, factors = self.normalise_grams(grams, alphas)
        xx += np.eye(xx.shape[-1])
        return np.asarray(np.linalg.solve(xx, xy[..., None])[..., 0] * factors)

    def normalise_grams(self, grams: Array, alphas: Array) -> tuple[Array, Array, Array]:
        """Return the centred X'X and X'y, and the feature factors (G, q) that they are scaled by.

        On the scaled features, a penalty of 1 equals `alphas` times each term's sum of squares.
        """
        sums = grams[:, CONSTANT]
        means = sums / (sums[:, CONSTANT, None] + _TINY)
        centred = grams - sums[:, :, None] * means[:, None]
        xx = centred[:, FEATURES, FEATURES]
        # A term's features share one scale, so that a nearly constant one is not amplified.
        term_starts = np.cumsum(self.widths) - self.widths
        squares = np.maximum.reduceat(xx.diagonal(axis1=1, axis2=2), term_starts, axis=1)
        penalties = alphas * np.maximum(squares, _MIN_SUM_OF_SQUARES)
        factors = ((squares > _MIN_SUM_OF_SQUARES) / np.sqrt(penalties)).repeat(self.widths, axis=1)
        xx = xx * factors[:, :, None] * factors[:, None]
        return xx, centred[:, FEATURES, TARGET] * factors, factors

    def _reduce_groups(
        self,
        groups: PointGroups,
        base_coef: Array | None,
        out: Array,
        reduce_grams: Callable[[Array], Array],
    ) -> None:
        """Write `reduce_grams` of the Gram matrices of the non-empty groups to `out`."""

        def reduce_batch(indices: Array) -> None:
            points, is_real = groups.pad_groups(indices)
            design = self.build_design(points, len(indices), base_coef)
            weights = self.fit_weights(design, points, is_real)
            out[indices] = reduce_grams(compute_weighted_grams(design, weights))

        map_parallel(reduce_batch, groups.split_batches(self.widths.sum()))

    def _drop_missing(self, groups: PointGroups) -> PointGroups:
        differences = self.differences[groups.points.get_value_indices(self.panel)]
        return groups.filter_points(~np.isnan(differences))


def compute_weighted_grams(design: Array, weights: Array) -> Array:
    """Return the Gram matrices of `design` with the point `weights` (G, m)."""
    roots = np.sqrt(weights)[:, None]
    grams = np.zeros((len(design), design.shape[1], design.shape[1]))
    for first in range(0, design.shape[2], _POINTS_PER_BATCH):
        columns = slice(first, first + _POINTS_PER_BATCH)
        weighted = design[..., columns] * roots[..., columns]
        grams += weighted @ weighted.mT
    return grams
