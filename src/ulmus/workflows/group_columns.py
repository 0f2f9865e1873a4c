"""Find a column that probably identifies groups of dependent rows, such as patients.

Its values alone do not distinguish such a column from an ordinary category. The evidence is its
name, or many small groups together with a structure that categories rarely have.
"""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from ulmus.blocks import Array

_ENTITY_NAME = re.compile(
    "(patient|subject|participant|person|individual|respondent|student|employee|member|customer"
    "|client|user|account|household|family|animal|device|machine|session|speaker|author|player)"
    "( ?(id|key|code|no|nr|num|number|name))?"
)
_ID_NAME = re.compile(r"(.* )?(id|uid|uuid|pid)")
_CATEGORY_NAME = re.compile(r"\b(category|type|class|status|kind|country|state|region)\b")
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")

# The least number of groups, from the strongest evidence to the weakest.
_MIN_ENTITY_GROUPS = 5
_MIN_ID_GROUPS = 20
_MIN_UNNAMED_GROUPS = 50

_MIN_REPEATED_FRACTION = 0.2  # of the rows: those whose group also has an earlier row
_MAX_MISSING_FRACTION = 0.1
_MAX_RUNS_PER_GROUP = 1.1  # with more, a group's rows are not adjacent in the file
_MIN_CONSTANT_COLUMNS = 2  # one may only be a recoding of a category
_MIN_CHANGE_FRACTION = 0.2  # of adjacent groups; a nearly constant column is no evidence
_MAX_SCANNED_CELLS = 2**22
_MAX_UNNAMED_CANDIDATES = 8  # each is compared with every other column


def find_group_column(inputs: pd.DataFrame) -> str | None:
    """Return the name of the text or integer column that most probably holds groups, if any."""
    inputs = inputs.head(max(_MAX_SCANNED_CELLS // inputs.shape[1], 1))
    candidates = []
    for name, column in inputs.items():
        if (codes := _encode_candidate(column)) is not None:
            candidates.append((_get_min_groups(str(name)), codes.max() + 1, str(name), codes))
    candidates.sort(key=lambda candidate: (candidate[0], -candidate[1]))
    candidates = [candidate for candidate in candidates if candidate[1] >= candidate[0]]
    for min_groups, _, name, codes in candidates[:_MAX_UNNAMED_CANDIDATES]:
        if min_groups < _MIN_UNNAMED_GROUPS or _has_group_structure(inputs, name, codes):
            return name
    return None


def _encode_candidate(column: pd.Series) -> Array | None:
    """Return the code of each row's value, or None unless it is text or integers that repeat."""
    if is_datetime64_any_dtype(column) or column.isna().mean() > _MAX_MISSING_FRACTION:
        return None
    if column.dtype.kind == "f" and (column.dropna() % 1).any():
        return None
    codes, values = pd.factorize(column, sort=True)
    return codes if len(values) <= (1 - _MIN_REPEATED_FRACTION) * column.count() else None


def _get_min_groups(name: str) -> int:
    words = _WORD_BOUNDARY.sub(" ", name).strip().lower()
    if _ENTITY_NAME.fullmatch(words):
        return _MIN_ENTITY_GROUPS
    is_id = _ID_NAME.fullmatch(words) and not _CATEGORY_NAME.search(words)
    return _MIN_ID_GROUPS if is_id else _MIN_UNNAMED_GROUPS


def _has_group_structure(inputs: pd.DataFrame, name: str, codes: Array) -> bool:
    """Return whether groups are small, and are adjacent rows or share other measurements."""
    n_groups = codes.max() + 1
    if n_groups**2 < len(codes):
        return False
    # A sorted measurement also has adjacent equal values, so adjacency is evidence only for text.
    n_runs = 1 + np.count_nonzero(np.diff(codes))
    if not is_numeric_dtype(inputs[name]) and n_runs <= _MAX_RUNS_PER_GROUP * n_groups:
        return True
    numbers = inputs.select_dtypes("number").drop(columns=name, errors="ignore")[codes >= 0]
    values = np.nan_to_num(numbers.to_numpy(float, na_value=np.nan))
    _, first_rows, inverse = np.unique(codes[codes >= 0], return_index=True, return_inverse=True)
    is_constant = (values == values[first_rows[inverse]]).all(axis=0)
    attributes = values[first_rows][:, is_constant]  # in the order of the candidate's values
    # A column that is computed from the candidate, as an hour is from a time, changes smoothly.
    steps = np.diff(attributes, axis=0)
    is_rough = np.square(steps).mean(axis=0) > attributes.var(axis=0)
    varies = (steps != 0).mean(axis=0) > _MIN_CHANGE_FRACTION
    return bool(np.count_nonzero(is_rough & varies) >= _MIN_CONSTANT_COLUMNS)
