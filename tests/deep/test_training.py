from functools import partial

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import Ridge
from torch import nn

from tests.deep.factories import (
    HORIZON,
    LOOKBACK,
    LinearModule,
    make_forecaster,
    make_sine_frame,
    parametrize_networks,
    predict_values,
)
from ulmus import load
from ulmus.blocks import watch_progress
from ulmus.deep.training import SelfDistillation


def fit_forecaster(name="DLinear", **parameters):
    return make_forecaster(name, **parameters).fit(make_sine_frame())


def make_recording_optimiser(log):
    """Return an optimiser class whose steps append (learning rate, gradient norm) to `log`."""

    class RecordingOptimiser(torch.optim.SGD):
        def step(self, closure):
            super().step(closure)
            [group] = self.param_groups
            gradients = [p.grad for p in group["params"] if p.grad is not None]
            log.append((group["lr"], nn.utils.get_total_norm(gradients).item()))

    return RecordingOptimiser


def test_early_stopping_keeps_best_epoch():
    network = fit_forecaster(epochs=50, patience=2, learning_rate=0.05, decay=1.0).network_
    validation = network.losses[:, 1]
    assert 0 < network.course.epochs == validation.argmin() == len(validation) - 3 < 48
    assert network.validation_loss == validation.min()


def test_fit_validation_retrains_selected_epochs_on_all_rows():
    model = fit_forecaster(epochs=4, forecaster_parameters={"fit_validation": True})
    expected = fit_forecaster(
        epochs=model.network_.course.epochs, forecaster_parameters={"validation": 0}
    )
    np.testing.assert_array_equal(predict_values(model), predict_values(expected))


def test_learning_rate_decays_from_third_epoch_and_gradients_are_clipped():
    log = []
    fit_forecaster(
        optimiser=make_recording_optimiser(log), epochs=4, batch_size=999, decay=0.5, clip_norm=0.01
    )
    np.testing.assert_allclose(log, [(lr, 0.01) for lr in (0.01, 0.01, 0.005, 0.0025)], rtol=1e-4)


@pytest.mark.parametrize("optimiser", ["LBFGS", torch.optim.RMSprop, partial(torch.optim.SGD)])
def test_custom_optimiser_trains_and_model_saves(optimiser, tmp_path):
    model = fit_forecaster(optimiser=optimiser)
    assert model.network_.validation_loss < model.network_.losses[0, 1]
    model.save(tmp_path / "model.ulmus")
    np.testing.assert_array_equal(
        predict_values(load(tmp_path / "model.ulmus")), predict_values(model)
    )


@pytest.mark.parametrize("validation", [24, 0])
def test_non_finite_loss_stops_training_and_keeps_best_weights(validation):
    class DivergingOptimiser(torch.optim.SGD):
        n_steps = 0

        def step(self, closure):
            super().step(closure)
            self.n_steps += 1
            if self.n_steps == 3:
                self.param_groups[0]["params"][-1].data.fill_(torch.inf)

    parameters = {
        "optimiser": DivergingOptimiser,
        "batch_size": 999,
        "forecaster_parameters": {"validation": validation},
    }
    with pytest.warns(UserWarning, match="not finite in epoch 3.* weights of epoch 2"):
        model = fit_forecaster(epochs=9, **parameters)
    assert len(model.network_.losses) == 4
    np.testing.assert_array_equal(
        predict_values(model), predict_values(fit_forecaster(epochs=2, **parameters))
    )


def test_training_reports_progress_per_batch():
    reports = []
    with watch_progress(lambda *report: reports.append(report)):
        fit_forecaster(epochs=2, batch_size=128)
    assert reports == [(f"DLinear, epoch {e} of at most 2", i, 2) for e in (1, 2) for i in (1, 2)]


def test_distillation_teachers_are_previous_epoch_and_previous_group():
    distillation = SelfDistillation(1, group_epochs=2)
    indices = torch.tensor([0])
    teachers = []
    for epoch in range(1, 7):
        distillation.record_forecasts(indices, torch.tensor([[epoch]]).float())
        teachers.append([teacher.item() for teacher in distillation.get_teacher_forecasts(indices)])
        distillation.end_epoch(epoch)
    assert teachers == [[], [1], [2, 2], [3, 2], [4, 4], [5, 4]]


def test_distillation_keeps_forecasts_near_earlier_epochs():
    baseline, distilled = (
        fit_forecaster(epochs=3, distillation=weight).network_.losses for weight in (0, 20)
    )
    np.testing.assert_array_equal(distilled[:2], baseline[:2])
    assert distilled[3, 0] > 1.2 * baseline[3, 0]


class NormalisingModule(LinearModule):
    def forward(self, x, proxy):
        mean = x.mean(1, keepdim=True)
        scale = x.std(1, keepdim=True) ** 2
        return mean + scale * super().forward((x - mean) / scale, None)


@pytest.mark.parametrize("max_cost", [0, 2**13], ids=["all_outputs", "per_output"])
def test_closed_form_start_matches_weighted_ridge(max_cost, monkeypatch):
    monkeypatch.setattr("ulmus.deep.closed_form._MAX_PER_OUTPUT_COST", max_cost)
    model = fit_forecaster("Custom", module=NormalisingModule(), closed_form="start", epochs=0)
    values = make_sine_frame()[["a", "b"]].to_numpy()[:-24]
    values = (values - values.mean(0)) / values.std(0)
    windows = sliding_window_view(values, LOOKBACK + HORIZON, 0).reshape(-1, LOOKBACK + HORIZON)
    scale = windows[:, :LOOKBACK].var(1, ddof=1)
    windows = (windows - windows[:, :LOOKBACK].mean(1, keepdims=True)) / scale[:, None]
    x, y = np.hsplit(windows, [LOOKBACK])
    mean_eigenvalue = np.cov(x.T, aweights=scale**2, ddof=0).trace() * np.sum(scale**2) / LOOKBACK
    expected = Ridge(model.network_.course.start_alpha * mean_eigenvalue).fit(x, y, scale**2)
    layer = model.network_.module().module.linear
    np.testing.assert_allclose(layer.weight.detach(), expected.coef_, atol=1e-5)
    np.testing.assert_allclose(layer.bias.detach(), expected.intercept_, atol=1e-5)


@parametrize_networks
@pytest.mark.parametrize("when", ["start", "finish"])
def test_closed_form_lowers_validation_loss_of_undertrained_network(name, when):
    baseline, solved = (
        fit_forecaster(name, closed_form=mode, learning_rate=1e-5).network_ for mode in (None, when)
    )
    assert solved.validation_loss < 0.8 * baseline.validation_loss


def test_closed_form_finish_is_reverted_if_loss_increases(monkeypatch):
    def corrupt_layer(module, layer, *_):
        layer.bias.data += 9
        return 1.0

    monkeypatch.setattr("ulmus.deep.training.solve_layer", corrupt_layer)
    model = fit_forecaster(closed_form="finish")
    assert model.network_.course.finish_alpha is None
    np.testing.assert_array_equal(predict_values(model), predict_values(fit_forecaster()))
