"""Leave-one-out errors over a grid of alphas, widths and activations, without refitting."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from ulmus.blocks import Array, checks, map_blocks
from ulmus.features import ACTIVATIONS, RandomLayer
from ulmus.features.initialisers import BALANCED_INITIALISERS
from ulmus.ridge import eigendecompose_moments
from ulmus.tabular.evaluation import LooEvaluator
from ulmus.tabular.random_networks import RandomNetwork
from ulmus.tabular.targets import RegressionTargets


def score_grid(
    model: RandomNetwork,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    alpha: Sequence[float],
    n_hidden: Sequence[int],
    activation: Sequence[str],
) -> Array:
    """Return the leave-one-out mean squared errors, with shape (activation, n_hidden, alpha).

    The error is summed over the targets, which are one-hot for a classifier. `X`, `y` and
    `sample_weight` are as in `fit`. The other parameters come from `model`, which is not changed;
    weights="auto" is resolved once, for the widest layer.

    A narrow layer is a prefix of a wide one, so each activation needs one Gram matrix, and each
    width one factorisation for all alphas.
    """
    widths = [checks.count("n_hidden", width) for width in n_hidden]
    names = [checks.check_choice("activation", name, ACTIVATIONS) for name in activation]
    alphas = np.array([checks.check_number("alpha", value, minimum=0) for value in alpha])
    for name, values in {"alpha": alphas.tolist(), "n_hidden": widths, "activation": names}.items():
        if not values:
            raise checks.make_parameter_error(name, values, "at least one value")
    for name, required in {"loss": "squared", "n_networks": 1}.items():
        if (value := getattr(model, name)) != required:
            raise checks.make_parameter_error(name, value, f"{required!r} in score_grid")
    widest = clone(model).set_params(n_hidden=max(widths), activation=names[0])
    data = widest._build_dataset(X, y, sample_weight)
    if isinstance(data.targets, RegressionTargets):  # report the errors in the units of `y`
        data = replace(data, targets=replace(data.targets, scale=np.ones(data.targets.width)))
    (full_layer,) = widest._design(data, checks.resolve_seed(model.random_state)).maps
    assert isinstance(full_layer, RandomLayer)
    if (name := full_layer.initialiser_name) in BALANCED_INITIALISERS and len(set(widths)) > 1:
        expected = f"one width, because {name!r} weights are redrawn for each"
        raise checks.make_parameter_error("n_hidden", widths, expected)
    if (n_nodes := len(full_layer.biases)) < max(widths):
        expected = f"at most {n_nodes}, the number of columns of weights"
        raise checks.make_parameter_error("n_hidden", max(widths), expected)

    def score_activation(index: slice) -> list[Array]:
        layer = replace(full_layer, activation=names[index.start])
        moments = None if data.is_wide(layer) else data.compute_moments(layer)
        errors = []
        for width in widths:
            prefix = layer.take_first_nodes(width)
            reused = moments and moments.select_features(slice(prefix.width))
            spectrum = eigendecompose_moments(reused or data.compute_moments(prefix))
            loo = LooEvaluator.from_factorisation(data, prefix, spectrum)
            errors.append(loo.compute_mean_errors(alphas))
        return errors

    n_bytes = 32 * full_layer.width**2  # per thread: four float64 Gram matrices
    return np.array(list(map_blocks(score_activation, len(names), 1, "Scoring", n_bytes)))
