"""Validation of parameters and arrays.

A `check_` function takes the parameter's name and value, and returns the value in canonical form.
A `require_` function returns nothing. Both raise an `InputError` that names the parameter, the
received value and the expected one.
"""

import os
from collections.abc import Collection
from math import inf, isfinite
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import ArrayLike

from ulmus.blocks.arrays import Array
from ulmus.messages import InputError, Note, describe_argument

_MIN_CHECKED_BYTES = 2**28  # smaller requests skip the system call
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MAX_SAMPLE_WEIGHT = 1e200  # sums of larger weights could overflow


def make_parameter_error(name: str, value: Any, expected: str | Note) -> InputError:
    """Return the error for an invalid value. `expected` completes "Expected ..."."""
    return InputError(
        "invalid_parameter",
        "Invalid {argument}. Expected {expected}.",
        argument=describe_argument(name, value),
        expected=expected,
        parameter=name,
    )


def check_choice(
    name: str, value: Any, options: Collection[str], alternatives: str | Note = ""
) -> str:
    """Require one of `options`. `alternatives` is appended to their list in the error."""
    if not isinstance(value, str) or value not in options:
        expected = Note(
            "choices",
            "one of {options}{alternatives}",
            options=", ".join(map(repr, options)),
            alternatives=alternatives,
        )
        raise make_parameter_error(name, value, expected)
    return value


def check_flag(name: str, value: Any) -> bool:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_):
        raise make_parameter_error(name, value, "True or False")
    return bool(value)


def count(name: str, value: Any, minimum: int = 1, maximum: float = inf) -> int:
    """Require an integer from `minimum` to `maximum`."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_integer and minimum <= value <= maximum):
        bounds = f"of at least {minimum}" if maximum == inf else f"from {minimum} to {maximum:,}"
        raise make_parameter_error(name, value, f"an integer {bounds}")
    return int(value)


def check_count_or_auto(
    name: str, value: Any, minimum: int = 1, maximum: float = inf
) -> int | None:
    """Like `count`, but return None for "auto"."""
    return None if _is_auto(value) else count(name, value, minimum, maximum)


def check_number(
    name: str,
    value: Any,
    *,
    minimum: float = -inf,
    above: float = -inf,
    maximum: float = inf,
    expected: str = "a number",
) -> float:
    """Require a finite number from `minimum` to `maximum` that is greater than `above`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else inf
    if isfinite(number) and minimum <= number <= maximum and number > above:
        return number
    bounds = f"above {above:g}" if above > minimum else f"of at least {minimum:g}"
    if maximum != inf:
        bounds += f" and at most {maximum:g}"
    raise make_parameter_error(name, value, f"{expected} {bounds}")


def check_number_or_auto(
    name: str, value: Any, *, minimum: float = -inf, above: float = -inf, maximum: float = inf
) -> float | None:
    """Like `check_number`, but return None for "auto"."""
    if _is_auto(value):
        return None
    return check_number(
        name, value, minimum=minimum, above=above, maximum=maximum, expected="'auto' or a number"
    )


def check_positive(name: str, value: Any) -> float:
    """Require a number above 0. Unlike `check_number`, accept infinity."""
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
        raise make_parameter_error(name, value, "a number above 0")
    return float(value)


def check_level(value: Any) -> float:
    """Require the coverage of an interval, as a percentage."""
    if not isinstance(value, Real) or not 1 < float(value) < 100:
        raise make_parameter_error("level", value, "a percentage between 1 and 100, such as 90")
    return float(value)


def check_probability(name: str, value: Any) -> float:
    """Require the probability of a quantile."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise make_parameter_error(name, value, "a probability between 0 and 1, such as 0.9")
    return float(value)


def resolve_seed(random_state: Any) -> int:
    """Return an integer seed. None draws a new one, without using NumPy's global generator."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    return count("random_state", random_state, minimum=0)


def check_real_array(name: str, values: ArrayLike) -> Array:
    """Return `values` as a real array. A numeric array is not copied."""
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = array.astype(np.float64)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"its dtype is {array.dtype}")
    except (TypeError, ValueError) as error:
        raise InputError(
            "not_numeric",
            "{parameter} is not numeric ({reason}). Pass a dense, rectangular array of real "
            "numbers; encode text and dates first.",
            parameter=name,
            reason=str(error),
        ) from error
    return array


def check_matrix(name: str, values: ArrayLike) -> Array:
    """Return a finite, real (n, d) array with n, d >= 1. A numeric array is not copied."""
    matrix = check_real_array(name, values)
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(
            "invalid_shape",
            "{parameter} has shape {shape}. Pass a (rows, columns) array with at least one of "
            "each; reshape(-1, 1) makes one column, and reshape(1, -1) one row.",
            parameter=name,
            shape=matrix.shape,
        )
    require_finite(name, matrix)
    return matrix


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return (n_rows,) non-negative float64 weights with a positive sum. None gives ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    name = "sample_weight"
    weights = check_real_array(name, sample_weight).astype(np.float64, copy=False)
    if weights.shape != (n_rows,):
        raise InputError(
            "invalid_shape",
            "{parameter} has shape {shape}. Pass one weight for each of the {n_rows:,} rows.",
            parameter=name,
            shape=weights.shape,
            n_rows=n_rows,
        )
    require_elements(name, weights, np.isfinite(weights) & (weights >= 0), "a finite weight >= 0")
    if not 0 < weights.max() < _MAX_SAMPLE_WEIGHT:
        raise InputError(
            "invalid_weight_range",
            "The largest {@sample_weight} is {largest:g}. Expected above zero and below {limit:g}.",
            largest=weights.max(),
            limit=_MAX_SAMPLE_WEIGHT,
        )
    return weights


def require_elements(
    name: str, values: Array, is_valid: Array, expected: str, first_row: int = 0
) -> None:
    """Raise for the first element of `values` at which the mask `is_valid` is False.

    Args:
        name: The parameter that holds the array.
        values: The array, or a block of its rows.
        is_valid: A boolean array of the same shape.
        expected: Completes "Expected ..." in the error.
        first_row: The row of the whole array at which the block starts.
    """
    if is_valid.all():
        return
    row, *other_indices = np.unravel_index(is_valid.argmin(), is_valid.shape)
    raise InputError(
        "invalid_element",
        "{parameter}[{index}] is {value}. Expected {expected}.",
        parameter=name,
        index=", ".join(map(str, (row + first_row, *other_indices))),
        value=values[row, *other_indices],
        expected=expected,
    )


def require_finite(name: str, values: Array, first_row: int = 0) -> None:
    """Raise for the first NaN or infinity. `first_row` is as in `require_elements`."""
    expected = "a finite number: fill or drop missing and infinite values first"
    require_elements(name, values, np.isfinite(values), expected, first_row)


def require_in_range(name: str, indices: Array, minimum: int, maximum: int) -> None:
    """Raise for an index outside [minimum, maximum]. Compiled code does not check bounds."""
    if indices.size and (indices.min() < minimum or indices.max() > maximum):
        indices = np.atleast_1d(indices)
        is_valid = (minimum <= indices) & (indices <= maximum)
        require_elements(name, indices, is_valid, f"an index from {minimum} to {maximum}")


def require_memory(n_bytes: float, operation: str | Note, remedy: str | Note) -> None:
    """Raise before `operation` starts if it needs more memory than the machine has."""
    if n_bytes < _MIN_CHECKED_BYTES:
        return
    total_bytes = min([psutil.virtual_memory().total, *_read_cgroup_memory_limits()])
    if n_bytes > total_bytes:
        raise InputError(
            "insufficient_memory",
            "{operation} needs about {required:,.1f} GB of memory, and this process can use "
            "{total:,.1f} GB. {remedy}",
            operation=operation,
            required=n_bytes / 2**30,
            total=total_bytes / 2**30,
            remedy=remedy,
        )


def _read_cgroup_memory_limits() -> list[int]:
    """Return the byte limits of this process's Linux control groups, which psutil does not see."""
    files = []
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)  # `controllers` is empty in cgroup version 2
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        files += [_CGROUP_ROOT / controllers / each / name for each in (group, *group.parents)]
    limits = (file.read_text().strip() for file in files if os.access(file, os.R_OK))
    return [int(limit) for limit in limits if limit.isdecimal()]  # "max" means no limit


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
