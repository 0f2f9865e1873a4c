"""Stochastic configuration (Wang and Li, 2017): greedy selection among random nodes.

Candidates are sampled at increasing scales, and the best is accepted once its squared cosine with
the residual exceeds 1 - r. If every scale fails, r increases: 0.9, 0.99, ... Each accepted node
adds a readout column. A node costs O(n (d n_candidates + n_nodes)).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ulmus.blocks import Array, report_progress
from ulmus.features.activations import ACTIVATIONS
from ulmus.features.initialisers import SCALE_SAMPLE_NODES, WeightInitialiser, compute_unit_scale
from ulmus.features.layers import RandomLayer
from ulmus.ridge import TrainingBlock

_SCALES = (0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 200.0)  # the root mean square of xW
_UNBOUNDED_ACTIVATIONS = ("relu", "selu", "identity")
_INITIAL_THRESHOLD = 0.1  # 1 - r
_MIN_THRESHOLD = 1e-7


@dataclass(frozen=True, eq=False)
class GrowthTrace:
    """One value per added node. The field names are the public columns of `trace_`."""

    scale: Array
    bar: Array  # the threshold 1 - r that the node's squared cosine exceeded
    angle: Array  # between the node's output and the residual, in degrees
    leading_input: Array  # the index of the node's largest absolute weight
    training_error: Array  # the misclassification rate or 1 - R^2, after adding the node
    validation_error: Array
    validation_loss: Array  # the squared error, relative to predicting the mean


@dataclass(frozen=True)
class GrowthConfig:
    """The validated parameters of stochastic configuration."""

    max_nodes: int
    n_candidates: int
    activation: str
    patience: int  # early stopping: the number of nodes without a lower validation loss
    tolerance: float  # if positive, the validation error at which to stop
    alpha: float  # the regularisation strength, for rows of mean weight 1
    is_classification: bool

    def grow_layer(
        self,
        training: TrainingBlock,
        validation: TrainingBlock,
        initialiser: WeightInitialiser,
        seed: int,
    ) -> tuple[RandomLayer, GrowthTrace]:
        """Add nodes until a stopping criterion holds, and drop those after the best iteration."""
        inputs = np.vstack([training.features, validation.features])
        ridge = _IncrementalRidge(training, validation, self)
        for column in inputs.T:  # the direct links
            ridge.add_column(column)
        nodes: list[RandomLayer] = []
        trace_rows = []
        best_index = 0
        accepted = self._iter_accepted_nodes(training, ridge, initialiser, seed)
        for index, (node, scale, threshold, squared_cosine) in enumerate(accepted):
            ridge.add_column(node(inputs)[:, 0])
            nodes.append(node)
            angle = np.degrees(np.arccos(np.sqrt(min(squared_cosine, 1))))
            leading_input = np.abs(np.append(node.weights, 0)).argmax()  # 0 if there is no input
            training_error, error, loss = ridge.compute_errors()
            trace_rows.append((scale, threshold, angle, leading_input, training_error, error, loss))
            report_progress("Growing", index + 1, self.max_nodes)
            is_converged = self.tolerance > 0 and error <= self.tolerance
            if is_converged or loss < trace_rows[best_index][-1]:
                best_index = index
            if is_converged or index - best_index >= self.patience or index + 1 == self.max_nodes:
                break
        weights = np.hstack([node.weights for node in nodes[: best_index + 1]])
        biases = np.concatenate([node.biases for node in nodes[: best_index + 1]])
        trace = GrowthTrace(*map(np.array, zip(*trace_rows, strict=True)))
        return RandomLayer(weights, biases, self.activation, True, initialiser.name), trace

    def _iter_accepted_nodes(
        self,
        block: TrainingBlock,
        ridge: _IncrementalRidge,
        initialiser: WeightInitialiser,
        seed: int,
    ) -> Iterator[tuple[RandomLayer, float, float, float]]:
        """Yield (node, scale, threshold, squared cosine) for the current residual, endlessly."""
        rng = np.random.default_rng(seed)
        n, d = block.features.shape
        scale_sample = initialiser.sample_weights(d, SCALE_SAMPLE_NODES, rng)
        unit_scale = compute_unit_scale(scale_sample, block.features)
        inputs = np.column_stack([block.features, np.ones(n)]).astype(np.float32)
        row_weight = (block.weight / block.weight.sum()).astype(np.float32)
        # Scaling an unbounded node leaves its shape unchanged, and only weakens its regularisation.
        scales = (1.0,) if self.activation in _UNBOUNDED_ACTIVATIONS else _SCALES
        threshold = _INITIAL_THRESHOLD
        while True:
            residual = ridge.compute_weighted_residual()
            for scale in scales:
                weights = unit_scale * initialiser.sample_weights(d, self.n_candidates, rng)
                affine = scale * np.vstack([weights, rng.uniform(-1.5, 1.5, weights.shape[1])])
                outputs = inputs @ affine.astype(np.float32)
                ACTIVATIONS[self.activation](outputs)
                squared_cosines = _compute_squared_cosines(outputs, residual, row_weight)
                j = int(squared_cosines.argmax())
                if squared_cosines[j] > threshold or threshold < _MIN_THRESHOLD:
                    node = RandomLayer(
                        affine[:-1, [j]], affine[-1, [j]], self.activation, False, ""
                    )
                    yield node, scale, threshold, float(squared_cosines[j])
                    break
            else:
                threshold /= 10


def _compute_squared_cosines(outputs: Array, weighted_residual: Array, weight: Array) -> Array:
    """Return each centred column's squared cosine with the residual. Overwrites `outputs`."""
    outputs -= weight @ outputs
    projections = np.square(weighted_residual.T.astype(np.float32) @ outputs).sum(axis=0)
    return np.asarray(projections / (weight @ np.square(outputs, out=outputs) + 1e-10))


class _IncrementalRidge:
    """Ridge regression that gains one column at a time, by Gram-Schmidt orthogonalisation.

    Each array holds the training rows, which define the inner products, then the validation rows.
    """

    def __init__(
        self, training: TrainingBlock, validation: TrainingBlock, config: GrowthConfig
    ) -> None:
        self._n_training, n_inputs = training.features.shape
        self._is_classification = config.is_classification
        self._weight = training.weight / training.weight.sum()
        self._validation_weight = validation.weight
        self._alpha = max(config.alpha / self._n_training, 1e-12)
        self._targets = np.vstack([training.targets, validation.targets])
        self._residual = self._targets - self._weight @ training.targets
        self._baseline_errors = np.square(self._residual).sum(axis=1)
        self._basis = np.empty((n_inputs + config.max_nodes, len(self._targets)))
        self._n_columns = 0

    def add_column(self, column: Array) -> None:
        n = self._n_training
        basis = self._basis[: self._n_columns]
        column = column - self._weight @ column[:n]
        weighted = self._weight * column[:n]
        projection = basis[:, :n] @ weighted
        norm = np.sqrt(max(weighted @ column[:n] - projection @ projection, 0) + self._alpha)
        self._basis[self._n_columns] = direction = (column - projection @ basis) / norm
        self._residual -= np.outer(direction, weighted @ self._residual[:n] / norm)
        self._n_columns += 1

    def compute_weighted_residual(self) -> Array:
        """Return the training residual, scaled to unit norm and multiplied by the row weights."""
        residual = self._residual[: self._n_training]
        norm = np.sqrt(self._weight @ np.square(residual).sum(axis=1))
        return np.asarray(residual * self._weight[:, None] / max(norm, 1e-30))

    def compute_errors(self) -> tuple[float, float, float]:
        """Return `training_error`, `validation_error` and `validation_loss`: see `GrowthTrace`."""
        losses = np.square(self._residual).sum(axis=1)
        ratios = self._compute_ratios(losses, self._baseline_errors)
        if not self._is_classification:
            return *ratios, ratios[1]
        predicted = (self._targets - self._residual).argmax(axis=1)
        errors = 1 - self._targets[np.arange(len(predicted)), predicted]
        return *self._compute_ratios(errors, np.ones(len(errors))), ratios[1]

    def _compute_ratios(self, errors: Array, baseline: Array) -> tuple[float, float]:
        """Return the weighted ratio of `errors` to `baseline`, for training and for validation."""
        n = self._n_training
        training, validation = (
            float(weight @ errors[rows] / max(weight @ baseline[rows], 1e-300))
            for weight, rows in (
                (self._weight, slice(n)),
                (self._validation_weight, slice(n, None)),
            )
        )
        return training, validation
