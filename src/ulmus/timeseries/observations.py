"""Read a frame into sorted numeric rows, and aggregate those to one row per series and tick."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.blocks.checks import check_choice
from ulmus.dataframes import parsing
from ulmus.dataframes.conversion import Backend, to_series_frame
from ulmus.messages import InputError, Note, format_count
from ulmus.timeseries.columns import MAX_CATEGORIES, ColumnRoles, Covariate
from ulmus.timeseries.ids import Ids, SeriesIds, factorise_keys
from ulmus.timeseries.panel import Panel
from ulmus.timeseries.static_columns import StaticColumns
from ulmus.timeseries.time_axis import TimeAxis
from ulmus.timeseries.timestamps import Clock, Timestamps

MAX_TICK = np.int64(2**62 - 1)  # a sentinel, small enough for differences not to overflow


@dataclass(frozen=True, eq=False)
class RawObservations:
    """Rows in long form, sorted by series and time. The arrays may share the user's memory."""

    ids: Ids
    timestamps: Timestamps
    series: Array  # (n,) indices into `ids`
    time_indices: Array  # (n,) indices into `timestamps`
    values: Array  # (n,)
    covariates: Array  # (n, c)
    static: StaticColumns | None = None

    def __getitem__(self, rows: Array) -> RawObservations:
        arrays = (self.series, self.time_indices, self.values, self.covariates)
        series, indices, values, covariates = (array[rows] for array in arrays)
        fields = (series, indices, values, covariates, self.static)
        return RawObservations(self.ids, self.timestamps, *fields)

    @property
    def has_content(self) -> Array:
        """The mask of the rows with a value or a covariate."""
        return np.asarray(~np.isnan(self.values) | ~np.isnan(self.covariates).all(axis=1))

    def select_observed(self) -> RawObservations:
        """Return the rows that have a value."""
        is_missing = np.isnan(self.values)
        return self[~is_missing] if is_missing.any() else self

    def concat_rows(self, other: RawObservations) -> RawObservations:
        """Append rows with the same ids and timestamps. The result is not sorted."""
        names = ("series", "time_indices", "values", "covariates")
        arrays = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in names)
        series, indices, values, covariates = arrays
        return RawObservations(self.ids, self.timestamps, series, indices, values, covariates)

    def pool_series(self) -> RawObservations:
        """Return a single series of ones, with a row for each time at which there is a value."""
        is_used = np.zeros(len(self.timestamps.instants), bool)
        is_used[self.time_indices[~np.isnan(self.values)]] = True
        return self.from_times(self.timestamps, np.flatnonzero(is_used))

    @classmethod
    def from_times(cls, timestamps: Timestamps, indices: Array) -> RawObservations:
        """Return a single series of ones at the sorted `indices` of `timestamps`."""
        n_rows = len(indices)
        arrays = (np.zeros(n_rows, np.int32), indices, np.ones(n_rows), np.zeros((n_rows, 0)))
        return cls(SeriesIds.from_names([""]), timestamps, *arrays)

    def compute_ticks(self, axis: TimeAxis) -> Array:
        return np.asarray(axis.to_ticks(self.timestamps.wall_times)[self.time_indices])

    def to_table(self) -> Array:
        """Return (n, 1 + c): the values, then the covariates."""
        return np.column_stack([self.values, self.covariates])

    def format_row(self, row: int) -> str:
        time = self.timestamps.clock.format_time(self.timestamps.wall_times[self.time_indices[row]])
        return f"{self.ids.names[self.series[row]]!r} at {time}"


@dataclass(frozen=True)
class FrameSchema:
    """How the training frame was read. Later frames are read in the same way."""

    columns: ColumnRoles
    covariates: tuple[Covariate, ...]  # the known covariates come first
    duplicates: str | None  # the aggregation of rows that share a step
    infers_targets: bool  # whether every numeric column of a later frame is a series

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, given: ColumnRoles, duplicates: str | None, notes: list[Note]
    ) -> FrameSchema:
        """Infer the roles that are not `given`, and fit the encodings of the covariates."""
        if duplicates is not None:
            check_choice("duplicates", duplicates, ("sum", "mean", "last"))
        columns = given.infer_roles(frame, notes)
        covariates = tuple(Covariate.fit(frame[name]) for name in columns.known + columns.past)
        template = "Covariate {name} is encoded by its {count} most frequent categories only."
        notes += [
            Note("truncated_categories", template, name=repr(covariate.name), count=MAX_CATEGORIES)
            for covariate in covariates
            if covariate.categories and frame[covariate.name].nunique() > MAX_CATEGORIES
        ]
        has_prophet_names = (columns.time, columns.target) == ("ds", "y")
        infers_targets = columns.id is None and given.target is None and not has_prophet_names
        return cls(columns, covariates, duplicates, infers_targets)

    @property
    def covariate_sources(self) -> tuple[Any, ...]:
        """The name of the frame's column from which each encoded covariate column comes."""
        return tuple(each.name for each in self.covariates for _ in range(each.width))

    @property
    def known_width(self) -> int:
        """The number of encoded columns of the known covariates."""
        return sum(covariate.width for covariate in self.covariates[: len(self.columns.known)])

    def match_frame(
        self, data: Any, notes: list[Note], *, infer_id: bool = False
    ) -> tuple[pd.DataFrame, Backend, FrameSchema]:
        """Return later `data` as pandas, its library, and the schema for the targets that it has.

        With `infer_id`, the data may have one series where the model has many, and vice versa.
        """
        columns = self.columns
        keeps_name = self.infers_targets and getattr(data, "name", None) is not None
        value_name = columns.target if len(columns.targets) == 1 and not keeps_name else None
        frame, backend = to_series_frame(data, columns.time, value_name)
        if infer_id and value_name in frame.columns and not frame.columns.isin(columns.keys).any():
            columns = replace(columns, id="unique_id" if "unique_id" in frame.columns else None)
        if self.infers_targets and columns.id is None:
            columns = replace(columns, target=None).infer_targets(frame, notes)
        elif targets := [name for name in columns.targets if name in frame.columns]:
            columns = replace(columns, target=targets)
        replace(columns, static=()).require_columns(frame)
        return frame, backend, replace(self, columns=columns)

    def read_rows(
        self,
        frame: pd.DataFrame,
        notes: list[Note],
        clock: Clock | None = None,
        *,
        keeps_type: bool = False,
    ) -> RawObservations:
        """Parse `frame`, with times as in `Timestamps.from_column`. An absent target is NaN."""
        columns = self.columns
        frame = _drop_blank_rows(frame, columns, notes)
        times = frame[columns.time]
        timestamps, time_indices = Timestamps.from_column(times, clock, keeps_type=keeps_type)
        ids: Ids
        if columns.id is None:
            ids = SeriesIds.from_names(columns.targets or [""])
            series = np.zeros(len(frame), np.int32)
        else:
            ids, series = factorise_keys(frame, columns.keys)

        def format_first_row(mask: Array) -> str:
            row = mask.argmax()
            subject = "the row" if columns.id is None else f"series {ids.names[series[row]]!r}"
            time = timestamps.clock.format_time(timestamps.wall_times[time_indices[row]])
            return f"{subject} at {time}"

        encoded = [c.transform(frame[c.name], format_first_row) for c in self.covariates]
        covariates = np.concatenate([np.empty((len(frame), 0)), *encoded], axis=1)
        if len(columns.targets) > 1:  # reshape from wide to long; the series share the covariates
            values = _parse_wide_values(frame.loc[:, list(columns.targets)], format_first_row)
            order = np.argsort(time_indices, kind="stable")
            series = np.repeat(np.arange(len(ids), dtype=np.int32), len(frame))
            time_indices = np.tile(time_indices[order], len(ids))
            values = values.take(order, axis=1).ravel()
            covariates = np.tile(covariates[order], (len(ids), 1))
            return RawObservations(ids, timestamps, series, time_indices, values, covariates)
        if columns.targets:
            values = parsing.parse_numbers(frame[columns.target], columns.target, format_first_row)
            values = values.astype(float, copy=False)
        else:
            values = np.full(len(frame), np.nan)
        rows = RawObservations(ids, timestamps, series, time_indices, values, covariates)
        if columns.static:
            static = StaticColumns.from_frame(frame, columns.static, ids, series)
            rows = replace(rows, static=static)
        keys = series * np.int64(len(timestamps.instants)) + time_indices
        return rows if np.all(keys[1:] >= keys[:-1]) else rows[np.argsort(keys, kind="stable")]


@dataclass(frozen=True, eq=False)
class AlignedObservations:
    """At most one row per series and tick, sorted by both."""

    series: Array  # (n,)
    ticks: Array  # (n,)
    values: Array  # (n,)
    covariates: Array  # (n, c)

    @classmethod
    def from_rows(
        cls, rows: RawObservations, axis: TimeAxis, schema: FrameSchema, notes: list[Note]
    ) -> AlignedObservations:
        """Assign a tick to each row, and aggregate the rows that share one."""
        ticks = rows.compute_ticks(axis)
        aligned = cls(rows.series, ticks, rows.values, rows.covariates)
        is_new_series = rows.series[1:] != rows.series[:-1]
        if np.all((ticks[1:] > ticks[:-1]) | is_new_series):
            return aligned
        if np.any((ticks[1:] < ticks[:-1]) & ~is_new_series):  # where DST repeats an hour
            order = np.lexsort((ticks, rows.series))
            aligned, rows, ticks = aligned[order], rows[order], ticks[order]
        is_first = np.append(True, (ticks[1:] != ticks[:-1]) | is_new_series)
        aligned = aligned[np.flatnonzero(is_first)]
        is_colliding = ~(is_first & np.append(is_first[1:], True))
        if is_colliding.any():
            groups = np.cumsum(is_first[is_colliding]) - 1
            aggregated = _aggregate_rows(rows[is_colliding], groups, axis, schema, notes)
            aligned.values[is_colliding[is_first]] = aggregated[:, 0]
            aligned.covariates[is_colliding[is_first]] = aggregated[:, 1:]
        return aligned

    def __getitem__(self, rows: Array | slice) -> AlignedObservations:
        arrays = (self.series, self.ticks, self.values, self.covariates)
        return AlignedObservations(*(array[rows] for array in arrays))

    def find_tick_bounds(self, mask: Array, n_series: int) -> tuple[Array, Array]:
        """Return each series' first and last tick under `mask`, or else MAX_TICK and -MAX_TICK."""
        first = np.full(n_series, MAX_TICK)
        last = np.full(n_series, -MAX_TICK)
        series, ticks = (a if mask.all() else a[mask] for a in (self.series, self.ticks))
        if len(series):
            last_rows = np.append(np.flatnonzero(series[1:] != series[:-1]), len(series) - 1)
            first[series[last_rows]] = ticks[np.append(0, last_rows[:-1] + 1)]
            last[series[last_rows]] = ticks[last_rows]
        return first, last

    def locate_rows(self, panel: Panel) -> tuple[AlignedObservations, Array]:
        """Return the rows whose ticks `panel` covers, and their indices in `panel.values`."""
        indices = self.ticks - panel.first_ticks[self.series]
        is_covered = (indices >= 0) & (indices < panel.lengths[self.series])
        indices += panel.starts[self.series]
        return (self, indices) if is_covered.all() else (self[is_covered], indices[is_covered])


def find_changes(new: Array, old: Array) -> Array:
    """Return the mask of the non-missing cells of `new` that differ by more than rounding."""
    return np.asarray(~np.isnan(new) & ~np.isclose(new, old, rtol=1e-13, atol=0))


def _drop_blank_rows(frame: pd.DataFrame, columns: ColumnRoles, notes: list[Note]) -> pd.DataFrame:
    """Drop the rows without a time or an id. Raise if such a row has a target value."""
    for name in (columns.time, *columns.keys):
        if name == columns.time:
            is_blank = parsing.find_missing_values(frame[name])
        else:  # an id such as "NA" is valid
            is_blank = frame[name].isna().to_numpy()
        if not is_blank.any():
            continue
        is_missing = [parsing.find_missing_values(frame[c][is_blank]) for c in columns.targets]
        if len(invalid := np.flatnonzero(~np.all(is_missing, axis=0))):
            template = (
                "Row {row} (from 0) has a value but no {column!r}. Fill it in, or drop the row."
            )
            row = np.flatnonzero(is_blank)[invalid[0]]
            raise InputError("missing_time_or_id", template, row=row, column=name)
        template = "Dropped {rows} with neither {name} nor a value."
        rows = format_count(is_blank.sum(), "row")
        notes.append(Note("blank_rows", template, rows=rows, name=repr(name)))
        frame = frame[~is_blank]
    return frame


def _parse_wide_values(frame: pd.DataFrame, format_rows: parsing.RowFormatter) -> Array:
    """Return (n_columns, n_rows) floats, in one call if possible: column access is slow."""
    names = frame.columns.tolist()
    if not all(map(parsing.is_numeric_dtype, frame.dtypes.tolist())):
        return np.array([parsing.parse_numbers(frame[c], c, format_rows) for c in names], float)
    values = frame.to_numpy(float, na_value=np.nan)
    parsing.reject_infinity(values, names, format_rows)
    return np.ascontiguousarray(values.T)


def _aggregate_rows(
    rows: RawObservations, groups: Array, axis: TimeAxis, schema: FrameSchema, notes: list[Note]
) -> Array:
    """Return (n_groups, 1 + c): apply `schema.duplicates` per DST fold, then average them."""
    rule = schema.duplicates
    table = pd.DataFrame(rows.to_table())
    labels = _label_dst_folds(rows, groups, axis, rule)
    grouped = table.groupby([groups, labels] if labels.any() else groups)
    if rule is None:
        _reject_conflicting_rows(rows, grouped, schema)
    folds = grouped.last() if rule in (None, "last") else grouped.mean()
    if rule == "sum":  # only the target is summed; covariates are averaged
        folds[0] = grouped.sum(min_count=1)[0]
    aggregated = folds.groupby(level=0).mean() if labels.any() else folds
    n_removed = len(table) - len(folds)
    if n_removed and rule:
        template = "Aggregated {rows} with other rows of the same step ({rule})."
        count = format_count(n_removed, "row")
        notes.append(Note("combined_rows", template, rows=count, rule=rule))
    elif n_removed:
        count = format_count(n_removed, "duplicate row")
        notes.append(Note("duplicate_rows", "Dropped {rows}.", rows=count))
    if len(folds) > len(aggregated):
        template = "Averaged the hour that a daylight saving change repeats."
        notes.append(Note("dst_fold_averaged", template))
    return aggregated.to_numpy()


def _label_dst_folds(rows: RawObservations, groups: Array, axis: TimeAxis, rule: Any) -> Array:
    """Return a label per row that differs between the two folds of a repeated hour."""
    timestamps = rows.timestamps
    if axis.divides_hour and timestamps.clock.zone:
        return np.asarray((timestamps.wall_times - timestamps.instants)[rows.time_indices])
    if rule or not axis.divides_hour:
        return np.zeros(len(groups), int)
    # For naive times, exactly two rows at a time that DST may repeat count as its two folds.
    is_ambiguous = timestamps.clock.is_ambiguous(timestamps.wall_times)[rows.time_indices]
    is_pair = np.bincount(groups)[groups] == 2
    return np.asarray(is_ambiguous & is_pair & np.append(False, np.diff(groups) == 0))


def _reject_conflicting_rows(rows: RawObservations, grouped: Any, schema: FrameSchema) -> None:
    low, high = (grouped.transform(name).to_numpy() for name in ("min", "max"))
    if not len(conflicts := np.argwhere(low < high)):
        return
    row, column = conflicts[0]
    detail = f"({low[row, column]:.15g} and {high[row, column]:.15g})"
    if column:
        detail = f"of {schema.covariate_sources[column - 1]!r}"
    template = "There are different values {detail} for {location}. Keep one row."
    if schema.columns.targets:
        template += (
            " Or aggregate them with {@duplicates} ('sum', 'mean' or 'last'). If they belong to "
            "different series, name the column that identifies those with {@id_col}."
        )
    raise InputError("conflicting_rows", template, detail=detail, location=rows.format_row(row))
