"""Two experiments with KUP-BI's neighbours: residual correction and interval scaling.

Each is tuned on the validation windows and evaluated on the test windows. Repeating it with random
neighbours shows how much of an improvement is due to retrieval.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.horizon_datasets import HorizonDataset
from ulmus.forecast.continuation import retrieve_neighbours
from ulmus.forecast.distribution import ForecastDistribution
from ulmus.timeseries.panel import Windows

TOP_KS = (1, 3, 9, 27)
POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
LEVEL = 80
QUANTILES = np.array([100 - LEVEL, 100 + LEVEL]) / 200


@dataclass(frozen=True)
class WindowResults:
    """A linear model's residuals and the neighbours of every window, by [channel, start]."""

    residuals: np.ndarray  # (channels, windows, horizon)
    centred_targets: np.ndarray  # (channels, windows, horizon): targets minus the lookback's mean
    stds: np.ndarray  # (channels, windows): standard deviation of the lookback
    widths: np.ndarray  # (channels, windows): interval width, averaged over the horizon
    neighbours: np.ndarray  # (channels, windows, top_k): start indices, or -1 for no neighbour
    validation: slice
    test: slice
    min_neighbour_lag: int  # a neighbour starts at least this many steps before its window

    @classmethod
    def from_dataset(cls, dataset: HorizonDataset) -> Self:
        forecaster = dataset.make_linear_forecaster(None)
        lookback = forecaster.lookback
        horizon = forecaster.horizon
        fitted = forecaster.fit(dataset.frame[: dataset.test_start]).model_
        # No public call forecasts from origins inside the training split.
        model = fitted.model
        panel = fitted.history.read_compatible(dataset.frame).panel
        signal = model.preprocessor.transform(panel)
        series = panel.values.reshape(len(panel), -1)
        window_values = sliding_window_view(series, lookback + horizon, axis=1)
        history = window_values[..., :lookback]
        actual = window_values[..., lookback:]
        windows = Windows.from_ranges(np.full(len(panel), lookback), panel.lengths - horizon + 1)
        distribution = ForecastDistribution.from_model(model, signal, windows)
        forecasts = distribution.forecasts
        low, high = distribution.compute_bounds(LEVEL)
        validation_start = dataset.validation_start - lookback
        test_start = dataset.test_start - lookback
        return cls(
            residuals=actual - forecasts.reshape(actual.shape),
            centred_targets=actual - history.mean(axis=2, keepdims=True),
            stds=np.array([channel.std(axis=1) for channel in history]) + 1e-2,
            widths=(high - low).mean(axis=1).reshape(len(panel), -1),
            neighbours=np.array(
                [_find_earlier_neighbours(channel, lookback, horizon) for channel in series]
            ),
            validation=slice(validation_start, test_start - horizon + 1),
            test=slice(test_start, None),
            min_neighbour_lag=lookback + horizon,
        )

    def randomise_neighbours(self) -> Self:
        starts = np.arange(self.neighbours.shape[1])
        latest = np.maximum(starts - self.min_neighbour_lag, 0)[:, None]
        random_starts = np.random.default_rng(0).integers(0, latest + 1, self.neighbours.shape)
        return replace(self, neighbours=random_starts)

    def average_neighbours(self, values: np.ndarray, split: slice, top_k: int) -> np.ndarray:
        """Average `values` over each window's neighbours. The result is 0 if it has none."""
        channels = np.arange(len(values))[:, None]
        starts = self.neighbours[:, split, :top_k]
        total = sum(
            values[channels, start] * (start >= 0)[..., None] for start in starts.transpose(2, 0, 1)
        )
        return total / np.maximum((starts >= 0).sum(axis=2, keepdims=True), 1)


@dataclass(frozen=True)
class ResidualCorrection:
    top_k: int
    strength: float
    mse: float


@dataclass(frozen=True)
class IntervalScaling:
    power: float
    pinball_loss: float
    coverage: float
    width_at_level: float  # mean width after rescaling to exactly LEVEL % test coverage


def evaluate_residual_correction(results: WindowResults) -> ResidualCorrection:
    """Add the neighbours' mean residual, rescaled to each window, times a strength in [0, 1]."""
    scale = results.stds[..., None]
    relative = results.residuals / scale

    def compute_correction(split: slice, top_k: int) -> np.ndarray:
        return results.average_neighbours(relative, split, top_k) * scale[:, split]

    def tune_strength(top_k: int) -> tuple[float, int, float]:
        corrections = compute_correction(results.validation, top_k)
        residuals = results.residuals[:, results.validation]
        strength = np.clip(np.mean(corrections * residuals) / np.mean(corrections**2), 0, 1)
        return np.mean((residuals - strength * corrections) ** 2), top_k, strength

    _, top_k, strength = min(map(tune_strength, TOP_KS))
    corrections = strength * compute_correction(results.test, top_k)
    corrected_residuals = results.residuals[:, results.test] - corrections
    return ResidualCorrection(top_k, strength, np.mean(corrected_residuals**2))


def evaluate_interval_scaling(
    results: WindowResults, powers: tuple[float, ...] = POWERS
) -> IntervalScaling:
    """Calibrate conformal intervals with the scale width^(1 - p) * spread^p, for the best p.

    p is selected from `powers` by the validation pinball loss. The spread is the standard deviation
    of the neighbours' targets, rescaled to the window.
    """
    relative = results.centred_targets / results.stds[..., None]

    def compute_spread(split: slice) -> np.ndarray:
        mean, square = (results.average_neighbours(relative**n, split, max(TOP_KS)) for n in (1, 2))
        return np.sqrt((square - mean**2).mean(axis=2) + 1e-4) * results.stds[:, split]

    def compute_scale(split: slice, spreads: np.ndarray, power: float) -> np.ndarray:
        return (results.widths[:, split] ** (1 - power) * spreads**power)[..., None]

    validation_residuals = results.residuals[:, results.validation]
    spreads = compute_spread(results.validation)

    def calibrate_power(power: float) -> tuple[float, float, np.ndarray]:
        scales = compute_scale(results.validation, spreads, power)
        offsets = np.quantile(validation_residuals / scales, QUANTILES, axis=(0, 1), keepdims=True)
        return _compute_pinball_loss(validation_residuals, offsets * scales), power, offsets

    _, power, offsets = min(map(calibrate_power, powers))
    residuals = results.residuals[:, results.test]
    bounds = offsets * compute_scale(results.test, compute_spread(results.test), power)
    low, high = bounds
    relative_distance = np.abs(2 * residuals - low - high) / (high - low)
    width = np.mean(high - low) * np.percentile(relative_distance, LEVEL)
    return IntervalScaling(
        power, _compute_pinball_loss(residuals, bounds), np.mean(relative_distance <= 1), width
    )


def _find_earlier_neighbours(series: np.ndarray, lookback: int, horizon: int) -> np.ndarray:
    starts = np.arange(len(series) - lookback - horizon + 1)
    # Only a neighbour's lookback and targets are used, so its continuation may pass the origin.
    stop = np.minimum(starts + 2 * lookback, len(series))
    return retrieve_neighbours(
        series, series, starts, 0, stop, lookback=lookback, horizon=horizon, top_k=max(TOP_KS)
    ).starts


def _compute_pinball_loss(residuals: np.ndarray, bounds: np.ndarray) -> float:
    errors = zip(QUANTILES, residuals - bounds, strict=True)
    return np.mean([np.mean(error * (quantile - (error < 0))) for quantile, error in errors])
