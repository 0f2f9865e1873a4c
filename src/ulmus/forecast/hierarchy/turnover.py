"""Series that have just started or stopped, whose effect on an aggregate its model cannot see yet.

Such a change is a small shift of the aggregate's level, so its forecast lags behind, and would pull
every other series towards it. The aggregate is therefore forecast without these series, and their
own forecasts are added.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ulmus.blocks import Array
from ulmus.forecast.hierarchy.reconciliation import BaseForecasts
from ulmus.forecast.hierarchy.structure import Hierarchy
from ulmus.timeseries import History
from ulmus.timeseries.panel import Panel, Windows

# These are part of the model-file format.
_RECENT_SEASONS = 8
_MIN_RECENT_STEPS = 12
_MAX_RECENT_FRACTION = 0.25  # of the longest series
_MIN_MISSED_VALUES = 7  # the non-zero values that the earlier rate would have given since a stop


@dataclass(frozen=True, eq=False)
class Turnover:
    """Finds those series in `panel`, which is that of `history` or an extension of it."""

    history: History
    panel: Panel

    def find_series(self, windows: Windows) -> Array:
        """Return a mask (S,) of the series of `windows`, which start at the same time."""
        season = min(self.history.axis.seasons, default=1)
        n_recent = max(_RECENT_SEASONS * season, _MIN_RECENT_STEPS)
        n_recent = min(n_recent, int(_MAX_RECENT_FRACTION * windows.origins.max()))
        stops = windows.get_value_indices(self.panel)
        first, last = np.searchsorted(self._nonzero, [stops - windows.origins, stops])
        n_zeros = np.minimum(stops - 1 - self._nonzero[last - 1], windows.origins)
        rates = (last - first) / np.maximum(windows.origins - n_zeros, 1)
        has_stopped = (rates * n_zeros > _MIN_MISSED_VALUES) & (n_zeros < n_recent)
        mask = np.zeros(len(self.panel), bool)
        mask[windows.series] = has_stopped | (windows.origins < n_recent)
        return mask

    def subtract_series(self, hierarchy: Hierarchy, sums: Panel, mask: Array) -> Panel:
        """Return `sums`, the aggregates of the panel, without the series under `mask`."""
        if not mask.any():
            return sums
        selected = self.panel.resize_series(self.panel.lengths * mask)
        removed = np.nan_to_num(hierarchy.aggregate_panel(self.history, selected).values)
        return replace(sums, values=np.maximum(sums.values - removed, np.minimum(sums.values, 0)))

    @cached_property
    def _nonzero(self) -> Array:
        return np.append(-1, np.flatnonzero(self.panel.values))


def add_turnover(
    aggregates: BaseForecasts, others: Array, summing_matrix: csr_array, bottom: Array, mask: Array
) -> BaseForecasts:
    """Where an aggregate has series under `mask` (S,), replace its forecasts.

    They become `others` (A, H), the forecasts of its other series' sum, plus those of `bottom`.
    """
    has_masked, has_others = (summing_matrix @ each[:, None] > 0 for each in (mask, ~mask))
    totals = others * has_others + summing_matrix @ (bottom * mask[:, None])
    return replace(aggregates, values=np.where(has_masked, totals, aggregates.values))
