"""Fit and predict on partitioned data: the batches of a `Stream`, or Dask partitions.

A first pass draws a sample, on which the encoder, features and parameters are fitted. A second
pass computes the moments of all rows. Both are sums over partitions, and can be distributed.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, is_classifier

from ulmus.blocks import Array, hash_rows, partitions
from ulmus.blocks.hashing import hash_texts
from ulmus.blocks.partitions import PartitionedData, Stream, is_partitioned
from ulmus.dataframes.conversion import Series
from ulmus.dataframes.parsing import parse_categories, parse_numbers
from ulmus.messages import InputError
from ulmus.tabular import column_checks, inputs, updating
from ulmus.tabular.group_updates import attach_groups
from ulmus.tabular.inputs import InputTable, RawTargets
from ulmus.tabular.model import TableModel
from ulmus.tabular.targets import ClassTargets
from ulmus.tabular.updating import ModelIncrement

MAX_SAMPLE_ROWS = 40_000
_MIN_SAMPLE_ROWS = 4096
_MAX_SAMPLE_CELLS = 2**22  # between those bounds, a wider table gets fewer rows
_CATEGORY_LIMIT_RANGE = (16, 512)  # unique values of a discrete column; lower in a wide table
_ROWS_PER_CATEGORY = 2  # the schema keeps only the categories that recur


@dataclass(frozen=True, eq=False)
class RowSample:
    """A bounded, additive sample of a partitioned table.

    It holds the unique rows with the lowest hashes, so it is independent of the row order and of
    the partitioning. Extra rows then cover what is too rare to be drawn: each value of a discrete
    column, such as the class, and the extremes and a missing value of each other column.
    """

    rows: pd.DataFrame
    total_weight: Array  # (n,): the weight of each row in the whole table
    keys: Array  # (n,): the hash of each row
    values: Array  # (columns, n): the cells as floats, with text as its hash
    is_discrete: Array  # (columns,): whether the column has few values in the whole table
    is_complete: bool  # whether it holds every unique row
    metadata: Any  # the caller's description of the columns

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, weight: Array, metadata: Any = None) -> RowSample:
        """Sample one partition. The index of `rows` is kept, but is not hashed."""
        values = np.array([_convert_to_floats(column) for _, column in rows.items()])
        is_discrete = np.ones(len(values), bool)
        sample = cls(rows, weight, hash_rows(values.T), values, is_discrete, True, metadata)
        return sample._drop_surplus_rows()

    def __add__(self, other: RowSample) -> RowSample:
        if unmatched := set(self.rows.columns) ^ set(other.rows.columns):
            raise InputError(
                "partition_column_mismatch",
                "Only some partitions have the column {column!r}. All need the same columns.",
                column=min(unmatched, key=str),
            )
        if not self.rows.columns.equals(other.rows.columns):
            template = "The partitions must have the same column order."
            raise InputError("partition_column_order", template)
        # `concat` drops the categorical dtype if the partitions have different categories.
        dtypes = dict.fromkeys(self.rows.select_dtypes("category"), "category")
        return RowSample(
            pd.concat([self.rows, other.rows]).astype(dtypes),
            np.append(self.total_weight, other.total_weight),
            np.append(self.keys, other.keys),
            np.hstack([self.values, other.values]),
            self.is_discrete & other.is_discrete,
            self.is_complete and other.is_complete,
            self.metadata,
        )._drop_surplus_rows()

    @property
    def weight(self) -> Array:
        """The weights to fit with. An extra row gets at most the median of the drawn rows."""
        n_drawn = len(self.keys) if self.is_complete else self._max_rows
        drawn, extra = np.split(self.total_weight, [n_drawn])
        return np.append(drawn, np.minimum(extra, np.median(drawn)))

    @property
    def _max_rows(self) -> int:
        return min(MAX_SAMPLE_ROWS, max(_MAX_SAMPLE_CELLS // len(self.values), _MIN_SAMPLE_ROWS))

    def _drop_surplus_rows(self) -> RowSample:
        # A row in the merged sample was kept by each partition that has it, so its total is exact.
        active = np.flatnonzero(self.total_weight)
        keys, first, inverse = np.unique(self.keys[active], return_index=True, return_inverse=True)
        order = active[first]
        is_kept = np.arange(len(order)) < self._max_rows
        limit = self._max_rows // (_ROWS_PER_CATEGORY * len(self.values))  # bounds the extra rows
        limit = int(np.clip(limit, *_CATEGORY_LIMIT_RANGE))
        is_discrete = self.is_discrete.copy()
        for j, column in enumerate(self.values):
            column = column[order]
            is_discrete[j] = is_discrete[j] and _has_few_values(column, limit)
            is_kept[_find_examples(column) if is_discrete[j] else _find_extremes(column)] = True
        rows = self.rows.iloc[order[is_kept]]
        for name in rows.select_dtypes("category"):
            rows = rows.copy(deep=False)
            rows[name] = rows[name].cat.remove_unused_categories()
        totals = np.bincount(inverse, self.total_weight[active])[is_kept]
        values = self.values[:, order[is_kept]]
        complete = self.is_complete and bool(is_kept.all())
        return RowSample(rows, totals, keys[is_kept], values, is_discrete, complete, self.metadata)


def get_partitions(
    X: Any, y: Any, sample_weight: Any, groups: Any = None
) -> PartitionedData | None:
    """Return the partitions of the training data, or None if `X` is in memory."""
    if groups is not None and (isinstance(X, Stream) or is_partitioned(X)):
        raise InputError(
            "partitions_with_groups",
            "{@groups} cannot be passed with a Stream or a Dask collection. Fit on a sample of "
            "whole groups in memory, with a group column, and add the others with partial_fit.",
        )
    if isinstance(X, Stream):
        if y is not None or sample_weight is not None:
            template = "A Stream yields its own targets and weights. Pass it alone."
            raise InputError("stream_with_targets", template)
        return X
    if is_partitioned(X):
        return partitions.DaskPartitions.from_collection(X, y=y, sample_weight=sample_weight)
    return None


def fit_partitions(estimator: BaseEstimator, data: PartitionedData) -> TableModel:
    """Fit a copy of `estimator` on a sample of `data`, and then its readouts on all rows."""
    if not hasattr(estimator, "partial_fit"):
        raise InputError(
            "partitions_not_supported",
            "{estimator} cannot add rows exactly, so it cannot fit partitioned data. Fit it on a "
            "table in memory, or use a model that has partial_fit.",
            estimator=repr(estimator),
        )
    draw_sample = partial(_sample_partition, is_classification=is_classifier(estimator))
    sample = _sum_partitions(data, draw_sample, "Sampling")
    fit = partial(copy.copy(estimator).fit, *_split_sample(sample), sample.weight)
    model: TableModel = partitions.call_on_partition(fit, "a sample of the rows").model_
    if sample.is_complete:
        return model
    return add_partitions(updating.clear_readouts(model), data, str(estimator.device))


def add_partitions(model: TableModel, data: PartitionedData, device: str) -> TableModel:
    def sum_increments(empty: TableModel) -> ModelIncrement:
        return _sum_partitions(data, partial(_compute_increment, empty, device), "Fitting")

    return updating.add_increment(model, sum_increments, device)


def accept_dask[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a prediction method to return a lazy result for a Dask collection."""

    @wraps(method)
    def dispatch_input(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_partitioned(X):
            return method(self, X, *args, **kwargs)
        snapshot = copy.copy(self)  # the estimator may be updated before the result is computed
        return partitions.map_rows_lazily(
            lambda partition: getattr(snapshot, method.__name__)(partition, *args, **kwargs),
            X,
            _infer_label_dtype(self.classes_) if is_classifier(self) else None,
        )

    return cast(Method, dispatch_input)


def _infer_label_dtype(labels: Array) -> Any:
    """Return a pandas dtype for `labels` that is not "object" if possible, as Parquet needs one."""
    dtype = pd.Series(labels).dtype
    if dtype == np.dtype(object):
        with suppress(pa.ArrowException):
            return pd.ArrowDtype(pa.array(labels.tolist()).type)
    return dtype


def _sum_partitions[T](data: PartitionedData, function: Callable[..., T | None], label: str) -> T:
    if (total := data.map_sum(function, label)) is None:
        raise InputError(
            "empty_partitions",
            "No partition has a row with a non-zero weight. Pass some rows. A Stream's function "
            "must restart from the first batch at each call.",
        )
    return total


def _sample_partition(
    X: Any, y: Any, sample_weight: Any = None, *, is_classification: bool
) -> RowSample | None:
    source = InputTable.from_data(X)
    if not (weight := _read_weight(sample_weight, source.n_rows)).any():
        return None
    targets = inputs.read_targets(y, source.n_rows, is_classification=is_classification)
    columns: dict[Any, Any] = {}
    for j, name in enumerate(source.names or range(source.n_columns)):
        columns[name] = source.get_column(j).reset_index(drop=True)
        if columns[name].dtype.kind == "f":  # reject infinity now, while its row index is known
            parse_numbers(columns[name], name if isinstance(name, str) else f"x{j}")
    values = targets.values.reshape(source.n_rows, -1).T
    columns |= {-1 - j: column for j, column in enumerate(values)}  # no input has such a name
    metadata = replace(targets, values=values[:, :0].copy())
    return RowSample.from_rows(pd.DataFrame(columns), weight, metadata)


def _split_sample(sample: RowSample) -> tuple[pd.DataFrame, Any]:
    """Return the `X` and `y` of `sample`, with the original names and shape of `y`."""
    targets: RawTargets = sample.metadata
    X = sample.rows.iloc[:, : -len(targets.names)]
    y = sample.rows.iloc[:, -len(targets.names) :].set_axis(list(targets.names), axis=1)
    if targets.is_1d:
        return X, y.iloc[:, 0]
    return X, y if targets.has_names else y.to_numpy()


def _compute_increment(
    model: TableModel, device: str, X: Any, y: Any, sample_weight: Any = None
) -> ModelIncrement | None:
    table = model.schema.parse_table(X, "the model")
    if not (weight := _read_weight(sample_weight, table.n_rows)).any():
        return None
    column_checks.reject_varying_columns(model.schema, X, weight)
    column_checks.warn_of_recoding(model.schema, model.encoder, table, X)
    is_classification = isinstance(model.targets, ClassTargets)
    targets = inputs.read_targets(y, table.n_rows, is_classification=is_classification)
    table = attach_groups(model, table, X, None)
    return updating.compute_increment(model, table, targets, weight, device)


def _read_weight(sample_weight: Any, n_rows: int) -> Array:
    """Like `read_sample_weight`, but accept an empty partition, as filtering can leave."""
    return inputs.read_sample_weight(sample_weight, n_rows) if n_rows else np.empty(0)


def _convert_to_floats(column: Series) -> Array:
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_decimal(column.dtype.pyarrow_dtype):
        return _convert_to_floats(column.astype("float64[pyarrow]"))
    if column.dtype.kind in "mM":
        times = pa.array(column)
        ticks = times.cast(f"int{times.type.bit_width}")
        return np.asarray(ticks.to_numpy(zero_copy_only=False), float)
    if column.dtype.kind == "U" or isinstance(column.dtype, pd.StringDtype):
        return hash_texts(pa.array(column)).astype(float)
    text = parse_categories(column)
    return np.asarray(hash_texts(pa.array(text.categories, pa.string())).astype(float)[text.codes])


def _has_few_values(column: Array, limit: int) -> bool:
    prefix = column[: 4 * limit]  # rejects most columns without a full scan
    return all(len(pd.unique(values)) <= limit for values in (prefix, column))


def _find_examples(column: Array) -> Array:
    """Return the indices of the first `_ROWS_PER_CATEGORY` occurrences of each value."""
    n_earlier = pd.Series(column).groupby(column, sort=False, dropna=False).cumcount()
    return np.flatnonzero(n_earlier < _ROWS_PER_CATEGORY)


def _find_extremes(column: Array) -> Array:
    """Return the indices of the first minimum, maximum and missing value."""
    masks = column == np.fmin.reduce(column), column == np.fmax.reduce(column), np.isnan(column)
    return np.asarray(np.argmax(masks, axis=1))
