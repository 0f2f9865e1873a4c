"""`Network`, the base class of neural backbones, and `TrainedNetwork`, the result of training."""

from abc import abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from torch import nn

from ulmus.blocks import Array, checks
from ulmus.blocks.devices import get_torch_device, is_device_available
from ulmus.blocks.progress import show_progress_bar
from ulmus.deep import training
from ulmus.deep.dataset import ChannelLayout, WindowDataset
from ulmus.deep.layers import GatedFusion
from ulmus.deep.training import TrainingSchedule, isolate_torch_state
from ulmus.forecast.members.neural import BackboneTask, FittedBackbone, NeuralBackbone
from ulmus.forecast.members.window import WindowModelConfig, select_training_windows
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.messages import InputError
from ulmus.timeseries.panel import Windows


@dataclass(kw_only=True, eq=False, repr=False)
class Network(training.TrainingConfig, NeuralBackbone):
    """The base class of all networks. Defaults follow the KUP-BI paper, except `closed_form`.

    Args:
        epochs: The maximum number of passes over the training windows.
        patience: Stop after this many epochs without a lower validation loss.
        batch_size: Windows per batch. "auto" is the paper's value, times the number of series (up
            to 8) unless the network is joint, and less if an epoch would have under 16 batches.
        learning_rate: The learning rate of the first two epochs.
        decay: The factor on the learning rate at each later epoch.
        optimiser: A class name in `torch.optim`, or a callable `optimiser(parameters, lr=...)`.
        clip_norm: The maximum norm of the gradient, or None.
        closed_form: When to solve for the last linear layer by ridge regression: at the "start",
            at the "finish", at "both", or None.
        distillation: The weight of two self-distillation losses, whose targets are each window's
            forecasts in the previous epoch and at the end of the previous group of epochs.
        distillation_epochs: The number of epochs in such a group.
        device: A PyTorch device, such as "cuda". If it is unavailable, forecasts use the CPU.
        progress: Whether to show a progress bar on a terminal.
    """

    uses_calendar: ClassVar[bool] = False  # whether the module reads `InputBatch.calendar`
    joint = False  # whether all series are channels of one sample; a parameter of some networks

    @abstractmethod
    def build(self, task: BackboneTask, layout: ChannelLayout) -> nn.Module:
        """Return a new module that maps an `InputBatch` to (batch, channels, horizon)."""

    def reads_jointly(self) -> bool:
        """Return whether all series are channels of one sample, not samples of their own."""
        return self.joint

    def train(
        self, task: BackboneTask, data: PreprocessedPanel, validation: Windows
    ) -> TrainedNetwork:
        return TrainedNetwork.fit(self, task, data, validation, TrainingSchedule.from_config(self))

    def check(self) -> None:
        checks.count("epochs", self.epochs, minimum=0 if self.closed_form else 1)
        self._check_counts("patience", "distillation_epochs")
        checks.check_count_or_auto("batch_size", self.batch_size)
        checks.check_number("learning_rate", self.learning_rate, above=0)
        checks.check_number("decay", self.decay, above=0, maximum=1)
        training.resolve_optimiser(self.optimiser)
        if self.clip_norm is not None:
            checks.check_number("clip_norm", self.clip_norm, above=0)
        if self.closed_form is not None:
            options = ("start", "finish", "both")
            checks.check_choice("closed_form", self.closed_form, options, " or None")
        checks.check_number("distillation", self.distillation, minimum=0)
        get_torch_device(self.device)
        checks.check_flag("progress", self.progress)
        checks.check_flag("joint", self.joint)

    def _check_counts(self, *names: str) -> None:
        for name in names:
            checks.count(name, getattr(self, name))


@dataclass(frozen=True, eq=False, repr=False)
class TrainedNetwork(FittedBackbone):
    """A fitted forecaster's `network_`: the parameters of a network, and its weights as arrays.

    Attributes:
        course: The schedule that validation selected: `epochs`, and the closed-form alphas.
        losses: The training and the validation loss of each epoch of the run that selected the
            schedule, shape (epochs run + 1, 2). Row 0 precedes the first epoch.
        validation_loss: The loss of the weights that this run kept.
    """

    network: Network
    task: BackboneTask
    channels: ChannelLayout
    names: tuple[str, ...]  # the keys of the state dict
    weights: tuple[Array, ...]  # one for each state key
    course: TrainingSchedule
    losses: Array
    validation_loss: float

    @classmethod
    def fit(
        cls,
        network: Network,
        task: BackboneTask,
        data: PreprocessedPanel,
        validation: Windows | None,
        schedule: TrainingSchedule,
    ) -> Self:
        window_config = WindowModelConfig(task.lookback, task.lookback)
        windows = select_training_windows(window_config, task.horizon, data, 1.0)
        if not len(windows):
            raise InputError(
                "no_training_windows",
                "The network has no training windows: no non-constant series has {n_steps:,} "
                "mostly observed steps before its validation period. Reduce {@lookback}, or set "
                "{@backbone=}.",
                n_steps=task.lookback + task.horizon,
                backbone="auto",
            )
        id_hashes = data.panel.id_hashes[data.scaling.is_pooled]
        layout = ChannelLayout(id_hashes, network.reads_jointly() and len(id_hashes) > 1)
        device = get_torch_device(network.device)
        make_dataset = partial(
            WindowDataset.from_windows, task, layout, data, use_calendar=network.uses_calendar
        )
        with (
            show_progress_bar("Training") if network.progress else nullcontext(),
            isolate_torch_state(task.seed, device),
            torch.enable_grad(),
        ):
            module = _build_configured_module(network, task, layout).to(device)
            training_set = make_dataset(windows, device, is_training=True)
            validation_set = make_dataset(validation, device) if validation else None
            trainer = training.Trainer(network, layout, module, training_set, validation_set)
            schedule, losses = trainer.fit(schedule)
            validation_loss = trainer.compute_validation_loss()
        state = module.state_dict()
        weights = tuple(tensor.cpu().numpy() for tensor in state.values())
        return cls(network, task, layout, tuple(state), weights, schedule, losses, validation_loss)

    def retrain(self, data: PreprocessedPanel) -> Self:
        refitted = self.fit(self.network, self.task, data, None, self.course)
        return replace(refitted, losses=self.losses, validation_loss=self.validation_loss)

    def module(self) -> nn.Module:
        """Return a new torch module with the trained weights, on the CPU, in evaluation mode."""
        with isolate_torch_state(self.task.seed, torch.device("cpu")):
            module = _build_configured_module(self.network, self.task, self.channels)
        state = dict(zip(self.names, map(torch.tensor, self.weights), strict=True))
        try:
            module.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(
                "state_dict_mismatch",
                "The saved weights do not match this module. Build it as for training. {reason}",
                reason=" ".join(str(error).split()),
            ) from error
        return module.eval()

    @torch.no_grad()
    def forecast(self, data: PreprocessedPanel, windows: Windows, horizon: int) -> Array:
        if not len(windows):
            return np.empty((0, horizon))
        network = self.network
        device = torch.device(network.device if is_device_available(network.device) else "cpu")
        dataset = WindowDataset.from_windows(
            self.task, self.channels, data, windows, device, use_calendar=network.uses_calendar
        )
        module = self.module().to(device)
        with isolate_torch_state(self.task.seed, device):
            batches = [module(dataset.get_inputs(indices)) for indices in dataset.iter_batches()]
        forecasts = torch.cat(batches).flatten(0, 1).cpu().numpy()
        return np.asarray(forecasts[dataset.window_indices], np.float64)

    def __repr__(self) -> str:
        name = f"{type(self.network).__name__} (lookback {self.task.lookback})"
        return f"{name} with KUP-BI" if self.task.continuation else name


def _build_configured_module(
    network: Network, task: BackboneTask, layout: ChannelLayout
) -> nn.Module:
    module = network.build(task, layout)
    for layer in module.modules():
        if isinstance(layer, GatedFusion) and task.continuation:
            layer.inherit_config(task.continuation)
    return module
