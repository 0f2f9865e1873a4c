"""Compiled products of ramps. No loop uses fastmath, so every row has the same operation order.

Each function takes transposed `inputs` (d, n), and the fields of a `RampProducts`: `columns`,
`factors`, and `ramps` (m, 3), which holds the slopes, intercepts and floors.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile, jit_helper

_TILE_ROWS = 256  # the inputs of this many rows stay in the cache


@jit_compile
def write_products(out: Array, inputs: Array, columns: Array, ramps: Array, factors: Array) -> None:
    """Write the transposed features to `out` (width, n)."""
    for j in range(len(factors)):
        _multiply_ramps(out[j], inputs, 0, columns, ramps, factors[j])


@jit_compile
def add_weighted_products(
    out: Array, inputs: Array, columns: Array, ramps: Array, factors: Array, coef: Array
) -> None:
    """Add the transpose of features @ `coef` (width, k) to `out` (k, n)."""
    for start in range(0, inputs.shape[1], _TILE_ROWS):
        product = np.empty(min(_TILE_ROWS, inputs.shape[1] - start))
        for j in range(len(factors)):
            _multiply_ramps(product, inputs, start, columns, ramps, factors[j])
            for t in range(len(out)):
                total = out[t, start:]
                weight = coef[j, t]
                for i in range(len(product)):
                    total[i] += weight * product[i]


@jit_helper
def _multiply_ramps(
    out: Array, inputs: Array, start: int, columns: Array, ramps: Array, indices: Array
) -> None:
    """Write the product of the ramps `indices` to `out`, for the rows from `start` on."""
    for i in range(len(out)):
        out[i] = 1
    for index in indices:
        if not index:
            break
        values = inputs[columns[index], start:]
        slope, intercept, floor = ramps[index, 0], ramps[index, 1], ramps[index, 2]
        ceiling = floor + 1
        for i in range(len(out)):
            value = values[i] * slope + intercept
            value = value if value > floor else floor
            out[i] *= value if value < ceiling else ceiling
