"""Forecasts after spikes, dips, outages, missing values and level shifts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.forecast.factories import concat_series, make_future_covariates, make_panel, make_series
from ulmus import Forecaster
from ulmus.forecast.cleaning import clean_panel
from ulmus.forecast.cleaning._baseline_jit import select_rank

SHAPES = {"D": (210, 7), "h": (360, 24), "W": (208, 52), "MS": (60, 12)}  # length and season
HORIZON = 7
DISTURBANCE_FACTORS = [0.0, 0.3, 4.0, 1e4, np.nan]


def draw_series(rng, length, season):
    """Return the noisy history, and the mean over the history and the horizon."""
    steps = np.arange(length + HORIZON)
    mean = 1000 + 200 * steps / length + 250 * np.sin(2 * np.pi * steps / season + rng.random())
    return mean[:length] + rng.normal(0, 20, length), mean


def disturb_series(rng, values, factor):
    """Multiply a random span, which ends before the last value, by `factor`."""
    length = int((len(values) / 4) ** rng.random())
    stop = len(values) - int((len(values) - length) ** rng.random())
    values[stop - length : stop] *= factor


def make_frame(arrays, freq="D"):
    return concat_series(*(make_series(y, i, freq, "2001-01-01") for i, y in enumerate(arrays)))


def forecast_arrays(arrays, freq="D"):
    table = Forecaster(HORIZON, continuation=None).fit(make_frame(arrays, freq)).predict()
    return table["forecast"].to_numpy().reshape(-1, HORIZON)


def test_two_day_spike_does_not_move_forecast(rng):
    values = rng.normal(1000, 30, 400)
    values[-32:-30] = 4000, 3000
    assert_allclose(forecast_arrays([values]), 1000, atol=30)


@pytest.mark.parametrize("freq", SHAPES)
def test_forecast_keeps_level_season_and_trend_after_any_disturbance(freq):
    rng = np.random.default_rng(0)
    arrays, means = zip(*(draw_series(rng, *SHAPES[freq]) for _ in range(10)), strict=True)
    for values, factor in zip(arrays, 2 * DISTURBANCE_FACTORS, strict=True):
        disturb_series(rng, values, factor)
    assert_allclose(forecast_arrays(arrays, freq), np.array(means)[:, -HORIZON:], atol=100)


@pytest.mark.parametrize("freq", ["D", "MS"])
def test_forecast_follows_additive_and_proportional_level_shifts(freq):
    rng = np.random.default_rng(0)
    arrays, expected = [], []
    for age in (SHAPES[freq][1] // 2 + 1, 10, 30):  # half a season shows the kind of shift
        for shift, factor in [(2000, 1), (-500, 1), (0, 3), (0, 0.2), (0, 0)]:
            values, mean = draw_series(rng, *SHAPES[freq])
            values[-age:] = shift + factor * values[-age:]
            arrays.append(values)
            expected.append(shift + factor * mean[-HORIZON:])
    errors = np.abs(forecast_arrays(arrays, freq) - expected).mean(axis=1)
    assert (errors <= 0.12 * np.mean(expected, axis=1) + 1e-6).all()


def test_update_and_history_ignore_disturbance(rng):
    values, mean = draw_series(rng, 210, 7)
    values[-20:-3] = 0
    frame = make_frame([values])
    model = Forecaster(HORIZON, continuation=None).fit(frame[:180])
    assert_allclose(model.predict(history=frame)["forecast"], mean[-HORIZON:], atol=60)
    for stop in range(185, 211, 5):
        model.update(frame[:stop])
    assert_allclose(model.predict()["forecast"], mean[-HORIZON:], atol=60)


def test_forecast_of_counts_recovers_after_stock_out(rng):
    values = rng.poisson(6, 200).astype(float)
    values[-25:-4] = 0
    assert forecast_arrays([values]).mean() == pytest.approx(6, abs=1.5)


def test_outlier_does_not_bias_covariate_effect(rng):
    promotion = (rng.random(200) < 0.1) * 1.0
    values = rng.normal(100, 2, 200) + 50 * promotion
    values[np.flatnonzero(promotion)[5]] = 1e6
    frame = make_series(values, promotion=promotion)
    model = Forecaster(2, continuation=None).fit(frame, known="promotion")
    table = model.predict(future=make_future_covariates(frame, 2, promotion=[0, 1]))
    assert_allclose(table["forecast"], [100, 150], atol=4)


def test_spike_is_not_repeated_a_year_later(rng):
    values = rng.normal(1000, 30, 900)
    values[-362] = 1e6
    assert_allclose(forecast_arrays([values]), 1000, atol=40)


def test_spike_does_not_hide_season_on_integer_axis(rng):
    values, mean = draw_series(rng, 150, 10)
    values[70] = 1e5
    table = Forecaster(HORIZON).fit(pd.DataFrame({"ds": np.arange(150), "y": values})).predict()
    assert_allclose(table["forecast"], mean[-HORIZON:], atol=60)


@pytest.mark.parametrize("missing", [slice(58, 59), slice(56, 59), slice(30, 58)])
def test_forecast_continues_trend_over_missing_values(missing):
    values = np.arange(100.0, 160.0)
    values[missing] = np.nan
    assert_allclose(forecast_arrays([values], "MS")[0], np.arange(160, 160 + HORIZON), atol=0.5)


def test_imputed_values_follow_trend_and_season():
    expected = 100 + 2 * np.arange(84.0) + np.resize([0, 5, 9, 2, 30, 40, 1], 84)
    values = expected.copy()
    values[[20, 31, 32, *range(60, 80), 83]] = np.nan
    panel = make_panel([values])
    assert_allclose(clean_panel(panel, panel.lengths, 7).imputed, expected)


def test_cleaning_keeps_noise_intermittent_demand_and_frequent_peaks(rng):
    peaks = rng.normal(100, 3, 300) + 200 * (rng.random(300) < 0.1)
    panel = make_panel([rng.normal(size=300), 1.0 * rng.poisson(0.3, 300), peaks])
    assert_array_equal(clean_panel(panel, panel.lengths, 7).values, panel.values)


@pytest.mark.parametrize("seed", range(10))
def test_cleaning_does_not_depend_on_later_values(seed):
    rng = np.random.default_rng(seed)
    values, _ = draw_series(rng, 160, 7)
    for factor in rng.choice(DISTURBANCE_FACTORS, 4):
        disturb_series(rng, values, factor)
    values[rng.integers(90, 150) :] *= 2
    train_lengths = rng.integers(90, 150, 1)
    full = clean_panel(make_panel([values]), train_lengths, 7)
    for origin in range(train_lengths[0], len(values)):
        truncated = clean_panel(make_panel([values[:origin]]), train_lengths, 7)
        for name, actual in vars(truncated).items():
            assert_array_equal(actual, getattr(full, name)[:origin])


def test_select_rank_matches_sorting(rng):
    values = 1.0 * rng.integers(10, size=30)
    assert [select_rank(values.copy(), rank) for rank in range(30)] == sorted(values)
