"""Calendars whose periods differ in length: days of the month, nth weekdays and fiscal periods.

A calendar numbers its periods from about 1970, and gives each a label: the day of its timestamp.
Days are counted from 1970-01-01. Model files store a calendar by its `name`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np

from ulmus.blocks import Array

MONDAY = -3  # in days since 1970-01-01, which was a Thursday
DAY_NAMES = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
MIN_CALENDAR_DAYS = 6  # fewer distinct days would fit some calendar by chance

_LAST_DAY = 31  # stands for the last day of any month
_LAST_WEEK = 5  # stands for the last week of any month
_MAX_PERIODS_PER_MONTH = 6
# The days that are added to a Saturday and to a Sunday: preceding or following working day.
_WEEKEND_SHIFTS = {"": (0, 0), "P": (-1, -2), "F": (2, 1)}
_WEEKS_BY_PATTERN = {
    "445": (4, 4, 5) * 4,
    "454": (4, 5, 4) * 4,
    "544": (5, 4, 4) * 4,
    "13X4": (4,) * 13,
}
# The most days by which a fiscal year ends after its month: nearest weekday, last, or first after.
_YEAR_END_DELAYS = {"N": 3, "L": 0, "F": 7}
# Rough prior odds of fiscal calendars, by what they have in common with most companies' ones.
_USUAL_YEAR_END_MONTHS = (0, 2, 5, 8, 11)
_USUAL_YEAR_END_WEEKDAYS = (4, 5, 6)
_USUAL_ODDS = 4
_N_COMPARED_PERIODS = 15
_WEEKDAY = f"({'|'.join(DAY_NAMES)})"
_FISCAL_NAME = (
    rf"F([SE])-({'|'.join(_WEEKS_BY_PATTERN)})-([NLFX])-({'|'.join(MONTH_NAMES)})-{_WEEKDAY}"
    r"(?:-P([1-9]|1[0-2]))?(?:-W(\d\d?))?"
)


class Calendar(ABC):
    """Maps the indices of periods to days and back."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The pandas alias, if there is one. `parse_calendar` inverts it."""

    @property
    def periods_per_year(self) -> int:
        return 12

    @property
    def labels_end(self) -> bool:
        """Whether a period is labelled by its last day."""
        return False

    @abstractmethod
    def compute_labels(self, periods: Array) -> Array:
        """Return the day that labels each period."""

    def compute_starts(self, periods: Array) -> Array:
        """Return the first day of each period."""
        if self.labels_end:
            return self.compute_labels(periods - 1) + 1
        return self.compute_labels(periods)

    def find_periods(self, days: Array) -> Array:
        """Return the period that contains each day."""
        if not days.size:
            return days
        # The margin exceeds the offset of any calendar, and its drift over the data's span.
        years = np.array([days.min() // 365.25 - 3, days.max() // 365.25 + 3], np.int64)
        margin = np.abs(years).max() // 200
        periods = np.arange(*((years + np.array([-margin, margin])) * self.periods_per_year))
        return np.asarray(periods[np.searchsorted(self.compute_starts(periods), days, "right") - 1])


@dataclass(frozen=True)
class MonthDays(Calendar):
    """Fixed days of each month, such as the 1st and the 15th, or a payday that avoids weekends."""

    days: tuple[int, ...]  # ascending, from 1
    weekend_rule: str = ""  # a key of `_WEEKEND_SHIFTS`

    @property
    def name(self) -> str:
        match self.days, self.weekend_rule:
            case (1, day), "" if day <= 27:
                return f"SMS-{day}"
            case (day, 31), "" if day <= 27:
                return f"SME-{day}"
        return "-".join(filter(None, ["DOM", *map(str, self.days), self.weekend_rule]))

    @property
    def periods_per_year(self) -> int:
        return 12 * len(self.days)

    @property
    def labels_end(self) -> bool:
        return self.days[-1] == _LAST_DAY

    def compute_labels(self, periods: Array) -> Array:
        months, indices = np.divmod(periods, len(self.days))
        days = _get_day_of_month(months, np.array(self.days)[indices])
        shifts = np.array([0] * 5 + [*_WEEKEND_SHIFTS[self.weekend_rule]])
        return np.asarray(days + shifts[(days - MONDAY) % 7])


@dataclass(frozen=True)
class NthWeekday(Calendar):
    """Calendar months or their halves, each labelled by a day such as the third Friday."""

    weeks: tuple[int, ...]  # ascending, from 1 to `_LAST_WEEK`
    weekday: int  # 0 is Monday
    delay: int = 0  # in days, as for the Tuesday after the first Monday

    @property
    def name(self) -> str:
        prefix = "LWOM-" if self.weeks == (_LAST_WEEK,) else f"WOM-{''.join(map(str, self.weeks))}"
        return prefix + DAY_NAMES[self.weekday] + (f"-{self.delay}" if self.delay else "")

    @property
    def periods_per_year(self) -> int:
        return 12 * len(self.weeks)

    def compute_labels(self, periods: Array) -> Array:
        months, indices = np.divmod(periods, len(self.weeks))
        last_days = _get_day_of_month(months, 7 * np.array(self.weeks)[indices])
        return _roll_back(last_days, self.weekday) + self.delay

    def compute_starts(self, periods: Array) -> Array:
        months, indices = np.divmod(periods, len(self.weeks))
        return _get_day_of_month(months, 1 + 14 * indices)


@dataclass(frozen=True)
class NthWorkingDay(Calendar):
    """Calendar months, each labelled by a day such as its third from Monday to Friday."""

    day: int  # from 1, or from -1 for the last

    @property
    def name(self) -> str:
        return f"BDOM-{self.day}" if self.day > 0 else f"LBDOM-{-self.day}"

    def compute_labels(self, periods: Array) -> Array:
        starts = self.compute_starts(periods + (self.day < 0)).astype("M8[D]")
        return np.busday_offset(starts, self.day - (self.day > 0), "forward").view(np.int64)

    def compute_starts(self, periods: Array) -> Array:
        return _get_day_of_month(periods, 1)


@dataclass(frozen=True)
class FiscalPeriods(Calendar):
    """Periods of whole weeks, such as 4-4-5, in years of 52 or 53 weeks."""

    is_end_labelled: bool
    pattern: str  # a key of `_WEEKS_BY_PATTERN`
    year_end_rule: str  # a key of `_YEAR_END_DELAYS`, or "X" if every year has 52 weeks
    month: int  # near whose end the year ends; 0 is January
    weekday: int  # the last day of each period; 0 is Monday
    long_period: int = 0  # which period gets the 53rd week, from 1; 0 is the last
    week_offset: int = 0  # under the rule "X", the weeks by which all periods are delayed

    @property
    def name(self) -> str:
        fields = ["FE" if self.is_end_labelled else "FS", self.pattern, self.year_end_rule]
        fields += [MONTH_NAMES[self.month], DAY_NAMES[self.weekday]]
        fields += [f"P{self.long_period}"] if self.long_period else []
        fields += [f"W{self.week_offset}"] if self.week_offset else []
        return "-".join(fields)

    @property
    def periods_per_year(self) -> int:
        return len(_WEEKS_BY_PATTERN[self.pattern])

    @property
    def labels_end(self) -> bool:
        return self.is_end_labelled

    def compute_labels(self, periods: Array) -> Array:
        if self.is_end_labelled:
            return self.compute_starts(periods + 1) - 1
        return self.compute_starts(periods)

    def compute_starts(self, periods: Array) -> Array:
        years, indices = np.divmod(periods, self.periods_per_year)
        n_weeks = np.cumsum([0, *_WEEKS_BY_PATTERN[self.pattern]])[indices]
        # The periods after the long one are counted back from the end of the year.
        is_late = indices >= (self.long_period or self.periods_per_year)
        return np.asarray(self._get_year_ends(years + is_late) + 1 + 7 * (n_weeks - 52 * is_late))

    def _get_year_ends(self, years: Array) -> Array:
        if self.year_end_rule == "X":
            first_end = _get_day_of_month(np.array(self.month), _LAST_DAY) + 7 * self.week_offset
            return _roll_back(first_end + 364 * years, self.weekday)
        month_ends = _get_day_of_month(12 * years + self.month, _LAST_DAY)
        return _roll_back(month_ends + _YEAR_END_DELAYS[self.year_end_rule], self.weekday)


@lru_cache(maxsize=64)
def parse_calendar(name: str) -> Calendar | None:
    """Return the calendar of this name, or None if there is none."""
    if match := re.fullmatch(r"SM([SE]?)(?:-([2-9]|1\d|2[0-7]))?", name):
        day = int(match[2] or 15)
        return MonthDays((1, day) if match[1] == "S" else (day, _LAST_DAY))
    if match := re.fullmatch(r"DOM((?:-(?:[1-9]|[12]\d|3[01]))+)(?:-([PF]))?", name):
        return MonthDays(tuple(sorted({*map(int, match[1][1:].split("-"))})), match[2] or "")
    if match := re.fullmatch(rf"(?:LWOM-|WOM-([1-4]|13|24)){_WEEKDAY}(?:-([1-6]))?", name):
        weeks = tuple(map(int, match[1] or str(_LAST_WEEK)))
        return NthWeekday(weeks, DAY_NAMES.index(match[2]), int(match[3] or 0))
    if match := re.fullmatch(r"(L?)BDOM-([1-9]|10)", name):
        return NthWorkingDay(-int(match[2]) if match[1] else int(match[2]))
    if match := re.fullmatch(_FISCAL_NAME, name):
        label, pattern, rule, month, weekday, long_period, week_offset = match.groups()
        year_end = MONTH_NAMES.index(month), DAY_NAMES.index(weekday)
        options = int(long_period or 0), int(week_offset or 0)
        return FiscalPeriods(label == "E", pattern, rule, *year_end, *options)
    return None


def infer_calendar(days: Array) -> Calendar | None:
    """Return the calendar that labels most of the sorted distinct `days`, if it labels 90 %.

    Most of the days must also be equally many periods apart.
    """
    if len(days) < MIN_CALENDAR_DAYS:
        return None
    best: Calendar | None = None
    max_misses = len(days) // 10
    for candidates in _iter_candidate_groups(days):
        matches: list[Calendar] = []
        for calendar in candidates:
            n_misses = _count_misses(calendar, days)
            if n_misses > max_misses or not _is_evenly_spaced(calendar.find_periods(days)):
                continue
            matches = [*matches, calendar] if n_misses == max_misses else [calendar]
            max_misses = n_misses
        if matches:
            best = _select_calendar(matches, days)
            max_misses = min(max_misses - 1, 0)  # a later group must be better, and exact
        if max_misses < 0:
            break
    return best


def _iter_candidate_groups(days: Array) -> Iterator[list[Calendar]]:
    """Yield groups of calendars that may fit `days`, the simplest first."""
    weekdays = (days - MONDAY) % 7
    weekday = int(np.bincount(weekdays).argmax())
    if np.mean(weekdays == weekday) < 0.9:
        yield list(_iter_month_days(days, ""))
        is_midweek = (weekdays > 0) & (weekdays < 4)  # no weekend rule moves a label to these
        yield [calendar for rule in "PF" for calendar in _iter_month_days(days[is_midweek], rule)]
        yield [NthWorkingDay(day) for day in range(-5, 11) if day]
        return
    if np.median(np.diff(days)) < 28:
        yield [NthWeekday(weeks, weekday) for weeks in ((1, 3), (2, 4))]
        return
    yield [NthWeekday((week,), weekday) for week in range(1, _LAST_WEEK + 1)]
    labels = [(True, weekday), (False, (weekday - 1) % 7)]
    options = product(labels, _WEEKS_BY_PATTERN, _YEAR_END_DELAYS, range(12))
    standard = [
        FiscalPeriods(is_end, pattern, rule, month, last_weekday)
        for (is_end, last_weekday), pattern, rule, month in options
    ]
    # Another long period changes the labels of 53-week years only, so one of these must be close.
    close = [calendar for calendar in standard if 2 * _count_misses(calendar, days) < len(days)]
    yield [*close]
    yield [FiscalPeriods(True, "445", "X", 0, weekday, week_offset=offset) for offset in range(13)]
    delays = product(range(1, _LAST_WEEK - 1), range(1, 7))
    yield [NthWeekday((week,), (weekday - delay) % 7, delay) for week, delay in delays]
    yield [replace(calendar, long_period=period) for period in range(1, 12) for calendar in close]


def _count_misses(calendar: Calendar, days: Array) -> int:
    return int(np.count_nonzero(calendar.compute_labels(calendar.find_periods(days)) != days))


def _iter_month_days(days: Array, weekend_rule: str) -> Iterator[Calendar]:
    """Yield calendars of the most frequent days of the month: 30 April is a last day, or a 30th."""
    months = days.view("M8[D]").astype("M8[M]").view(np.int64)
    numbers = days - _get_day_of_month(months, 1) + 1
    max_count = np.clip(len(days) // 3, 3, _MAX_PERIODS_PER_MONTH)  # each day must recur
    for values in (
        np.where(days == _get_day_of_month(months, _LAST_DAY), _LAST_DAY, numbers),
        numbers,
    ):
        distinct, counts = np.unique(values, return_counts=True)
        ranked = distinct[np.argsort(-counts, kind="stable")].tolist()
        for count in range(1, min(len(ranked), max_count) + 1):
            yield MonthDays(tuple(sorted(ranked[:count])), weekend_rule)


def _is_evenly_spaced(periods: Array) -> bool:
    """Return whether at least half of the intervals are equal, and nearly all are multiples."""
    intervals = np.diff(periods)
    stride = np.bincount(intervals).argmax()
    if not stride or np.mean(intervals == stride) < 0.5:
        return False
    return bool(np.mean(intervals % stride == 0) >= 0.9)


def _select_calendar(calendars: list[Calendar], days: Array) -> Calendar:
    """Return, of equally good fits, the one whose next labels are most often right a priori.

    Fiscal calendars differ only in their future 53-week years.
    """
    odds = np.ones(len(calendars))
    labels = []
    for index, calendar in enumerate(calendars):
        first, last = calendar.find_periods(days[[0, -1]])
        labels.append(calendar.compute_labels(last + np.arange(1, _N_COMPARED_PERIODS)))
        if isinstance(calendar, FiscalPeriods):
            odds[index] = _USUAL_ODDS ** sum(
                [
                    first % calendar.periods_per_year == 0,  # the data starts with a fiscal year
                    calendar.year_end_rule != "F",
                    calendar.month in _USUAL_YEAR_END_MONTHS,
                    calendar.weekday in _USUAL_YEAR_END_WEEKDAYS,
                ]
            )
    table = np.array(labels)
    agreements = (table[:, None] == table).sum(axis=2) @ odds
    return calendars[int(np.lexsort((-odds, -agreements))[0])]


def _get_day_of_month(months: Array, day: Array | int) -> Array:
    """Return that day, from 1, of each month since January 1970, or its last day if earlier."""
    starts, ends = (np.asarray(m).astype("M8[M]").astype("M8[D]") for m in (months, months + 1))
    return np.asarray(np.minimum(starts.view(np.int64) + day, ends.view(np.int64)) - 1)


def _roll_back(days: Array, weekday: int) -> Array:
    """Return the last day on or before each of `days` that is that weekday."""
    return np.asarray(days - (days - MONDAY - weekday) % 7)
