"""Each attributor against brute-force Shapley values, on a background of independent players."""

from itertools import product

import numpy as np
import pytest

from tests.tabular.explanation.reference import compute_relative_error, compute_shapley_values
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.links import DirectLinks, Joined
from ulmus.features.metric_learning import LearnedMetric
from ulmus.features.trees import PiecewiseLinearMap, ThresholdNodes
from ulmus.ridge import TrainingBlock
from ulmus.tabular.explanation.attributors import PermutationAttributor, build_attributors
from ulmus.tabular.explanation.background import Background
from ulmus.tabular.explanation.game import Game, compute_quadrature_rule
from ulmus.tabular.monotonic.ramps import RampProducts

PLAYERS = np.array([0, 1, 2, 1])


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def make_game(rng, n_values=4):
    """Return a game whose background has every combination of each player's values."""
    values = rng.normal(size=(n_values, len(PLAYERS)))
    indices = np.array(list(product(range(n_values), repeat=3)))[:, PLAYERS]
    inputs = np.take_along_axis(values, indices, axis=0)
    return Game(Background(inputs, np.full(len(inputs), 1 / len(inputs))), PLAYERS)


def make_trees(rng):
    inputs = rng.normal(size=(900, 4))
    targets = np.sign(inputs).prod(axis=1, keepdims=True) + inputs[:, :1] * inputs[:, 1:2]
    return ThresholdNodes.fit(TrainingBlock(inputs, targets, np.ones(900)), 60, rng), inputs


def make_ramps(rng):
    slopes = np.append(0, rng.normal(size=8))
    floors = np.append(0, rng.integers(-1, 1, 8))
    factors = np.sort(rng.integers(9, size=(20, 4)))[:, ::-1]
    return RampProducts(
        rng.integers(4, size=9), slopes, np.append(1, rng.random(8)), floors, factors
    )


def make_kernel(rng, metric_name, matern):
    trees, inputs = make_trees(rng)
    metric = {
        "curves": PiecewiseLinearMap.from_thresholds(trees, inputs),
        "diagonal": LearnedMetric(rng.uniform(0.5, 1, 4)),
        "full": LearnedMetric(rng.normal(size=(4, 4))),
    }[metric_name]
    return LaplaceNodes(metric, metric(inputs[:30]) / 3, 3.0, city_block=False, matern=matern)


def attribute_rows(features, game, rng):
    """Return the attributed and the exact values, for two outputs with per-row weights."""
    coef = rng.normal(size=(features.width, 2))
    rows = rng.normal(size=(9, 4))
    weights = rng.normal(size=(9, 2))
    attributors = build_attributors(features, coef, game)
    actual = sum(attributor(rows, weights) for attributor in attributors)
    changes = features(rows) @ coef - sum(attributor.mean_outputs for attributor in attributors)
    totals = (changes * weights).sum(axis=1)
    expected = sum(
        weights[:, [k]]
        * compute_shapley_values(
            lambda x, k=k: features(x) @ coef[:, k], rows, game.background.inputs, PLAYERS
        )
        for k in range(2)
    )
    return actual, expected, totals


@pytest.mark.parametrize("kind", ["trees", "ramps"])
def test_product_attributors_are_exact(kind, rng):
    features = {
        "trees": lambda: Joined((make_trees(rng)[0], DirectLinks(np.array([3, 0]), 0.2))),
        "ramps": lambda: make_ramps(rng),
    }[kind]()
    actual, expected, totals = attribute_rows(features, make_game(rng), rng)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_allclose(actual.sum(axis=1), totals, atol=1e-4)


@pytest.mark.parametrize("metric_name", ["curves", "diagonal", "full"])
@pytest.mark.parametrize("matern", [False, True])
def test_path_attributor_equals_numerical_integrated_gradients(metric_name, matern, rng):
    nodes = make_kernel(rng, metric_name, matern)
    coef = rng.normal(size=(nodes.width, 1))
    (attributor,) = build_attributors(nodes, coef, make_game(rng))
    attributor.rule = compute_quadrature_rule(n_steps := 200)  # random coefficients are not smooth
    rows = rng.normal(size=(5, 4))
    is_curved = metric_name == "curves"
    players = PLAYERS[nodes.metric.columns] if is_curved else PLAYERS
    ends = nodes.metric(rows) if is_curved else rows

    def predict(coordinates):
        points = (coordinates if is_curved else nodes.metric(coordinates)) / nodes.bandwidth
        distances = np.linalg.norm(points[..., None, :] - nodes.landmarks, axis=-1)
        return nodes.evaluate_kernel(distances) @ nodes.to_dual_coef(coef)[:, 0]

    expected = np.zeros((5, 3))
    for reference in attributor.references:
        steps = (ends - reference) / n_steps
        midpoints = reference + (np.arange(n_steps)[:, None, None] + 0.5) * steps
        for step, player in zip(np.eye(len(players))[:, None] * steps / 2, players, strict=True):
            expected[:, player] += (predict(midpoints + step) - predict(midpoints - step)).sum(
                axis=0
            )
    actual = attributor(rows, np.ones((5, 1))) * len(attributor.references)
    assert compute_relative_error(actual, expected) < 0.002


def test_permutation_attributor_is_exact_for_pairwise_interactions(rng):
    def predict(x):
        return np.sin(x[:, :1] * x[:, 1:2]) + np.abs(x[:, 2:3] - x[:, 3:]) + x[:, :1] ** 2

    attributor = PermutationAttributor(predict, make_game(rng))
    rows = rng.normal(size=(9, 4))
    expected = compute_shapley_values(predict, rows, attributor.references, PLAYERS)
    np.testing.assert_allclose(attributor(rows, np.ones((9, 1))), expected, atol=1e-12)
