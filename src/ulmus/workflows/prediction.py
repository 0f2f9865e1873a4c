"""Predict the rows of a file with a table model, or forecast with a fitted forecaster."""

from collections.abc import Generator
from contextlib import closing, nullcontext
from copy import copy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from sklearn.base import is_classifier

from ulmus.blocks import Array, report_progress
from ulmus.blocks.progress import show_progress_bar, suppress_progress
from ulmus.forecast import Forecaster
from ulmus.messages import InputError, Note
from ulmus.reading import normalise_name
from ulmus.report.forecast_data import list_levels
from ulmus.tabular.column_checks import RecodingDetector, suppress_recoding_warning
from ulmus.workflows import table_files
from ulmus.workflows.event_files import extend_events
from ulmus.workflows.forecasts import (
    Levels,
    Quantiles,
    forecast_with_model,
    list_probabilities,
    write_series_table,
)
from ulmus.workflows.inputs import resolve_conventions
from ulmus.workflows.models import load_model
from ulmus.workflows.notes import collect_notes, log_note, log_warning
from ulmus.workflows.outputs import TableOutput, check_outputs, write_output
from ulmus.workflows.prediction_columns import ResultColumns, StreamingScorer
from ulmus.workflows.writers import FilePath


@dataclass(frozen=True, eq=False)
class PredictionResult:
    """The `predictions`, which are None if they were streamed to `output`, and the `notes`."""

    predictions: pd.DataFrame | None
    notes: tuple[Note, ...]


def predict_file(
    model: Any,
    path: FilePath | None = None,
    *,
    proba: bool = False,
    level: Levels = None,
    quantiles: Quantiles = None,
    explain: bool = False,
    label: Any = None,
    future: FilePath | None = None,
    events: FilePath | None = None,
    cumulative: bool = False,
    output: TableOutput | None = None,
    **reading: Any,
) -> PredictionResult:
    """Append a table model's predictions to the unparsed columns of a file, or forecast.

    Args:
        model: A fitted table model or forecaster, or the path of a saved one.
        path: The rows to predict. For a forecaster, a history that replaces its own.
        proba: For a classifier, whether to add a column `proba_<class>` for each class.
        level: Interval levels, such as 90, which add columns such as `lo_90` and `hi_90`.
        quantiles: Probabilities such as 0.9, which adds the column `q_0.9`.
        explain: For a table model, whether to add `baseline` and a `contribution_<column>` for
            each used column. They add up to the prediction, or to the log-odds of a class.
        label: The class or target to explain. The default is the last.
        future: For a forecaster, a file with the known covariates of the forecast steps.
        events: For a forecaster, a file of further event dates, for this forecast only.
        cumulative: For a forecaster, whether to forecast running totals.
        output: A .csv, .parquet or .xlsx file, or a function that receives an iterator of Arrow
            tables and the number of result columns. Memory use is then bounded.
        **reading: The keyword arguments of `read_table`. They override those of the model.

    Raises:
        InputError: If a file is invalid, or an argument does not apply to the model.
    """
    check_outputs([model, path, future, events], table=output)
    model = load_model(model)
    conventions = resolve_conventions(reading, model)
    levels = list_levels(level)
    quantiles = list_probabilities(quantiles)
    requested = ResultColumns(proba, levels, quantiles, explain, label)
    requested.check_model(model)
    if explain and isinstance(model, Forecaster):
        template = "{@explain} is for table models. For a forecaster, call its method explain."
        raise InputError("table_model_only", template)
    with collect_notes() as notes:
        predictions = None
        if isinstance(model, Forecaster):
            if events:
                model = copy(model)
                model.events = extend_events(model, events, conventions)
                model.model_ = model.model_.replace_events(model.events)
            predictions = forecast_with_model(
                model, path, future, conventions, levels, quantiles=quantiles, cumulative=cumulative
            )
            write_series_table(predictions, "forecast", model.model_.history, output)
        elif future or events or cumulative:
            template = "{@future}, {@events} and {@cumulative} are for forecasters."
            raise InputError("forecaster_only", template)
        elif path is None:
            raise InputError("missing_file", "A table model needs {@path}, the rows to predict.")
        else:
            batches = table_files.read_model_batches(model, Path(path), conventions)
            with closing(_iter_predictions(model, batches, requested)) as results:
                first, n_result_columns = next(results)
                tables = chain([first], (table for table, _ in results))
                if output:
                    write_output(tables, n_result_columns, output)
                else:
                    predictions = pd.concat(map(pa.Table.to_pandas, tables), ignore_index=True)
    return PredictionResult(predictions, tuple(notes))


def _iter_predictions(
    model: Any, batches: table_files.TableBatches, requested: ResultColumns
) -> Generator[tuple[pa.Table, int]]:
    """Yield each batch with results appended, and their count. Log before the last yield."""
    scorer = StreamingScorer(model)
    detector = RecodingDetector(model.model_.schema, model.model_.encoder)
    names: list[str] = []
    n_rows = 0
    result = None
    with show_progress_bar("New rows"):
        for batch_count, table in enumerate(batches.iter_tables(), 1):
            if result is not None:
                yield result, len(names)
            progress = suppress_progress() if batches.estimated_count > 1 else nullcontext()
            with progress, suppress_recoding_warning():
                inputs = table_files.read_inputs(model, table)
                probabilities = model.predict_proba(inputs) if is_classifier(model) else None
                columns = requested.compute_columns(model, inputs, probabilities)
            detector.add_batch(inputs)
            scorer.add_batch(table, list(columns.values()), probabilities)
            n_rows += table.n_rows
            result = table.cells
            names = names or [_make_unique_name(name, result) for name in columns]
            for name, values in zip(names, columns.values(), strict=True):
                result = result.append_column(name, [_convert_to_arrow_array(values)])
            report_progress("Predicting", batch_count, max(batches.estimated_count, batch_count))
    detector.reject_recoding()
    table_files.log_input_columns(model, table, n_rows)
    if requested.explain:
        log_note(
            "explained_quantity",
            "The baseline and the contributions add up to the {quantity} of {label!r}.",
            quantity="log-odds" if is_classifier(model) else "prediction",
            label=str(requested.find_label(model)),
        )
    scorer.log_scores()
    yield result, len(names)


def _convert_to_arrow_array(values: Array) -> pa.Array:
    """Convert dates and objects such as intervals to text, which `read_target` can parse."""
    if values.dtype.kind in "Mm":
        return pa.array(pd.Index(values).astype(str))
    return pa.array(list(map(str, values)) if values.dtype.kind == "O" else values)


def _make_unique_name(name: str, table: pa.Table) -> str:
    existing = set(map(normalise_name, table.column_names))
    new_name = name
    while new_name in existing:
        new_name += "_new"
    if new_name != name:
        template = "The file already has a column {name!r}, so the new one is {new_name!r}."
        log_warning("renamed_result", template, name=name, new_name=new_name)
    return new_name
