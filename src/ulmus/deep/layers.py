"""Layers and tensor operations that several networks use. Time is the last axis."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from ulmus.blocks import checks
from ulmus.forecast import KUPBI
from ulmus.messages import InputError


class GatedFusion(nn.Module):
    """Step 5 of KUP-BI: fuses the features m of a window with the features a of its proxy.

    The output is alpha m + (1 - alpha) (g m + (1 - g) a). The static gate is g = sigmoid(t), with
    a trainable t for each channel. The dynamic gate is g = sigmoid(w1 mean(m) + w2 mean(a) + b),
    for each window and channel. Both are initialised to 1/2.

    Args:
        n_channels: The number of static gates. A single gate is shared by all channels.
        main_weight: alpha. None takes it, and any fixed gate, from the forecaster's `KUPBI`.
            Outside a forecaster, None means 0.75.
        dynamic: Whether to use the dynamic gate.
        dim: The channel axis. The first axis is the batch.
    """

    def __init__(
        self,
        n_channels: int = 1,
        main_weight: float | None = None,
        *,
        dynamic: bool = False,
        dim: int = -1,
    ) -> None:
        super().__init__()
        self.n_channels = checks.count("n_channels", n_channels)
        self.dynamic = checks.check_flag("dynamic", dynamic)
        self.dim = dim
        self._has_explicit_main_weight = main_weight is not None
        self._set_config(KUPBI() if main_weight is None else KUPBI(main_weight=main_weight))
        self.weight = nn.Parameter(torch.zeros(3 if dynamic else n_channels))  # a state-dict key

    def inherit_config(self, continuation: KUPBI) -> None:
        """Use the main weight and gate of `continuation`, unless `main_weight` was specified."""
        if not self._has_explicit_main_weight:
            self._set_config(continuation)

    def forward(self, main: Tensor, proxy: Tensor | None, series: Tensor | None = None) -> Tensor:
        """Fuse two tensors of equal shape. `series` (batch, channels) selects each row's gates."""
        if proxy is None:
            return main
        if proxy.shape != main.shape:
            expected = f"the shape of main, {tuple(main.shape)}"
            raise checks.make_parameter_error("proxy.shape", tuple(proxy.shape), expected)
        if self.fixed_gate is None:
            proxy_gate = torch.sigmoid(-self._compute_logits(main, proxy, series))
            return torch.lerp(main, proxy, (1 - self.main_weight) * proxy_gate)
        return torch.lerp(main, proxy, (1 - self.main_weight) * (1 - self.fixed_gate))

    def extra_repr(self) -> str:
        return f"{self.n_channels}, main_weight={self.main_weight}, dynamic={self.dynamic}"

    def _set_config(self, continuation: KUPBI) -> None:
        continuation.check()
        self.main_weight = float(continuation.main_weight)
        self.fixed_gate = None if continuation.gate == "auto" else float(continuation.gate)

    def _compute_logits(self, main: Tensor, proxy: Tensor, series: Tensor | None) -> Tensor:
        dim = self.dim % main.ndim
        if self.dynamic:
            axes = [axis for axis in range(1, main.ndim) if axis != dim]
            m, a = (x.mean(axes, keepdim=True) if axes else x for x in (main, proxy))
            return self.weight[0] * m + self.weight[1] * a + self.weight[2]
        if series is None and self.n_channels not in (1, main.shape[dim]):
            raise InputError(
                "channel_count_mismatch",
                "GatedFusion has n_channels={n_channels}, which does not match axis {dim} of the "
                "input shape {shape}. Change n_channels or dim.",
                n_channels=self.n_channels,
                dim=self.dim,
                shape=tuple(main.shape),
            )
        logits = self.weight if series is None else gather_by_series(self.weight, series)
        return logits.reshape(*logits.shape, *[1] * (main.ndim - 1 - dim))


@dataclass(frozen=True)
class Patcher:
    """Splits a window into overlapping patches, after repeating its last value `stride` times."""

    length: int
    stride: int
    n_patches: int

    @classmethod
    def from_lookback(cls, lookback: int, length: int, stride: int) -> Self:
        length = min(length, lookback)
        stride = min(stride, length)
        return cls(length, stride, (lookback - length) // stride + 2)

    def __call__(self, x: Tensor) -> Tensor:
        """Map (batch, channels, lookback) to (batch, channels, n_patches, length)."""
        return pad_edges(x, 0, self.stride).unfold(-1, self.length, self.stride)


def gather_by_series(parameter: Tensor, series: Tensor) -> Tensor:
    """Return `parameter[series]`, where the index -1 (a new series) selects the mean."""
    return torch.cat([parameter, parameter.mean(0, keepdim=True)])[series]


def standardise_windows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the standardised windows, their means and their standard deviations."""
    mean = x.mean(-1, keepdim=True)
    centred = x - mean
    std = torch.sqrt(centred.square().mean(-1, keepdim=True) + 1e-5)
    return centred / std, mean, std


def pad_edges(x: Tensor, before: int, after: int) -> Tensor:
    """Pad like `pad(mode="replicate")`, in a third of its time on a CPU."""
    pieces = [x[..., :1].expand(-1, -1, before), x, x[..., -1:].expand(-1, -1, after)]
    return torch.cat(pieces, dim=-1)
