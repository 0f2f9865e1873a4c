"""Read and write the model file: its header, its checksum, and atomic replacement."""

import json
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ulmus.blocks import Array, require_memory
from ulmus.messages import InputError
from ulmus.store.codec import SpecLookup, decode_value, encode_value
from ulmus.store.migrations import FORMAT_VERSION, migrate_parts
from ulmus.store.packing import pack_tree
from ulmus.store.schema import get_record_spec
from ulmus.version import __version__

# safetensors rejects a header above 100 MB, which also holds the names of the tensors.
MAX_HEADER_BYTES = 90_000_000

# The exceptions that safetensors, json or a record's constructor can raise for a corrupt file.
_DECODING_ERRORS = (
    SafetensorError,
    ValueError,
    LookupError,
    AttributeError,
    TypeError,
    ArithmeticError,
    RecursionError,
)


def write_estimator(
    path: str | os.PathLike[str], estimator: Any, model: Any, *, pack: bool = False
) -> None:
    """Save an estimator's parameters, its fitted `model`, and its `conventions_` if it has any."""
    conventions = getattr(estimator, "conventions_", None)
    optional_parts = {"conventions": conventions} if conventions else {}
    write_model(path, pack=pack, estimator=estimator, model=model, **optional_parts)


def write_model(path: str | os.PathLike[str], *, pack: bool = False, **parts: Any) -> None:
    """Save named values to `path`. An existing file is unchanged if the call fails.

    With `pack`, large arrays and lists of text are compressed without loss.

    Raises:
        InputError: If a value cannot be stored, or the header exceeds `MAX_HEADER_BYTES`.
    """
    header_text, arrays = _encode_parts(parts, pack=pack)
    # safetensors embeds the text as a JSON string, which escapes it a second time.
    if (header_bytes := len(json.dumps(header_text))) > MAX_HEADER_BYTES:
        raise InputError(
            "header_too_large",
            "Cannot save {path}: its ids, names and labels take {size:,.0f} MB, and the limit is "
            "{limit:,.0f} MB. Use shorter ids, or integers.",
            path=path,
            size=header_bytes / 1e6,
            limit=MAX_HEADER_BYTES / 1e6,
        )
    content = save(arrays, metadata={"ulmus": header_text})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def compute_packed_size(model: Any) -> int:
    """Return the size in bytes of a file that holds only `model`, packed."""
    header_text, arrays = _encode_parts({"model": model}, pack=True)
    return len(save(arrays, metadata={"ulmus": header_text}))


def read_model(
    path: str | os.PathLike[str], get_spec: SpecLookup = get_record_spec
) -> dict[str, Any]:
    """Verify the checksum, migrate an older format, and decode the parts of `write_model`.

    Args:
        path: The model file.
        get_spec: Returns the spec for a record tag. No other class is instantiated.

    Raises:
        InputError: If the file is damaged, is not a model file, or has a newer format.
        OSError: If the file is missing or unreadable.
    """
    file_path = _expand_user(path)
    if not file_path.is_file():
        raise FileNotFoundError(f"There is no model file at {path}. Check the path.")
    try:  # safetensors reports any file that it cannot open as missing
        file_path.open("rb").close()
    except OSError as error:
        raise type(error)(f"Cannot read {path}: {error.strerror}.") from error
    require_memory(file_path.stat().st_size, f"Loading {path}", "Use a machine with more memory.")
    try:
        with safe_open(file_path, framework="numpy") as content:
            header = json.loads(content.metadata()["ulmus"])
            if header["format"] <= FORMAT_VERSION:
                arrays = {name: content.get_tensor(name) for name in content.keys()}  # noqa: SIM118
                return _decode_parts(header, arrays, get_spec)
    except _DECODING_ERRORS as error:
        raise InputError(
            "invalid_model_file",
            "{path} is not an Ulmus model file, or it is truncated or corrupted ({reason}). "
            "Copy it again from its source, or fit the model again.",
            path=path,
            reason=str(error),
        ) from error
    raise InputError(
        "newer_model_format",
        "{path} has model format {actual}, but this version of Ulmus reads formats up to "
        "{supported}. Upgrade Ulmus.",
        path=path,
        actual=header["format"],
        supported=FORMAT_VERSION,
    )


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block raises no exception."""
    target = _expand_user(path).resolve()  # resolved, so that a symbolic link is preserved
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Pass the path of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the directory {target.parent} first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file. Pass the path of a file.")
    temporary_path = target.with_name(f".{uuid4().hex}{target.suffix}")
    try:
        temporary_path.touch()
        if target.exists():
            shutil.copymode(target, temporary_path)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        if error.strerror is None:
            raise
        raise type(error)(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def lock_model_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make other processes wait, from loading `path` to saving it.

    The lock is on a hidden sibling file, because a save replaces the model file itself. The
    operating system releases it if the process dies.
    """
    from filelock import FileLock

    target = _expand_user(path).resolve()
    lock_path = target.with_name(f".{target.name}.lock")
    with FileLock(lock_path):
        try:
            yield
        finally:
            # A waiter that locks the deleted file retries. On Windows, filelock deletes it instead.
            with suppress(OSError):
                lock_path.unlink()


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` starts like a model file of any format, even a truncated one."""
    with _expand_user(path).open("rb") as file:
        return b'"__metadata__":{"ulmus"' in file.read(64)


def _expand_user(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises on a file name such as "~$model".
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _encode_parts(parts: Mapping[str, Any], *, pack: bool) -> tuple[str, dict[str, Array]]:
    """Return the text of the header, and the tensors."""
    arrays: dict[str, Array] = {}
    trees = {name: encode_value(part, arrays, name) for name, part in parts.items()}
    header = {
        "format": FORMAT_VERSION,
        "ulmus_version": __version__,
        "parts": pack_tree(trees, arrays) if pack else trees,
    }
    header["checksum"] = _compute_checksum(header, arrays)
    return json.dumps(header, separators=(",", ":")), arrays


def _decode_parts(
    header: Mapping[str, Any], arrays: Mapping[str, Array], get_spec: SpecLookup
) -> dict[str, Any]:
    if header["format"] < 1:
        raise ValueError("its format version is below 1")
    if header["checksum"] != _compute_checksum(header, arrays):
        raise ValueError("its checksum does not match")
    parts = migrate_parts(header["parts"], header["format"])
    return {name: decode_value(tree, arrays, get_spec) for name, tree in parts.items()}


def _compute_checksum(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> int:
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    covered = [header["parts"], layout]
    if header["format"] > 1:
        covered.append(header["ulmus_version"])
    checksum = zlib.crc32(json.dumps(covered, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).data, checksum)
    return checksum
