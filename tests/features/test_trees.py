import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ulmus.features import trees
from ulmus.features.trees import PiecewiseLinearMap, ThresholdNodes
from ulmus.ridge import TrainingBlock


def compute_node_masks(nodes, X):
    """Return, by node index, the mask of the rows that reach the node."""
    masks = {root: np.ones(len(X), bool) for root in nodes.roots}
    for node in range(nodes.width):
        is_right = X[:, nodes.columns[node]] > nodes.thresholds[node]
        for side, child in enumerate(nodes.children[node]):
            if child >= 0:
                masks[child] = masks[node] & (is_right == side)
    return masks


def compute_reference_gain(is_right, y, weight):
    """Return a split's reduction in squared error, with the regularisation of the search."""
    smaller, larger = sorted([weight[is_right].sum(), weight[~is_right].sum()])
    if smaller < 1.5:
        return 0.0
    right_sum = weight[is_right] @ (y[is_right] - np.average(y, axis=0, weights=weight))
    return right_sum @ right_sum / (smaller * larger / (smaller + larger) + 3)


@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 99))
def test_first_tree_splits_maximise_gain(d, k, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(6, size=(60, d)).astype(float)
    y = rng.normal(size=(60, k))
    weight = rng.uniform(0.5, 2, 60)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trees, "_GAIN_NOISE_SIGMA", 0.0)
        nodes = ThresholdNodes.fit(TrainingBlock(X, y, weight), 5, rng)
    assert nodes.width >= 3
    for node, mask in compute_node_masks(nodes, X).items():
        if len(nodes.roots) == 1 or node < nodes.roots[1]:
            gains = [
                compute_reference_gain(x[mask] > threshold, y[mask], weight[mask])
                for x in X.T
                for threshold in range(5)
            ]
            assert nodes.gains[node] == pytest.approx(max(gains))


@given(st.integers(1, 7), st.integers(0, 99))
def test_threshold_features_match_reference_and_have_zero_mean(k, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(90, 3))
    nodes = ThresholdNodes.fit(TrainingBlock(X, rng.normal(size=(90, k)), np.ones(90)), 23, rng)
    expected = np.zeros((90, 23))
    for node, mask in compute_node_masks(nodes, X).items():
        is_right = X[:, nodes.columns[node]] > nodes.thresholds[node]
        expected[:, node] = mask * nodes.values[node, is_right.astype(int)]
    np.testing.assert_array_equal(nodes(X), expected)
    np.testing.assert_allclose(expected.mean(axis=0), 0, atol=1e-12)


def test_threshold_nodes_find_relevant_input_among_many(rng):
    X = rng.normal(size=(300, 400))
    block = TrainingBlock(X, 1.0 * (np.abs(X[:, [377]]) > 1), np.ones(300))
    assert ThresholdNodes.fit(block, 5, rng).columns[0] == 377


def test_piecewise_linear_map_increases_and_is_steepest_at_step(rng):
    X = rng.uniform(size=(500, 2))
    nodes = ThresholdNodes.fit(TrainingBlock(X, 1.0 * (X[:, :1] > 0.7), np.ones(500)), 10, rng)
    grid = np.linspace([0.01, 0], [0.99, 0], 50)
    increments = np.diff(PiecewiseLinearMap.from_thresholds(nodes, X)(grid)[:, 0])
    assert increments.min() > 0
    assert grid[increments.argmax(), 0] == pytest.approx(0.7, abs=0.04)
