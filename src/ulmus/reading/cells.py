"""Vectorised operations on a column of cells, in which null is a missing value."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.messages import Note

type Cells = pa.ChunkedArray

ESCAPED_FORMULA = re.compile(r"^'('*\s*[-=+@])")  # as `write_table` writes it to CSV

_N_HEAD_CELLS = 20
_N_TRIAL_CAST_CELLS = 100


class AmbiguousCellError(Exception):
    """Two parses of a column first differ at the index `row`. `reason` is for the user."""

    def __init__(self, row: int, reason: Note) -> None:
        self.row = row
        self.reason = reason


def match_cells(cells: Cells, pattern: str) -> Cells:
    """Return whether each cell matches `pattern` in full. Null stays null."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def count_matches(cells: Cells, pattern: str) -> int:
    return int(pc.sum(match_cells(cells, pattern), min_count=0).as_py())


def has_bytes(cells: Cells, pattern: str) -> bool:
    """Return whether `pattern` occurs in the column's character buffers, matched bytewise.

    This is a fast test that rules out a match in any cell. A match may span several cells.
    """
    for chunk in cells.chunks:
        _, offsets, data = chunk.buffers()
        if len(chunk) and data is not None:
            bounds = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
            joined = pa.Array.from_buffers(pa.binary(), 1, [None, pa.py_buffer(bounds), data])
            if pc.match_substring_regex(joined, pattern).true_count:
                return True
    return False


def count_valid(cells: Cells) -> int:
    return int(len(cells) - cells.null_count)


def find_first(mask: Cells) -> int:
    """Return the first index at which `mask` is true, or -1."""
    return int(pc.index(mask, True).as_py())


def get_head_texts(cells: Cells) -> list[str]:
    """Return the non-empty texts among the first few cells, stripped of whitespace."""
    return [text for cell in cells[:_N_HEAD_CELLS].to_pylist() if (text := cell.strip())]


def keep_where(mask: Cells, cells: Cells) -> Cells:
    """Return `cells`, with null wherever `mask` is not true."""
    return pc.if_else(mask, cells, pa.scalar(None, cells.type))


def mask_cells(cells: Cells, tokens: Iterable[str]) -> Cells:
    """Replace the cells that equal one of `tokens` by null."""
    is_token = pc.is_in(cells, pa.array(tokens, cells.type))
    return keep_where(pc.invert(is_token), cells) if pc.any(is_token).as_py() else cells


def replace_cells(cells: Cells, replacements: Mapping[str, str]) -> Cells:
    """Replace each cell that is a key of `replacements` by its value."""
    indices = pc.index_in(cells, pa.array(replacements.keys(), cells.type))
    return pc.coalesce(pc.take(pa.array(replacements.values(), cells.type), indices), cells)


def normalise_nfc(cells: Cells) -> Cells:
    """Convert to Unicode form NFC. Up to Arrow 24, `utf8_normalize` decomposes accents instead."""
    distinct = pc.unique(cells)
    texts = [text and unicodedata.normalize("NFC", text) for text in distinct.to_pylist()]
    return pc.take(pa.array(texts, cells.type), pc.index_in(cells, distinct))


def cast_if_possible(cells: Cells, target_type: pa.DataType) -> Cells | None:
    try:
        cells[:_N_TRIAL_CAST_CELLS].cast(target_type)  # a failing cast is slow, so try a few first
        return cells.cast(target_type)
    except pa.ArrowInvalid:
        return None


def select_parse(first: Cells, second: Cells, reason: Note, default: Cells | None = None) -> Cells:
    """Return whichever of two parses of a column has more valid cells.

    If they tie but differ, return `default`, or without one raise `AmbiguousCellError`.
    """
    if count_valid(first) != count_valid(second):
        return max(first, second, key=count_valid)
    if (row := find_first(pc.not_equal(first, second))) < 0:
        return first
    if default is None:
        raise AmbiguousCellError(row, reason)
    return default
