"""Pruning: backward elimination of hidden nodes, using only the stored moments."""

from dataclasses import replace
from typing import Self

import numpy as np

from ulmus.blocks import Array, checks
from ulmus.blocks.linalg import compute_cholesky, invert_triangular
from ulmus.features import FeatureMap
from ulmus.features.layers import get_node_layers
from ulmus.features.links import Joined
from ulmus.messages import InputError
from ulmus.ridge import Readout, factorise_moments
from ulmus.tabular.conformal import ConformalCalibrator
from ulmus.tabular.estimator import TableEstimator, if_updatable
from ulmus.tabular.model import Member


class Prunable(TableEstimator):
    """Adds `prune` to an estimator whose features are one layer, or concatenated layers."""

    @if_updatable
    def prune(self, n_hidden: int) -> Self:
        """Keep `n_hidden` nodes in each network, and the direct links. This needs no data.

        The result equals a ridge refit on those features with the current alpha. Prediction
        intervals widen by the training error that pruning adds.
        """
        model = self._model
        layers = get_node_layers(model.members[0].features)
        if not all(hasattr(layer, "take_nodes") for layer in layers):
            raise InputError(
                "activation_not_prunable",
                "{@activation=} gives each node two features, which prune cannot remove together. "
                "Fit again with a smaller {@n_hidden}.",
                activation=layers[0].activation,
            )
        n_hidden = checks.count("n_hidden", n_hidden, maximum=sum(each.n_nodes for each in layers))
        members = tuple(_prune_member(member, n_hidden) for member in model.members)
        metadata = replace(model.fit_metadata, loo_score=None)
        pruned = replace(model, members=members, fit_metadata=metadata)
        if isinstance(model.calibration, ConformalCalibrator) and len(model.calibration.errors):
            added_error = np.maximum(pruned.training_mse - model.training_mse, 0)
            pruned = replace(pruned, calibration=model.calibration.add_noise(added_error))
        self.model_ = pruned
        return self


def eliminate_features(inverse: Array, coef: Array, is_removable: Array, n_removed: int) -> Array:
    """Return the mask (p,) of the features that greedy backward elimination removes.

    Removing feature j raises the objective by |B_j|^2 / P_jj, and subtracts a rank-one term from P.
    Each step updates only the column of P that it needs, in O(p x n_removed).

    Args:
        inverse: P = (H'H + alpha I)^-1, shape (p, p).
        coef: The ridge coefficients B, shape (p, k).
        is_removable: The mask of the features that may be removed, shape (p,).
        n_removed: The number of features to remove.
    """
    coef = coef.copy()
    diagonal = inverse.diagonal().copy()
    is_removed = np.zeros_like(is_removable)
    downdates = np.empty((n_removed, len(coef)))
    for step in range(n_removed):
        candidates = np.flatnonzero(is_removable & ~is_removed)
        j = candidates[np.argmin(np.square(coef[candidates]).sum(axis=1) / diagonal[candidates])]
        column = inverse[j] - downdates[:step, j] @ downdates[:step]
        downdates[step] = column / np.sqrt(column[j])
        coef -= np.outer(column / column[j], coef[j])
        diagonal -= np.square(downdates[step])
        is_removed[j] = True
    return is_removed


def _prune_member(member: Member, n_hidden: int) -> Member:
    moments = member.fitted_readout.moments
    alpha = member.fitted_readout.alpha
    gram = moments.scatter.to_gram()
    # The elimination needs an inverse, even if alpha is 0 and the Gram matrix is singular.
    min_alpha = max(1e-9 * gram.compute_eigenvalue_bound(), 100 * moments.rounding_error, 1e-99)
    factor = compute_cholesky(gram.xx, max(alpha, min_alpha))
    assert factor is not None
    inverse_factor = invert_triangular(factor)
    inverse = inverse_factor.T @ inverse_factor
    is_node = _get_node_mask(member.features)
    keep = ~eliminate_features(inverse, inverse @ gram.xy, is_node, int(is_node.sum()) - n_hidden)
    factorisation = factorise_moments(moments.select_features(np.flatnonzero(keep)), alpha)
    readout = Readout.from_factorisation(factorisation, alpha)
    return replace(member, features=_select_features(member.features, keep), readout=readout)


def _get_node_mask(features: FeatureMap) -> Array:
    """Return True for the hidden nodes, and False for the direct links that precede them."""
    if isinstance(features, Joined):
        return np.concatenate([_get_node_mask(part) for part in features.parts])
    return np.arange(features.width) >= features.width - getattr(features, "n_nodes", 0)


def _select_features(features: FeatureMap, keep: Array) -> FeatureMap:
    if isinstance(features, Joined):
        masks = np.split(keep, np.cumsum([part.width for part in features.parts])[:-1])
        pairs = zip(features.parts, masks, strict=True)
        return Joined(tuple(_select_features(part, mask) for part, mask in pairs if mask.any()))
    if keep.all():
        return features
    nodes = np.flatnonzero(keep[_get_node_mask(features)])
    return features.take_nodes(nodes)  # type: ignore[attr-defined, no-any-return]
