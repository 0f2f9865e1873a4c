"""Print results on standard output: a formatted table on a terminal, and CSV in a pipe."""

import sys
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import pyarrow as pa
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ulmus.cli.messages import print_message
from ulmus.messages import escape_unprintable, format_number
from ulmus.workflows.writers import cast_to_text, iter_csv_chunks

_MAX_PREDICTION_ROWS = 20
_MAX_FORECAST_ROWS = 60
_MAX_CELL_WIDTH = 24
_COLUMN_PADDING = 3


def print_table(data: Any) -> None:
    """Print a data frame or a dict of columns in full."""
    if sys.stdout.isatty():
        _draw_table(pa.table(data), n_truncated_columns=0)
    else:
        _print_csv([pa.table(data)])


def print_metrics(metrics: Any) -> None:
    """Print a data frame with a row per model. It is transposed on a terminal."""
    if sys.stdout.isatty():
        metrics = metrics.set_index("model").astype(float).T.reset_index(names="metric")
    print_table(metrics)


def print_preview(batches: Iterator[pa.Table], n_result_columns: int) -> None:
    """Print all rows in a pipe. A terminal gets the first rows, and the input columns that fit."""
    if not sys.stdout.isatty():
        _print_csv(batches)
        return
    table = next(batches)
    n_rows = len(table) + sum(map(len, batches))
    n_inputs = table.num_columns - n_result_columns
    head = table.slice(0, _MAX_PREDICTION_ROWS if n_inputs else _MAX_FORECAST_ROWS)
    widths = [_measure_column(head, index) for index in range(head.num_columns)]
    free_width = Console().width - sum(widths[n_inputs:])
    n_visible_inputs = sum(width <= free_width for width in accumulate(widths[:n_inputs]))
    preview = head.select([*range(n_visible_inputs), *range(n_inputs, head.num_columns)])
    _draw_table(preview, n_visible_inputs)
    if preview.shape != (n_rows, table.num_columns):
        print_message(
            f"Showing {len(preview):,} of {n_rows:,} rows and {preview.num_columns:,} of "
            f"{table.num_columns:,} columns. Add -o FILE or a pipe to get them all."
        )


def _print_csv(batches: Iterable[pa.Table]) -> None:
    sys.stdout.buffer.writelines(iter_csv_chunks(batches))
    sys.stdout.buffer.flush()  # a closed pipe must raise here, not at exit


def _draw_table(table: pa.Table, n_truncated_columns: int) -> None:
    """Truncate long cells in the first `n_truncated_columns`, and wrap them in the others."""
    console = Console()
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False)

    def make_literal_text(text: str) -> Text:
        return Text(text.encode(console.encoding, "replace").decode(console.encoding))

    for index, field in enumerate(table.schema):
        is_truncated = index < n_truncated_columns
        rich_table.add_column(
            make_literal_text(escape_unprintable(field.name)),
            justify="right" if pa.types.is_floating(field.type) else "left",
            max_width=_MAX_CELL_WIDTH if is_truncated else None,
            no_wrap=is_truncated,
            overflow="ellipsis" if is_truncated else "fold",
        )
    for row in zip(*map(_format_cells, table.columns), strict=True):
        rich_table.add_row(*map(make_literal_text, row))
    console.print(rich_table)


def _format_cells(column: pa.ChunkedArray) -> list[str]:
    if pa.types.is_floating(column.type):
        return ["" if value is None else format_number(value) for value in column.to_pylist()]
    return [escape_unprintable(cell) for cell in cast_to_text(column).to_pylist()]


def _measure_column(table: pa.Table, index: int) -> int:
    cells = [table.column_names[index], *_format_cells(table.column(index))]
    return min(max(map(cell_len, cells)), _MAX_CELL_WIDTH) + _COLUMN_PADDING
