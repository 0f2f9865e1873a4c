import numpy as np
import pandas as pd
import pytest

from ulmus import Forecaster
from ulmus.messages import InputError
from ulmus.report import plot_forecast
from ulmus.report.forecast_data import iter_forecast_data

UNSAFE_TEXT = "$\\no{$ \x1b"


@pytest.fixture(scope="module")
def model():
    """Twelve rising waves, each larger than the one before."""
    steps = np.arange(90)
    wave = 20 + steps / 5 + 5 * np.sin(2 * np.pi * steps / 7)
    names = [*(f"s{number}" for number in range(11)), UNSAFE_TEXT]
    frame = pd.DataFrame({name: size * wave for size, name in enumerate(names, 1)})
    frame["day"] = pd.date_range("2024-01-01", periods=90)
    return Forecaster(7, backbone="linear", lookback=14, continuation=None).fit(frame)


def get_titles(figure):
    return [axes.get_title("left") for axes in figure.axes[::2]]


def test_plot_forecast_titles_largest_series_literally(model, tmp_path):
    figure = plot_forecast(model, tmp_path / "f.png", series=2)
    assert get_titles(figure) == ["s10", "$\\no{$ \\x1b"]
    assert "largest 2 of 12" in figure.get_suptitle()
    assert [path.name for path in tmp_path.iterdir()] == ["f.png"]


def test_plot_forecast_lines_match_predictions(model):
    axes = plot_forecast(model, series=["s3"], level=80).axes[0]
    drawn = {line.get_label(): line.get_ydata() for line in axes.lines}
    expected = model.predict().query("series == 's3'")["forecast"]
    np.testing.assert_allclose(drawn["Forecast"][1:], expected)
    assert [band.get_label() for band in axes.collections] == ["80 % interval"]


def test_neighbours_are_rescaled_to_last_window(model):
    (data,) = iter_forecast_data(model, model.predict(), np.array([0]), [])
    best = data.neighbours[0]
    before = best.values[best.steps <= 0]
    np.testing.assert_allclose(before, data.history[-len(before) :], rtol=0.02)


def test_plot_forecast_omits_intervals_of_short_history():
    model = Forecaster(2).fit(pd.Series([1.0, 3.0, 2.0, 4.0, 3.0]))
    assert not plot_forecast(model).axes[0].collections


@pytest.mark.parametrize(
    ("series", "code", "message"),
    [
        (["s99"], "unknown_series", "s99"),
        (0, "invalid_parameter", "1 to 24"),
        ([], "invalid_parameter", "1 to 24"),
    ],
)
def test_plot_forecast_rejects_invalid_series(model, series, code, message):
    with pytest.raises(InputError, match=message) as raised:
        plot_forecast(model, series=series)
    assert raised.value.code == code


@pytest.mark.parametrize(("horizon", "bin_size"), [(7, 1), (91, 7)])
def test_neighbours_of_long_horizon_are_weekly_means(horizon, bin_size):
    steps = np.arange(800)
    wave = 20 + steps / 50 + 5 * np.sin(2 * np.pi * steps / 7)
    model = Forecaster(horizon, backbone="linear", continuation=None)
    model.fit(pd.Series(wave, pd.date_range("2024-01-01", periods=800)))
    past, future = plot_forecast(model).axes[1].lines[-3:-1]
    expected = model.predict()["forecast"].to_numpy().reshape(-1, bin_size).mean(axis=1)
    np.testing.assert_allclose(future.get_ydata()[1:], expected)
    assert past.get_ydata()[0] == pytest.approx(wave[-bin_size:].mean())
