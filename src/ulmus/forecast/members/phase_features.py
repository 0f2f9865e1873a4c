"""The features of the phase model, with one row for each origin and step.

Saved models depend on the features, so the constants here are part of the model-file format.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ulmus.blocks import Array
from ulmus.features import RandomLayer
from ulmus.forecast import defaults
from ulmus.forecast.prior.inputs import Periods, PriorInputs
from ulmus.forecast.prior.network import MEDIAN_INDEX, PriorForecast
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.seasonality import compute_fourier_terms
from ulmus.timeseries.panel import Windows

_NORMAL_RANGE = 2.56  # between the quantiles 0.1 and 0.9 of a standard normal variable
_MIN_SPREAD = 0.1  # added to each spread, in units of the origin's scale
_MAX_DEVIATION = 4.0  # spreads or standard deviations
_MAX_FEATURE = 6.0  # after scaling; bounds extrapolation from a short history
_HARMONICS = (4, 7)  # of the short and the long period
_STEP_LENGTH_INPUT = 30
_ORIGIN_LENGTH_INPUTS = slice(15, 18)
_AVERAGE_CANDIDATES = [32, 91, 92, 93]  # the mean of the phase, and of three spans of recent steps
_MIN_ZERO_RUN = 12  # steps, or a season
_NODE_MEAN = 0.7  # approximately; subtracted, so that a row of zeros is a typical row
_N_CONTEXT_INPUTS = 31  # the leading inputs of an origin, which describe its distribution and level


@dataclass(frozen=True, eq=False)
class EncodedSteps:
    """The prior's standardised forecasts for n origins with k steps each, and their features."""

    means: Array  # (n, k)
    medians: Array  # (n, k)
    spreads: Array  # (n, k): about one standard deviation
    deviations: Array  # (n, k, PROBABILITIES): the quantiles, in spreads from the median
    features: Array  # (n k, p)


@dataclass(frozen=True, eq=False)
class PhaseEncoder:
    """Computes these groups of features, in this order.

    step inputs   the prior's inputs for the step
    calendar      Fourier terms of the step's phase in each period
    covariates    the known covariates at the step
    hidden        the prior's last hidden layer
    candidates    each candidate forecast and correction, in spreads from the prior's median
    nodes         ReLU nodes, each on a few inputs of the first three groups and of the origin
    """

    periods: Periods
    centre: Array | None = None  # of the features before the nodes, then of the origin's inputs
    gain: Array | None = None  # likewise
    hidden_layer: RandomLayer | None = None

    def fit(
        self, data: PreprocessedPanel, windows: Windows, steps: Array, rng: np.random.Generator
    ) -> Self:
        """Standardise each group on these rows, and draw the nodes."""
        groups = self._compute_groups(data, windows, steps)[2]
        n_rows = steps.size
        groups = {name: group.reshape(n_rows, group.shape[2]) for name, group in groups.items()}
        gains = {name: _compute_gains(name, group) for name, group in groups.items()}
        # These tell the length of the history, from which the readout would extrapolate a trend.
        gains["step"][_STEP_LENGTH_INPUT] = gains["origin"][_ORIGIN_LENGTH_INPUTS] = 0
        centre = np.concatenate([group.mean(axis=0) for group in groups.values()])
        gain = np.concatenate(list(gains.values())).astype(np.float32)
        standardised = (np.hstack(list(groups.values())) - centre) * gain
        n_leading = sum(groups[name].shape[1] for name in ("step", "calendar", "covariates"))
        inputs = np.hstack([standardised[:, :n_leading], standardised[:, -_N_CONTEXT_INPUTS:]])
        # Each group supplies about as many of a node's inputs, whatever its width.
        widths = [groups[name].shape[1] for name in ("step", "calendar", "covariates", "origin")]
        odds = np.repeat(np.array(defaults.PHASE_NODE_INPUTS) / np.maximum(widths, 1), widths)
        n_nodes = min(n_rows // defaults.ROWS_PER_PHASE_NODE + 1, defaults.MAX_PHASE_NODES)
        weights = rng.standard_normal((len(odds), n_nodes))
        weights *= rng.random(weights.shape) < np.minimum(odds, 0.5)[:, None]
        weights *= defaults.NODE_GAIN / ((inputs @ weights).std(axis=0) + 0.3)
        biases = rng.uniform(-1, 1, n_nodes) * defaults.NODE_GAIN
        layer = RandomLayer(weights, biases, "relu", False, "sparse normal")
        return replace(self, centre=centre, gain=gain, hidden_layer=layer)

    def transform(self, data: PreprocessedPanel, windows: Windows, steps: Array) -> EncodedSteps:
        """Encode `steps` (n, k), which are counted from 1."""
        assert self.hidden_layer is not None
        prior, spreads, groups = self._compute_groups(data, windows, steps)
        n_inputs = len(self.hidden_layer.weights)
        columns = np.concatenate(list(groups.values()), axis=2).reshape(steps.size, -1)
        columns -= self.centre
        columns *= self.gain
        columns.clip(-_MAX_FEATURE, _MAX_FEATURE, out=columns)
        leading = columns[:, : n_inputs - _N_CONTEXT_INPUTS]
        nodes = self.hidden_layer(np.hstack([leading, columns[:, -_N_CONTEXT_INPUTS:]]))
        nodes -= _NODE_MEAN
        features = np.hstack([columns[:, :-_N_CONTEXT_INPUTS], nodes])
        medians = prior.quantiles[..., MEDIAN_INDEX]
        deviations = (prior.quantiles - medians[..., None]) / spreads[..., None]
        return EncodedSteps(prior.means, medians, spreads, deviations, features)

    def _compute_groups(
        self, data: PreprocessedPanel, windows: Windows, steps: Array
    ) -> tuple[PriorForecast, Array, dict[str, Array]]:
        """Return the prior, its spreads, and the unscaled groups (n, k, width) by name."""
        gaps = _count_ignored_values(data, windows)
        observed = Windows(windows.series, windows.origins - gaps)
        inputs = PriorInputs.from_windows(data, observed, steps + gaps[:, None], self.periods)
        prior = PriorForecast.from_inputs(inputs)
        prior = replace(prior, means=_limit_intermittent_means(prior, inputs, data, observed))
        scales = inputs.scales[:, None]
        spreads = (prior.quantiles[..., -2] - prior.quantiles[..., 1]) / _NORMAL_RANGE
        spreads += _MIN_SPREAD * scales
        offsets = (inputs.centres - prior.quantiles[..., MEDIAN_INDEX]) / scales
        candidates = inputs.candidates + offsets.astype(np.float32)[..., None]
        candidates = np.concatenate([candidates, inputs.corrections], axis=2)
        candidates *= (scales / spreads).astype(np.float32)[..., None]
        ticks = (windows.get_ticks(data.panel)[:, None] + steps - 1).ravel()
        harmonics = [
            compute_fourier_terms(ticks, period, range(1, min(n_harmonics, period // 2) + 1))
            for period, n_harmonics in zip(self.periods, _HARMONICS, strict=False)
            if period > 1
        ]
        calendar = np.hstack([np.empty((steps.size, 0), np.float32), *harmonics])
        context = inputs.by_origin[:, None, :_N_CONTEXT_INPUTS]
        groups = {
            "step": inputs.by_step,
            "calendar": calendar.reshape(*steps.shape, calendar.shape[1]),
            "covariates": _get_known_covariates(data, windows, steps),
            "hidden": prior.hidden,
            "candidates": candidates.clip(-_MAX_DEVIATION, _MAX_DEVIATION, out=candidates),
            "origin": np.broadcast_to(context, (*steps.shape, _N_CONTEXT_INPUTS)),
        }
        return prior, spreads, groups


def _count_ignored_values(data: PreprocessedPanel, windows: Windows) -> Array:
    """Return how many steps (n,) before each origin the prior's forecast starts.

    Trailing imputed values are too smooth. And the prior takes a last value that ends a long run of
    zeros for a new level, which is wrong for rare demand, but not for a first sale.
    """
    counts = np.minimum(data.count_trailing_missing(windows), windows.origins - 1)
    if not data.resolutions.any():
        return np.asarray(counts)
    lags = data.get_lags(windows, max(data.season, _MIN_ZERO_RUN) + 1)
    is_zero = lags < data.get_zero_level(windows)[:, None] + 1e-9
    earlier = Windows(windows.series, np.maximum(windows.origins - 1, 1))
    has_varied = data.get_std(earlier)[:, 0] > defaults.MIN_VARYING_STD
    return np.asarray(
        np.maximum(counts, is_zero[:, :-1].all(axis=1) & ~is_zero[:, -1] & has_varied)
    )


def _limit_intermittent_means(
    prior: PriorForecast, inputs: PriorInputs, data: PreprocessedPanel, windows: Windows
) -> Array:
    """Return the prior's means, at most a plain average where a step is more likely 0 than not.

    Such a mean rests on the outermost quantile alone, which overstates it for rare demand.
    """
    zero = data.get_zero_level(windows)[:, None]
    is_mostly_zero = prior.quantiles[..., MEDIAN_INDEX] - zero < (prior.means - zero) / 4
    averages = inputs.candidates[..., _AVERAGE_CANDIDATES].mean(axis=2)
    averages = inputs.centres + inputs.scales[:, None] * averages
    return np.asarray(np.where(is_mostly_zero, np.minimum(prior.means, averages), prior.means))


def _get_known_covariates(data: PreprocessedPanel, windows: Windows, steps: Array) -> Array:
    """Return their z-scores (n, k, known), or 0 where one is missing.

    Covariates with multipliers are omitted: the readout would learn that division by one narrows
    the errors, which the intervals already allow for.
    """
    n_known = 0 if data.has_scaled_known else data.n_known
    last = data.panel.offsets[windows.series + 1, None] - 1
    indices = np.minimum(windows.get_value_indices(data.panel)[:, None] + steps - 1, last)
    known = data.panel.covariates[indices, :n_known]
    known -= data.scaling.covariate_centre[windows.series, None, :n_known]
    known /= data.scaling.covariate_scale[windows.series, None, :n_known]
    return np.nan_to_num(known).clip(-_MAX_DEVIATION, _MAX_DEVIATION).astype(np.float32)


def _compute_gains(name: str, group: Array) -> Array:
    """Return factors that standardise a group, and amplify no nearly constant column."""
    variances = group.var(axis=0)
    if name == "covariates":  # the prior cannot see them, so they are penalised less
        return np.asarray(defaults.COVARIATE_GAIN / np.sqrt(variances + 0.05))
    return np.full(len(variances), (variances.sum() / max(len(variances), 1) + 0.01) ** -0.5)
