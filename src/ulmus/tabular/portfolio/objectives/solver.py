"""Minimise sum_i weight_i loss(y_i, h_i'b + c) + alpha |b|^2 for one target.

Newton's method needs a Gram matrix at each step, in O(n p^2). Here one weighted Gram matrix
preconditions nonlinear conjugate gradients, so a step is a solve with an existing factorisation
and two products with the features, in O(n p). The matrix is renewed only if convergence is slow.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ulmus.blocks import Array, get_block_rows, map_blocks
from ulmus.features.base import FeatureMap, make_predictor
from ulmus.ridge import Factorisation, Moments, TrainingBlock, make_factoriser
from ulmus.ridge.scatter import Gram
from ulmus.tabular import defaults
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.losses import search_line
from ulmus.tabular.portfolio.objectives.functions import Deviance, Objective, compute_pearson_sum

_MAX_CACHED_BYTES = 2**28  # of features; the other rows' features are computed again at each step
_MIN_BLOCK_ROWS = 2048  # amortises the sum of the blocks' Gram matrices
_STEPS_PER_ROUND = 10  # before the preconditioner is renewed
_MAX_ROUNDS = 4
_TOLERANCE = 5e-5  # stop at a smaller decrease, relative to `compute_pearson_sum`
_MIN_WEIGHT = 1e-12  # relative to the mean; a Gram matrix needs positive row weights


class FeatureBlocks:
    """The (units, p) feature matrix of `rows`, in blocks. The first are kept in memory."""

    def __init__(self, data: Dataset, features: FeatureMap, rows: UniqueRows, dtype: str) -> None:
        self.data, self.features, self.rows, self.dtype = data, features, rows, dtype
        self._block_rows = max(get_block_rows(features.width), _MIN_BLOCK_ROWS)
        self._cached_rows = _MAX_CACHED_BYTES // (np.dtype(dtype).itemsize * max(features.width, 1))
        self._cache: dict[int, Array] = {}

    def multiply(self, coef: Array) -> Array:
        """Return H @ `coef`, shape (units,)."""
        is_cached = len(self.rows) <= self._cached_rows
        predict = None if is_cached else make_predictor(self.features, coef[:, None])

        def multiply_block(units: slice) -> Array:
            if predict and units.start not in self._cache:
                return predict(self._encode_inputs(units))[:, 0]
            return np.asarray(self._get_block(units) @ coef.astype(self.dtype))

        return np.concatenate(list(self._map_blocks(multiply_block)), dtype=float)

    def multiply_transposed(self, values: Array) -> Array:
        """Return H' @ `values`, shape (p,)."""
        values = values.astype(self.dtype)
        parts = self._map_blocks(lambda units: values[units] @ self._get_block(units))
        return np.asarray(sum(parts, np.zeros(self.features.width)))

    def compute_moments(self, weight: Array) -> Moments:
        """Return the moments under the (units,) `weight`, with a target of zeros."""

        def process_block(units: slice) -> Moments:
            values = self._get_block(units).copy()
            block = TrainingBlock(values, np.zeros((len(values), 1)), weight[units])
            return Moments.from_block(block)

        with closing(self._map_blocks(process_block)) as parts:
            return Moments.from_parts(parts)

    def _map_blocks[T](self, function: Callable[[slice], T]) -> Generator[T]:
        return map_blocks(function, len(self.rows), self._block_rows)

    def _encode_inputs(self, units: slice) -> Array:
        return self.data.encode_inputs(self.rows.take_units(units), self.dtype)

    def _get_block(self, units: slice) -> Array:
        if (block := self._cache.get(units.start)) is None:
            block = self.features(self._encode_inputs(units))
            if units.stop <= self._cached_rows:
                self._cache[units.start] = block
        return block


@dataclass(frozen=True, eq=False)
class Solution:
    """The readout of one target, or a change to one."""

    coef: Array  # (p,)
    intercept: float
    outputs: Array  # (m,): for each unique row

    def add_step(self, direction: Solution, step: float) -> Solution:
        return Solution(
            self.coef + step * direction.coef,
            self.intercept + step * direction.intercept,
            self.outputs + step * direction.outputs,
        )


class Solver:
    """Solves for the (m,) `targets` of the rows of `blocks`, and keeps its preconditioner."""

    def __init__(self, blocks: FeatureBlocks, targets: Array) -> None:
        self.blocks, self.targets = blocks, targets
        self.moments: Moments | None = None  # of the preconditioner
        self._factorisation: tuple[float, Factorisation] | None = None  # and its alpha

    def evaluate_readout(self, coef: Array, intercept: float) -> Solution:
        products = self.blocks.multiply(coef) if coef.any() else np.zeros(len(self.blocks.rows))
        return Solution(coef, intercept, self.blocks.rows.repeat_by_unit(products + intercept))

    def minimise(
        self, objective: Objective, weight: Array, alpha: float, start: Solution
    ) -> Solution:
        """Descend from `start`. Rows with a `weight` of 0 get out-of-sample outputs."""
        solution = start
        for round_index in range(_MAX_ROUNDS):
            if self.moments is None or (round_index and isinstance(objective, Deviance)):
                self._renew_moments(objective, weight, solution.outputs)
            solution, has_converged = self._descend(objective, weight, alpha, solution)
            if has_converged:
                break
        return solution

    def _renew_moments(self, objective: Objective, weight: Array, outputs: Array) -> None:
        curvature = self.blocks.rows.sum_by_unit(weight * objective.compute_curvature(outputs))
        self.moments = self.blocks.compute_moments(curvature / curvature.mean() + _MIN_WEIGHT)
        self._factorisation = None

    def _descend(
        self, objective: Objective, weight: Array, alpha: float, solution: Solution
    ) -> tuple[Solution, bool]:
        """Take a round of Polak-Ribiere steps. Also return whether they have converged."""
        compute_loss = partial(objective.compute_loss, self.targets)
        curvature = weight @ objective.compute_curvature(solution.outputs) / len(self.blocks.rows)
        previous: tuple[Array, float, Array] | None = None
        for _ in range(_STEPS_PER_ROUND):
            scores = weight * objective.compute_score(self.targets, solution.outputs)
            descent = self.blocks.multiply_transposed(self.blocks.rows.sum_by_unit(scores))
            descent = np.append(descent - alpha * solution.coef, scores.sum())
            newton = vector = self._precondition(descent, alpha / curvature) / curvature
            if previous:
                last_descent, last_product, last_vector = previous
                momentum = max(newton @ (descent - last_descent) / last_product, 0)
                vector = newton + momentum * last_vector
            if (product := float(newton @ descent)) <= 0:
                return solution, True
            previous = descent, product, vector
            direction = self.evaluate_readout(vector[:-1], vector[-1])
            step, decrease = search_line(
                compute_loss,
                (solution.outputs, direction.outputs),
                weight,
                (solution.coef, direction.coef),
                alpha,
            )
            if decrease > 0:
                solution = solution.add_step(direction, step)
            noise = compute_pearson_sum(objective, self.targets, solution.outputs, weight)
            if decrease <= _TOLERANCE * noise:
                return solution, True
        return solution, False

    def _precondition(self, descent: Array, alpha: float) -> Array:
        """Solve the ridge system for `descent`, whose last entry is for the intercept."""
        moments = self.moments
        assert moments is not None
        assert isinstance(moments.scatter, Gram)
        alpha = max(alpha, defaults.MIN_ALPHA_ROUNDING_RATIO * moments.rounding_error)
        # A preconditioner need not have the exact alpha.
        if not self._factorisation or not 0.5 < self._factorisation[0] / alpha < 2:
            self._factorisation = alpha, make_factoriser(moments)(alpha)
        alpha, factorisation = self._factorisation
        centred = descent[:-1] - descent[-1] * moments.x_mean
        moments = replace(moments, scatter=Gram(moments.scatter.xx, centred[:, None]))
        coef = factorisation.replace_targets(moments).solve_coef(alpha)[:, 0]
        return np.append(coef, descent[-1] / moments.weight - moments.x_mean @ coef)
