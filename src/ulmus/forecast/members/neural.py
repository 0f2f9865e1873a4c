"""The base classes of a backbone that is trained by gradients. `ulmus.deep` implements them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from sklearn.base import BaseEstimator

from ulmus.forecast.continuation.fusion import KUPBI
from ulmus.forecast.members.base import ForecastMember
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.timeseries import TimeAxis
from ulmus.timeseries.panel import Windows


@dataclass(frozen=True)
class BackboneTask:
    """The forecasting problem that a network is trained for."""

    horizon: int
    lookback: int
    absolute_loss: bool  # whether the loss is absolute error, not squared error
    continuation: KUPBI | None
    axis: TimeAxis
    seed: int


class FittedBackbone(ForecastMember):
    """A trained network. It is always the only member of its ensemble."""

    task: BackboneTask

    @property
    def min_history(self) -> int:
        return self.task.lookback

    @property
    def lookback(self) -> int:
        return self.task.lookback

    def refit(self, data: PreprocessedPanel, ensemble_weight: float) -> Self:
        return self.retrain(data)

    @abstractmethod
    def retrain(self, data: PreprocessedPanel, /) -> Self:
        """Train from scratch up to `data.train_lengths`, for the epochs that were selected."""


class NeuralBackbone(BaseEstimator, ABC):  # type: ignore[misc]
    """The parameters of a network."""

    max_lookback: ClassVar[int] = 336  # the upper bound of lookback="auto"

    @abstractmethod
    def check(self) -> None:
        """Raise ValueError for an invalid parameter."""

    @abstractmethod
    def train(
        self, task: BackboneTask, data: PreprocessedPanel, validation: Windows, /
    ) -> FittedBackbone:
        """Train up to `data.train_lengths`, with early stopping on the `validation` windows."""
