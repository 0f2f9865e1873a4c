"""Quantiles and interval bounds of a regressor, in the units of the targets.

Quantiles come from the calibrator's `distributions`. A model without them, or one whose updates
have outdated them, uses the bounds of its conformal intervals as quantiles. Under a log link the
roles are reversed: a symmetric interval does not suit zeros, so the bounds are quantiles.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ulmus.blocks import Array, checks
from ulmus.messages import InputError
from ulmus.tabular import regression
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.model import TableModel
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.targets import RegressionTargets

_ROUNDING_TOLERANCE = 1e-9  # in target scales: the error of transforming a minimum and back


def predict_quantiles(model: TableModel, table: ParsedTable, quantiles: Any, device: str) -> Array:
    """Return the (n[, targets], len(quantiles)) quantiles at the probabilities `quantiles`."""
    values = np.atleast_1d(np.asarray(quantiles, object)).tolist()
    if not (probabilities := [checks.check_probability("quantiles", each) for each in values]):
        raise checks.make_parameter_error("quantiles", quantiles, "at least one probability")
    distribution = _PredictiveDistribution.from_table(model, table, device)
    if not len(distribution.calibration.errors):
        template = "Quantiles need 2 or more out-of-sample errors. Fit on more rows."
        raise InputError("too_few_errors", template)
    return distribution.stack_values([distribution.compute_quantile(p) for p in probabilities])


def predict_bounds(model: TableModel, table: ParsedTable, level: float, device: str) -> Array:
    """Return the (n[, targets], 2) bounds of the intervals with a coverage of `level` percent."""
    assert isinstance(model.calibration, ConformalCalibrator)
    margin = model.calibration.get_quantile(level)
    distribution = _PredictiveDistribution.from_table(model, table, device)
    if distribution.targets.link:
        return distribution.stack_values(distribution.compute_quantile_bounds(level))
    # The bounds of a `BoundsModel` may cross.
    distance = np.abs(distribution.compute_half_width(margin)) + distribution.extra_margin
    bounds = (distribution.outputs - distance, distribution.outputs + distance)
    return distribution.stack_values([distribution.convert_outputs(bound) for bound in bounds])


@dataclass(frozen=True, eq=False)
class _PredictiveDistribution:
    """The distributions of n rows. Each array is (n, k), in the units of the outputs."""

    model: TableModel
    targets: RegressionTargets
    calibration: ConformalCalibrator
    outputs: Array
    scales: Array  # multiply the calibrator's errors
    half_width: Array | float  # of the bounds of a `BoundsModel`, which are centred on `outputs`
    extra_margin: Array  # see `tabular.extrapolation`

    @classmethod
    def from_table(cls, model: TableModel, table: ParsedTable, device: str) -> Self:
        targets, calibration = model.targets, model.calibration
        assert isinstance(targets, RegressionTargets)
        assert isinstance(calibration, ConformalCalibrator)
        outputs = model.apply_exact_matches(table, model.compute_outputs(table, device))
        outputs = targets.get_transformed_columns(outputs)
        scales = np.ones_like(outputs)
        if calibration.scale_model:
            scales = model.map_inputs(calibration.scale_model, table)
        half_width = 0.0
        if calibration.bounds_model:
            below, above = model.map_inputs(calibration.bounds_model, table).swapaxes(0, 1)
            outputs, half_width = outputs + (below + above) / 2, (above - below) / 2
        extra_margin = np.zeros_like(outputs)
        if (input_range := calibration.input_range) is not None:
            extra_margin = regression.compute_extra_margin(model, table, input_range, device)
        return cls(model, targets, calibration, outputs, scales, half_width, extra_margin)

    def compute_half_width(self, margin: Array) -> Array:
        """Return the half-width of the intervals for a (k,) conformal `margin`."""
        return np.asarray(self.half_width + margin * self.scales)

    def compute_quantile(self, probability: float) -> Array:
        """Return the (n, k) quantiles in the units of the targets."""
        side = int(np.sign(probability - 0.5))
        if not self._has_valid_distributions():
            margin = self.calibration.extrapolate_quantile(min(probability, 1 - probability))
            distance = np.maximum(self.compute_half_width(margin), 0) + self.extra_margin
            return self.convert_outputs(self.outputs + side * distance)
        distributions = self.calibration.distributions
        columns = zip(distributions, self.outputs.T, self.scales.T, strict=True)
        outputs = np.column_stack(
            [each.compute_quantile(output, scale, probability) for each, output, scale in columns]
        )
        is_minimum = np.isneginf(outputs)
        values = self.convert_outputs(np.where(is_minimum, 0, outputs) + side * self.extra_margin)
        minimum = self._get_minimum()
        if not regression.is_updated(self.model):  # new rows may have any values
            is_integer = [each.is_integer for each in distributions]
            values = np.where(is_integer, np.maximum(np.rint(values), minimum + 1), values)
        return np.where(is_minimum, minimum, np.maximum(values, minimum))

    def compute_quantile_bounds(self, level: float) -> list[Array]:
        """Return equal-tailed bounds, or [minimum, q] where the point mass fills the lower tail."""
        tail = (1 - level / 100) / 2
        lower = self.compute_quantile(tail)
        upper = self.compute_quantile(1 - tail)
        if (is_one_sided := lower == self._get_minimum()).any():
            upper = np.where(is_one_sided, self.compute_quantile(level / 100), upper)
        return [lower, upper]

    def convert_outputs(self, outputs: Array) -> Array:
        """Convert (n, k) quantiles of the outputs to the units of the targets."""
        values = self.targets.inverse_transform(outputs)
        return np.asarray(regression.apply_floor(self.model, values))

    def stack_values(self, values: list[Array]) -> Array:
        return np.stack([self.targets.restore_shape(each) for each in values], axis=-1)

    def _get_minimum(self) -> Array:
        """Return the (k,) minima that have a point mass, and -inf for the other targets."""
        outputs = np.array([each.minimum for each in self.calibration.distributions], float)
        values = self.targets.inverse_transform(np.nan_to_num(outputs)[None])[0]
        is_whole = np.abs(values - np.rint(values)) < _ROUNDING_TOLERANCE * self.targets.scale
        return np.where(np.isnan(outputs), -np.inf, np.where(is_whole, np.rint(values) + 0, values))

    def _has_valid_distributions(self) -> bool:
        """Return False if there are none, or updates may have added targets below a minimum."""
        if not self.calibration.distributions:
            return False
        if not regression.is_updated(self.model):
            return True
        minimum = self._get_minimum()
        is_floor = (minimum == 0) & regression.find_nonnegative_targets(self.model)
        return bool((np.isneginf(minimum) | is_floor).all())
