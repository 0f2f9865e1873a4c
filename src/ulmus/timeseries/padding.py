"""Extend every series to the end of the frame, and give values to the steps that have no row.

An update removes the padding, merges the new rows, and pads again. So the result does not depend
on how the rows were divided among updates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ulmus.blocks import Array, require_memory
from ulmus.messages import Note
from ulmus.timeseries.ids import Attribute
from ulmus.timeseries.observations import AlignedObservations, find_changes
from ulmus.timeseries.panel import Panel, concat_ranges
from ulmus.timeseries.time_axis import WEEK, TimeAxis

# The origin of a step's contents. Stored in model files.
FROM_ROW = 0
ABSENT = 1
PLANNED = 2  # absent, but its known covariates were given in advance

_MAX_LAG = 2 * WEEK  # a series whose last value is older than this has ended
_MAX_LAG_STEPS = (3, 48)  # the bounds of that lag in steps
_MAX_INTEGER_LAG = 14
_MAX_EXPECTED_ROWS = 7  # a Poisson process with this mean has no row with probability 0.001


@dataclass(frozen=True, eq=False)
class PaddedPanel:
    """A panel of S series and N steps, with the origin of each step."""

    panel: Panel
    states: Array  # (N,) uint8: FROM_ROW, ABSENT or PLANNED

    @classmethod
    def from_panel(
        cls, panel: Panel, end_tick: int, plans: AlignedObservations, empty_rows: Sequence[Array]
    ) -> PaddedPanel:
        """Copy `panel`, with every series ending before `end_tick`. Absent steps are still NaN.

        `plans` has known covariates after the ends of the series. Each of `empty_rows` is (2, m):
        the series and ticks of rows with a missing value, which are therefore not absent.
        """
        lengths = end_tick - panel.first_ticks
        n_bytes = 8.0 * lengths.sum() * (1 + panel.covariates.shape[1])
        remedy = Note("remedy", "Use fewer series or covariates, or a longer step with {@freq}.")
        require_memory(n_bytes, f"A panel of {lengths.sum():,} steps", remedy)
        padded = panel.resize_series(lengths)
        if padded is panel:
            padded = replace(panel, values=panel.values.copy(), covariates=panel.covariates.copy())
        n_known = plans.covariates.shape[1]
        plans, indices = plans.locate_rows(padded)
        padded.covariates[indices, :n_known] = plans.covariates
        states = np.isnan(padded.values).astype(np.uint8)
        states[(states == ABSENT) & ~np.isnan(padded.covariates).all(axis=1)] = PLANNED
        for series, ticks in empty_rows:
            indices = locate_steps(padded, series, ticks)
            states[indices[indices >= 0]] = FROM_ROW
        return cls(padded, states)

    @cached_property
    def lags(self) -> Array:
        """The number of steps (S,) after each series' last value that came from a row."""
        return _count_trailing_steps(self.panel, self._has_value)

    def find_ended_series(self, axis: TimeAxis, *, is_log: bool) -> Array:
        """Mask (S,) the series whose last value is long before the end.

        In a log, that takes over a year, and a gap too long for the series' rate of rows.
        """
        max_lag = _get_max_lag(axis)
        if not is_log:
            return np.asarray(self.lags > max_lag)
        rates = self.panel.sum_by_series(self._has_value) / np.maximum(self.panel.lengths, 1)
        is_old = self.lags > max(max_lag, axis.steps_per_year or np.inf)
        return np.asarray(is_old & (rates * self.lags > _MAX_EXPECTED_ROWS))

    def write_zeros(self, axis: TimeAxis, *, is_log: bool) -> None:
        """Set to 0 every absent step of a log, or else the steps after a series has ended."""
        if is_log:
            self.panel.values[self.states != FROM_ROW] = 0
            return
        lags = self.lags * self.find_ended_series(axis, is_log=False)
        indices = concat_ranges(self.panel.offsets[1:] - lags, lags)
        self.panel.values[indices] = 0
        self.states[indices] = np.maximum(self.states[indices], ABSENT)

    def replay_endings(self, axis: TimeAxis, known_lengths: Array) -> Panel:
        """Return the panel with the zeros of ended series as they were known at the time.

        A series counts as 0 from its last value if it had ended after `known_lengths` (S,) steps,
        and otherwise once a later gap is long enough. Whether it resumes has no effect before that.
        """
        panel = self.panel
        indices = np.arange(len(panel.values))
        last_values = np.maximum.accumulate(indices * self._has_value)
        cutoffs = np.repeat(panel.starts + known_lengths.clip(1) - 1, panel.lengths)
        times = np.maximum(indices, cutoffs)
        is_open = ~self._has_value & (last_values[times] == last_values)
        is_zero = is_open & (times - last_values > _get_max_lag(axis))
        values = np.where(self._has_value, panel.values, np.where(is_zero, 0, np.nan))
        return replace(panel, values=values)

    def write_covariates(self, n_known: int, keys: Sequence[Attribute]) -> None:
        """Fill the known covariates of absent steps from other series, or else from the last row.

        A constant such as 0 would make a promotion imply a sale, and so exaggerate its effect.
        """
        panel = self.panel
        is_absent = self.states == ABSENT
        if not (n_known and is_absent.any()):
            return
        ticks = concat_ranges(panel.first_ticks - panel.first_ticks.min(), panel.lengths)
        groupings = [np.zeros(len(panel), int)]
        groupings += [key.codes for key in keys if len(keys) > 1]
        for column in panel.covariates.T[:n_known]:
            is_empty = is_absent.copy()
            for groups in groupings:
                cells = np.repeat(groups * (ticks.max() + 1), panel.lengths) + ticks
                if (table := _tabulate_shared_values(column, cells)) is not None:
                    column[is_empty] = table[cells[is_empty]]
                    is_empty &= np.isnan(column)
                    break
            sources = np.flatnonzero(~is_empty)  # the first step of a series has a row
            column[:] = np.repeat(column[sources], np.diff(sources, append=len(column)))

    def remove_padding(self, *, truncate: bool) -> Panel:
        """Return a copy with NaN in the padded cells. `truncate` drops trailing absent steps."""
        values = np.where(self.states == FROM_ROW, self.panel.values, np.nan)
        covariates = np.where((self.states == ABSENT)[:, None], np.nan, self.panel.covariates)
        panel = replace(self.panel, values=values, covariates=covariates)
        if not truncate:
            return panel
        n_absent = _count_trailing_steps(panel, self.states != ABSENT)
        return panel.resize_series(panel.lengths - n_absent)

    def find_empty_rows(self) -> Array:
        """Return (2, m): the series and ticks of the rows whose value is missing."""
        panel = self.panel
        indices = np.flatnonzero(np.isnan(panel.values) & (self.states == FROM_ROW))
        series = panel.offsets.searchsorted(indices, "right") - 1
        return np.stack([series, indices + (panel.first_ticks - panel.starts)[series]])

    def is_absent(self, series: Array, ticks: Array) -> Array:
        """Mask the steps that had no row. A series may be new, or -1."""
        indices = locate_steps(self.panel, series, ticks)
        return np.asarray((indices < 0) | (self.states[indices] != FROM_ROW))

    @property
    def _has_value(self) -> Array:
        return np.asarray((self.states == FROM_ROW) & ~np.isnan(self.panel.values))


def locate_steps(panel: Panel, series: Array, ticks: Array) -> Array:
    """Return the indices in `panel.values`, or -1 for a series or tick that it lacks."""
    is_stored = (series >= 0) & (series < len(panel))
    series = np.where(is_stored, series, 0)
    steps = ticks - panel.first_ticks[series]
    is_stored &= (steps >= 0) & (steps < panel.lengths[series])
    return np.where(is_stored, panel.starts[series] + steps, -1)


def _get_max_lag(axis: TimeAxis) -> int:
    """Return the steps without a value beyond which a series has ended, outside a log."""
    if axis.unit == "step":
        return _MAX_INTEGER_LAG
    return int(np.clip(_MAX_LAG // axis.step_duration, *_MAX_LAG_STEPS))


def _count_trailing_steps(panel: Panel, mask: Array) -> Array:
    """Return the number of steps (S,) of each series after its last one in `mask`."""
    indices = np.append(-1, np.flatnonzero(mask))
    stops = panel.offsets[1:]
    return np.asarray(
        np.minimum(stops - 1 - indices[indices.searchsorted(stops) - 1], panel.lengths)
    )


def _tabulate_shared_values(column: Array, cells: Array) -> Array | None:
    """Return the value of `column` in each cell, or None if the rows of a cell disagree."""
    is_given = ~np.isnan(column)
    table = np.full(cells.max() + 1, np.nan)
    values, cells = column[is_given], cells[is_given]
    table[cells] = values
    is_shared = np.count_nonzero(~np.isnan(table)) < len(values)
    return table if is_shared and not find_changes(values, table[cells]).any() else None
