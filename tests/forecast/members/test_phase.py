"""The phase model's readout and updates, and the far horizons that it serves."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.forecast.factories import (
    concat_series,
    make_series,
    make_shop_panel,
    preprocess_history,
    select_before_day,
)
from tests.ridge.reference import fit_ridge
from ulmus import Forecaster
from ulmus.forecast import defaults
from ulmus.forecast.members.phase import PhaseModel
from ulmus.timeseries.panel import Windows


def get_phase_model(forecaster):
    [member] = [m for m in forecaster.model_.model.members if isinstance(m, PhaseModel)]
    return member


def build_reference_rows(member, data, old_length):
    """Return the features, targets and weight of each origin's rows, one origin at a time."""
    rows = []
    for series, length in enumerate(data.panel.lengths):
        for origin in range(max(member.first_origin, old_length - member.horizon), length):
            window = Windows(np.array([series]), np.array([origin]))
            block = member.build_training_block(data, window, np.full(3, old_length))
            rows += zip(block.features, block.targets, block.weight, strict=True)
    return rows


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_update_equals_ridge_fit_on_all_rows(loss):
    frame = make_shop_panel(40)
    model = Forecaster(3, loss=loss).fit(select_before_day(frame, 32))
    old_rows = build_reference_rows(get_phase_model(model), preprocess_history(model), 0)
    member = get_phase_model(model.update(frame))
    new_rows = build_reference_rows(member, preprocess_history(model), 32)
    assert len(new_rows) == 3 * 8 * 3  # series, new points, steps
    alpha = member.readout.alpha
    penalty = (0 * old_rows[0][0], np.zeros(2), alpha * defaults.PHASE_INTERCEPT_PENALTY)
    columns = zip(*old_rows, *new_rows, penalty, strict=True)
    H, Y, w = (np.array(column, float) for column in columns)
    coef, intercept = fit_ridge(H, Y, w, alpha)
    assert_allclose(member.readout(H), H @ coef + intercept, atol=1e-5)


def test_readout_pools_a_pattern_that_no_single_series_reveals(rng):
    mean = 10 + np.resize([0, 0.5, -0.5, 0, 1, -1, 0], 42)
    frame = concat_series(*(make_series(rng.normal(mean[:35]), i) for i in range(150)))
    model = Forecaster(7).fit(frame)
    member, data = get_phase_model(model), preprocess_history(model)
    windows = Windows.from_lengths(data.panel.lengths)
    with_readout, without = (
        np.abs(data.inverse_transform(windows, each.forecast(data, windows, 7)) - mean[35:]).mean()
        for each in (member, replace(member, readout=None))
    )
    assert with_readout < 0.7 * without


@pytest.mark.parametrize("length", [500, 730])
def test_yearly_season_is_forecast_from_little_history(length, rng):
    time = np.arange(length + 365)
    mean = 100 + 30 * np.sin(2 * np.pi * time / 365.25 + 1) + 10 * (time % 7 > 4)
    values = mean + rng.normal(0, 3, len(time))
    forecast = Forecaster(365).fit(make_series(values[:length])).predict()["forecast"]
    last_year_mae = np.abs(values[length:] - values[length - 364 : length + 1]).mean()
    assert np.abs(forecast - values[length:]).mean() < 1.2 * last_year_mae


@pytest.mark.parametrize(
    ("freq", "length", "horizon"),
    [("D", 730, 365), ("D", 730, 730), ("D", 300, 365), ("MS", 48, 60), ("h", 720, 720)],
)
def test_steady_trend_is_not_halved_beyond_the_length_of_the_history(freq, length, horizon, rng):
    mean = 100 + 100 * np.arange(length + horizon) / length
    frame = make_series(mean[:length] + rng.normal(0, 3, length), freq=freq)
    forecast = Forecaster(horizon).fit(frame).predict()["forecast"]
    rise = mean[length:] - mean[length - 1]
    assert (np.abs(forecast - mean[length:]) < 6 + 0.4 * rise).all()
