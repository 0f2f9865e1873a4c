"""Plots of a forecaster or a backtest: `plot_*` returns a figure, and `draw_*` fills axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.utils.validation import check_is_fitted

from ulmus.blocks import Array
from ulmus.dataframes.conversion import to_pandas
from ulmus.forecast import Backtest, Forecaster
from ulmus.messages import InputError, truncate_text
from ulmus.report import figures, forecast_data
from ulmus.report.figures import BLUE, CHARCOAL, GREY, ORANGE, TICK_STEPS, OptionalPath
from ulmus.report.forecast_data import BacktestPlotData, ForecastPlotData, tabulate_metrics

NEIGHBOUR_COLOURS = (ORANGE, "#1b9e77", "#b565a7")
# For ticks that are years, months, days, hours, minutes or seconds apart. The zero format is for
# a tick that starts the next larger unit.
_TICK_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
_ZERO_TICK_FORMATS = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"]
_LOG2_RATIO_LABELS = {-2: "\u2264 \u00bc", -1: "\u00bd", 0: "1", 1: "2", 2: "\u2265 4"}


def plot_forecast(
    model: Forecaster,
    path: OptionalPath = None,
    *,
    level: float | Sequence[float] | None = None,
    future: Any = None,
    series: int | Sequence[Any] = 8,
) -> Figure:
    """Plot a row per series: its history and forecast, and the most similar past windows.

    Args:
        model: A fitted forecaster.
        path: A .png, .svg or .pdf file to write.
        level: Interval levels. The default is 80 and 95, if the history can calibrate them.
        future: As in `Forecaster.predict`.
        series: Up to 24 ids, or the number of series with the largest mean absolute value.
    """
    check_is_fitted(model)
    history = model.model_.require_full_history().history
    indices = forecast_data.select_largest_series(history, series)
    levels = forecast_data.resolve_levels(model, level)
    forecasts = to_pandas(model.predict(levels, future=future))
    rows = list(forecast_data.iter_forecast_data(model, forecasts, indices, levels))
    selection = forecast_data.describe_selection(history, series, len(rows))
    title = f"Forecast of {len(rows[0].forecast):,} steps{selection}"
    with figures.create_figure(path, (13, 2.6 + 1.9 * len(rows))) as figure:
        _draw_forecast_grid(figure, rows, title)
    return figure


def plot_backtest(result: Backtest, path: OptionalPath = None, *, series: Any = None) -> Figure:
    """Plot the last backtest windows of one series, with the actual values.

    Args:
        result: The result of `backtest`.
        path: A .png, .svg or .pdf file to write.
        series: The id of a series. The default is the one with the largest MASE.
    """
    ranking = forecast_data.rank_by_error(tabulate_metrics(result, "id"))
    history = result.run.history
    indices = forecast_data.select_series(history, 1 if series is None else [series], ranking)
    if (data := next(forecast_data.iter_backtest_data(result, indices))) is None:
        raise InputError("unscored_series", "{@series=} was too short to score.", series=series)
    with figures.create_small_plot(path) as (figure, axes):
        draw_backtest(axes, data)
        axes.set_title(truncate_text(history.names[indices[0]], 40), weight="bold", color=CHARCOAL)
    return figure


def plot_errors_by_step(result: Backtest, path: OptionalPath = None) -> Figure:
    """Plot the mean absolute error at each step. Arguments as in `plot_backtest`."""
    metrics = tabulate_metrics(result, "step")
    with figures.create_small_plot(path) as (figure, axes):
        _draw_metric_by_step(axes, metrics["mae"], BLUE, "Ulmus")
        _draw_metric_by_step(axes, metrics["naive_mae"], ORANGE, "Seasonal naive")
        axes.update_datalim([(1, 0)])
        axes.set(ylabel="Mean absolute error", ylim=(0, None))
    return figure


def plot_coverage_by_step(result: Backtest, path: OptionalPath = None) -> Figure:
    """Plot the coverage of the intervals at each step. Arguments as in `plot_backtest`."""
    coverage = tabulate_metrics(result, "step")["coverage"]
    with figures.create_small_plot(path) as (figure, axes):
        _draw_metric_by_step(axes, coverage, BLUE, "Observed")
        axes.axhline(result.run.level / 100, color=GREY, lw=1, ls="--", label="Nominal")
        axes.set(ylabel="Coverage", ylim=(0, 1.04))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_error_ratios(result: Backtest, path: OptionalPath = None) -> Figure:
    """Plot a histogram of MAE / seasonal naive MAE by series. Arguments as in `plot_backtest`."""
    metrics = tabulate_metrics(result, "id")
    log_ratios = np.log2((metrics["mae"] / metrics["naive_mae"]).dropna().clip(1 / 4, 4))
    counts, edges = np.histogram(log_ratios, np.linspace(-2, 2, 33))
    with figures.create_small_plot(path) as (figure, axes):
        axes.bar(edges[:-1], counts, 0.11, align="edge", color=[BLUE] * 16 + [ORANGE] * 16)
        axes.set_xticks(list(_LOG2_RATIO_LABELS), list(_LOG2_RATIO_LABELS.values()))
        axes.set(xlabel="Error of Ulmus / error of seasonal naive", ylabel="Series")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=TICK_STEPS))
    return figure


def draw_forecast(axes: Axes, data: ForecastPlotData) -> None:
    past_times, future_times = np.split(data.times, [len(data.history)])
    line_width = draw_observations(axes, past_times, data.history, "History")
    # The forecast and its intervals start at the last observation, so that one step is visible.
    times = np.append(past_times[-1], future_times)
    values = np.append(data.history[-1], data.forecast)
    marker = "." if len(future_times) < 15 else ""
    axes.plot(times, values, color=BLUE, lw=1.35 * line_width, marker=marker, label="Forecast")
    for index, level in enumerate(sorted(data.bounds)):
        low, high = (np.append(data.history[-1], bound) for bound in data.bounds[level])
        opacity = 0.22 / (1 + 0.7 * index)
        label = f"{level:g} % interval"
        axes.fill_between(times, low, high, color=BLUE, alpha=opacity, lw=0, label=label)
    axes.axvline(past_times[-1], color=GREY, lw=0.7, ls=":")


def draw_neighbours(axes: Axes, data: ForecastPlotData) -> None:
    if not data.neighbours:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No similar past window", ha="center", color=GREY)
        return
    horizon = len(data.forecast)
    for neighbour, colour in zip(data.neighbours, NEIGHBOUR_COLOURS, strict=False):
        past, future = _split_path(neighbour.values, data)
        axes.plot(*past, color=colour, lw=0.9, alpha=0.5)
        axes.plot(*future, color=colour, lw=1.1, label=neighbour.end_time)
    past, future = _split_path(np.append(data.history, data.forecast), data)
    axes.plot(*past, color=CHARCOAL, lw=1.3)
    axes.plot(*future, color=BLUE, lw=1.8)
    means = f". Means of {data.bin_size:,} steps" if data.bin_size > 1 else ""
    axes.set_xlabel(f"Steps from now{means}", color=GREY)
    axes.axvspan(0, horizon, color="#f3f6fa", lw=0, zorder=0)
    axes.axvline(0, color=GREY, lw=0.7, ls=":")
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=TICK_STEPS))


def draw_backtest(axes: Axes, data: BacktestPlotData) -> None:
    line_width = draw_observations(axes, data.times, data.actual, "Actual") + 0.4
    horizon = data.forecasts.shape[1]
    marker = "." if horizon < 8 else ""
    draw_interval, interval_width = (axes.vlines, 4) if horizon == 1 else (axes.fill_between, 0)
    for row, origin in enumerate(data.origins):
        times = data.times[origin : origin + horizon]
        prefix = "_" if row else ""  # the legend omits labels that start with an underscore
        label = f"{prefix}Ulmus"
        axes.plot(times, data.forecasts[row], color=BLUE, lw=line_width, marker=marker, label=label)
        label = f"{prefix}Seasonal naive"
        naive = data.naive_forecasts[row]
        axes.plot(times, naive, color=ORANGE, lw=1, marker=marker, zorder=1, label=label)
        if data.bounds is not None:
            low, high = data.bounds[:, row]
            label = f"{prefix}{data.level:g} %"
            draw_interval(times, low, high, color=BLUE, alpha=0.16, lw=interval_width, label=label)
        axes.axvline(data.times[origin - 1], color=GREY, lw=0.7, ls=":")


def _draw_forecast_grid(figure: Figure, rows: list[ForecastPlotData], title: str) -> None:
    has_neighbours = any(data.neighbours for data in rows)
    widths = [3, 2] if has_neighbours else [1]
    grid = figure.subplots(len(rows), len(widths), width_ratios=widths, squeeze=False)
    for data, axes in zip(rows, grid, strict=True):
        draw_forecast(axes[0], data)
        axes[0].set_title(truncate_text(data.name, 48), size=11, weight="bold", color=CHARCOAL)
        axes[0].set_title(f"History to {data.end_time}", loc="right", size=9, color=GREY)
        if has_neighbours:
            draw_neighbours(axes[1], data)
            _add_neighbour_legend(axes[1], data)
    if has_neighbours:
        grid[0, 1].set_title("Similar past windows, rescaled", size=11, color=CHARCOAL)
    add_figure_title(figure, title)


def _split_path(values: Array, data: ForecastPlotData) -> tuple[Array, Array]:
    """Split `values`, which end with the horizon, at the origin into binned (steps, means)."""
    horizon = len(data.forecast)
    past = values[-horizon - data.n_compared_steps : -horizon]
    ages, past_means = forecast_data.average_bins(past[::-1], data.bin_size)
    indices, means = forecast_data.average_bins(values[-horizon:], data.bin_size)
    future = [np.append(-ages[:1], indices + 1), np.append(past_means[:1], means)]
    return np.array([-ages, past_means]), np.array(future)


def _add_neighbour_legend(axes: Axes, data: ForecastPlotData) -> None:
    labels = []
    for neighbour in data.neighbours:
        name = neighbour.series_name
        source = "" if name == data.name else f"{truncate_text(name, 16)}, "
        labels.append(f"r = {neighbour.correlation:.2f}\n{source}{neighbour.end_time}")
    if labels:
        lines = axes.get_legend_handles_labels()[0]
        axes.legend(
            lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, labelspacing=0.9
        )


def draw_observations(axes: Axes, times: Array, values: Array, label: str) -> float:
    """Draw a series and format the time axis. Return the line width, which depends on length."""
    line_width = 0.6 if len(times) > 400 else 1.0 if len(times) > 150 else 1.4
    axes.plot(times, values, color=CHARCOAL, lw=line_width, label=label)
    # A point between two missing values is not part of any line segment.
    is_missing = np.pad(np.isnan(values), 1, constant_values=True)
    is_isolated = is_missing[:-2] & is_missing[2:]
    axes.plot(times[is_isolated], values[is_isolated], ".", color=CHARCOAL, ms=3)
    format_time_axis(axes, times)
    return line_width


def format_time_axis(axes: Axes, times: Array) -> None:
    if times.dtype.kind == "M":
        max_ticks = 7 if axes.bbox.width < 6 * axes.figure.dpi else 9
        locator = AutoDateLocator(minticks=3, maxticks=max_ticks)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        formatter = ConciseDateFormatter(  # type: ignore[no-untyped-call]
            locator, formats=_TICK_FORMATS, zero_formats=_ZERO_TICK_FORMATS, show_offset=False
        )
        axes.xaxis.set_major_formatter(formatter)
    else:
        axes.xaxis.set_major_formatter("{x:.0f}")  # no thousands separator, as they may be years
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=TICK_STEPS))


def add_figure_title(figure: Figure, title: str) -> None:
    """Add `title`, and beside it the legend of the first axes, if they have labels."""
    figure.suptitle(title, x=0.007, ha="left", size=14, weight="bold", color=CHARCOAL)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if labels:
        figure.legend(handles, labels, loc="outside upper right", ncols=len(labels))


def _draw_metric_by_step(axes: Axes, values: Any, colour: str, label: str) -> None:
    steps = np.arange(1, len(values) + 1)
    marker = "." if len(steps) < 30 else ""
    axes.plot(steps, values, color=colour, lw=1.6, marker=marker, label=label)
    axes.set(xlabel="Steps ahead", xlim=(0.5, len(steps) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=TICK_STEPS, min_n_ticks=1))
