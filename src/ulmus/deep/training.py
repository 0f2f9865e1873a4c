"""The training loop of all networks: gradient descent between two optional closed-form solves."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite, nan
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn, optim

from ulmus.blocks import Array, ceil_div, checks, report_progress
from ulmus.deep.closed_form import DEFAULT_ALPHA, find_last_linear, solve_layer
from ulmus.deep.dataset import ChannelLayout, WindowDataset
from ulmus.messages import InputError

# An automatic batch size is reduced until an epoch has enough batches, but not below the minimum.
_MIN_BATCHES_PER_EPOCH = 16
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE_MULTIPLIER = 8  # the multiplier is the number of series
_BATCH_NORM_SAMPLE_WINDOWS = 2**13

_OPTIMISERS: dict[str, Callable[..., optim.Optimizer]] = {
    name: cls
    for name, cls in vars(optim).items()
    if isinstance(cls, type)
    and issubclass(cls, optim.Optimizer)
    and name not in ("Optimizer", "SparseAdam", "Muon")  # abstract, sparse only, matrices only
}
# A fused update saves most of the time of a small network's step.
_OPTIMISERS |= {name: partial(_OPTIMISERS[name], fused=True) for name in ("Adam", "AdamW")}


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingConfig:
    """The training parameters, which the subclass `Network` documents and validates."""

    base_batch_size: ClassVar[int] = 32  # the paper's value, from which "auto" starts

    epochs: int = 10
    patience: int = 3
    batch_size: int | str = "auto"
    learning_rate: float = 1e-3
    decay: float = 1.0
    optimiser: Any = "Adam"
    clip_norm: float | None = None
    closed_form: str | None = "start"
    distillation: float = 0.0
    distillation_epochs: int = 3
    device: str = "cpu"
    progress: bool = True

    def step_weights(self, horizon: int) -> Tensor:
        """Return the weight of each forecast step in the loss, (horizon,)."""
        return torch.ones(horizon)


@dataclass(frozen=True)
class TrainingSchedule:
    """The values that validation selects, and that a refit without validation reuses."""

    epochs: int
    start_alpha: float | None  # of the closed-form solve before the first epoch; None skips it
    finish_alpha: float | None  # of the solve after the last epoch

    @classmethod
    def from_config(cls, config: TrainingConfig) -> Self:
        start_alpha = DEFAULT_ALPHA if config.closed_form in ("start", "both") else None
        finish_alpha = DEFAULT_ALPHA if config.closed_form in ("finish", "both") else None
        return cls(int(config.epochs), start_alpha, finish_alpha)


class Trainer:
    """Trains a module in place, with early stopping if there is a validation set."""

    def __init__(
        self,
        config: TrainingConfig,
        layout: ChannelLayout,
        module: nn.Module,
        training: WindowDataset,
        validation: WindowDataset | None,
    ) -> None:
        self.config = config
        self.module = module
        self.training = training
        self.validation = validation
        self.batch_size = _resolve_batch_size(config, layout, len(training))
        self.parameters = [tensor for tensor in module.parameters() if tensor.requires_grad]
        make_optimiser = resolve_optimiser(config.optimiser)
        self.optimiser = make_optimiser(self.parameters, lr=config.learning_rate)
        self.step_weights = config.step_weights(training.task.horizon).to(training.values)
        self.distillation = SelfDistillation(len(training), config.distillation_epochs)
        self.rng = np.random.default_rng(training.task.seed)

    def fit(self, schedule: TrainingSchedule) -> tuple[TrainingSchedule, Array]:
        """Train, and restore the best weights. Return their schedule and the losses by epoch."""
        if schedule.start_alpha is not None:
            self._initialise_batch_norms()
            alpha = self._solve_last_layer(schedule.start_alpha, reset_weights=True)
            schedule = replace(schedule, start_alpha=alpha)
        best_epoch, losses = self._run_epochs(schedule.epochs)
        if schedule.finish_alpha is not None:
            schedule = replace(schedule, finish_alpha=self._solve_last_layer(schedule.finish_alpha))
        return replace(schedule, epochs=best_epoch), losses

    @torch.no_grad()
    def compute_validation_loss(self) -> float:
        if not self.validation:
            return nan
        self.module.eval()
        total_loss = 0.0
        n_targets = 0
        for indices in self.validation.iter_batches():
            targets = self.validation.get_targets(indices)
            forecasts = self.module(self.validation.get_inputs(indices))
            total_loss += float(self._compute_losses(forecasts, targets).sum())
            n_targets += int((~targets.isnan()).sum())
        return total_loss / n_targets

    def _run_epochs(self, max_epochs: int) -> tuple[int, Array]:
        losses = [(nan, self.compute_validation_loss())]
        if self.validation and not isfinite(losses[0][1]):
            raise InputError(
                "non_finite_forecasts",
                "The network's forecasts are not finite before training. Check its module for a "
                "division by zero or the logarithm of a negative number.",
            )
        best_epoch = 0
        best_state = deepcopy(self.module.state_dict())
        for epoch in range(1, max_epochs + 1):
            losses.append((self._run_epoch(epoch, max_epochs), self.compute_validation_loss()))
            if not self._is_finite(*losses[-1]):
                kept = f"weights of epoch {best_epoch}" if best_epoch else "initial weights"
                warnings.warn(
                    f"The loss was not finite in epoch {epoch}, so training stopped and kept the "
                    f"{kept}. Lower learning_rate, or set clip_norm.",
                    stacklevel=2,
                )
                break
            if not self.validation or losses[-1][1] < losses[best_epoch][1]:
                best_epoch = epoch
                best_state = deepcopy(self.module.state_dict())
            elif epoch - best_epoch >= self.config.patience:
                break
        self.module.load_state_dict(best_state)
        return best_epoch, np.array(losses)

    def _run_epoch(self, epoch: int, max_epochs: int) -> float:
        if epoch > 2:
            for group in self.optimiser.param_groups:
                group["lr"] *= self.config.decay
        self.module.train()
        order = torch.from_numpy(self.rng.permutation(len(self.training)))
        # Split evenly, because a small last batch would give a noisy gradient.
        n_batches = ceil_div(len(order), self.batch_size)
        label = f"{type(self.config).__name__}, epoch {epoch} of at most {max_epochs}"
        total_loss = self.step_weights.new_zeros(())  # on the device, to avoid synchronisation
        for i, indices in enumerate(order.to(total_loss.device).tensor_split(n_batches)):
            total_loss += self._train_batch(indices)
            report_progress(label, i + 1, n_batches)
        self.distillation.end_epoch(epoch)
        return float(total_loss) / n_batches

    def _train_batch(self, indices: Tensor) -> Tensor:
        inputs = self.training.get_inputs(indices)
        targets = self.training.get_targets(indices)
        losses = []

        def compute_objective() -> Tensor:  # L-BFGS calls it several times
            self.optimiser.zero_grad()
            forecasts = self.module(inputs)
            objective = self._compute_losses(forecasts, targets).mean()
            losses.append(objective.detach())
            if self.config.distillation:
                self.distillation.record_forecasts(indices, forecasts)
                for teacher in self.distillation.get_teacher_forecasts(indices):
                    teacher_loss = self._compute_losses(forecasts, teacher).mean()
                    objective = objective + self.config.distillation * teacher_loss
            objective.backward()  # type: ignore[no-untyped-call]
            if self.config.clip_norm:
                nn.utils.clip_grad_norm_(self.parameters, self.config.clip_norm)
            return objective.detach()

        self.optimiser.step(compute_objective)  # type: ignore[arg-type]
        return losses[0]

    def _compute_losses(self, forecasts: Tensor, targets: Tensor) -> Tensor:
        errors = torch.where(targets.isnan(), 0, forecasts - targets)
        losses = errors.abs() if self.training.task.absolute_loss else errors * errors
        return losses * self.step_weights

    def _is_finite(self, training_loss: float, validation_loss: float) -> bool:
        """Return whether the losses are finite, and without validation, the updated weights too."""
        if self.validation:
            return isfinite(training_loss + validation_loss)
        return isfinite(training_loss) and all(p.isfinite().all() for p in self.parameters)

    def _initialise_batch_norms(self) -> None:
        """Estimate the running statistics, so that evaluation mode matches training mode."""
        indices = torch.cat(list(self.training.iter_batches(_BATCH_NORM_SAMPLE_WINDOWS)))
        n_batches = ceil_div(len(indices), self.batch_size)
        batches = (self.training.get_inputs(indices[i::n_batches]) for i in range(n_batches))
        optim.swa_utils.update_bn(batches, self.module)

    def _solve_last_layer(self, alpha: float, *, reset_weights: bool = False) -> float | None:
        """Return the alpha used. If the validation loss does not fall, revert and return None."""
        report_progress("Solving the last layer", 0, 1)
        layer = find_last_linear(self.module, self.training)
        previous_loss = self.compute_validation_loss()
        previous_state = deepcopy(layer.state_dict())
        if reset_weights:
            nn.init.zeros_(layer.weight)
        alpha = solve_layer(self.module, layer, self.training, self.validation, alpha)
        if not self.validation or self.compute_validation_loss() < previous_loss:
            return alpha
        layer.load_state_dict(previous_state)
        return None


class SelfDistillation:
    """Long short-term sample distillation: our interpretation of Jiang et al., arXiv 2003.00739.

    Each sample has two teacher forecasts, both by the network itself: from the previous epoch
    (short term), and from the last epoch of the previous group of epochs (long term).
    """

    def __init__(self, n_samples: int, group_epochs: int) -> None:
        self._n_samples = n_samples
        self._group_epochs = group_epochs
        self._current: Tensor | None = None
        self._short_term: Tensor | None = None
        self._long_term: Tensor | None = None

    def get_teacher_forecasts(self, indices: Tensor) -> list[Tensor]:
        return [past[indices] for past in (self._short_term, self._long_term) if past is not None]

    def record_forecasts(self, indices: Tensor, forecasts: Tensor) -> None:
        if self._current is None:
            shape = (self._n_samples, *forecasts.shape[1:])
            self._current = torch.empty(shape, device=forecasts.device)
        self._current[indices] = forecasts.detach()

    def end_epoch(self, epoch: int) -> None:
        """Update the teachers. `epoch` counts from 1, and must have recorded every sample."""
        self._short_term = self._current
        self._current = None
        if epoch % self._group_epochs == 0:
            self._long_term = self._short_term


def resolve_optimiser(optimiser: Any) -> Callable[..., optim.Optimizer]:
    """Return a factory for `optimiser`, which is a class name in `torch.optim` or a callable."""
    if callable(optimiser):
        return optimiser  # type: ignore[no-any-return]
    return _OPTIMISERS[checks.check_choice("optimiser", optimiser, _OPTIMISERS, ", or a callable")]


@contextmanager
def isolate_torch_state(seed: int, device: torch.device) -> Iterator[None]:
    """Make torch deterministic and float32 within the context, and restore its state afterwards."""
    is_cpu = device.type == "cpu"
    with (
        ExitStack() as stack,
        torch.random.fork_rng([] if is_cpu else [device], device_type=device.type),
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
    ):
        (torch.default_generator.manual_seed if is_cpu else torch.manual_seed)(seed % 2**64)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        yield


def _resolve_batch_size(config: TrainingConfig, layout: ChannelLayout, n_samples: int) -> int:
    if config.batch_size != "auto":
        return int(config.batch_size)
    multiplier = 1 if layout.joint else min(len(layout.id_hashes), _MAX_BATCH_SIZE_MULTIPLIER)
    max_batch_size = max(n_samples // _MIN_BATCHES_PER_EPOCH, _MIN_BATCH_SIZE)
    return min(config.base_batch_size * multiplier, max_batch_size)
