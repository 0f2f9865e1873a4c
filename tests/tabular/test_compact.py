import pickle
from functools import cache

import numpy as np
import pytest
from sklearn.base import clone, is_regressor

import ulmus
from tests.tabular.conftest import FAMILY, NETWORKS
from tests.tabular.factories import (
    make_customer_data,
    make_numeric_data,
    make_target,
    predict_outputs,
)
from ulmus import UlmusClassifier, UlmusRegressor
from ulmus.features import kernels
from ulmus.messages import InputError
from ulmus.tabular import compact


def reload_compact(model, directory):
    model.save(directory / "compact.ulmus", compact=True)
    return ulmus.load(directory / "compact.ulmus")


@cache
def fit_portfolio(cls):
    X, values = make_customer_data(UlmusRegressor(), 500)
    y = make_target(cls(), np.sin(2 * values))  # non-linear, so that the kernels get weight
    X["town"] = [f"town {i % 25}" for i in range(500)]
    return cls(effort=2).fit(X[:400], y[:400]), X[400:], y[400:]


@pytest.fixture(params=[UlmusClassifier, UlmusRegressor])
def portfolio(request):
    return fit_portfolio(request.param)


def test_save_compact_keeps_the_results_of_a_portfolio(portfolio, tmp_path):
    model, X, _ = portfolio
    expected = predict_outputs(model, X)
    loaded = reload_compact(model, tmp_path)
    assert not model.model_.is_compact
    np.testing.assert_array_equal(predict_outputs(model, X), expected)
    np.testing.assert_allclose(predict_outputs(loaded, X), expected, atol=1e-3)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert loaded.diagnostics_ == model.diagnostics_
    # Rounding can select other reference rows, which divide the interactions differently.
    actual, expected = (each.explain(X).to_numpy() for each in (loaded, model))
    np.testing.assert_allclose(actual.sum(axis=1), expected.sum(axis=1), atol=0.02)
    assert np.corrcoef(actual[:, 1:].ravel(), expected[:, 1:].ravel())[0, 1] > 0.95
    if is_regressor(model):
        for method, argument in [("predict_interval", 80), ("predict_quantiles", [0.1, 0.7])]:
            actual, expected = (getattr(each, method)(X, argument) for each in (loaded, model))
            np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("model", NETWORKS[-2:] + FAMILY, ids=lambda model: type(model).__name__)
def test_save_compact_keeps_the_results_of_a_network(model, tmp_path):
    X, y = make_numeric_data(model, 150)
    model = clone(model).fit(X[:100], y[:100])
    loaded = reload_compact(model, tmp_path)
    np.testing.assert_allclose(predict_outputs(loaded, X), predict_outputs(model, X), atol=2e-3)
    assert loaded.diagnostics_ == model.diagnostics_


def test_save_compact_keeps_a_model_monotonic(tmp_path):
    X, y = make_numeric_data(UlmusRegressor(), 200)
    model = UlmusRegressor(effort=1, monotonic={1: 1}).fit(X, y)
    loaded = reload_compact(model, tmp_path)
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=2e-3)
    rows = np.repeat(X[:20], 50, axis=0)
    rows[:, 1] = np.tile(np.linspace(-4, 4, 50), 20)
    assert np.diff(loaded.predict(rows).reshape(20, 50)).min() >= 0


def test_load_compact_factorises_nothing(portfolio, tmp_path, monkeypatch):
    model, X, _ = portfolio
    model.save(tmp_path / "full.ulmus")
    model.save(tmp_path / "compact.ulmus", compact=True)
    assert (tmp_path / "compact.ulmus").stat().st_size < (
        tmp_path / "full.ulmus"
    ).stat().st_size / 10
    monkeypatch.delattr(kernels, "compute_cholesky")
    ulmus.load(tmp_path / "compact.ulmus").predict(X)
    with pytest.raises(NameError):
        ulmus.load(tmp_path / "full.ulmus").predict(X)


def test_save_of_a_compact_model_writes_the_same_file(portfolio, tmp_path):
    model, X, _ = portfolio
    loaded = reload_compact(model, tmp_path)
    copied = pickle.loads(pickle.dumps(loaded))
    np.testing.assert_array_equal(copied.predict(X), loaded.predict(X))
    for is_compact in (False, True):
        copied.save(tmp_path / "again.ulmus", compact=is_compact)
        assert (tmp_path / "again.ulmus").read_bytes() == (tmp_path / "compact.ulmus").read_bytes()


def test_compact_model_rejects_updates_but_can_be_fitted_again(portfolio, tmp_path):
    model, X, y = portfolio
    loaded = reload_compact(model, tmp_path)
    for method, arguments in [
        (loaded.partial_fit, (X, y)),
        (loaded.forget, (X, y)),
        (loaded.merge, (model,)),
        (loaded.empty_copy, ()),
        (model.merge, (loaded,)),
    ]:
        with pytest.raises(InputError) as raised:
            method(*arguments)
        assert raised.value.code == "compact_model"
        assert raised.value.values["method"] == method.__name__
    assert not loaded.fit(X, y).partial_fit(X, y).model_.is_compact


def test_save_compact_rounds_a_large_model_more_coarsely(tmp_path, monkeypatch, rng):
    X = rng.normal(size=(3000, 60))
    y = np.sin(X.sum(axis=1) / 6) + 0.3 * rng.normal(size=3000)
    model = UlmusRegressor(effort=1).fit(X[:1000], y[:1000])
    reload_compact(model, tmp_path)
    fine_size = (tmp_path / "compact.ulmus").stat().st_size
    monkeypatch.setattr(compact, "_MAX_FILE_BYTES", 0)
    loaded = reload_compact(model, tmp_path)
    assert (tmp_path / "compact.ulmus").stat().st_size < 0.8 * fine_size
    errors = [np.linalg.norm(each.predict(X[1000:]) - y[1000:]) for each in (loaded, model)]
    assert errors[0] == pytest.approx(errors[1], rel=0.002)
