"""Small networks and data frames that train quickly."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from ulmus import KUPBI, Forecaster
from ulmus.deep import Custom, DLinear, GatedFusion, PatchTST, TimesNet, XPatch

LOOKBACK = 24
HORIZON = 6


class LinearModule(nn.Module):
    """A custom module with deterministic initial weights."""

    def __init__(self, lookback=LOOKBACK):
        super().__init__()
        self.fusion = GatedFusion()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.linear = nn.Linear(lookback, HORIZON)

    def forward(self, x, proxy):
        return self.linear(self.fusion(x, proxy).mT).mT


SMALL_NETWORKS = {
    "DLinear": lambda: DLinear(kernel_size=5),
    "PatchTST": lambda: PatchTST(patch_length=8, stride=4, n_layers=2, inner_width=16, dropout=0.1),
    "TimesNet": lambda: TimesNet(n_blocks=1, width=8, inner_width=8, n_periods=2, n_kernels=2),
    "XPatch": lambda: XPatch(patch_length=8, stride=4),
    "Custom": lambda: Custom(LinearModule()),
}
parametrize_networks = pytest.mark.parametrize("name", SMALL_NETWORKS)


def make_forecaster(name="DLinear", continuation=None, forecaster_parameters=None, **parameters):
    defaults = {"epochs": 1, "learning_rate": 0.01, "closed_form": None, "batch_size": 48}
    network = SMALL_NETWORKS[name]().set_params(**defaults | parameters)
    options = {"lookback": LOOKBACK, "validation": 24, "fit_validation": False}
    options |= forecaster_parameters or {}
    return Forecaster(HORIZON, backbone=network, continuation=continuation, **options)


def make_kupbi_forecaster(name="DLinear", **parameters):
    return make_forecaster(name, KUPBI(top_k=2, main_weight=0.5), **parameters)


def make_sine_frame(n_rows=180, noise=0.3):
    """Return a wide frame of two hourly sine waves with amplitudes 1 and 10 and period 12."""
    angles = 2 * np.pi * np.arange(n_rows) / 12
    a, b = noise * np.random.default_rng(0).normal(size=(2, n_rows))
    columns = {"a": np.sin(angles) + a, "b": 50 + 10 * (np.cos(angles) + b)}
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=n_rows, freq="h"), **columns})


def predict_values(model, **arguments):
    return model.predict(**arguments)["forecast"].to_numpy()
