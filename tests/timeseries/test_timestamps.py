"""Time zones and daylight saving time (DST)."""

import numpy as np
import pandas as pd
import pytest

from tests.timeseries.factories import (
    build_next_rows,
    expect_error,
    get_values,
    make_ramp,
    read_history,
)

SPRING = "2024-03-31"
AUTUMN = "2024-10-27"


def make_times_around(day, freq="h", zone="Europe/Berlin", periods=60):
    """Return times that start at midnight on the day before `day`."""
    start = pd.Timestamp(day) - pd.Timedelta(days=1)
    return pd.date_range(start, periods=periods, freq=freq, tz=zone)


@pytest.mark.parametrize("form", ["zoned", "naive", "text"])
@pytest.mark.parametrize(("day", "expected"), [(SPRING, [25, None, 26]), (AUTUMN, [25, 26.5, 28])])
def test_ticks_follow_local_time_across_dst(form, day, expected):
    times = make_times_around(day)
    times = {"zoned": times, "naive": times.tz_localize(None), "text": times.astype(str)}[form]
    history = read_history(make_ramp(times))
    assert history.panel.first_ticks[0] % 24 == 0
    assert get_values(history)[25:28] == expected


def test_from_frame_rejects_duplicate_hour_outside_dst_transition():
    times = make_times_around(AUTUMN).tz_localize(None) - pd.Timedelta(days=3)
    with expect_error("conflicting_rows", location="'y' at 2024-10-24 02:00:00"):
        read_history(make_ramp(times))


@pytest.mark.parametrize("freq", ["h", "30min"])
@pytest.mark.parametrize(
    ("day", "zone"),
    [(SPRING, "Europe/Berlin"), (AUTUMN, "Europe/Dublin"), ("2024-11-03", "America/St_Johns")],
)
def test_forecast_times_are_consecutive_instants_from_any_origin(day, zone, freq):
    times = make_times_around(day, freq, zone, 70)
    transition = 24 if freq == "h" else 49
    for n_rows in range(transition, transition + 8):
        history = read_history(make_ramp(times[:n_rows]))
        assert build_next_rows(history, 6)["ds"].tolist() == times[n_rows:][:6].tolist()


@pytest.mark.parametrize(("day", "steps"), [(SPRING, [0, 1, 3, 4, 5]), (AUTUMN, [0, 1, 2, 2, 3])])
def test_forecast_steps_match_local_hour(day, steps):
    history = read_history(make_ramp(make_times_around(day)))
    for candidate in (history, history.resize_series(np.array([24]))):
        times, actual_steps = candidate.get_forecast_times(np.array([0]), np.array([24]), 5)
        assert actual_steps.tolist() == [steps]
        frame = candidate.build_frame({"t": times})
        assert frame["t"].tolist() == make_times_around(day)[24:29].tolist()


@pytest.mark.parametrize("n_rows", [2, 20])
def test_daily_forecast_times_keep_local_hour(n_rows):
    times = pd.date_range("2024-03-28 09:00", periods=25, tz="Europe/Berlin")
    history = read_history(make_ramp(times[:n_rows]))
    assert build_next_rows(history, 5)["ds"].tolist() == times[n_rows : n_rows + 5].tolist()


def test_daily_axis_accepts_nonexistent_midnight():
    days = pd.date_range("2018-11-01", periods=8)
    times = days.tz_localize("America/Sao_Paulo", nonexistent="shift_forward")
    assert get_values(read_history(make_ramp(times))) == list(range(8))
    history = read_history(make_ramp(times[:2]))
    assert build_next_rows(history, 6)["ds"].tolist() == times[2:].tolist()


@pytest.mark.parametrize("freq", ["2h", "6h", "24h"])
def test_axis_regular_in_utc_ignores_dst(freq):
    times = make_times_around(SPRING, freq, periods=33)
    history = read_history(make_ramp(times[:30]))
    assert get_values(history) == list(range(30))
    assert build_next_rows(history, 3)["ds"].tolist() == times[30:].tolist()


def test_daily_sum_includes_all_25_hours():
    frame = make_ramp(make_times_around(AUTUMN, periods=49)).assign(y=1.0)
    assert get_values(read_history(frame, freq="D", duplicates="sum")) == [24, 25]


@pytest.mark.parametrize("overlap", [0, 3])
def test_append_frame_averages_dst_folds(overlap):
    frame = make_ramp(make_times_around(AUTUMN))
    history = read_history(frame[:24])
    for row in range(24, 33):
        history, has_changed = history.append_frame(frame[row - overlap : row + 1])
        assert has_changed == (row == 27)
        assert build_next_rows(history, 1)["ds"][0] == frame["ds"][row + 1]
    assert get_values(history) == get_values(read_history(frame[:33]))


def test_append_frame_averages_naive_dst_folds():
    frame = make_ramp(make_times_around(AUTUMN).tz_localize(None))
    history = read_history(frame[:27])
    assert get_values(history.append_frame(frame[27:29])[0])[26:] == [26, 28]
    assert get_values(history.append_frame(frame[25:29])[0])[26:] == [26.5, 28]


@pytest.mark.parametrize(
    ("day", "expected"), [(SPRING, [24, 25, np.nan, 26, 27]), (AUTUMN, [24, 25, 26.5, 28, np.nan])]
)
def test_future_covariates_match_by_instant(day, expected):
    frame = make_ramp(make_times_around(day)).assign(x=lambda f: f["y"])
    future = frame[24:29].assign(ds=lambda f: f["ds"].dt.tz_convert("UTC"))
    np.testing.assert_array_equal(
        read_history(frame[:24], known="x").get_future_covariates(future, 5).ravel(), expected
    )


def test_count_steps_before_treats_naive_start_as_local():
    history = read_history(make_ramp(make_times_around(SPRING)))
    assert history.count_steps_before("2024-03-31 12:00").tolist() == [36]
    assert history.count_steps_before(pd.Timestamp("2024-03-31 10:00", tz="UTC")).tolist() == [36]


def test_append_frame_rejects_naive_times_for_zoned_model():
    expected = "dates with a time zone (Europe/Berlin)"
    with expect_error(
        "time_type_mismatch", received="dates without a time zone", expected=expected
    ):
        read_history(make_ramp(make_times_around(SPRING))).append_frame(
            make_ramp(pd.to_datetime(["2024-04-02"]))
        )
