import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.forecast.factories import make_panel, make_weekly_pattern
from tests.forecast.reference import forecast_arima, forecast_smoothing
from ulmus.forecast.members import _jit
from ulmus.forecast.members.local import Arima, ExponentialSmoothing, SeasonalNaive
from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.scaling import Scaling
from ulmus.timeseries.panel import Windows

SMOOTHING_GRID = _jit._LEVEL_RATES, _jit._TREND_RATES, _jit._DAMPING_FACTORS


def forecast_series(member, values, horizon):
    """Forecast `values`, placed between other values that the member must not read."""
    panel = make_panel([np.arange(9.0), np.append(values, [900.0, -900.0])])
    data = SeriesPreprocessor(
        member.season, 0, Scaling.fit(panel, 1), None, panel.lengths
    ).transform(panel)
    window = Windows(np.array([1]), np.array([len(values)]))
    return data.inverse_transform(window, member.forecast(data, window, horizon))[0]


@pytest.mark.parametrize("n", [1, 5, 30, 100])
@pytest.mark.parametrize("method", ["smoothing", "theta", "damped"])
def test_smoothing_matches_reference(method, n, rng):
    values = 50 + rng.normal(0.3, 1, n).cumsum() + rng.normal(size=n)
    assert_allclose(
        forecast_series(ExponentialSmoothing(method, 1), values, 6),
        forecast_smoothing(values, 6, method, *SMOOTHING_GRID),
    )


@pytest.mark.parametrize("shift", [0, -40], ids=["multiplicative", "additive"])
@pytest.mark.parametrize("season", [7, 14])
def test_smoothing_restores_season_in_phase(season, shift):
    values = make_weekly_pattern(62) + shift
    assert_allclose(
        forecast_series(ExponentialSmoothing("theta", season), values[:53], 9),
        values[53:],
        atol=1e-4,
    )


def test_smoothing_uses_multiplicative_season_for_positive_series():
    values = make_weekly_pattern(77) * np.linspace(1, 3, 77)
    assert_allclose(
        forecast_series(ExponentialSmoothing("damped", 7), values[:70], 7), values[70:], rtol=0.05
    )


@pytest.mark.parametrize("average", [np.mean, np.median])
def test_seasonal_naive_averages_last_seasons(average, rng):
    values = rng.normal(size=23)
    expected = np.resize(average(values[-12:].reshape(3, 4), axis=0), 6)
    assert_allclose(forecast_series(SeasonalNaive(4, 3, average is np.median), values, 6), expected)


def test_seasonal_naive_repeats_last_value_within_first_season():
    assert_allclose(forecast_series(SeasonalNaive(7), [3.0, 5.0], 3), [5, 5, 5])


@pytest.mark.parametrize("shift", [0, -210], ids=["positive", "signed"])
@pytest.mark.parametrize("reverting", [False, True])
@pytest.mark.parametrize(("season", "n"), [(1, 6), (1, 40), (4, 9), (7, 66)])
def test_arima_matches_reference(season, n, reverting, shift, rng):
    values = 200 + rng.normal(0, 3, n).cumsum() + np.resize(rng.normal(0, 9, season), n) + shift
    values[0] = 190 + shift
    grid = _jit._MA_COEFS, _jit._SEASONAL_MA_COEFS
    expected = forecast_arima(values, 9, season, [0.6, 0.9] if reverting else [1], *grid)
    assert_allclose(forecast_series(Arima(season, reverting), values, 9), expected, rtol=1e-6)


def test_arima_continues_exponentially_growing_season():
    values = make_weekly_pattern(77) * 1.03 ** np.arange(77)
    assert_allclose(forecast_series(Arima(7, False), values[:63], 14), values[63:], rtol=1e-4)


def test_arima_handles_likelihood_underflow(rng):
    values = np.resize(rng.uniform(50, 90, 48), 490) * 1.002 ** np.arange(490)
    assert_allclose(forecast_series(Arima(48, False), values[:480], 10), values[480:], rtol=1e-4)
