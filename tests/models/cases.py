"""Cases: how to fit a model, collect its outputs and update it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone, is_classifier

from tests.models.factories import convert_target, make_table
from tests.models.outputs import collect_forecast_outputs, collect_table_outputs
from ulmus.deep import Custom, DLinear, GatedFusion, PatchTST, TimesNet, XPatch

# Bounds on rounding error, relative to the largest magnitude of an output. Each is at least 20
# times the difference between the results of two OpenBLAS kernels.
FLOAT64_TOLERANCE = 1e-6
FLOAT32_TOLERANCE = 1e-4
LARGE_PORTFOLIO_TOLERANCE = 2e-3


class Case:
    """Subclasses define `fit()`, `collect_outputs(model)` and `collect_updated_outputs(model)`."""

    def get_load_options(self):
        return {}

    def save(self, path):
        self.fit().save(path)

    def evaluate(self, model):
        """Return the outputs before and after updates, which modify `model`."""
        return {"fitted": self.collect_outputs(model), **self.collect_updated_outputs(model)}

    def __call__(self):
        return self.evaluate(self.fit())


@dataclass
class TableCase(Case):
    estimator: object
    row_count: int = 120
    columns: str = "mixed"
    target: str | None = None
    weighted: bool = False
    tolerance: float = FLOAT64_TOLERANCE

    def make_data(self, row_count, seed):
        X, y = make_table(row_count, seed, self.columns)
        default_target = "classes" if is_classifier(self.estimator) else "numeric"
        return X, convert_target(y, self.target or default_target)

    def fit(self):
        weights = np.resize([1, 2, 0.5, 0, 3], self.row_count) if self.weighted else None
        return clone(self.estimator).fit(*self.make_data(self.row_count, 0), sample_weight=weights)

    def collect_outputs(self, model):
        return collect_table_outputs(model, self.make_data(6, 1)[0])

    def collect_updated_outputs(self, model):
        outputs = {}
        if hasattr(model, "partial_fit"):
            outputs["partial_fit"] = self.collect_outputs(model.partial_fit(*self.make_data(15, 2)))
        if hasattr(model, "forget"):
            X, y = self.make_data(self.row_count, 0)
            outputs["forget"] = self.collect_outputs(model.forget(X[:2], y[:2]))
        return outputs


@dataclass
class ForecastCase(Case):
    """The last `update_steps` times of `frame` are withheld from `fit` and passed to `update`."""

    estimator: object
    frame: pd.DataFrame
    fit_options: dict = field(default_factory=dict)
    update_steps: int = 3
    tolerance: float = FLOAT64_TOLERANCE

    def split_frame(self):
        """Return the training rows and the update's rows. Known covariates extend beyond both."""
        times = self.frame["ds"].dropna().drop_duplicates().sort_values()
        if "known" in self.fit_options:
            times = times.iloc[: -self.estimator.horizon]
        is_later = self.frame["ds"] > times.iloc[-self.update_steps - 1]
        return self.frame[~is_later], self.frame[is_later & (self.frame["ds"] <= times.iloc[-1])]

    def fit(self):
        return clone(self.estimator).fit(self.split_frame()[0], **self.fit_options)

    def collect_outputs(self, model):
        future = self.frame.drop(columns="y") if "known" in self.fit_options else None
        return collect_forecast_outputs(model, future)

    def collect_updated_outputs(self, model):
        rows = self.split_frame()[1]
        if hasattr(model, "network_"):
            return {"history": model.predict(history=self.frame)}
        outputs = {"update": self.collect_outputs(model.update(rows))}
        revised_rows = rows.assign(y=rows["y"] + 1)
        return outputs | {"revise": self.collect_outputs(model.update(revised_rows, revise=True))}

    def get_load_options(self):
        return {"module": TinyModule()} if isinstance(self.estimator.backbone, Custom) else {}


@dataclass
class FunctionCase:
    """Outputs that one function computes."""

    function: object
    tolerance: float = FLOAT64_TOLERANCE

    def __call__(self):
        return self.function()


class TinyModule(torch.nn.Module):
    """A custom backbone for 2 series, a lookback of 16 and a horizon of 4."""

    def __init__(self):
        super().__init__()
        self.fusion = GatedFusion(n_channels=2, dim=1)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.head = torch.nn.Linear(16, 4)

    def forward(self, x, proxy):
        return self.head(self.fusion(x.mT, proxy.mT)).mT


def make_backbones():
    """Return a very small network of each kind, by name."""
    training = {"epochs": 2, "progress": False, "batch_size": 64}
    widths = {"width": 4, "inner_width": 4}
    patches = {"patch_length": 4, "stride": 4}
    return {
        "dlinear": DLinear(kernel_size=5, **training),
        "patchtst": PatchTST(n_layers=1, n_heads=2, **widths, **patches, **training),
        "timesnet": TimesNet(n_blocks=1, n_periods=2, n_kernels=2, **widths, **training),
        "xpatch": XPatch(dynamic_gate=True, **patches, **training),
        "custom": Custom(TinyModule(), **training),
    }
