"""Remove what a model stores of forgotten rows: landmarks, exact matches, categories and tokens.

Nothing here changes the features of a remaining row, other than by dropping some. The moments
therefore stay exact. A returned member's readout is stale until the caller solves it again.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ulmus.blocks import Array, hash_rows
from ulmus.features import FeatureMap, landmarks
from ulmus.features.breakpoints import restore_breakpoints, restrict_breakpoints
from ulmus.features.landmarks import LandmarkLayer, get_landmark_layer
from ulmus.messages import InputError
from ulmus.store import has_same_encoding
from ulmus.tabular.column_checks import warn_caller
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.model import Member, TableModel
from ulmus.tabular.row_counts import RowCounts
from ulmus.tabular.token_encodings import merge_encodings


def erase_rows(model: TableModel, data: Dataset, counts: RowCounts) -> TableModel:
    """Erase the rows of `data`, which the moments no longer hold. `counts` still include them."""
    removed = counts.count_rows(data)
    rest = counts - removed
    pairs = zip(removed.categories, rest.categories, strict=True)
    emptied = [np.flatnonzero((before > 0) & (after == 0)) for before, after in pairs]
    rows = data.unique_rows.unit_rows
    hashes = hash_rows(data.table.get_rows(rows))
    if matches := model.exact_matches:
        is_erased = np.isin(matches.keys, hashes) & (matches.weight == 0)
        matches = matches.select_keys(matches.keys[~is_erased])
    # An input that other rows still have stays a landmark.
    model = _erase_landmarks(
        model, data, rows[~np.isin(hashes, rest.keys)], has_repeats=bool(len(counts.keys))
    )
    model = _erase_breakpoints(_erase_categories(model, emptied))
    tokens = zip(model.encoder.token_encodings, removed.tokens, rest.tokens, strict=True)
    encodings = tuple(e.erase_tokens((before > 0) & (after == 0)) for e, before, after in tokens)
    encoder = replace(model.encoder, token_encodings=encodings)
    return replace(model, encoder=encoder, exact_matches=matches, row_counts=rest)


def intersect_features(model: TableModel, other: TableModel) -> tuple[TableModel, TableModel]:
    """Restrict two models of one first fit to the members and landmarks that both still have."""
    unpaired = list(other.members)
    pairs = []
    dropped = []
    for member in model.members:
        for candidate in unpaired:
            if pair := _intersect_members(member, candidate):
                unpaired.remove(candidate)
                pairs.append(pair)
                break
        else:
            dropped.append(member)
    if not all(landmarks.has_landmarks(member.features) for member in dropped + unpaired):
        return model, other  # `forget` cannot explain the difference
    model = _erase_breakpoints(_replace_members(model, [first for first, _ in pairs]))
    other = _erase_breakpoints(replace(other, members=tuple(second for _, second in pairs)))
    other_layer = _get_scale_layer(other)

    def find_common(layer: LandmarkLayer) -> Array:
        return (
            landmarks.find_common_landmarks(layer, other_layer)[0]
            if other_layer
            else np.empty(0, int)
        )

    model = _take_scale_landmarks(model, find_common)
    left, right = model.exact_matches, other.exact_matches
    return (
        replace(model, exact_matches=left and right and left.select_keys(right.keys)),
        replace(other, exact_matches=left and right and right.select_keys(left.keys)),
    )


def align_categories(model: TableModel, other: TableModel, counts: RowCounts) -> TableModel:
    """Keep a category or token that one model has erased if the `counts` of both have its rows."""
    pairs = zip(model.schema.text_columns, other.schema.text_columns, strict=True)
    labels = []
    for (column, other_column), weight in zip(pairs, counts.categories, strict=True):
        erased = {*column.erased_codes, *other_column.erased_codes}
        union = other_column.labels_by_code | column.labels_by_code
        labels.append({i: label for i, label in union.items() if weight[i] or i not in erased})
    tokens = model.encoder.token_encodings, other.encoder.token_encodings, counts.tokens
    encoder = replace(
        model.encoder, token_encodings=tuple(map(merge_encodings, *tokens, strict=True))
    )
    return _replace_categories(replace(model, encoder=encoder), labels, other)


def _erase_landmarks(
    model: TableModel, data: Dataset, rows: Array, *, has_repeats: bool
) -> TableModel:
    if not (
        _get_scale_layer(model) or any(landmarks.has_landmarks(m.features) for m in model.members)
    ):
        return model
    inputs = data.encoder(data.table, rows, is_training=True)

    def find_survivors(layer: LandmarkLayer, *, match_once: bool = False) -> Array:
        return np.flatnonzero(~landmarks.find_landmarks(layer, inputs, match_once=match_once))

    members = []
    for member in model.members:
        if layer := get_landmark_layer(member.features):
            # With repeated inputs, equal landmarks are one input with several targets.
            if len(survivors := find_survivors(layer, match_once=not has_repeats)):
                members.append(_take_member_landmarks(member, survivors))
        elif not landmarks.contains_rows(member.features, inputs):
            # Every fuzzy node depends on each centre, and a deep layer on each earlier node.
            members.append(member)
    return _take_scale_landmarks(_replace_members(model, members), find_survivors)


def _erase_categories(model: TableModel, codes: Sequence[Array]) -> TableModel:
    """Remove the label and the target encoding at each text column's `codes`.

    The other categories keep their codes, on which the row hashes and the features depend.
    """
    if not any(map(len, codes)):
        return model
    labels = [
        {code: label for code, label in column.labels_by_code.items() if code not in removed}
        for column, removed in zip(model.schema.text_columns, map(set, codes), strict=True)
    ]
    return _replace_categories(model, labels, model)


def _erase_breakpoints(model: TableModel) -> TableModel:
    """Remove the knots and split thresholds that derive from an erased category's encoding."""
    if not (encoder := model.encoder.target_encoder):
        return model
    columns = model.schema.text_columns
    inputs = [
        (j, values[..., i])
        for j, values in zip(encoder.columns, encoder.values, strict=True)
        for i in range(values.shape[2])
    ]
    values_by_input = {
        index: np.unique(values).astype(float)
        for index, (j, values) in enumerate(inputs, model.encoder.output_slices.target_means.start)
        if columns[j].erased_codes
    }
    members = (
        replace(member, features=restrict_breakpoints(member.features, values_by_input))
        for member in model.members
    )
    return replace(model, members=tuple(members))


def _replace_categories(
    model: TableModel, labels: list[dict[int, str]], source: TableModel
) -> TableModel:
    """Keep only these `labels` by code. `source` has the encodings of those that `model` lacks."""
    columns = model.schema.text_columns
    updated = {c.name: c.replace_labels(each) for c, each in zip(columns, labels, strict=True)}
    schema = replace(
        model.schema, columns=tuple(updated.get(c.name, c) for c in model.schema.columns)
    )
    if not (encoder := model.encoder.target_encoder):
        return replace(model, schema=schema)
    assert source.encoder.target_encoder
    tables = [values.copy() for values in encoder.values]
    sources = source.encoder.target_encoder.values
    for j, values, source_values in zip(encoder.columns, tables, sources, strict=True):
        previous = list(columns[j].erased_codes)
        values[:, previous] = source_values[:, previous]
        values[:, list(updated[columns[j].name].erased_codes)] = values[:, -1:]  # as if unknown
    encoder = replace(encoder, values=tuple(tables))
    return replace(model, schema=schema, encoder=replace(model.encoder, target_encoder=encoder))


def _replace_members(model: TableModel, members: list[Member]) -> TableModel:
    """Return `model` with these of its `members`, whose weights are rescaled to sum to 1."""
    if not members:
        raise InputError(
            "no_members_remaining",
            "Every feature of this model depends on the forgotten rows, which it stores as "
            "landmarks or centres. Fit again on the remaining rows. The model is unchanged.",
        )
    if n_dropped := len(model.members) - len(members):
        warn_caller(
            f"Dropped {n_dropped} of {len(model.members)} ensemble members, whose landmarks were "
            "forgotten. A new fit on the remaining rows may be more accurate."
        )
        total = sum(member.ensemble_weight for member in members)
        members = [replace(m, ensemble_weight=m.ensemble_weight / total) for m in members]
    return replace(model, members=tuple(members))


def _intersect_members(first: Member, second: Member) -> tuple[Member, Member] | None:
    """Return both members on their common landmarks, or None if they differ in another way."""
    first, second = (
        replace(member, features=restore_breakpoints(member.features, other.features))
        for member, other in ((first, second), (second, first))
    )
    first_layer, second_layer = map(get_landmark_layer, (first.features, second.features))
    if first_layer and second_layer:
        first_indices, second_indices = landmarks.find_common_landmarks(first_layer, second_layer)
        if not len(first_indices):
            return None
        first = _take_member_landmarks(first, first_indices)
        second = _take_member_landmarks(second, second_indices)
    return (first, second) if has_same_encoding(first.features, second.features) else None


def _take_member_landmarks(member: Member, indices: Array) -> Member:
    if _has_only_landmarks(member.features, indices):
        return member
    features, projection = landmarks.take_landmarks(member.features, indices)
    readout = member.readout
    if readout:
        readout = replace(readout, moments=readout.moments.project_features(projection))
    return replace(member, features=features, readout=readout)


def _take_scale_landmarks(
    model: TableModel, select: Callable[[LandmarkLayer], Array]
) -> TableModel:
    """Project the residual scale model, which has no moments, onto the selected landmarks."""
    if not (layer := _get_scale_layer(model)):
        return model
    assert isinstance(model.calibration, ConformalCalibrator) and model.calibration.scale_model
    scale_model = model.calibration.scale_model
    if _has_only_landmarks(scale_model.features, indices := select(layer)):
        return model
    features, projection = landmarks.take_landmarks(scale_model.features, indices)
    scale_model = replace(scale_model, features=features, coef=projection.T @ scale_model.coef)
    return replace(model, calibration=replace(model.calibration, scale_model=scale_model))


def _get_scale_layer(model: TableModel) -> LandmarkLayer | None:
    if isinstance(model.calibration, ConformalCalibrator) and model.calibration.scale_model:
        return get_landmark_layer(model.calibration.scale_model.features)
    return None


def _has_only_landmarks(features: FeatureMap, indices: Array) -> bool:
    layer = get_landmark_layer(features)
    return layer is not None and np.array_equal(indices, np.arange(layer.width))
