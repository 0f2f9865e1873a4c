"""Add rows to a panel: bin them, merge them, and pad the series to the end of the frame."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.messages import Note, format_names
from ulmus.timeseries import merge
from ulmus.timeseries.binning import bin_rows
from ulmus.timeseries.labelled_panel import LabelledPanel
from ulmus.timeseries.log_detection import StepSample
from ulmus.timeseries.observations import FrameSchema, RawObservations
from ulmus.timeseries.padding import FROM_ROW, PaddedPanel, locate_steps
from ulmus.timeseries.panel import concat_ranges
from ulmus.timeseries.recent_rows import RecentRows

PADDING_NOTE_CODES = ("absent_rows_are_zero", "ended_series", *merge.MISSING_VALUE_NOTE_CODES)


@dataclass(frozen=True, eq=False, kw_only=True)
class GrowingPanel(LabelledPanel):
    """A labelled panel of S series and N steps, with the state that adding rows requires."""

    recent: RecentRows | None = None  # None without `duplicates`, and in format 1
    missing: str = "unknown"  # "zero", "unknown", or "auto" while too few rows are absent to tell
    has_common_origin: bool = False  # whether all series end together, whatever `missing` is
    step_states: Array | None = None  # (N,) as in `PaddedPanel`, if the series are padded

    @property
    def is_padded(self) -> bool:
        """Whether every series extends to the last time of the frame."""
        return self.has_common_origin or self.missing == "zero"

    @property
    def has_subperiods(self) -> bool:
        """Whether the times of the rows are known to be finer than the steps."""
        return bool(self.recent and self.recent.has_subperiods)

    @cached_property
    def is_ended(self) -> Array:
        """The mask (S,) of the padded series whose last value is long before the end."""
        if not (padded := self._padded_panel):
            return np.zeros(len(self.panel), bool)
        return padded.find_ended_series(self.axis, is_log=self.missing == "zero")

    def resize_series(self, lengths: Array) -> Self:
        """Truncate each series s to its first lengths[s] values, and drop the raw rows."""
        lengths = np.asarray(lengths)
        states = self.step_states
        return replace(
            self,
            panel=self.panel.resize_series(lengths),
            last_instants=self.compute_last_instants(lengths),
            recent=None,
            step_states=None
            if states is None
            else states[concat_ranges(self.panel.starts, lengths)],
        )

    def replay_endings(self, known_lengths: Array) -> Self:
        """Return a copy for a backtest, as in `PaddedPanel.replay_endings`."""
        if self.missing == "zero" or not (padded := self._padded_panel):
            return self
        return replace(self, panel=padded.replay_endings(self.axis, known_lengths))

    def add_rows(
        self,
        rows: RawObservations,
        schema: FrameSchema,
        notes: list[Note],
        *,
        revise: bool = False,
        end_tick: int | None = None,
    ) -> tuple[Self, bool]:
        """Return a copy with `rows`, and whether a stored step has changed."""
        is_log = self.missing == "zero"
        old = self._padded_panel
        is_absent = old.is_absent if old else None
        options = merge.MergeOptions(revise, is_log, self.is_padded, end_tick, is_absent)
        data = self
        if old:  # outside a log, each series has its own open period, which padding would close
            panel = old.remove_padding(truncate=self.has_subperiods and not is_log)
            data = replace(self, panel=panel, step_states=None)
        data, has_changed = data._merge_rows(rows, schema, notes, options)
        if self.missing != "auto" and not self.is_padded:
            return data, has_changed
        empty = rows[np.isnan(rows.values)]
        series = data.ids.find_indices(empty.ids)[empty.series]
        empty_rows = [np.stack([series, empty.compute_ticks(self.axis)])]
        if self.missing == "auto":
            data = replace(data, missing=data._infer_missing(empty_rows[0]))
        if not data.is_padded:
            return data, has_changed
        empty_rows += [old.find_empty_rows()] if old else []
        data = data._pad_series(empty_rows, end_tick)
        notes[:] = [note for note in notes if note.code not in PADDING_NOTE_CODES]
        notes += data._describe_padding()
        return data, not data.panel.extends(self.panel)

    @property
    def _padded_panel(self) -> PaddedPanel | None:
        return None if self.step_states is None else PaddedPanel(self.panel, self.step_states)

    def _merge_rows(
        self,
        rows: RawObservations,
        schema: FrameSchema,
        notes: list[Note],
        options: merge.MergeOptions,
    ) -> tuple[Self, bool]:
        """Like `merge_rows`, but aggregate `rows` with the raw rows that were kept."""
        is_first = not len(self.panel)
        if not (schema.duplicates and (is_first or self.recent or self.axis.is_binned)):
            return merge.merge_rows(self, rows, schema, notes, options)
        n_covariates = rows.covariates.shape[1]
        recent = self.recent or RecentRows.from_ids(self.ids, n_covariates, is_first=is_first)
        binned = bin_rows(self, recent, rows, schema, notes, options)
        is_reopened = not np.array_equal(binned.lengths, self.panel.lengths)
        data = self.resize_series(binned.lengths) if is_reopened else self
        data, has_changed = merge.merge_rows(
            data, binned.rows, schema, notes, replace(options, revise=True), binned.open_ticks
        )
        return replace(data, recent=binned.recent), has_changed or is_reopened

    def _infer_missing(self, empty_rows: Array) -> str:
        """Test the panel again. After a row without a value, its NaN are not all absent steps."""
        indices = locate_steps(self.panel, *empty_rows)
        if np.isnan(self.panel.values[indices[indices >= 0]]).any():
            return "unknown"
        return StepSample.from_panel(self.panel, self.axis).infer_missing()

    def _pad_series(self, empty_rows: list[Array], end_tick: int | None) -> Self:
        is_log = self.missing == "zero"
        future = self.future_covariates
        if end_tick is None:
            end_tick = int((self.panel.first_ticks + self.panel.lengths).max())
        padded = PaddedPanel.from_panel(self.panel, end_tick, future, empty_rows)
        padded.write_zeros(self.axis, is_log=is_log)
        padded.write_covariates(future.covariates.shape[1], self.ids.keys)
        data = self
        if is_log and self.axis.is_binned:  # the time of an item's only sale is no anchor
            data = replace(self, anchors=np.full(len(self.panel), self.axis.anchor))
        return replace(
            data,
            panel=padded.panel,
            last_instants=data.compute_last_instants(padded.panel.lengths),
            future_covariates=future[future.ticks >= end_tick],
            step_states=padded.states,
        )

    def _describe_padding(self) -> list[Note]:
        panel, names = self.panel, self.ids.names
        notes = merge.describe_missing_values(panel, np.zeros(len(panel), int), names)
        time = self.format_tick(0, panel.first_ticks[0] + panel.lengths[0] - 1)
        if self.missing == "zero":
            template = (
                "An absent row counts as 0, as in a log of transactions: {count:,} of {total:,} "
                "steps up to {time}. Pass {@missing=} if such a value is not known."
            )
            count = np.count_nonzero(self.step_states != FROM_ROW)
            values = {"count": count, "total": len(panel.values), "time": time}
            note = Note("absent_rows_are_zero", template, missing="unknown", **values)
            notes.insert(0, note)
        elif len(ended := names[self.is_ended]):
            template = "These series ended long before {time}, and count as 0 since: {names}."
            notes.append(Note("ended_series", template, time=time, names=format_names(ended)))
        return notes
