"""A large panel in blocks of consecutive series, so that temporary arrays stay small.

Shared parameters are fitted on a sample of its series. Everything else is done series by series,
and so gives the same result in blocks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ulmus.blocks import Array, map_blocks
from ulmus.forecast.effects import Effects
from ulmus.forecast.effects.events import EventEffects
from ulmus.forecast.effects.multipliers import Multipliers
from ulmus.forecast.effects.sampling import sample_series
from ulmus.forecast.scaling import PreprocessedPanel, Scaling
from ulmus.timeseries.panel import Panel

MAX_UNSPLIT_POINTS = 2**21  # a panel with more is sampled and split
MIN_SAMPLED_SERIES = 512
POINTS_PER_BLOCK = 2**19

# The arrays (S, ...) of each part of a preprocessor.
_SERIES_ARRAYS: dict[type, tuple[str, ...]] = {
    Scaling: tuple(each.name for each in fields(Scaling)),
    Effects: ("series_coef",),
    Multipliers: ("series_coef", "centres"),
    EventEffects: ("series_coef", "is_closed", "levels"),
}
# The arrays (N,) of a `PreprocessedPanel`, with the value that None stands for.
_POINT_ARRAYS = {
    "targets": np.nan,
    "imputed": np.nan,
    "effects": 0.0,
    "level_shifts": 0.0,
    "level_factors": 1.0,
    "multipliers": 1.0,
    "event_spreads": 0.0,
}


def is_large(panel: Panel) -> bool:
    return len(panel.values) > MAX_UNSPLIT_POINTS and len(panel) > MIN_SAMPLED_SERIES


def sample_panel(panel: Panel) -> Panel:
    """Return the series on which shared parameters are fitted: all, unless the panel is large."""
    if not is_large(panel):
        return panel
    n_points = max(MAX_UNSPLIT_POINTS, MIN_SAMPLED_SERIES * len(panel.values) // len(panel))
    return panel.take_series(sample_series(panel, n_points))


def map_series_blocks[T](function: Callable[[slice], T], panel: Panel) -> Iterator[T]:
    """Yield `function(series)` for each block, in order."""
    boundaries = np.flatnonzero(np.diff(panel.starts // POINTS_PER_BLOCK)) + 1
    blocks = [slice(*pair) for pair in pairwise([0, *boundaries, len(panel)])]
    return map_blocks(lambda index: function(blocks[index.start]), len(blocks), 1, None, 2**27)


def combine_series[T](function: Callable[[list[Array]], Array], parts: Sequence[T]) -> T:
    """Return a copy of the first preprocessor, with `function` of all parts' arrays (S, ...)."""
    first: Any = parts[0]
    changes = {}
    for name in (each.name for each in fields(first)):
        values = [getattr(part, name) for part in parts]
        if name == "train_lengths" or name in _SERIES_ARRAYS.get(type(first), ()):
            changes[name] = function(values)
        elif type(values[0]) in _SERIES_ARRAYS:
            changes[name] = combine_series(function, values)
    return replace(first, **changes)  # type: ignore[no-any-return]


def slice_series[T](preprocessor: T, series: slice) -> T:
    return combine_series(lambda arrays: arrays[0][series], [preprocessor])


def slice_data(data: PreprocessedPanel, series: slice) -> PreprocessedPanel:
    """Return a view of some series, with its own cache of derived arrays."""
    points = slice(*data.panel.offsets[[series.start, series.stop]])
    arrays = {name: getattr(data, name) for name in _POINT_ARRAYS}
    views: dict[str, Any] = {name: a[points] for name, a in arrays.items() if a is not None}
    panel = data.panel.slice_series(series)
    return replace(slice_series(data, series), panel=panel, _cycles={}, **views)


def join_data(
    blocks: Iterator[PreprocessedPanel], template: PreprocessedPanel
) -> PreprocessedPanel:
    """Return `template` with the arrays (N,) of `blocks`, of which few are in memory at once."""
    arrays: dict[str, Any] = {}
    start = 0
    for block in blocks:
        points = slice(start, start := start + len(block.targets))
        for name, default in _POINT_ARRAYS.items():
            values = block.values if name == "imputed" else getattr(block, name)
            if values is not None:
                if name not in arrays:
                    arrays[name] = np.full(len(template.panel.values), default, values.dtype)
                arrays[name][points] = values
    return replace(template, **arrays)
