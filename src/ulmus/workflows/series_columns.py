"""Parse the columns of a file of time series, by their roles."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow.compute as pc
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from ulmus.dataframes.parsing import ColumnKind
from ulmus.dataframes.period_columns import TIME_NAMES, find_period_columns, melt_period_columns
from ulmus.reading import RawTable, raw_table
from ulmus.reading.dates import is_date_name
from ulmus.timeseries import ColumnRoles, History
from ulmus.workflows.notes import log_note
from ulmus.workflows.time_columns import has_numbered_periods, merge_time_columns

_STANDARD_NAMES = {"id": "unique_id", "time": "ds", "target": "y"}
_TIME_KINDS: dict[str, ColumnKind | None] = {"integer": "number", "duration": None}
_MIN_NUMERIC_DATE = 1800_01  # 202401 or a Unix time may be a date; smaller numbers count steps
_CANONICAL_INTEGER_PATTERN = r"0|[1-9]\d{0,14}"
_MONTH_DOT_YEAR = re.compile(r"[01]\d\.(?:19|20)\d\d$")  # which would be inferred as a number
_ISO_DATETIME_PATTERN = r"\d{4}-\d\d-\d\d[T ]"


def parse_first_file(table: RawTable, roles: ColumnRoles) -> tuple[pd.DataFrame, ColumnRoles]:
    """Return the training frame, and `roles` in the file's spelling."""
    keys, static = (_find_columns(table, names) for names in (roles.keys, roles.static))
    roles = replace(roles, id=keys, static=static)
    if (frame := _read_period_columns(table, roles)) is not None:
        return frame, roles
    table, time_name = merge_time_columns(table, roles)
    roles = _match_roles(table, replace(roles, time=time_name))
    frame = _parse_training_columns(table, roles)
    _require_keys(frame, roles, table)
    return frame, roles


def parse_later_file(table: RawTable, history: History) -> pd.DataFrame:
    """Return a frame with the column names, types and categories of `history`."""
    roles = history.columns
    names = (*roles.keys, *roles.static)
    columns = _find_columns(table, names)
    if (frame := _read_period_columns(table, replace(roles, id=columns, static=()))) is not None:
        return frame.rename(columns=dict(zip(columns, names, strict=True)))
    if history.clock.kind != "integer":
        table = merge_time_columns(table, roles)[0]
    frame = _parse_model_columns(table, history)
    _require_keys(frame, roles, table)
    return frame


def parse_labels(table: RawTable, name: str, known_labels: Collection[str] = ()) -> pd.Series:
    """Parse a column of names as text. "NA" is a name, unless the user declares it as missing."""
    labels = table.to_pandas({name: "text"}, {name: list(known_labels)})[name]
    return _restore_na_labels(labels, table, name)


def _require_keys(frame: pd.DataFrame, roles: ColumnRoles, table: RawTable) -> None:
    """Raise with the line of a row that has a target value but lacks a key."""
    if roles.target not in frame.columns:
        return
    template = "{location}: the row has a value but no {column!r}. Fill it in, or delete the row."
    for name in (name for name in roles.keys if name in frame):
        if (is_invalid := frame[name].isna() & frame[roles.target].notna()).any():
            line = table.line_numbers[is_invalid.argmax()]
            raise table.origin.make_error("missing_time_or_id", template, line=line, column=name)


def _find_columns(table: RawTable, names: Collection[Any]) -> list[Any]:
    """Return the file's spelling of each name, or the name itself if there is no such column."""
    return [table.find_column(str(name)) or name for name in names]


def _read_period_columns(table: RawTable, roles: ColumnRoles) -> pd.DataFrame | None:
    """Return a long frame if the file has one column per period, such as 2022, 2023 and 2024."""
    time = roles.time if roles.time is None else table.find_column(str(roles.time)) or roles.time
    periods = find_period_columns(table.names, time)
    if not periods or any(str(name) in table for name in roles.targets):
        return None
    kinds: dict[str, ColumnKind | None] = dict.fromkeys(table.names)
    kinds.update(dict.fromkeys(periods, "number"))
    label_roles = ColumnRoles(id=roles.id, static=roles.static)
    wide = _parse_columns(table, kinds, label_roles, None, include_others=False)
    if (frame := melt_period_columns(wide, time, roles.target)) is wide:
        return None
    template = "Read each row as a series, with the periods {first!r} to {last!r}."
    log_note("period_columns", template, first=next(iter(periods)), last=[*periods][-1])
    return frame


def _match_roles(table: RawTable, roles: ColumnRoles) -> ColumnRoles:
    """Return the roles in the file's spelling, with unique_id, ds and y in any letter case."""
    groups = [roles.time], roles.targets, roles.keys, roles.known, roles.past, roles.static
    matched = ColumnRoles(*(table.require_columns(filter(None, names)) for names in groups))
    if "ds" not in table:
        return matched
    for role, name in _STANDARD_NAMES.items():
        column = table.find_column(name)  # the forecaster itself recognises the exact name
        if column not in (None, name, *matched.all_names) and getattr(matched, role) is None:
            matched = replace(matched, **{role: column})
    return matched


def _parse_training_columns(table: RawTable, roles: ColumnRoles) -> pd.DataFrame:
    kinds: dict[str, ColumnKind | None] = dict.fromkeys(roles.all_names)
    kinds.update(dict.fromkeys(roles.targets, "number"))
    time_names = (n for n in table.names if is_date_name(n) or n.lower() in TIME_NAMES)
    for name in [roles.time] if roles.time else time_names:
        if has_numbered_periods(table, name):
            kinds[name] = "text"
        elif not table.is_typed and _MONTH_DOT_YEAR.match(table.get_cells(name)[0].as_py()):
            kinds[name] = "date"
    has_all_roles = roles.targets and roles.time and roles.id
    frame = _parse_columns(table, kinds, roles, None, include_others=not has_all_roles)
    time = roles.time or table.find_column("time") or ""
    is_number = time in frame and is_numeric_dtype(frame[time])
    if is_number and frame[time].min() >= _MIN_NUMERIC_DATE:
        with suppress(ValueError):
            frame[time] = table.to_pandas({time: "date"})[time]
    return frame


def _parse_model_columns(table: RawTable, history: History) -> pd.DataFrame:
    roles = history.columns
    kinds: dict[Any, ColumnKind | None] = dict.fromkeys(roles.all_names)
    kinds[roles.time] = _TIME_KINDS.get(history.clock.kind, "date")
    time = table.find_column(str(roles.time))
    notation = history.clock.notation
    if notation and time and has_numbered_periods(table, time, notation):
        kinds[roles.time] = "text"
    kinds.update(dict.fromkeys(roles.targets, "number"))
    categories: dict[Any, Any] = {}
    for name in (*roles.keys, *roles.static):
        labels = history.attributes[name].values
        categories[name] = labels.names
        if labels.values.dtype.kind == "O":  # also if this file has only digits
            kinds[name] = "text"
    for covariate in history.schema.covariates:
        kinds[covariate.name] = "text" if covariate.categories else "number"
        categories[covariate.name] = covariate.categories or ()
    if roles.id is None:  # either name can identify the series, as in the forecast output
        kinds.update({name: "text" for name in ("series", "unique_id") if name not in kinds})
    # Map the file's names to the model's, which may be integers or differ in case and spacing.
    matches = [(column, name) for name in kinds if (column := table.find_column(str(name)))]
    renames = dict(matches) | {column: name for column, name in matches if column == name}
    keys, static = (
        [column for column, name in renames.items() if name in names]
        for names in (roles.keys, roles.static)
    )
    return _parse_columns(
        table,
        {column: kinds[name] for column, name in renames.items()},
        ColumnRoles(table.require_columns([str(roles.time)]), id=keys, static=static),
        {column: list(map(str, categories.get(name, ()))) for column, name in renames.items()},
        include_others=history.schema.infers_targets,
    ).rename(columns=renames)


def _parse_columns(
    table: RawTable,
    kinds: dict[str, ColumnKind | None],
    roles: ColumnRoles,
    categories: raw_table.CategoriesByColumn | None,
    *,
    include_others: bool,
) -> pd.DataFrame:
    """Parse the columns in `kinds`, and optionally the others, whose roles may be inferred."""
    keys = [name for name in roles.keys or ["unique_id"] if name in table.names]
    labels = [*keys, *(name for name in roles.static if name in table.names)]
    untyped_labels = [] if table.is_typed else [name for name in labels if not kinds.get(name)]
    kinds = kinds | dict.fromkeys(untyped_labels, "text")  # 1.1 and 1.10 are distinct ids
    others = [name for name in table.names if include_others and name not in kinds]
    if roles.targets:
        frame = table.to_pandas(kinds)
        frame = pd.concat([frame, *_parse_optional_columns(table, others, roles)], axis=1)
    else:
        frame = table.to_pandas(dict.fromkeys(others) | kinds, categories)
    for name in table.generated_names:
        if name in frame and name not in kinds and is_numeric_dtype(frame[name]):  # row numbers
            log_note("unnamed_column", "Ignored {column!r}: it has no name.", column=name)
            del frame[name]
    for name in labels:  # in a static column, NA may also stand for an unknown value
        if name in keys or "NA" in (categories or {}).get(name, ()):
            frame[name] = _restore_na_labels(frame[name], table, name)
    for name in untyped_labels:
        frame[name] = _convert_integer_labels(frame[name])
    time = None if kinds.get(roles.time) == "text" else roles.time
    if time and not (is_numeric_dtype(frame[time]) or is_datetime64_any_dtype(frame[time])):
        frame[time] = table.to_pandas({time: "date"})[time]  # raises with the invalid cell's line
    return frame if table.is_typed else _restore_utc_offsets(frame, table)


def _restore_na_labels(labels: pd.Series, table: RawTable, name: str) -> pd.Series:
    cells = table.get_cells(name)
    is_text = raw_table.get_column_kind(cells.type) == "text"
    if not (is_text and labels.hasnans) or "NA" in table.conventions.na:
        return labels
    is_na = pc.equal(pc.utf8_trim_whitespace(cells.cast("string")), "NA").fill_null(
        fill_value=False
    )
    return labels.astype("str").mask(is_na.to_numpy(), "NA")


def _convert_integer_labels(labels: pd.Series) -> pd.Series:
    """Return integers if all labels are written as such, so that 10 sorts after 9."""
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    if not distinct.str.fullmatch(_CANONICAL_INTEGER_PATTERN, na=False).all():
        return labels
    return pd.Series(distinct.to_numpy("int64")[codes], labels.index)


def _parse_optional_columns(
    table: RawTable, names: list[str], roles: ColumnRoles
) -> list[pd.Series]:
    """Parse each column, and skip an invalid one unless it may be the time column."""
    columns = []
    errors = {}
    for name in names:
        try:
            columns.append(table.to_pandas({name: None})[name])
        except ValueError as error:
            errors[name] = error
    for name in errors:
        if roles.time is None and not any(map(is_datetime64_any_dtype, columns)):
            raise errors[name]
        log_note("unreadable_column", "Ignored {column!r}: it cannot be parsed.", column=name)
    return columns


def _restore_utc_offsets(frame: pd.DataFrame, table: RawTable) -> pd.DataFrame:
    """Keep ISO times as text: the reader converts to UTC, but daily patterns follow local time."""
    for name in map(str, frame.select_dtypes("datetimetz")):
        text = table.to_pandas({name: "text"})[name]
        is_iso = text.dropna().str.match(_ISO_DATETIME_PATTERN).all()
        if is_iso and not text.str.contains("UTC|M").any():  # M as in GMT, AM or PM
            frame[name] = text
    return frame
