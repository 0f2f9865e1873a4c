"""The content of the forecast report's sections on levels, events and anomalies."""

from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.forecast.cross_fitting import slice_steps
from ulmus.forecast.event_summary import summarise_events
from ulmus.forecast.fitting import FittedForecaster
from ulmus.report.anomaly_data import AnomalySample
from ulmus.report.diagnostic_plots import draw_anomalies
from ulmus.report.figures import create_small_plot
from ulmus.timeseries import History

_MAX_SERIES_PER_LEVEL = 10
_MAX_LISTED_EVENTS = 100
_ANOMALY_LEVEL = 99.9  # percent
_MAX_LISTED_ANOMALIES = 50
_MAX_ANOMALY_PLOTS = 2
_ANOMALY_PLOT_STEPS = 120


def list_level_totals(
    fitted: FittedForecaster, forecasts: pd.DataFrame, metrics: pd.DataFrame | None
) -> list[dict[str, Any]]:
    """Return a record for each level of a hierarchy, the one with the fewest series first.

    `forecasts` and the backtest's `metrics` have the bottom series, followed by the aggregates.
    """
    if not (fitted.hierarchy and fitted.aggregates):
        return []
    horizon = fitted.model.horizon
    history = fitted.history
    actual = _sum_last_steps(history, horizon)
    table = pd.DataFrame(
        {
            "name": np.append(history.names, fitted.hierarchy.names),
            "actual": np.append(actual, fitted.hierarchy.summing_matrix @ actual),
            "forecast": forecasts["forecast"].to_numpy().reshape(-1, horizon).sum(axis=1),
        }
    )
    table["change"] = table["forecast"] / table["actual"].where(table["actual"] > 0) - 1
    names = (*fitted.hierarchy.level_names, ", ".join(map(str, history.key_names)))
    levels = np.append(np.full(len(actual), len(names) - 1), fitted.hierarchy.levels)
    records = [
        {
            "name": name,
            "n_series": len(rows),
            "rows": rows.nlargest(_MAX_SERIES_PER_LEVEL, "forecast").to_dict("records"),
            "metrics": None if metrics is None else metrics.loc[rows.index].mean(),
        }
        for name, (_, rows) in zip(names, table.groupby(levels), strict=True)
    ]
    return sorted(records, key=itemgetter("n_series"))


def _sum_last_steps(history: History, n_steps: int) -> Array:
    """Return the sum (S,) of the values that are observed in each series' last `n_steps`."""
    panel = history.panel
    recent = slice_steps(panel, np.maximum(panel.lengths - n_steps, 0), panel.lengths)
    return recent.sum_by_series(np.nan_to_num(recent.values))


def list_event_effects(fitted: FittedForecaster) -> list[dict[str, Any]]:
    """Return a record for each holiday and event, by descending absolute effect on all series."""
    summaries = sorted(summarise_events(fitted), key=lambda each: -abs(each.effects.sum()))
    return [
        {
            "name": summary.source.name,
            "kind": summary.source.kind,
            "n_occurrences": summary.n_occurrences,
            "effect": float(summary.effects.sum()),
            "relative_effect": pd.Series(summary.relative_effects).dropna().median(),
        }
        for summary in summaries[:_MAX_LISTED_EVENTS]
    ]


def summarise_anomalies(fitted: FittedForecaster, series: Array) -> dict[str, Any] | None:
    """List and plot the most extreme values of a sample with `series`. None for a network."""
    if fitted.network:
        return None
    sample = AnomalySample.from_fitted(fitted, series, _ANOMALY_LEVEL)
    rows = sample.ranked_rows
    _, first_indices = np.unique(sample.get_series(rows), return_index=True)
    figures = []
    for row in rows[np.sort(first_indices)[:_MAX_ANOMALY_PLOTS]]:
        data = sample.extract_series(int(sample.get_series(row)))
        with create_small_plot(None) as (figure, axes):
            draw_anomalies(axes, data.crop_steps(sample.values.steps[row], _ANOMALY_PLOT_STEPS))
        figures.append((data.name, figure))
    records = sample.list_records(rows[:_MAX_LISTED_ANOMALIES])
    return {"sample": sample, "figures": figures, "records": records}
