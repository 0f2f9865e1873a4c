import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.timeseries.factories import expect_error
from ulmus.dataframes.conversion import from_pandas, to_pandas, to_pandas_series, to_series_frame

COLUMNS = {"id": ["a", "b"], "y": [1.5, 2.5]}


@pytest.mark.parametrize(
    ("make_frame", "backend"),
    [(pd.DataFrame, "pandas"), (pl.DataFrame, "polars"), (pa.table, "pyarrow")],
)
def test_frame_is_unchanged_by_round_trip(make_frame, backend):
    original = make_frame(COLUMNS)
    frame, detected = to_series_frame(original, None, None)
    assert detected == backend
    assert from_pandas(frame, backend).equals(original)
    assert to_pandas(original).to_dict("list") == COLUMNS


def test_to_pandas_series_keeps_time_zone():
    times = pd.Series(pd.date_range("2024", periods=2, tz="Asia/Tokyo"))
    assert to_pandas_series(pa.chunked_array([times])).dtype == times.dtype


def test_to_pandas_series_converts_int128_to_float():
    assert to_pandas_series(pl.Series([2**100], dtype=pl.Int128)).tolist() == [2.0**100]


def test_to_series_frame_rejects_duplicate_column_names():
    with expect_error("duplicate_column_name", column="y"):
        to_series_frame(pa.table([[1], [2]], names=["y", "y"]), None, None)


def test_to_series_frame_rejects_lazy_frame():
    with expect_error("unsupported_data_type", type_name="LazyFrame", mentions=["collect()"]):
        to_series_frame(pl.LazyFrame(COLUMNS), None, None)
