"""Selection of the columns that define peers, by forecasting each peer from the others."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ulmus.blocks import Array, ceil_div
from ulmus.timeseries import History
from ulmus.timeseries.panel import Panel

# These are part of the model-file format.
_HALF_LIVES = (2.0, 4.0, 8.0, 16.0, 32.0, 64.0)  # steps
_MAX_STEPS = 384
_MAX_SERIES = 2_000
_N_ORIGINS = 8
_N_BINS = 5  # of a static column of fractional numbers


@dataclass(frozen=True, eq=False)
class PeerSelection:
    """The groups of S series, and the half-life at which a level is estimated."""

    groups: Array  # (S,): the same label for a series and its peers
    memberships: Array  # (G, S): the label of each series under each grouping in use
    half_life: float

    @classmethod
    def fit(cls, labels: Array, ratios: Panel, weights: Array, horizon: int) -> Self:
        """Give each series the best grouping in which it has a peer.

        Args:
            labels: (G, S) for each grouping, as from `list_labels`.
            ratios: The training values of each series, divided by their mean.
            weights: (S,) of each series in its group's mean; 0 for one that is not a peer.
            horizon: The number of steps over which the groupings are compared.
        """
        peers = np.flatnonzero(weights)
        recent = _get_recent_values(ratios, peers)
        overall = _compute_others_mean(recent, weights[peers], np.zeros(len(peers), int))
        step = ceil_div(len(peers), _MAX_SERIES)
        errors = []
        for each in labels:
            means = _compute_others_mean(recent, weights[peers], each[peers])[::step]
            means = np.where(np.isnan(means), overall[::step], means)
            errors.append(_compute_errors(recent[::step], means, horizon))
        order = np.argsort(np.min(errors, axis=1), kind="stable")
        memberships = labels[order] * len(labels) + np.arange(len(labels))[:, None]
        has_peers = np.isin(memberships, memberships[:, peers]) & (memberships >= 0)
        ranks = has_peers.argmax(axis=0)  # the last grouping has all series
        groups = memberships[ranks, np.arange(len(ranks))]
        return cls(groups, memberships[np.unique(ranks)], _HALF_LIVES[np.argmin(errors[order[0]])])


def list_labels(histories: list[History]) -> Array:
    """Return the labels (G, S) of the series of all `histories`, with -1 for null.

    The groupings are by each key or static column, by all static columns, and of all series.
    """
    first = histories[0]
    keys = first.key_names if len(first.key_names) > 1 else ()
    labels = []
    for name in (*keys, *first.columns.static):
        attribute = first.attributes[name]
        for other in histories[1:]:
            attribute = attribute.concat_series(other.attributes[name])
        codes, values = attribute.codes, attribute.values.values
        if values.dtype.kind == "f" and (values % 1).any():
            ranks = pd.Series(np.append(values, np.nan)[codes]).rank(pct=True).fillna(0)
            codes = np.ceil(_N_BINS * ranks.to_numpy()).astype(int) - 1
        labels.append(codes)
    if len(static := labels[len(keys) :]) > 1:
        labels.append(np.unique(static, axis=1, return_inverse=True)[1])
    return np.array([*labels, np.zeros_like(labels[0])], np.int64)


def _get_recent_values(panel: Panel, series: Array) -> Array:
    """Return the values (n, T) of `series` at the panel's last ticks, with NaN outside a series."""
    stop = (panel.first_ticks + panel.lengths)[series].max()
    ticks = np.arange(stop - min(panel.lengths[series].max(), _MAX_STEPS), stop)
    steps = ticks - panel.first_ticks[series, None]
    values = panel.values.take(panel.starts[series, None] + steps, mode="clip")
    return np.where((steps >= 0) & (steps < panel.lengths[series, None]), values, np.nan)


def _compute_others_mean(values: Array, weights: Array, labels: Array) -> Array:
    """Return (n, T): the weighted mean of the other rows with the same label, or NaN."""
    indices = np.unique(labels, return_inverse=True)[1]
    members = csr_array((labels >= 0, (indices, np.arange(len(labels)))), dtype=float)
    counts = weights[:, None] * ~np.isnan(values)
    products = counts * np.nan_to_num(values)
    totals, sizes = ((members @ each)[indices] - each for each in (products, counts))
    return np.asarray(totals / np.where(sizes > 1e-9 * weights.max(), sizes, np.nan))


def _compute_errors(values: Array, profiles: Array, horizon: int) -> Array:
    """Return the summed RMSE of level times profile for each half-life, from several origins."""
    is_observed = ~np.isnan(values + profiles)
    values, profiles = (np.where(is_observed, each, 0) for each in (values, profiles))
    n_steps = values.shape[1]
    errors = np.zeros(len(_HALF_LIVES))
    for origin in np.unique(np.linspace(n_steps // 2, n_steps - 1, _N_ORIGINS).astype(int)):
        decays = 0.5 ** np.divide.outer(np.arange(origin)[::-1], _HALF_LIVES)
        exposures = profiles[:, :origin] @ decays
        levels = (values[:, :origin] @ decays + 1e-3) / (exposures + 1e-3)
        steps = slice(origin, origin + horizon)
        residuals = values[:, None, steps] - levels[..., None] * profiles[:, None, steps]
        errors += np.sqrt(np.square(residuals).mean(axis=2)).sum(axis=0)
    return errors
