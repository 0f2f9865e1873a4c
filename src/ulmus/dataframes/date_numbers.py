"""Dates and periods that are written as integers, such as 20240131, 202405 or 20241."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array

DAY_FORMAT = "%Y%m%d"
MONTH_FORMAT = "%Y%m"
WEEK_FORMAT = "%G%V"  # ISO 8601
QUARTER_FORMAT = "%Y%q"
SPLIT_YEAR_FORMAT = "%Y/%y"  # as in 2023/24
# For each week numbering: the first day of a week, and the day of January that is in week 1.
WEEK_RULES = {
    WEEK_FORMAT: ("Mon", 4),
    "%Y%W": ("Mon", 7),
    "%Y%U": ("Sun", 7),
    "MMWR": ("Sun", 4),  # epidemiological weeks
}

_ONE_DAY = np.timedelta64(1, "D")
_MIN_YEAR = 1800
_MAX_YEAR = 2199
# For each format: the factor of the year, and the range of the digits after it. Some systems
# number the days before week 1 as week 0.
_FIELD_RANGES = {
    DAY_FORMAT: (10_000, 101, 1231),
    MONTH_FORMAT: (100, 1, 12),
    WEEK_FORMAT: (100, 0, 53),
    QUARTER_FORMAT: (10, 1, 4),
}
_MIN_YEARS_OF_QUARTERS = 2  # 20241 to 20244 may as well be step indices
_WEEK_NAME = re.compile(r"(?i)week|woche|semaine|semana|yyww|(?<![a-z])(?:wk|[ck]w|yw)(?![a-z])")
_MONTH_NAME = re.compile(r"(?i)month|monat|mois|yymm")


def infer_integer_format(numbers: Array, name: Any = "") -> str | None:
    """Return the format of the integers in the column `name`, or None if they are not dates.

    202405 is a month, unless the name or another value, such as 202413, shows that it is a week.
    """
    for date_format, (factor, minimum, maximum) in _FIELD_RANGES.items():
        years, fields = np.divmod(numbers, factor)
        if not len(numbers) or years.min() < _MIN_YEAR or years.max() > _MAX_YEAR:
            continue
        if fields.min() < minimum or fields.max() > maximum:
            continue
        if date_format == DAY_FORMAT and parse_integer_dates(numbers, date_format).hasnans:
            return None
        if date_format == QUARTER_FORMAT:
            is_quarterly = len(np.unique(years)) >= _MIN_YEARS_OF_QUARTERS
            return date_format if is_quarterly and len(np.unique(fields)) == maximum else None
        if factor == 100 and _WEEK_NAME.search(str(name)):
            return _infer_week_rule(numbers)
        if date_format == WEEK_FORMAT and (
            _MONTH_NAME.search(str(name)) or not _has_weeks(numbers)
        ):
            return None
        return _infer_week_rule(numbers) if date_format == WEEK_FORMAT else date_format
    return None


def parse_integer_dates(numbers: Array, date_format: str) -> pd.DatetimeIndex:
    """Return the first day of each period, or NaT where it does not exist."""
    if date_format == QUARTER_FORMAT:
        years, quarters = np.divmod(numbers, 10)
        return parse_integer_dates(100 * years + 3 * quarters - 2, MONTH_FORMAT)
    if date_format == SPLIT_YEAR_FORMAT:
        years, ends = np.divmod(numbers, 100)
        return parse_integer_dates(100 * years + (ends == (years + 1) % 100), MONTH_FORMAT)
    if date_format not in WEEK_RULES:
        return pd.to_datetime(numbers.astype(str), format=date_format, errors="coerce")
    weekday, day = WEEK_RULES[date_format]
    years, weeks = np.divmod(numbers, 100)
    januaries = (years - 1970 + np.array([[0], [1]])).astype("M8[Y]").astype("M8[D]")
    first, next_first = np.busday_offset(januaries + (day - 1) * _ONE_DAY, 0, "backward", weekday)
    starts = first + 7 * (weeks - 1) * _ONE_DAY
    has_week_0 = (day == 7) & (first > januaries[0])
    is_valid = (years >= _MIN_YEAR) & (years <= _MAX_YEAR) & ((weeks > 0) | has_week_0)
    starts[~is_valid | (starts >= next_first)] = "NaT"
    return pd.DatetimeIndex(starts)


def _infer_week_rule(numbers: Array) -> str:
    """Return ISO 8601 unless a week does not exist in it. Otherwise, prefer a rule without gaps."""
    parses = {rule: parse_integer_dates(numbers, rule) for rule in WEEK_RULES}
    spans = {rule: t.max() - t.min() for rule, t in parses.items() if not t.hasnans}
    return WEEK_FORMAT if WEEK_FORMAT in spans or not spans else min(spans, key=spans.__getitem__)


def _has_weeks(numbers: Array) -> bool:
    """Reject months with a mistyped value, such as 202413, and step indices from 200000."""
    years, weeks = np.divmod(np.unique(numbers), 100)
    if years[0] == years[-1]:
        return bool(weeks[0] > 0 and np.count_nonzero(weeks > 12) > 1)
    return bool(np.mean(weeks > 12) > 0.2)
