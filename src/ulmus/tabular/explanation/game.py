"""The cooperative game of a prediction, and what its attributors share.

A player is a group of encoded inputs that change together: those of one column or pair of columns.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from ulmus.blocks import Array
from ulmus.blocks.jit import as_jit_input
from ulmus.tabular.explanation.background import Background


@dataclass(frozen=True, eq=False)
class Game:
    """A player that is absent from a coalition takes its inputs from `background`."""

    background: Background
    players: Array  # (d,): the player of each input, from 0

    @property
    def n_players(self) -> int:
        return int(self.players.max()) + 1

    def cross_rows(self) -> list[Array]:
        """Return two arrays of background rows, then both with about half the players swapped."""
        rng = np.random.default_rng(0)
        first = self.background.inputs
        second = rng.permutation(first)
        is_swapped = (rng.random((len(first), self.n_players)) < 0.5)[:, self.players]
        return [
            first,
            second,
            np.where(is_swapped, second, first),
            np.where(is_swapped, first, second),
        ]

    def sum_by_player(self, values: Array) -> Array:
        """Sum (n, d) `values` of the inputs to (n, n_players)."""
        d = len(self.players)
        return np.asarray(values @ sparse.csr_array((np.ones(d), (np.arange(d), self.players))))


class Attributor(Protocol):
    """Splits (features(x) @ coef - mean_outputs) . output_weights among the players."""

    mean_outputs: Array  # (k,)

    def __call__(self, inputs: Array, output_weights: Array) -> Array:
        """Map `inputs` (n, d) and `output_weights` (n, k) to contributions (n, n_players)."""


def compute_quadrature_rule(n_nodes: int) -> Array:
    """Return the (2, n_nodes) Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return np.array([nodes + 1, weights]) / 2


def convert_to_float32(*arrays: Array) -> list[Array]:
    return [as_jit_input(array, np.float32) for array in arrays]
