"""The roles of a frame's columns, as given or inferred, and the encoding of covariates."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.blocks.checks import make_parameter_error
from ulmus.dataframes.conversion import Series
from ulmus.dataframes.parsing import (
    RowFormatter,
    is_mostly_numeric,
    is_numeric_dtype,
    parse_numbers,
)
from ulmus.dataframes.period_columns import TIME_NAMES, TIME_OF_DAY_NAMES
from ulmus.messages import InputError, Note, emit_note, format_names
from ulmus.timeseries.ids import format_labels
from ulmus.timeseries.timestamps import has_dates

MAX_CATEGORIES = 16

logger = logging.getLogger("ulmus.timeseries")

_MIN_ROWS_PER_ID = 3  # on average. Text that repeats less often is a description, not an id
_ID_NAMES = ("id", "series", "series_id", "item_id")


@dataclass(frozen=True)
class ColumnRoles:
    """Column names by role. A long frame has an id; in a wide frame, each target is a series."""

    time: Any = None
    target: Any = None  # a name, or a tuple of names
    id: Any = None  # a name, or a tuple of names
    known: Any = ()  # covariates whose future values are known
    past: Any = ()  # covariates that are known only up to the forecast origin
    static: Any = ()  # columns that are constant within a series

    def __post_init__(self) -> None:
        if len(names := _to_name_tuple(self.time)) > 1:
            raise make_parameter_error("time_col", names, "one column: combine them first")
        for role in ("time", "id", "target"):
            names = _to_name_tuple(getattr(self, role))
            object.__setattr__(self, role, names[0] if len(names) == 1 else names or None)
        for role in ("known", "past", "static"):
            object.__setattr__(self, role, _to_name_tuple(getattr(self, role)))

    @property
    def keys(self) -> tuple[Any, ...]:
        """The columns that together identify a series. A wide frame has none."""
        return _to_name_tuple(self.id)

    @property
    def targets(self) -> tuple[Any, ...]:
        return _to_name_tuple(self.target)

    @property
    def all_names(self) -> tuple[Any, ...]:
        keys = _to_name_tuple(self.time) + self.keys
        return (*keys, *self.targets, *self.known, *self.past, *self.static)

    def infer_roles(self, frame: pd.DataFrame, notes: list[Note]) -> ColumnRoles:
        """Return a copy in which the time, id and target are inferred unless they are given."""
        self.require_columns(frame)
        roles = self
        if roles.time is None:
            roles = replace(roles, time=roles._find_time_column(frame))
        if roles.id is None and len(roles.targets) < 2:
            roles = replace(roles, id=roles._find_id_column(frame))
            if roles.id not in (None, "unique_id"):
                template = "Using column {name} as the series id."
                notes.append(Note("inferred_id_column", template, name=repr(roles.id)))
        if roles.static and roles.id is None:
            template = "{@static} ({names}) describes the series of a long table. Pass {@id_col}."
            raise InputError("static_without_id", template, names=format_names(roles.static))
        expects_y = roles.id is not None or roles.time == "ds"
        if roles.target is None and expects_y and "y" in roles._get_unassigned_dtypes(frame):
            roles = replace(roles, target="y")
        if roles.target is None:
            roles = roles.infer_targets(frame, notes)
        if roles.id is not None and len(roles.targets) > 1:
            raise InputError(
                "ambiguous_target_column",
                "Data with the id column {column!r} has one target. "
                "Select one of {names} with {@target_col}.",
                column=roles.id,
                names=format_names(roles.targets, 8),
            )
        return roles

    def infer_targets(self, frame: pd.DataFrame, notes: list[Note]) -> ColumnRoles:
        """Return a copy whose targets are the numeric columns that have no role."""
        dtypes = self._get_unassigned_dtypes(frame)
        targets = [c for c in dtypes if is_numeric_dtype(dtypes[c]) or is_mostly_numeric(frame[c])]
        if not targets:
            raise InputError(
                "no_target_column",
                "There is no numeric column to forecast among {names}. "
                "Name one with {@target_col}.{remedy}",
                names=format_names(frame.columns, 8),
                remedy=Note("python_remedy", " Or convert one with pandas.to_numeric."),
            )
        if self.id is None and len(targets) < len(dtypes):
            names = format_names(sorted(dtypes.keys() - set(targets), key=str))
            notes.append(
                Note("ignored_columns", "Ignored non-numeric columns: {names}.", names=names)
            )
        return replace(self, target=targets)

    def require_columns(self, frame: pd.DataFrame) -> None:
        """Raise if a column has two roles, or is not in `frame`."""
        names = pd.Index(self.all_names, dtype=object)
        if names.has_duplicates:
            raise InputError(
                "conflicting_column_roles",
                "The column {column!r} is named twice among {@time_col}, {@target_col}, "
                "{@id_col}, {@known}, {@past} and {@static}. Give it one role.",
                column=names[names.duplicated()][0],
            )
        if len(absent := names[~names.isin(frame.columns)]):
            raise InputError(
                "missing_columns",
                "There is no column {names}. The columns are {available}.",
                names=format_names(absent),
                available=format_names(frame.columns, 12),
            )

    def _get_unassigned_dtypes(self, frame: pd.DataFrame) -> dict[Any, Any]:
        assigned = set(self.all_names)
        pairs = zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
        return {name: dtype for name, dtype in pairs if name not in assigned}

    def _find_time_column(self, frame: pd.DataFrame) -> Any:
        dtypes = self._get_unassigned_dtypes(frame)
        if "ds" in dtypes:
            return "ds"
        others = [c for c in dtypes if not is_numeric_dtype(dtypes[c])]
        by_value = [c for c in others if has_dates(frame[c], iso_only=True)]
        by_name = [c for c in by_value or dtypes if str(c).lower() in TIME_NAMES]
        if not by_value and not by_name:
            by_value = [c for c in others if has_dates(frame[c], iso_only=False)]
        if len(candidates := by_name or by_value) == 1:
            return candidates[0]
        if candidates:
            raise InputError(
                "ambiguous_time_column",
                "Each of {names} could be the time column. Name one with {@time_col}, or combine "
                "them if each holds a part of the time.",
                names=format_names(candidates),
            )
        raise InputError(
            "no_time_column",
            "There is no time column among {names}. Name it with {@time_col}. It may hold dates, "
            "text such as 2024-01-31, or integers.",
            names=format_names(frame.columns, 8),
        )

    def _find_id_column(self, frame: pd.DataFrame) -> Any:
        """Return the column that best explains repeated times, or else one with an id's name."""
        dtypes = self._get_unassigned_dtypes(frame)
        if "unique_id" in dtypes:
            return "unique_id"
        by_name = [name for name in dtypes if str(name).lower() in _ID_NAMES]
        by_name = [name for name in by_name if 2 * frame[name].nunique() <= len(frame)]
        time_codes, times = pd.factorize(frame[self.time])
        has_repeated_times = len(times) <= 0.9 * len(frame)
        scores = {}
        for name, dtype in dtypes.items():
            if not has_repeated_times or dtype.kind in "fbMm":
                continue
            id_codes, ids = pd.factorize(frame[name])
            n_pairs = len(pd.unique(id_codes * len(times) + time_codes))
            if is_numeric_dtype(dtype) and not str(name).endswith("_id"):
                # Integers may be a target, so they must form a nearly complete (id, time) grid.
                is_plausible = n_pairs == len(frame) >= 0.75 * len(ids) * len(times)
            else:
                has_repeats = len(frame) >= np.clip(len(times), 2, _MIN_ROWS_PER_ID) * len(ids)
                is_plausible = n_pairs > 1.1 * len(times) and has_repeats
            if is_plausible:
                scores[name] = (n_pairs, not is_numeric_dtype(dtype), -len(ids))
        best = max(scores, key=scores.__getitem__, default=next(iter(by_name), None))
        if str(best).lower() in TIME_OF_DAY_NAMES:
            raise InputError(
                "split_time_columns",
                "{column!r} and {id_col!r} seem to be parts of one time. Combine them into one "
                "column, or pass {@id_col=} for one series per value.",
                column=self.time,
                id_col=best,
            )
        return best


@dataclass(frozen=True)
class Covariate:
    """The encoding of one covariate: numeric, or one-hot over its most frequent categories.

    Other categories are encoded as all zeros. So is a missing value, which often means "no event".
    If the training data has no such row, zeros have no fitted effect, so `baseline` is used.
    """

    name: Any
    categories: tuple[str, ...] | None = None  # None if numeric
    baseline: str | None = None  # the most frequent category, which replaces an unseen one
    has_missing: bool = True  # whether the training data has missing values

    @classmethod
    def fit(cls, column: Series) -> Covariate:
        if column.dtype.kind in "Mm":
            template = "The covariate {column!r} holds times. Convert it to numbers, or omit it."
            raise InputError("temporal_covariate", template, column=column.name)
        if not isinstance(column.dtype, pd.CategoricalDtype) and is_mostly_numeric(column):
            return cls(column.name)
        counts = column.value_counts()
        ranked = sorted(zip(-counts.to_numpy(int), format_labels(counts.index), strict=True))
        categories = sorted({label for count, label in ranked[:MAX_CATEGORIES] if count != 0})
        n_missing = int(column.isna().sum())
        is_complete = 0 < len(categories) == np.count_nonzero(counts)
        baseline = ranked[0][1] if is_complete and counts.max() > n_missing else None
        return cls(column.name, tuple(categories) or None, baseline, has_missing=n_missing > 0)

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    def transform(self, column: Series, format_rows: RowFormatter) -> Array:
        """Encode `column` (n,) as (n, width)."""
        if self.categories is None:
            return parse_numbers(column, self.name, format_rows)[:, None]
        codes, distinct = pd.factorize(column)
        labels = [*map(self._match_category, format_labels(distinct))]
        labels.append(None if self.has_missing else self.baseline)  # missing has the code -1
        is_category = np.array(labels, object)[:, None] == np.array(self.categories, object)
        return np.asarray(is_category)[codes]

    def _match_category(self, label: str) -> str | None:
        """Return the category of `label`, ignoring case and padding, or else the baseline."""
        categories = self.categories or ()
        if label in categories or (len(categories) == MAX_CATEGORIES and self.baseline is None):
            return label
        matches = [c for c in categories if c.strip().casefold() == label.strip().casefold()]
        if len(matches) == 1:
            return matches[0]
        template = "Covariate {name!r} has the new category {label!r}, which counts as {baseline}."
        baseline = "a missing value" if self.baseline is None else repr(self.baseline)
        note = Note("unseen_category", template, name=self.name, label=label, baseline=baseline)
        emit_note(logger, note, logging.WARNING)
        return self.baseline


def _to_name_tuple(names: Any) -> tuple[Any, ...]:
    if names is None:
        return ()
    names = names if pd.api.types.is_list_like(names) else [names]
    return tuple(name.item() if isinstance(name, np.generic) else name for name in names)
