import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.ridge.reference import fit_ridge
from ulmus.ridge import TrainingBlock, assign_folds, fit_ridge_loo, prepare_validation


def compute_group_residuals(block, groups, alpha):
    """Refit without each group, and predict it."""
    residuals = np.empty_like(block.targets)
    for group in set(groups):
        test = groups == group
        training = block.features[~test], block.targets[~test], block.weight[~test]
        coef, intercept = fit_ridge(*training, alpha)
        residuals[test] = block.targets[test] - block.features[test] @ coef - intercept
    return residuals


@pytest.mark.parametrize("seed", range(8))
def test_cross_validation_equals_refits_without_each_group(seed):
    rng = np.random.default_rng(seed)
    n, p = 40, rng.choice([3, 60])
    block = TrainingBlock(rng.normal(size=(n, p)), rng.normal(size=(n, 2)), rng.uniform(0.1, 3, n))
    groups = rng.integers(2 + seed % 7, size=n).astype(np.uint64)
    validation = prepare_validation(block, groups)
    expected = compute_group_residuals(block, groups, 0.7)
    assert_allclose(validation.compute_residuals(0.7), expected, atol=1e-8)
    assert_allclose(block.targets - validation.predict(0.7), expected, atol=1e-8)
    errors = validation.compute_squared_errors(np.array([5.0, 0.7]))
    assert_allclose(errors[:, 1], np.square(expected).sum(axis=1), atol=1e-8)


def test_assign_folds_keeps_groups_together_and_balances_them(rng):
    groups = rng.permutation(np.repeat(rng.integers(2**60, size=12), 5))
    folds = assign_folds(60, 4, groups)
    assert len(set(zip(groups, folds, strict=True))) == 12
    assert np.bincount(folds).tolist() == [15] * 4


def test_assign_folds_splits_a_single_group_by_row():
    assert assign_folds(4, 2, np.ones(4)).tolist() == assign_folds(4, 2).tolist() == [0, 1, 0, 1]


def test_fit_ridge_loo_regularises_features_that_only_identify_groups(rng):
    groups = np.repeat(np.arange(30), 10)
    targets = rng.normal(size=(30, 1))[groups] + 0.1 * rng.normal(size=(300, 1))
    block = TrainingBlock(rng.normal(size=(30, 30))[groups], targets, np.ones(300))
    assert fit_ridge_loo(block)[1].var() < 0.05
    assert fit_ridge_loo(block, groups=groups)[1].var() > 0.5 * targets.var()
