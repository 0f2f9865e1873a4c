"""The extreme learning machine (ELM) and the random vector functional link network (RVFL)."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

from ulmus.blocks import checks, require_memory
from ulmus.messages import InputError
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.estimator import TableClassifier, TableRegressor
from ulmus.tabular.family.pruning import Prunable
from ulmus.tabular.network import Design, Network
from ulmus.tabular.weight_selection import SCALE_SAMPLE_UNITS, make_layer_config, select_initialiser


@dataclass(repr=False, eq=False)
class RandomNetwork(Prunable, Network):
    """One fixed layer of random nodes under a ridge readout. `Network` has more parameters.

    Args:
        n_hidden: The number of nodes. It is ignored if `weights` is an array.
        activation: "relu", "sigmoid", "sine", "tribas", "radbas", "tanh", "selu", "threshold",
            "wavelet", "identity", "fourier", "complex", "fuzzy", "rbf" or "laplacian".
        weights: "uniform", "normal", "orthogonal", "cawi", "aligned", "rewired", "stabilised", a
            `CAWI`, or an (inputs, nodes) array. "auto" is uniform unless a copula is significantly
            better.
        scale: A factor on the weights. "auto" avoids saturating the nodes; the papers use 1.
        n_networks: The number of networks that are averaged. Updates apply to all (EOS-ELM).
    """

    _has_direct_links: ClassVar[bool] = False

    n_hidden: int = 1024
    _: KW_ONLY
    activation: str = "relu"
    weights: Any = "auto"
    scale: float | str = "auto"
    n_networks: int = 1

    def _design(self, data: Dataset, seed: int) -> Design:
        n_networks = checks.count("n_networks", self.n_networks, maximum=1000)
        config = make_layer_config(self, data, direct_links=self._has_direct_links, seed=seed)
        width = config.get_width(data.encoder.width)
        data.require_room(width)
        n_bytes = 8.0 * n_networks * width * min(width, len(data.unique_rows))
        require_memory(n_bytes, f"A fit of {n_networks} networks", "Use fewer networks or nodes.")
        initialiser = select_initialiser(self.weights, data, config)
        if n_networks > 1 and initialiser.name == "given":
            raise InputError(
                "explicit_weights_for_ensemble",
                "{@n_networks=} draws several layers, but {@weights} is one array. Name a "
                "distribution, such as {@weights=}.",
                n_networks=n_networks,
                weights="uniform",
            )
        inputs = data.sample_subset(SCALE_SAMPLE_UNITS).inputs
        configs = [replace(config, seed=seed + (i << 64)) for i in range(n_networks)]
        return Design(tuple(config.sample_layer(inputs, initialiser) for config in configs))


class ELMClassifier(TableClassifier, RandomNetwork):
    """Extreme learning machine: a readout on the hidden nodes. See `RandomNetwork`."""


class ELMRegressor(TableRegressor, RandomNetwork):
    """Extreme learning machine: a readout on the hidden nodes. See `RandomNetwork`."""


class RVFLClassifier(TableClassifier, RandomNetwork):
    """Random vector functional link: a readout on the inputs and nodes. See `RandomNetwork`."""

    _has_direct_links = True


class RVFLRegressor(TableRegressor, RandomNetwork):
    """Random vector functional link: a readout on the inputs and nodes. See `RandomNetwork`."""

    _has_direct_links = True
