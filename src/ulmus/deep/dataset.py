"""Training and forecast windows as tensors. Each series is stored once, and batches index into it.

A sample is a window of one series or, for a joint network, of all series at the same time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ulmus.blocks import Array, ceil_div, get_block_rows, map_blocks, require_memory
from ulmus.forecast.members.neural import BackboneTask
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.messages import InputError, Note
from ulmus.timeseries import TimeAxis
from ulmus.timeseries.panel import Panel, Windows
from ulmus.timeseries.time_axis import MONDAY

N_CALENDAR_FEATURES = 4
_INFERENCE_BATCH_WINDOWS = 1024


@dataclass(frozen=True, eq=False)
class InputBatch:
    """The input of a network's module."""

    x: Tensor  # (batch, channels, lookback)
    proxy: Tensor | None  # the KUP-BI continuation proxy of `x`, of the same shape
    series: Tensor  # (batch, channels): indices into `ChannelLayout.id_hashes`, or -1
    calendar: Tensor | None = None  # (batch, lookback, N_CALENDAR_FEATURES)
    proxy_calendar: Tensor | None = None  # the same for the steps that follow the horizon


@dataclass(frozen=True, eq=False)
class ChannelLayout:
    """The series that a network was trained on, and how they map to its input channels."""

    id_hashes: Array
    joint: bool  # whether all series are channels of one sample

    @property
    def n_channels(self) -> int:
        return len(self.id_hashes) if self.joint else 1

    def get_series_indices(self, panel: Panel) -> Array:
        """Return the index in `id_hashes` of each series of `panel`, or -1 for a new series."""
        return np.asarray(pd.Index(self.id_hashes).get_indexer(pd.Index(panel.id_hashes)))

    def group_windows(self, panel: Panel, windows: Windows) -> tuple[Array, Array, Array]:
        """Return series and origins, both (n_samples, channels), and each window's flat index."""
        if not self.joint:
            return windows.series[:, None], windows.origins[:, None], np.arange(len(windows))
        indices = self.get_series_indices(panel)
        if (indices >= 0).sum() < self.n_channels or (indices[windows.series] < 0).any():
            raise InputError(
                "joint_series_mismatch",
                "This network was trained jointly on {n_trained:,} series, but the data has "
                "{n_matched:,} of them and {n_new:,} others. Pass exactly the training series, or "
                "refit with {@joint=}.",
                n_trained=self.n_channels,
                n_matched=(indices >= 0).sum(),
                n_new=(indices < 0).sum(),
                joint=False,
            )
        channel_series = np.argsort(indices)[-self.n_channels :]
        ticks, samples = np.unique(windows.get_ticks(panel), return_inverse=True)
        origins = ticks[:, None] - panel.first_ticks[channel_series]
        series = np.broadcast_to(channel_series, origins.shape)
        return series, origins, samples * self.n_channels + indices[windows.series]


@dataclass(frozen=True, eq=False)
class WindowDataset:
    """The samples of a set of windows, on one device."""

    task: BackboneTask
    values: Tensor  # (n_steps,): the series concatenated, and padded to cover every window
    targets: Tensor  # (n_steps,): NaN where a step is excluded from the loss
    calendar: Tensor | None  # (n_steps, N_CALENDAR_FEATURES)
    origins: Tensor  # (n_samples, channels): the index in `values` of the first forecast step
    series: Tensor  # (n_samples, channels): as in `InputBatch`
    proxy_offsets: Tensor | None  # (n_samples, channels, lookback): the proxy minus the window
    window_indices: Array  # for each requested window, its flat index in (n_samples, channels)

    @classmethod
    def from_windows(
        cls,
        task: BackboneTask,
        layout: ChannelLayout,
        data: PreprocessedPanel,
        windows: Windows,
        device: torch.device,
        *,
        use_calendar: bool = False,
        is_training: bool = False,
    ) -> Self:
        """Build a dataset whose targets precede `data.train_lengths`, or follow it to validate."""
        to_tensor = partial(torch.as_tensor, dtype=torch.float32, device=device)
        panel = data.panel
        series, origins, window_indices = layout.group_windows(panel, windows)
        covered, offsets = _find_covered_steps(task, panel, series, origins)
        steps = covered.origins
        lengths = panel.lengths[covered.series]
        # Pad a series with 0 (its mean) before its start, and with its last value after its end.
        indices = panel.starts[covered.series] + np.minimum(steps, lengths - 1)
        is_target = (steps >= task.lookback) & (steps < lengths)
        is_target &= (steps < data.train_lengths[covered.series]) == is_training
        calendar = None
        if use_calendar:
            calendar = to_tensor(compute_calendar_features(task.axis, covered.get_ticks(panel)))
        return cls(
            task,
            to_tensor(np.where(steps >= 0, data.values.take(indices, mode="clip"), 0)),
            to_tensor(np.where(is_target, data.targets.take(indices, mode="clip"), np.nan)),
            calendar,
            torch.as_tensor(offsets[series] + origins, device=device),
            torch.as_tensor(layout.get_series_indices(panel)[series], device=device),
            to_tensor(_retrieve_offsets(task, data, series, origins))
            if task.continuation
            else None,
            window_indices,
        )

    def __len__(self) -> int:
        return len(self.origins)

    def get_inputs(self, indices: Tensor) -> InputBatch:
        lookback = self.task.lookback
        origins = self.origins[indices]
        x = _gather_windows(self.values, origins - lookback, lookback)
        proxy = None
        if self.proxy_offsets is not None:
            proxy = self.proxy_offsets.index_select(0, indices).add_(x)
        if self.calendar is None:
            return InputBatch(x, proxy, self.series[indices])
        calendars = self.calendar.unfold(0, lookback, 1).mT
        calendar = calendars[origins[:, 0] - lookback]
        proxy_calendar = calendars[origins[:, 0] + self.task.horizon]
        return InputBatch(x, proxy, self.series[indices], calendar, proxy_calendar)

    def get_targets(self, indices: Tensor) -> Tensor:
        """Return the targets of the samples at `indices`, (batch, channels, horizon)."""
        return _gather_windows(self.targets, self.origins[indices], self.task.horizon)

    def iter_batches(self, max_windows: int | None = None) -> Iterator[Tensor]:
        """Iterate over batches of indices in order, evenly subsampled to about `max_windows`."""
        n_samples, n_channels = self.origins.shape
        stride = ceil_div(n_samples * n_channels, max_windows) if max_windows else 1
        indices = torch.arange(0, n_samples, stride, device=self.origins.device)
        return iter(torch.split(indices, max(_INFERENCE_BATCH_WINDOWS // n_channels, 1)))


def compute_calendar_features(axis: TimeAxis, ticks: Array) -> Array:
    """Return the hour and the day of the week, month and year, (n, 4), scaled to [-0.5, 0.5].

    Integer timestamps give zeros. Saved networks depend on this encoding.
    """
    if axis.steps_per_year is None:
        return np.zeros((len(ticks), N_CALENDAR_FEATURES))
    times = axis.to_local_times(ticks)
    days = times.astype("M8[D]")
    features = [
        (times - days) // np.timedelta64(1, "h") / 23,
        (days.view(np.int64) - MONDAY) % 7 / 6,
        (days - times.astype("M8[M]")) / np.timedelta64(1, "D") / 30,
        (days - times.astype("M8[Y]")) / np.timedelta64(1, "D") / 365,
    ]
    return np.asarray(np.column_stack(features) - 0.5)


def _gather_windows(values: Tensor, starts: Tensor, length: int) -> Tensor:
    windows = values.unfold(0, length, 1).index_select(0, starts.flatten())
    return windows.view(*starts.shape, length)


def _find_covered_steps(
    task: BackboneTask, panel: Panel, series: Array, origins: Array
) -> tuple[Windows, Array]:
    """Return every step that the windows span, and the index among them of each series' step 0."""
    starts = panel.lengths.copy()
    stops = np.zeros(len(panel), np.int64)
    np.minimum.at(starts, series, origins - task.lookback)
    np.maximum.at(stops, series, origins + task.horizon + task.lookback)
    counts = np.maximum(stops - starts, 0)
    return Windows.from_ranges(starts, stops), np.cumsum(counts) - counts - starts


def _retrieve_offsets(
    task: BackboneTask, data: PreprocessedPanel, series: Array, origins: Array
) -> Array:
    """Return `proxy_offsets`. They are 0 for a channel without a complete window."""
    lookback = task.lookback
    kupbi = task.continuation
    assert kupbi
    require_memory(
        4 * origins.size * lookback,
        f"Storing the proxies of {origins.size:,} windows",
        Note(
            "remedy",
            "Reduce {@lookback} or the history, or set {@continuation=}.",
            continuation=None,
        ),
    )
    offsets = np.zeros((*origins.shape, lookback), np.float32)
    is_complete = (origins >= lookback) & (origins <= data.panel.lengths[series])
    channels, samples = np.nonzero(is_complete.T)  # transposed, to group the windows by series
    windows = Windows(series[samples, channels], origins[samples, channels])
    neighbours = kupbi.neighbours(data, windows, lookback, task.horizon)

    def fill_block(rows: slice) -> None:
        lags = data.get_lags(windows[rows], lookback)
        block = kupbi.pull(data, lags, neighbours[rows], task.horizon)
        offsets[samples[rows], channels[rows]] = block

    list(map_blocks(fill_block, len(windows), get_block_rows(lookback, 2**20)))
    return offsets
