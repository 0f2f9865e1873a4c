"""Scan a workbook's XML for what calamine does not report, before calamine loads the sheet.

Calamine allocates the whole rectangle around a sheet's values, and aborts the process if it cannot.
It has no number formats, and no merged ranges for OpenDocument.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from ulmus.reading.options import FileOrigin

type Position = tuple[int, int]  # row and column, from 0
type CellRange = tuple[Position, Position]  # the first and the last cell

XLSX_WORKBOOK = "xl/workbook.xml"
ODS_CONTENT = "content.xml"

_MAX_SPARSE_AREA = 2**24  # cells, of about 40 bytes each
_MAX_AREA_PER_VALUE = 20
_CHUNK_BYTES = 2**22
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_BUILTIN_PERCENT_FORMATS = (9, 10)
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # a percent sign in these does not scale the value
_FILLED_CELL = re.compile(rb"<(?:\w+:)?c(\s[^>]*[^/])>(?!\s*</)")
_ADDRESS = r"""\sr=["'](?P<column>[A-Z]+)(?P<row>\d{1,9})["']"""
# A sheet without one of these has at most 26 x 99,999 or 702 x 9,999 cells.
_DISTANT_ADDRESSES = (r"""r=["']([A-Z]{2}|[A-Z]\d{6})""", r"""r=["']([A-Z]{3}|[A-Z]+\d{5})""")
_STYLE = r"""\ss=["'](?P<style>\d+)["']"""


@dataclass
class SheetMarkup:
    """The positions of a sheet's percentage cells and merged ranges, and its extent from A1."""

    percent_cells: set[Position] = field(default_factory=set)
    merged_ranges: list[CellRange] = field(default_factory=list)
    n_values: int = 0
    n_rows: int = 0
    n_columns: int = 0

    def include_values(self, count: int, n_rows: int, n_columns: int) -> None:
        self.n_values += count
        self.n_rows = max(self.n_rows, n_rows)
        self.n_columns = max(self.n_columns, n_columns)

    def check_extent(self, origin: FileOrigin, sheet: str) -> None:
        """Raise if a few distant cells span an area that needs much more memory than the values."""
        area = self.n_rows * self.n_columns
        if area > max(_MAX_SPARSE_AREA, _MAX_AREA_PER_VALUE * self.n_values):
            raise origin.make_error(
                "sparse_sheet",
                "{file}: the {count:,} values of the sheet {sheet!r} extend to {corner}. Delete "
                "the distant cells, or copy the table to cell A1 of a new workbook.",
                count=self.n_values,
                sheet=sheet,
                corner=xl_rowcol_to_cell(self.n_rows - 1, self.n_columns - 1),
            )


def scan_ods_sheets(archive: zipfile.ZipFile) -> dict[str, SheetMarkup]:
    """Return the markup of each sheet of an OpenDocument file."""
    sheets = {}
    markup = SheetMarkup()
    row = 0
    for _, element in ElementTree.iterparse(archive.open(ODS_CONTENT)):
        if element.tag == f"{_ODS_TABLE}table-row":
            n_repeats = _get_ods_count(element, "rows-repeated")
            _scan_ods_rows(element, range(row, row + n_repeats), markup)
            row += n_repeats
            element.clear()
        elif element.tag == f"{_ODS_TABLE}table":
            sheets[element.get(f"{_ODS_TABLE}name", "")] = markup
            markup = SheetMarkup()
            row = 0
    return sheets


def scan_xlsx_sheet(archive: zipfile.ZipFile, name: str) -> SheetMarkup:
    """Return the markup of a sheet, without its merged ranges."""
    markup = SheetMarkup()
    percent_styles = pa.array(_read_percent_styles(archive), pa.string())
    path = _find_sheet_path(archive, name)
    if not len(percent_styles) and _has_small_extent(archive, path):
        return markup
    for chunk in _iter_tag_chunks(archive.open(path)):
        attributes = pa.array(_FILLED_CELL.findall(chunk), pa.string())
        addresses = pc.extract_regex(attributes, _ADDRESS)
        if addresses.null_count == len(addresses):  # they are optional for consecutive cells
            continue
        letters, digits = addresses.drop_null().flatten()
        encoded = letters.dictionary_encode()
        indices = [xl_cell_to_rowcol(f"{text}1")[1] for text in encoded.dictionary.to_pylist()]
        columns = np.array(indices)[encoded.indices.to_numpy()]
        rows = digits.cast(pa.int64()).to_numpy() - 1
        markup.include_values(len(rows), int(rows.max()) + 1, int(columns.max()) + 1)
        if len(percent_styles):
            styles = pc.extract_regex(attributes.filter(addresses.is_valid()), _STYLE).flatten()[0]
            is_percent = np.asarray(pc.is_in(styles, percent_styles))
            positions = zip(rows[is_percent].tolist(), columns[is_percent].tolist(), strict=True)
            markup.percent_cells.update(positions)
    return markup


def find_percent_styles(format_ids: Iterable[int], codes: Mapping[int, str]) -> set[int]:
    """Return the indices of the cell styles that display 0.12 as 12%.

    Each style has one of `format_ids`, and `codes` has the workbook's own number formats by id.
    """
    codes = {**dict.fromkeys(_BUILTIN_PERCENT_FORMATS, "%"), **codes}
    percent_ids = {key for key, code in codes.items() if "%" in _FORMAT_LITERAL.sub("", code)}
    return {index for index, format_id in enumerate(format_ids) if format_id in percent_ids}


def find_member(archive: zipfile.ZipFile, workbook: str, relationship_id: str) -> str:
    """Return the archive's member that the workbook part xl/`workbook` refers to."""
    relationships = _find_elements(archive, f"xl/_rels/{workbook}.rels", "*")
    target = {element.get("Id"): element for element in relationships}[relationship_id].attrib[
        "Target"
    ]
    target = target if target.startswith("xl/") else posixpath.join("/xl", target)
    members = {member.lower(): member for member in archive.namelist()}
    return members[posixpath.normpath(target).lstrip("/").lower()]


def _has_small_extent(archive: zipfile.ZipFile, path: str) -> bool:
    """Return whether the lengths of the cells' addresses show that the area is within the limit."""
    patterns = set(_DISTANT_ADDRESSES)
    for chunk in _iter_tag_chunks(archive.open(path)):
        text = pa.array([chunk], pa.binary())
        patterns = {p for p in patterns if not pc.match_substring_regex(text, p).true_count}
        if not patterns:
            return False
    return True


def _iter_tag_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield chunks of XML that split no tag."""
    remainder = b""
    while chunk := stream.read(_CHUNK_BYTES):
        complete, bracket, rest = (remainder + chunk).rpartition(b"<")
        remainder = bracket + rest
        yield complete


def _find_elements(archive: zipfile.ZipFile, member: str, path: str) -> list[ElementTree.Element]:
    if member not in archive.namelist():
        return []
    return ElementTree.fromstring(archive.read(member)).findall(path)


def _find_sheet_path(archive: zipfile.ZipFile, name: str) -> str:
    ids = {
        sheet.get("name"): value
        for sheet in _find_elements(archive, XLSX_WORKBOOK, "{*}sheets/*")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    return find_member(archive, "workbook.xml", ids[name])


def _read_percent_styles(archive: zipfile.ZipFile) -> list[str]:
    formats, styles = (
        [
            (int(e.get("numFmtId", 0)), e.get("formatCode", ""))
            for e in _find_elements(archive, "xl/styles.xml", path)
        ]
        for path in ("{*}numFmts/*", "{*}cellXfs/*")
    )
    return list(map(str, find_percent_styles((key for key, _ in styles), dict(formats))))


def _scan_ods_rows(element: ElementTree.Element, rows: range, markup: SheetMarkup) -> None:
    """Add a row element, which stands for the identical `rows`, to `markup`."""
    columns = range(0)
    for cell in element:
        columns = range(columns.stop, columns.stop + _get_ods_count(cell, "columns-repeated"))
        if (value_type := cell.get(_ODS_VALUE_TYPE)) is None:
            continue
        markup.include_values(len(rows) * len(columns), rows.stop, columns.stop)
        if value_type == "percentage":
            markup.percent_cells.update((row, column) for row in rows for column in columns)
        height, width = (_get_ods_count(cell, f"{axis}-spanned") for axis in ("rows", "columns"))
        if height * width > 1:
            last_cell = (rows.start + height - 1, columns.start + width - 1)
            markup.merged_ranges.append(((rows.start, columns.start), last_cell))


def _get_ods_count(element: ElementTree.Element, name: str) -> int:
    return int(element.get(f"{_ODS_TABLE}number-{name}", 1))
