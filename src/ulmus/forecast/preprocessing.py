"""Preprocessing of a panel: removal of exogenous effects, cleaning and standardisation.

The multipliers of covariates are removed first, then holidays and events. The scaling, the other
effects and the cleaning are fitted to the result, the *adjusted* panel.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.cleaning import CleanedValues, clean_panel
from ulmus.forecast.effects import CALENDAR, Effects, ExogenousFeatures
from ulmus.forecast.effects.adjustment import Adjustment
from ulmus.forecast.effects.event_design import EventCalendar
from ulmus.forecast.effects.events import EventEffects
from ulmus.forecast.effects.multipliers import Multipliers
from ulmus.forecast.effects.sampling import select_lag
from ulmus.forecast.scaling import PreprocessedPanel, Scaling
from ulmus.forecast.series_blocks import (
    combine_series,
    is_large,
    join_data,
    map_series_blocks,
    slice_series,
)
from ulmus.timeseries.panel import Panel, Windows, concat_ranges

_MIN_RELATIVE_SCALE = 1e-13  # to the mean; less variation is rounding error


@dataclass(frozen=True, eq=False)
class SeriesPreprocessor:
    """The fitted transform from a `Panel` to a `PreprocessedPanel`."""

    season: int
    n_known: int  # the number of leading covariates that are known in advance
    scaling: Scaling
    effects: Effects | None
    train_lengths: Array  # (S,): the number of steps of each series that the model was fitted on
    standardise_only: bool = False  # as for a network
    cleaning_season: int = 0  # of `clean_panel`; 0 for a network, and in format 1
    multipliers: Multipliers | None = None
    events: EventEffects | None = None

    @classmethod
    def fit_transform(
        cls,
        panel: Panel,
        train_panel: Panel,
        seasons: tuple[int, ...],
        features: ExogenousFeatures,
        calendar: EventCalendar | None = None,
    ) -> tuple[SeriesPreprocessor, PreprocessedPanel]:
        """Fit on `train_panel`, a prefix of each series, and preprocess `panel`.

        Without effects, one cleaning pass serves both steps: later values do not change its output
        for the training part.
        """
        season = seasons[0]
        lengths = train_panel.lengths
        n_known = len(features.known_names)
        lag = select_lag(features.axis, train_panel, season)
        multipliers = Multipliers.fit(train_panel, n_known, lag)
        features = replace(features, has_multipliers=bool(multipliers))
        events = None
        if calendar:
            pilot = None
            if n_known and not multipliers:
                covariates = replace(features, use_yearly_terms=False)
                pilot = Effects.fit(
                    covariates, train_panel, Scaling.fit(train_panel, season), season
                )
            events = EventEffects.fit(
                calendar, *_remove_covariates(train_panel, multipliers, pilot)
            )
        adjustment = Adjustment.from_effects(panel, multipliers, events)
        if adjustment.panel is not panel:
            train_panel = adjustment.panel.resize_series(lengths)
        cleaned = clean_panel(adjustment.panel, lengths, seasons[-1])
        train_values = cleaned.values[concat_ranges(panel.starts, lengths)]
        scaling = _fit_cleaned_scaling(train_panel, train_values, season)
        effects = Effects.fit(features, train_panel, scaling, season)
        fitted = cls(
            season, n_known, scaling, effects, lengths, False, seasons[-1], multipliers, events
        )
        return fitted, fitted._transform_adjusted(panel, adjustment, None if effects else cleaned)

    def transform(self, panel: Panel) -> PreprocessedPanel:
        """Preprocess the fitted series, which may be truncated or extended to any length."""
        if self.standardise_only:
            return self.standardise_panel(panel)
        if self.cleaning_season and is_large(panel):
            return self._transform_blocks(panel)
        if self.cleaning_season:
            return self._transform_adjusted(panel, self._adjust_panel(panel))
        from ulmus.forecast._jit import remove_level_shifts

        effects = self._predict_effects(panel)
        data = self.standardise_panel(panel)
        targets = data.targets if effects is None else data.targets - effects
        shifts = remove_level_shifts(targets, panel.offsets, self.season)
        level_shifts = shifts if shifts.any() else None
        return replace(data, targets=targets, effects=effects, level_shifts=level_shifts)

    def standardise_panel(self, panel: Panel) -> PreprocessedPanel:
        """Standardise without removing effects or level shifts, as a baseline requires."""
        targets = self.scaling.standardise_values(panel)
        return PreprocessedPanel(
            panel, self.scaling, self.season, targets, self.n_known, self.train_lengths
        )

    def refit_transform(self, panel: Panel) -> tuple[SeriesPreprocessor, PreprocessedPanel]:
        """Fit again with the same alphas and kinds of effects, and preprocess `panel`."""
        multipliers = self.multipliers and self.multipliers.refit(panel)
        refitted = replace(self, multipliers=multipliers, train_lengths=panel.lengths)
        refitted = refitted._refit_events(panel, shared=True)
        adjustment = refitted._adjust_panel(panel)
        cleaned = None
        if self.effects or not self.cleaning_season:
            scaling = fit_scaling(adjustment.panel, self.season, self.cleaning_season)
        else:
            cleaned = clean_panel(adjustment.panel, panel.lengths, self.cleaning_season)
            scaling = _fit_cleaned_scaling(adjustment.panel, cleaned.values, self.season)
        effects = self.effects and self.effects.refit(adjustment.panel, scaling)
        refitted = replace(refitted, scaling=scaling, effects=effects)
        if not self.cleaning_season:
            return refitted, refitted.transform(panel)
        return refitted, refitted._transform_adjusted(panel, adjustment, cleaned)

    def adapt_to_panel(self, panel: Panel, *, same_series: bool) -> SeriesPreprocessor:
        """Fit the per-series parameters. With `same_series`, pooled series keep theirs.

        Events are then fitted again, however, as each occurrence is a large part of their data.
        """
        if is_large(panel) and not same_series:
            blocks = map_series_blocks(lambda s: self._adapt_block(panel.slice_series(s)), panel)
            return combine_series(np.concatenate, list(blocks))
        return self._adapt_block(panel, same_series=same_series)

    def _adapt_block(self, panel: Panel, *, same_series: bool = False) -> SeriesPreprocessor:
        frozen = np.flatnonzero(self.scaling.is_pooled) if same_series else np.empty(0, int)
        multipliers = self.multipliers and self.multipliers.fit_series(panel, frozen)
        adapted = replace(self, multipliers=multipliers, train_lengths=panel.lengths)
        adapted = adapted._refit_events(panel, shared=same_series)
        adjusted = adapted._adjust_panel(panel).panel
        scaling = fit_scaling(adjusted, self.season, self.cleaning_season, uncleaned=frozen)
        if same_series:
            scaling = self.scaling.replace_unpooled(scaling)
        effects = self.effects and self.effects.fit_series_coef(adjusted, scaling, frozen)
        return replace(adapted, scaling=scaling, effects=effects)

    def _refit_events(self, panel: Panel, *, shared: bool) -> SeriesPreprocessor:
        """Fit the events' parameters of each series and, if `shared`, the pooled ones too."""
        if not self.events:
            return self
        pilot = self.effects if self.n_known and not self.multipliers else None
        data = _remove_covariates(panel, self.multipliers, pilot)
        if shared:
            return replace(self, events=EventEffects.fit(self.events.calendar, *data))
        return replace(self, events=self.events.fit_series(*data))

    def _adjust_panel(self, panel: Panel) -> Adjustment:
        return Adjustment.from_effects(panel, self.multipliers, self.events)

    def _predict_effects(self, panel: Panel) -> Array | None:
        if not self.effects:
            return None
        points = Windows.from_ranges(np.zeros_like(panel.lengths), panel.lengths)
        return reduce(np.add, self.effects.predict(panel, self.scaling, points).values())

    def _transform_blocks(self, panel: Panel) -> PreprocessedPanel:
        def transform_block(series: slice) -> PreprocessedPanel:
            fitted = slice_series(self, series)
            block = panel.slice_series(series)
            return fitted._transform_adjusted(block, fitted._adjust_panel(block))

        template = PreprocessedPanel(
            panel, self.scaling, self.season, panel.values, self.n_known, self.train_lengths
        )
        template = replace(template, has_scaled_known=bool(self.multipliers))
        return join_data(map_series_blocks(transform_block, panel), template)

    def _transform_adjusted(
        self, panel: Panel, adjustment: Adjustment, cleaned: CleanedValues | None = None
    ) -> PreprocessedPanel:
        """Preprocess the `adjustment` of `panel`. Without `effects`, it may come `cleaned`."""
        effects = self._predict_effects(adjustment.panel)
        if cleaned is None:
            unscaled = None
            if effects is not None:
                unscaled = effects * np.repeat(self.scaling.scale, panel.lengths)
            cleaned = clean_panel(
                adjustment.panel, self.train_lengths, self.cleaning_season, unscaled
            )
        if adjustment.shifts is not None:
            shifts = adjustment.shifts / np.repeat(self.scaling.scale, panel.lengths)
            effects = shifts if effects is None else effects + shifts
        data = self._standardise_cleaned(panel, cleaned, effects)
        return replace(
            data,
            multipliers=adjustment.multipliers,
            event_spreads=adjustment.spreads,
            has_scaled_known=bool(self.multipliers),
        )

    def _standardise_cleaned(
        self, panel: Panel, cleaned: CleanedValues, effects: Array | None
    ) -> PreprocessedPanel:
        """Standardise the arrays of `cleaned` in place, and return them as a panel."""
        centre = np.repeat(self.scaling.centre, panel.lengths)
        scale = np.repeat(self.scaling.scale, panel.lengths)
        imputed = cleaned.imputed if np.isnan(cleaned.values).any() else None
        for values in (cleaned.values, imputed):
            if values is not None:
                values -= centre
                values /= scale
        shifts = cleaned.shifts
        shifts += (cleaned.factors - 1) * centre
        shifts /= scale
        return PreprocessedPanel(
            panel,
            self.scaling,
            self.season,
            cleaned.values,
            self.n_known,
            self.train_lengths,
            effects=effects,
            level_shifts=shifts,
            level_factors=cleaned.factors,
            imputed=imputed,
        )


def fit_scaling(
    panel: Panel, season: int, cleaning_season: int, uncleaned: Array | None = None
) -> Scaling:
    """Fit the scaling to the cleaned values, or to the raw ones if `cleaning_season` is 0.

    The series whose indices are in `uncleaned` also keep their raw values, which saves time.
    """
    lengths = panel.lengths.copy()
    if uncleaned is not None:
        lengths[uncleaned] = 0
    if not cleaning_season or not lengths.any():
        return Scaling.fit(panel, season)
    return _fit_cleaned_scaling(panel, clean_panel(panel, lengths, cleaning_season).values, season)


def _remove_covariates(
    panel: Panel, multipliers: Multipliers | None, pilot: Effects | None
) -> tuple[Panel, Array | None]:
    """Return `panel` over `multipliers`, and the covariates' additive effects (N,) by `pilot`."""
    panel = Adjustment.from_effects(panel, multipliers, None).panel
    if not pilot:
        return panel, None
    scaling = Scaling.fit(panel, pilot.lag)
    points = Windows.from_ranges(np.zeros_like(panel.lengths), panel.lengths)
    effects = pilot.fit_series_coef(panel, scaling, np.empty(0, int)).predict(
        panel, scaling, points
    )
    effects.pop(CALENDAR, None)
    return panel, np.repeat(scaling.scale, panel.lengths) * sum(effects.values())


def _fit_cleaned_scaling(panel: Panel, values: Array, season: int) -> Scaling:
    scaling = Scaling.fit(replace(panel, values=values), season)
    # Cleaning can leave a step function constant, and then only its raw values have a scale.
    is_constant = scaling.scale < _MIN_RELATIVE_SCALE * np.abs(scaling.centre)
    is_raw = np.repeat(is_constant | (scaling.naive_mae == 0), panel.lengths)
    if np.array_equal(values[is_raw], panel.values[is_raw], equal_nan=True):
        return scaling
    return Scaling.fit(replace(panel, values=np.where(is_raw, panel.values, values)), season)
