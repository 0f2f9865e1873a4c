"""The pretrained member: a Chronos-2 model, which needs the extra `pretrained`."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from ulmus.blocks import report_progress
from ulmus.forecast.members.base import QuantileForecasts, QuantileMember
from ulmus.forecast.prior.network import MEDIAN_INDEX, PROBABILITIES, QUANTILE_MASSES
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.messages import InputError, get_error_note
from ulmus.timeseries.panel import Windows

_MAX_CONTEXT_STEPS = 2048  # part of the model-file format
_BATCH_SIZE = 32


@dataclass(frozen=True)
class PretrainedModel(QuantileMember):
    """A model that is loaded by name on first use, so a model file holds none of its weights."""

    name: str  # on the Hugging Face hub, or a directory
    horizon: int
    absolute_loss: bool

    def __str__(self) -> str:
        return f"pretrained ({self.name})"

    def forecast_quantiles(self, data: PreprocessedPanel, windows: Windows) -> QuantileForecasts:
        """Forecast each window from its own series alone, in which NaN marks a missing value."""
        pipeline = load_pipeline(self.name)
        stops = windows.get_value_indices(data.panel)
        lengths = np.minimum(windows.origins, _MAX_CONTEXT_STEPS)
        quantiles = np.empty((len(windows), self.horizon, len(PROBABILITIES)))
        order = np.argsort(lengths, kind="stable")  # a batch is padded to its longest context
        for start in range(0, len(order), _BATCH_SIZE):
            rows = order[start : start + _BATCH_SIZE]
            contexts = [data.targets[stops[i] - lengths[i] : stops[i]] for i in rows]
            batch, _ = pipeline.predict_quantiles(contexts, self.horizon, PROBABILITIES.tolist())
            quantiles[rows] = np.sort([each[0].numpy() for each in batch], axis=2)
            report_progress("Forecasting", start + len(rows), len(order))
        points = quantiles[..., MEDIAN_INDEX] if self.absolute_loss else quantiles @ QUANTILE_MASSES
        return QuantileForecasts(points, quantiles - points[..., None])


@lru_cache(maxsize=1)
def load_pipeline(name: str) -> Any:
    """Load the Chronos-2 model `name`, on a GPU if there is one."""
    try:
        from chronos import Chronos2Pipeline
    except ImportError as error:
        message = "A pretrained forecaster needs an extra: pip install 'ulmus[pretrained]'"
        raise ImportError(message) from error
    try:
        return Chronos2Pipeline.from_pretrained(name, device_map="auto", use_safetensors=True)
    except (OSError, ValueError, AssertionError) as error:  # the last, for another architecture
        raise InputError(
            "pretrained_not_loaded",
            "{@pretrained=} could not be loaded. Expected a Chronos-2 model's hub name, such as "
            "'amazon/chronos-2', or its directory. {reason}",
            pretrained=name,
            reason=get_error_note(error),
        ) from error
