from copy import copy
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.base import clone

from tests.tabular.assertions import assert_input_error
from tests.tabular.factories import (
    assert_same_predictions,
    make_customer_data,
    make_numeric_data,
    predict_outputs,
)
from tests.tabular.reference import predict_ridge, recover_features
from ulmus import ELMRegressor, RVFLClassifier, RVFLRegressor

# The rows of the first fit and of all updates together, for about 50 features.
SIZES = {"dual": (15, 36), "dual to primal": (30, 100), "primal": (100, 240), "retuned": (40, 400)}
parametrise_sizes = pytest.mark.parametrize(("n_first", "n"), SIZES.values(), ids=SIZES)


@parametrise_sizes
def test_merge_and_partial_fit_in_chunks_equal_one_fit(model, n_first, n, rng):
    X, y = make_customer_data(model, n)
    weight = rng.uniform(0.5, 2, n)
    model.fit(X[:n_first], y[:n_first], weight[:n_first])
    expected = model.empty_copy().partial_fit(X, y, sample_weight=weight)

    other = model.empty_copy().partial_fit(X[n_first:], y[n_first:], sample_weight=weight[n_first:])
    before = predict_outputs(other, X)
    merged = copy(model)
    assert merged.merge(other) is merged
    assert_same_predictions(merged, expected, X)
    np.testing.assert_array_equal(predict_outputs(other, X), before)

    for start, stop in pairwise([n_first, n_first + 1, (n_first + n) // 2, n]):
        rows = slice(start, stop)
        assert model.partial_fit(X[rows], y[rows], sample_weight=weight[rows]) is model
    assert_same_predictions(model, expected, X)


@parametrise_sizes
def test_forget_equals_fit_on_remaining_rows(model, n_first, n, rng):
    X, y = make_customer_data(model, n)
    weight = rng.uniform(0.5, 2, n)
    assert model.fit(X, y, weight).forget(X[n_first:], y[n_first:], weight[n_first:]) is model
    rest = model.empty_copy().partial_fit(X[:n_first], y[:n_first], sample_weight=weight[:n_first])
    assert_same_predictions(model, rest, X)


@pytest.mark.parametrize("n", [30, 200], ids=["dual", "primal"])
def test_empty_copy_reproduces_first_fit(model, n):
    X, y = make_customer_data(model, n)
    empty = model.fit(X, y).empty_copy()
    with assert_input_error("empty_model"):
        empty.predict(X)
    assert_same_predictions(empty.partial_fit(X, y), model, X)


@pytest.mark.parametrize("cls", [ELMRegressor, RVFLRegressor])
@pytest.mark.parametrize("n_hidden", [12, 100], ids=["primal", "dual"])
def test_every_update_equals_reference_ridge(cls, n_hidden, rng):
    model = cls(n_hidden=n_hidden, alpha=2.0)
    X, y = make_numeric_data(model, 60)
    weight = rng.uniform(0.5, 2, 60)
    H = recover_features(model.fit(X[:25], y[:25], weight[:25]), X, alpha=2.0)

    def assert_fitted_on(rows):
        expected = predict_ridge(H[rows], y[rows], weight[rows], 2.0, H)
        np.testing.assert_allclose(model.predict(X), expected, rtol=0, atol=1e-8)

    assert_fitted_on(slice(25))
    model.partial_fit(X[25:40], y[25:40], sample_weight=weight[25:40])
    assert_fitted_on(slice(40))
    model.merge(model.empty_copy().partial_fit(X[40:], y[40:], sample_weight=weight[40:]))
    assert_fitted_on(slice(60))
    model.forget(X[:15], y[:15], weight[:15])
    assert_fitted_on(slice(15, 60))


@example([(True, 0, 1), (True, 0, 8), (True, 0, 11), (True, 0, 11)])  # mostly duplicates
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 50), st.integers(1, 20)), max_size=6))
def test_any_update_sequence_equals_fit_on_remaining_rows(history):
    model = RVFLRegressor(n_hidden=24, weights="uniform")
    X, y = make_numeric_data(model, 80)
    model.fit(X[70:], y[70:])
    counts = np.arange(80) // 70
    for is_addition, start, size in history:
        rows = np.arange(start, start + size)
        if is_addition:
            model.partial_fit(X[rows], y[rows])
            counts[rows] += 1
        elif len(rows := rows[counts[rows] > 0]):
            model.forget(X[rows], y[rows])
            counts[rows] -= 1
    assert_same_predictions(model, model.empty_copy().partial_fit(X, y, sample_weight=counts), X)


def test_merge_takes_union_of_classes(classifier):
    X, y = make_numeric_data(classifier, 200)
    is_initial = y != "high"
    other = (
        classifier.fit(X[is_initial], y[is_initial])
        .empty_copy()
        .partial_fit(X[~is_initial], y[~is_initial])
    )
    assert classifier.merge(other).classes_.tolist() == ["high", "low", "middle"]
    assert_same_predictions(classifier, classifier.empty_copy().partial_fit(X, y), X)


def test_classes_without_rows_have_zero_probability(classifier):
    X, y = make_numeric_data(classifier, 150)
    classifier.partial_fit(X, y, classes=["high", "low", "middle", "unseen"])
    classifier.forget(X[y == "low"], y[y == "low"])
    assert classifier.predict_proba(X).any(axis=0).tolist() == [True, False, True, False]
    assert set(classifier.predict(X)) == {"high", "middle"}


def test_partial_fit_keeps_interval_widths(regressor):
    X, y = make_numeric_data(regressor, 200)
    in_range = np.clip(X, X[:100].min(axis=0), X[:100].max(axis=0))
    before = np.diff(regressor.fit(X[:100], y[:100]).predict_interval(in_range))
    after = np.diff(regressor.partial_fit(X[100:], 3 * y[100:]).predict_interval(in_range))
    np.testing.assert_allclose(after, before)


def test_partial_fit_matches_targets_by_name(regressor):
    X, y = make_numeric_data(regressor, 100)
    Y = pd.DataFrame({"heat": y, "cost": 100 * X[:, 2]})
    other = regressor.fit(X, Y).empty_copy().partial_fit(X, Y[["cost", "heat"]])
    assert_same_predictions(other, regressor, X)
    with assert_input_error("target_mismatch", received="cost, other", expected="heat, cost"):
        regressor.partial_fit(X, Y[["cost"]].assign(other=0.0))


def test_partial_fit_raises_if_first_fit_had_one_row(model):
    X, y = make_numeric_data(model, 30)
    with assert_input_error("ignored_column_varies", column="x0"):
        model.partial_fit(X[:1], y[:1]).partial_fit(X[1:], y[1:])


def test_invalid_update_raises_and_keeps_model(model):
    X, y = make_numeric_data(model, 150)
    before = predict_outputs(model.fit(X, y), X)
    invalid_updates = [
        ("merge_feature_mismatch", lambda: model.merge(clone(model).fit(X[:70], y[:70]))),
        ("merge_invalid_type", lambda: model.merge("other.ulmus")),
        ("no_rows_remaining", lambda: model.forget(X, y)),
        ("unknown_rows", lambda: model.forget(X[:20] + 3, y[:20])),
        ("unknown_rows", lambda: model.forget(X[:10], y[:10], sample_weight=np.full(10, 8))),
    ]
    for code, update in invalid_updates:
        with assert_input_error(code):
            update()
        np.testing.assert_array_equal(predict_outputs(model, X), before)


@pytest.mark.parametrize("n", [30, 150], ids=["dual", "primal"])
def test_forget_rejects_rows_with_different_targets(model, n):
    X, y = make_numeric_data(model, n)
    before = predict_outputs(model.fit(X, y), X)
    with assert_input_error("unknown_targets"):
        model.forget(X[: n // 2], y[n // 2 :])
    np.testing.assert_array_equal(predict_outputs(model, X), before)


@pytest.mark.parametrize("make_collection", [set, tuple, iter, dict.fromkeys, np.array, pd.Series])
def test_partial_fit_accepts_classes_in_any_collection(make_collection):
    model = RVFLClassifier(n_hidden=4).partial_fit(
        np.eye(2), [1, 2], classes=make_collection([3, 1, 2])
    )
    assert model.classes_.tolist() == [1, 2, 3]


def test_forget_rejects_loss_of_precision(regressor):
    X, y = make_numeric_data(regressor, 150)
    before = regressor.fit(X, y).partial_fit(X[:1] + 1, [1e18]).predict(X)
    with assert_input_error("forget_precision_loss"):
        regressor.forget(X[:1] + 1, [1e18])
    np.testing.assert_array_equal(regressor.predict(X), before)
