"""The numba loops of `retrieval` and `proxy`.

The covariance c of window i with history j follows from the matrix profile's recurrence:

    c[i, j] = c[i - 1, j - 1] + df[i] dg[j] + df[j] dg[i]

Its rounding error depends on where the recurrence started, so each value has an error bound. If the
bound allows more than one score, the covariance is computed directly. The result therefore equals
that of a direct search, whatever the order of the windows.

numba's cache misses changes in other files: after changing an imported constant, touch this file.
Inner loops use unsigned indices, because the test for a negative index prevents vectorisation.
"""

import math

from numpy import uint64

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile, jit_compile_fastmath
from ulmus.forecast.continuation.index import (
    MAX_RECURRENCE_STEPS,
    SCORE_SCALE,
    TILE_SIZE,
    HistoryIndex,
)

_ERROR_PER_TERM = 2e-15  # a bound on the rounding error, relative to the product of the norms
_MAX_NORM_RATIO = 1e3  # beyond it, an earlier window's rounding error dominates a smaller window
_EPSILON = 1e-4  # e in `compute_proxies`; part of the file format, like _MIN_RADIUS
_MIN_RADIUS = 1e-6


@jit_compile
def search_windows(
    index: HistoryIndex, queries: Array, positions: Array, ranges: Array,
    window: Array, covariances: Array, reused: Array, shifts: Array,
    starts: Array, correlations: Array,
) -> None:  # fmt: skip
    """Fill the empty result `starts` and `correlations` for the windows at `positions`.

    `window`, `covariances`, `reused` and `shifts` are scratch arrays. Chain j's covariance is at
    j + MAX_RECURRENCE_STEPS - n_steps, so it stays in place while window and chain advance.
    """
    length = len(window)
    direct_cost = length // 4 + 20  # of one direct covariance, in steps of the recurrence
    previous = -1
    n_steps = 0  # since the recurrence started
    max_norm = 0.0  # of the windows since then
    for i in range(len(positions)):
        norm = _load_centred_window(queries, positions[i], window)
        if not 0 < norm < math.inf:
            continue
        lag = positions[i] - positions[previous]
        is_reachable = previous >= 0 and 0 <= lag <= MAX_RECURRENCE_STEPS - n_steps
        uses_recurrence = is_reachable and max_norm <= _MAX_NORM_RATIO * norm
        if uses_recurrence:
            n_reused = _intersect_ranges(ranges[previous], ranges[i], lag, reused)
            uses_recurrence = lag * (n_reused + direct_cost) < n_reused * direct_cost
        n_steps = n_steps + lag if uses_recurrence else 0
        shift = MAX_RECURRENCE_STEPS - n_steps
        if uses_recurrence:
            largest = _run_recurrence(
                index, queries, length, positions[i], lag, reused, covariances, shift
            )
            max_norm = max(max_norm, largest)
            min_score = _bound_min_score(window, norm, index, ranges[i], starts[previous], lag)
        else:
            max_norm = norm
            min_score = 1
        for r in range(len(reused)):  # compute the chains before and after the reused part directly
            end = ranges[i, r, 1]
            for j in range(ranges[i, r, 0], reused[r, 0] if uses_recurrence else end):
                covariances[j + shift] = _compute_covariance(window, index.values, j)
            for j in range(reused[r, 1] if uses_recurrence else end, end):
                covariances[j + shift] = _compute_covariance(window, index.values, j)
            shifts[r] = shift
        error = _ERROR_PER_TERM * (n_steps + length) * max_norm
        _select_top_chains(
            window, norm, index, ranges[i], covariances, shifts, error, min_score,
            starts[i], correlations[i],
        )  # fmt: skip
        previous = i


@jit_compile
def rank_covariances(
    index: HistoryIndex, queries: Array, ranges: Array, window: Array,
    covariances: Array, shifts: Array, starts: Array, correlations: Array,
) -> None:  # fmt: skip
    """Like `search_windows`, for concatenated windows that each have a row of `covariances`."""
    min_score = _to_score(1 / SCORE_SCALE)  # a literal 1 would compile the callee twice
    for i in range(len(starts)):
        norm = _load_centred_window(queries, i * len(window), window)
        if 0 < norm < math.inf:
            error = _ERROR_PER_TERM * len(window) * norm
            _select_top_chains(
                window, norm, index, ranges, covariances[i], shifts, error, min_score,
                starts[i], correlations[i],
            )  # fmt: skip


@jit_compile
def index_histories(
    values: Array, length: int, begin: int, df: Array, dg: Array, norms: Array
) -> None:
    """Fill `df`, `dg` and `norms` for the histories from `begin` on."""
    previous_mean = _compute_moments(values, max(begin - 1, 0), length)[0]
    for i in range(len(norms)):
        mean, norms[i] = _compute_moments(values, begin + i, length)
        df[i], dg[i] = _compute_df_dg(values, begin + i, length, previous_mean, mean)
        previous_mean = mean


@jit_compile
def compute_ratios(
    library: Array, starts: Array, weights: Array, horizon: int, ratios: Array, magnitudes: Array
) -> None:
    """Fill `ratios` with the r of `compute_proxies`, and `magnitudes` with |r|."""
    n_windows, length = ratios.shape
    for i in range(n_windows):
        for t in range(length):
            ratios[i, t] = 0.0
        for k in range(starts.shape[1]):
            start = starts[i, k]
            if start < 0:
                continue
            weight = weights[i, k]
            for t in range(length):
                history = library[uint64(start + t)]
                change = library[uint64(start + length + horizon + t)] - history
                divisor = history + (_EPSILON if history >= 0 else -_EPSILON)
                ratios[i, t] += weight * change / divisor
        for t in range(length):
            magnitudes[i, t] = abs(ratios[i, t])


@jit_compile
def divide_by_radius(
    ratios: Array, magnitudes: Array, rank: int, fraction: float, radii: Array
) -> None:
    """Fill `radii`, and divide each row of `ratios` by its radius.

    It interpolates order statistic `rank + fraction` of `magnitudes`, partitioned at `rank`.
    """
    n_windows, length = ratios.shape
    for i in range(n_windows):
        upper = magnitudes[i, length - 1]
        for t in range(rank + 1, length):
            upper = min(upper, magnitudes[i, uint64(t)])
        radii[i] = max(magnitudes[i, rank] + fraction * (upper - magnitudes[i, rank]), _MIN_RADIUS)
        scale = 1 / radii[i]
        for t in range(length):
            ratios[i, t] *= scale


@jit_compile
def apply_ratios(windows: Array, radii: Array, out: Array) -> None:
    """Replace tanh(r / R) in `out` with the proxy z of `compute_proxies`."""
    n_windows, length = windows.shape
    for i in range(n_windows):
        radius = radii[i]
        for t in range(length):
            ratio = radius * out[i, t]
            ratio += _EPSILON if ratio >= 0 else -_EPSILON
            out[i, t] = windows[i, t] + ratio * windows[i, t]
        mean, std = _compute_mean_and_std(windows, i)
        raw_mean, raw_std = _compute_mean_and_std(out, i)
        scale = (std + _EPSILON) / (raw_std + _EPSILON)
        for t in range(length):
            out[i, t] = (out[i, t] - raw_mean) * scale + mean


@jit_compile
def _select_top_chains(
    window: Array, norm: float, index: HistoryIndex, ranges: Array, covariances: Array,
    shifts: Array, error: float, min_score: int, starts: Array, correlations: Array,
) -> None:  # fmt: skip
    """Fill one window's result with its best chains whose score is at least `min_score`.

    Chain j of range r has covariances[j + shifts[r]], to within `error` times its tile's max norm.
    """
    inverse_norms = index.inverse_norms
    scores = correlations  # this array holds scores until the selection is final
    threshold = (min_score - 0.5) / SCORE_SCALE * norm
    for r in range(len(ranges)):
        end = ranges[r, 1]
        shift = shifts[r]
        while end > ranges[r, 0]:
            tile = (end - 1) // TILE_SIZE
            begin = max(tile * TILE_SIZE, ranges[r, 0])
            margin = error * index.max_norms[tile]
            n_above = 0
            for t in range(end - begin):
                upper = covariances[uint64(begin + shift + t)] + margin
                n_above += upper * inverse_norms[uint64(begin + t)] >= threshold
            for j in range(end - 1, begin - 1 if n_above else end, -1):
                covariance = covariances[uint64(j + shift)]
                scale = inverse_norms[uint64(j)]
                if (covariance + margin) * scale < threshold:
                    continue
                score = _to_score((covariance + margin) * scale / norm)
                if score != _to_score((covariance - margin) * scale / norm):
                    score = _to_score(_compute_correlation(window, norm, index, j))
                if score < min_score:
                    continue
                rank = len(starts) - 1
                while rank and scores[rank - 1] < score:  # insertion sort
                    scores[rank] = scores[rank - 1]
                    starts[rank] = starts[rank - 1]
                    rank -= 1
                scores[rank] = score
                starts[rank] = j
                min_score = max(min_score, int(scores[-1]) + 1)  # earlier chains lose a tie
                threshold = (min_score - 0.5) / SCORE_SCALE * norm
            end = begin
    for rank in range(len(starts)):
        if starts[rank] >= 0:
            correlations[rank] = _compute_correlation(window, norm, index, starts[rank])


@jit_compile
def _bound_min_score(
    window: Array, norm: float, index: HistoryIndex, ranges: Array, previous_starts: Array, lag: int
) -> int:
    """Return a lower bound on the top scores: the lowest score at `previous_starts + lag`."""
    lowest = 1.0
    for start in previous_starts:
        is_candidate = False
        for r in range(len(ranges)):
            is_candidate |= ranges[r, 0] <= start + lag < ranges[r, 1]
        if start < 0 or not is_candidate:
            return 1
        lowest = min(lowest, _compute_correlation(window, norm, index, start + lag))
    return max(_to_score(lowest) - 1, 1)


@jit_compile
def _intersect_ranges(previous: Array, ranges: Array, lag: int, out: Array) -> int:
    """Fill `out` with the overlap of `ranges` and `previous + lag`, and return its total length."""
    total = 0
    for r in range(len(ranges)):
        out[r, 0] = min(max(ranges[r, 0], previous[r, 0] + lag), ranges[r, 1])
        out[r, 1] = max(min(ranges[r, 1], previous[r, 1] + lag), out[r, 0])
        total += out[r, 1] - out[r, 0]
    return total


@jit_compile
def _run_recurrence(
    index: HistoryIndex, queries: Array, length: int, start: int, lag: int,
    ranges: Array, covariances: Array, shift: int,
) -> float:  # fmt: skip
    """Advance `covariances` by `lag` steps to window `start`. Return the largest window norm."""
    history_df = index.df
    history_dg = index.dg
    previous_mean, max_norm = _compute_moments(queries, start - lag, length)
    for remaining in range(lag - 1, -1, -1):
        mean, norm = _compute_moments(queries, start - remaining, length)
        df, dg = _compute_df_dg(queries, start - remaining, length, previous_mean, mean)
        previous_mean = mean
        max_norm = max(max_norm, norm)
        for r in range(len(ranges)):
            begin = ranges[r, 0]
            for t in range(ranges[r, 1] - begin):
                j = uint64(begin - remaining + t)
                covariances[uint64(begin + shift + t)] += df * history_dg[j] + history_df[j] * dg
    return max_norm


@jit_compile_fastmath
def _compute_moments(values: Array, start: int, length: int) -> tuple[float, float]:
    """Return a window's mean minus its first value, which keeps precision, and its centred norm."""
    first = values[start]
    total = squares = 0.0
    for t in range(length):
        change = values[uint64(start + t)] - first
        total += change
        squares += change * change
    return total / length, math.sqrt(max(squares - total * total / length, 0.0))


@jit_compile_fastmath
def _compute_mean_and_std(rows: Array, i: int) -> tuple[float, float]:
    length = rows.shape[1]
    first = rows[i, 0]
    total = squares = 0.0
    for t in range(length):
        change = rows[i, t] - first
        total += change
        squares += change * change
    variance = max(squares - total * total / length, 0.0) / length
    return first + total / length, math.sqrt(variance)


@jit_compile
def _compute_df_dg(
    values: Array, start: int, length: int, previous_mean: float, mean: float
) -> tuple[float, float]:
    """Return df and dg for the step to the window at `start`, from `_compute_moments`' means."""
    last = values[start + length - 1]
    return (last - values[start - 1]) / 2, (last - values[start]) - mean - previous_mean


@jit_compile
def _load_centred_window(values: Array, start: int, window: Array) -> float:
    """Fill `window` with the centred values from `start` on, and return their norm."""
    mean, norm = _compute_moments(values, start, len(window))
    first = values[start]
    for t in range(len(window)):
        window[t] = (values[uint64(start + t)] - first) - mean
    return norm


@jit_compile_fastmath
def _compute_covariance(window: Array, values: Array, start: int) -> float:
    """Return the dot product of a centred window with the history at `start`."""
    first = values[start]
    total = 0.0
    for t in range(len(window)):
        total += window[t] * (values[uint64(start + t)] - first)
    return total


@jit_compile
def _compute_correlation(window: Array, norm: float, index: HistoryIndex, start: int) -> float:
    scale: float = index.inverse_norms[start]
    return min(_compute_covariance(window, index.values, start) * scale / norm, 1.0)


@jit_compile
def _to_score(correlation: float) -> int:
    return math.floor(min(max(correlation, 0.0), 1.0) * SCORE_SCALE + 0.5)
