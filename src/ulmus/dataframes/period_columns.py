"""Reshape a table with one row per series and one column per period into a long frame."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_numeric_dtype

from ulmus.dataframes import date_text
from ulmus.dataframes.date_numbers import infer_integer_format
from ulmus.messages import InputError

TIME_OF_DAY_NAMES = ("time", "hour", "minute")
TIME_NAMES = (
    *("timestamp", "datetime", "t", "step", "period", "yearweek", "year_week"),
    *("date", "year", "quarter", "month", "week", "day", *TIME_OF_DAY_NAMES),
)

# A year, with the prefix that R, the FAO or the IMF adds, or the World Bank's suffix.
_YEAR_LABEL = re.compile(r"(?:[XYF]|FY ?|YR)?((?:1[89]|2[01])\d\d)(?:\.0| \[YR\d{4}\])?")
_MONTH_NAME = (
    "(?i)jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|(nov|dec)(ember)?"
)
_PARTS_OF_YEAR = {_MONTH_NAME: 12, "[Qq][1-4]": 4}
_MIN_PERIODS = 3
_ID_SEPARATOR = " / "


def find_period_columns(names: Collection[Any], time_name: Any) -> dict[Any, int | str]:
    """Return the period that each column's name gives, or {} if time runs along the rows.

    A table for a fitted model, which supplies `time_name`, may have a single period.
    """
    if time_name not in names and (parts := _find_parts_of_year(names)):
        return parts
    if time_name in names or any(str(name).lower() in ("ds", *TIME_NAMES) for name in names):
        return {}
    labels = {name: str(name).strip() for name in names if re.search(r"\d\d", str(name))}
    min_count = _MIN_PERIODS if time_name is None else 1
    if len(labels) < min_count:
        return {}
    matches = {name: _YEAR_LABEL.fullmatch(label) for name, label in labels.items()}
    years: dict[Any, int | str] = {name: int(match[1]) for name, match in matches.items() if match}
    numbers = {
        name: int(label) for name, label in labels.items() if re.fullmatch(r"\d{5,8}", label)
    }
    texts = pa.array(labels.values())
    is_date = np.asarray(date_text.match_texts(texts, date_text.DATE_LIKE_PATTERN))
    is_date = is_date & ~date_text.find_coarser_periods(texts)  # quarters among months are totals
    dates: dict[Any, int | str] = {
        name: labels[name] for name, flag in zip(labels, is_date, strict=True) if flag
    }
    if not dates and infer_integer_format(np.array([*numbers.values()], np.int64)):
        dates = {**numbers}
    periods = dates if len(dates) >= min_count else years  # years beside months are their totals
    # Names such as 1999 among other numbers are the ids of a wide frame's series.
    n_numbers = sum(str(name).strip().isdecimal() and name not in years for name in names)
    return periods if len(periods) >= min_count and (periods is dates or not n_numbers) else {}


def melt_period_columns(frame: pd.DataFrame, time_name: Any, value_name: Any) -> pd.DataFrame:
    """Return a row for each series and period, or `frame` if its columns are not periods.

    The other columns are repeated. If none of them identifies the rows, "unique_id" is added.
    """
    periods = find_period_columns(frame.columns, time_name)
    others = frame.drop(columns=list(periods)) if periods else frame
    has_years = all(isinstance(period, int) for period in periods.values())
    if not periods or (has_years and any(has_date_text(others[name]) for name in others)):
        return frame
    names = ("ds" if time_name is None else time_name, "y" if value_name is None else value_name)
    if names[1] in others:
        template = "The periods' values are named {column!r}, which is in use. Rename that column."
        raise InputError("reserved_column_name", template, column=names[1])
    year_name = _find_year_name(others.columns)
    keys = [name for name in others if others[name].dtype.kind != "f" and name != year_name]
    texts = [name for name in keys if not is_numeric_dtype(others[name].dtype)]
    if year_name is not None:  # a series has a row for each year
        keys = texts
    needs_id = bool(keys) if year_name else not any(others[n].is_unique for n in texts or keys)
    if needs_id and "unique_id" not in others:
        columns = (others[name].astype(str).fillna("") for name in keys)
        ids = list(map(_ID_SEPARATOR.join, zip(*columns, strict=True))) or np.arange(len(frame))
        others = others.assign(unique_id=ids)
    long = others.take(np.repeat(np.arange(len(frame)), len(periods))).reset_index(drop=True)
    long[names[0]] = np.tile(list(periods.values()), len(frame))
    values = frame[list(periods)]
    is_numeric = all(map(is_numeric_dtype, values.dtypes))
    long[names[1]] = values.to_numpy(float if is_numeric else object, na_value=np.nan).ravel()
    if year_name is None:
        return long
    years = long.pop(year_name).astype(str).str.removesuffix(".0")
    long[names[0]] = years + " " + long[names[0]]
    return long.dropna(subset=names[1], ignore_index=True)  # the rest of the current year


def _find_year_name(names: Collection[Any]) -> Any:
    return next((name for name in names if str(name).lower() == "year"), None)


def _find_parts_of_year(names: Collection[Any]) -> dict[Any, int | str]:
    """Return the columns of all months, or of all quarters, if each row is a year."""
    for pattern, count in () if _find_year_name(names) is None else _PARTS_OF_YEAR.items():
        parts = [name for name in names if re.fullmatch(pattern, str(name).strip())]
        if len(parts) == count:
            return {name: str(name).strip() for name in parts}
    return {}


def has_date_text(column: Any) -> bool:
    """Return whether one of the first values of a Series is a date, in any notation or type."""
    if is_numeric_dtype(column.dtype):
        return False
    texts = pa.array(column.iloc[:10].dropna().map(str).tolist(), pa.string())
    return any(date_text.match_texts(texts, date_text.DATE_LIKE_PATTERN).to_pylist())
