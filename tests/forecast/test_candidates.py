import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.forecast.factories import make_panel, make_series, preprocess_panel
from ulmus import Forecaster
from ulmus.forecast.candidates import build_local_members, build_window_configs
from ulmus.forecast.config import ForecasterConfig
from ulmus.forecast.members.window import WindowModel
from ulmus.forecast.validation import ValidationSet
from ulmus.timeseries.panel import Windows


def preprocess_series(values, season, n_held_out=0):
    return preprocess_panel(make_panel([values]), season, n_held_out)


def build_configs(length, seasons, **params):
    data = preprocess_series(np.random.default_rng(0).normal(size=length), seasons[0])
    return build_window_configs(ForecasterConfig(**params), data, seasons)


@pytest.mark.parametrize("seasons", [(1,), (4,), (12,), (52,), (24, 168), (96, 672)])
@given(
    length=st.integers(6, 3000),
    horizon=st.sampled_from([1, 12, 49, 200]),
    lookback=st.sampled_from([None, 5]),
    absolute_loss=st.booleans(),
)
def test_candidate_names_are_unique(seasons, length, horizon, lookback, absolute_loss):
    """`blend_` is keyed by these names, so a duplicate would lose its weight."""
    candidates = build_configs(
        length, seasons, horizon=horizon, lookback=lookback, absolute_loss=absolute_loss
    )
    config = ForecasterConfig(horizon, absolute_loss=absolute_loss)
    candidates += build_local_members(config, preprocess_series(np.arange(length) / 2, 1), seasons)
    assert len(set(map(str, candidates))) == len(candidates)


def test_ensemble_weights_sum_to_one_when_configs_coincide(rng):
    model = Forecaster(3, lookback=5, season=100).fit(make_series(rng.normal(size=120)))
    assert len(model.blend_) == len(model.model_.model.members)
    assert sum(model.blend_.values()) == pytest.approx(1)


def test_window_configs_all_use_cycle_for_long_horizon():
    assert all(config.cycle_period for config in build_configs(2000, (24, 168), horizon=96))


def test_window_configs_seldom_use_cycle_with_few_repeats():
    periods = [
        config.cycle_period for config in build_configs(400, (52,), horizon=13, backbone="rvfl")
    ]
    assert periods.count(0) > periods.count(52) > 0


def test_window_model_encodes_day_of_week_beyond_lookback(rng):
    hours = np.arange(24 * (7 * 12 + 6))
    values = np.sin(hours * np.pi / 12) - 5 * (hours // 24 % 7 == 6)  # the next day is the low one
    data = preprocess_series(values + rng.normal(0, 0.1, len(hours)), 24, n_held_out=336)
    config = build_window_configs(ForecasterConfig(24, lookback=24), data, (24, 168))[1]
    assert config.cycle_period == 24
    validation = ValidationSet.from_data(data, 24, absolute_loss=False)
    model = WindowModel.fit(config, validation, (0, 0))
    last = Windows.from_lengths(data.panel.lengths)
    forecast = data.inverse_transform(last, model.forecast(data, last, 24))
    assert forecast.mean() == pytest.approx(-5, abs=1)
