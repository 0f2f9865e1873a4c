"""Many series in one vector, and windows into them. Models see the data only in this form."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ulmus.blocks import Array, splitmix64

_ORIGINS_PER_BLOCK = 2**20


@dataclass(frozen=True, eq=False)
class Panel:
    """S series of N values in total. Each covers consecutive ticks, so an absent time is NaN."""

    values: Array  # (N,) float64, in the user's units
    covariates: Array  # (N, c) float64, NaN where missing; the known covariates come first
    offsets: Array  # (S + 1,): series s is values[offsets[s]:offsets[s + 1]]
    first_ticks: Array  # (S,) int64
    id_hashes: Array  # (S,) uint64: they make sampling independent of the order of the series

    @classmethod
    def from_parts(cls, parts: list[Panel]) -> Panel:
        """Concatenate the series of `parts`."""
        arrays = ((p.values, p.covariates, p.lengths, p.first_ticks, p.id_hashes) for p in parts)
        values, covariates, lengths, *keys = map(np.concatenate, zip(*arrays, strict=True))
        return cls(values, covariates, np.append(0, np.cumsum(lengths)), *keys)

    def __len__(self) -> int:
        return len(self.id_hashes)

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def starts(self) -> Array:
        return self.offsets[:-1]

    def sum_by_series(self, values: Array) -> Array:
        """Sum `values` (N,) within each series, to shape (S,)."""
        totals = np.zeros(len(self))
        is_nonempty = self.lengths > 0
        totals[is_nonempty] = np.add.reduceat(values, self.starts[is_nonempty], dtype=float)
        return totals

    def resize_series(self, lengths: Array) -> Panel:
        """Truncate each series, or pad it with NaN, to `lengths` (S,). A length may be 0."""
        if np.array_equal(lengths, self.lengths):
            return self
        offsets = np.append(0, np.cumsum(lengths))
        n_kept = np.minimum(lengths, self.lengths)
        source = concat_ranges(self.starts, n_kept)
        destination = concat_ranges(offsets[:-1], n_kept)
        values = np.full(offsets[-1], np.nan)
        values[destination] = self.values[source]
        covariates = np.full((offsets[-1], self.covariates.shape[1]), np.nan)
        covariates[destination] = self.covariates[source]
        return replace(self, values=values, covariates=covariates, offsets=offsets)

    def extends(self, old: Panel) -> bool:
        """Return whether this panel only appends steps and series to `old`."""
        is_shorter = self.lengths[: len(old)] < old.lengths
        if is_shorter.any() or (self.first_ticks[: len(old)] != old.first_ticks).any():
            return False
        indices = concat_ranges(self.starts[: len(old)], old.lengths)
        pairs = zip((old.values, *old.covariates.T), (self.values, *self.covariates.T), strict=True)
        return all(np.array_equal(a, b[indices], equal_nan=True) for a, b in pairs)

    def slice_series(self, series: slice) -> Panel:
        """Return a view of the consecutive series from `series.start` to `series.stop`."""
        offsets = self.offsets[series.start : series.stop + 1]
        rows = slice(offsets[0], offsets[-1])
        keys = (self.first_ticks[series], self.id_hashes[series])
        return Panel(self.values[rows], self.covariates[rows], offsets - offsets[0], *keys)

    def take_series(self, series: Array) -> Panel:
        """Return a copy that holds only the series with these indices."""
        rows = concat_ranges(self.starts[series], self.lengths[series])
        offsets = np.append(0, np.cumsum(self.lengths[series]))
        first_ticks = self.first_ticks[series]
        id_hashes = self.id_hashes[series]
        return Panel(self.values[rows], self.covariates[rows], offsets, first_ticks, id_hashes)


@dataclass(frozen=True, eq=False)
class Windows:
    """n forecast origins in a panel. Their lags and targets are read on demand."""

    series: Array  # (n,), ascending
    origins: Array  # (n,): the number of values of the series that precede the forecast

    @classmethod
    def from_lengths(cls, lengths: Array) -> Windows:
        """Build one window per series s, with the origin lengths[s]."""
        return cls(np.arange(len(lengths)), lengths)

    @classmethod
    def from_ranges(cls, first: Array, stop: Array) -> Windows:
        """Build the windows with the origins first[s], ..., stop[s] - 1 for each series s."""
        counts = np.maximum(stop - first, 0)
        return cls(np.repeat(np.arange(len(counts)), counts), concat_ranges(first, counts))

    @classmethod
    def sample_ranges(cls, panel: Panel, first: Array, stop: Array, fraction: float) -> Windows:
        """Sample about `fraction` of `from_ranges(first, stop)`.

        A hash of the id and the tick selects a window, so new rows never change earlier draws.
        Updates of a saved model rely on that, which makes the hash part of the file format.
        """
        if fraction >= 1:
            return cls.from_ranges(first, stop)
        block_indices = np.cumsum(np.maximum(stop - first, 0)) // _ORIGINS_PER_BLOCK
        samples = []
        for series in np.split(np.arange(len(panel)), np.flatnonzero(np.diff(block_indices)) + 1):
            block = cls.from_ranges(first[series], stop[series])
            block = cls(series[block.series], block.origins)
            keys = panel.id_hashes[block.series] + block.get_ticks(panel).view(np.uint64)
            samples.append(block[splitmix64(keys) < np.uint64(fraction * 2.0**64)])
        origins = np.concatenate([sample.origins for sample in samples])
        return cls(np.concatenate([sample.series for sample in samples]), origins)

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: slice | Array) -> Windows:
        return Windows(self.series[rows], self.origins[rows])

    def get_value_indices(self, panel: Panel) -> Array:
        """Return the index in `panel.values` of each window's first forecast step."""
        return np.asarray(panel.offsets[self.series] + self.origins)

    def get_ticks(self, panel: Panel) -> Array:
        """Return the tick of each window's first forecast step."""
        return np.asarray(panel.first_ticks[self.series] + self.origins)

    def get_lags(self, panel: Panel, values: Array, n_steps: int, season: int = 1) -> Array:
        """Return the (n, n_steps) values before the origins, padded with a series' first season."""
        lags = _gather_slices(values, self.get_value_indices(panel) - n_steps, n_steps)
        if len(short := np.flatnonzero(self.origins < n_steps)):
            origins = self.origins[short, None]
            index = origins + np.arange(-n_steps, 0)
            index = np.where(index < 0, index % np.where(origins < season, 1, season), index)
            lags[short] = values[panel.offsets[self.series[short], None] + index]
        return lags

    def get_targets(self, panel: Panel, values: Array, n_steps: int) -> Array:
        """Return the (n, n_steps) values from the origins on, with NaN past a series' end."""
        positions = self.get_value_indices(panel)
        n_remaining = panel.lengths[self.series] - self.origins
        targets = _gather_slices(values, positions, n_steps)
        if len(short := np.flatnonzero(n_remaining < n_steps)):
            steps = np.arange(n_steps)
            unmasked = values.take(positions[short, None] + steps, mode="clip")
            targets[short] = np.where(steps < n_remaining[short, None], unmasked, np.nan)
        return targets


def compute_sample_fraction(max_windows: int, first: Array, stop: Array) -> float:
    """Return the `fraction` at which `Windows.sample_ranges` keeps about `max_windows`."""
    return min(1.0, max_windows / max(float(np.maximum(stop - first, 0).sum()), 1.0))


def concat_ranges(starts: Array, lengths: Array) -> Array:
    """Concatenate `range(start, start + length)` for each start and length."""
    result = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    result += np.arange(len(result))
    return result


def _gather_slices(values: Array, starts: Array, length: int) -> Array:
    """Stack `values[start : start + length]`. The caller must overwrite out-of-bounds slices."""
    if len(values) < length:
        return np.empty((len(starts), length))
    view = np.lib.stride_tricks.sliding_window_view(values, length)
    return np.asarray(view[np.clip(starts, 0, len(view) - 1)])
