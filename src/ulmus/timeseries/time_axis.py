"""The regular time grid that all series share, and its calendar."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.blocks.checks import make_parameter_error
from ulmus.messages import InputError
from ulmus.timeseries import calendars
from ulmus.timeseries.calendars import DAY_NAMES, MONTH_NAMES, Calendar, parse_calendar

# NumPy's datetime units, and "step" for integer times. Stored in model files.
type TimeUnit = Literal["us", "D", "M", "step"]

# Durations in microseconds. The anchors in model files depend on these constants.
MINUTE = 60 * 10**6
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
ANCHOR_MONTH = 31 * DAY  # a monthly anchor is months * ANCHOR_MONTH + day * DAY + time of day
MONTH_END = 30  # in an anchor, this day (counted from 0) means the last day of any month
MONDAY = calendars.MONDAY
CALENDAR_LABEL = DAY  # a calendar's anchor is this plus the time of day; 0 is the step's start
WORKING_DAYS = (0, 1, 2, 3, 4)

_MAX_HOLIDAY_DAYS = 40  # of one name in a year; some countries list every Sunday
_HOLIDAY_LANGUAGE = "en_US"  # so that saved names do not depend on the locale


class Holiday(NamedTuple):
    day: int  # since 1970
    name: str
    is_observed: bool  # whether it is a day off in place of a holiday on a weekend


@dataclass(frozen=True)
class TimeAxis:
    """Maps wall times to ticks and back. On an hourly axis, `tick % 24` is the local hour."""

    unit: TimeUnit
    stride: int  # units per step
    origin: int = 0  # the start of step 0, in units
    anchor: int = 0  # the most common anchor; each series may have its own
    open_slots: tuple[int, ...] = ()  # the steps of a week that have ticks; empty means all
    avoids_weekends: bool = False  # whether timestamps are a month's first or last working day
    is_binned: bool = False  # whether a timestamp may lie anywhere within its step
    # The name of a `Calendar`, whose periods then replace the unit "D" in `stride` and `origin`.
    calendar_name: str = ""
    has_fixed_labels: bool = False  # whether `freq` sets the day of every series' timestamps

    @classmethod
    def from_stride(cls, unit: TimeUnit, stride: int, **fields: Any) -> TimeAxis:
        """Build an axis whose weeks start on Monday. A stride of whole days gets the unit "D"."""
        if unit == "us" and stride % DAY == 0:
            return cls("D", stride // DAY, MONDAY, **fields)
        return cls(unit, stride, {"us": MONDAY * DAY, "D": MONDAY}.get(unit, 0), **fields)

    @classmethod
    def from_calendar(cls, calendar: Calendar, stride: int, label_period: int) -> TimeAxis:
        """Build an axis with `stride` periods per step, on which `label_period` labels a step."""
        first_period = label_period - (stride - 1 if calendar.labels_end else 0)
        return cls("D", stride, first_period % stride, CALENDAR_LABEL, calendar_name=calendar.name)

    @property
    def calendar(self) -> Calendar | None:
        return parse_calendar(self.calendar_name) if self.calendar_name else None

    @property
    def step_duration(self) -> int:
        """The length of a step in the unit of wall times, on average if it varies."""
        if calendar := self.calendar:
            return self.stride * 1461 * DAY // (4 * calendar.periods_per_year)
        return self.stride * {"D": DAY, "M": 1461 * DAY // 48}.get(self.unit, 1)

    @property
    def divides_hour(self) -> bool:
        """Whether an hour is a multiple of the step, so that DST skips or repeats entire steps."""
        return self.unit == "us" and HOUR % self.stride == 0

    @property
    def freq(self) -> str:
        """The frequency as a pandas alias, such as "h" or "W-MON"."""
        if self.calendar_name:
            return _format_multiple(self.stride, self.calendar_name)
        if self.unit == "step":
            return str(self.stride)
        if self.unit == "us":
            return pd.tseries.frequencies.to_offset(pd.Timedelta(self.stride, "us")).freqstr
        if self.unit == "M":
            return self._format_monthly_freq()
        if self.stride % 7 == 0:
            weekday = (self.origin - MONDAY + self.anchor // DAY) % 7
            return _format_multiple(self.stride // 7, f"W-{DAY_NAMES[weekday]}")
        if self.open_slots:
            return "B" if self.open_slots == WORKING_DAYS else "C"
        return _format_multiple(self.stride, "D")

    @property
    def seasons(self) -> tuple[int, ...]:
        """The calendar periods that are multiples of the step, in steps, ascending."""
        if self.open_slots:
            days, times = np.divmod(self.open_slots, DAY // self.step_duration)
            has_equal_days = len(set(times)) * len(set(days)) == len(self.open_slots)
            daily_period = len(set(times)) if has_equal_days else 1
            return tuple(sorted({daily_period, len(self.open_slots)} - {1}))
        if calendar := self.calendar:
            periods = [calendar.periods_per_year // 12, calendar.periods_per_year]
        elif self.unit == "us":
            periods = [p for p in (MINUTE, HOUR) if p >= 30 * self.stride] + [DAY, WEEK]
        else:
            periods = {"step": [], "M": [12], "D": [364 if self.stride % 7 == 0 else 7]}[self.unit]
        return tuple(p // self.stride for p in periods if p > self.stride and p % self.stride == 0)

    @property
    def steps_per_year(self) -> float | None:
        if self.open_slots:
            return 365.25 / 7 * len(self.open_slots)
        return None if self.unit == "step" else 365.25 * DAY / self.step_duration

    def to_ticks(self, wall_times: Array) -> Array:
        """Return the tick of each time. A closed slot maps to the previous open one."""
        units = convert_times(wall_times, "us", self.unit)
        if calendar := self.calendar:
            units = calendar.find_periods(units)
        steps = (units - self.origin) // self.stride
        if not self.open_slots:
            return np.asarray(steps)
        weeks, slots = np.divmod(steps, WEEK // self.step_duration)
        slot_indices = np.searchsorted(self.open_slots, slots, "right") - 1
        return np.asarray(weeks * len(self.open_slots) + slot_indices)

    def to_wall_times(self, ticks: Array, anchors: Array | int) -> Array:
        """Return the start of each tick's step plus its anchor."""
        starts = self._compute_step_starts(ticks)
        if calendar := self.calendar:
            periods = starts + (self.stride - 1 if calendar.labels_end else 0)
            is_label, time_of_day = np.divmod(anchors, CALENDAR_LABEL)
            labels = calendar.compute_labels(periods)
            return np.asarray(
                np.where(is_label, labels, calendar.compute_starts(starts)) * DAY + time_of_day
            )
        if self.unit != "M":
            return np.asarray(convert_times(starts, self.unit, "us") + anchors)
        months = starts + anchors // ANCHOR_MONTH
        day, time_of_day = np.divmod(anchors % ANCHOR_MONTH, DAY)
        last_days = convert_times(months + 1, "M", "D") - 1
        days = np.minimum(convert_times(months, "M", "D") + day, last_days)
        if self.avoids_weekends:  # a month's start moves on to Monday, and its end back to Friday
            weekday = (days - MONDAY) % 7
            days = days + np.where(day == 0, 7 - weekday, 4 - weekday) * (weekday > 4)
        return np.asarray(days * DAY + time_of_day)

    def to_local_times(self, ticks: Array, anchors: Array | None = None) -> Array:
        """Return the wall times as naive datetime64, or as integers on an integer axis."""
        times = self.to_wall_times(np.asarray(ticks), self.anchor if anchors is None else anchors)
        return times if self.unit == "step" else times.view("M8[us]")

    def compute_anchor_candidates(self, wall_times: Array) -> list[Array]:
        """Return the anchors under each interpretation: 30 April is a month's end, or a 30th."""
        if self.calendar_name:
            return [CALENDAR_LABEL + wall_times % DAY]
        if self.unit != "M":
            origin = convert_times(np.array(self.origin), self.unit, "us")
            return [(wall_times - origin) % self.step_duration]
        months = convert_times(wall_times, "us", "M")
        day, time_of_day = np.divmod(wall_times - convert_times(months, "M", "us"), DAY)
        if self.avoids_weekends:
            candidate_days = [np.where(day > 15, MONTH_END, 0)]
        else:
            is_last_day = convert_times(wall_times + DAY, "us", "M") > months
            candidate_days = [np.where(is_last_day, MONTH_END, day), day]
        month_offsets = (months - self.origin) % self.stride * ANCHOR_MONTH
        return [month_offsets + days * DAY + time_of_day for days in candidate_days]

    def compute_holiday_fractions(self, ticks: Array, country: str) -> Array:
        """Return the fraction of each step that is a public holiday in `country`, such as "US"."""
        self.require_holiday_dates()
        starts, ends = self.compute_day_bounds(ticks)
        if not starts.size:
            return np.zeros(starts.shape)
        days = np.arange(int(np.floor(starts.min())), int(np.ceil(ends.max())) + 1)
        years = np.unique(convert_times(days, "D", "Y")) + 1970
        holidays = [day for year in years for day in _load_holiday_names(country, int(year))]
        is_holiday = np.isin(days, holidays)
        n_earlier: Array = np.cumsum(is_holiday) - is_holiday
        holiday_time = np.interp(ends, days, n_earlier) - np.interp(starts, days, n_earlier)
        # A step within one day gets exactly 0 or 1, without rounding error.
        is_within_day = np.ceil(ends) - np.floor(starts) == 1
        starts_on_holiday = is_holiday[np.floor(starts).astype(int) - days[0]]
        fractions = holiday_time / (ends - starts)
        return np.asarray(np.where(is_within_day, starts_on_holiday, fractions))

    def require_holiday_dates(self) -> None:
        if self.unit == "step":
            template = "Holidays need dates, but the times are integers. Remove {@holidays}."
            raise InputError("holidays_without_dates", template)

    def compute_day_bounds(self, ticks: Array) -> tuple[Array, Array]:
        """Return when each step starts and, exclusively, ends, in local days since 1970."""
        starts = self._compute_step_starts(np.asarray(ticks))
        ends = starts + self.stride
        if calendar := self.calendar:
            starts, ends = calendar.compute_starts(starts), calendar.compute_starts(ends)
        first, stop = (convert_times(times, self.unit, "us") / DAY for times in (starts, ends))
        return first, stop

    def _compute_step_starts(self, ticks: Array) -> Array:
        steps = ticks.astype(np.int64, copy=False)
        if self.open_slots:
            weeks, slot_indices = np.divmod(steps, len(self.open_slots))
            steps = weeks * (WEEK // self.step_duration) + np.array(self.open_slots)[slot_indices]
        return self.origin + steps * self.stride

    def _format_monthly_freq(self) -> str:
        n_months = next(count for count in (12, 3, 1) if self.stride % count == 0)
        day = self.anchor % ANCHOR_MONTH // DAY
        alias = "B" if self.avoids_weekends else ""
        alias += {12: "Y", 3: "Q", 1: "M"}[n_months] + ("E" if day == MONTH_END else "S")
        if self.origin % n_months:
            alias += f"-{MONTH_NAMES[(self.origin + self.anchor // ANCHOR_MONTH) % 12]}"
        day_offset = f"+{day}D" if 0 < day < MONTH_END else ""
        return _format_multiple(self.stride // n_months, alias) + day_offset


def convert_times(times: Array, from_unit: str, to_unit: str) -> Array:
    """Convert integer times since 1970 to another NumPy unit, rounding down."""
    if "step" in (from_unit, to_unit):
        return times
    dates = np.asarray(times, np.int64).view(f"M8[{from_unit}]")
    return dates.astype(f"M8[{to_unit}]").view(np.int64)


def _format_multiple(count: int, alias: str) -> str:
    return alias if count == 1 else f"{count}{alias}"


@lru_cache(maxsize=1024)
def load_holidays(country: str, year: int) -> tuple[Holiday, ...]:
    """Return the public holidays of one year, named without remarks such as "(estimated)"."""
    found = [
        Holiday(day, re.sub(r"\s*\(.*\)$", "", name), bool(re.search(r"\(.*observed", name)))
        for day, names in _load_holiday_names(country, year).items()
        for name in names
    ]
    counts = Counter(holiday.name for holiday in found)
    return tuple(holiday for holiday in found if counts[holiday.name] <= _MAX_HOLIDAY_DAYS)


@lru_cache(maxsize=1024)
def _load_holiday_names(country: str, year: int) -> dict[int, list[str]]:
    """Return the names of the public holidays of one year, by their day since 1970."""
    try:
        import holidays
    except ImportError as error:
        message = "Holidays need the holidays package. Run: pip install 'ulmus[holidays]'"
        raise ImportError(message) from error
    country_code, _, region = str(country).upper().partition("-")
    try:
        national = holidays.country_holidays(country_code)
        names = [*national.subdivisions, *national.subdivisions_aliases]
        region = next((name for name in names if name.upper() == region), region)
        dates = holidays.country_holidays(
            country_code, subdiv=region or None, years=year, language=_HOLIDAY_LANGUAGE
        )
    except (NotImplementedError, TypeError) as error:
        expected = "the ISO code of a country, such as 'US', or of a region, such as 'AU-VIC'"
        raise make_parameter_error("holidays", country, expected) from error
    days = np.array(list(dates), "M8[D]").view(np.int64).tolist()
    return dict(zip(days, map(dates.get_list, dates), strict=True))
