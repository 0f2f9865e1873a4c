"""Parse dates written as text, with an optional time of day, or stored as numbers."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array
from ulmus.dataframes import date_text
from ulmus.dataframes.date_numbers import infer_integer_format, parse_integer_dates
from ulmus.dataframes.date_text import DAY_FIRST, MONTH_FIRST, NAIVE_TYPE, UTC_TYPE
from ulmus.messages import Note, describe_argument
from ulmus.reading.cells import (
    AmbiguousCellError,
    Cells,
    cast_if_possible,
    count_matches,
    count_valid,
    find_first,
    get_head_texts,
    has_bytes,
    select_parse,
)
from ulmus.reading.layout import split_words
from ulmus.reading.options import FileOrigin

DATE_WORDS = {"date", "datum", "fecha", "datetime", "timestamp", "ds", "дата"}

_TEXT_TYPES = (pa.string(), pa.large_string())
_YEAR_LAST_DATE = r"^\s*(?P<first>[0-9]{1,2})[-/](?P<second>[0-9]{1,2})[-/](?P<year>[0-9]{2,4})"
_SHORT_YEAR_DATE = re.compile(
    r"(?!.*\d{4})(?:\w+[-/.]\w+[-/.]|.*[A-Za-z][-/' ]*)\d\d(?!:)\b|\d\d.?Q"
)
_AMBIGUOUS_DAY_ORDER = Note(
    "ambiguous_day_order",
    "could have the day or the month first, and no other row shows which. "
    "Pass {day_first} or {month_first}.",
    day_first=describe_argument("date_format", "%d/%m/%Y"),
    month_first=describe_argument("date_format", "%m/%d/%Y"),
)

# For each numeric time scale: its range, its unit in milliseconds, and its value at the Unix epoch.
# The ranges are narrow, so that years and step indices stay numbers.
_TIME_SCALES = {
    "spreadsheet serial dates": ((10_000, 80_000), 86_400_000, 25_569),
    "seconds since 1970": ((3e8, 5e9), 1000, 0),
    "milliseconds since 1970": ((3e11, 5e12), 1, 0),
}
_MAX_SERIAL_ERROR_MS = 5000


def has_date_like_cells(cells: Cells) -> bool:
    """Return whether any cell matches a date pattern. This is much cheaper than parsing."""
    return count_matches(cells, date_text.DATE_LIKE_PATTERN) > 0


def parse_dates(
    cells: Cells, *, day_first: bool | None = None, first_year: int | None = None
) -> Cells:
    """Return timestamps, with null where a cell is not a date. Times with a zone become UTC."""
    cells = date_text.strip_range_ends(cells)
    for iso_type in (NAIVE_TYPE, UTC_TYPE):
        if (timestamps := cast_if_possible(cells, iso_type)) is not None:
            return timestamps if count_valid(timestamps) else timestamps.cast(NAIVE_TYPE)
    dates, times = date_text.split_dates(cells)
    if day_first is None:
        parses = [
            date_text.parse_days(dates, order, first_year) for order in (DAY_FIRST, MONTH_FIRST)
        ]
        days = select_parse(parses[0], parses[1], _AMBIGUOUS_DAY_ORDER)
    else:
        days = date_text.parse_days(dates, DAY_FIRST if day_first else MONTH_FIRST, first_year)
    return date_text.add_times_of_day(days, times)


def parse_with_format(cells: Cells, date_format: str, first_year: int | None = None) -> Cells:
    """Return timestamps, with null where a cell does not match the strptime `date_format`."""
    has_zone = "%z" in date_format.lower()

    def parse_distinct(texts: Cells) -> Cells:
        times = pd.to_datetime(texts.to_pylist(), format=date_format, errors="coerce", utc=has_zone)
        if "%y" in date_format:
            times = date_text.assign_centuries(times, first_year)
        return pa.array(times).cast(UTC_TYPE if has_zone else NAIVE_TYPE, safe=False)

    return date_text.map_distinct(cells, parse_distinct)


def resolve_kw_labels(cells: Cells, *, has_quarters: bool | None) -> Cells:
    """Rewrite labels such as 2024KW01 if they are quarters. None detects it from `cells`."""
    if not has_bytes(cells, "(?i)kw") or not len(labels := date_text.find_kw_labels(cells)):
        return cells
    if has_quarters is None and (has_quarters := date_text.detect_kw_quarters(cells)) is None:
        raise AmbiguousCellError(find_first(pc.is_in(cells, labels)), date_text.AMBIGUOUS_KW_LABEL)
    return date_text.convert_kw_to_quarters(cells) if has_quarters else cells


def detect_kw_quarters(columns: Iterable[Cells]) -> bool | None:
    """Return whether KW labels are quarters. None if no column shows it, or they disagree."""
    text_columns = (c.cast(pa.string()) for c in columns if c.type in _TEXT_TYPES)
    candidates = (pc.utf8_trim_whitespace(c) for c in text_columns if has_bytes(c, "(?i)kw"))
    results = set(map(date_text.detect_kw_quarters, candidates)) - {None}
    return results.pop() if len(results) == 1 else None


def detect_day_first(columns: Iterable[Cells], origin: FileOrigin) -> bool | None:
    """Return whether the day precedes the month. None if no column shows it, or they disagree."""
    orders = {_detect_column_day_first(cells, origin) for cells in columns} - {None}
    return orders.pop() if len(orders) == 1 else None


def _detect_column_day_first(cells: Cells, origin: FileOrigin) -> bool | None:
    if not any(re.match(_YEAR_LAST_DATE, text) for text in get_head_texts(cells)):
        return None
    fields = pc.extract_regex(pc.unique(cells), _YEAR_LAST_DATE).drop_null().flatten()
    first, second, year = (field.cast(pa.int64()).to_numpy() for field in fields)
    if (first.max() > 12) != (second.max() > 12):
        return bool(first.max() > 12)
    for day, month in ((first, second), (second, first)):
        if date_text.is_monthly(year, month, day):
            origin.log_note("monthly_dates", "Read the dates as the first days of their months.")
            return day is first
    return None


def find_first_year(cells: Cells, date_format: str | None) -> int | None:
    """Return the start of the century of a column's two-digit years, unless it is the default."""
    texts = get_head_texts(cells)
    if 2 * sum(bool(_SHORT_YEAR_DATE.match(text)) for text in texts) <= len(texts):
        return None
    if not date_format and not has_date_like_cells(pa.chunked_array([texts])):
        return None
    distinct = pc.utf8_trim_whitespace(pa.chunked_array([pc.unique(cells)]))
    if date_format and count_valid(values := parse_with_format(distinct, date_format)):
        parses = [values]
    else:
        parses = [parse_dates(distinct, day_first=is_first) for is_first in (True, False)]
    years = pc.year(max(parses, key=count_valid)).drop_null().to_numpy()
    default = date_text.FIRST_SHORT_YEAR
    first_year = max(years.min(initial=default), years.max(initial=0) - 99)
    return None if first_year == default else int(first_year)


def is_date_name(name: str) -> bool:
    """Return whether a column's name marks its numbers as dates. "Sales to date" does not."""
    words = split_words(name)
    if len(words) == 1:
        return words[0] in DATE_WORDS | {"day", "week", "month"}
    return not DATE_WORDS.isdisjoint(words) and {"to", "id", "since"}.isdisjoint(words)


def parse_numeric_dates(numbers: Cells, name: str = "") -> tuple[Cells, str] | None:
    """Parse 20240131, week 202413, the serial date 45322 or Unix time. Also name that notation."""
    if not count_valid(numbers):
        return None
    minimum, maximum = pc.min_max(numbers).as_py().values()
    distinct = pc.unique(numbers).drop_null()
    integers = distinct.to_numpy().clip(0, 10**9).astype(np.int64)
    if np.array_equal(integers, distinct) and (date_format := infer_integer_format(integers, name)):
        times = parse_integer_dates(integers, date_format)
        dates = pc.take(pa.array(times).cast(NAIVE_TYPE), pc.index_in(numbers, distinct))
        return None if times.hasnans else (dates, "dates")
    for notation, ((start, stop), unit_ms, epoch) in _TIME_SCALES.items():
        if start < minimum <= maximum < stop:
            times_ms = (numbers.to_numpy() - epoch) * unit_ms
            times_ms = _round_serial_times(times_ms) if epoch else np.round(times_ms)
            dates = pa.array(times_ms, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("ms"))
            return pa.chunked_array([dates.cast(NAIVE_TYPE)]), notation
    return None


def _round_serial_times(times_ms: Array) -> Array:
    """Round to minutes or else seconds: a truncated day fraction turns 01:00 into 01:00:00.3."""
    nearest_minute = np.round(times_ms / 60_000) * 60_000
    is_on_minutes = np.nanmax(np.abs(nearest_minute - times_ms)) < _MAX_SERIAL_ERROR_MS
    return nearest_minute if is_on_minutes else np.round(times_ms, -3)
