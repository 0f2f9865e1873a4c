import numpy as np
import pytest

from ulmus.features import CAWI
from ulmus.ridge import Gram, GramFactor
from ulmus.store import has_same_encoding

A = np.arange(6.0).reshape(2, 3)
EQUIVALENT_PAIRS = {
    "layout": (Gram(A, A), Gram(np.asfortranarray(A), A.copy())),
    "parameters": (CAWI(family="t"), CAWI(family="t")),
    "sequences": ([1, "a"], (1, "a")),
    "NaN in an array": (np.array([1, np.nan]), np.array([1, np.nan])),
    "NaN": (float("nan"), float("nan")),
}
DIFFERENT_PAIRS = {
    "values": (Gram(A, A), Gram(A, A + 1e-12)),
    "shape": (A, A.reshape(3, 2)),
    "class": (Gram(A, A), GramFactor(A, A)),
    "parameters": (CAWI(family="t"), CAWI(family="frank")),
    "length": ([A], [A, A]),
    "text": (np.array(["a"]), np.array(["b"])),
}


@pytest.mark.parametrize("name", EQUIVALENT_PAIRS)
def test_has_same_encoding_accepts_equivalent_values(name):
    assert has_same_encoding(*EQUIVALENT_PAIRS[name])


@pytest.mark.parametrize("name", DIFFERENT_PAIRS)
def test_has_same_encoding_detects_any_stored_difference(name):
    first, second = DIFFERENT_PAIRS[name]
    assert not has_same_encoding(first, second)
    assert not has_same_encoding(second, first)
