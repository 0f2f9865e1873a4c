"""Update, inspect or export a fitted model."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from copy import copy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks.parallel import serialise_calls
from ulmus.blocks.progress import show_progress_bar
from ulmus.dataframes.conversion import to_pandas
from ulmus.forecast import Forecaster
from ulmus.loading import load
from ulmus.messages import InputError, MessageRenderer, Note, format_count
from ulmus.reading import Conventions
from ulmus.report.forecast_data import list_levels
from ulmus.report.holdout import is_multi_label
from ulmus.store.model_file import lock_model_file
from ulmus.tabular.compact import reject_compact_model
from ulmus.tabular.unlabelled.estimator import Unlabelled
from ulmus.workflows.event_files import extend_events
from ulmus.workflows.forecasts import Levels
from ulmus.workflows.inputs import resolve_conventions
from ulmus.workflows.notes import collect_notes, log_note
from ulmus.workflows.outputs import check_outputs, log_saved
from ulmus.workflows.series import read_later_file
from ulmus.workflows.series_notes import count_observed_points, format_time_range, log_forecaster
from ulmus.workflows.table_files import get_weight_column, partial_fit_file
from ulmus.workflows.writers import FilePath

type _Rows = Iterator[tuple[str, str, object]]  # section, name, value


@dataclass(frozen=True, eq=False)
class ModelResult:
    """A fitted `model`, and the `notes` of the operation on it."""

    model: Any
    notes: tuple[Note, ...] = ()
    renderer: MessageRenderer = field(default_factory=MessageRenderer, repr=False)

    @property
    def description(self) -> pd.DataFrame:
        """Its columns, parameters and diagnostics, as rows of `section`, `name`, `value`."""
        is_forecaster = isinstance(self.model, Forecaster)
        rows = [
            ("model", "kind", type(self.model).__name__),
            *(_describe_forecaster if is_forecaster else _describe_table_model)(self.model),
            *_describe_conventions(self.model),
        ]
        text_rows = [(*labels, _format_value(value, self.renderer)) for *labels, value in rows]
        return pd.DataFrame(text_rows, columns=["section", "name", "value"])


def update_from_file(
    model: Any,
    path: FilePath | None = None,
    *,
    revise: bool = False,
    events: FilePath | None = None,
    output: FilePath | None = None,
    **reading: Any,
) -> ModelResult:
    """Add the rows of a file to a table model or a forecaster. A failed update changes nothing.

    Args:
        model: A fitted model, which is updated in place, or the path of a saved one.
        path: The new rows. For a table model, a large file or a directory is read in batches.
        revise: For a forecaster, whether the rows may change values of its history.
        events: For a forecaster, a file of further event dates. `path` is then optional.
        output: A file to save the updated model to. It may be the file `model`. Concurrent
            updates of that file wait for each other.
        **reading: The keyword arguments of `read_table`. They override those of the model.

    Raises:
        InputError: If the file is invalid, or the model has no exact update.
    """
    check_outputs([path, events], model=output)
    if path is None and events is None:
        raise InputError("missing_file", "An update needs {@path}, the new rows, or {@events}.")
    with lock_model_file(output) if output else nullcontext(), collect_notes() as notes:
        model = load_model(model)
        conventions = resolve_conventions(reading, model)
        if isinstance(model, Forecaster):
            _update_forecaster(model, path, events, conventions, revise=revise)
        elif revise or events or path is None:
            template = "{option} applies only to forecasters."
            option = Note("parameter", "{@revise}") if revise else Note("parameter", "{@events}")
            raise InputError("forecaster_only", template, option=option)
        else:
            _update_table_model(model, Path(path), conventions)
        if output:
            model.save(output)
            log_saved(output)
    return ModelResult(model, tuple(notes))


def inspect_model(model: Any, *, renderer: MessageRenderer | None = None) -> ModelResult:
    """Return a result whose `description` describes a fitted model, or the one saved at a path.

    `renderer` renders the notes in the description.
    """
    return ModelResult(load_model(model), renderer=renderer or MessageRenderer())


def export_model(
    model: Any, output: FilePath, *, level: Levels = None, compact: bool = False
) -> ModelResult:
    """Write a table model for serving: in ONNX format, or as a compact model file.

    Args:
        model: A fitted model, or the path of a saved one.
        output: The file to write. For ONNX, it ends in .onnx.
        level: For a regressor in ONNX, a level such as 90 adds the outputs `lo_90` and `hi_90`.
        compact: Whether to write a small model file, which predicts but cannot be updated.
    """
    estimator = load_model(model)
    with collect_notes() as notes:
        if compact:
            _check_compact_export(estimator, Path(output), level)
            check_outputs([model], model=output)
            estimator.save(output, compact=True)
        else:
            from ulmus.integrations import onnx  # an optional dependency

            check_outputs([model], onnx=output)
            onnx.export(estimator, output, list_levels(level))
        log_saved(output)
    return ModelResult(estimator, tuple(notes))


def load_model(model: Any) -> Any:
    """Return a forecaster or a supervised table model, loading it if `model` is a path."""
    estimator = load(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(estimator, Unlabelled):
        template = "This is a model without a target ({name}). Use ulmus.load and its own methods."
        raise InputError("unlabelled_model", template, name=type(estimator).__name__)
    return estimator


def _check_compact_export(model: Any, output: Path, level: Levels) -> None:
    if isinstance(model, Forecaster):
        raise InputError("table_model_only", "{@compact} is for table models, not forecasters.")
    if list_levels(level):
        template = "A compact file gives intervals at every level. Omit {@level}."
        raise InputError("level_unsupported", template)
    if output.suffix.lower() == ".onnx":
        template = "A compact file is not in ONNX format. Omit {@compact}, or name it {name}."
        raise InputError("invalid_suffix", template, name=output.with_suffix(".ulmus").name)


@serialise_calls
def _update_forecaster(
    model: Forecaster,
    path: FilePath | None,
    events: FilePath | None,
    conventions: Conventions,
    *,
    revise: bool,
) -> None:
    old_history = model.model_.history
    updated = copy(model)  # so that invalid rows do not leave the new events in `model`
    if events:
        updated.events = extend_events(model, events, conventions)
    frame = read_later_file(path, old_history, conventions) if path else None
    with show_progress_bar("Updating"):
        updated.model_ = updated.model_.replace_events(updated.events)
        if frame is not None:
            updated.update(frame, revise=revise)
    model.events, model.model_ = updated.events, updated.model_
    history = model.model_.history
    n_points = count_observed_points(history) - count_observed_points(old_history)
    log_note(
        "updated_forecaster",
        "Added {points} and {n_series:,} new series{revisions}. The model now holds:",
        points=format_count(n_points, "new point"),
        n_series=len(history.panel) - len(old_history.panel),
        revisions=", and any revised values" if revise else "",
    )
    log_forecaster(model, include_history=True)


def _update_table_model(model: Any, path: Path, conventions: Conventions) -> None:
    reject_compact_model(model.model_, "update")
    if (loss := model.model_.fit_metadata.loss) != "squared":
        template = "A model with {@loss=} cannot be updated. Fit it again on all rows."
        raise InputError("no_exact_update", template, loss=loss)
    if blocker := model.model_.fit_metadata.update_blocker:
        template = "A model with {blocker} cannot be updated. Fit it again on all rows."
        raise InputError("no_exact_update", template, blocker=blocker)
    old_classes = set(getattr(model, "classes_", ()))
    rows = format_count(partial_fit_file(model, path, conventions), "row")
    log_note("updated_model", "Added {rows}. A row that was added before counts twice.", rows=rows)
    new_classes = [label for label in getattr(model, "classes_", ()) if label not in old_classes]
    if new_classes:
        log_note("new_classes", "New classes: {labels}.", labels=", ".join(map(str, new_classes)))


def _describe_table_model(model: Any) -> _Rows:
    yield from (("model", "target", name) for name in model.target_names_)
    if not is_multi_label(model):
        yield from (("model", "class", str(label)) for label in getattr(model, "classes_", ()))
    if model.model_.is_compact:
        yield "model", "file", "compact: for prediction only"
    if n_groups := model.model_.fit_metadata.n_groups:
        yield "model", "groups", n_groups
    if weight_column := get_weight_column(model):
        yield "column", weight_column, "weight"
    for column in model.columns_:
        yield "column", column.name, f"ignored: {column.ignored}" if column.ignored else column.kind
    yield from _describe_parameters(model)
    importances = getattr(model, "feature_importances_", ())
    for column, importance in zip(model.columns_, importances, strict=False):
        yield "importance", column.name, round(float(importance), 4)
    diagnostics = dict(vars(model.diagnostics_))
    yield from (("blend", member.kind, member) for member in diagnostics.pop("members", ()))
    yield from (("fit", name, value) for name, value in diagnostics.items())


def _describe_forecaster(model: Forecaster) -> _Rows:
    history = model.model_.history
    summary = to_pandas(model.summary())
    first, last = format_time_range(history)
    yield "history", "series", len(history.panel)
    yield "history", "frequency", history.axis.freq
    yield "history", "first", first
    yield "history", "last", last
    yield "history", "observed", (n_observed := count_observed_points(history))
    if history.is_padded:
        yield "history", "absent as 0", int(np.sum(~np.isnan(history.panel.values))) - n_observed
    yield "history", "filled", summary["n_filled"].sum()
    yield from (("history", "note", note) for note in history.notes)
    roles = history.columns
    yield "column", str(roles.time), "time"
    names_by_role = {"id": roles.keys, "target": roles.targets, "known": roles.known}
    for role, names in (names_by_role | {"past": roles.past, "static": roles.static}).items():
        yield from (("column", str(name), role) for name in names)
    if hierarchy := model.model_.hierarchy:
        for level, size in zip(hierarchy.level_names, np.bincount(hierarchy.levels), strict=True):
            yield "hierarchy", level, f"{size} series"
    yield from (row for row in _describe_parameters(model) if row[1] != "events")
    if events := model.model_.config.events:
        columns = events.to_columns()
        for event, dates in pd.Series(columns["date"]).groupby(list(columns["name"])):
            yield "event", str(event), f"{format_count(len(dates), 'date')}, up to {dates.max()}"
    yield from (("blend", name, round(weight, 4)) for name, weight in model.blend_.items())
    for method, count in Counter(summary["method"]).most_common():
        yield "method", method, f"{count} series"


def _describe_conventions(model: Any) -> _Rows:
    options = asdict(model.conventions_) if hasattr(model, "conventions_") else {}
    dialect = options.pop("habits", None) or {}
    options.pop("weight_col", None)
    options.pop("is_encoding_explicit", None)
    dialect.pop("magnitudes", None)
    for section, key in (("unit", "units"), ("first year", "first_years")):
        yield from ((section, name, value) for name, value in dialect.pop(key, {}).items())
    for section, values in (("reading flag", options), ("first file", dialect)):
        for name, value in values.items():
            if value not in (None, ()):
                yield section, name, ", ".join(value) if name == "na" else value


def _describe_parameters(model: Any) -> _Rows:
    for name, value in model.get_params().items():
        yield "setting", name.replace("__", "."), value


def _format_value(value: object, renderer: MessageRenderer) -> str:
    if isinstance(value, Note):
        return renderer.render(value)
    if shape := getattr(value, "shape", None):
        return f"an array of shape {shape}"
    return f"{value:.10g}" if isinstance(value, float) else str(value)
