"""Training examples for the prior: origins and steps of generated series."""

from dataclasses import replace

import numpy as np

from training.series import CALENDARS, Calendar, SeriesGenerator
from ulmus.blocks import Array
from ulmus.forecast.prior.inputs import PriorInputs
from ulmus.forecast.scaling import PreprocessedPanel, Scaling
from ulmus.timeseries.panel import Panel, Windows

STEPS_PER_ORIGIN = 4
_MAX_MAGNITUDE = 3e3  # in units of an origin's scale, so that float16 can hold each value


def generate_examples(seed: int, n_origins: int, far_fraction: float) -> dict[str, Array]:
    """Return the arrays of about `n_origins` origins, over all calendars, in random order.

    `far_fraction` of them have a horizon of up to four times their history.
    """
    rng = np.random.default_rng(seed)
    parts = [
        _generate_part(rng, each, int(n_origins * each.probability), far_fraction)
        for each in CALENDARS
    ]
    order = rng.permutation(sum(len(part["targets"]) for part in parts))
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def _draw_integers(rng: np.random.Generator, low: float, high: Array | int, size: int) -> Array:
    """Return log-uniform integers from `low` to `high`."""
    return np.asarray(low * ((high + 1) / low) ** rng.random(size)).astype(int)


def _generate_part(
    rng: np.random.Generator, calendar: Calendar, n_origins: int, far_fraction: float
) -> dict[str, Array]:
    # A long series takes longer to generate, and has more distinct origins.
    origins_per_series = int(np.clip(np.sqrt(calendar.lengths[1]) / 2.5, 6, 50))
    n_series = max(n_origins // origins_per_series, 1)
    lengths = _draw_integers(rng, *calendar.lengths, n_series)
    series = [SeriesGenerator(rng, calendar, length).generate_series() for length in lengths]
    values = np.concatenate(series)
    offsets = np.append(0, lengths.cumsum())
    ids = np.arange(n_series)
    panel = Panel(values, np.empty((len(values), 0)), offsets, ids * 0, ids.astype(np.uint64))
    season = calendar.periods[0]
    scaling = Scaling.fit(panel, season)
    scaling = replace(scaling, naive_mae=np.zeros(n_series))  # it would reveal later volatility
    data = PreprocessedPanel(panel, scaling, season, scaling.standardise_values(panel), 0, lengths)

    indices = np.repeat(ids[scaling.is_pooled], origins_per_series)
    n = len(indices)
    horizons = np.minimum(_draw_integers(rng, *calendar.horizons, n), lengths[indices] // 2)
    origins = 1 + (rng.beta(2.5, 1, n) * (lengths[indices] - horizons)).astype(int)
    if far_fraction:
        is_far = rng.random(n) < far_fraction
        origins = np.where(
            is_far, 1 + (rng.uniform(0.2, 0.7, n) * lengths[indices]).astype(int), origins
        )
        horizons = np.where(is_far, lengths[indices] - origins, horizons)
    shape = (n, STEPS_PER_ORIGIN)
    steps = 1 + (rng.random(shape) * horizons[:, None]).astype(int)
    steps[:, 0] = _draw_integers(rng, 1, horizons, n)
    has_varied = data.get_naive_mae(Windows(indices, origins))[:, 0] > 1e-6
    windows = Windows(indices, origins)[has_varied]
    steps = steps[has_varied]
    inputs = PriorInputs.from_windows(data, windows, steps, calendar.periods)
    targets = data.targets[windows.get_value_indices(panel)[:, None] + steps - 1]
    arrays = {
        "by_origin": inputs.by_origin,
        "by_step": inputs.by_step,
        "candidates": inputs.candidates,
        "corrections": inputs.corrections,
        "targets": (targets - inputs.centres) / inputs.scales[:, None],
    }
    bound = _MAX_MAGNITUDE
    return {name: each.clip(-bound, bound).astype(np.float16) for name, each in arrays.items()}
