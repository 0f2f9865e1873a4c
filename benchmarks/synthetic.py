"""Synthetic regression problems and hourly time series of any size."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from benchmarks.table_datasets import compute_normalised_rmse

N_TEST_ROWS = 2_000
NOISE_STD = 0.1

# One row per regime: period in steps, weight of the second harmonic, noise standard deviation.
REGIMES = np.array([(24, 0.0, 0.1), (17, 0.6, 0.3), (40, -0.8, 0.6)])
SEGMENT_LENGTH_RANGE = (500, 900)


@dataclass(frozen=True)
class RegressionProblem:
    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    X_test: np.ndarray | pd.DataFrame
    y_test: np.ndarray

    @property
    def shape_label(self) -> str:
        return "{:,} x {:,}".format(*self.X.shape)

    def astype(self, dtype: DTypeLike) -> Self:
        X, y, X_test = (array.astype(dtype, copy=False) for array in (self.X, self.y, self.X_test))
        return replace(self, X=X, y=y, X_test=X_test)

    def to_frames(self) -> Self:
        X, X_test = (pd.DataFrame(array).add_prefix("x") for array in (self.X, self.X_test))
        return replace(self, X=X, X_test=X_test)

    def compute_test_error(self, model) -> float:
        return compute_normalised_rmse(self.y_test, model.predict(self.X_test), self.y_test.std())


def generate_regression(n_rows: int, n_columns: int) -> RegressionProblem:
    """X is standard normal; y = sin(u) + tanh(v) + noise for two random projections u and v."""
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((n_columns, 2)) / np.sqrt(n_columns)
    X = rng.standard_normal((n_rows + N_TEST_ROWS, n_columns))
    u, v = (X @ directions).T
    y = np.sin(u) + np.tanh(v) + NOISE_STD * rng.standard_normal(len(X))
    return RegressionProblem(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def generate_regime_shifts(length: int, n_channels: int) -> pd.DataFrame:
    """Return a wide frame whose channels switch regime and level at random times."""
    rng = np.random.default_rng(0)
    channels = [_generate_regime_channel(length, rng) for _ in range(n_channels)]
    return _to_wide_frame(np.column_stack(channels))


def generate_seasonal_channels(length: int, n_channels: int) -> pd.DataFrame:
    """Return a wide frame: `date` and one column per channel."""
    return _to_wide_frame(_generate_seasonal_values(n_channels, length).T)


def generate_seasonal_panel(n_series: int, length: int) -> pd.DataFrame:
    """Return a long frame: `unique_id`, `ds` and `y`."""
    return pd.DataFrame(
        {
            "unique_id": np.repeat(np.arange(n_series), length),
            "ds": np.tile(_make_hourly_index(length), n_series),
            "y": _generate_seasonal_values(n_series, length).ravel(),
        }
    )


def _generate_regime_channel(length: int, rng: np.random.Generator) -> np.ndarray:
    n_segments = length // SEGMENT_LENGTH_RANGE[0] + 1
    segment_lengths = rng.integers(*SEGMENT_LENGTH_RANGE, n_segments)
    segment = np.repeat(np.arange(n_segments), segment_lengths)[:length]
    regimes = rng.integers(1, len(REGIMES), n_segments).cumsum() % len(REGIMES)
    period, harmonic_weight, noise_std = REGIMES[regimes[segment]].T
    phase = np.cumsum(2 * np.pi / period)
    level = rng.normal(0, 0.5, n_segments)[segment]
    cycle = np.sin(phase) + harmonic_weight * np.sin(2 * phase)
    return level + cycle + noise_std * rng.standard_normal(length)


def _generate_seasonal_values(n_series: int, length: int) -> np.ndarray:
    """Sum a daily cycle of random phase, a slow random walk and noise, at a random scale."""
    rng = np.random.default_rng(0)
    values = np.sin(2 * np.pi * (np.arange(length) / 24 + rng.random((n_series, 1))))
    values += rng.normal(0, 0.02, values.shape).cumsum(axis=1)
    values += rng.normal(10, 0.3, values.shape)
    return values * rng.lognormal(size=(n_series, 1))


def _to_wide_frame(values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values).add_prefix("channel_").assign(date=_make_hourly_index(len(values)))


def _make_hourly_index(length: int) -> pd.DatetimeIndex:
    return pd.date_range("1990-01-01", periods=length, freq="h")
