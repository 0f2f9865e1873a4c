"""The user's table of events, validated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ulmus.blocks import Array, checks
from ulmus.dataframes.conversion import Series, to_pandas
from ulmus.dataframes.parsing import find_missing_values, format_row_indices, parse_dates
from ulmus.messages import InputError
from ulmus.timeseries import History, TimeAxis

MAX_WINDOW_DAYS = 366
MAX_NAMES = 200  # the shared regression is cubic in their number

_REQUIRED_COLUMNS = ("name", "date")
_WINDOW_COLUMNS = ("days_before", "days_after")


@dataclass(frozen=True)
class EventTable:
    """Distinct rows, sorted by name and date."""

    names: tuple[str, ...]
    days: tuple[int, ...]  # local dates, in days since 1970
    days_before: tuple[int, ...]
    days_after: tuple[int, ...]

    @classmethod
    def from_parameter(cls, value: Any) -> Self | None:
        """Validate `events`: None, a pandas, polars or Arrow table, or a dict of columns."""
        if value is None:
            return None
        frame = _read_frame(value)
        names = frame["name"].astype(str).str.strip()
        _require_values("name", frame["name"].isna().to_numpy() | (names == "").to_numpy())
        if (n_names := names.nunique()) > MAX_NAMES:
            raise InputError(
                "too_many_events",
                "{@events} has {count:,} names, and the limit is {limit:,}. Give events of the "
                "same kind one name, so that they share an effect.",
                count=n_names,
                limit=MAX_NAMES,
            )
        windows = [_parse_window(frame, column) for column in _WINDOW_COLUMNS]
        rows = zip(names, _parse_days(frame["date"]).tolist(), *windows, strict=True)
        return cls(*zip(*sorted(set(rows)), strict=True))

    def to_columns(self) -> dict[str, Any]:
        """Return the table as a dict that `from_parameter` accepts and a model file can hold."""
        dates = tuple(map(_format_day, self.days))
        columns = (self.names, dates, self.days_before, self.days_after)
        return dict(zip(_REQUIRED_COLUMNS + _WINDOW_COLUMNS, columns, strict=True))

    def find_rows(self, start: float, stop: float) -> set[tuple[str, int, int, int]]:
        """Return the rows whose windows overlap the days from `start` to `stop`."""
        rows = zip(self.names, self.days, self.days_before, self.days_after, strict=True)
        return {row for row in rows if row[1] - row[2] < stop and row[1] + row[3] + 1 > start}

    def require_overlap(self, history: History, horizon: int) -> None:
        """Raise unless an event lies within `history` or the `horizon` steps after it."""
        start, stop = compute_day_span(history, horizon)
        if not self.find_rows(start, stop):
            raise InputError(
                "events_out_of_range",
                "The dates of {@events} run from {first} to {last}, and none lies within the data "
                "or its horizon, from {start} to {stop}. Check the years and the order of day "
                "and month.",
                first=_format_day(min(self.days)),
                last=_format_day(max(self.days)),
                start=_format_day(int(np.floor(start))),
                stop=_format_day(int(np.ceil(stop)) - 1),
            )


def require_event_dates(axis: TimeAxis) -> None:
    if axis.unit == "step":
        template = "Events need dates, but the times are integers. Remove {@events}."
        raise InputError("events_without_dates", template)


def compute_day_span(history: History, n_later_steps: int = 0) -> tuple[float, float]:
    """Return the start of the first step and the end of the last one, in days since 1970."""
    require_event_dates(history.axis)
    panel = history.panel
    first_ticks = panel.first_ticks[panel.lengths > 0]
    last_ticks = first_ticks + panel.lengths[panel.lengths > 0] - 1 + n_later_steps
    starts, ends = history.axis.compute_day_bounds(np.array([first_ticks.min(), last_ticks.max()]))
    return float(starts[0]), float(ends[1])


def _read_frame(value: Any) -> pd.DataFrame:
    try:
        frame = pd.DataFrame(dict(value)) if isinstance(value, Mapping) else to_pandas(value)
    except (TypeError, ValueError) as error:
        expected = "a table with the columns 'name' and 'date', or a dict of equally long columns"
        raise checks.make_parameter_error("events", value, expected) from error
    columns = list(frame.columns)
    is_valid = set(_REQUIRED_COLUMNS) <= set(columns) <= {*_REQUIRED_COLUMNS, *_WINDOW_COLUMNS}
    if not is_valid or frame.columns.has_duplicates:
        raise InputError(
            "invalid_event_columns",
            "{@events} has the columns {columns}. It needs 'name' and 'date', and may have "
            "'days_before' and 'days_after'. Rename or drop the others.",
            columns=", ".join(map(repr, columns)),
        )
    if frame.empty:
        raise InputError("no_events", "{@events} has no rows. Add an event, or omit {@events}.")
    return frame.reset_index(drop=True)


def _require_values(column: str, is_missing: Array) -> None:
    if is_missing.any():
        template = "{@events} has no {column!r} in {rows}. Fill in or drop each such row."
        rows = format_row_indices(is_missing)
        raise InputError("missing_event_value", template, column=column, rows=rows)


def _parse_days(column: Series) -> Array:
    _require_values("date", find_missing_values(column))
    if column.dtype.kind != "M":  # an offset must not move a local date to another day in UTC
        is_text = column.map(lambda value: not isinstance(value, int | float)).astype(bool)
        local = column.astype(str).str.replace(r"(?<=:\d\d)(Z|[+-]\d\d:?\d\d)$", "", regex=True)
        column = local.astype(object).where(is_text, column.astype(object))
    dates = pd.DatetimeIndex(parse_dates(column, "events.date")).tz_localize(None)
    return dates.to_numpy().astype("M8[D]").view(np.int64)


def _parse_window(frame: pd.DataFrame, column: str) -> list[int]:
    if column not in frame:
        return [0] * len(frame)
    values = frame[column].astype(object).where(~find_missing_values(frame[column]), 0)
    days = pd.to_numeric(values, errors="coerce").to_numpy(float)
    if (is_invalid := ~np.isin(days, np.arange(MAX_WINDOW_DAYS + 1))).any():
        raise InputError(
            "invalid_event_window",
            "{@events} has {column}={value!r} in {rows}. Use a whole number of days from 0 to "
            "{limit}.",
            column=column,
            value=values[is_invalid].iloc[0],
            rows=format_row_indices(is_invalid),
            limit=MAX_WINDOW_DAYS,
        )
    return list(days.astype(int).tolist())


def _format_day(day: int) -> str:
    return str(np.datetime64(day, "D"))
