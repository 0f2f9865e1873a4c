import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from tests.tabular.assertions import assert_input_error
from tests.tabular.factories import make_numeric_data


@pytest.mark.parametrize("steepness", [0.0, 1.0, 4.0])
def test_predict_proba_approximates_true_probabilities(classifier, steepness, rng):
    X = rng.normal(size=(6000, 3))
    true_probability = expit(steepness * X[:, 0])
    y = rng.random(6000) < true_probability
    predicted = classifier.fit(X[:2000], y[:2000]).predict_proba(X[2000:])[:, 1]
    assert np.abs(predicted - true_probability[2000:]).mean() < 0.05
    assert log_loss(y[2000:], predicted) < log_loss(y[2000:], true_probability[2000:]) + 0.02


def test_confidence_matches_accuracy_with_three_classes(classifier):
    X_test, y_test = make_numeric_data(classifier, 5000, seed=1, noise=0.5)
    probabilities = classifier.fit(*make_numeric_data(classifier, 1000, noise=0.5)).predict_proba(
        X_test
    )
    predicted = classifier.predict(X_test)
    np.testing.assert_array_equal(predicted, classifier.classes_[probabilities.argmax(axis=1)])
    confidence = probabilities.max(axis=1)
    for rows in np.array_split(np.argsort(confidence), 4):
        assert np.mean(predicted[rows] == y_test[rows]) == pytest.approx(
            confidence[rows].mean(), abs=0.06
        )


@pytest.mark.parametrize("n", [1500, 6000], ids=["all rows", "a sample"])
def test_intervals_cover_level_under_heavy_tails(regressor, n, rng):
    X = rng.normal(size=(n + 5000, 3))
    y = 1000 + 50 * (X[:, 0] + rng.standard_t(3, len(X)))
    regressor.fit(X[:n], y[:n])
    # The sampling error grows if fewer errors calibrate the intervals.
    tolerance = 3 * max(1, 1500 / len(regressor.model_.calibration.errors)) ** 0.5
    for level in (50, 90, 97.5):
        lower, upper = regressor.predict_interval(X[n:], level=level).T
        assert 100 * np.mean((lower <= y[n:]) & (y[n:] <= upper)) == pytest.approx(
            level, abs=tolerance
        )


def test_intervals_cover_with_fewer_rows_than_nodes(regressor):
    X_test, y_test = make_numeric_data(regressor, 1000, seed=99, noise=0.5)
    fits = (
        regressor.fit(*make_numeric_data(regressor, 39, seed=seed, noise=0.5)) for seed in range(12)
    )
    lower, upper = np.stack([fit.predict_interval(X_test) for fit in fits]).transpose(2, 0, 1)
    assert np.mean((lower <= y_test) & (y_test <= upper)) == pytest.approx(0.9, abs=0.05)


def test_intervals_use_units_of_each_target(regressor):
    X, y = make_numeric_data(regressor, 100)
    Y = np.column_stack([y, 5 + 1000 * y])
    bounds = regressor.fit(X, Y).predict_interval(X)
    assert bounds.shape == (100, 2, 2)
    np.testing.assert_allclose(bounds[:, 1], 5 + 1000 * bounds[:, 0], atol=1e-6)


@pytest.mark.parametrize("level", [0.9, 1, 100, -5, np.nan, "90"])
def test_predict_interval_rejects_invalid_level(regressor, level):
    X, y = make_numeric_data(regressor, 15)
    with assert_input_error("invalid_parameter", parameter="level"):
        regressor.fit(X, y).predict_interval(X, level=level)


def test_predict_interval_rejects_level_too_high_for_row_count(regressor):
    X, y = make_numeric_data(regressor, 15)
    with assert_input_error("too_few_errors", level=99, required=99):
        regressor.fit(X, y).predict_interval(X, level=99)
