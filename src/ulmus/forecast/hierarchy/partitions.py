"""Joins of disjoint sets of series: the partitions of a Dask panel, or a hierarchy's levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ulmus.forecast.hierarchy.aggregation import sum_panel
from ulmus.forecast.hierarchy.structure import Hierarchy
from ulmus.timeseries import History
from ulmus.timeseries.panel import Panel


@dataclass(frozen=True, eq=False)
class PartialAggregates:
    """The aggregates of some of the bottom series."""

    bottom: History  # the ids and attributes of those series, without their values
    hierarchy: Hierarchy
    panel: Panel  # of the aggregates

    @classmethod
    def from_panel(cls, history: History, panel: Panel, hierarchy: Hierarchy) -> Self:
        """Sum `panel`, which is that of `history` or an extension of it."""
        bottom = replace(history, panel=panel.resize_series(np.zeros(len(panel), int)))
        return cls(bottom, hierarchy, hierarchy.aggregate_panel(history, panel))

    @classmethod
    def from_parts(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        bottom = concat_histories([part.bottom for part in parts])
        weights = np.concatenate([part.hierarchy.weights for part in parts])
        hierarchy = Hierarchy.from_history(bottom, parts[0].hierarchy.groupings)
        hierarchy = replace(hierarchy, weights=weights)
        names = np.concatenate([part.hierarchy.names for part in parts])
        parents = pd.Index(hierarchy.names).get_indexer(pd.Index(names))[None]
        sizes = np.concatenate([p.hierarchy.summing_matrix @ p.hierarchy.weights for p in parts])
        panel = Panel.from_parts([part.panel for part in parts])
        return cls(bottom, hierarchy, sum_panel(panel, parents, sizes, hierarchy.names, 1))


def concat_histories(parts: Sequence[History]) -> History:
    """Join histories of distinct series, for the output columns of the last one."""
    last = parts[-1]
    attributes = dict(parts[0].attributes)
    for part in parts[1:]:
        attributes = {n: old.concat_series(part.attributes[n]) for n, old in attributes.items()}
    joined = last.with_series(
        Panel.from_parts([part.panel for part in parts]),
        np.empty(0, int),
        attributes,
        np.concatenate([part.names for part in parts]),
        last.future_covariates[:0],
        output_static=last.output_static,
    )
    anchors = np.concatenate([part.anchors for part in parts])
    last_instants = np.concatenate([part.last_instants for part in parts])
    recent = parts[0].drop_values().recent  # only whether the steps have subperiods
    return replace(joined, anchors=anchors, last_instants=last_instants, recent=recent)
