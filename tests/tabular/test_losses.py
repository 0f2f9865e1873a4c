import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import huber
from sklearn.base import clone
from sklearn.linear_model import QuantileRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.tabular.assertions import assert_input_error, assert_round_trip
from tests.tabular.conftest import FAMILY, make_model_fixture
from tests.tabular.factories import make_numeric_data, make_product_data, standardise_columns
from tests.tabular.reference import predict_ridge
from ulmus import FuzzyTargets, RVFLClassifier, RVFLRegressor
from ulmus.ridge import Moments, Readout, TrainingBlock, factorise_moments
from ulmus.tabular.losses import Huber, Quartic, minimise_loss

LOSSES = ["absolute", "huber", "quartic"]

family_model = make_model_fixture(FAMILY)


@parametrize_with_checks(
    [
        RVFLRegressor(8, loss="huber", weights="uniform"),
        RVFLClassifier(8, loss="fuzzy", weights="uniform"),
    ]
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (Huber(0.5, 0.5), lambda r: 2 * huber(0.5, r)),
        (Huber(0.5, 0.1, 0.8), lambda r: 10 * huber(0.1, r) * np.where(r > 0, 1.6, 0.4)),
        (Quartic(0.5), lambda r: 2 * r**4),
    ],
)
def test_minimise_loss_matches_general_optimiser(loss, formula, rng):
    H = rng.normal(size=(80, 4))
    weight = rng.uniform(0.5, 2, 80)
    Y = H[:, :1] + rng.standard_t(4, (80, 1))

    def solve_weighted(weight):
        return Readout.from_factorisation(
            factorise_moments(Moments.from_block(TrainingBlock(H.copy(), Y, weight)), 3.0), 3.0
        )

    def compute_objective(b):
        return weight @ formula(Y[:, 0] - H @ b[:4] - b[4]) + 3 * b[:4] @ b[:4]

    fitted = minimise_loss(
        loss, solve_weighted(weight), solve_weighted, lambda readout: Y - readout(H), weight
    )
    minimum = minimize(compute_objective, np.zeros(5)).fun
    assert compute_objective(np.append(fitted.coef, fitted.intercept)) == pytest.approx(
        minimum, rel=1e-4
    )


def test_absolute_loss_equals_median_regression(rng):
    X = rng.uniform(size=(300, 2))
    y = X[:, 0] + rng.exponential(size=300)
    model = RVFLRegressor(weights=np.zeros((2, 1)), scale=1, alpha=0, loss="absolute").fit(X, y)
    expected = QuantileRegressor(alpha=0).fit(X, y).predict(X)
    assert np.abs(y - model.predict(X)).sum() < 1.001 * np.abs(y - expected).sum()
    np.testing.assert_allclose(model.predict(X), expected, atol=0.04)


def test_quartic_loss_reduces_largest_errors(rng):
    X = rng.uniform(size=(300, 2))
    y = X[:, 0] + rng.exponential(size=300)
    squared, quartic = (
        y - RVFLRegressor(8, alpha=0.1, loss=loss).fit(X, y).predict(X)
        for loss in ("squared", "quartic")
    )
    assert np.sum(quartic**4) < 0.85 * np.sum(squared**4)
    assert np.sum(quartic**2) > np.sum(squared**2)


@pytest.mark.parametrize("outlier", [30, 1e9])
@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_robust_loss_tolerates_ten_percent_outliers(loss, outlier):
    X, y = make_product_data(400)
    y[:40] += outlier
    assert RVFLRegressor(48, loss=loss).fit(X, y).score(*make_product_data(1000, seed=1)) > 0.95
    assert RVFLRegressor(48).fit(X, y).score(*make_product_data(1000, seed=1)) < 0


@pytest.mark.parametrize("loss", LOSSES)
def test_scores_and_intervals_are_unbiased_with_more_nodes_than_rows(loss):
    model = RVFLRegressor(250, weights="uniform", loss=loss).fit(*make_product_data(200, noise=0.7))
    X_test, y_test = make_product_data(3000, seed=1, noise=0.7)
    lower, upper = model.predict_interval(X_test).T
    assert np.mean((lower <= y_test) & (y_test <= upper)) == pytest.approx(0.9, abs=0.05)
    assert model.diagnostics_.loo_score == pytest.approx(model.score(X_test, y_test), abs=0.08)
    assert model.diagnostics_.total_weight == 200


def test_non_squared_loss_disables_updates(family_model, tmp_path):
    X, y = make_numeric_data(family_model, 100)
    squared = clone(family_model).fit(X, y)
    family_model.set_params(loss="fuzzy" if hasattr(family_model, "predict_proba") else "huber")
    assert not hasattr(family_model, "partial_fit")
    loaded = assert_round_trip(family_model.fit(X, y), X, tmp_path).set_params(loss="squared")
    assert loaded.score(*make_numeric_data(family_model, 300, seed=1)) > 0.7
    for method in ("partial_fit", "forget", "merge", "empty_copy", "grow", "prune"):
        assert not hasattr(loaded, method)
    with assert_input_error("merge_unsupported_loss", loss=family_model.loss):
        squared.merge(family_model)


def test_fuzzy_targets_decay_with_class_distance(tmp_path):
    X, values = make_product_data(60)
    y = np.digitize(values, [-0.6, 0.6])
    x = standardise_columns(X)
    model = RVFLClassifier(12, alpha=1.0, loss=FuzzyTargets(sharpness=2)).fit(X, y)
    squares = np.array([[np.square(x[y == c] - row).sum(1).min() for c in range(3)] for row in x])
    soft_targets = np.exp(-2 * squares / np.median(np.sort(squares, axis=1)[:, 1]))
    H = model.model_.members[0].features(x)
    expected = [predict_ridge(H, column, np.ones(60), 1.0, H) for column in soft_targets.T]
    np.testing.assert_allclose(model.model_.members[0].readout(H).T, expected, atol=1e-8)
    assert_round_trip(model, X, tmp_path)
