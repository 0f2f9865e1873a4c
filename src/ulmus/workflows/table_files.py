"""Read a table file in batches: sample its rows, or parse them with a fitted model's types."""

import datetime as dt
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import is_classifier

from ulmus.blocks import ceil_div
from ulmus.blocks.partitions import Stream
from ulmus.blocks.progress import show_progress_bar
from ulmus.messages import InputError, format_count
from ulmus.reading import Batches, Conventions, RawTable, read_batches, read_raw_table
from ulmus.reading.files import DEFAULT_BATCH_BYTES, estimate_batchable_bytes
from ulmus.reading.layout import format_column_names, make_numbered_names
from ulmus.reading.options import FileOrigin
from ulmus.report.holdout import is_multi_label
from ulmus.tabular.column_checks import RecodingDetector, suppress_recoding_warning
from ulmus.tabular.group_updates import needs_groups
from ulmus.tabular.groups import get_group_column
from ulmus.tabular.streaming import RowSample
from ulmus.workflows.inputs import reject_infinity
from ulmus.workflows.notes import log_note
from ulmus.workflows.training_data import check_labelled_count, read_group_labels, read_weights

_MAX_IN_MEMORY_BYTES = 2**26
_MAX_EXPANDED_SAMPLE_ROWS = 2**17  # after each sampled row is repeated according to its weight
_FILE_INDEX_STRIDE = 2**40  # a sampled row's line number is file_index * stride + line


@dataclass(frozen=True)
class TableBatches:
    """A file as raw tables with the same columns. A small file is a single batch."""

    iter_tables: Callable[[], Iterator[RawTable]]  # each call starts from the first row
    estimated_count: int

    @classmethod
    def from_path(cls, path: Path, conventions: Conventions) -> Self:
        if not is_large(path):
            table = read_raw_table(path, conventions)
            return cls(lambda: iter([table]), 1)
        batches = read_batches(path, conventions, batch_bytes=DEFAULT_BATCH_BYTES)
        sizes = map(estimate_batchable_bytes, batches.files)
        count = sum(ceil_div(size, DEFAULT_BATCH_BYTES) for size in sizes)
        return cls(lambda: _align_columns(batches), count)


def is_large(path: Path) -> bool:
    return path.is_dir() or estimate_batchable_bytes(path) > _MAX_IN_MEMORY_BYTES


def read_sample(path: Path, conventions: Conventions) -> RawTable:
    """Return an unparsed sample of rows from the entire file or directory."""
    batches = TableBatches.from_path(path, conventions)
    first = next(batches.iter_tables())
    file_indices: dict[FileOrigin, int] = {}
    batch_sizes = []

    def sample_batch(table: RawTable) -> RowSample:
        batch_sizes.append(table.n_rows)
        columns = map(pd.arrays.ArrowExtensionArray, map(_decode_dictionary, table.cells.columns))
        rows = pd.DataFrame(dict(enumerate(columns)))
        file_index = file_indices.setdefault(table.origin, len(file_indices))
        rows.index = file_index * _FILE_INDEX_STRIDE + table.line_numbers
        return RowSample.from_rows(rows, np.ones(len(rows)))

    with show_progress_bar(path.name):
        stream = Stream(lambda: zip(batches.iter_tables()), batches.estimated_count)
        sample = stream.map_sum(sample_batch, "Sampling")
    assert sample is not None
    pa.default_memory_pool().release_unused()  # NumPy cannot reuse Arrow's free memory
    repeats = np.ceil(sample.weight * min(_MAX_EXPANDED_SAMPLE_ROWS / sample.weight.sum(), 1))
    rows = sample.rows.iloc[np.repeat(np.arange(len(repeats)), repeats.astype(int))]
    log_note(
        "sampled_file",
        "{path} has {rows}, and is read in batches. The features and the score come from a sample "
        "of {sample_size:,}.",
        path=str(path),
        rows=format_count(sum(batch_sizes), "row"),
        sample_size=len(rows),
    )
    columns = [pa.array(rows[j]) for j in rows]
    fields = (f.with_type(c.type) for f, c in zip(first.cells.schema, columns, strict=True))
    cells = pa.table(columns, schema=pa.schema(fields))  # the fields' metadata holds their units
    origin = _MultiFileOrigin(str(path), first.origin.logged_notes, origins=tuple(file_indices))
    return replace(first, origin=origin, cells=cells, line_numbers=rows.index.to_numpy())


def read_model_batches(model: Any, path: Path, conventions: Conventions) -> TableBatches:
    """Open a file for a fitted model. Headerless columns get the names they had in training."""
    if not hasattr(model, "feature_names_in_"):
        raise InputError("no_column_names", "The model was fitted on an array, without names.")
    batches = TableBatches.from_path(path, conventions)
    if conventions.header is not False or not conventions.habits:
        return batches
    names = make_numbered_names(conventions.habits.n_columns)
    rename = partial(_name_columns, training_names=names, targets=model.target_names_)
    return replace(batches, iter_tables=lambda: map(rename, batches.iter_tables()))


def partial_fit_file(model: Any, path: Path, conventions: Conventions) -> int:
    """Stream the rows that have a target into `model.partial_fit`, and return their count."""
    batches = read_model_batches(model, path, conventions)
    targets = model.target_names_
    if not len(targets):
        raise InputError("no_target_name", "The model's target has no name to find in a file.")
    group_column = get_group_column(model.model_.schema)
    counts_by_pass: list[int] = []  # a second pass occurs if float32 sums are too imprecise

    def iter_labelled_rows() -> Iterator[tuple[pd.DataFrame, Any, pd.Series | None]]:
        n_rows = 0
        n_labelled = 0
        detector = RecodingDetector(model.model_.schema, model.model_.encoder)
        for table in batches.iter_tables():
            table.require_columns([*targets, *get_used_names(model)])
            y = pd.concat([read_target(model, table, t) for t in targets], axis=1).sort_index()
            n_rows += table.n_rows
            n_labelled += len(y)
            inputs = read_inputs(model, table, is_training=True).loc[y.index]
            if group_column and needs_groups(model.model_):
                inputs[group_column] = read_group_labels(table, group_column, y.index)
            detector.add_batch(inputs)
            weight = read_weights(table, conventions.weight_col, y.index)
            yield inputs, y.squeeze(axis="columns"), weight
        detector.reject_recoding()
        if not counts_by_pass:
            log_input_columns(model, table, n_rows)
            check_labelled_count(n_labelled, n_rows, targets)
        counts_by_pass.append(n_labelled)

    with show_progress_bar(path.name), suppress_recoding_warning():
        model.partial_fit(Stream(iter_labelled_rows, batches.estimated_count))
    return counts_by_pass[0]


def get_used_names(model: Any) -> list[str]:
    return [column.name for column in model.columns_ if not column.ignored]


def get_weight_column(model: Any) -> str | None:
    return getattr(getattr(model, "conventions_", None), "weight_col", None)


def read_inputs(model: Any, table: RawTable, *, is_training: bool = False) -> pd.DataFrame:
    """Parse the model's input columns. Those that it ignores may be absent or invalid.

    Training rows keep any column that was constant or empty, which `partial_fit` checks.
    """
    columns = [column for column in model.columns_ if not column.ignored]
    for column in model.columns_:
        if is_training and column.is_invariant and table.find_column(column.name):
            columns.append(replace(column, kind="text") if column.ignored == "empty" else column)
    kinds = {column.name: column.kind for column in columns}
    inputs = table.to_pandas(kinds, {column.name: column.levels for column in columns})
    reject_infinity(inputs, table)
    return inputs.reindex(index=range(table.n_rows), columns=model.feature_names_in_)


def read_target(model: Any, table: RawTable, target: str) -> pd.Series:
    """Return the non-missing values of `target`, with the type of the training targets."""
    if not is_classifier(model) or is_multi_label(model):
        reject_infinity(numbers := table.to_pandas({target: "number"}), table)
        return numbers[target].dropna()
    classes = pd.Index(model.classes_)
    if classes.inferred_type == "string":
        return table.to_pandas({target: "text"}, {target: list(classes)})[target].dropna()
    if classes.dtype.kind in "biuf" or classes.inferred_type in ("integer", "boolean"):
        values = table.to_pandas({target: "number"})[target].dropna()
        labels = values.astype(classes.infer_objects().dtype)
        labels = labels.where(labels == values)
    elif isinstance(classes[0], dt.date):
        values = table.to_pandas({target: "date"})[target].dropna()
        labels = _convert_dates(values, classes[0])
    else:  # other labels, such as intervals and periods, are matched by their text
        values = table.to_pandas({target: "text"})[target].dropna()
        labels = values.astype(object).map({str(label): label for label in classes})
    if len(invalid_rows := labels.index[labels.isna()]):
        raise table.origin.make_error(
            "incompatible_label",
            "{location}: {value} in column {column!r} does not have the type of the model's "
            "classes, such as {example}. Correct the cell or leave it empty.",
            line=table.line_numbers[invalid_rows[0]],
            value=str(values[invalid_rows[0]]),
            column=target,
            example=str(classes[0]),
        )
    return labels


def log_input_columns(model: Any, table: RawTable, n_rows: int) -> None:
    """Log the size of a file, of which `table` is any batch, and its unused columns."""
    inputs = get_used_names(model)
    roles = filter(None, [get_weight_column(model), get_group_column(model.model_.schema)])
    used = set(map(table.find_column, [*inputs, *model.target_names_, *roles]))
    unused = [name for name in table.names if name not in used]
    log_note(
        "read_inputs",
        "Read {rows} and {columns}{unused}.",
        rows=format_count(n_rows, "row"),
        columns=format_count(len(inputs), "input column"),
        unused=f"; not used: {format_column_names(unused)}" if unused else "",
    )


@dataclass(frozen=True)
class _MultiFileOrigin(FileOrigin):
    """The origin of rows from several files, whose line numbers also encode the file's index."""

    origins: tuple[FileOrigin, ...] = ()

    def format_location(self, line: int) -> str:
        file_index, line = divmod(line, _FILE_INDEX_STRIDE)
        return self.origins[file_index].format_location(line)


def _align_columns(batches: Batches) -> Iterator[RawTable]:
    """Yield each batch with the columns of the first, in the same order."""
    first = batches.head
    for table in batches.iter_raw_tables():
        if table.file_format != first.file_format:
            template = "{first} and {file} differ in format. Convert them to one, or separate them."
            raise table.origin.make_error("mixed_formats", template, first=first.origin.name)
        indices = [table.column_indices[name] for name in table.require_columns(first.names)]
        first.require_columns(table.names)
        cells = table.cells.select(indices).rename_columns(first.cells.column_names)
        yield replace(table, cells=cells)


def _decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode a dictionary column, which would retain the values of rows that leave the sample."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _name_columns(table: RawTable, training_names: list[str], targets: tuple[str, ...]) -> RawTable:
    """If a headerless file omits the targets, rename its columns to the training inputs."""
    inputs = [name for name in training_names if name not in targets]
    count = len(table.names)
    if count == len(inputs):
        return replace(table, cells=table.cells.rename_columns(inputs))
    if count != len(training_names) and list(table.names) == make_numbered_names(count):
        raise table.origin.make_error(
            "column_count_mismatch",
            "{file} has {columns}. The model reads {expected}, or {n_inputs} without the target.",
            columns=format_count(count, "unnamed column"),
            expected=len(training_names),
            n_inputs=len(inputs),
        )
    return table


def _convert_dates(times: pd.Series, example: dt.date) -> Any:
    """Convert timestamps to the type and time zone of `example`."""
    if not isinstance(example, dt.datetime):
        return times.dt.date.where(times == times.dt.normalize())
    zone = example.tzinfo
    return times.dt.tz_convert(zone) if times.dt.tz else times.dt.tz_localize(zone)
