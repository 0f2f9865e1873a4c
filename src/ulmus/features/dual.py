"""Kernel feature maps for prediction only, whose readout holds the dual coefficients.

They omit the whitening, which costs O(m^3) to compute for m landmarks when a model is loaded.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.features.base import FeatureMap
from ulmus.features.kernels import KernelNodes, LaplaceNodes
from ulmus.features.links import Joined


class DualLaplaceNodes(LaplaceNodes):
    """The kernel values K(X, C) of `LaplaceNodes` as features."""

    def __post_init__(self) -> None:
        pass

    def __call__(self, inputs: Array) -> Array:
        return self._compute_kernel(self.to_points(inputs))

    def to_dual_coef(self, coef: Array) -> Array:
        return coef


class DualKernelNodes(KernelNodes):
    """The kernel values K(X, C) of `KernelNodes` as features."""

    def __post_init__(self) -> None:
        pass

    def __call__(self, inputs: Array) -> Array:
        return self.compute_kernel(inputs)

    def make_predictor(self, coef: Array) -> Callable[[Array], Array]:
        return lambda inputs: self(inputs) @ coef.astype(inputs.dtype)


DUAL_CLASSES: dict[type, type] = {LaplaceNodes: DualLaplaceNodes, KernelNodes: DualKernelNodes}


def convert_to_dual(features: Any, coef: Array) -> tuple[FeatureMap, Array]:
    """Return a feature map without whitening, and coefficients that give the same outputs."""
    if type(features) is Joined:
        pairs = [convert_to_dual(*pair) for pair in split_coef(features, coef)]
        return Joined(tuple(part for part, _ in pairs)), np.vstack([block for _, block in pairs])
    if dual_class := DUAL_CLASSES.get(type(features)):
        arguments = {f.name: getattr(features, f.name) for f in fields(features) if f.init}
        return dual_class(**arguments), features.whitening.T @ coef
    return features, coef


def split_coef(features: Joined, coef: Array) -> list[tuple[FeatureMap, Array]]:
    """Return each part of `features` with its rows of the (width, k) `coef`."""
    bounds = np.cumsum([part.width for part in features.parts])[:-1]
    return list(zip(features.parts, np.split(coef, bounds), strict=True))
