"""One-step forecasts of a panel's own values, by models that were not trained on them.

Each series is split into contiguous folds. For each fold, the scaling, the effects and the members
are fitted again on the other folds, with the model's hyperparameters and ensemble weights. They
forecast each step of the fold from the values before it.

The inputs are always cleaned, also for a model that does not clean, so that a spike is not repeated
in later forecasts. The cleaning is fitted on earlier values only.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np

from ulmus.blocks import Array, report_progress, watch_progress
from ulmus.forecast.members.base import ForecastMember
from ulmus.forecast.members.phase import PhaseModel
from ulmus.forecast.members.pretrained import PretrainedModel
from ulmus.forecast.members.window import WindowModel
from ulmus.forecast.model import ForecastModel, forecast_with_fallback
from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.volatility import count_recent_steps
from ulmus.timeseries.panel import Panel, Windows, concat_ranges

N_FOLDS = 4
_MIN_WARM_UP_STEPS = 3
_MAX_WARM_UP_FRACTION = 0.5  # of a series
_MIN_CLEANING_STEPS = 16  # on which the cleaning is fitted, and at least two seasons
_CLEANING_GROWTH = 3  # of that length, between its fits within the first fold
_MAX_FULL_ENSEMBLE_POINTS = 100_000
_MIN_KEPT_WEIGHT = 0.5  # of the ensemble, on more points
_CELLS_PER_BLOCK = 2**22  # windows times the model's horizon
_MAX_WINDOWS_PER_BLOCK = 2**16


@dataclass(frozen=True, eq=False)
class OneStepForecasts:
    """Arrays (N,) in the original units, aligned with `Panel.values`."""

    forecasts: Array  # NaN in the warm-up, and at a missing value
    alternatives: Array  # the forecast at the level before a recent shift, if any; else `forecasts`
    effects: Array  # the part of each forecast that is due to exogenous effects
    n_skipped: Array  # the number of missing or masked values directly before the step
    is_masked: Array  # whether the cleaning hides the value from later forecasts
    is_non_negative: Array  # whether all earlier values of the series are

    @classmethod
    def from_model(cls, model: ForecastModel, panel: Panel) -> OneStepForecasts:
        """Cross-fit `model` on `panel`, which may hold any series with the model's columns."""
        n = len(panel.values)
        forecasts, alternatives, effects = np.full((3, n), np.nan)
        flags = (np.zeros(n, bool), np.zeros(n, bool))
        result = cls(forecasts, alternatives, effects, np.zeros(n, int), *flags)
        model = _select_members(model, n)
        season = get_long_season(model.preprocessor)
        limits = np.ceil(_MAX_WARM_UP_FRACTION * panel.lengths).astype(int)
        warm_up = np.minimum(max(season, _MIN_WARM_UP_STEPS), limits)
        edges = [panel.lengths * fold // N_FOLDS for fold in range(N_FOLDS + 1)]
        for fold, (first, stop) in enumerate(pairwise(edges)):
            if not (np.maximum(first, warm_up) < stop).any():
                continue
            with watch_progress(lambda *_: None):
                refitted = model.refit(_exclude_ranges(panel, first, stop))
            for start, end in _iter_cleaning_ranges(first, stop, season):
                windows = Windows.from_ranges(np.maximum(start, warm_up), end)
                windows = windows[~np.isnan(panel.values[windows.get_value_indices(panel)])]
                if len(windows):
                    data = _clean_causally(refitted.preprocessor, panel, start, end)
                    result._fill_windows(refitted, data, windows, panel)
            report_progress("Cross-fitting", fold + 1, N_FOLDS)
        return result

    def _fill_windows(
        self, model: ForecastModel, data: PreprocessedPanel, windows: Windows, panel: Panel
    ) -> None:
        block_size = min(_CELLS_PER_BLOCK // model.horizon + 1, _MAX_WINDOWS_PER_BLOCK)
        baseline = data.drop_effects()
        for start in range(0, len(windows), block_size):
            block = windows[start : start + block_size]
            part = _forecast_block(model, data, baseline, block)
            indices = block.get_value_indices(panel)
            for field in fields(self):
                getattr(self, field.name)[indices] = getattr(part, field.name)


def get_long_season(preprocessor: SeriesPreprocessor) -> int:
    """Return the longest period that the model knows, or 1."""
    return preprocessor.cleaning_season or preprocessor.season


def _select_members(model: ForecastModel, n_points: int) -> ForecastModel:
    """Return `model` without the members that are too slow to run at each of `n_points`."""
    order = np.argsort(-model.weights, kind="stable")
    kept = np.array([i for i in order if not isinstance(model.members[i], PretrainedModel)])
    if n_points > _MAX_FULL_ENSEMBLE_POINTS:
        fractions = np.cumsum(model.weights[kept]) / model.weights[kept].sum()
        kept = kept[: np.searchsorted(fractions, _MIN_KEPT_WEIGHT) + 1]
    weights = model.weights[kept] / model.weights[kept].sum()
    return replace(model, members=tuple(model.members[i] for i in kept), weights=weights)


def _exclude_ranges(panel: Panel, first: Array, stop: Array) -> Panel:
    """Return `panel` without the steps from `first` to `stop` (S,) of each series.

    A range at either end is cut off, because only an inner one can be imputed well.
    """
    values = panel.values.copy()
    values[concat_ranges(panel.starts + first, stop - first)] = np.nan
    masked = replace(panel, values=values)
    ends = np.where(stop == panel.lengths, first, panel.lengths)
    return slice_steps(masked, np.minimum(np.where(first, 0, stop), ends), ends)


def slice_steps(panel: Panel, first: Array, stop: Array) -> Panel:
    """Return the steps from `first` to `stop` (S,) of each series."""
    rows = concat_ranges(panel.starts + first, stop - first)
    return replace(
        panel,
        values=panel.values[rows],
        covariates=panel.covariates[rows],
        offsets=np.append(0, np.cumsum(stop - first)),
        first_ticks=panel.first_ticks + first,
    )


def _iter_cleaning_ranges(first: Array, stop: Array, season: int) -> Iterator[tuple[Array, Array]]:
    """Split a fold into ranges that are short relative to the history before them."""
    while (first < stop).any():
        end = np.maximum(_CLEANING_GROWTH * first, max(2 * season, _MIN_CLEANING_STEPS))
        end = np.minimum(end, stop)
        yield first, end
        first = end


def _clean_causally(
    preprocessor: SeriesPreprocessor, panel: Panel, first: Array, stop: Array
) -> PreprocessedPanel:
    """Preprocess each series up to `stop`, so that from `first` on no output sees a later value."""
    season = get_long_season(preprocessor)
    causal = replace(
        preprocessor, train_lengths=first, cleaning_season=season, standardise_only=False
    )
    return causal.transform(panel.resize_series(stop))


def _forecast_block(
    model: ForecastModel, data: PreprocessedPanel, baseline: PreprocessedPanel, windows: Windows
) -> OneStepForecasts:
    standardised = np.zeros((len(windows), 1))
    for member, weight in zip(model.members, model.weights, strict=True):
        standardised += weight * _forecast_first_step(member, data, windows, model.horizon)
    indices = windows.get_value_indices(data.panel)
    n_skipped = np.minimum(data.count_trailing_missing(windows), windows.origins - 1)
    n_recent = count_recent_steps(data)
    earlier = Windows(windows.series, np.maximum(windows.origins - n_recent, 1))
    origins = np.maximum(earlier.origins - data.count_trailing_missing(earlier), 1)
    undisturbed = Windows(windows.series, origins)
    forecasts = data.inverse_transform(windows, standardised)[:, 0]
    alternatives = data.inverse_transform(windows, standardised, undisturbed)[:, 0]
    # A forecast follows a run of zeros after a few steps. Here an outage stays unexpected longer.
    is_outage = (data.panel.values[indices - 1] == 0) & (n_skipped > 0) & (n_skipped < n_recent)
    forecasts = np.where(is_outage, alternatives, forecasts)
    effects = forecasts - baseline.inverse_transform(windows, standardised)[:, 0]
    effects[is_outage] = 0
    is_masked = np.isnan(data.targets[indices])
    is_non_negative = data.get_lower_bound(windows)[:, 0] == 0
    return OneStepForecasts(forecasts, alternatives, effects, n_skipped, is_masked, is_non_negative)


def _forecast_first_step(
    member: ForecastMember, data: PreprocessedPanel, windows: Windows, horizon: int
) -> Array:
    """Return (n, 1). Only a direct window model or a network has to compute all of `horizon`."""
    if isinstance(member, PhaseModel):
        member = replace(member, horizon=1)
    is_recursive = isinstance(member, WindowModel) and member.design.config.is_recursive
    n_steps = horizon if member.lookback and not is_recursive else 1
    return forecast_with_fallback(member, data, windows, n_steps)[:, :1]
