"""Which series each aggregate of a hierarchy sums, and the history of those aggregates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ulmus.blocks import Array, checks
from ulmus.forecast.hierarchy.aggregation import sum_panel
from ulmus.messages import InputError, format_names
from ulmus.timeseries import History
from ulmus.timeseries.ids import combine_keys
from ulmus.timeseries.panel import Panel

type Groupings = tuple[tuple[Any, ...], ...]  # each names the columns that its aggregates keep


def check_groupings(hierarchy: Any) -> Groupings:
    """Validate the argument `hierarchy`, and drop repeated groupings. A name is its own list."""

    def to_list(value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

    groupings: dict[frozenset[Any], tuple[Any, ...]] = {}
    try:
        for names in map(to_list, () if hierarchy is None else to_list(hierarchy)):
            groupings.setdefault(frozenset(names), tuple(dict.fromkeys(names)))
    except TypeError:
        expected = "a list of lists of columns, such as [[], ['store']]"
        raise checks.make_parameter_error("hierarchy", hierarchy, expected) from None
    return tuple(groupings.values())


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """L levels of aggregates, A in all, over S bottom series."""

    groupings: Groupings
    parents: Array  # (L, S): the index of the aggregate that has each series, at each level
    names: Array  # (A,), such as "(store: north)"; their hashes are part of the model-file format
    weights: Array  # (S,): of each series in the mean of a covariate

    @classmethod
    def from_history(cls, history: History, groupings: Groupings) -> Self:
        """Group the series of `history`. A grouping by all keys is the bottom level itself."""
        if not (groupings := tuple(g for g in groupings if not set(history.key_names) <= set(g))):
            template = "{@hierarchy} has only the bottom level ({keys}). Group by fewer columns."
            raise InputError("no_aggregates", template, keys=format_names(history.key_names))
        labels = np.array([_name_aggregates(history, grouping) for grouping in groupings])
        parents, names = pd.factorize(labels.ravel())
        panel = history.panel
        sizes = panel.sum_by_series(np.abs(np.nan_to_num(panel.values)))
        weights = sizes / np.maximum(panel.lengths, 1)
        if (has_values := panel.lengths > 0).any():  # in a backtest, some start after the fit
            weights[~has_values] = np.median(weights[has_values])
        return cls(groupings, parents.reshape(labels.shape), np.asarray(names), weights)

    def extend_to_history(self, history: History) -> Self:
        """Add the further series of `history`. Earlier aggregates and weights do not change."""
        other = self.from_history(history, self.groupings)
        # A revised static column can leave an aggregate without series.
        names = pd.Index(self.names).intersection(pd.Index(other.names), sort=False)
        names = names.append(pd.Index(other.names).difference(names, sort=False))
        parents = names.get_indexer(pd.Index(other.names))[other.parents]
        weights = np.full(len(other.weights), np.median(self.weights))
        weights[: len(self.weights)] = self.weights
        return replace(self, parents=parents, names=names.to_numpy(object), weights=weights)

    @cached_property
    def summing_matrix(self) -> csr_array:
        """(A, S): 1 where an aggregate has a series."""
        n_levels, n_series = self.parents.shape
        indices = (self.parents.ravel(), np.tile(np.arange(n_series), n_levels))
        return csr_array((np.ones(self.parents.size), indices), (len(self.names), n_series))

    @property
    def levels(self) -> Array:
        """(A,): the index in `groupings` of each aggregate."""
        return np.asarray(self._first_entries // self.parents.shape[1])

    @property
    def level_names(self) -> tuple[str, ...]:
        """A name for each grouping, such as "total" or "store, category"."""
        return tuple(map(_name_level, self.groupings))

    def aggregate_panel(self, history: History, panel: Panel) -> Panel:
        """Sum `panel`, which is that of `history` or an extension of it."""
        season = min(history.axis.seasons, default=1)
        return sum_panel(panel, self.parents, self.weights, self.names, season)

    def aggregate_history(self, history: History, panel: Panel | None = None) -> History:
        """Return the history of the aggregates, optionally from their summed `panel`."""
        sources = self._first_entries % self.parents.shape[1]
        attributes = {}
        for name, attribute in history.attributes.items():
            is_kept = np.array([name in grouping for grouping in self.groupings])[self.levels]
            attributes[name] = attribute.take_series(np.where(is_kept, sources, -1))
        grouped = {name for grouping in self.groupings for name in grouping}
        return history.with_series(
            self.aggregate_panel(history, history.panel) if panel is None else panel,
            sources,
            attributes,
            self.names,
            history.future_covariates[:0],
            output_static=[name for name in history.columns.static if name in grouped],
        )

    @cached_property
    def _first_entries(self) -> Array:
        """(A,): the first index of each aggregate in the flattened `parents`."""
        return np.asarray(np.unique(self.parents, return_index=True)[1])


def _name_level(grouping: tuple[Any, ...]) -> str:
    return ", ".join(map(str, grouping)) or "total"


def _name_aggregates(history: History, grouping: tuple[Any, ...]) -> Array:
    """Return the name (S,) of the aggregate that has each series."""
    for name in grouping:
        if name not in history.attributes:
            raise InputError(
                "unknown_hierarchy_column",
                "{@hierarchy} names {column!r}, which is not among the keys and static columns "
                "({available}). Add it to {@id_col} or {@static}.",
                column=name,
                available=format_names(history.attributes),
            )
        if (is_null := history.attributes[name].codes < 0).any():
            raise InputError(
                "missing_hierarchy_value",
                "{@hierarchy} groups by {column!r}, which has no value for {series}. Fill it in.",
                column=name,
                series=format_names(history.names[is_null]),
            )
    if not grouping:
        return np.full(len(history.panel), "(total)", object)
    values = combine_keys([history.attributes[name] for name in grouping]).names
    return np.asarray(f"({_name_level(grouping)}: " + values + ")")
