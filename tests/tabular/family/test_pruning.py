import numpy as np
import pytest
from sklearn.base import clone

from tests.tabular.assertions import assert_input_error, assert_round_trip
from tests.tabular.factories import make_product_data
from tests.tabular.family.factories import compute_features
from tests.tabular.reference import predict_ridge
from ulmus import BLSRegressor, RVFLRegressor
from ulmus.tabular.family.pruning import eliminate_features


def test_elimination_matches_exhaustive_greedy_search(rng):
    H = rng.normal(size=(40, 12)) @ rng.normal(size=(12, 12))
    Y = rng.normal(size=(40, 2))
    is_removable = np.arange(12) >= 2

    def compute_objective(kept):
        coef = np.linalg.solve(H[:, kept].T @ H[:, kept] + np.eye(len(kept)), H[:, kept].T @ Y)
        return np.square(Y - H[:, kept] @ coef).sum() + np.square(coef).sum()

    kept = list(range(12))
    for _ in range(7):
        kept = min(([i for i in kept if i != j] for j in kept[2:]), key=compute_objective)
    inverse = np.linalg.inv(H.T @ H + np.eye(12))
    is_removed = eliminate_features(inverse, inverse @ H.T @ Y, is_removable, 7)
    assert np.flatnonzero(~is_removed).tolist() == kept


@pytest.mark.parametrize("n", [40, 400], ids=["dual", "primal"])
@pytest.mark.parametrize(
    "model",
    [
        *(RVFLRegressor(64, activation=name) for name in ("relu", "rbf", "fourier", "fuzzy")),
        BLSRegressor(60, n_groups=2, group_size=2),
    ],
    ids=repr,
)
def test_prune_matches_ridge_on_remaining_features(model, n, tmp_path):
    X, y = make_product_data(n)
    model = clone(model).set_params(alpha=0.1).fit(X, y).prune(10)
    H = compute_features(model, X, X)
    n_direct_links = 3 if isinstance(model, RVFLRegressor) else 0
    assert model.diagnostics_.n_hidden == 10 == H.shape[1] - n_direct_links
    np.testing.assert_allclose(model.predict(X), predict_ridge(H, y, np.ones(n), 0.1, H), atol=1e-8)
    assert_round_trip(model, X, tmp_path)


def test_prune_beats_narrow_network_and_keeps_interval_coverage():
    X, y = make_product_data(1000)
    X_test, y_test = make_product_data(3000, seed=1)
    pruned = RVFLRegressor(200).fit(X, y).prune(6)
    narrow = RVFLRegressor(6).fit(X, y)
    assert 1 - pruned.score(X_test, y_test) < (1 - narrow.score(X_test, y_test)) / 2
    lower, upper = pruned.predict_interval(X_test).T
    assert 0.87 < np.mean((lower <= y_test) & (y_test <= upper)) < 0.96
    assert pruned.diagnostics_.loo_score is None


def test_prune_rejects_complex_nodes_without_changing_model():
    X, y = make_product_data(30)
    model = RVFLRegressor(8, activation="complex").fit(X, y)
    before = model.predict(X)
    with assert_input_error("activation_not_prunable", activation="complex"):
        model.prune(4)
    np.testing.assert_array_equal(model.predict(X), before)


def test_prune_rejects_more_nodes_than_model_has():
    model = RVFLRegressor(8).fit(*make_product_data(30))
    with assert_input_error("invalid_parameter", "n_hidden=9", parameter="n_hidden"):
        model.prune(9)
