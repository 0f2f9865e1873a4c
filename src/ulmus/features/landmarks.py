"""Find and remove the landmarks of a feature map: the training rows that it stores.

Without some landmarks, the features H' are a linear function of the old ones: H' = HT, where T has
orthonormal columns. The moments of H therefore determine the exact readout on H'.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from ulmus.blocks import Array, get_block_rows
from ulmus.features.base import FeatureMap
from ulmus.features.kernels import KernelNodes, LaplaceNodes, compute_squared_distances
from ulmus.features.layers import FuzzyNodes, LayerStack, RadialNodes, RescaledLayer
from ulmus.features.links import Joined

type LandmarkLayer = KernelNodes | LaplaceNodes | RadialNodes

# Distances below which two points are equal, relative to 1 plus the norm of the inputs.
_FLOAT64_TOLERANCE = 1e-6
_FLOAT32_TOLERANCE = 2e-6
_METRIC_TOLERANCE = 2e-5  # exceeds the scale in a `LearnedMetric` of an input that was set to 0


def get_landmark_layer(features: FeatureMap) -> LandmarkLayer | None:
    """Return the part of `features` whose landmarks `take_landmarks` can remove, if any."""
    if isinstance(features, Joined) or (
        isinstance(features, LayerStack) and len(features.parts) == 1
    ):
        return next(filter(None, map(get_landmark_layer, features.parts)), None)
    if isinstance(features, RadialNodes) and features.initialiser_name == "rows":
        return features
    return features if isinstance(features, KernelNodes | LaplaceNodes) else None


def has_landmarks(features: FeatureMap) -> bool:
    if get_landmark_layer(features) or isinstance(features, FuzzyNodes):
        return True
    return any(map(has_landmarks, getattr(features, "parts", ())))


def find_landmarks(layer: LandmarkLayer, inputs: Array, *, match_once: bool = False) -> Array:
    """Return the mask of the landmarks that equal one of the encoded float64 `inputs`.

    Distinct rows coincide in a metric that ignores some inputs. With `match_once`, each row then
    matches only one of the equal landmarks, as the others belong to other rows.
    """
    if isinstance(layer, KernelNodes):
        return _count_matches(inputs, layer.landmarks) > 0
    if isinstance(layer, RadialNodes):
        if layer.centre_scale is None:  # not stored in format 1, so only the directions are known
            return _count_matches(_normalise_rows(inputs), _normalise_rows(layer.centres)) > 0
        return _count_matches(inputs, layer.centres / layer.centre_scale) > 0
    is_used = layer.landmarks.any(axis=0)  # the fit sets irrelevant inputs to 0
    landmarks = layer.landmarks[:, is_used].astype(float)
    tolerance = _METRIC_TOLERANCE * (1 + np.linalg.norm(inputs, axis=1) / layer.bandwidth)
    # A piecewise linear metric can amplify rounding, so this uses the fit's precision.
    points = layer.to_points(inputs.astype(np.float32))[:, is_used].astype(float)
    counts = _count_matches(points, landmarks, tolerance)
    if not match_once:
        return counts > 0
    matched = np.flatnonzero(counts)
    squares = compute_squared_distances(landmarks[matched], landmarks[matched])
    counts[matched] -= np.tril(squares <= _FLOAT32_TOLERANCE**2, -1).sum(axis=1)
    return counts > 0


def contains_rows(features: FeatureMap, inputs: Array) -> bool:
    """Return whether any landmark or fuzzy centre, at any depth, equals one of `inputs`."""
    if layer := get_landmark_layer(features):
        return bool(find_landmarks(layer, inputs).any())
    match features:
        case FuzzyNodes():
            return bool(_count_matches(inputs, features.centres).any())
        case RescaledLayer():
            return contains_rows(features.nodes, (inputs - features.centre) * features.gain)
        case Joined():
            return any(contains_rows(part, inputs) for part in features.parts)
        case LayerStack():
            stacks = (
                replace(features, parts=features.parts[:i]) for i in range(len(features.parts))
            )
            return any(
                contains_rows(part, np.hstack(stack.compute_next_inputs(inputs)))
                for part, stack in zip(features.parts, stacks, strict=True)
            )
    return False


def find_common_landmarks(first: LandmarkLayer, second: LandmarkLayer) -> tuple[Array, Array]:
    """Return the indices in each layer of the landmarks that both have, paired in order."""
    unpaired: defaultdict[bytes, list[int]] = defaultdict(list)
    for index, key in enumerate(_list_node_keys(second)):
        unpaired[key].append(index)
    keys = enumerate(_list_node_keys(first))
    pairs = [(index, unpaired[key].pop(0)) for index, key in keys if unpaired[key]]
    first_indices, second_indices = np.array(pairs, int).reshape(-1, 2).T
    return first_indices, second_indices


def take_landmarks(features: FeatureMap, indices: Array) -> tuple[FeatureMap, Array]:
    """Return `features` with only the landmarks at `indices`, and the (old, new width) matrix T.

    `indices` may be empty only if `features` has other parts.
    """
    layer = get_landmark_layer(features)
    if isinstance(features, Joined | LayerStack):
        n_inputs = features.width - sum(part.width for part in features.parts)
        parts = []
        blocks = [np.eye(n_inputs)]
        for part in features.parts:
            if part is layer and not len(indices):
                blocks.append(np.empty((part.width, 0)))
                continue
            kept, block = take_landmarks(part, indices) if part is layer else (part, None)
            parts.append(kept)
            blocks.append(np.eye(part.width) if block is None else block)
        return replace(features, parts=tuple(parts)), block_diag(*blocks)
    if isinstance(features, RadialNodes):
        return features.take_nodes(indices), np.eye(features.width)[:, indices]
    assert isinstance(features, KernelNodes | LaplaceNodes)
    # H = KW' for the whitening W. The new features are K[:, indices] V' for their whitening V.
    nodes = replace(features, landmarks=features.landmarks[indices])
    embedded = np.zeros((features.width, nodes.width))
    embedded[indices] = nodes.whitening.T
    return nodes, solve_triangular(features.whitening, embedded, trans="T", lower=True)


def _count_matches(points: Array, landmarks: Array, tolerance: Array | None = None) -> Array:
    """Count, for each landmark, the `points` that are within their (n,) `tolerance` of it."""
    if tolerance is None:
        tolerance = _FLOAT64_TOLERANCE * (1 + np.linalg.norm(points, axis=1))
    counts = np.zeros(len(landmarks), int)
    step = get_block_rows(len(landmarks))
    for start in range(0, len(points), step):
        squares = compute_squared_distances(points[start : start + step], landmarks)
        counts += (squares <= tolerance[start : start + step, None] ** 2).sum(axis=0)
    return counts


def _normalise_rows(points: Array) -> Array:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300))


def _list_node_keys(layer: LandmarkLayer) -> list[bytes]:
    if isinstance(layer, RadialNodes):  # a centre may recur with another gamma
        return [node.tobytes() for node in np.column_stack([layer.centres, layer.gamma])]
    return [landmark.tobytes() for landmark in layer.landmarks]
