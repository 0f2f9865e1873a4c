"""Neural backbones for `Forecaster`, with KUP-BI: the paper's four networks, and custom modules.

Each network's file holds its parameters and its torch module. The attribute names of those modules
are state-dict keys in model files, so they must not be renamed.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("Networks need PyTorch. Run: pip install 'ulmus[torch]'") from error

from typing import Any

from torch import optim

from ulmus.deep import init
from ulmus.deep.custom import Custom
from ulmus.deep.dataset import ChannelLayout
from ulmus.deep.dlinear import DLinear
from ulmus.deep.layers import GatedFusion
from ulmus.deep.network import TrainedNetwork
from ulmus.deep.patchtst import PatchTST
from ulmus.deep.timesnet import TimesNet
from ulmus.deep.training import TrainingSchedule
from ulmus.deep.xpatch import XPatch
from ulmus.store import RecordSpec, register_records

__all__ = [
    "Custom",
    "DLinear",
    "GatedFusion",
    "PatchTST",
    "TimesNet",
    "TrainedNetwork",
    "XPatch",
    "init",
]

_TRAINING_KEYS = (
    "epochs patience batch_size learning_rate decay optimiser clip_norm closed_form"
    " distillation distillation_epochs device progress"
)


def _get_optimiser_name(optimiser: Any) -> str:
    """Return a name to store, since a file holds no code. Forecasting needs no optimiser."""
    if isinstance(optimiser, str):
        return optimiser
    name = getattr(optimiser, "__name__", "")
    return name if vars(optim).get(name) is optimiser else "(not saved)"


def _make_network_spec(cls: type, tag: str, keys: str, **converters: Any) -> RecordSpec:
    converters |= {"optimiser": _get_optimiser_name, "device": str}
    return RecordSpec(cls, tag, f"{_TRAINING_KEYS} {keys}", converters=converters)


# The classes of this package that a model file can hold.
RECORDS = register_records(
    _make_network_spec(DLinear, "DLinear", "kernel_size dynamic_gate"),
    _make_network_spec(
        PatchTST,
        "PatchTST",
        "patch_length stride n_layers n_heads width inner_width dropout dynamic_gate",
    ),
    _make_network_spec(
        TimesNet,
        "TimesNet",
        "n_blocks width inner_width dropout n_periods n_kernels joint dynamic_gate",
    ),
    _make_network_spec(XPatch, "XPatch", "patch_length stride smoothing dynamic_gate"),
    _make_network_spec(Custom, "Custom", "module joint", module=lambda m: type(m).__name__),
    RecordSpec(
        TrainedNetwork,
        "TrainedNetwork",
        "network task channels names weights course losses validation_loss",
    ),
    RecordSpec(ChannelLayout, "Channels", "keys:id_hashes joint"),
    RecordSpec(
        TrainingSchedule, "Course", "epochs start_penalty:start_alpha finish_penalty:finish_alpha"
    ),
)
