"""The log link of a regressor, whose outputs are then log(mean / scale)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ulmus.blocks import Array

MIN_LOG = -60.0  # keeps a prediction positive, also in float32; part of the model-file format


@dataclass(frozen=True, eq=False)
class LogLink:
    """The log link of k targets. It is not applied to the targets, which may be 0."""

    max_output: Array  # (k,): limits extrapolation, which is exponential under this link

    def invert(self, outputs: Any) -> Any:
        """Return exp(`outputs`), within the limits. ONNX export traces this code."""
        return np.exp(np.minimum(np.maximum(outputs, MIN_LOG), self.max_output))
