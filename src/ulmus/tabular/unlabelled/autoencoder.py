"""The ELM autoencoder: a low-dimensional embedding of table rows, and its inverse transform."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_array

from ulmus.blocks import Array, checks
from ulmus.features import ACTIVATIONS, FeatureMap, RandomLayer
from ulmus.features.autoencoder import fit_decoder
from ulmus.features.initialisers import BASIC_INITIALISERS, compute_unit_scale
from ulmus.features.layers import LayerConfig
from ulmus.features.links import DirectLinks
from ulmus.messages import InputError
from ulmus.ridge import TrainingBlock
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset
from ulmus.tabular.fitting import fit_model
from ulmus.tabular.unlabelled.decoding import ColumnConstants, decode_table, find_constants
from ulmus.tabular.unlabelled.estimator import (
    Embedder,
    EmbeddingModel,
    SelfSupervisedDataset,
    configure_layer,
)
from ulmus.tabular.weight_selection import SCALE_SAMPLE_UNITS

_ALPHA_PER_ROW = 1e-3
_PREACTIVATION_RMS = 0.5  # small enough that a saturating activation loses little information
_MIN_UNITS_PER_NODE = 4  # distinct rows sampled per node to fit the embedding
_DECODER_NODES = 256


@dataclass(frozen=True, eq=False)
class AutoencoderModel(EmbeddingModel):
    """`features` computes the embedding. A small RVFL maps it back to the encoded inputs."""

    decoder: RandomLayer
    coef: Array  # (decoder width, encoded inputs)
    intercept: Array
    constants: ColumnConstants


@dataclass(repr=False, eq=False, kw_only=True)
class AutoencoderMixin:
    """Fits the autoencoder's embedding. See `ELMAutoencoder` for the parameters."""

    n_hidden: int = 16
    activation: str = "tanh"
    weights: Any = "orthogonal"
    sparsity: float = 0.0
    n_rounds: int = 4
    random_state: Any = 0
    scale: ClassVar[str] = "auto"

    def _fit_embedding(self, data: Dataset, seed: int) -> RandomLayer:
        checks.check_choice("activation", self.activation, ACTIVATIONS)
        sparsity = checks.check_number("sparsity", self.sparsity, minimum=0)
        n_rounds = checks.count("n_rounds", self.n_rounds)
        config, initialiser = configure_layer(self, data, seed, direct_links=False)
        data.require_room(config.n_nodes)
        sample_size = max(MAX_SAMPLE_UNITS, _MIN_UNITS_PER_NODE * config.n_nodes)
        sample, weight = data.unique_rows.sample_units(sample_size)
        inputs = data.encode_inputs(sample)
        layer = config.sample_layer(inputs, initialiser)
        assert isinstance(layer, RandomLayer)
        rms = _PREACTIVATION_RMS
        layer = replace(layer, weights=rms * layer.weights, biases=rms * layer.biases)
        for n_remaining_rounds in reversed(range(n_rounds)):
            block = TrainingBlock(layer(inputs), inputs, weight / weight.mean())
            weights = fit_decoder(block, _ALPHA_PER_ROW * len(inputs), sparsity).coef.T
            if sparsity and inputs.any() and len(inputs) > 1 and not weights.any():
                raise InputError(
                    "sparsity_too_large",
                    "{@sparsity=} sets every weight of the embedding to 0. Reduce it.",
                    sparsity=sparsity,
                )
            if n_remaining_rounds:  # orthonormalise, or all nodes converge to one direction
                U, _, Vt = np.linalg.svd(weights, full_matrices=False)
                weights = U @ Vt
            weights = rms * compute_unit_scale(weights, inputs) * weights
            layer = replace(layer, weights=weights, biases=np.zeros(config.n_nodes))
        return layer


@dataclass(repr=False, eq=False)
class ELMAutoencoder(AutoencoderMixin, Embedder):
    """Embeds each row as g(XB'), where B reconstructs the encoded inputs X from random nodes.

    Args:
        n_hidden: The embedding dimension.
        activation: The function g, of both the random nodes and the embedding.
        weights: The weight distribution of the random nodes, as in `RandomFeatures`.
        sparsity: The L1 regularisation strength for B, per row. At 0.05, many weights are 0.
        n_rounds: The number of solves for B, each from the previous embedding. 1 is the published
            method; more rounds rotate the embedding towards the directions of highest variance.
        random_state: Seeds the weights.
    """

    n_hidden: int = 16  # redeclared to make it positional

    def inverse_transform(self, X: Any) -> Any:
        """Reconstruct rows from embeddings `X`, in the columns and units of the training table."""
        model: AutoencoderModel = self._model
        X = check_array(X, dtype=np.float64, ensure_min_samples=0, input_name="X")
        if X.shape[1] != model.features.width:
            raise InputError(
                "embedding_width_mismatch",
                "X has {n_columns} columns. Expected {expected}, as transform returns.",
                n_columns=X.shape[1],
                expected=model.features.width,
            )
        inputs = model.map_rows(lambda rows: model.decoder(X[rows]) @ model.coef, len(X))
        inputs += model.intercept
        return decode_table(model.schema, model.encoder, model.constants, inputs)

    @property
    def components_(self) -> Array:
        """The weights of the embedding, shape (n_hidden, encoded inputs)."""
        return np.asarray(self._model.features.weights.T)

    def _fit_dataset(self, data: Dataset, X: Any) -> AutoencoderModel:
        seed = checks.resolve_seed(self.random_state)
        embedding = self._fit_embedding(data, seed)
        embedded_sample = embedding(data.sample_subset(SCALE_SAMPLE_UNITS).inputs)
        config = LayerConfig(_DECODER_NODES, "relu", scale=None, direct_links=True, seed=seed + 1)
        decoder = config.sample_layer(embedded_sample, BASIC_INITIALISERS["normal"])
        assert isinstance(decoder, RandomLayer)
        identity = DirectLinks(np.arange(data.encoder.width))
        reconstruction = SelfSupervisedDataset.from_dataset(data, identity)
        model = fit_model(reconstruction, _ComposedMap(embedding, decoder), None, "float64")
        readout = model.members[0].fitted_readout
        return AutoencoderModel(
            data.schema,
            data.encoder,
            embedding,
            decoder,
            readout.coef,
            readout.intercept,
            find_constants(data, X),
        )


@dataclass(frozen=True, eq=False)
class _ComposedMap:
    first: FeatureMap
    second: FeatureMap

    @property
    def width(self) -> int:
        return self.second.width

    def __call__(self, inputs: Array) -> Array:
        return self.second(self.first(inputs))
