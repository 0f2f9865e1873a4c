"""The array type of every signature. Shapes are given in docstrings and comments."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]


def ceil_div[T: (int, Array)](numerator: T, denominator: int) -> T:
    """Divide integers exactly, rounding up."""
    return -(-numerator // denominator)
