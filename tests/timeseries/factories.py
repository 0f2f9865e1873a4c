"""Small frames, and accessors that return a history's contents as lists and frames."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from ulmus.messages import InputError
from ulmus.timeseries import ColumnRoles, History


def read_history(frame, **arguments):
    names = {"freq", "duplicates", "missing", "has_common_origin"} & arguments.keys()
    options = {name: arguments.pop(name) for name in names}
    return History.from_frame(frame, ColumnRoles(**arguments), **options)


def make_ramp(times):
    """Return a frame with the values 0, 1, 2, ... at `times`."""
    return pd.DataFrame({"ds": times, "y": np.arange(len(times), dtype=float)})


def make_weekly_pattern():
    """Return 70 days, from Monday 2024-01-01 to 2024-03-10."""
    days = pd.date_range("2024-01-01", periods=70)
    return pd.DataFrame({"ds": days, "y": np.tile(np.arange(10.0, 80, 10), 10)})


def make_shops(n_days=6):
    """Return series a (1, 2, ...) and b (101, 102, ...) from 2024-01-01, with price = y / 10."""
    values = np.append(np.arange(n_days) + 1.0, np.arange(n_days) + 101.0)
    times = np.tile(pd.date_range("2024-01-01", periods=n_days), 2)
    ids = np.repeat(["a", "b"], n_days)
    return pd.DataFrame({"unique_id": ids, "ds": times, "y": values, "price": values / 10})


def build_next_rows(history, horizon):
    """Return the frame of the ids and times that follow each series."""
    series = np.arange(len(history.panel))
    times, _ = history.get_forecast_times(series, history.panel.lengths, horizon)
    return history.build_series_frame(np.repeat(series, horizon), {history.time_name: times})


def format_next_times(history, horizon):
    times = build_next_rows(history, horizon)[history.time_name]
    return [str(time).removesuffix(" 00:00:00") for time in times]


def get_values(history, series=0):
    """Return the values of one series, with None where missing."""
    start, end = history.panel.offsets[series : series + 2]
    return [None if np.isnan(value) else value for value in history.panel.values[start:end]]


def get_ticks(history):
    """Return the ticks of the first series."""
    return history.panel.first_ticks[0] + np.arange(history.panel.lengths[0])


@contextmanager
def expect_error(code, *, mentions=(), **values):
    """Require an `InputError` with this code and these values, whose text has all `mentions`."""
    with pytest.raises(InputError) as caught:
        yield caught
    error = caught.value
    assert error.code == code
    assert {name: error.values[name] for name in values} == values
    for text in mentions:
        assert text in str(error)
