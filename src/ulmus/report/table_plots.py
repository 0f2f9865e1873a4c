"""Plots of a table model: `plot_*` takes a model and data, and `draw_*` a `HoldoutResult`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.stats import binomtest

from ulmus.blocks import Array, checks
from ulmus.messages import InputError, truncate_text
from ulmus.report.figures import BLUE, CHARCOAL, GREY, TICK_STEPS, OptionalPath, create_small_plot
from ulmus.report.holdout import MAX_PERMUTED_COLUMNS, HoldoutResult, compute_importances

MAX_PLOTTED_CLASSES = 12
MAX_PLOTTED_POINTS = 600
_MAX_PLOTTED_COLUMNS = 12
_COLOUR_MAP = LinearSegmentedColormap.from_list("white_to_blue", ["#f6f8fa", BLUE])


def plot_predictions(
    model: Any, X: Any, y: Any, path: OptionalPath = None, *, target: Any = None
) -> Figure:
    """Plot the actual values against a regressor's predictions.

    Args:
        model: A fitted Ulmus table model.
        X: Rows that the model was not fitted on.
        y: Their targets.
        path: A .png, .svg or .pdf file to write.
        target: The name of one of several targets. The default is the first.
    """
    return draw_predictions(_evaluate_regressor(model, X, y), _find_target(model, target), path)


def plot_residuals(
    model: Any, X: Any, y: Any, path: OptionalPath = None, *, target: Any = None
) -> Figure:
    """Plot a regressor's residuals against its predictions. Arguments as in `plot_predictions`."""
    return draw_residuals(_evaluate_regressor(model, X, y), _find_target(model, target), path)


def plot_calibration(
    model: Any, X: Any, y: Any, path: OptionalPath = None, *, target: Any = None
) -> Figure:
    """Plot a reliability diagram, or interval coverage. Arguments as in `plot_predictions`."""
    holdout = HoldoutResult.from_model(model, X, y)
    return draw_calibration(holdout, _find_target(model, target), path)


def plot_confusion(model: Any, X: Any, y: Any, path: OptionalPath = None) -> Figure:
    """Plot the confusion matrix of up to 12 classes. Arguments as in `plot_predictions`."""
    holdout = HoldoutResult.from_model(model, X, y)
    if not holdout.is_classification:
        raise InputError("not_classifier", "Expected a classifier. Otherwise, use plot_residuals.")
    return draw_confusion(holdout, path)


def plot_importance(model: Any, X: Any = None, y: Any = None, path: OptionalPath = None) -> Figure:
    """Plot the 12 most important columns. Arguments as in `plot_predictions`.

    A model without `feature_importances_` needs `X` and `y`, to measure permutation importance.
    """
    holdout = None if X is None else HoldoutResult.from_model(model, X, y)
    if (importances := compute_importances(model, holdout)) is None:
        template = "The model has no feature_importances_. Pass X and y, of up to {limit} columns."
        raise InputError("no_importances", template, limit=MAX_PERMUTED_COLUMNS)
    return draw_importances(importances, path)


def draw_confusion(holdout: HoldoutResult, path: OptionalPath = None) -> Figure:
    """Draw the classes with the most errors. A cell is shaded by its fraction of its row."""
    counts = holdout.confusion.to_numpy()
    errors = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    plotted = np.sort(np.argsort(-errors, kind="stable")[:MAX_PLOTTED_CLASSES])
    cells = np.ix_(plotted, plotted)
    fractions = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[cells]
    n_classes = len(plotted)
    names = [truncate_text(label, 16) for label in holdout.confusion.index[plotted]]
    label_style: dict[str, Any] = {}
    if n_classes * max(map(len, names)) > 40:  # horizontal labels would overlap
        label_style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    with create_small_plot(path, 3.0 if n_classes < 7 else 4.2) as (figure, axes):
        axes.pcolormesh(fractions, cmap=_COLOUR_MAP, vmin=0, vmax=1, edgecolors="white", lw=1.5)
        for (row, column), count in np.ndenumerate(counts[cells]):
            if count or n_classes < 5:
                text = axes.text(column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center")
                is_dark = fractions[row, column] > 0.65
                text.set(color="white" if is_dark else CHARCOAL, size=13 - n_classes / 2)
        axes.set_xticks(np.arange(n_classes) + 0.5, names, color=CHARCOAL, **label_style)
        axes.set_yticks(np.arange(n_classes) + 0.5, names, color=CHARCOAL)
        axes.set(xlabel="Predicted", ylabel="Actual", ylim=(n_classes, 0), frame_on=False)
        axes.tick_params(length=0)
        axes.grid(visible=False)
    return figure


def draw_predictions(holdout: HoldoutResult, target_index: int, path: OptionalPath) -> Figure:
    predicted = holdout.predicted[:, target_index]
    with create_small_plot(path) as (figure, axes):
        _draw_scatter(axes, predicted, holdout.actual[:, target_index], "Actual")
        axes.axline((predicted[0], predicted[0]), slope=1, color=GREY, lw=1, ls="--")
    return figure


def draw_residuals(holdout: HoldoutResult, target_index: int, path: OptionalPath) -> Figure:
    predicted = holdout.predicted[:, target_index]
    residuals = holdout.actual[:, target_index] - predicted
    with create_small_plot(path) as (figure, axes):
        _draw_scatter(axes, predicted, residuals, "Actual \N{MINUS SIGN} predicted")
        axes.axhline(0, color=GREY, lw=1, ls="--")
    return figure


def draw_calibration(holdout: HoldoutResult, target_index: int, path: OptionalPath) -> Figure:
    """Draw observed against nominal frequencies, with 95 % Wilson intervals."""
    if holdout.is_classification:
        nominal, counts, sizes = holdout.compute_reliability()
        labels = {"xlabel": "Probability of the predicted class", "ylabel": "Observed frequency"}
        if len(classes := holdout.model.classes_) == 2:
            labels["xlabel"] = f"Probability of \u201c{truncate_text(classes[1], 20)}\u201d"
    else:
        coverage = holdout.compute_coverage(target_index).astype(float)
        nominal = coverage["level"].to_numpy() / 100
        sizes = np.full(len(nominal), np.count_nonzero(~np.isnan(holdout.actual[:, target_index])))
        counts = np.rint(coverage["coverage"].to_numpy() * sizes)
        labels = {"xlabel": "Interval level", "ylabel": "Coverage"}
    tests = (binomtest(int(count), size) for count, size in zip(counts, sizes, strict=True))
    low, high = np.reshape([test.proportion_ci(method="wilson") for test in tests], (-1, 2)).T
    axis_start = np.floor(10 * np.min([nominal, low], initial=0.9)) / 10
    with create_small_plot(path) as (figure, axes):
        axes.plot([axis_start, 1], [axis_start, 1], color=GREY, lw=1, ls="--")
        axes.vlines(nominal, low, high, color=BLUE, lw=3, alpha=0.25)
        axes.plot(nominal, counts / sizes, "o-", color=BLUE, lw=1.2, ms=5)
        axes.set(**labels, xmargin=0.03)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=TICK_STEPS))
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def draw_importances(importances: pd.Series, path: OptionalPath = None) -> Figure:
    largest = importances[importances > 0].nlargest(_MAX_PLOTTED_COLUMNS)
    rows = range(len(largest))
    n_slots = max(len(largest), 2)
    with create_small_plot(path, 0.5 + 0.26 * n_slots) as (figure, axes):
        bars = axes.barh(rows, largest, 0.66, color=BLUE)
        axes.bar_label(bars, [f"{value:.1%}" for value in largest], padding=4, color=GREY, size=9)
        axes.set_yticks(rows, [truncate_text(name, 22) for name in largest.index], color=CHARCOAL)
        axes.set(xticks=[], xmargin=0.18, ylim=(n_slots - 0.5, -0.5), frame_on=False)
        axes.tick_params(length=0)
        axes.grid(visible=False)
    return figure


def _draw_scatter(axes: Axes, predicted: Array, values: Array, label: str) -> None:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))[
        :MAX_PLOTTED_POINTS
    ]
    size, opacity = (5, 0.7) if len(rows) < 150 else (3.5, 0.45)
    axes.plot(predicted[rows], values[rows], "o", color=BLUE, ms=size, alpha=opacity, mew=0)
    axes.set(xlabel="Predicted", ylabel=label, xmargin=0.04)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=TICK_STEPS))


def _evaluate_regressor(model: Any, X: Any, y: Any) -> HoldoutResult:
    holdout = HoldoutResult.from_model(model, X, y)
    if holdout.is_classification:
        raise InputError("not_regressor", "Expected a regressor. Otherwise, use plot_confusion.")
    return holdout


def _find_target(model: Any, target: Any) -> int:
    names = list(model.target_names_)
    return 0 if target is None else names.index(checks.check_choice("target", str(target), names))
