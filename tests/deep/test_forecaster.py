"""Networks as backbones of `Forecaster`: data formats, intervals, files and the command line."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from tests.deep.factories import (
    HORIZON,
    LOOKBACK,
    LinearModule,
    make_forecaster,
    make_kupbi_forecaster,
    make_sine_frame,
    predict_values,
)
from tests.forecast.factories import (
    concat_series,
    make_noisy_pattern,
    make_series,
    make_store_sales,
    make_weekly_pattern,
)
from ulmus import KUPBI, Forecaster, backtest, load
from ulmus.cli import main
from ulmus.deep import Custom, DLinear, GatedFusion, PatchTST, TimesNet
from ulmus.messages import InputError


def test_intervals_have_nominal_coverage():
    frame = make_sine_frame(900)
    model = Forecaster(HORIZON, backbone=DLinear(epochs=1), continuation=None)
    metrics = backtest(model, frame, start=frame["time"][600], step_size=1, level=80).metrics
    assert metrics["mse"][0] < 0.7 * metrics["mse"][1]
    assert 0.74 < metrics["coverage"][0] < 0.88


@pytest.mark.parametrize("name", ["DLinear", "TimesNet"])
def test_network_handles_ragged_missing_short_and_constant_series(name):
    with_missing = np.where(np.arange(140) % 11 == 5, np.nan, make_noisy_pattern(140))
    frame = concat_series(
        make_series(with_missing, "missing"),
        make_series(make_noisy_pattern(98, 1), "late", start="2024-01-29"),
        make_series(make_weekly_pattern(9), "short"),
        make_series(np.full(60, 5), "constant"),
    )
    model = make_kupbi_forecaster(
        name, closed_form="both", epochs=12 if name == "TimesNet" else 1
    ).fit(frame)
    table = model.predict(80).set_index("unique_id")
    assert np.isfinite(table[["forecast", "lo_80", "hi_80"]]).all(axis=None)
    for series_id in ("missing", "late"):
        np.testing.assert_allclose(
            table["forecast"][series_id], make_weekly_pattern(HORIZON), atol=8
        )
    assert (table["forecast"]["constant"] == 5).all()
    assert model.summary()["method"].str.startswith(name).sum() == 2


def test_network_input_is_only_standardised():
    class SeasonalNaiveModule(nn.Linear):
        def forward(self, x, proxy):
            return x[:, -HORIZON:] + 0 * self.weight

    frame = make_sine_frame()
    frame.loc[176:, "b"] += 1000  # a level shift, which preprocessing removes for the ridge models
    model = make_forecaster("Custom", module=SeasonalNaiveModule(1, 1)).fit(frame)
    np.testing.assert_allclose(predict_values(model), frame[["a", "b"]][-6:].T.stack(), rtol=1e-5)


def test_history_is_matched_by_name_and_joint_network_requires_all_series():
    frame = make_sine_frame()
    joint = make_kupbi_forecaster("TimesNet", joint=True).fit(frame)
    independent = make_kupbi_forecaster("TimesNet", joint=False).fit(frame)
    swapped = joint.predict(history=frame[["time", "b", "a"]]).sort_values(["series", "time"])
    np.testing.assert_array_equal(swapped["forecast"], predict_values(joint, history=frame))
    renamed = frame.rename(columns={"b": "c"})
    expected = predict_values(independent, history=frame)
    np.testing.assert_array_equal(predict_values(independent, history=renamed), expected)
    with pytest.raises(InputError) as error:
        joint.predict(history=renamed)
    assert error.value.code == "joint_series_mismatch"
    assert error.value.values.items() >= {"n_trained": 2, "n_matched": 1, "n_new": 1}.items()


@pytest.mark.parametrize("is_proxy_useful", [True, False])
def test_auto_continuation_is_kept_only_if_error_falls(is_proxy_useful):
    class BiasedModule(LinearModule):
        def forward(self, x, proxy):
            return super().forward(x, x) + 9 * (torch.equal(x, proxy) == is_proxy_useful)

    model = make_forecaster("Custom", "auto", module=BiasedModule()).fit(make_sine_frame())
    assert ("KUP-BI" in str(model.network_)) == is_proxy_useful


def test_custom_module_is_copied_and_keeps_explicit_main_weight():
    module = LinearModule()
    module.fusion = GatedFusion(main_weight=0.25)
    model = make_forecaster("Custom", KUPBI(main_weight=1), module=module).fit(make_sine_frame())
    assert torch.equal(module.linear.weight, LinearModule().linear.weight)
    assert model.network_.module().module.fusion.main_weight == 0.25


def test_load_custom_network_requires_matching_module(tmp_path):
    class ExtraLayerModule(LinearModule):
        def __init__(self):
            super().__init__()
            self.extra = nn.Linear(1, 1)

    make_forecaster("Custom").fit(make_sine_frame()).save(path := tmp_path / "model.ulmus")
    with pytest.raises(InputError) as error:
        load(path)
    assert (error.value.code, error.value.values["name"]) == ("missing_module", "LinearModule")
    with pytest.raises(InputError) as error:
        load(path, module=ExtraLayerModule())
    assert error.value.code == "state_dict_mismatch"
    assert "extra.weight" in error.value.values["reason"]
    make_forecaster().fit(make_sine_frame()).save(path)
    with pytest.raises(InputError) as error:
        load(path, module=LinearModule())
    assert error.value.code == "unexpected_module"


def test_network_rejects_unsupported_operations():
    model = make_forecaster().fit(make_sine_frame()[:-9])
    state = model.model_
    with pytest.raises(ValueError, match=r"DLinear is trained by gradients.*Fit again"):
        model.update(make_sine_frame())
    with pytest.raises(ValueError, match="Set retrain to 'refit'"):
        backtest(model, make_sine_frame(), retrain="update")
    with pytest.raises(ValueError, match="would ignore 'price', 'visits'"):
        model.fit(make_store_sales(), known=["price"], past=["visits"])
    with pytest.raises(InputError) as error:
        model.fit(make_series(np.ones(99)))
    assert error.value.code == "no_training_windows"
    assert model.model_ is state


class NanModule(nn.Linear):
    def forward(self, x, proxy):
        return x[:, :HORIZON] * self.weight * torch.nan


def get_fit_error(backbone):
    with pytest.raises(InputError) as error:
        Forecaster(HORIZON, lookback=LOOKBACK, backbone=backbone).fit(make_sine_frame())
    return error.value


@pytest.mark.parametrize(
    ("backbone", "parameter", "expected"),
    [
        (DLinear, "backbone", "DLinear()"),
        (LinearModule(), "backbone", "Custom(module)"),
        (Custom(LinearModule), "module", "torch.nn.Module"),
        (DLinear(epochs=0, closed_form=None), "epochs", "at least 1"),
        (DLinear(optimiser="adamant"), "optimiser", "'AdamW'"),
        (DLinear(learning_rate=0), "learning_rate", "above 0"),
        (DLinear(closed_form=True), "closed_form", "'finish'"),
        (PatchTST(n_heads=3), "width", "multiple of n_heads"),
        (TimesNet(n_periods=0), "n_periods", "at least 1"),
    ],
)
def test_fit_rejects_invalid_parameter(backbone, parameter, expected):
    error = get_fit_error(backbone)
    assert (error.code, error.values["parameter"]) == ("invalid_parameter", parameter)
    assert expected in str(error.values["expected"])


@pytest.mark.parametrize(
    ("backbone", "code"),
    [
        (Custom(nn.ReLU()), "no_trainable_parameters"),
        (Custom(NanModule(1, 1)), "non_finite_forecasts"),
        (Custom(NanModule(1, 1), closed_form="start"), "no_linear_output_layer"),
    ],
)
def test_fit_rejects_untrainable_module(backbone, code):
    assert get_fit_error(backbone).code == code


@pytest.mark.parametrize(
    ("module", "outcome"),
    [(LinearModule(lookback=9), "failed"), (nn.Bilinear(2, 2, 2), "returned (3, 24, 2)")],
)
def test_fit_rejects_module_with_wrong_shape(module, outcome):
    error = get_fit_error(Custom(module))
    assert error.code == "module_shape_mismatch"
    assert (error.values["input_shape"], error.values["output_shape"]) == ((3, 24, 2), (3, 6, 2))
    assert error.values["outcome"].startswith(outcome)


def test_cli_trains_saves_and_predicts(tmp_path, capsys):
    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    file = tmp_path / "sine.csv"
    model = tmp_path / "model.ulmus"
    make_sine_frame().to_csv(file, index=False)
    flags = ["--horizon", 6, "--backbone", "dlinear", "--set", "backbone.epochs=1"]
    status, table, notes = run_cli("forecast", file, *flags, "--save", model)
    assert status == 0 and "100% DLinear (lookback" in notes
    assert load(model).backbone.epochs == 1
    assert run_cli("predict", model)[1] == table
    status, _, notes = run_cli("update", model, file)
    assert status == 2 and "no exact update" in notes


def test_missing_torch_affects_only_networks_and_names_install_command(tmp_path):
    make_forecaster().fit(make_sine_frame()).save(tmp_path / "network.ulmus")
    Forecaster(HORIZON, backbone="linear").fit(make_sine_frame()).save(tmp_path / "linear.ulmus")
    script = """
import contextlib, sys, ulmus.cli

def run_cli(*arguments):
    with contextlib.suppress(SystemExit):
        ulmus.cli.main(arguments)

run_cli("predict", "linear.ulmus")
assert "torch" not in sys.modules
sys.modules["torch"] = None
run_cli("predict", "network.ulmus")
run_cli("forecast", "any.csv", "--horizon", "3", "--backbone", "xpatch")
import ulmus.deep
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert result.stdout.count(b"\n") == 1 + 2 * HORIZON
    assert (
        result.stderr.count(b"Error: Networks need PyTorch. Run: pip install 'ulmus[torch]'") == 3
    )
