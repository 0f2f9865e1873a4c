"""Time axes whose steps differ in length, and times that are regular only in another zone."""

import datetime as dt
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import pytest

import ulmus
from tests.timeseries.factories import (
    build_next_rows,
    expect_error,
    format_next_times,
    get_ticks,
    get_values,
    make_ramp,
    read_history,
)


def make_fiscal_ends(weeks, *, month=1, weekday=5, delay=3, long_period=-1):
    """Return the period ends from 2005, by counting back to each year's last weekday."""
    year_ends = []
    for year in range(2005, 2030):
        day = pd.Timestamp(year, month, 1) + pd.offsets.MonthEnd() + dt.timedelta(delay)
        while day.weekday() != weekday:
            day -= dt.timedelta(1)
        year_ends.append(day)
    ends = []
    for start, end in pairwise(year_ends):
        lengths = list(weeks)
        lengths[long_period] += (end - start).days // 7 - 52
        ends += [start + dt.timedelta(weeks=count) for count in accumulate(lengths)]
    return pd.DatetimeIndex(ends)


def make_range(freq):
    return pd.date_range("2001-01-01", periods=200, freq=freq)


def make_month_days(*days):
    times = pd.date_range("2001", "2018")
    return times[times.day.isin(days)]


def make_fixed_years(weeks):
    return pd.Timestamp("2020-01-04") + pd.to_timedelta(7 * np.cumsum(weeks * 60), "D")


RETAIL_ENDS = make_fiscal_ends([4, 5, 4] * 4)
# The times, and the expected seasons.
CALENDARS = {
    "1st and 15th": (make_range("SMS"), (2, 24)),
    "15th and last": (make_range("SME"), (2, 24)),
    "1st and 16th at 09:00": (make_range("SMS-16") + pd.Timedelta(hours=9), (2, 24)),
    "5th and 20th": (make_month_days(5, 20), (2, 24)),
    "dekads": (make_month_days(1, 11, 21), (3, 36)),
    "four times a month": (make_month_days(1, 8, 15, 22), (4, 48)),
    "first and third Monday": (make_range("WOM-1MON").union(make_range("WOM-3MON")), (2, 24)),
    "Tuesday after first Monday": (make_range("WOM-1MON") + dt.timedelta(1), (12,)),
    "third working day": (make_range("BMS") + pd.offsets.BDay(2), (12,)),
    "second last working day": (make_range("BME") - pd.offsets.BDay(), (12,)),
    "paydays": (make_range("SME").map(pd.offsets.BDay().rollback), (2, 24)),
    "25th or next weekday": (make_month_days(25).map(pd.offsets.BDay().rollforward), (12,)),
    "first Monday": (make_range("WOM-1MON"), (12,)),
    "fourth Sunday in Berlin": (make_range("WOM-4SUN").tz_localize("Europe/Berlin"), (12,)),
    "last Friday": (make_range("LWOM-FRI"), (12,)),
    "quarterly third Friday": (make_range("WOM-3FRI")[2::3], (4,)),
    "4-5-4": (RETAIL_ENDS, (12,)),
    "4-5-4 starts": (RETAIL_ENDS + dt.timedelta(1), (12,)),
    "4-4-5": (make_fiscal_ends([4, 4, 5] * 4, month=12, weekday=6, delay=0), (12,)),
    "5-4-4": (make_fiscal_ends([5, 4, 4] * 4, month=9, delay=0, long_period=2), (12,)),
    "13 periods": (make_fiscal_ends([4] * 13, month=6), (13,)),
    "fiscal quarters": (RETAIL_ENDS[2::3], (4,)),
    "4-4-5 without week 53": (make_fixed_years([4, 4, 5]), (12,)),
    "5-4-4 without week 53": (make_fixed_years([5, 4, 4]), (12,)),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_calendar_is_inferred_despite_gaps_and_row_order(name, rng):
    times, seasons = CALENDARS[name]
    start = rng.integers(12)
    times = times[start:]
    n_rows = len(times) - 14
    absent = rng.choice(np.arange(1, n_rows - 1), 3, replace=False)
    history = read_history(make_ramp(times[:n_rows]).drop(absent).sample(frac=1, random_state=rng))
    assert history.axis.seasons == seasons
    assert get_values(history) == [None if i in absent else i for i in range(n_rows)]
    assert build_next_rows(history, 14)["ds"].tolist() == times[n_rows:].tolist()
    given = read_history(make_ramp(times[:n_rows]), freq=history.axis.freq)
    assert build_next_rows(given, 14)["ds"].tolist() == times[n_rows:].tolist()


@pytest.mark.parametrize("name", ["15th and last", "last Friday", "4-5-4"])
def test_calendar_supports_update_save_and_backtest(name, tmp_path):
    times, _ = CALENDARS[name]
    frame = make_ramp(times[:110])
    ulmus.Forecaster(3, backbone="linear").fit(frame[:100]).save(tmp_path / "model.ulmus")
    model = ulmus.load(tmp_path / "model.ulmus").update(frame[100:101]).update(frame[101:107])
    forecasts = model.predict()
    assert forecasts["ds"].tolist() == times[107:110].tolist()
    np.testing.assert_allclose(forecasts["forecast"], frame["y"][107:], atol=0.5)
    result = ulmus.backtest(model, frame, n_windows=2).forecasts()
    assert result["ds"].tolist() == times[104:110].tolist()


@pytest.mark.parametrize(
    ("times", "n_rows"),
    [
        (RETAIL_ENDS[40:], 36),
        (RETAIL_ENDS[41::3], 12),
        (make_fiscal_ends([4, 4, 5] * 4, month=6, weekday=4)[3:], 30),  # most are last Fridays
        (make_fiscal_ends([4] * 13, month=6)[70:], 30),
        (pd.date_range("2023-01-01", periods=400, tz="Europe/Berlin").tz_convert("UTC"), 30),
        (
            pd.date_range("2023-05-01", periods=400, freq="B", tz="Europe/London").tz_convert(None),
            30,
        ),
        (
            pd.date_range("2023-04-02", periods=90, freq="W", tz="America/Denver").tz_convert(None),
            20,
        ),
    ],
)
def test_later_rows_reveal_a_53rd_week_or_a_clock_change(times, n_rows, tmp_path):
    frame = make_ramp(times)
    model = ulmus.Forecaster(2, backbone="linear").fit(frame[:n_rows])
    first_ticks = model.model_.history.panel.first_ticks
    expected = times[-2:].tolist()
    assert model.predict(history=frame[:-2])["ds"].tolist() == expected
    history = model.model_.history
    for rows in np.array_split(np.arange(n_rows, len(frame) - 2), 4):
        history, _ = history.append_frame(frame.iloc[rows])
    assert get_values(history) == list(range(len(frame) - 2))
    assert history.panel.first_ticks == first_ticks
    model.update(frame[:-2]).save(tmp_path / "model.ulmus")
    forecasts = ulmus.load(tmp_path / "model.ulmus").predict()
    assert forecasts["ds"].tolist() == expected
    np.testing.assert_allclose(forecasts["forecast"], frame["y"][-2:], atol=0.5)


def test_other_history_within_one_season_has_the_inferred_zone():
    times = pd.date_range("2024-02-01", "2024-10-29", tz="Europe/Berlin").tz_convert("UTC")
    history = read_history(make_ramp(times[:100]))
    other = history.read_compatible(make_ramp(times[-30:-5]))
    assert build_next_rows(other, 5)["ds"].tolist() == times[-5:].tolist()
    assert get_ticks(other)[0] - get_ticks(history)[0] == len(times) - 30


def test_zone_that_skips_midnight_is_inferred():
    days = pd.date_range("2023-08-01", periods=60)
    times = days.tz_localize("America/Santiago", nonexistent="shift_forward").tz_convert("UTC")
    assert get_values(read_history(make_ramp(times))) == list(range(60))


@pytest.mark.parametrize("n_rows", [7, 13, 40])
@pytest.mark.parametrize("freq", ["SMS", "SME", "WOM-2WED", "LWOM-SUN", "4W-SAT", "2W-FRI", "15D"])
def test_short_series_continue_pandas_range(freq, n_rows):
    times = make_range(freq)[5:]
    history = read_history(make_ramp(times[:n_rows]))
    assert build_next_rows(history, 3)["ds"].tolist() == times[n_rows:][:3].tolist()


def test_sparse_weeks_stay_weekly(rng):
    weeks = pd.date_range("2020", periods=200, freq="W")
    for _ in range(3):
        assert read_history(make_ramp(weeks[rng.random(200) < 0.25])).axis.freq == "W-SUN"


def test_shifted_date_is_reported_and_can_be_binned():
    frame = make_ramp(make_range("WOM-3FRI")[:40])
    frame.loc[3, "ds"] -= dt.timedelta(1)
    with expect_error("irregular_times", frequency="WOM-3FRI", rows="'y' at 2001-04-19"):
        read_history(frame)
    assert get_values(read_history(frame, freq="WOM-3FRI")) == list(range(40))


def test_periods_of_unknown_calendar_are_not_weeks(rng):
    weeks = np.cumsum(rng.choice([4, 5], 40))
    with expect_error("irregular_times"):
        read_history(make_ramp(pd.Timestamp("2020-01-04") + pd.to_timedelta(7 * weeks, "D")))


def test_days_are_binned_into_half_months():
    frame = make_ramp(pd.date_range("2024-01-01", "2024-02-29")).assign(y=1.0)
    history = read_history(frame, freq="SME", duplicates="sum")
    assert get_values(history) == [15, 16, 15, 14]
    fractions = history.axis.compute_holiday_fractions(get_ticks(history), "US")
    assert fractions == pytest.approx([2 / 15, 0, 0, 1 / 14])


@pytest.mark.parametrize(
    ("actual", "given"), [("MS", "ME"), ("ME", "MS"), ("W-MON", "W-FRI"), ("QS", "QE")]
)
def test_given_freq_sets_the_labels(actual, given):
    frame = make_ramp(make_range(actual)[:12])
    expected = frame.set_index("ds")["y"].resample(given).last()
    history = read_history(frame[:8], freq=given).append_frame(frame[8:])[0]
    assert get_values(history) == expected.tolist()
    assert np.array_equal(history.get_local_times(0, np.arange(12)), expected.index)


@pytest.mark.parametrize(("freq", "is_naive"), [("D", False), ("B", True), ("MS", False)])
@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "Europe/London", "America/Los_Angeles", "Australia/Adelaide"]
)
def test_local_midnights_in_utc_follow_their_zone(zone, freq, is_naive):
    times = pd.date_range("2022-02-01", "2024-12-01", freq=freq, tz=zone).tz_convert("UTC")
    times = times.tz_localize(None) if is_naive else times
    n_rows = len(times) // 3
    history = read_history(make_ramp(times[:n_rows]))
    assert build_next_rows(history, len(times) - n_rows)["ds"].tolist() == times[n_rows:].tolist()
    assert get_values(history.append_frame(make_ramp(times))[0]) == list(range(len(times)))


def test_shifted_hour_outside_dst_transition_is_reported():
    times = pd.date_range("2024-01-01", periods=40, tz="UTC")
    with expect_error("irregular_times"):
        read_history(make_ramp(times[:36].append(times[36:] + dt.timedelta(hours=1))))
    with expect_error("irregular_times"):
        read_history(make_ramp(times[:36])).append_frame(make_ramp(times[36:].shift(1, "h")))


def test_rounding_errors_of_serial_dates_are_removed():
    serials = np.cumsum([45292.0, *[1 / 24] * 2999])
    frame = make_ramp(pd.to_datetime(serials, unit="D", origin="1899-12-30"))
    history = read_history(frame[:2999]).append_frame(frame[2999:])[0]
    assert get_values(history) == list(range(3000))
    assert format_next_times(history, 1) == ["2024-05-05"]


def test_constant_subsecond_anchor_is_kept():
    history = read_history(make_ramp(pd.date_range("2024-01-01 23:59:59.999", periods=5)))
    assert format_next_times(history, 1) == ["2024-01-06 23:59:59.999000"]


@pytest.mark.parametrize("region", ["DE-Augsburg", "de-augsburg"])
def test_holiday_region_ignores_case(region):
    history = read_history(make_ramp(["2024-08-07", "2024-08-08"]))
    assert history.axis.compute_holiday_fractions(get_ticks(history), region).tolist() == [0, 1]
