"""The split of a row sample into training rows for the features, and validation rows.

Leave-one-out is optimistic for features that were fitted to the targets. Each member is therefore
validated only on rows that its features were not fitted to. Its final readout uses all rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ulmus.blocks import Array, ceil_div
from ulmus.features.screening import find_irrelevant_features
from ulmus.ridge import TrainingBlock
from ulmus.tabular import defaults
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.group_validation import clip_group_weights
from ulmus.tabular.rare_classes import compute_oversampling, sample_stratified_units

_MAX_FULLY_VALIDATED_GROUPS = 900  # with more groups, one fold has enough of them


@dataclass(frozen=True, eq=False)
class PortfolioSplit:
    """A sample of n units (see `UniqueRows`), of which some are assigned to validation folds."""

    data: Dataset
    sample: UniqueRows
    unit_indices: Array  # (n,): the index of each unit in `data.unique_rows`, ascending
    weight: Array  # (n,): the total row weight that each sampled unit represents
    fold_indices: Array  # (n,): each unit's validation fold, or -1 for none
    fold_weight: Array  # (n,): the weight of each unit as a member of its fold
    is_oversampled: bool  # whether the validation rows hold a larger fraction of a rare class
    group_folds: Array | None = None  # (n,): with groups, the fold that holds each unit out, or -1

    @classmethod
    def from_dataset(cls, data: Dataset, effort: defaults.EffortConfig) -> PortfolioSplit:
        max_units = defaults.MAX_SAMPLE_CELLS // max(data.encoder.width, data.targets.width)
        units, weight = sample_stratified_units(data, min(effort.max_sample_rows, max_units))
        sample = data.unique_rows.take_units(units)
        weight = weight if sample.has_repeats else clip_sample_weights(weight)
        if sample.groups is not None:
            return cls._from_groups(data, units, weight, effort.max_folds)
        n = len(sample)
        n_folds, n_parts = _count_folds_and_parts(n, effort.max_folds)
        # Round-robin in order of the target stratifies the parts. The first parts are the folds.
        parts = np.empty(n, int)
        order = np.argsort(data.encoded_targets[sample.unit_rows, 0], kind="stable")
        parts[order] = (np.arange(n) + (n_parts // 2 if n > n_parts else 0)) % n_parts
        n_validated = np.full(n, n_folds)
        if data.is_classification and n_folds == 1 and not sample.has_repeats:
            labels = data.encoded_targets[sample.unit_rows, 0]
            n_validated = _count_validated_parts(labels, weight, n_parts)[labels]
        # A frequent unit holds all rows with one input and class, so subsampling such units would
        # bias the class odds. They are always validated, with a proportionally smaller weight.
        weight_rank = np.argsort(np.argsort(-weight))
        is_forced = _is_frequent(sample) & (weight_rank < defaults.MAX_VALIDATION_ROWS)
        folds = np.where(is_forced | (parts < n_validated), parts % n_folds, -1)
        fold_weight = weight * n_folds / np.where(is_forced, n_parts, n_validated)
        is_oversampled = bool(n_validated.max() > n_folds)
        return cls(data, sample, units, weight, folds, fold_weight, is_oversampled)

    @classmethod
    def _from_groups(
        cls, data: Dataset, units: Array, weight: Array, max_folds: int
    ) -> PortfolioSplit:
        """Assign whole groups to the folds, and validate on a bounded sample of their units."""
        sample = data.unique_rows.take_units(units)
        assert sample.groups is not None
        inverse = np.unique(sample.groups, return_inverse=True)[1]
        n_groups = int(inverse.max()) + 1
        n_folds, n_parts = 1, defaults.LARGE_DATA_PARTS
        if n_groups <= _MAX_FULLY_VALIDATED_GROUPS:
            n_folds = n_parts = min(max_folds, n_groups)
        # Round-robin in order of the mean target stratifies the parts.
        targets = data.aggregate_targets(sample)[0][:, 0]
        means = np.bincount(inverse, targets) / np.bincount(inverse)
        parts = (np.argsort(np.argsort(means, kind="stable")) + n_parts // 2) % n_parts
        group_folds = np.where(parts < n_folds, parts, -1)[inverse]
        candidates = np.flatnonzero(group_folds >= 0)
        rows = sample.take_units(candidates)
        # A group that dominates the rows then does not crowd the others out of the sample.
        scales = clip_group_weights(rows, weight[candidates]) / rows.unit_weight
        rows = replace(rows, weight=rows.weight * rows.repeat_by_unit(scales))
        drawn, drawn_weight = sample_stratified_units(
            replace(data, unique_rows=replace(rows, keys=~rows.keys)), defaults.MAX_VALIDATION_ROWS
        )  # `~` gives priorities that are independent of those that drew `sample`
        folds, fold_weight = np.full(len(sample), -1), np.zeros(len(sample))
        folds[candidates[drawn]] = group_folds[candidates[drawn]]
        fold_weight[candidates[drawn]] = drawn_weight
        return cls(data, sample, units, weight, folds, fold_weight, False, group_folds)

    @property
    def folds(self) -> range:
        return range(self.fold_indices.max() + 1)

    @property
    def is_small(self) -> bool:
        return len(self.data.unique_rows) <= defaults.MAX_SMALL_DATA_ROWS

    @cached_property
    def sample_block(self) -> TrainingBlock:
        """The encoded sample. Its weights sum to its effective sample size."""
        weight = self.weight * (self.sample.effective_sample_size / self.weight.sum())
        targets = self.data.aggregate_targets(self.sample)[0]
        n_targets = targets.shape[1]
        if n_targets > defaults.MAX_SAMPLE_TARGETS:
            rng = np.random.default_rng(0)
            targets = targets @ rng.normal(size=(n_targets, defaults.MAX_SAMPLE_TARGETS))
        elif self.data.is_classification and n_targets == 2:
            targets = targets[:, :1]  # the second one-hot column is redundant
        return TrainingBlock(self.data.encode_inputs(self.sample, "float32"), targets, weight)

    @cached_property
    def irrelevant_inputs(self) -> Array:
        """The indices of the encoded inputs that only the linear member uses."""
        if self.sample.has_repeats:  # each distinct input has enough observations to be fitted
            return np.empty(0, int)
        source_columns = self.data.schema.source_columns[self.data.encoder.source_indices]
        return np.flatnonzero(find_irrelevant_features(self.sample_block, source_columns))

    def get_training_mask(self, fold: int) -> Array:
        """Return the (n,) mask of the units to which the features of `fold` are fitted."""
        folds = self.fold_indices if self.group_folds is None else self.group_folds
        is_training = (folds != fold) | _is_frequent(self.sample)
        if not is_training.any():
            is_training[:] = True
        return np.asarray(is_training)

    def get_training_block(self, fold: int, *, zero_irrelevant: bool = True) -> TrainingBlock:
        """Return the sampled rows to which the features of `fold` are fitted."""
        is_training = self.get_training_mask(fold)
        block = self.sample_block
        inputs = block.features[is_training]
        if zero_irrelevant:
            inputs[:, self.irrelevant_inputs] = 0
        return TrainingBlock(inputs, block.targets[is_training], block.weight[is_training])

    def get_validation_indices(self, fold: int) -> Array:
        """Return the indices of the units of `fold` in `data.unique_rows`."""
        return np.asarray(self.unit_indices[self.fold_indices == fold])

    @cached_property
    def validation_rows(self) -> UniqueRows:
        """The units of all folds, in fold order."""
        return self.sample.take_units(self._validation_order)

    @property
    def validation_weight(self) -> Array:
        return np.asarray(self.fold_weight[self._validation_order])

    def collect_predictions(self, outputs: Array) -> OutOfSamplePredictions:
        """Pair the `outputs` for `validation_rows` with their targets and weights."""
        return OutOfSamplePredictions.from_outputs(
            self.data, self.validation_rows, self.validation_weight, outputs
        )

    @cached_property
    def _validation_order(self) -> Array:
        return np.concatenate([np.flatnonzero(self.fold_indices == fold) for fold in self.folds])


def clip_sample_weights(weight: Array) -> Array:
    """Clip the largest weights, so that a few duplicated rows cannot dominate model selection.

    The readouts are fitted with the unclipped weights.
    """
    n_clippable = ceil_div(len(weight), defaults.ROWS_PER_CLIPPED_WEIGHT)
    others = np.sort(weight)[: max(len(weight) - min(n_clippable, defaults.MAX_CLIPPED_WEIGHTS), 1)]
    limit = max(defaults.MAX_WEIGHT_FRACTION * others.sum(), others[-1])
    return np.asarray(np.minimum(weight, limit))


def _is_frequent(rows: UniqueRows) -> Array:
    """Mark the units with so many observations that a single one barely affects the features."""
    return np.asarray(rows.has_repeats & (rows.unit_weight >= defaults.MIN_FREQUENT_WEIGHT))


def _count_validated_parts(labels: Array, weight: Array, n_parts: int) -> Array:
    """Return how many of the `n_parts` validate each class: one, or up to half if it is rare."""
    counts = np.maximum(np.bincount(labels), 1)
    required = np.ceil(defaults.MIN_VALIDATION_CLASS_ROWS * n_parts / counts).astype(int)
    is_rare = compute_oversampling(np.bincount(labels, weight)) > 1
    return np.where(is_rare, np.minimum(required, n_parts // 2), 1)


def _count_folds_and_parts(n_units: int, max_folds: int) -> tuple[int, int]:
    """Return (n_folds, n_parts): the units form equal parts, of which n_folds are validated."""
    rows_per_fold = n_units / max_folds
    if max_folds > 1 and defaults.MIN_ROWS_PER_FOLD <= rows_per_fold <= defaults.MAX_ROWS_PER_FOLD:
        return max_folds, (max_folds + 1 if n_units > defaults.MAX_ROWS_PER_FOLD else max_folds)
    is_small = n_units <= defaults.MAX_SMALL_DATA_ROWS
    n_parts = defaults.SMALL_DATA_PARTS if is_small else defaults.LARGE_DATA_PARTS
    return 1, max(n_parts, ceil_div(n_units, defaults.MAX_VALIDATION_ROWS))
