"""PatchTST (Nie et al., 2023). The window and its proxy are fused after separate projections."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from ulmus.blocks import checks
from ulmus.deep.dataset import ChannelLayout, InputBatch
from ulmus.deep.layers import GatedFusion, Patcher, standardise_windows
from ulmus.deep.network import Network
from ulmus.forecast.members.neural import BackboneTask


@dataclass(kw_only=True, eq=False, repr=False)
class PatchTST(Network):
    """A transformer over patches of each window. See `Network` for training parameters.

    Args:
        patch_length, stride: The length and spacing of the patches, at most the lookback.
        n_layers, n_heads: The numbers of encoder layers and of attention heads.
        width, inner_width: The dimensions of the tokens and of the feed-forward layers.
        dropout: The dropout probability.
        dynamic_gate: Whether to compute the gate from each window, instead of one per series.
    """

    base_batch_size: ClassVar[int] = 128

    patch_length: int = 16
    stride: int = 8
    n_layers: int = 3
    n_heads: int = 4
    width: int = 16
    inner_width: int = 128
    dropout: float = 0.3
    dynamic_gate: bool = False
    epochs: int = 100
    patience: int = 10
    learning_rate: float = 1e-4

    def build(self, task: BackboneTask, layout: ChannelLayout) -> nn.Module:
        return PatchTSTModule(self, task, len(layout.id_hashes))

    def check(self) -> None:
        super().check()
        self._check_counts("patch_length", "stride", "n_layers", "n_heads", "width", "inner_width")
        checks.check_number("dropout", self.dropout, minimum=0, maximum=1)
        checks.check_flag("dynamic_gate", self.dynamic_gate)
        if self.width % self.n_heads:
            expected = f"a multiple of n_heads, which is {self.n_heads}"
            raise checks.make_parameter_error("width", self.width, expected)


class PatchTSTModule(nn.Module):
    """The attribute names, here and in `EncoderLayer`, are state-dict keys in model files."""

    def __init__(self, config: PatchTST, task: BackboneTask, n_series: int) -> None:
        super().__init__()
        self.patcher = Patcher.from_lookback(task.lookback, config.patch_length, config.stride)
        n_patches = self.patcher.n_patches
        self.projection = nn.Linear(self.patcher.length, config.width)
        self.proxy_projection = nn.Linear(self.patcher.length, config.width)
        self.fusion = GatedFusion(n_series, dynamic=config.dynamic_gate, dim=1)
        self.positions = nn.Parameter(torch.empty(n_patches, config.width).uniform_(-0.02, 0.02))
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.n_layers))
        self.head = nn.Linear(n_patches * config.width, task.horizon)

    def forward(self, inputs: InputBatch) -> Tensor:
        x, mean, std = standardise_windows(inputs.x)
        tokens = self.projection(self.patcher(x))  # (batch, channels, n_patches, width)
        if inputs.proxy is not None:
            proxy_tokens = self.proxy_projection(self.patcher(standardise_windows(inputs.proxy)[0]))
            tokens = self.fusion(tokens, proxy_tokens, inputs.series)
        tokens = self.dropout(tokens + self.positions).flatten(0, 1)
        scores = 0.0
        for layer in self.layers:
            tokens, scores = layer(tokens, scores)
        forecasts: Tensor = self.head(tokens.reshape(*x.shape[:2], -1))
        return forecasts * std + mean


class EncoderLayer(nn.Module):
    """Residual attention, which adds the previous layer's scores, then a feed-forward network."""

    def __init__(self, config: PatchTST) -> None:
        super().__init__()
        width = config.width
        self.n_heads = config.n_heads
        self.queries_keys_values = nn.Linear(width, 3 * width)
        self.output = nn.Sequential(nn.Linear(width, width), nn.Dropout(config.dropout))
        self.feed_forward = nn.Sequential(
            nn.Linear(width, config.inner_width),
            nn.GELU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.inner_width, width),
        )
        self.dropout = nn.Dropout(config.dropout)
        self.attention_norm = nn.BatchNorm1d(width)
        self.feed_forward_norm = nn.BatchNorm1d(width)

    def forward(self, tokens: Tensor, previous_scores: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return tokens (n, n_patches, width) and scores (n, n_heads, n_patches, n_patches)."""
        projected = self.queries_keys_values(tokens).unflatten(-1, (3, self.n_heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT + previous_scores
        attended = self.output((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
        hidden = self.attention_norm((tokens + self.dropout(attended)).flatten(0, 1))
        hidden = self.feed_forward_norm(hidden + self.dropout(self.feed_forward(hidden)))
        return hidden.view_as(tokens), scores
