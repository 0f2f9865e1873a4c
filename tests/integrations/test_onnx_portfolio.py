"""ONNX graphs of the default models, compared with the models' own predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

import ulmus
from benchmarks.serving import run_onnx_graph
from tests.tabular.factories import make_customer_data, make_target, predict_outputs
from ulmus import UlmusClassifier, UlmusRegressor
from ulmus.blocks import hash_rows
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.trees import PiecewiseLinearMap, ThresholdNodes
from ulmus.integrations.onnx import to_onnx
from ulmus.integrations.onnx_features import trace_product
from ulmus.integrations.onnx_hashing import trace_row_hashes
from ulmus.integrations.onnx_tracing import GraphBuilder
from ulmus.messages import InputError
from ulmus.ridge import TrainingBlock


def assert_graph_matches(model, X, *, level=80, tolerance=1e-7):
    levels = [] if is_classifier(model) or not level else [level]
    outputs = run_onnx_graph(to_onnx(model, levels), X)
    if is_classifier(model):
        assert outputs["prediction"].tolist() == model.predict(X).tolist()
        pairs = [(outputs["probabilities"], model.predict_proba(X))]
    else:
        pairs = [(outputs["prediction"], model.predict(X))]
    if levels:
        bounds = np.stack([outputs[f"lo_{level}"], outputs[f"hi_{level}"]], axis=-1)
        pairs.append((bounds, model.predict_interval(X, level)))
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def run_traced_function(function, X, dtype=float, row_shape=()):
    graph = GraphBuilder()
    result = function(graph.add_input("X", float, [X.shape[1]], ""))
    graph.add_output("result", result, dtype, row_shape)
    return run_onnx_graph(graph.build_model("test", {}), X)["result"]


@pytest.mark.parametrize("model", [UlmusClassifier(effort=2), UlmusRegressor(effort=2)], ids=repr)
def test_to_onnx_matches_a_full_and_a_compact_portfolio(model, tmp_path):
    X, values = make_customer_data(UlmusRegressor(), 300)
    y = make_target(model, np.sin(2 * values))  # non-linear, so that the kernels get weight
    X["town"] = [f"town {i % 25}" if i % 9 else None for i in range(300)]
    model.fit(X[:250], y[:250])
    assert model.model_.encoder.target_encoder
    X.loc[250:253, "age"] = [1e9, -500, 130, np.nan]
    X.loc[254, ["plan", "town", "joined"]] = ["?", "?", None]
    assert_graph_matches(model, X[200:])
    model.save(tmp_path / "model.ulmus", compact=True)
    assert_graph_matches(ulmus.load(tmp_path / "model.ulmus"), X[200:])


def test_to_onnx_matches_float32_features(rng):
    X = rng.normal(size=(2600, 4)).round(1)
    y = np.sin(2 * X[:, 0]) + (X[:, 1] > 0.5) + 0.2 * rng.normal(size=2600)
    model = UlmusRegressor(effort=1).fit(X[:2400], y[:2400])
    assert model.diagnostics_.dtype == "float32"
    assert_graph_matches(model, X[2200:], level=None, tolerance=1e-4)


def test_to_onnx_inverts_the_transforms_of_several_targets(rng):
    X = rng.normal(size=(400, 3))
    y = np.column_stack([np.exp(1.5 * X[:, 0] + 0.05 * rng.normal(size=400)), X[:, 1]])
    model = UlmusRegressor(effort=1).fit(X[:350], y[:350])
    assert model.model_.targets.power_transform.weight.any()
    assert_graph_matches(model, 1.5 * X[300:])


@pytest.mark.parametrize(
    "model",
    [UlmusRegressor(effort=1), UlmusClassifier(effort=1, class_weight={"low": 5})],
    ids=repr,
)
def test_to_onnx_applies_exact_matches(model, rng):
    shops = rng.integers(300, size=2000)  # too many for one-hot inputs to fit their effects
    X = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "area": shops / 7 - 3})
    X["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(shops, "D")
    model.fit(X, make_target(model, rng.normal(size=300)[shops] + 0.1 * rng.normal(size=2000)))
    assert model.diagnostics_.recalls_rows
    X.loc[:20, "area"] += 1e-9  # these rows match no key
    assert_graph_matches(model, X[:200])


@pytest.mark.parametrize(
    ("cls", "parameters"),
    [
        (UlmusRegressor, {"loss": "poisson"}),
        (UlmusRegressor, {"loss": "absolute"}),
        (UlmusRegressor, {"monotonic": {"age": 1}}),
        (UlmusClassifier, {"monotonic": {"age": 1}}),
    ],
)
def test_to_onnx_matches_losses_and_monotonic_models(cls, parameters, rng):
    model = cls(effort=1, **parameters)
    X, values = make_customer_data(UlmusRegressor(), 200)
    model.fit(X, values > 0 if is_classifier(model) else rng.poisson(np.exp(values / 2)))
    assert_graph_matches(model, X, level=None, tolerance=1e-5)


@pytest.mark.parametrize("model", [UlmusClassifier(effort=1), UlmusRegressor(effort=1)], ids=repr)
def test_to_onnx_matches_a_compact_model_of_targets_with_missing_values(model, rng, tmp_path):
    X = rng.normal(size=(300, 3))
    y = np.column_stack([np.exp(X[:, 0]), np.abs(X[:, 1])]) + 0.1 * rng.random((300, 2))
    y = (y > 0.8).astype(float) if is_classifier(model) else y
    y[::3, 0] = np.nan
    model.fit(X, y).save(tmp_path / "model.ulmus", compact=True)
    loaded = ulmus.load(tmp_path / "model.ulmus")
    np.testing.assert_allclose(predict_outputs(loaded, X), predict_outputs(model, X), atol=2e-3)
    assert_graph_matches(loaded, X)


def test_to_onnx_matches_the_encodings_of_category_pairs(rng):
    first, second = rng.integers(25, size=(2, 4000))
    X = pd.DataFrame({"a": [f"a{i}" for i in first], "b": [f"b{i}" for i in second]})
    X["x"] = rng.normal(size=4000)
    model = UlmusRegressor(effort=1).fit(X, rng.normal(size=(25, 25))[first, second] + X["x"])
    assert model.model_.encoder.token_encodings
    X.loc[:3, "a"] = ["?", None, "a1", "?"]
    assert_graph_matches(model, X[:300], level=None, tolerance=1e-4)


def test_to_onnx_rejects_free_text_by_column_name(rng):
    words = rng.choice(["good", "bad", *(f"word{letter}" for letter in "abcdefghij")], (400, 6))
    X = pd.DataFrame({"review": [" ".join(row) for row in words], "x": rng.normal(size=400)})
    model = UlmusRegressor(effort=1).fit(X, (words == "good").sum(axis=1))
    with pytest.raises(InputError) as raised:
        to_onnx(model)
    assert raised.value.code == "unsupported_text_columns"
    assert "review" in raised.value.values["columns"]


def test_trace_row_hashes_matches_hash_rows_for_all_magnitudes(rng):
    powers = np.ldexp(1.0, np.arange(-1074, 1024))
    special = [0.0, -0.0, np.nan, -np.nan, np.finfo(float).max, 1 / 3]
    neighbours = np.nextafter(powers, [[0], [np.inf]]).ravel()
    X = rng.permutation(np.concatenate([special, powers, -powers, neighbours])).reshape(-1, 2)
    hashes = run_traced_function(lambda x: trace_row_hashes(x, 2), X, np.uint64)
    np.testing.assert_array_equal(hashes, hash_rows(X))


def test_trace_product_matches_a_city_block_kernel(rng):
    X = rng.normal(size=(120, 3))
    block = TrainingBlock(X, np.abs(X[:, :1]) + X[:, 1:2], np.ones(120))
    metric = PiecewiseLinearMap.from_thresholds(ThresholdNodes.fit(block, 30, rng), X)
    nodes = LaplaceNodes(metric, metric(X[:20]) / 2, bandwidth=2.0, city_block=True)
    coef = rng.normal(size=(20, 2))
    actual = run_traced_function(
        lambda x: trace_product(nodes, coef, x, "float64"), 2 * X, float, [2]
    )
    np.testing.assert_allclose(actual, nodes(2 * X) @ coef, atol=1e-10)
