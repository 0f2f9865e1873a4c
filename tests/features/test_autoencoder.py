import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge

from ulmus.features.autoencoder import fit_decoder
from ulmus.features.initialisers import BASIC_INITIALISERS
from ulmus.features.layers import LayerConfig
from ulmus.ridge import TrainingBlock


@pytest.mark.parametrize(
    ("alpha", "sparsity", "reference"), [(2.0, 0, Ridge(2.0)), (0, 0.05, Lasso(0.05, tol=1e-10))]
)
def test_decoder_matches_ridge_or_lasso(alpha, sparsity, reference):
    X = np.random.default_rng(0).normal(size=(64, 3))
    config = LayerConfig(5, "tanh", scale=None, direct_links=False, seed=0)
    H = config.sample_layer(X, BASIC_INITIALISERS["normal"])(X)
    readout = fit_decoder(TrainingBlock(H.copy(), X, np.ones(64)), alpha, sparsity)
    assert_allclose(readout.coef, reference.fit(H, X).coef_.T, atol=1e-2)
    assert_allclose(readout(H), reference.predict(H), atol=1e-2)
