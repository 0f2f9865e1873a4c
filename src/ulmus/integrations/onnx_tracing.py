"""A symbolic array that records NumPy operations as the nodes of an ONNX graph.

Activations, date features and calibration are thus exported by running the code that predicts.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

from ulmus.blocks import Array
from ulmus.version import __version__

_OPSETS = {"": 18, "ai.onnx.ml": 2}
_IR_VERSION = 8  # the oldest that these operators allow, so that older runtimes load the file
_OPERATORS_BY_UFUNC = {
    "absolute": "Abs",
    "add": "Add",
    "bitwise_and": "And",  # of booleans
    "bitwise_xor": "BitwiseXor",
    "divide": "Div",
    "equal": "Equal",
    "exp": "Exp",
    "floor": "Floor",
    "greater": "Greater",
    "isnan": "IsNaN",
    "log": "Log",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "rint": "Round",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tanh": "Tanh",
}
_COMPOSITE_UFUNCS: dict[str, Callable[..., Any]] = {
    "cos": lambda x: np.sin(x + np.pi / 2),  # runtimes lack Cos in double precision
    "expm1": lambda x: np.exp(x) - 1,
    "log1p": lambda x: np.log(x + 1),
    "right_shift": lambda x, y: x.graph.add_node("BitShift", x, y, direction="RIGHT"),
    "remainder": lambda x, y: x - np.floor(x / y) * y,  # Mod keeps the sign of x
    "square": lambda x: x * x,
}


class GraphBuilder:
    """Collects the parts of an ONNX graph. A `row_shape` omits the leading axis of rows."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[bytes, onnx.TensorProto] = {}  # by content
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def add_input(self, name: str, dtype: Any, row_shape: Sequence[int], description: str) -> Any:
        self._inputs.append(_make_value_info(name, dtype, row_shape, description))
        return TracedArray(self, name)

    def add_output(
        self, name: str, value: TracedArray, dtype: Any, row_shape: Sequence[int]
    ) -> None:
        while name in {info.name for info in self._inputs}:
            name += "_new"
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_make_value_info(name, dtype, row_shape, ""))

    def add_node(self, operator: str, *operands: Any, **attributes: Any) -> Any:
        """Return the traced result of `operator`. Untraced operands become constants."""
        values = map(unwrap_traced, operands)
        names = [x.name if isinstance(x, TracedArray) else self._add_constant(x) for x in values]
        result_name = f"ulmus/{operator}/{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result_name], **attributes))
        return TracedArray(self, result_name)

    def take_rows(self, table: Array, indices: Any) -> Any:
        """Return `table[indices]` for traced `indices`, of which -1 is the last row."""
        return self.add_node("Gather", table, indices)

    def add_city_block_distances(self, points: Any, centres: Array) -> Any:
        """Return the (n, m) L1 distances of `points` (n, d) from the `centres` (m, d).

        A scan over the d coordinates needs O(n m) memory, and broadcasting would need O(n m d).
        """
        prefix = f"ulmus/Scan/{len(self._nodes)}"
        names = [f"{prefix}/{name}" for name in ("sum", "x", "c", "difference", "term", "new_sum")]
        total, point, centre, difference, term, new_total = names
        nodes = [
            helper.make_node("Sub", [point, centre], [difference]),
            helper.make_node("Abs", [difference], [term]),
            helper.make_node("Add", [total, term], [new_total]),
        ]
        infos = [helper.make_tensor_value_info(x, onnx.TensorProto.DOUBLE, None) for x in names]
        body = helper.make_graph(nodes, prefix, infos[:3], infos[-1:])
        zeros = points[:, [0]] @ np.zeros((1, len(centres)))
        coordinates = self.add_node("Transpose", points[:, None], perm=[2, 0, 1])  # (d, n, 1)
        return self.add_node("Scan", zeros, coordinates, centres.T, body=body, num_scan_inputs=2)

    def build_model(self, name: str, metadata: dict[str, str]) -> onnx.ModelProto:
        constants = list(self._constants.values())
        model = helper.make_model(
            helper.make_graph(self._nodes, name, self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="ulmus",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model

    def _add_constant(self, value: Any) -> str:
        """Return the name of a constant. A Python number becomes a double."""
        is_typed = isinstance(value, np.ndarray | np.unsignedinteger)
        tensor = numpy_helper.from_array(np.asarray(value, None if is_typed else float))
        if (key := tensor.SerializeToString()) not in self._constants:
            tensor.name = f"ulmus/constant/{len(self._constants)}"
            self._constants[key] = tensor
        return self._constants[key].name


class TracedArray(NDArrayOperatorsMixin):
    """The value `name` in `graph`. An in-place operation rebinds `name` to its result."""

    # The true shape is unknown. Traced code reads these only to build constants that broadcast.
    dtype = np.dtype(float)
    device = "cpu"
    shape = (1,)

    def __init__(self, graph: GraphBuilder, name: str) -> None:
        self.graph = graph
        self.name = name

    def __array_namespace__(self) -> ModuleType:
        return np

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **kwargs: Any) -> Any:
        if ufunc.__name__ in _COMPOSITE_UFUNCS:
            result = _COMPOSITE_UFUNCS[ufunc.__name__](*operands)
        else:
            result = self.graph.add_node(_OPERATORS_BY_UFUNC[ufunc.__name__], *operands)
        for out in kwargs.get("out", ()):
            out.name = result.name
            result = out
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.hstack:
            return self.graph.add_node("Concat", *args[0], axis=1)
        return self.graph.add_node("Where", *args) if function is np.where else NotImplemented

    def __getitem__(self, key: tuple[slice, Any]) -> Any:
        """Support `[:, None]`, which adds an axis, `[:, indices]` and `[..., :stop]`."""
        index = key[1]
        if index is None:
            return self.graph.add_node("Unsqueeze", self, np.ones(1, np.int64))
        indices = range(index.stop) if isinstance(index, slice) else index
        return self.graph.add_node("Gather", self, np.asarray(indices, np.int64), axis=1)

    def __bool__(self) -> bool:
        raise TypeError("A traced array has no truth value, so traced code cannot branch on it.")

    def __setitem__(self, key: Any, value: TracedArray) -> None:
        """Support only assignment to the whole array, as in `array[...] = value`."""
        self.name = value.astype(float).name

    def astype(self, dtype: Any) -> Any:
        tensor_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.add_node("Cast", self, to=tensor_type)

    def round(self, decimals: int) -> Any:
        return np.rint(self * 10.0**decimals) / 10.0**decimals


def unwrap_traced(value: Any) -> Any:
    """Undo `np.asarray`, which wraps a `TracedArray` in an object array without dimensions."""
    is_wrapper = isinstance(value, np.ndarray) and value.dtype == object and not value.ndim
    return value.item() if is_wrapper else value


def _make_value_info(
    name: str, dtype: Any, row_shape: Sequence[int], description: str
) -> onnx.ValueInfoProto:
    tensor_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, tensor_type, ["rows", *row_shape], description)
