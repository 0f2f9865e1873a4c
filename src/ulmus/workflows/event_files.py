"""Read a file of events, for a new forecaster or to add dates to a fitted one."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ulmus.forecast import Forecaster
from ulmus.forecast.effects.event_table import EventTable
from ulmus.messages import InputError, format_count, format_names
from ulmus.reading import Conventions, read_raw_table
from ulmus.workflows.notes import log_note
from ulmus.workflows.series_columns import parse_labels
from ulmus.workflows.series_notes import MAX_LISTED_NAMES
from ulmus.workflows.writers import FilePath

_WINDOW_COLUMNS = ("days_before", "days_after")


def read_events(
    path: FilePath, conventions: Conventions, stored: EventTable | None = None
) -> dict[str, Any]:
    """Return the `stored` events and those of the file, as a value for `Forecaster(events=...)`.

    `conventions` are those of the data, whose order of day and month resolves ambiguous dates. A
    row with the name and the date of a stored event replaces its window.
    """
    table = read_raw_table(path, replace(conventions, header=None, na=()))
    name_column, date_column = table.require_columns(["name", "date"])
    windows = {column: name for name in _WINDOW_COLUMNS if (column := table.find_column(name))}
    used = {name_column, date_column, *windows, *table.generated_names}
    if others := [name for name in table.names if name not in used]:
        raise table.origin.make_error(
            "invalid_event_columns",
            "{file} has the columns {names}. Besides name and date, an events file may have only "
            "days_before and days_after. Rename or delete the others.",
            names=format_names(others),
        )
    frame = table.to_pandas({date_column: "date", **dict.fromkeys(windows, "number")})
    if isinstance(frame[date_column].dtype, pd.DatetimeTZDtype) and not table.is_typed:
        # The reader converts to UTC, where the date may differ.
        frame[date_column] = table.to_pandas({date_column: "text"})[date_column]
    frame = frame.rename(columns={date_column: "date", **windows})
    frame["name"] = parse_labels(table, name_column, stored.names if stored else ())
    for name in ("name", "date"):
        if frame[name].hasnans:
            line = table.line_numbers[frame[name].isna().argmax()]
            template = "{location}: the event has no {column}. Fill it in, or delete the row."
            raise table.origin.make_error("missing_event_value", template, line=line, column=name)
    events = EventTable.from_parameter(frame)
    assert events
    log_note(
        "read_events",
        "Read {dates} from {file}: {names}.",
        dates=format_count(len(events.days), "event date"),
        file=table.origin.name,
        names=format_names(dict.fromkeys(events.names), MAX_LISTED_NAMES),
    )
    return _merge_events(stored, events) if stored else events.to_columns()


def extend_events(model: Forecaster, path: FilePath, conventions: Conventions) -> dict[str, Any]:
    """Return the events of a fitted `model` and those of the file. `model` is not modified."""
    if model.events is None:
        template = "{@events} adds dates to a model that was fitted with events. Fit it again."
        raise InputError("events_need_fit", template)
    return read_events(path, conventions, EventTable.from_parameter(model.events))


def _merge_events(stored: EventTable, new: EventTable) -> dict[str, Any]:
    old_rows, new_rows = (pd.DataFrame(table.to_columns()) for table in (stored, new))
    is_replaced = pd.MultiIndex.from_frame(old_rows[["name", "date"]]).isin(
        pd.MultiIndex.from_frame(new_rows[["name", "date"]])
    )
    rows = pd.concat([old_rows[~is_replaced], new_rows])
    return {name: tuple(rows[name].tolist()) for name in rows.columns}
