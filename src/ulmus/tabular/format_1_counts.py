"""Recover the weight of each category for a model from a format-1 file, which stores no counts."""

import numpy as np

from ulmus.blocks import Array
from ulmus.features import FeatureMap, RandomLayer
from ulmus.features.layers import LayerStack
from ulmus.features.links import DirectLinks, Joined
from ulmus.tabular.model import TableModel
from ulmus.tabular.row_counts import RowCounts

# How format 1 was written.
_MAX_ONE_HOT_SAMPLE_ROWS = 4096
_LOG_COUNT_SCALE = 4

_INTEGER_TOLERANCE = 1e-6  # relative to the total weight: the rounding error of float32


def recover_row_counts(model: TableModel) -> RowCounts:
    """Return the counts that the model's contents determine, and NaN for the others."""
    categories = []
    for j, column in enumerate(model.schema.text_columns):
        weight = np.zeros(len(column.levels))
        if readout := model.members[0].readout:
            total = readout.moments.weight
            weight = _read_first_fit_counts(model, j, total) + weight
            if model.encoder.category_counts[j]:
                linked = total * _read_linked_fractions(model, j)
                weight = np.where(np.isnan(linked), weight, linked)
            if not (abs(weight - weight.round()) > _INTEGER_TOLERANCE * total).any():
                weight = weight.round()
        categories.append(weight)
    return RowCounts(tuple(categories), None, np.empty(0, np.uint64), np.empty(0))


def _read_first_fit_counts(model: TableModel, text_index: int, total: float) -> Array | float:
    """Return the encoder's counts of distinct rows, if those are still the training rows."""
    metadata = model.fit_metadata
    if not total == metadata.weight == metadata.effective_sample_size:
        return np.nan
    encoder = model.encoder
    if encoder.category_counts[text_index] and total <= _MAX_ONE_HOT_SAMPLE_ROWS:
        counts = total * encoder.category_frequencies[text_index]
    elif encoder.target_encoder and text_index in encoder.target_encoder.columns:
        values = encoder.target_encoder.values[encoder.target_encoder.columns.index(text_index)]
        log_counts = _LOG_COUNT_SCALE * values[-1, :, -1].astype(float)  # log(2 + count) + constant
        counts = 2 * np.exp(log_counts[:-1] - log_counts[-1]) - 2  # the last count is 0
    else:
        return np.nan
    # With repeated inputs, the encoder counted units instead of rows, so the result is fractional.
    return counts.round() if np.allclose(counts, counts.round(), rtol=1e-5) else np.nan


def _read_linked_fractions(model: TableModel, text_index: int) -> Array:
    """Return each category's fraction of the weight, if its indicator is a feature, or else NaN."""
    means = np.full(model.encoder.width, np.nan)
    for member in model.members:
        _copy_linked_means(member.features, member.fitted_readout.moments.x_mean, means)
    indicators = model.encoder.output_slices.categories[text_index]
    return np.asarray(means[indicators] + model.encoder.category_frequencies[text_index])


def _copy_linked_means(features: FeatureMap, feature_means: Array, input_means: Array) -> None:
    match features:
        case DirectLinks():
            input_means[features.columns] = feature_means / features.gain
        case RandomLayer(direct_links=True) | LayerStack():
            input_means[:] = feature_means[: len(input_means)]
        case Joined():
            bounds = np.cumsum([part.width for part in features.parts])[:-1]
            for part, means in zip(features.parts, np.split(feature_means, bounds), strict=True):
                _copy_linked_means(part, means, input_means)
