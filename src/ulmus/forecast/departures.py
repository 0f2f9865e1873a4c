"""The other outcome of a departure that may be either a disturbance or a level shift.

Cleaning has to choose one reading for the forecast. For a while the other remains likely, so an
interval reaches as far as its forecast whenever its probability exceeds the interval's tail.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.volatility import count_recent_steps
from ulmus.timeseries.panel import Windows

# These are part of the model-file format.
_MAX_RETURN_PROBABILITY = 0.6
_RECENT_STEPS = 10  # in which masked values on both sides may be a rise in volatility
_LATEST_STEPS = 4  # in which any masked value may be the start of a change
_CHANGE_PROBABILITIES = np.array([0, 0.04, 0.3])  # for 0, 1 and more masked values


@dataclass(frozen=True, eq=False)
class Alternative:
    """Other forecasts for some windows, in the original units."""

    rows: Array  # (m,): indices of the windows
    forecasts: Array  # (m, H)
    probabilities: Array  # (m, H) or (m, 1)

    @classmethod
    def from_returns(cls, data: PreprocessedPanel, windows: Windows, standardised: Array) -> Self:
        """Forecast a return to the level before a recent shift. A young shift is less certain."""
        n_steps = count_recent_steps(data)  # a level shift of this age is certain
        earlier = Windows(windows.series, np.maximum(windows.origins - n_steps, 1))
        first, last = (each.get_value_indices(data.panel) - 1 for each in (earlier, windows))
        shifts, factors = data.level_shifts, data.level_factors
        assert shifts is not None
        assert factors is not None
        rows = np.flatnonzero((shifts[first] != shifts[last]) | (factors[first] != factors[last]))
        first = first[rows, None]
        recent = np.maximum(last[rows, None] - np.arange(n_steps), first)
        is_shifted = (shifts[recent] != shifts[first]) | (factors[recent] != factors[first])
        ages = is_shifted.sum(axis=1, keepdims=True) + 1  # the first value of a shift is masked
        steps = np.arange(1, standardised.shape[1] + 1)
        probabilities = _MAX_RETURN_PROBABILITY * steps / (ages + steps) * (1 - ages / n_steps)
        forecasts = data.inverse_transform(windows[rows], standardised[rows], earlier[rows])
        return cls(rows, forecasts, probabilities)

    @classmethod
    def list_changes(
        cls, data: PreprocessedPanel, windows: Windows, forecasts: Array
    ) -> list[Self]:
        """Forecast that the latest masked values go on, upwards and downwards."""
        last = windows.get_value_indices(data.panel)[:, None] - 1
        recent = last - np.arange(_RECENT_STEPS)
        is_masked = np.isnan(data.targets.take(recent, mode="clip"))
        is_masked &= ~np.isnan(data.panel.values.take(recent, mode="clip"))
        is_masked &= np.arange(_RECENT_STEPS) < windows.origins[:, None]
        rows = np.flatnonzero(is_masked.any(axis=1))
        series = np.repeat(windows.series[rows], _RECENT_STEPS)
        indices = np.where(is_masked[rows], recent[rows], last[rows]).ravel()
        points = Windows(series, indices - data.panel.offsets[series])
        expected = data.inverse_transform(points, data.values[indices, None])[:, 0]
        errors = (data.panel.values[indices] - expected).reshape(-1, _RECENT_STEPS)
        errors = np.where(is_masked[rows], errors, 0)
        is_two_sided = (errors > 0).any(axis=1) & (errors < 0).any(axis=1)
        errors[~is_two_sided, _LATEST_STEPS:] = 0
        probabilities = _CHANGE_PROBABILITIES[np.count_nonzero(errors, axis=1).clip(max=2), None]
        extremes = (errors.min(axis=1, initial=0), errors.max(axis=1, initial=0))
        return [cls(rows, forecasts[rows] + each[:, None], probabilities) for each in extremes]

    def extend_bound(self, bound: Array, level: float, side: int) -> None:
        """Widen the lower (`side` 0) or upper `bound` (n, H) in place."""
        extended = (np.maximum if side else np.minimum)(bound[self.rows], self.forecasts)
        is_likely = self.probabilities > (1 - level / 100) / 2
        bound[self.rows] = np.where(is_likely, extended, bound[self.rows])
