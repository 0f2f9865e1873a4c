"""The fitted state of a table estimator: an immutable value, which a model file stores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from ulmus.blocks import Array, get_block_rows, get_device_block_rows, map_blocks
from ulmus.blocks.devices import CPU
from ulmus.features.base import FeatureMap, make_predictor
from ulmus.features.stochastic_configuration import GrowthTrace
from ulmus.messages import InputError
from ulmus.ridge import Readout
from ulmus.tabular.calibration import SoftmaxCalibrator
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.dataset import DEVICE_BLOCK_BYTES
from ulmus.tabular.encoder import Encoder
from ulmus.tabular.labels import LabelCalibrator
from ulmus.tabular.row_counts import RowCounts
from ulmus.tabular.schema import CACHE_BLOCK_CELLS, ParsedTable, Schema
from ulmus.tabular.targets import ClassTargets, RegressionTargets

_CPU_BLOCK_BYTES = 2**23  # the memory budget per thread when predicting
# A kernel's predictor costs O(width^2) to make. It is a closure, which a `Member` could not pickle.
_CPU_PREDICTORS: WeakKeyDictionary[Member, Callable[[Array], Array]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class TableModel:
    """An encoder, a weighted ensemble of members, and the calibration of its outputs."""

    schema: Schema
    encoder: Encoder
    targets: ClassTargets | RegressionTargets
    members: tuple[Member, ...]
    calibration: SoftmaxCalibrator | ConformalCalibrator | LabelCalibrator
    fit_metadata: FitMetadata
    exact_matches: ExactMatchTable | None = None
    row_counts: RowCounts | None = None  # None in a format-1 file
    is_compact: bool = False  # for prediction only: see `tabular.compact`
    background_weight: Array | None = None  # of a compact model: see `explanation.background`

    @cached_property
    def width(self) -> int:
        return max(member.features.width for member in self.members)

    @cached_property
    def input_dtype(self) -> str:
        return "float64" if any(m.dtype == "float64" for m in self.members) else "float32"

    @cached_property
    def intercept(self) -> Array:
        return np.asarray(sum(m.ensemble_weight * m.fitted_readout.intercept for m in self.members))

    @cached_property
    def observed_class_mask(self) -> Array:
        """For each class, False if it has no rows: it was only declared, or has been forgotten."""
        return np.asarray(self.members[0].fitted_readout.moments.y_mean > 1e-12)

    @cached_property
    def training_mse(self) -> Array:
        """Each output's mean squared residual on the current rows, averaged over the members."""
        return np.asarray(sum(m.ensemble_weight * m.training_mse for m in self.members))

    @cached_property
    def class_calibration(self) -> SoftmaxCalibrator:
        """A classifier's `calibration`, adapted to the class fractions that it holds now."""
        assert isinstance(self.calibration, SoftmaxCalibrator)
        assert isinstance(self.targets, ClassTargets)
        fractions = self.members[0].fitted_readout.moments.y_mean
        return self.calibration.adapt_to_classes(self.targets, fractions)

    def compute_outputs(self, table: ParsedTable, device: str = CPU) -> Array:
        """Return the (n, k) weighted sum of the members' outputs."""
        predictors = [(member.get_predictor(device), member.dtype) for member in self.members]

        def sum_outputs(inputs: Array) -> Array:
            terms = (predict(inputs.astype(dtype, copy=False)) for predict, dtype in predictors)
            return np.asarray(sum(terms, self.intercept))

        return self.map_inputs(sum_outputs, table, device)

    def apply_exact_matches(self, table: ParsedTable, outputs: Array) -> Array:
        if not self.exact_matches:
            return outputs
        return self.exact_matches.correct_outputs(table.compute_hashes(), outputs)

    def map_inputs(
        self, function: Callable[[Array], Array], table: ParsedTable, device: str = CPU
    ) -> Array:
        """Apply `function` to the encoded rows of `table` in blocks, and join the results."""

        def map_block(rows: slice) -> Array:
            return function(self.encoder(table, rows, self.input_dtype))

        if device == CPU:  # with no Gram matrix to amortise, a block should stay in the cache
            step = get_block_rows(max(self.width, self.encoder.width), CACHE_BLOCK_CELLS)
        else:
            step = get_device_block_rows(self.width)
        if table.n_rows <= step:
            return map_block(slice(None))
        budget = _CPU_BLOCK_BYTES if device == CPU else DEVICE_BLOCK_BYTES
        return np.concatenate(list(map_blocks(map_block, table.n_rows, step, "Predicting", budget)))


@dataclass(frozen=True, eq=False)
class Member:
    """One member of the ensemble: a fixed feature map and its ridge readout."""

    features: FeatureMap
    readout: Readout | None  # None while the model holds no rows
    alpha: float  # of the first fit
    is_alpha_auto: bool  # whether `alpha` was selected from the data
    dtype: str  # of the features
    ensemble_weight: float = 1.0

    @property
    def fitted_readout(self) -> Readout:
        if self.readout is None:
            raise InputError("empty_model", "This model holds no rows. Call partial_fit or merge.")
        return self.readout

    @property
    def training_mse(self) -> Array:
        """Each output's mean squared residual on the current rows."""
        readout = self.fitted_readout
        if (stored := getattr(readout, "training_mse", None)) is not None:  # in a compact model
            return np.asarray(stored)
        moments, coef = readout.moments, readout.coef
        # |Y - HB|^2 = Y'Y - B'(H'Y + H'(Y - HB))
        xy = moments.scatter.compute_negative_gradient(np.zeros_like(coef))
        explained = (coef * (xy + moments.scatter.compute_negative_gradient(coef))).sum(axis=0)
        return np.asarray((moments.yy - explained) / moments.weight)

    def get_predictor(self, device: str) -> Callable[[Array], Array]:
        """Return a function from inputs to the weighted outputs, without the intercept."""
        if device == CPU and self in _CPU_PREDICTORS:
            return _CPU_PREDICTORS[self]
        coef = self.ensemble_weight * self.fitted_readout.coef
        predictor = make_predictor(self.features, coef, device)
        if device == CPU:
            _CPU_PREDICTORS[self] = predictor
        return predictor


@dataclass(frozen=True, eq=False)
class FitMetadata:
    """Statistics of the first fit, which updates do not change."""

    weight: float  # the total sample weight
    effective_sample_size: float
    loo_score: float | None  # accuracy or R^2
    importances: Array | None = None  # of the encoded inputs
    loss: str = "squared"  # only with "squared" do the moments determine the readout
    width: int = 0  # the number of features for which alpha was selected
    trace: GrowthTrace | None = None  # of a growing network
    n_groups: int = 0  # 0 for a fit without `groups`
    update_blocker: str | None = None  # what else prevents updates, such as "missing targets"


@dataclass(frozen=True, eq=False)
class ExactMatchTable:
    """Corrects the outputs for rows whose inputs equal those of a training row.

    It is a ridge fit of the residuals with one indicator per key. The indicators are orthogonal,
    so an output moves towards its key's mean target by the fraction weight / (weight + alpha).
    """

    keys: Array  # (m,): sorted hashes of the inputs
    weight: Array  # (m,)
    sums: Array  # (m, k): the weighted sums of the targets
    alpha: float

    def correct_outputs(self, hashes: Array, outputs: Array) -> Array:
        """Correct the (n, k) `outputs` of the rows with these `hashes`, in place."""
        rows, indices = self._find_matches(hashes)
        weight = self.weight[indices, None]
        outputs[rows] += (self.sums[indices] - weight * outputs[rows]) / (weight + self.alpha)
        return outputs

    def compute_error_scale(self, hashes: Array) -> Array:
        """Return the (n, 1) fraction of each row's error that remains after the correction."""
        rows, indices = self._find_matches(hashes)
        fractions = np.ones((len(hashes), 1))
        fractions[rows, 0] = self.alpha / (self.weight[indices] + self.alpha)
        return fractions

    def add_rows(self, hashes: Array, weight: Array, targets: Array) -> ExactMatchTable:
        """Add the rows that match an existing key. A negative `weight` removes a row."""
        rows, indices = self._find_matches(hashes)
        totals = self.weight.copy()
        sums = self.sums.copy()
        np.add.at(totals, indices, weight[rows])
        np.add.at(sums, indices, weight[rows, None] * targets[rows])
        return replace(self, weight=totals * (totals > 1e-9), sums=sums * (np.abs(sums) > 1e-9))

    def __add__(self, other: ExactMatchTable) -> ExactMatchTable:
        return replace(self, weight=self.weight + other.weight, sums=self.sums + other.sums)

    def select_keys(self, keys: Array) -> ExactMatchTable | None:
        """Return the table of only these `keys`, or None if it would be empty."""
        if not (is_kept := np.isin(self.keys, keys)).any():
            return None
        return ExactMatchTable(
            self.keys[is_kept], self.weight[is_kept], self.sums[is_kept], self.alpha
        )

    def clear_rows(self) -> ExactMatchTable:
        return replace(self, weight=np.zeros_like(self.weight), sums=np.zeros_like(self.sums))

    def expand_targets(self, indices: Array, width: int) -> ExactMatchTable:
        """Move the targets to `indices` among `width` targets. The others are 0."""
        return replace(self, sums=self.sums @ np.eye(width)[indices])

    def _find_matches(self, hashes: Array) -> tuple[Array, Array]:
        """Return the indices of the matching `hashes`, and of their keys."""
        indices = np.minimum(np.searchsorted(self.keys, hashes), len(self.keys) - 1)
        rows = np.flatnonzero(self.keys[indices] == hashes)
        return rows, indices[rows]
