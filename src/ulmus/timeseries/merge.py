"""Merge new rows into a panel. The training frame is merged into an empty one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ulmus.blocks import Array, require_memory
from ulmus.messages import InputError, Note, format_names
from ulmus.timeseries.frequency import drop_off_grid_rows, infer_anchors
from ulmus.timeseries.labelled_panel import LabelledPanel, check_last_times, check_timestamp_gaps
from ulmus.timeseries.observations import (
    MAX_TICK,
    AlignedObservations,
    FrameSchema,
    RawObservations,
    find_changes,
)
from ulmus.timeseries.panel import Panel
from ulmus.timeseries.time_axis import TimeAxis

_ROWS_PER_BLOCK = 2**17

MISSING_VALUE_NOTE_CODES = (
    "missing_steps",
    "mostly_missing",
    "origin_at_missing_value",
    "origin_at_last_value",
)


@dataclass(frozen=True)
class MergeOptions:
    """Which rows a merge accepts, and where the frame ends."""

    revise: bool = False  # whether stored values may change
    is_log: bool = False  # whether an absent row means zero
    is_padded: bool = False  # whether all series will be extended to the last time
    end_tick: int | None = None  # the exclusive end of the frame, if the rows are a partition
    # Maps series and ticks to a mask of the padded steps, which may change without `revise`.
    is_absent: Callable[[Array, Array], Array] | None = None

    def accepts_changes(self, series: Array, ticks: Array) -> Array:
        if self.revise or self.is_absent is None:
            return np.full(len(series), self.revise)
        return self.is_absent(series, ticks)


def merge_rows[T: LabelledPanel](
    data: T,
    rows: RawObservations,
    schema: FrameSchema,
    notes: list[Note],
    options: MergeOptions,
    open_ticks: Array | None = None,
) -> tuple[T, bool]:
    """Return a copy of `data` with `rows` added, and whether a stored value has changed.

    Rows may add series, extend them, or repeat stored values. `options` says which may change.
    `open_ticks` is given if the times are finer than the steps. It has the tick of the open period
    of each of `rows.ids`, before which the series ends, or MAX_TICK to end it at its last value.
    """
    old_panel = data.panel
    n_old = len(old_panel)
    row_ids = rows.ids
    data, rows = _register_series(data, rows, notes, has_subperiods=open_ticks is not None)
    names = data.ids.names
    rows = drop_off_grid_rows(data.axis, rows, data.anchors, is_update=n_old > 0)
    aligned = AlignedObservations.from_rows(rows, data.axis, schema, notes)
    check_timestamp_gaps(data, aligned, is_log=options.is_log)
    if options.is_padded:
        check_last_times(data, aligned)

    old_ends = _pad_ticks(old_panel.first_ticks + old_panel.lengths, len(names))
    starts = _find_starts(aligned, schema.known_width, old_panel.first_ticks, names, notes)
    ending_rows = aligned if open_ticks is None else aligned[~np.isnan(aligned.values)]
    ends, n_trailing = _find_ends(ending_rows, data.axis, schema, starts, old_ends)
    if open_ticks is not None:
        open_ticks = open_ticks[row_ids.find_indices(data.ids)]
        ends = np.where(open_ticks < MAX_TICK, open_ticks, ends)
    new_ids = data.ids[np.arange(n_old, len(names))]
    id_hashes = np.append(old_panel.id_hashes, new_ids.compute_hashes())
    panel = _expand_panel(old_panel, starts, ends, id_hashes)

    future = data.future_covariates
    _write_rows(panel, future[future.ticks >= old_ends[future.series]])
    future = _merge_future_covariates(future, aligned, ends)
    data = replace(data, panel=panel, future_covariates=future)
    has_changed = False
    if n_old:
        is_past = aligned.ticks < old_ends[aligned.series]
        has_changed = _revise_panel(data, aligned[is_past], rows, schema, options)
        aligned = aligned[~is_past]
    _write_rows(panel, aligned)
    if not n_old:
        notes += describe_missing_values(panel, n_trailing, names)
    return replace(data, last_instants=_update_last_instants(data, rows, ends)), has_changed


def _register_series[T: LabelledPanel](
    data: T, rows: RawObservations, notes: list[Note], *, has_subperiods: bool
) -> tuple[T, RawObservations]:
    """Append the ids and anchors of new series that have a value, and renumber `rows` to match."""
    indices = data.ids.find_indices(rows.ids)
    has_value = np.zeros(len(indices), bool)
    has_value[rows.series[~np.isnan(rows.values)]] = True
    is_new = (indices < 0) & has_value
    if not len(data.ids) and not is_new.any():
        template = "There is no value in {names}. Pass at least one series with data."
        raise InputError("no_values", template, names=format_names(rows.ids.names))
    if len(empty_ids := rows.ids[(indices < 0) & ~has_value]):
        template = "Skipped series without values: {names}."  # repeated in store.migrations
        notes.append(Note("skipped_series", template, names=format_names(empty_ids.names, 10)))
    still_skipped = data.skipped_ids[rows.ids.find_indices(data.skipped_ids) < 0]
    skipped_ids = still_skipped.concat_ids(empty_ids)
    new_anchors = np.full(is_new.sum(), data.axis.anchor)
    if is_new.any() and not has_subperiods:
        new_anchors = infer_anchors(data.axis, rows)[is_new]
    indices[is_new] = len(data.ids) + np.arange(is_new.sum())
    ids = data.ids.concat_ids(rows.ids[is_new])
    if not np.array_equal(indices, np.arange(len(indices))):
        rows = replace(rows, series=indices[rows.series])
        rows = rows[np.argsort(rows.series, kind="stable")[np.count_nonzero(rows.series < 0) :]]
    anchors = np.append(data.anchors, new_anchors)
    return replace(data, ids=ids, anchors=anchors, skipped_ids=skipped_ids), replace(rows, ids=ids)


def _find_starts(
    aligned: AlignedObservations, n_known: int, old_starts: Array, names: Array, notes: list[Note]
) -> Array:
    """Return the tick of each series' first value.

    Zeros before a known covariate starts, such as sales before a product's launch, are skipped.
    """
    is_observed = ~np.isnan(aligned.values)
    starts, last_ticks = aligned.find_tick_bounds(is_observed, len(names))
    if n_known:
        is_unknown = np.isnan(aligned.covariates[:, :n_known])
        known_starts = starts
        for mask in ~is_unknown.T:
            first_known = aligned.find_tick_bounds(mask, len(names))[0]
            later_starts = np.maximum(known_starts, first_known)
            known_starts = np.where(first_known <= last_ticks, later_starts, known_starts)
        known_starts[: len(old_starts)] = old_starts
        is_early = aligned.ticks < known_starts[aligned.series]
        is_observed &= ~(is_early & (aligned.values == 0) & is_unknown.any(axis=1))
        trimmed_starts = aligned.find_tick_bounds(is_observed, len(names))[0]
        if len(trimmed := names[trimmed_starts > starts]):
            template = "Dropped the leading zeros before a known covariate starts: {names}."
            notes.append(Note("trimmed_leading_zeros", template, names=format_names(trimmed)))
        starts = trimmed_starts
    starts[: len(old_starts)] = np.minimum(starts[: len(old_starts)], old_starts)
    return starts


def _find_ends(
    aligned: AlignedObservations,
    axis: TimeAxis,
    schema: FrameSchema,
    starts: Array,
    old_ends: Array,
) -> tuple[Array, Array]:
    """Return each series' exclusive end tick, and the number of steps after its last value.

    Trailing rows with known covariates but no value describe the future, and are not counted. A
    few other trailing rows stay as missing values; many mean that the series has ended.
    """
    n_series = len(starts)
    is_observed = ~np.isnan(aligned.values)
    ends = np.maximum(aligned.find_tick_bounds(is_observed, n_series)[1] + 1, old_ends)
    if is_observed.all():
        return ends, np.zeros(n_series, int)
    # The series of a wide frame share their covariates, so they share the start of the future.
    origins = np.full(n_series, ends.max()) if schema.columns.id is None else ends
    has_known = ~np.isnan(aligned.covariates[:, : schema.known_width]).all(axis=1)
    is_future = has_known & (aligned.ticks >= origins[aligned.series])
    future_starts = aligned.find_tick_bounds(is_future, n_series)[0]
    is_before_future = aligned.ticks < future_starts[aligned.series]
    last_ticks = aligned.find_tick_bounds(is_before_future, n_series)[1]
    n_trailing = np.maximum(last_ticks + 1 - ends, 0)
    max_kept = np.maximum(3, np.minimum((ends - starts) // 10, max(axis.seasons, default=0) - 1))
    return ends + n_trailing * (n_trailing <= max_kept), n_trailing


def _pad_ticks(ticks: Array, n_series: int) -> Array:
    return np.append(ticks, np.full(n_series - len(ticks), -MAX_TICK))


def _expand_panel(panel: Panel, starts: Array, ends: Array, id_hashes: Array) -> Panel:
    """Return a copy whose series cover the ticks from `starts` to `ends`, padded with NaN."""
    offsets = np.append(0, np.cumsum(ends - starts))
    n_covariates = panel.covariates.shape[1]
    remedy = Note("remedy", "Use fewer series or covariates, or a longer step with {@freq}.")
    n_bytes = 8.0 * offsets[-1] * (1 + n_covariates)
    require_memory(n_bytes, f"A panel of {offsets[-1]:,} steps", remedy)
    values = np.full(offsets[-1], np.nan)
    covariates = np.full((offsets[-1], n_covariates), np.nan)
    if n_old := len(panel):
        old_starts = offsets[:n_old] + panel.first_ticks - starts[:n_old]
        # The boundaries of the segments, which alternate between new steps and stored steps.
        stored_bounds = np.column_stack([old_starts, old_starts + panel.lengths])
        edges = np.r_[0, stored_bounds.ravel(), len(values)]
        is_stored = np.repeat(np.arange(2 * n_old + 1) % 2 == 1, np.diff(edges))
        values[is_stored] = panel.values
        for new_column, old_column in zip(covariates.T, panel.covariates.T, strict=True):
            new_column[is_stored] = old_column
    return Panel(values, covariates, offsets, starts, id_hashes)


def _write_rows(panel: Panel, aligned: AlignedObservations) -> None:
    """Write into `panel`. A missing covariate does not overwrite one that was given in advance."""
    width = aligned.covariates.shape[1]
    for start in range(0, len(aligned.ticks), _ROWS_PER_BLOCK):
        block, indices = aligned[start : start + _ROWS_PER_BLOCK].locate_rows(panel)
        panel.values[indices] = block.values
        if width:
            stored = panel.covariates[indices, :width]
            is_missing = np.isnan(block.covariates)
            panel.covariates[indices, :width] = np.where(is_missing, stored, block.covariates)


def _merge_future_covariates(
    old: AlignedObservations, new: AlignedObservations, ends: Array
) -> AlignedObservations:
    """Return the known covariates from `ends` on. A new row replaces an old one."""
    if not (n_known := old.covariates.shape[1]):
        return old
    old, new = (rows[rows.ticks >= ends[rows.series]] for rows in (old, new))
    series = np.append(new.series, old.series)
    ticks = np.append(new.ticks, old.ticks)
    covariates = np.vstack([new.covariates[:, :n_known], old.covariates])
    rows = AlignedObservations(series, ticks, np.full(len(series), np.nan), covariates)
    rows = rows[np.lexsort((ticks, series))]
    is_new_series = np.diff(rows.series, prepend=-1) != 0
    return rows[is_new_series | (np.diff(rows.ticks, prepend=MAX_TICK) != 0)]


def _revise_panel(
    data: LabelledPanel,
    past: AlignedObservations,
    rows: RawObservations,
    schema: FrameSchema,
    options: MergeOptions,
) -> bool:
    """Write the non-missing values of `past` that differ, and return whether there were any."""
    panel = data.panel
    past, indices = past.locate_rows(panel)
    new = np.column_stack([past.values, past.covariates])
    old = np.column_stack([panel.values[indices], panel.covariates[indices]])
    differs = find_changes(new, old)
    if not differs.any():
        return False
    # The second fold of a repeated hour is new data, and is averaged with the stored first fold.
    has_one_fold, adds_fold = _classify_dst_folds(data, past, old[:, 0], rows)
    new = np.where((has_one_fold & adds_fold)[:, None] & ~np.isnan(old), (new + old) / 2, new)
    if not options.revise:
        # A repeated row of one fold differs from the stored average, but is not a revision.
        differs[has_one_fold & ~adds_fold & ~np.isnan(old[:, 0])] = False
        is_accepted = adds_fold | options.accepts_changes(past.series, past.ticks)
        if len(revisions := np.argwhere(differs & ~is_accepted[:, None])):
            row, column = revisions[0]
            raise InputError(
                "revised_value",
                "Series {series!r} at {time} now has {value:.15g}{covariate}, where the model has "
                "{stored}. Pass {@revise=} to change past values, or omit the row.",
                series=data.ids.names[past.series[row]],
                time=data.format_tick(past.series[row], past.ticks[row]),
                value=new[row, column],
                covariate=f" for {schema.covariate_sources[column - 1]!r}" if column else "",
                stored="no value" if np.isnan(old[row, column]) else f"{old[row, column]:.15g}",
                revise=True,
            )
    revised = np.where(differs, new, old)
    panel.values[indices] = revised[:, 0]
    panel.covariates[indices] = revised[:, 1:]
    return bool(differs.any())


def _classify_dst_folds(
    data: LabelledPanel, past: AlignedObservations, old_values: Array, rows: RawObservations
) -> tuple[Array, Array]:
    """Mask the rows of `past` with only one DST fold, and those that add the second fold."""
    if not data.axis.divides_hour:
        return np.zeros(len(old_values), bool), np.zeros(len(old_values), bool)
    timestamps = rows.timestamps
    rows = rows[data.clock.is_ambiguous(timestamps.wall_times)[rows.time_indices]]
    ticks = data.axis.to_ticks(timestamps.wall_times)[rows.time_indices]
    starts = timestamps.compute_step_starts(data.axis)[rows.time_indices]
    folds = pd.DataFrame({"start": starts, "value": rows.values})
    grouped = folds.groupby([rows.series.astype(np.int64), ticks])
    keys = pd.MultiIndex.from_arrays([past.series, past.ticks])
    first = grouped.first().reindex(keys)
    if data.clock.zone:
        last_starts = grouped.last().reindex(keys)["start"].to_numpy()
        adds_fold = last_starts + data.anchors[past.series] > data.last_instants[past.series]
        return first["start"].to_numpy() == last_starts, adds_fold
    counts = grouped.size().reindex(keys).to_numpy()
    return counts == 1, (counts == 2) & (first["value"].to_numpy() == old_values)


def _update_last_instants(data: LabelledPanel, rows: RawObservations, ends: Array) -> Array:
    last_instants = _pad_ticks(data.last_instants, len(ends))
    if data.clock.has_dst and data.axis.divides_hour:
        ticks = data.axis.to_ticks(rows.timestamps.wall_times)
        rows = rows[ticks[rows.time_indices] < ends[rows.series]]
        starts = rows.timestamps.compute_step_starts(data.axis)[rows.time_indices]
        np.maximum.at(last_instants, rows.series, starts + data.anchors[rows.series])
    return last_instants


def describe_missing_values(panel: Panel, n_trailing: Array, names: Array) -> list[Note]:
    """Return notes on the NaN in `panel`. `n_trailing` counts the rows after each last value."""
    notes = []
    is_missing = np.isnan(panel.values)
    if is_missing.any():
        template = "{count:,} of {total:,} steps have no value."
        notes.append(Note("missing_steps", template, count=is_missing.sum(), total=len(is_missing)))
        if len(selected := names[panel.sum_by_series(is_missing) > 0.6 * panel.lengths]):
            template = (
                "Most values are missing in {names}. If an absent timestamp means 0, pass "
                "{@missing=}. If a series has another frequency, fit it separately."
            )
            listed = format_names(selected)
            notes.append(Note("mostly_missing", template, names=listed, missing="zero"))
    is_last_missing = is_missing[panel.offsets[1:] - 1]
    if len(selected := names[is_last_missing]):
        template = "The forecast starts after the last row, whose value is missing: {names}."
        notes.append(Note("origin_at_missing_value", template, names=format_names(selected)))
    if len(selected := names[(n_trailing > 0) & ~is_last_missing]):
        template = "The forecast starts after the last value, as many empty rows follow: {names}."
        notes.append(Note("origin_at_last_value", template, names=format_names(selected)))
    return notes
