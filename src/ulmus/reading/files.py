"""Open a file, detect its format from its content, and read it as CSV, Parquet or a workbook."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ulmus.blocks import checks
from ulmus.dataframes.parsing import ColumnKind
from ulmus.reading.delimited import split_delimited
from ulmus.reading.margins import find_margin_columns
from ulmus.reading.options import DEFAULT_CONVENTIONS, Conventions, FileOrigin, make_conventions
from ulmus.reading.parquet import PARQUET_SIGNATURE, estimate_parquet_bytes, split_parquet
from ulmus.reading.raw_table import RawTable, find_time_of_day_columns, merge_time_of_day_columns

STANDARD_INPUT = "-"
DEFAULT_BATCH_BYTES = 2**24

_GZIP_SIGNATURE = b"\x1f\x8b"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNSUPPORTED_FORMATS = {
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!"): "an archive. Unpack it",
    (b"%PDF", b"\x89PNG", b"\xff\xd8\xff"): "a document or an image. Export its table as CSV",
    (b"SQLite format", b"ARROW1"): "a database or an Arrow file. Export its table as Parquet",
    (b"ORC\n", b"ORC\0", b"Obj\x01"): "an ORC or Avro file. Export its table as Parquet",
    (b'{"', b"[{", b"{\n", b"[\n", b"{\r", b"[\r"): "JSON. Save its table as CSV",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "a web page or XML. Save its table as CSV",
}
_N_COPIES_IN_MEMORY = 3  # the raw cells, the parsed values and the data frame
_TYPICAL_GZIP_RATIO = 5


def read_table(
    path: str | os.PathLike[str],
    kinds: Mapping[str, ColumnKind | None] | None = None,
    *,
    na: str | float | Iterable[str | float] = (),
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read a CSV file, a workbook or a Parquet file into a data frame of numbers, text and dates.

    Args:
        path: A file, which may be compressed with gzip, or "-" for standard input.
        kinds: "number", "text" or "date", by column. Other columns' kinds are inferred.
        na: Additional values that mark a missing value, such as -999.
        header: Whether the table starts with column names. If not, they are column_1, ...
        sheet: The name of a sheet in a workbook.
        encoding: The text encoding, such as "cp1250". By default Unicode, or else Windows-1252.
        date_format: The strptime format of dates, such as "%d/%m/%Y".
        decimal: The decimal mark, "." or ",".

    Raises:
        InputError: If the file is invalid or ambiguous. The message names the line and the value.
    """
    conventions = make_conventions(
        na, header=header, sheet=sheet, encoding=encoding, date_format=date_format, decimal=decimal
    )
    table = read_raw_table(path, conventions)
    kinds = dict(zip(table.require_columns(kinds or {}), (kinds or {}).values(), strict=True))
    table = merge_time_of_day_columns(table, find_time_of_day_columns(table, exclude=kinds))
    return table.to_pandas(dict.fromkeys(table.names) | kinds)


def read_raw_table(
    path: str | os.PathLike[str], conventions: Conventions = DEFAULT_CONVENTIONS
) -> RawTable:
    """Read all the cells of a file, without parsing them."""
    origin = FileOrigin("standard input" if str(path) == STANDARD_INPUT else str(path))
    task = f"Reading {origin.name}"
    parts = []
    n_bytes = 0
    for part in split_file(path, origin, conventions, DEFAULT_BATCH_BYTES):
        parts.append(part)
        n_bytes += part.cells.get_total_buffer_size()
        checks.require_memory(_N_COPIES_IN_MEMORY * n_bytes, task, "Use fewer rows.")
    if not parts:
        raise origin.make_error("no_rows", "{file} has column names but no rows.")
    cells = pa.concat_tables(part.cells for part in parts)
    line_numbers = np.concatenate([part.line_numbers for part in parts])
    table = replace(parts[0], cells=cells, line_numbers=line_numbers)
    return _drop_margin_columns(table.select_columns(table.find_used_indices()))


def split_file(
    path: str | os.PathLike[str], origin: FileOrigin, conventions: Conventions, batch_bytes: int
) -> Generator[RawTable]:
    """Yield the rows of a file as non-empty tables of about `batch_bytes` each."""
    with _open_stream(path, origin) as stream:
        prefix = stream.peek(64)
        for signatures, reason in _UNSUPPORTED_FORMATS.items():
            if prefix.startswith(signatures):
                raise origin.make_error("unsupported_format", "{file} is {reason}.", reason=reason)
        if prefix[7:10] == b'\0{"':  # safetensors: an 8-byte length, then JSON
            raise origin.make_error("model_as_table", "{file} is a model file. Expected a table.")
        parts: Iterable[RawTable]
        if prefix.startswith(PARQUET_SIGNATURE):
            parts = split_parquet(replace(origin, unit="row"), stream, conventions, batch_bytes)
        elif prefix.startswith(_WORKBOOK_SIGNATURES):
            from ulmus.reading.workbooks import read_workbook  # imports XML and zip libraries

            parts = [read_workbook(replace(origin, unit="row"), stream.read(), conventions)]
        else:
            parts = split_delimited(origin, stream, conventions, batch_bytes)
        yield from (part for part in parts if part.n_rows)


def estimate_batchable_bytes(path: str | os.PathLike[str]) -> int:
    """Estimate the uncompressed size. Return 0 for a pipe or a workbook, which is read whole."""
    if not (file := Path(path)).is_file():
        return 0
    with file.open("rb") as stream:
        prefix = stream.read(8)
    if prefix.startswith(PARQUET_SIGNATURE):
        return estimate_parquet_bytes(file)
    if prefix.startswith(_WORKBOOK_SIGNATURES):
        return 0
    return file.stat().st_size * (_TYPICAL_GZIP_RATIO if prefix.startswith(_GZIP_SIGNATURE) else 1)


def _drop_margin_columns(table: RawTable) -> RawTable:
    """Drop the "All" columns of a table that had a margin row, unless a model may need them."""
    stored = table.conventions.habits
    is_format_1 = table.conventions.first_year is not None
    if is_format_1 or not table.origin.has_note("margin_row_skipped"):
        return table
    margins = find_margin_columns(table.cells)
    if not margins or (stored and table.cells.column_names[margins[0]] in stored.magnitudes):
        return table
    table.origin.log_note("margin_column_skipped", "Skipped the column 'All': it is a margin.")
    return table.select_columns([i for i in range(table.cells.num_columns) if i not in margins])


@contextmanager
def _open_stream(path: str | os.PathLike[str], origin: FileOrigin) -> Iterator[Any]:
    """Open a file or standard input as a binary stream, decompressing gzip."""
    if not isinstance(path, str | os.PathLike):
        template = "{@path} is a {type}. Expected the path of a file."
        raise origin.make_error("invalid_path", template, type=type(path).__name__)
    if str(path) != STANDARD_INPUT:
        # `Path.expanduser` raises on a name such as Excel's "~$a.xlsx".
        file = Path(os.path.expanduser(path)).open("rb")  # noqa: PTH111, SIM115
    elif sys.stdin is None or sys.stdin.isatty():
        template = "'-' means standard input, but nothing is piped to it. Pass a file name."
        raise origin.make_error("no_standard_input", template)
    else:
        file = io.BufferedReader(io.BytesIO(sys.stdin.buffer.read()))
    with file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_SIGNATURE) else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            template = "{file} is a corrupt or truncated gzip file: {reason}."
            raise origin.make_error("corrupt_gzip", template, reason=str(error)) from error
