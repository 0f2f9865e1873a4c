"""Per-series standardisation, and the standardised panel that the ensemble members read."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.defaults import MIN_POOLED_POINTS
from ulmus.timeseries.panel import Panel, Windows, concat_ranges

_MIN_NAIVE_MAE = 0.01  # an exactly periodic series would otherwise scale its windows by 0
_MIN_RUNNING_MAE_RATIO = 0.25  # to `Scaling.naive_mae`; part of the model-file format
MIN_MULTIPLIER = 0.1  # a value with less says little about its series; also part of that format


@dataclass(frozen=True, eq=False)
class Scaling:
    """The statistics of each series' training part."""

    centre: Array  # (S,): the mean
    scale: Array  # (S,): the standard deviation, or 1 for a constant series
    naive_mae: Array  # (S,): the seasonal naive forecast's MAE, divided by `scale`
    is_pooled: Array  # (S,): whether the series varies and is long enough to train pooled models
    covariate_centre: Array  # (S, covariates)
    covariate_scale: Array  # (S, covariates)

    @classmethod
    def fit(cls, panel: Panel, season: int) -> Scaling:
        centre, scale, n_observed = _compute_statistics(panel, panel.values)
        is_varying = scale > 0
        scale[~is_varying] = 1
        naive_mae = compute_naive_errors(panel, season, power=1) / scale
        naive_mae = np.maximum(np.nan_to_num(naive_mae), _MIN_NAIVE_MAE) * is_varying
        centres = np.zeros((len(panel), panel.covariates.shape[1]))
        scales = np.ones_like(centres)
        for j, column in enumerate(panel.covariates.T):
            if not is_binary(column):  # an indicator means the same in every series
                centres[:, j], std, _ = _compute_statistics(panel, column)
                scales[:, j] = np.where(std > 0, std, np.abs(centres[:, j]) + 1)
        is_pooled = is_varying & (n_observed >= MIN_POOLED_POINTS)
        return cls(centre, scale, naive_mae, is_pooled, centres, scales)

    def standardise_values(self, panel: Panel) -> Array:
        values: Array = panel.values - np.repeat(self.centre, panel.lengths)
        values /= np.repeat(self.scale, panel.lengths)
        return values

    def standardise_covariate(self, panel: Panel, j: int) -> Array:
        values = panel.covariates[:, j] - np.repeat(self.covariate_centre[:, j], panel.lengths)
        return np.asarray(values / np.repeat(self.covariate_scale[:, j], panel.lengths))

    def replace_unpooled(self, other: Scaling) -> Scaling:
        """Return these statistics for the pooled series, and those of `other` for the rest."""
        pooled = np.flatnonzero(self.is_pooled)
        merged = {item.name: getattr(other, item.name).copy() for item in fields(self)}
        for name, values in merged.items():
            values[pooled] = getattr(self, name)[pooled]
        return Scaling(**merged)


@dataclass(frozen=True, eq=False)
class PreprocessedPanel:
    """A standardised panel. Derived values are causal, so one instance serves all origins."""

    panel: Panel
    scaling: Scaling
    season: int
    targets: Array  # (N,), NaN where missing: the values that are trained on and scored
    n_known: int  # the number of leading covariates that are known in advance
    train_lengths: Array  # (S,): the number of steps of each series that may be trained on
    effects: Array | None = None  # (N,): exogenous effects, already subtracted from `targets`
    # (N,): a forecast f made after step t becomes level_shifts[t] + level_factors[t] * f.
    level_shifts: Array | None = None
    level_factors: Array | None = None
    imputed: Array | None = None  # (N,): `targets` with the values that cleaning has imputed
    multipliers: Array | None = None  # (N,): the original values are already divided by these
    event_spreads: Array | None = None  # (N,): the uncertainty of events, in the original units
    has_scaled_known: bool = False  # whether the known covariates are among those multipliers
    _cycles: dict[tuple[int, float], Array] = field(default_factory=dict, repr=False)

    @cached_property
    def values(self) -> Array:
        """The targets, with missing values imputed."""
        values = self.targets if self.imputed is None else self.imputed
        return impute_missing(self.panel, values, self.season)

    @property
    def has_missing(self) -> bool:
        return self.values is not self.targets

    @cached_property
    def divided_values(self) -> Array:
        """The original values over `multipliers`."""
        return divide_by_multipliers(self.panel.values, self.multipliers)

    def drop_effects(self) -> PreprocessedPanel:
        """Return a copy whose `inverse_transform` restores no effect."""
        return replace(self, effects=None, multipliers=None)

    @cached_property
    def past_covariates(self) -> list[Array]:
        indices = range(self.n_known, self.panel.covariates.shape[1])
        columns = (self.scaling.standardise_covariate(self.panel, j) for j in indices)
        return [impute_missing(self.panel, column, self.season) for column in columns]

    @cached_property
    def resolutions(self) -> Array:
        """(S,): the least positive training value of each series that has zeros, else 0."""
        panel = self.panel.resize_series(np.minimum(self.train_lengths, self.panel.lengths))
        least = np.zeros(len(panel))
        has_points = panel.lengths > 0
        positive = np.where(panel.values > 0, panel.values, np.inf)
        least[has_points] = np.minimum.reduceat(positive, panel.starts[has_points])
        return np.where((panel.sum_by_series(panel.values == 0) > 0) & (least < np.inf), least, 0)

    @cached_property
    def is_count(self) -> Array:
        """(S,): whether the training values of each series are integers."""
        panel = self.panel.resize_series(np.minimum(self.train_lengths, self.panel.lengths))
        return np.asarray(panel.sum_by_series(np.floor(panel.values) < panel.values) == 0)

    @cached_property
    def cumulative_sums(self) -> Array:
        return self._accumulate_by_series(self.values)

    def get_lags(self, windows: Windows, n_steps: int, values: Array | None = None) -> Array:
        values = self.values if values is None else values
        return windows.get_lags(self.panel, values, n_steps, self.season)

    def get_targets(self, windows: Windows, n_steps: int) -> Array:
        return windows.get_targets(self.panel, self.targets, n_steps)

    def get_naive_mae(self, windows: Windows) -> Array:
        """Return the seasonal naive MAE (n, 1) up to each origin, so that no future value leaks."""
        total = self._cumulative_changes[windows.get_value_indices(self.panel) - 1]
        minimum = _MIN_RUNNING_MAE_RATIO * self.scaling.naive_mae[windows.series]
        return np.asarray(np.maximum(total / np.maximum(windows.origins - 1, 1), minimum)[:, None])

    def get_std(self, windows: Windows) -> Array:
        """Return the standard deviation (n, 1) up to each origin."""
        last = windows.get_value_indices(self.panel) - 1
        mean = self.cumulative_sums[last] / windows.origins
        variance = self._cumulative_squares[last] / windows.origins - np.square(mean)
        return np.asarray(np.sqrt(np.maximum(variance, 0))[:, None])

    def count_training_horizons(self, horizon: int) -> float:
        """Return the number of non-overlapping horizons in the pooled series' training parts."""
        return float(self.train_lengths[self.scaling.is_pooled].sum() / horizon)

    def count_trailing_missing(self, windows: Windows, values: Array | None = None) -> Array:
        """Return the number (n,) of NaN directly before each origin, by default in `targets`."""
        values = self.targets if values is None else values
        last = windows.get_value_indices(self.panel) - 1
        if not np.isnan(values[last]).any():
            return np.zeros(len(windows), int)
        observed = self._observed_targets if values is self.targets else _find_observed(values)
        return np.asarray(last - observed[np.searchsorted(observed, last, "right") - 1])

    def get_cycle(self, period: int, memory: float) -> Array:
        """Return the running estimate (N,) of a cycle, which is cached."""
        from ulmus.forecast._jit import compute_running_cycle

        if (period, memory) not in self._cycles:
            cycle = compute_running_cycle(self.values, self.panel.offsets, period, float(memory))
            self._cycles[period, memory] = cycle
        return self._cycles[period, memory]

    def inverse_transform(
        self, windows: Windows, forecasts: Array, level_windows: Windows | None = None
    ) -> Array:
        """Convert forecasts (n, H) to the original units, at the level of any `level_windows`."""
        level_windows = windows if level_windows is None else level_windows
        if self.level_factors is not None:
            forecasts = forecasts * self.get_level_factor(level_windows)[:, None]
        if self.effects is not None:
            horizon = forecasts.shape[1]
            forecasts = forecasts + windows.get_targets(self.panel, self.effects, horizon)
        restored = forecasts + self._get_level_shift(level_windows)[:, None]
        restored *= self.scaling.scale[windows.series, None]
        restored += self.scaling.centre[windows.series, None]
        if self.multipliers is not None:
            restored *= windows.get_targets(self.panel, self.multipliers, forecasts.shape[1])
        return np.asarray(np.maximum(restored, self.get_lower_bound(windows), out=restored))

    def get_lower_bound(self, windows: Windows) -> Array:
        """Return (n, 1): 0 where the series is non-negative up to the origin, else -inf."""
        is_signed = windows.get_value_indices(self.panel) > self._first_negative[windows.series]
        return np.where(is_signed, -np.inf, 0.0)[:, None]

    def get_zero_level(self, windows: Windows) -> Array:
        """Return (n,): the standardised value of an original 0, or NaN if 0 is no lower bound."""
        zero = -self.scaling.centre[windows.series] / self.scaling.scale[windows.series]
        is_bounded = self.get_lower_bound(windows)[:, 0] == 0
        if self.level_factors is None:
            zero = zero - self._get_level_shift(windows)
        return np.where(is_bounded, zero, np.nan)

    def get_output_scale(self, windows: Windows) -> Array:
        """Return (n,): the size in the original units of a standardised difference of 1."""
        return np.asarray(self.scaling.scale[windows.series] * self.get_level_factor(windows))

    def get_level_factor(self, windows: Windows) -> Array:
        """Return (n,): the factor by which a proportional level shift scales each forecast."""
        if self.level_factors is None:
            return np.ones(len(windows))
        return np.asarray(self.level_factors[windows.get_value_indices(self.panel) - 1])

    def _get_level_shift(self, windows: Windows) -> Array:
        if self.level_shifts is None:
            return np.zeros(len(windows))
        return np.asarray(self.level_shifts[windows.get_value_indices(self.panel) - 1])

    @cached_property
    def _observed_targets(self) -> Array:
        return _find_observed(self.targets)

    @cached_property
    def _cumulative_changes(self) -> Array:
        """Sums of absolute seasonal differences, and of first differences in the first season."""
        panel = self.panel
        changes = np.abs(self.values - np.roll(self.values, self.season))
        early = concat_ranges(panel.starts, np.minimum(panel.lengths, self.season))
        changes[early] = np.abs(self.values[early] - self.values[early - 1])
        changes[panel.starts[panel.lengths > 0]] = 0
        return self._accumulate_by_series(changes)

    @cached_property
    def _cumulative_squares(self) -> Array:
        return self._accumulate_by_series(np.square(self.values))

    @cached_property
    def _first_negative(self) -> Array:
        """The position of the first negative value at or after each series' start."""
        negative = np.append(np.flatnonzero(self.panel.values < 0), len(self.targets))
        return np.asarray(negative[np.searchsorted(negative, self.panel.starts)])

    def _accumulate_by_series(self, values: Array) -> Array:
        from ulmus.forecast._jit import compute_cumulative_sums

        return compute_cumulative_sums(values, self.panel.offsets)


def divide_by_multipliers(values: Array, multipliers: Array | None) -> Array:
    """Return the ratios, with NaN where a multiplier is near 0, as on a day of closure."""
    if multipliers is None:
        return values
    ratios = np.full(len(values), np.nan)
    np.divide(values, multipliers, out=ratios, where=multipliers >= MIN_MULTIPLIER)
    return ratios


def is_binary(column: Array) -> bool:
    return not ((column != 0) & (column != 1) & ~np.isnan(column)).any()


def impute_missing(panel: Panel, values: Array, season: int) -> Array:
    """Impute NaN from earlier values. Without NaN, return `values` itself."""
    if not np.isnan(values).any():
        return values
    from ulmus.forecast import _jit

    return _jit.impute_missing(values, panel.offsets, season)


def compute_naive_errors(panel: Panel, season: int, power: int) -> Array:
    """Return each series' mean of |y[t] - y[t - season]| ** power; at lag 1 if it is too short."""
    changes = np.full(len(panel.values), np.nan)
    changes[season:] = np.abs(panel.values[season:] - panel.values[:-season]) ** power
    changes[concat_ranges(panel.starts, np.minimum(panel.lengths, season))] = np.nan
    counts = panel.sum_by_series(~np.isnan(changes))
    fallback = compute_naive_errors(panel, 1, power) if season > 1 and not counts.all() else np.nan
    means = panel.sum_by_series(np.nan_to_num(changes)) / np.maximum(counts, 1)
    return np.where(counts > 0, means, fallback)


def _find_observed(values: Array) -> Array:
    return np.append(-1, np.flatnonzero(~np.isnan(values)))


def _compute_statistics(panel: Panel, values: Array) -> tuple[Array, Array, Array]:
    """Return each series' mean, standard deviation (exactly 0 if it is constant) and count."""
    counts = panel.sum_by_series(~np.isnan(values))
    minimum = np.zeros(len(panel))
    has_points = panel.lengths > 0
    minimum[has_points] = np.nan_to_num(np.fmin.reduceat(values, panel.starts[has_points]))
    excess = values - np.repeat(minimum, panel.lengths)
    mean = panel.sum_by_series(np.nan_to_num(excess)) / np.maximum(counts, 1)
    excess -= np.repeat(mean, panel.lengths)
    excess /= np.repeat(np.where(mean > 0, mean, 1), panel.lengths)  # so that no square overflows
    squares = panel.sum_by_series(np.square(np.nan_to_num(excess, copy=False), out=excess))
    return minimum + mean, mean * np.sqrt(squares / np.maximum(counts, 1)), counts
