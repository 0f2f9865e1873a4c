"""Decide whether a lookup table of the training inputs predicts recurring rows better.

If a category nearly determines all inputs, its rows have equal inputs. They then fall in one fold
of the target encoder, and often in one leave-one-out unit, so no readout can fit the category's
effect. The table estimates that effect instead, shrunk towards the readout's output.
"""

from dataclasses import replace

import numpy as np

from ulmus.tabular import defaults
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.encoder import MIN_TARGET_ENCODED_CATEGORIES
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.model import ExactMatchTable


def fit_exact_matches(
    data: Dataset, predictions: OutOfSamplePredictions, sample: UniqueRows | None = None
) -> tuple[ExactMatchTable | None, OutOfSamplePredictions]:
    """Return a table if it lowers the error, and the predictions that then describe new rows.

    The table holds all rows if `is_keyed_by_category`. Otherwise it holds the `sample`, if that is
    given and has duplicates. Validation leaves out one copy of a row, and keeps its other copies.
    With groups there is no table: equal rows of different groups are already validated apart.
    """
    rows = predictions.rows
    if is_keyed_by_category(data):
        sample = data.unique_rows
        max_error_ratio = defaults.MAX_CATEGORY_MATCH_ERROR_RATIO
    elif sample and data.groups is None and _has_duplicates(data, rows):
        max_error_ratio = defaults.MAX_EXACT_MATCH_ERROR_RATIO
    else:
        return None, predictions

    hashes = data.table.compute_hashes()
    keys = np.unique(hashes[sample.rows])
    table = ExactMatchTable(keys, np.zeros(len(keys)), np.zeros((len(keys), data.targets.width)), 1)
    table = table.add_rows(hashes[sample.rows], sample.weight, data.compute_row_targets(sample))

    indices = np.searchsorted(keys, hashes[rows.rows])
    loo_weight = np.minimum(rows.weight, 1)[:, None]
    other_weight = table.weight[indices, None] - loo_weight
    other_sums = table.sums[indices] - loo_weight * predictions.targets
    other_residuals = other_sums - other_weight * predictions.outputs

    def correct_predictions(alpha: float) -> OutOfSamplePredictions:
        outputs = predictions.outputs + other_residuals / (other_weight + alpha)
        return replace(predictions, outputs=outputs)

    alphas = (10.0**exponent for exponent in defaults.EXACT_MATCH_LOG10_ALPHAS)
    alpha = min(alphas, key=lambda alpha: correct_predictions(alpha).mean_squared_error)
    corrected = correct_predictions(alpha)
    if corrected.mean_squared_error >= max_error_ratio * predictions.mean_squared_error:
        return None, predictions
    # Without `has_repeats`, equal rows may be copies, which must not flatter the scores.
    return replace(table, alpha=alpha), corrected if rows.has_repeats else predictions


def is_keyed_by_category(data: Dataset) -> bool:
    """Return whether inputs recur, and a column with many categories nearly determines them."""
    if data.groups is not None:
        return False
    rows = data.unique_rows
    n_categories = max((len(column.levels) for column in data.schema.columns), default=0)
    is_too_large = len(rows.rows) * data.targets.width > defaults.MAX_SAMPLE_CELLS
    if n_categories < MIN_TARGET_ENCODED_CATEGORIES or is_too_large:
        return False
    n_inputs = (
        len(np.unique(data.table.compute_hashes()[rows.rows])) if rows.has_repeats else len(rows)
    )
    has_recurring_inputs = np.maximum(rows.weight, 1).sum() >= defaults.MIN_ROWS_PER_KEY * n_inputs
    return bool(has_recurring_inputs and n_inputs <= defaults.MAX_KEYS_PER_CATEGORY * n_categories)


def _has_duplicates(data: Dataset, validation_rows: UniqueRows) -> bool:
    """Return whether the weights count copies of rows, and enough validation rows have copies."""
    weight = data.unique_rows.weight
    if validation_rows.has_repeats or weight.min() != 1 or (weight % 1).any():
        return False
    return bool((validation_rows.unit_weight > 1).sum() >= defaults.MIN_DUPLICATED_ROWS)
