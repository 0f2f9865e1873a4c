"""An RVFL that adds one node at a time, and the extrapolation of its validation error."""

from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from ulmus.blocks import Array, checks
from ulmus.features import ACTIVATIONS
from ulmus.features.initialisers import WeightInitialiser
from ulmus.features.layers import LayerConfig, get_node_layers
from ulmus.features.stochastic_configuration import GrowthConfig, GrowthTrace
from ulmus.messages import InputError
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.estimator import TableClassifier, TableRegressor
from ulmus.tabular.fitting import ValidationSample, fit_member
from ulmus.tabular.network import Design, Network
from ulmus.tabular.weight_selection import (
    make_training_block,
    parse_explicit_weights,
    select_initialiser,
)

_GROWTH_SAMPLE_UNITS = 8192  # distinct rows on which nodes are selected and validated
_VALIDATION_STRIDE = 3  # one in this many of them is a validation row
_PILOT_SAMPLE_UNITS = 2048  # distinct rows on which a layer of random nodes selects an alpha
_GROWTH_ALPHA_FACTOR = 3  # times that alpha, since selected nodes overfit more than random ones

_MIN_EXTRAPOLATION_NODES = 8
_MAX_EXTRAPOLATION_FACTOR = 10  # times the nodes evaluated; the curves are unreliable beyond it
_POWER_LAW_EXPONENTS = np.linspace(0.25, 2, 8)
_DECAY_LENGTHS = 2.0 ** np.arange(-3, 6)  # of exponential curves, relative to the nodes evaluated
_MAX_RESIDUAL_RATIO = 1.3  # a curve fits if its residual norm is within this factor of the best


@dataclass(repr=False, eq=False)
class GrowingRVFL(Network):
    """A stochastic configuration network with direct links. See `Network` for other parameters.

    A third of the rows are validation rows, for early stopping, selecting `alpha` and calibration.
    The final readout is fitted to all rows.

    Args:
        max_hidden: The maximum number of nodes.
        n_candidates: The number of candidates for each new node, at each scale.
        activation: A function of xW + b. The paper uses "sigmoid".
        weights: The weight distribution of the candidates, as in `RandomNetwork`.
        patience: Stop after this many nodes without a lower validation loss, and discard them.
        tolerance: Stop at this validation error: the misclassification rate, or 1 - R^2.
    """

    max_hidden: int = 512
    _: KW_ONLY
    n_candidates: int = 50
    activation: str = "wavelet"
    weights: Any = "auto"
    patience: int = 100
    tolerance: float = 0.0

    @property
    def trace_(self) -> pd.DataFrame:
        """One row per node: the fields of `GrowthTrace`, and whether the node was `kept`."""
        model = self._model
        columns = model.schema.source_columns[model.encoder.source_indices]
        # The final "" names the constant input of a table that has no usable column.
        names = np.array([*(model.schema.columns[j].name for j in columns), ""], dtype=object)
        table = pd.DataFrame(asdict(self._trace))
        table.index = pd.RangeIndex(1, len(table) + 1, name="node")
        n_kept = get_node_layers(model.members[0].features)[0].n_nodes
        leading_names = names[self._trace.leading_input]
        return table.assign(leading_input=leading_names, kept=table.index <= n_kept)

    def outlook(self, error: float) -> GrowthEstimate:
        """Estimate how many nodes would lower the validation error to `error`, from 0 to 1."""
        trace = self._trace
        error = checks.check_number("error", error, minimum=0, maximum=1)
        has_stalled = bool(trace.validation_loss.argmin() < len(trace.validation_loss) / 2)
        return GrowthEstimate.from_errors(trace.validation_error, error, has_stalled=has_stalled)

    @property
    def _trace(self) -> GrowthTrace:
        assert self._model.fit_metadata.trace is not None
        return self._model.fit_metadata.trace

    def _design(self, data: Dataset, seed: int) -> Design:
        max_nodes = checks.count("max_hidden", self.max_hidden)
        activation = checks.check_choice("activation", self.activation, ACTIVATIONS)
        config = LayerConfig(max_nodes, activation, scale=None, direct_links=True, seed=seed)
        if parse_explicit_weights(self.weights, data.encoder.width) is not None:
            raise InputError(
                "explicit_weights_unsupported",
                "{@weights} is an array, but this model samples its nodes. Name a distribution.",
            )
        data.require_room(config.get_width(data.encoder.width))
        train, validation = _split_sample(data.sample_subset(_GROWTH_SAMPLE_UNITS))
        initialiser = select_initialiser(self.weights, train, config)
        mean_weight = train.unique_rows.unit_weight.mean()
        growth = GrowthConfig(
            max_nodes=max_nodes,
            n_candidates=checks.count("n_candidates", self.n_candidates, maximum=10_000),
            activation=activation,
            patience=checks.count("patience", self.patience),
            tolerance=checks.check_number("tolerance", self.tolerance, minimum=0, maximum=1),
            alpha=self._select_growth_alpha(train, config, initialiser) / mean_weight,
            is_classification=data.is_classification,
        )
        layer, trace = growth.grow_layer(
            make_training_block(train), make_training_block(validation), initialiser, seed
        )
        return Design((layer,), seen=train.unique_rows, trace=trace)

    def _select_growth_alpha(
        self, train: Dataset, config: LayerConfig, initialiser: WeightInitialiser
    ) -> float:
        if (alpha := self._alpha) is not None:
            return alpha
        sample = train.sample_subset(_PILOT_SAMPLE_UNITS)
        layer = config.sample_layer(sample.inputs, initialiser)
        pilot = fit_member(sample, layer, None, "float64", ValidationSample.from_dataset(sample))
        return _GROWTH_ALPHA_FACTOR * pilot.member.alpha


class GrowingRVFLClassifier(TableClassifier, GrowingRVFL):
    """An RVFL grown by stochastic configuration. See `GrowingRVFL`."""


class GrowingRVFLRegressor(TableRegressor, GrowingRVFL):
    """An RVFL grown by stochastic configuration. See `GrowingRVFL`."""


@dataclass(frozen=True)
class GrowthEstimate:
    """The result of `GrowingRVFL.outlook`."""

    within_reach: bool  # whether the target error is expected to be reached
    n_hidden: int | None  # the number of nodes that reaches it, if any
    floor: float  # the lowest observed or extrapolated error

    @classmethod
    def from_errors(cls, errors: Array, target: float, *, has_stalled: bool) -> GrowthEstimate:
        """Extrapolate the `errors` after 1, 2, ... nodes, unless they have stopped improving."""
        if not has_stalled and len(errors) >= _MIN_EXTRAPOLATION_NODES:
            errors = np.append(errors, _extrapolate_errors(errors))
        reached = np.flatnonzero(errors <= target)
        n_hidden = int(reached[0]) + 1 if len(reached) else None
        return cls(within_reach=n_hidden is not None, n_hidden=n_hidden, floor=float(errors.min()))


def _split_sample(sample: Dataset) -> tuple[Dataset, Dataset]:
    """Return training and validation rows. They are equal if rows are very few or repeated."""
    units = np.arange(len(sample.unique_rows))
    if sample.unique_rows.has_repeats or len(units) < 2 * _VALIDATION_STRIDE:
        return sample, sample
    is_validation = sample.unique_rows.assign_folds(_VALIDATION_STRIDE) == 0
    return sample.select_units(units[~is_validation]), sample.select_units(units[is_validation])


def _extrapolate_errors(errors: Array) -> Array:
    """Fit floor + a * f(nodes) for power-law and exponential f, and return the later errors.

    A short run cannot distinguish these curves, so this takes the most optimistic one that fits.
    """
    n = len(errors)
    nodes = np.arange(1, _MAX_EXTRAPOLATION_FACTOR * n + 1) / n
    fit_range = slice(n // 4, n)  # the first nodes do not follow the asymptotic curve
    shapes = [nodes**-exponent for exponent in _POWER_LAW_EXPONENTS]
    shapes += [np.exp(-nodes / length) for length in _DECAY_LENGTHS]
    bases = [np.column_stack([np.ones(len(nodes)), shape]) for shape in shapes]
    fits = [nnls(basis[fit_range], errors[fit_range]) for basis in bases]
    max_residual = _MAX_RESIDUAL_RATIO * min(residual for _, residual in fits)
    curves = [
        basis[n:] @ coef
        for basis, (coef, residual) in zip(bases, fits, strict=True)
        if residual <= max_residual
    ]
    return np.asarray(min(curves, key=lambda curve: curve[-1]))
