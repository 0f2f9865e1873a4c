"""Find the subtotal rows of a report. A label such as "North Total" needs support from the data."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array
from ulmus.reading.cells import Cells, count_matches, count_valid, get_head_texts, has_bytes
from ulmus.reading.numbers import parse_numbers
from ulmus.reading.options import FileOrigin

MARGIN_LABEL = "All|ALL|all"  # a total only without other words, and if the values confirm it

_TOTAL_WORD = (
    r"(?:grand |sub[- ]?|sous-)?total[es]?|(?:sub)?totaal|sum|(?:zwischen|gesamt)?summe"
    r"|(?:teil|gesamt)?ergebnis|(?:ins)?gesamt|итого|合计|合計|小计|小計"
)
_LABEL = re.compile(
    rf"(?i)(?:(?P<before>.+?)[\s-]+)??(?P<word>{_TOTAL_WORD})(?:[\s:-]+(?:for |of )?(?P<after>.*))?"
)
_MARGIN = re.compile(rf"(?P<before>)(?P<word>{MARGIN_LABEL})(?P<after>)")
_STEMS = "(?i:tota|sum|gesamt|ergebnis)|того|ТОГО|计|計"  # a fast filter for `_LABEL`
_EXPLICIT_WORD = re.compile(r"(?i)grand|sub|sous|zwischen|teil|小")
_NUMBER_OR_DATE = re.compile(r"[-+\d.,:/eET ]*|NA|N/A|NaN|nan|null")
PERIOD_PATTERN = r"\s*(?:(?:19|20)\d\d(?:\D.*)?|.*\D(?:19|20)\d\d|\d\d?[-/.]\d\d?[-/.]\d\d.*)\s*"
_MAX_CHECKED_LABELS = 50
SUM_TOLERANCE = 0.005  # relative, for totals of rounded values


def find_subtotals(origin: FileOrigin, cells: pa.Table, is_data: Array) -> Array:
    """Return the mask of the subtotal rows among `is_data`.

    The labels of one form in one column are decided together, by majority. This covers totals of
    totals, and groups that start in an earlier batch.
    """
    is_subtotal = np.zeros(len(cells), dtype=bool)
    groups = sorted(_find_labels(cells, is_data), key=lambda group: -len(group[1]))
    is_labelled = is_subtotal.copy()
    for _, labels in groups:
        is_labelled[list(labels)] = True
    for index, labels in groups:
        rows = np.array(list(labels))
        checked = rows[:_MAX_CHECKED_LABELS]
        is_supported = np.array([_is_summary_row(cells, index, r, labels[r]) for r in checked])
        first = labels[rows[0]]
        is_supported &= first.re is not _MARGIN  # "All" needs sums, not only empty cells
        # One "Total Recall" can equal a sum by chance.
        if len(rows) > 1 or first.string == first["word"] or _EXPLICIT_WORD.match(first["word"]):
            stop = rows[_MAX_CHECKED_LABELS] if len(rows) > _MAX_CHECKED_LABELS else len(cells)
            addend_masks = [(is_data & ~mask)[:stop] for mask in (is_labelled, is_subtotal)]
            is_supported |= _match_sums(cells[:stop], checked, addend_masks)
        if 2 * is_supported.sum() <= len(checked):
            continue
        details = {"label": first.string, "column": cells.column_names[index]}
        if _is_total_series(cells, checked, first):
            template = "Kept the dated rows {label!r} in {column!r}, which sum other rows."
            origin.log_note("totals_kept", template, **details)
        else:
            template = "Skipped subtotal rows such as {label!r} in {column!r}: {count:,}."
            origin.log_note("subtotals_skipped", template, count=len(rows), **details)
            is_subtotal[rows] = True
    if len(rows := _find_unlabelled_sums(cells, is_data & ~is_subtotal)):
        template = "Skipped rows without a label that sum the adjacent rows: {count:,}."
        origin.log_note("subtotals_skipped", template, count=len(rows))
        is_subtotal[rows] = True
    return is_subtotal


def _find_unlabelled_sums(cells: pa.Table, is_data: Array) -> Array:
    """Return the rows that have only numbers, under a column of labels, if nearly all are sums."""
    rows = np.zeros(0, int)
    if all(map(_NUMBER_OR_DATE.fullmatch, get_head_texts(cells.column(0)))):
        return rows
    rows = np.flatnonzero(is_data & np.asarray(pc.equal(cells.column(0), "")))
    for column in cells.columns[1:] if len(rows) > 1 else ():
        if not all(map(_NUMBER_OR_DATE.fullmatch, get_head_texts(column))):
            rows = rows[~np.asarray(pc.match_substring_regex(column.take(rows), r"\pL"))]
    if len(rows) < 2:  # one row can equal a sum by chance
        return rows[:0]
    stop = rows[_MAX_CHECKED_LABELS] if len(rows) > _MAX_CHECKED_LABELS else len(cells)
    is_sum = _match_sums(cells[:stop], rows[:_MAX_CHECKED_LABELS], [is_data[:stop]])
    # The first and the last may be sums of other batches, or a grand total.
    return rows if is_sum.sum() >= max(0.9 * len(is_sum) - 1, 2) else rows[:0]


def _find_labels(cells: pa.Table, is_data: Array) -> Iterator[tuple[int, dict[int, re.Match[str]]]]:
    """Yield a column's index and its labels by row, per form: Total, X Total, Total X, All."""
    match_label = cache(lambda text: _LABEL.fullmatch(text) or _MARGIN.fullmatch(text))
    for index, column in enumerate(cells.columns if cells.num_columns > 1 else ()):
        if not _may_hold_labels(column, index):
            continue
        is_candidate = pc.match_substring_regex(column, rf"{_STEMS}|^\s*(?:{MARGIN_LABEL})\s*$")
        rows = np.flatnonzero(is_data & np.asarray(is_candidate))
        groups: dict[tuple[bool, ...], dict[int, re.Match[str]]] = defaultdict(dict)
        for row, text in zip(rows.tolist(), column.take(rows).to_pylist(), strict=True):
            if label := match_label(text.strip()):
                form = bool(label["before"]), bool(label["after"]), label.re is _MARGIN
                groups[form][row] = label
        yield from ((index, labels) for labels in groups.values())


def _may_hold_labels(column: Cells, index: int) -> bool:
    """Rule out most columns cheaply. In a numeric column, a missed label raises an error later."""
    if (texts := get_head_texts(column)) and all(map(_NUMBER_OR_DATE.fullmatch, texts)):
        # The first column may have labels such as "2024 Total". Each has a letter after "e".
        buffers = (chunk.buffers()[2] for chunk in column.chunks if index == 0)
        if all(np.frombuffer(data, np.uint8).max(initial=0) <= ord("e") for data in buffers):
            return False
    return has_bytes(column, f"{_STEMS}|{MARGIN_LABEL}")


def _is_summary_row(cells: pa.Table, index: int, row: int, label: re.Match[str]) -> bool:
    """Return whether a row omits details of the row above, and its label names no other group."""
    if row == 0:
        return False
    above, current = (
        [column[i].as_py().strip() for column in cells.columns] for i in (row - 1, row)
    )
    has_omission = any(before and not cell for before, cell in zip(above, current, strict=True))
    return has_omission and (label["before"] or label["after"] or above[index]) == above[index]


def _match_sums(cells: pa.Table, rows: Array, addend_masks: list[Array]) -> Array:
    """Return whether half the numbers of each of `rows` are sums of the rows above or below it.

    The addends extend to the adjacent one of `rows`, and are those of any of `addend_masks`.
    """
    bounds = np.r_[0, rows, len(cells)]
    n_numbers = np.zeros(len(rows))
    n_matches = np.zeros(len(rows))
    has_several_addends = False
    for column in cells.columns:
        if not count_valid(_parse_column(column.take(rows))):
            continue
        values = np.nan_to_num(_parse_column(column).to_numpy())
        totals = values[rows]
        is_match = np.zeros(len(rows), dtype=bool)
        for mask in addend_masks:
            addends = np.where(mask, values, 0)
            addends[rows] = 0
            sums, counts = (np.diff(np.r_[0, x.cumsum()][bounds]) for x in (addends, addends != 0))
            for side in (slice(None, -1), slice(1, None)):
                is_sum = (totals != 0) & np.isclose(sums[side], totals, SUM_TOLERANCE)
                has_several_addends |= bool((is_sum & (counts[side] > 1)).any())
                is_match |= is_sum
        n_numbers += totals != 0
        n_matches += is_match
    return np.asarray(has_several_addends & (n_matches > 0) & (2 * n_matches >= n_numbers))


def _parse_column(column: Cells) -> Cells:
    return parse_numbers(pc.utf8_trim_whitespace(column), ".")


def _is_total_series(cells: pa.Table, rows: Array, label: re.Match[str]) -> bool:
    """Return whether "Total" is one of the series of a long table, with a date in each row."""
    min_rows = 1 if label.re is _MARGIN else 2  # a later file may have a single date
    if len(rows) < min_rows or label.string != label["word"] or _EXPLICIT_WORD.match(label["word"]):
        return False
    # Unlike a sum that resembles a year, a date recurs in the rows of the other series.
    return any(
        count_matches(dates := column.take(rows), PERIOD_PATTERN) == len(rows)
        and len(pc.unique(dates)) == len(rows)
        and pc.sum(pc.is_in(column, dates)).as_py() >= 2 * len(rows)
        for column in cells.columns
    )
