"""xPatch (Stitsyuk and Choi, 2025). The window and its proxy are fused after decomposition."""

from dataclasses import dataclass
from math import pi
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ulmus.blocks import checks
from ulmus.deep.dataset import ChannelLayout, InputBatch
from ulmus.deep.layers import GatedFusion, Patcher, gather_by_series, standardise_windows
from ulmus.deep.network import Network
from ulmus.forecast.members.neural import BackboneTask

_MIN_TREND_WIDTH = 8  # the trend stream halves it, and layer normalisation needs several features


@dataclass(kw_only=True, eq=False, repr=False)
class XPatch(Network):
    """Linear layers on a window's trend, and convolutions on the patches of its remainder.

    Step t of the horizon has the weight 1 + pi/4 - arctan(t) in the loss. The paper corresponds to
    `Forecaster(loss="absolute")`. See `Network` for training parameters.

    Args:
        patch_length, stride: The length and spacing of the patches, at most the lookback.
        smoothing: The weight of the latest value in the trend's exponential moving average.
        dynamic_gate: Whether to compute the gates from each window, instead of one per series.
    """

    max_lookback: ClassVar[int] = 512
    base_batch_size: ClassVar[int] = 128

    patch_length: int = 16
    stride: int = 8
    smoothing: float = 0.3
    dynamic_gate: bool = False
    epochs: int = 20
    patience: int = 5
    learning_rate: float = 5e-4
    optimiser: Any = "AdamW"

    def build(self, task: BackboneTask, layout: ChannelLayout) -> nn.Module:
        return XPatchModule(self, task, len(layout.id_hashes))

    def step_weights(self, horizon: int) -> Tensor:
        return 1 + pi / 4 - torch.arange(1, horizon + 1).atan()

    def check(self) -> None:
        super().check()
        self._check_counts("patch_length", "stride")
        checks.check_number("smoothing", self.smoothing, above=0, maximum=1)
        checks.check_flag("dynamic_gate", self.dynamic_gate)


class XPatchModule(nn.Module):
    """The attribute names, here and in the classes below, are state-dict keys in model files."""

    ema_matrix: Tensor

    def __init__(self, config: XPatch, task: BackboneTask, n_series: int) -> None:
        super().__init__()
        self.norm = ReversibleNorm(n_series)
        self.proxy_norm = ReversibleNorm(n_series)
        ema_matrix = make_ema_matrix(task.lookback, config.smoothing)
        self.register_buffer("ema_matrix", ema_matrix, persistent=False)
        self.trend_fusion = GatedFusion(n_series, dynamic=config.dynamic_gate, dim=1)
        self.remainder_fusion = GatedFusion(n_series, dynamic=config.dynamic_gate, dim=1)
        self.patcher = Patcher.from_lookback(task.lookback, config.patch_length, config.stride)
        self.remainder_stream = RemainderStream(self.patcher, task.horizon)
        self.trend_stream = _build_trend_stream(task.lookback, task.horizon)
        self.head = nn.Linear(2 * task.horizon, task.horizon)

    def forward(self, inputs: InputBatch) -> Tensor:
        x, shift, scale = self.norm(inputs.x, inputs.series)
        trend = x @ self.ema_matrix
        remainder = x - trend
        if inputs.proxy is not None:
            proxy = self.proxy_norm(inputs.proxy, inputs.series)[0]
            proxy_trend = proxy @ self.ema_matrix
            remainder = self.remainder_fusion(remainder, proxy - proxy_trend, inputs.series)
            trend = self.trend_fusion(trend, proxy_trend, inputs.series)
        streams = [self.remainder_stream(self.patcher(remainder)), self.trend_stream(trend)]
        forecasts: Tensor = self.head(torch.cat(streams, dim=-1)) * scale + shift
        return forecasts


class ReversibleNorm(nn.Module):
    """RevIN (Kim et al., 2022): standardises each window, then applies a trainable affine map."""

    def __init__(self, n_series: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(n_series, 1))
        self.shift = nn.Parameter(torch.zeros(n_series, 1))

    def forward(self, x: Tensor, series: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (y, a, b): the normalised windows y, and the inverse map x = a + b * y."""
        scale = gather_by_series(self.scale, series)
        shift = gather_by_series(self.shift, series)
        x, mean, std = standardise_windows(x)
        inverse_scale = std / scale
        return x * scale + shift, mean - shift * inverse_scale, inverse_scale


class RemainderStream(nn.Module):
    def __init__(self, patcher: Patcher, horizon: int) -> None:
        super().__init__()
        n = patcher.n_patches
        length = patcher.length

        def build_block(layer: nn.Module) -> nn.Module:
            return nn.Sequential(layer, nn.GELU(), nn.BatchNorm1d(n))

        self.embedding = build_block(nn.Linear(length, length**2))
        self.depthwise = build_block(nn.Conv1d(n, n, length, stride=length, groups=n))
        self.skip = nn.Linear(length**2, length)
        self.pointwise = build_block(nn.Conv1d(n, n, 1))
        self.output = nn.Sequential(
            nn.Linear(n * length, 2 * horizon), nn.GELU(), nn.Linear(2 * horizon, horizon)
        )

    def forward(self, patches: Tensor) -> Tensor:
        """Map (batch, channels, n_patches, length) to (batch, channels, horizon)."""
        embedded = self.embedding(patches.flatten(0, 1))
        mixed = self.pointwise(self.depthwise(embedded) + self.skip(embedded))
        output: Tensor = self.output(mixed.reshape(*patches.shape[:2], -1))
        return output


def _build_trend_stream(lookback: int, horizon: int) -> nn.Module:
    width = max(horizon, _MIN_TREND_WIDTH)
    return nn.Sequential(
        *(nn.Linear(lookback, 4 * width), nn.AvgPool1d(2), nn.LayerNorm(2 * width)),
        *(nn.Linear(2 * width, width), nn.AvgPool1d(2), nn.LayerNorm(width // 2)),
        nn.Linear(width // 2, horizon),
    )


def make_ema_matrix(length: int, smoothing: float) -> Tensor:
    """Return M such that s = xM has s[0] = x[0] and s[t] = s[t-1] + smoothing (x[t] - s[t-1])."""
    steps = torch.arange(length, dtype=torch.float64)
    weights = ((1 - smoothing) ** (steps - steps[:, None]).clamp(min=0)).triu()
    weights[1:] *= smoothing
    return weights.where(weights > 1e-12, 0).float()  # subnormal numbers are slow to multiply
