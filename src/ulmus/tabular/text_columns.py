"""Decide which columns are read as categories on request, and which are read as text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ulmus.blocks import Array
from ulmus.dataframes.conversion import Series
from ulmus.dataframes.parsing import parse_categories
from ulmus.messages import InputError, format_names
from ulmus.tabular.groups import GROUP_COLUMN_REASON
from ulmus.tabular.inputs import InputTable
from ulmus.tabular.ngram_fitting import count_sample_rows, has_predictive_ngrams
from ulmus.tabular.schema import ID_NAME, Column, ParsedTable, Schema
from ulmus.tabular.targets import ClassTargets
from ulmus.tabular.text_values import TextValues
from ulmus.tabular.token_targets import compute_token_targets

MAX_RECODED_CATEGORIES = 10  # a column with more may validly get only new categories
_MIN_STRINGS = 20  # fewer are too few to test
_MAX_TEST_CHARACTERS = 2**20  # of the distinct strings on which a column is tested
_MAX_TEST_ROWS = 2**15
_MAX_TEST_CELLS = 2**22  # rows times numeric columns and targets
_MAX_TEST_TARGETS = 8
_MAX_SAMPLED_STRINGS = 200
_MAX_DIGIT_FRACTION = 0.15  # of a string without spaces; one with more digits is an identifier
_DIGITS = re.compile(r"[0-9]")


def mark_categorical(source: InputTable, categorical: Any) -> InputTable:
    """Return `source` with a categorical dtype in the columns that `categorical` lists."""
    if categorical is None or not (indices := _find_column_indices(source, categorical)):
        return source

    def get_column(index: int) -> Series:
        if index not in indices:
            return source.get_column(index)
        text = parse_categories(source.get_column(index))
        return pd.Series(
            pd.Categorical.from_codes(text.codes, pd.Index(text.categories, dtype="object"))
        )

    return replace(source, get_column=get_column, matrix=None)


def _find_column_indices(source: InputTable, categorical: Any) -> list[int]:
    is_sequence = isinstance(categorical, Iterable) and not isinstance(categorical, str)
    names = source.names or [f"x{j}" for j in range(source.n_columns)]
    indices = []
    for column in categorical if is_sequence else [categorical]:
        is_index = isinstance(column, Integral) and not isinstance(column, bool)
        if (is_index or isinstance(column, str)) and str(column) in names:  # also a label of 2020
            indices.append(names.index(str(column)))
        elif is_index and -len(names) <= int(column) < len(names):
            indices.append(int(column) % len(names))
        else:
            raise InputError(
                "unknown_categorical_column",
                "{@categorical} has {column!r}, which is not a column of X. Use the names "
                "{columns}, or indices from 0 to {last}.",
                column=column,
                columns=format_names(names, limit=10),
                last=len(names) - 1,
            )
    return indices


def add_text_columns(
    schema: Schema,
    table: ParsedTable,
    source: InputTable,
    encoded_targets: Array,
    weight: Array,
    classes: ClassTargets | None,
) -> tuple[Schema, ParsedTable]:
    """Set `matches_spellings` on columns of many words, and `has_ngrams` where n-grams predict.

    A column of few categories gets neither, so that its recoding is detected.
    """
    columns = list(schema.columns)
    rows = np.flatnonzero(weight)
    codes = dict(zip(schema.source_columns[table.n_numeric :], table.codes, strict=False))
    width = table.n_numeric + (classes.width if classes else encoded_targets.shape[1])
    max_rows = min(_MAX_TEST_ROWS, _MAX_TEST_CELLS // width)
    is_stale = False
    for j, column in enumerate(schema.columns):
        if not _is_candidate(column, schema):
            continue
        n_unknown = np.count_nonzero(codes[j][rows] < 0) if j in codes else len(rows)
        if len(column.levels) - (
            "" in column.levels
        ) > MAX_RECODED_CATEGORIES and not _are_identifiers(column.levels):
            columns[j] = replace(column, matches_spellings=True)
            is_stale |= bool((codes[j] < 0).any())
        if len(column.levels) + n_unknown < _MIN_STRINGS:
            continue
        parsed = parse_categories(source.get_column(j))
        present = parsed.categories[np.unique(parsed.codes[rows])].tolist()
        if len(present) < _MIN_STRINGS or _are_identifiers(present):
            continue
        text = TextValues.from_strings(parsed.codes, parsed.categories)
        sample = _sample_rows(text, table, rows, max_rows)
        targets = classes.transform(encoded_targets[sample]) if classes else encoded_targets[sample]
        numbers = table.get_numeric_rows(sample)
        if _test_ngrams(text.take_rows(sample), numbers, targets, weight[sample]):
            columns[j] = replace(columns[j], ignored=None, has_ngrams=True)
            is_stale = True
    schema = replace(schema, columns=tuple(columns))
    if not is_stale:
        return schema, table
    values = {j: columns[j].parse(source.get_column(j)) for j in schema.used_indices}
    return schema, replace(schema.build_table(values, source.n_rows), groups=table.groups)


def _test_ngrams(text: TextValues, numbers: Array, targets: Array, weight: Array) -> bool:
    """Test the mean row of each string, so that duplicated rows are no evidence."""
    if len(text.strings) < _MIN_STRINGS:
        return False
    fractions = weight / np.bincount(text.codes, weight)[text.codes]
    average = sparse.csr_array((fractions, (text.codes, np.arange(len(weight)))))
    counts = np.ones(len(text.strings))
    residuals = compute_token_targets(
        average @ targets, average @ numbers, counts, _MAX_TEST_TARGETS
    )
    return has_predictive_ngrams(text.strings, residuals)


def _is_candidate(column: Column, schema: Schema) -> bool:
    if column.kind != "text" or column.is_invariant or column.ignored == GROUP_COLUMN_REASON:
        return False
    return not (schema.has_names and ID_NAME.fullmatch(column.name))


def _are_identifiers(strings: Sequence[str]) -> bool:
    """Return whether most strings look like "A-1042" or a UUID, whose parts can reveal an order."""
    sample = strings[:: max(len(strings) // _MAX_SAMPLED_STRINGS, 1)]
    n_identifiers = sum(
        " " not in text
        and text.isascii()
        and len(_DIGITS.findall(text)) > _MAX_DIGIT_FRACTION * len(text)
        for text in sample
    )
    return 2 * n_identifiers > len(sample)


def _sample_rows(text: TextValues, table: ParsedTable, rows: Array, max_rows: int) -> Array:
    """Return a random subset of `rows`, which does not depend on their order."""
    keys = table.compute_hashes()[rows] ^ text.hashes[text.codes[rows]].astype(
        np.uint64
    ) << np.uint64(11)
    rows = rows[np.argsort(keys, kind="stable")[:max_rows]]
    return rows[: count_sample_rows(text.take_rows(rows), _MAX_TEST_CHARACTERS)]
