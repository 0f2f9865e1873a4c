"""The critical-difference plot of a model comparison."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ulmus.messages import InputError, truncate_text
from ulmus.report.figures import BLUE, CHARCOAL, GREY, TICK_STEPS, OptionalPath, create_figure
from ulmus.study import Comparison


def plot_ranks(comparison: Comparison, path: OptionalPath = None) -> Figure:
    """Plot the mean rank of each model, with the best at the top.

    Each bar is one critical difference long, so two models differ significantly if their bars do
    not overlap.

    Args:
        comparison: The result of `compare`.
        path: A .png, .svg or .pdf file to write.
    """
    if not isinstance(comparison, Comparison):
        template = "plot_ranks takes the result of compare, not a {type_name}."
        raise InputError("wrong_type", template, type_name=type(comparison).__name__)
    ranks = comparison.table["rank"].sort_values(kind="stable")
    rows = range(len(ranks))
    with create_figure(path, (7, 1.1 + 0.32 * len(ranks))) as figure:
        axes = figure.subplots()
        if comparison.critical_difference is not None:
            radius = comparison.critical_difference / 2
            axes.hlines(rows, ranks - radius, ranks + radius, color=BLUE, lw=2.5, alpha=0.5)
            axes.axvline(ranks.iloc[0] + radius, color=GREY, lw=0.7, ls=":")
            axes.set_title(f"Models whose bars do not overlap differ at {comparison.level:g} %")
        axes.plot(ranks, rows, "o", color=CHARCOAL)
        axes.set_yticks(rows, [truncate_text(name, 40) for name in ranks.index], color=CHARCOAL)
        axes.set_xlabel(f"Mean rank by {comparison.metric} over {comparison.blocks}; 1 is best")
        axes.set(ylim=(len(ranks) - 0.5, -0.5), xmargin=0.05)
        axes.xaxis.set_major_locator(MaxNLocator(steps=TICK_STEPS))
    return figure
