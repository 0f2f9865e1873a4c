"""Forecast tables have the library and the types of the input, also after saving."""

import datetime

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.timeseries.factories import (
    build_next_rows,
    format_next_times,
    make_ramp,
    make_shops,
    read_history,
)
from ulmus.store import has_same_encoding, read_model, write_model

DAYS = pd.date_range("2024-01-01", periods=5)


@pytest.fixture
def reload_history(tmp_path):
    def save_and_load(history):
        write_model(tmp_path / "model", history=history)
        loaded = read_model(tmp_path / "model")["history"]
        assert has_same_encoding(loaded, history)
        return loaded

    return save_and_load


@pytest.mark.parametrize(
    "times",
    [
        DAYS.as_unit("s"),
        DAYS.as_unit("ns").tz_localize("America/New_York"),
        DAYS.tz_localize("UTC"),
        DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=5, minutes=30))),
        DAYS.date,
        DAYS.astype("timestamp[ms][pyarrow]"),
        pd.array(DAYS.date, "date32[pyarrow]"),
        pd.period_range("2024-01", periods=5, freq="M"),
        pd.period_range("2024", periods=5, freq="Q-MAR"),
        pd.period_range("2024", periods=5, freq="W"),
        pd.period_range("2024", periods=5, freq="Y"),
        pd.timedelta_range("0s", periods=5, freq="10s"),
        np.arange(5, dtype=np.int16),
    ],
    ids=lambda times: str(times.dtype),
)
def test_time_column_keeps_dtype(times, reload_history):
    frame = make_ramp(times)
    actual = build_next_rows(reload_history(read_history(frame[:3])), 2)["ds"]
    pd.testing.assert_series_equal(actual, frame["ds"][3:].reset_index(drop=True))


def test_time_column_accepts_other_representations():
    assert format_next_times(
        read_history(make_ramp(pd.period_range("2024", periods=1, freq="Q"))), 1
    ) == ["2024Q2"]
    assert format_next_times(read_history(make_ramp(np.array([126, 127], np.int8))), 1) == ["128"]
    assert format_next_times(read_history(make_ramp(DAYS.astype(str).astype("category"))), 1) == [
        "2024-01-06"
    ]
    paris = DAYS.tz_localize(dateutil.tz.gettz("Europe/Paris"))
    for times in (paris, paris.astype(str), paris.astype(object)):
        assert format_next_times(read_history(make_ramp(times)), 1) == ["2024-01-06 00:00:00+01:00"]


@pytest.mark.parametrize(
    "ids",
    [pd.Series([2, 10], dtype=dtype) for dtype in ("uint8", "Int64", "category", "int32[pyarrow]")]
    + [pd.Series(["a", "é"], dtype=dtype) for dtype in (object, str, "string")]
    + [pd.Series(["a", "b"], dtype=pd.CategoricalDtype(["c", "b", "a"], ordered=True))],
    ids=lambda ids: str(ids.dtype),
)
def test_id_column_keeps_dtype(ids, reload_history):
    frame = make_shops().assign(unique_id=ids.take([0] * 6 + [1] * 6).reset_index(drop=True))
    actual = build_next_rows(reload_history(read_history(frame[::-1])), 1)["unique_id"]
    pd.testing.assert_series_equal(actual, ids, check_names=False)


@pytest.mark.parametrize(
    ("id_type", "time_type"),
    [
        (pl.String, pl.Date),
        (pl.Categorical, pl.Datetime("ms", "Asia/Tokyo")),
        (pl.Enum(["2", "1"]), pl.Datetime("ns")),
        (pl.UInt16, pl.Int32),
    ],
)
def test_polars_input_gives_polars_output(id_type, time_type, reload_history):
    times = pl.Series([1, 2, 3] * 2).cast(pl.Date).cast(time_type)
    ids = pl.Series(list("111222")).cast(id_type)
    frame = pl.DataFrame(
        {"shop": ids, "ds": times, "y": [1, None, 3, 4, 5, 6], "x": ["u", None] * 3}
    )
    history = reload_history(read_history(frame[[0, 1, 3, 4]].fill_null(2), id="shop", known="x"))
    expected = frame[[2, 5], ["shop", "ds"]]
    actual = build_next_rows(history, 1)
    assert (actual.schema, actual.rows()) == (expected.schema, expected.rows())
    assert history.get_future_covariates(frame, 1).tolist() == [[[1]], [[0]]]


@pytest.mark.parametrize("time_type", [pa.date32(), pa.timestamp("s"), pa.timestamp("us", "UTC")])
def test_arrow_input_gives_arrow_output(time_type, reload_history):
    table = pa.table({"id": ["a"] * 5, "day": pa.array(DAYS).cast(time_type), "sold": range(5)})
    assert build_next_rows(reload_history(read_history(table[:3], id="id")), 2) == table[3:].select(
        [0, 1]
    )


def test_series_input_gives_frame_with_id_column_first():
    history = read_history(pd.Series([1.0, 2, 3], DAYS[:3], name="load"))
    cutoffs = history.get_timestamps(np.array([0]), np.array([2]))
    table = history.build_series_frame(
        np.array([0]), {"cutoff": cutoffs, "forecast": np.array([4.0])}
    )
    assert list(table.iloc[0].items()) == [("series", "load"), ("cutoff", DAYS[2]), ("forecast", 4)]
    assert history.time_name == "time"


def test_append_frame_works_after_loading(reload_history):
    frame = make_shops(8).assign(event=["fair", None] * 8)
    history = read_history(
        frame.assign(y=frame["y"].where(frame["ds"] < "2024-01-07")), known="event"
    )
    assert has_same_encoding(
        reload_history(history).append_frame(frame)[0], history.append_frame(frame)[0]
    )
