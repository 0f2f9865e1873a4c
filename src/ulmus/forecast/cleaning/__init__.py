"""Removal of temporary disturbances and level shifts from each series, and imputation.

A Holt-Winters filter predicts each value, and a CUSUM of its errors detects a departure. If the
series returns, the departure was a spike, dip or outage, and its values become missing. Otherwise
it is a level shift, additive or proportional, and the series is mapped to one level.

The training part of a series is cleaned as a whole. Each later output depends only on that part and
on the values up to its own step, so one result serves all origins from the training length on.
"""

from dataclasses import dataclass

import numpy as np

from ulmus.blocks import Array, map_blocks
from ulmus.timeseries.panel import Panel

_SERIES_PER_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class CleanedValues:
    """Arrays (N,). A forecast f made after step t is `shifts[t] + factors[t] * f` in raw terms."""

    values: Array  # at the level of the end of the training part; NaN if missing or disturbed
    imputed: Array  # `values` without NaN, except in series that are too short to filter
    shifts: Array
    factors: Array


def clean_panel(
    panel: Panel, train_lengths: Array, season: int, effects: Array | None = None
) -> CleanedValues:
    """Clean `panel.values` minus `effects` (N,), both in the original units."""
    from ulmus.forecast.cleaning._jit import clean_series_block

    values = panel.values if effects is None else panel.values - effects
    # A read-only or strided array would make numba compile the filter again.
    values = np.require(values, requirements=["C", "W"])
    is_zero = panel.values == 0
    n_train = np.minimum(train_lengths, panel.lengths)
    offsets = np.array(panel.offsets)
    outputs = np.empty((4, len(values)))

    def clean_block(rows: slice) -> None:
        block_offsets = offsets[rows.start : rows.stop + 1]
        clean_series_block(values, is_zero, block_offsets, n_train[rows], season, outputs)

    list(map_blocks(clean_block, len(panel), _SERIES_PER_BLOCK))
    return CleanedValues(*outputs)
