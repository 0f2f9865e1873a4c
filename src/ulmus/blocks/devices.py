"""Array operations that run on NumPy arrays and, through the Array API, on PyTorch tensors.

The device "cpu" means NumPy, and does not import PyTorch. Any other name is a PyTorch device:
"cuda", "cuda:1", or "cpu:0" for tensors in host memory. Tensors are annotated as `Array` too.
"""

from importlib import import_module
from itertools import pairwise
from typing import Any, cast

import numpy as np

from ulmus.blocks.arrays import Array
from ulmus.messages import InputError

CPU = "cpu"

_PANEL_COLUMNS = 1024  # columns in each matrix product of `compute_gram`


def check_device(device: Any) -> str:
    """Return the name of `device`. Raise InputError if this machine does not have it."""
    if str(device) != CPU:
        get_torch_device(device)
    return str(device)


def is_device_available(device: Any) -> bool:
    torch = _import_torch()
    try:
        parsed = torch.device(device)
        return bool(torch.get_device_module(parsed).device_count() > (parsed.index or 0))
    except RuntimeError, TypeError:  # not a valid device name
        return False


def get_torch_device(device: Any) -> Any:
    """Return the `torch.device`. Raise InputError if this machine does not have it."""
    if not is_device_available(device):
        raise InputError(
            "unavailable_device",
            "{@device=} is not a device that PyTorch finds on this machine. Use 'cpu', or 'cuda' "
            "with a GPU and a CUDA build of PyTorch.",
            device=device,
        )
    return _import_torch().device(device)


def get_namespace(values: Array) -> Any:
    """Return the Array API namespace of `values`."""
    if _is_numpy(values):
        return np
    if hasattr(values, "__array_namespace__"):
        return values.__array_namespace__()
    return import_module("array_api_compat").array_namespace(values)


def get_float_dtype(values: Array) -> np.dtype[Any]:
    """Return the NumPy dtype of a floating-point array or tensor."""
    return values.dtype if _is_numpy(values) else np.dtype(f"float{8 * values.itemsize}")


def to_device(values: Array, device: str) -> Array:
    return values if device == CPU else _to_tensor(values, device)


def to_host(values: Any) -> Array:
    return np.asarray(values if _is_numpy(values) else values.cpu().numpy())


def convert_like(values: Array, other: Array) -> Array:
    """Convert the NumPy array `values` to the dtype and device of `other`."""
    values = values.astype(get_float_dtype(other), copy=False)
    return values if _is_numpy(other) else _to_tensor(values, other.device)


def compute_gram(x: Array) -> Array:
    """Return x'x from one triangle. NumPy exploits the symmetry itself, but PyTorch does not."""
    if _is_numpy(x):
        return np.asarray(x.T @ x)
    width = x.shape[1]
    gram: Array = get_namespace(x).empty((width, width), dtype=x.dtype, device=x.device)
    for start, stop in pairwise([*range(0, width, _PANEL_COLUMNS), width]):
        panel = x[:, start:stop].T @ x[:, :stop]
        gram[start:stop, :stop] = panel
        gram[:start, start:stop] = panel[:, :start].T
    return gram


def _is_numpy(values: object) -> bool:
    return isinstance(values, np.ndarray)


def _to_tensor(values: Array, device: Any) -> Array:
    writable = np.require(values, requirements=["C", "W"])  # PyTorch warns about read-only arrays
    return cast(Array, _import_torch().asarray(writable, device=device))


def _import_torch() -> Any:
    try:
        return import_module("torch")
    except ImportError as error:
        message = "A device other than 'cpu' needs PyTorch: pip install 'ulmus[torch]'."
        raise ImportError(message) from error
