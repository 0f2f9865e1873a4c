"""The profile of each group of peers, and the forecast that a new series takes from it.

A profile is the mean of the peers' values, each relative to its own mean. The model forecasts it as
any other series. A new series' forecast is that times its own level.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.forecast.effects.sampling import compute_series_means
from ulmus.forecast.hierarchy.aggregation import sum_panel
from ulmus.forecast.model import ForecastModel
from ulmus.forecast.peers.levels import LevelPrior
from ulmus.forecast.peers.selection import PeerSelection, list_labels
from ulmus.forecast.scaling import PreprocessedPanel, compute_naive_errors, divide_by_multipliers
from ulmus.timeseries import History
from ulmus.timeseries.panel import Panel, Windows

# These are part of the model-file format.
_MIN_PEER_SEASONS = 3
_MIN_PEER_STEPS = 12
_YEARLY_PROFILE_WEIGHT = 0.5  # for a series under a year old, if its profile is older
_MAX_NEGATIVE_FRACTION = 0.1  # of a peer's values; allows for returns in sales
_LEVEL_HALF_LIVES = 6  # the span of the steps from which a level is estimated


@dataclass(frozen=True, eq=False)
class PeerSource:
    """S series that may be peers, or have some."""

    history: History
    model: ForecastModel  # adapted to these series
    panel: Panel  # that of `history`, or an extension of it

    @property
    def train_lengths(self) -> Array:
        return np.asarray(np.minimum(self.model.preprocessor.train_lengths, self.panel.lengths))

    @cached_property
    def multipliers(self) -> Array | None:
        """(N,): the multiplicative effect of each series' own covariates."""
        multipliers = self.model.preprocessor.multipliers
        return multipliers.predict(self.panel) if multipliers else None

    @cached_property
    def adjusted_panel(self) -> Panel:
        """The panel without that effect or those covariates, and with NaN where it is closed."""
        panel = self.panel
        if (events := self.model.preprocessor.events) and events.is_closed.any():
            panel = replace(panel, values=np.where(events.find_closed(panel), np.nan, panel.values))
        if self.multipliers is None:
            return panel
        covariates = panel.covariates.copy()
        covariates[:, : self.model.preprocessor.n_known] = np.nan
        values = divide_by_multipliers(panel.values, self.multipliers)
        return replace(panel, values=values, covariates=covariates)


@dataclass(frozen=True, eq=False)
class PeerProfiles:
    """The P profiles from which the series of `source` borrow while they are new."""

    source: PeerSource
    model: ForecastModel  # adapted to the profiles
    data: PreprocessedPanel  # of the profiles
    groups: Array  # (S,): the profile of each series, or -1
    prior: LevelPrior
    half_life: float  # of the weights of the steps in a level
    is_closed: Array | None  # (N,): the steps of `source` at which a series' peers are closed

    @classmethod
    def fit(cls, sources: list[PeerSource], windows: Windows) -> Self | None:
        """Build the profiles for `windows` of the first source. Return None if none needs one."""
        source = sources[0]
        model = source.model
        if not len(windows := select_new_windows(source.history, model, windows)):
            return None
        panel = Panel.from_parts([each.adjusted_panel for each in sources])
        lengths = np.concatenate([each.train_lengths for each in sources])
        train_panel = panel.resize_series(lengths)
        counts = train_panel.sum_by_series(~np.isnan(train_panel.values))
        levels = compute_series_means(train_panel, train_panel.values)
        is_peer = (counts >= _count_peer_steps(model)) & (levels > 0)
        is_peer &= (
            train_panel.sum_by_series(train_panel.values < 0) <= _MAX_NEGATIVE_FRACTION * counts
        )
        if not is_peer.any():
            return None
        weights = np.sqrt(levels * is_peer)
        labels = list_labels([each.history for each in sources])
        selection = PeerSelection.fit(
            labels, _divide_series(train_panel, levels), weights, model.horizon
        )
        needed = pd.Index(np.unique(selection.groups[windows.series]))
        peers = np.flatnonzero(is_peer)
        # The peers of the groups that are not needed are summed into a last, unused profile.
        parents = np.array([needed.get_indexer(each[peers]) for each in selection.memberships])
        parents %= len(needed) + 1
        profiles = _average_panel(
            _divide_series(panel, levels).take_series(peers), parents, weights[peers], len(needed)
        )
        train_stop = (train_panel.first_ticks + train_panel.lengths)[peers].max()
        stop = windows.get_ticks(panel).max() + model.horizon
        profiles = profiles.resize_series(np.maximum(stop - profiles.first_ticks, profiles.lengths))
        model = model.adapt_to_panel(profiles.resize_series(train_stop - profiles.first_ticks))
        noise = compute_naive_errors(train_panel, model.preprocessor.season, 2) / 2
        is_count = not np.nansum(source.panel.resize_series(source.train_lengths).values % 1)
        prior = LevelPrior.fit(parents, levels[peers], noise[peers], is_count=is_count)
        groups = needed.get_indexer(selection.groups[: len(source.panel)])
        data = model.preprocessor.transform(profiles)
        is_closed = _inherit_closures(sources, labels, is_peer)
        return cls(source, model, data, groups, prior, selection.half_life, is_closed)

    def blend_forecasts(self, windows: Windows, forecasts: Array, offsets: Array | None) -> Array:
        """Move the `forecasts` (n, H) of new series towards their profiles', in place.

        A series that is too short to show its noise also gets its `offsets` from its peers.

        Returns:
            The standard deviation (n, 1) of each new series' level, relative to it, or else 0.
        """
        deviations = np.zeros((len(windows), 1))
        weights = self.compute_weights(windows)
        if not len(rows := np.flatnonzero(weights)):
            return deviations
        weights = weights[rows]
        profile_windows = self._locate_profiles(windows[rows])
        levels, level_variances = self._estimate_levels(windows[rows], profile_windows)
        borrowed = levels[:, None] * self._forecast_profiles(profile_windows).clip(0)
        if (multipliers := self.source.multipliers) is not None:
            borrowed *= windows[rows].get_targets(self.source.panel, multipliers, borrowed.shape[1])
        forecasts[rows] += np.nan_to_num(weights[:, None] * (borrowed - forecasts[rows]))
        if self.is_closed is not None:
            steps = windows[rows].get_targets(self.source.panel, self.is_closed, borrowed.shape[1])
            borrowed *= steps == 0
            forecasts[rows] *= steps == 0
        if offsets is not None:
            is_short = (weights == 1) & ~np.isnan(levels)
            offsets[rows[is_short]] = self.prior.compute_offsets(
                profile_windows.series[is_short], borrowed[is_short], level_variances[is_short]
            )
        is_young = windows.origins[rows] < _count_peer_steps(self.model)
        deviations[rows, 0] = np.sqrt(np.nan_to_num(level_variances)) * is_young
        return deviations

    def compute_weights(self, windows: Windows) -> Array:
        """Return the weight (n,) of the profile, which is 1 for a season and then falls."""
        origins = windows.origins
        profile_origins = self._locate_profiles(windows).origins
        n_steps = _count_peer_steps(self.model)
        year = self.source.history.axis.steps_per_year or 0
        weights = np.interp(origins, [n_steps / _MIN_PEER_SEASONS, n_steps], [1, 0])
        lacks_year = (origins < year) & (profile_origins > year)
        weights = np.maximum(weights, _YEARLY_PROFILE_WEIGHT * lacks_year)
        return np.asarray(
            weights * (profile_origins >= n_steps) * (self.groups[windows.series] >= 0)
        )

    def _locate_profiles(self, windows: Windows) -> Windows:
        """Return the profiles' windows that start at the same times."""
        groups = self.groups[windows.series]
        ticks = windows.get_ticks(self.source.panel)
        return Windows(groups, ticks - self.data.panel.first_ticks[groups])

    def _forecast_profiles(self, windows: Windows) -> Array:
        keys, indices = np.unique([windows.series, windows.origins], axis=1, return_inverse=True)
        distinct = Windows(*keys)
        standardised = self.model.forecast_standardised(self.data, distinct)
        return np.asarray(self.data.inverse_transform(distinct, standardised)[indices])

    def _estimate_levels(self, windows: Windows, profile_windows: Windows) -> tuple[Array, Array]:
        """Return each ratio to the profile, or NaN, and its variance relative to its square."""
        ages = np.arange(min(int(_LEVEL_HALF_LIVES * self.half_life), windows.origins.max()))
        pairs = ((windows, self.source.adjusted_panel), (profile_windows, self.data.panel))
        values, profile = (
            panel.values.take(each.get_value_indices(panel)[:, None] - 1 - ages, mode="clip")
            for each, panel in pairs
        )
        is_paired = ages < np.minimum(windows.origins, profile_windows.origins)[:, None]
        is_paired &= ~np.isnan(values + profile)
        decays = 0.5 ** (ages / self.half_life) * is_paired
        totals, exposures = (
            (decays * np.nan_to_num(each)).sum(axis=1) for each in (values, profile)
        )
        levels = self.prior.estimate_levels(profile_windows.series, totals, exposures)
        levels[totals < 0] = np.nan
        decays /= decays.sum(axis=1, keepdims=True) + 1e-300
        means = levels[:, None] * (decays * np.nan_to_num(profile)).sum(axis=1, keepdims=True)
        noise = self.prior.compute_relative_noise(profile_windows.series, means)[:, 0]
        return levels, noise * np.square(decays).sum(axis=1)


def select_new_windows(history: History, model: ForecastModel, windows: Windows) -> Windows:
    """Return the windows that may borrow a profile. That needs a static column or several keys."""
    has_attributes = len(history.attributes) > 1
    n_steps = max(_count_peer_steps(model), history.axis.steps_per_year or 0)
    return windows[(windows.origins < n_steps) & has_attributes]


def _count_peer_steps(model: ForecastModel) -> int:
    """Return the observations from which a series can be a peer."""
    season = model.preprocessor.cleaning_season or model.preprocessor.season
    return max(_MIN_PEER_SEASONS * season, _MIN_PEER_STEPS)


def _inherit_closures(sources: list[PeerSource], labels: Array, is_peer: Array) -> Array | None:
    """Return the closed steps (N,) of the first source, by the grouping that agrees most."""
    all_events = [events for each in sources if (events := each.model.preprocessor.events)]
    if not any(events.is_closed.any() for events in all_events):
        return None
    is_closed = np.vstack([events.is_closed for events in all_events])
    votes = pd.DataFrame(np.where(is_peer[:, None], is_closed - 0.5, np.nan))
    means = [votes.groupby(np.where(each < 0, np.nan, each)).transform("mean") for each in labels]
    margins = np.nan_to_num(means)[:, : len(sources[0].panel)]
    inherited = margins.max(axis=0) > -margins.min(axis=0)
    return replace(all_events[0], is_closed=inherited).find_closed(sources[0].panel)


def _divide_series(panel: Panel, levels: Array) -> Panel:
    divisors = np.repeat(np.where(levels > 0, levels, 1), panel.lengths)
    return replace(panel, values=panel.values / divisors)


def _average_panel(panel: Panel, parents: Array, weights: Array, n_groups: int) -> Panel:
    """Return the weighted means of the observed values and covariates of the first groups."""
    stacked = replace(panel, covariates=np.column_stack([panel.values, panel.covariates]))
    names = np.arange(n_groups + 1)
    means = sum_panel(stacked, parents, weights, names, 1).take_series(names[:-1])
    return replace(means, values=means.covariates[:, 0].copy(), covariates=means.covariates[:, 1:])
