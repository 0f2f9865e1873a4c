"""The forecaster's output tables: forecasts, explanations, the summary and nearest neighbours."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.forecast.continuation.fusion import KUPBI
from ulmus.forecast.distribution import ForecastDistribution
from ulmus.forecast.effects import CALENDAR, EffectSource
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.model import ForecastModel
from ulmus.forecast.peers import PeerProfiles, PeerSource
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.timeseries import History
from ulmus.timeseries.history import TIME_COLUMN, make_unique_name
from ulmus.timeseries.panel import Panel, Windows, concat_ranges

_MIN_NEIGHBOUR_CORRELATION = 0.5


@dataclass(frozen=True, eq=False)
class PredictionContext:
    """The horizon after the end of each series. Its methods return columns of shape (S, H)."""

    history: History
    model: ForecastModel
    data: PreprocessedPanel  # the history, extended by missing values and the known covariates
    windows: Windows
    times: Array
    steps: Array  # (S, H): the model's step for each time; not consecutive across a DST change
    training_series: PeerSource | None = None  # unless they are the series of `history`
    reconciled: ForecastDistribution | None = None

    @classmethod
    def from_fitted(cls, fitted: FittedForecaster, frame: Any, future: Any) -> PredictionContext:
        """Prepare to forecast the series in `frame`, or the fitted series if it is None."""
        model = fitted.model
        if frame is None:
            history = fitted.require_full_history().history
        else:
            history = fitted.history.read_compatible(frame)
            model = model.adapt_to_panel(history.panel)
        lengths = history.panel.lengths
        known = history.get_future_covariates(future, model.horizon)
        panel = history.panel.resize_series(lengths + model.horizon)
        rows = concat_ranges(panel.starts + lengths, np.full(len(panel), model.horizon))
        panel.covariates[rows, : known.shape[2]] = known.reshape(len(rows), known.shape[2])
        context = cls.from_panel(history, model, panel)
        if frame is None:
            return context
        source = PeerSource(fitted.history, fitted.model, fitted.history.panel)
        return replace(context, training_series=source)

    @classmethod
    def from_panel(cls, history: History, model: ForecastModel, panel: Panel) -> PredictionContext:
        """Prepare to forecast `history`, which `panel` extends by the horizon."""
        windows = Windows.from_lengths(history.panel.lengths)
        times, steps = history.get_forecast_times(windows.series, windows.origins, model.horizon)
        return cls(history, model, model.preprocessor.transform(panel), windows, times, steps)

    @cached_property
    def distribution(self) -> ForecastDistribution:
        return self.reconciled or self._forecast_distribution()

    def with_forecasts(self, forecasts: Array) -> PredictionContext:
        """Return a copy whose distribution is moved to `forecasts` (S, H)."""
        return replace(self, reconciled=replace(self.distribution, forecasts=forecasts))

    def compute_forecasts(
        self, levels: list[float], quantiles: list[float], *, cumulative: bool
    ) -> dict[str, Array]:
        distribution = self.distribution
        if cumulative:
            distribution = distribution.accumulate_steps()
        columns = {"forecast": distribution.forecasts}
        for level in levels:
            columns[f"lo_{level:g}"], columns[f"hi_{level:g}"] = distribution.compute_bounds(level)
        return columns | {f"q_{each:g}": distribution.compute_quantile(each) for each in quantiles}

    def compute_effects(self) -> dict[EffectSource, Array]:
        """Return the effect of each source in the original units. One without any may be absent."""
        effects = {}
        for name, effect in (self._get_known_effects() | self._compute_past_effects()).items():
            is_calendar = name == CALENDAR
            source = EffectSource(*(("calendar",) * 2 if is_calendar else ("covariate", name)))
            effects[source] = effect * self.data.scaling.scale[:, None]
        for source, effect in self._attribute_adjustments().items():
            effects[source] = effects.get(source, 0) + effect
        return {source: self._align_to_times(effect) for source, effect in effects.items()}

    def compute_contributions(self) -> dict[str, Array]:
        forecast = self.distribution.forecasts
        names = self.history.known_sources + self.history.past_sources
        parts = {EffectSource("covariate", str(name)): np.zeros_like(forecast) for name in names}
        calendar = np.zeros_like(forecast)
        for source, effect in self.compute_effects().items():
            if source.kind in ("calendar", "holiday"):
                calendar += effect
            else:
                parts[source] = effect
        remainder = forecast - sum(parts.values(), calendar)
        columns = {"history": remainder, "calendar": calendar, "forecast": forecast}
        keys = self.history.name_key_columns(columns)
        for source, part in parts.items():
            columns[make_unique_name(source.name, "_effect", [*keys, *columns])] = part
        return columns

    def build_frame(self, columns: dict[str, Array]) -> Any:
        series = np.repeat(self.windows.series, self.model.horizon)
        flat = {name: column.ravel() for name, column in columns.items()}
        return self.history.build_series_frame(series, {TIME_COLUMN: self.times, **flat})

    def _forecast_distribution(self) -> ForecastDistribution:
        data = self.data
        sources = [PeerSource(self.history, self.model, data.panel), self.training_series]
        peers = PeerProfiles.fit([source for source in sources if source], self.windows)
        distribution = ForecastDistribution.from_model(self.model, data, self.windows, peers)
        if (self.steps == np.arange(self.model.horizon)).all():
            return distribution
        forecast = self._align_to_times(distribution.forecasts)
        offsets = distribution.offsets
        # A DST change has moved some times past the last step: add the last season's change.
        pattern = data.get_lags(self.windows, data.season) * data.scaling.scale[:, None]
        clipped_steps = np.minimum(self.steps, self.model.horizon - 1)
        forecast += np.take_along_axis(pattern, self.steps % data.season, axis=1)
        forecast -= np.take_along_axis(pattern, clipped_steps % data.season, axis=1)
        return replace(
            distribution,
            forecasts=np.maximum(forecast, data.get_lower_bound(self.windows)),
            offsets=None if offsets is None else self._align_to_times(offsets),
        )

    def _get_known_effects(self) -> dict[str, Array]:
        if not (effects := self.model.preprocessor.effects):
            return {}
        points = Windows.from_ranges(self.windows.origins, self.data.panel.lengths)
        by_source = effects.predict(self.data.panel, self.data.scaling, points)
        return {name: effect.reshape(-1, self.model.horizon) for name, effect in by_source.items()}

    def _attribute_adjustments(self) -> dict[EffectSource, Array]:
        """Return the effects of the multipliers, each on top of earlier ones, then of events."""
        preprocessor = self.model.preprocessor
        multipliers, events = preprocessor.multipliers, preprocessor.events
        if not (multipliers or events):
            return {}
        data, windows, horizon = self.data, self.windows, self.model.horizon
        standardised = self.model.forecast_standardised(data, windows)
        forecast = replace(data, multipliers=None).inverse_transform(windows, standardised)
        # Peers and reconciliation change the level on which the effects act.
        own = self._align_to_times(data.inverse_transform(windows, standardised))
        final = self.distribution.forecasts
        forecast *= np.divide(final, own, out=np.ones_like(own), where=(own > 0) & (final > 0))
        effects: dict[EffectSource, Array] = {}
        logarithms = multipliers.iter_logarithms(data.panel) if multipliers else ()
        for name, logarithm in zip(self.history.known_sources, logarithms, strict=False):
            source = EffectSource("covariate", str(name))
            effect = forecast * np.expm1(windows.get_targets(data.panel, logarithm, horizon))
            effects[source] = effects.get(source, 0) + effect
            forecast = forecast + effect
        if events:
            points = Windows.from_ranges(windows.origins, data.panel.lengths)
            by_source = events.attribute_effects(data.panel, points, forecast.ravel())
            effects |= {source: each.reshape(-1, horizon) for source, each in by_source.items()}
        return effects

    def _compute_past_effects(self) -> dict[str, Array]:
        """Return the forecast minus the forecast with each past covariate held constant."""
        effects = {}
        sources = np.array([*map(str, self.history.past_sources)], dtype=object)
        for source in dict.fromkeys(sources):
            covariates = self.data.panel.covariates.copy()
            covariates[:, self.data.n_known + np.flatnonzero(sources == source)] = 0
            ablated = replace(self.data, panel=replace(self.data.panel, covariates=covariates))
            effects[source] = self.model.forecast_standardised(self.data, self.windows)
            effects[source] -= self.model.forecast_standardised(ablated, self.windows)
        return effects

    def _align_to_times(self, column: Array) -> Array:
        steps = np.minimum(self.steps, self.model.horizon - 1)
        return np.asarray(column[np.arange(len(steps))[:, None], steps])


def build_summary_frame(fitted: FittedForecaster) -> Any:
    """Return the table of `Forecaster.summary`. Series without values come last."""
    history = fitted.history
    panel = history.panel
    members = fitted.model.members
    methods = np.full(len(panel), str(members[0]) if len(members) == 1 else "blend", object)
    for method, series in fitted.fallback_methods.items():
        methods[series] = method
    n_observed = panel.sum_by_series(~np.isnan(panel.values)).astype(int)
    last = np.flatnonzero(~np.isnan(panel.values))[np.cumsum(n_observed) - 1]
    columns: dict[str, Any] = {
        "method": methods.astype(str),
        "frequency": np.full(len(panel), history.axis.freq),
        "n_observed": n_observed,
        "n_filled": panel.lengths - n_observed,
        "last_observation": history.get_timestamps(np.arange(len(panel)), last - panel.starts),
        "last_value": panel.values[last],
    }
    if n_skipped := len(history.skipped_ids):
        if (times := columns["last_observation"]).dtype.kind != "M":
            columns["last_observation"] = pd.array(times)  # nullable integers
        fill_values = ("skipped: no values", history.axis.freq, 0, 0, None, None)
        for (name, column), value in zip(columns.items(), fill_values, strict=True):
            padded = pd.Series(column).reindex(range(len(panel) + n_skipped), fill_value=value)
            columns[name] = padded.to_numpy() if isinstance(column, np.ndarray) else padded
    ids = history.ids.concat_ids(history.skipped_ids)
    return replace(history, ids=ids).build_series_frame(np.arange(len(ids)), columns)


def build_neighbour_frame(
    fitted: FittedForecaster, top_k: int, series: Array | slice = slice(None)
) -> Any:
    """Return a row for each step of each neighbour. Its window ends at step 0."""
    history = fitted.history
    panel = history.panel
    horizon = fitted.model.horizon
    data = fitted.model.preprocessor.transform(panel)
    lookbacks = [member.lookback for member in fitted.model.members if member.lookback]
    lookback = max(min(lookbacks, default=2 * data.season), horizon)
    lookback = max(min(lookback, (panel.lengths.max() - horizon) // 4), 3)
    windows = Windows.from_lengths(panel.lengths)[series]
    # Overlapping windows are near-duplicates, so retrieve more and keep the best of each group.
    found = KUPBI(8 * top_k).neighbours(data, windows, lookback, horizon)
    is_close = np.abs(found.starts[:, :, None] - found.starts[:, None, :]) <= max(lookback // 8, 1)
    is_duplicate = np.tril(is_close, -1).any(axis=2)
    is_distinct = (found.correlations >= _MIN_NEIGHBOUR_CORRELATION) & ~is_duplicate
    ranks = is_distinct.cumsum(axis=1)
    rows, indices = np.nonzero(is_distinct & (ranks <= top_k))
    steps = np.arange(1 - lookback, horizon + 1)
    positions = (found.starts[rows, indices, None] + np.arange(len(steps))).ravel()
    sources = np.searchsorted(panel.offsets, positions, "right") - 1
    columns: dict[Any, Array] = {
        "rank": np.repeat(ranks[rows, indices], len(steps)),
        "correlation": np.repeat(found.correlations[rows, indices], len(steps)),
        "source": history.names[sources],
        "step": np.tile(steps, len(rows)),
        TIME_COLUMN: history.get_timestamps(sources, positions - panel.offsets[sources]),
        "value": panel.values[positions],
    }
    return history.build_series_frame(np.repeat(windows.series[rows], len(steps)), columns)
