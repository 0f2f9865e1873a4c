"""Read one sheet of an Excel or OpenDocument workbook as text cells."""

import datetime as dt
import io
import re
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from ulmus.reading import binary_sheets, layout, sheet_markup
from ulmus.reading.layout import Grid, Record, format_column_names, make_name_key
from ulmus.reading.numbers import detect_decimal_mark
from ulmus.reading.options import Conventions, FileOrigin
from ulmus.reading.raw_table import RawTable
from ulmus.reading.sheet_markup import SheetMarkup
from ulmus.reading.units import mark_as_fractions

_MAX_SHEET_SIZE_RATIO = 5  # a sheet this many times smaller than the largest is not a table
_N_SAMPLE_TEXTS = 20_000
_SEPARATED_DIGITS = re.compile(r"\d[.,]\d")
_AMBIGUOUS_NUMBER = re.compile(r"\W*[1-9]\d{0,2}[.,]\d{3}\W*")
_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    ParseError,
    LookupError,
    struct.error,
    pa.ArrowInvalid,
)


@dataclass(frozen=True, eq=False)
class _Sheet:
    rows: list[list[Any]]  # of equal length, from cell A1, with "" for an empty cell
    markup: SheetMarkup

    @cached_property
    def n_values_by_row(self) -> list[int]:
        return [len(row) - row.count("") for row in self.rows]

    def fill_merged_rows(self) -> None:
        """Copy each merged value down. A row without a value of its own stays empty."""
        for (top, left), (bottom, _) in self.markup.merged_ranges:
            for index in range(top + 1, min(bottom + 1, len(self.rows))):
                if self.n_values_by_row[index] and left < len(self.rows[index]):
                    self.rows[index][left] = self.rows[top][left]

    def fill_merged_columns(self, body: list[Record]) -> None:
        """Copy each merged value to the right. Alone in its row, it is a heading or a note."""
        records = {record.line - 1: record for record in body} if self.markup.merged_ranges else {}
        for (top, left), (bottom, right) in self.markup.merged_ranges:
            for record in filter(
                None, map(records.get, range(top, min(bottom + 1, len(self.rows))))
            ):
                if len(record.cells) - record.cells.count("") > 1:
                    for column in range(left + 1, min(right + 1, len(record.cells))):
                        record.cells[column] = record.cells[left]


def read_workbook(origin: FileOrigin, data: bytes, conventions: Conventions) -> RawTable:
    """Read one sheet as text cells, which are then parsed like those of a CSV file."""
    sheet = _load_table_sheet(origin, data, conventions)
    sheet.fill_merged_rows()
    decimal_mark = conventions.decimal or _detect_text_decimal_mark(sheet, conventions)
    # One stray cell can add a million empty rows. Keep the first of each run: it marks a footer.
    records = [
        Record(i + 1, i + 1, [_format_cell(value, decimal_mark) for value in row])
        for i, row in enumerate(sheet.rows)
        if sheet.n_values_by_row[i] or sheet.n_values_by_row[i - 1]
    ]
    header = layout.find_header(origin, records, has_header=conventions.header)
    body = [record for record in records if record.line > header.last_line]
    sheet.fill_merged_columns(body)
    grid, _ = layout.drop_non_data_rows(origin, layout.build_grid(header, body), is_last_block=True)
    cells = mark_as_fractions(grid.cells, _find_percent_columns(origin, sheet, grid))
    return RawTable(origin, cells, grid.line_numbers, replace(conventions, decimal=decimal_mark))


def _load_table_sheet(origin: FileOrigin, data: bytes, conventions: Conventions) -> _Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    def load_sheet(workbook: Any, name: str) -> _Sheet:
        if ods_sheets:
            markup = ods_sheets[name]
        elif archive is None:
            markup = binary_sheets.scan_xls_sheet(data, name)
        elif sheet_markup.XLSX_WORKBOOK in members:
            markup = sheet_markup.scan_xlsx_sheet(archive, name)
        elif binary_sheets.XLSB_WORKBOOK in members:
            markup = binary_sheets.scan_xlsb_sheet(archive, name)
        else:
            markup = SheetMarkup()
        markup.check_extent(origin, name)
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=not ods_sheets)
        if not ods_sheets:
            markup.merged_ranges = sheet.merged_cell_ranges
        return _Sheet(sheet.to_python(skip_empty_area=False), markup)

    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        members = archive.namelist() if archive else []
        ods_sheets = {}
        if archive and sheet_markup.ODS_CONTENT in members:
            ods_sheets = sheet_markup.scan_ods_sheets(archive)
        for name, markup in ods_sheets.items():  # opening an OpenDocument file loads every sheet
            markup.check_extent(origin, name)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return _select_sheet(origin, workbook, partial(load_sheet, workbook), conventions)
    except (CalamineError, OSError, *_ARCHIVE_ERRORS) as error:
        template = (
            "{file} is not a readable Excel workbook ({reason}). If it is a zip archive, unpack "
            "it. Otherwise copy only the table into a new workbook, without a password."
        )
        raise origin.make_error("corrupt_workbook", template, reason=str(error)) from error


def _select_sheet(
    origin: FileOrigin, workbook: Any, load_sheet: Callable[[str], _Sheet], conventions: Conventions
) -> _Sheet:
    """Load the requested sheet, or else the only visible one that holds a table."""
    from python_calamine import SheetVisibleEnum

    names = workbook.sheet_names
    listing = format_column_names(names)
    requested = conventions.sheet
    # A model's stored sheet name does not apply to a later workbook with a single sheet.
    if requested is not None and not (conventions.habits and len(names) == 1):
        if matches := [name for name in names if make_name_key(name) == make_name_key(requested)]:
            return load_sheet(requested if requested in matches else matches[0])
        template = "{file} has no sheet {sheet!r}. Its sheets are {sheets}."
        raise origin.make_error("missing_sheet", template, sheet=requested, sheets=listing)
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = {name: load_sheet(name) for name in visible}
    sizes = {name: sum(sheet.n_values_by_row) for name, sheet in sheets.items()}
    large = [name for name in sizes if _MAX_SHEET_SIZE_RATIO * sizes[name] > max(sizes.values())]
    if not large:
        raise origin.make_error("empty_file", "{file} is empty.")
    if len(large) > 1:
        listing = format_column_names(large)
        template = "{file} has tables on the sheets {sheets}. Choose one, as in {@sheet=}."
        raise origin.make_error("ambiguous_sheet", template, sheets=listing, sheet=large[0])
    if sum(size > 0 for size in sizes.values()) > 1:
        template = "Read the sheet {sheet!r}, by far the largest of {sheets}."
        origin.log_note("sheet_selected", template, sheet=large[0], sheets=listing)
    return sheets[large[0]]


def _detect_text_decimal_mark(sheet: _Sheet, conventions: Conventions) -> str | None:
    """Return the decimal mark of the numbers that are stored as text. None if it is ambiguous."""
    texts = (value for value in chain.from_iterable(sheet.rows) if value and type(value) is str)
    sample = list(islice(filter(_SEPARATED_DIGITS.search, texts), _N_SAMPLE_TEXTS))
    default = conventions.habits.decimal if conventions.habits else None
    if not any(map(_AMBIGUOUS_NUMBER.fullmatch, sample)):
        default = "."
    # Like a semicolon delimiter, text cells can come from any locale.
    return detect_decimal_mark([pa.chunked_array([sample], pa.string())], ";", default)


def _format_cell(value: object, decimal_mark: str | None) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        if decimal_mark:
            return text.replace(".", decimal_mark)
        return f"{text}0" if _AMBIGUOUS_NUMBER.fullmatch(text) else text
    if isinstance(value, dt.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _find_percent_columns(origin: FileOrigin, sheet: _Sheet, grid: Grid) -> list[int]:
    """Return the indices of the columns whose numbers are displayed as percentages.

    An unformatted 0.2 among them is a fraction too, but 20 may mean 20% and raises an error.
    """
    rows_by_column = defaultdict(set)
    for row, column in sheet.markup.percent_cells:
        rows_by_column[column].add(row)
    indices = []
    for column, percent_rows in rows_by_column.items():
        if column >= grid.cells.num_columns:
            continue
        values = {row: sheet.rows[row][column] for row in (grid.line_numbers - 1).tolist()}
        sizes = {row: abs(value) for row, value in values.items() if type(value) in (int, float)}
        if not (percentages := [size for row, size in sizes.items() if row in percent_rows]):
            continue
        limit = max(1, *percentages)
        if large_rows := [row for row, size in sizes.items() if size > limit]:
            raise origin.make_error(
                "mixed_units",
                "{location}: {value:g} in column {column!r} is a plain number, and other cells "
                "are percentages. Give the whole column one format.",
                line=large_rows[0] + 1,
                value=values[large_rows[0]],
                column=grid.cells.column_names[column],
            )
        indices.append(column)
    return indices
