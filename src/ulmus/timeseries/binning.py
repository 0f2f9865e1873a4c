"""Select the raw rows to aggregate, so that the panel holds only the values of complete periods.

The last period of a series is *open* while it is incomplete. Its rows are kept, and the forecast
starts with it. A period is *archived* if the panel has its value but its rows are no longer kept.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.messages import InputError, Note, format_list
from ulmus.timeseries import coverage
from ulmus.timeseries.frequency import find_off_grid_rows
from ulmus.timeseries.labelled_panel import LabelledPanel
from ulmus.timeseries.merge import MergeOptions
from ulmus.timeseries.observations import (
    MAX_TICK,
    AlignedObservations,
    FrameSchema,
    RawObservations,
    find_changes,
)
from ulmus.timeseries.recent_rows import RecentRows, combine_rows, find_last_ticks

PERIOD_NOTE_CODES = ("incomplete_first_period", "open_period")
_MIN_TOTAL_RATIO = 0.75  # a row that is this large, relative to the stored sums, is a whole sum


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """The result of `bin_rows`."""

    rows: RawObservations  # to merge; the values of incomplete periods are NaN
    recent: RecentRows
    open_ticks: Array | None  # as for `merge_rows`; None unless times are finer than periods
    lengths: Array  # of the panel's series, without the periods that are open again


def bin_rows(
    data: LabelledPanel,
    recent: RecentRows,
    new: RawObservations,
    schema: FrameSchema,
    notes: list[Note],
    options: MergeOptions,
) -> BinnedRows:
    """Combine `new` with the `recent` rows of `data`, and mask the incomplete periods.

    Raises:
        InputError: If `new` changes the past without `revise`, or a part of an archived period.
    """
    axis, revise = data.axis, options.revise
    if len(data.panel):
        stored, new = recent.align_rows(new, data.clock)
        new = _drop_archived_repetitions(data, recent, stored, new, schema, revise=revise)
        rows, new = combine_rows(stored, new, schema.duplicates, revise=revise)
        if not revise:
            _reject_late_rows(data, stored, new[new.has_content], options)
    else:
        rows = new
    observed = rows.select_observed()
    sample = observed.pool_series() if options.is_log else observed
    if axis.is_binned and not recent.has_subperiods and coverage.has_shared_periods(axis, sample):
        recent = replace(recent, has_subperiods=True)
    has_subperiods = recent.has_subperiods
    if has_subperiods is None:
        has_subperiods = not _resemble_totals(data, observed, schema)
    if not has_subperiods:
        recent = recent.store_rows(rows, axis, np.zeros(len(rows.series), bool))
        return BinnedRows(rows, recent, None, data.panel.lengths)

    first, last = _find_boundaries(data, observed, new.select_observed(), schema, options)
    ticks = rows.compute_ticks(axis)
    in_first, in_last = (
        ticks == np.where(boundary.is_incomplete, boundary.ticks, MAX_TICK)[rows.series]
        for boundary in (first, last)
    )
    masked = replace(rows, values=np.where(in_first | in_last, np.nan, rows.values))
    if not len(data.panel) and len(observed.series) and np.isnan(masked.values).all():
        template = "No series covers a whole period of {@freq=}. Pass more rows, or a shorter step."
        raise InputError("no_complete_period", template, freq=axis.freq)
    notes += _describe_periods(data, rows, first, last)
    open_ticks = np.where(last.is_incomplete, last.ticks, MAX_TICK)
    if options.is_log and last.is_incomplete.any():
        open_ticks[:] = open_ticks.min()
    open_indices = open_ticks[rows.ids.find_indices(data.ids)] - data.panel.first_ticks
    lengths = np.minimum(open_indices, data.panel.lengths)
    return BinnedRows(masked, recent.store_rows(rows, axis, in_first), open_ticks, lengths)


def _get_tick_bounds(data: LabelledPanel, rows: RawObservations) -> tuple[Array, Array]:
    """Return the panel's first and exclusive last tick for each of `rows.ids`: (S,) each."""
    indices = data.ids.find_indices(rows.ids)  # -1 selects the appended empty range
    panel = data.panel
    starts = np.append(panel.first_ticks, MAX_TICK)[indices]
    return starts, np.append(panel.first_ticks + panel.lengths, -MAX_TICK)[indices]


def _find_boundaries(
    data: LabelledPanel,
    rows: RawObservations,
    new: RawObservations,
    schema: FrameSchema,
    options: MergeOptions,
) -> tuple[coverage.Boundary, coverage.Boundary]:
    """Return the first and last periods. A decision on one is revisited only for `new` rows."""
    find_boundary = coverage.find_log_boundary if options.is_log else coverage.find_boundary
    first = find_boundary(data.axis, rows, is_last=False)
    last = find_boundary(data.axis, rows, is_last=True)
    starts, stops = _get_tick_bounds(data, rows)
    ticks = new.compute_ticks(data.axis)
    is_early = ticks - first.ticks[new.series] < coverage.count_reference_periods(data.axis)
    has_new_start = np.bincount(new.series[is_early], minlength=len(starts)) > 0
    if options.is_log:  # all series share the decision
        starts[:] = starts.min(initial=MAX_TICK)
        has_new_start[:] = has_new_start.any()
    drops_first = (first.ticks < starts) & (first.is_incomplete | ~has_new_start)
    drops_first &= schema.duplicates != "last"
    can_reopen = (find_last_ticks(new, ticks) == last.ticks) & (last.ticks > starts)
    is_open = last.is_incomplete & ((last.ticks >= stops) | can_reopen)
    if options.end_tick is not None:
        is_open = last.ticks >= options.end_tick
    elif options.is_log:
        is_open = last.is_incomplete & (last.ticks >= stops.max())
    return replace(first, is_incomplete=drops_first), replace(last, is_incomplete=is_open)


def _drop_archived_repetitions(
    data: LabelledPanel,
    recent: RecentRows,
    stored: RawObservations,
    new: RawObservations,
    schema: FrameSchema,
    *,
    revise: bool,
) -> RawObservations:
    """Drop the rows that repeat an archived period. Others must replace all of such a period."""
    panel = data.panel
    keys = pd.MultiIndex.from_arrays([new.series, new.compute_ticks(data.axis)])
    stored = stored.select_observed()
    is_live = keys.isin(pd.MultiIndex.from_arrays([stored.series, stored.compute_ticks(data.axis)]))
    starts, stops = _get_tick_bounds(data, new)
    periods = AlignedObservations.from_rows(new[~is_live], data.axis, schema, [])
    series, ticks = periods.series, periods.ticks
    periods = periods[(starts[series] <= ticks) & (ticks < stops[series])]
    panel_series = data.ids.find_indices(new.ids)[periods.series]
    _, indices = replace(periods, series=panel_series).locate_rows(panel)
    is_archived = ~np.isnan(panel.values[indices])
    if not is_archived.any():
        return new
    periods = periods[is_archived]
    old = np.column_stack([panel.values[indices], panel.covariates[indices]])[is_archived]
    differs = find_changes(np.column_stack([periods.values, periods.covariates]), old).any(axis=1)
    row_periods = pd.MultiIndex.from_arrays([periods.series, periods.ticks]).get_indexer(keys)
    is_counted = (row_periods >= 0) & ~np.isnan(new.values)
    counts = np.bincount(row_periods[is_counted], minlength=len(differs))
    old_counts = recent.get_counts(periods.series, periods.ticks)
    is_whole = counts >= old_counts
    if (is_unknown := np.isnan(old_counts)).any():
        is_last = periods.ticks == stops[periods.series] - 1
        extends_sum = is_last & (periods.values >= old[:, 0]) & (schema.duplicates == "sum")
        is_covered = _infer_whole_periods(data, new, schema, periods, counts, extends_sum)
        is_whole |= is_unknown & is_covered
    if (is_partial := differs & ~is_whole).any():
        period = is_partial.argmax()
        raise InputError(
            "incomplete_period",
            "The model has the {rule} for {location}, but not its rows, and these are only a part "
            "of them. Send all rows of the whole period with {@revise=}, omit them, or fit again.",
            rule="last value" if schema.duplicates == "last" else schema.duplicates,
            location=_format_period(data, new, periods.series[period], periods.ticks[period]),
            revise=True,
        )
    if differs.any() and not revise:
        raise _make_closed_error(data, new, np.argmax(row_periods == differs.argmax()))
    return new[np.append(differs, True)[row_periods]]


def _infer_whole_periods(
    data: LabelledPanel,
    new: RawObservations,
    schema: FrameSchema,
    periods: AlignedObservations,
    counts: Array,
    extends_sum: Array,
) -> Array:
    """Mask the `periods` that `new` covers, for a format-1 model, which has no row counts.

    `counts` are the numbers of values in `new`. A period in `extends_sum` may still be open.
    """
    new = new.select_observed()
    if not coverage.has_shared_periods(data.axis, new):
        return (counts > 0) & (schema.duplicates == "sum") & _resemble_totals(data, new, schema)
    first = coverage.find_boundary(data.axis, new, is_last=False)
    last = coverage.find_boundary(data.axis, new, is_last=True)
    lacks_start, lacks_end = (
        (periods.ticks == boundary.ticks[periods.series]) & boundary.is_incomplete[periods.series]
        for boundary in (first, last)
    )
    is_dense = 2 * counts > pd.Series(counts).groupby(periods.series).transform("max").to_numpy()
    return np.asarray(~lacks_start & np.where(lacks_end, extends_sum, is_dense))


def _resemble_totals(data: LabelledPanel, rows: RawObservations, schema: FrameSchema) -> bool:
    """Return whether rows that share no period have the times and sizes of the panel's values."""
    indices = data.ids.find_indices(rows.ids)
    rows = rows[indices[rows.series] >= 0]
    if len(find_off_grid_rows(data.axis, rows, data.anchors[indices])):
        return False
    panel = data.panel
    totals = panel.sum_by_series(np.abs(np.nan_to_num(panel.values)))
    means = totals / np.maximum(panel.sum_by_series(~np.isnan(panel.values)), 1)
    is_large = np.abs(rows.values).sum() >= _MIN_TOTAL_RATIO * means[indices[rows.series]].sum()
    return bool(is_large or schema.duplicates != "sum")


def _reject_late_rows(
    data: LabelledPanel, stored: RawObservations, new: RawObservations, options: MergeOptions
) -> None:
    """Raise for a row that precedes the last period of its series, unless that was padded."""
    last_ticks = find_last_ticks(stored, stored.compute_ticks(data.axis))
    if not options.is_log:  # the zeros of a log do not close a series' last period
        last_ticks = np.maximum(last_ticks, _get_tick_bounds(data, stored)[1] - 1)
    ticks = new.compute_ticks(data.axis)
    is_accepted = options.accepts_changes(data.ids.find_indices(new.ids)[new.series], ticks)
    if (is_late := (ticks < last_ticks[new.series]) & ~is_accepted).any():
        raise _make_closed_error(data, new, is_late.argmax())


def _make_closed_error(data: LabelledPanel, rows: RawObservations, row: np.intp) -> InputError:
    return InputError(
        "revised_value",
        "The row for {location} changes an earlier period of frequency {frequency!r}. Pass "
        "{@revise=} to change past values, or omit the row.",
        location=rows.format_row(int(row)),
        frequency=data.axis.freq,
        revise=True,
    )


def _format_period(data: LabelledPanel, rows: RawObservations, series: int, tick: int) -> str:
    wall_time = data.axis.to_wall_times(np.array([tick]), data.axis.anchor)[0]
    return f"{rows.ids.names[series]!r} at {data.clock.format_time(wall_time)}"


def _describe_periods(
    data: LabelledPanel, rows: RawObservations, first: coverage.Boundary, last: coverage.Boundary
) -> list[Note]:
    def format_periods(boundary: coverage.Boundary) -> str:
        series = np.flatnonzero(boundary.is_incomplete)
        labels = (_format_period(data, rows, int(s), boundary.ticks[s]) for s in series)
        return format_list(labels, len(series))

    notes = []
    if periods := format_periods(first):
        template = "The first period is incomplete, and is not fitted: {periods}."
        notes.append(Note("incomplete_first_period", template, periods=periods))
    if periods := format_periods(last):
        template = "The last period is incomplete, so the forecast starts with it: {periods}."
        notes.append(Note("open_period", template, periods=periods))
    return notes
