"""The reading options and value checks that table files and series files share."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ulmus.messages import InputError, Note, format_count
from ulmus.reading import Conventions, RawTable
from ulmus.reading.numbers import find_missing_value_code
from ulmus.reading.options import make_conventions
from ulmus.workflows.notes import log_note, log_warning

_MAX_SCANNED_CELLS = 10**7


def resolve_conventions(options: dict[str, Any], model: Any = None) -> Conventions:
    """Return the model's conventions, overridden by `read_table` options. `na` is appended."""
    options = {name: value for name, value in options.items() if value is not None}
    requested = make_conventions(**options)
    saved: Conventions | None = getattr(model, "conventions_", None)
    if saved is None:
        return requested
    overrides: dict[str, Any] = {name: getattr(requested, name) for name in options}
    if "date_format" in options:
        overrides["day_first"] = requested.day_first
    overrides["na"] = (*saved.na, *requested.na)
    return replace(saved, **overrides, is_encoding_explicit=requested.is_encoding_explicit)


def log_shape(table: RawTable) -> None:
    rows = format_count(table.n_rows, "row")
    columns = format_count(len(table.names), "column")
    log_note("read_file", "Read {rows} and {columns}.", rows=rows, columns=columns)


def reject_infinity(values: pd.DataFrame, table: RawTable) -> None:
    """Raise with the line of the first infinity, which the estimator's own check cannot name."""
    template = "{location}: column {column!r} has infinity. Use a finite number or an empty cell."
    for name, column in values.select_dtypes(["float32", "float64"]).items():
        if (is_infinite := np.isinf(column.to_numpy())).any():
            line = table.line_numbers[values.index[int(is_infinite.argmax())]]
            raise table.origin.make_error("infinite_value", template, line=line, column=name)


def reject_sentinels(targets: pd.DataFrame, conventions: Conventions) -> None:
    """Raise if a target has a value such as -200 that probably stands for a missing value."""
    if reason := _find_sentinel(targets, conventions):
        template = "{reason} If it is a true value, add {@na=}."
        raise InputError("target_sentinel", template, reason=reason, na="")


def warn_of_sentinels(inputs: pd.DataFrame, conventions: Conventions) -> None:
    """Warn instead of raising: in an input, a value such as 999 for "never" may be valid."""
    if reason := _find_sentinel(inputs.head(_MAX_SCANNED_CELLS // inputs.shape[1]), conventions):
        log_warning("suspected_sentinel", "{reason}", reason=reason)


def _find_sentinel(frame: pd.DataFrame, conventions: Conventions) -> Note | None:
    if conventions.na:  # the user has already specified the missing values
        return None
    numbers = frame.select_dtypes("number")
    for name, values in zip(numbers, numbers.to_numpy(float, na_value=np.nan).T, strict=True):
        if sentinel := find_missing_value_code(values):
            return Note(
                "suspected_sentinel",
                "{column!r} has {na} in {cells}, far from its other values. If that stands for a "
                "missing value, add {@na=}.",
                column=name,
                na=sentinel,
                cells=format_count(int(np.isclose(values, float(sentinel)).sum()), "cell"),
            )
    return None
