"""The prior network: a weighted mean of candidate forecasts, and quantiles around it."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from safetensors.numpy import load

from ulmus.blocks import Array
from ulmus.forecast.prior.inputs import PriorInputs

PROBABILITIES = np.array([0.025, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.975])
MEDIAN_INDEX = 5
WEIGHTS_FILE = "weights-1.safetensors"  # saved models depend on it, so a new prior needs a new file
# (gaps, quantiles): adds the gaps between adjacent quantiles outwards from the median.
_GAP_SIGNS = np.tri(11, 10, -1).T - np.tri(11, 10, -1)[MEDIAN_INDEX, :, None]
QUANTILE_MASSES = np.array([0.05, *[0.1] * 9, 0.05])  # weights that average over the distribution


@dataclass(frozen=True, eq=False)
class PriorForecast:
    """The network's outputs for n origins with k steps each, in standardised units."""

    hidden: Array  # (n, k, width): the last hidden layer
    quantiles: Array  # (n, k, probabilities)
    means: Array  # (n, k)

    @classmethod
    def from_inputs(cls, inputs: PriorInputs) -> PriorForecast:
        arrays = (inputs.by_origin, inputs.by_step, inputs.candidates, inputs.corrections)
        hidden, quantiles = apply_network(load_weights(), *arrays, np)
        means = estimate_means(load_weights(), hidden, quantiles, np)
        means = means * inputs.scales[:, None] + inputs.centres
        quantiles = quantiles * inputs.scales[:, None, None] + inputs.centres[..., None]
        return cls(hidden, quantiles, means)


def estimate_means(weights: dict[str, Any], hidden: Any, quantiles: Any, xp: Any) -> Any:
    """Return the average of the quantiles, corrected for the tails beyond them."""
    spreads = (quantiles[..., -1] - quantiles[..., 0]) / 4 + 0.5
    corrections = 0.1 * (hidden @ weights["skew"] + weights["skew_bias"])[..., 0]
    return quantiles @ xp.asarray(QUANTILE_MASSES, dtype=xp.float32) + spreads * corrections


@cache
def load_weights() -> dict[str, Array]:
    return load(files(__package__).joinpath(WEIGHTS_FILE).read_bytes())


def apply_network(
    weights: dict[str, Any],
    by_origin: Any,
    by_step: Any,
    candidates: Any,
    corrections: Any,
    xp: Any,
) -> tuple[Any, Any]:
    """Return the last hidden layer and the quantiles, with `xp` as NumPy or, to train, as torch."""

    def apply_layer(name: str, inputs: Any) -> Any:
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ weights[name]
        outputs += weights[f"{name}_bias"]
        return outputs.reshape(*inputs.shape[:-1], -1)

    def apply_relu(inputs: Any) -> Any:
        return np.maximum(inputs, 0, out=inputs) if xp is np else inputs.relu_()

    context = apply_relu(apply_layer("origin_1", by_origin))
    context = context + apply_relu(apply_layer("origin_2", context))
    hidden = apply_relu(apply_layer("step", by_step) + apply_layer("origin_3", context)[:, None])
    hidden = hidden + apply_relu(apply_layer("hidden_1", hidden))
    hidden = apply_relu(apply_layer("hidden_2", hidden))
    logits = apply_layer("mixture", hidden) + apply_layer("origin_mixture", context)[:, None]
    mixture = xp.exp(logits.clip(-40, 40))
    median = xp.einsum("nkc,nkc->nk", mixture, candidates) / mixture.sum(-1)
    median = median + xp.einsum("nkc,nkc->nk", xp.tanh(apply_layer("gates", hidden)), corrections)
    gaps = xp.exp(apply_layer("gaps", hidden).clip(-12, 9))
    return hidden, median[..., None] + gaps @ xp.asarray(_GAP_SIGNS, dtype=xp.float32)
