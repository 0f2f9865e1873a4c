from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score
from threadpoolctl import threadpool_limits

from tests.tabular.assertions import assert_input_error
from tests.tabular.factories import assert_same_predictions, make_customer_data, make_numeric_data
from ulmus import RVFLRegressor, UlmusClassifier, UlmusRegressor, load
from ulmus.features.screening import find_irrelevant_features
from ulmus.ridge import TrainingBlock


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_classifier_fits_boolean_rule(rng):
    X = rng.integers(5, size=(1600, 8)).astype(float)
    y = ((X[:, 0] > 2) & (X[:, 3] < 2)) | ((X[:, 5] == 1) & (X[:, 6] > 0))
    model = UlmusClassifier().fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.995


def test_aligned_kernel_fits_oblique_sine_among_irrelevant_columns(rng):
    X = rng.normal(size=(1500, 15))
    y = np.sin(X[:, :4].sum(axis=1))
    model = UlmusRegressor().fit(X[:700], y[:700])
    assert model.diagnostics_.members[0].kind == "aligned kernel"
    assert compute_rmse(model, X[700:], y[700:]) < 0.4 * y.std()


def test_aligned_weights_beat_uniform_weights_on_oblique_sine(rng):
    X = rng.normal(size=(1500, 15))
    y = np.sin(X[:, :4].sum(axis=1))
    aligned, uniform = (
        compute_rmse(RVFLRegressor(200, weights=weights).fit(X[:700], y[:700]), X[700:], y[700:])
        for weights in ("aligned", "uniform")
    )
    assert aligned < 0.7 * uniform


@pytest.mark.parametrize("n", [150, 1000, 2400], ids=["two folds", "one fold", "holdout"])
def test_regressor_does_not_overfit_pure_noise(n, rng):
    X = rng.normal(size=(n, 30))
    y = rng.normal(size=n)
    model = UlmusRegressor(effort=2).fit(X, y)
    assert model.diagnostics_.loo_score < 0.05
    assert model.predict(rng.normal(size=(500, 30))).std() < 0.25


def test_importances_identify_relevant_columns():
    model = UlmusRegressor(effort=2)
    X, y = make_customer_data(model, 400)
    X.insert(0, "constant", 1)
    importances = pd.Series(model.fit(X, y).feature_importances_, X.columns)
    assert importances.sum() == pytest.approx(1)
    assert importances["constant"] == 0
    relevant = importances[["age", "income", "plan"]]
    assert relevant.min() > 3 * importances[["member", "joined"]].max()


def make_shop_data(n, rng, effect):
    shop = rng.integers(len(effect), size=n)
    frame = pd.DataFrame({"shop": [f"s{i}" for i in shop], "size": rng.normal(size=n)})
    return frame, effect[shop] + frame["size"] + 0.5 * rng.normal(size=n)


def test_target_encoding_uses_column_with_1000_categories(rng, tmp_path):
    effect = rng.normal(size=1000)
    X, y = make_shop_data(6000, rng, effect)
    X_test, y_test = make_shop_data(2000, rng, effect)
    model = UlmusRegressor(effort=1, dtype="float64").fit(X, y)
    assert compute_rmse(model, X_test, y_test) < 0.72  # 1.12 without the column
    model.save(tmp_path / "model.ulmus")
    assert_same_predictions(load(tmp_path / "model.ulmus"), model, X_test)
    refit = model.forget(X[:500], y[:500]).empty_copy().partial_fit(X[500:], y[500:])
    assert_same_predictions(model, refit, X_test)


def test_target_encoding_of_irrelevant_categories_does_not_leak(rng):
    effect = np.zeros(1000)
    X, y = make_shop_data(2500, rng, effect)
    X_test, y_test = make_shop_data(2000, rng, effect)
    model = UlmusRegressor(effort=1).fit(X, y)
    assert compute_rmse(model, X_test, y_test) < 0.53
    assert model.diagnostics_.loo_score == pytest.approx(model.score(X_test, y_test), abs=0.05)


def test_rare_class_is_calibrated_and_balanced_weights_raise_its_recall(rng):
    X = rng.normal(size=(12_000, 3))
    y = rng.random(12_000) < 1 / (1 + np.exp(5 - 1.5 * X[:, 0]))
    unweighted, balanced = (
        UlmusClassifier(effort=1, class_weight=class_weight).fit(X[:4000], y[:4000])
        for class_weight in (None, "balanced")
    )
    assert unweighted.predict_proba(X[4000:])[:, 1].mean() == pytest.approx(y.mean(), rel=0.35)
    assert recall_score(y[4000:], unweighted.predict(X[4000:])) < 0.2
    assert recall_score(y[4000:], balanced.predict(X[4000:])) > 0.6


def test_class_weight_multiplies_odds():
    X, y = make_numeric_data(UlmusClassifier(), 100)
    unweighted, weighted = (
        UlmusClassifier(class_weight=w).fit(X, y).predict_proba(X) for w in (None, {"low": 3})
    )
    np.testing.assert_allclose(
        weighted[:, 1] / weighted[:, 0], 3 * unweighted[:, 1] / unweighted[:, 0]
    )


@pytest.mark.parametrize(
    ("params", "code", "values"),
    [
        ({"class_weight": {"lwo": 2}}, "unknown_class", {"label": "lwo"}),
        ({"class_weight": {"low": -1}}, "invalid_parameter", {"parameter": "class_weight['low']"}),
        ({"class_weight": "even"}, "invalid_parameter", {"parameter": "class_weight"}),
        ({"effort": 9}, "invalid_parameter", {"expected": "an integer from 1 to 5"}),
    ],
)
def test_fit_rejects_invalid_parameter(params, code, values):
    model = UlmusClassifier(**params)
    with assert_input_error(code, **values):
        model.fit(*make_numeric_data(model, 30))


def test_intervals_adapt_to_heteroscedastic_noise(rng):
    X = rng.uniform(-1, 1, size=(5500, 3))
    y = 3 * X[:, 0] + np.exp(1.5 * X[:, 1]) * rng.normal(size=5500)
    low, high = UlmusRegressor(effort=1).fit(X[:2500], y[:2500]).predict_interval(X[2500:]).T
    covered = (low <= y[2500:]) & (y[2500:] <= high)
    noisy = X[2500:, 1] > 0
    assert (high - low)[noisy].mean() > 2.5 * (high - low)[~noisy].mean()
    assert covered[noisy].mean() == pytest.approx(0.9, abs=0.06)
    assert covered[~noisy].mean() == pytest.approx(0.9, abs=0.06)


def test_target_transform_predicts_mean_of_skewed_target(rng):
    X = rng.normal(size=(4800, 4))
    y = np.exp(X[:, 0] + 0.5 * X[:, 1] + 0.7 * rng.normal(size=4800))
    true_mean = np.exp(X[:, 0] + 0.5 * X[:, 1] + 0.7**2 / 2)[800:]
    model = UlmusRegressor(effort=2).fit(X[:800], y[:800])
    assert model.diagnostics_.target_transform != "none"
    assert np.median(model.predict(X[800:]) / true_mean) == pytest.approx(1, abs=0.15)
    low, high = model.predict_interval(X[800:]).T
    assert np.mean((low <= y[800:]) & (y[800:] <= high)) == pytest.approx(0.9, abs=0.04)


def test_regressor_is_robust_to_target_outliers(rng):
    X = rng.normal(size=(1800, 4))
    y = 2 * X[:, 0] + 0.5 * rng.standard_cauchy(1800)
    model = UlmusRegressor(effort=2).fit(X[:800], y[:800])
    assert np.median(np.abs(model.predict(X[800:]) - 2 * X[800:, 0])) < 0.4


def test_exact_matches_predict_duplicates_until_forgotten(rng):
    X = rng.normal(size=(300, 3))
    y = rng.integers(3, size=300)
    rows = np.append(np.arange(300), np.arange(80))
    model = UlmusClassifier().fit(X[rows], y[rows])
    assert model.score(X, y) == 1
    assert model.diagnostics_.loo_score < 0.45
    model.forget(X[rows[200:]], y[rows[200:]])
    assert_same_predictions(model, model.empty_copy().partial_fit(X[:200], y[:200]), X)
    assert model.score(X[200:], y[200:]) < 0.7


def test_exact_matches_are_disabled_if_duplicates_have_different_targets(rng):
    X = rng.normal(size=(300, 3))[np.append(np.arange(300), np.arange(150))]
    assert not UlmusRegressor(effort=1).fit(X, rng.normal(size=450)).diagnostics_.recalls_rows


def test_float32_updates_match_refit():
    model = UlmusRegressor(effort=2)
    X, y = make_numeric_data(model, 3000)
    assert model.fit(X[:2500], y[:2500]).diagnostics_.dtype == "float32"
    model.partial_fit(X[2500:], y[2500:]).forget(X[:400], y[:400])
    refit = model.empty_copy().partial_fit(X[400:], y[400:])
    assert_same_predictions(model, refit, X, tolerance=5e-3)


@pytest.mark.parametrize("n_cells", [1, 2, 3])
def test_probabilities_match_frequencies_for_few_distinct_inputs(n_cells, rng):
    cell = rng.integers(n_cells, size=900)
    y = rng.random(900) < 0.2 + 0.25 * cell
    model = UlmusClassifier().fit(cell[:, None], y)
    probabilities = model.predict_proba(np.arange(n_cells)[:, None])[:, 1]
    np.testing.assert_allclose(probabilities, np.bincount(cell, y) / np.bincount(cell), atol=0.04)
    assert model.diagnostics_.loo_score == pytest.approx(model.score(cell[:, None], y), abs=0.02)


def test_classifier_fits_each_cell_of_repeated_grid(rng):
    probabilities = rng.choice([0.15, 0.85], size=(11, 11, 11))
    X = rng.integers(11, size=(24_000, 3))
    y = rng.random(24_000) < probabilities[tuple(X.T)]
    model = UlmusClassifier(effort=2).fit(X[:20_000], y[:20_000])
    assert model.score(X[20_000:], y[20_000:]) > 0.7
    test_score = model.score(X[20_000:], y[20_000:])
    assert model.diagnostics_.loo_score == pytest.approx(test_score, abs=0.04)


def test_extreme_sample_weight_does_not_dominate_model_selection(rng):
    X = rng.normal(size=(1200, 4))
    y = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=1200)
    weight = np.append(1e6, np.ones(199))
    assert UlmusRegressor().fit(X[:200], y[:200], weight).score(X[200:], y[200:]) > 0.9
    assert UlmusClassifier().fit(X[:200], y[:200] > 0, weight).score(X[200:], y[200:] > 0) > 0.85


def test_first_fit_on_six_rows_keeps_all_kinds_of_member(rng):
    for _ in range(5):
        X = rng.normal(size=(600, 3))
        y = X @ [2, 1, 0] + 0.3 * rng.normal(size=600)
        model = UlmusRegressor().fit(X[:6], y[:6]).partial_fit(X[6:300], y[6:300])
        assert len(model.diagnostics_.members) == 4
        assert model.score(X[300:], y[300:]) > 0.8


def test_regressor_continues_noisy_linear_trend_beyond_training_range(rng):
    X = rng.uniform(size=(500, 3))
    model = UlmusRegressor().fit(X, 3 * X[:, 0] + 0.2 * rng.normal(size=500))
    predictions = model.predict(np.array([[-0.7, 0.5, 0.5], [1.7, 0.5, 0.5]]))
    assert predictions == pytest.approx([-2.1, 5.1], abs=0.15)


def test_regressor_does_not_continue_saturating_trend(rng):
    X = rng.uniform(-1, 1, size=(500, 3))
    model = UlmusRegressor().fit(X, np.tanh(2 * X[:, 0]) + 0.1 * rng.normal(size=500))
    assert model.predict(np.array([[2.5, 0, 0]])) == pytest.approx([1], abs=0.5)


def test_regressor_fits_xor_and_trend_among_irrelevant_columns(rng):
    X = rng.normal(size=(2000, 80))
    y = np.sign(X[:, 0] * X[:, 1]) + X[:, 2]
    assert UlmusRegressor(effort=2).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.85


def test_classifier_fits_three_bit_parity_among_irrelevant_columns(rng):
    X = rng.integers(2, size=(2000, 16))
    y = X[:, :3].sum(axis=1) % 2
    assert UlmusClassifier().fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.95


def test_screening_keeps_column_with_missing_value_sentinel(rng):
    X = rng.normal(size=(1500, 5))
    X[::5, 0] = -9999
    y = np.where(X[:, 0] < -99, 0, 2 * np.sin(2 * X[:, 0])) + X[:, 1]
    assert UlmusRegressor(effort=2).fit(X[:700], y[:700]).score(X[700:], y[700:]) > 0.9


def test_linear_member_selects_relevant_inputs_above_limit(rng, monkeypatch):
    monkeypatch.setattr("ulmus.tabular.defaults.MAX_LINEAR_INPUTS", 40)
    # Mark every input as irrelevant, so that only the linear member can fit the target.
    monkeypatch.setattr(
        "ulmus.tabular.portfolio.split.find_irrelevant_features", lambda _, columns: columns >= 0
    )
    X = rng.normal(size=(2600, 100))
    y = X[:, -30:].sum(axis=1) + rng.normal(size=2600)
    assert UlmusRegressor(effort=1).fit(X[:2100], y[:2100]).score(X[2100:], y[2100:]) > 0.9


@pytest.mark.parametrize("log_std", [0, 1], ids=["binary", "zero-inflated"])
def test_regressor_preserves_mean_of_mostly_zero_target(log_std, rng):
    X = rng.normal(size=(4000, 4))
    y = (X[:, 0] + rng.logistic(size=4000) > 2.5) * np.exp(log_std * rng.normal(size=4000))
    model = UlmusRegressor(effort=1).fit(X[:1500], y[:1500])
    assert model.predict(X[1500:]).mean() == pytest.approx(y[:1500].mean(), rel=0.1)


def test_exact_matches_are_unbiased_with_target_transform(rng):
    X = rng.normal(size=(400, 3))
    y = np.exp(X[:, 0] + rng.normal(size=400))
    rows = np.append(np.arange(400), np.arange(200))
    model = UlmusRegressor(effort=1).fit(X[rows], y[rows])
    assert model.diagnostics_.recalls_rows
    assert model.diagnostics_.target_transform != "none"
    assert np.median(model.predict(X) / y) == pytest.approx(1, abs=0.05)


def test_intervals_cover_with_more_columns_than_rows(rng):
    X = rng.normal(size=(1800, 800))
    y = X[:, :3].sum(axis=1) + 0.5 * rng.normal(size=1800)
    low, high = UlmusRegressor(effort=1).fit(X[:300], y[:300]).predict_interval(X[300:]).T
    assert np.mean((low <= y[300:]) & (y[300:] <= high)) > 0.86


def test_importances_of_irrelevant_columns_are_low_for_noisy_target(rng):
    X = rng.normal(size=(600, 6))
    X[:, 1:] += X[:, [1]]  # screening keeps correlated columns
    y = np.sign(X[:, 0]) + 1.5 * rng.normal(size=600)
    assert UlmusRegressor(effort=2).fit(X, y).feature_importances_[0] > 0.75


@pytest.mark.parametrize("n", [300, 2300])
def test_fit_is_invariant_to_threads_and_row_order(n, rng):
    X = rng.normal(size=(n, 8))
    y = np.exp(X[:, 0] + np.sin(3 * X[:, 1]) + 0.3 * rng.normal(size=n))

    def fit_intervals(rows):
        return UlmusRegressor(effort=2).fit(X[rows], y[rows]).predict_interval(X[:100])

    with threadpool_limits(1):
        single_threaded = fit_intervals(np.arange(n))
    with ThreadPoolExecutor(2) as pool:
        for shuffled in pool.map(fit_intervals, [rng.permutation(n), rng.permutation(n)]):
            np.testing.assert_allclose(shuffled, single_threaded, rtol=2e-3, atol=1e-3)


def test_screening_finds_irrelevant_columns_for_noisy_target(rng):
    masks = []
    for _ in range(12):
        X = rng.normal(size=(1000, 25)).astype("float32")
        X[:, 1:5] += X[:, [0]]
        y = 1.0 * (X[:, [1]] + rng.normal(size=(1000, 1)) > 0)
        masks.append(find_irrelevant_features(TrainingBlock(X, y, np.ones(1000)), np.arange(25)))
    assert not np.any(masks, axis=0)[:5].any()
    assert np.mean(masks, axis=0)[5:].mean() > 0.85
