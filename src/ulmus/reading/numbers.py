"""Parse localised numbers: 1234.5, 1,234.5, 1.234,5, 1 234,5, $12, 12 %, (12)."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array
from ulmus.messages import Note, describe_argument
from ulmus.reading.cells import (
    Cells,
    cast_if_possible,
    count_matches,
    keep_where,
    match_cells,
    select_parse,
)

SYMBOL = r"(?:[A-Z]{0,2}\p{Sc}|%|USD|EUR|GBP|CHF|kr|zł|Kč)"

_SPACES_AND_APOSTROPHES = " '\u2019\xa0\u202f"
# The pattern of the thousands separator, by decimal mark.
_THOUSANDS = {".": f"[,{_SPACES_AND_APOSTROPHES}]", ",": f"[.{_SPACES_AND_APOSTROPHES}]"}
_DURATION = r"(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
_DIGIT_CODE = r"0\d+|-?\d{16,}"  # a leading zero, or more than the 15 digits that float64 holds
_MAX_EXACT_INTEGER = 2**53
_N_SAMPLE_CELLS = 20_000
_AMBIGUOUS_DECIMAL = Note(
    "ambiguous_decimal",
    "could have a decimal or a thousands separator. Pass {point} or {comma}.",
    point=describe_argument("decimal", "."),
    comma=describe_argument("decimal", ","),
)

_NINES_CODE = re.compile(r"-?99+(?:\.9+)?")
_NEGATIVE_CODE = re.compile(r"-[1-9]00+|-32768|-32767")
_MIN_DISTINCT_VALUES = 10  # with fewer, no value can be identified as a missing-value code


def parse_numbers(cells: Cells, decimal_mark: str | None) -> Cells:
    """Return float64 values, with null where a cell is not a finite number.

    The decimal mark that parses more cells is used. In a tie, as for 1,234, `decimal_mark` is.
    Units are removed without comparing them: see `units.detect_unit`.
    """
    values = cast_if_possible(cells, pa.float64()) if decimal_mark == "." else None
    if values is None:
        digits = _normalise_symbols(cells)
        parses = {mark: _parse_with_mark(digits, mark) for mark in _THOUSANDS}
        default = parses.get(decimal_mark or "")
        values = select_parse(parses["."], parses[","], _AMBIGUOUS_DECIMAL, default)
        if values.null_count > cells.null_count and count_matches(cells, _DURATION):
            values = pc.coalesce(values, _parse_hours(cells))
    is_finite = pc.is_finite(values)
    return values if pc.all(is_finite).as_py() else keep_where(is_finite, values)


def parse_unformatted_numbers(cells: Cells) -> Cells | None:
    """Return float64 values if every non-empty cell casts to a finite number: the fast path."""
    if not pc.min(lengths := pc.binary_length(cells)).as_py():
        cells = keep_where(pc.greater(lengths, 0), cells)
    values = cast_if_possible(cells, pa.float64())
    return values if values is not None and pc.all(pc.is_finite(values)).as_py() else None


def detect_decimal_mark(
    columns: Sequence[Cells], delimiter: str, default: str | None
) -> str | None:
    """Return the decimal mark of the first rows, else `default`. None means that it is unknown."""
    n_rows = max(_N_SAMPLE_CELLS // len(columns), 10)
    chunks = [chunk for column in columns for chunk in column[:n_rows].chunks]
    sample = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string()).combine_chunks())
    sample = pc.replace_substring_regex(sample, rf"\s*{SYMBOL}\s*", "")
    fits_point, fits_comma = (match_cells(sample, _build_number_pattern(mark)) for mark in ".,")
    n_point_only = pc.sum(pc.and_not(fits_point, fits_comma), min_count=0).as_py()
    n_comma_only = pc.sum(pc.and_not(fits_comma, fits_point), min_count=0).as_py()
    if n_point_only != n_comma_only:
        return "." if n_point_only > n_comma_only else ","
    if default:
        return default
    # A semicolon delimiter suggests a locale in which 1.234 can mean 1234.
    return None if delimiter == ";" or count_matches(sample, r"-?\d+,\d{3}") else "."


def mask_numbers(values: Cells, tokens: Iterable[str]) -> Cells:
    """Replace the values that equal a token numerically by null, so "-200" also masks -200,0."""
    if not tokens or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return values
    codes = parse_numbers(pa.chunked_array([tokens], pa.string()), ".").drop_null()
    if pa.types.is_floating(values.type):
        codes = codes.cast(values.type).cast(pa.float64())  # round -999.9 as a float32 column does
    return keep_where(pc.invert(pc.is_in(values.cast(pa.float64(), safe=False), codes)), values)


def has_digit_codes(cells: Cells, values: Cells) -> bool:
    """Return whether `cells` hold postcodes or long ids, which lose digits as numeric `values`."""
    if not is_integral(values):
        return False
    is_candidate = pc.or_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 15))
    return count_matches(cells.filter(is_candidate), _DIGIT_CODE) > 0


def has_long_integers(values: Cells) -> bool:
    """Return whether integers or decimals are all integral, and too long to be exact as float64."""
    minimum, maximum = pc.min_max(values).as_py().values()
    if maximum is None or max(-minimum, maximum) <= _MAX_EXACT_INTEGER:
        return False
    return cast_if_possible(values, pa.decimal256(76, 0)) is not None


def is_integral(values: Cells) -> bool:
    if any(value % 1 for value in values[:10].to_pylist() if value):  # early exit for most floats
        return False
    return bool(pc.all(pc.equal(pc.floor(values), values)).as_py())


def find_missing_value_code(values: Array) -> str | None:
    """Return the minimum or maximum if it is an isolated sentinel such as -200 or 9999."""
    values = values[np.isfinite(values)]
    for code in (values.min(), values.max()) if len(values) else ():
        text = f"{code:.10g}"
        is_nines = bool(_NINES_CODE.fullmatch(text))
        if not (is_nines or _NEGATIVE_CODE.fullmatch(text)):
            continue
        others = values[values != code]
        min_count = 1 if is_nines and code <= -999 else 3  # a single 99 or -200 may be a real value
        if len(values) - len(others) < min_count or len(np.unique(others)) < _MIN_DISTINCT_VALUES:
            continue
        if np.abs(others - code).min() > np.ptp(others) or code < 0 <= others.min():
            return text
    return None


def _build_number_pattern(decimal_mark: str) -> str:
    separator = _THOUSANDS[decimal_mark]
    # Groups of two digits allow the Indian notation 12,34,567.
    integer = rf"\d+|[1-9]\d{{0,2}}(?:{separator}\d\d)*(?:{separator}\d{{3}})+"
    return rf"[-+]?(?:(?:{integer})(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)(?:[eE][-+]?\d+)?"


def _parse_with_mark(cells: Cells, decimal_mark: str) -> Cells:
    numbers = keep_where(match_cells(cells, _build_number_pattern(decimal_mark)), cells)
    digits = pc.replace_substring_regex(numbers, _THOUSANDS[decimal_mark], "")
    return pc.replace_substring(digits, decimal_mark, ".").cast(pa.float64())


def _parse_hours(cells: Cells) -> Cells:
    """Convert times of day and durations to hours: 1:30 is 1.5."""
    with_seconds = pc.replace_substring_regex(cells, r"^(\d+:\d\d)$", r"\1:00")
    fields = pc.extract_regex(with_seconds, f"^{_DURATION}$").flatten()
    hours, minutes, seconds = (field.cast(pa.float64()) for field in fields)
    return pc.add(hours, pc.divide(pc.add(minutes, pc.divide(seconds, 60.0)), 60.0))


def _normalise_symbols(cells: Cells) -> Cells:
    """Remove currency and percent signs, and write each minus as a leading hyphen."""
    if pc.any(has_full_width_digits := pc.match_substring_regex(cells, "[\uff10-\uff19]")).as_py():
        cells = pc.if_else(has_full_width_digits, pc.utf8_normalize(cells, "NFKC"), cells)
    if pc.any(pc.match_substring_regex(cells, SYMBOL)).as_py():
        affix = rf"^([-+(]?){SYMBOL}\pZ?|\pZ?{SYMBOL}(\)?)$"
        cells = pc.replace_substring_regex(cells, affix, r"\1\2")
    return pc.replace_substring_regex(cells, "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$", r"-\1\2\3")
