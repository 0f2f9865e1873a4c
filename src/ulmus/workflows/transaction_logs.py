"""Name the arguments that turn the lines of a transaction log into regular series."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from ulmus.messages import InputError, Note, describe_argument
from ulmus.reading import RawTable
from ulmus.timeseries import ColumnRoles, History
from ulmus.timeseries.observations import FrameSchema, RawObservations
from ulmus.timeseries.time_axis import DAY
from ulmus.workflows.series_notes import count_observed_points

_MIN_ROWS_PER_KEY_VALUE = 10  # on average. A receipt number repeats less often
_MAX_INTERVAL_VARIATION = 0.1
_MAX_SPARSE_STEP = DAY // (24 * 60)  # one minute
_MAX_SPARSE_FRACTION = 0.1  # of the steps that have a row
# What `History.from_frame` may raise for the lines of a log, depending on their timestamps.
_LOG_ERROR_CODES = ("conflicting_rows", "irregular_times", "timestamp_gap", "insufficient_memory")

_SUM_ROWS = describe_argument("duplicates", "sum")
_SUM_BY_DAY = Note("sum_by_day", "{@freq=} {@duplicates=}", freq="D", duplicates="sum")


@contextmanager
def add_log_remedy(
    table: RawTable,
    frame: pd.DataFrame,
    roles: ColumnRoles,
    freq: str | None,
    duplicates: str | None,
) -> Iterator[None]:
    """Replace an error about repeated or irregular times by one with the arguments to add."""
    try:
        yield
    except InputError as error:
        if error.code not in _LOG_ERROR_CODES:
            raise
        schema = FrameSchema.fit(frame, roles, duplicates, [])
        rows = schema.read_rows(frame, [])
        wall_times = rows.timestamps.wall_times
        has_dates = rows.timestamps.clock.kind != "integer"
        needs_freq = freq is None and has_dates and len(np.unique(wall_times % DAY)) > 1
        if error.code == "conflicting_rows":
            raise InputError(
                error.code,
                "There are different values {detail} for {location}. {remedy}",
                **error.values,
                remedy=_describe_conflict_remedy(
                    table, frame, schema.columns, needs_freq=needs_freq
                ),
            ) from error
        if not needs_freq or _has_regular_intervals(rows):
            raise
        raise _make_timestamp_error(schema.columns.time, duplicates) from error


def reject_sparse_timestamps(history: History) -> None:
    """Raise if the inferred step of a log is only the resolution of its timestamps."""
    axis = history.axis
    if history.missing != "zero" or axis.unit != "us" or axis.stride > _MAX_SPARSE_STEP:
        return
    if count_observed_points(history) < _MAX_SPARSE_FRACTION * len(history.panel.values):
        raise _make_timestamp_error(history.columns.time, history.schema.duplicates)


def _make_timestamp_error(column: str, duplicates: str | None) -> InputError:
    return InputError(
        "irregular_times",
        "The times in {column!r} are irregular, as in a transaction log. For a value per day, add "
        "{arguments}. {@freq} also takes other steps, such as h, W-MON or MS.",
        column=column,
        arguments=describe_argument("freq", "D") if duplicates else _SUM_BY_DAY,
    )


def _has_regular_intervals(rows: RawObservations) -> bool:
    """Return whether most intervals within a series are about equal, as those of a sensor are."""
    intervals = np.diff(rows.timestamps.wall_times[rows.time_indices])
    intervals = intervals[(np.diff(rows.series) == 0) & (intervals > 0)]
    if not len(intervals):
        return False
    is_typical = np.isclose(intervals, np.median(intervals), rtol=_MAX_INTERVAL_VARIATION)
    return bool(is_typical.mean() > 0.5)


def _describe_conflict_remedy(
    table: RawTable, frame: pd.DataFrame, roles: ColumnRoles, *, needs_freq: bool
) -> Note:
    if key := _find_omitted_key(table, frame, roles):
        arguments = describe_argument("id_col", [*roles.keys, key])
        template = (
            "They differ in {key!r}. For a series per value, pass {arguments}. To add them up "
            "instead, add {@duplicates=}."
        )
        return Note("omitted_key", template, key=key, arguments=arguments, duplicates="sum")
    return Note(
        "sum_rows",
        "If they are lines of a transaction log, add {arguments}{totals}. {@duplicates} also takes "
        "mean or last. If they belong to different series, name all key columns with {@id_col}.",
        arguments=_SUM_BY_DAY if needs_freq else _SUM_ROWS,
        totals=" for daily totals" if needs_freq else " to sum them",
    )


def _find_omitted_key(table: RawTable, frame: pd.DataFrame, roles: ColumnRoles) -> str | None:
    """Return an unused column with which the keys and the time identify each row."""
    if len(frame) != table.n_rows:  # the file was reshaped
        return None
    groups = frame.groupby([*roles.keys, roles.time], dropna=False).ngroup().to_numpy()
    for name in table.names:
        if name in roles.all_names or table.get_cells(name).type.num_fields:
            continue
        codes, values = pd.factorize(table.get_cells(name).to_pandas(), use_na_sentinel=False)
        has_repeats = len(values) * _MIN_ROWS_PER_KEY_VALUE <= len(frame)
        if has_repeats and pd.Index(groups * len(values) + codes).is_unique:
            return name
    return None
