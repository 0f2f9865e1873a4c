"""Fitting and forecasting of a Dask panel, in which each series lies in one partition.

A bounded sample of the series is fitted in memory. The others are added as `update` adds new
series: each partition returns the moments of its windows, and their sum is solved once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.blocks.partitions import DaskPartitions, is_partitioned, sum_optional
from ulmus.dataframes.conversion import Series, to_series_frame
from ulmus.forecast.config import ForecasterConfig, require_event_overlap, require_exact_updates
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.hierarchy import Groupings, Hierarchy
from ulmus.forecast.hierarchy.partitions import PartialAggregates
from ulmus.messages import InputError
from ulmus.ridge import Moments
from ulmus.timeseries import ColumnRoles, History
from ulmus.timeseries.binning import PERIOD_NOTE_CODES
from ulmus.timeseries.coverage import count_reference_periods, find_end_tick
from ulmus.timeseries.growing_panel import PADDING_NOTE_CODES
from ulmus.timeseries.ids import SeriesIds, factorise_keys
from ulmus.timeseries.observations import MAX_TICK, RawObservations
from ulmus.timeseries.timestamps import Timestamps

MAX_SAMPLE_ROWS = 2**20  # series are sampled in the order of their id hashes, up to about this size
_RENEWED_NOTE_CODES = PADDING_NOTE_CODES + PERIOD_NOTE_CODES  # they depend on the frame's end


@dataclass(frozen=True, eq=False)
class _MemberMoments:
    moments: tuple[Moments | None, ...]  # None for a member without any

    def __add__(self, other: _MemberMoments) -> _MemberMoments:
        pairs = zip(self.moments, other.moments, strict=True)
        return _MemberMoments(tuple(sum_optional(*pair) for pair in pairs))


def fit_partitions(
    frame: Any,
    columns: ColumnRoles,
    config: ForecasterConfig,
    groupings: Groupings,
    read: Callable[..., History],
) -> FittedForecaster:
    """Fit on a Dask frame. `read(sample, columns)` parses the sampled rows."""
    require_exact_updates(config, "Train it on a frame in memory, not on Dask's partitions.")
    columns = replace(columns, id=_check_key_columns(frame, columns))
    partitions = DaskPartitions.from_collection(frame)
    sizes = _count_series_rows(partitions, columns.keys)
    hashes = SeriesIds(sizes.index.to_numpy()).compute_hashes()
    order = np.argsort(hashes)
    n_sampled = np.searchsorted(sizes.to_numpy()[order].cumsum(), MAX_SAMPLE_ROWS) + 1
    max_hash = hashes[order[:n_sampled]][-1]
    samples = partitions.map_sum(partial(_take_sample, columns, max_hash), "Sampling") or []
    sample = pd.concat(samples)
    history = read(sample, columns)
    if history.missing == "auto":  # the partitions must not each decide for themselves
        history = replace(history, missing="unknown")
    if (end_tick := find_frame_end(partitions, history)) is not None and max_hash < hashes.max():
        notes = [note for note in history.notes if note.code not in _RENEWED_NOTE_CODES]
        history = history.read_compatible(sample, end_tick=end_tick)
        history = replace(history, notes=tuple(dict.fromkeys([*notes, *history.notes])))
    require_event_overlap(history, config)
    if max_hash == hashes.max():
        return replace(FittedForecaster.fit(history, config, groupings), is_partitioned=True)
    fitted = replace(FittedForecaster.fit(history, config), is_partitioned=True)
    compute = partial(_compute_moments, _drop_values(fitted), max_hash, end_tick)
    total = partitions.map_sum(compute, "Fitting")
    assert total is not None
    pairs = zip(fitted.model.members, total.moments, strict=True)
    members = tuple(member.add_moments(moments) if moments else member for member, moments in pairs)
    fitted = replace(fitted, model=replace(fitted.model, members=members))
    if not groupings:
        return fitted
    parts = collect_partitions(partial(_sum_partition, groupings), fitted, frame, None)
    merged = PartialAggregates.from_parts(parts)
    sums = merged.hierarchy.aggregate_history(merged.bottom, merged.panel)
    return fitted.add_hierarchy(merged.hierarchy, sums)


def predict_partitions(
    predict: Callable[..., Any], fitted: FittedForecaster, frame: Any, future: Any
) -> Any:
    """Return a lazy Dask frame of `predict(fitted, history, future)` for each partition."""
    partitions, function = _bind_partitions(predict, fitted, frame, future)
    return partitions.map_to_frame(function)


def collect_partitions[T](
    function: Callable[..., T], fitted: FittedForecaster, frame: Any, future: Any
) -> list[T]:
    """Return `function(fitted, history, future)` for each partition that has rows."""
    partitions, bound = _bind_partitions(lambda *args: [function(*args)], fitted, frame, future)
    return partitions.map_sum(bound, "Summing") or []


def _sum_partition(
    groupings: Groupings, _fitted: FittedForecaster, history: History, _future: None
) -> PartialAggregates:
    hierarchy = Hierarchy.from_history(history, groupings)
    return PartialAggregates.from_panel(history, history.panel, hierarchy)


def _bind_partitions(
    predict: Callable[..., Any], fitted: FittedForecaster, frame: Any, future: Any
) -> tuple[DaskPartitions, Callable[..., Any]]:
    keys = _check_key_columns(frame, fitted.history.columns)
    partitions = DaskPartitions.from_collection(frame)
    _count_series_rows(partitions, keys)  # rejects split series
    end_tick = find_frame_end(partitions, fitted.history)
    fitted = _drop_values(fitted)
    dask_future, shared_future = (future, None) if is_partitioned(future) else (None, future)

    def predict_partition(partition: pd.DataFrame, partition_future: Any) -> Any:
        covariates = shared_future if partition_future is None else partition_future
        if not len(partition):
            return None
        history = fitted.history.read_compatible(partition, end_tick=end_tick)
        return predict(fitted, history, covariates)

    return DaskPartitions.from_collection(frame, future=dask_future), predict_partition


def find_frame_end(partitions: DaskPartitions, history: History) -> int | None:
    """Return the `end_tick` with which to read each partition, or None without padding."""
    if not history.is_padded:
        return None
    read_times = partial(_read_last_instants, history.drop_values())
    instants = np.unique(np.concatenate(partitions.map_sum(read_times, "Reading times") or []))
    if not len(instants):
        return None
    timestamps = Timestamps(history.clock, instants, history.clock.to_wall_times(instants))
    pooled = RawObservations.from_times(timestamps, np.arange(len(instants)))
    return find_end_tick(history.axis, pooled, has_subperiods=history.has_subperiods)


def _read_last_instants(history: History, partition: Any) -> list[Array]:
    """Return the times with a value in the periods that show whether the last one is complete."""
    frame, _, schema = history.schema.match_frame(partition, [], infer_id=True)
    if not len(frame):
        return [np.zeros(0, np.int64)]
    columns = ColumnRoles(schema.columns.time, schema.columns.target)
    schema = replace(schema, columns=columns, covariates=())
    rows = schema.read_rows(frame, [], history.clock).pool_series()
    ticks = rows.compute_ticks(history.axis)
    is_recent = ticks > ticks.max(initial=-MAX_TICK) - count_reference_periods(history.axis)
    return [rows.timestamps.instants[rows.time_indices[is_recent]]]


def _check_key_columns(frame: Any, columns: ColumnRoles) -> tuple[Any, ...]:
    keys = columns.keys or ("unique_id",)
    available = (*frame.columns, frame.index.name) if hasattr(frame, "columns") else ()
    if absent := [name for name in keys if name not in available]:
        raise InputError(
            "missing_id_column",
            "A Dask panel must be a long frame with an id column, and it has no {column!r}. "
            "Name that column with {@id_col}, or pass frame.compute().",
            column=absent[0],
        )
    return keys


def _count_series_rows(partitions: DaskPartitions, keys: tuple[Any, ...]) -> Series:
    """Return the row count of each series by name. Raise for one in several partitions."""

    def count_rows(partition: pd.DataFrame) -> list[Series]:
        frame = to_series_frame(partition, None, None)[0][list(keys)]
        ids, series = factorise_keys(frame.dropna(), keys)
        counts = np.bincount(series, minlength=len(ids))
        return [pd.Series(counts, pd.Index(ids.names, dtype=object))]

    sizes = pd.concat(partitions.map_sum(count_rows, "Counting") or [])
    if sizes.empty:
        raise InputError("no_rows", "The frame has no rows. Pass at least one series with data.")
    if sizes.index.has_duplicates:
        raise InputError(
            "series_in_several_partitions",
            "The series {series!r} lies in several partitions. Call frame.shuffle({column!r}).",
            series=sizes.index[sizes.index.duplicated()][0],
            column=keys[0] if len(keys) == 1 else list(keys),
        )
    return sizes


def _mark_sample(partition: Any, columns: ColumnRoles, max_hash: int) -> tuple[Any, Array]:
    """Return the partition as a frame, and a mask of the rows of the sampled series."""
    frame = to_series_frame(partition, columns.time, None)[0]
    keys = frame[list(columns.keys)]
    has_id = keys.notna().all(axis=1).to_numpy()
    ids, series = factorise_keys(keys[has_id], columns.keys)
    is_sampled = np.ones(len(frame), bool)  # rows without an id are parsed with the sample
    is_sampled[has_id] = ids.compute_hashes()[series] <= max_hash
    return frame, is_sampled


def _take_sample(columns: ColumnRoles, max_hash: int, partition: Any) -> list[pd.DataFrame] | None:
    frame, is_sampled = _mark_sample(partition, columns, max_hash)
    return [frame[is_sampled]] if is_sampled.any() else None


def _compute_moments(
    fitted: FittedForecaster, max_hash: int, end_tick: int | None, partition: Any
) -> _MemberMoments | None:
    frame, is_sampled = _mark_sample(partition, fitted.history.columns, max_hash)
    if is_sampled.all():
        return None
    panel = fitted.history.read_compatible(frame[~is_sampled], end_tick=end_tick).panel
    data = fitted.model.preprocessor.adapt_to_panel(panel, same_series=False).transform(panel)
    return _MemberMoments(tuple(member.compute_moments(data) for member in fitted.model.members))


def _drop_values(fitted: FittedForecaster) -> FittedForecaster:
    """Remove the sample's values, as a worker needs only the schema and the model."""
    history = fitted.history
    return replace(fitted, history=history.drop_values(), aggregates=None)
