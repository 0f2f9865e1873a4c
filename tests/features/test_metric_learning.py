import numpy as np
import pytest
from numpy.testing import assert_allclose

from ulmus.features.links import DirectLinks
from ulmus.features.metric_learning import LearnedMetric, PilotModel, sample_landmarks
from ulmus.ridge import TrainingBlock


@pytest.mark.parametrize("matern", [False, True])
def test_pilot_gradients_match_finite_differences(matern, rng):
    X = rng.normal(size=(100, 3))
    block = TrainingBlock(X, np.sin(X[:, :1]), np.ones(100))
    pilot = PilotModel.fit(DirectLinks(np.arange(3)), block, 20, matern=matern)
    predict = pilot.nodes.make_predictor(pilot.readout.coef)
    expected = np.hstack([(predict(X + h) - predict(X - h)) / 2e-5 for h in 1e-5 * np.eye(3)])
    gradients = pilot.compute_gradients() / pilot.nodes.bandwidth
    assert_allclose(gradients[20:], expected[20:], atol=1e-6)  # the first 20 rows are landmarks


@pytest.mark.parametrize("d", [6, 330], ids=["full", "diagonal"])
@pytest.mark.parametrize("matern", [False, True])
def test_metric_relevance_ranks_inputs(matern, d, rng):
    X = rng.normal(size=(600, d))
    block = TrainingBlock(X, 2 * X[:, [4]] - X[:, [1]], np.ones(600))
    metric = LearnedMetric.fit(block, n_rounds=2, n_pilot_nodes=300, matern=matern)
    assert np.argsort(-metric.relevance)[:2].tolist() == [4, 1]


def test_sample_landmarks_favours_high_error_region(rng):
    X = rng.uniform(-1, 1, size=(2000, 2))
    block = TrainingBlock(X, np.sin(25 * X[:, :1]) * (X[:, 1:] > 0.5), np.ones(2000))
    metric = DirectLinks(np.arange(2))
    landmarks = sample_landmarks(metric, block, 100, 40, rng)
    assert np.mean(landmarks[:, 1] > 0.5) > 0.6
