"""Map and sum over data that does not fit in memory: streams of batches and Dask collections.

Dask is imported only when one of its collections is passed, and uses the caller's scheduler.
"""

import operator
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from ulmus.blocks.progress import report_progress, suppress_progress
from ulmus.messages import InputError, get_error_note

_REDUCTION_FAN_IN = 4  # results that a Dask worker holds and sums at a time


class PartitionedData(Protocol):
    """Data that is accessible only through sums over its partitions."""

    def map_sum[T](self, function: Callable[..., T | None], label: str) -> T | None:
        """Sum `function(*partition)` with `+`, skipping None. Report progress under `label`."""


@dataclass(frozen=True)
class Stream:
    """Batches of rows that are read in sequence, once for each pass of a fit.

    Args:
        batches: A function that returns a new iterable of (X, y) or (X, y, sample_weight).
        expected: The approximate number of batches, for progress reports.
    """

    batches: Callable[[], Iterable[tuple[Any, ...]]]
    expected: int = 0

    def __post_init__(self) -> None:
        if not callable(self.batches):
            raise InputError(
                "stream_not_callable",
                "A Stream is read twice, so it takes a function, but batches has type {type_name}. "
                "Pass a function that returns a new iterable of batches.",
                type_name=type(self.batches).__name__,
            )

    def map_sum[T](self, function: Callable[..., T | None], label: str) -> T | None:
        total = None
        for i, batch in enumerate(self.batches()):
            with suppress_progress() if self.expected > 1 else nullcontext():
                total = sum_optional(total, call_on_partition(function, f"batch {i}", *batch))
            report_progress(label, i + 1, max(self.expected, i + 1))
        return total


@dataclass(frozen=True, eq=False)
class DaskPartitions:
    """The aligned row partitions of one or more Dask collections."""

    partitions: list[tuple[Any, ...]]  # each has a delayed value, or None, per collection

    @classmethod
    def from_collection(cls, data: Any, **others: Any) -> DaskPartitions:
        """Pair each partition of `data` with the same rows of each of `others`, or with None."""
        partitions = _to_delayed(data)
        aligned = [_align_partitions(data, len(partitions), *item) for item in others.items()]
        return cls(list(zip(partitions, *aligned, strict=True)))

    def map_delayed(self, function: Callable[..., Any]) -> list[Any]:
        """Return the delayed `function(*partition)` for each partition."""
        run_task = import_module("dask").delayed(_run_task)
        node = _make_function_node(function)
        return [run_task(node, i, *partition) for i, partition in enumerate(self.partitions)]

    def map_sum[T](self, function: Callable[..., T | None], label: str) -> T | None:
        delayed_sum = import_module("dask").delayed(sum_optional)
        terms = self.map_delayed(function)
        while len(terms) > 1:
            starts = range(0, len(terms), _REDUCTION_FAN_IN)
            terms = [delayed_sum(*terms[i : i + _REDUCTION_FAN_IN]) for i in starts]
        total: T | None = terms[0].compute()
        return total

    def map_to_frame(self, function: Callable[..., Any]) -> Any:
        """Return a lazy Dask frame of the results, where a result of None has no rows.

        The first result that is not None is computed immediately, to infer the columns.
        """
        results = self.map_delayed(function)
        meta = next(frame[:0] for result in results if (frame := result.compute()) is not None)
        replace_none = import_module("dask").delayed(_replace_none)
        frames = [replace_none(result, meta) for result in results]
        return import_module("dask.dataframe").from_delayed(frames, meta, verify_meta=False)


def is_partitioned(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__")  # a pandas frame would search its columns


def compute_lazy_values(*values: Any) -> tuple[Any, ...]:
    """Return `values`, with each Dask collection computed in memory."""
    return tuple(value.compute() if is_partitioned(value) else value for value in values)


def sum_optional[T](*values: T | None) -> T | None:
    """Sum the values that are not None. Return None if there are none."""
    terms = [value for value in values if value is not None]
    return reduce(operator.add, terms) if terms else None


def call_on_partition[T](function: Callable[..., T], name: str, *partition: Any) -> T:
    """Return `function(*partition)`. Errors get the prefix `name`, as row indices restart at 0."""
    try:
        return function(*partition)
    except ValueError as error:
        note = get_error_note(error)
        values = {**note.values, "partition": name, "cause": note}
        raise InputError(note.code, "In {partition}: {cause}", **values) from error


def map_rows_lazily(function: Callable[[Any], Any], data: Any, dtype: Any = None) -> Any:
    """Lazily apply `function`, which returns an array with a row for each input row.

    A Dask frame gives a series or frame with the same index, unless the result has more than two
    dimensions. Every other case gives a Dask array. `dtype` is the pandas dtype of a series. Pass
    it for Python objects, whose type cannot be inferred from an empty partition.
    """
    is_array = _is_dask_array(data)
    meta = function(np.empty((0, *data.shape[1:]), data.dtype) if is_array else data._meta)
    if not is_array and meta.ndim <= 2:
        node = _make_function_node(function)
        meta = _attach_index(meta, data._meta, dtype)
        return data.map_partitions(partial(_run_frame_task, dtype=dtype), node, meta=meta)
    dask_array = import_module("dask.array")
    lengths = data.chunks[0] if is_array else [np.nan] * data.npartitions
    to_chunk = partial(dask_array.from_delayed, meta=meta, dtype=meta.dtype)
    pairs = zip(DaskPartitions.from_collection(data).map_delayed(function), lengths, strict=True)
    return dask_array.concatenate([to_chunk(result, (n, *meta.shape[1:])) for result, n in pairs])


class _FunctionHolder:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def _make_function_node(function: Callable[..., Any]) -> Any:
    """Make `function` a graph node, so that its model is sent once per worker, not per task."""
    return import_module("dask").delayed(_FunctionHolder(function), traverse=False)


def _run_task(holder: _FunctionHolder, index: int, *partition: Any) -> Any:
    return call_on_partition(holder.function, f"partition {index}", *partition)


def _run_frame_task(
    frame: Any, holder: _FunctionHolder, partition_info: Any = None, *, dtype: Any
) -> Any:
    return _attach_index(_run_task(holder, partition_info["number"], frame), frame, dtype)


def _attach_index(values: Any, frame: Any, dtype: Any) -> Any:
    pandas = import_module("pandas")
    if values.ndim == 1:
        return pandas.Series(values, frame.index, dtype)
    return pandas.DataFrame(values, frame.index)


def _replace_none[T](value: T | None, default: T) -> T:
    return default if value is None else value


def _is_dask_array(data: object) -> bool:
    return hasattr(type(data), "chunks")  # an instance also has an attribute for each column


def _to_delayed(data: Any) -> list[Any]:
    if _is_dask_array(data):
        return list(data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).to_delayed().ravel())
    # Dask's optimiser merges partitions if few columns are selected, which misaligns y with X.
    return list(data.to_delayed(optimize_graph=False))


def _align_partitions(data: Any, n_partitions: int, name: str, other: Any) -> list[Any]:
    if other is None:
        return [None] * n_partitions
    is_array = isinstance(other, np.ndarray) or _is_dask_array(other)
    if _is_dask_array(data) and is_array and other.ndim and other.shape[0] == data.shape[0]:
        other = import_module("dask.array").asarray(other).rechunk({0: data.chunks[0]})
    if not is_partitioned(other) or len(partitions := _to_delayed(other)) != n_partitions:
        raise InputError(
            "partition_mismatch",
            "The data has {n_partitions:,} Dask partitions, and {parameter} does not have the same "
            "partitions. Take both from one Dask frame, or pass arrays of equal length.",
            n_partitions=n_partitions,
            parameter=name,
        )
    return partitions
