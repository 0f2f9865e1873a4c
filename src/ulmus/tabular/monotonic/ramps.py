"""The feature map of a monotonic model: products of clipped linear functions of single inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import as_jit_input
from ulmus.store import RecordSpec, register_records


@dataclass(frozen=True, eq=False)
class RampProducts:
    """Feature j is the product of the ramps `factors[j]`, each of this form.

        ramp = clip(inputs[columns] * slopes + intercepts, floors, floors + 1)

    Ramp 0 is the constant 1, and pads the rows of `factors`. Rounding preserves the order of two
    values in each of these operations. A sum of features that are monotonic in an input is
    therefore monotonic in floating point too, if every row is summed in the same order. BLAS does
    not guarantee that, and `make_predictor` does.
    """

    columns: Array  # (m,), for m ramps
    slopes: Array  # (m,)
    intercepts: Array  # (m,)
    floors: Array  # (m,)
    factors: Array  # (width, depth)

    @property
    def width(self) -> int:
        return len(self.factors)

    def __call__(self, inputs: Array) -> Array:
        from ulmus.tabular.monotonic._jit import write_products

        features = np.empty((self.width, len(inputs)), inputs.dtype)
        write_products(features, as_jit_input(inputs.T), *self._get_jit_inputs())
        return features.T

    def compute_ramps(self, inputs: Array) -> Array:
        """Return the (n, m) ramps of `inputs` (n, d). ONNX export traces this code."""
        values = inputs[:, self.columns] * self.slopes + self.intercepts
        return np.minimum(np.maximum(values, self.floors), self.floors + 1)  # type: ignore[no-any-return]

    def make_predictor(self, coef: Array) -> Callable[[Array], Array]:
        """Return a function for `self(inputs) @ coef`, whose rounding is the same in any batch."""
        from ulmus.tabular.monotonic._jit import add_weighted_products

        arrays = *self._get_jit_inputs(), as_jit_input(coef)

        def predict(inputs: Array) -> Array:
            outputs = np.zeros((coef.shape[1], len(inputs)))
            add_weighted_products(outputs, as_jit_input(inputs.T), *arrays)
            return outputs.T

        return predict

    def take_nodes(self, indices: Array) -> RampProducts:
        """Return only the features at `indices`, and the ramps that they use."""
        used, factors = np.unique(np.append(0, self.factors[indices]), return_inverse=True)
        return replace(
            self,
            columns=self.columns[used],
            slopes=self.slopes[used],
            intercepts=self.intercepts[used],
            floors=self.floors[used],
            factors=factors[1:].reshape(-1, self.factors.shape[1]),
        )

    def _get_jit_inputs(self) -> tuple[Array, Array, Array]:
        ramps = as_jit_input(np.column_stack([self.slopes, self.intercepts, self.floors]))
        return as_jit_input(self.columns, np.uint32), ramps, as_jit_input(self.factors, np.uint32)


RECORDS = register_records(
    RecordSpec(RampProducts, "RampProducts", "columns slopes intercepts floors factors")
)
