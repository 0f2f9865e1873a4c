"""The deep RVFL in four architectures, each our interpretation of a published method."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from ulmus.blocks import Array, checks
from ulmus.features import ACTIVATIONS, FeatureMap
from ulmus.features.autoencoder import fit_decoder
from ulmus.features.initialisers import WeightInitialiser
from ulmus.features.layers import LayerConfig, LayerStack, RescaledLayer, compute_source_scaling
from ulmus.ridge import TrainingBlock
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.estimator import TableClassifier, TableRegressor
from ulmus.tabular.network import Design, Network
from ulmus.tabular.weight_selection import (
    SCALE_SAMPLE_UNITS,
    make_layer_config,
    select_initialiser,
    select_inner_initialiser,
)

_WIRINGS = {  # of the `LayerStack` for each architecture; the values are stored in model files
    "ensemble": "skip",
    "stacked": "chain",
    "self-stacking": "dense",
    "autoencoder": "chain",
}
_AUTOENCODER_SAMPLE_UNITS = 2048  # distinct rows to which each autoencoder is fitted
_AUTOENCODER_ALPHA_PER_ROW = 1.0


@dataclass(repr=False, eq=False)
class DeepRVFL(Network):
    """Several fixed random layers. See `Network` for the other parameters.

    Args:
        n_hidden: The number of nodes in each layer.
        depth: The number of layers.
        architecture: "ensemble": each layer takes X and the previous layer and has a readout, and
            the readouts are averaged. "stacked": each layer takes the previous one, and a single
            readout takes X and all layers. "self-stacking": each layer takes X and all earlier
            layers and has a readout, and leave-one-out errors set the ensemble weights.
            "autoencoder": as "stacked", with weights from ELM autoencoders (the multilayer ELM).
        activation: As in `RandomNetwork`.
        weights: As in `RandomNetwork`. A named distribution is fitted to each layer's inputs.
            "auto" and an array apply to the first layer; the others are then uniform.
        scale: As in `RandomNetwork`.
    """

    n_hidden: int = 512
    _: KW_ONLY
    depth: int = 3
    architecture: str = "ensemble"
    activation: str = "relu"
    weights: Any = "auto"
    scale: float | str = "auto"

    def _design(self, data: Dataset, seed: int) -> Design:
        depth = checks.count("depth", self.depth, maximum=100)
        architecture = checks.check_choice("architecture", self.architecture, _WIRINGS)
        config = make_layer_config(self, data, direct_links=False, seed=seed)
        sample_size = SCALE_SAMPLE_UNITS
        if architecture == "autoencoder":
            checks.check_choice("activation", config.activation, ACTIVATIONS, " in an autoencoder")
            sample_size = _AUTOENCODER_SAMPLE_UNITS
        n_inputs = data.encoder.width
        layers_in_memory = 2 if architecture == "ensemble" else depth
        data.require_room(n_inputs + config.get_width(n_inputs) * layers_in_memory)
        inputs = data.sample_subset(sample_size).inputs

        first = self._build_layer(config, inputs, select_initialiser(self.weights, data, config))
        stacks = [LayerStack(n_inputs, _WIRINGS[architecture], (first,))]
        for index in range(1, depth):
            layer_config = replace(config, seed=seed + (index << 64))
            stacks.append(self._extend_stack(stacks[-1], data, inputs, layer_config))
        if _WIRINGS[architecture] == "chain":
            return Design((stacks[-1],))
        return Design(tuple(stacks), fits_ensemble_weights=architecture == "self-stacking")

    def _extend_stack(
        self, stack: LayerStack, data: Dataset, inputs: Array, config: LayerConfig
    ) -> LayerStack:
        centre, gain = compute_source_scaling(stack.compute_next_inputs(inputs))

        def compute_layer_inputs(rows: Array) -> Array:
            return np.asarray((np.hstack(stack.compute_next_inputs(rows)) - centre) * gain)

        initialiser = select_inner_initialiser(self.weights, data, config, compute_layer_inputs)
        layer = self._build_layer(config, compute_layer_inputs(inputs), initialiser)
        return stack.append_layer(RescaledLayer(centre, gain, layer))

    def _build_layer(
        self, config: LayerConfig, inputs: Array, initialiser: WeightInitialiser
    ) -> FeatureMap:
        layer = config.sample_layer(inputs, initialiser)
        if self.architecture != "autoencoder":
            return layer
        # The weights become the transposed decoder, which reconstructs the layer's inputs.
        block = TrainingBlock(layer(inputs), inputs, np.ones(len(inputs)))
        weights = fit_decoder(block, _AUTOENCODER_ALPHA_PER_ROW * len(inputs)).coef.T
        fixed_initialiser = replace(initialiser, sample_weights=lambda *_: weights)
        return replace(config, scale=None).sample_layer(inputs, fixed_initialiser)


class DeepRVFLClassifier(TableClassifier, DeepRVFL):
    """A deep random vector functional link network. See `DeepRVFL`."""


class DeepRVFLRegressor(TableRegressor, DeepRVFL):
    """A deep random vector functional link network. See `DeepRVFL`."""
