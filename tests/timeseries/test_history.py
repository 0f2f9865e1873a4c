"""Updating a history, and reading other data and future covariates with its schema."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.timeseries.factories import (
    expect_error,
    format_next_times,
    get_values,
    make_ramp,
    make_shops,
    make_weekly_pattern,
    read_history,
)
from ulmus.store import has_same_encoding


@given(st.integers(0, 2**32))
def test_append_frame_with_overlaps_equals_one_read(seed):
    rng = np.random.default_rng(seed)
    frame = make_shops(30)
    frame = frame[(rng.random(60) < 0.85) | (frame["ds"].dt.day <= 7)]
    day = frame["ds"].dt.day
    last_day = 7
    history = read_history(frame[day <= last_day], known="price")
    while last_day < 30:
        first_day = last_day + 1 - rng.integers(5)
        last_day += rng.integers(1, 12)
        rows = frame[day.between(first_day, last_day)]
        history, has_changed = history.append_frame(rows.sample(frac=1, random_state=rng))
        assert not has_changed
    assert has_same_encoding(history.panel, read_history(frame, known="price", freq="D").panel)


def test_append_frame_adds_new_series():
    second_shop = make_shops()[6:].astype({"unique_id": "category"})
    history, has_changed = read_history(second_shop).append_frame(make_shops())
    assert (history.names.tolist(), has_changed) == (["b", "a"], False)
    assert get_values(history, 1) == [1, 2, 3, 4, 5, 6]
    assert history.build_series_frame(np.array([1]), {})["unique_id"].dtype == "category"


def test_append_frame_adds_and_omits_wide_columns():
    history = read_history(pd.DataFrame({"t": [1, 2], "a": [1, 2], "b": [3, 4]}))
    history, _ = history.append_frame(pd.DataFrame({"c": [7], "t": [4], "b": [5]}))
    assert [get_values(history, s) for s in range(3)] == [[1, 2], [3, 4, None, 5], [7]]
    assert history.columns.target == ("a", "b", "c")


@pytest.mark.parametrize(
    ("day", "expected"),
    [(4, [2, None, 9, 5, 6]), (3, [2, 9, 4, 5, 6]), (1, [9, 2, None, 4, 5, 6])],
    ids=["different", "late", "early"],
)
def test_append_frame_changes_past_values_only_with_revise(day, expected):
    history = read_history(make_shops().drop([0, 2]))
    row = make_shops()[day - 1 : day].assign(y=9)
    with expect_error(
        "revised_value", series="a", time=f"2024-01-0{day}", value=9, mentions=["revise=True"]
    ):
        history.append_frame(row)
    revised, has_changed = history.append_frame(row, revise=True)
    assert (get_values(revised), has_changed) == (expected, True)
    assert get_values(history) == [2, None, 4, 5, 6]
    assert get_values(revised, 1) == get_values(history, 1)


def test_append_frame_treats_changed_covariate_as_revision_and_ignores_missing_values():
    history = read_history(make_shops(), known="price")
    with expect_error("revised_value", value=7, covariate=" for 'price'"):
        history.append_frame(make_shops().assign(price=7))
    assert has_same_encoding(
        history.append_frame(make_shops().assign(y=None, price=None))[0], history
    )


@pytest.mark.parametrize(
    ("times", "code", "values"),
    [
        (["2024-03-11", "2024-03-11"], "conflicting_rows", {"location": "'y' at 2024-03-11"}),
        (["2024-03-11 05:00"], "irregular_times", {"rows": "'y' at 2024-03-11 05:00:00"}),
        (["2042-03-11"], "timestamp_gap", {"start": "2024-03-10", "end": "2042-03-11"}),
        ([71], "time_type_mismatch", {"received": "integers"}),
    ],
)
def test_append_frame_validates_times(times, code, values):
    with expect_error(code, **values):
        read_history(make_weekly_pattern()).append_frame(make_ramp(times))


def test_read_compatible_reuses_axis_and_encodings():
    history = read_history(make_shops().assign(event=["x", "y", "z"] * 4), known="event")
    days = pd.date_range("2030-01-01 09:00", periods=2, tz="Asia/Tokyo")
    other = history.read_compatible(make_ramp(days).assign(unique_id=7, event=["z", "new"]))
    assert (other.axis, other.names.tolist()) == (history.axis, ["7"])
    assert other.panel.covariates.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert format_next_times(other, 1) == ["2030-01-03 09:00:00+09:00"]


def test_read_compatible_accepts_one_or_many_series():
    single_series = read_history(make_weekly_pattern())
    assert single_series.read_compatible(make_shops()).names.tolist() == ["a", "b"]
    assert read_history(make_shops()).read_compatible(make_weekly_pattern()).names.tolist() == ["y"]


@pytest.mark.parametrize(
    ("freq", "code", "values"),
    [("W", "frequency_mismatch", {"n_steps": 7}), ("h", "irregular_times", {})],
)
def test_read_compatible_rejects_other_frequency(freq, code, values):
    with expect_error(code, **values):
        read_history(make_weekly_pattern()).read_compatible(
            make_ramp(pd.date_range("2024", periods=9, freq=freq))
        )


@pytest.mark.parametrize(
    "start",
    ["2024-01-04", "2024-01-03 12:00", pd.Timestamp("2024-01-04"), datetime.date(2024, 1, 4)],
)
def test_resize_series_truncates_before_start(start):
    history = read_history(make_shops().drop([6, 7, 8, 9]))
    truncated = history.resize_series(history.count_steps_before(start))
    assert (get_values(truncated), get_values(truncated, 1)) == ([1, 2, 3], [])
    assert format_next_times(truncated, 1) == ["2024-01-04", "2024-01-05"]
    assert has_same_encoding(
        truncated.append_frame(make_shops().drop([6, 7, 8, 9]))[0].panel, history.panel
    )


def test_count_steps_before_requires_same_time_type():
    assert read_history(make_ramp([10, 20, 30])).count_steps_before(25).tolist() == [2]
    with expect_error(
        "invalid_parameter", parameter="start", expected="a time such as '2024-01-31'"
    ):
        read_history(make_shops()).count_steps_before(2024)


def test_future_covariates_accept_any_row_order():
    frame = make_shops(9).assign(promo=np.nan)
    history = read_history(frame[frame["ds"] < "2024-01-07"], known=["price", "promo"])
    expected = [[[0.7, np.nan], [0.8, np.nan]], [[10.7, np.nan], [10.8, np.nan]]]
    np.testing.assert_array_equal(
        history.get_future_covariates(frame.iloc[::-1, ::-1], 2), expected
    )


@pytest.mark.parametrize(
    ("future", "rows"),
    [
        (None, "'a' at 2024-01-07, 'a' at 2024-01-08, 'b' at 2024-01-07 and 1 more"),
        (make_shops(8).drop(15), "'b' at 2024-01-08"),
        (make_shops(8).replace("a", "c"), "'a' at 2024-01-07, 'a' at 2024-01-08"),
        (make_shops(8)[:0], "'a' at 2024-01-07, 'a' at 2024-01-08, 'b' at 2024-01-07 and 1 more"),
    ],
)
def test_future_covariates_report_absent_rows(future, rows):
    with expect_error("missing_future_rows", names="'price'", rows=rows, mentions=["future"]):
        read_history(make_shops(), known="price").get_future_covariates(future, 2)


def test_future_covariates_report_absent_column():
    future = make_shops(8).drop(columns="price")
    with expect_error("missing_columns", names="'price'"):
        read_history(make_shops(), known="price").get_future_covariates(future, 2)


def test_future_covariates_apply_to_all_wide_series():
    history = read_history(pd.DataFrame({"t": [1, 2], "a": 1, "b": 2, "x": 0}), known="x")
    future = pd.DataFrame({"t": [3], "x": [5]})
    assert history.get_future_covariates(future, 1).tolist() == [[[5]], [[5]]]


def test_future_covariates_come_from_trailing_rows():
    frame = make_shops(8)
    history = read_history(
        frame.assign(y=frame["y"].where(frame["ds"] < "2024-01-07")), known="price"
    )
    assert history.get_future_covariates(None, 2)[..., 0].tolist() == [[0.7, 0.8], [10.7, 10.8]]
    future = frame[7:8].assign(price=5)
    assert history.get_future_covariates(future, 2)[0, :, 0].tolist() == [0.7, 5]
    history, has_changed = history.append_frame(frame.loc[[6, 14]].assign(price=np.nan))
    assert (history.panel.covariates[-1, 0], has_changed) == (10.7, False)
    assert history.get_future_covariates(None, 1)[..., 0].tolist() == [[0.8], [10.8]]


def test_future_covariates_are_empty_without_known_columns():
    assert read_history(make_shops()).get_future_covariates(None, 3).shape == (2, 3, 0)
    with expect_error("unused_future", mentions=["known"]):
        read_history(make_shops()).get_future_covariates(make_shops(), 3)
