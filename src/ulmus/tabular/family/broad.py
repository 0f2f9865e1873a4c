"""The Broad Learning System, as we interpret Chen and Liu (2018), and its growth by nodes."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, replace
from math import hypot
from typing import Any, Self

import numpy as np

from ulmus.blocks import Array, checks, get_block_rows, map_blocks
from ulmus.features import ACTIVATIONS, FeatureMap, RandomLayer
from ulmus.features.autoencoder import build_enhancement_nodes, build_feature_nodes
from ulmus.features.layers import LayerConfig
from ulmus.features.links import Joined
from ulmus.messages import InputError
from ulmus.ridge import Gram, Moments, Readout, factorise_moments
from ulmus.tabular import fitting
from ulmus.tabular.dataset import MAX_SAMPLE_UNITS, Dataset
from ulmus.tabular.estimator import TableClassifier, TableRegressor, if_updatable
from ulmus.tabular.family.pruning import Prunable
from ulmus.tabular.interval_network import IntervalNetwork, check_intervals
from ulmus.tabular.model import TableModel
from ulmus.tabular.network import Network
from ulmus.tabular.regression import calibrate_range
from ulmus.tabular.updating import build_update_dataset
from ulmus.tabular.weight_selection import parse_explicit_weights, select_initialiser

_NONLINEAR_ACTIVATIONS = [name for name in ACTIVATIONS if name != "identity"]
_LAYER_SAMPLE_UNITS = 1024  # distinct rows on which new nodes are refined and scaled
_RETUNE_WIDTH_RATIO = 2  # an automatic alpha is selected again after this much growth
_FLOAT32_TOLERANCE = 1e-6  # relative, for sums that may have been computed in float32


@dataclass(repr=False, eq=False)
class BLS(Prunable, Network):
    """A readout on groups of linear feature nodes, and on enhancement nodes computed from them.

    See `Network` for the other parameters.

    Args:
        n_enhancement: The number of enhancement nodes.
        n_groups: The number of groups of feature nodes.
        group_size: The number of feature nodes in each group.
        activation: Of the enhancement nodes: a nonlinear function of xW + b, such as "tanh".
        weights: The initial weight distribution of the feature nodes, as in `RandomNetwork`. An
            array has one column for each feature node.
        sparsity: The L1 regularisation strength, per row, of the lasso that refines each group.
        reach: The largest absolute pre-activation of the enhancement nodes; the paper uses 0.8.
            "auto" scales the pre-activations to a root mean square of 1.
    """

    n_enhancement: int = 1024
    _: KW_ONLY
    n_groups: int = 4
    group_size: int = 32
    activation: str = "tanh"
    weights: Any = "auto"
    sparsity: float = 1e-3
    reach: float | str = "auto"

    @if_updatable
    def grow(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        n_enhancement: int = 0,
        n_groups: int = 0,
    ) -> Self:
        """Add nodes. The result equals a ridge refit. To add rows, use `partial_fit`.

        Args:
            X: All rows that the model is fitted to, in any order.
            y: Their targets.
            sample_weight: Their current weights.
            n_enhancement: Enhancement nodes to add. They use all feature nodes, new ones included.
            n_groups: Groups of feature nodes to add.

        Raises:
            ValueError: If these are not the training rows, or both counts are 0.
        """
        model = self._model
        n_enhancement = checks.count("n_enhancement", n_enhancement, minimum=0)
        n_groups = checks.count("n_groups", n_groups, minimum=0)
        if n_enhancement == n_groups == 0:
            raise InputError("no_nodes_to_add", "grow needs {@n_enhancement} or {@n_groups} > 0.")
        if model.fit_metadata.n_groups:
            template = "grow cannot validate on groups. Fit a wider model with {@groups} instead."
            raise InputError("grow_with_groups", template)
        data = build_update_dataset(model, *self._parse_rows(X, y, sample_weight), self._device)
        existing = model.members[0].features
        assert isinstance(existing, Joined)
        seed = checks.resolve_seed(self.random_state) + (existing.width << 64)
        added = self._build_layers(data, existing, n_groups, n_enhancement, seed)
        intervals = check_intervals(self.intervals, is_classification=data.is_classification)
        grown = _add_features(model, data, added, intervals, seed)
        self.model_ = replace(grown, row_counts=model.row_counts)
        return self

    def _features(self, data: Dataset, seed: int) -> Joined:
        n_enhancement = checks.count("n_enhancement", self.n_enhancement)
        n_groups = checks.count("n_groups", self.n_groups)
        return self._build_layers(data, Joined(()), n_groups, n_enhancement, seed)

    def _build_layers(
        self, data: Dataset, existing: Joined, n_groups: int, n_enhancement: int, seed: int
    ) -> Joined:
        """Return the layers to append to `existing`."""
        size = checks.count("group_size", self.group_size)
        activation = checks.check_choice("activation", self.activation, _NONLINEAR_ACTIVATIONS)
        sparsity = checks.check_number("sparsity", self.sparsity, minimum=0)
        reach = checks.check_number_or_auto("reach", self.reach, above=0)
        n_nodes = n_groups * size
        data.require_room(existing.width + n_nodes + n_enhancement)
        inputs = data.sample_subset(_LAYER_SAMPLE_UNITS).inputs
        layers = []
        if n_groups:
            self._check_explicit_weights(data, n_nodes, is_growing=bool(existing.parts))
            config = LayerConfig(n_nodes, activation, scale=None, direct_links=False, seed=seed)
            initialiser = select_initialiser(self.weights, data, config)
            layers.append(build_feature_nodes(inputs, initialiser, n_groups, size, sparsity, seed))
        if n_enhancement:
            feature_weights = [
                layer.weights
                for layer in (*existing.parts, *layers)
                if isinstance(layer, RandomLayer) and layer.activation == "identity"
            ]
            if not feature_weights:
                raise InputError(
                    "no_feature_nodes", "Pruning left no feature nodes. Pass {@n_groups} too."
                )
            seed += 1 << 128  # a random stream that the feature nodes do not use
            weights = np.hstack(feature_weights)
            layers.append(
                build_enhancement_nodes(inputs, weights, n_enhancement, activation, reach, seed)
            )
        return Joined(tuple(layers))

    def _check_explicit_weights(self, data: Dataset, n_nodes: int, *, is_growing: bool) -> None:
        if (weights := parse_explicit_weights(self.weights, data.encoder.width)) is None:
            return
        if is_growing:
            raise InputError(
                "explicit_weights_unsupported",
                "{@weights} is an array, with no columns for new groups. Set it to a distribution.",
            )
        if weights.shape[1] != n_nodes:
            raise InputError(
                "weights_column_count",
                "{@weights} has {n_columns} columns. Expected one for each feature node: "
                "{@n_groups} times {@group_size} is {n_nodes}.",
                n_columns=weights.shape[1],
                n_nodes=n_nodes,
            )


class BLSClassifier(TableClassifier, BLS):
    """A Broad Learning System. See `BLS`."""


class BLSRegressor(TableRegressor, BLS):
    """A Broad Learning System. See `BLS`."""


def _add_features(
    model: TableModel, data: Dataset, added: Joined, intervals: IntervalNetwork | None, seed: int
) -> TableModel:
    """Refit to the training rows `data` with the features `added`, in O(rows x width x added).

    An automatic alpha is selected again only when the width has doubled. With many rows, the same
    holds for the calibration, whose leave-one-out pass costs as much as the new Gram columns.
    """
    (member,) = model.members
    assert isinstance(member.features, Joined)
    features = Joined((*member.features.parts, *added.parts))
    has_doubled = features.width >= _RETUNE_WIDTH_RATIO * model.fit_metadata.width
    alpha = None if has_doubled and member.is_alpha_auto else member.fitted_readout.alpha
    dtype = fitting.get_candidate_dtypes(data, features, member.dtype)[0]
    moments = _extend_moments(member.fitted_readout.moments, data, member.features, added, dtype)
    has_many_rows = len(data.unique_rows) > max(MAX_SAMPLE_UNITS, features.width)
    if alpha is not None and not has_doubled and has_many_rows:
        factorisation = factorise_moments(moments, alpha, data.device)
        if fitting.is_well_conditioned(factorisation, alpha):
            readout = Readout.from_factorisation(factorisation, alpha)
            member = replace(member, features=features, readout=readout)
            return calibrate_range(replace(model, members=(member,)), data)

    validation = fitting.ValidationSample.from_dataset(data)
    fit = None
    if not data.is_wide(features):
        fit = fitting.solve_member(data, features, moments, alpha, dtype, validation)
    # The extended moments are of no use in the dual form, or if float32 was too imprecise.
    if fit is None or not fit.is_well_conditioned:
        fit = fitting.fit_member(data, features, alpha, "float64", validation)
    members = [replace(fit.member, is_alpha_auto=member.is_alpha_auto)]
    predictions = validation.collect_predictions(data, fit.outputs)
    grown = fitting.assemble_model(data, members, predictions)
    calibration = grown.calibration
    if intervals:
        calibration = intervals.calibrate(predictions, validation.encode_inputs(data), seed)
    tuned_width = features.width if has_doubled else model.fit_metadata.width
    metadata = replace(grown.fit_metadata, width=tuned_width)
    model = replace(model, members=grown.members, calibration=calibration, fit_metadata=metadata)
    return calibrate_range(model, data)


def _extend_moments(
    stored: Moments, data: Dataset, existing: FeatureMap, added: FeatureMap, dtype: str
) -> Moments:
    """Extend the `stored` moments of the `existing` features, computing only the new columns."""
    if data.is_classification and (data.encoded_targets[data.unique_rows.rows] < 0).any():
        raise _make_row_mismatch_error()  # a label that the model does not know

    def compute_block(units: slice) -> tuple[Moments, Array]:
        rows = data.unique_rows.take_units(units)
        inputs = data.encode_inputs(rows, dtype)
        centred = existing(inputs)
        centred -= stored.x_mean.astype(dtype)
        new = added(inputs)
        # The products with the targets and with a constant verify that these are the same rows.
        targets = data.aggregate_targets(rows)[0] - stored.y_mean
        right = np.column_stack([new, targets, np.ones(len(new))])
        right *= rows.unit_weight[:, None]
        return data.compute_block_moments(new, rows), centred.T @ right.astype(dtype)

    def accumulate_products(blocks: Iterable[tuple[Moments, Array]]) -> Iterator[Moments]:
        for block_moments, block_products in blocks:
            np.add(products, block_products, out=products)
            yield block_moments

    products = np.zeros((existing.width, added.width + data.targets.width + 1))
    block_rows = get_block_rows(existing.width + added.width)
    with closing(map_blocks(compute_block, len(data.unique_rows), block_rows, "Growing")) as blocks:
        added_moments = Moments.from_parts(accumulate_products(blocks))
    cross, xy, centred_sums = np.split(products, [added.width, -1], axis=1)

    old = stored.scatter.to_gram()
    scale = np.sqrt(old.xx.trace() + stored.weight * stored.x_mean @ stored.x_mean)
    tolerance = _FLOAT32_TOLERANCE * scale
    if not (
        abs(added_moments.weight - stored.weight) <= 1e-9 * stored.weight
        and np.allclose(added_moments.y_mean, stored.y_mean, rtol=1e-7, atol=1e-9)
        and np.linalg.norm(centred_sums) <= tolerance * np.sqrt(stored.weight)
        and np.linalg.norm(xy - old.xy) <= tolerance * np.sqrt(stored.yy.sum()) + 1e-9
    ):
        raise _make_row_mismatch_error()

    cross = cross - centred_sums * added_moments.x_mean  # the sums are 0 except for rounding
    new = added_moments.scatter.to_gram()
    cross_error = float(np.finfo(dtype).eps * np.linalg.norm(cross))
    return replace(
        stored,
        x_mean=np.append(stored.x_mean, added_moments.x_mean),
        scatter=Gram(np.block([[old.xx, cross], [cross.T, new.xx]]), np.vstack([old.xy, new.xy])),
        rounding_error=hypot(stored.rounding_error, added_moments.rounding_error, cross_error),
    )


def _make_row_mismatch_error() -> InputError:
    return InputError(
        "training_rows_mismatch",
        "X, y and sample_weight differ from the model's training rows. Pass all of those to grow, "
        "with their targets and current weights. To add rows, use partial_fit.",
    )
