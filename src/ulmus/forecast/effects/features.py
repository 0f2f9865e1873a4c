"""The features of a time point that are known in advance, grouped into terms.

Feature arrays have the shape (features, points), so that each feature is contiguous. A term
computes its lookup table on first use, so a dropped term costs nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Literal

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast import defaults
from ulmus.forecast.scaling import Scaling, impute_missing, is_binary
from ulmus.forecast.seasonality import compute_fourier_terms
from ulmus.timeseries import History, TimeAxis
from ulmus.timeseries.panel import Panel, Windows, concat_ranges

CALENDAR = "(calendar)"

# These, and the terms with their order, are part of the model-file format.
_HINGE_KNOTS = np.array([-1.0, 0.0, 1.0, 2.0])
_MAX_Z_SCORE = 8.0  # bounds the effect of an outlier in a covariate
_MAX_UNREPEATED_EXCESS = 6.0  # naive MAEs; bounds an earlier year's excess that no other year has
_LOW_HARMONICS = range(1, 4)
_HIGH_HARMONICS = range(4, 11)
_LAGGED_YEARS = np.arange(1, 4)
_ADJACENT_WEEKS = (-3, -2, 2, 3)

_POINTS_PER_BLOCK = 2**13  # so that the temporary arrays stay in the CPU cache

type _FeatureMap = Callable[[TimePoints], Array]  # n time points -> (width, n)


@dataclass(frozen=True)
class EffectSource:
    """What an effect is attributed to. The kind "calendar" is the time of the year or month."""

    kind: Literal["calendar", "holiday", "event", "covariate"]
    name: str


@dataclass(frozen=True, eq=False)
class TimePoints:
    """n points of a panel, in the two coordinates that features are looked up by."""

    indices: Array  # (n,): in `panel.values`
    ticks: Array  # (n,)

    @classmethod
    def from_windows(cls, panel: Panel, windows: Windows) -> TimePoints:
        return cls(windows.get_value_indices(panel), windows.get_ticks(panel))

    def shift_back(self, n_steps: int) -> TimePoints:
        return TimePoints(self.indices - n_steps, self.ticks - n_steps)


@dataclass(frozen=True, eq=False)
class Term:
    """A group of features that share one alpha, and so are kept or dropped together."""

    source: str  # the covariate's name, or CALENDAR
    compute_features: _FeatureMap
    is_default: bool = False  # whether it is kept unless cross-validation rejects it
    linear_term: Term | None = None  # for a nonlinear term of a covariate, its linear term

    @cached_property
    def width(self) -> int:
        no_points = np.empty(0, np.int64)
        return len(self.compute_features(TimePoints(no_points, no_points)))


@dataclass(frozen=True)
class ExogenousFeatures:
    """The configuration from which the terms of any panel are built."""

    axis: TimeAxis
    known_names: tuple[str, ...]  # of the panel's leading covariates
    is_binary: tuple[bool, ...]  # for each of them
    holidays: str | None  # only in format 1, whose holidays share one effect
    horizon: int
    use_yearly_terms: bool
    limit_outliers: bool = False  # whether outliers of the target are limited; not in format 1
    has_multipliers: bool = False  # whether `Multipliers` replace the covariates' main terms

    @classmethod
    def from_history(cls, history: History, panel: Panel, horizon: int) -> ExogenousFeatures:
        """Configure the features for `panel`, the training part of `history`."""
        names = tuple(map(str, history.known_sources))
        binary = tuple(is_binary(column) for column in panel.covariates.T[: len(names)])
        year = history.axis.steps_per_year or 0
        is_long = np.median(panel.lengths) > defaults.MIN_YEARS * year
        use_yearly_terms = bool(year > defaults.MIN_STEPS_PER_YEAR and is_long)
        return cls(
            history.axis, names, binary, None, horizon, use_yearly_terms, limit_outliers=True
        )

    def build_terms(self, panel: Panel, scaling: Scaling) -> list[Term]:
        time_of_day = None
        if self._steps_per_day:
            encode = partial(_encode_phase, self._steps_per_day, _LOW_HARMONICS)
            time_of_day = _tabulate_by_tick(panel, encode)
        terms = list(self._iter_covariate_terms(panel, scaling, time_of_day))
        if self.holidays:
            terms += self._iter_holiday_terms(panel, self.holidays, time_of_day)
        if self.use_yearly_terms:
            terms += self._iter_yearly_terms(panel, scaling)
        return terms

    @property
    def _steps_per_day(self) -> int:
        """The season that is closest to a day, or 0 where a day has three steps or fewer."""
        day = (self.axis.steps_per_year or 0) / 365.25
        return min(self.axis.seasons, key=lambda s: abs(s - day), default=0) if day > 3 else 0

    @property
    def _steps_per_week(self) -> int:
        return max(self.axis.seasons, default=1)

    def _iter_covariate_terms(
        self, panel: Panel, scaling: Scaling, time_of_day: _FeatureMap | None
    ) -> Iterator[Term]:
        def standardise_covariate(j: int) -> Array:
            column = scaling.standardise_covariate(panel, j).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
            # A missing indicator is 0; any other missing value repeats the previous one.
            if self.is_binary[j]:
                return np.where(np.isnan(column), 0, column)[None]
            return impute_missing(panel, column, 1)[None]

        for j, (name, binary) in enumerate(zip(self.known_names, self.is_binary, strict=True)):
            get_values = _tabulate_by_index(partial(standardise_covariate, j))
            linear = Term(name, get_values, is_default=True)
            if not self.has_multipliers:
                yield linear
            if not (binary or self.has_multipliers):
                yield Term(name, partial(_compute_hinges, get_values), linear_term=linear)
            if time_of_day:
                crossed = partial(_cross_with_time, get_values, time_of_day, hinge=not binary)
                yield Term(name, crossed, linear_term=linear)

    def _iter_holiday_terms(
        self, panel: Panel, region: str, time_of_day: _FeatureMap | None
    ) -> Iterator[Term]:
        day = max(self._steps_per_day, 1)
        stop = (panel.first_ticks + panel.lengths).max() + day
        ticks = np.arange(panel.first_ticks.min() - day, stop)
        fractions = self.axis.compute_holiday_fractions(ticks, region)

        def get_fractions(points: TimePoints, shifts: tuple[int, ...] = (0,)) -> Array:
            return np.asarray(fractions[np.add.outer(shifts, points.ticks - ticks[0])])

        yield Term(CALENDAR, get_fractions, is_default=True)
        yield Term(CALENDAR, partial(get_fractions, shifts=(-day, day)))
        if time_of_day:
            yield Term(CALENDAR, partial(_cross_with_time, get_fractions, time_of_day, hinge=False))

    def _iter_yearly_terms(self, panel: Panel, scaling: Scaling) -> Iterator[Term]:
        year = self.axis.steps_per_year or 0.0
        for harmonics in (_LOW_HARMONICS, _HIGH_HARMONICS):
            yield Term(CALENDAR, _tabulate_by_tick(panel, partial(_encode_phase, year, harmonics)))
        yield Term(CALENDAR, _tabulate_by_tick(panel, self._encode_day_of_month))
        # With a longer horizon, last year's adjacent weeks are not yet observed.
        if self.horizon <= year - 4 * self._steps_per_week:
            anomalies = _tabulate_by_index(partial(self._compute_anomalies, panel, scaling))
            yield Term(CALENDAR, anomalies, is_default=True)

    def _encode_day_of_month(self, ticks: Array) -> Array:
        times = self.axis.to_local_times(ticks)
        days = (times - times.astype("datetime64[M]")) // np.timedelta64(1, "D")
        return np.asarray(_encode_phase(31, _LOW_HARMONICS, np.arange(31)).take(days, axis=1))

    def _compute_anomalies(self, panel: Panel, scaling: Scaling) -> Array:
        """Return (4, N): earlier years' excess over adjacent weeks, by weekday and by date."""
        year = self.axis.steps_per_year or 0.0
        week = self._steps_per_week
        units = np.array([[week], [max(self._steps_per_day, 1)]])
        lags = (np.round(_LAGGED_YEARS * year / units) * units).astype(int)  # (2, years)
        excess = _compute_excess(scaling.standardise_values(panel), week)
        origins = concat_ranges(np.zeros_like(panel.lengths), panel.lengths)
        limits = np.repeat(_MAX_UNREPEATED_EXCESS * scaling.naive_mae, panel.lengths)
        # Padding at the front turns each lag into a slice.
        padding = min(lags.max(), len(excess))
        starts = padding - np.minimum(lags, padding)
        is_finite = np.append(np.zeros(padding, bool), ~np.isnan(excess))
        excess = np.append(np.zeros(padding), np.where(is_finite[padding:], excess, 0))
        min_origins = lags[..., None] + max(_ADJACENT_WEEKS) * week
        anomalies = np.empty((len(units), 2, len(origins)))
        for first in range(0, len(origins), _POINTS_PER_BLOCK):
            rows = slice(first, first + _POINTS_PER_BLOCK)
            length = len(origins[rows])
            is_observed = _stack_slices(is_finite, starts + first, length)
            is_observed &= origins[rows] >= min_origins
            lagged = _stack_slices(excess, starts + first, length)
            lagged *= is_observed
            if self.limit_outliers:
                _clip_unrepeated_excess(lagged, limits[rows])
            n_observed = is_observed.sum(axis=1, dtype=np.uint8)
            anomalies[:, 0, rows] = lagged.sum(axis=1) / (n_observed + 0.5)
            # The part common to the last two years: holidays recur, and weather seldom does.
            anomalies[:, 1, rows] = _compute_median_of_three(lagged[:, 0], lagged[:, 1], 0.0)
        return anomalies.reshape(2 * len(units), -1)


def _tabulate_by_index(compute_table: Callable[[], Array]) -> _FeatureMap:
    """Return a lookup in the table (width, N) of a panel, which is computed on first use."""
    get_table = cache(compute_table)
    return lambda points: get_table().take(points.indices, axis=1)


def _tabulate_by_tick(panel: Panel, encode_ticks: Callable[[Array], Array]) -> _FeatureMap:
    """Return a map that encodes each tick once, unless there are more ticks than points."""
    first = panel.first_ticks.min()
    stop = (panel.first_ticks + panel.lengths).max()
    if stop - first > len(panel.values):
        return lambda points: encode_ticks(points.ticks)
    get_table = cache(lambda: encode_ticks(np.arange(first, stop)))
    return lambda points: get_table().take(points.ticks - first, axis=1)


def _encode_phase(period: float, harmonics: range, times: Array) -> Array:
    return np.ascontiguousarray(compute_fourier_terms(times, period, harmonics).T)


def _compute_hinges(feature: _FeatureMap, points: TimePoints) -> Array:
    return np.asarray(np.maximum(feature(points) - _HINGE_KNOTS[:, None], 0))


def _cross_with_time(
    feature: _FeatureMap, time_of_day: _FeatureMap, points: TimePoints, *, hinge: bool
) -> Array:
    """Multiply a feature, and with `hinge` its positive part, by time-of-day Fourier terms."""
    x = feature(points)
    if hinge:
        x = np.vstack([x, np.maximum(x, 0)])
    daily = time_of_day(points)
    return np.asarray((x[:, None] * daily).reshape(len(x) * len(daily), len(points.ticks)))


def _compute_excess(values: Array, week: int) -> Array:
    """Return each value minus its mean in the adjacent weeks, regardless of series boundaries."""
    margin = max(_ADJACENT_WEEKS) * week
    padded = np.pad(values, margin, constant_values=np.nan)
    total = np.zeros(len(values))
    for k in _ADJACENT_WEEKS:
        total += padded[margin + k * week :][: len(values)]
    total /= len(_ADJACENT_WEEKS)
    return np.asarray(np.subtract(values, total, out=total))


def _stack_slices(values: Array, starts: Array, length: int) -> Array:
    return np.asarray(np.lib.stride_tricks.sliding_window_view(values, length)[starts])


def _clip_unrepeated_excess(excess: Array, limits: Array) -> None:
    """Clip `excess` (2, 3 years, n) in place to `limits` (n,), or to twice its median if larger."""
    repeated = 2 * _compute_median_of_three(excess[:, 0], excess[:, 1], excess[:, 2])[:, None]
    np.maximum(excess, np.minimum(repeated, -limits), out=excess)
    np.minimum(excess, np.maximum(repeated, limits), out=excess)


def _compute_median_of_three(a: Array, b: Array, c: Array | float) -> Array:
    return np.asarray(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))
