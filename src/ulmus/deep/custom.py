"""A user-defined torch module as a backbone."""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor, nn

from ulmus.blocks.checks import make_parameter_error
from ulmus.deep.dataset import ChannelLayout, InputBatch
from ulmus.deep.network import Network
from ulmus.forecast.members.neural import BackboneTask
from ulmus.messages import InputError


@dataclass(eq=False, repr=False)
class Custom(Network):
    """Trains a copy of `module`, from its current weights. See `Network` for training parameters.

    Args:
        module: Its `forward(x, proxy)` takes two standardised float32 tensors (batch, lookback,
            channels), and returns (batch, horizon, channels). Without a continuation, `proxy`
            equals `x`. A model file holds only the weights: use `load(path, module=...)`.
        joint: Whether the channels are all non-constant series, in the order of `summary()`.
            With False there is one channel, and each series supplies separate windows.
    """

    module: nn.Module
    _: KW_ONLY
    joint: bool = True
    closed_form: str | None = None

    def build(self, task: BackboneTask, layout: ChannelLayout) -> nn.Module:
        module = deepcopy(self.module).to("cpu", torch.float32)
        _check_output_shape(module, task, layout.n_channels)
        return CustomModule(module)

    def check(self) -> None:
        super().check()
        if not isinstance(self.module, nn.Module):
            raise make_parameter_error("module", self.module, "an instance of torch.nn.Module")
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            raise InputError(
                "no_trainable_parameters",
                "The module {name} has no trainable parameter. Add one with requires_grad=True.",
                name=type(self.module).__name__,
            )


class CustomModule(nn.Module):
    """Adapts an `InputBatch`, whose last axis is time, to the channels-last `forward(x, proxy)`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module  # the prefix of the saved state-dict keys

    def forward(self, inputs: InputBatch) -> Tensor:
        proxy = inputs.x.clone() if inputs.proxy is None else inputs.proxy
        forecasts: Tensor = self.module(inputs.x.mT.contiguous(), proxy.mT.contiguous())
        return forecasts.mT


@torch.no_grad()
def _check_output_shape(module: nn.Module, task: BackboneTask, n_channels: int) -> None:
    """Raise for a wrong shape before training, where broadcasting could hide it."""
    input_shape = (3, task.lookback, n_channels)
    output_shape = (3, task.horizon, n_channels)

    def make_error(outcome: str) -> InputError:
        return InputError(
            "module_shape_mismatch",
            "{name}.forward(x, proxy) must map two tensors of shape (batch, lookback, channels) = "
            "{input_shape} to one of shape {output_shape}, but it {outcome}. Match the module to "
            "{@lookback}, {@horizon} and joint.",
            name=type(module).__name__,
            input_shape=input_shape,
            output_shape=output_shape,
            outcome=outcome,
        )

    try:
        output = module.eval()(torch.randn(input_shape), torch.randn(input_shape))
    except (RuntimeError, TypeError) as error:
        raise make_error(f"failed: {error}") from error
    actual = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
    if actual != output_shape:
        raise make_error(f"returned {actual}")
