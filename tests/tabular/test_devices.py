"""The GPU code paths, run on PyTorch tensors in host memory."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.base import clone, is_regressor

from tests.tabular.assertions import assert_input_error
from tests.tabular.conftest import FAMILY
from ulmus import ELMClassifier, ELMRegressor, RVFLRegressor, load
from ulmus.blocks import devices
from ulmus.features import ACTIVATIONS

TENSOR_DEVICE = "cpu:0"


@pytest.fixture(autouse=True)
def transfers(monkeypatch):
    """Forbid implicit conversion to NumPy, as a GPU does, and record the transferred shapes."""
    shapes = []
    to_cpu = torch.Tensor.cpu
    monkeypatch.setattr(
        torch.Tensor, "__array__", lambda *_, **__: pytest.fail("implicit transfer")
    )
    monkeypatch.setattr(torch.Tensor, "cpu", lambda t: shapes.append(tuple(t.shape)) or to_cpu(t))
    return shapes


def make_data(rng, n):
    X = rng.normal(size=(n, 5))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("n", "alpha"), [(30, "auto"), (300, "auto"), (300, 0.1)])
def test_device_fit_matches_numpy(rng, transfers, activation, n, alpha):
    X, y = make_data(rng, n)
    weight = rng.uniform(0.5, 2, n)
    X_test = make_data(rng, 20)[0]
    parameters = {"activation": activation, "alpha": alpha, "weights": "uniform"}
    on_host = RVFLRegressor(40, **parameters).fit(X, y, weight)
    assert not transfers
    on_device = RVFLRegressor(40, **parameters, device=TENSOR_DEVICE).fit(X, y, weight)
    assert transfers
    np.testing.assert_allclose(
        on_device.predict_interval(X_test), on_host.predict_interval(X_test), atol=1e-7
    )


def test_float32_blocks_are_summed_on_device(rng, transfers):
    X, y = make_data(rng, 70_000)
    on_host = ELMRegressor(128, weights="uniform").fit(X, y)
    on_device = ELMRegressor(128, weights="uniform", device=TENSOR_DEVICE).fit(X, y)
    assert on_device.diagnostics_.dtype == "float32"
    assert transfers.count((128,)) == 4  # the means of three blocks, and the eigenvalues
    assert transfers.count((128, 128)) == 2  # the sum, and its eigenvectors
    np.testing.assert_allclose(on_device.predict(X[:50]), on_host.predict(X[:50]), atol=1e-3)


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("network", list(filter(is_regressor, FAMILY)), ids=repr)
def test_every_network_accepts_device(rng, transfers, network, loss):
    X, y = make_data(rng, 120)
    on_host, on_device = (
        clone(network).set_params(loss=loss, device=d).fit(X, y).predict(X)
        for d in ("cpu", TENSOR_DEVICE)
    )
    assert transfers
    np.testing.assert_allclose(on_device, on_host, atol=1e-5)


def test_updates_run_on_device(rng, transfers):
    X, y = make_data(rng, 400)
    labels = np.digitize(y, [-1, 0, 1])
    on_host, on_device = (
        ELMClassifier(30, device=d).fit(X[:50], labels[:50]) for d in ("cpu", TENSOR_DEVICE)
    )
    transfers.clear()
    for model in (on_host, on_device):
        model.partial_fit(X[50:], labels[50:]).forget(X[:10], labels[:10])
    assert (30, 30) in transfers
    np.testing.assert_allclose(on_device.predict_proba(X), on_host.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("width", [1, 7, 8, 9, 21])
def test_compute_gram_by_panels_matches_full_product(rng, monkeypatch, width):
    monkeypatch.setattr(devices, "_PANEL_COLUMNS", 4)
    x = rng.normal(size=(32, width))
    product = devices.compute_gram(devices.to_device(x, TENSOR_DEVICE))
    np.testing.assert_allclose(devices.to_host(product), x.T @ x, atol=1e-12)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", None])
def test_fit_rejects_unavailable_device(rng, device):
    model = ELMRegressor(10, device=device)
    with assert_input_error("unavailable_device", device=device):
        model.fit(*make_data(rng, 50))
    assert not hasattr(model, "model_")


def test_missing_torch_error_names_install_command(rng, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"pip install 'ulmus\[torch\]'"):
        ELMRegressor(10, device="cuda").fit(*make_data(rng, 50))


def test_saved_model_loads_on_cpu(rng, tmp_path):
    X, y = make_data(rng, 100)
    model = ELMRegressor(10, device=TENSOR_DEVICE).fit(X, y)
    model.save(tmp_path / "model.ulmus")
    loaded = load(tmp_path / "model.ulmus")
    assert (model.device, loaded.device) == (TENSOR_DEVICE, "cpu")
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=1e-10)


def test_cpu_fit_imports_no_optional_dependency():
    script = (
        "import sys, numpy as np, ulmus; X = np.random.default_rng(0).normal(size=(50, 2));"
        "ulmus.ELMRegressor(10).fit(X, X[:, 0]).predict(X); print(*sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "ulmus.tabular" in result.stdout.split()
    assert not {"torch", "dask", "onnx", "array_api_compat"} & set(result.stdout.split())
