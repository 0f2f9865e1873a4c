"""Summaries of a fitted model: what was selected, its validation score, its conditioning."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.layers import get_node_layers
from ulmus.features.links import Joined
from ulmus.features.metric_learning import LearnedMetric
from ulmus.tabular.model import Member, TableModel
from ulmus.tabular.monotonic.ramps import RampProducts
from ulmus.tabular.targets import ClassTargets, LabelTargets, RegressionTargets


@dataclass(frozen=True)
class Diagnostics:
    """The `diagnostics_` of a network.

    With several readouts, the first five fields describe the one with the largest weight.
    """

    weights: str  # the distribution of the first layer's weights
    n_hidden: int  # in all layers
    activation: str  # of the last layer
    alpha: float
    dtype: str  # of the features
    shares: tuple[float, ...]  # the ensemble weights of the readouts
    total_weight: float  # of the rows that the model holds now
    loo_metric: str  # "accuracy" or "r2"
    loo_score: float | None  # by leave-one-out at the first fit
    condition_number: float  # of H'H + alpha I; the maximum over the readouts
    degrees_of_freedom: float  # the trace of the hat matrix
    solver_residual: float  # |(H'H + alpha I) B - H'Y| / |H'Y|; the maximum over the readouts

    @classmethod
    def from_model(cls, model: TableModel) -> Diagnostics:
        main = max(reversed(model.members), key=lambda member: member.ensemble_weight)
        layers = get_node_layers(main.features)
        return cls(
            weights=layers[0].initialiser_name,
            n_hidden=sum(layer.n_nodes for layer in layers),
            activation=layers[-1].activation,
            alpha=main.fitted_readout.alpha,
            shares=tuple(member.ensemble_weight for member in model.members),
            **_compute_common_fields(model, main),
        )


@dataclass(frozen=True)
class MemberSummary:
    """The members of one kind in a portfolio."""

    kind: str
    share: float  # their total ensemble weight
    views: int  # their number
    width: int  # the number of features of each
    alpha: float

    def __str__(self) -> str:
        size = f"{self.views} x {self.width:,}" if self.views > 1 else f"{self.width:,}"
        return f"{self.share:.0%} {self.kind} ({size} features, alpha {self.alpha:.3g})"


@dataclass(frozen=True)
class PortfolioDiagnostics:
    """The `diagnostics_` of a portfolio. The fields from `dtype` on are as in `Diagnostics`."""

    members: tuple[MemberSummary, ...]  # by decreasing ensemble weight
    target_transform: str  # "none", "square root" or "logarithm", for each target
    recalls_rows: bool  # whether it stores the targets of repeated rows
    dtype: str
    total_weight: float
    loo_metric: str
    loo_score: float | None  # on rows that did not select the features
    condition_number: float
    degrees_of_freedom: float
    solver_residual: float

    @classmethod
    def from_model(cls, model: TableModel) -> PortfolioDiagnostics:
        return cls(
            members=summarise_members(model),
            target_transform=_describe_transform(model.targets),
            recalls_rows=model.exact_matches is not None,
            **_compute_common_fields(model, model.members[0]),
        )


def summarise_members(model: TableModel) -> tuple[MemberSummary, ...]:
    """Return one summary for each kind of member, by decreasing ensemble weight."""
    members_by_kind: dict[str, list[Member]] = {}
    for member in model.members:
        members_by_kind.setdefault(_get_member_kind(member), []).append(member)
    summaries = []
    for kind, members in members_by_kind.items():
        weight = sum(member.ensemble_weight for member in members)
        width = members[0].features.width
        alpha = members[0].fitted_readout.alpha
        summaries.append(MemberSummary(kind, weight, len(members), width, alpha))
    return tuple(sorted(summaries, key=lambda summary: -summary.share))


def compute_column_importances(model: TableModel) -> Array:
    """Sum the importances of the encoded inputs by source column, and normalise them to 1."""
    columns = model.schema.source_columns[model.encoder.source_indices]
    importances = model.fit_metadata.importances
    assert importances is not None
    totals = np.bincount(columns, importances[: len(columns)], len(model.schema.columns))
    return np.asarray(totals / (totals.sum() or 1.0))


def _compute_common_fields(model: TableModel, main: Member) -> dict[str, Any]:
    metadata = model.fit_metadata
    is_reweighted = metadata.loss != "squared"  # then the moments do not hold the sample weights
    readouts = [member.fitted_readout for member in model.members]
    weighted_dof = (m.ensemble_weight * m.fitted_readout.degrees_of_freedom for m in model.members)
    is_classification = isinstance(model.targets, ClassTargets | LabelTargets)
    return {
        "dtype": main.dtype,
        "total_weight": metadata.weight if is_reweighted else main.fitted_readout.moments.weight,
        "loo_metric": "accuracy" if is_classification else "r2",
        "loo_score": metadata.loo_score,
        "condition_number": max(readout.condition_number for readout in readouts),
        "degrees_of_freedom": sum(weighted_dof),
        "solver_residual": max(readout.solver_residual for readout in readouts),
    }


def _get_member_kind(member: Member) -> str:
    if isinstance(member.features, RampProducts):
        return "monotonic products"
    if isinstance(member.features, LaplaceNodes):
        if isinstance(member.features.metric, LearnedMetric):
            return "aligned kernel"
        return "city-block kernel" if member.features.city_block else "warped kernel"
    return "threshold products" if isinstance(member.features, Joined) else "linear"


def _describe_transform(targets: ClassTargets | RegressionTargets) -> str:
    if isinstance(targets, ClassTargets) or targets.power_transform is None:
        return "none"
    names = {1.0: "none", 0.5: "square root"}
    return ", ".join(names.get(power, "logarithm") for power in targets.power_transform.power)
