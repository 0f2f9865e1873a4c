"""Validate the parameter `monotonic`, and translate it from columns to encoded inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ulmus.blocks import Array, checks
from ulmus.messages import InputError, format_names
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.labels import reject_multilabel_parameter
from ulmus.tabular.schema import Schema
from ulmus.tabular.targets import ClassTargets

UPDATE_BLOCKER = "monotonic constraints"  # their solution is not a ridge fit of the moments


@dataclass(frozen=True, eq=False)
class InputConstraints:
    """The constraint on each of the d encoded inputs."""

    signs: Array  # (d,): 1 if the prediction must not decrease in the input, -1 not increase, or 0
    is_withheld: Array  # (d,): derived from a constrained column, and not monotonic in it

    @classmethod
    def from_parameter(cls, monotonic: Any, data: Dataset) -> InputConstraints | None:
        """Return the constraints, or None if `monotonic` constrains no column."""
        column_signs = _resolve_column_signs(monotonic, data.schema)
        if not column_signs.any():
            return None
        reject_multilabel_parameter(data, "monotonic")
        if isinstance(data.targets, ClassTargets) and data.targets.width > 2:
            raise InputError(
                "monotonic_multiclass",
                "{@monotonic} needs two classes, and the target {column!r} has {n_classes}. "
                "Combine its classes into two, or use a regressor.",
                column=data.targets.names[0],
                n_classes=data.targets.width,
            )
        encoder = data.encoder
        sources = encoder.source_indices
        signs = np.zeros(encoder.width, int)
        signs[: len(sources)] = column_signs[data.schema.source_columns[sources]]
        # A value and its tail increase with the column. The phase of a date does not.
        is_increasing = np.arange(encoder.width) < encoder.output_slices.tails.stop
        is_increasing[: len(sources)] &= ~np.isin(sources, data.table.derived_indices)
        signs[encoder.output_slices.missing] = 0  # constant over the values that have an order
        return cls(signs * is_increasing, (signs != 0) & ~is_increasing)


def find_update_blocker(estimator: Any) -> str | None:
    """Return `FitMetadata.update_blocker` or, before a fit, what `monotonic` implies about it."""
    if model := getattr(estimator, "model_", None):
        return model.fit_metadata.update_blocker  # type: ignore[no-any-return]
    monotonic = getattr(estimator, "monotonic", None)
    signs = monotonic.values() if isinstance(monotonic, Mapping) else ()
    return UPDATE_BLOCKER if any(isinstance(sign, Real) and sign for sign in signs) else None


def _resolve_column_signs(monotonic: Any, schema: Schema) -> Array:
    """Return the sign of each of `schema.columns`."""
    if monotonic is not None and not isinstance(monotonic, Mapping):
        raise checks.make_parameter_error("monotonic", monotonic, "a dict of column: sign, or None")
    signs: dict[int, int] = {}
    for key, sign in (monotonic or {}).items():
        index = _find_column_index(key, schema)
        column = schema.columns[index]
        if isinstance(sign, bool) or not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise InputError(
                "invalid_monotonic_sign",
                "{@monotonic} has the value {sign!r} for the column {column!r}. Use 1 for "
                "increasing, -1 for decreasing, or 0 for no constraint.",
                sign=sign,
                column=column.name,
            )
        if sign and column.kind not in ("number", "date"):
            raise InputError(
                "monotonic_text_column",
                "{@monotonic} names the column {column!r}, whose values are text or categories "
                "and have no order. Convert it to numbers, or remove its constraint.",
                column=column.name,
            )
        if sign and column.ignored == "an id":
            raise InputError(
                "monotonic_id_column",
                "{@monotonic} names the column {column!r}, which is ignored because its name and "
                "values are those of an id. Rename it, or remove its constraint.",
                column=column.name,
            )
        if signs.setdefault(index, int(float(sign))) != sign:
            template = "{@monotonic} gives the column {column!r} two signs. Remove one."
            raise InputError("conflicting_monotonic_signs", template, column=column.name)
    return np.array([signs.get(index, 0) for index in range(len(schema.columns))])


def _find_column_index(key: Any, schema: Schema) -> int:
    """Find the column with the name or index `key`. An integer is a name if a column has it."""
    names = [column.name for column in schema.columns]
    is_integer = isinstance(key, Integral) and not isinstance(key, bool)
    if (is_integer or isinstance(key, str)) and str(key) in names:
        return names.index(str(key))
    if is_integer and 0 <= key < len(names):
        return int(key)
    raise InputError(
        "unknown_monotonic_column",
        "{@monotonic} names the unknown column {column!r}. Use an index from 0 to {max_index}, or "
        "one of {columns}.",
        column=key,
        max_index=len(names) - 1,
        columns=format_names(names, limit=10),
    )
