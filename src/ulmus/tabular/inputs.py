"""Validate the `X`, `y` and `sample_weight` that users pass, and read them without large copies.

Some messages contain the exact phrases that scikit-learn's estimator checks match.
"""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from ulmus.blocks import Array, checks, hash_rows, require_memory
from ulmus.blocks.partitions import is_partitioned
from ulmus.dataframes.conversion import Series, to_pandas_series
from ulmus.dataframes.parsing import format_row_indices, parse_reals, reject_complex
from ulmus.messages import InputError
from ulmus.store import is_scalar

_MAX_WEIGHT = 1e50  # above this, or below its reciprocal, sums of squares exceed float64's range


@dataclass(frozen=True)
class InputTable:
    """A column-wise view of an array, a sparse matrix, or a pandas, polars or Arrow table."""

    n_rows: int
    n_columns: int
    names: list[str] | None  # None for an array, and if `has_range_names`
    get_column: Callable[[int], Series]
    matrix: Array | None = None  # all columns at once, if they are already a numeric array
    has_range_names: bool = False  # a pandas frame with the columns 0, 1, 2, ...

    @classmethod
    def from_data(cls, X: Any) -> InputTable:
        """Wrap `X`, which must have at least one column and no duplicate column names."""
        if isinstance(X, pd.DataFrame):
            table = _wrap_pandas(X)
        elif isinstance(X, pa.RecordBatch):
            table = _wrap_narwhals(pa.Table.from_batches([X]))
        elif isinstance(X, np.ndarray) or not nw.dependencies.is_into_dataframe(X):
            table = _wrap_array(X)
        else:
            table = _wrap_narwhals(X)
        if table.names and len(set(table.names)) < table.n_columns:
            raise InputError(
                "duplicate_columns",
                "X has several columns named {column!r}. Rename or drop all but one.",
                column=Counter(table.names).most_common(1)[0][0],
            )
        if not table.n_columns:
            raise InputError(
                "no_columns",
                "X has 0 feature(s) (shape=({n_rows}, 0)) while a minimum of 1 is required.",
                n_rows=table.n_rows,
            )
        return table


@dataclass(frozen=True, eq=False)
class RawTargets:
    """The validated `y`, before it is encoded."""

    values: Array  # (n,) class labels, or (n, k) float64 regression targets or 0/1 labels
    names: tuple[str, ...]
    is_1d: bool  # whether `y` had one dimension
    has_names: bool  # False if `names` are generated

    @property
    def has_missing_values(self) -> bool:
        return len(self.names) > 1 and bool(np.isnan(self.values).any())

    def mask_weight(self, weight: Array) -> Array:
        """Return the (n,) `weight`, with 0 for each row that has no target."""
        if not self.has_missing_values:
            return weight
        if not (weight := weight * ~np.isnan(self.values).all(axis=1)).any():
            template = "Every target is missing (NaN) in every row that has a positive weight."
            raise InputError("missing_target", template)
        return weight

    def reject_missing_values(self) -> None:
        """Raise if a target is missing, which an update does not allow."""
        if self.has_missing_values:
            is_missing = np.isnan(self.values)
            j = is_missing.any(axis=0).argmax()
            raise InputError(
                "update_missing_target",
                "The target {column!r} is missing (NaN) in {rows}, and an update needs every "
                "target. Drop those rows, or call fit on all rows.",
                column=self.names[j],
                rows=format_row_indices(is_missing[:, j]),
            )

    def compute_hashes(self) -> Array:
        """Return an (n,) uint64 array that is equal where the rows' targets are."""
        if self.values.ndim == 2:
            return hash_rows(self.values)
        return hash_rows(pd.factorize(self.values)[0][:, None])


def read_targets(
    y: Any, n_rows: int, *, is_classification: bool, is_multitask: bool = False
) -> RawTargets:
    """Read `y`. With `is_multitask`, several columns may be 0/1 labels, and may contain NaN."""
    read = read_class_labels if is_classification else read_regression_targets
    return read(y, n_rows, is_multitask=is_multitask)


def read_regression_targets(y: Any, n_rows: int, *, is_multitask: bool = False) -> RawTargets:
    """Read `y` as `n_rows` rows of finite numbers."""
    table, names, is_1d = _wrap_targets(y, n_rows)
    columns = []
    for j, name in enumerate(names):
        columns.append(_parse_finite_target(table.get_column(j), name))
        if len(names) == 1 or not is_multitask:
            _reject_missing_targets(np.isnan(columns[-1]), name, n_targets=len(names))
    return RawTargets(np.column_stack(columns).astype(float), names, is_1d, bool(table.names))


def read_class_labels(y: Any, n_rows: int, *, is_multitask: bool = False) -> RawTargets:
    """Read `y` as `n_rows` discrete, non-missing labels that a model file can store."""
    table, names, is_1d = _wrap_targets(y, n_rows)
    if len(names) > 1 and is_multitask:
        columns = [_parse_label_column(table.get_column(j), name) for j, name in enumerate(names)]
        return RawTargets(np.column_stack(columns).astype(float), names, False, bool(table.names))
    if len(names) > 1:
        raise InputError(
            "multiple_label_columns",
            "y has {n_columns} columns, and this call takes one. Pass one column of labels, or "
            "fit UlmusClassifier on a 0/1 matrix of labels in memory.",
            n_columns=len(names),
        )
    if not is_1d and not table.names:
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    (name,) = names
    series = table.get_column(0)
    reject_complex(series, name)
    _reject_missing_targets(_find_missing_labels(series, name), name)
    labels = np.asarray(series)
    if labels.dtype == object:
        labels = np.asarray(pd.Series(labels, dtype=object).infer_objects())
    if labels.dtype == object and (invalid := [v for v in pd.unique(labels) if not is_scalar(v)]):
        raise InputError(
            "unsupported_label",
            "Unknown label type: the target {column!r} contains {label!r}, which a model file "
            "cannot store. Pass the labels as text, numbers or dates.",
            column=name,
            label=invalid[0],
        )
    if labels.dtype.kind == "f" and not isinstance(series.dtype, pd.CategoricalDtype):
        labels = _parse_finite_target(pd.Series(labels), name)
        if (is_fractional := labels != np.round(labels)).any():
            raise InputError(
                "continuous_labels",
                "Unknown label type: the target {column!r} is continuous, with values such as "
                "{label}. Use a regressor, or pass the labels as text.",
                column=name,
                label=labels[is_fractional][0],
            )
    return RawTargets(labels, names, is_1d, bool(table.names))


def read_classes(classes: Any) -> Array:
    """Read the `classes` argument of `partial_fit`, which may be any collection of labels."""
    if isinstance(classes, Iterable) and not isinstance(classes, str | bytes):
        labels: Any = classes if hasattr(classes, "shape") else list(classes)
        if len(labels):
            return read_class_labels(labels, len(labels)).values
    raise checks.make_parameter_error("classes", classes, "a non-empty list of labels, or None")


def read_sample_weight(sample_weight: Any, n_rows: int) -> Array:
    """Return (n_rows,) non-negative weights. A scalar is repeated, and None gives ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    weight = _convert_to_array(sample_weight)
    if weight.shape not in ((), (n_rows,)):
        raise InputError(
            "invalid_weight_shape",
            "sample_weight has shape {shape}. Pass one weight for each of the {n_rows} rows.",
            shape=weight.shape,
            n_rows=n_rows,
        )
    column = pd.Series(np.broadcast_to(weight, n_rows))
    weight = parse_reals(column, "sample_weight", "Pass a number for each row.").astype(float)
    if (is_invalid := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise InputError(
            "invalid_weight",
            "sample_weight is {weight} in {rows}. Weights must be finite and non-negative.",
            weight=weight[is_invalid][0],
            rows=format_row_indices(is_invalid),
        )
    if (largest := weight.max()) and not 1 / _MAX_WEIGHT <= largest <= _MAX_WEIGHT:
        raise InputError(
            "invalid_weight_range",
            "The largest sample_weight is {largest:g}, so sums of squares would overflow or "
            "underflow. Divide the weights by their mean.",
            largest=largest,
        )
    return weight


def _convert_to_array(values: Any) -> Array:
    """Like `np.asarray`, but masked values become NaN, and numbers beside text stay numbers."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        dtype = np.result_type(values.dtype, float) if values.dtype.kind in "biufc" else object
        return np.where(values.mask, np.nan, values.data.astype(dtype))
    try:
        array = np.asarray(values)
    except ValueError as error:
        template = "The rows differ in length. Pass None for each missing value."
        raise InputError("ragged_rows", template) from error
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return array


def _wrap_array(X: Any) -> InputTable:
    if is_partitioned(X):
        raise InputError("lazy_input", "This call takes a table in memory. Pass X.compute().")
    if sparse.issparse(X):
        require_memory(
            8 * np.prod(X.shape, dtype=float),
            f"Making the sparse X of shape {X.shape} dense",
            "Reduce its columns first, for instance with TruncatedSVD.",
        )
        X = X.toarray()
    array = _convert_to_array(X)
    if array.ndim != 2:
        raise InputError(
            "not_a_table",
            "X must be a table of rows and columns, but this {type} has shape {shape}. {remedy}",
            type=type(X).__name__,
            shape=array.shape,
            remedy=_suggest_table_conversion(X, array),
        )
    matrix = array if array.dtype.kind in "biuf" else None
    return InputTable(len(array), array.shape[1], None, lambda j: pd.Series(array[:, j]), matrix)


def _suggest_table_conversion(X: Any, array: Array) -> str:
    if isinstance(X, str | os.PathLike):
        return "Read the file first, for instance with ulmus.read_table(X)."
    if hasattr(X, "collect"):
        return "Pass X.collect()."
    if array.dtype.names or (array.size and isinstance(array.flat[0], Mapping)):
        return "Pass pandas.DataFrame(X), or pandas.DataFrame([X]) if it is one row."
    if isinstance(X, pd.Series):
        return "Reshape your data with X.to_frame() for a column, or frame.iloc[[i]] for a row."
    return "Reshape your data with X.reshape(-1, 1) for a column, or X.reshape(1, -1) for a row."


def _wrap_pandas(frame: pd.DataFrame) -> InputTable:
    labels: list[Any] = frame.columns.tolist()
    names = None if labels == list(range(len(labels))) else [str(label) for label in labels]
    # Selecting a pandas column takes tens of microseconds, which adds up on wide frames.
    is_float64 = all(dtype == np.float64 for dtype in frame.dtypes.tolist())
    matrix = frame.to_numpy() if is_float64 else None
    return InputTable(len(frame), len(labels), names, lambda j: frame.iloc[:, j], matrix, not names)


def _wrap_narwhals(X: Any) -> InputTable:
    frame = nw.from_native(X, eager_only=True)
    names = list(frame.columns)

    def get_column(index: int) -> Series:
        return to_pandas_series(frame.get_column(names[index]))

    return InputTable(len(frame), len(names), names, get_column)


def _wrap_targets(y: Any, n_rows: int) -> tuple[InputTable, tuple[str, ...], bool]:
    """Return `y` as a table, its column names, and whether it has one dimension."""
    if y is None:
        template = "This model requires y to be passed, but the target y is None."
        raise InputError("no_targets", template)
    if nw.dependencies.is_into_series(y) and not isinstance(y, pd.Series):
        y = nw.from_native(y, series_only=True).to_pandas()
    if is_1d := isinstance(y, pd.Series):
        y = y.to_frame(y.name or "y")
    elif not (nw.dependencies.is_into_dataframe(y) or sparse.issparse(y)):
        array = _convert_to_array(y)
        if array.ndim not in (1, 2):
            raise InputError(
                "invalid_target_shape",
                "y must have a target for each row, but this {type} has shape {shape}. Pass the "
                "values, as in fit(frame.drop(columns=name), frame[name]).",
                type=type(y).__name__,
                shape=array.shape,
            )
        is_1d = array.ndim == 1
        y = array[:, None] if is_1d else array
    table = InputTable.from_data(y)
    if table.n_rows != n_rows:
        raise InputError(
            "row_count_mismatch",
            "X and y have inconsistent numbers of samples: {n_rows} and {n_targets}. Pass one "
            "target for each row.",
            n_rows=n_rows,
            n_targets=table.n_rows,
        )
    names = table.names or (["y"] if is_1d else [f"y{j}" for j in range(table.n_columns)])
    return table, tuple(names), is_1d


def _parse_finite_target(values: Series, name: str) -> Array:
    numbers = parse_reals(values, name, "Replace it with a number; for labels, use a classifier.")
    if (is_infinite := np.isinf(numbers)).any():
        raise InputError(
            "infinite_target",
            "The target {column!r} has infinity in {rows}. Drop those rows, or make it finite.",
            column=name,
            rows=format_row_indices(is_infinite),
        )
    return numbers


def _parse_label_column(values: Series, name: str) -> Array:
    remedy = "With several columns, y must hold 0, 1 or NaN; else fit one model for each column."
    numbers = parse_reals(values, name, remedy)
    if (is_invalid := (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)).any():
        raise InputError(
            "multiple_label_columns",
            "Unknown label type: the target {column!r} contains {label:g}. {remedy}",
            column=name,
            label=float(numbers[is_invalid][0]),
            remedy=remedy,
        )
    return numbers


def _find_missing_labels(labels: Series, name: str) -> Array:
    """Return a mask of the missing labels. Blank text is missing, as it is in `X`."""
    if labels.dtype.kind in "biuf":
        return labels.isna().to_numpy()
    try:
        codes, unique_labels = pd.factorize(labels)
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            "unhashable_labels",
            "Unknown label type: the target {column!r} contains collections. Pass one per row.",
            column=name,
        ) from error
    is_blank = [isinstance(label, str) and not label.strip() for label in unique_labels]
    return np.asarray(np.array([*is_blank, True])[codes])  # a missing value has the code -1


def _reject_missing_targets(is_missing: Array, name: str, n_targets: int = 1) -> None:
    if is_missing.any():
        alternative = " UlmusRegressor accepts missing targets in a table in memory."
        raise InputError(
            "missing_target",
            "The target {column!r} is missing (NaN) in {rows}. Drop those rows, or fill it in."
            "{alternative}",
            column=name,
            alternative=alternative if n_targets > 1 else "",
            rows=format_row_indices(is_missing),
        )
