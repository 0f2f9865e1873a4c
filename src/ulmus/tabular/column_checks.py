"""Detect columns and targets that the encoding of the first fit would misread in silence."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ulmus.blocks import Array
from ulmus.dataframes import parsing
from ulmus.dataframes.conversion import Series
from ulmus.dataframes.parsing import CategoricalValues
from ulmus.messages import InputError, Note, format_names
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.defaults import MIN_OUTLIER_ALLOWANCE
from ulmus.tabular.encoder import Encoder
from ulmus.tabular.inputs import InputTable
from ulmus.tabular.schema import Column, ParsedTable, Schema
from ulmus.tabular.targets import RegressionTargets
from ulmus.tabular.text_columns import MAX_RECODED_CATEGORIES

_MIN_RECODED_ROWS = 20
_MIN_CATEGORY_COVERAGE = 0.5  # of the training rows; the others had categories that did not recur
_MAX_OUTLIER_FRACTION = 0.05  # of the rows to add; more indicate a new unit or regime

_is_warning_enabled = ContextVar("is_recoding_warning_enabled", default=True)


def reject_varying_columns(schema: Schema, X: object, weight: Array) -> None:
    """Raise if rows to add vary in a column that is ignored because it was constant or empty.

    The column may be absent, or its values missing. Rows with a `weight` of 0 do not count.
    """
    if not any(column.is_invariant for column in schema.columns):
        return
    source = InputTable.from_data(X)
    for j, index in schema.locate_columns(source).items():
        column = schema.columns[j]
        if column.is_invariant and _has_other_values(column, source.get_column(index)[weight > 0]):
            raise make_varying_column_error(column)


def make_varying_column_error(column: Column) -> InputError:
    return InputError(
        "ignored_column_varies",
        "Column {column!r} was {reason} at the first fit, so the model has no input for it, but "
        "the new rows have other values. Fit again on rows in which it varies. To keep ignoring "
        "it, drop it from the new rows or leave it empty.",
        column=column.name,
        reason=column.ignored,
    )


def check_target_outliers(data: Dataset) -> None:
    """Warn if `OutlierBounds` replace some targets of `data`, and raise if they replace many."""
    if not isinstance(data.targets, RegressionTargets) or not data.targets.outlier_bounds:
        return
    bounds = data.targets.outlier_bounds
    values = data.encoded_targets[data.unique_rows.rows]
    for j, is_outlier in enumerate(bounds.find_outliers(values).T):
        if not (n_outliers := int(is_outlier.sum())):
            continue
        description = Note(
            "target_outliers",
            "Target {column!r} is extreme in {n_outliers:,} of {n_rows:,} distinct rows, with "
            "values such as {example:g}, while its usual mean is {mean:g}.",
            column=data.targets.names[j],
            mean=float(bounds.mean[j]),
            n_outliers=n_outliers,
            n_rows=len(values),
            example=float(values[is_outlier, j][0]),
        )
        if n_outliers > max(_MAX_OUTLIER_FRACTION * len(values), MIN_OUTLIER_ALLOWANCE):
            template = "{description} Check its unit, or fit again on all rows."
            raise InputError("target_out_of_range", template, description=description)
        warn_caller(f"{description} They count as errors, and are fitted as that mean.")


def warn_caller(message: str) -> None:
    """Issue a `UserWarning` that points at the first caller outside Ulmus."""
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def warn_of_recoding(schema: Schema, encoder: Encoder, table: ParsedTable, X: object) -> None:
    """Warn if `X`, which was parsed as `table`, has a recoded column. See `RecodingDetector`."""
    if table.codes and table.n_rows >= _MIN_RECODED_ROWS and _is_warning_enabled.get():
        detector = RecodingDetector(schema, encoder)
        detector.add_batch(X, table)
        try:
            detector.reject_recoding()
        except InputError as error:
            warn_caller(str(error))


@contextmanager
def suppress_recoding_warning() -> Iterator[None]:
    """Disable `warn_of_recoding`, for a caller that checks all of its batches together."""
    token = _is_warning_enabled.set(False)
    try:
        yield
    finally:
        _is_warning_enabled.reset(token)


@dataclass
class RecodingDetector:
    """Finds a column of few categories that none of many rows matches, as "M" for "male"."""

    schema: Schema
    encoder: Encoder
    _matched: set[int] = field(default_factory=set)  # these three are by index in the schema
    _row_counts: dict[int, int] = field(default_factory=dict)
    _examples: dict[int, str] = field(default_factory=dict)

    def add_batch(self, X: object, table: ParsedTable | None = None) -> None:
        """Add the rows `X`. If they are already parsed, `table` makes this faster."""
        indices = [j for j in self.schema.used_indices if self.schema.columns[j].kind == "text"]
        for text_index, j in enumerate(indices):
            column = self.schema.columns[j]
            if j in self._matched or not self._has_few_categories(column, text_index):
                continue
            # The missing value sorts first among the categories, and is no evidence of a match.
            min_code = int("" in column.levels)
            if table and (table.codes[text_index] >= min_code).any():
                self._matched.add(j)
                continue
            source = InputTable.from_data(X)
            text = parsing.parse_categories(
                source.get_column(self.schema.locate_columns(source)[j])
            )
            codes = column.codes(text)
            if (codes >= min_code).any():
                self._matched.add(j)
                continue
            self._row_counts[j] = self._row_counts.get(j, 0) + int((codes < 0).sum())
            if len(text.codes) and (example := text.categories[text.codes.max()]):
                self._examples.setdefault(j, example)

    def reject_recoding(self) -> None:
        """Raise for the first column that is recoded in all of the batches so far."""
        for j, example in self._examples.items():
            if j not in self._matched and self._row_counts[j] >= _MIN_RECODED_ROWS:
                column = self.schema.columns[j]
                raise InputError(
                    "recoded_column",
                    "Column {column!r} had the categories {expected} in training, but none of "
                    "{n_rows:,} rows has one: they have values such as {example!r}. Write them as "
                    "in training, or fit again.",
                    column=column.name,
                    expected=format_names([*filter(None, column.levels)], MAX_RECODED_CATEGORIES),
                    n_rows=self._row_counts[j],
                    example=example,
                )

    def _has_few_categories(self, column: Column, text_index: int) -> bool:
        n_categories = len(column.levels) - ("" in column.levels)
        n_codes = n_categories + len(column.erased_codes)
        if not n_categories or n_codes > MAX_RECODED_CATEGORIES or column.has_ngrams:
            return False
        frequencies = self.encoder.category_frequencies[text_index]
        # Missing values are left out, so that they cannot hide a column of free text.
        missing = frequencies[0] if "" in column.levels else 0.0
        return bool(frequencies.sum() - missing >= _MIN_CATEGORY_COVERAGE * (1 - missing))


def _has_other_values(column: Column, values: Series) -> bool:
    if column.ignored == "empty":
        return not parsing.find_missing_values(values).all()
    try:
        parsed = column.parse(values)
    except InputError:  # such as text among numbers
        return True
    # A format-1 file lacks the constant, so only variation within `values` can be detected.
    constant = column.constant
    if isinstance(parsed, CategoricalValues):
        is_present = parsed.categories[parsed.codes] != ""
        if constant is None:
            return len(np.unique(parsed.codes[is_present])) > 1
        return bool((replace(column, levels=(str(constant),)).codes(parsed)[is_present] < 0).any())
    numbers = np.unique(parsed[~np.isnan(parsed)]).astype(float)
    if constant is None or len(numbers) != 1:
        return len(numbers) > 1
    with np.errstate(over="ignore"):  # either side may have been stored in float32
        number = float(numbers[0])
        return number != constant and not (
            number == float(np.float32(constant)) or constant == float(np.float32(number))
        )
