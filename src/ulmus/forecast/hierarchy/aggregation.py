"""Sums of the series of a panel over groups, with weighted means of their covariates."""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import as_jit_input
from ulmus.forecast.scaling import impute_missing
from ulmus.forecast.series_blocks import map_series_blocks
from ulmus.timeseries.ids import SeriesIds
from ulmus.timeseries.panel import Panel

_MIN_OBSERVED_FRACTION = 0.5  # of an aggregate's weight; with less, its value is missing
_MIN_RELATIVE_WEIGHT = 1e-9  # so that series of zeros have covariates too


def sum_panel(panel: Panel, parents: Array, weights: Array, names: Array, season: int) -> Panel:
    """Return the panel of A aggregates. A series counts as 0 before its start.

    A missing value is imputed from earlier ones, as it would otherwise be a dip in the sum.

    Args:
        panel: S series that end at the same tick, or are empty.
        parents: (L, S) the aggregates that have each series.
        weights: (S,) the typical size of each series.
        names: (A,) the names of the aggregates.
        season: The period by which a missing value is imputed.
    """
    from ulmus.forecast.hierarchy._jit import add_series

    first_ticks = np.full(len(names), panel.first_ticks.max())
    np.minimum.at(first_ticks, parents.ravel(), np.tile(panel.first_ticks, len(parents)))
    stop = np.max(panel.first_ticks + panel.lengths, where=panel.lengths > 0, initial=-(2**62))
    offsets = np.append(0, np.cumsum(np.maximum(stop - first_ticks, 0)))
    starts = offsets[parents] + panel.first_ticks - first_ticks[parents]  # (L, S)
    weights = np.maximum(weights / (weights.max() or 1.0), _MIN_RELATIVE_WEIGHT)
    sums = np.zeros((3 + 2 * panel.covariates.shape[1], offsets[-1]))

    def compute_terms(series: slice) -> tuple[slice, list[Array]]:
        return series, _list_terms(panel.slice_series(series), weights[series], season)

    for series, terms in map_series_blocks(compute_terms, panel):
        block_offsets = panel.slice_series(series).offsets
        for totals, term in zip(sums, terms, strict=True):
            add_series(totals, starts[:, series].copy(), as_jit_input(term), block_offsets)
    values, total_weights, observed_weights = sums[:3]
    values = np.where(observed_weights < _MIN_OBSERVED_FRACTION * total_weights, np.nan, values)
    covariates = sums[3::2] / np.where(sums[4::2] > 0, sums[4::2], np.nan)
    hashes = SeriesIds(names).compute_hashes()
    return Panel(values, np.ascontiguousarray(covariates.T), offsets, first_ticks, hashes)


def _list_terms(panel: Panel, weights: Array, season: int) -> list[Array]:
    """Return the values, all and observed weights, then each covariate's products and weights."""
    weights = np.repeat(weights, panel.lengths)
    values = panel.values
    if (is_missing := np.isnan(values)).any():
        minimum = np.minimum(impute_missing(panel, values, 1), 0)  # keeps a series non-negative
        values = np.maximum(impute_missing(panel, values, season), minimum)
    terms = [values, weights, weights * ~is_missing]
    for column in panel.covariates.T:
        terms += [weights * np.nan_to_num(column), weights * ~np.isnan(column)]
    return terms
