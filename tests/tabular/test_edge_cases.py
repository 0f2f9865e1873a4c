"""Edge cases on which tabular models commonly fail without raising an error."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from tests.tabular.assertions import assert_input_error
from tests.tabular.conftest import WIDTH
from tests.tabular.factories import (
    assert_same_predictions,
    make_customer_data,
    make_numeric_data,
    make_target,
    predict_outputs,
)
from ulmus import RVFLRegressor
from ulmus.tabular import score_grid


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_default_classifier_scores_well_on_sorted_iris(classifier):
    default = type(classifier)()
    assert is_classifier(default)
    assert cross_val_score(default, *load_iris(return_X_y=True)).mean() >= 0.94


def test_predict_is_invariant_to_column_order(model):
    X, y = make_customer_data(model, 150)
    expected = predict_outputs(model.fit(X, y), X)
    shuffled = X.assign(extra=1.5).iloc[:, ::-1]
    np.testing.assert_array_equal(predict_outputs(model, shuffled), expected)


def test_missing_column_error_names_column(model):
    X, y = make_customer_data(model, 60)
    with assert_input_error("missing_columns", columns="'income'"):
        model.fit(X, y).predict(X.drop(columns="income"))


def test_unknown_category_predicts_between_known_categories(regressor):
    X, y = make_customer_data(regressor, 400)
    regressor.fit(X, y)
    basic, unknown, premium = (
        regressor.predict(X.assign(plan=plan)).mean() for plan in ("basic", "unknown", "prémium")
    )
    assert premium - basic == pytest.approx(2, abs=0.3)
    assert basic < unknown < premium


def test_id_and_free_text_columns_are_ignored(family_model):
    def add_ids(X, ids):
        codes = [f"C{i:05}" for i in ids]
        return X.assign(customer_id=ids, code=codes, remark=[f"called {i} times" for i in ids])

    X, y = make_customer_data(family_model, 200)
    X = X.iloc[np.argsort(y)]  # so that the id leaks the target
    y = np.sort(y)
    X_test = make_customer_data(family_model, 100, seed=1)[0]
    expected = predict_outputs(clone(family_model).fit(X, y), X_test)
    family_model.fit(add_ids(X, np.arange(200)), y)
    actual = predict_outputs(family_model, add_ids(X_test, np.arange(200, 300)))
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_many_categories_use_bounded_memory():
    model = RVFLRegressor(n_hidden=16, weights="uniform")
    X, y = make_customer_data(model, 10_000)
    X["street"] = [f"street {i // 2}" for i in range(len(X))]
    one_hot_bytes = 8 * 10_000 * 5_000
    assert measure_peak_bytes(lambda: model.fit(X, y)) < one_hot_bytes / 4
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("has_missing_at_fit", [True, False])
def test_missing_values_keep_score(model, has_missing_at_fit, rng):
    X, y = make_customer_data(model, 400)
    X_test, y_test = make_customer_data(model, 400, seed=1)
    model.fit(X.mask(rng.random(X.shape) < 0.1 * has_missing_at_fit), y)
    assert model.score(X_test.mask(rng.random(X_test.shape) < 0.1), y_test) > 0.68
    blank = pd.DataFrame([dict.fromkeys(X.columns)])
    assert np.abs(predict_outputs(model, blank)).max() <= 1


def test_empty_columns_are_ignored(family_model):
    empty = {"nan": np.nan, "none": None, "blank": "", "nat": pd.NaT}
    X, y = make_customer_data(family_model, 80)
    expected = predict_outputs(clone(family_model).fit(X, y), X)
    family_model.fit(X.assign(**empty), y)
    actual = predict_outputs(family_model, X.assign(**dict.fromkeys(empty, 7.0)))
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_infinity_error_names_column_and_rows(model):
    X, y = make_customer_data(model, 60)
    invalid = X.copy()
    invalid.loc[[3, 17], "age"] = np.inf, -np.inf
    with assert_input_error("infinite_value", column="age", rows="rows 3, 17"):
        model.fit(invalid, y)
    with assert_input_error("infinite_value", column="age", rows="rows 3, 17"):
        model.fit(X, y).predict(invalid)


def test_missing_target_error_names_column_and_rows(model):
    X, y = make_customer_data(model, 60)
    y = pd.Series(y, name="spend")
    with assert_input_error("missing_target", column="spend", rows="rows 5, 40"):
        model.fit(X, y.mask(y.index.isin([5, 40])))


def test_constant_column_is_ignored(model):
    X, y = make_customer_data(model, 100)
    expected = predict_outputs(model.fit(X.assign(year=2024), y), X.assign(year=2024))
    np.testing.assert_array_equal(predict_outputs(model, X.assign(year=2025)), expected)


@pytest.mark.parametrize("alpha", ["auto", 1.0, 0.0])
def test_table_without_usable_columns_predicts_mean(network, alpha):
    X = pd.DataFrame({"year": 2024, "code": [f"C{i}" for i in range(90)], "empty": np.nan})
    y = make_target(network, np.linspace(-1, 3, 90))
    actual = predict_outputs(
        network.set_params(alpha=alpha).fit(X, y), X.assign(year=2025, code="unknown")
    )
    expected = np.unique(y, return_counts=True)[1] / 90 if is_classifier(network) else 1.0
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), atol=0.05)


def test_rescaled_column_keeps_score(model):
    X, y = make_numeric_data(model, 300)
    X_test, y_test = make_numeric_data(model, 1000, seed=1)
    before = model.fit(X, y).score(X_test, y_test)
    units = [10_000, 1, 1, 1]
    assert before > 0.8
    # Different row hashes give different folds, so a growing network selects different nodes.
    tolerance = 0.04 if hasattr(model, "max_hidden") else 0.012
    assert model.fit(X * units, y).score(X_test * units, y_test) == pytest.approx(
        before, abs=tolerance
    )


def test_shifted_target_keeps_score(regressor):
    X, y = make_numeric_data(regressor, 300)
    X_test, y_test = make_numeric_data(regressor, 1000, seed=1)
    before = regressor.fit(X, y).score(X_test, y_test)
    assert regressor.fit(X, y + 1e9).score(X_test, y_test + 1e9) == pytest.approx(before, abs=1e-4)


def test_one_outlier_keeps_score(model):
    X, y = make_numeric_data(model, 500)
    X_test, y_test = make_numeric_data(model, 2000, seed=1)

    def compute_mean_score():  # over several seeds, because the tail input changes the weights
        fits = (model.set_params(random_state=seed).fit(X, y) for seed in range(6))
        return np.mean([fit.score(X_test, y_test) for fit in fits])

    before = compute_mean_score()
    X[7, 0] = -9999.0 if is_classifier(model) else 1e12  # each family gets both
    assert compute_mean_score() > before - 0.015


@pytest.mark.parametrize("n", [WIDTH, WIDTH + 1, WIDTH + 5])
def test_as_many_rows_as_nodes_keeps_score(model, n):
    model.fit(*make_numeric_data(model, n, noise=0.3))
    assert model.score(*make_numeric_data(model, 1000, seed=1)) > 0.65


def test_more_columns_than_rows_keeps_score(model, rng):
    factors = rng.normal(size=(560, 3))
    X = factors @ rng.normal(size=(3, 150)) + 0.3 * rng.normal(size=(560, 150))
    y = make_target(model, 1.5 * factors[:, 0])
    assert model.fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.7


@pytest.mark.parametrize(
    "labels", [[10, 20, 30], ["no", "perhaps", "yes"], [False, True], [-1.0, 1.0]], ids=repr
)
def test_predict_returns_original_labels(classifier, labels, rng):
    class_indices = rng.integers(len(labels), size=90)
    X = class_indices[:, None] + 0.05 * rng.normal(size=(90, 2))
    y = [labels[i] for i in class_indices]
    predicted = classifier.fit(X, y).predict(X).tolist()
    assert predicted == y
    assert type(predicted[0]) is type(labels[0])
    assert classifier.classes_.tolist() == labels
    np.testing.assert_allclose(classifier.predict_proba(X).sum(axis=1), 1)


def test_class_with_one_row_gets_small_probability(classifier):
    X, y = make_numeric_data(classifier, 200)
    y[0] = "rare"
    probabilities = classifier.fit(X, y).predict_proba(X)
    assert classifier.classes_.tolist() == ["high", "low", "middle", "rare"]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert 0 < probabilities[:, 3].mean() < 0.03
    assert classifier.score(X, y) > 0.8


def test_single_class_gets_probability_one(classifier):
    X = make_numeric_data(classifier, 30)[0]
    classifier.fit(X, ["only"] * 30)
    assert classifier.predict(X + 1).tolist() == ["only"] * 30
    np.testing.assert_array_equal(classifier.predict_proba(X + 1), np.ones((30, 1)))


def test_weight_two_equals_duplicated_row(model):
    X, y = make_customer_data(model, 120)
    repeated = np.r_[:120, :50]
    expected_model = clone(model).fit(X.iloc[repeated], y[repeated])
    assert_same_predictions(model.fit(X, y, sample_weight=np.bincount(repeated)), expected_model, X)


def test_weight_zero_equals_absent_row(model):
    X, y = make_customer_data(model, 120)
    X.loc[100:, ["age", "plan"]] = 1e9, "withdrawn"
    y[100:] = "withdrawn" if is_classifier(model) else 1e9
    expected_model = clone(model).fit(X[:100], y[:100])
    assert_same_predictions(model.fit(X, y, sample_weight=np.arange(120) < 100), expected_model, X)


def test_partial_fit_adds_class_from_ten_rows(classifier):
    X, y = make_numeric_data(classifier, 300)
    X[290:] = 0.1 * X[290:] + [0, 0, 3, -3]
    y[290:] = "later"
    classifier.fit(X[:290], y[:290]).partial_fit(X[290:], y[290:])
    assert classifier.classes_.tolist() == ["high", "later", "low", "middle"]
    assert classifier.predict(X[290:]).tolist() == ["later"] * 10
    assert_same_predictions(classifier, classifier.empty_copy().partial_fit(X, y), X)


@pytest.mark.parametrize("value", ["1,200", "3 kg"])
def test_text_in_numeric_column_error_names_value(model, value):
    X, y = make_customer_data(model, 60)
    invalid = X.astype({"income": object})
    invalid.loc[4, "income"] = value
    with assert_input_error("unparsed_numbers", column="income", value=value, rows="row 4"):
        model.fit(X, y).predict(invalid)


@pytest.mark.parametrize(
    "values", [["01234", "1234", "01235"], [1700000001, 1700000030, 1700000015]], ids=repr
)
def test_postcodes_stay_text_and_large_integers_stay_distinct(model, values):
    X = pd.DataFrame({"code": values * 40})
    y = make_target(model, [-1.0, 1.0, 0.0] * 40)
    assert model.fit(X, y).score(X, y) > 0.99
    assert model.columns_[0].kind == ("text" if "01234" in values else "number")


def test_memory_is_less_than_rows_times_targets_times_alphas(rng):
    X = rng.normal(size=(1000, 5))
    Y = rng.normal(size=(1000, 50))
    model = RVFLRegressor(n_hidden=WIDTH, weights="uniform")

    def measure_grid_bytes(n_alphas):
        grid = {"alpha": np.logspace(-3, 3, n_alphas), "activation": ["relu"]}
        return measure_peak_bytes(lambda: score_grid(model, X, Y, n_hidden=[WIDTH], **grid))

    product_bytes = 8 * 1000 * 50 * 100
    assert measure_peak_bytes(lambda: model.fit(X, Y)) < product_bytes
    assert measure_grid_bytes(100) < product_bytes
    assert measure_grid_bytes(400) - measure_grid_bytes(100) < product_bytes / 2


def test_loo_score_is_unbiased_with_duplicated_rows(model, rng):
    X, y = make_numeric_data(model, 150, noise=0.7)
    rows = rng.integers(150, size=1500)
    model.fit(X[rows], y[rows])
    test_score = model.score(*make_numeric_data(model, 3000, seed=1, noise=0.7))
    assert model.diagnostics_.loo_score == pytest.approx(test_score, abs=0.08)


def test_noisy_xor_predicts_frequency_of_each_cell(classifier, rng):
    bits = rng.random((5000, 3)) < 0.5
    y = bits[:, 0] ^ bits[:, 1] ^ (rng.random(5000) < np.where(bits[:, 2], 0.1, 0.3))
    X = pd.DataFrame(np.where(bits, "yes", "no"), columns=["a", "b", "c"])
    frequency = pd.Series(y).groupby(bits @ [1, 2, 4]).transform("mean")
    np.testing.assert_allclose(classifier.fit(X, y).predict_proba(X)[:, 1], frequency, atol=0.02)


@pytest.mark.parametrize("columns", [["day"], ["code", "name", "price"]], ids=repr)
def test_few_repeated_items_are_fitted_with_redundant_columns(model, columns):
    items = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=4, freq="40D"),
            "code": [0, 1, 2, 3],
            "name": ["w", "x", "y", "z"],
            "price": [0, 1, 4, 9],
        }
    )
    X = pd.concat([items[columns]] * 100)
    y = make_target(model, [-1.0, 2.0, 0.0, 1.0] * 100)
    assert model.fit(X, y).score(X, y) > 0.95


def test_repeated_dates_are_fitted(regressor, rng):
    X = pd.DataFrame({"day": np.tile(pd.date_range("2024-01-01", periods=20), 5)})
    y = np.tile(rng.normal(size=20), 5)
    assert regressor.fit(X, y).score(X, y) > 0.95


def test_duplicated_continuous_rows_are_held_out_together(regressor, rng):
    X = rng.normal(size=(27, 3))
    noise = rng.normal(size=27)
    assert regressor.fit(X, noise, np.full(27, 1e6)).diagnostics_.loo_score < 0.3
    assert regressor.fit(X.repeat(10, axis=0), noise.repeat(10)).diagnostics_.loo_score < 0.3


def test_outlier_does_not_suppress_rare_indicator(regressor):
    flag = (np.arange(200) < 6).astype(float)
    X = np.column_stack([flag, np.linspace(0, 1, 200)])
    X[100, 0] = 1e9
    np.testing.assert_allclose(regressor.fit(X, flag).predict([[0, 0], [1, 0]]), [0, 1], atol=0.1)


def test_linear_trend_extrapolates_to_clip_bounds():
    x = np.linspace(0, 100, 201)[:, None]
    model = RVFLRegressor(n_hidden=WIDTH).fit(
        x, 2 * x[:, 0] - 1
    )  # negative values disable the floor
    np.testing.assert_allclose(model.predict([[-80], [180]]), [-161, 359], rtol=0.15)
    assert model.predict([[200]]) == model.predict([[1e12]])


@pytest.mark.parametrize("weight", [1e-45, 1e18, 1e45])
def test_fit_is_invariant_to_weight_scale(weight):
    model = RVFLRegressor(n_hidden=320, weights="uniform")
    X, y = make_numeric_data(model, 10_000)  # enough for float32, whose range is narrow
    assert model.fit(X, y, np.full(len(y), weight)).score(X, y) > 0.98


@pytest.mark.parametrize("random_state", [0, None])
def test_fit_keeps_global_random_state(model, random_state):
    before = np.random.get_state()  # noqa: NPY002
    model.set_params(random_state=random_state).fit(*make_customer_data(model, 60))
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_fit_does_not_modify_arguments(model, convert):
    X, y = make_numeric_data(model, 60)
    X[3, 1] = np.nan
    X[4, 2] = 1e6
    data = convert(X), y, np.linspace(0.5, 2, 60)
    copies = [part.copy() for part in data]
    model.fit(*data).partial_fit(*data[:2], sample_weight=data[2])
    model.forget(*(part[:20] for part in data)).predict(data[0])
    for part, copy in zip(data, copies, strict=True):
        np.testing.assert_array_equal(part, copy)
