"""Deduplicate the training rows, and compute their features, targets and moments in blocks."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ulmus import blocks
from ulmus.blocks import Array, hash_rows, splitmix64
from ulmus.blocks.devices import CPU
from ulmus.features.base import FeatureMap, transform_on_device
from ulmus.ridge import Moments, TrainingBlock, assign_folds
from ulmus.tabular.encoder import MIN_TARGET_ENCODED_CATEGORIES, Encoder, TargetEncoder
from ulmus.tabular.groups import remove_group_identifiers, shrink_group_level_inputs
from ulmus.tabular.inputs import InputTable, RawTargets
from ulmus.tabular.schema import ParsedTable, Schema, infer_schema
from ulmus.tabular.targets import ClassTargets, RegressionTargets
from ulmus.tabular.text_columns import add_text_columns

# Which of the text columns with at least `MIN_TARGET_ENCODED_CATEGORIES` are target-encoded.
type TargetEncoding = Literal["none", "above_one_hot_limit", "all"]

MAX_SAMPLE_UNITS = 4096  # enough to fit scales, select alpha and calibrate
DEVICE_BLOCK_BYTES = 2**27  # the memory budget per thread; eight threads keep a GPU busy
_MIN_BLOCK_ROWS = 1024  # with fewer, adding a block's Gram matrix costs as much as computing it
_ENCODING_FOLDS = 8  # a multiple of the number of folds of each out-of-fold encoding
_MAX_TARGET_ENCODER_ROWS = 2**20  # the sample that fits the target encoder
_MAX_TARGET_ENCODER_CELLS = 2**23  # rows times targets of that sample

# Thresholds for `UniqueRows.has_repeats`. A unit conflicts if its rows have different targets.
_MIN_CONFLICT_WEIGHT = 4  # the mean weight of the conflicting units
_MIN_CONFLICT_FRACTION = 0.25  # of the units
_MIN_GRID_WEIGHT = 3  # the median weight of a unit
_MAX_GRID_UNITS = 2**14
_MAX_GRID_VALUES = 32  # unique values in each numeric column
_MAX_GRID_CELLS_PER_UNIT = 4


@dataclass(frozen=True, eq=False)
class UniqueRows:
    """The unique rows of a table, with summed weights, sorted by hash and grouped into units.

    Fitting sees the data only in this form, so the row order is irrelevant, and a weight of 2 is
    the same as a duplicated row.

    - A *unique row* is a distinct pair of inputs and target.
    - A *unit* is a leave-one-out group: the unique rows that are held out together. `len` counts
      units. Normally a unit is all rows with equal inputs, because a new row will not have an
      exact match in the training data.
    - `has_repeats` means that the inputs take so few values that new rows will have exact matches.
      Each unique row is then its own unit, and leave-one-out removes at most a weight of 1 from it.
    - With `groups`, the rows of a unit also share a group, and validation holds out whole groups.
    """

    rows: Array  # (m,): the index in the table of each unique row
    weight: Array  # (m,)
    bounds: Array  # (units + 1,): unit u consists of rows[bounds[u] : bounds[u + 1]]
    keys: Array  # (units,): the hash of each unit
    has_repeats: bool = False
    groups: Array | None = None  # (units,): the hash of each unit's group

    @classmethod
    def from_table(cls, table: ParsedTable, encoded_targets: Array, weight: Array) -> UniqueRows:
        """Group the rows that have a non-zero `weight`."""
        active = np.flatnonzero(weight)
        input_hashes = table.compute_hashes()[active]
        if table.groups is not None:
            input_hashes = splitmix64(input_hashes) ^ table.groups[active]
        order = np.argsort(input_hashes)
        keys = input_hashes[order]
        if (keys[1:] != keys[:-1]).all():
            rows = active[order]
            return cls(rows, weight[rows], np.arange(len(rows) + 1), keys)._add_groups(table)

        row_hashes = splitmix64(input_hashes) ^ hash_rows(encoded_targets)[active]
        order = np.lexsort((row_hashes, input_hashes))
        starts = _find_run_bounds(row_hashes[order])[:-1]
        summed_weight = np.add.reduceat(weight[active[order]], starts)
        order = order[starts]
        bounds = _find_run_bounds(input_hashes[order])
        grouped = cls(active[order], summed_weight, bounds, input_hashes[order][bounds[:-1]])
        if table.groups is not None or not grouped._has_recurring_inputs(table):
            return grouped._add_groups(table)
        bounds = np.arange(len(order) + 1)
        return replace(grouped, bounds=bounds, keys=row_hashes[order], has_repeats=True)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def unit_rows(self) -> Array:
        """The index in the table of each unit's first row."""
        return np.asarray(self.rows[self.bounds[:-1]])

    @property
    def unit_weight(self) -> Array:
        return self.sum_by_unit(self.weight)

    @property
    def loo_weight(self) -> Array:
        """The weight that leave-one-out removes from each unit."""
        return np.minimum(self.weight, 1.0) if self.has_repeats else self.unit_weight

    @property
    def effective_sample_size(self) -> float:
        """The number of independent observations."""
        return float(np.maximum(self.weight, 1).sum()) if self.has_repeats else len(self)

    def sum_by_unit(self, values: Array) -> Array:
        """Sum (m, ...) values of the unique rows within each unit."""
        return values if len(self) == len(values) else np.add.reduceat(values, self.bounds[:-1])

    def repeat_by_unit(self, values: Array) -> Array:
        """Repeat (units, ...) values for each unique row of their unit."""
        return np.repeat(values, np.diff(self.bounds), axis=0)

    def take_units(self, indices: slice | Array) -> UniqueRows:
        starts = self.bounds[:-1][indices]
        sizes = self.bounds[1:][indices] - starts
        bounds = np.append(0, np.cumsum(sizes))
        kept = np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1])
        keys = self.keys[indices]
        groups = None if self.groups is None else self.groups[indices]
        rows, weight = self.rows[kept], self.weight[kept]
        return UniqueRows(rows, weight, bounds, keys, self.has_repeats, groups)

    def assign_folds(self, n_folds: int) -> Array:
        """Return the (units,) random fold of each unit. The units of a group share a fold."""
        return assign_folds(len(self), n_folds, self.groups)

    def find_independent_units(self, other: UniqueRows) -> Array:
        """Return the indices of the units that are not in `other`, nor in any of its groups."""
        if self.groups is None or other.groups is None:
            return np.flatnonzero(~np.isin(self.keys, other.keys))
        return np.flatnonzero(~np.isin(self.groups, other.groups))

    def sample_units(self, size: int) -> tuple[UniqueRows, Array]:
        """Return at most `size` units, and the weight of the data that each represents."""
        if len(self) <= size:
            return self, self.unit_weight
        indices, represented_weight = self.sample_unit_indices(size)
        return self.take_units(indices), represented_weight

    def sample_unit_indices(self, size: int) -> tuple[Array, Array]:
        """Like `sample_units`, but return the indices of the units.

        This is priority sampling (Duffield, Lund and Thorup): units with large weights are always
        drawn, and weighted sums over the sample are unbiased.
        """
        weight = self.unit_weight
        if len(self) <= size:
            return np.arange(len(self)), weight
        order = np.argpartition(self._negated_priority, size)
        indices = np.sort(order[:size])
        return indices, np.maximum(weight[indices], -self._negated_priority[order[size]])

    @cached_property
    def _negated_priority(self) -> Array:
        """-weight / u, where u is uniform on (0, 1] and derived from the unit's hash."""
        return np.asarray(self.unit_weight / (splitmix64(self.keys) + 1.0) * -(2.0**64))

    def _add_groups(self, table: ParsedTable) -> UniqueRows:
        return self if table.groups is None else replace(self, groups=table.groups[self.unit_rows])

    def _has_recurring_inputs(self, table: ParsedTable) -> bool:
        """Return whether rows with equal inputs are independent observations, not duplicates.

        Duplicates have equal targets, so conflicting targets indicate independent observations.
        So do equal targets, if the inputs cover much of a small grid of values.
        """
        weight = self.unit_weight
        has_conflict = np.diff(self.bounds) > 1
        min_weight = max(self.weight.sum() / 2, _MIN_CONFLICT_WEIGHT * has_conflict.sum())
        if weight[has_conflict].sum() > min_weight:
            return bool(has_conflict.mean() > _MIN_CONFLICT_FRACTION)
        if (median_weight := np.median(weight)) < _MIN_GRID_WEIGHT or len(self) > _MAX_GRID_UNITS:
            return False
        return _is_dense_grid(table, self.unit_rows, skip_redundant=median_weight >= len(self))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training data with its encoders. `UniqueRows` defines the terms "unique row" and "unit"."""

    schema: Schema
    encoder: Encoder  # `encoder.width` is the number of inputs of a feature map
    targets: ClassTargets | RegressionTargets
    table: ParsedTable
    encoded_targets: Array  # (n, *): the result of `targets.encode_values`
    unique_rows: UniqueRows
    device: str = CPU  # for the matrix products over all rows

    @classmethod
    def from_training_data(
        cls,
        source: InputTable,
        raw_targets: RawTargets,
        weight: Array,
        classes: ClassTargets | None,
        *,
        target_encoding: TargetEncoding,
        groups: Array | None = None,
    ) -> Dataset:
        """Fit the schema and the encoders. `target_encoding` selects the target-encoded columns."""
        is_supervised = target_encoding != "none"
        schema, table = infer_schema(source, raw_targets, weight, target_encoding=is_supervised)
        if groups is not None:
            schema, table = remove_group_identifiers(schema, table, source, groups, weight)
        encoded_targets = classes.encode_values(raw_targets) if classes else raw_targets.values
        if target_encoding == "all":
            schema, table = add_text_columns(
                schema, table, source, encoded_targets, weight, classes
            )
        unique_rows = UniqueRows.from_table(table, encoded_targets, weight)
        sample, _ = unique_rows.sample_units(MAX_SAMPLE_UNITS)
        n_categories = _count_categories(schema)
        encoder = Encoder.fit(table, sample.unit_rows, unique_rows.unit_rows, n_categories)
        encoder = shrink_group_level_inputs(encoder, table, sample.unit_rows)
        targets = classes or RegressionTargets.fit(raw_targets, sample.rows)
        data = cls(schema, encoder, targets, table, encoded_targets, unique_rows)
        return data.add_target_encoder(target_encoding)

    def add_target_encoder(self, target_encoding: TargetEncoding) -> Dataset:
        """Return the dataset with a new target encoder, if any column qualifies."""
        n_categories = _count_categories(self.schema)
        # An indicator reveals its category's total, and so the held-out group's part of the mean.
        if target_encoding == "above_one_hot_limit" or self.groups is not None:
            n_categories = np.where(self.encoder.category_counts, 0, n_categories)
        if target_encoding == "none" or (n_categories < MIN_TARGET_ENCODED_CATEGORIES).all():
            return self
        size = min(_MAX_TARGET_ENCODER_ROWS, _MAX_TARGET_ENCODER_CELLS // self.targets.width)
        sample, _ = self.unique_rows.sample_units(size)
        means = self.compute_encoding_targets(sample)
        counts = np.maximum(sample.weight, 1) if sample.has_repeats else np.ones(len(sample))
        encoder = TargetEncoder.fit(self.table, sample.unit_rows, means, counts, n_categories)
        return replace(self, encoder=replace(self.encoder, target_encoder=encoder))

    @property
    def is_classification(self) -> bool:
        return isinstance(self.targets, ClassTargets)

    @property
    def groups(self) -> Array | None:
        """The (n,) hash of the group of each row of `table`, if the fit has `groups`."""
        return self.table.groups

    @cached_property
    def inputs(self) -> Array:
        """The (units, encoder.width) inputs. Use this only on a small `sample_subset`."""
        return self.encode_inputs(self.unique_rows)

    def sample_subset(self, size: int) -> Dataset:
        """Return at most `size` units with their original weights, for work on the CPU."""
        return replace(self, unique_rows=self.unique_rows.sample_units(size)[0], device=CPU)

    def select_units(self, indices: Array) -> Dataset:
        return replace(self, unique_rows=self.unique_rows.take_units(indices))

    def exclude_units(self, indices: Array) -> Dataset:
        """Return the dataset without these units, and without the rest of their groups."""
        rows = self.unique_rows
        return self.select_units(rows.find_independent_units(rows.take_units(indices)))

    def require_room(self, width: int) -> None:
        """Raise an `InputError` if a fit with `width` features needs more memory than there is."""
        rank = min(width, len(self.unique_rows))
        n_cells = 5 * rank * width + 3 * self.encoder.width * width + 3 * MAX_SAMPLE_UNITS * rank
        blocks.require_memory(
            8.0 * (n_cells + 4 * width * self.targets.width),
            f"A fit with {width:,} features on {len(self.unique_rows):,} rows",
            "Use fewer nodes or a lower effort, or drop columns.",
        )

    def is_wide(self, features: FeatureMap) -> bool:
        """Return whether the dual form of the ridge problem is the smaller one."""
        return len(self.unique_rows) <= features.width

    def compute_moments(self, features: FeatureMap, dtype: str = "float64") -> Moments:
        """Return the moments of all rows, with features of precision `dtype`."""
        if self.is_wide(features) and dtype == "float64":
            values = self.compute_features(features, self.unique_rows, dtype)
            return self.compute_block_moments(values, self.unique_rows, dual=True)

        def process_block(indices: slice) -> Moments:
            rows = self.unique_rows.take_units(indices)
            values = transform_on_device(features, self.encode_inputs(rows, dtype), self.device)
            return self.compute_block_moments(values, rows)

        width = max(features.width, self.targets.width)
        if self.device == CPU:
            step = max(blocks.get_block_rows(width), _MIN_BLOCK_ROWS)
            n_bytes = np.dtype(dtype).itemsize * features.width * (step + 2 * features.width)
        else:
            step = blocks.get_device_block_rows(width)
            n_bytes = DEVICE_BLOCK_BYTES
        parts = blocks.map_blocks(process_block, len(self.unique_rows), step, "Fitting", n_bytes)
        with closing(parts):
            return Moments.from_parts(parts)

    def compute_block_moments(
        self, values: Array, rows: UniqueRows, *, dual: bool = False
    ) -> Moments:
        """Return the moments of `rows`. Their (units, p) feature `values` are overwritten."""
        targets, within_scatter = self.aggregate_targets(rows)
        block = TrainingBlock(values, targets, rows.unit_weight)
        moments = Moments.from_block_dual(block) if dual else Moments.from_block(block)
        moments = replace(moments, yy=moments.yy + within_scatter)
        if self.is_classification:
            return moments
        return replace(moments, negative_weight=rows.weight @ (self.encoded_targets[rows.rows] < 0))

    def compute_features(self, features: FeatureMap, rows: UniqueRows, dtype: str) -> Array:
        return features(self.encode_inputs(rows, dtype))

    def encode_inputs(self, rows: UniqueRows, dtype: str = "float64") -> Array:
        """Return the (units, encoder.width) training inputs of `rows`."""
        return self.encoder(self.table, rows.unit_rows, dtype, is_training=True)

    def compute_row_targets(self, rows: UniqueRows) -> Array:
        """Return the (m, k) ridge targets, one for each unique row."""
        return self.targets.transform(self.encoded_targets[rows.rows])

    def compute_encoding_targets(self, rows: UniqueRows) -> Array:
        """Return the (units, k) mean targets to which an out-of-fold encoding is fitted.

        With groups, each fold is centred. The mean of the other folds would otherwise reveal the
        mean of a row's own fold, which may hold only its own group.
        """
        means, _ = self.aggregate_targets(rows)
        if rows.groups is None:
            return means
        folds = np.unique(rows.groups % _ENCODING_FOLDS, return_inverse=True)[1]
        sums = np.column_stack([np.bincount(folds, column) for column in means.T])
        return np.asarray(means - (sums / np.bincount(folds)[:, None])[folds])

    def aggregate_targets(self, rows: UniqueRows) -> tuple[Array, Array | float]:
        """Return each unit's mean target, and the weighted sum of squares about those means."""
        targets = self.compute_row_targets(rows)
        if len(rows) == len(targets):
            return targets, 0.0
        means = rows.sum_by_unit(rows.weight[:, None] * targets) / rows.unit_weight[:, None]
        return means, rows.weight @ np.square(targets - rows.repeat_by_unit(means))


def _count_categories(schema: Schema) -> Array:
    return np.array([len(column.levels) for column in schema.text_columns], dtype=int)


def _is_dense_grid(table: ParsedTable, rows: Array, *, skip_redundant: bool) -> bool:
    """Return whether `rows` cover much of the Cartesian product of their columns' values.

    With `skip_redundant`, a column that the others determine (such as the name or price of a
    product code) adds no cells. That suits a few items that each occur very often.
    """
    values = np.delete(table.get_rows(rows), table.derived_indices, axis=1)
    codes = [np.unique(column, return_inverse=True)[1] for column in values.T]
    counts = np.array([column.max() + 1 for column in codes], dtype=int)
    if (counts[: len(counts) - len(table.codes)] > _MAX_GRID_VALUES).any():
        return False
    groups = np.zeros(len(rows), dtype=int)
    n_cells = 1
    for j in np.argsort(-counts, kind="stable"):
        refined = np.unique(groups * counts[j] + codes[j], return_inverse=True)[1]
        if refined.max() > groups.max() or not skip_redundant:
            groups = refined
            n_cells *= int(counts[j])
        if n_cells > _MAX_GRID_CELLS_PER_UNIT * len(rows):
            return False
    return True


def _find_run_bounds(values: Array) -> Array:
    """Return the start of each run of equal `values`, followed by `len(values)`."""
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
