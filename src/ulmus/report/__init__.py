"""Plots and self-contained HTML reports of fitted models.

`holdout` and the `*_data` modules compute what is shown, the `*_plots` modules draw it, and the
`*_page` modules fill the Jinja templates in `templates/`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ulmus.report.contribution_plots import plot_contributions
    from ulmus.report.diagnostic_plots import plot_anomalies, plot_components
    from ulmus.report.figures import save_figure
    from ulmus.report.forecast_page import backtest_report, forecast_report
    from ulmus.report.forecast_plots import (
        plot_backtest,
        plot_coverage_by_step,
        plot_error_ratios,
        plot_errors_by_step,
        plot_forecast,
    )
    from ulmus.report.page import Page
    from ulmus.report.rank_plot import plot_ranks
    from ulmus.report.table_page import table_report
    from ulmus.report.table_plots import (
        plot_calibration,
        plot_confusion,
        plot_importance,
        plot_predictions,
        plot_residuals,
    )

__all__ = [
    "Page",
    "backtest_report",
    "forecast_report",
    "plot_anomalies",
    "plot_backtest",
    "plot_calibration",
    "plot_components",
    "plot_confusion",
    "plot_contributions",
    "plot_coverage_by_step",
    "plot_error_ratios",
    "plot_errors_by_step",
    "plot_forecast",
    "plot_importance",
    "plot_predictions",
    "plot_ranks",
    "plot_residuals",
    "save_figure",
    "table_report",
]

# Imported on first use, so that `holdout` and `forecast_data` load without matplotlib.
_MODULES = (
    "figures",
    "forecast_plots",
    "forecast_page",
    "table_plots",
    "table_page",
    "rank_plot",
    "diagnostic_plots",
    "contribution_plots",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
