"""Read Parquet files as Spark, Hive and pandas write them, and reconcile their schemas."""

import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ulmus.reading.layout import check_column_count, format_column_names, make_name_key
from ulmus.reading.options import Conventions, FileOrigin
from ulmus.reading.raw_table import RawTable, get_column_kind

PARQUET_SIGNATURE = b"PAR1"

_INDEX_PREFIX = "__index_level_"  # pandas' name for a level of an unnamed index


def split_parquet(
    origin: FileOrigin, stream: io.BufferedReader, conventions: Conventions, batch_bytes: int
) -> Iterator[RawTable]:
    """Yield a table for each batch of about `batch_bytes`."""
    # The metadata is at the end of the file, and a pipe or a gzip stream cannot seek there.
    is_seekable = isinstance(stream, io.BufferedReader) and stream.seekable()
    with _open_file(stream if is_seekable else pa.BufferReader(stream.read()), origin) as file:
        check_column_count(origin, len(file.schema_arrow))
        first_row = 1
        for batch in file.iter_batches(max(batch_bytes // _estimate_row_bytes(file.metadata), 1)):
            batch.validate(full=True)  # invalid UTF-8 would fail later, without the file's name
            cells = _convert_pandas_columns(pa.Table.from_batches([batch]))
            rows = first_row + np.arange(len(batch))
            yield RawTable(origin, cells, rows, conventions, is_typed=True)
            first_row += len(batch)


def estimate_parquet_bytes(path: Path) -> int:
    """Estimate the uncompressed size. Return 0 for a corrupt file: reading it reports the cause."""
    with suppress(ValueError), _open_file(path, FileOrigin(str(path))) as file:
        return int(file.metadata.num_rows) * _estimate_row_bytes(file.metadata)
    return 0


def unify_schemas(paths: Iterable[Path], origin: FileOrigin) -> pa.Schema:
    """Return the columns of all Parquet files among `paths`, each with a type that fits them all.

    A column with incompatible types, such as integers and text, gets the first of them.

    Raises:
        InputError: If no file has all the columns, as after a column was renamed.
    """
    schemas = {path: _read_schema(path) for path in paths if _is_parquet(path)}
    if not schemas:
        return pa.schema([])
    widest = max(schemas, key=lambda path: len(schemas[path]))
    names = {make_name_key(name): name for name in schemas[widest].names}
    names |= {name: name for name in schemas[widest].names}
    types: dict[str, dict[pa.DataType, None]] = defaultdict(dict)  # ordered sets
    for path, schema in schemas.items():
        for field in schema:
            if (name := names.get(field.name, names.get(make_name_key(field.name)))) is None:
                raise origin.make_error(
                    "inconsistent_columns",
                    "{path} has the column {column!r}, and {other} has {columns}. Rename the "
                    "column, or keep different tables in different directories.",
                    path=str(path),
                    column=field.name,
                    other=str(widest),
                    columns=format_column_names(schemas[widest].names),
                )
            is_dictionary = pa.types.is_dictionary(field.type)
            types[name][field.type.value_type if is_dictionary else field.type] = None
    return pa.schema((name, _promote_types(list(found))) for name, found in types.items())


def conform_to_schema(table: RawTable, schema: pa.Schema) -> RawTable:
    """Cast the columns of a Parquet batch to `schema`, and append those that it lacks as null."""
    if table.cells.schema == schema:
        return table
    cells = table.cells
    for field in schema:
        if not field.name:  # an index, which has no name to match
            continue
        if (name := table.find_column(field.name)) is None:
            template = "Some files lack the column {column!r}. It is missing in their rows."
            table.origin.log_note("column_added", template, column=field.name)
            cells = cells.append_column(field.name, pa.nulls(len(cells), field.type))
            continue
        index = table.column_indices[name]
        values = cells.column(index)
        if values.type == pa.null() or get_column_kind(values.type) == get_column_kind(field.type):
            with suppress(pa.ArrowException):  # then the column is converted when it is parsed
                cells = cells.set_column(index, cells.field(index).name, values.cast(field.type))
    return replace(table, cells=cells)


@contextmanager
def _open_file(source: Any, origin: FileOrigin) -> Iterator[Any]:
    from pyarrow import parquet

    try:
        # As nanoseconds, Spark's INT96 timestamps would wrap around outside 1677-2262.
        yield parquet.ParquetFile(
            source, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        template = "{file} is a corrupt or truncated Parquet file: {reason}"
        raise origin.make_error("corrupt_parquet", template, reason=str(error)) from error


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE


def _read_schema(path: Path) -> pa.Schema:
    with _open_file(path, FileOrigin(str(path))) as file:
        return _convert_pandas_columns(pa.Table.from_batches([], file.schema_arrow)).schema


def _promote_types(types: list[pa.DataType]) -> pa.DataType:
    schemas = [pa.schema([("column", arrow_type)]) for arrow_type in types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return next(arrow_type for arrow_type in types if arrow_type != pa.null())


def _estimate_row_bytes(metadata: Any) -> int:
    n_bytes = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    return int(max(n_bytes // max(metadata.num_rows, 1), 8 * metadata.num_columns, 1))


def _convert_pandas_columns(cells: pa.Table) -> pa.Table:
    """Convert periods to their start times, and drop an unnamed index unless it holds dates.

    The levels of an index of dates come first and have no name, as in pandas' CSV files.
    """
    for index, field in enumerate(cells.schema):
        if freq := _get_period_frequency(field):
            ordinals = cells.column(index).cast(pa.int64()).fill_null(np.iinfo(np.int64).min)
            periods = pd.PeriodIndex.from_ordinals(ordinals.to_numpy(), freq=freq)
            cells = cells.set_column(index, field.name, pa.array(periods.to_timestamp()))
    names = cells.column_names
    levels = [index for index, name in enumerate(names) if name.startswith(_INDEX_PREFIX)]
    others = [index for index in range(len(names)) if index not in levels]
    if all(get_column_kind(cells.field(index).type) != "date" for index in levels):
        levels = []
    new_names = [""] * len(levels) + [names[index] for index in others]
    return cells.select(levels + others).rename_columns(new_names).replace_schema_metadata()


def _get_period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of a period column, whether or not pandas has registered its type."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None
