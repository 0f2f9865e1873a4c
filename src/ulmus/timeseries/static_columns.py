"""The columns that are constant within a series, such as an item's category."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.messages import InputError, format_names
from ulmus.timeseries.ids import Attribute, Ids


@dataclass(frozen=True, eq=False)
class StaticColumns:
    """The static values of every series that was read, including those without a target value."""

    ids: Ids
    attributes: dict[Any, Attribute]  # by column name

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, names: Sequence[Any], ids: Ids, series: Array
    ) -> StaticColumns:
        """Read those of the columns `names` that `frame` has. `series` is each row's id index."""
        present = (name for name in names if name in frame.columns)
        return cls(ids, {name: _reduce_rows(frame, name, ids, series) for name in present})

    def select_series(self, ids: Ids) -> dict[Any, Attribute]:
        """Return the attributes of `ids`, which are null for an unknown id."""
        if ids is self.ids:
            return self.attributes
        indices = self.ids.find_indices(ids)
        return {name: each.take_series(indices) for name, each in self.attributes.items()}

    def complete_columns(self, new: StaticColumns) -> StaticColumns:
        """Return `new` with the stored values of the columns that it omits."""
        absent = [name for name in self.attributes if name not in new.attributes]
        if absent and (is_new := self.ids.find_indices(new.ids) < 0).any():
            raise InputError(
                "missing_static_columns",
                "The new series {series} need the static columns {names}. Add those columns. "
                "Their values may be missing.",
                series=format_names(new.ids.names[is_new]),
                names=format_names(absent),
            )
        return replace(new, attributes=self.select_series(new.ids) | new.attributes)

    def merge_columns(self, new: StaticColumns, *, revise: bool) -> tuple[StaticColumns, bool]:
        """Return a copy with the series and values of `new`, and whether a value was replaced."""
        new = self.complete_columns(new)
        ids = self.ids.concat_ids(new.ids[self.ids.find_indices(new.ids) < 0])
        indices = ids.find_indices(new.ids)
        attributes = {}
        has_changed = False
        for name, attribute in self.attributes.items():
            combined = attribute.concat_series(new.attributes[name])
            new_codes = combined.codes[len(self.ids) :]
            codes = np.pad(attribute.codes, (0, len(ids) - len(self.ids)), constant_values=-1)
            old_codes = codes[indices]
            is_changed = (old_codes >= 0) & (new_codes >= 0) & (old_codes != new_codes)
            if is_changed.any() and not revise:
                index = is_changed.argmax()
                raise InputError(
                    "revised_static_value",
                    "Series {series!r} now has {value!r} in the static column {column!r}, where "
                    "the model has {stored!r}. Pass {@revise=} to change it.",
                    series=new.ids.names[index],
                    column=name,
                    value=combined.values.names[new_codes[index]],
                    stored=combined.values.names[old_codes[index]],
                    revise=True,
                )
            has_changed |= bool(is_changed.any())
            codes[indices] = np.where(new_codes < 0, old_codes, new_codes)
            attributes[name] = replace(combined, codes=codes)
        return StaticColumns(ids, attributes), has_changed


def _reduce_rows(frame: pd.DataFrame, name: Any, ids: Ids, series: Array) -> Attribute:
    """Return the value of each series in the column `name`. Raise if a series has several."""
    rows = Attribute.from_column(frame[name])
    codes = np.full(len(ids), -1, np.int32)
    np.maximum.at(codes, series, rows.codes)
    is_conflict = (rows.codes != codes[series]) & (rows.codes >= 0)
    if is_conflict.any():
        row = is_conflict.argmax()
        raise InputError(
            "varying_static_value",
            "Series {series!r} has both {first!r} and {second!r} in the static column {column!r}. "
            "Keep one value, or pass the column as {@known} or in {@id_col}.",
            series=ids.names[series[row]],
            column=name,
            first=rows.values.names[rows.codes[row]],
            second=rows.values.names[codes[series[row]]],
        )
    return replace(rows, codes=codes)
