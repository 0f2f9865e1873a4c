"""Validate a workflow's output paths before its work starts, and write its outputs."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from ulmus.blocks.progress import show_progress_bar
from ulmus.messages import InputError, MessageRenderer, Note
from ulmus.store.model_file import is_model_file
from ulmus.workflows.notes import log_note
from ulmus.workflows.writers import FilePath, get_table_format, write_table

# A file, or a function of the batches and of the number of trailing columns that are results.
type TableOutput = FilePath | Callable[[Iterator[pa.Table], int], None]

_SUFFIXES = {"plot": (".png", ".svg", ".pdf"), "report": (".html", ".htm"), "onnx": (".onnx",)}
_DATA_SUFFIXES = (".csv", ".tsv", ".gz", ".xls", ".xlsx", ".parquet", ".pq")


def check_outputs(inputs: Iterable[Any], **outputs: Any) -> None:
    """Raise unless each output is writable, has a valid suffix and overwrites no input.

    The keywords are `table`, `model`, `plot`, `report` and `onnx`. Non-paths are skipped.
    """
    input_paths = [Path(path) for path in inputs if isinstance(path, str | os.PathLike)]
    paths = {kind: Path(p) for kind, p in outputs.items() if isinstance(p, str | os.PathLike)}
    for kind, path in paths.items():
        _check_writable(path, input_paths)
        suffix = path.suffix.lower()
        if kind == "table":
            get_table_format(path)
            if any(source.resolve() in path.resolve().parents for source in input_paths):
                raise _make_path_error("output_in_input", path, "its directory is an input")
        elif kind == "model" and suffix in _DATA_SUFFIXES:
            reason = f"{suffix} is a suffix for tables. Name the model {path.stem}.ulmus"
            raise _make_path_error("invalid_suffix", path, reason)
        elif kind == "model" and path.exists() and path.stat().st_size and not is_model_file(path):
            reason = "it exists and is not a model file. Delete it, or choose another name"
            raise _make_path_error("output_not_model", path, reason)
        elif kind in _SUFFIXES and suffix not in _SUFFIXES[kind]:
            reason = f"expected the suffix {' or '.join(_SUFFIXES[kind])}"
            raise _make_path_error("invalid_suffix", path, reason)
        if sum(other.resolve() == path.resolve() for other in paths.values()) > 1:
            raise _make_path_error("duplicate_output", path, "each output needs its own file")


def write_output(batches: Iterator[pa.Table], n_result_columns: int, output: TableOutput) -> None:
    if callable(output):
        output(batches, n_result_columns)
    else:
        write_table(batches, output)
        log_saved(output)


def write_report(
    render: Callable[..., Any],
    path: FilePath,
    data_path: FilePath,
    notes: Iterable[Note],
    renderer: MessageRenderer | None,
) -> None:
    """Call the report function `render`. The page omits local paths, as it may be shared."""
    data_name = Path(data_path).name
    page_notes = []
    for note in notes:
        if note.code != "saved_file":
            text = (renderer or MessageRenderer()).render(note).replace(str(data_path), data_name)
            page_notes.append(Note(note.code, "{text}", text=text))
    source = "standard input" if str(data_path) == "-" else data_name
    with show_progress_bar("Report"):
        render(path=path, source=source, notes=page_notes)
    log_saved(path)


def log_saved(path: FilePath) -> None:
    log_note("saved_file", "Saved {path}.", path=str(path))


def _check_writable(path: Path, inputs: list[Path]) -> None:
    if path.exists() and not path.is_file():
        raise _make_path_error("output_not_file", path, "it is a directory or a device")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise _make_path_error("output_is_input", path, "it is an input. Choose another name")
    if not path.parent.is_dir():
        raise _make_path_error("missing_directory", path, f"there is no directory {path.parent}")
    if not all(os.access(entry, os.W_OK) for entry in (path.parent, path) if entry.exists()):
        raise _make_path_error("permission_denied", path, "permission denied")


def _make_path_error(code: str, path: Path, reason: str) -> InputError:
    return InputError(code, "Cannot write {path}: {reason}.", path=str(path), reason=reason)
