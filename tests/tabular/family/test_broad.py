import numpy as np
import pytest
from sklearn.base import clone

from tests.tabular.assertions import assert_input_error, assert_round_trip
from tests.tabular.factories import (
    assert_same_predictions,
    make_customer_data,
    make_numeric_data,
    make_product_data,
)
from tests.tabular.family.factories import compute_features, standardise_inputs
from tests.tabular.reference import predict_ridge
from ulmus import BLSClassifier, BLSRegressor

SMALL_PARAMS = {"n_groups": 2, "group_size": 3, "weights": "uniform"}
GROWTH_STEPS = [{"n_enhancement": 9}, {"n_groups": 1}, {"n_groups": 2, "n_enhancement": 5}]


@pytest.mark.parametrize("n", [20, 33, 200], ids=["dual", "primal to dual", "primal"])
def test_grow_matches_reference_ridge(n, rng, tmp_path):
    X, y = make_product_data(n)
    weight = rng.uniform(0.5, 2, n)
    model = BLSRegressor(16, alpha=0.5, **SMALL_PARAMS).fit(X, y, weight)
    for step, width in zip(GROWTH_STEPS, [31, 34, 45], strict=True):
        assert model.grow(X[::-1], y[::-1], weight[::-1], **step) is model
        H = compute_features(model, X, X)
        assert H.shape == (n, width)
        np.testing.assert_allclose(model.predict(X), predict_ridge(H, y, weight, 0.5, H), atol=1e-8)
    assert_round_trip(model, X, tmp_path)


@pytest.mark.parametrize("estimator_class", [BLSClassifier, BLSRegressor])
def test_grow_interleaved_with_updates_matches_refit(estimator_class):
    model = estimator_class(16, **SMALL_PARAMS)
    X, y = make_customer_data(model, 240)
    model.fit(X[:100], y[:100]).grow(X[:100], y[:100], n_enhancement=8)
    model.partial_fit(X[100:], y[100:]).grow(X, y, n_groups=1).forget(X[:9], y[:9])
    assert_same_predictions(model, model.empty_copy().partial_fit(X[9:], y[9:]), X)


def test_grow_in_float32_matches_refit():
    model = BLSRegressor(320, alpha=30.0, **SMALL_PARAMS)
    X, y = make_numeric_data(model, 10_000, d=6)
    model.fit(X, y).grow(X, y, n_enhancement=32)
    assert model.diagnostics_.dtype == "float32"
    assert_same_predictions(model, model.empty_copy().partial_fit(X, y), X[:500], tolerance=2e-3)


def test_grow_reselects_alpha_and_updates_score_after_doubling():
    X, y = make_product_data(400, noise=0.02)
    model = BLSRegressor(2, **SMALL_PARAMS).fit(X, y)
    before = model.diagnostics_
    assert model.grow(X, y, n_enhancement=2).diagnostics_.alpha == before.alpha
    after = model.grow(X, y, n_enhancement=100).diagnostics_
    assert after.alpha < before.alpha / 10
    assert before.loo_score < 0.8 < 0.99 < after.loo_score


def test_grow_rejects_invalid_arguments_without_changing_model():
    X, y = make_product_data(100)
    model = BLSRegressor(16, **SMALL_PARAMS).fit(X, y)
    before = model.model_
    perturbed = X.copy()
    perturbed[7, 0] += 0.1
    for rows in [(X[1:], y[1:]), (X, y[::-1]), (X, y + 1), (perturbed, y), (X, y, np.full(100, 2))]:
        with assert_input_error("training_rows_mismatch"):
            model.grow(*rows, n_enhancement=4)
    with assert_input_error("no_nodes_to_add"):
        model.grow(X, y)
    assert model.model_ is before


def test_enhancement_weights_are_orthonormal_in_feature_nodes(rng):
    X = rng.normal(size=(200, 10)).clip(-2, 2)
    model = BLSRegressor(6, reach=0.8, **SMALL_PARAMS).fit(X, X[:, 0])
    feature_nodes, enhancement_nodes = model.model_.members[0].features.parts
    Q = np.linalg.lstsq(feature_nodes.weights, enhancement_nodes.weights)[0]
    np.testing.assert_allclose(feature_nodes.weights @ Q, enhancement_nodes.weights, atol=1e-12)
    np.testing.assert_allclose(Q.T @ Q / (Q[:, 0] @ Q[:, 0]), np.eye(6), atol=1e-10)
    preactivations = np.arctanh(enhancement_nodes(standardise_inputs(X, X)))
    assert np.abs(preactivations).max() == pytest.approx(0.8)


def test_sparsity_sets_feature_node_weights_to_zero(rng):
    X = rng.normal(size=(200, 10))
    model = BLSRegressor(4, sparsity=0.3, **SMALL_PARAMS)
    sparse, dense = (
        each.fit(X, X[:, 0]).model_.members[0].features.parts[0].weights
        for each in (model, clone(model).set_params(sparsity=0))
    )
    assert np.mean(sparse == 0) > 0.3
    assert dense.all()
