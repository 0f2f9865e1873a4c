"""The configuration of a window model, and the features that it computes from each window.

Saved models depend on the features, so the constants here are part of the model-file format.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ulmus.blocks import Array, ceil_div
from ulmus.features import CAWI, RandomLayer
from ulmus.forecast import defaults
from ulmus.forecast.members.local import ExponentialSmoothing, SmoothingMethod
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.seasonality import compute_fourier_terms
from ulmus.timeseries.panel import Windows

_ROLLING_MEAN_SPANS = np.array([1.5, 2, 3, 4, 6, 8, 12, 16, 24])  # in lookbacks
_PAST_COVARIATE_LAGS = 192  # divided among the past covariates
_LONG_SEASON_HARMONICS = range(1, 8)  # enough to distinguish the days of a week
_MAX_NODE_WINDOWS = 1024  # the sample that scales new nodes; not part of the format


@dataclass(frozen=True)
class WindowModelConfig:
    lookback: int
    min_history: int  # a window with fewer steps before its origin gets a fallback forecast
    absolute_loss: bool = False
    n_nodes: int = 0
    is_scaled: bool = False  # whether each window is divided by its own spread
    cycle_period: int = 0  # of the seasonal cycle to subtract, or 0
    cycle_memory: float = 1e9  # the number of periods that the cycle averages
    baseline_model: SmoothingMethod | None = None  # whose forecast the readout corrects
    use_rolling_means: bool = False  # over spans longer than the lookback
    use_phase: bool = False  # whether the phase of the season is an input of the nodes
    long_season: int = 0  # a second period whose phase is a feature, such as 168 hours, or 0
    use_past_covariates: bool = True
    half_life: float | None = None  # the age in steps at which a window has half the weight
    is_recursive: bool = False  # whether it forecasts one step, and feeds that back
    max_sample_fraction: float = 1.0  # of the training windows

    def __str__(self) -> str:
        backbone = "recursive" if self.is_recursive else "rvfl" if self.n_nodes else "linear"
        details = {
            f"lookback {self.lookback}": True,
            f"cycle {self.cycle_period}": self.cycle_period,
            "scaled": self.is_scaled,
            "recent": self.half_life,
            f"on {self.baseline_model}": self.baseline_model,
        }
        return f"{backbone} ({', '.join(text for text, applies in details.items() if applies)})"


@dataclass(frozen=True, eq=False)
class EncodedWindows:
    """The forecast is offset + scale * readout(features)."""

    features: Array  # (n, p)
    offset: Array  # (n, H) or (n, 1)
    scale: Array  # (n, 1)


@dataclass(frozen=True, eq=False)
class _NormalisedWindows:
    lags: Array  # (n, L), minus the cycle and the level
    level: Array  # (n, 1): the mean of the last season
    baseline: Array  # (n, H) or (1, 1): the cycle, or the baseline model's forecast minus the level
    naive_mae: Array  # (n, 1): of the series up to the origin
    spread: Array  # (n, 1): the lags' RMS, shrunk towards `naive_mae`
    statistics: Array  # (n, 3): RMS / spread, (level - zero level) / spread, fraction of zeros
    rolling_means: Array  # (n, spans): (mean - level) / spread


@dataclass(frozen=True, eq=False)
class WindowEncoder:
    """Computes these features, in this order, each divided by `EncodedWindows.scale`.

    lags         the window minus its cycle and its level
    statistics   its RMS, level and fraction of zeros, rolling means, and the baseline's forecast
    phase        Fourier terms of the long season at the origin
    covariates   the last values of each past covariate
    nodes        ReLU nodes on the scale-free lags and context
    """

    config: WindowModelConfig
    horizon: int
    hidden_layer: RandomLayer | None = None

    def fit(self, data: PreprocessedPanel, windows: Windows, rng: np.random.Generator) -> Self:
        """Draw the hidden layer, if there is one, scaled to these training windows."""
        if not self.config.n_nodes:
            return self
        sample = windows[:: ceil_div(len(windows), _MAX_NODE_WINDOWS)]
        lags = data.get_lags(sample, self.config.lookback)
        normalised = self._normalise_windows(data, sample, lags, "float64")
        context = self._compute_context(data, sample, normalised)
        layer = _draw_hidden_layer(self.config, normalised.lags / normalised.spread, context, rng)
        return replace(self, hidden_layer=layer)

    def transform(
        self, data: PreprocessedPanel, windows: Windows, lags: Array, dtype: str
    ) -> EncodedWindows:
        """Encode windows from their `lags` (n, L), which may be fused with KUP-BI's proxies."""
        config = self.config
        normalised = self._normalise_windows(data, windows, lags, dtype)
        spread = normalised.spread
        parts = [normalised.lags, normalised.statistics * spread]
        parts.append(normalised.rolling_means * spread / 2)
        if config.baseline_model:
            parts.append(normalised.baseline)
        if config.long_season:
            ticks = windows.get_ticks(data.panel)
            phase = compute_fourier_terms(ticks, config.long_season, _LONG_SEASON_HARMONICS)
            parts.append(spread * phase)
        parts += self._iter_covariate_lags(data, windows)
        if self.hidden_layer:
            context = self._compute_context(data, windows, normalised)
            inputs = [normalised.lags / spread.astype(dtype), context]
            parts.append(self.hidden_layer(np.concatenate(inputs, axis=1, dtype=dtype)))
            parts[-1] *= spread.astype(dtype)
        features = np.concatenate(parts, axis=1, dtype=dtype)
        scale = np.ones_like(spread)
        if config.is_scaled or config.absolute_loss:
            scale = spread if config.is_scaled else normalised.naive_mae
            features /= scale.astype(dtype)
        return EncodedWindows(features, normalised.level + normalised.baseline, scale)

    def _normalise_windows(
        self, data: PreprocessedPanel, windows: Windows, lags: Array, dtype: str
    ) -> _NormalisedWindows:
        recent = slice(-max(data.season, 4), None)
        zero = data.get_zero_level(windows)[:, None]
        zero_fraction = (lags[:, recent] <= zero + 1e-9).mean(axis=1, keepdims=True)
        baseline = np.zeros((1, 1))
        if self.config.cycle_period:
            past_cycle, baseline = self._get_cycle(data, windows)
            lags = lags - past_cycle
        level = lags[:, recent].mean(axis=1, keepdims=True)
        if self.config.baseline_model:
            model = ExponentialSmoothing(self.config.baseline_model, data.season)
            baseline = model.forecast(data, windows, self.horizon) - level
        lags = np.subtract(lags, level, out=np.empty(lags.shape, dtype))
        rms = np.sqrt(np.einsum("ij,ij->i", lags, lags) / lags.shape[1])[:, None]
        naive_mae = data.get_naive_mae(windows) + 1e-12
        spread = 0.8 * rms + 0.2 * naive_mae
        height = np.nan_to_num((level - zero) / spread)
        statistics = np.hstack([rms / spread, height / (1 + np.abs(height) / 4), zero_fraction])
        means = (self._compute_rolling_means(data, windows) - level) / spread
        return _NormalisedWindows(lags, level, baseline, naive_mae, spread, statistics, means)

    def _get_cycle(self, data: PreprocessedPanel, windows: Windows) -> tuple[Array, Array]:
        """Return the cycle as estimated at each origin, over the lookback and over the horizon."""
        period = self.config.cycle_period
        lookback = self.config.lookback
        cycle = data.get_cycle(period, self.config.cycle_memory)
        if period > lookback + self.horizon:  # only the two ends of the period are needed
            period_starts = Windows(windows.series, windows.origins - period)
            future = period_starts.get_targets(data.panel, cycle, self.horizon)
            past = data.get_lags(windows, lookback, cycle)
            mean = past.mean(axis=1, keepdims=True)
            return past - mean, future - mean
        last_period = data.get_lags(windows, period, cycle)
        last_period -= last_period.mean(axis=1, keepdims=True)
        past = last_period.take(np.arange(-lookback, 0) % period, axis=1)
        return past, last_period.take(np.arange(self.horizon) % period, axis=1)

    def _compute_rolling_means(self, data: PreprocessedPanel, windows: Windows) -> Array:
        """Return the mean over each span, limited to the history and rounded down to seasons."""
        if not self.config.use_rolling_means:
            return np.empty((len(windows), 0))
        origins = windows.origins[:, None]
        lengths = np.minimum((_ROLLING_MEAN_SPANS * self.config.lookback).astype(int), origins)
        lengths = np.where(lengths < data.season, lengths, lengths // data.season * data.season)
        last = windows.get_value_indices(data.panel)[:, None] - 1
        earlier_sums = np.where(lengths < origins, data.cumulative_sums[last - lengths], 0)
        return np.asarray((data.cumulative_sums[last] - earlier_sums) / lengths)

    def _iter_covariate_lags(self, data: PreprocessedPanel, windows: Windows) -> Iterator[Array]:
        columns = data.past_covariates if self.config.use_past_covariates else []
        for column in columns:
            n_lags = min(self.config.lookback, max(_PAST_COVARIATE_LAGS // len(columns), 4))
            lags = data.get_lags(windows, n_lags, column)
            yield lags - lags.mean(axis=1, keepdims=True)

    def _compute_context(
        self, data: PreprocessedPanel, windows: Windows, normalised: _NormalisedWindows
    ) -> Array:
        """Return scale-free node inputs that describe the kind of series and the season's phase."""
        series_scale = data.get_std(windows) + normalised.naive_mae
        roughness = np.log(normalised.naive_mae / series_scale + 1e-3)
        parts = [normalised.statistics, np.tanh(normalised.rolling_means[:, ::3]), roughness]
        if self.config.cycle_period or self.config.baseline_model:
            baseline = normalised.baseline[:, np.arange(4) * min(self.horizon, data.season) // 4]
            parts.append(np.tanh(baseline / (2 * normalised.spread)))
            parts.append(np.tanh(3 * baseline / series_scale))
        if self.config.use_phase:
            ticks = windows.get_ticks(data.panel)
            parts.append(compute_fourier_terms(ticks, data.season, range(1, 2)))
        return np.hstack(parts)


def _draw_hidden_layer(
    config: WindowModelConfig, lags: Array, context: Array, rng: np.random.Generator
) -> RandomLayer:
    """Draw ReLU nodes on [lags, context], standardised on this sample.

    Each node's weights decay with the lag at its own rate. Those on the latest lags matter most,
    and are drawn by CAWI from the Gaussian copula of these lags.
    """
    lookback = config.lookback
    lag_weights = rng.standard_normal((lookback, config.n_nodes))
    if len(lags) > 2:
        cawi = CAWI("gaussian", "normal", shrinkage=0.5).fit(lags[:, -defaults.COPULA_LAGS :])
        lag_weights[-defaults.COPULA_LAGS :] = cawi.sample_weights(config.n_nodes, rng)
    decay_lengths = lookback * defaults.MIN_DECAY_LENGTH ** rng.random(config.n_nodes)
    lag_weights *= np.exp(-np.arange(lookback)[::-1, None] / np.maximum(decay_lengths, 1))
    context_weights = rng.standard_normal((context.shape[1], config.n_nodes))
    context_weights = _scale_to_unit_std(context_weights, context)
    factor = defaults.SCALED_CONTEXT_WEIGHT if config.is_scaled else defaults.CONTEXT_WEIGHT
    weights = np.vstack([_scale_to_unit_std(lag_weights, lags), factor * context_weights])
    biases = rng.uniform(-1, 1, config.n_nodes) - np.hstack([lags, context]).mean(axis=0) @ weights
    gain = defaults.NODE_GAIN
    return RandomLayer(gain * weights, gain * biases, "relu", False, "cawi (gaussian)")


def _scale_to_unit_std(weights: Array, inputs: Array) -> Array:
    std = (inputs @ weights).std(axis=0)
    return np.asarray(weights / np.maximum(std, 0.1 * np.linalg.norm(weights, axis=0)))
