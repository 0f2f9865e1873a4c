import json
import re

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from benchmarks.serving import run_onnx_graph
from tests.forecast.factories import make_shop_panel
from tests.tabular.factories import make_spending_data
from ulmus import (
    ELMClassifier,
    ELMRegressor,
    Forecaster,
    KernelELMRegressor,
    RVFLClassifier,
    RVFLRegressor,
    UlmusRegressor,
)
from ulmus.features import ACTIVATIONS
from ulmus.integrations.onnx import export, to_onnx
from ulmus.messages import InputError


def make_irregular_data():
    """Return X, a numeric target, class labels and new rows.

    X has outliers, an id, missing text and dates before 1970. The new rows add missing values,
    extreme outliers and an unseen category.
    """
    X, spend, labels = make_spending_data(300)
    X = X.assign(id=range(300), town=[f"Åby {i % 7}" if i % 9 else None for i in range(300)])
    X.loc[:2, "age"] = [900, -400, 150]
    X["day"] -= pd.Timedelta(days=19_730)
    X_new = X[:40].drop(columns="id")
    X_new.loc[3:6, "age"] = [1e9, -1e9, 500, np.nan]
    X_new.loc[7, "day"] = None
    X_new.loc[8, "plan"] = "?"
    return X, spend, labels, X_new


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_to_onnx_regressor_matches_predictions_and_intervals(activation):
    X, spend, _, X_new = make_irregular_data()
    model = RVFLRegressor(40, activation=activation, weights="uniform").fit(X, spend)
    outputs = run_onnx_graph(to_onnx(model, levels=[80]), X_new)
    np.testing.assert_allclose(outputs["prediction"], model.predict(X_new), atol=1e-6)
    bounds = np.column_stack([outputs["lo_80"], outputs["hi_80"]])
    np.testing.assert_allclose(bounds, model.predict_interval(X_new, 80), atol=1e-6)


def test_to_onnx_applies_floor_and_extrapolation_margin(rng):
    X = rng.normal(size=(200, 2))
    model = RVFLRegressor(4).fit(X, np.column_stack([np.maximum(X[:, 0] - 1, 0), X[:, 1]]))
    outputs = run_onnx_graph(to_onnx(model, levels=[80]), 3 * X)
    assert np.sign(outputs["lo_80"].min(axis=0)).tolist() == [0, -1]
    np.testing.assert_allclose(outputs["prediction"], model.predict(3 * X), atol=1e-8)
    bounds = np.stack([outputs["lo_80"], outputs["hi_80"]], axis=-1)
    np.testing.assert_allclose(bounds, model.predict_interval(3 * X, 80), atol=1e-8)


@pytest.mark.parametrize("relabel", [str, len, lambda label: label == "low"])
def test_to_onnx_classifier_matches_labels_and_probabilities(relabel):
    X, _, labels, X_new = make_irregular_data()
    labels = labels.replace("mid", "middle").map(relabel)
    model = ELMClassifier(40).partial_fit(X, labels, classes=[relabel("never")])
    graph = to_onnx(model)
    outputs = run_onnx_graph(graph, X_new)
    assert outputs["prediction"].tolist() == model.predict(X_new).tolist()
    np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(X_new), atol=1e-8)
    metadata = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert metadata["classes"] == [str(label) for label in model.classes_]


def test_export_of_an_array_model_has_one_matrix_input(rng, tmp_path):
    X = rng.normal(size=(20_000, 4)) * [1, 0, 1e6, 1] + [0, 7, 1e12, 0]
    model = ELMRegressor(256, weights="uniform", alpha=100).fit(X, np.sin(X[:, [0, 3]]))
    assert model.diagnostics_.dtype == "float32"
    export(model, tmp_path / "model.onnx")
    outputs = run_onnx_graph(onnx.load(tmp_path / "model.onnx"), X[:100])
    np.testing.assert_allclose(outputs["prediction"], model.predict(X[:100]), atol=1e-4)


def test_to_onnx_renames_an_output_that_clashes_with_an_input():
    X, _, labels = make_spending_data(100)
    X = X[["plan"]].rename(columns={"plan": "prediction"})
    model = RVFLClassifier(5).fit(X, labels)
    assert run_onnx_graph(to_onnx(model), X)["prediction_new"].tolist() == model.predict(X).tolist()


def test_export_names_unsupported_components(tmp_path):
    X, spend, _ = make_spending_data(100)
    for model, levels, pattern in [
        (UlmusRegressor(effort=1, loss="poisson"), [90], "poisson"),
        (KernelELMRegressor(), [], r"\w+ features"),
        (RVFLRegressor(9, intervals="network"), [90], "variable-width intervals"),
    ]:
        with pytest.raises(InputError) as raised:
            export(model.fit(X, spend.abs()), tmp_path / "model.onnx", levels)
        assert raised.value.code == "unsupported_components"
        assert raised.value.values["name"] == type(model).__name__
        assert re.search(pattern, raised.value.values["components"])
    assert not list(tmp_path.iterdir())


def test_export_rejects_invalid_arguments(tmp_path):
    X, _, labels = make_spending_data(100)
    path = tmp_path / "model.onnx"
    with pytest.raises(InputError) as raised:
        export(ELMClassifier(9).fit(X, labels), path, [90])
    assert raised.value.code == "level_for_classifier"
    with pytest.raises(InputError) as raised:
        export(Forecaster(7, backbone="linear", continuation=None).fit(make_shop_panel()), path)
    assert raised.value.code == "unsupported_estimator"
    assert raised.value.values["name"] == "Forecaster"
    with pytest.raises(NotFittedError):
        export(ELMRegressor(), path)
    assert not list(tmp_path.iterdir())
