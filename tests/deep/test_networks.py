"""Properties that every network must have."""

from functools import cache

import numpy as np
import pytest
import torch

from tests.deep.factories import (
    HORIZON,
    SMALL_NETWORKS,
    LinearModule,
    make_forecaster,
    make_kupbi_forecaster,
    make_sine_frame,
    parametrize_networks,
    predict_values,
)
from ulmus import KUPBI, Forecaster, backtest, load
from ulmus.forecast.distribution import ForecastDistribution
from ulmus.timeseries.panel import Windows


@cache
def get_fitted_model(name):
    return make_kupbi_forecaster(name).fit(make_sine_frame())


@cache
def get_baseline_forecasts(name):
    return predict_values(make_forecaster(name).fit(make_sine_frame()))


@parametrize_networks
@pytest.mark.parametrize(
    "continuation", [KUPBI(main_weight=1), KUPBI(gate=1)], ids=["weight", "gate"]
)
def test_disabled_proxy_equals_backbone_without_kupbi(name, continuation):
    np.testing.assert_allclose(
        predict_values(make_forecaster(name, continuation).fit(make_sine_frame())),
        get_baseline_forecasts(name),
        1e-6,
    )


@parametrize_networks
def test_proxy_changes_forecast(name):
    assert (
        np.abs(predict_values(get_fitted_model(name)) - get_baseline_forecasts(name)).max() > 0.01
    )


@parametrize_networks
def test_training_updates_gates(name):
    for dynamic in [False] if name == "Custom" else [False, True]:
        model = (
            make_kupbi_forecaster(name, dynamic_gate=True).fit(make_sine_frame())
            if dynamic
            else get_fitted_model(name)
        )
        state = model.network_.module().state_dict()
        gates = [value for key, value in state.items() if key.endswith("fusion.weight")]
        assert gates and all(gate.abs().max() > 1e-3 for gate in gates)


@parametrize_networks
def test_forecast_is_independent_of_batch(name):
    state = get_fitted_model(name).model_
    data = state.model.preprocessor.transform(state.history.panel)
    windows = Windows.from_ranges(np.array([24, 24]), np.array([181, 181]))
    batched = ForecastDistribution.from_model(state.model, data, windows).forecasts
    for i in (0, 100, 200, len(windows) - 1):
        single = ForecastDistribution.from_model(state.model, data, windows[i : i + 1]).forecasts
        np.testing.assert_allclose(single[0], batched[i], rtol=1e-5, atol=1e-5)


@parametrize_networks
def test_gradient_descent_fits_sine_wave(name):
    frame = make_sine_frame(240, noise=0)
    model = make_kupbi_forecaster(name, epochs=12, decay=0.9, batch_size=32).fit(frame[:-HORIZON])
    errors = predict_values(model).reshape(2, HORIZON) - frame[-HORIZON:][["a", "b"]].to_numpy().T
    assert np.abs(errors / [[1], [10]]).mean() < 0.1  # forecasting the mean gives 0.62


@parametrize_networks
def test_network_round_trips_through_model_file(name, tmp_path):
    get_fitted_model(name).save(tmp_path / "model.ulmus")
    loaded = load(tmp_path / "model.ulmus", module=LinearModule() if name == "Custom" else None)
    assert loaded.predict(80).equals(get_fitted_model(name).predict(80))
    assert loaded.blend_ == {f"{name} (lookback 24) with KUP-BI": 1.0}
    np.testing.assert_array_equal(
        predict_values(loaded.fit(make_sine_frame())), predict_values(get_fitted_model(name))
    )


@parametrize_networks
def test_backtest_covers_every_window_without_leakage(name):
    frame = make_sine_frame()
    changed = make_sine_frame()
    changed.loc[165:, ["a", "b"]] *= -3
    original_table, changed_table = (
        backtest(
            make_kupbi_forecaster(name), data, start=frame["time"][150], step_size=1
        ).forecasts()
        for data in (frame, changed)
    )
    assert len(original_table) == 2 * (30 - HORIZON + 1) * HORIZON
    is_before_change = original_table["cutoff"] < frame["time"][165]
    np.testing.assert_array_equal(
        original_table["forecast"][is_before_change], changed_table["forecast"][is_before_change]
    )
    assert (
        original_table["forecast"][~is_before_change]
        != changed_table["forecast"][~is_before_change]
    ).mean() > 0.9


@pytest.mark.parametrize("name", list(SMALL_NETWORKS)[:4])
def test_default_parameters_handle_minimal_series_and_horizon(name):
    network = type(SMALL_NETWORKS[name]())(epochs=1)
    model = Forecaster(1, backbone=network).fit(make_sine_frame(12)[["time", "a"]])
    assert np.abs(predict_values(model)).max() < 5
    assert model.summary()["method"].str.startswith(name).all()


def test_training_depends_only_on_seed_and_preserves_torch_rng():
    torch.manual_seed(1)
    state = torch.get_rng_state()
    with torch.no_grad():
        same_seed = predict_values(make_kupbi_forecaster("PatchTST").fit(make_sine_frame()))
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(same_seed, predict_values(get_fitted_model("PatchTST")))
    other_seed = make_kupbi_forecaster("PatchTST").set_params(random_state=1).fit(make_sine_frame())
    assert (predict_values(other_seed) != same_seed).all()
