"""Locate the table in a file: find its header, name its columns, and drop non-data rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array
from ulmus.messages import describe_argument, format_names
from ulmus.reading.cells import Cells
from ulmus.reading.margins import find_margin_row
from ulmus.reading.options import FileOrigin
from ulmus.reading.totals import find_subtotals

MAX_COLUMNS = 100_000
MAX_QUOTED_LENGTH = 60  # characters of a cell or a name in a message
N_HEAD_RECORDS = 60  # the records from which the delimiter and the header are detected
# Ignored around a cell. A semicolon file that was saved again as CSV has cells of only commas.
PADDING = " \t\xa0,"

_MAX_LISTED_NAMES = 30
_MAX_FOOTER_ROWS = 30
_NUMBER = re.compile(r"\s*[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d{1,2})?\s*")
_DATE = re.compile(r"\s*(?:\d{4}[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d)[-\d/.:T Z+]*")
_VALUE = re.compile(r"[^\w]{0,3}\d")  # the start of a number or a date, in any notation
_MISSING = re.compile(r"\s*(?:n/?a|nan|null|none|inf|\?)\s*", re.IGNORECASE)
_UNIT = re.compile(r"^\s*(?:[-(\[°%$€£]|\w{1,3}/\w|(?:[mck]?[mg]|s|k?Wh?|EUR|USD|units?)\s*$)")
_TOTAL = re.compile(
    r"(?i)\s*((grand )?total[es]?|sum|summe|gesamt(summe|ergebnis)?|totaal|итого|合计|合計)\s*:?\s*"
)
_PERIOD = re.compile(rf"\s*(?:1[89]|20)\d\d(?:\D.*)?|{_DATE.pattern}|.*[A-Za-z].*\D(?:19|20)\d\d")
_TIME_LABEL = re.compile(r"(?i)\s*(?:date|time|period|year|quarter|month|week|day)s?\s*")
_METADATA_KEY = re.compile(
    r"(?i)\s*(?:(?:title|cdid|units?|source|series|frequency|release|description)\b.*|.*:\s*)"
)
_LEGEND_SYMBOL = re.compile(r"\s*(?:[^\w\s]{1,3}|[(\[]?(?:[a-zA-Z]{1,3}|\d\d?)[)\]]?)\s*")
_WORD = re.compile(r"[^\W\d]{3}")
_REMARK = re.compile(r"```|___|[#*]+ |©|(?i:sources?|notes?|quelle|copyright)\b.*[: ]|\(\d+ rows")


@dataclass(frozen=True)
class Record:
    """One row of a file, and the lines that it spans."""

    line: int
    last_line: int
    cells: list[str]

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    @cached_property
    def filled_indices(self) -> set[int]:
        return {index for index, cell in enumerate(self.cells) if cell.strip(PADDING)}

    @cached_property
    def numbers(self) -> list[float]:
        return [float(cell.replace(",", ".")) for cell in self.cells if _NUMBER.fullmatch(cell)]


class Header(NamedTuple):
    names: list[str]
    last_line: int  # the last line above the data rows
    n_used_columns: int  # up to the last column that has a value in the first rows


class Grid(NamedTuple):
    """Text cells under their column names, and the line on which each row starts."""

    cells: pa.Table
    line_numbers: Array


def normalise_name(name: str) -> str:
    """Strip a column name and convert it to form NFC, so that names that look equal are equal."""
    return unicodedata.normalize("NFC", name.strip())


def make_name_key(name: str) -> str:
    """Return a key that is equal for "Unit Price", "unit_price" and "UNITPRICE"."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def split_words(name: str) -> list[str]:
    """Return the lower-case words of "Order date", "order_date" or "OrderDate"."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def make_numbered_names(n_columns: int) -> list[str]:
    return [f"column_{index + 1}" for index in range(n_columns)]


def make_unique_names(raw_names: Sequence[str], origin: FileOrigin) -> dict[str, int]:
    """Return each column's index by its normalised name. Rename empty and duplicate names."""
    headers = list(map(normalise_name, raw_names))
    reserved = set(headers)
    indices: dict[str, int] = {}
    suffixes: dict[str, int] = {}
    for index, header in enumerate(headers):
        name = header or f"column_{index + 1}"
        while name in indices or (name != header and name in reserved):
            suffixes[header] = suffixes.get(header, 1) + 1
            name = f"{header or 'column'}_{suffixes[header]}"
        if header and name != header and suffixes[header] <= _MAX_LISTED_NAMES:
            template = "Column {number} repeats the name {old!r}; it is now {new!r}."
            origin.log_note("duplicate_name", template, number=index + 1, old=header, new=name)
        indices[name] = index
    return indices


def format_column_names(names: Iterable[str]) -> str:
    return format_names([name[:MAX_QUOTED_LENGTH] for name in names], _MAX_LISTED_NAMES)


def find_header(
    origin: FileOrigin, records: Iterable[Record], *, has_header: bool | None
) -> Header:
    """Find the header among the first non-empty `records`, skipping titles and a row of units."""
    head = list(islice((record for record in records if record.filled_indices), N_HEAD_RECORDS))
    if not head:
        raise origin.make_error("empty_file", "{file} is empty.")
    check_column_count(origin, max(len(record.cells) for record in head))
    if has_header is False:  # then only a record of one cell can be identified as a title
        first = next((record for record in head if len(record.cells) > 1), head[0])
    else:
        first = _select_header_record(head)
    if has_header is None and (metadata := _find_metadata(head[head.index(first) :])):
        template = "The data starts after {unit} {line}. Skipped the metadata above it."
        origin.log_note("metadata_skipped", template, unit=origin.unit, line=metadata[-1].last_line)
        names = _select_metadata_names(metadata)
        return Header(names, metadata[-1].last_line, len(names))
    if first is not head[0]:
        template = "The table starts on {unit} {line}. Skipped what is above it."
        origin.log_note("title_skipped", template, unit=origin.unit, line=first.line)
    body = [record for record in head if record.line > first.line]
    names = first.cells
    last_line = first.last_line
    if has_header is False and names[:1] != make_numbered_names(1):
        names = make_numbered_names(len(names))
        last_line = first.line - 1
    elif has_header is None and _is_data_row(first, body[0] if body else first):
        raise origin.make_error(
            "ambiguous_header",
            "{location} holds values where the column names belong. If there are no names, pass "
            "{@header=}; if these are the names, pass {with_header}.",
            line=first.line,
            header=False,
            with_header=describe_argument("header", True),
        )
    elif body and _is_label_row(second := body[0], first, body[1:6]):
        # The second row of labels holds either units or, below group labels, the column names.
        if first.filled_indices - second.filled_indices or any(map(_UNIT.search, second.cells)):
            template = "Skipped the units on {unit} {line}."
            origin.log_note("units_skipped", template, unit=origin.unit, line=second.line)
        else:
            template = "Read {unit} {line} as the header."
            origin.log_note("header_row", template, unit=origin.unit, line=second.line)
            names = second.cells
        last_line = second.last_line
    widths = [max(record.filled_indices) + 1 for record in body if len(record.cells) == len(names)]
    return Header(names, last_line, max(widths, default=0))


def check_column_count(origin: FileOrigin, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        template = (
            "{file} has {count:,} columns, and the limit is {limit:,}. "
            "If its rows and columns are swapped, transpose it."
        )
        raise origin.make_error("too_many_columns", template, count=n_columns, limit=MAX_COLUMNS)


def _select_header_record(head: list[Record]) -> Record:
    """Return the first record that labels all dense columns, else the first that fills most."""
    counts = Counter(index for record in head for index in record.filled_indices)
    dense = {index for index, count in counts.items() if 2 * count >= len(head)}
    for record in head:
        # Column 0 may hold row labels, which have no name.
        if record.filled_indices >= dense - {0} and not record.numbers:
            return record
        if 2 * len(record.numbers) >= len(dense):
            break
    return next((record for record in head if 2 * len(record.filled_indices) > len(dense)), head[0])


def _find_metadata(records: list[Record]) -> list[Record]:
    """Return the leading lines such as "Unit,%", if dated rows follow them."""
    is_dated = [bool(_PERIOD.fullmatch(record.cells[0])) for record in records]
    if True not in is_dated[2:] or not all(is_dated[(start := is_dated.index(True)) :][:3]):
        return []
    lines = records[1:start]  # below the presumed header
    n_keys = sum(bool(_METADATA_KEY.fullmatch(line.cells[0])) for line in lines)
    has_numbers = [any(map(_NUMBER.fullmatch, line.cells)) for line in (*lines, records[start])]
    is_prose = len(lines) > 1 and has_numbers.pop() and not any(has_numbers)
    return records[:start] if is_prose or (lines and 3 * n_keys >= len(lines)) else []


def _select_metadata_names(metadata: list[Record]) -> list[str]:
    """Return the line that names the time column, or else the first line's titles."""
    for record in reversed(metadata):
        if _TIME_LABEL.fullmatch(record.cells[0]) and not any(map(_VALUE.match, record.cells)):
            return record.cells
    key, *titles = metadata[0].cells
    return ["date" if not key.strip() or _METADATA_KEY.fullmatch(key) else key, *titles]


def _is_data_row(candidate: Record, next_record: Record) -> bool:
    """Return whether the candidate header holds numbers or dates that are implausible as names."""
    numbers = candidate.numbers
    pairs = [(candidate.cells[j], next_record.get_cell(j)) for j in candidate.filled_indices]
    if any(_VALUE.match(cell) and not _VALUE.match(name) for name, cell in pairs):
        return 2 * len(numbers) > len(pairs) and not _is_monotonic(numbers)
    if any(_DATE.fullmatch(name) and _DATE.fullmatch(cell) for name, cell in pairs):
        return True
    return bool(numbers) and not _is_name_sequence(numbers)


def _is_name_sequence(numbers: list[float]) -> bool:
    """Return whether the numbers can be column names: indices, years or, say, wavelengths."""
    is_consecutive = {after - before for before, after in pairwise(numbers)} == {1}
    is_year_range = all(1800 <= number <= 2100 for number in numbers)
    is_index = (is_consecutive or is_year_range) and all(map(float.is_integer, numbers))
    return _is_monotonic(numbers) and (is_index or len(numbers) > 4)  # 4 may be sorted by chance


def _is_monotonic(numbers: list[float]) -> bool:
    return sorted(set(numbers)) in (numbers, numbers[::-1])


def _is_label_row(record: Record, above: Record, below: list[Record]) -> bool:
    """Return whether `record` has only words, and only above columns of numbers or dates.

    A cell that repeats the one `above`, as a merged cell does, may be in any column.
    """
    indices = {j for j in record.filled_indices if record.cells[j] != above.get_cell(j)}
    return (
        len(below) > 1
        and bool(indices - {0})
        and not any(_VALUE.match(cell) or _MISSING.fullmatch(cell) for cell in record.cells)
        and all(_has_only_values([row.get_cell(j) for row in below]) for j in indices)
    )


def _has_only_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell.strip() and not _MISSING.fullmatch(cell)]
    return bool(present) and all(map(_VALUE.match, present))


def build_grid(header: Header, records: list[Record]) -> Grid:
    """Transpose `records` into columns, padded or truncated to the width of `header`."""
    width = len(header.names)
    columns = list(islice(zip_longest(*(record.cells for record in records), fillvalue=""), width))
    columns += [("",) * len(records)] * (width - len(columns))
    cells = pa.table([pa.array(column, pa.string()) for column in columns], names=header.names)
    return Grid(cells, np.array([record.line for record in records], dtype=int))


def check_row_lengths(
    origin: FileOrigin, header: Header, records: list[Record], *, is_last_block: bool
) -> list[Record]:
    """Reject rows whose cells may be misaligned. Return `records`, each footnote as one cell.

    A row may differ in length from the header only by cells that are empty in every row.
    """
    width = len(header.names)
    n_footnotes = _count_footnote_rows(records[-_MAX_FOOTER_ROWS:], width) if is_last_block else 0
    rows = records[: len(records) - n_footnotes]
    if ragged_rows := [row for row in rows if len(row.cells) != width and row.filled_indices]:
        used_widths = (max(row.filled_indices, default=0) + 1 for row in rows)
        min_length = min(width, max(header.n_used_columns, *used_widths))
        for row in ragged_rows:
            is_long = max(row.filled_indices) >= width
            if is_long or len(row.cells) < min_length:
                remedy = (
                    "Quote values that hold the delimiter" if is_long else "Complete or remove it"
                )
                raise origin.make_error(
                    "ragged_row",
                    "{location}: the header has {width} cells, and this row has {count}. {remedy}.",
                    line=row.line,
                    width=width,
                    count=len(row.cells),
                    remedy=remedy,
                )
    footnotes = records[len(rows) :]
    return rows + [replace(row, cells=[", ".join(filter(None, row.cells))]) for row in footnotes]


def drop_non_data_rows(origin: FileOrigin, grid: Grid, *, is_last_block: bool) -> tuple[Grid, int]:
    """Drop empty rows, repeated headers, subtotals and the footer. Also count the empty rows."""
    cells, line_numbers = grid
    first_cells = pc.utf8_trim(cells.column(0), PADDING)
    is_empty = _match_rows(cells, first_cells, [""] * cells.num_columns)
    is_data = ~is_empty
    # A data row can legitimately equal a header that is numeric or has a single column.
    is_distinctive = cells.num_columns > 1 and any(map(str.isalpha, "".join(cells.column_names)))
    is_header = is_data & _match_rows(cells, first_cells, cells.column_names)
    if is_distinctive and is_header.any():
        origin.log_note("repeated_header_skipped", "Skipped rows that repeat the column names.")
        is_data &= ~is_header
    for record in _find_footer(grid, is_data) if is_last_block else ():
        is_data[np.searchsorted(line_numbers, record.line)] = False
        label = record.cells[min(record.filled_indices)][:MAX_QUOTED_LENGTH]
        template = "Skipped {unit} {line}, a total or a footnote: {label!r}."
        origin.log_note("footer_skipped", template, unit=origin.unit, line=record.line, label=label)
    if is_last_block and (margin_row := find_margin_row(origin, cells, is_data)) is not None:
        is_data[margin_row] = False
    is_data &= ~find_subtotals(origin, cells, is_data)
    if not is_data.all():
        grid = Grid(cells.filter(is_data), line_numbers[is_data])
    return grid, int(np.count_nonzero(is_empty))


def match_trimmed(column: Cells, text: str) -> Array:
    """Return whether each cell equals `text`, ignoring padding."""
    return np.asarray(pc.equal(pc.utf8_trim(column, PADDING), text.strip(PADDING)), dtype=bool)


def _match_rows(cells: pa.Table, first_cells: Cells, texts: list[str]) -> Array:
    """Return whether each row equals `texts`. `first_cells` is the first column, trimmed."""
    is_equal = np.array(pc.equal(first_cells, texts[0].strip(PADDING)), dtype=bool)
    for index, text in enumerate(texts[1:], 1):
        if not is_equal.any():
            break
        is_equal &= match_trimmed(cells.column(index), text)
    return is_equal


def _find_footer(grid: Grid, is_data: Array) -> list[Record]:
    """Return the trailing footnotes, and a row of totals above them."""
    stop = np.flatnonzero(is_data).max(initial=-1) + 1
    start = max(stop - _MAX_FOOTER_ROWS, 0)
    columns = [column[start:stop].to_pylist() for column in grid.cells.columns]
    rows = zip(grid.line_numbers[start:stop], *columns, strict=True)
    tail = [Record(line, line, cells) for line, *cells in rows]
    n_table_rows = len(tail) - _count_footnote_rows(tail, len(columns))
    footnotes = [record for record in tail[n_table_rows:] if record.filled_indices]
    last_row = next((row for row in reversed(tail[:n_table_rows]) if row.filled_indices), None)
    return [last_row, *footnotes] if last_row and _is_total(last_row, grid.cells) else footnotes


def _count_footnote_rows(tail: list[Record], width: int) -> int:
    """Count the trailing rows of prose that follow an empty row or start with a remark marker.

    They may include a legend, with rows such as "p,provisional" below a heading.
    """
    n_footnotes = 0
    needs_heading = False
    for n_rows, record in enumerate(reversed(tail if width > 1 else []), 1):
        filled = record.filled_indices
        text = record.get_cell(0)
        # A sentence is split at its commas, but rarely into exactly `width` cells.
        is_prose = filled == {0} or (len(record.cells) != width and not record.numbers)
        if not filled and needs_heading:
            break
        if not filled or (is_prose and _REMARK.match(text)):
            n_footnotes = n_rows
            needs_heading = False
        elif is_prose and _WORD.search(text):
            needs_heading = False
        elif filled == {0, 1} and _LEGEND_SYMBOL.fullmatch(text) and _WORD.search(record.cells[1]):
            needs_heading = any(map(str.isalnum, text))  # otherwise it could be a row of data
        else:
            break
    return n_footnotes


def _is_total(record: Record, cells: pa.Table) -> bool:
    """Return whether `record` has a label such as "Total". A recurring label is a category."""
    # Beside other words "total" may be a value, so then only the first cell can be the label.
    is_only_text = len(record.numbers) == len(record.filled_indices) - 1
    return any(
        _TOTAL.fullmatch(label := record.cells[index])
        and np.count_nonzero(match_trimmed(cells.column(index), label)) == 1
        for index in (record.filled_indices if is_only_text else [min(record.filled_indices)])
    )
