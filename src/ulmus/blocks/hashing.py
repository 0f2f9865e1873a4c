"""Row hashes, which make samples and splits depend on a row's values instead of its index.

Model files store these hashes, so they are part of the format: no output may change. They are
implemented here because pandas' hashes depend on the dtype, and may change between its releases.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ulmus.blocks.arrays import Array
from ulmus.blocks.jit import as_jit_input, jit_compile

_CELLS_PER_BLOCK = 2**17  # fits the CPU cache; with smaller blocks, threads contend for the GIL


def splitmix64(bits: Array) -> Array:
    """Apply SplitMix64, a bijection of uint64 in which each input bit affects every output bit."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def hash_rows(values: Array) -> Array:
    """Return a uint64 for each row of a real (n, d) array, independent of its dtype."""
    n_rows, n_columns = values.shape
    multipliers = get_column_multipliers(n_columns)
    hashes = np.empty(n_rows, np.uint64)
    step = max(1, _CELLS_PER_BLOCK // max(n_columns, 1))
    for start in range(0, n_rows, step):
        block = np.add(values[start : start + step], 0.0, dtype=np.float64)  # -0.0 becomes 0.0
        block[np.isnan(block)] = np.nan  # NaN has many bit patterns
        bits = mix_column_bits(block.view(np.uint64), multipliers)
        hashes[start : start + step] = np.einsum("ij,j->i", bits, multipliers)
    return splitmix64(hashes)


@lru_cache
def get_column_multipliers(n_columns: int) -> Array:
    """Return the odd uint64 by which `hash_rows` multiplies each column. Do not modify them."""
    return splitmix64(np.arange(n_columns, dtype=np.uint64)) | np.uint64(1)


def mix_column_bits(bits: Array, multipliers: Array) -> Array:
    """Mix the (n, d) uint64 encodings of float64 values in place. ONNX export traces this code."""
    # Small integers differ only in a float64's high bits, which a product never carries down.
    bits ^= bits >> np.uint64(32)
    bits *= multipliers
    bits ^= bits >> np.uint64(29)
    return bits


def hash_texts(texts: Any) -> Array:
    """Return a uint64 for each string of an Arrow array or chunked array. Null is hashed as "".

    It reads Arrow's buffers directly, and creates no Python strings.
    """
    import pyarrow as pa

    strings = pa.chunked_array(texts.cast(pa.large_string()).fill_null("")).combine_chunks()
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[strings.offset :][: len(strings) + 1]
    data = np.frombuffer(data_buffer or b"", np.uint8)
    hash_bytes = _compile_fnv1a()
    return splitmix64(hash_bytes(as_jit_input(data, np.uint8), as_jit_input(offsets, np.int64)))


@cache
def _compile_fnv1a() -> Callable[[Array, Array], Array]:
    return jit_compile(_hash_fnv1a)  # not a decorator, which would import numba with this module


def _hash_fnv1a(data: Array, offsets: Array) -> Array:
    """Return the Fowler-Noll-Vo hash (FNV-1a) of the bytes between consecutive offsets."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for byte in data[offsets[i] : offsets[i + 1]]:
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[i] = value
    return hashes
