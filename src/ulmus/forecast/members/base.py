"""The protocol of a fitted ensemble member."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.continuation.fusion import KUPBI
from ulmus.forecast.prior.network import PROBABILITIES
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.validation import ValidationSet
from ulmus.ridge import Moments
from ulmus.timeseries.panel import Windows


class ForecastMember(Protocol):
    """An immutable fitted model. The default methods are those of a stateless member.

    `str(member)` is its key in `Forecaster.blend_`, and must be unique among the candidates.
    """

    @property
    def min_history(self) -> int:
        """The steps required before an origin. A window with fewer gets a fallback forecast."""
        return 0

    @property
    def lookback(self) -> int | None:
        """The number of lags that it reads, or None for a local model."""
        return None

    @property
    def accepts_continuation(self) -> bool:
        return False

    @abstractmethod
    def forecast(self, data: PreprocessedPanel, windows: Windows, horizon: int, /) -> Array:
        """Return standardised forecasts (n, H) for windows that have `min_history`."""

    def get_prior_weight(self, n_horizons: float) -> float:
        """Return its relative weight before validation, given the training horizons in the data."""
        return 1.0

    def refit(self, data: PreprocessedPanel, ensemble_weight: float) -> Self:
        """Train from scratch up to `data.train_lengths`, with the same hyperparameters."""
        return self

    def update(self, data: PreprocessedPanel, old_lengths: Array, n_elapsed: int) -> Self:
        """Add the data after `old_lengths` (S,), and age the earlier data by `n_elapsed` steps."""
        return self

    def compute_moments(self, data: PreprocessedPanel) -> Moments | None:
        """Return the sufficient statistics of other series, for `add_moments`, or None."""
        return None

    def add_moments(self, moments: Moments) -> Self:
        return self

    def add_continuation(self, validation: ValidationSet, config: KUPBI | None) -> Self | None:
        """Retrain with KUP-BI. Without a `config`, tune one, and return None if none helps."""
        return None


@dataclass(frozen=True, eq=False)
class QuantileForecasts:
    """Standardised forecasts, and the distribution around them."""

    points: Array  # (n, H): the mean, or the median under absolute loss
    offsets: Array  # (n, H, PROBABILITIES): each quantile minus the point

    @classmethod
    def from_parts(cls, parts: list[QuantileForecasts], horizon: int) -> QuantileForecasts:
        points = [np.empty((0, horizon)), *(part.points for part in parts)]
        offsets = [np.empty((0, horizon, len(PROBABILITIES))), *(part.offsets for part in parts)]
        return cls(np.concatenate(points), np.concatenate(offsets))


class QuantileMember(ForecastMember, ABC):
    """A member that also forecasts quantiles, from which the ensemble takes its own."""

    @abstractmethod
    def forecast_quantiles(self, data: PreprocessedPanel, windows: Windows, /) -> QuantileForecasts:
        """Forecast the member's own horizon, for windows that have `min_history`."""

    def forecast(self, data: PreprocessedPanel, windows: Windows, horizon: int, /) -> Array:
        return self.forecast_quantiles(data, windows).points
