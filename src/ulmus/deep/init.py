"""Initialisers in the style of `torch.nn.init`: each fills a weight in place and returns it.

A weight has shape (outputs, inputs), or (outputs, inputs, *kernel) for a convolution. Random
numbers come from `generator`, or by default from torch's global generator.
"""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor, nn

from ulmus.blocks import Array, checks
from ulmus.features import CAWI
from ulmus.features.initialisers import compute_unit_scale, rewire_weights, select_most_balanced

_MAX_SAMPLE_ROWS = 4096  # enough to fit a copula


def cawi_(
    tensor: Tensor,
    inputs: Tensor | Array,
    cawi: CAWI | None = None,
    *,
    gain: float | None = 1.0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Sample each node's weights from a copula fitted to a sample of the layer's inputs.

    Args:
        tensor: The weight to fill.
        inputs: A batch of the layer's inputs: (..., features), or (batch, channels, *spatial).
        cawi: The family, marginal and shrinkage. Defaults to `CAWI()`.
        gain: The root mean square of the layer's outputs on the sample, without the bias.
            None keeps the scale of the marginal distribution, as in the paper.
        generator: The source of random numbers.
    """
    _check_weight(tensor)
    rng = _make_numpy_rng(generator)
    if not isinstance(cawi, CAWI | None):
        raise checks.make_parameter_error("cawi", cawi, "a CAWI, such as CAWI(family='t')")
    rows = _sample_input_vectors(tensor, torch.as_tensor(inputs).detach(), rng)
    weights = clone(cawi or CAWI()).fit(rows).sample_weights(len(tensor), rng)
    if gain is not None:
        weights *= checks.check_number("gain", gain, above=0) * compute_unit_scale(weights, rows)
    return _fill_weight(tensor, weights.T)


def rewire_(tensor: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    """Permute the values of `tensor` so that the node strengths (sums of weights) vary less."""
    _check_weight(tensor)
    return _fill_weight(tensor, rewire_weights(_to_matrix(tensor), _make_numpy_rng(generator)))


def stabilise_(
    tensor: Tensor,
    draw: Callable[..., object] = nn.init.kaiming_uniform_,
    n_draws: int = 100,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Call the initialiser `draw` `n_draws` times, and keep the most balanced node strengths."""
    _check_weight(tensor)
    buffer = torch.empty_like(tensor)
    options = {} if generator is None else {"generator": generator}

    def sample_candidate() -> Array:
        draw(buffer, **options)
        return _to_matrix(buffer)

    candidates = (sample_candidate() for _ in range(checks.count("n_draws", n_draws)))
    return _fill_weight(tensor, select_most_balanced(candidates))


def _check_weight(tensor: Tensor) -> None:
    expected = "a non-empty weight with at least two axes, such as layer.weight"
    if not isinstance(tensor, Tensor):
        raise checks.make_parameter_error("tensor", tensor, expected)
    if tensor.ndim < 2 or not tensor.numel():
        raise checks.make_parameter_error("tensor.shape", tuple(tensor.shape), expected)


def _to_matrix(tensor: Tensor) -> Array:
    """Return a float64 copy with all axes after the first flattened."""
    return tensor.detach().flatten(1).to("cpu", torch.float64, copy=True).numpy()


@torch.no_grad()
def _fill_weight(tensor: Tensor, matrix: Array) -> Tensor:
    return tensor.copy_(torch.from_numpy(matrix).reshape(tensor.shape))


def _make_numpy_rng(generator: torch.Generator | None) -> np.random.Generator:
    device = "cpu" if generator is None else generator.device
    return np.random.default_rng(int(torch.randint(2**62, (), generator=generator, device=device)))


def _sample_input_vectors(weight: Tensor, inputs: Tensor, rng: np.random.Generator) -> Array:
    """Sample a node's input vectors: rows, or for a convolution, patches from all its groups."""
    _, width, *kernel = weight.shape
    if kernel:
        is_valid = inputs.ndim == weight.ndim and not inputs.shape[1] % width
        is_valid = is_valid and all(a >= b for a, b in zip(inputs.shape[2:], kernel, strict=True))
    else:
        is_valid = inputs.ndim > 1 and inputs.shape[-1] == width
    if not is_valid:
        expected = f"a batch of inputs for a weight of shape {tuple(weight.shape)}"
        raise checks.make_parameter_error("inputs.shape", tuple(inputs.shape), expected)
    if kernel:
        inputs = inputs.reshape(-1, width, *inputs.shape[2:])
        for axis, size in enumerate(kernel, start=2):
            inputs = inputs.unfold(axis, size, 1)
        inputs = inputs.movedim(1, 1 + len(kernel))  # (batch, *positions, width, *kernel)
    grid = inputs.shape[: inputs.ndim - 1 - len(kernel)]
    indices = rng.choice(grid.numel(), min(grid.numel(), _MAX_SAMPLE_ROWS), replace=False)
    return _to_matrix(inputs[tuple(map(torch.tensor, np.unravel_index(indices, grid)))])
