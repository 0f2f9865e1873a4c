"""Node types, weight distributions, forgetting, ensembles and parameter validation."""

import numpy as np
import pytest
from sklearn.base import clone

from tests.tabular.assertions import assert_input_error, assert_round_trip
from tests.tabular.conftest import FAMILY, make_model_fixture
from tests.tabular.factories import assert_same_predictions, make_numeric_data, make_product_data
from tests.tabular.family.factories import compute_features
from tests.tabular.reference import predict_ridge
from ulmus import (
    CAWI,
    BLSRegressor,
    DeepRVFLRegressor,
    ELMRegressor,
    FuzzyTargets,
    GrowingRVFLRegressor,
    IntervalNetwork,
    KernelELMRegressor,
    RVFLClassifier,
    RVFLRegressor,
)
from ulmus.tabular import score_grid

NODE_TYPES = ["threshold", "wavelet", "fourier", "complex", "fuzzy", "rbf", "laplacian"]
DISTRIBUTIONS = [
    "normal",
    "orthogonal",
    "cawi",
    "aligned",
    "rewired",
    "stabilised",
    CAWI(family="frank"),
]
WEIGHTS = np.ones((4, 3))

family_model = make_model_fixture(FAMILY)


@pytest.mark.parametrize("activation", NODE_TYPES)
@pytest.mark.parametrize("estimator_class", [ELMRegressor, RVFLRegressor, DeepRVFLRegressor])
def test_node_type_generalises_updates_and_round_trips(estimator_class, activation, tmp_path):
    X, y = make_product_data(300)
    model = estimator_class(80, activation=activation).fit(X, y)
    assert model.diagnostics_.activation == activation
    assert model.score(*make_product_data(500, seed=1)) > 0.75
    loaded = assert_round_trip(model, X, tmp_path).forget(X[:40], y[:40])
    assert_same_predictions(
        loaded, loaded.empty_copy().partial_fit(X[40:], y[40:]), X, tolerance=1e-6
    )


@pytest.mark.parametrize("activation", NODE_TYPES)
def test_node_type_predicts_mean_for_constant_inputs(activation):
    model = RVFLRegressor(8, activation=activation).fit(np.ones((6, 2)), np.arange(6.0))
    np.testing.assert_allclose(model.predict([[1, 1]]), 2.5)


@pytest.mark.parametrize(
    "model",
    [
        RVFLRegressor(32),
        ELMRegressor(32, activation="rbf"),
        DeepRVFLRegressor(24, depth=2),
        BLSRegressor(32, n_groups=2, group_size=3),
        GrowingRVFLRegressor(16, n_candidates=10),
    ],
    ids=lambda model: type(model).__name__,
)
def test_network_uses_each_weight_distribution(model):
    X, y = make_product_data(150)
    predictions = []
    for weights in DISTRIBUTIONS:
        fitted = clone(model).set_params(weights=weights).fit(X, y)
        assert fitted.diagnostics_.weights.startswith(
            weights if isinstance(weights, str) else "cawi (frank)"
        )
        assert fitted.score(X, y) > 0.7
        predictions.append(fitted.predict(X[:1])[0])
    assert len(set(predictions)) >= len(DISTRIBUTIONS) - 1  # "cawi" may select the Frank family too


@pytest.mark.parametrize("n_hidden", [10, 100])
def test_rewiring_permutes_weights_and_equalises_node_strengths(n_hidden, rng):
    X = rng.normal(size=(40, 20))
    uniform, rewired, stabilised = (
        ELMRegressor(n_hidden, weights=weights, scale=1).fit(X, X[:, 0]).model_.members[0].features
        for weights in ("uniform", "rewired", "stabilised")
    )
    np.testing.assert_array_equal(np.sort(rewired.weights, None), np.sort(uniform.weights, None))

    def compute_strength_variance(layer):
        return layer.weights.sum(axis=0).var() + layer.weights.sum(axis=1).var()

    assert max(
        compute_strength_variance(rewired), compute_strength_variance(stabilised)
    ) < compute_strength_variance(uniform)


def test_forgetting_matches_reference_weighted_ridge():
    X, y = make_product_data(120)
    model = RVFLRegressor(16, alpha=1.0, forgetting=0.7)
    for chunk in np.split(np.arange(120), 4):
        model.partial_fit(X[chunk], y[chunk])
    H = compute_features(model, X[:30], X)
    weight = np.repeat(0.7 ** np.arange(3, -1, -1), 30)
    np.testing.assert_allclose(model.predict(X), predict_ridge(H, y, weight, 1.0, H), atol=1e-8)
    assert not hasattr(model, "forget")


def test_forgetting_matches_weighted_refit(family_model):
    X, y = make_numeric_data(family_model, 120)
    family_model.set_params(forgetting=0.5).fit(X[:60], y[:60]).partial_fit(X[60:], y[60:])
    refit = family_model.empty_copy().partial_fit(X, y, sample_weight=np.repeat([0.5, 1], 60))
    assert_same_predictions(family_model, refit, X)


def test_forgetting_adapts_to_concept_drift():
    X, y = make_product_data(1000)
    y[500:] *= -1
    r2 = []
    for forgetting in (1.0, 0.5):
        model = RVFLRegressor(48, forgetting=forgetting)
        for chunk in np.split(np.arange(900), 9):
            model.partial_fit(X[chunk], y[chunk])
        r2.append(model.score(X[900:], y[900:]))
    assert r2[0] < 0.2 < 0.9 < r2[1]


def test_online_ensemble_matches_mean_of_networks(tmp_path):
    X, y = make_product_data(120)
    model = ELMRegressor(12, n_networks=3, alpha=1.0).fit(X[:50], y[:50])
    model.partial_fit(X[50:], y[50:])
    network_features = [compute_features(model, X[:50], X, i) for i in range(3)]
    fits = [predict_ridge(H, y, np.ones(120), 1.0, H) for H in network_features]
    assert np.ptp(fits, axis=0).mean() > 0.05
    np.testing.assert_allclose(model.predict(X), np.mean(fits, axis=0), atol=1e-8)
    assert_round_trip(model, X, tmp_path)


@pytest.mark.parametrize(
    ("model", "parameter"),
    [
        (RVFLClassifier(loss="huber"), "loss"),
        (RVFLRegressor(loss=FuzzyTargets()), "loss"),
        (RVFLClassifier(loss=FuzzyTargets(sharpness=0)), "sharpness"),
        (RVFLClassifier(intervals="network"), "intervals"),
        (RVFLRegressor(intervals=IntervalNetwork(level=0.9)), "level"),
        (RVFLRegressor(intervals=IntervalNetwork(n_networks=1, adversarial=True)), "n_networks"),
        (RVFLRegressor(forgetting=0), "forgetting"),
        (DeepRVFLRegressor(architecture="wide"), "architecture"),
        (DeepRVFLRegressor(depth=0), "depth"),
        (BLSRegressor(activation="rbf"), "activation"),
        (KernelELMRegressor(kernel="cubic"), "kernel"),
        (KernelELMRegressor("most"), "n_landmarks"),
        (GrowingRVFLRegressor(activation="fuzzy"), "activation"),
    ],
)
def test_fit_rejects_invalid_parameter(model, parameter):
    with assert_input_error("invalid_parameter", parameter=parameter):
        model.fit(*make_numeric_data(model, 20))


@pytest.mark.parametrize(
    ("model", "code", "values"),
    [
        (RVFLRegressor(intervals="network"), "too_few_interval_rows", {"required": 30}),
        (
            RVFLRegressor(loss="huber", forgetting=0.9),
            "forgetting_needs_squared_loss",
            {"forgetting": 0.9},
        ),
        (
            RVFLRegressor(n_networks=2, weights=WEIGHTS),
            "explicit_weights_for_ensemble",
            {"n_networks": 2},
        ),
        (RVFLRegressor(activation="complex", weights=WEIGHTS), "odd_complex_weights", {}),
        (BLSRegressor(weights=WEIGHTS), "weights_column_count", {"n_columns": 3, "n_nodes": 128}),
        (GrowingRVFLRegressor(weights=WEIGHTS), "explicit_weights_unsupported", {}),
    ],
)
def test_fit_rejects_incompatible_parameters(model, code, values):
    with assert_input_error(code, **values):
        model.fit(*make_numeric_data(model, 20))


@pytest.mark.parametrize(
    ("params", "match"),
    [
        ({"loss": "huber"}, "loss='huber'"),
        ({"n_networks": 2}, "n_networks=2"),
        ({"weights": "rewired"}, "'rewired' weights"),
    ],
)
def test_score_grid_rejects_unsupported_parameter(params, match):
    X, y = make_product_data(30)
    with assert_input_error("invalid_parameter", match):
        score_grid(RVFLRegressor(**params), X, y, alpha=[1], n_hidden=[2, 4], activation=["relu"])
