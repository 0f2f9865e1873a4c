"""DLinear (Zeng et al., 2023). The window and its proxy are fused after decomposition."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ulmus.blocks import checks
from ulmus.deep.dataset import ChannelLayout, InputBatch
from ulmus.deep.layers import GatedFusion, pad_edges
from ulmus.deep.network import Network
from ulmus.forecast.members.neural import BackboneTask


@dataclass(kw_only=True, eq=False, repr=False)
class DLinear(Network):
    """Affine maps of a window's trend and remainder. See `Network` for training parameters.

    Args:
        kernel_size: The length of the moving average that estimates the trend.
        dynamic_gate: Whether to compute the gates from each window, instead of one per series.
    """

    kernel_size: int = 25
    dynamic_gate: bool = False
    learning_rate: float = 0.005
    decay: float = 0.5

    def build(self, task: BackboneTask, layout: ChannelLayout) -> nn.Module:
        return DLinearModule(self, task, len(layout.id_hashes))

    def check(self) -> None:
        super().check()
        self._check_counts("kernel_size")
        checks.check_flag("dynamic_gate", self.dynamic_gate)


class DLinearModule(nn.Module):
    """The attribute names are state-dict keys in model files."""

    def __init__(self, config: DLinear, task: BackboneTask, n_series: int) -> None:
        super().__init__()
        self.kernel_size = config.kernel_size
        self.trend_fusion = GatedFusion(n_series, dynamic=config.dynamic_gate, dim=1)
        self.remainder_fusion = GatedFusion(n_series, dynamic=config.dynamic_gate, dim=1)
        self.head = nn.Linear(2 * task.lookback, task.horizon)  # both maps, shared by all series

    def forward(self, inputs: InputBatch) -> Tensor:
        trend = compute_moving_average(inputs.x, self.kernel_size)
        remainder = inputs.x - trend
        if inputs.proxy is not None:
            proxy_trend = compute_moving_average(inputs.proxy, self.kernel_size)
            remainder = self.remainder_fusion(remainder, inputs.proxy - proxy_trend, inputs.series)
            trend = self.trend_fusion(trend, proxy_trend, inputs.series)
        forecasts: Tensor = self.head(torch.cat([trend, remainder], dim=-1))
        return forecasts


def compute_moving_average(x: Tensor, size: int) -> Tensor:
    """Return the centred, edge-padded moving average. Cumulative sums make it O(1) per step."""
    sums = pad_edges(x, size // 2 + 1, (size - 1) // 2).cumsum(-1)
    return (sums[..., size:] - sums[..., :-size]) / size
