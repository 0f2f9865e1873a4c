"""Grow a monotonic function in stages, each of which adds features and solves for all of them.

The stages add linear terms, main effects, and then the splits of trees fitted to the residuals.
Each selects the penalty of its own features on the validation rows, and is kept only if it lowers
their loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ulmus.blocks import Array, get_block_rows, map_blocks
from ulmus.features.screening import select_top_features
from ulmus.features.trees import ThresholdNodes
from ulmus.ridge import Moments, TrainingBlock
from ulmus.tabular import defaults
from ulmus.tabular.monotonic import basis
from ulmus.tabular.monotonic.basis import Basis
from ulmus.tabular.monotonic.objectives import Objective
from ulmus.tabular.monotonic.solver import solve_sign_constrained

_MAX_LINEAR_INPUTS = 400
_MAX_ADDITIVE_INPUTS = 40
_RAMP_FRACTIONS = (0.25, 0.06, 0.0)  # from smooth to steps; the most useful one is repeated
_MAX_TREE_STAGES = 8
_MIN_STAGE_GAIN = 0.01  # of the validation loss, for a repetition
_STAGE_NODE_FRACTION = 0.15  # of the effort's tree splits
_MAX_NODES_PER_ROW = 0.4
_LINEAR_ALPHA, _ADDITIVE_ALPHA, _TREE_ALPHA = 30.0, 10.0, 100.0  # times the residual variance
_PENALTY_STEP = 4.0
_MAX_PENALTY_STEPS = 5
_MIN_RELATIVE_GAIN = 1e-3  # of the validation loss, for a further step of the penalty
_MAX_STEP_HALVINGS = 6
_NEWTON_TOLERANCE = 2e-2  # the relative decrease of the penalised loss at which iteration stops
_MAX_NEWTON_STEPS = 6
_MIN_BLOCK_ROWS = 2048

type BlockReader = Callable[[slice], TrainingBlock]


@dataclass(frozen=True, eq=False)
class MonotonicFunction:
    basis: Basis
    coef: Array  # (width, k), with the signs of `basis`
    intercept: Array  # (k,)

    @classmethod
    def from_moments(cls, moments: Moments, basis: Basis, start: Array) -> MonotonicFunction:
        min_penalty = defaults.MIN_ALPHA_ROUNDING_RATIO * moments.rounding_error + 1e-12
        penalties = np.maximum(basis.penalties, min_penalty)
        coef = solve_sign_constrained(moments, penalties, basis.signs, start)
        return cls(basis, coef, moments.y_mean - moments.x_mean @ coef)

    def __call__(self, inputs: Array) -> Array:
        return np.asarray(self.basis.features.make_predictor(self.coef)(inputs) + self.intercept)

    @property
    def penalty(self) -> float:
        return float(self.basis.penalties @ np.square(self.coef).sum(axis=1))

    def add_features(self, added: Basis) -> MonotonicFunction:
        coef = np.pad(self.coef, ((0, added.features.width), (0, 0)))
        return MonotonicFunction(self.basis + added, coef, self.intercept)

    def drop_unused_features(self) -> MonotonicFunction:
        used = np.flatnonzero(self.coef.any(axis=1) | (np.arange(len(self.coef)) == 0))
        return MonotonicFunction(self.basis.take_features(used), self.coef[used], self.intercept)

    def average(self, other: MonotonicFunction) -> MonotonicFunction:
        """Return the mean of two functions with the same features, which is monotonic too."""
        intercept = (self.intercept + other.intercept) / 2
        return MonotonicFunction(self.basis, (self.coef + other.coef) / 2, intercept)


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Rows that are read in blocks, whose features are the encoded inputs, and their loss."""

    read_block: BlockReader
    n_rows: int
    objective: Objective
    dtype: str  # of the products in the moments

    @classmethod
    def from_block(cls, block: TrainingBlock, objective: Objective, dtype: str) -> TrainingRows:
        def read_block(rows: slice) -> TrainingBlock:
            return TrainingBlock(block.features[rows], block.targets[rows], block.weight[rows])

        return cls(read_block, len(block.weight), objective, dtype)

    def compute_loss(self, function: MonotonicFunction) -> float:
        def sum_losses(rows: slice) -> float:
            block = self.read_block(rows)
            losses = self.objective.compute_losses(function(block.features), block.targets)
            return float(block.weight @ losses)

        return sum(map_blocks(sum_losses, self.n_rows, _MIN_BLOCK_ROWS))

    def compute_moments(self, function: MonotonicFunction) -> Moments:
        """Return the moments of the quadratic approximation of the loss at `function`."""
        features = function.basis.features

        def process_block(rows: slice) -> Moments:
            block = self.read_block(rows)
            outputs = function(block.features)
            steps, curvature = self.objective.compute_newton_terms(outputs, block.targets)
            values = features(block.features.astype(self.dtype, copy=False))
            block = TrainingBlock(values, outputs + steps, block.weight * curvature)
            return Moments.from_block(block)

        step = max(get_block_rows(features.width), _MIN_BLOCK_ROWS)
        return Moments.from_parts(map_blocks(process_block, self.n_rows, step))

    def take_step(
        self, function: MonotonicFunction, moments: Moments, start: Array
    ) -> MonotonicFunction:
        """Solve for `moments`, and halve that step from `function` until it lowers the loss."""
        updated = MonotonicFunction.from_moments(moments, function.basis, start)
        if self.objective.is_quadratic:
            return updated
        loss = self.compute_loss(function) + function.penalty
        for _ in range(_MAX_STEP_HALVINGS):
            if self.compute_loss(updated) + updated.penalty <= loss:
                return updated
            updated = updated.average(function)
        return function

    def minimise_loss(self, function: MonotonicFunction) -> MonotonicFunction:
        """Minimise the penalised loss by Newton's method, starting at `function`."""
        loss = self.compute_loss(function) + function.penalty
        for _ in range(1 if self.objective.is_quadratic else _MAX_NEWTON_STEPS):
            function = self.take_step(function, self.compute_moments(function), function.coef)
            previous, loss = loss, self.compute_loss(function) + function.penalty
            if previous - loss <= _NEWTON_TOLERANCE * abs(loss):
                break
        return function


@dataclass(frozen=True, eq=False)
class StagewiseFit:
    """Fits a `MonotonicFunction` to the rows of one fold."""

    train: TrainingRows
    validation: TrainingRows
    signs: Array  # (d,): the constraint on each input

    def fit_function(self, max_nodes: int, rng: np.random.Generator) -> MonotonicFunction:
        block = self.train.read_block(slice(None))
        sorted_inputs = np.sort(block.features.T).astype(float)
        bounds = sorted_inputs[:, [0, -1]].T
        intercept = self.train.objective.compute_initial_outputs(block.targets, block.weight)
        constant = Basis.from_terms([basis.Term((), 0)])
        function = MonotonicFunction(constant, np.zeros((1, len(intercept))), intercept)

        columns = self._select_inputs(function, bounds[0] < bounds[1], _MAX_LINEAR_INPUTS)
        linear = basis.build_linear_basis(bounds, columns, self.signs)
        function = self._add_stage(function, linear, _LINEAR_ALPHA)
        function = self.train.minimise_loss(function)
        is_numeric = np.count_nonzero(np.diff(sorted_inputs), axis=1) > 1
        columns = self._select_inputs(function, is_numeric, _MAX_ADDITIVE_INPUTS)
        additive = basis.build_additive_basis(sorted_inputs, columns, self.signs)
        function = self._add_stage(function, additive, _ADDITIVE_ALPHA)

        n_nodes = int(min(_STAGE_NODE_FRACTION * max_nodes, _MAX_NODES_PER_ROW * self.train.n_rows))
        gains = dict.fromkeys(_RAMP_FRACTIONS, np.inf)  # of the latest stage with each fraction
        fractions = list(gains)  # the first stage tries them all
        for _ in range(_MAX_TREE_STAGES):
            loss = self.validation.compute_loss(function)
            nodes = ThresholdNodes.fit(self._compute_residuals(function), n_nodes, rng)
            results = {}
            for fraction in fractions:
                products = basis.build_tree_basis(nodes, sorted_inputs, self.signs, fraction)
                results[fraction] = self._add_stage(function, products, _TREE_ALPHA)
                gains[fraction] = loss - self.validation.compute_loss(results[fraction])
            function = results[max(fractions, key=gains.__getitem__)]
            fractions = [max(gains, key=gains.__getitem__)]
            if gains[fractions[0]] <= _MIN_STAGE_GAIN * loss:
                break
        return function

    def _compute_residuals(self, function: MonotonicFunction) -> TrainingBlock:
        """Return the Newton steps of the training rows, with weights of an unchanged sum."""
        block = self.train.read_block(slice(None))
        objective = self.train.objective
        steps, curvature = objective.compute_newton_terms(function(block.features), block.targets)
        weight = block.weight * curvature
        return TrainingBlock(block.features, steps, weight * (block.weight.sum() / weight.sum()))

    def _select_inputs(self, function: MonotonicFunction, is_eligible: Array, limit: int) -> Array:
        """Return the eligible inputs: the constrained ones, and about `limit` others at most."""
        eligible = np.flatnonzero(is_eligible)
        if len(eligible) <= limit:
            return eligible
        block = self.train.read_block(slice(None))
        best = select_top_features(replace(block, features=block.features[:, eligible]), limit)
        return np.union1d(eligible[best], eligible[self.signs[eligible] != 0])

    def _add_stage(
        self, previous: MonotonicFunction, added: Basis, alpha: float
    ) -> MonotonicFunction:
        """Return `previous` with the features `added`, if some penalty lowers the loss."""
        if not added.features.width:
            return previous
        function = previous.add_features(added)
        moments = self.train.compute_moments(function)
        block = self.train.read_block(slice(None))
        steps, curvature = self.train.objective.compute_newton_terms(
            previous(block.features), block.targets
        )
        alpha *= np.average(curvature * np.square(steps).mean(axis=1), weights=block.weight)
        is_added = np.arange(len(function.coef)) >= len(previous.coef)
        start = function.coef

        @cache
        def solve_with_penalty(exponent: int) -> tuple[float, MonotonicFunction]:
            nonlocal start
            scaled = function.basis.scale_penalties(
                np.where(is_added, alpha * _PENALTY_STEP**exponent, 1)
            )
            result = self.train.take_step(replace(function, basis=scaled), moments, start)
            start = result.coef
            return self.validation.compute_loss(result), result

        loss, result = solve_with_penalty(_search_exponent(lambda e: solve_with_penalty(e)[0]))
        if loss >= self.validation.compute_loss(previous):
            return previous
        return result.drop_unused_features()


def _search_exponent(compute_loss: Callable[[int], float]) -> int:
    """Descend from 0 to a local minimum of `compute_loss`."""
    step = 1 if compute_loss(0) > compute_loss(1) else -1
    exponent = max(step, 0)
    while abs(exponent) < _MAX_PENALTY_STEPS:
        loss, next_loss = compute_loss(exponent), compute_loss(exponent + step)
        if next_loss >= loss - _MIN_RELATIVE_GAIN * abs(loss):
            break
        exponent += step
    return exponent
