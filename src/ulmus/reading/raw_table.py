"""A table of unparsed cells: column look-up, parsing, and merging of date and time columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import get_args

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array, checks
from ulmus.dataframes.parsing import ColumnKind
from ulmus.reading import layout, numbers, units
from ulmus.reading.cells import Cells, find_first, get_head_texts, match_cells, replace_cells
from ulmus.reading.columns import ColumnParser
from ulmus.reading.dates import (
    DATE_WORDS,
    detect_day_first,
    detect_kw_quarters,
    find_first_year,
    has_date_like_cells,
)
from ulmus.reading.layout import format_column_names, make_name_key, normalise_name, split_words
from ulmus.reading.options import Conventions, DetectedDialect, FileOrigin

type KindsByColumn = Mapping[str, ColumnKind | None]
type CategoriesByColumn = Mapping[str, Sequence[str]]

_MIN_ROWS_FOR_THREADS = 20_000
_TIME_WORDS = {"time", "zeit", "uhrzeit", "heure", "hora", "ora", "tijd", "hour", "hr", "время"}
_STOP_WORDS = _TIME_WORDS | DATE_WORDS | {"day", "of", "local", "utc", "gmt", "hh", "mm", "ss"}
_TIME_OF_DAY = re.compile(r"\d\d?(?::\d\d(?::\d\d(?:\.\d+)?)?|\.\d\d\.\d\d)(?: ?[AaPp][Mm])?")
_HOUR = re.compile(r"[01]?\d|2[0-4]")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_DATE_PARTS = ("year", "month", "day", "hour", "minute")


@dataclass(frozen=True, eq=False)
class RawTable:
    """A file's cells under their original headers. They are text unless `is_typed` (Parquet)."""

    origin: FileOrigin
    cells: pa.Table
    line_numbers: Array
    conventions: Conventions
    delimiter: str | None = None
    is_typed: bool = False

    def __contains__(self, name: str) -> bool:
        return self.find_column(name) is not None

    @property
    def n_rows(self) -> int:
        return len(self.cells)

    @property
    def file_format(self) -> str:
        if self.is_typed:
            return "parquet"
        return "csv" if self.delimiter else "workbook"

    @cached_property
    def column_indices(self) -> dict[str, int]:
        """The index of each column, by its normalised, unique name."""
        return layout.make_unique_names(self.cells.column_names, self.origin)

    @property
    def names(self) -> Collection[str]:
        return self.column_indices.keys()

    @property
    def generated_names(self) -> list[str]:
        """The names assigned to columns with an empty header."""
        headers = self.cells.column_names
        return [name for name, index in self.column_indices.items() if not headers[index].strip()]

    @cached_property
    def decimal_mark(self) -> str | None:
        """The given or detected decimal mark. None if it is unknown."""
        if self.conventions.decimal or self.delimiter is None:
            return self.conventions.decimal or ("." if self.is_typed else None)
        stored = self.conventions.habits
        default = stored.decimal if stored and stored.delimiter == self.delimiter else None
        return numbers.detect_decimal_mark(self.cells.columns, self.delimiter, default)

    @cached_property
    def day_first(self) -> bool | None:
        """Whether the day precedes the month: as given, else detected, else as a model stores."""
        if self.conventions.day_first is not None:
            return self.conventions.day_first
        detected = None if self.is_typed else detect_day_first(self.cells.columns, self.origin)
        stored = self.conventions.habits
        return stored.day_first if stored and detected is None else detected

    @cached_property
    def _names_by_key(self) -> dict[str, str]:
        counts = Counter(keys := list(map(make_name_key, self.names)))
        return {key: name for key, name in zip(keys, self.names, strict=True) if counts[key] == 1}

    def find_column(self, name: str) -> str | None:
        """Return `name` if it is a column, else the only one that differs by case or spacing."""
        name = normalise_name(name)
        return name if name in self.names else self._names_by_key.get(make_name_key(name))

    def require_columns(self, names: Iterable[str]) -> list[str]:
        """Return the file's spelling of each name. Raise if a column is missing."""
        pairs = [(name, self.find_column(name)) for name in names]
        exact = {match for name, match in pairs if match == normalise_name(name)}
        # If both "a" and "A" are requested, one column must not match both.
        missing = [
            name
            for name, match in pairs
            if not match or (match in exact and match != normalise_name(name))
        ]
        if missing:
            keys = get_close_matches(make_name_key(missing[0]), self._names_by_key, 1, cutoff=0.75)
            raise self.origin.make_error(
                "missing_column",
                "{file} has no column {missing}. {hint}Its columns are {columns}.",
                missing=format_column_names(missing),
                hint=f"Did you mean {self._names_by_key[keys[0]]!r}? " if keys else "",
                columns=format_column_names(self.names),
            )
        return [match for _, match in pairs if match]

    def get_cells(self, name: str) -> Cells:
        return self.cells.column(self.column_indices[name])

    def find_used_indices(self) -> list[int]:
        """Return the indices of the columns that have a name or a value."""
        return [
            index
            for index, name in enumerate(self.cells.column_names)
            if self.is_typed
            or name.strip(layout.PADDING)
            or not layout.match_trimmed(self.cells[index], "").all()
        ]

    def select_columns(self, indices: list[int]) -> RawTable:
        return replace(self, cells=self.cells.select(indices))

    def get_detected_conventions(self) -> Conventions:
        """Return the options and the detected dialect, to store for reading later files."""
        if stored := self.conventions.habits:  # the scales of a model's inputs never change
            scales = stored.units, stored.magnitudes, stored.first_years, stored.has_kw_quarters
        else:
            decimal_mark = self.decimal_mark or "."
            described = units.describe_columns(self.cells, self.column_indices, decimal_mark)
            scales = *described, self._find_first_years(), detect_kw_quarters(self.cells.columns)
        dialect = DetectedDialect(
            self.delimiter, self.decimal_mark, self.day_first, len(self.names), *scales
        )
        return replace(self.conventions, decimal=None, habits=dialect, is_encoding_explicit=False)

    def to_arrow(self, kinds: KindsByColumn, categories: CategoriesByColumn | None) -> pa.Table:
        """Parse the columns in `kinds`, inferring the kind where it is None.

        Text that differs only in case or punctuation from one of `categories` takes its spelling.
        """
        for kind in set(kinds.values()) - {None}:
            checks.check_choice("kinds", kind, get_args(ColumnKind))
        known_categories = [(categories or {}).get(name, ()) for name in kinds]
        arguments = self.require_columns(kinds), kinds.values(), known_categories
        if self.n_rows < _MIN_ROWS_FOR_THREADS:
            columns = map(self._parse_column, *arguments, strict=True)
            return pa.table(list(columns), names=list(kinds))
        context = copy_context()  # holds the note lists, which a new thread would not inherit
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            results = pool.map(lambda *a: context.copy().run(self._parse_column, *a), *arguments)
            return pa.table(list(results), names=list(kinds))

    def to_pandas(
        self, kinds: KindsByColumn, categories: CategoriesByColumn | None = None
    ) -> pd.DataFrame:
        table = self.to_arrow(kinds, categories)
        frame: pd.DataFrame = table.to_pandas(date_as_object=False)
        nullable_dtypes = {
            name: "boolean"
            for name, column in zip(kinds, table.columns, strict=True)
            if column.type == pa.bool_() and column.null_count
        }
        return frame.astype(nullable_dtypes) if nullable_dtypes else frame

    def _find_first_years(self) -> dict[str, int]:
        names = () if self.is_typed else self.names
        years = {n: find_first_year(self.get_cells(n), self.conventions.date_format) for n in names}
        return {name: year for name, year in years.items() if year}

    def _parse_column(self, name: str, kind: ColumnKind | None, categories: Sequence[str]) -> Cells:
        cells = self.get_cells(name)
        if self.is_typed:
            if (
                kind is None
                and pa.types.is_decimal(cells.type)
                and numbers.has_long_integers(cells)
            ):
                kind = "text"  # ids, which float64 would merge
            stored_kind = get_column_kind(cells.type)
            if stored_kind != "text" and kind in (None, stored_kind):
                return self._convert_typed_values(name, cells)
            is_integer = pa.types.is_integer(cells.type)
            cells = self._cast_to_text(name, cells)
            if is_integer:
                cells = _restore_leading_zeros(cells, categories)
            kind = kind or "text"
        return self._make_parser(name, cells, categories).parse_as(kind)

    def _make_parser(self, name: str, cells: Cells, categories: Sequence[str]) -> ColumnParser:
        return ColumnParser(
            name,
            cells,
            self.origin,
            self.line_numbers,
            self.conventions,
            self.decimal_mark,
            detect_day_first=lambda: self.day_first,
            known_categories=categories,
            marked_unit=units.get_marked_unit(self.cells.field(self.column_indices[name])),
        )

    def _convert_typed_values(self, name: str, values: Cells) -> Cells:
        if pa.types.is_decimal(values.type):  # pandas would hold them as Python objects
            values = values.cast(pa.float64())
        elif pa.types.is_duration(values.type):  # as the estimators convert them
            self.origin.log_note("durations", "Read {column!r} in seconds.", column=name)
            values = pc.divide(values, pa.scalar(1, pa.duration("s")))
        stored = self.conventions.habits
        is_numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
        if is_numeric and stored and name in stored.units:  # raises if it has another scale
            self._make_parser(name, values.cast(pa.string()), ()).parse_as("number")
        return numbers.mask_numbers(values, self.conventions.na)

    def _cast_to_text(self, name: str, cells: Cells) -> Cells:
        try:
            return cells.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            template = (
                "{file}: column {column!r} holds {dtype}. Expected numbers, text or dates. "
                "Flatten it or omit it."
            )
            raise self.origin.make_error(
                "unsupported_column_type", template, column=name, dtype=str(cells.type)
            ) from error


def get_column_kind(arrow_type: pa.DataType) -> ColumnKind:
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return "date"
    types = pa.types
    predicates = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    is_number = any(predicate(arrow_type) for predicate in (*predicates, types.is_duration))
    return "number" if is_number else "text"


def _restore_leading_zeros(cells: Cells, categories: Sequence[str]) -> Cells:
    """Map the text of integers to known categories such as "01", which they cannot represent."""
    padded = {str(int(text)): text for text in categories if text.isdecimal() and text[0] == "0"}
    return replace_cells(cells, {old: new for old, new in padded.items() if old not in categories})


def find_time_of_day_columns(table: RawTable, exclude: Collection[str] = ()) -> dict[str, str]:
    """Return, by date column, the column that holds its time of day and is not in `exclude`."""
    names = [] if table.is_typed else list(table.names)
    has_header = names != layout.make_numbered_names(len(names))
    candidates = [name for name in names if not has_header or _is_time_name(name)]
    times = [n for n in candidates if n not in exclude and _has_format(table, n, _TIME_OF_DAY)]
    dates = _find_date_only_columns(table) if times else []
    times = [name for name in times if name not in dates]  # 10.03.04 could be a date or a time
    if len(dates) == len(times) == 1 and _get_subject(times[0]) in ((), _get_subject(dates[0])):
        return {dates[0]: times[0]}
    by_subject = {_get_subject(name): name for name in times if has_header}
    return {date: time for date in dates if (time := by_subject.pop(_get_subject(date), None))}


def find_hour_columns(table: RawTable, exclude: Collection[str] = ()) -> dict[str, str]:
    """Return {date column: hour column} if the table has one date column and integer hours."""
    name = None if table.is_typed else table.find_column("hour") or table.find_column("hr")
    if name is None or name in exclude or not _has_format(table, name, _HOUR):
        return {}
    return {dates[0]: name} if len(dates := _find_date_only_columns(table)) == 1 else {}


def merge_time_of_day_columns(table: RawTable, time_columns: Mapping[str, str]) -> RawTable:
    """Append to each date column the times in `time_columns[date]`, and drop that column."""
    for pair in time_columns.items():
        date_name, time_name = table.require_columns(pair)
        dates = pc.utf8_trim_whitespace(table.get_cells(date_name))
        times = pc.utf8_trim_whitespace(table.get_cells(time_name))
        times = pc.replace_substring_regex(times, r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")
        times = pc.replace_substring_regex(times, r"^(\d\d?)$", r"\1:00")
        merged = pc.utf8_rtrim_whitespace(pc.binary_join_element_wise(dates, times, " "))
        merged = pc.if_else(match_cells(dates, r".*\d.*"), merged, dates)  # keeps missing dates
        table = replace_columns(table, [date_name, time_name], date_name, merged)
        template = "Joined the times in {time!r} to the dates in {date!r}."
        table.origin.log_note("time_merged", template, time=time_name, date=date_name)
    return table


def merge_date_part_columns(table: RawTable, exclude: Collection[str] = ()) -> RawTable:
    """Merge year, month and any day, hour and minute into "date", unless a date column exists."""
    names = []
    for part in _DATE_PARTS:
        if not (name := table.find_column(part)) or name in exclude:
            break
        names.append(name)
    has_date_name = any(word in table for word in DATE_WORDS)
    if table.is_typed or len(names) < 2 or has_date_name or find_date_columns(table):
        return table
    parts = table.to_pandas(dict.fromkeys(names)).set_axis(_DATE_PARTS[: len(names)], axis=1)
    if not pd.api.types.is_numeric_dtype(months := parts["month"]):
        parts["month"] = pd.to_datetime(months.str[:3], format="%b", errors="coerce").dt.month
    parts = parts.apply(pd.to_numeric, errors="coerce").astype(float)
    parts = parts.where((parts % 1 == 0) & (parts >= 0) & (parts < 10_000))
    dates = pa.array(pd.to_datetime(parts.assign(day=parts.get("day", 1)), errors="coerce"))
    columns = format_column_names(names)
    if dates.null_count:
        line = table.line_numbers[find_first(dates.is_null())]
        template = "{location}: the columns {columns} do not form a valid date. Correct the row."
        raise table.origin.make_error("invalid_date_parts", template, line=line, columns=columns)
    template = "Joined {columns} into the column 'date'."
    table.origin.log_note("date_parts_merged", template, columns=columns)
    return replace_columns(table, names, "date", dates.cast(pa.timestamp("s")).cast(pa.string()))


def find_date_columns(table: RawTable) -> list[str]:
    head_texts = {name: get_head_texts(table.get_cells(name)) for name in table.names}
    return [
        name
        for name, texts in head_texts.items()
        if not all(map(_NUMBER.fullmatch, texts))
        and has_date_like_cells(pa.chunked_array([texts], pa.string()))
    ]


def _find_date_only_columns(table: RawTable) -> list[str]:
    names = [name for name in find_date_columns(table) if not _is_time_name(name)]
    return [name for name in names if ":" not in "".join(get_head_texts(table.get_cells(name)))]


def replace_columns(table: RawTable, names: list[str], new_name: str, cells: Cells) -> RawTable:
    """Replace the first of the columns `names` by `cells`, and drop the others."""
    indices = [index for name, index in table.column_indices.items() if name not in names[1:]]
    new_cells = table.cells.set_column(table.column_indices[names[0]], new_name, cells)
    return replace(table, cells=new_cells.select(indices))


def _has_format(table: RawTable, name: str, pattern: re.Pattern[str]) -> bool:
    texts = get_head_texts(table.get_cells(name))
    return bool(texts) and all(map(pattern.fullmatch, texts))


def _is_time_name(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(split_words(name))


def _get_subject(name: str) -> tuple[str, ...]:
    """Return the words of `name` except date and time words: ("start",) for "Start date"."""
    return tuple(word for word in split_words(name) if word not in _STOP_WORDS)
