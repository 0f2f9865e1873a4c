"""Cholesky factors and triangular products that release the GIL.

NumPy has no triangular inverse or product. SciPy's wrappers of potrf, trtri and trmm hold the GIL
(as of 1.18), which would serialise the threads of `map_blocks`. So this module calls SciPy's Cython
BLAS and LAPACK through ctypes. Matrices are C-ordered, so our lower triangle is LAPACK's upper one.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from ulmus.blocks.arrays import Array
from ulmus.blocks.parallel import limit_blas_threads

type _Argument = bytes | int | Array | ctypes.c_int


def compute_cholesky(matrix: Array, shift: float = 0.0) -> Array | None:
    """Return the float64 lower L with LL' = matrix + shift I, or None if not positive definite."""
    factor = np.array(matrix, np.float64, order="C")
    n = len(factor)
    factor.flat[:: n + 1] += shift
    status = ctypes.c_int()
    _call_routine("dpotrf", b"U", n, factor, max(n, 1), status)
    if n > 1:  # zero the other triangle
        _call_routine("dlaset", b"L", n - 1, n - 1, np.zeros(1), np.zeros(1), factor.ravel()[1:], n)
    return None if status.value else factor


def invert_triangular(lower: Array) -> Array:
    """Return the inverse of a factor from `compute_cholesky`."""
    inverse = np.array(lower, np.float64, order="C")
    _call_routine("dtrtri", b"U", b"N", len(inverse), inverse, max(len(inverse), 1), ctypes.c_int())
    return inverse


def multiply_transposed_triangular(rows: Array, lower: Array) -> Array:
    """Return rows @ lower.T at half the cost, in float32 if `rows` is. May overwrite `rows`."""
    dtype = np.float32 if rows.dtype == np.float32 else np.float64
    rows = np.require(rows, dtype, ["C", "W"])
    lower = np.require(lower, dtype, "C")
    n, p = rows.shape
    assert lower.shape == (p, p)
    name = "strmm" if dtype == np.float32 else "dtrmm"
    scale = np.ones(1, dtype)
    _call_routine(name, b"L", b"U", b"T", b"N", p, n, scale, lower, max(p, 1), rows, max(p, 1))
    return rows


def _call_routine(name: str, *arguments: _Argument) -> None:
    # SciPy's BLAS has its own thread pool, which would busy-wait and compete with NumPy's.
    with limit_blas_threads():
        _load_routine(name)(*map(_to_pointer, arguments))


def _to_pointer(value: _Argument) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, bytes):
        return value
    return ctypes.byref(ctypes.c_int(value) if isinstance(value, int) else value)


@cache
def _load_routine(name: str) -> Any:
    """Return the C function in SciPy's capsule `name`. A CFUNCTYPE call releases the GIL."""
    from scipy.linalg import cython_blas, cython_lapack

    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    name_prototype = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_name = name_prototype(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = pointer_prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.CFUNCTYPE(None)(get_pointer(capsule, get_name(capsule)))
