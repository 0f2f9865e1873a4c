import numpy as np
import pytest

from ulmus.features.screening import find_irrelevant_features
from ulmus.ridge import TrainingBlock


def screen_inputs(X, y, sources=None):
    block = TrainingBlock(X.astype(np.float32), y[:, None], np.ones(len(y)))
    return find_irrelevant_features(block, np.arange(X.shape[1]) if sources is None else sources)


@pytest.mark.parametrize(
    "target_function",
    [
        lambda a, b: 3 * a + 0.3 * b,
        lambda a, b: a + np.abs(b),
        lambda a, b: a + a * b,
        lambda a, b: np.sign(a * b),
    ],
    ids=["weak", "symmetric", "product", "xor"],
)
def test_screening_keeps_relevant_inputs(target_function, rng):
    X = rng.normal(size=(1000, 8))
    y = target_function(X[:, 0], X[:, 1]) + 0.3 * rng.normal(size=1000)
    assert not screen_inputs(X, y)[:2].any()


def test_screening_drops_noise_unless_correlated_with_another_column(rng):
    X = rng.normal(size=(600, 43))
    X[:, 1] += X[:, 2]
    is_irrelevant = screen_inputs(X, np.sin(X[:, 0]) + 0.3 * rng.normal(size=600))
    assert not is_irrelevant[:3].any()
    assert is_irrelevant[3:].mean() >= 0.9


def test_screening_ignores_correlation_within_one_hot_column(rng):
    X = np.column_stack([rng.normal(size=500), *np.eye(2)[rng.integers(2, size=(4, 500))]])
    is_irrelevant = screen_inputs(X, X[:, 0] + rng.normal(size=500), np.arange(1, 10) // 2)
    assert is_irrelevant.tolist() == [False] + [True] * 8
