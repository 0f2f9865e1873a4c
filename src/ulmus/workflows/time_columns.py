"""Rewrite the cells of a file of time series, so that one column holds one time per row."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.dataframes import date_text
from ulmus.reading import RawTable, raw_table
from ulmus.reading.cells import Cells, count_matches, get_head_texts, mask_cells
from ulmus.timeseries import ColumnRoles
from ulmus.timeseries.time_parsing import NUMBERED_PERIOD, find_numbered_periods
from ulmus.workflows.notes import log_note

_TIME_RANGE_PATTERN = r"^ *(\d\d?(?::\d\d){0,2}) ?" "[-\u2013]" r" ?\d\d?(?::\d\d){0,2} *$"
_YEAR_PATTERN = r"(?:1[89]|2[01])\d\d"
# By column name: the pattern of a period within the year, and its label after the year.
_PERIOD_LABELS = {
    "quarter": (r"[Qq]?0?([1-4])", r"Q\1"),
    "week": (r"[Ww]?(\d\d?)", r"\1"),
    "period": (r"([MQ]\d\d?)", r"\1"),
}


def merge_time_columns(table: RawTable, roles: ColumnRoles) -> tuple[RawTable, Any]:
    """Merge time components that have no other role. Also return the time's name, if known."""
    if table.is_typed:
        return table, roles.time
    table = _drop_coarser_rows(_strip_time_ranges(table))
    time = None if roles.time is None else table.find_column(str(roles.time))
    exclude = {table.find_column(str(name)) or "" for name in roles.all_names} - {time}
    pairs = raw_table.find_time_of_day_columns(table, exclude)  # date column: time-of-day column
    if pairs := pairs or raw_table.find_hour_columns(table, exclude | {time or ""}):
        dates = (date for date, time_of_day in pairs.items() if time_of_day == time)
        return raw_table.merge_time_of_day_columns(table, pairs), next(dates, roles.time)
    if not time:
        table = raw_table.merge_date_part_columns(table, exclude)
    return _merge_year_column(table, time, exclude), roles.time


def has_numbered_periods(table: RawTable, name: str, notation: str | None = None) -> bool:
    """Return whether a column has periods such as the week 2024-05, which must stay text.

    The forecaster parses them itself, and so knows that 2024-05 in a later file is not a month.
    """
    cells = table.get_cells(name)
    if not (pa.types.is_integer(cells.type) or cells.type in (pa.string(), pa.large_string())):
        return False
    head = get_head_texts(cells[:100].drop_null().cast(pa.string()))
    if not head or not all(map(NUMBERED_PERIOD.fullmatch, head)):
        return False
    texts = pd.Index(pc.unique(cells).cast(pa.string()).to_pandas()).dropna().str.strip()
    return find_numbered_periods(texts[texts != ""], name, notation) is not None


def _strip_time_ranges(table: RawTable) -> RawTable:
    """Replace each range such as "00:00 - 01:00", or "00 - 01" among hours, by its start."""
    for name, index in table.column_indices.items():
        cells = table.cells.column(index)
        if not (match := re.match(_TIME_RANGE_PATTERN, cells[0].as_py() or "")):
            continue
        if ":" in match[1] or name.lower() in ("hour", "hours"):
            starts = pc.replace_substring_regex(cells, _TIME_RANGE_PATTERN, r"\1")
            new_name = name if ":" in match[1] else "hour"
            table = replace(table, cells=table.cells.set_column(index, new_name, starts))
    return table


def _merge_year_column(table: RawTable, time: str | None, exclude: Collection[str]) -> RawTable:
    """Prefix the year to a column of quarters or weeks. An empty year repeats the one above."""
    year = table.find_column("year")
    if year is None or year in exclude or (not time and raw_table.find_date_columns(table)):
        return table
    for part, (pattern, label) in _PERIOD_LABELS.items():
        name = table.find_column(part)
        if name is None or name in exclude or time not in (None, name):
            continue
        years, periods = (pc.utf8_trim_whitespace(table.get_cells(n)) for n in (year, name))
        years = pc.fill_null_forward(mask_cells(years, [""]))
        if count_matches(years, _YEAR_PATTERN) == count_matches(periods, pattern) == len(years):
            labels = pc.replace_substring_regex(periods, f"^{pattern}$", label)
            template = "Joined the years in {year!r} to {column!r}."
            log_note("year_merged", template, year=year, column=name)
            times = pc.binary_join_element_wise(years, labels, "-")
            return raw_table.replace_columns(table, [name, year], name, times)
    return table


def _find_mixed_periods(table: RawTable) -> Cells | None:
    """Return the column whose longer periods, if any, are totals of its shorter ones.

    Beside a text column, they may instead belong to other series. That does not apply to labels
    such as 1995JJ00, whose tables list the same periods for each series.
    """
    columns = table.cells.columns
    heads = [get_head_texts(cells) for cells in columns]
    for cells, head in zip(columns, heads, strict=True):
        if head and re.fullmatch(date_text.DUTCH_PERIOD_PATTERN, head[0]):
            return cells
    if any(re.search("[A-Za-z]", text) for head in heads[1:] for text in head):
        return None
    pattern = f"{_YEAR_PATTERN}|{date_text.QUARTER_PATTERN}"
    return columns[0] if count_matches(pa.array(heads[0], pa.string()), pattern) else None


def _drop_coarser_rows(table: RawTable) -> RawTable:
    """Drop years among quarters, or both among months."""
    if (times := _find_mixed_periods(table)) is None:
        return table
    times = pc.utf8_trim_whitespace(times)
    is_coarser = date_text.find_coarser_periods(times)
    if not is_coarser.any():
        return table
    template = "Skipped periods such as {label!r}, which span shorter ones: {count:,}."
    label = times[int(is_coarser.argmax())].as_py()
    log_note("coarser_periods_skipped", template, label=label, count=int(is_coarser.sum()))
    cells = table.cells.filter(~is_coarser)
    return replace(table, cells=cells, line_numbers=table.line_numbers[~is_coarser])
