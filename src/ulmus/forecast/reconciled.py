"""The output tables of a hierarchy: the bottom series, and then the aggregates.

The bottom series may lie in several Dask partitions. A first pass over them collects the base
forecasts and the partial aggregates. After reconciliation, a second pass computes the columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.partitions import is_partitioned
from ulmus.forecast.distributed import collect_partitions
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.hierarchy import BaseForecasts, Hierarchy, reconcile_forecasts
from ulmus.forecast.hierarchy.partitions import PartialAggregates, concat_histories
from ulmus.forecast.hierarchy.turnover import Turnover, add_turnover
from ulmus.forecast.prediction import PredictionContext
from ulmus.timeseries.history import TIME_COLUMN

type Columns = dict[str, Array]  # each (S, H)
type ColumnFunction = Callable[[PredictionContext], Columns]


@dataclass(frozen=True, eq=False)
class _BottomSummary:
    aggregates: PartialAggregates  # extended by the horizon
    forecasts: BaseForecasts
    is_ended: Array
    times: Array
    is_turnover: Array
    established: PartialAggregates  # the same, without the series under `is_turnover`


def predict_hierarchy(
    fitted: FittedForecaster, compute: ColumnFunction, frame: Any, future: Any, *, is_additive: bool
) -> Any:
    """Return the table of `compute` for the reconciled forecasts of all levels.

    With `is_additive`, an aggregate's columns are the sums of its series' columns.
    """
    assert fitted.hierarchy
    is_lazy = is_partitioned(frame)
    single_context = None if is_lazy else PredictionContext.from_fitted(fitted, frame, future)

    def map_contexts[T](function: Callable[[PredictionContext], T]) -> list[T]:
        if single_context:
            return [function(single_context)]
        return collect_partitions(
            lambda *args: function(PredictionContext.from_fitted(*args)), fitted, frame, future
        )

    summaries = map_contexts(partial(_summarise_bottom, fitted.hierarchy))
    merged = PartialAggregates.from_parts([each.aggregates for each in summaries])
    context = _prepare_aggregates(fitted, merged)
    summing_matrix = merged.hierarchy.summing_matrix
    is_ended = summing_matrix @ ~np.concatenate([each.is_ended for each in summaries]) == 0
    base = BaseForecasts.from_parts([each.forecasts for each in summaries])
    aggregates = context.distribution.to_base_forecasts()
    if (is_turnover := np.concatenate([each.is_turnover for each in summaries])).any():
        panel = PartialAggregates.from_parts([each.established for each in summaries]).panel
        others = context.from_panel(context.history, context.model, panel).distribution.forecasts
        aggregates = add_turnover(aggregates, others, summing_matrix, base.values, is_turnover)
    reconciled = reconcile_forecasts(summing_matrix, base, aggregates.clear_rows(is_ended))
    ids = merged.bottom.ids

    def compute_bottom(part: PredictionContext) -> Columns:
        part = part.with_forecasts(reconciled[ids.find_indices(part.history.ids)])
        return _clear_rows(compute(part), part.history.is_ended)

    bottom = _concat_columns(map_contexts(compute_bottom))
    if is_additive:
        sums = {name: summing_matrix @ column for name, column in bottom.items()}
    else:
        sums = _clear_rows(compute(context.with_forecasts(summing_matrix @ reconciled)), is_ended)
    columns = {name: column.ravel() for name, column in _concat_columns([bottom, sums]).items()}
    times = np.concatenate([*(each.times for each in summaries), context.times])
    joined = concat_histories([merged.bottom, context.history])
    series = np.repeat(np.arange(len(joined.panel)), fitted.model.horizon)
    table = joined.build_series_frame(series, {TIME_COLUMN: times, **columns})
    if is_lazy:
        return import_module("dask.dataframe").from_pandas(table, frame.npartitions)
    return table


def build_history_frame(
    fitted: FittedForecaster, compute: Callable[[FittedForecaster], tuple[Array, dict[Any, Array]]]
) -> Any:
    """Return the table of `compute`, which gives each row's series, for all levels."""
    series, columns = compute(fitted)
    if not fitted.aggregates:
        return fitted.history.build_series_frame(series, columns)
    aggregates, sums = compute(fitted.aggregates)
    joined = concat_histories([fitted.history.drop_values(), fitted.aggregates.history])
    series = np.append(series, len(fitted.history.panel) + aggregates)
    return joined.build_series_frame(series, {n: np.append(columns[n], sums[n]) for n in columns})


def _summarise_bottom(hierarchy: Hierarchy, context: PredictionContext) -> _BottomSummary:
    history = context.history
    if context.training_series:
        hierarchy = Hierarchy.from_history(history, hierarchy.groupings)
    aggregates = PartialAggregates.from_panel(history, context.data.panel, hierarchy)
    forecasts = context.distribution.to_base_forecasts().clear_rows(history.is_ended)
    turnover = Turnover(history, context.data.panel)
    mask = turnover.find_series(context.windows)
    panel = turnover.subtract_series(hierarchy, aggregates.panel, mask)
    established = replace(aggregates, panel=panel)
    return _BottomSummary(aggregates, forecasts, history.is_ended, context.times, mask, established)


def _prepare_aggregates(fitted: FittedForecaster, merged: PartialAggregates) -> PredictionContext:
    assert fitted.aggregates
    model = fitted.aggregates.model
    panel = merged.panel.resize_series(merged.panel.lengths - model.horizon)
    if merged.hierarchy is not fitted.hierarchy:
        model = model.adapt_to_panel(panel)
    history = merged.hierarchy.aggregate_history(merged.bottom, panel)
    return PredictionContext.from_panel(history, model, merged.panel)


def _clear_rows(columns: Columns, mask: Array) -> Columns:
    return {name: np.where(mask[:, None], 0.0, column) for name, column in columns.items()}


def _concat_columns(parts: list[Columns]) -> Columns:
    """Stack the rows. A part lacks the column of an effect that none of its series has."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {
        name: np.vstack([part.get(name, np.zeros_like(part["forecast"])) for part in parts])
        for name in names
    }
