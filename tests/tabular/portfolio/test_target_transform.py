"""Predictions of a skewed target estimate its mean, overall and within segments."""

import numpy as np
import pytest

from ulmus import UlmusRegressor

NOISES = {
    "low noise": lambda rng, x: rng.lognormal(0, 0.1, len(x)),
    "lognormal": lambda rng, x: rng.lognormal(0, 1.8, len(x)),
    "gamma": lambda rng, x: rng.gamma(0.7, size=len(x)),
    "pareto": lambda rng, x: 1 + rng.pareto(1.5, len(x)),
    "zero-inflated": lambda rng, x: (rng.random(len(x)) < 0.3) * rng.gamma(2, size=len(x)),
    "heteroscedastic": lambda rng, x: rng.lognormal(0, np.where(x > 0, 1.3, 0.2)),
}


def make_skewed_data(rng, noise, n_rows):
    X = rng.normal(size=(n_rows, 3))
    return X, np.exp(X[:, 0]) * NOISES[noise](rng, X[:, 1])


@pytest.mark.parametrize("noise", NOISES)
def test_training_predictions_sum_to_target_sum(noise, rng):
    X, y = make_skewed_data(rng, noise, 1200)
    model = UlmusRegressor(effort=1).fit(X[:400], y[:400])
    assert model.predict(X[:400]).sum() == pytest.approx(y[:400].sum(), rel=0.03)
    model.partial_fit(X[400:], y[400:])
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)


def test_weighted_sums_match_for_each_target(rng):
    X, y = make_skewed_data(rng, "low noise", 400)
    Y = np.column_stack([y, y * rng.lognormal(size=400), -y, 5 + X[:, 1]])
    weight = rng.gamma(2, size=400)
    model = UlmusRegressor(effort=1).fit(X, Y, weight)
    np.testing.assert_allclose(weight @ model.predict(X), weight @ Y, rtol=0.03)
    assert model.predict_interval(X).shape == (400, 4, 2)


@pytest.mark.parametrize("is_update", [False, True])
@pytest.mark.parametrize("n_noisy", [100, 600])
def test_segment_with_higher_variance_keeps_its_mean(n_noisy, is_update, rng):
    X, y = make_skewed_data(rng, "low noise", 1400)
    X[:, 1] = np.arange(1400) >= 1400 - n_noisy
    X[:50, 1] = 1  # the segment occurs in the first batch too, with the low variance
    y[-n_noisy:] *= rng.lognormal(-0.5, 1, n_noisy)
    model = UlmusRegressor(effort=1)
    if is_update:
        model.fit(X[:700], y[:700]).partial_fit(X[700:], y[700:])
    else:
        model.fit(X, y)
    for is_member in (X[:, 1] == 0, X[:, 1] == 1):
        assert model.predict(X[is_member]).sum() == pytest.approx(y[is_member].sum(), rel=0.1)


def test_transform_is_kept_where_it_is_unbiased(rng):
    X, y = make_skewed_data(rng, "low noise", 800)
    model = UlmusRegressor(effort=1).fit(X[:400], y[:400])
    assert model.diagnostics_.target_transform != "none"
    assert np.median(np.abs(model.predict(X[400:]) / np.exp(X[400:, 0]) - 1)) < 0.05
