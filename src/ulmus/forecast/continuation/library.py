"""KUP-BI on NumPy arrays, for use with any forecasting model."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from ulmus.blocks import Array, checks, get_block_rows, map_blocks, require_memory
from ulmus.forecast.continuation.index import Neighbours
from ulmus.forecast.continuation.proxy import compute_proxies
from ulmus.forecast.continuation.retrieval import retrieve_by_fft, retrieve_neighbours
from ulmus.messages import InputError

# A run is a sequence of windows that each start one step after the previous one. For short runs
# the FFT is faster than the recurrence, if they have enough windows to amortise the library's FFT.
_MIN_RUN_LENGTH = 6
_MIN_FFT_WINDOWS = 8
_CELLS_PER_BLOCK = 2**20


class ContinuationLibrary:
    """The chains of a training series, from which any window gets a continuation proxy.

    Args:
        train: Standardised values (time, channels). Each channel retrieves only from itself.
        lookback: The number of steps in a window.
        horizon: The number of steps between a history and its continuation.

    Examples:
        >>> train = np.sin(np.arange(400.0) / 4)[:, None]
        >>> library = ContinuationLibrary(train, lookback=24, horizon=8)
        >>> library.training_proxy().shape
        (369, 24, 1)
        >>> library.proxy(train[None, -24:], top_k=3).shape
        (1, 24, 1)
    """

    def __init__(self, train: ArrayLike, lookback: int, horizon: int) -> None:
        self.lookback = checks.count("lookback", lookback, minimum=2)
        self.horizon = checks.count("horizon", horizon)
        values = checks.check_real_array("train", train)
        if values.ndim != 2 or not values.shape[1]:
            expected = "(time, channels); for one series, pass train[:, None]"
            raise checks.make_parameter_error("train.shape", values.shape, expected)
        if len(values) < (chain_length := 2 * self.lookback + self.horizon):
            template = (
                "train has {n_rows} rows, but one chain needs 2 * {@lookback} + {@horizon} = "
                "{required}. Pass more rows, or reduce either parameter."
            )
            raise InputError("too_few_rows", template, n_rows=len(values), required=chain_length)
        checks.require_finite("train", values)
        self._series = np.array(values.T, np.float64, order="C")  # (channels, time)

    def proxy(self, windows: ArrayLike, *, top_k: int = 1, temperature: float = 0.01) -> Array:
        """Return the proxies of later windows, retrieved from all of `train`, in the same shape.

        Args:
            windows: (n, lookback, channels), in any order. Consecutive windows are much faster.
            top_k: The number of chains that each window retrieves.
            temperature: The temperature of the softmax that weights the chains by correlation.
        """
        checks.count("top_k", top_k)
        checks.check_positive("temperature", temperature)
        windows = self._check_windows(windows)
        n_channels, length = self._series.shape
        neighbours = Neighbours.make_empty(n_channels * len(windows), top_k)
        rows = np.arange(len(neighbours)).reshape(n_channels, len(windows))
        continues_run = _find_consecutive_windows(windows)
        run_ids = np.cumsum(~continues_run)
        uses_fft = np.bincount(run_ids)[run_ids] < _MIN_RUN_LENGTH
        if uses_fft.sum() < _MIN_FFT_WINDOWS:
            uses_fft[:] = False
        if not uses_fft.all():
            queries, starts = _concatenate_runs(windows, continues_run, np.flatnonzero(~uses_fft))
            result = self._search_channels(queries, starts, length, top_k)
            neighbours[rows[:, ~uses_fft].ravel()] = result
        for channel, series in enumerate(self._series if uses_fft.any() else ()):
            queries = windows[uses_fft, :, channel]
            result = retrieve_by_fft(series, queries, horizon=self.horizon, top_k=top_k)
            result.starts[result.starts >= 0] += channel * length
            neighbours[rows[channel, uses_fft]] = result
        return self._compute_proxies(windows, neighbours, temperature)

    def training_proxy(
        self, *, top_k: int = 1, temperature: float = 0.01, causal: bool = True
    ) -> Array:
        """Return the proxies (time - lookback - horizon + 1, lookback, channels) of `train` itself.

        Row i belongs to the window train[i : i + lookback], and retrieves only chains that end by
        its last step. With `causal=False` it retrieves from all of `train`, as in the paper: it
        then finds itself, which leaks its future. The other parameters are those of `proxy`.
        """
        checks.count("top_k", top_k)
        checks.check_positive("temperature", temperature)
        windows = sliding_window_view(self._series.T[: -self.horizon], self.lookback, axis=0)
        _require_proxy_memory(windows)
        starts = np.arange(len(windows))
        stop = starts + self.lookback if causal else self._series.shape[1]
        neighbours = self._search_channels(self._series, starts, stop, top_k)
        return self._compute_proxies(windows.transpose(0, 2, 1), neighbours, temperature)

    def _check_windows(self, windows: ArrayLike) -> Array:
        values = checks.check_real_array("windows", windows)
        n_channels = len(self._series)
        if values.shape[1:] != (self.lookback, n_channels):
            expected = f"(n, lookback, channels) = (n, {self.lookback}, {n_channels})"
            if values.shape == (self.lookback, n_channels):
                expected += "; for one window, pass windows[None]"
            elif values.shape[1:] == (n_channels, self.lookback):
                expected += "; pass windows.transpose(0, 2, 1)"
            raise checks.make_parameter_error("windows.shape", values.shape, expected)
        _require_proxy_memory(values)
        block_rows = get_block_rows(self.lookback * n_channels)
        for begin in range(0, len(values), block_rows):
            checks.require_finite("windows", values[begin : begin + block_rows], begin)
        return values

    def _search_channels(
        self, queries: Array, starts: Array, stop: Array | int, top_k: int
    ) -> Neighbours:
        """Search for the windows at `starts` in `queries` (channels, time), ordered by channel."""
        n_channels, length = self._series.shape
        channels = np.arange(n_channels)[:, None]
        first = np.broadcast_to(channels * length, (n_channels, len(starts)))
        return retrieve_neighbours(
            self._series.ravel(), queries.ravel(), (channels * queries.shape[1] + starts).ravel(),
            first.ravel(), (first + stop).ravel(),
            lookback=self.lookback, horizon=self.horizon, top_k=top_k,
        )  # fmt: skip

    def _compute_proxies(self, windows: Array, neighbours: Neighbours, temperature: float) -> Array:
        n_windows, lookback, n_channels = windows.shape
        library = self._series.ravel()
        proxies = np.empty(windows.shape)

        def fill_block(rows: slice) -> None:
            indices = np.arange(rows.start, rows.stop)[:, None] + n_windows * np.arange(n_channels)
            block = windows[rows].transpose(0, 2, 1).reshape(-1, lookback)
            top = neighbours[indices.ravel()]
            block = compute_proxies(
                library, block, top, horizon=self.horizon, temperature=temperature
            )
            proxies[rows] = block.reshape(-1, n_channels, lookback).transpose(0, 2, 1)

        list(map_blocks(fill_block, n_windows, max(_CELLS_PER_BLOCK // (lookback * n_channels), 1)))
        return proxies


def _find_consecutive_windows(windows: Array) -> Array:
    """Return the mask (n,) of the windows that equal the previous one shifted by one step."""
    n_windows, lookback, n_channels = windows.shape
    mask = np.zeros(n_windows, bool)
    block_rows = get_block_rows(lookback * n_channels)
    for begin in range(1, n_windows, block_rows):
        block = windows[begin - 1 : begin + block_rows]
        mask[begin : begin + block_rows] = (block[1:, :-1] == block[:-1, 1:]).all(axis=(1, 2))
    return mask


def _concatenate_runs(windows: Array, continues_run: Array, rows: Array) -> tuple[Array, Array]:
    """Return a series (channels, time) of the complete runs in `rows`, and each window's start."""
    _, lookback, n_channels = windows.shape
    is_first = ~continues_run[rows]
    starts = np.cumsum(np.where(is_first, lookback, 1)) - lookback
    series = np.empty((n_channels, starts[-1] + lookback))
    series[:, starts + lookback - 1] = windows[rows, -1].T
    for row, start in zip(rows[is_first], starts[is_first], strict=True):
        series[:, start : start + lookback] = windows[row].T
    return series, starts


def _require_proxy_memory(windows: Array) -> None:
    remedy = "Call `proxy` on batches of windows, or build a library with fewer channels."
    require_memory(8 * windows.size, f"Storing the proxies of {len(windows):,} windows", remedy)
