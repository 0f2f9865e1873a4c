"""The notations of dates, periods and time ranges in text, for files and for frames in memory.

The functions take and return Arrow arrays, in which null is a missing or invalid value.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array
from ulmus.messages import Note

type ArrowArray = Any

NAIVE_TYPE = pa.timestamp("us")
UTC_TYPE = pa.timestamp("us", "UTC")
DAY_FIRST = "%d %m"
MONTH_FIRST = "%m %d"
FIRST_SHORT_YEAR = 1940  # two-digit years lie in the century from here, unless that splits a run
AMBIGUOUS_KW_LABEL = Note(
    "ambiguous_period",
    "could be a quarter (Dutch KW) or a week (German KW), and no other row shows which. "
    "Write it as 2024Q1 or 2024-W01.",
)

_ZONE = r"(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_CLOCK_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_TIME = rf"{_CLOCK_TIME}(?: ?{_ZONE})?"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]*[.,]? )?"
_DATE_AND_TIME = rf"^{_WEEKDAY}(?P<date>.*?\d.*?)(?:(?:T|,? +)(?P<time>{_TIME}))?$"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_MONTH_PREFIX = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# The German month names whose prefixes differ from the English ones.
_GERMAN_MONTH = "märz?|mrz|mai|okt(?:ober)?|dez(?:ember)?"
_MONTH_TRANSLATIONS = {"mär": "mar", "mrz": "mar", "mai": "may", "okt": "oct", "dez": "dec"}
_MONTH = rf"(?:(?i:{_MONTH_PREFIX})[A-Za-z]*|(?i:{_GERMAN_MONTH}))\.?"
_YEAR = r"(?:1[5-9]|2[01])\d\d"  # restricted, so that 1234-5 is not parsed as a month
_MONTH_AND_SHORT_YEAR = rf"{_MONTH}(?:-| ?')\d\d"
_SEPARATOR = r"(?:[-/._:]|,? )?"
_QUARTER = r"(?i:[tk][1-4]|(?:q|qtr\.? ?|quarter )0?[1-4]|[1-4](?:q|(?:st|nd|rd|th) quarter))"
_QUARTER_MONTHS = r"(?i:jan ?- ?mar|apr ?- ?jun|jul ?- ?sept?|oct ?- ?dec)"
_FISCAL = "(?:FY ?)?"
_WEEK = r"(?i:w|wk ?|week |[ck]w ?)\d\d?"
_DUTCH_YEAR = rf"{_YEAR}JJ00"
_KW_LABEL = re.compile(rf"(?i)({_YEAR}){_SEPARATOR}kw ?(\d\d?)|kw ?(\d\d?)\W+({_YEAR})")
_MIN_QUARTER_FRACTION = 0.9  # of KW labels that are at most 4. The others are then errors

# For each date pattern, the strptime format of its numbers and month name. {order} is `DAY_FIRST`
# or `MONTH_FIRST`, %q is a quarter, %h is a half-year, and %_ is ignored.
_DATE_FORMATS = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}年\d\d?月\d\d?日": "%Y %m %d",
    r"\d\d?[-/]\d\d?[-/]\d{4}": "{order} %Y",
    r"\d\d?/\d\d?/\d\d": "{order} %y",
    r"\d\d?\. ?\d\d?\. ?\d{4}": "%d %m %Y",
    r"\d\d\.\d\d\.\d\d": "%d %m %y",
    rf"{_YEAR}(?:[-/]\d\d?|[- ]?MM?\d\d?|年\d\d?月)": "%Y %m",
    rf"(?:\d\d?[-/]|\d\d\.){_YEAR}": "%m %Y",
    rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?\d{{4}}": "%d %b %Y",
    rf"\d\d?[-/ ]{_MONTH}[-/ ]\d\d": "%d %b %y",
    rf"{_MONTH}[- ]{_DAY},?[- ]\d{{4}}": "%b %d %Y",
    rf"{_YEAR}[- ]{_MONTH}[- ]\d\d?": "%Y %b %d",
    rf"{_MONTH},?[-/ ]{_YEAR}": "%b %Y",
    rf"{_YEAR}[- ]{_MONTH}": "%Y %b",
    _MONTH_AND_SHORT_YEAR: "%b %y",
    rf"{_FISCAL}{_YEAR}{_SEPARATOR}{_QUARTER}": "%Y %q",
    rf"{_QUARTER}{_SEPARATOR}{_FISCAL}{_YEAR}": "%q %Y",
    r"[Qq][1-4](?:[-/ ]| ?'|[- ]?FY ?)\d\d|[1-4][Qq](?:[-' ]?| ?FY)\d\d": "%q %y",
    rf"{_FISCAL}\d\d[- ]?[Qq][1-4]": "%y %q",
    rf"{_QUARTER_MONTHS},? {_YEAR}": "%b %_ %Y",
    rf"{_YEAR} {_QUARTER_MONTHS}": "%Y %b",
    rf"{_YEAR}[- ]?[HS][12]": "%Y %h",
    rf"[HS][12][- ]{_YEAR}": "%h %Y",
    rf"{_YEAR}{_SEPARATOR}{_WEEK}": "%G %V",
    rf"{_WEEK}(?:[-/._]|,? ){_YEAR}": "%V %G",
    rf"{_YEAR}-W\d\d-[1-7]": "%G %V %u",
    _DUTCH_YEAR: "%Y",  # last, because it is valid only if no other pattern matches a date
}
_DATE = f"{_WEEKDAY}(?:{'|'.join(_DATE_FORMATS)})"
DATE_LIKE_PATTERN = rf"{_DATE}(?:[T, ].*|[-/\x{{2013}}]{_DATE})?"
QUARTER_PATTERN = "|".join(pattern for pattern, code in _DATE_FORMATS.items() if "%q" in code)
DUTCH_PERIOD_PATTERN = rf"{_DUTCH_YEAR}|{_YEAR}(?:KW|MM)\d\d"
_MONTHS_PER_CODE = {"%q": 3, "%h": 6}
_DATE_FIELD = re.compile(f"(?ai)[0-9]+|{_MONTH_PREFIX}|m[äÄ]r|{'|'.join(_MONTH_TRANSLATIONS)}")

_DASH = r"(?: - | ?[\x{2013}\x{2014}] ?| to )"
_DATE_TIME = rf"{_DATE}(?:T|,? +){_TIME}"
# In each pattern of a range, group 1 is its start. A remark such as "(CET/CEST)" may follow.
_RANGE_PATTERNS = (
    rf"^({_DATE_TIME})(?: \(\w+\))?(?:{_DASH}{_TIME}|(?:{_DASH}|[-/]){_DATE_TIME})(?: \(.*\))?$",
    rf"^({_DATE})(?:{_DASH}|[-/]){_DATE}$",
)
_RANGE_OR_OFFSET = r"^(.*[T ]\d\d?:\d\d)-\d\d?:\d\d$"
_N_SAMPLE_TEXTS = 100

_MAX_RUN_GAP_YEARS = 10


def match_texts(texts: ArrowArray, pattern: str) -> ArrowArray:
    """Return whether each text matches `pattern` in full."""
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def map_distinct(texts: ArrowArray, parse: Callable[[ArrowArray], ArrowArray]) -> ArrowArray:
    """Apply `parse` once to each distinct value, as dates and times of day repeat."""
    distinct = pc.unique(texts).drop_null()
    return pc.take(parse(distinct), pc.index_in(texts, distinct))


def strip_range_ends(texts: ArrowArray) -> ArrowArray:
    """Replace each range, such as "2024-01-01 00:00 - 01:00", by its start."""
    valid = texts.drop_null()
    spaced = valid[:: max(len(valid) // _N_SAMPLE_TEXTS, 1)]
    sample = [*valid[:_N_SAMPLE_TEXTS].to_pylist(), *spaced.to_pylist()]
    if all(re.fullmatch(r"[\d-]{10}(?:[T ][\d:.]+Z?)?", text) for text in sample):
        return texts  # plain ISO times, for which compiling the patterns would be the main cost
    patterns = [*_RANGE_PATTERNS, *([_RANGE_OR_OFFSET] if _has_equal_durations(sample) else [])]
    for pattern in patterns:
        if pc.any(pc.match_substring_regex(pa.array(sample, pa.string()), pattern)).as_py():
            return pc.replace_substring_regex(texts, pattern, r"\1")
    return texts


def find_kw_labels(texts: ArrowArray) -> ArrowArray:
    """Return the distinct labels such as 2024KW01, which may be quarters or weeks."""
    labels = pc.unique(texts.filter(pc.match_substring(texts, "kw", ignore_case=True)))
    return labels.filter(match_texts(labels, _KW_LABEL.pattern))


def detect_kw_quarters(texts: ArrowArray) -> bool | None:
    """Return whether KW labels are quarters (Dutch) or weeks (German). None if nothing shows it."""
    matches = filter(None, map(_KW_LABEL.fullmatch, find_kw_labels(texts).to_pylist()))
    periods = {(int(m[1] or m[4]), int(m[2] or m[3])) for m in matches}
    if not periods:
        return None
    if np.mean([number <= 4 for _, number in periods]) < _MIN_QUARTER_FRACTION:
        return False
    has_new_year = any(number == 4 and (year + 1, 1) in periods for year, number in periods)
    has_dutch_labels = pc.any(match_texts(texts, rf"{_DUTCH_YEAR}|{_YEAR}MM\d\d")).as_py()
    return True if has_new_year or has_dutch_labels else None


def convert_kw_to_quarters(texts: ArrowArray) -> ArrowArray:
    """Replace 2024KW01 by 2024Q01. `parse_days` would read it as a week."""
    return pc.replace_substring_regex(texts, "(?i)kw ?", "Q")


def split_dates(texts: ArrowArray) -> tuple[ArrowArray, ArrowArray]:
    """Return the text of the dates and of the times of day, which are "" where absent."""
    parts = pc.extract_regex(texts, _DATE_AND_TIME)
    return pc.struct_field(parts, "date"), pc.struct_field(parts, "time")


def parse_days(dates: ArrowArray, order: str, first_year: int | None = None) -> ArrowArray:
    """Return each date, or the first day of each period.

    `order` resolves 01/02/2024, and `first_year` is as in `assign_centuries`.
    """
    return map_distinct(dates, lambda distinct: _parse_distinct_days(distinct, order, first_year))


def add_times_of_day(days: ArrowArray, times: ArrowArray) -> ArrowArray:
    """Return timestamps, in UTC if any of the texts `times` has a zone."""
    timestamps = pc.add(days, map_distinct(times, _parse_times_of_day))
    has_zone = match_texts(times, f".*{_ZONE}")
    if pc.any(has_zone).as_py():  # then a time without a zone is invalid: its offset is unknown
        return pc.if_else(has_zone, timestamps, pa.scalar(None, NAIVE_TYPE)).cast(UTC_TYPE)
    return timestamps


def assign_centuries(times: pd.DatetimeIndex, first_year: int | None) -> pd.DatetimeIndex:
    """Move two-digit years to the century from `first_year`, or to one that splits no run."""
    years = np.asarray(times.year, float)
    base_year = first_year or FIRST_SHORT_YEAR
    offsets = (years - base_year) % 100
    distinct = np.unique(offsets[~np.isnan(offsets)])
    if not len(distinct):
        return times
    gaps = np.diff(distinct, prepend=distinct[-1] - 100)  # gaps[0] contains the default boundary
    if first_year is None and gaps[0] <= _MAX_RUN_GAP_YEARS and gaps[0] < gaps.max():
        start = distinct[gaps.argmax()]
        offsets = (offsets - start) % 100 + start
        offsets -= 100 * (start + np.nanmax(offsets) >= 200)  # keeps the middle in the century
    shifts = offsets + base_year - years
    for shift in (-100, 100):
        times = times.where(shifts != shift, times + pd.DateOffset(years=shift))
    return times


def find_coarser_periods(texts: ArrowArray) -> Array:
    """Mask the years among quarters, and the years and quarters among shorter periods."""
    texts = convert_kw_to_quarters(texts) if detect_kw_quarters(texts) else texts
    patterns = f"{_YEAR}|{_DUTCH_YEAR}", QUARTER_PATTERN, _DATE
    is_year, is_quarter, is_date = (np.asarray(match_texts(texts, p)) for p in patterns)
    for is_coarser in (is_year | is_quarter, is_year):
        if np.count_nonzero(is_date & ~is_coarser) > np.count_nonzero(is_coarser):
            return np.asarray(is_coarser)
    return np.zeros(len(texts), bool)


def is_monthly(years: Array, months: Array, days: Array) -> bool:
    """Return whether the dates start months. With day and month swapped, all are in January."""
    return bool((days == 1).all() and len(np.unique(months)) >= 4 and len(np.unique(years)) > 1)


def _has_equal_durations(texts: list[str]) -> bool:
    """Return whether -01:00 in "00:00-01:00" is an end and not a UTC offset: it moves in step."""
    matches = (re.search(r"[T ](\d\d?):(\d\d)-(\d\d?):(\d\d)$", text) for text in texts)
    ranges = {tuple(map(int, match.groups())) for match in matches if match}
    durations = {(60 * (c - a) + d - b) % (24 * 60) for a, b, c, d in ranges}
    return len(ranges) > 2 and len(durations) == 1


def _parse_distinct_days(dates: ArrowArray, order: str, first_year: int | None) -> ArrowArray:
    days = pa.nulls(len(dates), NAIVE_TYPE)
    for pattern, date_format in _DATE_FORMATS.items():
        if not days.null_count:
            break
        matches = pc.if_else(match_texts(dates, pattern), dates, pa.scalar(None, dates.type))
        if matches.null_count == len(matches):
            continue
        if pattern == _DUTCH_YEAR and days.null_count < len(days):
            continue  # the total of a year must not become its first month or quarter
        if pattern != _MONTH_AND_SHORT_YEAR or not _is_daily(matches):
            parsed = _parse_fields(matches.to_pylist(), date_format.format(order=order))
            parsed = assign_centuries(parsed, first_year) if "%y" in date_format else parsed
            days = pc.coalesce(days, pa.array(parsed).cast(NAIVE_TYPE))
    return days


def _parse_fields(dates: list[str | None], date_format: str) -> pd.DatetimeIndex:
    """Parse the numbers and month names of `dates`: "1st September, 2024" is "1 Sep 2024"."""
    codes = date_format.split()
    monday = ["1"] if "%V" in codes and "%u" not in codes else []

    def normalise_field(field: str, code: str) -> str:
        field = _MONTH_TRANSLATIONS.get(field.lower(), field)
        n_months = _MONTHS_PER_CODE.get(code)
        return str(1 + n_months * (int(field) - 1)) if n_months else field

    def normalise_date(date: str) -> str:
        pairs = zip(_DATE_FIELD.findall(date), codes, strict=False)
        return " ".join([normalise_field(*pair) for pair in pairs if pair[1] != "%_"] + monday)

    texts = [date and normalise_date(date) for date in dates]
    date_format = re.sub("%[qh]", "%m", date_format).replace("%_ ", "") + (" %u" if monday else "")
    # Arrow calls the system's strptime, and some systems roll 31 April over into May.
    return pd.to_datetime(np.array(texts, object), format=date_format, errors="coerce")


def _is_daily(dates: ArrowArray) -> bool:
    """Return whether 24 in Jan-24 is a day, not a year: consecutive rows repeat the month."""
    months = [date[:3] for date in dates.drop_null().to_pylist()]
    return 2 * sum(month == following for month, following in pairwise(months)) >= len(months)


def _parse_times_of_day(times: ArrowArray) -> ArrowArray:
    """Return the duration since midnight, minus the UTC offset."""
    texts = [f"2000-01-01 {time or '0:00'}" for time in times.to_pylist()]
    texts = [text.replace("01 24:00", "02 00:00") for text in texts]  # pandas rejects 24:00
    timestamps = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce")
    durations = timestamps - pd.Timestamp("2000-01-01", tz="UTC")
    return pa.array(durations).cast(pa.duration("us"), safe=False)
