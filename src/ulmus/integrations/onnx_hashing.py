"""The row hashes of `blocks.hashing`, and lookups by key, as ONNX nodes."""

from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.hashing import get_column_multipliers, mix_column_bits, splitmix64

_MANTISSA_BITS = 52
_MIN_EXPONENT = -1022  # of a normal float64
_POWERS_OF_TWO = np.ldexp(1.0, np.arange(_MIN_EXPONENT, 1024))
_SIGN_BIT = np.uint64(2**63)
_NAN_BITS = np.float64(np.nan).view(np.uint64)


def trace_row_hashes(values: Any, n_columns: int) -> Any:
    """Return the (n,) `hash_rows` of the (n, n_columns) doubles `values`."""
    multipliers = get_column_multipliers(n_columns)
    return splitmix64(mix_column_bits(_trace_float_bits(values), multipliers) @ multipliers)


def trace_key_indices(keys: Array, values: Any) -> Any:
    """Return the index of each of the integers `values` among `keys`, or -1."""
    unique_keys, indices = np.unique(keys.astype(np.int64), return_index=True)  # erased keys recur
    return values.graph.add_node(
        "LabelEncoder",
        values.astype(np.int64),
        domain="ai.onnx.ml",
        keys_int64s=unique_keys.tolist(),
        values_int64s=indices.tolist(),
        default_int64=-1,
    )


def _trace_float_bits(values: Any) -> Any:
    """Return the IEEE 754 encoding of finite or NaN doubles as uint64. -0.0 counts as 0.0.

    The opset has no bit cast. The logarithm gives the exponent to within 1, and exact comparisons
    with powers of two correct it.
    """
    is_missing = np.isnan(values)
    magnitude = np.abs(np.where(is_missing, 0.0, values))

    def get_power(index: Any) -> Any:
        return values.graph.take_rows(_POWERS_OF_TWO, index.astype(np.int64))

    def clip_index(index: Any) -> Any:
        return np.minimum(np.maximum(index, 0), len(_POWERS_OF_TWO) - 1)

    nearest = clip_index(np.rint(np.log(magnitude) / np.log(2)) - _MIN_EXPONENT)
    index = clip_index(nearest - (get_power(nearest) > magnitude).astype(float))
    # The significand includes the implicit leading 1, which completes the biased exponent.
    significand = (magnitude / get_power(index) * 2.0**_MANTISSA_BITS).astype(np.uint64)
    bits = index.astype(np.uint64) * np.uint64(2**_MANTISSA_BITS) + significand
    signs = np.greater(0.0, values).astype(np.uint64) * _SIGN_BIT
    return bits + signs + is_missing.astype(np.uint64) * _NAN_BITS
