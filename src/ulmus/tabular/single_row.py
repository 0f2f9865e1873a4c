"""Parse a table of one row from its Python values, which avoids most of the cost of a frame."""

from typing import Any

import numpy as np

from ulmus.dataframes import cells
from ulmus.dataframes.parsing import CategoricalValues
from ulmus.tabular.inputs import InputTable
from ulmus.tabular.schema import Column, ColumnValues, ParsedTable, Schema

_FIRST_CODE = np.zeros(1, np.int32)


def parse_single_row(schema: Schema, X: Any) -> ParsedTable | None:
    """Return what `Schema.parse_table` would, or None unless `X` is one row with valid columns."""
    if not (row := cells.read_single_row(X)):
        return None
    labels, values = row
    if (indices := _locate_used_columns(schema, labels, len(values))) is None:
        return None
    if all(schema.columns[j].kind == "number" for j in schema.used_indices):
        numbers = [cells.parse_number_cell(values[index]) for index in indices]
        if None not in numbers:
            return ParsedTable(1, [np.array([numbers])], [])
    parsed: dict[int, ColumnValues] = {}
    for j, index in zip(schema.used_indices, indices, strict=True):
        column = schema.columns[j]
        if (result := _parse_cell(column, values[index])) is None:
            result = column.parse(InputTable.from_data(X).get_column(index))
        parsed[j] = result
    return schema.build_table(parsed, 1)


def _locate_used_columns(
    schema: Schema, labels: list[Any] | None, n_columns: int
) -> list[int] | None:
    """Return the index of each used column, or None if `Schema.parse_table` must match them."""
    if labels is None:
        return schema.used_indices if n_columns == len(schema.columns) else None
    indices = {str(label): index for index, label in enumerate(labels)}
    if not schema.has_names or len(indices) < n_columns or labels == list(range(n_columns)):
        return None
    try:
        return [indices[schema.columns[j].name] for j in schema.used_indices]
    except KeyError:
        return None


def _parse_cell(column: Column, value: Any) -> ColumnValues | None:
    if column.kind != "text":
        is_date = column.kind == "date"
        number = (
            cells.parse_date_cell(value, column.zone) if is_date else cells.parse_number_cell(value)
        )
        return None if number is None else np.array([number])
    if (category := cells.parse_category_cell(value)) is None:
        return None
    text = CategoricalValues(_FIRST_CODE, np.array([category], object), from_numbers=False)
    # An unknown number may match in another notation, depending on the column's dtype.
    return None if category and type(value) is not str and column.codes(text)[0] < 0 else text
