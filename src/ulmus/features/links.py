"""Direct links from the inputs to the readout, and the concatenation of feature maps.

Together they turn any hidden layer into a random vector functional link (RVFL) network, whose
readout receives both the inputs and the hidden features:

    Joined((DirectLinks(np.arange(n_inputs)), hidden_layer))
"""

from dataclasses import dataclass

import numpy as np

from ulmus.blocks import Array
from ulmus.features.base import FeatureMap


@dataclass(frozen=True, eq=False)
class DirectLinks:
    """A feature map that selects input columns and scales them.

    Args:
        columns: The indices of the encoded inputs to select, shape (width,).
        gain: The factor on the selected inputs. It divides their effective ridge `alpha` by
            `gain**2`, so a value below 1 regularises them more than the other features.
    """

    columns: Array
    gain: float = 1.0

    @property
    def width(self) -> int:
        """The number of selected columns."""
        return len(self.columns)

    def __call__(self, inputs: Array) -> Array:
        """Map `inputs` (n, d) to a new array (n, width)."""
        return np.asarray(inputs.take(self.columns, axis=1) * self.gain)


@dataclass(frozen=True, eq=False)
class Joined:
    """A feature map that concatenates the features of several others.

    It is the counterpart of scikit-learn's `FeatureUnion`: every part receives the same inputs.

    Args:
        parts: The feature maps, in the order of their output columns. A part may itself be a
            `Joined`.
    """

    parts: tuple[FeatureMap, ...]

    @property
    def width(self) -> int:
        """The total number of features of all parts."""
        return sum(part.width for part in self.parts)

    def __call__(self, inputs: Array) -> Array:
        """Map `inputs` (n, d) to a new array (n, width)."""
        return np.hstack([part(inputs) for part in self.parts])
