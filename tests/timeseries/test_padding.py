"""Zeros for absent rows, and the common origin of a hierarchy."""

import numpy as np
import pandas as pd
import pytest

from tests.timeseries.factories import expect_error, format_next_times, get_values, read_history
from tests.timeseries.test_keys import KEYS

START = pd.Timestamp("2024-01-01")  # a Monday


def make_rows(*rows, columns=()):
    """Return a frame of (id, day, value, ...) rows."""
    frame = pd.DataFrame(rows, columns=["unique_id", "ds", "y", *columns])
    return frame.assign(ds=START + pd.to_timedelta(frame["ds"], "D"))


def make_log(rng, n_days, *, has_times):
    """Return the lines of three stores and five items, which sell at very different rates."""
    items = rng.choice(5, 6 * n_days, p=[0.8, 0.15, 0.035, 0.01, 0.005])
    hours = 24 * rng.integers(n_days, size=len(items)) + has_times * rng.uniform(9, 20, len(items))
    times = START + pd.to_timedelta((3600 * hours).round(), "s")
    frame = pd.DataFrame({"store": rng.integers(3, size=len(items)), "item": items, "ds": times})
    return frame.assign(y=rng.integers(1, 4, len(items)) * 1.0)


def sum_periods_naively(frame, freq, last_period):
    result = {}
    for (store, item), rows in frame.groupby(KEYS):
        periods = rows["ds"].dt.to_period(freq)
        if len(steps := pd.period_range(periods.min(), last_period, freq=freq)):
            result[f"{store} / {item}"] = [rows["y"][periods == step].sum() for step in steps]
    return result


def get_all_values(history):
    return {name: get_values(history, index) for index, name in enumerate(history.names)}


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize(
    ("freq", "n_days", "last_period"),
    [("D", 40, "2024-02-09"), ("W", 73, "2024-03-10"), ("M", 165, "2024-05")],
)
def test_log_matches_reference_however_it_is_divided(freq, n_days, last_period, has_times):
    frame = make_log(np.random.default_rng(n_days), n_days, has_times=has_times)
    expected = sum_periods_naively(frame, freq, last_period)
    is_early = frame["ds"] < START + pd.Timedelta(days=n_days - 9)
    by_store = [rows for _, rows in frame.groupby("store")]
    late_files = [rows for _, rows in frame[~is_early].groupby("store")]
    by_day = [rows for _, rows in frame[~is_early].groupby(frame["ds"].dt.day_of_year // 4)]
    for first, *others in (
        [frame],
        by_store,
        [frame[is_early], *late_files],
        [frame[is_early], *by_day],
    ):
        history = read_history(first, id=KEYS, freq=freq, duplicates="sum", missing="zero")
        for rows in others:
            history, _ = history.append_frame(rows)
        assert get_all_values(history) == expected
        assert len(set(format_next_times(history, 1))) == 1


def test_explicit_missing_value_stays_unknown():
    frame = make_rows(("a", 0, 1), ("a", 1, None), ("a", 3, 2), ("b", 1, 5), ("b", 2, None))
    history, has_changed = read_history(frame, missing="zero").append_frame(make_rows(("a", 5, 1)))
    assert get_all_values(history) == {"a": [1, None, 0, 2, 0, 1], "b": [5, None, 0, 0, 0]}
    assert not has_changed
    with expect_error("revised_value"):
        history.append_frame(make_rows(("a", 1, 3)))


@pytest.mark.parametrize("duplicates", [None, "sum"])
def test_late_row_replaces_only_an_implicit_zero(duplicates):
    frame = make_rows(("a", 0, 1), ("a", 1, 0), ("a", 3, 2), ("b", 1, 5))
    history = read_history(frame, missing="zero", duplicates=duplicates)
    updated, has_changed = history.append_frame(make_rows(("a", 2, 7), ("b", 0, 4), ("b", 3, 8)))
    assert get_all_values(updated) == {"a": [1, 0, 7, 2], "b": [4, 5, 0, 8]}
    assert has_changed
    assert not updated.append_frame(frame)[1]
    with expect_error("revised_value"):
        history.append_frame(make_rows(("a", 1, 3)))
    assert get_all_values(history) == {"a": [1, 0, 0, 2], "b": [5, 0, 0]}


def test_closed_weekdays_get_no_zeros():
    days = [day for day in range(42) if day % 7 < 6]
    frame = make_rows(*(("a", day, 1) for day in days), ("b", 33, 2))
    assert get_values(read_history(frame, missing="zero"), 1) == [2] + [0] * 6


@pytest.mark.parametrize("duplicates", [None, "sum"])
def test_planned_covariates_are_not_zeros_until_their_time(duplicates):
    plan = [(item, day, None, 10.0 + day) for item in "ab" for day in (3, 4, 5)]
    rows = [("a", 0, 1, 2.0), ("a", 2, 1, 3.0), ("b", 0, 1, 7.0), *plan]
    frame = make_rows(*rows, columns=["price"])
    history = read_history(frame, known="price", missing="zero", duplicates=duplicates)
    assert get_all_values(history) == {"a": [1, 0, 1], "b": [1, 0, 0]}
    for day in (3, 4):
        history, has_changed = history.append_frame(make_rows(("a", day, 1, 4), columns=["price"]))
        assert not has_changed
    assert get_values(history, 1) == [1, 0, 0, 0, 0]
    assert history.panel.covariates.ravel().tolist() == [2, 2, 3, 4, 4, 7, 7, 7, 13, 14]
    assert history.get_future_covariates(None, 1).ravel().tolist() == [15, 15]


def test_absent_row_takes_a_covariate_that_its_key_shares():
    rng = np.random.default_rng(0)
    promotions = rng.integers(2, size=(2, 20))
    frame = pd.MultiIndex.from_product([range(3), range(2), range(20)], names=[*KEYS, "ds"])
    frame = frame.to_frame(index=False).assign(y=1.0, promo=np.tile(promotions.ravel(), 3))
    is_kept = (frame["store"] == 0) | (frame["ds"] == 0) | (rng.random(120) < 0.5)
    history = read_history(frame[is_kept], id=KEYS, known="promo", missing="zero")
    np.testing.assert_array_equal(history.panel.covariates.ravel(), frame["promo"])


def test_mistyped_year_of_a_single_sale_is_rejected():
    frame = make_rows(*(("a", day, 1) for day in range(20)), ("b", 7000, 1))
    with expect_error("timestamp_gap", series="b"):
        read_history(frame, missing="zero")
    with expect_error("timestamp_gap", series="b"):
        read_history(frame[:-1], missing="zero").append_frame(frame[-1:])


def test_invalid_missing_is_rejected():
    with expect_error("invalid_parameter", parameter="missing"):
        read_history(make_rows(("a", 0, 1), ("a", 1, 1)), missing="none")


def make_ragged_rows():
    lengths = {"full": 30, "late": 28, "ended": 5}
    rows = [(name, day, 20.0, 1.0) for name in lengths for day in range(lengths[name])]
    return make_rows(*rows, columns=["price"])


def test_common_origin_pads_ended_and_late_series():
    history = read_history(make_ragged_rows(), known="price", has_common_origin=True)
    expected = {"ended": [20] * 5 + [0] * 25, "full": [20] * 30, "late": [20] * 28 + [None] * 2}
    assert get_all_values(history) == expected
    assert get_all_values(history.read_compatible(make_ragged_rows())) == expected
    assert history.is_ended.tolist() == [True, False, False]
    assert [note.values["names"] for note in history.notes if "ended" in note.code] == ["'ended'"]
    plan = make_rows(("full", 30, None, 2), ("late", 30, None, 3), columns=["price"])
    np.testing.assert_array_equal(history.get_future_covariates(plan, 1).ravel(), [np.nan, 2, 3])


def test_common_origin_accepts_rows_for_padded_steps():
    history = read_history(make_ragged_rows()[["unique_id", "ds", "y"]], has_common_origin=True)
    history, has_changed = history.append_frame(make_rows(("late", 28, 9), ("ended", 29, 8)))
    assert has_changed
    assert get_values(history, 0) == [20] * 5 + [None] * 24 + [8]
    assert get_values(history, 2)[-2:] == [9, None]
    assert not history.is_ended.any()
    assert "ended_series" not in [note.code for note in history.notes]


def test_common_origin_has_one_next_time_across_a_clock_change():
    times = pd.date_range("2024-10-26 20:00", periods=12, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"unique_id": ["a"] * 12 + ["b"] * 3, "ds": times.append(times[:3])})
    history = read_history(frame.assign(y=20.0), has_common_origin=True)
    assert format_next_times(history, 1) == ["2024-10-27 07:00:00+01:00"] * 2
