"""Process rows in blocks: in parallel, with bounded memory, and in a deterministic order."""

from ulmus.blocks.arrays import Array, ceil_div
from ulmus.blocks.checks import require_memory
from ulmus.blocks.hashing import hash_rows, splitmix64
from ulmus.blocks.parallel import (
    get_block_rows,
    get_device_block_rows,
    limit_blas_threads,
    map_blocks,
    map_parallel,
)
from ulmus.blocks.progress import report_progress, watch_progress

__all__ = [
    "Array",
    "ceil_div",
    "get_block_rows",
    "get_device_block_rows",
    "hash_rows",
    "limit_blas_threads",
    "map_blocks",
    "map_parallel",
    "report_progress",
    "require_memory",
    "splitmix64",
    "watch_progress",
]
