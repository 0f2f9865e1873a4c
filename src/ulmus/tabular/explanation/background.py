"""The distribution of inputs against which a prediction is explained.

No rows are stored for it. Candidate rows are the model's landmarks or, without any, are simulated
from the encoder's statistics. They are weighted so that their mean features equal those of the
current training rows (kernel mean matching), so the background follows updates.

A compact file stores the weights, so the candidates and their order are part of its format.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaincinv, ndtri

from ulmus.blocks import Array, splitmix64
from ulmus.blocks.devices import CPU
from ulmus.features.kernels import KernelNodes, LaplaceNodes, compute_squared_distances
from ulmus.features.landmarks import get_landmark_layer
from ulmus.features.metric_learning import LearnedMetric
from ulmus.features.trees import PiecewiseLinearMap
from ulmus.ridge import fit_ensemble_weights
from ulmus.tabular.model import TableModel
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.targets import RegressionTargets

_MAX_ROWS = 256
_UNIFORM_PRIOR_STRENGTH = 0.01  # towards equal weights, relative to the features' total variance
_MIN_SINGULAR_VALUE = 3e-3  # of a metric, relative to the largest; smaller ones amplify rounding
_MIN_RELATIVE_SCALE = 0.042  # of the clipping range; the encoder raises a smaller scale to 1 / 24
_MIN_BETA_CONCENTRATION = 1e-3  # keeps the distribution defined at the largest possible variance


@dataclass(frozen=True, eq=False)
class Background:
    """A weighted sample of encoded inputs."""

    inputs: Array  # (n, d)
    weight: Array  # (n,): sums to 1

    @classmethod
    def from_model(cls, model: TableModel) -> Self:
        inputs = _collect_candidates(model)
        weight = model.background_weight
        weight = _match_means(inputs, model) if weight is None else weight
        return cls(inputs[weight > 0], weight[weight > 0])

    def select_references(self, n_references: int, metric: Callable[[Array], Array]) -> Array:
        """Return a few equally weighted rows (n_references, d) with the background's mean.

        They are selected greedily to minimise the energy distance to the background, between
        the points `metric(inputs)`, and then shifted.
        """
        mean = self.weight @ self.inputs
        if n_references == 1:
            return np.asarray(mean[None])
        points = metric(self.inputs)
        distances = np.sqrt(compute_squared_distances(points, points))
        attraction = distances @ self.weight
        indices: list[int] = []
        for count in range(1, n_references + 1):
            indices.append(int(np.argmin(count * attraction - distances[indices].sum(axis=0))))
        references = self.inputs[indices]
        return np.asarray(references - references.mean(axis=0) + mean)


def add_background_weight(compact: TableModel, original: TableModel) -> TableModel:
    """Store the candidates' weights in a `compact` model, which lacks the `original`'s moments."""
    return replace(compact, background_weight=_match_means(_collect_candidates(compact), original))


def _match_means(inputs: Array, model: TableModel) -> Array:
    """Return weights under which statistics of `inputs` have about their training means."""
    # Under other losses the moments hold the weights of a reweighted solve.
    has_means = model.fit_metadata.loss == "squared"
    iter_deviations = _iter_feature_deviations if has_means else _iter_input_deviations
    gram = np.zeros((len(inputs), len(inputs)))
    for importance, deviations in iter_deviations(inputs, model):
        variance = np.square(deviations).sum() / len(inputs)
        gram += importance * (deviations @ deviations.T) / (variance or 1)
    prior = np.ones(len(inputs))
    return fit_ensemble_weights(gram, prior=prior, prior_strength=_UNIFORM_PRIOR_STRENGTH)


def _iter_feature_deviations(inputs: Array, model: TableModel) -> Iterator[tuple[float, Array]]:
    """Yield each member's weight with its centred features, and with its centred outputs."""
    for member in model.members:
        readout = member.fitted_readout
        deviations = member.features(inputs.astype(member.dtype)) - readout.moments.x_mean
        yield member.ensemble_weight, deviations
        yield member.ensemble_weight, deviations @ readout.coef


def _iter_input_deviations(inputs: Array, model: TableModel) -> Iterator[tuple[float, Array]]:
    """Yield the statistics whose means the encoder and the link have recorded, each centred."""
    encoder = model.encoder
    slices = encoder.output_slices
    yield 1.0, np.delete(inputs[:, : slices.target_means.start], slices.tails, axis=1)
    variances = np.ones(len(encoder.scale))
    variances[encoder.missing_indices] -= encoder.missing_fraction
    is_standardised = encoder.scale > _MIN_RELATIVE_SCALE * (
        encoder.clip_upper - encoder.clip_lower
    )
    yield 1.0, (np.square(inputs[:, slices.numeric]) - variances)[:, is_standardised]
    if isinstance(model.targets, RegressionTargets) and (link := model.targets.link):
        yield 1.0, link.invert(compute_outputs(model, inputs)) - 1


def compute_outputs(model: TableModel, inputs: Array) -> Array:
    """Return the (n, k) weighted sum of the members' outputs for encoded `inputs`."""
    outputs = np.zeros((len(inputs), model.targets.width))
    for member in model.members:
        outputs += member.get_predictor(CPU)(inputs.astype(member.dtype))
        outputs += member.ensemble_weight * member.fitted_readout.intercept
    return outputs


def _collect_candidates(model: TableModel) -> Array:
    """Return at most `_MAX_ROWS` inputs: landmarks, as far as the model has them."""
    layers = [get_landmark_layer(member.features) for member in model.members]
    for layer in layers:
        match layer:
            case KernelNodes():
                return _thin_rows(layer.landmarks)
            case LaplaceNodes(metric=LearnedMetric(matrix=matrix)):
                points = _thin_rows(layer.landmarks) * layer.bandwidth
                return np.asarray(
                    points @ np.linalg.pinv(matrix, rtol=_MIN_SINGULAR_VALUE)
                    if matrix.ndim == 2
                    else points / matrix
                )
    inputs = _simulate_inputs(model)
    for layer in layers:
        match layer:
            case LaplaceNodes(metric=PiecewiseLinearMap() as metric):
                points = _thin_rows(layer.landmarks) * layer.bandwidth
                inputs = inputs[: len(points)]
                curves = zip(
                    metric.columns, points.T, metric.offsets, metric.offsets[1:], strict=False
                )
                for j, values, start, stop in curves:
                    inputs[:, j] = np.interp(
                        values, metric.knot_values[start:stop], metric.knots[start:stop]
                    )
                break
    return inputs


def _thin_rows(rows: Array) -> Array:
    indices = np.linspace(0, len(rows), min(len(rows), _MAX_ROWS), endpoint=False).astype(int)
    return np.asarray(rows[indices], float)


def _simulate_inputs(model: TableModel) -> Array:
    """Encode a simulated table. It has no text, so the inputs of tokens are standard normal."""
    inputs = ndtri(_draw_levels(model.encoder.width))
    encoded = replace(model.encoder, token_encodings=())(_simulate_table(model), slice(None))
    n_encoded = model.encoder.output_slices.target_means.stop
    inputs[:, :n_encoded] = encoded[:, :n_encoded]
    return np.asarray(inputs)


def _simulate_table(model: TableModel) -> ParsedTable:
    """Return a Latin hypercube sample of independent columns with the encoder's statistics.

    A numeric column has the beta distribution with its mean and variance, between its clipping
    bounds, unless these statistics show that it has only two values.
    """
    encoder = model.encoder
    n_numeric = len(encoder.centre)
    levels = _draw_levels(2 * n_numeric + len(encoder.category_counts))
    lower, upper = encoder.clip_lower, encoder.clip_upper
    span = np.where(upper > lower, upper - lower, 1.0)
    mean = (encoder.centre - lower) / span
    variance = np.square(encoder.scale / span)
    # The clipping bounds are one inter-quantile range beyond the quantiles, here at 1/3 and 2/3.
    is_binary = np.isclose((mean - 1 / 3) * (2 / 3 - mean), variance, rtol=1e-6)
    quantiles = levels[:, :n_numeric]
    concentration = np.maximum(mean * (1 - mean) / variance - 1, _MIN_BETA_CONCENTRATION)
    shapes = np.maximum([mean, 1 - mean], _MIN_BETA_CONCENTRATION) * concentration
    scaled = np.where(
        is_binary, (1 + (quantiles < 3 * mean - 1)) / 3, betaincinv(*shapes, quantiles)
    )
    numbers = lower + span * scaled
    missing = encoder.missing_indices
    is_missing = levels[:, n_numeric + missing] < encoder.missing_fraction
    numbers[:, missing] = np.where(is_missing, np.nan, numbers[:, missing])

    codes = []
    for j, column in enumerate(model.schema.text_columns):
        frequencies = encoder.category_frequencies[j]
        if not len(frequencies):  # the column has no indicators
            n_codes = len(column.levels) + len(column.erased_codes)
            frequencies = np.ones(n_codes) / max(n_codes, 1)
        indices = np.searchsorted(np.cumsum(frequencies), levels[:, 2 * n_numeric + j])
        codes.append(np.where(indices < len(frequencies), indices, -1))
    return ParsedTable(_MAX_ROWS, [numbers], codes)


def _draw_levels(n_columns: int) -> Array:
    """Return a Latin hypercube in (0, 1). Hashes, unlike NumPy's generators, never change."""
    hashes = splitmix64(np.arange(n_columns * _MAX_ROWS, dtype=np.uint64))
    return np.asarray(np.argsort(hashes.reshape(n_columns, _MAX_ROWS)).T + 0.5) / _MAX_ROWS
