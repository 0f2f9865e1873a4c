"""Fit a table model to a file, and score it on held-out rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone, is_classifier

from ulmus.blocks import checks, splitmix64
from ulmus.blocks.progress import show_progress_bar
from ulmus.messages import InputError, MessageRenderer, Note, format_count, format_list
from ulmus.reading import read_raw_table
from ulmus.report.holdout import SCORE_COLUMNS, HoldoutResult, require_table_model
from ulmus.tabular import UlmusClassifier, UlmusRegressor
from ulmus.workflows.evaluation import (
    add_new_group_scores,
    detect_leaks,
    hash_frame_rows,
    score_on_holdout,
)
from ulmus.workflows.inputs import resolve_conventions
from ulmus.workflows.notes import collect_notes, log_note
from ulmus.workflows.outputs import check_outputs, log_saved, write_report
from ulmus.workflows.table_files import get_used_names, is_large, partial_fit_file, read_sample
from ulmus.workflows.training_data import ColumnRoles, Task, TrainingData, read_training_data
from ulmus.workflows.writers import FilePath

_MAX_LISTED_CLASSES = 8
_MAX_LISTED_IMPORTANCES = 5
_MIN_LISTED_IMPORTANCE = 0.01


@dataclass(frozen=True, eq=False)
class FitResult:
    """The fitted `model`, its `holdout` evaluation (None with too few rows), and the `notes`."""

    model: Any
    holdout: HoldoutResult | None
    notes: tuple[Note, ...] = ()

    @property
    def scores(self) -> pd.DataFrame:
        """The hold-out scores, or an empty table."""
        return self.holdout.scores if self.holdout else pd.DataFrame(columns=SCORE_COLUMNS)


def fit_file(
    path: FilePath,
    target_col: str | Sequence[str],
    *,
    model: Any = None,
    task: Task | None = None,
    drop: str | Sequence[str] = (),
    time_col: str | None = None,
    group_col: str | None = None,
    weight_col: str | None = None,
    categorical: str | Sequence[str] = (),
    refit: bool = True,
    output: FilePath | None = None,
    report: FilePath | None = None,
    renderer: MessageRenderer | None = None,
    **reading: Any,
) -> FitResult:
    """Fit a table model on all rows of a file, and score a clone on held-out rows.

    Args:
        path: A CSV, Excel or Parquet file, a directory of files, or "-" for standard input.
        target_col: The column to predict, or several columns of numbers or of 0/1 labels.
        model: An estimator to clone, or a function from the task to an estimator. The default is
            `UlmusClassifier` or `UlmusRegressor`.
        task: "classification" or "regression". The default is the estimator's task, or else
            classification if the target is text or has two values, or if all targets are 0 or 1.
        drop: Columns to exclude without parsing them.
        time_col: A column of dates or numbers. The latest rows are then the held-out ones.
        group_col: A column of groups, such as patients. The fit and the scores are then for new
            groups. Without it, a column that looks like one adds `new_groups` to the scores.
        weight_col: A column of row weights, for the fit and the scores. The model stores its name.
        categorical: Columns to treat as categories, whatever their type.
        refit: For a large file, whether to refit the readout on all rows after fitting a sample.
        output: A file to save the model to.
        report: An HTML file to write a report to.
        renderer: Renders the notes in the report.
        **reading: The keyword arguments of `read_table`, such as `na`. The model stores them.

    Raises:
        InputError: If the file, a column name or an output path is invalid.
    """
    path = Path(path)
    check_outputs([path], model=output, report=report)
    build_model, task = _resolve_model(model, task)
    targets, drop, categorical = (
        [names] if isinstance(names, str) else names for names in (target_col, drop, categorical)
    )
    roles = ColumnRoles(targets, drop, time_col, group_col, weight_col, categorical)
    conventions = resolve_conventions(reading)
    with collect_notes() as notes:
        if (is_sampled := is_large(path)) and group_col:
            # A sample of rows has smaller groups than the file, so its alpha would be too small.
            log_note("no_streaming", "With {@group_col}, the whole file is read.")
            is_sampled = False
        table = (read_sample if is_sampled else read_raw_table)(path, conventions)
        roles = roles.resolve_names(table)
        data = read_training_data(table, roles, task)
        model = build_model(data.task)
        _add_categorical_columns(model, [name for name in roles.categorical if name in data.inputs])
        if is_sampled and not _is_updatable(model, data):
            log_note("no_streaming", "The model has no partial_fit, so the whole file is read.")
            is_sampled = False
            table = read_raw_table(path, conventions)
            data = read_training_data(table, roles, data.task)
        holdout = fit_and_score(model, data).holdout
        detected = replace(table.get_detected_conventions(), weight_col=roles.weight)
        if is_sampled and refit:
            model = model.empty_copy()
            conventions = replace(conventions, habits=detected.habits, weight_col=roles.weight)
            n_rows = partial_fit_file(model, path, conventions)
            log_note("refitted", "Solved again on all {rows}.", rows=format_count(n_rows, "row"))
        model.conventions_ = detected
        if output:
            model.save(output)
            log_saved(output)
        if report:
            from ulmus.report.table_page import render_table_page  # imports matplotlib

            excluded = [name for name in table.names if name not in {*data.inputs, *data.targets}]
            render = partial(render_table_page, model, holdout=holdout, excluded_columns=excluded)
            write_report(render, report, path, notes, renderer)
    return FitResult(model, holdout, tuple(notes))


def fit_and_score(model: Any, data: TrainingData) -> FitResult:
    """Fit `model` in place on all rows, log its description, and score a clone."""
    _log_task(data)
    with show_progress_bar("All rows"):
        data.fit_model(model)
    _log_columns(model, len(data.inputs))
    if hasattr(model, "feature_importances_"):
        _log_ensemble(model)
    # Only the used columns identify a row, so a row number does not hide a duplicate.
    used_data = replace(data, inputs=data.inputs[get_used_names(model)])
    row_hashes = hash_frame_rows(used_data.inputs)
    labelled_hashes = pd.Series(row_hashes ^ splitmix64(hash_frame_rows(data.targets)))
    if count := int(labelled_hashes.duplicated().sum()):
        template = "Found {duplicates} among the rows, by the used columns. All are kept."
        log_note("duplicate_rows", template, duplicates=format_count(count, "duplicate"))
    detect_leaks(used_data, row_hashes)
    if (holdout := score_on_holdout(model, data, row_hashes)) is None:
        template = "There are too few {items} to hold out, so there is no score."
        log_note("no_holdout", template, items="distinct rows" if data.groups is None else "groups")
    return FitResult(model, holdout and add_new_group_scores(holdout, data))


def _add_categorical_columns(model: Any, names: list[str]) -> None:
    """Add `names` to the model's own. They are read as text, which could be taken for free text."""
    if names and "categorical" in model.get_params():
        existing = [model.categorical] if isinstance(model.categorical, str) else model.categorical
        model.set_params(categorical=list(dict.fromkeys([*(existing or ()), *names])))


def _is_updatable(model: Any, data: TrainingData) -> bool:
    return hasattr(model, "partial_fit") and not data.targets.isna().any(axis=None)


def _resolve_model(model: Any, task: Task | None) -> tuple[Callable[[Task], Any], Task | None]:
    """Return a function from the task to an estimator, and the task if it is already known."""
    if task is not None:
        checks.check_choice("task", task, ("classification", "regression"))
    if model is None:
        return lambda name: UlmusRegressor() if name == "regression" else UlmusClassifier(), task
    if callable(model):
        return model, task
    require_table_model(model)
    model_task: Task = "classification" if is_classifier(model) else "regression"
    if task not in (None, model_task):
        raise checks.make_parameter_error("task", task, f"{model_task!r}, the task of the model")
    return lambda _: clone(model), model_task


def _log_task(data: TrainingData) -> None:
    text = f"{data.task} of {', '.join(map(repr, data.targets.columns))}"
    if data.task == "classification" and data.targets.shape[1] > 1:
        text = f"multi-label {text}"
    elif data.task == "classification":
        counts = data.targets.iloc[:, 0].value_counts().sort_index()
        classes = (f"{label} ({count:,})" for label, count in counts.items())
        text += f" into {format_count(len(counts), 'class')}: "
        text += format_list(classes, len(counts), _MAX_LISTED_CLASSES)
    log_note("task", "Task: {description}.", description=text, task=data.task)


def _log_columns(model: Any, n_rows: int) -> None:
    for column in model.columns_:
        if column.ignored:
            template = "Ignored {column!r}: {reason}."
            log_note("ignored_column", template, column=column.name, reason=column.ignored)
    kinds = Counter(column.kind for column in model.columns_ if not column.ignored)
    if not kinds:
        raise InputError("no_inputs", "Every input column is ignored, so there is nothing to fit.")
    log_note(
        "fitted_model",
        "Fitted {model} on {rows} and {columns} ({kinds}).",
        model=type(model).__name__,
        rows=format_count(n_rows, "row"),
        columns=format_count(kinds.total(), "column"),
        kinds=", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()),
    )


def _log_ensemble(model: Any) -> None:
    members = ", ".join(f"{m.share:.0%} {m.kind}" for m in model.diagnostics_.members)
    log_note("ensemble", "Ensemble: {members}.", members=members)
    importances = pd.Series(model.feature_importances_, [column.name for column in model.columns_])
    largest = importances[importances >= _MIN_LISTED_IMPORTANCE].nlargest(_MAX_LISTED_IMPORTANCES)
    if columns := ", ".join(f"{name!r} {value:.0%}" for name, value in largest.items()):
        log_note("importances", "Most important columns: {columns}.", columns=columns)
