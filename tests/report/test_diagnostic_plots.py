import numpy as np
import pandas as pd
import pytest

from tests.forecast.factories import concat_series, make_noisy_pattern, make_series
from tests.report.test_pages import extract_text
from ulmus import Forecaster
from ulmus.forecast.effects import EffectSource
from ulmus.forecast.event_summary import EventSummary
from ulmus.report import anomaly_data, forecast_report, plot_anomalies, plot_components
from ulmus.report.anomaly_data import AnomalySample
from ulmus.report.forecast_data import iter_forecast_data

COLUMNS = {"id_col": ["store", "item"], "time_col": "ds", "target_col": "y"}
KEYS = [("north", "rice"), ("north", "tea"), ("south", "rice"), ("south", "tea")]


@pytest.fixture(scope="module")
def frame():
    """Four series of increasing level. The second has a spike on 2024-03-31."""
    frames = [
        make_series(100 * (i + 1) + make_noisy_pattern(120, i)).assign(store=store, item=item)
        for i, (store, item) in enumerate(KEYS)
    ]
    frames[1].loc[90, "y"] = 777
    return concat_series(*frames).drop(columns="unique_id")


@pytest.fixture(scope="module")
def model(frame):
    return Forecaster(7, backbone="linear", continuation=None).fit(frame, **COLUMNS)


def test_plot_anomalies_marks_rows_of_detect_anomalies(model):
    (axes,) = plot_anomalies(model, level=95, series=["north / tea"]).axes
    expected = model.detect_anomalies(level=95).query("store == 'north' and item == 'tea'")
    (line,) = (line for line in axes.lines if line.get_label() == "Anomaly")
    assert 777 in line.get_ydata()
    np.testing.assert_array_equal(line.get_ydata(), expected["actual"])
    np.testing.assert_array_equal(line.get_xdata(), expected["ds"])


@pytest.mark.parametrize(("max_points", "series"), [(250, [1, 3]), (70, [1])])
def test_anomaly_sample_is_bounded(model, monkeypatch, max_points, series):
    monkeypatch.setattr(anomaly_data, "MAX_POINTS", max_points)
    sample = AnomalySample.from_fitted(model.model_, np.array([1]), 99)
    assert sample.series.tolist() == series
    assert len(sample.values.panel.values) <= max_points
    record = sample.list_records(sample.ranked_rows)[0]
    assert (record["name"], record["time"], record["numbers"][0]) == (
        "north / tea",
        "2024-03-31",
        777,
    )


def test_plot_components_draws_columns_of_explain(model):
    figure = plot_components(model, series="south / tea")
    drawn = {axes.get_title("left"): axes.lines[0].get_ydata() for axes in figure.axes}
    expected = model.explain(components=True).query("store == 'south' and item == 'tea'")
    assert list(drawn) == ["forecast", "trend", "seasonal", "remainder"]
    np.testing.assert_allclose(pd.DataFrame(drawn), expected[list(drawn)])


def test_neighbours_match_all_keys(model):
    (data,) = iter_forecast_data(model, model.predict(), np.array([1]), [])
    assert data.neighbours
    assert all((np.diff(neighbour.steps) == 1).all() for neighbour in data.neighbours)


def test_forecast_report_lists_anomalies_and_events(model, monkeypatch, unsafe_text):
    summaries = [
        EventSummary(EffectSource("event", unsafe_text), 2, np.ones(4), np.full(4, np.nan)),
        EventSummary(EffectSource("holiday", "Easter"), 3, np.full(4, -5.0), np.full(4, -0.25)),
    ]
    monkeypatch.setattr("ulmus.report.forecast_sections.summarise_events", lambda _: summaries)
    monkeypatch.setattr(anomaly_data, "MAX_POINTS", 250)
    page = forecast_report(model, series=["north / tea"])
    text = extract_text(page.html)
    assert "Relative Easter holiday 3 \N{MINUS SIGN}20 \N{MINUS SIGN}25.0 %" in text
    assert "<img src=x" not in page.html
    assert "Interval north / tea 2024-03-31 777 " in text
    assert "Only 2 of 4 series were checked" in text


def test_forecast_report_totals_each_level_of_hierarchy(frame):
    model = Forecaster(7, backbone="linear", continuation=None)
    model.fit(frame, hierarchy=[[], ["store"]], **COLUMNS)
    text = extract_text(forecast_report(model, series=1).html)
    forecasts = model.predict().dropna()
    last_week = frame[frame["ds"] > frame["ds"].max() - pd.Timedelta(days=7)]
    assert f"(total) {last_week['y'].sum():,.0f} {forecasts['forecast'].sum():,.0f} " in text
    actual, expected = (each.query("store == 'south'") for each in (last_week, forecasts))
    assert f"(store: south) {actual['y'].sum():,.0f} {expected['forecast'].sum():,.0f} " in text
    assert "store 2 series. Mean MASE" in text
    assert "store, item 4 series. Mean MASE" in text
