"""KUP-BI's gated fusion in closed form: a window x with proxy z becomes x + w (z - x)."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from ulmus.blocks import Array, checks
from ulmus.forecast import defaults
from ulmus.forecast.continuation import Neighbours, compute_proxies, retrieve_neighbours
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.timeseries.panel import Windows


class KUPBI(BaseEstimator):  # type: ignore[misc]
    """Fuse each window with what followed similar histories (Liu et al., arXiv 2605.19249).

    Args:
        top_k: The number of similar histories that a window retrieves.
        temperature: The temperature of the softmax that weights them by their correlation.
        main_weight: The minimum weight of the window itself in the fused input.
        causal: Whether a training window retrieves only from its own past. With False it may
            retrieve itself, as in the paper.
        gate: "auto" fits a gate for each series, and a number from 0 to 1 fixes it. The proxy's
            weight is (1 - main_weight) (1 - gate).
    """

    def __init__(
        self,
        top_k: int = 1,
        temperature: float = 0.01,
        main_weight: float = 0.75,
        *,
        causal: bool = True,
        gate: float | str = "auto",
    ) -> None:
        self.top_k = top_k
        self.temperature = temperature
        self.main_weight = main_weight
        self.causal = causal
        self.gate = gate

    def check(self) -> None:
        checks.count("top_k", self.top_k)
        checks.check_number("temperature", self.temperature, above=0)
        checks.check_number("main_weight", self.main_weight, minimum=0, maximum=1)
        checks.check_flag("causal", self.causal)
        checks.check_number_or_auto("gate", self.gate, minimum=0, maximum=1)

    def neighbours(
        self, signal: PreprocessedPanel, windows: Windows, lookback: int, horizon: int
    ) -> Neighbours:
        """Retrieve each window's `top_k` most correlated histories from the training data."""
        panel = signal.panel
        result = Neighbours.make_empty(len(windows), self.top_k)

        def search_series(rows: Array, series: Array, lengths: Array) -> None:
            starts = windows.get_value_indices(panel)[rows] - lookback
            first = panel.offsets[series]
            stop = first + np.clip(lengths, 0, signal.train_lengths[series])
            found = retrieve_neighbours(
                signal.values, signal.values, starts, first, stop,
                lookback=lookback, horizon=horizon, top_k=self.top_k,
            )  # fmt: skip
            best = Neighbours.merge_results([result[rows], found], self.top_k)
            result.starts[rows] = best.starts
            result.correlations[rows] = best.correlations

        rows = np.flatnonzero(windows.origins >= lookback)
        series = windows.series[rows]
        train_lengths = signal.train_lengths[series]
        search_series(rows, series, windows.origins[rows] if self.causal else train_lengths)
        # Windows of short series also search long donor series, up to the time of their origin.
        min_length = 2 * lookback + horizon + defaults.MIN_OWN_CHAINS
        if len(short_rows := rows[train_lengths < min_length]):
            donors = np.flatnonzero((signal.train_lengths >= min_length) & signal.scaling.is_pooled)
            for donor in donors[np.argsort(panel.id_hashes[donors])[: defaults.MAX_DONOR_SERIES]]:
                lengths = windows.get_ticks(panel)[short_rows] - panel.first_ticks[donor]
                search_series(short_rows, np.full(len(short_rows), donor), lengths)
        return result

    def pull(
        self, signal: PreprocessedPanel, lags: Array, neighbours: Neighbours, horizon: int
    ) -> Array:
        """Return z - x, the proxy minus the window, for each row of `lags` (n, lookback)."""
        best = neighbours.take_top(self.top_k)
        z = compute_proxies(
            signal.values, lags, best, horizon=horizon, temperature=self.temperature
        )
        return np.asarray(z - lags)


@dataclass(frozen=True, eq=False)
class Fusion:
    """The fitted weight w of the proxy for each series."""

    config: KUPBI
    id_hashes: Array  # sorted, of the series that have their own weight
    proxy_weights: Array  # one for each of them, then the pooled weight for any other series

    @classmethod
    def fit(cls, config: KUPBI, id_hashes: Array, slopes: Array, residuals: Array) -> Fusion:
        """Minimise |residuals - w slopes|^2 for each series, with shrinkage to the pooled w.

        `slopes` (n, H) is each forecast's derivative in w, and `id_hashes` (n,) names its series.
        """
        max_weight = 1 - config.main_weight
        if config.gate != "auto":
            return cls(config, id_hashes[:0], np.array([max_weight * (1 - float(config.gate))]))
        unique_hashes, series = np.unique(id_hashes, return_inverse=True)
        slopes = np.where(np.isnan(residuals), 0, slopes)
        products = np.bincount(series, np.einsum("nh,nh->n", slopes, np.nan_to_num(residuals)))
        squares = np.bincount(series, np.einsum("nh,nh->n", slopes, slopes))
        shrinkage = defaults.GATE_PRIOR_COUNT * squares.sum() / max(len(id_hashes), 1) + 1e-300
        pooled = products.sum() / (squares.sum() + 1e-300)
        weights = np.append((products + shrinkage * pooled) / (squares + shrinkage), pooled)
        return cls(config, unique_hashes, np.clip(weights, 0, max_weight))

    def get_proxy_weights(self, id_hashes: Array) -> Array:
        indices = np.searchsorted(self.id_hashes, id_hashes)
        is_known = np.append(self.id_hashes, np.zeros_like(id_hashes[:1]))[indices] == id_hashes
        return np.asarray(self.proxy_weights[np.where(is_known, indices, -1)])
