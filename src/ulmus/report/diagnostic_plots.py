"""Plots of a forecaster's anomalies, and of the components of its forecast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from ulmus.blocks import Array, checks
from ulmus.dataframes.conversion import to_pandas
from ulmus.forecast import Forecaster
from ulmus.messages import format_count, truncate_text
from ulmus.report import figures, forecast_data
from ulmus.report.anomaly_data import AnomalyPlotData, AnomalySample
from ulmus.report.figures import BLUE, CHARCOAL, GREY, ORANGE, OptionalPath
from ulmus.report.forecast_plots import add_figure_title, draw_observations, format_time_axis

_BASE_COMPONENTS = ("forecast", "trend", "seasonal", "remainder")
_MAX_PLOTTED_EFFECTS = 6  # the smaller ones are summed
_MAX_MARKED_STEPS = 30


def plot_anomalies(
    model: Forecaster,
    path: OptionalPath = None,
    *,
    level: float = 99,
    series: int | Sequence[Any] = 8,
) -> Figure:
    """Plot a row per series: its history, its one-step intervals, and the values outside them.

    Args:
        model: A fitted forecaster.
        path: A .png, .svg or .pdf file to write.
        level: As in `Forecaster.detect_anomalies`.
        series: As in `plot_forecast`.
    """
    check_is_fitted(model)
    history = model.model_.history
    indices = forecast_data.select_largest_series(history, series)
    sample = AnomalySample.from_fitted(model.model_, indices, checks.check_level(level))
    with figures.create_figure(path, (13, 1.2 + 2.1 * len(indices))) as figure:
        grid = figure.subplots(len(indices), squeeze=False)[:, 0]
        for axes, index in zip(grid, indices, strict=True):
            data = sample.extract_series(index)
            draw_anomalies(axes, data)
            axes.set_title(truncate_text(data.name, 48), size=11, weight="bold", color=CHARCOAL)
            summary = f"{data.is_anomaly.sum():,} of {format_count(len(data.times), 'step')}"
            axes.set_title(summary, loc="right", size=9, color=GREY)
        selection = forecast_data.describe_selection(history, series, len(indices))
        add_figure_title(figure, f"Anomalies{selection}")
    return figure


def plot_components(
    model: Forecaster, path: OptionalPath = None, *, future: Any = None, series: Any = None
) -> Figure:
    """Plot the forecast of one series, and below it the components that add up to it.

    Args:
        model: A fitted forecaster.
        path: A .png, .svg or .pdf file to write.
        future: As in `Forecaster.predict`.
        series: The id of a series. The default is the one with the largest mean absolute value.
    """
    check_is_fitted(model)
    history = model.model_.require_full_history().history
    (index,) = forecast_data.select_largest_series(history, 1 if series is None else [series])
    horizon = model.model_.model.horizon
    table = to_pandas(model.explain(components=True, future=future))
    rows = table.iloc[index * horizon : (index + 1) * horizon].loc[:, "trend":]
    parts = _select_components({str(name): rows[name].to_numpy() for name in rows})
    steps = history.panel.lengths[index] + np.arange(horizon)
    times = history.get_local_times(np.full(horizon, index), steps)
    with figures.create_figure(path, (10, 0.8 + 1.35 * len(parts))) as figure:
        grid = figure.subplots(len(parts), sharex=True)
        for axes, (name, values) in zip(grid, parts, strict=True):
            _draw_component(axes, times, values, BLUE if axes is grid[0] else CHARCOAL)
            axes.set_title(truncate_text(name, 60), size=10, weight="bold", color=CHARCOAL)
        _equalise_spans(grid)
        format_time_axis(grid[-1], times)
        add_figure_title(figure, f"Components of {truncate_text(history.names[index], 48)}")
    return figure


def draw_anomalies(axes: Axes, data: AnomalyPlotData) -> None:
    draw_observations(axes, data.times, data.actual, "Actual")
    label = f"{data.level:g} % interval"
    axes.fill_between(data.times, *data.bounds, color=BLUE, alpha=0.22, lw=0, label=label)
    times, values = data.times[data.is_anomaly], data.actual[data.is_anomaly]
    axes.plot(times, values, "o", color=ORANGE, ms=5, mec="white", mew=0.5, label="Anomaly")


def _select_components(columns: dict[str, Array]) -> list[tuple[str, Array]]:
    """Return the base components, then the effects that are not 0, the largest first."""
    effects = [
        pair for pair in columns.items() if pair[0] not in _BASE_COMPONENTS and pair[1].any()
    ]
    effects.sort(key=lambda pair: -np.abs(pair[1]).max())
    if len(others := effects[_MAX_PLOTTED_EFFECTS:]) > 1:
        total = np.sum([values for _, values in others], axis=0)
        effects[_MAX_PLOTTED_EFFECTS:] = [(f"{len(others):,} other effects", total)]
    return [(name, columns[name]) for name in _BASE_COMPONENTS] + effects


def _draw_component(axes: Axes, times: Array, values: Array, colour: str) -> None:
    is_short = len(times) <= _MAX_MARKED_STEPS
    axes.plot(times, values, color=colour, lw=1.4 if is_short else 1, marker="." * is_short)


def _equalise_spans(grid: Array) -> None:
    """Give all axes the same vertical scale, so that a small component looks small."""
    limits = np.array([axes.get_ylim() for axes in grid])
    half_span = np.ptp(limits, axis=1).max() / 2
    for axes, centre in zip(grid, limits.mean(axis=1), strict=True):
        axes.set_ylim(centre - half_span, centre + half_span)
