"""Revise an inferred zone or calendar when new times reveal what the stored ones could not.

A history of one winter has no clock change, and one of three years may have no 53rd week. A
revision keeps the tick and the instant of every stored value, so the fitted model stays valid.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.timeseries.calendars import infer_calendar
from ulmus.timeseries.frequency import find_off_grid_rows
from ulmus.timeseries.labelled_panel import LabelledPanel
from ulmus.timeseries.observations import RawObservations
from ulmus.timeseries.panel import concat_ranges
from ulmus.timeseries.time_axis import CALENDAR_LABEL, DAY, TimeAxis


def revise_grid[T: LabelledPanel](data: T, rows: RawObservations) -> tuple[T, RawObservations]:
    """Return `data` and `rows` with a zone and a calendar that fit both, or else unchanged."""
    if {"integer", "duration"} & {data.clock.kind, rows.timestamps.clock.kind}:
        return data, rows
    if _is_on_grid(data, converted := _convert_wall_times(rows, data)):
        return data, converted
    if data.axis.is_binned:
        return data, rows
    panel = data.panel
    is_observed = ~np.isnan(panel.values)
    ticks = concat_ranges(panel.first_ticks, panel.lengths)[is_observed]
    series = np.repeat(np.arange(len(panel)), panel.lengths)[is_observed]

    def compute_instants(data: T) -> Array:
        return data.clock.to_instants(data.axis.to_wall_times(ticks, data.anchors[series]))

    instants = compute_instants(data)
    all_instants = np.union1d(instants, rows.timestamps.instants)
    for candidate in _iter_candidates(data, all_instants, instants[:1], ticks[:1]):
        converted = _convert_wall_times(rows, candidate)
        if _is_on_grid(candidate, converted) and (compute_instants(candidate) == instants).all():
            return candidate, converted
    return data, rows


def _iter_candidates[T: LabelledPanel](
    data: T, instants: Array, stored_instant: Array, stored_tick: Array
) -> Iterator[T]:
    """Yield `data` with a zone or a calendar inferred from `instants`, aligned on one value."""
    stored_time = data.clock.to_wall_times(stored_instant)
    clock = replace(data.clock, local_zone=None, local_shift=0).infer_local_zone(instants)
    if clock.local_zone:
        shift = int((stored_time - clock.to_wall_times(stored_instant))[0])
        yield replace(data, clock=replace(clock, local_shift=shift))
    days = np.unique(data.clock.to_wall_times(instants) // DAY)
    if data.axis.step_duration > DAY and (calendar := infer_calendar(days)):
        stride = max(round(calendar.periods_per_year / (data.axis.steps_per_year or 1)), 1)
        period = int(calendar.find_periods(stored_time // DAY)[0])
        axis = TimeAxis.from_calendar(calendar, stride, period)
        origin = axis.origin + stride * int((axis.to_ticks(stored_time) - stored_tick)[0])
        axis = replace(axis, origin=origin, anchor=CALENDAR_LABEL + data.axis.anchor % DAY)
        yield replace(data, axis=axis, anchors=CALENDAR_LABEL + data.anchors % DAY)


def _convert_wall_times(rows: RawObservations, data: LabelledPanel) -> RawObservations:
    """Give naive or UTC `rows` the zone that was inferred for `data`, or none if it has none."""
    timestamps = rows.timestamps
    if not (timestamps.clock.may_hide_zone and data.clock.may_hide_zone):
        return rows
    zone, shift = data.clock.local_zone, data.clock.local_shift
    clock = replace(timestamps.clock, local_zone=zone, local_shift=shift)
    wall_times = clock.to_wall_times(timestamps.instants)
    return replace(rows, timestamps=replace(timestamps, clock=clock, wall_times=wall_times))


def _is_on_grid(data: LabelledPanel, rows: RawObservations) -> bool:
    """Return whether every value lies at its series' anchor. A new series has the usual one."""
    anchors = np.append(data.anchors, data.axis.anchor)[data.ids.find_indices(rows.ids)]
    return bool(np.isnan(rows.values[find_off_grid_rows(data.axis, rows, anchors)]).all())
