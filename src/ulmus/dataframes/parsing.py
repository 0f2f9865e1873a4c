"""Parse columns that are in memory as numbers, dates or categories.

Tables and forecasts accept the same values. They differ in how they infer a column's type (see
`infer_kind` and `is_mostly_numeric`), and in mixed UTC offsets (see `parse_local_dates`).
"""

import datetime
import decimal
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ulmus.blocks import Array, map_blocks
from ulmus.dataframes.conversion import Series
from ulmus.messages import InputError, format_list

ColumnKind = Literal["number", "text", "date"]  # stored in model files
type RowFormatter = Callable[[Array], str]  # names the rows of a boolean mask in an error

# Text that means a missing number or date, after stripping and lower-casing.
MISSING_VALUE_TOKENS = ("", "na", "n/a", "nan", "nat", "null", "none", "<na>")

_NUMBER_TOKENS = {**dict.fromkeys(MISSING_VALUE_TOKENS, np.nan), "true": 1.0, "false": 0.0}
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
_VALID_MONTH_AND_DAY = re.compile(r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01]).*")
_YEAR_MONTH_DAY = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([T ]\d.*)?")
_DECIMAL_FRACTION = re.compile(r"[-+]?(0|[1-9]\d*)\.\d+([eE][-+]?\d+)?")
_UTC_OFFSET = r"(?<=\d) ?(Z|[-+]\d\d:?\d\d)$"
_MAX_SAMPLED_VALUES = 200
_MIN_KIND_FRACTION = 0.9
_CELLS_PER_BLOCK = 2**22
_COLLECTION_TYPES = (list, tuple, set, frozenset, dict, np.ndarray)


@dataclass(frozen=True, eq=False)
class CategoricalValues:
    """Row i holds `categories[codes[i]]`. Categories are sorted text, and "" means missing."""

    codes: Array
    categories: Array
    from_numbers: bool  # whether the column had a numeric dtype
    format_1_labels: Mapping[str, str] | None = None  # of the categories that are collections


def format_row_indices(mask: Array) -> str:
    """Return "row 3" or "rows 3, 7", counted from 0, for the rows at which `mask` is True."""
    rows = np.flatnonzero(mask)
    return f"{'rows' if len(rows) > 1 else 'row'} {format_list(rows, len(rows), limit=5)}"


def infer_kind(values: Series, name: str) -> ColumnKind:
    """Infer the kind of a table's column from its dtype, or else from its distinct values.

    A 90 % majority of dates or numbers decides, so that a few invalid values raise an error later
    instead of making the column categorical. Integers in text stay text: they are often codes.
    """
    reject_complex(values, name)
    if values.dtype.kind in "biufm":
        return "number"
    if values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype):
        return "date"
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "text"
    distinct = _factorise_values(values)[1]
    if len(distinct) > _MAX_SAMPLED_VALUES:  # sampled by hash, so the row order has no effect
        distinct = distinct[np.argsort(pd.util.hash_array(distinct))[:_MAX_SAMPLED_VALUES]]
    texts = [value.strip() for value in distinct if isinstance(value, str) and value.strip()]
    objects = [value for value in distinct if not isinstance(value, str)]
    n_sampled = len(texts) + len(objects)
    min_count = _MIN_KIND_FRACTION * n_sampled

    n_missing = sum(text.lower() in MISSING_VALUE_TOKENS for text in texts)
    n_date_objects = sum(isinstance(value, datetime.date) for value in objects)
    n_dates = n_date_objects + _count_matches(ISO_DATE, texts)
    n_valid = n_date_objects + _count_matches(_VALID_MONTH_AND_DAY, texts)
    if n_dates and n_dates + n_missing >= min_count and 2 * n_valid >= n_dates:  # not 1234-56-78
        return "date"
    n_dates = n_date_objects + _count_matches(_YEAR_MONTH_DAY, texts)
    if n_dates and n_dates + n_missing >= min_count:
        with suppress(InputError):  # text such as 2024/1/31 may be a code, so all of it must parse
            parse_dates(values, name)
            return "date"

    n_numbers = sum(isinstance(v, numbers.Real | decimal.Decimal | np.bool_) for v in objects)
    if n_sampled > 20 and _count_matches(_DECIMAL_FRACTION, texts) > n_sampled / 2:
        n_numbers += sum(_parse_number(text) is not None for text in texts)
    return "number" if n_numbers >= min_count else "text"


def is_numeric_dtype(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def is_mostly_numeric(values: Series) -> bool:
    """Return whether the dtype is numeric, or at least half of the first 1,000 values are."""
    if values.dtype.kind in "biufMmc":
        return is_numeric_dtype(values.dtype)
    sample = pd.to_numeric(values.dropna().iloc[:1000].astype(object), errors="coerce")
    return sample.empty or bool(sample.dtype.kind != "c" and sample.notna().mean() >= 0.5)


def find_missing_values(values: Series) -> Array:
    """Return the mask of the null values and the `MISSING_VALUE_TOKENS`."""
    if values.dtype.kind in "biufMm":
        return values.isna().to_numpy()
    codes, distinct = _factorise_values(values)
    is_token = [isinstance(v, str) and v.strip().lower() in MISSING_VALUE_TOKENS for v in distinct]
    return np.asarray(np.array([*is_token, True])[codes])


def parse_numbers(
    values: Series, name: str, format_rows: RowFormatter = format_row_indices
) -> Array:
    """Return finite numbers, with NaN where missing. A NumPy numeric column is not copied."""
    advice = (
        "Write a number there or leave it empty. An input that holds labels must be categorical."
    )
    parsed = parse_reals(values, name, advice, format_rows)
    reject_infinity(parsed[:, None], [name], format_rows)
    return parsed


def parse_reals(
    values: Series, name: str, advice: str, format_rows: RowFormatter = format_row_indices
) -> Array:
    """Like `parse_numbers`, but allow infinity. `advice` ends the error for an invalid value."""
    reject_complex(values, name)
    if is_numeric_dtype(values.dtype):
        is_numpy = isinstance(values.dtype, np.dtype)
        return values.to_numpy() if is_numpy else values.to_numpy(float, na_value=np.nan)
    if values.dtype.kind == "m":
        return values.dt.total_seconds().to_numpy(float, na_value=np.nan)
    codes, distinct = _factorise_values(values)
    dtype = pd.api.types.infer_dtype(distinct)
    if dtype == "floating" or (dtype == "string" and "_" not in "".join(distinct)):
        with suppress(ValueError):  # the same result as the loop below, but faster
            return np.asarray(np.append(distinct.astype(float), np.nan)[codes])
    parsed = [_parse_number(value) for value in distinct]
    if None in parsed:
        invalid = parsed.index(None)
        raise InputError(
            "unparsed_numbers",
            "Column {column!r} holds numbers, but has {value!r} in {rows}. {advice}",
            column=name,
            value=distinct[invalid],
            rows=format_rows(codes == invalid),
            advice=advice,
        )
    return np.asarray(np.array([*parsed, np.nan], dtype=float)[codes])


def reject_complex(values: Series, name: str) -> None:
    if values.dtype.kind == "c":
        # scikit-learn's estimator checks match the first four words.
        template = "Complex data not supported: split column {column!r} into real parts."
        raise InputError("complex_data", template, column=name)


def reject_infinity(
    matrix: Array, names: Sequence[str], format_rows: RowFormatter = format_row_indices
) -> None:
    """Raise for the first column of `matrix` (n, len(names)) that has an infinite value."""
    if matrix.dtype.kind == "f" and _has_infinity(matrix):
        is_infinite = np.isinf(matrix)
        index = int(is_infinite.any(axis=0).argmax())
        raise InputError(
            "infinite_value",
            "Column {column!r} has infinity in {rows}. "
            "Replace it with a finite number, or with NaN if the value is unknown.",
            column=names[index],
            rows=format_rows(is_infinite[:, index]),
        )


def parse_dates(values: Series, name: str) -> Series:
    """Return timestamps, in their time zone if they have one. Text with offsets becomes UTC."""
    dtype = values.dtype
    if isinstance(dtype, pd.PeriodDtype):
        return pd.Series(pd.PeriodIndex(values).to_timestamp())
    if dtype.kind == "M":
        if not isinstance(dtype, pd.ArrowDtype):
            return values
        if zone := getattr(dtype.pyarrow_dtype, "tz", None):
            return values.astype(pd.DatetimeTZDtype(dtype.pyarrow_dtype.unit, zone))
    codes, distinct = _factorise_values(values)
    texts = pd.Index([str(value).strip() for value in distinct], dtype=object)
    has_offset = bool(texts.str.contains(r":\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)$").any())
    try:
        dates = _parse_date_text(texts, utc=has_offset)
    except ValueError:  # mixed offsets in another notation, such as "09:00 +01:00"
        dates = _parse_date_text(texts, utc=True)
    is_number = np.array([isinstance(value, numbers.Number) for value in distinct], bool)
    is_invalid = (dates.isna() | is_number) & ~texts.str.lower().isin(MISSING_VALUE_TOKENS)
    if is_invalid.any():
        invalid = int(is_invalid.argmax())
        raise InputError(
            "unparsed_dates",
            "Column {column!r} holds dates, but has {value!r} in {rows}. "
            "Write it as 2024-12-31, or convert the column to dates.",
            column=name,
            value=distinct[invalid],
            rows=format_row_indices(codes == invalid),
        )
    return pd.Series(dates.array.take(codes, allow_fill=True))


def parse_local_dates(texts: Any) -> pd.DatetimeIndex:
    """Parse an Index of text for a forecast, with NaT where it is invalid.

    Mixed UTC offsets identify no time zone. They are removed, because seasons follow local time.
    """
    if texts.str.extract(r":\d.*?" + _UTC_OFFSET, expand=False).nunique(dropna=False) > 1:
        texts = texts.astype(object).str.replace(_UTC_OFFSET, "", regex=True)
    return _parse_date_text(texts)


def parse_categories(values: Series) -> CategoricalValues:
    """Convert any column to categories. Values with the same stripped text are merged."""
    format_1_labels = {}

    def format_label(value: object) -> str:
        if not isinstance(value, _COLLECTION_TYPES):
            return format_category(value)
        label = str(_normalise_item(value))
        format_1_labels[label] = str(value).strip()
        return label

    codes, distinct = _factorise_values(values, format_label)
    labels = np.array([*map(format_label, distinct), ""], dtype=object)
    label_codes, categories = pd.factorize(labels, sort=True)
    codes = label_codes.astype(np.int32)[codes]
    from_numbers = values.dtype.kind in "iuf"
    return CategoricalValues(codes, np.asarray(categories), from_numbers, format_1_labels)


def normalise_numeric_category(category: str) -> str:
    """Return the text of `category` after parsing it as a number: "007" becomes "7"."""
    if category.isdigit():
        return category.lstrip("0") or "0"
    number = _parse_number(category)
    return category if number is None else format_category(number)


def _factorise_values(
    values: Series, format_value: Callable[[Any], str] = str
) -> tuple[Array, Array]:
    """Return each row's index among the distinct values, or -1 if it is null, and those values."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError, NotImplementedError:  # unhashable values are compared by their text
        codes, distinct = pd.factorize(values.astype(object).map(format_value, na_action="ignore"))
    return codes, np.asarray(distinct.astype(object))


def format_category(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # one missing value turns an integer column into floats
    return str(value).strip()


def _normalise_item(value: Any) -> Any:
    """Return a cell or its item in a form that does not depend on the file format or library.

    Arrow turns lists, tuples and sets into arrays, their integers into floats if any is missing,
    and gives each dict the keys of all the others.
    """
    if isinstance(value, dict):
        pairs = sorted(((str(key), _normalise_item(item)) for key, item in value.items()), key=str)
        return {key: item for key, item in pairs if item is not None}
    if isinstance(value, _COLLECTION_TYPES) and getattr(value, "shape", None) != ():
        items = list(map(_normalise_item, value))
        return sorted(items, key=str) if isinstance(value, set | frozenset) else items
    if pd.isna(value):
        return None
    if isinstance(value, np.datetime64 | datetime.date):
        return pd.Timestamp(value).isoformat()
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _parse_number(value: Any) -> float | None:
    """Return None if `value` is invalid. Unlike `float`, reject digit separators: "1_000"."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, str) and (token := value.strip().lower()) in _NUMBER_TOKENS:
        return _NUMBER_TOKENS[token]
    try:
        return None if isinstance(value, str) and "_" in value else float(value)
    except TypeError, ValueError, OverflowError:
        return None


def _parse_date_text(texts: Any, *, utc: bool = False) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=utc))


def _has_infinity(matrix: Array) -> bool:
    if matrix.size <= _CELLS_PER_BLOCK:
        return bool(np.count_nonzero(np.isinf(matrix)))
    block_rows = _CELLS_PER_BLOCK // matrix.shape[1] + 1
    results = list(map_blocks(lambda rows: np.isinf(matrix[rows]).any(), len(matrix), block_rows))
    return any(results)


def _count_matches(pattern: re.Pattern[str], texts: list[str]) -> int:
    return sum(pattern.fullmatch(text) is not None for text in texts)
