"""The predictive distribution of some windows: their forecasts, intervals and quantiles."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ulmus.blocks import Array
from ulmus.forecast import defaults
from ulmus.forecast.departures import Alternative
from ulmus.forecast.hierarchy import BaseForecasts
from ulmus.forecast.model import ForecastModel
from ulmus.forecast.peers import PeerProfiles
from ulmus.forecast.quantiles import compute_zero_thresholds, evaluate_quantiles
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.messages import InputError
from ulmus.timeseries.panel import Windows

_MIN_ENCLOSING_LEVEL = 50  # percent; an interval of this level or more contains the mean
_RECONCILIATION_LEVEL = 90  # percent; the width of this interval weights a forecast
_MIN_RELATIVE_WIDTH = 0.1  # to the naive MAE, as rare demand has the interval [0, 0]


@dataclass(frozen=True, eq=False)
class ForecastDistribution:
    """Forecasts in the original units, with what their bounds are computed from.

    A window with `offsets` has a quantile function for each step. Any other window, and each
    running total, has the validation errors' quantiles times its own recent volatility.
    """

    model: ForecastModel
    data: PreprocessedPanel
    windows: Windows
    forecasts: Array  # (n, H)
    offsets: Array | None = None  # (n, H, knots): uncalibrated quantiles minus forecasts, or NaN
    alternatives: tuple[Alternative, ...] = ()
    level_deviations: Array | float = 0.0  # (n, 1): of a new series, relative to its level
    is_cumulative: bool = False

    @classmethod
    def from_model(
        cls,
        model: ForecastModel,
        data: PreprocessedPanel,
        windows: Windows,
        peers: PeerProfiles | None = None,
    ) -> ForecastDistribution:
        standardised, offsets = model.combine_members(data, windows)
        forecasts = data.inverse_transform(windows, standardised)
        if offsets is not None:
            calibration = model.calibration
            offsets = calibration.scale_offsets(data, windows, offsets) if calibration else None
        deviations = peers.blend_forecasts(windows, forecasts, offsets) if peers else 0.0
        alternatives = []
        if data.level_factors is not None:  # the data is cleaned
            alternatives = Alternative.list_changes(data, windows, forecasts)
            alternatives.append(Alternative.from_returns(data, windows, standardised))
        return cls(model, data, windows, forecasts, offsets, tuple(alternatives), deviations)

    def accumulate_steps(self) -> ForecastDistribution:
        """Return the distribution of the running totals."""
        totals = self.forecasts.cumsum(axis=1)
        others = tuple(replace(a, forecasts=a.forecasts.cumsum(axis=1)) for a in self.alternatives)
        return replace(
            self, forecasts=totals, offsets=None, alternatives=others, is_cumulative=True
        )

    def to_base_forecasts(self) -> BaseForecasts:
        """Return the input of reconciliation. Without intervals, the spread is the naive MAE."""
        data = self.data
        naive_errors = data.scaling.naive_mae * data.scaling.scale
        widths = np.broadcast_to(naive_errors[self.windows.series, None], self.forecasts.shape)
        if self.model.intervals.highest_level >= _RECONCILIATION_LEVEL:
            low, high = self.compute_bounds(_RECONCILIATION_LEVEL)
            widths = np.maximum(high - low, _MIN_RELATIVE_WIDTH * widths)
        return BaseForecasts(self.forecasts, widths, data.get_lower_bound(self.windows))

    def compute_bounds(self, level: float) -> Array:
        """Return the bounds (2, n, H) of the central interval of `level` percent."""
        return np.array([self._compute_bound(level, side) for side in (0, 1)])

    def compute_quantile(self, probability: float) -> Array:
        """Return (n, H). It is a bound of a central interval, so that the two agree."""
        level = round(abs(200 * probability - 100), 10)
        if level > (highest := self.model.intervals.highest_level) and not self._is_constant:
            raise InputError(
                "quantile_too_extreme",
                "{@quantiles=} is beyond the range from {low:g} to {high:g} that this model's "
                "validation errors calibrate. Move it towards 0.5, or fit on more history.",
                quantiles=probability,
                low=0.5 - highest / 200,
                high=0.5 + highest / 200,
            )
        if level:
            return self._compute_bound(level, int(probability > 0.5))
        # One bound of an empty interval is the median. The other is that too, or the forecast.
        low, high = self.compute_bounds(0)
        return np.asarray(np.where(low < self.forecasts, low, high))

    def _compute_bound(self, level: float, side: int) -> Array:
        model = self.model
        bound = self.forecasts.copy()
        if not self._is_constant:
            intervals = model.cumulative_intervals if self.is_cumulative else model.intervals
            errors = intervals.get_offsets(level, model.horizon)[side]
            bound[~self._has_offsets] += errors * self._scales
        if self.is_cumulative and np.any(self.level_deviations):  # this error does not average out
            extra = ndtri(0.5 + level / 200) * self.level_deviations * self.forecasts
            bound = self.forecasts + (2 * side - 1) * np.hypot(bound - self.forecasts, extra)
        if model.calibration and self.offsets is not None:
            scores = model.calibration.scores.get_offsets(level, model.horizon)[side]
            quantiles = self.forecasts + evaluate_quantiles(self.offsets, scores)
            if not side and level:
                quantiles[quantiles < self._zero_thresholds] = 0
            if level >= _MIN_ENCLOSING_LEVEL:
                quantiles = (np.maximum if side else np.minimum)(quantiles, self.forecasts)
            bound[self._has_offsets] = quantiles[self._has_offsets]
        for alternative in self.alternatives:
            alternative.extend_bound(bound, level, side)
        return np.asarray(np.maximum(bound, self.data.get_lower_bound(self.windows)))

    @cached_property
    def _has_offsets(self) -> Array:
        if self.offsets is None:
            return np.zeros(len(self.windows), bool)
        return np.asarray(~np.isnan(self.offsets[:, 0, 0]))

    @cached_property
    def _zero_thresholds(self) -> Array:
        assert self.offsets is not None
        return compute_zero_thresholds(self.data, self.windows, self.offsets)

    @cached_property
    def _scales(self) -> Array:
        """The volatility of each window without offsets: (windows, 1) or (windows, H)."""
        if self._has_offsets.all():
            return np.empty((0, 1))
        forecasts = self.forecasts[~self._has_offsets]
        by_step = np.diff(forecasts, prepend=0) if self.is_cumulative else forecasts
        windows = self.windows[~self._has_offsets]
        scales = self.model.intervals.compute_scales(self.data, windows, by_step)
        if self.is_cumulative:
            scales = scales.cumsum(axis=1) / np.arange(1, scales.shape[1] + 1)
        return scales

    @property
    def _is_constant(self) -> bool:
        """Whether all series are constant, and so need no calibration."""
        is_long = self.windows.origins.max() >= defaults.MIN_POOLED_POINTS
        return bool(is_long and not self._has_offsets.any() and not self._scales.any())
