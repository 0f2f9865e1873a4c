"""Features that are monotonic in the constrained inputs, with the sign that each coefficient needs.

A product of non-negative ramps increases in the constrained inputs if all their ramps do. Its
ramps of other inputs are a gate, which may have any shape. Boosted trees select the ramps: the
path to each split is a product, from which the ramps that would break monotonicity are omitted.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ulmus.blocks import Array
from ulmus.features.trees import ThresholdNodes
from ulmus.tabular.monotonic.ramps import RampProducts

_MAX_FACTORS = 6  # a longer path keeps its last conditions
_CONSTRAINED_SEGMENTS = 24  # of the piecewise linear main effect of a constrained input
_FREE_SEGMENTS = 8  # the same for another input


class Ramp(NamedTuple):
    """A linear rise from `floor` to `floor + 1` between two values of an input."""

    column: int
    start: float
    stop: float  # below `start` for a decreasing ramp
    floor: float = 0.0

    @property
    def direction(self) -> int:
        return 1 if self.stop > self.start else -1

    def reverse(self) -> Ramp:
        return self._replace(start=self.stop, stop=self.start)


class Term(NamedTuple):
    """One feature of a `Basis`."""

    ramps: tuple[Ramp, ...]
    sign: int
    penalty: float = 1.0


@dataclass(frozen=True, eq=False)
class Basis:
    """Features whose sum is monotonic if each coefficient has its sign."""

    features: RampProducts
    signs: Array  # (width,): -1 or 1, or 0 for a feature without constrained inputs
    penalties: Array  # (width,): the regularisation strength of each coefficient

    @classmethod
    def from_terms(cls, terms: Iterable[Term]) -> Basis:
        """Return the basis of the distinct `terms`."""
        unique = {frozenset(term.ramps): term for term in terms}.values()
        indices = {Ramp(0, -np.inf, np.inf): 0}  # a placeholder for the constant ramp
        factors = np.zeros((len(unique), _MAX_FACTORS), int)
        for row, term in zip(factors, unique, strict=True):
            row[: len(term.ramps)] = [indices.setdefault(r, len(indices)) for r in term.ramps]
        columns, starts, stops, floors = np.array(list(indices)).T
        slopes = 1 / (stops - starts)
        intercepts = np.append(1, floors[1:] - starts[1:] * slopes[1:])
        features = RampProducts(columns.astype(int), slopes, intercepts, floors, factors)
        signs = np.array([term.sign for term in unique], int)
        return cls(features, signs, np.array([term.penalty for term in unique], float))

    def __add__(self, other: Basis) -> Basis:
        first, second = self.features, other.features
        shifted = np.where(second.factors, second.factors + len(first.columns), 0)
        pairs = zip(
            (first.columns, first.slopes, first.intercepts, first.floors, first.factors),
            (second.columns, second.slopes, second.intercepts, second.floors, shifted),
            strict=True,
        )
        return Basis(
            RampProducts(*map(np.concatenate, pairs)),
            np.append(self.signs, other.signs),
            np.append(self.penalties, other.penalties),
        )

    def take_features(self, indices: Array) -> Basis:
        features = self.features.take_nodes(indices)
        return Basis(features, self.signs[indices], self.penalties[indices])

    def scale_penalties(self, factors: Array | float) -> Basis:
        return replace(self, penalties=self.penalties * factors)


def build_linear_basis(bounds: Array, columns: Array, signs: Array) -> Basis:
    """Return a ramp over the (2, d) `bounds` of each of `columns`, penalised as a linear term."""
    ramps = (Ramp(j, *bounds[:, j]) for j in columns.tolist())
    return Basis.from_terms(Term((r,), signs[r.column], (r.stop - r.start) ** -2) for r in ramps)


def build_additive_basis(sorted_inputs: Array, columns: Array, signs: Array) -> Basis:
    """Return the ramps between successive quantiles of each of `columns`.

    `sorted_inputs` (d, n) has the ascending values of each input, and `signs` (d,) its constraint.
    """
    terms = []
    for j in columns.tolist():
        n_segments = _CONSTRAINED_SEGMENTS if signs[j] else _FREE_SEGMENTS
        indices = np.linspace(0, sorted_inputs.shape[1] - 1, n_segments + 1).astype(int)
        knots = np.unique(sorted_inputs[j, indices]).tolist()
        terms += [Term((Ramp(j, *pair),), signs[j], len(knots)) for pair in pairwise(knots)]
    return Basis.from_terms(terms)


def build_tree_basis(
    nodes: ThresholdNodes, sorted_inputs: Array, signs: Array, ramp_fraction: float
) -> Basis:
    """Return the monotonic products of the splits of `nodes`.

    Each split becomes a ramp that spans at most `ramp_fraction` of the rows on either side.
    """
    half_widths = _compute_half_widths(nodes, sorted_inputs, ramp_fraction)
    starts, stops = nodes.thresholds - half_widths, nodes.thresholds + half_widths
    ramps = list(map(Ramp, nodes.columns.tolist(), starts.tolist(), stops.tolist(), strict=True))
    scales = nodes.values[:, 0] - nodes.values[:, 1]
    terms: list[Term] = []
    stack: list[tuple[int, tuple[Ramp, ...]]] = [(root, ()) for root in nodes.roots]
    while stack:
        node, path = stack.pop()
        ramp = ramps[node]
        centred = ramp._replace(floor=-nodes.values[node, 0] / scales[node])
        products = _list_products(path[1 - _MAX_FACTORS :], ramp, centred, signs)
        terms += [Term(factors, sign, scales[node] ** -2) for factors, sign in products]
        for child, side in zip(nodes.children[node], (ramp.reverse(), ramp), strict=True):
            if child >= 0:
                stack.append((child, _extend_path(path, side)))
    return Basis.from_terms(terms)


def _list_products(
    path: tuple[Ramp, ...], split: Ramp, centred: Ramp, signs: Array
) -> Iterator[tuple[tuple[Ramp, ...], int]]:
    """Yield the monotonic products for a `split` after `path`, each with its sign."""
    gate = tuple(ramp for ramp in path if not signs[ramp.column])
    yield (*gate, centred), signs[split.column]
    for sign in (1, -1):
        others = [r for r in path if r.direction * signs[r.column] == sign]
        if others := [ramp for ramp in others if ramp.column != split.column]:
            for side in (split, split.reverse()):
                if side.direction * signs[side.column] != -sign:
                    yield (*gate, *others, side), sign


def _extend_path(path: tuple[Ramp, ...], ramp: Ramp) -> tuple[Ramp, ...]:
    """Append `ramp`, and drop the earlier condition that it implies."""
    kept = (r for r in path if (r.column, r.direction) != (ramp.column, ramp.direction))
    return (*kept, ramp)


def _compute_half_widths(nodes: ThresholdNodes, sorted_inputs: Array, fraction: float) -> Array:
    half_widths = np.empty(nodes.width)
    n = sorted_inputs.shape[1]
    for j in np.unique(nodes.columns):
        values = sorted_inputs[j].astype(float)
        thresholds = nodes.thresholds[nodes.columns == j]
        above = np.searchsorted(values, thresholds)
        lower = values[np.maximum(above - 1 - int(fraction * n), 0)]
        upper = values[np.minimum(above + int(fraction * n), n - 1)]
        half_widths[nodes.columns == j] = np.minimum(thresholds - lower, upper - thresholds)
    return half_widths
