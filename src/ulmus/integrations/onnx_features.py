"""The outputs of each kind of feature map and its coefficients, as ONNX nodes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.features import ACTIVATIONS, RandomLayer
from ulmus.features.dual import DualLaplaceNodes, split_coef
from ulmus.features.kernels import MIN_EUCLIDEAN_DISTANCE, LaplaceNodes, compute_norm_shrinkage
from ulmus.features.links import DirectLinks, Joined
from ulmus.features.metric_learning import LearnedMetric
from ulmus.features.trees import PiecewiseLinearMap, ThresholdNodes
from ulmus.tabular.monotonic.ramps import RampProducts


def trace_product(features: Any, coef: Array, inputs: Any, dtype: str) -> Any:
    """Return `features(inputs) @ coef`, for a model that computes its features in `dtype`."""
    match features:
        case Joined():
            terms = [trace_product(*pair, inputs, dtype) for pair in split_coef(features, coef)]
            return sum(terms[1:], terms[0])
        case ThresholdNodes():
            return _trace_trees(features, coef, inputs)
        case LaplaceNodes():
            kernel = _trace_kernel(features, inputs, features.select_prediction_dtype(dtype))
            return kernel @ features.to_dual_coef(coef)
    return _TRACERS[type(features)](features, inputs) @ coef


def iter_unsupported_features(features: Any) -> Iterator[str]:
    """Yield the class names of the feature maps in `features` that cannot be traced."""
    if type(features) is Joined:
        for part in features.parts:
            yield from iter_unsupported_features(part)
    elif type(features) in (LaplaceNodes, DualLaplaceNodes):
        if type(features.metric) not in _TRACERS:
            yield type(features.metric).__name__
    elif type(features) not in (ThresholdNodes, *_TRACERS):
        yield type(features).__name__


def _trace_layer(layer: RandomLayer, inputs: Any) -> Any:
    hidden = inputs @ layer.weights + layer.biases
    ACTIVATIONS[layer.activation](hidden)  # in place
    return np.hstack([inputs, hidden]) if layer.direct_links else hidden


def _trace_links(links: DirectLinks, inputs: Any) -> Any:
    return inputs[:, links.columns] * links.gain


def _trace_metric(metric: LearnedMetric, inputs: Any) -> Any:
    matrix = metric.matrix.astype(float)
    return inputs @ matrix if matrix.ndim == 2 else inputs * matrix


def _trace_curves(curves: PiecewiseLinearMap, inputs: Any) -> Any:
    """Write each interpolation as its first value, plus one clipped ramp for each segment."""
    outputs = []
    for column, start, stop in zip(
        curves.columns, curves.offsets, curves.offsets[1:], strict=False
    ):
        # One more knot with the last value gives a curve of a single knot a segment too.
        knots, values = curves.knots[start:stop], curves.knot_values[start:stop]
        widths, rises = np.append(np.diff(knots), 1.0), np.append(np.diff(values), 0.0)
        ramps = np.minimum(np.maximum((inputs[:, [column]] - knots) / widths, 0), 1)
        outputs.append(ramps @ rises[:, None] + values[0])
    return np.hstack(outputs)


def _trace_ramp_products(products: RampProducts, inputs: Any) -> Any:
    ramps = products.compute_ramps(inputs)
    first, *others = products.factors.T
    features = ramps[:, first]
    for indices in others:
        features = features * ramps[:, indices]
    return features


def _trace_kernel(nodes: LaplaceNodes, inputs: Any, dtype: np.dtype[Any]) -> Any:
    points = _TRACERS[type(nodes.metric)](nodes.metric, inputs) / nodes.bandwidth
    landmarks = nodes.landmarks.astype(float)
    if nodes.city_block:
        return nodes.evaluate_kernel(inputs.graph.add_city_block_distances(points, landmarks))
    shrinkage = compute_norm_shrinkage(landmarks.shape[1], dtype)
    point_norms = np.square(points) @ np.full((landmarks.shape[1], 1), shrinkage)
    landmark_norms = shrinkage * np.square(landmarks).sum(axis=1)
    squares = -2 * points @ landmarks.T + point_norms + landmark_norms
    return nodes.evaluate_kernel(np.sqrt(np.maximum(squares, 0) + MIN_EUCLIDEAN_DISTANCE**2))


def _trace_trees(nodes: ThresholdNodes, coef: Array, inputs: Any) -> Any:
    """Descend all trees at once, by one depth per step, and sum the outputs of the leaves.

    A state is a branch, 2 * node + side. It moves to a branch of its child, if it has one.
    """
    children = nodes.children.ravel()
    outputs = (nodes.values[:, :, None] * coef[:, None]).reshape(len(children), -1)
    n_steps = 0
    frontier = (2 * nodes.roots[:, None] + [0, 1]).ravel()
    while len(parents := frontier[children[frontier] >= 0]):
        frontier = (2 * children[parents, None] + [0, 1]).ravel()
        outputs[frontier] += np.repeat(outputs[parents], 2, axis=0)
        n_steps += 1
    is_leaf = children < 0
    left_branches = np.where(is_leaf, np.arange(len(children)), 2 * children)
    columns = nodes.columns[children].astype(np.int64)
    thresholds = np.where(is_leaf, np.inf, nodes.thresholds[children])

    add_node, take_rows = inputs.graph.add_node, inputs.graph.take_rows
    is_right = inputs[:, nodes.columns[nodes.roots]] > nodes.thresholds[nodes.roots]
    branches = is_right.astype(np.int64) + 2 * nodes.roots.astype(np.int64)
    for _ in range(n_steps):
        values = add_node("GatherElements", inputs, take_rows(columns, branches), axis=1)
        is_right = values > take_rows(thresholds, branches)
        branches = take_rows(left_branches, branches) + is_right.astype(np.int64)
    tree_axis = np.ones(1, np.int64)
    return add_node("ReduceSum", take_rows(outputs, branches), tree_axis, keepdims=0)


_TRACERS: dict[type, Callable[[Any, Any], Any]] = {
    DirectLinks: _trace_links,
    LearnedMetric: _trace_metric,
    PiecewiseLinearMap: _trace_curves,
    RampProducts: _trace_ramp_products,
    RandomLayer: _trace_layer,
}
