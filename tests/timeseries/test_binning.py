"""Incomplete periods, and updates of aggregated data. The reference is pandas' `resample`."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.timeseries.factories import (
    expect_error,
    format_next_times,
    get_values,
    make_ramp,
    read_history,
)
from ulmus.store import has_same_encoding
from ulmus.timeseries import recent_rows

HOURS = pd.date_range("2024-01-01", periods=24 * 40, freq="h")
OPENING_HOURS = HOURS[(HOURS.hour >= 9) & (HOURS.hour < np.where(HOURS.day_of_week == 5, 13, 18))]
SCHEDULES = {
    "days in weeks": (pd.date_range("2024-01-01", periods=140), "W"),
    "days in months": (pd.date_range("2023-01-01 09:00", periods=500), "MS"),
    "business days in weeks": (pd.bdate_range("2024-01-01", periods=100), "W"),
    "business days in months": (pd.bdate_range("2023-01-01", periods=400), "ME"),
    "weeks in months": (pd.date_range("2021-01-01", periods=150, freq="W-WED"), "MS"),
    "fortnights in quarters": (pd.date_range("2018-01-01", periods=150, freq="14D"), "QS"),
    "half months in months": (pd.date_range("2020-01-01", periods=60, freq="SMS"), "MS"),
    "months in quarters": (pd.date_range("2015-01-01", periods=90, freq="ME"), "QE"),
    "months in years": (pd.date_range("2010-01-01", periods=144, freq="MS"), "YS"),
    "opening hours in days": (OPENING_HOURS, "D"),
    "minutes in hours": (pd.date_range("2024-01-01", periods=240, freq="5min"), "h"),
    "spring": (pd.date_range("2024-03-22", periods=263, freq="h", tz="Europe/Berlin"), "D"),
    "autumn": (pd.date_range("2024-10-18", periods=265, freq="h", tz="Europe/Berlin"), "D"),
}


def make_log(rng, n_rows, n_days, unit="s"):
    """Return transactions at random times, rounded down to `unit`."""
    offsets = pd.to_timedelta(np.sort(rng.random(n_rows)) * n_days, "D")
    times = (pd.Timestamp("2024-01-01") + offsets).floor(unit)
    return pd.DataFrame({"ds": times, "y": rng.gamma(2, 10, n_rows).round(2)})


def make_days(n_days):
    """Return a value of 1 for each day from Monday 2024-01-01."""
    return make_ramp(pd.date_range("2024-01-01", periods=n_days)).assign(y=1.0)


def read_weekly_sums(frame, **columns):
    return read_history(frame, freq="W", duplicates="sum", **columns)


def aggregate_whole_periods(frame, rows, freq, rule):
    """Aggregate the periods in which `rows` have all the rows of `frame`."""
    whole, part = (each.set_index("ds")["y"].resample(freq) for each in (frame, rows))
    is_whole = part.size() == whole.size().reindex(part.size().index)
    return part.agg(rule)[is_whole].to_numpy()


@pytest.fixture
def archive_rows(monkeypatch):
    """Keep as few raw rows as for large data."""
    monkeypatch.setattr(recent_rows, "MAX_EXTRA_ROWS", 0)


@pytest.mark.parametrize("name", SCHEDULES)
def test_history_holds_exactly_the_whole_periods(name, rng):
    times, freq = SCHEDULES[name]
    frame = make_ramp(times)
    n_rows = len(frame)
    for rule in ("sum", "mean"):
        rows = frame[rng.integers(1, n_rows // 5) : rng.integers(4 * n_rows // 5, n_rows)]
        history = read_history(rows, freq=freq, duplicates=rule)
        assert_allclose(history.panel.values, aggregate_whole_periods(frame, rows, freq, rule))


@pytest.mark.parametrize("name", SCHEDULES)
def test_period_closes_with_its_last_row(name):
    times, freq = SCHEDULES[name]
    frame = make_ramp(times)
    counts = frame.set_index("ds")["y"].resample(freq).size()
    for n_rows in counts.cumsum().iloc[-3:-1]:
        for rows in (frame[: n_rows - 1], frame[:n_rows], frame[: n_rows + 1]):
            expected = aggregate_whole_periods(frame, rows, freq, "sum")
            history = read_history(rows, freq=freq, duplicates="sum")
            assert history.panel.values[-1] == expected[-1]


def test_last_value_needs_only_the_end_of_a_period():
    history = read_history(make_ramp(make_days(31)["ds"])[4:], freq="W", duplicates="last")
    assert get_values(history) == [6, 13, 20, 27]


@pytest.mark.parametrize(
    ("freq", "expected"), [("SMS", [17, 14, 15]), ("SME", [16, 15, 14]), ("WOM-1MON", [29])]
)
def test_uneven_periods_are_complete_from_their_first_to_their_last_day(freq, expected):
    history = read_history(make_days(70)[2:], freq=freq, duplicates="sum")
    assert get_values(history) == expected


def test_integer_times_are_binned():
    frame = make_ramp(np.arange(3, 64)).assign(y=1.0)
    assert get_values(read_history(frame, freq=10, duplicates="sum")) == [10] * 5


def test_one_row_per_period_is_never_incomplete(rng):
    times = make_days(30)["ds"] + pd.to_timedelta(rng.integers(20, size=30), "h")
    assert get_values(read_history(make_ramp(times), freq="D", duplicates="sum")) == [*range(30)]


@pytest.mark.parametrize("unit", ["s", "D"])
@pytest.mark.parametrize("n_rows", [300, 6000])
def test_log_does_not_depend_on_where_in_a_period_it_ends(unit, n_rows, rng):
    log = make_log(rng, n_rows, 366, unit)
    log = log[log["ds"] >= "2024-01-12"]
    expected = log.set_index("ds")["y"].resample("MS").sum()["2024-02":"2024-11"]
    for day in (3, 10, 20, 27):
        history = read_history(log[log["ds"] < f"2024-12-{day}"], freq="MS", duplicates="sum")
        assert_allclose(history.panel.values, expected)


def test_panel_log_closes_periods_of_sparse_series_but_not_of_stopped_ones(rng):
    logs = [make_log(rng, n, days) for n, days in ((5000, 182), (15, 170), (5000, 170))]
    frame = pd.concat([log.assign(unique_id=index) for index, log in enumerate(logs)])
    frame.loc[frame["unique_id"] == 1, "ds"] = [*logs[1]["ds"][:-1], pd.Timestamp("2024-06-19")]
    history = read_history(frame, freq="MS", duplicates="sum", missing="unknown")
    assert format_next_times(history, 1) == ["2024-07-01", "2024-07-01", "2024-06-01"]
    history = read_history(frame, freq="MS", duplicates="sum")
    assert format_next_times(history, 1) == ["2024-07-01"] * 3


@pytest.mark.parametrize("is_wide", [False, True])
def test_each_series_has_its_own_incomplete_periods(is_wide):
    days = make_days(70)
    parts = {"a": days, "b": days[3:60], "c": days[14:66], "d": days[-1:]}
    frame = pd.concat([rows.assign(unique_id=name) for name, rows in parts.items()])
    if is_wide:
        frame = frame.pivot(index="ds", columns="unique_id", values="y")
    history = read_weekly_sums(frame)
    assert set(history.panel.values) == {7}
    assert format_next_times(history, 1) == ["2024-03-17", "2024-03-03", "2024-03-10"]
    assert history.skipped_ids.names.tolist() == ["d"]


def test_forecast_starts_with_the_open_period_after_absent_periods():
    history = read_weekly_sums(make_days(59).drop(range(42, 56)))
    assert get_values(history) == [7] * 6 + [None] * 2
    assert format_next_times(history, 1) == ["2024-03-03"]


def test_new_series_is_skipped_until_it_has_a_whole_period():
    days = make_days(56)
    history = read_weekly_sums(days.assign(unique_id="b"))
    history, _ = history.append_frame(days[45:51].assign(unique_id="a"))
    assert history.skipped_ids.names.tolist() == ["a"]
    history, _ = history.append_frame(days[51:].assign(unique_id="a"))
    assert (history.names.tolist(), get_values(history, 1)) == (["b", "a"], [7])
    assert "skipped_series" not in [note.code for note in history.notes]


def test_data_without_a_whole_period_is_rejected():
    with expect_error("no_complete_period"):
        read_history(make_days(20), freq="MS", duplicates="sum")


def test_mistyped_year_in_the_open_period_is_reported():
    with expect_error("timestamp_gap"):
        read_weekly_sums(make_days(60)).append_frame(make_ramp(pd.to_datetime(["2042-03-11"])))


def test_start_within_a_period_excludes_that_period():
    history = read_history(make_days(121), freq="MS", duplicates="sum")
    assert history.count_steps_before("2024-03-15").tolist() == [2]


@pytest.mark.parametrize("name", [*SCHEDULES, "log", "dated log"])
def test_any_split_into_updates_gives_the_same_history(name, monkeypatch):
    rng = np.random.default_rng(list(name.encode()))
    monkeypatch.setattr(recent_rows, "MAX_EXTRA_ROWS", rng.choice([0, 10_000]))
    if name in SCHEDULES:
        frame, freq = make_ramp(SCHEDULES[name][0])[1:-1], SCHEDULES[name][1]
    else:
        frame, freq = make_log(rng, 1500, 100, "D" if name == "dated log" else "s"), "W"
    frame = frame.assign(price=rng.random(len(frame)))
    options = {"freq": freq, "duplicates": rng.choice(["sum", "mean", "last"]), "past": "price"}
    times = frame["ds"].unique()
    stops = [*np.sort(rng.integers(len(times) // 2, len(times), 3)), len(times)]
    history = read_history(frame[frame["ds"].isin(times[: stops[0]])], **options)
    for start, stop in pairwise(stops):
        rows = frame[frame["ds"].isin(times[start - rng.integers(3) : stop])]
        history, _ = history.append_frame(rows)
    expected = read_history(frame, **options).panel
    for field in ("first_ticks", "values", "covariates"):
        assert_allclose(getattr(history.panel, field), getattr(expected, field), rtol=1e-14)
    repeated, has_changed = history.append_frame(frame)
    assert has_same_encoding(repeated.panel, history.panel)
    assert not has_changed


def test_repeated_hour_is_open_until_its_second_fold_ends():
    times = pd.date_range("2024-10-26 18:00", periods=44, freq="15min", tz="Europe/Berlin")
    frame = make_ramp(times).assign(y=1.0)
    history = read_history(frame[:34], freq="h", duplicates="sum")
    for row in range(34, 44):
        history, _ = history.append_frame(frame[row : row + 1])
        assert set(history.panel.values) == {4}
    assert len(history.panel.values) == 10


@pytest.mark.parametrize("revise", [False, True])
def test_new_and_repeated_rows_complete_the_open_period(revise):
    days = make_days(42)
    history = read_weekly_sums(days[:37])
    for day in range(37, 42):
        assert get_values(history) == [7] * 5
        assert "open_period" in [note.code for note in history.notes]
        history, has_changed = history.append_frame(days[day - 9 : day + 1], revise=revise)
        assert not has_changed
    assert get_values(history) == [7] * 6
    assert "open_period" not in [note.code for note in history.notes]


@pytest.mark.parametrize(("day", "expected"), [(36, [7, 11]), (30, [11, 7])])
def test_changed_row_needs_revise(day, expected):
    days = make_days(42)
    history = read_weekly_sums(days[:38])
    row = days[day : day + 1].assign(y=5.0)
    with expect_error("revised_value", mentions=["revise=True"]):
        history.append_frame(row)
    history, _ = history.append_frame(row, revise=True)
    assert get_values(history.append_frame(days[38:])[0])[-2:] == expected


def test_late_row_adds_to_a_closed_period_with_revise():
    days = make_days(42)
    history = read_weekly_sums(days.drop(30))
    with expect_error("revised_value", location="'y' at 2024-01-31"):
        history.append_frame(days[30:31])
    history, has_changed = history.append_frame(days[30:31], revise=True)
    assert (get_values(history), has_changed) == ([7] * 6, True)


@pytest.mark.parametrize("freq", [None, "D"])
def test_rows_with_one_timestamp_are_compared_as_a_group(freq):
    def make_rows(*values):
        return pd.DataFrame({"ds": pd.Timestamp("2024-01-10"), "y": values})

    def append_values(*values, revise=False):
        return get_values(history.append_frame(make_rows(*values), revise=revise)[0])[-1]

    history = read_history(
        pd.concat([make_days(9), make_rows(2, 2, 3)]), freq=freq, duplicates="sum"
    )
    assert append_values(3, 2, 2) == append_values(2, revise=True) == 7
    assert append_values(2, 2, 2, 3) == append_values(2, 3, 4, revise=True) == 9
    with expect_error("revised_value"):
        append_values(2, 3, 4)
    with expect_error("incomplete_time", n_rows=3):
        append_values(4, revise=True)


@pytest.mark.usefixtures("archive_rows")
def test_archived_period_is_replaced_only_as_a_whole():
    days = make_days(140)
    history = read_weekly_sums(days[3:])
    assert len(history.recent.values) == 4 + 5 * 7
    with expect_error("incomplete_period", location="'y' at 2024-01-21"):
        history.append_frame(days[14:20], revise=True)
    with expect_error("revised_value"):
        history.append_frame(days[14:21].assign(y=2.0))
    history, _ = history.append_frame(days[14:21].assign(y=2.0), revise=True)
    history, _ = history.append_frame(days[:3], revise=True)
    assert get_values(history) == [7, 7, 14] + [7] * 17


@pytest.fixture
def format_1_history():
    """Return weekly sums as format 1 holds them: without raw rows, and with 3 days as a week."""
    history = read_weekly_sums(make_days(42))
    history.panel.values[-1] = 3
    return replace(history, recent=None)


@pytest.mark.parametrize("rows", [slice(35, 36), slice(38, 39), slice(41, 42), slice(38, 42)])
def test_format_1_history_asks_for_the_whole_period(format_1_history, rows):
    with expect_error("incomplete_period", mentions=["whole period"]):
        format_1_history.append_frame(make_days(42)[rows], revise=True)


@pytest.mark.parametrize("stop", [39, 42, 45])
def test_format_1_history_continues_after_the_whole_period(format_1_history, stop):
    days = make_days(49)
    history, _ = format_1_history.append_frame(days[35:stop], revise=True)
    for day in range(stop, 49):
        assert set(history.panel.values) == {7}
        history, _ = history.append_frame(days[day : day + 1])
    assert get_values(history) == [7] * 7


def test_format_1_history_does_not_take_a_first_day_for_a_month():
    days = make_days(182)
    history = replace(read_history(days[:152], freq="MS", duplicates="sum"), recent=None)
    assert len(history.append_frame(days[152:153])[0].panel.values) == 5
    assert get_values(history.append_frame(days[152:153].assign(y=30.0))[0])[5:] == [30]


def test_known_covariates_of_the_open_period_include_planned_rows():
    days = make_days(49).assign(price=np.arange(49.0))
    history = read_weekly_sums(days.assign(y=days["y"].where(days.index < 38)), known="price")
    assert history.get_future_covariates(None, 2).ravel().tolist() == [38, 45]
    history, has_changed = history.append_frame(days[38:42].assign(price=np.nan))
    assert (get_values(history)[-1], history.panel.covariates[-1, 0], has_changed) == (7, 38, False)
