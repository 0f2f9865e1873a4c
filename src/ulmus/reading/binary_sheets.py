"""Scan the binary workbook formats, .xls and .xlsb, as `sheet_markup` scans the XML ones."""

import io
import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress

from ulmus.reading.sheet_markup import SheetMarkup, find_member, find_percent_styles

XLSB_WORKBOOK = "xl/workbook.bin"

_XLSB_STYLES = "xl/styles.bin"
# Record types of the specification MS-XLSB.
_ROW_HEADER = 0
_FILLED_CELLS = range(2, 12)
_NUMBER_FORMAT = 44
_STYLE = 47
_SHEET = 156
_BEGIN_CELL_STYLES = 617
_STYLE_INDEX_MASK = 2**24 - 1


def scan_xls_sheet(data: bytes, name: str) -> SheetMarkup:
    """Return a sheet's percentage cells. The format limits its area to what fits in memory."""
    import xlrd

    markup = SheetMarkup()
    # xlrd raises many types, and rejects some files that calamine reads. These have plain numbers.
    with suppress(Exception):
        options = {"formatting_info": True, "on_demand": True, "ragged_rows": True}
        book = xlrd.open_workbook(file_contents=data, logfile=io.StringIO(), **options)
        codes = {key: each.format_str or "" for key, each in book.format_map.items()}
        styles = find_percent_styles((style.format_key for style in book.xf_list), codes)
        for row, cells in enumerate(book.sheet_by_name(name).get_rows() if styles else ()):
            columns = (column for column, cell in enumerate(cells) if cell.xf_index in styles)
            markup.percent_cells.update((row, column) for column in columns)
    return markup


def scan_xlsb_sheet(archive: zipfile.ZipFile, name: str) -> SheetMarkup:
    """Return the markup of a sheet, without its merged ranges."""
    relationship_ids = {}
    for kind, body in _iter_records(archive.read(XLSB_WORKBOOK)):
        if kind == _SHEET:
            relationship_id, offset = _unpack_text(body, 8)
            relationship_ids[_unpack_text(body, offset)[0]] = relationship_id
    path = find_member(archive, "workbook.bin", relationship_ids[name])
    styles = _read_percent_styles(archive)
    markup = SheetMarkup()
    row = 0
    for kind, body in _iter_records(archive.read(path)):
        if kind == _ROW_HEADER:
            (row,) = struct.unpack_from("<I", body)
        elif kind in _FILLED_CELLS:
            column, style = struct.unpack_from("<II", body)
            markup.include_values(1, row + 1, column + 1)
            if style & _STYLE_INDEX_MASK in styles:
                markup.percent_cells.add((row, column))
    return markup


def _read_percent_styles(archive: zipfile.ZipFile) -> set[int]:
    data = archive.read(_XLSB_STYLES) if _XLSB_STYLES in archive.namelist() else b""
    codes = {}
    format_ids: list[int] = []
    for kind, body in _iter_records(data):
        if kind == _NUMBER_FORMAT:
            codes[struct.unpack_from("<H", body)[0]] = _unpack_text(body, 2)[0]
        elif kind == _BEGIN_CELL_STYLES:  # the named styles come first, and cells do not index them
            format_ids.clear()
        elif kind == _STYLE:
            format_ids.append(struct.unpack_from("<H", body, 2)[0])
    return find_percent_styles(format_ids, codes)


def _iter_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each record."""
    offset = 0
    while offset < len(data):
        kind, offset = _unpack_varint(data, offset)
        size, offset = _unpack_varint(data, offset)
        yield kind, data[offset : offset + size]
        offset += size


def _unpack_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return a little-endian integer of up to four 7-bit groups, and the offset after it."""
    value = 0
    for shift in range(0, 28, 7):
        value |= (data[offset] & 0x7F) << shift
        offset += 1
        if data[offset - 1] < 0x80:
            break
    return value, offset


def _unpack_text(body: bytes, offset: int) -> tuple[str, int]:
    """Return a length-prefixed UTF-16 string, and the offset after it."""
    end = offset + 4 + 2 * struct.unpack_from("<I", body, offset)[0]
    return body[offset + 4 : end].decode("utf-16-le", "replace"), end
