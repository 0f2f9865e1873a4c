"""A panel with its ids and times, and the check that new rows lie near those times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.messages import InputError
from ulmus.timeseries.ids import Ids
from ulmus.timeseries.observations import AlignedObservations
from ulmus.timeseries.panel import Panel
from ulmus.timeseries.time_axis import TimeAxis
from ulmus.timeseries.timestamps import Clock

_MAX_OUTLYING_TICKS = 3  # at most this many isolated times are treated as mistyped
_MAX_UNCHECKED_GAP_STEPS = 20
_MAX_UNCHECKED_LOG_GAP_STEPS = 100


@dataclass(frozen=True, eq=False)
class LabelledPanel:
    """A panel of S series with the ids and times that new rows are matched against."""

    panel: Panel
    axis: TimeAxis
    clock: Clock
    ids: Ids
    anchors: Array  # (S,)
    last_instants: Array  # (S,): of each last step, to identify its fold; -MAX_TICK without DST
    future_covariates: AlignedObservations  # known covariates after the end of each series
    skipped_ids: Ids  # the series that have had no value so far

    def get_forecast_times(
        self, series: Array, origins: Array, horizon: int
    ) -> tuple[Array, Array]:
        """Return the (n * horizon,) times after n origins, and the model's step for each.

        The steps have shape (n, horizon). Across a DST transition the times remain consecutive
        instants, so a step is used twice or skipped, and the last steps may exceed the horizon.
        """
        series = np.asarray(series)
        origins = np.asarray(origins)
        steps = np.arange(horizon)
        if not self.has_utc_steps:
            times = self.get_timestamps(series[:, None], origins[:, None] + steps)
            return times.ravel(), np.tile(steps, (len(series), 1))
        instants = self._get_next_instants(series, origins)[:, None] + self.axis.stride * steps
        first_ticks = self.panel.first_ticks[series] + origins
        steps = self.axis.to_ticks(self.clock.to_wall_times(instants)) - first_ticks[:, None]
        return self.clock.to_array(instants.ravel()), np.maximum(steps, 0)

    def get_timestamps(self, series: Array, indices: Array) -> Array:
        """Return the times at `indices` within each of `series`: datetime64 in UTC, or integers."""
        return self.clock.to_array(self.clock.to_instants(self.get_wall_times(series, indices)))

    def get_wall_times(self, series: Array, indices: Array) -> Array:
        ticks = self.panel.first_ticks[series] + indices
        return self.axis.to_wall_times(ticks, self.anchors[series])

    def get_local_times(self, series: Array, indices: Array) -> Array:
        """Like `get_timestamps`, but return naive local times."""
        ticks = self.panel.first_ticks[series] + indices
        return self.axis.to_local_times(ticks, self.anchors[series])

    @property
    def has_utc_steps(self) -> bool:
        """Whether forecast times advance in UTC, and so skip or repeat ticks at DST transitions."""
        return self.clock.has_dst and self.axis.divides_hour and not self.axis.open_slots

    def _get_next_instants(self, series: Array, origins: Array) -> Array:
        """Return the instant of the first forecast step after each origin."""
        wall_times = self.get_wall_times(series, origins)
        instants = self.clock.to_instants(wall_times)
        # A nonexistent time maps to the DST transition, which may lie off the grid.
        instants += (wall_times - self.clock.to_wall_times(instants)) % self.axis.stride
        is_at_end = origins == self.panel.lengths[series]
        return np.where(is_at_end, self.last_instants[series] + self.axis.stride, instants)

    def compute_last_instants(self, lengths: Array) -> Array:
        """Return `last_instants` for series that are resized to `lengths`."""
        if not self.has_utc_steps:
            return self.last_instants
        return self._get_next_instants(np.arange(len(lengths)), lengths) - self.axis.stride

    def format_tick(self, series: int, tick: int) -> str:
        wall_times = self.axis.to_wall_times(np.array([tick]), self.anchors[series])
        return self.clock.format_time(wall_times[0])


def check_timestamp_gaps(
    data: LabelledPanel, aligned: AlignedObservations, *, is_log: bool
) -> None:
    """Raise for a gap that suggests a mistyped year, before memory is allocated for its steps."""
    series, ticks, gaps = _compute_gaps(data.panel, aligned)
    limit = _MAX_UNCHECKED_LOG_GAP_STEPS if is_log else _MAX_UNCHECKED_GAP_STEPS
    if not len(gaps) or gaps[row := gaps.argmax()] <= limit:
        return
    is_too_sparse = gaps.sum(dtype=float) > max(10**7, 100 * len(ticks))
    if is_too_sparse or _has_outlying_ticks(data.axis, ticks, ticks[row], ticks[row + 1]):
        raise _make_gap_error(data, series[row], ticks[row], ticks[row + 1])


def check_last_times(data: LabelledPanel, aligned: AlignedObservations) -> None:
    """Raise for a few times long after all others, to which every series would be padded."""
    panel = data.panel
    stored_ends = np.unique(panel.first_ticks + panel.lengths)[-1:]
    stored = stored_ends[:, None] - np.arange(1, 2 + _MAX_OUTLYING_TICKS)
    ticks = np.union1d(pd.unique(aligned.ticks), np.append(stored, panel.first_ticks))
    last_ticks = ticks[-1 - _MAX_OUTLYING_TICKS :]
    if len(gaps := np.diff(last_ticks)) and gaps.max() > _MAX_UNCHECKED_LOG_GAP_STEPS:
        start, end = last_ticks[gaps.argmax() :][:2]
        if _has_outlying_ticks(data.axis, ticks, start, end):
            series = aligned.series[np.argmax(aligned.ticks == end)]
            raise _make_gap_error(data, series, start, end)


def _make_gap_error(data: LabelledPanel, series: int, start: int, end: int) -> InputError:
    return InputError(
        "timestamp_gap",
        "Series {series!r} jumps from {start} to {end}, by {n_steps:,} steps. Correct a "
        "mistyped time, drop the rows on one side, or choose a longer step than {@freq=}.",
        series=data.ids.names[series],
        start=data.format_tick(series, start),
        end=data.format_tick(series, end),
        n_steps=end - start,
        freq=data.axis.freq,
    )


def _compute_gaps(panel: Panel, aligned: AlignedObservations) -> tuple[Array, Array, Array]:
    """Return sorted series and ticks (n,), and the (n - 1,) gaps that `panel` does not cover."""
    if not len(panel):
        gaps = np.diff(aligned.ticks)
        gaps[aligned.series[1:] != aligned.series[:-1]] = 0
        return aligned.series, aligned.ticks, gaps
    # The first and last few ticks represent each stored series.
    last = np.maximum(panel.lengths - 1, 0)[:, None]
    first_few = np.minimum(np.arange(_MAX_OUTLYING_TICKS), last)
    edges = panel.first_ticks[:, None] + np.hstack([first_few, (last - first_few)[:, ::-1]])
    series = np.append(np.repeat(np.arange(len(panel)), edges.shape[1]), aligned.series)
    ticks = np.append(edges, aligned.ticks)
    order = np.lexsort((ticks, series))
    series = series[order]
    ticks = ticks[order]
    low, high = edges[:, [0, -1]][np.minimum(series, len(panel) - 1)].T
    is_stored = (series < len(panel)) & (low <= ticks) & (ticks <= high)
    is_new_gap = (series[1:] == series[:-1]) & ~(is_stored[1:] & is_stored[:-1])
    return series, ticks, np.diff(ticks) * is_new_gap


def _has_outlying_ticks(axis: TimeAxis, ticks: Array, gap_start: int, gap_end: int) -> bool:
    """Return whether one side of the gap has only a few ticks, far from those of all series."""
    distinct = np.sort(pd.unique(ticks))
    for is_outlier in (distinct >= gap_end, distinct <= gap_start):
        outliers = distinct[is_outlier]
        others = distinct[~is_outlier]
        if len(outliers) <= _MAX_OUTLYING_TICKS < len(others):
            span = others[-1] - others[0]
            if axis.steps_per_year is None:
                limit: float = max(100, 5 * span)
            else:
                limit = max(0.8 * axis.steps_per_year, min(1000, span), _MAX_UNCHECKED_GAP_STEPS)
            if max(outliers[0] - others[-1], others[0] - outliers[-1]) > limit:
                return True
    return False
