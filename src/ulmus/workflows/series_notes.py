"""Describe the history, the hierarchy and the ensemble of a forecaster in notes."""

from collections.abc import Mapping

import numpy as np

from ulmus.dataframes.conversion import to_pandas
from ulmus.forecast import Forecaster
from ulmus.forecast.hierarchy import Hierarchy
from ulmus.messages import emit_note, format_count, format_names, get_step_name
from ulmus.report.forecast_data import format_times
from ulmus.timeseries import History
from ulmus.timeseries.padding import FROM_ROW
from ulmus.workflows.notes import log_note, logger

MAX_LISTED_NAMES = 8


def log_history(history: History) -> None:
    """Log the series, their lengths and frequency, the covariates, and the history's own notes."""
    panel = history.panel
    roles = history.columns
    counts = panel.sum_by_series(~np.isnan(panel.values)).astype(int)
    n_missing = len(panel.values) - counts.sum()
    n_observed = count_observed_points(history)
    keys = " and ".join(map(repr, roles.keys))
    log_note(
        "series",
        "{n_series:,} series{grouping}: {names}.",
        n_series=len(panel),
        grouping=f" of {roles.target!r}, by {keys}" if keys else "",
        names=format_names(history.names, MAX_LISTED_NAMES),
    )
    log_note(
        "time_range",
        "{lengths} {step}s per series (frequency {freq}), from {span} in {column!r}.",
        lengths=" to ".join(f"{count:,}" for count in np.unique([counts.min(), counts.max()])),
        step=get_step_name(history.axis.freq),
        freq=history.axis.freq,
        span=" to ".join(format_time_range(history)),
        column=roles.time,
    )
    template = "{points} observed{zeros}, and none missing."
    if n_missing:
        template = (
            "{points} observed{zeros}, and {n_missing:,} missing (imputed, not fitted or scored)."
        )
    n_zeros = counts.sum() - n_observed
    zeros = f", {n_zeros:,} absent and counted as 0" if n_zeros else ""
    points = format_count(n_observed, "point")
    log_note("points", template, points=points, zeros=zeros, n_missing=n_missing)
    descriptions = {
        "Known in advance": roles.known,
        "Past only": roles.past,
        "Static": roles.static,
    }
    for role, names in descriptions.items():
        if text := format_names(names, MAX_LISTED_NAMES):
            log_note("covariates", "{role}: {names}.", role=role, names=text)
    for note in history.notes:
        if note.code != "missing_steps":  # already counted above
            emit_note(logger, note)


def format_time_range(history: History) -> list[str]:
    """Return the first and the last time of all series."""
    panel = history.panel
    series = np.array([np.argmin(panel.first_ticks), np.argmax(panel.first_ticks + panel.lengths)])
    timestamps = history.get_timestamps(series, np.array([0, panel.lengths[series[1]] - 1]))
    times = to_pandas(history.build_frame({"time": timestamps}))["time"]
    return [str(time) for time in format_times(times, history)]


def count_observed_points(history: History) -> int:
    """Count the values that came from rows, which excludes the zeros of absent rows."""
    is_observed = ~np.isnan(history.panel.values)
    if history.step_states is not None:
        is_observed &= history.step_states == FROM_ROW
    return int(is_observed.sum())


def log_hierarchy(hierarchy: Hierarchy) -> None:
    counts = np.bincount(hierarchy.levels)
    levels = [
        f"{count:,} by {' and '.join(map(repr, grouping))}" if grouping else "the total"
        for grouping, count in zip(hierarchy.groupings, counts, strict=True)
    ]
    template = "The hierarchy adds {aggregates}: {levels}. Keys that are summed over are empty."
    aggregates = format_count(len(hierarchy.names), "aggregate")
    log_note("hierarchy", template, aggregates=aggregates, levels=", ".join(levels))


def log_forecaster(model: Forecaster, *, include_history: bool = False) -> None:
    """Log the ensemble weights, and the series that get a fallback forecast."""
    fitted = model.model_.require_full_history()
    if include_history:
        log_history(fitted.history)
        if fitted.hierarchy:
            log_hierarchy(fitted.hierarchy)
    else:
        log_unseen_events(model)
    log_ensemble(model.blend_)
    for method, indices in fitted.fallback_methods.items():
        names = format_names(fitted.history.names[indices], MAX_LISTED_NAMES)
        template = "Forecast of {count:,} series is {method} ({names})."
        log_note("fallback_forecast", template, count=len(indices), method=method, names=names)


def log_unseen_events(model: Forecaster) -> None:
    """Log the only note that a fit adds to those of the history."""
    for note in model.model_.history.notes:
        if note.code == "unseen_events":
            emit_note(logger, note)


def log_ensemble(weights: Mapping[str, float]) -> None:
    members = ", ".join(f"{weight:.0%} {name}" for name, weight in weights.items())
    log_note("ensemble", "Model: {members}.", members=members)
