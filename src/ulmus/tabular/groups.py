"""Read the `groups` argument, and remove from the inputs whatever only identifies a group."""

from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from ulmus.blocks import Array
from ulmus.blocks.hashing import hash_texts
from ulmus.dataframes.conversion import Series, to_pandas_series
from ulmus.dataframes.parsing import (
    format_row_indices,
    normalise_numeric_category,
    parse_categories,
)
from ulmus.messages import InputError, format_names
from ulmus.tabular.encoder import Encoder
from ulmus.tabular.inputs import InputTable
from ulmus.tabular.schema import Column, ParsedTable, Schema

# Values of `Column.ignored`. They are part of the model-file format.
GROUP_COLUMN_REASON = "the group"
NESTED_COLUMN_REASON = "no category occurs in two groups"

_MAX_FEW_GROUPS = 10  # with more, the shrinkage of group-level inputs fades out


def read_groups(groups: Any, source: InputTable) -> Array:
    """Return a uint64 for each row, from a label for each row or a column name of `source`."""
    labels = get_group_labels(groups, source)
    hashes, is_missing = _hash_labels(labels)
    if is_missing.any():
        raise InputError(
            "missing_group",
            "{@groups} has a missing value in {rows}. Drop those rows, or give each a label.",
            rows=format_row_indices(is_missing),
        )
    return hashes


def read_training_groups(groups: Any, source: InputTable, weight: Array) -> Array | None:
    """Like `read_groups`, but accept None, and require two groups with a non-zero `weight`."""
    if groups is None:
        return None
    hashes = read_groups(groups, source)
    if len(pd.unique(hashes[weight > 0])) < 2:
        raise InputError(
            "single_group",
            "All training rows are in one group, so no group can be held out for validation. "
            "Omit {@groups}, or add the rows of another group.",
        )
    return hashes


def get_group_column(schema: Schema) -> str | None:
    """Return the name of the column that held the groups at the first fit, if there was one."""
    return next((c.name for c in schema.columns if c.ignored == GROUP_COLUMN_REASON), None)


def remove_group_identifiers(
    schema: Schema, table: ParsedTable, source: InputTable, groups: Array, weight: Array
) -> tuple[Schema, ParsedTable]:
    """Ignore a column that holds `groups`, and each category that occurs in only one group.

    A new group has none of these values, so a validation group must not have them either. The
    returned table carries `groups`.
    """
    columns = list(schema.columns)
    text_indices = schema.source_columns[table.n_numeric :]
    group_codes = pd.factorize(groups)[0]
    for j, codes in zip(text_indices, table.codes, strict=False):
        columns[j] = _keep_shared_categories(columns[j], codes[weight > 0], group_codes[weight > 0])
    for j in _find_group_columns(source, groups):
        columns[j] = Column(columns[j].name, columns[j].kind, ignored=GROUP_COLUMN_REASON)
    if tuple(columns) != schema.columns:
        schema = replace(schema, columns=tuple(columns))
        if source.matrix is not None and all(column.kind == "number" for column in columns):
            table = schema.wrap_matrix(source.matrix, schema.used_indices)
        else:
            values = {j: columns[j].parse(source.get_column(j)) for j in schema.used_indices}
            table = schema.build_table(values, source.n_rows)
    return schema, replace(table, groups=groups)


def shrink_group_level_inputs(encoder: Encoder, table: ParsedTable, rows: Array) -> Encoder:
    """With few groups, scale down each number that is constant within the groups of `rows`.

    Such a column has one observation per group, but the ridge penalty weighs it against all rows.
    Validation on a few groups is too noisy to correct that, and the fit would extrapolate.
    """
    if table.groups is None:
        return encoder
    _, first, inverse = np.unique(table.groups[rows], return_index=True, return_inverse=True)
    numbers = np.nan_to_num(table.get_numeric_rows(rows))
    is_group_level = (numbers == numbers[first[inverse]]).all(axis=0)
    strength = min(_MAX_FEW_GROUPS / len(first), 1) ** 2
    factor = np.sqrt(1 + strength * (len(rows) / len(first) - 1))
    return replace(encoder, scale=encoder.scale * np.where(is_group_level, factor, 1))


def get_group_labels(groups: Any, source: InputTable) -> Series:
    """Return the column of `source` that `groups` names, or else `groups` as a series."""
    if isinstance(groups, str):
        if groups not in (names := source.names or []):
            raise InputError(
                "unknown_group_column",
                "{@groups=} is not a column of X, which has {columns}. Name a column, or pass a "
                "label for each row.",
                groups=groups,
                columns=format_names(names, limit=10) if names else "no column names",
            )
        return source.get_column(names.index(groups))
    if nw.dependencies.is_into_series(groups) and not isinstance(groups, pd.Series):
        groups = to_pandas_series(nw.from_native(groups, series_only=True))
    shape = groups.shape if hasattr(groups, "shape") else np.array(groups, dtype=object).shape
    if shape != (source.n_rows,):
        raise InputError(
            "invalid_group_shape",
            "{@groups} has shape {shape}. Pass one label for each of the {n_rows} rows, or the "
            "name of a column of X.",
            shape=shape,
            n_rows=source.n_rows,
        )
    return pd.Series(groups)


def _hash_labels(labels: Series) -> tuple[Array, Array]:
    """Return the hash of each label, and whether it is missing. 7, 7.0 and "007" are equal.

    A file reader may give one column different types in different files, and an update must hash a
    group as the first fit did.
    """
    text = parse_categories(labels)
    names = [normalise_numeric_category(name) for name in text.categories]
    return hash_texts(pa.array(names, pa.string()))[text.codes], (text.categories == "")[text.codes]


def _find_group_columns(source: InputTable, groups: Array) -> list[int]:
    def has_groups(j: int, rows: slice) -> bool:
        return bool((_hash_labels(source.get_column(j).iloc[rows])[0] == groups[rows]).all())

    if source.matrix is not None:
        candidates = np.flatnonzero(_hash_labels(pd.Series(source.matrix[0]))[0] == groups[0])
    else:
        candidates = np.flatnonzero([has_groups(j, slice(1)) for j in range(source.n_columns)])
    return [j for j in candidates.tolist() if has_groups(j, slice(None))]


def _keep_shared_categories(column: Column, codes: Array, group_codes: Array) -> Column:
    """Return `column` with only the categories that occur in at least two groups."""
    n_categories = len(column.levels)
    pairs = pd.unique((group_codes * n_categories + codes)[codes >= 0])
    shared = np.flatnonzero(np.bincount(pairs % n_categories, minlength=n_categories) > 1)
    if not len(shared):
        return Column(column.name, column.kind, ignored=NESTED_COLUMN_REASON)
    return replace(column, levels=tuple(column.levels[code] for code in shared))
