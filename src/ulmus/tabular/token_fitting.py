"""Add the token encodings of text, numeric codes and pairs of categories to a dataset."""

from dataclasses import replace

import numpy as np

from ulmus.tabular.cell_fitting import fit_cell_encodings, has_cell_candidates
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.encoder import assign_folds
from ulmus.tabular.ngram_fitting import fit_ngram_encoding
from ulmus.tabular.token_encodings import TokenEncoding
from ulmus.tabular.token_targets import compute_token_targets

_MAX_SAMPLE_ROWS = 2**18
_MAX_SAMPLE_CELLS = 2**22  # rows times numeric columns and targets
_MAX_TEXT_TARGETS = 32  # principal components
_MAX_CELL_TARGETS = 4


def add_token_encodings(data: Dataset) -> Dataset:
    """Return `data` with the encodings in its encoder. Most tables get none."""
    table = data.table
    size = min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // (table.n_numeric + data.targets.width))
    sample, _ = data.unique_rows.sample_units(size)
    rows = sample.unit_rows
    if not table.texts and not has_cell_candidates(table, rows):
        return data
    means = data.compute_encoding_targets(sample)
    counts = np.maximum(sample.weight, 1) if sample.has_repeats else np.ones(len(sample))
    numbers = table.get_numeric_rows(rows)
    folds = assign_folds(table, rows)
    encodings: list[TokenEncoding] = []
    if table.texts:
        targets = compute_token_targets(means, numbers, counts, _MAX_TEXT_TARGETS)
        fitted = (fit_ngram_encoding(table, j, rows, targets, counts, folds) for j in table.texts)
        encodings += filter(None, fitted)
    targets = compute_token_targets(means, numbers, counts, _MAX_CELL_TARGETS)
    encodings += fit_cell_encodings(table, rows, targets, counts, folds)
    return replace(data, encoder=replace(data.encoder, token_encodings=tuple(encodings)))
