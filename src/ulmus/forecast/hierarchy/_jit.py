"""The compiled loop of `aggregation`."""

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile


@jit_compile
def add_series(totals: Array, starts: Array, values: Array, offsets: Array) -> None:
    """Add each series of `values` to `totals`, from each of its indices in `starts` (L, S)."""
    for level_starts in starts:
        for s, start in enumerate(level_starts):
            for t in range(offsets[s + 1] - offsets[s]):
                totals[start + t] += values[offsets[s] + t]
