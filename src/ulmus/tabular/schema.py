"""Infer each column's kind from the training table, and parse later tables to match."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ulmus.blocks import Array, get_block_rows, hash_rows, map_blocks, splitmix64
from ulmus.dataframes import parsing
from ulmus.dataframes.conversion import Series
from ulmus.dataframes.parsing import CategoricalValues, ColumnKind
from ulmus.messages import InputError, format_names
from ulmus.tabular.inputs import InputTable, RawTargets
from ulmus.tabular.text_values import SpellingIndex, TextValues

type ColumnValues = Array | CategoricalValues

CACHE_BLOCK_CELLS = 2**19  # values in a block of rows that stays in the CPU cache
_DATE_PERIODS_SECONDS = 86_400.0 * np.array([365.2425, 7, 1])  # part of the model-file format
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?id|index|row[\W_]?(number|no)|unnamed: \d+|__index_level_\d+__|)|.*[a-z]I[dD]"
)
_MIN_ID_ROWS = 20  # with fewer, distinct integers are no evidence of an id
_MAX_LOOKUP_CATEGORIES = 100  # a column with more may be an id; one with fewer, a lookup table
_MAX_ID_REPEAT_FRACTION = 0.05  # of the rows: an id column may have this many repeated values
_MAX_MEAN_COPIES = 3  # with more per unique row, equal rows are observations of a category
_MAX_TARGET_ENCODED_CATEGORIES = 50_000  # per column
_MAX_ONE_HOT_WIDTH = 2048  # indicators, divided evenly among the text columns
_ONE_HOT_LIMIT_RANGE = (32, 256)  # bounds on the indicators that one column is allowed


@dataclass(frozen=True, eq=False)
class ParsedTable:
    """A table as numbers and category codes. Later stages use no data frames."""

    n_rows: int
    numeric_blocks: list[Array]  # (n, *) each, and views of the caller's data where possible
    codes: list[Array]  # (n,) per text column: the category's index, or -1 if it is unknown
    derived_indices: tuple[int, ...] = ()  # numeric columns computed from another one
    groups: Array | None = None  # (n,) uint64: the hash of each training row's group
    # The strings of the columns with `has_ngrams`, by their index in `codes`.
    texts: Mapping[int, TextValues] = field(default_factory=dict)

    @property
    def n_numeric(self) -> int:
        return sum(block.shape[1] for block in self.numeric_blocks)

    def get_numeric_rows(self, rows: slice | Array) -> Array:
        """Return the numeric columns of `rows` as a new float64 array, with NaN if missing."""
        blocks = [block[rows] for block in self.numeric_blocks]
        if not blocks:
            return np.empty((len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows), 0))
        return np.concatenate(blocks, axis=1, dtype=np.float64)

    def get_rows(self, rows: slice | Array) -> Array:
        """Return the numeric columns of `rows`, then their category codes or text hashes."""
        numbers = self.get_numeric_rows(rows)
        columns = [codes[rows] for codes in self.codes]
        for j, text in self.texts.items():
            columns[j] = text.hashes[text.codes[rows]]
        return np.column_stack([numbers, *columns]) if columns else numbers

    def get_column(self, index: int, rows: slice | Array) -> Array:
        """Return a numeric column or, after those, a text column's codes, with NaN if missing."""
        for block in self.numeric_blocks:
            if index < block.shape[1]:
                return block[rows, index].astype(float)
            index -= block.shape[1]
        codes = self.codes[index][rows]
        return np.where(codes < 0, np.nan, codes)

    def take_rows(self, rows: Array) -> ParsedTable:
        """Return a table of these `rows`, with one numeric block."""
        codes = [column[rows] for column in self.codes]
        blocks = [self.get_numeric_rows(rows)]
        groups = None if self.groups is None else self.groups[rows]
        texts = {j: text.take_rows(rows) for j, text in self.texts.items()}
        return ParsedTable(len(rows), blocks, codes, self.derived_indices, groups, texts)

    def compute_hashes(self) -> Array:
        """Return a uint64 for each row. These hashes are part of the model-file format."""
        block_rows = get_block_rows(self.n_numeric + len(self.codes), CACHE_BLOCK_CELLS)
        blocks = map_blocks(lambda rows: hash_rows(self.get_rows(rows)), self.n_rows, block_rows)
        return np.concatenate([np.empty(0, np.uint64), *blocks])


@dataclass(frozen=True)
class Column:
    """How a model reads one column of `X`.

    Attributes:
        name: The column's name, or "x0", "x1", ... for an array.
        kind: "number", "date" or "text".
        ignored: The reason why the model does not use the column, or None if it does.
        levels: The categories of a text column that the model distinguishes.
        zone: The time zone in which a date column is read.
        constant: The parsed value of a column that is ignored as constant, if it is known.
        erased_codes: The codes of the categories that `forget` removed from `levels`.
        has_ngrams: Whether the model also reads the word and character n-grams of a text column.
        matches_spellings: Whether a label with another case or one typing error gets the category.
    """

    name: str
    kind: ColumnKind
    ignored: str | None = None
    levels: tuple[str, ...] = ()
    zone: str | None = None
    constant: float | str | None = field(default=None, repr=False, compare=False)
    erased_codes: tuple[int, ...] = field(default=(), repr=False)
    has_ngrams: bool = field(default=False, repr=False)
    matches_spellings: bool = field(default=False, repr=False)

    @property
    def is_invariant(self) -> bool:
        return self.ignored in ("constant", "empty")

    @cached_property
    def labels_by_code(self) -> dict[int, str]:
        """The `levels`, numbered in order. An erased category's code is not reused."""
        codes = np.delete(np.arange(len(self.levels) + len(self.erased_codes)), self.erased_codes)
        return dict(zip(codes.tolist(), self.levels, strict=True))

    def replace_labels(self, labels_by_code: Mapping[int, str]) -> Column:
        """Return a column with only these categories. The other codes are erased."""
        codes = range(len(self.levels) + len(self.erased_codes))
        levels = tuple(labels_by_code[code] for code in codes if code in labels_by_code)
        erased_codes = tuple(code for code in codes if code not in labels_by_code)
        return replace(self, levels=levels, erased_codes=erased_codes)

    def parse(self, values: Series) -> ColumnValues:
        """Return (n,) numbers, (n,) seconds since 1970 in the time of `zone`, or categories."""
        if self.kind == "number":
            return parsing.parse_numbers(values, self.name)
        if self.kind == "text":
            return parsing.parse_categories(values)
        dates = parsing.parse_dates(values, self.name)
        if dates.dt.tz is not None:
            dates = dates.dt.tz_convert(self.zone or dates.dt.tz).dt.tz_localize(None)
        return np.asarray((dates.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s"))

    def codes(self, text: CategoricalValues) -> Array:
        """Return each row's key in `labels_by_code`, or -1 for any other category."""
        indices = self._category_indices
        if text.from_numbers:  # a file reader may have turned "01234" into 1234, or "1.50" into 1.5
            aliases = {parsing.normalise_numeric_category(name): i for name, i in indices.items()}
            indices = aliases | indices
        if text.format_1_labels:
            pairs = text.format_1_labels.items()
            indices = {label: indices[old] for label, old in pairs if old in indices} | indices
        codes = np.array([indices.get(category, -1) for category in text.categories], np.int32)
        if self.matches_spellings and (is_unknown := (codes < 0) & (text.categories != "")).any():
            codes[is_unknown] = self._spelling_index.find_codes(text.categories[is_unknown])
        return np.asarray(codes[text.codes])

    @cached_property
    def _spelling_index(self) -> SpellingIndex:
        return SpellingIndex.from_categories(self.labels_by_code)

    @cached_property
    def _category_indices(self) -> dict[str, int]:
        return {category: code for code, category in self.labels_by_code.items()}


@dataclass(frozen=True)
class Schema:
    """The columns of the training table, including the ignored ones."""

    columns: tuple[Column, ...]
    has_names: bool  # False if the model was fitted on an array

    @cached_property
    def used_indices(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if not column.ignored]

    @property
    def text_columns(self) -> list[Column]:
        """The columns of `ParsedTable.codes`."""
        return [column for column in self.columns if column.kind == "text" and not column.ignored]

    @property
    def source_columns(self) -> Array:
        """The index in `columns` of each numeric, then each text column of a `ParsedTable`."""
        widths = {"number": 1, "date": 1 + 2 * len(_DATE_PERIODS_SECONDS), "text": 0}
        numeric = [j for j in self.used_indices for _ in range(widths[self.columns[j].kind])]
        text = [j for j in self.used_indices if self.columns[j].kind == "text"]
        return np.array(numeric + text, int)

    def parse_table(self, X: object, model_name: str) -> ParsedTable:
        """Parse `X`. Columns are matched by name, or by position if either side has no names."""
        source = InputTable.from_data(X)
        indices = self._match_columns(source, model_name)
        if source.matrix is not None and self._is_all_numeric:
            return self.wrap_matrix(source.matrix, indices)
        pairs = zip(self.used_indices, indices, strict=True)
        values = {j: self.columns[j].parse(source.get_column(index)) for j, index in pairs}
        return self.build_table(values, source.n_rows)

    def wrap_matrix(self, matrix: Array, indices: list[int]) -> ParsedTable:
        """Return a table of views of `matrix`, in which the used columns are at `indices`."""
        blocks = []
        start = 0
        for stop in range(1, len(indices) + 1):  # each run of consecutive indices is one view
            if stop == len(indices) or indices[stop] != indices[stop - 1] + 1:
                blocks.append(matrix[:, indices[start] : indices[stop - 1] + 1])
                parsing.reject_infinity(blocks[-1], self._used_names[start:stop])
                start = stop
        return ParsedTable(len(matrix), blocks, [])

    def build_table(self, values: Mapping[int, ColumnValues], n_rows: int) -> ParsedTable:
        """Return the table of the results of `Column.parse`, given by column index."""
        blocks: list[Array] = []
        codes: list[Array] = []
        texts = {}
        derived_indices: list[int] = []
        for j in self.used_indices:
            if isinstance(parsed := values[j], CategoricalValues):
                if self.columns[j].has_ngrams:
                    texts[len(codes)] = TextValues.from_strings(parsed.codes, parsed.categories)
                codes.append(self.columns[j].codes(parsed))
            elif self.columns[j].kind == "date":
                start = sum(block.shape[1] for block in blocks)
                blocks.append(compute_date_features(parsed))
                derived_indices.extend(range(start + 1, start + blocks[-1].shape[1]))
            else:
                blocks.append(parsed[:, None])
        return ParsedTable(n_rows, blocks, codes, tuple(derived_indices), texts=texts)

    def locate_columns(self, source: InputTable) -> dict[int, int]:
        """Map the index of each column that `source` has, even an ignored one, to that in it."""
        names = self._translate_names(source) or [column.name for column in self.columns]
        indices = {name: index for index, name in enumerate(names)}
        return {j: indices[c.name] for j, c in enumerate(self.columns) if c.name in indices}

    def _match_columns(self, source: InputTable, model_name: str) -> list[int]:
        """Return the index in `source` of each used column."""
        names = self._translate_names(source)
        if names is None:
            if source.n_columns != len(self.columns):
                raise InputError(
                    "column_count_mismatch",
                    "X has {n_columns} features, but {model} is expecting {expected} features as "
                    "input. Pass the columns that it was fitted on.",
                    n_columns=source.n_columns,
                    model=model_name,
                    expected=len(self.columns),
                )
            return self.used_indices
        indices = {name: j for j, name in enumerate(names)}
        if missing := [name for name in self._used_names if name not in indices]:
            raise InputError(
                "missing_columns",
                "The data lacks the {noun} {columns}, which the model was fitted on. Add or rename "
                "the {noun}; missing values are allowed.",
                noun="column" if len(missing) == 1 else "columns",
                columns=format_names(missing, limit=10),
            )
        return [indices[name] for name in self._used_names]

    def _translate_names(self, source: InputTable) -> list[str] | None:
        """Return this schema's names for the columns of `source`, or None to match by position.

        A frame read without a header has integer names, which identify reordered columns.
        """
        if self.has_names:
            if source.has_range_names and all(column.name.isdigit() for column in self.columns):
                return [str(j) for j in range(source.n_columns)]
            return source.names
        if source.names and set(source.names) == set(map(str, range(len(self.columns)))):
            return [self.columns[int(name)].name for name in source.names]
        return None

    @cached_property
    def _used_names(self) -> list[str]:
        return [self.columns[j].name for j in self.used_indices]

    @cached_property
    def _is_all_numeric(self) -> bool:
        return all(self.columns[j].kind == "number" for j in self.used_indices)


def infer_schema(
    source: InputTable, targets: RawTargets, weight: Array, *, target_encoding: bool
) -> tuple[Schema, ParsedTable]:
    """Return the schema of a training table, and the parsed table. Zero-weight rows do not count.

    With `target_encoding`, a text column keeps more categories than can be one-hot encoded.
    """
    columns, values = _parse_columns(source)
    active_rows = np.flatnonzero(weight)
    has_names = source.names is not None
    n_text = sum(column.kind == "text" for column in columns)
    has_id_name = [has_names and bool(ID_NAME.fullmatch(column.name)) for column in columns]
    unique_rows = active_rows
    if n_text or any(has_id_name):  # duplicated rows must not make an id look like a category
        hashes = splitmix64(_hash_parsed_rows(values, source.n_rows)) ^ targets.compute_hashes()
        unique_rows = active_rows[np.unique(hashes[active_rows], return_index=True)[1]]

    limit = _MAX_TARGET_ENCODED_CATEGORIES if target_encoding else get_one_hot_limit(n_text)
    has_equal_observations = len(active_rows) > _MAX_MEAN_COPIES * len(unique_rows)
    counted_rows = active_rows if has_equal_observations else unique_rows
    for j, parsed in values.items():  # the `ignored` reasons are stored in model files
        if isinstance(parsed, CategoricalValues):
            columns[j] = _select_categories(columns[j], parsed, counted_rows, weight, limit)
        elif reason := _get_drop_reason(parsed, active_rows):
            constant = float(parsed[active_rows[0]]) if reason == "constant" else None
            columns[j] = replace(columns[j], ignored=reason, constant=constant)
        elif has_id_name[j] and _is_integer_id(parsed[unique_rows]):
            columns[j] = replace(columns[j], ignored="an id")

    schema = Schema(tuple(columns), has_names)
    if source.matrix is not None:
        return schema, schema.wrap_matrix(source.matrix, schema.used_indices)
    return schema, schema.build_table(values, source.n_rows)


def compute_date_features(seconds: Array) -> Array:
    """Return (n, 7): `seconds`, then the sines and cosines of the yearly, weekly, daily phase."""
    angles = 2 * np.pi * (seconds[:, None] % _DATE_PERIODS_SECONDS / _DATE_PERIODS_SECONDS)
    # Rounded, so that sin(pi) does not become an input that varies by 1e-16.
    return np.hstack([seconds[:, None], np.sin(angles).round(9), np.cos(angles).round(9)])


def get_one_hot_limit(n_text_columns: int) -> int:
    """Return how many categories of one text column may be one-hot encoded."""
    return int(np.clip(_MAX_ONE_HOT_WIDTH // max(n_text_columns, 1), *_ONE_HOT_LIMIT_RANGE))


def _parse_columns(source: InputTable) -> tuple[list[Column], dict[int, ColumnValues]]:
    names = source.names or [f"x{j}" for j in range(source.n_columns)]
    if source.matrix is not None:
        return [Column(name, "number") for name in names], dict(enumerate(source.matrix.T))
    columns = []
    values = {}
    for j, name in enumerate(names):
        series = source.get_column(j)
        column = Column(name, parsing.infer_kind(series, name))
        if column.kind == "date":
            series = parsing.parse_dates(series, name)
            column = replace(column, zone=_get_zone_name(series))
        columns.append(column)
        values[j] = column.parse(series)
    return columns, values


def _get_zone_name(dates: Series) -> str | None:
    """Return a name that pandas resolves to the time zone of `dates`, such as "+01:00"."""
    if (zone := dates.dt.tz) is None:
        return None
    if (offset := zone.utcoffset(None)) is not None:
        return pd.Timestamp(0, tz="UTC").tz_convert(int(offset.total_seconds())).isoformat()[-6:]
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def _hash_parsed_rows(values: dict[int, ColumnValues], n_rows: int) -> Array:
    blocks = [v[:, None] for v in values.values() if not isinstance(v, CategoricalValues)]
    codes = [v.codes for v in values.values() if isinstance(v, CategoricalValues)]
    return ParsedTable(n_rows, blocks, codes).compute_hashes()


def _get_drop_reason(numbers: Array, rows: Array) -> str | None:
    first, last = numbers[rows[[0, -1]]]
    if first < last or last < first:  # decides most columns without a scan; False for NaN
        return None
    numbers = numbers[rows]
    if np.isnan(numbers).all():
        return "empty"
    is_infinite = numbers.dtype.kind == "f" and np.isinf(first)  # kept, to raise an error later
    return "constant" if (numbers == first).all() and not is_infinite else None


def _is_integer_id(numbers: Array) -> bool:
    is_integer = bool((numbers == np.round(numbers.astype(float))).all())
    return is_integer and len(np.unique(numbers)) == len(numbers) >= _MIN_ID_ROWS


def _select_categories(
    column: Column, text: CategoricalValues, unique_rows: Array, weight: Array, limit: int
) -> Column:
    """Keep the `limit` most frequent categories that recur; the others cannot generalise."""
    counts = np.bincount(text.codes[unique_rows], minlength=len(text.categories))
    total_weight = np.bincount(text.codes, weight, minlength=len(text.categories))
    present = np.flatnonzero(counts)
    if len(present) == 1:
        constant = text.categories[present[0]] or None
        return replace(column, ignored="constant" if constant else "empty", constant=constant)
    is_recurring = counts >= 2
    has_few_categories = len(present) <= _MAX_LOOKUP_CATEGORIES
    if has_few_categories and (len(present) < len(unique_rows) or not is_recurring.any()):
        is_recurring |= total_weight >= 2  # a small lookup table whose rows are duplicated
    kept = np.argsort(-total_weight * is_recurring, kind="stable")[: min(limit, is_recurring.sum())]
    # An id with accidental duplicates: few rows repeat a value, and over half are unique.
    max_repeats = _MAX_ID_REPEAT_FRACTION * len(unique_rows)
    is_id = not has_few_categories and counts[kept].sum() < max_repeats < len(present) / 10
    if is_id or not len(kept):
        return replace(column, ignored="an id or free text: its values do not recur")
    return replace(column, levels=tuple(text.categories[np.sort(kept)]))
