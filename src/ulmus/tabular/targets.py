"""Convert class labels and regression targets to the targets of a ridge solve, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.messages import InputError, get_error_note
from ulmus.tabular.inputs import RawTargets
from ulmus.tabular.link import LogLink

MAX_CLASSES = 5000

# Multiples of `PowerTransform.reference_mse`, between which the transform's weight falls to 0.
_WEIGHT_DECAY_RANGE = (1.0, 1.5)
_MAX_BROADCAST_ROWS = 256  # up to this, all errors are smeared at once, which saves calls


@dataclass(frozen=True, eq=False)
class ClassTargets:
    """The classes of a classifier, whose ridge targets are one-hot."""

    names: tuple[str, ...]  # of the one target column
    labels: Array  # sorted

    @classmethod
    def from_labels(cls, names: tuple[str, ...], *label_arrays: Array) -> ClassTargets:
        """Collect the union of the labels, which must be of one sortable type."""
        unique = [pd.unique(labels.ravel()) for labels in label_arrays]
        example_by_is_text = {isinstance(v, str): v for labels in unique for v in _to_list(labels)}
        if len(example_by_is_text) > 1:
            raise InputError(
                "mixed_labels",
                "The labels mix text ({text!r}) and other values ({other!r}). Use one type.",
                text=example_by_is_text[True],
                other=example_by_is_text[False],
            )
        try:
            labels = np.unique(np.concatenate(unique))
        except TypeError as error:
            raise InputError(
                "unsortable_labels",
                "The labels cannot be sorted ({reason}). Convert them all to one type.",
                reason=get_error_note(error),
            ) from error
        if len(labels) > MAX_CLASSES:
            raise InputError(
                "too_many_classes",
                "The target {column!r} has {n_classes:,} classes, and the limit is {limit:,}. "
                "If it is numeric, use a regressor.",
                column=names[0],
                n_classes=len(labels),
                limit=MAX_CLASSES,
            )
        return cls(names, labels)

    @property
    def width(self) -> int:
        return len(self.labels)

    def find_indices(self, labels: Array) -> Array:
        """Return the class index of each label, or -1 if it is unknown."""
        indices = {label: index for index, label in enumerate(_to_list(self.labels))}
        return np.array([indices.get(label, -1) for label in _to_list(labels)], dtype=int)

    def check_columns(self, raw: RawTargets) -> None:
        """Raise if `raw` is a matrix of labels."""
        if len(raw.names) > 1:
            raise _make_mismatch_error(raw.names, self.names)

    def encode_values(self, raw: RawTargets) -> Array:
        """Return the (n, 1) class indices."""
        self.check_columns(raw)
        codes, unique = pd.factorize(raw.values)
        return np.asarray(self.find_indices(np.asarray(unique))[codes][:, None])

    def transform(self, encoded: Array) -> Array:
        """Return the (n, k) ridge targets for the result of `encode_values`."""
        return np.equal(encoded, np.arange(self.width)).astype(float)


@dataclass(frozen=True, eq=False)
class RegressionTargets:
    """The targets of a regressor, standardised so that each has equal influence on `alpha`.

    With a `power_transform` there are 2k ridge targets: the k transformed ones, and then the k
    untransformed ones. A model from a format-1 file has only the transformed ones.
    """

    names: tuple[str, ...]
    is_1d: bool
    offset: Array  # (k,): the median
    scale: Array  # (k,): the standard deviation
    power_transform: PowerTransform | None = None  # applied after standardising
    # (k,): see `tabular.regression`. NaN disables one target's floor, and None disables all.
    floor_shift: Array | None = None
    outlier_bounds: OutlierBounds | None = None  # applied before standardising
    link: LogLink | None = None  # if set, `offset` is 0 and `scale` is the mean

    @classmethod
    def fit(cls, raw: RawTargets, rows: Array) -> RegressionTargets:
        values = raw.values[rows]
        offset = np.sort(values, axis=0)[len(values) // 2]
        magnitude = np.abs(values - offset).max(axis=0)
        magnitude = np.where(magnitude > 0, magnitude, 1.0)
        deviation = ((values - offset) / magnitude).std(axis=0)  # scaled, to avoid overflow
        scale = magnitude * np.where(deviation > 0, deviation, 1)
        return cls(raw.names, raw.is_1d, offset, scale, floor_shift=np.zeros_like(scale))

    @property
    def width(self) -> int:
        """The number of ridge targets."""
        has_both = self.power_transform and self.power_transform.weight is not None
        return len(self.offset) * (2 if has_both else 1)

    def encode_values(self, raw: RawTargets) -> Array:
        """Return the (n, k) values in the order of `names`. Match by name if any name is shared."""
        is_named = raw.has_names and not set(raw.names).isdisjoint(self.names)
        if len(raw.names) != len(self.names) or (is_named and set(raw.names) != set(self.names)):
            raise _make_mismatch_error(raw.names, self.names)
        return raw.values[:, list(map(raw.names.index, self.names))] if is_named else raw.values

    def transform(self, encoded: Array) -> Array:
        """Return the (n, width) ridge targets for the result of `encode_values`."""
        values = self.outlier_bounds(encoded) if self.outlier_bounds else encoded
        scores = np.asarray((values - self.offset) / self.scale)
        if not (transform := self.power_transform):
            return scores
        transformed = transform(scores)
        return transformed if transform.weight is None else np.hstack([transformed, scores])

    def get_transformed_columns(self, outputs: Array) -> Array:
        """Return the first k of the (..., width) `outputs`, on which intervals are calibrated."""
        return outputs[..., : len(self.offset)]

    def inverse_transform(self, transformed: Array) -> Array:
        """Convert (n, k) values of the transformed columns to the units of `y`."""
        transform = self.power_transform
        scores = transform.inverse_transform(transformed) if transform else transformed
        return np.asarray(self.undo_scaling(self.link.invert(scores) if self.link else scores))

    def undo_scaling(self, scores: Any) -> Any:
        return scores * self.scale + self.offset

    def restore_shape(self, values: Any) -> Any:
        """Return the (n, k) `values` as (n,) if `y` had one dimension."""
        return values[:, 0] if self.is_1d else values


@dataclass(frozen=True, eq=False)
class LabelTargets(RegressionTargets):
    """The 0/1 columns of a multi-label classifier, standardised like regression targets."""

    @classmethod
    def fit(cls, raw: RawTargets, rows: Array) -> LabelTargets:
        return cls.from_regression_targets(RegressionTargets.fit(raw, rows))

    @classmethod
    def from_regression_targets(cls, targets: RegressionTargets) -> LabelTargets:
        return cls(targets.names, False, targets.offset, targets.scale)


@dataclass(frozen=True, eq=False)
class OutlierBounds:
    """Replaces a target outside the bounds by `mean`. Each field has shape (k,), for k targets."""

    lower: Array
    upper: Array
    mean: Array  # of the other targets at the first fit

    def __call__(self, values: Array) -> Array:
        return np.where(self.find_outliers(values), self.mean, values)

    def find_outliers(self, values: Array) -> Array:
        """Return the mask of the (n, k) `values` that are replaced."""
        return np.asarray((values < self.lower) | (values > self.upper))


@dataclass(frozen=True, eq=False)
class PowerTransform:
    """The modulus transform of John and Draper, which stops long tails from dominating a fit.

    z = sign(u) ((1 + |u|)^power - 1) / power / scale, with u = (y - pivot) / unit. A power near 0
    gives the logarithm, and 1 is linear. Each parameter has shape (k,), for k targets.

    The inverse of a predicted z is precise but can be biased, and a readout of the untransformed
    target is unbiased but less precise. A prediction is a weighted average of the two.
    """

    pivot: Array
    unit: Array
    power: Array
    max_magnitude: Array  # the largest training |u|; linear beyond it, to avoid overflow
    scale: Array
    errors: Array  # (m, k): equally likely errors in z
    weight: Array | None = None  # of the inverse in that average; None if it is used alone
    reference_mse: Array | None = None  # the mean squared error in z for which `weight` holds

    def __call__(self, values: Array) -> Array:
        u = (values - self.pivot) / self.unit
        clipped = np.minimum(np.abs(u), self.max_magnitude)
        z = self._apply_power(clipped) + (np.abs(u) - clipped) * self._tail_slope
        return np.asarray(np.sign(u) * z / self.scale)

    def inverse_transform(self, transformed: Array) -> Array:
        z = np.abs(transformed) * self.scale
        clipped = np.minimum(z, self._apply_power(self.max_magnitude))
        u = np.expm1(np.log1p(self.power * clipped) / self.power) + (z - clipped) / self._tail_slope
        return np.asarray(self.pivot + np.sign(transformed) * u * self.unit)

    def estimate_mean(self, means: Array, error_scale: Array | float = 1.0) -> Array:
        """Return the mean of y given the `means` of z, by Duan's smearing over `errors`.

        The inverse alone would give a median. `error_scale` (n, 1) multiplies each row's errors.
        """
        errors = self.errors[:, None]  # (m, 1, k)
        blocks = [errors] if len(means) <= _MAX_BROADCAST_ROWS else errors[:, None]
        terms = (self.inverse_transform(means + error_scale * block).sum(0) for block in blocks)
        return np.asarray(sum(terms) / len(errors))

    def compute_weight(self, training_mse: Array) -> Array:
        """Return `weight`, reduced if updates have added larger errors, which add bias."""
        if self.weight is None or self.reference_mse is None:
            return np.ones_like(self.power)
        ratio = training_mse / self.reference_mse
        return np.asarray(self.weight * np.interp(ratio, _WEIGHT_DECAY_RANGE, (1, 0)))

    def combine_outputs(
        self, outputs: Array, weight: Array, error_scale: Array | float = 1.0
    ) -> Array:
        """Return the (n, k) mean of y, given the `outputs` for all ridge targets."""
        k = len(self.power)
        if not weight.any():
            return outputs[:, -k:]
        inverse = self.estimate_mean(outputs[:, :k], error_scale)
        return np.asarray(weight * inverse + (1 - weight) * outputs[:, -k:])

    def _apply_power(self, u: Array) -> Array:
        return np.asarray(np.expm1(self.power * np.log1p(u)) / self.power)

    @property
    def _tail_slope(self) -> Array:
        return np.asarray((1 + self.max_magnitude) ** (self.power - 1))


def _make_mismatch_error(received: tuple[str, ...], expected: tuple[str, ...]) -> InputError:
    return InputError(
        "target_mismatch",
        "y has the columns {received}, but the model predicts {expected}. Pass those.",
        received=", ".join(received),
        expected=", ".join(expected),
    )


def _to_list(labels: Array) -> list[Any]:
    """Return Python values. `ndarray.tolist` would turn nanosecond dates into integers."""
    return list((pd.Series(labels) if labels.dtype.kind in "Mm" else labels).tolist())
