"""The inputs of an ONNX graph, and the encoder that converts them to numbers of unit scale."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ulmus.integrations.onnx_hashing import trace_key_indices, trace_row_hashes
from ulmus.integrations.onnx_tracing import GraphBuilder
from ulmus.tabular.encoder import TAIL_SIZE, Encoder
from ulmus.tabular.model import TableModel
from ulmus.tabular.schema import Column, compute_date_features
from ulmus.tabular.token_encodings import NO_KEY, CellEncoding


@dataclass(frozen=True, eq=False)
class TracedTable:
    """The counterpart of a `ParsedTable` for `model`, in a graph."""

    graph: GraphBuilder
    model: TableModel
    numbers: Any  # (n, m), or None without numeric columns
    codes: list[Any]  # (n,) per text column, with -1 for an unknown category

    @classmethod
    def add_inputs(cls, graph: GraphBuilder, model: TableModel) -> Self:
        """Add one input for each column in use, or a single matrix for a numeric array."""
        schema = model.schema
        columns = [schema.columns[j] for j in schema.used_indices]
        if not schema.has_names and all(column.kind == "number" for column in columns):
            matrix = graph.add_input("X", float, [len(schema.columns)], "Numbers; NaN if missing")
            numbers = [matrix[:, schema.used_indices]]
        else:
            numbers = [_add_numeric_input(graph, each) for each in columns if each.kind != "text"]
        codes = [_add_text_input(graph, column) for column in schema.text_columns]
        return cls(graph, model, np.hstack(numbers) if numbers else None, codes)

    def encode_inputs(self, dtype: str) -> Any:
        """Return the encoder's output as doubles, rounded to `dtype` as the model rounds it.

        Without the rounding, a value next to a split threshold could fall on its other side.
        """
        encoder = self.model.encoder
        blocks = [] if self.numbers is None else _encode_numbers(self.numbers, encoder)
        for codes, frequencies in zip(self.codes, encoder.category_frequencies, strict=True):
            if len(frequencies):
                indicators = np.equal(codes[:, None], np.arange(len(frequencies))).astype(float)
                blocks.append(indicators - frequencies.astype(dtype).astype(float))
        if target_encoder := encoder.target_encoder:
            for j, values in zip(target_encoder.columns, target_encoder.values, strict=True):
                blocks.append(self.graph.take_rows(values[-1].astype(float), self.codes[j]))
        for encoding in encoder.token_encodings:
            assert isinstance(encoding, CellEncoding)
            blocks.append(self._encode_cells(encoding))
        inputs: Any = np.hstack(blocks)
        return inputs.astype(dtype).astype(float)

    def compute_hashes(self) -> Any:
        """Return the (n,) uint64 of `ParsedTable.compute_hashes`."""
        n_columns = len(self.model.encoder.clip_lower) + len(self.codes)
        return trace_row_hashes(self._get_rows(), n_columns)

    def _get_rows(self) -> Any:
        numbers = [] if self.numbers is None else [self.numbers]
        return np.hstack(numbers + [codes.astype(float)[:, None] for codes in self.codes])

    def _encode_cells(self, encoding: CellEncoding) -> Any:
        """Look up each row's cell. The code -1 of an unknown category is outside the grid."""
        values = self._get_rows()[:, list(encoding.columns)]
        coordinates = np.floor(values / encoding.steps.astype(float)) - encoding.starts.astype(
            float
        )
        is_inside = (coordinates > -1) & np.greater(encoding.sizes.astype(float), coordinates)
        indices: Any = np.where(is_inside, coordinates, 0.0)
        strides = np.append(np.cumprod(encoding.sizes[:0:-1])[::-1], 1).astype(np.int64)
        n_outside = np.where(is_inside, 0.0, 1.0) @ np.ones(len(strides))
        keys = np.where(n_outside > 0, np.array(NO_KEY), indices.astype(np.int64) @ strides)
        table = np.vstack([encoding.values[-1].astype(float), np.zeros(encoding.width)])
        return self.graph.take_rows(table, trace_key_indices(encoding.keys, keys))


def _add_numeric_input(graph: GraphBuilder, column: Column) -> Any:
    """Add the input of a number or date column, and return its numeric features."""
    if column.kind == "number":
        return graph.add_input(column.name, float, [], "A number; NaN if missing")[:, None]
    description = f"Seconds since 1970 in the time of {column.zone or 'the data'}; NaN if missing"
    return compute_date_features(graph.add_input(column.name, float, [], description))


def _add_text_input(graph: GraphBuilder, column: Column) -> Any:
    """Add the input of a text column, and return its category codes, with -1 if unknown."""
    return graph.add_node(
        "LabelEncoder",
        graph.add_input(column.name, object, [], "Text, trimmed; empty if missing"),
        domain="ai.onnx.ml",
        keys_strings=column.levels,
        values_int64s=list(column.labels_by_code),
        default_int64=-1,
    )


def _encode_numbers(numbers: Any, encoder: Encoder) -> list[Any]:
    """Return the standardised clipped values, the clipped excess and the missing indicators."""
    is_missing = np.isnan(numbers)
    numbers = np.where(is_missing, encoder.centre, numbers)  # Min and Max of NaN are undefined
    clipped = np.minimum(np.maximum(numbers, encoder.clip_lower), encoder.clip_upper)
    blocks = [(clipped - encoder.centre) / encoder.scale]
    if len(encoder.clipped_indices):
        excess = (numbers - clipped)[:, encoder.clipped_indices] / encoder.tail_scale
        blocks.append(np.minimum(np.maximum(excess, -2), 2) * TAIL_SIZE)
    if len(encoder.missing_indices):
        indicators = is_missing[:, encoder.missing_indices].astype(float)
        blocks.append(indicators - encoder.missing_fraction)
    return blocks
