"""An isolated extreme target does not move the predictions, and a heavy tail keeps its mean."""

import numpy as np
import pandas as pd
import pytest

from tests.tabular.assertions import assert_input_error, assert_round_trip
from tests.tabular.factories import assert_same_predictions
from ulmus import UlmusRegressor
from ulmus.tabular.portfolio.target_outliers import replace_target_outliers

NOISES = {
    "normal": lambda rng, n: 1 + 0.05 * rng.normal(size=n),
    "lognormal": lambda rng, n: rng.lognormal(-0.125, 0.5, n),
    "zero-inflated": lambda rng, n: rng.binomial(1, 0.4, n) * rng.gamma(5, 0.5, n),
}


def make_prices(rng, noise, n_rows=400):
    X = pd.DataFrame({"a": rng.normal(size=n_rows), "shop": rng.integers(25, size=n_rows)})
    mean = 100 * np.exp(0.8 * X["a"]) + 4 * X["shop"]
    return X.astype({"shop": str}), mean.to_numpy() * NOISES[noise](rng, n_rows)


def has_outliers(X, y, weight=None):
    data = replace_target_outliers(UlmusRegressor()._build_dataset(X, y, weight))
    return data.targets.outlier_bounds is not None


@pytest.mark.parametrize(
    ("noise", "outliers"),
    [("normal", [1e5]), ("lognormal", [1e9, -1e12]), ("zero-inflated", [99999999] * 3)],
)
def test_outliers_do_not_move_predictions_and_can_be_forgotten(noise, outliers, rng, tmp_path):
    n = len(outliers)
    shifts = []
    for _ in range(5):  # any change of a target redraws the validation split, which adds noise
        X, y = make_prices(rng, noise)
        expected = UlmusRegressor(effort=1).fit(X, y).predict(X[n:])
        y[:n] = outliers
        with pytest.warns(UserWarning, match=f"in {n} of 400 distinct rows"):
            model = UlmusRegressor(effort=1).fit(X, y)
        shifts.append(np.median(np.abs(model.predict(X[n:]) - expected)) / expected.std())
    assert np.mean(shifts) < 0.1
    assert model.predict(X[n:]).sum() == pytest.approx(y[n:].sum(), rel=0.1)
    model = assert_round_trip(model, X, tmp_path).forget(X[:n], y[:n])
    assert_same_predictions(model, model.empty_copy().partial_fit(X[n:], y[n:]), X)


def test_update_of_transformed_target_replaces_an_outlier_and_rejects_a_new_unit(rng):
    X, y = make_prices(rng, "normal", 600)
    model = UlmusRegressor(effort=1).fit(X[:400], y[:400])
    with assert_input_error("target_out_of_range"):
        model.partial_fit(X[400:], 1e6 * y[400:])
    with pytest.warns(UserWarning, match=r"1e\+09"):
        model.partial_fit(X[400:], np.append(y[400:-1], 1e9))
    assert np.median(np.abs(model.predict(X) / y - 1)) < 0.1


@pytest.mark.parametrize("n_rows", [40, 1000])
def test_heavy_tails_have_no_outliers(n_rows, rng):
    X = rng.normal(size=(n_rows, 1))
    for _ in range(10):
        assert not has_outliers(X, rng.lognormal(0, 2.5, n_rows))
        assert not has_outliers(X, rng.pareto(1.1, n_rows))


def test_extreme_targets_that_are_frequent_or_explained_are_not_outliers(rng):
    X = pd.DataFrame({"size": rng.uniform(size=500), "plan": "basic"})
    y = np.where(np.arange(500) < 2, 1e6, X["size"])
    with pytest.warns(UserWarning, match="is extreme"):
        assert has_outliers(X, y)
    assert not has_outliers(X.assign(size=y), y)
    assert not has_outliers(X.assign(plan=np.where(y > 1, "enterprise", "basic")), y)
    assert not has_outliers(X, y, np.where(y > 1, 20, 1))
    assert not has_outliers(X, np.where(np.arange(500) < 10, 1e6, y))
