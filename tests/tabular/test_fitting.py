from itertools import combinations

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from threadpoolctl import threadpool_info, threadpool_limits

from tests.tabular.factories import assert_same_predictions, make_numeric_data, predict_outputs
from tests.tabular.reference import predict_loo, predict_ridge, recover_features
from ulmus import CAWI, ELMClassifier, ELMRegressor, RVFLRegressor
from ulmus.ridge import Moments

ACTIVATIONS = ["sigmoid", "sine", "tribas", "radbas", "tanh", "relu", "selu"]
FAMILIES = ["gaussian", "t", "clayton", "frank", "gumbel"]
WEIGHTS = [
    *["uniform", "normal", "orthogonal"],
    *[CAWI(family=family) for family in FAMILIES],
    CAWI(family="gaussian", marginal="normal"),
    np.random.default_rng(0).normal(size=(2, 70)),
]


@pytest.mark.parametrize(("name", "values"), [("activation", ACTIVATIONS), ("weights", WEIGHTS)])
@pytest.mark.parametrize("cls", [ELMRegressor, RVFLRegressor])
def test_each_option_fits_interaction_with_distinct_predictions(cls, name, values, rng):
    X = rng.uniform(-1, 1, (700, 2)) + 0.5 * rng.uniform(-1, 1, (700, 1))
    y = X[:, 0] * X[:, 1]
    models = [cls(n_hidden=64, weights="uniform").set_params(**{name: value}) for value in values]
    predictions = [model.fit(X[:400], y[:400]).predict(X[400:]) for model in models]
    for value, predicted in zip(values, predictions, strict=True):
        assert r2_score(y[400:], predicted) > 0.95, value
    assert min(np.abs(a - b).max() for a, b in combinations(predictions, 2)) > 1e-6


def test_cawi_string_equals_default_cawi(network):
    X, y = make_numeric_data(network, 100)
    cawi = CAWI()
    explicit = clone(network).set_params(weights=cawi).fit(X, y)
    assert_same_predictions(network.set_params(weights="cawi").fit(X, y), explicit, X, tolerance=0)
    assert network.diagnostics_.weights.startswith("cawi")
    assert not hasattr(cawi, "copula_")


def test_random_state_determines_weights(network):
    X, y = make_numeric_data(network, 60)
    first, repeated, other, unseeded = (
        predict_outputs(network.set_params(random_state=seed).fit(X, y), X)
        for seed in (1, 1, 2, None)
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.allclose(first, other)
    assert not np.allclose(unseeded, predict_outputs(network.fit(X, y), X))


def test_scale_multiplies_weights(rng):
    X = rng.uniform(size=(80, 3))
    y = rng.normal(size=80)
    W = rng.normal(size=(3, 20))
    halved = ELMRegressor(weights=W, scale=0.5, alpha=1.0).fit(X, y)
    assert_same_predictions(halved, ELMRegressor(weights=W / 2, scale=1, alpha=1.0).fit(X, y), X)
    assert halved.diagnostics_.n_hidden == 20


@pytest.mark.parametrize("alpha", [0.0, 3.0])
@pytest.mark.parametrize(("n", "d"), [(200, 5), (40, 60)], ids=["primal", "dual"])
def test_direct_links_alone_equal_ridge_on_standardised_inputs(n, d, alpha, rng):
    X = rng.uniform(size=(n, d))
    y = rng.normal(size=n)
    X_test = rng.uniform(size=(20, d))
    model = RVFLRegressor(weights=np.zeros((d, 1)), scale=1, alpha=alpha).fit(X, y)
    Z, Z_test = ((rows - X.mean(axis=0)) / X.std(axis=0) for rows in (X, X_test))
    expected = predict_ridge(Z, y - y.mean(), np.ones(n), alpha, Z_test) + y.mean()
    np.testing.assert_allclose(model.predict(X_test), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("alpha", ["auto", 0.5])
@pytest.mark.parametrize("n", [15, 30], ids=["dual", "primal"])
def test_loo_score_equals_refits(network, n, alpha, rng):
    X, y = make_numeric_data(network, n, noise=0.4)
    groups = np.r_[:n, :5]  # duplicated rows are held out together
    X = X[groups]
    y = y[groups]
    weight = rng.uniform(0.5, 2, n + 5)
    network.set_params(n_hidden=20, alpha=alpha).fit(X, y, weight)
    predicted = predict_loo(network, X, y, weight, groups)
    metric = accuracy_score if is_classifier(network) else r2_score
    expected = metric(y, predicted, sample_weight=weight)
    assert network.diagnostics_.loo_score == pytest.approx(expected, abs=1e-8)


def test_auto_alpha_matches_best_fixed_alpha():
    model = ELMRegressor(n_hidden=48, weights="uniform")
    X, y = make_numeric_data(model, 100, noise=0.7)
    scores = [
        model.set_params(alpha=alpha).fit(X, y).diagnostics_.loo_score
        for alpha in ["auto", *np.logspace(-4, 4, 17)]
    ]
    assert scores[0] > max(scores) - 0.005


@pytest.mark.parametrize("n_hidden", [12, 100], ids=["primal", "dual"])
def test_diagnostics_match_reference_spectrum(n_hidden):
    model = ELMRegressor(n_hidden=n_hidden, activation="tanh", weights="normal", alpha=2.0)
    X, y = make_numeric_data(model, 40)
    diagnostics = model.fit(X, y).diagnostics_
    H = recover_features(model, X, alpha=2.0)
    spectrum = np.linalg.svd(H - H.mean(axis=0), compute_uv=False)[:n_hidden] ** 2
    assert (diagnostics.weights, diagnostics.activation, diagnostics.alpha) == (
        "normal",
        "tanh",
        2.0,
    )
    assert diagnostics.degrees_of_freedom == pytest.approx(1 + np.sum(spectrum / (spectrum + 2)))
    assert diagnostics.condition_number == pytest.approx((spectrum[0] + 2) / (spectrum[-1] + 2))
    assert diagnostics.solver_residual < 1e-10


@pytest.mark.parametrize("cls", [ELMClassifier, RVFLRegressor])
def test_float32_agrees_with_float64_on_large_data(cls):
    fast = cls(n_hidden=256, weights="uniform", alpha=10.0)
    X, y = make_numeric_data(fast, 20_000, d=20)
    exact = clone(fast).set_params(dtype="float64").fit(X, y)
    assert (fast.fit(X, y).diagnostics_.dtype, exact.diagnostics_.dtype) == ("float32", "float64")
    assert_same_predictions(fast, exact, X[:2000], tolerance=2e-3)


def test_failed_fit_restores_blas_threads(monkeypatch):
    def raise_memory_error(parts):
        next(parts)
        raise MemoryError

    monkeypatch.setattr(Moments, "from_parts", raise_memory_error)
    model = ELMRegressor(n_hidden=4, weights="uniform")
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        with pytest.raises(MemoryError) as caught:  # the traceback keeps the generator alive
            model.fit(*make_numeric_data(model, 30_000))
        assert threadpool_info() == before, caught


def test_fit_avoids_float32_when_ill_conditioned():
    model = ELMRegressor(n_hidden=256, activation="tanh", weights="uniform")
    X = make_numeric_data(model, 20_000, d=2)[0].clip(-2, 2)
    y = np.sin(2 * X[:, 0]) * X[:, 1]
    exact = clone(model).set_params(dtype="float64").fit(X, y)
    assert 1 - model.fit(X, y).score(X, y) < 1.5 * (1 - exact.score(X, y))
