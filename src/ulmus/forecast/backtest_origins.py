"""The origins of a backtest, and the rows that the model may be fitted on before each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ulmus.blocks import Array, ceil_div, checks
from ulmus.forecast.config import MIN_POINTS
from ulmus.messages import InputError, describe_argument
from ulmus.timeseries import History
from ulmus.timeseries.panel import Windows

DEFAULT_WINDOWS = 3
MAX_GROUPS = 4  # each needs a fit
_MAX_GROUP_BOUNDARIES = 256  # candidates; more are thinned to quantiles


@dataclass(frozen=True, eq=False)
class BacktestOrigins:
    """The forecast origins: in fold k, series s has `first[s] + k * step` known steps.

    A window's cutoff is the time of its last known step.
    """

    history: History
    first: Array  # (S,); below 1 for a series that starts later
    step: int
    horizon: int
    is_grouped: bool  # whether each fit ends at the earliest cutoff of a group of series
    min_origins: Array | int = 1  # (S,)

    @classmethod
    def from_history(
        cls,
        history: History,
        horizon: int,
        *,
        start: Any = None,
        n_windows: Any = None,
        step_size: Any = None,
        look_ahead: bool = False,
    ) -> BacktestOrigins:
        """Validate and apply the arguments of `backtest`."""
        panel = history.panel
        step = horizon if step_size is None else checks.count("step_size", step_size)
        if start is not None and n_windows is not None:
            raise InputError("conflicting_origins", "Pass {@start} or {@n_windows}, not both.")
        if start is not None:
            n_before = history.count_steps_before(start)
            start_tick = np.max(panel.first_ticks + n_before, where=n_before > 0, initial=-(2**62))
            first = np.where(n_before > 0, n_before, start_tick - panel.first_ticks)
            argument = describe_argument("start", start)
        else:
            if n_windows is None:  # leave half of the median series for training
                n_available = (np.median(panel.lengths) / 2 - horizon) // step + 1
                n_windows = int(np.clip(n_available, 1, DEFAULT_WINDOWS))
            first = panel.lengths - horizon - (checks.count("n_windows", n_windows) - 1) * step
            argument = describe_argument("n_windows", n_windows)
        if first.max() < 1:
            template = "{argument} with {@horizon=} leaves no training rows. Hold out fewer steps."
            raise InputError("no_training_rows", template, argument=argument, horizon=horizon)
        is_grouped = start is None and not look_ahead
        min_origins = _find_min_origins(history) if is_grouped else 1
        origins = cls(history, first, step, horizon, is_grouped, min_origins)
        if not len(origins.windows):
            raise InputError(
                "no_backtest_windows",
                "{argument} leaves no series with {@horizon=} steps to score. Start earlier, or "
                "reduce {@horizon}.",
                argument=argument,
                horizon=horizon,
            )
        return origins

    @cached_property
    def windows(self) -> Windows:
        """The windows that have some history and a complete horizon."""
        first_fold = np.maximum(ceil_div(self.min_origins - self.first, self.step), 0)
        n_folds = (self.history.panel.lengths - self.horizon - self.first) // self.step + 1
        folds = Windows.from_ranges(first_fold, n_folds)
        return Windows(folds.series, self.first[folds.series] + folds.origins * self.step)

    @property
    def n_skipped(self) -> int:
        """The number of windows before whose cutoff no model can be fitted."""
        return len(replace(self, min_origins=1).windows) - len(self.windows)

    @cached_property
    def groups(self) -> list[Windows]:
        """The windows that share a model, in the order in which their series end."""
        if not self.is_grouped:
            return [self.windows]
        panel = self.history.panel
        ends = (panel.first_ticks + panel.lengths)[self.windows.series]
        labels = np.searchsorted(find_group_starts(ends, MAX_GROUPS), ends, "right")
        return [self.windows[labels == label] for label in np.unique(labels)]

    def get_folds(self, windows: Windows) -> Array:
        return np.asarray((windows.origins - self.first[windows.series]) // self.step)

    def get_known_lengths(self, fold: int) -> Array:
        """Return the number of steps (S,) before each series' own origin in `fold`."""
        return np.asarray(np.clip(self.first + fold * self.step, 0, self.history.panel.lengths))

    def get_train_lengths(self, group: Windows, fold: int) -> Array:
        """Return the number of steps (S,) to fit on, for the windows of `group` from `fold` on."""
        if not self.is_grouped:
            return self.get_known_lengths(fold)
        windows = group[self.get_folds(group) >= fold]
        windows = windows[np.diff(windows.series, prepend=-1) > 0]  # the first of each series
        cutoff = self.history.get_wall_times(windows.series, windows.origins - 1).min()
        return _count_steps_until(self.history, cutoff)


def find_group_starts(ticks: Array, max_groups: int) -> Array:
    """Split `ticks` into at most `max_groups` ranges, and return the first tick of each.

    Dynamic programming minimises the sum of log(1 + tick - start of its range). That difference is
    the age of the model at a cutoff, and the logarithm limits the influence of outlying series.
    """
    starts, counts = np.unique(ticks, return_counts=True)
    if len(starts) <= max_groups:
        return np.asarray(starts)
    if len(starts) > _MAX_GROUP_BOUNDARIES:
        probabilities = np.linspace(0, 1, _MAX_GROUP_BOUNDARIES)
        starts = np.unique(np.quantile(ticks, probabilities, method="lower"))
        counts = np.bincount(np.searchsorted(starts, ticks, "right") - 1)
    ages = starts - starts[:, None]
    # costs[i, j] is that of one group from starts[i] to starts[j].
    costs = np.where(ages < 0, np.inf, np.cumsum(counts * np.log1p(ages.clip(0)), axis=1))
    totals = costs[0]  # totals[j] is the least cost of the ticks up to starts[j]
    last_starts = []
    for _ in range(max_groups - 1):
        candidates = np.append(0, totals[:-1])[:, None] + costs
        last_starts.append(candidates.argmin(axis=0))
        totals = candidates.min(axis=0)
    indices = [len(starts)]
    for last_start in reversed(last_starts):
        indices.append(last_start[max(indices[-1] - 1, 0)])
    return np.asarray(starts[np.unique([0, *indices[1:]])])


def _find_min_origins(history: History) -> Array | int:
    """Return each series' first origin (S,) at whose cutoff some series is long enough to fit.

    The series that end last are exempt, so that too short a history raises an error in the fit.
    """
    panel = history.panel
    ends = panel.first_ticks + panel.lengths
    if ends.min() == ends.max():
        return 1
    positions = np.flatnonzero(~np.isnan(panel.values))
    ranks = np.searchsorted(positions, panel.offsets)
    if not len(series := np.flatnonzero(np.diff(ranks) >= MIN_POINTS)):
        return 1
    indices = positions[ranks[series] + MIN_POINTS - 1] - panel.starts[series]
    min_cutoff = history.get_wall_times(series, indices).min()
    return np.where(ends < ends.max(), _count_steps_until(history, min_cutoff - 1) + 1, 1)


def _count_steps_until(history: History, wall_time: int) -> Array:
    """Return the number of steps (S,) of each series at or before `wall_time`."""
    tick = history.axis.to_ticks(np.array([wall_time]))
    stops = tick + (history.axis.to_wall_times(tick, history.anchors) <= wall_time)
    return np.asarray(np.clip(stops - history.panel.first_ticks, 0, history.panel.lengths))
