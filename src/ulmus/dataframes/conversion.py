"""Conversion between pandas, which Ulmus uses internally, and polars or Arrow."""

import os
from typing import Any, Literal

import narwhals as nw
import pandas as pd
import pyarrow as pa

from ulmus.blocks.partitions import is_partitioned
from ulmus.dataframes.period_columns import find_period_columns, has_date_text, melt_period_columns
from ulmus.messages import InputError

type Backend = Literal["pandas", "polars", "pyarrow"]  # stored in model files
type Series = pd.Series[Any]


def to_pandas(frame: Any) -> pd.DataFrame:
    """Convert a polars or Arrow frame to pandas. A pandas frame is returned without a copy."""
    if isinstance(frame, pd.DataFrame):
        return frame
    converted: pd.DataFrame = nw.from_native(frame, eager_only=True).to_pandas()
    return converted


def to_pandas_series(column: Any) -> Series:
    """Convert a polars, Arrow or narwhals column to pandas. The name is not always kept."""
    series = nw.from_native(column, series_only=True)
    if isinstance(series.dtype, nw.Int128):  # neither NumPy nor Arrow has this type
        series = series.cast(nw.Float64)
    if isinstance(series.dtype, nw.Float64 | nw.Float32 | nw.Int64 | nw.Int32):
        return pd.Series(series.to_numpy(), copy=False)
    # Converted as a frame, because an Arrow column on its own can lose its time zone.
    return to_pandas(series.to_frame()).iloc[:, 0]


def to_series_frame(data: Any, time_name: Any, value_name: Any) -> tuple[pd.DataFrame, Backend]:
    """Convert time series data to a pandas frame whose index has been moved into its columns.

    A frame with one column per period becomes a long frame.

    Args:
        data: A pandas, polars or Arrow frame, or a pandas Series.
        time_name: The column name for an unnamed index. None gives "time".
        value_name: The column name for a Series. None gives the Series' own name, or else "y".

    Returns:
        The frame, and the library that `data` came from.
    """
    if isinstance(data, pd.Series):
        name = next(name for name in (value_name, data.name, "y") if name is not None)
        return _reset_index(data.to_frame(name), time_name, keep_row_numbers=True), "pandas"
    if isinstance(data, pd.DataFrame):
        return melt_period_columns(_reset_index(data, time_name), time_name, value_name), "pandas"
    is_polars = nw.dependencies.is_polars_dataframe(data)
    table = data.to_arrow() if is_polars else data
    if not isinstance(table, pa.Table | pa.RecordBatch):
        raise InputError(
            "unsupported_data_type",
            "The data must be a pandas, polars or Arrow table, not a {type_name}. {remedy}",
            type_name=type(data).__name__,
            remedy=_suggest_conversion(data),
        )
    if any(map(pa.types.is_dictionary, table.schema.types)):
        table = table.cast(pa.schema(map(_use_signed_codes, table.schema), table.schema.metadata))
    frame = table.to_pandas(types_mapper=_select_arrow_dtype, split_blocks=True)
    frame = melt_period_columns(_reset_index(frame, time_name), time_name, value_name)
    return frame, "polars" if is_polars else "pyarrow"


def from_pandas(frame: pd.DataFrame, backend: Backend) -> Any:
    """Convert `frame` to another library. In polars, an ordered categorical becomes an Enum."""
    if backend == "pandas":
        return frame
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    if backend == "pyarrow":
        return table
    converted = nw.from_arrow(table, backend=backend)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            converted = converted.with_columns(converted[str(name)].cast(nw.Enum(dtype.categories)))
    return converted.to_native()


def _select_arrow_dtype(arrow_type: Any) -> pd.ArrowDtype | None:
    """Keep dates and strings in Arrow, because NumPy would create a Python object for each."""
    keep = pa.types.is_date(arrow_type) or arrow_type in (pa.string(), pa.large_string())
    return pd.ArrowDtype(arrow_type) if keep else None


def _use_signed_codes(field: Any) -> Any:
    """Replace polars' unsigned category codes, which older Arrow cannot convert to pandas."""
    if not pa.types.is_dictionary(field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))


def _reset_index(
    frame: pd.DataFrame, time_name: Any, *, keep_row_numbers: bool = False
) -> pd.DataFrame:
    """Move the index into columns. An unnamed integer index is dropped by default."""
    names = [name if isinstance(name, str | int) else str(name) for name in frame.columns.tolist()]
    frame = frame.copy(deep=False)
    frame.columns = pd.Index(names, dtype=object)
    if frame.columns.has_duplicates:
        raise InputError(
            "duplicate_column_name",
            "Several columns are named {column!r}. Rename or drop all but one.",
            column=frame.columns[frame.columns.duplicated()][0],
        )
    index = frame.index
    index_columns = {}
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        is_row_number = index.nlevels == 1 and values.dtype.kind in "iu"
        if name is None and level < index.nlevels - 1:
            name = "unique_id"
        elif name is None and (keep_row_numbers or not is_row_number):
            name = "time" if time_name is None else time_name
            is_text = values.dtype.kind == "O"
            if is_text and find_period_columns(names, time_name):
                name = name if has_date_text(values.to_series()) else "unique_id"
        if name is not None and name not in frame.columns:
            index_columns[name] = values
    frame.index = pd.RangeIndex(len(frame))
    return pd.concat([pd.DataFrame(index_columns), frame], axis=1) if index_columns else frame


def _suggest_conversion(data: Any) -> str:
    if isinstance(data, str | os.PathLike):
        return "Read the file first, for instance with pandas.read_csv."
    if is_partitioned(data):
        return "Only fit and predict accept a Dask frame. Call its compute() first."
    if hasattr(data, "collect"):
        return "Call its collect() first."
    return "Pass pandas.Series(values, index=times), or a pandas.DataFrame with a time column."
