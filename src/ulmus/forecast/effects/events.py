"""The fitted effects of named holidays and of the user's events."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ulmus.blocks import Array, map_parallel
from ulmus.forecast import defaults
from ulmus.forecast.effects.closures import ClosureEvidence
from ulmus.forecast.effects.event_baselines import BaselinePoints, Neighbours
from ulmus.forecast.effects.event_design import (
    DATE_GROUPS,
    Column,
    EventCalendar,
    EventDesign,
    TickRows,
)
from ulmus.forecast.effects.event_regression import (
    EventRegression,
    compute_tick_means,
    predict_effects,
)
from ulmus.forecast.effects.features import EffectSource
from ulmus.forecast.effects.sampling import is_non_negative, sample_series, select_lag, split_series
from ulmus.timeseries.panel import Panel, Windows, concat_ranges
from ulmus.timeseries.time_axis import DAY


@dataclass(frozen=True, eq=False)
class EventEffects:
    """The coefficients of q features for S series.

    An effect is a fraction of the baseline or, if it is additive, of `levels`. A series that is
    *closed* for a name is 0 on the dates of that name.
    """

    calendar: EventCalendar
    is_multiplicative: bool = True
    columns: tuple[Column, ...] = ()
    shared_coef: Array = field(default_factory=lambda: np.empty(0))  # (q,)
    series_variances: Array = field(default_factory=lambda: np.empty(0))  # (q,): of `series_coef`
    inflation: float = 1.0  # of each variance, for serial correlation
    spread: float = 0.0  # the standard deviation of an effect, relative to its size
    # (date columns,): the evidence above which zeros mean a closure.
    closure_thresholds: Array = field(default_factory=lambda: np.empty(0))
    series_coef: Array = field(default_factory=lambda: np.empty((0, 0)))  # (S, q)
    is_closed: Array = field(default_factory=lambda: np.empty((0, 0), bool))  # (S, date columns)
    levels: Array = field(default_factory=lambda: np.empty(0))  # (S,): mean absolute values

    @classmethod
    def fit(cls, calendar: EventCalendar, panel: Panel, explained: Array | None) -> EventEffects:
        """Fit to `panel`, given the additive effects (N,) of covariates in the original units."""
        data = _EventData(calendar, panel, explained)
        points = data.compute_baselines(sample_series(panel, defaults.MAX_EVENT_POINTS))
        is_ordinary = data.neighbours.is_ordinary
        columns = _select_columns(data.design, points.rows)
        blank = cls(calendar, columns=columns, inflation=data.estimate_inflation(points))
        dates = blank._build_date_matrix(data.design)
        closures = ClosureEvidence.from_points(points, dates, blank.inflation)
        blank = replace(blank, closure_thresholds=closures.estimate_thresholds())
        points = blank._drop_closures(data.design, points)[0]
        additive = replace(blank, is_multiplicative=False)
        fitted, loss = additive._fit_shared(data.design, points, is_ordinary)
        if is_non_negative(points.actual):
            other, other_loss = blank._fit_shared(data.design, points, is_ordinary)
            fitted = other if other_loss < loss + defaults.ADDITIVE_EVENT_MARGIN else fitted
        return fitted._fit_series(data)

    @property
    def unseen_names(self) -> list[str]:
        """The user's events that have no coefficient of their own."""
        seen = {name for group, name, _ in self.columns if group == "event"}
        names = self.calendar.table.names if self.calendar.table else ()
        return [name for name in dict.fromkeys(names) if name not in seen]

    def fit_series(self, panel: Panel, explained: Array | None) -> EventEffects:
        """Fit the parameters of each series of `panel`, independently of the other series."""
        return self._fit_series(_EventData(self.calendar, panel, explained))

    def predict(self, panel: Panel) -> tuple[Array, Array, Array]:
        """Return the indices (n,) of the affected values, their effects, and which are closed."""
        ticks = TickRows.from_panel(panel)
        design = self.calendar.build_design(ticks.ticks)
        is_used = (self.shared_coef != 0) | self.series_coef.any(axis=0)
        is_used[self._date_columns] |= self.is_closed.any(axis=0)
        matrix = design.build_matrix(self.columns)
        affected = np.flatnonzero(matrix @ is_used)
        first = np.searchsorted(affected, ticks.first_rows)
        counts = np.searchsorted(affected, ticks.first_rows + panel.lengths) - first

        def predict_block(block: Array) -> tuple[Array, Array, Array]:
            series = np.repeat(block, counts[block])
            rows = affected[concat_ranges(first[block], counts[block])]
            indices = panel.offsets[series] + rows - ticks.first_rows[series]
            return indices, *self.predict_rows(matrix, series, rows)

        parts = map_parallel(predict_block, split_series(panel, np.arange(len(panel))))
        indices, effects, is_closed = map(np.concatenate, zip(*parts, strict=True))
        return indices, effects, is_closed

    def find_closed(self, panel: Panel) -> Array:
        """Return the mask (N,) of the steps at which a series is closed."""
        indices, _, is_closed = self.predict(panel)
        mask = np.zeros(len(panel.values), bool)
        mask[indices] = is_closed
        return mask

    def attribute_effects(
        self, panel: Panel, points: Windows, forecasts: Array
    ) -> dict[EffectSource, Array]:
        """Return the effects (n,) at `points`, of each user's event and each holiday among them.

        `forecasts` (n,) are in the original units, and lack only the multipliers of events.
        """
        ticks, rows = np.unique(points.get_ticks(panel), return_inverse=True)
        design = self.calendar.build_design(ticks)
        names = self.calendar.table.names if self.calendar.table else ()
        sources = [EffectSource("event", name) for name in names]
        units = forecasts if self.is_multiplicative else self.levels[points.series]
        effects, closures = {}, {}
        for source in dict.fromkeys(sources + [source for source, _, _ in design.entries]):
            matrix = design.select_source(source).build_matrix(self.columns)
            relative, closures[source] = self.predict_rows(matrix, points.series, rows)
            effects[source] = relative * units
        # A closure takes whatever the other sources leave of the forecast.
        remainder = forecasts + self.is_multiplicative * sum(effects.values())
        for source, is_closed in closures.items():
            effects[source] -= remainder * is_closed
            remainder = remainder * ~is_closed
        return effects

    def predict_rows(self, matrix: Any, series: Array, rows: Array) -> tuple[Array, Array]:
        """Return the effects (n,) at these `rows` of a design `matrix`, and which are closed."""
        effects = (matrix @ self.shared_coef)[rows]
        effects += predict_effects(matrix, series, rows, self.series_coef)
        dates = matrix[:, self._date_columns]
        return effects, predict_effects(dates, series, rows, self.is_closed) > 0

    @cached_property
    def _date_columns(self) -> Array:
        return np.flatnonzero([group in DATE_GROUPS for group, _, _ in self.columns])

    def _fit_shared(
        self, design: EventDesign, points: BaselinePoints, is_ordinary: Array
    ) -> tuple[Self, float]:
        """Return a copy with the shared parameters, and its loss."""
        regression = self._build_regression(design, points)
        shared_coef = regression.fit_shared_coef(is_ordinary)
        regression = regression.select_event_points()
        series_coef, variances = regression.fit_series_coef(shared_coef)
        coef = shared_coef + series_coef
        spread = max(regression.estimate_spread(coef), defaults.MIN_EVENT_SPREAD)
        fitted = replace(self, shared_coef=shared_coef, series_variances=variances, spread=spread)
        return fitted, regression.compute_loss(coef)

    def _fit_series(self, data: _EventData) -> Self:
        def fit_block(series: Array) -> tuple[Array, Array, Array]:
            points, is_closed = self._drop_closures(data.design, data.compute_baselines(series))
            regression = self._build_regression(data.design, points).select_event_points()
            coef = regression.fit_series_coef(self.shared_coef, self.series_variances)[0]
            return coef, is_closed, points.levels

        parts = map_parallel(fit_block, split_series(data.panel, np.arange(len(data.panel))))
        coef, is_closed, levels = map(np.concatenate, zip(*parts, strict=True))
        return replace(self, series_coef=coef, is_closed=is_closed, levels=levels)

    def _build_regression(self, design: EventDesign, points: BaselinePoints) -> EventRegression:
        names = [group for group, _, _ in self.columns]
        indices = {name: i for i, name in enumerate(dict.fromkeys(names))}
        groups = np.array([indices[name] for name in names], int)
        matrix = design.build_matrix(self.columns)
        return EventRegression(points, matrix, groups, self.is_multiplicative, self.inflation)

    def _drop_closures(
        self, design: EventDesign, points: BaselinePoints
    ) -> tuple[BaselinePoints, Array]:
        """Return the points that are not closed, and `is_closed`."""
        dates = self._build_date_matrix(design)
        closures = ClosureEvidence.from_points(points, dates, self.inflation)
        is_closed = closures.find_closures(self.closure_thresholds)
        is_open = predict_effects(dates, points.series, points.rows, is_closed) == 0
        return points.filter_points(is_open), is_closed

    def _build_date_matrix(self, design: EventDesign) -> Any:
        return design.build_matrix([self.columns[j] for j in self._date_columns])


class _EventData:
    """A panel with its design, from which the baselines of any of its series are computed."""

    def __init__(self, calendar: EventCalendar, panel: Panel, explained: Array | None) -> None:
        self.calendar = calendar
        self.panel = panel
        self.explained = explained
        self.ticks = TickRows.from_panel(panel)
        self.design = calendar.build_design(self.ticks.ticks)
        is_ordinary = np.ones(self.design.n_ticks, bool)
        for _, (group, _, _), rows in self.design.entries:
            # Without the weeks around each holiday, too few would remain.
            is_ordinary[rows] &= calendar.is_coarse and group == "offset"
        lag = select_lag(calendar.axis, panel, 1)
        trend_steps = lag if calendar.is_monthly and lag > 1 else 0
        self.neighbours = Neighbours.from_ticks(self.ticks.ticks, is_ordinary, lag, trend_steps)

    def compute_baselines(self, series: Array) -> BaselinePoints:
        block = self.panel.take_series(series)
        explained = np.zeros(1)
        if self.explained is not None:
            explained = self.explained[concat_ranges(self.panel.starts[series], block.lengths)]
        first_rows = self.ticks.first_rows[series]
        return BaselinePoints.from_panel(block, first_rows, self.neighbours, explained)

    def estimate_inflation(self, points: BaselinePoints) -> float:
        """Return how many adjacent steps are worth one independent error, up to a day's."""
        is_ordinary = self.neighbours.is_ordinary
        means, _, precisions = compute_tick_means(points, np.ones(len(points.rows)), is_ordinary)
        errors = (means * np.sqrt(precisions)).clip(-3, 3)
        is_pair = is_ordinary[1:] & is_ordinary[:-1]
        sums, changes = (errors[1:] + errors[:-1])[is_pair], np.diff(errors)[is_pair]
        limit = max(DAY / self.calendar.axis.step_duration, defaults.MAX_DAILY_INFLATION)
        return float(np.clip(sums @ sums / (changes @ changes + 1e-9), 1, limit))


def _select_columns(design: EventDesign, rows: Array) -> tuple[Column, ...]:
    """Return the columns that are non-zero in `rows`, with the shared groups first."""
    is_observed = np.bincount(rows, minlength=design.n_ticks) > 0
    columns = dict.fromkeys(c for _, c, indices in design.entries if is_observed[indices].any())
    if sum(group == "event" for group, _, _ in columns) < 2:  # one event is no sample of events
        columns.pop(("all events", "", 0), None)
    return tuple(sorted(columns, key=lambda column: bool(column[1])))
