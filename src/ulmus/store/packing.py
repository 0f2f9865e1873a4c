"""Lossless compression of the arrays and long lists of text in an encoded model.

An array is narrowed to the smallest type that holds its values exactly. Floats that are multiples
of a power of two become integers, so a caller can quantise an array by rounding it to such a grid.
The bytes are then grouped by column and by significance, and compressed with Zstandard.
"""

import json
from collections.abc import Sequence
from compression import zstd
from math import prod
from typing import Any

import numpy as np

from ulmus.blocks import Array, require_memory

_MIN_PACKED_BYTES = 1024  # a smaller array would save less than its entry in the header
_MIN_PACKED_STRINGS = 64
_COMPRESSION_LEVEL = 9
_CODE_DTYPES = ("|i1", "<i2", "<i4")
_MANTISSA_BITS = 53


def pack_tree(tree: Any, arrays: dict[str, Array]) -> Any:
    """Return a result of `encode_value` with its large values compressed. Modifies `arrays`."""
    match tree:
        case {"array": str(name)} if arrays[name].nbytes >= _MIN_PACKED_BYTES:
            values = arrays[name]
            codes, step = _narrow_array(values)
            planes = np.ascontiguousarray(codes.T).reshape(-1, 1).view(np.uint8).T
            arrays[name] = _compress_bytes(planes.tobytes())
            layout = [values.dtype.str, values.shape, codes.dtype.str, step]
            return {"packed": tree, "layout": layout}
        case dict():
            return {key: pack_tree(item, arrays) for key, item in tree.items()}
        case list() if len(tree) >= _MIN_PACKED_STRINGS and all(type(x) is str for x in tree):
            name = f"strings.{len(arrays)}"
            arrays[name] = _compress_bytes(json.dumps(tree, separators=(",", ":")).encode())
            return {"strings": {"array": name}}
        case list():
            return [pack_tree(item, arrays) for item in tree]
    return tree


def unpack_array(
    packed: Array, dtype: str, shape: Sequence[int], code_dtype: str, step: float
) -> Array:
    """Restore an array of `pack_tree`. The arguments after the first are its "layout"."""
    if not {np.dtype(dtype).kind, np.dtype(code_dtype).kind} <= set("biuf"):
        raise ValueError(f"a packed array has the non-numeric type {dtype} or {code_dtype}")
    planes = np.frombuffer(_decompress_bytes(packed), np.uint8).reshape(-1, prod(shape))
    codes = np.stack(list(planes), axis=1).view(code_dtype).reshape(shape[::-1])
    values = codes.T.astype(dtype, order="C")
    if step != 1:
        values *= step
    return values


def unpack_strings(packed: Array) -> tuple[str, ...]:
    """Restore a list of text of `pack_tree`."""
    return tuple(json.loads(_decompress_bytes(packed)))


def _narrow_array(values: Array) -> tuple[Array, float]:
    """Return codes of the smallest type and a step, such that codes * step equals `values`."""
    is_float = values.dtype.kind == "f"
    step = _find_grid_step(values) if is_float else 1.0
    dtypes = [dtype for dtype in _CODE_DTYPES if np.dtype(dtype).itemsize < values.itemsize]
    with np.errstate(all="ignore"):
        largest = np.abs(values.astype(float)).max() / step
        for dtype in dtypes:
            if largest <= np.iinfo(dtype).max:
                return (values.astype(float) / step).astype(dtype), step
        if is_float and np.array_equal(single := values.astype("<f4"), values, equal_nan=True):
            return single, 1.0
    return values, 1.0


def _find_grid_step(values: Array) -> float:
    """Return the largest power of two that divides all finite `values`."""
    fractions, exponents = np.frexp(values[np.isfinite(values) & (values != 0)].astype(float))
    mantissas = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64)
    lowest_bits = np.ldexp((mantissas & -mantissas).astype(float), exponents - _MANTISSA_BITS)
    return float(lowest_bits.min()) if len(lowest_bits) else 1.0


def _compress_bytes(content: bytes) -> Array:
    return np.frombuffer(zstd.compress(content, _COMPRESSION_LEVEL), np.uint8)


def _decompress_bytes(packed: Array) -> bytes:
    """Decompress one frame, after checking that the size in its header fits in memory."""
    try:
        if (size := zstd.get_frame_info(packed.data).decompressed_size) is None:
            raise ValueError("a compressed value does not state its size")
        require_memory(size, "Decompressing the model", "Use a machine with more memory.")
        return zstd.ZstdDecompressor().decompress(packed.data, size)
    except zstd.ZstdError as error:
        raise ValueError(str(error)) from error
