"""Shapley values of sums of products, with one factor per player: tree leaves and ramps.

The players are taken as independent, with the background's marginals. `_jit` has the formula.
"""

from collections.abc import Callable
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.features.trees import ThresholdNodes
from ulmus.tabular.explanation.game import Game, compute_quadrature_rule, convert_to_float32
from ulmus.tabular.monotonic.ramps import RampProducts


class ProductAttributor:
    """Exact values for a sum of terms, each a product of basis functions of single inputs.

    Args:
        compute_basis: Maps inputs (n, d) to the basis functions (m, n).
        entries: (3, entries): the term, the index and the input of each basis function in a term.
        coef: (terms, k). Each term must have an entry.
        game: The players and the background.
    """

    def __init__(
        self, compute_basis: Callable[[Array], Array], entries: Array, coef: Array, game: Game
    ) -> None:
        self.compute_basis = compute_basis
        self.coef = coef
        self.n_players = game.n_players
        terms, functions, columns = entries
        # A factor is the product of the basis functions of one player in one term.
        keys = terms * self.n_players + game.players[columns]
        self.functions = functions[np.argsort(keys)]
        factor_keys, counts = np.unique(keys, return_counts=True)
        factor_terms, self.players = np.divmod(factor_keys, self.n_players)
        self.factor_offsets = np.append(0, np.cumsum(counts))  # into `functions`
        self.term_offsets = np.searchsorted(factor_terms, np.arange(len(coef) + 1))  # into factors

        basis = compute_basis(game.background.inputs).astype(np.float32)
        factors = np.multiply.reduceat(basis[self.functions], self.factor_offsets[:-1])
        self.means = factors @ game.background.weight
        self.mean_outputs = np.multiply.reduceat(self.means, self.term_offsets[:-1]) @ coef
        max_nodes = (np.diff(self.term_offsets).max() + 1) // 2
        self.rules = np.zeros((max_nodes, 2, max_nodes))
        for index, rule in enumerate(self.rules):
            rule[:, : index + 1] = compute_quadrature_rule(index + 1)

    @classmethod
    def from_trees(cls, nodes: ThresholdNodes, coef: Array, game: Game) -> Self:
        """Make a term of each leaf: the product of the indicators of the branches above it."""

        def compute_indicators(inputs: Array) -> Array:
            is_right = inputs.T[nodes.columns] > nodes.thresholds[:, None]
            return np.stack([~is_right, is_right], axis=1).reshape(-1, len(inputs))

        leaves, branches = _list_leaf_paths(nodes)
        splits = branches // 2
        values = np.zeros((leaves.max() + 1, coef.shape[1]))
        np.add.at(values, leaves, nodes.values.reshape(-1, 1)[branches] * coef[splits])
        return cls(
            compute_indicators, np.array([leaves, branches, nodes.columns[splits]]), values, game
        )

    @classmethod
    def from_ramps(cls, ramps: RampProducts, coef: Array, game: Game) -> Self:
        is_entry = ramps.factors > 0
        is_entry[:, 0] = True  # ramp 0 is the constant 1
        terms, functions = np.nonzero(is_entry)[0], ramps.factors[is_entry]
        entries = np.array([terms, functions, ramps.columns[functions]], np.int64)
        return cls(lambda inputs: ramps.compute_ramps(inputs).T, entries, coef, game)

    def __call__(self, inputs: Array, output_weights: Array) -> Array:
        from ulmus.tabular.explanation._jit import add_term_values

        out = np.zeros((self.n_players, len(inputs)), np.float32)
        basis, coef, means, rules = convert_to_float32(
            self.compute_basis(inputs), self.coef @ output_weights.T, self.means, self.rules
        )
        layout = self.term_offsets, self.factor_offsets, self.functions, self.players
        add_term_values(out, basis, coef, means, rules, *layout)
        return out.T


def _list_leaf_paths(nodes: ThresholdNodes) -> Array:
    """Return (2, steps): the leaf and the branch of each step from a root to a leaf.

    Branch 2 s + side is that side of split s.
    """
    children = nodes.children.ravel()
    parents = np.full(nodes.width, -1)
    parents[children[children >= 0]] = np.flatnonzero(children >= 0)
    branches = np.flatnonzero(children < 0)
    leaves = np.arange(len(branches))
    steps = []
    while len(branches):
        steps.append(np.array([leaves, branches]))
        branches = parents[branches // 2]
        leaves, branches = leaves[branches >= 0], branches[branches >= 0]
    return np.hstack(steps)
