"""The test of whether a series is always 0 on the dates of a holiday or an event.

A shrunk regression would leave part of the level on such a day, and for a slow item it would need
many years to find it. So a closure is a hypothesis of its own, whose prior is fitted to the panel.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.effects.event_baselines import BaselinePoints

_MAX_CLOSED_RATIO = 0.02  # of a value to its baseline
_RARE_ZERO_FRACTION = 0.005  # with fewer zeros, their probability follows from the noise instead
_MIN_EVIDENCE = 12.0  # twice a log-likelihood ratio; about one false closure in 400
_MAX_EVIDENCE = 200.0
_CLOSED_FRACTIONS = np.array([0.01, 0.03, 0.1, 0.25, 0.45, 0.6, 0.75, 0.9, 0.99])  # the grid


@dataclass(frozen=True, eq=False)
class ClosureEvidence:
    """Arrays of shape (S, names)."""

    is_zero: Array  # whether the series is near 0 on all observed dates, if there are any
    evidence: Array  # -2 times the log-probability of that for an open series

    @classmethod
    def from_points(cls, points: BaselinePoints, dates: Any, inflation: float) -> Self:
        """Test each column of the sparse matrix `dates` (T, names)."""
        n_series = len(points.levels)
        has_baseline = points.baselines > 0
        is_zero = has_baseline & (np.abs(points.actual) <= _MAX_CLOSED_RATIO * points.baselines)
        is_ordinary = has_baseline & (np.diff(dates.indptr)[points.rows] == 0)
        n_zeros = np.bincount(points.series, is_zero & is_ordinary, n_series)
        n_ordinary = np.bincount(points.series, is_ordinary, n_series)
        entries = dates[points.rows].tocoo()
        shape = (n_series, dates.shape[1])
        cells = points.series[entries.row] * shape[1] + entries.col
        counts, actual, expected = (
            np.bincount(cells, values[entries.row], shape[0] * shape[1]).reshape(shape)
            for values in (has_baseline, np.abs(points.actual), points.baselines)
        )
        evidence = -2 * counts * np.log((n_zeros + 1) / (n_ordinary + 2))[:, None]
        squared_z = np.square(expected) / (np.maximum(counts, 1) * points.variances[:, None])
        has_rare_zeros = n_zeros <= _RARE_ZERO_FRACTION * n_ordinary
        evidence = np.maximum(evidence, squared_z * has_rare_zeros[:, None]) / inflation
        return cls(actual <= _MAX_CLOSED_RATIO * expected, np.minimum(evidence, _MAX_EVIDENCE))

    def estimate_thresholds(self) -> Array:
        """Return the `evidence` (names,) above which a closure is more likely than not.

        The fraction of closed series maximises the likelihood. If it is not significant, a series
        needs evidence that chance is unlikely to give any series of the panel.
        """
        ratios = self.is_zero * np.exp(self.evidence / 2)
        gains = np.array([2 * np.log1p(p * (ratios - 1)).sum(axis=0) for p in _CLOSED_FRACTIONS])
        fractions = _CLOSED_FRACTIONS[gains.argmax(axis=0)]
        thresholds: Array = np.where(
            gains.max(axis=0) > _MIN_EVIDENCE,
            2 * np.log((1 - fractions) / fractions),
            _MIN_EVIDENCE + 2 * np.log(len(ratios)),
        )
        return thresholds

    def find_closures(self, thresholds: Array) -> Array:
        return np.asarray(self.is_zero & (self.evidence > thresholds))
