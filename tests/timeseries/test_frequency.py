"""Inference of the time axis, and its calendar."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.timeseries.factories import (
    build_next_rows,
    expect_error,
    format_next_times,
    get_ticks,
    get_values,
    make_ramp,
    make_weekly_pattern,
    read_history,
)

# The frequency given to pandas, the expected `TimeAxis.freq` and the expected seasons.
FREQUENCIES = [
    ("250ms", "250ms", (240, 14400, 345600, 2419200)),
    ("s", "s", (60, 3600, 86400, 604800)),
    ("7min", "7min", (1440,)),
    ("30min", "30min", (48, 336)),
    ("h", "h", (24, 168)),
    ("36h", "36h", ()),
    ("D", "D", (7,)),
    ("B", "B", (5,)),
    ("bh", "h", (8, 40)),
    ("30D", "30D", ()),
    ("W-MON", "W-MON", (52,)),
    ("W-SUN", "W-SUN", (52,)),
    ("4W-WED", "4W-WED", (13,)),
    ("MS", "MS", (12,)),
    ("ME", "ME", (12,)),
    ("BME", "BME", (12,)),
    ("BMS", "BMS", (12,)),
    ("2MS", "2MS", (6,)),
    ("QS", "QS", (4,)),
    ("QE", "QE", (4,)),
    ("QS-FEB", "QS-FEB", (4,)),
    ("QE-NOV", "QE-FEB", (4,)),
    ("YS", "YS", ()),
    ("YE-JUN", "YE-JUN", ()),
    ("YE-FEB", "YE-FEB", ()),
    ("2YS-APR", "2YS-APR", ()),
]


@pytest.mark.parametrize(("freq", "name", "seasons"), FREQUENCIES)
def test_forecast_times_continue_pandas_range(freq, name, seasons):
    times = pd.date_range("1961-03-06", periods=105, freq=freq)
    history = read_history(make_ramp(times[:100]))
    assert history.axis.seasons == seasons
    assert history.axis.freq == name
    assert get_values(history) == list(range(100))
    assert build_next_rows(history, 5)["ds"].tolist() == times[100:].tolist()
    assert np.array_equal(history.axis.to_local_times(get_ticks(history)), times[:100])


@given(st.sampled_from(FREQUENCIES), st.integers(0, 2**32), st.integers(0, 20_000))
def test_axis_is_invariant_to_gaps_and_row_order(case, seed, day):
    rng = np.random.default_rng(seed)
    times = pd.date_range(pd.Timestamp("1950") + pd.Timedelta(days=day), periods=123, freq=case[0])
    absent = rng.choice(np.arange(1, 119), 6, replace=False)
    history = read_history(make_ramp(times[:120]).drop(absent).sample(frac=1, random_state=rng))
    assert get_values(history) == [None if i in absent else i for i in range(120)]
    assert build_next_rows(history, 3)["ds"].tolist() == times[120:].tolist()


@pytest.mark.parametrize("variant", ["absent", "empty", "shuffled"])
def test_weekly_pattern_keeps_its_dates(variant):
    frame = make_weekly_pattern()
    expected = frame["y"].tolist()
    if variant == "shuffled":
        frame = frame.sample(frac=1, random_state=0)
    else:
        expected[12] = expected[40] = None
        frame = frame.drop([12, 40]) if variant == "absent" else frame.assign(y=expected)
    history = read_history(frame)
    assert get_values(history) == expected
    assert format_next_times(history, 3) == ["2024-03-11", "2024-03-12", "2024-03-13"]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2024-01-01 09:00", "2024-01-02 09:00"], ["2024-01-03 09:00:00", "2024-01-04 09:00:00"]),
        (["2023-02-01", "2023-03-01"], ["2023-04-01", "2023-05-01"]),
        (["2023-11-15", "2023-12-15"], ["2024-01-15", "2024-02-15"]),
        (["2023-12-30", "2024-01-30"], ["2024-02-29", "2024-03-30"]),
        (["2023-01-30", "2023-02-28", "2023-03-30"], ["2023-04-30", "2023-05-30"]),
        (["2023-01-28", "2023-02-28"], ["2023-03-28", "2023-04-28"]),
        (["2023-04-30", "2023-06-30"], ["2023-08-31", "2023-10-31"]),
        (["1949-01", "1949-02"], ["1949-03-01", "1949-04-01"]),
        ([1990, 1991, 1993], ["1994", "1995"]),
        ([-3, 2, 7, 17], ["22", "27"]),
        ([4.0], ["5", "6"]),
    ],
)
def test_anchor_is_inferred_from_few_timestamps(times, expected):
    assert format_next_times(read_history(make_ramp(times)), 2) == expected


@pytest.mark.parametrize(
    ("freq", "per_year"), [("h", 8766), ("B", 260.9), ("W", 52.18), ("MS", 12), ("YE", 1)]
)
def test_steps_per_year_matches_frequency(freq, per_year):
    axis = read_history(make_ramp(pd.date_range("2001", periods=30, freq=freq))).axis
    assert axis.steps_per_year == pytest.approx(per_year, rel=1e-3)


def test_integer_axis_has_no_calendar():
    axis = read_history(make_ramp([1, 2, 3])).axis
    assert (axis.seasons, axis.steps_per_year) == ((), None)
    with expect_error("holidays_without_dates"):
        axis.compute_holiday_fractions(np.arange(3), "US")


@pytest.mark.parametrize("wide", [False, True])
def test_series_keep_individual_anchors(wide):
    mondays, sundays = (pd.date_range("2024", periods=20, freq=f) for f in ("W-MON", "W-SUN"))
    frame = pd.concat([make_ramp(mondays).assign(id="m"), make_ramp(sundays).assign(id="s")])
    history = read_history(frame.pivot(index="ds", columns="id", values="y") if wide else frame)
    assert format_next_times(history, 1) == ["2024-05-20", "2024-05-26"]
    assert history.panel.lengths.tolist() == [20, 20]
    assert history.count_steps_before("2024-01-10").tolist() == [2, 1]


def test_market_holiday_is_missing_value():
    history = read_history(make_ramp(pd.bdate_range("2024-01-08", "2024-01-19").drop("2024-01-15")))
    assert get_values(history) == [0, 1, 2, 3, 4, None, 5, 6, 7, 8]
    assert format_next_times(history, 1) == ["2024-01-22"]


def test_forecast_times_cover_only_open_slots():
    hours = pd.date_range("2024-01-01", "2024-01-27 23:00", freq="h")
    open_hours = hours[(hours.hour >= 9) & (hours.hour <= 17)]
    history = read_history(make_ramp(open_hours))
    assert (history.axis.seasons, format_next_times(history, 1)) == (
        (9, 63),
        ["2024-01-28 09:00:00"],
    )
    is_open = open_hours.day_of_week + (open_hours.hour > 12) < 6  # closed from Saturday afternoon
    history = read_history(make_ramp(open_hours[is_open]))
    assert (history.axis.seasons, format_next_times(history, 1)) == ((49,), ["2024-01-29 09:00:00"])
    history = read_history(make_ramp(hours[(hours.hour == 0) & (hours.day_of_week < 6)]))
    assert (history.axis.seasons, format_next_times(history, 1)) == ((6,), ["2024-01-29"])
    assert read_history(make_ramp(open_hours), freq="h").axis.seasons == (24, 168)


def test_random_gaps_do_not_close_slots(rng):
    times = pd.date_range("2024", periods=288 * 28, freq="5min")
    assert read_history(make_ramp(times[rng.random(len(times)) < 0.6])).axis.seasons == (288, 2016)


def test_irregular_timestamp_is_reported():
    frame = make_weekly_pattern()
    frame.loc[5, "ds"] += pd.Timedelta(hours=3)
    with expect_error("irregular_times", rows="'y' at 2024-01-06 03:00:00", mentions=["freq="]):
        read_history(frame)
    assert get_values(read_history(frame, freq="D")) == frame["y"].tolist()


@pytest.mark.parametrize(
    "freq", ["h", "6h", "D", "3D", "B", "W", "W-WED", "MS", "ME", "QS-FEB", "QE"]
)
@pytest.mark.parametrize("rule", ["sum", "mean", "last"])
def test_binning_matches_pandas_resample(freq, rule, rng):
    seconds = np.sort(rng.choice(200 * 86400, 300, replace=False))
    series = pd.Series(rng.random(300), pd.Timestamp("2024") + pd.to_timedelta(seconds, "s"))
    bins = series.resample(freq)
    expected = bins.sum(min_count=1) if rule == "sum" else bins.agg(rule)
    history = read_history(series, freq=freq, duplicates=rule, missing="unknown")
    times = history.get_local_times(0, np.arange(len(history.panel.values)))
    is_inside = (times[0] <= expected.index) & (expected.index <= times[-1])
    assert is_inside[expected.notna()][1:-1].all()  # the first and last may be incomplete
    np.testing.assert_allclose(history.panel.values, expected[is_inside])
    assert np.array_equal(times, expected.index[is_inside])


def test_regular_timestamps_keep_anchor_under_given_freq():
    assert format_next_times(read_history(make_ramp(["2024-01-01 09:00"]), freq="D"), 1) == [
        "2024-01-02 09:00:00"
    ]
    assert format_next_times(
        read_history(make_ramp(["2024-01-01", "2024-02-01"]), freq="M"), 1
    ) == ["2024-03-01"]


@pytest.mark.parametrize("freq", ["fortnightly", "-1D", "WOM-5MON", 3])
def test_invalid_freq_is_reported(freq):
    with expect_error("invalid_parameter", parameter="freq", mentions=[f"freq={freq!r}"]):
        read_history(make_weekly_pattern(), freq=freq)


@pytest.mark.parametrize("freq", ["min", "D", "MS"])
@pytest.mark.parametrize("year", [1724, 2204])
def test_mistyped_year_is_reported(freq, year):
    times = pd.date_range("2024", periods=50, freq=freq).astype(str).tolist()
    times[3] = f"{year}{times[3][4:]}"
    with expect_error("timestamp_gap", series="y") as caught:
        read_history(make_ramp(times))
    assert caught.value.values["start" if year < 2024 else "end"].startswith(f"{year}-")


def test_long_gap_in_one_series_is_accepted():
    days = pd.date_range("2020", periods=1500)
    frame = pd.concat(
        [make_ramp(days).assign(id="a"), make_ramp(days[[0, 1, 2, 3, 4, -1]]).assign(id="b")]
    )
    assert read_history(frame).panel.lengths.tolist() == [1500, 1500]


@pytest.mark.parametrize(
    ("freq", "start", "expected"),
    [
        ("h", "2024-07-03 22:00", [0, 0, 1]),
        ("D", "2024-07-03", [0, 1, 0]),
        ("W-MON", "2024-06-24", [0, 1 / 7, 0]),
        ("W-SUN", "2024-06-30", [0, 1 / 7, 0]),
        ("ME", "2024-07-31", [1 / 31, 0, 1 / 30]),
    ],
)
def test_holiday_fractions_match_step_length(freq, start, expected):
    history = read_history(make_ramp(pd.date_range(start, periods=3, freq=freq)))
    assert history.axis.compute_holiday_fractions(get_ticks(history), "US") == pytest.approx(
        expected
    )


def test_holiday_fractions_support_regions_and_report_errors(monkeypatch):
    history = read_history(make_ramp(["2024-11-04", "2024-11-05"]))
    axis = history.axis
    ticks = get_ticks(history)
    assert axis.compute_holiday_fractions(ticks, "AU-VIC").tolist() == [0, 1]
    with expect_error("invalid_parameter", mentions=["holidays='AU-XX'"]):
        axis.compute_holiday_fractions(ticks, "AU-XX")
    monkeypatch.setitem(sys.modules, "holidays", None)
    with pytest.raises(ImportError, match=r"pip install 'ulmus\[holidays\]'"):
        axis.compute_holiday_fractions(ticks, "NZ")
