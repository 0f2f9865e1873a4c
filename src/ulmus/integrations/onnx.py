"""Export a fitted table model, with its encoder, as a double-precision ONNX graph."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

try:
    import onnx
except ImportError as error:
    raise ImportError("Export to ONNX requires onnx. Run: pip install 'ulmus[onnx]'") from error

from ulmus.integrations.onnx_encoding import TracedTable
from ulmus.integrations.onnx_features import iter_unsupported_features
from ulmus.integrations.onnx_outputs import (
    add_class_outputs,
    add_label_outputs,
    add_regression_outputs,
)
from ulmus.integrations.onnx_tracing import GraphBuilder
from ulmus.messages import InputError, format_names
from ulmus.store import write_atomically
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.estimator import TableEstimator
from ulmus.tabular.model import TableModel
from ulmus.tabular.targets import ClassTargets, LabelTargets, RegressionTargets

__all__ = ["export", "to_onnx"]


def export(estimator: Any, path: str | os.PathLike[str], levels: Sequence[float] = ()) -> None:
    """Write `to_onnx(estimator, levels)` to `path`, atomically."""
    content = to_onnx(estimator, levels).SerializeToString()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def to_onnx(estimator: Any, levels: Sequence[float] = ()) -> onnx.ModelProto:
    """Convert a model to an ONNX graph with one input for each column that it uses.

    Args:
        estimator: A fitted `UlmusClassifier` or `UlmusRegressor`, or an ELM or RVFL table model.
        levels: For a regressor, the coverages of prediction intervals, in percent.

    Returns:
        A graph with the output `prediction`. A classifier adds `probabilities`, and a regressor
            adds `lo_90` and `hi_90` for a level of 90.

    Raises:
        InputError: If the model reads free text, or has another component that cannot be exported.
    """
    model = _check_exportable(estimator, levels)
    graph = GraphBuilder()
    table = TracedTable.add_inputs(graph, model)
    metadata = {"targets": json.dumps(model.targets.names)}
    if isinstance(model.targets, ClassTargets):
        add_class_outputs(table)
        metadata["classes"] = json.dumps([str(label) for label in model.targets.labels])
    elif isinstance(model.targets, LabelTargets):
        add_label_outputs(table)
    else:
        add_regression_outputs(table, levels)
    return graph.build_model(type(estimator).__name__, metadata)


def _check_exportable(estimator: Any, levels: Sequence[float]) -> TableModel:
    name = type(estimator).__name__
    if not isinstance(estimator, TableEstimator):
        template = "Cannot export a {name} to ONNX. Only table models with a target are supported."
        raise InputError("unsupported_estimator", template, name=name)
    model = estimator._model
    if not model.schema.used_indices:
        template = "This model ignores every column, so its graph would have no input."
        raise InputError("no_used_columns", template)
    if levels and isinstance(model.targets, ClassTargets | LabelTargets):
        template = "An interval level applies only to regression, not to a classifier. Omit it."
        raise InputError("level_for_classifier", template)
    if names := [column.name for column in model.schema.text_columns if column.has_ngrams]:
        raise InputError(
            "unsupported_text_columns",
            "Cannot export this {name} to ONNX: it reads the words of the free text in {columns}. "
            "Fit it without those columns, or serve it from Python.",
            name=name,
            columns=format_names(names, limit=10),
        )
    if components := dict.fromkeys(_iter_unsupported_components(model, levels)):
        raise InputError(
            "unsupported_components",
            "Cannot export this {name} to ONNX: it has {components}. "
            "Serve it from Python, or fit a model without them.",
            name=name,
            components=", ".join(components),
        )
    return model


def _iter_unsupported_components(model: TableModel, levels: Sequence[float]) -> Iterator[str]:
    for member in model.members:
        yield from (f"{name} features" for name in iter_unsupported_features(member.features))
    if not levels:
        return
    assert isinstance(model.targets, RegressionTargets)
    assert isinstance(model.calibration, ConformalCalibrator)
    if model.calibration.bounds_model:
        yield "variable-width intervals from a network"
    if model.targets.link:
        yield f"intervals under the loss {model.fit_metadata.loss!r}"
