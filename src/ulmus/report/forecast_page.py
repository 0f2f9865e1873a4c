"""The HTML reports of a forecaster and of a backtest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from ulmus.blocks import checks
from ulmus.dataframes.conversion import to_pandas
from ulmus.forecast import Backtest, Forecaster
from ulmus.forecast.backtest_hierarchy import build_runner
from ulmus.messages import InputError, Note, get_step_name
from ulmus.report import forecast_data, forecast_plots
from ulmus.report.figures import OptionalPath, create_small_plot
from ulmus.report.forecast_data import ForecastPlotData, rank_by_error, tabulate_metrics
from ulmus.report.forecast_sections import (
    list_event_effects,
    list_level_totals,
    summarise_anomalies,
)
from ulmus.report.page import Page, render_page
from ulmus.timeseries import History

_LARGEST_SERIES_COUNT = 2  # plotted after the worst series, which alone are unrepresentative
_MAX_LISTED_SERIES = 100
_MAX_LISTED_STEPS = 14
_MIN_SERIES_FOR_HISTOGRAM = 10
_DEFAULT_LEVEL = 90.0


@dataclass(frozen=True, eq=False)
class _SeriesSection:
    index: int
    name: str
    reason: str  # why the series was selected
    metrics: pd.Series | None
    figures: dict[str, Figure]
    data: ForecastPlotData | None = None
    listed_times: pd.Series | None = None  # of the tabulated forecasts, indexed by step


def forecast_report(
    model: Forecaster,
    path: OptionalPath = None,
    *,
    level: float | Sequence[float] | None = None,
    future: Any = None,
    series: int | Sequence[Any] = 4,
    backtest: Backtest | None = None,
    title: str | None = None,
    source: str = "",
    notes: Sequence[str | Note] | None = None,
) -> Page:
    """Return a report of a forecaster's forecasts and backtest errors.

    Args:
        model: A fitted forecaster.
        path: An HTML file to write.
        level: As in `plot_forecast`.
        future: As in `Forecaster.predict`.
        series: Up to 24 ids, or a number n: the n series with the highest MASE and the 2 largest.
        backtest: A backtest of the same series. By default, the model's parameters are backtested
            on the last windows of its history, which takes about as long as a fit.
        title: The page's title.
        source: The name of the data, for the subtitle.
        notes: The list at the end of the page. The default is the model's notes.
    """
    if not isinstance(model, Forecaster):
        raise checks.make_parameter_error("model", type(model), "a Forecaster")
    check_is_fitted(model)
    history = model.model_.require_full_history().history
    levels = forecast_data.resolve_levels(model, level)
    backtest_error = ""
    if backtest is None:
        try:
            backtest = _run_default_backtest(model, [] if level is None else levels)
        except ValueError as error:  # the history can be long enough for a forecast only
            backtest_error = str(error)
    summary = None if backtest is None else _summarise_backtest(backtest)
    metrics = None if backtest is None else _align_metrics(backtest, model)
    sections = _build_sections(history, backtest, series)
    indices = np.array([section.index for section in sections])
    table = to_pandas(model.predict(levels, future=future))
    forecasts = forecast_data.iter_forecast_data(model, table, indices, levels)
    return render_page(
        "forecast.html",
        path,
        model.notes_ if notes is None else notes,
        title=title or f"Forecast of {_format_subject(history)}",
        source=source,
        ensemble_weights=model.blend_,
        backtest=summary,
        backtest_error=backtest_error,
        sections=[_add_forecast(*pair, history) for pair in zip(sections, forecasts, strict=True)],
        levels=list_level_totals(model.model_, table, metrics),
        events=list_event_effects(model.model_),
        anomalies=summarise_anomalies(model.model_, indices),
        neighbour_colours=forecast_plots.NEIGHBOUR_COLOURS,
        **_summarise_history(history, model.model_.model.horizon),
    )


def backtest_report(
    result: Backtest,
    path: OptionalPath = None,
    *,
    series: int | Sequence[Any] = 6,
    title: str | None = None,
    source: str = "",
    notes: Sequence[str | Note] | None = None,
) -> Page:
    """Return a report of the `result` of `backtest`. Other arguments as in `forecast_report`."""
    summary = _summarise_backtest(result)
    history = result.run.history
    return render_page(
        "backtest.html",
        path,
        result.notes if notes is None else notes,
        title=title or f"Backtest of {_format_subject(history)}",
        source=source,
        ensemble_weights=result.blend,
        backtest=summary,
        sections=_build_sections(history, result, series),
        **_summarise_history(history, result.run.origins.horizon),
    )


def _run_default_backtest(model: Forecaster, levels: list[float]) -> Backtest:
    fitted = model.model_
    groupings = fitted.hierarchy.groupings if fitted.hierarchy else ()
    level = max(levels, default=_DEFAULT_LEVEL)
    return Backtest(
        build_runner(fitted.history, fitted.config, groupings, retrain="never", level=level)
    )


def _align_metrics(result: Backtest, model: Forecaster) -> pd.DataFrame:
    """Return the metrics of the model's series and aggregates; NaN for one that `result` lacks."""
    fitted = model.model_
    if not np.array_equal(result.run.bottom_history.names, fitted.history.names):
        raise InputError("series_mismatch", "{@backtest} must have the same series as the model.")
    names = np.append(fitted.history.names, fitted.hierarchy.names if fitted.hierarchy else [])
    rows = pd.Index(result.run.history.names).get_indexer(pd.Index(names))
    return tabulate_metrics(result, "id").reindex(rows).reset_index(drop=True)


def _format_subject(history: History) -> str:
    if history.columns.id is not None:
        return f"{history.columns.target} in {len(history.names):,} series"
    return ", ".join(history.names) if len(history.names) < 4 else f"{len(history.names):,} series"


def _summarise_history(history: History, horizon: int) -> dict[str, Any]:
    return {
        "n_series": len(history.panel),
        "horizon": horizon,
        "frequency": history.axis.freq,
        "step_name": get_step_name(history.axis.freq),
        "known_covariates": history.columns.known,
    }


def _summarise_backtest(result: Backtest) -> dict[str, Any]:
    overall = tabulate_metrics(result).iloc[0]
    by_series = tabulate_metrics(result, "id").assign(name=result.run.history.names)
    scored = by_series.iloc[rank_by_error(by_series)].dropna(subset="mae")
    figures = {"errors": forecast_plots.plot_errors_by_step(result)}
    if not np.isnan(overall["coverage"]):
        figures["coverage"] = forecast_plots.plot_coverage_by_step(result)
    if len(scored) >= _MIN_SERIES_FOR_HISTOGRAM:
        figures["ratios"] = forecast_plots.plot_error_ratios(result)
    return {
        "overall": overall,
        "n_windows": result.n_windows,
        "n_scored": len(scored),
        "n_better": int((scored["mae"] < scored["naive_mae"]).sum()),
        "level": result.run.level,
        "retrain": result.run.retrain,
        "season": result.season,
        "worst_series": scored.head(_MAX_LISTED_SERIES).to_dict("records"),
        "figures": figures,
    }


def _select_series(history: History, metrics: pd.DataFrame | None, series: Any) -> dict[int, str]:
    """Return the indices of the series to plot, each with the reason for its selection."""
    largest = forecast_data.rank_by_magnitude(history)
    ranking = largest if metrics is None else rank_by_error(metrics)
    indices = forecast_data.select_series(history, series, ranking).tolist()
    is_count = forecast_data.is_series_count(series)
    if is_count and len(ranking) <= len(indices) + _LARGEST_SERIES_COUNT:
        return dict.fromkeys(ranking.tolist(), "")
    if not is_count or metrics is None:
        return dict.fromkeys(indices, "")
    others = [index for index in largest if index not in indices][:_LARGEST_SERIES_COUNT]
    return dict.fromkeys(indices, "among the worst") | dict.fromkeys(others, "among the largest")


def _build_sections(history: History, result: Backtest | None, series: Any) -> list[_SeriesSection]:
    metrics = None if result is None else tabulate_metrics(result, "id")[: len(history.panel)]
    reasons = _select_series(history, metrics, series)
    indices = np.array(list(reasons))
    backtests = forecast_data.iter_backtest_data(result, indices) if result else repeat(None)
    sections = []
    for (index, reason), data in zip(reasons.items(), backtests, strict=False):
        figures = {}
        if data:
            with create_small_plot(None) as (figures["backtest"], axes):
                forecast_plots.draw_backtest(axes, data)
        row = None if metrics is None else metrics.iloc[index]
        sections.append(_SeriesSection(index, history.names[index], reason, row, figures))
    return sections


def _add_forecast(
    section: _SeriesSection, data: ForecastPlotData, history: History
) -> _SeriesSection:
    figures = dict(section.figures)
    with create_small_plot(None) as (figures["forecast"], axes):
        forecast_plots.draw_forecast(axes, data)
    if data.neighbours:
        with create_small_plot(None) as (figures["neighbours"], axes):
            forecast_plots.draw_neighbours(axes, data)
    times = forecast_data.format_times(data.times[len(data.history) :], history)
    steps = np.unique(np.linspace(0, len(times) - 1, _MAX_LISTED_STEPS).round().astype(int))
    return replace(section, figures=figures, data=data, listed_times=times.iloc[steps])
