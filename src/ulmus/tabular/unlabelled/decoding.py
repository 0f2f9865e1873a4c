"""The inverse of `Encoder`: from reconstructed inputs to the columns of the training table."""

from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.dataframes.parsing import CategoricalValues
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.encoder import TAIL_SIZE, Encoder
from ulmus.tabular.inputs import InputTable
from ulmus.tabular.schema import Column, Schema

type ColumnConstants = tuple[float | str | None, ...]

# A tail input is the part of a value beyond its clipping bounds. Its scale can be thousands of
# standard deviations, which amplifies reconstruction errors, so tails up to this size decode as 0.
_TAIL_THRESHOLD = 0.5


def find_constants(data: Dataset, X: Any) -> ColumnConstants:
    """Return the value of each column of `X` that is ignored as constant, and None for the rest."""
    table = InputTable.from_data(X)
    row = data.unique_rows.rows[0]

    def read_constant(index: int, column: Column) -> float | str | None:
        if column.ignored != "constant":
            return None
        values = column.parse(table.get_column(index))
        if isinstance(values, CategoricalValues):
            return str(values.categories[values.codes[row]])
        return float(values[row])

    return tuple(read_constant(j, column) for j, column in enumerate(data.schema.columns))


def decode_table(
    schema: Schema, encoder: Encoder, constants: ColumnConstants, inputs: Array
) -> Any:
    """Decode `inputs` to a pandas frame, or to an array after a fit on a numeric array."""
    pairs = zip(encoder.output_slices.categories, encoder.category_frequencies, strict=True)
    codes = [_decode_categories(inputs[:, span], frequencies) for span, frequencies in pairs]
    decoded = [*_decode_numbers(encoder, inputs).T, *codes]
    # A date yields several numbers. Reversing lets the first, its timestamp, overwrite the others.
    by_column = dict(zip(schema.source_columns[::-1], decoded[::-1], strict=True))
    columns: dict[str, Any] = {}
    for j, (column, constant) in enumerate(zip(schema.columns, constants, strict=True)):
        if column.kind == "text":
            categories = np.array([*column.levels, constant], dtype=object)
            columns[column.name] = pd.Series(categories[by_column.get(j, np.full(len(inputs), -1))])
        else:
            values = by_column.get(j, np.full(len(inputs), constant, dtype=float))
            is_number = column.kind == "number"
            columns[column.name] = values if is_number else _decode_dates(values, column.zone)
    frame = pd.DataFrame(columns)
    is_array = not schema.has_names and all(column.kind == "number" for column in schema.columns)
    return frame.to_numpy() if is_array else frame


def _decode_numbers(encoder: Encoder, inputs: Array) -> Array:
    slices = encoder.output_slices
    numbers = inputs[:, slices.numeric] * encoder.scale + encoder.centre
    tails = np.where(np.abs(inputs[:, slices.tails]) > _TAIL_THRESHOLD, inputs[:, slices.tails], 0)
    numbers[:, encoder.clipped_indices] += tails * (encoder.tail_scale / TAIL_SIZE)
    rows, columns = np.nonzero(inputs[:, slices.missing] + encoder.missing_fraction > 0.5)
    numbers[rows, encoder.missing_indices[columns]] = np.nan
    return np.asarray(numbers)


def _decode_categories(indicators: Array, frequencies: Array) -> Array:
    """Return the code of the most probable category, or -1 if it has no indicator column."""
    probabilities = indicators + frequencies
    with_other = np.column_stack([1 - probabilities.sum(axis=1), probabilities])
    return np.asarray(with_other.argmax(axis=1) - 1)


def _decode_dates(seconds: Array, zone: str | None) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(seconds.round().astype("datetime64[s]"))
    is_dst = np.zeros(len(seconds), bool)  # an ambiguous local time is read as standard time
    return dates.tz_localize(zone, ambiguous=is_dst, nonexistent="shift_forward")
