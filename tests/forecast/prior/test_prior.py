"""The prior's compiled inputs, its network and its training script."""

import hashlib
from dataclasses import astuple
from importlib.resources import files

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from tests.forecast.factories import make_panel
from tests.forecast.prior.reference import ReferenceOrigin
from training import __main__ as trainer
from training.examples import generate_examples
from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.prior import network
from ulmus.forecast.prior.inputs import PriorInputs
from ulmus.forecast.scaling import Scaling
from ulmus.timeseries.panel import Windows

PERIODS = [(1, 0, 0), (4, 0, 0), (7, 0, 84), (3, 12, 72), (52, 0, 0), (64, 128, 0)]


def standardise_arrays(arrays, season):
    panel = make_panel(arrays)
    scaling = Scaling.fit(panel, season)
    return SeriesPreprocessor(season, 0, scaling, None, panel.lengths).standardise_panel(panel)


def compress(values):
    return np.sign(values) * np.log1p(2 * np.minimum(np.abs(values), 1e4))


def forecast_last(arrays, periods, horizon):
    """Return the prior's quantiles (series, horizon, probabilities) in the original units."""
    data = standardise_arrays(arrays, periods[0])
    windows = Windows.from_lengths(data.panel.lengths)
    steps = np.tile(np.arange(1, horizon + 1), (len(arrays), 1))
    inputs = PriorInputs.from_windows(data, windows, steps, periods)
    quantiles = network.PriorForecast.from_inputs(inputs).quantiles
    return quantiles * data.scaling.scale[:, None, None] + data.scaling.centre[:, None, None]


@pytest.mark.parametrize("periods", PERIODS)
def test_inputs_match_reference(periods, rng):
    time = np.arange(400)
    counts = rng.poisson(3 + 2 * np.sin(time)) * rng.uniform(1, 1.1, 400)
    data = standardise_arrays([counts, time / 4 + rng.normal(-9, 1, 400)], periods[0])
    origins = np.tile([1, 2, 5, 13, 60, 97, 171, 400], 2)
    windows = Windows(np.repeat([0, 1], 8), origins)
    steps = np.column_stack([origins * 0 + 1, *rng.integers(2, [[9], [60], [300]], (3, 16))])
    inputs = PriorInputs.from_windows(data, windows, steps, periods)
    zeros, naive_maes = data.get_zero_level(windows), data.get_naive_mae(windows)[:, 0]
    for i, (series, origin) in enumerate(zip(windows.series, origins, strict=True)):
        x = data.values[400 * series :][:origin]
        reference = ReferenceOrigin(x, periods, zeros[i], naive_maes[i])
        assert inputs.scales[i] == pytest.approx(reference.scale)
        assert_allclose(inputs.by_origin[i], compress(reference.compute_origin_inputs()), atol=1e-4)
        for j, step in enumerate(steps[i]):
            by_step, candidates, corrections, centre = reference.compute_step(step)
            assert_allclose(inputs.by_step[i, j], compress(by_step), atol=1e-4)
            assert_allclose(inputs.candidates[i, j], candidates, rtol=1e-5, atol=1e-4)
            assert_allclose(inputs.corrections[i, j], corrections, rtol=1e-5, atol=1e-4)
            assert inputs.centres[i, j] == pytest.approx(centre)


def test_inputs_ignore_values_from_the_origin_on(rng):
    data = standardise_arrays([rng.normal(size=300)], 7)
    changed = standardise_arrays([data.panel.values], 7)
    changed.targets[200:] = 50
    arguments = Windows(np.array([0]), np.array([200])), np.array([[1, 8, 90]]), (7, 0, 84)
    expected, actual = (PriorInputs.from_windows(each, *arguments) for each in (data, changed))
    for pair in zip(astuple(actual), astuple(expected), strict=True):
        assert_array_equal(*pair)


def test_shipped_weights_are_those_that_saved_models_need():
    content = files("ulmus.forecast.prior").joinpath(network.WEIGHTS_FILE).read_bytes()
    assert hashlib.sha256(content).hexdigest()[:16] == "583db85a09282d80"


@pytest.mark.parametrize("persistence", [0, 1])
def test_quantiles_are_calibrated_on_noise_and_random_walks(persistence, rng):
    shocks = rng.normal(size=(400, 126))
    values = 100 + (shocks.cumsum(axis=1) if persistence else shocks)
    quantiles = forecast_last(list(values[:, :120]), (12, 0, 0), 6)
    assert (np.diff(quantiles) > 0).all()
    frequencies = (values[:, 120:, None] < quantiles).mean(axis=(0, 1))
    assert_allclose(frequencies, network.PROBABILITIES, atol=0.08)


def test_training_reduces_the_loss_and_numpy_agrees_with_torch(monkeypatch):
    monkeypatch.setattr("training.series.N_SHAPES", 50)
    monkeypatch.setattr(trainer, "ORIGINS_PER_ROUND", 600)
    monkeypatch.setattr(trainer, "ORIGINS_PER_BATCH", 64)
    monkeypatch.setattr(trainer, "BATCHES_PER_ROUND", 25)
    torch.manual_seed(0)
    weights = {name: each.requires_grad_() for name, each in trainer.initialise_weights().items()}
    examples = generate_examples(99, 600, 0.1)
    batch = {name: torch.from_numpy(each).float() for name, each in examples.items()}
    initial_loss = trainer.compute_loss(weights, batch).item()
    trainer.train_stage(weights, trainer.Stage(0, 1, 0.02, 0.1))
    assert trainer.compute_loss(weights, batch).item() < 0.9 * initial_loss
    tensors = [batch[name] for name in ("by_origin", "by_step", "candidates", "corrections")]
    arrays = {name: each.detach().numpy() for name, each in weights.items()}
    actual = network.apply_network(arrays, *(each.numpy() for each in tensors), np)[1]
    expected = network.apply_network(weights, *tensors, torch)[1].detach()
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
    assert {name: each.shape for name, each in arrays.items()} == {
        name: each.shape for name, each in network.load_weights().items()
    }
