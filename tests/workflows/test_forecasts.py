import numpy as np
import pandas as pd
import pytest

from ulmus import Forecaster, workflows
from ulmus.messages import InputError


def make_forecaster():
    return Forecaster(3, backbone="linear", lookback=7, continuation=None)


def test_read_series_returns_arguments_for_fit(shops):
    data = workflows.read_series("shops.csv", id_col="shop")
    assert data.frame["shop"].unique().tolist() == ["1.1", "1.10"]
    assert len(make_forecaster().fit(data.frame, **data.arguments).predict()) == 6
    assert "time_range" in [note.code for note in data.notes]


def test_forecast_file_matches_predict_file_without_printing(week, capsys):
    result = workflows.forecast_file("week.csv", make_forecaster(), level=80, save="m")
    np.testing.assert_allclose(result.forecasts["forecast"], [10, 20, 30], atol=1)
    assert result.forecasts["day"][0] == pd.Timestamp("2024-03-11")
    assert [result.notes[0].code, result.notes[-1].code] == ["read_file", "saved_file"]
    pd.testing.assert_frame_equal(
        workflows.predict_file("m", level=80).predictions, result.forecasts
    )
    assert capsys.readouterr() == ("", "")


def test_backtest_file_returns_backtest(week):
    result = workflows.backtest_file("week.csv", make_forecaster(), n_windows=2)
    assert result.backtest.n_windows == 2
    assert any("(retrain='never')" in note.message for note in result.notes)


@pytest.mark.parametrize(
    ("model", "arguments", "code"),
    [
        (Forecaster(0), {}, "invalid_parameter"),
        (3, {}, "invalid_parameter"),
        (Forecaster(3), {"future": "plan.csv"}, "future_without_known"),
        (Forecaster(3), {"save": "f.png", "plot": "f.png"}, "duplicate_output"),
    ],
)
def test_forecast_file_validates_arguments_before_reading(ulmus, model, arguments, code):
    with pytest.raises(InputError) as raised:
        workflows.forecast_file("absent.csv", model, **arguments)
    assert raised.value.code == code
