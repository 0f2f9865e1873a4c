"""Parse the distinct values of a time column that are text or integers."""

import re
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ulmus.blocks import Array
from ulmus.dataframes import date_text
from ulmus.dataframes.date_numbers import (
    SPLIT_YEAR_FORMAT,
    WEEK_RULES,
    infer_integer_format,
    parse_integer_dates,
)
from ulmus.dataframes.parsing import parse_local_dates
from ulmus.messages import InputError, Note

# The groups are a year and a number, or a number and a year.
NUMBERED_PERIOD = re.compile(
    r"^(?:(?:FY ?)?(\d{4})(?:[-/._ ](?:19|20)??|(?=\d\d))(\d\d?)|(\d\d?)[-/._ ](\d{4}))$", re.ASCII
)

_DAY_ORDERS = (date_text.DAY_FIRST, date_text.MONTH_FIRST)
_KW_QUARTERS = "%YKW%q"
_KW_WEEKS = "%GKW%V"
_KW_NOTATIONS = (_KW_QUARTERS, _KW_WEEKS)
_NUMBERED_NOTATIONS = (*WEEK_RULES, SPLIT_YEAR_FORMAT)
_MIN_PERIODS_PER_YEAR = 4
_MAX_PERIODS_PER_YEAR = 53
_CONVERSION_REMEDY = Note("python_remedy", " Or convert the column with pandas.to_datetime.")


def parse_integers(index: Any, name: Any) -> Array:
    """Return int64, and reject fractions."""
    numbers: Array = index.to_numpy(np.int64 if index.dtype.kind in "iu" else float)
    if len(invalid := numbers[~np.isfinite(numbers) | (numbers != np.round(numbers))]):
        template = "The time column {column!r} holds {value}. Times must be dates or integers."
        raise InputError("fractional_time", template, column=name, value=invalid[0])
    return numbers.astype(np.int64)


def parse_compact_dates(
    numbers: Array, name: Any, notation: str | None
) -> tuple[pd.DatetimeIndex, str] | None:
    """Return dates such as 202405 and their format, or None if `numbers` are step indices.

    The `notation` of the training data takes precedence, as 202405 is a week or a month.
    """
    if notation is None or notation in (*_DAY_ORDERS, *_KW_NOTATIONS):
        notation = infer_integer_format(numbers, name)
    return _parse_numbers_as(numbers, name, notation) if notation and len(numbers) else None


def find_numbered_periods(texts: Any, name: Any, notation: str | None) -> tuple[Array, str] | None:
    """Return weeks such as 2024-05, or years such as 2023/24, as six digits, and their format.

    The `notation` of the training data takes precedence, as some of these also look like months.
    """
    matches = list(takewhile(bool, map(NUMBERED_PERIOD.match, texts)))
    if not matches or len(matches) < len(texts):
        return None
    fields = [(m[1] or m[4], m[2] or m[3]) for m in filter(None, matches)]
    years, ends = np.array(fields).astype(np.int64).T
    numbers = 100 * years + ends
    if notation is None and np.ptp(years) and np.all(ends == (years + 1) % 100):
        notation = SPLIT_YEAR_FORMAT
    notation = notation or infer_integer_format(numbers, name)
    return (numbers, notation) if notation in _NUMBERED_NOTATIONS else None


def infer_periods_per_year(numbers: Array) -> int:
    """Return P if `numbers` are 100 * year + a period from 1 to P, as 202413, or else 0."""
    numbers = np.sort(numbers)
    periods = numbers % 100
    count = int(periods.max(initial=0))
    if not _MIN_PERIODS_PER_YEAR <= count <= _MAX_PERIODS_PER_YEAR or not periods.all():
        return 0
    intervals = np.diff(numbers)
    has_new_year = np.any((periods[1:] == 1) & (intervals <= 102 - count) & (periods[:-1] > 1))
    return count if has_new_year and np.mean(intervals == 1) >= 0.7 else 0


def count_periods(numbers: Array, periods_per_year: int, name: Any) -> Array:
    """Convert 100 * year + period to consecutive integers, unless `periods_per_year` is 0.

    Two-digit years are in the century from `FIRST_SHORT_YEAR`, minus 10,000 to identify them.
    """
    if not periods_per_year:
        return numbers
    years, periods = np.divmod(numbers, 100)
    if len(invalid := numbers[(periods < 1) | (periods > periods_per_year)]):
        template = "{value} in {column!r} is not a year and a period from 1 to {count}. Correct it."
        raise InputError(
            "unparsed_timestamps", template, value=invalid[0], column=name, count=periods_per_year
        )
    first_year = date_text.FIRST_SHORT_YEAR
    years = np.where(years < 100, (years - first_year) % 100 + first_year - 10_000, years)
    return np.asarray(years * periods_per_year + periods - 1)


def number_periods(counts: Array, periods_per_year: int) -> Array:
    """Invert `count_periods`."""
    if not periods_per_year:
        return counts
    years, periods = np.divmod(counts, periods_per_year)
    return np.asarray(100 * np.where(years < 0, years % 100, years) + periods + 1)


def parse_text_times(
    index: Any, name: Any, notation: str | None
) -> tuple[pd.DatetimeIndex, str | None]:
    """Return the times, and the notation that later data needs if it is ambiguous on its own."""
    texts = index.astype(str).str.strip()
    if periods := find_numbered_periods(texts, name, notation):
        return _parse_numbers_as(periods[0], name, periods[1])
    is_compact = all(part.str.fullmatch(r"[0-9]{5,8}").all() for part in (texts[:1], texts))
    if is_compact and (result := parse_compact_dates(texts.to_numpy(np.int64), name, notation)):
        return result
    cells = pa.array(texts).cast(pa.string())
    starts = date_text.strip_range_ends(cells)
    if kw_notation := _select_kw_notation(starts, name, notation):
        starts = date_text.convert_kw_to_quarters(starts) if kw_notation == _KW_QUARTERS else starts
    times = parse_local_dates(texts if starts is cells else pd.Index(starts.to_pandas()))
    if not times.hasnans:
        return times.as_unit("us"), kw_notation
    dates, times_of_day = date_text.split_dates(starts)
    parses = {}
    for order in _DAY_ORDERS:
        parsed = date_text.add_times_of_day(date_text.parse_days(dates, order), times_of_day)
        parses[order] = pd.DatetimeIndex(parsed.to_pandas())
    valid = {order: parsed for order, parsed in parses.items() if not parsed.hasnans}
    if not valid:
        closest = min(times, *parses.values(), key=lambda parsed: np.count_nonzero(parsed.isna()))
        raise InputError(
            "unparsed_timestamps",
            "Cannot parse {value!r} in the time column {column!r}. "
            "Write times as 2024-01-31 or 2024-01-31 09:00.{remedy}",
            value=texts[closest.isna()][0],
            column=name,
            remedy=_CONVERSION_REMEDY,
        )
    (order, times), *others = valid.items()
    if kw_notation or not others:
        return times, kw_notation or order
    if notation in valid:
        return valid[notation], notation
    for order, parsed in valid.items():
        if date_text.is_monthly(*map(np.asarray, (parsed.year, parsed.month, parsed.day))):
            return parsed, order
    if (differs := times != others[0][1]).any():
        raise InputError(
            "ambiguous_day_order",
            "{value!r} in the time column {column!r} could have the day or the month first. "
            "Write times as 2024-01-31.{remedy}",
            value=texts[differs][0],
            column=name,
            remedy=_CONVERSION_REMEDY,
        )
    return times, None


def _select_kw_notation(texts: Any, name: Any, notation: str | None) -> str | None:
    """Return the notation of labels such as 2024KW01, if any. The model's takes precedence."""
    if not len(labels := date_text.find_kw_labels(texts)):
        return None
    if notation in _KW_NOTATIONS:
        return notation
    if (has_quarters := date_text.detect_kw_quarters(texts)) is None:
        raise InputError(
            "ambiguous_period",
            "{value!r} in the time column {column!r} {reason}",
            value=labels[0].as_py(),
            column=name,
            reason=date_text.AMBIGUOUS_KW_LABEL,
        )
    return _KW_QUARTERS if has_quarters else _KW_WEEKS


def _parse_numbers_as(numbers: Array, name: Any, notation: str) -> tuple[pd.DatetimeIndex, str]:
    times = parse_integer_dates(numbers, notation)
    if times.hasnans:
        raise InputError(
            "unparsed_timestamps",
            "{value} in the time column {column!r} is not {expected}. Write dates instead.",
            value=numbers[times.isna()][0],
            column=name,
            expected="a week of its year" if notation in WEEK_RULES else f"of the form {notation}",
        )
    return times.as_unit("us"), notation
