"""Plots of a table model's `explain`: a waterfall for one row, and a summary of many rows."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier

from ulmus.blocks import Array
from ulmus.dataframes.conversion import Series, to_pandas
from ulmus.messages import InputError, format_number, truncate_text
from ulmus.report.figures import (
    BLUE,
    CHARCOAL,
    GREY,
    ORANGE,
    TICK_STEPS,
    OptionalPath,
    create_small_plot,
)
from ulmus.report.table_plots import MAX_PLOTTED_POINTS
from ulmus.tabular.explanation.quantities import find_label, list_labels
from ulmus.tabular.inputs import InputTable

_MAX_PLOTTED_COLUMNS = 12
_ROW_INCHES = 0.3
_BAR_HEIGHT = 0.66
_LABEL_MARGIN = 0.3  # of the range of the bars: room for the numbers beside them
_COLOUR_MAP = LinearSegmentedColormap.from_list(
    "low_to_high", [BLUE, "#c9ced4", ORANGE]
).with_extremes(bad=GREY)


def plot_contributions(
    model: Any, X: Any, path: OptionalPath = None, *, label: Any = None
) -> Figure:
    """Plot `model.explain(X, label)`, for the 12 columns with the largest contributions.

    One row gives a waterfall from the baseline to its prediction. Several rows give a point for
    each row and column, coloured by the rank of the column's value if that is a number or a date.

    Args:
        model: A fitted Ulmus table model.
        X: The rows to explain, such as `X[:1]`.
        path: A .png, .svg or .pdf file to write.
        label: A class, or the name of one of several targets. The default is the last.
    """
    source = InputTable.from_data(X)
    if not source.n_rows:
        raise InputError("no_rows", "X has no rows to plot. Pass at least one.")
    explanation = to_pandas(model.explain(X, label=label))
    names = source.names or [str(name) for name in explanation.columns[1:]]
    values = explanation.to_numpy()
    contributions = values[:, 1:]
    order = np.argsort(-np.abs(contributions).mean(axis=0), kind="stable")
    plotted = order[:_MAX_PLOTTED_COLUMNS]
    columns = [source.get_column(j) for j in plotted]
    tick_labels = [truncate_text(names[j], 18) for j in plotted]
    quantity = truncate_text(list_labels(model.model_)[find_label(model.model_, label)], 24)
    quantity = (
        f"log-odds of \u201c{quantity}\u201d" if is_classifier(model) else f"predicted {quantity}"
    )
    with create_small_plot(path, 1.3 + _ROW_INCHES * len(plotted)) as (figure, axes):
        if source.n_rows == 1:
            pairs = zip(tick_labels, columns, strict=True)
            tick_labels = [f"{name} = {_format_value(column.iloc[0])}" for name, column in pairs]
            steps = contributions[0, plotted]
            if len(others := order[_MAX_PLOTTED_COLUMNS:]):
                tick_labels.append(f"Other columns ({len(others):,})")
                steps = np.append(steps, contributions[0, others].sum())
            _draw_waterfall(axes, values[0, 0], steps)
            tick_labels = ["Baseline", *tick_labels, "Total"]
            axes.set_xlabel(quantity[0].upper() + quantity[1:])
        else:
            _draw_summary(figure, axes, contributions[:, plotted], columns)
            axes.set_xlabel(f"Contribution to {quantity}")
        axes.set_yticks(range(len(tick_labels)), tick_labels, color=CHARCOAL)
        axes.set_ylim(len(tick_labels) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=TICK_STEPS))
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        axes.grid(visible=False)
    return figure


def _draw_waterfall(axes: Axes, baseline: float, steps: Array) -> None:
    totals = baseline + np.append(0, np.cumsum(steps))
    rows = np.arange(len(totals))
    axes.vlines(totals, rows, rows + 1, color=GREY, lw=0.7, zorder=0)
    colours = np.where(steps < 0, BLUE, ORANGE)
    axes.barh(rows[1:], steps, _BAR_HEIGHT, left=totals[:-1], color=colours)
    axes.plot(totals[[0, -1]], [0, len(totals)], "o", color=CHARCOAL, ms=5)
    texts = [format_number(baseline), *map(_format_change, steps), format_number(totals[-1])]
    positions = [baseline, *np.maximum(totals[:-1], totals[1:]), totals[-1]]
    for row, (text, position) in enumerate(zip(texts, positions, strict=True)):
        text = text.replace("-", "\N{MINUS SIGN}")
        axes.annotate(
            text,
            (position, row),
            (6, 0),
            textcoords="offset points",
            va="center",
            size=9,
            color=CHARCOAL,
        )
    span = np.ptp(totals) or abs(baseline) or 1.0
    axes.set_xlim(totals.min() - 0.04 * span, totals.max() + _LABEL_MARGIN * span)


def _draw_summary(figure: Figure, axes: Axes, contributions: Array, columns: list[Series]) -> None:
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(contributions))[:MAX_PLOTTED_POINTS]
    axes.axvline(0, color=GREY, lw=0.7, zorder=0)
    for index, column in enumerate(columns):
        ranks = np.full(len(rows), np.nan)
        if column.dtype.kind in "biufM":
            sample = column.iloc[rows]
            ranks = (sample.rank().to_numpy(float, na_value=np.nan) - 0.5) / max(sample.count(), 1)
        heights = index + _BAR_HEIGHT * rng.uniform(-0.5, 0.5, len(rows))
        axes.scatter(contributions[rows, index], heights, 7, _COLOUR_MAP(ranks), lw=0, alpha=0.8)
    axes.set_xmargin(0.04)
    colour_bar = figure.colorbar(ScalarMappable(cmap=_COLOUR_MAP), ax=axes, aspect=30, pad=0.02)
    colour_bar.set_ticks([0, 1], labels=["Low", "High"])
    colour_bar.set_label("Value of the column", labelpad=-16)
    colour_bar.ax.set_frame_on(False)
    colour_bar.ax.tick_params(length=0)


def _format_change(value: float) -> str:
    return f"{value:+,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:+.3g}"


def _format_value(value: Any) -> str:
    if pd.isna(value) is True:
        return "missing"
    is_float = isinstance(value, float | np.floating)
    return truncate_text(
        format_number(value) if is_float else str(value).removesuffix(" 00:00:00"), 12
    )
