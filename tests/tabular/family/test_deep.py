import numpy as np
import pytest

from tests.tabular.assertions import assert_input_error, assert_round_trip
from tests.tabular.factories import make_product_data
from tests.tabular.family.factories import compute_features, standardise_inputs
from tests.tabular.reference import predict_ridge
from ulmus import DeepRVFLRegressor

ARCHITECTURES = ["ensemble", "stacked", "self-stacking", "autoencoder"]


def fit_network(architecture, n=300, **params):
    model = DeepRVFLRegressor(24, depth=3, architecture=architecture, weights="uniform")
    return model.set_params(**params).fit(*make_product_data(n))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture_generalises_and_round_trips(architecture, tmp_path):
    model = fit_network(architecture)
    X_test, y_test = make_product_data(1000, seed=1)
    assert model.score(X_test, y_test) > 0.8
    assert model.diagnostics_.loo_score == pytest.approx(model.score(X_test, y_test), abs=0.05)
    assert_round_trip(model, X_test, tmp_path)


@pytest.mark.parametrize(
    ("architecture", "get_layer_inputs", "get_readout_inputs"),
    [
        ("stacked", lambda x, layers: layers[-1:], lambda x, layers: [x, *layers]),
        ("ensemble", lambda x, layers: [x, layers[-1]], lambda x, layers: [x, layers[-1]]),
        ("self-stacking", lambda x, layers: [x, *layers], lambda x, layers: [x, *layers]),
    ],
)
def test_architecture_connects_layers_as_documented(
    architecture, get_layer_inputs, get_readout_inputs
):
    model = fit_network(architecture)
    X, _ = make_product_data(300)
    first, *deeper = model.model_.members[-1].features.parts
    x = standardise_inputs(X, X)
    layers = [np.maximum(x @ first.weights + first.biases, 0)]
    for layer in deeper:
        inputs = (np.hstack(get_layer_inputs(x, layers)) - layer.centre) * layer.gain
        layers.append(np.maximum(inputs @ layer.nodes.weights + layer.nodes.biases, 0))
    assert len(layers) == 3
    np.testing.assert_allclose(
        compute_features(model, X, X, -1), np.hstack(get_readout_inputs(x, layers)), atol=1e-10
    )


def test_ensemble_matches_mean_of_per_layer_ridge():
    model = fit_network("ensemble", alpha=2.0)
    X, y = make_product_data(300)
    layer_features = [compute_features(model, X, X, layer) for layer in range(3)]
    expected = np.mean([predict_ridge(H, y, np.ones(300), 2.0, H) for H in layer_features], axis=0)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-8)


def test_self_stacking_weights_layers_by_loo_error():
    model = fit_network("self-stacking", n_hidden=8)
    members = model.model_.members
    assert sum(member.ensemble_weight for member in members) == pytest.approx(1)
    assert len(members[-1].features.parts) == 3
    assert members[-1].ensemble_weight > 0.6


def test_autoencoder_weights_align_with_principal_component(rng):
    factor = rng.normal(size=(400, 1))
    X = factor + 0.1 * rng.normal(size=(400, 8))

    def compute_aligned_fraction(architecture):
        model = DeepRVFLRegressor(32, depth=1, architecture=architecture, weights="orthogonal")
        weights = model.fit(X, factor[:, 0]).model_.members[0].features.parts[0].weights
        return np.square(weights.sum(axis=0)).sum() / 8 / np.square(weights).sum()

    assert compute_aligned_fraction("autoencoder") > 0.9
    assert compute_aligned_fraction("stacked") < 0.2


def test_named_distribution_applies_to_every_layer():
    first, *deeper = fit_network("stacked", weights="cawi").model_.members[0].features.parts
    layers = [first, *(each.nodes for each in deeper)]
    assert all(layer.initialiser_name.startswith("cawi") for layer in layers)


def test_autoencoder_rejects_radial_activation():
    with assert_input_error("invalid_parameter", "in an autoencoder", parameter="activation"):
        fit_network("autoencoder", activation="rbf")
