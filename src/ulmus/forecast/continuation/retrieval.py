"""Find the chains whose histories have the highest correlation with each window."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ulmus.blocks import Array, checks, map_blocks
from ulmus.blocks.jit import as_jit_input
from ulmus.forecast.continuation import index
from ulmus.forecast.continuation.index import MAX_RECURRENCE_STEPS, TILE_SIZE, Neighbours

_HISTORIES_PER_BLOCK = 2**16
_FFT_WINDOWS_PER_BLOCK = 16  # so that their spectra fit in the CPU cache


def retrieve_neighbours(
    library: Array,
    queries: Array,
    starts: Array,
    first: Array | int,
    stop: Array | int,
    *,
    lookback: int,
    horizon: int,
    top_k: int,
) -> Neighbours:
    """Return the `top_k` chains of highest positive correlation with each window.

    Window i is queries[starts[i] : starts[i] + lookback]. It is compared with the chains within
    library[first[i] : stop[i]] that `select_candidate_ranges` keeps. Both vectors must be finite.
    The order of windows affects only the cost: O(min(start - previous start, lookback)) per chain.
    """
    checks.count("lookback", lookback)
    checks.count("horizon", horizon)
    checks.count("top_k", top_k)
    if library.ndim != 1 or queries.ndim != 1:
        shapes = (library.shape, queries.shape)
        raise checks.make_parameter_error("shapes", shapes, "library and queries to be vectors")
    queries = as_jit_input(queries)
    starts = as_jit_input(starts, np.int64)
    firsts = np.broadcast_to(np.asarray(first, np.int64), starts.shape)
    stops = np.broadcast_to(np.asarray(stop, np.int64), starts.shape)
    checks.require_in_range("starts", starts, 0, len(queries) - lookback)
    checks.require_in_range("first", firsts, 0, len(library))
    checks.require_in_range("stop", stops, 0, len(library))
    neighbours = Neighbours.make_empty(len(starts), top_k)
    chain_length = 2 * int(lookback) + int(horizon)
    if not np.any(stops - firsts >= chain_length):
        return neighbours

    from ulmus.forecast.continuation import _jit

    offset = firsts.min()
    histories = _build_index(library[offset : stops.max()], int(lookback))

    def search_block(rows: slice) -> None:
        bounds = (firsts[rows] - offset, stops[rows] - offset)
        ranges = index.select_candidate_ranges(*bounds, chain_length)
        covariances = np.empty(len(histories.values) + MAX_RECURRENCE_STEPS)
        _jit.search_windows(
            histories, queries, starts[rows], ranges, np.empty(lookback), covariances,
            np.empty_like(ranges[0]), np.empty(ranges.shape[1], np.int64),
            neighbours.starts[rows], neighbours.correlations[rows],
        )  # fmt: skip

    list(map_blocks(search_block, len(starts), MAX_RECURRENCE_STEPS))
    neighbours.starts[neighbours.starts >= 0] += offset
    return neighbours


def retrieve_by_fft(series: Array, windows: Array, *, horizon: int, top_k: int) -> Neighbours:
    """Like `retrieve_neighbours` on all of `series`, for non-consecutive windows (n, lookback).

    One FFT correlates a window with a segment of a few lookbacks: O(log lookback) per chain.
    """
    from ulmus.forecast.continuation import _jit

    n_windows, lookback = windows.shape
    fft_size = max(1 << (4 * lookback - 1).bit_length(), 256)
    step = fft_size - lookback + 1  # chains per segment
    chain_length = 2 * lookback + horizon
    ranges = index.select_candidate_ranges(np.array([0]), np.array([len(series)]), chain_length)
    bounds = [(max(end - step, a), end) for a, b in ranges[0] for end in range(b, a, -step)]
    segments = np.array(bounds, np.int64)  # latest first, like the ranges
    shifts = fft_size * np.arange(len(segments)) - segments[:, 0]

    histories = _build_index(series, lookback)
    spectra = np.empty((len(segments), fft_size // 2 + 1), complex)
    for segment, (begin, end) in enumerate(segments):
        values = _centre_rows(histories.values[begin : end + lookback - 1])
        spectra[segment] = np.fft.rfft(values, fft_size)
        # The rounding error of an FFT is proportional to the norm of the entire segment.
        max_norms = histories.max_norms[begin // TILE_SIZE : (end - 1) // TILE_SIZE + 1]
        np.maximum(max_norms, np.linalg.norm(values), out=max_norms)
    neighbours = Neighbours.make_empty(n_windows, top_k)

    def search_block(rows: slice) -> None:
        block = as_jit_input(windows[rows])
        products = np.fft.rfft(_centre_rows(block), fft_size).conj()[:, None] * spectra
        covariances = np.fft.irfft(products, fft_size).reshape(len(block), -1)
        _jit.rank_covariances(
            histories, block.ravel(), segments, np.empty(lookback), covariances, shifts,
            neighbours.starts[rows], neighbours.correlations[rows],
        )  # fmt: skip

    list(map_blocks(search_block, n_windows, _FFT_WINDOWS_PER_BLOCK))
    return neighbours


def _build_index(values: Array, lookback: int) -> index.HistoryIndex:
    """Index a vector of at least `lookback` values, in O(len(values) * lookback)."""
    from ulmus.forecast.continuation import _jit

    values = as_jit_input(values)
    df, dg, norms = np.empty((3, len(values) - lookback + 1))

    def fill_block(rows: slice) -> None:
        _jit.index_histories(values, lookback, rows.start, df[rows], dg[rows], norms[rows])

    list(map_blocks(fill_block, len(norms), _HISTORIES_PER_BLOCK))
    n_tiles = MAX_RECURRENCE_STEPS // TILE_SIZE
    tile_norms = np.maximum.reduceat(norms, np.arange(0, len(norms), TILE_SIZE))
    max_norms = sliding_window_view(np.pad(tile_norms, (n_tiles, 0)), n_tiles + 1).max(axis=1)
    inverse_norms = np.divide(1.0, norms, out=norms, where=norms > 0)
    return index.HistoryIndex(values, df, dg, inverse_norms, max_norms)


def _centre_rows(values: Array) -> Array:
    """Subtract the first value before the mean, so that a large offset costs no precision."""
    centred: Array = values - values[..., :1]
    centred -= centred.mean(axis=-1, keepdims=True)
    return centred
