"""Resolve an estimator's `weights` parameter to a `WeightInitialiser`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ulmus.blocks import Array, checks
from ulmus.features import CAWI, FeatureMap
from ulmus.features.cawi import fit_every_family
from ulmus.features.initialisers import BALANCED_INITIALISERS, BASIC_INITIALISERS, WeightInitialiser
from ulmus.features.layers import NODE_TYPES, RADIAL_NODE_TYPES, LayerConfig
from ulmus.features.metric_learning import LearnedMetric
from ulmus.messages import InputError
from ulmus.ridge import TrainingBlock, eigendecompose_moments, make_alpha_grid, select_alpha
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.evaluation import LooEvaluator, clip_errors

SCALE_SAMPLE_UNITS = 512  # the sample on which a layer's automatic scale is measured
_FIT_SAMPLE_SIZE = 2048  # the sample on which a copula or a metric is fitted
_METRIC_ROUNDS = 2  # iterations of metric learning for "aligned"
_METRIC_PILOT_NODES = 400  # the width of the pilot model in each iteration

# "auto" compares the copulas with uniform weights on a narrow trial layer.
_TRIAL_NODES = 96
_TRIAL_SAMPLE_SIZE = 768
_MIN_TRIAL_SAMPLE_SIZE = 20  # with fewer rows, the weights are uniform
_MIN_Z_SCORE = 2.5  # of a copula's improvement; allows for five comparisons


def make_layer_config(
    estimator: Any, data: Dataset, *, direct_links: bool, seed: int
) -> LayerConfig:
    """Validate the `n_hidden`, `activation`, `weights` and `scale` of `estimator`."""
    n_nodes = checks.count("n_hidden", estimator.n_hidden)
    activation = checks.check_choice("activation", estimator.activation, NODE_TYPES)
    if (array := parse_explicit_weights(estimator.weights, data.encoder.width)) is not None:
        n_nodes, remainder = divmod(array.shape[1], 2 if activation == "complex" else 1)
        if remainder:
            raise InputError(
                "odd_complex_weights",
                "{@weights} has {n_columns} columns, but {@activation=} needs two for each node: "
                "all real parts, and then all imaginary parts.",
                n_columns=array.shape[1],
                activation=activation,
            )
    scale = checks.check_number_or_auto("scale", estimator.scale, above=0)
    return LayerConfig(n_nodes, activation, scale, direct_links, seed)


def select_initialiser(weights: Any, data: Dataset, config: LayerConfig) -> WeightInitialiser:
    """Return the initialiser of a layer on the encoded inputs."""
    if (array := parse_explicit_weights(weights, data.encoder.width)) is not None:
        return WeightInitialiser.from_array(array)
    if weights != "auto" or config.activation in RADIAL_NODE_TYPES:
        return select_inner_initialiser(weights, data, config, lambda inputs: inputs)
    # Many direct links would make the trial slow, and would mask the effect of its few nodes.
    direct_links = config.direct_links and data.encoder.width <= 2 * _TRIAL_NODES
    trial = replace(config, n_nodes=min(config.n_nodes, _TRIAL_NODES), direct_links=direct_links)
    inputs = data.sample_subset(SCALE_SAMPLE_UNITS).inputs
    return _select_copula(data.sample_subset(_TRIAL_SAMPLE_SIZE), trial, inputs)


def select_inner_initialiser(
    weights: Any, data: Dataset, config: LayerConfig, transform: Callable[[Array], Array]
) -> WeightInitialiser:
    """Return the initialiser of a layer on `transform(inputs)`.

    An explicit array applies only to the first layer, so here it gives uniform weights. So does
    "auto", except that radial nodes are centred on training rows.
    """
    if isinstance(weights, np.ndarray | list | tuple):
        return BASIC_INITIALISERS["uniform"]
    sample = data.sample_subset(_FIT_SAMPLE_SIZE)
    if not isinstance(weights, CAWI):
        predefined = BASIC_INITIALISERS | BALANCED_INITIALISERS
        names = ("auto", "cawi", "aligned", *predefined)
        name = checks.check_choice("weights", weights, names, ", a CAWI or an array")
        if name == "auto" and config.activation in RADIAL_NODE_TYPES:
            centres = data.sample_subset(max(config.n_nodes, SCALE_SAMPLE_UNITS)).inputs
            return WeightInitialiser.from_rows(transform(centres))
        if name == "aligned":
            block = replace(make_training_block(sample), features=transform(sample.inputs))
            return _fit_aligned_initialiser(block)
        if name != "cawi":
            return predefined.get(name, BASIC_INITIALISERS["uniform"])
        weights = CAWI()
    weight = sample.unique_rows.unit_weight
    cawi = clone(weights).fit(transform(sample.inputs), sample_weight=weight)
    return WeightInitialiser.from_copula(cawi)


def parse_explicit_weights(weights: Any, n_inputs: int) -> Array | None:
    """Return `weights` as an (n_inputs, nodes) array, or None if it specifies a distribution."""
    if not isinstance(weights, np.ndarray | list | tuple):
        return None
    try:
        array = np.array(weights, dtype=float)
    except TypeError, ValueError:
        received = "rows of unequal length, or text"
    else:
        if array.ndim == 2 and len(array) == n_inputs and array.size and np.isfinite(array).all():
            return array
        received = f"shape {array.shape}"
    raise InputError(
        "invalid_explicit_weights",
        "{@weights} has {received}. It must be finite numbers, with a column for each node and a "
        "row for each of the {n_inputs} encoded inputs.",
        received=received,
        n_inputs=n_inputs,
    )


def make_training_block(data: Dataset) -> TrainingBlock:
    """Return a small `sample_subset` as arrays, with the weights scaled to a mean of 1."""
    weight = data.unique_rows.unit_weight
    targets, _ = data.aggregate_targets(data.unique_rows)
    return TrainingBlock(data.inputs, targets, weight / weight.mean())


def compute_loo_errors(data: Dataset, features: FeatureMap) -> Array:
    """Return each unit's clipped leave-one-out squared error, at the best alpha."""
    spectrum = eigendecompose_moments(data.compute_moments(features))
    alphas = make_alpha_grid(spectrum)[::-2]
    loo = LooEvaluator.from_factorisation(data, features, spectrum)
    errors = clip_errors(loo.compute_errors(alphas))
    alpha = select_alpha(alphas, loo.represented_weight @ errors)
    return np.asarray(errors[:, alphas == alpha][:, 0])


def _fit_aligned_initialiser(block: TrainingBlock) -> WeightInitialiser:
    """Return normal weights, scaled up along the directions in which the target varies."""
    metric = LearnedMetric.fit(block, n_rounds=_METRIC_ROUNDS, n_pilot_nodes=_METRIC_PILOT_NODES)
    project = metric.transposed
    return WeightInitialiser("aligned", lambda d, n, rng: project(rng.standard_normal((n, d))).T)


def _select_copula(data: Dataset, trial: LayerConfig, scale_inputs: Array) -> WeightInitialiser:
    """Return uniform weights, unless a copula has a lower leave-one-out error in a paired test."""
    uniform = BASIC_INITIALISERS["uniform"]
    if data.encoder.width < 2 or len(data.unique_rows) < _MIN_TRIAL_SAMPLE_SIZE:
        return uniform
    weight = data.unique_rows.unit_weight
    copulas = list(map(WeightInitialiser.from_copula, fit_every_family(data.inputs, weight)))
    layers = (trial.sample_layer(scale_inputs, initialiser) for initialiser in (uniform, *copulas))
    errors = np.array([compute_loo_errors(data, layer) for layer in layers])
    gains = errors[0] - errors[1:]  # (copulas, units)
    weight = weight / weight.sum()
    mean_gain = gains @ weight
    deviations = (gains - mean_gain[:, None]) * weight
    if (groups := data.unique_rows.groups) is not None:  # only the groups are independent
        inverse = np.unique(groups, return_inverse=True)[1]
        deviations = np.array([np.bincount(inverse, row) for row in deviations])
    standard_error = np.linalg.norm(deviations, axis=1)
    significant_gain = np.where(mean_gain > _MIN_Z_SCORE * standard_error, mean_gain, 0)
    return copulas[int(significant_gain.argmax())] if significant_gain.any() else uniform
