import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.forecast.continuation.reference import find_neighbours, select_candidates
from ulmus.forecast.continuation import Neighbours, retrieve_neighbours
from ulmus.forecast.continuation.index import MAX_CANDIDATES, select_candidate_ranges
from ulmus.forecast.continuation.retrieval import retrieve_by_fft
from ulmus.messages import InputError

CHAIN_SHAPE = {"lookback": 16, "horizon": 4}

GENERATORS = {
    "noise": lambda rng, n: rng.normal(size=n),
    "walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "repeated": lambda rng, n: np.resize(rng.normal(size=7), n),
    "ramp": lambda rng, n: 0.1 * np.arange(n),
    "mostly_zero": lambda rng, n: rng.poisson(0.08, n).astype(float),
    "piecewise_constant": lambda rng, n: rng.normal(size=n)[np.arange(n) // 40],
    "near_1e9": lambda rng, n: 1e9 + rng.normal(size=n),
    "spikes_of_1e9": lambda rng, n: rng.normal(size=n) + 1e9 * (rng.random(n) < 0.01),
    "decaying": lambda rng, n: rng.normal(size=n) * np.logspace(12, -12, n),
}


def assert_neighbours_equal(actual, expected):
    assert_array_equal(actual.starts, expected.starts)
    assert_array_equal(actual.correlations, expected.correlations)


def assert_matches_reference(
    library, queries, starts, first, stop, *, lookback, horizon, top_k, check_every=1
):
    actual = retrieve_neighbours(
        library, queries, starts, first, stop, lookback=lookback, horizon=horizon, top_k=top_k
    )
    starts, first, stop = np.broadcast_arrays(starts, first, stop)
    rows = np.arange(0, len(starts), check_every)
    expected = [
        find_neighbours(library, queries[starts[i] :][:lookback], first[i], stop[i], horizon, top_k)
        for i in rows
    ]
    assert_array_equal(actual.starts[rows], [chains for chains, _ in expected])
    assert_allclose(
        actual.correlations[rows], [correlations for _, correlations in expected], atol=1e-12
    )


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("kind", GENERATORS)
def test_retrieval_matches_reference(kind, causal):
    values = GENERATORS[kind](np.random.default_rng(0), 400)
    starts = np.arange(385)
    stop = starts + 16 if causal else 300
    assert_matches_reference(values, values, starts, 0, stop, top_k=3, **CHAIN_SHAPE)


@pytest.mark.parametrize("seed", range(25))
def test_retrieval_matches_reference_on_random_panels(seed):
    rng = np.random.default_rng(seed)
    lookback, horizon, top_k = rng.integers([2, 1, 1], [40, 10, 8])
    lengths = rng.integers(5, 300, 5)
    values = np.concatenate([GENERATORS[rng.choice(list(GENERATORS))](rng, n) for n in lengths])
    ends = np.repeat(lengths.cumsum(), lengths)
    is_complete = np.arange(len(values)) + lookback <= ends
    starts = np.flatnonzero(is_complete & (rng.random(len(values)) < rng.uniform(0.05, 0.5)))
    first = (ends - np.repeat(lengths, lengths))[starts]
    stop = np.minimum(starts + lookback, first + 200)
    assert_matches_reference(
        values, values, starts, first, stop, lookback=lookback, horizon=horizon, top_k=top_k
    )


def test_retrieval_matches_reference_for_any_order_and_bounds():
    rng = np.random.default_rng(0)
    library, queries = rng.normal(size=(2, 500))
    starts = np.abs(rng.integers(-1, 3, 300).cumsum())
    first = rng.integers(20, 200, 300)
    stop = rng.integers(150, 480, 300)
    assert_matches_reference(library, queries, starts, first, stop, top_k=2, **CHAIN_SHAPE)


def test_retrieval_matches_reference_with_capped_candidates():
    values = np.random.default_rng(0).normal(size=15_000)
    starts = np.arange(10_000, 14_980)
    assert_matches_reference(
        values, values, starts, 0, starts + 16, top_k=4, check_every=97, **CHAIN_SHAPE
    )


@pytest.mark.parametrize(
    "length", [0, 35, 36, 8640, MAX_CANDIDATES + 35, MAX_CANDIDATES + 36, 12_345, 10**7]
)
def test_candidate_ranges_are_disjoint_and_capped(length):
    ranges = select_candidate_ranges(np.array([50]), np.array([50 + length]), 36)[0]
    chains = np.concatenate([np.arange(*bounds) for bounds in ranges[::-1]])
    assert len(chains) == min(max(length - 35, 0), MAX_CANDIDATES)
    assert (np.diff(chains) > 0).all()
    assert_array_equal(chains, select_candidates(50, 50 + length, **CHAIN_SHAPE))


@pytest.mark.parametrize("kind", GENERATORS)
def test_retrieval_is_independent_of_other_windows(kind):
    rng = np.random.default_rng(1)
    values = GENERATORS[kind](rng, 2600)
    starts = np.arange(2580)
    expected = retrieve_neighbours(values, values, starts, 0, starts + 16, top_k=3, **CHAIN_SHAPE)
    for fraction in (0.005, 0.1, 0.5):
        subset = starts[rng.random(len(starts)) < fraction]
        assert_neighbours_equal(
            retrieve_neighbours(values, values, subset, 0, subset + 16, top_k=3, **CHAIN_SHAPE),
            expected[subset],
        )


@pytest.mark.parametrize("lookback", [2, 16, 100])
@pytest.mark.parametrize("kind", GENERATORS)
def test_fft_retrieval_equals_recurrence(kind, lookback):
    values = GENERATORS[kind](np.random.default_rng(2), 1200)
    starts = np.arange(0, 1100, 7)
    windows = values[starts[:, None] + np.arange(lookback)]
    expected = retrieve_neighbours(
        values, values, starts, 0, 1200, lookback=lookback, horizon=4, top_k=3
    )
    assert_neighbours_equal(retrieve_by_fft(values, windows, horizon=4, top_k=3), expected)


def test_constant_windows_and_histories_never_match():
    constant = np.full(100, 0.1)
    noise = np.random.default_rng(0).normal(size=100)
    for library, queries in [(constant, noise), (noise, constant), (constant, constant)]:
        actual = retrieve_neighbours(
            library, queries, np.arange(50), 0, 100, top_k=2, **CHAIN_SHAPE
        )
        assert_neighbours_equal(actual, Neighbours.make_empty(50, 2))


def test_retrieval_breaks_ties_by_latest_chain():
    values = np.resize(np.random.default_rng(0).normal(size=10), 200)
    actual = retrieve_neighbours(values, values, np.array([0]), 0, 200, top_k=3, **CHAIN_SHAPE)
    assert actual.starts.tolist() == [[160, 150, 140]]


def test_retrieval_excludes_negative_correlations():
    rising = np.arange(100.0)
    actual = retrieve_neighbours(rising, -rising, np.arange(9), 0, 100, top_k=1, **CHAIN_SHAPE)
    assert (actual.starts == -1).all()


def test_take_top_equals_smaller_top_k():
    values = GENERATORS["mostly_zero"](np.random.default_rng(0), 400)
    wide, narrow = (
        retrieve_neighbours(values, values, np.arange(380), 0, 400, top_k=k, **CHAIN_SHAPE)
        for k in (9, 2)
    )
    assert_neighbours_equal(wide.take_top(2), narrow)


@pytest.mark.parametrize("kind", ["noise", "repeated", "mostly_zero"])
def test_merge_results_of_overlapping_ranges_equals_one_retrieval(kind):
    values = GENERATORS[kind](np.random.default_rng(0), 400)
    expected, *parts = (
        retrieve_neighbours(values, values, np.arange(380), first, stop, top_k=4, **CHAIN_SHAPE)
        for first, stop in [(0, 400), (0, 250), (150, 400), (10, 20)]
    )
    assert_neighbours_equal(Neighbours.merge_results(parts, 4), expected)
    assert (Neighbours.merge_results([expected, expected], 6).starts[:, 4:] == -1).all()


@pytest.mark.parametrize(
    ("start", "first", "stop", "parameter", "value"),
    [(85, 0, 100, "starts", 85), (0, -1, 100, "first", -1), (0, 0, 101, "stop", 101)],
)
def test_retrieval_rejects_out_of_range_indices(start, first, stop, parameter, value):
    zeros = np.zeros(100)
    with pytest.raises(InputError) as caught:
        retrieve_neighbours(zeros, zeros, np.array([start]), first, stop, top_k=1, **CHAIN_SHAPE)
    assert caught.value.code == "invalid_element"
    assert (caught.value.values["parameter"], caught.value.values["value"]) == (parameter, value)


def test_import_does_not_load_numba():
    code = "import sys, ulmus.forecast.continuation; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
