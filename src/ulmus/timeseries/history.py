"""`History` reads the user's frames for a forecaster, and builds results with the same types."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.blocks.checks import check_choice
from ulmus.dataframes.conversion import Backend, from_pandas, to_series_frame
from ulmus.messages import InputError, Note
from ulmus.timeseries.binning import PERIOD_NOTE_CODES
from ulmus.timeseries.columns import ColumnRoles
from ulmus.timeseries.frequency import infer_axis, infer_log_axis, require_same_frequency
from ulmus.timeseries.future_rows import read_future_rows, require_future_rows
from ulmus.timeseries.grid_revision import revise_grid
from ulmus.timeseries.growing_panel import PADDING_NOTE_CODES, GrowingPanel
from ulmus.timeseries.ids import Attribute, CompositeIds
from ulmus.timeseries.log_detection import StepSample
from ulmus.timeseries.observations import AlignedObservations, FrameSchema, RawObservations
from ulmus.timeseries.panel import Panel
from ulmus.timeseries.recent_rows import RecentRows
from ulmus.timeseries.static_columns import StaticColumns
from ulmus.timeseries.time_axis import TimeAxis
from ulmus.timeseries.timestamps import Clock

TIME_COLUMN = object()  # a key for `build_series_frame` that equals no column name
_BACKTEST_COLUMN_PATTERN = r"cutoff|forecast|actual|(lo|hi)_[\d.]+"


@dataclass(frozen=True, eq=False, kw_only=True)
class History(GrowingPanel):
    """An immutable panel of S series, with the schema and library of the frame that it came from.

    Methods return times as NumPy arrays, which `build_frame` converts to the user's time type.
    """

    schema: FrameSchema
    backend: Backend
    notes: tuple[Note, ...] = ()
    static: StaticColumns | None = None
    output_static: tuple[Any, ...] = ()  # the static columns that results have after the keys

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        columns: ColumnRoles,
        *,
        freq: Any = None,
        duplicates: str | None = None,
        missing: str = "auto",
        has_common_origin: bool = False,
    ) -> History:
        """Read training data. The roles that `columns` omits, and `freq` if None, are inferred."""
        check_choice("missing", missing, ("auto", "zero", "unknown"))
        notes: list[Note] = []
        value_name = columns.target if len(columns.targets) == 1 else None
        frame, backend = to_series_frame(frame, columns.time, value_name)
        schema = FrameSchema.fit(frame, columns, duplicates, notes)
        rows = _read_nonempty_rows(frame, schema, notes)
        axis, missing = _infer_axis_and_missing(rows, freq, duplicates, missing)
        if axis.open_slots:
            template = "Only the {count:,} steps of the week that occur in the data are forecast."
            notes.append(Note("partial_week", template, count=len(axis.open_slots)))
        history = cls._build_empty(rows, axis, schema, backend)
        history = replace(history, missing=missing, has_common_origin=has_common_origin)
        return replace(history.add_rows(rows, schema, notes)[0], notes=tuple(notes))

    def read_compatible(self, frame: Any, *, end_tick: int | None = None) -> History:
        """Read other data with the same column roles, encodings, time axis and padding.

        `end_tick` is the exclusive end of a larger frame, of which `frame` is a partition. A
        history that this method has already read is returned as it is.
        """
        if isinstance(frame, History):
            return frame
        notes: list[Note] = []
        frame, backend, schema = self.schema.match_frame(frame, notes, infer_id=True)
        revised, rows = revise_grid(self, _read_nonempty_rows(frame, schema, notes, self.clock))
        require_same_frequency(revised.axis, rows, is_log=self.missing == "zero")
        if self.static and rows.static:
            rows = replace(rows, static=self.static.complete_columns(rows.static))
        history = self._build_empty(rows, revised.axis, schema, backend)
        history = replace(history, missing=self.missing, has_common_origin=self.has_common_origin)
        if self.has_subperiods and end_tick is not None:  # a sparse partition may not show it
            history = replace(history, recent=history._build_empty_recent_rows())
        history, _ = history.add_rows(rows, schema, notes, end_tick=end_tick)
        return replace(history, notes=tuple(notes))

    def append_frame(self, frame: Any, *, revise: bool = False) -> tuple[History, bool]:
        """Return a copy with the rows of `frame`, and whether they changed a stored value."""
        notes: list[Note] = []
        frame, _, schema = self.schema.match_frame(frame, notes)
        if not len(frame):
            return self, False
        history, rows = revise_grid(self, schema.read_rows(frame, notes, self.clock))
        merged, has_changed = history.add_rows(rows, schema, notes, revise=revise)
        if self.static and rows.static:
            static, is_revised = self.static.merge_columns(rows.static, revise=revise)
            merged, has_changed = replace(merged, static=static), has_changed or is_revised
        if self.schema.infers_targets:
            targets = tuple(dict.fromkeys(self.columns.targets + schema.columns.targets))
            schema = replace(self.schema, columns=replace(self.columns, target=targets))
            merged = replace(merged, schema=schema)
        codes = ("skipped_series", *PERIOD_NOTE_CODES)
        # With raw rows, each update describes all series again. So does each padding.
        renewed = (codes if self.recent else ()) + (PADDING_NOTE_CODES if merged.is_padded else ())
        old_notes = [note for note in self.notes if note.code not in renewed]
        new_notes = [note for note in notes if note.code in codes + renewed]
        return replace(merged, notes=tuple(dict.fromkeys(old_notes + new_notes))), has_changed

    def with_series(
        self,
        panel: Panel,
        sources: Array,
        attributes: Mapping[Any, Attribute],
        names: Array,
        future_covariates: AlignedObservations,
        *,
        output_static: Collection[Any] = (),
    ) -> History:
        """Return a history of A derived series, such as the aggregates of a hierarchy.

        Args:
            panel: Their values and covariates.
            sources: (A,) the series whose anchor and last instant each one takes.
            attributes: Their values of each of `self.attributes`, which may be null.
            names: (A,) their distinct names.
            future_covariates: Their known covariates after the end of `panel`.
            output_static: The static columns that `build_series_frame` writes.
        """
        keys = tuple(attributes[name] for name in self.key_names)
        ids = CompositeIds(keys, np.asarray(names, dtype=object))
        static = {name: attributes[name] for name in self.columns.static}
        return replace(
            self,
            panel=panel,
            ids=ids,
            anchors=self.anchors[sources],
            last_instants=self.last_instants[sources],
            future_covariates=future_covariates,
            skipped_ids=ids[np.arange(0)],
            recent=None,
            step_states=None,
            static=StaticColumns(ids, static) if static else None,
            output_static=tuple(output_static),
        )

    @property
    def key_names(self) -> tuple[Any, ...]:
        """The names of the key columns. The single key of a wide frame is "series"."""
        return self.columns.keys or ("series",)

    @cached_property
    def attributes(self) -> dict[Any, Attribute]:
        """The values of each series in `key_names`, and then in the static columns."""
        keys = dict(zip(self.key_names, self.ids.keys, strict=True))
        return keys | (self.static.select_series(self.ids) if self.static else {})

    @property
    def columns(self) -> ColumnRoles:
        return self.schema.columns

    @property
    def names(self) -> Array:
        """The series ids as text."""
        return self.ids.names

    @property
    def known_sources(self) -> tuple[Any, ...]:
        """The name of the source column of each known covariate in `panel.covariates`."""
        return self.schema.covariate_sources[: self.schema.known_width]

    @property
    def past_sources(self) -> tuple[Any, ...]:
        """The name of the source column of each past covariate in `panel.covariates`."""
        return self.schema.covariate_sources[self.schema.known_width :]

    @property
    def time_name(self) -> Any:
        """The name of the time column in a table of backtest forecasts."""
        name = str(self.columns.time)
        is_reserved = re.fullmatch(_BACKTEST_COLUMN_PATTERN, name)
        return self.name_key_columns([name] if is_reserved else [])[-1]

    def count_steps_before(self, start: Any) -> Array:
        """Return the number of steps of each series whose timestamp precedes `start`: (S,)."""
        wall_time = self.clock.parse_start(start)
        tick = self.axis.to_ticks(wall_time)
        ends = tick + (self.axis.to_wall_times(tick, self.anchors) < wall_time)
        if self.has_subperiods:  # the period of `start` has later rows
            ends = tick
        return np.asarray(np.clip(ends - self.panel.first_ticks, 0, self.panel.lengths))

    def get_future_covariates(self, future: Any, horizon: int) -> Array:
        """Return the known covariates of the next steps: (S, horizon, len(known_sources)).

        The rows of the frame `future`, which may be None, override those stored in the history.
        """
        covariates = np.full((len(self.panel), horizon, self.schema.known_width), np.nan)
        if not self.columns.known:
            if future is not None:
                template = "{@future} needs known covariates, but the model has none. Use {@known}."
                raise InputError("unused_future", template)
            return covariates
        sources = [self.future_covariates]
        if future is not None:
            sources.append(read_future_rows(self, self.schema, future))
        ends = self.panel.first_ticks + self.panel.lengths
        is_given = np.zeros(covariates.shape[:2], bool)
        for rows in sources:
            steps = rows.ticks - ends[rows.series]
            selected = (steps >= 0) & (steps < horizon)
            covariates[rows.series[selected], steps[selected]] = rows.covariates[selected]
            is_given[rows.series[selected], steps[selected]] = True
        is_given[self.is_ended] = True
        if not is_given.all():
            require_future_rows(self, self.schema, is_given)
        return covariates

    def build_series_frame(self, series: Array, columns: Mapping[Any, Any]) -> Any:
        """Like `build_frame`, with first columns that hold the keys of `series`.

        The key `TIME_COLUMN` stands for the user's time column.
        """
        *id_names, time_name = self.name_key_columns(columns)
        named = {time_name if name is TIME_COLUMN else name: columns[name] for name in columns}
        pairs = zip(id_names, self.key_names + self.output_static, strict=True)
        keys = {name: self.attributes[key].to_column(np.asarray(series)) for name, key in pairs}
        return self.build_frame(keys | named)

    def name_key_columns(self, result_names: Collection[Any]) -> tuple[Any, ...]:
        """Return the names of the keys and, last, of the time in a table with `result_names`."""
        names = list(self.key_names + self.output_static)
        for index, name in enumerate(names):
            if name in result_names:
                names[index] = make_unique_name(name, "_id", [*names, *result_names])
        return (*names, make_unique_name(self.columns.time, "_time", [*names, *result_names]))

    def build_frame(self, columns: Mapping[Any, Any]) -> Any:
        """Build a frame of the user's library. datetime64 arrays get the user's time type."""
        converted = dict(columns)
        for name, values in columns.items():
            if isinstance(values, np.ndarray) and values.dtype.kind == "M":
                converted[name] = self.clock.to_column(values)
        return from_pandas(pd.DataFrame(converted), self.backend)

    def drop_values(self) -> History:
        """Return a copy with empty series, which can still read compatible frames."""
        recent = self._build_empty_recent_rows() if self.has_subperiods else None
        return replace(self.resize_series(np.zeros_like(self.panel.lengths)), recent=recent)

    def _build_empty_recent_rows(self) -> RecentRows:
        recent = RecentRows.from_ids(self.ids, self.panel.covariates.shape[1], is_first=True)
        return replace(recent, has_subperiods=True)

    @classmethod
    def _build_empty(
        cls, rows: RawObservations, axis: TimeAxis, schema: FrameSchema, backend: Backend
    ) -> History:
        """Return a history without series, to which `rows` can be added."""
        empty = np.zeros(0, np.int64)
        offsets = np.zeros(1, np.int64)
        panel = Panel(np.zeros(0), rows.covariates[:0], offsets, empty, empty.view(np.uint64))
        future = AlignedObservations(empty, empty, np.zeros(0), np.zeros((0, schema.known_width)))
        ids = rows.ids[empty]
        fields = (panel, axis, rows.timestamps.clock, ids, empty, empty, future, ids)
        return cls(*fields, schema=schema, backend=backend, static=rows.static)


def make_unique_name(name: Any, suffix: str, used_names: Collection[Any]) -> Any:
    """Append `suffix` to the name of a user's column until it is not among `used_names`."""
    while name in used_names:
        name = f"{name}{suffix}"
    return name


def _infer_axis_and_missing(
    rows: RawObservations, freq: Any, duplicates: str | None, missing: str
) -> tuple[TimeAxis, str]:
    """Infer both together, since only a log may be too sparse to show its step in each series."""
    is_level = duplicates == "mean" or (duplicates == "last" and freq is not None)
    if missing == "auto" and (is_level or np.isnan(rows.values).all()):
        missing = "unknown"
    log_axis = None if missing == "unknown" else infer_log_axis(rows, freq)
    axis = log_axis or infer_axis(rows, freq)
    if missing == "auto":
        missing = StepSample.from_rows(rows, axis, is_summed=duplicates == "sum").infer_missing()
    return infer_axis(rows, freq) if log_axis and missing != "zero" else axis, missing


def _read_nonempty_rows(
    frame: pd.DataFrame, schema: FrameSchema, notes: list[Note], clock: Clock | None = None
) -> RawObservations:
    rows = schema.read_rows(frame, notes, clock, keeps_type=True)
    if not len(rows.values):
        raise InputError("no_rows", "The data has no rows. Pass at least one series with data.")
    return rows
