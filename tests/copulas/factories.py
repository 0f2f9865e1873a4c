"""Copulas and data that several test files use."""

import numpy as np
from scipy.stats import kendalltau

from tests.copulas.reference import make_equicorrelation
from ulmus.copulas import ClaytonCopula, FrankCopula, GaussianCopula, GumbelCopula, StudentCopula

ARCHIMEDEAN = [ClaytonCopula, FrankCopula, GumbelCopula]
CLASSES = [GaussianCopula, StudentCopula, *ARCHIMEDEAN]


def make_copula_with_half_tau(family, d):
    R = make_equicorrelation(d, np.sqrt(0.5))
    return {
        "gaussian": GaussianCopula(R),
        "t": StudentCopula(R, df=4),
        "clayton": ClaytonCopula(2, d),
        "frank": FrankCopula(5.7363, d),
        "gumbel": GumbelCopula(2, d),
    }[family]


def make_one_factor_data(rng, n, d):
    """Return normal columns with correlation 1/2, and therefore tau 1/3."""
    return rng.normal(size=(n, d)) + rng.normal(size=(n, 1))


def compute_pairwise_taus(X):
    """Return the taus in the order of `np.triu_indices(d, 1)`."""
    pairs = zip(*np.triu_indices(X.shape[1], 1), strict=True)
    return np.array([kendalltau(X[:, j], X[:, k]).statistic for j, k in pairs])
