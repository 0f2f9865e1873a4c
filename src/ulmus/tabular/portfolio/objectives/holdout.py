"""The training and validation weights of a portfolio's sample, for fits without leave-one-out."""

from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.tabular import defaults
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.portfolio.split import PortfolioSplit

_MIN_SINGLE_ROW_FRACTION = 0.05  # whole weights count copies if this fraction of them is 1
_MAX_COPIES = 2**40


@dataclass(frozen=True, eq=False)
class Holdout:
    """Weights for the m unique rows of `rows`. An observation has a weight of about 1."""

    rows: UniqueRows
    weight_unit: float  # the sample weight that became 1
    weight: Array  # (m,)
    training_weight: Array  # (folds, m)
    validation_weight: Array  # (folds, m)

    @classmethod
    def from_split(cls, split: PortfolioSplit, seed: int) -> Holdout:
        rows = split.sample
        fractions = rows.weight / rows.repeat_by_unit(rows.unit_weight)
        # The sample stands for all rows, but `alpha` must suit the noise of its own size.
        weight = fractions * rows.repeat_by_unit(split.weight)
        weight *= min(rows.weight.sum() / weight.sum(), 1)
        if rows.has_repeats:
            unit = _estimate_observation_weight(rows.weight)
            held_out = weight * _draw_held_out_fractions(rows.weight / unit, len(split.folds), seed)
            training = weight - held_out
        else:
            unit = float(weight.mean())
            folds = np.array(split.folds)[:, None]
            excluded = split.fold_indices if split.group_folds is None else split.group_folds
            training = weight * (rows.repeat_by_unit(excluded) != folds)
            held_out = fractions * rows.repeat_by_unit(split.fold_weight)
            held_out = held_out * (rows.repeat_by_unit(split.fold_indices) == folds)
        # With one or two units, a side may be empty.
        training = np.where(training.any(axis=1, keepdims=True), training, weight)
        held_out = np.where(held_out.any(axis=1, keepdims=True), held_out, weight)
        return cls(rows, unit, weight / unit, training / unit, held_out / unit)

    def select_validation(self, values: Array) -> Array:
        """Concatenate the validation rows of each fold, from (folds, m) or (m,) `values`."""
        mask = self.validation_weight > 0
        return np.asarray(np.broadcast_to(values, mask.shape)[mask])

    def collect_predictions(self, data: Dataset, outputs: Array) -> OutOfSamplePredictions:
        """Pair (n, k) `outputs`, in the order of `select_validation`, with their targets."""
        row_units = self.rows.repeat_by_unit(np.arange(len(self.rows)))
        masks = self.validation_weight > 0
        units = np.concatenate([np.unique(row_units[mask]) for mask in masks])
        rows = self.rows.take_units(units)
        weight = self.select_validation(self.validation_weight)
        if rows.has_repeats:
            rows = replace(rows, weight=weight)
        first_outputs = outputs[rows.bounds[:-1]]
        return OutOfSamplePredictions.from_outputs(
            data, rows, rows.sum_by_unit(weight), first_outputs
        )


def _estimate_observation_weight(weight: Array) -> float:
    """Return 1 if the weights look like counts of copies, and else a typical exposure."""
    is_count = not (weight % 1).any() and (weight == 1).mean() >= _MIN_SINGLE_ROW_FRACTION
    return 1.0 if is_count else float(np.median(weight))


def _draw_held_out_fractions(n_observations: Array, n_folds: int, seed: int) -> Array:
    """Return the (folds, m) fraction of each unique row's observations that a fold holds out.

    Holding out whole unique rows would remove, for example, all the zeros of one input.
    """
    n_parts = max(n_folds + 1, defaults.SMALL_DATA_PARTS)
    copies = np.rint(n_observations.clip(1, _MAX_COPIES)).astype(np.int64)
    counts = np.random.default_rng(seed).multinomial(copies, np.full(n_parts, 1 / n_parts))
    return np.asarray(counts.T[:n_folds] / copies)
