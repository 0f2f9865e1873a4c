import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.forecast import reference
from tests.forecast.factories import make_panel
from ulmus.forecast import _jit
from ulmus.timeseries.panel import Windows

LENGTHS = st.lists(st.integers(1, 25), min_size=1, max_size=4)


def draw_panel(lengths, missing_fraction=0.0):
    rng = np.random.default_rng(lengths)
    arrays = [
        np.where(rng.random(n) < missing_fraction, np.nan, rng.normal(size=n)) for n in lengths
    ]
    return arrays, make_panel(arrays)


@given(LENGTHS, st.integers(1, 30), st.integers(1, 7))
def test_windows_read_only_own_series(lengths, n_steps, season):
    arrays, panel = draw_panel(lengths)
    windows = Windows.from_ranges(np.ones(len(panel), int), panel.lengths + 1)
    cases = [(values, origin + 1) for values in arrays for origin in range(len(values))]
    lags = [reference.get_lags(*window, n_steps, season) for window in cases]
    assert_array_equal(windows.get_lags(panel, panel.values, n_steps, season), lags)
    targets = [reference.get_targets(*window, n_steps) for window in cases]
    assert_array_equal(windows.get_targets(panel, panel.values, n_steps), targets)


def test_window_sample_ignores_later_rows_and_series_order():
    _, panel = draw_panel([900, 1100])

    def sample_windows(panel, stop):
        windows = Windows.sample_ranges(
            panel, np.zeros(2, int), np.minimum(panel.lengths, stop), 0.3
        )
        return set(zip(panel.id_hashes[windows.series], windows.origins, strict=True))

    full_sample = sample_windows(panel, 2000)
    assert len(full_sample) == pytest.approx(600, abs=70)
    assert sample_windows(panel.take_series(np.array([1, 0])), 500) == {
        w for w in full_sample if w[1] < 500
    }


@given(LENGTHS, st.integers(1, 7))
def test_impute_missing_matches_reference(lengths, season):
    arrays, panel = draw_panel(lengths, missing_fraction=0.4)
    expected = np.concatenate([reference.impute_missing(values, season) for values in arrays])
    assert_allclose(_jit.impute_missing(panel.values, panel.offsets, season), expected)


@given(LENGTHS)
def test_cumulative_sums_restart_with_each_series(lengths):
    arrays, panel = draw_panel(lengths)
    expected = np.concatenate([values.cumsum() for values in arrays])
    assert_allclose(_jit.compute_cumulative_sums(panel.values, panel.offsets), expected)


@given(LENGTHS, st.integers(2, 5), st.sampled_from([1, 3, 1000]))
def test_running_cycle_matches_reference(lengths, period, memory):
    arrays, panel = draw_panel(lengths)
    cycle = _jit.compute_running_cycle(panel.values, panel.offsets, period, float(memory))
    for values, actual in zip(arrays, np.split(cycle, panel.offsets[1:-1]), strict=True):
        assert_allclose(
            actual[period - 1 :],
            reference.compute_running_cycle(values, period, memory),
            atol=1e-12,
        )
