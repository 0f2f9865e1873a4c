"""Attribute one member's outputs to the players, with an algorithm that suits its feature map."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.features.base import FeatureMap, make_predictor
from ulmus.features.dual import split_coef
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.links import DirectLinks, Joined
from ulmus.features.metric_learning import LearnedMetric
from ulmus.features.trees import PiecewiseLinearMap, ThresholdNodes
from ulmus.tabular.explanation.game import (
    Attributor,
    Game,
    compute_quadrature_rule,
    convert_to_float32,
)
from ulmus.tabular.explanation.products import ProductAttributor
from ulmus.tabular.monotonic.ramps import RampProducts

_PATH_NODES = 4
_NARROW_PATH_NODES = 6  # with few players, a model can resolve more detail along a segment
_MAX_NARROW_PLAYERS = 12
_MAX_PATHS = 8
_MAX_PATH_INPUTS = 1024  # paths x inputs; each path costs one product with the landmarks
_MAX_PERMUTATION_PAIRS = 32
_MAX_PERMUTATION_STEPS = 256  # pairs x players; each step costs two predictions


def build_attributors(features: FeatureMap, coef: Array, game: Game) -> list[Attributor]:
    """Return attributors whose contributions add up to those of `features(x) @ coef`."""
    if not features.width:
        return []
    match features:
        case Joined():
            pairs = split_coef(features, coef)
            return [each for pair in pairs for each in build_attributors(*pair, game)]
        case DirectLinks():
            return [LinearAttributor(features, coef, game)]
        case ThresholdNodes():
            return [ProductAttributor.from_trees(features, coef, game)]
        case RampProducts():
            return [ProductAttributor.from_ramps(features, coef, game)]
        case LaplaceNodes(metric=LearnedMetric() | PiecewiseLinearMap(), city_block=False):
            return [PathAttributor(features, coef, game)]
    return [PermutationAttributor(make_predictor(features, coef), game)]


class LinearAttributor:
    """Exact: each input contributes its coefficient times its deviation from the mean."""

    def __init__(self, links: DirectLinks, coef: Array, game: Game) -> None:
        self.game = game
        self.coef = np.zeros((len(game.players), coef.shape[1]))
        np.add.at(self.coef, links.columns, links.gain * coef)
        self.mean_inputs = game.background.weight @ game.background.inputs
        self.mean_outputs = self.mean_inputs @ self.coef

    def __call__(self, inputs: Array, output_weights: Array) -> Array:
        return self.game.sum_by_player((inputs - self.mean_inputs) * (output_weights @ self.coef.T))


class PathAttributor:
    """Integrated gradients of a Euclidean kernel, along segments from a few reference rows.

    The gradient at a point p is the sum over the landmarks c of a_c s(r) (c - p), where r = |c - p|
    and s = -k' / r for the kernel k. Along a segment r^2 is a quadratic, so a quadrature node costs
    O(m) for any number of inputs. The segments are straight in the coordinates: the inputs for a
    linear metric, and their curves for a piecewise linear one.
    """

    def __init__(self, nodes: LaplaceNodes, coef: Array, game: Game) -> None:
        self.nodes = nodes
        self.game = game
        self.dual_coef = nodes.to_dual_coef(coef)
        self.to_coordinates: PiecewiseLinearMap | DirectLinks
        if isinstance(nodes.metric, PiecewiseLinearMap):
            self.to_coordinates = nodes.metric
            matrix = np.ones(nodes.metric.width)
        else:
            assert isinstance(nodes.metric, LearnedMetric)
            self.to_coordinates = DirectLinks(np.arange(nodes.metric.width))
            matrix = nodes.metric.matrix
        self.to_points = LearnedMetric(matrix / nodes.bandwidth)
        background = replace(game.background, inputs=self.to_coordinates(game.background.inputs))
        n_paths = int(np.clip(_MAX_PATH_INPUTS // len(matrix), 1, _MAX_PATHS))
        self.references = background.select_references(n_paths, self.to_points)
        distances = nodes.compute_landmark_distances(self.to_points(self.references))
        self.mean_outputs = nodes.evaluate_kernel(distances).mean(axis=0) @ self.dual_coef
        self.reference_squares = np.square(distances)
        is_narrow = game.n_players <= _MAX_NARROW_PLAYERS
        self.rule = compute_quadrature_rule(_NARROW_PATH_NODES if is_narrow else _PATH_NODES)

    def __call__(self, inputs: Array, output_weights: Array) -> Array:
        from ulmus.tabular.explanation._jit import integrate_slopes

        coordinates = self.to_coordinates(inputs)
        points = self.to_points(coordinates)
        squares = np.square(self.nodes.compute_landmark_distances(points.astype(np.float32)))
        ends, coef, landmarks, rule = convert_to_float32(
            squares, output_weights @ self.dual_coef.T, self.nodes.landmarks, self.rule
        )
        slopes = np.empty_like(ends)
        total = np.zeros(coordinates.shape)
        for reference, reference_squares in zip(
            self.references, self.reference_squares, strict=True
        ):
            origin = self.to_points(reference)
            steps = points - origin
            start, lengths = convert_to_float32(reference_squares, np.square(steps).sum(axis=1))
            sums = integrate_slopes(slopes, coef, ends, start, lengths, rule, self.nodes.matern)
            gradients = slopes @ landmarks - sums[:, :1] * origin - sums[:, 1:] * steps
            total += (coordinates - reference) * self.to_points.transposed(gradients)
        by_input = np.zeros(inputs.shape)
        by_input[:, self.to_coordinates.columns] = total / len(self.references)
        return self.game.sum_by_player(by_input)


class PermutationAttributor:
    """For any function: change a reference row into the explained row, one player at a time.

    Each reference has a fixed random order of the players, and the reverse order. Such a pair is
    exact for interactions of up to two players.
    """

    def __init__(self, predict: Callable[[Array], Array], game: Game) -> None:
        self.predict = predict
        self.player_inputs = [np.flatnonzero(game.players == g) for g in range(game.n_players)]
        n_pairs = int(np.clip(_MAX_PERMUTATION_STEPS // game.n_players, 1, _MAX_PERMUTATION_PAIRS))
        self.references = game.background.select_references(n_pairs, np.asarray)
        self.reference_outputs = predict(self.references)
        self.mean_outputs = self.reference_outputs.mean(axis=0)
        orders = np.tile(np.arange(game.n_players), (n_pairs, 1))
        self.orders = np.random.default_rng(0).permuted(orders, axis=1)

    def __call__(self, inputs: Array, output_weights: Array) -> Array:
        total = np.zeros((len(inputs), len(self.player_inputs)))
        for reference, outputs, order in zip(
            self.references, self.reference_outputs, self.orders, strict=True
        ):
            for players in (order, order[::-1]):
                mixed = np.tile(reference, (len(inputs), 1))
                previous = np.tile(outputs, (len(inputs), 1))
                for player in players:
                    columns = self.player_inputs[player]
                    mixed[:, columns] = inputs[:, columns]
                    current = self.predict(mixed)
                    total[:, player] += np.einsum("ik,ik->i", current - previous, output_weights)
                    previous = current
        return total / (2 * len(self.references))
