from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ulmus import RVFLRegressor, UlmusRegressor


def assert_covered(model, X, expected):
    lower, upper = np.moveaxis(model.predict_interval(X), -1, 0)
    np.testing.assert_array_less(lower, expected)
    np.testing.assert_array_less(expected, upper)


def test_intervals_cover_trends_outside_training_range(regressor, rng):
    def compute_targets(X):
        x = X[:, 0]
        return np.column_stack([3 * x, x**2 / 50 - 100, 100 * np.tanh(x / 50) - X[:, 1]])

    X = rng.uniform(0, 100, (200, 2))
    regressor.fit(X, compute_targets(X) + rng.normal(size=(200, 3)))
    outside = np.array([[x, 50] for x in (105, 120, 150, 300, 1e4)] + [[150, 150], [50, -80]])
    assert_covered(regressor, outside, compute_targets(outside))


@pytest.mark.parametrize("outlier", [50, 9999])
@pytest.mark.parametrize("intervals", ["constant", "network"])
def test_training_outlier_does_not_extend_range(intervals, outlier, rng):
    X = rng.uniform(0, 100, (200, 1))
    y = 3 * X[:, 0] - 150 + rng.normal(size=200)
    X[np.argmin(np.abs(y))] = outlier
    model = RVFLRegressor(16, intervals=intervals).fit(X, y)
    assert_covered(model, [[-400], [600]], [-1350, 1650])


def test_intervals_cover_later_dates(rng):
    X = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=400, freq="5D")})
    y = np.arange(400) + rng.normal(size=400)
    assert_covered(UlmusRegressor(effort=1).fit(X[:200], y[:200]), X[220:], y[220:])


def test_intervals_inside_training_range_are_unchanged(rng):
    X = np.exp(rng.normal(size=(300, 3)))
    y = X[:, 0] - 2 + rng.normal(size=300)
    X[::7, 1] = np.nan
    model = RVFLRegressor(16).fit(X, y)
    actual = model.predict_interval(X)
    calibration = replace(model.model_.calibration, input_range=None)
    model.model_ = replace(model.model_, calibration=calibration)
    assert np.mean(actual == model.predict_interval(X)) > 0.99


def test_irrelevant_column_widens_intervals_little(rng):
    X = rng.uniform(0, 100, (400, 2))
    model = UlmusRegressor(effort=1).fit(X, 3 * X[:, 0] - 150 + rng.normal(size=400))
    inside, irrelevant, relevant = np.diff(model.predict_interval([[50, 50], [50, 150], [150, 50]]))
    assert irrelevant < 3 * inside
    assert relevant > 30 * inside


def test_intervals_are_finite_for_extreme_and_missing_inputs(rng):
    X = rng.normal(size=(100, 2))
    model = RVFLRegressor(16).fit(X, X[:, 0])
    assert np.isfinite(model.predict_interval([[1e300, np.nan], [-1e300, 1e300]])).all()
