"""Training of a window model: the sample of windows, the choice of alpha and the ridge solve."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ulmus import ridge
from ulmus.blocks import Array, ceil_div, get_block_rows, map_blocks
from ulmus.forecast import defaults
from ulmus.forecast.continuation.fusion import Fusion
from ulmus.forecast.members.window_features import EncodedWindows, WindowEncoder, WindowModelConfig
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.validation import ValidationSet
from ulmus.ridge import Moments, Readout, TrainingBlock
from ulmus.timeseries.panel import Windows, compute_sample_fraction

_MIN_STD = 1e-6  # a smaller std is rounding error, which a relative alpha would not suppress
_MAX_WINDOW_WEIGHT = 5  # of a scaled window; part of the model-file format, as updates apply it


@dataclass(frozen=True, eq=False)
class WindowDesign:
    """The part of a window model that updates keep fixed: its sample of windows and features."""

    encoder: WindowEncoder
    sample_fraction: float  # of the training windows
    dtype: str
    fusion: Fusion | None = None

    @property
    def config(self) -> WindowModelConfig:
        return self.encoder.config

    def select_windows(self, data: PreprocessedPanel, old_lengths: Array | None = None) -> Windows:
        return select_training_windows(
            self.config, self.encoder.horizon, data, self.sample_fraction, old_lengths
        )

    def map_encoded[T](
        self,
        func: Callable[[Windows, EncodedWindows], T],
        data: PreprocessedPanel,
        windows: Windows,
    ) -> Generator[T]:
        """Apply `func` to each block of windows and its features, as `map_blocks` does."""
        lookback = self.config.lookback
        horizon = self.encoder.horizon
        fusion = self.fusion if self.fusion and self.fusion.proxy_weights.any() else None
        if fusion:
            neighbours = fusion.config.neighbours(data, windows, lookback, horizon)
            weights = fusion.get_proxy_weights(data.panel.id_hashes[windows.series])[:, None]

        def process_block(rows: slice) -> T:
            block = windows[rows]
            lags = data.get_lags(block, lookback)
            if fusion:
                lags += weights[rows] * fusion.config.pull(data, lags, neighbours[rows], horizon)
            return func(block, self.encoder.transform(data, block, lags, self.dtype))

        block_rows = max(get_block_rows(lookback + horizon + self.config.n_nodes, 2**20), 1024)
        return map_blocks(process_block, len(windows), block_rows)

    def build_training_block(
        self, data: PreprocessedPanel, windows: Windows, encoded: EncodedWindows
    ) -> TrainingBlock:
        """Return the weighted rows of the regression, with NaN for a missing target."""
        targets = data.get_targets(windows, self.encoder.horizon)
        targets -= encoded.offset
        targets /= encoded.scale
        weight = self.compute_decay(data.train_lengths[windows.series] - windows.origins)
        if self.config.is_scaled:  # errors then count relative to the naive MAE, as in MASE
            relative_scale = encoded.scale / data.get_naive_mae(windows)
            weight *= np.minimum(relative_scale, _MAX_WINDOW_WEIGHT)[:, 0]
        return TrainingBlock(encoded.features, targets, weight)

    def compute_decay(self, age: Array) -> Array:
        """Return the weight of windows that are `age` steps old. It never underflows to 0."""
        return np.asarray(0.5 ** np.minimum(age / (self.config.half_life or np.inf), 60))


@dataclass(frozen=True, eq=False)
class WindowModelTrainer:
    """Solves for the readout of one design on one panel."""

    design: WindowDesign
    data: PreprocessedPanel

    @classmethod
    def from_config(
        cls, config: WindowModelConfig, horizon: int, data: PreprocessedPanel, seed: tuple[int, int]
    ) -> WindowModelTrainer | None:
        """Draw new features. Return None if no training window has a history that varies."""
        horizon = 1 if config.is_recursive else horizon
        origins = _get_origin_ranges(config, horizon, data)
        fraction = compute_sample_fraction(defaults.MAX_TUNING_WINDOWS, *origins)
        fraction = min(fraction, config.max_sample_fraction)
        windows = select_training_windows(config, horizon, data, fraction)
        if not (data.get_std(windows) > _MIN_STD).any():
            return None
        encoder = WindowEncoder(config, horizon).fit(data, windows, np.random.default_rng(seed))
        dtype = "float32" if len(windows) >= defaults.MIN_FLOAT32_WINDOWS else "float64"
        return cls(WindowDesign(encoder, fraction, dtype), data)

    @classmethod
    def from_design(
        cls, design: WindowDesign, data: PreprocessedPanel, ensemble_weight: float
    ) -> WindowModelTrainer:
        """Keep the features, and size the sample of windows for the final fit."""
        config = design.config
        horizon = design.encoder.horizon
        width = config.lookback + config.n_nodes + 32  # about 32 other features
        cost_limit = defaults.MAX_MULTIPLICATIONS / (width * (width + 2 * horizon))
        # Sampling adds weight^2 / windows to the ensemble's variance, which is least when the
        # windows are proportional to the weight.
        relative_weight = min(ensemble_weight / defaults.FULL_SAMPLE_WEIGHT, 1)
        weight_limit = defaults.MAX_FINAL_WINDOWS * relative_weight
        if config.absolute_loss:  # refinement takes several passes
            cost_limit /= 3
            weight_limit /= 2
        n_windows = int(max(min(cost_limit, weight_limit), defaults.MAX_TUNING_WINDOWS))
        fraction = compute_sample_fraction(n_windows, *_get_origin_ranges(config, horizon, data))
        return cls(replace(design, sample_fraction=min(fraction, config.max_sample_fraction)), data)

    @cached_property
    def windows(self) -> Windows:
        return self.design.select_windows(self.data)

    def fit_readout(self, select_alpha: Callable[[Moments], float]) -> tuple[Readout, Array | None]:
        """Return the readout and, under absolute loss, its residual clipping bounds (H,)."""
        blocks: list[TrainingBlock] = []
        results = self.design.map_encoded(self._compute_moments, self.data, self.windows)

        def iter_moments() -> Generator[Moments]:
            for moments, block in results:
                if block:
                    blocks.append(block)
                yield moments

        with closing(results):
            moments = Moments.from_parts(iter_moments())
        readout = solve_readout(moments, select_alpha(moments))
        if not blocks:
            return readout, None
        return ridge.refine_readout(readout, blocks, absolute=self.design.config.absolute_loss)

    def select_alpha(self, moments: Moments, validation: ValidationSet) -> float:
        """Select alpha by the validation error at a few steps of the horizon."""
        mean_eigenvalue = float(np.diag(moments.scatter.to_gram().xx).mean()) or 1.0
        usable = validation.take_rows(validation.windows.origins >= self.design.config.min_history)
        if not len(usable.windows):
            return defaults.DEFAULT_WINDOW_ALPHA * mean_eigenvalue
        stride = ceil_div(len(usable.windows), defaults.MAX_ALPHA_WINDOWS)
        sample = usable.take_rows(slice(None, None, stride))
        grid = defaults.WINDOW_ALPHAS
        if validation.is_small_sample:
            grid = np.append(grid, defaults.SMALL_SAMPLE_ALPHAS)
        alphas = np.unique(np.maximum(mean_eigenvalue * grid, 10 * moments.rounding_error))
        last_step = self.design.encoder.horizon - 1
        steps = np.unique(np.linspace(0, last_step, defaults.MAX_ALPHA_STEPS).astype(int))
        spectrum = ridge.eigendecompose_moments(moments).select_targets(steps)
        coefs = np.hstack([spectrum.solve_coef(alpha) for alpha in alphas])
        intercepts = np.tile(moments.y_mean[steps], len(alphas)) - moments.x_mean @ coefs

        def forecast_block(_: Windows, encoded: EncodedWindows) -> Array:
            outputs = encoded.features @ coefs.astype(encoded.features.dtype) + intercepts
            outputs = (outputs * encoded.scale).reshape(-1, len(alphas), len(steps))
            return np.asarray(outputs + encoded.offset.take(steps, axis=1, mode="clip")[:, None])

        blocks = self.design.map_encoded(forecast_block, self.data, sample.windows)
        forecasts = np.concatenate(list(blocks)).swapaxes(0, 1)  # (alphas, n, steps)
        errors = np.array([sample.compute_error(forecast, steps) for forecast in forecasts])
        tolerance = defaults.SINGLE_HORIZON_TOLERANCE / validation.n_independent**2
        tolerance = max(defaults.MIN_ALPHA_TOLERANCE, tolerance)
        return ridge.select_alpha(alphas, errors, tolerance) if errors.any() else float(alphas[-1])

    def _compute_moments(
        self, windows: Windows, encoded: EncodedWindows
    ) -> tuple[Moments, TrainingBlock | None]:
        """Return a block's moments, and its rows if absolute loss or NaN requires refinement.

        The rows are kept because encoding them in each pass is too slow. The moments are then
        those of imputed targets, which give the initial solution.
        """
        block = self.design.build_training_block(self.data, windows, encoded)
        if not (self.design.config.absolute_loss or self.data.has_missing):
            return Moments.from_block(block), None
        targets = windows.get_targets(self.data.panel, self.data.values, block.targets.shape[1])
        targets = (targets - encoded.offset) / encoded.scale
        if self.design.config.absolute_loss:  # outliers must not dominate the initial solution
            limit = np.abs(block.features).max(axis=1, keepdims=True)
            limit = limit + 4 * np.median(np.abs(targets[::8]), axis=0)
            targets = np.clip(targets, -limit, limit)
        initial = TrainingBlock(block.features.copy(), targets, block.weight)
        return Moments.from_block(initial), block


def select_training_windows(
    config: WindowModelConfig,
    horizon: int,
    data: PreprocessedPanel,
    fraction: float,
    old_lengths: Array | None = None,
) -> Windows:
    """Sample the windows that have enough observed targets and end after `old_lengths` (S,)."""
    first, stop = _get_origin_ranges(config, horizon, data)
    if old_lengths is not None:
        first = np.maximum(first, old_lengths - horizon + 1)
    windows = Windows.sample_ranges(data.panel, first, stop, fraction)
    if not data.has_missing:
        return windows
    cumulative_missing = np.append(0, np.cumsum(np.isnan(data.targets)))
    positions = windows.get_value_indices(data.panel)
    n_missing = cumulative_missing[positions + horizon] - cumulative_missing[positions]
    return windows[n_missing <= defaults.MAX_MISSING_TARGETS * horizon]


def solve_readout(moments: Moments, alpha: float) -> Readout:
    return Readout.from_factorisation(ridge.factorise_moments(moments, alpha), alpha)


def _get_origin_ranges(
    config: WindowModelConfig, horizon: int, data: PreprocessedPanel
) -> tuple[Array, Array]:
    """Return the half-open range of training origins of each series."""
    first = np.full(len(data.panel), config.min_history)
    return first, np.where(data.scaling.is_pooled, data.train_lengths - horizon + 1, 0)
