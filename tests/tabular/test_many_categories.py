"""A column of many categories is fitted, however many other columns vary within a category."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import ulmus
from ulmus import RVFLClassifier, RVFLRegressor, UlmusClassifier, UlmusRegressor

REGRESSORS = [UlmusRegressor(effort=1), RVFLRegressor(64, weights="uniform")]
CLASSIFIERS = [UlmusClassifier(effort=1), RVFLClassifier(64, weights="uniform")]
TEST_ROW_COUNT = 1000


def make_category_data(category_count, rows_per_category, other_column, seed=0):
    """Return X, each row's standard normal category effect, and slices to fit and to test on."""
    rng = np.random.default_rng(seed)
    n = category_count * rows_per_category + TEST_ROW_COUNT
    codes = rng.integers(category_count, size=n)
    other = {
        "constant": 0,
        "category attribute": rng.normal(size=category_count)[codes],
        "binary": rng.integers(2, size=n),
        "numeric": rng.normal(size=n),
    }[other_column]
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes], "other": other})
    effects = rng.normal(size=category_count)[codes]
    return X, effects, slice(TEST_ROW_COUNT, None), slice(TEST_ROW_COUNT)


@pytest.mark.parametrize("model", REGRESSORS, ids=["portfolio", "network"])
@pytest.mark.parametrize(
    ("category_count", "other_column"),
    [(2000, "constant"), (300, "category attribute"), (300, "binary"), (300, "numeric")],
)
def test_regressor_fits_category_effects(model, category_count, other_column, rng):
    X, effects, train, test = make_category_data(category_count, 8, other_column)
    y = effects + 0.3 * rng.normal(size=len(X))
    model = clone(model).fit(X[train], y[train])
    score = model.score(X[test], y[test])
    assert score > 0.85  # the noise allows 0.92
    assert model.diagnostics_.loo_score == pytest.approx(score, abs=0.04)
    lower, upper = model.predict_interval(X[test], level=90).T
    assert np.mean((lower <= y[test]) & (y[test] <= upper)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=["portfolio", "network"])
@pytest.mark.parametrize(
    ("category_count", "other_column"),
    [(60, "constant"), (1000, "constant"), (300, "category attribute"), (300, "binary")],
)
def test_classifier_fits_label_that_category_determines(model, category_count, other_column):
    X, effects, train, test = make_category_data(category_count, 10, other_column)
    y = effects > 0.8
    assert clone(model).fit(X[train], y[train]).score(X[test], y[test]) > 0.98


@pytest.mark.parametrize("model", REGRESSORS, ids=["portfolio", "network"])
def test_only_column_without_effect_is_not_overfitted(model, rng):
    X, _, train, test = make_category_data(300, 5, "constant")
    y = rng.normal(size=len(X))
    assert clone(model).fit(X[train], y[train]).score(X[test], y[test]) > -0.02


def test_class_weight_multiplies_the_odds_of_each_category(tmp_path):
    X, effects, train, test = make_category_data(60, 10, "constant")
    y = (effects > 0.8).astype(int)
    plain = clone(CLASSIFIERS[0]).fit(X[train], y[train])
    weighted = clone(plain).set_params(class_weight={1: 3}).fit(X[train], y[train])
    for model in (plain, weighted):
        model.partial_fit(X[:5], y[:5], classes=[-1])
    weighted.save(tmp_path / "model.ulmus")
    odds = plain.predict_proba(X[test]) * [1, 1, 3]
    probabilities = ulmus.load(tmp_path / "model.ulmus").predict_proba(X[test])
    np.testing.assert_allclose(probabilities, odds / odds.sum(axis=1, keepdims=True))


def test_onnx_export_matches_target_encoding():
    runtime = pytest.importorskip("onnxruntime")
    from ulmus.integrations.onnx import to_onnx

    X, effects, train, test = make_category_data(300, 5, "numeric")
    X["colour"] = np.resize(["red", "blue"], len(X))
    X.loc[0, "shop"] = "unknown"
    model = clone(REGRESSORS[1]).fit(X[train], effects[train])
    session = runtime.InferenceSession(to_onnx(model).SerializeToString())
    inputs = {name: column.to_numpy() for name, column in X[test].items()}
    np.testing.assert_allclose(session.run(None, inputs)[0], model.predict(X[test]), atol=1e-9)
