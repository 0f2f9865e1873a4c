import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import lsq_linear

from tests.forecast.continuation.reference import compute_proxy, find_neighbours
from tests.forecast.factories import (
    concat_series,
    make_date,
    make_noisy_pattern,
    make_series,
    make_shop_panel,
    preprocess_history,
)
from ulmus import KUPBI, Forecaster
from ulmus.forecast.continuation.fusion import Fusion
from ulmus.timeseries.panel import Windows


def fit_linear(frame, continuation):
    return Forecaster(3, backbone="linear", lookback=8, continuation=continuation).fit(frame)


def test_fusion_weights_equal_bounded_least_squares(rng):
    id_hashes = np.repeat(np.array([9, 3, 5], np.uint64), 20_000)
    slopes = rng.normal(size=(len(id_hashes), 2))
    true_weights = np.repeat([0.1, -0.3, 0.9], 20_000)[:, None]
    residuals = true_weights * slopes + rng.normal(size=slopes.shape)
    residuals[rng.random(slopes.shape) < 0.3] = np.nan

    def solve_bounded(rows):
        is_observed = rows[:, None] & ~np.isnan(residuals)
        return lsq_linear(slopes[is_observed][:, None], residuals[is_observed], (0, 0.4)).x[0]

    fusion = Fusion.fit(KUPBI(main_weight=0.6), id_hashes, slopes, residuals)
    expected = [
        solve_bounded(id_hashes == 9),
        solve_bounded(id_hashes == 3),
        solve_bounded(id_hashes == 5),
        solve_bounded(id_hashes > 0),
        solve_bounded(id_hashes > 0),
    ]
    assert_allclose(
        fusion.get_proxy_weights(np.array([9, 3, 5, 4, 99], np.uint64)), expected, atol=1e-3
    )


@pytest.mark.parametrize("closed_kupbi", [KUPBI(main_weight=1), KUPBI(gate=1)], ids=str)
def test_closed_gate_equals_no_continuation(closed_kupbi):
    unfused, closed, opened = (
        fit_linear(make_shop_panel(), each).predict(80).iloc[:, 2:]
        for each in (None, closed_kupbi, KUPBI(gate=0))
    )
    assert_allclose(closed, unfused, rtol=1e-8)
    assert not np.allclose(opened, unfused, rtol=1e-4)


def test_backbone_reads_window_fused_with_proxy():
    model = fit_linear(make_series(make_noisy_pattern()), KUPBI(2, 0.1, main_weight=0.6, gate=0.25))
    [member] = model.model_.model.members
    data = preprocess_history(model)
    x = data.values[-8:]
    window = Windows.from_lengths(np.array([100]))
    z = compute_proxy(data.values, x, 0, 100, 3, top_k=2, temperature=0.1)
    fused = 0.6 * x + 0.4 * (0.25 * x + 0.75 * z)
    expected = member.forecast_from_lags(data, window, fused[None])
    assert_allclose(
        model.predict()["forecast"], data.inverse_transform(window, expected)[0], rtol=1e-7
    )


def test_short_series_retrieves_from_donors_before_origin():
    frame = concat_series(
        make_series(make_noisy_pattern(200)),
        make_series(make_noisy_pattern(15, 1), "short", start=make_date(49)),
    )
    data = preprocess_history(fit_linear(frame, None))
    origins = np.arange(8, 16)
    found = KUPBI(3).neighbours(data, Windows(np.ones(8, int), origins), 8, 3)
    for origin, starts in zip(origins, found.starts, strict=True):
        window = data.values[200 + origin - 8 : 200 + origin]
        assert_array_equal(starts, find_neighbours(data.values, window, 0, 49 + origin, 3, 3)[0])


@pytest.mark.parametrize("causal", [True, False])
def test_training_window_retrieves_itself_only_if_not_causal(causal):
    data = preprocess_history(fit_linear(make_series(make_noisy_pattern()), None))
    origins = np.arange(40, 80)
    found = KUPBI(causal=causal).neighbours(data, Windows(0 * origins, origins), 8, 3)
    starts = found.starts[:, 0]
    assert (starts + 19 <= origins).all() if causal else (starts == origins - 8).all()


def test_update_extends_retrieval_library():
    values = np.array(make_noisy_pattern(143))
    values[135:] = values[100:108]  # within the noise, so cleaning keeps both copies
    frame = make_series(values)
    data = preprocess_history(fit_linear(frame[:100], KUPBI()).update(frame))
    assert KUPBI().neighbours(data, Windows.from_lengths(np.array([143])), 8, 3).starts[0, 0] == 100
