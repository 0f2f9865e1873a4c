"""Decode a CSV file and split it into cells, in blocks of complete lines."""

import codecs
import csv
import inspect
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.messages import describe_argument
from ulmus.reading import layout
from ulmus.reading.cells import ESCAPED_FORMULA
from ulmus.reading.layout import Grid, Header, Record
from ulmus.reading.options import Conventions, FileOrigin, check_encoding
from ulmus.reading.raw_table import RawTable

_DELIMITERS = ",;\t|"
_MAX_LINE_BYTES = 2**26
_N_SAMPLE_CHARACTERS = 2**13
_LINE_END = re.compile(rb"\r\n?|\n|\Z")
_DOS_END_OF_FILE = b"\x1a"

_ESCAPE_BYTES = re.compile(rb"'\s*[-=+@]")

_BYTE_ORDER_MARKS = {  # UTF-32 is first, as its little-endian mark starts with that of UTF-16
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
# Code pages are not detected, as that is unreliable: "£5" is classified as Serbian.
_DEFAULT_CODE_PAGE = "cp1252"
_WIDE_ENCODINGS = ("utf-16", "utf-32")
_STATEFUL_ENCODINGS = ("utf-7", "iso2022", "hz")  # an ASCII sequence switches the character set
_ENCODING_EXAMPLE = describe_argument("encoding", "cp1251")


@dataclass(frozen=True)
class _Block:
    """Complete lines of a file, as UTF-8."""

    origin: FileOrigin
    data: bytes
    first_line: int
    delimiter: str
    is_last: bool

    def iter_records(self) -> Iterator[Record]:
        """Yield the records, except a final one whose quoted cell continues in the next block."""
        lines = (line for line in _open_text(self.data))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = self.first_line
        try:
            for cells in reader:
                yield Record(line, self.first_line + reader.line_num - 1, cells)
                line = self.first_line + reader.line_num
        except csv.Error as error:
            # The only error that the reader raises after exhausting `lines` is an open quote.
            if self.is_last or inspect.getgeneratorstate(lines) != inspect.GEN_CLOSED:
                raise self.origin.make_error(
                    "unclosed_quote",
                    "{location}: a quote opens here and does not close at the end of its cell, "
                    "or a cell has over {limit:,} characters. Close the quote, and write a quote "
                    'inside a cell as "".',
                    line=line,
                    limit=csv.field_size_limit(),
                ) from error

    def drop_lines_through(self, line: int) -> _Block:
        if line < self.first_line:
            return self
        end = next(islice(_LINE_END.finditer(self.data), line - self.first_line, None)).end()
        return replace(self, data=self.data[end:], first_line=line + 1)


def split_delimited(
    origin: FileOrigin, stream: io.BufferedReader, conventions: Conventions, block_bytes: int
) -> Iterator[RawTable]:
    """Yield a table for each block of about `block_bytes`."""
    header = None
    n_empty_rows = 0
    remainder = _Block(origin, b"", first_line=1, delimiter=",", is_last=False)
    for data, is_last in _iter_line_blocks(origin, stream, conventions, block_bytes):
        block = replace(remainder, data=remainder.data + data, is_last=is_last)
        if header is None:
            block = replace(block, delimiter=_sniff_delimiter(origin, block.data))
            header = layout.find_header(origin, block.iter_records(), has_header=conventions.header)
            header = header._replace(names=[ESCAPED_FORMULA.sub(r"\1", n) for n in header.names])
            block = block.drop_lines_through(header.last_line)
        grid, remainder = _split_with_arrow(block, header) or _split_with_csv(block, header)
        if b"'" in block.data and _ESCAPE_BYTES.search(block.data):
            grid = _unescape_formulas(grid)
        grid, n_dropped = layout.drop_non_data_rows(origin, grid, is_last_block=is_last)
        n_empty_rows += n_dropped
        yield RawTable(origin, grid.cells, grid.line_numbers, conventions, block.delimiter)
    if header is None:
        raise origin.make_error("empty_file", "{file} is empty.")
    if n_empty_rows:
        origin.log_note("empty_rows_skipped", "Skipped empty rows: {count:,}.", count=n_empty_rows)


def _iter_line_blocks(
    origin: FileOrigin, stream: io.BufferedReader, conventions: Conventions, block_bytes: int
) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks of complete lines in UTF-8, each with whether it is the last."""
    partial_line = b""
    chunk = b""
    n_lines = 0  # before `chunk`
    try:
        for decoded in _convert_to_utf8(origin, _iter_chunks(stream, block_bytes), conventions):
            n_lines += chunk.count(b"\n")
            chunk = decoded.replace(b"\0", b"")  # fixed-width exports pad with NUL
            if not stream.peek(1):  # `_iter_chunks` reaches the end only with its last chunk
                yield partial_line + chunk.removesuffix(_DOS_END_OF_FILE), True
            # Ignore a final CR, which may be the first half of a CRLF.
            elif end := chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1:
                yield b"".join([partial_line, memoryview(chunk)[:end]]), False
                partial_line = chunk[end:]
            elif len(partial_line := partial_line + chunk) > _MAX_LINE_BYTES:
                template = "{file} has a line of over {limit} MB. Check that it is a CSV file."
                raise origin.make_error("line_too_long", template, limit=_MAX_LINE_BYTES >> 20)
    except UnicodeDecodeError as error:
        raise origin.make_error(
            "invalid_encoding",
            "{location} cannot be decoded. Save the whole file as UTF-8, or pass its encoding, "
            "as in {example}.",
            line=n_lines + chunk.count(b"\n") + error.object.count(b"\n", 0, error.start) + 1,
            example=_ENCODING_EXAMPLE,
        ) from error


def _iter_chunks(stream: io.BufferedReader, n_bytes: int) -> Iterator[bytes]:
    """Yield chunks of about `n_bytes`. The last two are joined, so that no footer is split."""

    def read_chunk() -> bytes:
        """Read up to a character boundary, as a truncated character is not valid Unicode."""
        pieces = [stream.read(n_bytes + -n_bytes % 4)]  # code units have 1, 2 or 4 bytes
        while pieces[-1][-1:] >= b"\x80" and len(pieces) < 1000:
            pieces.append(stream.read(4))
        return b"".join(pieces)

    chunk = read_chunk()
    while (next_chunk := read_chunk()) and stream.peek(1):
        yield chunk
        chunk = next_chunk
    yield chunk + next_chunk


def _convert_to_utf8(
    origin: FileOrigin, chunks: Iterator[bytes], conventions: Conventions
) -> Iterator[bytes]:
    """Pass ASCII chunks through, and decode the stream from the first other chunk onwards."""
    chunks = chain([first_chunk := next(chunks)], chunks)
    encoding = conventions.encoding and check_encoding(conventions.encoding)
    is_stored = bool(conventions.habits) and not conventions.is_encoding_explicit
    if encoding and encoding.startswith(_WIDE_ENCODINGS) and is_stored and b"\0" not in first_chunk:
        encoding = None  # a delimiter or a line end would contain NUL
    if not encoding or _is_ascii_superset(encoding):
        for chunk in chunks:
            if not chunk.isascii():
                encoding = _select_encoding(origin, chunk, encoding, is_stored=is_stored)
                chunks = chain([chunk], chunks)
                break
            yield chunk
    elif is_stored and not first_chunk.isascii():
        encoding = _select_encoding(origin, first_chunk, encoding, is_stored=True)
    for text in codecs.iterdecode(chunks, encoding or "ascii"):
        yield text.encode().removeprefix(codecs.BOM_UTF8)


def _is_ascii_superset(encoding: str) -> bool:
    """Return whether bytes below 128 always stand for their ASCII characters."""
    is_stateful = encoding.startswith(_STATEFUL_ENCODINGS)
    return not is_stateful and b"a,1\n".decode(encoding, "replace") == "a,1\n"


def _select_encoding(
    origin: FileOrigin, sample: bytes, encoding: str | None, *, is_stored: bool
) -> str:
    """Return the explicit encoding, else Unicode if `sample` is valid as such, else a code page."""
    detected = _detect_unicode(sample)
    # Detected Unicode overrides a model's stored encoding, which is that of its training file.
    if detected and (not encoding or is_stored):
        return detected
    if not encoding:
        template = "Read {file} as cp1252. If letters look wrong, pass its encoding, as in {hint}."
        origin.log_note("encoding_assumed", template, file=origin.name, hint=_ENCODING_EXAMPLE)
    elif detected and not encoding.startswith("utf"):
        template = "{file} is valid Unicode. If letters look wrong, omit {@encoding=}."
        origin.log_note("unicode_overridden", template, file=origin.name, encoding=encoding)
    return encoding or _DEFAULT_CODE_PAGE


def _detect_unicode(sample: bytes) -> str | None:
    """Return the encoding that a BOM declares, else "utf-8" if `sample` is valid as such."""
    from charset_normalizer import from_bytes

    # The BOM alone decides, as `sample` may end inside a surrogate pair.
    for encoding, marks in _BYTE_ORDER_MARKS.items():
        if sample.startswith(marks):
            return encoding
    matches = from_bytes(sample, cp_isolation=["utf_8"], preemptive_behaviour=False)
    return "utf-8" if matches else None


def _unescape_formulas(grid: Grid) -> Grid:
    """Remove the apostrophe that `write_table` puts before text that resembles a formula."""
    pattern = ESCAPED_FORMULA.pattern
    columns = [pc.replace_substring_regex(cells, pattern, r"\1") for cells in grid.cells.columns]
    return grid._replace(cells=pa.table(columns, names=grid.cells.column_names))


def _open_text(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _sniff_delimiter(origin: FileOrigin, data: bytes) -> str:
    lines = islice((line for line in _open_text(data) if line.strip()), layout.N_HEAD_RECORDS)
    sample = "".join(lines)[:_N_SAMPLE_CHARACTERS]
    if set(sample).intersection(_DELIMITERS) <= {","}:
        return ","
    import clevercsv

    # These are never quote or escape characters here, and would only cause ties between dialects.
    sample = sample.translate(str.maketrans("'~\\", "xxx"))
    if (dialect := clevercsv.Sniffer().sniff(sample, delimiters=_DELIMITERS)) is None:
        template = "Cannot detect the delimiter of {file}. Save it with commas, semicolons or tabs."
        raise origin.make_error("unknown_delimiter", template)
    return dialect.delimiter or ","  # a single column has no delimiter


def _split_with_arrow(block: _Block, header: Header) -> tuple[Grid, _Block] | None:
    """Return the cells and an empty remainder, or None unless each line is one complete row."""
    from pyarrow import csv as arrow_csv

    has_quotes = b'"' in block.data
    if has_quotes and f'{block.delimiter} "'.encode() in block.data:  # Arrow would keep the quotes
        return None
    names = [str(index) for index in range(len(header.names))]
    column_types = dict.fromkeys(names, pa.string())
    try:
        cells = arrow_csv.read_csv(
            pa.BufferReader(block.data),
            # Each Arrow block has a fixed cost per column, so wide tables need larger blocks.
            arrow_csv.ReadOptions(column_names=names, block_size=max(2**21, 2**12 * len(names))),
            arrow_csv.ParseOptions(delimiter=block.delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=column_types),
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes and not _has_closed_quotes(block.data, len(cells)):
        return None
    grid = Grid(cells.rename_columns(header.names), block.first_line + np.arange(len(cells)))
    return grid, replace(block, data=b"", first_line=block.first_line + len(cells))


def _has_closed_quotes(data: bytes, n_rows: int) -> bool:
    """Return whether each line closes its quotes. Arrow silently joins the lines that do not."""
    n_lines = data.count(b"\n") + (not data.endswith(b"\n"))
    last_line_start = data.rfind(b"\n", 0, -1) + 1
    return n_lines == n_rows and data.count(b'"', last_line_start) % 2 == 0


def _split_with_csv(block: _Block, header: Header) -> tuple[Grid, _Block]:
    """Return the cells and the unparsed remainder. Slower, but allows ragged and multiline rows."""
    records = list(block.iter_records())
    records = layout.check_row_lengths(block.origin, header, records, is_last_block=block.is_last)
    remainder = block.drop_lines_through(records[-1].last_line) if records else block
    return layout.build_grid(header, records), remainder
