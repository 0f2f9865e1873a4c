"""Record that a model was fitted with `groups`, and read the groups of the rows of an update."""

from dataclasses import replace
from typing import Any

import numpy as np

from ulmus.messages import InputError
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.groups import get_group_column, read_groups
from ulmus.tabular.inputs import InputTable
from ulmus.tabular.model import TableModel
from ulmus.tabular.schema import ParsedTable


def record_groups(model: TableModel, data: Dataset) -> TableModel:
    """Store the number of groups of `data`, if it has any, and fix each member's alpha.

    An update would select alpha again from the moments, which do not identify the groups.
    """
    if (groups := data.unique_rows.groups) is None:
        return model
    members = tuple(replace(member, is_alpha_auto=False) for member in model.members)
    metadata = replace(model.fit_metadata, n_groups=len(np.unique(groups)))
    return replace(model, members=members, fit_metadata=metadata)


def needs_groups(model: TableModel) -> bool:
    """Return whether the encoding of a training row depends on its group, through its fold."""
    has_folds = model.encoder.target_encoder or model.encoder.token_encodings
    return bool(model.fit_metadata.n_groups and has_folds)


def attach_groups(model: TableModel, table: ParsedTable, X: Any, groups: Any) -> ParsedTable:
    """Return `table`, the parsed `X` of an update, with the groups that its encoding depends on.

    They default to the column that held them at the first fit.
    """
    if groups is None and not needs_groups(model):
        return table
    source = InputTable.from_data(X)
    if groups is None:
        columns = model.schema.locate_columns(source).items()
        name = get_group_column(model.schema)
        found = [index for j, index in columns if model.schema.columns[j].name == name]
        if not found:
            raise InputError(
                "groups_required",
                "This model encodes categories by group, so an update needs the group of each "
                "row. {remedy}",
                remedy=f"Add the column {name!r}." if name else "Pass groups, as in the first fit.",
            )
        groups = source.get_column(found[0])
    hashes = read_groups(groups, source)
    return replace(table, groups=hashes) if needs_groups(model) else table
