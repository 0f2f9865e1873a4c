"""`predict_quantiles` of the table regressors."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import expon, poisson

import ulmus
from tests.models.write import MODELS_DIRECTORY
from tests.tabular.assertions import assert_input_error
from ulmus import ELMRegressor, UlmusRegressor
from ulmus.tabular.residual_quantiles import ResidualQuantiles

PROBABILITIES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
EXTREME_PROBABILITIES = [1e-300, 1e-9, *np.linspace(0.01, 0.99, 50), 1 - 1e-15]


def make_network(**parameters):
    return ELMRegressor(n_hidden=32, weights="uniform", **parameters)


def make_claims(rng, n_rows):
    X = rng.uniform(-2, 2, (n_rows, 2))
    return X, rng.gamma(rng.poisson(np.exp(X[:, 0])), 50)


def assert_ordered(model, X):
    quantiles = model.predict_quantiles(X, EXTREME_PROBABILITIES)
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()


def test_residual_quantiles_match_empirical_quantiles(rng):
    targets, ones = rng.exponential(size=2000), np.ones(2000)
    distribution = ResidualQuantiles.fit(0 * ones, targets, ones, ones)
    actual = [distribution.compute_quantile(np.zeros(1), ones[:1], p)[0] for p in PROBABILITIES]
    np.testing.assert_allclose((targets[:, None] < actual).mean(axis=0), PROBABILITIES, atol=0.005)


def test_residual_quantiles_ignore_rare_outliers(rng):
    outputs, ones = rng.normal(size=1000), np.ones(1000)
    targets = outputs + rng.normal(size=1000) + 1e9 * (np.arange(1000) < 10)
    medians = ResidualQuantiles.fit(outputs, targets, ones, ones).compute_quantile(
        outputs, ones, 0.5
    )
    assert np.abs(medians - outputs).mean() < 0.15


@pytest.mark.parametrize("seed", range(20))
def test_residual_quantiles_never_cross(seed):
    rng = np.random.default_rng(seed)
    n_rows = int(rng.integers(2, 600))
    outputs = rng.normal(size=n_rows).round(seed % 3)
    targets = np.maximum(outputs + rng.standard_t(2, n_rows), rng.normal())
    scales, weight = rng.uniform(0.1, 2, (2, n_rows))
    distribution = ResidualQuantiles.fit(outputs, targets, scales, weight)
    values = np.array(
        [distribution.compute_quantile(outputs, scales, p) for p in EXTREME_PROBABILITIES]
    )
    assert (values[1:] >= values[:-1]).all()


def test_quantiles_of_every_regressor_are_calibrated_and_ordered(regressor, rng):
    X = rng.normal(size=(3000, 2))
    y = X[:, 0] + rng.exponential(size=3000)
    regressor.fit(X[:1200], y[:1200])
    fractions = (y[1200:, None] < regressor.predict_quantiles(X[1200:], PROBABILITIES)).mean(axis=0)
    np.testing.assert_allclose(fractions, PROBABILITIES, atol=0.07)
    assert_ordered(regressor, 3 * X[:50])


def test_quantiles_follow_skew_and_heteroscedasticity(rng):
    X = rng.uniform(-1, 1, (5000, 2))
    scale = 1 + 0.8 * X[:, 1]
    y = 5 * X[:, 0] + scale * (rng.exponential(size=5000) - 1)
    expected = 5 * X[:, :1] + scale[:, None] * (expon.ppf(PROBABILITIES) - 1)
    actual = UlmusRegressor(effort=1).fit(X, y).predict_quantiles(X, PROBABILITIES)
    constant_width = 5 * X[:, :1] + np.quantile(y - 5 * X[:, 0], PROBABILITIES)
    ratios = np.abs(actual - expected).mean(axis=0) / np.abs(constant_width - expected).mean(axis=0)
    assert ratios[[0, -1]].max() < 0.5
    assert np.median(np.diff(actual)[:, -1] / np.diff(actual)[:, 0]) > 3  # the true ratio is 6.8


def test_quantiles_of_counts_are_the_true_integers(rng):
    X = rng.uniform(-2, 2, (4000, 1))
    mean = np.exp(X[:, 0])
    model = UlmusRegressor(loss="poisson", effort=1).fit(X, rng.poisson(mean))
    actual = model.predict_quantiles(X, PROBABILITIES)
    assert (actual % 1 == 0).all()
    assert (actual == poisson.ppf(PROBABILITIES, mean[:, None])).mean() > 0.8


def test_quantiles_keep_point_mass_after_update(rng):
    X, y = make_claims(rng, 3000)
    model = make_network().fit(X[:2000], y[:2000])
    for _ in range(2):
        medians = model.predict_quantiles(X, 0.5)[:, 0]
        assert (medians[X[:, 0] < -1] == 0).all()
        assert (medians[X[:, 0] > 0.5] > 0).all()
        model.partial_fit(X[2000:], y[2000:])


def test_quantiles_drop_minimum_and_rounding_that_updates_outdate(rng):
    X = rng.normal(size=(400, 2))
    model = make_network().fit(X, rng.poisson(0.5, 400))
    model.partial_fit(np.tile(X, (5, 1)), rng.normal(-3.5, 0.5, 2000))
    quantiles = model.predict_quantiles(X, [0.1, 0.9])
    assert (quantiles[:, 0] < -2).all()
    assert (quantiles % 1 != 0).all()


def test_quantiles_agree_with_interval_for_symmetric_noise(rng):
    X = rng.uniform(-1, 1, (4000, 2))
    model = make_network().fit(X, X[:, 0] + rng.normal(size=4000))
    assert (
        np.abs(model.predict_quantiles(X, [0.1, 0.9]) - model.predict_interval(X, 80)).mean() < 0.1
    )


def test_quantiles_of_interval_network_are_its_bounds(rng):
    X, y = make_claims(rng, 600)
    model = make_network(intervals="network").fit(X, y)
    np.testing.assert_allclose(model.predict_quantiles(X, [0.05, 0.95]), model.predict_interval(X))
    assert_ordered(model, X)


def test_quantiles_of_format_1_model_are_its_bounds():
    path = MODELS_DIRECTORY / "format-1" / "regressor.ulmus"
    model = ulmus.load(path)
    X = pd.DataFrame(json.loads(path.with_suffix(".json").read_text())["X"])
    np.testing.assert_allclose(
        model.predict_quantiles(X, [0.1, 0.9]), model.predict_interval(X, 80)
    )
    assert_ordered(model, X)


def test_quantiles_keep_the_order_of_the_probabilities(rng):
    X, y = make_claims(rng, 200)
    model = make_network().fit(X, y)
    expected = model.predict_quantiles(X, [0.2, 0.9])[:, ::-1]
    np.testing.assert_array_equal(model.predict_quantiles(X, (0.9, 0.2)), expected)


@pytest.mark.parametrize("quantiles", [[], [0], [0.5, 1], 90, [np.nan], "0.5", None, [[0.1, 0.9]]])
def test_invalid_probabilities_are_rejected(quantiles, rng):
    X, y = make_claims(rng, 20)
    with assert_input_error("invalid_parameter", match="quantiles"):
        make_network().fit(X, y).predict_quantiles(X, quantiles)


def test_quantiles_of_one_training_row_are_rejected():
    with assert_input_error("too_few_errors"):
        make_network().fit([[1.0]], [2.0]).predict_quantiles([[1.0]], [0.5])


@pytest.mark.parametrize("row_count", [400, 1400])
def test_quantiles_cover_a_table_with_two_distinct_inputs(row_count):
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=row_count)
    X = pd.DataFrame({"plan": np.array(["basic", "plus"])[codes]})
    model = UlmusRegressor(effort=1).fit(X, 2.0 * codes + rng.normal(size=row_count))
    expected = 2.0 * codes[:, None] + [-1.28, 1.28]
    np.testing.assert_allclose(model.predict_quantiles(X, [0.1, 0.9]), expected, atol=0.35)
