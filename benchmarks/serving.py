"""Run an exported ONNX graph in onnxruntime. Used by two suites and the ONNX tests."""

import numpy as np
import onnx
import pandas as pd
from onnxruntime import InferenceSession, NodeArg


def run_onnx_graph(graph: onnx.ModelProto, X: pd.DataFrame | np.ndarray) -> dict[str, np.ndarray]:
    """Validate `graph`, run it on `X`, and return its outputs by name."""
    onnx.checker.check_model(graph, full_check=True)
    session = InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    inputs = {spec.name: _convert_input(X, spec) for spec in session.get_inputs()}
    output_names = [spec.name for spec in session.get_outputs()]
    return dict(zip(output_names, session.run(None, inputs), strict=True))


def _convert_input(X: pd.DataFrame | np.ndarray, spec: NodeArg) -> np.ndarray:
    """Convert the column for one graph input as `docs/serving.md` describes."""
    if isinstance(X, np.ndarray):
        return X
    column = X[spec.name]
    if spec.type == "tensor(string)":
        return column.fillna("").str.strip().to_numpy(object)
    if column.dtype.kind == "M":
        column = (column.dt.tz_localize(None) - pd.Timestamp(0)).dt.total_seconds()
    return column.to_numpy(float)
