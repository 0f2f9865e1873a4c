"""`explain` on fitted models: its sums, its terms, its frame and its errors."""

import gc
import json
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit

import ulmus
from tests.models.write import MODELS_DIRECTORY
from tests.tabular.explanation.reference import (
    compute_relative_error,
    compute_shapley_values,
    predict_quantity,
)
from tests.tabular.factories import make_customer_data
from ulmus import RVFLClassifier, RVFLRegressor, UlmusClassifier, UlmusRegressor
from ulmus.messages import InputError


def make_additive_data(n=1000, seed=0):
    """Return X, its terms and y. The last column has no effect, and the third is skewed."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 4))
    X[:, 2] = rng.exponential(0.5, n)
    terms = np.column_stack([2 * X[:, 0], np.cos(4 * X[:, 1]), np.sqrt(X[:, 2]), np.zeros(n)])
    return X, terms, terms.sum(axis=1) + 0.05 * rng.normal(size=n)


def assert_adds_up(model, X, label=None, index=-1):
    explanation = model.explain(X, label=label).to_numpy()
    expected = predict_quantity(model, X, index)
    np.testing.assert_allclose(explanation.sum(axis=1), expected, rtol=0, atol=1e-8)
    assert np.ptp(explanation[:, 0]) == 0
    return explanation


def assert_is_centred(model, X, tolerance=0.05):
    explanation = assert_adds_up(model, X)
    assert np.abs(explanation[:, 1:].mean(axis=0)).max() < tolerance * explanation.sum(axis=1).std()


@pytest.fixture(scope="module")
def additive_model():
    X, _, y = make_additive_data(2100)  # enough rows for float32
    return UlmusRegressor(effort=2).fit(X, y)


@pytest.fixture(scope="module")
def frame_model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"baseline": rng.normal(size=80), "same": 1.0, "plan": list("abcd") * 20})
    return RVFLRegressor(n_hidden=8, weights="uniform").fit(
        X, X["baseline"] + (X["plan"] == "a")
    ), X


def test_explain_adds_up_for_every_model(model):
    X, y = make_customer_data(model, 200)
    explanation = assert_adds_up(model.fit(X, y), X[:40])
    assert (
        abs(explanation[0, 0] - predict_quantity(model, X).mean())
        < 0.2 * explanation.sum(axis=1).std()
    )


@pytest.mark.parametrize("compact", [False, True])
def test_explain_returns_the_centred_terms_of_an_additive_model(additive_model, compact, tmp_path):
    X, terms, y = make_additive_data(2100)
    additive_model.save(tmp_path / "model.ulmus", compact=compact)
    explanation = assert_adds_up(ulmus.load(tmp_path / "model.ulmus"), X[:300])
    assert compute_relative_error(explanation[:, 1:], (terms - terms.mean(axis=0))[:300]) < 0.03
    assert explanation[0, 0] == pytest.approx(y.mean(), abs=0.01)


def test_explain_does_not_depend_on_the_other_rows(additive_model):
    X = make_additive_data(300, seed=1)[0]
    X[0] = 1e12
    together = additive_model.explain(X).to_numpy()
    assert np.isfinite(together).all()
    for row in (0, 1, 299):
        np.testing.assert_allclose(additive_model.explain(X[[row]]), together[[row]], atol=1e-3)


@pytest.mark.parametrize(
    ("model_class", "parameters", "make_target", "max_error"),
    [
        (UlmusRegressor, {"effort": 2}, lambda a, b, c: a + 2 * a * b + (c > 0) * b, 0.12),
        (UlmusRegressor, {"effort": 2}, lambda a, b, c: np.exp(1.5 * a + b + c**2), 0.15),
        (UlmusRegressor, {"loss": "poisson"}, lambda a, b, c: np.exp(1.5 * a + b + c**2), 0.15),
        (RVFLRegressor, {"n_hidden": 64}, lambda a, b, c: a + 2 * a * b * c, 0.12),
    ],
)
def test_explain_is_close_to_exact_shapley_values(model_class, parameters, make_target, max_error):
    X = np.random.default_rng(0).uniform(-1, 1, (400, 3))
    model = model_class(**parameters).fit(X, make_target(*X.T))
    expected = compute_shapley_values(model.predict, X[:10], X)
    assert compute_relative_error(assert_adds_up(model, X[:10])[:, 1:], expected) < max_error


def test_explain_follows_updates():
    X, _, y = make_additive_data(600)
    is_first = np.arange(600) < 200
    is_added = ~is_first & (X[:, 0] > 0)
    model = UlmusRegressor(effort=1).fit(X[is_first], y[is_first])
    assert_is_centred(model, X[is_first])
    assert_is_centred(model.partial_fit(X[is_added], y[is_added]), X[is_first | is_added])
    assert_is_centred(model.forget(X[is_added], y[is_added]), X[is_first])


def test_explain_includes_exact_matches_and_the_floor():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = np.maximum(X[:, 0] + rng.normal(size=400), 0)
    repeated = np.arange(600) % 400
    model = UlmusRegressor(effort=1).fit(X[repeated], y[repeated])
    assert model.diagnostics_.recalls_rows
    rows = np.vstack([X[:30], X[:30] - 2])
    assert model.predict(rows).min() == 0
    assert_adds_up(model, rows)


@pytest.mark.parametrize("n_classes", [3, 15])
def test_explain_selects_a_class_with_class_weights(n_classes):
    X = np.random.default_rng(0).uniform(size=(400, 2))
    model = UlmusClassifier(effort=1, class_weight={1: 5}).fit(X, (n_classes * X[:, 0]).astype(int))
    explanation = assert_adds_up(model, X[:50], label=1, index=1)
    assert explanation[:, 1].std() > 3 * explanation[:, 2].std()


def test_explain_selects_a_target_and_finds_linear_terms():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = pd.DataFrame({"first": 3 * X[:, 0], "second": -1e6 * X[:, 1]})
    model = RVFLRegressor(n_hidden=8, weights="uniform").fit(X, y)
    centred = X - X.mean(axis=0)
    first = assert_adds_up(model, X, label="first", index=0)
    assert compute_relative_error(first[:, 1:], centred * [3, 0]) < 0.005
    assert compute_relative_error(model.explain(X).to_numpy()[:, 1:], centred * [0, -1e6]) < 0.005


def test_explain_selects_one_of_several_labels():
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = UlmusClassifier(effort=1).fit(X, pd.DataFrame(X > 0, columns=["red", "round"]))
    explanation = model.explain(X, label="red").to_numpy()
    np.testing.assert_allclose(expit(explanation.sum(axis=1)), model.predict_proba(X)[:, 0])
    assert explanation[:, 1].std() > 3 * explanation[:, 2].std()


def test_explain_returns_the_terms_of_a_monotonic_model():
    X, terms, y = make_additive_data(800)
    model = UlmusRegressor(effort=1, monotonic={"x0": 1}).fit(pd.DataFrame(X).add_prefix("x"), y)
    explanation = assert_adds_up(model, X)
    assert compute_relative_error(explanation[:, 1:], terms - terms.mean(axis=0)) < 0.1


def test_explain_attributes_text_and_splits_pairs():
    rng = np.random.default_rng(0)
    n = 4000
    left, right, is_good = rng.integers(25, size=n), rng.integers(25, size=n), rng.random(n) < 0.5
    text = [
        f"item {i} is {'excellent' if flag else 'dreadful'} today" for i, flag in enumerate(is_good)
    ]
    X = pd.DataFrame({"left": left, "right": right}).map("c{}".format).assign(review=text)
    model = UlmusRegressor(effort=1).fit(
        X, 2 * is_good + rng.normal(size=(25, 25))[left, right] + rng.normal(size=n)
    )
    assert sorted(len(each.columns) for each in model.model_.encoder.token_encodings) == [1, 2]
    explanation = assert_adds_up(model, X[:200])
    assert compute_relative_error(explanation[:, 3], 2 * is_good[:200] - 1) < 0.3
    assert 0.7 < explanation[:, 1].std() / explanation[:, 2].std() < 1.4


@pytest.mark.parametrize("name", ["classifier", "regressor", "portfolio"])
def test_explain_accepts_format_1_models(name):
    path = MODELS_DIRECTORY / "format-1" / f"{name}.ulmus"
    X = pd.DataFrame(json.loads(path.with_suffix(".json").read_text())["X"])
    assert_adds_up(ulmus.load(path), X)


def test_explain_keeps_the_index_and_column_order(frame_model):
    model, X = frame_model
    rows = X[["plan", "same", "baseline"]][5:9].assign(baseline_=1)
    explanation = model.explain(rows)
    assert list(explanation) == ["baseline", "plan", "same", "baseline__", "baseline_"]
    assert explanation.index.equals(rows.index)
    assert not explanation[["same", "baseline_"]].to_numpy().any()
    np.testing.assert_allclose(explanation["baseline__"], model.explain(X)["baseline_"][5:9])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_explain_keeps_the_library(frame_model, convert):
    model, X = frame_model
    explanation = model.explain(convert(X))
    assert type(explanation) is type(convert(X))
    pd.testing.assert_frame_equal(explanation.to_pandas(), model.explain(X))


def test_explain_accepts_no_rows_and_no_used_column(frame_model):
    model, X = frame_model
    assert model.explain(X[:0]).shape == (0, 4)
    constant = UlmusRegressor().fit(np.ones((20, 2)), np.arange(20.0))
    np.testing.assert_allclose(constant.explain(np.ones((1, 2))), [[9.5, 0, 0]])


def test_explain_does_not_keep_the_model_alive():
    X, _, y = make_additive_data(100)
    model = UlmusRegressor(effort=1).fit(X, y)
    model.explain(X[:1])
    reference = weakref.ref(model.model_)
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("label", "code"),
    [("c", "unknown_label"), (["a"], "unknown_label"), (None, "infinite_log_odds")],
)
def test_explain_rejects_an_unusable_label(label, code):
    X = np.arange(20.0)[:, None]
    model = RVFLClassifier(n_hidden=4, weights="uniform").partial_fit(
        X, list("ab") * 10, classes=list("abz")
    )
    with pytest.raises(InputError) as error:
        model.explain(X, label=label)
    assert error.value.code == code
