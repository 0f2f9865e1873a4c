"""The protocols of feature maps, and the functions that apply any feature map."""

from collections.abc import Callable
from typing import Protocol

from ulmus.blocks import Array
from ulmus.blocks.devices import CPU, convert_like, to_device, to_host


class FeatureMap(Protocol):
    """A frozen dataclass that maps each row of encoded inputs to features, independently.

    These members are optional, and are looked up with `getattr`:

    - `is_device_compatible`: True if `__call__` also accepts a PyTorch tensor.
    - `make_predictor(coef)`: a faster equivalent of this module's `make_predictor`.
    - `parts`: the feature maps that a composite map contains.
    - `take_nodes(indices)`: a layer with only the nodes at `indices`, for pruning.
    """

    @property
    def width(self) -> int:
        """The number of features."""

    def __call__(self, inputs: Array) -> Array:
        """Map `inputs` (n, d) to a new array (n, width) of the same dtype."""


class NodeLayer(FeatureMap, Protocol):
    """A feature map that is one layer of hidden nodes of the same type."""

    @property
    def activation(self) -> str: ...
    @property
    def initialiser_name(self) -> str: ...
    @property
    def n_nodes(self) -> int: ...


def transform_on_device(features: FeatureMap, inputs: Array, device: str) -> Array:
    """Return `features(inputs)` on `device`, computed there if the feature map supports it."""
    if getattr(features, "is_device_compatible", False):
        return features(to_device(inputs, device))
    return to_device(features(inputs), device)


def make_predictor(
    features: FeatureMap, coef: Array, device: str = CPU
) -> Callable[[Array], Array]:
    """Return a function that maps NumPy `inputs` (n, d) to `features(inputs) @ coef` (n, k).

    The product is computed on `device`, unless the feature map has its own `make_predictor`.
    """
    if make_own_predictor := getattr(features, "make_predictor", None):
        return make_own_predictor(coef)  # type: ignore[no-any-return]

    def predict(inputs: Array) -> Array:
        block = transform_on_device(features, inputs, device)
        return to_host(block @ convert_like(coef, block))

    return predict
