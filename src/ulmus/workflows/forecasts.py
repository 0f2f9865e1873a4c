"""Forecast or backtest the time series of a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ulmus.blocks import checks
from ulmus.blocks.progress import show_progress_bar
from ulmus.dataframes.conversion import to_pandas
from ulmus.forecast import Backtest, Forecaster, backtest
from ulmus.forecast.config import ForecasterConfig, require_event_overlap
from ulmus.forecast.effects.event_table import EventTable
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.hierarchy import Hierarchy
from ulmus.messages import InputError, MessageRenderer, Note, emit_note, format_count
from ulmus.reading import Conventions
from ulmus.report.forecast_data import format_times, list_levels
from ulmus.timeseries import History
from ulmus.workflows import outputs
from ulmus.workflows.event_files import read_events
from ulmus.workflows.notes import collect_notes, log_note, logger
from ulmus.workflows.outputs import TableOutput, check_outputs, log_saved
from ulmus.workflows.series import SeriesData, read_later_file, read_series
from ulmus.workflows.series_notes import (
    log_ensemble,
    log_forecaster,
    log_hierarchy,
    log_history,
    log_unseen_events,
)
from ulmus.workflows.writers import FilePath, convert_to_arrow, get_table_format

type Levels = float | Sequence[float] | None
type Quantiles = float | Sequence[float] | None


@dataclass(frozen=True, eq=False)
class ForecastResult:
    """The fitted `model`, its `forecasts` as from `Forecaster.predict`, and the `notes`."""

    model: Forecaster
    forecasts: pd.DataFrame
    notes: tuple[Note, ...]


@dataclass(frozen=True, eq=False)
class BacktestResult:
    """The `backtest`, which has the metrics and the forecasts, and the `notes`."""

    backtest: Backtest
    notes: tuple[Note, ...]


def forecast_file(
    path: FilePath,
    model: Forecaster,
    *,
    level: Levels = None,
    quantiles: Quantiles = None,
    future: FilePath | None = None,
    holidays: str | None = None,
    events: FilePath | None = None,
    output: TableOutput | None = None,
    save: FilePath | None = None,
    plot: FilePath | None = None,
    report: FilePath | None = None,
    renderer: MessageRenderer | None = None,
    **options: Any,
) -> ForecastResult:
    """Fit a clone of a forecaster to a file, and forecast the next steps.

    Args:
        path: A CSV, Excel or Parquet file, or "-" for standard input.
        model: A forecaster, such as `Forecaster(14)`. It is not modified.
        level: Interval levels, such as 90.
        quantiles: Probabilities, such as 0.9, which add columns such as `q_0.9`.
        future: A file with the known covariates of the forecast steps.
        holidays: A country or region, such as "US", which replaces that of `model`.
        events: A file with the columns name and date, and optionally days_before and days_after.
            Its events are added to those of `model`.
        output: Where to write the forecasts, as in `predict_file`.
        save: A file to save the model to.
        plot: A .png, .svg or .pdf file to plot the forecasts in.
        report: An HTML file to write a report to. This also runs a backtest.
        renderer: Renders the notes in the report.
        **options: The keyword arguments of `read_series`.

    Raises:
        InputError: If a file, a parameter or an output path is invalid.
    """
    check_outputs([path, future, events], table=output, model=save, plot=plot, report=report)
    if future and not options.get("known"):
        template = "{@future} holds known covariates. Name their columns with {@known}."
        raise InputError("future_without_known", template)
    levels = list_levels(level)
    probabilities = list_probabilities(quantiles)
    model = clone_forecaster(model, holidays)
    with collect_notes() as notes:
        data = read_series(path, **options)
        add_events(model, events, data.conventions)
        covariates = read_later_file(future, data.history, data.conventions) if future else None
        with show_progress_bar("Fitting"):
            data.history.get_future_covariates(covariates, model.horizon)  # only to validate
            fit_series(model, data)
            forecasts = model.predict(levels, quantiles=probabilities, future=covariates)
        log_forecaster(model)
        if plot:
            from ulmus.report import plot_forecast  # imports matplotlib

            plot_forecast(model, plot, level=level, future=covariates)
            log_saved(plot)
        if save:  # before `output`, so that a closed pipe does not lose the model
            model.save(save)
            log_saved(save)
        if report:
            from ulmus.report import forecast_report

            render = partial(forecast_report, model, level=level, future=covariates)
            outputs.write_report(render, report, path, notes, renderer)
        write_series_table(forecasts, "forecast", data.history, output)
    return ForecastResult(model, forecasts, tuple(notes))


def backtest_file(
    path: FilePath,
    model: Forecaster,
    *,
    start: Any = None,
    n_windows: int | None = None,
    step_size: int | None = None,
    retrain: str = "never",
    level: float = 90,
    look_ahead: bool = False,
    holidays: str | None = None,
    events: FilePath | None = None,
    output: TableOutput | None = None,
    report: FilePath | None = None,
    renderer: MessageRenderer | None = None,
    **options: Any,
) -> BacktestResult:
    """Backtest a forecaster on a file, and compare it with the seasonal naive forecast.

    The arguments from `start` to `look_ahead` are as in `backtest`. The others and the errors are
    as in `forecast_file`; `output` also gets the actual values.
    """
    check_outputs([path, events], table=output, report=report)
    if start is not None and n_windows is not None:
        raise InputError("conflicting_origins", "Pass either {@start} or {@n_windows}, not both.")
    model = clone_forecaster(model, holidays)
    origins = {"start": start, "n_windows": n_windows, "step_size": step_size}
    origins["look_ahead"] = look_ahead
    with collect_notes() as notes:
        data = read_series(path, **options)
        add_events(model, events, data.conventions)
        with show_progress_bar("Backtest"):
            result = backtest(
                model, data.frame, retrain=retrain, level=level, **origins, **data.arguments
            )
            forecasts = result.forecasts() if output else None
        for note in result.run.notes:
            emit_note(logger, note)
        log_ensemble(result.blend)
        log_note(
            "backtest",
            "Scored {windows} of {steps}, {selection} ({@retrain=}). Coverage is that of "
            "{level:g} % intervals.",
            windows=format_count(result.n_windows, "window"),
            steps=format_count(model.horizon, "step"),
            selection=f"from {start}" if start else "the last of each series",
            retrain=retrain,
            level=level,
        )
        if result.metrics["coverage"].isna().all():
            log_note("no_coverage", "The history is too short to calibrate that level.")
        write_series_table(forecasts, "cutoff", data.history, output)
        if report:
            from ulmus.report import backtest_report  # imports matplotlib

            outputs.write_report(partial(backtest_report, result), report, path, notes, renderer)
    return BacktestResult(result, tuple(notes))


def forecast_with_model(
    model: Forecaster,
    path: FilePath | None,
    future: FilePath | None,
    conventions: Conventions,
    levels: list[float],
    *,
    quantiles: list[float],
    cumulative: bool,
) -> pd.DataFrame:
    """Forecast the series of `path`, or else the model's own history, without fitting."""
    history = model.model_.history
    frame = read_later_file(path, history, conventions) if path else None
    covariates = read_later_file(future, history, conventions) if future else None
    forecasts = model.predict(
        levels, quantiles=quantiles, future=covariates, history=frame, cumulative=cumulative
    )
    if frame is None:
        log_forecaster(model, include_history=True)
    else:
        history = history.read_compatible(frame)
        log_history(history)
        if hierarchy := model.model_.hierarchy:
            log_hierarchy(Hierarchy.from_history(history, hierarchy.groupings))
        log_unseen_events(model)
        log_ensemble(model.blend_)
        remedy = "fit it again" if hasattr(model, "network_") else "update it"
        template = "The model was not trained on {path}. For that, {remedy}."
        log_note("not_trained", template, path=str(path), remedy=remedy)
    return to_pandas(forecasts)


def list_probabilities(quantiles: Quantiles) -> list[float]:
    """Validate `quantiles`, and return it as a list."""
    values = [] if quantiles is None else np.atleast_1d(quantiles).tolist()
    return [checks.check_probability("quantiles", value) for value in values]


def write_series_table(
    table: Any, first_result: str, history: History, output: TableOutput | None
) -> None:
    """Write a result table to `output`, if any. Times become text, except in Parquet.

    The table has the keys, the time, and then the results from the column `first_result` on.
    """
    if not output:
        return
    frame = table.copy(deep=False)
    if callable(output) or get_table_format(output) != "parquet":
        time_name = frame.columns[frame.columns.get_loc(first_result) - 1]
        for name in (time_name, "cutoff") if first_result == "cutoff" else (time_name,):
            frame[name] = format_times(frame[name], history)
    outputs.write_output(iter([convert_to_arrow(frame)]), frame.shape[1], output)


def clone_forecaster(model: Any, holidays: str | None) -> Forecaster:
    """Clone `model`, and validate its parameters before any file is read."""
    if not isinstance(model, Forecaster):
        raise checks.make_parameter_error("model", type(model), "a Forecaster")
    overrides = {} if holidays is None else {"holidays": holidays}
    ForecasterConfig.from_estimator(model.get_params(deep=False) | overrides)
    return clone(model).set_params(**overrides)  # type: ignore[no-any-return]


def fit_series(model: Forecaster, data: SeriesData) -> None:
    """Fit `model` as `Forecaster.fit` does, but without building the history a second time."""
    config = ForecasterConfig.from_estimator(model.get_params(deep=False))
    require_event_overlap(data.history, config)
    model.model_ = FittedForecaster.fit(data.history, config, data.arguments["hierarchy"])
    model.conventions_ = data.conventions


def add_events(model: Forecaster, path: FilePath | None, conventions: Conventions) -> None:
    """Add the events of the file `path`, if any, to those of an unfitted `model`."""
    if path:
        model.events = read_events(path, conventions, EventTable.from_parameter(model.events))
