"""Parse a time column, and convert between instants, wall times and the user's time type."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from ulmus.blocks import Array
from ulmus.blocks.checks import make_parameter_error
from ulmus.dataframes import date_text
from ulmus.dataframes.conversion import Series
from ulmus.messages import InputError
from ulmus.timeseries.time_axis import DAY, HOUR, TimeAxis
from ulmus.timeseries.time_parsing import (
    count_periods,
    infer_periods_per_year,
    number_periods,
    parse_compact_dates,
    parse_integers,
    parse_text_times,
)

# Naive times may come from any zone. These cover most of the world's DST transition times.
_REPRESENTATIVE_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Asia/Jerusalem", "Africa/Cairo"),
    *("America/New_York", "America/Mexico_City", "America/Santiago", "America/Sao_Paulo"),
    *("Australia/Sydney", "Pacific/Auckland"),
)
# With these, the zones cover each combination of DST rule and offset that is in common use.
_OTHER_DST_ZONES = (
    *("America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage"),
    *("America/Halifax", "America/St_Johns", "America/Havana", "America/Asuncion"),
    *("Australia/Adelaide", "Atlantic/Azores", "Europe/Moscow", "Asia/Beirut", "Asia/Tehran"),
)
_SECOND = 10**6
_MAX_ROUNDING_FRACTION = 0.01  # of the step
_ISO_DATE_PATTERN = r"[0-2]\d{3}[-/](?:0?[1-9]|1[0-2])(?:[-/][0-3]?\d(?:[T ]\d.*)?)?"
_KIND_ALIASES = {"datetime64": "datetime", "timedelta64": "duration", "timedelta": "duration"}


@dataclass(frozen=True)
class Clock:
    """The type and time zone of the user's time column. Its fields are stored in model files."""

    kind: Literal["integer", "datetime", "text", "date", "period", "duration"]
    dtype: str  # as pandas names it
    zone: str | None = None
    fixed_offset: int | None = None  # from UTC, for data that ignores the DST of its zone
    local_zone: str | None = None  # of the wall times, if the column stores them in UTC
    local_shift: int = 0  # added to those wall times, if the zone was found after the fit
    notation: str | None = None  # resolves text and integers such as 01/02/2024 and 202405
    periods_per_year: int = 0  # if integers are 100 * year + period; instants then count periods
    rounding_tolerance: int = 0  # an instant this close to a whole second is rounded to it

    @property
    def has_dst(self) -> bool:
        """Whether the offset between instants and wall times can change."""
        return self.wall_zone not in (None, "UTC") and self.fixed_offset is None

    @property
    def wall_zone(self) -> str | None:
        return self.local_zone or self.zone

    @property
    def may_hide_zone(self) -> bool:
        """Whether the times may be local ones that were converted to UTC."""
        return self.zone in (None, "UTC") and self.kind in ("datetime", "text")

    def infer_local_zone(self, instants: Array) -> Clock:
        """Return a clock with the zone whose DST explains why `instants` shift by an hour.

        Local midnights that are stored in UTC, such as 23:00 and then 22:00, are an example.
        """
        intervals = np.diff(instants)
        if not self.may_hide_zone or np.any(intervals < 2 * HOUR):
            return self
        if np.gcd(np.gcd.reduce(intervals), DAY) != HOUR:
            return self
        ranks = {}
        for zone in (*_REPRESENTATIVE_ZONES, *_OTHER_DST_ZONES):
            clock = replace(self, local_zone=zone)
            # Where DST skips midnight, the day starts at 01:00, a microsecond after 23:59:59.
            wall_times = np.minimum(
                clock.to_wall_times(instants), clock.to_wall_times(instants - 1) + 1
            )
            if (step := np.gcd(np.gcd.reduce(np.diff(wall_times)), DAY)) > HOUR:
                ranks[zone] = (step, wall_times[0] % step == 0)  # prefer midnights
        return replace(self, local_zone=max(ranks, key=ranks.__getitem__, default=None))

    def infer_rounding_tolerance(self, instants: Array) -> Clock:
        """Return a clock that rounds to seconds if `instants` are regular but for tiny errors.

        A spreadsheet that adds 1/24 of a day to each row accumulates such errors.
        """
        if self.kind not in ("datetime", "text", "duration") or len(instants) < 3:
            return self
        rounded = _round_to_seconds(instants)
        errors = instants - rounded
        step = np.gcd.reduce(np.diff(rounded))
        tolerance = int(min(_MAX_ROUNDING_FRACTION * step, _SECOND // 2))
        is_anchor = errors[0] != 0 and np.all(errors == errors[0])  # such as 23:59:59.999
        if is_anchor or np.abs(errors).max() > tolerance:
            return self
        return replace(self, rounding_tolerance=tolerance)

    def round_instants(self, instants: Array) -> Array:
        if not self.rounding_tolerance:
            return instants
        rounded = _round_to_seconds(instants)
        return np.where(np.abs(instants - rounded) <= self.rounding_tolerance, rounded, instants)

    def infer_fixed_offset(self, instants: Array) -> Clock:
        """Return a clock that ignores DST if `instants` are regular only in UTC, as in 6h steps."""
        if not self.has_dst:
            return self
        wall_times = self.to_wall_times(instants)
        utc_step, local_step = (int(np.gcd.reduce(np.diff(t))) for t in (instants, wall_times))
        is_coarser_in_utc = 0 < local_step <= HOUR and utc_step > local_step
        if is_coarser_in_utc and (DAY % utc_step == 0 or utc_step % DAY == 0):
            return replace(self, fixed_offset=int(wall_times[-1] - instants[-1]))
        return self

    def to_wall_times(self, instants: Array) -> Array:
        if not self.has_dst:
            return instants + (self.fixed_offset or 0)
        local = _to_datetime_index(instants).tz_localize("UTC").tz_convert(self.wall_zone)
        wall_times = local.tz_localize(None).to_numpy().view(np.int64)
        return wall_times.reshape(instants.shape) + self.local_shift

    def to_instants(self, wall_times: Array) -> Array:
        """Map an ambiguous time to its first fold, and a nonexistent one to the transition."""
        if not self.has_dst:
            return wall_times - (self.fixed_offset or 0)
        local_times = wall_times - self.local_shift
        folds = (_localise_times(local_times, self.wall_zone, dst=dst) for dst in (True, False))
        return np.minimum(*folds)

    def is_nonexistent(self, wall_times: Array) -> Array:
        """Return the mask of the times that DST skips, in any typical zone if they are naive."""
        return self._compare_localisations(wall_times, dst=True, nonexistent="NaT")

    def is_ambiguous(self, wall_times: Array) -> Array:
        """Return the mask of the times that DST repeats, in any typical zone if they are naive."""
        return self._compare_localisations(wall_times, dst=False)

    def format_time(self, wall_time: Any) -> str:
        if self.kind == "integer":
            return str(self.to_array(np.array([wall_time], np.int64))[0])
        if self.kind == "duration":
            return str(pd.Timedelta(int(wall_time), "us"))
        if self.fixed_offset is not None:
            instants = self.to_instants(np.array([wall_time], np.int64))
            wall_time = replace(self, fixed_offset=None).to_wall_times(instants)[0]
        return str(pd.Timestamp(np.datetime64(int(wall_time), "us"))).removesuffix(" 00:00:00")

    def parse_start(self, start: Any) -> Array:
        """Return the parameter `start` as a wall time (1,). A time without a zone is local."""
        expected = "an integer" if self.kind == "integer" else "a time such as '2024-01-31'"
        try:
            if self.kind == "integer":
                number = int(np.ceil(start)) if isinstance(start, float) else int(start)
                return count_periods(np.array([number]), self.periods_per_year, "start")
            if self.kind == "duration":
                return _to_microseconds(pd.TimedeltaIndex([start]))
            if isinstance(start, str) or (self.notation and isinstance(start, int | np.integer)):
                with suppress(InputError):  # pandas knows further notations
                    texts = pd.Index([str(start)])
                    start = parse_text_times(texts, "start", self.notation)[0][0]
            timestamp = start.start_time if isinstance(start, pd.Period) else pd.Timestamp(start)
        except (TypeError, ValueError, OverflowError) as error:
            raise make_parameter_error("start", start, expected) from error
        if isinstance(start, int | float | np.number) or pd.isna(timestamp):
            raise make_parameter_error("start", start, expected)
        index = pd.DatetimeIndex([timestamp])
        if timestamp.tz and self.wall_zone:
            return self.to_wall_times(_to_microseconds(index.tz_convert(None)))
        local = _to_microseconds(index.tz_localize(None))
        if self.fixed_offset is None:
            return local
        return self.to_wall_times(replace(self, fixed_offset=None).to_instants(local))

    def to_array(self, instants: Array) -> Array:
        """Return datetime64 in UTC, or integers of the user's dtype if they fit in it."""
        if self.kind != "integer":
            return instants.view("M8[us]")
        numbers = number_periods(instants, self.periods_per_year)
        narrowed = numbers.astype(self.dtype.lower().removesuffix("[pyarrow]"))
        return narrowed if np.array_equal(narrowed, numbers) else numbers

    def to_column(self, times: Array) -> Any:
        """Convert datetime64 in UTC to the user's type, or to a finer one if that would round."""
        instants = times.astype("M8[us]").view(np.int64)
        index: Any = pd.DatetimeIndex(times)
        if self.kind == "period":
            return index.to_period(self.dtype.removeprefix("period[").removesuffix("]"))
        if self.kind == "duration":
            index = pd.TimedeltaIndex(instants.view("m8[us]"))
        elif self.zone:
            index = index.tz_localize("UTC").tz_convert(self.zone)
        unit = self.dtype.partition("[")[2].partition(",")[0].partition("]")[0]
        resolution = DAY if self.kind == "date" else {"s": 10**6, "ms": 10**3}.get(unit, 1)
        if np.any(instants[~np.isnat(times)] % resolution):
            return index
        if self.kind == "date":
            return pd.Series(index.date, dtype=self.dtype)
        index = index.as_unit(unit)
        return index.astype(self.dtype) if self.dtype.endswith("[pyarrow]") else index

    def _compare_localisations(self, wall_times: Array, **options: Any) -> Array:
        """Return the mask of the times whose instant differs if localised with `options`."""
        is_naive = self.wall_zone is None and self.kind in ("datetime", "text")
        own_zones = (self.wall_zone,) if self.has_dst else ()
        differs = np.zeros(wall_times.shape, bool)
        wall_times = wall_times - self.local_shift
        for zone in _REPRESENTATIVE_ZONES if is_naive else own_zones:
            instants = _localise_times(wall_times, zone, dst=True)
            differs |= instants != _localise_times(wall_times, zone, **options)
        return differs


@dataclass(frozen=True, eq=False)
class Timestamps:
    """The distinct times of a column. Panels repeat their times, so each is parsed only once."""

    clock: Clock
    instants: Array  # ascending
    wall_times: Array

    @classmethod
    def from_column(
        cls, column: Series, clock: Clock | None = None, *, keeps_type: bool = False
    ) -> tuple[Timestamps, Array]:
        """Return the times, on the model's `clock` if it is given, and each row's index in them.

        With `keeps_type`, they have their own clock, and `clock` only resolves their notation.
        """
        codes, distinct = pd.factorize(column)
        column_clock, instants = _parse_times(_decode_categories(distinct), column.name, clock)
        if keeps_type:
            clock = None
        elif clock and len(instants):
            instants = _convert_to_clock(instants, column_clock, clock, column.name)
        rounding_clock = clock or column_clock.infer_rounding_tolerance(instants)
        instants, indices = np.unique(rounding_clock.round_instants(instants), return_inverse=True)
        clock = clock or rounding_clock.infer_fixed_offset(instants).infer_local_zone(instants)
        return cls(clock, instants, clock.to_wall_times(instants)), indices.astype(np.int32)[codes]

    def compute_step_starts(self, axis: TimeAxis) -> Array:
        """Return the instant at which each time's step starts. Requires `axis.divides_hour`."""
        starts = axis.to_wall_times(axis.to_ticks(self.wall_times), 0)
        return np.asarray(self.instants + starts - self.wall_times)


def has_dates(column: Series, *, iso_only: bool) -> bool:
    """Return whether the first values are of a date type, or include a date in text."""
    sample = _decode_categories(pd.Index(column.iloc[:100].dropna()))
    kind = _infer_value_kind(sample)
    if kind == "string":
        pattern = _ISO_DATE_PATTERN if iso_only else date_text.DATE_LIKE_PATTERN
        texts = pa.array(sample.str.strip().tolist(), pa.string())
        return any(date_text.match_texts(texts, pattern).to_pylist())
    return kind in ("datetime", "date", "period", "duration")


def _decode_categories(index: Any) -> Any:
    return index.astype(index.categories.dtype) if isinstance(index, pd.CategoricalIndex) else index


def _infer_value_kind(index: Any) -> str:
    """Like pandas' `infer_dtype`, but use the names of `Clock.kind` for time types."""
    if isinstance(index.dtype, pd.ArrowDtype) and index.dtype.kind in "Mm":
        if pa.types.is_date(index.dtype.pyarrow_dtype):
            return "date"
        return "datetime" if index.dtype.kind == "M" else "duration"
    kind = pd.api.types.infer_dtype(index)
    return _KIND_ALIASES.get(kind, kind)


def _parse_times(index: Any, name: Any, model_clock: Clock | None) -> tuple[Clock, Array]:
    """Return the clock and the instants of the distinct values of the column `name`."""
    dtype = str(index.dtype)
    notation = model_clock.notation if model_clock else None
    match _infer_value_kind(index):
        case "integer" | "floating" | "empty":
            numbers = parse_integers(index, name)
            expects_dates = model_clock is None or model_clock.kind != "integer"
            if expects_dates and (result := parse_compact_dates(numbers, name, notation)):
                times, notation = result
                return Clock("text", "datetime64[us]", notation=notation), _to_microseconds(times)
            count = model_clock.periods_per_year if model_clock else infer_periods_per_year(numbers)
            clock = Clock("integer", dtype if index.dtype.kind in "iu" else "int64")
            return replace(clock, periods_per_year=count), count_periods(numbers, count, name)
        case "period":
            periods = pd.PeriodIndex(index)
            return Clock("period", str(periods.dtype)), _to_microseconds(periods.start_time)
        case "duration":
            durations = pd.TimedeltaIndex(index)
            return Clock("duration", str(durations.dtype)), _to_microseconds(durations)
        case "date":
            return Clock("date", dtype), _to_microseconds(pd.DatetimeIndex(index.to_numpy(object)))
    is_typed = index.dtype.kind == "M"
    if is_typed:
        times, notation = pd.DatetimeIndex(index), None
    else:
        times, notation = parse_text_times(index, name, notation)
    zone = None if times.tz is None else pa.lib.tzinfo_to_string(times.tz)
    dtype = dtype if dtype.startswith("timestamp") else f"datetime64[{times.unit}]"
    instants = _to_microseconds(times.tz_convert(None) if zone else times)
    return Clock("datetime" if is_typed else "text", dtype, zone, notation=notation), instants


def _round_to_seconds(instants: Array) -> Array:
    return np.asarray((instants + _SECOND // 2) // _SECOND * _SECOND)


def _to_microseconds(times: Any) -> Array:
    rounded = times.round("us") if times.unit == "ns" else times
    if times.unit == "ns" and rounded.nunique() < times.nunique():
        template = "Some times are less than a microsecond apart. Use integer times instead."
        raise InputError("submicrosecond_times", template)
    return np.array(rounded.as_unit("us").to_numpy().view(np.int64))


def _convert_to_clock(instants: Array, source: Clock, target: Clock, name: Any) -> Array:
    """Convert new times to the model's clock. Only text and dates may gain or lose a zone."""
    if source.zone and not target.zone and target.kind == "text":
        return instants if target.local_zone else source.to_wall_times(instants)
    if target.zone and not source.zone and source.kind in ("text", "date"):
        return replace(target, fixed_offset=None).to_instants(instants)
    if _describe_time_type(source) != _describe_time_type(target):
        raise InputError(
            "time_type_mismatch",
            "The times in {column!r} are {received}, but the model's are {expected}. Convert them.",
            column=name,
            received=_describe_time_type(source),
            expected=_describe_time_type(target) + (f" ({target.zone})" if target.zone else ""),
        )
    return instants


def _describe_time_type(clock: Clock) -> str:
    dates = "dates with a time zone" if clock.zone else "dates without a time zone"
    return {"integer": "integers", "duration": "durations"}.get(clock.kind, dates)


def _to_datetime_index(times: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times.ravel().view("M8[us]"))


def _localise_times(
    wall_times: Array, zone: str | None, *, dst: bool, nonexistent: Any = "shift_forward"
) -> Array:
    """Return the instants. `dst` selects the fold, and `nonexistent` is as in `tz_localize`."""
    is_dst = np.full(wall_times.size, dst)
    local = _to_datetime_index(wall_times).tz_localize(zone, is_dst, nonexistent)
    return local.tz_convert(None).to_numpy().view(np.int64).reshape(wall_times.shape)
