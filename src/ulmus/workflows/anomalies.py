"""Find the anomalies in the time series of a file."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ulmus.blocks import checks
from ulmus.blocks.progress import show_progress_bar
from ulmus.forecast import Forecaster
from ulmus.messages import Note, format_count
from ulmus.workflows.forecasts import add_events, clone_forecaster, fit_series, write_series_table
from ulmus.workflows.notes import collect_notes, log_note
from ulmus.workflows.outputs import TableOutput, check_outputs, log_saved
from ulmus.workflows.series import read_series
from ulmus.workflows.series_notes import log_ensemble, log_unseen_events
from ulmus.workflows.writers import FilePath


@dataclass(frozen=True, eq=False)
class AnomalyResult:
    """The fitted `model`, the `anomalies` from its `detect_anomalies`, and the `notes`."""

    model: Forecaster
    anomalies: pd.DataFrame
    notes: tuple[Note, ...]


def detect_file_anomalies(
    path: FilePath,
    model: Forecaster | None = None,
    *,
    level: float = 99,
    holidays: str | None = None,
    events: FilePath | None = None,
    output: TableOutput | None = None,
    plot: FilePath | None = None,
    **options: Any,
) -> AnomalyResult:
    """Fit a forecaster to a file, and list the values outside their one-step intervals.

    `model` is `Forecaster(1)` by default, and `level` is the coverage of the intervals in percent.
    The other arguments and the errors are as in `forecast_file`.
    """
    check_outputs([path, events], table=output, plot=plot)
    level = checks.check_level(level)
    model = clone_forecaster(Forecaster(1) if model is None else model, holidays)
    with collect_notes() as notes:
        data = read_series(path, **options)
        add_events(model, events, data.conventions)
        with show_progress_bar("Fitting"):
            fit_series(model, data)
            anomalies = model.detect_anomalies(level)
        log_unseen_events(model)
        log_ensemble(model.blend_)
        log_note(
            "anomalies",
            "Found {values} outside the {level:g} % one-step interval, which is meant to exclude "
            "{rate:.3g} % of ordinary values too.",
            values=format_count(len(anomalies), "value"),
            level=level,
            rate=100 - level,
        )
        if plot:
            from ulmus.report import plot_anomalies  # imports matplotlib

            plot_anomalies(model, plot, level=level)
            log_saved(plot)
        write_series_table(anomalies, "actual", data.history, output)
    return AnomalyResult(model, anomalies, tuple(notes))
