import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from ulmus.features import ACTIVATIONS

FORMULAS = {
    "sigmoid": expit,
    "sine": math.sin,
    "tribas": lambda z: max(1 - abs(z), 0),
    "radbas": lambda z: math.exp(-z * z),
    "tanh": math.tanh,
    "relu": lambda z: max(z, 0),
    "selu": lambda z: 1.0507009873554805 * (z if z > 0 else 1.6732632423543772 * math.expm1(z)),
    "threshold": lambda z: float(z > 0),
    "wavelet": lambda z: math.cos(1.75 * z) * math.exp(-z * z / 2),
    "identity": lambda z: z,
}


def test_activations_all_have_reference_formulas():
    assert ACTIVATIONS.keys() == FORMULAS.keys()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FORMULAS)
def test_activation_matches_formula_in_place_without_overflow(name, dtype):
    magnitudes = [0, 1e-9, 0.3, 1, 2.5, 30, 1000, 1e12]
    z = np.outer([1, -1], magnitudes).astype(dtype)
    expected = [[FORMULAS[name](value) for value in row] for row in z.tolist()]
    ACTIVATIONS[name](z)
    tolerance = 8 * np.finfo(dtype).eps
    assert_allclose(z, expected, rtol=tolerance, atol=tolerance)
