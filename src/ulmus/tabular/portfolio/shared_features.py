"""One set of candidate features for targets that are observed in different rows.

The features are selected on a complete matrix of targets, in which pilot models impute the missing
values. Imputed values reach no readout, and no pilot sees a validation row.

A metric that suits all targets suits none of them if they depend on different columns. Each
pattern of rows therefore has its own candidates too, and validation weights the two sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from ulmus.blocks import Array, map_parallel
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.metric_learning import LearnedMetric
from ulmus.features.trees import ThresholdNodes
from ulmus.ridge import TrainingBlock, fit_ridge_loo
from ulmus.tabular import defaults
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.group_validation import clip_group_weights
from ulmus.tabular.portfolio.candidates import Candidate, build_candidates
from ulmus.tabular.portfolio.split import PortfolioSplit
from ulmus.tabular.portfolio.target_outliers import replace_target_outliers
from ulmus.tabular.portfolio.target_transform import add_target_transform
from ulmus.tabular.targets import LabelTargets, RegressionTargets

_MIN_VALIDATION_UNITS = 40  # a target with fewer in the shared folds needs its own folds,
_MIN_VALIDATION_FRACTION = 0.2  # as does one with less than this fraction of its own folds' units
_FULL_WIDTH_PATTERNS = 3  # with more, own candidates narrow, which bounds the size of all moments
_MAX_PILOT_ROWS = 3_000
_PILOT_NODES = 150  # kernel landmarks, and also tree splits
_PILOT_METRIC_ROUNDS = 2
_PILOT_ALPHAS = 10.0 ** np.arange(-2, 2.1, 0.5)
_PILOT_TREE_GAIN = 0.05  # scales the tree splits to the alphas that suit the kernel


@dataclass(frozen=True, eq=False)
class SharedFeatures:
    """Candidates that were fitted to all targets, and the folds that they were not fitted to."""

    split: PortfolioSplit
    candidates: list[list[Candidate]]
    own_effort: defaults.EffortConfig  # for each pattern's own candidates

    @classmethod
    def fit(
        cls, data: Dataset, parts: Sequence[Dataset], effort: defaults.EffortConfig, seed: int
    ) -> SharedFeatures:
        """Fit to the `parts` of `data`: one dataset for each pattern of missing targets."""
        split = PortfolioSplit.from_dataset(_replace_targets(data, parts), effort)
        own_splits = (PortfolioSplit.from_dataset(part, effort) for part in parts)
        included = [own.data for own in own_splits if _adopt_folds(own, split)]
        own_effort = _scale_widths(effort, min(np.sqrt(_FULL_WIDTH_PATTERNS / len(parts)), 1))
        if not included or len(parts) == 1:
            return cls(split, [], own_effort)
        if len(included) < len(parts):
            split = replace(split, data=_replace_targets(data, included))
        imputing = _ImputingSplit(*(getattr(split, field.name) for field in fields(split)))
        candidates = build_candidates(imputing, effort, seed)
        return cls(split, [each for each in candidates if each[0].kind != "linear"], own_effort)


def prepare_candidates(
    data: Dataset, effort: defaults.EffortConfig, seed: int, shared: SharedFeatures | None
) -> tuple[PortfolioSplit, list[list[Candidate]]]:
    """Return the split of `data`, and candidates[kind][fold]: its own, then any `shared` ones.

    Targets with too few rows for the shared folds took no part in selecting the shared features,
    so they can be validated on their own folds.
    """
    if shared is None:
        split = PortfolioSplit.from_dataset(data, effort)
        return split, build_candidates(split, effort, seed)
    split = PortfolioSplit.from_dataset(replace(data, encoder=shared.split.data.encoder), effort)
    if adopted := _adopt_folds(split, shared.split):
        split, borrowed = adopted, shared.candidates
    else:
        borrowed = [by_fold[:1] * len(split.folds) for by_fold in shared.candidates]
    return split, build_candidates(split, shared.own_effort, seed) + borrowed


@dataclass(frozen=True, eq=False)
class _ImputingSplit(PortfolioSplit):
    """A split of the result of `_replace_targets`, whose blocks have no missing targets."""

    @cached_property
    def sample_block(self) -> TrainingBlock:
        """The encoded sample, in which a missing target is its mean, 0."""
        weight = self.weight * (self.sample.effective_sample_size / self.weight.sum())
        targets = _project_targets(np.nan_to_num(self._targets))
        return TrainingBlock(self.data.encode_inputs(self.sample, "float32"), targets, weight)

    def get_training_block(self, fold: int, *, zero_irrelevant: bool = True) -> TrainingBlock:
        block = super().get_training_block(fold, zero_irrelevant=zero_irrelevant)
        return replace(block, targets=self._imputed_targets[fold])

    @cached_property
    def _targets(self) -> Array:
        sums, fractions = np.hsplit(self.data.aggregate_targets(self.sample)[0], 2)
        return np.asarray(sums / np.where(fractions > 0, fractions, np.nan))

    @cached_property
    def _imputed_targets(self) -> list[Array]:
        by_fold = []
        for fold in self.folds:
            block = PortfolioSplit.get_training_block(self, fold)
            columns = self._targets[self.get_training_mask(fold)].T
            blocks = [replace(block, targets=column[:, None]) for column in columns]
            by_fold.append(_project_targets(np.hstack(map_parallel(_impute_target, blocks))))
        return by_fold


def _scale_widths(effort: defaults.EffortConfig, factor: float) -> defaults.EffortConfig:
    names = [f.name for f in fields(effort) if f.name.endswith(("_landmarks", "threshold_nodes"))]
    return replace(effort, **{name: round(factor * getattr(effort, name)) for name in names})


def _replace_targets(data: Dataset, parts: Sequence[Dataset]) -> Dataset:
    """Return `data` with 2k targets: the k scores of `parts`, or 0, and their k 0/1 masks."""
    scores, masks = [], []
    for part in parts:
        if not isinstance(part.targets, LabelTargets):
            part = add_target_transform(replace_target_outliers(part))
        values = part.targets.transform(part.encoded_targets)
        rows = part.unique_rows
        values -= np.average(values[rows.rows], axis=0, weights=rows.weight)
        scores.append(np.nan_to_num(values))
        masks.append(~np.isnan(part.encoded_targets))
    values = np.hstack(scores + masks)
    k = values.shape[1]
    targets = RegressionTargets(("",) * k, False, np.zeros(k), np.ones(k))
    return replace(data, targets=targets, encoded_targets=values)


def _adopt_folds(own: PortfolioSplit, shared: PortfolioSplit) -> PortfolioSplit | None:
    """Return `own` with the folds of `shared`, or None if they have too few of its units."""
    keys, shared_keys = (_hash_units(own.data, each.sample) for each in (own, shared))
    folds = _look_up_folds(keys, shared_keys, shared.fold_indices)
    counts = np.bincount(folds + 1, minlength=len(shared.folds) + 1)[1:]
    required = max(
        min(_MIN_VALIDATION_UNITS, len(keys) / 2),
        _MIN_VALIDATION_FRACTION * np.count_nonzero(own.fold_indices >= 0),
    )
    is_trainable = len(keys) - counts.max() >= defaults.MIN_ROWS_PER_FOLD
    if counts.sum() < required or counts.min() < defaults.MIN_ROWS_PER_FOLD or not is_trainable:
        return None
    if own.sample.groups is None or shared.sample.groups is None or shared.group_folds is None:
        return replace(own, fold_indices=folds, fold_weight=own.weight)
    group_folds = _look_up_folds(own.sample.groups, shared.sample.groups, shared.group_folds)
    weight = clip_group_weights(own.sample, own.weight)
    return replace(own, fold_indices=folds, fold_weight=weight, group_folds=group_folds)


def _look_up_folds(keys: Array, known_keys: Array, folds: Array) -> Array:
    """Return the entry of `folds` for each of `keys`, or -1 if it is not in `known_keys`."""
    order = np.argsort(known_keys)
    matches = order[np.searchsorted(known_keys, keys, sorter=order).clip(max=len(order) - 1)]
    return np.where(known_keys[matches] == keys, folds[matches], -1)


def _hash_units(data: Dataset, rows: UniqueRows) -> Array:
    """Return keys that, unlike `rows.keys` with `has_repeats`, do not depend on the targets."""
    return data.table.take_rows(rows.unit_rows).compute_hashes() if rows.has_repeats else rows.keys


def _impute_target(block: TrainingBlock) -> Array:
    """Return the (n, 1) `block.targets`, with the predictions of a small model in place of NaN."""
    is_missing = np.isnan(block.targets[:, 0])
    rows = np.flatnonzero(~is_missing)[:_MAX_PILOT_ROWS]
    if not is_missing.any() or len(rows) < defaults.MIN_ROWS_PER_FOLD:
        return np.nan_to_num(block.targets)
    weight = block.weight[rows]
    train = TrainingBlock(block.features[rows], block.targets[rows], weight / weight.mean())
    metric = LearnedMetric.fit(train, _PILOT_METRIC_ROUNDS, _PILOT_NODES)
    kernel = LaplaceNodes.from_landmarks(metric, train.features[:_PILOT_NODES])
    nodes = ThresholdNodes.fit(train, min(_PILOT_NODES, len(rows) // 8), np.random.default_rng(0))

    def compute_features(inputs: Array) -> Array:
        return np.hstack([kernel(inputs), _PILOT_TREE_GAIN * nodes(inputs)], dtype=float)

    train = replace(train, features=compute_features(train.features))
    readout, _ = fit_ridge_loo(train, _PILOT_ALPHAS)
    targets = block.targets.copy()
    targets[is_missing] = readout(compute_features(block.features[is_missing]))
    return targets


def _project_targets(targets: Array) -> Array:
    k = targets.shape[1]
    if k <= defaults.MAX_SAMPLE_TARGETS:
        return targets
    return targets @ np.random.default_rng(0).normal(size=(k, defaults.MAX_SAMPLE_TARGETS))
