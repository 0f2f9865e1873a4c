"""Write tables as CSV, Parquet or Excel. Text that resembles a formula is escaped."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import clear_frames
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ulmus.dataframes.conversion import to_pandas
from ulmus.messages import InputError
from ulmus.reading.cells import cast_if_possible, mask_cells, match_cells
from ulmus.store import write_atomically

type FilePath = str | os.PathLike[str]

_FORMATS = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet", ".xlsx": "excel"}
_CSV_BATCH_ROWS = 2**15
_FORMULA_PATTERN = r"^'*\s*[-=+@]"  # the reader removes one leading apostrophe
# A signed number in any notation, or a sign alone, cannot call a function or refer to a cell.
_SIGNED_VALUE_PATTERN = r"^\s*(?:[-+][\d.,%\pZ\p{Sc}]*(?:\d[eE][-+]?\d+)?|-+|-inf)\s*$"
_EXCEL_BATCH_ROWS = 2**12
_MAX_EXCEL_ROWS = 2**20 - 1
_MAX_EXCEL_COLUMNS = 2**14
_MAX_EXCEL_CELL_LENGTH = 2**15 - 1
# Text that Excel displays unchanged after conversion, unlike 007, 1.10 or a 16-digit id.
_LOSSLESS_TYPES = {
    r"-?(?:0|[1-9]\d{0,14})(?:\.0|\.\d*[1-9])?": pa.float64(),
    r"(?:19|2\d)\d\d-\d\d-\d\d(?: \d\d:\d\d:\d\d)?": pa.timestamp("s"),
}


def write_table(table: Any, path: FilePath) -> None:
    """Write a table atomically, without its index.

    Args:
        table: A pandas, polars or Arrow table, or an iterator of them with the same columns. CSV
            and Parquet are written one table at a time, in bounded memory.
        path: A file that ends in .csv, .parquet or .xlsx.

    Raises:
        InputError: If the suffix is unknown, or the format cannot hold the data.
    """
    file_format = get_table_format(path)
    batches = map(convert_to_arrow, table if isinstance(table, Iterator) else [table])
    if (first := next(batches, None)) is None:
        raise InputError("no_batches", "The iterator {@table} is empty. Pass at least one table.")
    all_batches = chain([first], batches)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if file_format == "csv":
            file.writelines(iter_csv_chunks(all_batches))
        elif file_format == "excel":
            _write_workbook(_concat_for_excel(all_batches, first.schema), file)
        else:
            with pq.ParquetWriter(file, first.schema) as writer:
                for batch in all_batches:
                    writer.write_table(_cast_batch(batch, first.schema))


def get_table_format(path: FilePath) -> str:
    if (suffix := Path(path).suffix.lower()) not in _FORMATS:
        template = "Cannot write {path}: expected the suffix .csv, .parquet or .xlsx."
        raise InputError("invalid_suffix", template, path=str(path))
    return _FORMATS[suffix]


def iter_csv_chunks(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    """Yield the header and the rows as UTF-8 CSV, with quotes only where they are needed.

    Arrow's CSV writer is unsuitable: it quotes every string, which would alter each input cell
    that `predict_file` copies to its output, and it does not escape formulas.
    """
    for index, table in enumerate(tables):
        if index == 0:
            yield _encode_csv_rows([pa.array([name]) for name in table.column_names])
        for batch in table.to_batches(_CSV_BATCH_ROWS):
            yield _encode_csv_rows(batch.columns)


def cast_to_text(column: pa.Array) -> pa.Array:
    """Return a column of any type as strings. Missing values become empty strings."""
    try:
        text = column.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # lists, structs and raw bytes
        text = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()])
    return text.cast(pa.string()).fill_null("")


def convert_to_arrow(table: Any) -> pa.Table:
    if isinstance(table, pa.Table):
        return table
    return pa.Table.from_pandas(to_pandas(table).rename(columns=str), preserve_index=False)


def _cast_batch(batch: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        return batch if batch.schema == schema else batch.cast(schema)
    except pa.ArrowException as error:
        template = "A column's type differs between batches ({reason}). Write .csv."
        raise InputError("inconsistent_types", template, reason=str(error)) from error


def _encode_csv_rows(columns: Sequence[pa.Array]) -> bytes:
    fields = []
    for column in columns:
        text = cast_to_text(column)
        is_numeric = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        fields.append(text if is_numeric else _quote_cells(_escape_formulas(text)))
    rows = pc.binary_join_element_wise(*fields, ",")
    return "".join(f"{row}\n" for row in rows.to_pylist()).encode()


def _escape_formulas(text: pa.Array) -> pa.Array:
    """Prefix formulas with an apostrophe, which spreadsheets interpret as a marker of text."""
    is_formula = pc.match_substring_regex(text, _FORMULA_PATTERN)
    if not is_formula.true_count:
        return text
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(text, _SIGNED_VALUE_PATTERN))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _quote_cells(text: pa.Array) -> pa.Array:
    # Some spreadsheets split at semicolons or tabs, and a formula could follow one.
    needs_quotes = pc.match_substring_regex(text, r'[",;\t\r\n]')
    if not needs_quotes.true_count:
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, text)


def _concat_for_excel(batches: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    table = schema.empty_table()
    for batch in batches:
        table = pa.concat_tables([table, _cast_batch(batch, schema)])
        if len(table) > _MAX_EXCEL_ROWS or table.num_columns > _MAX_EXCEL_COLUMNS:
            raise InputError(
                "excel_size_limit",
                "The table has at least {shape} rows and columns, and a worksheet holds {limit}. "
                "Write .csv or .parquet.",
                shape=table.shape,
                limit=(_MAX_EXCEL_ROWS, _MAX_EXCEL_COLUMNS),
            )
    return pa.table([_cast_losslessly(column) for column in table.columns], table.column_names)


def _write_workbook(table: pa.Table, file: Any) -> None:
    """Write through a temporary directory, as XlsxWriter leaves its own files after an error."""
    import xlsxwriter

    content = BytesIO()  # XlsxWriter cannot close its ZipFile on a full disk
    with TemporaryDirectory() as directory:
        workbook = xlsxwriter.Workbook(content, {"constant_memory": True, "tmpdir": directory})
        worksheet = workbook.add_worksheet()
        worksheet.freeze_panes(1, 0)
        for j, name in enumerate(table.column_names):
            date_format = _get_excel_date_format(table.column(j))
            style = workbook.add_format({"num_format": date_format}) if date_format else None
            worksheet.set_column(j, j, min(max(len(name), len(date_format), 10) + 2, 40), style)
            _write_cell(worksheet, 0, j, name)
        batches = (batch.columns for batch in table.to_batches(_EXCEL_BATCH_ROWS))
        rows = (zip(*(c.to_pylist() for c in columns), strict=True) for columns in batches)
        for i, row in enumerate(chain.from_iterable(rows), 1):
            for j, value in enumerate(row):
                _write_cell(worksheet, i, j, value)
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            os_error = error.args[0]
            clear_frames(os_error.__traceback__)  # closes the ZipFile while `content` is open
            raise os_error from None
    file.write(content.getbuffer())


def _write_cell(worksheet: Any, row: int, column: int, value: Any) -> None:
    """Write one value. Text never becomes a formula or a link."""
    if isinstance(value, float) and not math.isfinite(value):
        value = "" if math.isnan(value) else str(value)
    if value is None or value == "":
        return
    if not isinstance(value, str):
        worksheet.write(row, column, value)
    elif len(value) > _MAX_EXCEL_CELL_LENGTH:
        template = "A cell in row {row} exceeds {limit:,} characters. Write .csv or .parquet."
        raise InputError("excel_cell_limit", template, row=row + 1, limit=_MAX_EXCEL_CELL_LENGTH)
    elif value.startswith("<r>"):  # XlsxWriter would interpret it as its own rich-text markup
        worksheet.write_rich_string(row, column, "<", "r", value[2:])
    else:
        worksheet.write_string(row, column, value)


def _cast_losslessly(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return numbers or dates if Excel represents every cell exactly, and otherwise text."""
    if pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
        return column
    text = cast_to_text(column)
    if pa.types.is_timestamp(column.type):
        text = pc.replace_substring_regex(text, r"\.0+$", "")
    non_empty = mask_cells(text, [""])
    for pattern, arrow_type in _LOSSLESS_TYPES.items():
        if pc.all(match_cells(non_empty, pattern)).as_py():
            return cast_if_possible(non_empty, arrow_type) or text
    return text


def _get_excel_date_format(column: pa.ChunkedArray) -> str:
    if not pa.types.is_timestamp(column.type):
        return ""
    is_date_only = pc.all(pc.equal(pc.floor_temporal(column, unit="day"), column)).as_py()
    return "yyyy-mm-dd" if is_date_only else "yyyy-mm-dd hh:mm:ss"
