"""The ELM autoencoder, and the Broad Learning System's nodes, which are built from it.

With random features H = g(XW + b), the decoder B solves HB = X, and X is encoded as g(XB').
This is our interpretation of the method, of its sparse form and of Chen and Liu (2018).
"""

from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.features.initialisers import BASIC_INITIALISERS, WeightInitialiser
from ulmus.features.layers import LayerConfig, RandomLayer
from ulmus.ridge import (
    Gram,
    Moments,
    Readout,
    TrainingBlock,
    eigendecompose_moments,
    factorise_moments,
)

_MAX_ADMM_ITERATIONS = 300
_ADMM_TOLERANCE = 1e-4
_ADMM_RELAXATION = 1.7  # over-relaxation roughly halves the number of iterations
_FEATURE_ALPHA_PER_ROW = 1e-3


def fit_decoder(block: TrainingBlock, alpha: float, sparsity: float = 0.0) -> Readout:
    """Reconstruct X = `block.targets` from H = `block.features`, which is overwritten.

    The objective is sum_i w_i |x_i - h_i B - c|^2 + alpha |B|^2 + 2 sparsity sum(w) |B|_1.
    """
    moments = Moments.from_block(block)
    if not sparsity:
        return Readout.from_factorisation(factorise_moments(moments, alpha), alpha)
    coef = _solve_elastic_net(moments, alpha, sparsity * moments.weight)
    return Readout(moments, alpha, coef, moments.y_mean - moments.x_mean @ coef)


def build_feature_nodes(
    inputs: Array,
    initialiser: WeightInitialiser,
    n_groups: int,
    group_size: int,
    sparsity: float,
    seed: int,
) -> RandomLayer:
    """Return linear nodes: each random group is replaced by its sparse decoder of `inputs`."""
    config = LayerConfig(n_groups * group_size, "identity", None, direct_links=False, seed=seed)
    layer = config.sample_random_layer(inputs, initialiser)
    alpha = _FEATURE_ALPHA_PER_ROW * len(inputs)
    groups = np.hsplit(layer.weights, n_groups)
    blocks = (TrainingBlock(inputs @ group, inputs, np.ones(len(inputs))) for group in groups)
    weights = np.hstack([fit_decoder(block, alpha, sparsity).coef.T for block in blocks])
    node_std = (inputs @ weights).std(axis=0)
    weights /= np.where(node_std > 1e-12, node_std, np.inf)
    return replace(layer, weights=weights, biases=np.zeros(len(node_std)))


def build_enhancement_nodes(
    inputs: Array, mapping: Array, n_nodes: int, activation: str, limit: float | None, seed: int
) -> RandomLayer:
    """Return nodes g(ZQ + b), with orthonormal Q, on the feature nodes Z = `inputs @ mapping`.

    Z is linear, so `mapping @ Q` is stored as one layer, and a row costs O(d n_nodes). The largest
    absolute pre-activation on `inputs` is `limit`. If that is None, ZQ has a root mean square of 1.
    """
    sample_q = BASIC_INITIALISERS["orthogonal"].sample_weights
    initialiser = WeightInitialiser(
        "orthogonal", lambda _, n, rng: mapping @ sample_q(mapping.shape[1], n, rng)
    )
    config = LayerConfig(n_nodes, activation, None, direct_links=False, seed=seed)
    layer = config.sample_random_layer(inputs, initialiser)
    if limit is None:
        return layer
    factor = limit / np.abs(inputs @ layer.weights + layer.biases).max()
    return replace(layer, weights=factor * layer.weights, biases=factor * layer.biases)


def _solve_elastic_net(moments: Moments, alpha: float, l1_weight: float) -> Array:
    """Run ADMM, in which every iteration is a ridge solve with the same factorisation."""
    scatter = moments.scatter
    assert isinstance(scatter, Gram)
    spectrum = eigendecompose_moments(moments)
    # ADMM converges fastest with rho between the smallest and the largest eigenvalues.
    rho = float(np.sqrt(spectrum.eigenvalues).mean() ** 2) or 1.0
    inverse = (
        spectrum.eigenvectors / (spectrum.eigenvalues + alpha + rho)
    ) @ spectrum.eigenvectors.T
    coef = dual = np.zeros_like(scatter.xy)
    for _ in range(_MAX_ADMM_ITERATIONS):
        step = inverse @ (scatter.xy + rho * (coef - dual)) - coef
        relaxed = coef + dual + _ADMM_RELAXATION * step
        dual = relaxed.clip(-l1_weight / rho, l1_weight / rho)
        coef = relaxed - dual  # soft thresholding
        if np.vdot(step, step) <= _ADMM_TOLERANCE**2 * np.vdot(coef, coef):
            break
    return coef
