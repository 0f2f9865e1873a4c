import numpy as np
import pytest
import torch

from tests.deep.factories import (
    LinearModule,
    make_kupbi_forecaster,
    make_sine_frame,
    parametrize_networks,
    predict_values,
)
from ulmus import load
from ulmus.messages import InputError

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def fit_without_dropout(name, device):
    """Fit with dropout disabled, because its random masks differ between devices."""
    model = make_kupbi_forecaster(
        name, device=device, closed_form="both", epochs=2, learning_rate=1e-3
    )
    if "backbone__dropout" in model.get_params():
        model.set_params(backbone__dropout=0.0)
    return model.fit(make_sine_frame())


@requires_gpu
@parametrize_networks
def test_gpu_training_is_deterministic_and_matches_cpu(name):
    gpu_forecasts = predict_values(fit_without_dropout(name, "cuda"))
    np.testing.assert_array_equal(predict_values(fit_without_dropout(name, "cuda")), gpu_forecasts)
    np.testing.assert_allclose(
        predict_values(fit_without_dropout(name, "cpu")), gpu_forecasts, rtol=1e-3, atol=5e-3
    )


@requires_gpu
@parametrize_networks
def test_gpu_model_forecasts_without_gpu(name, tmp_path, monkeypatch):
    model = make_kupbi_forecaster(name, device="cuda").fit(make_sine_frame())
    expected = predict_values(model)
    model.save(tmp_path / "model.ulmus")
    monkeypatch.setattr("ulmus.deep.network.is_device_available", lambda name: name == "cpu")
    loaded = load(tmp_path / "model.ulmus", module=LinearModule() if name == "Custom" else None)
    np.testing.assert_allclose(predict_values(loaded), expected, rtol=1e-5, atol=1e-5)


def test_forecast_falls_back_to_cpu_if_device_is_absent():
    model = make_kupbi_forecaster().fit(make_sine_frame())
    expected = predict_values(model)
    model.network_.network.device = "cuda:99"
    np.testing.assert_array_equal(predict_values(model), expected)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", None, "meta"])
def test_fit_rejects_unavailable_device(device):
    with pytest.raises(InputError) as error:
        make_kupbi_forecaster(device=device).fit(make_sine_frame())
    assert error.value.code == "unavailable_device"
    assert error.value.values["device"] == device


def test_training_ignores_default_dtype(request):
    expected = predict_values(make_kupbi_forecaster().fit(make_sine_frame()))
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    actual = predict_values(make_kupbi_forecaster().fit(make_sine_frame()))
    np.testing.assert_array_equal(actual, expected)
    assert torch.get_default_dtype() == torch.float64
