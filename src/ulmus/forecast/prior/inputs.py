"""The inputs of the prior network: statistics aligned to the phase of each forecast step."""

from dataclasses import dataclass

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import as_jit_input
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.timeseries.panel import Windows

N_ORIGIN_INPUTS = 165
N_STEP_INPUTS = 52
N_CANDIDATES = 106
N_CORRECTIONS = 17
_MAX_MAGNITUDE = 1e4  # in units of `scales`

type Periods = tuple[int, int, int]  # short, long and yearly, in steps; the last two may be 0


@dataclass(frozen=True, eq=False)
class PriorInputs:
    """The inputs for n origins with k steps each. Values are (standardised - centre) / scale."""

    by_origin: Array  # (n, N_ORIGIN_INPUTS): how each simple forecast has done lately
    by_step: Array  # (n, k, N_STEP_INPUTS): what each one predicts for the step
    candidates: Array  # (n, k, N_CANDIDATES): forecasts, of which the network takes a weighted mean
    corrections: Array  # (n, k, N_CORRECTIONS): trend and smoothing terms, which it may add
    centres: Array  # (n, k): a reference forecast
    scales: Array  # (n,): the recent error of the best simple forecast

    @classmethod
    def from_windows(
        cls, data: PreprocessedPanel, windows: Windows, steps: Array, periods: Periods
    ) -> PriorInputs:
        """Encode `steps` (n, k), counted from 1. Each window needs one value of history."""
        from ulmus.forecast.prior._jit import encode_origins

        n, k = steps.shape
        by_origin = np.empty((n, N_ORIGIN_INPUTS), np.float32)
        widths = (N_STEP_INPUTS, N_CANDIDATES, N_CORRECTIONS)
        by_step, candidates, corrections = (np.empty((n, k, w), np.float32) for w in widths)
        outputs = (by_origin, by_step, candidates, corrections, np.empty((n, k)), np.empty(n))
        encode_origins(
            as_jit_input(data.values),
            as_jit_input(data.cumulative_sums),
            as_jit_input(data.panel.offsets[windows.series], np.int64),
            as_jit_input(windows.origins, np.int64),
            as_jit_input(data.get_zero_level(windows)),
            as_jit_input(data.get_naive_mae(windows)[:, 0]),
            as_jit_input(np.array(periods), np.int64),
            as_jit_input(steps, np.int64),
            outputs,
        )
        compress_values(by_origin)
        compress_values(by_step)
        return cls(*outputs)


def compress_values(values: Array) -> None:
    """Replace each x by sign(x) log(1 + 2 |x|), in place."""
    magnitudes = np.abs(values)
    np.minimum(magnitudes, _MAX_MAGNITUDE, out=magnitudes)
    magnitudes *= 2
    magnitudes += 1
    np.copysign(np.log(magnitudes, out=magnitudes), values, out=values)
