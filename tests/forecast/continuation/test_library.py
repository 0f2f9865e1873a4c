import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from tests.forecast.continuation.reference import compute_proxy
from ulmus.forecast.continuation import ContinuationLibrary
from ulmus.messages import InputError


def make_series(length, seed=0):
    """Return three channels: a random walk, a repeating pattern and sparse counts."""
    rng = np.random.default_rng(seed)
    walk = rng.normal(size=length).cumsum()
    pattern = np.resize(rng.normal(size=9), length)
    return np.column_stack([walk, pattern, rng.poisson(0.1, length)])


def make_windows(values):
    return sliding_window_view(values, 16, axis=0).transpose(0, 2, 1)


def compute_reference(train, window, stop):
    columns = zip(train.T, window.T, strict=True)
    return np.column_stack([compute_proxy(past, x, 0, stop, 4, 3, 0.05) for past, x in columns])


def test_proxy_matches_reference():
    values = make_series(280)
    train = values[:200]
    windows = make_windows(values[200:])
    actual = ContinuationLibrary(train, 16, 4).proxy(windows, top_k=3, temperature=0.05)
    assert_allclose(
        actual, [compute_reference(train, window, 200) for window in windows], atol=1e-8
    )


@pytest.mark.parametrize("causal", [True, False])
def test_training_proxy_matches_reference(causal):
    train = make_series(120)
    library = ContinuationLibrary(train, 16, 4)
    actual = library.training_proxy(top_k=3, temperature=0.05, causal=causal)
    windows = make_windows(train[:-4])
    expected = [
        compute_reference(train, x, i + 16 if causal else 120) for i, x in enumerate(windows)
    ]
    assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize(("length", "offset"), [(300, 0.0), (300, 1e9), (13_000, 0.0)])
def test_proxy_is_independent_of_other_windows_and_their_order(length, offset):
    values = offset + make_series(length + 200)
    library = ContinuationLibrary(values[:length], 16, 4)
    windows = make_windows(values[length:])
    expected = library.proxy(windows, top_k=3)
    shuffled = np.random.default_rng(0).permutation(len(windows))
    mixed = np.r_[shuffled[:40], 20:60, shuffled[40:50], 100:110]
    for rows in (shuffled, mixed, shuffled[:5], shuffled[:1], shuffled[:0]):
        assert_array_equal(library.proxy(windows[rows], top_k=3), expected[rows])


def test_causal_training_proxy_ignores_future_values():
    train = make_series(300)
    changed = np.vstack([train[:200], 1e6 * make_series(150, seed=1)])
    one, other = (ContinuationLibrary(values, 16, 4) for values in (train, changed))
    past_rows = slice(200 - 16 + 1)
    assert_array_equal(one.training_proxy()[past_rows], other.training_proxy()[past_rows])
    leaky = [library.training_proxy(causal=False)[past_rows] for library in (one, other)]
    assert not np.allclose(*leaky)


def test_channels_are_independent():
    train = make_series(200)
    all_channels = ContinuationLibrary(train, 16, 4).training_proxy()
    assert_array_equal(
        ContinuationLibrary(train[:, 2:], 16, 4).training_proxy(), all_channels[..., 2:]
    )


def test_proxy_accepts_other_dtypes_and_lists():
    train = np.random.default_rng(0).integers(-9, 9, (100, 2))
    windows = make_windows(train)
    expected = ContinuationLibrary(train.astype(float), 16, 4).proxy(windows.astype(float))
    library = ContinuationLibrary(train.tolist(), 16, 4)
    for converted in (windows, windows.astype(np.float32), windows.tolist()):
        assert_array_equal(library.proxy(converted), expected)


@pytest.mark.parametrize(
    ("train", "lookback", "horizon", "code", "details"),
    [
        (np.zeros(99), 16, 4, "invalid_parameter", r"shape=\(99,\).*train\[:, None\]"),
        (np.zeros((35, 1)), 16, 4, "too_few_rows", "35 rows.* 36"),
        (np.zeros((99, 1)), 1, 4, "invalid_parameter", "lookback=1.*at least 2"),
        (np.zeros((99, 1)), 16, 0, "invalid_parameter", "horizon=0"),
        (np.zeros((99, 1)), 16.5, 4, "invalid_parameter", "lookback=16.5"),
        (np.full((99, 1), np.nan), 16, 4, "invalid_element", r"train\[0, 0\] is nan"),
        ([["a"]] * 99, 16, 4, "not_numeric", "train"),
    ],
)
def test_constructor_rejects_invalid_arguments(train, lookback, horizon, code, details):
    with pytest.raises(InputError, match=details) as caught:
        ContinuationLibrary(train, lookback, horizon)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("windows", "parameters", "code", "details"),
    [
        (np.zeros((16, 3)), {}, "invalid_parameter", r"windows\[None\]"),
        (np.zeros((2, 3, 16)), {}, "invalid_parameter", "transpose"),
        (np.zeros((2, 15, 3)), {}, "invalid_parameter", r"\(2, 15, 3\).*\(n, 16, 3\)"),
        (np.full((2, 16, 3), np.inf), {}, "invalid_element", r"windows\[0, 0, 0\] is inf"),
        (np.zeros((2, 16, 3)), {"top_k": 0}, "invalid_parameter", "top_k=0"),
        (np.zeros((2, 16, 3)), {"temperature": 0}, "invalid_parameter", "temperature=0"),
    ],
)
def test_proxy_rejects_invalid_arguments(windows, parameters, code, details):
    with pytest.raises(InputError, match=details) as caught:
        ContinuationLibrary(make_series(99), 16, 4).proxy(windows, **parameters)
    assert caught.value.code == code
