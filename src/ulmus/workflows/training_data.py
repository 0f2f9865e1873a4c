"""Select and parse the inputs and targets of a table file, and infer the task."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from ulmus.blocks import Array
from ulmus.messages import InputError, format_count, truncate_text
from ulmus.reading import RawTable
from ulmus.workflows.inputs import log_shape, reject_infinity, reject_sentinels, warn_of_sentinels
from ulmus.workflows.notes import log_note

type Task = Literal["classification", "regression"]

_MAX_CLASS_LIKE_INTEGERS = 10  # a target with so few distinct integers may be classes
_MIN_FREE_TEXT_VALUES = 21  # distinct values from which a text target may be free text


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that are not plain inputs, as `fit_file` describes them."""

    targets: Sequence[str]
    drop: Sequence[str] = ()
    time: str | None = None
    group: str | None = None
    weight: str | None = None
    categorical: Sequence[str] = ()

    def resolve_names(self, table: RawTable) -> ColumnRoles:
        """Return the roles in the spelling of `table`, and raise if a column has two that clash."""
        # Without the file's spelling, a target that differs in case would remain among the inputs.
        targets, drop, categorical = map(
            table.require_columns, (self.targets, self.drop, self.categorical)
        )
        time, group, weight = (
            name and table.require_columns([name])[0]
            for name in (self.time, self.group, self.weight)
        )
        if conflicts := [n for n in targets if n in (*drop, time, group, weight, *categorical)]:
            raise InputError(
                "target_role_conflict",
                "{column!r} is a target, so it cannot be passed to {@drop}, {@time_col}, "
                "{@group_col}, {@weight_col} or {@categorical}.",
                column=conflicts[0],
            )
        if weight and weight in (group, *categorical):
            template = "{@weight_col=} cannot also be passed to {@group_col} or {@categorical}."
            raise InputError("weight_role_conflict", template, weight_col=weight)
        drop = [name for name in drop if name not in (group, weight)]  # neither is an input
        return ColumnRoles(targets, drop, time, group, weight, categorical)


@dataclass(frozen=True)
class TrainingData:
    """The rows that have a value for some target, and a positive weight."""

    inputs: pd.DataFrame
    targets: pd.DataFrame
    task: Task
    times: pd.Series | None = None
    groups: pd.Series | None = None
    weight: pd.Series | None = None

    def __post_init__(self) -> None:
        if self.times is not None and self.times.nunique() < 2:
            raise InputError("constant_time", "A hold-out by time needs at least 2 distinct times.")

    @property
    def y(self) -> pd.Series | pd.DataFrame:
        return self.targets.squeeze(axis="columns")  # type: ignore[return-value]

    def fit_model(self, model: Any) -> Any:
        options = {"sample_weight": self.weight, "groups": self.groups}
        # The `fit` of a user's subclass may lack the options that are not in use.
        return model.fit(self.inputs, self.y, **{k: v for k, v in options.items() if v is not None})

    def select_rows(self, mask: Array) -> TrainingData:
        """Return the rows at which `mask` is True, without their `times`."""
        groups, weight = (None if v is None else v[mask] for v in (self.groups, self.weight))
        return TrainingData(self.inputs[mask], self.targets[mask], self.task, None, groups, weight)


def read_training_data(table: RawTable, roles: ColumnRoles, task: Task | None) -> TrainingData:
    """Parse the columns of `table`. If `task` is None, infer it from the targets' values."""
    log_shape(table)
    y = table.to_pandas(dict.fromkeys(roles.targets, "number" if task == "regression" else None))
    reject_infinity(y, table)
    y = y.dropna(how="all")
    check_labelled_count(len(y), table.n_rows, roles.targets)
    if (weight := read_weights(table, roles.weight, y.index)) is not None:
        if not weight.any():
            template = "Every value of {@weight_col=} is zero. One must be positive."
            raise InputError("zero_weights", template, weight_col=roles.weight)
        y, weight = y[weight > 0], weight[weight > 0]
    task = task or _infer_task(y)
    if task == "classification":
        y = _convert_to_labels(y, table)
    else:
        reject_sentinels(y, table.conventions)
    names = _select_inputs(table, roles)
    text_names = {roles.group, *roles.categorical}
    inputs = table.to_pandas({name: "text" if name in text_names else None for name in names})
    reject_infinity(labelled_inputs := inputs.loc[y.index], table)
    warn_of_sentinels(inputs, table.conventions)
    times = _read_times(table, roles.time)[y.index] if roles.time else None
    groups = read_group_labels(table, roles.group, y.index) if roles.group else None
    return TrainingData(labelled_inputs, y, task, times, groups, weight)


def read_weights(table: RawTable, name: str | None, rows: pd.Index) -> pd.Series | None:
    """Return the column `name` at `rows`, or None if there is no `name`."""
    if name is None:
        return None
    weight = table.to_pandas({name: "number"})[name][rows].astype(float)
    if len(invalid_rows := rows[~(np.isfinite(weight) & (weight >= 0))]):
        raise table.origin.make_error(
            "invalid_weight",
            "{location}: the weight in column {column!r} is {weight}. Use a finite number, 0 or "
            "more.",
            line=table.line_numbers[invalid_rows[0]],
            column=name,
            weight="missing" if np.isnan(value := weight[invalid_rows[0]]) else f"{value:g}",
        )
    return weight


def read_group_labels(table: RawTable, name: str, rows: pd.Index) -> pd.Series:
    """Return the column `name` at `rows` as text. Raise with the line of a missing label."""
    labels = table.to_pandas({name: "text"})[name][rows]
    if len(missing_rows := rows[labels.isna()]):
        raise table.origin.make_error(
            "missing_group",
            "{location}: the group in column {column!r} is missing. Give each row a group.",
            line=table.line_numbers[missing_rows[0]],
            column=name,
        )
    return labels


def check_labelled_count(n_labelled: int, n_rows: int, targets: Iterable[str]) -> None:
    """Raise if no row has a target, and log the number of rows that were dropped."""
    names = " or ".join(map(repr, targets))
    if not n_labelled:
        raise InputError("no_labelled_rows", "No row has a value for {names}.", names=names)
    if n_labelled < n_rows:
        rows = format_count(n_rows - n_labelled, "row")
        template = "Dropped {rows} without a value for {names}."
        log_note("dropped_rows", template, rows=rows, names=names)


def _select_inputs(table: RawTable, roles: ColumnRoles) -> list[str]:
    unnamed = table.generated_names  # usually row numbers, which leak a sorted target
    inputs = []
    for name in table.names:
        if name in (*roles.targets, roles.weight):
            continue
        if name in roles.drop:
            log_note("dropped_column", "Ignored {column!r}: it is in {@drop}.", column=name)
        elif name in unnamed and name != roles.group:
            log_note("unnamed_column", "Ignored {column!r}: it has no name.", column=name)
        else:
            inputs.append(name)
    if not inputs:
        raise table.origin.make_error("no_inputs", "{file} has no input column left.")
    return inputs


def _infer_task(targets: pd.DataFrame) -> Task:
    for name, values in targets.items():
        if is_datetime64_any_dtype(values):
            template = "The target {column!r} has dates. Expected numbers or classes."
            raise InputError("date_target", template, column=name)
    if targets.shape[1] > 1:
        is_numeric = all(map(is_numeric_dtype, targets.dtypes))
        return "regression" if is_numeric and not _is_binary(targets) else "classification"
    values = targets.iloc[:, 0]
    count = values.nunique()
    details = {"column": values.name, "count": count, "task": "classification"}
    if is_numeric_dtype(values) and count != 2:
        if 2 < count <= _MAX_CLASS_LIKE_INTEGERS and (values % 1 == 0).all():
            template = "{column!r} has {count} values. If they are classes, add {@task=}."
            log_note("few_target_values", template, **details)
        return "regression"
    if count >= _MIN_FREE_TEXT_VALUES and count > len(values) / 2:
        raise InputError(
            "free_text_target",
            "The target {column!r} is text with {count:,} values in {n_rows:,} rows, such as "
            "{example!r}. If they are classes, add {@task=}.",
            n_rows=len(values),
            example=truncate_text(values.iloc[0], 60),
            **details,
        )
    return "classification"


def _is_binary(targets: pd.DataFrame) -> bool:
    return all(
        is_numeric_dtype(values) and values.dropna().astype(float).isin([0, 1]).all()
        for _, values in targets.items()
    )


def _convert_to_labels(targets: pd.DataFrame, table: RawTable) -> pd.DataFrame:
    """Return the target as booleans, integers, or else the file's original text.

    Several targets are the labels of a multi-label task: 0, 1, or NaN if missing.
    """
    if targets.shape[1] > 1:
        if _is_binary(targets):
            return targets.astype(float)
        template = "Several targets must all be numbers, or all 0 or 1. Fit one model per target."
        raise InputError("multiple_class_targets", template)
    values = targets.iloc[:, 0]
    if is_bool_dtype(values):
        return targets.astype(bool)
    if is_numeric_dtype(values) and (values % 1 == 0).all():
        return targets.astype("int64")
    return table.to_pandas({targets.columns[0]: "text"}).loc[targets.index]


def _read_times(table: RawTable, name: str) -> pd.Series:
    times = table.to_pandas({name: None})[name]
    if is_numeric_dtype(times) or is_datetime64_any_dtype(times):
        return times
    return table.to_pandas({name: "date"})[name]  # raises with the line of the invalid cell
