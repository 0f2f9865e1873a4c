"""The commands as Python functions, which return their results and notes and never print."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ulmus.report.holdout import HoldoutResult
    from ulmus.workflows.anomalies import AnomalyResult, detect_file_anomalies
    from ulmus.workflows.evaluation import LeakResult, evaluate_holdout, find_leaking_columns
    from ulmus.workflows.fitting import FitResult, fit_file
    from ulmus.workflows.forecasts import (
        BacktestResult,
        ForecastResult,
        backtest_file,
        forecast_file,
    )
    from ulmus.workflows.models import ModelResult, export_model, inspect_model, update_from_file
    from ulmus.workflows.prediction import PredictionResult, predict_file
    from ulmus.workflows.series import SeriesData, read_series
    from ulmus.workflows.writers import write_table

__all__ = [
    "AnomalyResult",
    "BacktestResult",
    "FitResult",
    "ForecastResult",
    "HoldoutResult",
    "LeakResult",
    "ModelResult",
    "PredictionResult",
    "SeriesData",
    "backtest_file",
    "detect_file_anomalies",
    "evaluate_holdout",
    "export_model",
    "find_leaking_columns",
    "fit_file",
    "forecast_file",
    "inspect_model",
    "predict_file",
    "read_series",
    "update_from_file",
    "write_table",
]

# Imported on first use, so that each command loads only the modules that it needs.
_MODULES = (
    "writers",
    "series",
    "forecasts",
    "anomalies",
    "evaluation",
    "fitting",
    "models",
    "prediction",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
