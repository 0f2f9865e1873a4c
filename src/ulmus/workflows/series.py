"""Read a file of time series as a data frame for a forecaster, and log its description."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ulmus.forecast.hierarchy import Groupings, Hierarchy, check_groupings
from ulmus.messages import InputError, Note, format_count, format_names
from ulmus.reading import Conventions, RawTable, read_raw_table
from ulmus.timeseries import ColumnRoles, History
from ulmus.workflows import inputs
from ulmus.workflows.notes import collect_notes, log_note
from ulmus.workflows.series_columns import parse_first_file, parse_later_file
from ulmus.workflows.series_notes import MAX_LISTED_NAMES, log_hierarchy, log_history
from ulmus.workflows.transaction_logs import add_log_remedy, reject_sparse_timestamps
from ulmus.workflows.writers import FilePath

_GRAND_TOTAL = "total"


@dataclass(frozen=True, eq=False)
class SeriesData:
    """A parsed file of time series.

    Attributes:
        frame: The columns that a forecaster may use.
        arguments: The keyword arguments for `Forecaster.fit` or `backtest` on `frame`.
        conventions: The reading options and the detected dialect, for later files.
        history: The series on their regular time axis.
        notes: What was read, inferred and skipped.
    """

    frame: pd.DataFrame
    arguments: dict[str, Any]
    conventions: Conventions
    history: History
    notes: tuple[Note, ...]


def read_series(
    path: FilePath,
    *,
    time_col: str | None = None,
    target_col: str | Sequence[str] | None = None,
    id_col: str | Sequence[str] | None = None,
    known: str | Sequence[str] | None = None,
    past: str | Sequence[str] | None = None,
    static: str | Sequence[str] | None = None,
    hierarchy: str | Sequence[str | Sequence[str]] | None = None,
    freq: str | None = None,
    duplicates: str | None = None,
    missing: str = "auto",
    **reading: Any,
) -> SeriesData:
    """Read a long or wide file of time series. Columns that are not named are inferred.

    Unlike `read_table`, it keeps ids as written, joins a time that is split over several columns,
    and skips unreadable columns that are not needed.

    Args:
        path: A CSV, Excel or Parquet file, or "-" for standard input.
        time_col: The column of dates or integers.
        target_col: The columns to forecast. The default is every numeric column.
        id_col: The column or columns that identify the series of a long file.
        known: The covariates that are known in advance.
        past: The covariates that are known only up to the present.
        static: The columns that are constant within a series.
        hierarchy: The groupings whose sums are forecast too. Each is a list of keys and static
            columns, or text as on the command line: "total" or "store,category".
        freq: A pandas frequency, to which the times are binned.
        duplicates: "sum", "mean" or "last", to combine rows that have the same time.
        missing: What an absent row means: "unknown", "zero", or "auto" to infer it.
        **reading: The keyword arguments of `read_table`, such as `na`.

    Raises:
        InputError: If the file has no valid series, or a column is absent or unreadable.
    """
    roles = ColumnRoles(time_col, target_col, id_col, known, past, static)
    with collect_notes() as notes:
        table = read_raw_table(path, inputs.resolve_conventions(reading))
        inputs.log_shape(table)
        conventions = table.get_detected_conventions()
        frame, roles = parse_first_file(table, roles)
        groupings = _match_groupings(hierarchy, table)
        options: dict[str, Any] = {"freq": freq, "duplicates": duplicates, "missing": missing}
        with add_log_remedy(table, frame, roles, freq, duplicates):
            history = History.from_frame(frame, roles, **options, has_common_origin=bool(groupings))
        if freq is None:
            reject_sparse_timestamps(history)
        inputs.reject_sentinels(frame[list(history.columns.targets)], conventions)
        if covariates := [*history.columns.known, *history.columns.past]:
            inputs.warn_of_sentinels(frame[covariates], conventions)
        log_history(history)
        if groupings:
            _log_groupings(history, groupings)
        unused = frame.columns.difference(list(history.columns.all_names), sort=False)
        if len(unused) and not history.schema.infers_targets:  # else `history.notes` lists them
            template = "Not used: {names}. Name covariates with {@known} or {@past}."
            log_note("unused_columns", template, names=format_names(unused, MAX_LISTED_NAMES))
    arguments = {"time_col": roles.time, "target_col": roles.target, "id_col": roles.id}
    arguments |= {"known": roles.known, "past": roles.past, "static": roles.static}
    arguments |= {"hierarchy": groupings, **options}
    return SeriesData(frame, arguments, conventions, history, tuple(notes))


def read_later_file(path: FilePath, history: History, conventions: Conventions) -> pd.DataFrame:
    """Read another file, with the column names, types and categories of `history`."""
    roles = history.columns
    table = read_raw_table(path, conventions)
    frame = parse_later_file(table, history)
    inputs.reject_sentinels(frame[[name for name in roles.targets if name in frame]], conventions)
    rows = format_count(table.n_rows, "row")
    log_note("read_series", "Read {rows} of {file}.", rows=rows, file=table.origin.name)
    return frame


def _match_groupings(hierarchy: Any, table: RawTable) -> Groupings:
    """Return the groupings of `hierarchy` in the file's spelling."""
    entries = [hierarchy] if isinstance(hierarchy, str) else hierarchy
    if isinstance(entries, list | tuple):
        entries = [_split_grouping(e, table) if isinstance(e, str) else e for e in entries]
    return check_groupings(
        [table.require_columns(map(str, grouping)) for grouping in check_groupings(entries)]
    )


def _split_grouping(text: str, table: RawTable) -> list[str]:
    """Parse "total", the name of one column, or a CSV row of names."""
    if text.strip().casefold() == _GRAND_TOTAL:
        return []
    if text in table:
        return [text]
    names = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    if not (names := [name for name in names if name.strip()]):
        template = "{@hierarchy=} names no column. Pass total, or keys separated by commas."
        raise InputError("empty_grouping", template, hierarchy=text)
    return names


def _log_groupings(history: History, groupings: Groupings) -> None:
    log_hierarchy(Hierarchy.from_history(history, groupings))
    for name in history.attributes:
        if name.casefold() == _GRAND_TOTAL and () in groupings and (name,) not in groupings:
            template = "total is the grand total. For the column {name!r}, add {@hierarchy=}."
            log_note("total_column", template, name=name, hierarchy=f"{name},")
