"""The context in which a file is read: the user's options, and the file's name for messages."""

import codecs
import logging
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ulmus.blocks import checks
from ulmus.messages import InputError, Note, emit_note
from ulmus.store import RecordSpec, register_records

logger = logging.getLogger("ulmus.reading")


@dataclass(frozen=True)
class DetectedDialect:
    """The format detected in an earlier file. It applies only where a later file is ambiguous.

    Attributes:
        units: By column, its unit if it has one of those in `reading.units`.
        magnitudes: By numeric column, the rounded decimal logarithm of its typical value.
        first_years: By column, the start of the century of its two-digit years, if it is unusual.
        has_kw_quarters: Whether labels such as 2024KW01 are quarters and not weeks, if known.
    """

    delimiter: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    n_columns: int = 0
    units: Mapping[str, str] = field(default_factory=dict, hash=False)
    magnitudes: Mapping[str, float] = field(default_factory=dict, hash=False)
    first_years: Mapping[str, int] = field(default_factory=dict, hash=False)
    has_kw_quarters: bool | None = None


@dataclass(frozen=True)
class Conventions:
    """The options of `read_table`, as a model stores them. None means detect from the file.

    Attributes:
        day_first: Whether 01/02/2024 is 1 February.
        habits: The dialect of the training file. Set only in conventions that a model stores.
        is_encoding_explicit: Whether `encoding` was passed for this file, despite `habits`.
        first_year: The start of the century of all two-digit years. Set for a format-1 model.
        weight_col: The column of row weights of a table model's files.
    """

    na: tuple[str, ...] = ()
    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    habits: DetectedDialect | None = None
    is_encoding_explicit: bool = field(default=False, compare=False, repr=False)
    first_year: int | None = None
    weight_col: str | None = field(default=None, repr=False)

    def get_first_year(self, column: str) -> int | None:
        """Return the start of the century of a column's two-digit years. None means infer it."""
        first_years = self.habits.first_years if self.habits else {}
        return first_years.get(column, self.first_year)


DEFAULT_CONVENTIONS = Conventions()
RECORDS = register_records(
    RecordSpec(
        Conventions,
        "Conventions",
        "na header sheet encoding date_format decimal day_first habits first_year "
        "is_encoding_explicit weight_col",
    ),
    RecordSpec(
        DetectedDialect,
        "Habits",
        "delimiter decimal day_first n_columns units magnitudes first_years has_kw_quarters",
    ),
)


def make_conventions(
    na: str | float | Iterable[str | float] = (),
    *,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> Conventions:
    """Validate the options of `read_table`, and return them in canonical form."""
    tokens = na if isinstance(na, Iterable) and not isinstance(na, str) else [na]
    date_format = None if date_format is None else _check_date_format(date_format)
    # The day/month order of `date_format` also applies to cells that append a time of day.
    first_field = re.match("%([dm])[-/.]%[dm]", date_format or "")
    return Conventions(
        na=tuple(str(token).strip() for token in tokens),
        header=None if header is None else checks.check_flag("header", header),
        sheet=None if sheet is None else str(sheet),
        encoding=None if encoding is None else check_encoding(encoding),
        date_format=date_format,
        decimal=None if decimal is None else checks.check_choice("decimal", decimal, (".", ",")),
        day_first=first_field[1] == "d" if first_field else None,
        is_encoding_explicit=encoding is not None,
    )


def check_encoding(encoding: str) -> str:
    """Return the canonical name of a text codec."""
    try:
        "".encode(encoding)  # unlike `codecs.lookup`, this rejects binary codecs such as base64
        return codecs.lookup(encoding).name
    except LookupError, TypeError, ValueError:
        expected = "a text encoding such as 'cp1250' or 'shift_jis'"
        raise checks.make_parameter_error("encoding", encoding, expected) from None


def _check_date_format(date_format: str) -> str:
    expected = "a strptime format with %Y or %y for the year, such as '%d/%m/%Y'"
    try:
        if re.search("%[YyG]", date_format):
            pd.to_datetime(["1"], format=date_format, errors="coerce")  # compiles the format
            return date_format
    except (ValueError, TypeError, re.error) as error:
        expected += f" ({error})"
    raise checks.make_parameter_error("date_format", date_format, expected)


@dataclass(frozen=True)
class FileOrigin:
    """The file being read, for notes and errors."""

    name: str
    logged_notes: set[tuple[Hashable, ...]] = field(default_factory=set, compare=False)
    unit: str = "line"  # "row" in workbooks and Parquet files

    def format_location(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def log_note(self, code: str, template: str, /, **values: Any) -> None:
        """Log a note, unless it is a duplicate. The values must be hashable."""
        if (key := (code, template, *values.items())) not in self.logged_notes:
            self.logged_notes.add(key)
            emit_note(logger, Note(code, template, **values))

    def has_note(self, code: str) -> bool:
        return any(key[0] == code for key in self.logged_notes)

    def make_error(self, code: str, template: str, /, line: int = 0, **values: Any) -> InputError:
        """Return an error. The template may use {file} and, if `line` is given, {location}."""
        if line:
            values["location"] = self.format_location(line)
        return InputError(code, template, file=self.name, **values)
