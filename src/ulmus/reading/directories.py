"""List the files of a directory that hold its rows, with the values of their partition columns."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from ulmus.messages import InputError, format_names
from ulmus.reading.cells import cast_if_possible, match_cells
from ulmus.reading.options import FileOrigin

type Partition = Mapping[str, pa.Scalar]  # such as {"store": 7} for store=7/a.csv
type _PartitionTexts = dict[str, str | None]

# Markers, checksums and lock files. As in Spark, a partition such as _date=... is not hidden.
_HIDDEN_NAME = re.compile(r"\..*|_[^=]*|~\$.*|.*_\$folder\$")
_DOCUMENT_NAME = re.compile(
    r"(?i)(readme|licen[cs]e)(\.\w+)?|thumbs\.db"
    r"|.*\.(md|rst|pdf|docx?|html?|png|jpe?g|svg|py|ipynb|r|sh|sql|ya?ml|toml|ini|ulmus|onnx)"
)
_MAX_LISTED_FILES = 8
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "")
# A leading zero marks a code such as 01234, except in two digits, as in month=01.
_PARTITION_TYPES = {
    r"\d\d?|-?[1-9]\d{0,17}": pa.int64(),
    r"-?(?:0|[1-9]\d{0,14})(?:\.0|\.\d*[1-9])?": pa.float64(),
    r"\d{4}-\d\d-\d\d": pa.date32(),
    r"\d{4}-\d\d-\d\d[T ][\d:]+": pa.timestamp("s"),
    "true|false": pa.bool_(),
}
_DELTA_LOG = "_delta_log"
_DELTA_COMMIT = re.compile(r"\d{20}\.json")
_DELTA_CHECKPOINT = re.compile(r"\d{20}\.checkpoint\.(?:\d+\.\d+\.)?parquet")


def list_data_files(directory: Path, origin: FileOrigin) -> dict[Path, Partition]:
    """Return the partition of each data file, in name order. Other files are listed in a note."""
    get_delta_files = cache(_read_delta_log)
    partitions: dict[Path, _PartitionTexts] = {}
    skipped = []
    for relative_path in _discover_files(directory):
        path = directory / relative_path
        if ".hoodie" in relative_path.parts:
            template = "{file} is a Hudi table, which keeps outdated rows. Export it as Parquet."
            raise origin.make_error("unsupported_table", template)
        if _is_auxiliary(relative_path) or not path.stat().st_size:
            skipped.append(str(relative_path))
        else:
            pairs = (part.split("=", 1) for part in relative_path.parent.parts if "=" in part)
            partitions[path] = {unquote(name): unquote(value) for name, value in pairs}
    for path in list(partitions):
        absolute_path = path.parent.resolve() / path.name
        if (current_files := get_delta_files(absolute_path.parent)) is None:
            continue
        if absolute_path in current_files:
            partitions[path] |= current_files[absolute_path]
        else:
            skipped.insert(0, str(path.relative_to(directory)))
            del partitions[path]
    if skipped:
        template = "Skipped hidden, empty, outdated or non-table files in {file}: {names}."
        names = format_names(skipped, _MAX_LISTED_FILES)
        origin.log_note("files_skipped", template, file=origin.name, names=names)
    if not partitions:
        raise origin.make_error("no_files", "The directory {file} holds no table file.")
    return _type_partitions(partitions)


def _discover_files(directory: Path) -> list[Path]:
    """Return the relative paths of all files. With an empty schema, Arrow opens none of them."""
    from pyarrow import dataset

    root = directory.resolve()
    files = dataset.dataset(root, pa.schema([]), ignore_prefixes=[]).files
    return sorted(Path(file).relative_to(root) for file in files)


def _is_auxiliary(relative_path: Path) -> bool:
    is_hidden = any(map(_HIDDEN_NAME.fullmatch, relative_path.parts))
    return is_hidden or bool(_DOCUMENT_NAME.fullmatch(relative_path.name))


def _type_partitions(partitions: Mapping[Path, _PartitionTexts]) -> dict[Path, Partition]:
    """Give each partition column one type, inferred from its values in all the files."""
    columns = {}
    for name in dict.fromkeys(name for partition in partitions.values() for name in partition):
        texts = [partition.get(name) for partition in partitions.values()]
        values = pa.array([None if t in _NULL_PARTITIONS else t for t in texts], pa.string())
        for pattern, arrow_type in _PARTITION_TYPES.items():
            if pc.all(match_cells(values, pattern)).as_py():
                values = cast_if_possible(values, arrow_type) or values
                break
        columns[name] = values
    return {
        path: {name: values[index] for name, values in columns.items()}
        for index, path in enumerate(partitions)
    }


def _read_delta_log(directory: Path) -> dict[Path, _PartitionTexts] | None:
    """Return the current files of the Delta table that contains `directory`, if there is one."""
    root = next((d for d in (directory, *directory.parents) if (d / _DELTA_LOG).is_dir()), None)
    return None if root is None else _replay_delta_log(root)


def _replay_delta_log(root: Path) -> dict[Path, _PartitionTexts]:
    """Apply the log's actions in order. A file that was removed stays on disk until a vacuum."""
    additions = {}
    try:
        for action in _iter_delta_actions(root):
            if addition := action.get("add"):
                additions[root / unquote(addition["path"])] = addition
            elif removal := action.get("remove"):
                path = root / unquote(removal["path"])
                # One commit can remove a file and add it again with another deletion vector.
                if additions.get(path, {}).get("deletionVector") == removal.get("deletionVector"):
                    additions.pop(path, None)
            configuration = dict((action.get("metaData") or {}).get("configuration") or {})
            if configuration.get("delta.columnMapping.mode", "none") != "none":
                raise _make_delta_error(root, "uses column mapping")
    except (json.JSONDecodeError, KeyError, pa.ArrowException) as error:
        raise _make_delta_error(root, "has a corrupt log") from error
    for path, addition in additions.items():
        if addition.get("deletionVector"):
            raise _make_delta_error(root, "uses deletion vectors")
        if not path.is_file():
            raise _make_delta_error(root, f"lacks its file {path.name}")
    return {path: dict(added.get("partitionValues") or {}) for path, added in additions.items()}


def _iter_delta_actions(root: Path) -> Iterator[dict[str, Any]]:
    """Yield the actions of the last checkpoint, then those of the later commits."""
    from pyarrow import parquet

    def get_version(path: Path) -> int:
        return int(path.name.partition(".")[0])

    paths = sorted((root / _DELTA_LOG).iterdir())
    checkpoints = [path for path in paths if _DELTA_CHECKPOINT.fullmatch(path.name)]
    version = max(map(get_version, checkpoints), default=-1)
    for path in checkpoints:
        if get_version(path) == version:
            actions = parquet.ParquetFile(path).read(["add", "metaData", "sidecar"]).to_pylist()
            if any(action.get("sidecar") for action in actions):
                raise _make_delta_error(root, "uses sidecar checkpoints")
            yield from actions
    commits = [p for p in paths if _DELTA_COMMIT.fullmatch(p.name) and get_version(p) > version]
    for expected_version, path in enumerate(commits, version + 1):
        if get_version(path) != expected_version:
            raise _make_delta_error(root, f"lacks version {expected_version} in its log")
        yield from map(json.loads, filter(bytes.strip, path.read_bytes().splitlines()))


def _make_delta_error(root: Path, reason: str) -> InputError:
    template = "{file} is a Delta table that {reason}. Export it as plain Parquet."
    return FileOrigin(str(root)).make_error("unsupported_table", template, reason=reason)
