"""Read a table of one row as Python values, and parse the plain ones without pandas' columns.

Selecting and parsing a column takes 0.1 to 1 ms, however short it is. Each parser here returns
None for a value that is not plain, which `parsing` must then convert or reject.
"""

import datetime as dt
from contextlib import suppress
from math import isinf, isnan, nan
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from ulmus.dataframes.parsing import ISO_DATE, format_category

_NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.int64})
_EPOCH = np.datetime64(0, "s")
_SECOND = np.timedelta64(1, "s")


def read_single_row(X: Any) -> tuple[list[Any] | None, list[Any]] | None:
    """Return the column labels, or None for an array, and the values, if `X` has exactly one row.

    A numeric array is not read, as it needs no parsing.
    """
    if isinstance(X, pd.DataFrame):
        return (X.columns.tolist(), X.to_numpy(object)[0].tolist()) if len(X) == 1 else None
    if type(X) is np.ndarray:
        is_object_row = X.dtype == object and X.ndim == 2 and len(X) == 1
        return (None, X[0].tolist()) if is_object_row else None
    with suppress(ValueError, OverflowError):  # a value that Python's types cannot hold
        if isinstance(X, pa.Table | pa.RecordBatch) and len(X) == 1:
            return X.column_names, [column[0].as_py() for column in X.columns]
    if nw.dependencies.is_polars_dataframe(X) and len(X) == 1:
        return X.columns, list(X.row(0))
    return None


def parse_number_cell(value: Any) -> float | None:
    """Return a finite number, or NaN if `value` is missing."""
    if type(value) not in _NUMBER_TYPES:
        return nan if _is_missing(value) else None
    try:
        return None if isinf(value) else float(value)
    except OverflowError:
        return None


def parse_category_cell(value: Any) -> str | None:
    """Return the category of a string or a number, or "" if `value` is missing."""
    if _is_missing(value):
        return ""
    return format_category(value) if type(value) is str or type(value) in _NUMBER_TYPES else None


def parse_date_cell(value: Any, zone: str | None) -> float | None:
    """Return the seconds since 1970 in the time of `zone`, or NaN if `value` is missing."""
    if _is_missing(value):
        return nan
    if not (isinstance(value, dt.date) or (type(value) is str and ISO_DATE.fullmatch(value))):
        return None
    try:
        timestamp = pd.Timestamp(value)
    except ValueError:
        return None
    if timestamp.tzinfo:
        if not zone:  # whether it is read in UTC then depends on the column's dtype
            return None
        timestamp = timestamp.tz_convert(zone).tz_localize(None)
    return float((timestamp.to_datetime64() - _EPOCH) / _SECOND)


def _is_missing(value: Any) -> bool:
    return (
        value is None
        or value is pd.NA
        or value is pd.NaT
        or (type(value) is float and isnan(value))
    )
