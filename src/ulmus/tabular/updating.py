"""Add, forget and merge rows. Each returns a new model, equal to a refit with the same features."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ulmus import ridge
from ulmus.blocks import Array
from ulmus.blocks.devices import CPU
from ulmus.blocks.partitions import sum_optional
from ulmus.messages import InputError
from ulmus.ridge import Factorisation, Moments, Readout
from ulmus.store import has_same_encoding
from ulmus.tabular import erasure, regression
from ulmus.tabular.calibration import SoftmaxCalibrator
from ulmus.tabular.column_checks import check_target_outliers, make_varying_column_error
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.fitting import ROUNDING_MARGIN, get_candidate_dtypes, is_well_conditioned
from ulmus.tabular.format_1_counts import recover_row_counts
from ulmus.tabular.input_sample import InputSample
from ulmus.tabular.inputs import RawTargets
from ulmus.tabular.model import ExactMatchTable, Member, TableModel
from ulmus.tabular.row_counts import RowCounts
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.targets import ClassTargets

_RETUNE_GROWTH = 4  # an automatic alpha is selected again above this multiple of the first weight
# The rounding error allowed after forgetting is the larger of these two.
_FORGET_TOLERANCE = {"float32": 3e-2, "float64": 1e-7}  # relative to the smallest eigenvalue
_REFIT_ERROR_EPSILONS = 30  # relative to the largest eigenvalue: the error of a refit


@dataclass(frozen=True, eq=False)
class ModelIncrement:
    """The additive statistics of some rows, whose size does not grow with their number."""

    moments: tuple[Moments, ...]  # for each member
    is_float32: tuple[bool, ...]  # for each member, whether any of its products were float32
    exact_matches: ExactMatchTable | None
    classes: ClassTargets | None  # those of the model, and any new ones in the rows
    row_counts: RowCounts
    sample: InputSample | None  # for a regressor's floor

    def __add__(self, other: ModelIncrement) -> ModelIncrement:
        left = self._add_classes(other.classes)
        right = other._add_classes(self.classes)
        return ModelIncrement(
            tuple(a + b for a, b in zip(left.moments, right.moments, strict=True)),
            tuple(a or b for a, b in zip(left.is_float32, right.is_float32, strict=True)),
            sum_optional(left.exact_matches, right.exact_matches),
            left.classes,
            left.row_counts + right.row_counts,
            sum_optional(left.sample, right.sample),
        )

    def _add_classes(self, other: ClassTargets | None) -> ModelIncrement:
        if not (self.classes and other):
            return self
        classes = ClassTargets.from_labels(other.names, self.classes.labels, other.labels)
        if classes.width == self.classes.width:
            return self
        indices = classes.find_indices(self.classes.labels)
        moments = tuple(item.expand_targets(indices, classes.width) for item in self.moments)
        matches = self.exact_matches and self.exact_matches.expand_targets(indices, classes.width)
        return replace(self, moments=moments, exact_matches=matches, classes=classes)


def require_updatable(model: TableModel) -> None:
    """Raise if the moments of `model` do not determine its readouts."""
    if blocker := model.fit_metadata.update_blocker:
        template = "A model with {blocker} cannot be updated. Call fit on all rows."
        raise InputError("model_not_updatable", template, blocker=blocker)


def add_rows(
    model: TableModel, table: ParsedTable, targets: RawTargets, weight: Array, device: str
) -> TableModel:
    return add_increment(
        model, lambda empty: compute_increment(empty, table, targets, weight, device), device
    )


def compute_increment(
    empty: TableModel, table: ParsedTable, targets: RawTargets, weight: Array, device: str
) -> ModelIncrement:
    """Return the statistics of these rows. `empty` is a result of `clear_readouts`."""
    if isinstance(empty.targets, ClassTargets):
        empty.targets.check_columns(targets)
        empty = add_classes(empty, targets.values[weight > 0])
    data = build_update_dataset(empty, table, targets, weight, device)
    check_target_outliers(data)
    dtypes = [get_candidate_dtypes(data, m.features, m.dtype)[0] for m in empty.members]
    pairs = zip(empty.members, dtypes, strict=True)
    return ModelIncrement(
        tuple(data.compute_moments(member.features, dtype) for member, dtype in pairs),
        tuple(dtype == "float32" for dtype in dtypes),
        _update_matches(empty.exact_matches, data, sign=1),
        data.targets if isinstance(data.targets, ClassTargets) else None,
        _get_row_counts(empty).count_rows(data),
        regression.sample_inputs(data),
    )


def add_increment(
    model: TableModel, compute: Callable[[TableModel], ModelIncrement], device: str
) -> TableModel:
    """Add the increment that `compute` returns for an empty copy of `model`, and solve again.

    `compute` is called again, in float64, for each member for which float32 is too inaccurate.
    """
    increment = compute(clear_readouts(model))
    if increment.classes:
        model = add_classes(model, increment.classes.labels)
    model = replace(model, row_counts=_get_row_counts(model) + increment.row_counts)
    members = []
    for i, member in enumerate(model.members):
        solver, alpha = _factorise_sum(member, increment.moments[i], model, device)
        if increment.is_float32[i] and not is_well_conditioned(solver, alpha):
            single = replace(model, members=(replace(member, dtype="float64"),), exact_matches=None)
            (moments,) = compute(clear_readouts(single)).moments
            solver, alpha = _factorise_sum(member, moments, model, device)
        members.append(replace(member, readout=Readout.from_factorisation(solver, alpha)))
    matches = sum_optional(model.exact_matches, increment.exact_matches)
    model = replace(model, members=tuple(members), exact_matches=matches)
    return regression.update_running_shift(model, increment.sample)


def forget_rows(
    model: TableModel, table: ParsedTable, targets: RawTargets, weight: Array
) -> TableModel:
    """Return `model` without these rows, which it must have been fitted on."""
    data = build_update_dataset(model, table, targets, weight, CPU)
    is_unknown = (data.encoded_targets[:, 0] < 0) & (weight > 0)
    if data.is_classification and is_unknown.any():
        raise InputError(
            "forget_unknown_class",
            "Cannot forget rows of class {label!r}: the model was never fitted on it.",
            label=targets.values[is_unknown].tolist()[0],
        )
    members = tuple(_subtract_rows(member, data) for member in model.members)
    matches = _update_matches(model.exact_matches, data, sign=-1)
    counts = _get_row_counts(model)
    model = erasure.erase_rows(replace(model, members=members, exact_matches=matches), data, counts)
    return replace(model, members=tuple(_solve_remainder(m, model) for m in model.members))


def merge_models(model: TableModel, other: TableModel) -> TableModel:
    """Return `model` with the rows of `other`, which must come from the same first fit.

    Where `forget` has removed features from either model, the result has those that both have.
    """
    if other.fit_metadata.loss != "squared":
        raise InputError(
            "merge_unsupported_loss",
            "The other model has {@loss=}, so it cannot be merged. Add its rows with partial_fit.",
            loss=other.fit_metadata.loss,
        )
    require_updatable(other)
    model, other = (replace(each, row_counts=_get_row_counts(each)) for each in (model, other))
    if has_same_encoding(_get_first_fit_state(model), _get_first_fit_state(other)):
        counts = _get_row_counts(model) + _get_row_counts(other)
        model, other = erasure.intersect_features(
            erasure.align_categories(model, other, counts),
            erasure.align_categories(other, model, counts),
        )
    if not has_same_encoding(_get_fixed_state(model), _get_fixed_state(other)):
        _reject_varying_columns(model, other)
        raise InputError(
            "merge_feature_mismatch",
            "These models have different features, so they cannot be merged. Start the other "
            "from this one: other = model.empty_copy().partial_fit(X, y).",
        )
    if isinstance(model.targets, ClassTargets) and isinstance(other.targets, ClassTargets):
        model = add_classes(model, other.targets.labels)
        assert isinstance(model.targets, ClassTargets)
        other = add_classes(other, model.targets.labels)
    model = replace(model, row_counts=_get_row_counts(model) + _get_row_counts(other))
    members = []
    for member, added in zip(model.members, other.members, strict=True):
        readout = member.readout
        is_stale = readout and len(readout.coef) != member.features.width
        if added.readout or is_stale:
            moments = added.readout.moments if added.readout else None
            readout = Readout.from_factorisation(*_factorise_sum(member, moments, model))
        members.append(replace(member, readout=readout))
    matches = sum_optional(model.exact_matches, other.exact_matches)
    return replace(model, members=tuple(members), exact_matches=matches)


def apply_forgetting(model: TableModel, factor: float) -> TableModel:
    """Multiply the rows' weights by `factor`. The readouts are stale until the next update."""
    if factor == 1:
        return model
    model = replace(model, row_counts=_get_row_counts(model).scale_weights(factor))
    return _map_readouts(model, lambda r: replace(r, moments=r.moments.scale_weights(factor)))


def clear_readouts(model: TableModel) -> TableModel:
    """Return a model with the same encoder and features, and no rows."""
    matches = model.exact_matches and model.exact_matches.clear_rows()
    counts = model.row_counts and model.row_counts.clear_rows()
    return replace(_map_readouts(model, lambda _: None), exact_matches=matches, row_counts=counts)


def add_classes(model: TableModel, labels: Array) -> TableModel:
    """Return `model` with an output for each of `labels` too. New classes have no rows."""
    calibration = model.calibration
    assert isinstance(model.targets, ClassTargets) and isinstance(calibration, SoftmaxCalibrator)
    classes = ClassTargets.from_labels(model.targets.names, model.targets.labels, labels)
    if (width := classes.width) == model.targets.width:
        return model
    indices = classes.find_indices(model.targets.labels)
    return replace(
        _map_readouts(model, lambda readout: readout.expand_targets(indices, width)),
        targets=classes,
        calibration=replace(calibration, offsets=calibration.offsets @ np.eye(width)[indices]),
        exact_matches=model.exact_matches and model.exact_matches.expand_targets(indices, width),
    )


def build_update_dataset(
    model: TableModel, table: ParsedTable, targets: RawTargets, weight: Array, device: str
) -> Dataset:
    """Return new rows as a dataset with the encoders of `model`."""
    targets.reject_missing_values()
    encoded = model.targets.encode_values(targets)
    rows = UniqueRows.from_table(table, encoded, weight)
    data = Dataset(model.schema, model.encoder, model.targets, table, encoded, rows, device)
    data.require_room(model.width)
    return data


def _map_readouts(model: TableModel, function: Callable[[Readout], Readout | None]) -> TableModel:
    members = (replace(m, readout=m.readout and function(m.readout)) for m in model.members)
    return replace(model, members=tuple(members))


def _get_row_counts(model: TableModel) -> RowCounts:
    return model.row_counts or recover_row_counts(model)


def _subtract_rows(member: Member, data: Dataset) -> Member:
    """Return `member` with the moments of the remaining rows, and stale coefficients."""
    total = member.fitted_readout.moments
    rest = total - data.compute_moments(member.features)
    has_negative_weight = rest.y_mean * rest.weight < -1e-9 * total.weight
    if isinstance(data.targets, ClassTargets) and has_negative_weight.any():
        raise InputError(
            "forget_excess_class_weight",
            "Cannot forget more rows of class {label!r} than the model was fitted on.",
            label=data.targets.labels[has_negative_weight].tolist()[0],
        )
    return replace(member, readout=replace(member.fitted_readout, moments=rest))


def _solve_remainder(member: Member, model: TableModel) -> Member:
    rest = member.fitted_readout.moments
    solver, alpha = _factorise_and_retune(member, rest, model)
    epsilon = float(np.finfo(member.dtype).eps)
    refit_error = _REFIT_ERROR_EPSILONS * epsilon * rest.scatter.compute_eigenvalue_bound()
    tolerance = max(_FORGET_TOLERANCE[member.dtype] * solver.get_min_eigenvalue(alpha), refit_error)
    # One-hot targets have equal magnitudes, and a class may validly lose all of its variance.
    is_variance_lost = (
        not isinstance(model.targets, ClassTargets) and (rest.yy < rest.yy_floor).any()
    )
    if rest.rounding_error > tolerance or is_variance_lost:
        raise InputError(
            "forget_precision_loss",
            "These rows are so much larger than the others that the remainder is lost in rounding "
            "error. Fit again on the remaining rows. The model is unchanged.",
        )
    return replace(member, readout=Readout.from_factorisation(solver, alpha))


def _update_matches(
    matches: ExactMatchTable | None, data: Dataset, sign: int
) -> ExactMatchTable | None:
    if matches is None:
        return None
    hashes = data.table.compute_hashes()[data.unique_rows.rows]
    targets = data.compute_row_targets(data.unique_rows)
    return matches.add_rows(hashes, sign * data.unique_rows.weight, targets)


def _factorise_sum(
    member: Member, added: Moments | None, model: TableModel, device: str = CPU
) -> tuple[Factorisation, float]:
    moments = sum_optional(member.readout.moments if member.readout else None, added)
    assert moments is not None
    return _factorise_and_retune(member, moments, model, device)


def _factorise_and_retune(
    member: Member, moments: Moments, model: TableModel, device: str = CPU
) -> tuple[Factorisation, float]:
    """Return a factorisation of `moments`, and alpha: retuned if the weight has quadrupled.

    A new alpha depends only on `moments` and `model.row_counts`, which both describe the current
    rows, so the order of the updates does not matter.
    """
    metadata = model.fit_metadata
    growth = moments.weight / metadata.weight
    if not member.is_alpha_auto or growth < _RETUNE_GROWTH * (1 + 1e-9):
        return ridge.factorise_moments(moments, member.alpha, device), member.alpha
    spectrum = ridge.eigendecompose_moments(moments, device)
    alphas = ridge.make_alpha_grid(spectrum)
    sample_size = growth * metadata.effective_sample_size
    errors = ridge.compute_gcv_errors(spectrum, alphas, sample_size)
    # With few rows per feature, generalised cross-validation can favour interpolation.
    degrees_of_freedom = spectrum.eigenvalues @ spectrum.invert_eigenvalues(alphas)
    is_safe = degrees_of_freedom <= max(sample_size / 2, degrees_of_freedom[-1])
    # It also takes duplicated rows for independent ones, which confirm any interpolation.
    n_distinct = _get_row_counts(model).estimate_distinct_inputs()
    is_safe &= (degrees_of_freedom <= n_distinct / 2) | (alphas >= min(member.alpha, alphas[-1]))
    min_alpha = ROUNDING_MARGIN * moments.rounding_error - spectrum.get_min_eigenvalue(0.0)
    is_safe &= alphas >= min(min_alpha, alphas[-1])
    return spectrum, ridge.select_alpha(alphas[is_safe], errors[is_safe])


def _reject_varying_columns(model: TableModel, other: TableModel) -> None:
    """Raise if `model` ignores a column as constant or empty, and `other` has other values."""
    other_columns = {column.name: column for column in other.schema.columns}
    for column in model.schema.columns:
        match = other_columns.get(column.name, column)
        if column.is_invariant and not has_same_encoding(column, match):
            raise make_varying_column_error(column)


def _get_first_fit_state(model: TableModel) -> tuple[object, ...]:
    """Return parts of `model` that identify its first fit, and that `forget` does not change."""
    n_codes = [len(weight) for weight in _get_row_counts(model).categories]
    encoder = replace(model.encoder, target_encoder=None, token_encodings=())
    return model.fit_metadata, encoder, n_codes


def _get_fixed_state(model: TableModel) -> tuple[object, ...]:
    """Return the parts of `model` that adding rows does not change."""
    targets = None if isinstance(model.targets, ClassTargets) else model.targets
    features = [member.features for member in model.members]
    keys = model.exact_matches and model.exact_matches.keys
    return model.schema, model.encoder, features, targets, keys
