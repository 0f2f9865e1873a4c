"""The sparse indicator features of holidays and events, with one row for each tick.

The features are nested. A holiday's day has a column that all holidays share, one for its name,
and others for a weekend or a time of day. The columns of one *group* have a common prior variance,
so each level is shrunk towards the one above it. Saved models depend on these definitions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ulmus.blocks import Array
from ulmus.forecast.effects.event_table import EventTable, require_event_dates
from ulmus.forecast.effects.features import EffectSource
from ulmus.timeseries import TimeAxis
from ulmus.timeseries.panel import Panel, concat_ranges
from ulmus.timeseries.time_axis import DAY, MONDAY, convert_times, load_holidays

type Column = tuple[str, str, int]  # the group; the name, or "" if shared; an index within those

DATE_GROUPS = ("holiday", "event date")  # their columns are 1 on the dates of one name

_HOLIDAY_OFFSETS = (1, -1, 2, -2, 3, -3)  # days; a day belongs to the first holiday that claims it
_PARTS_PER_DAY = 12
_MAX_WEEKLY_STEP = 16 * DAY
_REFERENCE_YEARS = range(2000, 2030)  # in which a holiday is tested for changing its month
_SATURDAY = 5


class _Term(NamedTuple):
    """The part of one column that is due to one source."""

    source: EffectSource
    column: Column
    starts: Array  # in days since 1970
    duration: float = 1.0  # in days


@dataclass(frozen=True, eq=False)
class TickRows:
    """The distinct ticks of a panel, which index the rows of a design."""

    ticks: Array  # (T,), ascending
    first_rows: Array  # (S,): the row of each series' first step

    @classmethod
    def from_panel(cls, panel: Panel) -> Self:
        order = np.argsort(panel.first_ticks, kind="stable")
        starts = panel.first_ticks[order]
        stops = np.maximum.accumulate(starts + panel.lengths[order])
        starts = np.maximum(starts, np.append(starts[0], stops[:-1]))
        ticks = concat_ranges(starts, stops - starts)
        return cls(ticks, np.searchsorted(ticks, panel.first_ticks))


@dataclass(frozen=True, eq=False)
class EventDesign:
    """The non-zero features of T ticks. A step of several days counts the days that match."""

    n_ticks: int
    entries: list[tuple[EffectSource, Column, Array]]  # each with its rows

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys(column for _, column, _ in self.entries))

    @cached_property
    def date_rows(self) -> dict[EffectSource, Array]:
        """The rows of the dates of each source, without their windows."""
        pairs = ((s, rows) for s, column, rows in self.entries if column[0] in DATE_GROUPS)
        return {source: np.unique(rows) for source, rows in pairs}

    def select_source(self, source: EffectSource) -> EventDesign:
        return EventDesign(self.n_ticks, [entry for entry in self.entries if entry[0] == source])

    def build_matrix(self, columns: Sequence[Column]) -> Any:
        """Return the CSR matrix (T, len(columns)). Any other column is omitted."""
        indices = {column: j for j, column in enumerate(columns)}
        kept = [(rows, indices[column]) for _, column, rows in self.entries if column in indices]
        rows = np.concatenate([np.empty(0, int), *(rows for rows, _ in kept)])
        positions = np.repeat([j for _, j in kept], [len(rows) for rows, _ in kept]).astype(int)
        shape = (self.n_ticks, len(columns))
        return sparse.csr_array((np.ones(len(rows)), (rows, positions)), shape=shape)


@dataclass(frozen=True)
class EventCalendar:
    """The holidays and events from which the design of any ticks is built."""

    axis: TimeAxis
    holidays: str | None
    table: EventTable | None

    @property
    def is_coarse(self) -> bool:
        """Whether a step is longer than a day."""
        return self.axis.step_duration > DAY

    @property
    def is_monthly(self) -> bool:
        """Whether a step is about a month or longer."""
        return self.axis.step_duration > _MAX_WEEKLY_STEP

    def build_design(self, ticks: Array) -> EventDesign:
        """Return the design of the ascending `ticks`."""
        if self.holidays:
            self.axis.require_holiday_dates()
        if self.table:
            require_event_dates(self.axis)
        starts, ends = self.axis.compute_day_bounds(ticks)
        first_year, last_year = (
            convert_times(np.array([starts[0], ends[-1]], int), "D", "Y").tolist()
            if len(ticks)
            else (0, 0)
        )
        terms = _list_terms(self, range(1970 + first_year - 1, 1970 + last_year + 2))
        entries = []
        for term in terms:
            if self.is_coarse:  # the step that contains each day
                first = np.searchsorted(ends, term.starts + 0.5, "right")
                stop = np.searchsorted(starts, term.starts + 0.5, "right")
            else:  # the steps that start in each period, with a tolerance for rounding
                first = np.searchsorted(starts, term.starts - 1e-8)
                stop = np.searchsorted(starts, term.starts + term.duration - 1e-8)
            if len(rows := concat_ranges(first, stop - first)):
                entries.append((term.source, term.column, rows))
        return EventDesign(len(ticks), entries)

    def _iter_event_terms(self, table: EventTable) -> Iterator[_Term]:
        names = np.array(table.names, object)
        days, before, after = map(np.array, (table.days, table.days_before, table.days_after))
        distinct = dict.fromkeys(table.names)
        for name in distinct:
            source = EffectSource("event", name)
            is_named = names == name
            lengths = (before + 1 + after)[is_named]
            offsets = concat_ranges(-before[is_named], lengths)
            window = np.repeat(days[is_named], lengths) + offsets
            # Where windows overlap, a day belongs to the nearest date.
            order = np.argsort(np.abs(offsets), kind="stable")
            window, indices = np.unique(window[order], return_index=True)
            offsets = offsets[order][indices]
            yield _Term(source, ("all events", "", 0), window)
            yield _Term(source, ("event", name, 0), window)
            yield _Term(source, ("event date", name, 0), window[offsets == 0])
            yield from self._iter_day_parts(source, "event time", name, window)
            if not self.is_coarse:
                bins = _bin_offsets(offsets)
                for index in np.unique(bins[offsets != 0]).tolist():
                    yield _Term(source, ("event offset", name, index), window[bins == index])

    def _iter_holiday_terms(self, holidays: dict[tuple[str, bool], Array]) -> Iterator[_Term]:
        dates = {name: days for (name, is_observed), days in holidays.items() if not is_observed}
        if self.is_monthly:  # the season covers a holiday that is always in the same month
            for name in sorted(_find_moving_holidays(self.holidays or "") & set(dates)):
                yield _Term(EffectSource("holiday", name), ("holiday", name, 0), dates[name])
            return
        for (name, is_observed), days in holidays.items():
            source = EffectSource("holiday", name)
            if is_observed and self.is_coarse:
                continue
            yield _Term(source, ("all holidays", "", 0), days)
            yield _Term(source, ("observed" if is_observed else "holiday", name, 0), days)
            yield from self._iter_day_parts(source, "holiday time", "", days)
            if is_observed:
                yield _Term(source, ("all observed", "", 0), days)
            elif not self.is_coarse:
                weekdays = _get_weekdays(days)
                for weekday in (_SATURDAY, _SATURDAY + 1):
                    yield _Term(source, ("all weekends", "", weekday), days[weekdays == weekday])
                yield _Term(source, ("weekend", name, 0), days[weekdays >= _SATURDAY])
        yield from self._iter_adjacent_terms(dates)

    def _iter_adjacent_terms(self, dates: dict[str, Array]) -> Iterator[_Term]:
        """Yield the terms of the days, or for coarse data the weeks, around each holiday."""
        if self.is_coarse:
            for name, days in dates.items():
                for offset in (-7, 7):
                    column = ("offset", name, offset)
                    yield _Term(EffectSource("holiday", name), column, days + offset)
            return
        claimed = np.concatenate([np.empty(0, int), *dates.values()])
        for offset in _HOLIDAY_OFFSETS:
            for name, days in dates.items():
                source = EffectSource("holiday", name)
                adjacent = np.setdiff1d(days + offset, claimed)
                claimed = np.append(claimed, adjacent)
                weekdays = _get_weekdays(adjacent)
                yield _Term(source, ("all offsets", "", offset), adjacent)
                yield _Term(source, ("side", name, int(offset > 0)), adjacent)
                yield _Term(source, ("offset", name, offset), adjacent)
                yield _Term(source, ("adjacent weekend", name, 0), adjacent[weekdays >= _SATURDAY])
                if abs(offset) == 1:  # a working day between a holiday and a weekend
                    is_bridge = weekdays == (_SATURDAY - 1 if offset > 0 else 0)
                    yield _Term(source, ("all bridges", "", 0), adjacent[is_bridge])

    def _iter_day_parts(
        self, source: EffectSource, group: str, name: str, days: Array
    ) -> Iterator[_Term]:
        n_parts = min(DAY // self.axis.step_duration, _PARTS_PER_DAY)
        for part in range(n_parts if n_parts > 1 else 0):
            yield _Term(source, (group, name, part), days + part / n_parts, 1 / n_parts)


@lru_cache(maxsize=4)
def _list_terms(calendar: EventCalendar, years: range) -> list[_Term]:
    """Return the terms, which a fit and its forecasts need several times."""
    terms = list(calendar._iter_event_terms(calendar.table)) if calendar.table else []
    if calendar.holidays:
        terms += calendar._iter_holiday_terms(_collect_holidays(calendar.holidays, years))
    return [term for term in terms if len(term.starts)]


def _bin_offsets(offsets: Array) -> Array:
    """Return a bin for each offset in days: single days near the date, and wider ones beyond."""
    sizes = np.abs(offsets)
    bins = np.where(sizes > 4, np.ceil(3 * np.log2(np.maximum(sizes, 1)) - 2), sizes)
    return np.asarray(np.sign(offsets) * bins.astype(int))


def _get_weekdays(days: Array) -> Array:
    return np.asarray((days - MONDAY) % 7)


def _collect_holidays(region: str, years: range) -> dict[tuple[str, bool], Array]:
    """Return the days of each holiday, by its name and by whether they are its observed days."""
    days: dict[tuple[str, bool], list[int]] = {}
    for year in years:
        for holiday in load_holidays(region, year):
            days.setdefault((holiday.name, holiday.is_observed), []).append(holiday.day)
    return {key: np.unique(days[key]) for key in sorted(days)}


def _find_moving_holidays(region: str) -> set[str]:
    holidays = _collect_holidays(region, _REFERENCE_YEARS).items()
    return {
        name
        for (name, is_observed), days in holidays
        if not is_observed and np.ptp(convert_times(days, "D", "M") % 12)
    }
