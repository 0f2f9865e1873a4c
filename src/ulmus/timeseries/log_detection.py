"""Decide whether a table is a log of transactions, in which an absent row means zero.

A table is a log if its rows arrive like random events and are summed. Otherwise it must have
almost no zeros and few negative values, and pass one of these tests:

1. Its values, or its numbers of rows per step, are counts with the zeros cut off. With f1 ones and
   f2 twos, a geometric distribution has f1² / f2 zeros, and a Poisson distribution half as many.
2. Most steps are absent, and the values are irregular amounts rather than samples of a curve.
3. The values come close to zero, and are lower next to a gap.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ulmus.blocks import Array, ceil_div
from ulmus.timeseries.observations import RawObservations
from ulmus.timeseries.panel import Panel, concat_ranges
from ulmus.timeseries.time_axis import TimeAxis

_MAX_SAMPLE_ROWS = 200_000
_MIN_DECISIVE_STEPS = 20  # with fewer absent steps, a failed test is repeated on later data
_MAX_NEGATIVE_FRACTION = 0.15  # returns
_MAX_ZERO_FRACTION = 0.05  # of the rows of an event log: free items
_ZEROS_PER_RETURN = 3  # for each negative step, in this many a return may cancel a sale
_MAX_ZEROS_PER_ONE = 0.03  # counts that include their zeros have 0.1 or more
_MAX_ZEROS_PER_STEP = 0.005
_MIN_EVENT_DISPERSION = 0.45  # a Poisson process has 0.74, and a sampled signal 0
_MIN_EVENT_STEPS = 10
_UNIT_WINDOW = 5  # consecutive values that are assumed to share a price
_MIN_UNIT_FRACTION = 0.25  # of the values; with this many ones, any number of zeros is plausible
_MIN_UNIT_COUNT = 3
_MAX_SMALL_COUNT = 5
_MIN_EXPECTED_ZEROS = 10  # too many for a table that writes its zeros to have none by chance
_ZERO_COUNT_RANGE = (0.1, 3.0)  # the plausible number of absent steps, relative to f1² / f2
_MIN_GAP_RATIO, _MAX_GAP_RATIO = 1 / 3, 3  # likewise, the number of gaps
_MIN_GAPS_PER_ROW = 0.2  # with fewer, the absent steps form outages
_MIN_SMALL_FRACTION = 0.1  # of the values that are at most half of their series' median
_MAX_LUMPY_PREDICTABILITY = 0.25
_MAX_COUNT_PREDICTABILITY = 0.85  # small counts have Poisson noise
_MIN_Z_SCORE = 4.0


@dataclass(frozen=True, eq=False)
class StepSample:
    """The n steps that have a row, in a sample of the series, sorted by series and time."""

    series: Array  # (n,)
    values: Array  # (n,)
    row_counts: Array  # (n,) the number of rows that were summed
    gaps: Array  # (n,) the number of absent steps that follow, up to the end of the frame
    phases: Array  # (n,) the step within the shortest season

    @classmethod
    def from_rows(cls, rows: RawObservations, axis: TimeAxis, *, is_summed: bool) -> StepSample:
        """Aggregate a sample of `rows`, of which at least one has a value."""
        ticks = axis.to_ticks(rows.timestamps.wall_times)
        last_tick = ticks[rows.time_indices[~np.isnan(rows.values)].max()]
        bounds = rows.series.searchsorted(np.arange(len(rows.ids) + 1, dtype=rows.series.dtype))
        rows = rows[_sample_rows(bounds)]
        rows = rows[ticks[rows.time_indices] <= last_tick]
        ticks = ticks[rows.time_indices]
        is_first = np.diff(rows.series, prepend=-1) != 0
        starts = np.flatnonzero(is_first | (np.diff(ticks, prepend=0) != 0))
        values, counts = rows.values[starts], np.ones(len(starts), int)
        if is_summed:
            counts = np.add.reduceat(~np.isnan(rows.values), starts, dtype=int)
            sums = np.add.reduceat(np.nan_to_num(rows.values), starts)
            values = np.where(counts > 0, sums, np.nan)
        return cls._from_steps(rows.series[starts], ticks[starts], values, counts, last_tick, axis)

    @classmethod
    def from_panel(cls, panel: Panel, axis: TimeAxis) -> StepSample:
        """Sample a panel in which every NaN is an absent step."""
        indices = _sample_rows(panel.offsets)
        indices = indices[~np.isnan(panel.values[indices])]
        series = panel.offsets.searchsorted(indices, "right") - 1
        ticks = indices + (panel.first_ticks - panel.starts)[series]
        last_tick = (panel.first_ticks + panel.lengths).max() - 1
        counts = np.ones(len(ticks), int)
        return cls._from_steps(series, ticks, panel.values[indices], counts, last_tick, axis)

    @classmethod
    def _from_steps(
        cls, series: Array, ticks: Array, values: Array, counts: Array, last: int, axis: TimeAxis
    ) -> StepSample:
        is_last = np.diff(series, append=-1) != 0
        gaps = np.maximum(np.where(is_last, last + 1, np.roll(ticks, -1)) - ticks - 1, 0)
        phases = ticks % min(axis.seasons, default=1)
        has_value = ~np.isnan(values)
        return cls(*(array[has_value] for array in (series, values, counts, gaps, phases)))

    def infer_missing(self) -> str:
        """Return "zero" for a log, "auto" if too few steps are absent to tell, or "unknown"."""
        n_steps = len(self.values)
        n_zeros = np.count_nonzero(self.values == 0)
        n_negative = np.count_nonzero(self.values < 0)
        if n_negative > _MAX_NEGATIVE_FRACTION * n_steps or n_zeros + n_negative == n_steps:
            return "unknown"
        n_cancelled = _ZEROS_PER_RETURN * n_negative
        if n_zeros <= n_cancelled + _MAX_ZERO_FRACTION * n_steps and self._has_random_arrivals():
            return "zero"
        if not self.gaps.any():
            return "unknown" if n_zeros > n_cancelled else "auto"
        units = self._count_units()
        n_free = _MAX_ZEROS_PER_ONE * np.count_nonzero(units == 1)
        n_free += _MAX_ZEROS_PER_STEP * min(n_steps, self._n_inner_absent)
        if n_zeros > n_cancelled + n_free:
            return "unknown"
        if self._has_truncated_counts(units) or self._has_truncated_row_counts():
            return "zero"
        if self._has_small_values() and (self._has_lumpy_values() or self._has_low_gap_edges()):
            return "zero"
        return "unknown" if self._n_inner_absent >= _MIN_DECISIVE_STEPS else "auto"

    @cached_property
    def _has_next(self) -> Array:
        return np.asarray(np.diff(self.series, append=-1) == 0)

    @cached_property
    def _n_inner_absent(self) -> int:
        """The number of absent steps between rows. A series may also just have ended."""
        return int(self.gaps[self._has_next].sum())

    @cached_property
    def _is_sparse(self) -> bool:
        """Whether most steps are absent, in many separate gaps."""
        n_steps = len(self.gaps)
        n_gaps = np.count_nonzero(self.gaps)
        return bool(self.gaps.sum() >= n_steps and n_gaps >= _MIN_GAPS_PER_ROW * n_steps)

    @cached_property
    def _ranks(self) -> Array:
        """The rank of each value in its series, centred and scaled to a range of at most 1."""
        grouped = pd.Series(self.values).groupby(self.series)
        return np.asarray((grouped.rank() - 0.5) / grouped.transform("size") - 0.5)

    @cached_property
    def _predictability(self) -> float:
        """The fraction of the ranks' variance that the season, or else the last row, explains."""
        ranks = self._ranks
        if not (variance := np.mean(ranks**2)):
            return 0.0
        covariance = np.mean(ranks * np.roll(ranks, -1) * self._has_next)
        counts = np.bincount(self.phases, ranks != 0)  # a constant series must not dilute it
        explained = np.sum(np.bincount(self.phases, ranks) ** 2 / np.maximum(counts, 1))
        seasonal = (explained - (np.count_nonzero(counts) - 1) * variance) / len(ranks)
        return float(max(covariance, seasonal) / variance)

    def _has_random_arrivals(self) -> bool:
        """Return whether the number of rows varies between steps as for a Poisson process."""
        first = self.row_counts[self._has_next]
        second = self.row_counts[1:][self._has_next[:-1]]
        if len(first) < _MIN_EVENT_STEPS:
            return False
        dispersions = np.minimum((first - second) ** 2 / (first + second), 2)  # robust to outages
        return bool(dispersions.mean() >= _MIN_EVENT_DISPERSION)

    def _count_units(self) -> Array:
        """Return each positive value as a multiple of its unit: 1, a pack size or a price."""
        is_positive = self.values > 0
        values, series = self.values[is_positive], self.series[is_positive]
        starts, stops = (series.searchsorted(series, side) for side in ("left", "right"))
        first = np.maximum(np.minimum(np.arange(len(values)), stops - _UNIT_WINDOW), starts)
        windows = values[np.minimum(first + np.arange(_UNIT_WINDOW)[:, None], stops - 1)]
        multiples = windows / windows.min(axis=0)
        is_lattice = np.isclose(multiples, multiples.round(), rtol=0, atol=1e-4).all(axis=0)
        is_constant = multiples.max(axis=0).round() == 1
        has_unit = is_lattice & ~is_constant
        if self._is_sparse:  # a run of equal values is single units, unless the series drifts
            is_priced = np.bincount(series, has_unit) > 0
            is_priced |= np.bincount(series, ~(is_lattice & is_constant)) == 0
            has_unit |= is_lattice & is_priced[series]
        return np.where(has_unit, (values / windows.min(axis=0)).round(), values)

    def _has_truncated_counts(self, units: Array) -> bool:
        n_ones = np.count_nonzero(units == 1)
        is_mostly_ones = n_ones >= _MIN_UNIT_FRACTION * len(units)
        is_small_count = (units % 1 == 0) & (units <= _MAX_SMALL_COUNT)
        if self._is_sparse and (is_mostly_ones or is_small_count.mean() > 0.5):
            return True
        if self._predictability > _MAX_COUNT_PREDICTABILITY:
            return False
        n_expected = _estimate_zero_count(units)
        n_gaps = np.count_nonzero(self.gaps[self._has_next])
        if (
            n_expected >= _MIN_EXPECTED_ZEROS
            and _MIN_GAP_RATIO <= n_gaps / n_expected <= _MAX_GAP_RATIO
        ):
            return True  # whatever the length of the gaps, some of which are stock-outs
        low = _ZERO_COUNT_RANGE[0] * min(n_expected, float(n_ones))
        high = np.inf if is_mostly_ones else _ZERO_COUNT_RANGE[1] * n_expected
        is_integer = np.mean(units % 1 == 0) >= _MIN_UNIT_FRACTION
        return bool(is_integer and n_ones >= _MIN_UNIT_COUNT and low < self._n_inner_absent <= high)

    def _has_truncated_row_counts(self) -> bool:
        n_expected = _estimate_zero_count(self.row_counts)
        low, high = (factor * n_expected for factor in _ZERO_COUNT_RANGE)
        n_twos = np.count_nonzero(self.row_counts == 2)
        return bool(n_twos >= _MIN_UNIT_COUNT and low < self._n_inner_absent <= high)

    def _has_small_values(self) -> bool:
        """Return whether the values spread towards zero, unlike a temperature or a price."""
        medians = pd.Series(self.values).groupby(self.series).transform("median").to_numpy()
        return bool(np.mean(self.values <= medians / 2) >= _MIN_SMALL_FRACTION)

    def _has_lumpy_values(self) -> bool:
        """Return whether the rows are sparse, and neither the season nor the last row predicts."""
        return self._is_sparse and self._predictability < _MAX_LUMPY_PREDICTABILITY

    def _has_low_gap_edges(self) -> bool:
        """Test whether the values before gaps rank lower than they would if rows were lost."""
        series, gaps, ranks = (a[self._has_next] for a in (self.series, self.gaps, self._ranks))
        rates = np.bincount(series, gaps > 0) / np.maximum(np.bincount(series), 1)
        terms = ranks * ((gaps > 0) - rates[series])
        return bool(-terms.sum() > _MIN_Z_SCORE * np.linalg.norm(terms))


def _estimate_zero_count(counts: Array) -> float:
    """Return the number of zeros that continues the ones and twos of `counts` geometrically."""
    return float(np.count_nonzero(counts == 1)) ** 2 / (float(np.count_nonzero(counts == 2)) + 1)


def _sample_rows(offsets: Array) -> Array:
    """Return the indices of the rows of evenly spaced series, or of a long series' last rows."""
    stride = ceil_div(int(offsets[-1]), _MAX_SAMPLE_ROWS)
    lengths = np.minimum(np.diff(offsets)[::stride], _MAX_SAMPLE_ROWS)
    return concat_ranges(offsets[1::stride] - lengths, lengths)
