import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import softmax

from ulmus.features import ACTIVATIONS, RandomLayer
from ulmus.features.initialisers import BASIC_INITIALISERS, WeightInitialiser
from ulmus.features.layers import NODE_TYPES, LayerConfig

DEFAULTS = {"n_nodes": 10, "activation": "tanh", "scale": None, "direct_links": False, "seed": 0}
NODE_INPUTS = np.random.default_rng(0).normal(size=(64, 3))


@pytest.fixture
def X(rng):
    return rng.normal(size=(30, 4))


def sample_random_layer(inputs, initialiser=BASIC_INITIALISERS["uniform"], **overrides):
    return RandomLayer.from_initialiser(inputs, initialiser, **DEFAULTS | overrides)


def sample_nodes(activation, n_nodes=12, *, scale=None, direct_links=False):
    config = LayerConfig(n_nodes, activation, scale, direct_links, seed=0)
    return config.sample_layer(NODE_INPUTS, BASIC_INITIALISERS["normal"])


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.parametrize("direct_links", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_random_layer_matches_formula_in_input_dtype(activation, direct_links, dtype, atol, X):
    layer = sample_random_layer(X, activation=activation, direct_links=direct_links)
    hidden = X @ layer.weights + layer.biases
    ACTIVATIONS[activation](hidden)
    expected = np.hstack([X, hidden]) if direct_links else hidden
    inputs = X.astype(dtype)
    inputs.flags.writeable = False
    assert layer.width == expected.shape[1]
    assert_allclose(layer(inputs), expected.astype(dtype), atol=atol, strict=True)


def test_random_layer_is_determined_by_seed(X):
    layer, same_seed, other_seed = (sample_random_layer(X, seed=seed) for seed in (1, 1, 2))
    assert_array_equal(layer(X), same_seed(X))
    assert (layer.weights != other_seed.weights).all()
    assert (layer.biases != other_seed.biases).all()


def test_random_layer_at_scale_one_matches_paper_distributions(X):
    layer = sample_random_layer(X, n_nodes=500, scale=1.0)
    assert stats.kstest(layer.weights.ravel(), stats.uniform(-1, 2).cdf).pvalue > 1e-3
    assert stats.kstest(layer.biases, stats.uniform(0, 1).cdf).pvalue > 1e-3


def test_random_layer_scales_copy_of_explicit_weights(X, rng):
    weights = rng.normal(size=(4, 10))
    layer = sample_random_layer(X, WeightInitialiser.from_array(weights), scale=0.5)
    assert_array_equal(layer.weights, 0.5 * weights)
    assert layer.initialiser_name == "given"


@pytest.mark.parametrize("d", [5, 1000])
@pytest.mark.parametrize("name", BASIC_INITIALISERS)
def test_automatic_scale_prevents_saturation(name, d, rng):
    inputs = rng.normal(size=(50, d))
    layer = sample_random_layer(inputs, BASIC_INITIALISERS[name], n_nodes=200)
    assert (inputs @ layer.weights).std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("n_nodes", [3, 100])
@pytest.mark.parametrize("name", BASIC_INITIALISERS)
def test_random_layers_with_same_seed_are_nested(name, n_nodes, X):
    narrow = sample_random_layer(X, BASIC_INITIALISERS[name], n_nodes=n_nodes, direct_links=True)
    wide = sample_random_layer(X, BASIC_INITIALISERS[name], n_nodes=150, direct_links=True)
    assert_allclose(wide.take_first_nodes(n_nodes)(X), narrow(X), atol=1e-12)
    assert_allclose(wide(X)[:, : narrow.width], narrow(X), atol=1e-12)


@pytest.mark.parametrize("direct_links", [False, True])
@pytest.mark.parametrize("activation", NODE_TYPES)
def test_node_type_preserves_dtype_and_maps_rows_independently(activation, direct_links):
    layer = sample_nodes(activation, direct_links=direct_links)
    features = layer(NODE_INPUTS.astype(np.float32))
    assert (features.shape, features.dtype) == ((64, layer.width), np.float32)
    assert layer.width == LayerConfig(12, activation, None, direct_links, 0).get_width(3)
    assert_allclose(features[5:6], layer(NODE_INPUTS[5:6]), atol=1e-4)


@pytest.mark.parametrize(("activation", "power"), [("rbf", 2), ("laplacian", 1)])
def test_radial_nodes_match_formula(activation, power):
    layer = sample_nodes(activation)
    expected = np.exp(-layer.gamma * cdist(NODE_INPUTS, layer.centres) ** power)
    assert_allclose(layer(NODE_INPUTS), expected)


def test_fourier_nodes_approximate_rbf_kernel():
    inputs = NODE_INPUTS[:8]
    H = sample_nodes("fourier", 20_000, scale=1)(inputs)
    assert_allclose(2 * H @ H.T / 20_000, np.exp(-(cdist(inputs, inputs) ** 2) / 2), atol=0.03)


def test_complex_nodes_match_formula():
    layer = sample_nodes("complex")
    W = layer.projection.weights
    b = layer.projection.biases
    z = NODE_INPUTS @ (W[:, :12] + 1j * W[:, 12:]) + b[:12] + 1j * b[12:]
    z /= 1 + np.abs(z)
    assert_allclose(layer(NODE_INPUTS), np.hstack([z.real, z.imag]))


def test_fuzzy_nodes_span_linear_consequents_of_each_rule():
    layer = sample_nodes("fuzzy")
    strengths = softmax(-layer.gamma * cdist(NODE_INPUTS, layer.centres) ** 2, axis=1)
    anfis = np.hstack([rule[:, None] * np.c_[NODE_INPUTS, np.ones(64)] for rule in strengths.T])
    assert anfis.shape == (64, 12)
    H = layer(NODE_INPUTS)
    assert_allclose(H @ np.linalg.lstsq(H, anfis)[0], anfis, atol=1e-9)
