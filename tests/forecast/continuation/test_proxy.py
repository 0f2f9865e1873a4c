import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from tests.forecast.continuation.reference import compute_proxy
from ulmus.forecast.continuation import Neighbours, compute_proxies, retrieve_neighbours
from ulmus.messages import InputError


def compute_both_proxies(values, lookback=16, top_k=3, temperature=0.05):
    """Return the causal proxies of all windows, from the package and from the reference."""
    windows = sliding_window_view(values, lookback)
    starts = np.arange(len(windows))
    neighbours = retrieve_neighbours(
        values, values, starts, 0, starts + lookback, lookback=lookback, horizon=4, top_k=top_k
    )
    expected = [
        compute_proxy(values, windows[i], 0, i + lookback, 4, top_k, temperature) for i in starts
    ]
    actual = compute_proxies(values, windows, neighbours, horizon=4, temperature=temperature)
    return actual, np.array(expected)


@pytest.mark.parametrize("seed", range(10))
def test_proxies_match_reference(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=200).cumsum()
    lookback, top_k = rng.integers([2, 1], [50, 10])
    assert_allclose(
        *compute_both_proxies(values, lookback, top_k, 10 ** rng.uniform(-3, 1)), atol=1e-8
    )


def test_proxies_match_reference_at_and_around_zero():
    values = np.random.default_rng(0).choice([-1, -1e-4, -0.0, 0.0, 1e-4, 1], 150)
    assert_allclose(*compute_both_proxies(values), atol=1e-8)


def test_proxies_match_reference_near_1e9():
    actual, expected = compute_both_proxies(1e9 + np.random.default_rng(0).normal(size=150))
    assert_allclose(actual, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("constant", [0.0, 0.1, -1e9])
def test_proxy_of_constant_window_equals_window(constant):
    assert_array_equal(compute_both_proxies(np.full(60, constant))[0], constant)


def test_proxy_without_neighbours_approximates_window():
    windows = np.random.default_rng(0).normal(size=(3000, 16))
    actual = compute_proxies(
        np.empty(0), windows, Neighbours.make_empty(3000, 2), horizon=4, temperature=0.01
    )
    assert_allclose(actual, windows, atol=1e-6)


def test_compute_proxies_rejects_start_outside_library():
    neighbours = Neighbours(np.array([[65]]), np.array([[0.5]]))
    with pytest.raises(InputError) as caught:
        compute_proxies(np.zeros(100), np.zeros((1, 16)), neighbours, horizon=4, temperature=0.01)
    assert (caught.value.code, caught.value.values["value"]) == ("invalid_element", 65)
