"""Find the "All" row and columns of a pivot table. Their values must aggregate the others."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array
from ulmus.reading.cells import Cells, count_matches
from ulmus.reading.numbers import parse_numbers
from ulmus.reading.options import FileOrigin
from ulmus.reading.totals import MARGIN_LABEL, PERIOD_PATTERN, SUM_TOLERANCE

_MIN_PARTS = 2


def find_margin_row(origin: FileOrigin, cells: pa.Table, is_data: Array) -> int | None:
    """Return the index of the last row among `is_data`, if it is the margin of a pivot table.

    A weighted mean or a median cannot be recomputed from the table. So a row that only lies
    within the range of the others is a margin only in a table with a pivot table's layout.
    """
    rows = np.flatnonzero(is_data)
    if len(rows) <= _MIN_PARTS or not _is_margin_label(cells.column(0)[rows[-1]].as_py()):
        return None
    table = cells.take(rows)
    if count_matches(pc.utf8_trim_whitespace(table.column(0)), MARGIN_LABEL) > 1:
        return None
    values = _parse_values(table)
    values = values[:, ~np.isnan(values[-1])]
    parts, margin = values[:-1].T, values[-1]
    if not margin.any():
        return None
    is_sum = np.isclose(np.nansum(parts, axis=1), margin, SUM_TOLERANCE)
    is_bounded = _is_in_range(parts, margin)
    if not (is_sum | is_bounded).all():
        return None
    means = np.nansum(parts, axis=1) / np.maximum((~np.isnan(parts)).sum(axis=1), 1)
    if (is_sum | np.isclose(means, margin, SUM_TOLERANCE)).all() or _has_pivot_layout(table):
        origin.log_note("margin_row_skipped", "Skipped the last row, 'All': it is a margin.")
        return int(rows[-1])
    template = "Kept the last row, 'All'. Delete it if it is an average of the other rows."
    origin.log_note("margin_row_kept", template)
    return None


def find_margin_columns(cells: pa.Table) -> list[int]:
    """Return the indices of the "All" columns that aggregate the columns on their left."""
    values = _parse_values(cells)
    indices = []
    for index, name in enumerate(cells.column_names):
        if index <= _MIN_PARTS or not _is_margin_label(name):
            continue
        present = values[~np.isnan(values[:, index - 1])]
        parts, margin = present[:, : index - 1], present[:, index - 1]
        # The first columns may be numeric row labels, or belong to another margin.
        sums = np.nancumsum(parts[:, ::-1], axis=1)
        is_sum = np.isclose(sums, margin[:, None], SUM_TOLERANCE).all(axis=0).any()
        if len(margin) and (is_sum or _is_in_range(parts, margin).all()):
            indices.append(index)
    return indices


def _is_margin_label(text: str) -> bool:
    return text.strip() in MARGIN_LABEL.split("|")


def _has_pivot_layout(table: pa.Table) -> bool:
    """Return whether there is an "All" column, a dated index, or an index level that ends empty."""
    labels, sublabels = table.column(0), table.column(1)
    n_parts = len(table) - 1
    return (
        _is_margin_label(table.column_names[-1])
        or count_matches(labels, PERIOD_PATTERN) == n_parts
        or (not sublabels[-1].as_py() and count_matches(sublabels, r".*\pL.*") == n_parts)
    )


def _is_in_range(parts: Array, margin: Array) -> Array:
    """Return whether each of `margin` (n,) lies within the range of its row of `parts` (n, k)."""
    column = margin[:, None]
    is_close = np.isclose(parts, column).any(axis=1)
    return np.asarray(is_close | ((parts < column).any(axis=1) & (parts > column).any(axis=1)))


def _parse_values(cells: pa.Table) -> Array:
    """Return the numbers in all columns but the first, with NaN for other cells."""
    columns = [_parse_column(column) for column in cells.columns[1:]]
    return np.array(columns, float).reshape(len(columns), len(cells)).T


def _parse_column(column: Cells) -> Array:
    """Parse with the decimal mark that fits more cells, as the file's is not yet known."""
    texts = pc.utf8_trim_whitespace(column)
    parses = (parse_numbers(texts, decimal_mark) for decimal_mark in ".,")
    return np.asarray(min(parses, key=lambda values: values.null_count).to_numpy())
