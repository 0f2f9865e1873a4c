"""Decide whether the raw rows of a series cover all of its first and its last period.

A series' last period is incomplete if more rows are expected in it. The first test that applies
decides:

1. The times repeat every week, day or step: the same interval had rows in earlier cycles.
2. Every period has the same number of times, as with months in a year: this one has fewer.
3. The times are irregular, as in a transaction log: the whole log ends well before the period, or
   the interval after the series' last row is too long for its rate of rows.

The first period is tested in the same way, with time reversed.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ulmus.blocks import Array, ceil_div
from ulmus.timeseries.observations import MAX_TICK, RawObservations
from ulmus.timeseries.time_axis import DAY, WEEK, TimeAxis

_N_REFERENCE_CYCLES = 4
_MAX_REFERENCE_PERIODS = 28
_MIN_SHARED_FRACTION = 0.1  # of the times; fewer that share a period are duplicates or jitter
_MIN_REPEATED_TIMES = 4
_MIN_REPEATED_FRACTION = 0.85  # allows for holidays
_MAX_UNCOVERED_FRACTION = 0.05  # of the expected rows of an irregular log's period
_MAX_EXPECTED_ROWS = 7  # a Poisson process with this mean has no row with probability 0.001


@dataclass(frozen=True, eq=False)
class Boundary:
    """The first or the last period with a value, in each of S series."""

    ticks: Array  # (S,): MAX_TICK for the first period of an empty series, -MAX_TICK for its last
    is_incomplete: Array  # (S,)


def count_reference_periods(axis: TimeAxis) -> int:
    """Return the number of periods at the end of a series that `find_boundary` reads."""
    n_periods = ceil_div(_N_REFERENCE_CYCLES * WEEK, axis.step_duration)
    return 1 + int(np.clip(n_periods, _N_REFERENCE_CYCLES, _MAX_REFERENCE_PERIODS))


def has_shared_periods(axis: TimeAxis, rows: RawObservations) -> bool:
    """Return whether the times of `rows` are finer than the periods of `axis`."""
    wall_times = rows.timestamps.wall_times
    is_same_series = rows.series[1:] == rows.series[:-1]
    is_new_time = (np.diff(wall_times[rows.time_indices]) != 0) | ~is_same_series
    is_same_period = (np.diff(axis.to_ticks(wall_times)[rows.time_indices]) == 0) & is_same_series
    n_shared = np.count_nonzero(is_new_time & is_same_period)
    return bool(n_shared > _MIN_SHARED_FRACTION * np.count_nonzero(is_new_time))


def find_boundary(
    axis: TimeAxis, rows: RawObservations, *, is_last: bool, min_log_gap: int = 0
) -> Boundary:
    """Return the last or the first period of each series. Every row must have a value.

    Up to `min_log_gap` after the last of all rows, only their rate can show that more are due.
    """
    boundary_ticks = np.full(len(rows.ids), -MAX_TICK if is_last else MAX_TICK)
    is_incomplete = np.zeros(len(rows.ids), bool)
    if not len(rows.series):
        return Boundary(boundary_ticks, is_incomplete)
    times = rows.timestamps.wall_times
    ticks = axis.to_ticks(times)
    starts, stops = (_compute_period_starts(axis, ticks + shift) for shift in (0, 1))
    if axis.unit != "step" and not (times % DAY > 0)[rows.time_indices].any():
        stops = np.maximum(stops - DAY, times) + 1  # a date stands for its whole day
    first_rows = np.flatnonzero(np.append(True, rows.series[1:] != rows.series[:-1]))
    n_rows = np.diff(first_rows, append=len(rows.series))
    edges = rows.time_indices[first_rows + n_rows - 1 if is_last else first_rows]
    present = rows.series[first_rows]
    boundary_ticks[present] = ticks[edges]
    if not is_last:
        times, ticks, starts, stops = -times, -ticks, 1 - stops, 1 - starts

    min_ticks = ticks[edges] - count_reference_periods(axis)
    recent = np.flatnonzero(ticks[rows.time_indices] > np.repeat(min_ticks, n_rows))
    series = first_rows.searchsorted(recent, "right") - 1
    indices = rows.time_indices[recent]
    grid, representatives, ranks = np.unique(times, return_index=True, return_inverse=True)
    # Within the second fold of a repeated hour, the later times of the first fold do not count.
    is_reached = times[indices] <= times[edges][series]
    keys = np.unique((series * len(grid) + ranks[indices])[is_reached])
    series = keys // len(grid)
    indices = representatives[keys % len(grid)]
    tail = _Tail(
        keys,
        grid,
        series,
        times[indices],
        ages=ticks[edges][series] - ticks[indices],
        remaining=(stops - times)[indices],
        durations=(stops - starts)[edges],
    )
    cycles = () if axis.unit == "step" else (WEEK, DAY)
    is_incomplete[present] = tail.find_incomplete(cycles, min_log_gap)
    return Boundary(boundary_ticks, is_incomplete)


def find_log_boundary(axis: TimeAxis, rows: RawObservations, *, is_last: bool) -> Boundary:
    """Like `find_boundary`, for series that are recorded together: only the log can be cut off."""
    pooled = _find_pooled_boundary(axis, rows.pool_series(), is_last=is_last)
    ticks = np.full(len(rows.ids), -MAX_TICK if is_last else MAX_TICK)
    (np.maximum if is_last else np.minimum).at(ticks, rows.series, rows.compute_ticks(axis))
    return Boundary(ticks, pooled.is_incomplete & (ticks == pooled.ticks))


def find_end_tick(axis: TimeAxis, pooled: RawObservations, *, has_subperiods: bool) -> int:
    """Return the tick after the last complete period of a single series."""
    if not has_subperiods:
        return int(pooled.compute_ticks(axis).max()) + 1
    last = _find_pooled_boundary(axis, pooled, is_last=True)
    return int(last.ticks[0]) + int(not last.is_incomplete[0])


def _find_pooled_boundary(axis: TimeAxis, pooled: RawObservations, *, is_last: bool) -> Boundary:
    """A log is assumed to cover whole days, unless its rate of rows shows otherwise."""
    min_log_gap = DAY if axis.unit in ("D", "M") else 0
    return find_boundary(axis, pooled, is_last=is_last, min_log_gap=min_log_gap)


def _compute_period_starts(axis: TimeAxis, ticks: Array) -> Array:
    if calendar := axis.calendar:
        return calendar.compute_starts(axis.origin + ticks * axis.stride) * DAY
    return replace(axis, avoids_weekends=False).to_wall_times(ticks, 0)


@dataclass(frozen=True, eq=False)
class _Tail:
    """The n distinct times in the last periods of S non-empty series, sorted by series and time."""

    keys: Array  # (n,): series * len(grid) + the index of the time in `grid`
    grid: Array  # the sorted times of all series
    series: Array  # (n,)
    times: Array  # (n,)
    ages: Array  # (n,): the number of periods before the series' last one
    remaining: Array  # (n,): the time until the period ends
    durations: Array  # (S,): of the last period

    @cached_property
    def first_rows(self) -> Array:
        return np.flatnonzero(np.diff(self.series, prepend=-1))

    @cached_property
    def last_rows(self) -> Array:
        return np.asarray(np.append(self.first_rows[1:], len(self.series)) - 1)

    def find_incomplete(self, cycles: tuple[int, ...], min_log_gap: int) -> Array:
        """Return the mask (S,) of the series whose last period is incomplete."""
        last_times = self.times[self.last_rows]
        gaps = self.remaining[self.last_rows]
        intervals = pd.Series(np.diff(self.times, prepend=0)).drop(self.first_rows)
        by_series = intervals.groupby(self.series[intervals.index]).quantile(0.5, "lower")
        steps = by_series.reindex(range(len(gaps)), fill_value=1).to_numpy(np.int64)
        tests = [self._test_cycle(np.full(len(gaps), cycle)) for cycle in cycles]
        applies, outcomes = zip(*tests, self._test_cycle(steps), self._test_count(), strict=True)
        is_regular = np.any(applies, axis=0)
        is_incomplete = np.select(applies, outcomes, default=False)
        if is_regular.mean() >= 0.5:  # a series that is too short to test resembles the others
            is_short = ~is_regular & (self.last_rows - self.first_rows < _MIN_REPEATED_TIMES)
            is_incomplete |= is_short & (gaps > np.median(steps[is_regular]))
            is_regular |= is_short

        log_gaps = np.maximum(last_times + gaps - last_times.max(), 0)
        is_log_cut = self._estimate_uncovered_fractions(log_gaps) > _MAX_UNCOVERED_FRACTION
        is_log_cut &= log_gaps > min_log_gap
        if is_incomplete[last_times == last_times.max()].any():
            is_log_cut |= log_gaps > 0
        rates = np.bincount(self.series) / (self.ages[self.first_rows] + 1)
        has_stopped = rates * self._estimate_uncovered_fractions(gaps) > _MAX_EXPECTED_ROWS
        return np.asarray(np.where(is_regular, is_incomplete, is_log_cut | has_stopped))

    def _test_cycle(self, cycles: Array) -> tuple[Array, Array]:
        """Return whether the times repeat every `cycles` (S,), and whether another is due."""
        first_times = self.times[self.first_rows]
        earlier = self.times - cycles[self.series]
        n_testable = np.bincount(self.series, earlier >= first_times[self.series])
        n_repeated = np.bincount(self.series, self._count_times(self.series, earlier, earlier + 1))
        applies = n_repeated >= np.maximum(_MIN_REPEATED_FRACTION * n_testable, _MIN_REPEATED_TIMES)
        starts = (
            self.times[self.last_rows] - np.arange(1, _N_REFERENCE_CYCLES + 1)[:, None] * cycles
        )
        stops = starts + np.minimum(self.remaining[self.last_rows], cycles + 1)
        is_testable = starts >= first_times
        has_rows = is_testable & (self._count_times(np.arange(len(cycles)), starts + 1, stops) > 0)
        return applies, 2 * has_rows.sum(axis=0) >= is_testable.sum(axis=0)

    def _test_count(self) -> tuple[Array, Array]:
        """Return whether the earlier periods have equal counts, and whether the last has fewer."""
        last, previous, second, third = (np.bincount(self.series, self.ages == a) for a in range(4))
        is_third_first = self.ages[self.first_rows] <= 3  # so it may be incomplete or absent
        is_equal = (third == previous) | (is_third_first & (third < previous))
        return (previous > 0) & (second == previous) & is_equal, last < previous

    def _estimate_uncovered_fractions(self, gaps: Array) -> Array:
        """Return the fraction of a period's rows that is expected in its last `gaps` (S,).

        It is that of the earlier periods, which reflects opening hours, if less than uniform.
        """
        reference = np.sort(self.remaining[self.ages > 0])
        observed = (np.searchsorted(reference, gaps) + 1) / (len(reference) + 1)
        return np.asarray(np.minimum(observed, np.maximum(gaps - 1, 0) / self.durations))

    def _count_times(self, series: Array, starts: Array, stops: Array) -> Array:
        """Return the number of times of `series` from `starts` up to, but excluding, `stops`."""
        low, high = (series * len(self.grid) + self.grid.searchsorted(t) for t in (starts, stops))
        return np.asarray(self.keys.searchsorted(high) - self.keys.searchsorted(low))
