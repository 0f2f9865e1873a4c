"""Layers of fixed random nodes, stacks of layers, and `LayerConfig`, which samples any layer.

Except for the neuro-fuzzy nodes, the node types are our interpretation of the literature.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.devices import convert_like, get_namespace
from ulmus.features.activations import ACTIVATIONS
from ulmus.features.base import FeatureMap, NodeLayer
from ulmus.features.initialisers import SCALE_SAMPLE_NODES, WeightInitialiser, compute_unit_scale
from ulmus.features.kernels import compute_mean_squared_distance, compute_squared_distances
from ulmus.features.links import DirectLinks, Joined

RADIAL_NODE_TYPES = ("rbf", "laplacian")
NODE_TYPES = (*ACTIVATIONS, "fourier", "complex", "fuzzy", *RADIAL_NODE_TYPES)

_MIN_ROWS_PER_FUZZY_RULE = 16
_MAX_FUZZY_RULES = 32


@dataclass(frozen=True)
class LayerConfig:
    """The validated parameters of a hidden layer."""

    n_nodes: int
    activation: str  # one of `NODE_TYPES`
    scale: float | None  # the factor on the weights; None estimates it from the inputs
    direct_links: bool
    seed: int

    def get_width(self, n_inputs: int) -> int:
        n_hidden_features = 2 * self.n_nodes if self.activation == "complex" else self.n_nodes
        return n_hidden_features + (n_inputs if self.direct_links else 0)

    def sample_layer(self, inputs: Array, initialiser: WeightInitialiser) -> FeatureMap:
        """Sample a layer of any node type. `inputs` (n, d) is a sample of its training rows."""
        if self.activation in ACTIVATIONS:
            return self.sample_random_layer(inputs, initialiser)
        if self.activation in RADIAL_NODE_TYPES:
            nodes: NodeLayer = self._sample_radial_nodes(inputs, initialiser)
        else:
            nodes = self._sample_projection_nodes(inputs, initialiser)
        links = DirectLinks(np.arange(inputs.shape[1]))
        return Joined((links, nodes)) if self.direct_links else nodes

    def sample_random_layer(self, inputs: Array, initialiser: WeightInitialiser) -> RandomLayer:
        """Sample a layer whose `activation` is a key of `ACTIVATIONS`."""
        return RandomLayer.from_initialiser(inputs, initialiser, **vars(self))

    def _sample_radial_nodes(self, inputs: Array, initialiser: WeightInitialiser) -> RadialNodes:
        """Sample centres from `initialiser`, and scale them to the variance of `inputs`."""
        centre_rng, gamma_rng = np.random.default_rng(self.seed).spawn(2)
        centres = initialiser.sample_weights(inputs.shape[1], self.n_nodes, centre_rng).T
        mean_square = compute_mean_squared_distance(inputs)
        factor = np.sqrt(mean_square / 2 * len(centres) / (np.square(centres).sum() or 1))
        scale = self.scale or mean_square ** (-1 if self.activation == "rbf" else -0.5)
        gamma = scale * gamma_rng.uniform(0.5, 1.5, self.n_nodes)
        return RadialNodes(
            centres * factor, gamma, self.activation, initialiser.name, float(factor)
        )

    def _sample_projection_nodes(self, inputs: Array, initialiser: WeightInitialiser) -> NodeLayer:
        n, d = inputs.shape
        width = self.get_width(0)
        linear = replace(self, n_nodes=width, activation="identity", direct_links=False)
        projection = linear.sample_random_layer(inputs, initialiser)
        if self.activation == "fourier":
            return FourierNodes(replace(projection, biases=2 * np.pi * projection.biases))
        if self.activation == "complex":
            return ComplexNodes(projection)
        # With d + 1 nodes per rule, the readout can give each rule any linear consequent.
        n_rules = min(width // (d + 1), n // _MIN_ROWS_PER_FUZZY_RULE, _MAX_FUZZY_RULES)
        centres = _find_cluster_centres(inputs, max(n_rules, 2), self.seed)
        gamma = 2 / compute_mean_squared_distance(centres)
        return FuzzyNodes(projection, centres, gamma, np.arange(width) % len(centres))


@dataclass(frozen=True, eq=False)
class RandomLayer:
    """The ELM's features H = g(XW + b), or the RVFL's [X, H]. A row costs O(d n_nodes)."""

    weights: Array  # W, (d, n_nodes)
    biases: Array  # b, (n_nodes,)
    activation: str  # g, a key of `ACTIVATIONS`
    direct_links: bool
    initialiser_name: str  # for diagnostics only

    is_device_compatible: ClassVar[bool] = True

    @classmethod
    def from_initialiser(
        cls,
        inputs: Array,
        initialiser: WeightInitialiser,
        *,
        n_nodes: int,
        activation: str,
        scale: float | None,
        direct_links: bool,
        seed: int,
    ) -> Self:
        """Sample W from `initialiser` and b from U(0, 1). See `LayerConfig` for the keywords."""
        weight_rng, bias_rng = np.random.default_rng(seed).spawn(2)
        n_sampled = max(n_nodes, SCALE_SAMPLE_NODES) if initialiser.is_nested else n_nodes
        weights = initialiser.sample_weights(inputs.shape[1], n_sampled, weight_rng)
        scale = compute_unit_scale(weights, inputs) if scale is None else scale
        weights = np.multiply(weights[:, :n_nodes], scale, order="C")
        return cls(weights, bias_rng.random(n_nodes), activation, direct_links, initialiser.name)

    @property
    def width(self) -> int:
        n_inputs, n_nodes = self.weights.shape
        return int(n_inputs + n_nodes if self.direct_links else n_nodes)

    @property
    def n_nodes(self) -> int:
        return len(self.biases)

    def take_nodes(self, indices: Array) -> Self:
        return replace(self, weights=self.weights.take(indices, 1), biases=self.biases[indices])

    def take_first_nodes(self, n_nodes: int) -> Self:
        """Return a layer whose features are the leading columns of this layer's features."""
        return replace(self, weights=self.weights[:, :n_nodes], biases=self.biases[:n_nodes])

    def __call__(self, inputs: Array) -> Array:
        xp = get_namespace(inputs)
        shape = (len(inputs), self.width)
        features: Array = xp.empty(shape, dtype=inputs.dtype, device=inputs.device)
        hidden = features[:, self.width - self.n_nodes :]
        xp.matmul(inputs, convert_like(self.weights, inputs), out=hidden)
        hidden += convert_like(self.biases, inputs)
        ACTIVATIONS[self.activation](hidden)
        if self.direct_links:
            features[:, : inputs.shape[1]] = inputs
        return features


@dataclass(frozen=True, eq=False)
class RadialNodes:
    """Nodes exp(-gamma |x - c|^2) for "rbf", and exp(-gamma |x - c|) for "laplacian"."""

    centres: Array  # c, (n_nodes, d)
    gamma: Array  # (n_nodes,)
    activation: str
    initialiser_name: str
    centre_scale: float | None = None  # the factor on the sampled centres; None in format 1

    @property
    def width(self) -> int:
        return len(self.centres)

    n_nodes = width

    def take_nodes(self, indices: Array) -> Self:
        return replace(self, centres=self.centres[indices], gamma=self.gamma[indices])

    def __call__(self, inputs: Array) -> Array:
        values = compute_squared_distances(inputs, self.centres)
        if self.activation == "laplacian":
            np.sqrt(values, out=values)
        values *= -self.gamma.astype(values.dtype)
        return np.asarray(np.exp(values, out=values))


@dataclass(frozen=True, eq=False)
class _ProjectionNodes:
    """The base of the node types that are computed from a linear projection xW + b."""

    projection: RandomLayer

    @property
    def initialiser_name(self) -> str:
        return self.projection.initialiser_name

    @property
    def width(self) -> int:
        return self.projection.width

    @property
    def n_nodes(self) -> int:
        return self.width


@dataclass(frozen=True, eq=False)
class FourierNodes(_ProjectionNodes):
    """Nodes cos(xW + b) with b uniform on [0, 2 pi). A normal W approximates the RBF kernel."""

    activation = "fourier"

    def take_nodes(self, indices: Array) -> Self:
        return replace(self, projection=self.projection.take_nodes(indices))

    def __call__(self, inputs: Array) -> Array:
        angles = self.projection(inputs)
        return np.asarray(np.cos(angles, out=angles))


@dataclass(frozen=True, eq=False)
class ComplexNodes(_ProjectionNodes):
    """The real parts, then the imaginary parts, of z / (1 + |z|), for complex z = xW + b."""

    activation = "complex"

    @property
    def n_nodes(self) -> int:
        return self.width // 2

    def __call__(self, inputs: Array) -> Array:
        z = self.projection(inputs).reshape(len(inputs), 2, self.n_nodes)
        z /= 1 + np.sqrt(np.square(z).sum(axis=1, keepdims=True))
        return z.reshape(len(inputs), self.width)


@dataclass(frozen=True, eq=False)
class FuzzyNodes(_ProjectionNodes):
    """A rule's firing strength times xW + b: ANFIS with fixed memberships (Sajid et al.).

    The firing strengths are the softmax of -gamma |x - c|^2 over the centres c of the rules.
    """

    centres: Array  # (n_rules, d)
    gamma: float
    rule_indices: Array  # (n_nodes,)

    activation = "fuzzy"

    def take_nodes(self, indices: Array) -> Self:
        projection = self.projection.take_nodes(indices)
        return replace(self, projection=projection, rule_indices=self.rule_indices[indices])

    def __call__(self, inputs: Array) -> Array:
        squares = compute_squared_distances(inputs, self.centres)
        strengths = np.exp(self.gamma * (squares.min(axis=1, keepdims=True) - squares))
        strengths /= strengths.sum(axis=1, keepdims=True)
        features = self.projection(inputs)
        features *= strengths.take(self.rule_indices, axis=1)
        return features


@dataclass(frozen=True, eq=False)
class RescaledLayer:
    """A layer that is applied to (inputs - centre) * gain."""

    centre: Array  # (d,)
    gain: Array  # (d,)
    nodes: FeatureMap

    @property
    def parts(self) -> tuple[FeatureMap]:
        return (self.nodes,)

    @property
    def width(self) -> int:
        return self.nodes.width

    def __call__(self, inputs: Array) -> Array:
        scaled = inputs - self.centre.astype(inputs.dtype)
        scaled *= self.gain.astype(inputs.dtype)
        return self.nodes(scaled)


@dataclass(frozen=True, eq=False)
class LayerStack:
    """The features of the deep RVFL: layers H_1, H_2, ... on the inputs X.

    connectivity   inputs of H_l              inputs of the readout
    "chain"        H_(l-1)                    X and every layer
    "skip"         X and H_(l-1)              X and the last layer
    "dense"        X and all earlier layers   X and every layer
    """

    n_inputs: int
    connectivity: str  # model files store these names
    parts: tuple[FeatureMap, ...] = ()

    @property
    def width(self) -> int:
        output_layers = self.parts[-1:] if self.connectivity == "skip" else self.parts
        return self.n_inputs + sum(layer.width for layer in output_layers)

    def __call__(self, inputs: Array) -> Array:
        return np.hstack(self._compute_outputs(inputs))

    def compute_next_inputs(self, inputs: Array) -> list[Array]:
        """Return the column blocks that an appended layer would receive."""
        return self._select_sources(self._compute_outputs(inputs))

    def append_layer(self, layer: FeatureMap) -> Self:
        return replace(self, parts=(*self.parts, layer))

    def _compute_outputs(self, inputs: Array) -> list[Array]:
        outputs = [inputs]
        for layer in self.parts:
            sources = self._select_sources(outputs)
            outputs = [inputs] if self.connectivity == "skip" else outputs
            outputs.append(layer(np.hstack(sources) if len(sources) > 1 else sources[0]))
        return outputs

    def _select_sources(self, outputs: list[Array]) -> list[Array]:
        return outputs[-1:] if self.connectivity == "chain" else outputs


def compute_source_scaling(sources: list[Array]) -> tuple[Array, Array]:
    """Return the `centre` and `gain` that give all column blocks the same total variance.

    The mean column variance becomes 1. Unscaled, a wide layer would outweigh the few input columns.
    """
    mean_width = sum(source.shape[1] for source in sources) / len(sources)
    variances = [float(source.var(axis=0).sum()) for source in sources]
    gains = [np.sqrt(mean_width / variance) if variance > 1e-20 else 0.0 for variance in variances]
    centre = np.concatenate([source.mean(axis=0) for source in sources])
    return centre, np.repeat(gains, [source.shape[1] for source in sources])


def get_node_layers(features: FeatureMap) -> list[NodeLayer]:
    """Return the layers of hidden nodes in `features`, searching its `parts` recursively."""
    if hasattr(features, "n_nodes"):
        return [features]  # type: ignore[list-item]
    return [layer for part in getattr(features, "parts", ()) for layer in get_node_layers(part)]


def _find_cluster_centres(points: Array, n_centres: int, seed: int) -> Array:
    """Return k-means centres, or the distinct points if there are at most `n_centres`.

    A cluster of one point is omitted: its centre is a training row, which `forget` cannot remove.
    """
    from sklearn.cluster import KMeans

    distinct = np.unique(points, axis=0)
    if len(distinct) <= n_centres:
        return np.asarray(distinct)
    kmeans = KMeans(n_centres, n_init=1, max_iter=30, random_state=seed % 2**32).fit(distinct)
    return np.asarray(kmeans.cluster_centers_[np.bincount(kmeans.labels_, minlength=n_centres) > 1])
