"""Remove values of a discrete input from the split thresholds and knots that were fitted to them.

The features stay the same at every other value of that input, so their moments stay exact.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.features.base import FeatureMap
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.links import Joined
from ulmus.features.trees import PiecewiseLinearMap, ThresholdNodes

type Curve = tuple[Array, Array]  # the knots of one input, and the outputs at them

_LOWEST_THRESHOLD = float(np.finfo(np.float32).min)


def restrict_breakpoints(features: FeatureMap, values_by_input: Mapping[int, Array]) -> FeatureMap:
    """Return `features` with breakpoints only at each input's sorted remaining values."""
    match features:
        case Joined(parts=(ThresholdNodes() as nodes, *others)):
            thresholds = nodes.thresholds.copy()
            for j, values in values_by_input.items():
                indices = np.searchsorted(values, thresholds[nodes.columns == j], "right")
                thresholds[nodes.columns == j] = np.append(_LOWEST_THRESHOLD, values)[indices]
            return Joined((replace(nodes, thresholds=thresholds), *others))
        case LaplaceNodes(metric=PiecewiseLinearMap() as metric):
            curves = [
                _restrict_curve(curve, values_by_input[j]) if j in values_by_input else curve
                for j, curve in zip(metric.columns, _list_curves(metric), strict=True)
            ]
            return _replace_curves(features, metric, curves)
    return features


def restore_breakpoints(features: FeatureMap, other: FeatureMap) -> FeatureMap:
    """Extend `features` to the values of `other`, if both are restrictions of one feature map."""
    match features, other:
        case (
            Joined(parts=(ThresholdNodes() as nodes, *others)),
            Joined(parts=(ThresholdNodes() as other_nodes, *_)),
        ) if np.array_equal(nodes.gains, other_nodes.gains):
            thresholds = np.maximum(nodes.thresholds, other_nodes.thresholds)
            return Joined((replace(nodes, thresholds=thresholds), *others))
        case (
            LaplaceNodes(metric=PiecewiseLinearMap() as metric) as kernel,
            LaplaceNodes(metric=PiecewiseLinearMap() as other_metric, bandwidth=bandwidth),
        ) if kernel.bandwidth == bandwidth and metric.width == other_metric.width:
            pairs = zip(_list_curves(metric), _list_curves(other_metric), strict=True)
            return _replace_curves(kernel, metric, [_unite_curves(*pair) for pair in pairs])
    return features


def _restrict_curve(curve: Curve, values: Array) -> Curve:
    """Replace each knot that is not in `values` by the nearest value on either side."""
    knots, outputs = curve
    below = np.searchsorted(values, knots, "right") - 1
    above = np.searchsorted(values, knots)
    kept = values[np.unique(np.clip([below, above], 0, len(values) - 1))]
    return kept, np.interp(kept, knots, outputs)


def _unite_curves(first: Curve, second: Curve) -> Curve:
    """Return the knots of both. The result is independent of their order, also in its rounding."""
    knots, outputs = np.hstack([first, second])
    order = np.lexsort((outputs, knots))
    unique, indices = np.unique(knots[order], return_index=True)
    return unique, outputs[order][indices]


def _list_curves(metric: PiecewiseLinearMap) -> list[Curve]:
    bounds = metric.offsets[1:-1]
    knots = np.split(metric.knots, bounds)
    return list(zip(knots, np.split(metric.knot_values, bounds), strict=True))


def _replace_curves(
    kernel: LaplaceNodes, metric: PiecewiseLinearMap, curves: list[Curve]
) -> LaplaceNodes:
    knots, outputs = np.hstack(curves)
    if np.array_equal(knots, metric.knots) and np.array_equal(outputs, metric.knot_values):
        return kernel  # a copy would factorise its kernel matrix again
    offsets = np.cumsum([0, *(len(curve[0]) for curve in curves)])
    return replace(kernel, metric=PiecewiseLinearMap(metric.columns, offsets, knots, outputs))
