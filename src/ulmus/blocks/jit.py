"""The numba options and the array layout of all compiled functions."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from ulmus.blocks.arrays import Array


def jit_compile[F: Callable[..., Any]](function: F, *, fastmath: bool | set[str] = False) -> F:
    """Compile `function` on its first call, cache it on disk, and run it without the GIL."""
    import numba

    njit: Any = numba.njit
    # Python's error model checks each divisor for zero, which prevents vectorisation.
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # no cache directory is writable, as in a read-only container
        return cast(F, njit(**options)(function))


def jit_compile_fastmath[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_compile`, but allow sums to be reordered, which vectorising them requires."""
    return jit_compile(function, fastmath={"reassoc", "contract"})


def jit_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for compiled callers only, which is faster than `jit_compile`."""
    from numba.extending import register_jitable

    options = {"error_model": "numpy", "no_cfunc_wrapper": True}
    return register_jitable(**options)(function)


def as_jit_input(values: Array, dtype: DTypeLike = np.float64) -> Array:
    """Return a contiguous read-only view or copy, as numba compiles once per array layout."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view
