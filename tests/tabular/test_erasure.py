"""`forget` removes landmarks, exact matches and categories, and the readouts stay exact."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.base import clone

from tests.tabular.assertions import assert_input_error, assert_round_trip
from tests.tabular.factories import assert_same_predictions, make_numeric_data, make_product_data
from ulmus import DeepRVFLRegressor, ELMRegressor, KernelELMRegressor, RVFLRegressor, UlmusRegressor
from ulmus.features.landmarks import get_landmark_layer

LANDMARK_MODELS = {
    "exact kernel": KernelELMRegressor(kernel="rbf", alpha=0.01),
    "sampled kernel": KernelELMRegressor(40),
    "radial": RVFLRegressor(200, activation="laplacian", n_networks=2),
    "one deep layer": DeepRVFLRegressor(60, activation="laplacian", depth=1),
    "portfolio": UlmusRegressor(effort=2),
}
parametrise_models = pytest.mark.parametrize("model", LANDMARK_MODELS.values(), ids=LANDMARK_MODELS)


def list_stored_rows(estimator, X):
    """Return the indices of the rows of `X` that are a landmark of any layer."""
    model = estimator.model_
    inputs = model.encoder(model.schema.parse_table(X, "model"), slice(None), is_training=True)
    holders = filter(None, [*model.members, model.calibration.scale_model])
    stored = set()
    for layer in filter(None, (get_landmark_layer(holder.features) for holder in holders)):
        if hasattr(layer, "centres"):
            points, landmarks = inputs * layer.centre_scale, layer.centres
        else:
            points = layer.to_points(inputs) if hasattr(layer, "to_points") else inputs
            landmarks = layer.landmarks
        stored |= {i for i, p in enumerate(points) if abs(landmarks - p).max(axis=1).min() < 1e-4}
    return stored


def make_customer_rows(rng, n_customers, n=300):
    customers = np.arange(n) % n_customers
    X = pd.DataFrame({"a": rng.normal(size=n), "email": [f"p{i}@x.org" for i in customers]})
    effects = np.append(40, 5 * rng.normal(size=n_customers - 1))
    return X, X["a"] + effects[customers] + rng.normal(size=n), np.flatnonzero(customers == 0)


@parametrise_models
def test_forget_removes_only_the_landmarks_of_its_rows(model, tmp_path):
    X, y = make_product_data(120)
    model = clone(model).fit(X, y)
    before = list_stored_rows(model, X)
    assert before & set(range(30))
    for rows in np.split(np.arange(30), 3):
        model = assert_round_trip(model.forget(X[rows], y[rows]), X, tmp_path)
    assert list_stored_rows(model, X) == before - set(range(30))
    assert_same_predictions(model, model.empty_copy().partial_fit(X[30:], y[30:]), X)


@pytest.mark.parametrize(("n", "d"), [(2100, 2), (300, 60)], ids=["float32", "irrelevant inputs"])
def test_forget_finds_landmarks_despite_rounding_and_screening(n, d):
    model = UlmusRegressor(effort=1)
    X, y = make_numeric_data(model, n, d)
    assert list_stored_rows(model.fit(X, y), X[:100])
    assert not list_stored_rows(model.forget(X[:100], y[:100]), X[:100])


def test_forget_in_exact_kernel_model_equals_kernel_ridge_on_remaining_rows():
    X, y = make_product_data(60)
    model = KernelELMRegressor(kernel="rbf", gamma=0.5, alpha=0.1).fit(X, y).forget(X[:20], y[:20])
    inputs = (X - X.mean(axis=0)) / X.std(axis=0)
    kernel = np.exp(-0.5 * np.square(inputs[:, None] - inputs[20:]).sum(axis=2))
    ones = np.ones((40, 1))
    system = np.block([[kernel[20:] + 0.1 * np.eye(40), ones], [ones.T, 0]])
    *coef, intercept = np.linalg.solve(system, np.append(y[20:], 0))
    np.testing.assert_allclose(model.predict(X), kernel @ coef + intercept, atol=1e-5)


@parametrise_models
def test_merge_keeps_the_landmarks_that_both_models_have(model):
    X, y = make_product_data(150)
    model = clone(model).fit(X[:100], y[:100])
    first = model.empty_copy().partial_fit(X[:50], y[:50]).forget(X[:10], y[:10])
    second = model.empty_copy().partial_fit(X[50:], y[50:]).forget(X[50:60], y[50:60])
    rest = np.r_[10:50, 60:150]
    merged = copy(first).merge(second)
    assert list_stored_rows(merged, X) == list_stored_rows(model, X) & set(rest)
    assert_same_predictions(merged, merged.empty_copy().partial_fit(X[rest], y[rest]), X)
    assert_same_predictions(merged, copy(second).merge(first), X)
    unchanged = model.empty_copy().merge(first).merge(second.empty_copy())
    assert_same_predictions(unchanged, merged.empty_copy().partial_fit(X[10:50], y[10:50]), X)


def test_member_without_landmarks_is_dropped():
    X, _ = make_product_data(300)
    y = X[:, 0] + (X[:, 1] > 0) + np.random.default_rng(1).normal(size=300)
    model = UlmusRegressor(effort=1).fit(X[:100], y[:100])
    other = model.empty_copy().partial_fit(X[200:], y[200:])
    model.partial_fit(X[100:200], y[100:200])
    with pytest.warns(UserWarning, match="Dropped"):
        other.merge(model.forget(X[:100], y[:100]))
    assert not list_stored_rows(other, X)
    assert sum(member.share for member in other.diagnostics_.members) == pytest.approx(1)
    assert_same_predictions(other, model.empty_copy().partial_fit(X[100:], y[100:]), X)
    assert np.isfinite(other.predict_interval(X)).all()


@pytest.mark.parametrize(
    ("model", "n_first"),
    [
        (KernelELMRegressor(), 10),
        (ELMRegressor(8, activation="fuzzy"), 2),
        (DeepRVFLRegressor(8, activation="rbf", architecture="stacked"), 10),
    ],
)
def test_forget_raises_if_no_member_would_remain(model, n_first):
    X, y = make_product_data(30)
    before = model.fit(X[:n_first], y[:n_first]).partial_fit(X[n_first:], y[n_first:]).model_
    with assert_input_error("no_members_remaining"):
        model.forget(X[:n_first], y[:n_first])
    assert model.model_ is before


def test_outlier_is_not_a_fuzzy_centre():
    X, y = make_product_data(400)
    X[0] = 50
    model = ELMRegressor(100, activation="fuzzy").fit(X, y).forget(X[:1], y[:1])
    assert_same_predictions(model, model.empty_copy().partial_fit(X[1:], y[1:]), X)


def test_landmark_stays_while_other_rows_have_its_inputs(rng):
    X = rng.integers(2, size=(800, 3)).astype(float)
    y = X.sum(axis=1) % 2
    model = KernelELMRegressor().fit(X, y).forget(X[:200], y[:200])
    assert model.diagnostics_.n_hidden == 8
    rows = 200 + np.flatnonzero(X[200:].all(axis=1))
    assert model.forget(X[rows], y[rows]).diagnostics_.n_hidden == 7


def test_forget_removes_exact_matches_without_rows():
    X, y = make_product_data(100, noise=1)
    model = UlmusRegressor(effort=1).fit(X, y, np.repeat([3, 1], 50))
    other = model.empty_copy()
    model.forget(X[:20], y[:20], np.repeat([3, 2], 10))
    expected = np.sort(model.model_.schema.parse_table(X[10:], "model").compute_hashes())
    for each in (model, other.merge(model)):
        np.testing.assert_array_equal(each.model_.exact_matches.keys, expected)


@pytest.mark.parametrize("has_counts", [True, False], ids=["format 2", "format 1"])
@pytest.mark.parametrize(
    ("model", "n_customers"),
    [(RVFLRegressor(16), 5), (ELMRegressor(16), 30), (UlmusRegressor(effort=1), 30)],
)
def test_category_is_erased_with_its_last_row(model, n_customers, has_counts, rng, tmp_path):
    X, y, rows = make_customer_rows(rng, n_customers)
    model = clone(model).fit(X, y)
    if not has_counts:
        model.model_ = replace(model.model_, row_counts=None)
    assert "p0@x.org" in model.forget(X.loc[rows[1:]], y[rows[1:]]).columns_[1].levels
    model = assert_round_trip(model.forget(X[:1], y[:1]), X, tmp_path)
    assert b"p0@x.org" not in (tmp_path / "model.ulmus").read_bytes()
    assert set(model.columns_[1].levels) == set(X["email"].drop(rows))
    if encoder := model.model_.encoder.target_encoder:
        np.testing.assert_array_equal(encoder.values[0][:, 0], encoder.values[0][:, -1])
    np.testing.assert_array_equal(model.predict(X[:1]), model.predict(X[:1].assign(email="new")))
    assert_same_predictions(model, model.empty_copy().partial_fit(X.drop(rows), y.drop(rows)), X)


@pytest.mark.parametrize("is_category_in_use", [True, False])
def test_merge_keeps_an_erased_category_only_if_it_has_rows(is_category_in_use, rng):
    X, y, rows = make_customer_rows(rng, 30, n=420)
    model = UlmusRegressor(effort=1).fit(X[:300], y[:300])
    added = np.setdiff1d(np.arange(300, 420), [] if is_category_in_use else rows)
    other = model.empty_copy().partial_fit(X.loc[added], y[added])
    model.forget(X.loc[rows[:10]], y[rows[:10]])
    rest = np.append(np.setdiff1d(np.arange(300), rows), added)
    for merged in (copy(model).merge(other), copy(other).merge(model)):
        assert ("p0@x.org" in merged.columns_[1].levels) == is_category_in_use
        assert_same_predictions(merged, merged.empty_copy().partial_fit(X.loc[rest], y[rest]), X)


def test_file_holds_no_encoding_of_an_erased_category(rng, tmp_path):
    X, y, _ = make_customer_rows(rng, 30)
    y += 3 * X["a"].abs()  # a linear target would leave only the linear member
    model = UlmusRegressor(effort=2).fit(X, y)
    assert {"threshold products", "warped kernel"} <= {
        member.kind for member in model.diagnostics_.members
    }
    means = model.model_.encoder.target_encoder.values[0][..., 0]
    in_first, in_second = (X.index % 3 == i for i in (0, 1))
    codes = np.isin(model.columns_[1].levels, X["email"][in_first])
    erased = np.setdiff1d(means[:, :-1][:, codes], means[:, np.append(~codes, True)])
    # Each side forgets categories of which the other has rows.
    first, second = copy(model), copy(model)
    first.forget(X[in_first], y[in_first])
    second.forget(X[in_second], y[in_second])
    both = copy(first).merge(second)
    assert len(both.model_.members) == len(model.model_.members)
    weight = 2 - in_first - in_second
    assert_same_predictions(both, both.empty_copy().partial_fit(X, y, sample_weight=weight), X)
    for each, is_stored in [
        (model, True),
        (both, True),
        (first, False),
        (model.empty_copy().merge(first), False),
    ]:
        assert_round_trip(each, X, tmp_path)
        tensors = load_file(tmp_path / "model.ulmus").values()
        assert any(np.isin(erased, tensor).any() for tensor in tensors) == is_stored


@pytest.mark.parametrize("n_distinct", [10, 300, 5000])
def test_row_counts_estimate_the_distinct_inputs(n_distinct, rng):
    X = np.tile(rng.normal(size=(n_distinct, 2)), (2, 1))
    counts = RVFLRegressor(2, weights="uniform").fit(X, X[:, 0]).model_.row_counts
    assert counts.estimate_distinct_inputs() == pytest.approx(n_distinct, rel=0.1)
