import datetime
import json
import subprocess
import sys
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.tabular.conftest import MODELS, make_model_fixture
from tests.tabular.factories import (
    assert_same_predictions,
    make_customer_data,
    make_numeric_data,
    predict_outputs,
)
from ulmus import CAWI, ELMRegressor, RVFLClassifier, UlmusClassifier, load
from ulmus.messages import InputError

model = make_model_fixture(MODELS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ulmus"


@pytest.fixture
def saved_model(path):
    """A fitted model that is stored at `path`."""
    model = ELMRegressor(n_hidden=8, weights="uniform")
    model.fit(*make_numeric_data(model, 30)).save(path)
    return model


def read_header(path):
    with safe_open(path, framework="numpy") as file:
        return json.loads(file.metadata()["ulmus"])


def get_load_error(path):
    with pytest.raises(InputError) as raised:
        load(path)
    return raised.value


@pytest.mark.parametrize("n", [30, 150], ids=["dual", "primal"])
def test_loaded_model_predicts_and_updates_like_original(model, n, path):
    X, y = make_customer_data(model, n + 10)
    X["joined"] = X["joined"].dt.tz_localize("America/New_York")
    X.loc[::7, "age"] = np.nan
    model.fit(X[:n], y[:n]).save(path)
    loaded = load(path)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.columns_ == model.columns_
    assert loaded.diagnostics_.loo_score == model.diagnostics_.loo_score
    assert_same_predictions(loaded, model, X, tolerance=1e-12)
    if hasattr(model, "predict_interval"):
        np.testing.assert_allclose(loaded.predict_interval(X), model.predict_interval(X))
    for estimator in (loaded, model):
        estimator.partial_fit(X[n:], y[n:]).forget(X[:5], y[:5])
    assert_same_predictions(loaded, model, X)


def test_saved_empty_copy_updates_and_merges(model, path):
    X, y = make_customer_data(model, 120)
    model.fit(X[:80], y[:80]).empty_copy().save(path)
    load(path).partial_fit(X[80:], y[80:]).save(path)
    assert_same_predictions(model.merge(load(path)), model.empty_copy().partial_fit(X, y), X)


def test_loaded_model_predicts_same_in_new_process(tmp_path):
    expected = {}
    for i, model in enumerate(map(clone, MODELS)):
        X, y = make_customer_data(model, 60)
        model.fit(X, y).save(tmp_path / f"{i}.ulmus")
        expected[i] = predict_outputs(model, X)
    X.to_parquet(tmp_path / "X.parquet")
    script = f"""
import numpy, pandas, ulmus
for i in {list(expected)}:
    model = ulmus.load(f"{{i}}.ulmus")
    predict = getattr(model, "predict_proba", model.predict)
    numpy.save(f"{{i}}.npy", predict(pandas.read_parquet("X.parquet")))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for i, values in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{i}.npy"), values, rtol=0, atol=1e-10)


@pytest.mark.parametrize("labels", [[10, 2**60 + 1], [False, True], ["01", "é"], [1.0, 2.0]])
def test_load_preserves_builtin_label_types(labels, path):
    X = np.arange(20.0)[:, None] // 10
    RVFLClassifier(n_hidden=4).fit(X, np.repeat(labels, 10)).save(path)
    assert repr(load(path).predict([[0.0], [1.0]]).tolist()) == repr(labels)


DAYS = pd.date_range("2024-03-30", periods=3)
LABELS = {
    "intervals": pd.cut([0.5, 1.5, 2.5], [0, 1, 2, np.inf]),
    "intervals of dates": pd.interval_range(DAYS[0], periods=3),
    "periods": DAYS.to_period("D"),
    "weeks": pd.period_range("2024-01-01", periods=3, freq="W"),
    "dates": DAYS.date,
    "timestamps": DAYS,
    "nanoseconds": DAYS.as_unit("ns") + pd.Timedelta(1),
    "timestamps with time zone": DAYS.tz_localize("Europe/Paris"),
    "durations": DAYS - DAYS[0],
    "times": [datetime.time(hour) for hour in range(3)],
    "decimals": [Decimal("0.10"), Decimal("0.25"), Decimal(3)],
    "bytes": [b"a", b"b\0", b"\xff"],
    "fixed bytes": np.array([b"a", b"b", b"cc"]),
    "uuids": [UUID(int=i) for i in range(3)],
}


@pytest.mark.parametrize("kind", LABELS)
def test_load_preserves_labels_of_any_scalar_type(kind, path):
    class_indices = np.arange(30) // 10
    X, y = np.eye(3)[class_indices], pd.Series(LABELS[kind]).iloc[class_indices]
    model = RVFLClassifier(n_hidden=4).fit(X, y)
    model.save(path)
    for estimator in (model, load(path), load(path).partial_fit(X, y).forget(X[:5], y[:5])):
        assert repr(pd.Series(estimator.predict(X)).tolist()) == repr(y.tolist())
        assert len(estimator.classes_) == 3
        assert estimator.score(X, y.iloc[::-1], class_indices + 1) == pytest.approx(1 / 3)


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_save_stores_generator_as_next_seed(generator, path):
    model = ELMRegressor(n_hidden=8, random_state=generator(1))
    X, y = make_numeric_data(model, 40)
    model.fit(X, y).save(path)
    assert_same_predictions(load(path), model, X)
    assert_same_predictions(load(path).fit(X, y), model.fit(X, y), X)


@pytest.mark.parametrize("weights", [CAWI("t", "normal", 0.3), np.arange(12.0).reshape(3, 4).T])
def test_loaded_parameters_refit_same_model(weights, path):
    model = ELMRegressor(n_hidden=8, weights=weights, alpha=0.5, random_state=3)
    X, y = make_numeric_data(model, 40)
    model.fit(X, y).save(path)
    assert_same_predictions(clone(load(path)).fit(X, y), model, X)


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]])
def test_load_preserves_class_weight_mapping(labels, path, rng):
    X = rng.normal(size=(40, 2))
    y = np.where(X[:, 0] > 0, *labels)
    class_weight = dict(zip(labels, [1, 2.5], strict=True))
    model = UlmusClassifier(class_weight=class_weight, effort=1).fit(X, y)
    model.save(path)
    assert load(path).class_weight == class_weight
    assert_same_predictions(load(path), model, X)


def test_load_preserves_target_names(path, rng):
    X, Y = rng.normal(size=(40, 2)), pd.DataFrame(rng.normal(size=(40, 2)), columns=["b", "a"])
    model = ELMRegressor(n_hidden=8, alpha=1.0).fit(X, Y)
    model.save(path)
    assert load(path).target_names_ == ("b", "a")
    assert_same_predictions(load(path), model, X)


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:100], id="truncated header"),
        pytest.param(lambda content: content[:-1], id="truncated by one byte"),
        pytest.param(lambda content: content[:-1] + bytes([content[-1] ^ 1]), id="one bit flipped"),
        pytest.param(lambda content: content.replace(b"relu", b"tanh"), id="header edited"),
        pytest.param(lambda content: b"age,income\n40,50000\n", id="a table"),
    ],
)
def test_load_rejects_damaged_file(saved_model, path, corrupt):
    path.write_bytes(corrupt(path.read_bytes()))
    error = get_load_error(path)
    assert (error.code, error.values["path"]) == ("invalid_model_file", path)


def test_load_rejects_other_safetensors_file(path):
    save_file({"weight": np.eye(2)}, path)
    assert get_load_error(path).code == "invalid_model_file"


def test_load_rejects_newer_format(saved_model, path):
    arrays = {name: array.copy() for name, array in load_file(path).items()}
    save_file(arrays, path, metadata={"ulmus": json.dumps(read_header(path) | {"format": 999})})
    error = get_load_error(path)
    assert (error.code, error.values["actual"]) == ("newer_model_format", 999)


def test_load_names_missing_file(path):
    with pytest.raises(FileNotFoundError, match=r"model\.ulmus"):
        load(path)


def test_failed_save_keeps_existing_file(saved_model, path):
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        clone(saved_model).save(path)
    with pytest.raises(InputError) as raised:
        saved_model.set_params(random_state=object()).save(path)
    assert raised.value.code == "unsupported_value"
    assert raised.value.values["path"] == "estimator.random_state"
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
