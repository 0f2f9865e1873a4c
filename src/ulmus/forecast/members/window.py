"""The window member: one ridge regression from a window to its horizon, pooled over all series."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ulmus.blocks import Array, ceil_div
from ulmus.forecast import defaults
from ulmus.forecast.continuation.fusion import KUPBI, Fusion
from ulmus.forecast.members.base import ForecastMember
from ulmus.forecast.members.window_features import EncodedWindows, WindowModelConfig
from ulmus.forecast.members.window_training import (
    WindowDesign,
    WindowModelTrainer,
    select_training_windows,
    solve_readout,
)
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.validation import ValidationSet
from ulmus.ridge import Moments, Readout, clip_residuals
from ulmus.timeseries.panel import Windows

__all__ = ["WindowModel", "WindowModelConfig", "select_training_windows"]

_GATE_CELLS = 2**21  # windows times their length, for fitting the gates of a given KUPBI
_TUNING_GATE_CELLS = 2**19  # the same, for each point of the grid of continuation="auto"
_GATE_WINDOW_BOUNDS = (1024, 4096)


@dataclass(frozen=True, eq=False)
class WindowModel(ForecastMember):
    """A fixed feature map with a ridge readout."""

    design: WindowDesign
    readout: Readout
    residual_clip: Array | None  # (H,): under absolute loss, the bound on residuals in an update

    @classmethod
    def fit(
        cls, config: WindowModelConfig, validation: ValidationSet, seed: tuple[int, int]
    ) -> Self | None:
        """Train, and select alpha on `validation`. Return None without usable windows."""
        trainer = WindowModelTrainer.from_config(config, validation.horizon, validation.data, seed)
        if trainer is None:
            return None
        select_alpha = partial(trainer.select_alpha, validation=validation)
        return cls(trainer.design, *trainer.fit_readout(select_alpha))

    def __str__(self) -> str:
        return f"{self.design.config}{' with KUP-BI' if self.design.fusion else ''}"

    @property
    def min_history(self) -> int:
        return self.design.config.min_history

    @property
    def lookback(self) -> int:
        return self.design.config.lookback

    @property
    def accepts_continuation(self) -> bool:
        return not self.design.config.is_recursive

    def get_prior_weight(self, n_horizons: float) -> float:
        return n_horizons / (n_horizons + defaults.WINDOW_PRIOR_COUNT)

    def forecast(self, data: PreprocessedPanel, windows: Windows, horizon: int) -> Array:
        if self.design.config.is_recursive:
            return self._forecast_recursive(data, windows, horizon)
        blocks = self.design.map_encoded(lambda _, block: self._apply_readout(block), data, windows)
        return np.concatenate([np.empty((0, horizon)), *blocks])

    def forecast_from_lags(self, data: PreprocessedPanel, windows: Windows, lags: Array) -> Array:
        """Forecast as if the windows' last values were `lags` (n, L)."""
        encoded = self.design.encoder.transform(data, windows, lags, self.design.dtype)
        return self._apply_readout(encoded)

    def refit(self, data: PreprocessedPanel, ensemble_weight: float) -> WindowModel:
        return self._refit_with(WindowModelTrainer.from_design(self.design, data, ensemble_weight))

    def update(self, data: PreprocessedPanel, old_lengths: Array, n_elapsed: int) -> WindowModel:
        return self._merge_moments(self._compute_new_moments(data, old_lengths), n_elapsed)

    def compute_moments(self, data: PreprocessedPanel) -> Moments | None:
        parts = self._compute_new_moments(data, np.zeros_like(data.train_lengths))
        return Moments.from_parts(parts) if parts else None

    def add_moments(self, moments: Moments) -> WindowModel:
        return self._merge_moments([moments], 0)

    def add_continuation(self, validation: ValidationSet, config: KUPBI | None) -> Self | None:
        data = validation.data
        fusion = fit_fusion(self, data, config) if config else select_fusion(self, validation)
        if fusion is None:
            return None
        return self._refit_with(WindowModelTrainer(replace(self.design, fusion=fusion), data))

    def _apply_readout(self, encoded: EncodedWindows) -> Array:
        forecasts = self.readout(encoded.features)
        forecasts *= encoded.scale
        forecasts += encoded.offset
        return forecasts

    def _forecast_recursive(self, data: PreprocessedPanel, windows: Windows, horizon: int) -> Array:
        lags = data.get_lags(windows, self.lookback)
        path = np.hstack([lags, np.empty((len(windows), horizon))])
        # Feedback can diverge, so the path is clipped to bounds that a stable model never reaches.
        low = lags.min(axis=1)
        high = lags.max(axis=1)
        margin = high - low + data.scaling.naive_mae[windows.series]
        margin *= 1 + 2 * horizon / self.lookback
        for step in range(horizon):
            forecast = self.forecast_from_lags(data, windows, path[:, step : step + self.lookback])
            path[:, step + self.lookback] = np.clip(forecast[:, 0], low - margin, high + margin)
        return path[:, self.lookback :]

    def _refit_with(self, trainer: WindowModelTrainer) -> Self:
        """Refit with the same alpha / weight, as overlapping windows add little information."""
        if not len(trainer.windows):  # a revision has removed all training windows
            return self
        unit_alpha = self.readout.alpha / self.readout.moments.weight

        def scale_alpha(moments: Moments) -> float:
            return max(unit_alpha * moments.weight, 10 * moments.rounding_error)

        return type(self)(trainer.design, *trainer.fit_readout(scale_alpha))

    def _compute_new_moments(self, data: PreprocessedPanel, old_lengths: Array) -> list[Moments]:
        """Return the moments of the new windows. Missing targets are imputed by the readout."""

        def compute_block(windows: Windows, encoded: EncodedWindows) -> Moments:
            block = self.design.build_training_block(data, windows, encoded)
            fitted = self.readout(block.features)
            targets = fitted + clip_residuals(block.targets - fitted, self.residual_clip)
            return Moments.from_block(replace(block, targets=targets))

        windows = self.design.select_windows(data, old_lengths)
        return list(self.design.map_encoded(compute_block, data, windows))

    def _merge_moments(self, parts: list[Moments], n_elapsed: int) -> WindowModel:
        decay = float(self.design.compute_decay(np.array(n_elapsed)))
        moments = Moments.from_parts([self.readout.moments.scale_weights(decay), *parts])
        return replace(self, readout=solve_readout(moments, self.readout.alpha))


def fit_fusion(model: WindowModel, data: PreprocessedPanel, config: KUPBI) -> Fusion:
    """Fit the gates of `config` to this model's readout, on a sample of its training windows."""
    windows = model.design.select_windows(data)
    windows = windows[_get_sample_slice(model, len(windows), _GATE_CELLS)]
    sample = _FusionSample(model, data, windows, config)
    return Fusion.fit(config, sample.id_hashes, sample.compute_slopes(config), sample.residuals)


def select_fusion(model: WindowModel, validation: ValidationSet) -> Fusion | None:
    """Return the best fusion on a small grid, or None unless it clearly lowers the error."""
    data = validation.data
    usable = validation.take_rows(validation.windows.origins >= model.min_history)
    if not len(usable.windows):
        return None
    usable = usable.take_rows(_get_sample_slice(model, len(usable.windows), _TUNING_GATE_CELLS))
    windows = model.design.select_windows(data)
    windows = windows[_get_sample_slice(model, len(windows), _TUNING_GATE_CELLS)]
    retriever = KUPBI(max(defaults.FUSION_TOP_KS), defaults.FUSION_TEMPERATURE)
    train = _FusionSample(model, data, windows, retriever)
    held_out = _FusionSample(model, data, usable.windows, retriever)
    best_fusion = None
    best_error = usable.compute_error(held_out.forecasts) * (1 - defaults.MIN_FUSION_GAIN)
    for top_k in defaults.FUSION_TOP_KS:
        config = KUPBI(top_k, defaults.FUSION_TEMPERATURE)
        train_slopes = train.compute_slopes(config)
        held_out_slopes = held_out.compute_slopes(config)
        for main_weight in defaults.FUSION_MAIN_WEIGHTS:
            config = KUPBI(top_k, defaults.FUSION_TEMPERATURE, main_weight)
            fusion = Fusion.fit(config, train.id_hashes, train_slopes, train.residuals)
            weights = fusion.get_proxy_weights(held_out.id_hashes)[:, None]
            error = usable.compute_error(held_out.forecasts + weights * held_out_slopes)
            if error < best_error:
                best_fusion = fusion
                best_error = error
    return best_fusion


class _FusionSample:
    """Windows with their retrieved neighbours, and a fixed model's forecasts without fusion."""

    def __init__(
        self, model: WindowModel, data: PreprocessedPanel, windows: Windows, retriever: KUPBI
    ) -> None:
        self.data = data
        self.horizon = model.design.encoder.horizon
        self.id_hashes = data.panel.id_hashes[windows.series]
        self.neighbours = retriever.neighbours(data, windows, model.lookback, self.horizon)
        self.lags = data.get_lags(windows, model.lookback)
        self.forecast_from_lags = partial(model.forecast_from_lags, data, windows)
        self.forecasts = self.forecast_from_lags(self.lags)
        self.residuals = data.get_targets(windows, self.horizon) - self.forecasts

    def compute_slopes(self, config: KUPBI) -> Array:
        """Return d(forecast) / d(proxy weight) by a finite difference, exact for a linear model."""
        direction = config.pull(self.data, self.lags, self.neighbours, self.horizon)
        return np.asarray((self.forecast_from_lags(self.lags + direction / 8) - self.forecasts) * 8)


def _get_sample_slice(model: WindowModel, n_windows: int, n_cells: int) -> slice:
    window_length = model.lookback + model.design.encoder.horizon
    max_windows = int(np.clip(n_cells // window_length, *_GATE_WINDOW_BOUNDS))
    return slice(None, None, ceil_div(n_windows, max_windows))
