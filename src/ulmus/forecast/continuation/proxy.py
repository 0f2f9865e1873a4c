"""Compute the proxy of a window from its neighbours (steps 2 to 4 of KUP-BI)."""

import numpy as np

from ulmus.blocks import Array, checks
from ulmus.blocks.jit import as_jit_input
from ulmus.forecast.continuation.index import Neighbours

_CLIP_QUANTILE = 0.9
_CELLS_PER_BLOCK = 2**15  # so that a block fits in the CPU cache


def compute_proxies(
    library: Array, windows: Array, neighbours: Neighbours, *, horizon: int, temperature: float
) -> Array:
    """Return the float64 proxy z of each row x of `windows` (n, lookback), on the calling thread.

    With h and f a neighbour's history and continuation in `library`, e = 1e-4 and sign(0) = 1:

        r = the mean of (f - h) / (h + e sign h), weighted by softmax(correlation / temperature)
        r <- R tanh(r / R), where the radius R is the 0.9 quantile of |r| in the window
        z = x + (r + e sign r) x, rescaled to the mean and standard deviation of x

    A window without neighbours has r = 0, so its proxy is almost equal to it.
    """
    checks.count("horizon", horizon)
    checks.check_positive("temperature", temperature)
    if library.ndim != 1 or windows.ndim != 2 or len(windows) != len(neighbours):
        expected = "library (length,), windows (n, lookback) and neighbours (n, top_k)"
        shapes = (library.shape, windows.shape, neighbours.starts.shape)
        raise checks.make_parameter_error("shapes", shapes, expected)
    lookback = checks.count("lookback", windows.shape[1])
    library = as_jit_input(library)
    starts = as_jit_input(neighbours.starts, np.int64)
    max_start = max(len(library) - 2 * lookback - horizon, -1)
    checks.require_in_range("neighbours.starts", starts, -1, max_start)

    from ulmus.forecast.continuation import _jit

    weights = as_jit_input(_compute_softmax_weights(neighbours, temperature))
    rank, fraction = divmod(_CLIP_QUANTILE * (lookback - 1), 1.0)
    proxies = np.empty(windows.shape)
    block_rows = max(_CELLS_PER_BLOCK // lookback, 1)
    for begin in range(0, len(windows), block_rows):
        rows = slice(begin, begin + block_rows)
        block = proxies[rows]
        magnitudes = np.empty_like(block)
        radii = np.empty(len(block))
        _jit.compute_ratios(library, starts[rows], weights[rows], int(horizon), block, magnitudes)
        # NumPy's partition and tanh use SIMD, unlike numba's, and also release the GIL.
        magnitudes.partition(int(rank), axis=1)
        _jit.divide_by_radius(block, magnitudes, int(rank), fraction, radii)
        np.tanh(block, out=block)
        _jit.apply_ratios(as_jit_input(windows[rows]), radii, block)
    return proxies


def _compute_softmax_weights(neighbours: Neighbours, temperature: float) -> Array:
    correlations = neighbours.correlations
    with np.errstate(over="ignore", under="ignore"):
        weights = np.exp((correlations - correlations.max(axis=1, keepdims=True)) / temperature)
    weights[neighbours.starts < 0] = 0.0
    # The best neighbour has weight 1, so the lower bound affects only a window that has none.
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1.0))
