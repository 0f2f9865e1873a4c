"""A slow, direct reference implementation of KUP-BI. It imports nothing from the package."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

EPSILON = 1e-4


def select_candidates(first, stop, lookback, horizon):
    chains = np.arange(first, stop - 2 * lookback - horizon + 1)
    if len(chains) <= 10_240:
        return chains
    spacing = (len(chains) - 6144) // 2048 * 512
    return np.concatenate([chains[i * spacing :][:1024] for i in range(4)] + [chains[-6144:]])


def normalise_rows(rows):
    rows = rows - rows[..., -1:]
    rows = rows - rows.mean(axis=-1, keepdims=True)
    norm = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(norm > 0, norm, 1)


def find_neighbours(library, window, first, stop, horizon, top_k):
    """Return starts and correlations, best first. The later chain wins a tie within 2**-26."""
    chains = select_candidates(first, stop, len(window), horizon)
    histories = sliding_window_view(library, len(window))[chains]
    correlations = normalise_rows(histories) @ normalise_rows(window)
    scores = np.round(correlations * 2**26)
    best = [i for i in np.lexsort((chains, scores))[::-1][:top_k] if scores[i] > 0]
    n_empty = top_k - len(best)
    return [*chains[best], *[-1] * n_empty], [*correlations[best], *[0.0] * n_empty]


def compute_sign(values):
    return np.where(values >= 0, 1.0, -1.0)


def compute_proxy(library, window, first, stop, horizon, top_k, temperature):
    lookback = len(window)
    starts, correlations = find_neighbours(library, window, first, stop, horizon, top_k)
    ratio = np.zeros(lookback)
    total = 0.0
    for start, correlation in zip(starts, correlations, strict=True):
        if start >= 0:
            history = library[start:][:lookback]
            continuation = library[start + lookback + horizon :][:lookback]
            weight = np.exp((correlation - correlations[0]) / temperature)
            ratio += weight * (continuation - history) / (history + EPSILON * compute_sign(history))
            total += weight
    ratio /= total or 1.0
    radius = max(np.quantile(np.abs(ratio), 0.9), 1e-6)
    ratio = radius * np.tanh(ratio / radius)
    raw = window + (ratio + EPSILON * compute_sign(ratio)) * window
    return (raw - raw.mean()) / (raw.std() + EPSILON) * (window.std() + EPSILON) + window.mean()
