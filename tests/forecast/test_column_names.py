"""A user's column may have the name of a result column."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from ulmus import Forecaster, backtest
from ulmus.report import plot_forecast
from ulmus.workflows import forecast_file

NAMES = ["step", "forecast", "cutoff", "lo_80", "history"]


def make_frame(time_name, id_name):
    values = np.tile([0.0, 5, 10, 0, 30, 60, 20], 12) + np.random.default_rng(0).normal(size=84)
    return pd.DataFrame({id_name: "a", time_name: pd.date_range("2024", periods=84), "y": values})


def make_model():
    return Forecaster(3, backbone="linear", lookback=7, continuation=None)


def collect_tables(time_name, id_name):
    frame = make_frame(time_name, id_name)
    model = make_model().fit(frame, time_col=time_name, id_col=id_name)
    result = backtest(model, frame, level=80)
    tables = [model.predict(80), model.explain(), model.summary(), model.look_alikes()]
    return [*tables, result.forecasts(), result.metrics_by("id")]


@pytest.fixture(scope="module")
def expected_tables():
    return collect_tables("ds", "unique_id")


@pytest.mark.parametrize("index", range(len(NAMES)), ids=NAMES)
def test_colliding_time_and_id_names_get_a_suffix(index, expected_tables):
    time_name, id_name = NAMES[index], NAMES[index - 1]
    for table, expected in zip(collect_tables(time_name, id_name), expected_tables, strict=True):
        names = {
            "ds": f"{time_name}_time" if time_name in expected else time_name,
            "unique_id": f"{id_name}_id" if id_name in expected else id_name,
        }
        assert_frame_equal(table, expected.rename(columns=names))


def test_colliding_covariate_names_get_a_suffix():
    names = ["history", "history_effect", "series"]
    frame = make_frame("ds", "unique_id").drop(columns="unique_id")
    frame[names] = np.random.default_rng(1).normal(size=(len(frame), 3))
    table = make_model().fit(frame, past=names).explain()
    effects = ["history_effect", "history_effect_effect", "series_effect"]
    assert table.columns.tolist() == ["series", "ds", "history", "calendar", "forecast", *effects]


def test_plot_accepts_colliding_names():
    model = make_model().fit(make_frame("step", "rank"), id_col="rank")
    assert len(plot_forecast(model).axes[1].get_legend().get_texts()) > 0


def test_forecast_file_writes_a_colliding_time_column_as_dates(tmp_path):
    make_frame("forecast", "cutoff").to_csv(tmp_path / "in.csv", index=False)
    forecast_file(tmp_path / "in.csv", make_model(), id_col="cutoff", output=tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.columns.tolist() == ["cutoff", "forecast_time", "forecast"]
    assert table["forecast_time"][0] == "2024-03-25"
