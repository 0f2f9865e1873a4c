"""Activation functions: the seven of the CAWI paper, and three more.

Each overwrites its argument, so that a block of rows stays in the CPU cache.
"""

from collections.abc import Callable

from ulmus.blocks import Array
from ulmus.blocks.devices import get_namespace

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


def _apply_sigmoid(z: Array) -> None:
    """Compute 1 / (1 + exp(-z)) through tanh, which is faster and cannot overflow."""
    z *= 0.5
    get_namespace(z).tanh(z, out=z)
    z += 1
    z *= 0.5


def _apply_triangular_basis(z: Array) -> None:
    """Compute max(1 - |z|, 0)."""
    get_namespace(z).abs(z, out=z)
    z *= -1
    z += 1
    _apply_relu(z)


def _apply_radial_basis(z: Array) -> None:
    """Compute exp(-z^2)."""
    xp = get_namespace(z)
    xp.square(z, out=z)
    xp.negative(z, out=z)
    xp.exp(z, out=z)


def _apply_relu(z: Array) -> None:
    get_namespace(z).maximum(z, _make_zero_row(z), out=z)


def _apply_selu(z: Array) -> None:
    """Compute scale * z where z > 0, and scale * alpha * (exp(z) - 1) elsewhere."""
    negative_part = get_namespace(z).minimum(z, _make_zero_row(z))
    z -= negative_part
    get_namespace(z).exp(negative_part, out=negative_part)
    negative_part -= 1
    negative_part *= _SELU_ALPHA
    z += negative_part
    z *= _SELU_SCALE


def _apply_threshold(z: Array) -> None:
    z[...] = z > 0


def _apply_morlet_wavelet(z: Array) -> None:
    """Compute cos(1.75 z) exp(-z^2 / 2)."""
    cosine = get_namespace(z).cos(1.75 * z)
    z *= 0.5**0.5
    _apply_radial_basis(z)
    z *= cosine


def _make_zero_row(z: Array) -> Array:
    """Return a row of zeros. NumPy vectorises `maximum` with a row, but not with a scalar."""
    zeros: Array = get_namespace(z).zeros(z.shape[-1], dtype=z.dtype, device=z.device)
    return zeros


# Model files store these names, so each name and its formula are part of the format.
ACTIVATIONS: dict[str, Callable[[Array], object]] = {
    "sigmoid": _apply_sigmoid,
    "sine": lambda z: get_namespace(z).sin(z, out=z),
    "tribas": _apply_triangular_basis,
    "radbas": _apply_radial_basis,
    "tanh": lambda z: get_namespace(z).tanh(z, out=z),
    "relu": _apply_relu,
    "selu": _apply_selu,
    "threshold": _apply_threshold,
    "wavelet": _apply_morlet_wavelet,
    "identity": lambda z: z,
}
