"""A stand-in for the package `chronos`, so that tests need no download."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import ndtri

from ulmus.forecast.members.pretrained import load_pipeline


class RepeatingPipeline:
    """Repeats the last `period` values, where a model's name is "period-N"."""

    def __init__(self, period):
        self.period = period

    @classmethod
    def from_pretrained(cls, name, **_):
        if not name.startswith("period-"):
            raise OSError(f"{name} is not a model.")
        return cls(int(name.removeprefix("period-")))

    def predict_quantiles(self, contexts, horizon, probabilities):
        offsets = 0.1 * ndtri(probabilities)
        medians = [np.resize(np.nan_to_num(each[-self.period :]), horizon) for each in contexts]
        tensors = [SimpleNamespace(numpy=(each[:, None] + offsets).copy) for each in medians]
        return [[tensor] for tensor in tensors], None


@contextmanager
def patch_chronos(module=SimpleNamespace(Chronos2Pipeline=RepeatingPipeline)):  # noqa: B008
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "chronos", module)
        load_pipeline.cache_clear()
        try:
            yield
        finally:
            load_pipeline.cache_clear()
