"""The fitted ensemble: an immutable value that works on arrays, not on data frames."""

from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array, report_progress
from ulmus.forecast.intervals import Intervals
from ulmus.forecast.members.base import ForecastMember, QuantileMember
from ulmus.forecast.members.local import ExponentialSmoothing
from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.quantiles import QuantileCalibration
from ulmus.forecast.scaling import PreprocessedPanel, Scaling
from ulmus.forecast.series_blocks import is_large, map_series_blocks, sample_panel, slice_data
from ulmus.forecast.validation import ValidationSet
from ulmus.timeseries.panel import Panel, Windows


@dataclass(frozen=True, eq=False)
class ForecastModel:
    """A weighted mean of members, with its preprocessing and its calibrated intervals."""

    horizon: int
    preprocessor: SeriesPreprocessor
    members: tuple[ForecastMember, ...]
    weights: Array  # of the members; they sum to 1
    intervals: Intervals
    cumulative_intervals: Intervals  # of running totals
    calibration: QuantileCalibration | None = None  # of the members' quantiles, if they have any

    @property
    def weights_by_name(self) -> dict[str, float]:
        order = np.argsort(-self.weights, kind="stable")
        return {str(self.members[i]): float(self.weights[i]) for i in order}

    def forecast_standardised(self, data: PreprocessedPanel, windows: Windows) -> Array:
        return self.combine_members(data, windows)[0]

    def adapt_to_panel(self, panel: Panel) -> ForecastModel:
        """Return the model for other series, with their own scaling and without training."""
        return replace(
            self, preprocessor=self.preprocessor.adapt_to_panel(panel, same_series=False)
        )

    def update(self, panel: Panel) -> ForecastModel:
        """Train on the new windows of `panel`, whose first series are the fitted ones."""
        fitted = self.preprocessor
        old_lengths = np.zeros(len(panel), int)
        old_lengths[: len(fitted.train_lengths)] = fitted.train_lengths * fitted.scaling.is_pooled
        n_elapsed = int(np.max(panel.lengths - old_lengths, where=old_lengths > 0, initial=0))
        preprocessor = fitted.adapt_to_panel(panel, same_series=True)
        data = preprocessor.transform(panel)
        members = tuple(member.update(data, old_lengths, n_elapsed) for member in self.members)
        return replace(self, preprocessor=preprocessor, members=members)

    def refit(self, panel: Panel) -> ForecastModel:
        """Train on `panel` from scratch, with the same hyperparameters, features and intervals."""
        sample = sample_panel(panel) if self.calibration else panel
        preprocessor, data = self.preprocessor.refit_transform(sample)
        members = []
        for member, weight in zip(self.members, self.weights, strict=True):
            members.append(member.refit(data, weight))
            report_progress("Fitting", len(members), len(self.members))
        model = replace(self, preprocessor=preprocessor, members=tuple(members))
        return model if sample is panel else model.adapt_to_panel(panel)

    def combine_members(
        self, data: PreprocessedPanel, windows: Windows
    ) -> tuple[Array, Array | None]:
        """Return the standardised forecasts, and the mean offsets of any `QuantileMember`."""
        if not (self.calibration and is_large(data.panel) and len(windows)):
            return self._combine_block(data, windows)

        def combine_slice(series: slice) -> tuple[Array, Array | None] | None:
            part = windows[slice(*np.searchsorted(windows.series, [series.start, series.stop]))]
            part = Windows(part.series - series.start, part.origins)
            return self._combine_block(slice_data(data, series), part) if len(part) else None

        forecasts, offsets = zip(
            *filter(None, map_series_blocks(combine_slice, data.panel)), strict=True
        )
        return np.concatenate(forecasts), np.concatenate(offsets)

    def _combine_block(
        self, data: PreprocessedPanel, windows: Windows
    ) -> tuple[Array, Array | None]:
        forecasts = np.zeros((len(windows), self.horizon))
        offsets, offset_weights = [], []
        for member, weight in zip(self.members, self.weights, strict=True):
            if isinstance(member, QuantileMember):
                is_usable = has_sufficient_history(member, data.scaling, windows)
                result = member.forecast_quantiles(data, windows[is_usable])
                forecasts += weight * add_fallback(result.points, is_usable, data, windows)
                offsets.append(np.full((len(windows), *result.offsets.shape[1:]), np.nan))
                offsets[-1][is_usable] = result.offsets
                offset_weights.append(weight)
            else:
                forecasts += weight * forecast_with_fallback(member, data, windows, self.horizon)
        if len(offsets) > 1:
            return forecasts, np.average(offsets, axis=0, weights=offset_weights)
        return forecasts, offsets[0] if offsets else None


def has_sufficient_history(member: ForecastMember, scaling: Scaling, windows: Windows) -> Array:
    return np.asarray(scaling.is_pooled[windows.series] & (windows.origins >= member.min_history))


def forecast_validation(member: ForecastMember, validation: ValidationSet) -> Array:
    return forecast_with_fallback(member, validation.data, validation.windows, validation.horizon)


def forecast_with_fallback(
    member: ForecastMember, data: PreprocessedPanel, windows: Windows, horizon: int
) -> Array:
    is_usable = has_sufficient_history(member, data.scaling, windows)
    forecasts = member.forecast(data, windows[is_usable], horizon)
    return add_fallback(forecasts, is_usable, data, windows)


def add_fallback(
    forecasts: Array, is_usable: Array, data: PreprocessedPanel, windows: Windows
) -> Array:
    """Complete the `forecasts` of the usable windows, with simple smoothing for the others."""
    if is_usable.all():
        return forecasts
    completed = np.empty((len(windows), forecasts.shape[1]))
    completed[is_usable] = forecasts
    fallback = ExponentialSmoothing("smoothing", data.season)
    completed[~is_usable] = fallback.forecast(data, windows[~is_usable], forecasts.shape[1])
    return completed
