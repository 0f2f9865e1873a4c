"""Infer whether a column of text cells holds numbers, dates or categories, and parse it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array
from ulmus.dataframes.parsing import MISSING_VALUE_TOKENS, ColumnKind
from ulmus.messages import InputError, Note
from ulmus.reading import dates, numbers, units
from ulmus.reading.cells import (
    ESCAPED_FORMULA,
    AmbiguousCellError,
    Cells,
    count_matches,
    count_valid,
    find_first,
    mask_cells,
    normalise_nfc,
    replace_cells,
)
from ulmus.reading.layout import MAX_QUOTED_LENGTH
from ulmus.reading.options import Conventions, FileOrigin

MAX_CATEGORIES = 10_000  # a column with more distinct values holds ids or free text

_MISSING_IN_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# These further tokens, such as "None" and "-", are valid categories in a text column.
_MISSING_IN_NUMBERS_AND_DATES = (
    *_MISSING_IN_TEXT,
    *(case(token) for token in MISSING_VALUE_TOKENS for case in (str.lower, str.upper, str.title)),
    *("NaT", "n.a.", "N.A.", "?", ".", "-", "--", "\u2013", "\u2014"),
    *(":", ": c", ": u", ": z", "..", "...", "\u2026", "[c]", "[x]", "[z]"),  # statistical offices
    *("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
_BOOLEANS = pa.array(["true", "false"])
_QUANTITY = r"[^\pL\d]*\d[^\pL]*\pL{0,8}"  # a number with an optional unit
# Statistical offices flag a break in the series, an estimate, a provisional or a revised value.
_FLAGGED_NUMBER = r"(-?[\d.,]+)(?: (?:b?[ep]|ep|[bru])| ?[(\[][bepru][)\]])"
_N_SAMPLE_CELLS = 1000
_SHORT_WORDS = {"y", "n", "m", "f", "no", "ok"}  # case-insensitive, unlike other short values
_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


@dataclass(frozen=True)
class ColumnParser:
    name: str
    raw_cells: Cells
    origin: FileOrigin
    line_numbers: Array
    conventions: Conventions
    decimal_mark: str | None
    detect_day_first: Callable[[], bool | None]  # scans every column, so called only if needed
    known_categories: Sequence[str]
    marked_unit: str | None = None  # from a workbook's number formats

    def parse_as(self, kind: ColumnKind | None) -> Cells:
        """Return the values as `kind`. None infers the kind from the cells."""
        try:
            if kind == "text":
                return self._parse_text()
            if kind == "date" or (kind is None and self._matches_date_format()):
                return self._check_parsed(self._parse_dates(), "date")
            values = self._parse_number_or_infer(kind)
            if values.type != pa.float64():
                return values
            values = self._convert_unit(numbers.mask_numbers(values, self.conventions.na))
        except AmbiguousCellError as error:
            raise self._make_cell_error(error.row, error.reason) from None
        may_be_dates = kind is None and dates.is_date_name(self.name)
        if may_be_dates and (timestamps := self._parse_numeric_dates(values)):
            return timestamps
        is_integral = not values.null_count and numbers.is_integral(values)
        is_exact = is_integral and pc.max(pc.abs(values)).as_py() < 2**53
        return values.cast(pa.int64()) if is_exact else values

    @cached_property
    def _trimmed_cells(self) -> Cells:
        """The cells without surrounding whitespace, and with null for the user's `na` values."""
        return mask_cells(pc.utf8_trim_whitespace(self.raw_cells), self.conventions.na)

    @cached_property
    def _cells(self) -> Cells:
        """The cells to parse as numbers or dates, with null for every missing-value token."""
        return mask_cells(self._trimmed_cells, _MISSING_IN_NUMBERS_AND_DATES)

    @cached_property
    def _sample(self) -> Cells:
        """Evenly spaced non-null cells, to rule out a kind cheaply."""
        valid_cells = self._cells.drop_null()
        return valid_cells[:: max(len(valid_cells) // _N_SAMPLE_CELLS, 1)]

    @cached_property
    def _unformatted_numbers(self) -> Cells | None:
        is_point = self.decimal_mark == "."
        return numbers.parse_unformatted_numbers(self.raw_cells) if is_point else None

    def _convert_unit(self, values: Cells) -> Cells:
        """Check that the column has one unit, and convert it to that of the model, if any."""
        is_plain = self._unformatted_numbers is not None
        unit = None if is_plain else units.detect_unit(self._cells, values)
        return units.convert_to_model(
            values, unit or self.marked_unit, self.name, self.conventions.habits, self.origin
        )

    def _parse_number_or_infer(self, kind: ColumnKind | None) -> Cells:
        values = self._unformatted_numbers
        if values is not None and (kind or not numbers.has_digit_codes(self.raw_cells, values)):
            return values
        if _is_boolean(self._sample) and _is_boolean(self._cells):
            return pc.equal(pc.ascii_lower(self._cells), "true")
        return (
            self._check_parsed(self._parse_numbers(is_required=True), kind)
            if kind
            else self._infer_and_parse()
        )

    def _infer_and_parse(self) -> Cells:
        if not count_valid(self._cells):
            texts = self._parse_text()
            return texts if count_valid(texts) else texts.cast(pa.float64())
        if count_valid(numbers.parse_numbers(self._sample, self.decimal_mark or ".")):
            values = self._parse_numbers()
            if numbers.has_digit_codes(self._cells, values):
                return self._parse_text()
            if self._is_mostly_parsed(values):
                return self._check_parsed(values, "number")
        if dates.has_date_like_cells(self._sample):
            values = self._parse_dates()
            if self._is_mostly_parsed(values):
                return self._check_parsed(values, "date")
        if 2 * count_matches(self._sample, _QUANTITY) > len(self._sample):
            unparsed = self._sample.filter(pc.is_null(numbers.parse_numbers(self._sample, ".")))
            example = (unparsed or self._sample)[0].as_py()[:MAX_QUOTED_LENGTH]
            template = "Read {column!r} as text, because of values such as {value!r}."
            self.origin.log_note("read_as_text", template, column=self.name, value=example)
        return self._parse_text()

    def _parse_numbers(self, *, is_required: bool = False) -> Cells:
        values = numbers.parse_numbers(self._cells, self.decimal_mark)
        n_unparsed = count_valid(self._cells) - count_valid(values)
        may_have_flags = n_unparsed and (is_required or n_unparsed < count_valid(values))
        if may_have_flags and count_matches(self._cells, _FLAGGED_NUMBER):
            template = "Ignored status flags, such as p for provisional, in {column!r}."
            self.origin.log_note("flags_ignored", template, column=self.name)
            unflagged = pc.replace_substring_regex(self._cells, f"^{_FLAGGED_NUMBER}$", r"\1")
            return numbers.parse_numbers(unflagged, self.decimal_mark)
        return values

    def _parse_dates(self) -> Cells:
        date_format = self.conventions.date_format
        first_year = self.conventions.get_first_year(self.name)
        if date_format:
            values = dates.parse_with_format(self._cells, date_format, first_year)
            if count_valid(values):
                return values
        stored = self.conventions.habits
        has_quarters = stored.has_kw_quarters if stored else None
        cells = dates.resolve_kw_labels(self._cells, has_quarters=has_quarters)
        parse = partial(dates.parse_dates, cells, first_year=first_year)
        try:
            values = parse(day_first=self.conventions.day_first)
        except AmbiguousCellError:
            if (day_first := self.detect_day_first()) is None:
                raise
            values = parse(day_first=day_first)
        if count_valid(values):
            return values
        return self._parse_numeric_dates(self._parse_numbers()) or values

    def _parse_numeric_dates(self, values: Cells) -> Cells | None:
        if (result := dates.parse_numeric_dates(values, self.name)) is None:
            return None
        timestamps, notation = result
        template = "Read the numbers in {column!r} as {notation}."
        self.origin.log_note("numeric_dates", template, column=self.name, notation=notation)
        return timestamps

    def _matches_date_format(self) -> bool:
        if not (date_format := self.conventions.date_format) or not len(self._sample):
            return False
        years = pc.year(dates.parse_with_format(self._sample, date_format)).drop_null().to_numpy()
        # Require plausible years, because "%Y" matches every four-digit number.
        return bool(((years >= 1700) & (years < 2200)).sum() > 0.9 * len(self._sample))

    def _parse_text(self) -> Cells:
        texts = mask_cells(self._trimmed_cells, _MISSING_IN_TEXT)
        n_valid = count_valid(texts)
        if texts.null_count and count_matches(texts, "[A-Z]{2}|APAC|EMEA") == n_valid > 0:
            # Among country or region codes, NA is Namibia or North America.
            texts = mask_cells(self._trimmed_cells, set(_MISSING_IN_TEXT) - {"NA"})
        if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
            # Texts that look identical must be equal, and macOS stores accents decomposed.
            texts = normalise_nfc(pc.replace_substring(texts, "\xa0", " "))
        return self._merge_spellings(texts)

    def _merge_spellings(self, texts: Cells) -> Cells:
        """Map variants such as "MALE" and "Male." to a known category, or to the most frequent."""
        groups = _group_spellings(texts, self.known_categories)
        for key, spellings in groups.items():
            if _is_case_significant(key, spellings):
                template = "Kept values such as {first!r} and {second!r} distinct in {column!r}."
                self.origin.log_note(
                    "case_kept", template, first=spellings[0], second=spellings[1], column=self.name
                )
                return texts
        known = set(self.known_categories)
        replacements = {
            old: new for new, *variants in groups.values() for old in variants if old not in known
        }
        if not replacements:
            return texts
        old, new = (text[:MAX_QUOTED_LENGTH] for text in min(replacements.items()))
        template = "Read values such as {old!r} as {new!r} in {column!r}."
        self.origin.log_note("spellings_merged", template, old=old, new=new, column=self.name)
        return replace_cells(texts, replacements)

    def _get_unparsed_mask(self, values: Cells) -> Cells:
        return pc.and_(pc.is_null(values), pc.is_valid(self._cells))

    def _is_mostly_parsed(self, values: Cells) -> bool:
        """Return whether the unparsed cells are few enough to be errors rather than categories."""
        n_unparsed = count_valid(self._cells) - count_valid(values)
        if n_unparsed > count_valid(values):
            return False
        if n_unparsed <= max(3, count_valid(self._cells) // 20):
            return True
        # A recurring word among many distinct values, such as "unknown", marks a missing value.
        unparsed = self._cells.filter(self._get_unparsed_mask(values))
        return len(pc.unique(unparsed)) <= 3 and len(pc.unique(values)) > 20

    def _check_parsed(self, values: Cells, kind: ColumnKind) -> Cells:
        """Return `values`, or raise for the first non-missing cell that was not parsed."""
        if not (n_unparsed := count_valid(self._cells) - count_valid(values)):
            return values
        row = find_first(self._get_unparsed_mask(values))
        text = self._get_cell_text(row)
        hint: Note | str = ""
        if n_unparsed <= max(count_valid(values), 3) and not any(map(str.isdigit, text)):
            hint = Note("na_hint", " If it marks a missing value, pass {@na=}.", na=text)
        elif kind == "date":
            hint = Note(
                "format_hint", " Or pass a format: {@date_format=}.", date_format="%d/%m/%Y"
            )
        total = f" ({n_unparsed:,} such cells in all)" if n_unparsed > 1 else ""
        template = "is not a {kind}{total}. Correct the cell or leave it empty.{hint}"
        reason = Note("invalid_cell", template, kind=kind, total=total, hint=hint)
        raise self._make_cell_error(row, reason)

    def _get_cell_text(self, row: int) -> str:
        return str(self._trimmed_cells[row].as_py())[:MAX_QUOTED_LENGTH]

    def _make_cell_error(self, row: int, reason: Note) -> InputError:
        return self.origin.make_error(
            reason.code,
            "{location}: {value!r} in column {column!r} {reason}",
            line=self.line_numbers[row],
            value=self._get_cell_text(row),
            column=self.name,
            reason=reason,
        )


def _is_boolean(cells: Cells) -> bool:
    return bool(pc.all(pc.is_in(pc.ascii_lower(cells.drop_null()), _BOOLEANS)).as_py())


def _group_spellings(texts: Cells, known_categories: Sequence[str]) -> dict[str, list[str]]:
    """Return the categories with several spellings: known ones first, then by frequency."""
    if len(pc.unique(texts[: 2 * MAX_CATEGORIES])) > MAX_CATEGORIES:
        return {}
    values, counts = pc.value_counts(texts.drop_null()).flatten()
    if len(values) > MAX_CATEGORIES:
        return {}
    ranked = sorted(zip(counts.to_pylist(), values.to_pylist(), strict=True), reverse=True)
    groups = defaultdict(list)
    for spelling in dict.fromkeys([*known_categories, *(value for _, value in ranked)]):
        groups[_make_category_key(spelling)].append(spelling)
    return {key: spellings for key, spellings in groups.items() if len(spellings) > 1}


def _make_category_key(spelling: str) -> str:
    if not any(map(str.isalpha, spelling)):
        return spelling
    spelling = ESCAPED_FORMULA.sub(r"\1", spelling)
    normalised = unicodedata.normalize("NFKC", spelling).translate(_ASCII_PUNCTUATION)
    return " ".join(normalised.casefold().split()).removesuffix(".")


def _is_case_significant(key: str, spellings: list[str]) -> bool:
    """Return whether case distinguishes `spellings`, as in a/A, mW/MW or AaBb/AABb."""
    n_letters = sum(map(str.isalpha, key))
    if n_letters > 2 or key in _SHORT_WORDS:
        return sum(bool(re.search("[a-z][A-Z]", spelling)) for spelling in spellings) > 1
    return n_letters == 1 or not all(text.islower() or text.isupper() for text in spellings)
