"""TimesNet (Wu et al., 2023). The window and its proxy are fused after separate embeddings."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from ulmus.blocks import checks
from ulmus.deep.dataset import N_CALENDAR_FEATURES, ChannelLayout, InputBatch
from ulmus.deep.layers import GatedFusion, standardise_windows
from ulmus.deep.network import Network
from ulmus.forecast.members.neural import BackboneTask

_SPECTRUM_MOMENTUM = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class TimesNet(Network):
    """2D convolutions over a window reshaped by period. See `Network` for training parameters.

    Args:
        n_blocks: The number of residual blocks.
        width, inner_width: The numbers of features between and within the blocks.
        dropout: The dropout probability.
        n_periods: The number of dominant periods that each block uses.
        n_kernels: Each convolution is the mean of this many kernels, of sizes 1, 3, 5, ...
        joint: Whether all series are the channels of one window, as in the paper. With False each
            is processed separately, which scales to many series and supports new ones.
        dynamic_gate: Whether to compute the gates from each window.
    """

    max_lookback: ClassVar[int] = 96
    uses_calendar: ClassVar[bool] = True

    n_blocks: int = 2
    width: int = 16
    inner_width: int = 32
    dropout: float = 0.1
    n_periods: int = 5
    n_kernels: int = 6
    joint: bool = True
    dynamic_gate: bool = False
    learning_rate: float = 1e-4

    def build(self, task: BackboneTask, layout: ChannelLayout) -> nn.Module:
        return TimesNetModule(self, task, layout.n_channels)

    def check(self) -> None:
        super().check()
        self._check_counts("n_blocks", "width", "inner_width", "n_periods", "n_kernels")
        checks.check_number("dropout", self.dropout, minimum=0, maximum=1)
        checks.check_flag("dynamic_gate", self.dynamic_gate)


class TimesNetModule(nn.Module):
    """The attribute names, here and in the classes below, are state-dict keys in model files."""

    def __init__(self, config: TimesNet, task: BackboneTask, n_channels: int) -> None:
        super().__init__()
        self.horizon = task.horizon
        length = task.lookback + task.horizon
        self.embedding = Embedding(n_channels, task.lookback, config.width)
        self.proxy_embedding = Embedding(n_channels, task.lookback, config.width)
        self.fusion = GatedFusion(config.width, dynamic=config.dynamic_gate, dim=1)
        self.dropout = nn.Dropout(config.dropout)
        self.stretch = nn.Linear(task.lookback, length)  # extends the time axis over the horizon
        self.blocks = nn.ModuleList(TimesBlock(config, length) for _ in range(config.n_blocks))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, n_channels)

    def forward(self, inputs: InputBatch) -> Tensor:
        x, mean, std = standardise_windows(inputs.x)
        features = self.embedding(x, inputs.calendar)  # (batch, width, time)
        if inputs.proxy is not None:
            proxy = standardise_windows(inputs.proxy)[0]
            features = self.fusion(features, self.proxy_embedding(proxy, inputs.proxy_calendar))
        features = self.stretch(self.dropout(features))
        for block in self.blocks:
            features = self.norm(block(features).mT).mT
        forecasts: Tensor = self.head(features[..., -self.horizon :].mT).mT
        return forecasts * std + mean


class Embedding(nn.Module):
    """A circular convolution of the channels, plus calendar and sinusoidal position encodings."""

    positions: Tensor

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__()
        self.values = nn.Conv1d(n_channels, width, 3, 1, 1, padding_mode="circular", bias=False)
        nn.init.kaiming_normal_(self.values.weight)
        self.calendar = nn.Linear(N_CALENDAR_FEATURES, width, bias=False)
        feature_index = torch.arange(width)[:, None]
        angles = torch.arange(length) * 10_000 ** (-2 * (feature_index // 2) / width)
        positions = torch.where(feature_index % 2 == 0, angles.sin(), angles.cos())
        self.register_buffer("positions", positions, persistent=False)

    def forward(self, x: Tensor, calendar: Tensor) -> Tensor:
        features: Tensor = self.values(x) + self.calendar(calendar).mT
        return features + self.positions


class TimesBlock(nn.Module):
    """Convolves the features once per dominant period, and weights the results by amplitude.

    In training, the batch's mean spectrum selects the periods, as in the original. In evaluation a
    running mean does, as in batch normalisation, so that a forecast does not depend on its batch.
    """

    spectrum: Tensor

    def __init__(self, config: TimesNet, length: int) -> None:
        super().__init__()
        self.n_periods = min(config.n_periods, length // 2)
        self.convolutions = nn.Sequential(
            Inception(config.width, config.inner_width, config.n_kernels),
            nn.GELU(),
            Inception(config.inner_width, config.width, config.n_kernels),
        )
        # These small initial values select the longest periods until the first training batch.
        self.register_buffer("spectrum", 1e-6 / torch.arange(1.0, length // 2 + 1))

    def forward(self, features: Tensor) -> Tensor:
        amplitudes = torch.fft.rfft(features)[..., 1:].abs().mean(1)  # (batch, frequencies)
        spectrum = self.spectrum
        if self.training:
            spectrum = amplitudes.detach().mean(0)
            self.spectrum.lerp_(spectrum, _SPECTRUM_MOMENTUM)
        top_indices = spectrum.topk(self.n_periods).indices
        periods = (features.shape[-1] // (top_indices + 1)).tolist()
        outputs = {period: self._convolve_2d(features, period) for period in dict.fromkeys(periods)}
        weights: Tensor = amplitudes[:, top_indices].softmax(-1)
        stacked = torch.stack([outputs[period] for period in periods], dim=-1)
        return features + (stacked * weights[:, None, None]).sum(-1)

    def _convolve_2d(self, features: Tensor, period: int) -> Tensor:
        length = features.shape[-1]
        image = functional.pad(features, (0, -length % period)).unflatten(-1, (-1, period))  # type: ignore[no-untyped-call]
        output: Tensor = self.convolutions(image)
        return output.flatten(-2)[..., :length]


class Inception(nn.Module):
    """The mean of several convolutions, computed as one convolution with the mean kernel."""

    def __init__(self, n_inputs: int, n_outputs: int, n_kernels: int) -> None:
        super().__init__()
        shapes = ((n_outputs, n_inputs, 2 * i + 1, 2 * i + 1) for i in range(n_kernels))
        self.kernels = nn.ParameterList(
            nn.init.kaiming_normal_(torch.empty(shape), mode="fan_out") for shape in shapes
        )
        self.bias = nn.Parameter(torch.zeros(n_outputs))

    def forward(self, image: Tensor) -> Tensor:
        # Crop the kernels to the image size, because weights beyond it only multiply padding.
        y_radius, x_radius = (min(size, len(self.kernels)) - 1 for size in image.shape[-2:])
        resized = [
            functional.pad(kernel, (x_radius - i, x_radius - i, y_radius - i, y_radius - i))
            for i, kernel in enumerate(self.kernels)
        ]
        mean_kernel = torch.stack(resized).mean(0)
        return functional.conv2d(image, mean_kernel, self.bias, padding=(y_radius, x_radius))
