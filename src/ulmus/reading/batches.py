"""Read a table that is too large for memory in batches of rows, with the same parser."""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import checks
from ulmus.reading import raw_table
from ulmus.reading.cells import count_valid, find_first
from ulmus.reading.columns import MAX_CATEGORIES
from ulmus.reading.directories import Partition, list_data_files
from ulmus.reading.files import DEFAULT_BATCH_BYTES, STANDARD_INPUT, split_file
from ulmus.reading.numbers import has_long_integers
from ulmus.reading.options import DEFAULT_CONVENTIONS, Conventions, DetectedDialect, FileOrigin
from ulmus.reading.parquet import conform_to_schema, unify_schemas
from ulmus.reading.raw_table import CategoriesByColumn, KindsByColumn, RawTable, get_column_kind

type PartitionsByFile = Mapping[Path, Partition]

_MIN_BATCH_BYTES = 2**12


def read_batches(
    path: str | os.PathLike[str],
    conventions: Conventions = DEFAULT_CONVENTIONS,
    *,
    batch_bytes: int = DEFAULT_BATCH_BYTES,
) -> Batches:
    """Open a table as a reusable iterable of Arrow record batches. This call reads the first.

    Args:
        path: A CSV or Parquet file, or a directory of table files.
        conventions: The options of `read_table`.
        batch_bytes: The approximate uncompressed size of a batch.

    Raises:
        InputError: If `path` is a pipe or has no rows, or if the first batch is invalid.
    """
    checks.count("batch_bytes", batch_bytes, minimum=_MIN_BATCH_BYTES)
    origin = FileOrigin(str(path))
    files = _list_files(Path(path), origin)
    schema = unify_schemas(files if len(files) > 1 else (), origin)
    tables = _iter_raw_tables(files, schema, origin, conventions, conventions.habits, batch_bytes)
    with closing(tables):
        if (head := next(tables, None)) is None:
            raise origin.make_error("no_rows", "{file} has column names but no rows.")
    dialect = head.get_detected_conventions().habits
    return Batches(files, head, conventions, dialect, batch_bytes, schema)


@dataclass(frozen=True, eq=False)
class Batches:
    """A table on disk. Every iteration starts at the first row and yields the same batches.

    `head`, the unparsed first batch, determines the column kinds and `dialect`. A later cell that
    does not match them raises an `InputError` with its line. `parquet_schema` has the columns of
    all the Parquet files of a directory.
    """

    files: PartitionsByFile
    head: RawTable
    conventions: Conventions
    dialect: DetectedDialect | None
    batch_bytes: int
    parquet_schema: pa.Schema

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Iterate over batches with the columns that `read_table` returns."""
        time_columns = raw_table.find_time_of_day_columns(self.head)
        names = raw_table.merge_time_of_day_columns(self.head, time_columns).names
        return iter(self.select(dict.fromkeys(names), time_columns))

    def iter_raw_tables(self) -> Iterator[RawTable]:
        origin = self.head.origin
        return _iter_raw_tables(
            self.files,
            self.parquet_schema,
            origin,
            self.conventions,
            self.dialect,
            self.batch_bytes,
        )

    def select(
        self, kinds: KindsByColumn, time_columns: Mapping[str, str] | None = None
    ) -> ColumnSelection:
        """Return batches in which only some columns are parsed.

        Args:
            kinds: "number", "text", "date" or None (infer), for each column to parse.
            time_columns: By date column, the time-of-day column to merge into it.
        """
        head = raw_table.merge_time_of_day_columns(self.head, time_columns or {})
        partition = {} if head.is_typed else next(iter(self.files.values()))
        # The first file shows only one value of a partition column, which may be missing.
        kinds = {
            name: kind or (get_column_kind(partition[name].type) if name in partition else None)
            for name, kind in kinds.items()
        }
        table = head.to_arrow(kinds, None)
        fields = []
        categories = {}
        for (name, kind), values in zip(kinds.items(), table.columns, strict=True):
            if kind is None and not count_valid(values) and not self.head.is_typed:
                template = "Read {column!r} as text: it is empty in the first rows."
                self.head.origin.log_note("empty_in_first_batch", template, column=name)
                values = values.cast(pa.string())
            elif kind is None and pa.types.is_integer(values.type) and has_long_integers(values):
                values = values.cast(pa.string())  # float64 would merge these ids
            fields.append((name, _widen_type(values.type)))
            if values.type == pa.string():
                categories[name] = pc.unique(values).drop_null()[:MAX_CATEGORIES].to_pylist()
        return ColumnSelection(self, pa.schema(fields), categories, time_columns or {})


@dataclass(frozen=True, eq=False)
class ColumnSelection:
    """Batches with a fixed schema of float64, string and microsecond timestamp columns."""

    source: Batches
    schema: pa.Schema
    categories: CategoriesByColumn
    time_columns: Mapping[str, str]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self._parse_batch, self.source.iter_raw_tables())

    def _parse_batch(self, raw: RawTable) -> pa.RecordBatch:
        kinds = {field.name: get_column_kind(field.type) for field in self.schema}
        merged = raw_table.merge_time_of_day_columns(raw, self.time_columns)
        table = merged.to_arrow(kinds, self.categories)
        columns = []
        for values, field in zip(table.columns, self.schema, strict=True):
            if bool(_get_zone(values.type)) != bool(_get_zone(field.type)) and count_valid(values):
                line = raw.line_numbers[find_first(values.is_valid())]
                template = (
                    "{location}: {column!r} mixes times with and without a zone. Use one form."
                )
                raise raw.origin.make_error("mixed_zones", template, line=line, column=field.name)
            columns.append(values.cast(field.type, safe=False).combine_chunks())
        return pa.record_batch(columns, schema=self.schema)


def _list_files(path: Path, origin: FileOrigin) -> PartitionsByFile:
    if origin.name == STANDARD_INPUT or path.is_fifo():
        template = "A pipe can be read only once, so not in batches. Save it to a file."
        raise origin.make_error("pipe_in_batches", template)
    if not path.is_dir():
        return {path: {}}
    return list_data_files(path, origin)


def _iter_raw_tables(
    files: PartitionsByFile,
    schema: pa.Schema,
    origin: FileOrigin,
    conventions: Conventions,
    dialect: DetectedDialect | None,
    batch_bytes: int,
) -> Generator[RawTable]:
    """Yield the batches of all `files`. `dialect` applies where a file is ambiguous."""
    for file, partition in files.items():
        file_origin = FileOrigin(str(file), origin.logged_notes)
        with closing(split_file(file, file_origin, conventions, batch_bytes)) as tables:
            if (head := next(tables, None)) is None:
                if len(files) > 1:
                    origin.log_note("file_without_rows", "{file} has no rows.", file=str(file))
                continue
            head = replace(head, conventions=replace(head.conventions, habits=dialect))
            indices = head.find_used_indices()
            yield _complete_columns(head.select_columns(indices), schema, partition)
            # Later batches must be parsed like the first batch of their file.
            detected = replace(
                head.conventions, decimal=head.decimal_mark, day_first=head.day_first
            )
            del head  # frees its cells
            for table in tables:
                table = replace(table, conventions=detected).select_columns(indices)
                yield _complete_columns(table, schema, partition)


def _complete_columns(table: RawTable, schema: pa.Schema, partition: Partition) -> RawTable:
    """Add the columns that a file lacks: those of its partition, and of other Parquet files."""
    cells = table.cells
    for name, value in partition.items():
        if name not in cells.column_names:
            text = pa.scalar(str(value) if value.is_valid else "")
            cells = cells.append_column(
                name, pa.repeat(value if table.is_typed else text, len(cells))
            )
    table = replace(table, cells=cells)
    return conform_to_schema(table, schema) if table.is_typed else table


def _widen_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return a type that also fits later batches, as integers may be followed by fractions."""
    if (kind := get_column_kind(arrow_type)) == "date":
        return pa.timestamp("us", _get_zone(arrow_type))
    return pa.float64() if kind == "number" else pa.string()


def _get_zone(arrow_type: pa.DataType) -> str | None:
    return getattr(arrow_type, "tz", None)
