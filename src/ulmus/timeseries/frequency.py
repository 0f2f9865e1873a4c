"""Infer the time axis and the series' anchors from the timestamps, or from the user's `freq`."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.blocks.checks import make_parameter_error
from ulmus.messages import InputError, Note, format_list
from ulmus.timeseries import time_axis
from ulmus.timeseries.calendars import MIN_CALENDAR_DAYS, MONDAY, infer_calendar, parse_calendar
from ulmus.timeseries.coverage import has_shared_periods
from ulmus.timeseries.observations import RawObservations
from ulmus.timeseries.time_axis import ANCHOR_MONTH, DAY, HOUR, WEEK, WORKING_DAYS, TimeAxis

_MAX_SAMPLED_INTERVALS = 500_000
_MIN_CALENDAR_STEP = 5 * DAY
_MIN_REGULAR_INTERVALS = 12
_MIN_SPARSE_TIMES_FOR_SLOTS = 15  # fewer random dates may all be working days by chance
_MAX_PERIOD_VARIATION = 0.11  # from 28 to 31 days
# These name the day of each timestamp, unlike "W", "M", "7D" or the inferred "MS+14D".
_FREQ_WITH_DAY = r"\d*(?:W-[A-Z]{3}|B?[MQYA][SE](?:-[A-Z]{3})?)"
_FREQ_ALIASES = {"H": "h", "T": "min", "S": "s", "BH": "bh", "d": "D", "w": "W", "AS": "YS"}
_FREQ_ALIASES |= {"M": "ME", "Q": "QE", "Y": "YE", "A": "YE", "BM": "BME", "BQ": "BQE"}
_EXPECTED_FREQ = (
    "a duration such as '15min', 'h' or 'D', one of 'B', 'bh', 'W-MON', 'MS', 'ME', 'QS', 'QE', "
    "'YS', 'YE', 'SMS', 'SME', 'WOM-1MON' and 'FE-445-N-DEC-SAT', or a multiple such as '2W'"
)


def infer_log_axis(rows: RawObservations, freq: Any) -> TimeAxis | None:
    """Return the axis of all series' times together, if each series is too sparse for its own."""
    if freq is not None:
        return None
    intervals = _sample_intervals(rows, rows.timestamps.wall_times)
    if len(intervals) >= _MIN_REGULAR_INTERVALS:
        is_typical = np.isclose(intervals, np.median(intervals), rtol=_MAX_PERIOD_VARIATION)
        if is_typical.mean() > 0.5:
            return None
    pooled = rows.from_times(rows.timestamps, np.arange(len(rows.timestamps.instants)))
    if len(pooled.series) < 2:
        return None
    axis = infer_axis(pooled, None, is_sparse=True)
    return None if len(find_off_grid_rows(axis, pooled, np.array([axis.anchor]))) else axis


def infer_axis(rows: RawObservations, freq: Any, *, is_sparse: bool = False) -> TimeAxis:
    """Return the axis that fits most timestamps. `drop_off_grid_rows` handles the others.

    With `is_sparse`, even a step that no two rows are apart by is accepted, if at least a day.
    """
    is_observed = ~np.isnan(rows.values)
    # Prefer rows with a value: in a wide frame, the others may lie on another series' grid.
    if not is_observed.all() and is_observed.sum() >= 10 * len(rows.ids):
        sample = rows[is_observed]
    else:
        sample = rows
    if freq is not None:
        return _build_axis_from_freq(freq, sample)
    clock = rows.timestamps.clock
    wall_times = rows.timestamps.wall_times
    intervals = _sample_intervals(sample, wall_times)
    if clock.kind == "integer":
        stride = _infer_stride(intervals, is_sparse=is_sparse) if len(intervals) else 1
        return _fit_anchor(TimeAxis.from_stride("step", stride), sample)
    if not len(intervals):
        if clock.kind == "period":
            period_freq = clock.dtype.removeprefix("period[").removesuffix("]")
            return _build_axis_from_freq(period_freq, rows)
        template = "Cannot infer the frequency: no series has two times. Pass it, as in {@freq=}."
        raise InputError("unknown_frequency", template, freq="D")
    has_whole_days = is_sparse and not (intervals % DAY).any()
    candidates = [TimeAxis.from_stride("us", _infer_stride(intervals, is_sparse=has_whole_days))]
    if np.median(intervals) >= 28 * DAY:
        months = time_axis.convert_times(wall_times, "us", "M")
        if len(month_intervals := _sample_intervals(sample, months)):
            stride = _infer_stride(month_intervals, is_sparse=is_sparse)
            if is_sparse and stride % 3:  # neither quarters nor years, so a common factor by chance
                stride = 1
            monthly = TimeAxis.from_stride("M", stride)
            candidates = [monthly, *candidates, replace(monthly, avoids_weekends=True)]
    axis = _select_axis(candidates, sample)
    if np.median(intervals) >= _MIN_CALENDAR_STEP and (
        calendar_axis := _infer_calendar_axis(axis, sample)
    ):
        return calendar_axis
    if is_sparse and len(wall_times) < _MIN_SPARSE_TIMES_FOR_SLOTS:
        return axis
    return _restrict_to_open_slots(axis, wall_times)


def infer_anchors(axis: TimeAxis, rows: RawObservations) -> Array:
    """Return (S,) anchors: `axis.anchor`, unless a series' median anchor fits more of its rows."""

    def count_off_grid_rows(anchors: Array) -> Array:
        off_grid_series = rows.series[find_off_grid_rows(axis, rows, anchors)]
        return np.bincount(off_grid_series, minlength=len(anchors))

    anchors = np.full(len(rows.ids), axis.anchor)
    counts = count_off_grid_rows(anchors)
    if not counts.any():
        return anchors
    rows = rows[(counts > 0)[rows.series] & ~np.isnan(rows.values)]
    for candidate in axis.compute_anchor_candidates(rows.timestamps.wall_times):
        by_series = pd.Series(candidate[rows.time_indices]).groupby(rows.series)
        medians = by_series.quantile(0.5, "higher")
        new_anchors = anchors.copy()
        new_anchors[medians.index] = medians
        new_counts = count_off_grid_rows(new_anchors)
        is_better = (new_counts < counts) & ((new_counts == 0) | (not axis.is_binned))
        if axis.has_fixed_labels:  # only the time of day may differ
            is_better &= new_anchors // DAY == axis.anchor // DAY
        anchors = np.where(is_better, new_anchors, anchors)
        counts = np.where(is_better, new_counts, counts)
    return anchors


def find_off_grid_rows(axis: TimeAxis, rows: RawObservations, anchors: Array) -> Array:
    """Return the indices of the rows whose time is not at the anchor of their series."""
    clock = rows.timestamps.clock
    wall_times = rows.timestamps.wall_times
    ticks = axis.to_ticks(wall_times)

    def is_off_grid(times: Array, expected: Array) -> Array:
        delays = times - expected
        mask: Array = delays != 0
        if clock.has_dst:  # where DST skips midnight, a daily timestamp is up to an hour late
            late = np.flatnonzero((delays > 0) & (delays <= HOUR))
            mask[late] = ~clock.is_nonexistent(expected[late])
        return mask

    if len(anchors) and np.all(anchors == anchors[0]):  # test each distinct time only once
        mask = is_off_grid(wall_times, axis.to_wall_times(ticks, anchors[0]))
        return np.flatnonzero(mask[rows.time_indices])
    expected = axis.to_wall_times(ticks[rows.time_indices], anchors[rows.series])
    return np.flatnonzero(is_off_grid(wall_times[rows.time_indices], expected))


def drop_off_grid_rows(
    axis: TimeAxis, rows: RawObservations, anchors: Array, *, is_update: bool
) -> RawObservations:
    """Drop the rows that lie between steps. Raise if such a row has a value."""
    if axis.is_binned or not len(off_grid := find_off_grid_rows(axis, rows, anchors)):
        return rows
    if len(invalid := off_grid[~np.isnan(rows.values[off_grid])]):
        remedy = "bin them with {@freq=}, and aggregate the values of a step with {@duplicates}"
        remedy = "fit again with {@freq}" if is_update else remedy
        raise InputError(
            "irregular_times",
            "The times are irregular. These rows are off the grid of frequency {frequency!r}: "
            "{rows}. Correct them, or {remedy}.",
            frequency=axis.freq,
            rows=format_list(map(rows.format_row, invalid), len(invalid)),
            remedy=Note("binning_remedy", remedy, freq=axis.freq.partition("+")[0]),
        )
    return rows[np.delete(np.arange(len(rows.values)), off_grid)]


def require_same_frequency(axis: TimeAxis, rows: RawObservations, *, is_log: bool) -> None:
    """Raise if `rows` have another time type, or a longer step, such as weeks for days."""
    if (axis.unit == "step") != (rows.timestamps.clock.kind == "integer"):
        template = "The model's times are {expected}, but these are not. Convert them."
        expected = "integers" if axis.unit == "step" else "dates"
        raise InputError("time_type_mismatch", template, expected=expected)
    intervals = _sample_intervals(rows, axis.to_ticks(rows.timestamps.wall_times))
    min_count = _MIN_REGULAR_INTERVALS if is_log else 4  # sparse rows can be regular by chance
    if (
        len(intervals) >= min_count
        and intervals.min() > 1
        and intervals.max() < 1.25 * intervals.min()
    ):
        raise InputError(
            "frequency_mismatch",
            "These times are {n_steps:,} of the model's steps ({frequency!r}) apart. Pass data of "
            "the model's frequency, or fit a model to this data.",
            n_steps=intervals.min(),
            frequency=axis.freq,
        )


def _sample_intervals(rows: RawObservations, times: Array) -> Array:
    """Return the positive differences of `times` (one per timestamp) between consecutive rows."""
    pairs = np.flatnonzero((np.diff(rows.series) == 0) & (np.diff(rows.time_indices) != 0))
    if len(pairs) > _MAX_SAMPLED_INTERVALS:
        pairs = pairs[np.random.default_rng(0).integers(len(pairs), size=_MAX_SAMPLED_INTERVALS)]
    intervals = times[rows.time_indices[pairs + 1]] - times[rows.time_indices[pairs]]
    return np.asarray(intervals[intervals > 0])


def _infer_stride(intervals: Array, *, is_sparse: bool) -> int:
    """Return the mode of `intervals`. If over 20 % are not multiples of it, try their GCD."""
    distinct, counts = np.unique(intervals, return_counts=True)
    mode = distinct[counts.argmax()]
    gcd = np.gcd.reduce(distinct)
    off_grid_fraction = counts[distinct % mode > 0].sum() / len(intervals)
    is_gcd_close = mode <= 4 * gcd or np.median(intervals) <= 6 * gcd
    if gcd == WEEK and distinct[0] >= 4 * WEEK and len(intervals) >= MIN_CALENDAR_DAYS:
        return int(mode)  # periods of 4 or 5 weeks are not a weekly series with gaps
    if is_sparse and off_grid_fraction:
        return int(gcd)
    is_gcd_frequent = counts[distinct == gcd].sum() >= 0.1 * len(intervals)
    return int(gcd if off_grid_fraction > 0.2 and (is_gcd_close or is_gcd_frequent) else mode)


def _select_axis(candidates: list[TimeAxis], rows: RawObservations) -> TimeAxis:
    """Return the first candidate with the smallest number of off-grid rows, with its anchor."""
    if len(candidates) == 1:
        return _fit_anchor(candidates[0], rows)
    counts = {}
    for axis in (_fit_anchor(candidate, rows) for candidate in candidates):
        counts[axis] = len(find_off_grid_rows(axis, rows, infer_anchors(axis, rows)))
        if not counts[axis]:
            break
    return min(counts, key=counts.__getitem__)


def _infer_calendar_axis(regular: TimeAxis, rows: RawObservations) -> TimeAxis | None:
    """Return an axis with periods of varying length, if it fits better than `regular`."""

    def measure_misfit(axis: TimeAxis) -> tuple[int, float]:
        """Return the number of off-grid rows, and the mean number of steps between rows."""
        intervals = _sample_intervals(rows, axis.to_ticks(rows.timestamps.wall_times))
        n_off_grid = len(find_off_grid_rows(axis, rows, infer_anchors(axis, rows)))
        return n_off_grid, intervals.mean() if len(intervals) else np.inf

    n_off_grid, mean_interval = measure_misfit(regular)
    if not n_off_grid and mean_interval < 2:
        return None
    days = np.unique(rows.timestamps.wall_times[pd.unique(rows.time_indices)] // DAY)
    if not (calendar := infer_calendar(days)):
        return None
    periods = calendar.find_periods(days)
    stride = int(np.bincount(np.diff(periods)).argmax())
    label_period = int(np.bincount(periods % stride).argmax())
    axis = _fit_anchor(TimeAxis.from_calendar(calendar, stride, label_period), rows)
    misfit = measure_misfit(axis)
    # A few off-grid rows are better reported than hidden in a much finer grid.
    is_better = misfit < (n_off_grid, mean_interval) or 2 * misfit[1] < mean_interval
    return axis if is_better else None


def _fit_anchor(axis: TimeAxis, rows: RawObservations) -> TimeAxis:
    """Return `axis` with the most frequent anchor of the rows."""
    wall_times = rows.timestamps.wall_times
    row_counts = pd.Series(np.bincount(rows.time_indices, minlength=len(wall_times)))
    histograms = [row_counts.groupby(a).sum() for a in axis.compute_anchor_candidates(wall_times)]
    best = max(histograms, key=lambda histogram: histogram.max())
    return _apply_anchor(axis, int(best.index.to_numpy()[best.argmax()]))


def _apply_anchor(axis: TimeAxis, anchor: int, *, right_label_weeks: bool = False) -> TimeAxis:
    """Shift the origin so that a timestamp at `anchor` labels the first day or month of its step.

    A month-end timestamp, or a weekly one on Friday, Saturday or Sunday, labels the last instead.
    """
    if axis.unit not in ("D", "M") or axis.calendar_name:
        return replace(axis, anchor=anchor)
    if axis.unit == "M":
        labels_end = anchor % ANCHOR_MONTH >= time_axis.MONTH_END * DAY
    else:
        weekday = (axis.origin - MONDAY + anchor // DAY) % 7
        labels_end = axis.stride % 7 == 0 and (weekday >= 4 or right_label_weeks)
    unit_duration = ANCHOR_MONTH if axis.unit == "M" else DAY
    shift = anchor // unit_duration - (axis.stride - 1 if labels_end else 0)
    return replace(axis, origin=axis.origin + shift, anchor=anchor - shift * unit_duration)


def _build_axis_from_freq(freq: Any, rows: RawObservations) -> TimeAxis:
    """Keep the anchor of timestamps that are regular at `freq`. Bin others as pandas does.

    If `freq` names a day, as "ME" and "W-MON" do, that day labels the steps in either case.
    """
    if rows.timestamps.clock.kind != "integer":
        axis = _parse_freq(freq, rows.timestamps.wall_times)
    elif str(freq).isdecimal() and int(freq):
        axis = TimeAxis.from_stride("step", int(freq))
    else:
        raise make_parameter_error("freq", freq, "a positive integer, as the times are integers")
    anchored = _fit_anchor(axis, rows)
    is_regular = not has_shared_periods(anchored, rows) and not len(
        find_off_grid_rows(anchored, rows, infer_anchors(anchored, rows))
    )
    names_day = re.fullmatch(_FREQ_WITH_DAY, str(getattr(freq, "freqstr", freq))) is not None
    has_fixed_labels = names_day and rows.timestamps.clock.kind != "period"
    if is_regular and (anchored.freq == axis.freq or not has_fixed_labels):
        axis = anchored
    return replace(axis, is_binned=True, has_fixed_labels=has_fixed_labels)


def _parse_freq(freq: Any, wall_times: Array) -> TimeAxis:
    """Return the axis of a pandas frequency or deprecated alias, aligned to `wall_times[0]`."""
    match = re.fullmatch(r"([1-9]\d*)?(.+)", str(getattr(freq, "freqstr", freq)))
    if match and (calendar := parse_calendar(match[2])):
        first_period = int(calendar.find_periods(wall_times[:1] // DAY)[0])
        return TimeAxis.from_calendar(calendar, int(match[1] or 1), first_period)
    if isinstance(freq, str):
        alias = re.sub(r"(?<![A-Za-z-])[A-Za-z]+", lambda m: _FREQ_ALIASES.get(m[0], m[0]), freq)
        alias = re.sub(r"\+\d+D$", "", alias)  # the day in "MS+14D" is that of the data
    else:
        alias = freq
    try:
        offset: Any = pd.tseries.frequencies.to_offset(alias)
        code = offset.rule_code.partition("-")[0]
    except (ValueError, TypeError, NotImplementedError) as error:
        raise make_parameter_error("freq", freq, _EXPECTED_FREQ) from error
    if offset.n < 1:
        raise make_parameter_error("freq", freq, _EXPECTED_FREQ)
    if (code, offset.n) == ("B", 1):
        return TimeAxis.from_stride("D", 1, open_slots=WORKING_DAYS)
    if (code, offset.n) == ("bh", 1):
        return _restrict_to_open_slots(TimeAxis.from_stride("us", HOUR), wall_times)
    first_day = wall_times[:1] // DAY * DAY
    if code == "D" or (isinstance(offset, pd.offsets.Tick) and offset.nanos % 1000 == 0):
        axis = TimeAxis.from_stride("us", offset.nanos // 1000)
        if axis.unit == "us":
            return axis
        return _apply_anchor(axis, int(axis.compute_anchor_candidates(first_day)[0][0]))
    if code == "W":
        axis = TimeAxis.from_stride("D", 7 * offset.n)
    elif match := re.fullmatch(r"(B?)([MQY])[SE]", code):
        n_months = offset.n * {"M": 1, "Q": 3, "Y": 12}[match[2]]
        axis = TimeAxis.from_stride("M", n_months, avoids_weekends=bool(match[1]))
    else:
        raise make_parameter_error("freq", freq, _EXPECTED_FREQ)
    day = pd.Timestamp(first_day.view("M8[us]")[0])
    label = offset.rollback(day) if code.endswith("S") else offset.rollforward(day)
    label_times = np.array([label.as_unit("us").to_datetime64()]).view(np.int64)
    anchor = int(axis.compute_anchor_candidates(label_times)[0][0])
    return _apply_anchor(axis, anchor, right_label_weeks=True)


def _restrict_to_open_slots(axis: TimeAxis, wall_times: Array) -> TimeAxis:
    """Remove the steps of the week that never occur, such as nights or non-trading days."""
    duration = axis.step_duration
    if axis.unit not in ("us", "D") or DAY % duration or duration < time_axis.MINUTE:
        return axis
    ticks = np.unique(axis.to_ticks(wall_times))
    steps_per_day = DAY // duration
    is_open = _find_open_slots(ticks, 7 * steps_per_day, min_cycles=3)
    if is_open.all():  # too little data for each weekday's own hours, so assume they are equal
        days, day_indices = np.unique(ticks // steps_per_day, return_inverse=True)
        open_day_ticks = day_indices * steps_per_day + ticks % steps_per_day
        is_open_hour = _find_open_slots(open_day_ticks, steps_per_day, min_cycles=2)
        is_open = np.outer(_find_open_days(days), is_open_hour).ravel()
    open_slots = tuple(np.flatnonzero(is_open).tolist())
    return axis if is_open.all() else replace(axis, open_slots=open_slots)


def _find_open_slots(ticks: Array, period: int, min_cycles: int) -> Array:
    """Mask the slots `ticks % period` that occur; all True if the absences may be random."""
    occurs = np.bincount(ticks % period, minlength=period) > 0
    n_cycles, remainder = divmod(ticks[-1] - ticks[0] + 1, period)
    n_expected = n_cycles * occurs.sum() + occurs[(ticks[0] + np.arange(remainder)) % period].sum()
    # A union bound on the probability that random gaps remove an open slot in every cycle.
    p_value = period * (1 - len(ticks) / n_expected) ** n_cycles
    return occurs if n_cycles >= min_cycles and p_value < 0.05 else np.ones(period, bool)


def _find_open_days(days: Array) -> Array:
    """Mask the weekdays with data: (7,). One absent weekend suffices to infer a 5-day week."""
    is_open = _find_open_slots(days, 7, min_cycles=3)
    is_working_day = np.isin(np.arange(7), WORKING_DAYS)
    skips_weekend = is_working_day[days % 7].all() and days[-1] // 7 > days[0] // 7
    return is_working_day if is_open.all() and skips_weekend and len(days) >= 5 else is_open
