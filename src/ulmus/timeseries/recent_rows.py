"""The raw rows that a history keeps of its latest periods, so that an update can add to them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.messages import InputError
from ulmus.timeseries.coverage import count_reference_periods
from ulmus.timeseries.ids import Ids
from ulmus.timeseries.observations import MAX_TICK, RawObservations, find_changes
from ulmus.timeseries.time_axis import TimeAxis
from ulmus.timeseries.timestamps import Clock, Timestamps

MAX_EXTRA_ROWS = 10_000  # periods before the reference periods are kept up to this total


@dataclass(frozen=True, eq=False)
class RecentRows:
    """n raw rows, sorted by series and time. Of older periods, only the row counts remain."""

    ids: Ids  # includes the series that have no complete period yet
    series: Array  # (n,) indices into `ids`
    instants: Array  # (n,)
    values: Array  # (n,)
    covariates: Array  # (n, c)
    counts: Array  # (m, 3): the series, the tick and the number of values of each older period
    has_subperiods: bool | None  # whether times are finer than periods; None if not known

    @classmethod
    def from_ids(cls, ids: Ids, n_covariates: int, *, is_first: bool) -> RecentRows:
        """Build an empty instance: for a first read, or for a history whose rows were not kept."""
        empty = np.zeros(0, np.int64)
        covariates = np.zeros((0, n_covariates))
        counts = np.zeros((0, 3), np.int64)
        return cls(ids, empty, empty, np.zeros(0), covariates, counts, False if is_first else None)

    def align_rows(
        self, rows: RawObservations, clock: Clock
    ) -> tuple[RawObservations, RawObservations]:
        """Return the stored rows and `rows`, with the same ids and the same timestamps."""
        ids = self.ids.concat_ids(rows.ids[self.ids.find_indices(rows.ids) < 0])
        instants = np.union1d(self.instants, rows.timestamps.instants)
        timestamps = Timestamps(clock, instants, clock.to_wall_times(instants))
        indices = instants.searchsorted(self.instants)
        stored = RawObservations(
            ids, timestamps, self.series, indices, self.values, self.covariates
        )
        series = ids.find_indices(rows.ids)[rows.series]
        indices = instants.searchsorted(rows.timestamps.instants)[rows.time_indices]
        rows = RawObservations(ids, timestamps, series, indices, rows.values, rows.covariates)
        return stored, rows[np.argsort(series, kind="stable")]

    def get_counts(self, series: Array, ticks: Array) -> Array:
        """Return the number of values in these older periods, or NaN if it is not known."""
        counts = pd.Series(self.counts[:, 2], pd.MultiIndex.from_arrays(list(self.counts.T[:2])))
        return counts.reindex(pd.MultiIndex.from_arrays([series, ticks])).to_numpy(float)

    def store_rows(self, rows: RawObservations, axis: TimeAxis, is_pinned: Array) -> RecentRows:
        """Return a copy that holds the latest periods of `rows`, and the rows in `is_pinned`."""
        ticks = rows.compute_ticks(axis)
        has_value = ~np.isnan(rows.values)
        ages = find_last_ticks(rows, ticks)[rows.series] - ticks
        is_kept = rows.has_content
        if np.count_nonzero(is_kept) > MAX_EXTRA_ROWS:
            max_age = np.partition(ages[is_kept], MAX_EXTRA_ROWS)[MAX_EXTRA_ROWS]
            is_kept &= is_pinned | (ages < max(max_age, count_reference_periods(axis)))
        is_counted = has_value & ~is_kept
        counts = _add_counts(self.counts, rows.series[is_counted], ticks[is_counted])
        rows = rows[is_kept]
        instants = rows.timestamps.instants[rows.time_indices]
        series = rows.series.astype(np.int32)
        arrays = (series, instants, rows.values, rows.covariates, counts)
        return RecentRows(rows.ids, *arrays, self.has_subperiods)


def find_last_ticks(rows: RawObservations, ticks: Array) -> Array:
    """Return the tick of each series' last value, or -MAX_TICK: (S,)."""
    last_ticks = np.full(len(rows.ids), -MAX_TICK)
    np.maximum.at(last_ticks, rows.series, np.where(np.isnan(rows.values), -MAX_TICK, ticks))
    return last_ticks


def combine_rows(
    stored: RawObservations, new: RawObservations, rule: str | None, *, revise: bool
) -> tuple[RawObservations, RawObservations]:
    """Return all rows, and those of `new` that add or change something.

    The rows of one series at one time form a group. A new group that is a subset of the stored one
    is a repetition. Otherwise it replaces that group, which needs `revise` unless it is a superset.
    """
    n_times = np.int64(len(new.timestamps.instants))
    keys = np.concatenate([rows.series * n_times + rows.time_indices for rows in (stored, new)])
    distinct, groups = np.unique(keys, return_inverse=True)
    old_groups, new_groups = np.split(groups, [len(stored.series)])

    def count_by_group(groups: Array) -> Array:
        return np.bincount(groups, minlength=len(distinct))

    n_old = count_by_group(old_groups)
    n_new = count_by_group(new_groups)
    n_old_values = count_by_group(old_groups[~np.isnan(stored.values)])
    n_new_values = count_by_group(new_groups[~np.isnan(new.values)])
    # A missing cell keeps the stored one, such as a covariate that was given in advance.
    is_paired = ((n_old == 1) & ((n_new == 1) | (n_old_values == 0)))[new_groups]
    old_table = stored.to_table()
    new_table = new.to_table()
    paired = old_table[old_groups.searchsorted(new_groups[is_paired])]
    is_changed = find_changes(new_table[is_paired], paired)
    new_table[is_paired] = np.where(is_changed, new_table[is_paired], paired)
    new = replace(new, values=new_table[:, 0], covariates=new_table[:, 1:])

    is_repeated = _label_rows(new_groups, new_table).isin(_label_rows(old_groups, old_table))
    n_repeated = count_by_group(new_groups[is_repeated])
    is_replaced = n_repeated < n_new
    is_replaced &= (n_new_values > 0) | (n_old_values == 0) | (n_old == 1)
    is_revision = is_replaced & (n_repeated < n_old_values)
    is_partial = is_revision & (n_new < n_old_values) & (rule != "last")
    if is_partial.any():
        row = is_partial[new_groups].argmax()
        raise InputError(
            "incomplete_time",
            "The model has {n_rows:,} rows for {location}, and cannot tell whether these add to "
            "them or change them. Send all rows of that time together.",
            n_rows=n_old_values[new_groups[row]],
            location=new.format_row(row),
        )
    if is_revision.any() and not revise:
        raise InputError(
            "revised_value",
            "The row for {location} differs from the model's. Pass {@revise=} to replace it. To "
            "add a row with the same time, send all rows of that time together.",
            location=new.format_row((is_revision[new_groups] & ~is_repeated).argmax()),
            revise=True,
        )
    is_kept = np.append(~is_replaced[old_groups], is_replaced[new_groups])
    order = np.flatnonzero(is_kept)[np.argsort(groups[is_kept], kind="stable")]
    return stored.concat_rows(new)[order], new[is_replaced[new_groups]]


def _label_rows(groups: Array, table: Array) -> pd.MultiIndex:
    """Label each row by its group, its contents and the number of equal rows before it."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(table + 0.0), index=False)  # -0.0 becomes 0.0
    return pd.MultiIndex.from_arrays([groups, hashes, hashes.groupby([groups, hashes]).cumcount()])


def _add_counts(counts: Array, series: Array, ticks: Array) -> Array:
    """Count the rows of each period, which replaces its earlier entry in `counts`."""
    if not len(series):
        return counts
    starts = np.flatnonzero(np.append(True, (np.diff(series) != 0) | (np.diff(ticks) != 0)))
    lengths = pd.Series(np.diff(starts, append=len(series)))
    table = lengths.groupby([series[starts], ticks[starts]]).sum().reset_index()
    if len(counts):
        table = pd.DataFrame(np.vstack([counts, table])).groupby([0, 1], as_index=False).last()
    return table.to_numpy(np.int64)
