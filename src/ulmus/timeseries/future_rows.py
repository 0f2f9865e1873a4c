"""Read the table of known covariates that `predict` takes as `future`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.dataframes.conversion import to_series_frame
from ulmus.messages import InputError, format_list, format_names
from ulmus.timeseries.columns import ColumnRoles
from ulmus.timeseries.frequency import find_off_grid_rows
from ulmus.timeseries.ids import combine_keys
from ulmus.timeseries.labelled_panel import LabelledPanel
from ulmus.timeseries.observations import AlignedObservations, FrameSchema
from ulmus.timeseries.panel import concat_ranges


def read_future_rows(data: LabelledPanel, schema: FrameSchema, future: Any) -> AlignedObservations:
    """Read `future`, except unknown ids and off-grid times.

    A row applies to every series that matches the keys which `future` has.
    """
    roles = schema.columns
    known = roles.known
    n_series = len(data.panel)
    frame, _ = to_series_frame(future, roles.time, known[0] if len(known) == 1 else None)
    # "series" is the id column of a wide frame's forecasts.
    all_keys = roles.keys or (() if "series" in roles.all_names else ("series",))
    keys = tuple(name for name in all_keys if name in frame.columns)
    columns = ColumnRoles(roles.time, id=keys or (roles.keys if n_series > 1 else ()), known=known)
    columns.require_columns(frame)
    duplicates = "mean" if schema.duplicates == "sum" else schema.duplicates
    schema = FrameSchema(columns, schema.covariates[: len(known)], duplicates, infers_targets=False)
    rows = schema.read_rows(frame, [], data.clock)
    sources = np.zeros(n_series, int)
    if keys:
        ids = combine_keys([data.ids.keys[all_keys.index(name)] for name in keys])
        sources = rows.ids.find_indices(ids)
    starts, stops = (rows.series.searchsorted(sources, side) for side in ("left", "right"))
    rows = rows[concat_ranges(starts, stops - starts)]
    rows = replace(rows, ids=data.ids, series=np.repeat(np.arange(n_series), stops - starts))
    if not data.axis.is_binned:
        off_grid = find_off_grid_rows(data.axis, rows, data.anchors)
        rows = rows[np.delete(np.arange(len(rows.series)), off_grid)]
    return AlignedObservations.from_rows(rows, data.axis, schema, [])


def require_future_rows(data: LabelledPanel, schema: FrameSchema, is_given: Array) -> None:
    """Raise for a step that `is_given` (S, horizon) lacks, unless DST makes it unused."""
    n_series, horizon = is_given.shape
    _, steps = data.get_forecast_times(np.arange(n_series), data.panel.lengths, horizon)
    is_used = np.zeros_like(is_given)
    np.put_along_axis(is_used, np.minimum(steps, horizon - 1), True, axis=1)
    series, steps = np.nonzero(is_used & ~is_given)
    wall_times = data.get_wall_times(series, data.panel.lengths[series] + steps)
    absent = np.arange(len(series))
    if data.axis.divides_hour:
        distinct, indices = np.unique(wall_times, return_inverse=True)
        absent = np.flatnonzero(~data.clock.is_nonexistent(distinct)[indices])
    if len(absent):
        format_time = data.clock.format_time
        rows = (f"{data.ids.names[series[i]]!r} at {format_time(wall_times[i])}" for i in absent)
        raise InputError(
            "missing_future_rows",
            "The known covariates ({names}) have no row for {rows}. Pass {@future} with a row "
            "for each time that is forecast. Its values may be missing.",
            names=format_names(schema.columns.known, 8),
            rows=format_list(rows, len(absent)),
        )
